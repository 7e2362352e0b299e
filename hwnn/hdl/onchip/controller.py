"""Microprogrammed control: the instructions that a learning core runs per sample, and their sequencer."""

from collections.abc import Iterator
from enum import IntEnum
from itertools import pairwise
from typing import Any, NamedTuple

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, memory
from amaranth.lib.wiring import In, Out

from hwnn.hdl.lib.control import Block
from hwnn.hdl.marks import Role, mark, marked
from hwnn.hdl.onchip.plan import LearnerPlan

# The running winner takes a cycle, and so does the register that holds it for the deltas.
_WINNER_CYCLES = 2
# The fields of an instruction that are ports of the sequencer.
_OPERAND_FIELDS = "layer", "weights", "stride", "values", "outputs", "neuron"


class Opcode(IntEnum):
    """What each step of an instruction does."""

    # Take one element of the sample. These come before `FORWARD`, which the sequencer relies on.
    TAKE_FLAG = 0
    TAKE_TARGETS = 1
    TAKE_INPUTS = 2
    # Multiply a row of values by a row of a neuron's weights, and accumulate.
    FORWARD = 3
    # Multiply a row of values by a neuron's delta, and add the products to a row of its weights.
    UPDATE = 4
    # Multiply a row of a neuron's weights by its delta, and add the products to the errors of those inputs.
    BACK = 5
    # Compute one neuron's delta, and update its bias.
    DELTAS = 6


class Instruction(NamedTuple):
    """A microinstruction: two nested loops over one operation.

    Attributes
    ----------
    opcode : Opcode
        The operation.
    steps, repeats : int
        The counts of the inner and the outer loop.
    wait : int
        The cycles after the last step, for the pipeline to drain.
    layer : int
        The layer's index.
    weights, stride : int
        The first row of weights to read, and the distance between rows.
    values, outputs : int
        The first rows of values to read and to write.
    neuron : int
        The first row of biases and deltas, which have a row per neuron.
    """

    opcode: Opcode
    steps: int
    repeats: int = 1
    wait: int = 1
    layer: int = 0
    weights: int = 0
    stride: int = 1
    values: int = 0
    outputs: int = 0
    neuron: int = 0

    @property
    def cycles(self) -> int:
        """The cycles that it takes, including one to fetch it."""
        return 1 + self.steps * self.repeats + self.wait


class Microprogram(NamedTuple):
    """The instructions that load a sample, infer its answer and, if it is flagged, learn from it."""

    loading: list[Instruction]
    inferring: list[Instruction]
    learning: list[Instruction]

    @property
    def instructions(self) -> list[Instruction]:
        return [*self.loading, *self.inferring, *self.learning]


def write_program(plan: LearnerPlan) -> Microprogram:
    """Return the microprogram for a plan's network and learning rule."""
    network = plan.formats.network
    passes = _forward_passes(plan)
    loading = [Instruction(Opcode.TAKE_FLAG, 1)]
    if plan.formats.learning.is_supervised:
        loading.append(Instruction(Opcode.TAKE_TARGETS, network.outputs, neuron=passes[-1].neuron))
    loading.append(Instruction(Opcode.TAKE_INPUTS, network.inputs))
    inferring = [forward._replace(wait=plan.outputs_time) for forward in _unroll_sweeps(plan, passes)]
    inferring[-1] = inferring[-1]._replace(wait=plan.outputs_time + _WINNER_CYCLES)
    return Microprogram(loading, inferring, list(_backward_pass(plan, passes)))


def _forward_passes(plan: LearnerPlan) -> list[Instruction]:
    """One instruction per layer."""
    passes = []
    weight_row = 0
    neuron = 0
    for index, (layer, steps) in enumerate(zip(plan.formats.layers, plan.tiling.steps, strict=True)):
        values, outputs = plan.value_rows[index : index + 2]
        rows = {"weights": weight_row, "values": values, "outputs": outputs, "neuron": neuron}
        passes.append(Instruction(Opcode.FORWARD, steps, layer.neurons, layer=index, **rows))
        weight_row += steps * layer.neurons
        neuron += layer.neurons
    return passes


def _unroll_sweeps(plan: LearnerPlan, passes: list[Instruction]) -> list[Instruction]:
    """Repeat a Hopfield net's pass. All but the last count as layer 1, so that they give no answer."""
    sweeps = plan.formats.sweeps
    if sweeps == 1:
        return passes
    rows = plan.value_rows
    vectors = [rows[0], *(rows[1 + sweep % 2] for sweep in range(sweeps))]
    return [
        passes[0]._replace(values=before, outputs=after, layer=int(sweep < sweeps))
        for sweep, (before, after) in enumerate(pairwise(vectors), 1)
    ]


def _backward_pass(plan: LearnerPlan, passes: list[Instruction]) -> Iterator[Instruction]:
    """The output deltas; then from the last layer back, the deltas of its inputs, and its update."""
    formats = plan.formats

    def deltas(forward: Instruction, row: int, count: int) -> Instruction:
        rows = {"values": forward.outputs + row, "neuron": forward.neuron + row * plan.lanes}
        return Instruction(Opcode.DELTAS, count, wait=plan.biases_time + 1, layer=forward.layer, **rows)

    output_deltas = deltas(passes[-1], 0, passes[-1].repeats)
    # Hebb's rule learns the input pattern, not the outputs.
    yield output_deltas._replace(values=0) if formats.learning.rule == "hebb" else output_deltas
    for forward in reversed(passes if formats.backpropagates else passes[-1:]):
        # Errors go back through a layer's weights before those change.
        if formats.backpropagates and forward.layer:
            previous = passes[forward.layer - 1]
            for row in range(forward.steps):
                column = {"weights": forward.weights + row, "stride": forward.steps, "neuron": forward.neuron}
                yield Instruction(Opcode.BACK, forward.repeats, wait=plan.products_time, **column)
                yield deltas(previous, row, min(plan.lanes, previous.repeats - row * plan.lanes))
        yield forward._replace(opcode=Opcode.UPDATE, wait=plan.weights_time)


class Microsequencer(Block):
    """Runs a microprogram once per sample, one instruction at a time.

    An instruction takes its `cycles`, and longer if it waits for elements.

    Members
    -------
    offered : In(1)
        Whether an element of the sample is available.
    learns : In(1)
        Whether to run the learning instructions for this sample.
    taken : In(1)
        Whether the output stream is ready for the answer.
    starts, retires : Out(1)
        High in an instruction's first and last cycle.
    takes : Out(1)
        High while the next step needs an element.
    issue : Out(1)
        High in each cycle in which a step starts.
    first, last : Out(1)
        High for the first and the last step of the inner loop.
    finishes : Out(1)
        High as the sample's last instruction retires.
    answering : Out(1)
        High from the cycle after `finishes` until `taken`.
    layer, weights, stride, values, outputs, neuron : Out
        The instruction's fields, which are stable from `starts` to `retires`.
    opcode_bits : Out(len(Opcode))
        The instruction's opcode, one-hot.
    """

    def __init__(self, program: Microprogram) -> None:
        self._program = program
        columns = zip(Instruction._fields, zip(*program.instructions, strict=True), strict=True)
        self._widths = {name: max(*column, 1).bit_length() for name, column in columns}
        inputs = dict.fromkeys(("offered", "learns", "taken"), In(1))
        flags = dict.fromkeys(
            ("starts", "takes", "issue", "first", "last", "retires", "finishes", "answering"), Out(1)
        )
        fields = {name: Out(self._widths[name]) for name in _OPERAND_FIELDS}
        super().__init__({**inputs, **flags, **fields, "opcode_bits": Out(len(Opcode))})

    def doing(self, opcode: Opcode) -> Value:
        """Return whether the current instruction has this opcode."""
        return self.opcode_bits[opcode].any()

    def _control_store(self) -> tuple[memory.Memory, data.StructLayout]:
        """The ROM of instructions, and the layout of a row. Counts are stored less one."""
        layout = data.StructLayout(self._widths | {"opcode": len(Opcode)})
        rows = []
        for instruction in self._program.instructions:
            fields = instruction._asdict()
            fields["opcode"] = 1 << instruction.opcode
            for count in "steps", "repeats", "wait":
                fields[count] -= 1
            rows.append(layout.const(fields).as_bits())
        rom = memory.Memory(shape=layout.size, depth=len(rows), init=rows, attrs={"ram_style": "registers"})
        return rom, layout

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        mark(self.first, Role.FLAG)
        mark(self.last, Role.FLAG)
        mark(self.answering, Role.CONTROL)
        rom, layout = self._control_store()
        m.submodules.instructions = rom
        reader = rom.read_port()
        instruction = layout(reader.data)
        # The program counter runs one ahead, so the next instruction is read in the last cycle of this one.
        number = Signal(range(rom.depth))
        steps_left = Signal.like(instruction.steps, name="steps_left", attrs=marked(Role.STEP))
        repeats_left = Signal.like(instruction.repeats, name="repeats_left")
        wait_left = Signal.like(instruction.wait, name="wait_left")
        powering = Signal(init=1)
        issuing = Signal()
        waiting = Signal()

        first_learning = len(self._program.loading) + len(self._program.inferring)
        ends_sample = (number == 0) | ((number == first_learning) & ~self.learns)
        retires = waiting & (wait_left == 0)
        fetches = powering | (retires & ~ends_sample) | (self.answering & self.taken)
        m.d.comb += [
            reader.addr.eq(number),
            reader.en.eq(fetches),
            self.retires.eq(retires),
            self.finishes.eq(retires & ends_sample),
            self.opcode_bits.eq(instruction.opcode),
            self.takes.eq(issuing & instruction.opcode[: Opcode.FORWARD].any()),
            self.issue.eq(issuing & (self.offered | ~self.takes)),
            *(getattr(self, name).eq(instruction[name]) for name in _OPERAND_FIELDS),
        ]

        m.d.sync += [powering.eq(0), self.starts.eq(fetches)]
        with m.If(fetches):
            m.d.sync += [number.eq(Mux(number == rom.depth - 1, 0, number + 1)), self.answering.eq(0)]
        with m.If(retires):
            m.d.sync += waiting.eq(0)
            with m.If(ends_sample):
                m.d.sync += [number.eq(0), self.answering.eq(1)]
        m.d.sync += wait_left.eq(Mux(waiting, wait_left - 1, instruction.wait))

        with m.If(self.starts):
            m.d.sync += [issuing.eq(1), repeats_left.eq(instruction.repeats)]
        with m.If(self.starts | self.issue & self.last):
            m.d.sync += [
                steps_left.eq(instruction.steps),
                self.first.eq(1),
                self.last.eq(instruction.steps == 0),
            ]
        with m.Elif(self.issue):
            m.d.sync += [steps_left.eq(steps_left - 1), self.first.eq(0), self.last.eq(steps_left == 1)]
        with m.If(self.issue & self.last):
            m.d.sync += repeats_left.eq(repeats_left - 1)
            with m.If(repeats_left == 0):
                m.d.sync += [issuing.eq(0), waiting.eq(1)]
        return m
