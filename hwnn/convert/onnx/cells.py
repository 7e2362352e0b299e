"""The time step of an RNN, GRU or LSTM node, and of a Loop, which is how Keras writes most of its cells."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops import op_loop, op_rnn

from hwnn.convert.recurrent.steps import StepVector
from hwnn.convert.source import RELU, SIGMOID, TANH
from hwnn.errors import HwnnError
from hwnn.train.arrays import Reals

# Operators that only move the elements of their first input, or for Concat of all.
MOVES = (
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "Gather"),
    *("Identity", "Concat"),
)
BACKWARDS = "bidirectional and reversed layers need future steps; train a forward one"
_ACTIVATIONS = {"Sigmoid": SIGMOID, "Tanh": TANH, "Relu": RELU}
_ARITHMETIC = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "MatMul": operator.matmul}
_USUAL_ACTIVATIONS = {
    "RNN": [["Tanh"], ["Relu"]],
    "GRU": [["Sigmoid", "Tanh"]],
    "LSTM": [["Sigmoid", "Tanh", "Tanh"]],
}


class RecurrentCell(NamedTuple):
    """A recurrent node.

    Attributes
    ----------
    sequence : str
        The name of its input, which has the axes (steps, batch, features) unless it `is_batch_first`.
    initial : list of array
        Each state before the first step.
    step : callable
        Maps a step's inputs and the states to the next states.
    outputs : dict
        For each of the node's outputs by name, the index of its state, and whether it has every step.
    """

    sequence: str
    initial: list[Reals]
    step: Callable[[StepVector, list[StepVector]], Sequence[StepVector]]
    outputs: dict[str, tuple[int, bool]]
    is_batch_first: bool = False


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def moved(node: onnx.NodeProto, opsets: Mapping[str, int], values: Mapping[str, Any]) -> dict[str, Any]:
    """Run one of the `MOVES` on `values`, of which some are indices. Returns its outputs by name."""
    feeds = {name: values[name] for name in node.input if name}
    outputs: Any = ReferenceEvaluator(node, opsets=dict(opsets)).run(None, feeds)
    return dict(zip(node.output, map(np.asarray, outputs), strict=True))


def check_options(node: onnx.NodeProto) -> None:
    """Raise `HwnnError` for a recurrent node that is not a plain one, or a node that reverses steps."""
    given = attributes(node)
    if node.op_type == "ReverseSequence" or given.get("direction", b"forward") != b"forward":
        raise HwnnError(BACKWARDS)
    names = [name.decode() for name in given.get("activations", ())]
    is_unusual = names and names not in _USUAL_ACTIVATIONS[node.op_type]
    if is_unusual or "clip" in given or given.get("input_forget") or any(node.input[7:]):
        raise HwnnError(
            "other activations, clipping, coupled gates and peepholes are not supported; use none"
        )


def standard_cell(node: onnx.NodeProto, constants: Mapping[str, Any], steps: int) -> RecurrentCell:
    """Read an RNN, GRU or LSTM node, as the ONNX specification defines it."""
    given = attributes(node)
    names = [*node.input[1:], *[""] * 6][:6]
    if any(name and name not in constants for name in names):
        raise HwnnError("its weights, lengths or first state depend on the inputs; export it with constants")
    operands: list[Any] = [constants.get(name) for name in names]
    weights, recurrence, bias, lengths, *firsts = operands
    if lengths is not None and (lengths != steps).any():
        raise HwnnError("it stops before the last step; export it for sequences of one length")
    gates, size = recurrence.shape[1:]
    input_bias, state_bias = np.zeros((2, gates)) if bias is None else bias.astype(float).reshape(2, gates)
    weights = weights[0].T.astype(float)
    recurrence = recurrence[0].T.astype(float)

    def split(sums: StepVector) -> list[StepVector]:
        return [sums[start : start + size] for start in range(0, gates, size)]

    def rnn(inputs: StepVector, states: list[StepVector]) -> list[StepVector]:
        sums = inputs @ weights + input_bias + states[0] @ recurrence + state_bias
        return [sums.through(_ACTIVATIONS[given.get("activations", [b"Tanh"])[0].decode()])]

    def gru(inputs: StepVector, states: list[StepVector]) -> list[StepVector]:
        (hidden,) = states
        from_inputs = split(inputs @ weights + input_bias)
        from_state = split(hidden @ recurrence + state_bias)
        update = (from_inputs[0] + from_state[0]).through(SIGMOID)
        reset = (from_inputs[1] + from_state[1]).through(SIGMOID)
        if given.get("linear_before_reset"):
            recalled = reset * from_state[2]
        else:
            recalled = split((reset * hidden) @ recurrence + state_bias)[2]
        candidate = (from_inputs[2] + recalled).through(TANH)
        return [(1 - update) * candidate + update * hidden]

    def lstm(inputs: StepVector, states: list[StepVector]) -> list[StepVector]:
        hidden, memory = states
        *sums, candidate = split(inputs @ weights + input_bias + hidden @ recurrence + state_bias)
        input_gate, output_gate, forget_gate = (each.through(SIGMOID) for each in sums)
        memory = forget_gate * memory + input_gate * candidate.through(TANH)
        return [output_gate * memory.through(TANH), memory]

    firsts = firsts[: 2 if node.op_type == "LSTM" else 1]
    initial = [np.zeros(size) if first is None else _one_row(first) for first in firsts]
    outputs = dict(zip(node.output, [(0, True), (0, False), (1, False)], strict=False))
    step = {"RNN": rnn, "GRU": gru, "LSTM": lstm}[node.op_type]
    return RecurrentCell(node.input[0], initial, step, outputs, is_batch_first=bool(given.get("layout")))


def loop_cell(
    node: onnx.NodeProto, opsets: Mapping[str, int], values: Mapping[str, Any], varying: set[str]
) -> RecurrentCell:
    """Read a Loop that gathers each step from a `varying` tensor. `values` come from a trial run."""
    body = attributes(node)["body"]
    sequences = {name for inner in body.node for name in inner.input} & varying
    if len(sequences) != 1 or varying.intersection(node.input):
        raise HwnnError("only a loop over the steps of one sequence is supported, with no mask")
    (sequence,) = sequences
    carried = [tensor.name for tensor in body.input[2:]]
    results = [tensor.name for tensor in body.output[1:]]
    feeds = {**values, body.input[0].name: np.array(0), body.input[1].name: np.array(True)}
    feeds |= {inner: values[outer] for inner, outer in zip(carried, node.input[2:], strict=True)}
    first: Any = ReferenceEvaluator(body, opsets=dict(opsets)).run(None, feeds, intermediate=True)
    # Counters are whole numbers, and weights are carried unchanged.
    changing = [
        index
        for index, name in enumerate(carried)
        if name != results[index] and feeds[name].dtype.kind == "f"
    ]
    copies = {inner.output[0]: inner.input[0] for inner in body.node if inner.op_type == "Identity"}
    originals = [copies.get(name, name) for name in results]
    next_states = [originals[index] for index in changing]

    def step(inputs: StepVector, states: list[StepVector]) -> list[StepVector]:
        vectors = {carried[index]: state for index, state in zip(changing, states, strict=True)}
        for inner in body.node:
            if inner.op_type == "Gather" and inner.input[0] == sequence:
                vectors[inner.output[0]] = inputs
            elif not vectors.keys().isdisjoint(inner.input):
                vectors |= _body_outputs(inner, opsets, first, vectors)
        return [vectors[name] for name in next_states]

    outputs = {
        name: (next_states.index(original), index >= len(carried))
        for index, (name, original) in enumerate(zip(node.output, originals, strict=True))
        if original in next_states
    }
    return RecurrentCell(sequence, [_one_row(feeds[carried[index]]) for index in changing], step, outputs)


def _body_outputs(
    node: onnx.NodeProto,
    opsets: Mapping[str, int],
    values: Mapping[str, Any],
    vectors: Mapping[str, StepVector],
) -> dict[str, StepVector]:
    operands = [vectors.get(name) or values.get(name) for name in node.input]
    operand: Any = operands[0]
    if node.op_type in _ACTIVATIONS:
        return {node.output[0]: operand.through(_ACTIVATIONS[node.op_type])}
    if node.op_type in _ARITHMETIC:
        return {node.output[0]: _ARITHMETIC[node.op_type](*operands)}
    if node.op_type not in MOVES or node.op_type == "Concat":
        raise HwnnError(f"its step has a {node.op_type:.40} node; use a plain RNN, GRU or LSTM")
    indices = np.broadcast_to(np.arange(operand.size), values[node.input[0]].shape)
    outputs = moved(node, opsets, {**values, node.input[0]: indices})
    return {name: operand[each.reshape(-1, each.shape[-1])[0]] for name, each in outputs.items()}


def _one_row(state: Any) -> Reals:
    return np.asarray(state.reshape(-1, state.shape[-1])[0], float)


class RNN(op_rnn.RNN_14):
    """The reference evaluator's operator, with the ReLU that it lacks."""

    op_domain = ""

    def choose_act(self, name: str, alpha: Any, beta: Any) -> Any:
        return (lambda sums: np.maximum(sums, 0)) if name == "Relu" else super().choose_act(name, alpha, beta)


# The evaluator takes the name of the class for that of the operator.
class Loop(op_loop.Loop):
    """The reference evaluator's operator, but each scan output has a new first axis, as specified."""

    op_domain = ""

    def _run(self, *inputs: Any, **options: Any) -> tuple[Any, ...]:
        outputs = super()._run(*inputs, **options)
        finals = outputs[: self.N]
        scans = outputs[self.N :]
        batch = next((len(each) for each in finals if each.dtype.kind == "f" and each.ndim == 2), 1)
        return *finals, *(each.reshape(-1, batch, each.shape[-1]) for each in scans)
