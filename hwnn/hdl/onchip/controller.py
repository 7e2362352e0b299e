"""The controller that runs a learning core's program, one instruction at a time.

What a learning core does with each sample, as a list of instructions.
"""

from collections.abc import Iterator
from enum import IntEnum
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, memory
from amaranth.lib.wiring import In, Out

from hwnn.hdl.lib.control import Block
from hwnn.hdl.onchip.plan import LearnerPlan

# The running winner takes a cycle, and so does the register that holds it for the deltas.
_WINNER_CYCLES = 2


class Opcode(IntEnum):
    TAKE_FLAG = 0
    TAKE_TARGETS = 1
    TAKE_INPUTS = 2
    # Each step is one row of a neuron's weights, against one row of values.
    FORWARD = 3
    UPDATE = 4
    # Each step is one neuron's row of weights, for the same inputs, against that neuron's delta.
    BACK = 5
    # Each step is one neuron.
    DELTAS = 6


class Instruction(NamedTuple):
    """`repeats` runs of `steps` steps, and then a `wait` until the last has had its effect.

    `weights` and `values` are the first rows to read, `outputs` the first row of values to write, and
    `neuron` the first bias and delta. Rows of weights are `stride` apart.
    """

    job: Opcode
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
        """One of them fetches it."""
        return 1 + self.steps * self.repeats + self.wait


class Microprogram(NamedTuple):
    """A sample that is not to be learned ends after `inferring`."""

    taking: list[Instruction]
    inferring: list[Instruction]
    learning: list[Instruction]

    @property
    def instructions(self) -> list[Instruction]:
        return [*self.taking, *self.inferring, *self.learning]


def write_program(design: LearnerPlan) -> Microprogram:
    numbers, passes = design.numbers, _passes(design)
    taking = [Instruction(Opcode.TAKE_FLAG, 1)]
    if numbers.learning.is_supervised:
        taking.append(Instruction(Opcode.TAKE_TARGETS, numbers.network.outputs, neuron=passes[-1].neuron))
    taking.append(Instruction(Opcode.TAKE_INPUTS, numbers.network.inputs))
    inferring = [each._replace(wait=design.outputs_time) for each in _sweeps(design, passes)]
    inferring[-1] = inferring[-1]._replace(wait=design.outputs_time + _WINNER_CYCLES)
    return Microprogram(taking, inferring, list(_learning(design, passes)))


def _passes(design: LearnerPlan) -> list[Instruction]:
    """Forward through each layer."""
    layers, steps, rows = design.numbers.layers, design.tiling.steps, design.value_rows
    weights = accumulate(
        (count * layer.neurons for count, layer in zip(steps, layers, strict=True)), initial=0
    )
    neurons = accumulate((layer.neurons for layer in layers), initial=0)
    return [
        Instruction(Opcode.FORWARD, steps[k], layer.neurons, 1, k, start, 1, rows[k], rows[k + 1], neuron)
        for k, (layer, start, neuron) in enumerate(zip(layers, weights, neurons, strict=False))
    ]


def _sweeps(design: LearnerPlan, passes: list[Instruction]) -> list[Instruction]:
    """A Hopfield net's pass is repeated. All but the last count as a layer whose outputs nothing awaits."""
    sweeps, rows = design.numbers.sweeps, design.value_rows
    if sweeps == 1:
        return passes
    vectors = [rows[0], *(rows[1 + sweep % 2] for sweep in range(sweeps))]
    return [
        passes[0]._replace(values=before, outputs=after, layer=int(sweep < sweeps))
        for sweep, (before, after) in enumerate(pairwise(vectors), 1)
    ]


def _learning(design: LearnerPlan, passes: list[Instruction]) -> Iterator[Instruction]:
    numbers, lanes = design.numbers, design.lanes
    deltas_wait = design.deltas_time + numbers.bias_adjuster.delay + 1

    def deltas(forward: Instruction, row: int, count: int) -> Instruction:
        where = {"values": forward.outputs + row, "neuron": forward.neuron + row * lanes}
        return Instruction(Opcode.DELTAS, count, wait=deltas_wait, layer=forward.layer, **where)

    outputs = deltas(passes[-1], 0, passes[-1].repeats)
    yield outputs._replace(values=0) if numbers.learning.rule == "hebb" else outputs
    for forward in reversed(passes if numbers.goes_back else passes[-1:]):
        # Errors go back through a layer's weights before those change.
        for row in range(forward.steps if numbers.goes_back and forward.layer else 0):
            before = passes[forward.layer - 1]
            column = {"weights": forward.weights + row, "stride": forward.steps, "neuron": forward.neuron}
            yield Instruction(Opcode.BACK, forward.repeats, wait=design.products_time, **column)
            yield deltas(before, row, min(lanes, before.repeats - row * lanes))
        yield forward._replace(job=Opcode.UPDATE, wait=design.weights_time)


_SHOWN = "layer", "weights", "stride", "values", "outputs", "neuron"


class Controller(Block):
    """The instruction's fields are outputs, which hold still from when it `starts` until it `retires`.

    `issue` marks each step, and `first` and `last` the ends of each run. A step that takes an element
    waits until one is `offered`. When the program `finishes`, it is `answering` until the answer is `taken`.
    """

    def __init__(self, program: Microprogram) -> None:
        self._program = program
        columns = zip(Instruction._fields, zip(*program.instructions, strict=True), strict=True)
        self._widths = {name: max(*column, 1).bit_length() for name, column in columns}
        shown = {name: Out(self._widths[name]) for name in _SHOWN}
        inputs = dict.fromkeys(("offered", "learns", "taken"), In(1))
        flags = dict.fromkeys(
            ("starts", "takes", "issue", "first", "last", "retires", "finishes", "answering"), Out(1)
        )
        super().__init__({**inputs, **flags, **shown, "jobs": Out(len(Opcode))})

    def doing(self, job: Opcode) -> Value:
        return self.jobs[job].any()

    def elaborate(self, platform: Any) -> Module:
        m, program = Module(), self._program
        # Counts are stored less one, and the job as one bit each.
        layout = data.StructLayout(self._widths | {"job": len(Opcode)})
        rows = [
            each._replace(steps=each.steps - 1, repeats=each.repeats - 1, wait=each.wait - 1)._asdict()
            | {"job": 1 << each.job}
            for each in program.instructions
        ]
        m.submodules.instructions = table = memory.Memory(
            shape=layout.size,
            depth=len(rows),
            init=[layout.const(row).as_bits() for row in rows],
            attrs={"ram_style": "registers"},
        )
        reader = table.read_port()
        number = Signal(range(len(rows)))
        instruction = layout(reader.data)
        steps_left = Signal.like(instruction.steps, name="steps_left")
        repeats_left = Signal.like(instruction.repeats, name="repeats_left")
        wait_left = Signal.like(instruction.wait, name="wait_left")
        powering, issuing, waiting = (
            Signal(init=1, name="powering"),
            Signal(name="issuing"),
            Signal(name="waiting"),
        )
        inferred = len(program.taking) + len(program.inferring)
        # `number` runs one ahead, so that the next instruction is read in the last cycle of this one.
        ends = (number == 0) | (number == inferred) & ~self.learns
        finished = waiting & (wait_left == 0)
        fetches = powering | finished & ~ends | self.answering & self.taken
        m.d.comb += [
            reader.addr.eq(number),
            reader.en.eq(fetches),
            self.retires.eq(finished),
            self.finishes.eq(finished & ends),
            self.jobs.eq(instruction.job),
            self.takes.eq(issuing & instruction.job[: Opcode.FORWARD].any()),
            self.issue.eq(issuing & (self.offered | ~self.takes)),
            *(getattr(self, name).eq(instruction[name]) for name in _SHOWN),
        ]
        m.d.sync += [powering.eq(0), self.starts.eq(fetches)]
        with m.If(fetches):
            m.d.sync += [number.eq(Mux(number == len(rows) - 1, 0, number + 1)), self.answering.eq(0)]
        with m.If(finished):
            m.d.sync += waiting.eq(0)
            with m.If(ends):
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
