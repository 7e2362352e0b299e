"""The network that is retrained: from the plain import, through pruning and rounding, to exact layers."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from hwnn.convert.bounds import SEARCH_MARGIN, Relaxation, output_range
from hwnn.convert.calibration import Samples
from hwnn.convert.compression.allocation import SPARE_BITS, WidthAllocation, WidthAllocator
from hwnn.convert.compression.least_squares import FloatChain
from hwnn.convert.compression.pruning import prune
from hwnn.convert.compression.signed_digits import nearest_power_of_two, round_weights
from hwnn.convert.compression.targets import Targets
from hwnn.convert.source import Box, SourceStage
from hwnn.convert.thresholds import representable
from hwnn.limits import MAX_FORMAT_BITS
from hwnn.model import to_values
from hwnn.spec import Dense, Format, Linear, Network, Relu, code_limits
from hwnn.spec.activations import Logistic
from hwnn.spec.encoding import offsets_and_scales
from hwnn.spec.formats import Rounding, name_formats
from hwnn.train.arrays import Reals
from hwnn.train.quantise import covering_format, encoded

PRUNING_STEPS = 12
# Rounding noise can take a value a little past its bound.
_HEADROOM = 1.03
# A proven bound is cut where it is this many times all that training's rows reach, extreme ones included.
_MAX_BOUND_RATIO = 2 * SEARCH_MARGIN


class CompressedNetwork:
    """Makes versions of the `plain` import of `stages`, in the same shape, that are fitted to `targets`."""

    def __init__(
        self, plain: Network, stages: Sequence[SourceStage], samples: Samples, targets: Targets
    ) -> None:
        self._plain = plain
        self._stages = stages
        self._targets = targets
        self._fields = samples.fields(targets.rows)
        self._layers = [layer for layer in plain.layers if isinstance(layer, Dense)]
        self._activations = [layer.activation for layer in self._layers]
        self._allocator = WidthAllocator(plain, samples.dataset.scaling)
        offsets, self._scales = offsets_and_scales(plain.data_columns)
        self._inputs = (targets.rows - offsets) * self._scales
        self._pruned = {0.0: [np.c_[layer.weights, layer.bias] for layer in self._layers]}

    def network(self, price: float) -> Network:
        """Prune, choose widths and round. Pruning goes on from where it ended at the nearest lower price."""
        start = max(each for each in self._pruned if each <= price)
        chain = FloatChain(self._pruned[start], self._activations, self._inputs, self._targets)
        prune(chain, self._allocator, price, PRUNING_STEPS)
        self._pruned[price] = chain.layers()

        state = chain.linearise()
        columns, input_formats = self._allocator.inputs(chain, state, price)
        anchors = chain.anchors(chain.curvatures(state))
        layers = chain.layers()
        layers[0][:, :-1] *= self._scales / offsets_and_scales(columns)[1]
        _rescale(layers, chain.by_layer(anchors))
        inputs = to_values(encoded(self._fields, columns, input_formats), input_formats)
        chain = FloatChain(layers, self._activations, inputs, self._targets)
        state = chain.linearise()
        allocation = self._allocator.neurons(chain, state, price)

        for index, activation in enumerate(self._activations):
            if isinstance(activation, Logistic) and index < len(layers) - 1:
                half_steps = 2.0 ** -allocation.fraction_bits[index] / 2
                chain.limits[index] = Box(activation.floor + half_steps, 1 - half_steps)
        bits = [np.array([each.width for each in input_formats]), *allocation.bits[:-1]]
        round_weights(chain, anchors, list(map(_weight_format, layers, self._layers)), bits, price)
        exact = self._exact_layers(chain, input_formats, allocation)
        return replace(
            self._plain,
            input_format=name_formats(input_formats),
            columns=columns,
            layers=(*exact, *self._plain.layers[len(exact) :]),
        )

    def _exact_layers(
        self, chain: FloatChain, operands: Sequence[Format], allocation: WidthAllocation
    ) -> list[Dense]:
        """Round the biases, and give each output the integer bits that hold it for all inputs.

        A curve that has `limits` is rounded down, and the next biases add half a step. Its top code is then
        half a step from 1, and not a whole one.
        """
        stages = [
            SourceStage(layer[:, :-1].T, layer[:, -1], stage.activation)
            for layer, stage in zip(chain.layers(), self._stages, strict=False)
        ]
        relaxation = Relaxation(stages, Box(*to_values(code_limits(operands), operands)))
        spans = chain.linearise().spans
        layers = []
        offsets = np.zeros(len(operands))
        for index, (stage, activation) in enumerate(zip(stages, allocation.activations, strict=True)):
            fraction_bits = allocation.fraction_bits[index]
            steps = (getattr(activation, "grid", None) or 2.0**-fraction_bits) / 4
            bias: Any = representable(np.rint(stage.sums(offsets) / steps) * steps)
            if stage.activation is None:
                step = 2.0 ** -fraction_bits[0]
                outputs = [covering_format(stage.weights, bias, operands, step)] * len(bias)
            else:
                sums = relaxation.next_range()
                relaxation.accept(sums)
                peaks = np.abs(output_range(stage, sums)).max(axis=0) * _HEADROOM
                peaks = np.minimum(peaks, _MAX_BOUND_RATIO * spans[index + 1].max())
                outputs = list(
                    map(partial(_output_format, self._layers[index]), fraction_bits.tolist(), peaks)
                )
            weights: Any = stage.weights.T
            rounding: Rounding = "down" if index in chain.limits else "nearest"
            layers.append(Dense(weights, activation, bias, name_formats(outputs), rounding=rounding))
            operands = outputs
            offsets = np.array([each.step / 2 if rounding == "down" else 0 for each in outputs])
        return layers


def _rescale(layers: Sequence[Reals], anchors: Sequence[Any]) -> None:
    """Scale each neuron so that its anchor is a power of two, and its largest weight near 1.

    The next layer undoes the scale.
    """
    for layer, following, marks in zip(layers, layers[1:], anchors, strict=False):
        for neuron, source in np.argwhere(marks):
            anchor = layer[neuron, source]
            factor = nearest_power_of_two(anchor / np.abs(layer[neuron, :-1]).max()) / anchor
            layer[neuron] *= factor
            following[:, neuron] /= factor


def _weight_format(layer: Reals, plain: Dense) -> Format:
    """Return a format with room for the weights of `layer` to grow, and for finer digits than `plain` has."""
    integer_bits = math.frexp(np.abs(layer[:, :-1]).max())[1] + 2
    width = min(plain.weight_q.width + 2 * SPARE_BITS, MAX_FORMAT_BITS)
    return Format(True, integer_bits, width - integer_bits)


def _output_format(plain: Dense, fraction_bits: int, peak: float) -> Format:
    """Return a neuron's format. One that cannot be rescaled keeps the integer bits that it has in `plain`."""
    signed = plain.output_formats[0].signed
    integer_bits = plain.output_formats[0].integer_bits
    if isinstance(plain.activation, Relu | Linear) and peak:
        integer_bits = math.frexp(peak + 2.0 ** (1 - fraction_bits))[1] + signed
    width = min(max(integer_bits + fraction_bits, 1 + signed), MAX_FORMAT_BITS)
    return Format(signed, integer_bits, width - integer_bits)
