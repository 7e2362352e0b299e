"""One lane of a run as a VCD file."""

import io

import numpy as np
from vcd import VCDWriter

from hwnn.verify import bench
from hwnn.verify.diagnosis import Probes
from hwnn.verify.native import from_limbs
from hwnn.verify.rounds import Round
from hwnn.verify.subject import Subject

MAX_CYCLES = 1000
# A cycle starts at this many nanoseconds times its number.
PERIOD = 10
_CYCLES_AFTER_FAULT = 8


def waveform(subject: Subject, played: Round, probes: Probes) -> str:
    """The ports and the neurons' wires up to just after the fault, or from the start if there is none."""
    lane, last = (
        (played.fault.lane, played.fault.cycle + _CYCLES_AFTER_FAULT) if played.fault else (0, MAX_CYCLES)
    )
    trace = played.trace
    script, flags = trace.script[lane, :last], trace.flags[lane, :last]
    vectors = np.split(played.inputs, len(trace.script))[lane]
    i_valid, i_ready = flags & bench.I_VALID != 0, flags & bench.I_READY != 0
    entering = i_valid & i_ready & (script & bench.RESET == 0)
    offered = vectors.take(np.cumsum(entering) - entering, axis=0, mode="clip")
    shown = slice(max(len(script) - MAX_CYCLES, 0), len(script))
    handshake, data = (flags[shown] & each != 0 for each in (bench.UNKNOWN_HANDSHAKE, bench.UNKNOWN_DATA))

    i_data = from_limbs(np.where(i_valid[:, None], offered, ~offered)[shown]) & (1 << subject.input_width) - 1
    signals = {
        "i_data": (subject.input_width, i_data),
        "o_data": (subject.output_width, np.where(data, "x", from_limbs(trace.o_data[lane, shown]))),
    }
    if subject.clocked:
        levels = {"rst": script & bench.RESET, "o_ready": script & bench.READY}
        signals |= {name: (1, (bits[shown] != 0).astype(object)) for name, bits in levels.items()}
        levels = {"i_valid": i_valid, "i_ready": i_ready, "o_valid": flags & bench.O_VALID}
        signals |= {
            name: (1, np.where(handshake, "x", (bits[shown] != 0).astype(object)))
            for name, bits in levels.items()
        }
    for (layer, neuron), bits in probes.replay(script, vectors).items():
        width = subject.network.formats[layer + 1][neuron].width
        signals[f"layer{layer}_neuron{neuron}"] = width, from_limbs(bits[shown])

    text, scope = io.StringIO(), subject.network.name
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
