"""From a network to a board: choosing a core that fits, and making its bitstream or project.

`board`, `plls` and `catalogue` describe the boards. Then start at `building.build`, which takes these steps:
`fitting` chooses a core, `design` connects and checks it, `project` adds the top level and constraints, and
`timing_closure` runs the tools in `bitstream` until a design meets its clock. `result` is the report.
"""

from hwnn.fpga.boards.board import Board
from hwnn.fpga.boards.building import build
from hwnn.fpga.boards.catalogue import find_board, list_boards
from hwnn.fpga.boards.design import CheckFailed
from hwnn.fpga.boards.fitting import core_for
from hwnn.fpga.boards.result import Build

__all__ = ["Board", "Build", "CheckFailed", "build", "core_for", "find_board", "list_boards"]
