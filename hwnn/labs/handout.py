"""A student's handout: one HTML page that needs no other file.

A task in words and tables, for its handout and its skeletons alike.

The files that a student starts from.
"""

import base64
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
import msgspec
import numpy as np

from hwnn._util.text import aligned
from hwnn.labs.answers import stamped
from hwnn.labs.task import Task, Variant
from hwnn.model import Model
from hwnn.report import render
from hwnn.report.diagrams import timing_diagram
from hwnn.spec import (
    Beats,
    Dense,
    Feedback,
    Format,
    Layer,
    Linear,
    Neurons,
    Recurrent,
    Relu,
    Sigmoid,
    Step,
    Winner,
    code_limits,
)
from hwnn.verify.native import from_limbs
from hwnn.verify.packing import pack
from hwnn.verify.verdict import counted, number

# Larger tables are left to the network's file.
_MOST_COLUMNS, _MOST_ROWS = 24, 32
_ROUNDINGS = {
    "nearest": "to the nearest step (ties up)",
    "convergent": "to the nearest step (ties to even)",
    "out": "to the nearest step (ties away from zero)",
    "down": "down",
    "up": "up",
    "in": "towards zero",
}
MEANINGS = {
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


def port_meanings(task: Task) -> dict[str, str]:
    inputs, outputs = task.elements or ((), ())
    interface = task.interface
    return MEANINGS | {
        "i_data": _packed(interface.inputs, inputs, "x"),
        "o_data": _packed(interface.outputs, outputs, "y"),
    }


def _packed(beats: Beats, names: Sequence[str], letter: str) -> str:
    formats = beats.formats
    names = names or [f"{letter}{index}" for index in range(len(formats))]
    if beats.count > 1:
        return f"one input a beat, {names[0]} first and {names[-1]} last, in {formats[0]}"
    if len(set(formats)) == 1 and len(formats) > 2 and names[0] == f"{letter}0" and names[-1][0] == letter:
        return f"{names[0]} to {names[-1]}, each in {formats[0]}, with {names[0]} in the lowest bits"
    return ", ".join(
        f"[{f'{at + each.width - 1}:' * (each.width > 1)}{at}] {name} in {each}"
        for name, each, at in zip(names, formats, beats.offsets, strict=True)
    )


def timing(task: Task) -> str:
    if not task.clocked:
        return "Combinational: no clock, no latch."
    latency = (
        "Any latency" if task.latency is None else f"A latency of exactly {counted(task.latency, 'cycle')}"
    )
    return latency + (", and a new vector in every cycle." if task.interval else ", and any rate.")


def paragraphs(task: Task) -> list[Paragraph]:
    """What the module must compute."""
    if task.rules:
        return [Paragraph(rule) for rule in task.rules]
    network, found = task.network, []
    for index, layer in enumerate(network.layers):
        label = f"Layer {index}: " * (len(network.layers) > 1)
        text, table = " ".join(_sentences(layer, *network.formats[index : index + 2])), _table(layer)
        found.append(Paragraph(label + text, table))
    if task.weights:
        rows = [
            [f"{each.base} to {each.addresses().max()}", f"layer {each.layer} {each.kind}", each.format]
            for each in task.weights.tables
        ]
        text = (
            "Those are the weights at power-up, and weights.hex lists their words by address. Weights go "
            "neuron by neuron, input 0 first. The check loads others, from the whole range of each format."
        )
        found.append(Paragraph(text, [["addresses", "words", "format"], *rows]))
    return found


def _is_identity(layer: Neurons) -> bool:
    return layer.weights == ((1,),) and layer.bias == (0,) and isinstance(layer, Dense)


def _sentences(layer: Layer, inputs: Sequence[Format], outputs: Sequence[Format]) -> Iterator[str]:
    if isinstance(layer, Winner):
        best = f"the {'lowest' if layer.lowest else 'largest'} of its inputs"
        yield (
            f"One output for each input: 1 for {best}, else 0." if layer.one_hot else f"The index of {best}."
        )
        yield "Among equals, the lowest index wins."
    elif isinstance(layer, Feedback) and layer.source is None:
        earlier = f", then the {counted(layer.past_inputs, 'input')} before it" * bool(layer.past_inputs)
        last = "answer" if layer.past_outputs == 1 else f"{layer.past_outputs} answers"
        answers = f", then the network's last {last}" * bool(layer.past_outputs)
        yield f"It passes on its input{earlier}{answers}. The latest come first, and all are 0 after a reset."
    elif isinstance(layer, Dense) or (isinstance(layer, Recurrent) and _is_plain(layer)):
        yield (
            "s is the input."
            if _is_identity(layer)
            else "s is the bias plus each weight times its input, exactly."
        )
        yield _activation(layer)
        if not isinstance(layer.activation, Step):
            yield _narrowing(layer, inputs, outputs)
        if isinstance(layer, Recurrent):
            order = "all at once" if layer.update == "synchronous" else "in turn, from neuron 0"
            yield f"The inputs are the first state, and a step updates the neurons {order}."
            more = f"Stop when a step changes nothing, or after {layer.steps} steps."
            yield more if layer.steps > 1 else "Make just one step."
        if not _is_identity(layer):
            yield f"Weights are in {layer.weight_q} and biases in {layer.bias_q}."
            yield from [] if _table(layer) else ["They are in the network's file."]
    else:
        yield f"A {type(layer).__name__.lower()} layer: see the network's file, and hwnn's manual."


def _narrowing(layer: Neurons, inputs: Sequence[Format], outputs: Sequence[Format]) -> str:
    stored = ", ".join(map(str, outputs if len(set(outputs)) > 1 else outputs[:1]))
    overflow = "saturate" if layer.overflow == "clamp" else "wrap"
    finest = min(layer.weight_q.step * min(each.step for each in inputs), layer.bias_q.step)
    if (
        isinstance(layer, Dense)
        and layer.activation == Linear()
        and all(each.step <= finest for each in outputs)
    ):
        return f"It needs no rounding. Give it in {stored}, and {overflow} it if it does not fit."
    return f"Round it {_ROUNDINGS[layer.rounding]} and {overflow} it into {stored}."


def _is_plain(layer: Recurrent) -> bool:
    return not (layer.temperatures or layer.settled or layer.energy)


def _activation(layer: Neurons) -> str:
    match activation := layer.activation:
        case Step(high=high, low=low) if isinstance(layer, Recurrent) and layer.hold:
            return f"The state becomes {high} if s > 0 and {low} if s < 0, and is kept if s = 0."
        case Step(high=high, low=low):
            return f"The output is {high} if s {'>' if activation.strict else '>='} 0, else {low}."
        case Sigmoid(grid=None):
            return f"The output is 1 / (1 + exp(-{number(float(activation.slope))} s))."
    names: dict[object, str] = {Linear(): "s", Relu(): "s, or 0 if s is negative (ReLU)"}
    other = f"this activation of s: {msgspec.json.encode(activation).decode()}"
    return f"The output is {names.get(activation, other)}."


def _table(layer: Layer) -> list[list[str]]:
    if not isinstance(layer, Neurons) or _is_identity(layer):
        return []
    neurons, inputs = np.shape(layer.weights)
    if inputs > _MOST_COLUMNS or neurons > _MOST_ROWS:
        return []
    rows = [["neuron", *(f"w{index}" for index in range(inputs)), "bias"]]
    for index, (weights, bias) in enumerate(zip(layer.weights, layer.bias or (), strict=True)):
        shown = [(each, layer.weight_q) for each in weights] + [(bias, layer.bias_q)]
        rows.append([str(index), *(_value_and_code(*each) for each in shown)])
    return rows


def _value_and_code(value: float, stored: Format) -> str:
    return number(float(value)) + f" ({int(value / stored.step)})" * (stored.step != 1)


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("hwnn.labs"),
    autoescape=jinja2.select_autoescape(["html"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_WIDTH = 96


def skeletons(variant: Variant) -> dict[str, str]:
    """By file name, each task's in Verilog, Amaranth and VHDL. No student's id is in them."""
    return {
        f"{task.name}{suffix}": stamped(
            TEMPLATES.get_template(f"skeleton{suffix}.jinja").render(
                task=task, comment=_comment(task), meanings=port_meanings(task)
            ),
            "new",
            suffix,
        )
        for task in variant.tasks
        for suffix in (".v", ".py", ".vhd")
    }


def _comment(task: Task) -> list[str]:
    lines = textwrap.wrap(f"{task.goal} {timing(task)}", _WIDTH)
    for each in paragraphs(task):
        lines += ["", *textwrap.wrap(each.text, _WIDTH)]
        lines += [f"  {line}" for line in aligned(each.table)]
    has_codes = any("(" in cell for each in paragraphs(task) for row in each.table for cell in row)
    return lines + ["", "In brackets are the codes: the integers that the wires carry."] * has_codes


Signals = dict[str, str | tuple[str, list[str]]]

_EXAMPLES, _MOST_EXAMPLE_BITS = 4, 64
_REQUEST: Signals = {
    "clk": "p......",
    "w_valid": "01...0.",
    "w_write": "x1...x.",
    "w_address": ("x3...x.", ["address"]),
    "w_data": ("x4...x.", ["new word"]),
    "w_ready": "0...10.",
    "w_read": ("x...5x.", ["old"]),
}


def handout(variant: Variant) -> str:
    lab, clocked = variant.lab, [task for task in variant.tasks if task.clocked]
    return TEMPLATES.get_template("handout.html").render(
        variant=variant,
        theory=f"theory/{'custom' if lab.source else lab.name}.html",
        figure=_embedded("png", render(lab.figure(variant.tasks))),
        stream=_diagram(_stream(clocked[0])) if clocked else None,
        request=_diagram(_REQUEST) if any(task.weights for task in clocked) else None,
        paragraphs=paragraphs,
        meanings=port_meanings,
        timing=timing,
        examples=_examples,
    )


def _embedded(kind: str, image: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"


def _diagram(signals: Signals) -> str:
    rows: list[dict[str, Any]] = [
        {"name": name, "wave": wave}
        if isinstance(wave, str)
        else {"name": name, "wave": wave[0], "data": wave[1]}
        for name, wave in signals.items()
    ]
    return _embedded("svg+xml", timing_diagram({"signal": rows}))


def _stream(task: Task) -> Signals:
    """What the ports might do, with the second answer kept waiting for two cycles."""
    if task.latency:
        wait = "." * task.latency
        return {
            "clk": f"p{wait}......",
            "i_valid": f"01..0{wait}..",
            "i_ready": f"1{wait}.0.1..",
            "i_data": (f"x345x{wait}..", ["A", "B", "C"]),
            "o_valid": f"0{wait}1....0",
            "o_ready": f"1{wait}.0.1..",
            "o_data": (f"x{wait}34..5x", ["A", "B", "C"]),
        }
    beats = task.interface.inputs.count
    colours, names = ("33|3", ["x0", "x1", f"x{beats - 1}"]) if beats > 1 else ("3", ["A"])
    same = colours.replace("3", ".")
    return {
        "clk": f"p{same}.|.....",
        "i_valid": f"01{same[1:]}0|.....",
        "i_ready": f"1{same}0|....1",
        "i_data": (f"x{colours}x|.....", names),
        "o_valid": f"0{same}.|.1..0",
        "o_ready": f"0{same}.|...1.",
        "o_data": (f"x{same}.|.3..x", ["its answer"]),
    }


def _examples(task: Task) -> list[tuple[str, str]]:
    """A few vectors and their answers, as Verilog literals. A network with state takes them from reset."""
    network = task.network
    sides = network.input_formats, network.output_formats
    if task.beat or max(sum(each.width for each in side) for side in sides) > _MOST_EXAMPLE_BITS:
        return []
    low, high = code_limits(network.input_formats)
    codes = np.random.default_rng(0).integers(low, high + 1, (64, network.inputs))
    answers, rows = Model(network)(codes), list(range(_EXAMPLES))
    if not network.has_state:
        firsts = sorted(np.unique(answers, axis=0, return_index=True)[1])
        rows = list(dict.fromkeys([*firsts, *rows]))[:_EXAMPLES]
    elif (answers[rows] == answers[0]).all():  # Such as a filter, which only a steady input moves.
        codes = np.tile(high, (2 * _EXAMPLES, 1))
        answers, rows = Model(network)(codes), list(range(len(codes)))
    literals = []
    for chosen, formats in zip((codes[rows], answers[rows]), sides, strict=True):
        width = sum(each.width for each in formats)
        words = from_limbs(pack(chosen, formats))
        literals.append(
            [f"{width}'b{each:0{width}b}" if width <= 12 else f"{width}'h{each:x}" for each in words]
        )
    return list(zip(*literals, strict=True))
