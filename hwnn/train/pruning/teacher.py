"""Knowledge distillation: a float teacher network, and its outputs on real and synthetic rows.

The synthetic rows are data augmentation: blends of the rows of a table, or affine distortions of images.
"""

import math
from dataclasses import dataclass

import numpy as np

from hwnn.data import note
from hwnn.train.arrays import Floats
from hwnn.train.dataset import Dataset
from hwnn.train.mlp import Mlp, softmax
from hwnn.train.model_selection import MANY_ROWS, train_float
from hwnn.train.optimiser import TrainingSchedule, descend
from hwnn.train.scaling import Scaling

# The softmax temperature: class scores are divided by this, so that the less likely classes show too.
TEMPERATURE = 2

_SYNTHETIC_ROWS = 30_000
_MAX_VALUES = 2**28
_VALIDATION_ROWS = 4000
# The noise on a blended row, in standard deviations of each input.
_NOISE = 0.6
_TEACHER_NEURONS = 256
_TEACHER_BATCH = 256
# The least and the greatest number of steps.
_TEACHER_STEPS = (1500, 8000)

_IMAGE_SIDES = range(8, 65)
_MIN_PIXEL_CORRELATION = 0.15
_ROWS_PER_DISTORTION = 256


@dataclass(frozen=True, eq=False)
class SoftTargets:
    """Rows of `inputs` and their `targets`: scaled values, or class probabilities at `TEMPERATURE`."""

    inputs: Floats
    targets: Floats


@dataclass(frozen=True, eq=False)
class DistillationData:
    """What students learn from. All of it derives from the training rows.

    Attributes
    ----------
    teacher : Mlp
        The float network that gave the targets.
    training, validation : SoftTargets
        The rows to learn from, and those to choose among students by.
    side : int or None
        The side of the images in pixels, if the rows are images.
    """

    teacher: Mlp
    training: SoftTargets
    validation: SoftTargets
    side: int | None


def softened(scores: Floats) -> Floats:
    """Return class `scores` divided by `TEMPERATURE`."""
    return np.asarray(scores / TEMPERATURE)


def make_distillation_data(
    dataset: Dataset, outputs: Floats | None, rng: np.random.Generator
) -> DistillationData:
    """Train a teacher on the labels, or on another model's `outputs` for all rows, and take its outputs."""
    rows = dataset.oversampled(dataset.training)
    classes = bool(dataset.classes)
    real = dataset.inputs[rows]
    has_many_rows = len(dataset.training) >= MANY_ROWS
    side = image_side(dataset.scaling, real[rng.permutation(len(real))[:2000]]) if classes else None
    if outputs is None:
        known = dataset.targets(rows)
    else:
        known = np.asarray(outputs[rows], np.float32)
        known = softmax(known) if classes else known
    if side:
        note(f"The rows look like pictures of {side} x {side}, so distorted copies are learned too.")
        copies = min(max(_SYNTHETIC_ROWS // len(real), 4), _MAX_VALUES // real.size - 1)
        inputs = np.concatenate([real, *(distorted(real, side, 1, rng) for _ in range(copies))])
        teacher = _wide_network(inputs, np.tile(known, (copies + 1, 1)), classes, rng)
    elif outputs is None:
        teacher = train_float(dataset, None, "relu", rng).net
    else:
        teacher = _wide_network(real, known, classes, rng)

    inputs = real
    if side and has_many_rows:
        inputs = np.concatenate([real, *(distorted(real, side, 0.5, rng) for _ in range(min(copies, 2)))])
    elif dataset.scaling.extrapolates or (len(dataset.held_out) and not has_many_rows):
        inputs = np.concatenate([real, _blends(dataset, real, rng)])
    targets = teacher(inputs)
    if outputs is not None:
        targets[: len(real)] = outputs[rows]
    if classes:
        targets = softmax(softened(targets))
    if not len(dataset.held_out):  # A truth table, or too few rows to spare any.
        return DistillationData(teacher, SoftTargets(inputs, targets), SoftTargets(inputs, targets), side)
    validation_count = min(_VALIDATION_ROWS, len(inputs) // 5)
    validation_rows, training_rows = np.split(rng.permutation(len(inputs)), [validation_count])
    if not side:  # Real rows count for about as much as the synthetic ones.
        repeats = max(len(inputs) // len(real) - 1, 1)
        training_rows = np.repeat(training_rows, np.where(training_rows < len(real), repeats, 1))
    training = SoftTargets(inputs[training_rows], targets[training_rows])
    validation = SoftTargets(inputs[validation_rows], targets[validation_rows])
    return DistillationData(teacher, training, validation, side)


def _blends(dataset: Dataset, real: Floats, rng: np.random.Generator) -> Floats:
    """Return rows between the `real` ones. Half get noise, or a student would memorise the real ones."""
    blends = dataset.scaling.blends(real, min(_SYNTHETIC_ROWS, _MAX_VALUES // 8 // real.shape[1]), rng)
    noisy = blends[::2]
    is_not_binary = [span.length > 1 or not span.whole for span in dataset.scaling.spans]
    # With few columns the rows fill their space well, and noise would only lead out of it.
    deviations = np.where(is_not_binary, real.std(axis=0), 0) * _NOISE * min(real.shape[1] / 32, 1)
    noisy += rng.standard_normal(noisy.shape, np.float32) * deviations
    if dataset.scaling.extrapolates:
        return blends
    return np.asarray(blends.clip(real.min(axis=0), real.max(axis=0)))


def _wide_network(inputs: Floats, targets: Floats, classes: bool, rng: np.random.Generator) -> Mlp:
    neurons = min(_TEACHER_NEURONS, max(2 * inputs.shape[1], 64))
    net = Mlp((inputs.shape[1], neurons, neurons // 2, targets.shape[1]), "relu", inputs.mean(axis=0))
    net.randomise(rng)
    steps = int(np.clip(6 * len(inputs) // _TEACHER_BATCH, *_TEACHER_STEPS))
    schedule = TrainingSchedule(steps, min(_TEACHER_BATCH, len(inputs)), 0.008, l1=0, l2=2e-5)
    descend(net, inputs, targets, schedule, rng, classes=classes)
    return net


def image_side(scaling: Scaling, samples: Floats) -> int | None:
    """Return the side of the square image that each row is, or None if the rows are not images.

    Pixels share one range, and are more like their neighbours than the pixel that is half a row further on.
    """
    side = math.isqrt(samples.shape[1])
    if side not in _IMAGE_SIDES or side * side != samples.shape[1] or len(set(scaling.spans)) > 1:
        return None
    centred = samples - samples.mean(axis=0)
    own, beside, below, distant = (
        np.mean(centred[:, lag:] * centred[:, : side * side - lag]) for lag in (0, 1, side, side // 2)
    )
    return side if min(beside, below) > _MIN_PIXEL_CORRELATION * own + max(distant, 0) else None


def distorted(images: Floats, side: int, strength: float, rng: np.random.Generator) -> Floats:
    """Shift, turn and stretch each image a little: by about 4% of its side at a `strength` of 1."""
    result = np.empty_like(images)
    pixels = np.arange(side)
    grid = np.stack(np.meshgrid(pixels, pixels, indexing="ij")).reshape(2, -1)
    middle = (side - 1) / 2
    order = rng.permutation(len(images))
    for start in range(0, len(images), _ROWS_PER_DISTORTION):
        stretch = rng.normal(0, 0.08 * strength, (2, 2))
        shift = rng.normal(0, 0.04 * strength * side, (2, 1))
        sources = (grid + stretch @ (grid - middle) + shift).clip(0, side - 1).astype(np.float32)
        # Bilinear interpolation: the weight of each source row, and of each source column.
        down, across = np.maximum(1 - np.abs(sources[:, :, None] - pixels.astype(np.float32)), 0)
        rows = order[start : start + _ROWS_PER_DISTORTION]
        result[rows] = images[rows] @ (down[:, :, None] * across[:, None, :]).reshape(side * side, -1).T
    return result
