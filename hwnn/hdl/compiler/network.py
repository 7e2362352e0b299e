"""The compiler's driver: constant propagation, dead neuron elimination, the layers, and the final passes."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from hwnn._util.garbage_collection import collecting_seldom
from hwnn._util.progress import step
from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler.arithmetic import Arithmetic
from hwnn.hdl.compiler.carry_chains import assign_polarities, fuse_rectifiers, merge_chains
from hwnn.hdl.compiler.circuit import Circuit
from hwnn.hdl.compiler.compact import CompactArithmetic
from hwnn.hdl.compiler.layers import LayerContext, layer_circuit
from hwnn.hdl.compiler.pipeline import pipeline
from hwnn.hdl.compiler.readable import OperatorArithmetic
from hwnn.hdl.compiler.words import Word
from hwnn.limits import MAX_PARALLEL_WEIGHTS
from hwnn.spec import Network
from hwnn.spec.layers import check_exact_sums

# The most steps of annealing for a network, and per weight. A million take about a third of a second.
_MAX_STEPS = 4_000_000
MAX_STEPS_PER_WEIGHT = 10_000


def annealing_effort(weights: int) -> float:
    """The steps of annealing per weight, in the search for common subexpressions among so many `weights`."""
    return min(MAX_STEPS_PER_WEIGHT, _MAX_STEPS / max(weights, 1))


def count_weights(network: Network) -> int:
    """The non-zero weights. A row of a multiplier or a squarer takes as much logic, and counts as one."""
    return sum(layer.additions(*network.operands(index)) for index, layer in enumerate(network.layers))


@step("Compiling")
@collecting_seldom()
def compile_network(network: Network, architecture: Architecture, *, anneal: bool = True) -> Circuit:
    """The pipelined circuit of a network that has no state. Without `anneal`, it is a little larger.

    Raises
    ------
    HwnnError
        If the network has too many weights, or the clock is out of reach.
    """
    check_exact_sums(network.layers, "a generated core")
    weights = count_weights(network)
    if weights > MAX_PARALLEL_WEIGHTS:
        raise HwnnError(
            f"{network.name} has {weights:,} non-zero weights or their like, and a parallel core takes "
            f"at most {MAX_PARALLEL_WEIGHTS:,}; fold it with --arch folded, or prune it"
        )
    effort = annealing_effort(weights) if anneal else 0
    everything = [range(len(formats)) for formats in network.formats[1:]]
    # A quick draft finds the constant neurons. Any neuron that feeds only those is dead.
    draft_arithmetic = OperatorArithmetic(Circuit(architecture.target))
    draft = _build(draft_arithmetic, network, everything, constants=[{}] * len(everything))
    constants = [{neuron: word for neuron, word in layer.items() if word.is_constant} for layer in draft]
    live = _live_neurons(network, constants)

    def compiled(*, as_arrays: bool) -> Circuit:
        arithmetic = new_arithmetic(architecture, effort)
        circuit = arithmetic.circuit
        # An array has all of its layer's neurons, so that each keeps its number.
        wanted = everything if as_arrays else live
        layers = _build(arithmetic, network, wanted, constants, as_arrays=as_arrays)
        for index, neurons in enumerate([*live[:-1], everything[-1]]):
            for neuron in neurons:
                width = network.formats[index + 1][neuron].width
                circuit.probes[index, neuron] = layers[index][neuron].resized(width)
        last = len(layers) - 1
        circuit.outputs = tuple(bit for neuron in everything[-1] for bit in circuit.probes[last, neuron])
        return finish_circuit(circuit, architecture)

    if architecture.plain:
        # No register can go inside an array. If the clock needs that, separate adders take its place.
        with suppress(HwnnError):
            return compiled(as_arrays=True)
    return compiled(as_arrays=False)


def constant_outputs(network: Network, codes: Sequence[int]) -> list[int]:
    """The output codes for these input `codes`, by constant propagation through the network's circuit."""
    everything = [range(len(formats)) for formats in network.formats[1:]]
    arithmetic = OperatorArithmetic(Circuit(Architecture().target))
    layers = _build(
        arithmetic, network, everything, [{}] * len(everything), inputs=list(map(Word.constant, codes))
    )
    return [layers[-1][neuron].low for neuron in everything[-1]]


def new_arithmetic(architecture: Architecture, effort: float = 0) -> Arithmetic:
    """Arithmetic in the architecture's style, on an empty circuit. See `CompactArithmetic` for `effort`."""
    circuit = Circuit(architecture.target)
    return OperatorArithmetic(circuit) if architecture.plain else CompactArithmetic(circuit, effort)


def finish_circuit(circuit: Circuit, architecture: Architecture) -> Circuit:
    """Prune, pipeline and map a circuit whose outputs are set, in place, and return it."""
    circuit.prune()
    assign_polarities(circuit)
    period = pipeline(circuit, architecture)
    if circuit.family.max_merged_bits and not architecture.plain:
        merge_chains(circuit, period)
    if circuit.family.inverts_sums:
        fuse_rectifiers(circuit)
    return circuit


def _build(
    arithmetic: Arithmetic,
    network: Network,
    wanted: Sequence[Sequence[int]],
    constants: Sequence[dict[int, Word]],
    *,
    as_arrays: bool = False,
    inputs: list[Word] | None = None,
) -> list[dict[int, Word]]:
    """For each layer, the outputs of its `wanted` neurons and its `constants`. Any other reads as 0."""
    circuit = arithmetic.circuit
    if inputs is None:
        formats = network.input_formats
        inputs = [Word(circuit.add_input(fmt.width), fmt.min_code, fmt.max_code) for fmt in formats]
    tensors = [inputs]
    layers = []
    for index, layer in enumerate(network.layers):
        words = [word for source in network.sources[index] for word in tensors[source]]
        context = LayerContext(arithmetic, network, index, words, wanted[index], as_arrays)
        with circuit.scope(f"layer{index}"):
            outputs = layer_circuit(layer, context) | constants[index]
        layers.append(outputs)
        neurons = range(network.tensors[index + 1].size)
        tensors.append([outputs.get(neuron, Word.constant(0)) for neuron in neurons])
    return layers


def _live_neurons(network: Network, constants: Sequence[dict[int, Word]]) -> list[list[int]]:
    """In each layer, the neurons that vary and that the answer depends on."""
    live = []
    needed = [np.zeros(tensor.size, bool) for tensor in network.tensors]
    needed[-1][:] = True
    for index, layer in reversed(list(enumerate(network.layers))):
        neurons = np.flatnonzero(needed[index + 1]).tolist()
        live.append([neuron for neuron in neurons if neuron not in constants[index]])
        for source, mask in network.split_operands(index, layer.fan_in(live[-1], *network.operands(index))):
            needed[source] |= mask
    return live[::-1]
