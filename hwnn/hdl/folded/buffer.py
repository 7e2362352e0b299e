"""A memory of vectors, which are written some elements at a time and read some others at a time."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from math import ceil, lcm
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib.wiring import In, Out

from hwnn.hdl.blocks.control import Block, Pipe, pick
from hwnn.hdl.blocks.lanes import place_lanes
from hwnn.hdl.blocks.storage import MUX_CELLS, Need, Storage


@dataclass(frozen=True)
class BufferShape:
    """For vectors of these `sizes`, whose elements have `width` bits. Each starts on a row of its own."""

    sizes: tuple[int, ...]
    width: int
    written: int
    read: int

    def parts(self, lanes: int) -> int:
        """How many groups of `lanes` elements are in a row."""
        return ceil(min(lcm(self.written, self.read), max(self.sizes)) / lanes)

    @cached_property
    def ends(self) -> list[int]:
        """The row after each vector."""
        return list(accumulate(ceil(size / lcm(self.written, self.read)) for size in self.sizes))

    @property
    def need(self) -> Need:
        parts = self.parts(self.written)
        return Need(2 * self.ends[-1], parts * self.written * self.width, parts)

    @property
    def cells(self) -> int:
        """Those around the memory."""
        counters = 2 * self.ends[-1].bit_length() + self.parts(self.read).bit_length()
        choosing = self.need.width * MUX_CELLS * (self.parts(self.read) > 1)
        return ceil(choosing + 2 * counters + 2 * self.need.parts + 6 * len(self.sizes) + 4)


class Buffer(Block):
    """Two sets of vectors: one fills while the other is read. The caller keeps the two sides apart.

    `filled` marks the write that completes a set. A read with `rewind` is its vector's last, which is
    then read again, unless there is `move_on` too. Its elements are on `elements` after one `advance`.
    If `lagging`, reading starts with the set that is written second.
    """

    def __init__(self, shape: BufferShape, storage: Storage, *, lagging: bool) -> None:
        self._shape, self._storage, self._lagging = shape, storage, lagging
        flags = dict.fromkeys(("write", "advance", "read", "rewind", "move_on"), In(1))
        data = {"data": In(shape.written * shape.width), "elements": Out(shape.read * shape.width)}
        super().__init__({**flags, **data, "filled": Out(1)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        write_address, write_part = self._write(m)
        read_address, shown_part = self._read(m)
        row = place_lanes(
            m,
            "rows",
            self._shape.need,
            self._storage,
            write_enables=self.write << write_part,
            write_address=write_address,
            write_data=self.data,
            read_enable=self.advance,
            read_address=read_address,
        )
        width = len(self.elements)
        used = row[: self._shape.parts(self._shape.read) * width]
        m.d.comb += self.elements.eq(pick(m, "half", shown_part, used, width))
        return m

    def _write(self, m: Module) -> tuple[Value, Value]:
        """The address and the part of its row that the next write goes to."""
        shape, parts = self._shape, self._shape.parts(self._shape.written)
        part, row = _register("write_part", parts), _register("write_row", shape.ends[-1])
        which = Signal(name="write_set")
        finals = [
            (row == end - 1) & (part == (ceil(size / shape.written) - 1) % parts)
            for size, end in zip(shape.sizes, shape.ends, strict=True)
        ]
        m.d.comb += self.filled.eq(self.write & finals[-1])
        with m.If(self.write):
            ends_row = Cat(*finals, part == parts - 1).any()
            _load(m, part, Mux(ends_row, 0, part + 1))
            with m.If(ends_row):
                _load(m, row, Mux(finals[-1], 0, row + 1))
            m.d.sync += which.eq(which ^ finals[-1])
        return Cat(which, row), part

    def _read(self, m: Module) -> tuple[Value, Value]:
        """The address to read, and which part to show of the row that was read last."""
        shape, parts = self._shape, self._shape.parts(self._shape.read)
        part, row = _register("read_part", parts), _register("read_row", shape.ends[-1])
        start = _register("read_start", shape.ends[-1] if len(shape.sizes) > 1 else 1)
        which = Signal(name="read_set", init=self._lagging)
        ends_set = row == shape.ends[-1] - 1 if len(shape.sizes) > 1 else Const(1)
        with m.If(self.read):
            _load(m, part, Mux(self.rewind | (part == parts - 1), 0, part + 1))
            with m.If(self.move_on):
                for register in row, start:
                    _load(m, register, Mux(ends_set, 0, row + 1))
                m.d.sync += which.eq(which ^ ends_set)
            with m.Elif(self.rewind):
                _load(m, row, start)
            with m.Elif(part == parts - 1):
                _load(m, row, row + 1)
        shown = Pipe(m, self.advance).data("shown_part", part, int(parts > 1))
        return Cat(which, row), shown


def _register(name: str, limit: int) -> Value:
    """For a number below `limit`. That may leave it no bits."""
    return Signal(range(limit), name=name) if limit > 1 else Const(0, 0)


def _load(m: Module, register: Value, value: Value) -> None:
    if len(register):
        m.d.sync += register.eq(value)
