"""How a network becomes hardware. No choice here changes a bit of the answer."""

from dataclasses import dataclass
from numbers import Real

from hwnn.errors import HwnnError
from hwnn.hdl.families import FAMILIES, Family
from hwnn.spec.base import flag, whole

MAX_STAGES = 1024
MAX_MHZ = 1000
DEFAULT_MHZ = 50


@dataclass(frozen=True)
class Architecture:
    """The choices that `export`, `check` and `synthesise` take as keywords.

    `stages` is the number of register stages, and so the latency; 0 is combinational. `mhz` gives as
    few stages as should reach that clock, or with `stages` refuses too few. `family` is the FPGA to
    optimise for: left out, it is iCE40 and the Verilog is portable. `plain` gives a module a neuron
    and shares nothing, for reading.
    """

    stages: int | None = None
    mhz: float | None = None
    family: str | None = None
    plain: bool = False

    def __post_init__(self) -> None:
        if self.stages is not None:
            object.__setattr__(self, "stages", whole("stages", self.stages, 0, MAX_STAGES))
        flag("plain", self.plain)
        if self.mhz is not None and not (isinstance(self.mhz, Real) and 0 < float(self.mhz) <= MAX_MHZ):
            raise HwnnError(f"mhz is {self.mhz!r:.40}; give a number above 0, up to {MAX_MHZ}")
        if self.family is not None and str(self.family).lower() not in FAMILIES:
            raise HwnnError(f"family is {self.family!r:.40}; choose from {', '.join(FAMILIES)}")

    @property
    def target(self) -> Family:
        return FAMILIES[(self.family or "ice40").lower()]
