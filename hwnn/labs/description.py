"""A task's specification in words and tables, and the skeleton files that start with it as a comment.

The handout uses the same text. It is a separate module, because checking and grading must not wait for
matplotlib to load.
"""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import jinja2
import msgspec
import numpy as np

from hwnn._util.text import aligned, counted
from hwnn.labs.answers import stamped
from hwnn.labs.spiking import spiking_sentences
from hwnn.labs.task import Task, Variant
from hwnn.spec import (
    Abs,
    Add,
    Beats,
    Conv,
    DeltaEncoder,
    Dense,
    Feedback,
    Format,
    LatencyEncoder,
    Layer,
    Lif,
    Linear,
    Log,
    MaxPool,
    Network,
    Neurons,
    RateEncoder,
    Readout,
    Recurrent,
    Relu,
    Scale,
    Sigmoid,
    Step,
    Window,
    Winner,
)
from hwnn.spec.pooling import Pool
from hwnn.spec.sliding import Geometry
from hwnn.verify.verdict import number

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("hwnn.labs"),
    autoescape=jinja2.select_autoescape(["html"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)

_COMMENT_WIDTH = 96
# Larger tables of weights are left to the network's file.
_MAX_COLUMNS = 24
_MAX_ROWS = 32
_ROUNDINGS = {
    "nearest": "to the nearest step (ties up)",
    "convergent": "to the nearest step (ties to even)",
    "out": "to the nearest step (ties away from zero)",
    "down": "down",
    "up": "up",
    "in": "towards zero",
}
_PORT_MEANINGS = {
    "clk": "everything happens on its rising edge",
    "rst": "synchronous, active high; it drops the vectors inside",
    "i_valid": "i_data holds a beat",
    "i_ready": "you take the beat, if there is one",
    "o_valid": "o_data holds an answer",
    "o_ready": "the answer is taken, if there is one",
    "w_address": "the word that a request is for",
    "w_data": "the word to write",
    "w_write": "1 writes, and 0 only reads",
    "w_valid": "a request, held until w_ready",
    "w_ready": "high for the one cycle in which the request is done",
    "w_read": "in that cycle, the word that was at the address",
}


@dataclass(frozen=True)
class Paragraph:
    """Text, and perhaps a table whose first row is its heading."""

    text: str
    table: Sequence[Sequence[str]] = ()


def skeletons(variant: Variant) -> dict[str, str]:
    """Return each task's skeleton in Verilog, Amaranth and VHDL, by file name. None has the student's id."""
    files = {}
    for task in variant.tasks:
        for suffix in ".v", ".py", ".vhd":
            template = TEMPLATES.get_template(f"skeleton{suffix}.jinja")
            text = template.render(task=task, comment=_comment(task), meanings=port_meanings(task))
            files[task.name + suffix] = stamped(text, "new", suffix)
    return files


def _comment(task: Task) -> list[str]:
    lines = textwrap.wrap(f"{task.goal} {timing(task)}", _COMMENT_WIDTH)
    has_codes = False
    for paragraph in paragraphs(task):
        lines += ["", *textwrap.wrap(paragraph.text, _COMMENT_WIDTH)]
        lines += [f"  {line}" for line in aligned(paragraph.table)]
        has_codes |= any("(" in cell for row in paragraph.table for cell in row)
    if has_codes:
        lines += ["", "In brackets are the codes: the integers that the wires carry."]
    return lines


def port_meanings(task: Task) -> dict[str, str]:
    """Return what each port carries, by name."""
    inputs, outputs = task.elements or ((), ())
    assert isinstance(task.interface.inputs, Beats)
    assert isinstance(task.interface.outputs, Beats)
    return _PORT_MEANINGS | {
        "i_data": _bit_layout(task.interface.inputs, inputs, "x"),
        "o_data": _bit_layout(task.interface.outputs, outputs, "y"),
    }


def _bit_layout(beats: Beats, names: Sequence[str], letter: str) -> str:
    formats = beats.formats
    names = names or [f"{letter}{index}" for index in range(len(formats))]
    if beats.count > 1:
        return f"one input a beat, {names[0]} first and {names[-1]} last, in {formats[0]}"
    are_numbered = names[0] == f"{letter}0" and names[-1][0] == letter
    if are_numbered and len(formats) > 2 and len(set(formats)) == 1:
        return f"{names[0]} to {names[-1]}, each in {formats[0]}, with {names[0]} in the lowest bits"
    fields = []
    for name, q, lsb in zip(names, formats, beats.offsets, strict=True):
        bits = f"{lsb + q.width - 1}:{lsb}" if q.width > 1 else lsb
        fields.append(f"[{bits}] {name} in {q}")
    return ", ".join(fields)


def timing(task: Task) -> str:
    """Return the task's timing rules, in a sentence."""
    if not task.clocked:
        return "Combinational: no clock, no latch."
    rate = "a new vector in every cycle" if task.interval else "any rate"
    if task.latency is None:
        return f"Any latency, and {rate}."
    return f"A latency of exactly {counted(task.latency, 'cycle')}, and {rate}."


def paragraphs(task: Task) -> list[Paragraph]:
    """Describe what the module must compute."""
    if task.rules:
        return [Paragraph(rule) for rule in task.rules]
    network = task.network
    found = []
    for index, layer in enumerate(network.layers):
        heading = f"Layer {index}: " if len(network.layers) > 1 else ""
        text = " ".join(_sentences(network, index))
        found.append(Paragraph(heading + text, _weight_table(layer)))
    if task.weights:
        rows = [["addresses", "words", "format"]]
        for table in task.weights.tables:
            addresses = f"{table.base} to {table.addresses().max()}"
            rows.append([addresses, f"layer {table.layer} {table.kind}", table.format])
        text = (
            "Those are the weights at power-up, and weights.hex lists their words by address. Weights go "
            "neuron by neuron, input 0 first. The check loads others, from the whole range of each format."
        )
        found.append(Paragraph(text, rows))
    return found


def _sentences(network: Network, index: int) -> Iterator[str]:
    layer = network.layers[index]
    outputs = network.formats[index + 1]
    if layer.inputs:
        yield f"It takes {' and '.join(map(_tensor_name, network.sources[index]))}."
    if isinstance(layer, Add):
        if layer.gains != (1, 1):
            yield "Multiply the first by {} and the second by {}.".format(*map(number, layer.gains))
        yield f"Add them exactly, element by element, and give the sums in {_format_list(outputs)}."
    elif isinstance(layer, Pool):
        yield from _pool_sentences(layer, network.operands(index)[0].shape, outputs)
    elif isinstance(layer, Conv | Scale):
        yield from _filter_sentences(layer, network.operands(index)[0].shape)
        yield from _neuron_sentences(layer, network.operand_formats(index), layer.output_formats)
    elif isinstance(layer, Window):
        yield f"After every {counted(layer.hop, 'vector')}, it passes on the latest {layer.size:,}."
        yield "The oldest comes first, and those from before a reset are 0."
    elif isinstance(layer, Winner):
        best = f"the {'lowest' if layer.lowest else 'largest'} of its inputs"
        if layer.one_hot:
            yield f"One output for each input: 1 for {best}, else 0."
        else:
            yield f"The index of {best}."
        yield "Among equals, the lowest index wins."
        if layer.scores:
            yield "Its inputs follow as further outputs, unchanged."
    elif isinstance(layer, Feedback):
        text = "It passes on its input"
        if layer.past_inputs:
            text += f", then the {counted(layer.past_inputs, 'input')} before it"
        if layer.source is not None:
            text += f", then the last {counted(layer.past_outputs, 'output vector')} of layer {layer.source}"
        elif layer.past_outputs:
            answers = "answer" if layer.past_outputs == 1 else f"{layer.past_outputs} answers"
            text += f", then the network's last {answers}"
        yield f"{text}. The latest come first, and all are 0 after a reset."
    elif isinstance(layer, Dense) or (isinstance(layer, Recurrent) and _is_plain(layer)):
        yield from _neuron_sentences(layer, network.operand_formats(index), outputs)
    elif isinstance(layer, Lif | DeltaEncoder | RateEncoder | LatencyEncoder | Readout):
        yield from spiking_sentences(layer, _format_list(outputs))
    else:
        yield f"A {layer.kind} layer: see the network's file, and hwnn's manual."


def _tensor_name(tensor: int) -> str:
    return f"the outputs of layer {tensor - 1}" if tensor else "the network's inputs"


def _format_list(formats: Sequence[Format]) -> str:
    return ", ".join(map(str, formats if len(set(formats)) > 1 else formats[:1]))


def _by(sizes: Iterable[int]) -> str:
    return " x ".join(map(str, sizes))


def _shape_sentences(shape: tuple[int, ...]) -> Iterator[str]:
    if len(shape) > 1:
        yield f"Its inputs have the shape {_by(shape)}. They and its outputs are in row-major order."


def _sliding_sentences(geometry: Geometry, padding: str) -> Iterator[str]:
    axes = geometry.axes
    yield f"It moves in steps of {_by(axis.stride for axis in axes)}, to {_by(geometry.positions)} positions."
    if any(axis.dilation > 1 for axis in axes):
        yield f"Its taps are {_by(axis.dilation for axis in axes)} apart."
    if any(axis.is_padded for axis in axes):
        ends = ", and the next by ".join(f"{axis.before} before and {axis.after} after" for axis in axes)
        yield f"The first axis is padded by {ends}. The padding {padding}."


def _pool_sentences(layer: Pool, shape: tuple[int, ...], outputs: Sequence[Format]) -> Iterator[str]:
    yield from _shape_sentences(shape)
    geometry = layer.geometry(shape)
    window = _by((*(axis.kernel for axis in geometry.axes), 1)[: len(shape)])
    formats = _format_list(outputs[: geometry.channels])
    if not isinstance(layer, MaxPool):
        yield f"Each output is the exact mean of a window of {window}."
        yield from _sliding_sentences(geometry, "counts as zeros")
        yield f"Round it {_ROUNDINGS['nearest']} and saturate it into {formats}."
        return
    yield f"Each output is the largest value in a window of {window}, given in {formats}."
    if layer.tile(shape):
        yield "Windows do not overlap, and elements after the last whole window are dropped."
    else:
        yield from _sliding_sentences(geometry, "is never the largest")


def _filter_sentences(layer: Conv | Scale, shape: tuple[int, ...]) -> Iterator[str]:
    yield from _shape_sentences(shape)
    if isinstance(layer, Scale):
        yield "Each index of the last axis has a neuron, whose one weight meets each element alone."
        return
    geometry = layer.geometry(shape)
    yield f"Each neuron is a filter with a kernel of {_by(layer.taps)}, and gives one channel."
    yield from _sliding_sentences(geometry, f"is {number(layer.pad_value)}")
    if layer.groups > 1:
        yield f"Filters and channels form {layer.groups} groups, in order. A filter reads only its own."
    yield "Its weights go tap by tap in row-major order, and within a tap by channel. They are not flipped."


def _neuron_sentences(layer: Neurons, inputs: Sequence[Format], outputs: Sequence[Format]) -> Iterator[str]:
    if _is_identity(layer):
        yield "s is the input."
    else:
        yield "s is the bias plus each weight times its input, exactly."
    yield _activation_sentence(layer)
    if not isinstance(layer.activation, Step):
        yield _rounding_sentence(layer, inputs, outputs)
    if isinstance(layer, Recurrent):
        order = "all at once" if layer.update == "synchronous" else "in turn, from neuron 0"
        yield f"The inputs are the first state, and a step updates the neurons {order}."
        if layer.steps > 1:
            yield f"Stop when a step changes nothing, or after {layer.steps} steps."
        else:
            yield "Make just one step."
    if not _is_identity(layer):
        yield f"Weights are in {layer.weight_q} and biases in {layer.bias_q}."
        if not _weight_table(layer):
            yield "They are in the network's file."


def _is_identity(layer: Neurons) -> bool:
    return layer.weights == ((1,),) and layer.bias == (0,) and isinstance(layer, Dense)


def _is_plain(layer: Recurrent) -> bool:
    return not (layer.temperatures or layer.settled or layer.energy)


def _activation_sentence(layer: Neurons) -> str:
    activation = layer.activation
    match activation:
        case Step(high=high, low=low) if isinstance(layer, Recurrent) and layer.hold:
            return f"The state becomes {high} if s > 0 and {low} if s < 0, and is kept if s = 0."
        case Step(high=high, low=low):
            return f"The output is {high} if s {'>' if activation.strict else '>='} 0, else {low}."
        case Sigmoid(grid=None):
            return f"The output is 1 / (1 + exp(-{number(float(activation.slope))} s))."
        case Log(offset=offset, precision=precision):
            text = f"The output is ln({offset!r} + s), or ln({offset!r}) if s is negative."
            if precision is not None:
                text += f" First a positive s keeps its leading {precision} bits, followed by a single 1 bit."
            return text
    names: dict[object, str] = {Linear(): "s", Relu(): "s, or 0 if s is negative (ReLU)", Abs(): "|s|"}
    other = f"this activation of s: {msgspec.json.encode(activation).decode()}"
    return f"The output is {names.get(activation, other)}."


def _rounding_sentence(layer: Neurons, inputs: Sequence[Format], outputs: Sequence[Format]) -> str:
    formats = _format_list(outputs)
    overflow = "saturate" if layer.overflow == "clamp" else "wrap"
    sum_step = min(layer.weight_q.step * min(q.step for q in inputs), layer.bias_q.step)
    is_linear = isinstance(layer, Dense | Conv | Scale) and layer.activation == Linear()
    if is_linear and all(q.step <= sum_step for q in outputs):
        return f"It needs no rounding. Give it in {formats}, and {overflow} it if it does not fit."
    return f"Round it {_ROUNDINGS[layer.rounding]} and {overflow} it into {formats}."


def _weight_table(layer: Layer | Neurons) -> list[list[str]]:
    if not isinstance(layer, Neurons) or _is_identity(layer):
        return []
    neurons, inputs = np.shape(layer.weights)
    if inputs > _MAX_COLUMNS or neurons > _MAX_ROWS:
        return []
    rows = [["neuron", *(f"w{index}" for index in range(inputs)), "bias"]]
    for index, (weights, bias) in enumerate(zip(layer.weights, layer.bias or (), strict=True)):
        cells = [_value_and_code(weight, layer.weight_q) for weight in weights]
        rows.append([str(index), *cells, _value_and_code(bias, layer.bias_q)])
    return rows


def _value_and_code(value: float, q: Format) -> str:
    text = number(float(value))
    return text if q.step == 1 else f"{text} ({int(value / q.step)})"
