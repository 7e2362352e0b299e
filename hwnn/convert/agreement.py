"""Measuring how far a fixed-point network disagrees with its source model.

The bit-width search is guided by quick *estimates* on a sample of rows, the probes. The *agreement* on the
whole table, and for values on adversarial inputs too, then decides whether the import passes.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.convert import calibration
from hwnn.convert.calibration import FEW_ROWS, Samples, in_blocks, matrix
from hwnn.convert.source import (
    FLOAT32_EPSILON,
    LINEAR,
    Box,
    SourceQuantiser,
    SourceStage,
    affordable_rows,
    count_weights,
    is_convolutional,
    run,
    unmixed,
)
from hwnn.convert.task import OutputTask
from hwnn.data import Field
from hwnn.model import Model, Prediction, encode_fields
from hwnn.spec import Network
from hwnn.train.arrays import Indices, Reals

# One class may lose this many times the share of its rows that `max_loss` allows of all rows.
CLASS_FACTOR = 5
# A distilled network has lost a class if more than this share of the class's rows change.
_LOST_SHARE = 0.5
# A class with fewer rows than this gets up to this many synthetic ones near its own.
_ROWS_PER_CLASS = 400
# An output's range counts as at least this many of the source's float steps, or its rounding would decide.
_MIN_FLOAT_STEPS = 840
# It also counts as at least this share of its range at the corners of the input range.
_EXTREME_SHARE = 0.25
_MIN_TOLERANCE = 1e-6
# If more than this share of the rows change, the cause is not float32 rounding at a threshold.
_MAX_TIED_SHARE = 0.05
# The error of a float32 sum, relative to the total magnitude of its terms.
_SUM_NOISE = 2.0**-22
# The multiplications that one set of probes may take.
_PRODUCTS_PER_PROBE_SET = 2**28
_PRODUCTS_PER_CONVOLUTIONAL_PROBE_SET = 2**30
# The evolutionary search for worst-case inputs.
_GENERATIONS = 12
_PARENTS = 128
_CHILDREN_PER_PARENT = 8


class Agreement(NamedTuple):
    """The outcome of a comparison. `ImportResult` has the same fields, and describes them."""

    loss: float
    rows: int
    kind_of_rows: str
    extra_rows: int = 0
    max_error: float | None = None
    tied_rows: int = 0
    class_limit: float | None = None


@dataclass(frozen=True, eq=False)
class _Cases:
    """Inputs in the data's units, and the source's `expected` answers. Errors are relative to `ranges`."""

    fields: Sequence[Field]
    expected: Reals
    ranges: Any = 1
    _codes: dict[Any, Any] = field(default_factory=dict)

    def answers(self, model: Model) -> Reals:
        network = model.network
        encoding = network.columns, network.input_format
        if encoding not in self._codes:
            self._codes[encoding] = encode_fields(network, self.fields)[0]
        return Prediction(network, model(self._codes[encoding])).values

    def differences(self, model: Model) -> Reals:
        return np.abs(self.answers(model) - self.expected)

    def errors(self, model: Model) -> Reals:
        """Return each row's largest relative error."""
        return np.asarray((self.differences(model) / self.ranges).max(axis=1))


class AgreementCheck(ABC):
    """Compares networks, run in the bit-exact model, with the source model.

    Attributes
    ----------
    limit : float
        The loss allowed.
    aim : float
        The share of `limit` within which the search first tries to keep its `estimates`.
    """

    aim = 1.0

    def __init__(
        self,
        task: OutputTask,
        stages: Sequence[SourceStage],
        samples: Samples,
        limit: float,
        rng: np.random.Generator,
    ) -> None:
        self.limit = limit
        self._task = task
        self._stages = stages
        self._samples = samples
        self._rng = rng
        self._kind_of_rows = "synthetic rows" if samples.synthetic else "rows"
        self._count = self._probe_count()
        self._synthetic: list[_Cases] = []
        ranges = np.ones_like(samples.answers) if task.classes else self._add_value_cases()
        self._table = _Cases(samples.table_fields(samples.rows), samples.answers, ranges)
        self._probes = self._table
        probed = self._choose_probes()
        if len(probed) < len(samples.rows):
            fields = samples.table_fields(samples.rows[probed])
            self._probes = _Cases(fields, samples.answers[probed], ranges[probed])

    @abstractmethod
    def estimates(self, network: Network) -> Iterator[float]:
        """Yield losses on the probes and on synthetic rows, each to be compared with the limit.

        Each is computed when it is asked for, so a network that fails early costs less.
        """

    @abstractmethod
    def agreement(self, network: Network) -> Agreement:
        """Make the full comparison, which decides whether an import passes."""

    @abstractmethod
    def student_agreement(self, network: Network) -> Agreement:
        """Compare a distilled network, which may lose any share of the rows but no whole class."""

    @abstractmethod
    def add_extremes(self, rows: Reals) -> None:
        """Also test on `rows` that drive neurons to their extremes, as no other row may make some fire."""

    def _probe_count(self) -> int:
        most = calibration.PROBE_ROWS
        return affordable_rows(self._stages, _PRODUCTS_PER_CONVOLUTIONAL_PROBE_SET, most // 10, most)

    def _choose_probes(self) -> Indices:
        """Return indices among the usable rows, at random but with outliers first."""
        order = self._rng.permutation(len(self._samples.rows))
        outliers_first = order[np.argsort(self._samples.inliers[order], kind="stable")]
        return np.sort(outliers_first[: self._count])

    def _cases(self, rows: Reals, ranges: Any = 1) -> _Cases:
        return _Cases(self._samples.fields(rows), self._task.answers(rows), ranges)

    def _add_value_cases(self) -> Reals:
        """Add synthetic rows over the whole input range. Return the outputs' ranges for each table row.

        An inlier's error is relative to the outputs' range on the inliers, so that neither an outlier nor a
        wide input range loosens the check.
        """
        samples = self._samples
        uniform = self._cases(samples.uniform(self._count, self._rng))
        extreme = self._cases(samples.extreme(self._count // 2, self._rng))
        answers = uniform.expected if samples.synthetic else np.vstack([uniform.expected, samples.answers])
        self._outputs = Box(answers.min(axis=0), answers.max(axis=0))
        # Some outputs, such as an alarm, move only near the ends of the range.
        near_the_ends = _EXTREME_SHARE * self._range_of(extreme.expected, 0)
        ranges = np.maximum(self._range_of(answers, 0), near_the_ends)
        self.full_range = np.where(ranges > 0, ranges, np.abs(answers).max(axis=0).clip(1))

        inliers = samples.rows[samples.inliers]
        self.inlier_range = self.full_range
        if not samples.synthetic and len(inliers) >= FEW_ROWS:
            self.inlier_range = self._range_of(samples.answers[samples.inliers], self.full_range)
        self._synthetic = [replace(cases, ranges=self.full_range) for cases in (uniform, extreme)]
        if len(inliers) < calibration.PROBE_ROWS:
            starts = self._rng.choice(inliers, self._count // 2)
            self._synthetic.append(self._cases(samples.interpolated(starts, self._rng), self.inlier_range))
        return np.where(samples.inliers[:, None], self.inlier_range, self.full_range)

    def _range_of(self, answers: Reals, otherwise: Any) -> Reals:
        """Return each output's range, or `otherwise` where the output is constant."""
        # Only an output with no activation can move its distance from 0 into its label's offset.
        has_activation = len(self._stages) > 1 and self._stages[-1].elementwise
        epsilon = FLOAT32_EPSILON if has_activation else self._task.source.epsilon
        spread = np.ptp(answers, axis=0)
        step = epsilon * np.abs(answers).max(axis=0)
        return np.asarray(np.where(spread > step, np.maximum(spread, _MIN_FLOAT_STEPS * step), otherwise))


class LargestError(AgreementCheck):
    """The check for continuous values: the largest error of any output, relative to that output's range."""

    # The search for worst-case inputs usually finds about a third more than the probes show.
    aim = 0.75
    _extremes: Reals | tuple[()] = ()

    def estimates(self, network: Network) -> Iterator[float]:
        model = Model(network)
        for cases in *reversed(self._synthetic), self._probes:  # The latest are the hardest, and the fewest.
            yield float(cases.errors(model).max())

    def agreement(self, network: Network) -> Agreement:
        """Worst-case inputs that fail the network join the synthetic rows, so later estimates see them."""
        model = Model(network)
        rows = self._worst_inputs(model)
        worst = self._adversarial_cases(rows, self._task.answers(rows))
        agreement = self._compare(model, [*self._synthetic, worst])
        if agreement.loss > self.limit:
            self._synthetic.append(worst)
        return agreement

    def student_agreement(self, network: Network) -> Agreement:
        return self._compare(Model(network), [])

    def add_extremes(self, rows: Reals) -> None:
        self._extremes = self._samples.nearest_valid(rows)
        self._synthetic.append(self._adversarial_cases(self._extremes, self._task.answers(self._extremes)))

    def _probe_count(self) -> int:
        """The largest error grows only slowly with the number of rows, so a large model gets fewer."""
        if is_convolutional(self._stages):
            return super()._probe_count() // 2
        affordable = _PRODUCTS_PER_PROBE_SET // count_weights(self._stages)
        return int(np.clip(affordable, calibration.PROBE_ROWS // 5, calibration.PROBE_ROWS))

    def _adversarial_cases(self, rows: Reals, expected: Reals) -> _Cases:
        """A search can take an output beyond its range on random rows. The range then extends to there."""
        low, high = self._outputs
        ranges = np.maximum(self.full_range, np.maximum(expected - low, high - expected))
        return _Cases(self._samples.fields(rows), expected, ranges)

    def _compare(self, model: Model, extra: Sequence[_Cases]) -> Agreement:
        loss = 0.0
        max_error = 0.0
        for cases in self._table, *extra:
            differences = cases.differences(model)
            loss = max(loss, float((differences / cases.ranges).max()))
            max_error = max(max_error, float(differences.max()))
        extra_rows = sum(len(cases.expected) for cases in extra)
        return Agreement(loss, len(self._table.expected), self._kind_of_rows, extra_rows, max_error)

    def _worst_inputs(self, model: Model) -> Reals:
        """Search the input range for the rows with the largest errors, by an evolution strategy."""
        samples = self._samples
        inputs = samples.input_range
        rng = self._rng
        errors = np.empty(0)
        parents = np.empty((0, len(inputs.low)))
        count = _PARENTS * _CHILDREN_PER_PARENT
        children = np.vstack([samples.uniform(count, rng), samples.extreme(count, rng), *self._extremes])
        for _ in range(_GENERATIONS):
            cases = self._adversarial_cases(children, run(self._stages, children))
            errors = np.concatenate([errors, cases.errors(model)])
            worst = np.argsort(errors)[-_PARENTS:]
            parents = np.vstack([parents, children])[worst]
            errors = errors[worst]
            children = np.repeat(parents, _CHILDREN_PER_PARENT, axis=0)
            # Each child mutates some of its inputs, by anything from a rounding step to the whole range.
            sizes = 10 ** rng.uniform(-3.5, 0, (len(children), 1))
            mutates = rng.random(children.shape) < rng.uniform(0.1, 1, (len(children), 1))
            mutations = np.where(mutates, rng.normal(size=children.shape), 0)
            children = samples.nearest_valid(children + mutations * sizes * inputs.width)
        return parents


class ChangedRows(AgreementCheck):
    """The check for classes, and values that pass through a quantiser: the share of rows that change.

    Such answers are discontinuous, so at any precision a row right at a threshold can fall on its other side.
    A value has changed if its error is above the limit. Each class must also keep nearly all of its own rows;
    for values, the upper and the lower half of each output's range count as classes.
    """

    def __init__(
        self,
        task: OutputTask,
        stages: Sequence[SourceStage],
        samples: Samples,
        limit: float,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(task, stages, samples, limit, rng)
        self._tolerance = 0 if task.classes else max(limit, _MIN_TOLERANCE)
        self._middles = (samples.answers.min(axis=0) + samples.answers.max(axis=0)) / 2
        if task.classes and not samples.synthetic:
            self._add_class_cases()

    def estimates(self, network: Network) -> Iterator[float]:
        model = Model(network)
        for cases in self._probes, *self._synthetic:
            # A classifier's probes are the rows that can change, so they count as shares of the whole table.
            population = self._table if cases is self._probes and self._task.classes else cases
            changed = cases.errors(model) > self._tolerance
            class_sizes = np.maximum(self._class_counts(population.expected), 1)
            class_losses = self._class_counts(cases.expected[changed]) / class_sizes
            yield float(changed.sum() / len(population.expected))
            yield float(class_losses.max() / CLASS_FACTOR)

    def agreement(self, network: Network) -> Agreement:
        overall, worst_class = self._compare(network)
        hides_a_class = overall.loss <= self.limit and worst_class.loss > CLASS_FACTOR * self.limit
        return worst_class._replace(class_limit=CLASS_FACTOR * self.limit) if hides_a_class else overall

    def student_agreement(self, network: Network) -> Agreement:
        overall, worst_class = self._compare(network)
        is_lost = self._task.classes and worst_class.loss > _LOST_SHARE
        return worst_class._replace(class_limit=_LOST_SHARE) if is_lost else overall

    def add_extremes(self, rows: Reals) -> None:
        """A class that no row of the table has must keep the one of `rows` that it wins by most."""
        if not self._task.classes:
            return
        rows = self._samples.nearest_valid(rows)
        rows = rows[np.argsort(-self._margins(rows))]
        winners, clearest = np.unique(run(self._stages, rows).argmax(axis=1), return_index=True)
        is_absent = self._class_counts(self._table.expected)[winners] == 0
        if is_absent.any():
            self._synthetic.append(self._cases(rows[clearest[is_absent]]))

    def _compare(self, network: Network) -> tuple[Agreement, Agreement]:
        """Return the agreement on all of the table's rows, and on those of the class that loses most."""
        table = self._table
        actual = table.answers(Model(network))
        differences = np.abs(actual - table.expected)
        changed = (differences / table.ranges).max(axis=1) > self._tolerance
        tied = self._tied_rows(np.flatnonzero(changed), actual)
        changed[tied] = False
        max_error = None if self._task.classes else float(differences.max())
        overall = Agreement(float(changed.mean()), len(changed), self._kind_of_rows, 0, max_error, len(tied))

        class_sizes = self._class_counts(table.expected)
        class_losses = self._class_counts(table.expected[changed]) / np.maximum(class_sizes, 1)
        worst = int(class_losses.argmax())
        if self._task.classes:
            kind = f"{self._kind_of_rows} of the class {self._task.classes[worst]!r:.40}"
        else:
            kind = f"{self._kind_of_rows} where output {worst // 2} is {'high' if worst % 2 else 'low'}"
        loss = float(class_losses[worst])
        return overall, overall._replace(loss=loss, rows=int(class_sizes[worst]), kind_of_rows=kind)

    def _tied_rows(self, changed: Indices, actual: Reals) -> Indices:
        """Return those `changed` rows whose values differ only by the source's float32 rounding.

        A sum very close to a threshold can fall on either side, by the order of a runtime's additions.
        """
        can_tie = self._task.source.quantised and not self._task.classes
        if not can_tie or not 0 < len(changed) <= max(_MAX_TIED_SHARE * len(actual), 1):
            return changed[:0]
        rows = matrix(self._table.fields, changed)
        possible = np.array([_run_perturbed(self._stages, rows, direction) for direction in (-1, 0, 1)])
        is_near_threshold = np.ptp(possible, axis=0).any(axis=1)
        differences = np.abs(possible - actual[changed]).min(axis=0)
        errors = (differences / self._table.ranges[changed]).max(axis=1)
        return np.asarray(changed[is_near_threshold & (errors <= self._tolerance)])

    def _class_counts(self, answers: Reals) -> NDArray[Any]:
        if self._task.classes:
            return np.bincount(answers[:, 0].astype(int), minlength=len(self._task.classes))
        high = (answers > self._middles).sum(axis=0)
        return np.column_stack([len(answers) - high, high]).ravel()

    def _choose_probes(self) -> Indices:
        """In a large table, a classifier is probed on the rows with the smallest margins."""
        samples = self._samples
        if not self._task.classes or len(samples.rows) <= self._count:
            return super()._choose_probes()
        margins = in_blocks(self._margins, samples.dataset.fields, samples.rows)
        # About one row in three of those at risk changes, so a larger limit needs more of them.
        count = max(self._count, int(10 * self.limit * len(margins)))
        return np.sort(np.argsort(margins)[:count])

    def _margins(self, rows: Reals) -> Reals:
        """Return the gap between each row's two best scores."""
        scores = np.sort(run(self._stages, rows), axis=1)
        return np.asarray(scores[:, -1] - scores[:, -2])

    def _add_class_cases(self) -> None:
        """Few rows would miss most changes, so a small table and each rare class get more near their own."""
        samples = self._samples
        rng = self._rng
        starts = []
        if len(samples.rows) < 2 * calibration.PROBE_ROWS:
            starts.append(rng.choice(samples.rows, self._count))
        class_sizes = self._class_counts(samples.answers)
        rare = np.flatnonzero((class_sizes > 0) & (class_sizes < _ROWS_PER_CLASS))
        for index in rare:
            count = min(_ROWS_PER_CLASS, self._count // len(rare) + 1)
            starts.append(rng.choice(samples.rows[samples.answers[:, 0] == index], count))
        if starts:
            self._synthetic.append(self._cases(samples.interpolated(np.concatenate(starts), rng)))
        if samples.has_stated_range:
            self._synthetic.append(self._cases(samples.uniform(self._count, rng)))


def _run_perturbed(stages: Sequence[SourceStage], rows: Reals, direction: int) -> Reals:
    """Run the stages with each quantiser's sums moved up or down by their largest float32 error."""
    values = {-1: rows}
    for index, stage in enumerate(stages):
        operands = [values[source] for source in stage.reads(index)]
        sums = stage.sums(*operands)
        if isinstance(stage.activation, SourceQuantiser):
            absolute = replace(stage, weights=np.abs(stage.weights), bias=np.abs(stage.bias))
            sums = sums + direction * _SUM_NOISE * np.abs(absolute.sums(*map(np.abs, operands)))
        values[index] = stage.activation(sums) if stage.activation else sums
    return values[len(stages) - 1]


def choose_check(
    task: OutputTask, stages: Sequence[SourceStage], samples: Samples, limit: float, rng: np.random.Generator
) -> AgreementCheck:
    """Return the kind of check that suits the model's outputs."""
    # The quantiser that stands for an integer input type rounds nothing.
    first = task.source.stages[0]
    first_is_exact = task.source.integer_inputs and first.elementwise and (first.weights == 1).all()
    rounding_stages = stages[1:] if first_is_exact else stages
    activations = [part for stage in rounding_stages for part in unmixed(stage.activation or LINEAR, 1)]
    has_quantiser = any(isinstance(activation, SourceQuantiser) for activation in activations)
    kind = ChangedRows if task.classes or has_quantiser else LargestError
    return kind(task, stages, samples, limit, rng)
