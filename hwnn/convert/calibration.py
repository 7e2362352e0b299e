"""The user's table as rows for a model: its columns, its labels, and the rows that can be used.

The rows that an import is calibrated and checked on: the user's, and more made up within their range.

The range that each input covers, and whether it takes fractions.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from hwnn.convert.source import Box, Reals, SourceModel
from hwnn.convert.task import OutputTask, find_cut
from hwnn.data import Field, Table
from hwnn.data.notes import note
from hwnn.errors import HwnnError
from hwnn.model.encoding import match_fields
from hwnn.spec import Column, Label, Network
from hwnn.train.columns import LabelChoice, find_labels, standardisation
from hwnn.train.dataset import Dataset
from hwnn.train.partial_networks import BIT, stand_in
from hwnn.train.scaling import InputRange, Rows, Scaling, extents, shared_span, upper_fence

CALIBRATION_ROWS = 5000
PROBE_ROWS = 5000
FEW_ROWS = 30
_VALUES_AT_ONCE = 2**22
# An interpolated row lies up to this share of the way from one row to another.
_INTERPOLATION = 0.3


def matrix(fields: Sequence[Field], rows: Rows) -> Reals:
    return np.array([np.take(field.content, rows) for field in fields], float).T


def in_blocks(function: Callable[[Reals], NDArray[Any]], fields: Sequence[Field], rows: Rows) -> NDArray[Any]:
    blocks = np.array_split(rows, min(len(rows) * len(fields) // _VALUES_AT_ONCE + 1, len(rows)))
    return np.concatenate([function(matrix(fields, block)) for block in blocks])


def made_up_rows(inputs: Box, count: int, rng: np.random.Generator) -> Reals:
    """Rows within a range: both ends, then some spread evenly, and some that crowd to either end."""
    shares = rng.random((count, len(inputs.low))) ** rng.choice([1, 1, 4, 1 / 4], (count, 1))
    shares[0] = 0
    shares[1] = 1
    return np.asarray(inputs.low + shares * inputs.width)


@dataclass(frozen=True, eq=False)
class Samples:
    """The table's usable `rows`, and the source model's `answers` to them.

    Those that are `ordinary` have no stray value. The table is `made_up` if the user gave only a range, and
    `has_range` if they stated one. The `dataset`'s truth is the labels, or else the source's answers.
    """

    dataset: Dataset
    rows: Rows
    answers: Reals
    ordinary: NDArray[np.bool_]
    made_up: bool
    has_range: bool

    @property
    def input_range(self) -> Box:
        """The values that the network's inputs cover, in the data's units."""
        spans = self.dataset.scaling.spans
        return Box(np.array([each.low for each in spans]), np.array([each.high for each in spans]))

    def values_out_of_range(self) -> int:
        """How many of the table's values lie beyond a stated range."""
        if self.made_up or not self.has_range:
            return 0
        columns = zip(self.dataset.fields, *self.input_range, strict=True)
        count = 0
        for field, low, high in columns:
            values = field.numbers()[self.rows]
            count += int(((values < low) | (values > high)).sum())
        return count

    def calibration(self, rng: np.random.Generator) -> Reals:
        """The rows whose rounding errors the weights and biases make up for."""
        rows = matrix(self.dataset.fields, rng.permutation(self.rows[self.ordinary])[:CALIBRATION_ROWS])
        if self.dataset.classes or self.made_up:
            return rows
        # Values must hold over the whole range, so rounding cannot rely on how the columns correlate.
        return np.vstack([rows, self.uniform(len(rows) // 4, rng)])

    def uniform(self, count: int, rng: np.random.Generator) -> Reals:
        low, high = self.input_range
        return self.valid(rng.uniform(low, high, (count, len(low))))

    def extreme(self, count: int, rng: np.random.Generator) -> Reals:
        """Rows that crowd to the ends of the range, of which half are at its corners."""
        inputs = self.input_range
        corners = np.where(rng.random((count // 2, len(inputs.low))) < 0.5, inputs.low, inputs.high)
        return self.valid(np.vstack([made_up_rows(inputs, count - len(corners), rng), corners]))

    def interpolated(self, starts: Rows, rng: np.random.Generator) -> Reals:
        """For each of the table's rows in `starts`, one a little way towards another, ordinary row."""
        near = matrix(self.dataset.fields, starts)
        far = matrix(self.dataset.fields, rng.choice(self.rows[self.ordinary], len(starts)))
        rows = near + (far - near) * rng.uniform(0, _INTERPOLATION, (len(starts), 1))
        # Whole numbers are rounded at random, so that patterns of bits get some flipped.
        return self.valid(rows + np.where(self._whole, rng.uniform(-0.5, 0.5, rows.shape), 0))

    def valid(self, rows: Reals) -> Reals:
        """The nearest rows within the range, with whole numbers in the columns that have only those."""
        return np.clip(np.where(self._whole, np.rint(rows), rows), *self.input_range)

    @property
    def _whole(self) -> list[bool]:
        return [span.whole for span in self.dataset.scaling.spans]

    def fields(self, rows: Reals) -> list[Field]:
        columns = np.ascontiguousarray(rows.T)
        return [
            replace(field, content=each) for field, each in zip(self.dataset.fields, columns, strict=True)
        ]

    def table_fields(self, rows: Rows) -> list[Field]:
        """Some of the table's rows, in its own number types."""
        if len(rows) == len(self.dataset.truth):
            return list(self.dataset.fields)
        return [replace(field, content=np.take(field.content, rows)) for field in self.dataset.fields]


# A stated range says that any value in it may come, so it takes this many whole rows to show otherwise.
_MANY_ROWS = 1000
# New rows can pass a column's extreme value by as much as that passes the value this many ranks inside it.
_TAIL_ROWS = 8
# With a step of this many whole numbers, a fraction is rounded little further than they are.
_COARSE_STEP = 4


class FractionalRange(InputRange):
    """A column that takes fractions, though its rows have none. With enough bits, those rows stay exact."""

    def top_code(self, bits: int) -> int:
        most = 2**bits - 1
        length = int(self.length)
        if length > most:
            return int(most)
        fraction_bits = (most // length).bit_length() - 1
        return int(length << fraction_bits)


def input_spans(
    source: SourceModel,
    fields: Sequence[Field],
    rows: Rows,
    ordinary: Rows,
    stated: Box | None,
    pixels: InputRange | None,
) -> list[InputRange]:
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


def refusing_fractions(network: Network, source: SourceModel, spans: Sequence[InputRange]) -> Network:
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


def _span(low: float, high: float, is_whole: bool | np.bool_, has_no_fraction: bool | np.bool_) -> InputRange:
    kind = FractionalRange if has_no_fraction and not is_whole else InputRange
    return kind(low, high, bool(is_whole))


def _widened(span: InputRange, field: Field, rows: Rows) -> InputRange:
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


Mask = NDArray[np.bool_]

# A stray value lies beyond the values between two tails, by this many times their range: (tail, distance).
_FENCES = (0.02, 20), (0.2, 100)
# If more rows than this are not ordinary, the data is like that.
_UNUSUAL_SHARE = 0.25
_RARE_SHARE = 0.05


def find_fields(
    table: Table, inputs: int, outputs: int, names: Sequence[str] | None, label: LabelChoice
) -> tuple[list[Field], list[Field]]:
    """The columns that the model takes, in its order, and the labels if there are any."""
    labels = list(table.labels if label is None else find_labels(table, label))
    has_one_spare = sum(not each.is_named_id for each in table.fields) == inputs + 1
    if label is None and not labels and not names and table.has_header and has_one_spare:
        with suppress(HwnnError):  # Then the label is found by its position, below.
            labels = list(find_labels(table, None))
    rest = Table(table.source, tuple(each for each in table.fields if each not in labels), tuple(labels))
    model = stand_in([BIT] * inputs, tuple(map(Column, names)) if names else None, outputs)
    try:
        fields, labels = match_fields(model, rest, None)
    except HwnnError:
        if names and table.has_header:
            raise
        raise HwnnError(
            f"it has {len(table.fields):,} column(s), but the model takes {inputs:,}; "
            "give just those, in the model's order, with or without a label"
        ) from None
    others = [each for each in rest.fields if each not in fields and not each.is_named_id]
    if label is None and not labels and len(others) in (1, outputs):
        labels = others
    for field in fields:
        if isinstance(field.content, str) and field.parse()[1].mean() > 0.5:
            raise HwnnError(
                f"{field} is text, which the model cannot take; give --label {field.position} if it is "
                "the label, or write the numbers that the model was trained on"
            )
    if label is None and labels and not table.labels:
        note(f"The labels are taken from {', '.join(map(str, labels)):.100}.")
    return fields, [] if label is False else labels


def prepare(
    task: OutputTask,
    table: Table,
    fields: Sequence[Field],
    labels: Sequence[Field],
    stated: Box | None,
    *,
    made_up: bool,
) -> tuple[OutputTask, Samples, list[str]]:
    """The data as samples, and any warnings. The inputs cover the `stated` range, or else every row."""
    source = task.source
    rows = _complete_rows(fields)
    labelled = _labelled_rows(rows, labels)
    training, tested = np.split(labelled, [np.searchsorted(labelled, table.test_start or len(table))])
    if not len(training):
        raise HwnnError("every training row has a missing value; fill them in")
    names = [field.name for field in [*fields, *labels]]
    if not all(names) or len(set(names)) < len(names):
        names = [*(source.names or [None] * len(fields)), *[None] * len(labels)]
    inputs = list(map(_as_numbers, fields, names))

    pixels = shared_span(inputs, rows)
    ordinary = np.ones(len(rows), bool)
    warnings = []
    if not made_up and not pixels:
        strays, rare = _unusual_values(inputs, rows)
        for unusual in strays, rare:
            if (~ordinary | unusual.any(axis=0)).mean() <= _UNUSUAL_SHARE:
                ordinary &= ~unusual.any(axis=0)
        if strays[:, ~ordinary].any():
            warnings.append(_stray_warning(strays, fields, rows))
    spans = input_spans(source, inputs, rows, rows[ordinary], stated, pixels)

    truth = task.truth(labels) if labels else None
    if task.classes and source.outputs == 1:
        some = training[:: len(training) // CALIBRATION_ROWS + 1]
        scores = source.run((matrix(inputs, some) - task.offset) * task.scale)
        cut = find_cut(source, task.classes, scores, None if truth is None else truth[some])
        task = replace(task, cut=cut)
    answers = in_blocks(task.answers, inputs, rows)
    if truth is None:
        truth = np.zeros((len(table), answers.shape[1]))
        truth[rows] = answers

    described, has_places = [], not table.labels and len(table.fields) == len(names)
    for place, values in enumerate(truth[training].T):
        offset, scale = (0, 1) if task.classes else standardisation(values)
        field = labels[place] if len(labels) == truth.shape[1] else None
        position = field.position if field and has_places and field is not table.fields[-1] else None
        described.append(Label(names[len(fields) + place] if field else None, offset, scale, position))
    scaling = Scaling([Column(field.name) for field in inputs], inputs, training, spans)
    dataset = Dataset(inputs, scaling, tuple(described), task.classes, truth, training, tested)
    return task, Samples(dataset, rows, answers, ordinary, made_up, stated is not None), warnings


def _as_numbers(field: Field, name: str | None) -> Field:
    content = field.numbers() if isinstance(field.content, str) else field.content
    return Field(name, field.position, content)


def _unusual_values(fields: Sequence[Field], rows: Rows) -> tuple[Mask, Mask]:
    """Two masks, with a row for each field: stray values, such as a sensor's 9999, and rare ones.

    A value is rare if nearly all the others in its column are one constant, as in a fault flag.
    """
    strays = np.zeros((len(fields), len(rows)), bool)
    rare = np.zeros_like(strays)
    for column, field in enumerate(fields):
        values = field.numbers()[rows]
        ordered = np.sort(values)
        low = -min(upper_fence(-ordered[::-1], *fence) for fence in _FENCES)
        high = min(upper_fence(ordered, *fence) for fence in _FENCES)
        strays[column] = (values < low) | (values > high)
        differs = values != ordered[len(ordered) // 2]
        rare[column] = differs & (differs.mean() <= _RARE_SHARE)
    return strays, rare


def _stray_warning(strays: Mask, fields: Sequence[Field], rows: Rows) -> str:
    position, column = np.argwhere(strays.T)[0]
    row = rows[position]
    return (
        f"{strays.any(axis=0).sum():,} row(s) have a value far beyond the others, the first being "
        f"{fields[column].cell(row)} at {fields[column].place(row)}. They count like any other, and can "
        "make the formats wider; if such values are not real, remove those rows."
    )


def _complete_rows(fields: Sequence[Field]) -> Rows:
    """The rows with every input. The source model has no answer to the others."""
    complete = np.ones(len(fields[0]), bool)
    for field in filter(_can_have_gaps, fields):
        complete &= ~np.isnan(field.numbers())
    if not complete.any():
        raise HwnnError("every row has a missing value; fill them in")
    if not complete.all():
        note(f"Left out {(~complete).sum():,} row(s) with a missing input, {_first(~complete, fields)}.")
    return np.flatnonzero(complete)


def _labelled_rows(rows: Rows, labels: Sequence[Field]) -> Rows:
    known = np.ones(len(rows), bool)
    for field in filter(_can_have_gaps, labels):
        known &= field.words()[1][rows] >= 0
    if not known.all():
        note(f"{(~known).sum():,} row(s) have no label, and count only for the agreement.")
    return rows[known]


def _can_have_gaps(field: Field) -> bool:
    return isinstance(field.content, str) or field.content.dtype.kind == "f"


def _first(incomplete: Mask, fields: Sequence[Field]) -> str:
    row = int(incomplete.argmax())
    field = next(each for each in fields if np.isnan(each.numbers()[row]))
    return f"the first at {field.place(row)}"
