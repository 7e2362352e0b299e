"""Design-space exploration for engines: which operations get their own, and how large each is.

The first operations may each have an engine, and the rest share one. For each limit on an engine's cycles,
a beam search finds the cheapest designs that are fast enough and fit together. That balances the multipliers
over the layers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import astuple
from itertools import compress, pairwise, product
from math import ceil, inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.engine.design import EngineDatapath, EngineDesign, MultiplierKind
from hwnn.hdl.engine.operations import Loadable, Operation, copy_of, lower
from hwnn.hdl.engine.tiling import EngineTiling, OperationGroup
from hwnn.hdl.families import Resources
from hwnn.hdl.folded.planning import DEFAULT_MULTIPLIERS, shortfall, utilisation
from hwnn.hdl.lib.control import MAX_SIGNAL_BITS
from hwnn.hdl.lib.memory import Storage, cheapest_storage
from hwnn.spec import Network

Plan = tuple[EngineDesign, ...]

# The prices of a block RAM at which memories are chosen, as multiples of its usual worth.
_RAM_PRICES = 1, 3, 5, 30
# In logic cells.
_DSP_PRICE = 5
_SPRAM_PRICE = 100
# A limit that no design reaches.
_PLENTY = 2**24
_BEAM_WIDTH = 48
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
    shared: list[EngineDesign] = []
    for in_spram in (False, True) if room.big_rams else (False,):
        loadable = Loadable(architecture.loadable or in_spram, architecture.loadable)
        operations = list(lower(network, layers, loadable))
        search = _Search(network, operations, architecture, room, multipliers, in_spram)
        plans = search.plans()
        if plans:
            return _best(plans, architecture.target.ram_worth)
        shared += search.shared.designs
    smallest = min(shared, key=lambda design: utilisation(design.resources, room))
    raise HwnnError(_too_large(network, smallest, smallest.resources + overhead, architecture.bound))


def _too_large(network: Network, design: EngineDesign, needed: Resources, room: Resources) -> str:
    """Blame the weights, the line buffer or the feature maps, whichever takes the most memory."""
    group = design.tiling.group
    bits = {name: shape.rows * shape.width for name, shape in design.tiling.memories.items()}
    bits["line_buffer"] *= design.tiling.input_lanes
    weight_bits = bits.get("weights", 0)
    map_bits = bits.get("maps", 0) * design.tiling.lanes
    if weight_bits >= max(bits["line_buffer"], map_bits):
        weights = sum(layer.weight_count for layer in network.layers)
        heaviest = max(group.weighted, key=lambda operation: operation.steps * operation.filters)
        cause = f"layers[{heaviest.layers.start}] has the most weights"
        return f"{shortfall(network.name, needed, room, weights)}; {cause}"
    if map_bits > bits["line_buffer"]:
        widest = max(group.operations[:-1], key=lambda operation: operation.output_size)
        cause = f"layers[{widest.target - 1}] gives" if widest.layers else "its input is"
        cause += " the largest feature map; use fewer channels, a stride or a smaller input"
    else:
        cause = "layers[0] keeps all the rows under its window; use a smaller window or input"
    return f"{shortfall(network.name, needed, room)}; {cause}"


def _best(plans: Sequence[Plan], ram_price: float) -> Plan:
    times = np.array(list(map(_estimated_cycles, plans)))
    prices = _prices(np.array([np.sum(list(map(_size, plan)), axis=0) for plan in plans]), ram_price)
    return plans[int(np.where(times <= _TOLERANCE * times.min(), prices, inf).argmin())]


def _estimated_cycles(plan: Plan) -> float:
    """The time of one input: the slowest engine's, with the cycles to fill and to drain the others."""
    filling = 0.0
    times = [float(plan[0].tiling.group.operations[0].input_size)]
    for previous, design in zip([None, *plan], plan, strict=False):
        axis = design.tiling.group.operations[0].rows
        earlier_cycles = previous.cycles if previous else times[0]
        filling += earlier_cycles * min((axis.span - axis.before) / axis.extent, 1)
        draining = design.cycles - design.row_cycles[0] * (axis.outputs - 1)
        times = [*(time + draining for time in times), filling + design.cycles]
    return max(times)


class _Designs:
    """The `designs` of one group of operations, with an array of their cycles, and one of their `_size`."""

    def __init__(self, designs: Sequence[EngineDesign]) -> None:
        self.designs = designs
        self.cycles = np.array([design.cycles for design in designs])
        self.sizes = np.array(list(map(_size, designs)))


class _Beam(NamedTuple):
    """Partial plans: for each, a row of `sizes` as in `_Designs`, and one of `choices` among the designs."""

    sizes: NDArray[np.int64]
    choices: NDArray[np.intp]

    def extended(self, designs: _Designs, cycles: float, limits: NDArray[Any], ram_price: float) -> "_Beam":
        """These plans with a further engine that takes at most so many `cycles`, as far as they fit."""
        fast = np.flatnonzero(designs.cycles <= cycles)
        fast = fast[_promising(designs.sizes[fast], limits, ram_price)]
        earlier, added = np.indices((len(self.sizes), len(fast))).reshape(2, -1)
        sizes = self.sizes[earlier] + designs.sizes[fast[added]]
        kept = _promising(sizes, limits, ram_price)
        return _Beam(sizes[kept], np.column_stack([self.choices[earlier[kept]], fast[added[kept]]]))


def _promising(sizes: NDArray[np.int64], limits: NDArray[Any], ram_price: float) -> NDArray[np.intp]:
    """The indices of the cheapest `sizes` within `limits`, and of those that take less of anything scarce."""
    fitting = np.flatnonzero((sizes <= limits).all(axis=1))
    remaining = fitting[np.argsort(_prices(sizes[fitting], ram_price), kind="stable")]
    scarce = sizes[:, limits < _PLENTY]
    kept: list[int] = []
    while len(remaining) and len(kept) < _BEAM_WIDTH:
        kept.append(remaining[0])
        remaining = remaining[(scarce[remaining] < scarce[remaining[0]]).any(axis=1)]
    return np.array(kept, np.intp)


def _prices(sizes: NDArray[np.int64], ram_price: float) -> NDArray[Any]:
    """The worth in logic cells of each row of `sizes`."""
    return np.asarray(sizes @ (1, ram_price, _DSP_PRICE, _SPRAM_PRICE, 0))


def _size(design: EngineDesign) -> tuple[int, ...]:
    resources = design.resources
    return resources.cells, resources.rams, resources.dsps, resources.big_rams, design.tiling.multipliers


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

    def plans(self) -> list[Plan]:
        """The plans that fit."""
        fitting = np.asarray((self.shared.sizes <= self._limits).all(axis=1))
        plans: list[Plan] = [(design,) for design in compress(self.shared.designs, fitting)]
        # For each cut, the engine that ends there, and the one that runs all that follows.
        leading: list[_Designs] = []
        rests: list[_Designs] = []
        for start, cut in pairwise([0, *self._cuts()[: _MAX_ENGINES - 1]]):
            leading.append(self._designs(start, cut))
            least = sum(designs.sizes.min(axis=0) for designs in leading)
            if (least > self._limits).any():
                break
            rests.append(self._designs(cut, len(self._operations)))
        if rests:
            cycles = float(leading[0].cycles.min())
            slowest = self.shared.cycles[fitting].min() if plans else self.shared.cycles.max() * _CYCLES_RATIO
            while cycles < slowest:
                plans.extend(self._balanced(leading, rests, cycles))
                cycles *= _CYCLES_RATIO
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

    def _balanced(
        self, leading: Sequence[_Designs], rests: Sequence[_Designs], cycles: float
    ) -> Iterator[Plan]:
        """For each cut, the cheapest plan in which no engine takes more than so many `cycles`."""
        bounds = cycles, self._limits, self._architecture.target.ram_worth
        beam = _Beam(np.zeros((1, len(self._limits)), np.int64), np.zeros((1, 0), np.intp))
        for count, rest in enumerate(rests, 1):
            beam = beam.extended(leading[count - 1], *bounds)
            for choices in beam.extended(rest, *bounds).choices[:1].tolist():
                engines = zip([*leading[:count], rest], choices, strict=True)
                yield tuple(options.designs[choice] for options, choice in engines)

    def _group(self, start: int, stop: int) -> OperationGroup:
        """The line buffer serves only the first operation, so an input that others read is copied."""
        operations = list(self._operations[start:stop])
        source = operations[0].sources[0]
        if any(source in later.sources for later in operations[1:]):
            operations.insert(0, copy_of(self._network, source))
        return OperationGroup(tuple(operations), self._architecture.style, self._weights_in_spram)

    def _designs(self, start: int, stop: int) -> _Designs:
        group = self._group(start, stop)
        kinds: list[MultiplierKind] = ["logic"]
        scales_in_dsp = [False]
        if self._room.dsps and group.weighted and group.multiplier.suits_dsp:
            kinds.append("dsp")
            # Only hwnn's own flow packs pairs, so they are for a core that it plans for a device.
            if group.suits_pairs and self._architecture.room:
                kinds.append("pair")
        if self._room.dsps and group.scaler and group.scaler.suits_dsp:
            scales_in_dsp.append(True)
        datapaths = [EngineDatapath(group, *choice) for choice in product(kinds, scales_in_dsp)]
        designs = []
        for neurons, lanes in self._sizes(group):
            tiling = EngineTiling(group, neurons, lanes)
            # Leaving out what cannot fit saves time, but an error must be able to describe the smallest.
            small = [
                each
                for each in datapaths
                if neurons == 1 or not each.resources(neurons, lanes).beyond(self._room)
            ]
            if small:
                designs += [
                    EngineDesign(tiling, *choice) for choice in product(small, self._storages(tiling))
                ]
        return _Designs(designs)

    def _storages(self, tiling: EngineTiling) -> list[dict[str, Storage]]:
        """The ways to implement a tiling's memories, at each price of a block RAM."""
        family = self._architecture.target
        variants = [tiling.memories]
        if self._room.big_rams >= tiling.lanes and "maps" in tiling.memories:
            variants.append(
                {**tiling.memories, "maps": tiling.memories["maps"]._replace(may_be_volatile=True)}
            )
        storages = []
        for memories, factor in product(
            variants, _RAM_PRICES if self._architecture.room else _RAM_PRICES[:1]
        ):
            price = factor * family.ram_worth
            storage = {name: cheapest_storage(family, shape, price) for name, shape in memories.items()}
            if storage not in storages:
                storages.append(storage)
        return storages

    def _sizes(self, group: OperationGroup) -> Iterator[tuple[int, int]]:
        """The neurons and lanes that are worth trying."""
        widest = max(group.sums.width, group.multiplier.weights.width)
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
