"""A lab made from an instructor's own network."""

from functools import partial

import numpy as np
from msgspec.structs import replace

from hwnn.labs.course.variants import figure, network
from hwnn.labs.task import Dice, Lab, Task
from hwnn.spec import Dense, Distance, Layer, Network, Neurons, Recurrent
from hwnn.spec.file import dumps
from hwnn.spec.layers import check_exact_sums

# One step of a narrower format would make it another network altogether.
_LEAST_NUDGED_BITS = 5
_SLOW_PACE = 64


def lab_of(source: Network) -> Lab:
    check_exact_sums(source.layers, "a lab")

    def files(tasks: tuple[Task, ...]) -> dict[str, str]:
        return {f"{source.name}.network.json": dumps(tasks[0].network)}

    return Lab(
        source.name, f"The network {source.name}", partial(_draw, source), figure("weights"), files, source
    )


def _draw(source: Network, dice: Dice) -> tuple[Task, ...]:
    layers, formats = [_nudged(layer, dice) for layer in source.layers], source.input_formats
    if isinstance(first := layers[0], Dense | Distance):
        order = dice.permutation(source.inputs)
        layers[0] = replace(first, weights=np.array(first.weights)[:, order])
        formats = tuple(formats[each] for each in order)
    goal = "Build the whole network, in any way that you like."
    pace = _SLOW_PACE if source.has_loops else 1
    return (Task(network(source.name, formats, *layers), goal, 10, clocked=True, pace=pace, reference={}),)


def _nudged(layer: Layer, dice: Dice) -> Layer:
    """Each weight but a zero moves by at most one step of its format."""
    if not isinstance(layer, Neurons) or layer.weight_q.width < _LEAST_NUDGED_BITS:
        return layer
    stored, codes = layer.weight_q, layer.weight_codes
    moves = dice.randint(-1, 2, codes.shape)
    if isinstance(layer, Recurrent):  # Symmetric links stay so.
        moves = np.triu(moves) + np.triu(moves, 1).T
    moved = np.clip(codes + moves * (codes != 0), stored.min_code, stored.max_code)
    return replace(layer, weights=moved * stored.step)
