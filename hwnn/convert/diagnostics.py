"""Warnings that a model is given the wrong inputs, such as pixels of 0 to 255 where it expects 0 to 1.

The agreement check cannot find such a mistake, as the network reproduces the model's wrong answers.
"""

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

# A warning spells out offsets and scales for at most this many inputs.
_MAX_LISTED_INPUTS = 16
# A classifier must beat the commonest class by this share of the rows.
_MARGIN = 0.02


class _GoodnessOfFit(NamedTuple):
    loss: float
    error_rate: float


def range_warning(samples: Samples) -> str | None:
    """Warn if the inputs' ranges come from too few rows. A truth table has few, but misses nothing."""
    are_bits = all(span.whole and span.length == 1 for span in samples.dataset.scaling.spans)
    if samples.has_stated_range or len(samples.rows) >= FEW_ROWS or are_bits:
        return None
    return (
        f"The inputs' range is estimated from only these {len(samples.rows)} row(s), and values beyond it "
        "are clamped. Give more rows, or --input-range."
    )


def answer_warning(task: OutputTask, dataset: Dataset, answers: Reals, *, labelled: bool) -> str | None:
    """Warn if the source model's `answers` to the scored rows are constant, or fit the labels badly."""
    rows = dataset.scored
    if not labelled:
        if len(rows) < FEW_ROWS or np.ptp(answers, axis=0).any():
            return None
        return "The source model gives every row the same answer. Check --input-scale and --input-offset."
    sample = rows[:: len(rows) // CALIBRATION_ROWS + 1]
    are_pixels = share_a_span(dataset.scaling.spans)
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
