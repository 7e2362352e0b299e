"""What training in hardware gives, and its learning curve."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hwnn._util.notebook import Illustrated
from hwnn.spec import Network
from hwnn.train.evaluation import FIGURES, Evaluation, name_and_shape, neuron_layers
from hwnn.verify.onchip import Mismatch


class CurvePoint(NamedTuple):
    """The scores after so many `updates`, in `fixed` point and in floating point."""

    updates: int
    fixed: float
    floating: float


@dataclass(frozen=True)
class LearningResult(Evaluation, Illustrated):
    """A network whose weights were read from the hardware, and its figures. `str()` gives a report.

    After a `mismatch` there is no `network`. `figure` names the `score`: accuracy, rmse, distance or recall.
    It is measured on the `held_out_rows`, or else on the training rows. `float_score` is that of the same
    training with no rounding. `errors` counts the wrong answers in training, and `rate` is the first rate.
    """

    start: Network
    network: Network | None
    mismatch: Mismatch | None
    figure: str
    curve: tuple[CurvePoint, ...]
    training_rows: int
    held_out_rows: int
    epochs: int
    updates: int
    errors: int
    multipliers: int
    interval: int
    plot: Path | None = None

    @property
    def mismatches(self) -> int:
        """Training stops at the first."""
        return int(self.mismatch is not None)

    @property
    def score(self) -> float:
        return self.curve[-1].fixed

    @property
    def float_score(self) -> float:
        return self.curve[-1].floating

    @property
    def accuracy(self) -> float | None:
        """The score, if it is a share of right answers."""
        return self.score if FIGURES[self.figure].is_share and not self.mismatch else None

    @property
    def rule(self) -> str:
        return self.start.learning.rule if self.start.learning else ""

    @property
    def rate(self) -> float:
        return self.start.learning.rate if self.start.learning else 0

    @property
    def _heading(self) -> str:
        return f"{name_and_shape(self.start)}, {self.rule} rule"

    @property
    def _title(self) -> str:
        rows = "Held-out" if self.held_out_rows else "Training"
        return (
            "Recall of noisy patterns" if self.figure == "recall" else f"{rows} {FIGURES[self.figure].title}"
        )

    def __str__(self) -> str:
        if self.mismatch:
            return f"{self._heading}\n{self.mismatch}"
        show, layers = FIGURES[self.figure].show, neuron_layers(self.start)
        codes = sum(layer.weight_codes.size + len(layer.weights) for layer in layers)
        held_out = f"; {self._held_out(self.held_out_rows)}" if self.split else ""
        overall = f"{self._title}: {show(self.score)} in hardware, {show(self.float_score)} in float."
        return "\n".join(
            [
                *self.notes,
                f"{self._heading}, weights in {layers[0].weight_format}, first rate {self.rate:.3g}",
                f"Trained for {self.epochs:,} epoch(s) on {self.training_rows:,} rows{held_out}.",
                f"The core has {self.multipliers} multiplier(s); an update takes {self.interval:,} cycles.",
                self._checked(codes),
                *([] if len(self.per_label) > 1 else [overall]),
                *self._breakdown(),
            ]
        )

    def _checked(self, codes: int) -> str:
        return f"All {codes:,} weights and biases matched the model after each of {self.updates:,} updates."

    def picture(self, kind: str = "png") -> bytes:
        """The learning curve beside the float run's, as a png, svg or pdf."""
        from matplotlib.ticker import MaxNLocator  # It takes half a second to load.

        from hwnn import report

        updates, fixed, floating = zip(*self.curve, strict=True)
        figure, (axes,) = report.panels(self._heading)
        report.curves(axes, updates, {"hardware, fixed point": fixed, "the same training in float": floating})
        axes.set(xlabel="Updates", ylabel=self._title)
        axes.xaxis.set(major_locator=MaxNLocator(8, integer=True), major_formatter="{x:,.0f}")
        if FIGURES[self.figure].is_share:
            report.percent(axes.yaxis)
            later = fixed[len(fixed) // 20 :] + floating[len(fixed) // 20 :]
            axes.set_ylim(max(1 - 1.5 * (1 - min(later)), 0) - 0.02, 1.005)
        report.legend_below(figure)
        return report.render(figure, kind)
