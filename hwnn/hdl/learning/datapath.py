"""The memories and arithmetic of a learning core. Only one instruction is in them at a time."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from amaranth import Const, Module, Mux, Signal, Value

from hwnn.hdl.blocks.control import Pipe, named, pick
from hwnn.hdl.blocks.formula import Formula, FormulaUnit
from hwnn.hdl.blocks.lanes import place_lanes
from hwnn.hdl.folded.bank import Bank, packed_rows
from hwnn.hdl.folded.neuron import Neuron
from hwnn.hdl.learning.controller import Controller
from hwnn.hdl.learning.design import Design
from hwnn.hdl.learning.multipliers import place_multipliers
from hwnn.hdl.learning.program import Job
from hwnn.hdl.learning.registers import Registers
from hwnn.hdl.parts import place_component, place_copy, place_ram
from hwnn.hdl.values import joined, resized
from hwnn.hdl.weights import WeightMap
from hwnn.spec.learning import NOISE_FIELD_BITS


class Datapath:
    """Builds itself into `m`. `element` is what a step takes in, as one of the design's values.

    `output` is a neuron's output when `made` is high. `differs` is high as an output neuron is found to be
    off its target. The caller drives `wanted_class` and `winner`.
    """

    def __init__(
        self,
        m: Module,
        platform: Any,
        design: Design,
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
        self._next_neuron = named(m, "next_neuron", control.issue & (control.last | ~self._doing(Job.UPDATE)))
        self.wanted_class = Signal(range(design.numbers.layers[-1].neurons + 1), name="wanted_class")
        self.winner = Signal.like(self.wanted_class, name="winner")
        self.banks = {name: self._bank(name, weight_map, bases[name]) for name in ("weights", "biases")}
        self.output = Signal(design.numbers.outputs.width, name="neuron_output")
        self.made = named(m, "made", self._doing(Job.FORWARD) & self._ended[-1])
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

    def _unit(self, name: str, job: Job, formula: Formula, number: int = 0, **inputs: Value) -> Signal:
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
        need, taking = design.needs["values"], self._doing(Job.TAKE_INPUTS)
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
            read_address=Mux(self._doing(Job.DELTAS), one_row, whole_row),
        )
        return self._pipe.data("values", row, design.read_time - 1)

    def _deltas(self, element: Value) -> Value:
        """A word for each neuron: its delta, or before that its target."""
        control, design, need = self._control, self._design, self._design.needs["deltas"]
        taking = self._doing(Job.TAKE_TARGETS)
        writes = taking & control.issue | self._doing(Job.DELTAS) & self._issued[design.deltas_time]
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
        neuron = Neuron(
            group.multiplier, design.lanes, group.activations.sums, accumulates=True, multiplies=False
        )
        place_component(m, self._platform, "neuron", neuron)
        biases, lead = self.banks["biases"], design.storage["biases"].delay
        moves = Mux(
            self._doing(Job.FORWARD),
            self._ended[design.tree_time + 1 - lead],
            self._issued[design.deltas_time - lead],
        )
        m.d.comb += [
            neuron.products.eq(joined(resized(each, group.multiplier.products.width) for each in products)),
            neuron.advance.eq(self._doing(Job.FORWARD)),
            neuron.add.eq(self._issued[design.tree_time] & self._doing(Job.FORWARD)),
            neuron.first.eq(self._pipe.flag("first", control.first, design.tree_time)[-1]),
            neuron.last.eq(self._ended[design.tree_time]),
            biases.row.eq(self._cursor("bias_read", design.banks["biases"].rows, control.neuron, moves)),
        ]
        operands = {"sum": neuron.sum, "bias": biases.data, "variant": control.layer}
        m.d.comb += self.output.eq(
            self._unit("activation", Job.FORWARD, group.activations.formula, **operands)
        )

    def _go_back(self, products: list[Value]) -> Value:
        """Each lane adds up one hidden neuron's error. The deltas then shift them out, lowest lane first."""
        m, design, span = self._m, self._design, self._numbers.back
        if not self._numbers.goes_back:
            return Const(0, 1)
        sums = [Signal(span.width, name=f"error{lane}", reset_less=True) for lane in range(design.lanes)]
        adds = self._doing(Job.BACK) & self._issued[design.products_time]
        shifts = self._doing(Job.DELTAS) & self._issued[design.read_time + 1]
        with m.If(self._doing(Job.BACK) & self._control.starts):
            m.d.sync += [each.eq(0) for each in sums]
        with m.Elif(adds | shifts):
            for total, following, product in zip(sums, [*sums[1:], 0], products, strict=True):
                m.d.sync += total.eq(Mux(self._doing(Job.BACK), total + product, following))
        return sums[0]

    def _find_deltas(self, values: Value, held: Value, back: Value) -> None:
        m, design, numbers, control = self._m, self._design, self._numbers, self._control
        pipe = Pipe(m, self._doing(Job.DELTAS))
        lane, width = pipe.data("lane", self._lane, design.read_time), numbers.values.width
        value = pipe.data("value", pick(m, "half", lane, values, width))
        target = pipe.data("target", held[:width])
        index = self._cursor("output_index", 1 << len(self.winner), 0, self._issued[design.read_time])
        marks = {"is_class": self.wanted_class, "is_winner": self.winner}
        inputs = {name: pipe.data(name, index == number) for name, number in marks.items()}
        inputs |= {"rate": self._registers.rate, "noise": self._noise(0), "slope_noise": self._noise(1)}
        delta = self._unit(
            "delta",
            Job.DELTAS,
            numbers.delta,
            value=value,
            target=target,
            back=back,
            layer=control.layer,
            **inputs,
        )
        m.d.comb += self._delta.eq(delta)
        at_output = self._doing(Job.DELTAS) & (control.layer == len(numbers.layers) - 1)
        self.differs = at_output & self._issued[design.read_time + 1] & (value != target)
        if numbers.learning.changes_biases:
            biases, formula = self.banks["biases"], numbers.bias_adjuster
            writes = self._doing(Job.DELTAS) & self._issued[design.deltas_time + formula.delay]
            m.d.comb += [
                biases.write.eq(writes),
                biases.write_row.eq(
                    self._cursor("bias_written", design.banks["biases"].rows, control.neuron, writes)
                ),
                biases.write_data.eq(
                    self._unit(
                        "bias_adjuster",
                        Job.DELTAS,
                        formula,
                        code=biases.data,
                        change=delta,
                        noise=self._noise(2),
                    )
                ),
            ]

    def _update(self, products: list[Value]) -> None:
        design, bank = self._design, self.banks["weights"]
        pipe = Pipe(self._m, self._doing(Job.UPDATE))
        old = pipe.data("old_weights", bank.data, design.products_time - design.read_time)
        adjusted = [
            self._unit(
                "adjuster",
                Job.UPDATE,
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
        writes = self._doing(Job.UPDATE) & self._issued[design.weights_time]
        self._m.d.comb += [
            bank.write.eq(writes),
            bank.write_row.eq(
                self._cursor("weights_written", design.tiling.cycles, self._control.weights, writes)
            ),
            bank.write_data.eq(joined(adjusted)),
        ]
