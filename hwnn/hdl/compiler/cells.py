"""The parts that a circuit is made of. Each knows its inputs, its timing and its Amaranth."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import ceil

from amaranth import Const, Module, Mux, Value
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from hwnn.hdl.compiler import truth
from hwnn.hdl.compiler.words import Bit, Bits, Word
from hwnn.hdl.families import Family

Read = Callable[[Sequence[Bit]], Value]
Arrival = Callable[[Bit], float]


@dataclass(eq=False)
class Cell:
    """`scope` names the modules that hold it, outermost first, and `stage` counts the registers before it."""

    name: str
    outputs: Bits = field(default=(), init=False)
    scope: tuple[str, ...] = field(default=(), init=False)
    stage: int = field(default=0, init=False)

    @property
    def inputs(self) -> Bits:
        raise NotImplementedError

    def arrivals(self, arrival: Arrival, family: Family) -> list[float]:
        """When each output settles, given when each input does."""
        return [max(map(arrival, self.inputs)) + family.lut_delay] * len(self.outputs)

    def build(self, m: Module, read: Read, name: str) -> Value:
        """Add what the cell needs to `m`, and return its outputs."""
        raise NotImplementedError

    def signal_name(self, name: str) -> str:
        """The outputs' name, which a cell that is a submodule cannot share."""
        return name


@dataclass(eq=False)
class Lut(Cell):
    """Any function of as many bits as one look-up table takes."""

    address: Bits
    table: int

    @property
    def inputs(self) -> Bits:
        return self.address

    def build(self, m: Module, read: Read, name: str) -> Value:
        return truth.apply(self.table, [read([bit]) for bit in self.address])


@dataclass(eq=False)
class Select(Cell):
    """The bits of the first case whose condition holds, or else `otherwise`."""

    cases: tuple[tuple[Bit, Bits], ...]
    otherwise: Bits

    @property
    def inputs(self) -> Bits:
        return (*(bit for condition, bits in self.cases for bit in (condition, *bits)), *self.otherwise)

    def build(self, m: Module, read: Read, name: str) -> Value:
        chosen = read(self.otherwise)
        for condition, bits in reversed(self.cases):
            chosen = Mux(read([condition]), read(bits), chosen)
        return chosen


@dataclass(eq=False)
class Rom(Cell):
    """A table with one entry for each value of `address`."""

    address: Bits
    entries: tuple[int, ...]

    @property
    def inputs(self) -> Bits:
        return self.address

    def arrivals(self, arrival: Arrival, family: Family) -> list[float]:
        levels = 1 + ceil(max(len(self.address) - family.lut_inputs, 0) / (family.lut_inputs / 2 - 0.5))
        return [max(map(arrival, self.address)) + levels * family.lut_delay] * len(self.outputs)

    def build(self, m: Module, read: Read, name: str) -> Value:
        width = len(self.outputs)
        entries = [entry % (1 << width) for entry in self.entries]
        m.submodules[f"{name}_rom"] = rom = memory.Memory(shape=width, depth=len(entries), init=entries)
        port = rom.read_port(domain="comb")
        m.d.comb += port.addr.eq(read(self.address))
        return port.data


@dataclass(eq=False)
class _Binary(Cell):
    left: Word
    right: Word

    @property
    def inputs(self) -> Bits:
        return self.left.bits + self.right.bits

    def _ripple(self, arrival: Arrival, family: Family, width: int) -> list[float]:
        carry, sums = 0.0, []
        for pair in zip(self.left.resized(width), self.right.resized(width), strict=True):
            carry = max(carry + family.carry_delay, *map(arrival, pair))
            sums.append(carry + family.lut_delay)
        return sums


@dataclass(eq=False)
class Add(_Binary):
    """The sum of two numbers, or their difference."""

    subtract: bool

    def arrivals(self, arrival: Arrival, family: Family) -> list[float]:
        return self._ripple(arrival, family, len(self.outputs))

    def build(self, m: Module, read: Read, name: str) -> Value:
        left, right = _number(self.left, read), _number(self.right, read)
        return left - right if self.subtract else left + right


@dataclass(eq=False)
class Compare(_Binary):
    """Whether `left` is at least the constant `right`."""

    def arrivals(self, arrival: Arrival, family: Family) -> list[float]:
        return self._ripple(arrival, family, max(len(self.left.bits), len(self.right.bits)) + 1)[-1:]

    def build(self, m: Module, read: Read, name: str) -> Value:
        left = _number(self.left, read)
        m.submodules[name] = comparator = Comparator(left.shape(), self.right.low)
        m.d.comb += comparator.value.eq(left)
        return comparator.reached

    def signal_name(self, name: str) -> str:
        return f"{name}_out"


class Comparator(wiring.Component):
    """`reached` is high when `value` is at least `threshold`."""

    def __init__(self, shape: object, threshold: int) -> None:
        self.threshold = threshold
        super().__init__({"value": In(shape), "reached": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.d.comb += self.reached.eq(self.value >= self.threshold)
        return m


def _number(word: Word, read: Read) -> Value:
    if word.is_constant:
        return Const(word.low)
    return read(word.bits).as_signed() if word.signed else read(word.bits)
