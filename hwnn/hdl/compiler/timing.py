"""When signals settle within their stage, by the family's delay model."""

from hwnn.hdl.compiler.cells import Cell
from hwnn.hdl.compiler.circuit import Circuit


class Timing:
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
    timing = Timing(circuit)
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
