"""Finding the rows of totals and averages that a spreadsheet adds to a table, which are not samples."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from hwnn.data.cells import is_number, lacks_number, tidy, word_key
from hwnn.data.notes import note
from hwnn.data.table import CELL_BREAK, DataTable, Field

_TOTAL = r"(grand |sub-? ?)?totals?|totale|totaal|sum|summe|somme|suma|gesamt(summe|ergebnis)?|zwischensumme"
_AVERAGE = (
    r"overall|averages?|avg|mean|median|mittelwert|durchschnitt|moyenne|promedio|"
    r"(std?\.?|standard) ?dev(iation)?"
)
_SUMMARY_NAME = re.compile(rf"({_TOTAL}|{_AVERAGE})\b\W*(\(.*\)|all|values?|result|sum)?", re.IGNORECASE)
# These are also people's names and grades, so they count only beside one of the others.
_STATISTIC_NAME = re.compile(
    r"(min(imum)?|max(imum)?|count|n|st?d|var(iance)?|range|[257][05]%)\W*", re.IGNORECASE
)
_SUBTOTAL_NAME = re.compile(r"total|summe|ergebnis|result", re.IGNORECASE)
# A summary's name is sought in this many first columns, and in this many last rows.
_NAME_COLUMNS = 3
_LAST_ROWS = 12
# The fewest rows above a total, and above one that has no name.
_MIN_ROWS_ABOVE = 2
_MIN_ROWS_ABOVE_UNNAMED = 8
# A sum, a mean and a standard deviation.
_MAX_UNNAMED = 3


def without_totals(table: DataTable, words: Collection[str], *, only_last: bool = False) -> DataTable:
    """`table` without its rows of totals. `words` are categories and classes, which never name such a row.

    With `only_last`, those above the last sample stay.
    """
    if len(table.fields) < 2 or len(table) <= _MIN_ROWS_ABOVE:
        return table
    is_total = np.zeros(len(table), bool)
    is_total[_first_named_summary(table, set(map(word_key, words))) :] = True
    if not only_last:
        is_total |= _subtotals(table, is_total)
    if not is_total.any() and table.has_header:
        is_total[_first_computed_summary(table) :] = True
    if not is_total.any() or is_total.all():
        return table
    first = table.fields[0].place(int(is_total.argmax())).partition(",")[0]
    note(f"Left out {is_total.sum():,} row(s) of totals or averages, from {first}.")
    # An empty row often sets the totals apart.
    last = int(np.flatnonzero(~is_total)[-1])
    if last and not any(_last_cells(field, len(table) - last)[0].strip() for field in table.fields):
        is_total[last] = True
    return table.of_rows(np.flatnonzero(~is_total))


def _first_named_summary(table: DataTable, words: set[str]) -> int:
    """The first of the last rows that have a name such as "Total", which no other row has. Else the end."""
    count = min(_LAST_ROWS, len(table) - _MIN_ROWS_ABOVE)
    for field in dict.fromkeys((*table.fields[:_NAME_COLUMNS], table.fields[-1])):
        if not isinstance(field.content, str):
            continue
        names = []
        for name in map(tidy, reversed(_last_cells(field, count))):
            is_summary = _SUMMARY_NAME.fullmatch(name) or _STATISTIC_NAME.fullmatch(name)
            if not is_summary or word_key(name) in words or _occurrences(field, name) > 1:
                break
            names.append(name)
        # In a short table, one row may be all there is of a class such as "average".
        is_class = field is table.fields[-1] and not re.fullmatch(_TOTAL, "".join(names), re.IGNORECASE)
        if any(map(_SUMMARY_NAME.fullmatch, names)) and not is_class:
            return len(table) - len(names)
    return len(table)


def _last_cells(field: Field, count: int) -> list[str]:
    if isinstance(field.content, str):
        return field.content.rsplit(CELL_BREAK, count)[-count:]
    return list(map(str, field.content[-count:]))


def _numbers(field: Field) -> NDArray[np.float64]:
    """A column's numbers. An ambiguous decimal mark is no error here, as the column may go unused."""
    return replace(field, decimal_mark=field.decimal_mark or ".").parse().values


def _occurrences(field: Field, name: str) -> int:
    return sum(cell.strip().casefold() == name.casefold() for cell in str(field.content).split(CELL_BREAK))


def _subtotals(table: DataTable, is_total: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The rows with a name such as "North Total" that hold the sums of the rows above, or of all others."""
    named = np.zeros(len(table), bool)
    for field in table.fields[:_NAME_COLUMNS]:
        if isinstance(field.content, str) and _has_subtotal_word(field.content):
            words, rows = field.words()
            named |= np.array([*(bool(_SUBTOTAL_NAME.search(word)) for word in words), False])[rows]
    candidates = np.flatnonzero(named)
    found = np.zeros(len(table), bool)
    if not len(candidates):
        return found
    votes = np.zeros(len(candidates), int)
    filled = np.zeros(len(candidates), int)
    has_many_terms = np.zeros(len(candidates), bool)
    for field in table.fields:
        numbers = _numbers(field)
        terms = np.where(named | is_total | ~np.isfinite(numbers), 0, numbers)
        running = terms.cumsum()
        counts = (terms != 0).cumsum()
        blocks = np.diff(running[candidates], prepend=0)
        given = numbers[candidates]
        of_block = _is_sum(given, blocks)
        of_all = _is_sum(given, running[-1])
        votes += of_block | of_all
        has_many_terms |= of_block & (np.diff(counts[candidates], prepend=0) > _MIN_ROWS_ABOVE)
        has_many_terms |= of_all & (counts[-1] > _MIN_ROWS_ABOVE)
        filled += np.isfinite(given) & (given != 0)
    adds_up = (votes > 0) & (2 * votes >= filled)
    # Where "total" is a category, some of its rows equal a sum by chance.
    if adds_up.mean() > 0.9 and (adds_up & has_many_terms).any():
        found[candidates] = adds_up
    return found


def _has_subtotal_word(content: str) -> bool:
    """Whether `_SUBTOTAL_NAME` occurs. A search for fixed strings is many times as fast as the pattern."""
    lower = content.lower()
    return any(word in lower for word in _SUBTOTAL_NAME.pattern.split("|"))


def _first_computed_summary(table: DataTable) -> int:
    """The first of the last rows whose numbers are all computed from the rows above. Else the end."""
    numbers_of = cache(_numbers)
    for first in range(max(len(table) - _MAX_UNNAMED, _MIN_ROWS_ABOVE_UNNAMED), len(table)):
        if all(_summarises(table, row, first, numbers_of) for row in range(first, len(table))):
            return first
    return len(table)


def _summarises(
    table: DataTable, row: int, end: int, numbers_of: Callable[[Field], NDArray[np.float64]]
) -> bool:
    """Whether each number in `row` is the sum, mean or standard deviation of its column above `end`."""
    names = 0
    unlike_samples = 0
    for field in table.fields:
        cell = _last_cells(field, len(table) - row)[0]
        if lacks_number(cell):
            continue
        if not is_number(cell):
            names += 1
            if names > 1 or re.search(r"\d", cell) or _occurrences(field, cell.strip()) > 1:
                return False
            continue
        numbers = numbers_of(field)
        given = numbers[row]
        above = numbers[:end][np.isfinite(numbers[:end])]
        if np.count_nonzero(above) < _MIN_ROWS_ABOVE_UNNAMED:
            return False
        moments = np.array([above.mean(), above.std(), above.std(ddof=1)])
        if _is_sum(given, above.sum()):
            unlike_samples += abs(given) > np.abs(above).max()
        elif np.abs(moments - given).min() <= 1e-3 * moments[1]:
            # The centre point of a designed experiment is the mean of a few levels, or of symmetric ones.
            is_centre = len(np.unique(above)) < _MIN_ROWS_ABOVE_UNNAMED or np.isclose(given, np.median(above))
            unlike_samples += given not in above and not is_centre
        else:
            return False
    return unlike_samples > names  # Beside a name, one match could be chance.


def _is_sum(given: NDArray[np.float64], sums: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Whether `given` equals `sums`, loosely: a sheet adds the exact values, but saves each rounded."""
    return np.asarray(np.isclose(given, sums, rtol=1e-3, atol=0) & (given != 0))
