"""Dates and times: finding the columns that hold them, and the order that they give to a table's rows.

Training splits the rows by that order. docs/data.md lists the forms that are recognised.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from hwnn._util.text import name_words
from hwnn.data.cells import lacks_number, name_key, tidy
from hwnn.data.table import DataTable, Field

# Dates and times of day as text.
_SECONDS_PER_DAY = 86_400
_MONTH = r"(?:jan|feb|mar|mär|mrz|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]{0,6}\.?"
_ENGLISH_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NUMBERS = {name: number for number, name in enumerate(_ENGLISH_MONTHS, 1)}
_MONTH_NUMBERS |= {"mär": 3, "mrz": 3, "mai": 5, "okt": 10, "dez": 12}
_YEAR = r"(?:1[6-9]|2[01])\d\d"
_DATE_FORMS = (
    rf"{_YEAR}[-/.]\d\d?[-/.]\d\d?",
    rf"\d\d?[-/.] ?\d\d?[-/.] ?{_YEAR}",
    r"\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d",
    rf"{_YEAR}[-/]\d\d|\d\d?/{_YEAR}|{_YEAR}[01]\d[0-3]\d(?=[T _])",
    rf"{_YEAR}[- ]?Q[1-4]|Q[1-4][-/ ]{_YEAR}",
    rf"\d\d?(?:st|nd|rd|th|\.)?[-/ ]?{_MONTH}[-/, ]{{0,2}}(?:{_YEAR}|\d\d)",
    rf"{_MONTH}[- ]\d\d?(?:st|nd|rd|th)?,?[- ]{_YEAR}",
    rf"{_MONTH}[- ]{_YEAR}|{_YEAR}[- ]{_MONTH}(?:[- ]\d\d?)?",
)
_DATETIME = re.compile(
    rf"(?:(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{{0,6}},? )?(?P<date>{'|'.join(_DATE_FORMS)}))?"
    r"(?:(?(date)(?:T|_|,? (?:at )?))(?P<hour>\d\d?)(?(date)[:.-]?|:)(?P<minute>[0-5]\d)"
    r"(?:[:.-]?(?P<second>[0-6]\d(?:[.,]\d+)?))? ?(?:(?P<half>[ap])\.?m\.?)?"
    r" ?(?:Z|UTC|GMT|[ECMP][SD]T|CES?T)?(?:(?P<zone>[+-]\d\d):?(?P<zone_minutes>\d\d)?)?)?",
    re.IGNORECASE,
)
# The ways in which a date's numbers can be ordered. Of two that fit equally well, the earlier is taken.
_DATE_ORDERS = (
    "%Y %m %d",
    "%d %m %Y",
    "%m %d %Y",
    "%d %m %y",
    "%m %d %y",
    "%y %m %d",
    "%Y %m",
    "%m %Y",
    "%Y%m%d",
)

# The names of columns whose numbers may be dates, timestamps or elapsed times.
_DATE_NAME = re.compile(r"\b(date|datum|datetime|fecha)\b")
_STAMP_NAME = re.compile(
    rf"{_DATE_NAME.pattern}|\b(time|zeit|epoch|unix|utc)|stamp\b|^(ts?|day|when)$|ated at$"
)
_ELAPSED_NAME = re.compile(
    r"(t|ts|time|times|timestamp|zeit|date|day|year|elapsed(time)?|uptime|millis|micros|seconds|ticks?|xaxis)"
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
_MIN_CHANGES = 20

_TimeForm = Literal["date", "clock", "number"]
_forms: WeakKeyDictionary[Field, _TimeForm | None] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Times:
    """The order in time of a table's rows.

    Attributes
    ----------
    field : Field
        The column that gives the order.
    values : ndarray of float64
        A sort key per row, in no fixed unit. Rows with equal keys are simultaneous.
    """

    field: Field
    values: NDArray[np.float64]

    @property
    def in_order(self) -> bool:
        """Whether nearly all rows follow each other in time, forwards or backwards."""
        return _is_mostly_monotonic(np.diff(self.values))


def holds_dates(field: Field) -> bool:
    """Whether a column holds dates or times of day, as text or as numbers."""
    return _form(field) is not None


def find_times(table: DataTable, labels: Collection[Field] = ()) -> Times | None:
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
        if is_sorted and np.count_nonzero(steps) >= _MIN_CHANGES:
            found.append(times)
        elif times.in_order and 2 * (steps > 0).sum() > len(steps):
            is_year = name_key(times.field.name or "") == "year"  # Years start again with each subject.
            found.append(times if is_year else Times(times.field, np.arange(len(table), dtype=float)))

    changing = [times for times in found if np.ptp(times.values) > 0]
    return max(changing, key=lambda times: times.in_order, default=None)


def _calendar_times(fields: Sequence[Field]) -> list[Times]:
    """The times, if they are in order and spread over columns such as `year`, `month` and `day`."""
    named = {name_key(field.name or ""): field for field in fields}
    parts = [
        named[unit] for unit in _CALENDAR_UNITS if unit in named and not named[unit].parse().is_text.any()
    ]
    if len(parts) < 2 or parts[0] not in (named.get("year"), named.get("month")):
        return []
    keys = [_values(part) for part in parts]
    coarsest_changing = parts[int(np.argmax(np.ptp(keys, axis=1) > 0))]
    times = Times(coarsest_changing, _ranks(keys))
    return [times] if times.in_order and times.values.max() >= _MIN_CHANGES else []


def _ranks(keys: Sequence[NDArray[np.float64]]) -> NDArray[np.float64]:
    """Each row's rank by the first of `keys`, then by the second, and so on."""
    return np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1].ravel().astype(float)


def _sample(field: Field, count: int = _SAMPLE_CELLS) -> list[str]:
    if not isinstance(field.content, str):
        return []
    return [tidy(cell) for cell in field.first_filled(count) if not lacks_number(cell)]


def _form(field: Field) -> _TimeForm | None:
    """How a column writes its dates, if it has any. Each column is examined only once."""
    if field not in _forms:
        _forms[field] = _text_form(field) or ("number" if _holds_numeric_dates(field) else None)
    return _forms[field]


def _text_form(field: Field) -> _TimeForm | None:
    first = _sample(field, 4)
    if first and not any(map(_is_datetime, first)):
        return None  # Most columns are settled here, which matters in a wide table.
    sample = _sample(field)
    moments = [cell for cell in sample if _is_datetime(cell)]
    if 10 * len(moments) <= 8 * len(sample) or np.isnan(_to_seconds(moments[:20])).all():
        return None
    return "date" if any(map(_has_date, moments)) else "clock"


def _holds_numeric_dates(field: Field) -> bool:
    """Whether a column's numbers are dates. The less its name says, the more they must look like them."""
    words = " ".join(name_words(field.name or ""))
    if _DATE_NAME.search(words):
        return _lie_within(field, *_STAMP_RANGES, _SERIAL_RANGE)
    if _STAMP_NAME.search(words):
        return _lie_within(field, *_STAMP_RANGES, _RECENT_SERIAL_RANGE)
    is_array_column = field.name is None and not isinstance(field.content, str)
    if is_array_column or not _RECENT_SERIAL.fullmatch(field.cell(0)):
        return False
    return _lie_within(field, _RECENT_SERIAL_RANGE) and _steps_like_calendar(_present(field.parse().values))


def _lie_within(field: Field, *ranges: tuple[float, float]) -> bool:
    numbers = _present(field.parse().values)
    return len(numbers) > 0 and any(low <= numbers.min() and numbers.max() < high for low, high in ranges)


def _steps_like_calendar(days: NDArray[np.float64]) -> bool:
    """Whether day numbers run one way, mostly by a day or less, a week or a month."""
    steps = np.diff(days)
    steps = steps[steps != 0]
    if len(steps) < _MIN_CHANGES or not _is_mostly_monotonic(steps):
        return False
    usual = np.median(np.abs(steps))
    return bool(usual <= 1 or usual == 7 or 30 <= usual <= 31)


def _is_mostly_monotonic(steps: NDArray[np.float64]) -> bool:
    """Whether at most a tenth as many `steps` go one way as go the other."""
    forwards = int((steps > 0).sum())
    backwards = int((steps < 0).sum())
    return 10 * min(forwards, backwards) <= max(forwards, backwards)


def _values(field: Field) -> NDArray[np.float64]:
    """Each row's time. A row with none is forward-filled from the row above."""
    if _form(field) in ("date", "clock"):
        words, rows = field.words()
        values = np.append(_to_seconds(words), np.nan)[rows]
    else:
        values = field.parse().values
    known = np.isfinite(values)
    if not known.any():
        return np.zeros(len(values))
    filled: NDArray[np.float64] = values[known][np.maximum(known.cumsum() - 1, 0)]
    return filled


def _present(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    return numbers[~np.isnan(numbers)]


def _is_datetime(cell: str) -> bool:
    """Whether a tidy cell is written as a date, a time of day, or both."""
    return bool(cell and _DATETIME.fullmatch(cell))


def _has_date(cell: str) -> bool:
    match = _DATETIME.fullmatch(cell)
    return bool(match and match["date"])


def _to_seconds(cells: Sequence[str]) -> NDArray[np.float64]:
    """Each tidy cell as seconds from a fixed epoch, or NaN if it is no date or time."""
    dates: dict[str, int] = {}
    date_of_cell = np.full(len(cells), -1)
    clock = np.full(len(cells), np.nan)
    for index, match in enumerate(map(_DATETIME.fullmatch, cells)):
        if match:
            clock[index] = _clock_seconds(match)
            if match["date"]:
                date_of_cell[index] = dates.setdefault(match["date"], len(dates))
    days = np.append(_days(list(dates)), 0)
    moments: NDArray[np.float64] = days[date_of_cell] * _SECONDS_PER_DAY + clock
    return moments


def _clock_seconds(match: re.Match[str]) -> float:
    if not match["hour"]:
        return 0
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + (12 if match["half"] in "pP" else 0)
    minutes = 60 * hour + int(match["minute"])
    if match["zone"]:
        shift = 60 * abs(int(match["zone"])) + int(match["zone_minutes"] or 0)
        minutes += shift if match["zone"].startswith("-") else -shift
    return 60 * minutes + float((match["second"] or "0").replace(",", "."))


def _days(dates: Sequence[str]) -> NDArray[np.float64]:
    """Day numbers. Of 01/02/2024's two readings, the one that puts successive dates closer is taken."""
    numbers = [" ".join(map(_as_number, re.findall(rf"(?i)\d+|{_MONTH}", date))) for date in dates]
    readings = []
    for order in _DATE_ORDERS:
        if any(not np.isnan(_day(date, order)) for date in numbers[:20]):
            readings.append(np.array([_day(date, order) for date in numbers]))
    return min(
        readings,
        key=lambda days: (np.isnan(days).sum(), np.nansum(np.abs(np.diff(days)))),
        default=np.full(len(dates), np.nan),
    )


def _as_number(part: str) -> str:
    return str(_MONTH_NUMBERS.get(part[:3].lower(), part))


def _day(numbers: str, order: str) -> float:
    if numbers.count(" ") != order.count(" "):
        return np.nan
    try:
        return datetime.strptime(numbers, order).toordinal()
    except ValueError:
        return np.nan
