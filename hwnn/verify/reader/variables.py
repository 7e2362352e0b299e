"""The symbol table of one module: the bits, initial values and drivers of its variables and nets.

Processes are read in any order, so a variable is first given placeholder nets, which anything can read.
Its drivers are recorded as aliases of those nets, and are substituted once the whole module has been read.
The table also does memory inference: an array that is written only at clock edges, and at an address that
a signal chooses, becomes a memory.
"""

import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from pyslang.ast import ExpressionKind, SymbolKind

from hwnn.errors import HwnnError
from hwnn.limits import MAX_MEMORY_BITS
from hwnn.verify.netlist.model import Attributes
from hwnn.verify.reader.cells import Bit, Bits, NetlistBuilder, Unsupported, concatenate, constant, text_of
from hwnn.verify.reader.constants import dimensions_of, indices_of, width_of
from hwnn.verify.reader.queries import (
    CONSTANTS,
    SELECTS,
    Node,
    Symbol,
    Write,
    loop_variables,
    signals_in,
    writes_in,
)

# An array with more words than this stays a memory even if a loop writes to every word.
_MAX_REGISTER_WORDS = 1024

# A comment in a file for `$readmemh`, or else, as group 1, a word or an address.
_READMEM_TOKEN = re.compile(rb"//[^\n]*|/\*.*?(?:\*/|\Z)|((?:[^\s/]|/(?![/*]))+)", re.DOTALL)
_UNDEFINED_DIGITS = "xXzZ?"
_READMEM_DIGITS = {
    2: {"0": "0", "1": "1", "_": ""} | dict.fromkeys(_UNDEFINED_DIGITS, "x"),
    16: {digit: f"{int(digit, 16):04b}" for digit in "0123456789abcdefABCDEF"}
    | {"_": ""}
    | dict.fromkeys(_UNDEFINED_DIGITS, "xxxx"),
}


@dataclass(eq=False)
class Variable:
    """A variable, net or parameter, as one vector in which the leftmost element is most significant.

    Attributes
    ----------
    width : int
        The bits in all of its words.
    dimensions : list
        slang's range for each unpacked dimension, outermost first.
    nets : range
        Its placeholder nets. A memory or a constant has none.
    is_local : bool
        Whether it lasts for just one execution of its block or subroutine.
    keeps_value : bool
        Whether it is local but static, so that a simulator keeps its value between calls.
    is_constant : bool
        Whether it is a parameter, or a variable that has only an initial value.
    initial : bytearray or None
        The digit of each bit at power-up, least significant first, if any has been set.
    fault : (Attributes, str) or None
        A source location and a message. If this is set, the variable's value is a refusal.
    """

    symbol: Symbol
    name: str
    width: int
    dimensions: list[Any]
    nets: range = range(0)
    is_local: bool = False
    keeps_value: bool = False
    is_memory: bool = False
    is_constant: bool = False
    has_several_drivers: bool = False
    initial: bytearray | None = None
    fault: tuple[Attributes, str] | None = None
    # Shared by a module's variables: each one's `initial` before the current `initial` block changed it.
    # The keys are weak, as a reference cycle would keep a symbol past its compilation, and pyslang may abort.
    overwritten: WeakKeyDictionary["Variable", bytes] = field(default_factory=WeakKeyDictionary)

    @cached_property
    def depth(self) -> int:
        """The number of words, which is 1 unless it is an unpacked array."""
        return math.prod(each.width for each in self.dimensions)

    @cached_property
    def word_width(self) -> int:
        """The bits in each word."""
        return self.width // self.depth

    @cached_property
    def positions(self) -> NDArray[np.intp]:
        """The position of the word at each address. Addresses count up from the lowest indices.

        The mapping is its own inverse.
        """
        table = np.arange(self.depth).reshape([each.width for each in self.dimensions])
        ascending = [axis for axis, each in enumerate(self.dimensions) if each.left < each.right]
        return np.flip(table, tuple(ascending)).ravel()

    @cached_property
    def contents(self) -> str | None:
        """The initial digits by address. It is read only once every `initial` block has run."""
        if self.initial is None:
            return None
        words = np.frombuffer(self.initial, np.uint8).reshape(self.depth, self.word_width)
        return words[self.positions].tobytes().decode()

    def initial_bits(self, offset: int, width: int) -> Bits:
        """Return `width` bits of the initial value, from `offset` up."""
        if self.initial is None:
            return ("x",) * width
        return tuple(self.initial[offset : offset + width].decode())

    def fill(self, index: int, value: int) -> bool:
        """Set the initial value of a word of a one-dimensional array, and return whether it has that word."""
        if index not in self._indices:
            return False
        position = self._indices.index(index)
        self.set_initial(position * self.word_width, text_of(constant(value, self.word_width)) or "")
        return True

    @cached_property
    def _indices(self) -> range:
        return indices_of(self.dimensions[0])[::-1] if len(self.dimensions) == 1 else range(0)

    def set_initial(self, offset: int, digits: str) -> None:
        """Set bits of the initial value from `offset` up, given their digits in that order."""
        if self.initial is None:
            self.initial = bytearray(b"x") * self.width
        if self not in self.overwritten:
            self.overwritten[self] = bytes(self.initial)
        self.initial[offset : offset + len(digits)] = digits.encode()


@dataclass
class _Assignments:
    """How one variable is assigned outside `initial` blocks.

    The flags for addresses record non-blocking writes to one word at a clock edge. Any other write
    `needs_registers`.
    """

    blocking: bool = False
    nonblocking: bool = False
    computed_address: bool = False
    fixed_address: bool = False
    fixed_address_with_reset: bool = False
    needs_registers: bool = False

    @property
    def is_ram(self) -> bool:
        return self.computed_address and not (self.needs_registers or self.fixed_address_with_reset)


@dataclass
class SymbolTable:
    """The variables of one module.

    Attributes
    ----------
    builder : NetlistBuilder
        The module's cells.
    path : str
        The hierarchical name of the module's instance.
    static : dict
        The `Variable` of each symbol that lasts as long as the module.
    aliases : dict
        The bit that drives each placeholder net.
    registers : set
        The placeholder nets that flip-flops drive.
    """

    builder: NetlistBuilder
    path: str
    static: dict[Symbol, Variable] = field(default_factory=dict)
    aliases: dict[Bit, Bit] = field(default_factory=dict)
    registers: set[Bit] = field(default_factory=set)
    overwritten: WeakKeyDictionary[Variable, bytes] = field(default_factory=WeakKeyDictionary)

    def __post_init__(self) -> None:
        self._assignments: defaultdict[Symbol, _Assignments] = defaultdict(_Assignments)
        self._names: set[str] = set()
        self._with_nets: list[Variable] = []
        self._first_nets: list[int] = []

    def note_writes(self, node: Node, edges: int = 0) -> None:
        """Record what a process with so many `edges`, or a continuous assignment, assigns.

        Every one is noted before any variable is made, as this decides which arrays are memories.
        """
        counters = loop_variables(node) if edges else set()
        for write in writes_in(node):
            assignments = self._assignments[write.symbol]
            assignments.blocking |= write.blocking
            assignments.nonblocking |= not write.blocking
            indices = None if write.blocking or not edges else _word_indices(write)
            if indices is None:
                assignments.needs_registers = True
            elif any(signals_in(index) - counters for index in indices):
                assignments.computed_address = True
            else:
                assignments.fixed_address = True
                assignments.fixed_address_with_reset |= edges > 1

    def note_driven(self, symbol: Symbol) -> None:
        """Record that a port or a net's initialiser drives `symbol`."""
        self._assignments[symbol].needs_registers = True

    def is_assigned(self, symbol: Symbol) -> bool:
        """Return whether anything but an `initial` block or a port assigns the symbol."""
        assignments = self._assignments.get(symbol)
        return assignments is not None and (assignments.blocking or assignments.nonblocking)

    def has_computed_address(self, variable: Variable) -> bool:
        """Whether a clocked process writes to a word of the array that a signal chooses."""
        assignments = self._assignments.get(variable.symbol)
        return assignments is not None and assignments.computed_address

    def is_ram(self, variable: Variable) -> bool:
        """Whether Yosys makes a memory of it, which decodes only as many address bits as its words need."""
        assignments = self._assignments.get(variable.symbol)
        return assignments is not None and assignments.is_ram

    def has_both_assignments(self, variable: Variable) -> bool:
        """Return whether the variable has both blocking and non-blocking assignments."""
        assignments = self._assignments.get(variable.symbol)
        return assignments is not None and assignments.blocking and assignments.nonblocking

    def name_of(self, symbol: Symbol) -> str:
        """A symbol's hierarchical name within the module, with no escapes."""
        return str(symbol.hierarchicalPath).removeprefix(f"{self.path}.").replace("\\", "").replace(" ", "")

    def declare(self, symbol: Symbol) -> Variable:
        """Return a new variable that lasts as long as the module."""
        name = self.name_of(symbol)
        if name in self._names:  # Unnamed blocks add nothing to a hierarchical name.
            name = f"{name}#{len(self._names)}"
        self._names.add(name)
        variable = self._variable(symbol, name)
        assignments = self._assignments.get(symbol)
        is_never_assigned = assignments is None and symbol.kind is not SymbolKind.Net
        variable.is_constant = symbol.kind in CONSTANTS or is_never_assigned
        if assignments and assignments.is_ram:
            variable.is_memory = not assignments.fixed_address or variable.depth > _MAX_REGISTER_WORDS
        if not (variable.is_memory or variable.is_constant):
            self._give_nets(variable)
        self.static[symbol] = variable
        return variable

    def declare_local(self, symbol: Symbol) -> Variable:
        """Return a new variable for one execution of a block or subroutine."""
        variable = self._variable(symbol, symbol.name)
        variable.is_local = True
        self._give_nets(variable)
        return variable

    def declare_flag(self) -> Variable:
        """Return a new local bit that stands for no symbol."""
        variable = Variable(None, "", 1, [], is_local=True)
        self._give_nets(variable)
        return variable

    def _variable(self, symbol: Symbol, name: str) -> Variable:
        width = width_of(symbol.type)
        if width > MAX_MEMORY_BITS:
            raise HwnnError(f"the memory {name} is larger than the limit of {MAX_MEMORY_BITS >> 23} MB")
        return Variable(symbol, name, width, dimensions_of(symbol.type), overwritten=self.overwritten)

    def _give_nets(self, variable: Variable) -> None:
        variable.nets = self.builder.nets(variable.width)
        self._with_nets.append(variable)
        self._first_nets.append(variable.nets.start)

    def owner(self, net: int) -> Variable:
        """The variable that `net` belongs to."""
        return self._with_nets[bisect_right(self._first_nets, net) - 1]

    def read(self, variable: Variable, offset: int, width: int) -> Bits:
        """Bits of a variable as other processes have left them."""
        if variable.is_memory:
            size = variable.word_width
            first = offset // size
            last = (offset + width - 1) // size
            addresses = [constant(int(each), 32) for each in variable.positions[first : last + 1]]
            words = concatenate(self.read_word(variable, address) for address in addresses)
            return words[offset % size :][:width]
        if not variable.is_constant:
            return tuple(variable.nets[offset : offset + width])
        if variable.fault:
            return self.refusal(variable, width)
        return variable.initial_bits(offset, width)

    def read_word(self, variable: Variable, address: Bits) -> Bits:
        """A word of a memory, or of an array of constants."""
        if variable.is_constant and variable.fault:
            return self.refusal(variable, variable.word_width)
        return self.builder.read(self.memory_name(variable), address)

    def memory_name(self, variable: Variable) -> str:
        """Return the name of the memory or ROM that holds an array, declaring it on first use."""
        if not variable.is_memory:
            return self.builder.rom(variable.contents or "x" * variable.width, variable.word_width)
        if variable.name not in self.builder.module.memories:
            self.builder.memory(variable.name, variable.word_width, variable.depth, variable.contents)
        return variable.name

    def refusal(self, variable: Variable, width: int) -> Bits:
        """Bits that report the variable's fault, at its source location."""
        assert variable.fault
        current = self.builder.attributes
        self.builder.attributes, message = variable.fault
        bits = self.builder.refusal(width, message)
        self.builder.attributes = current
        return bits

    def refuse(self, variable: Variable, message: str) -> None:
        """Give the variable a fault at the current source location, unless it has one."""
        variable.fault = variable.fault or (self.builder.attributes, message)

    def drive(self, variable: Variable, nets: Bits, bits: Bits) -> None:
        """Make `bits` the value of some of the variable's `nets`."""
        if not self.aliases.keys().isdisjoint(nets):
            variable.has_several_drivers = True
            self.refuse(variable, f"{variable.name} has more than one driver; leave it one")
        self.aliases.update(zip(nets, bits, strict=True))


def _word_indices(write: Write) -> list[Node] | None:
    """The indices with which an assignment picks one word of an array, or None if it does not."""
    selects: list[Node] = []
    target = write.target
    while target.kind in SELECTS:
        selects.insert(0, target)
        target = target.value
    count = len(dimensions_of(write.symbol.type))
    indices = [each.selector for each in selects[:count] if each.kind is ExpressionKind.ElementSelect]
    return indices if count and len(indices) == count else None


def load_memory(memory: Variable, path: str, data: bytes, base: int, bounds: Sequence[int | None]) -> None:
    """Set a memory's initial values as `$readmemh` or `$readmemb` does (IEEE 1800, clause 21.4).

    `data` is the contents of the file at `path`, in this `base`. `bounds` are the first and last address,
    if given. An address counts the outermost dimension. Words past the last address are left out, as in
    simulators.
    """
    outermost = memory.dimensions[0]
    if any(each is None or not outermost.lower <= each <= outermost.upper for each in bounds):
        raise Unsupported(f"the addresses for {path} are not within {memory.name}; give some that are")
    first = bounds[0] if bounds else outermost.lower
    last = bounds[1] if len(bounds) > 1 else outermost.upper
    assert first is not None and last is not None
    words_per_address = memory.depth // outermost.width
    step = 1 if first <= last else -1
    low = (min(first, last) - outermost.lower) * words_per_address
    high = (max(first, last) - outermost.lower + 1) * words_per_address
    address = (first - outermost.lower) * words_per_address
    width = memory.word_width
    digits = _READMEM_DIGITS[base]
    for token in _READMEM_TOKEN.finditer(data):
        if token[1] is None:
            continue
        text = token[1].decode("latin-1")
        try:
            if text[0] == "@":
                address = (int(text[1:], 16) - outermost.lower) * words_per_address
                if not low <= address < high:
                    raise ValueError
                continue
            word = "".join([digits[each] for each in text])
        except (KeyError, ValueError):
            line = data.count(b"\n", 0, token.start()) + 1
            wanted = "an address within the memory" if text[0] == "@" else f"a number in base {base}"
            raise Unsupported(
                f"line {line} of {path} has {text!r:.30}, which is not {wanted}; correct it"
            ) from None
        if low <= address < high:
            offset = int(memory.positions[address]) * width
            memory.set_initial(offset, word[::-1].ljust(width, "0")[:width])
        address += step
