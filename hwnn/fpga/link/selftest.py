"""Choosing the vectors of a board's built-in self-test (BIST).

The board's CRC register is both the pattern generator and the signature analyser. It runs freely to make the
vectors, takes in each answer, and must end at a signature that comes from the model. So a vector costs no
logic, however long it is. The search is over the register's seed, and over how its bits become runs of ones
and zeros, since plain noise is often all of one class.
"""

import logging
import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn._util.progress import step
from hwnn.fpga.link.protocol import CHECK_BITS, MIN_BIT_CYCLES, POLYNOMIAL, BitLayout, Bits, Link, checksum
from hwnn.model import Model
from hwnn.spec import Beats, Network
from hwnn.verify.stimulus.directed import directed_vectors
from hwnn.verify.stimulus.sequences import sequence_length

log = logging.getLogger(__name__)

WEAK = "The self-test of %s is weak, as all of its vectors give one answer."

_MIN_ROUNDS = 8

_FEEDBACK = np.uint32(int(f"{POLYNOMIAL:032b}"[::-1], 2))
# The pairs of `rise` and `fall` to try.
_RUN_STYLES = np.array(list(product((1, 2, 4, 6), repeat=2)), np.uint32)
_MAX_SEEDS = 32
# The bits of one round of all candidates, unless one seed per style is already more.
_WORK = 2**21
# A stored vector is made of logic, which grows with its length and its ones.
_MAX_STORED_BITS = 8192
_MAX_STORED_ONES = 512


@dataclass(frozen=True, eq=False)
class SelfTest:
    """One design's self-test.

    Attributes
    ----------
    identity, signature : int
        The register's first value, and its last if every answer is right.
    vectors, answers : ndarray
        The codes, with one row per vector.
    """

    identity: int
    signature: int
    vectors: NDArray[np.int64]
    answers: NDArray[np.int64]

    @property
    def different_answers(self) -> int:
        return len(np.unique(self.answers, axis=0))


@dataclass(frozen=True, eq=False)
class NoiseSelfTest(SelfTest):
    """A self-test whose vectors come from the register.

    Attributes
    ----------
    rise, fall : int
        A vector's bits turn to ones when the register's low `rise` bits are ones, and to zeros when its low
        `fall` bits are zeros.
    stored : int or None
        The bits of a first vector that the board stores, if noise finds only one answer.
    """

    rise: int
    fall: int
    stored: int | None


def signature_of(bits: Bits, identity: int) -> int:
    """Return the register after it takes in these `bits`, starting from `identity`."""
    whole, rest = np.split(bits.ravel(), [bits.size // 8 * 8])
    register = np.array(checksum(np.packbits(whole, bitorder="little").tobytes(), identity), np.uint32)
    for bit in rest:
        register = _lfsr_step(register ^ bit)
    return int(register)


def self_test_rounds(network: Network) -> int:
    """Return the number of vectors: enough to test any state, and a power of two, which is cheap to count."""
    return max(_MIN_ROUNDS, 1 << (sequence_length(network) - 1).bit_length())


def self_test_cycles(link: Link, network: Network) -> int:
    """Return the most cycles that a load from flash and a self-test take. With events it is an estimate."""
    if link.fifo_beats:
        return link.flash_cycles + link.test_cycles
    ticks = link.vector_bits + link.answer_bits + link.beats + 8
    per_vector = MIN_BIT_CYCLES * ticks + link.latency + int(link.beats * link.bit_cycles)
    return link.flash_cycles + self_test_rounds(network) * per_vector


@step("Choosing the self-test")
def choose_self_test(
    network: Network, link: Link, rng: np.random.Generator, rows: NDArray[Any] | None = None
) -> NoiseSelfTest:
    """Search briefly for the test with the most different answers. `rows` are known input codes."""
    test = _search(network, link, rng, None)
    if test.different_answers > 1:
        return test
    first = _vector_to_store(network, link, test, rows) if link.vector_bits <= _MAX_STORED_BITS else None
    if first is None:
        log.info(WEAK, network.name)
        return test
    return _search(network, link, rng, first)


def _vector_to_store(
    network: Network, link: Link, test: SelfTest, rows: NDArray[Any] | None
) -> NDArray[Any] | None:
    """Return a row that is cheap to store and whose answer is not the `test`'s, if there is one."""
    others = np.tile(directed_vectors(network), network.hop)
    if rows is not None:
        others = np.concatenate([rows, others])
    answers = Model(network).sequences(others, np.arange(len(others))).outputs
    others = others[(answers != test.answers[0]).any(axis=1)]
    if not len(others):
        return None
    sparsest = others[None, np.count_nonzero(others, axis=1).argmin()]
    return sparsest if link.input_layout(network).bits(sparsest).sum() <= _MAX_STORED_ONES else None


def _search(
    network: Network, link: Link, rng: np.random.Generator, first: NDArray[Any] | None
) -> NoiseSelfTest:
    """Simulate many candidates at once, and return the best. `first` replaces the first vector of each."""
    inputs = link.input_layout(network)
    outputs = BitLayout(Beats.of(network.output_formats))
    model = Model(network)
    rounds = self_test_rounds(network)
    work = (link.vector_bits + model.state_size) * rounds // _MIN_ROUNDS
    seeds = min(max(_WORK // work // len(_RUN_STYLES), 1), _MAX_SEEDS)
    rise, fall = np.repeat(_RUN_STYLES, seeds, axis=0).T
    identities = rng.integers(1, 2**CHECK_BITS, len(rise), np.uint32)
    registers = identities
    vectors = []
    answers = []
    states = np.zeros((model.state_size, len(rise)), np.int64)
    for turn in range(rounds):
        bits, registers = _noise(_lfsr_step(registers), link.vector_bits, (1 << rise) - 1, (1 << fall) - 1)
        codes = inputs.codes(bits.T)[:, -len(network.frame_formats) :]
        if first is not None and not turn:
            codes[:] = first
        vectors.append(codes)
        outcome, states = model.sequences(codes, np.arange(len(codes)), states)
        answers.append(outcome)
        registers = _lfsr_step(registers)  # Each command takes a tick to start.
        for column in outputs.bits(answers[-1]).T:
            registers = _lfsr_step(registers ^ column)
    by_candidate = np.stack(answers, axis=1)
    distinct = [len({answer.tobytes() for answer in candidate}) for candidate in by_candidate]
    best = int(np.argmax(distinct))
    return NoiseSelfTest(
        identity=int(identities[best]),
        signature=int(registers[best]),
        rise=int(rise[best]),
        fall=int(fall[best]),
        stored=None if first is None else int("".join(map(str, inputs.bits(first)[0, ::-1])), 2),
        vectors=np.array([codes[best] for codes in vectors]),
        answers=by_candidate[best],
    )


def _lfsr_step(registers: NDArray[np.uint32]) -> NDArray[np.uint32]:
    return np.asarray(registers >> 1 ^ (registers & 1) * _FEEDBACK, np.uint32)


def _lfsr_run(registers: NDArray[np.uint32], count: int) -> tuple[NDArray[np.uint8], NDArray[np.uint32]]:
    """Return the low byte of each register before each of `count` steps, and the registers after them.

    The steps are cut into blocks that run side by side. An LFSR is linear, so the jump from the start of one
    block to the next follows from where each single bit jumps.
    """
    length = math.isqrt(count) + 1
    positions = np.arange(CHECK_BITS, dtype=np.uint32)[:, None]
    jumped = np.uint32(1) << positions
    for _ in range(length):
        jumped = _lfsr_step(jumped)
    starts = [registers]
    for _ in range(count // length):
        starts.append(np.bitwise_xor.reduce((starts[-1] >> positions & 1) * jumped))
    blocks = np.array(starts)
    states = np.empty((len(blocks), length, len(registers)), np.uint8)
    for position in range(length):
        states[:, position] = blocks
        if position == count % length:
            registers = blocks[-1]
        blocks = _lfsr_step(blocks)
    return states.reshape(-1, len(registers))[:count], registers


def _noise(
    registers: NDArray[np.uint32], count: int, rise: NDArray[Any], fall: NDArray[Any]
) -> tuple[Bits, NDArray[np.uint32]]:
    """Return `count` bits from each register, shaped (bits, registers), and the registers after them."""
    states, registers = _lfsr_run(registers, count)
    rising = states & rise.astype(np.uint8) == rise
    is_edge = rising | (states & fall.astype(np.uint8) == 0)
    # Each bit keeps the level of the latest edge, which has the highest number and is odd if it rose.
    edges = np.where(is_edge, np.arange(count, dtype=np.uint32)[:, None] * 2 + rising, 0)
    return (np.maximum.accumulate(edges) & 1).astype(np.uint8), registers
