"""Boundary-value analysis of a neuron: its exact sum, and the sums at which its output code changes.

Such a sum is an *edge*: a threshold, a knee of the activation, a rounding tie or the onset of saturation.
A layer's inputs come as codes, with a row per element and a column per vector.
"""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hwnn.model.neurons import AccumulatingModel, DenseModel, DistanceModel
from hwnn.model.rounding import Array, round_quotient
from hwnn.model.sliding import FilterModel
from hwnn.spec import UNSCALED, Curve, Format, Gaussian, Log, Logistic, Neurons, Piecewise, Relu, Step

# The side of an edge on which a sum lies.
BELOW = -1
ON = 0
ABOVE = 1

# Sums below this bound are exact as floats. Larger ones are kept as Python integers.
_MAX_FLOAT_SUM = 2**50
# Where an activation has more edges or pieces than these, a random sample stands for them.
_MAX_CURVE_EDGES = 16
_MAX_PIECES = 8


class ExactSums:
    """The sums of a dense or distance layer, in steps of `2**-model.sum_bits`.

    Attributes
    ----------
    bounds : array
        The greatest magnitude of each neuron's sum.
    dtype : type
        `float` if that holds every sum exactly, and otherwise `object`.
    is_linear : bool
        Whether the sums are linear in the inputs, which distances are not.
    """

    def __init__(self, model: DenseModel) -> None:
        self.model = model
        self.bounds = abs(model.weights) @ model.reach + abs(model.bias)
        self.dtype = float if self.bounds.max() < _MAX_FLOAT_SUM else object
        self.float_weights = model.weights.astype(float)
        self._bias = model.bias.astype(self.dtype)
        self._square_scales = model.square_scales if isinstance(model, DistanceModel) else None
        self.is_linear = self._square_scales is None

    def __call__(self, neurons: Array, codes: Array) -> Array:
        """Return, for each column of `codes`, the sum of the neuron that `neurons` gives for it."""
        if self.dtype is object:
            operands = self.model.operands(codes.astype(np.int64).astype(object))
            products = (self.model.weights[neurons].T * operands).sum(axis=0)
        else:
            products = np.einsum("vi,iv->v", self.float_weights[neurons], self._operands(codes))
        sums: Array = products + self._bias[neurons]
        return sums

    def of_neuron(self, neuron: int, codes: Array) -> Array:
        """Return one neuron's sum for every column, which is faster."""
        if self.dtype is object:
            return self(np.full(codes.shape[1], neuron), codes)
        return np.asarray(self.float_weights[neuron] @ self._operands(codes) + self._bias[neuron])

    def weights_of(self, neuron: int) -> Array:
        """Return the exact weight of each operand in one neuron's sum."""
        return np.asarray(self.model.weights[neuron])

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Return up to `count` neurons, to stand for all."""
        return rng.permutation(len(self.bounds))[:count]

    def values(self, codes: Array) -> Array:
        """Return every neuron's sum as an approximate real number."""
        sums = self.float_weights @ self._operands(codes) + self._bias.astype(float)[:, None]
        return np.asarray(sums * 2.0**-self.model.sum_bits)

    def gradients(self, neurons: Array, codes: Array) -> Array:
        """Return the gradient of each sum of `self(neurons, codes)` with respect to its column."""
        return self.backward(self.float_weights[neurons].T, codes)

    def backward(self, gradient: Array, codes: Array) -> Array:
        """Return the gradient at `codes`, given that at the weights' operands."""
        if self._square_scales is None:
            return gradient
        squares = 2 * self._square_scales.astype(float)[:, None] * codes.astype(float)
        return np.asarray(gradient[:-1] + gradient[-1] * squares)

    def _operands(self, codes: Array) -> Array:
        return self.model.operands(codes.astype(float, copy=False))


class AccumulatedSums(ExactSums):
    """The sums of a layer that quantises its products or accumulator. Gradients ignore the quantisation."""

    model: AccumulatingModel

    def __init__(self, model: AccumulatingModel) -> None:
        super().__init__(model)
        self.bounds = np.maximum(self.bounds, model.accumulator.bound)
        self.dtype = float if self.bounds.max() < _MAX_FLOAT_SUM else object

    def __call__(self, neurons: Array, codes: Array) -> Array:
        return np.asarray(self.model.accumulator.sums(codes, neurons)[0].astype(self.dtype))

    def of_neuron(self, neuron: int, codes: Array) -> Array:
        return self(np.full(codes.shape[1], neuron), codes)

    def values(self, codes: Array) -> Array:
        return np.asarray(self.model.accumulator.sums(codes).astype(float) * 2.0**-self.model.sum_bits)


class FilterSums(ExactSums):
    """The sums of filters. Each output counts as a neuron, and `values` are by position and filter."""

    model: FilterModel

    def __init__(self, model: FilterModel) -> None:
        super().__init__(model)
        self.bounds = np.tile(self.bounds, model.patches.positions)

    def __call__(self, neurons: Array, codes: Array) -> Array:
        model = self.model
        inputs = model.inputs_of(neurons)
        inside = np.minimum(inputs, len(codes) - 1)
        operands = np.take_along_axis(codes.T, inside, axis=1).astype(np.int64) * model.scales[inside, 0]
        operands[inputs == len(codes)] = model.padding
        filters = neurons % len(model.weights)
        weights = model.weights if self.dtype is object else self.float_weights
        return np.asarray((weights[filters] * operands.astype(self.dtype)).sum(axis=1) + self._bias[filters])

    def of_neuron(self, neuron: int, codes: Array) -> Array:
        return self(np.full(codes.shape[1], neuron), codes)

    def weights_of(self, neuron: int) -> Array:
        inputs, weights, _ = self.model.terms(neuron)
        row = np.zeros(len(self.model.scales), object)
        row[inputs] = weights
        return row

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """The filters take turns, each at a border of the input and then anywhere."""
        patches = self.model.patches
        filters = len(self.model.weights)
        rounds = -(-count // filters)
        places = patches.coordinates
        is_border = ((places == 0) | (places == places.max(axis=1, keepdims=True))).any(axis=0)
        positions = rng.integers(patches.positions, size=(rounds, filters))
        if is_border.any():
            positions[::2] = rng.choice(np.flatnonzero(is_border), positions[::2].shape)
        outputs = (positions * filters + rng.permutation(filters)).ravel()[:count]
        return np.array(list(dict.fromkeys(outputs.tolist())))

    def values(self, codes: Array) -> Array:
        sums = self.model.products(self.float_weights, codes) + self._bias.astype(float)[:, None]
        return np.asarray(sums * 2.0**-self.model.sum_bits)

    def gradients(self, neurons: Array, codes: Array) -> Array:
        gradient = np.zeros((len(codes) + 1, len(neurons)))
        weights = self.float_weights[neurons % len(self.float_weights)]
        np.put_along_axis(gradient.T, self.model.inputs_of(neurons), weights, axis=1)
        return np.asarray(gradient[:-1] * self.model.scales)


def sums_of(model: DenseModel) -> ExactSums:
    """Return the sums that the layer's activation receives."""
    if isinstance(model, FilterModel):
        return FilterSums(model)
    return AccumulatedSums(model) if isinstance(model, AccumulatingModel) else ExactSums(model)


class SumTarget(NamedTuple):
    """The sum of `neuron` should be one of `first`, `first + period`, ... `last`.

    Failing that, it should be near them on `side`. A fault would most likely move the neuron's output in the
    direction `fault_sign`.
    """

    neuron: int
    side: int
    fault_sign: int
    first: int
    last: int
    period: int = 1


class _Edge(NamedTuple):
    """A `sum` at which the output changes, or `repeats` such sums that are a `period` apart.

    The output rises there if `direction` is 1. A wrong tie would move it in the direction `tie_sign`.
    """

    sum: Fraction
    tie_sign: int = -1
    sides: Sequence[int] = (BELOW, ON, ABOVE)
    repeats: int = 1
    period: int = 1
    direction: int = 1


def edge_targets(
    model: DenseModel, neuron: int, min_sum: int, max_sum: int, rng: np.random.Generator
) -> list[SumTarget]:
    """Return the reachable sums on and beside a neuron's edges, strictly between `min_sum` and `max_sum`."""
    bias, spacing = model.lattice(neuron)  # Every sum is bias + k * spacing.
    if not spacing:
        return []
    targets = []
    for edge in _edges(model, neuron, min_sum, max_sum, rng):
        pitch = math.gcd(spacing, edge.period) if edge.repeats > 1 else spacing
        multiple, excess = divmod(edge.sum - bias, pitch)
        for side in edge.sides:
            if side == ON and excess:
                continue
            offset = 0 if side == BELOW and excess else side
            first = bias + pitch * (multiple + offset)
            start = max(0, (min_sum - first) // edge.period + 1)
            stop = max(0, -((first - max_sum) // edge.period))
            sums = range(first, first + edge.repeats * edge.period, edge.period)[start:stop]
            if sums:
                fault_sign = edge.tie_sign if side == ON else -side * edge.direction
                targets.append(SumTarget(neuron, side, fault_sign, sums[0], sums[-1], edge.period))
    return list(dict.fromkeys(targets))


def _edges(
    model: DenseModel, neuron: int, min_sum: int, max_sum: int, rng: np.random.Generator
) -> Iterator[_Edge]:
    layer = model.layer
    activation = layer.activation
    output = layer.output_formats[neuron % len(layer.weights)]
    output_step = Fraction(output.step)
    one = Fraction(2) ** model.sum_bits
    yield _Edge(Fraction(0))
    if activation in UNSCALED:
        yield from _unscaled_edges(layer, output, one * output_step)
    elif isinstance(activation, Piecewise):
        knees, lines = activation.pieces
        knee_sums = [min(max(math.ceil(one * knee), min_sum), max_sum) for knee in knees]
        spans = pairwise([min_sum, *knee_sums, max_sum])
        pieces = [(start, end, line) for (start, end), line in zip(spans, lines, strict=True) if start < end]
        for index in rng.permutation(len(pieces))[:_MAX_PIECES]:
            start, end, line = pieces[index]
            yield _Edge(Fraction(start))
            yield _Edge(Fraction(end))
            if line.slope:
                slope = line.slope / one / output_step
                yield from _line_edges(layer, output, slope, line.intercept / output_step, start, end)
    elif isinstance(activation, Log):
        for point in _log_edges(layer, activation, output, float(max_sum / one), rng):
            yield _Edge(one * Fraction(point))
    elif not isinstance(activation, Step):
        grid = activation.grid
        for point, direction in _curve_edges(layer, activation, output, rng):
            on_grid = math.ceil(point / grid - 0.5) * grid if grid else point
            yield _Edge(one * Fraction(on_grid), direction=direction)


def _unscaled_edges(layer: Neurons, output: Format, unit: Fraction) -> Iterator[_Edge]:
    """The edges of a linear or ReLU neuron, whose sum changes by `unit` per output code."""

    def after(code: int) -> _Edge:
        return _Edge(unit * _rounding_edge(layer, code), _tie_sign(layer, code))

    bottom = 0 if isinstance(layer.activation, Relu) else output.min_code
    yield after(bottom - 1)
    yield after(output.max_code)
    if unit <= 1:
        return
    for codes in range(bottom, 0), range(output.max_code):
        # A tie can round by its sign and its parity. Its neighbours cannot round by parity.
        for alike, sides in (codes[::2], [ON]), (codes[1::2], [ON]), (codes, [BELOW, ABOVE]):
            if alike:
                yield after(alike[0])._replace(sides=sides, repeats=len(alike), period=int(unit * alike.step))


def _line_edges(
    layer: Neurons, output: Format, slope: Fraction, intercept: Fraction, start: int, end: int
) -> Iterator[_Edge]:
    """The edges between the sums `start` and `end`, where the output code is `slope * sum + intercept`."""
    direction = 1 if slope > 0 else -1
    period = (slope / 2).denominator

    def sum_at(code: int) -> Fraction:
        return (_rounding_edge(layer, code) - intercept) / slope

    low, high = sorted(math.floor(slope * bound + intercept) for bound in (start, end))
    low = max(low, output.min_code - 1)
    high = min(high, output.max_code)
    for codes in range(low, min(high + 1, 0)), range(max(low, 0), high + 1):
        if not codes:
            continue
        for code in codes[0], codes[len(codes) // 2], codes[-1]:
            yield _Edge(sum_at(code), _tie_sign(layer, code), direction=direction)
        # Only some edges fall on a whole sum. For each parity of code, those sums are a period apart.
        first, last = sorted((sum_at(codes[0]), sum_at(codes[-1])))
        for code in codes[:2]:
            residue = sum_at(code) * slope / 2 * period
            if residue.denominator != 1:
                continue
            tie = residue.numerator * pow((slope / 2).numerator, -1, period)
            tie += math.ceil((first - tie) / period) * period
            repeats = (last - tie) // period + 1
            if repeats:
                sign = _tie_sign(layer, code)
                yield _Edge(Fraction(tie), sign, repeats=repeats, period=period, direction=direction)


def _curve_edges(
    layer: Neurons, curve: Curve, output: Format, rng: np.random.Generator
) -> Iterator[tuple[float, int]]:
    """Real sums at which a curve changes its code, with their directions: the outermost and some between."""
    one = math.ceil(1 / output.step)
    rate = float(curve.rate)
    low = max(curve.floor * one, output.min_code - 1)
    high = min(one - 1, output.max_code)
    between = low + rng.choice(high - low + 1, min(_MAX_CURVE_EDGES, high - low + 1), replace=False)
    for code in sorted({low, low + 1, high - 1, high, *between.tolist()}):
        height = float(_rounding_edge(layer, code)) * output.step
        if not curve.floor < height < 1:
            continue
        if isinstance(curve, Logistic):
            yield math.log((height - curve.floor) / (1 - height)) / rate, 1
        elif isinstance(curve, Gaussian):
            distance = math.sqrt(-math.log(height) / rate)
            yield -distance, 1
            yield distance, -1
        else:
            yield -math.log(height) / rate, -1


def _log_edges(
    layer: Neurons, log: Log, output: Format, max_sum: float, rng: np.random.Generator
) -> Iterator[float]:
    """Real sums up to `max_sum` at which a logarithm changes its code, spread evenly over the codes."""
    ends = np.floor(log.value([0, max_sum]) / output.step)
    low, high = (int(end) for end in ends.clip(output.min_code - 1, output.max_code))
    between = low + rng.choice(high - low + 1, min(_MAX_CURVE_EDGES, high - low + 1), replace=False)
    for code in sorted({low, high, *between.tolist()}):
        height = float(_rounding_edge(layer, code)) * output.step
        if not log.value(0) < height <= log.value(max_sum):
            continue
        point = math.exp(height) - log.offset
        if log.precision is not None:
            cell = math.ldexp(1, math.frexp(point)[1] - log.precision)
            point = math.ceil(point / cell - 0.5) * cell
        yield point


def _rounding_edge(layer: Neurons, code: int) -> Fraction:
    """The value, in output steps, at which rounding passes from `code` to the next."""
    towards_zero = 2 if code >= 0 else 0
    halves = {"down": 2, "up": 0, "in": towards_zero}.get(layer.rounding, 1)
    return Fraction(2 * code + halves, 2)


def _tie_sign(layer: Neurons, code: int) -> int:
    """The direction in which the output moves if the edge after `code` is rounded the wrong way."""
    rounded = round_quotient(np.array([float(_rounding_edge(layer, code))]), 1, layer.rounding)[0]
    return -1 if rounded > code else 1
