"""Counters, pipeline registers and multiplexers, which are added to the caller's module."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring

from hwnn.hdl.marks import Role, marked
from hwnn.hdl.verilog import UNINITIALISED

# Amaranth cannot write a signal of about 65,000 bits.
MAX_SIGNAL_BITS = 60_000


class Block(wiring.Component):
    """A component that may be created only for its ports, size or timing, without Amaranth's warning."""

    _MustUse__silence = True


class Count(NamedTuple):
    """A counter's `value`, and a flag that is high while that is the `last` before it wraps."""

    value: Value
    last: Value


def index_bits(count: int) -> int:
    """Return the width of a signal for an index below `count`."""
    return max((count - 1).bit_length(), 1)


def counter(m: Module, name: str, limit: int, enable: Value, *roles: Role) -> Count:
    """Add a modulo-`limit` counter that starts at 0 and steps in each cycle with `enable` high."""
    if limit == 1:
        return Count(Const(0, 1), Const(1))
    value = Signal(range(limit), name=name, attrs=marked(*roles))
    last = Signal(name=f"{name}_is_last", attrs=marked(*roles))
    with m.If(enable):
        m.d.sync += [value.eq(Mux(last, 0, value + 1)), last.eq(value == limit - 2)]
    return Count(value, last)


def count_vectors(
    m: Module, entering: Value, leaving: Value, beats: int, capacity: int, *roles: Role
) -> tuple[Signal, Signal]:
    """Track the occupancy of a core that holds up to `capacity` vectors of `beats` beats each.

    `entering` is high as a beat enters, and `leaving` as an answer leaves. Returns whether a vector has
    partly entered, and how many vectors have begun to enter and are not yet answered.
    """
    begun = Signal(attrs=marked(Role.BEAT, *roles))
    in_flight = Signal(range(capacity + 1), attrs=marked(Role.VECTOR_COUNT, *roles))
    beat = counter(m, "beat", beats, entering, Role.BEAT, *roles)
    with m.If(entering):
        m.d.sync += begun.eq(~beat.last)
    with m.If((entering & ~begun) != leaving):
        plus_or_minus_one = Cat(1, leaving.replicate(len(in_flight)))
        m.d.sync += in_flight.eq(in_flight + plus_or_minus_one)
    return begun, in_flight


class Pipe:
    """Adds pipeline registers to `m` that share the clock enable `advance`.

    Delays count only the cycles in which `advance` is high.
    """

    def __init__(self, m: Module, advance: Value) -> None:
        self.m = m
        self.advance = advance

    def delay(self, name: str, value: Value, cycles: int = 1, *roles: Role) -> Value:
        """Return `value` delayed by `cycles`, through registers that have no reset."""
        for cycle in range(1, cycles + 1):
            register = Signal(
                value.shape(), name=f"{name}{cycle}", reset_less=True, attrs=UNINITIALISED | marked(*roles)
            )
            with self.m.If(self.advance):
                self.m.d.sync += register.eq(value)
            value = register
        return value

    def flag_taps(
        self, name: str, flag: Value, cycles: int, clear: Value | None = None, role: Role = Role.FLAG
    ) -> list[Value]:
        """Return a one-bit `flag` delayed by each of 0 to `cycles`. Reset and `clear` zero the registers."""
        line = Signal(cycles, name=f"{name}_delayed", attrs=marked(role))
        if cycles:
            with self.m.If(self.advance):
                self.m.d.sync += line.eq(Cat(flag, line[:-1]))
            if clear is not None:
                with self.m.If(clear):
                    self.m.d.sync += line.eq(0)
        return [flag, *line]

    def delay_flag(self, name: str, flag: Value, cycles: int, role: Role = Role.FLAG) -> Value:
        """Return a one-bit `flag` delayed by `cycles`, through registers that reset clears."""
        return self.flag_taps(name, flag, cycles, role=role)[-1]


def named(m: Module, name: str, value: Value) -> Signal:
    """Return a signal driven by `value`. Amaranth rebuilds an expression at each use, but not a signal."""
    signal = Signal(value.shape(), name=name)
    m.d.comb += signal.eq(value)
    return signal


def select_word(m: Module, name: str, index: Value, words: Value, width: int) -> Value:
    """Return word `index` of `words` through a multiplexer tree. The last word may be short of `width`."""
    index_bits = (ceil(len(words) / width) - 1).bit_length()
    for bit in reversed(range(index_bits)):
        lower = words[: width << bit]
        upper = words[width << bit :]
        paired = Mux(index[bit], upper, lower[: len(upper)])
        words = named(m, f"{name}{bit}", Cat(paired, lower[len(upper) :]))
    return words


def select_constant(index: Value, constants: Sequence[int]) -> Value:
    """Return `constants[index]` through a chain of multiplexers. No constant may be negative."""
    selected = Const(constants[-1], max(*constants, 1).bit_length())
    for position, constant in enumerate(constants):
        if constant != constants[-1]:
            selected = Mux(index == position, constant, selected)
    return selected
