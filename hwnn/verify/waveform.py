"""Waveforms: one lane of a run as a VCD file, and a few vectors as a trace for a timing diagram."""

import io
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from vcd import VCDWriter

from hwnn.spec import Events
from hwnn.verify.bench import I_READY, I_VALID, O_VALID, READY, RESET, UNKNOWN, Cycles, Stimulus, Trace
from hwnn.verify.diagnosis import replay
from hwnn.verify.driver import Round
from hwnn.verify.monitors import find_monitors
from hwnn.verify.packing import from_limbs, pack_beats, pack_events, unpack_beats
from hwnn.verify.simulators import Simulator
from hwnn.verify.spiking_driver import draining_rules
from hwnn.verify.stimulus.stall_patterns import smooth_script
from hwnn.verify.testbench import Testbench
from hwnn.verify.weight_port import WeightPortDriver

# The width of each signal, and its value in each cycle.
Signals = dict[str, tuple[int, Any]]

MAX_CYCLES = 1000
_MAX_SLOW_CYCLES = 5000
# A cycle starts at this many nanoseconds times its number.
PERIOD = 10
_CYCLES_AFTER_FAULT = 8
# For the testbench's own signals, where they stand beside ports of other names.
_BENCH_PREFIX = "hwnn_"
# The cycles for which a timing diagram's last answer meets back-pressure.
STALL = 2


@dataclass(frozen=True)
class TimingTrace:
    """What the ports did, by cycle from a reset.

    Attributes
    ----------
    levels : dict of str to array
        The one-bit signals.
    entered, left : list of int
        The cycles in which input and output beats moved.
    i_data, o_data : list of int
        The bits of those beats.
    answers : list
        The output codes of each answer that left whole.
    """

    levels: dict[str, NDArray[np.bool_]]
    entered: list[int]
    left: list[int]
    i_data: list[int]
    o_data: list[int]
    answers: list[list[int]]


def record_timing(simulator: Simulator, codes: NDArray[np.int64]) -> TimingTrace:
    """Send each row of `codes` as soon as it can go. The last answer has to wait `STALL` cycles."""
    testbench = simulator.testbench
    interface = testbench.interface
    steps = codes.reshape(len(codes) * interface.hop, -1)
    if isinstance(interface.inputs, Events):
        vectors = pack_events(codes, interface.inputs, interface.frame_beats)
        counts = np.count_nonzero(codes, axis=1) + interface.hop
        beats_in = vectors[np.arange(interface.frame_beats) < counts[:, None]]
    else:
        vectors = pack_beats(steps, interface.inputs, interface.input_limbs)
        beats_in = vectors.reshape(-1, interface.input_limbs)
    cycles = (testbench.latency or 0) + (len(codes) + 1) * interface.pace + STALL + 4
    script = smooth_script(1, 2 if interface.event_driven else cycles)
    patience = 0
    if interface.event_driven:
        patience = draining_rules(testbench).patience
    load = None
    if interface.weights and interface.weights.volatile:
        driver = WeightPortDriver(simulator, 0)
        driver.measure()
        load = driver.first_load()

    def play(script: Cycles) -> tuple[Cycles, TimingTrace, list[int]]:
        """Return the script as it ran, what it did, and the index of each answer's first beat."""
        stimulus = Stimulus(script, vectors.reshape(1, len(codes), -1), patience=patience)
        stimulus = load.before(stimulus) if load else stimulus
        loading = stimulus.script.size - script.size
        trace = simulator.play(stimulus, np.random.default_rng(0))
        script = trace.script[:, loading:]
        flags = trace.flags[0, loading:]
        reset = script[0] & RESET != 0
        levels = {"rst": reset, "i_valid": flags & I_VALID != 0, "i_ready": flags & I_READY != 0}
        levels |= {"o_valid": flags & O_VALID != 0, "o_ready": script[0] & READY != 0}
        left = np.flatnonzero(levels["o_valid"] & levels["o_ready"] & ~reset)
        left = left[: len(codes) * interface.outputs.count]
        shown = trace.data(left + loading)
        words = [bits % (1 << interface.outputs.width) for bits in from_limbs(shown)]
        starts = list(range(0, len(left) + 1, interface.outputs.count))
        if interface.marker is not None:
            starts = [0, *(index + 1 for index, word in enumerate(words) if word >> interface.marker)]
        answers = [unpack_beats(shown[start:stop], interface.outputs) for start, stop in pairwise(starts)]
        entered = np.flatnonzero(levels["i_valid"] & levels["i_ready"] & ~reset).tolist()
        timing = TimingTrace(levels, entered, left.tolist(), list(from_limbs(beats_in)), words, answers)
        return script, timing, starts[:-1]

    script, timing, starts = play(script)
    if testbench.clocked and len(starts) == len(codes):
        script = np.pad(script, ((0, 0), (0, STALL if patience else 0)), "edge")
        script[0, timing.left[starts[-1]] :][:STALL] ^= READY
        _, timing, _ = play(script)
    return timing


def waveform(testbench: Testbench, played: Round, seed: int) -> str:
    """Return a VCD of the ports and the neurons' wires, up to just after any fault or else from the start."""
    interface = testbench.interface
    fault = played.fault
    max_cycles = MAX_CYCLES
    if interface.pace > 1:  # A slow design's waveform covers a few whole vectors, if that is not too long.
        max_cycles = min(max(MAX_CYCLES, played.rules.timeout), _MAX_SLOW_CYCLES)
    loading = played.load.cycles if played.load else 0
    lane = fault.lane if fault else 0
    last = fault.cycle + _CYCLES_AFTER_FAULT if fault else loading + max_cycles
    stimulus = played.stimulus.lane(lane, last)
    shown = slice(max(stimulus.script.size - max_cycles, 0), stimulus.script.size)
    wires = {
        f"layer{layer}_neuron{neuron}": (testbench.network.formats[layer + 1][neuron].width, path)
        for (layer, neuron), path in testbench.probes().items()
    }
    monitored = {path for monitor in find_monitors(testbench) for path in monitor.paths}
    wires |= {name: (width, path) for name, (width, path) in testbench.wires.items() if path in monitored}
    signals = {}
    if interface.is_plain:
        signals = _recorded_ports(testbench, played.trace, lane, stimulus, shown)
    if not (interface.is_plain and testbench.wiring.is_direct):
        signals = {f"{_BENCH_PREFIX}{name}": values for name, values in signals.items()}
        wires = _own_ports(testbench) | wires
    paths = [path for _, path in wires.values()]
    replayed = replay(testbench, stimulus, paths, max_cycles, seed) if paths else {}
    if replayed:
        signals |= {name: (width, from_limbs(replayed[path])) for name, (width, path) in wires.items()}
    return _vcd_text(testbench.network.name, signals, shown)


def _own_ports(testbench: Testbench) -> dict[str, tuple[int, str]]:
    """The width of each port but the clock, and its path in the testbench."""
    clocks = {bit.port for bit in testbench.wiring.bits("clk")}
    return {
        name: (port.width, testbench.scope + name)
        for name, port in testbench.wiring.ports.items()
        if name not in clocks and name != "clk"
    }


def _recorded_ports(
    testbench: Testbench, trace: Trace, lane: int, stimulus: Stimulus, shown: slice
) -> Signals:
    """The testbench's signals in the `shown` cycles, as the chosen simulator recorded them, with any X."""
    inputs = testbench.interface.inputs.width
    outputs = testbench.interface.outputs.width
    script = stimulus.script[0]
    flags = trace.flags[lane, : shown.stop]
    i_valid = flags & I_VALID != 0
    i_ready = flags & I_READY != 0
    entering = i_valid & i_ready & (script & RESET == 0)
    offered = stimulus.vectors[0].take((np.cumsum(entering) - entering)[shown], axis=0, mode="clip")
    unknown = flags[shown] & (UNKNOWN | O_VALID)
    is_handshake_unknown = unknown == UNKNOWN
    is_data_unknown = unknown > UNKNOWN
    i_data = from_limbs(np.where(i_valid[shown, None], offered, ~offered)) & ((1 << inputs) - 1)
    o_data = from_limbs(trace.data(lane * trace.script.shape[1] + np.arange(shown.start, shown.stop)))
    o_data &= (1 << outputs) - 1
    signals = {"i_data": (inputs, i_data), "o_data": (outputs, np.where(is_data_unknown, "x", o_data))}
    if testbench.clocked:
        levels = {"rst": script & RESET, "o_ready": script & READY}
        signals |= {name: (1, (bits[shown] != 0).astype(object)) for name, bits in levels.items()}
        levels = {"i_valid": i_valid, "i_ready": i_ready, "o_valid": flags & O_VALID}
        signals |= {
            name: (1, np.where(is_handshake_unknown, "x", (bits[shown] != 0).astype(object)))
            for name, bits in levels.items()
        }
    return signals


def _vcd_text(scope: str, signals: Signals, shown: slice) -> str:
    text = io.StringIO()
    with VCDWriter(text, timescale="1 ns", date="", init_timestamp=shown.start * PERIOD) as writer:
        clock = writer.register_var(scope, "clk", "wire", 1)
        wires = [
            (writer.register_var(scope, name, "wire", width), values)
            for name, (width, values) in signals.items()
        ]
        for index, time in enumerate(range(shown.start * PERIOD, shown.stop * PERIOD, PERIOD)):
            writer.change(clock, time, 1)
            for wire, values in wires:
                writer.change(wire, time, values[index])
            writer.change(clock, time + PERIOD // 2, 0)
    return text.getvalue()
