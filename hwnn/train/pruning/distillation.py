"""What the small networks learn from: real and made-up rows, and a large float network's view of them.

Recognising rows that are pictures, and distorting them.
"""

import math
from dataclasses import dataclass

import numpy as np

from hwnn.data import note
from hwnn.train.dataset import Dataset
from hwnn.train.mlp import Mlp, softmax
from hwnn.train.model_selection import MANY_ROWS, train_float
from hwnn.train.optimiser import TrainingSchedule, descend
from hwnn.train.scaling import Floats, Scaling

_SIDES = range(8, 65)
_ROWS_A_WARP = 256
_LEAST_CORRELATION = 0.15


def image_side(scaling: Scaling, samples: Floats) -> int | None:
    """The side of the square picture that each row is, if it is one.

    Pixels share one span, and are more like the one below than the one that is half a row further on.
    """
    side = math.isqrt(samples.shape[1])
    if side not in _SIDES or side * side != samples.shape[1] or len(set(scaling.spans)) > 1:
        return None
    centred = samples - samples.mean(axis=0)
    own, beside, below, aslant = (
        np.mean(centred[:, lag:] * centred[:, : side * side - lag]) for lag in (0, 1, side, side // 2)
    )
    return side if min(beside, below) > _LEAST_CORRELATION * own + max(aslant, 0) else None


def distorted(images: Floats, side: int, strength: float, rng: np.random.Generator) -> Floats:
    """Each picture shifted, turned and stretched a little. At a `strength` of 1, by about 4% of its side."""
    result, pixels = np.empty_like(images), np.arange(side)
    grid = np.stack(np.meshgrid(pixels, pixels, indexing="ij")).reshape(2, -1)
    middle, order = (side - 1) / 2, rng.permutation(len(images))
    for start in range(0, len(images), _ROWS_A_WARP):
        stretch, shift = rng.normal(0, 0.08 * strength, (2, 2)), rng.normal(0, 0.04 * strength * side, (2, 1))
        sources = (grid + stretch @ (grid - middle) + shift).clip(0, side - 1).astype(np.float32)
        down, across = np.maximum(1 - np.abs(sources[:, :, None] - pixels.astype(np.float32)), 0)
        rows = order[start : start + _ROWS_A_WARP]
        result[rows] = images[rows] @ (down[:, :, None] * across[:, None, :]).reshape(side * side, -1).T
    return result


SOFTNESS = 2
_LEAST_ROWS, _MOST_VALUES = 30_000, 2**28
_VALIDATION_ROWS, _NOISE = 4000, 0.6
_TEACHER_NEURONS, _TEACHER_BATCH, _TEACHER_STEPS = 256, 256, (1500, 8000)


@dataclass(frozen=True, eq=False)
class SoftTargets:
    """Rows with their targets: values, or the classes' chances with the scores divided by `SOFTNESS`."""

    inputs: Floats
    targets: Floats


@dataclass(frozen=True, eq=False)
class DistillationData:
    """Lessons to learn and others to choose by, all from the training rows. `side` is the pictures'."""

    teacher: Mlp
    learning: SoftTargets
    validation: SoftTargets
    side: int | None


def softened(scores: Floats) -> Floats:
    return np.asarray(scores / SOFTNESS)


def plan_course(dataset: Dataset, outputs: Floats | None, rng: np.random.Generator) -> DistillationData:
    """The teacher learns the labels, or imitates another model's `outputs` for the table's rows."""
    training = dataset.oversampled(dataset.training)
    classes, real = bool(dataset.classes), dataset.inputs[training]
    has_plenty = len(dataset.training) >= MANY_ROWS
    side = image_side(dataset.scaling, real[rng.permutation(len(real))[:2000]]) if classes else None
    if outputs is None:
        known = dataset.targets(training)
    else:
        known = np.asarray(outputs[training], np.float32)
        known = softmax(known) if classes else known
    if side:
        note(f"The rows look like pictures of {side} x {side}, so distorted copies are learned too.")
        copies = min(max(_LEAST_ROWS // len(real), 4), _MOST_VALUES // real.size - 1)
        inputs = np.concatenate([real, *(distorted(real, side, 1, rng) for _ in range(copies))])
        teacher = _wide_network(inputs, np.tile(known, (copies + 1, 1)), classes, rng)
    elif outputs is None:
        teacher = train_float(dataset, None, "relu", rng).net
    else:
        teacher = _wide_network(real, known, classes, rng)

    inputs = real
    if side and has_plenty:
        inputs = np.concatenate([real, *(distorted(real, side, 0.5, rng) for _ in range(min(copies, 2)))])
    elif dataset.scaling.extrapolates or (len(dataset.held_out) and not has_plenty):
        inputs = np.concatenate([real, _blends(dataset, real, rng)])
    targets = teacher(inputs)
    if outputs is not None:
        targets[: len(real)] = outputs[training]
    if classes:
        targets = softmax(softened(targets))
    if not len(dataset.held_out):  # A truth table, or too few rows to spare any.
        return DistillationData(teacher, SoftTargets(inputs, targets), SoftTargets(inputs, targets), side)
    spared, learned = np.split(rng.permutation(len(inputs)), [min(_VALIDATION_ROWS, len(inputs) // 5)])
    if not side:  # Real rows count for about as much as the made-up ones.
        learned = np.repeat(learned, np.where(learned < len(real), max(len(inputs) // len(real) - 1, 1), 1))
    learning, validation = (SoftTargets(inputs[rows], targets[rows]) for rows in (learned, spared))
    return DistillationData(teacher, learning, validation, side)


def _blends(dataset: Dataset, real: Floats, rng: np.random.Generator) -> Floats:
    """Rows between the `real` ones, half of them with noise, or a student would learn those by heart."""
    blends = dataset.scaling.blends(real, min(_LEAST_ROWS, _MOST_VALUES // 8 // real.shape[1]), rng)
    noisy, varies = blends[::2], [span.length > 1 or not span.whole for span in dataset.scaling.spans]
    # With few columns the rows fill their space well, and noise would only lead out of it.
    spreads = real.std(axis=0) * varies * _NOISE * min(real.shape[1] / 32, 1)
    noisy += rng.standard_normal(noisy.shape, np.float32) * spreads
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
