"""What the text of one cell means: a number in any locale's notation, a word, or a missing value."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

# "None" and "-" can be real categories, so they stand for a missing value only among numbers.
_MISSING_WORD_MARKERS = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"})
# Words of two letters that are no sign of a column of codes.
_COMMON_SHORT_WORDS = frozenset({"na", "no", "ok", "on"})
_SHEET_ERRORS = {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#nv", "#wert!"}
_MISSING_NUMBER_MARKERS = (
    _MISSING_WORD_MARKERS
    | _SHEET_ERRORS
    | {"nat", "-nan", "none", "missing", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}"}
)

# By decimal mark. The other mark, either apostrophe or a space may group thousands.
_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(([0-9]+|[1-9][0-9]{{0,2}}([{group}'\u2019 ][0-9]{{3}})+)([{mark}][0-9]*)?|[{mark}][0-9]+)"
        r"([eE][+-]?[0-9]+)?|[+-]?(?i:inf|infinity)"
    )
    for mark, group in (".,", ",.")
}


def tidy(cell: str) -> str:
    """A cell without stray spaces, and with its accents in Unicode's composed form."""
    return " ".join(unicodedata.normalize("NFC", cell).replace("\N{ZERO WIDTH SPACE}", "").split())


def lacks_word(cell: str) -> bool:
    """Whether a cell in a column of words marks a missing value."""
    return cell.strip().casefold() in _MISSING_WORD_MARKERS


def words_like_missing(distinct: Iterable[str]) -> set[str]:
    """The missing-value markers that are real words among these cells: NA beside EU, or Na beside Ca."""
    pairs = [word for word in map(str.strip, distinct) if len(word) == 2 and word.isalpha()]
    cases = {_letter_cases(word) for word in pairs if word.casefold() not in _COMMON_SHORT_WORDS}
    return {word for word in pairs if lacks_word(word) and _letter_cases(word) in cases}


def _letter_cases(word: str) -> tuple[bool, ...]:
    return tuple(map(str.isupper, word))


def lacks_number(cell: str) -> bool:
    """Whether a cell in a column of numbers marks a missing value."""
    return cell.strip().casefold() in _MISSING_NUMBER_MARKERS


def parse_number(cell: str, decimal_mark: str) -> float | None:
    """The number in a cell whose decimal mark is "." or ",", or None. The other mark groups thousands."""
    text = unicodedata.normalize("NFKC", cell).strip().replace("\N{MINUS SIGN}", "-")
    if not _NUMBER_PATTERNS[decimal_mark].fullmatch(text):
        return None
    return float(re.sub(rf"[^\w+\-{decimal_mark}]", "", text).replace(",", "."))


def is_number(cell: str) -> bool:
    """Whether a cell is a number, with either decimal mark."""
    return parse_number(cell, ".") is not None or parse_number(cell, ",") is not None


def is_text(cell: str) -> bool:
    """Whether a cell is neither a number nor missing."""
    return not lacks_number(cell) and not is_number(cell)


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cell proves. 0,25 proves a comma, but 1,250 proves nothing."""
    proved = set()
    for cell in cells:
        if "," in cell or ("." in cell and "." not in proved):
            readings = [mark for mark in _NUMBER_PATTERNS if parse_number(cell, mark) is not None]
            if len(readings) == 1:
                proved.add(readings[0])
    return proved


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of these cells, if they prove just one."""
    marks = decimal_marks(cells)
    return marks.pop() if len(marks) == 1 else None


def number_name(value: float) -> str:
    """The shortest text for a number: 3, not 3.0."""
    is_integer = math.isfinite(value) and value == int(value) and abs(value) < 2**53
    return str(int(value)) if is_integer else repr(value)


def word_key(word: str) -> str:
    """A key by which labels match, whatever their letter case, last full stop or notation of a number."""
    text = unicodedata.normalize("NFKC", tidy(word)).casefold()
    if re.fullmatch(r"[+-]?[0-9]+([.,]0{0,2})?", text):  # As text, long whole numbers keep every digit.
        digits = re.split("[.,]", text)[0].lstrip("+-0") or "0"
        return f"-{digits}" if text.startswith("-") else digits
    number = parse_number(text, ".")
    if number is not None:
        return number_name(number)
    return text.removesuffix(".") or text


def name_key(name: str) -> str:
    """A key by which columns' names match, whatever their letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold()) or name


def match_words(words: Iterable[str], choices: Sequence[str]) -> list[int]:
    """The index of each word among `choices`, or -1. An exact match comes before a loose one."""
    exact = {choice: index for index, choice in enumerate(choices)}
    loose = {word_key(choice): index for index, choice in enumerate(choices)}
    return [exact[word] if word in exact else loose.get(word_key(word), -1) for word in words]
