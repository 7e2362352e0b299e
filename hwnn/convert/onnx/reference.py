"""Running an ONNX model as it stands, in the onnx package's reference evaluator."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from hwnn.convert.onnx.file import Input, InputLayout, refusing
from hwnn.convert.source import ROUNDINGS, Reals
from hwnn.errors import HwnnError

QONNX_DOMAINS = "qonnx.custom_op.general", "finn.custom_op.general", "onnx.brevitas"
_QONNX_ROUNDINGS = {
    **{"ROUND": "convergent", "HALF_EVEN": "convergent", "CEIL": "up", "FLOOR": "down"},
    **{"UP": "away", "DOWN": "in", "HALF_UP": "out", "HALF_DOWN": "ties in"},
}
_ROWS_AT_ONCE = 2048


def qonnx_rounding(mode: str) -> str:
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
    codes, count = values / scale + zero, 2.0 ** bits.item()
    if signed and count == 2:
        codes = _signs(codes)
    else:
        low, high = (-count / 2 + narrow, count / 2 - 1) if signed else (0, count - 1 - narrow)
        codes = ROUNDINGS[qonnx_rounding(rounding_mode)](np.clip(codes, low, high))
    return ((codes - zero) * scale,)


QONNX_OPERATORS = [
    type(name, (OpRun,), {"op_domain": domain, "_run": function})
    for name, function in [("Quant", _quant), ("IntQuant", _quant), ("BipolarQuant", _bipolar_quant)]
    for domain in QONNX_DOMAINS
]


class ReferenceRunner:
    """A model's outputs, one row a sample. If it gives `indexes` or `classes`, a vector of class indices."""

    def __init__(
        self, model: onnx.ModelProto, layout: InputLayout, indexes: bool, classes: Sequence[str] | None
    ) -> None:
        self._layout = layout
        self._indexes = indexes
        self._batch_size: int | None = None
        self._places = {name: place for place, name in enumerate(classes or ())}
        with refusing("the onnx package cannot run it"):
            self._evaluator = ReferenceEvaluator(model, new_ops=QONNX_OPERATORS)

    def __call__(self, rows: Reals) -> NDArray[Any]:
        with refusing("the onnx package cannot run it"), np.errstate(all="ignore"):
            self._batch_size = self._batch_size or self._batch(np.resize(rows, (3, rows.shape[1])))
            outputs = self._in_batches(rows, self._batch_size)
        if not self._indexes:
            return outputs.astype(float)
        labels = outputs[:, 0].tolist()
        return np.array([self._places[str(each)] for each in labels] if self._places else labels, int)

    def _batch(self, rows: Reals) -> int:
        """Most models take any number of rows at once, whatever they declare. That is far quicker."""
        stated = self._layout.batch or 1
        expected = self._in_batches(rows, stated)
        with suppress(ValueError, TypeError, IndexError, RuntimeError):
            found = self._in_batches(rows, _ROWS_AT_ONCE)
            if np.array_equal(found, expected) or np.allclose(found, expected, 1e-3, 1e-5):
                return _ROWS_AT_ONCE
        return stated

    def _in_batches(self, rows: Reals, batch: int) -> NDArray[Any]:
        inputs = self._layout.inputs
        ends = np.cumsum([each.size for each in inputs])
        found = []
        for start in range(0, len(rows), batch):
            block = rows[start : start + batch]
            parts = zip(inputs, np.hsplit(block, ends[:-1]), strict=True)
            outputs = self._evaluator.run(
                None, {each.name: _tensor(each, part, batch) for each, part in parts}
            )
            found.append(np.hstack([_by_sample(np.asarray(each), batch) for each in outputs])[: len(block)])
        return np.concatenate(found)


def _tensor(layout: Input, rows: Reals, batch: int) -> NDArray[Any]:
    """The rows, repeated to fill a batch. An input of whole numbers gets the nearest that it can hold."""
    if layout.axis is None and batch > 1:
        raise ValueError("it has no batch axis")
    if layout.dtype.kind in "iu":
        rows = np.rint(rows).clip(np.iinfo(layout.dtype).min, np.iinfo(layout.dtype).max)
    sample = tuple(size for place, size in enumerate(layout.shape) if place != layout.axis)
    tensor = np.resize(rows.astype(layout.dtype), (batch, *sample))
    return np.asarray(tensor[0] if layout.axis is None else np.moveaxis(tensor, 0, layout.axis))


def _by_sample(output: NDArray[Any], batch: int) -> NDArray[Any]:
    if batch > 1:
        output = np.moveaxis(output, output.shape.index(batch), 0)
    return output.reshape(batch, -1)
