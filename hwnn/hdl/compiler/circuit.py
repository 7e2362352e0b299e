"""Tables of any size, from LUTs.

A circuit under construction: cells in an order in which each reads only earlier ones.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import and_
from typing import Any

from hwnn.hdl import truth_tables as truth
from hwnn.hdl.compiler.cells import Cell, Lut, Ripple, Select
from hwnn.hdl.compiler.words import ONE, ZERO, Bit, Bits, Word, width_for
from hwnn.hdl.families import Family


class Circuit:
    """`inputs` and `probes` hold each input's and each neuron's bits, and `outputs` the answer's.

    If it is `nested`, each cell's scope becomes a module, and otherwise only a part of its name.
    """

    def __init__(self, family: Family, *, nested: bool = False) -> None:
        self.family, self.nested = family, nested
        self.cells: list[Cell] = []
        self.inputs: list[Bits] = []
        self.outputs: Bits = ()
        self.probes: dict[tuple[int, int], Bits] = {}
        # By net. Net 0 is the constant.
        self.drivers: list[Cell | None] = [None]
        # By net: when it would settle if there were no registers.
        self.times = [0.0]
        # By net: the bit that its wire carries, once that is decided.
        self.stored: dict[int, Bit] = {}
        # The bits that come out of an inverter.
        self.inverted: dict[Bit, None] = {}
        self.stages = 0
        # Whether its inputs stand still until the answer is out, and whether all registers have first values.
        self.steady = self.initialised = False
        self._scope: tuple[str, ...] = ()
        self._luts: dict[tuple[Bits, int], Bit] = {}

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        outer, self._scope = self._scope, (*self._scope, name)
        yield
        self._scope = outer

    def _new_bits(self, driver: Cell | None, width: int) -> Bits:
        self.drivers += [driver] * width
        self.times += [0.0] * width
        return tuple(range(2 * (len(self.drivers) - width), 2 * len(self.drivers), 2))

    def add_input(self, width: int) -> Bits:
        self.inputs.append(self._new_bits(None, width))
        return self.inputs[-1]

    def add(self, cell: Cell, width: int) -> Bits:
        cell.scope, cell.outputs = self._scope, self._new_bits(cell, width)
        self.cells.append(cell)
        for bit in cell.rigid_inputs(self.family):
            self.claim(bit)
        self.times[len(self.times) - width :] = cell.arrivals(
            lambda bit: self.times[bit >> 1] + self.lag(cell, bit), self.family
        )
        return cell.outputs

    def lag(self, cell: Cell, bit: Bit) -> float:
        """The delay of any inverter between a net and a cell that reads it."""
        return self.family.lut_delay if bit in self.inverted and isinstance(cell, Ripple) else 0.0

    def _fixed(self, net: int) -> Bit | None:
        """The bit that a net's wire must carry, if its driver cannot invert it."""
        driver = self.drivers[net]
        if driver is None:
            return 2 * net
        if isinstance(driver, Ripple) and not self.family.inverts_sums:
            return next(bit for bit in driver.outputs if bit >> 1 == net)
        return None

    def wire(self, bit: Bit) -> Bit:
        """`bit` or its inverse: whichever the net's wire carries."""
        return (self.stored.get(bit >> 1) or self._fixed(bit >> 1) or bit & ~1) if bit > ONE else bit

    def is_free(self, bit: Bit) -> bool:
        """Whether a wire can carry `bit` without a further inverter."""
        net = bit >> 1
        return not net or (self.stored.get(net) or self._fixed(net) or bit) == bit or bit in self.inverted

    def claim(self, bit: Bit) -> None:
        """Have a wire carry `bit`."""
        if (net := bit >> 1) and self.stored.setdefault(net, self._fixed(net) or bit) != bit:
            self.inverted[bit] = None

    def cost_of(self, build: Callable[[], Word]) -> int:
        """The logic cells that `build` would add. It is run, and then undone."""
        journals: tuple[dict[Any, Any], ...] = (self._luts, self.stored, self.inverted)
        cells, nets, sizes = len(self.cells), len(self.drivers), [len(journal) for journal in journals]
        bits = build().bits
        added = sum(cell.cost(self.family) for cell in _needed(self.cells[cells:], bits))
        added += len(self.inverted) - sizes[-1]
        del self.cells[cells:], self.drivers[nets:], self.times[nets:]
        for journal, size in zip(journals, sizes, strict=True):
            while len(journal) > size:
                journal.popitem()
        return added

    def logic(self, name: str, function: Callable[..., int], *bits: Bit, kept: bool = False) -> Bit:
        """A bitwise `function` of a few bits, as one LUT. LUTs that feed it are merged in if they fit."""
        leaves = {bit & ~1 for bit in bits} - {ZERO}
        merged: dict[Bit, Lut] = {}
        while mergeable := [
            (len(wider), -leaf, lut, wider)
            for leaf in leaves
            if isinstance(lut := self.drivers[leaf >> 1], Lut)
            and len(wider := leaves - {leaf} | {bit for bit in lut.address if bit not in merged})
            <= self.family.lut_inputs
        ]:
            *_, lut, leaves = min(mergeable)
            merged[lut.outputs[0]] = lut
        address = sorted(leaves)
        columns = {ZERO: 0, **dict(zip(address, truth.input_columns(len(address)), strict=True))}
        for output in sorted(merged):
            columns[output] = truth.apply(
                merged[output].table, [columns[bit] for bit in merged[output].address]
            )
        table = function(*(columns[bit & ~1] ^ -(bit & 1) for bit in bits)) & truth.all_rows(len(address))
        return self._lut(name, address, table, kept)

    def _lut(self, name: str, address: list[Bit], table: int, kept: bool) -> Bit:
        used = [bit for index, bit in enumerate(address) if truth.depends_on(table, index, len(address))]
        if used != address:
            columns = dict(zip(used, truth.input_columns(len(used)), strict=True))
            table = truth.apply(table, [columns.get(bit, 0) for bit in address]) & truth.all_rows(len(used))
        if len(used) < 2:
            return (used[0] if used else ZERO) ^ table & 1
        inverse = self._luts.get((tuple(used), table ^ truth.all_rows(len(used))))
        if inverse is not None:
            return inverse ^ 1
        if (key := (tuple(used), table)) not in self._luts:
            self._luts[key] = self.add(Lut(name, *key, kept), 1)[0]
        return self._luts[key]

    def gate(self, name: str, operator: Callable[[int, int], int], bits: Sequence[Bit]) -> Bit:
        """The and, or, or xor of one or more bits."""
        queue, size = list(bits), self.family.lut_inputs
        while len(queue) > 1:
            queue = [*queue[size:], self.logic(name, lambda *each: reduce(operator, each), *queue[:size])]
        return queue[0]

    def equals(self, name: str, bits: Bits, number: int) -> Bit:
        return self.gate(name, and_, [bit ^ ~number >> place & 1 for place, bit in enumerate(bits)])

    def select(self, name: str, cases: Sequence[tuple[Bit, Bits]], otherwise: Bits) -> Bits:
        """The bits of the first case whose condition holds, or else `otherwise`."""
        possible = []
        for condition, bits in cases:
            if condition == ONE:
                otherwise = bits
                break
            if condition != ZERO:
                possible.append((condition, bits))
        result, varying = list(otherwise), []
        conditions = [condition for condition, _ in possible]
        for place, last in enumerate(otherwise):
            options = [bits[place] for _, bits in possible]
            if set(options) <= {last}:
                continue
            if len(options) == 1 and max(*options, last) <= ONE:
                result[place] = conditions[0] ^ last
            elif self.family.widens_luts:
                for condition, option in reversed(list(zip(conditions, options, strict=True))):
                    result[place] = self.logic(name, choose, condition, option, result[place])
            else:
                varying.append(place)
        if varying:  # One cell for a whole word reads better, and simulates quicker.
            narrowed = tuple(
                (condition, tuple(bits[each] for each in varying)) for condition, bits in possible
            )
            cell = Select(name, narrowed, tuple(otherwise[each] for each in varying))
            for place, bit in zip(varying, self.add(cell, len(varying)), strict=True):
                result[place] = bit
        return tuple(result)

    def either(self, name: str, condition: Bit, one: Word, otherwise: Word) -> Word:
        """The number `one` if `condition` holds."""
        low, high = min(one.low, otherwise.low), max(one.high, otherwise.high)
        width = width_for(low, high)
        bits = self.select(name, [(condition, one.resized(width))], otherwise.resized(width))
        return Word.narrowed(bits, low, high)

    def prune(self) -> None:
        """Drop the cells and bits that neither the answer nor a probe needs."""
        self.cells = _needed(
            self.cells, [bit for bits in (self.outputs, *self.probes.values()) for bit in bits]
        )


def choose(condition: int, chosen: int, otherwise: int) -> int:
    return condition & chosen | ~condition & otherwise


def _needed(cells: Sequence[Cell], bits: Sequence[Bit]) -> list[Cell]:
    """The cells that `bits` depend on, trimmed to the outputs that matter."""
    nets, live = {bit >> 1 for bit in bits}, []
    for cell in reversed(cells):
        if any(needed := [bit >> 1 in nets for bit in cell.outputs]):
            cell.keep(needed)
            nets.update(bit >> 1 for bit in cell.inputs)
            live.append(cell)
    return live[::-1]


def tabulate(circuit: Circuit, name: str, address: Sequence[Bit], entries: Sequence[int], width: int) -> Bits:
    """The lowest `width` bits of `entries[address]`."""
    made: dict[tuple[int, int], Bit] = {}

    def build(table: int, inputs: int) -> Bit:
        if table & 1:
            return build(table ^ truth.all_rows(inputs), inputs) ^ 1
        if (table, inputs) not in made:
            if inputs <= circuit.family.lut_inputs:
                bit = circuit.logic(name, lambda *bits: truth.apply(table, bits), *address[:inputs])
            else:
                low, high = (build(half, inputs - 1) for half in divmod(table, 1 << (1 << inputs - 1))[::-1])
                bit = circuit.logic(name, choose, address[inputs - 1], high, low)
            made[table, inputs] = bit
        return made[table, inputs]

    columns = ("".join("01"[entry >> place & 1] for entry in reversed(entries)) for place in range(width))
    return tuple(build(int(column, 2), len(address)) for column in columns)
