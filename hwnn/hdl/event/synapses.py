"""The synapses of a population: a pipeline that turns each event into rows of weights to add."""

from collections.abc import Sequence
from functools import cached_property
from operator import or_
from typing import Any

from amaranth import Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler.arithmetic import Term, add_terms, multiply
from hwnn.hdl.compiler.words import Bit, Bits, Word
from hwnn.hdl.event.fan_out import FanOut
from hwnn.hdl.event.streams import fields_of, value_range
from hwnn.hdl.folded.memories import Bank
from hwnn.hdl.lib.circuit import Bus, NamedCircuit
from hwnn.hdl.lib.control import Pipe, named
from hwnn.hdl.lib.ranges import BIT, ValueRange

_CONTROL_CELLS = 12


class SynapsePipeline:
    """The circuits that visit the rows of `fan_out`, one per cycle, for `weights` of that range.

    Attributes
    ----------
    addends : ValueRange
        The range of a weight times an event's value.
    """

    def __init__(self, fan_out: FanOut, weights: ValueRange, architecture: Architecture) -> None:
        self._fan_out = fan_out
        self._weights = weights
        self._architecture = architecture
        self._events = fan_out.wiring.events
        self.addends = weights.times(value_range(self._events))
        # By axis, the range of each counter that has more than one row to visit.
        self._counters = {
            number: ValueRange(0, most - 1)
            for number, axis in enumerate(fan_out.axes)
            if (most := max(reach.count for reach in axis.reaches)) > 1
        }

    def _new_circuit(self) -> tuple[NamedCircuit, list[Bits]]:
        """A circuit that passes an event on, and the bits of that event's index along each axis."""
        logic = NamedCircuit(self._architecture)
        bits = logic.add_input("event", ValueRange(0, (1 << self._events.width) - 1)).bits
        logic.outputs["event"] = bits
        fields = zip(self._events.axis_offsets, self._events.axis_bits, strict=True)
        return logic, [*(bits[offset : offset + width] for offset, width in fields), ()]

    @cached_property
    def _decoder(self) -> NamedCircuit:
        """Finds each counter's last value for an event, and whether it reaches no row at all."""
        logic, indices = self._new_circuit()
        misses: list[Bit] = []
        for number, (axis, index) in enumerate(zip(self._fan_out.axes, indices, strict=False)):
            counts = [reach.count for reach in axis.reaches]
            misses += _looked_up(logic, index, [int(not count) for count in counts], "misses").resized(1)
            if number in self._counters:
                last = _looked_up(logic, index, [(count or max(counts)) - 1 for count in counts], "last")
                logic.write(Bus(f"last{number}", (self._counters[number],)), [last])
        logic.write(Bus("misses", (BIT,)), [Word.of_bit(logic.circuit.gate("misses", or_, misses))])
        return logic.finish()

    @cached_property
    def _addresser(self) -> NamedCircuit:
        """Finds the rows of weights and of sums for an event and its counters."""
        logic, indices = self._new_circuit()
        logic.outputs["event"] = logic.outputs["event"][self._events.address_bits :]
        weight_terms: list[Term] = []
        sum_terms: list[Term] = []
        for number, (axis, index) in enumerate(zip(self._fan_out.axes, indices, strict=False)):
            weight_terms.append(_offset(logic, index, [reach.weights for reach in axis.reaches]))
            sum_terms.append(_offset(logic, index, [reach.sums for reach in axis.reaches]))
            if number in self._counters:
                count = logic.add_input(f"count{number}", self._counters[number])
                weight_terms.append((axis.weight_step, count))
                sum_terms.append((axis.sum_step, count))
        outputs = {
            "weight_row": (weight_terms, self._fan_out.weight_rows),
            "sum_row": (sum_terms, self._fan_out.sum_rows),
        }
        for name, (terms, rows) in outputs.items():
            logic.write(
                Bus(name, (ValueRange.holding([rows - 1]),)), [add_terms(logic.arithmetic, terms, name)]
            )
        return logic.finish()

    @cached_property
    def _multipliers(self) -> NamedCircuit | None:
        """A multiplier per lane, unless the events are spikes."""
        if not self._events.value_bits:
            return None
        logic = NamedCircuit(self._architecture)
        value = logic.add_input("value", value_range(self._events))
        weights = logic.add_lanes("weights", self._weights, self._fan_out.lanes)
        products = [multiply(logic.arithmetic, weight, value) for weight in weights]
        logic.write(Bus("products", (self.addends,) * len(products)), products)
        return logic.finish()

    @property
    def _circuits(self) -> list[NamedCircuit]:
        return [logic for logic in (self._decoder, self._addresser, self._multipliers) if logic]

    @property
    def latency(self) -> int:
        """The most cycles from an event to its first row."""
        return sum(logic.latency for logic in self._circuits) + 2

    @property
    def cells(self) -> int:
        """The estimated logic cells, without the memory of weights."""
        counters = 2 * sum(each.width for each in self._counters.values())
        row_registers = 3 * self._fan_out.sum_rows.bit_length()
        return sum(logic.cells for logic in self._circuits) + counters + row_registers + _CONTROL_CELLS

    def signature(self) -> wiring.Signature:
        """The stream of rows, as the synapses see it.

        `row` is the row of sums, `repeats` says that it is the same as in the beat just before, and `end`
        makes the beat an end-of-step marker. `addends` has a number per lane, in the cycle after a beat.
        """
        members = dict.fromkeys(("valid", "end", "repeats"), Out(1))
        members["row"] = Out(ValueRange.holding([self._fan_out.sum_rows - 1]).width)
        members["addends"] = Out(self.addends.width * self._fan_out.lanes)
        return wiring.Signature({**members, "ready": In(1)})

    def place(self, m: Module, platform: Any, events: Any, bank: Bank, bank_delay: int) -> Any:
        """Add the pipeline to `m`, for the stream `events` and a `bank` of weights. Return its rows."""
        rows = self.signature().create(path=("rows",))
        advance = named(m, "advance_synapses", rows.ready | ~rows.valid)
        pipe = Pipe(m, advance)
        valid, inputs = self._count_rows(m, platform, events, advance)
        addressed = self._addresser.emit(m, platform, advance, inputs)
        weight_row = addressed["weight_row"]
        multipliers = self._multipliers
        delay = bank_delay + (multipliers.latency if multipliers else 0)
        if delay == 1:  # Comparing each row with the one before it takes a register.
            weight_row = pipe.delay("weight_row", weight_row)
            delay += 1
        m.d.comb += [bank.advance.eq(advance), bank.row.eq(weight_row)]
        addends = bank.data
        if multipliers:
            value = pipe.delay("value", addressed["event"][:-1], bank_delay)
            addends = multipliers.emit(m, platform, advance, {"value": value, "weights": bank.data})[
                "products"
            ]
        next_row = pipe.delay("next_row", addressed["sum_row"], delay - 2)
        m.d.comb += [
            rows.valid.eq(pipe.delay_flag("has_row", valid, self._addresser.latency + delay - 1)),
            rows.end.eq(pipe.delay("is_marker", addressed["event"][-1], delay - 1)),
            rows.row.eq(pipe.delay("sum_row", next_row)),
            rows.repeats.eq(pipe.delay("repeats", next_row == rows.row)),
            rows.addends.eq(addends),
        ]
        return rows

    def _count_rows(
        self, m: Module, platform: Any, events: Any, advance: Value
    ) -> tuple[Value, dict[str, Value]]:
        """Hold each event while the counters visit its rows. Return whether there is one, and what it is."""
        decoded = self._decoder.emit(m, platform, events.ready, {"event": events.payload})
        held = Pipe(m, events.ready).delay_flag("has_event", events.valid, self._decoder.latency)
        is_marker = fields_of(self._events, decoded["event"]).end
        has_rows = named(m, "has_rows", held & ~is_marker & ~decoded["misses"])
        inputs = {"event": decoded["event"]}
        is_last: Value = Const(1)
        for number, counted in reversed(self._counters.items()):
            count = inputs[f"count{number}"] = Signal(counted.width, name=f"count{number}")
            wraps = named(m, f"count{number}_wraps", count == decoded[f"last{number}"])
            with m.If(advance & has_rows & is_last):
                m.d.sync += count.eq(Mux(wraps, 0, count + 1))
            is_last = is_last & wraps
        m.d.comb += events.ready.eq(advance & (~has_rows | is_last))
        return has_rows | held & is_marker, inputs


def _looked_up(logic: NamedCircuit, index: Bits, entries: Sequence[int], name: str) -> Word:
    """Build `entries[index]`. An index past the last is as that one."""
    spare = (1 << len(index)) - len(entries)
    return logic.arithmetic.table(index, [*entries, *[entries[-1]] * spare], name)


def _offset(logic: NamedCircuit, index: Bits, rows: Sequence[int]) -> Term:
    """The term `rows[index]`, which needs no table if it is in proportion to the index."""
    slope = rows[1] if len(rows) > 1 else 0
    if all(row == slope * number for number, row in enumerate(rows)):
        return slope, Word(index, 0, len(rows) - 1)
    return 1, _looked_up(logic, index, rows, "offset")
