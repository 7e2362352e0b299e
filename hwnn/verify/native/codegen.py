"""A whole design as blocks of LLVM code, and the layout of the one buffer that holds its state.

A design's blocks, put together as LLVM text with the two functions that Python calls.

`settle` works out the outputs and what each register takes next. `run` repeats that with a clock
edge, taking inputs from one array and recording outputs in another.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from hwnn.errors import HwnnError
from hwnn.verify.limbs import LIMB, limb_count
from hwnn.verify.native.graph import NODE_SHIFT, Bits, Node, pieces, sources
from hwnn.verify.native.jit import vector_bits
from hwnn.verify.native.llvm import ALIGNMENT, BlockBuilder, RegisterBank, Slot, Value, add_terms, loader
from hwnn.verify.native.lowering import Lowering
from hwnn.verify.native.schedule import ALWAYS, guards, rename, schedule
from hwnn.verify.native.state import Memory, Register
from hwnn.verify.native.toggles import OBSERVER, Probes, Signals

_SIZES = (1, 16, 32, 64)


class StateLayout(NamedTuple):
    """Regions are ranges of bytes. `inputs` and `outputs` give each port's rows of limbs in theirs.

    The word at `observing` is set while the regions `observed` count towards toggles.
    """

    lanes: int
    bytes: int
    inputs: dict[str, slice]
    input_region: range
    outputs: dict[str, slice]
    output_region: range
    registers: dict[Register, Slot]
    memories: dict[Memory, range]
    banks: list[RegisterBank]
    probes: Probes
    observing: int
    observed: list[range]


def assemble(layout: StateLayout, logic: list[BlockBuilder], writes: list[BlockBuilder]) -> str:
    # A block reaches the values of each size through a pointer to its group's part of them.
    parameters = ", ".join(["ptr %state, i64 %lane", *(f"ptr noalias %size{size}" for size in _SIZES)])
    functions = []
    for caller, stem, blocks in ("settle", "logic", logic), ("write_memories", "write", writes):
        names = [f"{stem}{index}" for index in range(len(blocks))]
        for name, block in zip(names, blocks, strict=True):
            functions.append(
                _function(f"@{name}({parameters})", *_opening(layout, block.guard), *block.lines)
            )
        functions.append(_calls(caller, names, range(0, layout.lanes, logic[0].lanes)))
    return "\n".join(
        [
            *functions,
            *map(loader, {bank.length for bank in layout.banks}),
            OBSERVER,
            _run(layout),
            'attributes #0 = { nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512" }',
        ]
    )


def _function(header: str, *lines: str) -> str:
    return "\n".join([f"define void {header} #0 {{", *lines, "ret void", "}"])


def _opening(layout: StateLayout, guard: int) -> list[str]:
    """Lines that leave a block at once if the word at `guard` is zero, and nothing is observed."""
    if guard == ALWAYS:
        return []
    return [
        f"%guard.at = getelementptr i8, ptr %size32, i64 {guard}",
        f"%flag.at = getelementptr i8, ptr %size32, i64 {layout.observing}",
        "%guard = load i32, ptr %guard.at",
        "%flag = load i32, ptr %flag.at",
        "%either = or i32 %guard, %flag",
        "%idle = icmp eq i32 %either, 0",
        "br i1 %idle, label %skip, label %work",
        "skip: ret void",
        "work:",
    ]


def _calls(caller: str, names: Iterable[str], groups: range) -> str:
    """A function that calls each of `names` for each group, given by its first lane."""
    bases = [
        f"%at{n}.{size} = getelementptr i8, ptr %state, i64 {n * size // 8}"
        for n in groups
        for size in _SIZES
    ]
    arguments = [
        ", ".join([f"ptr %state, i64 {n}", *(f"ptr %at{n}.{size}" for size in _SIZES)]) for n in groups
    ]
    calls = (f"call void @{name}({each})" for name in names for each in arguments)
    return _function(f"@{caller}(ptr %state)", *bases, *calls)


def _run(layout: StateLayout) -> str:
    inputs, outputs = layout.input_region, layout.output_region

    def copy(target: str, source: str, region: range) -> str:
        return f"call void @llvm.memmove.p0.p0.i64(ptr {target}, ptr {source}, i64 {len(region)}, i1 0)"

    def observe(index: int, region: range) -> str:
        return f"""%values{index} = getelementptr i8, ptr %state, i64 {region.start}
        %seen{index} = getelementptr i8, ptr %seen, i64 {region.start}
        call void @observe(ptr %values{index}, ptr %seen{index}, i64 {layout.bytes}, i64 {len(region)})"""

    return _function(
        "@run(ptr %state, ptr %stimuli, ptr %records, i64 %cycles, ptr %seen)",
        f"start: %inputs = getelementptr i8, ptr %state, i64 {inputs.start}",
        f"%outputs = getelementptr i8, ptr %state, i64 {outputs.start}",
        "%observing = icmp ne ptr %seen, null",
        "%flag = zext i1 %observing to i32",
        f"%flag.at = getelementptr i8, ptr %state, i64 {layout.observing}",
        "store i32 %flag, ptr %flag.at",
        "br label %test",
        "test: %cycle = phi i64 [0, %start], [%next, %edge]",
        "%more = icmp slt i64 %cycle, %cycles",
        "br i1 %more, label %tick, label %done",
        f"tick: %stimulus = getelementptr [{len(inputs)} x i8], ptr %stimuli, i64 %cycle",
        f"%record = getelementptr [{len(outputs)} x i8], ptr %records, i64 %cycle",
        copy("%inputs", "%stimulus", inputs),
        "call void @settle(ptr %state)",
        copy("%record", "%outputs", outputs),
        "br i1 %observing, label %observe, label %edge",
        "observe:",
        *map(observe, range(len(layout.observed)), layout.observed),
        "br label %edge",
        "edge:",
        *(bank.call() for bank in layout.banks),
        "call void @write_memories(ptr %state)",
        "%next = add i64 %cycle, 1",
        "br label %test",
        "done:",
    )


MAX_STATE_BYTES = 2**29

# LLVM's time grows faster than a function's length, so the logic is cut into many.
_BLOCK_LINES = 1500
_STORED = ("input", "register")


class CodeGenerator:
    def __init__(self, lowering: Lowering, lanes: int, signals: Signals) -> None:
        self.lanes = lanes
        self.bytes = 0
        self._plan = plan = schedule(
            lowering.graph.nodes, lowering.outputs.values(), lowering.watched_memories()
        )
        # Fetching code is what takes the time, so each function runs on several groups of lanes while
        # it is in the processor's cache. A group of 16-bit words fills one vector register. A gate
        # costs the same for any group, so a design that is mostly gates has groups twice as large.
        gates = sum(node.width == 1 for node in plan.nodes.values())
        self._group = min(lanes, vector_bits() // (8 if 2 * gates > len(plan.nodes) else 16))
        self._blocks = [BlockBuilder(self._group, self._fetch, ALWAYS)]
        # With one lane, logic is skipped while the word at its guard is zero. These are the results' guards.
        self._slot_guards: dict[int, int] = {}
        self._homes: dict[int, BlockBuilder] = {}
        self._spilled: dict[int, int] = {}
        self._row_bytes = lanes * LIMB // 8
        self.inputs, self.input_region = self._ports(lowering.inputs)
        self.outputs, self.output_region = self._ports({n: len(bits) for n, bits in lowering.outputs.items()})
        observing = self._allocate(4)
        self.registers: dict[Register, Slot] = {}
        self._banks: list[RegisterBank] = []
        results = self._place_registers()
        for name, bits in lowering.outputs.items():
            results += self._limbs(
                self.output_region.start + self.outputs[name].start * self._row_bytes, bits
            )
        writes = []
        for memory in plan.memories:
            for write in memory.writes:
                offsets = [self._allocate(limb_count(len(bits)) * self._row_bytes) for bits in write]
                results += [each for pair in zip(offsets, write, strict=True) for each in self._limbs(*pair)]
                writes.append((memory, offsets))
                if lanes == 1 and len(set(write[2])) == 1:
                    self._slot_guards |= {
                        slot.offset: offsets[2] for slot, _ in self._limbs(offsets[1], write[1])
                    }
        before_memories = self._region(0).start
        self.memories = {
            memory: self._region(memory.initial.nbytes * (1 if memory.shared else lanes))
            for memory in plan.memories
        }
        if self.bytes > MAX_STATE_BYTES:
            raise HwnnError(
                f"the design's memories take {self.bytes >> 20:,} MB in {lanes} lanes, past the limit of "
                f"{MAX_STATE_BYTES >> 20} MB; use another simulator"
            )
        after_memories = self._region(0).start
        self._compute([(slot, rename(bits, plan.renamed)) for slot, bits in results])
        edge = [self._write(memory, *offsets) for memory, offsets in writes]
        probes = self._probe(signals)
        observed = [range(before_memories), range(after_memories, self._region(0).start)]
        ports = self.inputs, self.input_region, self.outputs, self.output_region
        self.layout = StateLayout(
            lanes, self.bytes, *ports, self.registers, self.memories, self._banks, probes, observing, observed
        )
        self.text = assemble(self.layout, self._blocks, edge)

    def _place_registers(self) -> list[tuple[Slot, Bits]]:
        """Lay them out in banks, and return what must be stored for the next edge."""
        members, results = defaultdict(list), []
        for node in map(self._plan.nodes.__getitem__, self._plan.registers):
            size = self._blocks[0].size_for(node.width)
            members[node.detail.enable, size].append(node)
        for (enable, size), nodes in members.items():
            length = self._value_bytes(size)
            held, taken = (self._region(-(-len(nodes) * length // ALIGNMENT) * ALIGNMENT) for _ in range(2))
            mask = self._allocate_value(size)
            self._banks.append(RegisterBank(length, held, taken.start, mask))
            results.append((Slot(mask, size, size), (enable,) * size))
            for node, now, later in zip(nodes, held[::length], taken[::length], strict=False):
                self.registers[node.detail] = Slot(now, size, node.width)
                results.append((Slot(later, size, node.width), node.detail.next))
                self._slot_guards[later] = ALWAYS if enable == 1 else mask
        return results

    def _value_bytes(self, size: int) -> int:
        return max(size * self.lanes // 8, 2)

    def _allocate(self, size: int, alignment: int = 4) -> int:
        offset = self.bytes + -self.bytes % alignment
        self.bytes = offset + size
        return offset

    def _region(self, size: int) -> range:
        return range(self._allocate(size, ALIGNMENT), self.bytes)

    def _allocate_value(self, size: int) -> int:
        length = self._value_bytes(size)
        return self._allocate(length, min(length, ALIGNMENT))

    def _ports(self, widths: dict[str, int]) -> tuple[dict[str, slice], range]:
        rows, count = {}, 0
        for name, width in widths.items():
            rows[name] = slice(count, count := count + limb_count(width))
        return rows, self._region(count * self._row_bytes)

    def _limbs(self, offset: int, bits: Bits) -> list[tuple[Slot, Bits]]:
        limbs = enumerate(pieces(len(bits), LIMB))
        return [(Slot(offset + limb * self._row_bytes, LIMB, LIMB), bits[piece]) for limb, piece in limbs]

    def _compute(self, results: list[tuple[Slot, Bits]]) -> None:
        """Emit every node, and store each result as soon as its last bit is known."""
        nodes = [(number, node) for number, node in self._plan.nodes.items() if node.operation not in _STORED]
        needs = [(bits, self._slot_guards.get(slot.offset, ALWAYS)) for slot, bits in results]
        guarded = guards(dict(nodes), needs) if self.lanes == 1 else {}
        nodes.sort(key=lambda each: guarded.get(each[0], ALWAYS))
        turns = {number: turn for turn, (number, _) in enumerate(nodes)}
        due = defaultdict(list)
        for slot, bits in results:
            due[max(turns.get(bit >> NODE_SHIFT, -1) for bit in bits)].append((slot, bits))
        for turn in range(-1, len(nodes)):
            if turn >= 0:
                number, node = nodes[turn]
                block = self._homes[number] = self._block(guarded.get(number, ALWAYS))
                block.values[number] = self._value(block, node)
            for slot, bits in due.get(turn, ()):
                block = self._block(self._blocks[-1].guard)
                block.store(slot.offset, block.bit(*bits) if slot.size == 1 else block.word(bits, slot.size))

    def _value(self, block: BlockBuilder, node: Node) -> Value:
        if node.operation == "sum":
            return add_terms(block, node)
        return self._read(block, node) if node.operation == "read" else block.compute(node)

    def _block(self, guard: int) -> BlockBuilder:
        if len(self._blocks[-1].lines) > _BLOCK_LINES or guard != self._blocks[-1].guard:
            self._blocks.append(BlockBuilder(self._group, self._fetch, guard))
        return self._blocks[-1]

    def _slot(self, number: int) -> Slot:
        """Where a node is kept. One that a block works out is stored from now on."""
        node = self._plan.nodes[number]
        if node.operation == "register":
            return self.registers[node.detail]
        if node.operation == "input":
            name, limb = node.detail
            offset = self.input_region.start + (self.inputs[name].start + limb) * self._row_bytes
            return Slot(offset, LIMB, LIMB)
        value = self._homes[number].values[number]
        if number not in self._spilled:
            self._spilled[number] = self._allocate_value(value.size)
            self._homes[number].store_early(self._spilled[number], value)
        return Slot(self._spilled[number], value.size, node.width)

    def _fetch(self, block: BlockBuilder, number: int) -> Value:
        slot, home = self._slot(number), self._homes.get(number)
        return block.load(slot.offset, slot.size, home.values[number].ones if home else (1 << slot.width) - 1)

    def _probe(self, signals: Signals) -> Probes:
        kept = {
            name: {place: found for place, bit in bits.items() if (found := self._plan.find(bit))}
            for name, bits in signals.items()
        }
        slots = {
            number: self._slot(number)
            for bits in kept.values()
            for number in sources((tuple(bits.values()),))
        }
        return Probes(kept, slots, sum(map(len, signals.values())) - sum(map(len, kept.values())))

    def _pointers(self, block: BlockBuilder, memory: Memory, index: Value, limb: int) -> str:
        """Where each lane's limb of a word is. A memory is laid out by lane, then word, then limb."""
        kind, limbs = block.types[LIMB], limb_count(memory.width)
        offsets = (block.apply("mul", index, limbs) if limbs > 1 else index).name
        base = block.address(self.memories[memory].start + limb * LIMB // 8, "state")
        if self.lanes > 1 and not memory.shared:
            starts = ", ".join(f"i32 {lane * memory.initial.size}" for lane in range(self._group))
            offsets = block.emit(f"add {kind} {offsets}, <{starts}>")
            base = block.emit(f"getelementptr [{memory.initial.size} x i32], ptr {base}, i64 %lane")
        return block.emit(f"getelementptr i32, ptr {base}, {kind} {offsets}")

    def _read(self, block: BlockBuilder, node: Node) -> Value:
        memory, limb = node.detail
        pointers = self._pointers(block, memory, block.word(node.operands[0]), limb)
        word = Value(block.gather(pointers), LIMB, (1 << LIMB) - 1)
        return block.convert(word, block.size_for(max(node.width, 2)))

    def _write(self, memory: Memory, index: int, data: int, mask: int) -> BlockBuilder:
        block = BlockBuilder(self._group, self._fetch, self._slot_guards.get(data, ALWAYS))
        kind, rows = block.types[LIMB], range(0, limb_count(memory.width) * self._row_bytes, self._row_bytes)
        masks = [block.load(mask + row, LIMB, -1).name for row in rows]
        if self.lanes > 1:
            block.leave_if_zero(reduce(lambda a, b: block.emit(f"or {kind} {a}, {b}"), masks))
        for limb, (row, changing) in enumerate(zip(rows, masks, strict=True)):
            pointers = self._pointers(block, memory, block.load(index, LIMB, -1), limb)
            new = block.load(data + row, LIMB, -1).name
            old = block.gather(pointers)
            changes = block.emit(f"and {kind} {changing}, {block.emit(f'xor {kind} {old}, {new}')}")
            block.scatter(pointers, block.emit(f"xor {kind} {old}, {changes}"))
        return block
