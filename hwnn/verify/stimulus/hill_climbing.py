"""Corners that slopes cannot lead to: those of layers that loop, those that need a past, and two at once.

Many vectors change a little at a time, and each keeps the changes that leave it no further from its goal.
Vectors are the columns of an array of floats.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hwnn.model import Model
from hwnn.model.layers import DenseModel
from hwnn.model.recurrent import RecurrentModel
from hwnn.model.rounding import Array
from hwnn.spec import Feedback, Format, Recurrent, Spiking, Winner, code_limits
from hwnn.verify.stimulus.accumulators import overflow_goals, sums_of
from hwnn.verify.stimulus.corners import ExtremeGoals, Goals, SumGoals, edge_targets

# How far each vector is from its own goal.
Cost = Callable[[Array], Array]

_SWEEPS, _MAX_LEAPS, _STRIDES = 3, 256, 48
_MAX_STEPS_FOLLOWED = 8
_CLIMBS_AN_EXTREME = 6


class Extremes(NamedTuple):
    """Each of `vectors` takes the sum of one of a layer's `neurons` as low or as high as was found."""

    neurons: Array
    vectors: Array


def climb(
    cost: Cost, vectors: Array, formats: Sequence[Format], rng: np.random.Generator, share: float = 1
) -> Array:
    """First each element in turn tries the ends of its range. Then one or two try strides of every scale.

    A slow cost gets only a `share` of the usual turns.
    """
    low, high = code_limits(formats).astype(float)
    vectors, columns = vectors.astype(float), np.arange(vectors.shape[1])
    costs, firsts = cost(vectors), rng.integers(len(low), size=len(columns))
    leaps = round(share * min(_SWEEPS * len(low), _MAX_LEAPS))
    for turn in range(leaps + round(share * _STRIDES)):
        if turn < leaps:
            rows = (firsts + turn) % len(low)
            now, least, most = vectors[rows, columns], low[rows], high[rows]
            nearer = (turn >= len(low)) & (least < now) & (now < most)
            moved = np.where((2 * now > least + most) != nearer, least, most)
        else:
            rows = rng.integers(len(low), size=(1 + turn % 2, len(columns)))
            strides = np.rint((high - low)[rows] ** rng.random(rows.shape)) * rng.choice([-1, 1], rows.shape)
            moved = (vectors[rows, columns] + strides).clip(low[rows], high[rows])
        before, vectors[rows, columns] = vectors[rows, columns], moved
        kept = (tried := cost(vectors)) <= costs
        vectors[rows, columns], costs = np.where(kept, moved, before), np.minimum(tried, costs)
    return vectors


def loop_cost(layer: Recurrent | Spiking, model: Any, walkers: int, rng: np.random.Generator) -> Cost:
    """For the layer's own inputs. Each walker wants one neuron's first sum least, greatest or at zero.

    Linked neurons have two more goals, for the logic that ends a run: that the neuron alone changes and
    sets others off, and that the state takes as long as it can to settle, or to start swinging between two.
    """
    weights, turns = np.array(layer.weights), np.arange(walkers)
    kinds = turns % (8 if isinstance(model, RecurrentModel) else 3)
    neurons = rng.permutation(len(weights))[turns // (kinds.max() + 1) % len(weights)]
    rows, bias = weights[neurons].T, np.array(layer.bias or np.zeros(len(weights)))[neurons]

    def cost(codes: Array) -> Array:
        if isinstance(layer, Spiking):
            drive = (rows * codes.astype(float)).sum(axis=0)
            return np.choose(kinds, [drive, -drive, abs(drive)])
        states = model.states(codes, min(layer.steps + 1, _MAX_STEPS_FOLLOWED))
        sums, changes = (
            (rows * states[0]).sum(axis=0) * layer.state_q.step + bias,
            np.diff(states, axis=0) != 0,
        )
        alone = changes[0].sum(axis=0) - 3.0 * changes[0, neurons, turns] - 2 * changes[1].any(axis=0)
        lasting = -1.0 * (states[2:] != states[:-2]).any(axis=1).sum(axis=0)
        return np.choose(kinds, [sums, -sums, abs(sums), lasting, lasting, alone], mode="clip")

    return cost


def close_calls(model: Model, extremes: dict[int, Extremes], walkers: int, rng: np.random.Generator) -> Array:
    """Ties at the network's winner, each with a neuron's output at an extreme. `extremes` are by layer.

    Far from a tie, the winner hides a wrong clamp.
    """
    network, winner = model.network, model.network.layers[-1]
    assert isinstance(winner, Winner)
    steps = np.array([[-each.step if winner.lowest else each.step] for each in network.formats[-2]])

    def outputs(vectors: Array) -> Array:
        """A row for each neuron of each layer. The scores come last."""
        return np.vstack([vectors := layer(vectors) for layer in model.layers[:-1]])

    firsts = np.cumsum([0, *map(len, network.formats[1:-2])])
    rows = np.concatenate([firsts[layer] + each.neurons for layer, each in extremes.items()])
    starts = np.hstack([each.vectors for each in extremes.values()])
    wanted = outputs(starts)[rows, np.arange(len(rows))]
    # Chance brings enough ties with an output of zero.
    chosen = np.tile(rng.permutation(np.flatnonzero(wanted)), _CLIMBS_AN_EXTREME)[:walkers]
    rows, wanted, columns = rows[chosen], wanted[chosen], np.arange(len(chosen))

    def cost(vectors: Array) -> Array:
        codes = outputs(vectors)
        scores = codes[firsts[-1] :].astype(float) * steps
        # A neuron that gives a score must itself be in the tie.
        place = np.where(rows < firsts[-1], scores.argmax(axis=0), rows - firsts[-1]), columns
        own, scores[place] = scores[place], -np.inf
        return np.where(codes[rows, columns] == wanted, abs(own - scores.max(axis=0)), np.inf)

    return climb(cost, starts[:, chosen], network.input_formats, rng)


def sequence_corners(
    model: Model,
    inputs_of: Callable[[int, Array], Array],
    length: int,
    walkers: int,
    rng: np.random.Generator,
) -> Array:
    """Sequences of `length` vectors, whose last takes a neuron that depends on the past to a corner.

    Each is a column, and `inputs_of` gives what a layer receives for its last vector. A check may begin one
    in another state than the reset, which moves the corner only if the network remembers for longer.
    """
    network = model.network
    formats = network.input_formats * length
    first_past = next(at for at, each in enumerate(network.layers) if isinstance(each, Feedback))
    low, high = code_limits(formats)[..., None]

    def reach(layer: int, goals: Goals) -> Array:
        chosen = rng.permutation(len(goals.neurons))[:walkers]
        first = rng.integers(low, high + 1, (len(formats), len(chosen)))
        return climb(lambda each: abs(goals.aim(chosen, inputs_of(layer, each)).error), first, formats, rng)

    found = [np.empty((len(formats), 0))]
    for index, layer in enumerate(model.layers):
        if index > first_past and isinstance(layer, DenseModel):
            sums = sums_of(layer)
            neurons = rng.permutation(len(sums.bounds))[: walkers // 2].tolist()
            found.append(reach(index, ExtremeGoals(sums, np.array(neurons))))
            codes = inputs_of(index, found[-1])
            reached = [sums.of_neuron(neuron, codes) for neuron in neurons]
            targets = [
                target
                for neuron, each in zip(neurons, reached, strict=True)
                for target in edge_targets(layer, neuron, int(each.min()), int(each.max()), rng)
            ]
            found += [reach(index, SumGoals(sums, targets))] if targets else []
            for overflows in overflow_goals(layer, network.formats[index], walkers, rng):
                found.append(reach(index, overflows))
    return np.hstack(found)
