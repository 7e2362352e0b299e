"""The learning core: it answers every sample, and trains itself on those that are flagged."""

from collections.abc import Iterable
from math import floor
from typing import Any

from amaranth import Module, Mux, Signal, Value

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.core import Core, check_ports
from hwnn.hdl.families import Resources
from hwnn.hdl.folded.stages import RunningWinner, WinnerPlan
from hwnn.hdl.folded.weight_port import map_weights, place_weight_port
from hwnn.hdl.lib.control import named
from hwnn.hdl.lib.converters import Aligner, Deserialiser
from hwnn.hdl.lib.probes import drive_probes, new_probes
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.onchip.controller import Instruction, Microsequencer, Opcode, write_program
from hwnn.hdl.onchip.datapath import REGISTERS, Datapath, LearningRegisters
from hwnn.hdl.onchip.plan import plan_learner
from hwnn.hdl.primitives import place_component
from hwnn.hdl.values import joined, resized
from hwnn.hdl.weights import MemoryImage
from hwnn.spec import Beats, Network, Recurrent, Step, Winner
from hwnn.spec.network import learning_of

# The controller holds one sample, and the aligner the first element of the next.
_CAPACITY = 2


class LearningCore(Core):
    """A core that learns online, one sample at a time.

    `latency` and `interval` are exact for a sample that is learned. Any other takes `saved_by_inferring`
    cycles fewer.

    Members
    -------
    i : In(stream)
        A sample: the elements of `Learning.sample_formats`, one per beat.
    o : Out(stream)
        The network's answer from before the update. It is offered once the update is complete.
    w : In(weight_map.signature)
        The weights, the biases, and the registers "rate", "noise", "updates" and "errors".
    """

    exact_timing = False

    def __init__(self, network: Network, architecture: Architecture) -> None:
        learning = learning_of(network)
        if architecture.beat not in (None, 1):
            raise HwnnError("a learning core takes one element a beat; leave beat out")
        check_ports(Beats.of(network.output_formats))
        self.plan = plan_learner(network, learning, architecture)
        self.program = write_program(self.plan)
        self.saved_by_inferring = _cycles(self.program.learning)
        interval = _cycles(self.program.instructions) + 1
        latency = _cycles(self.program.inferring) + self.saved_by_inferring + 3
        if network.inputs == 1:  # A lone input waits in the aligner while its instruction is fetched.
            latency += 2
        weight_map, bases = map_weights({"learner": self.plan.tiling}, registers=REGISTERS)
        self._bases = bases["learner"]
        beats = Beats.of(learning.sample_formats(network.formats), 1)
        super().__init__(network, architecture, latency, interval, beats, weight_map)

        self.multipliers = self.plan.lanes
        multiplying_cycles = sum(
            instruction.steps * instruction.repeats
            for instruction in self.program.instructions
            if instruction.job in (Opcode.FORWARD, Opcode.UPDATE, Opcode.BACK)
        )
        self.busy = multiplying_cycles / interval
        formats = self.plan.formats
        self._ranges = [formats.outputs] * len(formats.layers)
        if formats.has_winner:
            self._ranges.append(ValueRange.of(network.output_formats))
        self.probes = new_probes(network.formats[1:], self._ranges)

    @property
    def resources(self) -> Resources:
        return self.plan.resources

    def images(self) -> list[MemoryImage]:
        return self.plan.tiling.images("learner")

    def elaborate(self, platform: Any) -> Module:
        assert self.weight_map
        m = Module()
        formats = self.plan.formats
        aligner = place_component(m, platform, "aligner", Aligner(self.input_beats))
        control = place_component(m, platform, "controller", Microsequencer(self.program))
        registers = LearningRegisters(formats.learning, self.weight_map)
        place_component(m, platform, "registers", registers)
        sample_range = ValueRange.of(self.input_beats.formats)
        element = sample_range.read(aligner.o.payload)
        value = self._as_value(element, sample_range.fraction_bits)
        datapath = Datapath(m, platform, self.plan, control, registers, self.weight_map, self._bases, value)
        accesses = [block.access for block in (*datapath.banks.values(), registers)]
        admits = place_weight_port(m, platform, self, accesses, _CAPACITY)
        m.d.comb += [
            aligner.i.payload.eq(self.i.payload),
            aligner.i.valid.eq(self.i.valid & admits),
            self.i.ready.eq(aligner.i.ready & admits),
            control.offered.eq(aligner.o.valid),
            aligner.o.ready.eq(control.takes),
            self.o.valid.eq(control.answering),
            control.taken.eq(self.o.ready),
        ]

        learns = Signal()
        integer = element.shift_right(sample_range.fraction_bits)
        with m.If(control.issue & control.jobs[Opcode.TAKE_FLAG]):
            m.d.sync += learns.eq(integer)
        with m.If(control.issue & control.jobs[Opcode.TAKE_TARGETS]):
            m.d.sync += datapath.target_class.eq(integer)

        valid = [
            named(m, f"made{layer}", datapath.output_valid & (control.layer == layer))
            for layer in range(len(formats.layers))
        ]
        for layer, flag in enumerate(valid):
            drive_probes(
                m, self.probes, layer, self.network.formats[layer + 1], formats.outputs, datapath.output, flag
            )
        if formats.has_winner:
            was_wrong = self._answer_with_winner(m, platform, datapath, valid[-1])
        else:
            was_wrong = self._answer_with_vector(m, platform, datapath, valid[-1], control)
        m.d.comb += [
            control.learns.eq(learns),
            registers.learned.eq(control.finishes & learns),
            registers.was_wrong.eq(was_wrong & formats.learning.is_supervised),
        ]
        return m

    def _as_value(self, element: Value, fraction_bits: int) -> Value:
        """Convert an element to the range of the stored values. A Hopfield net's goes to the nearer level."""
        values = self.plan.formats.values
        layer = self.network.layers[0]
        if isinstance(layer, Recurrent) and isinstance(layer.activation, Step):
            levels = layer.activation.high, layer.activation.low
            high, low = layer.state_q.codes(levels).tolist()
            middle = floor(sum(levels) * 2.0 ** (fraction_bits - 1))
            return resized(Mux(element > middle, high, low), values.width)
        return resized(element.shift_right(fraction_bits - values.fraction_bits), values.width)

    def _answer_with_winner(self, m: Module, platform: Any, datapath: Datapath, valid: Value) -> Value:
        """Drive the output with the winner, and return whether it is not the sample's class."""
        formats = self.plan.formats
        layer = self.network.layers[-1]
        assert isinstance(layer, Winner)
        index = len(formats.layers)
        size = formats.layers[-1].neurons
        plan = WinnerPlan(index, size, formats.outputs, 1, formats.style, Winner(layer.lowest))
        winner = place_component(m, platform, "running_winner", RunningWinner(plan))
        m.d.comb += [winner.i.payload.eq(datapath.output), winner.i.valid.eq(valid), winner.o.ready.eq(1)]
        m.d.sync += datapath.winner.eq(winner.o.payload)
        answer = winner.o.payload
        if layer.one_hot:
            answer = joined(winner.o.payload == neuron for neuron in range(size))
        m.d.comb += self.o.payload.eq(answer)
        drive_probes(
            m,
            self.probes,
            index,
            self.network.output_formats,
            self._ranges[-1],
            self.o.payload,
            winner.o.valid,
        )
        return datapath.winner != datapath.target_class

    def _answer_with_vector(
        self, m: Module, platform: Any, datapath: Datapath, valid: Value, control: Microsequencer
    ) -> Value:
        """Drive the output with the last layer's outputs, and return whether any is not its target."""
        outputs = self.plan.formats.outputs
        collector = place_component(
            m, platform, "collector", Deserialiser(outputs.width, self.network.outputs)
        )
        was_wrong = Signal()
        m.d.sync += was_wrong.eq(datapath.misses_target | was_wrong & ~control.takes)
        m.d.comb += [
            collector.i.payload.eq(datapath.output),
            collector.i.valid.eq(valid),
            collector.o.ready.eq(1),
            self.o.payload.eq(joined(outputs.to_codes(collector.o.payload, self.network.output_formats))),
        ]
        return was_wrong


def _cycles(instructions: Iterable[Instruction]) -> int:
    return sum(instruction.cycles for instruction in instructions)
