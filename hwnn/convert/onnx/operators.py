"""The tracing rule of each supported operator, as the ONNX and QONNX specifications define it.

A rule takes an `OnnxNode` of which some input is a `TracedTensor`, and returns the node's output.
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

from hwnn.convert.onnx.reference import OWN_OPERATORS, QONNX_DOMAINS, qonnx_rounding
from hwnn.convert.simplification import StageChain, added, joined, maximum, multiplied, summed
from hwnn.convert.source import (
    RELU,
    SIGMOID,
    TANH,
    Nonlinearity,
    SourceActivation,
    SourceQuantiser,
    check_weights,
)
from hwnn.errors import HwnnError
from hwnn.limits import MAX_IMPORTED_WEIGHTS
from hwnn.train.arrays import Reals

MAX_LEVEL_BITS = 16
# A share of the scores' weights that only ever decides ties.
_TIE_BREAK = 1e-7
COMPARISONS = "Less", "LessOrEqual", "Greater", "GreaterOrEqual"
_RECIPROCAL = SourceActivation("table", lambda sums: 1 / np.where(sums, sums, np.finfo(float).tiny))
_FLOAT_TYPES = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16


@dataclass(frozen=True, eq=False)
class TracedTensor:
    """A tensor that depends on the model's input, for a batch of one sample.

    Attributes
    ----------
    chain : StageChain
        Its elements, flattened.
    shape : tuple of int
    is_choice : bool
        Whether it comes after a softmax or an ArgMax. The chain is then still that of the scores.
    is_class : bool
        Whether it comes after an ArgMax, and so holds a class and not scores.
    classes : tuple of str or None
        The names of the classes, if the model gives them.
    """

    chain: StageChain
    shape: tuple[int, ...]
    is_choice: bool = False
    is_class: bool = False
    classes: tuple[str, ...] | None = None

    @property
    def size(self) -> int:
        return self.chain.size

    def with_chain(self, chain: StageChain, shape: Sequence[int] | None = None) -> "TracedTensor":
        return replace(self, chain=chain, shape=self.shape if shape is None else tuple(shape))

    def weighted(self, weights: Reals, shape: Sequence[int]) -> "TracedTensor":
        """Return the flattened elements times a matrix, in this `shape`."""
        return self.with_chain(self.chain.weighted(weights), shape)

    def broadcast(self, shape: Sequence[int]) -> StageChain:
        """Return the elements, repeated to fill `shape`."""
        check_weights(math.prod(shape))
        indices = np.arange(self.chain.size).reshape(self.shape)
        return self.chain.gathered(np.broadcast_to(indices, shape).ravel())

    def per_element(self, constant: Any, axis: int | None = None) -> Reals:
        """Broadcast a `constant` to one value per element. A vector lies along `axis`, if that is given."""
        values = np.asarray(constant).astype(float)
        if axis is not None and values.ndim == 1 and values.size > 1:
            later_axes = len(self.shape) - 1 - axis % len(self.shape)
            values = values.reshape(-1, *[1] * later_axes)
        shape = np.broadcast_shapes(values.shape, self.shape)
        if math.prod(shape) != self.size:
            raise HwnnError(f"it broadcasts {self.shape} to {shape}; give each value one constant")
        return np.broadcast_to(values, shape).ravel()


@dataclass(frozen=True, eq=False)
class OnnxNode:
    """A node of the graph, with the values of its inputs.

    Attributes
    ----------
    proto : onnx.NodeProto
    inputs : sequence
        Each is a `TracedTensor`, a constant array, or None where an optional input is left out.
    opsets : dict
        The model's version of each domain.
    batch : int or None
        The model's batch size, if it is fixed.
    output : int
        The index of the output that is wanted, which matters only for a Split.
    """

    proto: onnx.NodeProto
    inputs: Sequence[Any]
    opsets: dict[str, int]
    batch: int | None
    output: int = 0

    def get(self, name: str, default: Any = None) -> Any:
        """Return an attribute, or else `default`, or else its default in the operator's specification."""
        found = [attribute for attribute in self.proto.attribute if attribute.name == name]
        if not found and default is None:
            found = [self._schema.attributes[name].default_value]
        value = helper.get_attribute_value(found[0]) if found else default
        return value.decode() if isinstance(value, bytes) else value

    @property
    def attributes(self) -> dict[str, Any]:
        """The attributes that the node states."""
        return {attribute.name: self.get(attribute.name) for attribute in self.proto.attribute}

    @property
    def _schema(self) -> onnx.defs.OpSchema:
        return onnx.defs.get_schema(self.proto.op_type, self.opsets[self.proto.domain], self.proto.domain)

    @property
    def traced_inputs(self) -> list[TracedTensor]:
        return [value for value in self.inputs if isinstance(value, TracedTensor)]

    @property
    def traced_index(self) -> int:
        """The index of the one input that is not constant. Raises `HwnnError` if there are several."""
        indices = [index for index, value in enumerate(self.inputs) if isinstance(value, TracedTensor)]
        if len(indices) > 1:
            raise HwnnError("several of its inputs vary; export its weights and settings as constants")
        return indices[0]

    @property
    def operand(self) -> TracedTensor:
        """The first input. Raises `HwnnError` unless it alone is not constant."""
        if self.traced_index:
            raise HwnnError("only its first input may vary; export the others as constants")
        first: TracedTensor = self.inputs[0]
        return first

    def constant(self, index: int, default: Any = None) -> Any:
        """Return an optional input, or `default` if it is left out."""
        return default if index >= len(self.inputs) or self.inputs[index] is None else self.inputs[index]

    def evaluate(self, inputs: Sequence[Any]) -> NDArray[Any]:
        """Run the node on these arrays. The size of its output is checked before that is allocated."""
        node = onnx.NodeProto()
        node.CopyFrom(self.proto)
        node.input[:] = ["" if value is None else f"input{index}" for index, value in enumerate(inputs)]
        node.output[:] = [f"output{index}" for index in range(output_count(self.proto))]
        feeds = {name: np.asarray(value) for name, value in zip(node.input, inputs, strict=True) if name}
        check_weights(math.prod(self._output_shape(node, feeds)))
        return self.function(node)(feeds)

    def function(self, node: onnx.NodeProto) -> Callable[[dict[str, Any]], NDArray[Any]]:
        """Return a function that runs `node` in the reference evaluator, on its inputs by name."""
        evaluator = ReferenceEvaluator(node, opsets=self.opsets, new_ops=OWN_OPERATORS)
        return lambda feeds: np.asarray(list(evaluator.run(None, feeds))[self.output])

    def _output_shape(self, node: onnx.NodeProto, feeds: dict[str, NDArray[Any]]) -> Sequence[int]:
        if node.domain in QONNX_DOMAINS:
            return np.broadcast_shapes(*(value.shape for value in feeds.values()))
        tensors = {name: numpy_helper.from_array(value) for name, value in feeds.items()}
        types = {name: helper.make_tensor_type_proto(t.data_type, t.dims) for name, t in tensors.items()}
        opsets = [helper.make_opsetid(domain, version) for domain, version in self.opsets.items()]
        outputs = shape_inference.infer_node_outputs(self._schema, node, types, tensors, None, opsets)
        return [dimension.dim_value for dimension in outputs[node.output[self.output]].tensor_type.shape.dim]


Rule = Callable[[OnnxNode], Any]


def output_count(proto: onnx.NodeProto) -> int:
    """Count the node's outputs that are read. The others, such as a dropout's mask, serve only training."""
    return len(proto.output) if proto.op_type == "Split" else 1


def _single_value(values: Any, what: str) -> float:
    values = np.asarray(values).astype(float)
    if values.min() != values.max():
        raise HwnnError(f"its {what} differs from neuron to neuron; export it with one for the layer")
    return float(values.flat[0])


def rearranged(node: OnnxNode, indices: NDArray[Any]) -> NDArray[Any]:
    """Run an operator that only moves elements on their `indices`, which shows where each one goes."""
    constants = list(node.inputs[1:])
    if node.proto.op_type in ("Reshape", "Expand") and node.batch:
        constants[0] = _without_batch(constants[0], indices.shape, node.batch)
    return node.evaluate([indices, *constants])


def _without_batch(shape: NDArray[Any], sample: tuple[int, ...], batch: int) -> NDArray[Any]:
    """Return a `shape` that was written for a fixed `batch`, for one `sample` of that shape."""
    if shape[:1].tolist() == [batch]:
        return np.array([1, *shape[1:]])
    if shape.prod() != math.prod(sample) * batch:
        return shape
    is_batch_first = sample[0] == 1
    axis = np.argmax(shape % batch == 0 if is_batch_first or batch not in shape else shape == batch)
    return np.where(np.arange(len(shape)) == axis, shape // batch, shape)


def _rearrange(node: OnnxNode) -> TracedTensor:
    operand = node.operand
    indices = rearranged(node, np.arange(math.prod(operand.shape)).reshape(operand.shape))
    if operand.is_class:
        return operand.with_chain(operand.chain, indices.shape)
    if operand.is_choice and not np.array_equal(indices.ravel(), np.arange(operand.chain.size)):
        raise HwnnError("it picks among a softmax's outputs; export the model with all of them")
    return operand.with_chain(operand.chain.gathered(indices.ravel()), indices.shape)


def _gather(node: OnnxNode) -> TracedTensor:
    """A look-up of the winning class's name, or else a selection of elements."""
    names, index = node.inputs
    if isinstance(index, TracedTensor) and index.is_class and not isinstance(names, TracedTensor):
        return replace(index, classes=tuple(map(str, names.ravel().tolist())))
    if node.proto.op_type == "Gather" or node.operand.is_choice:
        return _rearrange(node)
    return node.operand.with_chain(node.operand.chain.gathered(index.ravel()), (1, index.size))


def _as_traced(node: OnnxNode, values: Sequence[Any]) -> list[TracedTensor]:
    """Return some of a node's inputs, with each constant as a tensor whose weights are 0."""
    chain = node.traced_inputs[0].chain
    return [
        value
        if isinstance(value, TracedTensor)
        else TracedTensor(chain.weighted(np.zeros((chain.size, value.size)), value.ravel()), value.shape)
        for value in values
    ]


def _select(node: OnnxNode, first: int = 0) -> TracedTensor:
    """An operator whose every output is an element of one of its inputs from the `first` on."""
    tensors = _as_traced(node, node.inputs[first:])
    ends = np.cumsum([tensor.size for tensor in tensors])
    positions = [
        np.arange(end - tensor.size, end).reshape(tensor.shape)
        for tensor, end in zip(tensors, ends, strict=True)
    ]
    indices = node.evaluate([*node.inputs[:first], *positions])
    chain = joined([tensor.chain for tensor in tensors])
    return TracedTensor(chain.gathered(indices.ravel()), indices.shape)


def _where(node: OnnxNode) -> TracedTensor:
    if not isinstance(node.inputs[0], TracedTensor):
        return _select(node, 1)
    shape = broadcast_shape(node)
    condition, chosen, other = (tensor.broadcast(shape) for tensor in _as_traced(node, node.inputs))
    difference = added(chosen, other, -1)
    if len(node.traced_inputs) == 1:
        return TracedTensor(condition.scaled(difference.open.bias, other.open.bias), shape)
    return TracedTensor(added(other, multiplied(condition, difference)), shape)


def _comparison(node: OnnxNode) -> TracedTensor:
    """A step that gives 1 for true and 0 for false. A strict comparison negates the opposite one."""
    operator = node.proto.op_type
    shape = broadcast_shape(node)
    first, second = (tensor.broadcast(shape) for tensor in _as_traced(node, node.inputs))
    margin = added(first, second, -1).scaled(1 if operator in ("GreaterOrEqual", "Less") else -1)
    return TracedTensor(margin.signs().scaled(0.5 if operator.endswith("Equal") else -0.5, 0.5), shape)


def _cast(node: OnnxNode) -> TracedTensor:
    keeps_values = node.get("to") in (TensorProto.INT32, TensorProto.INT64) and node.operand.chain.is_whole
    if node.get("to") not in _FLOAT_TYPES and not node.operand.is_class and not keeps_values:
        raise HwnnError("it casts to whole numbers; quantise with QuantizeLinear or Quant instead")
    return node.operand


def _cast_like(node: OnnxNode) -> Any:
    return node.inputs[0] if isinstance(node.inputs[0], TracedTensor) else node.inputs[0].astype(np.float32)


def _dropout(node: OnnxNode) -> TracedTensor:
    if node.constant(2, False):
        raise HwnnError("it is in training mode; export the model for inference")
    return node.operand


def _arithmetic(node: OnnxNode) -> TracedTensor:
    operator = node.proto.op_type
    if operator in ("Add", "Sum", "Sub"):
        return _sum(node)
    shape = broadcast_shape(node)
    first, second = node.inputs
    if operator == "Div":
        is_traced = isinstance(second, TracedTensor)
        second = (
            second.with_chain(second.chain.through(_RECIPROCAL)) if is_traced else 1 / second.astype(float)
        )
    operand, factor = (first, second) if isinstance(first, TracedTensor) else (second, first)
    if isinstance(factor, TracedTensor):
        return TracedTensor(multiplied(operand.broadcast(shape), factor.broadcast(shape)), shape)
    product: TracedTensor = operand.with_chain(operand.broadcast(shape), shape)
    return product.with_chain(product.chain.scaled(product.per_element(factor)))


def broadcast_shape(node: OnnxNode) -> tuple[int, ...]:
    """Return the shape of an element-wise node's output."""
    return np.broadcast_shapes(*(value.shape for value in node.inputs if value is not None))


def _sum(node: OnnxNode) -> TracedTensor:
    shape = broadcast_shape(node)
    signs = [1, -1] if node.proto.op_type == "Sub" else [1] * len(node.inputs)
    terms = list(zip(signs, node.inputs, strict=True))
    chains = [value.broadcast(shape).scaled(sign) for sign, value in terms if isinstance(value, TracedTensor)]
    total = node.traced_inputs[0].with_chain(reduce(added, chains), shape)
    constants = [(sign, value) for sign, value in terms if not isinstance(value, TracedTensor)]
    shift = sum(sign * total.per_element(value) for sign, value in constants)
    return total.with_chain(total.chain.scaled(1, shift))


def _as_matrix(node: OnnxNode) -> TracedTensor:
    """Any operator that is linear in its one traced input. Its response to each unit vector is a row."""
    operand: TracedTensor = node.inputs[node.traced_index]
    inputs = [np.zeros(operand.shape) if value is operand else _as_double(value) for value in node.inputs]
    bias = node.evaluate(inputs)
    count = operand.size * bias.size
    if count > MAX_IMPORTED_WEIGHTS:
        raise HwnnError(
            f"as a dense layer it needs {count:,} weights; import a model of at most {MAX_IMPORTED_WEIGHTS:,}"
        )
    function = node.function(node.proto)
    given = {name: value for name, value in zip(node.proto.input, inputs, strict=True) if name}
    weights = np.empty((operand.size, bias.size))
    unit = inputs[node.traced_index]
    for index in range(operand.size):
        unit.flat[index] = 1
        weights[index] = (function(given) - bias).ravel()
        unit.flat[index] = 0
    result = operand.weighted(weights, bias.shape)
    return result.with_chain(result.chain.scaled(1, bias.ravel()))


def _dot_products(node: OnnxNode) -> TracedTensor:
    """MatMul of two tensors that both vary."""
    first, second = node.inputs
    rows, columns = (np.arange(tensor.size).reshape(tensor.shape) for tensor in node.inputs)
    shape = node.evaluate([rows, columns]).shape
    check_weights(math.prod(shape) * rows.shape[-1])
    columns = columns[:, None] if columns.ndim == 1 else columns
    rows, columns = np.broadcast_arrays(np.atleast_2d(rows)[..., None], columns[..., None, :, :])
    products = multiplied(first.chain.gathered(rows.ravel()), second.chain.gathered(columns.ravel()))
    terms = np.moveaxis(np.arange(rows.size).reshape(rows.shape), -2, 0)
    return TracedTensor(summed(products, terms.reshape(len(terms), -1)), shape)


def _as_double(constant: Any) -> Any:
    return constant.astype(float) if constant is not None and constant.dtype.kind == "f" else constant


def _batch_norm(node: OnnxNode) -> TracedTensor:
    if node.get("training_mode"):
        raise HwnnError("it is in training mode; export the model for inference")
    operand = node.operand
    scale, bias, mean, variance = (operand.per_element(value, 1) for value in node.inputs[1:])
    gain = scale / np.sqrt(variance + node.get("epsilon"))
    return operand.with_chain(operand.chain.scaled(gain, bias - mean * gain))


def _matrix_product(node: OnnxNode) -> TracedTensor:
    """MatMul, or Gemm: alpha * A' B' + beta * C."""
    is_gemm = node.proto.op_type == "Gemm"
    if not is_gemm and len(node.traced_inputs) == 2:
        return _dot_products(node)
    if isinstance(node.constant(2), TracedTensor):
        raise HwnnError("its bias varies; export the sum as an Add of its own")
    index = node.traced_index
    operand: TracedTensor = node.inputs[index]
    weights = node.inputs[1 - index].astype(float)
    shape = operand.shape
    if is_gemm:
        transposed = node.get("transA"), node.get("transB")
        weights = node.get("alpha") * (weights.T if transposed[1 - index] else weights)
        shape = (*shape[:-2], *shape[-2:][::-1]) if transposed[index] else shape
    factors = (weights, np.zeros(shape)) if index else (np.zeros(shape), weights)
    weights = weights.T if index else weights
    is_dense = weights.ndim <= 2 and len(weights) == operand.size
    if not is_dense and operand.size % len(weights.T if weights.ndim > 2 else weights) == 0:
        return _as_matrix(node)  # The same weights serve each step or channel.
    if not is_dense:
        raise HwnnError(
            f"it applies weights of {weights.shape} to a sample of {shape}, so it is no dense layer; "
            "flatten the sample first"
        )
    result = operand.weighted(weights.reshape(len(weights), -1), np.matmul(*factors).shape)
    bias = node.constant(2)
    if is_gemm and bias is not None:
        return result.with_chain(result.chain.scaled(1, node.get("beta") * result.per_element(bias)))
    return result


def _linear_model(node: OnnxNode) -> TracedTensor:
    operand = node.operand
    weights = np.reshape(node.get("coefficients"), (-1, operand.chain.size)).T
    chain = operand.chain.weighted(weights, np.array(node.get("intercepts", [0])))
    if node.proto.op_type == "LinearRegressor":
        if node.get("post_transform") != "NONE":
            raise HwnnError(
                f"the transform {node.get('post_transform'):.20} is not supported; export it without"
            )
        return TracedTensor(chain, (1, chain.size))
    names = [name.decode() for name in node.get("classlabels_strings", [])]
    classes = tuple(names or map(str, node.get("classlabels_ints", [])))
    return TracedTensor(chain, (1,), is_choice=True, is_class=True, classes=classes)


def _scaler(node: OnnxNode) -> TracedTensor:
    operand = node.operand
    offset = operand.per_element(node.get("offset", [0]))
    scale = operand.per_element(node.get("scale", [1]))
    return operand.with_chain(operand.chain.scaled(scale, -offset * scale))


def _through(activation: Nonlinearity, node: OnnxNode) -> TracedTensor:
    return node.operand.with_chain(node.operand.chain.through(activation))


def _rectified(node: OnnxNode, leaks: Any) -> TracedTensor:
    return node.operand.with_chain(node.operand.chain.rectified(node.operand.per_element(leaks)))


def _clip(node: OnnxNode) -> TracedTensor:
    operand = node.operand
    low = operand.per_element(node.constant(1, -np.inf))
    high = operand.per_element(node.constant(2, np.inf))
    return operand.with_chain(operand.chain.clipped(low, high))


def _max_or_min(node: OnnxNode) -> TracedTensor:
    """Max, or Min as the negated Max of its negated inputs."""
    sign = 1 if node.proto.op_type == "Max" else -1
    shape = broadcast_shape(node)
    chains = [tensor.broadcast(shape).scaled(sign) for tensor in node.traced_inputs]
    largest = node.traced_inputs[0].with_chain(reduce(maximum, chains), shape)
    bounds = [
        sign * largest.per_element(value) for value in node.inputs if not isinstance(value, TracedTensor)
    ]
    low = np.max(bounds, axis=0, initial=-np.inf)
    return largest.with_chain(largest.chain.clipped(low, np.inf).scaled(sign))


def _hard_sigmoid(node: OnnxNode) -> TracedTensor:
    line = node.operand.chain.scaled(node.get("alpha"), node.get("beta"))
    return node.operand.with_chain(line.clipped(0, 1))


def _choice(node: OnnxNode) -> TracedTensor:
    """Softmax, LogSoftmax or ArgMax, of which only the winner is kept."""
    operand = node.operand
    is_class = node.proto.op_type == "ArgMax"
    if operand.shape[node.get("axis")] != operand.chain.size or operand.chain.size < 2 or operand.is_class:
        raise HwnnError("it does not compare all of a sample's scores; export it along the class axis")
    shape = node.evaluate([np.zeros(operand.shape, np.float32)]).shape
    chain = operand.chain
    if is_class and node.get("select_last_index"):
        chain = chain.scaled(1, _TIE_BREAK * np.abs(chain.open.weights).max() * np.arange(chain.size))
    return TracedTensor(chain, shape, is_choice=True, is_class=is_class)


def _quantize(node: OnnxNode) -> TracedTensor:
    operand = node.operand
    zero = node.constant(2)
    if zero is None:
        zero = np.zeros((), helper.tensor_dtype_to_np_dtype(node.get("output_dtype", 0) or TensorProto.UINT8))
    kind, _, bits = zero.dtype.name.partition("int")
    if not bits or int(bits) > MAX_LEVEL_BITS or node.get("block_size", 0):
        raise HwnnError(
            f"quantising to {zero.dtype.name}, or in blocks, is not supported; "
            f"use whole numbers of at most {MAX_LEVEL_BITS} bits"
        )
    shift = int(_single_value(zero, "zero point"))
    low = -shift if kind == "u" else -shift - 2 ** (int(bits) - 1)
    chain = operand.chain.scaled(1 / operand.per_element(node.inputs[1], node.get("axis")))
    quantiser = SourceQuantiser(low, low + 2 ** int(bits) - 1, "convergent")
    return operand.with_chain(chain.through(quantiser).scaled(1, shift))


def _dequantize(node: OnnxNode) -> TracedTensor:
    operand = node.operand
    scale, zero = (operand.per_element(node.constant(index, 0), node.get("axis")) for index in (1, 2))
    return operand.with_chain(operand.chain.scaled(1, -zero).scaled(scale))


def _quant(node: OnnxNode) -> TracedTensor:
    operand = node.operand
    signed = node.get("signed")
    narrow = node.get("narrow")
    scale, zero = map(operand.per_element, node.inputs[1:3])
    bits = _single_value(node.inputs[3], "width")
    if bits not in range(1, MAX_LEVEL_BITS + 1):
        raise HwnnError(f"it has {bits:g} bits; quantise activations to at most {MAX_LEVEL_BITS}")
    chain = operand.chain.scaled(1 / scale, zero)
    # A narrow range gives up one level: the lowest if signed, and otherwise the highest.
    levels = 2 ** int(bits)
    if signed:
        low = -levels // 2 + narrow
        high = levels // 2 - 1
    else:
        low = 0
        high = levels - 1 - narrow
    quantiser = SourceQuantiser(low, high, qonnx_rounding(node.get("rounding_mode", "ROUND")))
    chain = chain.signs() if signed and bits == 1 else chain.through(quantiser)
    return operand.with_chain(chain.scaled(1, -zero).scaled(scale))


def _bipolar_quant(node: OnnxNode) -> TracedTensor:
    scale = node.operand.per_element(node.inputs[1])
    return node.operand.with_chain(node.operand.chain.signs().scaled(scale))


def shared(names: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


# These keep the winner, and so may follow a softmax.
ARGMAX_PRESERVING: dict[str, Rule] = {
    **shared("Reshape Flatten Squeeze Unsqueeze Transpose Slice Split Identity", _rearrange),
    **shared("Gather ArrayFeatureExtractor", _gather),
    **shared("Softmax LogSoftmax ArgMax", _choice),
    "Shape": lambda node: node.evaluate([np.zeros(node.operand.shape, np.float32)]),
    "Cast": _cast,
    "CastLike": _cast_like,
    "Dropout": _dropout,
}
QUANTISERS: dict[str, Rule] = {
    **shared("Quant IntQuant", _quant),
    "BipolarQuant": _bipolar_quant,
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "Sign": partial(_through, SourceQuantiser(-1, 1, "away")),
}
OPERATORS: dict[str, Rule] = {
    **shared("Gemm MatMul", _matrix_product),
    **shared("Conv AveragePool Pad ReduceMean ReduceSum GlobalAveragePool Einsum CumSum", _as_matrix),
    **shared("Expand Tile", _rearrange),
    **dict.fromkeys(COMPARISONS, _comparison),
    "Not": lambda node: node.operand.with_chain(node.operand.chain.scaled(-1, 1)),
    "Where": _where,
    **shared("LinearClassifier LinearRegressor", _linear_model),
    **shared("Add Sum Sub Mul Div", _arithmetic),
    "Neg": lambda node: node.operand.with_chain(node.operand.chain.scaled(-1)),
    "BatchNormalization": _batch_norm,
    "Scaler": _scaler,
    "Relu": partial(_through, RELU),
    "LeakyRelu": lambda node: _rectified(node, node.get("alpha")),
    "PRelu": lambda node: _rectified(node, node.inputs[1]),
    "Abs": lambda node: _rectified(node, -1),
    "Sigmoid": partial(_through, SIGMOID),
    "Tanh": partial(_through, TANH),
    "Clip": _clip,
    **shared("Max Min", _max_or_min),
    "HardSigmoid": _hard_sigmoid,
    **QUANTISERS,
    "Concat": _select,
    **ARGMAX_PRESERVING,
}
