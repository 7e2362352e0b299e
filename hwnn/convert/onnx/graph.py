"""Tracing an ONNX graph node by node.

Nodes on constants are evaluated (constant folding), and every tensor that depends on the input becomes a
`StageChain`, or by the rules in `maps` a feature map. `formulas` makes one activation of nodes such as
x * sigmoid(x).
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from hwnn.convert.feature_maps import FeatureMap
from hwnn.convert.map_stages import MapStage
from hwnn.convert.onnx.file import GraphInput, InputLayout, onnx_errors
from hwnn.convert.onnx.formulas import POINTWISE, TABULATED, as_activation
from hwnn.convert.onnx.maps import (
    MAP_OPERATORS,
    SLIDING,
    NotPerChannel,
    TracedMap,
    input_layout,
    residual_sum,
)
from hwnn.convert.onnx.operators import (
    ARGMAX_PRESERVING,
    COMPARISONS,
    MAX_LEVEL_BITS,
    OPERATORS,
    QUANTISERS,
    OnnxNode,
    TracedTensor,
    output_count,
)
from hwnn.convert.onnx.reductions import CHOICES_AS_VALUES, REDUCTIONS
from hwnn.convert.onnx.reference import QONNX_DOMAINS
from hwnn.convert.simplification import StageChain, joined, shared_stages
from hwnn.convert.source import LINEAR, SourceQuantiser, SourceStage, count_weights
from hwnn.data import note
from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_IMPORTED_WEIGHTS

# The rules of these serve a `TracedMap` too.
_ANY_LAYOUT = {
    *POINTWISE,
    *QUANTISERS,
    "BatchNormalization",
    "Gemm",
    "MatMul",
    "Dropout",
    "Shape",
} & set(OPERATORS) - {"Where", *COMPARISONS}
# The values that all of a graph's tensors may hold.
MAX_VALUES = 16 * MAX_IMPORTED_WEIGHTS
_DOMAINS = "", "ai.onnx.ml", *QONNX_DOMAINS
# Operators that are supported where all their inputs are constant.
_ON_CONSTANTS = "Constant", "ConstantOfShape", "Range", "Size", "Equal", "Round", "Floor", "Ceil", "Mod"
# After a softmax, these are ignored.
_MONOTONIC = "Log", "QuantizeLinear", "DequantizeLinear"
_REMEDIES = {
    **dict.fromkeys(
        ("LayerNormalization", "RMSNormalization", "InstanceNormalization", "GroupNormalization"),
        "it divides by each row's own standard deviation; train with a batch norm instead",
    ),
    **dict.fromkeys(
        ("DynamicQuantizeLinear", "DynamicQuantizeMatMul", "MatMulInteger", "MatMulIntegerToFloat"),
        "dynamic quantisation scales each batch anew; import the float model, or quantise it statically",
    ),
    **dict.fromkeys(
        ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial"),
        "it draws random numbers; export the model's deterministic answer",
    ),
    **dict.fromkeys(
        ("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor", "SVMClassifier", "SVMRegressor"),
        "it is no neural network; train one on the same data with `hwnn train`",
    ),
    **dict.fromkeys(
        ("If", "Loop", "Scan"), "a network has no control flow; export the model by tracing, at fixed sizes"
    ),
    **dict.fromkeys(
        ("ConvTranspose", "Resize", "Upsample", "DepthToSpace"),
        "no layer enlarges a feature map; export the model up to there",
    ),
    **dict.fromkeys(
        ("Round", "Floor", "Ceil"), "it has no range; round with QuantizeLinear, or after the network"
    ),
    **dict.fromkeys(
        ("Pow", "And", "Or"), "only as a function of one value, the same for all neurons; export it so"
    ),
    "TopK": "a network gives one winner; export the scores, or an ArgMax",
}


class TracedGraph(NamedTuple):
    """A model's `output`. The other fields are set only if it has feature maps.

    `input_shape` has the channels last. `input_order` has the shape of the model's own input, and holds each
    element's index in `input_shape`. `output_order` likewise places each of the model's outputs in `output`.
    """

    output: TracedTensor
    input_shape: tuple[int, ...] | None = None
    input_order: NDArray[np.intp] | None = None
    output_order: NDArray[np.intp] | None = None


def read_graph(model: onnx.ModelProto, layout: InputLayout, *, dense: bool) -> TracedGraph:
    """Trace a normalised model. Convolutions become dense if they must, or with `dense` if they can."""
    # An unsupported operator is reported first, as it says more than any limit that an earlier node passes.
    for proto in model.graph.node:
        with at(_location(proto)):
            _check_known(proto)

    if dense:
        with suppress(HwnnError):
            return _read_dense(model, layout)
    obstacle = None
    if any(proto.op_type in (*SLIDING, "GlobalMaxPool") for proto in model.graph.node):
        try:
            graph = _read_feature_maps(model, layout)
            if _gains_by_sliding(graph.output.chain.stages):
                return graph
        except HwnnError as error:
            obstacle = error
    try:
        graph = _read_dense(model, layout)
    except HwnnError as error:
        raise obstacle or error from None
    if obstacle:
        note(f"Its convolutions became dense layers, with a copy of a weight for each use. See {obstacle}.")
    return graph


def _read_dense(model: onnx.ModelProto, layout: InputLayout) -> TracedGraph:
    return TracedGraph(_joined(_trace_outputs(model, layout, _traced_inputs(layout.inputs))))


def _gains_by_sliding(stages: Sequence[SourceStage]) -> bool:
    """Whether dense stages would have more weights, or could not do the same."""
    maps = [stage for stage in stages if isinstance(stage, MapStage)]
    if any(stage.gathering.operation == "max" for stage in maps):
        return True
    is_one_matrix = all(stage.activation in (None, LINEAR) for stage in stages)
    if is_one_matrix and len(stages[0].weights) * len(stages[-1].bias) <= count_weights(stages):
        return False
    return any(stage.positions > 1 for stage in maps)


def _read_feature_maps(model: onnx.ModelProto, layout: InputLayout) -> TracedGraph:
    """Trace up to the first sliding kernel, which shows where the input's channels are, and then again."""
    tensor, *others = layout.inputs
    if others:
        raise HwnnError("its inputs: a convolutional model can have only one, with a channel for each signal")
    indices = np.arange(tensor.size).reshape(tensor.shape)
    vector = TracedMap(_input_chain(tensor.size, layout.inputs), tensor.shape, layout=indices)
    nodes = _trace_nodes(model, layout, {tensor.name: vector})
    first = next(
        (n for n in nodes if n.traced_inputs and n.proto.op_type in (*SLIDING, "GlobalMaxPool")), None
    )
    if first is None:
        raise HwnnError("its convolutions: none of them depends on the input")
    with at(_location(first.proto)):
        shape, order = input_layout(first)
        feature_map = FeatureMap.input(shape)
    order = order.reshape(tensor.shape)
    traced = TracedMap.of(feature_map, order).with_chain(_input_chain(shape[-1], layout.inputs))

    outputs = _trace_outputs(model, layout, {tensor.name: traced})
    last = outputs[0]
    if len(outputs) == 1 and isinstance(last, TracedMap) and len(last.shape) > 2:
        return TracedGraph(TracedTensor(last.vector, last.shape), shape, order, last.layout.ravel())
    output = _joined(list(map(_plain, outputs)))
    return TracedGraph(output, shape, order, np.arange(output.size))


def _trace_nodes(model: onnx.ModelProto, layout: InputLayout, values: dict[str, Any]) -> Iterator[OnnxNode]:
    """Yield each node, and then add its output to `values`, which start as the model's traced inputs."""
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    with onnx_errors("its weights are damaged"):
        values |= {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    readers = defaultdict(list)
    for proto in model.graph.node:
        for name in set(proto.input) if proto.op_type != "Shape" else ():
            readers[name].append(proto.op_type)

    producers: dict[str, OnnxNode] = {}
    final = _final_tensors(model.graph)
    total_size = 0
    for proto in model.graph.node:
        if any(name and name not in values for name in proto.input):
            raise HwnnError(
                f"{_location(proto)}: it takes another node's second output; export the model for inference"
            )
        inputs = [values.get(name) for name in proto.input]
        if proto.op_type in (*POINTWISE, "Concat") and any(isinstance(v, TracedTensor) for v in inputs):
            inputs = [_for_one_sample(value, layout.batch) for value in inputs]
        for index, name in enumerate(proto.output[: output_count(proto)]):
            node = OnnxNode(proto, inputs, opsets, layout.batch, index)
            yield node
            with at(_location(proto)), onnx_errors("it is faulty"):
                output = _trace(node, producers, is_final=name in final)
                # A product of a tensor and its own function, such as SiLU, will become one activation.
                branches = len(readers[name]) > 1 and "Mul" not in readers[name]
                if branches and isinstance(output, TracedMap) and output.feature_map:
                    output = output.with_chain(output.feature_map.shared().chain)
                values[name] = output
                producers[name] = node
                total_size += _stored_values(output)
                if total_size > MAX_VALUES:
                    raise HwnnError(f"the graph's tensors pass {MAX_VALUES:,} values; import a smaller model")


def _final_tensors(graph: onnx.GraphProto) -> set[str]:
    """Name the tensors from which a model's only output follows without changing which score is largest."""
    final = {graph.output[0].name} if len(graph.output) == 1 else set()
    for proto in reversed(graph.node):
        if final.intersection(proto.output) and proto.op_type in (*ARGMAX_PRESERVING, *_MONOTONIC):
            final.update(proto.input)
    return final


def _for_one_sample(value: Any, batch: int | None) -> Any:
    """Return one row of a constant that repeats it for each sample of a fixed batch."""
    repeats = isinstance(value, np.ndarray) and value.ndim > 1 and len(value) == batch
    return value[:1] if repeats and (value == value[:1]).all() else value


def _stored_values(output: Any) -> int:
    """Count the numbers that tracing a node has stored."""
    if not isinstance(output, TracedTensor):
        return int(output.size)
    return output.chain.open.weights.size + (output.size if isinstance(output, TracedMap) else 0)


def _trace_outputs(
    model: onnx.ModelProto, layout: InputLayout, inputs: Mapping[str, TracedTensor]
) -> list[TracedTensor]:
    values: dict[str, Any] = dict(inputs)
    deque(_trace_nodes(model, layout, values), maxlen=0)
    outputs: list[Any] = [values.get(output.name) for output in model.graph.output]
    if not all(isinstance(output, TracedTensor) for output in outputs):
        raise HwnnError("its output is no layer's result; export a plain chain of layers")
    return outputs


def _plain(tensor: TracedTensor) -> TracedTensor:
    while isinstance(tensor, TracedMap):
        tensor = tensor.demoted()
    return tensor


def _joined(outputs: Sequence[TracedTensor]) -> TracedTensor:
    """Concatenate the model's outputs in their order."""
    if len(outputs) == 1:
        return outputs[0]
    if any(output.is_choice for output in outputs):
        raise HwnnError(
            "it chooses a class and also gives other outputs, but a network does one or the other"
        )
    chain = joined([output.chain for output in outputs])
    return TracedTensor(chain, (1, chain.size))


def _input_chain(size: int, inputs: tuple[GraphInput, ...]) -> StageChain:
    """Start a chain of `size` elements. A narrow integer type is modelled as a quantiser."""
    chain = StageChain.start(size)
    dtype, *other_types = {tensor.dtype for tensor in inputs}
    if not other_types and dtype.kind in "iu" and np.iinfo(dtype).bits <= MAX_LEVEL_BITS:
        chain = chain.through(SourceQuantiser(np.iinfo(dtype).min, np.iinfo(dtype).max, "convergent"))
    return chain


def _traced_inputs(inputs: tuple[GraphInput, ...]) -> dict[str, TracedTensor]:
    """Make each input a slice of one vector."""
    ends = np.cumsum([tensor.size for tensor in inputs])
    chain = _input_chain(int(ends[-1]), inputs)
    return {
        tensor.name: TracedTensor(chain.gathered(np.arange(end - tensor.size, end)), tensor.shape)
        for tensor, end in zip(inputs, ends, strict=True)
    }


def _location(proto: onnx.NodeProto) -> str:
    return f"node {proto.name or proto.output[0]!r:.60} ({proto.op_type:.40})"


def _check_known(proto: onnx.NodeProto) -> None:
    operator = proto.op_type
    if proto.domain not in _DOMAINS and operator not in _REMEDIES:
        raise HwnnError(
            f"the domain {proto.domain!r:.40} is not supported; export it with standard operators"
        )
    if operator not in (*OPERATORS, *MAP_OPERATORS, *REDUCTIONS, *TABULATED, *_ON_CONSTANTS):
        raise _unsupported(operator)
    # The specification and the qonnx package disagree on the default, so neither is assumed.
    if operator in ("Quant", "IntQuant"):
        absent = {"narrow", "signed"} - {attribute.name for attribute in proto.attribute}
        if absent:
            raise HwnnError(
                f"it lacks the attribute {min(absent)!r}, which sets its levels; export it with that"
            )


def _unsupported(operator: str) -> HwnnError:
    remedy = _REMEDIES.get(operator, "export the model without it (docs/importing.md lists those that are)")
    return HwnnError(f"this operator is not supported; {remedy}")


def _trace(node: OnnxNode, producers: Mapping[str, OnnxNode], *, is_final: bool) -> Any:
    """Return a node's output, traced or constant. `producers` has the node that made each earlier tensor.

    Of a softmax or an ArgMax that `is_final`, only the winner is kept.
    """
    operator = node.proto.op_type
    if any(tensor.is_choice for tensor in node.traced_inputs) and operator not in ARGMAX_PRESERVING:
        if operator in _MONOTONIC:
            return node.operand
        raise HwnnError("it follows a classifier, which can only come last; export the model up to there")
    with np.errstate(all="ignore"):
        if not node.traced_inputs:
            return node.evaluate(node.inputs)
        _check_padding(node)
        activation = as_activation(node, producers)
        if activation:
            return activation
        while any(isinstance(value, TracedMap) for value in node.inputs):
            with suppress(NotPerChannel):
                return _trace_map(node)
            node = replace(node, inputs=[v.demoted() if isinstance(v, TracedMap) else v for v in node.inputs])
        if operator in CHOICES_AS_VALUES and not is_final:
            return CHOICES_AS_VALUES[operator](node)
        if operator in REDUCTIONS:
            return REDUCTIONS[operator](node)
        if operator in MAP_OPERATORS and operator not in OPERATORS:
            raise HwnnError("it can only pool a feature map along time or space; export the model without it")
        if operator not in OPERATORS:
            raise _unsupported(operator)
        return OPERATORS[operator](node)


def _check_padding(node: OnnxNode) -> None:
    """Raise `HwnnError` if a node would change the padding of its input. A quantiser keeps zeros."""
    operator = node.proto.op_type
    for tensor in node.traced_inputs:
        if isinstance(tensor, TracedMap) and tensor.is_padded:
            keeps_zeros = not tensor.fill and operator in ("QuantizeLinear", "DequantizeLinear", "Cast")
            if not keeps_zeros and operator not in (*MAP_OPERATORS, "Shape"):
                raise HwnnError("it follows a Pad; only a convolution or a pool can")


def _trace_map(node: OnnxNode) -> Any:
    """Trace a node that takes a `TracedMap`. Raises `NotPerChannel` if it cannot take that as it is."""
    operator = node.proto.op_type
    if len(node.traced_inputs) > 1 and operator not in SLIDING:
        if operator in ("Add", "Sum", "Sub"):
            return residual_sum(node)
        # Refuse these before large maps, as plain tensors, pass a limit on weights.
        if operator in ("Concat", "Mul"):
            shared_stages([t.vector if isinstance(t, TracedMap) else t.chain for t in node.traced_inputs])
        raise NotPerChannel
    if operator == "MatMul":
        with suppress(NotPerChannel):
            return MAP_OPERATORS[operator](node)
    elif operator in MAP_OPERATORS:
        return MAP_OPERATORS[operator](node)
    if operator in _ANY_LAYOUT:
        return OPERATORS[operator](node)
    raise NotPerChannel
