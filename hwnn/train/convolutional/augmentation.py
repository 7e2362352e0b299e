"""Data augmentation: small random changes to a batch of scaled samples, which should not change its classes.

Each function takes and returns an array of the shape (samples, *positions, channels).
"""

import numpy as np

from hwnn.train.arrays import Array, Floats

# Standard deviations: of each entry of an image's affine map, and of its shift as a share of its side.
_STRETCH = 0.08
_IMAGE_SHIFT = 0.03
_RECORDING_SHIFT = 0.04
# And of a signal's shift as a share of its length, the logarithm of its gain, and its offset.
_SIGNAL_SHIFT = 0.02
_GAIN = 0.2
_OFFSET = 0.3
# And of a spectrogram's shift, its stretch in time, its level, and the level of each band.
_SPECTROGRAM_SHIFT = 0.1
_TEMPO = 0.12
_LEVEL = 0.3
_BAND_LEVEL = 0.1


def distort_images(images: Floats, rng: np.random.Generator) -> Floats:
    """Shift, turn and stretch the images. All get the same map, as that is many times quicker."""
    maps = images.swapaxes(0, -1)
    channels, height, width, samples = maps.shape
    sides = np.array([[height], [width]])
    grid = np.indices((height, width)).reshape(2, -1)
    stretch = rng.normal(0, _STRETCH, (2, 2)) @ (grid - (sides - 1) / 2)
    sources = (grid + stretch + rng.normal(0, _IMAGE_SHIFT * sides)).clip(0, sides - 1)

    # Bilinear interpolation, from the four pixels around each source.
    top, left = corner = sources.astype(np.intp)
    bottom, right = np.minimum(corner + 1, sides - 1)
    down, across = (sources - corner).astype(np.float32)
    pixels = maps.reshape(channels, -1, samples)
    result = np.zeros_like(pixels)
    for row, row_share in (top, 1 - down), (bottom, down):
        for column, column_share in (left, 1 - across), (right, across):
            neighbours = pixels.take(row * width + column, axis=1)
            neighbours *= (row_share * column_share)[:, None]
            result += neighbours
    return result.reshape(maps.shape).swapaxes(0, -1)


def shift_recordings(recordings: Array, rng: np.random.Generator) -> Array:
    """Shift each recording of (steps, height, width, channels) by whole pixels, so that spikes stay whole."""
    shifted = np.zeros_like(recordings)
    sides = np.array(recordings.shape[2:4])
    for recording, result in zip(recordings, shifted, strict=True):
        shifts = np.rint(rng.normal(0, _RECORDING_SHIFT * sides)).astype(int)
        rows, columns = map(slice, shifts.clip(0), sides + shifts.clip(max=0))
        from_rows, from_columns = map(slice, (-shifts).clip(0), sides - shifts.clip(0))
        result[:, rows, columns] = recording[:, from_rows, from_columns]
    return shifted


def distort_signals(signals: Floats, rng: np.random.Generator) -> Floats:
    """Shift the signals in time, and change the gain and the offset of each."""
    samples, length, channels = signals.shape
    times = np.arange(length) + round(rng.normal(0, _SIGNAL_SHIFT * length))
    maps: Floats = signals.swapaxes(0, -1).take(times, axis=1, mode="clip")
    maps *= np.exp(_GAIN * rng.standard_normal(samples, np.float32))
    maps += _OFFSET * rng.standard_normal((channels, 1, samples), np.float32)
    return maps.swapaxes(0, -1)


def distort_spectrograms(frames: Floats, rng: np.random.Generator) -> Floats:
    """Shift and stretch each logarithmic spectrogram in time, and change its level. Silence stays silent."""
    samples, length, bands = frames.shape
    silence = frames.min()
    times = np.arange(length) * rng.lognormal(0, _TEMPO, (samples, 1))
    times = np.rint(times + rng.normal(0, _SPECTROGRAM_SHIFT * length, (samples, 1))).astype(np.intp)
    moved = frames[np.arange(samples)[:, None], times % length]
    levels = rng.normal(0, _LEVEL, (samples, 1, 1)) + rng.normal(0, _BAND_LEVEL, (samples, 1, bands))
    louder: Floats = np.maximum(moved + levels.astype(np.float32), silence)
    louder[moved == silence] = silence
    return louder
