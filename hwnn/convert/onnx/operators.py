"""What each operator does to a signal, as the ONNX and QONNX specifications have it.

One node of a graph, and the values that flow through it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper, shape_inference
from onnx.reference import ReferenceEvaluator

from hwnn.convert.onnx.reference import QONNX_DOMAINS, QONNX_OPERATORS, qonnx_rounding
from hwnn.convert.simplification import StageChain, added, joined, larger
from hwnn.convert.source import RELU, SIGMOID, TANH, Curve, Levels, Reals, check_weights
from hwnn.errors import HwnnError
from hwnn.limits import MAX_IMPORTED_WEIGHTS


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor that depends on the input, for one sample.

    After a softmax it `chooses`, and the chain is still the scores. After an ArgMax it also `indexes`.
    """

    chain: StageChain
    shape: tuple[int, ...]
    chooses: bool = False
    indexes: bool = False
    classes: tuple[str, ...] | None = None

    def then(self, chain: StageChain, shape: Sequence[int] | None = None) -> "Tensor":
        return replace(self, chain=chain, shape=self.shape if shape is None else tuple(shape))

    def broadcast(self, shape: Sequence[int]) -> StageChain:
        """The elements, repeated to fill `shape`."""
        check_weights(math.prod(shape))
        return self.chain.picked(
            np.broadcast_to(np.arange(self.chain.size).reshape(self.shape), shape).ravel()
        )

    def spread(self, constant: Any, axis: int | None = None) -> Reals:
        """A `constant`, broadcast to one value an element. A vector lies along `axis`, if that is given."""
        values = np.asarray(constant).astype(float)
        if axis is not None and values.ndim == 1 and values.size > 1:
            values = values.reshape(-1, *[1] * (len(self.shape) - 1 - axis % len(self.shape)))
        shape = np.broadcast_shapes(values.shape, self.shape)
        if math.prod(shape) != self.chain.size:
            raise HwnnError(f"it broadcasts {self.shape} to {shape}; give each value one constant")
        return np.broadcast_to(values, shape).ravel()


@dataclass(frozen=True, eq=False)
class OnnxNode:
    """`inputs` are signals, constant arrays, or None where left out. `output` picks a Split's part."""

    proto: onnx.NodeProto
    inputs: Sequence[Any]
    opsets: dict[str, int]
    batch: int | None
    output: int = 0

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute, or else its default in the operator's specification."""
        found = [each for each in self.proto.attribute if each.name == name]
        if not found and default is None:
            found = [self._schema.attributes[name].default_value]
        value = helper.get_attribute_value(found[0]) if found else default
        return value.decode() if isinstance(value, bytes) else value

    @property
    def _schema(self) -> onnx.defs.OpSchema:
        return onnx.defs.get_schema(self.proto.op_type, self.opsets[self.proto.domain], self.proto.domain)

    @property
    def signals(self) -> list[Tensor]:
        return [each for each in self.inputs if isinstance(each, Tensor)]

    @property
    def place(self) -> int:
        """The position of the one input that is not constant."""
        places = [place for place, each in enumerate(self.inputs) if isinstance(each, Tensor)]
        if len(places) > 1:
            raise HwnnError(
                "several of its inputs vary; import a model with no gates, attention or computed weights"
            )
        return places[0]

    @property
    def signal(self) -> Tensor:
        if self.place:
            raise HwnnError("only its first input may vary; export the others as constants")
        first: Tensor = self.inputs[0]
        return first

    def constant(self, place: int, default: Any = None) -> Any:
        return default if place >= len(self.inputs) or self.inputs[place] is None else self.inputs[place]

    def evaluate(self, inputs: Sequence[Any]) -> NDArray[Any]:
        """The node's output for these arrays. Its size is checked before it is made."""
        node = onnx.NodeProto()
        node.CopyFrom(self.proto)
        node.input[:] = ["" if each is None else f"input{place}" for place, each in enumerate(inputs)]
        node.output[:] = [f"output{place}" for place in range(output_count(self.proto))]
        given = {name: np.asarray(each) for name, each in zip(node.input, inputs, strict=True) if name}
        check_weights(math.prod(self._output_shape(node, given)))
        return self.function(node)(given)

    def function(self, node: onnx.NodeProto) -> Callable[[dict[str, Any]], NDArray[Any]]:
        evaluator = ReferenceEvaluator(node, opsets=self.opsets, new_ops=QONNX_OPERATORS)
        return lambda given: np.asarray(list(evaluator.run(None, given))[self.output])

    def _output_shape(self, node: onnx.NodeProto, given: dict[str, NDArray[Any]]) -> Sequence[int]:
        if node.domain in QONNX_DOMAINS:
            return np.broadcast_shapes(*(each.shape for each in given.values()))
        tensors = {name: numpy_helper.from_array(each) for name, each in given.items()}
        types = {
            name: helper.make_tensor_type_proto(each.data_type, each.dims) for name, each in tensors.items()
        }
        opsets = [helper.make_opsetid(*each) for each in self.opsets.items()]
        output = shape_inference.infer_node_outputs(self._schema, node, types, tensors, None, opsets)
        return [each.dim_value for each in output[node.output[self.output]].tensor_type.shape.dim]


def output_count(proto: onnx.NodeProto) -> int:
    """How many of a node's outputs are read. The others, such as a dropout's mask, serve only training."""
    return len(proto.output) if proto.op_type == "Split" else 1


def one_value(values: Any, what: str) -> float:
    values = np.asarray(values).astype(float)
    if values.min() != values.max():
        raise HwnnError(f"its {what} differs from neuron to neuron; export it with one for the layer")
    return float(values.flat[0])


MAX_LEVEL_BITS = 16
# A share of the scores' weights that only ever decides ties.
_TIE_BREAK = 1e-7
_FLOATS = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16


def _moved(node: OnnxNode) -> Tensor:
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


def _gather(node: OnnxNode) -> Tensor:
    names, index = node.inputs
    if isinstance(index, Tensor) and index.indexes and not isinstance(names, Tensor):
        return replace(index, classes=tuple(map(str, names.ravel().tolist())))
    if node.proto.op_type == "Gather" or node.signal.chooses:
        return _moved(node)
    return node.signal.then(node.signal.chain.picked(index.ravel()), (1, index.size))


def _concat(node: OnnxNode) -> Tensor:
    if not all(isinstance(each, Tensor) for each in node.inputs):
        raise HwnnError("it joins constants to the data; export them as a bias")
    ends = np.cumsum([each.chain.size for each in node.inputs])
    numbers = [
        np.arange(end - each.chain.size, end).reshape(each.shape)
        for each, end in zip(node.inputs, ends, strict=True)
    ]
    places = node.evaluate(numbers)
    return Tensor(joined([each.chain for each in node.inputs]).picked(places.ravel()), places.shape)


def _cast(node: OnnxNode) -> Tensor:
    if node.get("to") not in _FLOATS and not node.signal.indexes:
        raise HwnnError("it casts to whole numbers; quantise with QuantizeLinear or Quant instead")
    return node.signal


def _dropout(node: OnnxNode) -> Tensor:
    if node.constant(2, False):
        raise HwnnError("it is in training mode; export the model for inference")
    return node.signal


def _arithmetic(node: OnnxNode) -> Tensor:
    operator = node.proto.op_type
    if operator in ("Add", "Sum", "Sub"):
        return _sum(node)
    place = node.place
    if operator == "Div" and place:
        raise HwnnError("it is not linear in the data; only dividing by a constant folds away")
    signal: Tensor = node.inputs[place]
    constant = signal.spread(node.inputs[1 - place])
    return signal.then(signal.chain.scaled(constant if operator == "Mul" else 1 / constant), _shape(node))


def _shape(node: OnnxNode) -> tuple[int, ...]:
    return np.broadcast_shapes(*(each.shape for each in node.inputs if each is not None))


def _sum(node: OnnxNode) -> Tensor:
    shape = _shape(node)
    signs = [1, -1] if node.proto.op_type == "Sub" else [1] * len(node.inputs)
    terms = list(zip(signs, node.inputs, strict=True))
    chains = [each.broadcast(shape).scaled(sign) for sign, each in terms if isinstance(each, Tensor)]
    total = Tensor(reduce(added, chains), shape)
    shift = sum(sign * total.spread(each) for sign, each in terms if not isinstance(each, Tensor))
    return total.then(total.chain.scaled(1, shift))


def _as_matrix(node: OnnxNode) -> Tensor:
    """Any operator that is linear in its one varying input. Its response to each unit vector is a row."""
    signal: Tensor = node.inputs[node.place]
    inputs = [np.zeros(signal.shape) if each is signal else _as_double(each) for each in node.inputs]
    bias = node.evaluate(inputs)
    count = signal.chain.size * bias.size
    if count > MAX_IMPORTED_WEIGHTS:
        raise HwnnError(
            f"as a dense layer it needs {count:,} weights; import a model of at most {MAX_IMPORTED_WEIGHTS:,}"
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


def _batch_norm(node: OnnxNode) -> Tensor:
    if node.get("training_mode"):
        raise HwnnError("it is in training mode; export the model for inference")
    signal = node.signal
    scale, bias, mean, variance = (signal.spread(each, 1) for each in node.inputs[1:])
    gain = scale / np.sqrt(variance + node.get("epsilon"))
    return signal.then(signal.chain.scaled(gain, bias - mean * gain))


def _product(node: OnnxNode) -> Tensor:
    """MatMul, or Gemm: alpha * A' B' + beta * C."""
    general = node.proto.op_type == "Gemm"
    if isinstance(node.constant(2), Tensor):
        raise HwnnError("its bias varies; export the sum as an Add of its own")
    place = node.place
    signal: Tensor = node.inputs[place]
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


def _linear_model(node: OnnxNode) -> Tensor:
    signal = node.signal
    weights = np.reshape(node.get("coefficients"), (-1, signal.chain.size)).T
    chain = signal.chain.weighted(weights, np.array(node.get("intercepts", [0])))
    if node.proto.op_type == "LinearRegressor":
        if node.get("post_transform") != "NONE":
            raise HwnnError(
                f"the transform {node.get('post_transform'):.20} is not supported; export it without"
            )
        return Tensor(chain, (1, chain.size))
    names = [each.decode() for each in node.get("classlabels_strings", [])]
    return Tensor(chain, (1,), True, True, tuple(names or map(str, node.get("classlabels_ints", []))))


def _scaler(node: OnnxNode) -> Tensor:
    signal = node.signal
    offset, scale = signal.spread(node.get("offset", [0])), signal.spread(node.get("scale", [1]))
    return signal.then(signal.chain.scaled(scale, -offset * scale))


def _through(activation: Curve | Levels, node: OnnxNode) -> Tensor:
    return node.signal.then(node.signal.chain.through(activation))


def _rectified(node: OnnxNode, leaks: Any) -> Tensor:
    return node.signal.then(node.signal.chain.rectified(node.signal.spread(leaks)))


def _clip(node: OnnxNode) -> Tensor:
    signal = node.signal
    low = signal.spread(node.constant(1, -np.inf))
    high = signal.spread(node.constant(2, np.inf))
    return signal.then(signal.chain.clipped(low, high))


def _extreme(node: OnnxNode) -> Tensor:
    """Max, or Min as the negated Max of its negated inputs."""
    sign = 1 if node.proto.op_type == "Max" else -1
    shape = _shape(node)
    largest = Tensor(reduce(larger, [each.broadcast(shape).scaled(sign) for each in node.signals]), shape)
    bounds = [sign * largest.spread(each) for each in node.inputs if not isinstance(each, Tensor)]
    return largest.then(largest.chain.clipped(np.max(bounds, axis=0, initial=-np.inf), np.inf).scaled(sign))


def _hard_sigmoid(node: OnnxNode) -> Tensor:
    return node.signal.then(node.signal.chain.scaled(node.get("alpha"), node.get("beta")).clipped(0, 1))


def _choice(node: OnnxNode) -> Tensor:
    signal, indexes = node.signal, node.proto.op_type == "ArgMax"
    if signal.shape[node.get("axis")] != signal.chain.size or signal.chain.size < 2 or signal.indexes:
        raise HwnnError("it does not compare all of a sample's scores; export it along the class axis")
    shape = node.evaluate([np.zeros(signal.shape, np.float32)]).shape
    chain = signal.chain
    if indexes and node.get("select_last_index"):
        chain = chain.scaled(1, _TIE_BREAK * np.abs(chain.open.weights).max() * np.arange(chain.size))
    return Tensor(chain, shape, True, indexes)


def _quantize(node: OnnxNode) -> Tensor:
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


def _dequantize(node: OnnxNode) -> Tensor:
    signal = node.signal
    scale, zero = (signal.spread(node.constant(place, 0), node.get("axis")) for place in (1, 2))
    return signal.then(signal.chain.scaled(1, -zero).scaled(scale))


def _quant(node: OnnxNode) -> Tensor:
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


def _bipolar_quant(node: OnnxNode) -> Tensor:
    return node.signal.then(node.signal.chain.signs().scaled(node.signal.spread(node.inputs[1])))


def _each(names: str, function: Callable[[OnnxNode], Any]) -> dict[str, Callable[[OnnxNode], Any]]:
    return dict.fromkeys(names.split(), function)


# These keep the winner, and so may follow a softmax.
MOVES: dict[str, Callable[[OnnxNode], Any]] = {
    **_each("Reshape Flatten Squeeze Unsqueeze Transpose Slice Split Identity", _moved),
    **_each("Gather ArrayFeatureExtractor", _gather),
    **_each("Softmax LogSoftmax ArgMax", _choice),
    "Shape": lambda node: node.evaluate([np.zeros(node.signal.shape, np.float32)]),
    "Cast": _cast,
    "Dropout": _dropout,
}
QUANTISERS: dict[str, Callable[[OnnxNode], Any]] = {
    **_each("Quant IntQuant", _quant),
    "BipolarQuant": _bipolar_quant,
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "Sign": partial(_through, Levels(-1, 1, "away")),
}
OPERATORS: dict[str, Callable[[OnnxNode], Any]] = {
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
