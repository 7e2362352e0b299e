"""Sums as heaps of bits."""

from dataclasses import dataclass, field
from operator import or_, xor

from hwnn.hdl.compiler.adding import Adding
from hwnn.hdl.compiler.circuit import Circuit
from hwnn.hdl.compiler.columns import Heights, plan_full, plan_shared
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
    adding = Adding(circuit, heap.bits, len(plan), "shared")
    adding.run(plan, 0)
    return Heap([(place, bit) for place, pool in enumerate(adding.pools) for bit in pool], heap.constant)


def add_up(circuit: Circuit, heap: Heap, width: int, wanted: range, flags: int, name: str) -> Bits:
    """The lowest `width` bits of the sum. See `plan_full` for `wanted` and `flags`."""
    return _add_up(circuit, heap.simplified(), width, wanted, flags, name, saturates=False)


def reaches(circuit: Circuit, heap: Heap, threshold: int, name: str) -> Bit:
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
    lifted = Heap([(min(place, top), bit ^ invert) for place, bit in heap.bits], (1 << top) - needed)
    return _add_up(circuit, lifted, top + 1, range(top, top + 1), 0, name, saturates=True)[top] ^ invert


def _add_up(
    circuit: Circuit, heap: Heap, width: int, wanted: range, flags: int, name: str, *, saturates: bool
) -> Bits:
    adding = Adding(circuit, heap.bits, width, name, wanted.start)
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
