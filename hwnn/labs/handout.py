"""A student's handout: one self-contained HTML page, with timing diagrams in WaveDrom's notation."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.labs.description import TEMPLATES, paragraphs, port_meanings, timing
from hwnn.labs.figures import FIGURES
from hwnn.labs.task import Task, Variant
from hwnn.model import Model
from hwnn.report import render
from hwnn.report.diagrams import timing_diagram
from hwnn.spec import Format, code_limits
from hwnn.verify.native import from_limbs
from hwnn.verify.packing import pack

# Each signal's wave, or its wave and the labels of its values.
Signals = dict[str, str | tuple[str, list[str]]]

_EXAMPLES = 4
_MAX_EXAMPLE_BITS = 64
_MAX_BINARY_BITS = 12
_WEIGHT_WRITE: Signals = {
    "clk": "p......",
    "w_valid": "01...0.",
    "w_write": "x1...x.",
    "w_address": ("x3...x.", ["address"]),
    "w_data": ("x4...x.", ["new word"]),
    "w_ready": "0...10.",
    "w_read": ("x...5x.", ["old"]),
}


def handout(variant: Variant) -> str:
    """Return the page's HTML."""
    lab = variant.lab
    topic = "custom" if lab.source else lab.name
    clocked = [task for task in variant.tasks if task.clocked]
    return TEMPLATES.get_template("handout.html").render(
        variant=variant,
        theory=f"theory/{topic}.html",
        figure=_data_url("png", render(FIGURES[topic](variant.tasks))),
        stream=_diagram(_stream_signals(clocked[0])) if clocked else None,
        request=_diagram(_WEIGHT_WRITE) if any(task.weights for task in clocked) else None,
        paragraphs=paragraphs,
        meanings=port_meanings,
        timing=timing,
        examples=_examples,
    )


def _data_url(kind: str, image: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"


def _diagram(signals: Signals) -> str:
    rows: list[dict[str, Any]] = []
    for name, wave in signals.items():
        if isinstance(wave, str):
            rows.append({"name": name, "wave": wave})
        else:
            rows.append({"name": name, "wave": wave[0], "data": wave[1]})
    return _data_url("svg+xml", timing_diagram({"signal": rows}))


def _stream_signals(task: Task) -> Signals:
    """Return an example of the ports' waveforms, in which an answer is kept waiting for two cycles."""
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
    steady = colours.replace("3", ".")
    return {
        "clk": f"p{steady}.|.....",
        "i_valid": f"01{steady[1:]}0|.....",
        "i_ready": f"1{steady}0|....1",
        "i_data": (f"x{colours}x|.....", names),
        "o_valid": f"0{steady}.|.1..0",
        "o_ready": f"0{steady}.|...1.",
        "o_data": (f"x{steady}.|.3..x", ["its answer"]),
    }


def _examples(task: Task) -> list[tuple[str, str]]:
    """Return a few vectors and their answers, as Verilog literals. With state, they follow a reset."""
    network = task.network
    widths = [sum(q.width for q in formats) for formats in (network.input_formats, network.output_formats)]
    if task.beat or max(widths) > _MAX_EXAMPLE_BITS:
        return []
    low, high = code_limits(network.input_formats)
    codes = np.random.default_rng(0).integers(low, high + 1, (64, network.inputs))
    answers = Model(network)(codes)
    rows = list(range(_EXAMPLES))
    if not network.has_state:
        with_new_answers = sorted(np.unique(answers, axis=0, return_index=True)[1])
        rows = list(dict.fromkeys([*with_new_answers, *rows]))[:_EXAMPLES]
    elif (answers[rows] == answers[0]).all():  # Such as a filter, which only a steady input moves.
        codes = np.tile(high, (2 * _EXAMPLES, 1))
        answers = Model(network)(codes)
        rows = list(range(len(codes)))
    inputs = _literals(codes[rows], network.input_formats)
    outputs = _literals(answers[rows], network.output_formats)
    return list(zip(inputs, outputs, strict=True))


def _literals(codes: NDArray[Any], formats: Sequence[Format]) -> list[str]:
    width = sum(q.width for q in formats)
    words = from_limbs(pack(codes, formats))
    if width <= _MAX_BINARY_BITS:
        return [f"{width}'b{word:0{width}b}" for word in words]
    return [f"{width}'h{word:x}" for word in words]
