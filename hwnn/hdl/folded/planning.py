"""Design-space exploration for a folded core: which layers share an array, how large, and in what memories.

Intervals are tried from the shortest up. For each, dynamic programming over the layers finds the cheapest
stages that are fast enough. Block RAMs and DSP blocks are priced in logic cells, and those prices are varied
until a plan fits (Lagrangian relaxation).
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import ceil, inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.families import RESOURCE_NAMES, Resources
from hwnn.hdl.folded.layers import FoldedLayer, vector_range
from hwnn.hdl.folded.neuron import FoldedNeuron
from hwnn.hdl.folded.stages import LayerSite, layer_stages
from hwnn.hdl.folded.tiling import LayerGroup, Tiling
from hwnn.hdl.lib.control import MAX_SIGNAL_BITS
from hwnn.hdl.lib.memory import Prices, Storage, cheapest_storage
from hwnn.hdl.lib.stage import AlignedBeats, Stage
from hwnn.spec import Dense, Distance, Network, port_width

DEFAULT_MULTIPLIERS = 16
# The prices to try: of a block RAM, as multiples of its usual worth, and of a DSP block, in logic cells.
RAM_PRICES = 1, 2, 0.5, 4, 0.1, 8, 30, 1e6
DSP_PRICES = 5, 50, 65, 85, 110, 150, 220, 400, 1e6
# A price per multiplier that outweighs everything else.
_PROHIBITIVE_PRICE = 1e9
# What each element of an array's output beat costs in the next stage.
_CELLS_PER_OUTPUT_LANE = 20
# Logic cells for the output's handshake, and for a weight port.
_HANDSHAKE_CELLS = 12
_WEIGHT_PORT_CELLS = 40
# And for the timer that paces the input of a graph.
_PACING_CELLS = 24

# An input vector of up to so many bits comes in one beat.
_MAX_SINGLE_BEAT_BITS = 32
# In a network with more dense layers, an array takes one layer or a whole run of them.
_MAX_FREELY_GROUPED_LAYERS = 6
# Arrays are compared that have up to so many times the fewest multipliers that are fast enough.
_MULTIPLIER_SLACK = 1.2
# The ratio between the intervals that are tried.
_INTERVAL_RATIO = 1.02
# A plan may cost so many times the cheapest of its speed, for the sake of fewer multipliers.
_MAX_COST_RATIO = 1.15
# If the cheapest plan costs more than so many times the whole room, no other prices will make it fit.
_MAX_OVERRUN = 1.05
# After a plan that is n times too large, skip to about n**0.8 times its interval, for n of at most 2.
_MAX_SKIPPED_OVERRUN = 2
_SKIP_EXPONENT = 0.8
# About the shortest round of an array that several layers share.
_MIN_ROUND_CYCLES = 16


def utilisation(needed: Resources, room: Resources) -> float:
    """How many times the room is needed, of whichever resource is scarcest."""
    return float(max(getattr(needed, key) / max(getattr(room, key), 0.5) for key in RESOURCE_NAMES))


def shortfall(name: str, needed: Resources, room: Resources, weights: int = 0) -> str:
    """Return a message that says why a network does not fit, and how many of any `weights` would."""
    lacking = " and ".join(
        f"{getattr(needed, key):,} {RESOURCE_NAMES[key]} where there is room for {getattr(room, key):,}"
        for key in needed.beyond(room)
    )
    message = f"{name} does not fit: at best it needs {lacking}"
    if not weights:
        return message
    fitting = int(weights / utilisation(needed, room))
    return f"{message}; about {fitting:,} of its {weights:,} weights would fit, or more if they were narrower"


@dataclass(frozen=True)
class ArrayPlan:
    """A `tiling` whose inputs come `beat` at a time, with the `storage` of each of its memories.

    Each `_time` is the number of cycles from the sequencer's issuing a step until that result is ready.
    """

    tiling: Tiling
    beat: int
    storage: Mapping[str, Storage]

    @property
    def layers(self) -> range:
        layers = self.tiling.group.layers
        return range(layers[0].index, layers[-1].index + 1)

    @property
    def name(self) -> str:
        layers = self.layers
        return f"layers{layers[0]}to{layers[-1]}" if len(layers) > 1 else f"layer{layers[0]}"

    @property
    def output_beat(self) -> int:
        return self.tiling.units

    @cached_property
    def resources(self) -> Resources:
        return sum((storage.cost for storage in self.storage.values()), self.tiling.logic(self.beat))

    @property
    def operands_time(self) -> int:
        return max(1 if self.tiling.is_unbuffered(self.beat) else 2, self.storage["weights"].delay)

    @property
    def products_time(self) -> int:
        tiling = self.tiling
        return self.operands_time + FoldedNeuron.product_delay(tiling.group.multiplier, tiling.lanes)

    @property
    def sums_time(self) -> int:
        return self.products_time + int(self.tiling.accumulates)

    @property
    def drain_time(self) -> int:
        """When a pass's first sums reach the activation units."""
        return self.sums_time + int(self.tiling.drain_beats > 1)

    @property
    def outputs_time(self) -> int:
        return self.drain_time + self.tiling.group.activation.circuit.latency

    @property
    def min_interval(self) -> int:
        """With several layers, a round must also be long enough for one's last results to reach the next."""
        if len(self.layers) == 1:
            return self.tiling.cycles
        return max(self.tiling.cycles, self.outputs_time + self.tiling.drain_beats)

    def latency(self, period: int) -> int:
        """Return the cycles from a vector's last beat in to its last beat out, with rounds of `period`."""
        tiling = self.tiling
        issuing = 0 if tiling.is_unbuffered(self.beat) else (len(self.layers) - 1) * period + tiling.cycles
        last_beat: int = ceil(tiling.group.layers[-1].neurons / tiling.units) - 1
        return issuing + self.outputs_time + last_beat % tiling.drain_beats

    def cost(self, prices: Prices) -> float:
        """Return its price in logic cells, which is infinite if a buffer's row is too wide to build."""
        if any(buffer.memory.width > MAX_SIGNAL_BITS for buffer in self.tiling.buffers(self.beat).values()):
            return inf
        cost = prices.of(self.resources) + prices.multiplier * self.tiling.multipliers
        return cost + _CELLS_PER_OUTPUT_LANE * self.output_beat


@dataclass(frozen=True)
class LayerPlan:
    """The `stages` of the one layer in `layers`. `beats` has the elements per beat of each operand."""

    layers: range
    beats: tuple[int, ...]
    stages: list[Stage]

    @property
    def beat(self) -> int:
        """The elements per beat of the first operand."""
        return self.beats[0]

    def latency(self, period: int) -> int:
        return sum(stage.latency for stage in self.stages)

    @property
    def output_beat(self) -> int:
        return self.stages[-1].output_beats.elements

    @cached_property
    def resources(self) -> Resources:
        return sum((stage.resources for stage in self.stages), Resources())

    @property
    def min_interval(self) -> int:
        return max(stage.interval for stage in self.stages)

    @property
    def exact_interval(self) -> int:
        """The interval of the slowest stage whose timing does not depend on the data."""
        return max((stage.interval for stage in self.stages if stage.exact_timing), default=1)

    def cost(self, prices: Prices) -> float:
        return prices.of(self.resources)


StagePlan = ArrayPlan | LayerPlan


@dataclass(frozen=True)
class FoldedPlan:
    """The `stages` of a core, its `beats_per_vector` of input, and the `overhead` of its ports."""

    stages: tuple[StagePlan, ...]
    beats_per_vector: int
    overhead: Resources

    @property
    def arrays(self) -> list[ArrayPlan]:
        return [stage for stage in self.stages if isinstance(stage, ArrayPlan)]

    @property
    def multipliers(self) -> int:
        return sum(array.tiling.multipliers for array in self.arrays)

    @cached_property
    def resources(self) -> Resources:
        return sum((stage.resources for stage in self.stages), self.overhead)

    @cached_property
    def interval(self) -> int:
        """The interval of the slowest stage, which is the period of every shared array."""
        return max(self.beats_per_vector, *(stage.min_interval for stage in self.stages))


def plan_core(network: Network, architecture: Architecture) -> FoldedPlan:
    """Return the fastest plan within the architecture's multipliers and room, and the smallest of those.

    SPRAM is the last resort, as it must be loaded. Raises `HwnnError` if nothing fits.
    """
    planner = _FoldingPlanner(network, architecture, volatile=False)
    plan = planner.fastest()
    if plan is None and architecture.room and architecture.room.big_rams:
        planner = _FoldingPlanner(network, architecture, volatile=True)
        plan = planner.fastest()
    if plan is None:
        raise HwnnError(planner.explain_failure())
    return plan


class _FoldingPlanner:
    """The search of `plan_core`. Only a `volatile` one may use SPRAM, and its core then has a weight port."""

    def __init__(self, network: Network, architecture: Architecture, *, volatile: bool) -> None:
        self._network = network
        self._architecture = architecture
        self._family = architecture.target
        self._room = architecture.bound if volatile else replace(architecture.bound, big_rams=0)
        has_no_default = architecture.room or not architecture.folded
        self._max_multipliers = architecture.multipliers or (inf if has_no_default else DEFAULT_MULTIPLIERS)

        fixed = not (architecture.loadable or volatile)
        style = architecture.style
        folded: dict[int, FoldedLayer] = {}
        self._sites: dict[int, LayerSite] = {}
        for index, layer in enumerate(network.layers):
            if isinstance(layer, Dense | Distance):
                folded[index] = FoldedLayer(network, index, layer, fixed=fixed)
            else:
                self._sites[index] = LayerSite(network, index, architecture)
        self._weight_count = sum(layer.weight_count for layer in folded.values())
        self._groups: list[LayerGroup] = []
        for layers in _layer_groups(network, folded):
            group = LayerGroup(layers, dsp=False, may_be_volatile=volatile, architecture=style)
            self._groups.append(group)
            if self._room.dsps and group.multiplier.suits_dsp:
                self._groups.append(replace(group, dsp=True))

        output_register = port_width(network.output_formats) if self._family.registers_take_cells else 0
        self._overhead = Resources(output_register + _HANDSHAKE_CELLS + (0 if fixed else _WEIGHT_PORT_CELLS))
        if not network.is_chain:
            self._overhead += Resources(_PACING_CELLS)
        # Caches, as the same candidates come up at many intervals and prices.
        self._array_plans: dict[tuple[Tiling, int, float], ArrayPlan] = {}
        self._layer_plans: dict[tuple[int, tuple[int, ...], tuple[int, ...]], LayerPlan] = {}
        self._tilings: dict[tuple[LayerGroup, int, int], Tiling] = {}
        # If the latest interval's cheapest plan was far too large, the ratio of its cost to the room's.
        self._overrun = 1.0
        # The utilisation and the size of the plan that has come closest to fitting.
        self._closest: tuple[float, Resources] | None = None

    def fastest(self) -> FoldedPlan | None:
        """The first plan that fits and is not costly for its speed, or failing that the first that fits."""
        intervals = self._intervals()
        fallback = None
        position = 0
        while position < len(intervals):
            # Of intervals that are close, try the longest: whatever is fast enough for the others suits it.
            position = int(np.searchsorted(intervals, intervals[position] * _INTERVAL_RATIO, "right"))
            interval = int(intervals[position - 1])
            self._overrun = 1.0
            for plan, is_costly in self._fitting_plans(interval):
                if not is_costly:
                    return plan
                fallback = fallback or plan
            # A plan that is twice too large will not fit until it is about twice as slow.
            slowdown = min(self._overrun, _MAX_SKIPPED_OVERRUN) ** _SKIP_EXPONENT
            promising = int(np.searchsorted(intervals, interval * slowdown))
            position = max(position, min(promising, len(intervals) - 1))
        return fallback

    def _intervals(self) -> NDArray[np.int64]:
        """The intervals that are worth trying, in ascending order."""
        network = self._network
        shortest = ceil(network.inputs / (self._architecture.beat or network.inputs))
        if not self._architecture.folded:
            return np.array([shortest])
        multipliers = min(self._max_multipliers, max(self._room.cells // 2, 1))
        shortest = max(shortest, ceil(self._weight_count / multipliers))
        cycles: list[Any] = [[shortest, _MIN_ROUND_CYCLES], *(group.sizes[:, 0] for group in self._groups)]
        for index in self._sites:
            whole = tuple(operand.size for operand in network.operands(index))
            plan = self._layer_plan(index, whole)
            # Arrays need be no faster than any other layer can be.
            shortest = max(shortest, plan.exact_interval)
            additions = sum(stage.additions for stage in plan.stages)
            if additions:
                # Adders are folded as multipliers are, down to one element per cycle.
                shortest = max(shortest, ceil(additions / multipliers))
                cycles.append([ceil(whole[0] / 2**halvings) for halvings in range(whole[0].bit_length())])
        return np.unique(np.maximum(np.concatenate(cycles), shortest))

    def _shortlist(self, group: LayerGroup, interval: int) -> list[Tiling]:
        """The group's smallest tilings that are fast enough."""
        cycles = group.sizes[:, 0]
        sizes = group.sizes[cycles <= interval, 1:]  # Rows of neurons and lanes.
        if not len(sizes) or (len(group.layers) > 1 and interval < _MIN_ROUND_CYCLES):
            return []
        multipliers = sizes.prod(axis=1)
        smallest = sizes[multipliers <= min(multipliers.min() * _MULTIPLIER_SLACK, self._max_multipliers)]
        keys = [(group, neurons, lanes) for neurons, lanes in smallest.tolist()]
        return [self._tilings.setdefault(key, Tiling(*key)) for key in keys]

    def _fitting_plans(self, interval: int) -> Iterator[tuple[FoldedPlan, bool]]:
        """The plans that fit, at one set of prices after another, each with whether it is costly."""
        tilings: dict[int, list[Tiling]] = defaultdict(list)
        for group in self._groups:
            tilings[group.layers[0].index] += self._shortlist(group, interval)
        dsp_prices = list(DSP_PRICES)
        for factor in RAM_PRICES if self._architecture.room else RAM_PRICES[:1]:
            # Raise the price of a DSP block until the plan has few enough. It stays raised for later plans.
            while True:
                prices = Prices(self._family.ram_worth * factor, dsp_prices[0])
                cheapest = self._cheapest(interval, tilings, prices)
                if cheapest is None:
                    return
                plan = cheapest
                if plan.multipliers > self._max_multipliers:
                    frugal = prices._replace(multiplier=_PROHIBITIVE_PRICE)
                    plan = self._cheapest(interval, tilings, frugal) or plan
                if plan.resources.dsps <= self._room.dsps or len(dsp_prices) == 1:
                    break
                del dsp_prices[0]
            if plan.multipliers > self._max_multipliers:
                return
            min_cost = prices.of(cheapest.resources)
            overrun = min_cost / max(prices.of(self._room), 1)
            if self._fits(plan):
                yield plan, prices.of(plan.resources) > _MAX_COST_RATIO * min_cost
            elif overrun > _MAX_OVERRUN:
                self._overrun = overrun
                return

    def _fits(self, plan: FoldedPlan) -> bool:
        """Whether `plan` is within the room. The closest plan is remembered for `explain_failure`."""
        share = utilisation(plan.resources, self._room)
        if self._closest is None or share < self._closest[0]:
            self._closest = share, plan.resources
        return not plan.resources.beyond(self._room)

    def _cheapest(self, interval: int, tilings: dict[int, list[Tiling]], prices: Prices) -> FoldedPlan | None:
        """Extend the cheapest way to each layer by each stage that can start there."""
        end = len(self._network.layers)
        # By the number of layers that they compute, the cheapest stages so far and their cost.
        best: dict[int, tuple[float, tuple[StagePlan, ...]]] = {0: (0, ())}
        for index in range(end):
            if index not in best:
                continue
            cost, earlier = best[index]
            for stage in self._next_stages(index, earlier, interval, tilings[index], prices):
                total = cost + stage.cost(prices)
                if total < best.get(stage.layers.stop, (inf,))[0]:
                    best[stage.layers.stop] = total, (*earlier, stage)
        if end not in best:
            return None
        _, stages = best[end]
        plan = FoldedPlan(stages, ceil(self._network.inputs / stages[0].beat), self._overhead)
        return plan if self._network.is_chain else self._with_fifo_depths(plan)

    def _next_stages(
        self, index: int, earlier: Sequence[StagePlan], interval: int, tilings: list[Tiling], prices: Prices
    ) -> Iterator[StagePlan]:
        """Each stage that can follow the `earlier` ones from layer `index`, and keep up with `interval`."""
        sources = self._network.sources[index]
        for tiling in tilings:
            beat = _beat_of(sources[0], earlier) if earlier else self._input_beat(interval, tiling)
            yield self._array_plan(tiling, beat, prices.ram)
        if index in self._sites:
            beats = (
                _beat_of(source, earlier) if earlier else self._input_beat(interval) for source in sources
            )
            streamed = self._layer_plan(index, tuple(beats))
            if streamed.exact_interval <= interval or not self._architecture.folded:
                yield streamed

    def _with_fifo_depths(self, plan: FoldedPlan) -> FoldedPlan:
        """Path balancing: let each operand of a layer wait for the latest, without slowing the core."""
        network = self._network
        period = plan.interval
        arrivals = {0: 0}  # By tensor, the cycle of its last beat.
        stages = []
        for stage in plan.stages:
            index = stage.layers.start
            latest = max(arrivals[source] for source in network.sources[index])
            sized = stage
            if isinstance(stage, LayerPlan) and len(stage.beats) > 1:
                reading = ceil(network.operands(index)[0].size / min(stage.beats))
                # A vector holds its slot while it is written, waits and is read. An aligner may add a cycle.
                held = [period + latest - arrivals[source] + reading + 1 for source in network.sources[index]]
                sized = self._layer_plan(index, stage.beats, tuple(ceil(cycles / period) for cycles in held))
            arrivals[stage.layers.stop] = latest + sized.latency(period)
            stages.append(sized)
        return replace(plan, stages=tuple(stages))

    def _layer_plan(self, index: int, beats: tuple[int, ...], fifo_depths: tuple[int, ...] = ()) -> LayerPlan:
        key = index, beats, fifo_depths
        if key not in self._layer_plans:
            network = self._network
            site = self._sites[index]
            if len(beats) > 1:  # Until the paths are balanced, each FIFO is a double buffer.
                site = replace(site, fifo_depths=fifo_depths or (2,) * len(beats))
            operands = [
                AlignedBeats(network.formats[source], beat, vector_range(network, source))
                for source, beat in zip(network.sources[index], beats, strict=True)
            ]
            stages = layer_stages(network.layers[index], site, *operands)
            self._layer_plans[key] = LayerPlan(site.layers, beats, stages)
        return self._layer_plans[key]

    def _array_plan(self, tiling: Tiling, beat: int, ram_price: float) -> ArrayPlan:
        key = tiling, beat, ram_price
        if key not in self._array_plans:
            memories = tiling.memories(beat).items()
            storage = {name: cheapest_storage(self._family, shape, ram_price) for name, shape in memories}
            self._array_plans[key] = ArrayPlan(tiling, beat, storage)
        return self._array_plans[key]

    def _input_beat(self, interval: int, tiling: Tiling | None = None) -> int:
        """The elements per input beat: as asked for, or the fewest that keep up and suit the first array."""
        inputs = self._network.inputs
        if self._architecture.beat:
            return min(self._architecture.beat, inputs)
        if port_width(self._network.input_formats) <= _MAX_SINGLE_BEAT_BITS:
            return inputs
        fewest = ceil(inputs / interval)
        if tiling is None:
            candidates = range(fewest, min(2 * fewest, inputs) + 1)
            return next(filter(self._needs_no_fifo, candidates), fewest)
        if tiling.is_unbuffered(tiling.lanes):
            return tiling.lanes
        return next(beat for beat in range(fewest, tiling.lanes + 1) if tiling.lanes % beat == 0)

    def _needs_no_fifo(self, beat: int) -> bool:
        """Whether the first layer's stages can take beats of so many elements as they come."""
        plan = self._layer_plan(0, (beat,) * self._network.layers[0].arity)
        return not any(stage.backlog for stage in plan.stages)

    def explain_failure(self) -> str:
        """The error message for when `fastest` has found nothing."""
        name = self._network.name
        if self._closest:
            return shortfall(name, self._closest[1], self._room, self._weight_count)
        if not self._architecture.folded:
            return (
                f"{name} is too large to give each loadable weight a multiplier; give a number of multipliers"
            )
        return (
            f"{name} needs more multipliers than {self._max_multipliers}: "
            "only neighbouring dense layers share one"
        )


def _beat_of(tensor: int, stages: Sequence[StagePlan]) -> int:
    """The elements per beat of a tensor that one of `stages` makes, or of the input that the first takes."""
    if tensor == 0:
        return stages[0].beat
    return next(stage.output_beat for stage in reversed(stages) if stage.layers.stop == tensor)


def _layer_groups(network: Network, layers: dict[int, FoldedLayer]) -> Iterator[tuple[FoldedLayer, ...]]:
    """Each layer by itself, and each run of layers that could share an array.

    Distance layers cannot share. Nor can a run show a hidden layer's outputs to any layer but the next.
    """
    shareable = {index for index, layer in layers.items() if layer.alignment is None}
    # The layers that can join the one before them.
    joinable = {index for index in shareable if index - 1 in shareable and network.readers(index) == [index]}
    for first, last in product(layers, repeat=2):
        run = range(first, last + 1)
        is_maximal = first not in joinable and last + 1 not in joinable
        is_considered = is_maximal or len(layers) <= _MAX_FREELY_GROUPED_LAYERS
        if len(run) == 1 or (run and is_considered and joinable.issuperset(run[1:])):
            yield tuple(layers[index] for index in run)
