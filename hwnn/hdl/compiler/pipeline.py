"""Cutting a circuit into stages."""

from hwnn.hdl.compiler.circuit import Circuit
from hwnn.hdl.compiler.timing import Timing


def shortest_period(circuit: Circuit, stages: int) -> float:
    """The least time for logic that lets the circuit fit in so many stages."""
    short, long = 0.0, 1.0
    while schedule_early(circuit, long) > stages:
        short, long = long, 2 * long
    while long - short > 0.05:
        middle = (short + long) / 2
        short, long = (middle, long) if schedule_early(circuit, middle) > stages else (short, middle)
    return long


def schedule_early(circuit: Circuit, period: float) -> int:
    """Put each cell in the first stage that has time for it, and return how many stages that takes."""
    timing = Timing(circuit)
    for cell in circuit.cells:
        cell.stage = max(timing.stages[bit >> 1] for bit in cell.inputs)
        if max(arrivals := timing.of(cell)) > period:
            cell.stage += 1
            arrivals = timing.of(cell)
        timing.settle(cell, arrivals)
    return max(timing.stages) + 1
