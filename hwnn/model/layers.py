"""The choice of a model for any layer, and the models of products, winners and additions.

A layer's model is a function on blocks of codes, which have one row per element and one column per vector.
"""

from collections.abc import Callable, Sequence
from functools import reduce, singledispatch
from itertools import zip_longest

import numpy as np

from hwnn.model.feedback import FeedbackModel
from hwnn.model.multirate import RepeatModel, WindowModel
from hwnn.model.neurons import AccumulatingModel, DenseModel, DistanceModel
from hwnn.model.recurrent import RecurrentModel
from hwnn.model.rounding import Array, column
from hwnn.model.sliding import AveragePoolModel, FilterModel, MaxPoolModel
from hwnn.model.spiking import DeltaModel, EncoderModel, LifModel, ReadoutModel, SpikingModel
from hwnn.spec import (
    Add,
    AveragePool,
    Conv,
    DeltaEncoder,
    Dense,
    Distance,
    Feedback,
    Format,
    LatencyEncoder,
    Layer,
    Lif,
    MaxPool,
    Network,
    Products,
    RateEncoder,
    Readout,
    Recurrent,
    Repeat,
    Scale,
    Spiking,
    Window,
    Winner,
)

LayerModel = Callable[[Array], Array]


class ProductsModel:
    """A products layer. Each product has at most 32 bits, so int64 holds it."""

    def __init__(self, layer: Products) -> None:
        # Shorter terms are filled up with the row after the inputs, which holds ones.
        self._factors = np.array(list(zip_longest(*layer.terms, fillvalue=-1)))

    def __call__(self, codes: Array) -> Array:
        rows = np.vstack([codes.astype(np.int64), np.ones(codes.shape[1], np.int64)])
        products: Array = reduce(np.multiply, (rows[indices] for indices in self._factors))
        return products


class WinnerModel:
    """A winner layer: the argmax or argmin of the inputs' values. The first of equals wins."""

    def __init__(self, layer: Winner, input_formats: Sequence[Format]) -> None:
        self._layer = layer
        self._steps = column([fmt.step for fmt in input_formats])
        self._same_steps = len(np.unique(self._steps)) == 1

    def __call__(self, codes: Array) -> Array:
        values = codes if self._same_steps else codes.astype(float) * self._steps
        winners: Array = (values.argmin(axis=0) if self._layer.lowest else values.argmax(axis=0))[None]
        if self._layer.one_hot:
            winners = (winners == column(range(len(codes)))).astype(np.int8)
        return np.vstack([winners, codes.astype(np.int64)]) if self._layer.scores else winners


class AddModel:
    """An add layer. Multiplied by the column `scales`, each input's code has its gain and its sum's step."""

    def __init__(self, layer: Add, input_formats: Sequence[Format], output_formats: Sequence[Format]) -> None:
        pairs = zip(input_formats, [*output_formats] * 2, strict=True)
        ratios = column([fmt.step / output.step for fmt, output in pairs])
        self.scales = (ratios * np.repeat(layer.gains, len(output_formats))[:, None]).astype(np.int64)

    def __call__(self, codes: Array) -> Array:
        first, second = np.split(codes.astype(np.int64) * self.scales, 2)
        sums: Array = first + second
        return sums


@singledispatch
def layer_model(layer: Layer, network: Network, index: int) -> LayerModel:
    """The model of `layer`, which is layer `index` of `network`. Every kind of layer registers one."""
    raise NotImplementedError(f"no model is registered for a {layer.kind} layer")


@layer_model.register
def _dense_model(layer: Dense, network: Network, index: int) -> LayerModel:
    model = DenseModel if layer.has_exact_sum else AccumulatingModel
    return model(layer, network.operand_formats(index))


@layer_model.register
def _distance_model(layer: Distance, network: Network, index: int) -> LayerModel:
    return DistanceModel(layer, network.operand_formats(index))


@layer_model.register
def _products_model(layer: Products, network: Network, index: int) -> LayerModel:
    return ProductsModel(layer)


@layer_model.register
def _winner_model(layer: Winner, network: Network, index: int) -> LayerModel:
    return WinnerModel(layer, network.operand_formats(index))


@layer_model.register
def _max_pool_model(layer: MaxPool, network: Network, index: int) -> LayerModel:
    return MaxPoolModel(layer, network.operands(index)[0], network.tensors[index + 1])


@layer_model.register
def _average_pool_model(layer: AveragePool, network: Network, index: int) -> LayerModel:
    return AveragePoolModel(layer, network.operands(index)[0], network.tensors[index + 1])


@layer_model.register
def _filter_model(layer: Conv | Scale, network: Network, index: int) -> LayerModel:
    (operand,) = network.operands(index)
    return FilterModel(layer, operand, layer.geometry(operand.shape), layer.padding_value)


@layer_model.register
def _add_model(layer: Add, network: Network, index: int) -> LayerModel:
    return AddModel(layer, network.operand_formats(index), network.formats[index + 1])


@layer_model.register
def _recurrent_model(layer: Recurrent, network: Network, index: int) -> LayerModel:
    return RecurrentModel(layer, network.operand_formats(index), DenseModel)


@layer_model.register
def _spiking_model(layer: Spiking, network: Network, index: int) -> LayerModel:
    return SpikingModel(layer, network.operand_formats(index))


@layer_model.register
def _lif_model(layer: Lif, network: Network, index: int) -> LayerModel:
    return LifModel(layer, network.tensors[index])


@layer_model.register
def _delta_model(layer: DeltaEncoder, network: Network, index: int) -> LayerModel:
    return DeltaModel(layer, network.tensors[index])


@layer_model.register
def _encoder_model(layer: RateEncoder | LatencyEncoder, network: Network, index: int) -> LayerModel:
    return EncoderModel(layer, network.formats[index])


@layer_model.register
def _readout_model(layer: Readout, network: Network, index: int) -> LayerModel:
    return ReadoutModel(layer, network.tensors[index], network.tensors[index + 1])


@layer_model.register
def _feedback_model(layer: Feedback, network: Network, index: int) -> LayerModel:
    return FeedbackModel(network.tensors[index + 1].size)


@layer_model.register
def _window_model(layer: Window, network: Network, index: int) -> LayerModel:
    return WindowModel(layer, network.tensors[index].size)


@layer_model.register
def _repeat_model(layer: Repeat, network: Network, index: int) -> LayerModel:
    return RepeatModel(layer)
