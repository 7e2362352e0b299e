"""Lists of events, each with its `sample`, `t`, `x` and perhaps `y` and `p`, as a row per recording."""

import re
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
    "sample": ("sample", "recording", "sample_id", "recording_id"),
    "t": ("t", "time", "timestamp", "ts"),
    "x": ("x",),
    "y": ("y",),
    "p": ("p", "polarity", "pol"),
}
_LABEL_NAMES = ("label", "target", "class")
# The name keys of other columns that may tell recordings apart.
_RECORDING_NAME = re.compile(
    r"(sample|rec|recording|trial|file|clip|session|seq|sequence|example|subject|user)s?"
    r"(id|idx|index|no|nr|num|number|name)?s?|id"
)
HEADER_REMEDY = "name the columns of events in a header or a structured array, such as x, y, p, t"
# A float64 holds every integer below this.
_MAX_EXACT = 2**53


def _event_fields(table: DataTable) -> dict[str, Field]:
    """Those of the fields of an event that `table` has, by their standard names."""
    found = {key: next(filter(None, map(table.named, names)), None) for key, names in _NAMES.items()}
    return {key: field for key, field in found.items() if field is not None}


def describes_events(name: str) -> bool:
    """Whether an array of this `name` is a field of events, their label, or may tell recordings apart."""
    known = [*_LABEL_NAMES, *(each for names in _NAMES.values() for each in names)]
    return name in known or bool(_RECORDING_NAME.fullmatch(name_key(name)))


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
        raise HwnnError(
            f"--bin is for events, but this data is not read as events; leave it out, or {HEADER_REMEDY}"
        )
    return grouped_events(table)


def grouped_events(table: DataTable, labels: Sequence[Field] = (), count: int | None = None) -> DataTable:
    """A table with a row per recording, from one with a row per event, and any `labels` of the recordings.

    Its first field names the recordings. The others are those columns that never change within one.
    `count` is the number of recordings, if that is known. Those of a file of lines are in the order of their
    first events, whose lines they have. Those of arrays are in the order of their numbers, as `labels` are.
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
    sample = fields.pop("sample", None)
    names, owners = _recording_of_events(sample, fields["t"], count)
    for field in others:
        _check_not_merged(field, sample, owners)
    columns = {key: _event_column(key, field) for key, field in fields.items()}
    events = np.empty(len(table), [(key, column.dtype) for key, column in columns.items()])
    for key, column in columns.items():
        events[key] = column
    if (owners[1:] < owners[:-1]).any():
        events = events[np.argsort(owners, kind="stable")]
    ends = np.cumsum(np.bincount(owners, minlength=len(names)))
    kept = [each for field in others if (each := _per_recording(field, owners, names)) is not None]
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
    sample: Field | None, times: Field, count: int | None
) -> tuple[Field, NDArray[np.intp]]:
    """The name of each recording, and each event's recording as an index."""
    if sample is None:
        sample = Field("sample", 1, np.zeros(len(times), np.uint8), times.lines)
    if isinstance(sample.content, str) and sample.parse().is_text.all():
        words, owners = sample.words(())
        if owners.min() < 0 or count not in (None, len(words)):
            raise HwnnError(f"{sample} must name one recording for each event, and each label; correct it")
        named = sample.of_rows(np.unique(owners, return_index=True)[1])
        return replace(named, lines=None) if sample.lines is None else named, owners
    numbers = _whole_numbers(sample)
    names, firsts = np.unique(numbers, return_index=True)
    if count is None and sample.lines is not None:
        places = firsts.argsort().argsort()
        named = replace(sample, content=numbers).of_rows(np.sort(firsts))
        return named, places[np.searchsorted(names, numbers)]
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
    return Field(sample.name, 1, names.astype(np.int64)), np.searchsorted(names, numbers)


def _check_not_merged(field: Field, sample: Field | None, owners: NDArray[np.intp]) -> None:
    """Refuse a column that plainly divides the events into more recordings than their `owners` do."""
    key = name_key(field.name or "")
    is_named = bool(_RECORDING_NAME.fullmatch(key))
    if key in _LABEL_NAMES or (sample is not None and not is_named):
        return
    words, values = field.words()
    pairs = owners * (len(words) + 1) + values
    parts = len(np.unique(pairs))
    # A column that differs in most events describes single ones.
    if not len(np.unique(owners)) < parts <= len(pairs) / 2:
        return
    is_in_blocks = np.count_nonzero(np.diff(pairs)) + 1 == parts
    if sample is not None:
        raise HwnnError(
            f"{field} changes within a recording of {sample}; give each recording its own value there, "
            f"or remove {field} if it does not divide them"
        )
    if is_named or is_in_blocks:
        raise HwnnError(
            f"{field} seems to divide the events into {parts:,} recordings; "
            "name it `sample`, or remove it if they are all one"
        )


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


def _per_recording(field: Field, owners: NDArray[np.intp], names: Field) -> Field | None:
    """A column with a row for each recording of these `names`, or None if it changes within one."""
    present, firsts, ranks = np.unique(owners, return_index=True, return_inverse=True)
    values = field.words().indices
    changes = values != values[firsts][ranks]
    if name_key(field.name or "") in _LABEL_NAMES:
        remedy = "give each one label" if len(names) > 1 else "number the recordings in a column `sample`"
        _refuse(field, changes, f"differs from the label of its recording's first event; {remedy}")
    if changes.any():
        note(f"Left out {field}, which is no field of an event.")
        return None
    texts = np.full(len(names), "", object)
    texts[present] = field.of_rows(firsts).texts()
    return replace(field, content=CELL_BREAK.join(texts), lines=names.lines)
