"""Dates and times of day in text, as seconds.

What the text of one cell means.
"""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

# "None" and "-" can be real categories, so they stand for a missing value only among numbers.
_NO_WORD = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"})
# Words of two letters that are no sign of a column of codes.
_NO_CODES = frozenset({"na", "no", "ok", "on"})
_SHEET_ERRORS = {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#nv", "#wert!"}
_NO_NUMBER = (
    _NO_WORD
    | _SHEET_ERRORS
    | {"nat", "-nan", "none", "missing", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}"}
)

_NUMBER = {
    mark: re.compile(
        rf"[+-]?(([0-9]+|[1-9][0-9]{{0,2}}([{group}' ][0-9]{{3}})+)([{mark}][0-9]*)?|[{mark}][0-9]+)"
        r"([eE][+-]?[0-9]+)?|[+-]?(?i:inf|infinity)"
    )
    for mark, group in (".,", ",.")
}


def tidy(cell: str) -> str:
    """A cell without stray spaces, and with accents stored in one way."""
    return " ".join(unicodedata.normalize("NFC", cell).split())


def lacks_word(cell: str) -> bool:
    return cell.strip().casefold() in _NO_WORD


def words_like_missing(distinct: Iterable[str]) -> set[str]:
    """Marks of a missing value that are words among these cells: NA beside EU, or Na beside Ca."""
    pairs = [word for word in map(str.strip, distinct) if len(word) == 2 and word.isalpha()]
    cases = {_letter_cases(word) for word in pairs if word.casefold() not in _NO_CODES}
    return {word for word in pairs if lacks_word(word) and _letter_cases(word) in cases}


def _letter_cases(word: str) -> tuple[bool, ...]:
    return tuple(map(str.isupper, word))


def lacks_number(cell: str) -> bool:
    return cell.strip().casefold() in _NO_NUMBER


def parse_number(cell: str, decimal_mark: str) -> float | None:
    """The number in a cell whose decimal mark is "." or ",", or None. The other mark groups thousands."""
    text = unicodedata.normalize("NFKC", cell).strip().replace("\N{MINUS SIGN}", "-")
    if not _NUMBER[decimal_mark].fullmatch(text):
        return None
    return float(re.sub(rf"[^\w+\-{decimal_mark}]", "", text).replace(",", "."))


def is_number(cell: str) -> bool:
    return parse_number(cell, ".") is not None or parse_number(cell, ",") is not None


def is_text(cell: str) -> bool:
    return not lacks_number(cell) and not is_number(cell)


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cell proves. 0,25 proves a comma, but 1,250 proves nothing."""
    proved = set()
    for cell in cells:
        if "," in cell or ("." in cell and "." not in proved):
            readings = [mark for mark in _NUMBER if parse_number(cell, mark) is not None]
            if len(readings) == 1:
                proved.add(readings[0])
    return proved


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of these cells, if they prove just one."""
    marks = decimal_marks(cells)
    return marks.pop() if len(marks) == 1 else None


def number_name(value: float) -> str:
    """The shortest text for a number: 3, not 3.0."""
    return (
        str(int(value))
        if math.isfinite(value) and value == int(value) and abs(value) < 2**53
        else repr(value)
    )


def word_key(word: str) -> str:
    """A label or category without its letter case, last full stop or way of writing a number."""
    text = unicodedata.normalize("NFKC", tidy(word)).casefold()
    if re.fullmatch(r"[+-]?[0-9]+([.,]0{0,2})?", text):  # As text, long whole numbers keep every digit.
        return "-" * text.startswith("-") + (re.split("[.,]", text)[0].lstrip("+-0") or "0")
    number = parse_number(text, ".")
    return text.removesuffix(".") or text if number is None else number_name(number)


def name_key(name: str) -> str:
    """What is left of a column's name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold()) or name


def match_words(words: Iterable[str], choices: Sequence[str]) -> list[int]:
    """The place of each word among `choices`, or -1. An exact match comes before a loose one."""
    exact = {choice: place for place, choice in enumerate(choices)}
    loose = {word_key(choice): place for place, choice in enumerate(choices)}
    return [exact[word] if word in exact else loose.get(word_key(word), -1) for word in words]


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
