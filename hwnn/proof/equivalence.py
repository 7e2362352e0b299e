"""Combinational equivalence checking of a circuit against its reference, by SAT sweeping over neurons.

Each word of the reference is paired with a wire of the circuit, by its name or by simulation signatures. The
word's sum is rewritten by algebra as a sum of a few of the circuit's own bits. Those become cut points, so
the solver need see only the gates after them in the miter of the word and the wire. Once the two are proved
equal, the reference goes on from the wire, and the next layer's proof need not reach back past its own
inputs.

Guesses decide only how long this takes. A cut point can add spurious counterexamples, but never hides a real
one.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import replace
from functools import cache, reduce
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from hwnn._util.progress import step
from hwnn.proof.algebraic import AlgebraicRewriter, Relations
from hwnn.proof.circuit import GateCircuit, Wire
from hwnn.proof.counterexamples import CounterexampleSearch
from hwnn.proof.gates import Bits, GateGraph
from hwnn.proof.numbers import BoundedSum, Number, in_range
from hwnn.proof.range_analysis import RangeAnalysis
from hwnn.proof.reference import Obligation, reference, wire_names
from hwnn.proof.sat import solve
from hwnn.spec import Network, Winner

# How many gates behind a rewritten sum's bits the cut is placed, in successive queries.
_CUT_DEPTHS = (0, 3, 8)
_PATTERNS_PER_OBLIGATION = 128
_MIN_PATTERNS = 1024


class _Abstraction(NamedTuple):
    """The nodes that a query treats as free, and a literal to assume, which is true for every real input."""

    cut_points: Set[int]
    assumption: int = 1


class _RewrittenSum(NamedTuple):
    """A sum as a `number` that is built from a few `nodes` of the circuit.

    Only the bits of `number` that its obligation uses need be right. `assumption` is a true fact about the
    nodes, and `build_costly_assumption` gives another, which takes more gates.
    """

    number: Number
    nodes: set[int]
    assumption: int
    build_costly_assumption: Callable[[], int]


class EquivalenceChecker:
    """Proves that `circuit` computes `network`.

    Parameters
    ----------
    circuit : GateCircuit
    network : Network
    search : CounterexampleSearch
        Checks each assumption and tries each of the solver's witnesses, so `Counterexample` may be raised.
    on_unproved : callable
        Called whenever a word cannot be proved, as it is then time to look harder for a fault.
    seed : int
        For the simulation signatures.

    Attributes
    ----------
    unproved : list of str
        The named wires that the latest attempt could not prove.
    """

    def __init__(
        self,
        circuit: GateCircuit,
        network: Network,
        search: CounterexampleSearch,
        on_unproved: Callable[[], None],
        seed: int,
    ) -> None:
        self._circuit = circuit
        self._logic = circuit.logic
        self._network = network
        self._search = search
        self._on_unproved = on_unproved
        self._rng = np.random.default_rng(seed)
        self._relations = Relations(circuit.logic, circuit.luts, circuit.size)
        self._additions_by_node = defaultdict(list)
        for index, addition in enumerate(circuit.additions):
            for bit in addition.bits:
                self._additions_by_node[bit >> 1].append(index)
        self._wires = _wires_by_name(circuit, network)
        self._proved_false: set[int] = set()
        self._discharged_nodes: set[int] = set()
        self._conflicts = 0
        self.unproved: list[str] = []

    def attempt(self, conflicts: int) -> bool:
        """Return whether the outputs are proved, with a budget of so many `conflicts` per SAT query."""
        self._conflicts = conflicts
        self.unproved = []
        if not any(isinstance(layer, Winner) for layer in self._network.layers):
            return self._prove_outputs(scan=False)
        # People find a winner by a linear scan, and hwnn by a tournament.
        is_by_hand = not self._circuit.named
        return self._prove_outputs(scan=is_by_hand) or self._prove_outputs(scan=not is_by_hand)

    def _prove_outputs(self, scan: bool) -> bool:
        expected = reference(self._logic, self._network, self._circuit.inputs, self._discharge, scan)
        pairs = zip(expected, self._circuit.outputs, strict=True)
        return self._prove_equal(pairs, [_Abstraction(self._discharged_nodes), _Abstraction(set())])

    def _discharge(self, obligations: Sequence[Obligation]) -> list[Bits]:
        matcher = cache(lambda: _SignatureMatcher(self._circuit, obligations, self._rng))
        words = []
        for obligation in obligations:
            with step(f"Proving {obligation.name or 'a sum'}"):
                words.append(self._prove_word(obligation, matcher))
        self._discharged_nodes.update(bit >> 1 for word in words for bit in word)
        return words

    def _prove_word(self, obligation: Obligation, matcher: Callable[[], "_SignatureMatcher"]) -> Bits:
        """Return the obligation's bits: the circuit's where they are proved, and else the reference's."""
        logic = self._logic
        inputs = _nodes_of(obligation.inputs)
        inputs_in_range = self._all_in_range(obligation.inputs)
        wire = self._wires.get(obligation.name)
        if not wire:
            as_written = obligation.finish(logic, obligation.total.built(logic))
            if max(as_written) < 2:  # It is constant.
                return as_written
            wire = matcher().match(as_written)
        total = self._rewrite_sum(obligation, {bit >> 1 for bit in wire if bit}, inputs)
        expected = obligation.finish(logic, total.number)

        def abstractions() -> Iterator[_Abstraction]:
            """Show the solver ever more of the circuit, and in the end all of it."""
            yield _Abstraction(total.nodes | inputs, total.assumption)
            known = reduce(logic.and_, (total.assumption, total.build_costly_assumption(), inputs_in_range))
            for depth in _CUT_DEPTHS:
                yield _Abstraction(self._relations.behind(total.nodes, depth, inputs) | inputs, known)
            yield _Abstraction(inputs, logic.and_(total.assumption, inputs_in_range))
            yield _Abstraction(set())

        pairs = [(right, right if bit is None else bit) for right, bit in zip(expected, wire, strict=True)]
        if self._prove_equal(pairs, abstractions()):
            return tuple(bit for _, bit in pairs)
        if obligation.name:
            self.unproved.append(obligation.name)
        self._on_unproved()
        if len(pairs) == 1:
            return expected
        return tuple(
            bit if self._prove_equal([(right, bit)], abstractions()) else right for right, bit in pairs
        )

    def _rewrite_sum(self, obligation: Obligation, roots: set[int], inputs: set[int]) -> _RewrittenSum:
        """Rewrite a sum over as few bits as can be found between the nodes `inputs` and `roots`."""
        logic = self._logic
        total = obligation.total
        cone = [node for node in logic.cone((node << 1 for node in roots), inputs) if node not in inputs]
        indices = {index for node in cone for index in self._additions_by_node.get(node, ())}
        additions = [self._circuit.additions[index] for index in sorted(indices)]
        form, words = RangeAnalysis(obligation.inputs, additions, total).rewrite()
        is_exact = True
        used_bits = _used_bits(obligation)
        is_one_word = len(words) == 1 and form.nodes <= _nodes_of(words)
        if not is_one_word:
            rewriter = AlgebraicRewriter(total.form, roots, inputs, self._relations)
            rewritten, is_rewritten_exact = rewriter.rewrite(used_bits)
            if len(rewritten) <= len(form):
                form = rewritten
                is_exact = is_rewritten_exact
                words = []
        number = replace(total, form=form).built(logic)

        def whole_sum_in_range() -> int:
            whole = BoundedSum(form, *form.bounds).built(logic)
            return in_range(logic, replace(whole, low=total.low, high=total.high)) if is_exact else 1

        bounded = [*words, number] if is_exact or used_bits == total.varying_bits else []
        nodes = form.nodes | _nodes_of(words)
        return _RewrittenSum(number, nodes, self._all_in_range(bounded), whole_sum_in_range)

    def _all_in_range(self, numbers: Sequence[Number]) -> int:
        return reduce(self._logic.and_, (in_range(self._logic, number) for number in numbers), 1)

    def _prove_equal(self, pairs: Iterable[tuple[int, int]], abstractions: Iterable[_Abstraction]) -> bool:
        """Return whether the miter of these `pairs` of literals is unsatisfiable under some abstraction."""
        logic = self._logic
        miter = logic.any(logic.cancelling_xor(a, b) for a, b in pairs)
        if miter in self._proved_false:
            return True
        for cut_points, assumption in abstractions:
            self._search.check_assumption(assumption)
            result = solve(logic, logic.and_(miter, assumption), cut_points, self._conflicts)
            if result.unsatisfiable:
                self._proved_false.add(miter)
                return True
            self._search.try_witness(result.witness or {})
        return False


def _wires_by_name(circuit: GateCircuit, network: Network) -> dict[str, Wire]:
    """Return each neuron's named wire if it has the right width, or else any part of `o_data` it is."""
    names = wire_names(network)
    outputs = iter(circuit.outputs)
    wires: dict[str, Wire] = {
        name: tuple(islice(outputs, stored.width))
        for name, stored in zip(names[-1], network.output_formats, strict=True)
    }
    for name, stored in zip(chain(*names), chain(*network.formats[1:]), strict=True):
        wire = circuit.named.get(name, ())
        if len(wire) == stored.width:
            wires[name] = wire
    return wires


def _nodes_of(numbers: Iterable[Number]) -> set[int]:
    return {bit >> 1 for number in numbers for bit in number.bits}


def _used_bits(obligation: Obligation) -> int:
    """Return how many of the sum's low bits the word depends on. One that wraps may not need the top ones."""
    logic = GateGraph()
    bits = logic.variables(obligation.total.varying_bits)  # These are the nodes from 1 up.
    word = obligation.finish(logic, obligation.total.as_number(bits))
    return max((node for node in logic.cone(word) if node <= len(bits)), default=0)


class _SignatureMatcher:
    """Guesses which of a circuit's wires holds a word, by comparing their simulation signatures.

    A bit's signature is its value in each of many patterns. The patterns give the inputs of the
    `obligations` values in their ranges, such that every sum sweeps its own range.
    """

    def __init__(
        self, circuit: GateCircuit, obligations: Sequence[Obligation], rng: np.random.Generator
    ) -> None:
        count = max(_PATTERNS_PER_OBLIGATION * len(obligations), _MIN_PATTERNS)
        self._logic = circuit.logic
        self._mask = (1 << count) - 1
        self._values = _sweeping_patterns(obligations, count, rng)
        # A wire may be made from an x that it never shows, as in a `case` that is full.
        for node in circuit.undefined:
            self._values.setdefault(node, int.from_bytes(rng.bytes(count // 8)))
        self._inputs = set(self._values)

        gates = self._logic.gates
        determined = {0, *self._values}
        for node in range(min(self._inputs, default=circuit.size), circuit.size):
            if gates[node].inputs and all(bit >> 1 in determined for bit in gates[node].inputs):
                determined.add(node)
        self._logic.simulate(sorted(determined), self._values)

        self._literals: dict[int | None, list[int]] = defaultdict(list)
        for node in sorted(determined):
            for literal in node << 1, node << 1 | 1:
                self._literals[self._signature(literal)].append(literal)
        self._wire_bits: dict[int | None, list[tuple[Wire, int]]] = defaultdict(list)
        for wire in circuit.wires:
            for position, bit in enumerate(wire):
                self._wire_bits[self._signature(bit)].append((wire, position))

    def match(self, bits: Bits) -> Wire:
        """Return literals of the circuit with the signatures of `bits`: a slice of one wire, if possible.

        Of several wires, or single flags, with the same signatures, the last is taken to be the one in use.
        """
        cone = self._logic.cone(bits, self._inputs)
        for node in cone:  # XORs that cancel can reach behind the inputs. Such a bit finds no match.
            if not self._logic.gates[node].inputs:
                self._values.setdefault(node, 0)
        self._logic.simulate(cone, self._values)
        wanted = list(map(self._signature, bits))

        # Wires are looked up by the first bit that is not constant.
        anchor = next((index for index, value in enumerate(wanted) if value not in (0, self._mask)), 0)
        matches = []
        for wire, position in self._wire_bits[wanted[anchor]]:
            if position >= anchor:
                part = wire[position - anchor :][: len(bits)]
                part += part[-1:] * (len(bits) - len(part))  # A short wire may be sign-extended.
                if list(map(self._signature, part)) == wanted:
                    matches.append(part)
        if matches:
            return max(matches, key=lambda part: max(bit or 0 for bit in part))
        return tuple(self._match_bit(signature, is_flag=len(bits) == 1) for signature in wanted)

    def _match_bit(self, signature: int | None, is_flag: bool) -> int | None:
        literals = self._literals[signature]
        if not literals:
            return None
        return literals[-1] if is_flag and literals[0] not in (0, 1) else literals[0]

    def _signature(self, bit: int | None) -> int | None:
        if bit is None or bit >> 1 not in self._values:
            return None
        return (self._values[bit >> 1] ^ -(bit & 1)) & self._mask


def _sweeping_patterns(
    obligations: Sequence[Obligation], count: int, rng: np.random.Generator
) -> dict[int, int]:
    """Return `count` patterns for the nodes of the obligations' inputs.

    Each pattern has a bias, and serves one obligation. With the bias's magnitude as its probability, each
    input goes to the end of its range that moves that sum up, or for a negative bias down.
    """
    bias = rng.uniform(-1.1, 1.1, count) ** 3
    served = np.arange(count) % len(obligations)
    sums = [obligation.total.form for obligation in obligations]
    values: dict[int, int] = {}
    for number in obligations[0].inputs:
        form = number.form
        node = min(form.nodes, default=0)
        raises_sum = np.array([total.get(node, 0) * form.get(node, 0) > 0 for total in sums])[served]
        fractions = rng.integers(2**53, size=count).astype(object)
        uniform = number.low + (fractions * (number.high - number.low + 1) >> 53)
        extreme = np.array([number.low, number.high], object)[(raises_sum == (bias > 0)).astype(int)]
        codes = np.where(rng.random(count) < abs(bias), extreme, uniform)
        for position, bit in enumerate(number.bits):
            packed = np.packbits((codes >> position & 1).astype(bool), bitorder="little")
            values.setdefault(bit >> 1, int.from_bytes(packed, "little") ^ -(bit & 1))
    values.pop(0, None)
    return values
