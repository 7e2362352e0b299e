"""List the boards that `build` knows, and what was tested on each."""

import argparse

import hwnn
from hwnn._util.text import aligned
from hwnn.cli.common import Outcome

_HEADINGS = {
    "name": "Board",
    "part": "FPGA",
    "logic_cells": "Cells",
    "ram": "RAMs",
    "dsp": "DSPs",
    "makes": "Makes",
    "tested": "Tested",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """`hwnn boards` has no arguments of its own."""


def run(arguments: argparse.Namespace) -> Outcome:
    """Call `hwnn.list_boards`."""
    boards = [
        {
            "name": board.name,
            "title": board.title,
            "part": board.chip.part,
            "logic_cells": board.capacity.cells,
            "ram": board.capacity.rams,
            "dsp": board.capacity.dsps,
            "makes": "bitstream" if board.makes_bitstream else f"{board.platform.toolchain} project",
            "tested": board.tested,
        }
        for board in hwnn.list_boards()
    ]
    rows = [list(_HEADINGS.values()), *([str(board[key]) for key in _HEADINGS] for board in boards)]
    lines = aligned(rows, left=len(_HEADINGS))
    lines += [
        "",
        "`ulx3s` and `arty-a7` mean the smallest of each. Give a platform of your own as FILE.py:CLASS.",
    ]
    return Outcome({"boards": boards}, "\n".join(lines))
