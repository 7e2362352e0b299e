"""Loading an untrusted ONNX file, and normalising its graph.

The result passes the ONNX checker and has a recent opset. Its functions are inlined, the nodes that its
outputs do not need are gone, and operators on quantised tensors are lowered to float operators between
quantisers (the QDQ form).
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

from hwnn.convert.onnx.encoders import ENCODERS, without_encoders
from hwnn.convert.source import check_bytes
from hwnn.data import note
from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_MODEL_BYTES, MAX_ONNX_BATCH, MAX_ONNX_NODES, MAX_TRAINING_INPUTS
from hwnn.spec import Column

# Older operators are converted to this opset, so that each has one meaning here and in the reference run.
OPSET = 19

# Operators that choose a class from scores.
_CHOICES = "ArgMax", "Softmax", "LogSoftmax", "LinearClassifier"
# These only rename or reshape a choice, or look up its class's name.
_AFTER_A_CHOICE = (
    *("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze"),
    *("Gather", "ArrayFeatureExtractor", "QuantizeLinear", "DequantizeLinear"),
)
_WEIGHTED = "Gemm", "MatMul", "Conv", "LinearRegressor", "QGemm", "QLinearMatMul", "QLinearConv"
RECURRENT = "RNN", "GRU", "LSTM", "Loop"
_CHANNELS_LAST = "qonnx.custom_op.channels_last"
_LABEL_TYPES = TensorProto.INT64, TensorProto.INT32, TensorProto.STRING


class _QuantisedOperator(NamedTuple):
    """The float `operator` that a quantised one stands for, and the layout of the latter's inputs.

    The `operands` come first, each with a scale and a zero point. `result` is the index of the output's
    scale, and `bias` that of an int32 bias.
    """

    operator: str
    operands: int
    result: int
    bias: int | None = None


_QUANTISED_OPERATORS = {
    ("", "QLinearMatMul"): _QuantisedOperator("MatMul", 2, 6),
    ("", "QLinearConv"): _QuantisedOperator("Conv", 2, 6, bias=8),
    ("com.microsoft", "QGemm"): _QuantisedOperator("Gemm", 2, 7, bias=6),
    ("com.microsoft", "QLinearAdd"): _QuantisedOperator("Add", 2, 6),
    ("com.microsoft", "QLinearMul"): _QuantisedOperator("Mul", 2, 6),
    ("com.microsoft", "QLinearAveragePool"): _QuantisedOperator("AveragePool", 1, 3),
    ("com.microsoft", "QLinearGlobalAveragePool"): _QuantisedOperator("GlobalAveragePool", 1, 3),
    ("com.microsoft", "QLinearSigmoid"): _QuantisedOperator("Sigmoid", 1, 3),
    ("com.microsoft", "QLinearLeakyRelu"): _QuantisedOperator("LeakyRelu", 1, 3),
    ("com.microsoft", "QLinearSoftmax"): _QuantisedOperator("Softmax", 1, 3),
}


class GraphInput(NamedTuple):
    """An input tensor. `shape` is that of a batch of one sample, and `batch_axis` is None if it has none."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    batch_axis: int | None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class InputLayout(NamedTuple):
    """The `inputs`, whose values make up a row in their order, and the `batch` size if it is fixed.

    If the model had imputers or one-hot encoders, `columns` make its inputs in their place.
    """

    inputs: tuple[GraphInput, ...]
    batch: int | None
    columns: tuple[Column, ...] | None = None


@contextmanager
def onnx_errors(problem: str) -> Iterator[None]:
    """Turn the many types of error that the onnx package raises for a faulty model into `HwnnError`."""
    try:
        yield
    except (HwnnError, OSError, MemoryError):
        raise
    except Exception as error:
        reason = " ".join(str(error).split()) or type(error).__name__
        raise HwnnError(f"{problem} ({reason:.200}); export the model again") from None


def listing(names: Iterable[str]) -> str:
    """Quote names from a file for a message, at a bounded length."""
    return ", ".join(f"{name!r:.40}" for name in names)[:300]


def load(given: Any, heads: Sequence[str] | None) -> tuple[onnx.ModelProto, InputLayout]:
    """Load a file or copy a `ModelProto`, with only the outputs in `heads` or else all that it computes."""
    model = onnx.ModelProto()
    folder = None
    with onnx_errors("this is not a valid ONNX model"):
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
            _check_node_count(_inlined_size(model))
            model = inliner.inline_local_functions(model)
        _check_node_count(len(model.graph.node))
        _keep_outputs(model.graph, heads)
        _load_external_data(model.graph, folder)
        _repair(model)
        has_encoders = any(node.op_type in ENCODERS for node in model.graph.node)
        columns = without_encoders(model) if has_encoders else None
        layout = InputLayout((), None) if is_recurrent(model) else _fix_layout(model.graph)
        layout = layout._replace(columns=columns)
        _check(model)
    if _opset(model) < OPSET:
        with onnx_errors(f"the onnx package cannot convert it to opset {OPSET}"):
            model = version_converter.convert_version(model, OPSET)
    with onnx_errors("this is not a valid ONNX model"):
        _lower_operators(model.graph)
    return model, layout


def is_recurrent(model: onnx.ModelProto) -> bool:
    """Whether the model has a recurrent node. Its reader then finds the inputs' layout itself."""
    return any(node.op_type in RECURRENT for node in model.graph.node)


def operands_of(node: onnx.NodeProto) -> list[str]:
    """Name the node's inputs, and the tensors that its subgraphs use."""
    inner = (name for attribute in node.attribute for each in attribute.g.node for name in operands_of(each))
    return list(filter(None, [*node.input, *inner]))


def _opset(model: onnx.ModelProto) -> int:
    return next((int(opset.version) for opset in model.opset_import if opset.domain == ""), OPSET)


def _check_node_count(count: int) -> None:
    if count > MAX_ONNX_NODES:
        raise HwnnError(f"a model can have at most {MAX_ONNX_NODES:,} nodes; import a smaller one")


def _inlined_size(model: onnx.ModelProto) -> int:
    """Count the nodes that inlining the model's functions would visit, stopping past the limit."""
    bodies = {(f.domain, f.name, f.overload): f.node for f in model.functions}
    nodes = list(model.graph.node)
    for node in nodes:
        if len(nodes) > MAX_ONNX_NODES:
            break
        nodes += bodies.get((node.domain, node.op_type, node.overload), ())
        nodes += (inner for attribute in node.attribute for inner in attribute.g.node)
    return len(nodes)


def _load_external_data(graph: onnx.GraphProto, folder: Path | None) -> None:
    """Read the weights that are in other files, which must lie within the model's `folder`."""
    total = 0
    for tensor in [*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)]:
        if not external_data_helper.uses_external_data(tensor):
            continue
        if folder is None:
            raise HwnnError("its weights are in another file; give the model's path instead")
        external = external_data_helper.ExternalDataInfo(tensor)
        with at(f"its weights in {external.location!r:.80}"):
            path = Path(os.path.realpath(folder / external.location))
            if not path.is_relative_to(folder):
                raise HwnnError("this is outside the model's folder; export it with its weights beside it")
            if not path.is_file():
                raise HwnnError("there is no such file; put it beside the model")
            total += external.length or path.stat().st_size
            check_bytes(total)
            external_data_helper.load_external_data_for_tensor(tensor, str(folder))
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


def _repair(model: onnx.ModelProto) -> None:
    """Correct what exporters write and runtimes accept, but the checker or the converter refuses."""
    model.ir_version = min(max(model.ir_version, 4), onnx.IR_VERSION)  # Before 4, weights had to be inputs.
    for item in [*model.opset_import, *model.graph.node]:
        item.domain = "" if item.domain == "ai.onnx" else item.domain
    declared = {opset.domain for opset in model.opset_import}  # Brevitas leaves its own domain out.
    for domain in sorted({node.domain for node in model.graph.node} - declared):
        model.opset_import.append(helper.make_opsetid(domain, 1 if domain else OPSET))
    for index, node in reversed(list(enumerate(model.graph.node))):
        if (node.domain, node.op_type) == ("", "Erfc"):  # ONNX lacks it, but tf2onnx writes it for a GELU.
            erf = f"{node.output[0]}/erf"
            one = helper.make_tensor(f"{node.output[0]}/one", TensorProto.FLOAT, (), [1])
            model.graph.initializer.append(one)
            model.graph.node.insert(index, helper.make_node("Erf", node.input, [erf], node.name))
            node.op_type = "Sub"
            node.input[:] = one.name, erf
    if _opset(model) <= 6:  # Runtimes of that time flattened a Gemm's input.
        for index, node in reversed(list(enumerate(model.graph.node))):
            if node.op_type == "Gemm":
                flat = f"{node.output[0]}/flat"
                model.graph.node.insert(index, helper.make_node("Flatten", node.input[:1], [flat], node.name))
                node.input[0] = flat


def _check(model: onnx.ModelProto) -> None:
    """Run the checker. It wants outputs to have shapes, but a wrong one breaks conversion, so none stays."""
    for output in model.graph.output:
        output.type.tensor_type.shape.SetInParent()
    onnx.checker.check_model(model)
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")


def _fix_layout(graph: onnx.GraphProto) -> InputLayout:
    """Find the inputs, which must all come in batches of one size."""
    constants = {tensor.name for tensor in graph.initializer}
    found = [_fix_input(declared) for declared in graph.input if declared.name not in constants]
    if not found:
        raise HwnnError("it has no inputs; export it with a tensor that holds the features")
    first, batch = found[0]
    unbatched = [tensor.name for tensor, own_batch in found if own_batch != batch]
    if unbatched:
        raise HwnnError(
            f"the input(s) {listing(unbatched)} do not have the batch size of {first.name!r:.40}; "
            "if they are weights, export them as constants (export_params=True in PyTorch)"
        )
    inputs = tuple(tensor for tensor, _ in found)
    size = sum(tensor.size for tensor in inputs)
    if size > MAX_TRAINING_INPUTS or size * (batch or 1) > MAX_ONNX_BATCH:
        raise HwnnError(
            f"it has {size:,} inputs, but a model can have at most {MAX_TRAINING_INPUTS:,} inputs, "
            f"and {MAX_ONNX_BATCH:,} values in a fixed batch; export it for smaller ones"
        )
    return InputLayout(inputs, batch)


def _fix_input(declared: onnx.ValueInfoProto) -> tuple[GraphInput, int | None]:
    """Return an input and its batch size. An open one is set to 1, as converting operators needs shapes."""
    tensor = declared.type.tensor_type
    sizes = [dimension.dim_value for dimension in tensor.shape.dim]
    open_axes = [axis for axis, size in enumerate(sizes) if size <= 0]
    if len(open_axes) > 1 or not sizes:
        raise HwnnError(f"the size of its input {declared.name!r:.40} is open; fix all but the batch size")
    batch_axis: int | None
    if open_axes:
        batch_axis = open_axes[0]
        batch = None
        tensor.shape.dim[batch_axis].dim_value = 1
    elif len(sizes) > 1:
        batch_axis = 0
        batch = sizes[0]
    else:
        batch_axis = None
        batch = 1
    shape = tuple(1 if axis == batch_axis else size for axis, size in enumerate(sizes))
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return GraphInput(declared.name, shape, dtype, batch_axis), batch


def _keep_outputs(graph: onnx.GraphProto, heads: Sequence[str] | None) -> None:
    """Keep the outputs in `heads`, in that order, or else the computed ones. Eliminate all dead nodes."""
    outputs = {output.name: output for output in graph.output}
    for name in heads or ():
        if name not in outputs:
            raise HwnnError(f"it has no output {name!r:.40}; choose --head from {listing(outputs)}")
    names = list(dict.fromkeys(heads)) if heads else _computed_outputs(graph)
    nodes = _ancestors(graph, names)
    needed = {*names, *(name for node in nodes for name in operands_of(node))}
    inputs = [tensor for tensor in graph.input if tensor.name in needed]
    weights = [tensor for tensor in graph.initializer if tensor.name in needed]
    constants = {tensor.name for tensor in graph.initializer}
    unused = [
        tensor.name for tensor in graph.input if tensor.name not in needed and tensor.name not in constants
    ]
    if unused:
        note(f"The network does not take the input(s) {listing(unused)}, as no output depends on them.")
    graph.CopyFrom(helper.make_graph(nodes, "model", inputs, [outputs[name] for name in names], weights))


def _ancestors(graph: onnx.GraphProto, names: Sequence[str]) -> list[onnx.NodeProto]:
    """Return the nodes that the named tensors depend on, in the graph's order."""
    needed = set(names)
    nodes = []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(operands_of(node))
            nodes.append(node)
    return nodes[::-1]


def _computed_outputs(graph: onnx.GraphProto) -> list[str]:
    """Name the outputs, except constants, copies of inputs, and the scores beside a classifier's choice."""
    names = list(dict.fromkeys(output.name for output in graph.output))
    if len(names) == 1:
        return names
    varying = {tensor.name for tensor in graph.input} - {tensor.name for tensor in graph.initializer}
    computed: set[str] = set()
    for node in graph.node:
        if varying.intersection(operands_of(node)):
            varying.update(node.output)
            if node.op_type != "Identity" or computed.intersection(node.input):
                computed.update(node.output)
    kept = [name for name in names if name in computed] or names
    if len(kept) < len(names):
        dropped = listing(name for name in names if name not in kept)
        note(f"Left out the output(s) {dropped}: each is a constant or a copy of an input.")

    producers = {name: node for node in graph.node for name in node.output}
    labels = {output.name for output in graph.output if output.type.tensor_type.elem_type in _LABEL_TYPES}
    for name in sorted(kept, key=lambda name: name not in labels):
        scores = _path_to_scores(name, producers, varying)
        if scores and _derived_from(graph, scores).issuperset(kept):
            # Nodes of other domains, such as a ZipMap, only present the scores.
            others = [other for other in kept if other not in scores and not producers[other].domain]
            dropped = listing(other for other in others if not _path_to_scores(other, producers, varying))
            if dropped:
                note(f"Left out the output(s) {dropped}, which follow from the class scores; see --head.")
            return [name]
    return kept


def _path_to_scores(name: str, producers: dict[str, onnx.NodeProto], varying: set[str]) -> set[str]:
    """If a tensor is a choice among scores, return the tensors on the way back to those scores."""
    path = {name}
    is_choice = False
    for _ in producers:  # A faulty graph can have a cycle, so the walk is bounded.
        node = producers.get(name)
        if node is None or node.op_type not in (*_CHOICES, *_AFTER_A_CHOICE):
            break
        if node.op_type == "LinearClassifier":
            return path | set(node.output)
        if is_choice and node.op_type in ("Gather", "ArrayFeatureExtractor"):
            break  # It picks only some of the values before it.
        is_choice |= node.op_type in _CHOICES
        name = next(operand for operand in node.input if operand in varying)
        path.add(name)
    return path if is_choice else set()


def _derived_from(graph: onnx.GraphProto, scores: set[str]) -> set[str]:
    """Return the tensors that are computed from the `scores` alone, with no further weights."""
    constant = {tensor.name for tensor in graph.initializer} | {""}
    derived = set(scores)
    for node in graph.node:
        operands = set(node.input) - constant
        if not operands:
            constant.update(node.output)
        elif operands <= derived and node.op_type not in _WEIGHTED:
            derived.update(node.output)
    return derived


def _lower_operators(graph: onnx.GraphProto) -> None:
    nodes: list[onnx.NodeProto] = []
    kernels = (a.ints for node in graph.node for a in node.attribute if a.name == "kernel_shape")
    rank = 2 + len(next(kernels, (1, 1)))
    for node in graph.node:
        form = _QUANTISED_OPERATORS.get((node.domain, node.op_type))
        if node.domain == _CHANNELS_LAST:
            nodes += _with_channels_first(node, rank)
        elif (node.domain, node.op_type) == ("com.microsoft", "QLinearConcat"):
            nodes += _lowered_concat(node)
        else:
            nodes += _lowered(node, form) if form else [node]
    del graph.node[:]
    graph.node.extend(nodes)


def _with_channels_first(node: onnx.NodeProto, rank: int) -> list[onnx.NodeProto]:
    """Return the standard operator between transposes, for one of QONNX's that have the channels last."""
    to_first = 0, rank - 1, *range(1, rank - 1)
    to_last = 0, *range(2, rank), 1
    result = node.output[0]
    transposed = node.input[: 2 if node.op_type == "Conv" else 1]
    names = [f"{result}/{index}" for index in range(len(transposed) + 1)]
    pairs = zip(transposed, names, strict=False)
    nodes = [helper.make_node("Transpose", [old], [new], node.name, perm=to_first) for old, new in pairs]
    standard = helper.make_node(
        node.op_type, [*names[:-1], *node.input[len(transposed) :]], names[-1:], node.name
    )
    standard.attribute.extend(node.attribute)
    return [*nodes, standard, helper.make_node("Transpose", names[-1:], [result], node.name, perm=to_last)]


def _lowered_concat(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Lower a QLinearConcat, whose inputs start with its output's scale and zero point."""
    result = node.output[0]
    nodes = [
        helper.make_node("DequantizeLinear", node.input[start : start + 3], [f"{result}/{start}"], node.name)
        for start in range(2, len(node.input), 3)
    ]
    concat = helper.make_node("Concat", [part.output[0] for part in nodes], [f"{result}/0"], node.name)
    concat.attribute.extend(node.attribute)
    quantise = helper.make_node("QuantizeLinear", [*concat.output, *node.input[:2]], [result], node.name)
    return [*nodes, concat, quantise]


def _lowered(node: onnx.NodeProto, form: _QuantisedOperator) -> list[onnx.NodeProto]:
    """Return nodes that dequantise the operands, apply the float operator and quantise the result."""
    nodes: list[onnx.NodeProto] = []
    inputs = [*node.input, *[""] * 9]  # Optional inputs may be left off the end.
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    attributes.pop("opset", None)
    if attributes.pop("channels_last", 0):
        raise HwnnError(
            f"node {node.name!r:.60} has its channels last; export the model before optimising it"
        )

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
        bias_scale = add("Mul", inputs[1], inputs[4])
        operands.append(add("Mul", bias, bias_scale))
    if form.operator == "Gemm":  # The bias's scale includes alpha.
        attributes["beta"] = attributes.get("alpha", 1.0)
    result = add(form.operator, *operands, **attributes)
    if inputs[form.result]:
        add("QuantizeLinear", result, *inputs[form.result : form.result + 2])
    nodes[-1].output[0] = node.output[0]
    return nodes
