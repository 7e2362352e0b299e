"""How a network becomes hardware. No choice here changes a bit of the answer."""

from dataclasses import dataclass

from hwnn.errors import HwnnError
from hwnn.hdl.families import FAMILIES, Family

MAX_STAGES = 1024
MAX_MHZ = 1000
DEFAULT_MHZ = 50


@dataclass(frozen=True)
class Architecture:
    """The choices that `export`, `check` and `synthesise` take as keywords.

    `stages` is the number of register stages, and so the latency; 0 is combinational. `mhz` instead
    gives as few stages as reach that clock. `family` is the FPGA to optimise for: left out, it is
    iCE40 and the Verilog is portable. `plain` gives a module a neuron and shares nothing, for reading.
    """

    stages: int | None = None
    mhz: float | None = None
    family: str | None = None
    plain: bool = False

    def __post_init__(self) -> None:
        if self.stages is not None and (type(self.stages) is not int or not 0 <= self.stages <= MAX_STAGES):
            raise HwnnError(f"stages is {self.stages!r:.40}; give a whole number from 0 to {MAX_STAGES}")
        if self.mhz is not None and not (isinstance(self.mhz, int | float) and 0 < self.mhz <= MAX_MHZ):
            raise HwnnError(f"mhz is {self.mhz!r:.40}; give a number above 0, up to {MAX_MHZ}")
        if self.family is not None and str(self.family).lower() not in FAMILIES:
            raise HwnnError(f"family is {self.family!r:.40}; choose from {', '.join(FAMILIES)}")

    @property
    def target(self) -> Family:
        return FAMILIES[(self.family or "ice40").lower()]
