"""The sections on a core: its block diagram and cost, and a timing diagram of its ports in simulation."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import schemdraw
from numpy.typing import NDArray
from schemdraw import flow
from schemdraw.elements import Element

from hwnn._util.text import counted
from hwnn.hdl import Core, ParallelCore, Resources
from hwnn.hdl.event import EventCore
from hwnn.hdl.families import RESOURCE_NAMES
from hwnn.hdl.lib.stage import Stage
from hwnn.model import Model, to_values
from hwnn.model.recordings import takes_recordings
from hwnn.report.diagrams import drawing, timing_diagram
from hwnn.report.page.accuracy import Codes, ScoredRows
from hwnn.report.page.network import kind
from hwnn.report.page.parts import Grid, Picture, Section, listed, sentence_case
from hwnn.report.page.spikes import random_spikes
from hwnn.report.plots import COLOURS, INK
from hwnn.spec import Beats, Events, Format, Network, TensorType, code_limits, port_width
from hwnn.verify.packing import unpack_event
from hwnn.verify.waveform import STALL, TimingTrace

_MAX_BLOCKS = 16
# The characters that fit across a block.
_MAX_KINDS_LENGTH = 40
# In the block diagram's units: a block's width, an arrow's length, and the spacing of feedback arrows.
_BLOCK_WIDTH = 5.6
_ARROW_LENGTH = 0.8
_WIRE_SPACING = 0.4
# The vectors of the timing diagram. None of their names is a hex digit, or X or Z.
_VECTOR_NAMES = "PQR"
_VECTOR_COLOURS = "345"  # As states of WaveJSON.
_VECTORS = len(_VECTOR_NAMES)
# What fits in that diagram: cycles, bits of data in one cycle, and digits of a cycle's number.
_MAX_COLUMNS = 22
_MAX_HEX_BITS = 12
_MAX_DIGITS = 3

# The cycles that the timing diagram shows. None stands for a stretch that is left out.
Columns = list[int | None]


@dataclass(frozen=True)
class DiagramBlock:
    """The hardware of some `layers`, a few words on `how` it works, and its `cost`."""

    layers: range
    how: str
    cost: Resources


def blocks_of(stage: Stage, first: int = 0) -> list[DiagramBlock]:
    """Return the blocks of a stage whose core's layers count from `first`. What joins them is in none."""
    # The core inside a `Spiking` layer counts the layers of its composition, and so is one block.
    is_composed = any(child.layers.stop > len(stage.layers) for child in stage.children)
    if stage.children and not is_composed:
        return [block for child in stage.children for block in blocks_of(child, first + stage.layers.start)]
    if not stage.layers:
        return []
    blocks = [DiagramBlock(stage.layers, stage.summary, stage.resources)]
    if isinstance(stage, ParallelCore):  # Its layers are compiled into one circuit.
        blocks = list(_pipeline(stage))
    return [
        replace(block, layers=range(first + block.layers.start, first + block.layers.stop))
        for block in blocks
    ]


def _pipeline(core: ParallelCore) -> Iterator[DiagramBlock]:
    """The whole cost, registers included, is shared out by each layer's logic."""
    costs: Counter[str] = Counter()
    stages = defaultdict(set)
    for cell in core.circuit.cells:
        costs[cell.scope[0]] += cell.cost(core.circuit.family)
        stages[cell.scope[0]].add(min(cell.stage + 1, core.latency))
    scale = core.resources.cells / max(costs.total(), 1)
    before = 0
    for index in range(len(core.network.layers)):
        used = stages[f"layer{index}"]
        if not used:
            how = "no logic"
        elif not core.clocked:
            how = "parallel, combinational"
        elif len(used) == 1:
            how = f"parallel, stage {min(used)}"
        else:
            how = f"parallel, stages {min(used)} to {max(used)}"
        # Rounding the running total makes the shares add up exactly.
        after = before + costs[f"layer{index}"]
        cells = round(after * scale) - round(before * scale)
        yield DiagramBlock(range(index, index + 1), how, Resources(cells))
        before = after


def hardware_section(core: Core) -> Section:
    """The core's timing in words, its block diagram, and each block's estimated cost."""
    architecture = core.architecture
    style = "folded" if architecture.folded else "parallel"
    text = f"A {'learning' if architecture.learn else style} core"
    if isinstance(core, EventCore):
        text = (
            "An event-driven core, whose time follows the number of spikes. If every input and neuron spiked "
            f"in every step, an answer would take up to {counted(core.latency, 'cycle')}."
        )
    elif core.clocked:
        bound = "" if core.exact_timing else "up to "
        text += f" with a latency of {bound}{counted(core.latency, 'cycle')}"
        text += f" and an interval of {bound}{counted(core.interval, 'cycle')} between answers."
    else:
        text += " with no clock."
    if core.busy is not None:
        text += f" It has {counted(core.multipliers, 'multiplier')}, busy in {core.busy:.0%} of cycles."
    text += f" The cost is an estimate for {architecture.target.name}; hwnn synth measures it, and the clock."
    blocks = blocks_of(core)
    return Section("Hardware", text, [_block_diagram(core, blocks)], [_cost_grid(core.resources, blocks)])


def _cost_grid(total: Resources, blocks: list[DiagramBlock]) -> Grid:
    costs = [(_title(block.layers), block.cost) for block in blocks if block.cost != Resources()]
    rest = total - sum((block.cost for block in blocks), Resources())
    if rest != Resources():
        costs.append(("Ports, control and delays", rest))
    costs.append(("Total", total))
    used = [name for name in RESOURCE_NAMES if name == "cells" or getattr(total, name)]
    rows: list[list[str | float]] = [
        [title, *(f"{getattr(cost, name):,}" for name in used), cost.cells / max(total.cells, 1)]
        for title, cost in costs
    ]
    return Grid(["Part", *(sentence_case(RESOURCE_NAMES[name]) for name in used), "Share of cells"], rows)


def _title(layers: range) -> str:
    return f"Layer {layers[0]}" if len(layers) == 1 else f"Layers {layers[0]} to {layers[-1]}"


def _block_diagram(core: Core, blocks: list[DiagramBlock]) -> Picture:
    network = core.network
    if len(blocks) > _MAX_BLOCKS:
        hidden = blocks[_MAX_BLOCKS - 2 : -1]
        layers = range(hidden[0].layers.start, hidden[-1].layers.stop)
        middle = DiagramBlock(layers, f"{len(hidden)} blocks", Resources())
        blocks = [*blocks[: _MAX_BLOCKS - 2], middle, blocks[-1]]
    sheet = drawing()
    # By the layer that it computes. The input's terminal is layer -1.
    boxes = {-1: sheet.add(_terminal(core.i.payload.name, core.input_beats).drop("S"))}
    for block in blocks:
        takes_previous = block.layers.start in network.sources[block.layers.start]
        if takes_previous:
            _add_arrow(sheet, network.tensors[block.layers.start], as_events=isinstance(core, EventCore))
        else:
            sheet.move(dy=-_ARROW_LENGTH)
        title = _title(block.layers)
        kinds = ", ".join(network.layers[index].kind for index in block.layers)
        if len(block.layers) == 1:
            title += f": {kind(network.layers[block.layers.start])}"
        elif network.is_spiking and len(kinds) <= _MAX_KINDS_LENGTH:
            title += f"\n{kinds}"
        box = (
            flow.Box(w=_BLOCK_WIDTH, h=1.2 + 0.3 * title.count("\n"))
            .fill("#e3f0f8")
            .label(f"{title}\n{block.how}")
            .drop("S")
        )
        if not takes_previous:  # With no arrow to follow, a box would be placed by its left side.
            box.anchor("N")
        boxes |= dict.fromkeys(block.layers, sheet.add(box))
    _add_arrow(sheet, network.tensors[-1], as_events=isinstance(core.output_beats, Events))
    sheet.add(_terminal(core.o.payload.name, core.output_beats))
    feedback = []
    skips = []
    for index, layer in enumerate(network.layers):
        fed_back = [line.tensor for line in layer.state(index, len(network.layers)) if line.tensor > index]
        feedback += [(boxes[tensor - 1], boxes[index]) for tensor in fed_back]
        skips += [(boxes[source - 1], boxes[index]) for source in network.sources[index] if source != index]
    caption = "Data flows down."
    if _add_wires(sheet, feedback, "E", COLOURS[4]):
        caption += " An orange arrow feeds outputs back."
    if _add_wires(sheet, skips, "W", INK):
        caption += " An arrow on the left is a skip connection."
    if core.weight_map:
        caption += " The weights are in memories, which a port can rewrite."
    return Picture(sheet.get_imagedata("svg"), "Block diagram", caption)


def _add_wires(sheet: schemdraw.Drawing, ends: list[tuple[Element, Element]], side: str, colour: str) -> bool:
    """Join pairs of boxes on their "E" or "W" side, each further out. Return whether any wire was drawn."""
    spacing = _WIRE_SPACING if side == "E" else -_WIRE_SPACING
    apart = [(start, stop) for start, stop in ends if start is not stop]
    for number, (start, stop) in enumerate(apart, 2):
        wire = flow.Wire("c", k=number * spacing, arrow="->")
        sheet.add(wire.at(start.absanchors[side]).to(stop.absanchors[side]).color(colour))
    return bool(apart)


def _terminal(port: str, beats: Beats | Events) -> Element:
    label = f"{port}: {counted(beats.width, 'bit')}"
    if isinstance(beats, Events):
        label += ", address-events"
    elif beats.count > 1:
        label += f", {beats.count:,} beats"
    terminal: Element = flow.Terminal(w=_BLOCK_WIDTH, h=0.7).label(label)
    return terminal


def _add_arrow(sheet: schemdraw.Drawing, tensor: TensorType, *, as_events: bool) -> None:
    values = counted(tensor.size, "value")
    if len(tensor.shape) > 1:
        values = f"{' x '.join(map(str, tensor.shape))} values"
    label = f"{values}, {counted(port_width(tensor.formats), 'bit')}"
    if as_events:
        label = f"{values}\nas {Events(tensor).width}-bit events"
    sheet.add(flow.Arrow().down(_ARROW_LENGTH).label(label, loc="bottom", fontsize=8.5, color="#555555"))


def choose_vectors(network: Network, scored: ScoredRows | None, seed: int) -> Codes:
    """Inputs to draw, from the data or at random. With no state, their answers differ if any do."""
    if scored:
        codes = scored.inputs
        if takes_recordings(network):  # A recording often begins in silence.
            codes = codes[codes.any(axis=1).argmax() :]
    elif network.is_spiking:
        codes = random_spikes(network, _VECTORS, seed)
    else:
        low, high = code_limits(network.frame_formats)
        codes = np.random.default_rng(seed).integers(low, high + 1, (32, len(low)))
    rows = list(range(min(len(codes), _VECTORS)))
    if not network.has_state:
        answers = scored.answers if scored else Model(network)(codes)
        _, first_of_each = np.unique(answers, axis=0, return_index=True)
        rows = list(dict.fromkeys([*sorted(first_of_each.tolist()), *rows]))
    return codes.take(np.resize(rows, _VECTORS), axis=0).astype(np.int64)


def timing_section(core: Core, codes: Codes, trace: TimingTrace) -> Section:
    """The waveforms of the vectors `codes`, and a table of their cycles and answers."""
    network = core.network
    columns = _columns(core, trace)
    transfers = _transfers(core, trace)
    diagram = timing_diagram(wavejson(core, trace, columns))
    text = f"{_VECTORS} vectors through the Verilog, as the simulator recorded them."
    caption = "Each vector and its answer share a colour. Data is in hex, or else named by vector and beat."
    if network.hop > 1:
        text += f" Here a vector is all {network.hop:,} that make one answer."
    if isinstance(core.input_beats, Events):
        caption += " An event shows the index of its element, and | is the marker that ends a step."
    if core.clocked:
        text += " A beat moves at the end of a cycle in which valid and ready are both high."
        text += f" The receiver makes the last answer wait {STALL} cycles."
        if None in columns:
            caption += " A break stands for cycles that are left out."

    def values(row: Sequence[int], formats: Sequence[Format]) -> str:
        return listed([f"{value:.6g}" for value in to_values(row, formats)], 6)

    rows = []
    for vector, expected in enumerate(Model(network)(codes).tolist()):
        answer = trace.answers[vector] if vector < len(trace.answers) else None
        shown = "none" if answer is None else values(answer, network.output_formats)
        if network.classes and answer and answer[0] < len(network.classes):
            shown += f" ({network.classes[answer[0]]})"
        cycles = [_cycle_range(side.cycles_of(vector)) for side in transfers]
        model = "the same" if answer == expected else f"differs: {values(expected, network.output_formats)}"
        if isinstance(core.input_beats, Events) or takes_recordings(network):
            inputs = counted(int(np.count_nonzero(codes[vector])), "event")
        else:
            inputs = values(codes[vector], network.frame_formats)
        rows.append([_VECTOR_NAMES[vector], *cycles, inputs, shown, model])
    grid = Grid(["Vector", "Cycle in", "Cycle out", "Inputs", "The hardware's answer", "The model's"], rows)
    return Section("Timing", text, [Picture(diagram, "Timing diagram", caption, wide=True)], [grid])


@dataclass(frozen=True)
class _Transfers:
    """The beats of one port: the cycles in which they `moved`, their bits, and the `steps` per vector."""

    layout: Beats | Events
    steps: int
    moved: list[int]
    words: list[int]

    @cached_property
    def firsts(self) -> list[int]:
        """The index of each vector's first beat, and then of the beat after the last whole vector."""
        if isinstance(self.layout, Beats):
            return list(range(0, len(self.words) + 1, self.steps * self.layout.count))
        ends = [index + 1 for index, word in enumerate(self.words) if word >> self.layout.width - 1]
        return [0, *ends[self.steps - 1 :: self.steps]]

    def cycles_of(self, vector: int) -> list[int]:
        """The cycles in which the beats of a vector moved."""
        bounds = [*self.firsts, len(self.words)][vector : vector + 2]
        return self.moved[slice(*bounds)] if len(bounds) == 2 else []

    def state_of(self, transfer: int) -> tuple[str, str]:
        """The WaveJSON character and the label of a beat."""
        vector = min(bisect_right(self.firsts, transfer), _VECTORS) - 1
        word = self.words[transfer]
        if isinstance(self.layout, Events):
            element, _ = unpack_event(word, self.layout)
            label = {None: "?", self.layout.tensor.size: "|"}.get(element, str(element))
        elif self.steps * self.layout.count > 1:
            label = f"{_VECTOR_NAMES[vector]}{transfer - self.firsts[vector]}"
        elif self.layout.width > _MAX_HEX_BITS:
            label = _VECTOR_NAMES[vector]
        else:
            label = f"{word:x}"
        return _VECTOR_COLOURS[vector], label


def _transfers(core: Core, trace: TimingTrace) -> tuple[_Transfers, _Transfers]:
    """Those of the input and of the output."""
    inputs = _Transfers(
        core.input_beats, core.frame_beats // core.input_beats.count, trace.entered, trace.i_data
    )
    return inputs, _Transfers(core.output_beats, 1, trace.left, trace.o_data)


def _cycle_range(cycles: list[int]) -> str:
    if not cycles:
        return "never"
    return f"{cycles[0]:,}" if len(cycles) == 1 else f"{cycles[0]:,} to {cycles[-1]:,}"


def _columns(core: Core, trace: TimingTrace) -> Columns:
    """Every cycle if they are few, and else those about each vector's and answer's first and last beat."""
    end = min(max([*trace.entered, *trace.left], default=0) + 2, len(trace.levels["rst"]))
    if end <= _MAX_COLUMNS:
        return list(range(end) if core.clocked else range(1, end - 1))
    kept = {0}
    inputs, outputs = _transfers(core, trace)
    last_answer = outputs.cycles_of(_VECTORS - 1)
    if last_answer and last_answer[0] > STALL:
        kept.add(last_answer[0] - STALL)
    for side, vector in product((inputs, outputs), range(_VECTORS)):
        cycles = side.cycles_of(vector)
        kept.update(cycles[:1], cycles[-1:])
    # A break carries on the levels before it, so the cycle after each of these is shown too.
    kept |= {cycle + 1 for cycle in kept}
    kept |= {cycle + 1 for cycle in kept if cycle + 2 in kept}  # A break of one cycle saves nothing.
    columns: Columns = []
    for cycle in sorted(cycle for cycle in kept if cycle < end):
        if cycle and cycle - 1 not in kept:
            columns.append(None)
        columns.append(cycle)
    return columns


def wavejson(core: Core, trace: TimingTrace, columns: Columns) -> dict[str, Any]:
    """The ports' signals in these cycles, in WaveDrom's WaveJSON."""
    cycles: list[str] = []
    for cycle in columns:
        is_crowded = bool(cycles) and len(cycles[-1]) > _MAX_DIGITS
        cycles.append("" if cycle is None or is_crowded else str(cycle))
    signals: list[dict[str, Any]] = [{"name": "cycle", "data": cycles}]
    if core.clocked:
        signals.append({"name": "clk", "wave": _wave(columns, lambda _: ("p", ""))["wave"]})
        signals.append({"name": "rst", **_bit_wave(columns, trace.levels["rst"])})
    for side, port, transfers in zip("io", (core.i, core.o), _transfers(core, trace), strict=True):
        valid = trace.levels[f"{side}_valid"]
        if core.clocked:
            signals.append({"name": port.valid.name, **_bit_wave(columns, valid)})
            signals.append({"name": port.ready.name, **_bit_wave(columns, trace.levels[f"{side}_ready"])})
        signals.append({"name": port.payload.name, **_bus_wave(columns, valid, transfers)})
    return {"signal": signals, "config": {"hscale": 0.7}}


def _wave(columns: Columns, state_at: Callable[[int], tuple[str, str]]) -> dict[str, Any]:
    """One signal. `state_at` gives its WaveJSON character in a cycle, and any label."""
    wave = ""
    data = []
    character = None
    label = ""
    for cycle in columns:
        if cycle is None:
            wave += "." if label else "|"  # A break would hide a label.
        elif state_at(cycle) == (character, label):
            wave += "."
        else:
            character, label = state_at(cycle)
            wave += character
            if label:
                data.append(label)
    return {"wave": wave, "data": data}


def _bit_wave(columns: Columns, levels: NDArray[np.bool_]) -> dict[str, Any]:
    return _wave(columns, lambda cycle: (str(int(levels[cycle])), ""))


def _bus_wave(columns: Columns, valid: NDArray[np.bool_], transfers: _Transfers) -> dict[str, Any]:
    def state_at(cycle: int) -> tuple[str, str]:
        transfer = bisect_left(transfers.moved, cycle)
        if cycle == 0 or not valid[cycle] or transfer >= min(len(transfers.moved), len(transfers.words)):
            return "x", ""
        return transfers.state_of(transfer)

    return _wave(columns, state_at)
