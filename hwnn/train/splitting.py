"""Choosing the rows of a table that training never sees, so that their score is a fair one for new data.

Holding out rows so that none of them is known from training: by time, by group, or at random.

Finding rows that are not independent of each other: duplicates, and the samples of a log.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from hwnn.data import Field, Table, find_times, note
from hwnn.errors import HwnnError
from hwnn.spec import Column
from hwnn.train.scaling import Floats, Rows

Numbers = NDArray[np.intp]
Mask = NDArray[np.bool_]
Kind = Literal["random", "time", "group", "given"]

_GROUP_DRAWS = 40
# A cut in time moves by up to this share of the held-out rows, to fall between two runs of a class.
_CUT_REACH = 0.25


@dataclass(frozen=True, eq=False)
class Splitter:
    """How a table's rows are split, for the test and again for validation. Arrays cover all of its rows.

    Rows with the same number in `units` stay on one side: they are duplicates, or one group. A split by
    time holds out the rows with the latest `times`.
    """

    kind: Kind = "random"
    units: Numbers | None = None
    times: NDArray[np.float64] | None = None

    @property
    def is_by_row(self) -> bool:
        """Whether any one row is a fair test of what was learned from all the others."""
        return self.units is None and self.times is None

    def split(
        self, rows: Rows, classes: Numbers, share: float, rng: np.random.Generator
    ) -> tuple[Rows, Rows]:
        """`rows` in two parts. The second has about `share` of them, but never all of a class.

        `classes` has a number for each row of the table; for values, all are 0.
        """
        strata = classes[rows]
        units = np.arange(len(rows))
        if self.units is not None:
            units = np.unique(self.units[rows], return_inverse=True)[1]
        if self.times is not None:
            taken = _latest(self.times[rows], units, strata, share)
        elif self.kind == "group":
            taken = _whole_groups(units, strata, share, rng)
        else:
            taken = _stratified(units, strata, share, rng)
        unlearned = ~np.isin(strata, strata[~taken])
        taken &= ~np.isin(units, units[unlearned])
        return rows[~taken], rows[taken]

    def order(self, rows: Rows) -> Numbers:
        """The indices that sort `rows` so that those which depend on each other are adjacent."""
        keys = self.units if self.times is None else self.times
        return np.arange(len(rows)) if keys is None else np.argsort(keys[rows], kind="stable")

    def independent_rows(self, rows: Rows, classes: Numbers) -> int:
        """How many separate trials `rows` amount to. Duplicates count once, as does a run of a class."""
        if self.kind == "random":
            return len(rows if self.units is None else np.unique(self.units[rows]))
        rows = rows[self.order(rows)]
        changes = np.diff(classes[rows]) != 0
        recordings = 1
        if self.kind == "group" and self.units is not None:
            changes &= np.diff(self.units[rows]) == 0
            recordings = len(np.unique(self.units[rows]))
        # Among independent rows, a class follows itself at times by chance.
        chance = 1 - float(np.square(np.bincount(classes[rows]) / len(rows)).sum())
        return int(min(recordings + changes.sum() / max(chance, 1 / len(rows)), len(rows)))


BY_ROW = Splitter()


def _stratified(units: Numbers, strata: Numbers, share: float, rng: np.random.Generator) -> Mask:
    """A random `share` of each stratum's units."""
    _, first_rows, sizes = np.unique(units, return_index=True, return_counts=True)
    shuffled = rng.permutation(len(sizes))
    order = shuffled[np.argsort(strata[first_rows[shuffled]], kind="stable")]
    taken = np.diff(np.floor(np.arange(len(order) + 1) * share + 0.5)) > 0
    taken[np.unique(strata[first_rows[order]], return_index=True)[1]] = False
    # One row that is repeated very often, such as that of an idle machine, would be the whole test.
    taken &= sizes[order] <= max(share * len(units) / 2, 2 * np.median(sizes))
    return np.isin(units, order[taken])


def _whole_groups(units: Numbers, strata: Numbers, share: float, rng: np.random.Generator) -> Mask:
    """Of some random choices of groups, the one that comes nearest to `share` of each stratum."""
    sizes = np.bincount(units)
    strata = np.unique(strata, return_inverse=True)[1]
    totals = np.bincount(strata)

    def draw() -> Mask:
        order = rng.permutation(len(sizes))
        count = 1 + np.abs(sizes[order].cumsum() - share * len(units)).argmin()
        return np.isin(units, order[: min(count, len(sizes) - 1)])

    def misfit(taken: Mask) -> float:
        shares = np.bincount(strata, taken) / totals
        return float(np.abs(shares - share).sum() + (shares == 1).sum())

    return min((draw() for _ in range(_GROUP_DRAWS)), key=misfit)


def _latest(times: NDArray[np.float64], units: Numbers, strata: Numbers, share: float) -> Mask:
    """The last `share` in time. A class that this leaves untested, or mostly unlearned, gives its own."""
    starts = np.full(units.max() + 1, np.inf)
    np.minimum.at(starts, units, times)
    times = starts[units]
    taken = _tail(times, strata, share)
    for stratum in np.unique(strata):
        own = strata == stratum
        if not 0 < taken[own].mean() <= 0.5:
            taken[own] = _tail(times[own], strata[own], share)
    return taken & ~np.isin(units, units[~taken])


def _tail(times: NDArray[np.float64], strata: Numbers, share: float) -> Mask:
    """The last `share` of rows. Rows of one moment stay together, and so does a run of a class if it can."""
    order = np.argsort(times, kind="stable")
    cuts = 1 + np.flatnonzero(np.diff(times[order]))
    count = round(share * len(times))
    if not len(cuts) or not count:
        return np.zeros(len(times), bool)
    distances = np.abs(len(times) - cuts - count)
    between_runs = (strata[order[cuts]] != strata[order[cuts - 1]]) & (distances <= _CUT_REACH * count)
    cut = cuts[np.lexsort((distances, ~between_runs))[0]]
    return np.asarray(times >= times[order[cut]])


Values = NDArray[np.float64]
# The columns that make inputs, and how each does.
Inputs = Mapping[Field, Column]

# Duplicates are put down to chance up to this multiple of the pairs that independent columns would give.
_CHANCE_FACTOR = 1.5
_FEW_LEVELS = 16
_SAMPLED_ROWS, _SAMPLED_COLUMNS = 5000, 64
_LEAST_LOG_ROWS, _LEAST_SIGNALS, _LEAST_RUNS = 100, 3, 8
# Correlations with the row before: of a slow signal, of a smooth curve's steps, and of a random walk's steps.
_SLOW, _SMOOTH, _WANDERING = 0.8, 0.5, 0.25
# An input drifts if the means of a run's blocks are so correlated; a step so unlikely is a jump.
_BLOCKS_PER_RUN, _DRIFTING, _JUMP_CHANCE = 16, 0.5, 0.05


class Duplicates:
    """Rows with the same inputs. They share a number in `units`, and `count` repeat an earlier row."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = list(inputs.items())
        rows = len(next(iter(inputs)))
        hashes = np.zeros(rows, np.uint64)
        for field, column in self._inputs:
            # SplitMix64's mixing. A collision would only keep two different rows on the same side.
            hashes ^= _values(field, column).view(np.uint64)
            hashes ^= hashes >> 30
            hashes *= np.uint64(0xBF58476D1CE4E5B9)
            hashes ^= hashes >> 27
            hashes *= np.uint64(0x94D049BB133111EB)
        _, first_rows, units = np.unique(hashes, return_index=True, return_inverse=True)
        self.units: Numbers = first_rows[units]
        self.count = rows - len(first_rows)

    def are_chance(self) -> bool:
        """Whether the columns have so few values that new rows would repeat old ones about as often."""
        observed = _chance_of_equal(np.bincount(self.units)) - 1 / len(self.units)
        expected = _CHANCE_FACTOR
        for field, column in self._inputs:
            levels, counts = np.unique(_values(field, column), return_counts=True)
            equal = _chance_of_equal(counts)
            if len(levels) > _FEW_LEVELS and not column.categories:
                # Duplicates inflate that estimate, but not the chance of values one step apart.
                gaps = np.diff(levels)
                adjacent = (counts[1:] * counts[:-1])[gaps < 1.5 * gaps.min()]
                equal = min(equal, float(adjacent.sum() / counts.sum() ** 2))
            expected *= equal
            if expected < observed:
                return False
        return True


def looks_like_log(inputs: Inputs, classes: Numbers) -> bool:
    """Whether the rows are in time order, though no column tells the time: most inputs drift from row to row.

    A table that is sorted by its class or by an input is no log, nor are points along a computed curve.
    """
    numeric = [field for field, column in inputs.items() if not column.categories]
    classes = classes[:_SAMPLED_ROWS]
    if len(classes) < _LEAST_LOG_ROWS:
        return False
    sampled = numeric[:: len(numeric) // _SAMPLED_COLUMNS + 1]
    motions = Counter(_motion(np.nan_to_num(field.numbers()[:_SAMPLED_ROWS]), classes) for field in sampled)
    moving = motions.total() - motions["constant"] - motions["sorted"]
    if 2 * motions["wandering"] > moving:
        return True
    if motions["sorted"]:
        return False
    has_runs = np.count_nonzero(np.diff(classes)) >= max(_LEAST_RUNS, 2 * classes.max())
    signals = motions["wandering"] + motions["slow"]
    # A few classes that each follow one smooth curve were more likely computed than recorded.
    if has_runs or not classes.any():
        signals += motions["smooth"]
    return 2 * signals >= moving and signals >= (1 if has_runs else _LEAST_SIGNALS)


def _motion(values: Values, classes: Numbers) -> str:
    """How a column moves from row to row, apart from the differences between classes."""
    steps = np.diff(values)
    within_class = steps[np.diff(classes) == 0]
    if not within_class.any():
        return "constant"
    rising, falling = np.mean(within_class > 0), np.mean(within_class < 0)
    if not (rising and falling):
        return "sorted"
    means = np.bincount(classes, values) / np.bincount(classes).clip(1)
    # A value that is only repeated, as a town's is for each of its houses, does not drift.
    offsets = (values - means[classes])[np.append(True, steps != 0)]
    # Ranks are not swayed by a sensor's dropouts.
    if max(lag_correlation(offsets), lag_correlation(offsets.argsort().argsort().astype(float))) < _SLOW:
        return "independent"
    smoothness = lag_correlation(steps)
    if abs(smoothness) < _WANDERING and min(rising, falling) > 0.25:
        return "wandering"
    return "smooth" if smoothness > _SMOOTH else "slow"


def _values(field: Field, column: Column) -> Values:
    """Each row's number, or its category's index, with one bit pattern for each value."""
    if column.categories:
        return field.places_among(column.categories)[0].astype(float)
    numbers = field.numbers()
    numbers[np.isnan(numbers)] = np.inf
    return numbers + 0.0


def _chance_of_equal(counts: Numbers) -> float:
    return float(np.square(counts / counts.sum()).sum())


def lag_correlation(values: Values) -> float:
    """The correlation of each value with the one before, or 0 if all are equal."""
    offsets = values - values.mean()
    return float(offsets[1:] @ offsets[:-1] / (offsets @ offsets or 1))


def effective_rows(first: Values, second: Values) -> int:
    """How many independent pairs would make the correlation of two series as certain (Bartlett's formula)."""
    rows = len(first)
    lags = np.arange(1, rows // 4 + 1)
    products = _autocorrelations(first)[lags] * _autocorrelations(second)[lags]
    inflation = 1 + 2 * (products * rows / (rows - lags)).sum()
    return round(rows / max(inflation, 1))


def _autocorrelations(values: Values) -> Values:
    """The correlation at each lag from 0, or zeros if all values are equal."""
    spectrum = np.fft.rfft(values - values.mean(), 2 * len(values))
    covariances = np.fft.irfft(np.abs(spectrum) ** 2)
    return np.asarray(covariances / (covariances[0] or 1))


def classes_may_be_drift(inputs: Floats, classes: Numbers) -> bool:
    """Whether a log's classes could be told apart by drift alone, as a clock would tell them apart.

    That is so if some class was recorded only once, most inputs drift, and none jumps when the class changes.
    """
    runs = np.split(inputs, 1 + np.flatnonzero(np.diff(classes)))
    if not 1 < len(runs) < 2 * len(np.unique(classes)):
        return False
    # Means of blocks hide the noise, and show the drift.
    size = max(int(np.median([len(run) for run in runs])) // _BLOCKS_PER_RUN, 1)
    blocks = [
        np.array([block.mean(axis=0) for block in np.array_split(run, max(len(run) // size, 1))])
        for run in runs
    ]
    steps = np.concatenate([np.diff(each, axis=0) for each in blocks])
    offsets = np.concatenate([each - each.mean(axis=0) for each in blocks])
    moving = offsets.any(axis=0)
    drifting = sum(lag_correlation(column) > _DRIFTING for column in offsets.T[moving])
    if 2 * drifting <= moving.sum():
        return False
    jumps = np.array([after[0] - before[-1] for before, after in pairwise(blocks)])
    usual = np.square(steps).mean(axis=0)
    # Each further input is another chance of a large step (Bonferroni's correction).
    limit = NormalDist().inv_cdf(_JUMP_CHANCE / 2 / jumps.size) ** 2
    return bool((np.square(jumps) <= limit * usual).all())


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
