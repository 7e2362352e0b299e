"""What logic costs, in cells and in time, on each family of FPGA.

What a design takes of an FPGA, or may take.
"""

from dataclasses import astuple, dataclass, replace
from typing import NamedTuple

NAMES = {"cells": "logic cells", "rams": "block RAMs", "dsps": "DSP blocks", "big_rams": "SPRAMs"}


@dataclass(frozen=True)
class Resources:
    """In the family's own units. `big_rams` are the UP5K's SPRAMs, which a bitstream cannot fill."""

    cells: int = 0
    rams: int = 0
    dsps: int = 0
    big_rams: int = 0

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(
            self.cells + other.cells,
            self.rams + other.rams,
            self.dsps + other.dsps,
            self.big_rams + other.big_rams,
        )

    def __sub__(self, other: "Resources") -> "Resources":
        return self + Resources(*(-count for count in astuple(other)))

    def beyond(self, room: "Resources") -> list[str]:
        """The fields of which this has more than `room`."""
        return [field for field in NAMES if getattr(self, field) > getattr(room, field)]


class RamShape(NamedTuple):
    """A way to use one RAM. Writes reach `granule` bits at a time."""

    rows: int
    width: int
    granule: int


_LUT_RAM = RamShape(16, 4, 4)
_EBR = RamShape(256, 16, 1), RamShape(512, 8, 8), RamShape(1024, 4, 4), RamShape(2048, 2, 2)
_BLOCK_18K = tuple(RamShape(512 << k, width, min(width, 9)) for k, width in enumerate((36, 18, 9, 4, 2, 1)))


@dataclass(frozen=True, kw_only=True)
class Family:
    """A logic cell is one LUT's site, whether it holds a LUT, a place of a carry chain, or both."""

    name: str
    lut_inputs: int = 4
    # Whether synthesis, left to itself, would spend cells on wider and quicker LUTs.
    widens_luts: bool = True
    # How many of the two bits that a chain's place adds can be inverted in that place's own LUT.
    free_inversions: int
    # Whether the sum leaves through the LUT, which can then invert it.
    inverts_sums: bool = False
    # Cells that a chain takes beyond its places: always, to take in a carry, and to let one out.
    end_cells: int = 0
    carry_in_cells: int = 0
    carry_out_cells: int = 0
    # A chain takes a multiple of this many cells.
    chain_step: int = 1
    # The most places of chains joined end to end. On iCE40 a joint would put one net on both inputs of
    # a carry, where nextpnr's default router can loop for ever.
    joined_places: int = 0
    # Whether a flip-flop takes a logic cell, unless it is all that its LUT feeds.
    registers_take_cells: bool = False
    # In nanoseconds, each with the wire to it: a LUT, getting on and off a chain, one place along it,
    # and a flip-flop with its set-up time.
    lut_delay: float
    chain_delay: float
    carry_delay: float
    register_delay: float
    block_ram: tuple[RamShape, ...] = _BLOCK_18K
    # Yosys 0.71 lets a block RAM's undefined bits spoil the first contents beside them, so none may be left.
    fills_rams: bool = False
    # Whether synthesis makes block RAM of a memory whose rows are written in parts.
    masks_writes: bool = True
    # About how many logic cells a block RAM is worth, by their shares of a device.
    ram_worth: int = 300
    # RAM made of LUTs, and the logic cells that it takes.
    lut_ram: RamShape | None = _LUT_RAM
    lut_ram_cells: int = 6
    # A DSP block's operands, and how many blocks to count on when no device is named.
    dsp_bits: int = 18
    dsps: int

    @property
    def chain_overhead(self) -> float:
        """About how many cells an adder takes beyond one for each bit that it removes."""
        return 1.3 if self.joined_places else self.carry_in_cells + self.carry_out_cells

    def chain_cells(self, places: int, carries_in: bool, carries_out: bool) -> int:
        cells = (
            places + self.end_cells + self.carry_in_cells * carries_in + self.carry_out_cells * carries_out
        )
        return cells + -cells % self.chain_step


ICE40 = Family(
    name="ice40",
    widens_luts=False,
    free_inversions=0,
    inverts_sums=True,
    carry_in_cells=1,
    carry_out_cells=1,
    registers_take_cells=True,
    lut_delay=1.4,
    chain_delay=2.15,
    carry_delay=0.15,
    register_delay=2.0,
    block_ram=_EBR,
    fills_rams=True,
    ram_worth=60,
    lut_ram=None,
    dsp_bits=16,
    dsps=8,
)
# For Verilog that any tool may read. Quartus builds a memory with a write mask from registers.
PORTABLE = replace(ICE40, masks_writes=False)
ECP5 = Family(
    name="ecp5",
    free_inversions=2,
    end_cells=4,
    chain_step=2,
    joined_places=96,
    lut_delay=1.5,
    chain_delay=2.45,
    carry_delay=0.05,
    register_delay=1.3,
    dsps=28,
)
GOWIN = Family(
    name="gowin",
    joined_places=64,
    free_inversions=1,
    end_cells=1,
    carry_out_cells=1,
    chain_step=2,
    lut_delay=1.9,
    chain_delay=2.4,
    carry_delay=0.06,
    register_delay=2.6,
    dsps=0,  # nextpnr does not time paths through them.
)
XILINX = Family(
    name="xilinx",
    lut_inputs=6,
    free_inversions=1,
    lut_delay=1.0,
    chain_delay=1.5,
    carry_delay=0.03,
    register_delay=0.6,
    lut_ram=RamShape(32, 6, 6),
    lut_ram_cells=4,
    dsps=90,
)
FAMILIES = {family.name: family for family in (ICE40, ECP5, GOWIN, XILINX)}
