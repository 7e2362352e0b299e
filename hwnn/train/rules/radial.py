"""The hybrid rule: Gaussian units placed without the labels, and a linear read-out fitted with them."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hwnn.spec import Distance, Layer, Radial
from hwnn.train.dataset import Dataset
from hwnn.train.margins import margin_biases, scarce_classes
from hwnn.train.rules.competitive import competitive_centres, rounded_centres
from hwnn.train.rules.linear import from_scores
from hwnn.train.rules.precision import LEAST_BITS, SAMPLES, Learned, Precision, Values
from hwnn.train.rules.updates import Array, squared_distances
from hwnn.train.scaling import Floats, InputRange
from hwnn.train.splitting import Mask

log = logging.getLogger(__name__)

_UNITS = (4, 8, 16, 32, 64, 128)
# Squared widths, as multiples of the mean squared distance between training rows.
_WIDTHS = 2.0 ** np.arange(-10, 2)
# The penalty on weights, as noise on each unit's output. Less would need many more bits.
_NOISE = {True: 2.0**-7, False: 2.0**-9}
_VALIDATION_SHARE = 0.25
_LEVEL = InputRange(0, 1, False, 0)


class _Design(NamedTuple):
    error: float
    wrong: float
    width: float
    centres: Floats

    def beats(self, smaller: "_Design", *, classes: bool) -> bool:
        return self.error < 0.95 * smaller.error - 1e-4 and (
            not classes or self.wrong < smaller.wrong - 0.004
        )


class RadialBasis(Learned):
    def __init__(self, dataset: Dataset, centres: Floats, width: float, rng: np.random.Generator) -> None:
        self.dataset, self._centres, self._width = dataset, centres, width
        training = dataset.oversampled(dataset.training)
        inputs = dataset.inputs[training]
        levels, targets = self._levels(inputs), dataset.targets(training)
        weights, bias, centre = _least_squares(levels, targets, _NOISE[bool(dataset.classes)])
        if len(scarce_classes(dataset)):
            scores = (levels - centre) @ weights.T + bias
            bias = bias + margin_biases(dataset, scores, dataset.class_numbers[training])
        self._readout = from_scores(dataset, weights, bias, centre)
        rows = rng.permutation(len(inputs))[:SAMPLES]
        self._samples, self._scores = inputs[rows], (levels[rows] - centre) @ weights.T + bias

    def __call__(self, inputs: Floats) -> Values:
        return self._readout(self._levels(inputs))

    def _levels(self, inputs: Floats) -> Floats:
        return _gaussians(squared_distances(self._centres, inputs), self._width)

    def layers(self, precision: Precision) -> list[Layer]:
        """The read-out is fitted again to the rounded units, so that it makes up for their errors."""
        scaling, bits = self.dataset.scaling, min(max(precision.weight_bits, LEAST_BITS), 12)
        width = float(f"{self._width * np.median(scaling.gains(precision.bits)):.3g}")
        stored = _LEVEL.format(bits)
        # Within a cell of the grid the curve moves by at most a step.
        grid = float(np.clip(2.0 ** np.floor(np.log2(width**2 * stored.step)), 2.0**-32, 16))
        centres = rounded_centres(self._centres, scaling, precision._replace(top=2**precision.bits // 2 - 1))
        units = Distance(centres.tolist(), Radial(grid=grid, width=width), None, str(stored))
        codes = self.dataset.part([units], precision.bits)(scaling.codes(self._samples, precision.bits))
        levels = (codes / stored.max_code).astype(np.float32)
        hidden = replace(self.dataset, scaling=scaling.of_layer(_LEVEL, levels))
        readout = from_scores(hidden, *_least_squares(levels, self._scores, _NOISE[False] / 2))
        return [units, *readout.layers(precision._replace(bits=bits))]


def learn_radial(dataset: Dataset, units: int | None, rng: np.random.Generator) -> RadialBasis:
    """More units are taken only if they lower the error by over a twentieth, and get more rows right."""
    dataset = replace(dataset, scaling=dataset.scaling.by_range())
    training = dataset.oversampled(dataset.training)
    inputs, rows = dataset.inputs[training], rng.permutation(training)[:SAMPLES]
    # Leaving one row out is no test where its copies or its neighbours in time stay in.
    spared = np.zeros(len(rows), bool)
    if len(dataset.held_out) and not (dataset.splitter.is_by_row and dataset.class_weights is None):
        spared = np.isin(rows, dataset.split(dataset.training, _VALIDATION_SHARE, rng)[1])
    sample, targets = dataset.inputs[rows], dataset.targets(rows)
    spread = 2 * float(sample.var(axis=0).sum()) or 1
    best, misses = None, 0
    for count in [units] if units else [each for each in _UNITS if each > targets.shape[1]] or _UNITS[-1:]:
        centres = competitive_centres(inputs, count, rng)
        squares = squared_distances(centres, sample)
        design = min(
            _Design(*_errors(dataset, _gaussians(squares, width), targets, spared), width, centres)
            for width in np.sqrt(_WIDTHS * spread).tolist()
        )
        log.info("  %d units of width %.3g: loss %.4g", len(centres), design.width, design.error)
        if best is None or design.beats(best, classes=bool(dataset.classes)):
            best, misses = design, 0
        elif (misses := misses + 1) == 2:
            break
    assert best
    return RadialBasis(dataset, best.centres, best.width, rng)


def _gaussians(squares: Floats, width: float) -> Floats:
    return np.asarray(np.exp(-np.minimum(squares / width**2, 30)), np.float32)


def _least_squares(levels: Floats, targets: Array, noise: float) -> tuple[Array, Array, Floats]:
    """The weights, biases and centre that the delta rule would settle on if `levels` had this `noise`."""
    centre, bias = levels.mean(axis=0), targets.mean(axis=0, dtype=float)
    offsets = (levels - centre).astype(float)
    return np.linalg.solve(_moments(offsets, noise), offsets.T @ (targets - bias)).T, bias, centre


def _errors(dataset: Dataset, levels: Floats, targets: Floats, spared: Mask) -> tuple[float, float]:
    """The mean squared error, and the share of wrong classes, on rows that the read-out is not fitted to.

    Those are the `spared` rows. If there are none, each row is left out in turn, unless all are needed.
    """
    noise = _NOISE[bool(dataset.classes)]
    if spared.any():
        weights, bias, centre = _least_squares(levels[~spared], targets[~spared], noise)
        targets = targets[spared]
        errors = targets - ((levels[spared] - centre) @ weights.T + bias)
    else:
        offsets, wanted = levels - levels.mean(axis=0, dtype=float), targets - targets.mean(axis=0)
        inverse = offsets @ np.linalg.inv(_moments(offsets, noise))
        errors = wanted - offsets @ (inverse.T @ wanted)
        if len(dataset.held_out):
            errors /= (1 - 1 / len(levels) - (inverse * offsets).sum(axis=1, keepdims=True)).clip(1e-6)
    wrong = (targets - errors).argmax(axis=1) != targets.argmax(axis=1)
    return float(np.square(errors).sum(axis=1).mean()), float(wrong.mean())


def _moments(offsets: Array, noise: float) -> Array:
    return np.asarray(offsets.T @ offsets + len(offsets) * noise**2 * np.eye(offsets.shape[1]))
