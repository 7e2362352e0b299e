"""What training gives, and how the finished network is measured."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec.structs import replace
from numpy.typing import NDArray

from hwnn._util.notebook import Illustrated
from hwnn._util.text import aligned
from hwnn.model import Model, Prediction, encode_fields
from hwnn.spec import Format, Network, Neurons, Relu
from hwnn.train.board_target import BoardFit
from hwnn.train.dataset import Dataset
from hwnn.train.evaluation import FIGURES, Evaluation, evaluate_answers, format_rows, heading, neuron_layers
from hwnn.train.partial_networks import model_of


class Saturation(NamedTuple):
    """How many of the `values` at a `place` were clamped to their format's range."""

    place: str
    clamped: int
    values: int


class SweepPoint(NamedTuple):
    """A network of a sweep. `score` is its accuracy or RMSE, and its validation `loss` chose it."""

    cells: int
    score: float
    loss: float
    network: Network


@dataclass(frozen=True)
class TrainingResult(Evaluation, Illustrated):
    """A trained network and its figures. `str()` gives a report.

    Figures are measured on the `held_out_rows`, or on the training rows if there are none. `accuracy`
    (classes) or `rmse` (values) is the exact model's, and the `float_` one that of a network trained
    with no rounding. `baseline` is that figure for always giving the commonest class, or the mean.
    `converged` says whether the perceptron rule got every training row right, and `board` what the core
    will be on the board that was asked for. With no labels, the figure is the mean `distance` from a
    row to its cluster's centre, the mean `reward`, or the share of noisy patterns that are recalled.
    Training for size gives the combinational iCE40 `cells`, and a sweep its `frontier`, smallest first.
    `held_out` gives the held-out rows' places in the data, from 0.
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
    cells: int | None = None
    frontier: tuple[SweepPoint, ...] = ()
    held_out: tuple[int, ...] = field(default=(), repr=False)

    @property
    def figure(self) -> str:
        """The name of the attribute that says how good the network is."""
        return next(name for name in FIGURES if getattr(self, name) is not None)

    @property
    def task(self) -> str:
        return FIGURES[self.figure].task

    def __str__(self) -> str:
        label = ", ".join(f"{each.name!r}" for each in self.network.labels or () if each.name)
        lines = [*self.notes, heading(self.network, self.task) + f" of {label:.100}" * bool(label)]
        lines += self._storing() if self.figure == "recall" else self._training() + self._tables()
        return "\n".join([*lines, "", str(self.board)] if self.board else lines)

    def _storing(self) -> list[str]:
        return [
            f"Stored {self.training_rows:,} pattern(s), of which {self.stable:.0%} are stable.",
            f"With a tenth of their bits flipped, {self.recall:.2%} are recalled exactly.",
            *["Store fewer, or use --rule storkey, which holds more than hebb."] * (self.stable != 1),
            *([] if self.passed else ["FAIL: no pattern can be recalled."]),
        ]

    def _training(self) -> list[str]:
        lines = [f"Trained on {self.training_rows:,} rows; {self._held_out(self.held_out_rows)}."]
        if self.converged is not None:
            lines.append(
                "The perceptron converged: it separates the training rows."
                if self.converged
                else "The perceptron did not converge, so it stopped and kept its best weights. "
                "The classes may not be linearly separable; try more --hidden units, or --rule backprop."
            )
        if self.network.has_state:
            lines.append("The network runs freely, on its own past outputs.")
        return lines

    def _tables(self) -> list[str]:
        figure = FIGURES[self.figure]
        title = f"{'held-out' if self.held_out_rows else 'training'} {figure.title}"
        scores = getattr(self, f"float_{self.figure}"), getattr(self, self.figure), self.baseline
        formats = [
            (*row, f"{each.clamped:,} of {each.values:,}")
            for row, each in zip(format_rows(self.network), self.saturation, strict=True)
        ]
        # Labels have units of their own, so an error over several means nothing.
        lines = [] if len(self.per_label) > 1 else ["", *figure.table(title, "float", *scores)]
        lines += self._breakdown()
        if not self.passed:
            return lines
        lines += ["", *aligned([("", "weights", "values", "saturated"), *formats], left=1)]
        if self.frontier:
            points = [(f"{each.cells:,}", figure.show(each.score)) for each in self.frontier]
            lines += ["", *aligned([("cells", title), *points], left=1)]
        return lines


def measure(network: Network, dataset: Dataset, float_answers: NDArray[Any]) -> TrainingResult:
    """Run the raw rows through the network's own encoding and the exact model."""
    codes, clamped = (each[dataset.scored] for each in encode_fields(network, dataset.fields))
    counts = [clamped.sum(), *_clamped(network, codes)]
    return result_of(network, dataset, Model(network)(codes), float_answers, counts)


def result_of(
    network: Network,
    dataset: Dataset,
    codes: NDArray[Any],
    float_answers: NDArray[Any],
    clamped: Sequence[Any],
) -> TrainingResult:
    """From the output `codes` for the scored rows, and the counts `clamped` in the inputs and layers."""
    rows, sizes = dataset.scored, [network.inputs, *(len(each.weights) for each in neuron_layers(network))]
    saturation = tuple(
        Saturation(place, int(count), len(rows) * size)
        for (place, *_), count, size in zip(format_rows(network), clamped, sizes, strict=True)
    )
    figure = dataset.judge.figure if dataset.judge else "accuracy" if network.classes else "rmse"
    answers = Prediction(network, codes).values
    figures: dict[str, Any] = {
        **vars(evaluate_answers(dataset, answers)),
        figure: dataset.score(answers, rows),
        f"float_{figure}": dataset.score(float_answers, rows),
    }
    counts = len(dataset.training), len(dataset.held_out), dataset.baseline(rows)
    return TrainingResult(network, *counts, saturation, held_out=tuple(dataset.held_out.tolist()), **figures)


def _clamped(network: Network, codes: NDArray[Any]) -> Iterator[int]:
    """Only a ReLU can clamp: curves are bounded, and the last layer's format holds every sum."""
    for index, layer in enumerate(network.layers):
        if isinstance(layer, Neurons) and layer.activation == Relu():
            stored = layer.output_formats
            doubled = (Format(False, each.integer_bits + 1, each.fraction_bits) for each in stored)
            wider = replace(layer, output_format=tuple(map(str, doubled)))
            probe = model_of([*network.layers[:index], wider], network.input_formats)
            yield int((probe(codes) > [each.max_code for each in stored]).sum())
        elif isinstance(layer, Neurons):
            yield 0
