"""Lists of events, each with its `sample`, `t`, `x` and perhaps `y` and `p`, as a row per recording."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.data.cells import name_key
from hwnn.data.notes import note
from hwnn.data.table import CELL_BREAK, DataTable, Field
from hwnn.errors import HwnnError

_NAMES = {
    "sample": ("sample", "recording"),
    "t": ("t", "time", "timestamp", "ts"),
    "x": ("x",),
    "y": ("y",),
    "p": ("p", "polarity", "pol"),
}
_LABEL_NAMES = ("label", "target", "class")
# A float64 holds every integer below this.
_MAX_EXACT = 2**53


def _event_fields(table: DataTable) -> dict[str, Field]:
    """Those of the fields of an event that `table` has, by their standard names."""
    found = {key: next(filter(None, map(table.named, names)), None) for key, names in _NAMES.items()}
    return {key: field for key, field in found.items() if field is not None}


def holds_events(table: DataTable, *, is_expected: bool = False) -> bool:
    """Whether each row of `table` is an event. Unless that `is_expected`, t and x alone may be a signal's."""
    if table.recordings or not table.has_header:
        return False
    fields = _event_fields(table)
    if "t" not in fields or "x" not in fields:
        return False
    if is_expected:
        return True
    if "p" in fields:  # With fractions, it is a pressure or a power.
        p = fields["p"].parse().values
        return not (p > np.floor(p)).any()
    # Grouped samples of a position or an acceleration have such names too.
    x = fields["x"].parse().values
    return "sample" in fields and table.named("z") is None and not ((x < 0) | (x > np.floor(x))).any()


def with_expected_events(table: DataTable, bin: float | None) -> DataTable:
    """`table`, which must be events if the user gave a `bin`, and then has a row per recording."""
    if bin is None or table.has_events:
        return table
    if not holds_events(table, is_expected=True):
        raise HwnnError("--bin is for events, but this data is not read as events; leave it out")
    return grouped_events(table)


def grouped_events(table: DataTable, labels: Sequence[Field] = (), count: int | None = None) -> DataTable:
    """A table with a row per recording, from one with a row per event, and any `labels` of the recordings.

    Its first field is `sample`. The others are those columns that never change within a recording.
    `count` is the number of recordings, if that is known.
    """
    table = _without_empty_rows(table)
    fields = _event_fields(table)
    if "t" not in fields or "x" not in fields:
        given = f"the fields {table.listing()}" if table.has_header else "no named fields"
        raise HwnnError(f"the events have {given}; give sample, t and x, and optionally y and p")
    others = [field for field in table.fields if field not in fields.values()]
    if labels and count not in (None, len(labels[0])):
        raise HwnnError(f"give one label for each of the {count:,} recordings")
    count = len(labels[0]) if labels else count
    names, owners = _recording_of_events(fields.pop("sample", None), len(table), count)
    columns = {key: _event_column(key, field) for key, field in fields.items()}
    events = np.empty(len(table), [(key, column.dtype) for key, column in columns.items()])
    for key, column in columns.items():
        events[key] = column
    if (owners[1:] < owners[:-1]).any():
        events = events[np.argsort(owners, kind="stable")]
    ends = np.cumsum(np.bincount(owners, minlength=len(names)))
    kept = [each for field in others if (each := _per_recording(field, owners, len(names))) is not None]
    labels = labels or [field for field in kept if name_key(field.name or "") in _LABEL_NAMES][:1]
    columns_kept = [names, *(field for field in kept if field not in labels)]
    return DataTable(
        table.source,
        tuple(replace(field, position=position) for position, field in enumerate(columns_kept, 1)),
        tuple(labels),
        recordings=tuple(np.split(events, ends[:-1])),
    )


def _without_empty_rows(table: DataTable) -> DataTable:
    """A reader may have kept them to hold later rows in place, which events do not need."""
    is_filled = np.zeros(len(table), bool)
    for field in table.fields:
        if not isinstance(field.content, str) or is_filled.all():
            return table
        is_filled |= np.array(field.texts(), object) != ""
    return table.of_rows(np.flatnonzero(is_filled)) if is_filled.any() else table


def _recording_of_events(
    sample: Field | None, events: int, count: int | None
) -> tuple[Field, NDArray[np.intp]]:
    """The name of each recording, and each event's recording as an index."""
    if sample is None:
        sample = Field("sample", 1, np.zeros(events, np.uint8))
    if isinstance(sample.content, str) and sample.parse().is_text.all():
        words, owners = sample.words(())
        if owners.min() < 0 or count not in (None, len(words)):
            raise HwnnError(f"{sample} must name one recording for each event, and each label; correct it")
        return replace(sample.of_rows(np.unique(owners, return_index=True)[1]), lines=None), owners
    numbers = _whole_numbers(sample)
    names = np.unique(numbers)
    if count is None:
        # A recording with no events shows only as a gap in the numbers.
        has_gaps = names[0] == 0 and names[-1] < 2 * len(names)
        count = int(names[-1]) + 1 if has_gaps else len(names)
    if count != len(names):
        if names[-1] >= count:
            raise HwnnError(
                f"{sample} has {len(names):,} values from {names[0]} to {names[-1]}, but there are "
                f"{count:,} labels; give one label per recording, and number the recordings from 0"
            )
        note(f"{count - len(names):,} of {count:,} recordings have no events.")
        names = np.arange(count)
    return Field("sample", 1, names.astype(np.int64)), np.searchsorted(names, numbers)


def _event_column(key: str, field: Field) -> NDArray[Any]:
    if key == "t":
        return _checked_numbers(field)
    if key == "p":
        field = _as_channel(field)
    numbers = _whole_numbers(field)
    return numbers.astype(np.min_scalar_type(numbers.max()), copy=False)


def _as_channel(polarity: Field) -> Field:
    """A polarity of -1 and 1, false and true, or off and on, as 0 and 1."""
    if isinstance(polarity.content, str) and polarity.parse().is_text.all():
        indices, _ = polarity.indices_among(("false", "true", "off", "on"))
        return replace(polarity, content=indices % 2) if indices.min() >= 0 else polarity
    numbers = polarity.numbers() if isinstance(polarity.content, str) else polarity.content
    return replace(polarity, content=(numbers > 0).astype(np.uint8) if (abs(numbers) == 1).all() else numbers)


def _checked_numbers(field: Field) -> NDArray[Any]:
    """A field's numbers, which are finite and not negative. They are integers if all are whole."""
    numbers = field.numbers() if isinstance(field.content, str) else field.content
    _refuse(field, ~np.isfinite(numbers), "is not a number; fill it in, or remove the event")
    _refuse(field, numbers < 0, "is negative; count from 0")
    if numbers.dtype.kind == "f" and float(numbers.max()) < _MAX_EXACT and not (numbers % 1).any():
        return numbers.astype(np.int64)
    return numbers


def _whole_numbers(field: Field) -> NDArray[Any]:
    numbers = _checked_numbers(field)
    if numbers.dtype.kind == "f":
        _refuse(field, numbers % 1 != 0, "is not a whole number; give an index from 0")
    _refuse(field, numbers >= np.int64(_MAX_EXACT), "is too large; give an index from 0")
    return numbers


def _refuse(field: Field, is_wrong: NDArray[np.bool_], problem: str) -> None:
    if is_wrong.any():
        row = int(is_wrong.argmax())
        raise HwnnError(f"{field.place(row)}: {field.cell(row)!r:.40} {problem}")


def _per_recording(field: Field, owners: NDArray[np.intp], count: int) -> Field | None:
    """A column with a row per recording, or None if it changes within one."""
    present, firsts, ranks = np.unique(owners, return_index=True, return_inverse=True)
    values = field.words().indices
    changes = values != values[firsts][ranks]
    if name_key(field.name or "") in _LABEL_NAMES:
        _refuse(field, changes, "differs from the label of its recording's first event; give each one label")
    if changes.any():
        note(f"Left out {field}, which is no field of an event.")
        return None
    texts = np.full(count, "", object)
    texts[present] = field.of_rows(firsts).texts()
    return replace(field, content=CELL_BREAK.join(texts), lines=None)
