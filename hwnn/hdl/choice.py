"""Which core an architecture means."""

from dataclasses import replace
from typing import Any

from hwnn.collector import collecting_seldom
from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.axis import AxisCore, inner_architecture
from hwnn.hdl.chain import ChainCore
from hwnn.hdl.core import Core
from hwnn.hdl.feedback import FeedbackCore
from hwnn.hdl.folded import FoldedCore
from hwnn.hdl.learning import LearningCore
from hwnn.hdl.loops import LoopCore
from hwnn.hdl.parallel import ParallelCore
from hwnn.hdl.parts import ADDERS, Adder
from hwnn.progress import step
from hwnn.spec import Network, Neurons, Spiking, check_network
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
            return (ChainCore if len(network.layers) > 1 else LoopCore)(network, chosen)
    return (FoldedCore if chosen.has_multipliers else ParallelCore)(network, chosen)
