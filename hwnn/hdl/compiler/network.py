"""The circuit of a whole network."""

from collections.abc import Sequence

import numpy as np

from hwnn._util.garbage_collection import collecting_seldom
from hwnn._util.progress import step
from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler.arithmetic import Arithmetic
from hwnn.hdl.compiler.carry_chains import assign_polarities, fuse_rectifiers, merge_chains
from hwnn.hdl.compiler.circuit import Circuit
from hwnn.hdl.compiler.compact import CompactArithmetic
from hwnn.hdl.compiler.layers import build_layer, fan_in
from hwnn.hdl.compiler.pipeline import pipeline
from hwnn.hdl.compiler.plain import PlainArithmetic
from hwnn.hdl.compiler.words import Word
from hwnn.limits import MAX_PARALLEL_WEIGHTS
from hwnn.spec import Distance, Network, Neurons, Products
from hwnn.spec.layers import check_exact_sums

# Steps of annealing. A million take about a third of a second.
EFFORT = 4_000_000
EFFORT_A_WEIGHT = 10_000


def count_weights(network: Network) -> int:
    """Those that are not zero. A row of a multiplier or a squarer takes as much logic, and counts as one."""
    count = 0
    for layer, formats in zip(network.layers, network.formats, strict=False):
        if isinstance(layer, Neurons):
            count += int(np.count_nonzero(layer.weight_codes))
        if isinstance(layer, Distance):
            count += sum(each.width // 2 for each in formats)
        elif isinstance(layer, Products):
            count += sum(formats[term[-1]].width for term in layer.terms if len(term) > 1)
    return count


@step("Compiling")
@collecting_seldom()
def compile_network(network: Network, architecture: Architecture, *, anneal: bool = True) -> Circuit:
    """The circuit that computes `network`, cut into stages."""
    check_exact_sums(network.layers, "a generated core")
    family, weights = architecture.target, count_weights(network)
    if weights > MAX_PARALLEL_WEIGHTS:
        raise HwnnError(
            f"{network.name} has {weights:,} non-zero weights or their like, and a parallel core takes "
            f"at most {MAX_PARALLEL_WEIGHTS:,}; fold it with --arch folded, or prune it"
        )
    everything = [range(len(formats)) for formats in network.formats[1:]]
    # A quick draft finds the neurons that never change, and so those that nothing hears.
    draft = _build(PlainArithmetic(Circuit(family)), network, everything, [{} for _ in everything])
    constants = [{neuron: word for neuron, word in layer.items() if word.is_constant} for layer in draft]
    arithmetic = new_arithmetic(architecture, anneal * min(EFFORT_A_WEIGHT, EFFORT / max(weights, 1)))
    circuit, live = arithmetic.circuit, _live_neurons(network, constants)
    layers = _build(arithmetic, network, live, constants)
    circuit.probes = {
        (index, neuron): layers[index][neuron].resized(network.formats[index + 1][neuron].width)
        for index, neurons in enumerate([*live[:-1], everything[-1]])
        for neuron in neurons
    }
    circuit.outputs = tuple(
        bit for neuron in everything[-1] for bit in circuit.probes[len(layers) - 1, neuron]
    )
    return finish_circuit(circuit, architecture)


def finish_circuit(circuit: Circuit, architecture: Architecture) -> Circuit:
    """Trim a circuit to its outputs, and cut it into stages."""
    circuit.prune()
    assign_polarities(circuit)
    period = pipeline(circuit, architecture)
    if circuit.family.max_merged_bits and not architecture.plain:
        merge_chains(circuit, period)
    if circuit.family.inverts_sums:
        fuse_rectifiers(circuit)
    return circuit


def new_arithmetic(architecture: Architecture, effort: float = 0) -> Arithmetic:
    """Arithmetic in the architecture's style, on an empty circuit."""
    circuit = Circuit(architecture.target, nested=architecture.plain)
    return PlainArithmetic(circuit) if architecture.plain else CompactArithmetic(circuit, effort)


def _build(
    arithmetic: Arithmetic,
    network: Network,
    wanted: Sequence[Sequence[int]],
    constants: Sequence[dict[int, Word]],
) -> list[dict[int, Word]]:
    circuit = arithmetic.circuit
    words = [
        Word(circuit.add_input(each.width), each.min_code, each.max_code) for each in network.input_formats
    ]
    layers = []
    for index, layer in enumerate(network.layers):
        with circuit.scope(f"layer{index}"):
            layers.append(
                constants[index]
                | build_layer(arithmetic, layer, words, network.formats[index], wanted[index])
            )
        words = [
            layers[-1].get(neuron, Word.constant(0)) for neuron in range(len(network.formats[index + 1]))
        ]
    return layers


def _live_neurons(network: Network, constants: Sequence[dict[int, Word]]) -> list[list[int]]:
    """In each layer, the neurons that vary and that the answer depends on."""
    live, heard = [], np.ones(network.outputs, bool)
    for index, layer in reversed(list(enumerate(network.layers))):
        live.append([neuron for neuron in np.flatnonzero(heard).tolist() if neuron not in constants[index]])
        heard = fan_in(layer, live[-1], len(network.formats[index]))
    return live[::-1]
