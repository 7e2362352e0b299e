"""The layers that turn a row's input codes into a spiking network's time steps. They are not trained."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hwnn.errors import HwnnError
from hwnn.model import Model
from hwnn.spec import (
    DeltaEncoder,
    Dense,
    Format,
    LatencyEncoder,
    Layer,
    Linear,
    Network,
    RateEncoder,
    Readout,
    Repeat,
)
from hwnn.train.arrays import Array, Floats, Reals
from hwnn.train.spiking.options import SpikingOptions
from hwnn.train.spiking.sources import Source

# From this many inputs, spikes can be few and coarse, as no single input matters much.
_MANY_INPUTS = 128
_STEPS_FOR_MANY_INPUTS = 4
_STEPS = {"direct": 8, "rate": 32, "latency": 16}
# Values need finer counts of spikes than classes do.
_STEPS_FACTOR_FOR_VALUES = 2
# A signal's channels are centred and scaled into this format, in about their standard deviations.
_STANDARD_FORMAT = Format(True, 4, 5)
# A channel has a delta encoder for small changes, one for large ones, and one between.
_DELTA_THRESHOLDS = 3
_MAX_FINE_THRESHOLD = 1 / 4
# A signal's first layer also takes this many earlier steps, or as many as keep its inputs few.
_DELAYS = 7


class Encoding:
    """`layers` that make `steps` vectors of each row of a `source`.

    Attributes
    ----------
    name : str
    delays : int
        How many earlier vectors the first synapses also take.
    size : int
        The inputs of those synapses.
    stored : Format
        Their format.
    gain : float
        The power of two by which a float network takes their values.
    """

    def __init__(
        self, name: str, source: Source, layers: Sequence[Layer], steps: int, gain: float = 1
    ) -> None:
        self.name = name
        self.layers = tuple(layers)
        self.steps = steps
        self.gain = gain
        vector = source.vector
        closed = *layers, Readout(steps, "potential")
        network = Network("encoder", vector.size, vector.format_names, closed, input_shape=vector.shape)
        self._model = Model(network)
        self._width = network.outputs
        self.stored = network.output_formats[0]
        self.delays = 0
        if source.kind == "signal":
            self.delays = min(_DELAYS, steps - 1, max(_MANY_INPUTS // self._width - 1, 0))
        self.size = self._width * (1 + self.delays)

    def __call__(self, frames: Array) -> Floats:
        """Return a `SpikingNet`'s inputs for the `frames` of the source."""
        rows = len(frames)
        codes = self._model.trace_vectors(frames.reshape(rows, -1))[-2] if self.layers else frames
        codes = codes.reshape(rows, self.steps, self._width).swapaxes(0, 1)
        inputs = np.empty((self.steps, rows, 1 + self.delays, self._width), np.float32)
        for delay in range(1 + self.delays):
            inputs[:delay, :, delay] = 0
            inputs[delay:, :, delay] = codes[: self.steps - delay]
        if self.gain * self.stored.step != 1:
            inputs *= self.gain * self.stored.step
        return inputs.reshape(self.steps, rows, self.size)


def encodings_for(source: Source, options: SpikingOptions, samples: Array) -> list[Encoding]:
    """Return the encodings that are worth a trial, fitted to `samples`, which are frames of training rows."""
    values = samples * source.vector.formats[0].step
    if source.kind == "spikes":
        if options.encoder:
            raise HwnnError("recordings of spikes need no --encoder; leave it out")
        return [Encoding("recorded", source, (), values.shape[1], min(_unit_gain(values[values != 0]), 1))]
    allowed = ["latency", "rate", "direct"]
    if source.kind == "signal":
        allowed = ["delta", "direct"]
    elif values.min() < 0:
        allowed = ["direct"]
    if options.encoder not in (None, *allowed):
        subject = f"{source.kind}s with negative values" if len(allowed) == 1 else f"{source.kind}s"
        raise HwnnError(f"--encoder {options.encoder} does not suit {subject}; give {' or '.join(allowed)}")
    if source.kind == "signal":
        return [_signal_encoding(options.encoder or "delta", source, values)]
    names = allowed if source.vector.size >= _MANY_INPUTS else ["direct"]
    if options.encoder:
        names = [options.encoder]
    return [_static_encoding(name, source, options.steps, values) for name in names]


def _static_encoding(name: str, source: Source, steps: int | None, values: Reals) -> Encoding:
    if steps is None:
        steps = _STEPS_FOR_MANY_INPUTS if source.vector.size >= _MANY_INPUTS else _STEPS[name]
        steps *= 1 if source.dataset.classes else _STEPS_FACTOR_FOR_VALUES
    if name == "direct":
        return Encoding(name, source, [Repeat(steps)], steps, _unit_gain(values - values.mean(axis=0)))
    full_scale = 2.0 ** math.ceil(math.log2(max(values.max(), source.vector.formats[0].step)))
    encoder = LatencyEncoder if name == "latency" else RateEncoder
    return Encoding(name, source, [encoder(steps, full_scale)], steps)


def _signal_encoding(name: str, source: Source, values: Reals) -> Encoding:
    """A delta encoder starts from 0 and a delay line from zeros, so the channels are centred first."""
    _, steps, channels = values.shape
    step = source.vector.formats[0].step
    centres = np.rint(values.mean(axis=(0, 1)) / step) * step
    gains = np.array([_unit_gain(channel) for channel in (values - centres).T])
    copies = _DELTA_THRESHOLDS if name == "delta" else 1
    weights: Any = np.diag(gains).repeat(copies, axis=0)
    bias: Any = (-centres * gains).repeat(copies)
    layers: list[Layer] = [Dense(weights, Linear(), bias, str(_STANDARD_FORMAT))]
    if name == "delta":
        changes = np.abs(np.diff(values, axis=1)).sum(axis=(0, 1)) * gains / (values.size / channels)
        finest = changes.clip(_STANDARD_FORMAT.step, _MAX_FINE_THRESHOLD)
        codes = np.rint(np.geomspace(finest, 1, copies).T.ravel() / _STANDARD_FORMAT.step)
        layers.append(DeltaEncoder(tuple(codes * _STANDARD_FORMAT.step)))
    return Encoding(name, source, layers, steps)


def _unit_gain(values: Reals) -> float:
    """Return the power of two that brings the root mean square of `values` nearest to 1."""
    return 2.0 ** -round(math.log2(np.square(values).mean()) / 2) if values.any() else 1
