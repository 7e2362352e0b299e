"""Small pieces of control logic that the cores' stages are made from."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hwnn.hdl.verilog import UNINITIALISED

# Amaranth cannot write a signal of about 65,000 bits.
MAX_SIGNAL_BITS = 60_000


class Block(wiring.Component):
    """A component that may be made only to read its ports."""

    _MustUse__silence = True


class Stage(Block):
    """A block between the streams `i` and `o`."""

    def __init__(self, input_bits: int, output_bits: int, **members: wiring.Member) -> None:
        streams = {"i": In(stream.Signature(input_bits)), "o": Out(stream.Signature(output_bits))}
        super().__init__(streams | members)


def connect_in_turn(m: Module, stages: Sequence[Stage]) -> None:
    for before, after in pairwise(stages):
        wiring.connect(m, before.o, after.i)


class Count(NamedTuple):
    value: Value
    last: Value


def count(m: Module, name: str, limit: int, enable: Value) -> Count:
    """Counts from 0 to `limit` - 1, round and round, in the cycles with `enable`."""
    if limit == 1:
        return Count(Const(0, 1), Const(1))
    value, last = Signal(range(limit), name=name), Signal(name=f"{name}_is_last")
    with m.If(enable):
        m.d.sync += [value.eq(Mux(last, 0, value + 1)), last.eq(value == limit - 2)]
    return Count(value, last)


class Pipe:
    """Registers that all load together, when `advance` is high."""

    def __init__(self, m: Module, advance: Value) -> None:
        self.m, self.advance = m, advance

    def data(self, name: str, value: Value, cycles: int = 1) -> Value:
        """`value`, so many cycles later."""
        for cycle in range(1, cycles + 1):
            register = Signal(value.shape(), name=f"{name}{cycle}", reset_less=True, attrs=UNINITIALISED)
            with self.m.If(self.advance):
                self.m.d.sync += register.eq(value)
            value = register
        return value

    def flag(self, name: str, value: Value, cycles: int, clear: Value | None = None) -> list[Value]:
        """One bit after 0 to `cycles` cycles. Reset clears it, and so does `clear`."""
        line = Signal(cycles, name=f"{name}_delayed")
        if cycles:
            with self.m.If(self.advance):
                self.m.d.sync += line.eq(Cat(value, line[:-1]))
            if clear is not None:
                with self.m.If(clear):
                    self.m.d.sync += line.eq(0)
        return [value, *line]


def named(m: Module, name: str, value: Value) -> Signal:
    """Amaranth builds an expression again wherever it is used, but a signal only once."""
    m.d.comb += (signal := Signal(value.shape(), name=name)).eq(value)
    return signal


def pick(m: Module, name: str, index: Value, parts: Value, width: int) -> Value:
    """Part `index` of `parts`, which have `width` bits each. The last may be short."""
    for bit in reversed(range((-(-len(parts) // width) - 1).bit_length())):
        lower, upper = parts[: width << bit], parts[width << bit :]
        parts = named(
            m, f"{name}{bit}", Cat(Mux(index[bit], upper, lower[: len(upper)]), lower[len(upper) :])
        )
    return parts


def constant_for(index: Value, numbers: Sequence[int]) -> Value:
    """`numbers[index]`. None is negative."""
    chosen = Const(numbers[-1], max(*numbers, 1).bit_length())
    for place, number in enumerate(numbers):
        if number != numbers[-1]:
            chosen = Mux(index == place, number, chosen)
    return chosen
