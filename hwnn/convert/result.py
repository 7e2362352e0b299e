"""The result of `import_model`: its scores, its report, and its diagnostics.

The diagnostics warn that a model is given the wrong inputs, such as pixels that lack their scale of 1/255.
The agreement check cannot find such a mistake, as the network reproduces the model's wrong answers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hwnn._util.notebook import Illustrated
from hwnn._util.text import aligned
from hwnn.convert.agreement import Agreement
from hwnn.convert.calibration import CALIBRATION_ROWS, FEW_ROWS, Samples, matrix
from hwnn.convert.source import run
from hwnn.convert.task import OutputTask
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.selection import folds_by_default
from hwnn.model import Model, Prediction, encode_fields
from hwnn.spec import Network, Products
from hwnn.spec.layers import Neurons
from hwnn.train.arrays import Reals, one_hot
from hwnn.train.evaluation import METRICS, format_rows, heading, nonzero_weights
from hwnn.train.mlp import losses
from hwnn.train.scaling import look_like_pixels

# Past this many weights, compiling a parallel core takes longer than anyone would wait for a first check.
PARALLEL_WEIGHTS = 2000

# A warning spells out offsets and scales for at most this many inputs.
_MAX_LISTED_INPUTS = 16
# A classifier must beat the commonest class by this share of the rows.
_MARGIN = 0.02


class SpikeAgreement(NamedTuple):
    """Of the `bits`, one per neuron and step, how many are the graph's `spikes`, and how many `differ`."""

    bits: int
    spikes: int
    differ: int

    def __str__(self) -> str:
        return f"{self.differ:,} of {self.bits:,} spike bits differ; the graph gives {self.spikes:,} spikes"


@dataclass(frozen=True)
class ImportResult(Illustrated):
    """An imported network, and how well it agrees with the source model. `str()` gives a report.

    Attributes
    ----------
    network : Network
    rows : int
        The number of the data's rows that `loss` was measured on.
    kind_of_rows : str
        What those rows are, in words.
    loss : float
        The disagreement, which decides whether the import has `passed`. For classes, it is the share of rows
        whose class changed. For values, it is the largest error as a share of its output's range. For values
        that pass through a quantiser, it is the share of rows with such an error above `max_loss`. For a NIR
        graph, a row is a recording, and docs/nir.md defines the loss.
    extra_rows : int
        The number of further rows within the input range on which values were compared.
    tied_rows : int
        The number of rows that differ but count as agreeing, as rounding decides them in the source too.
    max_loss : float or None
        The disagreement allowed, if there is a limit.
    class_limit : float or None
        Set if the average would hide a lost class. `loss` and `rows` are then that class's, `kind_of_rows`
        names it, and this is the limit that it exceeds.
    clamped : int
        The number of input values beyond a stated range.
    warnings, notes : tuple of str
        Signs that the model is given the wrong inputs, and what was assumed or left out.
    scored_rows : str or None
        The rows that the scores on the labels were measured on, in words.
    max_error : float or None
        For values, the largest error in their own units.
    accuracy, rmse : float or None
        The network's score on the labels, if there are any.
    source_accuracy, source_rmse, baseline : float or None
        The same score for the source model, and for always giving the commonest class or the mean.
    cells : int or None
        The logic cells of a network that was distilled with `max_cells`.
    spikes : SpikeAgreement or None
        For a NIR graph whose neurons fire, how their spikes compare.
    like : str or None
        The name of the deployed network whose formats were kept, if any.
    """

    network: Network
    rows: int
    kind_of_rows: str
    loss: float
    extra_rows: int = 0
    tied_rows: int = 0
    max_loss: float | None = None
    class_limit: float | None = None
    clamped: int = 0
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    scored_rows: str | None = None
    max_error: float | None = None
    accuracy: float | None = None
    source_accuracy: float | None = None
    rmse: float | None = None
    source_rmse: float | None = None
    baseline: float | None = None
    cells: int | None = None
    spikes: SpikeAgreement | None = None
    like: str | None = None

    @property
    def agreement(self) -> float:
        """One minus `loss`."""
        return 1 - self.loss

    @property
    def passed(self) -> bool:
        """Whether `loss` is within its limit."""
        return self._limit is None or self.loss <= self._limit

    @property
    def _limit(self) -> float | None:
        return self.max_loss if self.class_limit is None else self.class_limit

    @property
    def weights(self) -> int:
        """The number of weights that are not zero."""
        return nonzero_weights(self.network)

    @property
    def formats(self) -> list[tuple[str, str, str]]:
        """For the inputs and each layer: its name, and the formats of its weights and its values."""
        return format_rows(self.network, potentials=True)

    @property
    def architecture(self) -> dict[str, int]:
        """Options for `check` and `export` that suit the network's size."""
        network = self.network
        has_gates = any(isinstance(layer, Products) for layer in network.layers)
        if (network.is_spiking and not has_gates) or folds_by_default(network, Architecture()):
            return {}
        products = sum(
            layer.additions(*network.operands(index))
            for index, layer in enumerate(network.layers)
            if isinstance(layer, Neurons)
        )
        return {"multipliers": 64} if products > PARALLEL_WEIGHTS else {}

    def __str__(self) -> str:
        network = self.network
        metric = "accuracy" if network.classes else "rmse"
        shown = METRICS[metric]
        more = f" and {self.extra_rows:,} more within the input range" if self.extra_rows else ""
        error = "" if self.max_error is None else f" (the largest error is {self.max_error:.4g})"
        is_graph = network.dt is not None
        source = "NIR graph" if is_graph else "source model"
        # A graph's warnings are about what its file leaves unsaid, on which every figure depends.
        lines = [f"Warning: {warning}\n" for warning in self.warnings if is_graph]
        lines += [
            *self.notes,
            heading(network, shown.task),
            f"Agreement with the {source} on {self.rows:,} {self.kind_of_rows}{more}: "
            f"{self.agreement:.2%}{error}",
        ]
        if self.spikes:
            lines.append(f"Over all neurons, {self.spikes}.")
        if self.tied_rows and self.spikes:
            lines.append(
                f"{self.tied_rows:,} recording(s) count as agreeing though the class differs: the graph's "
                "two counts of spikes nearly tie, so any rounding decides. "
                f"Without them, {self.agreement - self.tied_rows / self.rows:.2%} agree."
            )
        elif self.tied_rows:
            lines.append(
                f"{self.tied_rows:,} row(s) count as agreeing though a level differs: a sum is so near a "
                "threshold that the source's float32 rounding decides."
            )
        if self.clamped:
            lines.append(f"{self.clamped:,} input value(s) lie beyond --input-range.")
        if self.baseline is not None:
            scores = getattr(self, f"source_{metric}"), getattr(self, metric), self.baseline
            lines += ["", *shown.table(f"{shown.title} on {self.scored_rows}", source, *scores)]
        lines += ["", *aligned([("", "weights", "values"), *self.formats], left=1)]
        if self.cells is not None:
            lines += ["", f"It takes {self.cells:,} logic cells on ice40, as a combinational core."]
        lines += [f"\nWarning: {warning}" for warning in self.warnings if not is_graph]
        if self._limit is not None and not self.passed:
            lines.append(f"\nFAILED: {self._failure(self._limit)}.")
        return "\n".join(lines)

    def _failure(self, limit: float) -> str:
        if self.network.dt is not None:
            subject = "the network disagrees"
            remedy = "Raise --max-loss, or choose the width of the weights with --bits"
        elif self.like:
            subject = f"in the formats of {self.like}, the network disagrees"
            remedy = "Raise --max-loss, or leave out --like and build a new core"
        elif self.cells is None:
            subject = "even the widest formats disagree"
            remedy = "Raise --max-loss, or check --input-scale and --input-range"
        else:
            subject = "the network disagrees"
            remedy = "Raise --max-cells or --max-loss"
        if self.clamped and not self.like:
            remedy = "Widen --input-range"
        rule = "--max-loss allows" if self.class_limit is None else "a class may lose"
        return f"{subject} by {100 * self.loss:.3g}% on those rows, and {rule} {100 * limit:.3g}%. {remedy}"


def measure_import(
    network: Network,
    agreement: Agreement,
    task: OutputTask,
    samples: Samples,
    warnings: Sequence[str],
    *,
    labelled: bool,
) -> ImportResult:
    """Add the diagnostics and the scores on the labels, which use the test rows if the data has any."""
    dataset = samples.dataset
    rows = dataset.scored
    expected = samples.answers[np.searchsorted(samples.rows, rows)]
    scores: dict[str, Any] = {}
    if labelled:
        codes, _ = encode_fields(network, samples.table_fields(rows))
        actual = Prediction(network, Model(network)(codes)).values
        metric = "accuracy" if task.classes else "rmse"
        scores = {
            metric: dataset.score(actual, rows),
            f"source_{metric}": dataset.score(expected, rows),
            "baseline": dataset.baseline(rows),
            "scored_rows": f"{len(rows):,} {'test' if len(dataset.held_out) else 'labelled'} rows",
        }
    diagnostics = _range_warning(samples), _answer_warning(task, samples, expected, labelled=labelled)
    return ImportResult(
        network,
        clamped=samples.values_out_of_range(),
        warnings=(*warnings, *filter(None, diagnostics)),
        **agreement._asdict(),
        **scores,
    )


class _GoodnessOfFit(NamedTuple):
    loss: float
    error_rate: float


def _range_warning(samples: Samples) -> str | None:
    """Warn if the inputs' ranges come from too few rows. A truth table has few, but misses nothing."""
    are_bits = all(span.whole and span.length == 1 for span in samples.dataset.scaling.spans)
    if samples.has_stated_range or len(samples.rows) >= FEW_ROWS or are_bits:
        return None
    return (
        f"The inputs' range is estimated from only these {len(samples.rows)} row(s), and values beyond it "
        "are clamped. Give more rows, or --input-range."
    )


def _answer_warning(task: OutputTask, samples: Samples, answers: Reals, *, labelled: bool) -> str | None:
    """Warn if the source model's `answers` to the scored rows are constant, or fit the labels badly."""
    dataset = samples.dataset
    rows = dataset.scored
    if not labelled:
        if len(rows) < FEW_ROWS or np.ptp(answers, axis=0).any():
            return None
        advice = "Check --input-scale and --input-offset."
        if samples.synthetic:
            advice = "So the agreement says nothing about real inputs; give some with --data."
        return f"The source model gives every row the same answer. {advice}"
    sample = rows[:: len(rows) // CALIBRATION_ROWS + 1]
    are_pixels = look_like_pixels(dataset.scaling.spans)
    warning = _scale_warning(task, matrix(dataset.fields, sample), dataset.truth[sample], are_pixels)
    if warning:
        return warning
    score = dataset.score(answers, rows)
    baseline = dataset.baseline(rows)
    is_useless = score <= baseline + _MARGIN if task.classes else score >= baseline > 0
    if is_useless:
        return (
            "The source model does no better on these labels than a constant answer. "
            "Check --input-scale, --input-offset, and the order of the columns and classes."
        )
    return None


def _scale_warning(task: OutputTask, rows: Reals, truth: Reals, are_pixels: bool) -> str | None:
    """Warn if the model fits the labels far better under another common normalisation.

    A ReLU network keeps most of its accuracy at a wrong scale, but becomes overconfident, so the loss is
    compared as well.
    """
    classes = bool(task.classes)
    targets: Any = one_hot(truth, len(task.classes)) if task.classes else truth

    def fit(outputs: Any) -> _GoodnessOfFit:
        error_rate = (outputs.argmax(axis=1) != truth[:, 0]).mean() if classes else 0
        return _GoodnessOfFit(float(losses(outputs, targets, classes=classes).mean()), float(error_rate))

    given = fit(run(task.stages, rows))
    constant = fit(np.tile(targets.mean(axis=0), (len(rows), 1)))
    better = {}
    for options, offset, scale in _common_normalisations(rows, are_pixels):
        other = fit(run(replace(task, offset=np.array(offset), scale=np.array(scale)).stages, rows))
        # Scales per column can be any size, so a lower loss alone is no sign that they are right.
        max_error_rate = given.error_rate / 2 if np.ndim(scale) else given.error_rate + 0.002
        if classes:
            beats_constant = other.error_rate < constant.error_rate - _MARGIN
        else:
            beats_constant = other.loss < constant.loss / 2
        if beats_constant and other.loss < given.loss / 2 and other.error_rate <= max_error_rate:
            better[options] = other
    if not better or (classes and not given.error_rate):
        return None
    advice = min(better, key=better.__getitem__)
    if classes:
        advice += f" ({1 - better[advice].error_rate:.1%} right, against {1 - given.error_rate:.1%})"
    return f"The model suits the labels far better with {advice}. Is the scale wrong?"


def _common_normalisations(rows: Reals, are_pixels: bool) -> Iterator[tuple[str, Any, Any]]:
    """Yield for each normalisation the options that select it, its offset and its scale."""
    yield "no --input-scale", 0, 1
    high = float(rows.max())
    if high > 0 and rows.min() >= 0:
        yield f"--input-scale 1/{high:g}", 0, 1 / high
        yield f"--input-offset {high / 2:g} --input-scale 2/{high:g}", high / 2, 2 / high
    if are_pixels:
        return
    for description, offsets, spreads in (
        ("each column standardised", rows.mean(axis=0), rows.std(axis=0)),
        ("each column scaled to 0 to 1", rows.min(axis=0), np.ptp(rows, axis=0)),
    ):
        spreads[spreads == 0] = 1
        options = "--input-offset and --input-scale"
        if len(offsets) <= _MAX_LISTED_INPUTS:
            offset_list = ",".join(f"{offset:g}" for offset in offsets)
            scale_list = ",".join(f"1/{spread:.4g}" for spread in spreads)
            options = f"--input-offset={offset_list} --input-scale={scale_list}"
        yield f"{description}, as by {options}", offsets, 1 / spreads
