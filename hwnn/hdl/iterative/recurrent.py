"""Recurrent (Hopfield) layers: their sums, states and energy, and the loop of synchronous updates."""

from collections.abc import Sequence
from fractions import Fraction
from math import floor
from operator import or_, xor

import numpy as np

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler.arithmetic import Arithmetic, LinearCombination, fit_format, multiply, round_sum
from hwnn.hdl.compiler.circuit import Circuit
from hwnn.hdl.compiler.layers import activate
from hwnn.hdl.compiler.network import annealing_effort
from hwnn.hdl.compiler.words import ONE, Bit, Word
from hwnn.hdl.iterative.loop import Loop
from hwnn.hdl.lib.circuit import Bus
from hwnn.hdl.lib.ranges import BIT, ValueRange
from hwnn.limits import MAX_PARALLEL_WEIGHTS
from hwnn.spec import Format, Recurrent, Step, TensorType
from hwnn.spec.iterative import NOISE_FRACTION_BITS

# Sums of single bits gain less from a long search than a dense layer's do.
_EFFORT_FACTOR = 0.1


class RecurrentNeurons:
    """A recurrent layer in terms of its stored states: one bit for a step neuron, and otherwise its code.

    Attributes
    ----------
    size : int
        The number of neurons.
    state_range : ValueRange
        The range of a stored state.
    gain : int
        How much a neuron's code rises when its stored state rises by 1.
    sum_bits : int
        The fraction bits of a sum.
    weights, bias : ndarray
        A neuron's sum is its bias plus its row of weights times the stored states.
    energy_start, energy_weights
        The energy is `energy_start` less, for each neuron, state * (`gain` * sum + its energy weight).
    has_final_sweep : bool
        Whether an extra sweep, which changes nothing, measures the energy or whether the state has settled.
    sweeps : int
        The most times that each neuron is visited.
    """

    def __init__(self, layer: Recurrent, input_formats: Sequence[Format]) -> None:
        self.layer = layer
        self.size = len(layer.weights)
        self._input_formats = input_formats
        self._step = layer.activation if isinstance(layer.activation, Step) else None
        state = layer.state_q
        # The codes that the stored states 0 and 1 stand for.
        levels: list[int] = state.codes([self._step.low, self._step.high]).tolist() if self._step else [0, 1]
        self._low, self._high = levels
        self.gain = self._high - self._low
        self.state_range = BIT if self._step else ValueRange(state.min_code, state.max_code)

        product_bits = layer.weight_q.fraction_bits + state.fraction_bits
        self.sum_bits = max(product_bits, layer.bias_q.fraction_bits)
        if layer.temperatures:
            self.sum_bits = max(self.sum_bits, layer.temperature_q.fraction_bits + NOISE_FRACTION_BITS)
        weights = layer.weight_codes.astype(object) << (self.sum_bits - product_bits)
        bias = layer.bias_codes.astype(object) << (self.sum_bits - layer.bias_q.fraction_bits)
        self.weights = self.gain * weights
        self.bias = bias + self._low * weights.sum(axis=1)
        self.energy_weights = self.gain * bias + self._low * self.weights.sum(axis=0)
        self.energy_start = -self._low * int(self.bias.sum() + bias.sum())
        self.has_final_sweep = layer.settled or layer.energy
        self.sweeps = len(layer.temperatures) + layer.steps + int(self.has_final_sweep)

    def state_bus(self, name: str) -> Bus:
        """Return a bus for all states. A step neuron's bit has its code's polarity, which saves inverters."""
        set_only_when_high = self._high & ~self._low
        inverted = bool(self._step) and not set_only_when_high
        return Bus(name, (self.state_range,) * self.size, inverted)

    def initial_state(self, loop: Loop) -> list[Word]:
        """Build the states that the layer's inputs give, in `loop.start`."""
        inputs = zip(loop.inputs, self._input_formats, strict=True)
        return [self._quantise(loop.start.arithmetic, word, fmt) for word, fmt in inputs]

    def _quantise(self, arithmetic: Arithmetic, word: Word, fmt: Format) -> Word:
        if self._step:
            middle = (Fraction(self._step.high) + Fraction(self._step.low)) / 2 / Fraction(fmt.step)
            return Word.of_bit(arithmetic.at_least(word, floor(middle) + 1, "high"))
        state = self.layer.state_q
        dropped_bits = fmt.fraction_bits - state.fraction_bits
        if dropped_bits <= 0:
            word = word.shifted(-dropped_bits)
        else:
            total = LinearCombination.of([1], [word])
            rounding = self.layer.rounding
            word = round_sum(arithmetic, total, 0, dropped_bits, state.width, rounding, rectified=False)
        return fit_format(arithmetic, word, state, self.layer.overflow, rectified=False)

    def decision_sum(
        self, arithmetic: Arithmetic, total: LinearCombination, bias: int, old: Word
    ) -> tuple[LinearCombination, int]:
        """Return the sum and bias for `next_state`, adjusted so that a step neuron goes high at 0.

        Holding the `old` state at a sum of zero is done by the smallest possible weight on that state.
        """
        if not self._step:
            return total, bias
        if self.layer.hold:
            total = LinearCombination((*total.terms, (1, old)), total.low, total.high + 1)
        threshold = int(self._step.strict or self.layer.hold) - bias
        if arithmetic.optimises and total.terms:
            total, threshold = total.for_threshold(threshold)
        return total, -threshold

    def next_state(self, arithmetic: Arithmetic, total: LinearCombination, bias: int) -> Word:
        """Build a neuron's new state from the results of `decision_sum`."""
        if self._step:
            return Word.of_bit(arithmetic.reaches(total, -bias))
        return activate(arithmetic, self.layer, self.layer.state_q, bias, self.sum_bits, total)

    def differences(self, circuit: Circuit, old: Sequence[Word], new: Sequence[Word]) -> Bit:
        """Build a bit that is high if any state differs between `old` and `new`."""
        width = self.state_range.width
        flips = []
        for before, after in zip(old, new, strict=True):
            for pair in zip(before.resized(width), after.resized(width), strict=True):
                flips.append(circuit.logic("differs", xor, *pair))
        return circuit.gate("differs", or_, flips)

    def energy_register(self, loop: Loop) -> Bus:
        """Add the energy's accumulator. Partial sums may wrap in it, as only the final one must be right."""
        half = 1 << (self.layer.energy_q.width + self._energy_shift - 1)
        return loop.register("energy", [ValueRange(-half, half - 1)])

    @property
    def _energy_shift(self) -> int:
        """The accumulator's bits below the energy's format. One is for the energy's factor of 1/2."""
        return self.sum_bits + self.layer.state_q.fraction_bits + 1 - self.layer.energy_q.fraction_bits

    def finish(self, loop: Loop, stop: Bit, differs: Bit, state: Sequence[Word], energy: Bus | None) -> Loop:
        """Build the layer's outputs from `state`, as `loop.answer` reads it, and finish the loop."""
        answer = loop.answer
        outputs = list(state)
        if self._step:
            levels = Word.constant(self._high), Word.constant(self._low)
            outputs = [answer.circuit.mux("level", word.bits[0], *levels) for word in state]
        if self.layer.settled:
            settled = loop.register("settled", [BIT])
            loop.step.write(settled, [Word.of_bit(differs ^ 1)])
            outputs += answer.read(settled)
        if energy:
            outputs.append(answer.read(energy)[0].shifted(-self._energy_shift))
        loop.stops_early = self.layer.steps > 1 or self.has_final_sweep
        formats = self.layer.output_type(TensorType.vector(self._input_formats)).formats
        return loop.finish(stop, outputs, formats)


def multiply_state(arithmetic: Arithmetic, state: Word, number: Word) -> Word:
    """Build `state` times `number`. A step neuron's bit needs only AND gates."""
    if (state.low, state.high) == (0, 1):
        return arithmetic.circuit.mux("product", state.bits[0], number, Word.constant(0))
    return multiply(arithmetic, state, number)


def synchronous_loop(layer: Recurrent, formats: Sequence[Format], architecture: Architecture) -> Loop:
    """Return a loop that updates all neurons per step. Each has its own logic with built-in weights."""
    count = int(np.count_nonzero(layer.weight_codes))
    if count > MAX_PARALLEL_WEIGHTS:
        raise HwnnError(
            f"{count:,} non-zero weights are past the limit of {MAX_PARALLEL_WEIGHTS:,}; "
            'give update "asynchronous"'
        )
    neurons = RecurrentNeurons(layer, formats)
    loop = Loop(formats, architecture, annealing_effort(count) * _EFFORT_FACTOR)
    arithmetic = loop.step.arithmetic
    circuit = loop.step.circuit
    state = loop.load(neurons.state_bus("state"), neurons.initial_state(loop), is_data=True)
    old = loop.step.read(state)
    totals = [LinearCombination.of(row, old) for row in neurons.weights.tolist()]
    biases = neurons.bias.tolist()

    energy = None
    if layer.energy:
        # The energy needs the exact sums, so the neurons decide from those too.
        sums = [arithmetic.value(*pair) for pair in zip(arithmetic.share(totals), biases, strict=True)]
        totals = [LinearCombination.of([1], [word]) for word in sums]
        biases = [0] * neurons.size
        products = [multiply_state(arithmetic, *pair) for pair in zip(old, sums, strict=True)]
        coefficients = [-neurons.gain] * neurons.size + (-neurons.energy_weights).tolist()
        terms = LinearCombination.of(coefficients, products + old)
        energy = neurons.energy_register(loop)
        loop.step.write(energy, [arithmetic.value(terms, neurons.energy_start, name="energy")])

    decisions = [neurons.decision_sum(arithmetic, *args) for args in zip(totals, biases, old, strict=True)]
    shared = arithmetic.share([total for total, _ in decisions])
    new = []
    for index, (total, (_, bias)) in enumerate(zip(shared, decisions, strict=True)):
        with circuit.scope(f"neuron{index}"):
            new.append(neurons.next_state(arithmetic, total, bias))
    differs = neurons.differences(circuit, old, new)
    is_last = loop.count(loop.counter("steps", neurons.sweeps)) if neurons.sweeps > 1 else ONE
    if neurons.has_final_sweep:
        new = [circuit.mux("next", is_last, *pair) for pair in zip(old, new, strict=True)]
    loop.step.write(state, new)
    loop.max_steps = neurons.sweeps
    stop = circuit.logic("stop", lambda last, changed: last | ~changed, is_last, differs)
    return neurons.finish(loop, stop, differs, loop.answer.read(state), energy)
