"""The plan of a learning core: its number ranges, memories, pipeline timing and estimated size."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from math import ceil

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.families import Resources
from hwnn.hdl.folded.layers import FoldedLayer
from hwnn.hdl.folded.memories import BankShape
from hwnn.hdl.folded.neuron import FoldedNeuron, Multiplier, dot_product
from hwnn.hdl.folded.planning import RAM_PRICES, shortfall
from hwnn.hdl.folded.tiling import LayerGroup, Tiling
from hwnn.hdl.lib.circuit import NamedCircuit
from hwnn.hdl.lib.memory import MemoryShape, Storage, cheapest_storage
from hwnn.hdl.lib.ranges import BIT, ValueRange
from hwnn.hdl.onchip.arithmetic import DeltaUnit, update_circuit
from hwnn.spec import Dense, Learning, Network, Neurons, Recurrent, Winner

DEFAULT_MULTIPLIERS = 8
# Inputs come one per cycle, so further lanes gain ever less, and each takes as long to route.
_MAX_DEFAULT_MULTIPLIERS = 16

# Logic cells of the controller and the weight port's registers: fixed, and for what lengthens the program.
_CONTROL_CELLS = 420
_CELLS_PER_ADDRESS_BIT = 8
_CELLS_PER_BACKWARD_ROW = 12
_CELLS_PER_LAYER = 30
_CELLS_PER_SWEEP = 3


class LearnerFormats:
    """The ranges and circuits of a learning core that do not depend on its number of multipliers.

    Attributes
    ----------
    network : Network
        The network that is computed. A Hopfield net becomes one dense layer.
    sweeps : int
        How many times that layer is applied to its own outputs; 1 for any other network.
    layers : tuple of FoldedLayer
        The layers that have weights.
    has_winner : bool
        Whether a winner layer follows them.
    backpropagates : bool
        Whether errors go back to hidden layers.
    values : ValueRange
        The common range of every layer's inputs and outputs, except those outputs that are distances.
    scores, outputs : ValueRange
        The ranges of the last layer's outputs, and of the activation unit's.
    weights, deltas : ValueRange
        The ranges of a weight, and of a neuron's delta.
    alignment : tuple of int or None
        As `FoldedLayer.alignment`. Only a distance layer has one.
    operands : ValueRange
        The range of a value as it is multiplied, or for a distance, of a value less a weight.
    left, right : ValueRange
        The ranges of a multiplier's inputs. The left is an operand, or a delta while errors go back. The
        right is a weight (for a distance, the operand again), or a delta during an update.
    changes, back_errors : ValueRange
        The ranges of a weight's change, and of a hidden neuron's error.
    """

    def __init__(self, network: Network, learning: Learning, style: Architecture) -> None:
        self.sweeps = 1
        hopfield = network.layers[0]
        if isinstance(hopfield, Recurrent):
            dense = Dense(**{key: getattr(hopfield, key) for key in Neurons.__struct_fields__})
            network = Network(network.name, network.inputs, str(hopfield.state_q), (dense,))
            self.sweeps = hopfield.steps
        self.network = network
        self.learning = learning
        self.style = style
        self.has_winner = isinstance(network.layers[-1], Winner)

        vectors = network.formats[:-1] if self.has_winner else network.formats
        self.scores = ValueRange.of(vectors[-1])
        competes = learning.rule == "competitive"
        if competes:  # Distances are only compared, so they need not widen the multipliers' inputs.
            vectors = vectors[:-1]
        self.values = ValueRange.of([fmt for formats in vectors for fmt in formats])
        self.outputs = self.scores if competes else self.values
        self.layers = tuple(
            FoldedLayer(network, index, layer, fixed=False, learning_ranges=(self.values, self.outputs))
            for index, layer in enumerate(network.layers)
            if isinstance(layer, Neurons)
        )
        self.group = LayerGroup(self.layers, dsp=True, may_be_volatile=False, architecture=style)
        self.alignment = self.layers[0].alignment
        self.weights = self.layers[0].weights
        self.deltas = ValueRange.of([learning.delta_q])

        self.operands = self.values
        if self.alignment:
            fraction_bits = self.values.fraction_bits + self.alignment[0]
            self.operands = self.group.multiplier.factors[0]._replace(fraction_bits=fraction_bits)
        self.backpropagates = learning.rule == "backprop" and len(self.layers) > 1
        self.left = ValueRange.union([self.operands, self.deltas] if self.backpropagates else [self.operands])
        self.right = ValueRange.union([self.operands if self.alignment else self.weights, self.deltas])
        self.changes = self.operands.times(self.deltas)
        self.back_errors = BIT
        if self.backpropagates:
            fan_out = max(layer.neurons for layer in self.layers[1:])
            self.back_errors = self.deltas.times(self.weights, fan_out)

    @cached_property
    def delta_circuit(self) -> NamedCircuit:
        return DeltaUnit(self.network, self.learning, self.outputs, self.back_errors, self.style).circuit()

    @cached_property
    def weight_update(self) -> NamedCircuit:
        return update_circuit(self.layers[0].layer.weight_q, self.changes, self.style)

    @cached_property
    def bias_update(self) -> NamedCircuit:
        return update_circuit(self.layers[0].bias_format, self.deltas, self.style)

    def multiplier(self, *, dsp: bool) -> Multiplier:
        """Return one lane's multiplier, in a DSP block or in LUTs."""
        return Multiplier(self.left, self.right, dsp, False, self.style)


@dataclass(frozen=True)
class LearnerPlan:
    """A learning core of one neuron with `lanes` multipliers, the first `dsp_lanes` of them in DSP blocks.

    `ram_price` is the cost of a block RAM in logic cells, by which the memories are chosen. Each `_time`
    counts cycles from the issue of a step.

    Attributes
    ----------
    read_time, operands_time, products_time : int
        When the memories' data, the multipliers' operands and their products are ready.
    tree_time, outputs_time : int
        When the products' sum reaches the accumulator, and when the neuron's output is ready.
    deltas_time, biases_time, weights_time : int
        When a delta, an updated bias and a row of updated weights are ready to be written.
    """

    formats: LearnerFormats
    lanes: int
    dsp_lanes: int
    ram_price: float

    @cached_property
    def tiling(self) -> Tiling:
        return Tiling(self.formats.group, 1, self.lanes)

    @cached_property
    def banks(self) -> dict[str, BankShape]:
        return {name: replace(self.tiling.banks[name], learns=True) for name in ("weights", "biases")}

    @cached_property
    def value_rows(self) -> list[int]:
        """In the memory of values: the first row of each layer's inputs, of the last outputs, and the end."""
        layers = self.formats.layers
        sizes = layers[0].size, *(layer.neurons for layer in layers)
        starts = list(accumulate((ceil(size / self.lanes) for size in sizes), initial=0))
        if self.formats.sweeps > 1:
            # Sweeps alternate between two vectors, and so leave the pattern that is to be learned.
            starts.append(2 * starts[-1] - starts[-2])
        return starts

    @cached_property
    def memories(self) -> dict[str, MemoryShape]:
        value_bits = self.formats.values.width
        # An output neuron's target is stored in the row of its delta, until that is computed.
        delta_bits = max(self.formats.deltas.width, value_bits)
        return {
            **{name: bank.memory for name, bank in self.banks.items()},
            "values": MemoryShape(self.value_rows[-1], self.lanes * value_bits, self.lanes),
            "deltas": MemoryShape(self.banks["biases"].memory.rows, delta_bits, 1),
        }

    @cached_property
    def storage(self) -> dict[str, Storage]:
        family = self.formats.style.target
        return {
            name: cheapest_storage(family, shape, self.ram_price) for name, shape in self.memories.items()
        }

    @property
    def read_time(self) -> int:
        return self.storage["weights"].delay

    @property
    def operands_time(self) -> int:
        return self.read_time + (2 if self.formats.alignment else 1)

    @property
    def products_time(self) -> int:
        cycles = 1
        if self.dsp_lanes < self.lanes:
            cycles = max(FoldedNeuron.product_delay(self.formats.multiplier(dsp=False), 1), 1)
        return self.operands_time + cycles

    @property
    def tree_time(self) -> int:
        tree, _ = dot_product(self.formats.group.multiplier, self.lanes)
        return self.products_time + tree.latency

    @property
    def outputs_time(self) -> int:
        return self.tree_time + 1 + self.formats.group.activation.circuit.latency

    @property
    def deltas_time(self) -> int:
        return self.read_time + 1 + self.formats.delta_circuit.latency

    @property
    def biases_time(self) -> int:
        return self.deltas_time + self.formats.bias_update.latency

    @property
    def weights_time(self) -> int:
        return self.products_time + self.formats.weight_update.latency

    @cached_property
    def resources(self) -> Resources:
        """The estimated size of the core."""
        formats = self.formats
        activation = formats.group.activation
        cells = self.lanes * self._lane_cells()
        cells += (self.lanes - self.dsp_lanes) * formats.multiplier(dsp=False).cost(1).cells
        cells += formats.group.multiplier.cost(self.lanes).cells + 2 * activation.sums.width
        cells += activation.circuit.cells + formats.delta_circuit.cells + formats.bias_update.cells
        cells += sum(bank.port_cells for bank in self.banks.values())
        cells += self._control_cells()
        if formats.has_winner:
            cells += 3 * formats.scores.width
        else:
            cells += formats.layers[-1].neurons * formats.values.width
        dsps = self.dsp_lanes * formats.multiplier(dsp=True).cost(1).dsps
        return sum((storage.cost for storage in self.storage.values()), Resources(cells, dsps=dsps))

    def _lane_cells(self) -> int:
        """The logic of one lane, apart from its multiplier."""
        formats = self.formats
        registers_take_cells = formats.style.target.registers_take_cells
        cells = formats.right.width + formats.values.width + formats.weights.width
        cells += formats.weight_update.cells
        if formats.backpropagates or registers_take_cells:
            cells += formats.left.width
        if formats.backpropagates:
            cells += 2 * formats.back_errors.width
        if registers_take_cells:
            cells += formats.weights.width * (self.products_time - self.read_time)
        if formats.alignment:
            cells += 2 * formats.operands.width
        return cells

    def _control_cells(self) -> int:
        formats = self.formats
        address_bits = sum(shape.rows.bit_length() for shape in self.memories.values())
        cells = _CONTROL_CELLS + _CELLS_PER_ADDRESS_BIT * address_bits
        cells += _CELLS_PER_LAYER * len(formats.layers) + _CELLS_PER_SWEEP * formats.sweeps
        if formats.backpropagates:
            cells += _CELLS_PER_BACKWARD_ROW * sum(self.tiling.steps[1:])
        return cells


def plan_learner(network: Network, learning: Learning, architecture: Architecture) -> LearnerPlan:
    """Return the fastest plan within the architecture's multipliers and room, or raise `HwnnError`."""
    formats = LearnerFormats(network, learning, architecture.style)
    ram_worth = architecture.target.ram_worth
    room = architecture.bound
    in_dsp = formats.multiplier(dsp=True)
    dsp_lanes = room.dsps // in_dsp.cost(1).dsps if in_dsp.suits_dsp else 0
    max_lanes = DEFAULT_MULTIPLIERS
    if architecture.multipliers:
        max_lanes = architecture.multipliers
    elif architecture.room:
        max_lanes = min(max(dsp_lanes, DEFAULT_MULTIPLIERS), _MAX_DEFAULT_MULTIPLIERS)

    _, neurons, lane_counts = formats.group.sizes.T
    candidates = lane_counts[(neurons == 1) & (lane_counts <= max_lanes)].tolist()
    for lanes in sorted(candidates, reverse=True):
        for factor in RAM_PRICES:
            plan = LearnerPlan(formats, lanes, min(lanes, dsp_lanes), ram_worth * factor)
            if not plan.resources.beyond(room):
                return plan
    smallest = LearnerPlan(formats, 1, min(1, dsp_lanes), ram_worth)
    weights = sum(layer.weight_count for layer in formats.layers)
    raise HwnnError(shortfall(network.name, smallest.resources, room, weights))
