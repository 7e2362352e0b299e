"""The engine: a stage whose neurons slide over feature maps, for one operation after another."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwnn._util.text import counted
from hwnn.hdl.engine.design import ADDRESS_TIME, OPERANDS_TIME, EngineDesign
from hwnn.hdl.engine.line_buffer import LineBuffer, place_lanes
from hwnn.hdl.engine.sequencer import LoopSequencer, count_down, setting
from hwnn.hdl.families import Resources
from hwnn.hdl.folded.layers import vector_range
from hwnn.hdl.folded.memories import Bank, access_signature, share_access
from hwnn.hdl.folded.neuron import FoldedNeuron, dot_product
from hwnn.hdl.lib.circuit import CircuitComponent
from hwnn.hdl.lib.control import Pipe, named, select_word
from hwnn.hdl.lib.dsp import paired_products
from hwnn.hdl.lib.stage import AlignedBeats, LayerOutput, Stage
from hwnn.hdl.marks import Role, marked
from hwnn.hdl.primitives import place_component, place_copy
from hwnn.hdl.values import joined, resized
from hwnn.hdl.verilog import UNINITIALISED
from hwnn.hdl.weights import MemoryImage, WeightMap
from hwnn.spec import Network

# The longest read delay of a bank, and so how far ahead of the sums their scales are addressed.
_BANK_LEAD_CYCLES = 2
# A larger feature map has no probes, as they would be most of the Verilog.
_MAX_PROBED_OUTPUTS = 64


class Engine(Stage):
    """An output-stationary array of `FoldedNeuron`, with a line buffer, a memory of feature maps and banks.

    In a pass, each neuron accumulates one filter at one position. The sums then shift out through one
    multiplier for their scales and one activation unit, into a feature map or to the output. The whole engine
    stalls while its output is full. Its timing is an upper bound, which `schedule` improves for a chain.

    Parameters
    ----------
    network : Network
    design : EngineDesign
    weight_map : WeightMap or None
        The core's map, if any weights are loadable.
    bases : mapping of str to int
        Each writable bank's base address in that map.

    Members
    -------
    i, o : stream
        One element per beat.
    result : Out(width)
        The output of the activation unit, for the probes.
    result_of : Out(operations)
        A bit per operation, which is high while `result` is a new output of that.
    access : In(access_signature(weight_map))
        The weight port's bus. Only if any of its banks is writable.
    """

    input_beats: AlignedBeats
    output_beats: AlignedBeats
    exact_timing = False

    def __init__(
        self, network: Network, design: EngineDesign, weight_map: WeightMap | None, bases: Mapping[str, int]
    ) -> None:
        self._network = network
        tiling = design.tiling
        self._design = design
        self._datapath = design.datapath
        self._tiling = tiling
        self._operations = tiling.group.operations
        self._core_map = weight_map
        self._bases = bases
        members = {"result": Out(tiling.group.activation.width), "result_of": Out(len(self._operations))}
        self.is_loadable = bool(bases)
        if weight_map and bases:
            members["access"] = In(access_signature(weight_map))
        inputs = self._beats(self._operations[0].sources[0])
        outputs = self._beats(self._operations[-1].target)
        super().__init__(tiling.name, tiling.group.layers, inputs, outputs, **members)
        self.latency = self._design.cycles
        self.interval = self._design.cycles + inputs.count
        self.multipliers = tiling.multipliers
        self.multiplications = sum(each.output_size * each.steps for each in tiling.group.weighted)

    def _beats(self, tensor: int) -> AlignedBeats:
        return AlignedBeats(self._network.formats[tensor], 1, vector_range(self._network, tensor))

    @property
    def resources(self) -> Resources:
        return self._design.resources

    @property
    def backlog(self) -> int:
        return 3

    @property
    def summary(self) -> str:
        return f"{counted(self.multipliers, 'multiplier')}, {counted(self._design.cycles, 'cycle')}"

    def images(self) -> list[MemoryImage]:
        return self._tiling.images()

    def layer_outputs(self) -> Iterator[LayerOutput]:
        for operation, valid in zip(self._operations, self.result_of, strict=True):
            if operation.layers and operation.output_size <= _MAX_PROBED_OUTPUTS:
                beats = self._beats(operation.target)
                yield LayerOutput(operation.layers[-1], beats, self.result[: beats.width], valid)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        # The output has a skid buffer, so that the clock enable is a register.
        advance = Signal(init=1, attrs=marked(Role.GLOBAL))
        self._m = m
        self._platform = platform
        pipe = Pipe(m, advance)
        self._pipe = pipe
        self._accesses: list[Any] = []
        sequencer = self._place("sequencer", LoopSequencer(self._design))
        self._sequencer = sequencer
        m.d.comb += sequencer.advance.eq(advance)
        self._issued = pipe.flag_taps("issued", sequencer.issue, self._datapath.products_time)
        self._firsts = pipe.flag_taps("first", sequencer.first, self._datapath.products_time)
        self._finished = pipe.flag_taps(
            "finished", sequencer.issue & sequencer.last, self._datapath.drain_time - 1
        )

        is_last = self._setting(
            "is_last_operation", [each is self._operations[-1] for each in self._operations]
        )
        store = Signal()
        sums = self._multiply(self._read_operands(store))
        made = self._drain(sums)
        m.d.comb += store.eq(made[-1] & ~is_last & advance)
        if self._design.has_single_port:
            m.d.comb += sequencer.hold.eq(made[-1 - ADDRESS_TIME] & ~is_last)
        m.d.comb += self.result_of.eq(Mux(made[-1] & advance, 1 << sequencer.operation, 0))
        self._send(made[-1] & is_last, advance)
        if self._accesses:
            share_access(m, self.access, self._accesses)
        return m

    def _place(self, name: str, block: Any) -> Any:
        return place_component(self._m, self._platform, f"{self.name}_{name}", block)

    def _setting(self, name: str, values: Sequence[int]) -> Value:
        return setting(self._m, name, self._sequencer.operation, values)

    def _pointer(self, name: str, limit: int, starts: Sequence[int], step: Value, rewind: Value) -> Value:
        """A counter below `limit` that begins at the operation's start, and goes back there with `rewind`."""
        pointer = Signal(
            range(max(limit, 2)),
            name=name,
            reset_less=True,
            attrs=UNINITIALISED | marked(Role.RESULT_POINTER),
        )
        load = self._sequencer.load
        start = self._setting(f"first_{name}", starts)
        with self._m.If(load | step & self._pipe.advance):
            self._m.d.sync += pointer.eq(Mux(load | rewind, start, pointer + 1))
        return pointer

    def _read_bank(
        self, name: str, starts: Sequence[int], steps: Sequence[Value], rewinds: Sequence[Value]
    ) -> Value:
        """Add a bank, and return its rows in order. The last of the taps `steps` is high with each."""
        tiling = self._tiling
        shape = tiling.banks[name]
        rows = tiling.rows(name)
        if len(set(rows)) == 1 and not shape.writable:
            return Const(rows[0], shape.memory.width)
        storage = self._design.storage[name]
        bank = self._place(name, Bank(shape, storage, rows, self._core_map, self._bases.get(name, 0)))
        early = -1 - storage.delay
        row = self._pointer(f"{name}_row", shape.rows, starts, steps[early], rewinds[early])
        self._m.d.comb += [bank.advance.eq(self._pipe.advance), bank.row.eq(row)]
        if shape.writable:
            self._accesses.append(bank.access)
        return bank.data

    def _read_elements(self, store: Value) -> list[Value]:
        """The row of the line buffer or the maps that holds a step's element, a cycle before its operands."""
        m = self._m
        pipe = self._pipe
        tiling = self._tiling
        sequencer = self._sequencer
        lines = self._place("line_buffer", LineBuffer(self._design, self.input_beats.value_range))
        wiring.connect(m, wiring.flipped(self.i), lines.i)
        m.d.comb += [
            lines.read.eq(pipe.advance),
            lines.address.eq(sequencer.address),
            lines.next_row.eq(sequencer.next_row),
            sequencer.available.eq(lines.available),
            sequencer.base.eq(lines.base),
        ]
        common = self._datapath.multiplier.inputs
        elements = [common.cast(element) for element in self._operations[0].inputs.lanes(lines.elements)]
        elements *= tiling.lanes // len(elements)
        if len(self._operations) > 1:
            bases, size = tiling.group.allocation(tiling.lanes)
            starts = [bases.get(operation.target, 0) for operation in self._operations]
            stored = place_lanes(
                m,
                self._platform,
                "maps",
                tiling.lanes,
                tiling.memories["maps"],
                self._design.storage["maps"],
                read=pipe.advance,
                read_address=sequencer.address,
                write=store,
                write_address=self._pointer(
                    "result_address", max(size, 2 * tiling.lanes), starts, store, Const(0)
                ),
                write_data=self.result,
            )
            is_first = self._setting(
                "reads_lines", [each is self._operations[0] for each in self._operations]
            )
            mapped = (common.cast(tiling.group.stored.read(element)) for element in stored)
            elements = [Mux(is_first, *pair) for pair in zip(elements, mapped, strict=True)]
        return common.lanes(pipe.delay("elements", joined(elements)))

    def _read_operands(self, store: Value) -> list[Value]:
        """Each lane's input to its neurons, at `OPERANDS_TIME`. For a maximum, it is the largest so far."""
        m = self._m
        pipe = self._pipe
        tiling = self._tiling
        common = self._datapath.multiplier.inputs
        time = OPERANDS_TIME - 1
        elements = self._read_elements(store)
        if tiling.lanes > 1:
            lane_bits = tiling.lanes.bit_length() - 1
            lane = pipe.delay("lane", self._sequencer.address[:lane_bits], time - ADDRESS_TIME)
            chosen = common.read(select_word(m, "chosen", lane, joined(elements), common.width))
            is_vectorised = self._setting("is_vectorised", [nest.is_vectorised for nest in tiling.nests])
            elements = [Mux(is_vectorised, element, chosen) for element in elements]
        is_padding = pipe.delay("is_padding", self._sequencer.is_padding, time - ADDRESS_TIME - 1)
        padding = self._setting("padding", [operation.padding for operation in self._operations])
        self._takes_maximum = self._setting(
            "takes_maximum", [each.takes_maximum for each in self._operations]
        )
        compares = named(m, "compares", self._takes_maximum & ~self._firsts[time])
        operands = []
        for index, element in enumerate(elements):
            operand = Signal(common.shape, name=f"operand{index}", reset_less=True, attrs=UNINITIALISED)
            arriving = named(m, f"arriving{index}", common.cast(Mux(is_padding, padding, element)))
            with m.If(pipe.advance & self._issued[time]):
                m.d.sync += operand.eq(Mux(compares & (operand > arriving), operand, arriving))
            operands.append(operand)
        return operands

    def _read_weights(self) -> list[Value]:
        """Each neuron's weight, at `OPERANDS_TIME`. An operation without weights has gains in their place."""
        tiling = self._tiling
        operations = self._operations
        common = self._datapath.multiplier.weights
        weights: list[Value] = [Const(0)] * tiling.neurons
        if tiling.group.weighted:
            rewinds = self._pipe.flag_taps("ends_position", self._sequencer.ends_position, OPERANDS_TIME)
            starts = [
                row if nest.weight_rows else 0
                for row, nest in zip(tiling.weight_rows, tiling.nests, strict=False)
            ]
            row = self._read_bank("weights", starts, self._issued[: OPERANDS_TIME + 1], rewinds)
            weights = tiling.banks["weights"].codes.lanes(row)
        if len(tiling.group.weighted) < len(operations):
            has_weights = self._setting("has_weights", [each.weights is not None for each in operations])
            first, later = (
                self._setting(f"gain{tap}", [each.gains[tap] for each in operations]) for tap in (0, 1)
            )
            gain = self._pipe.delay("gain", Mux(self._firsts[OPERANDS_TIME - 1], first, later))
            weights[: tiling.lanes] = [Mux(has_weights, weight, gain) for weight in weights[: tiling.lanes]]
        return [common.cast(weight) for weight in weights]

    def _multiply(self, operands: Sequence[Value]) -> Value:
        """Every neuron's sum, a cycle after the `products_time` of a pass's last step."""
        m = self._m
        tiling = self._tiling
        advance = self._pipe.advance
        inputs = [operands[neuron % tiling.lanes] for neuron in range(tiling.neurons)]
        weights = self._read_weights()
        ports = [{"inputs": x, "weights": w} for x, w in zip(inputs, weights, strict=True)]
        if self._datapath.kind == "pair":
            products = paired_products(m, self._platform, advance, inputs, weights)
            ports = [{"products": self._datapath.multiplier.products.cast(product)} for product in products]
        # A maximum passes through the accumulator as a sum of one step.
        shared = {
            "advance": advance,
            "add": named(m, "add", self._issued[-1] & advance),
            "first": named(m, "opens", self._firsts[-1] | self._takes_maximum),
            "last": named(m, "closes", self._finished[self._datapath.products_time] | self._takes_maximum),
        }
        sum_range = tiling.group.sums
        make = partial(
            FoldedNeuron,
            self._datapath.multiplier,
            1,
            sum_range,
            accumulates=True,
            multiplies=self._datapath.kind != "pair",
        )
        sums = [Signal(sum_range.width, name=f"neuron{index}_sum") for index in range(tiling.neurons)]
        for index, (total, own) in enumerate(zip(sums, ports, strict=True)):
            place_copy(m, self._platform, f"{self.name}_neuron", index, make, sum=total, **own, **shared)
        return named(m, "sums", joined(sums))

    def _drain(self, sums: Value) -> list[Value]:
        """Shift the sums through the scale and the activation. Return taps that end in `result`'s flag."""
        m = self._m
        pipe = self._pipe
        tiling = self._tiling
        group = tiling.group
        activation = group.activation
        width = group.sums.width
        waiting = Signal(len(sums), reset_less=True, attrs=UNINITIALISED)
        with m.If(pipe.advance):
            m.d.sync += waiting.eq(Mux(self._finished[-1], sums, Cat(waiting[width:], sums[-width:])))
        fetching, ends_position = self._count_sums()
        scaled_lead = _BANK_LEAD_CYCLES + self._datapath.scaled_time - self._datapath.drain_time
        due = pipe.flag_taps("due", fetching, scaled_lead + activation.circuit.latency)
        rewinds = pipe.flag_taps("rewinds", ends_position, scaled_lead)

        def read_bank(name: str, lead: int) -> Value:
            return self._read_bank(name, group.first_rows(name), due[: lead + 1], rewinds[: lead + 1])

        total = group.sums.read(waiting)
        if self._datapath.scaler:
            _, products = dot_product(self._datapath.scaler, 1)
            scaler = self._place(
                "scaler", FoldedNeuron(self._datapath.scaler, 1, products, accumulates=False)
            )
            scale = read_bank("scales", _BANK_LEAD_CYCLES)
            m.d.comb += [scaler.advance.eq(pipe.advance), scaler.inputs.eq(total), scaler.weights.eq(scale)]
            total = products.read(scaler.sum)
        if group.has_mixed_formats:
            variant = read_bank("variants", scaled_lead)
        else:
            variant = self._setting("variant", range(len(self._operations)))
        place_copy(
            m,
            self._platform,
            f"{self.name}_activation",
            0,
            partial(CircuitComponent, activation.circuit),
            advance=pipe.advance,
            sum=resized(total, activation.sums.width),
            bias=read_bank("biases", scaled_lead),
            variant=resized(variant, activation.variant_indices.width),
            result=self.result,
        )
        return due

    def _count_sums(self) -> tuple[Value, Value]:
        """Whether a sum is `_BANK_LEAD_CYCLES` from leaving, and whether that is its position's last."""
        m = self._m
        nests = self._tiling.nests
        draining = Signal(attrs=marked(Role.FLAG))
        fetching = named(m, "fetching", self._finished[-_BANK_LEAD_CYCLES] | draining)
        operation = self._sequencer.operation
        load = self._sequencer.load
        moves = fetching & self._pipe.advance
        filters = [nest.operation.filters for nest in nests]
        is_last_filter = count_down(m, "filter", operation, filters, load, moves)
        widths = [nest.width for nest in nests]
        is_last_neuron = count_down(m, "neuron", operation, widths, load | moves & is_last_filter, moves)
        with m.If(self._pipe.advance):
            m.d.sync += draining.eq(fetching & ~is_last_filter & ~is_last_neuron)
        return fetching, is_last_filter

    def _send(self, valid: Value, advance: Signal) -> None:
        """Offer each `valid` result. One that finds the output full waits in a register, and stops all."""
        m = self._m
        result = self.result[: len(self.o.payload)]
        skid = Signal(len(result), reset_less=True)
        offered = Signal(len(result), reset_less=True)
        m.d.comb += self.o.payload.eq(offered)
        with m.If(advance):
            m.d.sync += skid.eq(result)
        with m.If(self.o.ready | ~self.o.valid):
            m.d.sync += [
                self.o.valid.eq(valid | ~advance),
                offered.eq(Mux(advance, result, skid)),
                advance.eq(1),
            ]
        with m.Elif(valid):
            m.d.sync += advance.eq(0)
