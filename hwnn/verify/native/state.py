"""What a design remembers between clock edges: registers, memories, and noise in place of x."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from hwnn.verify.limbs import LIMB, Limbs, limb_count, to_limbs
from hwnn.verify.native.arithmetic import add, less, trim
from hwnn.verify.native.graph import NODE_SHIFT, Bits, Graph, bits_of, constant, pieces, position, resize

_NOISE_WIDTH = 16
_NOISE_REGISTERS = 31
# An enable with fewer registers than this is quicker left as logic.
_SHARED_ENABLE = 4


@dataclass(eq=False)
class Register:
    """At most a word. It starts as `initial` where `defined` has ones, and at random elsewhere.

    It takes `next` at each edge at which the bit `enable` is set.
    """

    initial: int = 0
    defined: int = 0
    next: Bits = ()
    enable: int = 1


@dataclass(eq=False)
class Memory:
    """Words from address `first`. Lanes share one copy if nothing can write to it.

    Each write is an index, data and a mask of bits to change. Later writes win.
    """

    width: int
    depth: int
    first: int = 0
    shared: bool = False
    name: str = ""
    writes: list[tuple[Bits, Bits, Bits]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.initial: Limbs = np.zeros((self.depth, limb_count(self.width)), np.uint32)
        self.defined: Limbs = np.zeros(self.initial.shape, np.uint32)

    def fill(self, address: int, values: Limbs, defined: Limbs, mask: Limbs) -> None:
        """Set the bits `mask` of the first contents from `address` on. Words outside the memory are lost."""
        start = address - self.first
        low, high = (min(max(row, 0), self.depth) for row in (start, start + len(values)))
        for array, given in ((self.initial, values), (self.defined, defined)):
            array[low:high] = array[low:high] & ~mask | given[low - start :][: high - low] & mask


class StateElements:
    def __init__(self) -> None:
        self.graph = Graph()
        self._noise: list[Bits] = []
        self._noise_used = 0

    def register(self, register: Register, width: int) -> Bits:
        return self.graph.node("register", width, detail=register)

    def share_enables(self) -> None:
        """Take `enable ? value : itself` out of the logic, as registers that share one load together."""
        found = defaultdict(list)
        for number, node in enumerate(self.graph.nodes):
            if node.operation == "register":
                loads = list(map(self._load, node.detail.next, bits_of(number, node.width)))
                if len(enables := {enable for enable, _ in loads}) == 1:
                    found[enables.pop()].append((node.detail, tuple(bit for _, bit in loads)))
        for enable, registers in found.items():
            if len(registers) >= _SHARED_ENABLE:
                for register, value in registers:
                    register.enable, register.next = enable, value

    def _load(self, bit: int, held: int) -> tuple[int, int]:
        """An enable and a value, such that `bit` is `enable ? value : held`."""
        node = self.graph.nodes[bit >> NODE_SHIFT]
        if node.operation == "select":
            chosen, otherwise = (bits[position(bit)] ^ bit & 1 for bits in node.operands[:2])
            if held in (chosen, otherwise):
                (condition,) = node.operands[2]
                return (condition, chosen) if held == otherwise else (condition ^ 1, otherwise)
        return 1, bit

    def noise(self, width: int) -> Bits:
        """Bits that differ from lane to lane and cycle to cycle, so that no x is right by luck."""
        bits: Bits = ()
        while len(bits) < width:
            if len(self._noise) < _NOISE_REGISTERS:
                register = Register()
                self._noise.append(self.register(register, _NOISE_WIDTH))
                # A full-period congruential step, with its better, high bits folded into the low ones.
                word = self.graph.node("mul", _NOISE_WIDTH, self._noise[-1], constant(25173, _NOISE_WIDTH))
                register.next = add(self.graph, word, constant(13849, _NOISE_WIDTH))
            word = self._noise[self._noise_used % len(self._noise)]
            bits += self.graph.xor(word, resize(word[_NOISE_WIDTH // 2 :], _NOISE_WIDTH))
            self._noise_used += 1
        return bits[:width]

    def index(self, memory: Memory, address: Bits) -> tuple[Bits, int]:
        """A word's index, which is always safe to use, and whether `address` really names a word."""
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
        index, inside = self.index(memory, address)
        word: Bits = ()
        for limb, piece in enumerate(pieces(memory.width, LIMB)):
            word += self.graph.node("read", piece.stop - piece.start, index, detail=(memory, limb))
        return word if inside == 1 else self.graph.select(inside, word, self.noise(memory.width))

    def write(self, memory: Memory, address: Bits, data: Bits, mask: Bits) -> None:
        """Add a write port. Those that follow each other at one address become one, as writes are slow."""
        graph = self.graph
        if len(enables := set(mask) - {0}) == 1:  # Yosys gives a port x while it is not enabled.
            (enable,) = enables
            address, data = (tuple(self._given(enable, bit) for bit in bits) for bits in (address, data))
        index, inside = self.index(memory, address)
        mask = graph.and_(mask, (inside,) * memory.width)
        data = tuple(bit if changes else 0 for bit, changes in zip(data, mask, strict=True))
        if memory.writes and memory.writes[-1][0] == index:
            _, earlier, changed = memory.writes[-1]
            if not any(a and b for a, b in zip(mask, changed, strict=True)):
                data, mask = graph.or_(earlier, data), graph.or_(changed, mask)
                memory.writes.pop()
        memory.writes.append((index, data, mask))

    def _given(self, condition: int, bit: int) -> int:
        """What `bit` is whenever `condition` is set."""
        node = self.graph.nodes[bit >> NODE_SHIFT]
        if node.operation == "select" and node.operands[2][0] | 1 == condition | 1:
            return node.operands[node.operands[2][0] ^ condition][position(bit)] ^ bit & 1
        return bit

    def look_up(self, words: Sequence[int], width: int, address: Bits) -> Bits:
        table = Memory(width, len(words), shared=True)
        table.initial[:], table.defined[:] = to_limbs(words, width), to_limbs(-1, width)
        return self.read(table, address)
