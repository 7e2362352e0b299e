"""Sums as heaps of bits.

How many adders each column of a heap of bits gets. This file counts bits, and never touches one.

A full adder takes three bits of a column and a half adder two; each leaves one bit there and carries
one to the next. Each costs one logic cell on a chain, and so does a carry that leaves its chain.

Building the adders that a plan asks for, from a heap's own bits.
"""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import chain, islice
from math import ceil
from operator import or_, xor
from typing import NamedTuple

from hwnn.hdl.compiler.cells import CarryChain, Lut
from hwnn.hdl.compiler.circuit import Circuit, choose, tabulate
from hwnn.hdl.compiler.words import ONE, ZERO, Bit, Bits

Heights = tuple[int, ...]
# A column's adders, and how many of those are half adders.
Column = tuple[int, int]
_Partial = tuple[float, float, tuple[Column, ...], Heights]


def term_cost(heights: Heights, overhead: float) -> float:
    """About how many cells these bits add to a sum: one each, and their share of a chain's `overhead`."""
    bits = sum(heights)
    return bits + overhead * min(0.33 * bits, 0.75 + 0.025 * bits)


@lru_cache(maxsize=2**14)
def plan_shared(heights: Heights, uses: int, overhead: float) -> tuple[tuple[Column, ...], Heights, float]:
    """The adders that pay in a heap that `uses` sums take in, the heights that they leave, and their cost."""
    width = sum(height << place for place, height in enumerate(heights)).bit_length()
    bit_cost = uses * (1 + overhead * (0.33 if width < 4 else 0.12))
    carry_in, carry_out = max(overhead - 1, 0) * (width > 2), min(overhead, 1)
    # By the carries into the next column, the best so far: its score, its cost, its plan and what it leaves.
    best: dict[int, _Partial] = {0: (0.0, 0.0, (), ())}
    for place, height in enumerate((*heights, *[0] * width)[:width]):
        reached: dict[int, _Partial] = {}
        for carries, (score, cost, plan, left) in best.items():
            bits = carries + height
            most = bits // 2 if place < width - 1 else 0
            for adders in range(most - 2 if most > 2 else 0, most + 1):
                halves = 1 if 2 * adders == bits > 0 else 0
                starts = adders - carries - halves
                cells = adders + carry_out * (carries - adders) if carries > adders else adders
                if starts > 0:
                    cells += carry_in * starts
                remaining = bits - 2 * adders + halves
                total, rival = score + cells + bit_cost * remaining, reached.get(adders)
                if rival is None or total <= rival[0]:
                    option = total, cost + cells, (*plan, (adders, halves)), (*left, remaining)
                    reached[adders] = min(option, rival) if rival else option
        best = reached
    _, cost, plan, left = best[0]
    return plan, left, cost


def stacked(lower: Heights, upper: Heights, shift: int) -> Heights:
    """The heights of two heaps together, the second moved up by `shift`."""
    heights = [*lower, *[0] * (shift + len(upper) - len(lower))]
    for place, height in enumerate(upper, shift):
        heights[place] += height
    return tuple(heights)


class FullPlan(NamedTuple):
    """Adders for the lowest columns. `doubled` are those whose constant 1 goes in as x + 1 = ~x + 2x."""

    columns: tuple[Column, ...]
    doubled: tuple[int, ...]


def plan_full(
    heights: Sequence[int], constant: int, wanted: range, flags: int, lut_inputs: int, saturates: bool
) -> FullPlan:
    """The cheapest way to one bit a column, given that LUTs can finish the top columns if they hold few bits.

    The columns in `wanted` are needed one by one, and those above only for so many `flags`. If the top
    column `saturates`, it only says whether any of its bits is set.
    """
    width, heights = len(heights), list(heights)
    columns: list[Column] = []
    doubled: list[int] = []
    options = []
    carries = cost = 0
    for place in range(width):
        if (rest := carries + sum(heights[place:])) <= lut_inputs:
            tables = len(range(max(place, wanted.start), min(width, wanted.stop)))
            tables += min(flags, width - max(place, wanted.stop)) if width > wanted.stop else 0
            options.append((cost + carries + tables * (rest > 1), place))
        if place == width - 1:
            # A chain's last place can swallow two bits of a column that only needs their parity.
            leftover = heights[place] + carries if saturates else max(heights[place] - carries, 1)
            gates = ceil((leftover - 1) / (lut_inputs - 1)) + flags * (width > wanted.stop + 1)
            options.append((cost + carries + gates, width))
            columns.append((0, 0))
            break
        bits, one = heights[place] + carries, constant >> place & 1
        if one and bits % 2 and heights[place]:
            doubled.append(place)
            heights[place + 1] += 1
            one = 0
        adders = (bits + one) // 2
        columns.append((adders, 2 * adders + 1 - bits if adders else 0))
        cost += max(adders, carries)
        carries = adders
    _, cut = min(options)
    return FullPlan(tuple(columns[:cut]), tuple(place for place in doubled if place < cut))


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


class CompressorTree:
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
        adder = CarryChain(f"{self._name}_adder", (*left[1:], *top), (*right[1:], *top), carry)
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


@dataclass
class BitHeap:
    """`constant` plus, for each (place, bit), bit * 2**place. Nothing is signed: -x is ~x - 1."""

    bits: list[tuple[int, Bit]] = field(default_factory=list)
    constant: int = 0

    def add(self, other: "BitHeap", shift: int = 0, sign: int = 1) -> None:
        self.bits += [(place + shift, bit ^ (sign < 0)) for place, bit in other.bits]
        self.constant += sign * other.constant << shift
        if sign < 0:
            self.constant -= sum(1 << place for place, _ in other.bits) << shift

    @property
    def heights(self) -> Heights:
        heights = [0] * (max((place for place, _ in self.bits), default=-1) + 1)
        for place, _ in self.bits:
            heights[place] += 1
        return tuple(heights)

    def simplified(self) -> "BitHeap":
        """The same sum, by x + x = 2x and x + ~x = 1, and without constant bits."""
        kept: dict[tuple[int, Bit], None] = {}
        constant = self.constant
        for place, bit in self.bits:
            while (place, bit) in kept:
                del kept[place, bit]
                place += 1
            if bit <= ONE:
                constant += bit << place
            elif (place, bit ^ 1) in kept:
                del kept[place, bit ^ 1]
                constant += 1 << place
            else:
                kept[place, bit] = None
        return BitHeap(list(kept), constant)


def shrink(circuit: Circuit, heap: BitHeap, uses: int) -> BitHeap:
    """The same sum in fewer bits, as far as that pays when `uses` other sums take it in."""
    heap = heap.simplified()
    plan, _, _ = plan_shared(heap.heights, uses, circuit.family.chain_overhead)
    adding = CompressorTree(circuit, heap.bits, len(plan), "shared")
    adding.run(plan, 0)
    return BitHeap([(place, bit) for place, pool in enumerate(adding.pools) for bit in pool], heap.constant)


def add_up(circuit: Circuit, heap: BitHeap, width: int, wanted: range, flags: int, name: str) -> Bits:
    """The lowest `width` bits of the sum. See `plan_full` for `wanted` and `flags`."""
    return _add_up(circuit, heap.simplified(), width, wanted, flags, name, saturates=False)


def reaches(circuit: Circuit, heap: BitHeap, threshold: int, name: str) -> Bit:
    """Whether the sum is at least `threshold`.

    A constant lifts the threshold to a power of two. Below that column only carries are computed, and
    from it upwards nothing is added, as any set bit decides.
    """
    heap = heap.simplified()
    needed = threshold - heap.constant
    # Or count the bits that are clear, if fewer of those decide.
    missing = sum(1 << place for place, _ in heap.bits) - needed + 1
    if min(needed, missing) <= 0:  # Bits that repeat or never change can settle what the ranges left open.
        return ONE if needed <= 0 else ZERO
    invert, needed = int(missing < needed), min(missing, needed)
    top = (needed - 1).bit_length()
    lifted = BitHeap([(min(place, top), bit ^ invert) for place, bit in heap.bits], (1 << top) - needed)
    return _add_up(circuit, lifted, top + 1, range(top, top + 1), 0, name, saturates=True)[top] ^ invert


def _add_up(
    circuit: Circuit, heap: BitHeap, width: int, wanted: range, flags: int, name: str, *, saturates: bool
) -> Bits:
    adding = CompressorTree(circuit, heap.bits, width, name, wanted.start)
    pools, constant = adding.pools, heap.constant % (1 << width)
    plan = plan_full(list(map(len, pools)), constant, wanted, flags, circuit.family.lut_inputs, saturates)
    for place in plan.doubled:
        # Best is a bit that the next column lacks, and that needs no new inverter.
        bit = min(
            pools[place],
            key=lambda bit: (
                bit in pools[place + 1],
                not circuit.is_free(bit) or not circuit.is_free(bit ^ 1),
            ),
        )
        pools[place][pools[place].index(bit)] = bit ^ 1
        adding.put(place + 1, bit)
        constant -= 1 << place
    cut = len(plan.columns)
    adding.run(plan.columns, constant, wraps=cut == width and not saturates)
    lower = [
        pool[0] if pool else constant >> place & 1 for place, pool in enumerate(pools[: min(cut, width - 1)])
    ]
    if cut == width:
        return *lower, circuit.gate(
            name, or_ if saturates else xor, pools[-1] or [ZERO]
        ) ^ constant >> width - 1
    rest = [(place, bit) for place, pool in enumerate(pools[cut:]) for bit in pool]
    sums = [constant >> cut]
    for place, _ in rest:
        sums += [each + (1 << place) for each in sums]
    if saturates:
        sums = [min(each, 1 << width - cut - 1) for each in sums]
    return *lower, *tabulate(circuit, name, [bit for _, bit in rest], sums, width - cut)
