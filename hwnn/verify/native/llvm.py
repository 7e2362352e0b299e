"""Instruction selection: straight-line LLVM code that computes nodes of the graph in many lanes at once.

A word is a SIMD vector with one element per lane, of the narrowest size that holds it. A single bit is
bit-sliced: it is one integer with a bit per lane, so a gate is one scalar instruction for all the lanes.
With only one lane, words and single bits are both plain integers.

LLVM's own optimisation passes are not run, so this module does its own value numbering, and tracks the bits
that are known to be zero, to avoid masking them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from hwnn.verify.native.graph import NODE_SHIFT, Bits, Node, mask_of, position
from hwnn.verify.packing import LIMB

# The bits per lane that a value can have.
SIZES = 1, 16, 32, 64
_MIN_ELEMENT_SIZE = 16
# x86 shifts left by up to this much for nothing, as part of an addition.
_MAX_FREE_SHIFT = 3
# The operations that are a gate when their operands are single bits.
_GATES = {"and": "and", "or": "or", "xor": "xor", "mul": "and", "select": "select"}
# The operations whose low bits depend on what lies above their operands' widths.
_NEEDS_CLEAN_OPERANDS = "eq", "ult", "udiv", "urem", "lshr", "shl"


class Value(NamedTuple):
    """An LLVM value with `size` bits per lane, of which only those in the mask `ones` can ever be set.

    `name` is its text as an operand. Bits above a node's width hold garbage until a reader clears them.
    """

    name: str
    size: int
    ones: int


class Slot(NamedTuple):
    """Storage at a byte `offset` in the state, with `size` bits per lane, of which the low `width` count."""

    offset: int
    size: int
    width: int


class BlockBuilder:
    """The instructions of one *block*: an LLVM function that does part of a cycle for a group of lanes.

    Its arguments are `%state`, the group's first `%lane`, and for each of `SIZES` a pointer such as
    `%size16`, from which a slot's offset leads to the group's part of it.

    Parameters
    ----------
    lanes : int
        The lanes in a group.
    fetch : callable
        Given this block and the number of a node that it does not compute, loads and returns that node.
    guard : int
        The offset of a word in the state that is zero when the block can be skipped, or `UNGUARDED`.

    Attributes
    ----------
    lines : list of str
        The instructions so far.
    values : dict of int to Value
        The nodes that have been computed or fetched, by number.
    types : dict of int to str
        The LLVM type for each of `SIZES`.
    """

    def __init__(self, lanes: int, fetch: Callable[["BlockBuilder", int], Value], guard: int) -> None:
        self.lanes = lanes
        self.guard = guard
        self.lines: list[str] = []
        self.values: dict[int, Value] = {}
        self.types = {size: f"<{lanes} x i{size}>" if lanes > 1 else f"i{size}" for size in SIZES}
        # Comparisons give, and selects take, a vector of flags. Gates work on the same bits as an integer.
        self._flags_type = self.types[1]
        self.types[1] = f"i{lanes}"
        self._fetch = fetch
        self._names: dict[str, str] = {}

    def size_for(self, width: int) -> int:
        """Return the bits per lane that hold a node of this width."""
        if width > 32:
            return 64
        if width > 16 or self.lanes == 1:
            return 32
        return 16 if width > 1 else 1

    def emit(self, instruction: str) -> str:
        """Add an instruction, unless the block has it already, and return the name of its result."""
        name = self._names.get(instruction)
        if name is None:
            name = f"%v{len(self.lines)}"
            self._names[instruction] = name
            self.lines.append(f"{name} = {instruction}")
        return name

    def literal(self, value: int, size: int) -> str:
        """Return the operand that is `value` in every lane."""
        return f"splat (i{size} {value})" if self.lanes > 1 else str(value)

    def address(self, offset: int, base: str) -> str:
        """Return a pointer `offset` bytes past the argument `base`."""
        return self.emit(f"getelementptr i8, ptr %{base}, i64 {offset}")

    def load(self, offset: int, size: int, ones: int) -> Value:
        """Load the slot at `offset`."""
        address = self.address(offset, f"size{size}")
        return Value(self.emit(f"load {self.types[size]}, ptr {address}, align 2"), size, ones)

    def store(self, offset: int, value: Value) -> None:
        """Store to the slot at `offset`."""
        address = self.address(offset, f"size{value.size}")
        self.lines.append(f"store {self.types[value.size]} {value.name}, ptr {address}, align 2")

    def spill(self, offset: int, value: Value) -> None:
        """Store a value just after the instruction that made it, so that it holds no register meanwhile."""
        line = int(value.name.removeprefix("%v"))
        self.lines[line] += (
            f"\n%at{offset} = getelementptr i8, ptr %size{value.size}, i64 {offset}"
            f"\nstore {self.types[value.size]} {value.name}, ptr %at{offset}, align 2"
        )

    def return_if_zero(self, limb: str) -> None:
        """Skip the rest of the block if a limb is zero in every lane."""
        is_set = self._from_flags(self.emit(f"icmp ne {self.types[LIMB]} {limb}, zeroinitializer"))
        idle = self.emit(f"icmp eq i{self.lanes} {is_set.name}, 0")
        self.lines.append(f"br i1 {idle}, label %skip, label %work\nskip: ret void\nwork:")

    def gather(self, pointers: str) -> str:
        """Load a limb from each lane's pointer."""
        lanes = self.lanes
        if lanes == 1:
            return self.emit(f"load i32, ptr {pointers}")
        kind = self.types[LIMB]
        # The alignment is an argument, as the LLVM for Intel Macs needs. Later ones convert this form.
        arguments = f"<{lanes} x ptr> {pointers}, i32 4, {self._flags_type} splat (i1 1), {kind} poison"
        return self.emit(f"call {kind} @llvm.masked.gather.v{lanes}i32.v{lanes}p0({arguments})")

    def scatter(self, pointers: str, limb: str) -> None:
        """Store a limb at each lane's pointer."""
        lanes = self.lanes
        if lanes == 1:
            self.lines.append(f"store i32 {limb}, ptr {pointers}")
            return
        kind = self.types[LIMB]
        arguments = f"{kind} {limb}, <{lanes} x ptr> {pointers}, i32 4, {self._flags_type} splat (i1 1)"
        self.lines.append(f"call void @llvm.masked.scatter.v{lanes}i32.v{lanes}p0({arguments})")

    def value(self, number: int) -> Value:
        """Return the value of a node, fetching it if need be."""
        if number not in self.values:
            self.values[number] = self._fetch(self, number)
        return self.values[number]

    def compute(self, node: Node) -> Value:
        """Emit any operation but a memory read."""
        operation, _, operands, _ = node
        if operation == "sum":
            return _linear_combination(self, node)
        if operation in _GATES and self.size_for(len(operands[0])) == 1:
            return self._gate(_GATES[operation], *(self.bit(*bits) for bits in operands))
        size = self.size_for(max(len(operands[0]), 2))
        if operation == "parity":
            return self._parity(self.word(operands[0], size))
        kind = self.types[size]
        clean = operation in _NEEDS_CLEAN_OPERANDS
        a = self.word(operands[0], size, clean)
        b = self.word(operands[1], size, clean)
        full = (1 << size) - 1
        match operation:
            case "eq" | "ult":
                return self._from_flags(self.emit(f"icmp {operation} {kind} {a.name}, {b.name}"))
            case "select":
                return Value(self._select(operands[2][0], size, a.name, b.name), size, a.ones | b.ones)
            case "and":
                bound = a.ones & b.ones
            case "or" | "xor":
                bound = a.ones | b.ones
            case "mul":
                bound = a.ones * b.ones
            case "lshr":
                bound = a.ones
            case _:
                bound = full
        ones = (1 << bound.bit_length()) - 1
        return Value(self.emit(f"{operation} {kind} {a.name}, {b.name}"), size, ones & full)

    def _parity(self, word: Value) -> Value:
        kind = self.types[word.size]
        overload = f"v{self.lanes}i{word.size}" if self.lanes > 1 else f"i{word.size}"
        count = self.emit(f"call {kind} @llvm.ctpop.{overload}({kind} {word.name})")
        # LLVM 22 can lose the mask that a `trunc` to single bits makes, so the bit is tested.
        is_odd = self.apply("and", Value(count, word.size, -1), 1)
        return self._from_flags(self.emit(f"icmp ne {kind} {is_odd.name}, zeroinitializer"))

    def _gate(self, operation: str, a: Value, b: Value, condition: Value | None = None) -> Value:
        if condition is not None:
            return self._gate("xor", b, self._gate("and", condition, self._gate("xor", a, b)))
        return Value(self.emit(f"{operation} i{self.lanes} {a.name}, {b.name}"), 1, 1)

    def bit(self, bit: int) -> Value:
        """Return one bit of the graph, bit-sliced."""
        if bit < 2:
            return Value(str(-bit), 1, 1)
        source = self.value(bit >> NODE_SHIFT)
        value = source if source.size == 1 else self._from_flags(self._to_flags(bit & ~1))
        return self._gate("xor", value, self.bit(1)) if bit & 1 else value

    def _from_flags(self, flags: str) -> Value:
        return Value(self.emit(f"bitcast {self._flags_type} {flags} to i{self.lanes}"), 1, 1)

    def _to_flags(self, bit: int) -> str:
        source = self.value(bit >> NODE_SHIFT) if bit > 1 else self.bit(0)
        if source.size == 1:
            return self.emit(f"bitcast i{self.lanes} {self.bit(bit).name} to {self._flags_type}")
        index = position(bit)
        if self.lanes > 1:  # Narrow elements fill fewer vector registers, and one slice serves many tests.
            start = index - index % _MIN_ELEMENT_SIZE
            source = self.convert(self.apply("lshr", source, start), _MIN_ELEMENT_SIZE)
            index -= start
        masked = self.apply("and", source, 1 << index)
        predicate = "eq" if bit & 1 else "ne"
        return self.emit(f"icmp {predicate} {self.types[source.size]} {masked.name}, zeroinitializer")

    def _select(self, bit: int, size: int, chosen: str, otherwise: str) -> str:
        """Emit a select. It is marked as unpredictable, or with one lane LLVM would make it a branch."""
        kind = self.types[size]
        operands = f"{self._flags_type} {self._to_flags(bit)}, {kind} {chosen}, {kind} {otherwise}"
        return self.emit(f"select {operands}, !unpredictable !{{}}")

    def add_if(self, bit: int, value: Value, number: int) -> Value:
        """Add a constant in the lanes where `bit` is set. With AVX-512, this is one instruction."""
        added = self.apply("add", value, number)
        return added._replace(name=self._select(bit, value.size, added.name, value.name))

    def apply(self, operation: str, value: Value, number: int) -> Value:
        """Emit an operation whose second operand is a constant. A 0 skips any operation but `and`."""
        if not number and operation != "and":
            return value
        _, size, ones = value
        match operation:
            case "and":
                ones &= number
            case "shl":
                ones <<= number
            case "lshr":
                ones >>= number
            case "xor":
                ones |= number
            case "ashr":
                sign = ones >> (size - 1)
                ones = (ones | -(sign << size)) >> number
            case _:
                ones = -1
        name = self.emit(f"{operation} {self.types[size]} {value.name}, {self.literal(number, size)}")
        return Value(name, size, ones & ((1 << size) - 1))

    def convert(self, value: Value, size: int) -> Value:
        """Truncate or zero-extend a word to another size."""
        if value.size == size:
            return value
        cast = "zext" if size > value.size else "trunc"
        name = self.emit(f"{cast} {self.types[value.size]} {value.name} to {self.types[size]}")
        return Value(name, size, value.ones & ((1 << size) - 1))

    def word(self, bits: Bits, size: int = LIMB, clean: bool = True) -> Value:
        """Gather bits of the graph into a word. Unless it is `clean`, there may be garbage above them.

        Each slice of a node is shifted and masked, single bits are selected in, and one XOR then supplies
        all the constants and inversions.
        """
        slices, singles, inversions = _split_by_source(bits)
        significant = (1 << (size if clean else len(bits))) - 1
        terms = []
        for (number, shift), columns in slices.items():
            source = self.value(number)
            top = columns.bit_length() - 1
            extension = singles.pop(bits[top] & ~1, 0)  # Repeats lie above, as in a sign extension.
            columns |= extension
            if source.size == 1:
                singles[bits[top] & ~1] = columns
                continue
            term = self._slice(source, size, shift, top if extension else None)
            needs_mask = term.ones & significant & ~columns
            terms.append(self.apply("and", term, columns) if needs_mask else term)
        if not terms and not singles:
            return Value(self.literal(inversions, size), size, inversions)
        while singles and (self.lanes == 1 or not terms):
            bit, columns = singles.popitem()
            selected = self._select(bit, size, self.literal(columns, size), "zeroinitializer")
            terms.append(Value(selected, size, columns))
        total = terms[0]
        for term in terms[1:]:
            joined = self.emit(f"or {self.types[size]} {total.name}, {term.name}")
            total = Value(joined, size, total.ones | term.ones)
        for bit, columns in singles.items():
            total = self.add_if(bit, total, columns)._replace(ones=total.ones | columns)
        if not clean and inversions == significant and total.ones & ~significant:
            inversions = (1 << size) - 1  # Processors fold a whole inversion into the next instruction.
        return self.apply("xor", total, inversions)

    def _slice(self, source: Value, size: int, shift: int, sign_column: int | None) -> Value:
        """Shift `source` left by `shift`, which may be negative, and sign-extend from any `sign_column`."""
        if source.size > size and shift < 0:
            source = self.apply("lshr", source, -shift)
            shift = 0
        source = self.convert(source, size)
        if sign_column is not None:
            headroom = size - 1 - sign_column
            return self.apply("ashr", self.apply("shl", source, headroom + shift), headroom)
        if self.lanes == 1 and not 0 <= shift <= _MAX_FREE_SHIFT:
            return self._rotate_left(source, shift % size)
        return self.apply("shl" if shift > 0 else "lshr", source, abs(shift))

    def _rotate_left(self, value: Value, count: int) -> Value:
        """Unlike a shift, x86's rotation can keep its operand, which saves a copy."""
        name, size, ones = value
        kind = f"i{size}"
        rotated = self.emit(
            f"call {kind} @llvm.fshr.{kind}({kind} {name}, {kind} {name}, {kind} {size - count})"
        )
        ones = (ones << count) | (ones >> (size - count))
        return Value(rotated, size, ones & ((1 << size) - 1))


def _split_by_source(bits: Bits) -> tuple[dict[tuple[int, int], int], dict[int, int], int]:
    """Sort a word's columns by where their bits come from, as masks.

    Return the columns for each (node, left shift), the further columns of each bit that appears more than
    once, and the columns that are inverted or 1.
    """
    slices: dict[tuple[int, int], int] = {}
    repeats: dict[int, int] = {}
    inversions = 0
    seen = set()
    for column, bit in enumerate(bits):
        inversions |= (bit & 1) << column
        if bit < 2:
            continue
        bit &= ~1
        if bit in seen:
            repeats[bit] = repeats.get(bit, 0) | (1 << column)
        else:
            seen.add(bit)
            key = bit >> NODE_SHIFT, column - position(bit)
            slices[key] = slices.get(key, 0) | (1 << column)
    return slices, repeats, inversions


class _Addend(NamedTuple):
    is_negated: bool
    value: Value


def _linear_combination(block: BlockBuilder, node: Node) -> Value:
    """Emit a "sum" node.

    To save shifts, terms are masked where they lie in their source words. Those that then need the same
    scaling are added first, and scaled together.
    """
    size = block.size_for(node.width)
    factors, constant = node.detail
    if not factors:  # Other blocks can only fetch what an instruction makes.
        return Value(
            block.emit(f"freeze {block.types[size]} {block.literal(constant, size)}"), size, constant
        )
    # Terms that are added and then shifted right must leave room for all their carries, and a sign.
    room = size - 1 - (len(factors) - 1).bit_length()
    groups: defaultdict[tuple[int, int], list[_Addend]] = defaultdict(list)  # By multiplier and right shift.
    single_bits = []
    lowest = constant
    highest = constant
    is_clean = True
    for bits, factor in zip(node.operands, factors, strict=True):
        if factor < 0:
            lowest += factor * mask_of(bits)
        else:
            highest += factor * mask_of(bits)
        if len(bits) == 1 and block.value(bits[0] >> NODE_SHIFT).size == 1 and block.lanes > 1:
            single_bits.append((bits[0], factor))
            continue
        start = position(bits[0])
        trailing_zeros = (factor & -factor).bit_length() - 1
        # With one lane, moving a word down saves the copy that masking it would need.
        if start > trailing_zeros and (start + len(bits) > room or block.lanes == 1):
            start = trailing_zeros
        right_shift = max(start - trailing_zeros, 0)
        garbage_matters = right_shift > 0 or trailing_zeros + len(bits) < node.width
        word = block.word((0,) * start + bits, size, clean=garbage_matters)
        multiplier = (abs(factor) << right_shift) >> start
        groups[multiplier, right_shift].append(_Addend(factor < 0, word))
        is_clean &= word.ones >> (start + len(bits)) == 0

    addends = []
    if constant or not groups:
        addends.append(_Addend(False, Value(block.literal(constant, size), size, constant)))
    for (multiplier, right_shift), terms in groups.items():
        is_negated, subtotal = _add_up(block, terms)
        subtotal = block.apply("ashr", subtotal, right_shift)
        if multiplier.bit_count() == 1:
            subtotal = block.apply("shl", subtotal, multiplier.bit_length() - 1)
        else:
            subtotal = block.apply("mul", subtotal, multiplier)
        addends.append(_Addend(is_negated, subtotal))
    is_negated, total = _add_up(block, addends)
    if is_negated:
        total = block.apply("mul", total, -1)
    for bit, factor in single_bits:
        total = block.add_if(bit, total, factor)
    if is_clean and lowest >= 0 and highest.bit_length() <= size:
        return total._replace(ones=(1 << highest.bit_length()) - 1)
    return total


def _add_up(block: BlockBuilder, addends: Iterable[_Addend]) -> _Addend:
    """Positive addends come first, so that the total is left negated only if they all are."""
    (is_negated, total), *others = sorted(addends, key=lambda addend: addend.is_negated)
    for addend in others:
        operation = "add" if addend.is_negated == is_negated else "sub"
        size = addend.value.size
        name = block.emit(f"{operation} {block.types[size]} {total.name}, {addend.value.name}")
        total = Value(name, size, (1 << size) - 1)
    return _Addend(is_negated, total)
