"""Static timing analysis, and pipelining. A stage is some logic and then a register.

Cells are scheduled as soon as possible (ASAP) within the clock period, and then retimed into later stages
wherever that saves flip-flops. A cell is never split between stages. All times are in nanoseconds.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from math import inf

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import DEFAULT_MHZ, Architecture, limiting
from hwnn.hdl.compiler.cells import Cell
from hwnn.hdl.compiler.circuit import Circuit, readers, register_cells
from hwnn.hdl.compiler.words import Bit, Bits

# A family's delays are those of a design with so many nets. Wires, and so delays, grow as this power of it.
_NOMINAL_NETS = 2500
_WIRE_GROWTH = 0.12
# The bisection for the shortest period stops within this share of it.
_PERIOD_TOLERANCE = 0.02
_RETIMING_PASSES = 2


class ArrivalTimes:
    """The forward pass of timing analysis: the stage of each net, and when it settles within that stage."""

    def __init__(self, circuit: Circuit) -> None:
        self._circuit = circuit
        self.stages = [0] * len(circuit.drivers)
        self.times = [0.0] * len(circuit.drivers)

    def of(self, cell: Cell) -> list[float]:
        """When the cell's outputs settle. The drivers of its inputs must have been recorded."""
        stage = cell.stage
        stages = self.stages
        times = self.times
        inverter_delay = self._circuit.inverter_delay

        def arrival(bit: Bit) -> float:
            # What comes from an earlier stage comes from a register.
            return (times[bit >> 1] if stages[bit >> 1] == stage else 0.0) + inverter_delay(cell, bit)

        return cell.arrivals(arrival, self._circuit.family)

    def record(self, cell: Cell, arrivals: list[float] | None = None) -> None:
        """Store the times of the cell's outputs, which are `arrivals` if the caller has them already."""
        for bit, time in zip(cell.outputs, arrivals or self.of(cell), strict=True):
            self.stages[bit >> 1] = cell.stage
            self.times[bit >> 1] = time


class RequiredTimes:
    """The backward pass of timing analysis: the latest that each net may settle, to meet `period`."""

    def __init__(self, circuit: Circuit, period: float) -> None:
        self._circuit = circuit
        self._period = period
        self._latest: dict[tuple[int, int], float] = {}  # By (net, stage).

    def record(self, cell: Cell) -> None:
        """Store when the cell needs its inputs. The readers of its outputs must have been recorded."""
        latest = self._latest
        period = self._period
        needed = [latest.get((bit >> 1, cell.stage), period) for bit in cell.outputs]
        for bit, time in cell.deadlines(needed, self._circuit.family):
            key = bit >> 1, cell.stage
            latest[key] = min(latest.get(key, period), time - self._circuit.inverter_delay(cell, bit))

    def are_met(self, bits: Bits, arrivals: Sequence[float], stage: int) -> bool:
        """Whether `bits` would be in time for their readers, if they settled at `arrivals` in `stage`."""
        return all(
            time <= self._latest.get((bit >> 1, stage), self._period)
            for bit, time in zip(bits, arrivals, strict=True)
        )


def longest_path(circuit: Circuit) -> float:
    """The logic delay of the critical path."""
    timing = ArrivalTimes(circuit)
    for cell in circuit.cells:
        timing.record(cell)
    return max(timing.times)


def clock_mhz(circuit: Circuit, logic_ns: float) -> float:
    """The clock that the circuit should reach if each stage's logic takes `logic_ns`."""
    return 1000 / (logic_ns * _wire_factor(circuit) + circuit.family.register_delay)


def logic_time(circuit: Circuit, mhz: float) -> float:
    """The inverse of `clock_mhz`."""
    return (1000 / mhz - circuit.family.register_delay) / _wire_factor(circuit)


def _wire_factor(circuit: Circuit) -> float:
    nets = sum(len(cell.outputs) for cell in circuit.cells)
    return float(max(nets / _NOMINAL_NETS, 0.1) ** _WIRE_GROWTH)


def pipeline(circuit: Circuit, architecture: Architecture) -> float:
    """Give each cell its stage, and return the time that a stage's logic may take.

    Raises
    ------
    HwnnError
        If the architecture asks for a clock that is out of reach.
    """
    stages = architecture.stages
    mhz = architecture.mhz
    if stages == 0:
        period = inf if mhz is None else longest_path(circuit)
    elif stages:
        period = _shortest_period(circuit, stages)
    else:
        period = logic_time(circuit, mhz or DEFAULT_MHZ)
        stages = _schedule_asap(circuit, period)
        period = max(period, longest_path(circuit))
    if mhz is not None:
        if period > logic_time(circuit, mhz):
            reach = int(clock_mhz(circuit, period))
            remedy = "ask for less" if architecture.stages is None else "ask for less, or for more stages"
            layer = _limiting_layer(circuit, logic_time(circuit, mhz))
            with nullcontext() if layer is None else limiting(range(layer, layer + 1)):
                raise HwnnError(
                    f"on {circuit.family.name} this core should reach about {reach} MHz, not {mhz:g}; "
                    f"{remedy}"
                )
        period = logic_time(circuit, mhz)
    circuit.stages = stages
    if stages > 1:
        _schedule_asap(circuit, period)
        _retime(circuit, period)
    return period


def _limiting_layer(circuit: Circuit, period: float) -> int | None:
    """The layer of the slowest cell if that alone exceeds `period`, and otherwise of the deepest logic."""
    slowest: dict[int, float] = {}
    deepest: dict[int, float] = {}
    timing = ArrivalTimes(circuit)
    for cell in circuit.cells:
        scope = cell.scope[0] if cell.scope else ""
        if scope.startswith("layer"):
            # With a stage for each layer, times count from that layer's inputs.
            layer = int(scope.removeprefix("layer"))
            cell.stage = layer + 1
            arrivals = timing.of(cell)
            timing.record(cell, arrivals)
            alone = cell.arrivals(partial(circuit.inverter_delay, cell), circuit.family)
            slowest[layer] = max(slowest.get(layer, 0), *alone)
            deepest[layer] = max(deepest.get(layer, 0), *arrivals)
    delays = slowest if max(slowest.values(), default=0) > period else deepest
    return max(delays, key=delays.__getitem__, default=None)


def _shortest_period(circuit: Circuit, stages: int) -> float:
    """The shortest period that needs no more than `stages`, by bisection."""
    _schedule_asap(circuit, 0)
    short = longest_path(circuit)
    _schedule_asap(circuit, inf)
    long = longest_path(circuit)
    while stages > 1 and long - short > _PERIOD_TOLERANCE * long:
        middle = (short + long) / 2
        if _schedule_asap(circuit, middle) > stages:
            short = middle
        else:
            long = middle
    return long


def _schedule_asap(circuit: Circuit, period: float) -> int:
    """Put each cell in the first stage that has time for it, and return how many stages that takes."""
    timing = ArrivalTimes(circuit)
    for cell in circuit.cells:
        cell.stage = max(timing.stages[bit >> 1] for bit in cell.inputs)
        arrivals = timing.of(cell)
        if max(arrivals) > period and any(circuit.drivers[bit >> 1] for bit in cell.inputs):
            cell.stage += 1
            arrivals = timing.of(cell)
        timing.record(cell, arrivals)
    return max(timing.stages) + 1


def _retime(circuit: Circuit, period: float) -> None:
    """Move cells to later stages wherever there is time and it takes no more registers."""
    fan_out = readers(circuit)

    def registers(nets: set[int]) -> int:
        return sum(register_cells(circuit, net, fan_out[net]) for net in nets)

    def move(cell: Cell, inputs: set[int], step: int) -> None:
        for net in inputs:
            fan_out[net][cell.stage] -= 1
            fan_out[net][cell.stage + step] += 1
        cell.stage += step

    for _ in range(_RETIMING_PASSES):
        required = RequiredTimes(circuit, period)
        for cell in reversed(circuit.cells):
            inputs = {bit >> 1 for bit in cell.inputs} - {0}
            outputs = {bit >> 1 for bit in cell.outputs if bit >> 1 in fan_out}
            from_registers = cell.arrivals(partial(circuit.inverter_delay, cell), circuit.family)
            while outputs and cell.stage + 1 < circuit.stages:
                is_read_here = any(fan_out[net][cell.stage] for net in outputs)
                if is_read_here or not required.are_met(cell.outputs, from_registers, cell.stage + 1):
                    break
                before = registers(inputs | outputs)
                move(cell, inputs, 1)
                if registers(inputs | outputs) > before:
                    move(cell, inputs, -1)
                    break
            required.record(cell)
