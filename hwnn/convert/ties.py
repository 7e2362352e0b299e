"""Rows on which a quantised model's own float32 rounding decides its values."""

from collections.abc import Sequence

import numpy as np

from hwnn.convert.stages import Levels, Reals, Stage

# The error of a float32 sum, as a share of its terms' total size.
_SUM_NOISE = 2.0**-22


def tie_differences(stages: Sequence[Stage], rows: Reals, found: Reals) -> Reals:
    """How far `found` is from the nearest answer that float32 rounding could give the source on each row.

    A sum that close to a threshold can fall on either side, by the order of a runtime's additions. The
    difference is infinite for a row whose answer depends on no such sum.
    """
    answers = np.array([_run_shifted(stages, rows, direction) for direction in (-1, 0, 1)])
    is_tied = np.ptp(answers, axis=0).any(axis=1, keepdims=True)
    return np.asarray(np.where(is_tied, np.abs(answers - found).min(axis=0), np.inf))


def _run_shifted(stages: Sequence[Stage], values: Reals, direction: int) -> Reals:
    """The outputs, with each quantiser's sums moved by their largest rounding error."""
    for stage in stages:
        if isinstance(stage.activation, Levels):
            sizes = Stage(np.abs(stage.weights), np.abs(stage.bias)).sums(np.abs(values))
            values = stage.activation(stage.sums(values) + direction * _SUM_NOISE * sizes)
        else:
            values = stage(values)
    return values
