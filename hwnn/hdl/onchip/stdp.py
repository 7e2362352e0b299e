"""The learning core of spike-timing-dependent plasticity (STDP), whose work follows the spikes.

A row of the weights' memory joins one source to a *group* of neurons, with a lane for each. As a step's
inputs arrive, their traces advance and those that spike are listed. Then each group in turn sums the listed
rows, steps its neurons, and updates the listed rows, or all its rows if one of its neurons has fired.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.core import Core
from hwnn.hdl.families import Resources
from hwnn.hdl.folded.memories import Bank
from hwnn.hdl.folded.weight_port import map_weights, place_weight_port
from hwnn.hdl.lib.circuit import CircuitComponent, NamedCircuit
from hwnn.hdl.lib.control import Pipe, counter, named
from hwnn.hdl.lib.stage import LayerOutput, new_probes
from hwnn.hdl.onchip.core import sample_beats
from hwnn.hdl.onchip.datapath import REGISTERS, UPDATE_NOISE, LearningRegisters
from hwnn.hdl.onchip.stdp_plan import SOURCE_TIME, StdpPlan, plan_stdp
from hwnn.hdl.primitives import place_component, place_copy, place_ram
from hwnn.hdl.values import joined, resized
from hwnn.hdl.weights import MemoryImage
from hwnn.spec import Network
from hwnn.spec.learning import NOISE_FIELD_BITS


class StdpCore(Core):
    """A layer of spiking neurons whose synapses learn by STDP, one time step at a time.

    `latency` and `interval` are the worst case, in which every input and neuron spikes.

    Members
    -------
    i : In(stream)
        A sample: the flag that says to learn, and then each input's spike, one per beat.
    o : Out(stream)
        The neurons' spikes. They are offered once the update is complete.
    w : In(weight_map.signature)
        The weights, the biases, and the registers of any learning core.
    """

    exact_timing = False

    def __init__(self, network: Network, architecture: Architecture) -> None:
        beats = sample_beats(network, architecture)
        self.plan = plan_stdp(network, architecture)
        weight_map, bases = map_weights({"learner": self.plan.tiling}, registers=REGISTERS)
        self._bases = bases["learner"]
        latency = self.plan.max_latency
        super().__init__(network, architecture, latency, beats.count + latency, beats, weight_map)
        self.multipliers = self.plan.lanes
        self.multiplications = self.plan.lanes * self.plan.groups * (self.plan.sources + network.inputs)
        self.probes |= new_probes(self.layers[-1], self.output_beats)

    @property
    def resources(self) -> Resources:
        return self.plan.resources

    def images(self) -> list[MemoryImage]:
        return self.plan.tiling.images("learner")

    def elaborate(self, platform: Any) -> Module:
        assert self.weight_map
        m = Module()
        plan = self.plan
        registers = LearningRegisters(plan.formats.learning, self.weight_map)
        place_component(m, platform, "registers", registers)
        banks = {}
        for name, shape in plan.banks.items():
            bank = Bank(shape, plan.storage[name], plan.tiling.rows(name), self.weight_map, self._bases[name])
            banks[name] = place_component(m, platform, name, bank)
            m.d.comb += bank.advance.eq(1)
        accesses = [block.access for block in (*banks.values(), registers)]
        admits = place_weight_port(m, platform, self, accesses, capacity=1)
        datapath = _Datapath(m, platform, plan, banks, registers, self.i.payload[0])
        self._control(m, datapath, admits, registers.learned)
        m.d.comb += self.o.payload.eq(datapath.fired[: self.network.outputs])
        LayerOutput(self.layers[-1], self.output_beats, self.o.payload, self.o.valid).drive_probes(
            m, self.probes
        )
        return m

    def _control(self, m: Module, path: "_Datapath", admits: Value, learned: Value) -> None:
        """Each state is a loop that issues one operation per cycle, and then waits for its pipeline."""
        plan = self.plan
        inputs = self.network.inputs
        learns = Signal()
        remaining = Signal(range(plan.sources + 1), reset_less=True)
        input_spikes = Signal.like(path.spike_count, name="input_spikes", reset_less=True)
        issuing = named(m, "issuing", remaining != 0)
        finished = named(m, "finished", ~issuing & ~path.busy)
        with m.If(path.loading | path.feeding_back | path.summing | path.stepping | path.updating):
            m.d.sync += [remaining.eq(remaining - 1), path.index.eq(path.index + 1)]

        def begin(state: str, count: Value | int, first: int = 0) -> None:
            m.next = state
            m.d.sync += [remaining.eq(count), path.index.eq(first)]

        with m.FSM():
            with m.State("flag"):
                m.d.comb += self.i.ready.eq(admits)
                m.d.sync += [learns.eq(self.i.payload[0]), path.spike_count.eq(0)]
                with m.If(self.i.valid & admits):
                    begin("inputs", inputs)
            with m.State("inputs"):
                m.d.comb += [self.i.ready.eq(issuing), path.loading.eq(self.i.valid & issuing)]
                with m.If(finished):
                    m.d.sync += input_spikes.eq(path.spike_count)
                    begin("feedback", plan.sources - inputs, first=inputs)
            with m.State("feedback"):
                m.d.comb += path.feeding_back.eq(issuing)
                with m.If(~issuing):
                    begin("sums", path.spike_count)
            with m.State("sums"):
                m.d.comb += path.summing.eq(issuing)
                m.d.sync += path.sweeps_all.eq(0)
                with m.If(finished):
                    begin("neurons", plan.lanes)
            with m.State("neurons"):
                m.d.comb += path.stepping.eq(issuing)
                with m.If(finished):
                    m.d.sync += path.sweeps_all.eq(path.group_fired)
                    begin("update", Mux(learns, Mux(path.group_fired, inputs, input_spikes), 0))
            with m.State("update"):
                m.d.comb += [path.updating.eq(issuing), path.next_group.eq(finished)]
                with m.If(finished & path.in_last_group):
                    m.next = "answer"
                    m.d.comb += learned.eq(learns)
                with m.Elif(finished):
                    begin("sums", path.spike_count)
            with m.State("answer"):
                m.d.comb += self.o.valid.eq(1)
                m.d.sync += path.at_rest.eq(0)
                with m.If(self.o.ready):
                    m.next = "flag"


class _Datapath:
    """Builds the memories and arithmetic into the core's module `m`. `spike` is the input on offer.

    Attributes
    ----------
    loading, feeding_back, summing, stepping, updating : Signal
        Each issues one operation: to take an input, to list a neuron's spike from the step before, to add a
        row to the sums, to step a neuron, and to update a row.
    index : Signal
        The source, or the place in the list of spikes, that the operation works on.
    sweeps_all : Signal
        Whether an update's `index` is a source, and not a place in the list.
    next_group : Signal
        High to go on to the next group of neurons, or from the last to the first.
    at_rest : Signal
        High from a reset until the first answer. The memories of state then read as zero, so that a reset
        takes no time to clear them.
    spike_count : Signal
        The length of the list, which the controller clears.
    fired : Signal
        A shift register of the neurons' spikes, which ends with the latest group's.
    busy, group_fired, in_last_group : Value
        Whether an operation is in a pipeline, a neuron of the group has fired, and the group is the last.
    """

    def __init__(
        self,
        m: Module,
        platform: Any,
        plan: StdpPlan,
        banks: Mapping[str, Bank],
        registers: LearningRegisters,
        spike: Value,
    ) -> None:
        self._m = m
        self._platform = platform
        self._plan = plan
        self._formats = plan.formats
        self._registers = registers
        self._pipe = Pipe(m, Const(1))
        self._in_flight: list[Value] = []
        self.loading = Signal()
        self.feeding_back = Signal()
        self.summing = Signal()
        self.stepping = Signal()
        self.updating = Signal()
        self.index = Signal(range(plan.sources + 1), reset_less=True)
        self.sweeps_all = Signal()
        self.next_group = Signal()
        self.at_rest = Signal(init=1)
        self.spike_count = Signal(range(plan.sources + 1), reset_less=True)
        self.fired = Signal(plan.groups * plan.lanes)
        self.in_last_group = counter(m, "group", plan.groups, self.next_group).last

        source = self._list_spikes(spike)
        row = self._weight_row(source)
        m.d.comb += banks["weights"].row.eq(row)
        weights = self._formats.synapses.weights.lanes(banks["weights"].data)
        pre_trace = self._advance_pre_traces(spike, source)
        post_traces = self._step_neurons(weights, banks["biases"])
        self._update_weights(banks["weights"], row, weights, pre_trace, post_traces)
        self.busy = Cat(self._in_flight).any()

    def _delayed(self, name: str, issue: Value, cycles: int) -> list[Value]:
        """`issue` after each of 0 to `cycles`, during which the datapath is `busy`."""
        taps = self._pipe.flag_taps(name, issue, cycles)
        self._in_flight += taps[1:]
        return taps

    def _add_ram(self, name: str, address: Value, write: tuple[Value, Value, Value]) -> Value:
        """Add one of the plan's memories, and return the word at `address` a cycle later."""
        shape = self._plan.memories[name]
        word = Signal(shape.width, name=f"from_{name}")
        style = self._plan.storage[name].style
        rows = [0] * shape.rows
        place_ram(
            self._m, self._platform, name, style, rows, word, address=address, read=Const(1), write=write
        )
        return word

    def _add_unit(
        self, name: str, circuit: NamedCircuit, inputs: Mapping[str, Value], index: int = 0
    ) -> dict[str, Signal]:
        """Add a circuit, and return its outputs."""
        outputs = {
            port: Signal(len(bits), name=f"{name}{index}_{port}") for port, bits in circuit.outputs.items()
        }
        ports = {port: resized(value, len(circuit.inputs[port])) for port, value in inputs.items()}
        make = partial(CircuitComponent, circuit)
        place_copy(self._m, self._platform, name, index, make, advance=Const(1), **outputs, **ports)
        return outputs

    def _list_spikes(self, spike: Value) -> Value:
        """List the sources that spike. Return the source of a sum or an update, a cycle after its issue."""
        m = self._m
        appends = named(m, "appends", self.loading & spike | self.feeding_back & self.fired[0])
        with m.If(appends):
            m.d.sync += self.spike_count.eq(self.spike_count + 1)
        with m.If(self.feeding_back):
            m.d.sync += self.fired.eq(self.fired[1:])
        listed = self._add_ram("spike_list", self.index, (appends, self.spike_count, self.index))
        return named(m, "source", Mux(self.sweeps_all, self._pipe.delay("index", self.index), listed))

    def _weight_row(self, source: Value) -> Value:
        """The row that joins `source` to the current group, at `SOURCE_TIME`."""
        plan = self._plan
        first_row = Signal(range(plan.tiling.cycles + 1))
        with self._m.If(self.next_group):
            self._m.d.sync += first_row.eq(Mux(self.in_last_group, 0, first_row + plan.sources))
        return self._pipe.delay("weight_row", resized(first_row + source, len(first_row)))

    def _advance_pre_traces(self, spike: Value, source: Value) -> Value:
        """Store each input's trace, under its spike. Return that word for an update, at `weights_time`."""
        plan = self._plan
        pipe = self._pipe
        shape = plan.memories["pre_traces"]
        loaded = self._delayed("loading", self.loading, plan.pre_trace_time)
        word = Signal(shape.width, name="new_pre_trace")
        address = Mux(self.loading, self.index, pipe.delay("source", source))
        write_address = pipe.delay("input_index", self.index, plan.pre_trace_time)
        stored = self._add_ram("pre_traces", address, (loaded[-1], write_address, word))
        inputs = {
            "trace": pipe.delay("old_pre_trace", Mux(self.at_rest, 0, stored[:-1])),
            "spike": pipe.delay("spike", spike, 2),
            "rate": self._registers.rate,
        }
        outputs = self._add_unit("pre_trace", self._formats.pre_trace, inputs)
        self._m.d.comb += word.eq(Cat(outputs["raised"], outputs["spiked"]))
        return pipe.delay("pre_trace", stored, plan.weights_time - SOURCE_TIME - 1)

    def _accumulate(self, weights: list[Value], shifts: Value) -> Value:
        """Add each listed row to the lanes' sums. Return lane 0's, to which `shifts` moves the next."""
        m = self._m
        adds = self._delayed("summing", self.summing, self._plan.weights_time)[-1]
        shape = self._formats.group.activation.sums.shape
        sums = [Signal(shape, name=f"sum{lane}") for lane in range(self._plan.lanes)]
        for total, weight, following in zip(sums, weights, [*sums[1:], 0], strict=True):
            with m.If(adds | shifts):
                m.d.sync += total.eq(Mux(shifts, following, total + weight))
        return sums[0]

    def _step_neurons(self, weights: list[Value], biases: Bank) -> list[Signal]:
        """Step the group's neurons one by one. Return each lane's trace from before its neuron's spike."""
        m = self._m
        plan = self._plan
        formats = self._formats
        pipe = self._pipe
        stepped = self._delayed("stepping", self.stepping, plan.neuron_time)
        count = plan.groups * plan.lanes

        def neuron_at(name: str, time: int) -> Value:
            return counter(m, name, count, stepped[time]).value

        m.d.comb += biases.row.eq(neuron_at("bias_row", 0))
        total = self._accumulate(weights, stepped[plan.biases_time])
        inputs = {"sum": total, "bias": biases.data, "variant": Const(0, 1)}
        current = self._add_unit("synapses", formats.group.activation.circuit, inputs)["result"]

        word = Signal(plan.memories["states"].width, name="new_state")
        write = stepped[-1], neuron_at("written_neuron", -1), word
        stored = self._add_ram("states", neuron_at("read_neuron", plan.current_time - 2), write)
        inputs = {
            "current": pipe.delay("current", current),
            "neuron": neuron_at("neuron", plan.current_time),
            "state": pipe.delay("old_state", Mux(self.at_rest, 0, stored)),
            "rate": self._registers.rate,
        }
        outputs = self._add_unit("neuron", formats.neuron, inputs)
        m.d.comb += word.eq(outputs["next_state"])
        shape = formats.traces.shape
        traces = [Signal(shape, name=f"post_trace{lane}", reset_less=True) for lane in range(plan.lanes)]
        with m.If(stepped[-1]):
            m.d.sync += self.fired.eq(Cat(self.fired[1:], outputs["fired"]))
            m.d.sync += [a.eq(b) for a, b in zip(traces, [*traces[1:], outputs["decayed"]], strict=True)]
        return traces

    def _update_weights(
        self, bank: Bank, row: Value, weights: list[Value], pre_trace: Value, post_traces: list[Signal]
    ) -> None:
        """Update each row that is issued, and write it back at `update_time`. This sets `group_fired`."""
        plan = self._plan
        lanes_in_last_group = self._formats.synapses.neurons - (plan.groups - 1) * plan.lanes
        firing = []
        results = []
        for lane, (weight, post_trace) in enumerate(zip(weights, post_traces, strict=True)):
            has_neuron = Const(1) if lane < lanes_in_last_group else ~self.in_last_group
            firing.append(self.fired[lane - plan.lanes] & has_neuron)
            inputs = {
                "code": weight,
                "pre": pre_trace[:-1],
                "post": post_trace,
                "spiked": pre_trace[-1] & has_neuron,
                "fired": firing[-1],
                "noise": self._registers.noise.word_select(UPDATE_NOISE, NOISE_FIELD_BITS),
            }
            results.append(self._add_unit("adjuster", self._formats.weight_update, inputs, lane)["result"])
        self.group_fired = named(self._m, "group_fired", joined(firing).any())
        self._m.d.comb += [
            bank.write.eq(self._delayed("updating", self.updating, plan.update_time)[-1]),
            bank.write_row.eq(self._pipe.delay("written_row", row, plan.update_time - SOURCE_TIME)),
            bank.write_data.eq(joined(results)),
        ]
