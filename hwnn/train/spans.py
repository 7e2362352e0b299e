"""The stretch of a column's values that its input covers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hwnn.data import Field
from hwnn.spec import Format

_LEAST_PIXELS = 16
# A column with this share of its values at one end of its range has a limit there.
_LIMIT_SHARE = 0.05
# A column drifts if it is so correlated with the row before, and has overshot by this share of its range.
# It gets room for this multiple of that.
_SLOW, _LEAST_OVERSHOOT, _DRIFT_FACTOR = 0.8, 0.2, 1.5


@dataclass(frozen=True)
class Span:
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


def share_a_span(spans: Sequence[Span]) -> bool:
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


def shared_span(fields: Sequence[Field], training: NDArray[np.intp]) -> Span | None:
    """One span for all, if many columns have the same ends, as pixels do. Corners are then not magnified."""
    if len(fields) < _LEAST_PIXELS:
        return None
    ends, wholes = extents(fields, training)
    low, high = float(ends.min()), float(ends.max())
    if low == high or (ends == (low, high)).all(axis=1).mean() < 0.4:
        return None
    whole = bool(wholes.all()) and high - low < 2**24
    return Span(low, high, whole, int(len(fields) < 256 or (whole and high - low == 1)))


def own_span(known: NDArray[np.float64], classes: NDArray[np.intp] | None = None, drift: float = 0) -> Span:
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
        return Span(low + 0.0, high + 0.0)
    # Inputs spread by about 1, so that one format suits all the weights of the first layer.
    spread = ((ordered.clip(low, high) - low) / (high - low)).std()
    return Span(low + 0.0, high + 0.0, whole, int(np.clip(np.floor(-np.log2(spread) - 0.3), 2, 4)))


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
