"""How a network becomes hardware. No choice here changes a bit of the answer."""

from collections.abc import Collection
from dataclasses import dataclass
from numbers import Real

from hwnn.errors import HwnnError
from hwnn.hdl.families import FAMILIES, PORTABLE, Family, Resources
from hwnn.limits import MAX_PIPELINE_STAGES
from hwnn.spec.base import flag, whole

MAX_MHZ = 1000
DEFAULT_MHZ = 50
ARCHES = ("parallel", "folded")
INTERFACES = ("stream", "axis")


@dataclass(frozen=True)
class Architecture:
    """The choices that `export`, `check` and `synthesise` take as keywords.

    `stages` is the number of register stages, and so the latency; 0 is combinational. `mhz` gives as
    few stages as should reach that clock, or with `stages` refuses too few. `family` is the FPGA to
    optimise for: left out, it is iCE40 and the Verilog is portable. `plain` gives a module a neuron
    and shares nothing, for reading.

    `arch` is "parallel", or "folded" for the quickest core with at most so many `multipliers`, which
    imply it. `loadable` adds a port for the weights; a parallel core then has a multiplier a weight.
    `interface` is "stream" or "axis", and `beat` is how many elements a beat carries. A core with
    multipliers stays within `room`. With `learn`, it trains itself by the network's `learning`.
    """

    stages: int | None = None
    mhz: float | None = None
    family: str | None = None
    plain: bool = False
    arch: str | None = None
    multipliers: int | None = None
    loadable: bool = False
    interface: str = "stream"
    beat: int | None = None
    room: Resources | None = None
    learn: bool = False

    def __post_init__(self) -> None:
        for key, least, most in (
            ("stages", 0, MAX_PIPELINE_STAGES),
            ("multipliers", 1, None),
            ("beat", 1, None),
        ):
            if getattr(self, key) is not None:
                object.__setattr__(self, key, whole(key, getattr(self, key), least, most))
        flag("plain", self.plain)
        flag("loadable", self.loadable)
        flag("learn", self.learn)
        if self.mhz is not None and not (isinstance(self.mhz, Real) and 0 < float(self.mhz) <= MAX_MHZ):
            raise HwnnError(f"mhz is {self.mhz!r:.40}; give a number above 0, up to {MAX_MHZ}")
        if not isinstance(self.room, Resources | None):
            raise HwnnError(f"room is {self.room!r:.40}; give a hwnn.hdl.Resources, or leave it out")
        if self.interface is None:
            object.__setattr__(self, "interface", INTERFACES[0])
        self._choose("family", FAMILIES)
        self._choose("arch", ARCHES)
        self._choose("interface", INTERFACES)
        if self.learn and self.arch == "parallel":
            raise HwnnError("a learning core is always folded; leave arch out")
        if self.learn and self.interface == "axis":
            raise HwnnError("a learning core has plain streams and a weight port, not AXI; leave out axis")
        if self.multipliers is not None and self.arch == "parallel":
            raise HwnnError("a parallel core shares no multipliers; leave them out, or choose arch folded")
        if self.stages is not None and self.has_multipliers:
            raise HwnnError("a folded or loadable core chooses its own stages; give mhz in their place")
        if self.beat is not None and not self.has_multipliers and self.interface != "axis":
            raise HwnnError("a parallel core takes a whole vector a beat; beat needs arch folded or axis")

    def _choose(self, key: str, choices: Collection[str]) -> None:
        if (given := getattr(self, key)) is not None:
            if str(given).lower() not in choices:
                raise HwnnError(f"{key} is {given!r:.40}; choose from {', '.join(choices)}")
            object.__setattr__(self, key, str(given).lower())

    @property
    def folded(self) -> bool:
        return self.arch == "folded" or self.multipliers is not None or self.learn

    @property
    def has_multipliers(self) -> bool:
        """Whether the weights are in memories, rather than built into the logic."""
        return self.folded or self.loadable

    @property
    def bound(self) -> Resources:
        """The `room`, or without one, no limit but the DSP blocks that the family can be counted on for."""
        return self.room or Resources(1 << 40, 1 << 30, self.target.dsps)

    @property
    def style(self) -> "Architecture":
        """Only the choices that change a small circuit."""
        return Architecture(mhz=self.mhz, family=self.family, plain=self.plain)

    @property
    def target(self) -> Family:
        return FAMILIES[self.family] if self.family else PORTABLE
