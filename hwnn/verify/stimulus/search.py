"""Gradient-guided test generation: finding network inputs that take one layer to a goal.

Many vectors move at once by Newton's method, with jitter so that rounding cannot trap them. Surrogate
gradients only steer, and the exact model says where each vector has got to. Vectors are the columns of an
array of floats.
"""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from hwnn.model import Model
from hwnn.model.neurons import DenseModel
from hwnn.model.rounding import Array, fit_range
from hwnn.model.sliding import FilterModel
from hwnn.spec import (
    UNSCALED,
    Format,
    Gaussian,
    Log,
    Logistic,
    Piecewise,
    Products,
    Radial,
    Relu,
    Step,
    code_limits,
)
from hwnn.verify.stimulus.corners import ExactSums, FilterSums
from hwnn.verify.stimulus.goals import GoalDistance, Goals, SumGoals

# The slope that a saturated neuron is given, so that the search can leave saturation.
_LEAK = 1 / 32
_STEPS_PER_DESCENT = 8
_STRIDE_DECAY = 0.7
# A vector's rank is its distance from the goal, and lower is better. One that meets the goal is observable if
# a fault there would reach the network's outputs, and otherwise masked.
_OBSERVABLE = -1.0
_MASKED = 0.0
_WRONG_SIDE_PENALTY = 2.0**400
# The inputs that an exact solution may change.
_MAX_SOLVED_INPUTS = 8
# The vectors in one batch of random samples around a near miss, and the batches that a goal may have.
_MIN_SAMPLES = 256
_MAX_SAMPLES = 8192
_BATCHES_PER_GOAL = 4
_TINY = 2.0**-900
_HUGE = 2.0**600


class Gradient(Protocol):
    """The gradient of a layer, or a surrogate for it, in codes."""

    def backward(self, gradient: Array, inputs: Array, outputs: Array) -> Array:
        """Return the gradient at the layer's `inputs`, given that at its `outputs`."""


class NeuronGradient:
    """A surrogate gradient for a layer of dense or distance neurons, from input codes to output codes."""

    def __init__(self, model: DenseModel, input_formats: Sequence[Format]) -> None:
        layer = model.layer
        self._sums = ExactSums(model)
        self._activation = layer.activation
        self._clamps = layer.overflow == "clamp"
        limits = [(each.min_code, each.max_code, each.step) for each in layer.output_formats]
        self._low, self._high, self._step = np.array(limits).T[..., None]
        weights = self._sums.float_weights * 2.0**-model.sum_bits
        if isinstance(self._activation, Step):
            # A step is taken as a ramp that spans the usual range of its sum.
            rise = self._activation.high - self._activation.low
            spans = [each.max_code - each.min_code for each in input_formats]
            spans += model.reach[len(input_formats) :].tolist()
            spread = np.linalg.norm(weights * np.array(spans, float), axis=1, keepdims=True)
            # A power of two keeps slopes exact, so that the search goes the same way on every machine.
            _, exponent = np.frexp(spread)
            weights = np.ldexp(weights * rise, -exponent)
        elif isinstance(self._activation, Piecewise):
            self._knees, self._piece_slopes = _piece_slopes(self._activation)
        self._weights = (weights / self._step).T

    def backward(self, gradient: Array, inputs: Array, outputs: Array) -> Array:
        """Return the gradient at the layer's `inputs`, given that at its `outputs`."""
        return self._sums.backward(self._weights @ (gradient * self._slope(inputs, outputs)), inputs)

    def faulty_outputs(self, neurons: Array, fault_signs: Array, outputs: Array) -> Array:
        """Return what a fault would make of `outputs`: a step's other level, or the next code, wrapped."""
        if isinstance(self._activation, Step):
            both_levels = (self._activation.high + self._activation.low) / self._step[neurons, 0]
            return np.asarray(both_levels - outputs)
        return fit_range(outputs + fault_signs, self._low[neurons, 0], self._high[neurons, 0], "wrap")

    def _slope(self, inputs: Array, outputs: Array) -> Array | float:
        activation = self._activation
        if isinstance(activation, Step):
            return 1
        if isinstance(activation, Logistic):
            height = outputs * self._step
            slope = (height - activation.floor) * (1 - height)
            return np.asarray(np.maximum(slope, _LEAK) * float(activation.rate / (1 - activation.floor)))
        if isinstance(activation, Gaussian | Radial):
            slope = np.maximum(outputs * self._step, _LEAK) * -float(activation.rate)
            if isinstance(activation, Gaussian):
                slope = slope * (2 * self._sums.values(inputs))
            return np.asarray(slope)
        if isinstance(activation, Log):
            return np.asarray(activation.derivative(np.maximum(self._sums.values(inputs), 0)))
        is_flat = (outputs == self._low) | (outputs == self._high) if self._clamps else False
        if activation in UNSCALED:
            if isinstance(activation, Relu):
                is_flat = is_flat | (outputs == 0)
            return np.where(is_flat, _LEAK, 1)
        slope = self._piece_slopes[np.searchsorted(self._knees, self._sums.values(inputs), "right")]
        return np.asarray(slope * np.where(is_flat, _LEAK, 1))


class FilterGradient(NeuronGradient):
    """`NeuronGradient` for filters: each patch's gradient is added back to its pixels (col2im)."""

    def __init__(self, model: FilterModel) -> None:
        super().__init__(model, [model.input_format] * model.weights.shape[1])
        self._model = model
        self._sums = FilterSums(model)
        patches = model.patches
        filters = len(model.weights) // model.groups
        # By tap, group, channel and filter.
        self._weights = self._weights.reshape(patches.taps, -1, model.groups, filters).swapaxes(1, 2)

    def backward(self, gradient: Array, inputs: Array, outputs: Array) -> Array:
        model = self._model
        patches = model.patches
        vectors = inputs.shape[1]
        shape = patches.positions, len(model.weights), vectors
        at_sums = gradient.reshape(shape) * self._slope(inputs, outputs.reshape(shape))
        by_group = at_sums.reshape(patches.positions, model.groups, -1, vectors)
        multiply = np.multiply if len(model.weights) == model.groups else np.matmul
        result = np.zeros((patches.pixel_count + 1, patches.channels, vectors))
        for run in patches.chunks(1):
            # Only the padding is under one tap at several positions.
            for weights, pixels in zip(self._weights, patches.pixels(run).T, strict=True):
                result[pixels] += multiply(weights, by_group[run]).reshape(len(pixels), -1, vectors)
        return np.asarray(result[:-1].reshape(-1, vectors) * model.scales)

    def faulty_outputs(self, neurons: Array, fault_signs: Array, outputs: Array) -> Array:
        return super().faulty_outputs(neurons % len(self._model.weights), fault_signs, outputs)


def _piece_slopes(activation: Piecewise) -> tuple[Array, Array]:
    """The knees, and a slope for each piece. A level piece gets the slope between its neighbours."""
    knees, lines = activation.pieces
    slopes = [line.slope for line in lines]
    if knees:
        margin = knees[-1] - knees[0] + 1
        ends = [knees[0] - margin, *knees, knees[-1] + margin]
        middles = [(ends[index] + ends[index + 1]) / 2 for index in range(len(lines))]
        heights = [line.slope * middle + line.intercept for line, middle in zip(lines, middles, strict=True)]
        for index, line in enumerate(lines):
            if not line.slope:
                before = max(index - 1, 0)
                after = min(index + 1, len(knees))
                slopes[index] = (heights[after] - heights[before]) / (middles[after] - middles[before])
    return np.array(knees, float), np.array(slopes, float)


class ProductGradient:
    """The gradient of a layer of products."""

    def __init__(self, layer: Products) -> None:
        self._terms = layer.terms

    def backward(self, gradient: Array, inputs: Array, outputs: Array) -> Array:
        """Return the gradient at the layer's `inputs`, given that at its `outputs`."""
        inputs = inputs.astype(float)
        result = np.zeros(inputs.shape)
        for index in np.flatnonzero(gradient.any(axis=1)):
            term = self._terms[index]
            for position, factor in enumerate(term):
                others = (inputs[other] for other in term[:position] + term[position + 1 :])
                result[factor] += math.prod(others, start=gradient[index])
        return result


class GradientSearch:
    """A multi-start search for network inputs that meet a layer's goals.

    It begins from the columns of `starts`, and what it finds becomes a start for later goals. Where gradients
    fall short, it tries up to `max_samples` random vectors per layer. `gradients` has that of each layer but
    the last, or None if it has none.
    """

    def __init__(
        self,
        model: Model,
        gradients: Sequence[Gradient | None],
        starts: Array,
        rng: np.random.Generator,
        max_samples: int,
    ) -> None:
        self._model = model
        self._starts = starts.astype(float)
        self._rng = rng
        self._max_samples = max_samples
        self._low, self._high = code_limits(model.network.input_formats).astype(float)[..., None]
        self._gradients = gradients

    def layer_inputs(self, vectors: Array, layer: int) -> list[Array]:
        """Return the codes of each tensor that is made before `layer`, and last of that layer's operands."""
        tensors = self._model.tensors([vectors], layer)
        return [*tensors, self._model.operands(layer, tensors)]

    @np.errstate(over="ignore", invalid="ignore")
    def reach(self, layer: int, goals: Goals, population: int, restarts: int) -> Array:
        """Return the best vector found for each goal, moving about `population` vectors at a time.

        The best meets the goal and makes a fault there observable. The next best only meets it, and failing
        that the nearest stands in.
        """
        best = self._pick_starts(len(goals.neurons))
        ranks = np.full(len(goals.neurons), np.inf)
        # Behind a layer with no gradient, a descent is little better than random vectors.
        is_guided = None not in self._gradients[:layer]
        for attempt in range(restarts if is_guided else 1):
            unmet = np.flatnonzero(ranks > _MASKED)
            masked = np.flatnonzero(ranks == _MASKED)
            if not len(unmet) and not len(masked):
                break
            copies = min(4**attempt, max(1, population // (2 * len(unmet) + len(masked))))
            chosen = np.concatenate([np.tile(unmet, 2 * copies if attempt else 1), np.tile(masked, copies)])
            resumes = (ranks[chosen] > _MASKED) & (self._rng.random(len(chosen)) < 0.5)
            vectors = np.where(resumes, best[:, chosen], self._pick_starts(len(chosen)))
            self._descend(layer, goals, chosen, vectors, best, ranks)
        if isinstance(goals, SumGoals) and is_guided and not _is_solvable(layer, goals):
            self._sample_near_misses(layer, goals, best, ranks)
        self._starts = np.hstack([self._starts, best])
        return best

    def _pick_starts(self, count: int) -> Array:
        return self._starts[:, self._rng.integers(self._starts.shape[1], size=count)]

    def _descend(
        self, layer: int, goals: Goals, chosen: Array, vectors: Array, best: Array, ranks: Array
    ) -> None:
        """Move each of `vectors` towards its `chosen` goal, and update `best` and `ranks` in place."""
        for step in range(_STEPS_PER_DESCENT + 1):
            tensors = self.layer_inputs(vectors, layer)
            distance = goals.distance(chosen, tensors[-1])
            rank = np.abs(distance.error) * np.where(distance.wrong_side, _WRONG_SIDE_PENALTY, 1)
            met = np.flatnonzero(rank == 0)
            rank[met[self._is_observable(layer, goals, chosen[met], tensors, met)]] = _OBSERVABLE

            better = np.flatnonzero(rank < ranks[chosen])
            np.minimum.at(ranks, chosen[better], rank[better])
            better = better[rank[better] == ranks[chosen[better]]]
            best[:, chosen[better]] = vectors[:, better]

            active = (rank > _MASKED) & (ranks[chosen] > _OBSERVABLE)
            if step == _STEPS_PER_DESCENT or not active.any():
                return
            chosen = chosen[active]
            vectors = vectors[:, active]
            if step == _STEPS_PER_DESCENT - 1 and isinstance(goals, SumGoals) and _is_solvable(layer, goals):
                vectors = self._solve_step(vectors, goals, chosen)
            else:
                gradient = self._backpropagate(distance, tensors)[:, active]
                distance = GoalDistance(*(field[..., active] for field in distance))
                vectors = self._newton_step(vectors, distance, gradient, _STRIDE_DECAY**step)

    def _sample_near_misses(self, layer: int, goals: SumGoals, best: Array, ranks: Array) -> None:
        """Try random vectors around each near miss, on all of that neuron's goals at once.

        Behind a layer that rounds, only chance makes a sum of wide weights exact, and a sample here is far
        cheaper than a Newton step.
        """
        budget = self._max_samples // 32 if goals.sums.dtype is object else self._max_samples
        gradients = goals.sums.gradients(goals.neurons, self.layer_inputs(best, layer)[-1])
        # Sums scatter over about this many values, so as many samples are needed to hit one.
        scatter = 8 * np.linalg.norm(gradients, axis=0)
        near_misses = np.flatnonzero((ranks < scatter) & (scatter > _MIN_SAMPLES) & (scatter < budget))
        for goal in np.tile(self._rng.permutation(near_misses), _BATCHES_PER_GOAL):
            if ranks[goal] <= _MASKED or budget <= 0:
                continue
            count = min(int(scatter[goal]), _MAX_SAMPLES)
            budget -= count
            centre = best[:, [goal]]
            tensors = self.layer_inputs(centre, layer)
            distance = goals.distance(np.array([goal]), tensors[-1])
            width = np.fmax(3 * self._jitter(distance, self._backpropagate(distance, tensors)), 3)
            samples = np.rint(centre + (self._rng.random((len(centre), count)) - 0.5) * width)
            samples = samples.clip(self._low, self._high)
            sums = goals.sums.of_neuron(goals.neurons[goal], self.layer_inputs(samples, layer)[-1])
            unmet = np.flatnonzero((goals.neurons == goals.neurons[goal]) & (ranks > _MASKED))
            met, columns = np.nonzero(goals.errors_of_sums(unmet[:, None], sums) == 0)
            self._descend(layer, goals, unmet[met], samples[:, columns], best, ranks)

    def _backpropagate(self, distance: GoalDistance, tensors: list[Array]) -> Array:
        """Carry the gradient at a layer's inputs back to the network's inputs."""
        tensors = tensors[:-1]  # The last is the layer's operands.
        totals: dict[int, Array] = {}

        def accumulate(layer: int, gradient: Array) -> None:
            for source, part in self._model.network.split_operands(layer, gradient):
                totals[source] = totals[source] + part if source in totals else part

        accumulate(len(tensors) - 1, distance.gradient)
        for index in reversed(range(len(tensors) - 1)):
            layer = self._gradients[index]
            if layer and index + 1 in totals:
                inputs = self._model.operands(index, tensors)
                accumulate(index, layer.backward(totals.pop(index + 1), inputs, tensors[index + 1]))
        return totals[0] if 0 in totals else np.zeros(tensors[0].shape)

    def _jitter(self, distance: GoalDistance, gradient: Array) -> Array:
        """How far the network's inputs must move to change the layer's inputs by about one code."""
        span = self._high - self._low
        scaled = gradient * span
        share = np.sqrt(_dot(distance.gradient, distance.gradient) / (_dot(scaled, scaled) + _TINY))
        return np.asarray(span * share.clip(0, 0.5))

    def _newton_step(self, vectors: Array, distance: GoalDistance, gradient: Array, stride: float) -> Array:
        """Take one step, of at most `stride` times each input's range."""
        low = self._low
        high = self._high
        span = high - low
        jitter = self._jitter(distance, gradient) * 2.0 ** self._rng.uniform(-2, 2, len(distance.error))
        moved = (vectors + (self._rng.random(vectors.shape) - 0.5) * jitter).clip(low, high)

        # The step also cancels the jitter's drift. Inputs with more room move further.
        error = distance.error - _dot(gradient, moved - vectors)
        direction = gradient * np.where(gradient * error > 0, high - moved, moved - low) * span
        change = direction * (error / (_dot(gradient, direction) + _TINY)).clip(-_HUGE, _HUGE)
        moved += change.clip(-stride * span, stride * span)
        moved = np.floor(moved + self._rng.random(vectors.shape)).clip(low, high)

        # Rounding has left an error. The one input that can make up the most of it does so.
        error = distance.error - _dot(gradient, moved - vectors)
        change = np.rint(error / (gradient + 2.0**-500)).clip(low - moved, high - moved)
        rows = np.abs(error - change * gradient).argmin(axis=0)
        columns = np.arange(len(error))
        moved[rows, columns] += change[rows, columns]
        return np.where(np.isnan(moved), vectors, moved)  # Gradients through many layers can overflow.

    def _solve_step(self, vectors: Array, goals: SumGoals, chosen: Array) -> Array:
        """Close the last gaps in the first layer exactly, as wide weights make them too fine for chance."""
        errors = goals.errors(chosen, vectors)
        neurons = goals.neurons[chosen]
        room = np.minimum(vectors - self._low, self._high - vectors)
        for neuron in np.unique(neurons):
            columns = np.flatnonzero(neurons == neuron)
            weights = goals.sums.weights_of(neuron)
            mean_room = np.where(weights != 0, room[:, columns].mean(axis=1), 0)
            count = min(_MAX_SOLVED_INPUTS, np.count_nonzero(mean_room > 1))
            inputs = np.argsort(-mean_room, kind="stable")[:count]
            totals = np.array([int(error) for error in errors[columns]], object)
            vectors[np.ix_(inputs, columns)] += _solve_diophantine(weights[inputs], totals).astype(float)
        return np.asarray(vectors.clip(self._low, self._high))

    def _is_observable(
        self, layer: int, goals: Goals, chosen: Array, tensors: list[Array], met: Array
    ) -> Array:
        """Whether each answer for the columns `met` would change if the neuron of its goal were faulty."""
        surrogate = self._gradients[layer] if layer < len(self._gradients) else None
        if not isinstance(surrogate, NeuronGradient) or not len(chosen):
            return np.ones(len(chosen), bool)
        neurons = goals.neurons[chosen]
        columns = np.arange(len(chosen))
        block = np.tile(self._model.layers[layer](tensors[-1][:, met]).astype(float), 2)
        outputs = block[neurons, columns]
        block[neurons, columns] = surrogate.faulty_outputs(neurons, goals.fault_signs[chosen], outputs)
        earlier = [np.tile(tensor[:, met], 2) for tensor in tensors[:-1]]
        answers = self._model.tensors([*earlier, block], len(self._model.layers))[-1]
        faulty, right = np.split(answers, 2, axis=1)
        return np.asarray((faulty != right).any(axis=0))


def _is_solvable(layer: int, goals: SumGoals) -> bool:
    return layer == 0 and goals.sums.is_linear


def _dot(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("iv,iv->v", left, right))


def _solve_diophantine(weights: Array, totals: Array) -> Array:
    """Return a column of small integers for each of `totals`, whose dot product with `weights` is that total.

    Where there is no solution, it comes near. This is the extended Euclidean algorithm on many numbers: the
    largest is reduced by the next, again and again.
    """
    basis = list(zip(weights, np.eye(len(weights), dtype=object), strict=True))
    solution = np.zeros((len(weights), len(totals)), object)
    while basis := sorted((pair for pair in basis if pair[0]), key=lambda pair: abs(pair[0])):
        weight, move = basis.pop()
        times = (2 * totals + weight) // (2 * weight)
        totals = totals - times * weight
        solution = solution + np.outer(move, times)
        if basis:
            next_weight, next_move = basis[-1]
            times = (2 * weight + next_weight) // (2 * next_weight)
            basis.append((weight - times * next_weight, move - times * next_move))
    return solution
