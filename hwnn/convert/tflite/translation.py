"""Writing a TFLite graph as the QONNX model that computes the same.

Each operator becomes float operators on real values, and a quantised result is then rounded to its codes.
That is the arithmetic which TFLite's specification defines, and which its kernels approximate.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from hwnn.convert.onnx.file import onnx_errors
from hwnn.convert.onnx.reference import QONNX_DOMAINS
from hwnn.convert.tflite.file import Operator, TfliteGraph, TfliteTensor
from hwnn.errors import HwnnError, at

_OPSET = 20
_TO_CHANNELS_FIRST = 0, 3, 1, 2
_TO_CHANNELS_LAST = 0, 2, 3, 1
# These are ONNX operators as they stand.
_RENAMED = {
    **{"ADD": "Add", "SUB": "Sub", "MUL": "Mul", "DIV": "Div", "MAXIMUM": "Max", "MINIMUM": "Min"},
    **{"NEG": "Neg", "ABS": "Abs", "RELU": "Relu", "PRELU": "PRelu", "ELU": "Elu", "TANH": "Tanh"},
    **{"LOGISTIC": "Sigmoid", "HARD_SWISH": "HardSwish", "SOFTMAX": "Softmax", "LOG_SOFTMAX": "LogSoftmax"},
    **{"QUANTIZE": "Identity", "DEQUANTIZE": "Identity"},
}
# Only the winner of these is kept, and rounding them could only make ties.
_CHOICES = "SOFTMAX", "LOG_SOFTMAX", "ARG_MAX"
# Their results have the codes of their inputs.
_KEEP_CODES = "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "MAX_POOL_2D", "PAD", "PADV2"
# Only the first input of these is read. The others work out a shape, which the file states too.
_RESHAPES = "RESHAPE", "SQUEEZE", "EXPAND_DIMS"
# The bounds of the fused activations, by their numbers in the schema.
_CLIPS = {1: (0.0, np.inf), 2: (-1.0, 1.0), 3: (0.0, 6.0)}
_SAME_PADDING = 0


def translate(graph: TfliteGraph) -> onnx.ModelProto:
    """Return the model. An input or an output of an integer type holds its codes."""
    writer = _Writer(graph)
    inputs = []
    for index in graph.inputs:
        with at("its input"), onnx_errors("it is faulty"):
            inputs.append(writer.add_input(index))
    for number, operator in _needed_operators(graph):
        with at(f"operator {number} ({operator.kind:.40})"), onnx_errors("it is faulty"):
            writer.add_operator(number, operator)
    with at("its output"), onnx_errors("it is faulty"):
        outputs = list(map(writer.add_output, graph.outputs))
    opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(QONNX_DOMAINS[0], 1)]
    body = helper.make_graph(writer.nodes, "model", inputs, outputs, writer.constants)
    return helper.make_model(body, opset_imports=opsets)


def _needed_operators(graph: TfliteGraph) -> list[tuple[int, Operator]]:
    needed = set(graph.outputs)
    kept = []
    for number, operator in reversed(list(enumerate(graph.operators))):
        if needed.intersection(operator.outputs):
            needed.update(operator.inputs[:1] if operator.kind in _RESHAPES else operator.inputs)
            kept.append((number, operator))
    return kept[::-1]


def _is_quantised(tensor: TfliteTensor) -> bool:
    return tensor.scale is not None and tensor.dtype.kind in "iu"


def _dequantised(tensor: TfliteTensor) -> NDArray[np.float64]:
    values = tensor.values.astype(float)
    if tensor.scale is None or tensor.zero is None or tensor.dtype.kind == "f":
        return values
    # Some converters give a bias the axis of its weights.
    later_axes = values.ndim - 1 - tensor.axis if len(tensor.scale) > 1 and values.ndim > 1 else 0
    scale, zero = (each.reshape(-1, *[1] * later_axes) for each in (tensor.scale, tensor.zero))
    return np.asarray((values - zero) * scale).reshape(tensor.shape)


def _scale_and_zero(tensor: TfliteTensor) -> tuple[float, float]:
    assert tensor.scale is not None and tensor.zero is not None
    if len(tensor.scale) > 1 or not 0 < tensor.scale[0] < np.inf:
        raise HwnnError(f"the tensor {tensor.name!r:.40} needs one scale above 0; convert the model again")
    return float(tensor.scale[0]), float(tensor.zero[0])


class _Writer:
    """Collects the `nodes` and `constants` of the ONNX graph. Its methods return names of ONNX tensors."""

    def __init__(self, graph: TfliteGraph) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.tensors = graph.tensors
        self._place = "input"
        # By their indices, the tensors' real values, and the codes of those that have just been quantised.
        self._values: dict[int, str] = {}
        self._codes: dict[int, str] = {}
        self._choices: set[int] = set()

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node. An input that is not a name becomes a constant."""
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
            names.append(value if isinstance(value, str) else self.constants[-1].name)
        output = f"t{len(self.nodes)}"
        domain = QONNX_DOMAINS[0] if operator == "Quant" else ""
        self.nodes.append(
            helper.make_node(operator, names, [output], self._place, domain=domain, **attributes)
        )
        return output

    def value(self, index: int) -> Any:
        """Return the name of a tensor's real values, or the values of a constant."""
        return self._values.get(index) or _dequantised(self.tensors[index])

    def codes(self, index: int) -> str | None:
        return self._codes.get(index)

    def add_input(self, index: int) -> onnx.ValueInfoProto:
        tensor = self.tensors[index]
        name = f"input {tensor.name or index}"
        is_integer = tensor.dtype.kind in "iu"
        if _is_quantised(tensor):
            self._set_codes(index, self.node("Cast", name, to=TensorProto.DOUBLE))
        else:
            self._values[index] = self.node("Cast", name, to=TensorProto.DOUBLE)
        kind = helper.np_dtype_to_tensor_dtype(tensor.dtype) if is_integer else TensorProto.FLOAT
        return helper.make_tensor_value_info(name, kind, tensor.shape)

    def add_output(self, index: int) -> onnx.ValueInfoProto:
        tensor = self.tensors[index]
        result = self._values[index]
        if _is_quantised(tensor) and index not in self._choices:
            result = self.codes(index) or self._scaled(result, tensor)
        self.node("Identity", result)
        self.nodes[-1].output[0] = tensor.name or f"output {index}"
        return helper.make_tensor_value_info(self.nodes[-1].output[0], TensorProto.DOUBLE, None)

    def add_operator(self, number: int, operator: Operator) -> None:
        kind = operator.kind
        if kind not in _RULES:
            raise HwnnError(
                "this operator is not supported; convert the model without it "
                "(docs/importing.md lists those that are)"
            )
        self._place = f"{kind} {number}"
        (index,) = operator.outputs
        tensor = self.tensors[index]
        if kind == "DEQUANTIZE" and self.tensors[operator.inputs[0]].content is not None:
            self.tensors[index] = self.tensors[operator.inputs[0]]  # Weights that are stored as float16.
            return
        if kind in _CHOICES or operator.inputs[0] in self._choices:
            self._choices.add(index)
        fused = operator.options.get("FusedActivationFunction")
        codes = self.codes(operator.inputs[0])
        if kind == "AVERAGE_POOL_2D" and codes and not fused:
            # Means are often ties, which TFLite rounds away from the code 0.
            self._set_codes(index, self._rounded(_pool(self, operator, codes), tensor, "HALF_UP"))
            return
        result = _RULES[kind](self, operator)
        if fused:
            if fused not in _CLIPS:
                raise HwnnError("its fused activation is not supported; use ReLU or ReLU6")
            low, high = _CLIPS[fused]
            result = self.node("Relu", result) if high == np.inf else self.node("Clip", result, low, high)
        keeps_codes = kind in _KEEP_CODES and not fused
        if _is_quantised(tensor) and index not in self._choices and not keeps_codes:
            self._set_codes(index, self._rounded(self._scaled(result, tensor), tensor, "ROUND"))
        else:
            self._values[index] = result

    def _scaled(self, values: str, tensor: TfliteTensor) -> str:
        scale, zero = _scale_and_zero(tensor)
        return self.node("Add", self.node("Div", values, scale), zero)

    def _rounded(self, values: str, tensor: TfliteTensor, mode: str) -> str:
        bits = 8.0 * tensor.dtype.itemsize
        signed = int(tensor.dtype.kind == "i")
        return self.node("Quant", values, 1.0, 0.0, bits, signed=signed, narrow=0, rounding_mode=mode)

    def _set_codes(self, index: int, codes: str) -> None:
        scale, zero = _scale_and_zero(self.tensors[index])
        self._codes[index] = codes
        self._values[index] = self.node("Mul", self.node("Sub", codes, zero), scale)


def _renamed(writer: _Writer, operator: Operator) -> str:
    return writer.node(_RENAMED[operator.kind], *map(writer.value, operator.inputs))


def _sliding(
    writer: _Writer, operator: Operator, kind: str, values: str, *inputs: Any, **attributes: Any
) -> str:
    """Apply a convolution or a pool, for which ONNX has the channels first."""
    options = operator.options
    attributes["strides"] = options["StrideH"], options["StrideW"]
    attributes["auto_pad"] = "SAME_UPPER" if options["Padding"] == _SAME_PADDING else "VALID"
    result = writer.node(
        kind, writer.node("Transpose", values, perm=_TO_CHANNELS_FIRST), *inputs, **attributes
    )
    return writer.node("Transpose", result, perm=_TO_CHANNELS_LAST)


def _bias(writer: _Writer, operator: Operator, neurons: int) -> NDArray[np.float64]:
    """An integer bias has the scale of the products exactly, of which the file holds only a float32."""
    if len(operator.inputs) < 3 or operator.inputs[2] < 0:
        return np.zeros(neurons)
    inputs, weights, bias = (writer.tensors[index] for index in operator.inputs)
    if bias.dtype.kind == "i" and inputs.scale is not None and weights.scale is not None:
        return np.asarray(bias.values * inputs.scale * weights.scale)
    return _dequantised(bias)


def _conv(writer: _Writer, operator: Operator) -> str:
    weights = _dequantised(writer.tensors[operator.inputs[1]])
    is_depthwise = operator.kind == "DEPTHWISE_CONV_2D"
    filters = weights.transpose((3, 0, 1, 2) if is_depthwise else _TO_CHANNELS_FIRST)
    return _sliding(
        writer,
        operator,
        "Conv",
        writer.value(operator.inputs[0]),
        filters,
        _bias(writer, operator, len(filters)),
        group=writer.tensors[operator.inputs[0]].shape[-1] // filters.shape[1],
        dilations=(operator.options["DilationHFactor"], operator.options["DilationWFactor"]),
    )


def _pool(writer: _Writer, operator: Operator, codes: str | None = None) -> str:
    kind = "MaxPool" if operator.kind == "MAX_POOL_2D" else "AveragePool"
    kernel = operator.options["FilterHeight"], operator.options["FilterWidth"]
    return _sliding(writer, operator, kind, codes or writer.value(operator.inputs[0]), kernel_shape=kernel)


def _fully_connected(writer: _Writer, operator: Operator) -> str:
    if operator.options.get("WeightsFormat"):
        raise HwnnError("its weights are shuffled; convert the model without that")
    weights = _dequantised(writer.tensors[operator.inputs[1]])
    shape = writer.tensors[operator.outputs[0]].shape
    rows = writer.node("Reshape", writer.value(operator.inputs[0]), [*shape[:-1], weights.shape[1]])
    return writer.node("Add", writer.node("MatMul", rows, weights.T), _bias(writer, operator, len(weights)))


def _integers(writer: _Writer, operator: Operator) -> NDArray[np.int64]:
    """Return the second input, which is a list of axes or sizes."""
    return writer.tensors[operator.inputs[1]].values.astype(np.int64)


def _reshape(writer: _Writer, operator: Operator) -> str:
    shape = np.array(writer.tensors[operator.outputs[0]].shape, np.int64)
    return writer.node("Reshape", writer.value(operator.inputs[0]), shape)


def _pad(writer: _Writer, operator: Operator) -> str:
    values, _, *fill = operator.inputs
    fills = [np.reshape(writer.value(index), ()) for index in fill]
    return writer.node("Pad", writer.value(values), _integers(writer, operator).T.ravel(), *fills)


def _reduce(writer: _Writer, operator: Operator) -> str:
    kind = {"MEAN": "ReduceMean", "SUM": "ReduceSum", "REDUCE_MAX": "ReduceMax"}[operator.kind]
    keeps_axes = int(operator.options.get("KeepDims", False))
    axes = _integers(writer, operator).ravel()
    return writer.node(kind, writer.value(operator.inputs[0]), axes, keepdims=keeps_axes)


def _unary(kind: str, *constants: float) -> Callable[[_Writer, Operator], str]:
    return lambda writer, operator: writer.node(kind, writer.value(operator.inputs[0]), *constants)


def _transpose(writer: _Writer, operator: Operator) -> str:
    return writer.node(
        "Transpose", writer.value(operator.inputs[0]), perm=_integers(writer, operator).tolist()
    )


def _concatenation(writer: _Writer, operator: Operator) -> str:
    return writer.node("Concat", *map(writer.value, operator.inputs), axis=operator.options["Axis"])


def _leaky_relu(writer: _Writer, operator: Operator) -> str:
    return writer.node("LeakyRelu", writer.value(operator.inputs[0]), alpha=operator.options["Alpha"])


def _arg_max(writer: _Writer, operator: Operator) -> str:
    axis = _integers(writer, operator).item()
    return writer.node("ArgMax", writer.value(operator.inputs[0]), axis=axis, keepdims=0)


_RULES: dict[str, Callable[[_Writer, Operator], str]] = {
    **dict.fromkeys(_RENAMED, _renamed),
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), _conv),
    **dict.fromkeys(("MAX_POOL_2D", "AVERAGE_POOL_2D"), _pool),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX"), _reduce),
    **dict.fromkeys(("PAD", "PADV2"), _pad),
    **dict.fromkeys(_RESHAPES, _reshape),
    "FULLY_CONNECTED": _fully_connected,
    "TRANSPOSE": _transpose,
    "CONCATENATION": _concatenation,
    "RELU6": _unary("Clip", 0.0, 6.0),
    "RELU_N1_TO_1": _unary("Clip", -1.0, 1.0),
    "LEAKY_RELU": _leaky_relu,
    "ARG_MAX": _arg_max,
}
