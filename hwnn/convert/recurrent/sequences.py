"""The user's data as sequences for a recurrent model, and the network's inputs that cover them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hwnn.convert.recurrent.steps import RecurrentSource
from hwnn.convert.source import Box, SourceStage
from hwnn.convert.task import find_fields
from hwnn.data import DataTable, Field, note
from hwnn.errors import HwnnError
from hwnn.spec import Column, Format
from hwnn.train.arrays import Reals
from hwnn.train.columns import LabelChoice

# Inputs cover this share of the data's range beyond each end of it.
_MARGIN = 0.05
# So many whole numbers show that a channel takes no others.
_MANY_SAMPLES = 1000
_MAX_RAW_BITS = 16
# An input of 1 is at least so many standard deviations.
_DEVIATIONS = 1.5


class InputSequences(NamedTuple):
    """`values` of (sequences, steps, channels), the channels' `names`, and `labels` with a row per answer.

    The sequences before `training` are for calibration, and the answers from `test_start` on are the test's.
    """

    values: Reals
    names: Sequence[str | None]
    labels: Sequence[Field]
    training: int
    test_start: int


def read_sequences(table: DataTable, model: RecurrentSource, label: LabelChoice) -> InputSequences:
    """Read a table that has a row per sequence, or else a row per step of one recording."""
    shape = [size for size in table.sample_shape if size > 1]
    size = model.steps * model.channels
    has_model_shape = tuple(table.sample_shape) == (model.steps, model.channels)
    # A shorter row may be one step, with a row id and a label.
    is_long_row = len(table.fields) >= size > model.channels + 2
    if len(shape) > 1 or (model.steps > 1 and (has_model_shape or is_long_row)):
        return _from_clips(table, model, label)
    fields, labels = _columns(table, model, model.channels, label)
    values = _numbers(fields)
    names = [field.name for field in fields]
    if model.pooling is None:
        return InputSequences(values[None], names, labels, 1, table.test_start or 0)
    ends = np.arange(model.steps - 1, len(table), model.steps)
    if not len(ends):
        raise HwnnError(f"its {len(table):,} row(s) do not fill a sequence of {model.steps:,}; give more")
    if model.steps > 1:
        note(f"Each {model.steps:,} rows are a sequence, which has the label of its last row.")
    values = values[: ends[-1] + 1].reshape(len(ends), model.steps, -1)
    start = min((table.test_start or 0) // model.steps, len(ends) - 1)
    return InputSequences(values, names, [each.of_rows(ends) for each in labels], start or len(ends), start)


def _from_clips(table: DataTable, model: RecurrentSource, label: LabelChoice) -> InputSequences:
    shape = table.sample_shape
    steps = shape[0] if len(shape) == 2 and model.pooling is None else model.steps
    if len(shape) > 1 and [size for size in shape if size > 1] != [
        n for n in (steps, model.channels) if n > 1
    ]:
        raise HwnnError(
            f"each sequence has the shape {list(shape)}, but the model takes {steps:,} steps of "
            f"{model.channels:,} channel(s); give them in that order"
        )
    fields, labels = _columns(table, model, steps * model.channels, label)
    values = _numbers(fields).reshape(len(table), steps, model.channels)
    answers = 1 if model.pooling else steps
    if len(labels) % answers:
        raise HwnnError("the model answers in every step; give labels for every step, or --no-label")
    if labels and answers > 1:
        columns = np.column_stack([each.numbers() for each in labels]).reshape(len(table) * steps, -1)
        labels = [Field(None, position, column) for position, column in enumerate(columns.T, 1)]
    start = table.test_start or 0
    return InputSequences(values, [None] * model.channels, labels, start or len(table), start * answers)


def _columns(
    table: DataTable, model: RecurrentSource, count: int, label: LabelChoice
) -> tuple[list[Field], list[Field]]:
    """Find `count` inputs and the labels, as for a dense model of that shape."""
    outputs = model.head.outputs
    dense = replace(model.head, stages=(SourceStage(np.zeros((count, outputs)), np.zeros(outputs)),))
    return find_fields(table, dense, label)


def _numbers(fields: Sequence[Field]) -> Reals:
    values = np.column_stack([field.numbers() for field in fields])
    for row, column in np.argwhere(np.isnan(values))[:1]:
        raise HwnnError(f"{fields[column].place(row)}: a sequence can have no missing value; fill it in")
    return values


def synthetic_sequences(inputs: Box, count: int, steps: int, rng: np.random.Generator) -> Reals:
    """Draw sequences within `inputs`, each with its own amplitude, which hold a value for 1 to all steps."""
    shape = count, steps, len(inputs.low)
    changes = rng.random(shape) < steps ** -rng.random((count, 1, 1))
    latest = np.maximum.accumulate(np.where(changes, np.arange(steps)[:, None], 0), axis=1)
    levels = np.take_along_axis(rng.uniform(-1, 1, shape), latest, axis=1)
    levels = (levels * rng.uniform(0.3, 1.5, (count, 1, 1))).clip(-1, 1)
    return np.asarray(inputs.low + (levels + 1) / 2 * inputs.width)


class InputEncoding:
    """How data becomes the network's inputs, which are `(value - offset) * scale`.

    `wires` is a value of `Wires.input_format`. Where the wires carry the data's own numbers, the offset is 0
    and the scale is a power of two, which only moves the format's binary point.
    """

    def __init__(self, values: Reals, stated: Box | None, wires: tuple[Format, ...] | str | None) -> None:
        samples = values.reshape(-1, values.shape[-1])
        low = samples.min(axis=0)
        high = samples.max(axis=0)
        margin = (high - low) * _MARGIN
        self.range = stated or Box(np.where(low < 0, low - margin, (low - margin).clip(0)), high + margin)
        self._is_whole = len(samples) >= _MANY_SAMPLES and not (samples % 1).any()
        self._raw = self._raw_formats(wires, stated or Box(low, high))
        radius = np.where(self.range.width > 0, self.range.width / 2, 1)
        # Inputs that spread about as widely as the states need weights of a like size.
        deviation = np.where(high > low, _DEVIATIONS * samples.std(axis=0), radius)
        self._integer_bits = np.log2(radius / deviation).clip(0, _MAX_RAW_BITS).astype(int)
        self.offset = np.zeros(len(low)) if self._raw else self.range.low + self.range.width / 2
        self.scale = 2.0**self._integer_bits / (2.0 ** np.ceil(np.log2(radius)) if self._raw else radius)
        if self._raw:
            ends = np.array([(fmt.min_code * fmt.step, fmt.max_code * fmt.step) for fmt in self._raw]).T
            self.range = stated or Box(*np.clip(self.range, *ends))

    def _raw_formats(self, wires: tuple[Format, ...] | str | None, needed: Box) -> tuple[Format, ...]:
        count = len(needed.low)
        if isinstance(wires, tuple):
            if len(wires) not in (1, count):
                raise HwnnError(f"--input-format lists {len(wires)} formats; give one, or one per channel")
            formats = wires * (count // len(wires))
            for fmt, low, high in zip(formats, *needed, strict=True):
                if low < (fmt.min_code - 1) * fmt.step or high > (fmt.max_code + 1) * fmt.step:
                    raise HwnnError(f"--input-format {fmt} cannot hold {low:g} to {high:g}; give a wider one")
            return formats
        largest = float(np.abs(needed).max())
        if wires == "scaled" or (wires is None and not (self._is_whole and largest < 2**_MAX_RAW_BITS)):
            return ()
        if self._is_whole:
            return (
                Format.narrowest([math.floor(needed.low.min()), math.ceil(needed.high.max()), 1]),
            ) * count
        integer_bits = math.frexp(largest)[1] + 1
        return (Format(True, integer_bits, _MAX_RAW_BITS - integer_bits),) * count

    def inputs(self, values: Reals) -> Reals:
        """Return the real inputs for `values` in the data's units."""
        return np.asarray((values - self.offset) * self.scale)

    @property
    def is_raw(self) -> bool:
        return bool(self._raw)

    def formats(self, bits: int) -> tuple[Format, ...]:
        """Return each input's format, which has so many `bits` unless it `is_raw`."""
        if not self._raw:
            return tuple(Format(True, 1 + n, bits - 1 - n) for n in self._integer_bits.tolist())
        shifts = zip(self._raw, np.log2(self.scale).astype(int).tolist(), strict=True)
        return tuple(Format(fmt.signed, fmt.integer_bits + n, fmt.fraction_bits - n) for fmt, n in shifts)

    def columns(self, names: Sequence[str | None]) -> tuple[Column, ...]:
        is_whole = self.is_raw and self._is_whole and all(fmt.step == 1 for fmt in self._raw)
        has_names = all(names) and len(set(names)) == len(names)
        units = zip(names, self.offset.tolist(), self.scale.tolist(), strict=True)
        return tuple(
            Column(name if has_names else None, offset, scale, whole=is_whole)
            for name, offset, scale in units
        )
