"""The model of on-chip learning: a network that learns one sample at a time, with stochastic rounding.

docs/learning.md states the arithmetic. It is done in floats where a range analysis of the formats proves that
nothing can round, and otherwise in fractions.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from hwnn.errors import HwnnError
from hwnn.model.activations import ActivationModel
from hwnn.model.rounding import Array, fit_range, round_quotient
from hwnn.spec import (
    UNSCALED,
    Distance,
    Format,
    Network,
    Neurons,
    Recurrent,
    Relu,
    Sigmoid,
    Step,
    Tanh,
    Winner,
    code_limits,
)
from hwnn.spec.learning import NOISE_FIELD_BITS, SLOPE_EXTRA_BITS
from hwnn.spec.network import learning_of

# The noise register and the counters have 32 bits.
_WORD_MASK = 2**32 - 1
_FIELD_VALUES = 1 << NOISE_FIELD_BITS
# The fields of the noise register that round errors, their products with slopes, and updates.
_ERROR_FIELD, _SLOPE_FIELD, WEIGHT_FIELD = range(3)


class LearningLayer:
    """A layer of neurons whose weights can change.

    Its methods take and return real values of the type `number`, which is float or Fraction.

    Attributes
    ----------
    layer : Neurons
        The description, with the initial weights.
    weights, bias : ndarray
        The current codes, held in that type.
    output_format : Format
    weight_step, bias_step, step : number
        The steps of the weights, the biases and the outputs.
    levels : ndarray
        For a step activation, its low and high values.
    """

    def __init__(self, layer: Neurons, inputs: Sequence[Format], number: Any) -> None:
        self.layer = layer
        self.output_format = layer.output_formats[0]
        self.weight_step = number(layer.weight_q.step)
        self.bias_step = number(layer.bias_q.step)
        self.step = number(self.output_format.step)
        dtype = float if number is float else object
        self.weights = layer.weight_codes.astype(dtype)
        self.bias = layer.bias_codes.astype(dtype)
        max_sum, sum_step = sum_extent(layer, inputs)
        self._sum_step = number(sum_step)
        self._curve = None
        if isinstance(layer.activation, Step):
            self.levels = np.array([number(layer.activation.low), number(layer.activation.high)], dtype)
        elif layer.activation not in UNSCALED:
            sum_bits = 1 - int(np.frexp(sum_step)[1])
            self._curve = ActivationModel(layer, layer.activation, sum_bits, int(max_sum / sum_step) + 1)

    def __call__(self, values: Array) -> Array:
        """The outputs for one vector of `values`, or for one per row."""
        if isinstance(self.layer, Distance):
            centres = self.weights * self.weight_step
            sums = (values * values).sum(axis=-1, keepdims=True) - 2 * (values @ centres.T)
            sums += (centres * centres).sum(axis=1)
        else:
            sums = (values @ self.weights.T) * self.weight_step
        return self.activate(sums + self.bias * self.bias_step)

    def activate(self, sums: Array) -> Array:
        """The outputs for these `sums`, after rounding and overflow."""
        layer = self.layer
        activation = layer.activation
        if isinstance(activation, Step):
            return self.levels.take(sums > 0 if activation.strict else sums >= 0)
        if self._curve:
            codes = self._curve(sums // self._sum_step).astype(np.int64).astype(sums.dtype)
        else:
            steps = (np.maximum(sums, 0) if isinstance(activation, Relu) else sums) / self.step
            whole = round_quotient(steps, 1, layer.rounding)
            codes = fit_range(whole, self.output_format.min_code, self.output_format.max_code, layer.overflow)
        return np.asarray(codes * self.step)

    def slopes(self, outputs: Array) -> Array | int:
        """The activation's slope at each of `outputs`, as the hardware computes it from them."""
        match self.layer.activation:
            case Sigmoid():
                return self.round_slopes(outputs * (1 - outputs))
            case Tanh():
                return self.round_slopes(1 - outputs * outputs)
            case Relu():
                return outputs > 0
        return 1

    def round_slopes(self, slopes: Array) -> Array:
        """`slopes` to the nearest quarter of the output's step, with ties up."""
        step = self.step / 2**SLOPE_EXTRA_BITS
        return np.asarray((slopes + step / 2) // step * step)


class _CodeRanges:
    """A check that the vector called `name` holds valid codes of its `formats`."""

    def __init__(self, name: str, formats: Sequence[Format]) -> None:
        self._name = name
        self._low, self._high = code_limits(formats)

    def checked(self, codes: Array) -> NDArray[np.int64]:
        wrong = (codes < self._low) | (codes > self._high)
        if codes.dtype.kind == "f":
            wrong |= codes != np.floor(codes)
        if wrong.any():
            index = np.nonzero(wrong)[-1][0]
            raise HwnnError(
                f"{self._name}[{index}] is {codes[wrong][0]}; give its code, "
                f"a whole number from {self._low[index]} to {self._high[index]}"
            )
        return codes.astype(np.int64, copy=False)


class Learner:
    """The bit-exact model of a learning core. Inputs, targets and answers are codes, not real values.

    Under "stdp", each sample is one time step, and the neurons and traces go on from it until `reset`.

    Parameters
    ----------
    network : Network
        The initial weights and the rule. It needs a `learning`, which `learnable` adds.

    Attributes
    ----------
    learning : Learning
        The rule and its formats.
    layers : list of LearningLayer
        The layers of neurons, with their current weights.
    noise : int
        The 32-bit xorshift register for stochastic rounding, which takes one step per update.
    updates : int
        The number of samples learned, modulo 2**32.
    errors : int
        The number of those that a supervised rule answered wrongly, modulo 2**32.
    """

    layer_type = LearningLayer

    def __new__(cls, network: Network | None = None) -> "Learner":
        from hwnn.model.stdp import StdpLearner  # That module imports this one.

        # Copying and unpickling give no network.
        is_stdp = cls is Learner and network is not None and learning_of(network).rule == "stdp"
        return super().__new__(StdpLearner if is_stdp else cls)

    def __init__(self, network: Network) -> None:
        self.learning = learning_of(network)
        self._initial_network = network
        self.rate = self.learning.rate
        self.noise = self.learning.first_noise
        self.updates = 0
        self.errors = 0
        number = self._number_type()
        self._number = number
        self.layers = [self.layer_type(layer, inputs, number) for layer, inputs in neuron_layers(network)]
        self._input_steps = np.array([number(fmt.step) for fmt in network.input_formats])
        self._inputs = _CodeRanges("inputs", network.input_formats)
        self._targets = _CodeRanges("targets", network.output_formats)
        self._target_scores = np.array([number(score) for score in self.learning.targets])
        self._output_indices = np.arange(len(self.layers[-1].bias))
        last = network.layers[-1]
        self._winner = last if isinstance(last, Winner) else None
        self._delta_step = number(self.learning.delta_q.step)

    def _number_type(self) -> Any:
        return float if floats_are_exact(self._initial_network) else Fraction

    @property
    def rate(self) -> float:
        """The learning rate, as a real value. It can be set to any that `learning.rate_format` holds."""
        return self._rate

    @rate.setter
    def rate(self, rate: float) -> None:
        self.learning.rate_q.codes(rate)
        self._rate = float(rate)

    @property
    def network(self) -> Network:
        """The network with its current weights and biases."""
        return with_codes(self._initial_network, [(layer.weights, layer.bias) for layer in self.layers])

    def stored(self, layer: int, kind: str) -> Array:
        """The codes of the "weights" or the "bias" of `network.layers[layer]`, which may be written."""
        earlier = sum(isinstance(each, Neurons) for each in self._initial_network.layers[:layer])
        codes: Array = getattr(self.layers[earlier], kind)
        return codes

    def reset(self) -> None:
        """Clear any potentials and traces, as a core's reset does. The weights and registers stay."""

    def answer(self, inputs: ArrayLike) -> NDArray[np.int64]:
        """The answer to one vector of `inputs`, or to one per row. Nothing is learned."""
        return self._answer(self._forward(inputs)[-1])

    def feed(self, sample: ArrayLike) -> NDArray[np.int64]:
        """Take a sample as a core does, in `Learning.sample_formats`, and return the answer."""
        codes = np.asarray(sample)
        start = -self._initial_network.inputs
        return self.learn(codes[start:], codes[1:start]) if codes[0] else self.answer(codes[start:])

    def learn(self, inputs: ArrayLike, targets: ArrayLike = ()) -> NDArray[np.int64]:
        """Learn one sample, and return the answer from before the update."""
        learning = self.learning
        vectors = self._forward(inputs)
        target_codes = np.asarray(targets)
        if vectors[0].ndim > 1:
            raise HwnnError(f"{len(vectors[0])} vectors were given; learn one at a time")
        answer = self._answer(vectors[-1])
        if learning.is_supervised:
            if target_codes.shape != answer.shape:
                raise HwnnError(f"the {learning.rule} rule needs {len(answer)} target(s) for each sample")
            target_codes = self._targets.checked(target_codes)
            if (answer != target_codes).any():
                self.errors = (self.errors + 1) & _WORD_MASK
        errors = self._errors(vectors, target_codes) * self._number(self._rate)
        first = 0 if learning.rule == "backprop" else len(self.layers) - 1
        for index in range(len(self.layers) - 1, first - 1, -1):
            layer = self.layers[index]
            deltas = self._deltas(errors, _ERROR_FIELD)
            if learning.rule == "backprop":
                deltas = self._deltas(deltas * layer.slopes(vectors[index + 1]), _SLOPE_FIELD)
            if index > first:
                errors = (deltas @ layer.weights) * layer.weight_step
            self._update(layer, deltas, vectors[index])
        self._count_update()
        return answer

    def _count_update(self) -> None:
        self.noise = _xorshift(self.noise)
        self.updates = (self.updates + 1) & _WORD_MASK

    def _checked_inputs(self, inputs: ArrayLike) -> NDArray[np.int64]:
        codes = np.asarray(inputs)
        if codes.shape[-1:] != self._input_steps.shape:
            raise HwnnError(
                f"{self._initial_network.name} takes {self._initial_network.inputs} inputs, not {codes.shape}"
            )
        return self._inputs.checked(codes)

    def _forward(self, inputs: ArrayLike) -> list[Array]:
        """Each layer's inputs, and the last one's outputs."""
        first = self.layers[0]
        vectors = [self._checked_inputs(inputs).astype(self._input_steps.dtype) * self._input_steps]
        if isinstance(first.layer, Recurrent):
            pattern = first.levels.take(2 * vectors[0] > first.levels.sum())
            state = pattern
            for _ in range(first.layer.steps):
                state = first(state)
            return [pattern, state]
        for layer in self.layers:
            vectors.append(layer(vectors[-1]))
        return vectors

    def _winner_index(self, scores: Array) -> Array:
        lowest = self._winner and self._winner.lowest
        return np.asarray((scores.argmin if lowest else scores.argmax)(axis=-1, keepdims=True))

    def _answer(self, outputs: Array) -> NDArray[np.int64]:
        if not self._winner:
            return self._codes(outputs / self.layers[-1].step)
        best = self._winner_index(outputs)
        return (best == self._output_indices).astype(np.int64) if self._winner.one_hot else best

    def _codes(self, steps: Array) -> Array:
        return steps.astype(np.int64)

    def _errors(self, vectors: list[Array], target_codes: NDArray[np.int64]) -> Array:
        """The error of each output neuron."""
        rule = self.learning.rule
        outputs = vectors[-1]
        if rule == "hebb":
            return vectors[0]
        if not self._winner:
            return np.asarray(target_codes.astype(outputs.dtype) * self.layers[-1].step - outputs)
        if rule == "competitive":
            return np.asarray(self._output_indices == self._winner_index(outputs), int).astype(outputs.dtype)
        is_class = self._output_indices == target_codes
        if rule == "perceptron":
            return np.asarray(
                is_class.astype(int) - (self._output_indices == self._winner_index(outputs)), outputs.dtype
            )
        return np.asarray(self._target_scores.take(is_class) - outputs)

    def _deltas(self, values: Array, field: int) -> Array:
        """`values` in the deltas' format, rounded with this `field` of the noise."""
        codes = self._dither(values / self._delta_step, field)
        return np.asarray(self._saturate(codes, self.learning.delta_q) * self._delta_step)

    def _update(self, layer: LearningLayer, deltas: Array, inputs: Array) -> None:
        # A change of zero rounds to zero, so only the neurons with a delta need any work.
        changing = deltas.nonzero()[0]
        old = layer.weights[changing]
        if isinstance(layer.layer, Distance):
            inputs = inputs - old * layer.weight_step
        changes = (deltas[changing] / layer.weight_step)[:, None] * inputs
        if isinstance(layer.layer, Recurrent):
            changes[np.arange(len(changing)), changing] = 0
        old += self._dither(changes, WEIGHT_FIELD)
        layer.weights[changing] = self._saturate(old, layer.layer.weight_q)
        if self.learning.changes_biases:
            layer.bias += self._dither(deltas / layer.bias_step, WEIGHT_FIELD)
            self._saturate(layer.bias, layer.layer.bias_q)

    def _dither(self, steps: Array, field: int) -> Array:
        """Stochastic rounding, in place: add less than one step of noise, and round down."""
        draw = (self.noise >> NOISE_FIELD_BITS * field) % _FIELD_VALUES
        steps += self._number(2 * draw + 1) / (2 * _FIELD_VALUES)
        return np.asarray(np.floor(steps, out=steps))

    def _saturate(self, codes: Array, fmt: Format) -> Array:
        np.minimum(codes, fmt.max_code, out=codes)
        return np.asarray(np.maximum(codes, fmt.min_code, out=codes))


def _xorshift(state: int) -> int:
    """One step of Marsaglia's 32-bit xorshift generator."""
    state ^= (state << 13) & _WORD_MASK
    state ^= state >> 17
    return state ^ ((state << 5) & _WORD_MASK)


def with_codes(network: Network, codes: Sequence[tuple[Array, Array]]) -> Network:
    """`network` with other codes for the weights and the biases of each layer of neurons."""
    remaining = iter(codes)

    def changed(layer: Neurons) -> Any:
        weights, bias = next(remaining)
        return replace(
            layer,
            weights=weights.astype(float) * layer.weight_q.step,
            bias=bias.astype(float) * layer.bias_q.step,
        )

    layers = (changed(layer) if isinstance(layer, Neurons) else layer for layer in network.layers)
    return replace(network, layers=tuple(layers))


def floats_are_exact(network: Network) -> bool:
    """Whether float64 holds every intermediate value of the network's learning exactly."""
    return all(magnitude <= step * 2**52 for magnitude, step in _extents(network))


def neuron_layers(network: Network) -> Iterator[tuple[Neurons, Sequence[Format]]]:
    """Each layer of neurons, with the formats of what its weights work on."""
    for layer, inputs in zip(network.layers, network.formats, strict=False):
        if isinstance(layer, Neurons):
            yield layer, layer.output_formats if isinstance(layer, Recurrent) else inputs


def _operand_extent(layer: Neurons, inputs: Sequence[Format]) -> tuple[float, float]:
    """The greatest magnitude of a weight's operand, and its step."""
    if isinstance(layer, Distance):
        max_difference = _max_magnitude(inputs) + _max_magnitude([layer.weight_q])
        return max_difference, _finest_step([*inputs, layer.weight_q])
    return _max_magnitude(inputs), _finest_step(inputs)


def sum_extent(layer: Neurons, inputs: Sequence[Format]) -> tuple[float, float]:
    """The greatest magnitude of a neuron's sum, and its step."""
    magnitude, step = _operand_extent(layer, inputs)
    if isinstance(layer, Distance):
        max_products = len(inputs) * magnitude * magnitude
        product_step = step * step
    else:
        max_products = len(inputs) * magnitude * _max_magnitude([layer.weight_q])
        product_step = step * layer.weight_q.step
    return max_products + _max_magnitude([layer.bias_q]), min(product_step, layer.bias_q.step)


def _extents(network: Network) -> Iterator[tuple[float, float]]:
    """The greatest magnitude, and the step, of every sum that learning makes."""
    learning = learning_of(network)
    delta = learning.delta_q
    rate = learning.rate_q
    max_delta = _max_magnitude([delta])

    def dithered(magnitude: float, step: float, fmt: Format) -> tuple[float, float]:
        return magnitude + _max_magnitude([fmt]), min(step, fmt.step / (2 * _FIELD_VALUES))

    for layer, inputs in neuron_layers(network):
        weight = layer.weight_q
        output = layer.output_formats[0]
        max_output = _max_magnitude([output])
        max_sum, sum_step = sum_extent(layer, inputs)
        max_operand, operand_step = _operand_extent(layer, inputs)
        max_error = 2 * max(max_output, 1)
        max_propagated = len(layer.weights) * max_delta * _max_magnitude([weight])
        # The forward sum, error * rate, delta * slope, the back-propagated sum, and the two updates.
        yield max_sum + max_output, min(sum_step, output.step)
        yield dithered(max_error * _max_magnitude([rate]), min(output.step, 1) * rate.step, delta)
        yield dithered(max_delta, delta.step * output.step / 2**SLOPE_EXTRA_BITS, delta)
        yield dithered(max_propagated, delta.step * weight.step, delta)
        yield dithered(max_delta * max_operand, delta.step * operand_step, weight)
        yield dithered(max_delta, delta.step, layer.bias_q)


def _max_magnitude(formats: Sequence[Format]) -> float:
    return max(max(-fmt.min_code, fmt.max_code) * fmt.step for fmt in formats)


def _finest_step(formats: Sequence[Format]) -> float:
    return min(fmt.step for fmt in formats)
