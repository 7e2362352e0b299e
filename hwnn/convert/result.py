"""The result of `import_model`, and its report."""

from dataclasses import dataclass

from hwnn._util.notebook import Illustrated
from hwnn._util.text import aligned
from hwnn.spec import Network
from hwnn.train.evaluation import FIGURES, format_rows, heading, nonzero_weights

# Past this many weights, compiling a parallel core takes longer than anyone would wait for a first check.
PARALLEL_WEIGHTS = 2000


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
        that pass through a quantiser, it is the share of rows with such an error above `max_loss`.
    extra_rows : int
        The number of further rows within the input range on which values were compared.
    tied_rows : int
        The number of rows that differ but count as agreeing, as the source's float32 rounding decides them.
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
        return format_rows(self.network)

    @property
    def architecture(self) -> dict[str, int]:
        """Options for `check` and `export` that suit the network's size."""
        return {"multipliers": 64} if self.weights > PARALLEL_WEIGHTS else {}

    def __str__(self) -> str:
        network = self.network
        metric = "accuracy" if network.classes else "rmse"
        figure = FIGURES[metric]
        more = f" and {self.extra_rows:,} more within the input range" if self.extra_rows else ""
        error = "" if self.max_error is None else f" (the largest error is {self.max_error:.4g})"
        lines = [
            *self.notes,
            heading(network, figure.task),
            f"Agreement with the source model on {self.rows:,} {self.kind_of_rows}{more}: "
            f"{self.agreement:.2%}{error}",
        ]
        if self.tied_rows:
            lines.append(
                f"{self.tied_rows:,} row(s) count as agreeing though a level differs: a sum is so near a "
                "threshold that the source's float32 rounding decides."
            )
        if self.clamped:
            lines.append(f"{self.clamped:,} input value(s) lie beyond --input-range.")
        if self.baseline is not None:
            scores = getattr(self, f"source_{metric}"), getattr(self, metric), self.baseline
            lines += ["", *figure.table(f"{figure.title} on {self.scored_rows}", "source model", *scores)]
        lines += ["", *aligned([("", "weights", "values"), *self.formats], left=1)]
        if self.cells is not None:
            lines += ["", f"It takes {self.cells:,} logic cells on ice40, as a combinational core."]
        lines += [f"\nWarning: {warning}" for warning in self.warnings]
        if self._limit is not None and not self.passed:
            lines.append(f"\nFAILED: {self._failure(self._limit)}.")
        return "\n".join(lines)

    def _failure(self, limit: float) -> str:
        if self.cells is None:
            subject = "even the widest formats disagree"
            remedy = "Raise --max-loss, or check --input-scale and --input-range"
        else:
            subject = "the network disagrees"
            remedy = "Raise --max-cells or --max-loss"
        if self.clamped:
            remedy = "Widen --input-range"
        rule = "--max-loss allows" if self.class_limit is None else "a class may lose"
        return f"{subject} by {100 * self.loss:.3g}% on those rows, and {rule} {100 * limit:.3g}%. {remedy}"
