"""Branches and skip connections as one chain, whose layers hold the branches' neurons side by side."""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from hwnn.convert.chain import Chain
from hwnn.convert.stages import RELU, Curve, Levels, Reals, Stage, check_weights
from hwnn.errors import HwnnError

# Activations are compared by their values here.
_POINTS = np.geomspace(0.01, 50, 200)


def joined(parts: Sequence[Chain]) -> Chain:
    """The elements of all the `parts`, in order.

    Where the parts have different layers, those at one depth must have the same activation. A part that is
    shorter is carried through the others' layers, as x = relu(x) - relu(-x).
    """
    depths = zip(*(part.done for part in parts), strict=False)
    shared = tuple(stages[0] for stages in takewhile(lambda stages: len(set(stages)) == 1, depths))
    remaining = [list(part.stages[len(shared) :]) for part in parts]
    chains = [Chain(shared, stages[0].linear) for stages in remaining]
    while any(len(stages) > 1 for stages in remaining):
        activation = _common_activation([stages[0].activation for stages in remaining])
        for index, stages in enumerate(remaining):
            if len(stages) > 1:
                del stages[0]
            else:
                size = chains[index].size
                both_signs = _side_by_side_identity(size, -1)
                chains[index] = chains[index].weighted(both_signs)
                stages[0] = Stage(both_signs.T / _odd_slope(activation), np.zeros(size))
        layer = _side_by_side(chains).through(activation)
        ends = np.cumsum([chain.size for chain in chains])
        chains = [
            layer.picked(np.arange(end - chain.size, end)).weighted(stages[0].matrix, stages[0].bias)
            for chain, end, stages in zip(chains, ends, remaining, strict=True)
        ]
    return _side_by_side(chains)


def added(first: Chain, second: Chain, sign: float = 1) -> Chain:
    """`first` + `sign` * `second`, element by element."""
    return joined([first, second]).weighted(_side_by_side_identity(first.size, sign).T)


def larger(first: Chain, second: Chain) -> Chain:
    """The larger of each pair of elements."""
    return added(second, added(first, second, -1).through(RELU))


def _side_by_side_identity(size: int, sign: float) -> Reals:
    check_weights(2 * size**2)
    return np.hstack([np.eye(size), sign * np.eye(size)])


def _side_by_side(parts: Sequence[Chain]) -> Chain:
    """The elements of `parts` that have the same layers."""
    if len(parts) == 1:
        return parts[0]
    check_weights(len(parts[0].open.weights) * sum(part.size for part in parts))
    weights = np.hstack([part.open.matrix for part in parts])
    bias = np.hstack([part.open.bias for part in parts])
    is_diagonal = len(weights) == len(bias) and np.count_nonzero(weights) == np.count_nonzero(
        weights.diagonal()
    )
    return Chain(parts[0].done, Stage(weights.diagonal() if is_diagonal else weights, bias))


def _common_activation(activations: Sequence[Curve | Levels | None]) -> Curve | Levels:
    first, *others = (each for each in activations if each is not None)
    points = np.concatenate([-_POINTS, _POINTS])
    for other in others:
        both_curves = isinstance(first, Curve) and isinstance(other, Curve)
        if other != first and not (both_curves and np.array_equal(first(points), other(points))):
            raise HwnnError("it joins branches with different activations; give them the same at each depth")
    return first


def _odd_slope(activation: Curve | Levels) -> float:
    """The k for which f(x) - f(-x) = k * x. ReLU, leaky ReLU, softplus, SiLU and GELU have one."""
    slopes = (activation(_POINTS) - activation(-_POINTS)) / _POINTS
    if not slopes[0] or not np.allclose(slopes, slopes[0], rtol=1e-4, atol=0):
        raise HwnnError(
            "it skips a layer whose activation cannot pass a value on unchanged; "
            "use ReLU, leaky ReLU, SiLU or GELU there"
        )
    return float(f"{np.median(slopes):.6g}")
