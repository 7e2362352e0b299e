"""Competitive networks: the unit nearest to a row answers for it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hwnn.data import note
from hwnn.errors import HwnnError
from hwnn.spec import Distance, Format, Layer, Linear, Winner
from hwnn.train.centres import competitive_centres, means
from hwnn.train.parts import dense, naming_layers
from hwnn.train.precision import Learned, Precision, Values
from hwnn.train.problem import Judge, Problem
from hwnn.train.scaling import Floats, Rows, Scaling
from hwnn.train.updates import nearest, one_hot, squared_distances

CLUSTERS, UNITS_A_CLASS, UNITS_FOR_VALUES = 8, 4, 16

Placer = Callable[[Floats, int, np.random.Generator], Floats]


@dataclass(frozen=True, eq=False)
class Prototypes(Learned):
    """`centres`, and the `outputs` that each gives when it wins: its class, one-hot, or scaled values."""

    problem: Problem
    centres: Floats
    outputs: Floats

    def __call__(self, inputs: Floats) -> Values:
        return self.problem.answers(self.outputs[nearest(self.centres, inputs)])

    def layers(self, precision: Precision) -> list[Layer]:
        formats = self.problem.scaling.formats(precision.bits)
        centres = rounded_centres(self.centres, self.problem.scaling, precision)
        # No distance clamps, and none is rounded more than the centres are.
        tops = np.array([each.max_code * each.step for each in formats])
        farthest = (np.maximum(centres, tops - centres) ** 2).sum(axis=1).max()
        whole_bits = int(np.frexp(farthest + 1)[1])
        stored = Format(False, whole_bits, min(precision.bits + precision.weight_bits, 32 - whole_bits))
        distances = Distance(centres.tolist(), Linear(), None, str(stored))
        if not self.problem.classes:
            step = 2.0**-precision.weight_bits
            table = np.rint(self.outputs.astype(float) / step) * step
            values = dense(table, np.zeros(table.shape[1]), Linear(), Format.narrowest(table))
            return [distances, Winner(lowest=True, one_hot=True), values]
        if np.array_equal(self.outputs, np.eye(len(self.problem.classes))):
            return [distances, Winner(lowest=True)]
        return [distances, *naming_layers(self.outputs)]


def rounded_centres(centres: Floats, scaling: Scaling, precision: Precision) -> Values:
    """`centres` among the real values of fixed-point inputs."""
    step = 2.0**-precision.weight_bits
    return np.asarray(np.rint(centres * scaling.gains(precision.bits) / step).clip(0) * step, float)


def learn_prototypes(
    place: Placer, problem: Problem, units: int | None, rng: np.random.Generator
) -> Prototypes:
    """Place centres without the labels. Each then answers with its rows' commonest class, or their mean."""
    problem = replace(problem, scaling=problem.scaling.by_range())
    training = problem.oversampled(problem.training)
    inputs = problem.inputs[training]
    centres = _two_or_more(place(inputs, units or _usual_units(problem), rng), units)
    if not problem.labels:
        return _clusters(problem, centres)
    targets = problem.targets(training)
    # A unit that wins no row keeps the target of the row nearest to it.
    distances = squared_distances(centres, inputs)
    outputs = means(targets, distances.argmin(axis=1), targets[distances.argmin(axis=0)])
    if not problem.classes:
        return Prototypes(problem, centres, outputs)
    order = np.argsort(names := outputs.argmax(axis=1), kind="stable")
    return Prototypes(problem, centres[order], one_hot(names[order], outputs.shape[1]).astype(np.float32))


def learn_grossberg(problem: Problem, units: int | None, rng: np.random.Generator) -> Prototypes:
    """Each class has its own units, and a row makes only the nearest of those active."""
    if not problem.classes:
        return learn_prototypes(competitive_centres, problem, units, rng)
    count, problem = len(problem.classes), replace(problem, scaling=problem.scaling.by_range())
    units = units or count
    if units < count:
        raise HwnnError(f"{units} unit(s) are too few for {count} classes; give --hidden {count} or more")
    truth, groups = problem.truth[problem.training, 0], {}
    sizes = np.bincount(truth.astype(int), minlength=count)
    for rank, number in enumerate(np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]):
        share = units // count + (rank < units % count)
        groups[number] = competitive_centres(problem.inputs[problem.training[truth == number]], share, rng)
    names = [number for number in sorted(groups) for _ in groups[number]]
    centres = _two_or_more(np.concatenate([groups[number] for number in sorted(groups)]), units)
    return Prototypes(problem, centres, one_hot(names, count).astype(np.float32))


def _usual_units(problem: Problem) -> int:
    if not problem.labels:
        return max(min(CLUSTERS, len(problem.training) // 2), 2)
    return UNITS_A_CLASS * len(problem.classes) if problem.classes else UNITS_FOR_VALUES


def _two_or_more(centres: Floats, units: int | None) -> Floats:
    if len(centres) < 2:
        remedy = "give --hidden 2 or more" if units == 1 else "add rows that differ"
        raise HwnnError(f"one unit has nothing to compete with; {remedy}")
    if units and len(centres) < units:
        note(f"There are only enough different rows for {len(centres)} units.")
    return centres


def _clusters(problem: Problem, centres: Floats) -> Prototypes:
    """Each unit is a class of its own, and the figure is how far rows are from the unit that answers."""

    def distance(points: Floats, rows: Rows) -> float:
        return float(np.linalg.norm(problem.inputs[rows] - points, axis=1).mean())

    judge = Judge(
        "distance",
        lambda answers, rows: distance(centres[answers[:, 0].astype(int)], rows),
        lambda rows: distance(problem.inputs[problem.training].mean(axis=0), rows),
    )
    names = tuple(f"cluster {number}" for number in range(len(centres)))
    return Prototypes(
        replace(problem, classes=names, judge=judge), centres, np.eye(len(names), dtype=np.float32)
    )
