"""The models of encoders, spiking neurons and read-outs.

A block of codes has a row per element and a column per vector. So has a state, with a column per sequence.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hwnn.model.feedback import Sequences, SteppedModel
from hwnn.model.rounding import Array, column, exact_type
from hwnn.spec import DeltaEncoder, Format, Lif, RateEncoder, Readout, TensorType, code_limits
from hwnn.spec.spiking import Encoder


class LifModel(SteppedModel):
    """A layer of integrate-and-fire neurons, computed in the fastest number type that is exact.

    The state has a block of rows for each of `variables`, as codes of the potential's format.

    Attributes
    ----------
    variables : list of str
        "potential", and whichever of "current", "rise" and "timer" the layer needs.
    """

    def __init__(self, layer: Lif, operand: TensorType) -> None:
        self._layer = layer
        fmt = layer.potential_q
        needed = {"current": layer.has_current, "rise": layer.adaptation, "timer": layer.refractory}
        self.variables = ["potential", *(name for name, is_needed in needed.items() if is_needed)]
        self.state_size = len(self.variables) * operand.size
        self._low = fmt.min_code
        self._high = fmt.max_code

        # An input beyond this saturates any current or potential, so it may be limited to it.
        self._max_input = 4 << fmt.width
        scales = np.array([each.step / fmt.step for each in operand.formats])
        self._scales = _column_or_scalar(scales, np.float64)
        self._is_rounded = scales.min() < 1
        self._is_limited = (abs(code_limits(operand.formats)) * scales).max() > self._max_input
        self.dtype = exact_type(1 << fmt.width + max(layer.decay_bits, 3))

        codes = layer.codes(operand)._asdict()
        unit = 1 << layer.decay_bits
        is_float = np.dtype(self.dtype).kind == "f"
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
        if np.ndim(self._scales) or self._scales != 1:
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
        variables = dict(zip(self.variables, np.split(working, len(self.variables)), strict=True))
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
            drive = np.where(variables["timer"] == 0, drive, 0)
        self._decay(potential, "leak")
        potential += drive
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
        if layer.refractory:
            timer = variables["timer"]
            fired &= timer == 0
            timer[:] = np.where(fired, constants["refractory"], np.maximum(timer - 1, 0))
        # Masks multiply here because that needs no branch per element.
        spikes: Array = fired.astype(self.dtype)
        if layer.reset == "subtract":
            potential -= spikes * threshold
        elif layer.reset_potential:
            potential -= spikes * (potential - constants["reset_potential"])
        else:
            potential *= ~fired
        if layer.adaptation:
            rise = variables["rise"]
            self._decay(rise, "recovery")
            rise += spikes * constants["adaptation"]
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
        finest = min(fmt.step for fmt in formats)
        self._full_scale = int(layer.full_scale / finest)
        self._scales = np.array([int(fmt.step / finest) for fmt in formats])

    def __call__(self, codes: Array) -> Array:
        """The spikes of each column's first step."""
        return next(self._spike_trains(codes.T)).T.astype(np.int8)

    def _spike_trains(self, rows: Array) -> Iterator[Array]:
        """Each step's spikes, for inputs with a row per vector."""
        full_scale = self._full_scale
        steps = self._layer.steps
        if self._scales.max() > 1:
            rows = rows.astype(np.float64) * self._scales
        unsigned = np.min_scalar_type(2 * full_scale - 1)
        rates = np.minimum(np.maximum(rows, 0), unsigned.type(full_scale)).astype(unsigned, order="C")
        if isinstance(self._layer, RateEncoder):
            # Starting a phase accumulator half way rounds its count of spikes.
            phases = np.full_like(rates, full_scale // 2)
            for _ in range(steps):
                phases += rates
                yield phases >= full_scale
                phases &= full_scale - 1
        else:
            times = (full_scale - rates.astype(np.int64)) * steps // full_scale
            for step in range(steps):
                yield times == step

    def sequences(self, codes: Array, starts: ArrayLike, states: ArrayLike, layers: int = 1) -> Sequences:
        spikes = np.empty((len(codes), self._layer.steps, codes.shape[1]), np.int8)
        for step, train in enumerate(self._spike_trains(codes)):
            spikes[:, step] = train
        return Sequences(spikes.reshape(-1, codes.shape[1]), np.asarray(states))


class ReadoutModel:
    """A read-out, which has no state once it has given an answer."""

    state_size = 0

    def __init__(self, layer: Readout, operand: TensorType, output: TensorType) -> None:
        self._layer = layer
        steps = [1 if layer.mode == "first_spike" else fmt.step for fmt in operand.formats]
        self._scales = np.divide(steps, [fmt.step for fmt in output.formats])
        self._limits = code_limits(output.formats)

    def __call__(self, codes: Array) -> Array:
        """The answer for each column, if that is the input in every step."""
        held = np.broadcast_to(codes.T[:, None], (codes.shape[1], self._layer.steps, len(codes)))
        return self._answers(held).T

    def _answers(self, recordings: Array) -> Array:
        """A row of outputs for each of `recordings`, which has a row per step."""
        if self._layer.mode == "count":
            values = recordings.sum(axis=1, dtype=np.int64)
        elif self._layer.mode == "potential":
            values = recordings[:, -1]
        else:
            spikes = recordings != 0
            values = np.where(spikes.any(axis=1), spikes.argmax(axis=1), self._layer.steps)
        return np.asarray(np.floor(values * self._scales).clip(*self._limits), np.int64)

    def sequences(self, codes: Array, starts: ArrayLike, states: ArrayLike, layers: int = 1) -> Sequences:
        recordings = codes.reshape(-1, self._layer.steps, codes.shape[1])
        return Sequences(self._answers(recordings), np.asarray(states))


def _column_or_scalar(values: Array, dtype: Any) -> Any:
    """A column of `values`, or one scalar for all, with which NumPy is several times as quick."""
    numbers = column(values.tolist()).astype(dtype)
    return numbers[0, 0] if (numbers == numbers[0]).all() else numbers
