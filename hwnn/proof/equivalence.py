"""Combinational equivalence checking of a circuit against its reference, by SAT sweeping over neurons.

Each word of the reference is paired with a wire of the circuit, by its name or by simulation signatures. The
word's sum is rewritten by algebra as a sum of a few of the circuit's own bits. Those become cut points, so
the solver need see only the gates after them in the miter of the word and the wire. Once the two are proved
equal, the reference goes on from the wire, and the next layer's proof need not reach back past its own
inputs.

Guesses decide only how long this takes. A cut point can add spurious counterexamples, but never hides a real
one. Real ones come from `CounterexampleSearch`, which is random simulation guided by the solver.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import cache, reduce
from itertools import chain, islice
from random import Random
from typing import NamedTuple

import numpy as np

from hwnn._util.progress import step
from hwnn.model import Model, to_values
from hwnn.proof.algebraic import AlgebraicRewriter, Relations
from hwnn.proof.circuit import GateCircuit, Wire
from hwnn.proof.gates import Bits, GateGraph, value_of
from hwnn.proof.numbers import BoundedSum, Number, in_range
from hwnn.proof.range_analysis import RangeAnalysis
from hwnn.proof.reference import Obligation, reference, wire_names
from hwnn.proof.sat import solve
from hwnn.spec import Format, Network, Winner

# How many gates behind a rewritten sum's bits the cut is placed, in successive queries.
_CUT_DEPTHS = (0, 3, 8)
_PATTERNS_PER_OBLIGATION = 128
_MIN_PATTERNS = 1024

_RANDOM_PATTERNS = 2048
# The inputs that a witness leaves open are filled at random so many times.
_PATTERNS_PER_WITNESS = 32
# A search of rare conditions tries one for every so many conflicts of its budget.
_CONFLICTS_PER_CONDITION = 10


class Counterexample(Exception):
    """Holds the real values of `inputs` for which the circuit's answer is not the model's."""

    def __init__(self, inputs: list[float]) -> None:
        self.inputs = inputs


class CounterexampleSearch:
    """Compares `circuit` with the model of `network` by simulation, first on random patterns.

    The constructor and the `try_` methods raise `Counterexample` if they find one.
    """

    def __init__(self, circuit: GateCircuit, network: Network, seed: int) -> None:
        self._circuit = circuit
        self._network = network
        self._model = Model(network)
        self._random = Random(seed)
        gates = circuit.logic.gates
        self._nodes = circuit.logic.cone([*circuit.outputs, *circuit.inputs])
        self._variables = [node for node in self._nodes if not gates[node].inputs]
        values = self._compare({}, _RANDOM_PATTERNS)
        self._values = values

        ones = (1 << _RANDOM_PATTERNS) - 1
        stuck_at = {node: values[node] & 1 for node in self._nodes if values[node] & ones in (0, ones)}
        observed = [bit for node in self._nodes if node not in stuck_at for bit in gates[node].inputs]
        observed += circuit.outputs
        # The literals that were never true, though they feed an output or a gate that toggled.
        self._rare = sorted({(bit & ~1) | stuck_at[bit >> 1] for bit in observed if bit >> 1 in stuck_at})

    def check_assumption(self, assumption: int) -> None:
        """Check that a literal is true in every random pattern, as a false premise would prove anything."""
        logic = self._circuit.logic
        values = self._values
        nodes = logic.cone([assumption], values)
        values.update((node, 0) for node in nodes if node not in values and not logic.gates[node].inputs)
        logic.simulate(nodes, values)
        if ~value_of(assumption, values) % (1 << _RANDOM_PATTERNS):
            raise AssertionError("a premise of the proof is false")

    def try_witness(self, witness: Mapping[int, int]) -> None:
        """Try the inputs that a solver chose, perhaps while it saw only a part of the circuit."""
        if any(node in witness for node in self._variables):
            self._compare(witness, _PATTERNS_PER_WITNESS)

    def try_rare_conditions(self, conflicts: int) -> None:
        """Ask the solver for inputs that toggle gates which random patterns never did, and try those."""
        for _ in range(min(len(self._rare), conflicts // _CONFLICTS_PER_CONDITION)):
            condition = self._rare.pop()
            result = solve(self._circuit.logic, condition, (), conflicts)
            if result.witness:
                self.try_witness(result.witness)
            elif not result.unsatisfiable:
                self._rare.insert(0, condition)

    def _compare(self, witness: Mapping[int, int], patterns: int) -> dict[int, int]:
        """Simulate so many random completions of `witness`, and return the value of each node."""
        circuit = self._circuit
        network = self._network
        values = {
            node: -witness[node] if node in witness else self._random.getrandbits(patterns)
            for node in self._variables
        }
        circuit.logic.simulate(self._nodes, values)
        inputs = _codes(circuit.inputs, network.input_formats, values, patterns)
        wrong = self._model(inputs) != _codes(circuit.outputs, network.output_formats, values, patterns)
        if wrong.any():
            first = inputs[wrong.any(axis=1).argmax()]
            raise Counterexample(to_values(first, network.input_formats).tolist())
        return values


def _codes(bits: Bits, formats: tuple[Format, ...], values: Mapping[int, int], patterns: int) -> np.ndarray:
    """Return the simulated codes of a port, shaped (patterns, elements)."""
    packed = ((value_of(bit, values) % (1 << patterns)).to_bytes(patterns // 8, "little") for bit in bits)
    rows = iter(np.unpackbits(np.frombuffer(b"".join(packed), np.uint8)).reshape(len(bits), patterns))
    codes = []
    for fmt in formats:
        unsigned = (1 << np.arange(fmt.width)) @ np.array(list(islice(rows, fmt.width)), np.int64)
        codes.append((unsigned - fmt.min_code) % (1 << fmt.width) + fmt.min_code)
    return np.array(codes).T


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
        # Hand-written designs usually find a winner by a linear scan, and hwnn's by a tournament.
        is_hand_written = not self._circuit.named
        return self._prove_outputs(scan=is_hand_written) or self._prove_outputs(scan=not is_hand_written)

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
    """Return each neuron's named wire if that has the right width, or else its slice of `o_data`, if any."""
    names = wire_names(network)
    outputs = iter(circuit.outputs)
    wires: dict[str, Wire] = {
        name: tuple(islice(outputs, fmt.width))
        for name, fmt in zip(names[-1], network.output_formats, strict=True)
    }
    for name, fmt in zip(chain(*names), chain(*network.formats[1:]), strict=True):
        wire = circuit.named.get(name, ())
        if len(wire) == fmt.width:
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
        return value_of(bit, self._values) & self._mask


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
        goes_high = raises_sum == (bias > 0)
        extreme = np.array([number.low, number.high], object)[goes_high.astype(int)]
        codes = np.where(rng.random(count) < abs(bias), extreme, uniform)
        for position, bit in enumerate(number.bits):
            packed = np.packbits((codes >> position & 1).astype(bool), bitorder="little")
            values.setdefault(bit >> 1, int.from_bytes(packed, "little") ^ -(bit & 1))
    values.pop(0, None)
    return values
