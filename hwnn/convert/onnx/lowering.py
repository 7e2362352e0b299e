"""Operators on quantised tensors, such as QLinearMatMul, as float operators between quantisers."""

from typing import Any, NamedTuple

import onnx
from onnx import TensorProto, helper


class _Form(NamedTuple):
    """The float `operator`. Its `operands` come first, each with a scale and a zero point.

    `result` is the position of the output's scale, and `bias` that of an int32 bias.
    """

    operator: str
    operands: int
    result: int
    bias: int | None = None


_FORMS = {
    ("", "QLinearMatMul"): _Form("MatMul", 2, 6),
    ("", "QLinearConv"): _Form("Conv", 2, 6, bias=8),
    ("com.microsoft", "QGemm"): _Form("Gemm", 2, 7, bias=6),
    ("com.microsoft", "QLinearAdd"): _Form("Add", 2, 6),
    ("com.microsoft", "QLinearMul"): _Form("Mul", 2, 6),
    ("com.microsoft", "QLinearSigmoid"): _Form("Sigmoid", 1, 3),
    ("com.microsoft", "QLinearLeakyRelu"): _Form("LeakyRelu", 1, 3),
    ("com.microsoft", "QLinearSoftmax"): _Form("Softmax", 1, 3),
}


def lower_quantised_operators(graph: onnx.GraphProto) -> None:
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        form = _FORMS.get((node.domain, node.op_type))
        nodes += _lowered(node, form) if form else [node]
    del graph.node[:]
    graph.node.extend(nodes)


def _lowered(node: onnx.NodeProto, form: _Form) -> list[onnx.NodeProto]:
    nodes: list[onnx.NodeProto] = []
    inputs = [*node.input, *[""] * 9]
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    attributes.pop("opset", None)

    def add(operator: str, *names: str, **given: Any) -> str:
        output = f"{node.output[0]}/{len(nodes)}"
        nodes.append(helper.make_node(operator, list(filter(None, names)), [output], node.name, **given))
        return output

    # Weights may have a scale for each neuron.
    neuron_axis = 0 if form.operator == "Conv" or attributes.get("transB") else -1
    operands = [add("DequantizeLinear", *inputs[:3])]
    if form.operands == 2:
        operands.append(add("DequantizeLinear", *inputs[3:6], axis=neuron_axis))
    if form.bias and inputs[form.bias]:
        bias = add("Cast", inputs[form.bias], to=TensorProto.FLOAT)
        operands.append(add("Mul", bias, add("Mul", inputs[1], inputs[4])))
    if form.operator == "Gemm":  # The bias's scale includes alpha.
        attributes["beta"] = attributes.get("alpha", 1.0)
    result = add(form.operator, *operands, **attributes)
    if inputs[form.result]:
        add("QuantizeLinear", result, *inputs[form.result :][:2])
    nodes[-1].output[0] = node.output[0]
    return nodes
