"""Input vectors for checking hardware. Each is a row of codes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.spec import Format, Network

FEW_VECTORS = 2**16

# Values drawn at once from one distribution: few enough to stay in the processor's cache.
_BLOCK_VALUES = 2**18
_MIN_BLOCKS = 60


def all_vectors(formats: Sequence[Format], limit: int = FEW_VECTORS) -> NDArray[Any] | None:
    """Every vector of these formats, or None if there are more than `limit`."""
    if 1 << sum(each.width for each in formats) > limit:
        return None
    counts = np.indices([1 << each.width for each in formats]).reshape(len(formats), -1)
    return (counts.T + [each.min_code for each in formats]).astype(_narrowest_type(formats), order="F")


def random_vectors(formats: Sequence[Format], rows: int, rng: np.random.Generator) -> NDArray[Any]:
    """Random vectors in the narrowest integer type and in Fortran order.

    Uniform inputs alone keep deep neurons saturated, so runs of them take turns with runs of small,
    sparse and extreme ones.
    """
    dtype = _narrowest_type(formats)
    low, high, widths = np.array([(each.min_code, each.max_code, each.width) for each in formats]).T[..., None]
    vectors = np.empty((len(formats), rows), dtype)
    run = max(1, min(rows // _MIN_BLOCKS, max(256, _BLOCK_VALUES // len(formats))))
    for turn, start in enumerate(range(0, rows, run)):
        block = vectors[:, start : start + run]
        kind = ("uniform", "small", "sparse", "uniform", "small", "extreme")[turn % 6]
        if kind == "extreme":
            np.multiply(_some(block.shape, rng), (high - low).astype(dtype), out=block)
            block += low.astype(dtype)
            continue
        unused_bits = np.ceil((widths - 1) * rng.random()).astype(int) if kind == "small" else 0
        np.bitwise_and(_noise(block.shape, dtype, rng), (high - low >> unused_bits).astype(dtype), out=block)
        block += (low >> unused_bits).astype(dtype)
        if kind == "sparse":
            block *= _some(block.shape, rng)
    return vectors.T


def directed_vectors(network: Network, seed: int = 0) -> NDArray[np.int64]:
    """Vectors at the corners of the input ranges."""
    low, high = np.array([(each.min_code, each.max_code) for each in network.input_formats]).T
    return np.array([low, high, 0 * low])


def _narrowest_type(formats: Sequence[Format]) -> np.dtype[Any]:
    low, high = min(each.min_code for each in formats), max(each.max_code for each in formats)
    return np.min_scalar_type(min(low, -high - 1) if low else high)


def _noise(shape: tuple[int, ...], dtype: np.dtype[Any], rng: np.random.Generator) -> NDArray[Any]:
    """Random bits, several times as quickly as `rng.integers` gives them."""
    count = shape[0] * shape[1]
    return rng.bit_generator.random_raw(count * dtype.itemsize // 8 + 1).view(dtype)[:count].reshape(shape)


def _some(shape: tuple[int, ...], rng: np.random.Generator) -> NDArray[np.bool_]:
    """Flags, of which a random share is set."""
    return _noise(shape, np.dtype(np.uint8), rng) < int(rng.integers(8, 249))
