"""Feedback on a failed task: a hint, and the first wrong vector worked through step by step.

A protocol violation or a compiler's error has a fixed hint. A design that gave a wrong answer is simulated
again without stalls, which tells a fault in its handshake from one in its arithmetic. The latter is then
matched against the mutants in `mistakes`.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from hwnn.labs.mistakes import COMMON, SIGNED_ADVICE, matching_mistakes
from hwnn.labs.task import Task
from hwnn.model import Model, evaluate, explain, to_values
from hwnn.spec import Format, Network, Recurrent
from hwnn.verify.bench import O_VALID, READY, RESET, Cycles, Stimulus
from hwnn.verify.driver import Round
from hwnn.verify.packing import unpack_beats
from hwnn.verify.scoreboard import Fault
from hwnn.verify.simulators import Simulator
from hwnn.verify.stimulus.stall_patterns import directed_script, smooth_script, traffic
from hwnn.verify.verdict import Failure, number

# The kind of mistake, and the advice.
Hint = tuple[str, str]
Codes = NDArray[np.int64]

# The size of the second simulation.
_PROBED_VECTORS = 512
_PROBED_LANES = 4
_MAX_CYCLES = 2**16
# Answers are compared at offsets of up to this many vectors, either way.
_MAX_SKEW = 3
# So many vectors with no negative input must be right, to blame the negative ones.
_MIN_POSITIVE_VECTORS = 32

_STALL = (
    "back-pressure",
    "Answers are lost or changed while o_ready is low. A stage that holds an answer must keep both its "
    "data and its valid bit until the next stage takes it, and i_ready must be low while there is no room.",
)
_RESET = (
    "reset",
    "Something is not reset. One cycle of rst must clear every valid bit, counter and state, even when a "
    "beat is offered or o_ready is low. A register's initial value is no reset.",
)
_UNDRIVEN = (
    "undriven",
    "The same inputs gave different outputs, so a bit is X: look for a wire that nothing drives, a "
    "misspelt name, or an index out of range.",
)
_UNKNOWN = (
    "reset",
    "A simulator has X here: from a register that is not loaded yet, a read out of range or a division by "
    "zero. X times 0 is still X, so reset the register, or choose the value with ?: or if.",
)
_POWER_UP = (
    "reset",
    "The answers differ from one power-up to the next. Most likely rst misses a valid bit, a counter or a "
    "state. If not, look for a wire that nothing drives, or an index out of range.",
)
_NEGATIVE = (
    "signedness",
    "Only vectors with a negative input go wrong. Check that each input is sign-extended, and that no "
    "operand makes its expression unsigned.",
)
_SKEW = (
    "latency",
    "The answers are right, but o_valid is out of step with them. The valid bit must pass through as many "
    "registers as the data does.",
)
_TIMING = (
    "latency",
    "Count the registers between input and output: each adds one cycle. An interval of 1 needs i_ready high "
    "whenever o_ready is.",
)
_SILENT = (
    "handshake",
    "No answer comes. Raise i_ready when there is room, and o_valid when an answer is ready.",
)
_LOADED = (
    "weights",
    "A vector met a mix of old and new weights, or a reset lost them. Take a request only while no vector is "
    "inside, start no vector while w_valid is high, and keep the weights through rst.",
)
_BY_FAULT = {
    "stale": _RESET,
    "withdrawn": _STALL,
    "changed": _STALL,
    "latency": _TIMING,
    "interval": _TIMING,
    "hang": _SILENT,
    "extra": (
        "handshake",
        "There are more answers than vectors. A beat enters only when i_valid and i_ready are both high, and "
        "o_valid must fall once the last answer is taken.",
    ),
    "neuron": (
        "neuron",
        "Work through that neuron's step by hand, in the order that the task gives. In step 0, check that "
        "all of its state starts from 0.",
    ),
    "waits": (
        "back-pressure",
        "o_valid must rise even while o_ready is low. Stall only when an answer is waiting: a stage may "
        "advance if o_ready is high or o_valid is low.",
    ),
    "weight": (
        "weights",
        "While w_ready is high, w_read must show the word that was at w_address. Check the addresses and "
        "first contents, write only if w_write is high, and keep the weights through rst.",
    ),
    "request": ("weights", "Answer each request by raising w_ready for one cycle, once no vector is inside."),
}
# By words of the message that refused a design.
_BY_ERROR = {
    "latch": (
        "latch",
        "A signal that some path through a combinational block leaves unassigned must remember its value. "
        "Give it a default at the top of the block, or add the missing else or default.",
    ),
    "combinational loop": (
        "loop",
        "A signal depends on itself with no register between. If it is a running total, set it to its first "
        "value at the top of the block.",
    ),
    "is never reset": (
        "reset",
        "A register that feeds itself keeps its power-up value in its result. Set it while rst is high.",
    ),
    "syntax error": (
        "syntax",
        "Look at that line and the end of the one before.",
    ),
}

# A hidden layer of more neurons than this shows only its outputs.
_MAX_EXPLAINED_NEURONS = 3
# Longer lists and tables are cut short.
_MAX_LISTED = 32
_MAX_TABLE_ROWS = 24


def hints_for_error(message: str) -> list[Hint]:
    """Return the hint, if any, for a design that was refused with this message."""
    return [hint for words, hint in _BY_ERROR.items() if f" {words}" in message][:1]


class Evidence:
    """A `fault` in the simulation `played`, with the vectors around it and the means to simulate them again.

    `network` is the task's, or the one whose weights had been loaded when the fault came.
    """

    def __init__(self, task: Task, engine: Simulator, played: Round, fault: Fault, seed: int) -> None:
        self._task = task
        self._engine = engine
        self._played = played
        self._fault = fault
        self._seed = seed
        self._lanes = engine.testbench.size.lanes
        self.network = played.load.network if played.load else task.network
        wrong = fault.vector or 0
        sent = played.stimulus.vectors
        self._before = played.history.since_reset(wrong) if played.history else 0
        count = max(_PROBED_VECTORS, self._before + 1)
        indices = wrong - self._before + np.arange(count)
        self._rows = sent.reshape(-1, sent.shape[2]).take(indices, axis=0, mode="wrap")

    @cached_property
    def _codes(self) -> Codes:
        beats = self._task.interface.inputs
        return np.array([unpack_beats(row.reshape(beats.count, -1), beats) for row in self._rows])

    @property
    def sequence(self) -> Codes:
        """The wrong vector, after those since a reset if the network has state."""
        return self._codes[: self._before + 1]

    def hints(self) -> list[Hint]:
        """Return the likely causes of the fault, which may be none."""
        if self._fault.cause:
            return [_UNKNOWN]
        if self._fault.kind in _BY_FAULT:
            return [_BY_FAULT[self._fault.kind]]
        count = min(len(self._rows), self._engine.testbench.size.depth)
        cycles = min(count * max(self._played.rules.timeout // 4, 1), _MAX_CYCLES)
        lanes = self._answers(smooth_script(self._lanes, cycles), count)
        count = min(map(len, lanes))
        if not count:
            return [_SILENT]
        actual = lanes[0][:count]
        codes = self._codes[:count]
        if any((lane[:count] != actual).any() for lane in lanes):
            return [_POWER_UP if self._task.clocked else _UNDRIVEN]
        expected = Model(self.network)(codes)
        if (actual == expected).all():
            return [self._control_hint(expected, cycles)] if self._task.clocked else [_UNDRIVEN]
        if self._task.clocked and _is_skewed(actual, expected):
            return [_SKEW]
        return self._arithmetic_hints(codes, actual, expected)

    def _arithmetic_hints(self, codes: Codes, actual: Codes, expected: Codes) -> list[Hint]:
        """Diagnose a design that gives wrong answers even when nothing stalls it."""
        testbench = self._engine.testbench
        output_bits = testbench.design().modules[testbench.top].ports["o_data"].bits
        # Many mutants are constant too, so none is blamed for an output that is tied to a constant.
        is_tied = all(isinstance(bit, str) for bit in output_bits)
        mistakes = self._task.mistakes or COMMON
        found = () if is_tied else matching_mistakes(mistakes, self.network, codes, actual)
        if found:
            return [(mistake.kind, mistake.hint) for mistake in found]
        if (actual == actual[0]).all():
            return [("constant", "o_data never changes. Check that it is driven from i_data.")]
        location = self._unsigned_product() if not self._task.clocked and (codes < 0).any() else None
        if location:
            text = f"{location}this product is unsigned, but inputs can be negative. {SIGNED_ADVICE}"
            return [("signedness", text)]
        is_right = (actual == expected).all(axis=1)
        has_negative = (codes < 0).any(axis=1)
        only_negatives_fail = is_right[~has_negative].all() and is_right[has_negative].mean() < 0.9
        if only_negatives_fail and np.count_nonzero(~has_negative) >= _MIN_POSITIVE_VECTORS:
            return [_NEGATIVE]
        return []

    def _unsigned_product(self) -> str | None:
        """Return the source location of an unsigned multiplier in the student's own files."""
        design = self._engine.testbench.design()
        sources = self._engine.testbench.sources
        for cell in (cell for module in design.modules.values() for cell in module.cells.values()):
            is_own = cell.attributes.src.partition(":")[0] in sources.labels
            if is_own and cell.type == "$mul" and "1" not in cell.parameters.get("A_SIGNED", ""):
                return design.message_prefix(cell.attributes)
        return None

    def _control_hint(self, expected: Codes, cycles: int) -> Hint:
        """Diagnose a design that is right when nothing stalls it."""
        stalls = traffic(self._lanes, 1, cycles, np.random.default_rng(self._seed))[:, 0]
        drain = smooth_script(self._lanes, cycles + 1)[:, 1:]
        script = np.hstack([directed_script(self._lanes, (RESET, 1)), stalls, drain])
        if any(not np.array_equal(lane, expected) for lane in self._answers(script, len(expected))):
            return _STALL
        return _LOADED if self._played.load else _RESET

    def _answers(self, script: Cycles, count: int) -> list[Codes]:
        """Simulate the first `count` vectors from power-up, and return the answers of a few lanes."""
        stimulus = Stimulus(script, np.tile(self._rows[:count], (len(script), 1, 1)))
        load = self._played.load
        trace = self._engine.play(
            load.before(stimulus) if load else stimulus, np.random.default_rng(self._seed)
        )
        taken = (trace.flags & O_VALID != 0) & (trace.script & (READY | RESET) == READY)
        beats = self._task.interface.outputs
        answers = []
        for lane, cycles in enumerate(taken[:_PROBED_LANES]):
            rows = trace.data(lane * taken.shape[1] + np.flatnonzero(cycles)[:count])
            answers.append(np.array([unpack_beats(row[None], beats) for row in rows], np.int64))
        return answers


def _is_skewed(actual: Codes, expected: Codes) -> bool:
    """Whether the answers are right, but early or late. The ends of the run may hold anything."""
    edge = 2 * _MAX_SKEW
    if len(np.unique(actual[edge:-edge], axis=0)) < 2:
        return False
    skews = [skew for skew in range(-_MAX_SKEW, _MAX_SKEW + 1) if skew]
    return any((actual[edge:-edge] == np.roll(expected, skew, axis=0)[edge:-edge]).all() for skew in skews)


def listed(values: ArrayLike) -> str:
    """Format numbers with commas between, cutting a long list short."""
    flat = np.ravel(values).astype(float).tolist()
    text = ", ".join(number(value + 0.0) for value in flat[:_MAX_LISTED])  # Adding 0.0 turns -0 into 0.
    return f"{text}, ..." if len(flat) > _MAX_LISTED else text


def worked_example(task: Task, network: Network, codes: Codes, failure: Failure) -> str:
    """Work through the last row of `codes`. Any others came before it, since a reset.

    `network` is the task's, or the one whose weights the check had loaded.
    """
    values = to_values(codes, network.input_formats)
    lines = [f"The first wrong vector, element 0 first: {listed(values[-1])}"]
    if (values[-1] != codes[-1]).any():
        lines[0] += f" (codes {listed(codes[-1])})"
    if len(codes) > 1:
        lines.append(f"It is vector {len(codes)} since a reset.")
    if network is not task.network:
        lines.append("The check had loaded other weights, which are shown here.")
    lines += [task.work(values)] if task.work else _layer_by_layer(network, codes, failure)
    if failure.output is not None and failure.actual is not None and failure.expected is not None:
        step = network.output_formats[failure.output].step
        expected = _with_code(failure.expected, step)
        actual = _with_code(failure.actual, step)
        lines.append(f"So output {failure.output} should be {expected}. Yours is {actual}.")
    if failure.cause:
        lines.append(failure.cause)
    return "\n".join(lines)


def _with_code(value: float, step: float) -> str:
    return number(value) if step == 1 else f"{number(value)} (code {number(value / step)})"


def _layer_by_layer(network: Network, codes: Codes, failure: Failure) -> list[str]:
    inputs = to_values(codes, network.input_formats)
    traced = zip([codes, *Model(network).trace(codes)], network.formats, strict=True)
    values = [to_values(layer_codes[-1:], formats)[0] for layer_codes, formats in traced]
    lines = []
    for index, layer in enumerate(network.layers):
        count = len(values[index + 1])
        is_last = index == len(network.layers) - 1
        if layer.has_weighted_sums:
            if failure.layer == index:
                neurons = [failure.neuron or 0]
            elif is_last:
                neurons = [failure.output or 0]
            else:
                neurons = list(range(count)) if count <= _MAX_EXPLAINED_NEURONS else []
            for neuron in neurons:
                table = str(explain(network, inputs, index, neuron)).splitlines()
                if len(table) > _MAX_TABLE_ROWS:
                    table[_MAX_TABLE_ROWS - 4 : -3] = ["..."]
                lines += ["", f"Layer {index}, neuron {neuron}:", *table]
        elif isinstance(layer, Recurrent) and not layer.temperatures:
            lines += _recurrent_steps(layer, network.formats[index], values[index])
        if not is_last or count > 1 or not layer.has_weighted_sums:
            lines.append(f"Layer {index} gives {listed(values[index + 1])}")
    return lines


def _recurrent_steps(layer: Recurrent, formats: Sequence[Format], start: NDArray[np.float64]) -> list[str]:
    weights = np.array(layer.weights)
    # When neurons update in turn, each depends on the new states of those before it.
    on_new = np.tril(weights, -1) if layer.update == "asynchronous" else np.zeros_like(weights)
    on_old = weights - on_new
    lines = []
    before = start
    for steps in range(1, min(layer.steps, _MAX_TABLE_ROWS) + 1):
        alone = Network("steps", len(start), tuple(map(str, formats)), (replace(layer, steps=steps),))
        after = evaluate(alone, start)[: len(start)]
        line = f"Step {steps}: the state becomes {listed(after)}"
        if steps > 1 or formats[0] == layer.state_q:
            line += f"\n        from the sums {listed(on_old @ before + on_new @ after + layer.bias)}"
        lines.append(line)
        if (after == before).all():
            break
        before = after
    return lines
