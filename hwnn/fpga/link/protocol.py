"""The host link's wire protocol, as docs/boards.md describes it, and the frames that a host builds.

The host sends one stream of bits: commands, with ones between them. The board transmits only in step with
that stream, in the bits that a command reserves for it. So it needs no buffer, and the host sets the pace.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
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
# The fewest clock cycles per bit, which leave the gateware three registers between one bit and the next.
MIN_BIT_CYCLES = 4
IDLE = b"\xff"
# Vectors share a checksum up to about this many bytes, which are all sent again if one is damaged.
FRAME_BYTES = 1024

_ONES = (1 << CHECK_BITS) - 1
# In a `FrameBuilder`, a one that the board replaces.
_RESERVED = b"\3"
_BLOCK_BITS = 6
_MIN_SPARSE_BEATS = 8
# How much faster than the baud rate a host may really be.
_MAX_BAUD_RATIO = 1.05
# The shell's own registers, on the way into the core and out.
_SHELL_CYCLES = 4
# A sequence number of so many bits counts more frames than are ever in flight at once.
_NUMBER_BITS = 8
# The link's throughput is estimated from at most so many vectors.
_MAX_SAMPLED_VECTORS = 2048


class Command(IntEnum):
    """The opcodes. The least significant bit is sent first, and is zero."""

    SEND = 0b0000
    FETCH = 0b0010
    STATUS = 0b0100
    CHECK = 0b0110
    SPARSE = 0b1000
    COUNT = SPARSE  # On an event link.
    WORDS = 0b1010
    SEEK = 0b1100
    RESET = 0b1110


class Status(IntFlag):
    """The flags that the board sends for STATUS."""

    PASSED = 1  # The latest self-test.
    LOADED = 2  # A weight was written since the bitstream was, or a learning core was sent a sample.
    # The core kept a beat, an answer or a weight waiting, since the latest RESET. On an event link, the FIFO
    # has refused a beat since the latest RESET or COUNT.
    LATE = 4
    BAD_FLASH = 8  # The flash did not hold this design's weights.


@dataclass(frozen=True)
class Link:
    """The sizes and timing that one design's board and its host agree on.

    Attributes
    ----------
    clock_hz : float
    baud : int
    beat : int
        The elements per input beat.
    slot : int or None
        The bits that each element takes, unless they are packed tightly.
    beats, beat_bits : int
        The beats per answer, and the bits per beat.
    answer_bits : int
    latency : int
        The cycles that the host allows the core for one vector.
    address_bits, word_bits : int
        The widths of the weight port, or 0 if there is none.
    word_gap : int
        The bits that follow each weight, while the core takes it.
    learns : bool
        Whether a vector is a whole training sample, with its flag and targets.
    beat_gap : int
        The bits that follow each beat, for a core that may keep the next waiting.
    flash_cycles : int
        The cycles that the board takes to load its weights from flash, or 0 if it does not.
    fifo_beats : int
        The depth of an event link's FIFO, or 0 for any other link. On an event link a SEND has one beat, the
        `answer_bits` of a FETCH are a flag and one beat, and `latency` is the longest that the core may
        neither take nor give a beat.
    event_answers : bool
        Whether the answers are events too.
    test_cycles : int
        About how long an event link's self-test takes, after any load.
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
    beat_gap: int = 0
    flash_cycles: int = 0
    fifo_beats: int = field(default=0, repr=False)
    event_answers: bool = field(default=False, repr=False)
    test_cycles: int = field(default=0, repr=False)

    @property
    def count_bits(self) -> int:
        """The length of a COUNT."""
        return self.fifo_beats.bit_length()

    @property
    def bit_cycles(self) -> float:
        return self.clock_hz / self.baud

    @property
    def vector_bits(self) -> int:
        return self.beats * (self.beat_bits + self.beat_gap)

    @property
    def sparse(self) -> bool:
        """Whether the board has SPARSE, in which a beat of zeros takes one bit."""
        return self.beats >= _MIN_SPARSE_BEATS and self.beat_bits > 1 and not self.beat_gap

    @property
    def block_bits(self) -> int:
        """Weights move in blocks, within which this many address bits count up."""
        return min(self.address_bits, _BLOCK_BITS)

    @property
    def seek_bits(self) -> int:
        """The length of a SEEK: a block's number, and a flag that asks for the self-test instead."""
        return self.address_bits - self.block_bits + 1

    @property
    def block_words(self) -> int:
        """The length of a WORDS. It is one more than a block holds, as a read lags by one word."""
        return (1 << self.block_bits) + 1

    @property
    def longest_bytes(self) -> int:
        """How many idle bytes finish any command."""
        words = self.block_words * (self.word_bits + self.word_gap)
        return max(self.vector_bits + self.beats, self.answer_bits, words, CHECK_BITS) // 8 + 2

    def input_layout(self, network: Network) -> "BitLayout":
        """Return the layout of the inputs for one answer."""
        formats = learning_of(network).sample_formats(network.formats) if self.learns else None
        beats = Beats(formats or network.input_formats, self.beat, self.slot)
        return BitLayout(beats, network.hop, self.beat_gap)

    def bits_lasting(self, cycles: float) -> int:
        """Return how many bits of the stream take at least so many `cycles`, from any point in a byte."""
        whole_bytes, rest = divmod(math.ceil(cycles * _MAX_BAUD_RATIO / self.bit_cycles), BYTE_TIME)
        return 8 * whole_bytes + min(rest, 8)


class BitLayout:
    """Converts between codes and the bits of a vector on the wire, where its `beats` are end to end.

    A row may hold `hop` vectors, and each beat may be followed by a `gap` of unused bits.

    The order is that of `hwnn.verify.packing`, which loops over the elements to suit many rows at once. A
    frame may hold one vector of hundreds of elements, which that would pack more slowly than a UART sends it.
    """

    def __init__(self, beats: Beats, hop: int = 1, gap: int = 0) -> None:
        widths = np.tile([stored.width for stored in beats.formats], hop)
        is_signed = [stored.signed for stored in beats.formats] * hop
        self.elements = len(widths)
        self._first_bits = np.cumsum(widths) - widths
        # For each bit of each element: the element, its position in that, its value, and its offset.
        self._elements = np.repeat(np.arange(len(widths)), widths)
        self._shifts = (np.arange(widths.sum()) - self._first_bits[self._elements]).astype(np.uint8)
        self._weights = np.int64(1) << self._shifts
        self._weights[(self._first_bits + widths - 1)[is_signed]] *= -1
        offsets = np.add.outer(np.arange(hop) * beats.count * beats.width, beats.offsets).ravel()
        offsets += offsets // beats.width * gap
        self._offsets = offsets[self._elements] + self._shifts
        self._length = hop * beats.count * (beats.width + gap)

    def bits(self, codes: NDArray[Any]) -> Bits:
        """Return a row of bits for each row of `codes`. Spare bits, and missing first elements, are zero."""
        missing = self.elements - codes.shape[1]
        if missing:
            codes = np.pad(codes, ((0, 0), (missing, 0)))
        bits = np.zeros((len(codes), self._length), np.uint8)
        bits[:, self._offsets] = codes[:, self._elements] >> self._shifts & 1
        return bits

    def codes(self, bits: Bits) -> NDArray[np.int64]:
        """Return a row of codes for each row of `bits`."""
        return np.add.reduceat(bits[:, self._offsets] * self._weights, self._first_bits, axis=1)


def to_bits(numbers: ArrayLike, width: int) -> Bits:
    """Return each number's bits along a new last axis, least significant first."""
    return (np.asarray(numbers, np.int64)[..., None] >> np.arange(width) & 1).astype(np.uint8)


def to_numbers(bits: Bits) -> NDArray[np.int64]:
    """Undo `to_bits`."""
    return np.asarray(bits @ (1 << np.arange(bits.shape[-1], dtype=np.int64)))


def checksum(stream: bytes, identity: int) -> int:
    """Return the CRC of `stream` as a board computes it, starting from its design's `identity`."""
    return zlib.crc32(stream, identity ^ _ONES) ^ _ONES


@dataclass(frozen=True, eq=False)
class Frame:
    """A run of commands that ends with a CHECK.

    The board transmits in those of the `bits` that are `reserved`, and sends back each byte that has any.
    """

    bits: Bits
    reserved: NDArray[np.bool_]

    @cached_property
    def request(self) -> bytes:
        return np.packbits(self.bits, bitorder="little").tobytes()

    @cached_property
    def reply_bytes(self) -> int:
        return int(self.reserved[::8].sum())

    def read(self, reply: bytes, identity: int) -> Bits | None:
        """Return the board's bits, less the checksum, or None if that shows damage in either direction."""
        if len(reply) != self.reply_bytes:
            return None
        received = np.zeros(len(self.request), np.uint8)
        received[self.reserved[::8]] = np.frombuffer(reply, np.uint8)
        bits = np.where(self.reserved, np.unpackbits(received, bitorder="little"), self.bits)
        stream = np.packbits(bits[:-CHECK_BITS], bitorder="little").tobytes()
        if checksum(stream, identity) != int.from_bytes(reply[-CHECK_BYTES:], "little"):
            return None
        return bits[self.reserved][:-CHECK_BITS]

    def after_idle(self, count: int) -> "Frame":
        """Return this frame with so many idle bytes in front."""
        idle = np.ones(8 * count, np.uint8)
        return Frame(np.concatenate([idle, self.bits]), np.concatenate([idle == 0, self.reserved]))

    def keyed(self, identity: int) -> "Frame":
        """Return this frame with the checksum that the board will find, which unlocks the next command."""
        key = checksum(self.request[:-CHECK_BYTES], identity)
        return Frame(np.concatenate([self.bits[:-CHECK_BITS], to_bits(key, CHECK_BITS)]), self.reserved)


_OPCODES = {command: to_bits(command, OPCODE_BITS).tobytes() for command in Command}


class FrameBuilder:
    """Builds a `Frame` from commands. It holds a byte for each bit."""

    def __init__(self) -> None:
        self._bits = bytearray()

    def idle(self, bits: int) -> None:
        self._bits += b"\1" * bits

    def send(self, command: Command, bits: Bits) -> None:
        """Add a command whose `bits` the host sends."""
        self._bits += _OPCODES[command] + bits.tobytes()

    def reserve(self, command: Command, bits: int) -> None:
        """Add a command with so many `bits` for the board, which starts to send on a byte boundary."""
        self.idle(-(len(self._bits) + OPCODE_BITS) % 8)
        self._bits += _OPCODES[command] + _RESERVED * bits

    def reset(self) -> None:
        self.send(Command.RESET, np.ones(STATUS_BITS, np.uint8))

    def frame(self) -> Frame:
        """Add a CHECK, and return the finished frame."""
        self.reserve(Command.CHECK, CHECK_BITS)
        marks = np.frombuffer(self._bits, np.uint8)
        return Frame(marks & np.uint8(1), marks > 1)


def numbered_builder(link: Link, number: int) -> FrameBuilder:
    """Begin a frame with its sequence number, which only the checksum takes in.

    Without it, a reply that came twice could pass for the next, if their requests were the same.
    """
    builder = FrameBuilder()
    # With no key after it, a SEEK changes nothing. A board with no weight port skips four bits.
    width = link.seek_bits if link.word_bits else STATUS_BITS
    seeks = -(-_NUMBER_BITS // width)
    for bits in to_bits(number, seeks * width).reshape(seeks, width):
        builder.send(Command.SEEK, bits)
    return builder


class VectorFrames:
    """Builds frames that send each vector once the answer to the one before has been fetched.

    `max_vectors` is how many to put in one frame.
    """

    def __init__(self, link: Link, network: Network) -> None:
        self._link = link
        self._numbers = count()
        self._inputs = link.input_layout(network)
        self._outputs = BitLayout(Beats.of(network.output_formats))
        self._wait = link.bits_lasting(link.latency + link.bit_cycles + _SHELL_CYCLES) - OPCODE_BITS
        bits = 2 * OPCODE_BITS + link.vector_bits + self._wait + link.answer_bits
        self.max_vectors = max(1, 8 * FRAME_BYTES // bits)

    def frame(self, codes: NDArray[Any]) -> Frame:
        """Return the next frame, for these rows of input `codes`."""
        link = self._link
        builder = numbered_builder(link, next(self._numbers))
        for command, bits in self._send_commands(self._inputs.bits(codes)):
            builder.send(command, bits)
            builder.idle(self._wait)
            builder.reserve(Command.FETCH, link.answer_bits)
        return with_status(builder)

    def _send_commands(self, vectors: Bits) -> Iterator[tuple[Command, Bits]]:
        """Yield each vector in its shorter form."""
        link = self._link
        if not link.sparse:
            yield from zip(repeat(Command.SEND), vectors)
            return
        beats = vectors.reshape(len(vectors), link.beats, link.beat_bits)
        flags = beats.any(axis=2, keepdims=True)
        flagged = np.concatenate([flags, beats], axis=2)
        kept = flags | (np.arange(link.beat_bits + 1) == 0)
        for dense, bits, keep in zip(vectors, flagged, kept, strict=True):
            sparse = bits[keep]
            yield (Command.SPARSE, sparse) if len(sparse) < len(dense) else (Command.SEND, dense)

    def answers(self, reply_bits: Bits) -> NDArray[np.int64]:
        """Return the output codes in the reply to a frame, with one row per vector."""
        return self._outputs.codes(reply_bits[:-STATUS_BITS].reshape(-1, self._link.answer_bits))


def vectors_a_second(link: Link, network: Network, codes: NDArray[Any] | None = None) -> float:
    """Return the UART's throughput for vectors like these `codes`, or by default for the slowest ones."""
    vectors = VectorFrames(link, network)
    if codes is None or not link.sparse:
        codes = np.ones((vectors.max_vectors, link.input_layout(network).elements), np.uint8)
    sample = codes[:: -(-len(codes) // _MAX_SAMPLED_VECTORS)]
    parts = (
        sample[start : start + vectors.max_vectors] for start in range(0, len(sample), vectors.max_vectors)
    )
    return len(sample) * link.baud / BYTE_TIME / sum(len(vectors.frame(part).request) for part in parts)


def status_frame() -> Frame:
    """Return a frame that asks only for the status."""
    return with_status(FrameBuilder())


def reset_frame() -> Frame:
    """Return a frame that resets the core."""
    builder = FrameBuilder()
    builder.reset()
    return builder.frame()


def with_status(builder: FrameBuilder) -> Frame:
    """Add a STATUS, and return the finished frame."""
    builder.reserve(Command.STATUS, STATUS_BITS)
    return builder.frame()


def status_in(reply_bits: Bits) -> Status:
    """Return the status from a reply that ends with one."""
    return Status(int(to_numbers(reply_bits[-STATUS_BITS:])))


def write_frames(link: Link, identity: int, block: int, words: NDArray[np.int64]) -> list[Frame]:
    """Return two frames that write a block. The first unlocks it, so no damage can reach another block."""
    unlocking = FrameBuilder()
    writing = FrameBuilder()
    unlocking.send(Command.SEEK, to_bits(block, link.seek_bits))
    writing.send(Command.WORDS, to_bits([*words, 0], link.word_bits + link.word_gap))
    return [unlocking.frame().keyed(identity), with_status(writing)]


def read_frame(link: Link, block: int) -> Frame:
    """Return a frame that reads a block of weights."""
    builder = FrameBuilder()
    builder.send(Command.SEEK, to_bits(block, link.seek_bits))
    builder.reserve(Command.WORDS, link.block_words * (link.word_bits + link.word_gap))
    return with_status(builder)


def words_in(link: Link, reply_bits: Bits) -> NDArray[np.int64]:
    """Return the words in the reply to a `read_frame`."""
    return to_numbers(reply_bits[:-STATUS_BITS].reshape(link.block_words, -1)[1:, : link.word_bits])


def self_test_frame(link: Link, identity: int) -> Frame:
    """Return a frame that starts the self-test again."""
    builder = FrameBuilder()
    builder.reset()
    builder.send(Command.SEEK, to_bits(1 << link.seek_bits - 1, link.seek_bits))
    return builder.frame().keyed(identity)


def sync_frame(nonce: Sequence[int]) -> Frame:
    """Return a frame with a byte for each bit of `nonce`, which resets the core or does nothing."""
    builder = FrameBuilder()
    for bit in 1, *nonce:
        if bit:
            builder.reset()
        else:
            builder.idle(8)
    return builder.frame()
