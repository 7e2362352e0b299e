"""Linked neurons that all update in each step. Each has its own logic, with the weights built in.

What both orders of updating share: linked neurons' sums, states and energy.
"""

from collections.abc import Sequence
from fractions import Fraction
from math import floor
from operator import or_, xor

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler.arithmetic import Arithmetic, LinearCombination
from hwnn.hdl.compiler.circuit import Circuit
from hwnn.hdl.compiler.layers import activate
from hwnn.hdl.compiler.products import multiply
from hwnn.hdl.compiler.rounding import fit_format, round_sum
from hwnn.hdl.compiler.words import Bit, Word
from hwnn.hdl.iterative.loop import Bus, Loop, sharing_effort
from hwnn.hdl.lib.ranges import BIT, ValueRange
from hwnn.spec import Format, Recurrent, Step
from hwnn.spec.iterative import NOISE_FRACTION_BITS


class RecurrentNeurons:
    """A layer in terms of the numbers that its registers hold: one bit for a step neuron, or else its code.

    In steps of 2**-`sum_bits`, a neuron's sum is its `bias` plus its row of `weights` times those numbers.
    The energy is `energy_start`, less each number times its `gain` * sum + its share of `energy_weights`.
    """

    def __init__(self, layer: Recurrent, input_formats: Sequence[Format]) -> None:
        self.layer, self.size, self._input_formats = layer, len(layer.weights), input_formats
        state, activation = layer.state_q, layer.activation
        self._step = activation if isinstance(activation, Step) else None
        levels: list[int] = state.codes([self._step.low, self._step.high]).tolist() if self._step else [0, 1]
        self._low, high = levels
        self.gain = high - self._low
        self.span = BIT if self._step else ValueRange(state.min_code, state.max_code)
        product_bits = layer.weight_q.fraction_bits + state.fraction_bits
        self.sum_bits = max(product_bits, layer.bias_q.fraction_bits)
        if layer.temperatures:
            self.sum_bits = max(self.sum_bits, layer.temperature_q.fraction_bits + NOISE_FRACTION_BITS)
        weights = layer.weight_codes.astype(object) << self.sum_bits - product_bits
        bias = layer.bias_codes.astype(object) << self.sum_bits - layer.bias_q.fraction_bits
        self.weights, self.bias = self.gain * weights, bias + self._low * weights.sum(axis=1)
        self.energy_weights = self.gain * bias + self._low * self.weights.sum(axis=0)
        self.energy_start = -self._low * int(self.bias.sum() + bias.sum())
        # The step after the last changes nothing, and only measures the state.
        self.measures = layer.settled or layer.energy
        self.sweeps = len(layer.temperatures) + layer.steps + self.measures

    def states(self, name: str) -> Bus:
        """A step neuron's bit is stored as its code has it, so that the outputs need no inverters."""
        inverted = bool(self._step) and not (self._low + self.gain) & ~self._low
        return Bus(name, (self.span,) * self.size, inverted)

    def first_state(self, loop: Loop) -> list[Word]:
        layer, arithmetic, state, words = self.layer, loop.start.arithmetic, self.layer.state_q, []
        for word, stored in zip(loop.inputs, self._input_formats, strict=True):
            if self._step:
                middle = (Fraction(self._step.high) + Fraction(self._step.low)) / 2 / Fraction(stored.step)
                words.append(Word.of_bit(arithmetic.at_least(word, floor(middle) + 1, "high")))
                continue
            if (drop := stored.fraction_bits - state.fraction_bits) <= 0:
                word = word.shifted(-drop)
            else:
                total = LinearCombination.of([1], [word])
                word = round_sum(arithmetic, total, 0, drop, state.width, layer.rounding, rectified=False)
            words.append(fit_format(arithmetic, word, state, layer.overflow, rectified=False))
        return words

    def deciding(
        self, arithmetic: Arithmetic, total: LinearCombination, bias: int, old: Word
    ) -> tuple[LinearCombination, int]:
        """The sum for `updated`. A step neuron goes high at 0, and holding is the least weight on itself."""
        if not self._step:
            return total, bias
        if self.layer.hold:
            total = LinearCombination((*total.terms, (1, old)), total.low, total.high + 1)
        threshold = (self._step.strict or self.layer.hold) - bias
        if arithmetic.optimises and total.terms:
            total, threshold = total.for_threshold(threshold)
        return total, -threshold

    def updated(self, arithmetic: Arithmetic, total: LinearCombination, bias: int) -> Word:
        if self._step:
            return Word.of_bit(arithmetic.reaches(total, -bias))
        return activate(arithmetic, self.layer, self.layer.state_q, bias, self.sum_bits, total)

    def differences(self, circuit: Circuit, old: Sequence[Word], new: Sequence[Word]) -> Bit:
        """Whether any state differs."""
        bits = ([bit for word in words for bit in word.resized(self.span.width)] for words in (old, new))
        return circuit.gate(
            "differs", or_, [circuit.logic("differs", xor, *each) for each in zip(*bits, strict=True)]
        )

    def energy_register(self, loop: Loop) -> Bus:
        """Its sums may wrap on the way, as only their last must be right."""
        width = self.layer.energy_q.width + self._energy_shift
        return loop.register("energy", [ValueRange(-1 << width - 1, (1 << width - 1) - 1)])

    @property
    def _energy_shift(self) -> int:
        return self.sum_bits + self.layer.state_q.fraction_bits + 1 - self.layer.energy_q.fraction_bits

    def finish(self, loop: Loop, stop: Bit, differs: Bit, state: Sequence[Word], energy: Bus | None) -> Loop:
        """`state` is as `answer` reads it."""
        layer, answer = self.layer, loop.answer
        if self._step:
            levels = Word.constant(self._low + self.gain), Word.constant(self._low)
            state = [answer.circuit.either("level", word.bits[0], *levels) for word in state]
        outputs = list(state)
        if layer.settled:
            loop.step.write(settled := loop.register("settled", [BIT]), [Word.of_bit(differs ^ 1)])
            outputs += answer.read(settled)
        if energy:
            outputs.append(answer.read(energy)[0].shifted(-self._energy_shift))
        loop.stops_early = layer.steps + self.measures > 1
        return loop.finish(stop, outputs, layer.outputs_for(self._input_formats))


def times(arithmetic: Arithmetic, state: Word, number: Word) -> Word:
    """A step neuron's bit needs no adder."""
    if (state.low, state.high) == (0, 1):
        return arithmetic.circuit.either("product", state.bits[0], number, Word.constant(0))
    return multiply(arithmetic, state, number)


def synchronous_loop(layer: Recurrent, formats: Sequence[Format], architecture: Architecture) -> Loop:
    effort = sharing_effort(layer.weight_codes, 'give update "asynchronous"')
    linked, loop = RecurrentNeurons(layer, formats), Loop(formats, architecture, effort)
    step, arithmetic, circuit = loop.step, loop.step.arithmetic, loop.step.circuit
    state = loop.load(linked.states("state"), linked.first_state(loop))
    old, biases, energy = step.read(state), linked.bias.tolist(), None
    totals: Sequence[LinearCombination] = [LinearCombination.of(row, old) for row in linked.weights.tolist()]
    if layer.energy:
        sums = [arithmetic.value(*each) for each in zip(arithmetic.share(totals), biases, strict=True)]
        totals, biases = [LinearCombination.of([1], [each]) for each in sums], [0] * linked.size
        products = [times(arithmetic, *each) for each in zip(old, sums, strict=True)]
        drops = LinearCombination.of(
            [-linked.gain] * linked.size + (-linked.energy_weights).tolist(), products + old
        )
        energy = linked.energy_register(loop)
        step.write(energy, [arithmetic.value(drops, linked.energy_start, name="energy")])
    deciding = [linked.deciding(arithmetic, *each) for each in zip(totals, biases, old, strict=True)]
    new = []
    for neuron, total in enumerate(arithmetic.share([total for total, _ in deciding])):
        with circuit.scope(f"neuron{neuron}"):
            new.append(linked.updated(arithmetic, total, deciding[neuron][1]))
    differs = linked.differences(circuit, old, new)
    last = loop.count(loop.counter("steps", linked.sweeps)) if linked.sweeps > 1 else 1
    if linked.measures:
        new = [circuit.either("next", last, *each) for each in zip(old, new, strict=True)]
    step.write(state, new)
    loop.most_steps = linked.sweeps
    stop = circuit.logic("stop", lambda ends, moves: ends | ~moves, last, differs)
    return linked.finish(loop, stop, differs, loop.answer.read(state), energy)
