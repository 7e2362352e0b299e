"""Where each kind of layer is most easily built wrong, as goals for a search.

A layer's inputs come as codes with one row an element and one column a vector.

The sums of dense and distance neurons, for codes with one row an input and one column a vector.

The sums at which a neuron's output changes.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from hwnn.model.layers import DenseModel, DistanceModel
from hwnn.model.rounding import Array, round_quotient
from hwnn.spec import (
    UNSCALED,
    Curve,
    Format,
    Gaussian,
    Logistic,
    Neurons,
    Piecewise,
    Products,
    Relu,
    Step,
    Winner,
    code_limits,
)


class ExactSums:
    """Exact, in steps of `2**-model.sum_bits`."""

    def __init__(self, model: DenseModel) -> None:
        self.model = model
        self.bounds = abs(model.weights) @ model.reach + abs(model.bias)
        self.dtype = float if self.bounds.max() < 2**50 else object
        self.float_weights = model.weights.astype(float)
        self._bias = model.bias.astype(self.dtype)
        self._square_scales = model.square_scales if isinstance(model, DistanceModel) else None
        self.is_linear = self._square_scales is None

    def __call__(self, neurons: Array, codes: Array) -> Array:
        """The sum of one neuron for each column of `codes`."""
        if self.dtype is object:
            operands = self.model.operands(codes.astype(np.int64).astype(object))
            products = (self.model.weights[neurons].T * operands).sum(axis=0)
        else:
            products = np.einsum("vi,iv->v", self.float_weights[neurons], self._floats(codes))
        sums: Array = products + self._bias[neurons]
        return sums

    def of_neuron(self, neuron: int, codes: Array) -> Array:
        """The same neuron's sum for each column, which is quicker."""
        if self.dtype is object:
            return self(np.full(codes.shape[1], neuron), codes)
        return np.asarray(self.float_weights[neuron] @ self._floats(codes) + self._bias[neuron])

    def values(self, codes: Array) -> Array:
        """Every neuron's sum as a real number, roughly."""
        sums = self.float_weights @ self._floats(codes) + self._bias.astype(float)[:, None]
        return np.asarray(sums * 2.0**-self.model.sum_bits)

    def gradients(self, neurons: Array, codes: Array) -> Array:
        """How the sum of one neuron for each column follows that column."""
        return self.back(self.float_weights[neurons].T, codes)

    def back(self, gradient: Array, codes: Array) -> Array:
        """The gradient at `codes`, from that at the weights' operands."""
        if self._square_scales is None:
            return gradient
        squares = 2 * self._square_scales.astype(float)[:, None] * codes.astype(float)
        return np.asarray(gradient[:-1] + gradient[-1] * squares)

    def _floats(self, codes: Array) -> Array:
        return self.model.operands(codes.astype(float, copy=False))


BELOW, ON, ABOVE = -1, 0, 1

# Where there are more than these, some stand for the rest.
_CURVE_EDGES = 16
_PIECES = 8


class SumTarget(NamedTuple):
    """A neuron's sum should be one of first, first + period, ... last; or else near them on `side`."""

    neuron: int
    side: int
    slip: int
    first: int
    last: int
    period: int = 1


def edge_targets(
    model: DenseModel, neuron: int, least: int, most: int, rng: np.random.Generator
) -> list[SumTarget]:
    """The sums between `least` and `most` at which a neuron's output changes, and their neighbours."""
    bias, spacing = model.lattice(neuron)  # Sums are bias + k * spacing.
    targets = []
    for edge in _edges(model, neuron, least, most, rng) if spacing else ():
        common = math.gcd(spacing, edge.period) if edge.repeats > 1 else spacing
        multiple, excess = divmod(edge.sum - bias, common)
        for side in edge.sides:
            if side == ON and excess:
                continue
            first = bias + common * (multiple + (0 if side == BELOW and excess else side))
            skipped, end = max(0, (least - first) // edge.period + 1), -((first - most) // edge.period)
            if sums := range(first, first + edge.repeats * edge.period, edge.period)[skipped : max(0, end)]:
                slip = -side * edge.way or edge.tie_slip
                targets.append(SumTarget(neuron, side, slip, sums[0], sums[-1], edge.period))
    return list(dict.fromkeys(targets))


class _Edge(NamedTuple):
    """A sum at which the output changes, or `repeats` like ones a `period` apart. It falls if `way` is -1."""

    sum: Fraction
    tie_slip: int = -1
    sides: Sequence[int] = (BELOW, ON, ABOVE)
    repeats: int = 1
    period: int = 1
    way: int = 1


def _edges(
    model: DenseModel, neuron: int, least: int, most: int, rng: np.random.Generator
) -> Iterator[_Edge]:
    layer, output = model.layer, model.layer.output_formats[neuron]
    one, activation = Fraction(2) ** model.sum_bits, layer.activation
    yield _Edge(Fraction(0))
    if activation in UNSCALED:
        yield from _unscaled_edges(layer, output, one * Fraction(output.step))
    elif isinstance(activation, Piecewise):
        knees, lines = activation.pieces
        ends = pairwise([least, *(min(max(math.ceil(one * knee), least), most) for knee in knees), most])
        pieces = [(start, end, line) for (start, end), line in zip(ends, lines, strict=True) if start < end]
        for index in rng.permutation(len(pieces))[:_PIECES]:
            start, end, line = pieces[index]
            yield from (_Edge(Fraction(start)), _Edge(Fraction(end)))
            if line.slope:
                slope, intercept = (
                    each / Fraction(output.step) for each in (line.slope / one, line.intercept)
                )
                yield from _line_edges(layer, output, slope, intercept, start, end)
    elif not isinstance(activation, Step):
        for point, way in _curve_edges(layer, activation, output, rng):
            grid = activation.grid
            yield _Edge(one * Fraction(math.ceil(point / grid - 0.5) * grid if grid else point), way=way)


def _unscaled_edges(layer: Neurons, output: Format, unit: Fraction) -> Iterator[_Edge]:
    def after(code: int) -> _Edge:
        return _Edge(unit * _rounding_edge(layer, code), _tie_slip(layer, code))

    bottom = 0 if isinstance(layer.activation, Relu) else output.min_code
    yield from (after(bottom - 1), after(output.max_code))
    for codes in (range(bottom, 0), range(output.max_code)) if unit > 1 else ():
        # What a tie does can depend on its sign and parity. What its neighbours do cannot on parity.
        for some, sides in (codes[::2], [ON]), (codes[1::2], [ON]), (codes, [BELOW, ABOVE]):
            if some:
                yield after(some[0])._replace(sides=sides, repeats=len(some), period=int(unit * some.step))


def _line_edges(
    layer: Neurons, output: Format, slope: Fraction, intercept: Fraction, start: int, end: int
) -> Iterator[_Edge]:
    """For the output `slope` * sum + `intercept`, in steps, between two sums."""
    way, period = 1 if slope > 0 else -1, (slope / 2).denominator

    def sum_at(code: int) -> Fraction:
        return (_rounding_edge(layer, code) - intercept) / slope

    low, high = sorted(math.floor(slope * each + intercept) for each in (start, end))
    low, high = max(low, output.min_code - 1), min(high, output.max_code)
    for codes in range(low, min(high + 1, 0)), range(max(low, 0), high + 1):
        if not codes:
            continue
        for code in codes[0], codes[len(codes) // 2], codes[-1]:
            yield _Edge(sum_at(code), _tie_slip(layer, code), way=way)
        # Only some edges are met exactly. For each parity of code, those sums are a period apart.
        first, last = sorted((sum_at(codes[0]), sum_at(codes[-1])))
        for code in codes[:2]:
            if (turns := sum_at(code) * slope / 2 * period).denominator == 1:
                tie = turns.numerator * pow((slope / 2).numerator, -1, period)
                tie += math.ceil((first - tie) / period) * period
                if repeats := (last - tie) // period + 1:
                    yield _Edge(
                        Fraction(tie), _tie_slip(layer, code), repeats=repeats, period=period, way=way
                    )


def _rounding_edge(layer: Neurons, code: int) -> Fraction:
    """The value, in output steps, at which rounding passes from `code` to the next."""
    halves = {"down": 2, "up": 0, "in": 2 * (code >= 0)}.get(layer.rounding, 1)
    return Fraction(2 * code + halves, 2)


def _tie_slip(layer: Neurons, code: int) -> int:
    """The way in which a fault would move the output on that edge."""
    rounded = round_quotient(np.array([float(_rounding_edge(layer, code))]), 1, layer.rounding)[0]
    return -1 if rounded > code else 1


def _curve_edges(
    layer: Neurons, curve: Curve, output: Format, rng: np.random.Generator
) -> Iterator[tuple[float, int]]:
    """Sums at which a curve changes its code, and which way: the outermost, and some between."""
    one, rate = math.ceil(1 / output.step), float(curve.rate)
    low, high = max(curve.floor * one, output.min_code - 1), min(one - 1, output.max_code)
    between = low + rng.choice(high - low + 1, min(_CURVE_EDGES, high - low + 1), replace=False)
    for code in sorted({low, low + 1, high - 1, high, *between.tolist()}):
        height = float(_rounding_edge(layer, code)) * output.step
        if not curve.floor < height < 1:
            continue
        if isinstance(curve, Logistic):
            yield math.log((height - curve.floor) / (1 - height)) / rate, 1
        elif isinstance(curve, Gaussian):
            yield from ((-way * math.sqrt(-math.log(height) / rate), way) for way in (1, -1))
        else:
            yield -math.log(height) / rate, -1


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
    def __init__(self, sums: ExactSums, targets: Sequence[SumTarget]) -> None:
        self.sums = sums
        table = np.array(targets, object).reshape(-1, len(SumTarget._fields)).T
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

    def __init__(self, sums: ExactSums, neurons: Array) -> None:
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
        sums: ExactSums,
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
