"""A learning core's numbers, sizes and times, before any logic is made.

The arithmetic of learning that is not a product of the array: deltas, and adding a change to a weight.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from math import ceil

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler import finish_circuit, new_arithmetic
from hwnn.hdl.compiler.arithmetic import Arithmetic, LinearCombination
from hwnn.hdl.compiler.products import multiply, square_terms
from hwnn.hdl.compiler.rounding import fit_format
from hwnn.hdl.compiler.words import ONE, Word
from hwnn.hdl.families import Resources
from hwnn.hdl.folded.layers import FoldedLayer
from hwnn.hdl.folded.memories import BankShape
from hwnn.hdl.folded.neuron import FoldedNeuron, Multiplier, dot_product
from hwnn.hdl.folded.planning import RAM_PRICES, cheapest_storage, shortfall
from hwnn.hdl.folded.tiling import Group, Tiling
from hwnn.hdl.lib.formula import Formula
from hwnn.hdl.lib.memory import MemoryShape, Storage
from hwnn.hdl.lib.ranges import BIT, ValueRange
from hwnn.spec import Dense, Format, Learning, Network, Neurons, Recurrent, Relu, Sigmoid, Tanh, Winner
from hwnn.spec.learning import NOISE_FIELD_BITS, SLOPE_EXTRA_BITS

NOISE = ValueRange(0, (1 << NOISE_FIELD_BITS) - 1)


def _dithered(
    arithmetic: Arithmetic,
    word: Word,
    fraction_bits: int,
    noise: Word,
    stored: Format,
    start: Word | None = None,
) -> Word:
    """`start` plus `word`, rounded down into `stored` after noise has added less than one step."""
    drop = fraction_bits - stored.fraction_bits
    weights, words = [1 << max(-drop, 0)], [word]
    if start:
        weights, words = [*weights, 1 << max(drop, 0)], [*words, start]
    if drop > 0:
        # The middle of the noise's own step, so that its mean is exactly a half.
        middle = Word((ONE, *noise.bits), 1, 2 * noise.high + 1)
        weights, words = [*weights, 1], [*words, middle.shifted(drop - NOISE_FIELD_BITS - 1)]
    total = arithmetic.value(LinearCombination.of(weights, words), 0, max(drop, 0))
    return fit_format(arithmetic, total, stored, "clamp", rectified=False)


def adjuster(stored: Format, change: ValueRange, architecture: Architecture) -> Formula:
    """A `code` of `stored` with a `change` added, which saturates."""
    arithmetic = new_arithmetic(architecture)
    inputs = {"code": ValueRange.of([stored]), "change": change, "noise": NOISE}
    code, amount, noise = (span.input_to(arithmetic.circuit) for span in inputs.values())
    adjusted = _dithered(arithmetic, amount, change.fraction_bits, noise, stored, code)
    arithmetic.circuit.outputs = adjusted.resized(stored.width)
    return Formula(finish_circuit(arithmetic.circuit, architecture), inputs)


@dataclass(frozen=True)
class Deltas:
    """A neuron's delta, with the learning rate in it, from its `output` and what it should have been.

    Outputs and targets are in the span `values`. A hidden neuron's error comes `back` from the next layer.
    """

    network: Network
    learning: Learning
    values: ValueRange
    back: ValueRange
    architecture: Architecture

    @property
    def _layers(self) -> list[Neurons]:
        return [each for each in self.network.layers if isinstance(each, Neurons)]

    @cached_property
    def formula(self) -> Formula:
        arithmetic, learning, last = new_arithmetic(self.architecture), self.learning, len(self._layers) - 1
        inputs = {
            "value": self.values,
            "target": self.values,
            "is_class": BIT,
            "is_winner": BIT,
            "rate": ValueRange.of([learning.rate_q]),
            "back": self.back,
            "layer": ValueRange.holding([last]),
            "noise": NOISE,
            "slope_noise": NOISE,
        }
        words = {name: span.input_to(arithmetic.circuit) for name, span in inputs.items()}
        error, error_bits = self._error(arithmetic, words)
        scaled, bits = multiply(arithmetic, error, words["rate"]), error_bits + learning.rate_q.fraction_bits
        delta = _dithered(arithmetic, scaled, bits, words["noise"], learning.delta_q)
        if learning.rule == "backprop":
            if last:
                is_last = arithmetic.circuit.equals("is_last", words["layer"].bits, last)
                back = _dithered(
                    arithmetic, words["back"], self.back.fraction_bits, words["noise"], learning.delta_q
                )
                delta = arithmetic.circuit.either("error", is_last, delta, back)
            slope, bits = self._slopes(arithmetic, words["value"], words["layer"])
            bits += learning.delta_q.fraction_bits
            delta = _dithered(
                arithmetic, multiply(arithmetic, delta, slope), bits, words["slope_noise"], learning.delta_q
            )
        arithmetic.circuit.outputs = delta.resized(learning.delta_q.width)
        return Formula(finish_circuit(arithmetic.circuit, self.architecture), inputs)

    def _output(self, value: Word, layer: Neurons) -> Word:
        """As the code of its own format."""
        stored = layer.output_formats[0]
        code = value.shifted(stored.fraction_bits - self.values.fraction_bits)
        return code.within(stored.min_code, stored.max_code)

    def _error(self, arithmetic: Arithmetic, words: dict[str, Word]) -> tuple[Word, int]:
        """Of an output neuron, with its fraction bits."""
        rule, last = self.learning.rule, self._layers[-1]
        stored, output = last.output_formats[0], self._output(words["value"], last)
        if rule == "hebb":
            return output, stored.fraction_bits
        if rule == "competitive":
            return words["is_winner"], 0
        if not isinstance(self.network.layers[-1], Winner):
            wanted = self._output(words["target"], last)
        elif rule == "perceptron":
            return arithmetic.value(LinearCombination.of((1, -1), (words["is_class"], words["is_winner"]))), 0
        else:
            low, high = map(Word.constant, stored.codes(self.learning.targets).tolist())
            wanted = arithmetic.circuit.either("wanted", words["is_class"].bits[0], high, low)
        return arithmetic.value(
            LinearCombination.of((1, -1), (wanted, output)), name="error"
        ), stored.fraction_bits

    def _slopes(self, arithmetic: Arithmetic, value: Word, number: Word) -> tuple[Word, int]:
        """The slope of layer `number`'s activation where it gives `value`, with its fraction bits."""
        kinds = [(type(each.activation), each.output_formats[0]) for each in self._layers]
        slopes = {
            kind: self._slope(arithmetic, value, each)
            for kind, each in dict(zip(kinds, self._layers, strict=True)).items()
        }
        finest = max(bits for _, bits in slopes.values())
        aligned = [slope.shifted(finest - bits) for slope, bits in map(slopes.__getitem__, kinds)]
        chosen = aligned[-1]
        for index, slope in enumerate(aligned):
            if slope != aligned[-1]:
                is_layer = arithmetic.circuit.equals("is_layer", number.bits, index)
                chosen = arithmetic.circuit.either("slope", is_layer, slope, chosen)
        return chosen, finest

    def _slope(self, arithmetic: Arithmetic, value: Word, layer: Neurons) -> tuple[Word, int]:
        output, bits = self._output(value, layer), layer.output_formats[0].fraction_bits
        if isinstance(layer.activation, Relu):
            return Word.of_bit(arithmetic.at_least(output, 1, "active")), 0
        if not isinstance(layer.activation, Sigmoid | Tanh):
            return Word.constant(1), 0
        is_sigmoid, one, drop = isinstance(layer.activation, Sigmoid), 1 << bits, bits - SLOPE_EXTRA_BITS
        output = output.within(max(output.low, 0 if is_sigmoid else -one), min(output.high, one))
        terms = [(-weight, word) for weight, word in square_terms(arithmetic.circuit, output) if weight]
        terms.append((one, output if is_sigmoid else Word.constant(one)))
        exact = LinearCombination(tuple(terms), 0, ceil(one * one / 4) if is_sigmoid else one * one)
        return arithmetic.value(exact, (1 << drop) // 2, drop, name="slope"), bits + SLOPE_EXTRA_BITS


DEFAULT_MULTIPLIERS = 8
# Inputs come one a cycle, so further lanes gain ever less, and each takes as long to route.
_MOST_UNASKED = 16


class LearnerFormats:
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
        self.scores = ValueRange.of(vectors[-1])
        competes = learning.rule == "competitive"
        self.values = ValueRange.of(
            [each for formats in vectors[: len(vectors) - competes] for each in formats]
        )
        self.outputs = self.scores if competes else self.values
        self.layers = tuple(
            FoldedLayer(network, index, layer, fixed=False, learns_in=(self.values, self.outputs))
            for index, layer in enumerate(network.layers)
            if isinstance(layer, Neurons)
        )
        self.group = Group(self.layers, dsp=True, may_be_volatile=False, architecture=style)
        first = self.layers[0]
        self.weights, self.deltas = first.weights, ValueRange.of([learning.delta_q])
        self.operands = self.values
        if first.alignment:
            self.operands = self.group.multiplier.factors[0]._replace(
                fraction_bits=self.values.fraction_bits + first.alignment[0]
            )
        self.goes_back = learning.rule == "backprop" and len(self.layers) > 1
        self.left = ValueRange.union([self.operands, *[self.deltas] * self.goes_back])
        self.right = ValueRange.union([self.operands if first.alignment else self.weights, self.deltas])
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
class LearnerPlan:
    """One neuron with so many `lanes`, the first `dsp_lanes` of them on DSP blocks.

    Its times count from the cycle in which the controller issues a step.
    """

    numbers: LearnerFormats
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
    def needs(self) -> dict[str, MemoryShape]:
        numbers = self.numbers
        return {
            **{name: bank.need for name, bank in self.banks.items()},
            "values": MemoryShape(self.value_rows[-1], self.lanes * numbers.values.width, self.lanes),
            # An output neuron's target waits in the place of its delta.
            "deltas": MemoryShape(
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
            FoldedNeuron.product_delay(self.numbers.multiplier(dsp=False), 1) * in_luts, 1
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


def design_learner(network: Network, learning: Learning, architecture: Architecture) -> LearnerPlan:
    """The quickest within the architecture's multipliers and room."""
    numbers, family = LearnerFormats(network, learning, architecture.style), architecture.target
    room = architecture.bound
    wide = numbers.multiplier(dsp=True)
    dsp_lanes = room.dsps // wide.cost(1).dsps * wide.is_wide
    roomy = min(max(dsp_lanes, DEFAULT_MULTIPLIERS), _MOST_UNASKED)
    most = architecture.multipliers or (roomy if architecture.room else DEFAULT_MULTIPLIERS)
    sizes = numbers.group.sizes
    for lanes in sorted(sizes[(sizes[:, 1] == 1) & (sizes[:, 2] <= most), 2].tolist(), reverse=True):
        for factor in RAM_PRICES:
            design = LearnerPlan(numbers, lanes, min(lanes, dsp_lanes), family.ram_worth * factor)
            if not design.resources.beyond(room):
                return design
    smallest = LearnerPlan(numbers, 1, min(1, dsp_lanes), family.ram_worth)
    weights = sum(layer.weight_count for layer in numbers.layers)
    raise HwnnError(shortfall(network.name, smallest.resources, room, weights))
