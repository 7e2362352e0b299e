"""Directed stimulus for a network with no state: input vectors that take each layer to its corner cases."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, singledispatch
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from hwnn._util.progress import step
from hwnn.model import Model, to_codes
from hwnn.model.layers import AddModel
from hwnn.model.neurons import DenseModel
from hwnn.model.rounding import Array
from hwnn.model.sliding import AveragePoolModel, FilterModel, MaxPoolModel
from hwnn.spec import (
    Add,
    AveragePool,
    Conv,
    Dense,
    Distance,
    Format,
    Layer,
    MaxPool,
    Network,
    Products,
    Recurrent,
    Scale,
    Spiking,
    TemporalLayer,
    Winner,
    code_limits,
)
from hwnn.verify.stimulus.constrained_random import random_vectors
from hwnn.verify.stimulus.corners import SumTarget, edge_targets, sums_of
from hwnn.verify.stimulus.goals import (
    ExtremeGoals,
    GoalDistance,
    InputTieGoals,
    OperandGoals,
    SumGoals,
    WinnerGoals,
    overflow_goals,
)
from hwnn.verify.stimulus.hill_climbing import ExtremeVectors, climb, loop_cost, ties_at_extremes
from hwnn.verify.stimulus.search import (
    FilterGradient,
    Gradient,
    GradientSearch,
    NeuronGradient,
    ProductGradient,
)

# The effort is counted in multiplications, and never timed, so that a search repeats exactly.
_GRADIENT_WORK = 2**29
_SAMPLING_WORK = 2**33
_WORK_PER_INPUT = 100
# Feature maps outgrow the processor's cache, so a convolutional network gets this much less of both.
_SLIDING_COST = 8
# The population is the number of vectors that a search moves at once.
_MIN_POPULATION = 16
_MAX_POPULATION = 1024
_TARGETS_PER_VECTOR = 4
_RESTARTS = 8
_HURRIED_RESTARTS = 2
# Only this many layers at each end of a deep network are searched.
_OUTER_LAYERS = 8
# Hill climbing runs the model about this many times as often as a gradient search does.
_CLIMBING_COST = 8
# The model updates recurrent neurons one by one, so a layer with more than this gets a shorter climb.
_FAST_RECURRENT_NEURONS = 32
# So many of the inputs in a pool's window are taken to the ends of their ranges together.
_MAX_OPERANDS = 16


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
    """What the searches of all layers share. `run` yields blocks with a column per vector.

    Attributes
    ----------
    descent : GradientSearch
        Finds the network inputs that take a layer to its goals.
    population, climbers : int
        How many vectors a descent, and a hill climb, move at once.
    is_hurried : bool
        Whether the network is a convolutional one that is too large for the least usual search.
    restarts : int
        How often a descent starts again.
    extremes : dict of int to ExtremeVectors
        By layer, the vectors that take its sums to their extremes.
    """

    def __init__(self, network: Network, wanted: int, rng: np.random.Generator) -> None:
        self.network = network
        self.model = Model(network)
        self.rng = rng
        work = sum(layer_work(network, index) for index in range(len(network.layers)))
        if network.slides:
            work *= _SLIDING_COST
        affordable = _GRADIENT_WORK // work // len(network.layers)
        self.population = min(max(min(affordable, wanted), _MIN_POPULATION), _MAX_POPULATION)
        self.climbers = min(max(affordable // _CLIMBING_COST, _MIN_POPULATION), self.population)
        self.is_hurried = network.slides and affordable < _MIN_POPULATION
        self.restarts = _HURRIED_RESTARTS if self.is_hurried else _RESTARTS
        self._searched = _searched_layers(network, _GRADIENT_WORK // work // _MIN_POPULATION, rng)
        self.extremes: dict[int, ExtremeVectors] = {}
        self._layers = [layer_stimulus(layer, self, index) for index, layer in enumerate(network.layers)]
        gradients = [layer.gradient() if layer.gradient else None for layer in self._layers[:-1]]
        starts = random_vectors(network.input_formats, self.population, rng).T
        self.descent = GradientSearch(self.model, gradients, starts, rng, _SAMPLING_WORK // work)

    def run(self) -> Iterator[Array]:
        network = self.network
        low, high = code_limits(network.input_formats)
        yield np.array([low, high, np.zeros_like(low)]).T
        # Later layers go first: near their edges, an error in an earlier layer is most likely to show.
        for index in reversed(self._searched):
            yield from self._layers[index].corners
        can_climb = not (network.has_loops or self.is_hurried)
        if self.extremes and isinstance(network.layers[-1], Winner) and can_climb:
            yield ties_at_extremes(self.model, self.extremes, self.climbers, self.rng)


def _searched_layers(network: Network, affordable: int, rng: np.random.Generator) -> list[int]:
    """The layers at both ends. A convolutional network may have time for only the last and a few others.

    Each of its vectors takes every filter through many sums, so random ones meet most of its edges.
    """
    count = len(network.layers)
    outer = [index for index in range(count) if not _OUTER_LAYERS <= index < count - _OUTER_LAYERS]
    if not network.slides or affordable >= len(outer):
        return outer
    return [*sorted(rng.permutation(outer[:-1])[: max(affordable - 1, 0)].tolist()), count - 1]


def layer_work(network: Network, index: int) -> int:
    """About how many multiplications the model of a layer takes, were it dense or a convolution."""
    layer = network.layers[index]
    operands = network.operands(index)
    inputs = sum(operand.size for operand in operands)
    if layer.slides or layer.arity > 1:
        sums = max(layer.multiplications(*operands), layer.additions(*operands))
        return sums + inputs * _WORK_PER_INPUT
    return inputs * (network.tensors[index + 1].size + _WORK_PER_INPUT)


class LayerStimulus(NamedTuple):
    """A layer's part in the search for directed vectors.

    Attributes
    ----------
    corners : iterable of array
        Blocks of network inputs that take the layer to its corners. It is read only if the layer is searched.
    gradient : callable, optional
        Makes the layer's gradient, which guides the search of later layers. Without one, that is random.
    """

    corners: Iterable[Array]
    gradient: Callable[[], Gradient] | None = None


@singledispatch
def layer_stimulus(layer: Layer, search: _CornerSearch, index: int) -> LayerStimulus:
    """Return how to search `layer`, which is layer `index`. Every kind of layer registers, or declines."""
    raise NotImplementedError(f"no directed vectors are registered for a {layer.kind} layer")


@layer_stimulus.register
def _neurons_stimulus(layer: Dense | Distance, search: _CornerSearch, index: int) -> LayerStimulus:
    model = search.model.layers[index]
    assert isinstance(model, DenseModel)
    gradient = partial(NeuronGradient, model, search.network.operand_formats(index))
    return LayerStimulus(_neuron_corners(search, index, model), gradient)


@layer_stimulus.register
def _products_stimulus(layer: Products, search: _CornerSearch, index: int) -> LayerStimulus:
    return LayerStimulus(_operand_corners(search, index, layer.terms), partial(ProductGradient, layer))


@layer_stimulus.register
def _winner_stimulus(layer: Winner, search: _CornerSearch, index: int) -> LayerStimulus:
    return LayerStimulus(_winner_corners(search, index, layer))


@layer_stimulus.register
def _max_pool_stimulus(layer: MaxPool, search: _CornerSearch, index: int) -> LayerStimulus:
    model = search.model.layers[index]
    assert isinstance(model, MaxPoolModel)
    return LayerStimulus(_max_pool_corners(search, index, model), partial(_MaxPoolGradient, model))


@layer_stimulus.register
def _add_stimulus(layer: Add, search: _CornerSearch, index: int) -> LayerStimulus:
    model = search.model.layers[index]
    assert isinstance(model, AddModel)
    size = search.network.tensors[index + 1].size
    addends = [(element, size + element) for element in range(size)]
    return LayerStimulus(_operand_corners(search, index, addends), partial(_AddGradient, model))


@layer_stimulus.register
def _loop_stimulus(layer: Recurrent | Spiking, search: _CornerSearch, index: int) -> LayerStimulus:
    return LayerStimulus(_loop_corners(search, index, layer))


@layer_stimulus.register
def _no_stimulus(layer: TemporalLayer, search: _CornerSearch, index: int) -> LayerStimulus:
    """Declined, as one vector cannot test a delay line. A check takes `directed_sequence` for that."""
    return LayerStimulus(())


@layer_stimulus.register
def _filter_stimulus(layer: Conv | Scale | AveragePool, search: _CornerSearch, index: int) -> LayerStimulus:
    model = search.model.layers[index]
    if isinstance(model, AveragePoolModel):
        model = model.as_filters
    assert isinstance(model, FilterModel)
    return LayerStimulus(_filter_corners(search, index, model), partial(FilterGradient, model))


def _filter_corners(search: _CornerSearch, index: int, model: FilterModel) -> Iterator[Array]:
    """A neuron's corners, and then each tap of a few patches as the one input that differs from the rest."""
    yield from _neuron_corners(search, index, model)
    if model.patches.taps > 1:
        outputs = sums_of(model).sample(max(search.population // _MAX_OPERANDS // 2, 1), search.rng)
        patches = [search.rng.permutation(model.terms(output)[0]) for output in outputs]
        terms = [tuple(inputs[:_MAX_OPERANDS]) for inputs in patches if len(inputs)]
        if terms:
            yield from _operand_corners(search, index, terms)


def _winner_corners(search: _CornerSearch, index: int, layer: Winner) -> Iterator[Array]:
    network = search.network
    population = search.population
    ties = WinnerGoals(layer, network.operand_formats(index), max(1, population // 6), search.rng)
    yield search.descent.reach(index, ties, population, search.restarts)
    scorer = network.sources[index][0] - 1
    scores = search.model.layers[scorer] if scorer > 0 else None
    if isinstance(scores, DenseModel) and isinstance(scores.layer, Dense):
        input_ties = InputTieGoals(
            sums_of(scores), layer, network.operand_formats(scorer), population, search.rng
        )
        yield search.descent.reach(scorer, input_ties, population, search.restarts // 2)


def _operand_corners(search: _CornerSearch, index: int, terms: Sequence[tuple[int, ...]]) -> Iterator[Array]:
    formats = search.network.operand_formats(index)
    goals = OperandGoals(terms, formats, max(1, search.population // 4), search.rng)
    yield search.descent.reach(index, goals, search.population, _extreme_restarts(index))


def _max_pool_corners(search: _CornerSearch, index: int, model: MaxPoolModel) -> Iterator[Array]:
    outputs = search.rng.permutation(search.network.tensors[index + 1].size)[: search.population]
    windows = model.windows(outputs)
    yield from _operand_corners(search, index, [tuple(window[:_MAX_OPERANDS]) for window in windows])
    if windows.shape[1] > 1:
        ties = _WindowGoals(model, outputs, max(1, search.population // 6), search.rng)
        yield search.descent.reach(index, ties, search.population, search.restarts)


class _WindowGoals:
    """In the windows of `outputs`, each of up to `limit` pairs leads the rest, tied or a step apart."""

    def __init__(self, model: MaxPoolModel, outputs: Array, limit: int, rng: np.random.Generator) -> None:
        # Scaled to the output's step, the inputs are whole numbers.
        self._ties = WinnerGoals(Winner(), [Format(False, 1, 0)] * model.patches.taps, limit, rng)
        self.fault_signs = self._ties.fault_signs
        self.neurons = rng.choice(outputs, len(self.fault_signs))
        self._windows = model.windows(self.neurons)
        self._scales = model.scales[self._windows, 0]

    def distance(self, goals: Array, codes: Array) -> GoalDistance:
        elements = self._windows[goals].T, np.arange(len(goals))
        scales = self._scales[goals].T
        in_window = self._ties.distance(goals, codes[elements].astype(float) * scales)
        gradient = np.zeros(codes.shape)
        np.add.at(gradient, elements, in_window.gradient * scales)
        return in_window._replace(gradient=gradient)


class _MaxPoolGradient(NamedTuple):
    """A pool's gradient, which is shared by the largest inputs of each window."""

    model: MaxPoolModel

    def backward(self, gradient: Array, inputs: Array, outputs: Array) -> Array:
        patches = self.model.patches
        shape = -1, patches.channels, inputs.shape[1]
        image = np.pad((inputs * self.model.scales).reshape(shape), ((0, 1), (0, 0), (0, 0)))
        result = np.zeros(image.shape)
        for run in patches.chunks(1):
            for pixels in patches.pixels(run).T:
                is_largest = image[pixels] == outputs.reshape(shape)[run]
                result[pixels] += np.where(is_largest, gradient.reshape(shape)[run], 0)
        return np.asarray(result[:-1].reshape(inputs.shape) * self.model.scales)


class _AddGradient(NamedTuple):
    """An add layer's gradient, which goes to both operands."""

    model: AddModel

    def backward(self, gradient: Array, inputs: Array, outputs: Array) -> Array:
        return np.asarray(np.vstack([gradient, gradient]) * self.model.scales)


def _loop_corners(search: _CornerSearch, index: int, layer: Recurrent | Spiking) -> Iterator[Array]:
    formats = search.network.input_formats
    layer_cost = loop_cost(layer, search.model.layers[index], search.climbers, search.rng)

    def cost(vectors: Array) -> Array:
        return layer_cost(search.descent.layer_inputs(vectors, index)[-1])

    effort = min(_FAST_RECURRENT_NEURONS / len(layer.weights), 1) if isinstance(layer, Recurrent) else 1
    starts = random_vectors(formats, search.climbers, search.rng).T
    starts = starts[:, search.rng.permutation(search.climbers)]
    yield climb(cost, starts, formats, search.rng, effort)


def _neuron_corners(search: _CornerSearch, index: int, model: DenseModel) -> Iterator[Array]:
    descent = search.descent
    population = search.population
    formats = search.network.operand_formats(index)
    sums = sums_of(model)
    neurons = sums.sample(population // 2, search.rng)

    goals = ExtremeGoals(sums, neurons)
    if index or sums.is_linear:
        extremes = descent.reach(index, goals, min(population, 8 * len(neurons)), _extreme_restarts(index))
    else:
        extremes = _nearest_and_furthest(np.array(model.layer.weights)[neurons], formats)
    search.extremes[index] = ExtremeVectors(goals.neurons, extremes)
    yield extremes

    min_sums, max_sums = sums(goals.neurons, descent.layer_inputs(extremes, index)[-1]).reshape(2, -1)
    targets: list[SumTarget] = []
    for neuron, min_sum, max_sum in zip(neurons.tolist(), min_sums, max_sums, strict=True):
        if len(targets) < _TARGETS_PER_VECTOR * population:
            targets += edge_targets(model, neuron, int(min_sum), int(max_sum), search.rng)
    yield descent.reach(index, SumGoals(sums, targets), population, search.restarts)

    for overflows in overflow_goals(model, formats, population, search.rng):
        yield descent.reach(index, overflows, population, search.restarts // 2)


def _extreme_restarts(layer: int) -> int:
    """The first layer's extremes are found at the first attempt."""
    return 3 if layer else 1


def _nearest_and_furthest(centres: NDArray[Any], formats: Sequence[Format]) -> NDArray[Any]:
    """The input vectors that are nearest to each centre, and then those that are furthest from each."""
    low, high = code_limits(formats)
    steps = np.array([each.step for each in formats])
    furthest = np.where(2 * centres / steps > low + high, low, high)
    return np.vstack([to_codes(centres, formats), furthest]).T
