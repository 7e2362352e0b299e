"""Columns that tell the time, and the order that they give to a table's rows."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from hwnn._util.text import name_words
from hwnn.data import cells as dates
from hwnn.data.cells import lacks_number, name_key, tidy
from hwnn.data.table import Field, Table

_DATE_NAME = re.compile(r"\b(date|datum|datetime|fecha)\b")
_STAMP_NAME = re.compile(
    rf"{_DATE_NAME.pattern}|\b(time|zeit|epoch|unix|utc)|stamp\b|^(ts?|day|when)$|ated at$"
)
_ELAPSED_NAME = re.compile(
    r"(t|ts|time|times|timestamp|zeit|date|day|year|elapsed(time)?|uptime|millis|micros|seconds|ticks?)"
    r"(in)?(s|secs?|seconds|[mun\N{GREEK SMALL LETTER MU}]s|min|minutes|h|hours|d|days)?"
)
_CALENDAR_UNITS = "year", "quarter", "month", "week", "day", "hour", "minute", "second"
# Unix times from 2001 to 2065, in seconds down to nanoseconds; and dates written as 20240301, or with a time.
_STAMP_RANGES = (
    *((1e9 * 1000**power, 3e9 * 1000**power) for power in range(4)),
    *((19_00_01_01 * 100**power, 21_00_01_01 * 100**power) for power in (0, 2, 3)),
)
# A spreadsheet's day numbers, from 1954 to 2064; and from 2000 to 2049.
_SERIAL_RANGE = (20_000, 60_000)
_RECENT_SERIAL_RANGE = (36_526, 54_789)
_RECENT_SERIAL = re.compile(r"[345]\d{4}([.,]\d+)?")
_SAMPLE_CELLS = 200
# A column that changes less often may be a setting by which the rows are sorted.
_LEAST_STEPS = 20

_Form = Literal["date", "clock", "number"]
_forms: WeakKeyDictionary[Field, _Form | None] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Times:
    """A number for each row, which sorts the rows by the time in `field`. Equal ones are one moment."""

    field: Field
    values: NDArray[np.float64]

    @property
    def in_order(self) -> bool:
        """Whether nearly all rows follow each other in time, forwards or backwards."""
        return _run_one_way(np.diff(self.values))


def holds_dates(field: Field) -> bool:
    """Whether a column holds dates or times of day, as text or as numbers."""
    return _form(field) is not None


def find_times(table: Table, labels: Collection[Field] = ()) -> Times | None:
    """When each row was recorded, if the table says so and not all rows give the same time.

    Dates are preferred to a number such as `time_s`, and a column that is in order to one that is not.
    """
    fields = [field for field in table.fields if field not in labels and field is not table.group]
    stamps = [field for field in (table.index, *fields) if field is not None and holds_dates(field)]
    clocks = [field for field in stamps if _form(field) == "clock"]
    time_of_day = _values(clocks[0]) if clocks else None
    found = []
    for field in stamps:
        if field not in clocks:
            values = _values(field)
            if time_of_day is not None:
                values = _ranks([values, time_of_day])
            found.append(Times(field, values))

    inputs = [field for field in fields if field not in stamps]
    found += _calendar_times(inputs)

    # A time that restarts, as at midnight or with each recording, leaves the file's own order to go by.
    running = [Times(field, _values(field)) for field in clocks]
    elapsed = [field for field in inputs if _ELAPSED_NAME.fullmatch(name_key(field.name or ""))]
    if elapsed and sum(not field.is_named_id for field in inputs) > 1:
        running += [Times(field, _values(field)) for field in elapsed]
    for times in running:
        steps = np.diff(times.values)
        is_sorted = (steps >= 0).all() or (steps <= 0).all()
        if is_sorted and np.count_nonzero(steps) >= _LEAST_STEPS:
            found.append(times)
        elif times.in_order and 2 * (steps > 0).sum() > len(steps):
            is_year = name_key(times.field.name or "") == "year"  # Years start again with each subject.
            found.append(times if is_year else Times(times.field, np.arange(len(table), dtype=float)))

    changing = [times for times in found if np.ptp(times.values) > 0]
    return max(changing, key=lambda times: times.in_order, default=None)


def _calendar_times(fields: Sequence[Field]) -> list[Times]:
    """The times, if they are in order and spread over columns such as `year`, `month` and `day`."""
    named = {name_key(field.name or ""): field for field in fields}
    parts = [named[unit] for unit in _CALENDAR_UNITS if unit in named and not named[unit].parse()[1].any()]
    if len(parts) < 2 or parts[0] not in (named.get("year"), named.get("month")):
        return []
    keys = [_values(part) for part in parts]
    coarsest_changing = parts[int(np.argmax(np.ptp(keys, axis=1) > 0))]
    times = Times(coarsest_changing, _ranks(keys))
    return [times] if times.in_order and times.values.max() >= _LEAST_STEPS else []


def _ranks(keys: Sequence[NDArray[np.float64]]) -> NDArray[np.float64]:
    """Each row's rank by the first of `keys`, then by the second, and so on."""
    return np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1].ravel().astype(float)


def _sample(field: Field, count: int = _SAMPLE_CELLS) -> list[str]:
    if not isinstance(field.content, str):
        return []
    return [tidy(cell) for cell in field.first_filled(count) if not lacks_number(cell)]


def _form(field: Field) -> _Form | None:
    """How a column writes its dates, if it has any. Each column is examined only once."""
    if field not in _forms:
        _forms[field] = _text_form(field) or ("number" if _holds_numeric_dates(field) else None)
    return _forms[field]


def _text_form(field: Field) -> _Form | None:
    if (first := _sample(field, 4)) and not any(map(dates.is_moment, first)):
        return None  # Most columns are settled here, which matters in a wide table.
    sample = _sample(field)
    moments = [cell for cell in sample if dates.is_moment(cell)]
    if 10 * len(moments) <= 8 * len(sample) or np.isnan(dates.seconds(moments[:20])).all():
        return None
    return "date" if any(map(dates.has_date, moments)) else "clock"


def _holds_numeric_dates(field: Field) -> bool:
    """The less a column's name says, the more its numbers must look like dates."""
    words = " ".join(name_words(field.name or ""))
    if _DATE_NAME.search(words):
        return _lie_within(field, *_STAMP_RANGES, _SERIAL_RANGE)
    if _STAMP_NAME.search(words):
        return _lie_within(field, *_STAMP_RANGES, _RECENT_SERIAL_RANGE)
    is_array_column = field.name is None and not isinstance(field.content, str)
    if is_array_column or not _RECENT_SERIAL.fullmatch(field.cell(0)):
        return False
    return _lie_within(field, _RECENT_SERIAL_RANGE) and _steps_like_calendar(_present(field.parse()[0]))


def _lie_within(field: Field, *ranges: tuple[float, float]) -> bool:
    numbers = _present(field.parse()[0])
    return len(numbers) > 0 and any(low <= numbers.min() and numbers.max() < high for low, high in ranges)


def _steps_like_calendar(days: NDArray[np.float64]) -> bool:
    """Whether day numbers run one way, mostly by a day or less, a week or a month."""
    steps = np.diff(days)
    steps = steps[steps != 0]
    if len(steps) < _LEAST_STEPS or not _run_one_way(steps):
        return False
    usual = np.median(np.abs(steps))
    return bool(usual <= 1 or usual == 7 or 30 <= usual <= 31)


def _run_one_way(steps: NDArray[np.float64]) -> bool:
    forwards = int((steps > 0).sum())
    backwards = int((steps < 0).sum())
    return 10 * min(forwards, backwards) <= max(forwards, backwards)


def _values(field: Field) -> NDArray[np.float64]:
    """Each row's time. A row with none takes that of the row above."""
    if _form(field) in ("date", "clock"):
        words, rows = field.words()
        values = np.append(dates.seconds(words), np.nan)[rows]
    else:
        values = field.parse()[0]
    known = np.isfinite(values)
    if not known.any():
        return np.zeros(len(values))
    filled: NDArray[np.float64] = values[known][np.maximum(known.cumsum() - 1, 0)]
    return filled


def _present(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    return numbers[~np.isnan(numbers)]
