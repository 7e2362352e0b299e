"""The sections on how a network does on data: its decision regions, and its answers against the labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray

from hwnn.data import DataTable, number_name
from hwnn.errors import at
from hwnn.model import Model, Prediction, to_codes, to_values
from hwnn.model.encoding import answered_labels, encode_frames, encode_recordings, match_fields
from hwnn.model.metrics import LabelError, Recall, accuracy, class_scores, label_scores, rmse, score_rows
from hwnn.model.prediction import recording_labels, rows_in_words
from hwnn.model.recordings import answer_counts, recordings_for
from hwnn.report.page.parts import Grid, Picture, Section, card, sentence_case, short
from hwnn.report.plots import COLOURS, INK, bars, confusion, legend_below
from hwnn.spec import Network, Step, Winner, code_limits
from hwnn.spec.feedback import is_recursive

Values = NDArray[np.float64]
Codes = NDArray[np.int64]

# The limits on a sample: its rows, the rows of a sequence, and the values of its widest layer.
_MAX_SAMPLE_ROWS = 5000
_MAX_SEQUENCE_ROWS = 1000
_MAX_SAMPLE_VALUES = 2**22
# The values of all its layers together, if they are feature maps.
_MAX_SAMPLE_MAP_VALUES = 2**24
# Those of a spiking network, whose model keeps only one step of them.
_MAX_SAMPLE_SPIKING_VALUES = 2**29
# A map of decision regions: its side, the rows drawn on it, and how many outputs get one.
_PIXELS = 256
_MAX_MAP_POINTS = 1000
_MAX_MAPS = 2
_MANY_COLOURS = colormaps["tab20"](np.r_[0:20:2, 1:20:2])
# A confusion matrix: the classes that it names, its side, and the mistakes listed beside it.
_MAX_NAMED_CLASSES = 16
_MAX_MATRIX_SIDE = 512
_MAX_MISTAKES = 10
# Plots of values: how many, and the rows of a time series or of a scatter plot.
_MAX_OUTPUTS = 4
_MAX_STEPS = 300
_MAX_POINTS = 2000


@dataclass(frozen=True)
class OutputDecoder:
    """Turns a network's outputs into answers: class indices, or if it has no classes, the values themselves.

    Attributes
    ----------
    classes : tuple of str
        The classes' names.
    levels : tuple of float
        The output value that stands for each class. With none, the class is that of the largest output.
    """

    classes: tuple[str, ...] = ()
    levels: tuple[float, ...] = ()

    @classmethod
    def of(cls, network: Network) -> "OutputDecoder":
        """For named classes, a last layer that picks a winner, or a single step; and otherwise for values."""
        if network.classes:
            return cls(network.classes, tuple(range(len(network.classes))))
        last = network.layers[-1]
        is_scaled = any(label.is_scaled for label in network.data_labels)
        if isinstance(last, Winner) and not is_scaled:
            choices = range(len(network.formats[-2]))
            return cls(tuple(map(str, choices)), () if last.one_hot else tuple(choices))
        step = last.output_stage.activation if last.output_stage else None
        if isinstance(step, Step) and network.outputs == 1 and not is_scaled:
            levels = sorted({step.low, step.high})
            return cls(tuple(number_name(float(level)) for level in levels), tuple(levels))
        return cls()

    def answers(self, network: Network, inputs: Codes, starts: ArrayLike = (0,)) -> Values:
        """Run the exact model, from rest at each of the rows `starts`, and decode its outputs."""
        return self.decode(Prediction(network, Model(network).sequences(inputs, starts).outputs).values)

    def decode(self, values: Values) -> Values:
        """A column of class indices, with -1 for no class; or `values` as they are."""
        if not self.classes:
            return values
        if not self.levels:
            return np.asarray(values.argmax(axis=1, keepdims=True), float)
        return np.where(np.isin(values, self.levels), np.searchsorted(self.levels, values), -1.0)


@dataclass(frozen=True)
class ScoredRows:
    """A network's answers on a user's data. Each array has one row per sample.

    Attributes
    ----------
    network : Network
    decoder : OutputDecoder
    inputs : ndarray
        The input codes.
    clamped : ndarray
        How many of the row's inputs were outside their formats.
    answers, truth : ndarray
        The decoded outputs and labels. A row with no label has NaN.
    scored_on : str
        Which rows these are, in words.
    starts : ndarray
        The rows at which the network starts from rest.
    """

    network: Network
    decoder: OutputDecoder
    inputs: Codes
    clamped: Codes
    answers: Values
    truth: Values
    scored_on: str
    starts: NDArray[np.intp]

    @classmethod
    def of(cls, network: Network, table: DataTable, label: str | int | None) -> "ScoredRows":
        """Run `network` on `table`, or if that is split already, on its test rows."""
        with at(table.source):
            rows = table.test_rows()
            if rows.recordings:
                recordings = recordings_for(network, rows)
                counts = answer_counts(network, recordings)
                inputs, clamped = encode_recordings(network, recordings)
                labels = recording_labels(network, rows, label, counts)
                starts = counts.cumsum() - counts
            else:
                fields, labels = match_fields(network, rows, label)
                inputs, clamped = encode_frames(network, fields)
                labels = answered_labels(network, labels)
                starts = np.zeros(1, np.intp)
            prediction = Prediction(network, Model(network).sequences(inputs, starts).outputs).scored(labels)
            has_score_per_class = len(labels) < len(network.data_labels)
            if prediction.labelled and has_score_per_class:
                decoder = OutputDecoder(tuple(map(str, range(len(network.data_labels)))))
            else:
                decoder = OutputDecoder.of(network)
            answers = decoder.decode(prediction.values)
            if not prediction.labelled:
                truth = np.full_like(answers, np.nan)
            elif network.classes:
                indices, known = labels[0].indices_among(network.classes)
                truth = np.where(known, indices, np.nan)[:, None]
            else:
                given = np.column_stack([field.numbers() for field in labels])
                truth = given if has_score_per_class else decoder.decode(given)
                truth[np.isnan(given).any(axis=1)] = np.nan
        return cls(network, decoder, inputs, clamped, answers, truth, rows_in_words(table), starts)

    @cached_property
    def labelled(self) -> NDArray[np.bool_]:
        """A mask of the rows that have a label."""
        return np.asarray(~np.isnan(self.truth[:, 0]))

    @cached_property
    def is_discrete(self) -> bool:
        """Whether an answer is simply right or wrong, as a class or a pattern of two levels is."""
        if self.decoder.classes:
            return True
        seen = self.truth[self.labelled] if self.labelled.any() else self.answers
        return bool(seen.shape[1] > 1 and len(np.union1d(seen, self.answers)) <= 2)

    @property
    def metric(self) -> str:
        """The name of what `score` gives."""
        if self.labelled.any():
            return "Accuracy" if self.is_discrete else "RMSE"
        return "Answers unchanged" if self.is_discrete else "RMS change"

    def score(self, answers: Values) -> float:
        """Score other `answers` against the labels, or with none, against the network's own answers."""
        metric = accuracy if self.is_discrete else rmse
        if self.labelled.any():
            return metric(answers[self.labelled], self.truth[self.labelled])
        return metric(answers, self.answers)

    def format_score(self, score: float) -> str:
        return f"{score:.2%}" if self.is_discrete else f"{score:.4g}"

    @property
    def headline(self) -> tuple[str, str, str]:
        """The metric, the score, and the rows that it is on. Of several labels, it is the worst one's."""
        rows = f"on {self.labelled.sum():,} {self.scored_on}"
        errors = self.per_label
        if len(errors) > 1:
            worst = max(errors, key=lambda name: errors[name].ratio)
            return "RMSE", self.format_score(errors[worst].rmse), f"{rows}, for the worst label, {worst:.40}"
        return self.metric, self.format_score(self.score(self.answers)), rows

    @property
    def per_class(self) -> dict[str, Recall]:
        if not self.decoder.classes:
            return {}
        return class_scores(self.answers[self.labelled], self.truth[self.labelled], self.decoder.classes)

    @property
    def per_label(self) -> dict[str, LabelError]:
        if self.is_discrete:
            return {}
        truth = self.truth[self.labelled]
        return label_scores(self.answers[self.labelled], truth, self.network.data_labels, truth.mean(axis=0))

    def sample(self) -> "ScoredRows":
        """Few enough rows to run many times: a seeded choice, or a sequence's start."""
        network = self.network
        limit = _MAX_SEQUENCE_ROWS if network.has_state else _MAX_SAMPLE_ROWS
        if network.is_spiking:
            limit = min(limit, max(_MAX_SAMPLE_SPIKING_VALUES // network.values_per_answer, 1))
        else:
            limit = min(limit, _MAX_SAMPLE_VALUES // max(map(len, (*network.formats, network.frame_formats))))
            if network.slides:
                limit = min(limit, max(_MAX_SAMPLE_MAP_VALUES // network.values_per_answer, 1))
        rows = np.arange(len(self.inputs))
        are_independent = not network.memory_depth if network.is_spiking else not network.has_state
        if len(rows) > limit and are_independent:
            rows = np.random.default_rng(0).permutation(rows)
        kept = {name: getattr(self, name)[rows[:limit]] for name in ("inputs", "clamped", "answers", "truth")}
        return replace(self, starts=self.starts[self.starts < limit], **kept)


def regions_section(network: Network, scored: ScoredRows | None) -> Section | None:
    """For two numeric inputs, the answer all over their plane: where the data is, or the formats' range."""
    columns = [column for column in network.data_columns if not column.ignore]
    if network.inputs != 2 or network.has_state or any(column.categories for column in columns):
        return None
    formats = network.input_formats
    if scored:
        decoder = scored.decoder
        codes = scored.inputs.astype(np.int64)
        rows = _thinned(len(codes), _MAX_MAP_POINTS)
    else:
        decoder = OutputDecoder.of(network)
        codes = code_limits(formats)
        rows = slice(0)
    margin = np.maximum(np.ptp(codes, axis=0) / 20, 0.5)
    ends = to_values([codes.min(axis=0) - margin, codes.max(axis=0) + margin], formats)
    across, up = np.linspace(ends[0], ends[1], 2 * _PIXELS + 1)[1::2].T  # The pixels' centres.
    grid = to_codes(np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2), formats)
    answers = decoder.answers(network, grid).reshape(_PIXELS, _PIXELS, -1)

    # The axes are in the units of the raw data.
    offsets, scales = np.array([(column.offset, column.scale) for column in columns]).T
    extent = tuple((ends / scales + offsets).T.flat)
    layout: dict[str, Any] = {"origin": "lower", "extent": extent, "aspect": "auto", "interpolation": "none"}
    x, y = (to_values(codes[rows], formats) / scales + offsets).T
    x_label, y_label = (short(column.name or f"Input {index}") for index, column in enumerate(columns))
    pictures = []
    for output in range(min(answers.shape[2], _MAX_MAPS)):
        figure, axes = card(3.9)
        truth = scored.truth[rows, output] if scored else np.empty(0)
        if decoder.classes:
            colours = to_rgba_array(COLOURS) if len(decoder.classes) <= len(COLOURS) else _MANY_COLOURS
            axes.imshow(colours.take(answers[..., 0].astype(int), axis=0, mode="wrap"), alpha=0.35, **layout)
            if len(decoder.classes) <= len(colours):
                _class_legend(figure, decoder.classes, colours)
            dots = colours.take(np.nan_to_num(truth).astype(int), axis=0, mode="wrap")
            unknown = ~(truth >= 0)
            title = "The class at each point"
        else:
            image = axes.imshow(answers[..., output], **layout)
            figure.colorbar(image)
            dots = np.asarray(image.to_rgba(truth))
            unknown = np.isnan(truth)
            title = _output_name(network, output)
        dots[unknown] = 1  # White.
        axes.scatter(x, y, 50 if len(x) < 30 else 12, dots, edgecolors=INK, linewidths=0.4, rasterized=True)
        axes.set(xlabel=x_label, ylabel=y_label)
        pictures.append(Picture.of(figure, title))
    text = "The shading is the exact model's answer, so its edges show the inputs' steps."
    if scored:
        colouring = ", coloured by their labels" if scored.labelled.any() else ""
        text += f" Dots are rows of the data{colouring}."
    return Section("Decision regions" if decoder.classes else "Response", text, pictures)


def _class_legend(figure: Figure, classes: Sequence[str], colours: NDArray[Any]) -> None:
    names = [short(name) for name in classes]
    patches = [Patch(color=colour) for colour in colours[: len(names)]]
    per_row = max(48 // (max(map(len, names)) + 7), 1)
    # A space keeps a name that starts with an underscore in the legend.
    labels = [f" {name}" for name in names]
    figure.legend(patches, labels, loc="outside lower center", ncols=per_row, frameon=False)


def _thinned(rows: int, limit: int) -> slice:
    """Evenly spaced rows, no more than `limit`."""
    return slice(None, None, -(-rows // limit))


def _output_name(network: Network, output: int) -> str:
    return network.data_labels[output].name or f"Output {output}"


def answers_section(scored: ScoredRows) -> Section | None:
    """The score, with a confusion matrix or plots of answers against labels; or None with no labels."""
    if not scored.labelled.any():
        return None
    metric, score, rows = scored.headline
    text = f"{metric}: {score} {rows}."
    if scored.decoder.classes:
        return _confusion_section(scored, text)
    if scored.is_discrete:
        text += " A row is right only if all of its outputs are."
        return Section("Answers", text, [_error_histogram(scored)])
    outputs = scored.network.outputs
    if outputs > _MAX_OUTPUTS:
        text += f" The first {_MAX_OUTPUTS} of {outputs:,} outputs are drawn."
    pictures = [_values_picture(scored, output) for output in range(min(outputs, _MAX_OUTPUTS))]
    return Section("Answers", text, pictures, _score_grids(scored))


def _score_grids(scored: ScoredRows) -> list[Grid]:
    rows = score_rows(scored.per_class, scored.per_label)
    return [Grid([sentence_case(title) for title in rows[0]], rows[1:])] if rows else []


def _confusion_section(scored: ScoredRows, text: str) -> Section:
    truth = scored.truth[scored.labelled, 0].astype(int)
    answers = scored.answers[scored.labelled, 0].astype(int)
    names = list(scored.decoder.classes)
    if (truth < 0).any():
        names.append("(no such class)")
    truth %= len(names)
    figure, axes = card(4)
    caption = "Right answers lie on the diagonal."
    if len(names) <= _MAX_NAMED_CLASSES:
        _named_matrix(axes, truth, answers, names)
    else:
        span = -0.5, len(names) - 0.5
        counts = np.histogram2d(truth, answers, min(len(names), _MAX_MATRIX_SIDE), [span, span])[0]
        extent = *span, *span[::-1]
        image = axes.imshow(
            np.ma.masked_equal(counts, 0), "plasma", vmin=0, extent=extent, interpolation="none"
        )
        figure.colorbar(image, shrink=0.7, label="Rows", ticks=MaxNLocator(5, integer=True))
        axes.set(xlabel="The network's answer", ylabel="True class")
        caption += " Classes go by their indices in the network, from 0."
    wrong = truth != answers
    rows = np.bincount(truth)
    mistakes = Counter(zip(truth[wrong].tolist(), answers[wrong].tolist(), strict=True))
    commonest = [
        [names[true], names[given], f"{count:,} of {rows[true]:,}"]
        for (true, given), count in mistakes.most_common(_MAX_MISTAKES)
    ]
    grids = [Grid(["True class", "Mistaken for", "Rows"], commonest)] if commonest else []
    picture = Picture.of(figure, "Confusion matrix", caption)
    return Section("Answers", text, [picture], grids + _score_grids(scored))


def _named_matrix(axes: Axes, truth: Codes, answers: Codes, names: Sequence[str]) -> None:
    confusion(axes, truth, answers, [short(name) for name in names])
    names_overlap = len(names) * max(map(len, names)) > 36
    if names_overlap:
        for tick in axes.get_xticklabels():
            tick.set(rotation=45, ha="right", rotation_mode="anchor")
    digits = max(len(count.get_text()) for count in axes.texts)
    for count in axes.texts:
        count.set_fontsize(min(9, 330 / len(names) / digits))


def _error_histogram(scored: ScoredRows) -> Picture:
    errors = (scored.answers != scored.truth)[scored.labelled].sum(axis=1)
    wrong, rows = np.unique(errors, return_counts=True)
    figure, axes = card(2.6)
    bars(axes, wrong, {"rows": rows})
    axes.set(xlabel="Wrong outputs", ylabel="Rows", xlim=(-0.6, max(wrong.max(), 3) + 0.6))
    return Picture.of(figure, "Rows, by how many of their outputs are wrong")


def _values_picture(scored: ScoredRows, output: int) -> Picture:
    truth = scored.truth[:, output]
    answers = scored.answers[:, output]
    figure, axes = card()
    if scored.network.has_state:
        axes.plot(answers[:_MAX_STEPS], color=COLOURS[5], linewidth=2.6, label="the network")
        axes.plot(truth[:_MAX_STEPS], color=INK, linestyle="--", linewidth=1, label="the label")
        axes.set(xlabel="Row" if scored.network.hop == 1 else "Answer", ylabel="Value")
        legend_below(figure)
        fed_back = ", with its own outputs fed back" if is_recursive(scored.network.layers) else ""
        caption = f"The network runs from a reset{fed_back}."
    else:
        rows = np.flatnonzero(scored.labelled)
        rows = rows[_thinned(len(rows), _MAX_POINTS)]
        axes.scatter(truth[rows], answers[rows], 9, COLOURS[0], alpha=0.5, linewidths=0, rasterized=True)
        axes.axline((truth[rows[0]],) * 2, slope=1, color=COLOURS[1], linestyle="--")
        axes.set(xlabel="The label", ylabel="The network's answer")
        caption = "A right answer lies on the dashed line."
    axes.grid(alpha=0.3)
    return Picture.of(figure, _output_name(scored.network, output), caption)
