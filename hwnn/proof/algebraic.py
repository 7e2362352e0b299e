"""Following a sum through adders that are only as wide as its range needs.

An adder's bits equal its operands' sum modulo a power of two. Where the ranges of the layer's inputs show
that the sum fits, they equal the sum itself.

Sparse linear equations in whole numbers, of which as many as possible are met, earliest first.

They are solved modulo a large power of two, dividing by odd numbers wherever that is possible. So an
equation that is out by a multiple of 2**k, as at the top of an adder that wraps, spoils no bit below k.

Linear equations that gates obey, such as a full adder's a + b + c = sum + 2 * carry.

Any function of a few bits is a weighted sum of the parities of those bits: its Walsh expansion. For a
majority that is the adder's equation. It also holds where a LUT has swallowed a sum or a carry.

Rewriting a sum of inputs as a sum of the few bits that a design's adders reduce it to.

Adding any multiples of relations leaves a form's value as it was. So the choice of multiples decides only
how short the result is, and never whether it is right.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence, Set
from functools import cache
from heapq import heapify, heappop, heappush
from math import gcd
from operator import itemgetter
from typing import NamedTuple

from hwnn.proof.bit_blasting import Addition
from hwnn.proof.gates import Deadline, GateGraph, LutGates, counting, look_up, value_of
from hwnn.proof.numbers import CONSTANT, BoundedSum, LinearForm, Number, form_of, varying_bits
from hwnn.verify.native.graph import constant

_MODULUS = 2**320
# Dividing by even numbers loses top bits, so the solution does without them.
_TRUSTED = 2**256
# The key of a row's constant.
KNOWN = -1

# Weights by the unknown's number. The weighted sum should be zero.
Row = dict[int, int]


class Equations:
    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        # Each unknown equals its row, which holds only later ones of these.
        self._pivots: list[tuple[int, Row]] = []
        self._places: dict[int, int] = {}

    def add(self, rows: Iterable[Row]) -> None:
        """Meet each row, unless those before it rule that out."""
        waiting = [row for row in map(_lowest_terms, rows) if not self._meet(row, most_even=1)]
        for row in waiting:
            self._meet(row, most_even=2**32)

    def solution(self) -> dict[int, int]:
        """The unknowns that are not zero."""
        values = {KNOWN: 1}
        for unknown, row in reversed(self._pivots):
            values[unknown] = sum(weight * values.get(other, 0) for other, weight in row.items()) % _MODULUS
        del values[KNOWN]
        return {unknown: whole for unknown, each in values.items() if (whole := nearest_zero(each, _TRUSTED))}

    def _meet(self, row: Row, most_even: int) -> bool:
        """False if that would mean dividing by a power of two above `most_even`."""
        self._deadline.check()
        self._reduce(row)
        choices = [
            (weight & -weight, key) for key, weight in row.items() if weight % _TRUSTED and key != KNOWN
        ]
        even, unknown = min(choices, default=(0, KNOWN))
        if even > most_even:
            return False
        if even and not row.get(KNOWN, 0) % even:
            factor = -pow(row.pop(unknown) // even, -1, _MODULUS)
            self._places[unknown] = len(self._pivots)
            value = {
                key: weight // even * factor % _MODULUS for key, weight in row.items() if weight % _TRUSTED
            }
            self._pivots.append((unknown, value))
        return True

    def _reduce(self, row: Row) -> None:
        waiting = [self._places[unknown] for unknown in row if unknown in self._places]
        heapify(waiting)
        while waiting:
            unknown, value = self._pivots[heappop(waiting)]
            if factor := row.pop(unknown):
                for other, weight in value.items():
                    if other in self._places and other not in row:
                        heappush(waiting, self._places[other])
                    row[other] = (row.get(other, 0) + factor * weight) % _MODULUS


def nearest_zero(value: int, modulus: int) -> int:
    """The value modulo `modulus`, or itself if that is 0."""
    return (value + modulus // 2) % modulus - modulus // 2 if modulus else value


def _lowest_terms(row: Row) -> Row:
    divisor = gcd(*row.values())
    return {key: weight // divisor for key, weight in row.items()}


# An adder that is spread over two LUTs has no more inputs, or terms, than these.
_MAX_JOINED_INPUTS = 8
_MAX_TERMS = 32
_GATE_TABLES = {"and": 0x8, "majority": 0xE8, "choose": 0xD8}


class Relations:
    """For a design of `size` nodes."""

    def __init__(self, logic: GateGraph, luts: Mapping[int, Sequence[LutGates]], size: int) -> None:
        self._logic, self._luts, self.size = logic, luts, size
        self.deadline = logic.deadline
        self._known: dict[int, list[LinearForm]] = {}

    def inputs(self, node: int) -> list[int]:
        """The nodes that it is made from, as a gate or as a LUT."""
        of_luts = (bit for lut in self._luts.get(node, ()) for bit in lut.inputs)
        return [bit >> 1 for bit in (*self._logic.gates[node].inputs, *of_luts) if 0 < bit >> 1 < node]

    def behind(self, nodes: Set[int], depth: int, cut: Set[int] = frozenset()) -> Set[int]:
        """The nodes that lie `depth` gates or LUTs before `nodes`, and no nearer. Paths end at `cut`."""
        seen = set(nodes)
        for _ in range(depth):
            nodes = {each for node in nodes - cut for each in self.inputs(node)} - seen
            seen |= nodes
        return nodes

    def of(self, node: int) -> list[LinearForm]:
        """Forms that are always zero, and that hold this node."""
        if node not in self._known:
            self.deadline.check()
            kind, inputs = self._logic.gates[node]
            own = [LutGates(node << 1, inputs, _GATE_TABLES[kind])] if kind in _GATE_TABLES else []
            luts = [*own, *(each for lut in self._luts.get(node, ()) for each in self._views(lut))]
            forms = {frozenset(form.items()): form for form in map(self._expansion, luts) if form}
            self._known[node] = list(forms.values())
        return self._known[node]

    def _views(self, lut: LutGates) -> Iterator[LutGates]:
        """The LUT, and the LUT joined to each before it that shares an input, as the two may cancel."""
        yield lut
        nodes = {bit >> 1 for bit in lut.inputs}
        for inner in (inner for node in sorted(nodes) for inner in self._luts.get(node, ())):
            below = {bit >> 1 for bit in inner.inputs}
            leaves = sorted((nodes - {inner.output >> 1} | below) - {0})
            if nodes & below and len(leaves) <= _MAX_JOINED_INPUTS and inner.output >> 1 not in below:
                values = {0: 0, **dict(zip(leaves, counting(len(leaves)), strict=True))}
                values[inner.output >> 1] = _apply(inner, values) ^ -(inner.output & 1)
                table = _apply(lut, values) & (1 << (1 << len(leaves))) - 1
                yield LutGates(lut.output, tuple(node << 1 for node in leaves), table)

    def _expansion(self, lut: LutGates) -> LinearForm:
        spectrum = _spectrum(lut.table, len(lut.inputs))
        if len(spectrum) > _MAX_TERMS:
            return LinearForm()
        terms = [(lut.output, 1 << len(lut.inputs)), (1, -sum(weight for _, weight in spectrum))]
        for subset, weight in spectrum:
            parity = self._logic.parity(bit for place, bit in enumerate(lut.inputs) if subset >> place & 1)
            terms.append((parity, 2 * weight))
        form = LinearForm.of(terms)
        divisor = gcd(*form.values())
        return LinearForm({node: weight // divisor for node, weight in form.items()})


@cache
def _spectrum(table: int, inputs: int) -> list[tuple[int, int]]:
    """The subsets of inputs with weights such that the function is the mean of weight * (-1) ** parity."""
    weights = [table >> row & 1 for row in range(1 << inputs)]
    for _ in range(inputs):
        pairs = list(zip(weights[::2], weights[1::2], strict=True))
        weights = [a + b for a, b in pairs] + [a - b for a, b in pairs]
    return [(subset, weight) for subset, weight in enumerate(weights) if weight]


def _apply(lut: LutGates, values: Mapping[int, int]) -> int:
    return look_up(lut.table, [value_of(bit, values) for bit in lut.inputs])


# A multiple may be a fraction, with so many binary places.
_PLACES = 8

# A design may leave out low bits that never carry, so those of this many columns are trusted last.
_DOUBTED_COLUMNS = (3, 0, 8, 24)


class Rank(NamedTuple):
    """Of the inputs behind a node: the highest column that one starts in, the largest weight, and how far."""

    column: int
    weight: int
    depth: int


# A relation, after the gate that it describes.
Step = tuple[int, LinearForm]


class Elimination:
    """For `form`, by the gates between the nodes `inputs` and `roots`."""

    def __init__(self, form: LinearForm, roots: Set[int], inputs: Set[int], relations: Relations) -> None:
        self._form, self._roots, self._relations = form, roots, relations
        self._cut = self._cut_for(inputs)
        self._order = self._ranks()
        self._steps = self._useful(self._order)
        # For each node, the equation that says it cancels.
        self._rows: dict[int, Row] = defaultdict(
            dict, {node: {KNOWN: form[node] << _PLACES} for node in form.nodes}
        )
        for index, (gate, relation) in enumerate(self._steps):
            for node in relation.nodes:
                self._rows[node][index] = relation[node]
                self._order.setdefault(node, self._order[gate])
        # A node that other logic reads, or that nothing can cancel, probably belongs in the result.
        self._kept = self._exposed() | {node for node, row in self._rows.items() if len(row) == 1}

    def shortest(self, width: int) -> tuple[LinearForm, bool]:
        """A form whose value has the same lowest `width` bits, and whether it is wholly equal."""
        # An equal form says more, so it may be longer.
        best = len(self._form), self._form, True
        for columns in _DOUBTED_COLUMNS:
            multiples = self._multiples(columns)
            exact, low = self._rewritten(multiples, None), self._rewritten(multiples, width)
            best = min(best, (len(exact), exact, True), (len(low) + width, low, False), key=itemgetter(0))
            if best[1] is not self._form and best[0] <= 2 * width:
                break
        return best[1:]

    def _multiples(self, doubted: int) -> list[tuple[int, int]]:
        trusted = min((self._order[node].column for node in self._form.nodes), default=0) + doubted

        def turn(node: int) -> tuple[int, ...]:
            column, weight, depth = self._order[node]
            return max(trusted - column, 0), weight, depth, node  # Large weights may be cut down, or wrap.

        equations, rows = Equations(self._relations.deadline), self._rows
        for nodes in rows.keys() - self._kept, rows.keys() & self._kept:
            equations.add([rows[node] for node in sorted(nodes, key=turn)])
        return sorted(equations.solution().items())

    def _rewritten(self, multiples: list[tuple[int, int]], width: int | None) -> LinearForm:
        modulus = 0 if width is None else 1 << width + _PLACES
        rewritten, shortest = LinearForm(), self._form

        def include(form: LinearForm, factor: int) -> None:
            for node, weight in form.items():
                rewritten.add(node, nearest_zero(rewritten.pop(node, 0) + factor * weight, modulus))

        include(self._form, 1 << _PLACES)
        for index, multiple in multiples:
            include(self._steps[index][1], multiple)
        # The last steps may have gone on into the activation, so they are undone as far as that helps.
        for index, multiple in reversed(multiples):
            if len(rewritten) < len(shortest) and not any(
                each % (1 << _PLACES) for each in rewritten.values()
            ):
                shortest = LinearForm({node: weight >> _PLACES for node, weight in rewritten.items()})
            include(self._steps[index][1], -multiple)
        return shortest

    def _cut_for(self, inputs: Set[int]) -> Set[int]:
        """A LUT may have swallowed the last gates of an input, and read what lies just behind it."""
        behind = self._relations.behind
        near = {node: behind({node}, 1) | behind({node}, 2) for node in inputs}
        beyond = set().union(*near.values()) - inputs
        read = beyond & self._cone(beyond | inputs).keys()
        opened = {node for node in inputs if near[node] & read}
        return read | inputs - opened | behind(opened, 2)

    def _cone(self, cut: Container[int]) -> dict[int, list[int]]:
        """The inputs of each node from the roots back to `cut`."""
        inputs: dict[int, list[int]] = {CONSTANT: []}
        waiting = [*self._roots, *self._form.nodes]
        while waiting:
            if (node := waiting.pop()) not in inputs:
                inputs[node] = [] if node in cut else self._relations.inputs(node)
                waiting += inputs[node]
        return inputs

    def _ranks(self) -> dict[int, Rank]:
        inputs, ranks = self._cone(self._cut), dict[int, Rank]()
        for node in sorted(inputs)[1:]:
            weight = abs(self._form.get(node, 0))
            own = Rank((weight & -weight).bit_length(), weight, 0)
            columns, weights, depths = zip(own, *(ranks[each] for each in inputs[node]), strict=True)
            ranks[node] = Rank(max(columns), max(weights), max(depths) + 1)
        return ranks

    def _useful(self, cone: dict[int, Rank]) -> list[Step]:
        """The relations, but for those with a parity that neither the design nor another of them has."""
        steps = [(node, each) for node in cone if node not in self._cut for each in self._relations.of(node)]
        while True:
            uses = Counter(node for _, relation in steps for node in relation)
            made_up = (node for node in uses if node >= self._relations.size and node not in cone)
            if not (alone := {node for node in made_up if uses[node] == 1}):
                return steps
            steps = [step for step in steps if alone.isdisjoint(step[1])]

    def _exposed(self) -> set[int]:
        """The nodes that are read by gates which no relation accounts for."""
        inputs = self._relations.inputs
        settled = {node for gate, relation in self._steps for node in relation.nodes - set(inputs(gate))}
        waiting = [*self._roots, *(node for _, relation in self._steps for node in relation.nodes)]
        exposed = set(self._roots)
        while waiting:
            if (node := waiting.pop()) not in settled and node not in self._cut:
                settled.add(node)
                exposed.update(inputs(node))
                waiting += inputs(node)
        return exposed


class _Word(NamedTuple):
    """A `number` whose bits spell the form `spelt`, and whose `value` is a form over the layer's inputs."""

    number: Number
    spelt: LinearForm
    value: LinearForm


class RangeAnalysis:
    """The words that `additions` make from `inputs`, on the way to the sum `wanted`.

    A value's keys are the inputs' indices, counted from 1.
    """

    def __init__(self, inputs: Iterable[Number], additions: Iterable[Addition], wanted: BoundedSum) -> None:
        self._wanted, self._inputs = wanted, [Number((1,), False, 1, 1)]
        self._holding: dict[int, list[_Word]] = defaultdict(list)
        self._sums: list[_Word] = []
        # Top bits that a range shows to be constant, or to repeat the sign.
        self._settled: dict[int, int] = {}
        numbers = list(inputs)
        spelt = {bit >> 1 for number in numbers for bit in number.bits}
        singles = [Number((node << 1,), False, 0, 1) for node in sorted(wanted.form.nodes - spelt)]
        for number in (*singles, *numbers):
            self._keep(_Word(number, number.form, LinearForm({len(self._inputs): 1})))
            self._inputs.append(number)
        for addition in additions:
            self._follow(addition)

    def shortened(self) -> tuple[LinearForm, list[Number]]:
        """The wanted form with its parts replaced by words, and those words."""
        form, used = LinearForm(self._wanted.form), []
        for word in sorted(self._sums, key=lambda word: len(word.value.nodes))[::-1]:
            value = self._in_bits(word.value)
            if factor := _factor(form, value):
                form.include(value, -factor).include(word.spelt, factor)
                used.append(word.number)
        return form, used

    def _keep(self, word: _Word) -> None:
        for node in word.spelt.nodes:
            self._holding[node].append(word)

    def _in_bits(self, value: LinearForm) -> LinearForm:
        form = LinearForm()
        for index, weight in value.items():
            form.include(self._inputs[index].form, weight)
        return form

    def _follow(self, addition: Addition) -> None:
        value, modulus = LinearForm(), 1 << len(addition.bits)
        for operand in addition.operands:
            if (known := self._value(operand, modulus)) is None:
                return
            value.include(known)
        low, high = self._range(value)
        # Either reading of the top bit will do, and so will any multiple of the modulus.
        for least in -modulus // 2, 0:
            shift = (low - least) // modulus * modulus
            if high - shift < least + modulus:
                value.add(CONSTANT, -shift)
                self._settle(Number(addition.bits, low < shift, low - shift, high - shift), value)
                return

    def _range(self, value: LinearForm) -> tuple[int, int]:
        ends = [
            (weight * self._inputs[at].low, weight * self._inputs[at].high) for at, weight in value.items()
        ]
        low, high = sum(map(min, ends)), sum(map(max, ends))
        wanted, form = self._wanted, self._in_bits(value)
        if form.nodes == wanted.form.nodes and (factor := _factor(form, wanted.form)):
            # The wanted sum may be known better than its terms are, as a sum of squares is.
            offset = form.get(CONSTANT, 0) - factor * wanted.form.get(CONSTANT, 0)
            least, most = sorted((factor * wanted.low + offset, factor * wanted.high + offset))
            return max(low, least), min(high, most)
        return low, high

    def _settle(self, number: Number, value: LinearForm) -> None:
        bits, low, high = number.bits, number.low, number.high
        varying = bits[: varying_bits(low, high)]
        top = varying[-1:] * len(bits) if low < 0 <= high else constant(low, len(bits))
        known = (*varying, *top[len(varying) :])
        for bit, same in zip(bits, known, strict=True):
            earlier, later = sorted((self._earliest(bit), self._earliest(same)))
            if later >> 1 > earlier >> 1:
                self._settled[later >> 1] = earlier ^ later & 1
        self._sums.append(_Word(number, self._simplest(form_of(known, number.signed)), value))
        self._keep(self._sums[-1])

    def _earliest(self, bit: int) -> int:
        """The first literal that is known to equal this one."""
        while bit >> 1 in self._settled:
            bit = self._settled[bit >> 1] ^ bit & 1
        return bit

    def _simplest(self, form: LinearForm) -> LinearForm:
        return LinearForm.of(
            (self._earliest(node << 1) if node else 1, weight) for node, weight in form.items()
        )

    def _value(self, operand: LinearForm, modulus: int) -> LinearForm | None:
        """An operand modulo `modulus`, if it is made of whole words."""
        rest, value = self._simplest(operand), LinearForm()
        for node in sorted(rest.nodes, reverse=True):
            for word in reversed(self._holding[node] if rest.get(node, 0) % modulus else ()):
                if factor := _factor(rest, word.spelt, modulus):
                    rest.include(word.spelt, -factor)
                    value.include(word.value, factor)
                    break
        value.add(CONSTANT, rest.get(CONSTANT, 0))
        return None if any(rest[node] % modulus for node in rest.nodes) else value


def _factor(whole: LinearForm, part: LinearForm, modulus: int = 0) -> int:
    """The number of times that `whole` holds every node of `part`, or 0."""
    nodes = sorted(part.nodes, key=lambda node: abs(part[node]))
    factor = nearest_zero(whole.get(nodes[0], 0), modulus) // part[nodes[0]] if nodes else 0
    return (
        0
        if any(nearest_zero(whole.get(node, 0) - factor * part[node], modulus) for node in nodes)
        else factor
    )
