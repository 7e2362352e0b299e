"""A memory whose rows are written a part at a time, and read whole.

The ways to hold a memory on a family of FPGA, and what each takes.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import ceil, gcd
from typing import NamedTuple

from amaranth import Cat, Module, Value
from amaranth.lib import memory

from hwnn.hdl.families import Family, RamShape, Resources

_SPRAM = (RamShape(16_384, 16, 4),)
# Logic cells for each bit that goes into a multiplexer, and for each bit of a table of constants.
MUX_CELLS = 0.75
_ROM_CELLS = 0.09
# What Yosys counts against a block RAM, in multiplexer bits for each row of its shortest shape.
_YOSYS_BLOCK_COST = 0.5


class MemoryShape(NamedTuple):
    """`rows` of `width` bits, written in so many separate `parts`. With none, it is only read."""

    rows: int
    width: int
    parts: int = 0
    # Whether it reads and writes at one address, and may start empty.
    may_be_volatile: bool = False


class Storage(NamedTuple):
    """`style` is the `ram_style` of the first `rows`, and any others are in logic.

    A row is ready to use `delay` cycles after its address. `filled` are the rows and the width that leave
    no bit of its block RAMs undefined, where that matters. If it is `split`, each part of a row has a
    memory of its own.
    """

    style: str
    rows: int
    delay: int
    cost: Resources
    filled: tuple[int, int] | None = None
    split: bool = False


@lru_cache(maxsize=1 << 16)
def storages(family: Family, need: MemoryShape) -> tuple[Storage, ...]:
    return tuple(_storages(family, need))


def _storages(family: Family, need: MemoryShape) -> Iterator[Storage]:
    rows, width = need.rows, need.width
    split = need.parts > 1 and not family.masks_writes
    yield Storage("registers", rows, 1, Resources(_logic_cells(family, need)), split=split)
    if rows == 1:
        return
    if need.parts and family.lut_ram:
        blocks, cells, _ = _tiled([family.lut_ram], need)
        yield Storage("distributed", rows, 1, Resources(cells + blocks * family.lut_ram_cells))
    yield (whole := _in_blocks(family, need))
    if need.may_be_volatile:
        big, cells, _ = _tiled(_SPRAM, need)
        yield Storage("huge", rows, 2 if cells else 1, Resources(cells, big_rams=big))
    if not need.parts and (head := rows - rows % family.block_ram[0].rows) and head < rows:
        # A few rows too many would otherwise take a whole further tier of RAMs.
        most = _in_blocks(family, need._replace(rows=head))
        tail = Resources(_logic_cells(family, need._replace(rows=rows - head)) + width)
        if most.cost.rams < whole.cost.rams:
            yield most._replace(delay=2, cost=most.cost + tail)


def _in_blocks(family: Family, need: MemoryShape) -> Storage:
    if need.parts > 1 and not family.masks_writes:
        part = _in_blocks(family, need._replace(width=need.width // need.parts, parts=1))
        cost = Resources(part.cost.cells * need.parts, part.cost.rams * need.parts)
        return part._replace(cost=cost, filled=None, split=True)
    blocks, cells, shape = _tiled(family.block_ram, need)
    tiers = ceil(need.rows / shape.rows)
    # The tiers lie side by side in the RAMs, so between them they must fill whole ones.
    unit = shape.width // gcd(tiers, shape.width)
    filled = (tiers * shape.rows, ceil(need.width / unit) * unit) if family.fills_rams else None
    if filled:
        blocks = max(blocks, tiers * filled[1] // shape.width)
    # Only iCE40's RAM is quick enough for logic to follow it in the same cycle.
    delay = 2 if cells or not family.registers_take_cells else 1
    return Storage("block", need.rows, delay, Resources(cells, blocks), filled)


def _logic_cells(family: Family, need: MemoryShape) -> int:
    bits = need.rows * need.width
    if not need.parts:
        return 0 if need.rows == 1 else ceil(max(bits * _ROM_CELLS, need.width))
    # Where flip-flops are free, there are still no more of them than logic cells.
    storing = bits if family.registers_take_cells else bits / 4
    return ceil(storing + need.rows * need.parts + (bits * MUX_CELLS if need.rows > 1 else 0))


def _tiled(shapes: Sequence[RamShape], need: MemoryShape) -> tuple[int, int, RamShape]:
    """The RAMs, the logic cells and the shape of the tiling that Yosys chooses."""

    def tiling(shape: RamShape) -> tuple[float, int, int, RamShape]:
        tiers, width = ceil(need.rows / shape.rows), need.width
        if need.parts:
            width = need.parts * ceil(width / need.parts / shape.granule) * shape.granule
        blocks, choosing = ceil(tiers * width / shape.width), (tiers - 1) * need.width
        cells = ceil(tiers * need.width * MUX_CELLS) + tiers * need.parts if choosing else 0
        return blocks * _YOSYS_BLOCK_COST * shapes[0].rows + choosing, blocks, cells, shape

    return min(map(tiling, shapes))[1:]


def place_lanes(
    m: Module,
    name: str,
    need: MemoryShape,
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
