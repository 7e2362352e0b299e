"""Sharing out the multipliers: which layers get an array together, how large, and in what memories.

Weighing one resource against another, and saying which is short.

What has been chosen for a folded core, and the times and resources that follow.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import ceil, inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.families import NAMES, Family, Resources
from hwnn.hdl.folded.layers import FoldedLayer, vector_range
from hwnn.hdl.folded.neuron import FoldedNeuron
from hwnn.hdl.folded.stages import UnfoldedPlan, WinnerPlan
from hwnn.hdl.folded.tiling import LayerGroup, Tiling
from hwnn.hdl.lib.control import MAX_SIGNAL_BITS
from hwnn.hdl.lib.memory import MemoryShape, Storage, storage_options
from hwnn.hdl.single import single_layer_core
from hwnn.spec import Dense, Distance, Network, Winner, port_width

# What a block RAM and a DSP are taken to cost, until a plan fits: times the usual worth, and in cells.
RAM_PRICES = 1, 2, 0.5, 4, 0.1, 8, 30, 1e6
DSP_PRICES = 5, 50, 65, 85, 110, 150, 220, 400, 1e6
# Less than it holds, as it is otherwise idle.
_RAMS_AN_SPRAM = 6


class Prices(NamedTuple):
    """In logic cells."""

    ram: float
    dsp: float
    multiplier: float = 0

    def of(self, resources: Resources) -> float:
        rams = resources.rams + _RAMS_AN_SPRAM * resources.big_rams
        return resources.cells + self.ram * rams + self.dsp * resources.dsps


def cheapest_storage(
    family: Family, needs: Mapping[str, MemoryShape], ram_price: float
) -> dict[str, Storage]:
    price = Prices(ram_price, 0).of
    return {
        name: min(storage_options(family, need), key=lambda each: price(each.cost))
        for name, need in needs.items()
    }


def excess(needed: Resources, room: Resources) -> float:
    """How many times the room it needs, of whatever is shortest."""
    return float(max(getattr(needed, key) / max(getattr(room, key), 0.5) for key in NAMES))


def shortfall(name: str, needed: Resources, room: Resources, weights: int) -> str:
    """Why a network of so many weights does not fit, and what would."""
    wants = " and ".join(
        f"{getattr(needed, key):,} {NAMES[key]} where there is room for {getattr(room, key):,}"
        for key in needed.beyond(room)
    )
    return (
        f"{name} does not fit: at best it needs {wants}; about {int(weights / excess(needed, room)):,} "
        f"of its {weights:,} weights would fit, or more if they were narrower"
    )


@dataclass(frozen=True)
class ArrayPlan:
    """A tiling whose inputs come `beat` at a time, with the `storage` for each of its memories.

    Its times count from the cycle in which a step is issued.
    """

    tiling: Tiling
    beat: int
    storage: Mapping[str, Storage]

    @property
    def layers(self) -> range:
        return range(self.tiling.group.layers[0].index, self.tiling.group.layers[-1].index + 1)

    @property
    def name(self) -> str:
        first, *later = self.layers
        return f"layers{first}to{later[-1]}" if later else f"layer{first}"

    @property
    def output_beat(self) -> int:
        return self.tiling.units

    @cached_property
    def resources(self) -> Resources:
        return sum((each.cost for each in self.storage.values()), self.tiling.logic(self.beat))

    @property
    def operands_time(self) -> int:
        return max(1 if self.tiling.is_unbuffered(self.beat) else 2, self.storage["weights"].delay)

    @property
    def products_time(self) -> int:
        return self.operands_time + FoldedNeuron.product_delay(
            self.tiling.group.multiplier, self.tiling.lanes
        )

    @property
    def sums_time(self) -> int:
        return self.products_time + (max(self.tiling.steps) > 1)

    @property
    def drain_time(self) -> int:
        """When a pass's first sums reach the activation units."""
        return self.sums_time + (self.tiling.drain_beats > 1)

    @property
    def outputs_time(self) -> int:
        return self.drain_time + self.tiling.group.activation.circuit.latency

    @property
    def least_interval(self) -> int:
        """A round must also be long enough for a layer's last results to reach the next."""
        return max(self.tiling.cycles, (self.outputs_time + self.tiling.drain_beats) * (len(self.layers) > 1))

    def delay(self, interval: int) -> int:
        """The cycles from a vector's last beat in to its last beat out."""
        tiling = self.tiling
        issuing = 0 if tiling.is_unbuffered(self.beat) else (len(self.layers) - 1) * interval + tiling.cycles
        last_beat: int = ceil(tiling.group.layers[-1].neurons / tiling.units) - 1
        return issuing + self.outputs_time + last_beat % tiling.drain_beats


StagePlan = ArrayPlan | WinnerPlan | UnfoldedPlan


@dataclass(frozen=True)
class FoldedPlan:
    """The `stages` of a core, whose vectors come in `beats` beats."""

    stages: tuple[StagePlan, ...]
    beats: int
    around: Resources

    @property
    def arrays(self) -> list[ArrayPlan]:
        return [stage for stage in self.stages if isinstance(stage, ArrayPlan)]

    @property
    def multipliers(self) -> int:
        return sum(array.tiling.multipliers for array in self.arrays)

    @cached_property
    def resources(self) -> Resources:
        return sum((stage.resources for stage in self.stages), self.around)

    @cached_property
    def interval(self) -> int:
        return max(self.beats, *(stage.least_interval for stage in self.stages))


DEFAULT_MULTIPLIERS = 16
# A vector of up to so many bits comes in one beat.
_NARROW_BITS = 32
# In a deeper run of layers, an array takes one of them or all.
_MOST_GROUPED = 6
# Arrays are compared that have up to so many times the fewest multipliers that are quick enough.
_SLACK = 1.2
# Intervals are tried that are so many times apart.
_STRIDE = 1.02
# A plan may be so many times dearer than another as quick, for the sake of fewer multipliers.
_DEAREST = 1.15
# About the shortest round of an array that several layers share.
_SHORTEST_ROUND = 16


def plan_core(network: Network, architecture: Architecture) -> FoldedPlan:
    """The quickest plan within the architecture's multipliers and room, and the smallest of those."""
    search = _Search(network, architecture, volatile=False)
    plan = search.quickest()
    if plan is None and architecture.room and architecture.room.big_rams:
        search = _Search(network, architecture, volatile=True)
        plan = search.quickest()
    if plan is None:
        raise HwnnError(search.shortfall())
    return plan


class _Search:
    def __init__(self, network: Network, architecture: Architecture, *, volatile: bool) -> None:
        self._network, self._architecture, self._family = network, architecture, architecture.target
        room = architecture.bound
        self._room = room if volatile else replace(room, big_rams=0)
        unbounded = architecture.room or not architecture.folded
        self._most = architecture.multipliers or (inf if unbounded else DEFAULT_MULTIPLIERS)
        fixed = not (architecture.loadable or volatile)
        dense = {
            index: FoldedLayer(network, index, layer, fixed=fixed)
            for index, layer in enumerate(network.layers)
            if isinstance(layer, Dense | Distance)
        }
        self._weights = sum(layer.weight_count for layer in dense.values())
        self._style = architecture.style
        self._cores = {
            index: single_layer_core(network, index, self._style)
            for index, layer in enumerate(network.layers)
            if not isinstance(layer, Dense | Distance | Winner)
        }
        self._groups = [
            each
            for layers in _runs(dense)
            for each in self._choices(LayerGroup(layers, False, volatile, self._style))
        ]
        self._around = Resources(
            port_width(network.output_formats) * self._family.registers_take_cells + 12 + 40 * (not fixed)
        )
        self._arrays: dict[tuple[Tiling, int, float], ArrayPlan] = {}
        self._tilings: dict[tuple[LayerGroup, int, int], Tiling] = {}
        self._overrun = 1.0
        self._nearest: tuple[float, Resources] | None = None

    def _choices(self, group: LayerGroup) -> Iterator[LayerGroup]:
        yield group
        if self._room.dsps and group.multiplier.suits_dsp:
            yield replace(group, dsp=True)

    def quickest(self) -> FoldedPlan | None:
        intervals, position, dear = self._intervals(), 0, None
        while position < len(intervals):
            # The last of a stride, as whatever is quick enough for the others is so for it.
            position = int(np.searchsorted(intervals, intervals[position] * _STRIDE, "right"))
            interval, self._overrun = int(intervals[position - 1]), 1.0
            for plan, is_dear in self._plans(interval):
                if not is_dear:
                    return plan
                dear = dear or plan
            # A plan that is twice too large will not fit until it is about twice as slow.
            hopeless = int(np.searchsorted(intervals, interval * min(self._overrun, 2) ** 0.8))
            position = max(position, min(hopeless, len(intervals) - 1))
        return dear

    def _intervals(self) -> NDArray[np.int64]:
        beats = ceil(self._network.inputs / (self._architecture.beat or self._network.inputs))
        if not self._architecture.folded:
            return np.array([beats])
        least = max(beats, ceil(self._weights / min(self._most, max(self._room.cells // 2, 1))))
        # Arrays need be no quicker than a layer that is not folded.
        least = max(least, *(core.interval for core in self._cores.values() if core.exact_timing), 1)
        times: list[Any] = [[least, _SHORTEST_ROUND], *(group.sizes[:, 0] for group in self._groups)]
        return np.unique(np.maximum(np.concatenate(times), least))

    def _shortlist(self, group: LayerGroup, interval: int) -> list[Tiling]:
        sizes = group.sizes[group.sizes[:, 0] <= interval]
        if not len(sizes) or (len(group.layers) > 1 and interval < _SHORTEST_ROUND):
            return []
        multipliers = sizes[:, 1] * sizes[:, 2]
        near = sizes[multipliers <= min(multipliers.min() * _SLACK, self._most)]
        keys = [(group, neurons, lanes) for _, neurons, lanes in near.tolist()]
        return [self._tilings.setdefault(key, Tiling(*key)) for key in keys]

    def _plans(self, interval: int) -> Iterator[tuple[FoldedPlan, bool]]:
        """Those that fit, at one price after another, each with whether it is dear for its speed."""
        tilings: dict[int, list[Tiling]] = defaultdict(list)
        for group in self._groups:
            tilings[group.layers[0].index] += self._shortlist(group, interval)
        dsp_prices = list(DSP_PRICES)
        for factor in RAM_PRICES if self._architecture.room else RAM_PRICES[:1]:
            while True:
                prices = Prices(self._family.ram_worth * factor, dsp_prices[0])
                if (cheapest := self._cheapest(interval, tilings, prices)) is None:
                    return
                plan = cheapest
                if plan.multipliers > self._most:
                    plan = self._cheapest(interval, tilings, prices._replace(multiplier=1e9)) or plan
                if plan.resources.dsps <= self._room.dsps or len(dsp_prices) == 1:
                    break
                del dsp_prices[0]
            if plan.multipliers > self._most:
                return
            price = prices.of(cheapest.resources)
            if self._fits(plan):
                yield plan, prices.of(plan.resources) > _DEAREST * price
            # If even the cheapest is dearer than the whole room, then nothing so quick fits.
            elif (overrun := price / max(prices.of(self._room), 1)) > 1.05:
                self._overrun = overrun
                return

    def _fits(self, plan: FoldedPlan) -> bool:
        needed, over = plan.resources, excess(plan.resources, self._room)
        if self._nearest is None or over < self._nearest[0]:
            self._nearest = over, needed
        return not needed.beyond(self._room)

    def _cheapest(self, interval: int, tilings: dict[int, list[Tiling]], prices: Prices) -> FoldedPlan | None:
        """The best way to each layer is extended by each array that can start there."""
        network = self._network
        best: dict[int, tuple[float, tuple[StagePlan, ...]]] = {0: (0, ())}
        for index, layer in enumerate(network.layers):
            if index not in best:
                continue
            price, before = best[index]
            beat = before[-1].output_beat if before else None
            if isinstance(layer, Dense | Distance):
                options: list[StagePlan] = [
                    self._array(tiling, beat or self._input_beat(interval, tiling), prices.ram)
                    for tiling in tilings[index]
                ]
            else:
                options = [self._other(index, beat or self._input_beat(interval))]
            for stage in options:
                total, end = price + _price(stage, prices), stage.layers.stop
                if total < best.get(end, (inf,))[0]:
                    best[end] = total, (*before, stage)
        if len(network.layers) not in best:
            return None
        stages = best[len(network.layers)][1]
        return FoldedPlan(stages, ceil(network.inputs / stages[0].beat), self._around)

    def _other(self, index: int, beat: int) -> StagePlan:
        network, span = self._network, vector_range(self._network, index)
        if isinstance(layer := network.layers[index], Winner):
            return WinnerPlan(index, len(network.formats[index]), span, beat, self._style, layer)
        return UnfoldedPlan(index, self._cores[index], span, vector_range(network, index + 1), beat)

    def _array(self, tiling: Tiling, beat: int, ram_price: float) -> ArrayPlan:
        if (key := (tiling, beat, ram_price)) not in self._arrays:
            storage = cheapest_storage(self._family, tiling.memories(beat), ram_price)
            self._arrays[key] = ArrayPlan(tiling, beat, storage)
        return self._arrays[key]

    def _input_beat(self, interval: int, tiling: Tiling | None = None) -> int:
        """As it was asked for, or else the fewest elements that keep up and suit the first array."""
        inputs = self._network.inputs
        if self._architecture.beat:
            return min(self._architecture.beat, inputs)
        if port_width(self._network.input_formats) <= _NARROW_BITS:
            return inputs
        least = ceil(inputs / interval)
        if tiling is None or tiling.is_unbuffered(tiling.lanes):
            return tiling.lanes if tiling else least
        return next(beat for beat in range(least, tiling.lanes + 1) if tiling.lanes % beat == 0)

    def shortfall(self) -> str:
        name, architecture = self._network.name, self._architecture
        if self._nearest:
            return shortfall(name, self._nearest[1], self._room, self._weights)
        if not architecture.folded:
            return (
                f"{name} is too large to give each loadable weight a multiplier; give a number of multipliers"
            )
        return f"{name} needs more multipliers than {self._most}: only neighbouring dense layers share one"


def _price(stage: StagePlan, prices: Prices) -> float:
    if not isinstance(stage, ArrayPlan):
        return prices.of(stage.resources)
    if any(buffer.memory.width > MAX_SIGNAL_BITS for buffer in stage.tiling.buffers(stage.beat).values()):
        return inf
    # Each element of a beat that leaves also costs something in the stage after.
    return prices.of(stage.resources) + prices.multiplier * stage.tiling.multipliers + 20 * stage.output_beat


def _runs(dense: dict[int, FoldedLayer]) -> Iterator[tuple[FoldedLayer, ...]]:
    """The sets of layers that could share an array."""
    shared = {index for index, layer in dense.items() if layer.alignment is None}
    for start, end in product(dense, repeat=2):
        whole = start - 1 not in shared and end + 1 not in shared
        together = (
            start < end and (whole or len(dense) <= _MOST_GROUPED) and shared >= set(range(start, end + 1))
        )
        if start == end or together:
            yield tuple(dense[index] for index in range(start, end + 1))
