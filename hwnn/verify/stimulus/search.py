"""Finding a network's inputs that take one of its layers to a goal.

Many vectors move at once by Newton's method on the network's slopes, with jitter so that rounding
cannot trap them. Slopes only steer: the exact model says where each vector has got to. Vectors are
the columns of an array of floats.

Smooth stand-ins for layers, which steer the search for directed vectors.
"""

import math
from collections.abc import Sequence

import numpy as np

from hwnn.model import Model
from hwnn.model.layers import DenseModel
from hwnn.model.rounding import Array, fit_range
from hwnn.spec import (
    UNSCALED,
    Format,
    Gaussian,
    Logistic,
    Piecewise,
    Products,
    Radial,
    Relu,
    Step,
    code_limits,
)
from hwnn.verify.stimulus.corners import Aim, ExactSums, Goals, SumGoals

# The slope given to a saturated neuron, so that there is a way out.
_LEAK = 1 / 32


class Slopes:
    """Roughly how the output codes of dense or distance neurons follow their input codes."""

    def __init__(self, model: DenseModel, input_formats: Sequence[Format]) -> None:
        layer, self._sums = model.layer, ExactSums(model)
        self._activation, self._clamps = layer.activation, layer.overflow == "clamp"
        limits = [(each.min_code, each.max_code, each.step) for each in layer.output_formats]
        self._low, self._high, self._step = np.array(limits).T[..., None]
        weights = self._sums.float_weights * 2.0**-model.sum_bits
        if isinstance(self._activation, Step):
            rise = self._activation.high - self._activation.low
            spans = [each.max_code - each.min_code for each in input_formats] + model.reach[
                len(input_formats) :
            ].tolist()
            # A power of two keeps slopes exact, so that the search goes the same way on every machine.
            spread = np.frexp(np.linalg.norm(weights * np.array(spans, float), axis=1, keepdims=True))[1]
            weights = np.ldexp(weights * rise, -spread)
        elif isinstance(self._activation, Piecewise):
            self._knees, self._piece_slopes = _piece_slopes(self._activation)
        self._weights = (weights / self._step).T

    def back(self, gradient: Array, inputs: Array, outputs: Array) -> Array:
        """The gradient at the layer's `inputs`, from that at its `outputs`."""
        return self._sums.back(self._weights @ (gradient * self._slope(inputs, outputs)), inputs)

    def _slope(self, inputs: Array, outputs: Array) -> Array | float:
        match activation := self._activation:
            case Step():
                return 1
            case Logistic():
                height = outputs * self._step
                slope = (height - activation.floor) * (1 - height)
                return np.asarray(np.maximum(slope, _LEAK) * float(activation.rate / (1 - activation.floor)))
            case Gaussian() | Radial():
                slope = np.maximum(outputs * self._step, _LEAK) * -float(activation.rate)
                return np.asarray(
                    slope * (2 * self._sums.values(inputs) if isinstance(activation, Gaussian) else 1)
                )
        flat = (outputs == self._low) | (outputs == self._high) if self._clamps else False
        if activation in UNSCALED:
            return 1 - (1 - _LEAK) * (flat | (outputs == 0) if isinstance(activation, Relu) else flat)
        slope = self._piece_slopes[np.searchsorted(self._knees, self._sums.values(inputs), "right")]
        return np.asarray(slope * (1 - (1 - _LEAK) * flat))

    def slipped(self, neurons: Array, slips: Array, outputs: Array) -> Array:
        """Output codes gone wrong: a step's other level, or else the next code, with wrapping."""
        if isinstance(self._activation, Step):
            return np.asarray(
                (self._activation.high + self._activation.low) / self._step[neurons, 0] - outputs
            )
        return fit_range(outputs + slips, self._low[neurons, 0], self._high[neurons, 0], "wrap")


def _piece_slopes(activation: Piecewise) -> tuple[Array, Array]:
    """The knees, and a slope for each piece. A level piece leans as its neighbours do."""
    knees, lines = activation.pieces
    slopes = [line.slope for line in lines]
    if knees:
        beyond = knees[-1] - knees[0] + 1
        ends = [knees[0] - beyond, *knees, knees[-1] + beyond]
        points = [(ends[k] + ends[k + 1]) / 2 for k in range(len(lines))]
        heights = [line.slope * at + line.intercept for line, at in zip(lines, points, strict=True)]
        for k in range(len(lines)):
            before, after = max(k - 1, 0), min(k + 1, len(knees))
            slopes[k] = slopes[k] or (heights[after] - heights[before]) / (points[after] - points[before])
    return np.array(knees, float), np.array(slopes, float)


class ProductSlopes:
    def __init__(self, layer: Products) -> None:
        self._terms = layer.terms

    def back(self, gradient: Array, inputs: Array, outputs: Array) -> Array:
        """The gradient at the layer's `inputs`, from that at its `outputs`."""
        inputs, found = inputs.astype(float), np.zeros(inputs.shape)
        for index in np.flatnonzero(gradient.any(axis=1)):
            term = self._terms[index]
            for place, factor in enumerate(term):
                others = (inputs[each] for each in term[:place] + term[place + 1 :])
                found[factor] += math.prod(others, start=gradient[index])
        return found


_STEPS_A_WALK = 8
# A vector's rank is its distance from the goal, or one of these.
_SEEN, _UNSEEN, _ASTRAY = -1.0, 0.0, 2.0**400
_EUCLID_INPUTS = 8
_MIN_CLOUD, _MAX_CLOUD, _CLOUDS_A_GOAL = 256, 8192, 4
_TINY = 2.0**-900


class GradientSearch:
    """Walks from `starts` towards goals. What it finds becomes a start for later goals.

    Where walks fall short, it tries up to `trials` more vectors a layer.
    """

    def __init__(self, model: Model, starts: Array, rng: np.random.Generator, trials: int) -> None:
        self._model, self._starts, self._rng = model, starts.astype(float), rng
        self._trials = trials
        self._low, self._high = code_limits(model.network.input_formats).astype(float)[..., None]
        self._slopes = [_slopes_of(model, index) for index in range(len(model.layers) - 1)]

    def codes(self, vectors: Array, layer: int) -> list[Array]:
        """The inputs of each layer up to `layer`."""
        blocks = [vectors]
        for each in self._model.layers[:layer]:
            blocks.append(each(blocks[-1]))
        return blocks

    @np.errstate(over="ignore", invalid="ignore")
    def reach(self, layer: int, goals: Goals, walkers: int, walks: int) -> Array:
        """The best vector found for each goal: one that meets it and shows that at the network's
        outputs, else one that meets it, else the nearest."""
        best = self._pick_starts(len(goals.neurons))
        ranks = np.full(len(goals.neurons), np.inf)
        # Behind a layer with no slopes, a walk is blind, and is little better than random vectors.
        blind = None in self._slopes[:layer]
        for walk in range(1 if blind else walks):
            unmet, unseen = np.flatnonzero(ranks > _UNSEEN), np.flatnonzero(ranks == _UNSEEN)
            if not len(unmet) + len(unseen):
                break
            copies = min(4**walk, max(1, walkers // (2 * len(unmet) + len(unseen))))
            chosen = np.concatenate([np.tile(unmet, 2 * copies if walk else 1), np.tile(unseen, copies)])
            resumed = (ranks[chosen] > _UNSEEN) & (self._rng.random(len(chosen)) < 0.5)
            vectors = np.where(resumed, best[:, chosen], self._pick_starts(len(chosen)))
            self._walk(layer, goals, chosen, vectors, best, ranks)
        if isinstance(goals, SumGoals) and not blind and not _is_solvable(layer, goals):
            self._trawl(layer, goals, best, ranks)
        self._starts = np.hstack([self._starts, best])
        return best

    def _pick_starts(self, count: int) -> Array:
        return self._starts[:, self._rng.integers(self._starts.shape[1], size=count)]

    def _walk(
        self, layer: int, goals: Goals, chosen: Array, vectors: Array, best: Array, ranks: Array
    ) -> None:
        for step in range(_STEPS_A_WALK + 1):
            blocks = self.codes(vectors, layer)
            aim = goals.aim(chosen, blocks[-1])
            rank = np.abs(aim.error) * np.where(aim.astray, _ASTRAY, 1)
            met = np.flatnonzero(rank == 0)
            shows = self._shows(
                layer, goals.neurons[chosen[met]], goals.slips[chosen[met]], blocks[-1][:, met]
            )
            rank[met[shows]] = _SEEN
            better = np.flatnonzero(rank < ranks[chosen])
            np.minimum.at(ranks, chosen[better], rank[better])
            better = better[rank[better] == ranks[chosen[better]]]
            best[:, chosen[better]] = vectors[:, better]

            going = (rank > _UNSEEN) & (ranks[chosen] > _SEEN)
            if step == _STEPS_A_WALK or not going.any():
                return
            if step == _STEPS_A_WALK - 1 and isinstance(goals, SumGoals) and _is_solvable(layer, goals):
                chosen, vectors = chosen[going], self._move_exactly(vectors[:, going], goals, chosen[going])
                continue
            gradient = self._gradient(aim, blocks)
            aim = Aim(*(each[..., going] for each in aim))
            chosen, vectors = chosen[going], self._move(vectors[:, going], aim, gradient[:, going], 0.7**step)

    def _trawl(self, layer: int, goals: SumGoals, best: Array, ranks: Array) -> None:
        """Try clouds of vectors round near misses, on all of a neuron's goals at once.

        Behind a rounding layer, only chance makes a sum of wide weights exact, and a trial here is
        far cheaper than a step of a walk.
        """
        trials = self._trials // 32 if goals.sums.dtype is object else self._trials
        scatter = np.linalg.norm(goals.sums.gradients(goals.neurons, self.codes(best, layer)[-1]), axis=0)
        hopeful = np.flatnonzero((ranks < 8 * scatter) & (8 * scatter > _MIN_CLOUD) & (8 * scatter < trials))
        for goal in np.tile(self._rng.permutation(hopeful), _CLOUDS_A_GOAL):
            if ranks[goal] <= _UNSEEN or trials <= 0:
                continue
            size, centre = min(int(8 * scatter[goal]), _MAX_CLOUD), best[:, [goal]]
            trials -= size
            blocks = self.codes(centre, layer)
            aim = goals.aim(np.array([goal]), blocks[-1])
            width = np.fmax(3 * self._jitter(aim, self._gradient(aim, blocks)), 3)
            cloud = np.rint(centre + (self._rng.random((len(centre), size)) - 0.5) * width)
            cloud = cloud.clip(self._low, self._high)
            sums = goals.sums.of_neuron(goals.neurons[goal], self.codes(cloud, layer)[-1])
            unmet = np.flatnonzero((goals.neurons == goals.neurons[goal]) & (ranks > _UNSEEN))
            met, columns = np.nonzero(goals.errors_of(unmet[:, None], sums) == 0)
            self._walk(layer, goals, unmet[met], cloud[:, columns], best, ranks)

    def _gradient(self, aim: Aim, blocks: list[Array]) -> Array:
        """How the aim's weighted sum follows the network's inputs."""
        gradient = aim.weights
        for slopes, inputs, outputs in reversed(list(zip(self._slopes, blocks, blocks[1:], strict=False))):
            gradient = slopes.back(gradient, inputs, outputs) if slopes else np.zeros(inputs.shape)
        return gradient

    def _jitter(self, aim: Aim, gradient: Array) -> Array:
        """How far the network's inputs must move to change the layer's inputs by about one code."""
        span = self._high - self._low
        share = np.sqrt(_dot(aim.weights, aim.weights) / (_dot(gradient * span, gradient * span) + _TINY))
        return np.asarray(span * share.clip(0, 0.5))

    def _move(self, vectors: Array, aim: Aim, gradient: Array, stride: float) -> Array:
        """One step, of at most `stride` times each input's range."""
        low, high, rng = self._low, self._high, self._rng
        span = high - low
        jitter = self._jitter(aim, gradient) * 2.0 ** rng.uniform(-2, 2, len(aim.error))
        moved = (vectors + (rng.random(vectors.shape) - 0.5) * jitter).clip(low, high)
        error = aim.error - _dot(gradient, moved - vectors)  # Newton's step also cancels the jitter's drift.
        direction = gradient * np.where(gradient * error > 0, high - moved, moved - low) * span
        change = direction * (error / (_dot(gradient, direction) + _TINY)).clip(-(2.0**600), 2.0**600)
        moved += change.clip(-stride * span, stride * span)
        moved = np.floor(moved + rng.random(vectors.shape)).clip(low, high)
        # Rounding has left an error. One input makes up as much of it as any can.
        error = aim.error - _dot(gradient, moved - vectors)
        change = np.rint(error / (gradient + 2.0**-500)).clip(low - moved, high - moved)
        place = np.abs(error - change * gradient).argmin(axis=0), np.arange(len(error))
        moved[place] += change[place]
        return np.where(np.isnan(moved), vectors, moved)  # Slopes through many layers can overflow.

    def _shows(self, layer: int, neurons: Array, slips: Array, codes: Array) -> Array:
        """Whether the network's outputs would change if each vector's neuron slipped."""
        slopes = self._slopes[layer] if layer < len(self._slopes) else None
        if not isinstance(slopes, Slopes) or not len(neurons):
            return np.ones(len(neurons), bool)
        block = np.tile(self._model.layers[layer](codes).astype(float), 2)
        place = neurons, np.arange(len(neurons))
        block[place] = slopes.slipped(neurons, slips, block[place])
        for each in self._model.layers[layer + 1 :]:
            block = each(block)
        wrong, right = np.split(block, 2, axis=1)
        return np.asarray((wrong != right).any(axis=0))

    def _move_exactly(self, vectors: Array, goals: SumGoals, chosen: Array) -> Array:
        """Close the last gaps in the first layer, which wide weights make too fine for chance."""
        errors, neurons = goals.errors(chosen, vectors), goals.neurons[chosen]
        room = np.minimum(vectors - self._low, self._high - vectors)
        for neuron in np.unique(neurons):
            columns, weights = np.flatnonzero(neurons == neuron), goals.sums.model.weights[neuron]
            free = room[:, columns].mean(axis=1) * (weights != 0)
            inputs = np.argsort(-free, kind="stable")[: min(_EUCLID_INPUTS, np.count_nonzero(free > 1))]
            change = _solve(weights[inputs], np.array([int(error) for error in errors[columns]], object))
            vectors[np.ix_(inputs, columns)] += change.astype(float)
        return np.asarray(vectors.clip(self._low, self._high))


def _slopes_of(model: Model, index: int) -> Slopes | ProductSlopes | None:
    if isinstance(neurons := model.layers[index], DenseModel):
        return Slopes(neurons, model.network.formats[index])
    return ProductSlopes(layer) if isinstance(layer := model.network.layers[index], Products) else None


def _is_solvable(layer: int, goals: SumGoals) -> bool:
    return layer == 0 and goals.sums.is_linear


def _dot(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("iv,iv->v", left, right))


def _solve(weights: Array, totals: Array) -> Array:
    """Small whole numbers, a column for each of `totals`, that times `weights` make it if any can.

    This is Euclid's algorithm on many numbers: the largest is cut down by the next, again and again.
    """
    moves = [(weight, move) for weight, move in zip(weights, np.eye(len(weights), dtype=object), strict=True)]
    solution = np.zeros((len(weights), len(totals)), object)
    while moves := sorted((each for each in moves if each[0]), key=lambda each: abs(each[0])):
        weight, move = moves.pop()
        times = (2 * totals + weight) // (2 * weight)
        totals, solution = totals - times * weight, solution + np.outer(move, times)
        if moves:
            next_weight, next_move = moves[-1]
            times = (2 * weight + next_weight) // (2 * next_weight)
            moves.append((weight - times * next_weight, move - times * next_move))
    return solution
