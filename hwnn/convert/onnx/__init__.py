"""Reading ONNX and QONNX models. Only this package needs the extra `onnx`.

`file` loads and normalises a model, `graph` traces it with the rules in `operators`, `reductions`,
`formulas` and `maps`, and `reference` runs it unchanged, for the final check to compare with.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from hwnn.convert.onnx.file import InputLayout, is_recurrent, listing, load
from hwnn.convert.onnx.graph import read_graph
from hwnn.convert.onnx.operators import QUANTISERS
from hwnn.convert.onnx.recurrent import read_recurrent
from hwnn.convert.onnx.reference import ReferenceRunner
from hwnn.convert.recurrent.steps import RecurrentSource
from hwnn.convert.source import FLOAT32_EPSILON, SourceModel
from hwnn.data import note
from hwnn.errors import HwnnError


def read_onnx(
    given: Any, heads: Sequence[str] | None = None, *, dense: bool = False, steps: int | None = None
) -> SourceModel | RecurrentSource:
    """Read the model in a file or a ModelProto.

    `heads` names the outputs to keep, by default all. With `dense`, convolutions become dense if they can.
    `steps` is the length of a sequence, if a recurrent model leaves that open.
    """
    model, layout = load(given, heads)
    if is_recurrent(model):
        return read_recurrent(model, steps, partial(read_dense_onnx, dense=True))
    return _read_stages(model, layout, dense=dense)


def read_dense_onnx(given: Any, heads: Sequence[str] | None = None, *, dense: bool = False) -> SourceModel:
    """As `read_onnx`, for a model that is not recurrent."""
    return _read_stages(*load(given, heads), dense=dense)


def _read_stages(model: onnx.ModelProto, layout: InputLayout, *, dense: bool) -> SourceModel:
    outputs = tuple(output.name for output in model.graph.output)
    try:
        output, shape, input_order, output_order = read_graph(model, layout, dense=dense)
    except HwnnError as error:
        if len(outputs) == 1:
            raise
        raise HwnnError(f"{error}; --head imports one of its outputs alone: {listing(outputs)}") from None
    if len(outputs) > 1:
        note(f"The network's outputs are those of {listing(outputs)}, in that order; --head keeps just one.")

    inputs = tuple(tensor.name for tensor in layout.inputs)
    is_data_frame = len(inputs) > 1 and all(tensor.size == 1 for tensor in layout.inputs)
    if len(inputs) > 1 and not is_data_frame:
        note(f"A row holds the values of the inputs {listing(inputs)}, in that order.")
    if output_order is not None and not _is_in_order(output_order):
        note("The network gives its outputs with the channels last.")
    orders = None if input_order is None else (input_order.ravel(), output_order)
    return SourceModel(
        output.chain.stages,
        ReferenceRunner(model, layout, output.is_class, output.classes, orders),
        is_classifier=output.is_choice,
        classes=output.classes,
        input_names=inputs if is_data_frame else None,
        columns=layout.columns,
        quantised=any(node.op_type in QUANTISERS for node in model.graph.node),
        integer_inputs=all(tensor.dtype.kind in "iu" for tensor in layout.inputs),
        heads=outputs if len(outputs) > 1 else (),
        epsilon=FLOAT32_EPSILON,
        input_shape=shape,
        input_order=None if input_order is None or _is_in_order(input_order) else input_order,
        requantises=shape is not None,
    )


def _is_in_order(indices: NDArray[np.intp]) -> bool:
    return np.array_equal(indices.ravel(), np.arange(indices.size))
