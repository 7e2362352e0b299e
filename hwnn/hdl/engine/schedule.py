"""An upper bound on the time of a chain of engines, from a simulation of whole rows (a max-plus recurrence).

In the simulation, a row starts only once all its inputs have arrived and the next line buffer has room for
all its outputs. The hardware waits for less, so it is never later.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hwnn.hdl.engine.design import ROW_CYCLES, SET_UP_CYCLES, EngineDesign

# The cycles from a line buffer's write, or the end of a row that read it, until the other side can tell.
_HANDOVER_CYCLES = 6


class _Burst(NamedTuple):
    """Work that takes `cycles`. Its other fields count elements from the start of the tensors.

    Attributes
    ----------
    needed, released : int
        The inputs that must have arrived, and those that are free afterwards.
    produced : int
        The outputs that are complete afterwards.
    """

    cycles: int
    needed: int
    released: int
    produced: int


class EngineSchedule(NamedTuple):
    """The `cycles` from the first input until all engines are ready again, and whether any input `waits`."""

    cycles: int
    waits: bool


def _bursts(design: EngineDesign) -> Iterator[_Burst]:
    operations = design.tiling.group.operations
    overhead = design.flush_cycles + SET_UP_CYCLES
    first = operations[0]
    for index, operation in enumerate(operations):
        axis = operation.rows
        produced = operation.output_size // axis.outputs if index == len(operations) - 1 else 0
        for row in range(1, axis.outputs + 1):
            needed = axis.extent
            released = axis.extent
            if row < axis.outputs:
                next_top = row * axis.stride - axis.before
                needed = min(next_top - axis.stride + axis.span, axis.extent)
                released = max(next_top, 0)
            if index:
                yield _Burst(design.row_cycles[index], 0, first.input_size, row * produced)
            else:
                size = first.row_size
                yield _Burst(design.row_cycles[0], needed * size, released * size, row * produced)
        yield _Burst(overhead, 0, first.input_size, axis.outputs * produced)


class _Progress:
    """How far one engine, or the source, has come. Its results take `lag` cycles to reach the next."""

    def __init__(self, bursts: Sequence[_Burst], lag: int, capacity: int) -> None:
        self.bursts = bursts
        self.lag = lag
        self.capacity = capacity
        self.ends = [0]
        self.released = [0]
        self.produced = [0]
        self.has_waited = False

    @property
    def is_done(self) -> bool:
        return len(self.ends) > len(self.bursts)

    def advance(self, producer: "_Progress | None", consumer: "_Progress | None") -> bool:
        """Run the bursts whose inputs and room are known by now, and return whether there were any."""
        before = len(self.ends)
        while not self.is_done:
            burst = self.bursts[len(self.ends) - 1]
            start = self.ends[-1]
            if producer and burst.needed:
                if producer.produced[-1] < burst.needed:
                    break
                arrival = producer.ends[bisect_left(producer.produced, burst.needed)] + producer.lag
                start = max(start, arrival)
            if consumer and burst.produced > consumer.capacity:
                freed = burst.produced - consumer.capacity
                if consumer.released[-1] < freed:
                    break
                start = max(start, consumer.ends[bisect_left(consumer.released, freed)] + _HANDOVER_CYCLES)
            self.has_waited |= start > self.ends[-1]
            self.ends.append(start + burst.cycles)
            self.released.append(burst.released)
            self.produced.append(burst.produced)
        return len(self.ends) > before


def schedule(designs: Sequence[EngineDesign], pace: int = 1) -> EngineSchedule:
    """Bound the time of one input, whose elements are offered `pace` cycles apart, in idle engines."""
    first = designs[0].tiling.group.operations[0]
    sent = range(first.row_size, first.input_size + 1, first.row_size)
    chain = [_Progress([_Burst(first.row_size * pace, 0, 0, count) for count in sent], _HANDOVER_CYCLES, 0)]
    for design in designs:
        capacity = design.tiling.line_buffer_rows * design.tiling.group.operations[0].row_size
        lag = design.flush_cycles + ROW_CYCLES + _HANDOVER_CYCLES
        chain.append(_Progress(list(_bursts(design)), lag, capacity))
    neighbours = list(zip([None, *chain], chain, [*chain[1:], None], strict=False))
    while not all(progress.is_done for progress in chain):
        moved = [progress.advance(producer, consumer) for producer, progress, consumer in neighbours]
        assert any(moved), "the line buffers are too small"
    return EngineSchedule(max(progress.ends[-1] for progress in chain), chain[0].has_waited)


def unstalled_pace(designs: Sequence[EngineDesign]) -> int:
    """About the fewest cycles between input elements at which none has to wait. It errs upwards."""
    pace = 1
    while schedule(designs, pace).waits:
        pace += pace // 2 + 1
    return pace
