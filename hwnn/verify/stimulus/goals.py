"""Coverage goals for directed stimulus: the corner cases at which each kind of layer is easily built wrong.

A set of goals measures how far a layer's inputs are from each goal, and in which direction. The inputs come
as codes, with a row per element and a column per vector.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from hwnn.model.neurons import AccumulatingModel, DenseModel
from hwnn.model.rounding import Array
from hwnn.spec import Format, Winner, code_limits
from hwnn.verify.stimulus.corners import ABOVE, BELOW, ON, ExactSums, SumTarget

# It guards a division by zero. A gradient that is scaled by it makes the search take its longest step.
_TINY = 2.0**-200
_MAX_TIE_REPEATS = 32
_LEVELS_PER_INPUT = 3
# Where an overflow goal lies: on the end of a range, one step past it, or well past it.
_ON_END, _JUST_PAST, _WELL_PAST = range(3)


class GoalDistance(NamedTuple):
    """How far each vector is from its goal.

    Attributes
    ----------
    error : array
        What each vector lacks. It is 0 if the goal is met.
    gradient : array
        A column per vector. Its dot product with a change of the layer's inputs should equal `error`.
    wrong_side : array of bool
        Whether the vector is no substitute for its goal, however near it is.
    """

    error: Array
    gradient: Array
    wrong_side: Array


class Goals(Protocol):
    """Numbered goals for one layer.

    Attributes
    ----------
    neurons : array
        The output that each goal concerns.
    fault_signs : array
        The direction, 1 or -1, in which a fault would move that output.
    """

    neurons: Array
    fault_signs: Array

    def distance(self, goals: Array, codes: Array) -> GoalDistance:
        """Measure each column of `codes` against the goal whose number `goals` gives for it."""


class SumGoals:
    """A neuron's sum meets one of its `targets`."""

    def __init__(self, sums: ExactSums, targets: Sequence[SumTarget]) -> None:
        self.sums = sums
        table = np.array(targets, object).reshape(-1, len(SumTarget._fields)).T
        self.neurons, self._sides, self.fault_signs = table[:3].astype(int)
        self._progressions = table[3:].astype(sums.dtype)

    def errors(self, goals: Array, codes: Array) -> Array:
        """Return exactly what each column's sum lacks of its nearest target."""
        return self.errors_of_sums(goals, self.sums(self.neurons[goals], codes))

    def errors_of_sums(self, goals: Array, sums: Array) -> Array:
        first, last, period = self._progressions[:, goals]
        offset = np.clip(sums, first, last) - first + period // 2
        # On floats, `//` is the slower.
        periods = offset // period if self.sums.dtype is object else np.floor(offset / period)
        errors: Array = first + periods * period - sums
        return errors

    def distance(self, goals: Array, codes: Array) -> GoalDistance:
        error = self.errors(goals, codes).astype(float)
        gradient = self.sums.gradients(self.neurons[goals], codes)
        return GoalDistance(error, gradient, error * self._sides[goals] > 0)


class ExtremeGoals:
    """The least sum of each of `neurons`, and then the greatest of each."""

    def __init__(self, sums: ExactSums, neurons: Array) -> None:
        self.sums = sums
        self.neurons = np.tile(neurons, 2)
        self.fault_signs = np.repeat([1, -1], len(neurons))
        self._unreachable = np.outer([-2, 2], sums.bounds[neurons].astype(float) + 1).ravel()

    def distance(self, goals: Array, codes: Array) -> GoalDistance:
        error = self._unreachable[goals] - self.sums(self.neurons[goals], codes).astype(float)
        gradient = self.sums.gradients(self.neurons[goals], codes) * _TINY
        return GoalDistance(error, gradient, np.zeros(len(goals), bool))


class OperandGoals:
    """The inputs in each of up to `limit` `terms` are all lowest, all highest, or highest but for one."""

    def __init__(
        self,
        terms: Sequence[tuple[int, ...]],
        input_formats: Sequence[Format],
        limit: int,
        rng: np.random.Generator,
    ) -> None:
        spans = np.array([[each.max_code - each.min_code] for each in input_formats])
        inputs = np.arange(len(input_formats))
        corners = []
        for index in rng.permutation(len(terms))[:limit]:
            term = terms[index]
            all_high = np.isin(inputs, term).astype(int)
            corners += [-all_high, all_high]
            corners += [np.where(inputs == factor, -1, all_high) for factor in term]
        self._directions = np.unique(corners, axis=0).T / spans
        self.neurons = np.zeros(self._directions.shape[1], int)
        self.fault_signs = self.neurons

    def distance(self, goals: Array, codes: Array) -> GoalDistance:
        directions = self._directions[:, goals]
        error = 2 * len(directions) - (directions * codes.astype(float)).sum(axis=0)
        return GoalDistance(error, directions * _TINY, np.zeros(len(goals), bool))


class WinnerGoals:
    """Each of up to `limit` pairs of scores leads all others, and is tied or one step apart."""

    def __init__(
        self, layer: Winner, input_formats: Sequence[Format], limit: int, rng: np.random.Generator
    ) -> None:
        count = len(input_formats)
        pairs = ((first, first + gap) for gap in range(1, count) for first in rng.permutation(count - gap))
        table = [(*pair, side) for pair in itertools.islice(pairs, limit) for side in (BELOW, ON, ABOVE)]
        # Near a tie the smallest error in any layer changes the class, so spare room goes to repeats.
        repeats = min(_MAX_TIE_REPEATS, 3 * limit // len(table))
        self._first, self._second, self._sides = np.array(table * repeats).T
        self.neurons = np.zeros_like(self._sides)
        self.fault_signs = np.ones_like(self._sides)
        self._steps = np.array([-each.step if layer.lowest else each.step for each in input_formats])

    def distance(self, goals: Array, codes: Array) -> GoalDistance:
        first = self._first[goals]
        second = self._second[goals]
        side = self._sides[goals]
        columns = np.arange(len(goals))
        scores = codes.astype(float) * self._steps[:, None]
        lead = scores[first, columns] - scores[second, columns]
        step = np.minimum(abs(self._steps[first]), abs(self._steps[second]))
        # While a third score wins, the lower of the pair must first pass it.
        top = scores.argmax(axis=0)
        beaten = (top != first) & (top != second)
        raised = np.where(beaten & (lead > 0), second, first)
        lowered = np.where(beaten, top, second)
        error = np.where(beaten, 1, side) * step + scores[lowered, columns] - scores[raised, columns]
        gradient = np.zeros(codes.shape)
        gradient[raised, columns] = self._steps[raised]
        gradient[lowered, columns] = -self._steps[lowered]
        is_reversed = (side != ON) & (lead * side <= 0)
        return GoalDistance(error, gradient, beaten | is_reversed)


class InputTieGoals:
    """In the dense layer before a winner, each score ties for the lead while each input is well above zero.

    A class seldom wins while an input with a negative weight is large, so the winner masks faults in that
    product.
    """

    def __init__(
        self,
        sums: ExactSums,
        winner: Winner,
        input_formats: Sequence[Format],
        limit: int,
        rng: np.random.Generator,
    ) -> None:
        self._sums = sums
        self._sign = -1 if winner.lowest else 1
        self._step = max(each.step for each in sums.model.layer.output_formats)
        self._low, self._high = code_limits(input_formats)[..., None]
        pairs = np.tile(rng.permutation(sums.float_weights.size), _LEVELS_PER_INPUT)[:limit]
        self.neurons, self._inputs = np.divmod(pairs, len(input_formats))
        self.fault_signs = rng.choice([-1, 1], len(pairs))
        self._levels = np.ceil(self._high[self._inputs, 0] * 2 ** rng.uniform(-3, 0, len(pairs)))

    def distance(self, goals: Array, codes: Array) -> GoalDistance:
        codes = codes.astype(float)
        columns = np.arange(len(goals))
        neurons = self.neurons[goals]
        held = (self._inputs[goals], columns)

        scores = self._sign * self._sums.values(codes)
        own = scores[neurons, columns]
        scores[neurons, columns] = -np.inf
        gap = scores.max(axis=0) - own
        weights = self._sums.float_weights
        slopes = (weights[neurons] - weights[scores.argmax(axis=0)]).T
        slopes *= self._sign * 2.0**-self._sums.model.sum_bits

        # The held input rises to its level, and the other inputs that have room close the gap.
        rise = np.maximum(self._levels[goals] - codes[held], 0)
        gap = np.where(abs(gap) > self._step / 2, gap, 0) - slopes[held] * rise
        has_room = np.where(slopes * gap > 0, codes < self._high, codes > self._low)
        slopes[~has_room] = 0
        slopes[held] = 0
        change = slopes * gap / _squared_length(slopes)
        change[held] = rise
        return GoalDistance((change * change).sum(axis=0), change, np.zeros(len(goals), bool))


class OverflowGoals:
    """A product, or the accumulator after an addition, is at an end of its range or past it.

    Meanwhile the other inputs, or the later ones, steer the sum towards zero. Otherwise an output that
    saturates would mask the overflow.
    """

    def __init__(
        self,
        model: AccumulatingModel,
        input_formats: Sequence[Format],
        limit: int,
        rng: np.random.Generator,
        *,
        of_products: bool,
    ) -> None:
        self._accumulator = model.accumulator
        self._of_products = of_products
        quantiser = model.accumulator.product if of_products else model.accumulator.register
        assert quantiser
        self._weights = model.weights.astype(float)
        self._low, self._high = code_limits(input_formats)[..., None]
        neurons, inputs = self._weights.shape
        steps = inputs + 1 if model.layer.bias_position == "last" and not of_products else inputs

        # The greatest magnitude at each step of each neuron tells where an overflow is possible.
        sizes = np.pad(abs(self._weights) * model.reach.astype(float), ((0, 0), (0, steps - inputs)))
        if not of_products:
            sizes = sizes.cumsum(axis=1) + abs(model.bias.astype(float))[:, None]
        # An unsigned range ends at zero, which any step can pass.
        nearest_end = min(-quantiser.low, quantiser.high)
        sites = np.flatnonzero((sizes >= nearest_end) | (sizes == sizes.max()))

        chosen = rng.choice(6 * len(sites), min(limit, 6 * len(sites)), replace=False)
        site, is_upper, depth = np.unravel_index(chosen, (len(sites), 2, 3))
        self.neurons, self._steps = np.unravel_index(sites[site], (neurons, steps))
        self._directions = 2 * is_upper - 1
        self.fault_signs = -self._directions
        self._is_on_end = depth == _ON_END
        self._is_well_past = depth == _WELL_PAST
        well_past = (quantiser.high - quantiser.low) * 2 ** rng.uniform(-8, -2, len(chosen))
        margins = np.choose(depth, [0, float(quantiser.unit), well_past])
        ends = np.where(is_upper, float(quantiser.high), float(quantiser.low))
        self._targets = ends + self._directions * margins

    def distance(self, goals: Array, codes: Array) -> GoalDistance:
        neurons = self.neurons[goals]
        steps = self._steps[goals]
        inputs = np.arange(len(codes))[:, None]
        if self._of_products:
            involved = inputs == steps
            reached = self._accumulator.rounded_products(codes, neurons, steps)
        else:
            involved = inputs <= steps
            reached = self._accumulator.additions(codes, neurons)[steps, np.arange(len(goals))]
        shortfall = self._targets[goals] - reached.astype(float)
        is_short = shortfall * self._directions[goals] > 0
        shortfall[self._is_well_past[goals] & ~is_short] = 0

        weights = self._weights[neurons].T
        own = np.where(involved, weights, 0)
        others = np.where(involved, 0, weights)
        total = self._accumulator.sums(codes, neurons)[0].astype(float)
        to_zero = (others * -total / _squared_length(others)).clip(self._low - codes, self._high - codes)
        to_zero[abs(to_zero) < 1] = 0
        change = own * shortfall / _squared_length(own) + to_zero
        return GoalDistance((change * change).sum(axis=0), change, is_short & ~self._is_on_end[goals])


def overflow_goals(
    model: DenseModel, input_formats: Sequence[Format], limit: int, rng: np.random.Generator
) -> list[Goals]:
    """Return up to `limit` goals for each of the layer's quantisers that can overflow."""
    goals: list[Goals] = []
    if isinstance(model, AccumulatingModel):
        if model.accumulator.products_overflow:
            goals.append(OverflowGoals(model, input_formats, limit, rng, of_products=True))
        if model.accumulator.register_overflows:
            goals.append(OverflowGoals(model, input_formats, limit, rng, of_products=False))
    return goals


def _squared_length(columns: Array) -> Array:
    return np.asarray(np.maximum((columns * columns).sum(axis=0), _TINY))
