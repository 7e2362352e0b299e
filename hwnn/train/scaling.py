"""From the data's units to inputs of a chosen number of bits."""

import copy
import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from hwnn.data import Field
from hwnn.errors import HwnnError
from hwnn.spec import Column, Format
from hwnn.train.spans import Span, expected_drift, known_numbers, own_span, shared_span

Floats = NDArray[np.float32]
Rows = NDArray[np.intp]

MAX_INPUTS = 16_384
MAX_VALUES = 2**28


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
        spans: Sequence[Span] = (),
        classes: Rows | None = None,
        *,
        in_time_order: bool = False,
    ) -> None:
        count, rows = sum(column.inputs for column in columns), len(fields[0])
        if count > MAX_INPUTS or count * rows > MAX_VALUES:
            raise HwnnError(
                f"{rows:,} rows of {count:,} inputs are too many to train on; "
                f"keep to {MAX_INPUTS:,} inputs and {MAX_VALUES:,} values"
            )
        self._columns, self._one_format = list(columns), False
        self.spans: list[Span] = []
        self.extrapolates = False
        numeric = [at for at, column in enumerate(columns) if not column.ignore and not column.categories]
        shared = None if spans else shared_span([fields[at] for at in numeric], training)
        inputs = np.empty((count, rows), np.float32)
        for at, (column, field) in enumerate(zip(columns, fields, strict=True)):
            if column.categories:
                chosen, _ = field.places_among(column.categories)
                inputs[len(self.spans) :][: column.inputs] = chosen == np.arange(column.inputs)[:, None]
                self.spans += [Span()] * column.inputs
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
        others = (Span(span.low, span.high, span.whole and alike, bits) for span in self.spans)
        return self._with_spans(
            [a if a in two_valued else b for a, b in zip(self.spans, others, strict=True)]
        )

    def _with_spans(self, spans: list[Span]) -> "Scaling":
        other = copy.copy(self)
        ratios = np.array(
            [new.reach / old.reach for new, old in zip(spans, self.spans, strict=True)], np.float32
        )
        other.spans, other.inputs = spans, self.inputs if (ratios == 1).all() else self.inputs * ratios
        return other

    def of_layer(self, span: Span, outputs: Floats) -> "Scaling":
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
