"""What the text of one cell means."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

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
