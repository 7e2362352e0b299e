"""What logic costs, in cells and in time, on each family of FPGA."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    """A logic cell is one LUT's site, whether it holds a LUT, a place of a carry chain, or both."""

    name: str
    lut_inputs: int
    # How many of the two bits that a chain's place adds can be inverted in that place's own LUT.
    free_inversions: int
    # Whether the sum leaves through the LUT, which can then invert it.
    inverts_sums: bool
    # Cells that a chain takes beyond its places: to start, to take in a carry, and to let one out.
    start_cells: int
    carry_in_cells: int
    carry_out_cells: int
    # A chain takes a multiple of this many cells.
    chain_step: int
    # Whether a flip-flop takes a logic cell, unless it is all that its LUT feeds.
    registers_take_cells: bool
    # In nanoseconds, each with the wire to it: a LUT, getting on and off a chain, one place along it,
    # and a flip-flop with its set-up time.
    lut_delay: float
    chain_delay: float
    carry_delay: float
    register_delay: float

    def chain_cells(self, places: int, carries_in: bool, carries_out: bool) -> int:
        """The size of a carry chain. If it `carries_out`, its top place holds nothing else."""
        cells = (
            self.start_cells
            + self.carry_in_cells * carries_in
            + places
            + (self.carry_out_cells - 1) * carries_out
        )
        return cells + -cells % self.chain_step


ICE40 = Family("ice40", 4, 0, True, 0, 1, 1, 1, True, 1.6, 1.9, 0.15, 1.0)
ECP5 = Family("ecp5", 4, 2, False, 1, 0, 1, 2, False, 1.3, 1.9, 0.04, 1.0)
GOWIN = Family("gowin", 4, 1, False, 1, 0, 1, 2, False, 1.8, 2.4, 0.06, 1.0)
XILINX = Family("xilinx", 6, 1, False, 0, 0, 0, 1, False, 1.0, 1.5, 0.03, 0.6)
FAMILIES = {family.name: family for family in (ICE40, ECP5, GOWIN, XILINX)}
