"""The hardware's block diagram and cost.

A core as a chain of blocks, each with its share of the cost.

A timing diagram of what the ports did in a simulation.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import schemdraw
from numpy.typing import NDArray
from schemdraw import flow
from schemdraw.elements import Element

from hwnn.hdl import Core, ParallelCore, Resources
from hwnn.hdl.axi import AxisCore
from hwnn.hdl.chain import ChainCore
from hwnn.hdl.families import NAMES
from hwnn.hdl.feedback import FeedbackCore
from hwnn.hdl.folded import FoldedCore
from hwnn.hdl.folded.planning import ArrayPlan
from hwnn.hdl.folded.stages import UnfoldedPlan
from hwnn.model import Model, to_values
from hwnn.report.diagrams import drawing, timing_diagram
from hwnn.report.page.accuracy import Codes, ScoredRows
from hwnn.report.page.network import kind
from hwnn.report.page.parts import Grid, Picture, Section, listed
from hwnn.report.plots import COLOURS
from hwnn.spec import Beats, Feedback, Format, Network, code_limits, port_width
from hwnn.verify.verdict import counted
from hwnn.verify.waveform import STALL, TimingTrace


@dataclass(frozen=True)
class DiagramBlock:
    """The hardware of some `layers`. `how` says in a few words how it works."""

    layers: range
    how: str
    cost: Resources


def blocks_of(core: Core, first: int = 0) -> list[DiagramBlock]:
    """In the order of their layers, which count from `first`. What joins them is in none."""
    found = sorted(_blocks(core), key=lambda block: block.layers.start)
    return [
        replace(each, layers=range(first + each.layers.start, first + each.layers.stop)) for each in found
    ]


def _blocks(core: Core) -> Iterator[DiagramBlock]:
    if isinstance(core, AxisCore):
        yield from blocks_of(core.core)
    elif isinstance(core, ChainCore):
        for first, inner in core.parts.items():
            yield from blocks_of(inner, first)
    elif isinstance(core, FeedbackCore):
        for part in core.parts:
            yield from blocks_of(part.core, part.layers.start)
        for index in set(range(len(core.network.layers))).difference(*(part.layers for part in core.parts)):
            yield DiagramBlock(range(index, index + 1), "delay line", Resources())
    elif isinstance(core, FoldedCore):
        for stage in core.plan.stages:
            how = f"{counted(stage.beat, 'score')} a cycle"
            if isinstance(stage, ArrayPlan):
                tiling = stage.tiling
                how = f"{counted(tiling.multipliers, 'multiplier')}, {counted(tiling.cycles, 'cycle')}"
            elif isinstance(stage, UnfoldedPlan):
                how = _time(stage.core)
            yield DiagramBlock(stage.layers, how, stage.resources)
    elif isinstance(core, ParallelCore):
        yield from _pipeline(core)
    else:
        yield DiagramBlock(range(len(core.network.layers)), _time(core), core.resources)


def _time(core: Core) -> str:
    return "up to " * (not core.exact_timing) + counted(core.latency, "cycle")


def _pipeline(core: ParallelCore) -> Iterator[DiagramBlock]:
    """The whole cost, registers included, is shared out by each layer's logic."""
    costs, stages = Counter[str](), defaultdict(list)
    for cell in core.circuit.cells:
        costs[cell.scope[0]] += cell.cost(core.circuit.family)
        stages[cell.scope[0]].append(min(cell.stage + 1, core.latency))
    done, scale = 0, core.resources.cells / max(costs.total(), 1)
    for index in range(len(core.network.layers)):
        used, how = stages[f"layer{index}"], "no logic"
        if used:
            how = f"stage {used[0]}" if len(set(used)) == 1 else f"stages {min(used)} to {max(used)}"
            how = f"parallel, {how if core.clocked else 'combinational'}"
        before, done = done, done + costs[f"layer{index}"]
        yield DiagramBlock(
            range(index, index + 1), how, Resources(round(done * scale) - round(before * scale))
        )


# None of these letters is a hex digit, or X or Z.
_NAMES = "PQR"
VECTORS = len(_NAMES)
_MOST_COLUMNS, _MOST_HEX_BITS, _MOST_DIGITS = 22, 12, 3
# A vector's colour, as a state in WaveJSON.
_COLOURS = "345"


def choose_vectors(network: Network, trial: ScoredRows | None, seed: int) -> Codes:
    """Rows of the data, or random ones. If there is no state, they have different answers where any do."""
    if trial:
        codes = trial.inputs.astype(np.int64)
    else:
        low, high = code_limits(network.input_formats)
        codes = np.random.default_rng(seed).integers(low, high + 1, (32, network.inputs))
    rows = list(range(len(codes)))[:VECTORS]
    if not network.has_state:
        firsts = np.unique(trial.answers if trial else Model(network)(codes), axis=0, return_index=True)[1]
        rows = list(dict.fromkeys([*sorted(firsts.tolist()), *rows]))
    return codes.take(np.resize(rows, VECTORS), axis=0)


def timing_section(core: Core, codes: Codes, scene: TimingTrace) -> Section:
    network, columns = core.network, _columns(core, scene)
    diagram = timing_diagram(wavejson(core, scene, columns))
    text = f"{VECTORS} vectors through the Verilog, as the simulator recorded them."
    caption = "Each vector and its answer share a colour. Data is in hex, or else named by vector and beat."
    if core.clocked:
        text += " A beat moves at the end of a cycle in which valid and ready are both high."
        text += f" The receiver makes the last answer wait {STALL} cycles."
        caption += " A break stands for cycles that are left out." * (None in columns)

    def values(row: Sequence[int], formats: Sequence[Format]) -> str:
        return listed([f"{value:.6g}" for value in to_values(row, formats)], 6)

    rows = []
    for vector, expected in enumerate(Model(network)(codes).tolist()):
        answer = scene.answers[vector] if vector < len(scene.answers) else None
        shown = "none" if answer is None else values(answer, network.output_formats)
        if network.classes and answer and answer[0] < len(network.classes):
            shown += f" ({network.classes[answer[0]]})"
        ports = (scene.entered, core.input_beats.count), (scene.left, core.output_beats.count)
        cycles = [_cycles(moved[vector * beats :][:beats]) for moved, beats in ports]
        model = "the same" if answer == expected else f"differs: {values(expected, network.output_formats)}"
        rows.append([_NAMES[vector], *cycles, values(codes[vector], network.input_formats), shown, model])
    grid = Grid(["Vector", "Cycle in", "Cycle out", "Inputs", "The hardware's answer", "The model's"], rows)
    return Section("Timing", text, [Picture(diagram, "Timing diagram", caption, wide=True)], [grid])


def wavejson(core: Core, scene: TimingTrace, columns: list[int | None]) -> dict[str, Any]:
    """The signals in these cycles. None stands for a stretch that is left out."""
    cycles: list[str] = []
    for cycle in columns:
        is_crowded = bool(cycles) and len(cycles[-1]) > _MOST_DIGITS
        cycles.append("" if cycle is None or is_crowded else str(cycle))
    signals: list[dict[str, Any]] = [{"name": "cycle", "data": cycles}]
    if core.clocked:
        signals.append({"name": "clk", "wave": _wave(columns, lambda _: ("p", ""))["wave"]})
        signals.append({"name": "rst", **_level(columns, scene.levels["rst"])})
    for side, port, beats, moved, words in (
        ("i", core.i, core.input_beats, scene.entered, scene.i_data),
        ("o", core.o, core.output_beats, scene.left, scene.o_data),
    ):
        valid, ready = scene.levels[f"{side}_valid"], scene.levels[f"{side}_ready"]
        if core.clocked:
            signals.append({"name": port.valid.name, **_level(columns, valid)})
            signals.append({"name": port.ready.name, **_level(columns, ready)})
        signals.append({"name": port.payload.name, **_bus(columns, valid, beats, moved, words)})
    return {"signal": signals, "config": {"hscale": 0.7}}


def _columns(core: Core, scene: TimingTrace) -> list[int | None]:
    """Every cycle if they are few, and else those about each vector's and answer's first and last beat."""
    end = min(max([*scene.entered, *scene.left], default=0) + 2, len(scene.levels["rst"]))
    if end <= _MOST_COLUMNS:
        return list(range(not core.clocked, end - (not core.clocked)))
    kept = {0, *(each - STALL for each in scene.left[-core.output_beats.count :][:1] if each > STALL)}
    for moved, beats in (scene.entered, core.input_beats.count), (scene.left, core.output_beats.count):
        kept.update(moved[::beats], moved[beats - 1 :: beats])
    # A break carries on the levels before it, so the cycle after each of these is shown too.
    kept |= {each + 1 for each in kept}
    kept |= {each + 1 for each in kept if each + 2 in kept}
    columns: list[int | None] = []
    for cycle in sorted(each for each in kept if each < end):
        columns += [cycle] if cycle - 1 in kept or not cycle else [None, cycle]
    return columns


def _wave(columns: list[int | None], state_at: Callable[[int], tuple[str, str]]) -> dict[str, Any]:
    wave, data, last = "", [], None
    for cycle in columns:
        if cycle is None or (state := state_at(cycle)) == last:
            wave += "|" if cycle is None and not (last and last[1]) else "."  # A break would hide a label.
        else:
            wave, last = wave + state[0], state
            data += [state[1]] * bool(state[1])
    return {"wave": wave, "data": data}


def _level(columns: list[int | None], levels: NDArray[np.bool_]) -> dict[str, Any]:
    return _wave(columns, lambda cycle: (str(int(levels[cycle])), ""))


def _bus(
    columns: list[int | None],
    valid: NDArray[np.bool_],
    beats: Beats,
    moved: list[int],
    words: list[int],
) -> dict[str, Any]:
    def state_at(cycle: int) -> tuple[str, str]:
        if (
            not cycle
            or not valid[cycle]
            or (beat := bisect_left(moved, cycle)) >= min(len(moved), len(words))
        ):
            return "x", ""
        vector, place = divmod(beat, beats.count)
        name = _NAMES[vector] + str(place) * (beats.count > 1)
        fits = beats.count == 1 and beats.width <= _MOST_HEX_BITS
        return _COLOURS[vector], f"{words[beat]:x}" if fits else name

    return _wave(columns, state_at)


def _cycles(moved: list[int]) -> str:
    return " to ".join(f"{each:,}" for each in dict.fromkeys(moved[:1] + moved[-1:])) or "never"


_MOST_BLOCKS = 16
_WIDTH, _GAP = 5.6, 0.8


def hardware_section(core: Core) -> Section:
    chosen, blocks, total = core.architecture, blocks_of(core), core.resources
    bound = "up to " * (not core.exact_timing)
    text = f"A {'learning' if chosen.learn else 'folded' if chosen.folded else 'parallel'} core"
    if core.clocked:
        text += f" with a latency of {bound}{counted(core.latency, 'cycle')}"
        text += f" and an interval of {bound}{counted(core.interval, 'cycle')} between answers."
    else:
        text += " with no clock."
    if core.busy is not None:
        text += f" It has {counted(core.multipliers, 'multiplier')}, busy in {core.busy:.0%} of cycles."
    text += f" The cost is an estimate for {chosen.target.name}; hwnn synth measures it, and the clock."

    costs = [(_title(block.layers), block.cost) for block in blocks if block.cost != Resources()]
    rest = total - sum((block.cost for block in blocks), Resources())
    costs += [("Ports, control and delays", rest)] * (rest != Resources())
    used = [name for name in NAMES if name == "cells" or getattr(total, name)]
    rows: list[list[str | float]] = [
        [title, *(f"{getattr(cost, name):,}" for name in used), cost.cells / max(total.cells, 1)]
        for title, cost in [*costs, ("Total", total)]
    ]
    head = ["Part", *(NAMES[name][0].upper() + NAMES[name][1:] for name in used), "Share of cells"]
    return Section("Hardware", text, [_diagram(core, blocks)], [Grid(head, rows)])


def _title(layers: range) -> str:
    return f"Layer {layers[0]}" if len(layers) == 1 else f"Layers {layers[0]} to {layers[-1]}"


def _port(name: str, beats: Beats) -> str:
    return f"{name}: {counted(beats.width, 'bit')}" + f", {beats.count:,} beats" * (beats.count > 1)


def _diagram(core: Core, blocks: list[DiagramBlock]) -> Picture:
    network, sheet, boxes = core.network, drawing(), dict[int, Element]()
    if len(blocks) > _MOST_BLOCKS:
        hidden = blocks[_MOST_BLOCKS - 2 : -1]
        middle = DiagramBlock(
            range(hidden[0].layers.start, hidden[-1].layers.stop), f"{len(hidden)} blocks", Resources()
        )
        blocks = [*blocks[: _MOST_BLOCKS - 2], middle, blocks[-1]]
    sheet.add(flow.Terminal(w=_WIDTH, h=0.7).label(_port(core.i.payload.name, core.input_beats)).drop("S"))
    for block in blocks:
        _arrow(sheet, network, block.layers.start)
        kinds = kind(network.layers[block.layers.start]) if len(block.layers) == 1 else ""
        label = f"{_title(block.layers)}{kinds and ': '}{kinds}\n{block.how}"
        box = sheet.add(flow.Box(w=_WIDTH, h=1.2).fill("#e3f0f8").label(label).drop("S"))
        boxes |= dict.fromkeys(block.layers, box)
    _arrow(sheet, network, len(network.layers))
    sheet.add(flow.Terminal(w=_WIDTH, h=0.7).label(_port(core.o.payload.name, core.output_beats)))
    reach = 0.4
    for index, layer in enumerate(network.layers):
        source = layer.source_among(network.layers) if isinstance(layer, Feedback) else None
        if source is not None and boxes[source] is not boxes[index]:
            reach += 0.4
            sheet.add(
                flow.Wire("c", k=reach, arrow="->").at(boxes[source].E).to(boxes[index].E).color(COLOURS[4])
            )
    caption = "Data flows down." + " An orange arrow feeds outputs back." * (reach > 0.4)
    caption += " The weights are in memories, which a port can rewrite." * bool(core.weight_map)
    return Picture(sheet.get_imagedata("svg"), "Block diagram", caption)


def _arrow(sheet: schemdraw.Drawing, network: Network, layer: int) -> None:
    formats = network.formats[layer]
    label = f"{counted(len(formats), 'value')}, {counted(port_width(formats), 'bit')}"
    sheet.add(flow.Arrow().down(_GAP).label(label, loc="bottom", fontsize=8.5, color="#555555"))
