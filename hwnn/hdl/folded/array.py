"""An array of neurons that works through one layer, or several in turn.

The counters that take an array through its layers, their passes, and the steps of each.
"""

from collections.abc import Mapping
from functools import partial
from itertools import accumulate
from math import ceil
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib.wiring import In, Out

from hwnn.hdl.folded.memories import Bank, Buffer, access_signature, packed_rows, share_access
from hwnn.hdl.folded.neuron import FoldedNeuron
from hwnn.hdl.folded.planning import ArrayPlan
from hwnn.hdl.folded.tiling import Tiling
from hwnn.hdl.lib.control import Block, Pipe, Stage, constant_for, count, named
from hwnn.hdl.lib.formula import FormulaUnit
from hwnn.hdl.primitives import place_component, place_copy
from hwnn.hdl.values import joined, resized
from hwnn.hdl.weights import WeightMap


class Sequencer(Block):
    """Says what the multipliers start in this cycle, if `issue` is high. It moves on with `advance`.

    `available` says that the first layer's next inputs are there. `first` and `last` mark a pass's ends,
    and `ends_layer` the last of a layer's.

    Several layers work in rounds of `period` cycles, each on what the one before it made in the round
    before, so that none waits for another's results. A layer with no vector still takes its turn, but is
    not `live`.
    """

    def __init__(self, tiling: Tiling, period: int) -> None:
        self._tiling, self._period = tiling, period
        flags = dict.fromkeys(("issue", "first", "last", "ends_layer", "live"), Out(1))
        layer = Out(max((len(tiling.steps) - 1).bit_length(), 1))
        super().__init__({"advance": In(1), "available": In(1), **flags, "layer": layer})

    def elaborate(self, platform: Any) -> Module:
        m, tiling = Module(), self._tiling
        moves = named(m, "moves", self.issue & self.advance)
        turn = count(m, "turn", len(tiling.steps), moves & self.ends_layer)
        last = self._count_down(m, "steps_left", tiling.steps, moves)
        last_pass = self._count_down(m, "passes_left", tiling.passes, moves & last)
        first = Signal(init=1)
        with m.If(moves):
            m.d.sync += first.eq(last)
        m.d.comb += [
            self.first.eq(first),
            self.last.eq(last),
            self.ends_layer.eq(last & last_pass),
            self.layer.eq(turn.value),
        ]
        if len(tiling.steps) == 1:
            m.d.comb += [self.issue.eq(self.available), self.live.eq(1)]
        else:
            self._rounds(m, moves, turn.last)
        return m

    def _count_down(self, m: Module, name: str, limits: list[int], enable: Value) -> Value:
        """Whether this is the last of the layer's limit. That is a register, as much depends on it."""
        if max(limits) == 1:
            return Const(1)
        left = Signal(range(max(limits)), name=name, init=limits[0] - 1)
        is_last = Signal(name=f"no_{name}", init=limits[0] == 1)

        def restart(numbers: list[int]) -> Value:
            following = constant_for(self.layer, numbers[1:] + numbers[:1])
            return Mux(self.ends_layer, following, constant_for(self.layer, numbers))

        with m.If(enable & is_last):
            m.d.sync += left.eq(restart([limit - 1 for limit in limits]))
            m.d.sync += is_last.eq(restart([int(limit == 1) for limit in limits]))
        with m.Elif(enable):
            m.d.sync += [left.eq(left - 1), is_last.eq(left == 1)]
        return is_last

    def _rounds(self, m: Module, moves: Value, last_turn: Value) -> None:
        layers, rest = len(self._tiling.steps), self._period - self._tiling.cycles
        has_vector = Signal(layers)
        working = Signal()
        resting = Signal()
        # The first layer learns whether it has a vector as the round starts, and the others before.
        due = Signal()
        m.d.comb += [
            self.issue.eq(working | ~resting & (self.available | due)),
            self.live.eq(Mux(working, has_vector.bit_select(self.layer, 1), self.available)),
        ]
        with m.If(moves & ~working):
            m.d.sync += [working.eq(1), has_vector[0].eq(self.available)]
        with m.If(moves & self.ends_layer & last_turn):
            more = has_vector[:-1].any()
            m.d.sync += [working.eq(0), has_vector.eq(Cat(0, has_vector[:-1])), due.eq(more)]
            if rest:
                m.d.sync += resting.eq(more)
        if rest:
            rested = count(m, "rested", rest, resting & self.advance)
            with m.If(resting & self.advance & rested.last):
                m.d.sync += resting.eq(0)


class FoldedArray(Stage):
    """The whole array stops while its output waits. `result` shows each beat that any layer makes.

    `bases` are the addresses of the banks on the weight port.
    """

    def __init__(
        self, plan: ArrayPlan, interval: int, weight_map: WeightMap | None, bases: Mapping[str, int]
    ) -> None:
        self._plan, self._tiling, self._interval = plan, plan.tiling, interval
        self._weight_map, self._bases = weight_map, bases
        group, units = plan.tiling.group, plan.tiling.units
        members = {"result": Out(units * group.activations.width), "result_of": Out(len(group.layers))}
        if weight_map:
            members["access"] = In(access_signature(weight_map))
        super().__init__(
            plan.beat * group.layers[0].inputs.width, units * group.layers[-1].outputs.width, **members
        )

    def elaborate(self, platform: Any) -> Module:
        m, plan = Module(), self._plan
        advance = named(m, "advance", self.o.ready | ~self.o.valid)
        self._m, self._platform, self._pipe = m, platform, Pipe(m, advance)
        self._accesses: list[Any] = []
        self._buffers = {
            name: self._place(name, Buffer(shape, plan.storage[name], lagging=name == "hidden"))
            for name, shape in self._tiling.buffers(plan.beat).items()
        }
        sequencer = self._place("sequencer", Sequencer(self._tiling, self._interval))
        issued = self._pipe.flag("issued", sequencer.issue, plan.products_time)
        finished = self._pipe.flag("finished", sequencer.issue & sequencer.last, plan.sums_time)
        sums = self._multiply(sequencer, self._inputs(sequencer), issued, finished)
        self._drain(sums, finished, self._pipe.flag("live", sequencer.live, plan.sums_time)[-1])
        if self._weight_map:
            share_access(m, self.access, self._accesses)
        return m

    def _place(self, name: str, block: Any) -> Any:
        self._m.d.comb += block.advance.eq(self._pipe.advance)
        return place_component(self._m, self._platform, f"{self._plan.name}_{name}", block)

    def _bank(self, name: str, moves: Value) -> Value:
        """The bank's rows in order, one for each cycle with `moves`."""
        m, shape, storage = self._m, self._tiling.banks[name], self._plan.storage[name]
        rows = packed_rows(self._tiling.codes(name), shape.span.width)
        if shape.rows == 1 and not shape.writable:
            return Const(rows[0], shape.need.width)
        bank = self._place(name, Bank(shape, storage, rows, self._weight_map, self._bases.get(name, 0)))
        m.d.comb += bank.row.eq(count(m, f"{name}_row", shape.rows, moves & self._pipe.advance).value)
        if shape.writable:
            self._accesses.append(bank.access)
        return bank.data

    def _inputs(self, sequencer: Sequencer) -> Value:
        """The elements for each step, at `operands_time`. Lanes past a vector's end are zero."""
        m, pipe, tiling = self._m, self._pipe, self._tiling
        layers, width = tiling.group.layers, tiling.group.multiplier.inputs.width
        in_first = sequencer.layer == 0
        for name, buffer in self._buffers.items():
            turn = in_first & sequencer.live if name == "inputs" else ~in_first
            m.d.comb += [
                buffer.read.eq(sequencer.issue & pipe.advance & turn),
                buffer.rewind.eq(sequencer.last),
                buffer.move_on.eq(sequencer.ends_layer),
            ]
        if buffer := self._buffers.get("inputs"):
            self._fill(buffer, sequencer)
            elements, time = buffer.elements, 1
        else:
            m.d.comb += [sequencer.available.eq(self.i.valid), self.i.ready.eq(pipe.advance)]
            elements, time = self.i.payload, 0
        layer = pipe.data("layer", sequencer.layer, time)
        if hidden := self._buffers.get("hidden"):
            widened = joined(resized(each, width) for each in layers[0].inputs.lanes(elements))
            elements = Mux(layer == 0, widened, hidden.elements)
        whole = (1 << len(elements)) - 1
        kept = [whole >> width * (-each.size % tiling.lanes) for each in layers]
        if min(kept) < whole:
            elements &= Mux(pipe.data("last", sequencer.last, time), constant_for(layer, kept), whole)
        return pipe.data("inputs", elements, self._plan.operands_time - time)

    def _fill(self, buffer: Buffer, sequencer: Sequencer) -> None:
        m, held = self._m, Signal(2, name="vectors_held")
        emptied = buffer.read & buffer.move_on
        with m.If(buffer.filled != emptied):
            m.d.sync += held.eq(Mux(emptied, held[1:], Cat(1, held[0])))
        m.d.comb += [
            self.i.ready.eq(~held[1]),
            buffer.write.eq(self.i.valid & ~held[1]),
            buffer.data.eq(self.i.payload),
            sequencer.available.eq(held[0]),
        ]

    def _multiply(
        self, sequencer: Sequencer, inputs: Value, issued: list[Value], finished: list[Value]
    ) -> Value:
        """Every neuron's sum, at `sums_time` after a pass's last step."""
        m, plan, tiling, group = self._m, self._plan, self._tiling, self._tiling.group
        weights = self._bank("weights", issued[plan.operands_time - plan.storage["weights"].delay])
        add = named(m, "add", issued[-1] & self._pipe.advance)
        first = self._pipe.flag("first", sequencer.first, plan.products_time)[-1]
        shared = {"inputs": inputs, "add": add, "first": first, "last": finished[plan.products_time]}
        span, row = group.activations.sums, len(weights) // tiling.neurons
        make = partial(FoldedNeuron, group.multiplier, tiling.lanes, span, accumulates=max(tiling.steps) > 1)
        sums = [Signal(span.width, name=f"neuron{number}_sum") for number in range(tiling.neurons)]
        for number, total in enumerate(sums):
            self._copy("neuron", number, make, weights=weights[number * row :][:row], sum=total, **shared)
        return named(m, "sums", joined(sums))

    def _copy(self, name: str, number: int, make: Any, **values: Value) -> None:
        label = f"{self._plan.name}_{name}"
        place_copy(self._m, self._platform, label, number, make, advance=self._pipe.advance, **values)

    def _drain(self, sums: Value, finished: list[Value], live: Value) -> None:
        """Pass the sums through the activation units, a few at a time."""
        m, pipe, plan, tiling = self._m, self._pipe, self._plan, self._tiling
        activations, lead = tiling.group.activations, 2
        beat_bits, draining = tiling.units * activations.sums.width, finished[plan.drain_time - lead]
        if tiling.drain_beats > 1:
            waiting = Signal(len(sums), reset_less=True)
            was_live = Signal()
            more = Signal(name="draining")
            with m.If(pipe.advance):
                shifted = Cat(waiting[beat_bits:], sums[-beat_bits:])
                m.d.sync += waiting.eq(Mux(finished[-1], sums, shifted))
                m.d.sync += was_live.eq(Mux(finished[-1], live, was_live))
            draining |= more
            beat = count(m, "drain_beat", tiling.drain_beats, draining & pipe.advance)
            with m.If(pipe.advance):
                m.d.sync += more.eq(draining & ~beat.last)
            sums, live = waiting, was_live
        # The banks are read ahead of the sums.
        due = pipe.flag("beat_due", draining, lead)
        biases = self._bank("biases", due[lead - plan.storage["biases"].delay])
        variants = Const(0, tiling.units)
        if "variants" in tiling.banks:
            variants = self._bank("variants", due[lead - plan.storage["variants"].delay])
        operands = {"sum": sums[:beat_bits], "bias": biases, "variant": variants, "result": self.result}
        for unit in range(tiling.units):
            lanes = {
                name: bits.word_select(unit, len(bits) // tiling.units) for name, bits in operands.items()
            }
            self._copy("activation", unit, partial(FormulaUnit, activations.formula), **lanes)
        self._deliver(due[-1], live)

    def _deliver(self, due: Value, live: Value) -> None:
        """Send each beat of results to the next layer or to the output, unless it is only padding."""
        m, pipe, tiling = self._m, self._pipe, self._tiling
        layers, activations = tiling.group.layers, tiling.group.activations
        starts = list(accumulate((passes * tiling.drain_beats for passes in tiling.passes), initial=0))
        beat = count(m, "beat", starts[-1], due & pipe.advance)
        reals = [
            start + ceil(each.neurons / tiling.units) for start, each in zip(starts, layers, strict=False)
        ]
        # One flag for each layer's real beats: set by the beat before them, and cleared by their last.
        in_layer = Signal(len(layers), init=1)
        for flag, start, end in zip(in_layer, starts, reals, strict=False):
            with m.If(due & pipe.advance):
                begins = beat.value == start - 1 if start else beat.last
                m.d.sync += flag.eq(begins | flag & (beat.value != end - 1))
        stages = activations.formula.delay
        made = [pipe.flag(f"made{k}", due & flag, stages)[-1] for k, flag in enumerate(in_layer)]
        live = pipe.flag("result_live", live, stages)[-1] if len(layers) > 1 else Const(1)
        results = [self.result.word_select(unit, activations.width) for unit in range(tiling.units)]
        m.d.comb += [
            self.o.valid.eq(made[-1] & live),
            self.o.payload.eq(joined(each[: layers[-1].outputs.width] for each in results)),
            self.result_of.eq(Mux(live & pipe.advance, Cat(made), 0)),
        ]
        if hidden := self._buffers.get("hidden"):
            width = tiling.group.multiplier.inputs.width
            m.d.comb += hidden.write.eq(Cat(made[:-1]).any() & pipe.advance)
            m.d.comb += hidden.data.eq(joined(each[:width] for each in results))
