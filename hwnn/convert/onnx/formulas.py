"""Fusing the nodes that compute an element-wise function of one value into one activation.

Such a formula is judged by its values, not by its operators, so an exporter's spelling does not matter. One
that equals a rectifier, a square or a sigmoid gets that activation, and any other becomes a table.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from hwnn.convert.onnx.maps import NotPerChannel, TracedMap
from hwnn.convert.onnx.operators import COMPARISONS, QUANTISERS, OnnxNode, TracedTensor, broadcast_shape
from hwnn.convert.simplification import StageChain
from hwnn.convert.source import SIGMOID, SQUARE, SourceActivation
from hwnn.errors import HwnnError
from hwnn.train.arrays import Reals

# Operators that are supported only within a formula.
TABULATED = (
    *("Elu", "Selu", "Celu", "Gelu", "Swish", "Softplus", "Softsign", "HardSwish", "Mish", "Shrink"),
    *("Erf", "Exp", "Log", "Pow", "Sqrt", "Reciprocal", "Sin", "Cos", "Atan", "Sinh", "Cosh", "Asinh"),
    *("And", "Or"),
)
_NONLINEAR = "Abs", "Relu", "LeakyRelu", "PRelu", "Sigmoid", "Tanh", "HardSigmoid", "Clip", "Max", "Min"
_SUMS = "Add", "Sub", "Sum"
POINTWISE = (
    *TABULATED,
    *_NONLINEAR,
    *_SUMS,
    *COMPARISONS,
    *("Mul", "Div", "Neg", "Not", "Where", "Identity", "Cast", "Sign", "QuantizeLinear", "DequantizeLinear"),
)
_MAX_NODES = 100
# A square about a farther vertex would spend its bits on that distance, as for x + x**2 / 10000.
_MAX_VERTEX = 2
# Functions are compared at these points. The far ones reveal a clip.
_MAGNITUDES = np.concatenate([np.geomspace(1e-3, 100, 200), np.geomspace(200, 1e9, 20)])
_POINTS = np.concatenate([-_MAGNITUDES, _MAGNITUDES])[:, None]

_Function = Callable[[Any], Reals]


class _Formula(NamedTuple):
    """The `nodes`, in order, that compute a tensor from one `argument`, which has this `name`."""

    nodes: tuple[OnnxNode, ...]
    name: str
    argument: TracedTensor


def as_activation(node: OnnxNode, producers: Mapping[str, OnnxNode]) -> TracedTensor | None:
    """Return the node's output if it ends a formula, or None if its operator's own rule should trace it.

    `producers` has the node that made each earlier tensor.
    """
    if not _can_end_formula(node):
        return None
    formulas = _formulas(node, producers)
    formula = next(formulas, None)
    if formula is None:
        return None
    for longer in formulas:
        added = longer.nodes[: -len(formula.nodes)]
        if isinstance(longer.argument, TracedMap) or not all(map(_can_fuse, added)):
            break
        if len(longer.argument.chain.closed) < len(formula.argument.chain.closed):
            formula = longer
    try:
        function = _as_function(formula)
    except (HwnnError, NotPerChannel):  # A constant has other axes than the argument's neurons.
        return None

    argument = formula.argument
    for recognise in _as_rectifier, _as_parabola, _as_sigmoid, _as_table:
        chain = recognise(function, argument.chain)
        if chain:
            return argument.with_chain(chain, broadcast_shape(node))
    return None


def _can_end_formula(node: OnnxNode) -> bool:
    """Whether the node's own rule, if it has one, would take more neurons than an activation does."""
    operator = node.proto.op_type
    first, *others = (tensor.chain for tensor in node.traced_inputs)
    if operator not in POINTWISE or operator in COMPARISONS:
        return False
    if operator in _SUMS:  # Terms that have passed the same activations add up exactly.
        return any(other.closed != first.closed for other in others)
    if others or operator in TABULATED:
        return True
    if operator == "Div":
        return isinstance(node.inputs[1], TracedTensor)
    last = first.closed[-1].activation if first.closed and first.open.elementwise else None
    return operator in _NONLINEAR and isinstance(last, SourceActivation) and last.kind == "table"


def _can_fuse(node: OnnxNode) -> bool:
    """Whether a formula gains by including a node before it. A quantiser has an exact layer of its own."""
    is_uniform = all(np.size(constant) == 1 for constant in _constants(node).values())
    return is_uniform and node.proto.op_type not in QUANTISERS


def _formulas(node: OnnxNode, producers: Mapping[str, OnnxNode]) -> Iterator[_Formula]:
    """Yield ever longer formulas for the node's output, by expanding the latest tensor that it depends on."""
    nodes: tuple[OnnxNode, ...] = (node,)
    arguments = _traced(node)
    earlier = reversed(list(producers))
    while len(nodes) < _MAX_NODES:
        if len(arguments) == 1:
            yield _Formula(nodes, *next(iter(arguments.items())))
        latest = next((name for name in earlier if name in arguments), None)
        if latest is None or producers[latest].proto.op_type not in POINTWISE:
            return
        nodes = producers[latest], *nodes
        del arguments[latest]
        arguments |= _traced(producers[latest])


def _traced(node: OnnxNode) -> dict[str, TracedTensor]:
    named = zip(node.proto.input, node.inputs, strict=True)
    return {name: value for name, value in named if isinstance(value, TracedTensor)}


def _constants(node: OnnxNode) -> dict[str, Any]:
    named = zip(node.proto.input, node.inputs, strict=True)
    return {name: value for name, value in named if name and not isinstance(value, TracedTensor)}


def _as_function(formula: _Formula) -> _Function:
    """Return what a formula computes, with 0 where that is undefined.

    If a constant differs between neurons, the results have a last axis with one for each.
    """
    functions = [node.function(node.proto) for node in formula.nodes]
    constants = {}
    for node in formula.nodes:
        for name, constant in _constants(node).items():
            values = formula.argument.per_element(constant)
            is_uniform = (values == values[0]).all()
            keeps_type = constant.dtype == bool or node.proto.op_type in QUANTISERS
            dtype = constant.dtype if keeps_type else float
            constants[name] = np.asarray(values[0] if is_uniform else values).astype(dtype)

    def evaluate(sums: Any) -> Reals:
        values: dict[str, Any] = {**constants, formula.name: np.asarray(sums, float)}
        with np.errstate(all="ignore"):
            for node, function in zip(formula.nodes, functions, strict=True):
                result = function({name: values[name] for name in node.proto.input if name})
                values[node.proto.output[0]] = result.astype(float) if result.dtype.kind == "f" else result
        return np.where(np.isnan(result), 0.0, result)

    return evaluate


def _at(function: _Function, *points: float) -> Reals:
    return function(np.array(points)[:, None])


def _equals(function: _Function, values: Reals) -> bool:
    tolerance = 1e-7 * np.abs(_at(function, -1, 1)).max()
    return bool(np.isfinite(values).all() and np.allclose(function(_POINTS), values, 1e-6, tolerance))


def _as_rectifier(function: _Function, chain: StageChain) -> StageChain | None:
    """Match two straight lines that meet at 0."""
    left, middle, right = _at(function, -1, 0, 1)
    left = left - middle
    right = right - middle
    if not _equals(function, middle + np.where(_POINTS > 0, right, -left) * _POINTS):
        return None
    is_mirrored = np.abs(left) > np.abs(right)
    gain = np.where(is_mirrored, left, right)
    leak = -np.where(is_mirrored, right, left) / np.where(gain, gain, 1)
    return chain.scaled(np.where(is_mirrored, -1, 1)).rectified(leak.round(9)).scaled(gain, middle)


def _as_parabola(function: _Function, chain: StageChain) -> StageChain | None:
    left, middle, right = _at(function, -1, 0, 1)
    gain = (left + right) / 2 - middle
    vertex = (left - right) / (4 * gain)
    height = middle - gain * vertex**2
    if np.abs(vertex).max() > _MAX_VERTEX or not _equals(function, gain * (_POINTS - vertex) ** 2 + height):
        return None
    return chain.scaled(1, -vertex).through(SQUARE).scaled(gain, height)


def _as_sigmoid(function: _Function, chain: StageChain) -> StageChain | None:
    """Match a sigmoid or a tanh that is centred on 0, at any scale."""
    middle, near, far = _at(function, 0, 0.125, _MAGNITUDES[-1])
    radius = far - middle
    steepness = (8 * np.arctanh((near - middle) / radius)).round(9)
    if not _equals(function, middle + radius * np.tanh(steepness * _POINTS)):
        return None
    return chain.scaled(2 * steepness).through(SIGMOID).scaled(2 * radius, middle - radius)


def _as_table(function: _Function, chain: StageChain) -> StageChain | None:
    """Match any function that all neurons share."""
    return chain.through(SourceActivation("table", function)) if _at(function, 0).size == 1 else None
