"""From a quantised `SpikingNet` to the layers that compute the same."""

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from hwnn.spec import Feedback, Layer, Lif, Linear, Readout, Winner
from hwnn.spec.spiking import SPIKE
from hwnn.train.arrays import Reals
from hwnn.train.quantise import covering_format, dense
from hwnn.train.spiking.encoding import Encoding
from hwnn.train.spiking.snn import SpikingNet


def spiking_layers(net: SpikingNet, encoding: Encoding, *, classes: bool) -> list[Layer]:
    """Return the layers from a row's input codes to the outputs of `net`, or for `classes` to the winner.

    Neurons that cannot affect the outputs are left out.
    """
    layers = list(encoding.layers)
    input_formats = [encoding.stored] * encoding.size
    parameters = _without_dead_neurons(net)
    for index, formats in enumerate(net.formats or ()):
        weights, bias = parameters[index]
        neurons = len(bias)
        delays = 0
        if index == 0:
            weights[: encoding.size] *= encoding.gain
            delays = encoding.delays
        is_recurrent = net.recurrent and formats.output is not None
        if is_recurrent:
            layers.append(Feedback(1, delays, source=len(layers) + 2))
            input_formats += [SPIKE] * neurons
        elif delays:
            layers.append(Feedback(0, delays))

        step = formats.bias_step
        if formats.output:
            cells = Lif(1, *net.neuron, reset="subtract", potential_format=str(formats.output))
        else:
            weights *= net.output_gain
            bias *= net.output_gain
            step *= net.output_gain
            totals = covering_format(net.steps * weights, net.steps * bias, input_formats, step)
            cells = Lif(None, potential_format=str(totals))
        synapses = dense(weights, bias, Linear(), covering_format(weights, bias, input_formats, step))
        layers += [replace(synapses, rounding="down"), cells]
        input_formats = [SPIKE] * neurons
    layers.append(Readout(net.steps, "potential"))
    return [*layers, Winner()] if classes else layers


def _without_dead_neurons(net: SpikingNet) -> list[tuple[Reals, Reals]]:
    """Return each layer's weights and biases, for only those neurons that can fire and reach an output."""
    parameters = [net.layer(index) for index in range(net.depth)]
    matrices = [weights.astype(float) for weights, _ in parameters]
    biases = [bias.astype(float) for _, bias in parameters]
    # A mask of the inputs, and one of each layer's neurons.
    kept = [np.ones(size, bool) for size in net.sizes]

    def kept_rows(index: int) -> NDArray[np.bool_]:
        is_recurrent = net.recurrent and index < net.depth - 1
        return np.concatenate(kept[index : index + 2]) if is_recurrent else kept[index]

    # A constant sum up to this never takes a potential above the threshold.
    max_silent_sum = net.neuron.leak * net.neuron.current_leak
    count = None
    while count != sum(map(np.count_nonzero, kept)):
        count = sum(map(np.count_nonzero, kept))
        for index in range(net.depth - 1):
            has_inputs = matrices[index][kept_rows(index)].any(axis=0)
            kept[index + 1] &= has_inputs | (biases[index] > max_silent_sum)
            forward = matrices[index + 1][: net.sizes[index + 1], kept[index + 2]]
            direct = np.asarray(forward.any(axis=1))
            kept[index + 1] &= _reach_outputs(direct, matrices[index][net.sizes[index] :])
    for mask in kept:
        mask[0] |= not mask.any()
    return [
        (matrices[index][kept_rows(index)][:, mask], biases[index][mask])
        for index, mask in enumerate(kept[1:])
    ]


def _reach_outputs(direct: NDArray[np.bool_], recurrent: Reals) -> NDArray[np.bool_]:
    """Return a mask of the `direct` neurons, and of those with a path to one through `recurrent` weights."""
    reached = direct
    for _ in recurrent:
        reached = reached | recurrent[:, reached].any(axis=1)
    return reached
