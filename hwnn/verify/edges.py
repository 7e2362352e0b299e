"""The sums at which a neuron's output changes."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hwnn.model.layers import DenseModel
from hwnn.model.rounding import round_quotient
from hwnn.spec import UNSCALED, Curve, Format, Gaussian, Logistic, Neurons, Piecewise, Relu, Step

BELOW, ON, ABOVE = -1, 0, 1

# Where there are more than these, some stand for the rest.
_CURVE_EDGES = 16
_PIECES = 8


class Target(NamedTuple):
    """A neuron's sum should be one of first, first + period, ... last; or else near them on `side`."""

    neuron: int
    side: int
    slip: int
    first: int
    last: int
    period: int = 1


def edge_targets(
    model: DenseModel, neuron: int, least: int, most: int, rng: np.random.Generator
) -> list[Target]:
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
                targets.append(Target(neuron, side, slip, sums[0], sums[-1], edge.period))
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
