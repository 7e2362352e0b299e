"""The datapath of a learning core: its registers, memories, multipliers and arithmetic units.

Only one instruction is in the pipeline at a time, so the opcode steers every multiplexer directly.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

from amaranth import Const, Module, Mux, Signal, Value
from amaranth.lib.wiring import In, Out

from hwnn.hdl.folded.memories import Bank, access_signature
from hwnn.hdl.folded.neuron import FoldedNeuron
from hwnn.hdl.folded.weight_port import REGISTER_BITS
from hwnn.hdl.lib.circuit import CircuitComponent, NamedCircuit
from hwnn.hdl.lib.control import Block, Pipe, named, select_word
from hwnn.hdl.lib.memory import place_masked_ram
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.marks import Role, mark
from hwnn.hdl.onchip.controller import Microsequencer, Opcode
from hwnn.hdl.onchip.plan import LearnerPlan
from hwnn.hdl.primitives import place_component, place_copy, place_ram
from hwnn.hdl.values import joined, resized
from hwnn.hdl.weights import WeightMap
from hwnn.spec import Learning
from hwnn.spec.learning import NOISE_FIELD_BITS

REGISTERS = "rate", "noise", "updates", "errors"
# The shifts of Marsaglia's 32-bit xorshift generator. A negative one is to the right.
_XORSHIFT = 13, -17, 5
# The fields of the noise register that round an error, its product with the derivative, and an update.
_ERROR_NOISE = 0
_SLOPE_NOISE = 1
UPDATE_NOISE = 2


class LearningRegisters(Block):
    """The learning rate, the random number generator, and the counts of updates and of wrong answers.

    All are on the weight port, and reset leaves them unchanged. Each changes one cycle after its cause, and
    the port can read or write one a cycle after giving its address.

    Members
    -------
    access : In(access_signature(weight_map))
        The weight port's bus.
    learned : In(1)
        High for one cycle after each update. It steps the generator and the counts.
    was_wrong : In(1)
        Whether the answer to the sample just learned was wrong.
    rate : Out(learning.rate_q.width)
        The code of the learning rate.
    noise : Out(32)
        The generator's state.
    """

    def __init__(self, learning: Learning, weight_map: WeightMap) -> None:
        self._learning = learning
        self._addresses = dict(weight_map.registers)
        super().__init__(
            {
                "access": In(access_signature(weight_map)),
                "learned": In(1),
                "was_wrong": In(1),
                "rate": Out(learning.rate_q.width),
                "noise": Out(REGISTER_BITS),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        learning = self._learning
        first_rate = int(learning.rate_q.codes(learning.rate))
        rate = Signal(len(self.rate), init=first_rate, reset_less=True, name="rate_register")
        noise = Signal(REGISTER_BITS, init=learning.first_noise, reset_less=True, name="noise_register")
        updates = Signal(REGISTER_BITS, reset_less=True, name="updates_register")
        errors = Signal(REGISTER_BITS, reset_less=True, name="errors_register")

        next_noise = noise
        for shift in _XORSHIFT:
            mixed = next_noise ^ next_noise.shift_left(shift)
            next_noise = named(m, f"xorshift{abs(shift)}", mixed[:REGISTER_BITS])
        with m.If(self.learned):
            m.d.sync += [noise.eq(next_noise), updates.eq(updates + 1)]
            with m.If(self.was_wrong):
                m.d.sync += errors.eq(errors + 1)

        read = 0
        for name, register in zip(REGISTERS, (rate, noise, updates, errors), strict=True):
            chosen = Signal(name=f"{name}_chosen")
            m.d.sync += chosen.eq(self.access.address == self._addresses[name])
            with m.If(chosen & self.access.write):
                m.d.sync += register.eq(self.access.data)
            read |= Mux(chosen, register, 0)
        m.d.comb += [self.access.read.eq(read), self.rate.eq(rate), self.noise.eq(noise)]
        return m


class Datapath:
    """Builds the memories and arithmetic into the core's module `m`. The plan gives their timing.

    Parameters
    ----------
    m, platform
        As in `elaborate`.
    plan : LearnerPlan
    control : Microsequencer
    registers : LearningRegisters
    weight_map : WeightMap
    bases : mapping of str to int
        Each bank's base address in that map.
    element : Value
        The element of the sample that a step takes, in the range of the plan's values.

    Attributes
    ----------
    banks : dict of str to Bank
        The "weights" and "biases".
    output, output_valid : Signal
        A neuron's output, and whether it is new in this cycle.
    misses_target : Value
        High as an output neuron is found to differ from its target.
    target_class, winner : Signal
        The sample's class and the network's answer, which the caller must drive.
    """

    def __init__(
        self,
        m: Module,
        platform: Any,
        plan: LearnerPlan,
        control: Microsequencer,
        registers: LearningRegisters,
        weight_map: WeightMap,
        bases: Mapping[str, int],
        element: Value,
    ) -> None:
        self._m = m
        self._platform = platform
        self._plan = plan
        self._formats = plan.formats
        self._control = control
        self._doing = control.doing
        self._registers = registers
        self._pipe = Pipe(m, Const(1))

        # Tap k is high k cycles after a step is issued, or after the last of an inner loop. The taps are
        # cleared as an instruction retires, so that the next does not take them for its own.
        depth = max(plan.outputs_time, plan.weights_time, plan.biases_time)
        computes = control.issue & ~control.takes
        self._issued = self._pipe.flag_taps("issued", computes, depth, control.retires)
        ends_sum = computes & control.last
        self._ended = self._pipe.flag_taps("ended", ends_sum, plan.outputs_time, control.retires)
        ends_neuron = control.last | ~self._doing(Opcode.UPDATE)
        self._next_neuron = named(m, "next_neuron", control.issue & ends_neuron)

        self.target_class = Signal(range(plan.formats.layers[-1].neurons + 1), name="wanted_class")
        self.winner = Signal.like(self.target_class, name="winner")
        self.banks = {name: self._add_bank(name, weight_map, bases[name]) for name in ("weights", "biases")}
        self.output = Signal(plan.formats.outputs.width, name="neuron_output")
        self.output_valid = named(m, "made", self._doing(Opcode.FORWARD) & self._ended[-1])
        self._new_delta = Signal(plan.formats.deltas.shape, name="new_delta")

        weights = self._read_weights()
        values = self._add_value_memory(element)
        delta_or_target = self._add_delta_memory(element)
        products = self._multiply(weights, values, delta_or_target)
        self._forward(products)
        back_error = self._backpropagate(products)
        delta = self._compute_delta(values, delta_or_target, back_error)
        if plan.formats.learning.changes_biases:
            self._update_bias(delta)
        self._update_weights(products)

    def _pointer(self, name: str, limit: int, start: Value | int, step: Value, by: Value | int = 1) -> Signal:
        """An address counter that each instruction sets to `start`, and that `step` advances."""
        pointer = Signal(range(max(limit, 2)), name=name, reset_less=True)
        with self._m.If(self._control.starts | step):
            self._m.d.sync += pointer.eq(Mux(self._control.starts, start, pointer + by))
        return pointer

    def _value_pointer(self, name: str, start: Value | int, step: Value) -> tuple[Signal, Signal]:
        """A pointer to one value at a time: its row and its lane."""
        lanes = self._plan.lanes
        lane = Signal(range(max(lanes, 2)), name=f"{name}_lane", reset_less=True)
        wraps = step & (lane == lanes - 1)
        with self._m.If(self._control.starts | step):
            self._m.d.sync += lane.eq(Mux(self._control.starts | wraps, 0, lane + 1))
        return self._pointer(f"{name}_row", self._plan.value_rows[-1], start, wraps), lane

    def _noise(self, field: int) -> Value:
        return self._registers.noise.word_select(field, NOISE_FIELD_BITS)

    def _add_unit(
        self, name: str, opcode: Opcode, circuit: NamedCircuit, inputs: Mapping[str, Value], index: int = 0
    ) -> Signal:
        """Add a circuit and return its result. To save power and simulation time, only `opcode` clocks it."""
        result = Signal(len(circuit.outputs["result"]), name=f"{name}{index}_result")
        ports = {port: resized(value, len(circuit.inputs[port])) for port, value in inputs.items()}
        make = partial(CircuitComponent, circuit)
        advance = self._doing(opcode)
        place_copy(self._m, self._platform, name, index, make, advance=advance, result=result, **ports)
        return result

    def _add_bank(self, name: str, weight_map: WeightMap, base: int) -> Bank:
        plan = self._plan
        bank = Bank(plan.banks[name], plan.storage[name], plan.tiling.rows(name), weight_map, base)
        self._m.d.comb += bank.advance.eq(1)
        return place_component(self._m, self._platform, name, bank)

    def _read_weights(self) -> list[Value]:
        """Each lane's weight, at `read_time`."""
        control = self._control
        bank = self.banks["weights"]
        rows = self._plan.tiling.cycles
        row = self._pointer("weights_cursor", rows, control.weights, control.issue, control.stride)
        self._m.d.comb += bank.row.eq(row)
        return self._formats.weights.lanes(bank.data)

    def _add_value_memory(self, element: Value) -> Value:
        """Add the memory of each layer's inputs and the last one's outputs. Return a row at `read_time`.

        Lanes past a vector's end stay zero.
        """
        m = self._m
        control = self._control
        plan = self._plan
        loading = self._doing(Opcode.TAKE_INPUTS)
        writes = named(m, "writes_value", loading & control.issue | self.output_valid)
        write_row, write_lane = self._value_pointer("write", control.outputs, writes)
        # The deltas read one neuron's value per step, and the multipliers a whole row.
        neuron_row, self._neuron_lane = self._value_pointer("read", control.values, self._next_neuron)
        whole_row = Signal.like(neuron_row, name="whole_row")
        mark(neuron_row, Role.READ_POINTER)
        m.d.sync += whole_row.eq(Mux(control.starts | control.last, control.values, whole_row + 1))
        # A bit per lane, which is high if the lane holds the value of the neuron that is being updated.
        self._own_lane = (whole_row == neuron_row) << self._neuron_lane
        row = place_masked_ram(
            m,
            "values",
            plan.memories["values"],
            plan.storage["values"],
            write_enables=writes << write_lane,
            write_address=write_row,
            write_data=Mux(loading, element, self.output)[: self._formats.values.width],
            read_address=Mux(self._doing(Opcode.DELTAS), neuron_row, whole_row),
        )
        return self._pipe.delay("values", row, plan.read_time - 1)

    def _add_delta_memory(self, element: Value) -> Value:
        """Add the memory of each neuron's target, which its delta replaces. Return a word at `read_time`."""
        control = self._control
        plan = self._plan
        shape = plan.memories["deltas"]
        loading = self._doing(Opcode.TAKE_TARGETS)
        writes = loading & control.issue | self._doing(Opcode.DELTAS) & self._issued[plan.deltas_time]
        write_row = self._pointer("delta_written", shape.rows, control.neuron, writes)
        write_data = Mux(loading, resized(element, shape.width), resized(self._new_delta, shape.width))
        read_row = self._pointer("delta_read", shape.rows, control.neuron, self._next_neuron)
        word = Signal(shape.width, name="stored_delta")
        place_ram(
            self._m,
            self._platform,
            "deltas",
            plan.storage["deltas"].style,
            [0] * shape.rows,
            word,
            address=read_row,
            read=Const(1),
            write=(writes, write_row, write_data),
        )
        return self._pipe.delay("stored_delta", word, plan.read_time - 1)

    def _multiply(self, weights: list[Value], values: Value, delta: Value) -> list[Value]:
        """Each lane's product at `products_time`, of the operands that the opcode selects at `read_time`."""
        plan = self._plan
        formats = self._formats
        pipe = self._pipe
        lefts = formats.values.lanes(values)
        rights = weights
        delta = formats.deltas.read(delta)
        if formats.alignment:
            value_shift, weight_shift = formats.alignment
            for lane, weight in enumerate(weights):
                difference = lefts[lane].shift_left(value_shift) - weight.shift_left(weight_shift)
                lefts[lane] = pipe.delay(f"offset{lane}_", formats.operands.cast(difference))
            rights = lefts
            delta = pipe.delay("delta", delta)
        deltas = [delta] * plan.lanes
        if formats.learning.rule == "hebb":  # A neuron has no connection to itself.
            own_lane = pipe.delay("own_lane", self._own_lane, plan.read_time)
            deltas = [Mux(own_lane[lane], 0, delta) for lane in range(plan.lanes)]

        # With an enable, Yosys puts a product's register at the end of an iCE40's DSP block. With none, it
        # puts one in the middle, and given two it drops the multiplier.
        dsp_pipe = Pipe(self._m, ~self._control.answering)
        cycles = plan.products_time - plan.operands_time
        products = []
        for lane, (left, right) in enumerate(zip(lefts, rights, strict=True)):
            if formats.backpropagates:
                left = _and_or_select(formats.left, self._doing(Opcode.BACK), delta, left)
            left = pipe.delay(f"left{lane}_", formats.left.cast(left))
            right = _and_or_select(formats.right, self._doing(Opcode.UPDATE), deltas[lane], right)
            right = pipe.delay(f"right{lane}_", right)
            if lane < plan.dsp_lanes:
                products.append(dsp_pipe.delay(f"product{lane}_", left * right, cycles))
            else:
                products.append(self._multiply_in_luts(lane, left, right, cycles))
        return products

    def _multiply_in_luts(self, lane: int, left: Value, right: Value, cycles: int) -> Value:
        multiplier = self._formats.multiplier(dsp=False)
        product = Signal(multiplier.products.shape, name=f"product{lane}")
        padding = cycles - FoldedNeuron.product_delay(multiplier, 1)
        delayed = self._pipe.delay(f"product{lane}_", product, padding)
        make = partial(FoldedNeuron, multiplier, 1, multiplier.products, accumulates=False)
        ports = dict.fromkeys(("advance", "add", "first", "last"), Const(1))
        ports |= {"inputs": left, "weights": right, "sum": product}
        place_copy(self._m, self._platform, "multiplier", lane, make, **ports)
        return delayed

    def _forward(self, products: list[Value]) -> None:
        """Sum the products and activate, with the folded core's neuron and activation unit."""
        m = self._m
        plan = self._plan
        control = self._control
        group = self._formats.group
        sums = group.activation.sums
        neuron = FoldedNeuron(group.multiplier, plan.lanes, sums, accumulates=True, multiplies=False)
        place_component(m, self._platform, "neuron", neuron)
        biases = self.banks["biases"]
        bias_delay = plan.storage["biases"].delay
        next_bias = Mux(
            self._doing(Opcode.FORWARD),
            self._ended[plan.tree_time + 1 - bias_delay],
            self._issued[plan.deltas_time - bias_delay],
        )
        product_bits = group.multiplier.products.width
        m.d.comb += [
            neuron.products.eq(joined(resized(product, product_bits) for product in products)),
            neuron.advance.eq(self._doing(Opcode.FORWARD)),
            neuron.add.eq(self._issued[plan.tree_time] & self._doing(Opcode.FORWARD)),
            neuron.first.eq(self._pipe.delay_flag("first", control.first, plan.tree_time)),
            neuron.last.eq(self._ended[plan.tree_time]),
            biases.row.eq(self._pointer("bias_read", plan.banks["biases"].rows, control.neuron, next_bias)),
        ]
        inputs = {"sum": neuron.sum, "bias": biases.data, "variant": control.layer}
        output = self._add_unit("activation", Opcode.FORWARD, group.activation.circuit, inputs)
        m.d.comb += self.output.eq(output)

    def _backpropagate(self, products: list[Value]) -> Value:
        """Each lane accumulates one hidden neuron's error. The deltas then shift them out, lane 0 first."""
        if not self._formats.backpropagates:
            return Const(0, 1)
        m = self._m
        plan = self._plan
        width = self._formats.back_errors.width
        errors = [Signal(width, name=f"error{lane}", reset_less=True) for lane in range(plan.lanes)]
        adds = self._doing(Opcode.BACK) & self._issued[plan.products_time]
        shifts = self._doing(Opcode.DELTAS) & self._issued[plan.read_time + 1]
        with m.If(self._doing(Opcode.BACK) & self._control.starts):
            m.d.sync += [error.eq(0) for error in errors]
        with m.Elif(adds | shifts):
            for error, following, product in zip(errors, [*errors[1:], 0], products, strict=True):
                m.d.sync += error.eq(Mux(self._doing(Opcode.BACK), error + product, following))
        return errors[0]

    def _compute_delta(self, values: Value, target: Value, back_error: Value) -> Value:
        """A neuron's delta, at `deltas_time`. This also sets `misses_target`."""
        m = self._m
        plan = self._plan
        formats = self._formats
        width = formats.values.width
        pipe = Pipe(m, self._doing(Opcode.DELTAS))
        lane = pipe.delay("lane", self._neuron_lane, plan.read_time)
        value = pipe.delay("value", select_word(m, "half", lane, values, width))
        target = pipe.delay("target", target[:width])
        index = self._pointer("output_index", 1 << len(self.winner), 0, self._issued[plan.read_time])
        inputs = {
            "value": value,
            "target": target,
            "is_class": pipe.delay("is_class", index == self.target_class),
            "is_winner": pipe.delay("is_winner", index == self.winner),
            "rate": self._registers.rate,
            "back": back_error,
            "layer": self._control.layer,
            "noise": self._noise(_ERROR_NOISE),
            "slope_noise": self._noise(_SLOPE_NOISE),
        }
        delta = self._add_unit("delta", Opcode.DELTAS, formats.delta_circuit, inputs)
        m.d.comb += self._new_delta.eq(delta)
        in_last_layer = self._doing(Opcode.DELTAS) & (self._control.layer == len(formats.layers) - 1)
        self.misses_target = in_last_layer & self._issued[plan.read_time + 1] & (value != target)
        return delta

    def _update_bias(self, delta: Value) -> None:
        """Add each new delta to its neuron's bias, and write that back at `biases_time`."""
        plan = self._plan
        bank = self.banks["biases"]
        writes = self._doing(Opcode.DELTAS) & self._issued[plan.biases_time]
        row = self._pointer("bias_written", plan.banks["biases"].rows, self._control.neuron, writes)
        inputs = {"code": bank.data, "change": delta, "noise": self._noise(UPDATE_NOISE)}
        bias = self._add_unit("bias_adjuster", Opcode.DELTAS, self._formats.bias_update, inputs)
        self._m.d.comb += [bank.write.eq(writes), bank.write_row.eq(row), bank.write_data.eq(bias)]

    def _update_weights(self, products: list[Value]) -> None:
        """Add each lane's product to its weight, and write the row back at `weights_time`."""
        plan = self._plan
        formats = self._formats
        bank = self.banks["weights"]
        pipe = Pipe(self._m, self._doing(Opcode.UPDATE))
        old_row = pipe.delay("old_weights", bank.data, plan.products_time - plan.read_time)
        weights = []
        for lane, (code, change) in enumerate(zip(formats.weights.lanes(old_row), products, strict=True)):
            inputs = {"code": code, "change": change, "noise": self._noise(UPDATE_NOISE)}
            weights.append(self._add_unit("adjuster", Opcode.UPDATE, formats.weight_update, inputs, lane))
        writes = self._doing(Opcode.UPDATE) & self._issued[plan.weights_time]
        row = self._pointer("weights_written", plan.tiling.cycles, self._control.weights, writes)
        self._m.d.comb += [bank.write.eq(writes), bank.write_row.eq(row), bank.write_data.eq(joined(weights))]


def _and_or_select(value_range: ValueRange, select: Value, if_high: Value, if_low: Value) -> Value:
    """A multiplexer in gates: behind a `Mux`, Yosys may leave an operand's register out of its DSP block."""
    width = value_range.width
    mask = select.replicate(width)
    return value_range.read(resized(if_high, width) & mask | resized(if_low, width) & ~mask)
