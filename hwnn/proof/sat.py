"""Satisfiability of a literal in the gate graph: by exhaustive simulation, or by the SAT solver CaDiCaL."""

from collections.abc import Container, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from pysat.solvers import Cadical195

from hwnn.proof.gates import Gate, GateGraph, exhaustive_patterns, table_mask, value_of

# Simulating so many gates times patterns takes about as long as one conflict takes the solver.
_EVALUATIONS_PER_CONFLICT = 400_000
# Exhaustive simulation that costs no more conflicts than this is done without asking the solver.
_MAX_CHEAP_CONFLICTS = 300
# All values of so many variables are simulated at once.
_PARALLEL_VARIABLES = 14
# Between slices the solver returns to Python, for the deadline and for Ctrl-C.
_CONFLICTS_PER_SLICE = 2_000


@dataclass(frozen=True)
class SatResult:
    """The answer to a SAT query.

    Attributes
    ----------
    unsatisfiable : bool
        Whether the literal was proved never to be true.
    witness : dict or None
        If it was found to be satisfiable, a value for each node of its cone.
    """

    unsatisfiable: bool = False
    witness: dict[int, int] | None = None

    @property
    def is_unknown(self) -> bool:
        return not self.unsatisfiable and self.witness is None


def solve(logic: GateGraph, goal: int, cut: Container[int], conflicts: float) -> SatResult:
    """Decide whether the literal `goal` can be true, within a budget of about so many solver `conflicts`.

    The nodes in `cut` are cut points: they are taken to be free variables.
    """
    if goal == 0:
        return SatResult(unsatisfiable=True)
    logic.deadline.check()
    nodes = logic.cone([goal], cut)
    free = [node for node in nodes if node in cut or not logic.gates[node].inputs]
    exhaustive_cost = (len(nodes) << min(len(free), 64)) / _EVALUATIONS_PER_CONFLICT
    if exhaustive_cost > _MAX_CHEAP_CONFLICTS:  # The solver may be far quicker, so it has as long first.
        result = _run_cadical(logic, goal, nodes, set(free), min(conflicts, exhaustive_cost))
        if not result.is_unknown or exhaustive_cost > conflicts:
            return result
    return _simulate_exhaustively(logic, goal, nodes, free)


def _run_cadical(
    logic: GateGraph, goal: int, nodes: list[int], free: set[int], conflicts: float
) -> SatResult:
    variables = {node: variable for variable, node in enumerate([0, *nodes], 1)}

    def dimacs(literal: int) -> int:
        return -variables[literal >> 1] if literal & 1 else variables[literal >> 1]

    # In the main thread PySAT would take over Ctrl-C, and jump out of the solver in mid-step.
    with Cadical195(bootstrap_with=[[dimacs(1)], [dimacs(goal)]]) as solver, ThreadPoolExecutor(1) as thread:
        for node in nodes:
            logic.deadline.check()
            if node not in free:
                kind, inputs = logic.gates[node]
                solver.append_formula(_clauses(variables[node], Gate(kind, tuple(map(dimacs, inputs)))))
        while conflicts > 0:
            solver.conf_budget(_CONFLICTS_PER_SLICE)
            satisfiable = thread.submit(solver.solve_limited).result()  # None if the budget ran out.
            if satisfiable is False:
                return SatResult(unsatisfiable=True)
            if satisfiable:
                true = set(solver.get_model())
                witness = {node: int(variable in true) for node, variable in variables.items()}
                return SatResult(witness=witness)
            conflicts -= _CONFLICTS_PER_SLICE
            logic.deadline.check()
    return SatResult()


def _clauses(y: int, gate: Gate) -> Iterator[list[int]]:
    """Yield the Tseitin encoding of a gate with the output `y`. Literals are in DIMACS form."""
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
        if gate.kind == "mux":
            yield from ([-sign * y, -a, sign * b], [-sign * y, a, sign * c])
        else:
            yield from ([-sign * y, sign * a, sign * b], [-sign * y, sign * a, sign * c])


def _simulate_exhaustively(logic: GateGraph, goal: int, nodes: list[int], free: list[int]) -> SatResult:
    parallel = free[:_PARALLEL_VARIABLES]
    serial = free[_PARALLEL_VARIABLES:]
    patterns = dict(zip(parallel, exhaustive_patterns(len(parallel)), strict=True))
    for assignment in range(1 << len(serial)):
        logic.deadline.check()
        values = patterns | {node: -(assignment >> index & 1) for index, node in enumerate(serial)}
        logic.simulate(nodes, values)
        satisfying = value_of(goal, values) & table_mask(len(parallel))
        if satisfying:
            pattern = satisfying.bit_length() - 1
            return SatResult(witness={node: value >> pattern & 1 for node, value in values.items()})
    return SatResult(unsatisfiable=True)
