"""The reference run: an ONNX model as it stands, in the onnx package's reference evaluator.

It uses none of the traced stages, so comparing a network with it also tests the tracing. The evaluator lacks
QONNX's quantisers, which are added here, and its convolution and pools are replaced by quicker ones.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from hwnn.convert.onnx.file import GraphInput, InputLayout, onnx_errors
from hwnn.convert.onnx.sliding import SLIDING_OPERATORS
from hwnn.convert.source import ROUNDINGS
from hwnn.errors import HwnnError
from hwnn.train.arrays import Reals

QONNX_DOMAINS = "qonnx.custom_op.general", "finn.custom_op.general", "onnx.brevitas"
_QONNX_ROUNDINGS = {
    "ROUND": "convergent",
    "HALF_EVEN": "convergent",
    "CEIL": "up",
    "FLOOR": "down",
    "UP": "away",
    "DOWN": "in",
    "HALF_UP": "out",
    "HALF_DOWN": "ties in",
}
_ROWS_PER_BATCH = 2048
# It is prime, so that the first axis of a constant is unlikely to pass for a batch.
_ROWS_PER_CONVOLUTIONAL_BATCH = 23


def qonnx_rounding(mode: str) -> str:
    """Return the key in `ROUNDINGS` for a QONNX rounding mode."""
    if mode.upper() not in _QONNX_ROUNDINGS:
        raise HwnnError(f"its rounding is {mode!r:.40}; use one of {', '.join(_QONNX_ROUNDINGS)}")
    return _QONNX_ROUNDINGS[mode.upper()]


def _signs(values: Any) -> Any:
    return np.where(values >= 0, 1, -1).astype(values.dtype)


def _bipolar_quant(_: OpRun, values: Any, scale: Any) -> tuple[Any]:
    return (_signs(values) * scale,)


def _quant(
    _: OpRun,
    *inputs: Any,
    signed: int,
    narrow: int,
    rounding_mode: str = "ROUND",
) -> tuple[Any]:
    values, scale, zero, bits = inputs
    zero = zero.astype(values.dtype)  # It may be stored as an integer.
    codes = values / scale + zero
    count = 2.0 ** bits.item()
    if signed and count == 2:
        codes = _signs(codes)
    else:
        low, high = (-count / 2 + narrow, count / 2 - 1) if signed else (0, count - 1 - narrow)
        codes = ROUNDINGS[qonnx_rounding(rounding_mode)](np.clip(codes, low, high))
    return ((codes - zero) * scale,)


def _batched_reshape(_: OpRun, values: Any, shape: Any, allowzero: int = 0) -> tuple[Any]:
    """Reshape, but a batch size that the exporter fixed in `shape` gives way to that of the `values`."""
    sizes = [values.shape[axis] if size == 0 else size for axis, size in enumerate(shape.tolist())]
    if sizes[:1] == [1] and values.ndim > 1 and len(values) == _ROWS_PER_CONVOLUTIONAL_BATCH:
        sizes[0] = len(values)
    return (values.reshape(sizes),)


OWN_OPERATORS = SLIDING_OPERATORS + [
    type(name, (OpRun,), {"op_domain": domain, "_run": function})
    for name, function in [("Quant", _quant), ("IntQuant", _quant), ("BipolarQuant", _bipolar_quant)]
    for domain in QONNX_DOMAINS
]
_BATCHED_RESHAPE = type("Reshape", (OpRun,), {"op_domain": "", "_run": _batched_reshape})


class ReferenceRunner:
    """A callable that runs a model on rows of inputs, and returns a row of outputs for each.

    If the model's output `is_class`, it returns a vector of class indices, among any given `classes`. For a
    convolutional model, `orders` has the index in a row of each of its inputs, and of each of its outputs.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        layout: InputLayout,
        is_class: bool,
        classes: Sequence[str] | None,
        orders: tuple[Any, Any] | None = None,
    ) -> None:
        self._layout = layout
        self._is_class = is_class
        self._batch_size: int | None = None
        self._class_indices = {name: index for index, name in enumerate(classes or ())}
        self._orders = orders
        operators = [*OWN_OPERATORS, _BATCHED_RESHAPE] if orders else OWN_OPERATORS
        with onnx_errors("the onnx package cannot run it"):
            self._evaluator = ReferenceEvaluator(model, new_ops=operators)

    def __call__(self, rows: Reals) -> NDArray[Any]:
        if self._orders:
            rows = rows[:, self._orders[0]]
        with onnx_errors("the onnx package cannot run it"), np.errstate(all="ignore"):
            if self._batch_size is None:
                self._batch_size = self._choose_batch_size(np.resize(rows, (3, rows.shape[1])))
            outputs = self._in_batches(rows, self._batch_size)
        if not self._is_class:
            return (outputs[:, np.argsort(self._orders[1])] if self._orders else outputs).astype(float)
        labels = outputs[:, 0].tolist()
        if self._class_indices:
            labels = [self._class_indices[str(label)] for label in labels]
        return np.array(labels, int)

    def _choose_batch_size(self, rows: Reals) -> int:
        """Most models take any number of rows at once, whatever they declare. That is far quicker."""
        stated = self._layout.batch or 1
        expected = self._in_batches(rows, stated)
        larger = _ROWS_PER_CONVOLUTIONAL_BATCH if self._orders else _ROWS_PER_BATCH
        with suppress(HwnnError, ValueError, TypeError, IndexError, RuntimeError):
            found = self._in_batches(rows, larger)
            if np.array_equal(found, expected) or np.allclose(found, expected, 1e-3, 1e-5):
                return larger
        return stated

    def _in_batches(self, rows: Reals, batch: int) -> NDArray[Any]:
        inputs = self._layout.inputs
        ends = np.cumsum([tensor.size for tensor in inputs])
        results = []
        for start in range(0, len(rows), batch):
            block = rows[start : start + batch]
            parts = zip(inputs, np.hsplit(block, ends[:-1]), strict=True)
            feeds = {tensor.name: _as_batch(tensor, part, batch) for tensor, part in parts}
            outputs = [_as_rows(np.asarray(output), batch) for output in self._evaluator.run(None, feeds)]
            results.append(np.hstack(outputs)[: len(block)])
        return np.concatenate(results)


def _as_batch(tensor: GraphInput, rows: Reals, batch: int) -> NDArray[Any]:
    """Shape rows as an input, repeated to fill a batch. An integer type gets the nearest that it holds."""
    if tensor.batch_axis is None and batch > 1:
        raise ValueError("it has no batch axis")
    if tensor.dtype.kind in "iu":
        rows = np.rint(rows).clip(np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max)
    sample = tuple(size for axis, size in enumerate(tensor.shape) if axis != tensor.batch_axis)
    values = np.resize(rows.astype(tensor.dtype), (batch, *sample))
    return np.asarray(values[0] if tensor.batch_axis is None else np.moveaxis(values, 0, tensor.batch_axis))


def _as_rows(output: NDArray[Any], batch: int) -> NDArray[Any]:
    if batch > 1:
        if batch not in output.shape:
            raise HwnnError("the model combines the rows of its batch; export it for a batch of 1")
        output = np.moveaxis(output, output.shape.index(batch), 0)
    return output.reshape(batch, -1)
