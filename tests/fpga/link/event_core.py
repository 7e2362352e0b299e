"""A stand-in for an event core: any parallel core behind event ports, which stalls at random and for long."""

from amaranth import Array, Cat, Const, Module, Signal

import hwnn
from hwnn.hdl import Core
from hwnn.spec import Events, Winner


class StallingCore(Core):
    """After each marker it waits under 2**`stall_bits` cycles, and now and then for 16 times that."""

    exact_timing = False

    def __init__(self, network, stall_bits):
        self._inner = hwnn.build_core(network, arch="parallel", stages=None if network.has_state else 1)
        self._stall_bits = stall_bits
        outputs = None if isinstance(network.layers[-1], Winner) else Events(network.tensors[-1])
        step = 2 ** (stall_bits + 4) + network.inputs + network.outputs + self._inner.latency + 8
        super().__init__(
            network, hwnn.Architecture(), step, step * network.hop, Events(network.tensors[0]), None, outputs
        )
        self.input_stall = step

    def verilog(self):
        return self.modules

    def cycles_for(self, events):
        return self.network.hop * (2**self._stall_bits + 8) + events[0] + self.network.outputs

    def elaborate(self, platform):
        m = Module()
        m.submodules.inner = inner = self._inner
        events = self.input_beats
        noise = Signal(20, init=1)
        m.d.sync += noise.eq(Cat(noise[19] ^ noise[16], noise))
        wait = Signal(self._stall_bits + 4)
        vector = [Signal(fmt.width) for fmt in events.formats]
        m.d.comb += [inner.i.payload.eq(Cat(vector)), self.i.ready.eq(~inner.i.valid & (wait == 0))]
        with m.If(wait != 0):
            m.d.sync += wait.eq(wait - 1)
        with m.If(self.i.valid & self.i.ready):
            with m.If(self.i.payload[-1]):
                m.d.sync += [inner.i.valid.eq(1), wait.eq(noise[: self._stall_bits] << 4 * noise[-5:].all())]
            with m.Else():
                value = self.i.payload[events.address_bits : -1] if events.value_bits else 1
                for element, address, fmt in zip(vector, events.addresses, events.formats, strict=True):
                    with m.If(self.i.payload[: events.address_bits] == int(address)):
                        shift = events.value_format.fraction_bits - fmt.fraction_bits
                        m.d.sync += element.eq(element + (value >> shift))  # So a repeated event shows.
        with m.If(inner.i.valid & inner.i.ready):
            m.d.sync += [inner.i.valid.eq(0), Cat(vector).eq(0)]
        if not isinstance(self.output_beats, Events):
            m.d.comb += [self.o.payload.eq(inner.o.payload), self.o.valid.eq(inner.o.valid)]
            m.d.comb += inner.o.ready.eq(self.o.ready)
            return m
        events = self.output_beats
        index = Signal(range(events.count))
        code = inner.o.payload.word_select(index, events.value_format.width)
        address = Array(Const(int(a), events.address_bits) for a in [*events.addresses, 0])[index]
        is_end = index == events.tensor.size
        event = Signal(events.width - 1)
        m.d.comb += event.eq(address | code << events.address_bits)
        m.d.comb += self.o.payload.eq(Cat(event | is_end.replicate(len(event)), is_end))
        m.d.comb += self.o.valid.eq(inner.o.valid & (is_end | (code != 0)))
        with m.If(inner.o.valid & (self.o.ready | ~self.o.valid)):
            m.d.sync += index.eq(index + 1)
            with m.If(is_end):
                m.d.sync += index.eq(0)
                m.d.comb += inner.o.ready.eq(1)
        return m
