"""ONNX and QONNX models. Only this package needs the extra `onnx`."""

from collections.abc import Sequence
from typing import Any

from hwnn.convert.onnx.file import listing, load
from hwnn.convert.onnx.graph import read_graph
from hwnn.convert.onnx.operators import QUANTISERS
from hwnn.convert.onnx.reference import ReferenceRunner
from hwnn.convert.source import FLOAT32_EPSILON, SourceModel
from hwnn.data.notes import note
from hwnn.errors import HwnnError


def read_onnx(given: Any, heads: Sequence[str] | None = None) -> SourceModel:
    """The model in a file or a ModelProto. `heads` names the outputs to keep, by default all."""
    model, layout = load(given, heads)
    outputs = tuple(each.name for each in model.graph.output)
    try:
        output = read_graph(model, layout)
    except HwnnError as error:
        if len(outputs) == 1:
            raise
        raise HwnnError(f"{error}; --head imports one of its outputs alone: {listing(outputs)}") from None
    if len(outputs) > 1:
        note(f"The network's outputs are those of {listing(outputs)}, in that order; --head keeps just one.")

    inputs = tuple(each.name for each in layout.inputs)
    is_data_frame = len(inputs) > 1 and all(each.size == 1 for each in layout.inputs)
    if len(inputs) > 1 and not is_data_frame:
        note(f"A row holds the values of the inputs {listing(inputs)}, in that order.")
    return SourceModel(
        output.chain.stages,
        ReferenceRunner(model, layout, output.indexes, output.classes),
        output.chooses,
        output.classes,
        names=inputs if is_data_frame else None,
        quantised=any(node.op_type in QUANTISERS for node in model.graph.node),
        whole=all(each.dtype.kind in "iu" for each in layout.inputs),
        heads=outputs if len(outputs) > 1 else (),
        epsilon=FLOAT32_EPSILON,
    )
