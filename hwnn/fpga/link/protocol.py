"""The frames that a host sends: for vectors, for blocks of weights, and to find its place.

What travels on the wire, as docs/boards.md describes it.

The host sends one stream of bits: commands, and ones between them. The board speaks only in step with
it, in the bits that a command leaves for it. So it needs no buffer, and the host sets the pace.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from functools import cached_property
from itertools import count, repeat
from typing import Any

import numpy as np
from amaranth.lib.crc.catalog import CRC32_ISO_HDLC
from numpy.typing import ArrayLike, NDArray

from hwnn.spec import Beats, Network
from hwnn.spec.network import learning_of

Bits = NDArray[np.uint8]

# zlib's CRC. The board starts it from the design's identity, and inverts nothing.
POLYNOMIAL = CRC32_ISO_HDLC.polynomial
CHECK_BITS = 32
CHECK_BYTES = CHECK_BITS // 8
OPCODE_BITS = 4
STATUS_BITS = 4
BYTE_TIME = 10  # In bits, with start and stop.
IDLE = b"\xff"

_ONES = (1 << CHECK_BITS) - 1
# In a script, a one that the board replaces.
_ASKED = b"\3"
_BLOCK_BITS = 6
_SPARSE_BEATS = 8
# How much faster than the baud rate a host may really be.
_HASTE = 1.05


class Command(IntEnum):
    """Opcodes. The lowest bit goes first, and is zero."""

    SEND = 0b0000
    FETCH = 0b0010
    STATUS = 0b0100
    CHECK = 0b0110
    SPARSE = 0b1000
    WORDS = 0b1010
    SEEK = 0b1100
    RESET = 0b1110


class Status(IntFlag):
    PASSED = 1  # The latest self-test.
    LOADED = 2  # A weight was written since the bitstream was, or a learning core was sent a sample.
    LATE = 4  # The core kept a beat, an answer or a weight waiting, since the latest RESET.


@dataclass(frozen=True)
class Link:
    """The sizes and timing that one design's board and its host agree on.

    A beat carries `beat` elements in `beat_bits`, each in a `slot` unless they are packed tightly. Each
    weight is followed by `word_gap` bits, in which the core takes it. If the core `learns`, a vector is a
    whole sample, with its flag and targets.
    """

    clock_hz: float
    baud: int
    beat: int
    slot: int | None
    beats: int
    beat_bits: int
    answer_bits: int
    latency: int
    address_bits: int = 0
    word_bits: int = 0
    word_gap: int = 0
    learns: bool = False

    @property
    def bit_cycles(self) -> float:
        return self.clock_hz / self.baud

    @property
    def vector_bits(self) -> int:
        return self.beats * self.beat_bits

    @property
    def sparse(self) -> bool:
        """Whether the board has SPARSE, in which a beat of zeros takes one bit."""
        return self.beats >= _SPARSE_BEATS and self.beat_bits > 1

    @property
    def block_bits(self) -> int:
        """Weights move in blocks, within which this many address bits count up."""
        return min(self.address_bits, _BLOCK_BITS)

    @property
    def seek_bits(self) -> int:
        """A block's number, and a flag that asks for the self-test in its place."""
        return self.address_bits - self.block_bits + 1

    @property
    def block_words(self) -> int:
        """One more than a block holds, as a word that is read comes back in the next one's time."""
        return (1 << self.block_bits) + 1

    @property
    def longest_bytes(self) -> int:
        """Idle bytes that finish any command."""
        words = self.block_words * (self.word_bits + self.word_gap)
        return max(self.vector_bits + self.beats, self.answer_bits, words, CHECK_BITS) // 8 + 2

    def input_beats(self, network: Network) -> Beats:
        formats = learning_of(network).sample_formats(network.formats) if self.learns else None
        return Beats(formats or network.input_formats, self.beat, self.slot)

    def bits_lasting(self, cycles: float) -> int:
        """How many bits of the stream take at least that long, wherever in a byte they start."""
        whole_bytes, rest = divmod(math.ceil(cycles * _HASTE / self.bit_cycles), BYTE_TIME)
        return 8 * whole_bytes + min(rest, 8)


class BitLayout:
    """Where the bits of a vector's elements lie, when its `beats` are laid end to end."""

    def __init__(self, beats: Beats) -> None:
        widths = np.array([each.width for each in beats.formats])
        self._firsts = np.cumsum(widths) - widths
        self._elements = np.repeat(np.arange(len(widths)), widths)
        self._shifts = (np.arange(widths.sum()) - self._firsts[self._elements]).astype(np.uint8)
        self._weights = np.int64(1) << self._shifts
        self._weights[(self._firsts + widths - 1)[[each.signed for each in beats.formats]]] *= -1
        self._offsets = np.array(beats.offsets)[self._elements] + self._shifts
        self._length = beats.count * beats.width

    def bits(self, codes: NDArray[Any]) -> Bits:
        """A row a vector. Bits that hold no element are zero, as are any elements before the `codes`."""
        if missing := len(self._firsts) - codes.shape[1]:
            codes = np.pad(codes, ((0, 0), (missing, 0)))
        bits = np.zeros((len(codes), self._length), np.uint8)
        bits[:, self._offsets] = codes[:, self._elements] >> self._shifts & 1
        return bits

    def codes(self, bits: Bits) -> NDArray[np.int64]:
        return np.add.reduceat(bits[:, self._offsets] * self._weights, self._firsts, axis=1)


def to_bits(numbers: ArrayLike, width: int) -> Bits:
    """Each number's bits along a new last axis, lowest first."""
    return (np.asarray(numbers, np.int64)[..., None] >> np.arange(width) & 1).astype(np.uint8)


def to_numbers(bits: Bits) -> NDArray[np.int64]:
    return np.asarray(bits @ (1 << np.arange(bits.shape[-1], dtype=np.int64)))


def checksum(stream: bytes, identity: int) -> int:
    return zlib.crc32(stream, identity ^ _ONES) ^ _ONES


@dataclass(frozen=True, eq=False)
class Frame:
    """Commands that end with a CHECK. The board speaks in the `asked` bits, and sends each byte with one."""

    bits: Bits
    asked: NDArray[np.bool_]

    @cached_property
    def request(self) -> bytes:
        return np.packbits(self.bits, bitorder="little").tobytes()

    @cached_property
    def reply_bytes(self) -> int:
        return int(self.asked[::8].sum())

    def read(self, reply: bytes, identity: int) -> Bits | None:
        """What the board said before its checksum, if that shows that both ends saw the same."""
        if len(reply) != self.reply_bytes:
            return None
        heard = np.zeros(len(self.request), np.uint8)
        heard[self.asked[::8]] = np.frombuffer(reply, np.uint8)
        bits = np.where(self.asked, np.unpackbits(heard, bitorder="little"), self.bits)
        stream = np.packbits(bits[:-CHECK_BITS], bitorder="little").tobytes()
        if checksum(stream, identity) != int.from_bytes(reply[-CHECK_BYTES:], "little"):
            return None
        return bits[self.asked][:-CHECK_BITS]

    def after_idle(self, count: int) -> "Frame":
        """With so many idle bytes in front."""
        idle = np.ones(8 * count, np.uint8)
        return Frame(np.concatenate([idle, self.bits]), np.concatenate([idle == 0, self.asked]))

    def keyed(self, identity: int) -> "Frame":
        """With the checksum that the board will find. Only that lets the next command change anything."""
        key = checksum(self.request[:-CHECK_BYTES], identity)
        return Frame(np.concatenate([self.bits[:-CHECK_BITS], to_bits(key, CHECK_BITS)]), self.asked)


_OPCODES = {each: to_bits(each, OPCODE_BITS).tobytes() for each in Command}


class FrameBuilder:
    """A frame in the making, with a byte for each bit."""

    def __init__(self) -> None:
        self._bits = bytearray()

    def idle(self, bits: int) -> None:
        self._bits += b"\1" * bits

    def say(self, command: Command, bits: Bits) -> None:
        self._bits += _OPCODES[command] + bits.tobytes()

    def ask(self, command: Command, bits: int) -> None:
        """The board decides at the start of each byte whether to speak, so its bits must begin one."""
        self.idle(-(len(self._bits) + OPCODE_BITS) % 8)
        self._bits += _OPCODES[command] + _ASKED * bits

    def reset(self) -> None:
        self.say(Command.RESET, np.ones(STATUS_BITS, np.uint8))

    def frame(self) -> Frame:
        self.ask(Command.CHECK, CHECK_BITS)
        marks = np.frombuffer(self._bits, np.uint8)
        return Frame(marks & np.uint8(1), marks > 1)


# Vectors share a checksum up to about this many bytes, which are all sent again if one is damaged.
_FRAME_BYTES = 1024
# The shell's own registers, on the way into the core and out.
_SHELL_CYCLES = 4
_SAMPLE = 2048
# It counts more frames than are ever on their way at once.
_NUMBER_BITS = 8


class VectorFrames:
    """Frames that send each vector when the answer to the one before has been fetched.

    `most` is how many vectors to put in one. Each has a number, which only the checksum takes in. Without
    that, a reply that came twice would pass for the next one's, if their vectors were the same.
    """

    def __init__(self, link: Link, network: Network) -> None:
        self._link, self._numbers = link, count()
        self._inputs = BitLayout(link.input_beats(network))
        self._outputs = BitLayout(Beats.of(network.output_formats))
        self._wait = link.bits_lasting(link.latency + link.bit_cycles + _SHELL_CYCLES) - OPCODE_BITS
        bits = 2 * OPCODE_BITS + link.vector_bits + self._wait + link.answer_bits
        self.most = max(1, 8 * _FRAME_BYTES // bits)

    def frame(self, codes: NDArray[Any]) -> Frame:
        link, script = self._link, FrameBuilder()
        # With no key after it, a SEEK changes nothing. A board with no weight port skips four bits.
        width = link.seek_bits if link.word_bits else STATUS_BITS
        for bits in to_bits(next(self._numbers), -(-_NUMBER_BITS // width) * width).reshape(-1, width):
            script.say(Command.SEEK, bits)
        for command, bits in self._sendings(self._inputs.bits(codes)):
            script.say(command, bits)
            script.idle(self._wait)
            script.ask(Command.FETCH, link.answer_bits)
        return _with_status(script)

    def _sendings(self, vectors: Bits) -> Iterator[tuple[Command, Bits]]:
        """Each vector in its shorter form."""
        link = self._link
        if not link.sparse:
            return zip(repeat(Command.SEND), vectors)
        beats = vectors.reshape(len(vectors), link.beats, link.beat_bits)
        flags = beats.any(axis=2, keepdims=True)
        flagged = np.concatenate([flags, beats], axis=2)
        kept = flags | (np.arange(link.beat_bits + 1) == 0)
        return (
            (Command.SPARSE, short) if len(short := bits[keep]) < len(whole) else (Command.SEND, whole)
            for whole, bits, keep in zip(vectors, flagged, kept, strict=True)
        )

    def answers(self, spoken: Bits) -> NDArray[np.int64]:
        return self._outputs.codes(spoken[:-STATUS_BITS].reshape(-1, self._link.answer_bits))


def vectors_a_second(link: Link, network: Network, codes: NDArray[Any] | None = None) -> float:
    """What the UART carries when the host keeps it busy: of vectors like these `codes`, or at least."""
    vectors = VectorFrames(link, network)
    if codes is None or not link.sparse:
        codes = np.ones((vectors.most, len(link.input_beats(network).formats)), np.uint8)
    sample = codes[:: -(-len(codes) // _SAMPLE)]
    parts = (sample[start : start + vectors.most] for start in range(0, len(sample), vectors.most))
    return len(sample) * link.baud / BYTE_TIME / sum(len(vectors.frame(part).request) for part in parts)


def status_frame() -> Frame:
    return _with_status(FrameBuilder())


def reset_frame() -> Frame:
    script = FrameBuilder()
    script.reset()
    return script.frame()


def _with_status(script: FrameBuilder) -> Frame:
    script.ask(Command.STATUS, STATUS_BITS)
    return script.frame()


def status_in(spoken: Bits) -> Status:
    """From the reply to any frame but a keyed one."""
    return Status(int(to_numbers(spoken[-STATUS_BITS:])))


def write_frames(link: Link, identity: int, block: int, words: NDArray[np.int64]) -> list[Frame]:
    """The first opens that block for the second, so no damage can reach another."""
    opening, writing = FrameBuilder(), FrameBuilder()
    opening.say(Command.SEEK, to_bits(block, link.seek_bits))
    writing.say(Command.WORDS, to_bits([*words, 0], link.word_bits + link.word_gap))
    return [opening.frame().keyed(identity), _with_status(writing)]


def read_frame(link: Link, block: int) -> Frame:
    script = FrameBuilder()
    script.say(Command.SEEK, to_bits(block, link.seek_bits))
    script.ask(Command.WORDS, link.block_words * (link.word_bits + link.word_gap))
    return _with_status(script)


def words_in(link: Link, spoken: Bits) -> NDArray[np.int64]:
    return to_numbers(spoken[:-STATUS_BITS].reshape(link.block_words, -1)[1:, : link.word_bits])


def self_test_frame(link: Link, identity: int) -> Frame:
    script = FrameBuilder()
    script.reset()
    script.say(Command.SEEK, to_bits(1 << link.seek_bits - 1, link.seek_bits))
    return script.frame().keyed(identity)


def greeting_frame(nonce: Sequence[int]) -> Frame:
    """A byte for each bit of `nonce`, which resets the core or does nothing."""
    script = FrameBuilder()
    for bit in 1, *nonce:
        if bit:
            script.reset()
        else:
            script.idle(8)
    return script.frame()
