"""Stochastic hill climbing, for corners that no gradient leads to.

These are the corners of layers that iterate, those that need earlier vectors, and two corners at once.
Many vectors change a little at a time, and each keeps the changes that leave it no further from its goal.
Vectors are the columns of an array of floats.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hwnn.model import Model
from hwnn.model.neurons import DenseModel
from hwnn.model.recurrent import RecurrentModel
from hwnn.model.rounding import Array
from hwnn.spec import Format, Recurrent, Spiking, Winner, code_limits
from hwnn.verify.stimulus.corners import edge_targets, sums_of
from hwnn.verify.stimulus.goals import ExtremeGoals, Goals, SumGoals, overflow_goals

# It gives each vector's distance from its own goal.
Cost = Callable[[Array], Array]

_PASSING_ON = "stateful", "resampling"
_SWEEPS = 3
_MAX_SWEEP_MOVES = 256
_RANDOM_MOVES = 48
_MAX_RECURRENT_STEPS = 8
_CLIMBS_PER_EXTREME = 6


class ExtremeVectors(NamedTuple):
    """Each of `vectors` takes the sum of one of a layer's `neurons` as low or as high as was found."""

    neurons: Array
    vectors: Array


def climb(
    cost: Cost, vectors: Array, formats: Sequence[Format], rng: np.random.Generator, effort: float = 1
) -> Array:
    """Return `vectors` after each has lowered its `cost` as far as it could.

    First each element in turn tries the ends of its range. Then one or two at a time try random moves of
    every scale. `effort` scales the number of moves, for a cost that is slow to compute.
    """
    low, high = code_limits(formats).astype(float)
    elements = len(low)
    vectors = vectors.astype(float)
    columns = np.arange(vectors.shape[1])
    costs = cost(vectors)
    first_rows = rng.integers(elements, size=len(columns))
    sweep_moves = round(effort * min(_SWEEPS * elements, _MAX_SWEEP_MOVES))
    for move in range(sweep_moves + round(effort * _RANDOM_MOVES)):
        if move < sweep_moves:
            rows = (first_rows + move) % elements
            current = vectors[rows, columns]
            is_high = 2 * current > low[rows] + high[rows]
            # The first sweep tries the further end, and later ones the nearer, unless it is there already.
            tries_nearer = (move >= elements) & (low[rows] < current) & (current < high[rows])
            moved = np.where(is_high != tries_nearer, low[rows], high[rows])
        else:
            rows = rng.integers(elements, size=(1 + move % 2, len(columns)))
            current = vectors[rows, columns]
            strides = np.rint((high - low)[rows] ** rng.random(rows.shape)) * rng.choice([-1, 1], rows.shape)
            moved = (current + strides).clip(low[rows], high[rows])
        vectors[rows, columns] = moved
        new_costs = cost(vectors)
        vectors[rows, columns] = np.where(new_costs <= costs, moved, current)
        costs = np.minimum(new_costs, costs)
    return vectors


def loop_cost(layer: Recurrent | Spiking, model: Any, population: int, rng: np.random.Generator) -> Cost:
    """Return a cost for the inputs of a layer that iterates, with a goal for each of `population` vectors.

    Each vector seeks to make one neuron's first sum least, greatest or zero. A recurrent layer has two more
    goals, for the logic that stops it early: that the neuron alone changes and then sets others off, and that
    the state takes as long as it can to settle or to start oscillating.
    """
    weights = np.array(layer.weights)
    columns = np.arange(population)
    goals = columns % (8 if isinstance(model, RecurrentModel) else 3)
    neurons = rng.permutation(len(weights))[columns // (goals.max() + 1) % len(weights)]
    own_weights = weights[neurons].T
    bias = np.array(layer.bias or np.zeros(len(weights)))[neurons]

    def cost(codes: Array) -> Array:
        if isinstance(layer, Spiking):
            drive = (own_weights * codes.astype(float)).sum(axis=0)
            return np.choose(goals, [drive, -drive, abs(drive)])
        states = model.states(codes, min(layer.steps + 1, _MAX_RECURRENT_STEPS))
        sums = (own_weights * states[0]).sum(axis=0) * layer.state_q.step + bias
        changes = np.diff(states, axis=0) != 0
        own_change_reward = np.where(changes[0, neurons, columns], 3.0, 0.0)
        knock_on_reward = np.where(changes[1].any(axis=0), 2, 0)
        alone = changes[0].sum(axis=0) - own_change_reward - knock_on_reward
        lasting = -1.0 * (states[2:] != states[:-2]).any(axis=1).sum(axis=0)
        return np.choose(goals, [sums, -sums, abs(sums), lasting, lasting, alone], mode="clip")

    return cost


def ties_at_extremes(
    model: Model, extremes: dict[int, ExtremeVectors], population: int, rng: np.random.Generator
) -> Array:
    """Return vectors that tie at the network's winner while a neuron's output is at an extreme.

    Far from a tie, the winner masks a wrong clamp. `extremes` are keyed by layer.
    """
    network = model.network
    winner = network.layers[-1]
    assert isinstance(winner, Winner)
    steps = np.array([[-each.step if winner.lowest else each.step] for each in network.formats[-2]])

    def outputs(vectors: Array) -> Array:
        """A row for each neuron of each layer. The scores come last."""
        return np.vstack(model.tensors([vectors], len(model.layers) - 1)[1:])

    first_rows = np.cumsum([0, *map(len, network.formats[1:-2])])
    first_score = first_rows[-1]
    rows = np.concatenate([first_rows[layer] + found.neurons for layer, found in extremes.items()])
    starts = np.hstack([found.vectors for found in extremes.values()])
    wanted = outputs(starts)[rows, np.arange(len(rows))]
    # Random vectors bring enough ties with an output of zero.
    chosen = np.tile(rng.permutation(np.flatnonzero(wanted)), _CLIMBS_PER_EXTREME)[:population]
    rows = rows[chosen]
    wanted = wanted[chosen]
    columns = np.arange(len(chosen))

    def cost(vectors: Array) -> Array:
        codes = outputs(vectors)
        scores = codes[first_score:].astype(float) * steps
        # A neuron that gives a score must itself be in the tie.
        contenders = np.where(rows < first_score, scores.argmax(axis=0), rows - first_score)
        own = scores[contenders, columns]
        scores[contenders, columns] = -np.inf
        return np.where(codes[rows, columns] == wanted, abs(own - scores.max(axis=0)), np.inf)

    return climb(cost, starts[:, chosen], network.input_formats, rng)


def sequence_corners(
    model: Model,
    inputs_of: Callable[[int, Array], Array],
    length: int,
    population: int,
    rng: np.random.Generator,
) -> Array:
    """Return sequences of `length` vectors, whose last takes a neuron that depends on the past to a corner.

    Each sequence is a column. `inputs_of(layer, sequences)` gives what a layer receives for the last vector.
    A check may begin a sequence in another state than the reset state, which moves the corner only if the
    network remembers more than `length` vectors.
    """
    network = model.network
    formats = network.frame_formats * length
    first_delay = next(index for index, layer in enumerate(network.layers) if layer.timing in _PASSING_ON)
    low, high = code_limits(formats)[..., None]

    def reach(layer: int, goals: Goals) -> Array:
        chosen = rng.permutation(len(goals.neurons))[:population]
        starts = rng.integers(low, high + 1, (len(formats), len(chosen)))

        def cost(sequences: Array) -> Array:
            return abs(goals.distance(chosen, inputs_of(layer, sequences)).error)

        return climb(cost, starts, formats, rng)

    found = [np.empty((len(formats), 0))]
    for index, layer in enumerate(model.layers):
        if index <= first_delay or not isinstance(layer, DenseModel):
            continue
        sums = sums_of(layer)
        neurons = sums.sample(population // 2, rng)
        found.append(reach(index, ExtremeGoals(sums, neurons)))
        codes = inputs_of(index, found[-1])
        targets = []
        for neuron in neurons.tolist():
            reached = sums.of_neuron(neuron, codes)
            targets += edge_targets(layer, neuron, int(reached.min()), int(reached.max()), rng)
        if targets:
            found.append(reach(index, SumGoals(sums, targets)))
        for overflows in overflow_goals(layer, network.operand_formats(index), population, rng):
            found.append(reach(index, overflows))
    return np.hstack(found)
