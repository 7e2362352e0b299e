"""A network's size, without the wait for its core.

Which core an architecture means.
"""

from collections import Counter
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from hwnn._util.garbage_collection import collecting_seldom
from hwnn._util.progress import step
from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.axi import AxisCore, inner_architecture
from hwnn.hdl.chain import ChainCore
from hwnn.hdl.compiler import compile_network, count_weights, logic_cells
from hwnn.hdl.core import Core
from hwnn.hdl.feedback import FeedbackCore
from hwnn.hdl.folded import FoldedCore
from hwnn.hdl.iterative import IterativeCore
from hwnn.hdl.onchip import LearningCore
from hwnn.hdl.parallel import ParallelCore
from hwnn.hdl.primitives import ADDERS, Adder
from hwnn.spec import Dense, Distance, Network, Neurons, Spiking, check_network
from hwnn.spec.layers import check_exact_sums


@collecting_seldom()
@step("Planning the core")
def build_core(network: Network, **architecture: Any) -> Core:
    """The hardware for `network`. The keywords are the fields of `Architecture`."""
    check_network(network)
    check_exact_sums(network.layers, "a generated core", ", or check your own design with --hdl")
    chosen = Architecture(**architecture)
    if network.name == ADDERS.get(family := chosen.target.name, Adder).primitive:
        raise HwnnError(f"{network.name} is the name of a primitive of {family}; rename the network")
    if chosen.loadable and not any(isinstance(layer, Neurons | Spiking) for layer in network.layers):
        raise HwnnError(f"{network.name} has no weights to load; leave out loadable")
    if chosen.interface == "axis":
        return _axis_core(network, chosen)
    return _bare_core(network, chosen)


def _axis_core(network: Network, chosen: Architecture) -> Core:
    """What the ports take depends on the core, so that may be planned again with less room."""
    inner = inner_architecture(network, chosen)
    while True:
        core = AxisCore(_bare_core(network, inner), chosen)
        if not (chosen.has_multipliers and chosen.room and core.resources.beyond(chosen.room)):
            return core
        room = chosen.room - (core.resources - core.core.resources)
        if inner.room and room.cells >= inner.room.cells:
            return core
        inner = replace(inner, room=room)


def _bare_core(network: Network, chosen: Architecture) -> Core:
    if chosen.learn:
        return LearningCore(network, chosen)
    if network.has_state:
        return FeedbackCore(network, chosen, _bare_core)
    if network.has_loops:
        if chosen.stages is not None:
            raise HwnnError("a recurrent or spiking layer chooses its own stages; give mhz in their place")
        if chosen.loadable:
            raise HwnnError("a recurrent or spiking layer's weights are built in; leave out loadable")
        if not chosen.folded:
            return (ChainCore if len(network.layers) > 1 else IterativeCore)(network, chosen)
    return (FoldedCore if chosen.has_multipliers else ParallelCore)(network, chosen)


# What the search that is skipped here leaves of a circuit, as a rule.
_AFTER_ANNEALING = 0.96
_SAMPLE_WEIGHTS_A_NEURON = 128
MAX_WEIGHTS = 40_000
_QUICKLY_BUILT = 2_000


def quick_estimate(network: Network) -> int | None:
    """About how many iCE40 logic cells the default core takes, or None if that would take long to say.

    It compiles without annealing, and only a sample of the inputs if the first layer has very many.
    """
    check_network(network)
    if network.has_state or network.has_loops:
        return build_core(network).estimated_cells if count_weights(network) <= _QUICKLY_BUILT else None
    first, stride = network.layers[0], 1
    if isinstance(first, Dense | Distance):
        heard = (
            np.count_nonzero(first.weight_codes, axis=1).mean()
            if isinstance(first, Dense)
            else network.inputs
        )
        stride = max(int(heard) // _SAMPLE_WEIGHTS_A_NEURON, 1)
        if stride > 1:
            first = msgspec.structs.replace(first, weights=np.array(first.weights)[:, ::stride], bias=None)
            formats = tuple(map(str, network.input_formats[::stride]))
            network = Network(network.name, len(formats), formats, (first, *network.layers[1:]))
    if count_weights(network) > MAX_WEIGHTS:
        return None
    circuit = compile_network(network, Architecture(), anneal=False)
    cells = logic_cells(circuit)
    if stride == 1:
        return round(cells * _AFTER_ANNEALING) if cells > 100 else cells
    by_layer: Counter[str] = Counter()
    for cell in circuit.cells:
        by_layer[cell.scope[0]] += cell.cost(circuit.family)
    return round(cells * (1 + (stride - 1) * by_layer["layer0"] / max(by_layer.total(), 1)))
