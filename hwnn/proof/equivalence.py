"""Proving a circuit equal to its reference, one neuron at a time.

A neuron's sum is first rewritten, by algebra, as a sum of a few of the circuit's own bits. A solver then
needs to look only at the gates after those. Once a neuron is proved, the reference goes on from the
circuit's bits for it, so the next layer's proof never reaches back further than its inputs.

Guesses decide only how long this takes. Freeing a node can add counterexamples but never hide one.

Guessing which of a design's wires holds a word, from how they behave in trials.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import replace
from functools import cache, reduce
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from hwnn._util.progress import step
from hwnn.proof.algebraic import Elimination, RangeAnalysis, Relations
from hwnn.proof.circuit import GateCircuit, Wire
from hwnn.proof.counterexamples import CounterexampleSearch
from hwnn.proof.gates import Bits, GateGraph
from hwnn.proof.numbers import BoundedSum, Number, in_range
from hwnn.proof.reference import Obligation, reference, wire_names
from hwnn.proof.sat import search
from hwnn.spec import Network, Winner

_TRIALS_A_JOB = 128
_LEAST_TRIALS = 1024


class SignatureMatcher:
    """Each trial gives the jobs' inputs values in their ranges, such that every sum sweeps its own."""

    def __init__(self, circuit: GateCircuit, jobs: Sequence[Obligation], rng: np.random.Generator) -> None:
        count = max(_TRIALS_A_JOB * len(jobs), _LEAST_TRIALS)
        self._logic, self._values = circuit.logic, _trials(jobs, count, rng)
        gates, self._mask = self._logic.gates, (1 << count) - 1
        # A wire may be made from an x that it never shows, as in a `case` that is full.
        for node in circuit.undefined:
            self._values.setdefault(node, int.from_bytes(rng.bytes(count // 8)))
        self._inputs, reached = set(self._values), {0, *self._values}
        for node in range(min(self._inputs, default=circuit.size), circuit.size):
            if gates[node].inputs and all(bit >> 1 in reached for bit in gates[node].inputs):
                reached.add(node)
        self._logic.simulate(sorted(reached), self._values)
        self._alike: dict[int | None, list[int]] = defaultdict(list)
        for literal in (node << 1 | inverted for node in sorted(reached) for inverted in (0, 1)):
            self._alike[self._behaviour(literal)].append(literal)
        self._places: dict[int | None, list[tuple[Wire, int]]] = defaultdict(list)
        for wire in circuit.wires:
            for place, bit in enumerate(wire):
                self._places[self._behaviour(bit)].append((wire, place))

    def _behaviour(self, bit: int | None) -> int | None:
        if bit is None or (value := self._values.get(bit >> 1)) is None:
            return None
        return (value ^ -(bit & 1)) & self._mask

    def __call__(self, bits: Bits) -> Wire:
        """Part of one wire if possible. Of wires or flags that behave alike, the last is the one in use."""
        cone = self._logic.cone(bits, self._inputs)
        for node in cone:  # XORs that cancel can reach behind the inputs. Such a bit finds no match.
            if not self._logic.gates[node].inputs:
                self._values.setdefault(node, 0)
        self._logic.simulate(cone, self._values)
        wanted = list(map(self._behaviour, bits))
        first = next((place for place, each in enumerate(wanted) if each not in (0, self._mask)), 0)
        parts = [wire[at - first :][: len(bits)] for wire, at in self._places[wanted[first]] if at >= first]
        # A word that is too short may be sign-extended.
        parts = [part + part[-1:] * (len(bits) - len(part)) for part in parts]
        alike = [part for part in parts if list(map(self._behaviour, part)) == wanted]
        if alike:
            return max(alike, key=lambda part: max(bit or 0 for bit in part))
        singles: list[Sequence[int | None]] = [self._alike[each] or [None] for each in wanted]
        return tuple(each[-1 if len(bits) == 1 and each[0] not in (0, 1) else 0] for each in singles)


def _trials(jobs: Sequence[Obligation], count: int, rng: np.random.Generator) -> dict[int, int]:
    values: dict[int, int] = {}
    # In a trial, each input goes with this chance to the end of its range that moves one sum up, or down.
    pull, swept = rng.uniform(-1.1, 1.1, count) ** 3, np.arange(count) % len(jobs)
    for number in jobs[0].inputs:
        form = number.form
        node = min(form.nodes, default=0)
        rising = np.array([job.total.form.get(node, 0) * form.get(node, 0) > 0 for job in jobs])[swept]
        shares = rng.integers(2**53, size=count).astype(object)
        codes = number.low + (shares * (number.high - number.low + 1) >> 53)
        ends = np.array([number.low, number.high], object)[(rising == (pull > 0)).astype(int)]
        codes = np.where(rng.random(count) < abs(pull), ends, codes)
        for place, bit in enumerate(number.bits):
            column = np.packbits((codes >> place & 1).astype(bool), bitorder="little")
            values.setdefault(bit >> 1, int.from_bytes(column, "little") ^ -(bit & 1))
    values.pop(0, None)
    return values


# How many gates back from a short sum's bits the solver is shown, in turn.
_DEPTHS = (0, 3, 8)

# The nodes that the solver may set freely, and a literal that is true for every real input.
View = tuple[Set[int], int]


class _Short(NamedTuple):
    """A sum as a `number` made from a few `nodes`, with facts about them. Those in `more_facts` cost more.

    Of the number's bits, only those that its job uses need be right.
    """

    number: Number
    nodes: set[int]
    facts: int
    more_facts: Callable[[], int]


class Equivalence:
    """`on_doubt` is called whenever a word resists, as it is then time to look harder for a fault."""

    def __init__(
        self,
        circuit: GateCircuit,
        network: Network,
        suspects: CounterexampleSearch,
        on_doubt: Callable[[], None],
        seed: int,
    ) -> None:
        self._circuit, self._logic, self._network = circuit, circuit.logic, network
        self._suspects, self._rng = suspects, np.random.default_rng(seed)
        self._on_doubt = on_doubt
        self._relations = Relations(circuit.logic, circuit.luts, circuit.size)
        self._additions = defaultdict(list)
        for index, addition in enumerate(circuit.additions):
            for bit in addition.bits:
                self._additions[bit >> 1].append(index)
        self._wires = _known_wires(circuit, network)
        self._proved: set[int] = set()
        # The nodes of the words that have been worked out.
        self._settled: set[int] = set()
        self._conflicts = 0
        # The named wires that the last attempt could not show to be right.
        self.doubts: list[str] = []

    def attempt(self, conflicts: int) -> bool:
        """Whether the outputs were proved, with at most so many `conflicts` for each question."""
        self._conflicts, self.doubts = conflicts, []
        # People find a winner by a scan, and hwnn by knock-out.
        wins = any(isinstance(layer, Winner) for layer in self._network.layers)
        likely = wins and not self._circuit.named
        return self._outputs_hold(scan=likely) or (wins and self._outputs_hold(scan=not likely))

    def _outputs_hold(self, scan: bool) -> bool:
        logic, circuit = self._logic, self._circuit
        expected = reference(logic, self._network, circuit.inputs, self._settle, scan)
        goal = logic.any(logic.unequal(*pair) for pair in zip(expected, circuit.outputs, strict=True))
        return self._never(goal, [(self._settled, 1), (set(), 1)])

    def _settle(self, jobs: Sequence[Obligation]) -> list[Bits]:
        matcher = cache(lambda: SignatureMatcher(self._circuit, jobs, self._rng))
        words = []
        for job in jobs:
            with step(f"Proving {job.name or 'a sum'}"):
                words.append(self._word(job, matcher))
        self._settled.update(bit >> 1 for word in words for bit in word)
        return words

    def _word(self, job: Obligation, matcher: Callable[[], SignatureMatcher]) -> Bits:
        """The job's bits: the circuit's own, as far as they can be proved right."""
        logic, (inputs, facts) = self._logic, self._within(job.inputs)
        if not (claimed := self._wires.get(job.name)):
            if max(plain := job.finish(logic, job.total.built(logic))) < 2:
                return plain
            claimed = matcher()(plain)
        short = self._shortened(job, {bit >> 1 for bit in claimed if bit}, inputs)
        expected = job.finish(logic, short.number)

        def views() -> Iterator[View]:
            """Ever more of the circuit."""
            yield short.nodes | inputs, short.facts
            known = reduce(logic.and_, (short.facts, short.more_facts(), facts))
            for depth in _DEPTHS:
                yield self._relations.behind(short.nodes, depth, inputs) | inputs, known
            yield inputs, logic.and_(short.facts, facts)
            yield set(), 1

        def hold(pairs: Iterable[tuple[int, int]]) -> bool:
            return self._never(logic.any(logic.unequal(*pair) for pair in pairs), views())

        pairs = [(own, own if bit is None else bit) for own, bit in zip(expected, claimed, strict=True)]
        if hold(pairs):
            return tuple(bit for _, bit in pairs)
        self.doubts += [job.name] * bool(job.name)
        self._on_doubt()
        return tuple(bit if len(pairs) > 1 and hold([(own, bit)]) else own for own, bit in pairs)

    def _shortened(self, job: Obligation, roots: set[int], inputs: set[int]) -> _Short:
        """The job's sum, from as few bits as can be found."""
        logic, total = self._logic, job.total
        cone = logic.cone((node << 1 for node in roots), inputs)
        indices = {index for node in cone if node not in inputs for index in self._additions.get(node, ())}
        form, words = RangeAnalysis(
            job.inputs, (self._circuit.additions[at] for at in sorted(indices)), total
        ).shortened()
        exact, used = True, _bits_used(job)
        if len(words) != 1 or not form.nodes <= _nodes(words):
            other = Elimination(total.form, roots, inputs, self._relations).shortest(used)
            if len(other[0]) <= len(form):
                (form, exact), words = other, []
        number = replace(total, form=form).built(logic)

        def exactly() -> int:
            whole = BoundedSum(form, *form.bounds).built(logic)
            return in_range(logic, replace(whole, low=total.low, high=total.high)) if exact else 1

        known = [*words, number] if exact or used == total.varying else []
        return _Short(number, form.nodes | _nodes(words), self._within(known)[1], exactly)

    def _within(self, numbers: Sequence[Number]) -> tuple[set[int], int]:
        """The nodes of `numbers`, and the fact that they lie in their ranges."""
        facts = reduce(self._logic.and_, (in_range(self._logic, each) for each in numbers), 1)
        return _nodes(numbers), facts

    def _never(self, goal: int, views: Iterable[View]) -> bool:
        """Whether `goal` can never be true, as one of the `views` shows."""
        for cut, facts in () if goal in self._proved else views:
            self._suspects.confirm(facts)
            answer = search(self._logic, self._logic.and_(goal, facts), cut, self._conflicts)
            if answer.never:
                self._proved.add(goal)
                break
            self._suspects.follow_up(answer.witness or {})
        return goal in self._proved


def _known_wires(circuit: GateCircuit, network: Network) -> dict[str, Wire]:
    """By neuron, its named wire if that is the right width, or else any part of `o_data` that it is."""
    names, answer = wire_names(network), iter(circuit.outputs)
    wires: dict[str, Wire] = {
        name: tuple(islice(answer, stored.width))
        for name, stored in zip(names[-1], network.output_formats, strict=True)
    }
    for name, stored in zip(chain(*names), chain(*network.formats[1:]), strict=True):
        if len(wire := circuit.named.get(name, ())) == stored.width:
            wires[name] = wire
    return wires


def _nodes(numbers: Iterable[Number]) -> set[int]:
    return {bit >> 1 for each in numbers for bit in each.bits}


def _bits_used(job: Obligation) -> int:
    """How many of the sum's lowest bits the job depends on. One that wraps may do without the top ones."""
    logic = GateGraph()
    bits = logic.variables(job.total.varying)
    return max(
        (node for node in logic.cone(job.finish(logic, job.total.spelt(bits))) if node <= len(bits)),
        default=0,
    )
