"""From a quantised `SpikingNet` to the layers that compute the same."""

from msgspec.structs import replace

from hwnn.spec import Feedback, Layer, Lif, Linear, Readout, Winner
from hwnn.spec.spiking import SPIKE
from hwnn.train.quantise import covering_format, dense
from hwnn.train.spiking.encoding import Encoding
from hwnn.train.spiking.snn import SpikingNet


def spiking_layers(net: SpikingNet, encoding: Encoding, *, classes: bool) -> list[Layer]:
    """Return the layers from a row's input codes to the outputs of `net`, or for `classes` to the winner."""
    layers = list(encoding.layers)
    input_formats = [encoding.stored] * encoding.size
    for index, formats in enumerate(net.formats or ()):
        weights, bias = (array.astype(float) for array in net.layer(index))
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
