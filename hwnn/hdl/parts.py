"""A core made of other cores: how its parts share the stages, the multipliers and the room."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture, numbered_from
from hwnn.hdl.core import Core
from hwnn.hdl.engine import needs_engine
from hwnn.hdl.families import Resources
from hwnn.hdl.sequential import Subnetwork
from hwnn.spec import Network, Scale

# It also takes the steps after which the network's state returns to rest, if it does.
CoreBuilder = Callable[[Network, Architecture, int | None], Core]

# A part that does not fit in its share of the room tries again with this many times as much.
_GROWTH = 1.5
# However little it does, a part's share starts at this much of an even one.
_MIN_SHARE = 0.25
_PORTIONS = 1, 0.7, 0.4
_LAST_PORTION = 0.1
# Up to so many constant multipliers are smaller than the engine that would share one.
_MAX_UNROLLED_GAINS = 4


class CorePart(NamedTuple):
    """The `network` that computes some `layers` of a larger one, so many `times` per answer.

    With multipliers, its core takes `beat` elements at a time, or by default a whole vector. If it
    `is_fixed`, its weights cannot be in SPRAM, which would make them loadable. Any state returns to rest
    every `period` vectors.
    """

    network: Network
    layers: range
    times: int = 1
    beat: int | None = None
    is_fixed: bool = False
    period: int | None = None

    @classmethod
    def of(cls, network: Network, layers: range, beat: int | None = None) -> "CorePart":
        times = network.vector_counts[layers.start]
        return cls(network.part(layers), layers, times, beat, period=network.periods[layers.start])

    @property
    def multiplications(self) -> int:
        """Per answer."""
        network = self.network
        each = (layer.multiplications(*network.operands(index)) for index, layer in enumerate(network.layers))
        return self.times * sum(each)

    @property
    def weights(self) -> int:
        return sum(layer.weight_count for layer in self.network.layers)

    def is_unrolled(self, architecture: Architecture) -> bool:
        """Whether it is just a few fixed gains, such as a sensor's, and so is parallel in any core."""
        network = self.network
        is_small = network.inputs <= _MAX_UNROLLED_GAINS and self.beat is None
        is_one_scale = len(network.layers) == 1 and isinstance(network.layers[0], Scale)
        return is_small and is_one_scale and not architecture.loadable

    def built(self, architecture: Architecture, build: CoreBuilder) -> Core:
        """Return its core. An error numbers the layers as the larger network does."""
        with numbered_from(self.layers.start):
            return build(self.network, architecture, self.period)


def build_parts(
    name: str,
    parts: Sequence[CorePart],
    architecture: Architecture,
    overhead: Resources,
    registers: int,
    build: CoreBuilder,
) -> list[Subnetwork]:
    """Build a core for each part of the network `name`, within what `overhead` and so many `registers` leave.

    They share the stages evenly, the RAMs by their weights, and all else by their multiplications.
    """
    if architecture.stages is not None:
        _check_stages(name, architecture.stages, len(parts), registers)
    multipliers = architecture.multipliers
    weighted = _with_multipliers(parts, architecture)
    if multipliers is not None and multipliers < len(weighted):
        raise HwnnError(f"{name} has {len(weighted)} parts with weights; give at least as many multipliers")
    budget = replace(architecture, room=architecture.room and architecture.room - overhead)
    # Each part is as fast as its share allows, which may leave too little for those after it.
    for portion in _PORTIONS if budget.room and len(weighted) > 1 else ():
        with suppress(HwnnError):
            return _build_all(parts, budget, registers, build, portion)
    return _build_all(parts, budget, registers, build, _LAST_PORTION)


def _with_multipliers(parts: Sequence[CorePart], architecture: Architecture) -> list[CorePart]:
    return [part for part in parts if part.multiplications and not part.is_unrolled(architecture)]


def _build_all(
    parts: Sequence[CorePart], architecture: Architecture, registers: int, build: CoreBuilder, portion: float
) -> list[Subnetwork]:
    """Each part with weights but the last starts from this `portion` of its share of the room."""
    multipliers = architecture.multipliers
    room = architecture.room
    weighted = _with_multipliers(parts, architecture)
    built = []
    for index, part in enumerate(parts):
        own = architecture.style
        beat = part.beat or part.network.inputs
        if architecture.stages is not None:
            stages = (architecture.stages - registers + index) // len(parts)
            core = part.built(replace(own, stages=stages), build)
        elif part.is_unrolled(architecture):
            core = part.built(own, build)
        elif architecture.has_multipliers and part.multiplications:
            own = replace(architecture, beat=beat, multipliers=multipliers, room=room)
            core = _build_in_share(weighted, own, build, portion if len(weighted) > 1 else 1)
            del weighted[0]
        elif architecture.has_multipliers and (part.beat or needs_engine(part.network)):
            core = part.built(replace(own, arch="folded", beat=beat), build)
        else:
            core = part.built(own, build)
        if multipliers:
            multipliers -= core.multipliers
        if room:
            room -= core.resources
        built.append(Subnetwork(f"part{part.layers.start}", core, part.layers))
    return built


def _build_in_share(
    parts: Sequence[CorePart], budget: Architecture, build: CoreBuilder, portion: float
) -> Core:
    """Build the first of `parts` in its share of a `budget` that is for them all."""
    part, *later = parts
    work = part.multiplications / sum(each.multiplications for each in parts)
    if budget.multipliers:
        proportional = max(round(budget.multipliers * work), 1)
        budget = replace(budget, multipliers=min(proportional, budget.multipliers - len(later)))
    room = budget.room
    if room is None:
        return part.built(budget, build)
    least = _MIN_SHARE / len(parts)
    logic = portion * max(work, least)
    memory = portion * max(part.weights / sum(each.weights for each in parts), least)
    while True:
        share = Resources(int(room.cells * logic), int(room.rams * memory), int(room.dsps * work))
        if part is max(parts, key=lambda each: each.weights) and not part.is_fixed:
            share = replace(share, big_rams=room.big_rams)
        try:
            return part.built(replace(budget, room=share), build)
        except HwnnError:
            if logic == memory == 1:
                raise
        logic = min(logic * _GROWTH, 1)
        memory = min(memory * _GROWTH, 1)


def _check_stages(name: str, stages: int, parts: int, registers: int) -> None:
    fewest = parts + registers
    if stages < fewest or (not parts and stages > fewest):
        remedy = f"give stages {fewest} or more" if parts else f"give stages {fewest}"
        raise HwnnError(f"{name} has state, so it needs a clock; {remedy}")
