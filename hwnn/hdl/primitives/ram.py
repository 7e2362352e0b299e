"""A large memory. Amaranth's own takes a microsecond and 150 bytes for each bit to write."""

import re
from functools import reduce
from operator import or_

from amaranth import ClockSignal, Const, Instance, Module, Signal, Value
from amaranth.lib import memory

from hwnn.hdl.primitives.library import PrimitiveLibrary
from hwnn.hdl.values import resized

_PLAIN_PORTS = {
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
    """`data` is the row at `address` a cycle after `read`. `write` is an enable, an address and a row.

    A row that is read as it is written is unknown. In Verilog, a "huge" one starts empty,
    and one is padded to the `filled` rows and width.
    """
    width = len(data)
    address = address[: (len(rows) - 1).bit_length()]
    if not isinstance(platform, PrimitiveLibrary):
        ram = m.submodules[name] = memory.Memory(shape=width, depth=len(rows), init=rows)
        reader = ram.read_port()
        m.d.comb += [reader.addr.eq(address), reader.en.eq(read), data.eq(reader.data)]
        if write:
            writer = ram.write_port()
            m.d.comb += [writer.en.eq(write[0]), writer.addr.eq(write[1]), writer.data.eq(write[2])]
        return
    if write and not isinstance(write[0], Signal):
        # An expression would be copied for each bit, and the Verilog would write a row bit by bit.
        enable = Signal(name=f"{name}_enable")
        m.d.comb += enable.eq(write[0])
        write = enable, write[1], write[2]
    if filled:
        rows, data = _padded(m, rows, data, *filled, writable=bool(write))
        address, width = resized(address, (len(rows) - 1).bit_length()), len(data)
        write = write and (
            write[0],
            resized(write[1], len(address)),
            resized(write[2], width),
        )
    contents = Const(int("".join(f"{row:0{width}b}" for row in reversed(rows)), 2), width * len(rows))
    parameters = _PLAIN_PORTS | {
        "MEMID": f"\\{name}", "SIZE": len(rows), "ABITS": len(address), "WIDTH": width,
        "INIT": "unknown 1" if style == "huge" else contents, "WR_PORTS": int(bool(write)),
        **dict.fromkeys(("RD_ARST_VALUE", "RD_SRST_VALUE", "RD_INIT_VALUE"), f"unknown {width}"),
    }  # fmt: skip
    written = (
        (ClockSignal(), write[0].replicate(width), write[1][: len(address)], write[2])
        if write
        else [Const(0, 0)] * 4
    )
    inputs = {
        "RD_CLK": ClockSignal(),
        "RD_EN": read,
        "RD_ADDR": address,
        "RD_ARST": Const(0),
        "RD_SRST": Const(0),
    }
    inputs |= dict(zip(("WR_CLK", "WR_EN", "WR_ADDR", "WR_DATA"), written, strict=True))
    m.submodules[name] = Instance(
        "yosys_memory",
        *(("p", *each) for each in parameters.items()),
        *(("i", *each) for each in inputs.items()),
        o_RD_DATA=data,
        a_ram_style=style,
        a_no_rw_check=1,
    )


def _padded(
    m: Module, rows: list[int], data: Signal, depth: int, width: int, *, writable: bool
) -> tuple[list[int], Signal]:
    """The rows to store, and the signal to read them into, which drives `data`.

    Yosys removes a column that never changes, so the last row of each such one is inverted, and not read.
    """
    rows = rows + [0] * (depth - len(rows))
    ones = (1 << width) - 1
    steady = ones & ~reduce(or_, (row ^ rows[0] for row in rows))
    if writable:
        steady &= ones << len(data)
    stored = Signal(width, name=f"{data.name}_padded")
    m.d.comb += data.eq(stored & (ones ^ steady) | rows[0] & steady if steady else stored)
    return [*rows[:-1], rows[-1] ^ steady], stored


def with_rams(netlist: str) -> str:
    """RTLIL for Yosys. Amaranth can write neither a cell of Yosys's own nor an unknown value."""
    return re.sub(r'"unknown (\d+)"', r"\1'x", netlist.replace("cell \\yosys_memory ", "cell $mem_v2 "))
