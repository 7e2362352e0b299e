"""Field updates: new weights in the formats of a network whose loadable core is already deployed.

A float network of the same shape is rescaled, where its activations allow, to suit those formats. It is then
rounded, and improved by quantisation-aware training on its own outputs.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from hwnn._util.files import StrPath
from hwnn.errors import HwnnError
from hwnn.hdl.engine import needs_engine
from hwnn.hdl.folded.layers import FoldedLayer
from hwnn.model import to_values
from hwnn.spec import Dense, Format, Linear, Network, Relu, Scale, Step, Winner, code_limits, load
from hwnn.train.arrays import Indices, Reals
from hwnn.train.error_compensation import CalibrationData
from hwnn.train.evaluation import shape
from hwnn.train.mlp import back_propagate, losses, output_errors, softmax
from hwnn.train.optimiser import Adam
from hwnn.train.quantise import model_of

# A neuron that can be rescaled is tried with its largest weight or output at these shares of the limit.
_FILLS = 1.4, 1, 0.7, 0.5, 0.35, 0.25
# Two activations are the same if they differ by at most this share of the outputs' deviation.
_ACTIVATION_TOLERANCE = 0.1
# The standard deviation to which class scores are brought, as they need not be logits.
_MIN_SCORE_SPREAD = 2
_MAX_SCORE_SPREAD = 8
# Quantisation-aware training, which is run at each of these rates. They are shares of a typical weight.
_RATES = 0.002, 0.02
_STEPS = 2000
_STEPS_PER_CHECK = 100
_BATCH = 128
# These roundings give the nearest value to one that is so many steps higher.
_ROUNDING_SHIFTS = {"down": -0.5, "up": 0.5}


class FloatLayer(NamedTuple):
    """Computes `activation(inputs @ weights + bias)`."""

    weights: Reals
    bias: Reals
    activation: Any

    def __call__(self, inputs: Reals) -> Reals:
        return np.asarray(self.activation(inputs @ self.weights + self.bias))

    def after(self, gain: Reals, shift: Reals) -> "FloatLayer":
        """Return the layer that maps x to `self(gain * x + shift)`."""
        return self._replace(weights=self.weights * gain[:, None], bias=self.bias + shift @ self.weights)

    def with_sums(self, gain: Any, shift: Any = 0) -> "FloatLayer":
        """Return the layer whose sums are `gain * sums + shift`."""
        return self._replace(weights=self.weights * gain, bias=self.bias * gain + shift)


class Deployed:
    """A deployed network, of which only the dense layers' weights and biases may change.

    Attributes
    ----------
    network : Network
    gains : tuple of Dense or Scale
        Any first layer that only scales raw inputs. It is kept as it is.
    layers : list of Dense
        The layers after that, with the formats in which a loadable core stores their biases.
    input_formats : tuple of Format
        Those of what the first of `layers` takes.

    Raises
    ------
    HwnnError
        If the network has other kinds of layer.
    """

    def __init__(self, like: Network | StrPath) -> None:
        network = like if isinstance(like, Network) else load(like)
        self.network = network
        body = network.layers[:-1] if network.classes else network.layers
        self.gains: tuple[Any, ...] = body[:1] if len(body) > 1 and _only_scales(body[0]) else ()
        self.input_formats = network.formats[len(self.gains)]
        self.layers: list[Dense] = []
        for index, layer in enumerate(network.layers[len(self.gains) :], len(self.gains)):
            if index == len(body) and isinstance(layer, Winner) and not layer.lowest and self.layers:
                break
            is_in_chain = network.is_chain and index < len(body)
            if not (is_in_chain and isinstance(layer, Dense)) or isinstance(layer.activation, Step):
                raise HwnnError(
                    f"--like takes a chain of dense layers without step neurons, and layers[{index}] of "
                    f"{network.name} does not fit that; leave it out, and build a new core"
                )
            if not (network.learning or needs_engine(network)):
                widened = FoldedLayer(network, index, layer, fixed=False).bias_format
                layer = replace(layer, bias_format=str(widened))
            self.layers.append(layer)

    @property
    def sizes(self) -> list[int]:
        """The number of inputs, and of neurons in each of `layers`."""
        return [len(self.input_formats), *(len(layer.weights) for layer in self.layers)]

    def shape_error(self, sizes: Sequence[int]) -> HwnnError:
        """Return the error for a model of these `sizes`."""
        return self.error(f"the model is {shape(sizes)}", f"is {shape(self.sizes)}")

    def error(self, new: str, deployed: str) -> HwnnError:
        """Return the error for a difference between what is `new` and the `deployed` network."""
        return HwnnError(
            f"{new}, but the deployed {self.network.name} {deployed}; "
            "make them the same, or leave out --like and build a new core"
        )

    def scaled(self, codes: Any) -> Any:
        """Return the codes that the first of `layers` takes, for rows of the network's input `codes`."""
        return model_of(self.gains, self.network.input_formats)(codes) if self.gains else codes

    def updates(
        self, teacher: Sequence[FloatLayer], codes: Any, name: str, rng: np.random.Generator
    ) -> Iterator[Network]:
        """Yield networks that load into the core and imitate `teacher`: one rounded, and then one trained.

        `teacher` maps the values of `codes`, which are rows of `input_formats`, to class scores or to the
        network's own output values. Raises `HwnnError` if it has another shape, or other activations.
        """
        imitation = _Imitation(self, teacher, codes)
        candidates = product(imitation.arrangements(), _FILLS)
        best = min((imitation.rounded(layers, fill) for layers, fill in candidates), key=imitation.loss)
        yield self._network(best, name)
        trained = [student for rate in _RATES for student in imitation.trained(best, rate, rng)]
        yield self._network(min([best, *trained], key=imitation.loss), name)

    def _network(self, student: "_Student", name: str) -> Network:
        layers: list[Any] = list(self.network.layers)
        pairs = zip(self.layers, student.layers, strict=True)
        for index, (layer, new) in enumerate(pairs, len(self.gains)):
            layers[index] = _with_parameters(layer, new.weights, new.bias)
        return replace(self.network, name=name, layers=tuple(layers))


def _only_scales(layer: object) -> bool:
    if not isinstance(layer, Dense | Scale) or layer.activation != Linear():
        return False
    weights = np.array(layer.weights)
    return isinstance(layer, Scale) or np.array_equal(weights, np.diag(np.diag(weights)))


def _with_parameters(layer: Dense, weights: Reals, bias: Reals) -> Dense:
    return replace(layer, weights=weights.T, bias=bias)


class _Grid:
    """The values of each of some formats."""

    def __init__(self, formats: Sequence[Format]) -> None:
        self.step = np.array([stored.step for stored in formats])
        self.low, self.high = to_values(code_limits(formats), formats)
        self.reach = np.maximum(-self.low, self.high)

    def nearest(self, values: Reals) -> Reals:
        return np.asarray((np.floor(values / self.step + 0.5) * self.step).clip(self.low, self.high))


class _Student(NamedTuple):
    """Layers whose parameters are in the core's formats. Their outputs, times `gain`, are the teacher's."""

    layers: list[FloatLayer]
    gain: float


class _Imitation:
    """Makes students of one teacher, on rows of `codes`."""

    def __init__(self, deployed: Deployed, teacher: Sequence[FloatLayer], codes: Any) -> None:
        self._cores = deployed.layers
        self._classes = bool(deployed.network.classes)
        self._weights = [_Grid([layer.weight_q]) for layer in self._cores]
        self._biases = [_Grid([layer.bias_q]) for layer in self._cores]
        self._outputs = [_Grid(layer.output_formats) for layer in self._cores]
        self._calibration = CalibrationData(codes, deployed.input_formats)
        self._inputs = codes * self._calibration.steps
        self._teacher = list(teacher)
        sizes = [len(teacher[0].weights), *(len(layer.bias) for layer in teacher)]
        wanted = deployed.sizes
        if len(sizes) != len(wanted) or (sizes[0], sizes[-1]) != (wanted[0], wanted[-1]):
            raise deployed.shape_error(sizes)
        if self._classes:
            self._teacher[-1] = _as_logits(teacher[-1], self._trace(teacher)[-2])
        self._values = self._trace(self._teacher)
        answers: Any = self._values[-1]
        self._targets: Any = softmax(answers) if self._classes else answers
        for index, (layer, core) in enumerate(zip(self._teacher, self._cores, strict=True)):
            outputs = self._values[index + 1]
            # The deployed network lacks the neurons that never fired, so a model may have dead ones to spare.
            if not outputs.any(axis=0).sum() <= wanted[index + 1] <= sizes[index + 1]:
                raise deployed.shape_error(sizes)
            differences = core.activation.value(self._values[index] @ layer.weights + layer.bias) - outputs
            if np.sqrt(np.mean(differences**2)) > _ACTIVATION_TOLERANCE * outputs.std():
                raise deployed.error(
                    f"the model's layer {index} has another activation", f"has {core.activation.kind} there"
                )

    def _trace(self, layers: Sequence[FloatLayer]) -> list[Reals]:
        values = [self._inputs]
        for layer in layers:
            values.append(layer(values[-1]))
        return values

    def arrangements(self) -> Iterator[list[FloatLayer]]:
        """Yield the teacher with its neurons in order, and with the most important in the widest formats."""
        in_order = list(self._teacher)
        by_importance = list(self._teacher)
        for index, core in enumerate(self._cores[:-1]):
            outputs = self._values[index + 1]
            importance = outputs.std(axis=0) * np.linalg.norm(self._teacher[index + 1].weights, axis=1)
            ranked = np.lexsort((importance, outputs.any(axis=0)))[-len(core.weights) :]
            _keep_neurons(in_order, index, np.sort(ranked))
            widths = [stored.width for stored in core.output_formats]
            _keep_neurons(by_importance, index, ranked[np.argsort(np.argsort(widths, kind="stable"))])
        yield in_order
        if any(len(set(core.output_formats)) > 1 for core in self._cores[:-1]):
            yield by_importance

    def rounded(self, teacher: Sequence[FloatLayer], fill: float) -> _Student:
        """Round layer by layer, with error compensation and bias correction."""
        values = self._trace(teacher)
        inputs = self._calibration
        scales = np.ones(len(inputs.formats))
        layers = []
        for index, (layer, core) in enumerate(zip(teacher, self._cores, strict=True)):
            weights = layer.weights * scales[:, None]
            scales = self._scales(index, weights, values[index + 1], fill)
            weights = inputs.rounded(weights / scales, core.weight_q)
            mean_sums = values[index].mean(axis=0) @ layer.weights + layer.bias
            bias = self._biases[index].nearest(mean_sums / scales - inputs.mean @ weights)
            layers.append(FloatLayer(weights, bias, core.activation.value))
            inputs = inputs.through(_with_parameters(core, weights, bias))
        return _Student(layers, float(scales[0]))

    def _scales(self, index: int, weights: Reals, outputs: Reals, fill: float) -> Reals:
        """Return what to divide each neuron's sum by. Only ReLUs and class scores can be rescaled."""
        is_last = index == len(self._cores) - 1
        is_homogeneous = isinstance(self._cores[index].activation, Relu | Linear)
        if not is_homogeneous or (is_last and not self._classes):
            return np.ones(weights.shape[1])
        for_weights = np.abs(weights).max(axis=0) / self._weights[index].reach
        for_outputs = np.abs(outputs).max(axis=0) / self._outputs[index].reach
        scales = np.maximum(for_weights, for_outputs)
        scales = np.full_like(scales, scales.max()) if is_last else scales / fill
        return np.where(scales > 0, scales, 1)

    def _forward(self, layers: Sequence[FloatLayer], inputs: Reals) -> tuple[list[Any], list[Any]]:
        """Return the inputs and each layer's rounded outputs; and each layer's slopes, 0 where it clamps."""
        values = [inputs]
        slopes = []
        for layer, core, grid in zip(layers, self._cores, self._outputs, strict=True):
            sums = values[-1] @ layer.weights + layer.bias
            cell = getattr(core.activation, "grid", None)
            exact = layer.activation((np.floor(sums / cell) + 0.5) * cell if cell else sums)
            shift = _ROUNDING_SHIFTS.get(core.rounding, 0) * grid.step
            values.append(grid.nearest(exact + shift))
            slopes.append(
                np.where(np.abs(exact - values[-1]) <= grid.step, core.activation.derivative(sums), 0)
            )
        return values, slopes

    def loss(self, student: _Student) -> float:
        """Return the mean cross-entropy or squared error against the teacher."""
        values, _ = self._forward(student.layers, self._inputs)
        outputs: Any = values[-1] * student.gain
        return float(losses(outputs, self._targets, classes=self._classes).mean())

    def trained(self, student: _Student, rate: float, rng: np.random.Generator) -> Iterator[_Student]:
        """Yield checkpoints of training with the straight-through estimator, from `student`."""
        values, _ = self._forward(student.layers, self._inputs)
        means = [inputs.mean(axis=0) for inputs in values[:-1]]
        # Each layer's parameters: its weights, and then a row with the mean sums, which learn independently.
        parameters: list[Any] = []
        optimisers = []
        for layer, inputs, mean, grid in zip(student.layers, values, means, self._weights, strict=False):
            parameters.append(np.vstack([layer.weights, layer.bias + mean @ layer.weights]))
            typical = np.sqrt(np.mean(layer.weights**2, axis=1))
            weight_rates = np.maximum(rate * typical, grid.step * rate * 4)
            rates: Any = np.append(weight_rates, np.linalg.norm(weight_rates * inputs.std(axis=0)))[:, None]
            moments = np.zeros_like(parameters[-1]), np.zeros_like(parameters[-1])
            optimisers.append(Adam(parameters[-1], rates, moments, epsilon=1e-12))

        layers = list(student.layers)
        for step in range(1, _STEPS + 1):
            rows = rng.integers(len(self._inputs), size=_BATCH)
            values, slopes = self._forward(layers, self._inputs[rows])
            outputs: Any = values[-1] * student.gain
            errors = output_errors(outputs, self._targets[rows], classes=self._classes) * slopes[-1]
            matrices: list[Any] = [layer.weights for layer in layers]
            deltas = back_propagate(errors, matrices, slopes[:-1])
            for index, delta in enumerate(deltas):
                gradient = np.vstack([(values[index] - means[index]).T @ delta, delta.sum(axis=0)])
                optimisers[index].step(gradient, 1 - step / _STEPS)
                grid = self._weights[index]
                latent = parameters[index][:-1]
                latent.clip(grid.low, grid.high, out=latent)
                weights = grid.nearest(latent)
                bias = self._biases[index].nearest(parameters[index][-1] - means[index] @ weights)
                layers[index] = layers[index]._replace(weights=weights, bias=bias)
            if step % _STEPS_PER_CHECK == 0 and step > _STEPS // 2:
                yield _Student(list(layers), student.gain)


def _keep_neurons(layers: list[FloatLayer], index: int, neurons: Indices) -> None:
    """Give a hidden layer just these `neurons`, in this order."""
    layer, following = layers[index : index + 2]
    layers[index] = layer._replace(weights=layer.weights[:, neurons], bias=layer.bias[neurons])
    layers[index + 1] = following._replace(weights=following.weights[neurons])


def _as_logits(scores: FloatLayer, inputs: Reals) -> FloatLayer:
    """Return a layer with the same winners, whose scores are centred and have a usable spread."""
    weights = scores.weights - (scores.weights.max(axis=1) + scores.weights.min(axis=1))[:, None] / 2
    bias = scores.bias - (inputs @ weights + scores.bias).mean()
    centred = scores._replace(weights=weights, bias=bias)
    spread = centred(inputs).std(axis=1).mean() or 1
    return centred.with_sums(np.clip(spread, _MIN_SCORE_SPREAD, _MAX_SCORE_SPREAD) / spread)
