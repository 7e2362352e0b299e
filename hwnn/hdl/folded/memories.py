"""The memories of a folded array: banks of weights and biases, and ping-pong buffers of vectors."""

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

from hwnn.hdl.lib.control import Block, Pipe, index_bits, named, select_word
from hwnn.hdl.lib.memory import MUX_CELLS, MemoryShape, Storage, place_masked_ram
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.marks import Role, marked
from hwnn.hdl.primitives import place_ram
from hwnn.hdl.values import joined
from hwnn.hdl.weights import WeightMap

# Wider codes are packed in Python's integers rather than in int64.
_MAX_INT64_BITS = 62
# Logic cells for a bank's address decoder and for multiplexing its address.
_PORT_DECODER_CELLS = 30


def access_signature(weight_map: WeightMap) -> wiring.Signature:
    """Return the bus from the weight port to the banks, which serve it in place of the array if `active`."""
    return wiring.Signature(
        {
            "active": Out(1),
            "address": Out(weight_map.address_bits),
            "data": Out(weight_map.data_bits),
            "write": Out(1),
            "read": In(weight_map.data_bits),
        }
    )


def share_access(m: Module, master: Any, targets: Sequence[Any]) -> None:
    """Connect one access bus to several. Each target must read as zero unless the address is its own."""
    for target, member in product(targets, ("active", "address", "data", "write")):
        m.d.comb += getattr(target, member).eq(getattr(master, member))
    m.d.comb += master.read.eq(reduce(or_, (target.read for target in targets)))


def packed_rows(codes: NDArray[Any], width: int) -> list[int]:
    """Pack each row of `codes` into one integer, with `width` bits per code and the first lowest."""
    if width > _MAX_INT64_BITS:
        mask = (1 << width) - 1
        return [sum((int(code) & mask) << (width * lane) for lane, code in enumerate(row)) for row in codes]
    bits = np.empty((*codes.shape, width), np.uint8)
    for position in range(width):
        bits[..., position] = codes >> position & 1
    rows = np.packbits(bits.reshape(len(codes), -1), axis=1, bitorder="little")
    return [int.from_bytes(row, "little") for row in map(bytes, rows)]


@dataclass(frozen=True)
class BankShape:
    """The size and the ports of a `Bank`.

    Attributes
    ----------
    rows, lanes : int
        The depth, and the codes per row.
    codes : ValueRange
        The range of a code.
    writable : bool
        Whether the bank is on the weight port.
    may_be_volatile : bool
        Whether it may be an SPRAM, which starts empty.
    learns : bool
        Whether a learning core's datapath also writes whole rows.
    fixed_rows : int
        The last rows, which the weight port cannot reach.
    """

    rows: int
    lanes: int
    codes: ValueRange
    writable: bool = False
    may_be_volatile: bool = False
    learns: bool = False
    fixed_rows: int = 0

    @property
    def memory(self) -> MemoryShape:
        """The memory behind the bank. A single row would be registers, which only the weight port writes."""
        rows = max(self.rows, 2) if self.learns else self.rows
        return MemoryShape(rows, self.lanes * self.codes.width, int(self.writable), self.may_be_volatile)

    @property
    def lane_bits(self) -> int:
        """The low bits of a weight-port address, which select a lane."""
        return (self.lanes - 1).bit_length()

    @property
    def address_bits(self) -> int:
        """The bits of a weight-port address that select a row and a lane."""
        return (self.rows - 1).bit_length() + self.lane_bits

    @property
    def port_cells(self) -> int:
        """The logic cells that let the weight port write and read one lane."""
        if not self.writable:
            return 0
        merges_lanes = self.rows > 1 and self.lanes > 1
        cells_per_bit = MUX_CELLS + 1 if merges_lanes else MUX_CELLS
        return ceil(self.memory.width * cells_per_bit) + self.lanes + _PORT_DECODER_CELLS


class Bank(Block):
    """A memory of weights or biases that delivers one row per cycle.

    `data` follows `row` by `storage.delay` cycles in which `advance` is high.

    Parameters
    ----------
    shape : BankShape
    storage : Storage
    rows : list of int
        The initial contents.
    weight_map : WeightMap or None
        The core's map, if the bank is writable.
    base : int
        The bank's first address on the weight port, where each code has an address.

    Members
    -------
    advance : In(1)
        The read port's clock enable.
    row : In(range(shape.rows))
        The row to read.
    data : Out(shape.memory.width)
        That row's codes, lane 0 lowest.
    access : In(access_signature(weight_map))
        The weight port's bus. Only if the bank is writable.
    write, write_row, write_data : In
        The enable, address and data that write a whole row. Only if the bank learns.
    """

    def __init__(
        self, shape: BankShape, storage: Storage, rows: list[int], weight_map: WeightMap | None, base: int
    ) -> None:
        self._shape = shape
        self._storage = storage
        self._rows = rows + [0] * (shape.memory.rows - len(rows))
        self._base = base
        row_bits = index_bits(shape.rows)
        members = {"advance": In(1), "row": In(row_bits), "data": Out(shape.memory.width)}
        if shape.writable and weight_map:
            members["access"] = In(access_signature(weight_map))
        if shape.learns:
            members |= {"write": In(1), "write_row": In(row_bits), "write_data": In(shape.memory.width)}
        super().__init__(members)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        data = self._writable(m, platform) if self._shape.writable else self._read_only(m, platform)
        m.d.comb += self.data.eq(data)
        return m

    def _read_only(self, m: Module, platform: Any) -> Value:
        def rom(name: str, style: str, rows: list[int], filled: tuple[int, int] | None = None) -> Value:
            if len(rows) == 1:
                return Const(rows[0], len(self.data))
            data = Signal(len(self.data), name=f"from_{name}")
            place_ram(
                m, platform, name, style, rows, data, address=self.row, read=self.advance, filled=filled
            )
            return data

        pipe = Pipe(m, self.advance)
        head_rows = self._storage.rows
        data = rom("rows", self._storage.style, self._rows[:head_rows], self._storage.filled)
        if head_rows < len(self._rows):
            # The head's depth is a multiple of a power of two, so the low address bits index the tail.
            tail = rom("last_rows", "registers", self._rows[head_rows:])
            data = Mux(pipe.delay("in_last_rows", self.row >= head_rows), tail, data)
        return pipe.delay("row_data", data, self._storage.delay - 1)

    def _writable(self, m: Module, platform: Any) -> Value:
        shape = self._shape
        access = self.access
        lane = access.address[: shape.lane_bits]
        row = access.address[shape.lane_bits : shape.address_bits]
        in_bank = access.address[shape.address_bits :] == self._base >> shape.address_bits
        chosen = Signal()
        m.d.sync += chosen.eq(in_bank & (row < shape.rows - shape.fixed_rows))
        write = named(m, "port_write", access.write & chosen)
        if shape.memory.rows == 1:
            data = self._registers(m, write, lane)
        else:
            data = self._ram(m, platform, write, row, lane)
        with m.If(chosen):
            code = select_word(m, "half", lane, data, shape.codes.width)
            m.d.comb += access.read.eq(shape.codes.read(code))
        return data

    def _registers(self, m: Module, write: Value, lane: Value) -> Value:
        width = self._shape.codes.width
        codes = []
        for index in range(self._shape.lanes):
            initial = (self._rows[0] >> (index * width)) % (1 << width)
            code = Signal(width, name=f"code{index}", init=initial, reset_less=True)
            m.d.sync += code.eq(Mux(write & (lane == index), self.access.data[:width], code))
            codes.append(code)
        return named(m, "codes", joined(codes))

    def _ram(self, m: Module, platform: Any, write: Value, row: Value, lane: Value) -> Value:
        """The weight port writes a code by read-modify-write, as few RAMs can write so few bits."""
        access = self.access
        width = self._shape.codes.width
        stored = Signal(len(self.data), name="from_rows")
        enable = self.advance | access.active
        data = Pipe(m, enable).delay("row_data", stored, self._storage.delay - 1)
        modified = joined(
            Mux(lane == index, access.data[:width], data.word_select(index, width))
            for index in range(self._shape.lanes)
        )
        address = named(m, "address", Mux(access.active, row, self.row))
        write_port = write, address, modified
        if self._shape.learns:
            write_row = Mux(self.write, self.write_row, row)
            write_port = write | self.write, write_row, Mux(self.write, self.write_data, modified)
        place_ram(
            m,
            platform,
            "rows",
            self._storage.style,
            self._rows,
            stored,
            address=address,
            read=enable & ~write,
            write=write_port,
            filled=self._storage.filled,
        )
        return data


@dataclass(frozen=True)
class BufferShape:
    """The size of a `PingPongBuffer`.

    Attributes
    ----------
    sizes : tuple of int
        The elements in each vector of a set. Each vector starts on a row of its own.
    width : int
        The bits per element.
    write_lanes, read_lanes : int
        The elements per write and per read.
    """

    sizes: tuple[int, ...]
    width: int
    write_lanes: int
    read_lanes: int

    def parts(self, lanes: int) -> int:
        """Return how many groups of `lanes` elements are in a row."""
        return ceil(min(lcm(self.write_lanes, self.read_lanes), max(self.sizes)) / lanes)

    @cached_property
    def end_rows(self) -> list[int]:
        """The row after each vector."""
        per_row = lcm(self.write_lanes, self.read_lanes)
        return list(accumulate(ceil(size / per_row) for size in self.sizes))

    @property
    def memory(self) -> MemoryShape:
        """The memory that holds both sets."""
        parts = self.parts(self.write_lanes)
        return MemoryShape(2 * self.end_rows[-1], parts * self.write_lanes * self.width, parts)

    @property
    def cells(self) -> int:
        """The logic cells around the memory."""
        read_parts = self.parts(self.read_lanes)
        counter_bits = 2 * self.end_rows[-1].bit_length() + read_parts.bit_length()
        multiplexer = self.memory.width * MUX_CELLS if read_parts > 1 else 0
        return ceil(multiplexer + 2 * counter_bits + 2 * self.memory.parts + 6 * len(self.sizes) + 4)


class PingPongBuffer(Block):
    """A double buffer of two sets of vectors: one set is written while the other is read.

    The caller must keep the writer out of the set that is being read. If `lagging`, reading starts with the
    set that is written second. `elements` follows a read by one cycle in which `advance` is high.

    Members
    -------
    write : In(1)
        Stores `data` as the next elements.
    data : In(shape.write_lanes * shape.width)
        The elements to store.
    filled : Out(1)
        High with the write that completes a set.
    advance : In(1)
        The read port's clock enable.
    read : In(1)
        Reads the next elements.
    rewind : In(1)
        Marks a read as its vector's last. The vector is then read again from its start.
    move_on : In(1)
        With `rewind`, goes on to the next vector instead.
    elements : Out(shape.read_lanes * shape.width)
        The elements that were read.
    """

    def __init__(self, shape: BufferShape, storage: Storage, *, lagging: bool) -> None:
        self._shape = shape
        self._storage = storage
        self._lagging = lagging
        owner = [] if lagging else [Role.INPUT_BUFFER]
        self._set_marks = marked(Role.CONTENTS, Role.OCCUPANCY, *owner)
        members = dict.fromkeys(("write", "advance", "read", "rewind", "move_on"), In(1))
        members["data"] = In(shape.write_lanes * shape.width)
        members["elements"] = Out(shape.read_lanes * shape.width)
        super().__init__({**members, "filled": Out(1)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        write_address, write_part = self._write_pointer(m)
        read_address, read_part = self._read_pointer(m)
        row = place_masked_ram(
            m,
            "rows",
            self._shape.memory,
            self._storage,
            write_enables=self.write << write_part,
            write_address=write_address,
            write_data=self.data,
            read_enable=self.advance,
            read_address=read_address,
            roles=[Role.RESULT_BUFFER] if self._lagging else [Role.BEAT, Role.INPUT_BUFFER],
        )
        width = len(self.elements)
        used = row[: self._shape.parts(self._shape.read_lanes) * width]
        m.d.comb += self.elements.eq(select_word(m, "half", read_part, used, width))
        return m

    def _write_pointer(self, m: Module) -> tuple[Value, Value]:
        """The address of the next write, and the part of that row."""
        shape = self._shape
        parts = shape.parts(shape.write_lanes)
        part_roles = [Role.RESULT_POINTER] if self._lagging else [Role.BEAT_PART, Role.INPUT_BUFFER]
        row_roles = [Role.RESULT_POINTER] if self._lagging else [Role.BEAT, Role.INPUT_BUFFER]
        part = _pointer("write_part", parts, *part_roles)
        row = _pointer("write_row", shape.end_rows[-1], *row_roles)
        write_set = Signal(attrs=self._set_marks)
        ends_vector = [
            (row == end - 1) & (part == (ceil(size / shape.write_lanes) - 1) % parts)
            for size, end in zip(shape.sizes, shape.end_rows, strict=True)
        ]
        ends_set = ends_vector[-1]
        m.d.comb += self.filled.eq(self.write & ends_set)
        with m.If(self.write):
            ends_row = Cat(*ends_vector, part == parts - 1).any()
            _load(m, part, Mux(ends_row, 0, part + 1))
            with m.If(ends_row):
                _load(m, row, Mux(ends_set, 0, row + 1))
            m.d.sync += write_set.eq(write_set ^ ends_set)
        return Cat(write_set, row), part

    def _read_pointer(self, m: Module) -> tuple[Value, Value]:
        """The address of the next read, and the part to output of the row that was read last."""
        shape = self._shape
        has_several_vectors = len(shape.sizes) > 1
        parts = shape.parts(shape.read_lanes)
        part = _pointer("read_part", parts, Role.READ_POINTER)
        row = _pointer("read_row", shape.end_rows[-1], Role.READ_POINTER)
        start = _pointer("read_start", shape.end_rows[-1] if has_several_vectors else 1, Role.READ_POINTER)
        read_set = Signal(init=self._lagging, attrs=self._set_marks)
        ends_set = row == shape.end_rows[-1] - 1 if has_several_vectors else Const(1)
        with m.If(self.read):
            _load(m, part, Mux(self.rewind | (part == parts - 1), 0, part + 1))
            with m.If(self.move_on):
                for pointer in row, start:
                    _load(m, pointer, Mux(ends_set, 0, row + 1))
                m.d.sync += read_set.eq(read_set ^ ends_set)
            with m.Elif(self.rewind):
                _load(m, row, start)
            with m.Elif(part == parts - 1):
                _load(m, row, row + 1)
        if parts > 1:
            part = Pipe(m, self.advance).delay("shown_part", part, 1, Role.READ_POINTER)
        return Cat(read_set, row), part


def _pointer(name: str, limit: int, *roles: Role) -> Value:
    """A register for a number below `limit`, or a constant of no bits if that number can only be 0."""
    return Signal(range(limit), name=name, attrs=marked(*roles)) if limit > 1 else Const(0, 0)


def _load(m: Module, pointer: Value, value: Value) -> None:
    if len(pointer):
        m.d.sync += pointer.eq(value)
