"""Opening an ONNX file safely, and bringing it to one form: checked, recent, and with no spare nodes.

Operators on quantised tensors, such as QLinearMatMul, as float operators between quantisers.

Choosing which of a graph's outputs to import, and dropping the nodes that they do not need.
"""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, external_data_helper, helper, inliner, version_converter

from hwnn.convert.source import check_bytes
from hwnn.data.notes import note
from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_MODEL_BYTES, MAX_ONNX_BATCH, MAX_ONNX_NODES, MAX_TRAINING_INPUTS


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


_CHOICES = "ArgMax", "Softmax", "LogSoftmax", "LinearClassifier"
# These only rename or reshape a choice, or look up its class's name.
_AFTER_A_CHOICE = (
    *("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze"),
    *("Gather", "ArrayFeatureExtractor", "QuantizeLinear", "DequantizeLinear"),
)
_WEIGHTED = "Gemm", "MatMul", "Conv", "LinearRegressor", "QGemm", "QLinearMatMul", "QLinearConv"


def keep_outputs(graph: onnx.GraphProto, heads: Sequence[str] | None) -> None:
    """Keep the outputs named in `heads`, in that order, or by default all that the model computes."""
    by_name = {each.name: each for each in graph.output}
    for name in heads or ():
        if name not in by_name:
            raise HwnnError(f"it has no output {name!r:.40}; choose --head from {listing(by_name)}")
    names = list(dict.fromkeys(heads)) if heads else _computed_outputs(graph)
    nodes = _ancestors(graph, names)
    needed = {*names, *(name for node in nodes for name in node.input)}
    inputs = [each for each in graph.input if each.name in needed]
    weights = [each for each in graph.initializer if each.name in needed]
    graph.CopyFrom(helper.make_graph(nodes, "model", inputs, [by_name[name] for name in names], weights))


def listing(names: Iterable[str]) -> str:
    return f"{', '.join(f'{name!r:.40}' for name in names):.300}"


def _computed_outputs(graph: onnx.GraphProto) -> list[str]:
    """Without constants, inputs that are only passed on, and the scores beside a classifier's choice."""
    names = list(dict.fromkeys(each.name for each in graph.output))
    if len(names) == 1:
        return names
    varying = {each.name for each in graph.input} - {each.name for each in graph.initializer}
    computed: set[str] = set()
    for node in graph.node:
        if varying.intersection(node.input):
            varying.update(node.output)
            if node.op_type != "Identity" or computed.intersection(node.input):
                computed.update(node.output)
    kept = [name for name in names if name in computed] or names
    if len(kept) < len(names):
        idle = listing(name for name in names if name not in kept)
        note(f"Left out the output(s) {idle}: each is a constant or a copy of an input.")

    producers = {name: node for node in graph.node for name in node.output}
    labels_first = sorted(kept, key=lambda name: not _is_label(graph, name))
    for name in labels_first:
        scores = _scores_of(name, producers, varying)
        if scores and all(_restates(graph, other, scores) for other in kept):
            return [name]
    return kept


def _is_label(graph: onnx.GraphProto, name: str) -> bool:
    kinds = onnx.TensorProto.INT64, onnx.TensorProto.INT32, onnx.TensorProto.STRING
    return any(each.name == name and each.type.tensor_type.elem_type in kinds for each in graph.output)


def _scores_of(name: str, producers: dict[str, onnx.NodeProto], varying: set[str]) -> set[str]:
    """If the tensor is a choice among scores, the tensors on the way back to those scores."""
    path = {name}
    chooses = False
    for _ in producers:  # A faulty graph can have a cycle.
        node = producers.get(name)
        if node is None or node.op_type not in (*_CHOICES, *_AFTER_A_CHOICE):
            break
        if node.op_type == "LinearClassifier":
            return path | set(node.output)
        if chooses and node.op_type in ("Gather", "ArrayFeatureExtractor"):
            break  # It picks only some of the values before it.
        chooses |= node.op_type in _CHOICES
        name = next(each for each in node.input if each in varying)
        path.add(name)
    return path if chooses else set()


def _restates(graph: onnx.GraphProto, name: str, scores: set[str]) -> bool:
    """Whether a tensor is computed from the `scores` alone, with no further weights."""
    constant = {each.name for each in graph.initializer} | {""}
    derived = set(scores)
    for node in graph.node:
        others = set(node.input) - constant
        if not others:
            constant.update(node.output)
        elif others <= derived and node.op_type not in _WEIGHTED:
            derived.update(node.output)
    return name in derived


def _ancestors(graph: onnx.GraphProto, names: Sequence[str]) -> list[onnx.NodeProto]:
    needed = set(names)
    nodes = []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(filter(None, node.input))
            nodes.append(node)
    return nodes[::-1]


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


class InputLayout(NamedTuple):
    """The `inputs`, whose values make a row in their order. They come in a fixed `batch`, or any."""

    inputs: tuple[Input, ...]
    batch: int | None


@contextmanager
def refusing(dataset: str) -> Iterator[None]:
    """The onnx package raises errors of many types for a faulty model."""
    try:
        yield
    except (HwnnError, OSError, MemoryError):
        raise
    except Exception as error:
        reason = " ".join(str(error).split()) or type(error).__name__
        raise HwnnError(f"{dataset} ({reason:.200}); export the model again") from None


def load(given: Any, heads: Sequence[str] | None) -> tuple[onnx.ModelProto, InputLayout]:
    """The model with only the outputs in `heads`, or by default all that it computes."""
    model, folder = onnx.ModelProto(), None
    with refusing("this is not a valid ONNX model"):
        if isinstance(given, onnx.ModelProto):
            model.CopyFrom(given)
        else:
            check_bytes(os.path.getsize(given))
            with open(given, "rb") as file:
                model.ParseFromString(file.read(MAX_MODEL_BYTES))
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
    if count > MAX_ONNX_NODES:
        raise HwnnError(f"a model can have at most {MAX_ONNX_NODES:,} nodes; import a smaller one")


def _inlined_size(model: onnx.ModelProto) -> int:
    """The nodes that are met in expanding its functions, counted only as far as the limit."""
    bodies = {(each.domain, each.name, each.overload): each.node for each in model.functions}
    nodes = list(model.graph.node)
    for node in nodes:
        if len(nodes) > MAX_ONNX_NODES:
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


def _fix_layout(graph: onnx.GraphProto) -> InputLayout:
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
    if size > MAX_TRAINING_INPUTS or size * (batch or 1) > MAX_ONNX_BATCH:
        raise HwnnError(
            f"a model can have at most {MAX_TRAINING_INPUTS:,} inputs, "
            f"and {MAX_ONNX_BATCH:,} values in a fixed batch"
        )
    return InputLayout(tuple(each for each, _ in found), batch)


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
