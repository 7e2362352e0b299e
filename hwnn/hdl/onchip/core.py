"""The learning core: it answers each sample, and learns from those that are flagged."""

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
from hwnn.hdl.onchip.controller import Controller, Opcode, write_program
from hwnn.hdl.onchip.datapath import REGISTERS, Datapath, Registers
from hwnn.hdl.onchip.plan import design_learner
from hwnn.hdl.primitives import place_component
from hwnn.hdl.values import joined, resized
from hwnn.hdl.weights import MemoryImage
from hwnn.spec import Beats, Network, Recurrent, Step, Winner
from hwnn.spec.network import learning_of


class LearningCore(Core):
    """A sample is the elements of `Learning.sample_formats`, one a beat. Its answer is the network's from
    before the update, and comes once the update is complete. One sample is in the core at a time.

    `latency` and `interval` are for a sample that is learned. Any other takes `saved_by_inferring` fewer.
    """

    exact_timing = False

    def __init__(self, network: Network, architecture: Architecture) -> None:
        learning = learning_of(network)
        if architecture.beat not in (None, 1):
            raise HwnnError("a learning core takes one element a beat; leave beat out")
        check_ports(Beats.of(network.output_formats))
        self.design = design = design_learner(network, learning, architecture)
        self.program = program = write_program(design)
        self.saved_by_inferring = sum(each.cycles for each in program.learning)
        working = sum(each.cycles for each in program.inferring) + self.saved_by_inferring
        interval = sum(each.cycles for each in program.taking) + working + 1
        weight_map, bases = map_weights({"learner": design.tiling}, registers=REGISTERS)
        self.bases = bases["learner"]
        beats = Beats.of(learning.sample_formats(network.formats), 1)
        # A lone input waits in the aligner while its instruction is fetched.
        super().__init__(
            network, architecture, working + 3 + 2 * (network.inputs == 1), interval, beats, weight_map
        )
        self.multipliers = design.lanes
        products = sum(
            each.steps * each.repeats
            for each in program.instructions
            if Opcode.FORWARD <= each.job <= Opcode.BACK
        )
        self.busy = products / interval
        self._spans = [design.numbers.outputs] * len(design.numbers.layers)
        self._spans += [ValueRange.of(network.output_formats)] * design.numbers.has_winner
        self.probes = new_probes(network.formats[1:], self._spans)

    @property
    def resources(self) -> Resources:
        return self.design.resources

    def images(self) -> list[MemoryImage]:
        return self.design.tiling.images("learner")

    def elaborate(self, platform: Any) -> Module:
        m, network, numbers = Module(), self.network, self.design.numbers
        assert self.weight_map
        aligner = place_component(m, platform, "aligner", Aligner(self.input_beats))
        control = place_component(m, platform, "controller", Controller(self.program))
        registers = place_component(m, platform, "registers", Registers(numbers.learning, self.weight_map))
        span = ValueRange.of(self.input_beats.formats)
        element = span.read(aligner.o.payload)
        value = resized(
            element.shift_right(span.fraction_bits - numbers.values.fraction_bits), numbers.values.width
        )
        if isinstance(hopfield := network.layers[0], Recurrent) and isinstance(
            step := hopfield.activation, Step
        ):
            high, low = hopfield.state_q.codes([step.high, step.low]).tolist()
            middle = floor((step.high + step.low) * 2.0 ** (span.fraction_bits - 1))
            value = resized(Mux(element > middle, high, low), numbers.values.width)
        path = Datapath(m, platform, self.design, control, registers, self.weight_map, self.bases, value)
        admits = place_weight_port(
            m, platform, self, [each.access for each in (*path.banks.values(), registers)], 2
        )
        m.d.comb += [
            aligner.i.payload.eq(self.i.payload),
            aligner.i.valid.eq(self.i.valid & admits),
            self.i.ready.eq(aligner.i.ready & admits),
            control.offered.eq(aligner.o.valid),
            aligner.o.ready.eq(control.takes),
            self.o.valid.eq(control.answering),
            control.taken.eq(self.o.ready),
        ]
        learns, whole = Signal(name="learns"), element.shift_right(span.fraction_bits)
        with m.If(control.issue & control.jobs[Opcode.TAKE_FLAG]):
            m.d.sync += learns.eq(whole)
        with m.If(control.issue & control.jobs[Opcode.TAKE_TARGETS]):
            m.d.sync += path.wanted_class.eq(whole)
        made = [named(m, f"made{k}", path.made & (control.layer == k)) for k in range(len(numbers.layers))]
        for layer, flag in enumerate(made):
            drive_probes(
                m, self.probes, layer, network.formats[layer + 1], numbers.outputs, path.output, flag
            )
        was_wrong = (
            self._winner(m, platform, path, made[-1])
            if numbers.has_winner
            else self._vector(m, platform, path, made[-1], control)
        )
        m.d.comb += [
            control.learns.eq(learns),
            registers.learned.eq(control.finishes & learns),
            registers.was_wrong.eq(was_wrong & numbers.learning.is_supervised),
        ]
        return m

    def _winner(self, m: Module, platform: Any, path: Datapath, made: Value) -> Value:
        """Answer with the winner, and return whether it is not the class."""
        numbers, layer = self.design.numbers, self.network.layers[-1]
        assert isinstance(layer, Winner)
        index, size = len(numbers.layers), numbers.layers[-1].neurons
        plan = WinnerPlan(index, size, numbers.outputs, 1, numbers.style, Winner(layer.lowest))
        winner = place_component(m, platform, "running_winner", RunningWinner(plan))
        m.d.comb += [winner.i.payload.eq(path.output), winner.i.valid.eq(made), winner.o.ready.eq(1)]
        m.d.sync += path.winner.eq(winner.o.payload)
        answer = joined(winner.o.payload == k for k in range(size)) if layer.one_hot else winner.o.payload
        m.d.comb += self.o.payload.eq(answer)
        drive_probes(
            m,
            self.probes,
            index,
            self.network.output_formats,
            self._spans[-1],
            self.o.payload,
            winner.o.valid,
        )
        return path.winner != path.wanted_class

    def _vector(self, m: Module, platform: Any, path: Datapath, made: Value, control: Controller) -> Value:
        """Answer with the last layer's outputs, and return whether any is not its target."""
        span, formats = self.design.numbers.outputs, self.network.output_formats
        collector = place_component(m, platform, "collector", Deserialiser(span.width, len(formats)))
        was_wrong = Signal()
        m.d.sync += was_wrong.eq(path.differs | was_wrong & ~control.takes)
        m.d.comb += [
            collector.i.payload.eq(path.output),
            collector.i.valid.eq(made),
            collector.o.ready.eq(1),
            self.o.payload.eq(joined(span.to_codes(collector.o.payload, formats))),
        ]
        return was_wrong
