"""Algebraic rewriting: a neuron's sum, as a sum of the few bits that a design's adders reduce it to.

Gates obey linear equations, such as a full adder's `a + b + c = sum + 2 * carry`. Each is written as a
*relation*: a linear form that is always zero. Any function of a few bits has one, as it is a weighted sum of
the parities of those bits (its Walsh expansion). For a majority gate that is the full adder's equation, and
it also holds where a LUT has absorbed a sum or a carry.

Adding any multiples of relations to a form leaves its value unchanged. Gaussian elimination chooses the
multiples so that most nodes cancel. That choice decides only how short the result is, never whether it is
right.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence, Set
from functools import cache
from heapq import heapify, heappop, heappush
from math import gcd
from operator import itemgetter
from typing import NamedTuple

from hwnn.proof.gates import (
    GATE_TABLES,
    Deadline,
    GateGraph,
    LutFunction,
    exhaustive_patterns,
    simulate_table,
    table_mask,
    value_of,
)
from hwnn.proof.numbers import CONSTANT, LinearForm, nearest_zero

# An adder that is spread over two LUTs has no more inputs, or Walsh terms, than these.
_MAX_MERGED_INPUTS = 8
_MAX_TERMS = 32

_MODULUS = 2**320
# Dividing by even numbers loses top bits, so a solution is taken only modulo this.
_SOLUTION_MODULUS = 2**256
_MAX_EVEN_DIVISOR = 2**32
# The key of an equation's constant term.
_CONSTANT_TERM = -1

# The multiple of a relation may be a fraction, with so many bits after the binary point.
_FRACTION_BITS = 8
# A design may leave out low bits that never carry. So the equations for so many of the lowest columns are
# given the lowest priority, in successive attempts.
_DEFERRED_COLUMNS = (3, 0, 8, 24)

# The coefficient of each unknown, by its index. The weighted sum should be zero.
_Equation = dict[int, int]


class Relations:
    """The relations of a design's gates and `luts`. The design is the first `size` nodes of `logic`."""

    def __init__(self, logic: GateGraph, luts: Mapping[int, Sequence[LutFunction]], size: int) -> None:
        self._logic = logic
        self._luts = luts
        self._cache: dict[int, list[LinearForm]] = {}
        self.size = size
        self.deadline = logic.deadline

    def fanin(self, node: int) -> list[int]:
        """Return the nodes that `node` reads, as a gate or as a LUT."""
        lut_inputs = (bit for lut in self._luts.get(node, ()) for bit in lut.inputs)
        return [bit >> 1 for bit in (*self._logic.gates[node].inputs, *lut_inputs) if 0 < bit >> 1 < node]

    def behind(self, nodes: Set[int], depth: int, cut: Set[int] = frozenset()) -> Set[int]:
        """Return the nodes that lie `depth` gates or LUTs before `nodes`, and no nearer, up to `cut`."""
        seen = set(nodes)
        for _ in range(depth):
            nodes = {source for node in nodes - cut for source in self.fanin(node)} - seen
            seen |= nodes
        return nodes

    def of(self, node: int) -> list[LinearForm]:
        """Return the relations of the gate `node`, and of the LUTs whose output it is."""
        if node not in self._cache:
            self.deadline.check()
            kind, inputs = self._logic.gates[node]
            tables = [LutFunction(node << 1, inputs, GATE_TABLES[kind])] if kind in GATE_TABLES else []
            for lut in self._luts.get(node, ()):
                tables += [lut, *self._merged_with_fanin(lut)]
            distinct = {frozenset(form.items()): form for form in map(self._relation, tables) if form}
            self._cache[node] = list(distinct.values())
        return self._cache[node]

    def _merged_with_fanin(self, lut: LutFunction) -> Iterator[LutFunction]:
        """Yield `lut` merged with each LUT that feeds it and shares an input, as the two may cancel."""
        nodes = {bit >> 1 for bit in lut.inputs}
        for node in sorted(nodes):
            for inner in self._luts.get(node, ()):
                inner_nodes = {bit >> 1 for bit in inner.inputs}
                leaves = sorted(((nodes - {node}) | inner_nodes) - {0})
                if nodes & inner_nodes and len(leaves) <= _MAX_MERGED_INPUTS and node not in inner_nodes:
                    values = {0: 0, **dict(zip(leaves, exhaustive_patterns(len(leaves)), strict=True))}
                    values[node] = _simulate_lut(inner, values) ^ -(inner.output & 1)
                    table = _simulate_lut(lut, values) & table_mask(len(leaves))
                    yield LutFunction(lut.output, tuple(leaf << 1 for leaf in leaves), table)

    def _relation(self, lut: LutFunction) -> LinearForm:
        """Return a LUT's Walsh expansion as a relation in lowest terms, or an empty form if it is long."""
        spectrum = _walsh_spectrum(lut.table, len(lut.inputs))
        if len(spectrum) > _MAX_TERMS:
            return LinearForm()
        terms = [(lut.output, 1 << len(lut.inputs)), (1, -sum(weight for _, weight in spectrum))]
        for subset, weight in spectrum:
            parity = self._logic.parity(bit for index, bit in enumerate(lut.inputs) if subset >> index & 1)
            terms.append((parity, 2 * weight))
        return LinearForm(_lowest_terms(LinearForm.of(terms)))


@cache
def _walsh_spectrum(table: int, inputs: int) -> list[tuple[int, int]]:
    """Return the nonzero Walsh coefficients of a truth table, each after its subset of inputs, as a mask.

    The function is the mean, over all subsets, of `coefficient * (-1) ** parity`.
    """
    weights = [table >> row & 1 for row in range(1 << inputs)]
    for _ in range(inputs):
        pairs = list(zip(weights[::2], weights[1::2], strict=True))
        weights = [a + b for a, b in pairs] + [a - b for a, b in pairs]
    return [(subset, weight) for subset, weight in enumerate(weights) if weight]


def _simulate_lut(lut: LutFunction, values: Mapping[int, int]) -> int:
    return simulate_table(lut.table, [value_of(bit, values) for bit in lut.inputs])


def _lowest_terms(weights: dict[int, int]) -> dict[int, int]:
    divisor = gcd(*weights.values())
    return {key: weight // divisor for key, weight in weights.items()}


class _LinearSystem:
    """Sparse Gaussian elimination over the integers, which meets as many equations as it can, earliest first.

    It works modulo a large power of two, and pivots on odd coefficients wherever possible. So an equation
    that is out by a multiple of `2**k`, as at the top of an adder that wraps, affects no bit below k.
    """

    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        # Each pivot, with an expression for it that holds only later pivots and free unknowns.
        self._pivots: list[tuple[int, _Equation]] = []
        self._pivot_index: dict[int, int] = {}

    def add(self, equations: Iterable[_Equation]) -> None:
        """Meet each of the `equations`, unless those before it rule that out."""
        deferred = []
        for equation in map(_lowest_terms, equations):
            if not self._pivot(equation, max_divisor=1):
                deferred.append(equation)
        for equation in deferred:
            self._pivot(equation, _MAX_EVEN_DIVISOR)

    def solution(self) -> dict[int, int]:
        """Return the unknowns that are not zero, by back substitution."""
        values = {_CONSTANT_TERM: 1}
        for unknown, expression in reversed(self._pivots):
            total = sum(weight * values.get(other, 0) for other, weight in expression.items())
            values[unknown] = total % _MODULUS
        del values[_CONSTANT_TERM]
        signed = {unknown: nearest_zero(value, _SOLUTION_MODULUS) for unknown, value in values.items()}
        return {unknown: value for unknown, value in signed.items() if value}

    def _pivot(self, equation: _Equation, max_divisor: int) -> bool:
        """Solve `equation` for the unknown whose coefficient has the fewest factors of two.

        Return False if that would mean dividing by a power of two above `max_divisor`. An equation that is
        redundant, or that has no solution, is dropped.
        """
        self._deadline.check()
        self._substitute_pivots(equation)
        candidates = [
            (weight & -weight, key)
            for key, weight in equation.items()
            if weight % _SOLUTION_MODULUS and key != _CONSTANT_TERM
        ]
        divisor, unknown = min(candidates, default=(0, _CONSTANT_TERM))
        if divisor > max_divisor:
            return False
        if divisor and not equation.get(_CONSTANT_TERM, 0) % divisor:
            factor = -pow(equation.pop(unknown) // divisor, -1, _MODULUS)
            expression = {
                key: weight // divisor * factor % _MODULUS
                for key, weight in equation.items()
                if weight % _SOLUTION_MODULUS
            }
            self._pivot_index[unknown] = len(self._pivots)
            self._pivots.append((unknown, expression))
        return True

    def _substitute_pivots(self, equation: _Equation) -> None:
        pivot_index = self._pivot_index
        pending = [pivot_index[unknown] for unknown in equation if unknown in pivot_index]
        heapify(pending)
        while pending:
            unknown, expression = self._pivots[heappop(pending)]
            factor = equation.pop(unknown)
            if factor:
                for other, weight in expression.items():
                    if other in pivot_index and other not in equation:
                        heappush(pending, pivot_index[other])
                    equation[other] = (equation.get(other, 0) + factor * weight) % _MODULUS


class _NodeRank(NamedTuple):
    """Where a node lies in an adder tree.

    Of the form's terms in its cone, `column` is the highest column that one starts in, and `weight` is the
    largest weight. `depth` is the length of the longest path from the cut.
    """

    column: int
    weight: int
    depth: int


class AlgebraicRewriter:
    """Rewrites `form` with the `relations` of the gates between the nodes `inputs` and `roots`."""

    def __init__(self, form: LinearForm, roots: Set[int], inputs: Set[int], relations: Relations) -> None:
        self._form = form
        self._roots = roots
        self._relations = relations
        self._cut = self._cut_for(inputs)
        self._ranks = self._rank_nodes()
        # Each relation, after the gate that it describes. The unknowns are the multiples of these.
        self._rules = self._useful_relations()
        # For each node, the equation which says that it cancels.
        self._equations: dict[int, _Equation] = defaultdict(dict)
        for node in form.nodes:
            self._equations[node][_CONSTANT_TERM] = form[node] << _FRACTION_BITS
        for index, (gate, relation) in enumerate(self._rules):
            for node in relation.nodes:
                self._equations[node][index] = relation[node]
                self._ranks.setdefault(node, self._ranks[gate])
        # A node that other logic reads, or that nothing can cancel, probably belongs in the result.
        uncancellable = {node for node, equation in self._equations.items() if len(equation) == 1}
        self._likely_outputs = self._read_by_other_logic() | uncancellable

    def rewrite(self, width: int) -> tuple[LinearForm, bool]:
        """Return a short form whose value has the same low `width` bits, and whether it is exactly equal."""
        # Each is a cost, a form and whether it is exact. An exact form says more, so it may be longer.
        best = len(self._form), self._form, True
        for columns in _DEFERRED_COLUMNS:
            multiples = self._multiples(columns)
            exact = self._apply(multiples, None)
            modular = self._apply(multiples, width)
            candidates = best, (len(exact), exact, True), (len(modular) + width, modular, False)
            best = min(candidates, key=itemgetter(0))
            cost, form, _ = best
            if form is not self._form and cost <= 2 * width:
                break
        return best[1:]

    def _multiples(self, deferred_columns: int) -> list[tuple[int, int]]:
        """Return the index and the multiple of each relation that is to be added."""
        lowest_column = min((self._ranks[node].column for node in self._form.nodes), default=0)

        def priority(node: int) -> tuple[int, ...]:
            # Large weights come late, as a design may cut them down, or let them wrap.
            column, weight, depth = self._ranks[node]
            return max(lowest_column + deferred_columns - column, 0), weight, depth, node

        system = _LinearSystem(self._relations.deadline)
        nodes = self._equations.keys()
        for group in nodes - self._likely_outputs, nodes & self._likely_outputs:
            system.add([self._equations[node] for node in sorted(group, key=priority)])
        return sorted(system.solution().items())

    def _apply(self, multiples: list[tuple[int, int]], width: int | None) -> LinearForm:
        """Add `multiples` of the relations to the form, modulo `2**width` unless that is None."""
        modulus = 0 if width is None else 1 << (width + _FRACTION_BITS)
        scaled = LinearForm()

        def add(form: LinearForm, factor: int) -> None:
            for node, weight in form.items():
                scaled.add(node, nearest_zero(scaled.pop(node, 0) + factor * weight, modulus))

        def is_integral() -> bool:
            return not any(weight % (1 << _FRACTION_BITS) for weight in scaled.values())

        add(self._form, 1 << _FRACTION_BITS)
        for index, multiple in multiples:
            add(self._rules[index][1], multiple)
        # The last relations may have gone on into the activation, so they are undone as far as that helps.
        shortest = self._form
        for index, multiple in reversed(multiples):
            if len(scaled) < len(shortest) and is_integral():
                shortest = LinearForm({node: weight >> _FRACTION_BITS for node, weight in scaled.items()})
            add(self._rules[index][1], -multiple)
        return shortest

    def _cut_for(self, inputs: Set[int]) -> Set[int]:
        """Return where rewriting stops: at the `inputs`, or just behind one if a LUT absorbed its gates."""
        behind = self._relations.behind
        near = {node: behind({node}, 1) | behind({node}, 2) for node in inputs}
        beyond = set().union(*near.values()) - inputs
        read = beyond & self._fanins(beyond | inputs).keys()
        absorbed = {node for node in inputs if near[node] & read}
        return read | (inputs - absorbed) | behind(absorbed, 2)

    def _fanins(self, cut: Container[int]) -> dict[int, list[int]]:
        """Return the fan-in of each node, from the roots and the form's own nodes back to `cut`."""
        fanins: dict[int, list[int]] = {CONSTANT: []}
        pending = [*self._roots, *self._form.nodes]
        while pending:
            node = pending.pop()
            if node not in fanins:
                fanins[node] = [] if node in cut else self._relations.fanin(node)
                pending += fanins[node]
        return fanins

    def _rank_nodes(self) -> dict[int, _NodeRank]:
        fanins = self._fanins(self._cut)
        ranks: dict[int, _NodeRank] = {}
        for node in sorted(fanins)[1:]:
            weight = abs(self._form.get(node, 0))
            own = _NodeRank((weight & -weight).bit_length(), weight, 0)
            columns, weights, depths = zip(own, *(ranks[source] for source in fanins[node]), strict=True)
            ranks[node] = _NodeRank(max(columns), max(weights), max(depths) + 1)
        return ranks

    def _useful_relations(self) -> list[tuple[int, LinearForm]]:
        """Return the cone's relations, except any with a parity term that no other relation could cancel."""
        cone = self._ranks
        gates = [node for node in cone if node not in self._cut]
        rules = [(gate, relation) for gate in gates for relation in self._relations.of(gate)]
        while True:
            uses = Counter(node for _, relation in rules for node in relation)
            new_nodes = (node for node in uses if node >= self._relations.size and node not in cone)
            used_once = {node for node in new_nodes if uses[node] == 1}
            if not used_once:
                return rules
            rules = [(gate, relation) for gate, relation in rules if used_once.isdisjoint(relation)]

    def _read_by_other_logic(self) -> set[int]:
        """Return the roots, and the nodes that are read by gates which no relation accounts for."""
        fanin = self._relations.fanin
        visited = {node for gate, relation in self._rules for node in relation.nodes - set(fanin(gate))}
        pending = [*self._roots, *(node for _, relation in self._rules for node in relation.nodes)]
        read = set(self._roots)
        while pending:
            node = pending.pop()
            if node not in visited and node not in self._cut:
                visited.add(node)
                read.update(fanin(node))
                pending += fanin(node)
        return read
