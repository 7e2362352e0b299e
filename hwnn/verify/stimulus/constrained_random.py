"""Exhaustive and constrained-random input vectors. Each vector is a row of codes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.spec import Format, code_limits

_MAX_EXHAUSTIVE = 2**16
# A block of vectors is drawn at once from one distribution. It is small enough for the processor's cache.
_BLOCK_VALUES = 2**18
_MIN_BLOCKS = 60
_DISTRIBUTIONS = ("uniform", "small", "sparse", "uniform", "small", "extreme")


def all_vectors(formats: Sequence[Format], limit: int = _MAX_EXHAUSTIVE) -> NDArray[Any] | None:
    """Return every vector of these formats, or None if there are more than `limit`."""
    if 1 << sum(each.width for each in formats) > limit:
        return None
    offsets = np.indices([1 << each.width for each in formats]).reshape(len(formats), -1).T
    return (offsets + [each.min_code for each in formats]).astype(_narrowest_type(formats), order="F")


def random_vectors(formats: Sequence[Format], rows: int, rng: np.random.Generator) -> NDArray[Any]:
    """Return random vectors, in the narrowest integer type and in Fortran order.

    Uniform inputs alone keep deep neurons saturated, so blocks of them alternate with blocks of small,
    sparse and extreme ones.
    """
    dtype = _narrowest_type(formats)
    low, high = code_limits(formats)[..., None]
    widths = np.array([[each.width] for each in formats])
    vectors = np.empty((len(formats), rows), dtype)
    block_size = max(1, min(rows // _MIN_BLOCKS, max(256, _BLOCK_VALUES // len(formats))))
    for index, start in enumerate(range(0, rows, block_size)):
        block = vectors[:, start : start + block_size]
        distribution = _DISTRIBUTIONS[index % len(_DISTRIBUTIONS)]
        if distribution == "extreme":
            np.multiply(_random_mask(block.shape, rng), (high - low).astype(dtype), out=block)
            block += low.astype(dtype)
            continue
        unused_bits = np.ceil((widths - 1) * rng.random()).astype(int) if distribution == "small" else 0
        span = ((high - low) >> unused_bits).astype(dtype)
        np.bitwise_and(_random_bits(block.shape, dtype, rng), span, out=block)
        block += (low >> unused_bits).astype(dtype)
        if distribution == "sparse":
            block *= _random_mask(block.shape, rng)
    return vectors.T


def blend(vectors: NDArray[Any], corners: NDArray[Any], rng: np.random.Generator) -> None:
    """Move random `vectors` close to `corners`, in place. Each keeps at most half of its own elements.

    A neuron that seldom fires, or a class that seldom wins, thus meets many different inputs while it does.
    In half of the vectors the kept elements move closer too, so a tie stays near while the low bits change.
    """
    bits = max(int(corners.max()) - int(corners.min()), 1).bit_length()
    columns = np.ascontiguousarray(corners.T, vectors.dtype)
    for block in np.array_split(vectors.T, max(_MIN_BLOCKS, vectors.size // _BLOCK_VALUES), axis=1):
        shift = int(rng.integers(bits) * rng.integers(2))
        parents = columns.take(rng.integers(len(corners), size=block.shape[1]), axis=1)
        kept_per_256 = np.exp2(rng.uniform(4, 7, block.shape[1])).astype(np.uint8)
        is_kept = _random_bits(block.shape, np.dtype(np.uint8), rng) < kept_per_256
        moves = (block >> shift) - (parents >> shift)
        block[...] = parents + moves * is_kept


def _narrowest_type(formats: Sequence[Format]) -> np.dtype[Any]:
    low = min(each.min_code for each in formats)
    high = max(each.max_code for each in formats)
    return np.min_scalar_type(min(low, -high - 1) if low else high)


def _random_bits(shape: tuple[int, ...], dtype: np.dtype[Any], rng: np.random.Generator) -> NDArray[Any]:
    """This is several times as fast as `rng.integers`."""
    count = shape[0] * shape[1]
    return rng.bit_generator.random_raw(count * dtype.itemsize // 8 + 1).view(dtype)[:count].reshape(shape)


def _random_mask(shape: tuple[int, ...], rng: np.random.Generator) -> NDArray[np.bool_]:
    """Flags, of which a random share is set."""
    return _random_bits(shape, np.dtype(np.uint8), rng) < int(rng.integers(8, 249))
