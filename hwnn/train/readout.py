"""One layer of learned weights, alone or behind a fixed layer of random steps."""

from dataclasses import dataclass, replace

import numpy as np

from hwnn.spec import Layer, Linear, Step, Winner
from hwnn.train.backprop import rounded
from hwnn.train.parts import BIT, dense
from hwnn.train.precision import LEAST_BITS, Learned, Precision, Values
from hwnn.train.problem import Problem
from hwnn.train.quantise import best_format, covering_format
from hwnn.train.scaling import Floats
from hwnn.train.spans import Span
from hwnn.train.updates import Array, squared_distances

_DRAWS = 4000


@dataclass(frozen=True, eq=False)
class Readout(Learned):
    """Neurons whose sums are `(inputs - centre) @ weights.T + bias`.

    Of two classes, one neuron fires for the second. Of more, the largest sum wins. Values are the sums
    themselves, or with `steps`, whether they are >= 0.
    """

    problem: Problem
    weights: Array
    bias: Array
    centre: Floats
    converged: bool | None = None
    steps: bool = False

    def __call__(self, inputs: Floats) -> Values:
        sums = (inputs - self.centre) @ self.weights.T + self.bias
        if self.problem.classes and len(self.bias) == 1:
            return np.asarray(sums >= 0, float)
        return self.problem.answers(sums >= 0 if self.steps else sums)

    def layers(self, precision: Precision) -> list[Layer]:
        scaling = self.problem.scaling
        formats, gains = scaling.formats(precision.bits), scaling.gains(precision.bits)
        learned, bias = self.weights.T.astype(float) / gains[:, None], self.bias.astype(float)
        step = min(each.step for each in formats)
        chooses = bool(self.problem.classes or self.steps)
        if chooses:  # Scaling all weights changes no answer, so they become small whole numbers.
            factor = precision.stretch * precision.top / (float(np.abs(learned).max()) or 1)
            learned, bias = learned * factor, bias * factor
            weights = np.rint(learned).clip(-precision.top, precision.top)
        else:
            stored = best_format(learned, precision.weight_bits, signed=True)
            weights = rounded(learned, stored).astype(float)
            step = max(step * stored.step, 2.0 ** -(precision.weight_bits + 2))
            bias = bias + step / 2
        # The bias takes up what rounding the weights does to the average row.
        bias = bias - (self.centre * gains) @ weights
        bias_step = max(step, 2.0 ** (np.frexp(np.abs(bias).max())[1] - 30))
        bias = np.floor(bias / bias_step) * bias_step
        if self.steps or (chooses and len(bias) == 1):
            return [dense(weights, bias, Step(), BIT)]
        sums = dense(weights, bias, Linear(), covering_format(weights, bias, formats, step))
        return [sums, Winner()] if chooses else [sums]


def from_scores(problem: Problem, weights: Array, bias: Array, centre: Floats) -> Readout:
    """The readout of one neuron a target. Two classes need only the difference of their scores."""
    if len(problem.classes or ()) == 2:
        weights, bias = np.diff(weights, axis=0), np.diff(bias)
    return Readout(problem, weights, bias, centre)


class RandomSteps:
    """A fixed layer of step neurons. The edge of each crosses the line between two random training rows.

    It is in fixed point from the start. `hidden` is the problem of learning from its outputs.
    """

    def __init__(self, problem: Problem, units: int, rng: np.random.Generator) -> None:
        self.problem = problem = replace(problem, scaling=problem.scaling.by_range())
        scaling = problem.scaling
        self.bits = int(np.clip(64 // problem.inputs.shape[1], LEAST_BITS, 8))
        rows = rng.permutation(problem.oversampled(problem.training))
        pool = scaling.rounded(problem.inputs[rows[:_DRAWS]], self.bits)
        first = pool[rng.integers(len(pool), size=units)]
        differs = squared_distances(pool.astype(float), first.astype(float)) > 0
        second = pool[(differs * rng.random(differs.shape)).argmax(axis=1)]
        # Few inputs need larger weights to point in many directions.
        top = int(np.clip(14 // pool.shape[1], 1, 7))
        lines = (second - first).astype(float)
        weights = np.rint(lines * top / np.abs(lines).max(axis=1, keepdims=True).clip(1e-9))
        thresholds = ((first + lines * (1 - rng.random((units, 1)))) * weights).sum(axis=1)
        step = min(each.step for each in scaling.formats(self.bits))
        self.layer = dense(weights.T, -np.ceil(thresholds / step) * step, Step(), BIT)
        self.hidden = replace(problem, scaling=scaling.of_layer(Span(), self(problem.inputs)))

    def __call__(self, inputs: Floats) -> Floats:
        model = self.problem.part([self.layer], self.bits)
        outputs = np.empty((len(inputs), len(self.layer.weights)), np.float32)
        for block in model.blocks(len(inputs)):
            outputs[block] = model.run_block(self.problem.scaling.codes(inputs[block], self.bits))
        return outputs


class TwoLayers(Learned):
    """A `readout` that has learned from `steps`."""

    def __init__(self, steps: RandomSteps, readout: Learned) -> None:
        self._steps, self._readout, self.converged = steps, readout, readout.converged
        self.problem = replace(readout.problem, scaling=steps.problem.scaling)

    def __call__(self, inputs: Floats) -> Values:
        return self._readout(self._steps(inputs))

    def layers(self, precision: Precision) -> list[Layer]:
        return [self._steps.layer, *self._readout.layers(precision)]

    def input_bits(self, precision: Precision) -> int:
        return self._steps.bits
