"""Sums as heaps of bits, and the chains and LUTs that add them up."""

from bisect import insort
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import xor

from hwnn.hdl.compiler.chain import Chain
from hwnn.hdl.compiler.circuit import Circuit
from hwnn.hdl.compiler.columns import Column, Heights, plan_full, plan_shared
from hwnn.hdl.compiler.tables import tabulate
from hwnn.hdl.compiler.words import ONE, ZERO, Bit, Bits


@dataclass
class Heap:
    """`constant` plus, for each (place, bit), bit * 2**place. Nothing is signed: -x is ~x - 1."""

    bits: list[tuple[int, Bit]] = field(default_factory=list)
    constant: int = 0

    def add(self, other: "Heap", shift: int = 0, sign: int = 1) -> None:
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

    def simplified(self) -> "Heap":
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
        return Heap(list(kept), constant)


def shrink(circuit: Circuit, heap: Heap, uses: int) -> Heap:
    """The same sum in fewer bits, as far as that pays when `uses` other sums take it in."""
    heap = heap.simplified()
    plan, _, _ = plan_shared(heap.heights, uses, circuit.family.chain_overhead)
    adding = _Adding(circuit, heap, len(plan), "shared")
    adding.run(plan, 0)
    return Heap([(place, bit) for place, pool in enumerate(adding.pools) for bit in pool], heap.constant)


def add_up(circuit: Circuit, heap: Heap, width: int, wanted: range, flags: int, name: str) -> Bits:
    """The lowest `width` bits of the sum. See `plan_full` for `wanted` and `flags`."""
    heap = heap.simplified()
    adding = _Adding(circuit, heap, width, name, wanted.start)
    pools, constant = adding.pools, heap.constant % (1 << width)
    plan = plan_full(list(map(len, pools)), constant, wanted, flags, circuit.family.lut_inputs)
    for place in plan.doubled:
        bit = min(pools[place], key=lambda bit: not (circuit.is_free(bit) and circuit.is_free(bit ^ 1)))
        pools[place][pools[place].index(bit)] = bit ^ 1
        adding.put(place + 1, bit)
        constant -= 1 << place
    cut = len(plan.columns)
    adding.run(plan.columns, constant, wraps=cut == width)
    lower = [
        pool[0] if pool else constant >> place & 1 for place, pool in enumerate(pools[: min(cut, width - 1)])
    ]
    if cut == width:
        return (*lower, circuit.gate(name, xor, pools[-1] or [ZERO]) ^ constant >> width - 1)
    rest = [(place, bit) for place, pool in enumerate(pools[cut:]) for bit in pool]
    sums = [constant >> cut]
    for place, _ in rest:
        sums += [each + (1 << place) for each in sums]
    return (*lower, *tabulate(circuit, name, [bit for _, bit in rest], sums, width - cut))


@dataclass
class _Span:
    """A chain to build: from the column `start`, how many bits it takes in each, and the constants beside them."""

    start: int
    takes: list[int] = field(default_factory=list)
    constants: list[list[Bit]] = field(default_factory=list)
    carries_out: bool = True


class _Adding:
    """A heap's columns while they are being added. Sums below the column `drop` are not needed."""

    def __init__(self, circuit: Circuit, heap: Heap, width: int, name: str, drop: int = 0) -> None:
        self.circuit, self.name, self.drop = circuit, name, drop
        self.pools: list[list[Bit]] = [[] for _ in range(width)]
        for place, bit in heap.bits:
            if place < width:
                self.put(place, bit)

    def put(self, place: int, bit: Bit) -> None:
        if place < len(self.pools):
            insort(self.pools[place], bit, key=lambda bit: (self.circuit.depths[bit >> 1], bit))

    def run(self, plan: Sequence[Column], constant: int, *, wraps: bool = False) -> None:
        for rank, span in _spans(plan, constant, wraps):
            if not span.carries_out:
                span.takes.append(min(2, len(self.pools[-1])))
                span.constants.append([ZERO] * (2 - span.takes[-1]))
            self._build(span, last=rank == 0)

    def _build(self, span: _Span, *, last: bool) -> None:
        by_luts = self._luts_are_cheaper(span, last)
        options = [self._choose(span, negated, by_luts) for negated in ((0,) if by_luts else (0, 1))]
        _, negated, places = min(options)
        for place, bits, taken in zip(range(span.start, len(self.pools)), places, span.takes, strict=False):
            for bit in bits[:taken]:
                self.pools[place].remove(bit)
        carry = places[0].pop()
        sums = (self._luts if by_luts else self._chain)(places, carry, negated, span.carries_out)
        for place, bit in enumerate(sums, span.start):
            self.put(place, bit)

    def _luts_are_cheaper(self, span: _Span, last: bool) -> bool:
        family, places = self.circuit.family, len(span.takes)
        sums = places - (min(max(self.drop - span.start, 0), places) if last else 0)
        # One LUT gives a carry from as many columns as it has inputs for.
        carries, inputs = 0, 0
        for taken in span.takes:
            if inputs + taken > family.lut_inputs:
                carries, inputs = carries + 1, 1
            inputs += taken
        luts = sums + carries + span.carries_out
        return luts <= places + span.carries_out * family.carry_out_cells and carries <= 3

    def _choose(
        self, span: _Span, negated: int, by_luts: bool
    ) -> tuple[tuple[int, ...], int, list[list[Bit]]]:
        """Early bits for each place, that need no inverter if the chain adds them `negated` or not."""
        circuit, free = self.circuit, 3 if by_luts else self.circuit.family.free_inversions
        inverters = undecided = depth = 0
        places: list[list[Bit]] = []
        for place, (taken, constants) in enumerate(zip(span.takes, span.constants, strict=True), span.start):
            pool, chosen = self.pools[place], []
            # Staying with a word keeps the operands in few slices.
            following = [bit + 2 for bit in places[-1] if bit > ONE and bit + 2 in pool] if places else []
            spare = free + (free == 2)
            for candidates in following, pool:
                for bit in candidates:
                    if len(chosen) < taken and bit not in chosen:
                        if not circuit.is_free(bit ^ negated):
                            if not spare:
                                continue
                            spare -= 1
                        chosen.append(bit)
                    if len(chosen) == taken:
                        break
            if len(chosen) < taken:
                inverters += taken - len(chosen)
                others = list(pool)
                for bit in chosen:
                    others.remove(bit)
                chosen += others[: taken - len(chosen)]
            undecided += sum(circuit.is_free(bit ^ negated ^ 1) for bit in chosen)
            depth = max([depth, *(circuit.depths[bit >> 1] for bit in chosen)])
            places.append(chosen + constants)
        return (inverters, depth, undecided), negated, places

    def _luts(self, places: list[list[Bit]], carry: Bit, negated: int, carries_out: bool) -> list[Bit]:
        sums = []
        for left, right in places:
            sums.append(
                self.circuit.logic(
                    f"{self.name}_bit", lambda a, b, c: a ^ b ^ c, left, right, carry, kept=True
                )
            )
            carry = self.circuit.logic(
                f"{self.name}_carry", lambda a, b, c: a & b | c & (a | b), left, right, carry, kept=True
            )
        return [*sums, carry] if carries_out else sums

    def _chain(self, places: list[list[Bit]], carry: Bit, negated: int, carries_out: bool) -> list[Bit]:
        """Inverting all of an adder's inputs inverts all of its outputs."""
        circuit, left, right = self.circuit, [ZERO], [ZERO]
        for one, other in places:
            one, other = one ^ negated, other ^ negated
            if circuit.family.free_inversions == 1 and circuit.is_free(one) != circuit.is_free(other):
                swap = circuit.is_free(other)
            else:
                swap = other == left[-1] + 2 or one == right[-1] + 2
            left.append(other if swap else one)
            right.append(one if swap else other)
        top = [ZERO] * carries_out
        chain = Chain(f"{self.name}_adder", (*left[1:], *top), (*right[1:], *top), carry ^ negated)
        return [bit ^ negated for bit in circuit.add(chain, len(chain.left))]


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
