"""From the data's units to inputs of a chosen number of bits.

The stretch of a column's values that its input covers.
"""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from hwnn.data import Field
from hwnn.errors import HwnnError
from hwnn.limits import MAX_TRAINING_INPUTS, MAX_TRAINING_VALUES
from hwnn.spec import Column, Format

_LEAST_PIXELS = 16
# A column with this share of its values at one end of its range has a limit there.
_LIMIT_SHARE = 0.05
# A column drifts if it is so correlated with the row before, and has overshot by this share of its range.
# It gets room for this multiple of that.
_SLOW, _LEAST_OVERSHOOT, _DRIFT_FACTOR = 0.8, 0.2, 1.5


@dataclass(frozen=True)
class InputRange:
    """The stretch of a column that an input covers, and the input's integer bits.

    The float network sees it as 0 to `reach`. `whole` columns hold only whole numbers.
    """

    low: float = 0
    high: float = 1
    whole: bool = True
    integer_bits: int = 1

    @property
    def length(self) -> float:
        return max(self.high - self.low, 1e-100) if self.high > self.low else 1

    @property
    def reach(self) -> float:
        return min(self.length, 2**self.integer_bits) if self.whole else 2**self.integer_bits

    def top_code(self, bits: int) -> int:
        """The code of `high`. Whole numbers that fit keep one code each, and may then need fewer bits."""
        return int(min(self.length, 2**bits - 1) if self.whole else 2**bits - 1)

    def format(self, bits: int) -> Format:
        return Format(False, self.integer_bits, self.top_code(bits).bit_length() - self.integer_bits)


def share_a_span(spans: Sequence[InputRange]) -> bool:
    return len(spans) >= _LEAST_PIXELS and len(set(spans)) == 1


def known_numbers(numbers: NDArray[np.float64], training: NDArray[np.intp]) -> NDArray[np.float64]:
    known = numbers[training]
    known = known[~np.isnan(known)]
    return known if len(known) else np.zeros(1)


def extents(
    fields: Sequence[Field], training: NDArray[np.intp]
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Each column's lowest and highest value, and whether it has only whole numbers."""
    ends, whole = np.empty((len(fields), 2)), np.empty(len(fields), bool)
    for place, field in enumerate(fields):
        known = known_numbers(field.numbers(), training)
        ends[place], whole[place] = (known.min(), known.max()), (np.floor(known) == known).all()
    return ends, whole


def shared_span(fields: Sequence[Field], training: NDArray[np.intp]) -> InputRange | None:
    """One span for all, if many columns have the same ends, as pixels do. Corners are then not magnified."""
    if len(fields) < _LEAST_PIXELS:
        return None
    ends, wholes = extents(fields, training)
    low, high = float(ends.min()), float(ends.max())
    if low == high or (ends == (low, high)).all(axis=1).mean() < 0.4:
        return None
    whole = bool(wholes.all()) and high - low < 2**24
    return InputRange(low, high, whole, int(len(fields) < 256 or (whole and high - low == 1)))


def own_span(
    known: NDArray[np.float64], classes: NDArray[np.intp] | None = None, drift: float = 0
) -> InputRange:
    """The column's range without its far outliers, which would leave too few codes for the other values.

    It reaches further by `drift`, but not past a value at which the column often stops, such as zero.
    """
    ordered = np.sort(known)
    low, high = -_upper_end(-ordered[::-1]), _upper_end(ordered)
    if classes is not None:
        low, high = -_past_classes(-known, classes, -low), _past_classes(known, classes, high)
    if drift and np.mean(known <= low) < _LIMIT_SHARE:
        low = max(low - drift, 0) if low >= 0 else low - drift
    if drift and np.mean(known >= high) < _LIMIT_SHARE:
        high += drift
    whole = high - low < 2**24 and not (ordered % 1).any()
    if whole:
        low, high = float(np.floor(low)), float(np.ceil(high))
    if low == high or (whole and high - low == 1):
        return InputRange(low + 0.0, high + 0.0)
    # Inputs spread by about 1, so that one format suits all the weights of the first layer.
    spread = ((ordered.clip(low, high) - low) / (high - low)).std()
    return InputRange(low + 0.0, high + 0.0, whole, int(np.clip(np.floor(-np.log2(spread) - 0.3), 2, 4)))


def expected_drift(known: NDArray[np.float64]) -> float:
    """How far a log's next rows may go beyond the range of these values, which are in order of time.

    That is judged by how far each quarter of them went beyond those before it, forwards and backwards.
    """
    if len(known) < 16:
        return 0
    offsets = known - known.mean()
    is_slow = offsets[1:] @ offsets[:-1] > _SLOW * (offsets @ offsets)
    tops = np.array([(quarter.max(), -quarter.min()) for quarter in np.array_split(known, 4)])
    # Rows of several subjects in turn jump about, but may still grow.
    grows = (np.diff(tops, axis=0) > 0).all(axis=0).any()
    if not (is_slow or grows):
        return 0
    overshoots = [np.diff(np.maximum.accumulate(each), axis=0).max() for each in (tops, tops[::-1])]
    worst = float(max(overshoots))
    return _DRIFT_FACTOR * worst if worst > _LEAST_OVERSHOOT * np.ptp(known) else 0


def _past_classes(known: NDArray[np.float64], classes: NDArray[np.intp], end: float) -> float:
    """An upper `end`. If several classes lie mostly beyond it, it moves to the median of the farthest."""
    counts = np.bincount(classes)
    beyond = np.flatnonzero((2 * np.bincount(classes, known > end) > counts) & (counts > 1))
    if len(beyond) < 2:
        return end
    return max(float(np.median(known[classes == each])) for each in beyond)


def upper_fence(ordered: NDArray[np.float64], tail: float, distance: float) -> float:
    """Where outliers begin: past the values between the two `tail`s, by `distance` times their range."""
    skipped = int(np.ceil(tail * len(ordered))) % len(ordered)
    bottom, top = ordered[skipped], ordered[-1 - skipped]
    return float(top + distance * (top - bottom)) if top > bottom and len(ordered) >= 10 else np.inf


def _upper_end(ordered: NDArray[np.float64]) -> float:
    fence = min(upper_fence(ordered, 0.02, 3), upper_fence(ordered, 0.25, 20))
    inside = ordered[ordered <= fence]
    # A little room above the rest lets the network still tell that a value was far out.
    return float(min(ordered[-1], inside[-1] + (inside[-1] - np.median(inside)) / 4))


Floats = NDArray[np.float32]
Rows = NDArray[np.intp]


class Scaling:
    """The scaling of each column, fitted to the `training` rows, and all rows as float `inputs`.

    `spans`, one a column, take the place of those that would be fitted. With the training rows' `classes`,
    a span keeps apart classes that would otherwise be clamped together as outliers. If the `training` rows
    are a log `in_time_order`, a column that drifts gets room for later rows, and `extrapolates` is true.
    """

    def __init__(
        self,
        columns: Sequence[Column],
        fields: Sequence[Field],
        training: Rows,
        spans: Sequence[InputRange] = (),
        classes: Rows | None = None,
        *,
        in_time_order: bool = False,
    ) -> None:
        count, rows = sum(column.inputs for column in columns), len(fields[0])
        if count > MAX_TRAINING_INPUTS or count * rows > MAX_TRAINING_VALUES:
            raise HwnnError(
                f"{rows:,} rows of {count:,} inputs are too many to train on; "
                f"keep to {MAX_TRAINING_INPUTS:,} inputs and {MAX_TRAINING_VALUES:,} values"
            )
        self._columns, self._one_format = list(columns), False
        self.spans: list[InputRange] = []
        self.extrapolates = False
        numeric = [at for at, column in enumerate(columns) if not column.ignore and not column.categories]
        shared = None if spans else shared_span([fields[at] for at in numeric], training)
        inputs = np.empty((count, rows), np.float32)
        for at, (column, field) in enumerate(zip(columns, fields, strict=True)):
            if column.categories:
                chosen, _ = field.places_among(column.categories)
                inputs[len(self.spans) :][: column.inputs] = chosen == np.arange(column.inputs)[:, None]
                self.spans += [InputRange()] * column.inputs
            elif not column.ignore:
                numbers = field.numbers()
                known = known_numbers(numbers, training)
                span = spans[at] if spans else shared
                if span is None:
                    drift = expected_drift(known) if in_time_order else 0
                    span = own_span(known, _of_known(classes, numbers[training]), drift)
                    self.extrapolates |= drift > 0
                middle = float(np.partition(known, len(known) // 2)[len(known) // 2])
                self._columns[at] = replace(column, missing=middle)
                numbers[np.isnan(numbers)] = middle
                # Outliers are cut off for the float network too. Where there were none, it may extrapolate.
                limits = 0 if known.min() < span.low else -1, 1 if known.max() > span.high else 2
                inputs[len(self.spans)] = ((numbers - span.low) / span.length).clip(*limits) * span.reach
                self.spans.append(span)
        self.inputs: Floats = np.ascontiguousarray(inputs.T)

    def in_one_format(self) -> "Scaling":
        """A scaling whose inputs all have the same format, which suits shared multipliers."""
        spans = self.spans
        if len({span.integer_bits for span in spans}) > 1:  # A category's input is always 0 or 1.
            spans = [dataclasses.replace(span, integer_bits=1) for span in spans]
        other = self._with_spans(spans)
        other._one_format = True
        return other

    def by_range(self) -> "Scaling":
        """A scaling in which each input runs from 0 to 1, so that all count alike in a distance.

        Beside inputs that are only ever 0 or 1, the others run to 2, and so spread as widely as those.
        """
        two_valued = {span for span in self.spans if span.whole and span.length == 1}
        bits = int(any(span.low < span.high for span in two_valued))
        # A code for each whole number stretches columns unequally, unless they share a span.
        alike = len(set(self.spans)) == 1
        others = (InputRange(span.low, span.high, span.whole and alike, bits) for span in self.spans)
        return self._with_spans(
            [a if a in two_valued else b for a, b in zip(self.spans, others, strict=True)]
        )

    def _with_spans(self, spans: list[InputRange]) -> "Scaling":
        other = copy.copy(self)
        ratios = np.array(
            [new.reach / old.reach for new, old in zip(spans, self.spans, strict=True)], np.float32
        )
        other.spans, other.inputs = spans, self.inputs if (ratios == 1).all() else self.inputs * ratios
        return other

    def of_layer(self, span: InputRange, outputs: Floats) -> "Scaling":
        """A scaling whose inputs are a hidden layer's `outputs`, for the next layer to learn from."""
        other = copy.copy(self)
        other.spans, other.inputs = [span] * outputs.shape[1], outputs
        other._columns = [Column()] * outputs.shape[1]
        return other

    def formats(self, bits: int) -> list[Format]:
        formats = [span.format(bits) for span in self.spans]
        return [max(formats, key=lambda each: each.width)] * len(formats) if self._one_format else formats

    def columns(self, bits: int) -> tuple[Column, ...]:
        """The columns that make inputs of `formats(bits)`."""

        def scaled(place: int) -> tuple[float, float]:
            span = self.spans[place]
            scale = span.top_code(bits) * span.format(bits).step / span.length
            return span.low, scale if span.top_code(bits) == span.length else float(f"{scale:.7g}")

        return self.columns_with(scaled)

    def columns_with(self, scaled: Callable[[int], tuple[float, float]]) -> tuple[Column, ...]:
        """The columns. `scaled` gives a number's offset and scale, from its place among the inputs."""
        columns, place = [], 0
        for column in self._columns:
            if column.inputs and not column.categories:
                offset, scale = scaled(place)
                column = replace(column, offset=offset, scale=scale)
            columns.append(column)
            place += column.inputs
        return tuple(columns)

    def units(self) -> NDArray[np.float64]:
        """Two rows, in the data's units: the value of each float input's 0, and the size of its 1."""
        return np.array([(span.low, span.length / span.reach) for span in self.spans]).T

    def gains(self, bits: int) -> Floats:
        """How many times as large each fixed-point input is as the float network's."""
        gains = [span.top_code(bits) * span.format(bits).step / span.reach for span in self.spans]
        return np.array(gains, np.float32)

    def blends(self, inputs: Floats, count: int, rng: np.random.Generator, *, dither: bool = False) -> Floats:
        """Made-up rows, each a little way from one of `inputs` towards another, or away if it `extrapolates`.

        With `dither`, whole numbers are rounded at random, so that patterns of bits get some flipped.
        """
        near, far = inputs[rng.integers(len(inputs), size=(2, count))]
        shares = rng.random((count, 1), np.float32)
        blends: Floats = near + (far - near) * (1 - 3 * shares if self.extrapolates else shares) * 0.3
        if self.extrapolates:
            blends.clip(0, [span.reach for span in self.spans], out=blends)
        for place, span in enumerate(self.spans):
            if span.whole:
                step = span.reach / span.length
                noise = rng.uniform(-0.5, 0.5, count) if dither else 0
                blends[:, place] = np.rint(blends[:, place] / step + noise) * step
        return blends

    def codes(self, inputs: Floats, bits: int) -> Floats:
        """Float `inputs` as codes of `formats(bits)`."""
        steps, tops = np.array([(each.step, each.max_code) for each in self.formats(bits)], np.float32).T
        codes: Floats = inputs * (self.gains(bits) / steps)
        codes += 0.5
        return np.floor(codes, out=codes).clip(0, tops, out=codes)

    def rounded(self, inputs: Floats, bits: int) -> Floats:
        """Float `inputs` as the real values of inputs in `formats(bits)`."""
        values = self.codes(inputs, bits)
        values *= np.array([each.step for each in self.formats(bits)], np.float32)
        return values


def _of_known(classes: Rows | None, numbers: NDArray[np.float64]) -> Rows | None:
    known = ~np.isnan(numbers)
    return classes[known] if classes is not None and known.any() else None
