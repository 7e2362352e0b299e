"""Telling titles and a header from the data below them."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise

from hwnn.data.cells import is_number, is_text, lacks_number, lacks_word, tidy, word_key
from hwnn.data.separators import Record, has_names, is_comment, usual_width
from hwnn.errors import HwnnError


class Heading:
    """The top of a table, judged from its first `records`.

    `names` are the columns' names, or None. `header` is their record. Data starts at
    `records[start]`, and a row needs `needed` of its `width` cells; the rest are spare separators.
    The `expected` names and the `words` that cells may hold, where a network
    gives them, settle what a short table cannot.
    """

    def __init__(self, records: Sequence[Record], expected: Sequence[str], words: Collection[str]) -> None:
        self.width = usual_width(records)
        self._expected = expected
        self._words = {word_key(word) for word in words}
        self._rows = [record.cells for record in records if len(record.cells) == self.width]
        columns = list(zip(*self._rows, strict=True))
        self._numeric = [_mostly_numbers(column[len(column) // 2 :]) for column in columns]
        self._filled = [any(map(str.strip, column)) for column in columns]
        self.needed = max((place + 1 for place, filled in enumerate(self._filled) if filled), default=0)
        # Joined files repeat their header, so equal rows count once, unless all rows are words alone.
        different = set(map(tuple, self._rows)) if any(self._numeric) else self._rows
        self._counts = [
            Counter() if numeric else Counter(word_key(row[place]) for row in different)
            for place, numeric in enumerate(self._numeric)
        ]

        headers: list[tuple[Record, list[str]]] = []
        self.start = self._after_details(records)
        for record in records[self.start :]:
            cells = self._as_header(record)
            if cells and self._is_header(record, cells, first=not headers):
                headers.append((record, cells))
            elif not is_comment(record) and (self._has_full(headers) or not self._is_title(record.cells)):
                break
            self.start += 1
        self.header: Record | None = None
        self.names: list[str] | None = None
        if headers:
            self.header, self.names = max(reversed(headers), key=self._merit)
        else:
            # With no header below it, a line with numbers may be a damaged row, and must not be dropped.
            doubtful = (not is_comment(each) and any(map(is_number, each.cells)) for each in records)
            self.start = min(self.start, next((at for at, found in enumerate(doubtful) if found), self.start))
            self._refuse_misfit_header(records)

    def lacks_only_words(self, cells: Sequence[str]) -> bool:
        """Whether a short row ends in the last column of numbers, so that no earlier cell can be absent."""
        last = len(cells) - 1
        words_follow = not any(self._numeric[last + 1 :]) and any(self._counts[last + 1 :])
        return last > 0 and self._numeric[last] and is_number(cells[last]) and words_follow

    def _after_details(self, records: Sequence[Record]) -> int:
        """The place of a plain header below lines such as "Rows,150", which a spreadsheet pads. Else 0."""
        for place, record in enumerate(records):
            filled = [cell for cell in record.cells if cell.strip()]
            if not is_text(record.cells[0]):
                break
            if len(filled) >= sum(self._filled):
                cells = self._as_header(record)
                plain = cells and all(map(is_text, filled)) and self._is_header(record, cells, first=False)
                return place if plain and not is_comment(record) else 0
        return 0

    def _refuse_misfit_header(self, records: Sequence[Record]) -> None:
        """Several words right above the data are a header with a wrong count, and their order may matter."""
        if 0 < self.start < len(records):
            above, first = records[self.start - 1 : self.start + 1]
            words = sum(map(is_text, above.cells))
            if words > 1 and above.line == first.line - 1 and not is_comment(above):
                raise HwnnError(
                    f"line {above.line} has {words} names, but the rows have {self.width} cells; "
                    "give each column one name, or if it is a title, put an empty line below it"
                )

    def _has_full(self, headers: list[tuple[Record, list[str]]]) -> bool:
        return any(len(record.cells) == self.width and not is_comment(record) for record, _ in headers)

    def _merit(self, header: tuple[Record, list[str]]) -> tuple[bool, bool, int]:
        """Names differ from each other, which group names above them and units below them seldom do."""
        record, names = header
        return has_names(record, self._expected), not is_comment(record), len(set(names) - {""})

    def _as_header(self, record: Record) -> list[str] | None:
        """One name a column, if the record has the cells for that."""
        cells = [tidy(cell) for cell in record.cells]
        if cells[0] == "#" and len(cells) == self.width + 1:  # As NumPy's savetxt writes it.
            del cells[0]
        cells[0] = cells[0].removeprefix("# ")
        while len(cells) > self.width and not cells[-1]:
            cells.pop()
        if len(cells) < self.width and len(cells) >= self.needed:
            cells += [""] * (self.width - len(cells))
        elif len(cells) == self.width - 1 > 1 and all(map(is_text, cells)) and self._has_row_names():
            cells.insert(0, "")
        if len(cells) != self.width or 2 * sum(map(bool, cells)) <= sum(self._filled):
            return None
        return cells

    def _has_row_names(self) -> bool:
        """R and pandas print no name above their row numbers."""
        first = [row[0].strip() for row in self._rows]
        return any(first == [str(row + base) for row in range(len(first))] for base in (0, 1))

    def _is_header(self, record: Record, cells: list[str], *, first: bool) -> bool:
        above_numbers = [cell for cell, numeric in zip(cells, self._numeric, strict=True) if numeric]
        numbers = [cell for cell in above_numbers if is_number(cell)]
        texts = [cell for cell in above_numbers if is_text(cell)]
        named = has_names(record, self._expected) and not all(map(is_number, self._expected))
        if named and set(numbers) <= set(self._expected):
            return True
        above_words = [(place, cell) for place, cell in enumerate(cells) if not self._numeric[place] and cell]
        familiar = [cell for place, cell in above_words if self._is_familiar(place, cell)]
        if not first:
            # A second row of names, or of units, where "-" stands for none.
            worded = any(not text[0].isdigit() for text in texts)
            return worded and not numbers and not familiar and not self._marks_missing(cells)
        if not numbers:
            if above_numbers:
                return len(texts) > len(familiar) or (bool(texts) and len(above_numbers) == len(texts) > 1)
            return 2 * len(familiar) < len(above_words)
        if self._counts_columns(numbers) and not familiar:
            return True
        # A word that never returns, above others that all do, heads its column.
        strangers = [
            cell
            for place, cell in above_words
            if cell not in familiar and is_text(cell) and 10 * len(self._counts[place]) < len(self._rows)
        ]
        ascending = len(numbers) > 2 and all(a < b for a, b in pairwise((len(n), n) for n in numbers))
        if familiar or not (texts or (strangers and ascending)):
            return False
        if ascending or len(texts) > len(numbers):
            return True
        raise HwnnError(
            f"line {record.line} could be a header or data, as it has both {texts[0]!r:.40} and "
            f"{numbers[0]!r:.40} above numbers; correct the cell, or start every column's name with a letter"
        )

    def _counts_columns(self, numbers: list[str]) -> bool:
        """Whether these are the names 0, 1, 2... that pandas gives to the columns of an array."""
        if numbers != [str(place) for place in range(len(numbers))] or len(numbers) < 3:
            return False
        return len(numbers) > 4 or any("." in cell for row in self._rows for cell in row)

    def _is_familiar(self, place: int, cell: str) -> bool:
        key = word_key(cell)
        return key in self._words or self._counts[place][key] > 1

    def _is_title(self, cells: list[str]) -> bool:
        filled = [(place, cell) for place, cell in enumerate(cells) if not lacks_number(cell)]
        if not filled or not is_text(filled[0][1]):
            return False
        if len(cells) != self.width:
            return True
        is_row = self._is_familiar(*filled[0]) or self._marks_missing(cells)
        return 2 * len(filled) <= self.width and not is_row

    def _marks_missing(self, cells: Sequence[str]) -> bool:
        """Whether most cells above numbers say NA or the like, as only a row of data does."""
        above_numbers = [cell for cell, numeric in zip(cells, self._numeric, strict=True) if numeric]
        marks = sum(bool(cell.strip()) and lacks_word(cell) for cell in above_numbers)
        return marks > 0 and marks >= sum(map(is_text, above_numbers))


def _mostly_numbers(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if not lacks_number(cell)]
    return 2 * sum(map(is_number, present)) > len(present)
