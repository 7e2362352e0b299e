"""Inference on raw data: a network's answers in the data's own units, and their scores."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn._util.files import StrPath, check_not_input, check_replaceable, write_files
from hwnn._util.notebook import Illustrated
from hwnn._util.progress import step
from hwnn._util.text import spreadsheet_text
from hwnn.data import Data, DataTable, Field, collect_notes, note, number_name
from hwnn.data.cells import is_number
from hwnn.data.table import CELL_BREAK
from hwnn.errors import HwnnError, at
from hwnn.model.encoding import (
    answered_labels,
    answered_rows,
    encode_block,
    encode_frames,
    encode_recordings,
    match_fields,
    note_clamped_counts,
    read_all_for,
)
from hwnn.model.metrics import (
    LabelError,
    Recall,
    accuracy,
    class_scores,
    label_scores,
    rmse,
    score_facts,
    score_table,
)
from hwnn.model.network import Model
from hwnn.model.recordings import answer_counts, answers_once, recording_blocks, recordings_for
from hwnn.model.rounding import to_values
from hwnn.spec import Network
from hwnn.spec.encoding import offsets_and_scales

_KIND = "table of predictions"


@dataclass(frozen=True, eq=False)
class Prediction(Illustrated):
    """The exact model's answers for raw data, and their scores. `len()` gives the number of rows.

    Attributes
    ----------
    network : Network
    codes : ndarray of int64, shape (rows, outputs)
        The outputs as the hardware gives them. `values` and `classes` give them in the data's terms.
    clamped : int
        The number of input values that lay outside their format's range.
    labelled : int
        The number of rows that have labels, on which the scores are measured.
    accuracy : float or None
        For classes, the fraction of those rows that were answered correctly.
    rmse : float or None
        For values, the root-mean-square error in the labels' units.
    scored_on : str
        Which rows those are, in words.
    per_class : dict of str to Recall
        Each class's counts, by name.
    per_label : dict of str to LabelError
        Each label's error, by name.
    lines : ndarray of int64 or None
        Each row's line in its file, or else its number from 1. A recording has that of its first event.
    notes : tuple of str
        What was left out of the data, or filled in.
    kept : dict of str to list of str
        The cells of the columns that are copied from the data, by name.
    starts : ndarray of int
        The rows at which the network starts from rest: the first, and that of each further recording.
    """

    network: Network
    codes: NDArray[np.int64]
    clamped: int = 0
    labelled: int = 0
    accuracy: float | None = None
    rmse: float | None = None
    scored_on: str = "labelled rows"
    per_class: dict[str, Recall] = field(default_factory=dict, repr=False)
    per_label: dict[str, LabelError] = field(default_factory=dict, repr=False)
    lines: NDArray[np.int64] | None = field(default=None, repr=False)
    notes: tuple[str, ...] = ()
    kept: dict[str, list[str]] = field(default_factory=dict, repr=False)
    starts: NDArray[np.intp] = field(default_factory=lambda: np.zeros(1, np.intp), repr=False)

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def values(self) -> NDArray[np.float64]:
        """The outputs in the labels' units, with one column per label. For classes, the index."""
        offsets, scales = offsets_and_scales(self.network.data_labels)
        formats = self.network.answer_formats
        values: NDArray[np.float64] = to_values(self.codes[:, : len(formats)], formats) / scales + offsets
        return values

    @property
    def scores(self) -> NDArray[np.float64] | None:
        """The values that the winner was chosen from, with a column per class, if the network gives them."""
        first = len(self.network.answer_formats)
        formats = self.network.output_formats[first:]
        return to_values(self.codes[:, first:], formats) if formats else None

    @property
    def classes(self) -> list[str] | None:
        """Each row's class by name, if the network has classes."""
        names = self.network.classes
        return None if names is None else [names[code] for code in self.codes[:, 0].tolist()]

    def scored(self, labels: Sequence[Field]) -> "Prediction":
        """With the figures for these true `labels`, if there are any."""
        return replace(self, **_scores(self, labels)) if labels else self

    def from_table(self, table: DataTable, notes: Sequence[str]) -> "Prediction":
        """With the source of the rows, which is the whole `table` or its test rows, and `notes` on it."""
        lines = table.lines if table.test_start is None else table.test_rows().lines
        if table.recordings:
            lines = lines.repeat(np.diff(self.starts, append=len(self)))
        else:
            lines = lines[answered_rows(self.network, len(lines))]
        return replace(self, scored_on=rows_in_words(table), lines=lines, notes=tuple(notes))

    def facts(self) -> dict[str, Any]:
        """Which rows were scored, their scores by class or label, and the notes, as plain data."""
        scored = {"scored_on": self.scored_on} if self.labelled else {}
        return scored | score_facts(self.per_class, self.per_label) | {"notes": self.notes}

    def save(self, path: StrPath, *, force: bool = False) -> None:
        """Write a CSV file. Replacing anything but an unedited one from hwnn takes `force`."""
        write_files({Path(path): self.to_csv()}, _KIND, force=force)

    @staticmethod
    def check_output(path: StrPath, *, force: bool = False) -> None:
        """Raise, before any long work, if `save` would refuse `path`."""
        check_replaceable([path], _KIND, force=force)

    def to_csv(self) -> str:
        """A header, and one row per sample. The `kept` columns come first, and any `scores` last."""
        names = self.network.classes
        labels = self.network.data_labels
        header = [label.name or ("class" if names else f"y{index}") for index, label in enumerate(labels)]
        columns: list[Iterable[str]] = [
            (cell if is_number(cell) else spreadsheet_text(cell) for cell in cells)
            for cells in self.kept.values()
        ]
        if names:
            texts = [spreadsheet_text(name) for name in names]
            columns.append(map(texts.__getitem__, self.codes[:, 0].tolist()))
        else:
            # Undoing a scale leaves float noise in the last digits; plain outputs are exact.
            shown = ["{:.12g}".format if label.is_scaled else number_name for label in labels]
            columns += [map(show, column) for show, column in zip(shown, self.values.T.tolist(), strict=True)]
        scores = self.scores
        if scores is not None:
            header += [f"score {name}" for name in names or range(scores.shape[1])]
            columns += [map(number_name, column) for column in scores.T.tolist()]
        header = [f"predicted {name}" if name in self.kept else name for name in header]
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(map(spreadsheet_text, [*self.kept, *header]))
        writer.writerows(zip(*columns, strict=True))
        return text.getvalue()

    def __str__(self) -> str:
        return "\n".join([*self.notes, f"Predicted {len(self):,} row(s).", *self.score_lines()])

    def score_lines(self) -> list[str]:
        """The scores, and the count of clamped inputs, as lines of text."""
        rows = f"on {self.labelled:,} {self.scored_on}"
        lines = []
        if self.accuracy is not None:
            lines.append(f"Accuracy: {self.accuracy:.2%} {rows}.")
        if len(self.per_label) > 1:
            lines.append(f"Errors {rows}:")
        elif self.rmse is not None:
            lines.append(f"RMSE: {self.rmse:.4g} {rows}.")
        lines += score_table(self.per_class, self.per_label)
        if self.clamped:
            values = len(self) * self.network.hop * self.network.inputs
            lines.append(f"{self.clamped:,} of {values:,} input values were clamped.")
        return lines


def rows_in_words(table: DataTable) -> str:
    """Which rows of `table` a finished network is scored on. Its file does not say which it has learned."""
    source = Path(table.source).name
    if table.test_start is None:
        return f"labelled rows of {source}, including any that it was trained on"
    return f"test rows of {source}"


@step("Predicting")
def predict(
    network: Network,
    data: Data,
    *,
    label: str | int | None = None,
    bin: float | None = None,
    keep: str | int | Sequence[str | int] = (),
    output: StrPath | None = None,
    force: bool = False,
) -> Prediction:
    """Run the exact model on raw data, and score it if the data has labels.

    Parameters
    ----------
    network : Network
        If it has state, the rows are a sequence from reset. With a hop, an answer belongs to its last row.
        Each recording of spikes starts from rest, and has one answer if the network has a read-out.
    data : path, array, data frame, mapping or (x, y)
        Anything that `hwnn.data.read` takes, in the data's own units. If it is split, its test rows are used.
    label : str or int, optional
        The name, or the position from 1, of the true answers. By default it is as in training.
    bin : float, optional
        For events, the length of a time step in their own unit. By default it is the network's.
    keep : str, int, or a sequence of them, default ()
        Columns to copy beside the answers, by name or position. "line" gives each row's line in its file,
        unless a column has that name. For a folder of WAV files, "file" gives each one's path.
    output : str or path-like, optional
        A CSV file to write.
    force : bool, default False
        Whether to replace an `output` that is not an unedited one from hwnn.

    Returns
    -------
    Prediction

    Raises
    ------
    HwnnError
        If the data cannot be read or does not fit the network, or `output` cannot be written.
    """
    if output is not None:
        check_not_input(output, data)
        Prediction.check_output(output, force=force)
    kept = [keep] if isinstance(keep, str | int) else keep
    prediction = predict_rows(network, data, label, kept, bin=bin, keeps_inputs=False).prediction
    if output is not None:
        prediction.save(output, force=force)
    return prediction


class PredictedRows(NamedTuple):
    """A `prediction`, with the rows' input codes and their true `labels`."""

    prediction: Prediction
    inputs: NDArray[Any]
    labels: Sequence[Field]


def predict_rows(
    network: Network,
    data: Data,
    label: str | int | None,
    keep: Sequence[str | int] = (),
    *,
    bin: float | None = None,
    keeps_inputs: bool = True,
) -> PredictedRows:
    """Read `data`, match and encode its columns, run the model, and score any labels.

    Unless it `keeps_inputs`, those of recordings are never all in memory, and none are returned.
    """
    with collect_notes() as notes:
        table = read_all_for(network, data, bin=bin)
        with at(table.source):
            rows = table.test_rows()
            if rows.recordings:
                prediction, codes, labels = _predict_recordings(network, rows, label, keep, keeps_inputs)
            else:
                kept = _kept_columns(rows, keep, answered_rows(network, len(rows)))
                fields, labels = match_fields(network, rows, label)
                codes, clamped = encode_frames(network, fields)
                labels = answered_labels(network, labels)
                prediction = Prediction(network, Model(network)(codes), int(clamped.sum()), kept=kept)
            prediction = prediction.scored(labels)
    return PredictedRows(prediction.from_table(table, notes), codes, labels)


def _predict_recordings(
    network: Network, table: DataTable, label: str | int | None, keep: Sequence[str | int], keeps_inputs: bool
) -> PredictedRows:
    """The answers for a table of recordings, not yet scored."""
    recordings = recordings_for(network, table)
    counts = answer_counts(network, recordings)
    needs_names = len(table) > 1 and (table.has_events or not answers_once(network))
    names = [table.fields[0].position] if needs_names else []
    kept = _kept_columns(table, [*names, *keep], np.arange(len(table)).repeat(counts))
    labels = recording_labels(network, table, label, counts)
    model = Model(network)
    outputs = []
    clamped = 0
    for block in recording_blocks(network, recordings):
        frames, clamped_per_frame = encode_block(network, block)
        outputs.append(model.sequences(frames, block.starts).outputs)
        clamped += int(clamped_per_frame.sum())
    note_clamped_counts(recordings, clamped)
    prediction = Prediction(
        network, np.concatenate(outputs), clamped, kept=kept, starts=counts.cumsum() - counts
    )
    return PredictedRows(
        prediction, encode_recordings(network, recordings)[0] if keeps_inputs else np.empty(0), labels
    )


def recording_labels(
    network: Network, table: DataTable, label: str | int | None, counts: NDArray[np.int64]
) -> Sequence[Field]:
    """The labels of a table's recordings, which get so many answers. Each is on its recording's last row."""
    is_named = label is None or label in [each.name for each in table.labels]
    labels = table.labels if is_named or label is None else table.label_fields(label)
    if not labels or answers_once(network):
        return labels
    if not network.is_multirate and not network.classes:
        note(f"{network.name} has no read-out, so it answers at every step, and the labels are not used.")
        return ()
    gaps = [CELL_BREAK * (count - 1) for count in counts.tolist()]
    lines = table.lines.repeat(counts)
    contents = (CELL_BREAK.join(map(str.__add__, gaps, each.texts())) for each in labels)
    return [replace(each, content=text, lines=lines) for each, text in zip(labels, contents, strict=True)]


def _kept_columns(
    table: DataTable, columns: Sequence[str | int], rows: NDArray[np.intp]
) -> dict[str, list[str]]:
    kept = {}
    for column in columns:
        if column == "line" and table.named("line") is None:
            kept["line"] = list(map(str, table.lines[rows].tolist()))
        elif column == "file" and table.files:
            kept["file"] = [table.files[line - 1] for line in table.lines[rows].tolist()]
        else:
            chosen = table.chosen(column, "--keep")
            kept[chosen.name or str(chosen)] = chosen.of_rows(rows).texts()
    return kept


def _scores(prediction: Prediction, labels: Sequence[Field]) -> dict[str, Any]:
    """The fields of `prediction` that score it against the true `labels`."""
    network = prediction.network
    values = prediction.values
    outputs = values.shape[1]
    if len(labels) not in (1, outputs):
        raise HwnnError(
            f"there are {len(labels)} columns of labels, but {network.name} has {outputs} output(s); "
            "check NET and --label"
        )
    if network.classes:
        return _class_scores(prediction.codes[:, 0], network.classes, labels[0])
    if network.labels is None and any(label.parse()[1].any() for label in labels):
        note(f"The labels are text and {network.name} has no class names, so there is no accuracy.")
        return {}
    truth = np.column_stack([label.numbers() for label in labels])
    known = ~np.isnan(truth).any(axis=1)
    if not known.any():
        return {}
    truth = truth[known]
    values = values[known]
    scores: dict[str, Any] = {"labelled": len(truth)}
    if len(labels) < outputs:  # One score per class, and no winner layer.
        if not np.isin(truth, np.arange(outputs)).all():
            note(f"The labels are not output numbers from 0 to {outputs - 1}, so there is no accuracy.")
            return {}
        chosen = values.argmax(axis=1)
        per_class = class_scores(chosen, truth, [str(index) for index in range(outputs)])
        return scores | {"accuracy": accuracy(chosen[:, None], truth), "per_class": per_class}
    if network.labels is None:  # Nothing says whether these outputs are classes or values.
        scores["accuracy"] = accuracy(values, truth)
    scores["per_label"] = label_scores(values, truth, network.data_labels, truth.mean(axis=0))
    return scores | {"rmse": rmse(values, truth)}


def _class_scores(chosen: NDArray[np.int64], classes: Sequence[str], label: Field) -> dict[str, Any]:
    truth, known = label.indices_among(classes)
    if not known.any():
        return {}
    unrecognised = known & (truth < 0)
    if unrecognised.any():
        row = int(unrecognised.argmax())
        note(
            f"{unrecognised.sum():,} label(s) are none of the network's classes, and count as wrong. "
            f"The first is {label.cell(row)!r:.40} at {label.place(row)}."
        )
    return {
        "labelled": int(known.sum()),
        "accuracy": accuracy(chosen[known, None], truth[known, None]),
        "per_class": class_scores(chosen[known], truth[known], classes),
    }
