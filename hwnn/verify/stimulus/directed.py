"""Directed stimulus for a network with no state: input vectors that take each layer to its corner cases."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from hwnn._util.progress import step
from hwnn.model import Model, to_codes
from hwnn.model.layers import DenseModel
from hwnn.model.rounding import Array
from hwnn.spec import Dense, Format, Network, Products, Recurrent, Spiking, Winner, code_limits
from hwnn.verify.stimulus.constrained_random import random_vectors
from hwnn.verify.stimulus.corners import SumTarget, edge_targets, sums_of
from hwnn.verify.stimulus.goals import (
    ExtremeGoals,
    ProductGoals,
    SumGoals,
    UpsetGoals,
    WinnerGoals,
    overflow_goals,
)
from hwnn.verify.stimulus.hill_climbing import ExtremeVectors, climb, loop_cost, ties_at_extremes
from hwnn.verify.stimulus.search import GradientSearch

# The effort is counted in multiplications, and never timed, so that a search repeats exactly.
_GRADIENT_WORK = 2**29
_SAMPLING_WORK = 2**33
_WORK_PER_INPUT = 100
# The population is the number of vectors that a search moves at once.
_MIN_POPULATION = 16
_MAX_POPULATION = 1024
_TARGETS_PER_VECTOR = 4
_RESTARTS = 8
# Only this many layers at each end of a deep network are searched.
_OUTER_LAYERS = 8
# Hill climbing runs the model about this many times as often as a gradient search does.
_CLIMBING_COST = 8
# The model updates recurrent neurons one by one, so a layer with more than this gets a shorter climb.
_FAST_RECURRENT_NEURONS = 32


@step("Searching for corners")
def directed_vectors(network: Network, seed: int = 0, wanted: int = _MAX_POPULATION) -> NDArray[np.int64]:
    """Return distinct rows of codes that take each layer to its corners, or as near as a bounded search gets.

    The corners are each sum's extremes; ties and their neighbours at thresholds, knees, rounding edges
    and the ends of the output range; overflows of products and accumulators; extreme factors of products;
    and equal or nearly equal scores at a winner, also while a neuron is at an extreme.

    In a very large network, some neurons and the outer layers stand for the rest. If the network has state,
    each vector is taken as the first after a reset. If only a few are `wanted`, the search is shorter,
    though it may still find more than that.
    """
    search = _CornerSearch(network, wanted, np.random.default_rng(seed))
    with threadpool_limits(1):
        found = np.hstack(list(search.run()))
    distinct = {row.tobytes(): row for row in found.T.astype(np.int64, order="C")}
    return np.array(list(distinct.values()))


class _CornerSearch:
    """Chooses the goals and the search method for each kind of layer. It yields a column per vector."""

    def __init__(self, network: Network, wanted: int, rng: np.random.Generator) -> None:
        self._network = network
        self._model = Model(network)
        self._rng = rng
        work = sum(
            len(before) * (len(after) + _WORK_PER_INPUT) for before, after in pairwise(network.formats)
        )
        affordable = _GRADIENT_WORK // work // len(network.layers)
        self._population = min(max(min(affordable, wanted), _MIN_POPULATION), _MAX_POPULATION)
        self._climbers = min(max(affordable // _CLIMBING_COST, _MIN_POPULATION), self._population)
        starts = random_vectors(network.input_formats, self._population, rng).T
        self._search = GradientSearch(self._model, starts, rng, _SAMPLING_WORK // work)
        self._extremes: dict[int, ExtremeVectors] = {}

    def run(self) -> Iterator[Array]:
        network = self._network
        low, high = code_limits(network.input_formats)
        yield np.array([low, high, np.zeros_like(low)]).T
        # Later layers go first: near their edges, an error in an earlier layer is most likely to show.
        for index in reversed(range(len(network.layers))):
            if _OUTER_LAYERS <= index < len(network.layers) - _OUTER_LAYERS:
                continue
            layer = network.layers[index]
            layer_model = self._model.layers[index]
            if isinstance(layer, Winner):
                yield from self._winner_corners(index, layer)
            elif isinstance(layer, Products):
                yield self._product_corners(index, layer)
            elif isinstance(layer, Recurrent | Spiking):
                yield self._loop_corners(index, layer)
            elif isinstance(layer_model, DenseModel):
                yield from self._neuron_corners(index, layer_model)
        if self._extremes and isinstance(network.layers[-1], Winner) and not network.has_loops:
            yield ties_at_extremes(self._model, self._extremes, self._climbers, self._rng)

    def _winner_corners(self, index: int, layer: Winner) -> Iterator[Array]:
        formats = self._network.formats
        ties = WinnerGoals(layer, formats[index], max(1, self._population // 6), self._rng)
        yield self._search.reach(index, ties, self._population, _RESTARTS)
        scores = self._model.layers[index - 1] if index > 1 else None
        if isinstance(scores, DenseModel) and isinstance(scores.layer, Dense):
            upsets = UpsetGoals(sums_of(scores), layer, formats[index - 1], self._population, self._rng)
            yield self._search.reach(index - 1, upsets, self._population, _RESTARTS // 2)

    def _product_corners(self, index: int, layer: Products) -> Array:
        goals = ProductGoals(layer, self._network.formats[index], max(1, self._population // 4), self._rng)
        return self._search.reach(index, goals, self._population, _extreme_restarts(index))

    def _loop_corners(self, index: int, layer: Recurrent | Spiking) -> Array:
        formats = self._network.input_formats
        layer_cost = loop_cost(layer, self._model.layers[index], self._climbers, self._rng)

        def cost(vectors: Array) -> Array:
            return layer_cost(self._search.layer_inputs(vectors, index)[-1])

        effort = min(_FAST_RECURRENT_NEURONS / len(layer.weights), 1) if isinstance(layer, Recurrent) else 1
        starts = random_vectors(formats, self._climbers, self._rng).T
        starts = starts[:, self._rng.permutation(self._climbers)]
        return climb(cost, starts, formats, self._rng, effort)

    def _neuron_corners(self, index: int, model: DenseModel) -> Iterator[Array]:
        search = self._search
        population = self._population
        formats = self._network.formats[index]
        sums = sums_of(model)
        neurons = self._rng.permutation(len(sums.bounds))[: population // 2]

        goals = ExtremeGoals(sums, neurons)
        if index or sums.is_linear:
            extremes = search.reach(index, goals, min(population, 8 * len(neurons)), _extreme_restarts(index))
        else:
            extremes = _nearest_and_furthest(np.array(model.layer.weights)[neurons], formats)
        self._extremes[index] = ExtremeVectors(goals.neurons, extremes)
        yield extremes

        min_sums, max_sums = sums(goals.neurons, search.layer_inputs(extremes, index)[-1]).reshape(2, -1)
        targets: list[SumTarget] = []
        for neuron, min_sum, max_sum in zip(neurons.tolist(), min_sums, max_sums, strict=True):
            if len(targets) < _TARGETS_PER_VECTOR * population:
                targets += edge_targets(model, neuron, int(min_sum), int(max_sum), self._rng)
        yield search.reach(index, SumGoals(sums, targets), population, _RESTARTS)

        for overflows in overflow_goals(model, formats, population, self._rng):
            yield search.reach(index, overflows, population, _RESTARTS // 2)


def _extreme_restarts(layer: int) -> int:
    """The first layer's extremes are found at the first attempt."""
    return 3 if layer else 1


def _nearest_and_furthest(centres: NDArray[Any], formats: Sequence[Format]) -> NDArray[Any]:
    """The input vectors that are nearest to each centre, and then those that are furthest from each."""
    low, high = code_limits(formats)
    steps = np.array([each.step for each in formats])
    furthest = np.where(2 * centres / steps > low + high, low, high)
    return np.vstack([to_codes(centres, formats), furthest]).T
