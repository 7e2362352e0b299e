"""Splitting a table into training and held-out rows without leakage: at random, by group or by time.

The score on held-out rows predicts that on new data only if training saw no copy of them, no row of the same
subject, and no neighbouring sample of the same recording.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hwnn.data import DataTable, Field, find_times, note
from hwnn.errors import HwnnError
from hwnn.train.arrays import Indices, Mask, Reals, Rows
from hwnn.train.dependence import Duplicates, InputColumns, looks_like_log

SplitKind = Literal["random", "time", "group", "given"]

MIN_ROWS_TO_SPLIT = 20
HELD_OUT_SHARE = 0.2

_GROUP_DRAWS = 40
# A cut in time moves by up to this share of the held-out rows, to fall between two runs of a class.
_MAX_CUT_SHIFT = 0.25
_GROUP_NAME = re.compile(r"(?i)(subject|patient|participant|speaker|recording|session)[\W_]*(id|no|number)?")


@dataclass(frozen=True, eq=False)
class Splitter:
    """How a table's rows are split, for the test and again for validation. Arrays cover all of its rows.

    Attributes
    ----------
    kind : {"random", "time", "group"}
        The method.
    units : ndarray or None
        Each row's sampling unit. The rows of a unit are duplicates or one group, and stay on one side.
    times : ndarray or None
        If given, the rows with the latest times are held out.
    window : int
        Each row stands for a window of so many that ends with it. Those that cross a cut are on neither side.
    """

    kind: SplitKind = "random"
    units: Indices | None = None
    times: Reals | None = None
    window: int = 1

    @property
    def is_by_row(self) -> bool:
        """Whether any one row is a fair test of what was learned from all the others."""
        return self.units is None and self.times is None

    def split(
        self, rows: Rows, classes: Indices, share: float, rng: np.random.Generator
    ) -> tuple[Rows, Rows]:
        """Split `rows` in two, stratified by class. The second part has about `share`, but no whole class.

        `classes` has a number for each row of the table. For regression, all are 0.
        """
        strata = classes[rows]
        units = np.arange(len(rows))
        if self.units is not None:
            _, units = np.unique(self.units[rows], return_inverse=True)
        if self.times is not None:
            taken = _latest(self.times[rows], units, strata, share)
        elif self.kind == "group":
            taken = _whole_groups(units, strata, share, rng)
        else:
            taken = _stratified(units, strata, share, rng)
        untrained = ~np.isin(strata, strata[~taken])
        taken &= ~np.isin(units, units[untrained])
        first = rows[~taken]
        second = rows[taken]
        return self._clear_of(first, second), self._clear_of(second, first)

    def _clear_of(self, rows: Rows, others: Rows) -> Rows:
        """Return those of `rows` whose windows hold none of the `others`."""
        if self.window == 1:
            return rows
        others = np.sort(others)
        is_clear = np.searchsorted(others, rows - self.window + 1) == np.searchsorted(others, rows)
        return np.asarray(rows[is_clear])

    def order(self, rows: Rows) -> Indices:
        """Return the indices that sort `rows` so that those which depend on each other are adjacent."""
        keys = self.units if self.times is None else self.times
        return np.arange(len(rows)) if keys is None else np.argsort(keys[rows], kind="stable")

    def independent_rows(self, rows: Rows, classes: Indices) -> int:
        """Count the independent trials in `rows`. Duplicates count once, as does a run of one class."""
        if self.kind == "random":
            return len(rows if self.units is None else np.unique(self.units[rows]))
        rows = rows[self.order(rows)]
        changes = np.diff(classes[rows]) != 0
        recordings = 1
        if self.kind == "group" and self.units is not None:
            changes &= np.diff(self.units[rows]) == 0
            recordings = len(np.unique(self.units[rows]))
        # Even among independent rows, a class sometimes follows itself.
        change_rate = 1 - float(np.square(np.bincount(classes[rows]) / len(rows)).sum())
        return int(min(recordings + changes.sum() / max(change_rate, 1 / len(rows)), len(rows)))


BY_ROW = Splitter()


def _stratified(units: Indices, strata: Indices, share: float, rng: np.random.Generator) -> Mask:
    """Take a random `share` of each stratum's units."""
    _, first_rows, sizes = np.unique(units, return_index=True, return_counts=True)
    shuffled = rng.permutation(len(sizes))
    order = shuffled[np.argsort(strata[first_rows[shuffled]], kind="stable")]
    # Systematic sampling: a unit is taken whenever the rounded running quota rises.
    quotas = np.floor(np.arange(len(order) + 1) * share + 0.5)
    taken = np.diff(quotas) > 0
    _, stratum_starts = np.unique(strata[first_rows[order]], return_index=True)
    taken[stratum_starts] = False
    # One row that is repeated very often, such as that of an idle machine, would be the whole test.
    taken &= sizes[order] <= max(share * len(units) / 2, 2 * np.median(sizes))
    return np.isin(units, order[taken])


def _whole_groups(units: Indices, strata: Indices, share: float, rng: np.random.Generator) -> Mask:
    """Of some random choices of groups, take the one that comes nearest to `share` of each stratum."""
    sizes = np.bincount(units)
    _, strata = np.unique(strata, return_inverse=True)
    totals = np.bincount(strata)

    def draw() -> Mask:
        order = rng.permutation(len(sizes))
        count = 1 + np.abs(sizes[order].cumsum() - share * len(units)).argmin()
        return np.isin(units, order[: min(count, len(sizes) - 1)])

    def imbalance(taken: Mask) -> float:
        shares = np.bincount(strata, taken) / totals
        return float(np.abs(shares - share).sum() + (shares == 1).sum())

    return min((draw() for _ in range(_GROUP_DRAWS)), key=imbalance)


def _latest(times: Reals, units: Indices, strata: Indices, share: float) -> Mask:
    """Take the last `share` in time. A class that would lose no row, or over half, is split on its own."""
    starts = np.full(units.max() + 1, np.inf)
    np.minimum.at(starts, units, times)
    times = starts[units]
    taken = _tail(times, strata, share)
    for stratum in np.unique(strata):
        own = strata == stratum
        if not 0 < taken[own].mean() <= 0.5:
            taken[own] = _tail(times[own], strata[own], share)
    return taken & ~np.isin(units, units[~taken])


def _tail(times: Reals, strata: Indices, share: float) -> Mask:
    """Take the last `share` of rows. Simultaneous rows stay together, as does a run of a class if it can."""
    order = np.argsort(times, kind="stable")
    cuts = 1 + np.flatnonzero(np.diff(times[order]))
    count = round(share * len(times))
    if not len(cuts) or not count:
        return np.zeros(len(times), bool)
    shifts = np.abs(len(times) - cuts - count)
    between_runs = (strata[order[cuts]] != strata[order[cuts - 1]]) & (shifts <= _MAX_CUT_SHIFT * count)
    cut = cuts[np.lexsort((shifts, ~between_runs))[0]]
    return np.asarray(times >= times[order[cut]])


def find_log(
    table: DataTable, labels: Sequence[Field], inputs: InputColumns, classes: Indices
) -> tuple[Reals | None, Field | None]:
    """Return each row's time, or None if the table is not a log; and the column of times, if it has one."""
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
        is_only_input = all(len(field.words().distinct) < 2 for field in others)
        # A column named t may as well be a temperature, or the parameter of a formula.
        is_ambiguous = len(times.field.name or "") == 1 and not looks_like_log(others, classes)
        # An experiment repeats the same settings at each of its times, and the time is one of them.
        times_repeat = 2 * len(np.unique(times.values)) <= len(table)
        is_setting = times_repeat and not is_only_input and 2 * Duplicates(others).count > len(table)
        if is_only_input or is_ambiguous or is_setting:
            return None, None
        note(f"Left out {times.field}: new rows will have other times. Rename it if it is a true input.")
    note(f"The rows are a log, so they are split by the time in {times.field}.")
    return times.values, times.field


def choose_hold_out(
    table: DataTable,
    inputs: InputColumns,
    times: Reals | None,
    rows: Rows,
    classes: Indices,
    rng: np.random.Generator,
) -> tuple[Splitter, Rows, Rows]:
    """Return the splitter that suits a table, and which of `rows` are for training and are held out.

    A table that came split keeps its split. Of a truth table or of very few rows, none is held out.
    """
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
    is_free = table.test_start is None and groups is None
    if is_free and (distinct < MIN_ROWS_TO_SPLIT or _is_truth_table(fields)):
        training = rows
        held_out = rows[:0]
    else:
        training, held_out = hold_out(table, splitter, rows, classes, rng)

    if are_copies:
        leaked = np.isin(duplicates.units[held_out], duplicates.units[training])
        if leaked.any():
            note(f"{leaked.sum():,} test row(s) repeat the inputs of training rows, and are not scored.")
        elif len(held_out):
            note(f"{duplicates.count:,} row(s) repeat the inputs of others. Copies stay on one side.")
        held_out = held_out[~leaked]
    return splitter, training, held_out


def hold_out(
    table: DataTable, splitter: Splitter, rows: Rows, classes: Indices, rng: np.random.Generator
) -> tuple[Rows, Rows]:
    """Split `rows` into training and held-out ones: as the table came, or else by the `splitter`."""
    if table.test_start is not None:
        return rows[rows < table.test_start], rows[rows >= table.test_start]
    if splitter.kind == "group" and splitter.units is not None and len(np.unique(splitter.units[rows])) < 2:
        raise HwnnError(
            f"{table.group} names only one group, so none can be held out; add others, or leave it out"
        )
    return splitter.split(rows, classes, HELD_OUT_SHARE, rng)


def _suggest_group(fields: Sequence[Field]) -> None:
    for field in fields:
        if _GROUP_NAME.fullmatch(field.name or ""):
            note(f"The {field} is an input. If new data will have other values there, give it as --group.")


def _is_truth_table(fields: Sequence[Field]) -> bool:
    """Whether the rows are every pattern of some binary columns, so that none can be held out."""
    if len(fields[0]) != 2 ** len(fields):
        return False
    patterns = np.column_stack([field.words().indices for field in fields])
    return bool(patterns.max() == 1) and len(np.unique(patterns, axis=0)) == len(patterns)
