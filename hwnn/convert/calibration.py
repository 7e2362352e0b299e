"""Calibration data: the rows on which an import chooses its formats, and the range of each input.

The rows are the user's, supplemented by synthetic ones within the same range. Unlike training, an import
never clips outliers, because that would change the model's answers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from hwnn.convert.source import Box, SourceModel, affordable_rows
from hwnn.convert.task import OutputTask, find_threshold
from hwnn.data import DataTable, Field, note
from hwnn.errors import HwnnError
from hwnn.spec import Column, Label, Network
from hwnn.train.arrays import Mask, Reals, Rows
from hwnn.train.columns import standardisation
from hwnn.train.dataset import Dataset
from hwnn.train.scaling import InputRange, Scaling, extents, shared_span, upper_fence

CALIBRATION_ROWS = 5000
PROBE_ROWS = 5000
# Fewer rows than this say little about a column.
FEW_ROWS = 30
# A stated range says that any value in it may come, so it takes this many integer rows to show otherwise.
_MANY_ROWS = 1000
_VALUES_PER_BLOCK = 2**22
# The multiplications that a convolutional model may take on a table of synthetic rows.
_SYNTHETIC_PRODUCTS = 2**33
# An interpolated row lies up to this share of the way from one row to another.
_INTERPOLATION = 0.3
# New rows can pass a column's extreme value by as much as that passes the value this many ranks inside it.
_TAIL_ROWS = 8
# Once an input's step is this many integers, a fraction is rounded little further than an integer is.
_COARSE_STEP = 4
# Pairs of (tail, distance). An outlier lies beyond the values between two tails, by that many times
# their range.
_FENCES = (0.02, 20), (0.2, 100)
# If more than this share of the rows would be outliers, they are typical of the data.
_MAX_OUTLIER_SHARE = 0.25
# A value is rare if all but this share of its column is one constant, as in a fault flag.
_RARE_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class Samples:
    """The user's table, and a source of synthetic rows like it. All rows are in the data's own units.

    Attributes
    ----------
    dataset : Dataset
        Its truth is the labels, or else the source model's answers.
    rows : array of int
        The indices of the table's usable rows, which have no missing input.
    answers : array
        The source model's answer to each of `rows`.
    inliers : array of bool
        Which of `rows` have no outlier and no rare value.
    synthetic : bool
        Whether the table itself is synthetic, because the user gave only a range.
    has_stated_range : bool
        Whether the user gave a range.
    """

    dataset: Dataset
    rows: Rows
    answers: Reals
    inliers: Mask
    synthetic: bool
    has_stated_range: bool

    @property
    def input_range(self) -> Box:
        """The values that the network's inputs cover."""
        spans = self.dataset.scaling.spans
        return Box(np.array([span.low for span in spans]), np.array([span.high for span in spans]))

    @property
    def _is_integer(self) -> list[bool]:
        return [span.whole for span in self.dataset.scaling.spans]

    def values_out_of_range(self) -> int:
        """Count the table's values that lie beyond a stated range."""
        if self.synthetic or not self.has_stated_range:
            return 0
        count = 0
        for field, low, high in zip(self.dataset.fields, *self.input_range, strict=True):
            values = field.numbers()[self.rows]
            count += int(((values < low) | (values > high)).sum())
        return count

    def calibration(self, rng: np.random.Generator) -> Reals:
        """Draw the rows on which weights and biases compensate for rounding errors."""
        rows = matrix(self.dataset.fields, rng.permutation(self.rows[self.inliers])[:CALIBRATION_ROWS])
        if self.dataset.classes or self.synthetic:
            return rows
        # Values must hold over the whole range, so rounding cannot rely on how the columns correlate.
        return np.vstack([rows, self.uniform(len(rows) // 4, rng)])

    def uniform(self, count: int, rng: np.random.Generator) -> Reals:
        """Draw rows uniformly from the input range."""
        low, high = self.input_range
        return self.nearest_valid(rng.uniform(low, high, (count, len(low))))

    def extreme(self, count: int, rng: np.random.Generator) -> Reals:
        """Draw rows that favour the ends of the input range. Half are at its corners."""
        inputs = self.input_range
        corners = np.where(rng.random((count // 2, len(inputs.low))) < 0.5, inputs.low, inputs.high)
        return self.nearest_valid(np.vstack([_synthetic_rows(inputs, count - len(corners), rng), corners]))

    def interpolated(self, starts: Rows, rng: np.random.Generator) -> Reals:
        """Move each of the table's rows in `starts` a little way towards a random inlier, as mixup does."""
        near = matrix(self.dataset.fields, starts)
        far = matrix(self.dataset.fields, rng.choice(self.rows[self.inliers], len(starts)))
        rows = near + (far - near) * rng.uniform(0, _INTERPOLATION, (len(starts), 1))
        # Integers are rounded stochastically, so that patterns of bits get some flipped.
        return self.nearest_valid(rows + np.where(self._is_integer, rng.uniform(-0.5, 0.5, rows.shape), 0))

    def nearest_valid(self, rows: Reals) -> Reals:
        """Clip `rows` to the input range, and round them in the columns that take only integers."""
        return np.clip(np.where(self._is_integer, np.rint(rows), rows), *self.input_range)

    def fields(self, rows: Reals) -> list[Field]:
        """Return a matrix of `rows` as the table's input columns."""
        columns = zip(self.dataset.fields, np.ascontiguousarray(rows.T), strict=True)
        return [replace(field, content=values) for field, values in columns]

    def table_fields(self, rows: Rows) -> list[Field]:
        """Return the input columns of some of the table's rows, in the table's own number types."""
        if len(rows) == len(self.dataset.truth):
            return list(self.dataset.fields)
        return [replace(field, content=np.take(field.content, rows)) for field in self.dataset.fields]


def matrix(fields: Sequence[Field], rows: Rows) -> Reals:
    """Return some `rows` of numeric `fields`, as an array of shape (rows, fields)."""
    return np.array([np.take(field.content, rows) for field in fields], float).T


def in_blocks(function: Callable[[Reals], NDArray[Any]], fields: Sequence[Field], rows: Rows) -> NDArray[Any]:
    """Compute `function(matrix(fields, rows))` a block of rows at a time, to bound the memory used."""
    count = min(len(rows) * len(fields) // _VALUES_PER_BLOCK + 1, len(rows))
    return np.concatenate([function(matrix(fields, block)) for block in np.array_split(rows, count)])


def synthetic_table(
    source: SourceModel, stated: Box, scale: Reals, offset: Reals, rng: np.random.Generator
) -> Reals:
    """Draw the rows that stand in for the data when the user gives only a range."""
    most = CALIBRATION_ROWS + 2 * PROBE_ROWS
    rows = _synthetic_rows(stated, affordable_rows(source.stages, _SYNTHETIC_PRODUCTS, most // 15, most), rng)
    if source.integer_inputs:
        return np.asarray(np.rint((rows - offset) * scale) / scale + offset).clip(*stated)
    return rows


def _synthetic_rows(inputs: Box, count: int, rng: np.random.Generator) -> Reals:
    """Draw both ends of a range, and then rows that are uniform or skewed towards either end."""
    positions = rng.random((count, len(inputs.low))) ** rng.choice([1, 1, 4, 1 / 4], (count, 1))
    positions[0] = 0
    positions[1] = 1
    return np.asarray(inputs.low + positions * inputs.width)


def prepare_samples(
    task: OutputTask,
    table: DataTable,
    fields: Sequence[Field],
    labels: Sequence[Field],
    stated: Box | None,
    *,
    synthetic: bool,
    channels: int | None,
) -> tuple[OutputTask, Samples, list[str]]:
    """Run the source model on a table, whose inputs are `fields`.

    Returns the task with its decision threshold set, the samples, and any warnings. The inputs cover the
    `stated` range, or else every row. If the inputs are samples of so many `channels`, each has one range.
    """
    source = task.source
    rows = _complete_rows(fields)
    labelled = _labelled_rows(rows, labels)
    is_training = labelled < (table.test_start or len(table))
    training = labelled[is_training]
    test = labelled[~is_training]
    if not len(training):
        raise HwnnError("every training row has a missing value; fill them in")
    names = [field.name for field in [*fields, *labels]]
    if not all(names) or len(set(names)) < len(names):
        names = [*(source.input_names or [None] * len(fields)), *[None] * len(labels)]
    inputs = list(map(_as_numbers, fields, names))

    pixels = shared_span(inputs, rows)
    inliers = np.ones(len(rows), bool)
    warnings = []
    if not synthetic and not pixels and not channels:
        outliers, rare = _unusual_values(inputs, rows)
        for unusual in outliers.any(axis=0), rare.any(axis=0):
            if (~inliers | unusual).mean() <= _MAX_OUTLIER_SHARE:
                inliers &= ~unusual
        if outliers[:, ~inliers].any():
            warnings.append(_outlier_warning(outliers, fields, rows))
    is_long_signal = channels is not None and len(rows) * len(inputs) // channels >= _MANY_ROWS
    spans = _input_spans(source, inputs, rows, rows[inliers], stated, pixels, is_long_signal=is_long_signal)
    if channels:
        spans = _channel_spans(spans, channels, has_one_format=source.input_shape is not None)

    truth = task.truth(labels) if labels else None
    if task.classes and source.outputs == 1:
        sample = training[:: len(training) // CALIBRATION_ROWS + 1]
        scores = source.run((matrix(inputs, sample) - task.offset) * task.scale)
        threshold = find_threshold(source, task.classes, scores, None if truth is None else truth[sample])
        task = replace(task, threshold=threshold)
    answers = in_blocks(task.answers, inputs, rows)
    if truth is None:
        truth = np.zeros((len(table), answers.shape[1]))
        truth[rows] = answers

    outputs = []
    keeps_positions = not table.labels and len(table.fields) == len(names)
    for index, values in enumerate(truth[training].T):
        offset, scale = (0, 1) if task.classes else standardisation(values)
        field = labels[index] if len(labels) == truth.shape[1] else None
        position = field.position if field and keeps_positions and field is not table.fields[-1] else None
        outputs.append(Label(names[len(fields) + index] if field else None, offset, scale, position))
    scaling = Scaling([Column(field.name) for field in inputs], inputs, training, spans)
    dataset = Dataset(tuple(outputs), task.classes, truth, training, test, fields=inputs, scaling=scaling)
    return task, Samples(dataset, rows, answers, inliers, synthetic, stated is not None), warnings


def _as_numbers(field: Field, name: str | None) -> Field:
    content = field.numbers() if isinstance(field.content, str) else field.content
    return Field(name, field.position, content)


def _can_have_gaps(field: Field) -> bool:
    return isinstance(field.content, str) or field.content.dtype.kind == "f"


def _complete_rows(fields: Sequence[Field]) -> Rows:
    """Return the rows that have every input. The source model has no answer to the others."""
    missing = np.zeros(len(fields[0]), bool)
    for field in filter(_can_have_gaps, fields):
        missing |= np.isnan(field.numbers())
    if missing.all():
        raise HwnnError("every row has a missing value; fill them in")
    if missing.any():
        row = int(missing.argmax())
        field = next(field for field in fields if np.isnan(field.numbers()[row]))
        note(f"Left out {missing.sum():,} row(s) with a missing input, the first at {field.place(row)}.")
    return np.flatnonzero(~missing)


def _labelled_rows(rows: Rows, labels: Sequence[Field]) -> Rows:
    known = np.ones(len(rows), bool)
    for field in filter(_can_have_gaps, labels):
        known &= field.words().indices[rows] >= 0
    if not known.all():
        note(f"{(~known).sum():,} row(s) have no label, and count only for the agreement.")
    return rows[known]


def _unusual_values(fields: Sequence[Field], rows: Rows) -> tuple[Mask, Mask]:
    """Find outliers, such as a sensor's 9999, and rare values. Each mask has the shape (fields, rows)."""
    outliers = np.zeros((len(fields), len(rows)), bool)
    rare = np.zeros_like(outliers)
    for column, field in enumerate(fields):
        values = field.numbers()[rows]
        ordered = np.sort(values)
        low = -min(upper_fence(-ordered[::-1], *fence) for fence in _FENCES)
        high = min(upper_fence(ordered, *fence) for fence in _FENCES)
        outliers[column] = (values < low) | (values > high)
        is_not_median = values != ordered[len(ordered) // 2]
        rare[column] = is_not_median & (is_not_median.mean() <= _RARE_SHARE)
    return outliers, rare


def _outlier_warning(outliers: Mask, fields: Sequence[Field], rows: Rows) -> str:
    index, column = np.argwhere(outliers.T)[0]
    row = rows[index]
    return (
        f"{outliers.any(axis=0).sum():,} row(s) have a value far beyond the others, the first being "
        f"{fields[column].cell(row)} at {fields[column].place(row)}. They count like any other, and can "
        "make the formats wider; if such values are not real, remove those rows."
    )


class FractionalRange(InputRange):
    """A column that takes fractions, though its rows have none. With enough bits, those rows stay exact."""

    def top_code(self, bits: int) -> int:
        max_code = 2**bits - 1
        length = int(self.length)
        if length > max_code:
            return int(max_code)
        fraction_bits = (max_code // length).bit_length() - 1
        return int(length << fraction_bits)


def _input_spans(
    source: SourceModel,
    fields: Sequence[Field],
    rows: Rows,
    inliers: Rows,
    stated: Box | None,
    pixels: InputRange | None,
    *,
    is_long_signal: bool,
) -> list[InputRange]:
    """Return each column's `stated` range, or else that of its `rows` with a margin that the `inliers` set.

    `pixels` is the range that the columns share, if they are an image. A long signal has so many samples per
    channel that it takes only integers if all of those are.
    """
    if pixels and not stated:
        return [pixels] * len(fields)
    ends, has_no_fraction = extents(fields, rows)
    varies = np.ptp(ends, axis=1) > 0
    is_integer = has_no_fraction.copy()
    keeps_levels = source.integer_inputs or (source.quantises_inputs and len(rows) >= FEW_ROWS)
    if not (pixels or keeps_levels or is_long_signal):
        is_integer &= [_is_discrete(field, rows, has_stated_range=bool(stated)) for field in fields]
    # A constant column shows nothing, so it follows the other columns.
    others_are_integer = varies.any() and is_integer[varies].all()
    is_integer &= varies | others_are_integer
    if stated:
        ends = np.column_stack(stated)
    has_integer_ends = ~(ends % 1).any(axis=1) & (np.ptp(ends, axis=1) < 2**24)
    is_integer &= has_integer_ends
    has_no_fraction &= has_integer_ends
    spans = list(map(_span, ends[:, 0].tolist(), ends[:, 1].tolist(), is_integer, has_no_fraction))
    if not stated:
        spans = [_widened(span, field, inliers) for span, field in zip(spans, fields, strict=True)]
    # A quantised first layer keeps its weights only if all inputs have the same step.
    if source.quantised and not source.stages[0].elementwise:
        low = min(span.low for span in spans)
        high = max(span.high for span in spans)
        return [_span(low, high, is_integer.all(), has_no_fraction.all())] * len(spans)
    return spans


def _channel_spans(spans: Sequence[InputRange], channels: int, *, has_one_format: bool) -> list[InputRange]:
    """Give all inputs of a channel the range that covers them. A feature map has one format for all."""
    covering = []
    for channel in range(channels):
        own = spans[channel::channels]
        low = min(span.low for span in own)
        high = max(span.high for span in own)
        is_integer = all(span.whole for span in own)
        covering.append(own[0] if len(set(own)) == 1 else InputRange(low, high, is_integer))
    if has_one_format and len(set(covering)) > 1:
        # Whole numbers get only the bits that they need, so their ranges must be of one length.
        is_integer = all(span.whole for span in covering)
        length = max(span.length for span in covering)
        covering = [
            InputRange(span.low, span.low + length if is_integer else span.high, is_integer)
            for span in covering
        ]
    return covering * (len(spans) // channels)


def _is_discrete(field: Field, rows: Rows, *, has_stated_range: bool) -> bool:
    """Whether integer `rows` show that a column is a flag or a count, and were not just picked as round."""
    values = np.unique(field.numbers()[rows]).tolist()
    is_flag = len(values) == 2 and (values[1] - values[0] == 1 or values == [-1, 1])
    if is_flag:
        return len(rows) >= FEW_ROWS or not has_stated_range  # A truth table has few rows.
    enough_rows = max(2 * len(values), _MANY_ROWS if has_stated_range else FEW_ROWS)
    return len(rows) >= enough_rows or len(values) == 1


def _span(
    low: float, high: float, is_integer: bool | np.bool_, has_no_fraction: bool | np.bool_
) -> InputRange:
    kind = FractionalRange if has_no_fraction and not is_integer else InputRange
    return kind(low, high, bool(is_integer))


def _widened(span: InputRange, field: Field, rows: Rows) -> InputRange:
    """Add room for new rows to pass the extremes. The margin is wide for a long tail, or for few rows.

    A column with no negative value gets none, and a column of integers gets no further bit.
    """
    values = np.sort(field.numbers()[rows])
    inner = min(_TAIL_ROWS, len(values) // 2)
    low = min(span.low, 2 * values[0] - values[inner])
    high = max(span.high, 2 * values[-1] - values[-1 - inner])
    if span.low >= 0:
        low = max(low, 0)
    if span.whole:
        top_code = 2 ** int(span.high - span.low).bit_length() - 1
        spare_codes = top_code - (span.high - span.low)
        low = max(low, span.low - spare_codes // 2)
        high = min(high, low + top_code)
    return replace(span, low=float(low), high=float(high))


def mark_integer_columns(network: Network, source: SourceModel, spans: Sequence[InputRange]) -> Network:
    """Set `whole` for each column in which a fraction would cause more error than the import checked."""
    columns = []
    for column, span, input_format in zip(network.data_columns, spans, network.input_formats, strict=True):
        if source.quantises_inputs:
            # Only an input that copies the quantiser's rule for ties rounds every fraction as it does.
            fractions_matter = source.integer_inputs or column.ties == "up"
        else:
            fractions_matter = input_format.step < _COARSE_STEP * abs(column.scale)
        columns.append(msgspec.structs.replace(column, whole=span.whole and fractions_matter))
    return msgspec.structs.replace(network, columns=tuple(columns))
