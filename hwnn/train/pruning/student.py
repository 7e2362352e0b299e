"""The student: a sparse network with a width for each value, trained through its hardware's roundings.

Each weight is a short sum of signed powers of two, so that multiplying takes one adder per signed digit.
A hidden layer has clamped ReLU neurons, or *gates*: threshold neurons small enough to fit one LUT each.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.spec import Column, Dense, Format, Linear, Network, Relu, Step, Winner
from hwnn.spec.formats import name_formats
from hwnn.train.arrays import Floats, Indices, Mask
from hwnn.train.dataset import Dataset
from hwnn.train.mlp import FloatNetwork, ForwardPass, LayerArrays, softmax
from hwnn.train.optimiser import Adam
from hwnn.train.pruning.teacher import SoftTargets, softened
from hwnn.train.quantise import covering_format
from hwnn.train.scaling import Scaling

MAX_BITS = 10
MAX_DIGITS = 4
# Ties round up, as they do in a network, even after float32 has blurred them.
ROUNDING_OFFSET = 0.5001
# Where a ReLU clamps. With this, the weights of every layer are about 1.
RELU_LIMIT = 4
# The fan-in that a gate, and a ReLU neuron, start with.
FIRST_GATE_INPUTS = 12
_FIRST_RELU_INPUTS = 128

_LLOYD_ITERATIONS = 20
# Pixels with less than this share of the largest variance are not offered to neurons.
_MIN_VARIANCE_SHARE = 0.02
_WEIGHT_DECAY = 0.003
_ADAM_EPSILON = 1e-6
# Anything finer than this in a weight or a bias is noise.
_FINEST = 2.0**-12
# The largest code of each width, and the step between a ReLU's codes.
_MAX_CODES = (2 ** np.arange(MAX_BITS + 1) - 1).astype(np.float32)
_RELU_STEPS = RELU_LIMIT / _MAX_CODES.clip(1)


class InputQuantisers:
    """A uniform quantiser for each input at each width, fitted to `samples` by Lloyd's algorithm.

    The pixels of an `image` keep their whole range. Any other input clamps its tails if that cuts its error.

    Attributes
    ----------
    used : ndarray
        The indices of the inputs that vary enough to be of use. Only those have quantisers.
    lows, steps, errors : ndarray
        By width and input: the value of code 0, the step between codes, and the mean squared error.
    """

    def __init__(self, scaling: Scaling, samples: Floats, *, image: bool) -> None:
        self._scaling = scaling
        variances = samples.var(axis=0)
        min_variance = _MIN_VARIANCE_SHARE * variances.max() if image else 0
        self.used = np.flatnonzero(variances >= max(min_variance, 1e-12))
        self._indices = np.arange(len(self.used))
        samples = samples[:, self.used]
        spans = [scaling.spans[index] for index in self.used]
        self.lows, self.steps, self.errors = np.zeros((3, MAX_BITS + 1, len(spans)), np.float32)
        for bits in range(1, MAX_BITS + 1):
            tops = np.array([span.top_code(bits) for span in spans])
            lows = self.lows[bits]
            steps = self.steps[bits]
            steps[:] = np.array([span.reach for span in spans]) / tops
            is_exact = np.array([span.whole and span.length < 2**bits for span in spans], bool)
            free = np.zeros_like(is_exact) if image else ~is_exact
            for _ in range(_LLOYD_ITERATIONS if free.any() else 0):
                codes = np.rint((samples - lows) / steps).clip(0, 2**bits - 1)
                centred = codes - codes.mean(axis=0)
                moved = free & centred.any(axis=0)
                steps[moved] = (centred * samples).mean(axis=0)[moved] / codes.var(axis=0)[moved]
                lows[moved] = (samples - codes * steps).mean(axis=0)[moved]
            rounded = self.rounded(samples, np.full(len(spans), bits))
            self.errors[bits] = np.square(rounded - samples).mean(axis=0)

    def at(self, bits: Indices) -> tuple[Floats, Floats]:
        """Return the lows and the steps of inputs of these widths."""
        indices = bits, self._indices
        return self.lows[indices], self.steps[indices]

    def rounded(self, inputs: Floats, bits: Indices) -> Floats:
        """Return the used `inputs`, each rounded to its width in `bits`."""
        lows, steps = self.at(bits)
        values: Floats = inputs - lows
        values *= np.reciprocal(steps)
        values += ROUNDING_OFFSET
        np.floor(values, out=values)
        np.maximum(values, 0, out=values)
        np.minimum(values, _MAX_CODES[bits], out=values)
        values *= steps
        values += lows
        return values

    def columns(self, bits: Indices) -> tuple[Column, ...]:
        """Return the columns that make codes of these widths from raw data. Unused inputs get one bit."""
        grids = dict(zip(self.used.tolist(), zip(*self.at(bits), strict=True), strict=True))

        def offset_and_scale(index: int) -> tuple[float, float]:
            span = self._scaling.spans[index]
            low, step = (
                float(value) * span.length / span.reach for value in grids.get(index, (0, span.reach))
            )
            return round(span.low + low, 5 - int(np.floor(np.log10(step)))), float(f"{1 / step:.6g}")

        return self._scaling.columns_with(offset_and_scale)


class StudentShape(NamedTuple):
    """The `hidden` layers' sizes, whether they are one layer of `gates`, and a learning rate factor."""

    hidden: tuple[int, ...]
    gates: bool = False
    rate_factor: float = 1


@dataclass(eq=False)
class StudentLayer:
    """One layer of a student. Matrices have a column per neuron, a row per input, and a row of biases.

    Attributes
    ----------
    is_gates : bool
        Whether the neurons are gates.
    weights, digits : ndarray
        The weights, and how many signed digits each may have. A weight with none is pruned.
    fixed : ndarray
        Which weights have been rounded for good, and no longer learn.
    mean, square : ndarray
        Adam's moments.
    gradient_sum : ndarray
        The sum of the last round's gradients, for pruned weights too.
    bits, centre, variance : ndarray
        Each input's width, the mean that is subtracted from it, and its variance.
    sensitivity : ndarray
        Each neuron's squared deltas per batch in the last round: an estimate of the loss's curvature.
    """

    is_gates: bool
    weights: Floats
    digits: NDArray[np.int8]
    fixed: Mask
    mean: Floats
    square: Floats
    gradient_sum: Floats
    bits: Indices
    centre: Floats
    variance: Floats
    sensitivity: Floats

    @classmethod
    def random(
        cls, inputs: int, neurons: int, fan_in: int, is_gates: bool, rng: np.random.Generator
    ) -> "StudentLayer":
        """Return a layer in which each neuron has `fan_in` random inputs."""
        shape = (inputs + 1, neurons)
        fan_in = min(fan_in, inputs)
        digits = np.ones(shape, np.int8)
        digits[:-1] = rng.permuted(np.tile(np.arange(inputs)[:, None] < fan_in, neurons), axis=0)
        weights = (rng.normal(0, 1 / np.sqrt(fan_in), shape) * digits).astype(np.float32)
        weights[-1] = 0
        mean, square, gradient_sum = np.zeros((3, *shape), np.float32)
        centre, variance = np.zeros((2, inputs), np.float32)
        fixed = np.zeros(shape, bool)
        bits = np.ones(inputs, np.intp)
        sensitivity = np.zeros(neurons, np.float32)
        return cls(
            is_gates, weights, digits, fixed, mean, square, gradient_sum, bits, centre, variance, sensitivity
        )

    def keep(self, inputs: Mask, neurons: Mask) -> None:
        """Remove all but the `inputs` and `neurons` that are marked."""
        indices = np.ix_(np.append(inputs, True), neurons)
        for name in "weights", "digits", "fixed", "mean", "square", "gradient_sum":
            setattr(self, name, np.ascontiguousarray(getattr(self, name)[indices]))
        self.bits = self.bits[inputs]
        self.centre = self.centre[inputs]
        self.variance = self.variance[inputs]
        self.sensitivity = self.sensitivity[neurons]


class Student(FloatNetwork):
    """The hidden layers of a `design`, and a linear one. Of two classes, the first keeps a score of zero.

    It takes the inputs that `quantisers` uses, and rounds them and all hidden outputs in each forward pass.

    Attributes
    ----------
    layers : list of StudentLayer
        The layers, from first to last.
    steepness : float
        The greatest slope of the sigmoid that stands in for a gate. If infinite, gates are hard thresholds.
    output_step : float
        What the last layer's sums will be rounded to.
    estimate : float
        The size in logic cells.
    correction : float
        The factor on the allocator's estimates that made them agree with the compiler's last count.
    price : float
        The Lagrange multiplier: the loss that a logic cell must save.
    """

    def __init__(
        self,
        design: StudentShape,
        quantisers: InputQuantisers,
        outputs: int,
        classes: bool,
        rng: np.random.Generator,
    ) -> None:
        self.quantisers = quantisers
        self.classes = classes
        self.has_gates = design.gates
        self.rate_factor = design.rate_factor
        self.steepness = 1.0
        self.output_step = 2**-4
        self.estimate = 0.0
        self.correction = 1.0
        self.price = 0.0
        self.layers: list[StudentLayer] = []
        inputs = len(quantisers.used)
        for neurons in design.hidden:
            fan_in = FIRST_GATE_INPUTS if design.gates else _FIRST_RELU_INPUTS
            self.layers.append(StudentLayer.random(inputs, neurons, fan_in, design.gates, rng))
            self.layers[-1].weights[-1] = 0 if design.gates else 0.5
            inputs = neurons
        self.layers.append(StudentLayer.random(inputs, outputs, inputs, False, rng))
        self.depth = len(self.layers)
        bits = 4 if classes else 6
        for layer in self.layers:
            layer.bits[:] = 1 if design.gates else bits
        if classes and outputs == 2:
            self.layers[-1].weights[:, 0] = 0
            self.layers[-1].digits[:, 0] = 0

    @property
    def has_steps(self) -> bool:
        """Whether the gates have become hard thresholds, which pass no gradient."""
        return self.steepness == np.inf

    @property
    def trainable_layers(self) -> list[StudentLayer]:
        """The layers that gradients reach."""
        return self.layers[1:] if self.has_steps else self.layers

    def input_grid(self, index: int) -> tuple[Floats, Floats]:
        """Return the value of code 0 of each of a layer's inputs, and their steps."""
        bits = self.layers[index].bits
        if index == 0:
            return self.quantisers.at(bits)
        steps: Any = 1 / _MAX_CODES[bits] if self.layers[index - 1].is_gates else _RELU_STEPS[bits]
        return np.zeros_like(steps), steps

    def gains(self, index: int) -> Floats:
        """Return the factors that turn a layer's weights into weights from input codes to output codes."""
        steps = self.input_grid(index)[1][:, None]
        if index + 1 == len(self.layers):
            return np.repeat(steps, len(self.layers[index].sensitivity), axis=1)
        return steps / self.input_grid(index + 1)[1]

    def layer(self, index: int) -> LayerArrays:
        weights = self.layers[index].weights
        return weights[:-1], weights[-1]

    def activate(self, index: int, sums: Floats) -> tuple[Floats, Floats | None]:
        slopes: Any = None
        if not self.layers[index].is_gates:
            steps = _RELU_STEPS[self.layers[index + 1].bits]
            values = sums.clip(0, RELU_LIMIT)
            slopes = values == sums
            np.rint(values / steps, out=values)
            values *= steps
        elif self.has_steps:
            values = (sums >= 0).astype(np.float32)
        else:  # This is `Sigmoid(slope=4 * steepness)`, with one tanh in place for its value and derivative.
            sums *= 2 * self.steepness
            values = np.tanh(sums, out=sums)
            slopes = (1 - values * values) * self.steepness
            values += 1
            values *= 0.5
        values -= self.layers[index + 1].centre
        return values, slopes

    def forward(self, inputs: Floats) -> ForwardPass:
        values = self.quantisers.rounded(inputs, self.layers[0].bits)
        values -= self.layers[0].centre
        return super().forward(values)

    def recentre(self, inputs: Floats) -> None:
        """Centre each layer's inputs on their mean for these rows. The biases make up for the shift."""
        for layer, values in zip(self.layers, self.forward(inputs).inputs, strict=True):
            shift = values.mean(axis=0)
            layer.centre = layer.centre + shift
            layer.variance = values.var(axis=0)
            layer.weights[-1] += shift @ layer.weights[:-1]

    def learn(self, data: SoftTargets, batches: Indices, rate: float) -> None:
        """Train for one round, with one step for each row of indices in `batches`."""
        self.recentre(data.inputs[batches[:4].ravel()])
        layers = self.trainable_layers
        rates = [2 * rate if layer.is_gates else rate for layer in layers]
        optimisers = list(map(_optimiser, layers, rates))
        gradients = [np.empty_like(layer.weights) for layer in layers]
        views = [(gradient[:-1], gradient[-1]) for gradient in gradients]
        for layer in layers:
            layer.gradient_sum[:] = 0
            layer.sensitivity[:] = 0
        for rows in batches:
            forward = self.forward(data.inputs.take(rows, axis=0))
            errors = softmax(softened(forward.outputs)) if self.classes else forward.outputs
            errors -= data.targets.take(rows, axis=0)
            for index, deltas in enumerate(self.backward(forward, errors, views)):
                layers[index].gradient_sum += gradients[index]
                layers[index].sensitivity += np.einsum("ij,ij->j", deltas, deltas)
                optimisers[index].step(gradients[index], rates[index])
        for layer, optimiser in zip(layers, optimisers, strict=True):
            optimiser.store_moments()
            layer.sensitivity /= len(batches)


def _optimiser(layer: StudentLayer, rate: float) -> Adam:
    """Return an optimiser of the weights that are neither pruned nor fixed. Biases do not decay."""
    is_free = (~layer.fixed).astype(np.float32)
    decay = is_free * np.float32(rate * _WEIGHT_DECAY)
    decay[-1] = 0
    moments = layer.mean, layer.square
    return Adam(layer.weights, is_free, moments, mask=layer.digits != 0, decay=decay, epsilon=_ADAM_EPSILON)


def round_to_digits(values: Floats, digits: NDArray[np.int8]) -> Floats:
    """Round each of `values` to a sum of at most its number of signed powers of two in `digits`."""
    remainder = values.astype(float)
    for digit in range(int(digits.max(initial=0))):
        # The factor makes this the nearest power of two, and not the one below.
        _, exponent = np.frexp(remainder * (4 / 3))
        power = np.ldexp(np.sign(remainder), exponent - 1)
        remainder -= np.where((digit < digits) & (np.abs(power) >= _FINEST), power, 0)
    return np.asarray(values - remainder, np.float32)


def student_network(student: Student, dataset: Dataset, name: str) -> Network:
    """Return a student as a `Network`, whose inputs and hidden outputs are whole numbers."""
    quantisers = student.quantisers
    widths = np.ones(dataset.inputs.shape[1], int)
    widths[quantisers.used] = student.layers[0].bits
    input_formats = _integer_formats(widths)
    formats = input_formats
    layers: list[Any] = []
    for index, layer in enumerate(student.layers):
        lows, steps = student.input_grid(index)
        gains = student.gains(index)
        weights = round_to_digits(layer.weights[:-1] * gains, layer.digits[:-1]).astype(float)
        weights = np.rint(weights / _FINEST) * _FINEST
        bias = layer.weights[-1] * gains[0] / steps[0] + (lows - layer.centre) / steps @ weights
        if index == 0:
            padded = np.zeros((len(widths), len(bias)))
            padded[quantisers.used] = weights
            weights = padded
        # Sums are rounded down, so what a bias has below the last bit of every weight changes nothing.
        codes = np.abs(weights / _FINEST).astype(np.int64)
        used_bits = np.bitwise_or.reduce(codes, axis=0) | round(1 / _FINEST)
        units = (used_bits & -used_bits) * _FINEST
        if layer.is_gates:
            activation: Any = Step()
            outputs = _integer_formats(student.layers[index + 1].bits)
        elif index + 1 < len(student.layers):
            activation = Relu()
            outputs = _integer_formats(student.layers[index + 1].bits)
            bias = bias + 0.5
        else:
            step = float(units.min()) if dataset.classes and len(bias) == 2 else student.output_step
            activation = Linear()
            units = np.minimum(units, step)
            offset = np.where(layer.digits[-1] > 0, step, 0) if dataset.classes else step / 2
            bias = bias + offset
            outputs = [covering_format(weights, bias, formats, step)] * len(bias)
        rows: Any = weights.T
        biases: Any = np.floor(bias / units) * units
        layers.append(Dense(rows, activation, biases, name_formats(outputs), rounding="down"))
        formats = outputs
    if dataset.classes:
        layers.append(Winner())
    columns = quantisers.columns(student.layers[0].bits)
    return Network(
        name,
        len(widths),
        name_formats(input_formats),
        tuple(layers),
        dataset.classes,
        columns,
        dataset.labels,
    )


def _integer_formats(widths: Any) -> list[Format]:
    return [Format(False, int(bits), 0) for bits in widths]
