"""One time step of a recurrent model in floating point, scheduled as a chain of layers.

A reader computes with `StepVector`s. Linear operations fold into weights, and each activation or product
makes a `Signal`. A network with feedback must be a chain, so `StepBuilder` schedules the signals as soon as
possible in layers of neurons and of products, and copies a signal through each layer until its last use.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from hwnn.convert.source import LINEAR, SourceActivation, SourceModel, SourceStage, check_weights
from hwnn.errors import HwnnError
from hwnn.train.arrays import Indices, Mask, Reals

Pooling = Literal["last", "sum"]


@dataclass(frozen=True, eq=False)
class Signal:
    """Values that are `activation(sums)`, the product of two `factors`, or else an input or a state."""

    size: int
    sums: "StepVector | None" = None
    activation: SourceActivation = LINEAR
    factors: tuple["Signal", ...] = ()

    @property
    def operands(self) -> tuple["Signal", ...]:
        return tuple(self.sums.terms) if self.sums else self.factors


@dataclass(frozen=True, eq=False)
class StepVector:
    """The sum of a `bias` and of signals times matrices. `+`, `-` and `*` take vectors or constants."""

    terms: dict[Signal, Reals]
    bias: Reals

    __array_ufunc__ = None  # An array on the left then leaves the operation to this class.

    @classmethod
    def of(cls, signal: Signal) -> "StepVector":
        check_weights(signal.size**2)
        return cls({signal: np.eye(signal.size)}, np.zeros(signal.size))

    @property
    def size(self) -> int:
        return len(self.bias)

    def __matmul__(self, weights: Reals) -> "StepVector":
        products = {signal: matrix @ weights for signal, matrix in self.terms.items()}
        return StepVector(
            {signal: each for signal, each in products.items() if each.any()}, self.bias @ weights
        )

    def __getitem__(self, indices: Indices | slice) -> "StepVector":
        return self @ np.eye(self.size)[:, indices]

    def __add__(self, other: Any) -> "StepVector":
        if not isinstance(other, StepVector):
            return StepVector(self.terms, self.bias + np.ravel(other))
        signals = self.terms | other.terms
        terms: Any = {signal: self.terms.get(signal, 0) + other.terms.get(signal, 0) for signal in signals}
        return StepVector(terms, self.bias + other.bias)

    def __mul__(self, other: Any) -> "StepVector":
        if not isinstance(other, StepVector):
            return self @ (np.eye(self.size) * np.ravel(other))
        if other.size != self.size:
            raise HwnnError("it multiplies vectors of different sizes; use a plain RNN, GRU or LSTM")
        return StepVector.of(Signal(self.size, factors=(self.stored(), other.stored())))

    def __sub__(self, other: Any) -> "StepVector":
        return self.__add__(other * -1)

    def __rsub__(self, other: Any) -> "StepVector":
        return (self * -1).__add__(other)

    __radd__ = __add__
    __rmul__ = __mul__

    def through(self, activation: SourceActivation) -> "StepVector":
        return StepVector.of(Signal(self.size, self, activation))

    def stored(self) -> Signal:
        """Return neurons or a state with these values: the signal that this is, or else a new one."""
        if len(self.terms) == 1 and not self.bias.any():
            ((signal, matrix),) = self.terms.items()
            if not signal.factors and np.array_equal(matrix, np.eye(self.size)):
                return signal
        return Signal(self.size, self)

    def matrix(self, signals: Sequence[Signal]) -> Reals:
        """Return the weights from `signals`, laid end to end."""
        return np.vstack([self.terms.get(signal, np.zeros((signal.size, self.size))) for signal in signals])


class NeuronLayer(NamedTuple):
    """Weighted sums, and for each of the `parts` a slice of them and its activation."""

    weights: Reals
    bias: Reals
    parts: tuple[tuple[slice, SourceActivation], ...]

    @property
    def copies(self) -> Mask:
        """Which neurons give just one of their inputs."""
        is_linear = np.concatenate(
            [np.full(part.stop - part.start, each is LINEAR) for part, each in self.parts]
        )
        has_one_input = np.count_nonzero(self.weights, axis=0) == 1
        return np.asarray(is_linear & has_one_input & (self.weights.sum(axis=0) == 1) & (self.bias == 0))

    def __call__(self, inputs: Reals) -> Reals:
        sums = inputs @ self.weights + self.bias
        return np.hstack([activation(sums[:, part]) for part, activation in self.parts])


class ProductLayer(NamedTuple):
    """The inputs at the indices `first` times those at `second`. An index of -1 there stands for 1."""

    first: Indices
    second: Indices

    def __call__(self, inputs: Reals) -> Reals:
        return np.asarray(inputs[:, self.first] * np.where(self.second < 0, 1, inputs[:, self.second]))


class StepBlock(NamedTuple):
    """A chain of `layers`. If it has a `state_size`, its last outputs follow its next inputs."""

    layers: tuple[NeuronLayer | ProductLayer, ...]
    state_size: int = 0

    def after(self, gain: Reals, shift: Reals) -> "StepBlock":
        """Fold a scaling of the inputs into the weights that use them. Their copies stay unscaled."""
        gain = np.append(gain, np.ones(self.state_size))
        shift = np.append(shift, np.zeros(self.state_size))
        layers: list[NeuronLayer | ProductLayer] = []
        for layer in self.layers:
            if isinstance(layer, ProductLayer):
                layers.append(layer)
                gain = gain[layer.first]
                shift = shift[layer.first]
                continue
            copies = layer.copies & (layer is not self.layers[-1])
            weights = np.where(copies, layer.weights, gain[:, None] * layer.weights)
            bias = np.where(copies, 0, layer.bias + shift @ layer.weights)
            layers.append(layer._replace(weights=weights, bias=bias))
            gain = np.where(copies, gain @ layer.weights, 1)
            shift = np.where(copies, shift @ layer.weights, 0)
        return self._replace(layers=tuple(layers))

    def run(self, sequences: Reals, kept: list[list[Reals]] | None = None) -> Reals:
        """Map (sequences, steps, inputs) to outputs. `kept` gains each step's inputs and layers' outputs."""
        state = np.zeros((len(sequences), self.state_size))
        outputs = []
        for inputs in sequences.swapaxes(0, 1):
            values = [np.hstack([inputs, state])]
            for layer in self.layers:
                values.append(layer(values[-1]))
            state = values[-1][:, : self.state_size]
            outputs.append(values[-1])
            if kept is not None:
                kept.append(values)
        return np.stack(outputs, axis=1)


@dataclass(frozen=True, eq=False)
class RecurrentSource:
    """A recurrent model as a reader found it.

    Attributes
    ----------
    blocks : tuple of Block
        They run in every step.
    pooling : {"last", "sum"} or None
        How the blocks' outputs over a sequence become one vector. With None, each step has an answer.
    head : SourceModel
        From such a vector to the answer.
    steps, channels : int
        The shape of a sequence.
    run : callable
        Runs the original on (sequences, steps, channels). It gives a row of outputs, or a class, per answer.
    """

    blocks: tuple[StepBlock, ...]
    pooling: Pooling | None
    head: SourceModel
    steps: int
    channels: int
    run: Callable[[Reals], Reals]

    def after(self, gain: Reals, shift: Reals) -> "RecurrentSource":
        """Return the model that maps x to this one's answer to `gain * x + shift`."""
        first, *rest = self.blocks
        blocks = first.after(gain, shift), *rest
        return replace(self, blocks=blocks, run=lambda sequences: self.run(gain * sequences + shift))

    def features(self, sequences: Reals) -> Reals:
        """Return the inputs of the `head`, with a row per answer."""
        for block in self.blocks:
            sequences = block.run(sequences)
        return pooled(sequences, self.pooling)


def pooled(sequences: Reals, pooling: Pooling | None) -> Reals:
    """Return a row per answer."""
    if pooling is None:
        return sequences.reshape(-1, sequences.shape[-1])
    return sequences[:, -1] if pooling == "last" else np.asarray(sequences.sum(axis=1))


@dataclass
class StepBuilder:
    """Collects `blocks`. `signals` are the outputs of the last, or at first the inputs."""

    signals: list[Signal]
    blocks: list[StepBlock] = field(default_factory=list)

    def add_cell(
        self,
        inputs: StepVector,
        initial: Sequence[Reals],
        step: Callable[[StepVector, list[StepVector]], Sequence[StepVector]],
    ) -> list[StepVector]:
        """Add the cell whose `step` maps inputs and states to the next states, and return those."""
        self.add_layers(list(inputs.terms))
        # Hardware resets to zero, so it keeps each state's difference from its initial value.
        stored = [Signal(len(values)) for values in initial]
        states = [StepVector.of(signal) + values for signal, values in zip(stored, initial, strict=True)]
        following = zip(step(inputs, states), initial, strict=True)
        outputs = [(state - values).stored() for state, values in following]
        layers = _scheduled([*self.signals, *stored], outputs)
        self.blocks.append(StepBlock(layers, sum(signal.size for signal in stored)))
        self.signals = outputs
        return [StepVector.of(signal) + values for signal, values in zip(outputs, initial, strict=True)]

    def add_layers(self, signals: list[Signal]) -> None:
        """Add the layers that compute `signals`, unless these are there already."""
        if not set(signals) <= set(self.signals):
            self.blocks.append(StepBlock(_scheduled(self.signals, signals)))
            self.signals = signals


def through_stages(vector: StepVector, stages: Iterable[SourceStage]) -> StepVector:
    """Apply dense `stages`."""
    for stage in stages:
        vector = vector @ stage.matrix + stage.bias
        if stage.activation is None:
            continue
        if not isinstance(stage.activation, SourceActivation) or stage.activation.kind == "mixed":
            raise HwnnError("it has quantisers or branches beside its recurrent layers; export it without")
        vector = vector.through(stage.activation)
    return vector


def dense_block(stages: Sequence[SourceStage]) -> StepBlock:
    """Return dense `stages` as layers."""
    inputs = Signal(len(stages[0].weights))
    outputs = through_stages(StepVector.of(inputs), stages)
    return StepBlock(_scheduled([inputs], [Signal(outputs.size, outputs)]))


def _scheduled(inputs: list[Signal], outputs: list[Signal]) -> tuple[NeuronLayer | ProductLayer, ...]:
    """Return the layers from `inputs` to `outputs`. Even levels hold neurons, and odd levels products."""
    levels = dict.fromkeys(inputs, -1)

    def level_of(signal: Signal) -> int:
        if signal not in levels:
            earliest = max(map(level_of, signal.operands), default=-1) + 1
            levels[signal] = earliest + (earliest + bool(signal.factors)) % 2
        return levels[signal]

    last = max(0, *map(level_of, outputs))
    layers: list[NeuronLayer | ProductLayer] = []
    for level in reversed(range(last + 1)):
        computed = {signal for signal in outputs if levels[signal] == level}
        if level % 2 and not computed:
            continue
        needed = {
            each for signal in outputs for each in (signal.operands if signal in computed else [signal])
        }
        before = [signal for signal in levels if signal in needed] if level else inputs
        layers.insert(0, (_products if level % 2 else _neurons)(before, outputs, computed))
        outputs = before
    return tuple(layers)


def _neurons(inputs: list[Signal], outputs: list[Signal], computed: set[Signal]) -> NeuronLayer:
    sums = [
        signal.sums if signal in computed and signal.sums else StepVector.of(signal) for signal in outputs
    ]
    parts = []
    start = 0
    for signal in outputs:
        parts.append((slice(start, start + signal.size), signal.activation if signal in computed else LINEAR))
        start += signal.size
    weights = np.hstack([vector.matrix(inputs) for vector in sums])
    return NeuronLayer(weights, np.concatenate([vector.bias for vector in sums]), tuple(parts))


def _products(inputs: list[Signal], outputs: list[Signal], computed: set[Signal]) -> ProductLayer:
    ends = np.cumsum([signal.size for signal in inputs])
    indices = {signal: np.arange(end - signal.size, end) for signal, end in zip(inputs, ends, strict=True)}
    pairs = [
        [indices[factor] for factor in signal.factors]
        if signal in computed
        else [indices[signal], np.full(signal.size, -1)]
        for signal in outputs
    ]
    first, second = np.hstack(pairs)
    return ProductLayer(first, second)
