"""Dates and times of day in text, as seconds."""

import re
from collections.abc import Sequence
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

_DAY_SECONDS = 86_400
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
_MOMENT = re.compile(
    rf"(?:(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{{0,6}},? )?(?P<date>{'|'.join(_DATE_FORMS)}))?"
    r"(?:(?(date)(?:T|_|,? (?:at )?))(?P<hour>\d\d?)(?(date)[:.-]?|:)(?P<minute>[0-5]\d)"
    r"(?:[:.-]?(?P<second>[0-6]\d(?:[.,]\d+)?))? ?(?:(?P<half>[ap])\.?m\.?)?"
    r" ?(?:Z|UTC|GMT|[ECMP][SD]T|CES?T)?(?:(?P<zone>[+-]\d\d):?(?P<zone_minutes>\d\d)?)?)?",
    re.IGNORECASE,
)
# The ways in which a date's numbers can be ordered. Of two that fit equally well, the earlier is taken.
_ORDERS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d", "%Y %m", "%m %Y", "%Y%m%d")


def is_moment(cell: str) -> bool:
    """Whether a tidy cell is written as a date, a time of day, or both."""
    return bool(cell and _MOMENT.fullmatch(cell))


def has_date(cell: str) -> bool:
    match = _MOMENT.fullmatch(cell)
    return bool(match and match["date"])


def seconds(cells: Sequence[str]) -> NDArray[np.float64]:
    """Each tidy cell as seconds from a fixed moment, or NaN if it is no date or time."""
    dates: dict[str, int] = {}
    date_of_cell = np.full(len(cells), -1)
    clock = np.full(len(cells), np.nan)
    for index, match in enumerate(map(_MOMENT.fullmatch, cells)):
        if match:
            clock[index] = _clock_seconds(match)
            if match["date"]:
                date_of_cell[index] = dates.setdefault(match["date"], len(dates))
    days = np.append(_days(list(dates)), 0)
    moments: NDArray[np.float64] = days[date_of_cell] * _DAY_SECONDS + clock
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
    for order in _ORDERS:
        if any(not np.isnan(_day(each, order)) for each in numbers[:20]):
            readings.append(np.array([_day(each, order) for each in numbers]))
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
