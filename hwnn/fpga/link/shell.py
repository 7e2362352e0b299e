"""The shell: a core with its host link, as a module that is the same for every board."""

import hashlib
import math
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
from amaranth import Cat, ClockSignal, Instance, Module, Mux, Signal, Value
from numpy.typing import NDArray

from hwnn._util.progress import step
from hwnn.data import Data
from hwnn.errors import HwnnError, check_seed
from hwnn.fpga.link.events.gateware import EventGateware, fifo_storage
from hwnn.fpga.link.events.protocol import FIFO_BEATS
from hwnn.fpga.link.events.selftest import EventSelfTest, choose_event_self_test
from hwnn.fpga.link.gateware import Gateware
from hwnn.fpga.link.links import host_for, uart_rate
from hwnn.fpga.link.manifest import Manifest, digests_of, manifest_files
from hwnn.fpga.link.microphone import (
    HALF_PERIODS,
    MIN_HALF_PERIOD,
    Listener,
    half_period_for,
    listening_interval,
    play,
)
from hwnn.fpga.link.onchip import LearningHost
from hwnn.fpga.link.protocol import BYTE_TIME, MIN_BIT_CYCLES, BitLayout, Link, to_bits
from hwnn.fpga.link.selftest import SelfTest, choose_self_test, self_test_cycles
from hwnn.fpga.link.transports import VirtualBoard, sources_of
from hwnn.hdl import Core, Resources
from hwnn.hdl.event import EventCore
from hwnn.hdl.families import FAMILIES
from hwnn.hdl.flash import SPI, FlashLoader
from hwnn.hdl.verilog import to_verilog
from hwnn.model import Model, count_activity, encode_data
from hwnn.spec import Beats, Events, Network, port_width
from hwnn.spec.base import whole
from hwnn.verify.onchip import Mismatch
from hwnn.verify.sources import Sources
from hwnn.verify.stimulus.constrained_random import random_vectors

# The longest that a core's weight port takes over a request.
_REQUEST_CYCLES = 8
_CHECK_VECTORS = 4
# Fewer vectors are sent if they have more bits than this.
_LONG_VECTOR_BITS = 2**15
_FEW_CHECK_VECTORS = 2
# An event link gets as many as take about so many cycles.
_EVENT_CHECK_CYCLES = 2**19
# A microphone is simulated for about so many cycles, and until an answer is made while samples arrive.
_LISTENING_CYCLES = 2**20
_MIN_HEARD_ANSWERS = 2
# The link is simulated cycle by cycle, which at a slower rate would take minutes or hours.
_MIN_BAUD = 9600
# In a simulation, an event core that takes this many times its estimated cycles is taken to be stuck.
_PATIENCE = 8
_CORE_OUTPUTS = ("i_ready", "o_data", "o_valid", "w_ready", "w_read")

# The link's cells, apart from the beat's register, the counters and the answer's multiplexer; and those that
# a weight port adds.
_CELLS = 160
_WEIGHT_PORT_CELLS = 60
# An event link's, apart from those per bit of a beat and those of the answer's multiplexer.
_EVENT_CELLS = 205
_CELLS_PER_EVENT_BIT = 3
# The cells per bit of an answer. ECP5 and Gowin make wide multiplexers of more LUTs.
_ANSWER_CELLS = {"ice40": 1.0, "ecp5": 1.5, "gowin": 1.5, "xilinx": 0.5}


class Shell:
    """A core behind the host link.

    Its module has the ports `clk`, `rst` (synchronous, active high), `rx`, `tx` and `leds`. LED 0 says that
    the self-test passed, and LED 1 that it failed. LED 2 shows traffic, or a wait for weights.
    With a `loader`, it also has `flash_cs_n`, `flash_sck`, `flash_copi` and `flash_cipo`. With a
    `microphone`, it has the `pins` of a `Listener`, which runs from a passed self-test until a host speaks.

    Parameters
    ----------
    core : Core
    clock_hz : float
        It must be at least four times `baud`.
    baud : int
    data : optional
        Raw data, which may give the self-test a vector of a rare class.
    seed : int
        For the self-test and for `check`.
    flash : bool
        Whether weights in SPRAM are loaded from an SPI flash. Otherwise they wait for a host.
    microphone : float, optional
        The sample rate of an I2S microphone.

    Attributes
    ----------
    name : str
        The module's name.
    link : Link
    rows : ndarray or None
        The input codes of the `data`.
    loader : FlashLoader or None
    half_period : int
        The value for the port `i2s_half_period`, or 0 if there is no microphone.
    """

    def __init__(
        self,
        core: Core,
        clock_hz: float,
        baud: int,
        data: Data | None = None,
        seed: int = 0,
        *,
        flash: bool = False,
        microphone: float | None = None,
    ) -> None:
        check_seed(seed)
        baud = whole("baud", baud, _MIN_BAUD, None)
        if core.architecture.interface != "stream":
            raise HwnnError("the host link takes a core's plain streams; leave out the interface")
        if not MIN_BIT_CYCLES * baud <= clock_hz < math.inf:
            raise HwnnError(
                f"{baud:,} baud needs a clock of at least {MIN_BIT_CYCLES * baud / 1e6:g} MHz; use fewer baud"
            )
        self.core = core
        self.name = f"{core.network.name}_shell"
        self._seed = seed
        self.rows = None if data is None else encode_data(core.network, data)
        weights = core.weight_map
        self.loader = FlashLoader(core) if flash and weights and weights.volatile else None
        self.microphone = microphone
        self.half_period = half_period_for(clock_hz, microphone) if microphone else 0
        bit_cycles = clock_hz // baud
        self.link = Link(
            clock_hz=float(clock_hz),
            baud=baud,
            beat_bits=core.input_beats.width,
            address_bits=weights.address_bits if weights else 0,
            word_bits=weights.data_bits if weights else 0,
            word_gap=math.ceil(_REQUEST_CYCLES / bit_cycles) if weights else 0,
            learns=core.architecture.learn,
            flash_cycles=self.loader.cycles if self.loader else 0,
            **_stream_fields(core, bit_cycles),
        )
        if self.link.fifo_beats:
            self.link = replace(self.link, test_cycles=self._event_cycles(self.self_test.vectors))

    def _event_cycles(self, codes: NDArray[Any]) -> int:
        """Roughly the cycles that an event core takes from reset over these rows, in its self-test."""
        network = self.core.network
        events = count_activity(network, codes).events.sum(axis=0)
        clearing = sum(tensor.size for tensor in network.tensors)
        working = len(codes) * cast(EventCore, self.core).cycles_for((events / len(codes)).tolist())
        # The pattern generator may skip as many beats as it sends.
        sending = 2 * (events[0] + len(codes) * network.hop)
        fetching = (len(codes) + (events[-1] if self.link.event_answers else 0)) * (self.link.answer_bits + 2)
        return int(clearing + working + MIN_BIT_CYCLES * (sending + fetching))

    @property
    def vectors_a_second(self) -> float:
        """The UART's lowest throughput. Vectors with many zeros may go faster."""
        return uart_rate(self.link, self.core.network)

    @cached_property
    def self_test(self) -> SelfTest:
        """The self-test. A hash of the design seeds its search, so its identity tells designs apart."""
        weights = self.loader.identity if self.loader else ""  # Those in SPRAM are not in the Verilog.
        design = hashlib.sha256(f"{self.link}{self.core.verilog()}{weights}".encode()).digest()
        rng = np.random.default_rng([self._seed, *design])
        if self.link.fifo_beats:
            return choose_event_self_test(self.core.network, self.link, rng)
        return choose_self_test(self.core.network, self.link, rng, self.rows)

    def verilog_files(self) -> dict[str, str]:
        """Return the Verilog of the shell and of the core, by file name."""
        return {f"{self.name}.v": self._verilog, f"{self.core.network.name}.v": self.core.verilog()}

    @cached_property
    def manifest(self) -> Manifest:
        core = self.core
        digests = digests_of(core.network, self.verilog_files())
        identity = self.self_test.identity
        return Manifest(
            identity, self.link, core.interval, core.weight_map, self.name, digests, core.exact_timing
        )

    def manifest_files(self) -> dict[str, str]:
        """Return the other files that `run` needs in the folder, by name."""
        return manifest_files(self.manifest, self.core.network)

    def check(self) -> None:
        """Simulate the Verilog, as `fault` does. A failure is a fault in hwnn, and raises `RuntimeError`."""
        fault = self.fault(sources_of(*self.verilog_files().values()))
        if fault:
            raise RuntimeError(f"{self.name} failed in simulation: {fault}")

    @step("Simulating the link")
    def fault(self, sources: Sources, lanes: int = 1) -> str | None:
        """Simulate `sources` through the self-test, some vectors, any weight port and any microphone.

        Return what fails. With several `lanes`, each copy of the board gets a vector, and none listens.
        """
        network = self.core.network
        board = self.virtual_board(sources, lanes)
        if self.microphone and lanes == 1:
            fault = self._listening_fault(board)
            if fault:
                return fault
        codes = self._check_rows(self.check_vectors(lanes))
        codes[-1, codes.shape[1] // 2 :] = 0  # This one tests SPARSE.
        link = self.link
        if link.fifo_beats:  # Its worst case could take hours to simulate.
            link = replace(link, latency=min(link.latency, _PATIENCE * self._event_cycles(codes)))
        host = host_for(board, replace(self.manifest, link=link), network)
        try:
            if isinstance(host, LearningHost):
                codes[:, 0] = np.arange(len(codes)) != 1
                host.feed_each(codes)
                host.compare_registers()
            elif not np.array_equal(host.answers(codes), Model(network)(codes)):
                return "an answer is not the model's"
            elif host.has_bad_flash:
                return "the weights were not loaded from the flash"
            elif self.link.word_bits:
                host.try_weight_port()
        except (HwnnError, Mismatch) as error:
            return str(error).partition("; ")[0]  # The remedy is for a real board.
        return "frames were damaged on a clean line" if host.retries else None

    def check_vectors(self, lanes: int = 1) -> int:
        """The vectors that `fault` sends through the UART."""
        if self.link.fifo_beats:  # They are as sparse as the self-test's, and so about as quick.
            alike = self.self_test.vectors
            on_line = self.link.clock_hz / uart_rate(
                self.link, self.core.network, alike, self.self_test.answers
            )
            cycles = max(on_line, self.link.test_cycles / len(alike))
            return max(int(_EVENT_CHECK_CYCLES / cycles), _FEW_CHECK_VECTORS)
        bits = self.link.vector_bits
        return max(_FEW_CHECK_VECTORS if bits > _LONG_VECTOR_BITS else _CHECK_VECTORS, lanes)

    def virtual_board(self, sources: Sources, lanes: int = 1) -> VirtualBoard:
        """Return a board that simulates `sources`, with the right weights in any flash."""
        flash = self.loader.after(b"") if self.loader else b""
        pins = {}
        if self.microphone:
            pins = {"i2s_sd": "input", "i2s_sck": "output", "i2s_ws": "output", "answered": "output"}
            pins["i2s_half_period"] = f"input [{self.half_period.bit_length() - 1}:0]"
            pins["answer"] = f"output [{self.link.answer_bits - 1}:0]"
        return VirtualBoard(sources, self.name, self.link, lanes, flash, pins, threads=1)

    def listen(
        self, board: VirtualBoard, codes: NDArray[np.int64], half_period: int
    ) -> NDArray[np.int64] | None:
        """Play frames of `codes` to a `board` from power-up. Return the answers, or None if it breaks I2S."""
        core = self.core
        # Silence follows, until the last answer is out.
        longest_wait = 2 * (self.link.latency + self.link.beats)
        silence = np.zeros(math.ceil(longest_wait / HALF_PERIODS / half_period) + 1, np.int64)
        start_cycles = self_test_cycles(self.link, core.network)
        bits = core.network.input_formats[0].width
        shown = play(board.simulation, np.append(codes, silence), bits, half_period, start_cycles)
        if shown is None:
            return None
        outputs = BitLayout(Beats.of(core.network.output_formats))
        return outputs.codes(to_bits(shown[: len(codes)], self.link.answer_bits))

    def _listening_fault(self, board: VirtualBoard) -> str | None:
        """Listen at the highest rate that the core should keep up with: the hardest, and the quickest."""
        network = self.core.network
        half_period = max(math.ceil(listening_interval(self.core) / HALF_PERIODS), MIN_HALF_PERIOD)
        count = max(_LISTENING_CYCLES // (self.link.beats * HALF_PERIODS * half_period), _MIN_HEARD_ANSWERS)
        codes = self._check_rows(count)
        answers = self.listen(board, codes, half_period)
        if answers is None:
            return "the microphone's clocks do not start, or do not keep to I2S"
        if board.leds != 1:
            return "a sample from the microphone was lost"
        if not np.array_equal(answers, Model(network)(codes)):
            return "an answer to the microphone is not the model's"
        return None

    def _check_rows(self, count: int) -> NDArray[np.int64]:
        """Random input codes, of which up to half give way to rows of the data."""
        rng = np.random.default_rng(self._seed)
        codes = random_vectors(self.core.input_beats.formats * self.core.network.hop, count, rng)
        if self.link.fifo_beats:  # They are as sparse as the self-test's.
            codes *= rng.random(codes.shape) < np.mean(self.self_test.vectors != 0)
        if self.rows is not None and not self.link.learns:
            rows = rng.permutation(self.rows)[: count // 2]
            codes[: len(rows)] = rows
        return codes

    @property
    def check_cycles(self) -> int:
        """Roughly how many cycles `fault` simulates."""
        link = self.link
        weights = self.core.weight_map
        loaded = 0
        if weights and weights.volatile and not self.loader:
            loaded = sum(table.addresses().size for table in weights.tables)
        words = 2 * (loaded + link.block_words) * (link.word_bits + link.word_gap)
        bits = _CHECK_VECTORS * (link.vector_bits + link.answer_bits) + 16 * link.longest_bytes + words
        return (
            self_test_cycles(link, self.core.network)
            + _CHECK_VECTORS * link.latency
            + int(bits / 8 * BYTE_TIME * link.bit_cycles)
        )

    @cached_property
    def _verilog(self) -> str:
        core = self.core
        volatile = bool(core.weight_map and core.weight_map.volatile)
        m = Module()
        link: Gateware
        if isinstance(self.self_test, EventSelfTest):
            link = EventGateware(self.link, self.self_test, core.architecture.target, volatile=volatile)
        else:
            link = Gateware(self.link, self.self_test, clocked=core.clocked, volatile=volatile)
        m.submodules.link = link
        names = [port.name for port in core.ports]
        signals: dict[str, Value] = dict(link.core)
        pins = list(link.pins)
        if self.loader:
            pins += place_loader(m, self.loader)
            signals |= _shared_weight_port(m, self.loader, link)
        if self.microphone:
            pins = self._place_listener(m, link, signals, pins)
        ports = [("o" if name in _CORE_OUTPUTS else "i", name, signals[name]) for name in names]
        if core.clocked:
            ports += [("i", "rst", signals["rst"]), ("i", "clk", ClockSignal())]
        m.submodules.core = Instance(core.network.name, *ports)
        title = f"// {self.name}: {core.network.name} behind hwnn's host link. Made by hwnn; do not edit.\n"
        timing = f"// {self.link.baud:,} baud, 8N1, from a clock of {self.link.clock_hz / 1e6:g} MHz.\n\n"
        return title + timing + to_verilog(m, self.name, pins)

    def _place_listener(
        self, m: Module, link: Gateware, signals: dict[str, Value], pins: list[Signal]
    ) -> list[Signal]:
        """Add a `Listener`, give it a share of the core's `signals`, and return the shell's new `pins`."""
        listener = Listener(self.core, self.half_period)
        m.submodules.listener = listener
        rx, tx, link_leds, *others = pins
        link_leds.name = "link_leds"
        passed, failed, busy = link_leds
        leds = Signal(3, name="leds")
        has_host = Signal(name="has_host")
        m.d.sync += has_host.eq(has_host | link.traffic)
        m.d.comb += [
            listener.enabled.eq(passed & ~has_host),
            listener.samples.ready.eq(signals["i_ready"] if self.core.clocked else 1),
            listener.answers.valid.eq(signals["o_valid"] if self.core.clocked else listener.samples.valid),
            listener.answers.payload.eq(signals["o_data"]),
            leds.eq(Cat(passed & ~listener.lost, failed | listener.lost, busy)),
        ]
        signals["i_data"] = Mux(listener.running, listener.samples.payload, signals["i_data"])
        signals["i_valid"] |= listener.samples.valid
        signals["o_ready"] |= listener.answers.ready
        signals["rst"] |= listener.starting
        return [rx, tx, leds, *others, *listener.pins]


def _stream_fields(core: Core, bit_cycles: float) -> dict[str, Any]:
    """Return the fields of a `Link` that depend on whether the core takes events."""
    beats = core.input_beats
    if isinstance(beats, Events):
        return {
            "beat": 1,
            "slot": None,
            "beats": 1,
            "answer_bits": 1 + core.output_beats.width,
            "latency": core.input_stall + core.interval + core.latency,
            "fifo_beats": FIFO_BEATS,
            "event_answers": isinstance(core.output_beats, Events),
        }
    return {
        "beat": beats.elements,
        "slot": beats.slot,
        "beats": core.frame_beats,
        "answer_bits": core.output_beats.width,
        # A core with state may keep the next vector waiting for the whole of its interval.
        "latency": max(core.latency, core.interval) if core.network.has_state else core.latency,
        "beat_gap": math.ceil(core.input_stall / bit_cycles),
    }


def place_loader(m: Module, loader: FlashLoader) -> list[Signal]:
    """Add `loader` to `m`, and return the flash's pins, named as a shell's ports."""
    m.submodules.loader = loader
    pins = {name: getattr(loader.flash, name) for name in SPI.members}
    for name, pin in pins.items():
        pin.name = f"flash_{name}"
    return list(pins.values())


def _shared_weight_port(m: Module, loader: FlashLoader, link: Gateware) -> dict[str, Value]:
    """Return the inputs of the core's weight port, which the loader has until the link starts."""
    m.d.comb += [
        link.flash_done.eq(loader.done),
        link.flash_failed.eq(loader.failed),
        loader.w.ready.eq(link.core["w_ready"]),
    ]
    names = "address", "data", "write", "valid"
    return {
        f"w_{name}": Mux(loader.w.valid, getattr(loader.w, name), link.core[f"w_{name}"]) for name in names
    }


def shell_resources(network: Network, family: str, loadable: bool = False, beat_bits: int = 16) -> Resources:
    """Estimate the shell alone, slightly high. It holds one beat, so give a wider core's `beat_bits`."""
    counters = 2 * port_width(network.frame_formats).bit_length()
    answer = math.ceil(port_width(network.output_formats) * _ANSWER_CELLS.get(family, 1.5))
    weight_port = _WEIGHT_PORT_CELLS if loadable else 0
    return Resources(_CELLS + weight_port + counters + beat_bits + answer)


def event_shell_resources(core: Core, family: str) -> Resources:
    """As `shell_resources`, for a `core` that takes events."""
    beat_bits = core.input_beats.width
    answer = math.ceil(core.output_beats.width * _ANSWER_CELLS.get(family, 1.5))
    weight_port = _WEIGHT_PORT_CELLS if core.weight_map else 0
    logic = Resources(_EVENT_CELLS + weight_port + _CELLS_PER_EVENT_BIT * beat_bits + answer)
    return logic + fifo_storage(FAMILIES[family], FIFO_BEATS, beat_bits).cost
