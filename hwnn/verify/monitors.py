"""Comparing spiking neurons with the model in every time step, through a core's monitor wires.

An answer such as a class hides most faults, and a potential hides none. The wires of layer L are named
`layerL_monitor_NAME`. An event-driven core shows one neuron at a time, and a parallel one a whole step.

A neuron's step is kept as one code: from the lowest bit, a 1, its spike, and the bits of its potential. So 0
is a neuron that was not shown, which is right if it did not spike.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.spec import Events, Lif, Network
from hwnn.verify.bench import RESET, Cycles, MonitoredSteps, Stimulus, Trace
from hwnn.verify.neuron_states import NeuronStates, neuron_states
from hwnn.verify.packing import Limbs, fields
from hwnn.verify.scoreboard import Fault, History
from hwnn.verify.testbench import Testbench

_SHOWN = 1
_SPIKE = 2
_POTENTIAL_SHIFT = 2


@dataclass(frozen=True)
class Monitor:
    """The wires that show the `neurons` of `layer`. `wires` has their paths, by the last word of the name."""

    layer: int
    neurons: Lif
    outputs: Events
    wires: Mapping[str, str]

    @property
    def paths(self) -> list[str]:
        return list(self.wires.values())


def find_monitors(testbench: Testbench) -> list[Monitor]:
    """Return the monitor of each layer for which the DUT has all the wires, in the right widths."""
    network = testbench.network
    found = []
    for index, layer in enumerate(network.layers):
        if not isinstance(layer, Lif):
            continue
        outputs = Events(network.tensors[index + 1])
        bits = layer.potential_q.width
        serial = {"valid": 1, "end": 1, "address": max(outputs.address_bits, 1), "potential": bits}
        parallel = {"valid": 1, "potentials": bits * outputs.tensor.size}
        if layer.fires:
            serial["output"] = 1
            parallel["outputs"] = outputs.tensor.size
        for widths in serial, parallel:
            wires = {name: testbench.wires.get(f"layer{index}_monitor_{name}", (0, "")) for name in widths}
            if all(wires[name][0] == width for name, width in widths.items()):
                paths = {name: path for name, (_, path) in wires.items()}
                found.append(Monitor(index, layer, outputs, paths))
    return found


class MonitorRecord:
    """Gathers what a monitor shows in the run of a `stimulus`, on a DUT for `network`."""

    def __init__(self, monitor: Monitor, network: Network, stimulus: Stimulus) -> None:
        lanes, frames, _ = stimulus.vectors.shape
        resets = int(np.count_nonzero(stimulus.script & RESET, axis=1).max())
        # A DUT that runs away could show steps until the memory is full. No right one shows more than these.
        self._max_rows = (frames + resets) * network.vector_counts[monitor.layer] + resets
        self.layer = monitor.layer
        self._monitor = monitor
        self._size = monitor.outputs.tensor.size
        self._bits = monitor.neurons.potential_q.width
        # A last column takes any address that no neuron has.
        self._columns = np.full(2 << monitor.outputs.address_bits, self._size)
        self._columns[monitor.outputs.addresses] = np.arange(self._size)
        self._codes = np.zeros((lanes, 1, self._size + 1), _code_type(monitor.neurons))
        self._rows = np.zeros(lanes, np.int32)
        self._ends: list[NDArray[np.intp]] = []

    def add(self, script: Cycles, start: int, signals: Mapping[str, Limbs]) -> None:
        """Add the `signals` of the cycles of `script`, of which the first is cycle `start`."""
        wires = {name: signals[path] for name, path in self._monitor.wires.items()}
        lanes = len(script)
        resets = script.T & RESET != 0
        valid = (wires["valid"][..., 0] != 0) & ~resets
        is_serial = "end" in wires
        ends = valid & (wires["end"][..., 0] != 0) if is_serial else valid
        if self._rows.max() + script.shape[1] > self._max_rows:
            valid = valid & (np.cumsum(ends, axis=0) + self._rows <= self._max_rows)
            ends = ends & valid
        closes = ends | resets
        cycle, lane = np.divmod(np.flatnonzero(closes), lanes)
        self._ends.append(np.array([lane, start + cycle, resets[cycle, lane]]))
        rows = np.cumsum(closes, axis=0, dtype=np.int32) + self._rows
        self._rows = rows[-1]
        if self._rows.max() >= self._codes.shape[1]:
            grown = np.zeros((lanes, 2 * self._rows.max(), self._size + 1), self._codes.dtype)
            grown[:, : self._codes.shape[1]] = self._codes
            self._codes = grown

        cycle, lane = np.divmod(np.flatnonzero(valid & ~ends if is_serial else valid), lanes)
        count = 1 if is_serial else self._size
        suffix = "" if is_serial else "s"
        potentials = fields(wires[f"potential{suffix}"][cycle, lane], self._bits, count)
        codes = potentials << _POTENTIAL_SHIFT | _SHOWN
        if self._monitor.neurons.fires:
            codes |= fields(wires[f"output{suffix}"][cycle, lane], 1, count) * _SPIKE
        if is_serial:
            columns = self._columns[wires["address"][cycle, lane, 0]]
            self._codes[lane, rows[cycle, lane], columns] = codes[:, 0]
        else:
            self._codes[lane, rows[cycle, lane] - 1, :-1] = codes

    def steps(self) -> list[MonitoredSteps]:
        """Return the steps of each lane that have ended."""
        lanes, cycles, is_cut = np.hstack(self._ends)
        order = np.argsort(lanes, kind="stable")
        by_lane = np.split(order, np.cumsum(self._rows[:-1]))
        return [
            MonitoredSteps(codes[: len(own), :-1], cycles[own], is_cut[own] != 0)
            for codes, own in zip(self._codes, by_lane, strict=True)
        ]


class _Segment(NamedTuple):
    """The time from one reset of a `lane` to the next.

    Its `frames` are rows of a history's codes. `steps` has, by layer, the rows that were monitored.
    """

    lane: int
    frames: range
    key: int
    steps: dict[int, range]


def first_wrong_update(trace: Trace, history: History) -> Fault | None:
    """Return the earliest step in which a monitored neuron differs from the model, if any does."""
    network = history.network
    # Segments of about one length, under the same weights, go through the model together.
    groups: dict[tuple[int, int], list[_Segment]] = {}
    for segment in _segments(trace, history, network):
        groups.setdefault((segment.key, len(segment.frames).bit_length()), []).append(segment)
    faults = []
    for (key, _), segments in groups.items():
        longest = max(len(segment.frames) for segment in segments)
        rows = np.array([segment.frames.start for segment in segments])[:, None] + np.arange(longest)
        states = neuron_states(history.model_of(key), history.codes[rows.clip(max=len(history.codes) - 1)])
        for number, segment in enumerate(segments):
            for layer, steps in segment.steps.items():
                potentials, spikes = states[layer]
                expected = NeuronStates(potentials[number, : len(steps)], spikes[number, : len(steps)])
                faults.append(
                    _compare(network, layer, segment, trace.monitored[layer][segment.lane], expected)
                )
    return min(filter(None, faults), key=lambda fault: fault.cycle, default=None)


def missing_steps(trace: Trace, history: History, answered: NDArray[np.intp]) -> Fault | None:
    """Return a fault if a monitor that ends some steps ends too few for the frames that were `answered`."""
    lanes = len(trace.script)
    answers = np.bincount(answered // (len(history.codes) // lanes), minlength=lanes)
    for layer, shown in trace.monitored.items():
        steps = history.network.vector_counts[layer]
        ended = [np.count_nonzero(~each.is_cut) for each in shown]
        for lane in range(lanes if any(ended) else 0):
            # A monitor may lag behind the answer that precedes each reset, and behind the last.
            lagging = np.count_nonzero(shown[lane].is_cut)
            if ended[lane] < (answers[lane] - lagging) * steps:
                detail = (
                    f"the monitor of layer {layer} ended only {ended[lane]:,} of {answers[lane] * steps:,} "
                    "steps; correct its wires, or remove them"
                )
                return Fault("neuron", lane, trace.last_cycle, None, detail=detail)
    return None


def _segments(trace: Trace, history: History, network: Network) -> Iterator[_Segment]:
    """Each segment that shows any step. One ends early where the weights change, or may have."""
    per_lane = len(history.codes) // len(trace.script)
    keys = history.vector_keys
    for lane, entering in enumerate(trace.entries()):
        resets = np.flatnonzero(trace.script[lane] & RESET)
        entered = np.flatnonzero(entering)
        firsts = lane * per_lane + np.append(np.searchsorted(entered, resets), len(entered))
        bounds = {
            layer: np.append(np.flatnonzero(lanes[lane].is_cut), len(lanes[lane].is_cut)).tolist()
            for layer, lanes in trace.monitored.items()
        }
        for number, (first, following) in enumerate(zip(firsts.tolist(), firsts[1:].tolist(), strict=False)):
            # The last frame may have been sent only in part.
            count = min(following + 1, (lane + 1) * per_lane) - first
            if keys is not None:
                count = int(np.count_nonzero(keys[first:following] == keys[first : first + 1]))
            steps = {
                layer: range(cuts[number] + 1, cuts[number + 1])[: count * network.vector_counts[layer]]
                for layer, cuts in bounds.items()
            }
            shown = max(-(-len(rows) // network.vector_counts[layer]) for layer, rows in steps.items())
            if shown:
                yield _Segment(
                    lane, range(first, first + shown), 0 if keys is None else int(keys[first]), steps
                )


def _compare(
    network: Network, index: int, segment: _Segment, shown: MonitoredSteps, states: NeuronStates
) -> Fault | None:
    """The first of a segment's steps in which layer `index` does not have these `states`."""
    layer = network.layers[index]
    assert isinstance(layer, Lif)
    rows = segment.steps[index]
    actual = shown.codes[rows.start : rows.stop]
    expected = states.potentials.astype(actual.dtype) & (1 << layer.potential_q.width) - 1
    expected <<= _POTENTIAL_SHIFT
    expected |= states.spikes * np.uint8(_SPIKE) | np.uint8(_SHOWN)
    is_wrong = (actual != expected) & ((actual != 0) | states.spikes)
    if not is_wrong.any():
        return None
    step, neuron = divmod(int(is_wrong.argmax()), actual.shape[1])
    vector = segment.frames.start + step // network.vector_counts[index]
    cycle = int(shown.cycles[rows[step]])
    problem = _difference(layer, int(actual[step, neuron]), int(expected[step, neuron]))
    step %= network.periods[index] or step + 1
    detail = f"in step {step}, layer {index}, neuron {neuron} {problem}"
    return Fault("neuron", segment.lane, cycle, vector, detail=detail, place=(index, neuron, step))


def _difference(layer: Lif, actual: int, expected: int) -> str:
    fmt = layer.potential_q

    def potential(code: int) -> str:
        value = ((code >> _POTENTIAL_SHIFT) - fmt.min_code) % (1 << fmt.width) + fmt.min_code
        return repr(value * fmt.step).removesuffix(".0")

    if not actual:
        return f"was not updated, but should spike at the potential {potential(expected)}"
    if (actual ^ expected) >> _POTENTIAL_SHIFT:
        return f"has the potential {potential(actual)}, expected {potential(expected)}"
    problem = "spikes, but should not," if actual & _SPIKE else "should spike, but does not,"
    return f"{problem} at the potential {potential(actual)}"


def _code_type(layer: Lif) -> np.dtype[Any]:
    return np.min_scalar_type((1 << layer.potential_q.width + _POTENTIAL_SHIFT) - 1)
