"""The limits that docs/limits.md states."""

import re
from pathlib import Path
from typing import NamedTuple

_UNITS = {None: 1, "MiB": 2**20, "GiB": 2**30}


class Limit(NamedTuple):
    what: str
    value: int
    constant: str

    @property
    def is_slow(self):
        return "(*slow*)" in self.what


def stated_limits():
    lines = (Path(__file__).parents[2] / "docs" / "limits.md").read_text("utf-8").splitlines()
    rows = [line.strip("| ").split(" | ") for line in lines if re.search(r"`MAX_\w+` \|$", line)]
    return [Limit(what, _number(most), constant.strip("`")) for what, most, constant in rows]


def _number(text):
    digits, unit = re.fullmatch(r"([\d,]+) ?(\w+)?", text).groups()
    return int(digits.replace(",", "")) * _UNITS[unit]
