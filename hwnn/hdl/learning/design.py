"""A learning core's numbers, sizes and times, before any logic is made."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from math import ceil

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.blocks.formula import Formula
from hwnn.hdl.blocks.spans import BIT, Span
from hwnn.hdl.blocks.storage import Need, Storage
from hwnn.hdl.folded.bank import BankShape
from hwnn.hdl.folded.layers import FoldedLayer
from hwnn.hdl.folded.neuron import Multiplier, Neuron, dot_product
from hwnn.hdl.folded.prices import RAM_PRICES, cheapest_storage, shortfall
from hwnn.hdl.folded.tiling import Group, Tiling
from hwnn.hdl.learning.circuits import Deltas, adjuster
from hwnn.hdl.resources import Resources
from hwnn.spec import Dense, Learning, Network, Neurons, Recurrent, Winner

DEFAULT_MULTIPLIERS = 8
# Inputs come one a cycle, so further lanes gain ever less, and each takes as long to route.
_MOST_UNASKED = 16


class Numbers:
    """All that does not depend on how many multipliers there are.

    One span holds the `values` of every layer. A multiplier's two sides are the `left`, which takes what
    a weight works on or else a delta, and the `right`, which takes a weight or else a delta.
    """

    def __init__(self, network: Network, learning: Learning, style: Architecture) -> None:
        # A Hopfield net is one dense layer, which works on its own outputs so many times.
        self.sweeps = 1
        if isinstance(hopfield := network.layers[0], Recurrent):
            layer = Dense(**{key: getattr(hopfield, key) for key in Neurons.__struct_fields__})
            network, self.sweeps = (
                Network(network.name, network.inputs, str(hopfield.state_q), (layer,)),
                hopfield.steps,
            )
        self.network, self.learning, self.style = network, learning, style
        self.has_winner = isinstance(network.layers[-1], Winner)
        vectors = network.formats[: len(network.formats) - self.has_winner]
        # Distances are only compared, so they do not widen the inputs that the multipliers take.
        self.scores = Span.of(vectors[-1])
        competes = learning.rule == "competitive"
        self.values = Span.of([each for formats in vectors[: len(vectors) - competes] for each in formats])
        self.outputs = self.scores if competes else self.values
        self.layers = tuple(
            FoldedLayer(network, index, layer, fixed=False, learns_in=(self.values, self.outputs))
            for index, layer in enumerate(network.layers)
            if isinstance(layer, Neurons)
        )
        self.group = Group(self.layers, dsp=True, may_be_volatile=False, architecture=style)
        first = self.layers[0]
        self.weights, self.deltas = first.weights, Span.of([learning.delta_q])
        self.operands = self.values
        if first.alignment:
            self.operands = self.group.multiplier.factors[0]._replace(
                fraction_bits=self.values.fraction_bits + first.alignment[0]
            )
        self.goes_back = learning.rule == "backprop" and len(self.layers) > 1
        self.left = Span.union([self.operands, *[self.deltas] * self.goes_back])
        self.right = Span.union([self.operands if first.alignment else self.weights, self.deltas])
        self.changes = self.operands.times(self.deltas)
        hearers = max((layer.neurons for layer in self.layers[1:]), default=1)
        self.back = self.deltas.times(self.weights, hearers) if self.goes_back else BIT

    @cached_property
    def delta(self) -> Formula:
        return Deltas(self.network, self.learning, self.outputs, self.back, self.style).formula

    @cached_property
    def weight_adjuster(self) -> Formula:
        return adjuster(self.layers[0].layer.weight_q, self.changes, self.style)

    @cached_property
    def bias_adjuster(self) -> Formula:
        return adjuster(self.layers[0].bias_format, self.deltas, self.style)

    def multiplier(self, *, dsp: bool) -> Multiplier:
        return Multiplier(self.left, self.right, dsp, False, self.style)


@dataclass(frozen=True)
class Design:
    """One neuron with so many `lanes`, the first `dsp_lanes` of them on DSP blocks.

    Its times count from the cycle in which the controller issues a step.
    """

    numbers: Numbers
    lanes: int
    dsp_lanes: int
    ram_price: float

    @cached_property
    def tiling(self) -> Tiling:
        return Tiling(self.numbers.group, 1, self.lanes)

    @cached_property
    def banks(self) -> dict[str, BankShape]:
        return {name: replace(self.tiling.banks[name], learns=True) for name in ("weights", "biases")}

    @cached_property
    def value_rows(self) -> list[int]:
        """The first row of each layer's inputs, then of the last's outputs, and the end."""
        sizes = self.numbers.layers[0].size, *(layer.neurons for layer in self.numbers.layers)
        starts = list(accumulate((ceil(size / self.lanes) for size in sizes), initial=0))
        # Sweeps go back and forth between two vectors, and leave the pattern to be learned.
        return starts + [2 * starts[-1] - starts[-2]] * (self.numbers.sweeps > 1)

    @cached_property
    def needs(self) -> dict[str, Need]:
        numbers = self.numbers
        return {
            **{name: bank.need for name, bank in self.banks.items()},
            "values": Need(self.value_rows[-1], self.lanes * numbers.values.width, self.lanes),
            # An output neuron's target waits in the place of its delta.
            "deltas": Need(
                self.banks["biases"].need.rows, max(numbers.deltas.width, numbers.values.width), 1
            ),
        }

    @cached_property
    def storage(self) -> dict[str, Storage]:
        return cheapest_storage(self.numbers.style.target, self.needs, self.ram_price)

    @property
    def read_time(self) -> int:
        return self.storage["weights"].delay

    @property
    def operands_time(self) -> int:
        return self.read_time + 1 + bool(self.numbers.layers[0].alignment)

    @property
    def products_time(self) -> int:
        in_luts = self.dsp_lanes < self.lanes
        return self.operands_time + max(
            Neuron.product_delay(self.numbers.multiplier(dsp=False), 1) * in_luts, 1
        )

    @property
    def tree_time(self) -> int:
        return self.products_time + dot_product(self.numbers.group.multiplier, self.lanes)[0].stages

    @property
    def outputs_time(self) -> int:
        return self.tree_time + 1 + self.numbers.group.activations.formula.delay

    @property
    def deltas_time(self) -> int:
        return self.read_time + 1 + self.numbers.delta.delay

    @property
    def weights_time(self) -> int:
        return self.products_time + self.numbers.weight_adjuster.delay

    @cached_property
    def resources(self) -> Resources:
        numbers, lanes, in_luts = self.numbers, self.lanes, self.lanes - self.dsp_lanes
        registers = numbers.style.target.registers_take_cells
        lane = numbers.left.width * (numbers.goes_back or registers) + numbers.right.width
        lane += (
            numbers.weight_adjuster.cells + 2 * numbers.back.width * numbers.goes_back + numbers.values.width
        )
        lane += numbers.weights.width * (1 + registers * (self.products_time - self.read_time))
        lane += 2 * numbers.operands.width * bool(numbers.layers[0].alignment)
        cells = lanes * lane + in_luts * numbers.multiplier(dsp=False).cost(1).cells
        cells += numbers.group.multiplier.cost(lanes).cells + 2 * numbers.group.activations.sums.width
        cells += numbers.group.activations.formula.cells + numbers.delta.cells + numbers.bias_adjuster.cells
        cells += sum(bank.port_cells for bank in self.banks.values())
        # The controller, its cursors, and the registers on the weight port.
        cells += 8 * sum(need.rows.bit_length() for need in self.needs.values()) + 420
        cells += (
            12 * sum(self.tiling.steps[1:]) * numbers.goes_back
            + 30 * len(numbers.layers)
            + 3 * numbers.sweeps
        )
        answer = (
            3 * numbers.scores.width
            if numbers.has_winner
            else numbers.layers[-1].neurons * numbers.values.width
        )
        dsps = self.dsp_lanes * numbers.multiplier(dsp=True).cost(1).dsps
        return sum((each.cost for each in self.storage.values()), Resources(cells + answer, dsps=dsps))


def design_learner(network: Network, learning: Learning, architecture: Architecture) -> Design:
    """The quickest within the architecture's multipliers and room."""
    numbers, family = Numbers(network, learning, architecture.style), architecture.target
    room = architecture.bound
    wide = numbers.multiplier(dsp=True)
    dsp_lanes = room.dsps // wide.cost(1).dsps * wide.is_wide
    roomy = min(max(dsp_lanes, DEFAULT_MULTIPLIERS), _MOST_UNASKED)
    most = architecture.multipliers or (roomy if architecture.room else DEFAULT_MULTIPLIERS)
    sizes = numbers.group.sizes
    for lanes in sorted(sizes[(sizes[:, 1] == 1) & (sizes[:, 2] <= most), 2].tolist(), reverse=True):
        for factor in RAM_PRICES:
            design = Design(numbers, lanes, min(lanes, dsp_lanes), family.ram_worth * factor)
            if not design.resources.beyond(room):
                return design
    smallest = Design(numbers, 1, min(1, dsp_lanes), family.ram_worth)
    weights = sum(layer.weight_count for layer in numbers.layers)
    raise HwnnError(shortfall(network.name, smallest.resources, room, weights))
