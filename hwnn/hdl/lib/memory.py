"""Memory mapping: the ways to implement a memory on an FPGA family, and the cost of each.

A memory that is deeper than one RAM is cut into *tiers* of that depth, and a multiplexer selects among them.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import ceil, gcd
from typing import NamedTuple

from amaranth import Cat, Module, Value
from amaranth.lib import memory

from hwnn.hdl.families import Family, RamShape, Resources
from hwnn.hdl.marks import Role, marked

# Logic cells per multiplexer input bit, and per bit of a ROM in logic.
MUX_CELLS = 0.75
_ROM_CELLS = 0.09
# Yosys's cost of a block RAM, in multiplexer bits per row of its shallowest shape.
_YOSYS_BLOCK_COST = 0.5
_SPRAM = (RamShape(16_384, 16, 4),)
# An SPRAM is priced below its capacity, as it is otherwise idle.
_RAMS_PER_SPRAM = 6


class MemoryShape(NamedTuple):
    """What a memory must hold.

    Attributes
    ----------
    rows, width : int
        Its depth, and the bits per row.
    parts : int
        The number of separately written parts in a row; 0 for a ROM.
    may_be_volatile : bool
        Whether it is single-ported and may start empty, as an SPRAM does.
    """

    rows: int
    width: int
    parts: int = 0
    may_be_volatile: bool = False


class Storage(NamedTuple):
    """One implementation of a memory.

    Attributes
    ----------
    style : str
        The `ram_style` attribute: "registers" for logic, "distributed", "block", or "huge" for SPRAM.
    rows : int
        How many rows are stored in that style. Any later rows are in logic.
    delay : int
        The cycles from an address until its row can be used.
    cost : Resources
        The estimated size.
    filled : tuple of int, optional
        The depth and width that leave no bit of the block RAMs undefined, on families where that matters.
    split : bool
        Whether each part of a row has a memory of its own.
    """

    style: str
    rows: int
    delay: int
    cost: Resources
    filled: tuple[int, int] | None = None
    split: bool = False


class Prices(NamedTuple):
    """The cost of a block RAM, a DSP block and a multiplier, in logic cells."""

    ram: float
    dsp: float
    multiplier: float = 0

    def of(self, resources: Resources) -> float:
        """Return the cost of `resources`, in logic cells."""
        rams = resources.rams + _RAMS_PER_SPRAM * resources.big_rams
        return resources.cells + self.ram * rams + self.dsp * resources.dsps


def cheapest_storage(family: Family, shape: MemoryShape, ram_price: float) -> Storage:
    """Return the cheapest implementation of a memory, if a block RAM costs `ram_price` logic cells."""
    prices = Prices(ram_price, 0)
    return min(storage_options(family, shape), key=lambda storage: prices.of(storage.cost))


@lru_cache(maxsize=1 << 16)
def storage_options(family: Family, shape: MemoryShape) -> tuple[Storage, ...]:
    """Return every way to implement a memory of `shape` on `family`."""
    return tuple(_storage_options(family, shape))


def _storage_options(family: Family, shape: MemoryShape) -> Iterator[Storage]:
    rows = shape.rows
    cells = _cells_in_logic(family, shape)
    yield Storage("registers", rows, 1, Resources(cells), split=_must_split(family, shape))
    if rows == 1:
        return
    if shape.parts and family.lut_ram:
        rams, cells, _ = _map_to_rams([family.lut_ram], shape)
        yield Storage("distributed", rows, 1, Resources(cells + rams * family.lut_ram_cells))
    whole = _in_block_ram(family, shape)
    yield whole
    if shape.may_be_volatile:
        rams, cells, _ = _map_to_rams(_SPRAM, shape)
        yield Storage("huge", rows, 2 if cells else 1, Resources(cells, big_rams=rams))

    # The last few rows of a ROM can go into logic, where they would otherwise take a further tier of RAMs.
    tail_rows = rows % family.block_ram[0].rows
    if not shape.parts and 0 < tail_rows < rows:
        head = _in_block_ram(family, shape._replace(rows=rows - tail_rows))
        tail_cells = _cells_in_logic(family, shape._replace(rows=tail_rows)) + shape.width
        if head.cost.rams < whole.cost.rams:
            yield head._replace(delay=2, cost=head.cost + Resources(tail_cells))


def _must_split(family: Family, shape: MemoryShape) -> bool:
    return shape.parts > 1 and not family.masks_writes


def _in_block_ram(family: Family, shape: MemoryShape) -> Storage:
    if _must_split(family, shape):
        part = _in_block_ram(family, shape._replace(width=shape.width // shape.parts, parts=1))
        cost = Resources(part.cost.cells * shape.parts, part.cost.rams * shape.parts)
        return part._replace(cost=cost, filled=None, split=True)
    rams, cells, ram = _map_to_rams(family.block_ram, shape)
    filled = None
    if family.fills_rams:
        # The tiers lie side by side in the RAMs, so between them they must fill whole ones.
        tiers = ceil(shape.rows / ram.rows)
        width_step = ram.width // gcd(tiers, ram.width)
        filled_width = ceil(shape.width / width_step) * width_step
        filled = tiers * ram.rows, filled_width
        rams = max(rams, tiers * filled_width // ram.width)
    # Only iCE40's RAM is fast enough for logic to follow it in the same cycle.
    delay = 2 if cells or not family.registers_take_cells else 1
    return Storage("block", shape.rows, delay, Resources(cells, rams), filled)


def _cells_in_logic(family: Family, shape: MemoryShape) -> int:
    bits = shape.rows * shape.width
    if not shape.parts:
        return 0 if shape.rows == 1 else ceil(max(bits * _ROM_CELLS, shape.width))
    # Where flip-flops are free, there are still no more of them than logic cells.
    flip_flops = bits if family.registers_take_cells else bits / 4
    write_decoder = shape.rows * shape.parts
    read_multiplexer = bits * MUX_CELLS if shape.rows > 1 else 0
    return ceil(flip_flops + write_decoder + read_multiplexer)


def _map_to_rams(options: Sequence[RamShape], shape: MemoryShape) -> tuple[int, int, RamShape]:
    """Predict Yosys's mapping: the number of RAMs, the logic cells around them, and the RAM shape used."""
    mappings = []
    for ram in options:
        tiers = ceil(shape.rows / ram.rows)
        width = shape.width
        if shape.parts:
            width = shape.parts * ceil(width / shape.parts / ram.granule) * ram.granule
        rams = ceil(tiers * width / ram.width)
        multiplexer_bits = (tiers - 1) * shape.width
        cells = 0
        if multiplexer_bits:
            cells = ceil(tiers * shape.width * MUX_CELLS) + tiers * shape.parts
        yosys_cost = rams * _YOSYS_BLOCK_COST * options[0].rows + multiplexer_bits
        mappings.append((yosys_cost, rams, cells, ram))
    return min(mappings)[1:]


def place_masked_ram(
    m: Module,
    name: str,
    shape: MemoryShape,
    storage: Storage,
    *,
    write_enables: Value,
    write_address: Value,
    write_data: Value,
    read_enable: Value | int = 1,
    read_address: Value,
    roles: Sequence[Role] = (),
) -> Value:
    """Add a zero-initialised RAM whose rows are written a part at a time and read whole.

    `write_data` goes to each part of the row whose bit of `write_enables` is high. The result is the row at
    `read_address`, one cycle after `read_enable`. A row that is read while it is written is undefined.
    """
    rams = shape.parts if storage.split else 1
    parts_per_ram = shape.parts // rams
    attributes = {"ram_style": storage.style, "no_rw_check": 1, **marked(*roles)}
    read_data = []
    for index in range(rams):
        ram = memory.Memory(shape=shape.width // rams, depth=shape.rows, init=[], attrs=attributes)
        m.submodules[f"{name}{index}" if storage.split else name] = ram
        writer = ram.write_port(granularity=len(write_data))
        reader = ram.read_port()
        m.d.comb += [
            writer.en.eq(write_enables[index * parts_per_ram :]),
            writer.addr.eq(write_address),
            writer.data.eq(write_data.replicate(parts_per_ram)),
            reader.en.eq(read_enable),
            reader.addr.eq(read_address),
        ]
        read_data.append(reader.data)
    return Cat(read_data)
