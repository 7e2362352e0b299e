"""The parallel stage of a layer of spiking neurons, an encoder or a read-out."""

from collections.abc import Iterator
from typing import Any

from amaranth import Const, Module, ResetSignal, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler.words import Word
from hwnn.hdl.families import Resources
from hwnn.hdl.lib.circuit import Bus, CircuitComponent, NamedCircuit
from hwnn.hdl.lib.control import MAX_SIGNAL_BITS, counter, named
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.lib.stage import MAX_PROBED_BITS, LayerOutput, Stage
from hwnn.hdl.marks import Role, marked
from hwnn.hdl.primitives import place_component
from hwnn.hdl.spiking.neurons import SteppedLayer, dynamics_of, input_bits, parameters_of
from hwnn.spec import Beats, Lif, Network, Readout
from hwnn.spec.spiking import Encoder

_CONTROL_CELLS = 6


class SteppedStage(Stage):
    """Layer `index` of `network`, with logic and state registers for every element. A vector is a time step.

    A step that is too long for one cycle takes several, during which the input waits on its stream.

    Parameters
    ----------
    network : Network
    index : int
    architecture : Architecture
    period : int or None
        The steps after which neurons return to rest. An encoder, whose input must repeat, and a read-out
        have their own.

    Members
    -------
    i, o : stream
        A whole vector per beat. A read-out gives only the last of each period.
    monitor : Out(signature)
        In each cycle with `valid`, a step's `potentials` before any reset, and its `outputs`. Only a `Lif`
        layer has it, unless those are too wide.
    """

    output_beats: Beats

    def __init__(self, network: Network, index: int, architecture: Architecture, period: int | None) -> None:
        layer = network.layers[index]
        assert isinstance(layer, SteppedLayer)
        self._is_readout = isinstance(layer, Readout)
        self._period = layer.steps if isinstance(layer, Encoder | Readout) else period
        # After an encoder, which takes a cycle between vectors anyway, a count can wait in its own register.
        self._holds_counts = self._is_readout and network.vector_counts[index] > network.hop
        inputs, outputs = map(Beats.of, network.formats[index : index + 2])
        members = {}
        probed = len(outputs.formats) * layer.potential_q.width if isinstance(layer, Lif) else 0
        if 0 < probed <= MAX_PROBED_BITS:
            wires = {"valid": Out(1), "potentials": Out(probed), "outputs": Out(outputs.width)}
            members["monitor"] = Out(wiring.Signature(wires))
        super().__init__(f"layer{index}_neurons", range(index, index + 1), inputs, outputs, **members)
        self.monitors = {index: self.monitor} if members else {}
        self._logic = NamedCircuit(architecture.style)
        self._state: list[Bus] = []
        # By name, where a state variable is among the outputs.
        self._offsets: dict[str, int] = {}
        self._compile(network, layer)
        if sum(map(len, self._logic.inputs.values())) > MAX_SIGNAL_BITS:
            raise HwnnError(
                f"layers[{index}]: a step would read more than {MAX_SIGNAL_BITS:,} bits; "
                "use --arch event, or fewer or narrower neurons"
            )
        self._logic.circuit.inputs_held = True
        self.interval = self._logic.finish().latency
        # The last registers are the stage's own.
        self._logic.circuit.stages -= 1
        self.latency = self.interval + self._holds_counts
        self.exact_timing = self.interval == 1

    def _compile(self, network: Network, layer: SteppedLayer) -> None:
        logic = self._logic
        index = self.layers.start
        operand = network.tensors[index]
        formats = network.formats[index + 1]
        values = logic.read(Bus.of_formats("inputs", operand.formats))
        step = logic.add_input("step", ValueRange.holding([(self._period or 1) - 1]))
        all_parameters = parameters_of(layer, operand)
        outputs = []
        for neuron, (code, fmt) in enumerate(zip(values, operand.formats, strict=True)):
            fraction_bits = input_bits(layer, operand, fmt.fraction_bits)
            value = code.shifted(fraction_bits - fmt.fraction_bits)
            inputs = ValueRange.holding([value.low, value.high], fraction_bits)
            own = {name: each[neuron : neuron + 1] for name, each in all_parameters.items()}
            dynamics = dynamics_of(layer, inputs, own, formats[neuron], self._period)
            buses = {name: Bus(f"neuron{neuron}_{name}", (each,)) for name, each in dynamics.state.items()}
            state = {name: logic.read(bus)[0] for name, bus in buses.items()}
            constants = {name: Word.constant(int(each[0])) for name, each in own.items()}
            with logic.circuit.scope(f"neuron{neuron}"):
                update = dynamics.update(logic.arithmetic, value, state, constants | {"step": step})
            for name, bus in buses.items():
                bits = update.state[name].resized(bus.width)
                if self._holds_counts and update.output.resized(formats[neuron].width)[: bus.width] == bits:
                    self._offsets[bus.name] = self.output_beats.offsets[neuron]
                else:
                    logic.outputs[bus.name] = bits
            self._state += buses.values()
            outputs.append(update.output)
            if self.monitors and isinstance(layer, Lif) and update.potential:
                logic.circuit.probes[index, neuron] = update.potential.resized(layer.potential_q.width)
        logic.write(Bus.of_formats("outputs", formats), outputs)

    @property
    def resources(self) -> Resources:
        counters = 2 * ((self._period or 1) * self.interval).bit_length()
        return Resources(self._logic.cells + self._logic.unshared_registers() + counters + _CONTROL_CELLS)

    @property
    def summary(self) -> str:
        return "logic for every neuron"

    def layer_outputs(self) -> Iterator[LayerOutput]:
        yield LayerOutput(self.layers.start, self.output_beats, self.o.payload, self.o.valid)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        block = place_component(
            m, platform, f"layer{self.layers.start}_step", CircuitComponent(self._logic, "new_")
        )
        has_room = named(m, "has_room", ~self.o.valid if self._holds_counts else self.o.ready | ~self.o.valid)
        working = named(m, "working", self.i.valid & has_room)
        cycle = counter(m, "cycle", self.interval, working)
        tick = named(m, "tick", working & cycle.last)
        step = counter(m, "step", self._period or 1, tick, Role.BEAT)
        outputs = Signal(len(self.o.payload), reset_less=True)
        m.d.comb += [
            block.advance.eq(1),
            block.inputs.eq(self.i.payload),
            block.step.eq(step.value),
            self.i.ready.eq(has_room & cycle.last),
            self.o.payload.eq(outputs),
        ]
        gives = tick & step.last if self._is_readout else tick
        m.d.sync += self.o.valid.eq(gives | self.o.valid & ~self.o.ready)
        if self._holds_counts:
            restarts = self.o.valid & self.o.ready
        else:
            restarts = tick & step.last if self._period else Const(0)
        # A flip-flop has one synchronous reset, so a second would cost a LUT per bit.
        clear = named(m, "clear", ResetSignal() | restarts)
        with m.If(tick):
            m.d.sync += outputs.eq(block.output("outputs"))
        if self._offsets:
            with m.If(clear):
                m.d.sync += outputs.eq(0)
        for monitor in self.monitors.values():
            m.d.comb += [
                monitor.valid.eq(tick),
                monitor.potentials.eq(block.probed),
                monitor.outputs.eq(block.output("outputs")),
            ]
        for bus in self._state:
            if bus.name in self._offsets:
                m.d.comb += getattr(block, bus.name).eq(outputs[self._offsets[bus.name] :])
                continue
            register = Signal(bus.width, name=bus.name, reset_less=True, attrs=marked(Role.DATAPATH))
            m.d.comb += getattr(block, bus.name).eq(register)
            with m.If(clear):
                m.d.sync += register.eq(0)
            with m.Elif(tick):
                m.d.sync += register.eq(block.output(bus.name))
        return m
