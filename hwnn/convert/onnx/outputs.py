"""Choosing which of a graph's outputs to import, and dropping the nodes that they do not need."""

from collections.abc import Iterable, Sequence

import onnx
from onnx import helper

from hwnn.data.notes import note
from hwnn.errors import HwnnError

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
