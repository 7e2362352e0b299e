"""AXI around any core: AXI4-Stream for its vectors, and an AXI4-Lite slave for its weight port."""

import re
from dataclasses import replace
from itertools import pairwise
from math import ceil
from typing import Any, NamedTuple

from amaranth import Cat, ClockSignal, Instance, Module, Mux, ResetInserter, ResetSignal, Shape, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.core import Core, check_ports
from hwnn.hdl.families import Resources
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.marks import Role, marked
from hwnn.hdl.primitives import PrimitiveLibrary
from hwnn.hdl.primitives.library import ports_of
from hwnn.hdl.verilog import buffered
from hwnn.hdl.weights import WeightMap
from hwnn.spec import Beats, Format, Network

_WORD_BITS = 32
# AXI addresses bytes, and the weight port words.
_BYTE_ADDRESS_BITS = 2
_OKAY = 0
_SLVERR = 2

# Logic cells for the streams' counters and flags, for the AXI4-Lite slave, and per table that it decodes.
_STREAM_CELLS = 30
_LITE_CELLS = 25
_TABLE_CELLS = 12


def lite_signature(weight_map: WeightMap) -> wiring.Signature:
    """Return the AXI4-Lite bus for a weight port, as its master sees it."""
    address_bits = weight_map.address_bits + _BYTE_ADDRESS_BITS
    channels = {
        "aw": (Out, In, {"addr": address_bits}),
        "w": (Out, In, {"data": _WORD_BITS, "strb": _WORD_BITS // 8}),
        "b": (In, Out, {"resp": 2}),
        "ar": (Out, In, {"addr": address_bits}),
        "r": (In, Out, {"data": _WORD_BITS, "resp": 2}),
    }
    members: dict[str, wiring.Member] = {}
    for channel, (forward, backward, fields) in channels.items():
        members |= {channel + name: forward(width) for name, width in fields.items()}
        members[f"{channel}valid"] = forward(1)
        members[f"{channel}ready"] = backward(1)
    return wiring.Signature(members)


def _bridge_lite(m: Module, bus: Any, port: Any, weight_map: WeightMap) -> None:
    """Pass one transfer at a time from the AXI4-Lite `bus` to the weight `port`.

    The master holds its address and data, so neither is stored. An unmapped address or a partial write gets
    SLVERR.
    """
    writing = Signal(name="lite_writing", attrs=marked(Role.WEIGHT_REQUEST, Role.WEIGHT_PORT))
    # The one-hot state: decoding the address, then either waiting for the port or giving an error.
    decoding = Signal(name="lite_checking", attrs=marked(Role.WEIGHT_REQUEST, Role.WEIGHT_PORT))
    requesting = Signal(name="lite_requesting", attrs=marked(Role.WEIGHT_REQUEST, Role.WEIGHT_PORT))
    refusing = Signal(name="lite_refusing", attrs=marked(Role.WEIGHT_REQUEST, Role.WEIGHT_PORT))
    word = Signal(weight_map.data_bits, name="lite_word", reset_less=True)
    allowed = Signal(name="lite_allowed")
    failed = Signal(name="lite_failed", attrs=marked(Role.WEIGHT_REQUEST, Role.WEIGHT_PORT))
    done = Signal(name="lite_done")
    m.d.comb += [
        port.address.eq(Mux(writing, bus.awaddr, bus.araddr)[_BYTE_ADDRESS_BITS:]),
        port.data.eq(bus.wdata),
        port.write.eq(writing),
        port.valid.eq(requesting),
        allowed.eq(_is_mapped(port.address, weight_map) & (~writing | bus.wstrb.all())),
        done.eq(requesting & port.ready | refusing),
        bus.awready.eq(done & writing),
        bus.wready.eq(buffered(bus.awready)),
        bus.arready.eq(done & ~writing),
        bus.bresp.eq(Mux(failed, _SLVERR, _OKAY)),
        bus.rresp.eq(buffered(bus.bresp)),
        bus.rdata.eq(word),
    ]
    write_pending = bus.awvalid & bus.wvalid
    idle = ~Cat(decoding, requesting, refusing, bus.bvalid, bus.rvalid).any()
    m.d.sync += decoding.eq(0)
    with m.If(idle & (write_pending | bus.arvalid)):
        # Reads and writes alternate, so neither starves.
        m.d.sync += [writing.eq(write_pending & ~(writing & bus.arvalid)), decoding.eq(1)]
    with m.If(decoding):
        m.d.sync += [requesting.eq(allowed), refusing.eq(~allowed), failed.eq(~allowed)]
    m.d.sync += [bus.bvalid.eq(bus.bvalid & ~bus.bready), bus.rvalid.eq(bus.rvalid & ~bus.rready)]
    with m.If(done):
        m.d.sync += [requesting.eq(0), refusing.eq(0), bus.bvalid.eq(writing), bus.rvalid.eq(~writing)]
    with m.If(bus.arready):
        m.d.sync += word.eq(Mux(failed, 0, port.read))


def _is_mapped(address: Value, weight_map: WeightMap) -> Value:
    """Whether `address` is that of a word in some table, and not in a gap between tiles."""
    hits = []
    for table in weight_map.tables:
        hit = (address >= table.base) & (address < table.end) if table.base else address < table.end
        tile_size = table.neurons * table.inputs
        if tile_size < table.stride:
            lane = (address - table.base)[: (table.stride - 1).bit_length()]
            hit &= lane < tile_size
        hits.append(hit)
    return Cat(hits).any()


class _ValidReady(NamedTuple):
    valid: Signal
    ready: Signal


class AxisCore(Core):
    """Another core behind AXI ports. A packet is one vector, and each element takes whole bytes.

    The latency, which counts to an answer's first beat, is the inner core's. It is one cycle more if an
    answer has several beats or that core is combinational. The interval is at least a packet's length.

    Parameters
    ----------
    core : Core
        The inner core, built for `inner_architecture`.
    architecture : Architecture
        Its `beat` is the number of elements per beat, by default 1.

    Members
    -------
    i, o : stream
        TDATA, TVALID and TREADY of the slave and the master.
    i_last : In(1)
        The slave's TLAST.
    o_last : Out(1)
        The master's TLAST.
    dropped : Out(1)
        High in the cycle after the end of a packet of the wrong length. Such a packet gets no answer.
    lite : In(lite_signature(weight_map))
        AXI4-Lite, in place of `w`. Only with a `weight_map`.
    """

    def __init__(self, core: Core, architecture: Architecture) -> None:
        network = core.network
        inputs = _byte_aligned(network.input_formats, architecture.beat or 1)
        outputs = _byte_aligned(network.output_formats, architecture.beat or 1)
        check_ports(inputs, outputs)
        self.core = core
        self._registers_answer = outputs.count > 1 or not core.clocked
        latency = core.latency + 1 if self._registers_answer else core.latency
        # An inner core that is slow and gets its frames more slowly still may not keep a steady pace.
        is_starved = network.is_multirate and inputs.count > 1 and core.interval > network.hop
        is_exact = core.exact_timing and not is_starved
        if is_exact:
            interval = max(core.interval, network.hop * inputs.count, outputs.count)
        else:  # A fast answer leaves no time in which to hide the beats.
            interval = core.interval + network.hop * inputs.count + outputs.count
        super().__init__(network, architecture, latency, interval, inputs, core.weight_map, outputs)
        self.exact_timing = is_exact
        self.probes = core.probes
        self.monitors = core.monitors
        self.multipliers = core.multipliers
        self.multiplications = core.multiplications
        self.children = [core]

    def _members(self) -> dict[str, wiring.Member]:
        members = super()._members() | {"i_last": In(1), "o_last": Out(1), "dropped": Out(1)}
        if self.weight_map:
            del members["w"]
            members["lite"] = In(lite_signature(self.weight_map))
        return members

    def _named_ports(self) -> dict[str, Signal]:
        ports: dict[str, Signal] = {}
        for prefix, port, last in ("s_axis", self.i, self.i_last), ("m_axis", self.o, self.o_last):
            signals = {"tdata": port.payload, "tvalid": port.valid, "tready": port.ready, "tlast": last}
            ports |= {f"{prefix}_{name}": signal for name, signal in signals.items()}
        if self.weight_map:
            ports |= {f"s_axil_{name}": getattr(self.lite, name) for name in self.lite.signature.members}
        return ports | {"dropped": self.dropped}

    @property
    def resources(self) -> Resources:
        cells = _STREAM_CELLS
        if self.core.input_beats.count == 1:
            inputs = self.input_beats
            cells += (inputs.count - 1) * inputs.elements * _widest(inputs.formats)
        if self._registers_answer:
            cells += self.core.output_beats.width
        if self.weight_map:
            cells += _LITE_CELLS + self.weight_map.address_bits + self.weight_map.data_bits
            cells += _TABLE_CELLS * len(self.weight_map.tables)
        return self.core.resources + Resources(cells)

    def _write_modules(self) -> str:
        name = self.network.name
        inner = re.sub(rf"^module {name} \(", f"module {name}_core (", self.core.modules, flags=re.MULTILINE)
        return f"{super()._write_modules()}\n{inner}"

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        core = self.core
        restart = Signal(attrs=marked(Role.GLOBAL))
        if isinstance(platform, PrimitiveLibrary):
            m.submodules.core = self._instance(restart)
        else:
            m.submodules.core = ResetInserter(restart)(core)
        if core.clocked:
            to_core = _ValidReady(core.i.valid, core.i.ready)
            from_core = _ValidReady(core.o.valid, core.o.ready)
        else:
            to_core = _ValidReady(Signal(name="answer_valid"), Signal(name="answer_ready"))
            from_core = to_core
        self._receive(m, to_core, from_core, restart)
        self._send(m, from_core)
        if self.weight_map:
            _bridge_lite(m, self.lite, core.w, self.weight_map)
        return m

    def _instance(self, restart: Signal) -> Instance:
        """Instantiate the core's own Verilog, which keeps the modules and primitives that make it small."""
        core = self.core
        ports: list[tuple[str, str, Value]] = [
            (direction, name, port)
            for name, (direction, port) in ports_of(core).items()
            if isinstance(port, Signal)
        ]
        if core.clocked:
            reset = ResetSignal() | restart if core.input_beats.count > 1 else ResetSignal()
            ports += [("i", "clk", ClockSignal()), ("i", "rst", reset)]
        return Instance(f"{self.network.name}_core", *ports)

    def _receive(self, m: Module, to_core: _ValidReady, from_core: _ValidReady, restart: Signal) -> None:
        """Pass on a vector's final beat only if it has TLAST, and no earlier one had."""
        beats = self.input_beats
        valid = self.i.valid
        last = self.i_last
        position = Signal(range(max(beats.count, 2)), attrs=marked(Role.BEAT))
        final_beat = Signal()
        too_long = Signal(attrs=marked(Role.BEAT))
        taken = Signal()
        bad_end = Signal()
        m.d.comb += [
            final_beat.eq(position == beats.count - 1),
            taken.eq(valid & self.i.ready),
            bad_end.eq(taken & last & (too_long | ~final_beat)),
        ]
        m.d.sync += self.dropped.eq(bad_end)
        with m.If(taken & last):
            m.d.sync += [position.eq(0), too_long.eq(0)]
        with m.Elif(taken & final_beat):
            m.d.sync += too_long.eq(1)
        if beats.count > 1:
            with m.Elif(taken):
                m.d.sync += position.eq(position + 1)

        width = _widest(beats.formats)
        beat = Cat(self.i.payload.word_select(lane, beats.slot)[:width] for lane in range(beats.elements))
        if self.core.input_beats.count == 1:
            m.d.comb += [
                self.core.i.payload.eq(self._deserialise(m, beat, taken, width)),
                to_core.valid.eq(valid & final_beat & last & ~too_long),
                self.i.ready.eq(~final_beat | to_core.ready),
            ]
            return

        # The core holds the start of a bad packet. Once the earlier answers have left, a reset clears it.
        # This bound on those answers is generous. If their count ever fills, the input stalls.
        capacity = self.latency // self.core.interval + 4 * len(self.network.layers) + self.core.backlog + 8
        in_flight = Signal(range(capacity), name="in_flight", attrs=marked(Role.VECTOR_COUNT))
        must_restart = Signal(name="must_restart", attrs=marked(Role.GLOBAL))
        accepting = Signal(name="accepting")
        m.d.comb += [
            accepting.eq(~must_restart & ~in_flight.all()),
            self.core.i.payload.eq(beat),
            to_core.valid.eq(valid & accepting & (last == final_beat) & ~too_long),
            self.i.ready.eq(accepting & to_core.ready),
        ]
        entering = to_core.valid & to_core.ready & last
        leaving = from_core.valid & from_core.ready
        m.d.sync += [
            in_flight.eq(in_flight + entering - leaving),
            restart.eq(must_restart & (in_flight == 0) & ~restart),
            must_restart.eq(must_restart & ~restart | bad_end & (position != 0)),
        ]

    def _deserialise(self, m: Module, beat: Value, taken: Signal, slot: int) -> Value:
        """A whole vector, packed tightly, from `beat` and a shift register of those before it."""
        beats = self.input_beats
        line = [Signal(len(beat), name=f"beat{index}", reset_less=True) for index in range(beats.count)]
        m.d.comb += line[-1].eq(beat)
        with m.If(taken):
            m.d.sync += [earlier.eq(later) for earlier, later in pairwise(line)]
        return Cat(
            line[index // beats.elements].word_select(index % beats.elements, slot)[: fmt.width]
            for index, fmt in enumerate(beats.formats)
        )

    def _send(self, m: Module, from_core: _ValidReady) -> None:
        """Drive the master port with the core's answers, each element extended to fill its slot."""
        beats = self.output_beats
        elements = [
            ValueRange.of([fmt]).read(self.core.o.payload[offset:])
            for offset, fmt in zip(Beats.of(beats.formats).offsets, beats.formats, strict=True)
        ]
        if self._registers_answer:
            elements = self._serialise(m, elements, from_core)
        else:
            m.d.comb += [
                self.o.valid.eq(buffered(from_core.valid)),
                from_core.ready.eq(buffered(self.o.ready)),
                self.o_last.eq(1),
            ]
        slots = [Signal(beats.slot, name=f"slot{index}") for index in range(beats.elements)]
        m.d.comb += [slot.eq(element) for slot, element in zip(slots, elements, strict=False)]
        m.d.comb += self.o.payload.eq(buffered(Cat(slots)))

    def _serialise(self, m: Module, elements: list[Value], from_core: _ValidReady) -> list[Signal]:
        """A shift register that loads a whole answer, so that the core works on while the answer leaves."""
        beats = self.output_beats
        signed = any(fmt.signed for fmt in beats.formats)
        width = max(fmt.width + 1 if signed and not fmt.signed else fmt.width for fmt in beats.formats)
        shape = Shape(width, signed)
        line = [Signal(shape, name=f"answer{index}", reset_less=True) for index in range(len(elements))]
        beats_to_go = Signal(range(max(beats.count, 2)), attrs=marked(Role.BEAT))
        m.d.comb += [
            self.o_last.eq(beats_to_go == 0),
            from_core.ready.eq(~self.o.valid | self.o.ready & self.o_last),
        ]
        with m.If(from_core.ready):
            m.d.sync += [self.o.valid.eq(from_core.valid), beats_to_go.eq(beats.count - 1)]
            with m.If(from_core.valid):
                m.d.sync += [register.eq(element) for register, element in zip(line, elements, strict=True)]
        if beats.count > 1:
            with m.Elif(self.o.ready):
                shifted = line[beats.elements :] + [0] * beats.elements
                m.d.sync += beats_to_go.eq(beats_to_go - 1)
                m.d.sync += [register.eq(later) for register, later in zip(line, shifted, strict=True)]
        return line


def _widest(formats: tuple[Format, ...]) -> int:
    return max(fmt.width for fmt in formats)


def _byte_aligned(formats: tuple[Format, ...], elements: int) -> Beats:
    """Beats of up to so many `elements`, in equal slots of whole bytes."""
    return Beats(formats, min(elements, len(formats)), ceil(_widest(formats) / 8) * 8)


def inner_architecture(network: Network, architecture: Architecture) -> Architecture:
    """Return the architecture of the core inside an `AxisCore`.

    A core with multipliers takes AXI's beats as they come. A parallel core gets whole vectors. So does a core
    with state, which the reset that clears part of a bad packet would lose.
    """
    takes_beats = architecture.has_multipliers and not network.has_state
    beat = (architecture.beat or 1) if takes_beats else None
    if architecture.is_event_driven:
        beat = beat or network.inputs
    return replace(architecture, interface="stream", beat=beat)
