"""What each operator does to a signal, as the ONNX and QONNX specifications have it."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from hwnn.convert.branches import added, joined, larger
from hwnn.convert.onnx.node import Node, Signal, one_value
from hwnn.convert.onnx.running import qonnx_rounding
from hwnn.convert.stages import MAX_WEIGHTS, RELU, SIGMOID, TANH, Curve, Levels
from hwnn.errors import HwnnError

MAX_LEVEL_BITS = 16
# A share of the scores' weights that only ever decides ties.
_TIE_BREAK = 1e-7
_FLOATS = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16


def _moved(node: Node) -> Signal:
    """The operator itself shows where each element goes, by moving their numbers."""
    signal, constants = node.signal, list(node.inputs[1:])
    if node.proto.op_type == "Reshape" and constants[0][0] == node.batch:
        constants[0] = np.array([1, *constants[0][1:]])
    places = node.evaluate([np.arange(math.prod(signal.shape)).reshape(signal.shape), *constants])
    if signal.indexes:
        return signal.then(signal.chain, places.shape)
    if signal.chooses and not np.array_equal(places.ravel(), np.arange(signal.chain.size)):
        raise HwnnError("it picks among a softmax's outputs; export the model with all of them")
    return signal.then(signal.chain.picked(places.ravel()), places.shape)


def _gather(node: Node) -> Signal:
    names, index = node.inputs
    if isinstance(index, Signal) and index.indexes and not isinstance(names, Signal):
        return replace(index, classes=tuple(map(str, names.ravel().tolist())))
    if node.proto.op_type == "Gather" or node.signal.chooses:
        return _moved(node)
    return node.signal.then(node.signal.chain.picked(index.ravel()), (1, index.size))


def _concat(node: Node) -> Signal:
    if not all(isinstance(each, Signal) for each in node.inputs):
        raise HwnnError("it joins constants to the data; export them as a bias")
    ends = np.cumsum([each.chain.size for each in node.inputs])
    numbers = [
        np.arange(end - each.chain.size, end).reshape(each.shape)
        for each, end in zip(node.inputs, ends, strict=True)
    ]
    places = node.evaluate(numbers)
    return Signal(joined([each.chain for each in node.inputs]).picked(places.ravel()), places.shape)


def _cast(node: Node) -> Signal:
    if node.get("to") not in _FLOATS and not node.signal.indexes:
        raise HwnnError("it casts to whole numbers; quantise with QuantizeLinear or Quant instead")
    return node.signal


def _dropout(node: Node) -> Signal:
    if node.constant(2, False):
        raise HwnnError("it is in training mode; export the model for inference")
    return node.signal


def _arithmetic(node: Node) -> Signal:
    operator = node.proto.op_type
    if operator in ("Add", "Sum", "Sub"):
        return _sum(node)
    place = node.place
    if operator == "Div" and place:
        raise HwnnError("it is not linear in the data; only dividing by a constant folds away")
    signal: Signal = node.inputs[place]
    constant = signal.spread(node.inputs[1 - place])
    return signal.then(signal.chain.scaled(constant if operator == "Mul" else 1 / constant), _shape(node))


def _shape(node: Node) -> tuple[int, ...]:
    return np.broadcast_shapes(*(each.shape for each in node.inputs if each is not None))


def _sum(node: Node) -> Signal:
    shape = _shape(node)
    signs = [1, -1] if node.proto.op_type == "Sub" else [1] * len(node.inputs)
    terms = list(zip(signs, node.inputs, strict=True))
    chains = [each.broadcast(shape).scaled(sign) for sign, each in terms if isinstance(each, Signal)]
    total = Signal(reduce(added, chains), shape)
    shift = sum(sign * total.spread(each) for sign, each in terms if not isinstance(each, Signal))
    return total.then(total.chain.scaled(1, shift))


def _as_matrix(node: Node) -> Signal:
    """Any operator that is linear in its one varying input. Its response to each unit vector is a row."""
    signal: Signal = node.inputs[node.place]
    inputs = [np.zeros(signal.shape) if each is signal else _as_double(each) for each in node.inputs]
    bias = node.evaluate(inputs)
    count = signal.chain.size * bias.size
    if count > MAX_WEIGHTS:
        raise HwnnError(
            f"as a dense layer it needs {count:,} weights; import a model of at most {MAX_WEIGHTS:,}"
        )
    function = node.function(node.proto)
    given = {name: each for name, each in zip(node.proto.input, inputs, strict=True) if name}
    weights = np.empty((signal.chain.size, bias.size))
    unit = inputs[node.place]
    for index in range(signal.chain.size):
        unit.flat[index] = 1
        weights[index] = (function(given) - bias).ravel()
        unit.flat[index] = 0
    return signal.then(signal.chain.weighted(weights, bias.ravel()), bias.shape)


def _as_double(constant: Any) -> Any:
    return constant.astype(float) if constant is not None and constant.dtype.kind == "f" else constant


def _batch_norm(node: Node) -> Signal:
    if node.get("training_mode"):
        raise HwnnError("it is in training mode; export the model for inference")
    signal = node.signal
    scale, bias, mean, variance = (signal.spread(each, 1) for each in node.inputs[1:])
    gain = scale / np.sqrt(variance + node.get("epsilon"))
    return signal.then(signal.chain.scaled(gain, bias - mean * gain))


def _product(node: Node) -> Signal:
    """MatMul, or Gemm: alpha * A' B' + beta * C."""
    general = node.proto.op_type == "Gemm"
    if isinstance(node.constant(2), Signal):
        raise HwnnError("its bias varies; export the sum as an Add of its own")
    place = node.place
    signal: Signal = node.inputs[place]
    weights, shape = node.inputs[1 - place].astype(float), signal.shape
    if general:
        turned = node.get("transA"), node.get("transB")
        weights = node.get("alpha") * (weights.T if turned[1 - place] else weights)
        shape = (*shape[:-2], *shape[-2:][::-1]) if turned[place] else shape
    operands = (weights, np.zeros(shape)) if place else (np.zeros(shape), weights)
    weights = weights.T if place else weights
    is_dense = weights.ndim <= 2 and len(weights) == signal.chain.size
    if not is_dense and signal.chain.size % len(weights.T if weights.ndim > 2 else weights) == 0:
        return _as_matrix(node)  # The same weights serve each step or channel.
    if not is_dense:
        raise HwnnError(
            f"it applies weights of {weights.shape} to a sample of {shape}, so it is no dense layer; "
            "flatten the sample first"
        )
    result = signal.then(signal.chain.weighted(weights.reshape(len(weights), -1)), np.matmul(*operands).shape)
    if general and (bias := node.constant(2)) is not None:
        return result.then(result.chain.scaled(1, node.get("beta") * result.spread(bias)))
    return result


def _linear_model(node: Node) -> Signal:
    signal = node.signal
    weights = np.reshape(node.get("coefficients"), (-1, signal.chain.size)).T
    chain = signal.chain.weighted(weights, np.array(node.get("intercepts", [0])))
    if node.proto.op_type == "LinearRegressor":
        if node.get("post_transform") != "NONE":
            raise HwnnError(
                f"the transform {node.get('post_transform'):.20} is not supported; export it without"
            )
        return Signal(chain, (1, chain.size))
    names = [each.decode() for each in node.get("classlabels_strings", [])]
    return Signal(chain, (1,), True, True, tuple(names or map(str, node.get("classlabels_ints", []))))


def _scaler(node: Node) -> Signal:
    signal = node.signal
    offset, scale = signal.spread(node.get("offset", [0])), signal.spread(node.get("scale", [1]))
    return signal.then(signal.chain.scaled(scale, -offset * scale))


def _through(activation: Curve | Levels, node: Node) -> Signal:
    return node.signal.then(node.signal.chain.through(activation))


def _rectified(node: Node, leaks: Any) -> Signal:
    return node.signal.then(node.signal.chain.rectified(node.signal.spread(leaks)))


def _clip(node: Node) -> Signal:
    signal = node.signal
    low = signal.spread(node.constant(1, -np.inf))
    high = signal.spread(node.constant(2, np.inf))
    return signal.then(signal.chain.clipped(low, high))


def _extreme(node: Node) -> Signal:
    """Max, or Min as the negated Max of its negated inputs."""
    sign = 1 if node.proto.op_type == "Max" else -1
    shape = _shape(node)
    largest = Signal(reduce(larger, [each.broadcast(shape).scaled(sign) for each in node.signals]), shape)
    bounds = [sign * largest.spread(each) for each in node.inputs if not isinstance(each, Signal)]
    return largest.then(largest.chain.clipped(np.max(bounds, axis=0, initial=-np.inf), np.inf).scaled(sign))


def _hard_sigmoid(node: Node) -> Signal:
    return node.signal.then(node.signal.chain.scaled(node.get("alpha"), node.get("beta")).clipped(0, 1))


def _choice(node: Node) -> Signal:
    signal, indexes = node.signal, node.proto.op_type == "ArgMax"
    if signal.shape[node.get("axis")] != signal.chain.size or signal.chain.size < 2 or signal.indexes:
        raise HwnnError("it does not compare all of a sample's scores; export it along the class axis")
    shape = node.evaluate([np.zeros(signal.shape, np.float32)]).shape
    chain = signal.chain
    if indexes and node.get("select_last_index"):
        chain = chain.scaled(1, _TIE_BREAK * np.abs(chain.open.weights).max() * np.arange(chain.size))
    return Signal(chain, shape, True, indexes)


def _quantize(node: Node) -> Signal:
    signal, zero = node.signal, node.constant(2)
    if zero is None:
        zero = np.zeros((), helper.tensor_dtype_to_np_dtype(node.get("output_dtype", 0) or TensorProto.UINT8))
    kind, _, bits = zero.dtype.name.partition("int")
    if not bits or int(bits) > MAX_LEVEL_BITS or node.get("block_size", 0):
        raise HwnnError(
            f"quantising to {zero.dtype.name}, or in blocks, is not supported; "
            f"use whole numbers of at most {MAX_LEVEL_BITS} bits"
        )
    shift = int(one_value(zero, "zero point"))
    low = -shift if kind == "u" else -shift - 2 ** (int(bits) - 1)
    chain = signal.chain.scaled(1 / signal.spread(node.inputs[1], node.get("axis")))
    return signal.then(chain.through(Levels(low, low + 2 ** int(bits) - 1, "convergent")).scaled(1, shift))


def _dequantize(node: Node) -> Signal:
    signal = node.signal
    scale, zero = (signal.spread(node.constant(place, 0), node.get("axis")) for place in (1, 2))
    return signal.then(signal.chain.scaled(1, -zero).scaled(scale))


def _quant(node: Node) -> Signal:
    signal = node.signal
    signed = node.get("signed")
    narrow = node.get("narrow")
    scale, zero, bits = *map(signal.spread, node.inputs[1:3]), one_value(node.inputs[3], "width")
    if bits not in range(1, MAX_LEVEL_BITS + 1):
        raise HwnnError(f"it has {bits:g} bits; quantise activations to at most {MAX_LEVEL_BITS}")
    chain, top = signal.chain.scaled(1 / scale, zero), 2 ** (int(bits) - signed) - 1
    low, high = (narrow - top - 1, top) if signed else (0, top - narrow)
    levels = Levels(low, high, qonnx_rounding(node.get("rounding_mode", "ROUND")))
    chain = chain.signs() if signed and bits == 1 else chain.through(levels)
    return signal.then(chain.scaled(1, -zero).scaled(scale))


def _bipolar_quant(node: Node) -> Signal:
    return node.signal.then(node.signal.chain.signs().scaled(node.signal.spread(node.inputs[1])))


def _each(names: str, function: Callable[[Node], Any]) -> dict[str, Callable[[Node], Any]]:
    return dict.fromkeys(names.split(), function)


# These keep the winner, and so may follow a softmax.
MOVES: dict[str, Callable[[Node], Any]] = {
    **_each("Reshape Flatten Squeeze Unsqueeze Transpose Slice Split Identity", _moved),
    **_each("Gather ArrayFeatureExtractor", _gather),
    **_each("Softmax LogSoftmax ArgMax", _choice),
    "Shape": lambda node: node.evaluate([np.zeros(node.signal.shape, np.float32)]),
    "Cast": _cast,
    "Dropout": _dropout,
}
QUANTISERS: dict[str, Callable[[Node], Any]] = {
    **_each("Quant IntQuant", _quant),
    "BipolarQuant": _bipolar_quant,
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "Sign": partial(_through, Levels(-1, 1, "away")),
}
OPERATORS: dict[str, Callable[[Node], Any]] = {
    **_each("Gemm MatMul", _product),
    **_each("Conv ReduceMean ReduceSum GlobalAveragePool", _as_matrix),
    **_each("LinearClassifier LinearRegressor", _linear_model),
    **_each("Add Sum Sub Mul Div", _arithmetic),
    "Neg": lambda node: node.signal.then(node.signal.chain.scaled(-1)),
    "BatchNormalization": _batch_norm,
    "Scaler": _scaler,
    "Relu": partial(_through, RELU),
    "LeakyRelu": lambda node: _rectified(node, node.get("alpha")),
    "PRelu": lambda node: _rectified(node, node.inputs[1]),
    "Abs": lambda node: _rectified(node, -1),
    "Sigmoid": partial(_through, SIGMOID),
    "Tanh": partial(_through, TANH),
    "Clip": _clip,
    **_each("Max Min", _extreme),
    "HardSigmoid": _hard_sigmoid,
    **QUANTISERS,
    "Concat": _concat,
    **MOVES,
}
