"""The technology model: what logic and memory cost, in resources and in delay, on each FPGA family."""

from dataclasses import dataclass, replace
from math import ceil
from typing import NamedTuple

# What each field of `Resources` is called in messages.
RESOURCE_NAMES = {"cells": "logic cells", "rams": "block RAMs", "dsps": "DSP blocks", "big_rams": "SPRAMs"}


@dataclass(frozen=True)
class Resources:
    """What a design takes of an FPGA, or may take, in the family's own units. They add and subtract.

    Attributes
    ----------
    cells : int
        Logic cells. Each is one LUT's site, whether it holds a LUT, a bit of a carry chain, or both.
    rams : int
        Block RAMs.
    dsps : int
        DSP blocks.
    big_rams : int
        The iCE40 UP5K's SPRAMs, which a bitstream cannot initialise.
    """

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

    def __mul__(self, count: int) -> "Resources":
        return Resources(count * self.cells, count * self.rams, count * self.dsps, count * self.big_rams)

    def __sub__(self, other: "Resources") -> "Resources":
        return self + other * -1

    def beyond(self, room: "Resources") -> list[str]:
        """The fields of which this has more than `room`."""
        return [field for field in RESOURCE_NAMES if getattr(self, field) > getattr(room, field)]


class RamShape(NamedTuple):
    """An aspect ratio of one RAM. Its write mask has a bit for each `granule` bits of a row."""

    rows: int
    width: int
    granule: int


_LUT_RAM = RamShape(16, 4, 4)
_EBR = RamShape(256, 16, 1), RamShape(512, 8, 8), RamShape(1024, 4, 4), RamShape(2048, 2, 2)
_BLOCK_18K = tuple(RamShape(512 << k, width, min(width, 9)) for k, width in enumerate((36, 18, 9, 4, 2, 1)))


@dataclass(frozen=True, kw_only=True)
class Family:
    """The costs and delays of one FPGA family.

    Delays are in nanoseconds. They are fitted to nextpnr's, and each includes the wire to it.

    Attributes
    ----------
    name : str
        As `Architecture.family` gives it.
    lut_inputs : int
        The inputs of one LUT.
    widens_luts : bool
        Whether synthesis, left to itself, would spend cells on wider and quicker LUTs.
    free_inversions : int
        How many of the two operand bits in a column of a carry chain that column's own LUT can invert.
    inverts_sums : bool
        Whether a column's sum leaves through the LUT, which can then invert it.
    end_cells, carry_in_cells, carry_out_cells : int
        The cells that a chain takes beyond its columns: always, for a carry in, and for a carry out.
    chain_step : int
        A chain takes a multiple of this many cells.
    max_merged_bits : int
        The most columns of chains merged end to end. It is 0 on iCE40, where a joint would put one net on
        both inputs of a carry, on which nextpnr's default router can loop for ever.
    registers_take_cells : bool
        Whether a flip-flop takes a logic cell, unless it is all that its LUT feeds.
    lut_delay, chain_delay, carry_delay, register_delay : float
        Those of a LUT, of entering and leaving a chain, of one column along it, and of a flip-flop with its
        set-up time.
    block_ram : tuple of RamShape
        The aspect ratios of a block RAM.
    fills_rams : bool
        Whether every bit of a block RAM must be given. Yosys 0.71 lets undefined bits corrupt the initial
        contents beside them.
    masks_writes : bool
        Whether synthesis makes block RAM of a memory whose rows are written in parts.
    ram_worth : int
        The price of a block RAM in logic cells: about how many cells a device has per block RAM.
    lut_ram : RamShape or None
        A distributed RAM, which takes `lut_ram_cells` logic cells.
    dsp_bits : int
        The width of a DSP block's operands.
    dsps : int
        How many DSP blocks to count on when no device is named.
    """

    name: str
    lut_inputs: int = 4
    widens_luts: bool = True
    free_inversions: int
    inverts_sums: bool = False
    end_cells: int = 0
    carry_in_cells: int = 0
    carry_out_cells: int = 0
    chain_step: int = 1
    max_merged_bits: int = 0
    registers_take_cells: bool = False
    lut_delay: float
    chain_delay: float
    carry_delay: float
    register_delay: float
    block_ram: tuple[RamShape, ...] = _BLOCK_18K
    fills_rams: bool = False
    masks_writes: bool = True
    ram_worth: int = 300
    lut_ram: RamShape | None = _LUT_RAM
    lut_ram_cells: int = 6
    dsp_bits: int = 18
    dsps: int

    @property
    def chain_overhead(self) -> float:
        """About how many cells an adder takes beyond one for each bit that it removes."""
        return 1.3 if self.max_merged_bits else self.carry_in_cells + self.carry_out_cells

    def chain_cells(self, columns: int, carries_in: bool, carries_out: bool) -> int:
        """The logic cells of one carry chain."""
        cells = columns + self.end_cells
        if carries_in:
            cells += self.carry_in_cells
        if carries_out:
            cells += self.carry_out_cells
        return ceil(cells / self.chain_step) * self.chain_step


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
    max_merged_bits=96,
    lut_delay=1.5,
    chain_delay=2.45,
    carry_delay=0.05,
    register_delay=1.3,
    dsps=28,
)
GOWIN = Family(
    name="gowin",
    max_merged_bits=64,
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
# The size of each family's chips, by `--device`'s names. Only DSP blocks that nextpnr times count.
CHIPS = {
    "ice40": {
        "hx1k": Resources(1280, 16),
        "lp1k": Resources(1280, 16),
        "up5k": Resources(5280, 30, 8, 4),
        "hx8k": Resources(7680, 32),
        "lp8k": Resources(7680, 32),
    },
    "ecp5": {
        "25k": Resources(24288, 56, 28),
        "45k": Resources(43848, 108, 72),
        "85k": Resources(83640, 208, 156),
    },
    "gowin": {"gw1nr-9": Resources(8640, 26), "gw2ar-18": Resources(20736, 46)},
}
