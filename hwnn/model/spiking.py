"""The models of encoders, spiking neurons and read-outs.

A block of codes has a row per element and a column per vector. So has a state, with a column per sequence.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hwnn.model.feedback import Sequences, SteppedModel
from hwnn.model.rounding import Array, column, exact_type
from hwnn.spec import DeltaEncoder, Format, Lif, RateEncoder, Readout, Spiking, TensorType, code_limits
from hwnn.spec.spiking import Encoder

# Sums of a few such numbers are still finite in float32.
_MAX_FLOAT = 2.0**100


class LifModel(SteppedModel):
    """A layer of integrate-and-fire neurons, computed in the fastest number type that is exact.

    The state has a block of rows for each of `variables`, as codes of the potential's format. A caller that
    knows that nothing saturates may give `reach`, the greatest magnitude of any of those codes.
    With a `reset_delay`, the state has the potential after the next step's leak and subtraction, which may
    be below the format's range.

    Attributes
    ----------
    variables : list of str
        "potential", and whichever of "current", "rise" and "timer" the layer needs.
    """

    def __init__(self, layer: Lif, operand: TensorType, reach: int | None = None) -> None:
        self._layer = layer
        fmt = layer.potential_q
        needed = {"current": layer.has_current, "rise": layer.adaptation, "timer": layer.refractory}
        self.variables = ["potential", *(name for name, is_needed in needed.items() if is_needed)]
        self.state_size = len(self.variables) * operand.size
        self._rows = {
            name: slice(index * operand.size, (index + 1) * operand.size)
            for index, name in enumerate(self.variables)
        }
        self._saturates = reach is None
        if reach is None:  # The type must hold a code times a decay, and the sum of a few codes.
            reach = max(-fmt.min_code, fmt.max_code, (8 << fmt.width) >> layer.decay_bits)
        self.dtype = exact_type(reach << layer.decay_bits)
        is_float = np.dtype(self.dtype).kind == "f"
        self._low = self.dtype(fmt.min_code)
        self._high = self.dtype(fmt.max_code)

        # An input beyond this saturates any current or potential, so it may be limited to it. A float need
        # not be, as it still saturates them after rounding.
        self._max_input = 4 << fmt.width
        scales = np.array([each.step / fmt.step for each in operand.formats])
        self._scales = _column_or_scalar(scales, np.float64)
        self._is_rounded = scales.min() < 1
        self._is_scaled = (scales != 1).any()
        largest = (abs(code_limits(operand.formats)) * scales).max()
        self._is_limited = largest > (_MAX_FLOAT if is_float else self._max_input)

        codes = layer.codes(operand)._asdict()
        unit = 1 << layer.decay_bits
        for key in "leak", "current_leak", "recovery":
            kept = unit - codes[key]
            codes[key] = kept / unit if is_float else kept
        self._constants = {key: _column_or_scalar(values, self.dtype) for key, values in codes.items()}

    def _decay(self, values: Array, key: str) -> None:
        if not getattr(self._layer, key):
            return
        values *= self._constants[key]
        if values.dtype.kind == "f":
            np.floor(values, out=values)
        else:
            values >>= self._layer.decay_bits

    def _input(self, codes: Array) -> Array:
        """The inputs in steps of the potential. Scaling by a power of two is exact in any float."""
        if self._is_scaled:
            codes = codes * np.asarray(self._scales, np.result_type(codes.dtype, np.float32))
        if self._is_rounded:
            codes = np.floor(codes)
        if self._is_limited:
            codes = codes.astype(np.float64).clip(-self._max_input, self._max_input)
        return codes.astype(self.dtype, copy=False)

    def step(self, codes: Array, state: Array, potentials: list[Array] | None = None) -> Array:
        """As for any `SteppedModel`. The potentials before any reset are appended to `potentials`."""
        layer = self._layer
        constants = self._constants
        working = state.astype(self.dtype, copy=False)
        variables = {name: working[rows] for name, rows in self._rows.items()}
        potential = variables["potential"]
        drive = self._input(codes)
        if layer.has_current:
            current = variables["current"]
            self._decay(current, "current_leak")
            current += drive
            drive = current.clip(self._low, self._high, out=current)
        if layer.bias:
            drive = drive + constants["bias"]
        if layer.refractory:
            # Masks multiply here and in `_fire` because that needs no branch per element.
            variables["is_awake"] = (variables["timer"] == 0).astype(self.dtype)
            drive = drive * variables["is_awake"]
        if not layer.reset_delay:
            self._decay(potential, "leak")
        potential += drive
        if self._saturates:
            potential.clip(self._low, self._high, out=potential)
        if potentials is not None:
            potentials.append(potential.astype(np.int64))
        outputs = self._fire(variables) if layer.fires else potential.copy()
        if working is not state:
            state[:] = working
        return outputs

    def potentials(self, codes: Array, period: int | None) -> Array:
        """The real potentials before any reset, for a row of inputs per step. Each `period` is from rest."""
        recordings = codes.reshape(-1, period or len(codes), codes.shape[1])
        state = np.zeros((self.state_size, len(recordings)), self.dtype)
        found: list[Array] = []
        for inputs in recordings.transpose(1, 2, 0):
            self.step(inputs, state, found)
        return np.asarray(np.transpose(found, (2, 0, 1)).reshape(codes.shape) * self._layer.potential_q.step)

    def _fire(self, variables: dict[str, Array]) -> Array:
        layer = self._layer
        constants = self._constants
        potential = variables["potential"]
        threshold = constants["threshold"]
        if layer.adaptation:
            threshold = threshold + variables["rise"]
        fired = potential > threshold if layer.strict else potential >= threshold
        spikes: Array = fired.astype(self.dtype)
        if layer.refractory:
            spikes *= variables["is_awake"]
            timer = variables["timer"]
            timer += variables["is_awake"]
            timer += spikes * constants["refractory"]
            timer -= 1
        if layer.reset_delay:
            self._decay(potential, "leak")
        if layer.reset == "subtract":
            potential -= spikes * threshold
        elif layer.reset_potential:
            potential -= spikes * (potential - constants["reset_potential"])
        else:
            potential -= spikes * potential
        if layer.adaptation:
            rise = variables["rise"]
            self._decay(rise, "recovery")
            rise += spikes * constants["adaptation"]
            if self._saturates:
                np.minimum(rise, self._high, out=rise)
        return spikes


class DeltaModel(SteppedModel):
    """A delta encoder. Its state is each input's reference, as a code of that input."""

    def __init__(self, layer: DeltaEncoder, operand: TensorType) -> None:
        self.state_size = operand.size
        self.dtype = exact_type(2 << max(fmt.width for fmt in operand.formats))
        self._thresholds = _column_or_scalar(layer.codes(operand), self.dtype)

    def step(self, codes: Array, state: Array) -> Array:
        change = codes - state
        spikes: Array = (change >= self._thresholds).astype(self.dtype) - (change <= -self._thresholds)
        state += spikes * self._thresholds
        return spikes


class EncoderModel:
    """A rate or latency encoder. Every input counts in the finest input's steps."""

    state_size = 0

    def __init__(self, layer: Encoder, formats: Sequence[Format]) -> None:
        self._layer = layer
        self.steps = layer.steps
        finest = min(fmt.step for fmt in formats)
        self._full_scale = int(layer.full_scale / finest)
        self._scales = column([int(fmt.step / finest) for fmt in formats])

    def __call__(self, codes: Array) -> Array:
        """The spikes of each column's first step."""
        return next(self.spike_trains(codes)).astype(np.int8)

    def spike_trains(self, codes: Array) -> Iterator[Array]:
        """Each step's block of spikes for a block of inputs, in the same order in memory."""
        full_scale = self._full_scale
        steps = self.steps
        if self._scales.max() > 1:
            codes = codes.astype(np.float64) * self._scales
        unsigned = np.min_scalar_type(2 * full_scale - 1)
        rates = np.minimum(np.maximum(codes, 0), unsigned.type(full_scale)).astype(unsigned)
        if isinstance(self._layer, RateEncoder):
            # Starting a phase accumulator half way rounds its count of spikes.
            phases = np.full_like(rates, full_scale // 2)
            for _ in range(steps):
                phases += rates
                yield phases >= full_scale
                phases &= full_scale - 1
        else:
            times = (full_scale - rates.astype(np.int64)) * steps // full_scale
            times = times.astype(np.int16)
            for step in range(steps):
                yield times == step

    def sequences(self, codes: Array, starts: ArrayLike, states: ArrayLike, layers: int = 1) -> Sequences:
        spikes = np.empty((len(codes), self._layer.steps, codes.shape[1]), np.int8)
        for step, train in enumerate(self.spike_trains(np.ascontiguousarray(codes).T)):
            spikes[:, step] = train.T
        return Sequences(spikes.reshape(-1, codes.shape[1]), np.asarray(states))


class ReadoutModel:
    """A read-out, which has no state once it has given an answer."""

    state_size = 0

    def __init__(self, layer: Readout, operand: TensorType, output: TensorType) -> None:
        self._layer = layer
        steps = [1 if layer.mode == "first_spike" else fmt.step for fmt in operand.formats]
        self._scales = np.divide(steps, [fmt.step for fmt in output.formats])[:, None]
        self._limits = code_limits(output.formats)[..., None]
        self._dtype = exact_type(layer.steps << max(fmt.width for fmt in operand.formats))

    def __call__(self, codes: Array) -> Array:
        """The answer for each column, if that is the input in every step."""
        return self.answers([codes] * self._layer.steps)

    def answers(self, steps: Iterable[Array]) -> Array:
        """The block of answers, given a block of inputs for each step."""
        mode = self._layer.mode
        for step, codes in enumerate(steps):
            if not step:
                values = np.zeros_like(codes, self._dtype)
                is_silent = np.ones_like(codes, bool)
            if mode == "count":
                np.add(values, codes, out=values, casting="unsafe")
            elif mode == "potential":
                values = codes
            else:
                is_silent &= codes == 0
                values += is_silent
        return np.asarray(np.floor(values * self._scales).clip(*self._limits), np.int64)

    def sequences(self, codes: Array, starts: ArrayLike, states: ArrayLike, layers: int = 1) -> Sequences:
        steps = codes.reshape(-1, self._layer.steps, codes.shape[1]).transpose(1, 2, 0)
        return Sequences(self.answers(steps).T, np.asarray(states))


class SpikingModel:
    """A `Spiking` layer, from the models of its parts.

    It takes one product for each delay that is used, as the delay line of its composition may be far longer.
    """

    def __init__(self, layer: Spiking, input_formats: Sequence[Format]) -> None:
        self._encoder = EncoderModel(RateEncoder(layer.steps, layer.full_scale), input_formats)
        neurons = layer.neurons(shift=layer.fraction_bits)
        sums = TensorType.vector([neurons.potential_q] * len(layer.weights))
        self._neurons = LifModel(neurons, sums, reach=layer.max_potential_code)
        dtype = self._neurons.dtype
        weights = np.ldexp(layer.weights, layer.fraction_bits).astype(dtype)
        self._bias = np.ldexp(layer.bias or (), layer.fraction_bits).astype(dtype)[:, None]
        delays = np.array(layer.delays or 0)
        self._has_bias = self._bias.any()
        self._weights = np.where(delays, 0, weights)
        self._delayed_weights = {
            delay: np.where(delays == delay, weights, 0) for delay in np.unique(delays).tolist() if delay
        }

    def __call__(self, codes: Array) -> Array:
        neurons = self._neurons
        state = np.zeros((neurons.state_size, codes.shape[1]), neurons.dtype)
        counts = np.zeros((len(self._bias), codes.shape[1]), neurons.dtype)
        sent: deque[Array] = deque(maxlen=max(self._delayed_weights, default=0) + 1)
        for spikes in self._encoder.spike_trains(np.ascontiguousarray(codes)):
            sent.appendleft(spikes.astype(neurons.dtype))
            sums = self._weights @ sent[0]
            if self._has_bias:
                sums += self._bias
            for delay, weights in self._delayed_weights.items():
                if delay < len(sent):
                    sums += weights @ sent[delay]
            counts += neurons.step(sums, state)
        return counts


def _column_or_scalar(values: Array, dtype: Any) -> Any:
    """A column of `values`, or one scalar for all, with which NumPy is several times as quick."""
    numbers = column(values.tolist()).astype(dtype)
    return numbers[0, 0] if (numbers == numbers[0]).all() else numbers
