"""Counts and tables as plain text, and text for a spreadsheet's cells or for a shell."""

import os
import re
import shlex
import sys
from collections.abc import Sequence


def counted(count: int, noun: str, plural: str = "s") -> str:
    """Return a count with its noun, such as "1 cycle" or "1,024 cycles"."""
    return f"{count:,} {noun}{'' if count == 1 else plural}"


def aligned(rows: Sequence[Sequence[str]], *, left: int = 0) -> list[str]:
    """A line for each row. The first `left` columns line up on the left, and the rest on the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [
            cell.ljust(widths[index]) if index < left else cell.rjust(widths[index])
            for index, cell in enumerate(row)
        ]
        lines.append("  ".join(cells).rstrip())
    return lines


def spreadsheet_text(name: str) -> str:
    """`name`, escaped against formula injection: a spreadsheet runs no cell that an apostrophe starts."""
    is_number = name.lstrip("+-").replace(".", "", 1).isdecimal()
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) and not is_number else name


def name_words(name: str) -> list[str]:
    """The words of a name, in lower case. A word ends at a change of case or at anything but a letter."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def shell_quote(word: str | os.PathLike[str]) -> str:
    """`word` as one argument of a command that the user can paste into this system's shell."""
    text = os.fspath(word)
    if sys.platform != "win32":
        return shlex.quote(text)
    if re.fullmatch(r"[\w./\\:+-]+", text):
        return text
    # Both cmd.exe and PowerShell take double quotes. A final backslash would escape the closing one.
    return '"' + re.sub(r"\\+$", r"\g<0>\g<0>", text) + '"'
