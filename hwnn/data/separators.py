"""Splitting lines into cells, and finding which separator a file uses."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hwnn.data.cells import is_number, name_key
from hwnn.errors import HwnnError

# Rules under a header, and the fences of a table copied from Markdown.
_DECORATION = re.compile(r"\s*(:?[-=]{3,}:?|```\w*)?\s*")


class Record(NamedTuple):
    line: int
    cells: list[str]
    is_empty: bool = False


@dataclass(frozen=True)
class Separator:
    """A delimiter, and for columns that are lined up, the pattern of the gaps that stand for one."""

    delimiter: str
    gap: str | None = None

    def split(
        self, lines: Iterable[str], *, strict: bool = False, with_empty: bool = False
    ) -> Iterator[Record]:
        """The records that hold anything, and if asked those that are empty.

        With `strict`, a quote that swallows other rows is an error.
        """
        if self.gap:
            gap = re.compile(self.gap)
            lines = (gap.sub(self.delimiter, line.strip()) + "\n" for line in lines)
        reader, line = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True), 1
        try:
            for cells in reader:
                if strict and reader.line_num > line and self._swallows_rows(cells):
                    raise csv.Error
                if not all(map(_DECORATION.fullmatch, cells)):
                    yield Record(line, cells)
                elif with_empty and not any(map(str.strip, cells)):
                    yield Record(line, cells, is_empty=True)
                line = reader.line_num + 1
        except csv.Error:
            if strict:
                raise HwnnError(
                    f"line {line}: a cell runs on too far; close its quote, or shorten it"
                ) from None

    def leaves_open(self, line: str) -> bool:
        """Whether a separator ends `line`, other than as the border of a drawn table or as blank space."""
        line = line.rstrip(" \r\n").removesuffix('""')
        # "1, 2, " also splits at its gaps, into numbers with a decimal comma.
        ends = ("\t", ",") if self.gap else self.delimiter
        return line.endswith(ends) and not line.lstrip().startswith("|")

    def _swallows_rows(self, cells: list[str]) -> bool:
        return any("\n" in cell and cell.count(self.delimiter) >= max(len(cells) - 1, 1) for cell in cells)


# Of two that fit a file equally well, the earlier is taken.
_SEPARATORS = (
    Separator("\t"),
    Separator(";"),
    Separator("|"),
    Separator(","),
    Separator("\t", r" *\t[ \t]*"),
    Separator("\t", r"[ \t]{2,}|\t"),
    Separator(" ", r"[ \t]+"),
)


def find_separator(lines: Sequence[str], names: Sequence[str]) -> Separator:
    """The separator that makes the most regular table of a file's first `lines`."""
    return max(_SEPARATORS, key=lambda separator: _fit(list(separator.split(lines)), names))


def usual_width(records: Sequence[Record]) -> int:
    """The most common number of cells. Titles come first, so later records count for a little more."""
    votes: Counter[int] = Counter()
    for order, record in enumerate(records):
        if not is_comment(record):
            votes[len(record.cells)] += len(records) ** 2 * (1 + any(map(is_number, record.cells))) + order
    return max(votes, key=votes.__getitem__, default=len(records[-1].cells))


def is_comment(record: Record) -> bool:
    return record.cells[0].startswith(("# ", "##")) or (record.cells[0] == "#" and len(record.cells) == 1)


def has_names(record: Record, names: Sequence[str]) -> bool:
    """Whether a record holds the column names that are expected. A few of them are proof enough."""
    return bool(names) and {name_key(name) for name in names[:8]} <= set(map(name_key, record.cells))


def _fit(records: list[Record], names: Sequence[str]) -> tuple[bool, float, int]:
    if not records:
        return False, -1, 0
    width = usual_width(records)
    regular = [record for record in records if len(record.cells) == width]
    cells = Counter(cell.strip() for record in records for cell in record.cells)
    gaps = cells.pop("", 0)
    numbers = sum(count for cell, count in cells.items() if is_number(cell))
    unsplit = sum(
        count for cell, count in cells.items() if re.search(r"[\t;|,]", cell) and not is_number(cell)
    )
    quality = 1 + (numbers / 2 - unsplit) / cells.total()
    # One column is what any wrong separator gives, so it counts for little.
    score = len(regular) / len(records) * quality * (1 if width > 1 else 0.2)
    return any(has_names(record, names) for record in regular[:20]), score, -gaps
