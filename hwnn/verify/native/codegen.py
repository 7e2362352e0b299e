"""Code generation: laying out a design's state in one buffer, and dividing its scheduled nodes among blocks.

Each block is an LLVM function. A node that another block reads is spilled to the state. So is each *result*:
an output, a register's next value, an enable, or an input of a write port.
"""

from collections import defaultdict
from functools import reduce
from typing import NamedTuple

from hwnn.errors import HwnnError
from hwnn.verify.native.graph import NODE_SHIFT, Bits, Node, pieces, sources
from hwnn.verify.native.jit import ALIGNMENT, RegisterBank, StateLayout, assemble, vector_bits
from hwnn.verify.native.llvm import BlockBuilder, Slot, Value
from hwnn.verify.native.lowering import Lowering
from hwnn.verify.native.schedule import UNGUARDED, assign_guards, schedule
from hwnn.verify.native.state import Memory, MemoryWrite, Register
from hwnn.verify.native.sums import rename
from hwnn.verify.native.toggles import Probes, Signals
from hwnn.verify.packing import LIMB, limb_count

MAX_STATE_BYTES = 2**29
# LLVM's time grows faster than a function's length, so the logic is cut into many.
_MAX_BLOCK_LINES = 1500
# These nodes are in the state already, and need no code.
_STORED = "input", "register"


class _StoredResult(NamedTuple):
    """Bits to store in a slot. With one lane, they may be left stale while the word at `guard` is zero."""

    slot: Slot
    bits: Bits
    guard: int


class _WritePortSlots(NamedTuple):
    """The offsets at which settling leaves the inputs of a write port, and the guard of its data."""

    memory: Memory
    row: int
    data: int
    mask: int
    guard: int


class CodeGenerator:
    """The LLVM `text` that simulates a lowered design in so many `lanes`, and the `layout` of its state.

    `signals` are those whose toggles can be counted.

    Raises
    ------
    HwnnError
        If an output depends on something that cannot be simulated, or the state would be too large.
    """

    def __init__(self, lowering: Lowering, lanes: int, signals: Signals) -> None:
        self._lanes = lanes
        self._plan = schedule(lowering.graph.nodes, lowering.outputs.values(), lowering.watched_memories())
        self._group_lanes = self._lanes_per_group()
        self._blocks = [BlockBuilder(self._group_lanes, self._fetch, UNGUARDED)]
        self._block_of: dict[int, BlockBuilder] = {}  # The block that computes each node.
        self._spill_offsets: dict[int, int] = {}
        self._results: list[_StoredResult] = []
        self._bytes = 0
        self._row_bytes = lanes * LIMB // 8  # One limb in every lane.

        self._inputs, self._input_region = self._allocate_ports(lowering.inputs)
        output_widths = {name: len(bits) for name, bits in lowering.outputs.items()}
        outputs, output_region = self._allocate_ports(output_widths)
        observing = self._allocate(4)
        self._registers: dict[Register, Slot] = {}
        banks = self._allocate_registers()
        for name, bits in lowering.outputs.items():
            self._store_limbs(output_region.start + outputs[name].start * self._row_bytes, bits)
        write_ports = [
            self._allocate_write_port(memory, write)
            for memory in self._plan.memories
            for write in memory.writes
        ]
        memories_start = self._align()
        self._memories = self._allocate_memories()
        memories_end = self._align()

        self._emit_logic()
        write_blocks = [self._emit_write(port) for port in write_ports]
        probes = self._probe(signals)
        end = self._align()
        self.layout = StateLayout(
            lanes=lanes,
            bytes=end,
            inputs=self._inputs,
            input_region=self._input_region,
            outputs=outputs,
            output_region=output_region,
            registers=self._registers,
            memories=self._memories,
            banks=banks,
            probes=probes,
            observing=observing,
            observed=[range(memories_start), range(memories_end, end)],
        )
        self.text = assemble(self.layout, self._blocks, write_blocks)

    def _lanes_per_group(self) -> int:
        """Return the lanes that one call of a block works on.

        Fetching code is what takes the time, so each block runs on several groups while it is in the
        processor's cache. A group of 16-bit words fills one vector register. A gate costs the same for any
        group, so a design that is mostly gates has groups twice as large.
        """
        gates = sum(node.width == 1 for node in self._plan.nodes.values())
        is_mostly_gates = 2 * gates > len(self._plan.nodes)
        return min(self._lanes, vector_bits() // (8 if is_mostly_gates else 16))

    def _allocate(self, size: int, alignment: int = 4) -> int:
        """Reserve `size` bytes of the state, and return their offset."""
        offset = _round_up(self._bytes, alignment)
        self._bytes = offset + size
        return offset

    def _align(self) -> int:
        return self._allocate(0, ALIGNMENT)

    def _allocate_region(self, size: int) -> range:
        start = self._allocate(size, ALIGNMENT)
        return range(start, start + size)

    def _slot_bytes(self, size: int) -> int:
        return max(size * self._lanes // 8, 2)

    def _allocate_slot(self, size: int) -> int:
        length = self._slot_bytes(size)
        return self._allocate(length, min(length, ALIGNMENT))

    def _allocate_ports(self, widths: dict[str, int]) -> tuple[dict[str, slice], range]:
        """Return the rows of each port, and the region that holds them all."""
        rows = {}
        count = 0
        for name, width in widths.items():
            rows[name] = slice(count, count + limb_count(width))
            count += limb_count(width)
        return rows, self._allocate_region(count * self._row_bytes)

    def _allocate_registers(self) -> list[RegisterBank]:
        members = defaultdict(list)
        for number in self._plan.registers:
            node = self._plan.nodes[number]
            members[node.detail.enable, self._blocks[0].size_for(node.width)].append(node)
        banks = []
        for (enable, size), nodes in members.items():
            length = self._slot_bytes(size)
            bank_bytes = _round_up(len(nodes) * length, ALIGNMENT)
            current = self._allocate_region(bank_bytes)
            following = self._allocate_region(bank_bytes)
            enable_offset = self._allocate_slot(size)
            banks.append(RegisterBank(length, current, following.start, enable_offset))
            self._store(Slot(enable_offset, size, size), (enable,) * size, UNGUARDED)
            guard = UNGUARDED if enable == 1 else enable_offset
            for index, node in enumerate(nodes):
                self._registers[node.detail] = Slot(current[index * length], size, node.width)
                self._store(Slot(following[index * length], size, node.width), node.detail.next, guard)
        return banks

    def _allocate_write_port(self, memory: Memory, write: MemoryWrite) -> _WritePortSlots:
        row, data, mask = (self._allocate(limb_count(len(bits)) * self._row_bytes) for bits in write)
        has_one_enable = len(set(write.mask)) == 1
        guard = mask if self._lanes == 1 and has_one_enable else UNGUARDED
        self._store_limbs(row, write.row)
        self._store_limbs(data, write.data, guard)
        self._store_limbs(mask, write.mask)
        return _WritePortSlots(memory, row, data, mask, guard)

    def _allocate_memories(self) -> dict[Memory, range]:
        regions = {}
        for memory in self._plan.memories:
            copies = 1 if memory.shared else self._lanes
            regions[memory] = self._allocate_region(copies * memory.initial.nbytes)
        if self._bytes > MAX_STATE_BYTES:
            raise HwnnError(
                f"the design's memories take {self._bytes >> 20:,} MB in {self._lanes} lanes, past the limit "
                f"of {MAX_STATE_BYTES >> 20} MB; use another simulator"
            )
        return regions

    def _store(self, slot: Slot, bits: Bits, guard: int) -> None:
        """Have settling store these bits of the original graph."""
        self._results.append(_StoredResult(slot, rename(bits, self._plan.renamed), guard))

    def _store_limbs(self, offset: int, bits: Bits, guard: int = UNGUARDED) -> None:
        for limb, piece in enumerate(pieces(len(bits), LIMB)):
            self._store(Slot(offset + limb * self._row_bytes, LIMB, LIMB), bits[piece], guard)

    def _emit_logic(self) -> None:
        """Emit every node, and store each result as soon as its last bit is known."""
        nodes = {number: node for number, node in self._plan.nodes.items() if node.operation not in _STORED}
        guards = {}
        if self._lanes == 1:
            guards = assign_guards(nodes, [(result.bits, result.guard) for result in self._results])
        order = sorted(nodes, key=lambda number: guards.get(number, UNGUARDED))
        steps = {number: step for step, number in enumerate(order)}
        ready = defaultdict(list)  # The results to store after each step. Step -1 is before any node.
        for result in self._results:
            ready[max(steps.get(bit >> NODE_SHIFT, -1) for bit in result.bits)].append(result)
        self._emit_stores(ready[-1])
        for step, number in enumerate(order):
            node = nodes[number]
            block = self._open_block(guards.get(number, UNGUARDED))
            self._block_of[number] = block
            block.values[number] = (
                self._emit_read(block, node) if node.operation == "read" else block.compute(node)
            )
            if step in ready:
                self._emit_stores(ready[step])

    def _emit_stores(self, results: list[_StoredResult]) -> None:
        for slot, bits, _ in results:
            block = self._open_block(self._blocks[-1].guard)
            block.store(slot.offset, block.bit(*bits) if slot.size == 1 else block.word(bits, slot.size))

    def _open_block(self, guard: int) -> BlockBuilder:
        """Return the last block, or a new one if that is full or has another guard."""
        if len(self._blocks[-1].lines) > _MAX_BLOCK_LINES or guard != self._blocks[-1].guard:
            self._blocks.append(BlockBuilder(self._group_lanes, self._fetch, guard))
        return self._blocks[-1]

    def _slot_of(self, number: int) -> Slot:
        """Return where a node is in the state. One that a block computes is spilled on first demand."""
        node = self._plan.nodes[number]
        if node.operation == "register":
            return self._registers[node.detail]
        if node.operation == "input":
            name, limb = node.detail
            row = self._inputs[name].start + limb
            return Slot(self._input_region.start + row * self._row_bytes, LIMB, LIMB)
        block = self._block_of[number]
        value = block.values[number]
        if number not in self._spill_offsets:
            self._spill_offsets[number] = self._allocate_slot(value.size)
            block.spill(self._spill_offsets[number], value)
        return Slot(self._spill_offsets[number], value.size, node.width)

    def _fetch(self, block: BlockBuilder, number: int) -> Value:
        slot = self._slot_of(number)
        origin = self._block_of.get(number)
        ones = origin.values[number].ones if origin else (1 << slot.width) - 1
        return block.load(slot.offset, slot.size, ones)

    def _probe(self, signals: Signals) -> Probes:
        """Keep in the state each bit of `signals` that is still computed."""
        kept: Signals = {}
        slots = {}
        unobserved = 0
        for name, bits in signals.items():
            found = {index: self._plan.find(bit) for index, bit in bits.items()}
            kept[name] = {index: bit for index, bit in found.items() if bit is not None}
            unobserved += len(bits) - len(kept[name])
            for number in sources((tuple(kept[name].values()),)):
                slots[number] = self._slot_of(number)
        return Probes(kept, slots, unobserved)

    def _word_pointers(self, block: BlockBuilder, memory: Memory, row: Value, limb: int) -> str:
        """Return each lane's pointer to one limb of the word at `row`."""
        kind = block.types[LIMB]
        limbs = limb_count(memory.width)
        offsets = (block.apply("mul", row, limbs) if limbs > 1 else row).name
        base = block.address(self._memories[memory].start + limb * LIMB // 8, "state")
        if self._lanes > 1 and not memory.shared:
            lane_starts = ", ".join(f"i32 {lane * memory.initial.size}" for lane in range(self._group_lanes))
            offsets = block.emit(f"add {kind} {offsets}, <{lane_starts}>")
            base = block.emit(f"getelementptr [{memory.initial.size} x i32], ptr {base}, i64 %lane")
        return block.emit(f"getelementptr i32, ptr {base}, {kind} {offsets}")

    def _emit_read(self, block: BlockBuilder, node: Node) -> Value:
        memory, limb = node.detail
        pointers = self._word_pointers(block, memory, block.word(node.operands[0]), limb)
        word = Value(block.gather(pointers), LIMB, (1 << LIMB) - 1)
        return block.convert(word, block.size_for(max(node.width, 2)))

    def _emit_write(self, port: _WritePortSlots) -> BlockBuilder:
        """Return a block that does a write port's read-modify-write at the clock edge."""
        block = BlockBuilder(self._group_lanes, self._fetch, port.guard)
        kind = block.types[LIMB]

        def load(offset: int, limb: int = 0) -> Value:
            return block.load(offset + limb * self._row_bytes, LIMB, ones=-1)

        masks = [load(port.mask, limb).name for limb in range(limb_count(port.memory.width))]
        if self._lanes > 1:
            block.return_if_zero(reduce(lambda a, b: block.emit(f"or {kind} {a}, {b}"), masks))
        for limb, mask in enumerate(masks):
            pointers = self._word_pointers(block, port.memory, load(port.row), limb)
            new = load(port.data, limb).name
            old = block.gather(pointers)
            differences = block.emit(f"xor {kind} {old}, {new}")
            changes = block.emit(f"and {kind} {mask}, {differences}")
            block.scatter(pointers, block.emit(f"xor {kind} {old}, {changes}"))
        return block


def _round_up(value: int, multiple: int) -> int:
    return value + -value % multiple
