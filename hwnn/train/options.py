"""Checks of the options that training, importing and learning share."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from pathlib import Path

import numpy as np

from hwnn._util.files import StrPath, check_not_input, check_replaceable
from hwnn.data import Data
from hwnn.errors import HwnnError
from hwnn.limits import MAX_CELL_BUDGET, MAX_HIDDEN_LAYERS, MAX_HIDDEN_NEURONS
from hwnn.spec.base import whole
from hwnn.spec.network import DEFAULT_NAME, check_name, legal_name

MIN_CELLS = 10
_HDL_SUFFIXES = ".v", ".sv", ".vhd", ".vhdl"


def choice(option: str, given: object, choices: Iterable[str]) -> str:
    if (word := str(given).strip().lower()) not in choices:
        raise HwnnError(f"the {option} is {given!r:.40}; choose from {', '.join(choices)}")
    return word


def listed(given: object) -> list[str]:
    """The words of a list, or of text with commas between them."""
    parts = given.split(",") if isinstance(given, str) else np.array(given, object).ravel()
    return [str(each).strip() for each in parts]


def hidden_sizes(hidden: int | Sequence[int] | None) -> tuple[int, ...] | None:
    if hidden is None:
        return None
    sizes = tuple(hidden) if isinstance(hidden, Iterable) else (hidden,)
    if sizes == (0,):
        return ()
    if len(sizes) > MAX_HIDDEN_LAYERS or not all(
        isinstance(n, Integral) and 1 <= n <= MAX_HIDDEN_NEURONS for n in sizes
    ):
        raise HwnnError(
            f"hidden is {hidden!r:.40}; give up to {MAX_HIDDEN_LAYERS} sizes "
            f"from 1 to {MAX_HIDDEN_NEURONS:,}, "
            "or 0 for no hidden layer"
        )
    return tuple(map(int, sizes))


def checked_output(data: Data, name: str | None, output: StrPath | None, force: bool) -> str:
    """Raise, before any long work, if the network could not be saved. Returns its name."""
    if name is None:
        name = DEFAULT_NAME if output is None else legal_name(Path(output).stem)
    check_name(name)
    if output is not None:
        if Path(output).suffix.lower() in _HDL_SUFFIXES:
            raise HwnnError(f"{output}: a network is saved as .json; `hwnn export` then writes its Verilog")
        check_not_input(output, data)
        check_replaceable([output], "network", force=force)
    return name


def checked_task(task: str | None) -> str | None:
    return None if task is None else choice("task", task, ("classes", "values"))


def checked_cells(max_cells: object) -> int:
    return whole("max cells", max_cells, MIN_CELLS, MAX_CELL_BUDGET)
