"""An observer at a core's ports, which counts samples and answers."""

from typing import NamedTuple

from hwnn.hdl import Core
from hwnn.proof.streams.bdd import Bit, Word
from hwnn.proof.streams.control import Control
from hwnn.verify.ports.protocols import INTERFACES


class Ports(NamedTuple):
    """The names of one stream's ports. Only AXI has `last`."""

    data: str
    valid: str
    ready: str
    last: str = ""


def streams_of(core: Core) -> tuple[Ports, Ports]:
    protocol = INTERFACES[core.architecture.interface]
    inputs, outputs = (
        Ports(
            *(
                protocol.port_name(f"{side}_{name}")
                for name in Ports._fields
                if f"i_{name}" in protocol.required
            )
        )
        for side in "io"
    )
    return inputs, outputs


class Monitor:
    """`owed` counts the whole samples that went in, less the whole answers that came out, in `bits` bits.

    A packet of the wrong length is `refused`, and is owed nothing. Nothing is assumed of source or sink.
    """

    def __init__(self, control: Control, core: Core, bits: int) -> None:
        self.control, machine = control, control.machine
        inputs, outputs = streams_of(core)
        self.outputs, self.reset = outputs, control.port("rst")
        self.signals = {name: control.port(name) for name in (*inputs[1:], *outputs[1:]) if name}
        offers, self.takes = self.signals[inputs.valid], self.signals[inputs.ready]
        self.answers, drains = self.signals[outputs.valid], self.signals[outputs.ready]
        requests = {name for name in control.graph.inputs if name.endswith("valid")} - {inputs.valid}
        self.is_eager = offers & drains & ~machine.any(map(control.port, sorted(requests)))

        self.enters, leaves = offers & self.takes, self.answers & drains
        completes = self._beats(
            "beats_in", core.input_beats.count, self.enters, self.signals.get(inputs.last)
        )
        ends = self.enters & self.signals.get(inputs.last, completes)
        self.accepted, self.refused = ends & completes, ends & ~completes
        is_final = self._beats("beats_out", core.output_beats.count, leaves, None)
        self.answered = leaves & is_final
        self.misframes = self.answers & (is_final ^ self.signals.get(outputs.last, is_final))

        self.owed = machine.word("owed", bits)
        self.owes, self.overflows = machine.any(self.owed), machine.all(self.owed) & self.accepted
        self.load(self.owed, machine.count(self.owed, self.accepted, self.answered & self.owes))

        stalls, stalled = self.answers & ~drains, machine.register("stalled", 0)
        self.load([stalled], [stalls])
        shown = [net for name in (outputs.data, outputs.last) if name for net in control.graph.port(name)]
        self.withdraws, self.alters = stalled & ~self.answers, stalls & control.changes(shown)

    def load(self, registers: Word, values: Word) -> None:
        self.control.machine.load(registers, [value & ~self.reset for value in values])

    def _beats(self, name: str, count: int, moves: Bit, last: Bit | None) -> Bit:
        """Whether this is a vector's final beat. The count stays past that in a packet that is too long."""
        machine = self.control.machine
        position = machine.word(name, (count - (last is None)).bit_length())
        is_final = machine.equals(position, count - 1)
        following = machine.count(position, moves & ~machine.equals(position, count), machine.false)
        restarts = moves & (is_final if last is None else last)
        self.load(position, [bit & ~restarts for bit in following])
        return is_final
