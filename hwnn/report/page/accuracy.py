"""How a network's answers compare with the labels.

A network on a user's data: what its answers mean, and what they should have been.

What a network of two inputs answers, all over their plane.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from hwnn.data import Table, number_name
from hwnn.errors import at
from hwnn.model import Model, Prediction, encode_fields, to_codes, to_values
from hwnn.model.encoding import match_fields
from hwnn.model.metrics import LabelError, Recall, class_scores, label_scores, score_rows
from hwnn.model.prediction import rows_in_words
from hwnn.report.page.parts import Grid, Picture, Section, card, short
from hwnn.report.plots import COLOURS, INK, bars, confusion, legend_below
from hwnn.spec import Network, Neurons, Step, Winner, code_limits

Values = NDArray[np.float64]
Codes = NDArray[np.int64]

_MOST_ROWS, _MOST_LEVELS, _MOST_VALUES = 5000, 1000, 2**22


@dataclass(frozen=True)
class OutputDecoder:
    """Answers are places among `classes`, or else values. With no `levels`, the largest output chooses."""

    classes: tuple[str, ...] = ()
    levels: tuple[float, ...] = ()

    @classmethod
    def of(cls, network: Network) -> "OutputDecoder":
        last, choices = network.layers[-1], range(len(network.formats[-2]))
        if network.classes:
            return cls(network.classes, tuple(range(len(network.classes))))
        if isinstance(last, Winner) and not any(label.is_scaled for label in network.data_labels):
            return cls(tuple(map(str, choices)), () if last.one_hot else tuple(choices))
        step = last.activation if isinstance(last, Neurons) else None
        if isinstance(step, Step) and network.outputs == 1 and not network.data_labels[0].is_scaled:
            levels = sorted({step.low, step.high})
            return cls(tuple(number_name(float(each)) for each in levels), tuple(levels))
        return cls()

    def answers(self, network: Network, inputs: Codes) -> Values:
        return self.read(Prediction(network, Model(network)(inputs)).values)

    def read(self, values: Values) -> Values:
        """A column of places among the classes, in which -1 is none of them; or the values as they are."""
        if not self.classes:
            return values
        if not self.levels:
            return np.asarray(values.argmax(axis=1, keepdims=True), float)
        return np.where(np.isin(values, self.levels), np.searchsorted(self.levels, values), -1.0)


@dataclass(frozen=True)
class ScoredRows:
    """A row for each sample. `truth` is like `answers`, with NaN where a row has no label.

    `clamped` counts each row's inputs that were outside their formats. `scored_on` says which rows these are.
    """

    network: Network
    meaning: OutputDecoder
    inputs: Codes
    clamped: Codes
    answers: Values
    truth: Values
    scored_on: str

    @classmethod
    def of(cls, network: Network, table: Table, label: str | int | None) -> "ScoredRows":
        """Of a table that is split already, only the test rows are taken."""
        with at(table.source):
            fields, labels = match_fields(network, table.test_rows(), label)
            inputs, clamped = encode_fields(network, fields)
            prediction = Prediction(network, Model(network)(inputs)).scored(labels)
            meaning = OutputDecoder.of(network)
            if prediction.labelled and len(labels) < network.outputs:  # One score a class.
                meaning = OutputDecoder(tuple(map(str, range(network.outputs))))
            answers = meaning.read(prediction.values)
            if not prediction.labelled:
                truth = np.full_like(answers, np.nan)
            elif network.classes:
                places, known = labels[0].places_among(network.classes)
                truth = np.where(known, places, np.nan)[:, None]
            else:
                given = np.column_stack([field.numbers() for field in labels])
                truth = given if len(labels) < network.outputs else meaning.read(given)
                truth[np.isnan(given).any(axis=1)] = np.nan
        return cls(network, meaning, inputs, clamped, answers, truth, rows_in_words(table))

    @cached_property
    def labelled(self) -> NDArray[np.bool_]:
        return np.asarray(~np.isnan(self.truth[:, 0]))

    @cached_property
    def chooses(self) -> bool:
        """Whether an answer is simply right or wrong, as a class or a pattern of two levels is."""
        seen = self.truth[self.labelled] if self.labelled.any() else self.answers
        return bool(self.meaning.classes) or (seen.shape[1] > 1 and len(np.union1d(seen, self.answers)) <= 2)

    @property
    def measure(self) -> str:
        if self.labelled.any():
            return "Accuracy" if self.chooses else "RMSE"
        return "Answers unchanged" if self.chooses else "RMS change"

    def score(self, answers: Values) -> float:
        """Against the labels, or with none, against the network's own answers."""
        errors = (answers - self.truth)[self.labelled] if self.labelled.any() else answers - self.answers
        return float((errors == 0).all(axis=1).mean() if self.chooses else np.sqrt(np.mean(errors**2)))

    @property
    def headline(self) -> tuple[str, str, str]:
        """The score's name, its value, and the rows that it is on. Of several labels, it is the worst's."""
        rows = f"on {self.labelled.sum():,} {self.scored_on}"
        if len(errors := self.per_label) > 1:
            worst = max(errors, key=lambda name: errors[name].ratio)
            return "RMSE", self.written(errors[worst].rmse), f"{rows}, for the worst label, {worst:.40}"
        return self.measure, self.written(self.score(self.answers)), rows

    @property
    def per_class(self) -> dict[str, Recall]:
        if not self.meaning.classes:
            return {}
        return class_scores(self.answers[self.labelled], self.truth[self.labelled], self.meaning.classes)

    @property
    def per_label(self) -> dict[str, LabelError]:
        if self.chooses:
            return {}
        truth = self.truth[self.labelled]
        return label_scores(self.answers[self.labelled], truth, self.network.data_labels, truth.mean(axis=0))

    def written(self, score: float) -> str:
        return f"{score:.2%}" if self.chooses else f"{score:.4g}"

    def sample(self) -> "ScoredRows":
        """Few enough rows to run many times: a seeded choice, or a sequence's start."""
        most = min(
            _MOST_LEVELS if self.network.has_state else _MOST_ROWS,
            _MOST_VALUES // max(map(len, self.network.formats)),
        )
        rows = np.arange(len(self.inputs))
        if len(rows) > most and not self.network.has_state:
            rows = np.random.default_rng(0).permutation(rows)
        kept = {name: getattr(self, name)[rows[:most]] for name in ("inputs", "clamped", "answers", "truth")}
        return replace(self, **kept)


_PIXELS, _MOST_PLOTTED_ROWS, _MOST_MAPS = 256, 1000, 2
_MANY_COLOURS = colormaps["tab20"](np.r_[0:20:2, 1:20:2])


def regions_section(network: Network, trial: ScoredRows | None) -> Section | None:
    """It spans the data, or with none, all that the inputs' formats hold."""
    columns, formats = [each for each in network.data_columns if not each.ignore], network.input_formats
    if network.inputs != 2 or network.has_state or any(each.categories for each in columns):
        return None
    meaning = trial.meaning if trial else OutputDecoder.of(network)
    rows = slice(0) if trial is None else slice(None, None, -(-len(trial.inputs) // _MOST_PLOTTED_ROWS))
    codes = trial.inputs.astype(np.int64) if trial else code_limits(formats)
    margin = np.maximum(np.ptp(codes, axis=0) / 20, 0.5)
    ends = to_values([codes.min(axis=0) - margin, codes.max(axis=0) + margin], formats)
    across, up = np.linspace(ends[0], ends[1], 2 * _PIXELS + 1)[1::2].T
    grid = to_codes(np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2), formats)
    answers = meaning.answers(network, grid).reshape(_PIXELS, _PIXELS, -1)

    offsets, scales = np.array([(each.offset, each.scale) for each in columns]).T
    left, right, bottom, top = (ends / scales + offsets).T.flat
    x, y = (to_values(codes[rows], formats) / scales + offsets).T
    pictures = []
    for output in range(min(answers.shape[2], _MOST_MAPS)):
        figure, axes = card(3.9)
        placing: dict[str, Any] = {"origin": "lower", "extent": (left, right, bottom, top), "aspect": "auto"}
        truth = trial.truth[rows, output] if trial else np.empty(0)
        if names := meaning.classes:
            colours = to_rgba_array(COLOURS) if len(names) <= len(COLOURS) else _MANY_COLOURS
            shades = colours.take(answers[..., 0].astype(int), axis=0, mode="wrap")
            axes.imshow(shades, alpha=0.35, interpolation="none", **placing)
            dots = colours.take(np.nan_to_num(truth).astype(int), axis=0, mode="wrap")
            if len(names) <= len(colours):
                patches, labels = (
                    [Patch(color=each) for each in colours[: len(names)]],
                    list(map(short, names)),
                )
                per_row = max(48 // (max(map(len, labels)) + 7), 1)
                # A space keeps a name that starts with an underscore in the legend.
                labels = [f" {each}" for each in labels]
                figure.legend(patches, labels, loc="outside lower center", ncols=per_row, frameon=False)
            title, unknown = "The class at each point", ~(truth >= 0)
        else:
            figure.colorbar(image := axes.imshow(answers[..., output], interpolation="none", **placing))
            dots, unknown = np.asarray(image.to_rgba(truth)), np.isnan(truth)
            title = network.data_labels[output].name or f"Output {output}"
        dots[unknown] = 1
        axes.scatter(x, y, 50 if len(x) < 30 else 12, dots, edgecolors=INK, linewidths=0.4, rasterized=True)
        labels = [short(each.name or f"Input {place}") for place, each in enumerate(columns)]
        axes.set(xlabel=labels[0], ylabel=labels[1])
        pictures.append(Picture.of(figure, title))
    text = "The shading is the exact model's answer, so its edges show the inputs' steps."
    if trial:
        text += " Dots are rows of the data" + ", coloured by their labels" * bool(trial.labelled.any()) + "."
    return Section("Decision regions" if meaning.classes else "Response", text, pictures)


_MOST_NAMED, _MOST_CELLS, _MOST_MISTAKES = 16, 512, 10
_MOST_OUTPUTS, _MOST_STEPS, _MOST_POINTS = 4, 300, 2000


def answers_section(trial: ScoredRows) -> Section | None:
    if not trial.labelled.any():
        return None
    title, score, rows = trial.headline
    text = f"{title}: {score} {rows}."
    if trial.meaning.classes:
        return _confusion(trial, text)
    if trial.chooses:
        return Section("Answers", f"{text} A row is right only if all of its outputs are.", [_slips(trial)])
    outputs = trial.network.outputs
    text += f" The first {_MOST_OUTPUTS} of {outputs:,} outputs are drawn." * (outputs > _MOST_OUTPUTS)
    pictures = [_values(trial, each) for each in range(min(outputs, _MOST_OUTPUTS))]
    return Section("Answers", text, pictures, _breakdown(trial))


def _breakdown(trial: ScoredRows) -> list[Grid]:
    rows = score_rows(trial.per_class, trial.per_label)
    return [Grid([title[0].upper() + title[1:] for title in rows[0]], rows[1:])] if rows else []


def _confusion(trial: ScoredRows, text: str) -> Section:
    truth, answers = (each[trial.labelled, 0].astype(int) for each in (trial.truth, trial.answers))
    names = [*trial.meaning.classes, *["(no such class)"] * bool((truth < 0).any())]
    truth %= len(names)
    figure, axes = card(4)
    if len(names) <= _MOST_NAMED:
        confusion(axes, truth, answers, [short(name) for name in names])
        if len(names) * max(map(len, names)) > 36:
            for tick in axes.get_xticklabels():
                tick.set(rotation=45, ha="right", rotation_mode="anchor")
        digits = max(len(count.get_text()) for count in axes.texts)
        for count in axes.texts:
            count.set_fontsize(min(9, 330 / len(names) / digits))
        caption = "Right answers lie on the diagonal."
    else:
        cells, span = min(len(names), _MOST_CELLS), (-0.5, len(names) - 0.5)
        counts = np.histogram2d(truth, answers, cells, [span, span])[0]
        extent = *span, *span[::-1]
        image = axes.imshow(
            np.ma.masked_equal(counts, 0), "plasma", vmin=0, extent=extent, interpolation="none"
        )
        figure.colorbar(image, shrink=0.7, label="Rows", ticks=MaxNLocator(5, integer=True))
        axes.set(xlabel="The network's answer", ylabel="True class")
        caption = "Right answers lie on the diagonal. Classes go by their places in the network, from 0."
    wrong, rows = truth != answers, np.bincount(truth)
    mistakes = Counter(zip(truth[wrong].tolist(), answers[wrong].tolist(), strict=True))
    commonest = [
        [names[true], names[given], f"{count:,} of {rows[true]:,}"]
        for (true, given), count in mistakes.most_common(_MOST_MISTAKES)
    ]
    grids = [Grid(["True class", "Mistaken for", "Rows"], commonest)] * bool(commonest)
    return Section(
        "Answers", text, [Picture.of(figure, "Confusion matrix", caption)], grids + _breakdown(trial)
    )


def _slips(trial: ScoredRows) -> Picture:
    wrong, rows = np.unique((trial.answers != trial.truth)[trial.labelled].sum(axis=1), return_counts=True)
    figure, axes = card(2.6)
    bars(axes, wrong, {"rows": rows})
    axes.set(xlabel="Wrong outputs", ylabel="Rows", xlim=(-0.6, max(wrong.max(), 3) + 0.6))
    return Picture.of(figure, "Rows, by how many of their outputs are wrong")


def _values(trial: ScoredRows, output: int) -> Picture:
    truth, answers = trial.truth[:, output], trial.answers[:, output]
    figure, axes = card()
    if trial.network.has_state:
        axes.plot(answers[:_MOST_STEPS], color=COLOURS[5], linewidth=2.6, label="the network")
        axes.plot(truth[:_MOST_STEPS], color=INK, linestyle="--", linewidth=1, label="the label")
        axes.set(xlabel="Row", ylabel="Value")
        legend_below(figure)
        caption = "The network runs from a reset, on its own past."
    else:
        rows = np.flatnonzero(trial.labelled)
        rows = rows[:: -(-len(rows) // _MOST_POINTS)]
        axes.scatter(truth[rows], answers[rows], 9, COLOURS[0], alpha=0.5, linewidths=0, rasterized=True)
        axes.axline((truth[rows[0]],) * 2, slope=1, color=COLOURS[1], linestyle="--")
        axes.set(xlabel="The label", ylabel="The network's answer")
        caption = "A right answer lies on the dashed line."
    axes.grid(alpha=0.3)
    return Picture.of(figure, trial.network.data_labels[output].name or f"Output {output}", caption)
