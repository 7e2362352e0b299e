"""How far a network is from the source model: quick estimates for the search, and the figure that decides.

Rows on which a quantised model's own float32 rounding decides its values.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.convert import calibration as sampling
from hwnn.convert.calibration import FEW_ROWS, Samples, in_blocks, matrix
from hwnn.convert.source import FLOAT32_EPSILON, Box, Levels, Reals, SourceLayer, has_quantiser, run
from hwnn.convert.task import OutputTask
from hwnn.data import Field
from hwnn.model import Model, Prediction, encode_fields
from hwnn.spec import Network

# The error of a float32 sum, as a share of its terms' total size.
_SUM_NOISE = 2.0**-22


def tie_differences(stages: Sequence[SourceLayer], rows: Reals, found: Reals) -> Reals:
    """How far `found` is from the nearest answer that float32 rounding could give the source on each row.

    A sum that close to a threshold can fall on either side, by the order of a runtime's additions. The
    difference is infinite for a row whose answer depends on no such sum.
    """
    answers = np.array([_run_shifted(stages, rows, direction) for direction in (-1, 0, 1)])
    is_tied = np.ptp(answers, axis=0).any(axis=1, keepdims=True)
    return np.asarray(np.where(is_tied, np.abs(answers - found).min(axis=0), np.inf))


def _run_shifted(stages: Sequence[SourceLayer], values: Reals, direction: int) -> Reals:
    """The outputs, with each quantiser's sums moved by their largest rounding error."""
    for stage in stages:
        if isinstance(stage.activation, Levels):
            sizes = SourceLayer(np.abs(stage.weights), np.abs(stage.bias)).sums(np.abs(values))
            values = stage.activation(stage.sums(values) + direction * _SUM_NOISE * sizes)
        else:
            values = stage(values)
    return values


# One class may lose this many times the share of its rows that `max_loss` allows of all rows.
CLASS_FACTOR = 5
# A class is lost if more of its rows than this change.
_LOST_SHARE = 0.5
# A class with fewer rows gets this many more made up near its own.
_ROWS_PER_CLASS = 400
# No output's range counts as fewer of the source's float steps than this, as its rounding would then decide.
_LEAST_STEPS = 840
# Nor as less than this share of its range at the corners of the input range.
_EXTREME_SHARE = 0.25
_LEAST_TOLERANCE = 1e-6
# If more rows than this change, the cause is not float32 rounding at a threshold.
_MOST_TIED = 0.05
_PRODUCTS_PER_PROBE = 2**28
_GENERATIONS = 12
_PARENTS = 128
_CHILDREN = 8


class Agreement(NamedTuple):
    """The `loss` on the table's `rows`, and on `extra_rows` more within the input range.

    If one class fails where the average would pass, the rows are its own, and have lost over `class_limit`.
    """

    loss: float
    rows: int
    kind_of_rows: str
    extra_rows: int = 0
    max_error: float | None = None
    tied_rows: int = 0
    class_limit: float | None = None


@dataclass(frozen=True, eq=False)
class Cases:
    """Inputs in the data's units, and the source's `expected` answers. Errors are shares of `ranges`."""

    fields: Sequence[Field]
    expected: Reals
    ranges: Any = 1
    _codes: dict[Any, Any] = field(default_factory=dict)

    def answers(self, model: Model) -> Reals:
        network = model.network
        front = network.columns, network.input_format
        if front not in self._codes:
            self._codes[front] = encode_fields(network, self.fields)[0]
        return Prediction(network, model(self._codes[front])).values

    def differences(self, model: Model) -> Reals:
        return np.abs(self.answers(model) - self.expected)

    def errors(self, model: Model) -> Reals:
        """Each row's largest error."""
        return np.asarray((self.differences(model) / self.ranges).max(axis=1))


class AgreementCheck(ABC):
    """Compares networks, in the exact model, with the source model. `limit` is the loss allowed.

    The search first keeps its `estimates` within the share `aim` of the limit.
    """

    aim = 1.0

    def __init__(
        self,
        task: OutputTask,
        stages: Sequence[SourceLayer],
        samples: Samples,
        limit: float,
        rng: np.random.Generator,
    ) -> None:
        self.limit = limit
        self._task = task
        self._stages = stages
        self._samples = samples
        self._rng = rng
        self._kind = "made-up rows" if samples.made_up else "rows"
        self._count = self._probe_count()
        self._made_up: list[Cases] = []
        ranges = np.ones_like(samples.answers) if task.classes else self._add_value_cases()
        self._table = Cases(samples.table_fields(samples.rows), samples.answers, ranges)
        self._probed = self._choose_probes()
        self._probes = self._table
        if len(self._probed) < len(samples.rows):
            fields = samples.table_fields(samples.rows[self._probed])
            self._probes = Cases(fields, samples.answers[self._probed], ranges[self._probed])

    @abstractmethod
    def estimates(self, network: Network) -> Iterator[float]:
        """Losses on a sample of the table and on made-up rows, each to be compared with the limit.

        Each is computed when it is asked for, so a network that fails early costs less.
        """

    @abstractmethod
    def on_table(self, network: Network) -> Agreement:
        """The loss on every row of the table."""

    def agreement(self, network: Network) -> Agreement:
        """The figure that decides."""
        return self.on_table(network)

    def of_imitation(self, network: Network) -> Agreement:
        """The figure of a network that may lose any share of the rows, but no whole class."""
        return self.on_table(network)

    @abstractmethod
    def add_extremes(self, rows: Reals) -> None:
        """Take in rows that drive neurons to their extremes, as no other row may make some neuron fire."""

    def _probe_count(self) -> int:
        return sampling.PROBE_ROWS

    def _choose_probes(self) -> NDArray[np.intp]:
        """Positions among the usable rows. Those with a stray value come first."""
        order = self._rng.permutation(len(self._samples.rows))
        strays_first = order[np.argsort(self._samples.ordinary[order], kind="stable")]
        return np.sort(strays_first[: self._count])

    def _cases(self, rows: Reals, ranges: Any = 1) -> Cases:
        return Cases(self._samples.fields(rows), self._task.answers(rows), ranges)

    def _add_value_cases(self) -> Reals:
        """Make up rows over the whole range. Return the outputs' ranges for each row of the table.

        Ordinary rows are held to the outputs' range on those rows, which a stray value or a wide input
        range does not enlarge.
        """
        samples = self._samples
        uniform = self._cases(samples.uniform(self._count, self._rng))
        extreme = self._cases(samples.extreme(self._count // 2, self._rng))
        answers = uniform.expected if samples.made_up else np.vstack([uniform.expected, samples.answers])
        self._outputs = Box(answers.min(axis=0), answers.max(axis=0))
        # Some outputs, such as an alarm, move only near the ends of the range.
        near_the_ends = _EXTREME_SHARE * self._range_of(extreme.expected, 0)
        ranges = np.maximum(self._range_of(answers, 0), near_the_ends)
        self._whole_range = np.where(ranges > 0, ranges, np.abs(answers).max(axis=0).clip(1))
        own_range = self._whole_range
        ordinary = samples.rows[samples.ordinary]
        if not samples.made_up and len(ordinary) >= FEW_ROWS:
            own_range = self._range_of(samples.answers[samples.ordinary], self._whole_range)
        self._made_up = [replace(each, ranges=self._whole_range) for each in (uniform, extreme)]
        if len(ordinary) < sampling.PROBE_ROWS:
            starts = self._rng.choice(ordinary, self._count // 2)
            self._made_up.append(self._cases(samples.interpolated(starts, self._rng), own_range))
        return np.where(samples.ordinary[:, None], own_range, self._whole_range)

    def _range_of(self, answers: Reals, otherwise: Any) -> Reals:
        """Each output's range, or `otherwise` where it is constant."""
        # Only an output with no activation can leave its distance from 0 to its label's offset.
        has_activation = len(self._stages) > 1 and self._stages[-1].elementwise
        epsilon = FLOAT32_EPSILON if has_activation else self._task.source.epsilon
        spread = np.ptp(answers, axis=0)
        step = epsilon * np.abs(answers).max(axis=0)
        return np.asarray(np.where(spread > step, np.maximum(spread, _LEAST_STEPS * step), otherwise))


class LargestError(AgreementCheck):
    """For values: the largest error of any output, as a share of that output's range."""

    # The search for worst-case inputs usually finds about this much more than the probes show.
    aim = 0.75
    _extremes: Reals | tuple[()] = ()

    def estimates(self, network: Network) -> Iterator[float]:
        model = Model(network)
        for cases in *reversed(self._made_up), self._probes:  # The latest are the hardest, and the fewest.
            yield float(cases.errors(model).max())

    def add_extremes(self, rows: Reals) -> None:
        self._extremes = self._samples.valid(rows)
        self._made_up.append(self._searched(self._extremes, self._task.answers(self._extremes)))

    def _searched(self, rows: Reals, expected: Reals) -> Cases:
        """A search can take an output beyond its range on random rows. The range then reaches to there."""
        low, high = self._outputs
        ranges = np.maximum(self._whole_range, np.maximum(expected - low, high - expected))
        return Cases(self._samples.fields(rows), expected, ranges)

    def on_table(self, network: Network) -> Agreement:
        return self._worst_of(Model(network), [])

    def agreement(self, network: Network) -> Agreement:
        """Worst-case inputs that fail the network join the made-up rows, so later estimates see them."""
        model = Model(network)
        rows = self._worst_inputs(model)
        worst = self._searched(rows, self._task.answers(rows))
        agreement = self._worst_of(model, [*self._made_up, worst])
        if agreement.loss > self.limit:
            self._made_up.append(worst)
        return agreement

    def _probe_count(self) -> int:
        """The largest error grows only slowly with the number of rows, so a large model gets fewer."""
        weights = sum(stage.weights.size for stage in self._stages)
        return int(np.clip(_PRODUCTS_PER_PROBE // weights, sampling.PROBE_ROWS // 5, sampling.PROBE_ROWS))

    def _worst_of(self, model: Model, extra: Sequence[Cases]) -> Agreement:
        loss = 0.0
        max_error = 0.0
        extra_rows = sum(len(each.expected) for each in extra)
        for cases in self._table, *extra:
            differences = cases.differences(model)
            loss = max(loss, float((differences / cases.ranges).max()))
            max_error = max(max_error, float(differences.max()))
        return Agreement(loss, len(self._table.expected), self._kind, extra_rows, max_error)

    def _worst_inputs(self, model: Model) -> Reals:
        """An evolutionary search of the input range for the rows with the largest errors."""
        samples = self._samples
        inputs = samples.input_range
        rng = self._rng
        errors = np.empty(0)
        parents = np.empty((0, len(inputs.low)))
        count = _PARENTS * _CHILDREN
        children = np.vstack([samples.uniform(count, rng), samples.extreme(count, rng), *self._extremes])
        for _ in range(_GENERATIONS):
            cases = self._searched(children, run(self._stages, children))
            errors = np.concatenate([errors, cases.errors(model)])
            worst = np.argsort(errors)[-_PARENTS:]
            parents = np.vstack([parents, children])[worst]
            errors = errors[worst]
            children = np.repeat(parents, _CHILDREN, axis=0)
            # Each child moves some of its inputs, by anything from a rounding step to the whole range.
            sizes = 10 ** rng.uniform(-3.5, 0, (len(children), 1))
            moved = rng.random(children.shape) < rng.uniform(0.1, 1, (len(children), 1))
            moves = np.where(moved, rng.normal(size=children.shape), 0)
            children = samples.valid(children + moves * sizes * inputs.width)
        return parents


class ChangedRows(AgreementCheck):
    """The share of rows whose answer changes, for classes and for values that pass through a quantiser.

    Such answers jump, so at any precision a row right at a threshold can fall on its other side. A value has
    changed if its error is above the limit. Each class must also keep nearly all of its own rows; for values,
    the upper and the lower half of each output's range count as classes.
    """

    def __init__(
        self,
        task: OutputTask,
        stages: Sequence[SourceLayer],
        samples: Samples,
        limit: float,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(task, stages, samples, limit, rng)
        self._tolerance = 0 if task.classes else max(limit, _LEAST_TOLERANCE)
        self._middles = (samples.answers.min(axis=0) + samples.answers.max(axis=0)) / 2
        if task.classes:
            self._add_class_cases()

    def estimates(self, network: Network) -> Iterator[float]:
        model = Model(network)
        # The probes of a classifier are the rows that can change, so they count as shares of all rows.
        population = self._table if self._task.classes else self._probes
        for cases, whole in (self._probes, population), *((each, each) for each in self._made_up):
            changed = cases.errors(model) > self._tolerance
            shares = self._counts(cases.expected[changed]) / np.maximum(self._counts(whole.expected), 1)
            yield float(changed.sum() / len(whole.expected))
            yield float(shares.max() / CLASS_FACTOR)

    def add_extremes(self, rows: Reals) -> None:
        """A class that no row of the table has must keep the one of these that it wins by most."""
        if not self._task.classes:
            return
        rows = self._samples.valid(rows)
        rows = rows[np.argsort(-self._margins(rows))]
        winners, clearest = np.unique(run(self._stages, rows).argmax(axis=1), return_index=True)
        is_absent = self._counts(self._table.expected)[winners] == 0
        if is_absent.any():
            self._made_up.append(self._cases(rows[clearest[is_absent]]))

    def on_table(self, network: Network) -> Agreement:
        return self._compare(network)[0]

    def agreement(self, network: Network) -> Agreement:
        overall, worst_class = self._compare(network)
        hides_a_class = overall.loss <= self.limit and worst_class.loss > CLASS_FACTOR * self.limit
        return worst_class._replace(class_limit=CLASS_FACTOR * self.limit) if hides_a_class else overall

    def of_imitation(self, network: Network) -> Agreement:
        overall, worst_class = self._compare(network)
        is_lost = self._task.classes and worst_class.loss > _LOST_SHARE
        return worst_class._replace(class_limit=_LOST_SHARE) if is_lost else overall

    def _compare(self, network: Network) -> tuple[Agreement, Agreement]:
        """The loss on all rows, and on those of the class that loses most."""
        table = self._table
        found = table.answers(Model(network))
        differences = np.abs(found - table.expected)
        changed = (differences / table.ranges).max(axis=1) > self._tolerance
        tied = self._tied_rows(np.flatnonzero(changed), found)
        changed[tied] = False
        max_error = None if self._task.classes else float(differences.max())
        counts = self._counts(table.expected)
        shares = self._counts(table.expected[changed]) / np.maximum(counts, 1)
        worst = int(shares.argmax())
        if self._task.classes:
            kind = f"{self._kind} of the class {self._task.classes[worst]!r:.40}"
        else:
            kind = f"{self._kind} where output {worst // 2} is {'high' if worst % 2 else 'low'}"
        return (
            Agreement(float(changed.mean()), len(changed), self._kind, 0, max_error, len(tied)),
            Agreement(float(shares[worst]), int(counts[worst]), kind, 0, max_error, len(tied)),
        )

    def _tied_rows(self, changed: NDArray[np.intp], found: Reals) -> NDArray[np.intp]:
        """Those of the `changed` rows of values that differ only by the source's float32 rounding."""
        excusable = self._task.source.quantised and not self._task.classes
        if not excusable or not 0 < len(changed) <= max(_MOST_TIED * len(found), 1):
            return changed[:0]
        differences = tie_differences(self._stages, matrix(self._table.fields, changed), found[changed])
        errors = (differences / self._table.ranges[changed]).max(axis=1)
        return np.asarray(changed[errors <= self._tolerance])

    def _counts(self, answers: Reals) -> NDArray[Any]:
        """How many of the rows are in each class."""
        if self._task.classes:
            return np.bincount(answers[:, 0].astype(int), minlength=len(self._task.classes))
        high = (answers > self._middles).sum(axis=0)
        return np.column_stack([len(answers) - high, high]).ravel()

    def _choose_probes(self) -> NDArray[np.intp]:
        """Of a classifier's rows, those whose two best scores are closest."""
        samples = self._samples
        if not self._task.classes or len(samples.rows) <= sampling.PROBE_ROWS:
            return super()._choose_probes()
        margins = in_blocks(self._margins, samples.dataset.fields, samples.rows)
        # About one row in three of those at risk changes, so a larger limit needs more of them.
        count = max(sampling.PROBE_ROWS, int(10 * self.limit * len(margins)))
        return np.sort(np.argsort(margins)[:count])

    def _margins(self, rows: Reals) -> Reals:
        scores = np.sort(run(self._stages, rows), axis=1)
        return np.asarray(scores[:, -1] - scores[:, -2])

    def _add_class_cases(self) -> None:
        """Few rows would miss most changes, so a small table and each rare class get more near their own."""
        samples = self._samples
        rng = self._rng
        if samples.made_up:
            return
        starts = (
            [rng.choice(samples.rows, sampling.PROBE_ROWS)]
            if len(samples.rows) < 2 * sampling.PROBE_ROWS
            else []
        )
        counts = self._counts(samples.answers)
        rare = np.flatnonzero((counts > 0) & (counts < _ROWS_PER_CLASS))
        for index in rare:
            count = min(_ROWS_PER_CLASS, sampling.PROBE_ROWS // len(rare) + 1)
            starts.append(rng.choice(samples.rows[samples.answers[:, 0] == index], count))
        if starts:
            self._made_up.append(self._cases(samples.interpolated(np.concatenate(starts), rng)))
        if samples.has_range:
            self._made_up.append(self._cases(samples.uniform(sampling.PROBE_ROWS, rng)))


def check_for(
    task: OutputTask, stages: Sequence[SourceLayer], samples: Samples, limit: float, rng: np.random.Generator
) -> AgreementCheck:
    # The levels of an input of whole numbers round nothing.
    first = task.source.stages[0]
    takes_levels = task.source.whole and first.elementwise and (first.weights == 1).all()
    jumps = task.classes or has_quantiser(stages[1:] if takes_levels else stages)
    kind = ChangedRows if jumps else LargestError
    return kind(task, stages, samples, limit, rng)
