"""Reading a graph node by node. Constants are computed, and what depends on the input becomes a chain.

Activations that become tables: single operators, and formulas of several, such as x * sigmoid(x).
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from hwnn.convert.onnx.file import Input, InputLayout, refusing
from hwnn.convert.onnx.operators import MAX_LEVEL_BITS, MOVES, OPERATORS, OnnxNode, Tensor, output_count
from hwnn.convert.onnx.reference import QONNX_DOMAINS
from hwnn.convert.simplification import StageChain, joined
from hwnn.convert.source import Curve, Levels, Reals
from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_IMPORTED_WEIGHTS

TABULATED = "Elu", "Selu", "Celu", "Gelu", "Softplus", "Softsign", "HardSwish", "Mish", "Erf", "Exp", "Pow"
_ARITHMETIC = "Add", "Sub", "Mul", "Div"
_POINTWISE = (
    *TABULATED,
    *_ARITHMETIC,
    *("Neg", "Abs", "Identity", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "Clip", "Max", "Min"),
)


def tabulated(node: OnnxNode, producers: Mapping[str, OnnxNode]) -> Tensor | None:
    """The node's output, if it needs a table and is the same function of each element of one tensor.

    `producers` has the node that made each earlier tensor.
    """
    # Terms that have passed the same activations add up exactly.
    adds_exactly = (
        node.proto.op_type in ("Add", "Sub") and len({each.chain.done for each in node.signals}) == 1
    )
    combines = node.proto.op_type in _ARITHMETIC and len(node.signals) > 1 and not adds_exactly
    if not (combines or node.proto.op_type in TABULATED) or not _is_pointwise(node):
        return None
    steps = [node]
    unknowns = _varying_inputs(node)
    for name in reversed(list(producers)):
        if len(unknowns) == 1:
            break
        if name in unknowns:
            if not _is_pointwise(producers[name]):
                return None
            steps.insert(0, producers[name])
            del unknowns[name]
            unknowns |= _varying_inputs(producers[name])
    if len(unknowns) > 1:
        return None
    ((name, argument),) = unknowns.items()
    return argument.then(argument.chain.through(_curve(name, steps)))


def _is_pointwise(node: OnnxNode) -> bool:
    constants = [each for each in node.inputs if each is not None and not isinstance(each, Tensor)]
    if node.proto.op_type not in _POINTWISE or any(np.size(each) != 1 for each in constants):
        return False
    if node.proto.op_type == "Pow":  # Other powers are undefined for some sums.
        exponent = node.inputs[1]
        return not isinstance(exponent, Tensor) and exponent.item() in range(9)
    return True


def _varying_inputs(node: OnnxNode) -> dict[str, Tensor]:
    named = zip(node.proto.input, node.inputs, strict=True)
    return {name: each for name, each in named if isinstance(each, Tensor)}


def _curve(argument: str, steps: list[OnnxNode]) -> Curve:
    functions = [step.function(step.proto) for step in steps]
    constants = {
        name: np.asarray(each, float).reshape(())
        for step in steps
        for name, each in zip(step.proto.input, step.inputs, strict=True)
        if name and not isinstance(each, Tensor)
    }

    def evaluate(sums: Reals) -> Any:
        values: dict[str, Any] = {**constants, argument: np.asarray(sums, float)}
        with np.errstate(all="ignore"):
            for step, function in zip(steps, functions, strict=True):
                result = function({name: values[name] for name in step.proto.input if name})
                values[step.proto.output[0]] = result.astype(float)
        return values[steps[-1].proto.output[0]]

    return Curve("table", evaluate)


MAX_VALUES = 16 * MAX_IMPORTED_WEIGHTS
_DOMAINS = "", "ai.onnx.ml", *QONNX_DOMAINS
_ON_CONSTANTS = {
    *("Constant", "ConstantOfShape", "CastLike", "Expand", "Tile", "Range", "Size", "Where", "Equal"),
    *("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Not", "And", "Or", "Abs", "Pow", "Sqrt", "Exp"),
    *("Log", "Reciprocal", "Round", "Floor", "Ceil", "Mod", "ReduceProd", "ReduceSum", "ReduceMean"),
    *("ReduceMax", "ReduceMin", "ReduceL2"),
}
_KEEP_THE_WINNER = "Log", "QuantizeLinear", "DequantizeLinear"
_REMEDIES = {
    **dict.fromkeys(
        ("LayerNormalization", "RMSNormalization", "InstanceNormalization", "GroupNormalization"),
        "it divides by each row's own spread; train with a batch norm instead",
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


def read_graph(model: onnx.ModelProto, layout: InputLayout) -> Tensor:
    """The model's outputs, joined in their order."""
    opsets = {each.domain: each.version for each in model.opset_import}
    with refusing("its weights are damaged"):
        values: dict[str, Any] = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    values |= _input_signals(layout.inputs)
    # The operator that stands in the way says more than any limit that an earlier node would pass.
    for proto in model.graph.node:
        with at(_place(proto)):
            _check_known(proto)
    producers: dict[str, OnnxNode] = {}
    held = 0
    for proto in model.graph.node:
        with at(_place(proto)), refusing("it is faulty"):
            if any(each and each not in values for each in proto.input):
                raise HwnnError("it takes another node's second output; export the model for inference")
            for index, name in enumerate(proto.output[: output_count(proto)]):
                node = OnnxNode(
                    proto, [values.get(each) for each in proto.input], opsets, layout.batch, index
                )
                output = _output(node, producers)
                values[name] = output
                producers[name] = node
                held += output.chain.open.weights.size if isinstance(output, Tensor) else output.size
                if held > MAX_VALUES:
                    raise HwnnError(f"the graph's tensors pass {MAX_VALUES:,} values; import a smaller model")
    outputs: list[Any] = [values.get(each.name) for each in model.graph.output]
    if not all(isinstance(each, Tensor) for each in outputs):
        raise HwnnError("its output is no layer's result; export a plain chain of layers")
    first: Tensor = outputs[0]
    if len(outputs) == 1:
        return first
    if any(each.chooses for each in outputs):
        raise HwnnError(
            "it chooses a class and also gives other outputs, but a network does one or the other"
        )
    chain = joined([each.chain for each in outputs])
    return Tensor(chain, (1, chain.size))


def _input_signals(inputs: tuple[Input, ...]) -> dict[str, Tensor]:
    """Each input is a stretch of one vector. Narrow whole numbers are the levels of a quantiser."""
    ends = np.cumsum([each.size for each in inputs])
    chain = StageChain.start(int(ends[-1]))
    dtype, *other_types = {each.dtype for each in inputs}
    if not other_types and dtype.kind in "iu" and np.iinfo(dtype).bits <= MAX_LEVEL_BITS:
        chain = chain.through(Levels(np.iinfo(dtype).min, np.iinfo(dtype).max, "convergent"))
    return {
        each.name: Tensor(chain.picked(np.arange(end - each.size, end)), each.shape)
        for each, end in zip(inputs, ends, strict=True)
    }


def _place(proto: onnx.NodeProto) -> str:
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
        for name in sorted({"narrow", "signed"} - {each.name for each in proto.attribute}):
            raise HwnnError(f"it lacks the attribute {name!r}, which sets its levels; export it with that")


def _unsupported(operator: str) -> HwnnError:
    remedy = _REMEDIES.get(operator, "export the model without it (docs/importing.md lists those that are)")
    return HwnnError(f"this operator is not supported; {remedy}")


def _output(node: OnnxNode, producers: dict[str, OnnxNode]) -> Any:
    operator = node.proto.op_type
    if any(each.chooses for each in node.signals) and operator not in MOVES:
        if operator in _KEEP_THE_WINNER:
            return node.signal
        raise HwnnError("it follows a softmax, which can only come last; export the model up to there")
    with np.errstate(all="ignore"):
        if not node.signals:
            return node.evaluate(node.inputs)
        if table := tabulated(node, producers):
            return table
        if operator not in OPERATORS:
            raise _unsupported(operator)
        return OPERATORS[operator](node)
