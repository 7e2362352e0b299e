"""A memory of vectors, which are written some elements at a time and read some others at a time.

A memory of weights or biases, which gives a row of them each cycle.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate, product
from math import ceil, lcm
from operator import or_
from typing import Any

import numpy as np
from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from numpy.typing import NDArray

from hwnn.hdl.lib.control import Block, Pipe, named, pick
from hwnn.hdl.lib.memory import MUX_CELLS, MemoryShape, Storage, place_lanes
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.primitives import place_ram
from hwnn.hdl.values import joined
from hwnn.hdl.weights import WeightMap


def access_signature(weight_map: WeightMap) -> wiring.Signature:
    """From the weight port to the banks. While it is `active`, they serve it and not their arrays."""
    address, data = weight_map.address_bits, weight_map.data_bits
    return wiring.Signature(
        {"active": Out(1), "address": Out(address), "data": Out(data), "write": Out(1), "read": In(data)}
    )


def share_access(m: Module, source: Any, sinks: Sequence[Any]) -> None:
    """Each sink reads as zero unless the address is its own."""
    for sink, member in product(sinks, ("active", "address", "data", "write")):
        m.d.comb += getattr(sink, member).eq(getattr(source, member))
    m.d.comb += source.read.eq(reduce(or_, (sink.read for sink in sinks)))


@dataclass(frozen=True)
class BankShape:
    """A bank that is `writable` is on the weight port. If it `learns`, its array writes whole rows too."""

    rows: int
    lanes: int
    span: ValueRange
    writable: bool = False
    may_be_volatile: bool = False
    learns: bool = False

    @property
    def need(self) -> MemoryShape:
        rows = max(self.rows, 1 + self.learns)
        return MemoryShape(rows, self.lanes * self.span.width, int(self.writable), self.may_be_volatile)

    @property
    def lane_bits(self) -> int:
        return (self.lanes - 1).bit_length()

    @property
    def address_bits(self) -> int:
        return (self.rows - 1).bit_length() + self.lane_bits

    @property
    def port_cells(self) -> int:
        """For writing one lane, and for reading one back."""
        merging = self.rows > 1 and self.lanes > 1
        return self.writable * (ceil(self.need.width * (MUX_CELLS + merging)) + self.lanes + 30)


def packed_rows(codes: NDArray[Any], width: int) -> list[int]:
    """Each row of `codes` as one number, with `width` bits a code and the first lowest."""
    if width > 62:
        return [sum(int(code) % (1 << width) << width * k for k, code in enumerate(row)) for row in codes]
    bits = np.empty((*codes.shape, width), np.uint8)
    for place in range(width):
        bits[..., place] = codes >> place & 1
    rows = np.packbits(bits.reshape(len(codes), -1), axis=1, bitorder="little")
    return [int.from_bytes(row, "little") for row in map(bytes, rows)]


class Bank(Block):
    """`data` is the `row` of `storage.delay` cycles ago, counting those with `advance`.

    If it is writable, each lane has an address on the weight port, from `base`.
    """

    def __init__(
        self, shape: BankShape, storage: Storage, rows: list[int], weight_map: WeightMap | None, base: int
    ) -> None:
        self._shape, self._storage, self._rows, self._base = (
            shape,
            storage,
            rows + [0] * (shape.need.rows - len(rows)),
            base,
        )
        row = max((shape.rows - 1).bit_length(), 1)
        members = {"advance": In(1), "row": In(row), "data": Out(shape.need.width)}
        if shape.writable and weight_map:
            members["access"] = In(access_signature(weight_map))
        if shape.learns:
            members |= {"write": In(1), "write_row": In(row), "write_data": In(shape.need.width)}
        super().__init__(members)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.d.comb += self.data.eq((self._writable if self._shape.writable else self._constant)(m, platform))
        return m

    def _constant(self, m: Module, platform: Any) -> Value:
        pipe, head = Pipe(m, self.advance), self._storage.rows

        def read(name: str, style: str, rows: list[int], filled: tuple[int, int] | None = None) -> Value:
            if len(rows) == 1:
                return Const(rows[0], len(self.data))
            data = Signal(len(self.data), name=f"from_{name}")
            place_ram(
                m, platform, name, style, rows, data, address=self.row, read=self.advance, filled=filled
            )
            return data

        data = read("rows", self._storage.style, self._rows[:head], self._storage.filled)
        if head < len(self._rows):  # The head is a multiple of a power of two, so low bits address the tail.
            tail = read("last_rows", "registers", self._rows[head:])
            data = Mux(pipe.data("in_last_rows", self.row >= head), tail, data)
        return pipe.data("row_data", data, self._storage.delay - 1)

    def _writable(self, m: Module, platform: Any) -> Value:
        shape, access, width = self._shape, self.access, self._shape.span.width
        lane, row = access.address[: shape.lane_bits], access.address[shape.lane_bits : shape.address_bits]
        word, hits = access.data[:width], [lane == number for number in range(shape.lanes)]
        chosen = Signal()
        m.d.sync += chosen.eq(
            (access.address[shape.address_bits :] == self._base >> shape.address_bits) & (row < shape.rows)
        )
        write = named(m, "port_write", access.write & chosen)
        if shape.need.rows == 1:
            codes = [
                Signal(
                    width,
                    name=f"code{k}",
                    init=self._rows[0] >> k * width & (1 << width) - 1,
                    reset_less=True,
                )
                for k in range(shape.lanes)
            ]
            m.d.sync += [code.eq(Mux(write & hit, word, code)) for code, hit in zip(codes, hits, strict=True)]
            data = named(m, "codes", joined(codes))
        else:
            # A whole row is read and written back, as few RAMs can write so few bits.
            stored = Signal(len(self.data), name="from_rows")
            moves = self.advance | access.active
            data = Pipe(m, moves).data("row_data", stored, self._storage.delay - 1)
            changed = joined(Mux(hit, word, data.word_select(k, width)) for k, hit in enumerate(hits))
            address = named(m, "address", Mux(access.active, row, self.row))
            written = write, address, changed
            if shape.learns:
                written = (
                    write | self.write,
                    Mux(self.write, self.write_row, row),
                    Mux(self.write, self.write_data, changed),
                )
            ports = {"address": address, "read": moves & ~write, "write": written}
            place_ram(
                m,
                platform,
                "rows",
                self._storage.style,
                self._rows,
                stored,
                filled=self._storage.filled,
                **ports,
            )
        with m.If(chosen):
            m.d.comb += access.read.eq(shape.span.read(pick(m, "half", lane, data, width)))
        return data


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
    def need(self) -> MemoryShape:
        parts = self.parts(self.written)
        return MemoryShape(2 * self.ends[-1], parts * self.written * self.width, parts)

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
