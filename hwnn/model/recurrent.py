"""The model of a recurrent layer: iteration to a fixed point, simulated annealing, and the Hopfield energy.

Blocks of codes, and states, have one row per element and one column per vector.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import floor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn.errors import HwnnError
from hwnn.model.rounding import Array, exact_type, to_codes
from hwnn.spec import Dense, Format, Network, Neurons, Recurrent, Step
from hwnn.spec.iterative import NOISE_BITS, NOISE_FRACTION_BITS, NOISE_LEVELS, NOISE_REGISTER, NOISE_TAP

_DRAW_MASK = (1 << NOISE_BITS) - 1
# This many draws are made at once: those whose new bits need only bits that the register already holds.
_DRAWS_PER_SHIFT = (NOISE_REGISTER - NOISE_TAP) // NOISE_BITS

_DenseFactory = Callable[[Dense, Sequence[Format]], Callable[[Array], Array]]


class RecurrentModel:
    """A recurrent layer. `dense` makes the model of a dense layer, from that layer and its input formats."""

    def __init__(self, layer: Recurrent, input_formats: Sequence[Format], dense: _DenseFactory) -> None:
        self._layer = layer
        self._neurons = (
            _StepNeurons(layer, layer.activation, input_formats)
            if isinstance(layer.activation, Step)
            else _GradedNeurons(layer, input_formats, dense)
        )

    def __call__(self, codes: Array) -> Array:
        layer = self._layer
        neurons = self._neurons
        state = neurons.start(codes)
        vectors = np.arange(state.shape[1])
        best = _LowestEnergy(layer, neurons.codes, state) if layer.best else None
        if isinstance(neurons, _StepNeurons):
            for annealed in neurons.anneal(state):
                if best:
                    best.consider(annealed, vectors)

        # Only the `vectors` that have not settled are stepped. `active` holds their states.
        active = state
        for _ in range(layer.steps):
            after = neurons.step(active)
            if best:
                best.consider(after, vectors)
            changed = (after != active).any(axis=0)
            if changed.all():
                active = after
                continue
            state[:, vectors[~changed]] = after[:, ~changed]
            active = after.compress(changed, axis=1)
            vectors = vectors[changed]
            if not len(vectors):
                break
        state[:, vectors] = active

        final = neurons.codes(best.state if best else state)
        outputs = [final]
        if layer.settled:
            settled = np.ones(state.shape[1], np.int64)
            settled[vectors] = (neurons.step(active) == active).all(axis=0)
            outputs.append(settled)
        if layer.energy:  # Its format has at most 32 bits, so floats hold every partial sum.
            outputs.append(energy(layer, final.T * layer.state_q.step) / layer.energy_q.step)
        return np.vstack(outputs) if len(outputs) > 1 else final

    def states(self, codes: Array, steps: int) -> Array:
        """The codes of the starting state, and of that after each of `steps` steps without noise."""
        states = [self._neurons.start(codes)]
        for _ in range(steps):
            states.append(self._neurons.step(states[-1]))
        return self._neurons.codes(np.array(states))


class _LowestEnergy:
    """Each vector's first state of lowest energy. Floats hold every partial sum of an energy's 32 bits."""

    def __init__(self, layer: Recurrent, codes: Callable[[Array], Array], state: Array) -> None:
        self._layer = layer
        self._codes = codes
        self.state = state.copy()
        self._lowest = np.full(state.shape[1], np.inf)
        self.consider(state, np.arange(state.shape[1]))

    def consider(self, state: Array, vectors: Array) -> None:
        energies = energy(self._layer, self._codes(state).T * self._layer.state_q.step)
        better = np.flatnonzero(energies < self._lowest[vectors])
        self.state[:, vectors[better]] = state[:, better]
        self._lowest[vectors[better]] = energies[better]


class _StepNeurons:
    """Threshold neurons, whose state is 1 for high and 0 for low. The levels are folded into the weights."""

    def __init__(self, layer: Recurrent, step: Step, input_formats: Sequence[Format]) -> None:
        self._layer = layer
        self._low, self._high = layer.state_q.codes([step.low, step.high]).tolist()
        middle = (Fraction(step.low) + Fraction(step.high)) / 2
        self._middles = np.array([[float(floor(middle / Fraction(fmt.step)))] for fmt in input_formats])

        # Weights, biases and noise all become integers in steps of 2**-bits.
        product_bits = layer.weight_q.fraction_bits + layer.state_q.fraction_bits
        noise_bits = layer.temperature_q.fraction_bits + NOISE_FRACTION_BITS
        bits = max(product_bits, layer.bias_q.fraction_bits, noise_bits)
        weights = layer.weight_codes.astype(object) << bits - product_bits
        bias = layer.bias_codes.astype(object) << bits - layer.bias_q.fraction_bits
        temperatures = layer.temperature_q.codes(layer.temperatures).astype(object) << bits - noise_bits
        noises = np.outer(temperatures, np.array(NOISE_LEVELS, object))

        # A neuron goes high when `weights @ state` reaches its threshold.
        min_sum = 1 if step.strict or layer.hold else 0
        thresholds = min_sum - bias - self._low * weights.sum(axis=1)
        weights *= self._high - self._low
        if layer.hold:  # A neuron that is high already then needs only a sum of 0.
            weights[np.diag_indices(len(weights))] += 1

        bound = (abs(weights).sum(axis=1) + abs(thresholds)).max() + noises.max(initial=0)
        self._dtype = exact_type(bound)
        self._weights = weights.astype(self._dtype)
        self._thresholds = thresholds[:, None].astype(self._dtype)
        self._noises = noises.astype(self._dtype)

    def start(self, codes: Array) -> Array:
        return (codes > self._middles).astype(np.int8).astype(self._dtype, order="C")

    def anneal(self, state: Array) -> Iterator[Array]:
        """The noisy steps, which change `state` in place."""
        if len(self._noises):
            noise = _NoiseLfsr.of(self._layer, state > 0)
            for levels in self._noises:
                yield self._update_in_order(state, self._thresholds - levels.take(noise.draws(len(state))))

    def step(self, state: Array) -> Array:
        if self._layer.update == "synchronous":
            return np.asarray((self._weights @ state >= self._thresholds).astype(self._dtype))
        return self._update_in_order(state.copy(), self._thresholds)

    def _update_in_order(self, state: Array, thresholds: Array) -> Array:
        for row, threshold, neuron in zip(self._weights, thresholds, state, strict=True):
            np.greater_equal(row.dot(state), threshold, out=neuron, casting="unsafe")
        return state

    def codes(self, state: Array) -> Array:
        return np.asarray(state.astype(np.int64) * (self._high - self._low) + self._low)


@dataclass
class _NoiseLfsr:
    """The linear-feedback shift register of the annealing noise, with one register per vector."""

    registers: Array

    @classmethod
    def of(cls, layer: Recurrent, high: NDArray[np.bool_]) -> "_NoiseLfsr":
        bits = np.arange(len(high), dtype=np.uint32)[:, None] % (NOISE_REGISTER - 1)
        return cls(np.bitwise_xor.reduce(high.astype(np.uint32) << bits) ^ np.uint32(layer.noise_start))

    def draws(self, count: int) -> NDArray[np.uint32]:
        registers = self.registers
        draws = np.empty((count, len(registers)), np.uint32)
        shifts = np.arange(_DRAWS_PER_SHIFT, dtype=np.uint32)[:, None] * NOISE_BITS
        for start in range(0, count, _DRAWS_PER_SHIFT):
            burst = draws[start : start + _DRAWS_PER_SHIFT]
            np.right_shift(registers, shifts[: len(burst)], out=burst)
            used = len(burst) * NOISE_BITS
            fresh = (registers ^ registers >> NOISE_TAP) & (1 << used) - 1
            registers = registers >> used | fresh << NOISE_REGISTER - used
        self.registers = registers
        return draws & np.uint32(_DRAW_MASK)


class _GradedNeurons:
    """Other neurons, whose state is their codes. Each group that updates at once is a dense layer."""

    def __init__(self, layer: Recurrent, input_formats: Sequence[Format], dense: _DenseFactory) -> None:
        self._layer = layer
        self._steps = np.array([fmt.step for fmt in input_formats])
        size = len(layer.weights) if layer.update == "synchronous" else 1
        shared = {key: getattr(layer, key) for key in Neurons.__struct_fields__}
        self._groups = []
        for start in range(0, len(layer.weights), size):
            rows = slice(start, start + size)
            own: dict[str, Any] = {"weights": layer.weights[rows], "bias": (layer.bias or ())[rows]}
            self._groups.append((rows, dense(Dense(**shared | own), layer.output_formats)))
        self._dtype = exact_type(1 << layer.state_q.width)

    def start(self, codes: Array) -> Array:
        layer = self._layer
        rounded = to_codes(codes.T * self._steps, layer.output_formats, layer.rounding, layer.overflow)
        return rounded.T.astype(self._dtype, order="C")

    def step(self, state: Array) -> Array:
        state = state.copy()
        for rows, group in self._groups:
            state[rows] = group(state)
        return state

    def codes(self, state: Array) -> Array:
        return state


def energy(linked: Network | Recurrent, states: ArrayLike) -> NDArray[np.float64]:
    """The Hopfield energy of a recurrent layer's states: `-(state @ weights @ state) / 2 - bias @ state`.

    Parameters
    ----------
    linked : Network or Recurrent
        A recurrent layer, or a network that has just one.
    states : array_like, shape (neurons,) or (states, neurons)
        Real values, which are not rounded.

    Returns
    -------
    ndarray of float64, shape () or (states,)
    """
    layers = [layer for layer in getattr(linked, "layers", [linked]) if isinstance(layer, Recurrent)]
    if len(layers) != 1:
        raise HwnnError("energy needs a Recurrent layer, or a network with just one")
    (layer,) = layers
    weights = layer.weight_codes * layer.weight_q.step
    bias = layer.bias_codes * layer.bias_q.step
    try:
        values = np.asarray(states, float)
        return np.asarray(0.0 - ((values @ weights / 2 + bias) * values).sum(axis=-1))
    except (TypeError, ValueError):
        raise HwnnError(f"states must be numbers, {len(bias)} a row") from None
