"""Building the adders that a plan asks for, from a heap's own bits."""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from operator import xor
from typing import NamedTuple

from hwnn.hdl.compiler.cells import Lut
from hwnn.hdl.compiler.chain import Chain
from hwnn.hdl.compiler.circuit import Circuit, choose
from hwnn.hdl.compiler.columns import Column
from hwnn.hdl.compiler.words import ONE, ZERO, Bit

# How far into a column to look for a better bit than the earliest that will do.
_WINDOW = 48
# LUTs are slower than a chain, so they ripple no further than this.
_MOST_LUT_CARRIES = 3


@dataclass
class _Span:
    """An adder to build: the bits that it takes in each column from `start`, and the constants with them."""

    start: int
    takes: list[int] = field(default_factory=list)
    constants: list[list[Bit]] = field(default_factory=list)
    carries_out: bool = True


class _Choice(NamedTuple):
    """Operands for a span, which compare by how good they are."""

    inverters: int
    ready: int
    undecided: int
    negated: int
    places: list[list[Bit]]


class Adding:
    """A heap's columns while they are added, earliest bit first. No sum below the column `drop` is needed."""

    def __init__(
        self, circuit: Circuit, bits: Iterable[tuple[int, Bit]], width: int, name: str, drop: int = 0
    ) -> None:
        self._circuit, self._name, self._drop = circuit, name, drop
        # Sums from LUTs with an input to spare, which a further LUT adder can swallow.
        self._parities: set[Bit] = set()
        self.pools: list[list[Bit]] = [[] for _ in range(width)]
        for place, bit in bits:
            self.put(place, bit)

    def _time(self, bit: Bit) -> float:
        return self._circuit.times[bit >> 1]

    def put(self, place: int, bit: Bit) -> None:
        if place < len(self.pools):
            insort(self.pools[place], bit, key=self._time)

    def run(self, plan: Sequence[Column], constant: int, *, wraps: bool = False) -> None:
        """Build `plan`, which takes in `constant` too. With `wraps`, no carry leaves the last column."""
        for rank, span in _spans(plan, constant, wraps):
            if not span.carries_out:
                span.takes.append(min(2, len(self.pools[-1])))
                span.constants.append([ZERO] * (2 - span.takes[-1]))
            by_luts = self._luts_are_cheaper(span, last=rank == 0)
            choice = min(self._choose(span, negated, by_luts) for negated in ((0,) if by_luts else (0, 1)))
            for pool, bits, taken in zip(self.pools[span.start :], choice.places, span.takes, strict=False):
                for bit in bits[:taken]:
                    pool.remove(bit)
            # One net on both inputs of an iCE40 carry can hang nextpnr's router.
            by_luts |= any(bit > ONE and bits.count(bit) > 1 for bits in choice.places for bit in bits)
            sums = self._luts(choice.places) if by_luts else self._chain(choice, span.carries_out)
            for place, bit in enumerate(sums[: len(span.takes) + span.carries_out], span.start):
                self.put(place, bit)

    def _luts_are_cheaper(self, span: _Span, *, last: bool) -> bool:
        family, places = self._circuit.family, len(span.takes)
        sums = places - (min(max(self._drop - span.start, 0), places) if last else 0)
        # One LUT gives the carry from as many columns as it has inputs for.
        carries, inputs = 0, 0
        for taken in span.takes:
            if inputs + taken > family.lut_inputs:
                carries, inputs = carries + 1, 1
            inputs += taken
        ends = family.chain_overhead - (span.takes[0] < 3) * family.carry_in_cells - (not span.carries_out)
        cheaper = sums + carries + span.carries_out <= places + max(ends, 0)
        return places == 1 or (cheaper and carries <= _MOST_LUT_CARRIES)

    def _choose(self, span: _Span, negated: int, by_luts: bool) -> _Choice:
        """Early bits for each place, that need no inverter if a chain adds them `negated` or not."""
        circuit = self._circuit
        free = 3 if by_luts else circuit.family.free_inversions

        def pick(candidates: Iterable[Bit], count: int) -> list[Bit]:
            chosen: list[Bit] = []
            # The cell that takes a carry in has room for its inverter.
            spare = free + (count == 3) * circuit.family.carry_in_cells
            for bit in candidates:
                if len(chosen) == count:
                    break
                costly = not circuit.is_free(bit ^ negated)
                if bit not in chosen and costly <= spare:
                    chosen.append(bit)
                    spare -= costly
            return chosen

        pools = list(zip(self.pools[span.start :], span.takes, strict=False))
        ready = max((self._time(bit) for pool, taken in pools for bit in pick(pool, taken)), default=0)
        inverters = undecided = 0
        places: list[list[Bit]] = []
        for (pool, taken), constants in zip(pools, span.constants, strict=True):
            early = pool[: bisect_right(pool, ready, key=self._time)]
            if by_luts:
                first = list(islice((bit for bit in pool if bit in self._parities), 1))
            else:  # Staying with a word keeps the operands in few slices, which simulate and route best.
                following = (bit + 2 for previous in places[-1:] for bit in previous if bit > ONE)
                first = [bit for bit in following if bit in pool and self._time(bit) < ready + 1]
            # Bits that suit either kind of chain are saved for last.
            rigid = (
                bit
                for bit in early[:_WINDOW]
                if not circuit.is_free(bit ^ negated ^ 1) and circuit.is_free(bit ^ negated)
            )
            chosen = pick(
                chain(first, rigid, (bit for bit in early if free or circuit.is_free(bit ^ negated)), early),
                taken,
            )
            inverters += taken - len(chosen)
            while len(chosen) < taken:
                chosen.append(next(bit for bit in pool if chosen.count(bit) < pool.count(bit)))
            undecided += sum(circuit.is_free(bit ^ negated ^ 1) for bit in chosen)
            places.append(chosen + constants)
        return _Choice(inverters, round(ready), undecided, negated, places)

    def _luts(self, places: list[list[Bit]]) -> list[Bit]:
        """Written this way round, LUTs merge so that three full adders in a row take five."""
        logic, sums, carries = partial(self._circuit.logic, kept=True), [], list[Bit]()
        for place in places:
            first, second, third = sorted(
                (*place, *carries), key=lambda bit: (bit not in self._parities, bit <= ONE)
            )
            differ = logic(f"{self._name}_half", xor, first, second)
            sums.append(logic(f"{self._name}_bit", xor, differ, third))
            carries = [logic(f"{self._name}_carry", choose, differ, third, second)]
            driver = self._circuit.drivers[sums[-1] >> 1]
            if isinstance(driver, Lut) and len(driver.address) < self._circuit.family.lut_inputs:
                self._parities.add(sums[-1])
        return sums + carries

    def _chain(self, choice: _Choice, carries_out: bool) -> list[Bit]:
        circuit = self._circuit
        places = [[bit ^ choice.negated for bit in place] for place in choice.places]
        following = {bit - 2 for bit in places[1]} if len(places) > 1 else set()
        carry = min(
            places[0],
            key=lambda bit: (bit > ONE, circuit.is_free(bit), bit == circuit.wire(bit), bit in following),
        )
        places[0].remove(carry)
        left, right = [ZERO], [ZERO]
        for one, other in places:
            if circuit.family.free_inversions == 1 and circuit.is_free(one) != circuit.is_free(other):
                swap = circuit.is_free(other)
            else:
                swap = other == left[-1] + 2 or one == right[-1] + 2
            left.append(other if swap else one)
            right.append(one if swap else other)
        top = [ZERO] * carries_out
        adder = Chain(f"{self._name}_adder", (*left[1:], *top), (*right[1:], *top), carry)
        return [bit ^ choice.negated for bit in circuit.add(adder, len(adder.left))]


def _spans(plan: Sequence[Column], constant: int, wraps: bool) -> Iterator[tuple[int, _Span]]:
    """The fewest chains that hold the planned adders: the layers of their histogram, top first.

    In that order each chain finds its bits ready. With `wraps`, the last column's carries are not needed.
    """
    by_rank: dict[int, list[_Span]] = defaultdict(list)
    running = 0
    for place, (adders, halves) in enumerate(plan):
        if wraps and place == len(plan) - 1:
            for rank in range(running):
                by_rank[rank][-1].carries_out = False
            break
        fillers: dict[int, list[Bit]] = defaultdict(list)
        # A chain that starts with a constant needs no carry in. Others go to the chain that comes last.
        ranks = [*range(adders - 1, running - 1, -1), 0, min(adders - 1, 1)]
        for rank, filler in zip(ranks, [constant >> place & 1, ZERO][:halves], strict=False):
            fillers[rank].append(filler)
        for rank in range(adders):
            if rank >= running:
                by_rank[rank].append(_Span(place))
            by_rank[rank][-1].takes.append(2 + (rank >= running) - len(fillers[rank]))
            by_rank[rank][-1].constants.append(fillers[rank])
        running = adders
    for rank in sorted(by_rank, reverse=True):
        for span in by_rank[rank]:
            yield rank, span
