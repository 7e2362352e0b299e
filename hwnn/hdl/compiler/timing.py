"""When signals settle within their stage, by the family's delay model."""

from math import inf

from hwnn.hdl.compiler.cells import Cell
from hwnn.hdl.compiler.circuit import Circuit


class Timing:
    """Each net's stage and settling time, for the cells that have been settled so far."""

    def __init__(self, circuit: Circuit) -> None:
        self._family = circuit.family
        self.stages = [0] * len(circuit.drivers)
        self.times = [0.0] * len(circuit.drivers)

    def of(self, cell: Cell) -> list[float]:
        """When the cell's outputs settle. What comes from an earlier stage comes from a register."""
        stage, stages, times = cell.stage, self.stages, self.times
        return cell.arrivals(lambda bit: times[bit >> 1] if stages[bit >> 1] == stage else 0.0, self._family)

    def settle(self, cell: Cell, arrivals: list[float] | None = None) -> None:
        for bit, time in zip(cell.outputs, arrivals or self.of(cell), strict=True):
            self.stages[bit >> 1], self.times[bit >> 1] = cell.stage, time


def longest_path(circuit: Circuit) -> float:
    timing = Timing(circuit)
    for cell in circuit.cells:
        timing.settle(cell)
    return max(timing.times)


def deadlines(circuit: Circuit, period: float) -> list[float]:
    """For each net, the latest that it may settle if no path is to exceed `period`."""
    latest = [period] * len(circuit.drivers)
    if period < inf:
        for cell in reversed(circuit.cells):
            for bit, time in cell.deadlines([latest[bit >> 1] for bit in cell.outputs], circuit.family):
                if (driver := circuit.drivers[bit >> 1]) and driver.stage == cell.stage:
                    latest[bit >> 1] = min(latest[bit >> 1], time)
    return latest
