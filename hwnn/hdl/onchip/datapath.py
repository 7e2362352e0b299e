"""The memories and arithmetic of a learning core. Only one instruction is in them at a time.

A learning core's multipliers, whose operands change with the job in hand.

What a learning core keeps besides its weights, on the weight port. Reset leaves it all as it is.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

from amaranth import Const, Module, Mux, Signal, Value
from amaranth.lib.wiring import In, Out

from hwnn.hdl.folded.memories import Bank, access_signature, packed_rows
from hwnn.hdl.folded.neuron import FoldedNeuron
from hwnn.hdl.folded.weight_port import REGISTER_BITS
from hwnn.hdl.lib.control import Block, Pipe, named, pick
from hwnn.hdl.lib.formula import Formula, FormulaUnit
from hwnn.hdl.lib.memory import place_lanes
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.onchip.controller import Controller, Opcode
from hwnn.hdl.onchip.plan import LearnerPlan
from hwnn.hdl.primitives import place_component, place_copy, place_ram
from hwnn.hdl.values import joined, resized
from hwnn.hdl.weights import WeightMap
from hwnn.spec import Learning
from hwnn.spec.learning import NOISE_FIELD_BITS


def place_multipliers(
    m: Module,
    platform: Any,
    design: LearnerPlan,
    control: Controller,
    weights: list[Value],
    values: Value,
    delta: Value,
    own_lane: Value,
) -> list[Value]:
    """Each lane's product, at `products_time`, of operands that come at `read_time`.

    `own_lane` comes as a step is issued, and has a bit set if the neuron's own value is in that lane.
    """
    pipe, numbers = Pipe(m, Const(1)), design.numbers
    operands, rights, delta = numbers.values.lanes(values), weights, numbers.deltas.read(delta)
    if shifts := numbers.layers[0].alignment:
        offsets = (
            x.shift_left(shifts[0]) - w.shift_left(shifts[1]) for x, w in zip(operands, weights, strict=True)
        )
        operands = rights = [
            pipe.data(f"offset{k}_", _as(numbers.operands, each)) for k, each in enumerate(offsets)
        ]
        delta = pipe.data("delta", delta)
    deltas = [delta] * design.lanes
    if numbers.learning.rule == "hebb":  # A neuron has no link to itself.
        own = pipe.data("own_lane", own_lane, design.read_time)
        deltas = [Mux(own[lane], 0, delta) for lane in range(design.lanes)]
    # With an enable, Yosys puts a product's register at the end of an iCE40's DSP block. With none, it
    # puts one in the middle, and given two it drops the multiplier.
    held, cycles = Pipe(m, ~control.answering), design.products_time - design.operands_time
    in_luts, products = numbers.multiplier(dsp=False), []
    for lane, (left, right) in enumerate(zip(operands, rights, strict=True)):
        left = _either(numbers.left, control.doing(Opcode.BACK), delta, left) if numbers.goes_back else left
        left = pipe.data(f"left{lane}_", _as(numbers.left, left))
        right = _either(numbers.right, control.doing(Opcode.UPDATE), deltas[lane], right)
        right = pipe.data(f"right{lane}_", right)
        if lane < design.dsp_lanes:
            products.append(held.data(f"product{lane}_", left * right, cycles))
            continue
        product = Signal(in_luts.products.shape, name=f"product{lane}")
        products.append(
            pipe.data(f"product{lane}_", product, cycles - FoldedNeuron.product_delay(in_luts, 1))
        )
        make = partial(FoldedNeuron, in_luts, 1, in_luts.products, accumulates=False)
        flags = dict.fromkeys(("advance", "add", "first", "last"), Const(1))
        place_copy(m, platform, "multiplier", lane, make, inputs=left, weights=right, sum=product, **flags)
    return products


def _either(span: ValueRange, choice: Value, first: Value, second: Value) -> Value:
    """In gates: behind a multiplexer, Yosys may leave an operand's register out of its DSP block."""
    mask = choice.replicate(span.width)
    return span.read(resized(first, span.width) & mask | resized(second, span.width) & ~mask)


def _as(span: ValueRange, number: Value) -> Value:
    return span.read(resized(number, span.width))


REGISTERS = "rate", "noise", "updates", "errors"


class Registers(Block):
    """`learned` is high for one cycle after each update, and `was_wrong` says whether its answer was."""

    def __init__(self, learning: Learning, weight_map: WeightMap) -> None:
        self._learning, self._addresses = learning, dict(weight_map.registers)
        outputs = {"rate": Out(learning.rate_q.width), "noise": Out(REGISTER_BITS)}
        super().__init__(
            {"access": In(access_signature(weight_map)), "learned": In(1), "was_wrong": In(1), **outputs}
        )

    def elaborate(self, platform: Any) -> Module:
        m, learning, access = Module(), self._learning, self.access
        firsts = {"rate": int(learning.rate_q.codes(learning.rate)), "noise": learning.first_noise}
        held = {
            name: Signal(
                len(self.rate) if name == "rate" else REGISTER_BITS,
                init=firsts.get(name, 0),
                reset_less=True,
                name=name + "_register",
            )
            for name in REGISTERS
        }
        stirred = held["noise"]
        for shift in 13, -17, 5:  # Marsaglia's xorshift.
            stirred = named(m, f"stirred{abs(shift)}", (stirred ^ stirred.shift_left(shift))[:REGISTER_BITS])
        with m.If(self.learned):
            m.d.sync += [held["noise"].eq(stirred), held["updates"].eq(held["updates"] + 1)]
            with m.If(self.was_wrong):
                m.d.sync += held["errors"].eq(held["errors"] + 1)
        read = 0
        for name, register in held.items():
            chosen = Signal(name=f"{name}_chosen")
            m.d.sync += chosen.eq(access.address == self._addresses[name])
            with m.If(chosen & access.write):
                m.d.sync += register.eq(access.data)
            read |= Mux(chosen, register, 0)
        m.d.comb += [access.read.eq(read), self.rate.eq(held["rate"]), self.noise.eq(held["noise"])]
        return m


class Datapath:
    """Builds itself into `m`. `element` is what a step takes in, as one of the design's values.

    `output` is a neuron's output when `made` is high. `differs` is high as an output neuron is found to be
    off its target. The caller drives `wanted_class` and `winner`.
    """

    def __init__(
        self,
        m: Module,
        platform: Any,
        design: LearnerPlan,
        control: Controller,
        registers: Registers,
        weight_map: WeightMap,
        bases: Mapping[str, int],
        element: Value,
    ) -> None:
        self._m, self._platform, self._design, self._control = m, platform, design, control
        self._doing = control.doing
        self._numbers, self._registers, self._pipe = design.numbers, registers, Pipe(m, Const(1))
        depth = max(
            design.outputs_time, design.weights_time, design.deltas_time + design.numbers.bias_adjuster.delay
        )
        # An instruction's steps must not be taken for the next one's, further down the line.
        working = control.issue & ~control.takes
        self._issued = self._pipe.flag("issued", working, depth, control.retires)
        self._ended = self._pipe.flag("ended", working & control.last, design.outputs_time, control.retires)
        self._next_neuron = named(
            m, "next_neuron", control.issue & (control.last | ~self._doing(Opcode.UPDATE))
        )
        self.wanted_class = Signal(range(design.numbers.layers[-1].neurons + 1), name="wanted_class")
        self.winner = Signal.like(self.wanted_class, name="winner")
        self.banks = {name: self._bank(name, weight_map, bases[name]) for name in ("weights", "biases")}
        self.output = Signal(design.numbers.outputs.width, name="neuron_output")
        self.made = named(m, "made", self._doing(Opcode.FORWARD) & self._ended[-1])
        self._delta = Signal(design.numbers.deltas.shape, name="new_delta")
        weights, values, held = self._read_weights(), self._values(element), self._deltas(element)
        own_lane = self._on_own_row << self._lane
        products = place_multipliers(m, platform, design, control, weights, values, held, own_lane)
        self._forward(products)
        self._find_deltas(values, held, self._go_back(products))
        self._update(products)

    def _cursor(self, name: str, limit: int, start: Value | int, moves: Value, by: Value | int = 1) -> Signal:
        """An address that each instruction sets."""
        cursor = Signal(range(max(limit, 2)), name=name, reset_less=True)
        with self._m.If(self._control.starts | moves):
            self._m.d.sync += cursor.eq(Mux(self._control.starts, start, cursor + by))
        return cursor

    def _lane_cursor(self, name: str, start: Value | int, moves: Value) -> tuple[Signal, Signal]:
        """A cursor over the values, one at a time: its row and its lane."""
        lane = Signal(range(max(self._design.lanes, 2)), name=f"{name}_lane", reset_less=True)
        wraps = moves & (lane == self._design.lanes - 1)
        with self._m.If(self._control.starts | moves):
            self._m.d.sync += lane.eq(Mux(self._control.starts | wraps, 0, lane + 1))
        return self._cursor(f"{name}_row", self._design.value_rows[-1], start, wraps), lane

    def _noise(self, field: int) -> Value:
        return self._registers.noise.word_select(field, NOISE_FIELD_BITS)

    def _unit(self, name: str, job: Opcode, formula: Formula, number: int = 0, **inputs: Value) -> Signal:
        """It rests outside its `job`, which saves power, and time in a simulator."""
        result = Signal(len(formula.circuit.outputs), name=f"{name}{number}_result")
        ports = {port: resized(value, formula.inputs[port].width) for port, value in inputs.items()}
        make = partial(FormulaUnit, formula)
        place_copy(
            self._m, self._platform, name, number, make, advance=self._doing(job), result=result, **ports
        )
        return result

    def _bank(self, name: str, weight_map: WeightMap, base: int) -> Bank:
        shape = self._design.banks[name]
        rows = packed_rows(self._design.tiling.codes(name), shape.span.width)
        bank = Bank(shape, self._design.storage[name], rows, weight_map, base)
        self._m.d.comb += bank.advance.eq(1)
        return place_component(self._m, self._platform, name, bank)

    def _read_weights(self) -> list[Value]:
        control, bank, rows = self._control, self.banks["weights"], self._design.tiling.cycles
        self._m.d.comb += bank.row.eq(
            self._cursor("weights_cursor", rows, control.weights, control.issue, control.stride)
        )
        return self._numbers.weights.lanes(bank.data)

    def _values(self, element: Value) -> Value:
        """Every layer's inputs, and the last one's outputs. Lanes past a vector's end stay zero."""
        m, control, design, width = self._m, self._control, self._design, self._numbers.values.width
        need, taking = design.needs["values"], self._doing(Opcode.TAKE_INPUTS)
        writes = named(m, "writes_value", taking & control.issue | self.made)
        write_row, write_lane = self._lane_cursor("write", control.outputs, writes)
        one_row, self._lane = self._lane_cursor("read", control.values, self._next_neuron)
        whole_row = Signal.like(one_row, name="whole_row")
        m.d.sync += whole_row.eq(Mux(control.starts | control.last, control.values, whole_row + 1))
        self._on_own_row = whole_row == one_row
        row = place_lanes(
            m,
            "values",
            need,
            design.storage["values"],
            write_enables=writes << write_lane,
            write_address=write_row,
            write_data=Mux(taking, element, self.output)[:width],
            read_address=Mux(self._doing(Opcode.DELTAS), one_row, whole_row),
        )
        return self._pipe.data("values", row, design.read_time - 1)

    def _deltas(self, element: Value) -> Value:
        """A word for each neuron: its delta, or before that its target."""
        control, design, need = self._control, self._design, self._design.needs["deltas"]
        taking = self._doing(Opcode.TAKE_TARGETS)
        writes = taking & control.issue | self._doing(Opcode.DELTAS) & self._issued[design.deltas_time]
        write = (
            writes,
            self._cursor("delta_written", need.rows, control.neuron, writes),
            Mux(taking, resized(element, need.width), resized(self._delta, need.width)),
        )
        held, address = (
            Signal(need.width, name="held"),
            self._cursor("delta_read", need.rows, control.neuron, self._next_neuron),
        )
        style = design.storage["deltas"].style
        place_ram(
            self._m,
            self._platform,
            "deltas",
            style,
            [0] * need.rows,
            held,
            address=address,
            read=Const(1),
            write=write,
        )
        return self._pipe.data("held", held, design.read_time - 1)

    def _forward(self, products: list[Value]) -> None:
        """The folded core's neuron and activation unit."""
        m, design, control, group = self._m, self._design, self._control, self._numbers.group
        neuron = FoldedNeuron(
            group.multiplier, design.lanes, group.activations.sums, accumulates=True, multiplies=False
        )
        place_component(m, self._platform, "neuron", neuron)
        biases, lead = self.banks["biases"], design.storage["biases"].delay
        moves = Mux(
            self._doing(Opcode.FORWARD),
            self._ended[design.tree_time + 1 - lead],
            self._issued[design.deltas_time - lead],
        )
        m.d.comb += [
            neuron.products.eq(joined(resized(each, group.multiplier.products.width) for each in products)),
            neuron.advance.eq(self._doing(Opcode.FORWARD)),
            neuron.add.eq(self._issued[design.tree_time] & self._doing(Opcode.FORWARD)),
            neuron.first.eq(self._pipe.flag("first", control.first, design.tree_time)[-1]),
            neuron.last.eq(self._ended[design.tree_time]),
            biases.row.eq(self._cursor("bias_read", design.banks["biases"].rows, control.neuron, moves)),
        ]
        operands = {"sum": neuron.sum, "bias": biases.data, "variant": control.layer}
        m.d.comb += self.output.eq(
            self._unit("activation", Opcode.FORWARD, group.activations.formula, **operands)
        )

    def _go_back(self, products: list[Value]) -> Value:
        """Each lane adds up one hidden neuron's error. The deltas then shift them out, lowest lane first."""
        m, design, span = self._m, self._design, self._numbers.back
        if not self._numbers.goes_back:
            return Const(0, 1)
        sums = [Signal(span.width, name=f"error{lane}", reset_less=True) for lane in range(design.lanes)]
        adds = self._doing(Opcode.BACK) & self._issued[design.products_time]
        shifts = self._doing(Opcode.DELTAS) & self._issued[design.read_time + 1]
        with m.If(self._doing(Opcode.BACK) & self._control.starts):
            m.d.sync += [each.eq(0) for each in sums]
        with m.Elif(adds | shifts):
            for total, following, product in zip(sums, [*sums[1:], 0], products, strict=True):
                m.d.sync += total.eq(Mux(self._doing(Opcode.BACK), total + product, following))
        return sums[0]

    def _find_deltas(self, values: Value, held: Value, back: Value) -> None:
        m, design, numbers, control = self._m, self._design, self._numbers, self._control
        pipe = Pipe(m, self._doing(Opcode.DELTAS))
        lane, width = pipe.data("lane", self._lane, design.read_time), numbers.values.width
        value = pipe.data("value", pick(m, "half", lane, values, width))
        target = pipe.data("target", held[:width])
        index = self._cursor("output_index", 1 << len(self.winner), 0, self._issued[design.read_time])
        marks = {"is_class": self.wanted_class, "is_winner": self.winner}
        inputs = {name: pipe.data(name, index == number) for name, number in marks.items()}
        inputs |= {"rate": self._registers.rate, "noise": self._noise(0), "slope_noise": self._noise(1)}
        delta = self._unit(
            "delta",
            Opcode.DELTAS,
            numbers.delta,
            value=value,
            target=target,
            back=back,
            layer=control.layer,
            **inputs,
        )
        m.d.comb += self._delta.eq(delta)
        at_output = self._doing(Opcode.DELTAS) & (control.layer == len(numbers.layers) - 1)
        self.differs = at_output & self._issued[design.read_time + 1] & (value != target)
        if numbers.learning.changes_biases:
            biases, formula = self.banks["biases"], numbers.bias_adjuster
            writes = self._doing(Opcode.DELTAS) & self._issued[design.deltas_time + formula.delay]
            m.d.comb += [
                biases.write.eq(writes),
                biases.write_row.eq(
                    self._cursor("bias_written", design.banks["biases"].rows, control.neuron, writes)
                ),
                biases.write_data.eq(
                    self._unit(
                        "bias_adjuster",
                        Opcode.DELTAS,
                        formula,
                        code=biases.data,
                        change=delta,
                        noise=self._noise(2),
                    )
                ),
            ]

    def _update(self, products: list[Value]) -> None:
        design, bank = self._design, self.banks["weights"]
        pipe = Pipe(self._m, self._doing(Opcode.UPDATE))
        old = pipe.data("old_weights", bank.data, design.products_time - design.read_time)
        adjusted = [
            self._unit(
                "adjuster",
                Opcode.UPDATE,
                self._numbers.weight_adjuster,
                lane,
                code=code,
                change=change,
                noise=self._noise(2),
            )
            for lane, (code, change) in enumerate(
                zip(self._numbers.weights.lanes(old), products, strict=True)
            )
        ]
        writes = self._doing(Opcode.UPDATE) & self._issued[design.weights_time]
        self._m.d.comb += [
            bank.write.eq(writes),
            bank.write_row.eq(
                self._cursor("weights_written", design.tiling.cycles, self._control.weights, writes)
            ),
            bank.write_data.eq(joined(adjusted)),
        ]
