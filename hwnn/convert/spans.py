"""The range that each input covers, and whether it takes fractions."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from hwnn.convert.intervals import Interval
from hwnn.convert.samples import FEW_ROWS
from hwnn.convert.stages import Source
from hwnn.data import Field
from hwnn.spec import Network
from hwnn.train.scaling import Rows
from hwnn.train.spans import Span, extents

# A stated range says that any value in it may come, so it takes this many whole rows to show otherwise.
_MANY_ROWS = 1000
# New rows can pass a column's extreme value by as much as that passes the value this many ranks inside it.
_TAIL_ROWS = 8
# With a step of this many whole numbers, a fraction is rounded little further than they are.
_COARSE_STEP = 4


class FractionalSpan(Span):
    """A column that takes fractions, though its rows have none. With enough bits, those rows stay exact."""

    def top_code(self, bits: int) -> int:
        most = 2**bits - 1
        length = int(self.length)
        if length > most:
            return int(most)
        fraction_bits = (most // length).bit_length() - 1
        return int(length << fraction_bits)


def input_spans(
    source: Source,
    fields: Sequence[Field],
    rows: Rows,
    ordinary: Rows,
    stated: Interval | None,
    pixels: Span | None,
) -> list[Span]:
    """Each column's `stated` range, or else all of its `rows` and a margin that the `ordinary` ones set.

    `pixels` is the span that the columns share, if they are an image. Cutting off outliers, as training does,
    would change the model's answers.
    """
    if pixels and not stated:
        return [pixels] * len(fields)
    ends, has_no_fraction = extents(fields, rows)
    varies = np.ptp(ends, axis=1) > 0
    whole = has_no_fraction.copy()
    keeps_levels = source.whole or (source.quantises_inputs and len(rows) >= FEW_ROWS)
    if not (pixels or keeps_levels):
        whole &= [_is_discrete(field, rows, has_range=bool(stated)) for field in fields]
    # A constant shows nothing, so it goes by the other columns.
    whole &= varies | (varies.any() and whole[varies].all())
    if stated:
        ends = np.column_stack(stated)
    has_whole_ends = ~(ends % 1).any(axis=1) & (np.ptp(ends, axis=1) < 2**24)
    whole &= has_whole_ends
    has_no_fraction &= has_whole_ends
    spans = list(map(_span, ends[:, 0].tolist(), ends[:, 1].tolist(), whole, has_no_fraction))
    if not stated:
        spans = [_widened(span, field, ordinary) for span, field in zip(spans, fields, strict=True)]
    # A quantised first layer keeps its weights only if all inputs have the same step.
    if source.quantised and not source.stages[0].elementwise:
        low = min(each.low for each in spans)
        high = max(each.high for each in spans)
        return [_span(low, high, whole.all(), has_no_fraction.all())] * len(spans)
    return spans


def refusing_fractions(network: Network, source: Source, spans: Sequence[Span]) -> Network:
    """The network, with `whole` set for each column in which a fraction would lose more than was checked."""
    columns = []
    for column, span, stored in zip(network.data_columns, spans, network.input_formats, strict=True):
        if source.quantises_inputs:
            # Only an input that takes the quantiser's ties rounds all else as it does.
            matters = source.whole or column.ties == "up"
        else:
            matters = stored.step < _COARSE_STEP * abs(column.scale)
        columns.append(msgspec.structs.replace(column, whole=span.whole and matters))
    return msgspec.structs.replace(network, columns=tuple(columns))


def _is_discrete(field: Field, rows: Rows, *, has_range: bool) -> bool:
    """Whether whole `rows` show that a column is a flag or a count, and were not just picked as round."""
    values = np.unique(field.numbers()[rows]).tolist()
    if len(values) == 2 and (values[1] - values[0] == 1 or values == [-1, 1]):
        return len(rows) >= FEW_ROWS or not has_range  # A truth table has few rows.
    return len(rows) >= max(2 * len(values), _MANY_ROWS if has_range else FEW_ROWS) or len(values) == 1


def _span(low: float, high: float, is_whole: bool | np.bool_, has_no_fraction: bool | np.bool_) -> Span:
    kind = FractionalSpan if has_no_fraction and not is_whole else Span
    return kind(low, high, bool(is_whole))


def _widened(span: Span, field: Field, rows: Rows) -> Span:
    """A span with room for new rows to pass the extremes. It is wide for a long tail, or for few rows.

    A column with no negative value gets none, and one of whole numbers gets no further bit.
    """
    values = np.sort(field.numbers()[rows])
    inner = min(_TAIL_ROWS, len(values) // 2)
    low = min(span.low, 2 * values[0] - values[inner])
    high = max(span.high, 2 * values[-1] - values[-1 - inner])
    if span.low >= 0:
        low = max(low, 0)
    if span.whole:
        top_code = 2 ** int(span.high - span.low).bit_length() - 1
        low = max(low, span.low - (top_code - (span.high - span.low)) // 2)
        high = min(high, low + top_code)
    return replace(span, low=float(low), high=float(high))
