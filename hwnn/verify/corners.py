"""Where each kind of layer is most easily built wrong, as goals for a search.

A layer's inputs come as codes with one row an element and one column a vector.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from hwnn.model.rounding import Array
from hwnn.spec import Format, Products, Winner, code_limits
from hwnn.verify.edges import ABOVE, BELOW, ON, Target
from hwnn.verify.sums import Sums

# Weights so tiny make the search take the longest strides that it allows.
_LONGEST_STRIDES = 2.0**-200
_LEVELS_AN_UPSET = 3


class Aim(NamedTuple):
    """For each vector, how far it is from its goal.

    `weights` times a change of the layer's inputs should make up `error`. A vector that is `astray`
    is no stand-in for its goal, however near it is.
    """

    error: Array
    weights: Array
    astray: Array


class Goals(Protocol):
    neurons: Array  # The output that each goal is about,
    slips: Array  # and the way, 1 or -1, in which a fault would move it.

    def aim(self, goals: Array, codes: Array) -> Aim:
        """How far each column of `codes` is from the goal of that index in `goals`."""


class SumGoals:
    def __init__(self, sums: Sums, targets: Sequence[Target]) -> None:
        self.sums = sums
        table = np.array(targets, object).reshape(-1, len(Target._fields)).T
        self.neurons, self._sides, self.slips = table[:3].astype(int)
        self._progressions = table[3:].astype(sums.dtype)

    def errors(self, goals: Array, codes: Array) -> Array:
        """What each sum lacks of its nearest target, exactly."""
        return self.errors_of(goals, self.sums(self.neurons[goals], codes))

    def errors_of(self, goals: Array, sums: Array) -> Array:
        first, last, period = self._progressions[:, goals]
        offset = np.clip(sums, first, last) - first + period // 2
        periods = offset // period if self.sums.dtype is object else np.floor(offset / period)  # The quicker.
        errors: Array = first + periods * period - sums
        return errors

    def aim(self, goals: Array, codes: Array) -> Aim:
        error = self.errors(goals, codes).astype(float)
        return Aim(error, self.sums.gradients(self.neurons[goals], codes), error * self._sides[goals] > 0)


class ExtremeGoals:
    """The least sum of each of `neurons`, then the greatest."""

    def __init__(self, sums: Sums, neurons: Array) -> None:
        self.sums = sums
        self.neurons = np.tile(neurons, 2)
        self.slips = np.repeat([1, -1], len(neurons))
        self._beyond = np.outer([-2, 2], sums.bounds[neurons].astype(float) + 1).ravel()

    def aim(self, goals: Array, codes: Array) -> Aim:
        error = self._beyond[goals] - self.sums(self.neurons[goals], codes).astype(float)
        weights = self.sums.gradients(self.neurons[goals], codes) * _LONGEST_STRIDES
        return Aim(error, weights, np.zeros(len(goals), bool))


class ProductGoals:
    """Each product's factors at the ends of their ranges: all low, all high, and each one alone low."""

    def __init__(
        self, layer: Products, input_formats: Sequence[Format], limit: int, rng: np.random.Generator
    ) -> None:
        self._spans = np.array([[each.max_code - each.min_code] for each in input_formats])
        corners = []
        for index in rng.permutation(len(layer.terms))[:limit]:
            factors = np.isin(np.arange(len(input_formats)), layer.terms[index]).astype(int)
            corners += [-factors, factors]
            corners += [np.where(np.arange(len(factors)) == each, -1, factors) for each in layer.terms[index]]
        self._ways = np.unique(corners, axis=0).T / self._spans
        self.neurons = self.slips = np.zeros(self._ways.shape[1], int)

    def aim(self, goals: Array, codes: Array) -> Aim:
        ways = self._ways[:, goals]
        error = 2 * len(ways) - (ways * codes.astype(float)).sum(axis=0)
        return Aim(error, ways * _LONGEST_STRIDES, np.zeros(len(goals), bool))


class WinnerGoals:
    """Pairs of scores that lead all others, and are equal or as nearly so as they can be."""

    def __init__(
        self, layer: Winner, input_formats: Sequence[Format], limit: int, rng: np.random.Generator
    ) -> None:
        count = len(input_formats)
        pairs = ((first, first + gap) for gap in range(1, count) for first in rng.permutation(count - gap))
        table = [(*pair, side) for pair in itertools.islice(pairs, limit) for side in (BELOW, ON, ABOVE)]
        # Near a tie the smallest slip in any layer changes the class, so spare room goes to repeats.
        self._first, self._second, self._sides = np.array(table * min(32, 3 * limit // len(table))).T
        self.neurons, self.slips = np.zeros_like(self._sides), np.ones_like(self._sides)
        self._steps = np.array([-each.step if layer.lowest else each.step for each in input_formats])

    def aim(self, goals: Array, codes: Array) -> Aim:
        first, second, side = self._first[goals], self._second[goals], self._sides[goals]
        scores, column = codes.astype(float) * self._steps[:, None], np.arange(len(goals))
        lead = scores[first, column] - scores[second, column]
        step = np.minimum(abs(self._steps[first]), abs(self._steps[second]))
        # While a third score wins, the lower of the pair has first to pass it.
        top = scores.argmax(axis=0)
        beaten = (top != first) & (top != second)
        raised = np.where(beaten & (lead > 0), second, first)
        lowered = np.where(beaten, top, second)
        error = np.where(beaten, 1, side) * step + scores[lowered, column] - scores[raised, column]
        weights = np.zeros(codes.shape)
        weights[raised, column], weights[lowered, column] = self._steps[raised], -self._steps[lowered]
        return Aim(error, weights, beaten | (side != ON) & (lead * side <= 0))


class UpsetGoals:
    """For the dense layer before a winner: each score ties for the lead while each input is well off zero.

    A class seldom wins while an input speaks against it, so the winner hides what it makes of that input.
    """

    def __init__(
        self,
        sums: Sums,
        winner: Winner,
        input_formats: Sequence[Format],
        limit: int,
        rng: np.random.Generator,
    ) -> None:
        self._sums, self._way = sums, -1 if winner.lowest else 1
        self._step = max(each.step for each in sums.model.layer.output_formats)
        self._low, self._high = code_limits(input_formats)[..., None]
        pairs = np.tile(rng.permutation(sums.float_weights.size), _LEVELS_AN_UPSET)[:limit]
        self.neurons, self._inputs = np.divmod(pairs, len(input_formats))
        self.slips = rng.choice([-1, 1], len(pairs))
        self._levels = np.ceil(self._high[self._inputs, 0] * 2 ** rng.uniform(-3, 0, len(pairs)))

    def aim(self, goals: Array, codes: Array) -> Aim:
        """The shortest change of `codes` that would meet both halves of the goal."""
        codes, column = codes.astype(float), np.arange(len(goals))
        neurons, held = self.neurons[goals], (self._inputs[goals], column)
        scores = self._way * self._sums.values(codes)
        own, scores[neurons, column] = scores[neurons, column], -np.inf
        gap = scores.max(axis=0) - own
        slopes = (self._sums.float_weights[neurons] - self._sums.float_weights[scores.argmax(axis=0)]).T
        slopes *= self._way * 2.0**-self._sums.model.sum_bits
        rise = np.maximum(self._levels[goals] - codes[held], 0)
        gap = gap * (abs(gap) > self._step / 2) - slopes[held] * rise
        slopes *= np.where(slopes * gap > 0, codes < self._high, codes > self._low)
        slopes[held] = 0
        change = slopes * gap / np.maximum((slopes * slopes).sum(axis=0), _LONGEST_STRIDES)
        change[held] = rise
        return Aim((change * change).sum(axis=0), change, np.zeros(len(goals), bool))
