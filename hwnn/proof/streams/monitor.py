"""A monitor at a core's ports, which counts samples and answers and says when a rule is broken."""

from hwnn.hdl import Core
from hwnn.hdl.marks import Role
from hwnn.proof.streams.bdd import Bdd, Word
from hwnn.proof.streams.control import ControlLogic
from hwnn.proof.streams.graph import StreamPorts
from hwnn.proof.streams.variable_order import VariableInfo
from hwnn.verify.ports.protocols import INTERFACES


def streams_of(core: Core) -> tuple[StreamPorts, StreamPorts]:
    """Return the ports of a core's input stream and of its output stream."""
    protocol = INTERFACES[core.architecture.interface]
    fields = [field for field in StreamPorts._fields if f"i_{field}" in protocol.required]
    inputs = StreamPorts(*(protocol.port_name(f"i_{field}") for field in fields))
    outputs = StreamPorts(*(protocol.port_name(f"o_{field}") for field in fields))
    return inputs, outputs


class StreamMonitor:
    """Adds the monitor's registers to the machine of `control`. Nothing is assumed of the source or the sink.

    Attributes
    ----------
    outputs : StreamPorts
    signals : dict
        The handshake ports of both streams, by name.
    owed : list of Bdd
        The whole samples that went in, less the whole answers that came out, in `bits` bits.
    owes, overflows : Bdd
        Whether that count is not zero, and whether it is about to overflow.
    reset, input_ready, output_valid : Bdd
        The core's ports.
    is_eager : Bdd
        The source offers a beat, the sink is ready, and the weight port is idle.
    beat_accepted, sample_accepted, answer_taken : Bdd
        A beat enters; a sample's last beat enters; an answer's last beat leaves.
    packet_refused : Bdd
        A packet of the wrong length ends. It is owed no answer.
    wrong_last, withdraws, alters : Bdd
        The faults: TLAST is on the wrong beat; valid has fallen in a stall; the answer may change in one.
    """

    def __init__(self, control: ControlLogic, core: Core, bits: int) -> None:
        self.control = control
        machine = control.machine
        inputs, outputs = streams_of(core)
        self.outputs = outputs
        self.reset = control.port("rst")
        self.signals = {name: control.port(name) for name in (*inputs[1:], *outputs[1:]) if name}
        input_valid = self.signals[inputs.valid]
        self.input_ready = self.signals[inputs.ready]
        self.output_valid = self.signals[outputs.valid]
        output_ready = self.signals[outputs.ready]
        requests = {name for name in control.graph.inputs if name.endswith("valid")} - {inputs.valid}
        self.is_eager = input_valid & output_ready & ~machine.any(map(control.port, sorted(requests)))

        self.beat_accepted = input_valid & self.input_ready
        input_last = self.signals.get(inputs.last)
        completes = self._count_beats("beats_in", core.input_beats.count, self.beat_accepted, input_last)
        packet_ends = self.beat_accepted & (completes if input_last is None else input_last)
        self.sample_accepted = packet_ends & completes
        self.packet_refused = packet_ends & ~completes

        beat_taken = self.output_valid & output_ready
        is_final = self._count_beats("beats_out", core.output_beats.count, beat_taken, None)
        self.answer_taken = beat_taken & is_final
        self.wrong_last = self.output_valid & (is_final ^ self.signals.get(outputs.last, is_final))

        self.owed = machine.word(VariableInfo.of("owed", Role.VECTOR_COUNT, Role.OCCUPANCY), bits)
        self.owes = machine.any(self.owed)
        self.overflows = machine.all(self.owed) & self.sample_accepted
        self.set_next(
            self.owed, machine.up_down(self.owed, self.sample_accepted, self.answer_taken & self.owes)
        )

        stalls = self.output_valid & ~output_ready
        stalled = machine.register(VariableInfo.of("stalled", Role.CONTENTS), 0)
        self.set_next([stalled], [stalls])
        payload = [net for name in (outputs.data, outputs.last) if name for net in control.graph.port(name)]
        self.withdraws = stalled & ~self.output_valid
        self.alters = stalls & control.changes(payload)

    def set_next(self, registers: Word, values: Word) -> None:
        """Give some of the monitor's `registers` their next `values`. A reset clears them."""
        self.control.machine.set_next(registers, [value & ~self.reset for value in values])

    def _count_beats(self, name: str, count: int, transfer: Bdd, last: Bdd | None) -> Bdd:
        """Add a beat counter, and return whether it is at a vector's final beat.

        In a packet that is too long, the counter stays one past that.
        """
        machine = self.control.machine
        highest = count - 1 if last is None else count
        beat = machine.word(VariableInfo.of(name, Role.BEAT), highest.bit_length())
        is_final = machine.equals(beat, count - 1)
        following = machine.up_down(beat, transfer & ~machine.equals(beat, count), machine.false)
        restarts = transfer & (is_final if last is None else last)
        self.set_next(beat, [bit & ~restarts for bit in following])
        return is_final
