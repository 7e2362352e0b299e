"""The sequencer of an engine: its nested loop counters, and its generator of addresses and padding."""

from collections.abc import Sequence
from typing import Any

from amaranth import Const, Module, Mux, Signal, Value
from amaranth.lib.wiring import In, Out

from hwnn.hdl.engine.design import ADDRESS_TIME, ROW_CYCLES, EngineDesign
from hwnn.hdl.engine.tiling import Loops
from hwnn.hdl.lib.control import Block, Pipe, counter, index_bits, named, select_constant
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.marks import Role, marked
from hwnn.hdl.verilog import UNINITIALISED
from hwnn.spec.sliding import Axis

_LOOPS_PER_PASS = 3
_LOOPS_PER_POSITION = 5


def setting(m: Module, name: str, operation: Value, values: Sequence[int]) -> Value:
    """Add a register that follows `values[operation]` a cycle late. Call this outside any `m.If`."""
    numbers = ValueRange.holding(values)
    if len(set(values)) == 1:
        return Const(values[0], numbers.shape)
    register = Signal(numbers.shape, name=name, reset_less=True, attrs=UNINITIALISED)
    m.d.sync += register.eq(select_constant(operation, [value % (1 << numbers.width) for value in values]))
    return register


def count_down(
    m: Module, name: str, operation: Value, counts: Sequence[int], load: Value, enable: Value
) -> Value:
    """Add a counter of `counts[operation]` steps, which starts again on `load`, and return its last's flag.

    The flag is a register, for its fan-out.
    """
    if max(counts) == 1:
        return Const(1)
    remaining = Signal(range(max(counts)), name=f"{name}s_left", reset_less=True, attrs=marked(Role.STEP))
    is_last = Signal(name=f"is_last_{name}", reset_less=True, attrs=marked(Role.STEP))
    highest = setting(m, f"last_{name}", operation, [count - 1 for count in counts])
    is_single = setting(m, f"has_one_{name}", operation, [count == 1 for count in counts])
    with m.If(load | enable):
        restarts = load | is_last
        m.d.sync += remaining.eq(Mux(restarts, highest, remaining - 1))
        m.d.sync += is_last.eq(Mux(restarts, is_single, remaining == 1))
    return is_last


class LoopSequencer(Block):
    """Takes an engine through its operations, one step per cycle. The pipeline empties between operations.

    The flags describe the step that is issued in this cycle. Delays count the cycles with `advance`.

    Members
    -------
    advance : In(1)
        The clock enable.
    available, base : In
        From the line buffer.
    next_row : Out(1)
        To the line buffer, once a row's last step has read it.
    hold : In(1)
        Issues no step in this cycle.
    operation : Out(range(operations))
    load : Out(1)
        High once before each operation, when its settings are ready.
    issue : Out(1)
        Whether a step is issued.
    first, last, ends_position : Out(1)
        High in a pass's first and last steps, and in the last step at a position.
    address : Out(address bits)
        The element to read, `ADDRESS_TIME` cycles after the step.
    is_padding : Out(1)
        Whether that element is outside the feature map, a cycle after `address`.
    """

    def __init__(self, design: EngineDesign) -> None:
        tiling = design.tiling
        self._tiling = tiling
        self._flush_cycles = design.flush_cycles
        outputs = "next_row", "load", "issue", "first", "last", "ends_position", "is_padding"
        members = dict.fromkeys(("advance", "available", "hold"), In(1)) | dict.fromkeys(outputs, Out(1))
        members["base"] = In((tiling.line_buffer_size - 1).bit_length())
        members["operation"] = Out(index_bits(len(tiling.nests)))
        members["address"] = Out(tiling.address_bits)
        super().__init__(members)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        self._pipe = Pipe(m, self.advance)
        moves = named(m, "moves", self.issue & self.advance)
        # For each loop, whether it and all those inside it are at their last count.
        ends: list[Value] = []
        for loop, name in enumerate(Loops._fields):
            counts = [nest.counts[loop] for nest in self._tiling.nests]
            inner = ends[-1] if ends else Const(1)
            is_last = count_down(m, name, self.operation, counts, self.load, moves & inner)
            ends.append(named(m, f"ends_{name}s", inner & is_last))
        first = Signal(init=1, attrs=marked(Role.STEP))
        with m.If(moves):
            m.d.sync += first.eq(self.last)
        m.d.comb += [
            self.first.eq(first),
            self.last.eq(ends[_LOOPS_PER_PASS - 1]),
            self.ends_position.eq(ends[_LOOPS_PER_POSITION - 1]),
        ]
        self._control(m, ends_row=ends[-2], ends_operation=ends[-1])
        self._generate_addresses(m, ends)
        return m

    def _setting(self, name: str, values: Sequence[int]) -> Value:
        return setting(self._pipe.m, name, self.operation, values)

    def _control(self, m: Module, *, ends_row: Value, ends_operation: Value) -> None:
        """Set up an operation, run it, and flush it. The first also waits for each row's inputs."""
        tiling = self._tiling
        pipe = self._pipe
        selecting = Signal(init=1, attrs=marked(Role.ROUND))
        waiting = Signal(attrs=marked(Role.ROUND))
        running = Signal(attrs=marked(Role.ROUND))
        flushing = Signal(attrs=marked(Role.ROUND))
        flush = counter(m, "flush", self._flush_cycles, flushing & self.advance, Role.ROUND)
        operation = counter(m, "turn", len(tiling.nests), flushing & flush.last & self.advance, Role.ROUND)
        is_first = self._setting("is_first_operation", [index == 0 for index in range(len(tiling.nests))])
        finishes = named(m, "finishes", self.issue & ends_operation)
        pauses = named(m, "pauses", self.issue & ends_row & is_first)
        paused = pipe.flag_taps("paused", pauses, ADDRESS_TIME + 1)
        resumes = pipe.delay_flag("resumes", pauses & ~finishes, ROW_CYCLES - 1)
        starts = named(m, "starts", waiting & (self.available | ~is_first))
        with m.If(self.advance):
            m.d.sync += [
                selecting.eq(flushing & flush.last),
                self.load.eq(selecting),
                waiting.eq(self.load | resumes | waiting & ~starts),
                running.eq(starts | running & ~finishes & ~pauses),
                flushing.eq(finishes | flushing & ~flush.last),
            ]
        m.d.comb += [
            self.operation.eq(operation.value),
            self.next_row.eq(paused[-1] & self.advance),
            self.issue.eq(running & ~self.hold & ~(self.last & self._is_draining(m))),
        ]

    def _is_draining(self, m: Module) -> Value:
        """Whether it is too soon to end a pass, as the sums of the one before would not have left."""
        nests = self._tiling.nests
        if all(nest.operation.steps >= nest.width for nest in nests):
            return Const(0)
        remaining = Signal(range(self._tiling.neurons), name="sums_left", reset_less=True)
        is_draining = Signal(attrs=marked(Role.FLAG))
        later_sums = self._setting("later_sums", [nest.width - 1 for nest in nests])
        has_later_sums = self._setting("has_later_sums", [nest.width > 1 for nest in nests])
        with m.If(self.advance):
            m.d.sync += [remaining.eq(remaining - 1), is_draining.eq(is_draining & (remaining != 1))]
            with m.If(self.issue & self.last):
                m.d.sync += [remaining.eq(later_sums), is_draining.eq(has_later_sums)]
        return is_draining

    def _generate_addresses(self, m: Module, ends: Sequence[Value]) -> None:
        tiling = self._tiling
        operations = tiling.group.operations
        bases = tiling.group.allocation(tiling.lanes).bases
        issued = self._pipe.delay_flag("issued", self.issue, ADDRESS_TIME)
        starts = []
        for index, operation in enumerate(operations):
            corner = (
                operation.rows.before * operation.row_size + operation.columns.before * operation.channels
            )
            starts.append((bases[operation.sources[0]] if index else 0) - corner)
        strides = [nest.strides(bases if index else {}) for index, nest in enumerate(tiling.nests)]
        base = Mux(self.operation == 0, self.base, 0)
        bits = len(self.address)
        m.d.comb += self.address.eq(self._induction("element", bits, starts, strides, ends, issued, base))

        rows = [operation.rows for operation in operations]
        columns = [operation.columns for operation in operations]
        row_strides = [Loops(tap_row=axis.dilation, row=axis.stride) for axis in rows]
        column_strides = [Loops(tap_column=axis.dilation, column=axis.stride) for axis in columns]
        for index, operation in enumerate(operations):
            if len(operation.sources) > 1:  # Its taps are in two maps, at one place.
                column_strides[index] = Loops()
        outside = self._is_outside("row", rows, row_strides, ends, issued)
        outside |= self._is_outside("column", columns, column_strides, ends, issued)
        m.d.comb += self.is_padding.eq(self._pipe.delay("is_outside", outside))

    def _is_outside(
        self, name: str, axes: Sequence[Axis], strides: Sequence[Loops], ends: Sequence[Value], issued: Value
    ) -> Value:
        """Whether a tap is in the padding along one axis. A negative index wraps to a large one."""
        is_padded = [axis.is_padded for axis in axes]
        if not any(is_padded):
            return Const(0)
        # An operation with no padding stays at index 0, which takes fewer bits.
        padded = [axis if pads else Axis(1) for axis, pads in zip(axes, is_padded, strict=True)]
        moving = [each if pads else Loops() for each, pads in zip(strides, is_padded, strict=True)]
        bits = max(axis.extent + max(axis.before, axis.after) for axis in padded).bit_length()
        index = self._induction(f"tap_{name}", bits, [-axis.before for axis in padded], moving, ends, issued)
        return index >= self._setting(f"input_{name}s", [axis.extent for axis in padded])

    def _induction(
        self,
        name: str,
        bits: int,
        starts: Sequence[int],
        strides: Sequence[Loops],
        ends: Sequence[Value],
        issued: Value,
        offset: Value | int = 0,
    ) -> Value:
        """An induction variable, modulo 2**`bits`: the start plus each loop's count times its stride.

        Strength reduction leaves one adder. Its increment depends on the innermost loop that does not wrap.
        """
        m = self._pipe.m
        nests = self._tiling.nests
        increment: Value = Const(0, bits)
        for loop, loop_name in reversed(list(enumerate(Loops._fields))):
            used = [nest.counts[loop] > 1 for nest in nests]
            if not any(used):
                continue
            changes = [
                _change(nest.counts, each, loop) % (1 << bits)
                for nest, each in zip(nests, strides, strict=True)
            ]
            # Where a loop never steps, any value serves, and a repeated one may save logic.
            usual = changes[used.index(True)]
            changes = [change if steps else usual for change, steps in zip(changes, used, strict=True)]
            increment = Mux(ends[loop], increment, self._setting(f"{name}_per_{loop_name}", changes))
        increment = self._pipe.delay(f"{name}_increment", increment, ADDRESS_TIME)
        value = Signal(bits, name=name, reset_less=True, attrs=UNINITIALISED | marked(Role.READ_POINTER))
        start = self._setting(f"first_{name}", [start % (1 << bits) for start in starts])
        with m.If(self.load):
            m.d.sync += value.eq(start + offset)
        with m.Elif(issued & self.advance):
            m.d.sync += value.eq(value + increment)
        return value


def _change(counts: Loops, strides: Loops, loop: int) -> int:
    """How an induction variable changes when `loop` steps, and those inside it wrap."""
    return strides[loop] - sum((counts[inner] - 1) * strides[inner] for inner in range(loop))
