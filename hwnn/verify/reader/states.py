"""The symbolic state of a process: what it has assigned so far, and under which path condition.

Each branch runs on the same state with an undo log, and the branches' changes are then merged with
multiplexers. The three kinds of state differ in what an assignment means, and in what becomes of a bit
that is not assigned: `ProcessState` is combinational, `ClockedState` infers registers, and `InitialState`
sets initial values.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from itertools import groupby
from operator import and_, or_
from typing import NamedTuple

from hwnn.verify.netlist.model import REFUSAL, STOP, Attributes
from hwnn.verify.reader.cells import MIN_ROM_WORDS, Bit, Bits, NetlistBuilder, Unsupported, text_of
from hwnn.verify.reader.variables import SymbolTable, Variable

_MAX_TABLE_INPUTS = 16
_MAX_TABLE_GATES = 2**18
_TABULATED = {"$eq", "$pos", "$not", "$and", "$or", "$reduce_and", "$reduce_or"}
# A ROM stands in for a chain of multiplexers only if it has at most this many words per condition.
_MAX_WORDS_PER_CONDITION = 64
# With more conditions than this, a table that a simulator reads at x gives its default.
_MAX_CHAIN = 64

# A key of `ProcessState.values` is a net, for the value that a read sees. With `_NEXT` added, it is for the
# value that non-blocking assignments will leave, and with `_SCHEDULED`, for whether one has been made.
_NEXT = 2**40
_SCHEDULED = 2**41
_NET_MASK = _NEXT - 1

# The values that one branch assigned. None stands for a branch that leaves everything undefined.
Changes = dict[int, Bit] | None


class TruthTables:
    """The truth tables of the conditions of a `case` or an if-else chain, where they have few inputs.

    They show whether the branches are full and parallel, and let a table of constants become a ROM. Bit
    `k` of a condition's entry in `columns` is its value when the `inputs` hold the number `k`.
    """

    def __init__(self, inputs: Bits, columns: list[int]) -> None:
        self.inputs = inputs
        self.columns = columns
        self.size = 1 << len(inputs)

    @classmethod
    def of(cls, builder: NetlistBuilder, conditions: Sequence[Bit]) -> "TruthTables | None":
        """Return the tables of some conditions, or None if they have too many inputs or an undefined one."""
        inputs: list[int] = []
        gates: set[int] = set()
        waiting = list(conditions)
        while waiting:
            bit = waiting.pop()
            if isinstance(bit, str):
                if bit in "xz":
                    return None
            elif bit not in gates and bit not in inputs:
                cell = builder.drivers.get(bit)
                if cell and cell.type in _TABULATED and len(cell.connections["Y"]) == 1:
                    gates.add(bit)
                    waiting += [*cell.connections["A"], *cell.connections.get("B", ())]
                else:
                    inputs.append(bit)
            if len(inputs) > _MAX_TABLE_INPUTS or len(gates) > _MAX_TABLE_GATES:
                return None
        inputs.sort()
        ones = (1 << (1 << len(inputs))) - 1
        columns: dict[Bit, int] = {"0": 0, "1": ones}
        for position, net in enumerate(inputs):
            run = 1 << position
            columns[net] = (ones // ((1 << run) + 1)) << run  # Alternate runs of zeros and ones.
        for net in sorted(gates):  # A cell's output is numbered after its inputs.
            cell = builder.drivers[net]
            a = [columns[bit] for bit in cell.connections["A"]]
            b = [columns[bit] for bit in cell.connections.get("B", ())]
            if cell.type == "$eq":
                columns[net] = ones ^ reduce(or_, (x ^ y for x, y in zip(a, b, strict=True)))
            elif cell.type == "$not":
                columns[net] = ones ^ a[0]
            else:
                columns[net] = reduce(and_ if cell.type.endswith("and") else or_, a + b)
        return cls(tuple(inputs), [columns[bit] for bit in conditions])

    @property
    def exhaustive(self) -> bool:
        """Whether at least one condition always holds."""
        return reduce(or_, self.columns).bit_count() == self.size

    @property
    def exclusive(self) -> bool:
        """Whether no two conditions ever hold together."""
        return reduce(or_, self.columns).bit_count() == sum(each.bit_count() for each in self.columns)

    def first_true(self) -> list[int]:
        """For each value of the inputs, the index of the first condition that holds, or else their count."""
        choices = [len(self.columns)] * self.size
        taken = 0
        for index, column in enumerate(self.columns):
            fresh = column & ~taken
            taken |= column
            while fresh:
                value = fresh.bit_length() - 1
                choices[value] = index
                fresh ^= 1 << value
        return choices


class WritePort(NamedTuple):
    """A write to a memory at a clock edge, with an enable per bit, and its source location."""

    memory: Variable
    address: Bits
    data: Bits
    enables: Bits
    attributes: Attributes


class ProcessState:
    """The state of a combinational process or a continuous assignment.

    A bit that some path leaves unassigned becomes a refusal that reports a latch. Conditions are given as
    functions, so that their cells are made only if something needs them.

    Attributes
    ----------
    values : dict
        The bits that have been assigned, by net.
    is_triggered : callable
        Returns the bit that tells whether a simulator runs the process in a cycle, or at its clock edge.
    clock : tuple
        The clock's bit, or nothing if there is none.
    """

    def __init__(self, table: SymbolTable) -> None:
        self.table = table
        self.builder = table.builder
        self.values: dict[int, Bit] = {}
        self.is_triggered: Callable[[], Bit] = lambda: "1"
        self.clock: Bits = ()
        self._undo_logs: list[dict[int, Bit | None]] = []
        self._path: list[Callable[[], Bit]] = []
        self._latches: dict[tuple[Variable, int], Bits] = {}

    def read(self, variable: Variable, offset: int, width: int) -> Bits:
        """Return `width` bits of a variable from `offset` up, as this process sees them now."""
        if not variable.nets:
            return self.table.read(variable, offset, width)
        nets = variable.nets[offset : offset + width]
        return tuple(map(self.values.get, nets, nets))

    def read_word(self, variable: Variable, address: Bits) -> Bits:
        """Return the word at `address` of a memory or an array of constants."""
        return self.table.read_word(variable, address)

    def write(
        self, variable: Variable, offset: int, bits: Bits, blocking: bool, mask: Bits | None = None
    ) -> None:
        """Assign `bits` from `offset`, or only those whose bit in `mask` is set."""
        nets = variable.nets[offset : offset + len(bits)]
        if not nets:
            raise Unsupported(f"{variable.name} cannot be assigned here; assign it in a module")
        if variable.is_local or not self.table.has_both_assignments(variable):
            self._store(nets, 0 if blocking else _NEXT, bits, mask)
            return
        if not blocking:
            self._store(nets, _SCHEDULED, ("1",) * len(bits), None)
        elif any(self.values.get(net + _SCHEDULED, "0") != "0" for net in nets):
            raise Unsupported(
                f"{variable.name} is assigned with = after <=, which a simulator applies last and synthesis "
                "applies first; use one kind of assignment"
            )
        else:
            self._store(nets, 0, bits, mask)
        self._store(nets, _NEXT, bits, mask)

    def _store(self, nets: range, key_offset: int, bits: Bits, mask: Bits | None) -> None:
        keys = range(nets.start + key_offset, nets.stop + key_offset)
        if mask is None:
            self._set(keys, bits)
            return
        for enable, run in groupby(zip(mask, keys, bits, strict=True), key=lambda each: each[0]):
            if enable != "0":
                _, some_keys, some_bits = zip(*run, strict=True)
                old = some_bits if enable == "1" else tuple(map(self._current, some_keys))
                self._set(some_keys, self.builder.mux(enable, some_bits, old))

    def _set(self, keys: Sequence[int], bits: Iterable[Bit]) -> None:
        if self._undo_logs:
            log = self._undo_logs[-1]
            for key in keys:
                if key not in log:
                    log[key] = self.values.get(key)
        self.values.update(zip(keys, bits, strict=True))

    def write_word(self, memory: Variable, address: Bits, data: Bits, mask: Bits) -> None:
        """Write the bits of `data` that `mask` selects to a word of a memory."""
        raise Unsupported(f"the memory {memory.name} is written here with no clock; write it at a clock edge")

    def refuse(self, variable: Variable, message: str) -> None:
        """Make the whole variable a refusal from here on."""
        self._set(variable.nets, self.builder.refusal(len(variable.nets), message))
        if not variable.is_local:
            self.table.refuse(variable, message)

    def forget(self, variable: Variable) -> None:
        """Drop a local variable that has gone out of scope."""
        for net in variable.nets:
            self.values.pop(net, None)
            if self._undo_logs:
                self._undo_logs[-1].pop(net, None)

    def _current(self, key: int) -> Bit:
        value = self.values.get(key)
        if value is not None:
            return value
        if key >= _SCHEDULED:
            return "0"
        net = key & _NET_MASK
        variable = self.table.owner(net)
        return "x" if variable.is_local else self._held(variable, net)

    def _held(self, variable: Variable, net: int) -> Bit:
        """The value of a bit that this execution does not assign."""
        word, position = divmod(net - variable.nets.start, variable.word_width)
        if (variable, word) not in self._latches:
            message = f"{variable.name} is a latch; assign it on every path, or at a clock edge"
            self._latches[variable, word] = self.builder.refusal(variable.word_width, message)
        return self._latches[variable, word][position]

    def begin_branch(self, condition: Callable[[], Bit]) -> None:
        """Assignments from here on are undone by `end_branch`. `condition` tells when the branch is taken."""
        self._undo_logs.append({})
        self._path.append(condition)

    def end_branch(self) -> dict[int, Bit]:
        """Undo the assignments since `begin_branch`, and return them for `merge`."""
        self._path.pop()
        changes = {}
        for key, old in self._undo_logs.pop().items():
            if key not in self.values:  # It is of a local variable that an inner branch has dropped.
                continue
            changes[key] = self.values.pop(key)
            if old is not None:
                self.values[key] = old
        return changes

    def path_condition(self) -> Bit:
        """Return the bit that tells whether all the open branches are taken."""
        return self.builder.all(tuple(condition() for condition in self._path))

    def add_stop(self, name: str, condition: Bit = "1") -> None:
        """The system task `name` ends a simulation here, if the `condition` holds."""
        fires = self.builder.all((self.is_triggered(), self.path_condition(), condition))
        self.builder.add(STOP, {"NAME": name}, A=(fires,), CLK=self.clock)

    def merge(
        self, conditions: Sequence[Bit], branches: Sequence[Changes], tables: TruthTables | None = None
    ) -> None:
        """Apply the branch of the first condition that holds, or else the last branch, which has none.

        With the conditions' truth `tables`, a word that is constant in every branch is read from a ROM, and
        a last branch that only an x can reach is left out of the hardware.
        """
        choices = None
        if tables and len(conditions) >= MIN_ROM_WORDS:
            is_dense = tables.size <= _MAX_WORDS_PER_CONDITION * len(conditions)
            choices = tables.first_true() if is_dense else None
        is_exhaustive = tables is not None and tables.exhaustive
        changed = sorted(set[int]().union(*filter(None, branches)))
        for keys in self._group(changed):
            *words, default = (self._word_after(branch, keys) for branch in branches)
            last = words[-1] if is_exhaustive else default
            if is_exhaustive:
                default = tuple(map(self._without_latch, default))
            if tables and choices and all(text_of(word) is not None for word in (*words, last)):
                words.append(last)
                read = self.builder.select([words[choice] for choice in choices], tables.inputs)
                if len(conditions) <= _MAX_CHAIN:
                    default = self._chain(conditions, words[:-1], default)
                self._set(keys, self.builder.mux(self.builder.is_unknown(tables.inputs), default, read))
                continue
            if tables and is_exhaustive:
                default = self.builder.mux(self.builder.is_unknown(tables.inputs), default, last)
            self._set(keys, self._chain(conditions, words, default))

    def _chain(self, conditions: Sequence[Bit], words: list[Bits], default: Bits) -> Bits:
        merged = default
        for condition, word in zip(reversed(conditions), reversed(words), strict=True):
            merged = self.builder.mux(condition, word, merged)
        return merged

    def _without_latch(self, bit: Bit) -> Bit:
        """Return x for a latch's refusal, as that is the old value that a simulator keeps from power-up."""
        driver = self.builder.drivers.get(bit)
        return "x" if driver and driver.type == REFUSAL else bit

    def _word_after(self, branch: Changes, keys: list[int]) -> Bits:
        if branch is None:
            return ("x",) * len(keys)
        return tuple(branch[key] if key in branch else self._current(key) for key in keys)

    def _group(self, keys: list[int]) -> list[list[int]]:
        """Sorted keys, grouped by the word of the variable that each belongs to."""
        words: list[list[int]] = []
        end = 0
        for key in keys:
            if key >= end:
                net = key & _NET_MASK
                variable = self.table.owner(net)
                end = key + variable.word_width - (net - variable.nets.start) % variable.word_width
                words.append([])
            words[-1].append(key)
        return words

    def final_values(self) -> dict[int, Bit]:
        """The value of each net that was assigned, once the non-blocking assignments have taken effect."""
        final = {key: bit for key, bit in self.values.items() if key < _NEXT}
        return final | {key - _NEXT: bit for key, bit in self.values.items() if _NEXT <= key < _SCHEDULED}

    def words(self, nets: Iterable[int]) -> list[tuple[Variable, tuple[int, ...]]]:
        """Those of `nets` that belong to static variables, grouped by word."""
        groups = [(self.table.owner(group[0]), tuple(group)) for group in self._group(sorted(nets))]
        return [(variable, group) for variable, group in groups if not variable.is_local]

    def results(self) -> list[tuple[Variable, Bits, Bits]]:
        """For each word that was assigned: its variable, the nets assigned, and their final values."""
        final = self.final_values()
        return [(variable, nets, tuple(map(final.__getitem__, nets))) for variable, nets in self.words(final)]

    def is_blocking(self, net: Bit) -> bool:
        """Whether a blocking assignment has been made to `net`."""
        return net in self.values


class ClockedState(ProcessState):
    """The state of a process at a clock edge. A bit that some path leaves unassigned keeps its value.

    `ports` has its writes to memories. For the race check, `late_reads` has the nets of each read that
    followed a blocking assignment, with the nets assigned and the source location.
    """

    def __init__(self, table: SymbolTable, levels: dict[Bit, Bit], counters: set[object]) -> None:
        """The nets in `levels` read as those constants. `counters` are the symbols that loops count with."""
        super().__init__(table)
        self.ports: list[WritePort] = []
        self.late_reads: list[tuple[Bits, Bits, Attributes]] = []
        self._levels = levels
        self._counters = counters
        self._blocking: dict[int, None] = {}
        self.is_triggered = partial(self.builder.equal, tuple(levels), tuple(levels.values()))

    def read(self, variable: Variable, offset: int, width: int) -> Bits:
        bits = super().read(variable, offset, width)
        if variable.is_local or not variable.nets:
            return bits
        if self._blocking and bits[0] == variable.nets[offset] and bits[0] not in self._blocking:
            assigned = tuple(net for net in self._blocking if net in self.values)
            self.late_reads.append((bits, assigned, self.builder.attributes))
        if self._levels:
            return tuple(map(self._levels.get, bits, bits))
        return bits

    def write(
        self, variable: Variable, offset: int, bits: Bits, blocking: bool, mask: Bits | None = None
    ) -> None:
        super().write(variable, offset, bits, blocking, mask)
        if blocking and not variable.is_local and variable.symbol not in self._counters:
            self._blocking.update(dict.fromkeys(variable.nets[offset : offset + len(bits)]))

    def write_word(self, memory: Variable, address: Bits, data: Bits, mask: Bits) -> None:
        enables = self.builder.bitwise("$and", mask, (self.path_condition(),) * len(mask))
        self.ports.append(WritePort(memory, address, data, enables, self.builder.attributes))

    def _held(self, variable: Variable, net: int) -> Bit:
        return net


class InitialState(ProcessState):
    """The state of an `initial` block or an initialiser, whose assignments set initial values."""

    def __init__(self, table: SymbolTable) -> None:
        super().__init__(table)
        self._scheduled: list[tuple[Variable, int, str]] = []

    def read(self, variable: Variable, offset: int, width: int) -> Bits:
        if variable.is_local:
            return super().read(variable, offset, width)
        if variable.fault:
            raise Unsupported(variable.fault[1])
        if variable.initial is None and not variable.is_constant:
            raise Unsupported(
                f"an initial value reads the signal {variable.name}, which a simulator does once, "
                "at time 0, and synthesis cannot do; use assign or an always block"
            )
        return variable.initial_bits(offset, width)

    def read_word(self, variable: Variable, address: Bits) -> Bits:
        return ("x",) * variable.word_width  # An address that is not constant here is undefined.

    def write(
        self, variable: Variable, offset: int, bits: Bits, blocking: bool, mask: Bits | None = None
    ) -> None:
        if variable.is_local:
            super().write(variable, offset, bits, blocking, mask)
            return
        if len(bits) == variable.width and mask is None:
            variable.fault = None
        if mask is not None:
            old = variable.initial_bits(offset, len(bits))
            choices = zip(mask, bits, old, strict=True)
            bits = tuple(new if enable == "1" else kept for enable, new, kept in choices)
        digits = text_of(bits) or "".join(bit if isinstance(bit, str) else "x" for bit in bits)
        if blocking:
            variable.set_initial(offset, digits)
        else:
            self._scheduled.append((variable, offset, digits))

    def refuse(self, variable: Variable, message: str) -> None:
        if variable.is_local:
            raise Unsupported(message)
        self.table.refuse(variable, message)

    def begin_branch(self, condition: Callable[[], Bit]) -> None:
        raise Unsupported(
            "an initial value depends on a condition that is undefined; give its operands values"
        )

    def finish(self) -> None:
        """Apply the non-blocking assignments."""
        for variable, offset, digits in self._scheduled:
            variable.set_initial(offset, digits)
