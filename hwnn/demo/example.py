"""What every demo function returns, and helpers that put its arrays in tables."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from hwnn.data import DataTable, Field, number_name
from hwnn.data.table import CELL_BREAK
from hwnn.spec import Network


class Example(NamedTuple):
    """A trained network, as in `Demo`, with the `data` that its score was measured on.

    With `multipliers`, its core is folded onto so many, unless the caller chooses another kind.
    """

    network: Network
    report: str
    metric: str
    score: float
    figure: Figure
    data: DataTable
    multipliers: int | None = None


def table(names: Sequence[str], *columns: ArrayLike) -> DataTable:
    """Return columns, or blocks of them, as `hwnn.data.read` would give them from a file with this header."""
    flat = [column for block in columns for column in np.atleast_2d(np.transpose(block))]
    contents = [
        CELL_BREAK.join(column) if column.dtype.kind == "U" else column.astype(float) for column in flat
    ]
    fields = zip(names, range(1, len(names) + 1), contents, strict=True)
    return DataTable("data", tuple(Field(*field) for field in fields))


def numbered(inputs: ArrayLike, outputs: ArrayLike = ()) -> DataTable:
    """Return a table with the columns x0, x1... and y0, y1..., for a network that has no names for them."""
    blocks = [np.column_stack([values]) for values in (inputs, outputs) if np.size(values)]
    names = []
    for letter, block in zip("xy", blocks, strict=False):
        names += [f"{letter}{index}" for index in range(block.shape[1])]
    return table(names, *blocks)


def to_csv(data: DataTable) -> str:
    """Return the text of a CSV file. No cell is quoted, so none may hold a comma."""
    columns = []
    for field in data.fields:
        if isinstance(field.content, str):
            columns.append(field.content.split(CELL_BREAK))
        else:
            columns.append([number_name(value) for value in field.content.tolist()])
    return "".join(",".join(map(str, row)) + "\n" for row in (data.names, *zip(*columns, strict=True)))
