"""A student as a fixed-point network.

The codes that each input would have at each width.

A sparse network that learns through the roundings of its hardware.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.spec import Column, Dense, Format, Linear, Network, Relu, Step, Winner
from hwnn.spec.formats import name_formats
from hwnn.train.dataset import Dataset
from hwnn.train.mlp import softmax
from hwnn.train.optimiser import track_moments
from hwnn.train.pruning.distillation import SoftTargets, softened
from hwnn.train.quantise import covering_format
from hwnn.train.scaling import Floats, Scaling

MAX_BITS = 10
# Ties round up, as they do in a network, even after float32 has blurred them.
HALF = 0.5001
Integers = NDArray[np.intp]

_REFINEMENTS = 20
# Pixels that vary by less than this share of the liveliest one's variance are not offered to neurons.
_LEAST_VARIANCE = 0.02


class Grids:
    """By width and input: the value of code 0 (`lows`), the `steps`, and the mean squared `errors`.

    Only the inputs that are `heard` are listed. A picture's pixels keep their whole span. Any other input
    gives up its tails where that lowers its error.
    """

    def __init__(self, scaling: Scaling, samples: Floats, *, picture: bool) -> None:
        self._scaling, variances = scaling, samples.var(axis=0)
        self.heard = np.flatnonzero(variances >= max(picture * _LEAST_VARIANCE * variances.max(), 1e-12))
        samples, spans = samples[:, self.heard], [scaling.spans[each] for each in self.heard]
        self.lows, self.steps, self.errors = np.zeros((3, MAX_BITS + 1, len(spans)), np.float32)
        for bits in range(1, MAX_BITS + 1):
            tops = np.array([span.top_code(bits) for span in spans])
            lows, steps = self.lows[bits], self.steps[bits]
            steps[:] = np.array([span.reach for span in spans]) / tops
            free = np.array([not picture and not (span.whole and span.length < 2**bits) for span in spans])
            for _ in range(_REFINEMENTS * free.any()):
                codes = np.rint((samples - lows) / steps).clip(0, 2**bits - 1)
                centred = codes - codes.mean(axis=0)
                moved = free & centred.any(axis=0)
                steps[moved] = (centred * samples).mean(axis=0)[moved] / codes.var(axis=0)[moved]
                lows[moved] = (samples - codes * steps).mean(axis=0)[moved]
            self.errors[bits] = np.square(self.rounded(samples, np.full(len(spans), bits)) - samples).mean(0)

    def at(self, bits: Integers) -> tuple[Floats, Floats]:
        """The lows and the steps of inputs of these widths."""
        places = bits, np.arange(len(bits))
        return self.lows[places], self.steps[places]

    def rounded(self, inputs: Floats, bits: Integers) -> Floats:
        lows, steps = self.at(bits)
        values: Floats = inputs - lows
        values *= 1 / steps
        values += HALF
        np.floor(values, out=values)
        np.maximum(values, 0, out=values)
        np.minimum(values, (2**bits - 1).astype(np.float32), out=values)
        values *= steps
        values += lows
        return values

    def columns(self, bits: Integers) -> tuple[Column, ...]:
        """The columns that make those codes from raw data. Inputs that are not heard get one bit."""
        grids = dict(zip(self.heard.tolist(), zip(*self.at(bits), strict=True), strict=True))

        def scaled(place: int) -> tuple[float, float]:
            span = self._scaling.spans[place]
            low, step = (float(x) * span.length / span.reach for x in grids.get(place, (0, span.reach)))
            return round(span.low + low, 5 - int(np.floor(np.log10(step)))), float(f"{1 / step:.6g}")

        return self._scaling.columns_with(scaled)


# Where a rectifier clamps. With this, weights of every layer are about 1.
CEILING = 4
MAX_DIGITS = 4
FIRST_GATE_INPUTS, _FIRST_INPUTS = 12, 128
_DECAY = 0.003


class StudentShape(NamedTuple):
    """The `hidden` layers' sizes. They are rectifiers, or one layer of `gates`: steps that take one LUT.

    `pace` multiplies the learning rate.
    """

    hidden: tuple[int, ...]
    gates: bool = False
    pace: float = 1


@dataclass(eq=False)
class StudentLayer:
    """Matrices have a column a neuron and a row an input, and then a row for the bias.

    A weight may have so many signed `digits`, and is pruned if that is 0. A `fixed` one is rounded already.
    Inputs have `bits`, and are measured from their `centre`. `mean` and `square` are Adam's moments.
    The last round's gradients summed to `pull`, and the square of each neuron's delta averaged `sensitivity`.
    """

    is_gates: bool
    weights: Floats
    digits: NDArray[np.int8]
    fixed: NDArray[np.bool_]
    mean: Floats
    square: Floats
    pull: Floats
    bits: Integers
    centre: Floats
    variance: Floats
    sensitivity: Floats

    @classmethod
    def random(
        cls, inputs: int, neurons: int, fan_in: int, is_gates: bool, rng: np.random.Generator
    ) -> "StudentLayer":
        shape, fan_in = (inputs + 1, neurons), min(fan_in, inputs)
        digits = np.ones(shape, np.int8)
        digits[:-1] = rng.permuted(np.tile(np.arange(inputs)[:, None] < fan_in, neurons), axis=0)
        weights = (rng.normal(0, 1 / np.sqrt(fan_in), shape) * digits).astype(np.float32)
        weights[-1] = 0
        mean, square, pull = np.zeros((3, *shape), np.float32)
        centre, variance = np.zeros((2, inputs), np.float32)
        statistics = np.ones(inputs, np.intp), centre, variance, np.zeros(neurons, np.float32)
        return cls(is_gates, weights, digits, np.zeros(shape, bool), mean, square, pull, *statistics)

    def keep(self, inputs: NDArray[np.bool_], neurons: NDArray[np.bool_]) -> None:
        places = np.ix_(np.append(inputs, True), neurons)
        for name in "weights", "digits", "fixed", "mean", "square", "pull":
            setattr(self, name, np.ascontiguousarray(getattr(self, name)[places]))
        self.bits, self.centre, self.variance = self.bits[inputs], self.centre[inputs], self.variance[inputs]
        self.sensitivity = self.sensitivity[neurons]


class Student:
    """The layers of a `design`, and a linear one. Of two classes, the first keeps a score of zero.

    Gates are curves of a `steepness`, and steps once that is infinite. The last layer's sums will be rounded
    to `output_step`. `estimate` is the size in cells, and `scale` corrects it by the compiler's last count.
    `price` is the loss that a cell must save.
    """

    def __init__(
        self, design: StudentShape, grids: Grids, outputs: int, classes: bool, rng: np.random.Generator
    ) -> None:
        self.grids, self.classes, self.has_gates, self.pace = grids, classes, design.gates, design.pace
        self.steepness, self.output_step, self.estimate, self.scale, self.price = 1.0, 2**-4, 0.0, 1.0, 0.0
        self.layers: list[StudentLayer] = []
        inputs = len(grids.heard)
        for neurons in design.hidden:
            fan_in = FIRST_GATE_INPUTS if design.gates else _FIRST_INPUTS
            self.layers.append(StudentLayer.random(inputs, neurons, fan_in, design.gates, rng))
            self.layers[-1].weights[-1] = 0 if design.gates else 0.5
            inputs = neurons
        self.layers.append(StudentLayer.random(inputs, outputs, inputs, False, rng))
        for layer in self.layers:
            layer.bits[:] = 1 if design.gates else 4 if classes else 6
        if classes and outputs == 2:
            self.layers[-1].weights[:, 0] = self.layers[-1].digits[:, 0] = 0

    @property
    def has_steps(self) -> bool:
        return self.steepness == np.inf

    @property
    def learning(self) -> list[StudentLayer]:
        """The layers that gradients reach."""
        return self.layers[self.has_steps :]

    def input_grid(self, index: int) -> tuple[Floats, Floats]:
        """The values of code 0 of a layer's inputs, and their steps."""
        bits = self.layers[index].bits
        if index == 0:
            return self.grids.at(bits)
        steps = (1 if self.layers[index - 1].is_gates else CEILING) / (2**bits - 1)
        return np.zeros(len(bits), np.float32), steps.astype(np.float32)

    def gains(self, index: int) -> Floats:
        """What turns each of a layer's weights into one from input codes to output codes."""
        steps = self.input_grid(index)[1][:, None]
        if index + 1 == len(self.layers):
            return np.repeat(steps, len(self.layers[index].sensitivity), axis=1)
        return steps / self.input_grid(index + 1)[1]

    def trace(self, inputs: Floats) -> tuple[list[Floats], list[Floats], Floats]:
        """Each layer's centred inputs, the slopes of all but the last, and the outputs."""
        values, seen = self.grids.rounded(inputs, self.layers[0].bits), []
        slopes: list[NDArray[Any]] = []
        for index, layer in enumerate(self.layers):
            values -= layer.centre
            seen.append(values)
            values = values @ layer.weights[:-1]
            values += layer.weights[-1]
            if layer.is_gates and self.has_steps:
                values = (values >= 0).astype(np.float32)
            elif layer.is_gates:
                values *= 2 * self.steepness
                np.tanh(values, out=values)
                slopes.append((1 - values * values) * self.steepness)
                values += 1
                values *= 0.5
            elif layer is not self.layers[-1]:
                steps, clamped = self.input_grid(index + 1)[1], values.clip(0, CEILING)
                slopes.append(clamped == values)
                values = np.rint(clamped / steps, out=clamped)
                values *= steps
        return seen, slopes, values

    def recentre(self, inputs: Floats) -> None:
        """Measure each layer's inputs from their mean. The biases make up for it."""
        for layer, values in zip(self.layers, self.trace(inputs)[0], strict=True):
            shift = values.mean(axis=0)
            layer.centre, layer.variance = layer.centre + shift, values.var(axis=0)
            layer.weights[-1] += shift @ layer.weights[:-1]

    def learn(self, lessons: SoftTargets, batches: Integers, rate: float) -> None:
        """A round of Adam, on a batch for each row of `batches`."""
        self.recentre(lessons.inputs[batches[:4].ravel()])
        optimisers = [_Adam(layer, rate * (1 + layer.is_gates)) for layer in self.learning]
        for rows in batches:
            seen, slopes, outputs = self.trace(lessons.inputs.take(rows, axis=0))
            deltas = softmax(softened(outputs)) if self.classes else outputs
            deltas -= lessons.targets.take(rows, axis=0)
            for optimiser in reversed(optimisers):
                own = deltas
                if slopes:
                    deltas = own @ optimiser.layer.weights[:-1].T
                    deltas *= slopes.pop()
                optimiser.step(seen.pop(), own)
        for optimiser in optimisers:
            optimiser.close(len(batches))


class _Adam:
    """Steps for just those of a layer's weights that are not pruned."""

    def __init__(self, layer: StudentLayer, rate: float) -> None:
        self.layer, self._places = layer, np.flatnonzero(layer.digits)
        self._gradient = np.empty_like(layer.weights)
        self._values, self._mean, self._square = (
            each.take(self._places) for each in (layer.weights, layer.mean, layer.square)
        )
        self._rates = ~layer.fixed.take(self._places) * np.float32(rate)
        self._decay = (self._places < layer.weights[:-1].size) * np.float32(_DECAY)
        layer.pull[:] = layer.sensitivity[:] = 0

    def step(self, inputs: Floats, deltas: Floats) -> None:
        layer = self.layer
        np.matmul(inputs.T, deltas, out=self._gradient[:-1])
        np.add.reduce(deltas, axis=0, out=self._gradient[-1])
        layer.pull += self._gradient
        layer.sensitivity += np.einsum("ij,ij->j", deltas, deltas)
        gradient = self._gradient.take(self._places) + 1e-12  # Never subnormal.
        track_moments(self._mean, self._square, gradient)
        change = self._mean / np.sqrt(self._square + 1e-12) + self._decay * self._values
        self._values -= self._rates * change
        layer.weights.put(self._places, self._values)

    def close(self, steps: int) -> None:
        self.layer.mean.put(self._places, self._mean)
        self.layer.square.put(self._places, self._square)
        self.layer.sensitivity /= steps


def shortened(values: Floats, digits: NDArray[np.int8]) -> Floats:
    """The nearest sums of so many signed powers of two."""
    left = values.astype(float)
    for digit in range(int(digits.max(initial=0))):
        power = np.ldexp(np.sign(left), np.frexp(left * (4 / 3))[1] - 1)
        left -= np.where((digit < digits) & (np.abs(power) >= 2.0**-12), power, 0)
    return np.asarray(values - left, np.float32)


# Finer than this, a weight or a bias is noise.
_FINEST = 2.0**-12


def describe(student: Student, dataset: Dataset, name: str) -> Network:
    """Inputs and hidden outputs are whole numbers, and each weight has at most its digits."""
    grids, widths = student.grids, np.ones(dataset.inputs.shape[1], int)
    widths[grids.heard] = student.layers[0].bits
    input_formats = formats = _whole(widths)
    layers: list[Any] = []
    for index, layer in enumerate(student.layers):
        lows, steps = student.input_grid(index)
        gains = student.gains(index)
        weights = shortened(layer.weights[:-1] * gains, layer.digits[:-1]).astype(float)
        weights = np.rint(weights / _FINEST) * _FINEST
        bias = layer.weights[-1] * gains[0] / steps[0] + (lows - layer.centre) / steps @ weights
        if index == 0:
            heard, weights = weights, np.zeros((len(widths), len(bias)))
            weights[grids.heard] = heard
        # Sums are rounded down, so what a bias has below the last bit of every weight changes nothing.
        codes = np.bitwise_or.reduce(np.abs(weights / _FINEST).astype(np.int64), axis=0) | round(1 / _FINEST)
        units = (codes & -codes) * _FINEST
        if layer.is_gates:
            activation: Any = Step()
            outputs = _whole(student.layers[index + 1].bits)
        elif index + 1 < len(student.layers):
            activation, outputs, bias = Relu(), _whole(student.layers[index + 1].bits), bias + 0.5
        else:
            step = float(units.min()) if dataset.classes and len(bias) == 2 else student.output_step
            activation, units = Linear(), np.minimum(units, step)
            bias = bias + (step * (layer.digits[-1] > 0) if dataset.classes else step / 2)
            outputs = [covering_format(weights, bias, formats, step)] * len(bias)
        rows: Any = weights.T, np.floor(bias / units) * units
        layers.append(Dense(rows[0], activation, rows[1], name_formats(outputs), rounding="down"))
        formats = outputs
    layers += [Winner()] * bool(dataset.classes)
    described = dataset.classes, grids.columns(student.layers[0].bits), dataset.labels
    return Network(name, len(widths), name_formats(input_formats), tuple(layers), *described)


def _whole(widths: Any) -> list[Format]:
    return [Format(False, int(bits), 0) for bits in widths]
