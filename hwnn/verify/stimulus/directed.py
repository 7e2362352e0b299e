"""Input vectors for checking hardware. Each is a row of codes."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from hwnn._util.progress import step
from hwnn.model import Model, to_codes
from hwnn.model.layers import DenseModel
from hwnn.spec import Dense, Format, Network, Products, Recurrent, Spiking, Winner, code_limits
from hwnn.verify.stimulus.accumulators import overflow_goals, sums_of
from hwnn.verify.stimulus.corners import (
    ExactSums,
    ExtremeGoals,
    ProductGoals,
    SumGoals,
    SumTarget,
    UpsetGoals,
    WinnerGoals,
    edge_targets,
)
from hwnn.verify.stimulus.hill_climbing import Cost, Extremes, climb, close_calls, loop_cost
from hwnn.verify.stimulus.search import GradientSearch

FEW_VECTORS = 2**16

# Values drawn at once from one distribution: few enough to stay in the processor's cache.
_BLOCK_VALUES = 2**18
_MIN_BLOCKS = 60

# The search's effort is counted, never timed, so that it repeats. Work is in multiplications.
_WORK = 2**29
_TRAWL_WORK = 2**33
_INPUT_COST = 100
_MIN_WALKERS, _MAX_WALKERS = 16, 1024
_TARGETS_A_WALKER = 4
_WALKS = 8
_OUTER_LAYERS = 8
# A climb takes about as many steps of the model as so many layers' walks.
_CLIMB_COST = 8
# The model steps linked neurons one by one, so a layer with more than these gets a shorter climb.
_QUICK_LINKED = 32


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
    low, high, widths = np.array([(each.min_code, each.max_code, each.width) for each in formats]).T[
        ..., None
    ]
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


@step("Searching for corners")
def directed_vectors(network: Network, seed: int = 0, wanted: int = _MAX_WALKERS) -> NDArray[np.int64]:
    """Distinct vectors that take each layer to its corners, or as near as a bounded search gets.

    The corners are each sum's extremes; ties and their neighbours at thresholds, knees, rounding edges
    and the ends of the output range; overflows of products and accumulators; extreme factors of products;
    and equal or nearly equal scores at a winner, also while a neuron is at an extreme.
    In a very large network, some neurons and the outer layers stand for the rest.
    If the network has state, each is taken as the first after a reset.
    If only a few are `wanted`, the search is shorter, though it may still find more than that.
    """
    rng, model, formats = np.random.default_rng(seed), Model(network), network.input_formats
    low, high = code_limits(formats)
    found = [np.array([low, high, 0 * low]).T]
    size = sum(len(before) * (len(after) + _INPUT_COST) for before, after in pairwise(network.formats))
    walkers = min(max(min(_WORK // size // len(network.layers), wanted), _MIN_WALKERS), _MAX_WALKERS)
    search = GradientSearch(model, random_vectors(formats, walkers, rng).T, rng, _TRAWL_WORK // size)
    climbers = min(max(_WORK // size // len(network.layers) // _CLIMB_COST, _MIN_WALKERS), walkers)

    def starts(count: int) -> NDArray[Any]:
        return random_vectors(formats, count, rng).T[:, rng.permutation(count)]

    extremes: dict[int, Extremes] = {}
    # Later layers go first: near their edges, a slip in an earlier layer is most likely to show.
    with threadpool_limits(1):
        for index, layer in reversed(list(enumerate(model.layers))):
            if _OUTER_LAYERS <= index < len(model.layers) - _OUTER_LAYERS:
                continue
            described, before = network.layers[index], network.formats[index]
            if isinstance(described, Winner):
                goals = WinnerGoals(described, before, max(1, walkers // 6), rng)
                found.append(search.reach(index, goals, walkers, _WALKS))
                scores = model.layers[index - 1] if index > 1 else None
                if isinstance(scores, DenseModel) and isinstance(scores.layer, Dense):
                    upsets = UpsetGoals(sums_of(scores), described, network.formats[index - 1], walkers, rng)
                    found.append(search.reach(index - 1, upsets, walkers, _WALKS // 2))
            elif isinstance(described, Products):
                corners = ProductGoals(described, before, max(1, walkers // 4), rng)
                found.append(search.reach(index, corners, walkers, 3 if index else 1))
            elif isinstance(described, Recurrent | Spiking):
                cost = loop_cost(described, layer, climbers, rng)
                share = (
                    min(_QUICK_LINKED / len(described.weights), 1) if isinstance(described, Recurrent) else 1
                )
                found.append(climb(_behind(search, index, cost), starts(climbers), formats, rng, share))
            elif isinstance(layer, DenseModel):
                extremes[index], edges = _neuron_corners(search, index, sums_of(layer), before, walkers, rng)
                found += [extremes[index].vectors, edges]
                for overflows in overflow_goals(layer, before, walkers, rng):
                    found.append(search.reach(index, overflows, walkers, _WALKS // 2))
        if extremes and isinstance(network.layers[-1], Winner) and not network.has_loops:
            found.append(close_calls(model, extremes, climbers, rng))
    distinct = {row.tobytes(): row for row in np.hstack(found).T.astype(np.int64, order="C")}
    return np.array(list(distinct.values()))


def blend(vectors: NDArray[Any], corners: NDArray[Any], rng: np.random.Generator) -> None:
    """Move random `vectors` close to `corners`: each keeps only a few of its elements, up to half.

    So a neuron that seldom fires, or a class that seldom wins, meets many different inputs while it does.
    In half of them those elements move closer too, which keeps a tie near while the lowest bits change.
    """
    bits = max(int(corners.max()) - int(corners.min()), 1).bit_length()
    columns = np.ascontiguousarray(corners.T, vectors.dtype)
    for block in np.array_split(vectors.T, max(_MIN_BLOCKS, vectors.size // _BLOCK_VALUES), axis=1):
        shift = int(rng.integers(bits) * rng.integers(2))
        parents = columns.take(rng.integers(len(corners), size=block.shape[1]), axis=1)
        shares = np.exp2(rng.uniform(4, 7, block.shape[1])).astype(np.uint8)
        moves = (block >> shift) - (parents >> shift)
        block[...] = parents + moves * (_noise(block.shape, np.dtype(np.uint8), rng) < shares)


def _behind(search: GradientSearch, layer: int, cost: Cost) -> Cost:
    return lambda vectors: cost(search.codes(vectors, layer)[-1])


def _neuron_corners(
    search: GradientSearch,
    index: int,
    sums: ExactSums,
    formats: Sequence[Format],
    walkers: int,
    rng: np.random.Generator,
) -> tuple[Extremes, NDArray[Any]]:
    neurons = rng.permutation(len(sums.bounds))[: walkers // 2]
    goals = ExtremeGoals(sums, neurons)
    if index or sums.is_linear:
        extremes = search.reach(index, goals, min(walkers, 8 * len(neurons)), 3 if index else 1)
    else:
        extremes = _nearest_and_furthest(np.array(sums.model.layer.weights)[neurons], formats)
    least, most = sums(goals.neurons, search.codes(extremes, index)[-1]).reshape(2, -1)
    targets: list[SumTarget] = []
    for neuron, low, high in zip(neurons.tolist(), least, most, strict=True):
        if len(targets) < _TARGETS_A_WALKER * walkers:
            targets += edge_targets(sums.model, neuron, int(low), int(high), rng)
    return Extremes(goals.neurons, extremes), search.reach(index, SumGoals(sums, targets), walkers, _WALKS)


def _nearest_and_furthest(centres: NDArray[Any], formats: Sequence[Format]) -> NDArray[Any]:
    low, high, step = np.array([(each.min_code, each.max_code, each.step) for each in formats]).T
    furthest = np.where(2 * centres / step > low + high, low, high)
    return np.vstack([to_codes(centres, formats), furthest]).T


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
