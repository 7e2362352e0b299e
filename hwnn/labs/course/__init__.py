"""The catalogue of built-in labs, and labs made from an instructor's own network.

The labs are in `combinational`, `sequential` and `perceptron_rule`, and draw their numbers with `variants`.
"""

import os
from functools import partial

import numpy as np
from msgspec.structs import replace

from hwnn._util.files import StrPath
from hwnn.errors import HwnnError
from hwnn.labs.course.combinational import FIXED, GATE, PERCEPTRON, SIGMOID, XOR
from hwnn.labs.course.perceptron_rule import LEARNING
from hwnn.labs.course.sequential import BOARD, FOLDED, HOPFIELD, PIPELINE
from hwnn.labs.task import Lab, Rng, Task
from hwnn.spec import Dense, Distance, Layer, Network, Neurons, Recurrent, load
from hwnn.spec.file import dumps
from hwnn.spec.formats import name_formats
from hwnn.spec.layers import check_exact_sums
from hwnn.spec.network import check_chain

LABS = {
    lab.name: lab
    for lab in (GATE, FIXED, PERCEPTRON, XOR, PIPELINE, SIGMOID, FOLDED, LEARNING, HOPFIELD, BOARD)
}

# In a narrower format, one step of a weight would make it another network altogether.
_MIN_PERTURBED_BITS = 5
# The usual cycles per vector of a network with loops.
_LOOP_PACE = 64


def list_labs() -> list[Lab]:
    """Return the built-in labs in the order of the course. Each builds on those before it."""
    return list(LABS.values())


def find_lab(lab: StrPath | Network) -> Lab:
    """Return a lab, whose `variant` method gives one student's tasks.

    Parameters
    ----------
    lab : str, path or Network
        The name of a built-in lab in any letter case, or else a network or its file. Each student gets such
        a network with slightly different weights and, if its first layer allows, its inputs in another order.

    Raises
    ------
    HwnnError
        If there is no such lab or file, or the network does not suit a lab.
    """
    if isinstance(lab, Network):
        return _custom_lab(lab)
    if isinstance(lab, str) and lab.lower() in LABS:
        return LABS[lab.lower()]
    if not isinstance(lab, str | os.PathLike) or not os.path.exists(lab):
        raise HwnnError(
            f"there is no lab or file {str(lab)!r:.80}; give a network file, or one of {', '.join(LABS)}"
        )
    return _custom_lab(load(lab))


def _custom_lab(source: Network) -> Lab:
    if source.has_loops:
        check_chain(source, "a lab with a recurrent or spiking layer")
    check_exact_sums(source.layers, "a lab")
    if source.hop > 1:
        remedy = "start it with an encoder" if source.is_spiking else "give its windows a hop of 1"
        raise HwnnError(
            f"{source.name} answers once per {source.hop:,} vectors, but a lab needs an answer for each; "
            f"{remedy}, or check a design with `hwnn verify --hdl`"
        )

    def files(tasks: tuple[Task, ...]) -> dict[str, str]:
        return {f"{source.name}.network.json": dumps(tasks[0].network)}

    title = f"The network {source.name}"
    return Lab(source.name, title, partial(_custom_tasks, source), files, source)


def _custom_tasks(source: Network, rng: Rng) -> tuple[Task, ...]:
    layers = [_perturbed(layer, rng) for layer in source.layers]
    formats = source.input_formats
    first = layers[0]
    if isinstance(first, Dense | Distance) and source.readers(0) == [0]:
        order = rng.permutation(source.inputs)
        layers[0] = replace(first, weights=np.array(first.weights)[:, order])
        formats = tuple(formats[index] for index in order)
    goal = "Build the whole network, in any way that you like."
    pace = _LOOP_PACE if source.has_loops else 1
    if source.is_spiking:
        pace = max(pace, 2 * max(source.vector_counts))
    variant = Network(
        source.name, source.inputs, name_formats(formats), tuple(layers), input_shape=source.input_shape
    )
    # A convolution may be folded by default, and a spiking network event-driven, which changes the ports.
    reference = {"arch": "parallel"} if source.slides or source.is_spiking else {}
    return (Task(variant, goal, 10, clocked=True, pace=pace, reference=reference),)


def _perturbed(layer: Layer, rng: Rng) -> Layer:
    """Move each weight that is not zero by at most one step of its format."""
    if not isinstance(layer, Neurons) or layer.weight_q.width < _MIN_PERTURBED_BITS:
        return layer
    q = layer.weight_q
    codes = layer.weight_codes
    moves = rng.randint(-1, 2, codes.shape)
    if isinstance(layer, Recurrent):  # Symmetric weights stay so.
        moves = np.triu(moves) + np.triu(moves, 1).T
    moved = np.clip(np.where(codes != 0, codes + moves, 0), q.min_code, q.max_code)
    return replace(layer, weights=moved * q.step)
