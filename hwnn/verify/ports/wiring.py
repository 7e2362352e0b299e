"""The connections between one DUT's ports and the testbench's signals."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hwnn.verify.bench import MORE, Cycles
from hwnn.verify.ports.protocols import PortProtocol, Reset
from hwnn.verify.ports.signals import Bit, Bits, PortField, Ports, describe, listing, runs


class PortAssertion(NamedTuple):
    """An assertion on port bits that the scoreboard does not see. `violated` is a Verilog expression.

    One that `is_handshake` holds in every cycle, and any other while an answer is valid.
    """

    violated: str
    message: str
    is_handshake: bool = False


@dataclass(frozen=True)
class Wiring:
    """How a DUT is connected and driven.

    Attributes
    ----------
    protocol : PortProtocol
    reset : Reset
    ports : Ports
        All of the DUT's ports.
    fields : dict
        The port bits of each signal that the DUT has. The fields of data lie end to end, and those of any
        other signal are copies of it.
    ties : dict
        The level of every other input bit.
    kept, kept_until_last : Bits
        The bits of TKEEP that must be high in every beat of an answer, and in all but its last.
    burst : bool
        Whether no idle cycle may fall within a vector.
    """

    protocol: PortProtocol
    reset: Reset
    ports: Ports
    fields: dict[str, tuple[PortField, ...]]
    ties: dict[Bit, int]
    kept: Bits = ()
    kept_until_last: Bits = ()
    burst: bool = False

    @property
    def clocked(self) -> bool:
        return "clk" in self.fields

    @property
    def disturbances(self) -> str:
        """What interrupts the flow of vectors, in words."""
        resets = "quiet resets" if self.reset.quiet else "resets"
        text = resets if self.reset.present else "power-up contents"
        if self.protocol.stalls:
            text = f"stalls and {text}"
        elif "i_valid" in self.fields:
            text = f"gaps and {text}"
        return f"{text}, but no gap within a vector" if self.burst else text

    def script(self, script: Cycles) -> Cycles:
        """Adapt a script for a stream with one-cycle resets to this DUT's handshake and reset."""
        if self.burst:
            script = script | np.uint8(MORE)
        return self.reset.script(self.protocol.script(script, self))

    def name(self, signal: str) -> str:
        """Return what the DUT calls a signal."""
        return self._named(self.bits(signal)) or signal

    def bits(self, signal: str) -> list[Bit]:
        """Return the bits of the DUT's ports that carry a signal, if any do."""
        return [bit for field in self.fields.get(signal, ()) for bit in field.bits]

    @cached_property
    def is_direct(self) -> bool:
        """Whether the DUT has the testbench's own signals as ports, bit for bit, and no others to drive."""
        for signal, fields in self.fields.items():
            port = self.ports.get(signal)
            if not port or port.width != sum(field.width for field in fields):
                return False
            if self.bits(signal) != [Bit(signal, position) for position in range(port.width)]:
                return False
        has_extras = bool(self.ties or self.fields.keys() & {"i_last", "o_last", "o_keep"})
        return not has_extras and self.protocol.stalls and self.reset == Reset()

    @cached_property
    def assertions(self) -> list[PortAssertion]:
        """The testbench records a bit for each of these above a beat, and the scoreboard expects 0."""
        found = []
        wide = [field for field in self.fields["o_data"] if len(field.bits) > field.width]
        if wide:
            upper = [bit for field in wide for bit in field.bits[field.width :]]
            violated = " | ".join(_is_not_extended(field) for field in wide)
            message = (
                f"{self._named(upper)} must extend the sign of a signed output, and otherwise be 0; "
                "if the design is right, widen the output's format or map only the bits that count"
            )
            found.append(PortAssertion(violated, message))
        for signal, condition in ("o_valid", "1'b1"), ("i_ready", "dut_i_valid"):
            bits = self.bits(signal)
            if len(bits) > 1:
                violated = f"{condition} & (|{expression(bits)}) & (~&{expression(bits)})"
                message = f"{self._named(bits)} must be high together"
                found.append(PortAssertion(violated, message, is_handshake=True))
        for kept, condition in (self.kept, "1'b1"), (self.kept_until_last, "~answer_ends"):
            if kept:
                message = f"{self._named(kept)} must be high, as those bytes hold the answer"
                found.append(PortAssertion(f"{condition} & (~&{expression(kept)})", message))
        return found

    def _named(self, bits: Sequence[Bit]) -> str:
        return listing(describe(bits, self.ports), most=4)


def wire(port: str) -> str:
    """Return the testbench's wire for a port. It is an escaped identifier, so any name will do."""
    return f"\\port_{port} "


def expression(bits: Sequence[Bit]) -> str:
    """Return Verilog for bits of the DUT's ports, which are given lowest first."""
    parts = []
    for run in reversed(runs(bits)):
        port, low, inverted = run[0]
        parts.append(f"{'~' if inverted else ''}{wire(port)}[{run[-1].position}:{low}]")
    return "{" + ",\n        ".join(parts) + "}"


def _is_not_extended(field: PortField) -> str:
    upper = field.bits[field.width :]
    sign = expression(field.bits[field.width - 1 : field.width]) if field.signed else "1'b0"
    return f"({expression(upper)} != {{{len(upper)}{{{sign}}}}})\n       "
