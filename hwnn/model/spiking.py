"""The model of a layer of leaky integrate-and-fire neurons."""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from hwnn.model.rounding import Array, exact_type
from hwnn.spec import Format, Spiking

# Multiplying a potential by 1 - leak adds up to this many bits.
_DECAY_BITS = 8


class SpikingModel:
    """A spiking layer, on blocks of codes with one row per element and one column per vector.

    Potentials are integer numbers of steps of 2**-`layer.fraction_bits`, in floats that hold them exactly.
    """

    def __init__(self, layer: Spiking, input_formats: Sequence[Format]) -> None:
        self._layer = layer
        scale = 2.0**layer.fraction_bits
        weights = np.array(layer.weights) * scale
        bias = np.array(layer.bias)[:, None] * scale
        self._threshold = layer.threshold * scale
        self._adaptation = layer.adaptation * scale

        max_drive = np.abs(np.hstack([weights, bias])).sum(axis=1).max()
        bound = layer.steps * (max_drive + self._adaptation) + self._threshold
        if layer.leak or layer.recovery:
            bound *= 2**_DECAY_BITS
        self._dtype = exact_type(bound)
        self._bias = bias.astype(self._dtype)
        delays = np.array(layer.delays or 0)
        self._weights_by_delay = {
            delay: np.where(delays == delay, weights, 0).astype(self._dtype)
            for delay in np.unique(delays).tolist()
        }

        # Every input's phase counts in the finest input's steps.
        finest = min(fmt.step for fmt in input_formats)
        self._period = int(layer.full_scale / finest)
        self._scales = np.array([[fmt.step / finest] for fmt in input_formats])

    def _spike_trains(self, codes: Array) -> Iterator[Array]:
        """The inputs' spikes in each step, from phase accumulators. Starting half way rounds their count."""
        phase_type = np.min_scalar_type(2 * self._period - 1)
        rates = (codes * self._scales).clip(0, self._period).astype(phase_type, order="C")
        phases = np.full_like(rates, self._period // 2)
        for _ in range(self._layer.steps):
            phases += rates
            yield (phases >= self._period).astype(self._dtype)
            phases &= self._period - 1

    def __call__(self, codes: Array) -> Array:
        layer = self._layer
        shape = (len(self._bias), codes.shape[1])
        potentials, rises = np.zeros((2, *shape), self._dtype)
        counts, wake_steps = np.zeros((2, *shape), np.int16)
        sent: deque[Array] = deque(maxlen=max(self._weights_by_delay) + 1)
        for step, spikes in enumerate(self._spike_trains(codes)):
            sent.appendleft(spikes)
            if layer.leak:
                np.floor(potentials * (1 - layer.leak), out=potentials)
            drive = self._bias
            for delay, weights in self._weights_by_delay.items():
                if delay < len(sent):
                    drive = drive + weights @ sent[delay]
            thresholds = rises + self._threshold if layer.adaptation else self._threshold
            if layer.refractory:
                # Masks multiply here because that needs no branch per element.
                awake = wake_steps <= step
                potentials += drive * awake
                fired = (potentials >= thresholds) & awake
                np.maximum(wake_steps, fired * np.int16(step + 1 + layer.refractory), out=wake_steps)
            else:
                potentials += drive
                fired = potentials >= thresholds
            counts += fired
            firing = fired.astype(self._dtype)
            potentials -= firing * (thresholds if layer.reset == "subtract" else potentials)
            if layer.adaptation:
                rises = np.floor(rises * (1 - layer.recovery)) + firing * self._adaptation
        return np.asarray(counts)
