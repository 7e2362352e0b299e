"""Multi-operand addition: a bit heap, reduced by a compressor tree of carry chains and LUTs.

A bit heap is the dot diagram of a sum: each bit in column k weighs 2**k. A full adder takes three bits of
a column and a half adder two; each leaves one bit there and carries one to the next. Each costs one logic
cell on a chain, and so does a carry that leaves its chain.

The work has two steps. A *plan* says how many adders each column gets, from the columns' heights alone.
`CompressorTree` then strings those adders into chains, and gives them the heap's bits, earliest first.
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
from hwnn.hdl.compiler.circuit import Circuit, choose
from hwnn.hdl.compiler.tables import tabulate
from hwnn.hdl.compiler.words import ONE, ZERO, Bit, Bits

# How many bits each column of a heap has, lowest first.
Heights = tuple[int, ...]
# A column's adders, and how many of those are half adders.
ColumnPlan = tuple[int, int]
# A plan for the lowest columns: its score, its cells, the plan, and the heights that it leaves.
_PartialPlan = tuple[float, float, tuple[ColumnPlan, ...], Heights]

# How far into a column to look for a better bit than the earliest that will do.
_SEARCH_WINDOW = 48
# LUTs are slower than a chain, so they ripple no further than this.
_MAX_LUT_CARRIES = 3


@dataclass
class BitHeap:
    """`constant` plus, for each (column, bit) in `bits`, bit * 2**column. Nothing is signed: -x is ~x - 1."""

    bits: list[tuple[int, Bit]] = field(default_factory=list)
    constant: int = 0

    def add(self, other: "BitHeap", shift: int = 0, sign: int = 1) -> None:
        """Add `sign` * (`other` << `shift`)."""
        self.bits += [(column + shift, bit ^ (sign < 0)) for column, bit in other.bits]
        self.constant += sign * other.constant << shift
        if sign < 0:
            self.constant -= sum(1 << column for column, _ in other.bits) << shift

    @property
    def heights(self) -> Heights:
        heights = [0] * (max((column for column, _ in self.bits), default=-1) + 1)
        for column, _ in self.bits:
            heights[column] += 1
        return tuple(heights)

    def simplified(self) -> "BitHeap":
        """The same sum, by x + x = 2x and x + ~x = 1, and without constant bits."""
        kept: dict[tuple[int, Bit], None] = {}
        constant = self.constant
        for column, bit in self.bits:
            while (column, bit) in kept:
                del kept[column, bit]
                column += 1
            if bit <= ONE:
                constant += bit << column
            elif (column, bit ^ 1) in kept:
                del kept[column, bit ^ 1]
                constant += 1 << column
            else:
                kept[column, bit] = None
        return BitHeap(list(kept), constant)


def stacked(lower: Heights, upper: Heights, shift: int) -> Heights:
    """The heights of two heaps together, the second shifted left by `shift`."""
    heights = [*lower, *[0] * (shift + len(upper) - len(lower))]
    for column, height in enumerate(upper, shift):
        heights[column] += height
    return tuple(heights)


def term_cost(heights: Heights, overhead: float) -> float:
    """About how many cells these bits add to a sum: one each, and their share of a chain's `overhead`."""
    bits = sum(heights)
    return bits + overhead * min(0.33 * bits, 0.75 + 0.025 * bits)


@lru_cache(maxsize=2**14)
def plan_shared(
    heights: Heights, uses: int, overhead: float
) -> tuple[tuple[ColumnPlan, ...], Heights, float]:
    """Plan the partial compression of a heap that `uses` other sums take in, by dynamic programming.

    Return the adders that pay for themselves, the heights that they leave, and their cells.
    """
    width = sum(height << column for column, height in enumerate(heights)).bit_length()
    bit_cost = uses * (1 + overhead * (0.33 if width < 4 else 0.12))
    carry_in_cost = max(overhead - 1, 0) if width > 2 else 0
    carry_out_cost = min(overhead, 1)
    # The best plan so far for each number of carries into the next column.
    best: dict[int, _PartialPlan] = {0: (0.0, 0.0, (), ())}
    for column, height in enumerate((*heights, *[0] * width)[:width]):
        reached: dict[int, _PartialPlan] = {}
        for carries, (score, cost, plan, left) in best.items():
            bits = carries + height
            max_adders = bits // 2 if column < width - 1 else 0
            for adders in range(max_adders - 2 if max_adders > 2 else 0, max_adders + 1):
                halves = 1 if 2 * adders == bits > 0 else 0
                cells = adders + carry_out_cost * (carries - adders) if carries > adders else adders
                new_chains = adders - carries - halves
                if new_chains > 0:
                    cells += carry_in_cost * new_chains
                remaining = bits - 2 * adders + halves
                total = score + cells + bit_cost * remaining
                rival = reached.get(adders)
                if rival is None or total <= rival[0]:
                    option = total, cost + cells, (*plan, (adders, halves)), (*left, remaining)
                    reached[adders] = min(option, rival) if rival else option
        best = reached
    _, cost, plan, left = best[0]
    return plan, left, cost


class FullPlan(NamedTuple):
    """Adders for the lowest `columns`. In the `doubled` ones, a constant 1 enters as x + 1 = ~x + 2x."""

    columns: tuple[ColumnPlan, ...]
    doubled: tuple[int, ...]


def plan_full(
    heights: Sequence[int], constant: int, wanted: range, flags: int, lut_inputs: int, saturates: bool
) -> FullPlan:
    """Plan the compression to one bit per column. LUTs finish the top columns if that is cheaper.

    Each column in `wanted` needs a bit of its own. Those above serve only to compute so many `flags`, of sign
    and overflow. If the top column `saturates`, it only says whether any of its bits is set.
    """
    width = len(heights)
    heights = list(heights)
    columns: list[ColumnPlan] = []
    doubled: list[int] = []
    options = []  # The cells, and the column at which the adders stop.
    carries = 0
    cost = 0
    for column in range(width):
        rest = carries + sum(heights[column:])
        if rest <= lut_inputs:
            tables = len(range(max(column, wanted.start), min(width, wanted.stop)))
            if width > wanted.stop:
                tables += min(flags, width - max(column, wanted.stop))
            options.append((cost + carries + (tables if rest > 1 else 0), column))
        if column == width - 1:
            # A chain's last cell can take two bits of a column that only needs their parity.
            leftover = heights[column] + carries if saturates else max(heights[column] - carries, 1)
            gates = ceil((leftover - 1) / (lut_inputs - 1))
            if width > wanted.stop + 1:
                gates += flags
            options.append((cost + carries + gates, width))
            columns.append((0, 0))
            break
        bits = heights[column] + carries
        one = constant >> column & 1
        if one and bits % 2 and heights[column]:
            doubled.append(column)
            heights[column + 1] += 1
            one = 0
        adders = (bits + one) // 2
        columns.append((adders, 2 * adders + 1 - bits if adders else 0))
        cost += max(adders, carries)
        carries = adders
    _, stop = min(options)
    return FullPlan(tuple(columns[:stop]), tuple(column for column in doubled if column < stop))


@dataclass
class _PlannedAdder:
    """A ripple-carry adder: for each column from `start`, the bits that it `takes`, and its constants."""

    start: int
    takes: list[int] = field(default_factory=list)
    constants: list[list[Bit]] = field(default_factory=list)
    carries_out: bool = True


class _AdderOperands(NamedTuple):
    """A choice of bits for an adder. Choices compare by their fields in order, and the least is best.

    Attributes
    ----------
    inverters : int
        How many new inverters it needs.
    ready : int
        When its last bit settles, in nanoseconds.
    flexible_bits : int
        How many of its bits would suit either polarity, and so are better left for other adders.
    negated : int
        1 if the adder's inputs and outputs are all inverted.
    columns : list of list of Bit
        The inputs of each column, lowest first.
    """

    inverters: int
    ready: int
    flexible_bits: int
    negated: int
    columns: list[list[Bit]]


def _planned_adders(
    plan: Sequence[ColumnPlan], constant: int, wraps: bool
) -> Iterator[tuple[int, _PlannedAdder]]:
    """String the planned adders into the fewest chains, and yield each chain with its rank.

    A chain of rank r runs through consecutive columns that each have more than r adders. The highest ranks
    come first, as in that order each chain finds its bits ready.
    """
    by_rank: dict[int, list[_PlannedAdder]] = defaultdict(list)
    running = 0
    for column, (adders, halves) in enumerate(plan):
        if wraps and column == len(plan) - 1:
            for rank in range(running):
                by_rank[rank][-1].carries_out = False
            break
        fillers: dict[int, list[Bit]] = defaultdict(list)
        # A chain that starts with a constant needs no carry in. Others go to the chain that comes last.
        ranks = [*range(adders - 1, running - 1, -1), 0, min(adders - 1, 1)]
        for rank, filler in zip(ranks, [constant >> column & 1, ZERO][:halves], strict=False):
            fillers[rank].append(filler)
        for rank in range(adders):
            inputs = 2
            if rank >= running:
                by_rank[rank].append(_PlannedAdder(column))
                inputs = 3
            by_rank[rank][-1].takes.append(inputs - len(fillers[rank]))
            by_rank[rank][-1].constants.append(fillers[rank])
        running = adders
    for rank in sorted(by_rank, reverse=True):
        for adder in by_rank[rank]:
            yield rank, adder


class CompressorTree:
    """Builds the adders of a plan on the lowest `width` columns of a heap's `bits`.

    No sum bit below the column `drop` is needed. `pools` holds what is left of each column, earliest first.
    """

    def __init__(
        self, circuit: Circuit, bits: Iterable[tuple[int, Bit]], width: int, name: str, drop: int = 0
    ) -> None:
        self._circuit = circuit
        self._name = name
        self._drop = drop
        # Sums from LUTs with an input to spare, which a further LUT adder can absorb.
        self._parities: set[Bit] = set()
        self.pools: list[list[Bit]] = [[] for _ in range(width)]
        for column, bit in bits:
            self.put(column, bit)

    def _time(self, bit: Bit) -> float:
        return self._circuit.times[bit >> 1]

    def put(self, column: int, bit: Bit) -> None:
        """Add a bit to a column, unless that is above the tree's width."""
        if column < len(self.pools):
            insort(self.pools[column], bit, key=self._time)

    def build(self, plan: Sequence[ColumnPlan], constant: int, *, wraps: bool = False) -> None:
        """Build `plan`, which takes in `constant` too. With `wraps`, no carry leaves the last column."""
        for rank, adder in _planned_adders(plan, constant, wraps):
            if not adder.carries_out:
                adder.takes.append(min(2, len(self.pools[-1])))
                adder.constants.append([ZERO] * (2 - adder.takes[-1]))
            by_luts = self._luts_are_cheaper(adder, is_last=rank == 0)
            polarities = (0,) if by_luts else (0, 1)
            operands = min(self._choose_operands(adder, negated, by_luts) for negated in polarities)
            pools = self.pools[adder.start :]
            for pool, bits, taken in zip(pools, operands.columns, adder.takes, strict=False):
                for bit in bits[:taken]:
                    pool.remove(bit)
            # One net on both inputs of an iCE40 carry can hang nextpnr's router.
            by_luts |= any(bit > ONE and bits.count(bit) > 1 for bits in operands.columns for bit in bits)
            if by_luts:
                sums = self._add_by_luts(operands.columns)
            else:
                sums = self._add_by_chain(operands, adder.carries_out)
            for column, bit in enumerate(sums[: len(adder.takes) + adder.carries_out], adder.start):
                self.put(column, bit)

    def _luts_are_cheaper(self, adder: _PlannedAdder, *, is_last: bool) -> bool:
        family = self._circuit.family
        width = len(adder.takes)
        sums = width
        if is_last:
            sums -= min(max(self._drop - adder.start, 0), width)
        # One LUT gives the carry from as many columns as it has inputs for.
        carries = 0
        inputs = 0
        for taken in adder.takes:
            if inputs + taken > family.lut_inputs:
                carries += 1
                inputs = 1
            inputs += taken
        overhead = family.chain_overhead
        if adder.takes[0] < 3:
            overhead -= family.carry_in_cells
        if not adder.carries_out:
            overhead -= 1
        is_cheaper = sums + carries + adder.carries_out <= width + max(overhead, 0)
        return width == 1 or (is_cheaper and carries <= _MAX_LUT_CARRIES)

    def _choose_operands(self, adder: _PlannedAdder, negated: int, by_luts: bool) -> _AdderOperands:
        """Early bits for each column, which need no inverter in the polarity that `negated` gives."""
        circuit = self._circuit
        is_free = circuit.is_free
        free_inversions = 3 if by_luts else circuit.family.free_inversions

        def pick(candidates: Iterable[Bit], count: int) -> list[Bit]:
            chosen: list[Bit] = []
            spare = free_inversions
            if count == 3:  # The cell that takes a carry in has room for its inverter.
                spare += circuit.family.carry_in_cells
            for bit in candidates:
                if len(chosen) == count:
                    break
                inversions = not is_free(bit ^ negated)
                if bit not in chosen and inversions <= spare:
                    chosen.append(bit)
                    spare -= inversions
            return chosen

        pools = list(zip(self.pools[adder.start :], adder.takes, strict=False))
        ready = max((self._time(bit) for pool, taken in pools for bit in pick(pool, taken)), default=0)
        inverters = 0
        flexible_bits = 0
        columns: list[list[Bit]] = []
        for (pool, taken), constants in zip(pools, adder.constants, strict=True):
            early = pool[: bisect_right(pool, ready, key=self._time)]
            if by_luts:
                preferred = list(islice((bit for bit in pool if bit in self._parities), 1))
            else:  # Staying with a word keeps the operands in few slices, which simulate and route best.
                following = (bit + 2 for previous in columns[-1:] for bit in previous if bit > ONE)
                preferred = [bit for bit in following if bit in pool and self._time(bit) < ready + 1]
            # Bits that suit either polarity are saved for last.
            rigid = (
                bit
                for bit in early[:_SEARCH_WINDOW]
                if not is_free(bit ^ negated ^ 1) and is_free(bit ^ negated)
            )
            suitable = (bit for bit in early if free_inversions or is_free(bit ^ negated))
            chosen = pick(chain(preferred, rigid, suitable, early), taken)
            inverters += taken - len(chosen)
            while len(chosen) < taken:
                chosen.append(next(bit for bit in pool if chosen.count(bit) < pool.count(bit)))
            flexible_bits += sum(is_free(bit ^ negated ^ 1) for bit in chosen)
            columns.append(chosen + constants)
        return _AdderOperands(inverters, round(ready), flexible_bits, negated, columns)

    def _add_by_luts(self, columns: list[list[Bit]]) -> list[Bit]:
        """With each carry as a multiplexer, LUTs merge so that three full adders in a row take five."""
        logic = partial(self._circuit.logic, kept=True)
        sums = []
        carries: list[Bit] = []
        for bits in columns:
            first, second, third = sorted(
                (*bits, *carries), key=lambda bit: (bit not in self._parities, bit <= ONE)
            )
            propagate = logic(f"{self._name}_half", xor, first, second)
            sums.append(logic(f"{self._name}_bit", xor, propagate, third))
            carries = [logic(f"{self._name}_carry", choose, propagate, third, second)]
            driver = self._circuit.drivers[sums[-1] >> 1]
            if isinstance(driver, Lut) and len(driver.address) < self._circuit.family.lut_inputs:
                self._parities.add(sums[-1])
        return sums + carries

    def _add_by_chain(self, operands: _AdderOperands, carries_out: bool) -> list[Bit]:
        circuit = self._circuit
        columns = [[bit ^ operands.negated for bit in bits] for bits in operands.columns]
        # The bits of a word are consecutive nets, so their literals differ by 2.
        word_starts = {bit - 2 for bit in columns[1]} if len(columns) > 1 else set()
        carry = min(
            columns[0],
            key=lambda bit: (bit > ONE, circuit.is_free(bit), bit == circuit.wire(bit), bit in word_starts),
        )
        columns[0].remove(carry)
        left = [ZERO]
        right = [ZERO]
        for one, other in columns:
            if circuit.family.free_inversions == 1 and circuit.is_free(one) != circuit.is_free(other):
                swap = circuit.is_free(other)  # Only the right operand can be inverted.
            else:
                swap = other == left[-1] + 2 or one == right[-1] + 2
            left.append(other if swap else one)
            right.append(one if swap else other)
        if carries_out:
            left.append(ZERO)
            right.append(ZERO)
        adder = CarryChain(f"{self._name}_adder", tuple(left[1:]), tuple(right[1:]), carry)
        return [bit ^ operands.negated for bit in circuit.add(adder, len(adder.left))]


def compress_shared(circuit: Circuit, heap: BitHeap, uses: int) -> BitHeap:
    """The same sum in fewer bits, as far as that pays when `uses` other sums take it in."""
    heap = heap.simplified()
    plan, _, _ = plan_shared(heap.heights, uses, circuit.family.chain_overhead)
    tree = CompressorTree(circuit, heap.bits, len(plan), "shared")
    tree.build(plan, 0)
    return BitHeap([(column, bit) for column, pool in enumerate(tree.pools) for bit in pool], heap.constant)


def add_up(circuit: Circuit, heap: BitHeap, width: int, wanted: range, flags: int, name: str) -> Bits:
    """The lowest `width` bits of the sum. See `plan_full` for `wanted` and `flags`."""
    return _add_up(circuit, heap.simplified(), width, wanted, flags, name, saturates=False)


def compare(circuit: Circuit, heap: BitHeap, threshold: int, name: str) -> Bit:
    """Whether the sum is at least `threshold`.

    A constant lifts the threshold to a power of two. Below that column only carries are computed, and
    from it upwards nothing is added, as any set bit decides.
    """
    heap = heap.simplified()
    needed = threshold - heap.constant
    # Or count the bits that are clear, if fewer of those decide.
    missing = sum(1 << column for column, _ in heap.bits) - needed + 1
    if min(needed, missing) <= 0:  # Bits that repeat or never change can decide what the ranges left open.
        return ONE if needed <= 0 else ZERO
    invert = int(missing < needed)
    needed = min(missing, needed)
    top = (needed - 1).bit_length()
    lifted = BitHeap([(min(column, top), bit ^ invert) for column, bit in heap.bits], (1 << top) - needed)
    return _add_up(circuit, lifted, top + 1, range(top, top + 1), 0, name, saturates=True)[top] ^ invert


def _add_up(
    circuit: Circuit, heap: BitHeap, width: int, wanted: range, flags: int, name: str, *, saturates: bool
) -> Bits:
    tree = CompressorTree(circuit, heap.bits, width, name, wanted.start)
    pools = tree.pools
    constant = heap.constant % (1 << width)
    plan = plan_full(list(map(len, pools)), constant, wanted, flags, circuit.family.lut_inputs, saturates)
    for column in plan.doubled:
        # Best is a bit that the next column lacks, and that needs no new inverter.
        bit = min(
            pools[column],
            key=lambda bit: (
                bit in pools[column + 1],
                not (circuit.is_free(bit) and circuit.is_free(bit ^ 1)),
            ),
        )
        pools[column][pools[column].index(bit)] = bit ^ 1
        tree.put(column + 1, bit)
        constant -= 1 << column
    stop = len(plan.columns)
    tree.build(plan.columns, constant, wraps=stop == width and not saturates)
    finished = pools[: min(stop, width - 1)]
    lower = [pool[0] if pool else constant >> column & 1 for column, pool in enumerate(finished)]
    if stop == width:
        top = circuit.gate(name, or_ if saturates else xor, pools[-1] or [ZERO])
        return *lower, top ^ (constant >> (width - 1))
    # The few bits that are left address a table of their sums.
    rest = [(column, bit) for column, pool in enumerate(pools[stop:]) for bit in pool]
    sums = [constant >> stop]
    for column, _ in rest:
        sums += [total + (1 << column) for total in sums]
    if saturates:
        sums = [min(total, 1 << (width - stop - 1)) for total in sums]
    return *lower, *tabulate(circuit, name, tuple(bit for _, bit in rest), sums, width - stop)
