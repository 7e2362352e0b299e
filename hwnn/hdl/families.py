"""What logic costs, in cells and in time, on each family of FPGA."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    """Delays are in nanoseconds."""

    name: str
    lut_inputs: int
    # One LUT with the wire that leads to it.
    lut_delay: float
    # One place along a carry chain.
    carry_delay: float
    # A flip-flop's own delay and its set-up time.
    register_delay: float


FAMILIES = {family.name: family for family in [Family("ice40", 4, 1.6, 0.15, 1.0)]}
