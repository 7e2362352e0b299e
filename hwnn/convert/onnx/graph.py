"""Tracing an ONNX graph node by node.

Nodes on constants are evaluated (constant folding), and every tensor that depends on the input becomes a
`StageChain`. An activation that hwnn lacks becomes a table, whether it is a single operator or a formula of
several, such as x * sigmoid(x).
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from hwnn.convert.onnx.file import GraphInput, InputLayout, onnx_errors
from hwnn.convert.onnx.operators import (
    ARGMAX_PRESERVING,
    MAX_LEVEL_BITS,
    OPERATORS,
    OnnxNode,
    TracedTensor,
    output_count,
)
from hwnn.convert.onnx.reference import QONNX_DOMAINS
from hwnn.convert.simplification import StageChain, joined
from hwnn.convert.source import SourceActivation, SourceQuantiser
from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_IMPORTED_WEIGHTS
from hwnn.train.arrays import Reals

# Activations that become tables.
TABULATED = "Elu", "Selu", "Celu", "Gelu", "Softplus", "Softsign", "HardSwish", "Mish", "Erf", "Exp", "Pow"
_ARITHMETIC = "Add", "Sub", "Mul", "Div"
# Operators that a tabulated formula may use.
_POINTWISE = (
    *TABULATED,
    *_ARITHMETIC,
    *("Neg", "Abs", "Identity", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "Clip", "Max", "Min"),
)
# The values that all of a graph's tensors may hold.
MAX_VALUES = 16 * MAX_IMPORTED_WEIGHTS
_DOMAINS = "", "ai.onnx.ml", *QONNX_DOMAINS
# Operators that are supported where all their inputs are constant.
_ON_CONSTANTS = {
    *("Constant", "ConstantOfShape", "CastLike", "Expand", "Tile", "Range", "Size", "Where", "Equal"),
    *("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Not", "And", "Or", "Abs", "Pow", "Sqrt", "Exp"),
    *("Log", "Reciprocal", "Round", "Floor", "Ceil", "Mod", "ReduceProd", "ReduceSum", "ReduceMean"),
    *("ReduceMax", "ReduceMin", "ReduceL2"),
}
# After a softmax, these are ignored.
_MONOTONIC = "Log", "QuantizeLinear", "DequantizeLinear"
_REMEDIES = {
    **dict.fromkeys(
        ("LayerNormalization", "RMSNormalization", "InstanceNormalization", "GroupNormalization"),
        "it divides by each row's own standard deviation; train with a batch norm instead",
    ),
    **dict.fromkeys(
        ("DynamicQuantizeLinear", "DynamicQuantizeMatMul", "MatMulInteger", "MatMulIntegerToFloat"),
        "dynamic quantisation scales each batch anew; import the float model, or quantise it statically",
    ),
    **dict.fromkeys(
        ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial"),
        "it draws random numbers; export the model's deterministic answer",
    ),
    "Pow": "only whole powers from 0 to 8 are; export the model without it",
}


def read_graph(model: onnx.ModelProto, layout: InputLayout) -> TracedTensor:
    """Trace a normalised model, and return its outputs concatenated in their order."""
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    with onnx_errors("its weights are damaged"):
        values: dict[str, Any] = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}
    values |= _traced_inputs(layout.inputs)
    # An unsupported operator is reported first, as it says more than any limit that an earlier node passes.
    for proto in model.graph.node:
        with at(_location(proto)):
            _check_known(proto)

    producers: dict[str, OnnxNode] = {}
    total_size = 0
    for proto in model.graph.node:
        with at(_location(proto)), onnx_errors("it is faulty"):
            if any(name and name not in values for name in proto.input):
                raise HwnnError("it takes another node's second output; export the model for inference")
            inputs = [values.get(name) for name in proto.input]
            for index, name in enumerate(proto.output[: output_count(proto)]):
                node = OnnxNode(proto, inputs, opsets, layout.batch, index)
                output = _trace(node, producers)
                values[name] = output
                producers[name] = node
                stored = output.chain.open.weights if isinstance(output, TracedTensor) else output
                total_size += stored.size
                if total_size > MAX_VALUES:
                    raise HwnnError(f"the graph's tensors pass {MAX_VALUES:,} values; import a smaller model")

    outputs: list[Any] = [values.get(output.name) for output in model.graph.output]
    if not all(isinstance(output, TracedTensor) for output in outputs):
        raise HwnnError("its output is no layer's result; export a plain chain of layers")
    first: TracedTensor = outputs[0]
    if len(outputs) == 1:
        return first
    if any(output.is_choice for output in outputs):
        raise HwnnError(
            "it chooses a class and also gives other outputs, but a network does one or the other"
        )
    chain = joined([output.chain for output in outputs])
    return TracedTensor(chain, (1, chain.size))


def _traced_inputs(inputs: tuple[GraphInput, ...]) -> dict[str, TracedTensor]:
    """Make each input a slice of one vector. A narrow integer type is modelled as a quantiser."""
    ends = np.cumsum([tensor.size for tensor in inputs])
    chain = StageChain.start(int(ends[-1]))
    dtype, *other_types = {tensor.dtype for tensor in inputs}
    if not other_types and dtype.kind in "iu" and np.iinfo(dtype).bits <= MAX_LEVEL_BITS:
        chain = chain.through(SourceQuantiser(np.iinfo(dtype).min, np.iinfo(dtype).max, "convergent"))
    return {
        tensor.name: TracedTensor(chain.gathered(np.arange(end - tensor.size, end)), tensor.shape)
        for tensor, end in zip(inputs, ends, strict=True)
    }


def _location(proto: onnx.NodeProto) -> str:
    return f"node {proto.name or proto.output[0]!r:.60} ({proto.op_type:.40})"


def _check_known(proto: onnx.NodeProto) -> None:
    operator = proto.op_type
    if proto.domain not in _DOMAINS and operator not in _REMEDIES:
        raise HwnnError(
            f"the domain {proto.domain!r:.40} is not supported; export it with standard operators"
        )
    if operator not in (*OPERATORS, *TABULATED, *_ON_CONSTANTS):
        raise _unsupported(operator)
    # The specification and the qonnx package disagree on the default, so neither is assumed.
    if operator in ("Quant", "IntQuant"):
        absent = {"narrow", "signed"} - {attribute.name for attribute in proto.attribute}
        if absent:
            raise HwnnError(
                f"it lacks the attribute {min(absent)!r}, which sets its levels; export it with that"
            )


def _unsupported(operator: str) -> HwnnError:
    remedy = _REMEDIES.get(operator, "export the model without it (docs/importing.md lists those that are)")
    return HwnnError(f"this operator is not supported; {remedy}")


def _trace(node: OnnxNode, producers: Mapping[str, OnnxNode]) -> Any:
    """Return a node's output, traced or constant. `producers` has the node that made each earlier tensor."""
    operator = node.proto.op_type
    if any(tensor.is_choice for tensor in node.traced_inputs) and operator not in ARGMAX_PRESERVING:
        if operator in _MONOTONIC:
            return node.operand
        raise HwnnError("it follows a softmax, which can only come last; export the model up to there")
    with np.errstate(all="ignore"):
        if not node.traced_inputs:
            return node.evaluate(node.inputs)
        table = _tabulated(node, producers)
        if table:
            return table
        if operator not in OPERATORS:
            raise _unsupported(operator)
        return OPERATORS[operator](node)


def _tabulated(node: OnnxNode, producers: Mapping[str, OnnxNode]) -> TracedTensor | None:
    """Return the node's output if it needs a table, and is one function of each element of one tensor."""
    operator = node.proto.op_type
    # Terms that have passed the same activations add up exactly.
    adds_exactly = operator in ("Add", "Sub") and len({t.chain.closed for t in node.traced_inputs}) == 1
    combines = operator in _ARITHMETIC and len(node.traced_inputs) > 1 and not adds_exactly
    if not (combines or operator in TABULATED) or not _is_pointwise(node):
        return None
    # Expand the formula backwards, the latest tensor first, until it has a single argument.
    formula = [node]
    arguments = _traced_by_name(node)
    for name in reversed(list(producers)):
        if len(arguments) == 1:
            break
        if name in arguments:
            if not _is_pointwise(producers[name]):
                return None
            formula.insert(0, producers[name])
            del arguments[name]
            arguments |= _traced_by_name(producers[name])
    if len(arguments) > 1:
        return None
    name, argument = arguments.popitem()
    return argument.with_chain(argument.chain.through(_as_activation(name, formula)))


def _is_pointwise(node: OnnxNode) -> bool:
    constants = [value for value in node.inputs if value is not None and not isinstance(value, TracedTensor)]
    if node.proto.op_type not in _POINTWISE or any(np.size(constant) != 1 for constant in constants):
        return False
    if node.proto.op_type == "Pow":  # Other powers are undefined for some sums.
        exponent = node.inputs[1]
        return not isinstance(exponent, TracedTensor) and exponent.item() in range(9)
    return True


def _traced_by_name(node: OnnxNode) -> dict[str, TracedTensor]:
    named = zip(node.proto.input, node.inputs, strict=True)
    return {name: value for name, value in named if isinstance(value, TracedTensor)}


def _as_activation(argument: str, formula: list[OnnxNode]) -> SourceActivation:
    """Return the function that the nodes of a `formula` compute from the tensor named `argument`."""
    functions = [node.function(node.proto) for node in formula]
    constants = {}
    for node in formula:
        for name, value in zip(node.proto.input, node.inputs, strict=True):
            if name and not isinstance(value, TracedTensor):
                constants[name] = np.asarray(value, float).reshape(())

    def evaluate(sums: Reals) -> Any:
        values: dict[str, Any] = {**constants, argument: np.asarray(sums, float)}
        with np.errstate(all="ignore"):
            for node, function in zip(formula, functions, strict=True):
                result = function({name: values[name] for name in node.proto.input if name})
                values[node.proto.output[0]] = result.astype(float)
        return values[formula[-1].proto.output[0]]

    return SourceActivation("table", evaluate)
