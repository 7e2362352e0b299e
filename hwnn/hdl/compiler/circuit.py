"""The compiler's intermediate representation: a bit-level netlist of cells, in topological order.

Logic is mapped to LUTs as it is added. Each new LUT absorbs the LUTs that feed it while their inputs fit,
constants are folded, and structural hashing reuses any LUT that already exists. `logic_cells` is the
area model of a finished circuit.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import and_
from typing import Any

from hwnn.hdl import truth_tables as truth
from hwnn.hdl.compiler.cells import CarryChain, Cell, Lut, Ripple, Select
from hwnn.hdl.compiler.words import ONE, ZERO, Bit, Bits, Word, width_for
from hwnn.hdl.families import Family

# For each net, how many readers it has in each stage.
Readers = dict[int, Counter[int]]

# nextpnr drives 0 and 1 from a cell each.
CONSTANT_CELLS = 2
# The logic that stalls a pipeline.
HANDSHAKE_CELLS = 2


class Circuit:
    """A feed-forward netlist, and the means to add logic to it.

    Attributes
    ----------
    family : Family
        The FPGA whose costs and delays guide every choice.
    cells : list of Cell
        Each reads only the inputs and earlier cells.
    inputs : list of Bits
        The bits of each input element.
    outputs : Bits
        The bits of the answer.
    probes : dict
        The bits of each neuron's output, by (layer, neuron).
    drivers : list of Cell or None
        The cell that drives each net. The constant, which is net 0, and the inputs have none.
    times : list of float
        When each net would settle if there were no registers, in nanoseconds.
    polarities : dict
        The polarity of each net's wire, as the bit that it carries, once that is decided.
    inverted : dict
        The bits that need an inverter, as an ordered set.
    stages : int
        How many pipeline registers lie between the inputs and the outputs.
    inputs_held : bool
        Whether the inputs are held until the answer is out, so that one register serves all later stages.
    initialised : bool
        Whether every register has an initial value, and not only the last.
    """

    def __init__(self, family: Family) -> None:
        self.family = family
        self.cells: list[Cell] = []
        self.inputs: list[Bits] = []
        self.outputs: Bits = ()
        self.probes: dict[tuple[int, int], Bits] = {}
        self.drivers: list[Cell | None] = [None]
        self.times = [0.0]
        self.polarities: dict[int, Bit] = {}
        self.inverted: dict[Bit, None] = {}
        self.stages = 0
        self.inputs_held = False
        self.initialised = False
        self._scope: tuple[str, ...] = ()
        self._luts: dict[tuple[Bits, int], Bit] = {}

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Add `name` to the scope of the cells that are made in the block."""
        outer = self._scope
        self._scope = (*outer, name)
        yield
        self._scope = outer

    def add_input(self, width: int) -> Bits:
        """Add an input element, and return its bits."""
        self.inputs.append(self._new_bits(None, width))
        return self.inputs[-1]

    def add(self, cell: Cell, width: int) -> Bits:
        """Add a cell that has `width` outputs, and return them."""
        cell.scope = self._scope
        cell.outputs = self._new_bits(cell, width)
        self.cells.append(cell)
        for bit in cell.rigid_inputs(self.family):
            self.claim(bit)

        def arrival(bit: Bit) -> float:
            return self.times[bit >> 1] + self.inverter_delay(cell, bit)

        self.times[len(self.times) - width :] = cell.arrivals(arrival, self.family)
        return cell.outputs

    def _new_bits(self, driver: Cell | None, width: int) -> Bits:
        first = len(self.drivers)
        self.drivers += [driver] * width
        self.times += [0.0] * width
        return tuple(range(2 * first, 2 * len(self.drivers), 2))

    def inverter_delay(self, cell: Cell, bit: Bit) -> float:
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
        """`bit` or its complement: whichever the net's wire carries."""
        if bit <= ONE:
            return bit
        return self.polarities.get(bit >> 1) or self._fixed(bit >> 1) or bit & ~1

    def is_free(self, bit: Bit) -> bool:
        """Whether a wire can carry `bit` without a further inverter."""
        net = bit >> 1
        if not net or bit in self.inverted:
            return True
        carried = self.polarities.get(net) or self._fixed(net)
        return carried is None or carried == bit

    def claim(self, bit: Bit) -> None:
        """Have a wire carry `bit`, through an inverter if the net already has the other polarity."""
        net = bit >> 1
        if net and self.polarities.setdefault(net, self._fixed(net) or bit) != bit:
            self.inverted[bit] = None

    def cost_of(self, build: Callable[[], Word]) -> int:
        """The logic cells that `build` would add. It is run, and then undone."""
        tables: tuple[dict[Any, Any], ...] = (self._luts, self.polarities, self.inverted)
        sizes = [len(table) for table in tables]
        cells = len(self.cells)
        nets = len(self.drivers)
        inverters = len(self.inverted)
        bits = build().bits
        added = sum(cell.cost(self.family) for cell in _live_cells(self.cells[cells:], bits))
        added += len(self.inverted) - inverters
        del self.cells[cells:], self.drivers[nets:], self.times[nets:]
        for table, size in zip(tables, sizes, strict=True):
            while len(table) > size:
                table.popitem()
        return added

    def logic(self, name: str, function: Callable[..., int], *bits: Bit, kept: bool = False) -> Bit:
        """A bitwise `function` of a few bits, as at most one LUT. Synthesis may remap it unless `kept`."""
        address, absorbed = self._cut(bits)
        columns = dict(zip(address, truth.input_columns(len(address)), strict=True))
        columns[ZERO] = 0
        for output in sorted(absorbed):
            lut = absorbed[output]
            columns[output] = truth.apply(lut.table, [columns[bit] for bit in lut.address])
        table = function(*(truth.inverted_if(columns[bit & ~1], bit & 1) for bit in bits))
        return self._lut(name, address, table & truth.all_rows(len(address)), kept)

    def _cut(self, bits: Bits) -> tuple[list[Bit], dict[Bit, Lut]]:
        """Greedily grow a cut that one LUT can read. Return its leaves, and the LUTs inside it by output."""
        leaves = {bit & ~1 for bit in bits} - {ZERO}
        absorbed: dict[Bit, Lut] = {}
        while True:
            options = []
            for leaf in leaves:
                lut = self.drivers[leaf >> 1]
                if isinstance(lut, Lut):
                    wider = leaves - {leaf} | {bit for bit in lut.address if bit not in absorbed}
                    if len(wider) <= self.family.lut_inputs:
                        options.append((len(wider), -leaf, lut, wider))
            if not options:
                return sorted(leaves), absorbed
            _, _, lut, leaves = min(options)
            absorbed[lut.outputs[0]] = lut

    def _lut(self, name: str, address: list[Bit], table: int, kept: bool) -> Bit:
        """A LUT on just the inputs that `table` depends on. An equal or complementary LUT is reused."""
        used = [bit for index, bit in enumerate(address) if truth.depends_on(table, index, len(address))]
        if used != address:
            columns = dict(zip(used, truth.input_columns(len(used)), strict=True))
            table = truth.apply(table, [columns.get(bit, 0) for bit in address]) & truth.all_rows(len(used))
        if len(used) < 2:
            # A constant or a single input needs no LUT. It is inverted if the table's first row is 1.
            return (used[0] if used else ZERO) ^ (table & 1)
        complement = self._luts.get((tuple(used), table ^ truth.all_rows(len(used))))
        if complement is not None:
            return complement ^ 1
        key = tuple(used), table
        if key not in self._luts:
            self._luts[key] = self.add(Lut(name, *key, kept), 1)[0]
        return self._luts[key]

    def gate(self, name: str, operator: Callable[[int, int], int], bits: Sequence[Bit]) -> Bit:
        """The AND, OR or XOR of one or more bits, as a balanced tree of LUTs."""
        queue = list(bits)
        size = self.family.lut_inputs
        while len(queue) > 1:
            partial = self.logic(name, lambda *inputs: reduce(operator, inputs), *queue[:size])
            queue = [*queue[size:], partial]
        return queue[0]

    def equals(self, name: str, bits: Bits, number: int) -> Bit:
        """Whether `bits` are the lowest bits of `number`."""
        return self.gate(name, and_, [bit ^ (~number >> position & 1) for position, bit in enumerate(bits)])

    def select(self, name: str, cases: Sequence[tuple[Bit, Bits]], otherwise: Bits) -> Bits:
        """The bits of the first (condition, bits) in `cases` whose condition holds, or else `otherwise`."""
        possible = []
        for condition, bits in cases:
            if condition == ONE:
                otherwise = bits
                break
            if condition != ZERO:
                possible.append((condition, bits))
        conditions = [condition for condition, _ in possible]
        result = list(otherwise)
        varying = []
        for position, default in enumerate(otherwise):
            options = [bits[position] for _, bits in possible]
            if set(options) <= {default}:
                continue
            if len(options) == 1 and max(*options, default) <= ONE:
                result[position] = conditions[0] ^ default
            elif self.family.widens_luts:
                for condition, option in reversed(list(zip(conditions, options, strict=True))):
                    result[position] = self.logic(name, choose, condition, option, result[position])
            else:
                varying.append(position)

        def varying_part(bits: Bits) -> Bits:
            return tuple(bits[position] for position in varying)

        if varying:  # One cell for a whole word reads better, and simulates quicker.
            narrowed = tuple((condition, varying_part(bits)) for condition, bits in possible)
            outputs = self.add(Select(name, narrowed, varying_part(otherwise)), len(varying))
            for position, bit in zip(varying, outputs, strict=True):
                result[position] = bit
        return tuple(result)

    def mux(self, name: str, condition: Bit, chosen: Word, otherwise: Word) -> Word:
        """The word `chosen` if `condition` holds, or else `otherwise`."""
        low = min(chosen.low, otherwise.low)
        high = max(chosen.high, otherwise.high)
        width = width_for(low, high)
        bits = self.select(name, [(condition, chosen.resized(width))], otherwise.resized(width))
        return Word.narrowed(bits, low, high)

    def prune(self) -> None:
        """Eliminate the dead logic: cells and bits that neither the answer nor a probe needs."""
        observed = [bit for bits in (self.outputs, *self.probes.values()) for bit in bits]
        self.cells = _live_cells(self.cells, observed)


def choose(condition: int, chosen: int, otherwise: int) -> int:
    """A bitwise multiplexer, for `Circuit.logic`."""
    return condition & chosen | ~condition & otherwise


def _live_cells(cells: Sequence[Cell], bits: Sequence[Bit]) -> list[Cell]:
    """The cells that `bits` depend on, trimmed to the outputs that matter."""
    nets = {bit >> 1 for bit in bits}
    live = []
    for cell in reversed(cells):
        needed = [bit >> 1 in nets for bit in cell.outputs]
        if any(needed):
            cell.trim(needed)
            nets.update(bit >> 1 for bit in cell.inputs)
            live.append(cell)
    return live[::-1]


def logic_cells(circuit: Circuit) -> int:
    """The logic cells that a pipelined circuit takes once nextpnr has packed it, with its handshake."""
    family = circuit.family
    cells = CONSTANT_CELLS
    # Logic that only a probe needs is not synthesised.
    nets = {bit >> 1 for bit in circuit.outputs}
    for cell in reversed(circuit.cells):
        if any(bit >> 1 in nets for bit in cell.outputs):
            nets.update(bit >> 1 for bit in cell.inputs)
            cells += cell.cost(family)
    # Inverters: one per stage for each bit that is needed in the polarity that its wire lacks.
    rigid = {(bit, cell.stage) for cell in circuit.cells for bit in cell.rigid_inputs(family)}
    rigid.update((bit, circuit.stages) for bit in circuit.outputs)
    cells += sum(bit != circuit.wire(bit) for bit, _ in rigid)
    if family.carry_in_cells:
        cells -= _packed_with_carries(circuit)
    if family.registers_take_cells:
        cells += sum(register_cells(circuit, net, stages) for net, stages in readers(circuit).items())
        cells += circuit.stages  # The valid flags.
    if circuit.stages:
        cells += HANDSHAKE_CELLS
    return cells


def _packed_with_carries(circuit: Circuit) -> int:
    """How many inverters and two-input LUTs nextpnr packs into the idle LUT of a carry that they feed."""
    packed: set[tuple[int, int]] = set()
    for cell in circuit.cells:
        if not isinstance(cell, CarryChain):
            continue
        idle_columns = [(cell.carry,), *zip(cell.left[: cell.unused], cell.right, strict=False)]
        for bits in idle_columns:
            for bit in bits:
                driver = circuit.drivers[bit >> 1]
                is_small = isinstance(driver, Lut) and len(driver.address) == 2 and driver.stage == cell.stage
                if (is_small or bit != circuit.wire(bit)) and (bit, cell.stage) not in packed:
                    packed.add((bit, cell.stage))
                    break
    return len(packed)


def readers(circuit: Circuit) -> Readers:
    """The fan-out of each net, by stage. The outputs count as one reader, after the last register."""
    uses = [(cell.stage, cell.inputs) for cell in circuit.cells]
    uses.append((circuit.stages, circuit.outputs))
    found: Readers = defaultdict(Counter)
    for stage, bits in uses:
        for net in {bit >> 1 for bit in bits} - {0}:
            found[net][stage] += 1
    return found


def register_cells(circuit: Circuit, net: int, stages: Counter[int]) -> int:
    """The cells for the flip-flops that carry `net` to its readers in `stages`."""
    driver = circuit.drivers[net]
    first = driver.stage if driver else 0
    last = max(stage for stage, count in stages.items() if count)
    if circuit.inputs_held:
        last = min(last, first + 1 if driver else first)
    # A flip-flop shares the cell of the net's LUT, if it is all that the LUT feeds.
    shares_cell = driver is not None and last > first and not stages[first]
    return last - first - shares_cell
