"""Holding out rows so that none of them is known from training: by time, by group, or at random."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from hwnn.train.scaling import Rows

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
