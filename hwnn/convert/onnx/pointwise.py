"""Activations that become tables: single operators, and formulas of several, such as x * sigmoid(x)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hwnn.convert.onnx.node import Node, Signal
from hwnn.convert.stages import Curve, Reals

TABULATED = "Elu", "Selu", "Celu", "Gelu", "Softplus", "Softsign", "HardSwish", "Mish", "Erf", "Exp", "Pow"
_ARITHMETIC = "Add", "Sub", "Mul", "Div"
_POINTWISE = (
    *TABULATED,
    *_ARITHMETIC,
    *("Neg", "Abs", "Identity", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "Clip", "Max", "Min"),
)


def tabulated(node: Node, producers: Mapping[str, Node]) -> Signal | None:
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


def _is_pointwise(node: Node) -> bool:
    constants = [each for each in node.inputs if each is not None and not isinstance(each, Signal)]
    if node.proto.op_type not in _POINTWISE or any(np.size(each) != 1 for each in constants):
        return False
    if node.proto.op_type == "Pow":  # Other powers are undefined for some sums.
        exponent = node.inputs[1]
        return not isinstance(exponent, Signal) and exponent.item() in range(9)
    return True


def _varying_inputs(node: Node) -> dict[str, Signal]:
    named = zip(node.proto.input, node.inputs, strict=True)
    return {name: each for name, each in named if isinstance(each, Signal)}


def _curve(argument: str, steps: list[Node]) -> Curve:
    functions = [step.function(step.proto) for step in steps]
    constants = {
        name: np.asarray(each, float).reshape(())
        for step in steps
        for name, each in zip(step.proto.input, step.inputs, strict=True)
        if name and not isinstance(each, Signal)
    }

    def evaluate(sums: Reals) -> Any:
        values: dict[str, Any] = {**constants, argument: np.asarray(sums, float)}
        with np.errstate(all="ignore"):
            for step, function in zip(steps, functions, strict=True):
                result = function({name: values[name] for name in step.proto.input if name})
                values[step.proto.output[0]] = result.astype(float)
        return values[steps[-1].proto.output[0]]

    return Curve("table", evaluate)
