"""One lane of a run as a VCD file."""

import io
from typing import Any

import numpy as np
from vcd import VCDWriter

from hwnn.verify import bench
from hwnn.verify.bench import Stimulus, Trace
from hwnn.verify.diagnosis import replay
from hwnn.verify.native import from_limbs
from hwnn.verify.rounds import Round
from hwnn.verify.subject import Subject

Signals = dict[str, tuple[int, Any]]

MAX_CYCLES, _MAX_SLOW_CYCLES = 1000, 5000
# A cycle starts at this many nanoseconds times its number.
PERIOD = 10
_CYCLES_AFTER_FAULT = 8
# For the bench's own signals, where they stand beside ports of other names.
_BENCH_PREFIX = "hwnn_"


def waveform(subject: Subject, played: Round, seed: int) -> str:
    """The ports and the neurons' wires up to just after the fault, or from the start if there is none."""
    contract, fault = subject.contract, played.fault
    # A slow design's waveform covers a few whole vectors, if that is not too many cycles.
    most = min(max(MAX_CYCLES, played.rules.patience * (contract.pace > 1)), _MAX_SLOW_CYCLES)
    loading = played.load.cycles if played.load else 0
    lane, last = (fault.lane, fault.cycle + _CYCLES_AFTER_FAULT) if fault else (0, loading + most)
    stimulus = played.stimulus.lane(lane, last)
    shown = slice(max(stimulus.script.size - most, 0), stimulus.script.size)
    wires = {
        f"layer{layer}_neuron{neuron}": (subject.network.formats[layer + 1][neuron].width, path)
        for (layer, neuron), path in subject.probes().items()
    }
    signals = {}
    if contract.is_plain:
        signals = _recorded_ports(subject, played.trace, lane, stimulus, shown)
    if not (contract.is_plain and subject.wiring.is_direct):
        signals = {f"{_BENCH_PREFIX}{name}": values for name, values in signals.items()}
        wires = _own_ports(subject) | wires
    replayed = replay(subject, stimulus, [path for _, path in wires.values()], most, seed) if wires else {}
    signals |= {
        name: (width, from_limbs(replayed[path])) for name, (width, path) in wires.items() if replayed
    }
    return _text(subject.network.name, signals, shown)


def _own_ports(subject: Subject) -> dict[str, tuple[int, str]]:
    """The width of each port but the clock, and its path in the bench."""
    clocks = {bit.port for bit in subject.wiring.bits("clk")}
    return {
        name: (port.width, subject.scope + name)
        for name, port in subject.wiring.ports.items()
        if name not in clocks and name != "clk"
    }


def _recorded_ports(subject: Subject, trace: Trace, lane: int, stimulus: Stimulus, shown: slice) -> Signals:
    """As the simulator that ran them saw them, X included."""
    inputs, outputs = subject.contract.inputs.width, subject.contract.outputs.width
    script, flags = stimulus.script[0], trace.flags[lane, : shown.stop]
    i_valid, i_ready = flags & bench.I_VALID != 0, flags & bench.I_READY != 0
    entering = i_valid & i_ready & (script & bench.RESET == 0)
    offered = stimulus.vectors[0].take((np.cumsum(entering) - entering)[shown], axis=0, mode="clip")
    unknown = flags[shown] & (bench.UNKNOWN | bench.O_VALID)
    handshake, data = unknown == bench.UNKNOWN, unknown > bench.UNKNOWN
    i_data = from_limbs(np.where(i_valid[shown, None], offered, ~offered)) & (1 << inputs) - 1
    o_data = from_limbs(trace.data(lane * trace.script.shape[1] + np.arange(shown.start, shown.stop)))
    o_data &= (1 << outputs) - 1
    signals = {"i_data": (inputs, i_data), "o_data": (outputs, np.where(data, "x", o_data))}
    if subject.clocked:
        levels = {"rst": script & bench.RESET, "o_ready": script & bench.READY}
        signals |= {name: (1, (bits[shown] != 0).astype(object)) for name, bits in levels.items()}
        levels = {"i_valid": i_valid, "i_ready": i_ready, "o_valid": flags & bench.O_VALID}
        signals |= {
            name: (1, np.where(handshake, "x", (bits[shown] != 0).astype(object)))
            for name, bits in levels.items()
        }
    return signals


def _text(scope: str, signals: Signals, shown: slice) -> str:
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
