"""Choosing the events of a self-test.

A counter makes them: its low bits number a step's events, and its high bits the steps. Each bit of a beat
is the XOR of up to two of the counter's, and the search is over that wiring. So the events do not depend on
when the core takes them, and cost no memory. The CRC register is only the signature analyser.
"""

import logging
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn._util.progress import step
from hwnn.fpga.link.events.protocol import EventLayout
from hwnn.fpga.link.protocol import CHECK_BITS, BitLayout, Link, to_bits
from hwnn.fpga.link.selftest import WEAK, SelfTest, signature_of
from hwnn.model import Model
from hwnn.spec import Beats, Events, Network
from hwnn.spec.formats import code_range
from hwnn.verify.stimulus.sequences import sequence_length

log = logging.getLogger(__name__)

# The test has about so many time steps, within these numbers of answers, and at most so many beats.
_STEPS = 256
_ROUNDS = 4, 32
_MAX_BEATS = 2**15
# The search computes about so many of the layers' values, within these numbers of candidates.
_WORK = 2**27
_CANDIDATES = 4, 48


class Parity(NamedTuple):
    """The XOR of these bits of the counter, which may be `inverted`."""

    taps: tuple[int, ...] = ()
    inverted: bool = False

    def of(self, counts: NDArray[np.int64]) -> NDArray[np.int64]:
        ones = sum((counts >> tap for tap in self.taps), np.full_like(counts, self.inverted))
        return np.asarray(ones & 1)


@dataclass(frozen=True)
class PatternGenerator:
    """A counter, and the logic that makes a beat of each count.

    Attributes
    ----------
    events : Events
    index_bits, counter_bits : int
        A count whose low `index_bits` are all ones gives the marker.
    bits : tuple of Parity
        The address and the value. No address comes twice in a step.
    skip : Parity
        Whether to leave the event out, as is any whose address is out of range.
    """

    events: Events
    index_bits: int
    counter_bits: int
    bits: tuple[Parity, ...]
    skip: Parity

    def vectors(self, steps: int) -> NDArray[np.int64]:
        """Return the codes of the first so many `steps`."""
        events = self.events
        counts = np.arange(steps << self.index_bits)
        is_marker = (counts + 1) % 2**self.index_bits == 0
        beats = sum((bit.of(counts) << place for place, bit in enumerate(self.bits)), np.zeros_like(counts))
        addresses = beats % 2**events.address_bits
        is_sent = is_marker | np.isin(addresses, events.addresses) & (self.skip.of(counts) == 0)
        order = np.lexsort((addresses, is_marker, counts >> self.index_bits))
        beats |= is_marker << events.width - 1
        return EventLayout(events).codes(to_bits(beats[order][is_sent[order]], events.width))


@dataclass(frozen=True, eq=False)
class EventSelfTest(SelfTest):
    """A self-test whose vectors come from its `generator`."""

    generator: PatternGenerator


@step("Choosing the self-test")
def choose_event_self_test(network: Network, link: Link, rng: np.random.Generator) -> EventSelfTest:
    """Search briefly for the test with the most different answers."""
    model = Model(network)
    rounds = _rounds(network)
    values = sum(t.size * count for t, count in zip(network.tensors, network.vector_counts, strict=True))
    best: tuple[int, PatternGenerator, NDArray[np.int64], NDArray[np.int64]] | None = None
    for _ in range(int(np.clip(_WORK // (values * rounds), *_CANDIDATES))):
        generator = _random_generator(Events(network.tensors[0]), rounds * network.hop, rng)
        vectors = generator.vectors(rounds * network.hop).reshape(rounds, -1)
        answers = model(vectors)
        different = len({answer.tobytes() for answer in answers})
        if best is None or different > best[0]:
            best = different, generator, vectors, answers
        if different == rounds:
            break
    assert best is not None
    different, generator, vectors, answers = best
    if different == 1:
        log.info(WEAK, network.name)
    identity = int(rng.integers(1, 2**CHECK_BITS))
    signature = signature_of(_fetched_bits(network, link, answers), identity)
    return EventSelfTest(identity, signature, vectors, answers, generator)


def _rounds(network: Network) -> int:
    """The number of answers, which is a power of two."""
    rounds = int(np.clip(_STEPS // max(network.vector_counts), *_ROUNDS))
    return 1 << (max(rounds, sequence_length(network) if network.memory_depth else 1) - 1).bit_length()


def _fetched_bits(network: Network, link: Link, answers: NDArray[Any]) -> NDArray[np.uint8]:
    """What the CRC takes in: for each beat, a zero as its FETCH starts, a one and the beat.

    A marker's other bits mean nothing, so in the test all of it reads as zeros.
    """
    if not link.event_answers:
        beats = BitLayout(Beats.of(network.output_formats)).bits(answers)
        return np.insert(beats, [0, 0], [0, 1], axis=1)
    numbers = EventLayout(Events(network.tensors[-1])).beats(answers)
    is_marker = numbers >> link.answer_bits - 2
    return to_bits(np.where(is_marker, 0, numbers << 2 | 0b10), link.answer_bits + 1)


def _random_generator(events: Events, steps: int, rng: np.random.Generator) -> PatternGenerator:
    most_index_bits = max(min(events.address_bits, (_MAX_BEATS // steps).bit_length() - 1), 1)
    index_bits = max(most_index_bits - int(rng.integers(3)), 1)
    counter_bits = index_bits + (steps - 1).bit_length()
    # The pattern may stay the same for many steps, since a long run of noise is often all of one class.
    lowest_step_bit = int(rng.integers(index_bits, counter_bits - 1))

    def parity(*taps: int) -> Parity:
        step_bit = int(rng.integers(lowest_step_bit, counter_bits))
        return Parity((*taps, step_bit), bool(rng.integers(2)))

    def any_parity() -> Parity:
        return parity(int(rng.integers(index_bits))) if rng.integers(2) else parity()

    address = [any_parity() for _ in range(events.address_bits)]
    # Each bit of the index has an address bit of its own, so a step's addresses differ.
    for tap, place in zip(range(index_bits), rng.permutation(events.address_bits), strict=False):
        address[place] = parity(tap)

    free = _free_value_bits(events)
    value = [any_parity() if place in free else Parity() for place in range(events.value_bits)]
    if free:  # No value may be zero, and large ones make more spikes.
        value[rng.choice(free[-2:])] = Parity(inverted=True)
    skip = Parity() if rng.integers(2) else any_parity()
    if events.value_bits and not free:
        skip = Parity(inverted=True)
    return PatternGenerator(events, index_bits, counter_bits, (*address, *value), skip)


def _free_value_bits(events: Events) -> list[int]:
    """The bits of a value of which every combination is a code of every element."""
    formats = set(events.formats)
    if len(formats) == 1:
        return list(range(events.value_bits))
    fraction_bits = events.value_format.fraction_bits
    shared = reduce(and_, (code_range(fmt, fraction_bits)[1] for fmt in formats))
    return [place for place in range(events.value_bits) if shared >> place & 1]
