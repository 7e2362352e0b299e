"""The board's side of an event link: a FIFO before the core, polls after it, and a pattern generator."""

from amaranth import Cat, Const, Module, Mux, Value

from hwnn.fpga.link.events.selftest import EventSelfTest, Parity
from hwnn.fpga.link.gateware import Gateware, Payloads, resetless
from hwnn.fpga.link.protocol import Command, Link
from hwnn.hdl.families import Family
from hwnn.hdl.lib.memory import MemoryShape, Storage, place_masked_ram, storage_options


def fifo_storage(family: Family, beats: int, beat_bits: int) -> Storage:
    """Return the FIFO's memory, which is block RAM."""
    options = storage_options(family, MemoryShape(beats, beat_bits, parts=1))
    return next(storage for storage in options if storage.style == "block")


class EventGateware(Gateware):
    """The `Gateware` for a core that takes events, and may keep each waiting for as long as it needs."""

    test: EventSelfTest

    def __init__(self, link: Link, test: EventSelfTest, family: Family, *, volatile: bool) -> None:
        super().__init__(link, test, clocked=True, volatile=volatile)
        self._family = family
        self.core["o_data"] = resetless("core_o_data", link.answer_bits - 1)
        self._fetches = Command.FETCH, Command.COUNT
        # The FIFO's write pointer.
        self._accepted = resetless("accepted", link.count_bits)
        self._at_marker = resetless("at_marker") if link.event_answers else Const(0)

    def _command_payloads(self) -> Payloads:
        return super()._command_payloads() | {Command.COUNT: (1, self.link.count_bits, 0)}

    def _fetched_bit(self) -> Value:
        polled = self._bit_of(Cat(self._answered, self.core["o_data"])) & ~(self._testing & self._at_marker)
        return Mux(self._executing[Command.COUNT], self._bit_of(self._accepted), polled)

    def _self_test(self, m: Module, register: Value, uart_tick: Value) -> Value:
        """Fetch each beat as it appears. With no weights the core could take very long, so fail at once."""
        answers = resetless("answers", range(len(self.test.vectors) + 1))
        with m.If(self._done & (self._at_marker if self.link.event_answers else 1)):
            m.d.sync += answers.eq(answers + 1)
        with m.If(~self._testing):
            m.d.sync += answers.eq(0)
        waiting = self._opcode[0] & ~self._answered
        finished = answers[-1] | self._lacks_weights
        return self._run_self_test(m, register, uart_tick, Command.FETCH, waiting, finished)

    def _streams(self, m: Module, register: Value) -> None:
        core = self.core
        doing = self._executing
        resetting = self._reset_core(m)
        with m.If(self._shifting):
            m.d.sync += self._word.eq(Cat(self._word[1:], self._received))
        offered = resetless("offered")
        full = resetless("full")
        m.d.sync += offered.eq(self._filled & doing[Command.SEND])
        # After one refusal all are refused, so the beats that were accepted are always the first ones.
        m.d.sync += self._late.eq((self._late | offered & full) & ~resetting & ~doing[Command.COUNT])
        pattern, generated = self._generate(m, full, resetting)
        beat = Mux(self._testing, pattern, self._word[-self.link.beat_bits :])
        self._fifo(m, beat, generated | offered & ~full & ~self._late, full, resetting)

        # A poll's flag is that of its start, and only a beat that it flagged is taken from the core.
        with m.If(~doing[Command.FETCH]):
            m.d.sync += self._answered.eq(core["o_valid"])
        m.d.sync += core["o_ready"].eq(self._done & doing[Command.FETCH] & self._answered)
        if self.link.event_answers:
            m.d.sync += self._at_marker.eq(core["o_data"][-1])

    def _fifo(self, m: Module, beat: Value, write: Value, full: Value, resetting: Value) -> None:
        """Add the FIFO that feeds the core. Its flags lag by a cycle, as beats are at least two apart."""
        core = self.core
        link = self.link
        accepted = self._accepted
        taken = resetless("taken", link.count_bits)
        empty = resetless("empty")
        same_row = accepted[:-1] == taken[:-1]
        lapped = accepted[-1] != taken[-1]
        read = ~empty & ~core["i_valid"]
        m.d.sync += [
            accepted.eq(accepted + write),
            taken.eq(taken + read),
            full.eq(same_row & lapped),
            empty.eq(same_row & ~lapped),
            core["i_valid"].eq(read | core["i_valid"] & ~core["i_ready"]),
        ]
        with m.If(resetting):
            m.d.sync += [accepted.eq(0), taken.eq(0), empty.eq(1), core["i_valid"].eq(0)]
        oldest = place_masked_ram(
            m,
            "fifo",
            MemoryShape(link.fifo_beats, link.beat_bits, parts=1),
            fifo_storage(self._family, link.fifo_beats, link.beat_bits),
            write_enables=write,
            write_address=accepted[:-1],
            write_data=beat,
            read_enable=read,
            read_address=taken[:-1],
        )
        m.d.comb += core["i_data"].eq(oldest)

    def _generate(self, m: Module, full: Value, resetting: Value) -> tuple[Value, Value]:
        """Add the self-test's pattern generator. Return its beat, and the strobe that writes it."""
        generator = self.test.generator
        events = generator.events
        count = resetless("pattern_count", generator.counter_bits)

        def parity(bit: Parity) -> Value:
            return Cat(Const(bit.inverted, 1), *(count[tap] for tap in bit.taps)).xor()

        is_marker = resetless("pattern_is_marker")
        is_event = resetless("pattern_is_event")
        advance = resetless("pattern_advance")
        pattern = Cat(*map(parity, generator.bits), is_marker)
        axes = zip(events.tensor.shape, events.axis_offsets, events.axis_bits, strict=True)
        in_range = [_is_below(pattern[low : low + bits], extent) for extent, low, bits in axes]
        has_loaded = self.flash_done | self.flash_failed if self.link.flash_cycles else 1
        m.d.sync += [
            is_marker.eq(count[: generator.index_bits].all()),
            is_event.eq(Cat(~parity(generator.skip), *in_range).all()),
            advance.eq(self._testing & self._pace.all() & ~full & has_loaded),
            count.eq(count + advance),
        ]
        with m.If(resetting):
            m.d.sync += count.eq(0)
        return pattern, advance & (is_marker | is_event)


def _is_below(index: Value, limit: int) -> Value:
    """Compare with a constant in plain logic, which is smaller than a carry chain."""
    below: Value = Const(0)
    for place, bit in enumerate(index):
        below = ~bit | below if limit >> place & 1 else ~bit & below
    return Const(1) if limit >> len(index) else below
