"""A student's handout: one HTML page that needs no other file."""

import base64
from typing import Any

import numpy as np

from hwnn.labs.skeletons import TEMPLATES
from hwnn.labs.statement import paragraphs, port_meanings, timing
from hwnn.labs.task import Task, Variant
from hwnn.model import Model
from hwnn.report import render
from hwnn.report.diagrams import timing_diagram
from hwnn.spec import code_limits
from hwnn.verify.native import from_limbs
from hwnn.verify.packing import pack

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
    beats = task.contract.inputs.count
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
