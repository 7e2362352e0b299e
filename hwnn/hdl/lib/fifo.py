"""A store-and-forward FIFO of vectors, which also narrows their beats."""

from dataclasses import replace
from functools import cached_property
from math import ceil
from typing import Any

from amaranth import Module, Mux, Signal

from hwnn.hdl.families import Family, Resources
from hwnn.hdl.lib.control import Pipe, counter, named, select_word
from hwnn.hdl.lib.memory import MUX_CELLS, MemoryShape, Storage, cheapest_storage, place_masked_ram
from hwnn.hdl.lib.stage import AlignedBeats, Stage
from hwnn.hdl.marks import Role, marked

_WRITER_ROLES = Role.BEAT, Role.INPUT_BUFFER


class VectorFifo(Stage):
    """Holds up to `depth` vectors, and sends each on once all of it has arrived.

    The latency is therefore one cycle more than the output's beats, whatever the gaps between the input's.
    `i.ready` depends on no input.

    Parameters
    ----------
    name : str
    beats : AlignedBeats
        How vectors arrive.
    lanes : int
        The elements per output beat. It must divide `beats.elements`.
    depth : int
        At least 2.
    family : Family
        The FPGA family for which the memory is chosen.

    Members
    -------
    i, o : stream
    """

    def __init__(self, name: str, beats: AlignedBeats, lanes: int, depth: int, family: Family) -> None:
        self._depth = depth
        self._family = family
        # A row of the memory holds one input beat, which is this many output beats.
        self._parts = beats.elements // lanes
        self._shape = MemoryShape(depth * beats.count, beats.width, parts=1)
        super().__init__(name, range(0), beats, replace(beats, elements=lanes))
        self.latency = self.output_beats.count + 1

    @cached_property
    def _storage(self) -> Storage:
        return cheapest_storage(self._family, self._shape, self._family.ram_worth)

    @property
    def resources(self) -> Resources:
        rows = self._shape.rows
        # The ranges of the two row pointers, the two beat counters, `part` and `stored`.
        limits = rows, rows, self.input_beats.count, self.output_beats.count, self._parts, self._depth + 1
        counters = sum(2 * (limit - 1).bit_length() for limit in limits)
        multiplexer = ceil(self._shape.width * MUX_CELLS) if self._parts > 1 else 0
        return self._storage.cost + Resources(counters + multiplexer)

    @property
    def backlog(self) -> int:
        return self._depth

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        stored = Signal(
            range(self._depth + 1), attrs=marked(Role.CONTENTS, Role.OCCUPANCY, Role.INPUT_BUFFER)
        )
        m.d.comb += self.i.ready.eq(stored != self._depth)
        advance = named(m, "advance", self.o.ready | ~self.o.valid)
        write = named(m, "write", self.i.valid & self.i.ready)
        read = named(m, "read", advance & stored.any())
        with m.If(advance):
            m.d.sync += self.o.valid.eq(read)

        write_beat = counter(m, "write_beat", self.input_beats.count, write, *_WRITER_ROLES)
        read_beat = counter(m, "read_beat", self.output_beats.count, read, Role.READ_POINTER)
        vector_in = write & write_beat.last
        vector_out = read & read_beat.last
        with m.If(vector_in != vector_out):
            m.d.sync += stored.eq(Mux(vector_in, stored + 1, stored - 1))

        # A vector's last row may be partly filled, so the count of a row's parts restarts there too.
        part = Signal(range(max(self._parts, 2)), attrs=marked(Role.READ_POINTER))
        ends_row = read_beat.last | (part == self._parts - 1) if self._parts > 1 else 1
        with m.If(read):
            m.d.sync += part.eq(Mux(ends_row, 0, part + 1))
        row = place_masked_ram(
            m,
            "rows",
            self._shape,
            self._storage,
            write_enables=write,
            write_address=counter(m, "write_row", self._shape.rows, write, *_WRITER_ROLES).value,
            write_data=self.i.payload,
            read_enable=read,
            read_address=counter(m, "read_row", self._shape.rows, read & ends_row, Role.READ_POINTER).value,
            roles=_WRITER_ROLES,
        )
        shown_part = Pipe(m, read).delay("shown_part", part, 1, Role.READ_POINTER)
        m.d.comb += self.o.payload.eq(select_word(m, "row_part", shown_part, row, self.output_beats.width))
        return m
