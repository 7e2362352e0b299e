"""Choosing the rows of a table that training never sees, so that their score is a fair one for new data."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hwnn.data import Field, Table, find_times, note
from hwnn.errors import HwnnError
from hwnn.train.dependence import Duplicates, Inputs, looks_like_log
from hwnn.train.scaling import Rows
from hwnn.train.splitting import Numbers, Splitter

MIN_ROWS_TO_SPLIT = 20
HELD_OUT_SHARE = 0.2

_GROUP_NAME = re.compile(r"(?i)(subject|patient|participant|speaker|recording|session)[\W_]*(id|no|number)?")


def find_log(
    table: Table, labels: Sequence[Field], inputs: Inputs, classes: Numbers
) -> tuple[NDArray[np.float64] | None, Field | None]:
    """What sorts the rows by time, if they are a log; and the column that tells the time, if one does."""
    if table.test_start is not None or table.group is not None or len(table) < MIN_ROWS_TO_SPLIT:
        return None, None
    times = find_times(table, labels)
    if times is None:
        if not looks_like_log(inputs, classes):
            return None, None
        note("Each row is much like the one before, as in a log, so the rows are split in their order.")
        return np.arange(len(table), dtype=float), None
    if times.field in inputs:
        others = {field: column for field, column in inputs.items() if field is not times.field}
        is_only_input = all(len(field.words()[0]) < 2 for field in others)
        # A t may as well be a temperature, or the parameter of a formula.
        is_doubtful = len(times.field.name or "") == 1 and not looks_like_log(others, classes)
        # An experiment repeats the same settings at each of its times, and the time is one of them.
        times_repeat = 2 * len(np.unique(times.values)) <= len(table)
        is_setting = times_repeat and not is_only_input and 2 * Duplicates(others).count > len(table)
        if is_only_input or is_doubtful or is_setting:
            return None, None
        note(f"Left out {times.field}: new rows will have other times. Rename it if it is a true input.")
    note(f"The rows are a log, so they are split by the time in {times.field}.")
    return times.values, times.field


def choose_hold_out(
    table: Table,
    inputs: Inputs,
    times: NDArray[np.float64] | None,
    rows: Rows,
    classes: Numbers,
    rng: np.random.Generator,
) -> tuple[Splitter, Rows, Rows]:
    """How to split, and which of `rows` are for training and are held out."""
    fields = list(inputs)
    duplicates = Duplicates(inputs)
    are_copies = duplicates.count > 0 and not duplicates.are_chance()
    groups = table.groups()
    if groups is not None:
        splitter = Splitter("group", groups)
    elif times is not None:
        splitter = Splitter("time", duplicates.units if are_copies else None, times)
    else:
        # Where most rows repeat by chance, new rows will too, and each is a measurement of its own.
        keeps_together = are_copies or 0 < duplicates.count < len(table) / 2
        splitter = Splitter("random", duplicates.units if keeps_together else None)
        _suggest_group(fields)

    distinct = len(np.unique(duplicates.units[rows])) if are_copies else len(rows)
    if table.test_start is not None:
        training, held_out = rows[rows < table.test_start], rows[rows >= table.test_start]
    elif groups is not None and len(np.unique(groups[rows])) < 2:
        raise HwnnError(
            f"{table.group} names only one group, so none can be held out; add others, or leave it out"
        )
    elif groups is None and (distinct < MIN_ROWS_TO_SPLIT or _is_truth_table(fields)):
        training, held_out = rows, rows[:0]
    else:
        training, held_out = splitter.split(rows, classes, HELD_OUT_SHARE, rng)

    if are_copies:
        known = np.isin(duplicates.units[held_out], duplicates.units[training])
        if known.any():
            note(f"{known.sum():,} test row(s) repeat the inputs of training rows, and are not scored.")
        elif len(held_out):
            note(f"{duplicates.count:,} row(s) repeat the inputs of others. Copies stay on one side.")
        held_out = held_out[~known]
    return splitter, training, held_out


def _suggest_group(fields: Sequence[Field]) -> None:
    for field in fields:
        if _GROUP_NAME.fullmatch(field.name or ""):
            note(f"The {field} is an input. If new data will have other values there, give it as --group.")


def _is_truth_table(fields: Sequence[Field]) -> bool:
    """Whether the rows are every pattern of some two-valued columns, so that none can be spared."""
    if len(fields[0]) != 2 ** len(fields):
        return False
    patterns = np.column_stack([field.words()[1] for field in fields])
    return bool(patterns.max() == 1) and len(np.unique(patterns, axis=0)) == len(patterns)
