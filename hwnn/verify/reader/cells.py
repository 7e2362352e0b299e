"""Word-level cells for one module, with constant folding and structural hashing.

A value is a tuple of bits, least significant first. A bit is a net's number, or "0", "1", "x" or "z".
"""

import operator
from collections.abc import Callable, Container, Iterable, Sequence
from functools import lru_cache
from typing import cast

from hwnn.errors import HwnnError
from hwnn.verify.netlist.model import (
    GUARD,
    IS_UNKNOWN,
    REFUSAL,
    Attributes,
    Instance,
    MemoryDeclaration,
    Module,
)

Bit = int | str
Bits = tuple[Bit, ...]

MAX_NETS = 2**26
# With fewer words than this, a table of constants is quicker as multiplexers.
MIN_ROM_WORDS = 8
ROM_PREFIX = "$rom"

_SIGNED = {"A_SIGNED": "1", "B_SIGNED": "1"}
_INVERSES = {"0": "1", "1": "0"}
_OUTPUT_PORTS = ("Y", "Q")


def _quotient(a: int, b: int) -> int:
    """Rounded towards zero."""
    magnitude = abs(a) // abs(b)
    return magnitude if (a < 0) == (b < 0) else -magnitude


_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "$add": operator.add,
    "$sub": operator.sub,
    "$mul": operator.mul,
    "$div": _quotient,
    "$mod": lambda a, b: a - b * _quotient(a, b),
}
# For each gate, its identity element, and the controlling value that decides the output alone.
_GATES = {"$and": ("1", "0"), "$or": ("0", "1"), "$xor": ("0", None)}


class Unsupported(Exception):
    """Source that cannot be synthesised, or that tools read differently.

    The message gives the cause and the remedy. The statement or process that catches this makes a refusal
    of it.
    """


@lru_cache(4096)
def constant(value: int, width: int) -> Bits:
    """`value` in two's complement."""
    marked = (value & ((1 << width) - 1)) | (1 << width)  # The extra 1 keeps the leading zeros.
    return tuple(bin(marked)[:2:-1])


def undefined(width: int) -> Bits:
    """Return `width` bits of x."""
    return ("x",) * width


def text_of(bits: Bits) -> str | None:
    """The digits of `bits`, least significant first, or None if any is a net."""
    try:
        return "".join(cast("tuple[str, ...]", bits))
    except TypeError:
        return None


def value_of(bits: Bits, signed: bool = False) -> int | None:
    """The number that `bits` hold, or None unless each is 0 or 1."""
    digits = text_of(bits)
    if not digits or "x" in digits or "z" in digits:
        return None
    value = int(digits[::-1], 2)
    return value - (1 << len(bits)) if signed and bits[-1] == "1" else value


def resize(bits: Bits, width: int, signed: bool = False) -> Bits:
    """Truncate `bits` to `width`, or extend them with zeros or, if `signed`, with their sign."""
    if len(bits) >= width:
        return bits[:width]
    return bits + (bits[-1] if signed else "0",) * (width - len(bits))


def concatenate(parts: Iterable[Bits]) -> Bits:
    """Join values, of which the first is least significant."""
    return tuple(bit for part in parts for bit in part)


def split(bits: Bits, width: int) -> list[Bits]:
    """Cut `bits` into words of `width`, least significant first."""
    return [bits[start : start + width] for start in range(0, len(bits), width)]


def output_of(cell: Instance) -> Sequence[Bit]:
    """The nets that one of the builder's own cells drives."""
    if cell.type == "$memrd_v2":
        return cell.connections["DATA"]
    return next((cell.connections[port] for port in _OUTPUT_PORTS if port in cell.connections), ())


class NetlistBuilder:
    """Builds the cells of one module. Most methods take some bits, and return the result of an operator.

    Constants are folded, and a combinational cell that exists already is used again.

    Attributes
    ----------
    module : Module
        The module so far.
    attributes : Attributes
        The source location that new cells are given. The caller keeps it up to date.
    drivers : dict
        The cell that drives each net. A variable's placeholder nets have none, as they are resolved later.
    """

    def __init__(self) -> None:
        self.module = Module()
        self.attributes = Attributes()
        self.drivers: dict[Bit, Instance] = {}
        self._next_net = 2
        self._outputs: dict[tuple[object, ...], Bits] = {}
        self._roms: dict[tuple[str, int], str] = {}
        # For each output bit of a multiplexer, its condition and its two inputs.
        self._mux_inputs: dict[Bit, tuple[Bit, Bit, Bit]] = {}
        self._before_two_state: dict[Bit, Bit] = {}

    def nets(self, width: int) -> range:
        """Return `width` new nets."""
        first = self._next_net
        self._next_net += width
        if self._next_net > MAX_NETS:
            raise HwnnError(f"a module passes the limit of {MAX_NETS:,} bits of logic; check it in parts")
        return range(first, self._next_net)

    def add(self, kind: str, parameters: dict[str, str], **ports: Sequence[Bit]) -> Instance:
        """Add a cell, with no structural hashing. `ports` include its output."""
        cell = Instance(kind, {name: list(bits) for name, bits in ports.items()}, parameters, self.attributes)
        self.module.cells[f"${len(self.module.cells)}"] = cell
        self.drivers.update(dict.fromkeys(output_of(cell), cell))
        return cell

    def cell(self, kind: str, width: int, parameters: dict[str, str] | None = None, **inputs: Bits) -> Bits:
        """The output Y of a combinational cell."""
        parameters = parameters or {}
        key = kind, width, *parameters, *inputs.values()
        if key not in self._outputs:
            self._outputs[key] = tuple(self.nets(width))
            self.add(kind, parameters, **inputs, Y=self._outputs[key])
        return self._outputs[key]

    def refusal(self, width: int, message: str) -> Bits:
        """Bits that are an error, with this message, if an output of the design depends on them."""
        output = tuple(self.nets(width))
        self.add(REFUSAL, {"MESSAGE": message}, Y=output)
        return output

    def guard(self, bits: Bits, required: Bits, message: str) -> Bits:
        """`bits` if the `required` bits are constant in the whole design, and otherwise a refusal."""
        if text_of(required) is not None:
            return bits
        output = tuple(self.nets(len(bits)))
        self.add(GUARD, {"MESSAGE": message}, A=bits, B=required, Y=output)
        return output

    def two_state(self, bits: Bits) -> Bits:
        """`bits`, but 0 where a simulator has x, as in a condition or a variable of a two-state type."""
        wrapped = self._before_two_state
        inputs = tuple(bit for bit in dict.fromkeys(bits) if bit not in _INVERSES and bit not in wrapped)
        if not inputs:
            return bits
        outputs = self.cell("$pos", len(inputs), {"TWO_STATE": "1"}, A=inputs)
        wrapped.update(zip(outputs, inputs, strict=True))
        changed = dict(zip(inputs, outputs, strict=True))
        return tuple(map(changed.get, bits, bits))

    def holds(self, bit: Bit) -> Bit:
        """Whether `bit` is 1, and not x."""
        return self.two_state((bit,))[0]

    def is_unknown(self, bits: Bits) -> Bit:
        """Whether a simulator has x in any of `bits`. In hardware this is 0."""
        return self.cell(IS_UNKNOWN, 1, A=bits)[0] if value_of(bits) is None else "0"

    def is_simulated(self) -> Bit:
        """1 in a four-state simulator, and 0 in hardware."""
        return self.is_unknown(("x",))

    def was_never_known(self, nets: Bits) -> Bit:
        """Whether a simulator has had x in all of `nets` since power-up. With none, this is 0."""
        return self.cell(IS_UNKNOWN, 1, {"SINCE_POWER_UP": "1"}, A=nets)[0] if nets else "0"

    def invert(self, bits: Bits) -> Bits:
        """Return `~bits`."""
        nets = tuple(bit for bit in bits if isinstance(bit, int))
        inverses = iter(self.cell("$not", len(nets), A=nets) if nets else ())
        return tuple(next(inverses) if isinstance(bit, int) else _INVERSES.get(bit, "x") for bit in bits)

    def bitwise(self, kind: str, a: Bits, b: Bits) -> Bits:
        """Return the output of a cell of this `kind`: $and, $or or $xor."""
        identity, controlling = _GATES[kind]
        result: list[Bit] = []
        unfolded = []
        for index, (x, y) in enumerate(zip(a, b, strict=True)):
            if x == identity:
                result.append(y)
            elif y == identity:
                result.append(x)
            elif controlling and controlling in (x, y):
                result.append(controlling)
            elif x == y == "1":
                result.append("0")
            else:
                result.append("x")
                unfolded.append(index)
        if unfolded:
            a = tuple(a[index] for index in unfolded)
            b = tuple(b[index] for index in unfolded)
            for index, bit in zip(unfolded, self.cell(kind, len(a), A=a, B=b), strict=True):
                result[index] = bit
        return tuple(result)

    def not_(self, bit: Bit) -> Bit:
        """Return `~bit`."""
        return self.invert((bit,))[0]

    def any(self, bits: Bits) -> Bit:
        """Return `|bits`."""
        return self._reduce("or", "0", bits)

    def all(self, bits: Bits) -> Bit:
        """Return `&bits`."""
        return self._reduce("and", "1", bits)

    def _reduce(self, operator: str, identity: str, bits: Bits) -> Bit:
        """The AND or the OR of `bits`, without those that are the operator's `identity`."""
        if _INVERSES[identity] in bits:
            return _INVERSES[identity]
        bits = tuple(dict.fromkeys(bit for bit in bits if bit != identity))
        if len(bits) < 2:
            return bits[0] if bits else identity
        if len(bits) == 2:
            return self.bitwise(f"${operator}", bits[:1], bits[1:])[0]
        return self.cell(f"$reduce_{operator}", 1, A=bits)[0]

    def parity(self, bits: Bits) -> Bit:
        """Return `^bits`."""
        value = value_of(bits)
        return self.cell("$reduce_xor", 1, A=bits)[0] if value is None else str(value.bit_count() % 2)

    def equal(self, a: Bits, b: Bits) -> Bit:
        """Return `a == b`."""
        pairs = []
        for x, y in dict.fromkeys(zip(a, b, strict=True)):
            if x not in _INVERSES or y not in _INVERSES:
                pairs.append((x, y))
            elif x != y:
                return "0"
        if not pairs:
            return "1"
        if len(pairs) == 1 and "1" in pairs[0]:
            x, y = pairs[0]
            return x if y == "1" else y
        a, b = zip(*pairs, strict=True)
        return self.cell("$eq", 1, A=a, B=b)[0]

    def less(self, a: Bits, b: Bits, signed: bool) -> Bit:
        """Return `a < b`."""
        x = value_of(a, signed)
        y = value_of(b, signed)
        if x is not None and y is not None:
            return "1" if x < y else "0"
        return self.cell("$lt", 1, _SIGNED if signed else {}, A=a, B=b)[0]

    def arithmetic(self, kind: str, a: Bits, b: Bits, signed: bool = False) -> Bits:
        """Return the output of an $add, $sub, $mul, $div or $mod cell. It is as wide as each operand."""
        x = value_of(a, signed)
        y = value_of(b, signed)
        divides = kind in ("$div", "$mod")
        if x is None or y is None:
            is_sign_used = signed and (divides or kind == "$mul")
            return self.cell(kind, len(a), _SIGNED if is_sign_used else {}, A=a, B=b)
        if divides and y == 0:
            return undefined(len(a))
        return constant(_ARITHMETIC[kind](x, y), len(a))

    def power(self, base: Bits, base_signed: bool, exponent: Bits, exponent_signed: bool) -> Bits:
        """Return `base ** exponent`, as wide as the base."""
        x = value_of(base)
        y = value_of(exponent, exponent_signed)
        if x is not None and y is not None and y >= 0:
            return constant(pow(x, y, 1 << len(base)), len(base))
        flags = {"A_SIGNED": base_signed, "B_SIGNED": exponent_signed}
        parameters = {name: "1" for name, is_set in flags.items() if is_set}
        return self.cell("$pow", len(base), parameters, A=base, B=exponent)

    def shift(self, kind: str, bits: Bits, amount: Bits) -> Bits:
        """Return the output of a $shl, $shr or $sshr (arithmetic shift) cell. `amount` is unsigned."""
        width = len(bits)
        count = value_of(amount)
        if count is None:
            return self.cell(kind, width, {"A_SIGNED": "1"} if kind == "$sshr" else {}, A=bits, B=amount)
        count = min(count, width)
        if kind == "$shl":
            return ("0",) * count + bits[: width - count]
        return bits[count:] + (bits[-1] if kind == "$sshr" else "0",) * count

    def window(self, bits: Bits, start: Bits, width: int, fill: str) -> Bits:
        """`width` bits from the signed position `start`. Positions outside `bits` give `fill`: 0 or x."""
        first = value_of(start, signed=True)
        if first is not None:
            positions = range(first, first + width)
            return tuple(bits[each] if 0 <= each < len(bits) else fill for each in positions)
        kind = "$shift" if fill == "0" else "$shiftx"
        return self.cell(kind, width, {"B_SIGNED": "1"}, A=bits, B=start)

    def mux(self, condition: Bit, if_true: Bits, if_false: Bits) -> Bits:
        """Return `condition ? if_true : if_false`."""
        if condition == "1" or if_true == if_false:
            return if_true
        if condition == "0":
            return if_false
        result = list(if_false)
        unfolded = []
        for index, (x, y) in enumerate(zip(if_true, if_false, strict=True)):
            x = self._cofactor(condition, True, x)
            y = self._cofactor(condition, False, y)
            if x == y:
                result[index] = x
            elif len(if_true) == 1 and x in ("1", condition) and y in ("0", condition):
                result[index] = condition
            else:
                unfolded.append((index, x, y))
        if unfolded:
            _, b, a = zip(*unfolded, strict=True)
            output = self.cell("$mux", len(a), A=a, B=b, S=(condition,))
            for (index, x, y), bit in zip(unfolded, output, strict=True):
                result[index] = bit
                self._mux_inputs[bit] = condition, x, y
        return tuple(result)

    def _cofactor(self, condition: Bit, holds: bool, bit: Bit) -> Bit:
        """Return what `bit` is where `condition` equals `holds`, looking through one multiplexer."""
        select, if_true, if_false = self._mux_inputs.get(bit, (None, bit, bit))
        is_same = select is not None and condition in (select, self._before_two_state.get(select))
        if not is_same or isinstance(condition, str):
            return bit
        return if_true if holds else if_false

    def select(self, words: Sequence[Bits], index: Bits) -> Bits:
        """The word at an unsigned `index`, or x if there is none."""
        width = len(words[0])
        contents = text_of(concatenate(words)) if len(words) >= MIN_ROM_WORDS else None
        if contents is not None:
            return self.read(self.rom(contents, width), index)
        level = list(words)
        used = (len(words) - 1).bit_length()
        for bit in resize(index, used):
            unpaired = level[-1:] if len(level) % 2 else []
            pairs = zip(level[::2], level[1::2], strict=False)
            level = [self.mux(bit, odd, even) for even, odd in pairs] + unpaired
        if len(words) == 1 << used:
            return self.mux(self.any(index[used:]), undefined(width), level[0])
        size = max(len(index), used + 1)
        inside = self.less(resize(index, size), constant(len(words), size), signed=False)
        return self.mux(inside, level[0], undefined(width))

    def memory(self, name: str, width: int, depth: int, contents: str | None) -> None:
        """Declare a memory. `contents` are the digits of each word in turn, least significant first."""
        self.module.memories[name] = MemoryDeclaration(width, 0, depth)
        if contents is not None:
            parameters = {"MEMID": f"\\{name}", "PRIORITY": "0", "CONTENTS": contents}
            self.add("$meminit_v2", parameters, ADDR=("0",))

    def rom(self, contents: str, width: int) -> str:
        """The name of a read-only memory with these contents."""
        if (contents, width) not in self._roms:
            name = f"{ROM_PREFIX}{len(self._roms)}"
            self._roms[contents, width] = name
            self.memory(name, width, len(contents) // width, contents)
        return self._roms[contents, width]

    def read(self, memory: str, address: Bits) -> Bits:
        """Return the word at `address` in the memory of this name, through an asynchronous port."""
        key = "$memrd_v2", memory, address
        if key not in self._outputs:
            self._outputs[key] = tuple(self.nets(self.module.memories[memory].width))
            self.add("$memrd_v2", {"MEMID": f"\\{memory}"}, ADDR=address, DATA=self._outputs[key])
        return self._outputs[key]

    def support(self, bits: Iterable[Bit], listed: Container[Bit] = ()) -> tuple[set[Bit], set[str]]:
        """Return the variables' nets and the memories on which `bits` depend, not looking past `listed`."""
        leaves: set[Bit] = set()
        memories: set[str] = set()
        seen: set[int] = set()
        waiting = set(bits)
        while waiting:
            bit = waiting.pop()
            if isinstance(bit, str) or bit in listed:
                continue
            cell = self.drivers.get(bit)
            if cell is None:
                leaves.add(bit)
            elif id(cell) not in seen:
                seen.add(id(cell))
                if cell.type == "$memrd_v2":
                    memories.add(cell.parameters["MEMID"].removeprefix("\\"))
                waiting.update(
                    *(nets for port, nets in cell.connections.items() if port not in ("Y", "DATA"))
                )
        return leaves, memories
