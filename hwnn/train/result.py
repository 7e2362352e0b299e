"""The result of training, measured by running the raw rows through the exact model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec.structs import replace
from numpy.typing import NDArray

from hwnn._util.notebook import Illustrated
from hwnn._util.text import aligned, counted
from hwnn.model import Model, Prediction, encode_fields
from hwnn.spec import Format, Network, Neurons, Relu
from hwnn.train.boards import BoardFit
from hwnn.train.dataset import Dataset, LabelledRows
from hwnn.train.evaluation import METRICS, Evaluation, evaluate_answers, format_rows, heading, layer_sizes

# An autoencoder fails if a larger share of the held-out rows, which are taken for normal, raise its alarm.
MAX_ALARM_RATE = 0.1


class Saturation(NamedTuple):
    """Of the `values` in `place`, which names the inputs or a layer, how many were `clamped` to its range."""

    place: str
    clamped: int
    values: int


class SweepPoint(NamedTuple):
    """One network on the Pareto frontier of size against loss.

    Attributes
    ----------
    cells : int
        The logic cells in its combinational iCE40 core.
    score : float
        Its accuracy or RMSE.
    loss : float
        The validation loss by which it was chosen.
    network : Network
        The network itself.
    """

    cells: int
    score: float
    loss: float
    network: Network


@dataclass(frozen=True)
class TrainingResult(Evaluation, Illustrated):
    """A trained network and its scores. `str()` gives a report, and `bool()` gives `passed`.

    Scores are measured on the held-out rows, or on the training rows if there are none. Only the score
    that `figure` names is set. It is the exact model's, and the same name after `float_` has that of a
    network trained with no rounding. The result also has the attributes of `Evaluation`.

    Attributes
    ----------
    network : Network
        The fixed-point network, which takes raw rows.
    training_rows, held_out_rows : int
        The number of rows on each side of the split.
    baseline : float
        The score of the best constant answer, such as the commonest class or the mean.
    saturation : tuple of Saturation
        How many values were clamped, in the inputs and in each layer of neurons.
    accuracy, float_accuracy : float or None
        For classes, the share of right answers.
    rmse, float_rmse : float or None
        For values, the root-mean-square error in the labels' units.
    converged : bool or None
        For the perceptron rule, whether it got every training row right.
    board : BoardFit or None
        The core that the network will have on the board that was asked for.
    distance, float_distance : float or None
        For clusters, the mean distance from a row to its cluster's centre.
    reward, float_reward : float or None
        For a reward function, the mean reward.
    recall, stable : float or None
        For stored patterns, the share of noisy copies that are recalled, and of patterns that are stable.
    reconstruction_error, float_reconstruction_error : float or None
        For an autoencoder, the mean of its first output.
    threshold, alarm_rate : float or None
        The error above which it raises the alarm, and the share of rows for which it does.
    cells : int or None
        After training for size, the logic cells in the combinational iCE40 core, or in the folded one.
    multipliers : int or None
        If `cells` counts a folded core, its multipliers.
    spikes, synaptic_operations : float or None
        For a spiking network, the means per answer: of its neurons' spikes, and of its synaptic operations.
    frontier : tuple of SweepPoint
        The networks of a sweep, smallest first.
    held_out : tuple of int
        The indices of the held-out rows in the data, from 0.
    """

    network: Network
    training_rows: int
    held_out_rows: int
    baseline: float
    saturation: tuple[Saturation, ...]
    accuracy: float | None = None
    float_accuracy: float | None = None
    rmse: float | None = None
    float_rmse: float | None = None
    converged: bool | None = None
    board: BoardFit | None = None
    distance: float | None = None
    float_distance: float | None = None
    reward: float | None = None
    float_reward: float | None = None
    recall: float | None = None
    stable: float | None = None
    reconstruction_error: float | None = None
    float_reconstruction_error: float | None = None
    threshold: float | None = None
    alarm_rate: float | None = None
    cells: int | None = None
    multipliers: int | None = None
    spikes: float | None = None
    synaptic_operations: float | None = None
    frontier: tuple[SweepPoint, ...] = ()
    held_out: tuple[int, ...] = field(default=(), repr=False)

    @property
    def figure(self) -> str:
        """The name of the attribute that holds the network's score."""
        return next(name for name in METRICS if getattr(self, name) is not None)

    @property
    def task(self) -> str:
        """What it predicts: "classes", "values", "clusters", "actions", "anomalies" or "patterns"."""
        return METRICS[self.figure].task

    def __str__(self) -> str:
        title = heading(self.network, self.task)
        labels = ", ".join(repr(label.name) for label in self.network.labels or () if label.name)
        if labels and self.threshold is None:
            title += f" of {labels:.100}"
        lines = [*self.notes, title]
        if self.figure == "recall":
            lines += self._pattern_lines()
        else:
            lines += self._training_lines() + self._tables()
        if self.board:
            lines += ["", str(self.board)]
        if self.board and self.network.hop > 1 and not self.board.mean_cycles:
            samples = self.board.vectors_a_second * self.network.hop
            lines.append(f"A vector there is one hop, so that is at least {samples:,} samples a second.")
        if self.passed and self.board and self.board.arch == "folded" and self.board.multipliers:
            option = f"--multipliers {self.board.multipliers}"
            lines.append(f"`verify` and `export` do not know the board; give them {option} to fold the core.")
        return "\n".join(lines)

    def _pattern_lines(self) -> list[str]:
        lines = [
            f"Stored {self.training_rows:,} pattern(s), of which {self.stable:.0%} are stable.",
            f"With a tenth of their bits flipped, {self.recall:.2%} are recalled exactly.",
        ]
        if self.stable != 1:
            lines.append("Store fewer, or use --rule storkey, which holds more than hebb.")
        if not self.passed:
            lines.append("FAIL: no pattern can be recalled.")
        return lines

    def _training_lines(self) -> list[str]:
        lines = [f"Trained on {self.training_rows:,} rows; {self._held_out_phrase(self.held_out_rows)}."]
        if self.converged:
            lines.append("The perceptron converged: it separates the training rows.")
        elif self.converged is not None:
            lines.append(
                "The perceptron did not converge, so it stopped and kept its best weights. "
                "The classes may not be linearly separable; try more --hidden units, or --rule backprop."
            )
        if self.network.is_multirate and (self.network.hop > 1 or not self.network.is_spiking):
            lines.append(f"It takes one sample at a time, and answers after every {self.network.hop:,}.")
        elif self.network.has_state and not self.network.is_spiking:
            lines.append("The network runs freely, on its own past outputs.")
        if self.spikes is not None:
            steps = counted(max(self.network.vector_counts), "step")
            spikes = counted(round(self.spikes), "spike")
            operations = counted(round(self.synaptic_operations or 0), "synaptic operation")
            lines.append(f"An answer takes {steps}, and a mean of {spikes} of its neurons and {operations}.")
        if self.threshold is not None:
            rows = "held-out" if self.held_out_rows else "training"
            lines.append(
                f"The alarm is raised above an error of {self.threshold:.4g}, "
                f"as for {self.alarm_rate:.2%} of the {rows} rows."
            )
        return lines

    def _breakdown(self) -> list[str]:
        if self.passed or self.alarm_rate is None or self.alarm_rate <= MAX_ALARM_RATE:
            return super()._breakdown()
        return [
            "",
            "FAIL: the held-out rows are taken for normal, but too many of them raise the alarm.",
            "Remove any faults from the data, or record each normal condition earlier in it too.",
        ]

    def _tables(self) -> list[str]:
        metric = METRICS[self.figure]
        title = f"{'held-out' if self.held_out_rows else 'training'} {metric.title}"
        lines = []
        # Labels have units of their own, so an error over several means nothing.
        if len(self.per_label) <= 1:
            scores = getattr(self, f"float_{self.figure}"), getattr(self, self.figure), self.baseline
            lines += ["", *metric.table(title, "float", *scores)]
        lines += self._breakdown()
        if not self.passed:
            return lines
        formats = [
            (*row, f"{saturation.clamped:,} of {saturation.values:,}")
            for row, saturation in zip(format_rows(self.network), self.saturation, strict=True)
        ]
        lines += ["", *aligned([("", "weights", "values", "saturated"), *formats], left=1)]
        if self.frontier:
            points = [(f"{point.cells:,}", metric.show(point.score)) for point in self.frontier]
            lines += ["", *aligned([("cells", title), *points], left=1)]
        return lines


def measure(network: Network, dataset: Dataset, float_answers: NDArray[Any]) -> TrainingResult:
    """Score `network` through its own encoding of the raw rows, beside a float network's answers to them."""
    codes, clamped_inputs = encode_fields(network, dataset.fields)
    codes = codes[dataset.scored]
    clamped = [clamped_inputs[dataset.scored].sum(), *count_clamped(network, codes)]
    return result_of(network, dataset, Model(network)(codes), float_answers, clamped)


def result_of(
    network: Network,
    dataset: LabelledRows,
    codes: NDArray[Any],
    float_answers: NDArray[Any],
    clamped: Sequence[Any],
) -> TrainingResult:
    """Make a result from the output `codes` for the scored rows.

    `clamped` counts the saturated values in the inputs, and then in each layer of neurons.
    """
    rows = dataset.scored
    saturation = tuple(
        Saturation(name, int(count), len(rows) * size)
        for (name, _, _), count, size in zip(format_rows(network), clamped, layer_sizes(network), strict=True)
    )
    figure = "accuracy" if network.classes else "rmse"
    if dataset.metric:
        figure = dataset.metric.name
    answers = Prediction(network, codes).values
    scores: dict[str, Any] = {
        **vars(evaluate_answers(dataset, answers)),
        figure: dataset.score(answers, rows),
        f"float_{figure}": dataset.score(float_answers, rows),
    }
    return TrainingResult(
        network,
        training_rows=len(dataset.training),
        held_out_rows=len(dataset.held_out),
        baseline=dataset.baseline(rows),
        saturation=saturation,
        held_out=tuple(dataset.held_out.tolist()),
        **scores,
    )


def count_clamped(network: Network, codes: NDArray[Any]) -> Iterator[int]:
    """Yield, for each layer of neurons, how many outputs would be larger with one more integer bit."""
    for index, layer in enumerate(network.layers):
        if not isinstance(layer, Neurons):
            continue
        # Only a ReLU can clamp: other activations are bounded, and the last layer's format holds every sum.
        if layer.activation != Relu():
            yield 0
            continue
        formats = layer.output_formats
        wider = tuple(str(Format(False, stored.integer_bits + 1, stored.fraction_bits)) for stored in formats)
        layers = *network.layers[:index], replace(layer, output_format=wider)
        model = Model(replace(network.part(range(1)), layers=layers))
        yield int((model(codes) > [stored.max_code for stored in network.formats[index + 1]]).sum())
