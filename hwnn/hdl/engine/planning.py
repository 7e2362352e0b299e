"""Design-space exploration for engines: which operations get their own, and how large each is.

The first operations may each have an engine, and the rest share one. For each limit on an engine's cycles,
and each set of prices for RAMs and DSP blocks, every engine takes its cheapest design that is fast enough.
That balances the multipliers over the layers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import astuple
from itertools import product
from math import ceil, inf

import numpy as np

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.engine.operations import Loadable, Operation, copy_of, lower
from hwnn.hdl.engine.tiling import EngineTiling, MultiplierKind, OperationGroup
from hwnn.hdl.families import Resources
from hwnn.hdl.folded.planning import DEFAULT_MULTIPLIERS, shortfall, utilisation
from hwnn.hdl.lib.control import MAX_SIGNAL_BITS
from hwnn.spec import Network

Plan = tuple[EngineTiling, ...]

# The prices to try: of a block RAM, as multiples of its usual worth, and of the others in logic cells.
_RAM_PRICES = 1, 8
_DSP_PRICES = 5, 150, 1e6
_MULTIPLIER_PRICES = 0, 1e7
_SPRAM_PRICE = 100
# The ratios between the limits on cycles that are tried, and between the numbers of neurons.
_CYCLES_RATIO = 1.15
_NEURONS_RATIO = 1.15
_MAX_NEURONS = 256
_MAX_LANES = 16
_MAX_ENGINES = 12
# The cheapest plan is chosen of those that take up to so many times as long as the fastest.
_TOLERANCE = 1.1


def plan_engines(network: Network, layers: range, architecture: Architecture, overhead: Resources) -> Plan:
    """Return the fastest engines for `layers` within the multipliers and the room, beside some `overhead`.

    Weights go into SPRAM only if they must, as it has to be loaded. Raises `HwnnError` if nothing fits.
    """
    room = architecture.bound - overhead
    has_no_default = architecture.room or not architecture.folded
    multipliers = architecture.multipliers or (inf if has_no_default else DEFAULT_MULTIPLIERS)
    shared: list[EngineTiling] = []
    for in_spram in (False, True) if room.big_rams else (False,):
        loadable = Loadable(architecture.loadable or in_spram, architecture.loadable)
        operations = list(lower(network, layers, loadable))
        search = _Search(network, operations, architecture, room, multipliers, in_spram)
        plans = search.plans()
        if plans:
            return _best(plans, architecture.target.ram_worth)
        shared += search.shared.tilings
    smallest = min(shared, key=lambda tiling: utilisation(tiling.resources, room))
    raise HwnnError(_too_large(network, smallest, smallest.resources + overhead, architecture.bound))


def _too_large(network: Network, tiling: EngineTiling, needed: Resources, room: Resources) -> str:
    operations = tiling.group.operations
    weights = sum(layer.weight_count for layer in network.layers)
    heaviest = max(operations, key=lambda operation: operation.steps * operation.filters)
    widest = max(operations, key=lambda operation: operation.output_size)
    return (
        f"{shortfall(network.name, needed, room, weights)}; layers[{heaviest.layers.start}] has the most "
        f"weights, and layers[{widest.target - 1}] the largest feature map"
    )


def _best(plans: set[Plan], ram_price: float) -> Plan:
    def cost(plan: Plan) -> tuple[float, int, str]:
        total = sum((tiling.resources for tiling in plan), Resources())
        price = (
            total.cells + ram_price * total.rams + _DSP_PRICES[0] * total.dsps + _SPRAM_PRICE * total.big_rams
        )
        # The text makes the choice between equals the same in every run.
        text = str([(each.name, each.neurons, each.lanes, each.kind, each.resources) for each in plan])
        return price, round(times[plan]), text

    times = {plan: _estimated_cycles(plan) for plan in plans}
    limit = _TOLERANCE * min(times.values())
    return min((plan for plan in plans if times[plan] <= limit), key=cost)


def _estimated_cycles(plan: Plan) -> float:
    """The time of one input: the slowest engine's, with the cycles to fill and to drain the others."""
    filling = 0.0
    times = [float(plan[0].group.operations[0].input_size)]
    for previous, tiling in zip([None, *plan], plan, strict=False):
        axis = tiling.group.operations[0].rows
        earlier_cycles = previous.cycles if previous else times[0]
        filling += earlier_cycles * min((axis.span - axis.before) / axis.extent, 1)
        draining = tiling.cycles - tiling.row_cycles(0) * (axis.outputs - 1)
        times = [*(time + draining for time in times), filling + tiling.cycles]
    return max(times)


class _Designs:
    """The `tilings` of one group of operations, with their cycles and their sizes as arrays."""

    def __init__(self, tilings: Sequence[EngineTiling]) -> None:
        self.tilings = tilings
        self.cycles = np.array([tiling.cycles for tiling in tilings])
        self.sizes = np.array([(*astuple(tiling.resources), tiling.multipliers) for tiling in tilings])

    def cheapest(self, cycles: float, prices: Sequence[float]) -> int:
        """The index of the cheapest that takes at most so many `cycles`. There must be one."""
        return int(np.where(self.cycles <= cycles, self.sizes @ prices, inf).argmin())


class _Search:
    """The plans for some `operations`. `shared` has the designs of one engine for all."""

    def __init__(
        self,
        network: Network,
        operations: Sequence[Operation],
        architecture: Architecture,
        room: Resources,
        multipliers: float,
        weights_in_spram: bool,
    ) -> None:
        self._network = network
        self._operations = operations
        self._architecture = architecture
        self._room = room
        self._multipliers = multipliers
        self._weights_in_spram = weights_in_spram
        self._limits = np.array([*astuple(room), multipliers])
        self.shared = self._designs(0, len(operations))

    def plans(self) -> set[Plan]:
        """The plans that fit."""
        fitting = (self.shared.sizes <= self._limits).all(axis=1)
        plans: set[Plan] = {(self.shared.tilings[index],) for index in np.flatnonzero(fitting).tolist()}
        leading: list[_Designs] = []
        start = 0
        for cut in self._cuts()[: _MAX_ENGINES - 1]:
            leading.append(self._designs(start, cut))
            start = cut
            if (sum(designs.sizes.min(axis=0) for designs in leading) > self._limits).any():
                break
            plans.update(self._balanced([*leading, self._designs(cut, len(self._operations))]))
        return plans

    def _cuts(self) -> list[int]:
        """The operations that may start an engine: only one tensor passes there, in whole rows."""
        operations = self._operations
        cuts = []
        for index, before in enumerate(operations[:-1], 1):
            earliest = min(source for later in operations[index:] for source in later.sources)
            burst = before.output_size // before.rows.outputs
            readers = operations[index], self._group(index, len(operations)).operations[0]
            if earliest == before.target and all(reader.row_size % burst == 0 for reader in readers):
                cuts.append(index)
        return cuts

    def _balanced(self, engines: Sequence[_Designs]) -> Iterator[Plan]:
        worth = self._architecture.target.ram_worth
        cycles = float(max(designs.cycles.min() for designs in engines))
        slowest = max(designs.cycles.max() for designs in engines)
        while cycles < slowest * _CYCLES_RATIO:
            for ram, dsp, multiplier in product(_RAM_PRICES, _DSP_PRICES, _MULTIPLIER_PRICES):
                prices = 1, ram * worth, dsp, _SPRAM_PRICE, multiplier
                chosen = [(designs, designs.cheapest(cycles, prices)) for designs in engines]
                if (sum(designs.sizes[index] for designs, index in chosen) <= self._limits).all():
                    yield tuple(designs.tilings[index] for designs, index in chosen)
            cycles *= _CYCLES_RATIO

    def _group(self, start: int, stop: int) -> OperationGroup:
        """The line buffer serves only the first operation, so an input that others read is copied."""
        operations = list(self._operations[start:stop])
        source = operations[0].sources[0]
        if any(source in later.sources for later in operations[1:]):
            operations.insert(0, copy_of(self._network, source))
        return OperationGroup(tuple(operations), self._architecture.style)

    def _designs(self, start: int, stop: int) -> _Designs:
        group = self._group(start, stop)
        kinds: list[MultiplierKind] = ["logic"]
        scaler = group.scaler(dsp=True)
        scales_in_dsp = [False]
        if self._room.dsps and group.weighted and group.multiplier(dsp=True).suits_dsp:
            kinds += ["dsp", "pair"] if group.suits_pairs else ["dsp"]
        if self._room.dsps and scaler and scaler.suits_dsp:
            scales_in_dsp.append(True)
        worth = self._architecture.target.ram_worth
        ram_prices = [
            factor * worth for factor in (_RAM_PRICES if self._architecture.room else _RAM_PRICES[:1])
        ]
        maps_in_spram = [False, True] if self._room.big_rams and len(group.operations) > 1 else [False]
        choices = product(self._sizes(group), kinds, scales_in_dsp, ram_prices, maps_in_spram)
        return _Designs(
            [
                EngineTiling(group, *size, kind, in_dsp, price, self._weights_in_spram, in_spram)
                for size, kind, in_dsp, price, in_spram in choices
            ]
        )

    def _sizes(self, group: OperationGroup) -> Iterator[tuple[int, int]]:
        """The neurons and lanes that are worth trying."""
        widest = max(group.sums.width, group.multiplier(dsp=False).weights.width)
        most = min(_MAX_NEURONS, MAX_SIGNAL_BITS // widest, self._multipliers if group.weighted else inf)
        depthwise = [operation.channels for operation in group.operations if operation.is_depthwise]
        all_lanes = [1 << bits for bits in range(_MAX_LANES.bit_length())]
        all_lanes = [
            lanes for lanes in all_lanes if lanes == 1 or any(size % lanes == 0 for size in depthwise)
        ]
        filters = {operation.filters // operation.groups for operation in group.weighted}
        counts = {ceil(size / passes) for size in filters for passes in range(1, size + 1)}
        kept: list[int] = []
        for neurons in sorted((count for count in counts if count <= most), reverse=True):
            if not kept or neurons * _NEURONS_RATIO <= kept[-1] or neurons.bit_count() == 1:
                kept.append(neurons)
        for neurons, lanes in product(sorted({*kept, *all_lanes}), all_lanes):
            if lanes <= neurons <= most:
                yield neurons, lanes
