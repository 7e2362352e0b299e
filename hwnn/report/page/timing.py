"""A timing diagram of what the ports did in a simulation."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.hdl import Core
from hwnn.model import Model, to_values
from hwnn.report.diagrams import timing_diagram
from hwnn.report.page.parts import Grid, Picture, Section, listed
from hwnn.report.page.trial import Codes, Trial
from hwnn.spec import Beats, Format, Network, code_limits
from hwnn.verify.scene import STALL, Scene

# None of these letters is a hex digit, or X or Z.
_NAMES = "PQR"
VECTORS = len(_NAMES)
_MOST_COLUMNS, _MOST_HEX_BITS, _MOST_DIGITS = 22, 12, 3
# A vector's colour, as a state in WaveJSON.
_COLOURS = "345"


def choose_vectors(network: Network, trial: Trial | None, seed: int) -> Codes:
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


def timing_section(core: Core, codes: Codes, scene: Scene) -> Section:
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


def wavejson(core: Core, scene: Scene, columns: list[int | None]) -> dict[str, Any]:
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


def _columns(core: Core, scene: Scene) -> list[int | None]:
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
