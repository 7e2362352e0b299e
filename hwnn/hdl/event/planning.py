"""Sizing an event-driven core: each population's lanes, and the kind of every memory.

It is a multiple-choice knapsack. For a price of a logic cell in cycles, dynamic programming over the RAMs in
use finds the cheapest plan. The price then rises until a plan fits.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.event.datapath import PopulationDesign
from hwnn.hdl.event.fan_out import Connectivity, FanOut
from hwnn.hdl.event.grouping import Group
from hwnn.hdl.event.replay import Replayer
from hwnn.hdl.event.streams import SHALLOW_QUEUE, queue_options
from hwnn.hdl.event.synapses import SynapsePipeline
from hwnn.hdl.event.update import UpdateCircuit
from hwnn.hdl.families import Resources
from hwnn.hdl.folded.planning import shortfall, utilisation
from hwnn.hdl.lib.memory import MemoryShape, Prices, storage_options
from hwnn.spec import Events

_DEFAULT_LANES = 16
_MAX_LANES = 64
# A plan is made for this share of each layer's inputs being events.
_USUAL_ACTIVITY = 0.1
# The share of the time that the last 1% of the size must save, from the fastest plan to the smallest.
_PRICES = 0.4, 0.8, 1.6, 3.2, 8, 32, 1000


class Option(NamedTuple):
    """Some `choices`, by name, with their `resources` and their usual `cycles` per answer."""

    resources: Resources
    cycles: float
    choices: Mapping[Any, Any]


class Planner:
    """Collects what is to be chosen for the network `name`, and then chooses it."""

    def __init__(self, name: str, architecture: Architecture) -> None:
        self._name = name
        self._architecture = architecture
        self._family = architecture.target
        self._bound = architecture.bound
        self._prices = Prices(self._family.ram_worth / 2, 0)
        self._decisions: list[list[Option]] = []

    def add_fixed(self, resources: Resources) -> None:
        self._decisions.append([Option(resources, 0, {})])

    def add_queue(self, key: object, events: Events, steps: int) -> None:
        """The choice `key` is the `Storage` of a queue. A shallow one holds up the stage before it."""
        waits = steps * events.tensor.size * _USUAL_ACTIVITY * 2
        options = queue_options(events, self._family)
        self._decisions.append(
            [Option(each.cost, waits if each.rows == SHALLOW_QUEUE else 0, {key: each}) for each in options]
        )

    def add_replayer(self, key: str, stage: Replayer) -> None:
        """The choice `(key, name)` is the `Storage` of each of its memories."""
        self.add_fixed(Resources(stage.cells))
        self._decisions += [self._storages((key, name), shape) for name, shape in stage.memories.items()]

    def add_population(self, key: str, group: Group) -> None:
        """The choice `key` is a `PopulationDesign`, and `(key, name)` the `Storage` of each memory."""
        options = []
        for datapath in self._datapaths(group):
            cycles = group.first.steps * datapath.cycles_for(group.first.operand.size * _USUAL_ACTIVITY)
            decisions = [[Option(Resources(datapath.cells), cycles, {key: datapath})]]
            for name, shape in datapath.memories.items():
                storages = self._storages((key, name), shape, datapath.copies(name))
                if name == "weights":
                    storages = [
                        each for each in storages if bool(each.resources.big_rams) == datapath.volatile
                    ]
                decisions.append(storages)
            options += self._combined(decisions, 1, None)
        self._decisions.append(options)

    def _storages(self, key: object, shape: MemoryShape, copies: int = 1) -> list[Option]:
        options = storage_options(self._family, shape)
        return [Option(each.cost * copies, 0, {key: each}) for each in options]

    def _datapaths(self, group: Group) -> Iterator[PopulationDesign]:
        architecture = self._architecture
        wiring = Connectivity(group)
        has_spram = self._bound.big_rams > 0
        # The weights of a `Spiking` layer decide its formats, so no others can be loaded.
        may_load = bool(group.synapses and group.synapses.is_last)
        loadable = architecture.loadable and may_load
        most = architecture.multipliers or (_MAX_LANES if architecture.room else _DEFAULT_LANES)

        @cache
        def update(writable: bool, merges: bool) -> UpdateCircuit:
            return UpdateCircuit(
                wiring, architecture.style, loads_weights=writable, loads_bias=loadable, merges=merges
            )

        for lanes in wiring.lane_options(min(most, _MAX_LANES)):
            fan_out = FanOut(wiring, lanes)
            for volatile in {False, has_spram and may_load}:
                writable = loadable or volatile
                synapses = SynapsePipeline(
                    fan_out, wiring.weight_range(loadable=writable), architecture.style
                )
                for merges, single_ported in product(
                    {False, bool(update(writable, True).sum_owner)}, {False, has_spram}
                ):
                    yield PopulationDesign(
                        fan_out, synapses, update(writable, merges), loadable, volatile, single_ported
                    )

    def _combined(
        self, decisions: Sequence[Sequence[Option]], price: float, bound: Resources | None
    ) -> list[Option]:
        """One of each of `decisions`, in every way that no other beats in cost, block RAMs and SPRAMs."""

        def cost(option: Option) -> float:
            return option.cycles + price * self._prices.of(option.resources)

        def undominated(options: Sequence[Option]) -> list[Option]:
            kept: list[Option] = []
            for option in sorted(options, key=cost):
                rams = option.resources.rams
                big_rams = option.resources.big_rams
                if big_rams > self._bound.big_rams or (bound and rams > bound.rams):
                    continue
                if not any(
                    other.resources.rams <= rams and other.resources.big_rams <= big_rams for other in kept
                ):
                    kept.append(option)
            return kept

        combined = [Option(Resources(), 0, {})]
        for options in decisions:
            pairs = product(combined, undominated(options))
            combined = undominated(
                [
                    Option(a.resources + b.resources, a.cycles + b.cycles, {**a.choices, **b.choices})
                    for a, b in pairs
                ]
            )
        return combined

    def plan(self) -> Mapping[Any, Any]:
        """Return every choice. Raises `HwnnError` if no plan fits."""
        cycles = sum(min(option.cycles for option in options) for options in self._decisions)
        cells = sum(
            min(self._prices.of(option.resources) for option in options) for options in self._decisions
        )
        for price in _PRICES:
            for option in self._combined(self._decisions, price * cycles / cells, self._bound)[:1]:
                if not option.resources.beyond(self._bound):
                    return option.choices
        options = self._combined(self._decisions, _PRICES[-1] * cycles / cells, None)
        nearest = min(options, key=lambda option: utilisation(option.resources, self._bound))
        if not nearest.resources.beyond(self._bound):
            return nearest.choices
        raise HwnnError(
            f"{shortfall(self._name, nearest.resources, self._bound)}; use fewer neurons or narrower formats"
        )
