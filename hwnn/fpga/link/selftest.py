"""Choosing the vectors on which a board tests itself.

The board's CRC register runs freely to make them, takes in each answer, and must end at a signature that
comes from the model. So a vector costs no logic, however long it is. The search is over where that register
starts, and over how its bits become runs of ones and zeros, since plain noise is often all of one class.
"""

import logging
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn._util.progress import step
from hwnn.fpga.link.protocol import CHECK_BITS, POLYNOMIAL, BitLayout, Bits, Link
from hwnn.fpga.link.uart import MIN_BIT_CYCLES
from hwnn.model import Model
from hwnn.spec import Beats, Network
from hwnn.verify.state_depth import sequence_length
from hwnn.verify.stimulus.directed import directed_vectors

log = logging.getLogger(__name__)

_LEAST_ROUNDS = 8

_FEEDBACK = np.uint32(int(f"{POLYNOMIAL:032b}"[::-1], 2))
_STYLES = np.array(list(product((1, 2, 4, 6), repeat=2)), np.uint32)
_MAX_SEEDS = 32
# The bits of one round of all candidates, unless one seed a style is already more.
_WORK = 2**21


@dataclass(frozen=True, eq=False)
class SelfTest:
    """The register starts at `identity`, and ends at `signature` if `vectors` get their `answers`.

    A vector's bits turn to ones when the register's lowest `rise` bits are ones, and to zeros when its
    lowest `fall` bits are zeros. `stored` is the beats of a first vector, where noise finds just one answer.
    """

    identity: int
    signature: int
    rise: int
    fall: int
    stored: int | None
    vectors: NDArray[np.int64]
    answers: NDArray[np.int64]

    @property
    def different_answers(self) -> int:
        return len(np.unique(self.answers, axis=0))


def self_test_rounds(network: Network) -> int:
    """How many vectors it has: enough to test any state, and a power of two, which is cheap to count."""
    return max(_LEAST_ROUNDS, 1 << (sequence_length(network) - 1).bit_length())


def self_test_cycles(link: Link, network: Network) -> int:
    """No sound core takes longer."""
    ticks = link.vector_bits + link.answer_bits + link.beats + 8
    each = MIN_BIT_CYCLES * ticks + link.latency + int(link.beats * link.bit_cycles)
    return self_test_rounds(network) * each


@step("Choosing the self-test")
def choose_self_test(
    network: Network, link: Link, rng: np.random.Generator, rows: NDArray[Any] | None = None
) -> SelfTest:
    """The test with the most different answers that a short search finds. `rows` are known input codes."""
    test = _search(network, link, rng, None)
    if test.different_answers > 1:
        return test
    others = np.concatenate([*([] if rows is None else [rows]), directed_vectors(network)])
    others = others[
        (Model(network).sequences(others, np.arange(len(others))).outputs != test.answers[0]).any(axis=1)
    ]
    if not len(others):
        log.info("%s gave one answer to every vector tried, so its self-test is weak.", network.name)
        return test
    return _search(network, link, rng, others[np.count_nonzero(others, axis=1).argmin()][None])


def _search(network: Network, link: Link, rng: np.random.Generator, first: NDArray[Any] | None) -> SelfTest:
    inputs, outputs = BitLayout(link.input_beats(network)), BitLayout(Beats.of(network.output_formats))
    model, rounds = Model(network), self_test_rounds(network)
    work = (link.vector_bits + model.state_size) * rounds // _LEAST_ROUNDS
    seeds = min(max(_WORK // work // len(_STYLES), 1), _MAX_SEEDS)
    rise, fall = np.repeat(_STYLES, seeds, axis=0).T
    identities = rng.integers(1, 2**CHECK_BITS, len(rise), np.uint32)
    registers, vectors, answers = identities, [], []
    states = np.zeros((model.state_size, len(rise)), np.int64)
    for turn in range(rounds):
        bits, registers = _noise(_step(registers), link.vector_bits, (1 << rise) - 1, (1 << fall) - 1)
        codes = inputs.codes(bits.T)[:, -network.inputs :]
        if first is not None and not turn:
            codes[:] = first
        vectors.append(codes)
        outcome, states = model.sequences(codes, np.arange(len(codes)), states)
        answers.append(outcome)
        registers = _step(registers)  # Each command takes a tick to start.
        for column in outputs.bits(answers[-1]).T:
            registers = _step(registers ^ column)
    by_candidate = np.stack(answers, axis=1)
    kinds = [len({row.tobytes() for row in each}) for each in by_candidate]
    best = int(np.argmax(kinds))
    stored = None if first is None else int("".join(map(str, inputs.bits(first)[0, ::-1])), 2)
    numbers = (int(each[best]) for each in (identities, registers, rise, fall))
    identity, signature, best_rise, best_fall = numbers
    chosen = np.array([each[best] for each in vectors])
    return SelfTest(identity, signature, best_rise, best_fall, stored, chosen, by_candidate[best])


def _step(registers: NDArray[np.uint32]) -> NDArray[np.uint32]:
    return np.asarray(registers >> 1 ^ (registers & 1) * _FEEDBACK, np.uint32)


def _noise(
    registers: NDArray[np.uint32], count: int, rise: NDArray[Any], fall: NDArray[Any]
) -> tuple[Bits, NDArray[np.uint32]]:
    """`count` bits from each register, by bit, and the registers after them."""
    states = np.empty((count, len(registers)), np.uint8)
    for place in range(count):
        states[place] = registers
        registers = _step(registers)
    rising = states & rise.astype(np.uint8) == rise
    turning = rising | (states & fall.astype(np.uint8) == 0)
    # The latest turn has the highest number, and its lowest bit says which way it went.
    turns = (np.arange(count, dtype=np.uint32)[:, None] * 2 + rising) * turning
    return (np.maximum.accumulate(turns) & 1).astype(np.uint8), registers
