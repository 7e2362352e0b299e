"""The core of one layer by itself, to be part of a larger core."""

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.core import Core
from hwnn.hdl.iterative import IterativeCore
from hwnn.hdl.parallel import ParallelCore
from hwnn.spec import Looping, Network


def part_of(network: Network, start: int, stop: int) -> Network:
    """The layers from `start` up to `stop`."""
    formats = network.formats[start]
    return Network(network.name, len(formats), tuple(map(str, formats)), network.layers[start:stop])


def single_layer_core(network: Network, index: int, architecture: Architecture) -> Core:
    """It takes a whole vector a beat."""
    if isinstance(network.layers[index], Looping):
        return IterativeCore(part_of(network, index, index + 1), architecture, index)
    return ParallelCore(part_of(network, index, index + 1), architecture)
