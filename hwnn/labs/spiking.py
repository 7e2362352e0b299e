"""The rules of encoders, spiking neurons and read-outs, in the words of a task's specification."""

from collections.abc import Iterator

from msgspec.structs import asdict

from hwnn.spec import DeltaEncoder, LatencyEncoder, Lif, RateEncoder, Readout
from hwnn.verify.verdict import number

# More values of one parameter are left to the network's file.
_MAX_LISTED = 16


def spiking_sentences(
    layer: Lif | DeltaEncoder | RateEncoder | LatencyEncoder | Readout, output_formats: str
) -> Iterator[str]:
    """Say what `layer` does, to the last bit."""
    if isinstance(layer, Lif):
        yield from _neuron_sentences(layer)
        yield from _listed_parameters(layer)
    elif isinstance(layer, Readout):
        yield from _readout_sentences(layer, output_formats)
    elif isinstance(layer, DeltaEncoder):
        yield f"Each input has a reference, which is 0 after a reset. Let d = {_term(layer, 'threshold')}."
        yield f"Its output, in {output_formats}, is 1 if input - reference >= d, -1 if <= -d, and else 0."
        yield "The reference then gains the output times d."
        yield from _listed_parameters(layer)
    else:
        yield f"Each vector becomes {layer.steps:,} time steps, t = 0, 1 and so on, with an output per input."
        yield f"r is the input divided by {number(float(layer.full_scale))}, and limited to 0 to 1."
        if isinstance(layer, RateEncoder):
            yield "The output is floor(r (t + 1) + 1/2) - floor(r t + 1/2)."
        else:
            yield f"The output is 1 if t = floor({layer.steps} (1 - r)), and else 0."


def _term(layer: Lif | DeltaEncoder, key: str) -> str:
    """A parameter's value if all neurons share it, and else its name."""
    values = getattr(layer, key)
    return key if isinstance(values, tuple) else number(float(values))


def _listed_parameters(layer: Lif | DeltaEncoder) -> Iterator[str]:
    for key, values in asdict(layer).items():
        if isinstance(values, tuple) and len(values) > _MAX_LISTED:
            yield f"Each one's {key} is in the network's file."
        elif isinstance(values, tuple):
            yield f"In turn, their {key} is {', '.join(number(float(value)) for value in values)}."


def _neuron_sentences(layer: Lif) -> Iterator[str]:
    state = "a potential v"
    state += ", a current i" if layer.has_current else ""
    state += ", a rise a of its threshold" if layer.adaptation else ""
    yield f"Each input feeds one neuron, which has {state}, in {layer.potential_q} and 0 after a reset."
    yield "Each input and each product is rounded down to that format's step, and each new value saturates."
    yield "Each vector is a time step, in which, in this order:"
    drive = "the input"
    if layer.has_current:
        yield f"i becomes i (1 - {_term(layer, 'current_leak')}) + the input."
        drive = "i"
    kept = f"v (1 - {_term(layer, 'leak')})" if layer.leak else "v"
    bias = f" + {_term(layer, 'bias')}" if layer.bias else ""
    yield f"v becomes {kept} + {drive}{bias}."
    if layer.threshold is None:
        yield "The output is v."
        return
    threshold = _term(layer, "threshold") + (" + a" if layer.adaptation else "")
    yield f"The neuron fires, and its output is 1, if v {'>' if layer.strict else '>='} {threshold}."
    if layer.reset_delay:
        yield f"If it fires, the next step's sum for v also loses this step's {threshold}."
    elif layer.reset == "subtract":
        yield f"If it fires, v loses {threshold}."
    else:
        yield f"If it fires, v becomes {_term(layer, 'reset_potential')}."
    if layer.adaptation:
        kept = f"a (1 - {_term(layer, 'recovery')})" if layer.recovery else "a"
        yield f"a becomes {kept}, plus {_term(layer, 'adaptation')} if it fired."
    if layer.refractory:
        yield f"For {_term(layer, 'refractory')} step(s) after firing, it neither gains nor fires."


def _readout_sentences(layer: Readout, output_formats: str) -> Iterator[str]:
    result = {
        "count": "the sum of its input",
        "potential": "the last value of its input",
        "first_spike": f"the first step, from 0, in which its input is not 0, or else {layer.steps}",
    }[layer.mode]
    yield f"It answers once per {layer.steps:,} time steps. Each output is {result}."
    yield f"Round it down and saturate it into {output_formats}."
    if layer.restart:
        yield "Each answer resets the layers before it, back to any encoder, window or repeat."
    else:
        yield "The layers before it keep their state from one answer to the next."
