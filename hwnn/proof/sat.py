"""Whether some values of its variables make a literal true: by trying them all, or by CaDiCaL."""

from collections.abc import Container, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from pysat.solvers import Cadical195

from hwnn.proof.gates import Gate, GateGraph, counting, value_of

# Trials times gates that take about as long as one conflict takes the solver.
_TRIALS_A_CONFLICT = 400_000
_BLOCK_VARIABLES = 14
# Between these the solver returns to Python, for the deadline and for Ctrl-C.
_CONFLICTS_A_SLICE = 2_000
_FIRST_CONFLICTS = 300


@dataclass(frozen=True)
class SatResult:
    """`witness` gives a bit for each node on the way to the literal. It is None unless one was found."""

    never: bool = False
    witness: dict[int, int] | None = None


def search(logic: GateGraph, goal: int, cut: Container[int], conflicts: float) -> SatResult:
    """Look for a way to make `goal` true, for about so many `conflicts`. The nodes in `cut` are free."""
    if goal == 0:
        return SatResult(never=True)
    logic.deadline.check()
    nodes = logic.cone([goal], cut)
    free = [node for node in nodes if node in cut or not logic.gates[node].inputs]
    trying_all = (len(nodes) << min(len(free), 64)) / _TRIALS_A_CONFLICT
    if trying_all > _FIRST_CONFLICTS:  # The solver may be far quicker, so it has the same time first.
        answer = _solve(logic, goal, nodes, set(free), min(conflicts, trying_all))
        if answer != SatResult() or trying_all > conflicts:
            return answer
    return _try_all(logic, goal, nodes, free)


def _solve(logic: GateGraph, goal: int, nodes: list[int], free: set[int], conflicts: float) -> SatResult:
    numbers = {node: number for number, node in enumerate([0, *nodes], 1)}

    def signed(literal: int) -> int:
        return -numbers[literal >> 1] if literal & 1 else numbers[literal >> 1]

    # In the main thread PySAT would take over Ctrl-C, and jump out of the solver in mid-step.
    with Cadical195(bootstrap_with=[[signed(1)], [signed(goal)]]) as solver, ThreadPoolExecutor(1) as thread:
        for node in nodes:
            logic.deadline.check()
            if node not in free:
                kind, inputs = logic.gates[node]
                solver.append_formula(_clauses(numbers[node], Gate(kind, tuple(map(signed, inputs)))))
        while conflicts > 0:
            solver.conf_budget(_CONFLICTS_A_SLICE)
            if (found := thread.submit(solver.solve_limited).result()) is False:
                return SatResult(never=True)
            if found:
                ones = set(solver.get_model())
                return SatResult(witness={node: int(number in ones) for node, number in numbers.items()})
            conflicts -= _CONFLICTS_A_SLICE
            logic.deadline.check()
    return SatResult()


def _clauses(y: int, gate: Gate) -> Iterator[list[int]]:
    if gate.kind == "and":
        a, b = gate.inputs
        yield from ([-y, a], [-y, b], [y, -a, -b])
        return
    for sign in 1, -1:
        if gate.kind == "xor":
            a, b = gate.inputs
            yield from ([-y, sign * a, sign * b], [y, sign * a, -sign * b])
            continue
        a, b, c = gate.inputs
        yield [-sign * y, sign * b, sign * c]
        if gate.kind == "choose":
            yield from ([-sign * y, -a, sign * b], [-sign * y, a, sign * c])
        else:
            yield from ([-sign * y, sign * a, sign * b], [-sign * y, sign * a, sign * c])


def _try_all(logic: GateGraph, goal: int, nodes: list[int], free: list[int]) -> SatResult:
    inner, outer = free[:_BLOCK_VARIABLES], free[_BLOCK_VARIABLES:]
    columns = dict(zip(inner, counting(len(inner)), strict=True))
    for block in range(1 << len(outer)):
        logic.deadline.check()
        values = columns | {node: -(block >> place & 1) for place, node in enumerate(outer)}
        logic.simulate(nodes, values)
        if hits := value_of(goal, values) & (1 << (1 << len(inner))) - 1:
            trial = hits.bit_length() - 1
            return SatResult(witness={node: value >> trial & 1 for node, value in values.items()})
    return SatResult(never=True)
