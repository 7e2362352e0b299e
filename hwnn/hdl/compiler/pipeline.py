"""Cutting a circuit into stages. A stage is some logic and then a register."""

from functools import partial
from math import inf

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import DEFAULT_MHZ, Architecture
from hwnn.hdl.compiler.cells import Cell
from hwnn.hdl.compiler.circuit import Circuit
from hwnn.hdl.compiler.cost import (
    ArrivalTimes,
    clock_mhz,
    logic_time,
    longest_path,
    readers,
    register_cells,
    tighten,
)


def pipeline(circuit: Circuit, architecture: Architecture) -> float:
    """Give each cell its stage, and return the time that a stage's logic may take."""
    stages, mhz = architecture.stages, architecture.mhz
    if stages == 0:
        period = inf if mhz is None else longest_path(circuit)
    elif stages:
        period = _shortest_period(circuit, stages)
    else:
        period = logic_time(circuit, mhz or DEFAULT_MHZ)
        stages = _schedule_early(circuit, period)
        period = max(period, longest_path(circuit))
    if mhz is not None:
        if period > logic_time(circuit, mhz):
            remedy = "ask for less" + ", or for more stages" * (architecture.stages is not None)
            reach = (
                f"on {circuit.family.name} this core should reach about {int(clock_mhz(circuit, period))} MHz"
            )
            raise HwnnError(f"{reach}, not {mhz:g}; {remedy}")
        period = logic_time(circuit, mhz)
    circuit.stages = stages
    if stages > 1:
        _schedule_early(circuit, period)
        _postpone(circuit, period)
    return period


def _shortest_period(circuit: Circuit, stages: int) -> float:
    _schedule_early(circuit, 0)
    short = longest_path(circuit)
    _schedule_early(circuit, inf)
    long = longest_path(circuit)
    while stages > 1 and long - short > 0.02 * long:
        middle = (short + long) / 2
        short, long = (middle, long) if _schedule_early(circuit, middle) > stages else (short, middle)
    return long


def _schedule_early(circuit: Circuit, period: float) -> int:
    """Put each cell in the first stage that has time for it, and return how many stages that takes."""
    timing = ArrivalTimes(circuit)
    for cell in circuit.cells:
        cell.stage = max(timing.stages[bit >> 1] for bit in cell.inputs)
        arrivals = timing.of(cell)
        if max(arrivals) > period and any(circuit.drivers[bit >> 1] for bit in cell.inputs):
            cell.stage += 1
            arrivals = timing.of(cell)
        timing.settle(cell, arrivals)
    return max(timing.stages) + 1


def _postpone(circuit: Circuit, period: float) -> None:
    """Move cells to later stages wherever there is time and it saves registers."""
    read = readers(circuit)

    def registers(nets: set[int]) -> int:
        return sum(register_cells(circuit, net, read[net]) for net in nets)

    def move(cell: Cell, inputs: set[int], step: int) -> None:
        for net in inputs:
            read[net][cell.stage] -= 1
            read[net][cell.stage + step] += 1
        cell.stage += step

    for _ in range(2):
        # By (net, stage): the latest that it may settle there.
        latest: dict[tuple[int, int], float] = {}
        for cell in reversed(circuit.cells):
            inputs = {bit >> 1 for bit in cell.inputs} - {0}
            outputs = {bit >> 1 for bit in cell.outputs if bit >> 1 in read}
            alone = cell.arrivals(partial(circuit.lag, cell), circuit.family)
            while (
                outputs
                and cell.stage + 1 < circuit.stages
                and not any(read[net][cell.stage] for net in outputs)
            ):
                if any(
                    time > latest.get((bit >> 1, cell.stage + 1), period)
                    for bit, time in zip(cell.outputs, alone, strict=True)
                ):
                    break
                before = registers(inputs | outputs)
                move(cell, inputs, 1)
                if registers(inputs | outputs) > before:
                    move(cell, inputs, -1)
                    break
            tighten(latest, cell, period, circuit)
