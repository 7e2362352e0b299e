"""A UART that hands over one bit at a time, and transmits in step with what it receives."""

import math
from typing import Any

from amaranth import Array, Const, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from hwnn.fpga.link.protocol import BYTE_TIME

# Ticks are never closer, so whoever uses them can put three registers between one and the next.
MIN_BIT_CYCLES = 4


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
        timer, place = Signal(range(max(self._waits) + 1), reset_less=True), Signal(4, reset_less=True)
        starting, stopping, speaking = (
            Signal(name=name, reset_less=True) for name in ("starting", "stopping", "speaking")
        )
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
