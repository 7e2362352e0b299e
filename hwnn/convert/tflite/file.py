"""Parsing an untrusted TFLite flatbuffer into plain tensors and operators."""

import math
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tflite
from numpy.typing import NDArray

from hwnn.convert.source import check_bytes, check_weights
from hwnn.errors import HwnnError
from hwnn.limits import MAX_AXES, MAX_MODEL_BYTES, MAX_ONNX_NODES

# No supported operator has more inputs, except a concatenation.
_MAX_OPERANDS = 256


class TfliteTensor(NamedTuple):
    """A tensor of a `kind` such as "INT8". Only a constant has `content`, which is its bytes.

    A quantised one stands for `(code - zero) * scale`. There may be one of each per index along `axis`.
    """

    name: str
    shape: tuple[int, ...]
    kind: str
    content: NDArray[np.uint8] | None
    scale: NDArray[np.float64] | None
    zero: NDArray[np.float64] | None
    axis: int

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.kind not in ("FLOAT16", "FLOAT32", "FLOAT64", "INT8", "UINT8", "INT16", "INT32", "INT64"):
            raise HwnnError(
                f"the tensor {self.name!r:.40} has the type {self.kind}; convert the model to int8 or float32"
            )
        return np.dtype(self.kind.lower())

    @property
    def values(self) -> NDArray[Any]:
        """The codes or the numbers of a constant."""
        if self.content is None:
            raise HwnnError(f"its input {self.name!r:.40} varies; convert the model with that as a constant")
        check_weights(math.prod(self.shape))
        if len(self.content) != math.prod(self.shape) * self.dtype.itemsize:
            raise HwnnError(
                f"the data of {self.name!r:.40} does not fill its shape of {list(self.shape)}; "
                "convert the model again, without sparsity"
            )
        return np.frombuffer(self.content.tobytes(), self.dtype).reshape(self.shape)


class Operator(NamedTuple):
    """An operator of a `kind` such as "CONV_2D", with the indices of its tensors, where -1 is none.

    `options` holds its settings that are numbers, by the schema's names, such as "StrideW".
    """

    kind: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: dict[str, Any]


class TfliteGraph(NamedTuple):
    """A model's main graph. Its `inputs` and `outputs` are indices of `tensors`."""

    tensors: list[TfliteTensor]
    operators: list[Operator]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


def _names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if not name.startswith("_")}


_OPERATORS = _names(tflite.BuiltinOperator)
_OPTIONS = _names(tflite.BuiltinOptions)
_TYPES = _names(tflite.TensorType)
_SETTINGS = (
    *("Padding", "StrideH", "StrideW", "DilationHFactor", "DilationWFactor", "FilterHeight", "FilterWidth"),
    *("FusedActivationFunction", "Axis", "Alpha", "KeepDims", "WeightsFormat"),
)


def load(path: Path) -> TfliteGraph:
    """Read a file. Raises `HwnnError` if it is damaged or too large."""
    check_bytes(path.stat().st_size)
    with open(path, "rb") as file:
        content = file.read(MAX_MODEL_BYTES)
    if content[4:8] != b"TFL3":
        raise HwnnError("this is not a TFLite file; convert the model again")
    try:
        return _graph(tflite.Model.GetRootAs(content))
    except HwnnError:
        raise
    # A flatbuffer is not validated, so a wrong offset fails in any of these ways.
    except (struct.error, TypeError, ValueError, LookupError, AttributeError, OverflowError):
        raise HwnnError("this TFLite file is damaged or cut short; convert the model again") from None


def _graph(model: Any) -> TfliteGraph:
    graph = model.Subgraphs(0)
    count = graph.TensorsLength()
    if graph.OperatorsLength() > MAX_ONNX_NODES or count > 4 * MAX_ONNX_NODES:
        raise HwnnError(f"a model can have at most {MAX_ONNX_NODES:,} operators; import a smaller one")

    def indices(array: Any, least: int = 0) -> tuple[int, ...]:
        found = _listed(array, _MAX_OPERANDS)
        if not all(least <= index < count for index in found):
            raise IndexError
        return found

    operators = []
    for operator in map(graph.Operators, range(graph.OperatorsLength())):
        inputs = indices(operator.InputsAsNumpy(), -1)
        kind = _operator_kind(model.OperatorCodes(operator.OpcodeIndex()))
        operators.append(Operator(kind, inputs, indices(operator.OutputsAsNumpy()), _options(operator)))
    tensors = [_tensor(model, graph.Tensors(index)) for index in range(count)]
    return TfliteGraph(tensors, operators, indices(graph.InputsAsNumpy()), indices(graph.OutputsAsNumpy()))


def _listed(array: Any, most: int) -> tuple[int, ...]:
    """The schema's classes give 0 for an absent array."""
    if np.size(array) > most:
        raise ValueError
    return tuple(array.tolist()) if np.ndim(array) else ()


def _operator_kind(code: Any) -> str:
    number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    if code.CustomCode():
        return f"custom {_text(code.CustomCode())}"
    return _OPERATORS.get(number, f"number {number}")


def _text(name: bytes | None) -> str:
    return (name or b"")[:200].decode(errors="replace")


def _options(operator: Any) -> dict[str, Any]:
    table = operator.BuiltinOptions()
    kind = getattr(tflite, _OPTIONS.get(operator.BuiltinOptionsType(), ""), None)
    if table is None or kind is None:
        return {}
    options = kind()
    options.Init(table.Bytes, table.Pos)
    return {name: getattr(options, name)() for name in _SETTINGS if hasattr(options, name)}


def _tensor(model: Any, tensor: Any) -> TfliteTensor:
    shape = _listed(tensor.ShapeAsNumpy(), MAX_AXES)
    if min(shape, default=0) < 0 or not 0 <= tensor.Buffer() < model.BuffersLength():
        raise ValueError
    buffer = model.Buffers(tensor.Buffer())
    content = buffer.DataAsNumpy() if buffer.DataLength() else None
    quantisation = tensor.Quantization()
    scale = None
    zero = None
    axis = 0
    if quantisation and quantisation.ScaleLength():
        if quantisation.ScaleLength() > max(shape, default=1):
            raise ValueError
        scale = quantisation.ScaleAsNumpy().astype(float)
        zero = np.resize(quantisation.ZeroPointAsNumpy(), len(scale)).astype(float)
        axis = quantisation.QuantizedDimension()
    return TfliteTensor(
        _text(tensor.Name()), shape, _TYPES.get(tensor.Type(), "unknown"), content, scale, zero, axis
    )
