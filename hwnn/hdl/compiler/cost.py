"""When signals settle within their stage, by the family's delay model.

How many logic cells a circuit takes.
"""

from collections import Counter, defaultdict

from hwnn.hdl.compiler.cells import CarryChain, Cell, Lut
from hwnn.hdl.compiler.circuit import Circuit

# By net: how many readers it has in each stage.
Readers = dict[int, Counter[int]]
# nextpnr drives 0 and 1 from a cell each.
CONSTANT_CELLS = 2


def logic_cells(circuit: Circuit) -> int:
    family = circuit.family
    # Logic that only a probe needs is not synthesised.
    nets, cells = {bit >> 1 for bit in circuit.outputs}, CONSTANT_CELLS
    for cell in reversed(circuit.cells):
        if any(bit >> 1 in nets for bit in cell.outputs):
            nets.update(bit >> 1 for bit in cell.inputs)
            cells += cell.cost(family)
    inverters = {
        (bit, cell.stage)
        for cell in circuit.cells
        for bit in cell.rigid_inputs(family)
        if bit != circuit.wire(bit)
    }
    inverters.update((bit, circuit.stages) for bit in circuit.outputs if bit != circuit.wire(bit))
    cells += len(inverters)
    if family.carry_in_cells:
        cells -= _tucked(circuit)
    if family.registers_take_cells:
        cells += sum(register_cells(circuit, net, stages) for net, stages in readers(circuit).items())
        cells += circuit.stages
    return cells + 2 * bool(circuit.stages)


def _tucked(circuit: Circuit) -> int:
    """How many inverters and two-input LUTs nextpnr puts beside a carry that they feed, in an idle LUT."""
    found: set[tuple[int, int]] = set()
    for cell in circuit.cells:
        if isinstance(cell, CarryChain):
            for bits in [(cell.carry,), *zip(cell.left[: cell.unused], cell.right, strict=False)]:
                for bit in bits:
                    driver = circuit.drivers[bit >> 1]
                    small = (
                        isinstance(driver, Lut) and len(driver.address) == 2 and driver.stage == cell.stage
                    )
                    if (small or bit != circuit.wire(bit)) and (bit, cell.stage) not in found:
                        found.add((bit, cell.stage))
                        break
    return len(found)


def readers(circuit: Circuit) -> Readers:
    found: Readers = defaultdict(Counter)
    for stage, bits in [
        *((cell.stage, cell.inputs) for cell in circuit.cells),
        (circuit.stages, circuit.outputs),
    ]:
        for net in {bit >> 1 for bit in bits} - {0}:
            found[net][stage] += 1
    return found


def register_cells(circuit: Circuit, net: int, stages: Counter[int]) -> int:
    """The flip-flops that carry a net to its readers, less one that can share the cell of the net's LUT."""
    driver = circuit.drivers[net]
    born, last = driver.stage if driver else 0, max(stage for stage, count in stages.items() if count)
    if circuit.steady:
        last = min(last, born + (driver is not None))
    return last - born - (driver is not None and last > born and not stages[born])


class ArrivalTimes:
    """Each net's stage and settling time, for the cells that have been settled so far."""

    def __init__(self, circuit: Circuit) -> None:
        self._circuit = circuit
        self.stages = [0] * len(circuit.drivers)
        self.times = [0.0] * len(circuit.drivers)

    def of(self, cell: Cell) -> list[float]:
        """When the cell's outputs settle. What comes from an earlier stage comes from a register."""
        stage, stages, times, lag = cell.stage, self.stages, self.times, self._circuit.lag
        return cell.arrivals(
            lambda bit: times[bit >> 1] * (stages[bit >> 1] == stage) + lag(cell, bit), self._circuit.family
        )

    def settle(self, cell: Cell, arrivals: list[float] | None = None) -> None:
        for bit, time in zip(cell.outputs, arrivals or self.of(cell), strict=True):
            self.stages[bit >> 1], self.times[bit >> 1] = cell.stage, time


def longest_path(circuit: Circuit) -> float:
    timing = ArrivalTimes(circuit)
    for cell in circuit.cells:
        timing.settle(cell)
    return max(timing.times)


def tighten(latest: dict[tuple[int, int], float], cell: Cell, period: float, circuit: Circuit) -> None:
    """Note when the cell needs its inputs, once all of its own readers are in `latest`, by (net, stage)."""
    needed = [latest.get((bit >> 1, cell.stage), period) for bit in cell.outputs]
    for bit, time in cell.deadlines(needed, circuit.family):
        key = bit >> 1, cell.stage
        latest[key] = min(latest.get(key, period), time - circuit.lag(cell, bit))


def clock_mhz(circuit: Circuit, logic_ns: float) -> float:
    return 1000 / (logic_ns * _spread(circuit) + circuit.family.register_delay)


def logic_time(circuit: Circuit, mhz: float) -> float:
    return (1000 / mhz - circuit.family.register_delay) / _spread(circuit)


def _spread(circuit: Circuit) -> float:
    """Wires grow with the design. A family's delays are for one of 2,500 nets."""
    nets = sum(len(cell.outputs) for cell in circuit.cells)
    return float(max(nets / 2500, 0.1) ** 0.12)
