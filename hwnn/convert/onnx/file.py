"""Opening an ONNX file safely, and bringing it to one form: checked, recent, and with no spare nodes."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import external_data_helper, helper, inliner, version_converter

from hwnn.convert.onnx.lowering import lower_quantised_operators
from hwnn.convert.onnx.outputs import keep_outputs, listing
from hwnn.convert.stages import MAX_BYTES, check_bytes
from hwnn.errors import HwnnError, at
from hwnn.train.scaling import MAX_INPUTS

MAX_NODES = 5000
# The values in a batch of fixed size, which the source model must be run on whole.
MAX_BATCH = 2**26
# Older operators are converted, so that each has one meaning here and in the reference evaluator.
OPSET = 19


class Input(NamedTuple):
    """An input tensor's `name`, and its `shape` for one sample. Samples lie along `axis`."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    axis: int | None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Layout(NamedTuple):
    """The `inputs`, whose values make a row in their order. They come in a fixed `batch`, or any."""

    inputs: tuple[Input, ...]
    batch: int | None


@contextmanager
def refusing(problem: str) -> Iterator[None]:
    """The onnx package raises errors of many types for a faulty model."""
    try:
        yield
    except (HwnnError, OSError, MemoryError):
        raise
    except Exception as error:
        reason = " ".join(str(error).split()) or type(error).__name__
        raise HwnnError(f"{problem} ({reason:.200}); export the model again") from None


def load(given: Any, heads: Sequence[str] | None) -> tuple[onnx.ModelProto, Layout]:
    """The model with only the outputs in `heads`, or by default all that it computes."""
    model, folder = onnx.ModelProto(), None
    with refusing("this is not a valid ONNX model"):
        if isinstance(given, onnx.ModelProto):
            model.CopyFrom(given)
        else:
            check_bytes(os.path.getsize(given))
            with open(given, "rb") as file:
                model.ParseFromString(file.read(MAX_BYTES))
            folder = Path(given).absolute().parent.resolve()
        if not model.graph.output:
            raise HwnnError("this is not an ONNX model with an output; export the model again")
        if model.functions:
            _check_nodes(_inlined_size(model))
            model = inliner.inline_local_functions(model)
        _check_nodes(len(model.graph.node))
        keep_outputs(model.graph, heads)
        _load_external_data(model.graph, folder)
        _mend(model)
        layout = _fix_layout(model.graph)
        _check(model)
    if _opset(model) < OPSET:
        with refusing(f"the onnx package cannot convert it to opset {OPSET}"):
            model = version_converter.convert_version(model, OPSET)
    with refusing("this is not a valid ONNX model"):
        lower_quantised_operators(model.graph)
    return model, layout


def _opset(model: onnx.ModelProto) -> int:
    return next((int(each.version) for each in model.opset_import if each.domain == ""), OPSET)


def _check(model: onnx.ModelProto) -> None:
    """The checker wants each output to have a shape. A wrong one would spoil conversion, so none is kept."""
    for output in model.graph.output:
        output.type.tensor_type.shape.SetInParent()
    onnx.checker.check_model(model)
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")


def _mend(model: onnx.ModelProto) -> None:
    """What exporters write, and runtimes take, but the checker or the converter refuses."""
    model.ir_version = min(max(model.ir_version, 4), onnx.IR_VERSION)  # Before 4, weights had to be inputs.
    for each in [*model.opset_import, *model.graph.node]:
        each.domain = "" if each.domain == "ai.onnx" else each.domain
    declared = {each.domain for each in model.opset_import}  # Brevitas leaves its own domain out.
    for domain in sorted({node.domain for node in model.graph.node} - declared):
        model.opset_import.append(helper.make_opsetid(domain, 1 if domain else OPSET))
    if _opset(model) <= 6:  # Runtimes of that time flattened a Gemm's input.
        for index, node in reversed(list(enumerate(model.graph.node))):
            if node.op_type == "Gemm":
                flat = f"{node.output[0]}/flat"
                model.graph.node.insert(index, helper.make_node("Flatten", node.input[:1], [flat], node.name))
                node.input[0] = flat


def _check_nodes(count: int) -> None:
    if count > MAX_NODES:
        raise HwnnError(f"a model can have at most {MAX_NODES:,} nodes; import a smaller one")


def _inlined_size(model: onnx.ModelProto) -> int:
    """The nodes that are met in expanding its functions, counted only as far as the limit."""
    bodies = {(each.domain, each.name, each.overload): each.node for each in model.functions}
    nodes = list(model.graph.node)
    for node in nodes:
        if len(nodes) > MAX_NODES:
            break
        nodes += bodies.get((node.domain, node.op_type, node.overload), ())
        nodes += (inner for attribute in node.attribute for inner in attribute.g.node)
    return len(nodes)


def _load_external_data(graph: onnx.GraphProto, folder: Path | None) -> None:
    total = 0
    for tensor in [*graph.initializer, *(each.t for node in graph.node for each in node.attribute)]:
        if not external_data_helper.uses_external_data(tensor):
            continue
        if folder is None:
            raise HwnnError("its weights are in another file; give the model's path instead")
        stored = external_data_helper.ExternalDataInfo(tensor)
        with at(f"its weights in {stored.location!r:.80}"):
            path = Path(os.path.realpath(folder / stored.location))
            if not path.is_relative_to(folder):
                raise HwnnError("this is outside the model's folder; export it with its weights beside it")
            if not path.is_file():
                raise HwnnError("there is no such file; put it beside the model")
            check_bytes(total := total + (stored.length or path.stat().st_size))
            external_data_helper.load_external_data_for_tensor(tensor, str(folder))
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


def _fix_layout(graph: onnx.GraphProto) -> Layout:
    """Find the inputs, which must all come in batches of one size."""
    constants = {each.name for each in graph.initializer}
    found = [_fix_input(each) for each in graph.input if each.name not in constants]
    if not found:
        raise HwnnError("it has no inputs; export it with a tensor that holds the features")
    first, batch = found[0]
    unbatched = [each.name for each, size in found if size != batch]
    if unbatched:
        raise HwnnError(
            f"the input(s) {listing(unbatched)} do not have the batch size of {first.name!r:.40}; "
            "if they are weights, export them as constants (export_params=True in PyTorch)"
        )
    size = sum(each.size for each, _ in found)
    if size > MAX_INPUTS or size * (batch or 1) > MAX_BATCH:
        raise HwnnError(
            f"a model can have at most {MAX_INPUTS:,} inputs, and {MAX_BATCH:,} values in a fixed batch"
        )
    return Layout(tuple(each for each, _ in found), batch)


def _fix_input(declared: onnx.ValueInfoProto) -> tuple[Input, int | None]:
    """An input and its batch size. An open one is set to 1, since old operators need shapes to convert."""
    tensor = declared.type.tensor_type
    sizes = [each.dim_value for each in tensor.shape.dim]
    unknown = [axis for axis, size in enumerate(sizes) if size <= 0]
    if len(unknown) > 1 or not sizes:
        raise HwnnError(f"the size of its input {declared.name!r:.40} is open; fix all but the batch size")
    axis: int | None
    if unknown:
        axis = unknown[0]
        batch = None
        tensor.shape.dim[axis].dim_value = 1
    elif len(sizes) > 1:
        axis = 0
        batch = sizes[0]
    else:
        axis = None
        batch = 1
    shape = tuple(1 if place == axis else size for place, size in enumerate(sizes))
    return Input(declared.name, shape, helper.tensor_dtype_to_np_dtype(tensor.elem_type), axis), batch
