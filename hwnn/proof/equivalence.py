"""Proving a circuit equal to its reference, one neuron at a time.

A neuron's sum is first rewritten, by algebra, as a sum of a few of the circuit's own bits. A solver then
needs to look only at the gates after those. Once a neuron is proved, the reference goes on from the
circuit's bits for it, so the next layer's proof never reaches back further than its inputs.

Guesses decide only how long this takes. Freeing a node can add counterexamples but never hide one.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import replace
from functools import cache, reduce
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from hwnn.progress import step
from hwnn.proof.circuit import Circuit, Wire
from hwnn.proof.elimination import Elimination
from hwnn.proof.jobs import Job
from hwnn.proof.logic import Bits, Logic
from hwnn.proof.matching import Matcher
from hwnn.proof.numbers import Number, Sum, in_range
from hwnn.proof.ranges import Words
from hwnn.proof.reference import reference, wire_names
from hwnn.proof.relations import Relations
from hwnn.proof.solver import search
from hwnn.proof.suspects import Suspects
from hwnn.spec import Network, Winner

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
        circuit: Circuit,
        network: Network,
        suspects: Suspects,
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

    def _settle(self, jobs: Sequence[Job]) -> list[Bits]:
        matcher = cache(lambda: Matcher(self._circuit, jobs, self._rng))
        words = []
        for job in jobs:
            with step(f"Proving {job.name or 'a sum'}"):
                words.append(self._word(job, matcher))
        self._settled.update(bit >> 1 for word in words for bit in word)
        return words

    def _word(self, job: Job, matcher: Callable[[], Matcher]) -> Bits:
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

    def _shortened(self, job: Job, roots: set[int], inputs: set[int]) -> _Short:
        """The job's sum, from as few bits as can be found."""
        logic, total = self._logic, job.total
        cone = logic.cone((node << 1 for node in roots), inputs)
        indices = {index for node in cone if node not in inputs for index in self._additions.get(node, ())}
        form, words = Words(
            job.inputs, (self._circuit.additions[at] for at in sorted(indices)), total
        ).shortened()
        exact, used = True, _bits_used(job)
        if len(words) != 1 or not form.nodes <= _nodes(words):
            other = Elimination(total.form, roots, inputs, self._relations).shortest(used)
            if len(other[0]) <= len(form):
                (form, exact), words = other, []
        number = replace(total, form=form).built(logic)

        def exactly() -> int:
            whole = Sum(form, *form.bounds).built(logic)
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


def _known_wires(circuit: Circuit, network: Network) -> dict[str, Wire]:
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


def _bits_used(job: Job) -> int:
    """How many of the sum's lowest bits the job depends on. One that wraps may do without the top ones."""
    logic = Logic()
    bits = logic.variables(job.total.varying)
    return max(
        (node for node in logic.cone(job.finish(logic, job.total.spelt(bits))) if node <= len(bits)),
        default=0,
    )
