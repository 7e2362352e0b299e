"""Signs that a model is being fed wrongly. A network would agree with it all the same."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hwnn.convert.calibration import CALIBRATION_ROWS, FEW_ROWS, Samples, matrix
from hwnn.convert.source import Reals, run
from hwnn.convert.task import OutputTask
from hwnn.train.dataset import Dataset
from hwnn.train.mlp import losses
from hwnn.train.rules.updates import one_hot
from hwnn.train.scaling import share_a_span

_LISTED_INPUTS = 16
# A model must beat the commonest class by this share of the rows.
_MARGIN = 0.02


class _Fit(NamedTuple):
    loss: float
    errors: float


def doubt_of_answers(task: OutputTask, dataset: Dataset, answers: Reals, *, labelled: bool) -> str | None:
    """A warning about the source's `answers` to the scored rows."""
    rows = dataset.scored
    if not labelled:
        if len(rows) < FEW_ROWS or np.ptp(answers, axis=0).any():
            return None
        return "The source model gives every row the same answer. Check --input-scale and --input-offset."
    some = rows[:: len(rows) // CALIBRATION_ROWS + 1]
    pixels = share_a_span(dataset.scaling.spans)
    if doubt := _doubt_of_scale(task, matrix(dataset.fields, some), dataset.truth[some], pixels):
        return doubt
    score, baseline = dataset.score(answers, rows), dataset.baseline(rows)
    if score <= baseline + _MARGIN if task.classes else score >= baseline > 0:
        return (
            "The source model does no better on these labels than a constant answer. "
            "Check --input-scale, --input-offset, and the order of the columns and classes."
        )
    return None


def doubt_of_ranges(samples: Samples) -> str | None:
    """A warning, if the inputs' ranges come from too few rows. A truth table has few, and misses nothing."""
    are_bits = all(span.whole and span.length == 1 for span in samples.dataset.scaling.spans)
    if samples.has_range or len(samples.rows) >= FEW_ROWS or are_bits:
        return None
    return (
        f"The inputs' range is estimated from only these {len(samples.rows)} row(s), and values beyond it "
        "are clamped. Give more rows, or --input-range."
    )


def _doubt_of_scale(task: OutputTask, rows: Reals, truth: Reals, pixels: bool) -> str | None:
    """A warning, if the model suits the labels far better with the data in other common units.

    A ReLU network keeps most of its accuracy at a wrong scale, but becomes absurdly sure of its mistakes.
    """
    classes = bool(task.classes)
    targets: Any = one_hot(truth, len(task.classes)) if task.classes else truth

    def fit(outputs: Any) -> _Fit:
        errors = (outputs.argmax(axis=1) != truth[:, 0]).mean() if classes else 0
        return _Fit(float(losses(outputs, targets, classes=classes).mean()), float(errors))

    given, constant = fit(run(task.stages, rows)), fit(np.tile(targets.mean(axis=0), (len(rows), 1)))
    better = {}
    for options, offset, scale in _common_units(rows, pixels):
        other = fit(run(replace(task, offset=np.array(offset), scale=np.array(scale)).stages, rows))
        # Units for each column can be any size, so a surer model is no sign that they are right.
        most_errors = given.errors / 2 if np.ndim(scale) else given.errors + 0.002
        useful = other.errors < constant.errors - _MARGIN if classes else other.loss < constant.loss / 2
        if useful and other.loss < given.loss / 2 and other.errors <= most_errors:
            better[options] = other
    if not better or (classes and not given.errors):
        return None
    best = min(better, key=better.__getitem__)
    accuracy = f" ({1 - better[best].errors:.1%} right, against {1 - given.errors:.1%})" * classes
    return f"The model suits the labels far better with {best}{accuracy}. Is the scale wrong?"


def _common_units(rows: Reals, pixels: bool) -> Iterator[tuple[str, Any, Any]]:
    """The options that ask for each, its offset, and its scale."""
    yield "no --input-scale", 0, 1
    if (high := float(rows.max())) > 0 <= rows.min():
        yield f"--input-scale 1/{high:g}", 0, 1 / high
        yield f"--input-offset {high / 2:g} --input-scale 2/{high:g}", high / 2, 2 / high
    if pixels:
        return
    for words, offsets, spreads in (
        ("each column standardised", rows.mean(axis=0), rows.std(axis=0)),
        ("each column scaled to 0 to 1", rows.min(axis=0), np.ptp(rows, axis=0)),
    ):
        spreads[spreads == 0] = 1
        options = "--input-offset and --input-scale"
        if len(offsets) <= _LISTED_INPUTS:
            shifts, scales = ",".join(map("{:g}".format, offsets)), ",".join(map("1/{:.4g}".format, spreads))
            options = f"--input-offset={shifts} --input-scale={scales}"
        yield f"{words}, as by {options}", offsets, 1 / spreads
