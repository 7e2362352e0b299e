"""Activation functions: what a neuron makes of its sum, before it rounds into its output format.

There are the hard threshold `Step`, the `Piecewise` linear functions, the bounded `Smooth` curves and the
logarithm. Parameters are real numbers, not codes. A file can hold only a float near 0.01 or 1/3, so `exact`
defines the fraction that each parameter stands for.
"""

import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, get_args

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn.errors import HwnnError
from hwnn.limits import MAX_FORMAT_BITS, MAX_FORMAT_EXPONENT, MAX_SMOOTH_FRACTION_BITS, MAX_TABLE_POINTS
from hwnn.spec.base import Description, finite, flag, whole
from hwnn.spec.formats import Format

_Floats = NDArray[Any]

# A parameter within this relative error of a fraction with no larger a denominator stands for that fraction.
_FLOAT_TOLERANCE = 1e-14
_MAX_SIMPLE_DENOMINATOR = 10_000

# A logarithm spans some 16 times the range of the other curves, so its table is that much longer.
_MAX_LOG_FRACTION_BITS = MAX_SMOOTH_FRACTION_BITS - 4

_ZERO = Fraction(0)
_ONE = Fraction(1)


def exact(number: float) -> Fraction:
    """The fraction that a parameter stands for.

    A number that a fixed-point format can hold stands for itself. Any other stands for a simple fraction
    that it equals to within rounding error, such as 1/3, or else for its shortest decimal digits.
    """
    mantissa, _ = math.frexp(number)
    if math.ldexp(mantissa, MAX_FORMAT_BITS).is_integer() and abs(number) >= 2.0**-MAX_FORMAT_EXPONENT:
        return Fraction(number)
    simple = Fraction(number).limit_denominator(_MAX_SIMPLE_DENOMINATOR)
    if abs(simple - number) <= _FLOAT_TOLERANCE * max(abs(number), 1):
        return simple
    return Fraction(repr(number))


def _bounded(key: str, value: Any) -> float:
    number = finite(key, value)
    if abs(number) > 2.0**MAX_FORMAT_EXPONENT:
        raise HwnnError(f"{key} is {number!r}; give a number within 2**{MAX_FORMAT_EXPONENT} of 0")
    return number


def _bounded_list(key: str, values: Any) -> tuple[float, ...]:
    if not isinstance(values, Iterable):
        raise HwnnError(f"{key} is {values!r:.40}; give a list of numbers")
    return tuple(_bounded(f"{key}[{index}]", value) for index, value in enumerate(values))


def _positive(key: str, value: Any) -> float:
    number = finite(key, value)
    if not 2.0**-MAX_FORMAT_BITS <= number <= 2.0**MAX_FORMAT_BITS:
        raise HwnnError(
            f"{key} is {number!r}; give a positive number, from 2**-{MAX_FORMAT_BITS} to 2**{MAX_FORMAT_BITS}"
        )
    return number


def _apply(function: Callable[[_Floats], Any], x: ArrayLike) -> _Floats:
    """`function(x)` in the float type of `x`. An overflow gives infinity, with no warning."""
    sums = np.asarray(x)
    dtype = sums.dtype if sums.dtype.kind == "f" else np.dtype(float)
    # Half precision cannot hold every parameter.
    sums = sums.astype(np.promote_types(dtype, np.float32), copy=False)
    with np.errstate(over="ignore", under="ignore"):
        return np.asarray(function(sums), dtype)


class BaseActivation(Description, frozen=True, tag_field="kind", tag=str.lower):
    """The base of all activations.

    `value` and `derivative` are the one floating-point definition of each activation, for training,
    importing, plots and the checker's search. The exact model and the hardware never call them: each has
    its own arithmetic, so that a fault in one shows as a mismatch with the other.
    """

    @property
    def kind(self) -> str:
        """The activation's name in a network file: that of its class, in lower case."""
        return type(self).__name__.lower()

    def check_output(self, output_format: Format) -> None:
        """Raise `HwnnError` if a neuron with this activation cannot have `output_format`."""

    def value(self, x: ArrayLike) -> _Floats:
        """The activation in floating point, with no rounding, saturation, `grid` or `precision`.

        Parameters
        ----------
        x : array_like
            Finite sums, as real values, of any shape.

        Returns
        -------
        ndarray
            A new array of the shape and float type of `x`. Integers give float64.
        """
        return _apply(self._value, x)

    def derivative(self, x: ArrayLike) -> _Floats:
        """The slope of `value` at the sums `x`, as a new array of the same shape and float type.

        At a corner or a jump it is the slope on the right, so that of a `Step` is 0 everywhere. The one
        exception is `Relu`, whose slope at 0 is its `leak`, as in PyTorch.
        """
        return _apply(self._derivative, x)

    @property
    def kernel(self) -> Callable[[_Floats], Any]:
        """`value` for an inner loop. It takes only float32 or float64 arrays, and an overflow may warn."""
        return self._value

    def _value(self, x: _Floats) -> Any:
        raise NotImplementedError

    def _derivative(self, x: _Floats) -> Any:
        raise NotImplementedError


class Step(BaseActivation, frozen=True):
    """The hard threshold: `high` if the sum is at least 0, and `low` otherwise.

    A neuron with threshold T has a bias of -T. Its output format must hold both levels exactly.

    Parameters
    ----------
    strict : bool, default False
        If true, a sum of exactly 0 gives `low`.
    high : float, default 1
        The output of a neuron that fires.
    low : float, default 0
        The output of one that does not. A bipolar neuron has `low=-1`.
    """

    strict: bool = False
    high: float = 1
    low: float = 0

    def __post_init__(self) -> None:
        self._set_fields(
            strict=flag("strict", self.strict), high=finite("high", self.high), low=finite("low", self.low)
        )

    def check_output(self, output_format: Format) -> None:
        output_format.codes(self.high)
        output_format.codes(self.low)

    def _value(self, x: _Floats) -> Any:
        fires = x > 0 if self.strict else x >= 0
        return np.where(fires, self.high, self.low)

    def _derivative(self, x: _Floats) -> Any:
        return np.zeros_like(x)


class Line(NamedTuple):
    """The straight line `slope * sum + intercept`."""

    slope: Fraction
    intercept: Fraction


class Pieces(NamedTuple):
    """A piecewise-linear function, in exact fractions.

    Attributes
    ----------
    knees : tuple of Fraction
        The breakpoints: the sums at which a new line starts. They never decrease.
    lines : tuple of Line
        One more than there are knees. The output is on `lines[k]` when the sum has reached k of the knees.
    """

    knees: tuple[Fraction, ...]
    lines: tuple[Line, ...]

    @classmethod
    def through(cls, sums: list[Fraction], values: list[Fraction]) -> "Pieces":
        """The lines that join the points (`sums[k]`, `values[k]`), and are flat beyond them."""
        lines = [Line(_ZERO, values[0])]
        for (start, first), (end, last) in pairwise(zip(sums, values, strict=True)):
            slope = (last - first) / (end - start) if end > start else _ZERO
            lines.append(Line(slope, first - slope * start))
        lines.append(Line(_ZERO, values[-1]))
        return cls(tuple(sums), tuple(lines))


class Piecewise(BaseActivation, frozen=True):
    """The base of the piecewise-linear activations, whose exact value is rounded once.

    A subclass need define only `_pieces`. The model, the cores, the checks and the proofs follow from that.
    """

    @cached_property
    def pieces(self) -> Pieces:
        """The breakpoints, and the lines between them."""
        return self._pieces()

    def _pieces(self) -> Pieces:
        raise NotImplementedError

    @cached_property
    def _float_pieces(self) -> tuple[_Floats, _Floats, _Floats]:
        knees, lines = self.pieces
        slopes, intercepts = np.array(lines, float).T
        return np.array(knees, float), slopes, intercepts

    def _value(self, x: _Floats) -> Any:
        knees, slopes, intercepts = self._float_pieces
        piece = knees.searchsorted(x, "right")
        return slopes[piece] * x + intercepts[piece]

    def _derivative(self, x: _Floats) -> Any:
        knees, slopes, _ = self._float_pieces
        return slopes[knees.searchsorted(x, "right")]


class Linear(Piecewise, frozen=True):
    """The straight line `slope * sum + intercept`. By default, the sum itself.

    Parameters
    ----------
    slope : float, default 1
        The gain, of either sign.
    intercept : float, default 0
        The output at a sum of 0.
    """

    slope: float = 1
    intercept: float = 0

    def __post_init__(self) -> None:
        self._set_fields(slope=_bounded("slope", self.slope), intercept=_bounded("intercept", self.intercept))

    def _pieces(self) -> Pieces:
        return Pieces((), (Line(exact(self.slope), exact(self.intercept)),))

    def _value(self, x: _Floats) -> Any:
        return x * self.slope + self.intercept


class Relu(Piecewise, frozen=True):
    """The rectified linear unit: the sum, or `leak * sum` if the sum is negative.

    Parameters
    ----------
    leak : float, default 0
        The slope below 0. Any other value than 0 makes a leaky ReLU. A power of two needs no multiplier.
    """

    leak: float = 0

    def __post_init__(self) -> None:
        self._set_fields(leak=_bounded("leak", self.leak))

    def _pieces(self) -> Pieces:
        return Pieces((_ZERO,), (Line(exact(self.leak), _ZERO), Line(_ONE, _ZERO)))

    def _value(self, x: _Floats) -> Any:
        return np.where(x < 0, x * self.leak, x) if self.leak else np.maximum(x, 0)

    def _derivative(self, x: _Floats) -> Any:
        return np.where(x > 0, 1, self.leak) if self.leak else x > 0


class Abs(Piecewise, frozen=True):
    """The absolute value of the sum: a full-wave rectifier."""

    def _pieces(self) -> Pieces:
        return Pieces((_ZERO,), (Line(-_ONE, _ZERO), Line(_ONE, _ZERO)))

    def _value(self, x: _Floats) -> Any:
        return np.abs(x)


class Ramp(Piecewise, frozen=True):
    """The saturating linear function, or hard tanh: `slope * sum`, clipped to within `limit` of 0.

    Parameters
    ----------
    slope : float, default 1
        The gain between the two limits. It must be positive.
    limit : float, default 1
        The largest output. It must be positive.
    """

    slope: float = 1
    limit: float = 1

    def __post_init__(self) -> None:
        self._set_fields(slope=_positive("slope", self.slope), limit=_positive("limit", self.limit))

    def _pieces(self) -> Pieces:
        limit = exact(self.limit)
        knee = limit / exact(self.slope)
        return Pieces.through([-knee, knee], [-limit, limit])

    def _value(self, x: _Floats) -> Any:
        return np.clip(x * self.slope, -self.limit, self.limit)


class Spline(Piecewise, frozen=True):
    """A B-spline basis function, which is 0 before its first knot and from its last knot on.

    Parameters
    ----------
    knots : sequence of float
        `order + 2` sums, in rising order. Two of three may be equal, which makes a sawtooth.
    order : {0, 1}, optional
        Order 0 is a box of height 1 between two knots. Order 1 is a triangle that is 1 at the second of
        three. By default, it follows from the number of knots.
    """

    knots: tuple[float, ...]
    order: int | None = None

    def __post_init__(self) -> None:
        knots = _bounded_list("knots", self.knots)
        order = int(len(knots) > 2) if self.order is None else whole("order", self.order, 0, 1)
        if len(knots) != order + 2:
            raise HwnnError(
                f"a spline of order {order} has {order + 2} knots, and {len(knots)} are listed; "
                "for a row of splines, move each neuron's by its bias"
            )
        fractions = list(map(exact, knots))
        if fractions != sorted(fractions) or fractions[0] == fractions[-1]:
            raise HwnnError(f"knots are {list(knots)}; list them in rising order")
        self._set_fields(knots=knots, order=order)

    def _pieces(self) -> Pieces:
        knots = list(map(exact, self.knots))
        heights = [_ZERO, _ONE, _ZERO]
        if self.order == 1:
            return Pieces.through(knots, heights)
        return Pieces(tuple(knots), tuple(Line(_ZERO, height) for height in heights))


class Table(Piecewise, frozen=True):
    """Any function, as a lookup table of points. Beyond the first and last points, their values hold.

    Parameters
    ----------
    sums : sequence of float
        The sum at each point, strictly rising. There are 2 to 4,097, and they need not be evenly spaced.
    values : sequence of float
        The output at each point.
    interpolate : bool, default True
        If true, straight lines join the points. If false, each value holds up to the next point.
    """

    sums: tuple[float, ...]
    values: tuple[float, ...]
    interpolate: bool = True

    def __post_init__(self) -> None:
        sums = _bounded_list("sums", self.sums)
        values = _bounded_list("values", self.values)
        if len(sums) != len(values) or not 2 <= len(sums) <= MAX_TABLE_POINTS:
            raise HwnnError(
                f"the table has {len(sums):,} sums and {len(values):,} values; "
                f"give 2 to {MAX_TABLE_POINTS:,} sums, and a value for each"
            )
        for index, (before, after) in enumerate(pairwise(map(exact, sums)), 1):
            if after <= before:
                raise HwnnError(f"sums[{index}] is {sums[index]!r}; list the sums in rising order, each once")
        self._set_fields(sums=sums, values=values, interpolate=flag("interpolate", self.interpolate))

    @classmethod
    def of(
        cls,
        function: Callable[[float], float],
        low: float,
        high: float,
        points: int = 33,
        *,
        interpolate: bool = True,
    ) -> "Table":
        """Tabulate a function at evenly spaced sums, as in `Table.of(math.sin, -4, 4)`.

        Parameters
        ----------
        function : callable
            Takes one sum, and returns a finite number.
        low, high : float
            The first and last sums.
        points : int, default 33
            The number of points, including both ends.
        interpolate : bool, default True
            Whether straight lines join the points.
        """
        first = exact(_bounded("low", low))
        last = exact(_bounded("high", high))
        if not callable(function) or last <= first:
            raise HwnnError("give a function and a rising range of sums, such as Table.of(math.sin, -4, 4)")
        gaps = whole("points", points, 2, MAX_TABLE_POINTS) - 1
        sums = tuple(float(first + (last - first) * index / gaps) for index in range(gaps + 1))

        def sample(x: float) -> float:
            try:
                result = function(x)
            except (ArithmeticError, ValueError) as error:
                raise HwnnError(f"the function fails at {x!r} ({error}); give a range without it") from error
            return _bounded(f"the function at {x!r}", result)

        return cls(sums, tuple(map(sample, sums)), interpolate)

    def _pieces(self) -> Pieces:
        sums = list(map(exact, self.sums))
        values = list(map(exact, self.values))
        if self.interpolate:
            return Pieces.through(sums, values)
        return Pieces(tuple(sums[1:]), tuple(Line(_ZERO, value) for value in values))


class Smooth(BaseActivation, frozen=True):
    """The base of the curves, whose true value is rounded once, to at most 16 fraction bits.

    Parameters
    ----------
    grid : float, optional
        A power of two from 2**-32 to 16. If it is given, the sum first moves to the middle of its cell of
        that width. The hardware then ignores the sum's lower bits, and is smaller.
    """

    grid: float | None = None

    def __post_init__(self) -> None:
        if self.grid is None:
            return
        if not 2.0**-32 <= finite("grid", self.grid) <= 16 or math.frexp(self.grid)[0] != 0.5:
            raise HwnnError(f"grid is {self.grid}; give a power of two up to 16, such as 0.0625")
        self._set_fields(grid=float(self.grid))

    @property
    def rate(self) -> Fraction:
        """The factor in the curve's exponent."""
        raise NotImplementedError

    @cached_property
    def _float_rate(self) -> float:
        return float(self.rate)

    def check_output(self, output_format: Format) -> None:
        _check_fraction_bits(self.kind, output_format, MAX_SMOOTH_FRACTION_BITS)


def _check_fraction_bits(kind: str, output_format: Format, limit: int) -> None:
    if output_format.fraction_bits > limit:
        raise HwnnError(
            f"{output_format} is too fine for {kind}, whose table doubles with each bit; "
            f"use at most {limit} fraction bits"
        )


class Logistic(Smooth, frozen=True):
    """The base of the S-shaped curves: `1 / (1 + exp(-rate * sum))`, stretched to rise from `floor` to 1."""

    slope: float = 1
    floor: ClassVar[int] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_fields(slope=_positive("slope", self.slope))

    @property
    def rate(self) -> Fraction:
        return exact(self.slope)

    def _value(self, x: _Floats) -> Any:
        # Unlike exp, tanh cannot overflow.
        bipolar = np.tanh(x * (self._float_rate / 2))
        return bipolar if self.floor == -1 else bipolar / 2 + 0.5

    def _derivative(self, x: _Floats) -> Any:
        return self.derivative_at_output(self._value(x))

    def derivative_at_output(self, y: _Floats) -> Any:
        """The slope where the output is `y`. Back-propagation has outputs, and so needs no second tanh."""
        if self.floor == -1:
            return (1 - y * y) * (self._float_rate / 2)
        return y * (1 - y) * self._float_rate


class Sigmoid(Logistic, frozen=True):
    """The logistic function `1 / (1 + exp(-slope * sum))`, which rises from 0 to 1.

    Parameters
    ----------
    grid : float, optional
        A power of two up to 16. The sum first moves to the middle of its cell of that width, which makes
        the hardware smaller. By default, every bit of the sum counts.
    slope : float, default 1
        The steepness. It must be positive.
    """


class SymmetricSigmoid(Logistic, frozen=True):
    """The bipolar sigmoid `(1 - exp(-slope * sum)) / (1 + exp(-slope * sum))`, which rises from -1 to 1.

    Parameters
    ----------
    grid : float, optional
        As for `Sigmoid`.
    slope : float, default 1
        The steepness. It must be positive.
    """

    floor: ClassVar[int] = -1


class Tanh(Logistic, frozen=True):
    """The hyperbolic tangent `tanh(slope * sum)`, which rises from -1 to 1.

    Parameters
    ----------
    grid : float, optional
        As for `Sigmoid`.
    slope : float, default 1
        The slope at a sum of 0. It must be positive.
    """

    floor: ClassVar[int] = -1

    @property
    def rate(self) -> Fraction:
        return 2 * exact(self.slope)


class Bell(Smooth, frozen=True):
    """The base of the radial basis functions, which fall from 1 towards 0 as `exp(-rate * distance**2)`."""

    width: float = 1
    floor: ClassVar[int] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_fields(width=_positive("width", self.width))

    @property
    def rate(self) -> Fraction:
        return exact(self.width) ** -2


class Gaussian(Bell, frozen=True):
    """The bell curve `exp(-sum**2 / width**2)`, which is 1 at a sum of 0.

    Parameters
    ----------
    grid : float, optional
        As for `Sigmoid`.
    width : float, default 1
        The sum at which the output has fallen to 1/e. It must be positive.
    """

    def _value(self, x: _Floats) -> Any:
        return np.exp(x * x * -self._float_rate)

    def _derivative(self, x: _Floats) -> Any:
        return self._value(x) * x * (-2 * self._float_rate)


class Radial(Bell, frozen=True):
    """The curve `exp(-sum / width**2)`, for a sum that is already a squared distance.

    In a `Distance` layer it makes Gaussian radial basis functions. It is 1 for a negative sum.

    Parameters
    ----------
    grid : float, optional
        As for `Sigmoid`.
    width : float, default 1
        The distance, not squared, at which the output has fallen to 1/e. It must be positive.
    """

    def _value(self, x: _Floats) -> Any:
        return np.exp(np.maximum(x, 0) * -self._float_rate)

    def _derivative(self, x: _Floats) -> Any:
        return np.where(x < 0, 0, self._value(x) * -self._float_rate)


class Log(BaseActivation, frozen=True):
    """The natural logarithm `ln(offset + max(sum, 0))`, rounded once, to at most 12 fraction bits.

    Parameters
    ----------
    offset : float, default 1
        What keeps the output finite: it is `ln(offset)` for a sum of 0 or less. It must be positive.
    precision : int or None, default 6
        The leading bits of a positive sum that count, as in a floating-point number. The sum first moves to
        the middle of those that share them, which adds an error of at most 2**-`precision`. With None, every
        bit counts, and the hardware is two or three times the size.
    """

    offset: float = 1
    precision: int | None = 6

    def __post_init__(self) -> None:
        self._set_fields(offset=_positive("offset", self.offset))
        if self.precision is not None:
            self._set_fields(precision=whole("precision", self.precision, 1, MAX_FORMAT_BITS))

    def check_output(self, output_format: Format) -> None:
        _check_fraction_bits(self.kind, output_format, _MAX_LOG_FRACTION_BITS)

    def _value(self, x: _Floats) -> Any:
        return np.log(np.maximum(x, 0) + self.offset)

    def _derivative(self, x: _Floats) -> Any:
        return np.where(x < 0, 0, 1 / (np.maximum(x, 0) + self.offset))


Curve = Sigmoid | SymmetricSigmoid | Tanh | Gaussian | Radial
Activation = Step | Linear | Relu | Ramp | Curve | Spline | Table | Abs | Log
ACTIVATIONS: dict[str, type[Activation]] = {kind.__name__.lower(): kind for kind in get_args(Activation)}
# These pass the sum on unscaled, so half an output step in the bias rounds them to the nearest.
UNSCALED = Linear(), Relu()


def as_activation(activation: Activation | str) -> Activation:
    """`activation` itself, or for a name such as "relu", that kind with its default parameters."""
    if isinstance(activation, Activation):
        return activation
    name = str(activation).lower()
    if name not in ACTIVATIONS:
        raise HwnnError(f"{activation!r:.40} is not an activation; choose from {', '.join(ACTIVATIONS)}")
    kind: Any = ACTIVATIONS[name]
    required = [field.name for field in msgspec.structs.fields(kind) if field.required]
    if required:
        raise HwnnError(
            f"a {name} needs its {' and '.join(required)}; give hwnn.{kind.__name__}({', '.join(required)})"
        )
    default: Activation = kind()
    return default
