"""How one design's ports are joined to the bench's signals."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hwnn.verify.bench import MORE, Cycles
from hwnn.verify.ports.protocols import PortProtocol, Reset
from hwnn.verify.ports.signals import Bit, Bits, PortField, Ports, describe, listing, runs


class PortAssertion(NamedTuple):
    """A demand on bits that the scoreboard does not see. `broken` is a Verilog expression.

    A rule of the handshake holds in every cycle, and any other while an answer is valid.
    """

    broken: str
    message: str
    is_handshake: bool = False


@dataclass(frozen=True)
class Wiring:
    """`fields` has each signal that the design has. The fields of data lie end to end; others are copies.

    `ties` gives the level of every other input bit. The output bits `kept` must be high in each beat of an
    answer, and those `kept_until_last` in all but its last. In a `burst`, no gap falls within a vector.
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
        kinds = [resets if self.reset.present else "power-up contents"]
        if self.protocol.stalls:
            kinds.insert(0, "stalls")
        elif "i_valid" in self.fields:
            kinds.insert(0, "gaps")
        return " and ".join(kinds) + (", but no gap within a vector" if self.burst else "")

    def script(self, script: Cycles) -> Cycles:
        """A script for a stream with one-cycle resets, as this design can be sent it."""
        if self.burst:
            script = script | np.uint8(MORE)
        return self.reset.script(self.protocol.script(script, self))

    def name(self, signal: str) -> str:
        """What the design calls a signal."""
        return self._named(self.bits(signal)) or signal

    def bits(self, signal: str) -> list[Bit]:
        """The bits of the design's ports that carry a signal, if any do."""
        return [bit for field in self.fields.get(signal, ()) for bit in field.bits]

    @cached_property
    def is_direct(self) -> bool:
        """Whether the design has the bench's own signals as ports, bit for bit, and no others to drive."""
        for signal, fields in self.fields.items():
            port = self.ports.get(signal)
            if not port or port.width != sum(field.width for field in fields):
                return False
            if self.bits(signal) != [Bit(signal, position) for position in range(port.width)]:
                return False
        has_extras = bool(self.ties or self.fields.keys() & {"i_last", "o_last", "o_keep"})
        return not has_extras and self.protocol.stalls and self.reset == Reset()

    @cached_property
    def rules(self) -> list[PortAssertion]:
        """The bench records a bit for each, above those of a beat, and the scoreboard expects 0."""
        found = []
        wide = [field for field in self.fields["o_data"] if len(field.bits) > field.width]
        if wide:
            upper = [bit for field in wide for bit in field.bits[field.width :]]
            broken = " | ".join(_is_not_extended(field) for field in wide)
            found.append(
                PortAssertion(
                    broken,
                    f"{self._named(upper)} must extend the sign of a signed output, and otherwise be 0; "
                    "if the design is right, widen the output's format or map only the bits that count",
                )
            )
        for signal, condition in ("o_valid", "1'b1"), ("i_ready", "dut_i_valid"):
            bits = self.bits(signal)
            if len(bits) > 1:
                broken = f"{condition} & (|{expression(bits)}) & (~&{expression(bits)})"
                found.append(
                    PortAssertion(broken, f"{self._named(bits)} must be high together", is_handshake=True)
                )
        for kept, condition in (self.kept, "1'b1"), (self.kept_until_last, "~answer_ends"):
            if kept:
                message = f"{self._named(kept)} must be high, as those bytes hold the answer"
                found.append(PortAssertion(f"{condition} & (~&{expression(kept)})", message))
        return found

    def _named(self, bits: Sequence[Bit]) -> str:
        return listing(describe(bits, self.ports), most=4)


def wire(port: str) -> str:
    """The bench's wire for a port. Any name may be written in the escaped form, which a space ends."""
    return f"\\port_{port} "


def expression(bits: Sequence[Bit]) -> str:
    """Verilog for bits of the design's ports, which are given lowest first."""
    parts = (
        f"{'~' if run[0].inverted else ''}{wire(run[0].port)}[{run[-1].position}:{run[0].position}]"
        for run in reversed(runs(bits))
    )
    return "{" + ",\n        ".join(parts) + "}"


def _is_not_extended(field: PortField) -> str:
    upper = field.bits[field.width :]
    sign = expression(field.bits[field.width - 1 : field.width]) if field.signed else "1'b0"
    return f"({expression(upper)} != {{{len(upper)}{{{sign}}}}})\n       "
