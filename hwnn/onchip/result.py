"""The results of `learn` and `learn_on_board`, with their report and learning curve."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hwnn._util.notebook import Illustrated
from hwnn.spec import Network
from hwnn.train.evaluation import METRICS, Evaluation, name_and_shape, neuron_layers
from hwnn.verify.onchip import Mismatch


class CurvePoint(NamedTuple):
    """The scores after this many `updates`, in `fixed` point and in floating point."""

    updates: int
    fixed: float
    floating: float


@dataclass(frozen=True)
class LearningResult(Evaluation, Illustrated):
    """A network whose weights were read from the hardware, and its scores. `str()` gives a report.

    `bool()` gives `passed`: whether the hardware matched the model, and the network beats a constant answer.

    Attributes
    ----------
    start : Network
        The network before training.
    network : Network or None
        The trained network, or None after a mismatch.
    mismatch : Mismatch or None
        The first difference between the hardware and the model.
    figure : str
        The metric of `score`: "accuracy", "rmse", "distance", "recall" or "selectivity".
    curve : tuple of CurvePoint
        The scores before training and after each stage of it.
    training_rows, held_out_rows : int
        Scores are measured on the held-out rows, or on the training rows if there are none.
    epochs, updates, errors : int
        The passes over the data, the samples learned, and the wrong answers to those.
    multipliers, interval : int
        The core's multipliers, and its cycles per update, which under STDP are the worst case.
    plot : Path or None
        The file of the learning curve, if one was written.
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
        """0 or 1, as training stops at the first."""
        return int(self.mismatch is not None)

    @property
    def score(self) -> float:
        """The hardware's final score."""
        return self.curve[-1].fixed

    @property
    def float_score(self) -> float:
        """The final score of the same training with no rounding."""
        return self.curve[-1].floating

    @property
    def accuracy(self) -> float | None:
        """The score, if it is a share of right answers."""
        return self.score if METRICS[self.figure].is_share and not self.mismatch else None

    @property
    def rule(self) -> str:
        return self.start.learning.rule if self.start.learning else ""

    @property
    def rate(self) -> float:
        """The first learning rate."""
        return self.start.learning.rate if self.start.learning else 0

    @property
    def _heading(self) -> str:
        return f"{name_and_shape(self.start)}, {self.rule} rule"

    @property
    def _title(self) -> str:
        if self.figure == "recall":
            return "Recall of noisy patterns"
        return f"{'Held-out' if self.held_out_rows else 'Training'} {METRICS[self.figure].title}"

    def __str__(self) -> str:
        if self.mismatch:
            return f"{self._heading}\n{self.mismatch}"
        layers = neuron_layers(self.start)
        parameters = sum(layer.weight_codes.size + len(layer.weights) for layer in layers)
        held_out = f"; {self._held_out_phrase(self.held_out_rows)}" if self.split else ""
        rows = "recording(s)" if self.rule == "stdp" else "rows"
        speed = f"{self.multipliers} multiplier(s); an update takes"
        if self.rule == "stdp":
            speed = f"{self.multipliers} lane(s) of synapses; a time step takes at most"
        lines = [
            *self.notes,
            f"{self._heading}, weights in {layers[0].weight_format}, first rate {self.rate:.3g}",
            f"Trained for {self.epochs:,} epoch(s) on {self.training_rows:,} {rows}{held_out}.",
            f"The core has {speed} {self.interval:,} cycles.",
            self._match_line(parameters),
        ]
        if len(self.per_label) <= 1:
            show = METRICS[self.figure].show
            lines.append(f"{self._title}: {show(self.score)} in hardware, {show(self.float_score)} in float.")
        if self.figure != "selectivity":
            return "\n".join([*lines, *self._breakdown()])
        lines.append("That is the data's share of the best neuron's firing, beside the same spikes shuffled.")
        if not self.passed:
            lines += [
                "",
                "FAIL: the neurons fire no more on the data than on those, so they have found no pattern.",
                "Give more data or --epochs, or steps of about a twentieth of a pattern's length.",
            ]
        return "\n".join(lines)

    def _match_line(self, count: int) -> str:
        return f"All {count:,} weights and biases matched the model after each of {self.updates:,} updates."

    def picture(self, kind: str = "png") -> bytes:
        """Plot the learning curve beside the float run's. `kind` is "png", "svg" or "pdf"."""
        from matplotlib.ticker import MaxNLocator  # It takes half a second to load.

        from hwnn import report

        updates, fixed, floating = zip(*self.curve, strict=True)
        figure, (axes,) = report.panels(self._heading)
        report.curves(axes, updates, {"hardware, fixed point": fixed, "the same training in float": floating})
        axes.set(xlabel="Updates", ylabel=self._title)
        axes.xaxis.set(major_locator=MaxNLocator(8, integer=True), major_formatter="{x:,.0f}")
        if METRICS[self.figure].is_share:
            report.percent(axes.yaxis)
            # The axis leaves out the first twentieth of the training, in which scores are far lower.
            later = fixed[len(fixed) // 20 :] + floating[len(fixed) // 20 :]
            axes.set_ylim(max(1 - 1.5 * (1 - min(later)), 0) - 0.02, 1.005)
        report.legend_below(figure)
        return report.render(figure, kind)


@dataclass(frozen=True)
class BoardResult(LearningResult):
    """A `LearningResult` from a board, which may be `simulated`. `retries` counts frames sent again."""

    simulated: bool = False
    retries: int = 0

    def _match_line(self, count: int) -> str:
        board = "virtual board" if self.simulated else "board"
        text = (
            f"The {board} matched the model in all {self.updates:,} answers, "
            f"and then in all {count:,} weights and biases."
        )
        if self.retries:
            text += f"\nDamaged frames were sent again {self.retries:,} time(s)."
        return text
