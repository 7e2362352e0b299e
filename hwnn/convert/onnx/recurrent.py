"""Reading an ONNX model that has recurrent nodes.

A trial run gives every tensor's shape, and every constant. Each tensor that depends on the input is then
traced as an array of *positions*, which say what vector, sequence, step and feature each element is. So it
does not matter how an exporter transposes and reshapes. The nodes between cells are copied into a graph for
one step, which is read like any dense model.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from hwnn.convert.onnx import cells
from hwnn.convert.onnx.file import RECURRENT, listing, onnx_errors, operands_of
from hwnn.convert.recurrent.steps import (
    Pooling,
    RecurrentSource,
    Signal,
    StepBuilder,
    StepVector,
    through_stages,
)
from hwnn.convert.source import SourceModel, SourceStage, run
from hwnn.data import note
from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_RECORDING_VALUES, MAX_SPIKING_STEPS
from hwnn.train.arrays import Reals

Positions = NDArray[np.int64]
DenseReader = Callable[[onnx.ModelProto], SourceModel]

# A position is a flat index into vectors, sequences, steps and features.
_EXTENTS = 2**16, 2**13, 2**13, 2**20
# The orders that an input's batch, time and channel axes may have, the likeliest first.
_AXES = "btc", "tbc", "bct", "bt", "tc", "bc"
# An open time axis is traced at this length, unless the data gives one.
_TRIAL_STEPS = 8
_CHOICES = "Softmax", "LogSoftmax", "ArgMax"
_ACROSS_STEPS = "it mixes time steps, as only a recurrent layer, the last step, or their mean or sum can"


class _WrongAxes(HwnnError):
    """The input's axes are not in the order that was tried."""


class _StepVector(NamedTuple):
    """A vector in the graph for one step: its `name`, its `size`, and the cells that come before it."""

    name: str
    size: int
    cells: int


def read_recurrent(model: onnx.ModelProto, steps: int | None, read_dense: DenseReader) -> RecurrentSource:
    """Read a normalised model. `steps` is the length of a sequence, for a model that leaves that open."""
    for node in model.graph.node:
        if node.op_type in ("RNN", "GRU", "LSTM", "ReverseSequence"):
            with at(_location(node)):
                cells.check_options(node)
    with onnx_errors("the onnx package cannot run it"):
        evaluator = ReferenceEvaluator(model, new_ops=[cells.RNN, cells.Loop])
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = [tensor for tensor in model.graph.input if tensor.name not in constants]
    if not inputs:
        raise HwnnError("it has no inputs; export it with a tensor that holds the sequence")
    errors = []
    for axes in _AXES:
        if len(axes) == len(_declared_shape(inputs[0])):
            try:
                return _Tracer(model, evaluator, inputs, axes, steps, read_dense).model()
            except HwnnError as error:
                errors.append(error)
    fallback = _WrongAxes("its first input is no sequence of numbers; export it for (batch, steps, channels)")
    raise min([*errors, fallback], key=lambda error: isinstance(error, _WrongAxes))


class _Tracer:
    """Traces a model whose first input has these `axes`. Other inputs must be first states, and are 0."""

    def __init__(
        self,
        model: onnx.ModelProto,
        evaluator: ReferenceEvaluator,
        inputs: Sequence[onnx.ValueInfoProto],
        axes: str,
        steps: int | None,
        read_dense: DenseReader,
    ) -> None:
        self._graph = model.graph
        self._opset_import = model.opset_import
        self._opsets = {opset.domain: opset.version for opset in model.opset_import}
        self._evaluator = evaluator
        self._read_dense = read_dense
        sequence, *states = inputs
        sizes = dict(zip(axes, _declared_shape(sequence), strict=True))
        self._has_length = bool(sizes.get("t", 1) or steps)
        self._batch = sizes.get("b") or 1
        self._steps = sizes.get("t", 1) or steps or _TRIAL_STEPS
        self._channels = sizes.get("c", 1)
        size = self._batch * self._steps * self._channels
        if not 0 < size <= MAX_RECORDING_VALUES or max(self._batch, self._steps) > MAX_SPIKING_STEPS:
            raise _WrongAxes(
                f"export it for a fixed number of channels, and at most {MAX_SPIKING_STEPS:,} steps "
                f"and {MAX_RECORDING_VALUES:,} values"
            )
        self._input = sequence.name
        self._type = sequence.type.tensor_type.elem_type
        self._dtype = helper.tensor_dtype_to_np_dtype(self._type)
        self._state_inputs = {
            state.name: np.zeros([size or 1 for size in _declared_shape(state)], self._dtype)
            for state in states
        }
        self._builder = StepBuilder([Signal(self._channels)])
        self._vectors: list[_StepVector] = []
        self._nodes: list[onnx.NodeProto] = []
        self._states = StepVector.of(self._builder.signals[0])
        self._cells = 0
        self._divisor: int | None = None

        first = self._new_vector(self._channels, *np.indices((self._batch, self._steps)))
        order = [axes.index(axis) for axis in "btc" if axis in axes]
        first = first.reshape([size for size, axis in zip(first.shape, "btc", strict=True) if axis in axes])
        self._positions = {self._input: first.transpose(np.argsort(order))}
        try:
            with onnx_errors("the onnx package cannot run it"), np.errstate(all="ignore"):
                feeds = self._feeds(np.zeros((self._batch, self._steps, self._channels)))
                self._values: Any = evaluator.run(None, feeds, intermediate=True)
        except HwnnError as error:
            raise _WrongAxes(str(error)) from None

    def model(self) -> RecurrentSource:
        from_states = set(self._state_inputs)
        for node in self._graph.node:
            operands = operands_of(node)
            if node.op_type in ("Shape", "Size"):
                continue
            try:
                if from_states.intersection(operands) and node.op_type not in RECURRENT:
                    if node.op_type not in cells.MOVES or self._positions.keys() & operands:
                        raise HwnnError("it takes a second input; give one input a channel for each signal")
                    from_states.update(node.output)
                elif self._positions.keys() & operands:
                    with onnx_errors("it is faulty"):
                        self._trace(node)
            except HwnnError as error:
                raise type(error)(f"{_location(node)}: {error}") from None
        return self._finished()

    def _trace(self, node: onnx.NodeProto) -> None:
        if node.op_type in RECURRENT:
            self._add_cell(node)
        elif node.op_type in ("Cast", "Dropout"):
            self._positions[node.output[0]] = self._positions[node.input[0]]
        elif node.op_type in cells.MOVES:
            data = node.input if node.op_type == "Concat" else node.input[:1]
            if {name for name in node.input if name in self._positions} != set(data):
                raise HwnnError("embeddings and joined constants are not supported; export it without")
            self._positions |= cells.moved(node, self._opsets, self._values | self._positions)
        elif not (node.op_type in ("ReduceMean", "ReduceSum", "GlobalAveragePool") and self._pool(node)):
            self._add_step_node(node)

    def _new_vector(self, size: int, sequences: Any, steps: Any) -> Positions:
        """Add a vector to the step's graph, and return its positions at these `sequences` and `steps`."""
        index = len(self._vectors)
        self._vectors.append(_StepVector(f"vector{index}", size, self._cells))
        parts = index, np.expand_dims(sequences, -1), np.expand_dims(steps, -1), np.arange(size)
        return np.asarray(np.ravel_multi_index(parts, _EXTENTS), np.int64)

    def _rows(self, positions: Positions) -> tuple[str, Positions, Positions]:
        """Return the vector along the last axis of `positions`, and the sequence and the step of each."""
        indices, sequences, steps, features = np.unravel_index(positions, _EXTENTS)
        chosen = features.reshape(-1, features.shape[-1])[0]
        if np.ptp(sequences, axis=-1).any() or np.ptp(steps, axis=-1).any() or (features != chosen).any():
            raise (HwnnError if self._cells else _WrongAxes)(_ACROSS_STEPS)
        vector = self._vectors[indices.flat[0]]
        if np.ptp(indices) or vector.cells < self._cells:
            raise HwnnError("it joins or skips layers, but a recurrent model must be one chain")
        name = vector.name
        if not np.array_equal(chosen, np.arange(vector.size)):
            name = self._add_node("Gather", name, self._constant(chosen), axis=1)
        return name, sequences[..., 0], steps[..., 0]

    def _add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"tensor{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def _constant(self, value: NDArray[Any]) -> str:
        return self._add_node("Constant", value=numpy_helper.from_array(np.asarray(value)))

    def _add_step_node(self, node: onnx.NodeProto) -> None:
        """Copy a node that does the same in each step into the step's graph."""
        if node.op_type in ("Conv", "MaxPool", "AveragePool", "GlobalMaxPool", "ReduceMax", "Pad"):
            raise HwnnError(_ACROSS_STEPS)
        own = onnx.NodeProto()
        own.CopyFrom(node)
        own.name = node.name or node.output[0]
        axis = 1 if node.op_type == "BatchNormalization" else -1
        if node.op_type in _CHOICES:
            axis = cells.attributes(node).get("axis", 0 if node.op_type == "ArgMax" else -1)
            own.ClearField("attribute")
            own.attribute.append(helper.make_attribute("axis", 1))
        places = []
        for index, name in enumerate(node.input):
            if name in self._positions:
                own.input[index], *place = self._rows(np.moveaxis(self._positions[name], axis, -1))
                places.append(place)
            elif name:
                value = self._values[name]
                own.input[index] = self._constant(
                    value.reshape(value.shape[-2:]) if value.ndim > 2 else value
                )
        if not all(np.array_equal(place, places[0]) for place in places):
            raise HwnnError(_ACROSS_STEPS)
        sequences, steps = places[0]
        output = self._values[node.output[0]]
        positions = self._new_vector(output.size // steps.size, sequences, steps)
        self._positions[node.output[0]] = np.moveaxis(positions, -1, axis).reshape(output.shape)
        own.output[:] = [self._vectors[-1].name]
        self._nodes.append(own)

    def _pool(self, node: onnx.NodeProto) -> bool:
        """Trace a mean or a sum if it is that of a cell's outputs over all steps. It counts as the last."""
        positions = self._positions[node.input[0]]
        indices, _, steps, _ = np.unravel_index(positions, _EXTENTS)
        axes = [axis for axis in range(steps.ndim) if np.ptp(steps, axis=axis).any()]
        output = self._values[node.output[0]]
        if len(axes) != 1 or output.size * self._steps != positions.size:
            return False
        if not self._cells or indices.max() != self._first_vector:
            raise HwnnError("a mean or a sum over the steps must come straight after a recurrent layer")
        self._divisor = 1 if node.op_type == "ReduceSum" else self._steps
        self._positions[node.output[0]] = positions.max(axis=axes[0]).reshape(output.shape)
        return True

    @property
    def _first_vector(self) -> int:
        """The index of the input of the step's graph, which is the last cell's states."""
        return next(index for index, vector in enumerate(self._vectors) if vector.cells == self._cells)

    def _dense_model(self, output: str) -> SourceModel:
        """Read the step's graph from the last cell to the vector named `output`."""
        first = self._vectors[self._first_vector]
        nodes = [*self._nodes, helper.make_node("Identity", [output], ["output"])]
        inputs = [helper.make_tensor_value_info(first.name, self._type, ["N", first.size])]
        outputs = [helper.make_tensor_value_info("output", TensorProto.FLOAT, None)]
        graph = helper.make_graph(nodes, "step", inputs, outputs)
        return self._read_dense(helper.make_model(graph, opset_imports=self._opset_import))

    def _add_cell(self, node: onnx.NodeProto) -> None:
        if node.op_type == "Loop":
            cell = cells.loop_cell(node, self._opsets, self._values, set(self._positions))
        else:
            constants = {name: value for name, value in self._values.items() if name not in self._positions}
            cell = cells.standard_cell(node, constants, self._steps)
        positions = self._positions[cell.sequence]
        name, sequences, steps = self._rows(positions.swapaxes(0, 1) if cell.is_batch_first else positions)
        if np.array_equal(steps[::-1], np.indices(steps.shape)[0]) and len(steps) > 1:
            raise HwnnError(cells.BACKWARDS)
        if not np.array_equal([steps, sequences], np.indices((self._steps, self._batch))):
            raise (HwnnError if self._cells else _WrongAxes)(
                "it does not take each step in turn; export it for (batch, steps, channels)"
            )
        inputs = through_stages(self._states, self._dense_model(name).stages)
        states = self._builder.add_cell(inputs, cell.initial, cell.step)

        # All the states make one vector, of which each output has a part.
        ends = np.cumsum([0, *(state.size for state in states)])
        identity = np.eye(ends[-1])
        parts = [
            state @ identity[start:end] for state, start, end in zip(states, ends, ends[1:], strict=False)
        ]
        self._states = sum(parts[1:], parts[0])
        self._cells += 1
        self._nodes = []
        positions = self._new_vector(int(ends[-1]), sequences, steps)
        for output, (state, has_every_step) in cell.outputs.items():
            own = positions[..., ends[state] : ends[state + 1]]
            own = own if has_every_step else own[-1:]
            own = own.swapaxes(0, 1) if cell.is_batch_first else own
            if output:
                self._positions[output] = own.reshape(self._values[output].shape)

    def _finished(self) -> RecurrentSource:
        output, *others = (tensor.name for tensor in self._graph.output)
        if output not in self._positions or not self._cells:
            raise HwnnError("its first output does not come from a recurrent layer; choose one with --head")
        # In the order of their positions, the elements are rows for each sequence and step.
        order = np.argsort(self._positions[output], axis=None)
        positions = self._positions[output].ravel()[order]
        answered = np.unique(np.unravel_index(positions, _EXTENTS)[2])
        pooling: Pooling | None = None
        if len(answered) < self._steps:
            pooling = "sum" if self._divisor else "last"
            if answered.tolist() != [self._steps - 1]:
                raise HwnnError("it answers for only some steps; export it for every step, or for the last")
            if not self._has_length:
                raise HwnnError("it answers once per sequence, but of any length; give that with --steps")
        elif self._steps == 1 and not self._state_inputs:
            pooling = "last"
            note(
                "The model takes sequences of one step, so no row depends on an earlier one. "
                "For a network that streams, export it for more steps."
            )
        dense = self._dense_model(self._rows(positions.reshape(self._batch * len(answered), -1))[0])

        # The offset of a state counts once per step in a sum.
        weights = self._states.matrix(self._builder.signals) / (self._divisor or 1)
        bias = self._states.bias * (self._steps / self._divisor if self._divisor else 1)
        first, *rest = dense.stages
        stages = SourceStage(weights @ first.matrix, first.sums(bias), first.activation), *rest
        head = replace(dense, stages=stages, run=partial(run, stages))
        if others:
            note(f"Left out the output(s) {listing(others)}; --head chooses another than the first.")
        if self._state_inputs:
            note(f"The input(s) {listing(self._state_inputs)} are taken to be the state, which starts at 0.")
        original = partial(self._run, output, order, len(answered))
        blocks = tuple(self._builder.blocks)
        return RecurrentSource(blocks, pooling, head, self._steps, self._channels, original)

    def _feeds(self, sequences: Reals) -> dict[str, Any]:
        places = np.unravel_index(self._positions[self._input], _EXTENTS)[1:]
        return {**self._state_inputs, self._input: sequences[places].astype(self._dtype)}

    def _run(self, output: str, order: Positions, answers: int, sequences: Reals) -> Reals:
        rows = []
        with onnx_errors("the onnx package cannot run it"), np.errstate(all="ignore"):
            for start in range(0, len(sequences), self._batch):
                batch = np.resize(sequences[start:], (self._batch, *sequences.shape[1:]))
                outputs: Any = self._evaluator.run([output], self._feeds(batch))
                rows.append(outputs[0].ravel()[order].reshape(self._batch * answers, -1))
        return np.vstack(rows)[: len(sequences) * answers].astype(float)


def _declared_shape(tensor: onnx.ValueInfoProto) -> list[int]:
    """Return an input's sizes, with 0 for an open one."""
    return [max(dimension.dim_value, 0) for dimension in tensor.type.tensor_type.shape.dim]


def _location(node: onnx.NodeProto) -> str:
    return f"node {node.name or max(node.output)!r:.60} ({node.op_type:.40})"
