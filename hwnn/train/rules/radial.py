"""Radial basis function networks: Gaussian units placed by clustering, and a ridge-regression read-out."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hwnn.spec import Distance, Layer, Radial
from hwnn.train.arrays import Array, Floats, Mask, Reals
from hwnn.train.dataset import Dataset
from hwnn.train.margins import margin_biases, scarce_classes
from hwnn.train.quantise import model_of
from hwnn.train.rules.competitive import competitive_centres, rounded_centres
from hwnn.train.rules.linear import from_scores
from hwnn.train.rules.precision import MIN_BITS, SAMPLES, LearnedModel, Precision
from hwnn.train.rules.updates import squared_distances
from hwnn.train.scaling import InputRange

log = logging.getLogger(__name__)

_UNITS = (4, 8, 16, 32, 64, 128)
# Squared widths, as multiples of the mean squared distance between training rows.
_WIDTHS = 2.0 ** np.arange(-10, 2)
# The ridge penalty, as noise on each unit's output. Less would need many more bits.
_CLASS_NOISE = 2.0**-7
_VALUE_NOISE = 2.0**-9
_VALIDATION_SHARE = 0.25
_ACTIVATION_RANGE = InputRange(0, 1, False, 0)


class _RadialDesign(NamedTuple):
    """A choice of `centres` and `width`, with its validation `error` and share of `wrong` classes."""

    error: float
    wrong: float
    width: float
    centres: Floats

    def beats(self, smaller: "_RadialDesign", *, classes: bool) -> bool:
        is_more_accurate = not classes or self.wrong < smaller.wrong - 0.004
        return self.error < 0.95 * smaller.error - 1e-4 and is_more_accurate


class RadialBasis(LearnedModel):
    """Gaussian units of one `width` at `centres`, and a read-out that is fitted to the training rows."""

    def __init__(self, dataset: Dataset, centres: Floats, width: float, rng: np.random.Generator) -> None:
        self.dataset = dataset
        self._centres = centres
        self._width = width
        training = dataset.oversampled(dataset.training)
        inputs = dataset.inputs[training]
        activations = self._activations(inputs)
        targets = dataset.targets(training)
        weights, bias, centre = _least_squares(activations, targets, _noise(dataset))
        if len(scarce_classes(dataset)):
            scores = (activations - centre) @ weights.T + bias
            bias = bias + margin_biases(dataset, scores, dataset.class_numbers[training])
        self._readout = from_scores(dataset, weights, bias, centre)
        rows = rng.permutation(len(inputs))[:SAMPLES]
        self._samples = inputs[rows]
        self._scores = (activations[rows] - centre) @ weights.T + bias

    def __call__(self, inputs: Floats) -> Reals:
        return self._readout(self._activations(inputs))

    def _activations(self, inputs: Floats) -> Floats:
        return _gaussians(squared_distances(self._centres, inputs), self._width)

    def layers(self, precision: Precision) -> list[Layer]:
        """Return the layers. The read-out is refitted to the rounded units, to make up for their errors."""
        scaling = self.dataset.scaling
        bits = min(max(precision.weight_bits, MIN_BITS), 12)
        width = float(f"{self._width * np.median(scaling.gains(precision.bits)):.3g}")
        stored = _ACTIVATION_RANGE.format(bits)
        # Within an interval of the grid the curve moves by at most a step.
        grid = float(np.clip(2.0 ** np.floor(np.log2(width**2 * stored.step)), 2.0**-32, 16))
        as_fine_as_inputs = precision._replace(max_weight=2**precision.bits // 2 - 1)
        centres = rounded_centres(self._centres, scaling, as_fine_as_inputs)
        units = Distance(centres.tolist(), Radial(grid=grid, width=width), None, str(stored))
        model = model_of([units], scaling.formats(precision.bits))
        codes = model(scaling.codes(self._samples, precision.bits))
        activations = (codes / stored.max_code).astype(np.float32)
        hidden = replace(self.dataset, scaling=scaling.of_layer(_ACTIVATION_RANGE, activations))
        readout = from_scores(hidden, *_least_squares(activations, self._scores, _VALUE_NOISE / 2))
        return [units, *readout.layers(precision._replace(bits=bits))]


def learn_radial(dataset: Dataset, units: int | None, rng: np.random.Generator) -> RadialBasis:
    """Choose the units' width by validation, and their number unless `units` gives it.

    More units are taken only if they lower the squared error by 5%, and for classes the error rate too.
    """
    dataset = replace(dataset, scaling=dataset.scaling.by_range())
    training = dataset.oversampled(dataset.training)
    inputs = dataset.inputs[training]
    rows = rng.permutation(training)[:SAMPLES]
    # Leaving one row out is no test where its copies or its neighbours in time stay in.
    validation = np.zeros(len(rows), bool)
    if len(dataset.held_out) and not (dataset.splitter.is_by_row and dataset.class_weights is None):
        validation = np.isin(rows, dataset.split(dataset.training, _VALIDATION_SHARE, rng)[1])
    sample = dataset.inputs[rows]
    targets = dataset.targets(rows)
    spread = 2 * float(sample.var(axis=0).sum()) or 1
    best = None
    misses = 0
    counts = [count for count in _UNITS if count > targets.shape[1]] or [_UNITS[-1]]
    for count in [units] if units else counts:
        centres = competitive_centres(inputs, count, rng)
        squares = squared_distances(centres, sample)
        design = min(
            _RadialDesign(*_errors(dataset, _gaussians(squares, width), targets, validation), width, centres)
            for width in np.sqrt(_WIDTHS * spread).tolist()
        )
        log.info("  %d units of width %.3g: loss %.4g", len(centres), design.width, design.error)
        if best is None or design.beats(best, classes=bool(dataset.classes)):
            best = design
            misses = 0
        else:
            misses += 1
            if misses == 2:
                break
    assert best
    return RadialBasis(dataset, best.centres, best.width, rng)


def _noise(dataset: Dataset) -> float:
    return _CLASS_NOISE if dataset.classes else _VALUE_NOISE


def _gaussians(squares: Floats, width: float) -> Floats:
    # The limit keeps outputs clear of subnormal numbers, which are many times slower.
    return np.asarray(Radial(width=width).value(np.minimum(squares, 30 * width**2)), np.float32)


def _least_squares(activations: Floats, targets: Array, noise: float) -> tuple[Array, Array, Floats]:
    """Return the weights, biases and centre of a ridge regression, as if `activations` had this `noise`."""
    centre = activations.mean(axis=0)
    bias = targets.mean(axis=0, dtype=float)
    offsets = (activations - centre).astype(float)
    return np.linalg.solve(_ridge_matrix(offsets, noise), offsets.T @ (targets - bias)).T, bias, centre


def _errors(dataset: Dataset, activations: Floats, targets: Floats, validation: Mask) -> tuple[float, float]:
    """Return the mean squared error and the share of wrong classes, on the `validation` rows.

    If there are none, this is leave-one-out cross-validation, or the training error if no row is held out.
    """
    noise = _noise(dataset)
    if validation.any():
        weights, bias, centre = _least_squares(activations[~validation], targets[~validation], noise)
        targets = targets[validation]
        errors = targets - ((activations[validation] - centre) @ weights.T + bias)
    else:
        offsets = activations - activations.mean(axis=0, dtype=float)
        wanted = targets - targets.mean(axis=0)
        inverse = offsets @ np.linalg.inv(_ridge_matrix(offsets, noise))
        errors = wanted - offsets @ (inverse.T @ wanted)
        if len(dataset.held_out):
            leverages = (inverse * offsets).sum(axis=1, keepdims=True)
            errors /= (1 - 1 / len(activations) - leverages).clip(1e-6)
    wrong = (targets - errors).argmax(axis=1) != targets.argmax(axis=1)
    return float(np.square(errors).sum(axis=1).mean()), float(wrong.mean())


def _ridge_matrix(offsets: Array, noise: float) -> Array:
    return np.asarray(offsets.T @ offsets + len(offsets) * noise**2 * np.eye(offsets.shape[1]))
