"""The state elements of the graph: registers, memories, and the pseudo-random noise that stands for x."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hwnn.verify.native.arithmetic import add, less, trim
from hwnn.verify.native.graph import NODE_SHIFT, Bits, Graph, bits_of, constant, pieces, position, resize
from hwnn.verify.packing import LIMB, Limbs, limb_count, to_limbs

# Noise comes from linear congruential generators of full period.
_NOISE_WIDTH = 16
_NOISE_MULTIPLIER = 25173
_NOISE_INCREMENT = 13849
_MAX_NOISE_GENERATORS = 31
# An enable with fewer registers than this is quicker left as logic.
_MIN_REGISTERS_PER_ENABLE = 4


@dataclass(eq=False)
class Register:
    """A register of at most 64 bits, on the rising edge of the clock.

    Attributes
    ----------
    initial, defined : int
        At power-up it holds `initial` in the bits where `defined` has ones, and random bits elsewhere.
    next : tuple of int
        The bits that it loads.
    enable : int
        The bit that makes it load at an edge.
    """

    initial: int = 0
    defined: int = 0
    next: Bits = ()
    enable: int = 1


class MemoryWrite(NamedTuple):
    """A write port, which at each edge stores the bits of `data` that `mask` selects in the word at `row`."""

    row: Bits
    data: Bits
    mask: Bits


@dataclass(eq=False)
class Memory:
    """A memory of `depth` words of `width` bits, with asynchronous reads.

    Attributes
    ----------
    first : int
        The address of the first word.
    shared : bool
        Whether all lanes share one copy, as they can if nothing writes to it.
    name : str
        Its hierarchical name, for messages.
    writes : list of MemoryWrite
        The write ports. Where they overlap, the later one wins.
    initial, defined : ndarray of uint32, shaped (depth, limbs)
        The contents at power-up, as for a `Register`.
    """

    width: int
    depth: int
    first: int = 0
    shared: bool = False
    name: str = ""
    writes: list[MemoryWrite] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.initial: Limbs = np.zeros((self.depth, limb_count(self.width)), np.uint32)
        self.defined: Limbs = np.zeros(self.initial.shape, np.uint32)

    def fill(self, address: int, values: Limbs, defined: Limbs, mask: Limbs) -> None:
        """Set the bits `mask` of the initial words from `address` on. Words out of range are dropped."""
        start = address - self.first
        low, high = (min(max(row, 0), self.depth) for row in (start, start + len(values)))
        for array, given in (self.initial, values), (self.defined, defined):
            inside = given[low - start :][: high - low]
            array[low:high] = (array[low:high] & ~mask) | (inside & mask)


class StateElements:
    """Adds registers, memory ports and noise to its `graph`."""

    def __init__(self) -> None:
        self.graph = Graph()
        self._generators: list[Bits] = []
        self._noise_words_used = 0

    def register(self, register: Register, width: int) -> Bits:
        """Return the output of a register, whose `next` may be set later."""
        return self.graph.node("register", width, detail=register)

    def infer_enables(self) -> None:
        """Turn `enable ? value : itself` into a clock enable, where enough registers can load together."""
        by_enable = defaultdict(list)
        for number, node in enumerate(self.graph.nodes):
            if node.operation == "register":
                loads = list(map(self._as_load, node.detail.next, bits_of(number, node.width)))
                enables = {enable for enable, _ in loads}
                if len(enables) == 1:
                    by_enable[enables.pop()].append((node.detail, tuple(bit for _, bit in loads)))
        for enable, registers in by_enable.items():
            if len(registers) >= _MIN_REGISTERS_PER_ENABLE:
                for register, value in registers:
                    register.enable = enable
                    register.next = value

    def _as_load(self, bit: int, held: int) -> tuple[int, int]:
        """Return an enable and a value such that `bit` is `enable ? value : held`."""
        node = self.graph.nodes[bit >> NODE_SHIFT]
        if node.operation == "select":
            chosen, otherwise = (bits[position(bit)] ^ (bit & 1) for bits in node.operands[:2])
            (condition,) = node.operands[2]
            if held == otherwise:
                return condition, chosen
            if held == chosen:
                return condition ^ 1, otherwise
        return 1, bit

    def noise(self, width: int) -> Bits:
        """Return bits to stand for x. They differ between lanes and cycles, so that no x is right by luck."""
        bits: Bits = ()
        while len(bits) < width:
            if len(self._generators) < _MAX_NOISE_GENERATORS:
                self._generators.append(self._noise_generator())
            word = self._generators[self._noise_words_used % len(self._generators)]
            self._noise_words_used += 1
            # The high bits are the more random, so they are folded into the low ones.
            bits += self.graph.xor(word, resize(word[_NOISE_WIDTH // 2 :], _NOISE_WIDTH))
        return bits[:width]

    def _noise_generator(self) -> Bits:
        register = Register()
        word = self.register(register, _NOISE_WIDTH)
        product = self.graph.node("mul", _NOISE_WIDTH, word, constant(_NOISE_MULTIPLIER, _NOISE_WIDTH))
        register.next = add(self.graph, product, constant(_NOISE_INCREMENT, _NOISE_WIDTH))
        return word

    def _decode(self, memory: Memory, address: Bits) -> tuple[Bits, int]:
        """Return a row that is always within the memory, and the bit that tells whether `address` is too."""
        if memory.first:
            width = max(len(address), LIMB)
            # Yosys forgets whether an address is signed. With enough bits, wrapping round suits both.
            if memory.first < 0 and 1 << len(address) >= memory.depth:
                width = len(address)
            elif memory.first < 0 and address[-1]:
                reason = (
                    f"the memory {memory.name} has negative addresses and a narrow index; widen the index"
                )
                address = self.graph.refuse(width, lambda: reason)
            address = add(self.graph, resize(address, width), constant(memory.first, width), "sub")
        address = trim(address)
        if 1 << len(address) <= memory.depth:
            return resize(address, LIMB), 1
        inside = less(self.graph, address, constant(memory.depth, len(address)))
        address = address[: (memory.depth - 1).bit_length()]
        return resize(self.graph.select(inside, address, (0,) * len(address)), LIMB), inside

    def read(self, memory: Memory, address: Bits) -> Bits:
        """Return the word at `address`, or noise if there is none."""
        row, inside = self._decode(memory, address)
        word: Bits = ()
        for limb, piece in enumerate(pieces(memory.width, LIMB)):
            word += self.graph.node("read", piece.stop - piece.start, row, detail=(memory, limb))
        return word if inside == 1 else self.graph.select(inside, word, self.noise(memory.width))

    def write(self, memory: Memory, address: Bits, data: Bits, mask: Bits) -> None:
        """Add a write port. Writes are slow, so ports to separate bits of one word are merged."""
        graph = self.graph
        enables = set(mask) - {0}
        if len(enables) == 1:  # Yosys gives a port x while it is not enabled, which need not be simulated.
            (enable,) = enables
            address = tuple(self._cofactor(bit, enable) for bit in address)
            data = tuple(self._cofactor(bit, enable) for bit in data)
        row, inside = self._decode(memory, address)
        mask = graph.and_(mask, (inside,) * memory.width)
        data = tuple(bit if enable else 0 for bit, enable in zip(data, mask, strict=True))
        if memory.writes and memory.writes[-1].row == row:
            last = memory.writes[-1]
            if not any(a and b for a, b in zip(mask, last.mask, strict=True)):
                data = graph.or_(last.data, data)
                mask = graph.or_(last.mask, mask)
                memory.writes.pop()
        memory.writes.append(MemoryWrite(row, data, mask))

    def _cofactor(self, bit: int, condition: int) -> int:
        """Return what `bit` is while `condition` is set, looking through one multiplexer."""
        node = self.graph.nodes[bit >> NODE_SHIFT]
        if node.operation == "select":
            chosen, otherwise, (selector,) = node.operands
            if selector | 1 == condition | 1:
                word = chosen if selector == condition else otherwise
                return word[position(bit)] ^ (bit & 1)
        return bit

    def look_up(self, words: Sequence[int], width: int, address: Bits) -> Bits:
        """Return the word at `address` in a new ROM that holds `words`."""
        table = Memory(width, len(words), shared=True)
        table.initial[:] = to_limbs(words, width)
        table.defined[:] = to_limbs(-1, width)
        return self.read(table, address)
