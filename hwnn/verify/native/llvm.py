"""The instructions for a folded sum.

Registers that load together. One short loop serves them all, in place of a select for each.

Straight-line LLVM code that works on every lane at once.

A word is a vector with one element a lane, of the narrowest size that holds it. A single bit is
one integer with a bit a lane, so a gate is one scalar instruction for all lanes. With one lane, it is
a word too.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from hwnn.verify.limbs import LIMB
from hwnn.verify.native.graph import NODE_SHIFT, Bits, Node, all_set, position

ALIGNMENT = 64
# A mask this short is quick to test, and a bank that no lane enables is then skipped.
_SCALAR_BYTES = 8


class RegisterBank(NamedTuple):
    """The bytes of registers that share an enable, each `length` long.

    Their next values are at `taken`, and the enable, as a value of all ones or zeros, is at `mask`.
    """

    length: int
    held: range
    taken: int
    mask: int

    def call(self) -> str:
        offsets = f"i64 {self.held.start}, i64 {self.taken}, i64 {self.mask}"
        return f"call void @load{self.length}(ptr %state, {offsets}, i64 {len(self.held)})"


def loader(length: int) -> str:
    """The function that a bank calls."""
    step = max(length, ALIGNMENT)
    one, many = f"<{length // 2} x i16>", f"<{step // 2} x i16>"
    repeats = ", ".join(f"i32 {index % (length // 2)}" for index in range(step // 2))
    enter = f"""%bits = bitcast {one} %once to i{8 * length}
    %idle = icmp eq i{8 * length} %bits, 0
    br i1 %idle, label %done, label %loop"""
    return f"""
define void @load{length}(ptr %state, i64 %held, i64 %taken, i64 %mask, i64 %bytes) #0 {{
start:
    %mask.at = getelementptr i8, ptr %state, i64 %mask
    %once = load {one}, ptr %mask.at, align 2
    %enabled = shufflevector {one} %once, {one} poison, <{step // 2} x i32> <{repeats}>
    {enter if length <= _SCALAR_BYTES else "br label %loop"}
loop:
    %offset = phi i64 [0, %start], [%next, %loop]
    %base = getelementptr i8, ptr %state, i64 %offset
    %old.at = getelementptr i8, ptr %base, i64 %held
    %new.at = getelementptr i8, ptr %base, i64 %taken
    %old = load {many}, ptr %old.at, align {ALIGNMENT}
    %new = load {many}, ptr %new.at, align {ALIGNMENT}
    %differences = xor {many} %old, %new
    %changes = and {many} %differences, %enabled
    %result = xor {many} %old, %changes
    store {many} %result, ptr %old.at, align {ALIGNMENT}
    %next = add i64 %offset, {step}
    %more = icmp ult i64 %next, %bytes
    br i1 %more, label %loop, label %done
done:
    ret void
}}"""


# x86 shifts up by this much for nothing, as part of an addition.
_ADDRESS_SHIFT = 3
_NARROWEST = 16


class Value(NamedTuple):
    """`size` is an element's bits, or 1 for a single bit. Only bits in `ones` can ever be set.

    Bits above a node's width hold rubbish until some user needs them cleared.
    """

    name: str
    size: int
    ones: int


class Slot(NamedTuple):
    """A place in the state, with an element of `size` bits for each lane, of which `width` count."""

    offset: int
    size: int
    width: int


class BlockBuilder:
    """One function's instructions. `fetch` supplies the nodes that other blocks compute."""

    def __init__(self, lanes: int, fetch: Callable[["BlockBuilder", int], Value], guard: int) -> None:
        self.lanes, self.guard = lanes, guard
        self.lines: list[str] = []
        self.values: dict[int, Value] = {}
        self.types = {size: f"<{lanes} x i{size}>" if lanes > 1 else f"i{size}" for size in (16, 32, 64)}
        self.types[1] = f"i{lanes}"
        self._flags = f"<{lanes} x i1>" if lanes > 1 else "i1"
        self._fetch = fetch
        self._names: dict[str, str] = {}

    def size_for(self, width: int) -> int:
        if self.lanes == 1:
            return 64 if width > 32 else 32
        return 64 if width > 32 else 32 if width > 16 else 16 if width > 1 else 1

    def emit(self, instruction: str) -> str:
        name = self._names.get(instruction)
        if name is None:
            name = self._names[instruction] = f"%v{len(self.lines)}"
            self.lines.append(f"{name} = {instruction}")
        return name

    def number(self, value: int, size: int) -> str:
        return f"splat (i{size} {value})" if self.lanes > 1 else str(value)

    def address(self, offset: int, base: str) -> str:
        return self.emit(f"getelementptr i8, ptr %{base}, i64 {offset}")

    def load(self, offset: int, size: int, ones: int) -> Value:
        return Value(
            self.emit(f"load {self.types[size]}, ptr {self.address(offset, f'size{size}')}, align 2"),
            size,
            ones,
        )

    def store(self, offset: int, value: Value) -> None:
        address = self.address(offset, f"size{value.size}")
        self.lines.append(f"store {self.types[value.size]} {value.name}, ptr {address}, align 2")

    def store_early(self, offset: int, value: Value) -> None:
        """Store a value just where it is made, so that it holds no processor register meanwhile."""
        self.lines[int(value.name[2:])] += (
            f"\n%at{offset} = getelementptr i8, ptr %size{value.size}, i64 {offset}"
            f"\nstore {self.types[value.size]} {value.name}, ptr %at{offset}, align 2"
        )

    def leave_if_zero(self, limbs: str) -> None:
        """Skip the rest of the function if the limb is zero in every lane."""
        flags = self._from_flags(self.emit(f"icmp ne {self.types[LIMB]} {limbs}, zeroinitializer"))
        idle = self.emit(f"icmp eq i{self.lanes} {flags.name}, 0")
        self.lines.append(f"br i1 {idle}, label %skip, label %work\nskip: ret void\nwork:")

    def gather(self, pointers: str) -> str:
        """A limb from each lane's pointer."""
        if self.lanes == 1:
            return self.emit(f"load i32, ptr {pointers}")
        kind, lanes = self.types[LIMB], self.lanes
        # The alignment is an argument, as the LLVM for Intel Macs needs. Later ones convert this form.
        arguments = f"<{lanes} x ptr> {pointers}, i32 4, {self._flags} splat (i1 1), {kind} poison"
        return self.emit(f"call {kind} @llvm.masked.gather.v{lanes}i32.v{lanes}p0({arguments})")

    def scatter(self, pointers: str, limbs: str) -> None:
        kind, lanes = self.types[LIMB], self.lanes
        arguments = f"{kind} {limbs}, <{lanes} x ptr> {pointers}, i32 4, {self._flags} splat (i1 1)"
        scatter = f"call void @llvm.masked.scatter.v{lanes}i32.v{lanes}p0({arguments})"
        self.lines.append(scatter if lanes > 1 else f"store i32 {limbs}, ptr {pointers}")

    def value(self, number: int) -> Value:
        if number not in self.values:
            self.values[number] = self._fetch(self, number)
        return self.values[number]

    def compute(self, node: Node) -> Value:
        """Any operation but a sum or a read."""
        operation, operands = node.operation, node.operands
        if self.size_for(len(operands[0])) == 1 and operation in ("and", "or", "xor", "mul", "select"):
            return self._gate(
                "and" if operation == "mul" else operation, *(self.bit(*bits) for bits in operands)
            )
        size = self.size_for(max(len(operands[0]), 2))
        kind, full = self.types[size], (1 << size) - 1
        if operation == "parity":
            name = f"@llvm.ctpop.{f'v{self.lanes}' * (self.lanes > 1)}i{size}"
            ones = self.emit(f"call {kind} {name}({kind} {self.word(operands[0], size).name})")
            # LLVM 22 can lose the mask that a `trunc` to single bits makes, so the bit is tested.
            odd = self.apply("and", Value(ones, size, full), 1)
            return self._from_flags(self.emit(f"icmp ne {kind} {odd.name}, zeroinitializer"))
        exact = operation in ("eq", "ult", "udiv", "urem", "lshr", "shl")
        a, b = self.word(operands[0], size, exact), self.word(operands[1], size, exact)
        if operation in ("eq", "ult"):
            return self._from_flags(self.emit(f"icmp {operation} {kind} {a.name}, {b.name}"))
        if operation == "select":
            return Value(self._select(operands[2][0], size, a.name, b.name), size, a.ones | b.ones)
        bounds = {"mul": a.ones * b.ones, "lshr": a.ones, "and": a.ones & b.ones}
        bound = a.ones | b.ones if operation in ("or", "xor") else bounds.get(operation, full)
        name = self.emit(f"{operation} {kind} {a.name}, {b.name}")
        return Value(name, size, (1 << bound.bit_length()) - 1 & full)

    def _gate(self, operation: str, a: Value, b: Value, condition: Value | None = None) -> Value:
        if condition is not None:
            return self._gate("xor", b, self._gate("and", condition, self._gate("xor", a, b)))
        return Value(self.emit(f"{operation} i{self.lanes} {a.name}, {b.name}"), 1, 1)

    def bit(self, bit: int) -> Value:
        if bit < 2:
            return Value(str(-bit), 1, 1)
        source = self.value(bit >> NODE_SHIFT)
        value = source if source.size == 1 else self._from_flags(self._flags_of(bit & ~1))
        return self._gate("xor", value, self.bit(1)) if bit & 1 else value

    def _from_flags(self, flags: str) -> Value:
        return Value(self.emit(f"bitcast {self._flags} {flags} to i{self.lanes}"), 1, 1)

    def _flags_of(self, bit: int) -> str:
        source = self.value(bit >> NODE_SHIFT) if bit > 1 else self.bit(0)
        if source.size == 1:
            return self.emit(f"bitcast i{self.lanes} {self.bit(bit).name} to {self._flags}")
        place = position(bit)
        if self.lanes > 1:  # Narrow elements fill fewer vector registers, and one cut serves many tests.
            start = place - place % _NARROWEST
            source, place = self.convert(self.apply("lshr", source, start), _NARROWEST), place - start
        alone = self.apply("and", source, 1 << place)
        return self.emit(
            f"icmp {'eq' if bit & 1 else 'ne'} {self.types[source.size]} {alone.name}, zeroinitializer"
        )

    def _select(self, bit: int, size: int, chosen: str, otherwise: str) -> str:
        """Marked as unpredictable, or with one lane LLVM would make it a branch."""
        kind = self.types[size]
        operands = f"{self._flags} {self._flags_of(bit)}, {kind} {chosen}, {kind} {otherwise}"
        return self.emit(f"select {operands}, !unpredictable !{{}}")

    def add_if(self, bit: int, value: Value, number: int) -> Value:
        """With AVX-512, this is one instruction."""
        added = self.apply("add", value, number)
        return added._replace(name=self._select(bit, value.size, added.name, value.name))

    def apply(self, operation: str, value: Value, number: int) -> Value:
        """An operation with a constant."""
        if not number and operation != "and":
            return value
        size, ones = value.size, value.ones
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
                ones = (ones | -(ones >> size - 1 << size)) >> number
            case _:
                ones = -1
        name = self.emit(f"{operation} {self.types[size]} {value.name}, {self.number(number, size)}")
        return Value(name, size, ones & (1 << size) - 1)

    def convert(self, value: Value, size: int) -> Value:
        if value.size == size:
            return value
        how = "zext" if size > value.size else "trunc"
        name = self.emit(f"{how} {self.types[value.size]} {value.name} to {self.types[size]}")
        return Value(name, size, value.ones & (1 << size) - 1)

    def word(self, bits: Bits, size: int = LIMB, exact: bool = True) -> Value:
        """`bits` side by side. Unless `exact`, there may be rubbish above them."""
        slices: dict[tuple[int, int], int] = {}  # The columns that take each node at each shift.
        first: dict[int, int] = {}
        copies: dict[int, int] = {}
        flips = 0
        for column, bit in enumerate(bits):
            flips |= (bit & 1) << column
            if bit < 2:
                continue
            if first.setdefault(bit & ~1, column) == column:
                key = bit >> NODE_SHIFT, column - position(bit)
                slices[key] = slices.get(key, 0) | 1 << column
            else:
                copies[bit & ~1] = copies.get(bit & ~1, 0) | 1 << column
        cared = (1 << (size if exact else len(bits))) - 1
        terms = []
        for (number, shift), columns in slices.items():
            source, top = self.value(number), columns.bit_length() - 1
            above = copies.pop(bits[top] & ~1, 0)  # Copies come later, so they are a sign extension.
            if source.size == 1:
                copies[bits[top] & ~1] = above | columns
                continue
            term = self._slice(source, size, shift, top if above else None)
            columns |= above
            terms.append(self.apply("and", term, columns) if term.ones & cared & ~columns else term)
        if not terms and not copies:
            return Value(self.number(flips, size), size, flips)
        while copies and (self.lanes == 1 or not terms):
            bit, columns = copies.popitem()
            terms.append(
                Value(self._select(bit, size, self.number(columns, size), "zeroinitializer"), size, columns)
            )
        total = terms[0]
        for term in terms[1:]:
            total = Value(
                self.emit(f"or {self.types[size]} {total.name}, {term.name}"), size, total.ones | term.ones
            )
        for bit, columns in copies.items():
            total = self.add_if(bit, total, columns)._replace(ones=total.ones | columns)
        if not exact and flips == cared and total.ones & ~cared:
            flips = (1 << size) - 1  # Processors fold a whole inversion into the next instruction.
        return self.apply("xor", total, flips)

    def _slice(self, source: Value, size: int, shift: int, sign_column: int | None) -> Value:
        """`source` moved up by `shift`, with `sign_column` copied into all the columns above."""
        if source.size > size and shift < 0:
            source, shift = self.apply("lshr", source, -shift), 0
        source = self.convert(source, size)
        if sign_column is None and self.lanes == 1 and not 0 <= shift <= _ADDRESS_SHIFT:
            return self._rotate(source, shift % size)
        if sign_column is None:
            return self.apply("shl" if shift > 0 else "lshr", source, abs(shift))
        headroom = size - 1 - sign_column
        return self.apply("ashr", self.apply("shl", source, headroom + shift), headroom)

    def _rotate(self, value: Value, up: int) -> Value:
        """Unlike a shift, x86's rotation can leave its operand as it was."""
        name, size, ones = value
        name = self.emit(
            f"call i{size} @llvm.fshr.i{size}(i{size} {name}, i{size} {name}, i{size} {size - up})"
        )
        return Value(name, size, (ones << up | ones >> size - up) & (1 << size) - 1)


# A value, after whether it is to be negated.
_Signed = tuple[bool, Value]


def add_terms(block: BlockBuilder, node: Node) -> Value:
    """Terms are added where they lie in their words, and those of one scale are then scaled together."""
    size, (factors, constant) = block.size_for(node.width), node.detail
    if not factors:  # Other blocks can only fetch what an instruction makes.
        return Value(block.emit(f"freeze {block.types[size]} {block.number(constant, size)}"), size, constant)
    room = size - 1 - (len(factors) - 1).bit_length()
    groups: defaultdict[tuple[int, int], list[_Signed]] = defaultdict(list)
    lowest = highest = constant
    clean, flags = True, []
    for bits, factor in zip(node.operands, factors, strict=True):
        lowest, highest = lowest + min(factor, 0) * all_set(bits), highest + max(factor, 0) * all_set(bits)
        if len(bits) == 1 and block.value(bits[0] >> NODE_SHIFT).size == 1 < block.lanes:
            flags.append((bits[0], factor))
            continue
        place, zeros = position(bits[0]), (factor & -factor).bit_length() - 1
        # With one lane, moving a word down saves the copy that masking it would need.
        if place + len(bits) > (room if place > zeros else size) or (block.lanes == 1 and place > zeros):
            place = min(place, zeros)
        down = max(place - zeros, 0)
        word = block.word((0,) * place + bits, size, exact=down > 0 or zeros + len(bits) < node.width)
        groups[abs(factor) << down >> place, down].append((factor < 0, word))
        clean &= word.ones >> place + len(bits) == 0

    parts = [(False, Value(block.number(constant, size), size, constant))] if constant or not groups else []
    for (factor, down), terms in groups.items():
        negative, part = _total(block, terms)
        part = block.apply("ashr", part, down)
        if factor.bit_count() == 1:
            parts.append((negative, block.apply("shl", part, factor.bit_length() - 1)))
        else:
            parts.append((negative, block.apply("mul", part, factor)))
    negative, total = _total(block, parts)
    if negative:
        total = block.apply("mul", total, -1)
    for bit, factor in flags:
        total = block.add_if(bit, total, factor)
    if clean and lowest >= 0 and highest.bit_length() <= size:
        return total._replace(ones=(1 << highest.bit_length()) - 1)
    return total


def _total(block: BlockBuilder, terms: Iterable[_Signed]) -> _Signed:
    (negative, total), *others = sorted(terms, key=lambda term: term[0])
    for sign, term in others:
        operation = "add" if sign == negative else "sub"
        name = block.emit(f"{operation} {block.types[term.size]} {total.name}, {term.name}")
        total = Value(name, term.size, (1 << term.size) - 1)
    return negative, total
