"""One node of a graph, and the values that flow through it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper, shape_inference
from onnx.reference import ReferenceEvaluator

from hwnn.convert.chain import Chain
from hwnn.convert.onnx.running import QONNX_DOMAINS, QONNX_OPERATORS
from hwnn.convert.stages import Reals, check_weights
from hwnn.errors import HwnnError


@dataclass(frozen=True, eq=False)
class Signal:
    """A tensor that depends on the input, for one sample.

    After a softmax it `chooses`, and the chain is still the scores. After an ArgMax it also `indexes`.
    """

    chain: Chain
    shape: tuple[int, ...]
    chooses: bool = False
    indexes: bool = False
    classes: tuple[str, ...] | None = None

    def then(self, chain: Chain, shape: Sequence[int] | None = None) -> "Signal":
        return replace(self, chain=chain, shape=self.shape if shape is None else tuple(shape))

    def broadcast(self, shape: Sequence[int]) -> Chain:
        """The elements, repeated to fill `shape`."""
        check_weights(math.prod(shape))
        return self.chain.picked(
            np.broadcast_to(np.arange(self.chain.size).reshape(self.shape), shape).ravel()
        )

    def spread(self, constant: Any, axis: int | None = None) -> Reals:
        """A `constant`, broadcast to one value an element. A vector lies along `axis`, if that is given."""
        values = np.asarray(constant).astype(float)
        if axis is not None and values.ndim == 1 and values.size > 1:
            values = values.reshape(-1, *[1] * (len(self.shape) - 1 - axis % len(self.shape)))
        shape = np.broadcast_shapes(values.shape, self.shape)
        if math.prod(shape) != self.chain.size:
            raise HwnnError(f"it broadcasts {self.shape} to {shape}; give each value one constant")
        return np.broadcast_to(values, shape).ravel()


@dataclass(frozen=True, eq=False)
class Node:
    """`inputs` are signals, constant arrays, or None where left out. `output` picks a Split's part."""

    proto: onnx.NodeProto
    inputs: Sequence[Any]
    opsets: dict[str, int]
    batch: int | None
    output: int = 0

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute, or else its default in the operator's specification."""
        found = [each for each in self.proto.attribute if each.name == name]
        if not found and default is None:
            found = [self._schema.attributes[name].default_value]
        value = helper.get_attribute_value(found[0]) if found else default
        return value.decode() if isinstance(value, bytes) else value

    @property
    def _schema(self) -> onnx.defs.OpSchema:
        return onnx.defs.get_schema(self.proto.op_type, self.opsets[self.proto.domain], self.proto.domain)

    @property
    def signals(self) -> list[Signal]:
        return [each for each in self.inputs if isinstance(each, Signal)]

    @property
    def place(self) -> int:
        """The position of the one input that is not constant."""
        places = [place for place, each in enumerate(self.inputs) if isinstance(each, Signal)]
        if len(places) > 1:
            raise HwnnError(
                "several of its inputs vary; import a model with no gates, attention or computed weights"
            )
        return places[0]

    @property
    def signal(self) -> Signal:
        if self.place:
            raise HwnnError("only its first input may vary; export the others as constants")
        first: Signal = self.inputs[0]
        return first

    def constant(self, place: int, default: Any = None) -> Any:
        return default if place >= len(self.inputs) or self.inputs[place] is None else self.inputs[place]

    def evaluate(self, inputs: Sequence[Any]) -> NDArray[Any]:
        """The node's output for these arrays. Its size is checked before it is made."""
        node = onnx.NodeProto()
        node.CopyFrom(self.proto)
        node.input[:] = ["" if each is None else f"input{place}" for place, each in enumerate(inputs)]
        node.output[:] = [f"output{place}" for place in range(output_count(self.proto))]
        given = {name: np.asarray(each) for name, each in zip(node.input, inputs, strict=True) if name}
        check_weights(math.prod(self._output_shape(node, given)))
        return self.function(node)(given)

    def function(self, node: onnx.NodeProto) -> Callable[[dict[str, Any]], NDArray[Any]]:
        evaluator = ReferenceEvaluator(node, opsets=self.opsets, new_ops=QONNX_OPERATORS)
        return lambda given: np.asarray(list(evaluator.run(None, given))[self.output])

    def _output_shape(self, node: onnx.NodeProto, given: dict[str, NDArray[Any]]) -> Sequence[int]:
        if node.domain in QONNX_DOMAINS:
            return np.broadcast_shapes(*(each.shape for each in given.values()))
        tensors = {name: numpy_helper.from_array(each) for name, each in given.items()}
        types = {
            name: helper.make_tensor_type_proto(each.data_type, each.dims) for name, each in tensors.items()
        }
        opsets = [helper.make_opsetid(*each) for each in self.opsets.items()]
        output = shape_inference.infer_node_outputs(self._schema, node, types, tensors, None, opsets)
        return [each.dim_value for each in output[node.output[self.output]].tensor_type.shape.dim]


def output_count(proto: onnx.NodeProto) -> int:
    """How many of a node's outputs are read. The others, such as a dropout's mask, serve only training."""
    return len(proto.output) if proto.op_type == "Split" else 1


def one_value(values: Any, what: str) -> float:
    values = np.asarray(values).astype(float)
    if values.min() != values.max():
        raise HwnnError(f"its {what} differs from neuron to neuron; export it with one for the layer")
    return float(values.flat[0])
