"""The folded array: a stage that time-multiplexes its neurons over one layer, or over several in turn."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import accumulate
from math import ceil
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib.wiring import In, Out

from hwnn._util.text import counted
from hwnn.hdl.families import Resources
from hwnn.hdl.folded.memories import Bank, PingPongBuffer, access_signature, share_access
from hwnn.hdl.folded.neuron import FoldedNeuron
from hwnn.hdl.folded.planning import ArrayPlan
from hwnn.hdl.folded.tiling import Tiling
from hwnn.hdl.lib.circuit import CircuitComponent
from hwnn.hdl.lib.control import Block, Pipe, counter, index_bits, named, select_constant
from hwnn.hdl.lib.stage import AlignedBeats, LayerOutput, Stage
from hwnn.hdl.marks import Role, mark, marked
from hwnn.hdl.primitives import place_component, place_copy
from hwnn.hdl.values import joined, resized
from hwnn.hdl.weights import MemoryImage, WeightMap
from hwnn.spec import Network

# The longest read delay of a bank, and so how far ahead of the sums the biases are addressed.
_BANK_LEAD_CYCLES = 2


class Sequencer(Block):
    """The nested loop counters that take an array through its layers, their passes and their steps.

    The outputs describe the step that starts in this cycle. Several layers are software-pipelined: they work
    in rounds of `period` cycles, each on what the layer before it produced in the previous round, so that
    none waits for another's results. A layer with no vector still takes its turn.

    Members
    -------
    advance : In(1)
        The clock enable.
    available : In(1)
        Whether the first layer's next inputs have arrived.
    issue : Out(1)
        Whether a step starts.
    first, last : Out(1)
        High in the first and in the last step of a pass.
    ends_layer : Out(1)
        High in the last step of a layer's last pass.
    live : Out(1)
        Whether the layer has a vector in this round.
    layer : Out(range(layers))
        The layer, counted from the array's first.
    """

    def __init__(self, tiling: Tiling, period: int) -> None:
        self._tiling = tiling
        self._period = period
        flags = dict.fromkeys(("issue", "first", "last", "ends_layer", "live"), Out(1))
        layer_bits = index_bits(len(tiling.steps))
        super().__init__({"advance": In(1), "available": In(1), **flags, "layer": Out(layer_bits)})
        mark(self.first, Role.FLAG)
        mark(self.layer, Role.ROUND, Role.OCCUPANCY)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        tiling = self._tiling
        stepping = named(m, "moves", self.issue & self.advance)
        layer = counter(m, "turn", len(tiling.steps), stepping & self.ends_layer, Role.ROUND, Role.OCCUPANCY)
        last_step = self._count_down(m, "steps_left", tiling.steps, stepping, Role.STEP)
        last_pass = self._count_down(m, "passes_left", tiling.passes, stepping & last_step, Role.PASS)
        first = Signal(init=1)
        with m.If(stepping):
            m.d.sync += first.eq(last_step)
        m.d.comb += [
            self.first.eq(first),
            self.last.eq(last_step),
            self.ends_layer.eq(last_step & last_pass),
            self.layer.eq(layer.value),
        ]
        if len(tiling.steps) == 1:
            m.d.comb += [self.issue.eq(self.available), self.live.eq(1)]
        else:
            self._run_rounds(m, stepping, layer.last)
        return m

    def _count_down(self, m: Module, name: str, limits: list[int], enable: Value, role: Role) -> Value:
        """Count down each layer's limit, and flag the last count. The flag is a register, for its fan-out."""
        if max(limits) == 1:
            return Const(1)
        remaining = Signal(range(max(limits)), name=name, init=limits[0] - 1, attrs=marked(role))
        is_last = Signal(name=f"no_{name}", init=limits[0] == 1, attrs=marked(role))

        def reload(by_layer: list[int]) -> Value:
            for_next_layer = select_constant(self.layer, by_layer[1:] + by_layer[:1])
            return Mux(self.ends_layer, for_next_layer, select_constant(self.layer, by_layer))

        with m.If(enable & is_last):
            m.d.sync += remaining.eq(reload([limit - 1 for limit in limits]))
            m.d.sync += is_last.eq(reload([int(limit == 1) for limit in limits]))
        with m.Elif(enable):
            m.d.sync += [remaining.eq(remaining - 1), is_last.eq(remaining == 1)]
        return is_last

    def _run_rounds(self, m: Module, stepping: Value, in_last_layer: Value) -> None:
        """Start a round whenever any layer has a vector, and pad it to `period` cycles if another is due."""
        idle_cycles = self._period - self._tiling.cycles
        has_vector = Signal(len(self._tiling.steps), attrs=marked(Role.CONTENTS, Role.OCCUPANCY))
        working = Signal(attrs=marked(Role.ROUND, Role.OCCUPANCY))
        resting = Signal(attrs=marked(Role.ROUND))
        # High if a later layer has a vector, so that the next round starts even without a new one.
        due = Signal(attrs=marked(Role.CONTENTS, Role.OCCUPANCY))
        m.d.comb += [
            self.issue.eq(working | ~resting & (self.available | due)),
            self.live.eq(Mux(working, has_vector.bit_select(self.layer, 1), self.available)),
        ]
        with m.If(stepping & ~working):
            m.d.sync += [working.eq(1), has_vector[0].eq(self.available)]
        with m.If(stepping & self.ends_layer & in_last_layer):
            unfinished = has_vector[:-1].any()
            m.d.sync += [working.eq(0), has_vector.eq(Cat(0, has_vector[:-1])), due.eq(unfinished)]
            if idle_cycles:
                m.d.sync += resting.eq(unfinished)
        if idle_cycles:
            rested = counter(m, "rested", idle_cycles, resting & self.advance, Role.ROUND)
            with m.If(resting & self.advance & rested.last):
                m.d.sync += resting.eq(0)


class FoldedArray(Stage):
    """An array of `FoldedNeuron`, with its sequencer, buffers, banks and activation units.

    The latency is `plan.latency(period)` cycles, and the interval at least `plan.min_interval`. The whole
    array stalls while its output waits.

    Parameters
    ----------
    network : Network
    plan : ArrayPlan
    period : int
        The cycles per round, if several layers share the array.
    weight_map : WeightMap or None
        The core's map, if the weights are loadable.
    bases : mapping of str to int
        Each bank's base address in that map.

    Members
    -------
    i, o : stream
        The first layer's inputs, `plan.beat` per beat, and the last layer's outputs, `plan.output_beat`.
    result : Out(units * width)
        The outputs of the activation units, for the probes.
    result_of : Out(layers)
        A bit per layer, which is high while `result` is a new beat of that layer's outputs.
    access : In(access_signature(weight_map))
        The weight port's bus. Only with a `weight_map`.
    """

    def __init__(
        self,
        network: Network,
        plan: ArrayPlan,
        period: int,
        weight_map: WeightMap | None,
        bases: Mapping[str, int],
    ) -> None:
        self._plan = plan
        self._tiling = plan.tiling
        self._period = period
        self._core_map = weight_map
        self._bases = bases
        group = plan.tiling.group
        units = plan.tiling.units
        members = {"result": Out(units * group.activation.width), "result_of": Out(len(group.layers))}
        if weight_map:
            members["access"] = In(access_signature(weight_map))
        inputs = AlignedBeats(network.operand_formats(plan.layers.start), plan.beat, group.layers[0].inputs)
        self._outputs = [
            AlignedBeats(network.formats[layer.index + 1], units, layer.outputs) for layer in group.layers
        ]
        super().__init__(plan.name, plan.layers, inputs, self._outputs[-1], **members)
        self.latency = plan.latency(period)
        self.interval = max(plan.min_interval, inputs.count)
        self.multipliers = plan.tiling.multipliers
        self.multiplications = sum(layer.weight_count for layer in group.layers)

    @property
    def resources(self) -> Resources:
        return self._plan.resources

    @property
    def summary(self) -> str:
        return f"{counted(self.multipliers, 'multiplier')}, {counted(self._tiling.cycles, 'cycle')}"

    def images(self) -> list[MemoryImage]:
        return self._tiling.images(self.name)

    def layer_outputs(self) -> Iterator[LayerOutput]:
        for layer, beats, valid in zip(self.layers, self._outputs, self.result_of, strict=True):
            yield LayerOutput(layer, beats, self._results(beats.value_range.width), valid)

    def _results(self, width: int) -> Value:
        """The low `width` bits of each activation unit's result."""
        stride = self._tiling.group.activation.width
        return joined(self.result.word_select(unit, stride)[:width] for unit in range(self._tiling.units))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        plan = self._plan
        pipe = Pipe(m, named(m, "advance", self.o.ready | ~self.o.valid))
        self._m = m
        self._platform = platform
        self._pipe = pipe
        self._accesses: list[Any] = []
        self._buffers = {
            name: self._place(name, PingPongBuffer(shape, plan.storage[name], lagging=name == "hidden"))
            for name, shape in self._tiling.buffers(plan.beat).items()
        }
        sequencer = self._place("sequencer", Sequencer(self._tiling, self._period))
        issued = pipe.flag_taps("issued", sequencer.issue, plan.products_time)
        finished = pipe.flag_taps("finished", sequencer.issue & sequencer.last, plan.sums_time)
        inputs = self._read_inputs(sequencer)
        sums = self._multiply(sequencer, inputs, issued, finished)
        self._drain(sums, finished, pipe.delay_flag("live", sequencer.live, plan.sums_time, Role.CONTENTS))
        if self._core_map:
            share_access(m, self.access, self._accesses)
        return m

    def _place(self, name: str, block: Any) -> Any:
        self._m.d.comb += block.advance.eq(self._pipe.advance)
        return place_component(self._m, self._platform, f"{self.name}_{name}", block)

    def _place_copy(self, name: str, index: int, make: Callable[[], Block], **ports: Value) -> None:
        label = f"{self.name}_{name}"
        place_copy(self._m, self._platform, label, index, make, advance=self._pipe.advance, **ports)

    def _read_bank(self, name: str, next_row: Value) -> Value:
        """Add a bank, and return its rows in order, one for each cycle with `next_row`."""
        m = self._m
        shape = self._tiling.banks[name]
        rows = self._tiling.rows(name)
        if shape.rows == 1 and not shape.writable:
            return Const(rows[0], shape.memory.width)
        bank = Bank(shape, self._plan.storage[name], rows, self._core_map, self._bases.get(name, 0))
        self._place(name, bank)
        m.d.comb += bank.row.eq(counter(m, f"{name}_row", shape.rows, next_row & self._pipe.advance).value)
        if shape.writable:
            self._accesses.append(bank.access)
        return bank.data

    def _read_inputs(self, sequencer: Sequencer) -> Value:
        """Each step's inputs, at `operands_time`. Lanes past a vector's end are zero."""
        m = self._m
        pipe = self._pipe
        layers = self._tiling.group.layers
        width = self._tiling.group.multiplier.inputs.width
        in_first_layer = sequencer.layer == 0
        for name, buffer in self._buffers.items():
            is_read = in_first_layer & sequencer.live if name == "inputs" else ~in_first_layer
            m.d.comb += [
                buffer.read.eq(sequencer.issue & pipe.advance & is_read),
                buffer.rewind.eq(sequencer.last),
                buffer.move_on.eq(sequencer.ends_layer),
            ]
        if "inputs" in self._buffers:
            self._write_inputs(self._buffers["inputs"], sequencer)
            elements = self._buffers["inputs"].elements
            time = 1
        else:
            m.d.comb += [sequencer.available.eq(self.i.valid), self.i.ready.eq(pipe.advance)]
            elements = self.i.payload
            time = 0
        index = pipe.delay("layer", sequencer.layer, time, Role.FLAG)
        if "hidden" in self._buffers:
            widened = joined(resized(element, width) for element in layers[0].inputs.lanes(elements))
            elements = Mux(index == 0, widened, self._buffers["hidden"].elements)
        all_lanes = (1 << len(elements)) - 1
        unused_lanes = [-layer.size % self._tiling.lanes for layer in layers]
        last_step_masks = [all_lanes >> (width * unused) for unused in unused_lanes]
        if min(last_step_masks) < all_lanes:
            is_last = pipe.delay("last", sequencer.last, time, Role.FLAG)
            elements &= Mux(is_last, select_constant(index, last_step_masks), all_lanes)
        return pipe.delay("inputs", elements, self._plan.operands_time - time)

    def _write_inputs(self, buffer: PingPongBuffer, sequencer: Sequencer) -> None:
        m = self._m
        # A thermometer code of the 0, 1 or 2 whole vectors in the buffer.
        vectors_held = Signal(2, attrs=marked(Role.CONTENTS, Role.OCCUPANCY, Role.INPUT_BUFFER))
        emptied = buffer.read & buffer.move_on
        with m.If(buffer.filled != emptied):
            m.d.sync += vectors_held.eq(Mux(emptied, vectors_held[1:], Cat(1, vectors_held[0])))
        m.d.comb += [
            self.i.ready.eq(~vectors_held[1]),
            buffer.write.eq(self.i.valid & ~vectors_held[1]),
            buffer.data.eq(self.i.payload),
            sequencer.available.eq(vectors_held[0]),
        ]

    def _multiply(
        self, sequencer: Sequencer, inputs: Value, issued: list[Value], finished: list[Value]
    ) -> Value:
        """Every neuron's sum, at `sums_time` after a pass's last step."""
        m = self._m
        plan = self._plan
        tiling = self._tiling
        weights = self._read_bank("weights", issued[plan.operands_time - plan.storage["weights"].delay])
        shared = {
            "inputs": inputs,
            "add": named(m, "add", issued[-1] & self._pipe.advance),
            "first": self._pipe.delay_flag("first", sequencer.first, plan.products_time),
            "last": finished[plan.products_time],
        }
        sum_range = tiling.group.activation.sums
        make = partial(
            FoldedNeuron, tiling.group.multiplier, tiling.lanes, sum_range, accumulates=tiling.accumulates
        )
        weight_bits = len(weights) // tiling.neurons
        sums = [Signal(sum_range.width, name=f"neuron{index}_sum") for index in range(tiling.neurons)]
        for index, total in enumerate(sums):
            own_weights = weights.word_select(index, weight_bits)
            self._place_copy("neuron", index, make, weights=own_weights, sum=total, **shared)
        return named(m, "sums", joined(sums))

    def _drain(self, sums: Value, finished: list[Value], live: Value) -> None:
        """Shift the sums through the activation units, a few at a time."""
        m = self._m
        pipe = self._pipe
        tiling = self._tiling
        activation = tiling.group.activation
        beat_bits = tiling.units * activation.sums.width
        fetching = finished[self._plan.drain_time - _BANK_LEAD_CYCLES]
        if tiling.drain_beats > 1:
            waiting = Signal(len(sums), reset_less=True)
            was_live = Signal(attrs=marked(Role.CONTENTS))
            draining = Signal(attrs=marked(Role.FLAG))
            with m.If(pipe.advance):
                shifted = Cat(waiting[beat_bits:], sums[-beat_bits:])
                m.d.sync += waiting.eq(Mux(finished[-1], sums, shifted))
                m.d.sync += was_live.eq(Mux(finished[-1], live, was_live))
            fetching |= draining
            beat = counter(m, "drain_beat", tiling.drain_beats, fetching & pipe.advance, Role.FLAG)
            with m.If(pipe.advance):
                m.d.sync += draining.eq(fetching & ~beat.last)
            sums = waiting
            live = was_live
        due = pipe.flag_taps("beat_due", fetching, _BANK_LEAD_CYCLES)

        def read_ahead(bank: str) -> Value:
            return self._read_bank(bank, due[_BANK_LEAD_CYCLES - self._plan.storage[bank].delay])

        ports = {
            "sum": sums[:beat_bits],
            "bias": read_ahead("biases"),
            "variant": read_ahead("variants") if "variants" in tiling.banks else Const(0, tiling.units),
            "result": self.result,
        }
        for unit in range(tiling.units):
            own = {name: bits.word_select(unit, len(bits) // tiling.units) for name, bits in ports.items()}
            self._place_copy("activation", unit, partial(CircuitComponent, activation.circuit), **own)
        self._deliver(due[-1], live)

    def _deliver(self, due: Value, live: Value) -> None:
        """Send each beat of results to the next layer or to the output, unless it is only padding."""
        m = self._m
        pipe = self._pipe
        tiling = self._tiling
        layers = tiling.group.layers
        activation = tiling.group.activation
        starts = list(accumulate((passes * tiling.drain_beats for passes in tiling.passes), initial=0))
        beat = counter(m, "beat", starts[-1], due & pipe.advance)
        # A flag per layer is high in the beats that are not padding.
        in_layer = Signal(len(layers), init=1)
        for flag, start, layer in zip(in_layer, starts, layers, strict=False):
            end = start + ceil(layer.neurons / tiling.units)
            with m.If(due & pipe.advance):
                begins = beat.value == start - 1 if start else beat.last
                m.d.sync += flag.eq(begins | flag & (beat.value != end - 1))
        latency = activation.circuit.latency
        valid = [pipe.delay_flag(f"made{index}", due & flag, latency) for index, flag in enumerate(in_layer)]
        live = pipe.delay_flag("result_live", live, latency, Role.CONTENTS) if len(layers) > 1 else Const(1)
        m.d.comb += [
            self.o.valid.eq(valid[-1] & live),
            self.o.payload.eq(self._results(layers[-1].outputs.width)),
            self.result_of.eq(Mux(live & pipe.advance, Cat(valid), 0)),
        ]
        if "hidden" in self._buffers:
            hidden = self._buffers["hidden"]
            width = tiling.group.multiplier.inputs.width
            m.d.comb += hidden.write.eq(Cat(valid[:-1]).any() & pipe.advance)
            m.d.comb += hidden.data.eq(self._results(width))
