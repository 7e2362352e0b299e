"""AXI4-Stream and AXI4-Lite around any core.

A weight port as an AXI4-Lite slave.

A core behind AXI4-Stream: elements in whole bytes, and a packet a vector.
"""

import re
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from amaranth import Cat, ClockSignal, Instance, Module, Mux, ResetInserter, ResetSignal, Shape, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.core import Core, check_ports
from hwnn.hdl.families import Resources
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.primitives import PrimitiveLibrary
from hwnn.hdl.primitives.library import ports_of
from hwnn.hdl.verilog import buffered
from hwnn.hdl.weights import MemoryImage, WeightMap
from hwnn.spec import Beats, Format, Network

WORD_BYTES = 4
OKAY, SLVERR = 0, 2


def lite_signature(weights: WeightMap) -> wiring.Signature:
    """The bus, as its master sees it."""
    address = weights.address_bits + 2
    channels = {
        "aw": (Out, In, {"addr": address}),
        "w": (Out, In, {"data": 32, "strb": WORD_BYTES}),
        "b": (In, Out, {"resp": 2}),
        "ar": (Out, In, {"addr": address}),
        "r": (In, Out, {"data": 32, "resp": 2}),
    }
    members: dict[str, wiring.Member] = {}
    for channel, (forward, back, fields) in channels.items():
        members |= {channel + name: forward(width) for name, width in (fields | {"valid": 1}).items()}
        members[f"{channel}ready"] = back(1)
    return wiring.Signature(members)


def serve_weights(m: Module, bus: Any, port: Any, weights: WeightMap) -> None:
    """One transfer at a time. The master holds its address and data, so neither is stored here."""
    writing, checking, asking, refusing = (
        Signal(name=f"lite_{name}") for name in ("writing", "checking", "asking", "refusing")
    )
    word = Signal(weights.data_bits, name="lite_word", reset_less=True)
    allowed, failed, done = (Signal(name=f"lite_{name}") for name in ("allowed", "failed", "done"))
    m.d.comb += [
        port.address.eq(Mux(writing, bus.awaddr, bus.araddr)[2:]),
        port.data.eq(bus.wdata),
        port.write.eq(writing),
        port.valid.eq(asking),
        allowed.eq(_mapped(port.address, weights) & (~writing | bus.wstrb.all())),
        done.eq(asking & port.ready | refusing),
        bus.awready.eq(done & writing),
        bus.wready.eq(buffered(bus.awready)),
        bus.arready.eq(done & ~writing),
        bus.bresp.eq(Mux(failed, SLVERR, OKAY)),
        bus.rresp.eq(buffered(bus.bresp)),
        bus.rdata.eq(word),
    ]
    write_waits = bus.awvalid & bus.wvalid
    m.d.sync += checking.eq(0)
    with m.If(~Cat(checking, asking, refusing, bus.bvalid, bus.rvalid).any() & (write_waits | bus.arvalid)):
        # Reads and writes take turns, so neither starves.
        m.d.sync += [writing.eq(write_waits & ~(writing & bus.arvalid)), checking.eq(1)]
    with m.If(checking):
        m.d.sync += [asking.eq(allowed), refusing.eq(~allowed), failed.eq(~allowed)]
    m.d.sync += [bus.bvalid.eq(bus.bvalid & ~bus.bready), bus.rvalid.eq(bus.rvalid & ~bus.rready)]
    with m.If(done):
        m.d.sync += [asking.eq(0), refusing.eq(0), bus.bvalid.eq(writing), bus.rvalid.eq(~writing)]
    with m.If(bus.arready):
        m.d.sync += word.eq(Mux(failed, 0, port.read))


def _mapped(address: Value, weights: WeightMap) -> Value:
    """Whether `address` is in a tile of some table."""
    hits = []
    for table in weights.tables:
        end, lanes = table.end, table.neurons * table.inputs
        hit = (address >= table.base) & (address < end) if table.base else address < end
        if lanes < table.stride:
            hit &= (address - table.base)[: (table.stride - 1).bit_length()] < lanes
        hits.append(hit)
    return Cat(hits).any()


# Logic cells for the counters and flags of the streams, and for the bus and each table that it decodes.
_STREAM_CELLS, _LITE_CELLS, _TABLE_CELLS = 30, 25, 12


class _Handshake(NamedTuple):
    valid: Signal
    ready: Signal


class AxisCore(Core):
    """`core` with AXI's ports. `i` and `o` are TDATA, TVALID and TREADY, and `lite` replaces `w`.

    `i_last` and `o_last` are TLAST. A packet that is shorter or longer than a vector gets no answer, and
    `dropped` is high for the cycle after its last beat. The latency is up to an answer's first beat.
    """

    def __init__(self, core: Core, architecture: Architecture) -> None:
        network, elements = core.network, architecture.beat or 1
        inputs, outputs = (
            _in_bytes(each, elements) for each in (network.input_formats, network.output_formats)
        )
        check_ports(inputs, outputs)
        self.core, self.multipliers, self.probes = core, core.multipliers, core.probes
        self._holds_answer = outputs.count > 1 or not core.clocked
        interval = max(core.interval, inputs.count, outputs.count)
        self.exact_timing = core.exact_timing
        if not core.exact_timing:  # A quick answer leaves no time in which to hide the beats.
            interval = core.interval + inputs.count + outputs.count
        self.busy = core.busy and core.busy * core.interval / interval
        super().__init__(
            network,
            architecture,
            core.latency + self._holds_answer,
            interval,
            inputs,
            core.weight_map,
            outputs,
        )

    def _members(self) -> dict[str, wiring.Member]:
        members = {name: member for name, member in super()._members().items() if name != "w"}
        members |= {"i_last": In(1), "o_last": Out(1), "dropped": Out(1)}
        return members | ({"lite": In(lite_signature(self.weight_map))} if self.weight_map else {})

    def _named_ports(self) -> dict[str, Signal]:
        ports: dict[str, Signal] = {}
        for prefix, port, last in ("s_axis", self.i, self.i_last), ("m_axis", self.o, self.o_last):
            signals = {"tdata": port.payload, "tvalid": port.valid, "tready": port.ready, "tlast": last}
            ports |= {f"{prefix}_{name}": signal for name, signal in signals.items()}
        for name in self.lite.signature.members if self.weight_map else ():
            ports[f"s_axil_{name}"] = getattr(self.lite, name)
        return ports | {"dropped": self.dropped}

    @property
    def resources(self) -> Resources:
        inputs, cells = self.input_beats, _STREAM_CELLS
        if self.core.input_beats.count == 1:
            cells += (inputs.count - 1) * inputs.elements * max(each.width for each in inputs.formats)
        cells += self._holds_answer * self.core.output_beats.width
        if weights := self.weight_map:
            cells += (
                _LITE_CELLS + weights.address_bits + weights.data_bits + _TABLE_CELLS * len(weights.tables)
            )
        return self.core.resources + Resources(cells)

    def images(self) -> list[MemoryImage]:
        return self.core.images()

    def _write_modules(self) -> str:
        name = self.network.name
        inner = re.sub(rf"^module {name} \(", f"module {name}_core (", self.core.modules, flags=re.MULTILINE)
        return f"{super()._write_modules()}\n{inner}"

    def elaborate(self, platform: Any) -> Module:
        m, core = Module(), self.core
        restart = Signal(name="restart")
        if isinstance(platform, PrimitiveLibrary):
            m.submodules.core = self._instance(restart)
        else:
            m.submodules.core = ResetInserter(restart)(core)
        if core.clocked:
            into, out_of = _Handshake(core.i.valid, core.i.ready), _Handshake(core.o.valid, core.o.ready)
        else:
            into = out_of = _Handshake(Signal(name="answer_valid"), Signal(name="answer_ready"))
        self._receive(m, into, out_of, restart)
        self._send(m, out_of)
        if self.weight_map:
            serve_weights(m, self.lite, core.w, self.weight_map)
        return m

    def _instance(self, restart: Signal) -> Instance:
        """The core's own Verilog, which keeps the modules and primitives that make it small."""
        core = self.core
        ports: list[tuple[str, str, Value]] = [
            (way, name, port) for name, (way, port) in ports_of(core).items() if isinstance(port, Signal)
        ]
        if core.clocked:
            reset = ResetSignal() | restart if core.input_beats.count > 1 else ResetSignal()
            ports += [("i", "clk", ClockSignal()), ("i", "rst", reset)]
        return Instance(f"{self.network.name}_core", *ports)

    def _receive(self, m: Module, into: _Handshake, out_of: _Handshake, restart: Signal) -> None:
        """Pass on a vector's last beat only if it has TLAST, and no earlier one had."""
        beats, valid, last = self.input_beats, self.i.valid, self.i_last
        position = Signal(range(max(beats.count, 2)), name="position")
        names = "final_beat", "too_long", "taken", "bad_end"
        final, too_long, taken, bad_end = (Signal(name=name) for name in names)
        m.d.comb += [
            final.eq(position == beats.count - 1),
            taken.eq(valid & self.i.ready),
            bad_end.eq(taken & last & (too_long | ~final)),
        ]
        m.d.sync += self.dropped.eq(bad_end)
        with m.If(taken & last):
            m.d.sync += [position.eq(0), too_long.eq(0)]
        with m.Elif(taken & final):
            m.d.sync += too_long.eq(1)
        if beats.count > 1:
            with m.Elif(taken):
                m.d.sync += position.eq(position + 1)

        widest = max(each.width for each in beats.formats)
        beat = Cat(self.i.payload.word_select(each, beats.slot)[:widest] for each in range(beats.elements))
        if self.core.input_beats.count == 1:
            m.d.comb += [
                self.core.i.payload.eq(self._gather(m, beat, taken, widest)),
                into.valid.eq(valid & final & last & ~too_long),
                self.i.ready.eq(~final | into.ready),
            ]
            return

        # The core holds the start of a bad packet. Once the earlier answers have left, a reset clears it.
        most = self.latency // self.core.interval + 4 * len(self.network.layers) + 8
        owed, spoilt = Signal(range(most), name="answers_owed"), Signal(name="spoilt")
        listening = Signal(name="listening")
        m.d.comb += [
            listening.eq(~spoilt & ~owed.all()),
            self.core.i.payload.eq(beat),
            into.valid.eq(valid & listening & (last == final) & ~too_long),
            self.i.ready.eq(listening & into.ready),
        ]
        m.d.sync += [
            owed.eq(owed + (into.valid & into.ready & last) - (out_of.valid & out_of.ready)),
            restart.eq(spoilt & (owed == 0) & ~restart),
            spoilt.eq(spoilt & ~restart | bad_end & (position != 0)),
        ]

    def _gather(self, m: Module, beat: Value, taken: Signal, slot: int) -> Value:
        """A whole vector, packed tightly, from `beat` and those before it."""
        beats = self.input_beats
        chain = [Signal(len(beat), name=f"beat{index}", reset_less=True) for index in range(beats.count)]
        m.d.comb += chain[-1].eq(beat)
        with m.If(taken):
            m.d.sync += [earlier.eq(later) for earlier, later in pairwise(chain)]
        return Cat(
            chain[index // beats.elements].word_select(index % beats.elements, slot)[: each.width]
            for index, each in enumerate(beats.formats)
        )

    def _send(self, m: Module, out_of: _Handshake) -> None:
        beats, payload = self.output_beats, self.core.o.payload
        elements = [
            ValueRange.of([each]).read(payload[start:])
            for start, each in zip(self.core.output_beats.offsets, beats.formats, strict=True)
        ]
        if self._holds_answer:
            elements = self._shift_out(m, elements, out_of)
        else:
            m.d.comb += [
                self.o.valid.eq(buffered(out_of.valid)),
                out_of.ready.eq(buffered(self.o.ready)),
                self.o_last.eq(1),
            ]
        slots = [Signal(beats.slot, name=f"slot{index}") for index in range(beats.elements)]
        m.d.comb += [slot.eq(element) for slot, element in zip(slots, elements, strict=False)]
        m.d.comb += self.o.payload.eq(buffered(Cat(slots)))

    def _shift_out(self, m: Module, elements: list[Value], out_of: _Handshake) -> list[Signal]:
        """Registers that take a whole answer, so that the core works on while it leaves."""
        beats = self.output_beats
        signed = any(each.signed for each in beats.formats)
        width = max(each.width + (signed and not each.signed) for each in beats.formats)
        held = [
            Signal(Shape(width, signed), name=f"answer{n}", reset_less=True) for n in range(len(elements))
        ]
        to_go = Signal(range(max(beats.count, 2)), name="beats_to_go")
        m.d.comb += [self.o_last.eq(to_go == 0), out_of.ready.eq(~self.o.valid | self.o.ready & self.o_last)]
        with m.If(out_of.ready):
            m.d.sync += [self.o.valid.eq(out_of.valid), to_go.eq(beats.count - 1)]
            with m.If(out_of.valid):
                m.d.sync += [register.eq(each) for register, each in zip(held, elements, strict=True)]
        if beats.count > 1:
            with m.Elif(self.o.ready):
                following = [*held[beats.elements :], *[0] * beats.elements]
                m.d.sync += to_go.eq(to_go - 1)
                m.d.sync += [each.eq(later) for each, later in zip(held, following, strict=False)]
        return held


def _in_bytes(formats: tuple[Format, ...], elements: int) -> Beats:
    return Beats(formats, min(elements, len(formats)), -(-max(each.width for each in formats) // 8) * 8)


def inner_architecture(network: Network, architecture: Architecture) -> Architecture:
    """A core with multipliers takes AXI's beats as they come. A parallel one gets them gathered.

    So does one with state, which the reset that clears part of a bad packet would lose.
    """
    beat = (architecture.beat or 1) if architecture.has_multipliers and not network.has_state else None
    return replace(architecture, interface="stream", beat=beat)
