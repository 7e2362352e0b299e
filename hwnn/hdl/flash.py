"""Loading a core's weights from an SPI NOR flash at power-up, and the image that the flash must hold.

The image has a word for every address of the weight port, highest first and each with its lowest bit first,
and then a CRC-32 of those bits. The CRC starts from a hash of the network and its address map, so another
design's image fails as a damaged one does. An unused address may alias a lower one, which is written later.
"""

import hashlib
import zlib
from typing import Any

import msgspec
import numpy as np
from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwnn.errors import HwnnError
from hwnn.hdl.core import Core
from hwnn.hdl.families import Resources
from hwnn.hdl.lib.control import Block, named
from hwnn.hdl.verilog import to_verilog
from hwnn.hdl.weights import WeightMap
from hwnn.spec import Network
from hwnn.spec.base import whole
from hwnn.spec.file import dumps

# The first erase block of 64 KiB after an UP5K's bitstream.
DEFAULT_OFFSET = 0x20000
# What an address of three bytes reaches.
FLASH_BYTES = 2**24
# An SPI bus, as its controller sees it.
SPI = wiring.Signature({"cs_n": Out(1, init=1), "sck": Out(1), "copi": Out(1), "cipo": In(1)})

_RELEASE_POWER_DOWN = 0xAB
_READ_DATA = 0x03
# The length of a read command, and of the CRC.
_SLOT_BITS = 32
# The wait before and after waking the flash, in periods of SCK. It is 82 us at a clock of 50 MHz.
_WAIT = 2048
_REFLECTED_POLYNOMIAL = 0xEDB88320
_ONES = 0xFFFFFFFF
# The cycles from a word's last bit until the next one's first, which include the weight port's five.
_WRITE_CYCLES = 7
# The cells apart from the address counter and the word's register.
_CELLS = 95


class FlashLoader(Block):
    """After each reset, copies a core's weights from an SPI flash to its weight port, and checks them.

    It wakes the flash from the deep power-down in which an iCE40 leaves it, and reads with command 03h in
    SPI mode 0, at half of the clock. The clock may be up to 50 MHz. Send the core no vector until `done`.

    Parameters
    ----------
    core : Core
        One with a weight port, which does not learn. The loader does not contain it.
    offset : int
        The address of the `image` in the flash. The default, 128 KiB, is just past an UP5K's bitstream.

    Attributes
    ----------
    cycles : int
        An upper bound on the cycles from reset until `done` or `failed`.
    identity : int
        The first value of the CRC.

    Members
    -------
    flash : Out(Signature)
        The flash's pins: `cs_n`, `sck`, `copi` (to the flash) and `cipo` (from it).
    w : Out(core.weight_map.signature)
        Connect it to the core's `w`.
    done : Out(1)
        The core has its weights.
    failed : Out(1)
        The flash is blank, damaged or silent, or holds another design's image. The core's weights are wrong.
    """

    def __init__(self, core: Core, offset: int = DEFAULT_OFFSET) -> None:
        if not isinstance(core, Core):
            raise HwnnError(f"expected a core from `build_core`, not this {type(core).__name__}")
        if core.weight_map is None or core.architecture.learn:
            raise HwnnError(
                f"this core of {core.network.name} cannot be loaded from flash; "
                "build it with loadable=True, and without learn"
            )
        self._network = core.network
        self._map = core.weight_map
        end = max(table.end for table in self._map.tables)
        self._words = end + -end % _SLOT_BITS
        image_bits = self._words * self._map.data_bits + _SLOT_BITS
        self.offset = whole("offset", offset, 0, FLASH_BYTES - image_bits // 8)
        self.cycles = 2 * (2 * _WAIT + image_bits + _SLOT_BITS) + _WRITE_CYCLES * self._words
        digest = hashlib.sha256(dumps(core.network).encode() + msgspec.json.encode(self._map)).digest()
        # From zero, the CRC would pass a flash that reads as zeros.
        self.identity = int.from_bytes(digest[:4], "little") | 1
        super().__init__({"flash": Out(SPI), "w": Out(self._map.signature), "done": Out(1), "failed": Out(1)})

    def image(self, network: Network | None = None) -> bytes:
        """Return what the flash must hold at `offset`, for the core's own weights or those of `network`."""
        addresses, words = self._map.words(self._network, self._network if network is None else network)
        memory = np.zeros(self._words, np.int64)
        memory[addresses] = words
        bits = (memory[::-1, None] >> np.arange(self._map.data_bits) & 1).astype(np.uint8)
        stream = np.packbits(bits, bitorder="little").tobytes()
        crc = zlib.crc32(stream, self.identity ^ _ONES) ^ _ONES
        crc_bits = (crc >> np.arange(_SLOT_BITS) & 1).astype(np.uint8)
        # A flash sends each byte's highest bit first.
        return np.packbits(np.append(bits, crc_bits)).tobytes()

    def after(self, bitstream: bytes) -> bytes:
        """Return `bitstream` and then the `image`, as one file to write at the start of the flash."""
        if len(bitstream) > self.offset:
            raise HwnnError(
                f"the bitstream has {len(bitstream):,} bytes, and the weights start at {self.offset:,}; "
                "give the loader a higher offset"
            )
        return bitstream.ljust(self.offset, b"\xff") + self.image()

    def verilog(self) -> str:
        """Return the module `NAME_loader`. Its ports are `clk`, `rst` and the members, as in `flash_sck`."""
        ports = []
        for path, _, signal in self.signature.flatten(self):
            signal.name = "_".join(path)
            ports.append(signal)
        return to_verilog(self, f"{self._network.name}_loader", ports)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        # One counter runs down through both waits, the commands and the addresses, and below zero the CRC.
        first = self._words + 2 * _WAIT - 1
        count = Signal(first.bit_length() + 1, init=first)
        checking = count[-1]
        finished = named(m, "finished", checking & ~count[5])
        step = Signal()  # The second half of a period of SCK.
        stalled = Signal()
        m.d.sync += step.eq(~step & ~stalled & ~finished)
        m.d.sync += self.flash.sck.eq(~step & ~stalled & ~finished & ~self.flash.cs_n)
        receiving = self._send_commands(m, count, step)
        with m.If(finished):
            m.d.sync += self.flash.cs_n.eq(1)
        loading = named(m, "loading", receiving & ~checking)
        written = named(m, "written", self.w.valid & self.w.ready)
        with m.If(Mux(loading, written, step)):
            m.d.sync += count.eq(count - 1)

        # The pin is sampled as SCK falls, which leaves its round trip two cycles. It goes to one register,
        # so that the CRC and the core cannot see different bits.
        bit = Signal(reset_less=True)
        received = Signal()
        in_crc = Signal()
        m.d.sync += [bit.eq(self.flash.cipo), received.eq(step & receiving), in_crc.eq(checking)]

        word = Signal(self._map.data_bits, reset_less=True)
        position = Signal(range(len(word)))
        with m.If(step & loading):
            m.d.sync += position.eq(position + 1)
            with m.If(position == len(word) - 1):
                m.d.sync += [position.eq(0), stalled.eq(1)]
        with m.If(received):
            m.d.sync += [word.eq(Cat(word[1:], bit)), self.w.valid.eq(stalled)]
        with m.If(written):
            m.d.sync += [self.w.valid.eq(0), stalled.eq(0)]
        m.d.comb += [self.w.address.eq(count), self.w.data.eq(word), self.w.write.eq(1)]

        crc = Signal(_SLOT_BITS, init=self.identity)
        differs = named(m, "differs", crc[0] ^ bit)
        with m.If(received):
            m.d.sync += crc.eq(crc[1:] ^ differs.replicate(_SLOT_BITS) & _REFLECTED_POLYNOMIAL)
        is_wrong = Signal()
        m.d.sync += is_wrong.eq(is_wrong | received & in_crc & differs)
        with m.If(finished & ~received):
            m.d.sync += [self.done.eq(~is_wrong), self.failed.eq(is_wrong)]
        return m

    def _send_commands(self, m: Module, count: Signal, step: Value) -> Value:
        """Wake the flash and start the read. Return whether that is over."""
        flash = self.flash
        is_awake = Signal()
        receiving = Signal()
        commands = (_RELEASE_POWER_DOWN << 24, _READ_DATA << 24 | self.offset)
        # `copi` is a register, so it takes the bit of the next count.
        wake, read = (
            Const(command, _SLOT_BITS).rotate_left(1).bit_select(count[:5], 1) for command in commands
        )
        with m.If(step & ~receiving):
            m.d.sync += flash.copi.eq(Mux(is_awake, read, wake))
            with m.Switch(Cat(flash.cs_n, is_awake)):
                with m.Case(0b01):
                    m.d.sync += flash.cs_n.eq(~_fallen_to(count[:-1], self._words + _WAIT))
                with m.Case(0b00), m.If(count[:3] == 0):
                    m.d.sync += [flash.cs_n.eq(1), is_awake.eq(1)]
                with m.Case(0b11):
                    m.d.sync += flash.cs_n.eq(~_fallen_to(count[:-1], self._words + _SLOT_BITS))
                with m.Case(0b10):
                    m.d.sync += receiving.eq(count[:5] == 0)
        return receiving


def loader_resources(weights: WeightMap) -> Resources:
    """Estimate a `FlashLoader` on an iCE40."""
    return Resources(_CELLS + weights.address_bits + weights.data_bits)


def _fallen_to(counter: Value, value: int) -> Value:
    """Be true at `value` and at no higher count, which is all that a falling counter needs."""
    return ~Cat(bit for index, bit in enumerate(counter) if not value >> index & 1).any()
