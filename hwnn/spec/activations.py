"""What a neuron makes of its sum, before it rounds into its output format.

What the numbers in an activation mean. A file can hold only a float near 0.01 or 1/3.

Activations made of straight lines.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, get_args

import msgspec

from hwnn.errors import HwnnError
from hwnn.limits import MAX_FORMAT_BITS, MAX_FORMAT_EXPONENT, MAX_SMOOTH_FRACTION_BITS, MAX_TABLE_POINTS
from hwnn.spec.base import Description, finite, flag, whole
from hwnn.spec.formats import Format

_SIMPLE_DENOMINATOR = 10_000
_FLOAT_NOISE = 1e-14


def exact(number: float) -> Fraction:
    """Itself if a format holds it, else a simple fraction that it all but equals, else its digits."""
    if (
        math.ldexp(math.frexp(number)[0], MAX_FORMAT_BITS).is_integer()
        and abs(number) >= 2.0**-MAX_FORMAT_EXPONENT
    ):
        return Fraction(number)
    simple = Fraction(number).limit_denominator(_SIMPLE_DENOMINATOR)
    return simple if abs(simple - number) <= _FLOAT_NOISE * max(abs(number), 1) else Fraction(repr(number))


def bounded(key: str, value: Any) -> float:
    number = finite(key, value)
    if abs(number) > 2.0**MAX_FORMAT_EXPONENT:
        raise HwnnError(f"{key} is {number!r}; give a number within 2**{MAX_FORMAT_EXPONENT} of 0")
    return number


def positive(key: str, value: Any) -> float:
    number = finite(key, value)
    if not 2.0**-MAX_FORMAT_BITS <= number <= 2.0**MAX_FORMAT_BITS:
        raise HwnnError(
            f"{key} is {number!r}; give a positive number, from 2**-{MAX_FORMAT_BITS} to 2**{MAX_FORMAT_BITS}"
        )
    return number


def bounded_list(key: str, values: Any) -> tuple[float, ...]:
    if not isinstance(values, Iterable):
        raise HwnnError(f"{key} is {values!r:.40}; give a list of numbers")
    return tuple(bounded(f"{key}[{index}]", value) for index, value in enumerate(values))


_ZERO, _ONE = Fraction(0), Fraction(1)


class BaseActivation(Description, frozen=True, tag_field="kind", tag=str.lower):
    @property
    def kind(self) -> str:
        return type(self).__name__.lower()

    def check_output(self, output_format: Format) -> None:
        """Raise if this activation cannot be stored in `output_format`."""


class Line(NamedTuple):
    slope: Fraction
    intercept: Fraction


class Pieces(NamedTuple):
    """The output is on `lines[k]` when the sum has reached k of the `knees`, which never fall."""

    knees: tuple[Fraction, ...]
    lines: tuple[Line, ...]


class Piecewise(BaseActivation, frozen=True):
    """Straight lines whose exact value is rounded once."""

    @cached_property
    def pieces(self) -> Pieces:
        return self._pieces()

    def _pieces(self) -> Pieces:
        raise NotImplementedError


class Linear(Piecewise, frozen=True):
    """`slope` * sum + `intercept`."""

    slope: float = 1
    intercept: float = 0

    def __post_init__(self) -> None:
        self._settle(slope=bounded("slope", self.slope), intercept=bounded("intercept", self.intercept))

    def _pieces(self) -> Pieces:
        return Pieces((), (Line(exact(self.slope), exact(self.intercept)),))


class Relu(Piecewise, frozen=True):
    """The sum, or `leak` * sum if the sum is negative."""

    leak: float = 0

    def __post_init__(self) -> None:
        self._settle(leak=bounded("leak", self.leak))

    def _pieces(self) -> Pieces:
        return Pieces((_ZERO,), (Line(exact(self.leak), _ZERO), Line(_ONE, _ZERO)))


class Ramp(Piecewise, frozen=True):
    """`slope` * sum, but no further from 0 than `limit`."""

    slope: float = 1
    limit: float = 1

    def __post_init__(self) -> None:
        self._settle(slope=positive("slope", self.slope), limit=positive("limit", self.limit))

    def _pieces(self) -> Pieces:
        limit = exact(self.limit)
        knee = limit / exact(self.slope)
        return _through([-knee, knee], [-limit, limit])


class Spline(Piecewise, frozen=True):
    """A B-spline, which is 0 before its first knot and from its last on.

    Order 0 is a box of height 1 between two `knots`. Order 1 is a triangle that is 1 at the second of
    three. An `order` left out follows from the number of knots.
    """

    knots: tuple[float, ...]
    order: int | None = None

    def __post_init__(self) -> None:
        knots = bounded_list("knots", self.knots)
        order = int(len(knots) > 2) if self.order is None else whole("order", self.order, 0, 1)
        if len(knots) != order + 2:
            raise HwnnError(
                f"a spline of order {order} has {order + 2} knots, and {len(knots)} are listed; "
                "for a row of splines, move each neuron's by its bias"
            )
        meant = list(map(exact, knots))
        if meant != sorted(meant) or meant[0] == meant[-1]:
            raise HwnnError(f"knots are {list(knots)}; list them in rising order")
        self._settle(knots=knots, order=order)

    def _pieces(self) -> Pieces:
        knots = list(map(exact, self.knots))
        if self.order:
            return _through(knots, [_ZERO, _ONE, _ZERO])
        return Pieces(tuple(knots), tuple(Line(_ZERO, height) for height in (_ZERO, _ONE, _ZERO)))


class Table(Piecewise, frozen=True):
    """`values[k]` at `sums[k]`, which rise, and the end values beyond them.

    Straight lines join the points. Without `interpolate`, each value holds up to the next point.
    """

    sums: tuple[float, ...]
    values: tuple[float, ...]
    interpolate: bool = True

    def __post_init__(self) -> None:
        sums, values = bounded_list("sums", self.sums), bounded_list("values", self.values)
        if len(sums) != len(values) or not 2 <= len(sums) <= MAX_TABLE_POINTS:
            raise HwnnError(
                f"the table has {len(sums):,} sums and {len(values):,} values; "
                f"give 2 to {MAX_TABLE_POINTS:,} sums, and a value for each"
            )
        for index, (before, after) in enumerate(pairwise(map(exact, sums)), 1):
            if after <= before:
                raise HwnnError(f"sums[{index}] is {sums[index]!r}; list the sums in rising order, each once")
        self._settle(sums=sums, values=values, interpolate=flag("interpolate", self.interpolate))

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
        """A table of `function` at evenly spaced `points`, from the sum `low` to the sum `high`."""
        first, last = exact(bounded("low", low)), exact(bounded("high", high))
        if not callable(function) or last <= first:
            raise HwnnError("give a function and a rising range of sums, such as Table.of(math.sin, -4, 4)")
        gaps = whole("points", points, 2, MAX_TABLE_POINTS) - 1
        sums = tuple(float(first + (last - first) * index / gaps) for index in range(gaps + 1))

        def value(at: float) -> float:
            try:
                found = function(at)
            except (ArithmeticError, ValueError) as error:
                raise HwnnError(f"the function fails at {at!r} ({error}); give a range without it") from error
            return bounded(f"the function at {at!r}", found)

        return cls(sums, tuple(map(value, sums)), interpolate)

    def _pieces(self) -> Pieces:
        sums, values = list(map(exact, self.sums)), list(map(exact, self.values))
        if self.interpolate:
            return _through(sums, values)
        return Pieces(tuple(sums[1:]), tuple(Line(_ZERO, value) for value in values))


def _through(sums: list[Fraction], values: list[Fraction]) -> Pieces:
    """Lines that join these points, and are level beyond them."""

    def lines() -> Iterator[Line]:
        yield Line(_ZERO, values[0])
        for (start, first), (end, last) in pairwise(zip(sums, values, strict=True)):
            slope = (last - first) / (end - start) if end > start else _ZERO
            yield Line(slope, first - slope * start)
        yield Line(_ZERO, values[-1])

    return Pieces(tuple(sums), tuple(lines()))


class Step(BaseActivation, frozen=True):
    """`high` when the sum is >= 0 (> 0 if `strict`), else `low`. Bipolar is `low=-1`."""

    strict: bool = False
    high: float = 1
    low: float = 0

    def __post_init__(self) -> None:
        self._settle(
            strict=flag("strict", self.strict), high=finite("high", self.high), low=finite("low", self.low)
        )

    def check_output(self, output_format: Format) -> None:
        output_format.codes(self.high)
        output_format.codes(self.low)


class Smooth(BaseActivation, frozen=True):
    """A curve whose true value is rounded once.

    With `grid`, a power of two, the sum first moves to the middle of its cell of that width. The
    hardware then ignores the sum's lower bits, and is smaller.
    """

    grid: float | None = None

    def __post_init__(self) -> None:
        if self.grid is not None:
            if not 2.0**-32 <= finite("grid", self.grid) <= 16 or math.frexp(self.grid)[0] != 0.5:
                raise HwnnError(f"grid is {self.grid}; give a power of two up to 16, such as 0.0625")
            self._settle(grid=float(self.grid))

    def check_output(self, output_format: Format) -> None:
        if output_format.fraction_bits > MAX_SMOOTH_FRACTION_BITS:
            raise HwnnError(
                f"{output_format} is too fine for {self.kind}, whose table doubles with each bit; "
                f"use at most {MAX_SMOOTH_FRACTION_BITS} fraction bits"
            )


class Logistic(Smooth, frozen=True):
    """A curve that rises from `floor` to 1 as 1 / (1 + exp(-`rate` * sum)) does from 0 to 1."""

    slope: float = 1
    floor: ClassVar[int] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(slope=positive("slope", self.slope))

    @property
    def rate(self) -> Fraction:
        return exact(self.slope)


class Sigmoid(Logistic, frozen=True):
    """1 / (1 + exp(-`slope` * sum))."""


class SymmetricSigmoid(Logistic, frozen=True):
    """(1 - exp(-`slope` * sum)) / (1 + exp(-`slope` * sum))."""

    floor: ClassVar[int] = -1


class Tanh(Logistic, frozen=True):
    """tanh(`slope` * sum)."""

    floor: ClassVar[int] = -1

    @property
    def rate(self) -> Fraction:
        return 2 * exact(self.slope)


class Bell(Smooth, frozen=True):
    """A curve that falls from 1 towards `floor` as exp(-`rate` * a squared distance)."""

    width: float = 1
    floor: ClassVar[int] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(width=positive("width", self.width))

    @property
    def rate(self) -> Fraction:
        return exact(self.width) ** -2


class Gaussian(Bell, frozen=True):
    """exp(-sum**2 / `width`**2)."""


class Radial(Bell, frozen=True):
    """exp(-sum / `width`**2), for a sum that is already a squared distance. It is 1 for a negative sum."""


Curve = Sigmoid | SymmetricSigmoid | Tanh | Gaussian | Radial
Activation = Step | Linear | Relu | Ramp | Curve | Spline | Table
# These pass the sum on unscaled, so half an output step in the bias rounds them to the nearest.
UNSCALED = Linear(), Relu()
ACTIVATIONS: dict[str, type[Activation]] = {kind.__name__.lower(): kind for kind in get_args(Activation)}


def as_activation(activation: Activation | str) -> Activation:
    """An activation, from itself or from the name of its kind."""
    if isinstance(activation, Activation):
        return activation
    if (name := str(activation).lower()) not in ACTIVATIONS:
        raise HwnnError(f"{activation!r:.40} is not an activation; choose from {', '.join(ACTIVATIONS)}")
    kind: Any = ACTIVATIONS[name]
    if keys := [field.name for field in msgspec.structs.fields(kind) if field.required]:
        raise HwnnError(
            f"a {name} needs its {' and '.join(keys)}; give hwnn.{kind.__name__}({', '.join(keys)})"
        )
    made: Activation = kind()
    return made
