"""A large synchronous RAM, written directly as Yosys's memory cell.

Amaranth's own memory takes a microsecond and 150 bytes per bit to convert, so it serves only in simulation.
"""

import re
from functools import reduce
from operator import or_

from amaranth import ClockSignal, Const, Instance, Module, Signal, Value
from amaranth.lib import memory

from hwnn.hdl.marks import Role, marked
from hwnn.hdl.primitives.library import PrimitiveLibrary
from hwnn.hdl.values import resized

# The parameters of a `$mem_v2` cell with one read port and at most one write port, both on the rising edge.
_PORT_PARAMETERS = {
    "OFFSET": 0, "RD_PORTS": 1, "RD_CLK_ENABLE": Const(1), "RD_CLK_POLARITY": Const(1),
    "RD_TRANSPARENCY_MASK": Const(0), "RD_COLLISION_X_MASK": Const(0), "RD_WIDE_CONTINUATION": Const(0),
    "RD_CE_OVER_SRST": Const(0), "WR_CLK_ENABLE": Const(1), "WR_CLK_POLARITY": Const(1),
    "WR_PRIORITY_MASK": Const(0), "WR_WIDE_CONTINUATION": Const(0),
}  # fmt: skip


def place_ram(
    m: Module,
    platform: object,
    name: str,
    style: str,
    rows: list[int],
    data: Signal,
    *,
    address: Value,
    read: Value,
    write: tuple[Value, Value, Value] | None = None,
    filled: tuple[int, int] | None = None,
) -> None:
    """Add a simple dual-port RAM to `m`. A row that is read as it is written is undefined.

    Parameters
    ----------
    name : str
        The memory's name in Verilog.
    style : str
        Its `ram_style` attribute. In Verilog, a "huge" one starts empty.
    rows : list of int
        The initial contents.
    data, address, read : Value
        `data` is the row at `address`, one cycle after `read` is high.
    write : (Value, Value, Value), optional
        The write port's enable, address and data.
    filled : (int, int), optional
        The depth and width to which it is padded in Verilog, so as to fill its block RAMs.
    """
    address = address[: (len(rows) - 1).bit_length()]
    if write:
        write_enable, write_address, write_data = write
    if not isinstance(platform, PrimitiveLibrary):
        ram = memory.Memory(shape=len(data), depth=len(rows), init=rows)
        m.submodules[name] = ram
        reader = ram.read_port()
        m.d.comb += [reader.addr.eq(address), reader.en.eq(read), data.eq(reader.data)]
        if write:
            writer = ram.write_port()
            m.d.comb += [
                writer.en.eq(write_enable),
                writer.addr.eq(write_address),
                writer.data.eq(write_data),
            ]
        return
    if filled:
        rows, data = _padded(m, rows, data, *filled, writable=bool(write))
        address = resized(address, (len(rows) - 1).bit_length())
    width = len(data)
    inputs = {"RD_CLK": ClockSignal(), "RD_EN": read, "RD_ADDR": address}
    inputs |= dict.fromkeys(("RD_ARST", "RD_SRST"), Const(0))
    inputs |= dict.fromkeys(("WR_CLK", "WR_EN", "WR_ADDR", "WR_DATA"), Const(0, 0))
    if write:
        if not isinstance(write_enable, Signal):
            # An expression would be copied for each bit, and the Verilog would write a row bit by bit.
            enable = Signal(name=f"{name}_enable")
            m.d.comb += enable.eq(write_enable)
            write_enable = enable
        if filled:
            write_address = resized(write_address, len(address))
            write_data = resized(write_data, width)
        inputs["WR_CLK"] = ClockSignal()
        inputs["WR_EN"] = write_enable.replicate(width)
        inputs["WR_ADDR"] = write_address[: len(address)]
        inputs["WR_DATA"] = write_data
    contents = Const(int("".join(f"{row:0{width}b}" for row in reversed(rows)), 2), width * len(rows))
    parameters = _PORT_PARAMETERS | {
        "MEMID": f"\\{name}", "SIZE": len(rows), "ABITS": len(address), "WIDTH": width,
        "INIT": "unknown 1" if style == "huge" else contents, "WR_PORTS": int(bool(write)),
        **dict.fromkeys(("RD_ARST_VALUE", "RD_SRST_VALUE", "RD_INIT_VALUE"), f"unknown {width}"),
    }  # fmt: skip
    m.submodules[name] = Instance(
        "yosys_memory",
        *(("p", key, value) for key, value in parameters.items()),
        *(("i", port, value) for port, value in inputs.items()),
        *(("a", key, value) for key, value in marked(Role.DATAPATH).items()),
        o_RD_DATA=data,
        a_ram_style=style,
        a_no_rw_check=1,
    )


def _padded(
    m: Module, rows: list[int], data: Signal, depth: int, width: int, *, writable: bool
) -> tuple[list[int], Signal]:
    """The rows to store, and the signal to read them into, which drives `data`.

    Yosys would remove a column whose bit is the same in every row, and so leave a RAM partly filled. Each
    such column therefore has its bit inverted in the last row, and `data` takes that bit from a constant.
    """
    rows = rows + [0] * (depth - len(rows))
    ones = (1 << width) - 1
    constant = ones & ~reduce(or_, (row ^ rows[0] for row in rows))
    if writable:
        constant &= ones << len(data)
    stored = Signal(width, name=f"{data.name}_padded")
    if constant:
        varying = ones ^ constant
        m.d.comb += data.eq((stored & varying) | (rows[0] & constant))
    else:
        m.d.comb += data.eq(stored)
    return [*rows[:-1], rows[-1] ^ constant], stored


def with_rams(netlist: str) -> str:
    """Replace the placeholders of `place_ram` in RTLIL. Amaranth can write neither a Yosys cell nor an x."""
    return re.sub(r'"unknown (\d+)"', r"\1'x", netlist.replace("cell \\yosys_memory ", "cell $mem_v2 "))
