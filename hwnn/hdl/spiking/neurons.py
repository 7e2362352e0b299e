"""The next-state logic of everything that a spiking network does element by element.

That is its neurons, encoders and read-outs. A parallel core builds it once per neuron, on constant
parameters. An event-driven core builds it once per layer, and reads the parameters that vary from a ROM.
"""

import math
from collections.abc import Mapping
from fractions import Fraction
from operator import and_, or_, xor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.hdl.compiler.arithmetic import Arithmetic, add_terms, combination, fit_format, multiply
from hwnn.hdl.compiler.words import ONE, ZERO, Bit, Word
from hwnn.hdl.lib.ranges import BIT, ValueRange
from hwnn.spec import DeltaEncoder, Format, LatencyEncoder, Lif, RateEncoder, Readout, TensorType
from hwnn.spec.spiking import Encoder

SteppedLayer = Lif | DeltaEncoder | RateEncoder | LatencyEncoder | Readout
Words = Mapping[str, Word]
Parameters = dict[str, NDArray[np.int64]]

_ZERO = Word.constant(0)


class Update(NamedTuple):
    """A time step's `output` and next `state`, and any membrane `potential` before its reset."""

    output: Word
    state: dict[str, Word]
    potential: Word | None = None


class Dynamics:
    """The logic that some of a layer's neurons share. Every state variable is 0 at rest.

    Attributes
    ----------
    inputs : ValueRange
        The range of a neuron's input in one step.
    output_bits : int
        The fraction bits of an output.
    parameters : dict of str to ndarray
        Each parameter's value in each of the neurons.
    state : dict of str to ValueRange
        The range of each state variable between two steps.
    integrator : str or None
        The state variable, if any, that is read only to have the input added to it. A core may do that
        addition itself, and give `update` the sum as the input and 0 as the variable.
    """

    output_bits = 0
    integrator: str | None = None

    def __init__(self, inputs: ValueRange, parameters: Parameters | None = None) -> None:
        self.inputs = inputs
        self.parameters = parameters or {}
        self.state: dict[str, ValueRange] = {}

    def update(self, arithmetic: Arithmetic, value: Word, state: Words, parameters: Words) -> Update:
        """Build one step, on an input `value` in the units of `inputs`.

        Besides the neuron's own, `parameters` has the number of the "step" if a layer needs that. In a
        period's last step, the next state may be anything.
        """
        raise NotImplementedError


class LifDynamics(Dynamics):
    """Integrate-and-fire neurons. The state is stored after its decay, so that inputs can be added to it."""

    def __init__(self, layer: Lif, inputs: ValueRange, parameters: Parameters, period: int | None) -> None:
        super().__init__(inputs, parameters)
        self._layer = layer
        self._format = layer.potential_q
        self._steps = period - 1 if period else None
        self._shift = self._format.fraction_bits - inputs.fraction_bits
        self.output_bits = 0 if layer.fires else self._format.fraction_bits
        self._bound_state()
        if self._shift >= 0 and (layer.has_current or not layer.refractory):
            self.integrator = "current" if layer.has_current else "potential"

    def _extent(self, name: str) -> tuple[int, int]:
        return int(self.parameters[name].min()), int(self.parameters[name].max())

    def _accumulated(self, low: int, high: int, decay: str, start: tuple[int, int] = (0, 0)) -> ValueRange:
        """Bound a variable that gains from `low` to `high` in each step, and loses the share `decay`."""
        least_lost, most_lost = self._extent(decay)
        terms = self._steps
        if least_lost:
            horizon = math.ceil(Fraction(1 << self._layer.decay_bits, least_lost))
            terms = horizon if terms is None else min(terms, horizon)
        if terms is None:
            terms = 1 << self._format.width
        # Rounding down never takes a negative number further from 0 than it was, but can undo its decay.
        rounding = 1 if most_lost and low < 0 else 0
        lowest = max(min(start[0], 0) + terms * min(low - rounding, 0), self._format.min_code)
        highest = min(max(start[1], 0) + terms * max(high, 0), self._format.max_code)
        return ValueRange.holding([lowest, highest], self._format.fraction_bits)

    def _bound_state(self) -> None:
        layer = self._layer
        low, high = (Word.constant(end).shifted(self._shift).low for end in self.inputs.bounds)
        if layer.has_current:
            current = self.state["current"] = self._accumulated(low, high, "current_leak")
            low = max(low + current.low, self._format.min_code)
            high = min(high + current.high, self._format.max_code)
        low += self._extent("bias")[0]
        high += self._extent("bias")[1]
        reset = self._extent("reset_potential")
        least_threshold, unfired = self._extent("threshold")
        if layer.adaptation:
            self.state["rise"] = self._accumulated(0, self._extent("adaptation")[1], "recovery")
            unfired += self.state["rise"].high
        if layer.refractory:
            self.state["timer"] = ValueRange.holding(self._extent("refractory"))
        # A delayed subtraction may follow a leak of everything, and saturates only with the next input.
        undershoot = -min(unfired, self._format.max_code) if layer.reset_delay else 0
        potential = self._accumulated(low, high, "leak", (min(reset[0], undershoot), reset[1]))
        if layer.fires:
            ceiling = max(unfired - (not layer.strict), reset[1], 0)
            if layer.reset == "subtract":
                ceiling += self._accumulated(0, high - least_threshold, "leak").high
            potential = ValueRange.holding(
                [min(potential.low, undershoot), min(potential.high, ceiling)], potential.fraction_bits
            )
        self.state["potential"] = potential

    def _saturated(self, arithmetic: Arithmetic, name: str, *words: Word) -> Word:
        total = add_terms(arithmetic, [(1, word) for word in words], name)
        return fit_format(arithmetic, total, self._format, "clamp", rectified=False)

    def _decayed(self, arithmetic: Arithmetic, word: Word, lost: Word) -> Word:
        bits = self._layer.decay_bits
        if lost == _ZERO:
            return word
        if lost.is_constant:
            return arithmetic.value(combination([((1 << bits) - lost.low, word)]), 0, bits, name="kept")
        scaled = combination([(1 << bits, word), (-1, multiply(arithmetic, word, lost))])
        return arithmetic.value(scaled, 0, bits, name="kept").within(min(word.low, 0), max(word.high, 0))

    def update(self, arithmetic: Arithmetic, value: Word, state: Words, parameters: Words) -> Update:
        layer = self._layer
        circuit = arithmetic.circuit
        following = {}
        drive = value.shifted(self._shift)
        if layer.has_current:
            drive = self._saturated(arithmetic, "current", state["current"], drive)
            following["current"] = self._decayed(arithmetic, drive, parameters["current_leak"])
        gains = [drive, parameters["bias"]]
        awake = ONE
        if layer.refractory:
            awake = circuit.equals("awake", state["timer"].bits, 0)
            gains = [circuit.mux("gain", awake, gain, _ZERO) for gain in gains]
        potential = self._saturated(arithmetic, "potential", state["potential"], *gains)
        if not layer.fires:
            following["potential"] = self._decayed(arithmetic, potential, parameters["leak"])
            return Update(potential, following, potential)

        levels = parameters["threshold"], state.get("rise", _ZERO)
        excess = combination([(1, potential), *((-1, level) for level in levels)])
        if layer.reset == "subtract" and not layer.reset_delay:
            after_firing = arithmetic.value(excess, name="excess")
            is_above = arithmetic.at_least(after_firing, int(layer.strict), "above")
        else:
            after_firing = parameters["reset_potential"]
            is_above = arithmetic.reaches(excess, int(layer.strict), name="above")
        fires = circuit.logic("fires", and_, awake, is_above)
        bounds = self.state["potential"].bounds
        if layer.reset_delay:
            kept = self._decayed(arithmetic, potential, parameters["leak"])
            losses = [(-1, circuit.mux("subtracted", fires, level, _ZERO)) for level in levels]
            following["potential"] = add_terms(arithmetic, [(1, kept), *losses], "reset").within(*bounds)
        else:
            after_reset = circuit.mux("reset", fires, after_firing, potential).within(*bounds)
            following["potential"] = self._decayed(arithmetic, after_reset, parameters["leak"])
        if layer.adaptation:
            recovered = self._decayed(arithmetic, state["rise"], parameters["recovery"])
            gained = circuit.mux("adaptation", fires, parameters["adaptation"], _ZERO)
            following["rise"] = self._saturated(arithmetic, "rise", recovered, gained)
        if layer.refractory:
            counted = add_terms(arithmetic, [(1, state["timer"]), (-1, Word.of_bit(awake ^ 1))], "timer")
            following["timer"] = circuit.mux("timer", fires, parameters["refractory"], counted)
        return Update(Word.of_bit(fires), following, potential)


class DeltaDynamics(Dynamics):
    """A delta modulator. Its reference stays between 0 and the inputs."""

    def __init__(self, inputs: ValueRange, parameters: Parameters) -> None:
        super().__init__(inputs, parameters)
        self.state["reference"] = inputs

    def update(self, arithmetic: Arithmetic, value: Word, state: Words, parameters: Words) -> Update:
        circuit = arithmetic.circuit
        threshold = parameters["threshold"]
        change = add_terms(arithmetic, [(1, value), (-1, state["reference"])], "change")
        rises = arithmetic.reaches(combination([(1, change), (-1, threshold)]), 0, name="rises")
        falls = arithmetic.reaches(combination([(-1, change), (-1, threshold)]), 0, name="falls")
        moves = [
            (sign, circuit.mux("move", bit, threshold, _ZERO)) for sign, bit in ((1, rises), (-1, falls))
        ]
        reference = add_terms(arithmetic, [(1, state["reference"]), *moves], "reference")
        spike = Word((circuit.logic("spike", or_, rises, falls), falls), -1, 1)
        return Update(spike, {"reference": reference})


class EncoderDynamics(Dynamics):
    """The base of the encoders, whose input is the same in every step of a period."""

    def __init__(self, layer: Encoder, inputs: ValueRange) -> None:
        super().__init__(inputs)
        self._steps = layer.steps
        self._scale_bits = int(math.log2(layer.full_scale)) + inputs.fraction_bits

    def _rate(self, arithmetic: Arithmetic, value: Word) -> tuple[Word, Bit]:
        """The input's share of full scale, and whether it is at full scale, where the share is anything."""
        rate = arithmetic.circuit.mux("rate", value.negative, _ZERO, value).within(0, value.high)
        is_full = arithmetic.at_least(rate, 1 << self._scale_bits, "full")
        return rate.within(0, min(rate.high, (1 << self._scale_bits) - 1)), is_full

    def state_at(self, arithmetic: Arithmetic, value: Word, step: Word) -> dict[str, Word]:
        """Build the state before a `step`, for a core that does not store it."""
        return {}


class RateDynamics(EncoderDynamics):
    """A phase accumulator, whose carry is the spike. To start half way, it stores its top bit inverted."""

    def __init__(self, layer: Encoder, inputs: ValueRange) -> None:
        super().__init__(layer, inputs)
        if self._scale_bits:
            self.state["phase"] = ValueRange(0, (1 << self._scale_bits) - 1)

    def state_at(self, arithmetic: Arithmetic, value: Word, step: Word) -> dict[str, Word]:
        if not self.state:
            return {}
        total = multiply(arithmetic, self._rate(arithmetic, value)[0], step)
        return {"phase": total.within(*self.state["phase"].bounds)}

    def update(self, arithmetic: Arithmetic, value: Word, state: Words, parameters: Words) -> Update:
        rate, is_full = self._rate(arithmetic, value)
        if not self.state:
            return Update(Word.of_bit(is_full), {})
        advanced = add_terms(arithmetic, [(1, self._half_turned(state["phase"])), (1, rate)], "phase")
        carry = advanced.resized(self._scale_bits + 1)[-1]
        spike = arithmetic.circuit.logic("spike", or_, is_full, carry)
        return Update(Word.of_bit(spike), {"phase": self._half_turned(advanced)})

    def _half_turned(self, phase: Word) -> Word:
        *lower, top = phase.resized(self._scale_bits)
        return Word((*lower, top ^ 1), *self.state["phase"].bounds)


class LatencyDynamics(EncoderDynamics):
    """Compares the number of the step with the one in which the input spikes."""

    def update(self, arithmetic: Arithmetic, value: Word, state: Words, parameters: Words) -> Update:
        rate, is_full = self._rate(arithmetic, value)
        delay = combination([(-self._steps, rate)])
        time = arithmetic.value(delay, self._steps << self._scale_bits, self._scale_bits, name="time")
        time = arithmetic.circuit.mux("time", is_full, _ZERO, time)
        return Update(Word.of_bit(differs(arithmetic, time, parameters["step"]) ^ 1), {})


class ReadoutDynamics(Dynamics):
    """A read-out into `fmt`. Only the output of a period's last step counts."""

    def __init__(self, layer: Readout, inputs: ValueRange, fmt: Format) -> None:
        super().__init__(inputs)
        self._mode = layer.mode
        self._format = fmt
        self.output_bits = fmt.fraction_bits
        earlier = layer.steps - 1
        if layer.mode == "count":
            self.integrator = "count"
            self.state["count"] = ValueRange.holding(
                [earlier * end for end in inputs.bounds], inputs.fraction_bits
            )
        elif layer.mode == "first_spike":
            self.state = {"has_spiked": BIT, "waited": ValueRange.holding([earlier])}

    def update(self, arithmetic: Arithmetic, value: Word, state: Words, parameters: Words) -> Update:
        following = {}
        fraction_bits = self.inputs.fraction_bits
        if self._mode == "count":
            value = following["count"] = add_terms(arithmetic, [(1, state["count"]), (1, value)], "count")
        elif self._mode == "first_spike":
            has_spiked = arithmetic.circuit.gate("has_spiked", or_, [*state["has_spiked"].bits, *value.bits])
            following["has_spiked"] = Word.of_bit(has_spiked)
            terms = [(1, state["waited"]), (1, Word.of_bit(has_spiked ^ 1))]
            value = following["waited"] = add_terms(arithmetic, terms, "waited")
            fraction_bits = 0
        rounded = value.shifted(self.output_bits - fraction_bits)
        return Update(fit_format(arithmetic, rounded, self._format, "clamp", rectified=False), following)


def parameters_of(layer: SteppedLayer, operand: TensorType) -> Parameters:
    """Return each of a layer's parameters, with an element per neuron, for `dynamics_of`."""
    if isinstance(layer, Lif):
        return layer.codes(operand)._asdict()
    if isinstance(layer, DeltaEncoder):
        finest = ValueRange.of(operand.formats).fraction_bits
        return {"threshold": layer.codes(operand) << [finest - fmt.fraction_bits for fmt in operand.formats]}
    return {}


def input_bits(layer: SteppedLayer, operand: TensorType, fraction_bits: int) -> int:
    """Return the fraction bits in which a layer must get inputs that have only so many."""
    return ValueRange.of(operand.formats).fraction_bits if isinstance(layer, DeltaEncoder) else fraction_bits


def dynamics_of(
    layer: SteppedLayer, inputs: ValueRange, parameters: Parameters, output: Format, period: int | None
) -> Dynamics:
    """Return the logic of the neurons that have these `parameters`, and return to rest every `period`."""
    match layer:
        case Lif():
            return LifDynamics(layer, inputs, parameters, period)
        case DeltaEncoder():
            return DeltaDynamics(inputs, parameters)
        case RateEncoder():
            return RateDynamics(layer, inputs)
        case LatencyEncoder():
            return LatencyDynamics(layer, inputs)
        case Readout():
            return ReadoutDynamics(layer, inputs, output)


def differs(arithmetic: Arithmetic, first: Word, second: Word) -> Bit:
    """Build whether two numbers are unequal."""
    circuit = arithmetic.circuit
    width = max(len(first.bits), len(second.bits)) + (first.signed != second.signed)
    pairs = zip(first.resized(width), second.resized(width), strict=True)
    return circuit.gate("differs", or_, [ZERO, *(circuit.logic("differs", xor, *pair) for pair in pairs)])
