"""A memory whose rows are written a part at a time, and read whole."""

from amaranth import Cat, Module, Value
from amaranth.lib import memory

from hwnn.hdl.blocks.storage import Need, Storage


def place_lanes(
    m: Module,
    name: str,
    need: Need,
    storage: Storage,
    *,
    write_enables: Value,
    write_address: Value,
    write_data: Value,
    read_enable: Value | int = 1,
    read_address: Value,
) -> Value:
    """The row at `read_address`, a cycle after `read_enable`. The memory starts as zeros.

    `write_data` goes to each part of a row whose bit of `write_enables` is high. A row that is read as it is
    written is unknown.
    """
    count = need.parts if storage.split else 1
    parts = need.parts // count
    attributes = {"ram_style": storage.style, "no_rw_check": 1}
    rows = []
    for index in range(count):
        ram = memory.Memory(shape=need.width // count, depth=need.rows, init=[], attrs=attributes)
        m.submodules[f"{name}{index}" if storage.split else name] = ram
        writer = ram.write_port(granularity=len(write_data))
        reader = ram.read_port()
        m.d.comb += [
            writer.en.eq(write_enables[index * parts :]),
            writer.addr.eq(write_address),
            writer.data.eq(write_data.replicate(parts)),
            reader.en.eq(read_enable),
            reader.addr.eq(read_address),
        ]
        rows.append(reader.data)
    return Cat(rows)
