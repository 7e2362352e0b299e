"""Finding a network's inputs that take one of its layers to a goal.

Many vectors move at once by Newton's method on the network's slopes, with jitter so that rounding
cannot trap them. Slopes only steer: the exact model says where each vector has got to. Vectors are
the columns of an array of floats.
"""

from collections.abc import Sequence

import numpy as np

from hwnn.model import Model
from hwnn.model.layers import DenseModel
from hwnn.model.rounding import Array, fit_range
from hwnn.spec import Format, Relu, Sigmoid, Smooth, Step
from hwnn.verify.corners import Aim, Goals, SumGoals

_STEPS_A_WALK = 8
# The slope given to a saturated neuron, so that there is a way out.
_LEAK = 1 / 32
# A vector's rank is its distance from the goal, or one of these.
_SEEN, _UNSEEN, _ASTRAY = -1.0, 0.0, 2.0**400
_EUCLID_INPUTS = 8


class Search:
    """Walks from `starts` towards goals. What it finds becomes a start for later goals."""

    def __init__(self, model: Model, starts: Array, rng: np.random.Generator) -> None:
        self._model, self._starts, self._rng = model, starts.astype(float), rng
        ranges = [(each.min_code, each.max_code) for each in model.network.input_formats]
        self._low, self._high = np.array(ranges, float).T[..., None]
        self._slopes = [
            _Slopes(layer, formats) if isinstance(layer, DenseModel) else None
            for layer, formats in zip(model.layers[:-1], model.network.formats, strict=False)
        ]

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
        for walk in range(walks):
            unmet, unseen = np.flatnonzero(ranks > _UNSEEN), np.flatnonzero(ranks == _UNSEEN)
            if not len(unmet) + len(unseen):
                break
            copies = min(4**walk, max(1, walkers // (2 * len(unmet) + len(unseen))))
            chosen = np.concatenate([np.tile(unmet, 2 * copies if walk else 1), np.tile(unseen, copies)])
            resumed = (ranks[chosen] > _UNSEEN) & (self._rng.random(len(chosen)) < 0.5)
            vectors = np.where(resumed, best[:, chosen], self._pick_starts(len(chosen)))
            self._walk(layer, goals, chosen, vectors, best, ranks)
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
            if step == _STEPS_A_WALK - 1 and layer == 0 and isinstance(goals, SumGoals):
                chosen, vectors = chosen[going], self._move_exactly(vectors[:, going], goals, chosen[going])
                continue
            gradient = aim.weights
            for slopes, inputs, outputs in reversed(
                list(zip(self._slopes, blocks, blocks[1:], strict=False))
            ):
                gradient = slopes.back(gradient, outputs) if slopes else np.zeros(inputs.shape)
            aim = Aim(*(each[..., going] for each in aim))
            chosen, vectors = chosen[going], self._move(vectors[:, going], aim, gradient[:, going], 0.7**step)

    def _move(self, vectors: Array, aim: Aim, gradient: Array, stride: float) -> Array:
        """One step, of at most `stride` times each input's range."""
        low, high, rng, tiny = self._low, self._high, self._rng, 2.0**-900
        span = high - low
        # Jitter enough to change the layer's inputs by about one code. Newton's step cancels its drift.
        size = np.sqrt(_dot(aim.weights, aim.weights) / (_dot(gradient * span, gradient * span) + tiny))
        size = size.clip(0, 0.5) * 2.0 ** rng.uniform(-2, 2, len(size))
        moved = (vectors + (rng.random(vectors.shape) - 0.5) * span * size).clip(low, high)
        error = aim.error - _dot(gradient, moved - vectors)
        direction = gradient * np.where(gradient * error > 0, high - moved, moved - low) * span
        change = direction * (error / (_dot(gradient, direction) + tiny)).clip(-(2.0**600), 2.0**600)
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
        if slopes is None or not len(neurons):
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


class _Slopes:
    """Roughly how a dense layer's output codes follow its input codes."""

    def __init__(self, model: DenseModel, input_formats: Sequence[Format]) -> None:
        layer = model.layer
        self._activation, self._clamps = layer.activation, layer.overflow == "clamp"
        limits = [(each.min_code, each.max_code, each.step) for each in layer.output_formats]
        self._low, self._high, self._step = np.array(limits).T[..., None]
        weights = model.weights.astype(float) * 2.0**-model.sum_bits
        if isinstance(self._activation, Step):
            rise = self._activation.high - self._activation.low
            spans = [each.max_code - each.min_code for each in input_formats]
            # A power of two keeps slopes exact, so that the search goes the same way on every machine.
            spread = np.frexp(np.linalg.norm(weights * spans, axis=1, keepdims=True))[1]
            weights = np.ldexp(weights * rise, -spread)
        self._weights = (weights / self._step).T

    def back(self, gradient: Array, outputs: Array) -> Array:
        """The gradient at the layer's inputs, from that at its `outputs`."""
        if isinstance(self._activation, Smooth):
            height = outputs * self._step
            slope = height * (1 - height) if isinstance(self._activation, Sigmoid) else 1 - height**2
            gradient = gradient * np.maximum(slope, _LEAK)
        elif not isinstance(self._activation, Step):
            flat = (outputs == self._low) | (outputs == self._high) if self._clamps else False
            flat = flat | (outputs == 0) if isinstance(self._activation, Relu) else flat
            gradient = gradient * (1 - (1 - _LEAK) * flat)
        return np.asarray(self._weights @ gradient)

    def slipped(self, neurons: Array, slips: Array, outputs: Array) -> Array:
        """Output codes gone wrong: a step's other level, or else the next code, with wrapping."""
        if isinstance(self._activation, Step):
            return np.asarray(
                (self._activation.high + self._activation.low) / self._step[neurons, 0] - outputs
            )
        return fit_range(outputs + slips, self._low[neurons, 0], self._high[neurons, 0], "wrap")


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
