"""The stretch of a column's values that its input covers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hwnn.data import Field
from hwnn.spec import Format

_LEAST_PIXELS = 16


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


def own_span(known: NDArray[np.float64], classes: NDArray[np.intp] | None = None) -> Span:
    """The column's range without its far outliers, which would leave too few codes for the other values."""
    ordered = np.sort(known)
    low, high = -_upper_end(-ordered[::-1]), _upper_end(ordered)
    if classes is not None:
        low, high = -_past_classes(-known, classes, -low), _past_classes(known, classes, high)
    whole = high - low < 2**24 and not (ordered % 1).any()
    if whole:
        low, high = float(np.floor(low)), float(np.ceil(high))
    if low == high or (whole and high - low == 1):
        return Span(low + 0.0, high + 0.0)
    # Inputs spread by about 1, so that one format suits all the weights of the first layer.
    spread = ((ordered.clip(low, high) - low) / (high - low)).std()
    return Span(low + 0.0, high + 0.0, whole, int(np.clip(np.floor(-np.log2(spread) - 0.3), 2, 4)))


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
