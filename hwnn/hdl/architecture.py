"""How a network becomes hardware. No choice here changes a bit of the answer."""

from dataclasses import dataclass

from hwnn.errors import HwnnError

MAX_STAGES = 1024


@dataclass(frozen=True)
class Architecture:
    """`stages` is the number of register stages, and so the latency; 0 is combinational."""

    stages: int | None = None

    def __post_init__(self) -> None:
        if self.stages is not None and (type(self.stages) is not int or not 0 <= self.stages <= MAX_STAGES):
            raise HwnnError(f"stages is {self.stages!r}; give a whole number from 0 to {MAX_STAGES}")
