"""Moving a graph's imputers and one-hot encoders out of it, into the `Column`s that encode the data.

The graph then takes one vector, with a value for each numeric column and for each category.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from msgspec.structs import replace
from onnx import TensorProto, helper, numpy_helper

from hwnn.convert.onnx.cells import MOVES, attributes, moved
from hwnn.errors import HwnnError, at
from hwnn.spec import Column

ENCODERS = "Imputer", "OneHotEncoder"
# What skl2onnx calls the category of a missing value. It also writes "None", but that may be a real word.
_MISSING_WORDS = "nan", "<NA>"
_TWO_FILLS = "it fills a column that another imputer fills differently; give each column one imputer"
_INPUT = "encoded columns"


def without_encoders(model: onnx.ModelProto) -> tuple[Column, ...]:
    """Rewrite the graph, and return its columns. They have names if each input is one column."""
    graph = model.graph
    tracer = _ColumnTracer(model)
    kept = []
    for node in graph.node:
        with at(f"node {node.name or node.output[0]!r:.60} ({node.op_type:.40})"):
            if not tracer.trace(node):
                kept.append(node)
    columns = tracer.columns
    starts = np.cumsum([0, *(column.inputs for column in columns)])
    used = {name for node in kept for name in node.input}

    nodes: list[onnx.NodeProto] = []

    def add(operator: str, source: str, constant: Any, output: str = "", **given: Any) -> str:
        output = output or f"{_INPUT}/{len(nodes)}"
        graph.initializer.append(numpy_helper.from_array(np.asarray(constant), f"{output}/constant"))
        nodes.append(helper.make_node(operator, [source, graph.initializer[-1].name], [output], **given))
        return output

    for name, indices in tracer.indices.items():
        if name in used:
            if any(columns[index].categories for index in indices.flat):
                raise HwnnError("it takes a column both as a number and as categories; use it in one way")
            add(
                "Reshape",
                add("Gather", _INPUT, starts[indices.ravel()], axis=1),
                [-1, *indices.shape[1:]],
                name,
            )
    dtype = helper.tensor_dtype_to_np_dtype(tracer.number_type)
    for name, (indices, categories) in tracer.one_hots.items():
        parts = [_one_hot(columns[index], categories, tracer.fills.get(index)) for index in indices.flat]
        weights = np.zeros((starts[-1], len(parts), len(categories)), dtype)
        for position, (index, (matrix, _)) in enumerate(zip(indices.flat, parts, strict=True)):
            weights[starts[index] : starts[index + 1], position] = matrix
        product = add("MatMul", _INPUT, weights.reshape(len(weights), -1))
        total = add("Add", product, np.concatenate([bias for _, bias in parts]).astype(dtype))
        add("Reshape", total, [-1, *indices.shape[1:], len(categories)], name)

    inputs = [helper.make_tensor_value_info(_INPUT, tracer.number_type, ["N", int(starts[-1])])]
    graph.CopyFrom(helper.make_graph([*nodes, *kept], graph.name, inputs, graph.output, graph.initializer))
    return tuple(columns)


def _one_hot(column: Column, categories: Sequence[str], fill: str | None) -> tuple[Any, Any]:
    """Return the weights and bias from a column's inputs, all 0 for a missing value, to the `categories`."""
    stand_in = next((word for word in (*_MISSING_WORDS, fill, "None") if word in categories), None)
    bias = np.array([word == stand_in for word in categories], float)
    matches = [[own == word for word in categories] for own in column.categories or ()]
    return np.array(matches) - bias, bias


class _ColumnTracer:
    """Follows the raw columns through the nodes that only move or fill them.

    Attributes
    ----------
    columns : list of Column
    indices : dict
        For each tensor of raw values, the index of each element's column.
    one_hots : dict
        For each encoder's output, its input's indices and its categories.
    fills : dict
        For a column, the category that stands in for a missing one.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        self._opsets = {opset.domain: opset.version for opset in model.opset_import}
        self._constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        self._missing_masks: set[str] = set()
        self.columns: list[Column] = []
        self.indices: dict[str, Any] = {}
        self.one_hots: dict[str, tuple[Any, list[str]]] = {}
        self.fills: dict[int, str] = {}
        inputs = {
            each.name: each.type.tensor_type for each in model.graph.input if each.name not in self._constants
        }
        shapes = {name: [size.dim_value for size in tensor.shape.dim] for name, tensor in inputs.items()}
        if any(len(shape) != 2 or shape[1] < 1 for shape in shapes.values()):
            raise HwnnError("it encodes columns, so each input must be (rows, columns); export it for those")
        has_names = len(shapes) > 1 and all(count == 1 for _, count in shapes.values())
        for name, (_, count) in shapes.items():
            self.indices[name] = len(self.columns) + np.arange(count)[None]
            self.columns += [Column(name if has_names else None)] * count
        is_double = any(tensor.elem_type == TensorProto.DOUBLE for tensor in inputs.values())
        self.number_type = TensorProto.DOUBLE if is_double else TensorProto.FLOAT

    def trace(self, node: onnx.NodeProto) -> bool:
        """Follow a node, and return whether it can be removed."""
        operator = node.op_type
        first = node.input[0] if node.input else ""
        output = node.output[0]
        if operator == "LabelEncoder" and first in self._constants:
            self._constants |= moved(node, self._opsets, self._constants)
        elif first in self._missing_masks and operator == "Cast":
            self._missing_masks.add(output)
        elif first in self._missing_masks and operator == "Where":
            self.indices[output] = self.indices[node.input[2]]
            fill = str(self._constants[node.input[1]].item())
            if self.fills.setdefault(self.indices[output].item(), fill) != fill:
                raise HwnnError(_TWO_FILLS)
        elif first not in self.indices:
            if operator in ENCODERS:
                raise HwnnError("it must take the data's own columns; put it first in the pipeline")
            return False
        elif operator == "LabelEncoder":
            if attributes(node).get("values_int64s") != [1]:
                raise HwnnError("ordinal encoding is not supported; use a OneHotEncoder")
            self._missing_masks.add(output)
        elif operator == "Imputer":
            self._impute(node)
        elif operator == "OneHotEncoder":
            self._encode(node)
        elif operator == "Cast":
            self.indices[output] = self.indices[first]
        elif operator in (*MOVES, "ArrayFeatureExtractor"):
            if not set(node.input) <= self.indices.keys() | self._constants.keys():
                return False
            self.indices |= moved(node, self._opsets, self._constants | self.indices)
        else:
            return False
        return True

    def _impute(self, node: onnx.NodeProto) -> None:
        given = attributes(node)
        indices = self.indices[node.output[0]] = self.indices[node.input[0]]
        if not np.isnan(given.get("replaced_value_float", 0)):
            raise HwnnError("it replaces a number; leave missing cells empty, and fit it for NaN")
        for index, value in zip(
            indices.flat, np.resize(given["imputed_value_floats"], indices.size), strict=True
        ):
            if not np.isnan(value):
                if self.columns[index].missing not in (None, value):
                    raise HwnnError(_TWO_FILLS)
                self.columns[index] = replace(self.columns[index], missing=float(value))

    def _encode(self, node: onnx.NodeProto) -> None:
        given = attributes(node)
        words = [word.decode() for word in given.get("cats_strings", ())]
        words += map(str, given.get("cats_int64s", ()))
        indices = self.indices[node.input[0]]
        self.one_hots[node.output[0]] = indices, words
        for index in indices.ravel().tolist():
            column = self.columns[index]
            if column.missing is not None:
                self.fills[index] = f"{column.missing:.0f}"
            present = tuple(word for word in words if word not in _MISSING_WORDS)
            self.columns[index] = Column(column.name, categories=column.categories or present)
