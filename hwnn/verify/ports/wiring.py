"""How one design's ports are joined to the bench's signals."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from hwnn.verify.bench import Cycles
from hwnn.verify.ports.protocols import PortProtocol, Reset
from hwnn.verify.ports.signals import DATA, Bit, Bits, Field, Ports, describe, listing, runs


class Rule(NamedTuple):
    """A demand on bits that the scoreboard does not see. `broken` is a Verilog expression."""

    broken: str
    message: str


@dataclass(frozen=True)
class Wiring:
    """`fields` has each signal that the design has. The fields of data lie end to end; others are copies.

    `ties` gives the level of every other input bit. `kept` are the output bits that must be high in a beat.
    """

    protocol: PortProtocol
    reset: Reset
    ports: Ports
    fields: dict[str, tuple[Field, ...]]
    ties: dict[Bit, int]
    kept: Bits = ()

    @property
    def clocked(self) -> bool:
        return "clk" in self.fields

    @property
    def disturbances(self) -> str:
        """What interrupts the flow of vectors, in words."""
        kinds = ["stalls"] if self.protocol.stalls else ["gaps"] if "i_valid" in self.fields else []
        return " and ".join([*kinds, "resets" if self.reset.present else "power-up contents"])

    def script(self, script: Cycles) -> Cycles:
        """A script for a stream with one-cycle resets, as this design can be sent it."""
        return self.reset.script(self.protocol.script(script, self))

    def name(self, signal: str) -> str:
        """What the design calls a signal."""
        bits = [bit for field in self.fields.get(signal, ()) for bit in field.bits]
        return self._named(bits) if bits else signal

    @cached_property
    def is_direct(self) -> bool:
        """Whether the design has the bench's own signals as ports, bit for bit, and no others to drive."""
        for signal, fields in self.fields.items():
            bits = [bit for field in fields for bit in field.bits]
            port = self.ports.get(signal)
            if not port or port.width != sum(field.width for field in fields):
                return False
            if bits != [Bit(signal, position) for position in range(port.width)]:
                return False
        return not self.ties and self.protocol.stalls and self.reset == Reset()

    @cached_property
    def rules(self) -> list[Rule]:
        """The bench records a bit for each, above those of a beat, and the scoreboard expects 0."""
        found = []
        wide = [field for field in self.fields[DATA[1]] if len(field.bits) > field.width]
        if wide:
            upper = [bit for field in wide for bit in field.bits[field.width :]]
            broken = " | ".join(_is_not_extended(field) for field in wide)
            found.append(
                Rule(
                    broken,
                    f"{self._named(upper)} must extend the sign of a signed output, and otherwise be 0; "
                    "if the design is right, widen the output's format or map only the bits that count",
                )
            )
        valids = [bit for field in self.fields.get("o_valid", ()) for bit in field.bits]
        if len(valids) > 1:
            found.append(Rule(f"~&{expression(valids)}", f"{self._named(valids)} must be high together"))
        if self.kept:
            message = f"{self._named(self.kept)} must be high, as those bytes hold the answer"
            found.append(Rule(f"~&{expression(self.kept)}", message))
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


def _is_not_extended(field: Field) -> str:
    upper = field.bits[field.width :]
    sign = expression(field.bits[field.width - 1 : field.width]) if field.signed else "1'b0"
    return f"({expression(upper)} != {{{len(upper)}{{{sign}}}}})\n       "
