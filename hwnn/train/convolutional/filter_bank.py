"""The front end for audio: a fixed-point filter bank that gives a logarithmic mel spectrogram.

Band-pass FIR filters are rectified, averaged over a frame, and compressed by a logarithm. Nothing in it is
learned, and training takes its outputs from the exact model.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hwnn.errors import HwnnError
from hwnn.model import Model
from hwnn.spec import AveragePool, Conv, Format, Layer, Log, Network, Scale, Window
from hwnn.train.arrays import Array, Reals

BANDS = 16
# It holds the logarithm of any mean.
FEATURE_FORMAT = Format(False, 4, 4)
MIN_SAMPLES = 256

# A window gives about this many frames, unless they would be shorter than so many samples.
_FRAMES = 64
_MIN_FRAME_HOP = 32
# The filters' taps per sample of their stride, and the strides for frames under and from 256 samples.
_TAPS_PER_STRIDE = 8
_STRIDES = 8, 16
# The mel scale is linear below this frequency in Hz. With no stated rate, the filters are taken to last 8 ms.
_MEL_CORNER = 700
_FILTER_SECONDS = 0.008
_WEIGHT_BITS = 8
_BAND_BITS = 16
# A band's step is this share of the sound's standard deviation. The logarithm is flat below so many steps.
_BAND_STEP = 2**-9
_FLOOR_STEPS = 8
_LOG_PRECISION = 5


@dataclass(frozen=True, eq=False)
class FilterBank:
    """A filter bank, which gives a frame of `BANDS` values for every `hop` samples.

    Attributes
    ----------
    layers : tuple of layers
        They take samples of the shape (time, channels).
    span : int
        The samples that a frame depends on.
    """

    layers: tuple[Layer, ...]
    span: int
    hop: int

    @classmethod
    def design(cls, sound: Reals, window: int, hop: int | None, rate: int | None) -> "FilterBank":
        """The bank for windows of `sound`, of the shape (samples, channels). Its hop divides theirs."""
        stride, frame_hop = _rates(window, hop)
        taps = _TAPS_PER_STRIDE * stride
        filters = _mel_filters(taps, rate or taps / _FILTER_SECONDS)
        channels = sound.shape[1]
        weights: Any = filters[:, :, None].repeat(channels, axis=2)
        deviation = channels * float(sound.std(axis=0).max()) or 1
        fraction_bits = -math.floor(math.log2(deviation * _BAND_STEP))
        band = Format(False, _BAND_BITS - fraction_bits, fraction_bits)
        # The bias removes any offset, such as that of an unsigned converter.
        bias: Any = np.rint(-filters.sum(axis=1) * sound.mean(axis=0).sum() / band.step) * band.step
        # A mean of a power of two needs no multiplier.
        pooled = 1 << (frame_hop // stride - 1).bit_length()
        gains: Any = np.full(BANDS, 1 / (_FLOOR_STEPS * band.step))
        layers = (
            Conv(weights, "abs", bias, str(band), stride=stride),  # type: ignore[arg-type]
            AveragePool(pooled, frame_hop // stride),
            Scale(gains, Log(precision=_LOG_PRECISION), None, str(FEATURE_FORMAT)),
        )
        return cls(layers, taps + stride * (pooled - 1), frame_hop)

    def frames_in(self, samples: int) -> int:
        """The whole frames in so many samples."""
        return (samples - self.span) // self.hop + 1

    def streaming_layers(self) -> list[Layer]:
        """The layers that take one sample at a time, and give frames of the shape (1, `BANDS`)."""
        return [Window(self.span, self.hop), *self.layers]

    def features(self, recordings: Array, stored: Format, lead: int) -> Array:
        """The codes of each recording's frames, if it begins `lead` samples after a reset."""
        count, length, channels = recordings.shape
        frames = (lead + length) // self.hop
        padded = np.pad(recordings, ((0, 0), (lead, 0), (0, 0)))[:, : frames * self.hop]
        model = Model(Network("bank", channels, str(stored), tuple(self.streaming_layers())))
        codes = model.sequences(padded.reshape(count * frames, -1), np.arange(count) * frames).outputs
        return codes.astype(np.uint8).reshape(count, frames, BANDS)


def _rates(window: int, hop: int | None) -> tuple[int, int]:
    """Return the filters' stride, and the samples per frame, which are a multiple of it and divide `hop`."""
    usual_hop = max(2 ** round(math.log2(window / _FRAMES)), _MIN_FRAME_HOP)
    usual_stride = _STRIDES[usual_hop >= 256]
    choices = [
        (stride, frame_hop)
        for frame_hop in range(usual_hop // 2, 2 * usual_hop + 1)
        for stride in range(usual_stride * 3 // 4, usual_stride * 5 // 4 + 1)
        if not frame_hop % stride and not (hop or 0) % frame_hop
    ]
    if not choices:
        raise HwnnError(
            f"a hop of {hop:,} cannot be cut into frames of about {usual_hop:,} samples; "
            f"give a multiple of {usual_hop:,}"
        )

    def unsuitability(rates: tuple[int, int]) -> tuple[float, int, int]:
        stride, frame_hop = rates
        # Unless a frame has a power of two of outputs, its mean overlaps the next.
        return (
            abs(math.log(frame_hop / usual_hop)),
            (frame_hop // stride).bit_count(),
            abs(stride - usual_stride),
        )

    return min(choices, key=unsuitability)


def _mel_filters(taps: int, rate: float) -> Reals:
    """Return a row per band: the difference of two windowed-sinc low-pass filters, rounded."""
    corner = _MEL_CORNER / rate
    edges = np.geomspace(corner + 0.75 / taps, corner + 0.48, BANDS + 1) - corner
    times = np.arange(taps) - (taps - 1) / 2
    low_passes = edges[:, None] * np.sinc(2 * edges[:, None] * times)
    window = np.hamming(taps)
    filters = np.diff(low_passes, axis=0) * window
    filters -= filters.sum(axis=1, keepdims=True) * window / window.sum()
    top = 2 ** (_WEIGHT_BITS - 1)
    return np.asarray(np.rint(filters / np.abs(filters).max(axis=1, keepdims=True) * (top - 1)) / top)
