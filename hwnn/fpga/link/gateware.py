"""The board's side of the link: a UART, and the bit-serial logic between that and a core.

The UART hands over one bit at a time, and the logic holds no more than one beat.
"""

import math
from typing import Any

from amaranth import Array, Cat, Const, Elaboratable, Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import crc, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from hwnn.fpga.link.protocol import (
    BYTE_TIME,
    CHECK_BITS,
    MIN_BIT_CYCLES,
    OPCODE_BITS,
    POLYNOMIAL,
    STATUS_BITS,
    Command,
    Link,
)
from hwnn.fpga.link.selftest import NoiseSelfTest, SelfTest

# What follows each opcode: so many items, each of some bits and then a gap.
Payloads = dict[Command, tuple[int, int, int]]

_NO_COMMAND = 2**OPCODE_BITS - 1


class EchoUart(wiring.Component):
    """An 8N1 UART with `bit_cycles` clock cycles per bit, which need not be a whole number.

    A byte can be sent only half a bit behind one that is being received. So one timer serves both directions,
    and the board can never fall behind a host whose clock is a little fast.

    Members
    -------
    rx : In(1)
    tx : Out(1)
    tick : Out(1)
        High for one cycle for each data bit.
    level : Out(1)
        `rx`, synchronised. In the cycle before a tick, it is that data bit.
    speak : In(1)
        If it is high as a byte starts to arrive, a byte is sent.
    reply : In(1)
        The bit to send, which is sampled at each tick.
    busy : Out(1)
        High while a byte arrives.
    """

    rx: Signal
    tx: Signal

    def __init__(self, bit_cycles: float) -> None:
        # Each bit is sampled at the cycle nearest to its own middle, so roundings do not add up.
        middles = [math.ceil((bit + 0.5) * bit_cycles) - 1 for bit in range(BYTE_TIME)]
        self._waits = [after - before - 1 for before, after in zip([0, *middles], middles, strict=False)]
        members = {"rx": In(1), "speak": In(1), "reply": In(1), "level": Out(1), "tick": Out(1)}
        super().__init__(members | {"tx": Out(1, init=1), "busy": Out(1)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.synchroniser = FFSynchronizer(self.rx, self.level, init=1)
        # `place` counts the frame's bits: 0 is the start bit, and 9 the stop bit.
        timer, place = Signal(range(max(self._waits) + 1), reset_less=True), Signal(4, reset_less=True)
        starting = resetless("starting")
        stopping = resetless("stopping")
        speaking = resetless("speaking")  # A byte is being sent.
        middle, wait = Signal(), Signal.like(timer)
        first = place == 0
        last = place[3] & place[0]
        # Counts past the stop bit never come, so they repeat whatever makes the table smallest.
        waits = [*self._waits, *self._waits[2:8]]
        m.d.comb += wait.eq(Array(Const(cycles, len(wait)) for cycles in waits)[place])
        m.d.comb += middle.eq(self.busy & (timer == wait))
        m.d.sync += [
            timer.eq(timer + 1),
            starting.eq(middle & first),
            self.tick.eq(middle & ~first & ~last),
            stopping.eq(middle & last),
        ]
        with m.If(middle):
            m.d.sync += [timer.eq(0), place.eq(place + 1), self.busy.eq(~last)]
        with m.If(~self.busy):
            m.d.sync += [timer.eq(0), place.eq(0), self.busy.eq(~self.level)]

        with m.If(starting):
            m.d.sync += [speaking.eq(self.speak), self.tx.eq(~self.speak)]
        with m.Elif(self.tick):
            m.d.sync += self.tx.eq(self.reply | ~speaking)
        with m.Elif(stopping):
            m.d.sync += self.tx.eq(1)
        return m


class Gateware(Elaboratable):
    """Decodes the host's commands, drives the core, and runs the self-test.

    Everything moves on a tick, and ticks are at least four cycles apart. Between them, registers decode the
    command and choose the next bit, so no path is long. The self-test gives commands as a host does.

    Parameters
    ----------
    link : Link
    test : SelfTest
    clocked : bool
        Whether the core has streams. If not, it is combinational.
    volatile : bool
        Whether the core has no weights at power-up, so that the self-test must wait for a load.

    Attributes
    ----------
    pins : list of Signal
        `rx`, `tx` and the three `leds`.
    core : dict
        A signal for each of the core's ports except `clk`, by name.
    flash_done, flash_failed : Signal
        The inputs from a `FlashLoader`, if the link has `flash_cycles`.
    traffic : Signal
        High while a byte arrives.
    """

    def __init__(self, link: Link, test: SelfTest, *, clocked: bool, volatile: bool) -> None:
        self.link = link
        self.test = test
        self.clocked = clocked
        self.volatile = volatile
        self.pins = [Signal(name="rx"), Signal(name="tx"), Signal(3, name="leds")]
        widths = {"i_data": link.beat_bits, "o_data": link.answer_bits, "w_address": link.address_bits}
        widths |= {"w_data": link.word_bits, "w_read": link.word_bits, "w_write": 1, "rst": 1}
        widths |= {f"{port}_{flag}": 1 for port in "iow" for flag in ("valid", "ready")}
        self.core = {name: Signal(width, name=f"core_{name}") for name, width in widths.items()}
        self.flash_done = Signal(name="flash_done")
        self.flash_failed = Signal(name="flash_failed")
        self.traffic = Signal(name="traffic")

        self._payloads = self._command_payloads()
        self._fetches: tuple[Command, ...] = (Command.FETCH,)
        self._opcode = Signal(OPCODE_BITS, init=_NO_COMMAND, name="opcode")
        self._executing = {
            command: resetless(f"doing_{command.name.lower()}") if command in self._payloads else Const(0)
            for command in Command
        }
        # The item of the payload, and the bit within that.
        self._item = resetless("item", range(max(items for items, _, _ in self._payloads.values())))
        self._position = resetless(
            "place", range(max(bits + gap for _, bits, gap in self._payloads.values()))
        )
        # The shift register for a beat or a weight.
        self._word = resetless("word", max(link.beat_bits, link.word_bits))
        self._tick = resetless("tick")
        self._bit = resetless("value")  # The stream's next bit, whichever end sends it.
        self._received = resetless("heard")  # The host's bit.
        self._shifting = resetless("shifting")
        self._filled = resetless("filled")  # The shift register takes an item's last bit.
        self._done = resetless("done")  # A command ends.
        self._answered = resetless("answered")
        self._late = resetless("late")
        self._retest = resetless("retest")
        self._skipping = resetless("skipping")  # SPARSE leaves out a beat of zeros.
        self._testing = Signal(name="testing")
        self._pace = resetless("pace", range(MIN_BIT_CYCLES))
        # The self-test's commands, two per vector. The top bit rises when all are done.
        self._turn = resetless("turn", range(2 * len(test.vectors) + 1))
        self._passed = Signal(name="passed")
        # Whether WORDS writes.
        self._armed = Signal(name="armed") if link.word_bits else Const(0)
        # Reset keeps the weights, and so this too, unless they are then loaded from flash.
        self._loaded = Signal(name="loaded", reset_less=not link.flash_cycles) if link.word_bits else Const(0)
        self._lacks_weights = self.flash_failed & ~self._loaded if link.flash_cycles else Const(0)

    def _command_payloads(self) -> Payloads:
        link = self.link
        payloads = {
            Command.SEND: (link.beats, link.beat_bits, link.beat_gap),
            Command.FETCH: (1, link.answer_bits, 0),
            Command.CHECK: (1, CHECK_BITS, 0),
        }
        if link.word_bits:
            payloads[Command.SEEK] = 1, link.seek_bits, 0
            payloads[Command.WORDS] = link.block_words, link.word_bits, link.word_gap
        return payloads

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.uart = uart = EchoUart(self.link.bit_cycles)
        self._decode_commands(m)
        register = self._checksum(m)
        untested = self._self_test(m, register, uart.tick)
        self._streams(m, register)
        if self.link.word_bits:
            self._weights(m)

        doing = self._executing
        speak = resetless("speak")
        answer = resetless("answer")
        flags = Cat(self._passed, self._loaded, self._late, self.flash_failed)
        status = flags.bit_select(self._position[:2], 1)
        reading = doing[Command.WORDS] & ~self._armed
        choices = dict.fromkeys(self._fetches, answer) | {Command.CHECK: register[0]}
        if self.link.word_bits:
            choices[Command.WORDS] = self._word[-self.link.word_bits]
        transmitted = status
        for command, value in choices.items():
            transmitted = Mux(doing[command], value, transmitted)
        replies = self._opcode.matches(*self._fetches, Command.STATUS, Command.CHECK)
        m.d.sync += [
            speak.eq(replies | reading),
            answer.eq(self._fetched_bit()),
            self._received.eq(uart.level),
            self._bit.eq(Mux(speak, transmitted, uart.level & ~self._testing)),
        ]
        rx, tx, leds = self.pins
        m.d.comb += [
            uart.rx.eq(rx),
            tx.eq(uart.tx),
            self.traffic.eq(uart.busy),
            # Zeros tell a host that the board is there, and is testing itself.
            uart.speak.eq(speak | self._testing),
            uart.reply.eq(self._bit & ~self._testing),
            leds.eq(Cat(self._passed, ~self._passed & ~untested, untested | self._lacks_weights | uart.busy)),
        ]
        return m

    def _decode_commands(self, m: Module) -> None:
        """Shift in an opcode until its zero arrives at the bottom, then count the bits that follow it."""
        opcode = self._opcode
        item = self._item
        place = self._position
        tick = self._tick
        doing = self._executing
        last_place = resetless("last_place")
        last_item = resetless("last_item")
        last_data = resetless("last_data")
        in_gap = resetless("in_gap")
        past_flag = resetless("past_flag")
        at_flag = resetless("at_flag")
        ends_item = resetless("ends_item")
        m.d.sync += [last_place.eq(_reached(place, STATUS_BITS - 1)), last_item.eq(1), last_data.eq(0)]
        for command, (items, bits, gap) in self._payloads.items():
            m.d.sync += doing[command].eq(opcode == command)
            with m.If(doing[command]):
                m.d.sync += last_place.eq(_reached(place, bits + gap - 1))
                m.d.sync += last_item.eq(_reached(item, items - 1))
                if gap:
                    m.d.sync += last_data.eq(_reached(place, bits - 1))
        if self.link.sparse:
            m.d.sync += doing[Command.SEND].eq(opcode.matches(Command.SEND, Command.SPARSE))
            m.d.sync += at_flag.eq((opcode == Command.SPARSE) & ~past_flag)
        m.d.comb += [
            ends_item.eq(Mux(at_flag, ~self._received, last_place)),
            self._skipping.eq(at_flag & ~self._received),
            self._shifting.eq(tick & ~in_gap & (doing[Command.SEND] | doing[Command.WORDS])),
            self._filled.eq(self._shifting & (last_data | ends_item)),
            self._done.eq(tick & ~opcode[0] & ends_item & last_item),
        ]
        with m.If(tick):
            m.d.sync += [place.eq(place + 1), in_gap.eq(in_gap | last_data), past_flag.eq(1)]
            with m.If(opcode[0] | ends_item | at_flag):
                m.d.sync += place.eq(0)
            with m.If(opcode[0] | ends_item):
                m.d.sync += [item.eq(item + 1), in_gap.eq(0), past_flag.eq(0)]
            with m.If(opcode[0]):
                m.d.sync += [opcode.eq(Cat(opcode[1:], self._bit)), item.eq(0)]
        with m.If(self._done):
            m.d.sync += opcode.eq(_NO_COMMAND)

    def _checksum(self, m: Module) -> Value:
        """Add the CRC over every bit, whichever end sent it, and return it. A CHECK sends and restarts it."""
        algorithm = crc.Algorithm(
            crc_width=CHECK_BITS,
            polynomial=POLYNOMIAL,
            initial_crc=int(f"{self.test.identity:032b}"[::-1], 2),
            reflect_input=True,
            reflect_output=True,
            xor_output=0,
        )
        processor = algorithm(1).create()
        restart = resetless("restart")
        m.submodules.crc = ResetInserter(restart)(processor)
        m.d.comb += [processor.data.eq(self._bit), processor.valid.eq(self._tick)]
        m.d.sync += restart.eq(self._done & self._executing[Command.CHECK])
        return processor.crc

    def _fetched_bit(self) -> Value:
        """The present bit of one of the `_fetches`."""
        return self._bit_of(self.core["o_data"])

    def _bit_of(self, word: Value) -> Value:
        return word.bit_select(self._position[: (len(word) - 1).bit_length()], 1)

    def _self_test(self, m: Module, register: Value, uart_tick: Value) -> Value:
        """Add the self-test, which sends and fetches in turn. Return the flag `untested`."""
        turn = self._turn
        with m.If(self._done):
            m.d.sync += turn.eq(turn + 1)
        with m.If(~self._testing):
            m.d.sync += turn.eq(0)
        command = Mux(turn[0], Command.FETCH, Command.SEND)
        waiting = self.core["i_valid"] | self._executing[Command.FETCH] & ~self._answered
        return self._run_self_test(m, register, uart_tick, command, waiting, turn[-1])

    def _run_self_test(
        self, m: Module, register: Value, uart_tick: Value, command: Value, waiting: Value, finished: Value
    ) -> Value:
        """Give each next `command`, with no tick while `waiting`. Return the flag `untested`.

        The CRC `register` compacts the answers, and once `finished` it must hold the signature.
        """
        testing = self._testing
        pace = self._pace
        untested = Signal(init=1, name="untested")
        own_tick = resetless("own_tick")
        if self.link.flash_cycles:
            waiting |= ~self.flash_done & ~self.flash_failed
        m.d.sync += [pace.eq(pace + 1), own_tick.eq(pace.all() & ~waiting)]
        m.d.comb += self._tick.eq(Mux(testing, own_tick, uart_tick))
        with m.If(~testing):
            m.d.sync += [pace.eq(0), own_tick.eq(0)]
        with m.If(testing & own_tick & self._opcode[0]):
            m.d.sync += self._opcode.eq(command)
        with m.If(testing & finished):
            is_right = register == self.test.signature
            m.d.sync += [testing.eq(0), self._passed.eq(is_right & ~self._lacks_weights)]
        needs_host = self.volatile and not self.link.flash_cycles
        with m.If(self._retest | (0 if needs_host else untested & ~self._loaded)):
            m.d.sync += [testing.eq(1), untested.eq(0), self._passed.eq(0)]
        return untested

    def _noise(self, m: Module, register: Value) -> Value:
        """Return the self-test's stream of input bits, which the CRC `register` generates."""
        test = self.test
        assert isinstance(test, NoiseSelfTest)
        level = resetless("level")
        noise = resetless("noise")
        m.d.comb += noise.eq(Mux(level, register[: test.fall].any(), register[: test.rise].all()))
        with m.If(self._tick):
            m.d.sync += level.eq(noise & ~self._opcode[0])
        if self.link.learns:  # A sample's first beat is its flag, and the test must learn nothing.
            past_flag = resetless("past_learn_flag")
            m.d.sync += past_flag.eq(self._item.any())
            noise &= past_flag
        if test.stored is None:
            return noise
        stored = resetless("stored")
        width = self.link.beat_bits + self.link.beat_gap
        beat = Const(test.stored, self.link.beats * width).word_select(self._item, width)
        m.d.sync += stored.eq(self._bit_of(beat))
        return Mux(self._turn == 0, stored, noise)

    def _reset_core(self, m: Module) -> Value:
        """Reset the core at power-up and during a RESET, and return that signal."""
        resetting = Signal(init=1, name="resetting")
        m.d.sync += resetting.eq(self._opcode == Command.RESET)
        m.d.comb += self.core["rst"].eq(resetting)
        return resetting

    def _streams(self, m: Module, register: Value) -> None:
        """Drive the core's streams, and note if it is ever late."""
        core = self.core
        doing = self._executing
        word = self._word
        noise = self._noise(m, register)
        resetting = self._reset_core(m)
        m.d.comb += core["i_data"].eq(word[-self.link.beat_bits :])
        with m.If(self._shifting):
            m.d.sync += word.eq(Cat(word[1:], Mux(self._testing, noise, self._received)))
            with m.If(self._skipping):
                m.d.sync += word.eq(0)
        m.d.sync += self._answered.eq(core["o_valid"] if self.clocked else 1)
        if self.clocked:
            offered = core["i_valid"] & ~core["i_ready"] | self._filled & doing[Command.SEND]
            m.d.sync += core["i_valid"].eq(offered & ~resetting)
            m.d.sync += core["o_ready"].eq(self._done & doing[Command.FETCH])
        overrun = self._shifting & (core["i_valid"] | core["w_valid"])
        missing = doing[Command.FETCH] & ~self._answered & ~self._testing
        m.d.sync += self._late.eq((self._late | overrun | missing) & ~resetting)

    def _weights(self, m: Module) -> None:
        """Drive the weight port. WORDS reads, unless the host sent the right CRC in a CHECK just before."""
        link = self.link
        core = self.core
        doing = self._executing
        armed = self._armed
        block = resetless("block", link.seek_bits)
        agreed = resetless("agreed")
        with m.If(self._tick & doing[Command.SEEK]):
            m.d.sync += block.eq(Cat(block[1:], self._received))
        agreeing = agreed & (self._received == self._bit)
        with m.If(self._tick):
            m.d.sync += agreed.eq(agreeing | self._opcode[0])
        with m.If(self._done):
            keyed = agreeing & doing[Command.CHECK]
            m.d.sync += armed.eq(keyed & ~block[-1])
        m.d.sync += self._retest.eq(self._done & keyed & block[-1])

        asking = self._filled & doing[Command.WORDS] & ~self._item[link.block_bits]
        m.d.sync += core["w_valid"].eq((core["w_valid"] & ~core["w_ready"] | asking) & ~core["rst"])
        m.d.comb += [
            core["w_address"].eq(Cat(self._item[: link.block_bits], block[:-1])),
            core["w_data"].eq(self._word[-link.word_bits :]),
            core["w_write"].eq(armed),
        ]
        with m.If(core["w_ready"]):
            m.d.sync += self._word[-link.word_bits :].eq(core["w_read"])
        changes = core["w_valid"] & armed
        if link.learns:  # Damage can make any sample one to learn.
            changes |= self._filled & doing[Command.SEND] & ~self._testing
        m.d.sync += self._loaded.eq(self._loaded | changes)


def resetless(name: str, shape: int | range = 1) -> Signal:
    """Make a signal with no reset. It needs none, as it follows others that have one."""
    return Signal(shape, name=name, reset_less=True)


def _reached(counter: Value, count: int) -> Value:
    """Be true at `count` and at no lower value, which is all that a counter from zero needs."""
    return Cat(1, *(bit for index, bit in enumerate(counter) if count >> index & 1)).all()
