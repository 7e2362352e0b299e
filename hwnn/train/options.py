"""Checks of the options that training, importing and on-chip learning share. Each raises `HwnnError`."""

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
# The activations that back-propagation offers.
HIDDEN_ACTIVATIONS = ("relu", "sigmoid", "tanh")
_HDL_SUFFIXES = (".v", ".sv", ".vhd", ".vhdl")


def choice(option: str, given: object, choices: Iterable[str]) -> str:
    """Return the one of `choices` that `given` names, in any case. `option` is its name in an error."""
    word = str(given).strip().lower()
    if word not in choices:
        raise HwnnError(f"the {option} is {given!r:.40}; choose from {', '.join(choices)}")
    return word


def listed(given: object) -> list[str]:
    """Return the items of a list, or of text with commas between them, as words."""
    items = given.split(",") if isinstance(given, str) else np.array(given, object).ravel()
    return [str(item).strip() for item in items]


def hidden_sizes(hidden: int | Sequence[int] | None) -> tuple[int, ...] | None:
    """Return the hidden layers' sizes as a tuple, which is empty for 0. None leaves them to be chosen."""
    if hidden is None:
        return None
    sizes = tuple(hidden) if isinstance(hidden, Iterable) else (hidden,)
    if sizes == (0,):
        return ()
    are_valid = all(isinstance(size, Integral) and 1 <= size <= MAX_HIDDEN_NEURONS for size in sizes)
    if len(sizes) > MAX_HIDDEN_LAYERS or not are_valid:
        raise HwnnError(
            f"hidden is {hidden!r:.40}; give up to {MAX_HIDDEN_LAYERS} sizes "
            f"from 1 to {MAX_HIDDEN_NEURONS:,}, or 0 for no hidden layer"
        )
    return tuple(map(int, sizes))


def checked_output(data: Data, name: str | None, output: StrPath | None, force: bool) -> str:
    """Check, before any long work, that a network could be saved to `output`. Returns the network's name."""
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
    """Return "classes" or "values", or None if the labels are to decide."""
    return None if task is None else choice("task", task, ("classes", "values"))


def checked_cells(max_cells: object) -> int:
    """Return a budget of logic cells as an integer within the limits."""
    return whole("max cells", max_cells, MIN_CELLS, MAX_CELL_BUDGET)
