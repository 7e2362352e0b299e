"""The area model: how many logic cells a pipelined circuit takes once nextpnr has packed it."""

from collections import Counter, defaultdict

from hwnn.hdl.compiler.cells import CarryChain, Lut
from hwnn.hdl.compiler.circuit import Circuit

# For each net, how many readers it has in each stage.
Readers = dict[int, Counter[int]]

# nextpnr drives 0 and 1 from a cell each.
CONSTANT_CELLS = 2
# The logic that stalls a pipeline.
_HANDSHAKE_CELLS = 2


def logic_cells(circuit: Circuit) -> int:
    """The cells of its logic, inverters, registers and handshake."""
    family = circuit.family
    cells = CONSTANT_CELLS
    # Logic that only a probe needs is not synthesised.
    nets = {bit >> 1 for bit in circuit.outputs}
    for cell in reversed(circuit.cells):
        if any(bit >> 1 in nets for bit in cell.outputs):
            nets.update(bit >> 1 for bit in cell.inputs)
            cells += cell.cost(family)
    rigid = {(bit, cell.stage) for cell in circuit.cells for bit in cell.rigid_inputs(family)}
    rigid.update((bit, circuit.stages) for bit in circuit.outputs)
    cells += sum(bit != circuit.wire(bit) for bit, _ in rigid)
    if family.carry_in_cells:
        cells -= _packed_with_carries(circuit)
    if family.registers_take_cells:
        cells += sum(register_cells(circuit, net, stages) for net, stages in readers(circuit).items())
        cells += circuit.stages  # The valid flags.
    if circuit.stages:
        cells += _HANDSHAKE_CELLS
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
    if circuit.steady:
        last = min(last, first + 1 if driver else first)
    # A flip-flop shares the cell of the net's LUT, if it is all that the LUT feeds.
    shares_cell = driver is not None and last > first and not stages[first]
    return last - first - shares_cell
