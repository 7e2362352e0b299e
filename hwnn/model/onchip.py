"""A network that learns one sample at a time, exactly as docs/learning.md states.

How large and how fine the numbers of a learning network can get, from its formats alone.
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


def floats_are_exact(network: Network) -> bool:
    return all(reach <= step * 2**52 for reach, step in _extents(network))


def neuron_layers(network: Network) -> Iterator[tuple[Neurons, Sequence[Format]]]:
    """Each layer of neurons, with the formats of what its weights work on."""
    for layer, inputs in zip(network.layers, network.formats, strict=False):
        if isinstance(layer, Neurons):
            yield layer, layer.output_formats if isinstance(layer, Recurrent) else inputs


def _operands(layer: Neurons, inputs: Sequence[Format]) -> tuple[float, float]:
    """The greatest size of a weight's operand, and its step."""
    if isinstance(layer, Distance):
        return _reach(inputs) + _reach([layer.weight_q]), _finest([*inputs, layer.weight_q])
    return _reach(inputs), _finest(inputs)


def sum_extent(layer: Neurons, inputs: Sequence[Format]) -> tuple[float, float]:
    """The greatest size of a neuron's sum, and its step."""
    reach, step = _operands(layer, inputs)
    other = (reach, step) if isinstance(layer, Distance) else (_reach([layer.weight_q]), layer.weight_q.step)
    return len(inputs) * reach * other[0] + _reach([layer.bias_q]), min(step * other[1], layer.bias_q.step)


def _extents(network: Network) -> Iterator[tuple[float, float]]:
    """The greatest size and the step of everything that is ever added up."""
    learning = learning_of(network)
    delta, rate = learning.delta_q, learning.rate_q

    def dithered(reach: float, step: float, stored: Format) -> tuple[float, float]:
        return reach + _reach([stored]), min(step, stored.step / (2 << NOISE_FIELD_BITS))

    for layer, inputs in neuron_layers(network):
        weight, output = layer.weight_q, layer.output_formats[0]
        (total, total_step), (reach, step) = sum_extent(layer, inputs), _operands(layer, inputs)
        yield total + _reach([output]), min(total_step, output.step)
        yield dithered(2 * max(_reach([output]), 1) * _reach([rate]), min(output.step, 1) * rate.step, delta)
        yield dithered(_reach([delta]), delta.step * output.step / 2**SLOPE_EXTRA_BITS, delta)
        back = len(layer.weights) * _reach([delta]) * _reach([weight])
        yield dithered(back, delta.step * weight.step, delta)
        yield dithered(_reach([delta]) * reach, delta.step * step, weight)
        yield dithered(_reach([delta]), delta.step, layer.bias_q)


def _reach(formats: Sequence[Format]) -> float:
    return max(max(-each.min_code, each.max_code) * each.step for each in formats)


def _finest(formats: Sequence[Format]) -> float:
    return min(each.step for each in formats)


_WORD = 2**32 - 1
_FIELD = 1 << NOISE_FIELD_BITS
# Which field of the noise rounds what.
_ERRORS, _SLOPES, _WEIGHTS = range(3)


class LearningLayer:
    """`weights` and `bias` are codes. All else is real values, of the type `number`: float or Fraction."""

    def __init__(self, layer: Neurons, inputs: Sequence[Format], number: Any) -> None:
        self.layer, self.stored = layer, layer.output_formats[0]
        self.weight_step, self.bias_step, self.step = (
            number(each.step) for each in (layer.weight_q, layer.bias_q, self.stored)
        )
        dtype = float if number is float else object
        self.weights, self.bias = layer.weight_codes.astype(dtype), layer.bias_codes.astype(dtype)
        reach, step = sum_extent(layer, inputs)
        self._sum_step, self._curve = number(step), None
        if isinstance(layer.activation, Step):
            self.levels = np.array([number(layer.activation.low), number(layer.activation.high)], dtype)
        elif layer.activation not in UNSCALED:
            bits = 1 - int(np.frexp(step)[1])
            self._curve = ActivationModel(layer, layer.activation, bits, int(reach / step) + 1)

    def __call__(self, values: Array) -> Array:
        """The outputs for one vector of `values`, or for one a row."""
        if isinstance(self.layer, Distance):
            centres = self.weights * self.weight_step
            sums = (values * values).sum(axis=-1, keepdims=True) - 2 * (values @ centres.T)
            sums += (centres * centres).sum(axis=1)
        else:
            sums = (values @ self.weights.T) * self.weight_step
        return self.activate(sums + self.bias * self.bias_step)

    def activate(self, sums: Array) -> Array:
        layer, activation = self.layer, self.layer.activation
        if isinstance(activation, Step):
            return self.levels.take(sums > 0 if activation.strict else sums >= 0)
        if self._curve:
            codes = self._curve(sums // self._sum_step).astype(np.int64).astype(sums.dtype)
        else:
            steps = (np.maximum(sums, 0) if isinstance(activation, Relu) else sums) / self.step
            whole = round_quotient(steps, 1, layer.rounding)
            codes = fit_range(whole, self.stored.min_code, self.stored.max_code, layer.overflow)
        return np.asarray(codes * self.step)

    def slopes(self, outputs: Array) -> Array | int:
        match self.layer.activation:
            case Sigmoid():
                return self.round_slopes(outputs * (1 - outputs))
            case Tanh():
                return self.round_slopes(1 - outputs * outputs)
            case Relu():
                return outputs > 0
        return 1

    def round_slopes(self, slopes: Array) -> Array:
        step = self.step / 2**SLOPE_EXTRA_BITS
        return np.asarray((slopes + step / 2) // step * step)


class _Codes:
    """The codes that a vector of these `formats` can hold."""

    def __init__(self, name: str, formats: Sequence[Format]) -> None:
        self._name = name
        self._low, self._high = code_limits(formats)

    def checked(self, codes: Array) -> NDArray[np.int64]:
        wrong = (codes < self._low) | (codes > self._high)
        if codes.dtype.kind == "f":
            wrong |= codes != np.floor(codes)
        if wrong.any():
            place = np.nonzero(wrong)[-1][0]
            raise HwnnError(
                f"{self._name}[{place}] is {codes[wrong][0]}; give its code, "
                f"a whole number from {self._low[place]} to {self._high[place]}"
            )
        return codes.astype(np.int64, copy=False)


class Learner:
    """The state of a learning core: its weights, `rate`, `noise`, and counts of `updates` and `errors`.

    Inputs, targets and answers are codes. It works in floats where the formats prove that none can round,
    and otherwise in fractions.
    """

    layer_type = LearningLayer

    def __init__(self, network: Network) -> None:
        self.learning, self._first = learning_of(network), network
        self.rate, self.noise = self.learning.rate, self.learning.first_noise
        self.updates = self.errors = 0
        self._number = number = self._number_type()
        self.layers = [self.layer_type(layer, inputs, number) for layer, inputs in neuron_layers(network)]
        self._input_steps = np.array([number(each.step) for each in network.input_formats])
        self._inputs, self._targets = (
            _Codes("inputs", network.input_formats),
            _Codes("targets", network.output_formats),
        )
        self._scores = np.array([number(each) for each in self.learning.targets])
        self._units = np.arange(len(self.layers[-1].bias))
        self._winner = last if isinstance(last := network.layers[-1], Winner) else None
        self._delta_step = number(self.learning.delta_q.step)

    def _number_type(self) -> Any:
        return float if floats_are_exact(self._first) else Fraction

    @property
    def rate(self) -> float:
        return self._rate

    @rate.setter
    def rate(self, rate: float) -> None:
        self.learning.rate_q.codes(rate)
        self._rate = float(rate)

    @property
    def network(self) -> Network:
        """The network as it now is."""
        return with_codes(self._first, [(layer.weights, layer.bias) for layer in self.layers])

    def answer(self, inputs: ArrayLike) -> NDArray[np.int64]:
        """The answer to one vector of `inputs`, or to one a row. Nothing is learned."""
        return self._answer(self._forward(inputs)[-1])

    def feed(self, sample: ArrayLike) -> NDArray[np.int64]:
        """Take a sample as a core does, in `Learning.sample_formats`, and return the answer."""
        codes, start = np.asarray(sample), -self._first.inputs
        return self.learn(codes[start:], codes[1:start]) if codes[0] else self.answer(codes[start:])

    def learn(self, inputs: ArrayLike, targets: ArrayLike = ()) -> NDArray[np.int64]:
        """Learn one sample, and return the answer from before the update."""
        learning, vectors, wanted = self.learning, self._forward(inputs), np.asarray(targets)
        if vectors[0].ndim > 1:
            raise HwnnError(f"{len(vectors[0])} vectors were given; learn one at a time")
        answer = self._answer(vectors[-1])
        if learning.is_supervised:
            if wanted.shape != answer.shape:
                raise HwnnError(f"the {learning.rule} rule needs {len(answer)} target(s) for each sample")
            wanted = self._targets.checked(wanted)
            self.errors = self.errors + bool((answer != wanted).any()) & _WORD
        errors = self._errors(vectors, wanted) * self._number(self._rate)
        first = 0 if learning.rule == "backprop" else len(self.layers) - 1
        for index in range(len(self.layers) - 1, first - 1, -1):
            layer, deltas = self.layers[index], self._deltas(errors, _ERRORS)
            if learning.rule == "backprop":
                deltas = self._deltas(deltas * layer.slopes(vectors[index + 1]), _SLOPES)
            if index > first:
                errors = (deltas @ layer.weights) * layer.weight_step
            self._update(layer, deltas, vectors[index])
        for shift in 13, -17, 5:
            self.noise ^= self.noise << shift & _WORD if shift > 0 else self.noise >> -shift
        self.updates = self.updates + 1 & _WORD
        return answer

    def _forward(self, inputs: ArrayLike) -> list[Array]:
        """Each layer's inputs, and the last one's outputs."""
        codes, first = np.asarray(inputs), self.layers[0]
        if codes.shape[-1:] != self._input_steps.shape:
            raise HwnnError(f"{self._first.name} takes {self._first.inputs} inputs, not {codes.shape}")
        vectors = [self._inputs.checked(codes).astype(self._input_steps.dtype) * self._input_steps]
        if isinstance(first.layer, Recurrent):
            state = pattern = first.levels.take(2 * vectors[0] > first.levels.sum())
            for _ in range(first.layer.steps):
                state = first(state)
            return [pattern, state]
        for layer in self.layers:
            vectors.append(layer(vectors[-1]))
        return vectors

    def _best(self, scores: Array) -> Array:
        lowest = self._winner and self._winner.lowest
        return np.asarray((scores.argmin if lowest else scores.argmax)(axis=-1, keepdims=True))

    def _answer(self, outputs: Array) -> NDArray[np.int64]:
        if not self._winner:
            return self._codes(outputs / self.layers[-1].step)
        best = self._best(outputs)
        return (best == self._units).astype(np.int64) if self._winner.one_hot else best

    def _codes(self, steps: Array) -> Array:
        return steps.astype(np.int64)

    def _errors(self, vectors: list[Array], wanted: NDArray[np.int64]) -> Array:
        """Of the output neurons."""
        rule, outputs = self.learning.rule, vectors[-1]
        if rule == "hebb":
            return vectors[0]
        if not self._winner:
            return np.asarray(wanted.astype(outputs.dtype) * self.layers[-1].step - outputs)
        if rule == "competitive":
            return np.asarray(self._units == self._best(outputs), int).astype(outputs.dtype)
        is_class = self._units == wanted
        if rule == "perceptron":
            return np.asarray(is_class.astype(int) - (self._units == self._best(outputs)), outputs.dtype)
        return np.asarray(self._scores.take(is_class) - outputs)

    def _deltas(self, values: Array, field: int) -> Array:
        codes = self._dither(values / self._delta_step, field)
        return np.asarray(self._saturate(codes, self.learning.delta_q) * self._delta_step)

    def _update(self, layer: LearningLayer, deltas: Array, inputs: Array) -> None:
        # A change of zero rounds to zero, so only the neurons with a delta need any work.
        moving = deltas.nonzero()[0]
        old = layer.weights[moving]
        if isinstance(layer.layer, Distance):
            inputs = inputs - old * layer.weight_step
        changes = (deltas[moving] / layer.weight_step)[:, None] * inputs
        if isinstance(layer.layer, Recurrent):
            changes[np.arange(len(moving)), moving] = 0
        old += self._dither(changes, _WEIGHTS)
        layer.weights[moving] = self._saturate(old, layer.layer.weight_q)
        if self.learning.changes_biases:
            layer.bias += self._dither(deltas / layer.bias_step, _WEIGHTS)
            self._saturate(layer.bias, layer.layer.bias_q)

    def _dither(self, steps: Array, field: int) -> Array:
        """Round down, in place, after noise has added less than one step."""
        steps += self._number(2 * (self.noise >> NOISE_FIELD_BITS * field & _FIELD - 1) + 1) / (2 * _FIELD)
        return np.asarray(np.floor(steps, out=steps))

    def _saturate(self, codes: Array, stored: Format) -> Array:
        np.minimum(codes, stored.max_code, out=codes)
        return np.asarray(np.maximum(codes, stored.min_code, out=codes))


def with_codes(network: Network, codes: Sequence[tuple[Array, Array]]) -> Network:
    """`network` with other codes for the weights and the biases of each layer of neurons."""
    layers = [
        replace(
            layer,
            weights=weights.astype(float) * layer.weight_q.step,
            bias=bias.astype(float) * layer.bias_q.step,
        )
        for (layer, _), (weights, bias) in zip(neuron_layers(network), codes, strict=True)
    ]
    return replace(network, layers=(*layers, *network.layers[len(layers) :]))
