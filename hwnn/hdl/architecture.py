"""How a network becomes hardware. No choice here changes a bit of the answer."""

import re
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from numbers import Real
from typing import Any

from hwnn.errors import HwnnError, at
from hwnn.hdl.families import FAMILIES, PORTABLE, Family, Resources
from hwnn.limits import MAX_PIPELINE_STAGES
from hwnn.spec.base import flag, whole

MAX_MHZ = 1000
DEFAULT_MHZ = 50
ARCHES = ("parallel", "folded", "event")
INTERFACES = ("stream", "axis")


@dataclass(frozen=True)
class Architecture:
    """The options that `build_core`, `export`, `check` and `synthesise` take as keywords.

    Parameters
    ----------
    stages : int, optional
        The register stages of a parallel core, and so its latency in cycles. 0 is combinational.
    mhz : float, optional
        Use as few stages as should reach this clock, or with `stages`, refuse too few. Left out, the
        core aims for 50 MHz.
    family : {"ice40", "ecp5", "gowin", "xilinx"}, optional
        The FPGA family to optimise for. Left out, it is iCE40 and the Verilog is portable.
    plain : bool
        Write Verilog for reading: a module per neuron, with nothing shared. It is larger.
    arch : {"parallel", "folded", "event"}, optional
        Logic for every neuron, time-multiplexed multipliers, or address-events and neurons in RAM. The
        default is parallel, but for large convolutional and spiking networks.
    multipliers : int, optional
        Build the quickest folded core that has at most so many. It implies `arch="folded"`, or for a spiking
        network "event", where it is the most synapses per cycle of each layer.
    loadable : bool
        Add a port for the weights. A parallel core then has a multiplier per weight.
    interface : {"stream", "axis"}
        Plain valid/ready streams, or AXI4-Stream.
    beat : int, optional
        The elements per transfer, for a folded or AXI core. An event-driven core then has dense vectors
        on its ports, in place of events.
    room : Resources, optional
        The most that a core with multipliers may take.
    learn : bool
        Build a core that trains itself by the network's `learning`. It is always folded.

    Raises
    ------
    HwnnError
        If an option is out of range, or two of them conflict.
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
        self._check_count("stages", 0, MAX_PIPELINE_STAGES)
        self._check_count("multipliers", 1)
        self._check_count("beat", 1)
        flag("plain", self.plain)
        flag("loadable", self.loadable)
        flag("learn", self.learn)
        self._check_mhz()
        self._check_room()
        if self.interface is None:
            object.__setattr__(self, "interface", INTERFACES[0])
        self._check_choice("family", FAMILIES)
        self._check_choice("arch", ARCHES)
        self._check_choice("interface", INTERFACES)
        if self.learn and self.arch in ("parallel", "event"):
            raise HwnnError("a learning core is always folded; leave arch out")
        if self.learn and self.interface == "axis":
            raise HwnnError("a learning core has plain streams and a weight port, not AXI; leave out axis")
        if self.multipliers is not None and self.arch == "parallel":
            raise HwnnError("a parallel core shares no multipliers; leave them out, or choose arch folded")
        if self.stages is not None and self.has_multipliers:
            raise HwnnError(
                "a folded, event-driven or loadable core chooses its own stages; give mhz in their place"
            )
        if self.beat is not None and not self.has_multipliers and self.interface != "axis":
            raise HwnnError(
                "a parallel core takes a whole vector a beat; beat needs arch folded or axis, or arch event"
            )

    def _check_count(self, key: str, minimum: int, maximum: int | None = None) -> None:
        given = getattr(self, key)
        if given is not None:
            object.__setattr__(self, key, whole(key, given, minimum, maximum))

    def _check_mhz(self) -> None:
        given: Any = self.mhz
        if given is None:
            return
        is_number = isinstance(given, Real) and not isinstance(given, bool)
        if not (is_number and 0 < given <= MAX_MHZ):
            raise HwnnError(f"mhz is {given!r:.40}; give a number above 0, up to {MAX_MHZ}")
        if not isinstance(given, int):
            object.__setattr__(self, "mhz", float(given))

    def _check_room(self) -> None:
        room = self.room
        if room is None:
            return
        if not isinstance(room, Resources):
            raise HwnnError(f"room is {room!r:.40}; give a hwnn.hdl.Resources, or leave it out")
        for key, count in vars(room).items():
            if not isinstance(count, Real):
                raise HwnnError(f"room.{key} is {count!r:.40}; give a number")

    def _check_choice(self, key: str, choices: Collection[str]) -> None:
        given = getattr(self, key)
        if given is None:
            return
        if str(given).lower() not in choices:
            raise HwnnError(f"{key} is {given!r:.40}; choose from {', '.join(choices)}")
        object.__setattr__(self, key, str(given).lower())

    @property
    def folded(self) -> bool:
        """Whether multipliers are shared between weights."""
        return self.arch == "folded" or (self.arch is None and self.multipliers is not None) or self.learn

    @property
    def is_event_driven(self) -> bool:
        return self.arch == "event"

    @property
    def has_multipliers(self) -> bool:
        """Whether the weights are in memories, rather than built into the logic."""
        return self.folded or self.is_event_driven or self.loadable

    @property
    def bound(self) -> Resources:
        """The resource limit: `room`, or by default the family's `dsps` and any number of cells and RAMs."""
        return self.room or Resources(cells=1 << 40, rams=1 << 30, dsps=self.target.dsps)

    @property
    def style(self) -> "Architecture":
        """Only the options that apply to a compiled circuit within a larger core."""
        return Architecture(mhz=self.mhz, family=self.family, plain=self.plain)

    @property
    def target(self) -> Family:
        """The family's model of costs and delays."""
        return FAMILIES[self.family] if self.family else PORTABLE


def name_layers(layers: range) -> str:
    """Return how a message refers to one or more consecutive layers."""
    return f"layers[{layers[0]}]" + (f" to layers[{layers[-1]}]" if len(layers) > 1 else "")


def limiting(layers: range) -> AbstractContextManager[None]:
    """Name `layers` in the error for a clock that a circuit in the block cannot reach."""
    return at(f"the longest path is in {name_layers(layers)}")


@contextmanager
def numbered_from(start: int) -> Iterator[None]:
    """Number the layers in an error as the whole network does, if the block has those from `start`."""
    try:
        yield
    except HwnnError as error:
        message = re.sub(r"(?<=layers\[)\d+", lambda index: str(start + int(index[0])), str(error))
        raise HwnnError(message) from None
