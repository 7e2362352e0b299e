"""What the small networks learn from: real and made-up rows, and a large float network's view of them."""

from dataclasses import dataclass

import numpy as np

from hwnn.data import note
from hwnn.train.backprop import Perceptrons, softmax
from hwnn.train.descent import Schedule, descend
from hwnn.train.problem import Problem
from hwnn.train.pruning.images import distorted, image_side
from hwnn.train.scaling import Floats
from hwnn.train.sizing import MANY_ROWS, train_float

SOFTNESS = 2
_LEAST_ROWS, _MOST_VALUES = 30_000, 2**28
_VALIDATION_ROWS, _NOISE = 4000, 0.6
_TEACHER_NEURONS, _TEACHER_BATCH, _TEACHER_STEPS = 256, 256, (1500, 8000)


@dataclass(frozen=True, eq=False)
class Lessons:
    """Rows with their targets: values, or the classes' chances with the scores divided by `SOFTNESS`."""

    inputs: Floats
    targets: Floats


@dataclass(frozen=True, eq=False)
class Course:
    """Lessons to learn and others to choose by, all from the training rows. `side` is the pictures'."""

    teacher: Perceptrons
    learning: Lessons
    validation: Lessons
    side: int | None


def softened(scores: Floats) -> Floats:
    return np.asarray(scores / SOFTNESS)


def plan_course(problem: Problem, outputs: Floats | None, rng: np.random.Generator) -> Course:
    """The teacher learns the labels, or imitates another model's `outputs` for the table's rows."""
    training = problem.oversampled(problem.training)
    classes, real = bool(problem.classes), problem.inputs[training]
    has_plenty = len(problem.training) >= MANY_ROWS
    side = image_side(problem.scaling, real[rng.permutation(len(real))[:2000]]) if classes else None
    if outputs is None:
        known = problem.targets(training)
    else:
        known = np.asarray(outputs[training], np.float32)
        known = softmax(known) if classes else known
    if side:
        note(f"The rows look like pictures of {side} x {side}, so distorted copies are learned too.")
        copies = min(max(_LEAST_ROWS // len(real), 4), _MOST_VALUES // real.size - 1)
        inputs = np.concatenate([real, *(distorted(real, side, 1, rng) for _ in range(copies))])
        teacher = _wide_network(inputs, np.tile(known, (copies + 1, 1)), classes, rng)
    elif outputs is None:
        teacher = train_float(problem, None, "relu", rng).net
    else:
        teacher = _wide_network(real, known, classes, rng)

    inputs = real
    if side and has_plenty:
        inputs = np.concatenate([real, *(distorted(real, side, 0.5, rng) for _ in range(min(copies, 2)))])
    elif problem.scaling.extrapolates or (len(problem.held_out) and not has_plenty):
        inputs = np.concatenate([real, _blends(problem, real, rng)])
    targets = teacher(inputs)
    if outputs is not None:
        targets[: len(real)] = outputs[training]
    if classes:
        targets = softmax(softened(targets))
    if not len(problem.held_out):  # A truth table, or too few rows to spare any.
        return Course(teacher, Lessons(inputs, targets), Lessons(inputs, targets), side)
    spared, learned = np.split(rng.permutation(len(inputs)), [min(_VALIDATION_ROWS, len(inputs) // 5)])
    if not side:  # Real rows count for about as much as the made-up ones.
        learned = np.repeat(learned, np.where(learned < len(real), max(len(inputs) // len(real) - 1, 1), 1))
    learning, validation = (Lessons(inputs[rows], targets[rows]) for rows in (learned, spared))
    return Course(teacher, learning, validation, side)


def _blends(problem: Problem, real: Floats, rng: np.random.Generator) -> Floats:
    """Rows between the `real` ones, half of them with noise, or a student would learn those by heart."""
    blends = problem.scaling.blends(real, min(_LEAST_ROWS, _MOST_VALUES // 8 // real.shape[1]), rng)
    noisy, varies = blends[::2], [span.length > 1 or not span.whole for span in problem.scaling.spans]
    # With few columns the rows fill their space well, and noise would only lead out of it.
    spreads = real.std(axis=0) * varies * _NOISE * min(real.shape[1] / 32, 1)
    noisy += rng.standard_normal(noisy.shape, np.float32) * spreads
    if problem.scaling.extrapolates:
        return blends
    return np.asarray(blends.clip(real.min(axis=0), real.max(axis=0)))


def _wide_network(inputs: Floats, targets: Floats, classes: bool, rng: np.random.Generator) -> Perceptrons:
    neurons = min(_TEACHER_NEURONS, max(2 * inputs.shape[1], 64))
    net = Perceptrons((inputs.shape[1], neurons, neurons // 2, targets.shape[1]), "relu", inputs.mean(axis=0))
    net.randomise(rng)
    steps = int(np.clip(6 * len(inputs) // _TEACHER_BATCH, *_TEACHER_STEPS))
    schedule = Schedule(steps, min(_TEACHER_BATCH, len(inputs)), 0.008, l1=0, l2=2e-5)
    descend(net, inputs, targets, schedule, rng, classes=classes)
    return net
