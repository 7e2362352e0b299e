"""The learning core: it answers every sample, and trains itself on those that are flagged."""

from collections.abc import Iterable
from math import floor
from typing import Any

from amaranth import Module, Mux, Signal, Value

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.core import Core, check_ports
from hwnn.hdl.families import Resources
from hwnn.hdl.folded.weight_port import map_weights, place_weight_port
from hwnn.hdl.lib.control import named
from hwnn.hdl.lib.converters import Aligner, Deserialiser
from hwnn.hdl.lib.stage import AlignedBeats, LayerOutput, new_probes
from hwnn.hdl.onchip.controller import Instruction, Microsequencer, Opcode, write_program
from hwnn.hdl.onchip.datapath import REGISTERS, Datapath, LearningRegisters
from hwnn.hdl.onchip.plan import plan_learner
from hwnn.hdl.primitives import place_component
from hwnn.hdl.values import joined, resized
from hwnn.hdl.weightless import RunningWinner
from hwnn.hdl.weights import MemoryImage
from hwnn.spec import Beats, Network, Recurrent, Step, Winner
from hwnn.spec.network import learning_of

# The controller holds one sample, and the aligner the first element of the next.
_CAPACITY = 2
# The cycles in which the last input passes the aligner, is stored, and its instruction retires.
_LOADING_CYCLES = 3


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

    input_beats: Beats

    def __init__(self, network: Network, architecture: Architecture) -> None:
        learning = learning_of(network)
        beats = sample_beats(network, architecture)
        self.plan = plan_learner(network, learning, architecture)
        self.program = write_program(self.plan)
        self.saved_by_inferring = _cycles(self.program.learning)
        interval = _cycles(self.program.instructions) + 1  # The answer takes a cycle to leave.
        latency = _cycles(self.program.inferring) + self.saved_by_inferring + _LOADING_CYCLES
        if network.inputs == 1:  # A lone input waits in the aligner while its instruction is fetched.
            latency += 2
        weight_map, bases = map_weights({"learner": self.plan.tiling}, registers=REGISTERS)
        self._bases = bases["learner"]
        super().__init__(network, architecture, latency, interval, beats, weight_map)

        self.multipliers = self.plan.lanes
        multiplying_cycles = sum(
            instruction.steps * instruction.repeats
            for instruction in self.program.instructions
            if instruction.opcode in (Opcode.FORWARD, Opcode.UPDATE, Opcode.BACK)
        )
        self.multiplications = multiplying_cycles * self.multipliers
        formats = self.plan.formats
        self._neuron_beats = [
            AlignedBeats(network.formats[layer.index + 1], 1, formats.outputs) for layer in formats.layers
        ]
        for layer, outputs in enumerate(self._neuron_beats):
            self.probes |= new_probes(layer, outputs)
        if formats.has_winner:
            self.probes |= new_probes(self.layers[-1], self.output_beats)

    @property
    def resources(self) -> Resources:
        return self.plan.resources

    def images(self) -> list[MemoryImage]:
        return self.plan.tiling.images("learner")

    def elaborate(self, platform: Any) -> Module:
        assert self.weight_map
        m = Module()
        formats = self.plan.formats
        aligner = place_component(m, platform, "aligner", Aligner("aligner", self.input_beats))
        control = place_component(m, platform, "controller", Microsequencer(self.program))
        registers = LearningRegisters(formats.learning, self.weight_map)
        place_component(m, platform, "registers", registers)
        sample_range = aligner.output_beats.value_range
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
        with m.If(control.issue & control.opcode_bits[Opcode.TAKE_FLAG]):
            m.d.sync += learns.eq(integer)
        with m.If(control.issue & control.opcode_bits[Opcode.TAKE_TARGETS]):
            m.d.sync += datapath.target_class.eq(integer)

        valid = [
            named(m, f"made{layer}", datapath.output_valid & (control.layer == layer))
            for layer in range(len(formats.layers))
        ]
        for layer, beats in enumerate(self._neuron_beats):
            LayerOutput(layer, beats, datapath.output, valid[layer]).drive_probes(m, self.probes)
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
        layer = self.network.layers[-1]
        assert isinstance(layer, Winner)
        scores = self._neuron_beats[-1]
        style = self.plan.formats.style
        winner = RunningWinner("running_winner", self.layers[-1:], Winner(layer.lowest), scores, style)
        place_component(m, platform, winner.name, winner)
        m.d.comb += [winner.i.payload.eq(datapath.output), winner.i.valid.eq(valid), winner.o.ready.eq(1)]
        m.d.sync += datapath.winner.eq(winner.o.payload)
        answer = winner.o.payload
        if layer.one_hot:
            answer = joined(winner.o.payload == neuron for neuron in range(len(scores.formats)))
        m.d.comb += self.o.payload.eq(answer)
        output = LayerOutput(self.layers[-1], self.output_beats, self.o.payload, winner.o.valid)
        output.drive_probes(m, self.probes)
        return datapath.winner != datapath.target_class

    def _answer_with_vector(
        self, m: Module, platform: Any, datapath: Datapath, valid: Value, control: Microsequencer
    ) -> Value:
        """Drive the output with the last layer's outputs, and return whether any is not its target."""
        collector = Deserialiser("collector", self._neuron_beats[-1], self.architecture.target)
        place_component(m, platform, collector.name, collector)
        was_wrong = Signal()
        m.d.sync += was_wrong.eq(datapath.misses_target | was_wrong & ~control.takes)
        m.d.comb += [
            collector.i.payload.eq(datapath.output),
            collector.i.valid.eq(valid),
            collector.o.ready.eq(1),
            self.o.payload.eq(collector.o.payload),
        ]
        return was_wrong


def sample_beats(network: Network, architecture: Architecture) -> Beats:
    """Return the layout of a learning core's input. Raises `HwnnError` if its ports cannot be built."""
    if architecture.beat not in (None, 1):
        raise HwnnError("a learning core takes one element a beat; leave beat out")
    check_ports(Beats.of(network.output_formats))
    return Beats.of(learning_of(network).sample_formats(network.formats), 1)


def _cycles(instructions: Iterable[Instruction]) -> int:
    return sum(instruction.cycles for instruction in instructions)
