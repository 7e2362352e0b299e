"""An engine's line buffer, and the RAM of elements that holds both that and its feature maps."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream
from amaranth.lib.wiring import In, Out

from hwnn.hdl.engine.design import EngineDesign
from hwnn.hdl.lib.control import Block, counter, named
from hwnn.hdl.lib.memory import MemoryShape, Storage
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.marks import Role, marked
from hwnn.hdl.primitives import place_ram


def place_lanes(
    m: Module,
    platform: Any,
    name: str,
    lanes: int,
    shape: MemoryShape,
    storage: Storage,
    *,
    read: Value,
    read_address: Value,
    write: Value,
    write_address: Value,
    write_data: Value,
) -> list[Signal]:
    """Add a memory that is written an element at a time, and return the row of `lanes` that was read last.

    Addresses count elements. Each lane is a RAM of `shape`. An SPRAM reads nothing while it is written.
    """
    lane_bits = lanes.bit_length() - 1
    read_row = read_address[lane_bits:]
    write_row = write_address[lane_bits:]
    if storage.style == "huge":
        read_row = named(m, f"{name}_row", Mux(write, write_row, read_row))
        write_row = read_row
    elements = []
    for lane in range(lanes):
        element = Signal(shape.width, name=f"{name}{lane}_data")
        writes_lane = named(m, f"{name}{lane}_write", write & (write_address[:lane_bits] == lane))
        place_ram(
            m,
            platform,
            f"{name}{lane}",
            storage.style,
            [0] * shape.rows,
            element,
            address=read_row,
            read=read & ~writes_lane if storage.style == "huge" else read,
            write=(writes_lane, write_row, write_data[: shape.width]),
            filled=storage.filled,
        )
        elements.append(element)
    return elements


class LineBuffer(Block):
    """A circular buffer of the rows of an input, under the kernel of an engine's first operation.

    The rows above the kernel are free, so the next input may enter while this one's last rows are read.

    Members
    -------
    i : In(stream)
        One element of `inputs` per beat, in row-major order.
    available : Out(1)
        Whether the kernel's rows have arrived, or for its last position, all rows. It is out of date for two
        cycles after `next_row`.
    next_row : In(1)
        Moves the kernel down, or from its last position to the top of the next input.
    base : Out(address bits)
        The address of the input's first element.
    read, address : In
        The read port's clock enable, and an element's address.
    elements : Out(lanes * width)
        The row of the memory that holds that element, one cycle later.
    """

    def __init__(self, design: EngineDesign, inputs: ValueRange) -> None:
        tiling = design.tiling
        self._tiling = tiling
        self._storage = design.storage["line_buffer"]
        self._inputs = inputs
        address_bits = (tiling.line_buffer_size - 1).bit_length()
        super().__init__(
            {
                "i": In(stream.Signature(inputs.width)),
                "available": Out(1),
                "next_row": In(1),
                "base": Out(address_bits),
                "read": In(1),
                "address": In(address_bits),
                "elements": Out(tiling.input_lanes * tiling.memories["line_buffer"].width),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        tiling = self._tiling
        operation = tiling.group.operations[0]
        write = named(m, "write", self.i.valid & self.i.ready)
        write_address = Signal(len(self.address), attrs=marked(Role.BEAT, Role.INPUT_BUFFER))
        with m.If(write):
            m.d.sync += write_address.eq(write_address + 1)
        in_row = counter(m, "in_row", operation.row_size, write, Role.BEAT, Role.INPUT_BUFFER)
        self._count_rows(m, write & in_row.last)

        elements = place_lanes(
            m,
            platform,
            "lines",
            tiling.input_lanes,
            tiling.memories["line_buffer"],
            self._storage,
            read=self.read,
            read_address=self.address,
            write=write,
            write_address=write_address,
            write_data=operation.inputs.cast(self._inputs.read(self.i.payload)),
        )
        m.d.comb += self.elements.eq(Cat(elements))
        return m

    def _count_rows(self, m: Module, row_arrives: Value) -> None:
        operation = self._tiling.group.operations[0]
        axis = operation.rows
        capacity = self._tiling.line_buffer_rows
        bits = (capacity + axis.extent).bit_length()
        position = counter(m, "position", axis.outputs, self.next_row, Role.PASS)
        # From the input's first row: the kernel's top row, and the rows that have arrived.
        top = Signal(range(-axis.before, axis.extent), init=-axis.before, attrs=marked(Role.PASS))
        arrived = Signal(bits, attrs=marked(Role.CONTENTS, Role.INPUT_BUFFER))
        needed = Signal(range(axis.extent + 1), init=axis.extent, attrs=marked(Role.PASS))
        limit = Signal(bits, init=capacity, attrs=marked(Role.PASS))
        ends_input = named(m, "ends_input", self.next_row & position.last)
        bottom = top + axis.span
        is_above = top < 0 if axis.before else 0
        m.d.sync += [
            arrived.eq(arrived + Mux(ends_input, -axis.extent, 0) + row_arrives),
            needed.eq(Mux(position.last | (bottom > axis.extent), axis.extent, bottom)),
            limit.eq(Mux(ends_input | is_above, 0, top) + capacity),
            self.available.eq(arrived >= needed),
        ]
        m.d.comb += self.i.ready.eq(arrived != limit)
        with m.If(self.next_row):
            m.d.sync += top.eq(Mux(position.last, -axis.before, top + axis.stride))
        with m.If(ends_input):
            m.d.sync += self.base.eq(self.base + operation.input_size)
