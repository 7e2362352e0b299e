"""Choosing the core that an architecture describes, and estimating its size without building it."""

from collections import Counter
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from hwnn._util.garbage_collection import collecting_seldom
from hwnn._util.progress import step
from hwnn.errors import HwnnError, at
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.axi import AxisCore, inner_architecture
from hwnn.hdl.compiler import compile_network, count_weights, logic_cells
from hwnn.hdl.core import Core
from hwnn.hdl.engine import EngineCore, engine_runs, needs_engine
from hwnn.hdl.event import EventCore, runs_on_events
from hwnn.hdl.families import Resources
from hwnn.hdl.feedback import FeedbackCore
from hwnn.hdl.folded import FoldedCore
from hwnn.hdl.iterative import IterativeCore
from hwnn.hdl.multirate import MultirateCore
from hwnn.hdl.onchip import LearningCore, StdpCore
from hwnn.hdl.parallel import ParallelCore
from hwnn.hdl.parts import CorePart, build_parts
from hwnn.hdl.primitives import ADDERS, Adder
from hwnn.hdl.sequential import Sequential, chain_core, looping_core
from hwnn.limits import MAX_PORT_BITS
from hwnn.spec import Dense, Distance, Lif, Network, Neurons, Recurrent, Spiking, check_network, port_width
from hwnn.spec.layers import check_exact_sums
from hwnn.spec.network import check_chain, composed, learning_of

# The most weights that `quick_estimate` compiles, and the most for which it builds a whole core.
_MAX_COMPILED_WEIGHTS = 40_000
_MAX_BUILT_WEIGHTS = 2_000
_SAMPLED_WEIGHTS_PER_NEURON = 128
# The most one-bit products of a network with convolutions whose default core is parallel: 500 of 8 x 8 bits.
_MAX_UNROLLED_BITS = 32_000
# The same for a spiking network, in which a neuron's own logic counts as so many.
_MAX_UNROLLED_SPIKING_BITS = 8_000
_BITS_PER_NEURON = 100
# Annealing, which the estimate skips, typically leaves this share of any circuit that is not tiny.
_SHARE_AFTER_ANNEALING = 0.96
_MAX_TINY_CELLS = 100


@collecting_seldom()
@step("Planning the core")
def build_core(network: Network, **architecture: Any) -> Core:
    """Build the hardware for a network.

    Parameters
    ----------
    network : Network
    **architecture
        The fields of `Architecture`, such as `stages`, `multipliers` or `interface`.

    Returns
    -------
    Core
        An Amaranth component, with its timing, estimated size and `verilog()`.

    Raises
    ------
    HwnnError
        If the options conflict, or the network cannot be built within them.
    """
    check_network(network)
    check_exact_sums(network.layers, "a generated core", ", or check your own design with --hdl")
    chosen = Architecture(**architecture)
    if is_event_driven_by_default(network, chosen):
        chosen = replace(chosen, arch="event")
    elif folds_by_default(network, chosen):
        chosen = replace(chosen, arch="folded")
    family = chosen.target.name
    if network.name == ADDERS.get(family, Adder).primitive:
        raise HwnnError(f"{network.name} is the name of a primitive of {family}; rename the network")
    if chosen.loadable and not any(layer.parameters for layer in network.layers):
        raise HwnnError(f"{network.name} has no weights to load; leave out loadable")
    if chosen.interface == "axis":
        return _axis_core(network, chosen)
    return _stream_core(network, chosen)


def is_event_driven_by_default(network: Network, architecture: Architecture) -> bool:
    """Whether the options leave the choice open, and a spiking network is too large to unroll."""
    if architecture.arch or architecture.plain or architecture.stages is not None or architecture.learn:
        return False
    if not network.is_spiking or not runs_on_events(network):
        return False
    if architecture.loadable and network.has_loops:  # Only the other cores build such a layer's weights in.
        return False
    neurons = sum(
        network.tensors[index + 1].size
        for index, layer in enumerate(network.layers)
        if isinstance(layer, Lif)
    )
    is_large = _product_bits(network) + _BITS_PER_NEURON * neurons > _MAX_UNROLLED_SPIKING_BITS
    return is_large or architecture.has_multipliers


def folds_by_default(network: Network, architecture: Architecture) -> bool:
    """Whether the options leave the choice open, and the network's convolutions are too large to unroll."""
    if architecture.arch or architecture.plain or architecture.stages is not None or architecture.learn:
        return False
    return needs_engine(network) and (architecture.loadable or _product_bits(network) > _MAX_UNROLLED_BITS)


def _product_bits(network: Network) -> int:
    """The one-bit products of one answer, with which a parallel core's size grows."""
    total = 0
    for index, layer in enumerate(network.layers):
        weight_bits = layer.weight_q.width if isinstance(layer, Neurons) else 1
        input_bits = max(stored.width for stored in set(network.operand_formats(index)))
        total += layer.additions(*network.operands(index)) * weight_bits * input_bits
    return total


def _axis_core(network: Network, architecture: Architecture) -> Core:
    """Wrap a core in AXI ports. If the two overflow the room, plan the core again in what the ports leave."""
    inner = inner_architecture(network, architecture)
    room = architecture.room
    while True:
        core = AxisCore(_stream_core(network, inner), architecture)
        if not (architecture.has_multipliers and room and core.resources.beyond(room)):
            return core
        inner_room = room - (core.resources - core.core.resources)
        if inner.room and inner_room.cells >= inner.room.cells:
            return core
        inner = replace(inner, room=inner_room)


def _stream_core(network: Network, architecture: Architecture, period: int | None = None) -> Core:
    """Return the core with plain streams. Any state returns to rest every `period` vectors."""
    if network.is_spiking and architecture.stages is not None:
        raise HwnnError("a spiking network chooses its own stages; give mhz in their place")
    if architecture.learn:
        kind = StdpCore if learning_of(network).rule == "stdp" else LearningCore
        return kind(network, architecture)
    if architecture.is_event_driven:
        return EventCore(network, architecture)
    if network.is_multirate:
        return MultirateCore(network, architecture, _stream_core)
    if network.has_state:
        return FeedbackCore(network, architecture, _stream_core, period)
    if network.has_loops:
        check_chain(network, "the core of a network with a recurrent or spiking layer")
        if architecture.stages is not None:
            raise HwnnError("a recurrent or spiking layer chooses its own stages; give mhz in their place")
        if architecture.loadable:
            raise HwnnError("a recurrent or spiking layer's weights are built in; leave out loadable")
    if architecture.has_multipliers and needs_engine(network):
        return _engine_core(network, architecture)
    if architecture.has_multipliers:
        return FoldedCore(network, architecture)
    if not network.has_loops:
        return ParallelCore(network, architecture)
    if len(network.layers) == 1 and isinstance(network.layers[0], Recurrent):
        return IterativeCore(network, architecture)
    return chain_core(network, architecture)


@looping_core.register
def _composed_core(layer: Spiking, network: Network, index: int, architecture: Architecture) -> Core:
    """The core of the layers that `layer` is short for, with probes of only their last."""
    style = architecture.style
    with at(f"layers[{index}]"):
        composition = composed(network, index)
        if max(map(port_width, composition.formats)) > MAX_PORT_BITS:
            # The taps of long delays on many inputs are too wide as a vector, but not as events.
            style = replace(style, arch="event", beat=composition.inputs)
        core = _stream_core(composition, style)
    last = len(composition.layers) - 1
    core.probes = {(0, neuron): probe for (owner, neuron), probe in core.probes.items() if owner == last}
    core.monitors = {}
    return core


def _engine_core(network: Network, architecture: Architecture) -> Core:
    """Layers that no engine runs get cores of their own, between the engines."""
    runs = engine_runs(network)
    if len(runs) == 1:
        return EngineCore(network, architecture)
    parts = [
        CorePart.of(network, runs[0], architecture.beat or 1),
        *(CorePart.of(network, run) for run in runs[1:]),
    ]
    stages = build_parts(network.name, parts, architecture, Resources(), 0, _stream_core)
    first = stages[0].core
    core = Sequential(network, architecture, stages, first.input_beats)
    core.input_stall = first.input_stall
    return core


def quick_estimate(network: Network) -> int | None:
    """Return about how many iCE40 logic cells the default core takes, or None if that would be slow to find.

    It compiles without annealing, and only a sample of the inputs if the first layer has very many.
    """
    check_network(network)
    if is_event_driven_by_default(network, Architecture()):
        return build_core(network).estimated_cells
    if folds_by_default(network, Architecture()):
        return (
            build_core(network).estimated_cells if count_weights(network) <= _MAX_COMPILED_WEIGHTS else None
        )
    return parallel_estimate(network)


def parallel_estimate(network: Network) -> int | None:
    """Return the `quick_estimate` of a parallel core, even if the default one is folded."""
    if network.has_state or network.has_loops:
        is_small = count_weights(network) <= _MAX_BUILT_WEIGHTS
        return build_core(network, arch="parallel").estimated_cells if is_small else None
    network, stride = _sample_inputs(network)
    if count_weights(network) > _MAX_COMPILED_WEIGHTS:
        return None
    circuit = compile_network(network, Architecture(), anneal=False)
    cells = logic_cells(circuit)
    if stride == 1:
        return round(cells * _SHARE_AFTER_ANNEALING) if cells > _MAX_TINY_CELLS else cells
    by_layer: Counter[str] = Counter()
    for cell in circuit.cells:
        by_layer[cell.scope[0]] += cell.cost(circuit.family)
    return round(cells * (1 + (stride - 1) * by_layer["layer0"] / max(by_layer.total(), 1)))


def _sample_inputs(network: Network) -> tuple[Network, int]:
    """The network with only every n-th input, and that n, which is 1 unless the first layer is very wide."""
    first = network.layers[0]
    if not isinstance(first, Dense | Distance) or not network.is_chain:
        return network, 1
    fan_in = network.inputs
    if isinstance(first, Dense):
        fan_in = int(np.count_nonzero(first.weight_codes, axis=1).mean())
    stride = fan_in // _SAMPLED_WEIGHTS_PER_NEURON
    if stride <= 1:
        return network, 1
    sampled = msgspec.structs.replace(first, weights=np.array(first.weights)[:, ::stride], bias=None)
    formats = tuple(map(str, network.input_formats[::stride]))
    return Network(network.name, len(formats), formats, (sampled, *network.layers[1:])), stride
