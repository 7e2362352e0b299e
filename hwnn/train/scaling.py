"""Feature scaling: from the data's own units to float inputs, and to unsigned inputs of any width.

Each column gets min-max scaling, over a range that leaves out its far outliers and leaves room for drift.
"""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from hwnn.data import Field
from hwnn.errors import HwnnError
from hwnn.limits import MAX_TRAINING_INPUTS, MAX_TRAINING_VALUES
from hwnn.spec import Column, Format
from hwnn.train.arrays import Floats, Mask, Reals, Rows, one_hot
from hwnn.train.dependence import lag_correlation

# This many columns count as pixels if this share of them span the whole range of all.
_MIN_PIXELS = 16
_MIN_FULL_RANGE_SHARE = 0.4
# Beyond this, float32 cannot hold every whole number.
_MAX_WHOLE_RANGE = 2**24
# A column with this share of its values at one end of its range has a hard limit there.
_LIMIT_SHARE = 0.05
# A column drifts if it has this autocorrelation, and has overshot its past by this share of its range.
_SLOW_CORRELATION = 0.8
_MIN_OVERSHOOT = 0.2
# It then gets room for this multiple of the overshoot.
_DRIFT_FACTOR = 1.5
# A blend moves up to this share of the way from one row to another.
_BLEND_SHARE = 0.3


@dataclass(frozen=True)
class InputRange:
    """The range of a column's values that its input covers. The default is that of a single bit.

    Attributes
    ----------
    low, high : float
        The ends of the range, in the data's units.
    whole : bool
        Whether the column holds only whole numbers.
    integer_bits : int
        The number of integer bits in the input's format.
    """

    low: float = 0
    high: float = 1
    whole: bool = True
    integer_bits: int = 1

    @property
    def length(self) -> float:
        """The length of the range in the data's units, or 1 if the column is constant."""
        return max(self.high - self.low, 1e-100) if self.high > self.low else 1

    @property
    def reach(self) -> float:
        """The float input for a value of `high`. For `low` it is 0."""
        return min(self.length, 2**self.integer_bits) if self.whole else 2**self.integer_bits

    def top_code(self, bits: int) -> int:
        """Return the code of `high`. Whole numbers that fit keep one code each, and may need fewer bits."""
        return int(min(self.length, 2**bits - 1) if self.whole else 2**bits - 1)

    def format(self, bits: int) -> Format:
        """Return the input's format, which has at most `bits` bits."""
        return Format(False, self.integer_bits, self.top_code(bits).bit_length() - self.integer_bits)


class Scaling:
    """The scaling of each column, fitted to the training rows, and all rows as float inputs.

    A column of categories gives one input per category (one-hot encoding). A missing number is replaced by
    the median of its column.

    Parameters
    ----------
    columns, fields : sequence of Column, sequence of Field
        What each column is, and its cells.
    training : ndarray
        The rows to fit the scaling to.
    spans : sequence of InputRange, optional
        One range per column, in place of those that would be fitted.
    classes : ndarray, optional
        The class of each training row. A range then keeps apart classes that would otherwise be clamped
        together as outliers.
    in_time_order : bool
        Whether `training` is a log in order of time. A column that drifts then gets room for later rows.

    Attributes
    ----------
    inputs : ndarray
        The float inputs, with one row per row of the table.
    spans : list of InputRange
        The range of each input.
    extrapolates : bool
        Whether some column was given room to drift.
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
        count = sum(column.inputs for column in columns)
        rows = len(fields[0])
        if count > MAX_TRAINING_INPUTS or count * rows > MAX_TRAINING_VALUES:
            raise HwnnError(
                f"{rows:,} rows of {count:,} inputs are too many to train on; "
                f"keep to {MAX_TRAINING_INPUTS:,} inputs and {MAX_TRAINING_VALUES:,} values"
            )
        self._columns = list(columns)
        self._one_format = False
        self.spans: list[InputRange] = []
        self.extrapolates = False
        pairs = list(zip(columns, fields, strict=True))
        numeric = [field for column, field in pairs if not column.ignore and not column.categories]
        shared = None if spans else shared_span(numeric, training)
        inputs = np.empty((count, rows), np.float32)
        for index, (column, field) in enumerate(pairs):
            first = len(self.spans)
            if column.categories:
                chosen, _ = field.indices_among(column.categories)
                inputs[first : first + column.inputs] = one_hot(chosen, column.inputs).T
                self.spans += [InputRange()] * column.inputs
            elif not column.ignore:
                numbers = field.numbers()
                known = _known_numbers(numbers, training)
                span = spans[index] if spans else shared
                if span is None:
                    drift = _expected_drift(known) if in_time_order else 0
                    span = _fit_range(known, _known_classes(classes, numbers[training]), drift)
                    self.extrapolates |= drift > 0
                median = float(np.partition(known, len(known) // 2)[len(known) // 2])
                self._columns[index] = replace(column, missing=median)
                numbers[np.isnan(numbers)] = median
                # Outliers are clamped for the float network too. Where there were none, it may extrapolate.
                lowest = 0 if known.min() < span.low else -1
                highest = 1 if known.max() > span.high else 2
                inputs[first] = ((numbers - span.low) / span.length).clip(lowest, highest) * span.reach
                self.spans.append(span)
        self.inputs: Floats = np.ascontiguousarray(inputs.T)

    def in_one_format(self) -> "Scaling":
        """Return a scaling whose inputs all have the same format, which suits shared multipliers."""
        spans = self.spans
        if len({span.integer_bits for span in spans}) > 1:  # A category's input is always 0 or 1.
            spans = [dataclasses.replace(span, integer_bits=1) for span in spans]
        other = self._with_spans(spans)
        other._one_format = True
        return other

    def by_range(self) -> "Scaling":
        """Return a scaling in which each input runs from 0 to 1, so that all count alike in a distance.

        Beside inputs that are only ever 0 or 1, the others run to 2, and so spread as widely as those.
        """
        binary = {span for span in self.spans if span.whole and span.length == 1}
        integer_bits = int(any(span.low < span.high for span in binary))
        # One code per whole number stretches columns unequally, unless they share a range.
        alike = len(set(self.spans)) == 1
        spans = [
            span if span in binary else InputRange(span.low, span.high, span.whole and alike, integer_bits)
            for span in self.spans
        ]
        return self._with_spans(spans)

    def _with_spans(self, spans: list[InputRange]) -> "Scaling":
        pairs = zip(spans, self.spans, strict=True)
        ratios = np.array([new.reach / old.reach for new, old in pairs], np.float32)
        other = copy.copy(self)
        other.spans = spans
        other.inputs = self.inputs if (ratios == 1).all() else self.inputs * ratios
        return other

    def of_layer(self, span: InputRange, outputs: Floats) -> "Scaling":
        """Return a scaling whose inputs are a hidden layer's `outputs`, for the next layer to learn from."""
        other = copy.copy(self)
        other.spans = [span] * outputs.shape[1]
        other.inputs = outputs
        other._columns = [Column()] * outputs.shape[1]
        return other

    def formats(self, bits: int) -> list[Format]:
        """Return each input's format, of at most `bits` bits."""
        formats = [span.format(bits) for span in self.spans]
        if self._one_format:
            return [max(formats, key=lambda stored: stored.width)] * len(formats)
        return formats

    def columns(self, bits: int) -> tuple[Column, ...]:
        """Return the columns that turn raw data into inputs of `formats(bits)`."""

        def offset_and_scale(index: int) -> tuple[float, float]:
            span = self.spans[index]
            scale = span.top_code(bits) * span.format(bits).step / span.length
            is_exact = span.top_code(bits) == span.length
            return span.low, scale if is_exact else float(f"{scale:.7g}")

        return self.columns_with(offset_and_scale)

    def columns_with(self, offset_and_scale: Callable[[int], tuple[float, float]]) -> tuple[Column, ...]:
        """Return the columns, with each numeric one scaled by `offset_and_scale(the index of its input)`."""
        columns = []
        index = 0
        for column in self._columns:
            if column.inputs and not column.categories:
                offset, scale = offset_and_scale(index)
                column = replace(column, offset=offset, scale=scale)
            columns.append(column)
            index += column.inputs
        return tuple(columns)

    def units(self) -> Reals:
        """Return two rows, in the data's units: the value of each float input's 0, and the size of its 1."""
        return np.array([(span.low, span.length / span.reach) for span in self.spans]).T

    def gains(self, bits: int) -> Floats:
        """Return the ratio of each fixed-point input to the float input for the same data."""
        gains = [span.top_code(bits) * span.format(bits).step / span.reach for span in self.spans]
        return np.array(gains, np.float32)

    def blends(self, inputs: Floats, count: int, rng: np.random.Generator, *, dither: bool = False) -> Floats:
        """Return `count` synthetic rows, each a little way from one of `inputs` towards another (mixup).

        If the scaling `extrapolates`, most move away from the other instead. Whole numbers stay whole. With
        `dither` they are rounded at random, so that patterns of bits get some flipped.
        """
        near, far = inputs[rng.integers(len(inputs), size=(2, count))]
        shares = rng.random((count, 1), np.float32)
        if self.extrapolates:
            shares = 1 - 3 * shares
        blends: Floats = near + (far - near) * shares * _BLEND_SHARE
        if self.extrapolates:
            blends.clip(0, [span.reach for span in self.spans], out=blends)
        for index, span in enumerate(self.spans):
            if span.whole:
                step = span.reach / span.length
                noise = rng.uniform(-0.5, 0.5, count) if dither else 0
                blends[:, index] = np.rint(blends[:, index] / step + noise) * step
        return blends

    def codes(self, inputs: Floats, bits: int) -> Floats:
        """Return float `inputs` as codes of `formats(bits)`."""
        steps, max_codes = np.array(
            [(stored.step, stored.max_code) for stored in self.formats(bits)], np.float32
        ).T
        codes: Floats = inputs * (self.gains(bits) / steps)
        codes += 0.5
        return np.floor(codes, out=codes).clip(0, max_codes, out=codes)

    def rounded(self, inputs: Floats, bits: int) -> Floats:
        """Return float `inputs` as the real values of inputs in `formats(bits)`."""
        values = self.codes(inputs, bits)
        values *= np.array([stored.step for stored in self.formats(bits)], np.float32)
        return values


def look_like_pixels(spans: Sequence[InputRange]) -> bool:
    """Whether there are many inputs and all have the same range, as pixels do."""
    return len(spans) >= _MIN_PIXELS and len(set(spans)) == 1


def extents(fields: Sequence[Field], training: Rows) -> tuple[Reals, Mask]:
    """Return each column's lowest and highest training value, and whether all its values there are whole."""
    ends = np.empty((len(fields), 2))
    whole = np.empty(len(fields), bool)
    for index, field in enumerate(fields):
        known = _known_numbers(field.numbers(), training)
        ends[index] = known.min(), known.max()
        whole[index] = (np.floor(known) == known).all()
    return ends, whole


def shared_span(fields: Sequence[Field], training: Rows) -> InputRange | None:
    """Return one range for all columns if many have the same ends, as pixels do, and otherwise None.

    With ranges of their own, the nearly constant corners of an image would be magnified.
    """
    if len(fields) < _MIN_PIXELS:
        return None
    ends, are_whole = extents(fields, training)
    low = float(ends.min())
    high = float(ends.max())
    if low == high or (ends == (low, high)).all(axis=1).mean() < _MIN_FULL_RANGE_SHARE:
        return None
    whole = bool(are_whole.all()) and high - low < _MAX_WHOLE_RANGE
    is_binary = whole and high - low == 1
    integer_bits = 1 if len(fields) < 256 or is_binary else 0
    return InputRange(low, high, whole, integer_bits)


def upper_fence(ordered: Reals, tail: float, distance: float) -> float:
    """Return the value above which the sorted values `ordered` are outliers, by Tukey's rule.

    It lies `distance` times the range between the quantiles `tail` and 1 - `tail` above that range. It is
    infinite if that range is empty, or if there are under ten values.
    """
    skipped = int(np.ceil(tail * len(ordered))) % len(ordered)
    bottom = ordered[skipped]
    top = ordered[-1 - skipped]
    return float(top + distance * (top - bottom)) if top > bottom and len(ordered) >= 10 else np.inf


def _known_numbers(numbers: Reals, training: Rows) -> Reals:
    """Return the training values that are not missing, or a single 0 if all are."""
    known = numbers[training]
    known = known[~np.isnan(known)]
    return known if len(known) else np.zeros(1)


def _known_classes(classes: Rows | None, numbers: Reals) -> Rows | None:
    known = ~np.isnan(numbers)
    return classes[known] if classes is not None and known.any() else None


def _fit_range(known: Reals, classes: Rows | None, drift: float) -> InputRange:
    """Return a column's range without its far outliers, which would leave too few codes for other values.

    The range grows by `drift`, but not past a value at which the column often stops, nor from above to
    below zero.
    """
    ordered = np.sort(known)
    low = -_upper_end(-ordered[::-1])
    high = _upper_end(ordered)
    if classes is not None:
        low = -_end_beyond_classes(-known, classes, -low)
        high = _end_beyond_classes(known, classes, high)
    if drift and np.mean(known <= low) < _LIMIT_SHARE:
        low = max(low - drift, 0) if low >= 0 else low - drift
    if drift and np.mean(known >= high) < _LIMIT_SHARE:
        high += drift
    whole = high - low < _MAX_WHOLE_RANGE and not (ordered % 1).any()
    if whole:
        low = float(np.floor(low))
        high = float(np.ceil(high))
    # Adding 0.0 turns -0.0 into 0.0.
    low += 0.0
    high += 0.0
    if low == high or (whole and high - low == 1):
        return InputRange(low, high)
    # Inputs get a standard deviation near 1, so that one format suits all the weights of the first layer.
    deviation = ((ordered.clip(low, high) - low) / (high - low)).std()
    integer_bits = int(np.clip(np.floor(-np.log2(deviation) - 0.3), 2, 4))
    return InputRange(low, high, whole, integer_bits)


def _upper_end(ordered: Reals) -> float:
    """Return the top of the range for the sorted values `ordered`, without their far outliers."""
    fence = min(upper_fence(ordered, 0.02, 3), upper_fence(ordered, 0.25, 20))
    inside = ordered[ordered <= fence]
    # A little room above the rest lets the network still tell that a value was far out.
    return float(min(ordered[-1], inside[-1] + (inside[-1] - np.median(inside)) / 4))


def _end_beyond_classes(known: Reals, classes: Rows, end: float) -> float:
    """If several classes lie mostly above the upper `end`, move it to the median of the farthest."""
    counts = np.bincount(classes)
    counts_above = np.bincount(classes, known > end)
    beyond = np.flatnonzero((2 * counts_above > counts) & (counts > 1))
    if len(beyond) < 2:
        return end
    return max(float(np.median(known[classes == index])) for index in beyond)


def _expected_drift(known: Reals) -> float:
    """Return how far a log's next rows may go beyond the range of these values, which are in time order.

    That is estimated from how far each quarter of them went beyond those before it, forwards and backwards.
    """
    if len(known) < 16:
        return 0
    is_slow = lag_correlation(known) > _SLOW_CORRELATION
    peaks = np.array([(quarter.max(), -quarter.min()) for quarter in np.array_split(known, 4)])
    # Rows of several subjects in turn jump about, but may still grow.
    grows = (np.diff(peaks, axis=0) > 0).all(axis=0).any()
    if not (is_slow or grows):
        return 0
    forwards = np.diff(np.maximum.accumulate(peaks), axis=0).max()
    backwards = np.diff(np.maximum.accumulate(peaks[::-1]), axis=0).max()
    overshoot = float(max(forwards, backwards))
    return _DRIFT_FACTOR * overshoot if overshoot > _MIN_OVERSHOOT * np.ptp(known) else 0
