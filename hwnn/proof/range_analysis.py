"""Range analysis, which follows a sum through adders that are only as wide as its range needs.

An adder's output equals the sum of its operands modulo a power of two. Where the ranges of the layer's inputs
rule out overflow, it equals the sum itself, and so can replace those terms of a neuron's sum.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from hwnn.proof.bit_blasting import Addition
from hwnn.proof.numbers import (
    CONSTANT,
    ONE,
    BoundedSum,
    LinearForm,
    Number,
    form_of,
    nearest_zero,
    varying_bits,
)
from hwnn.verify.native.graph import constant


class _KnownWord(NamedTuple):
    """A `number`, with its value as a form over its own bits, and as a form over the inputs.

    The keys of `over_inputs` are not nodes, but the indices of the inputs, counted from 1.
    """

    number: Number
    over_bits: LinearForm
    over_inputs: LinearForm


class RangeAnalysis:
    """Finds the exact values of the words that `additions` make from `inputs`, on the way to `wanted`.

    The `additions` must be in topological order.
    """

    def __init__(self, inputs: Iterable[Number], additions: Iterable[Addition], wanted: BoundedSum) -> None:
        self._wanted = wanted
        self._inputs = [ONE]
        self._words_by_node: dict[int, list[_KnownWord]] = defaultdict(list)
        self._sums: list[_KnownWord] = []
        # An earlier, equal literal for each top bit that a range shows to be constant, or to repeat the sign.
        self._equal_literals: dict[int, int] = {}

        numbers = list(inputs)
        input_nodes = {bit >> 1 for number in numbers for bit in number.bits}
        flags = [Number.flag(node << 1) for node in sorted(wanted.form.nodes - input_nodes)]
        for number in (*flags, *numbers):
            self._index(_KnownWord(number, number.form, LinearForm({len(self._inputs): 1})))
            self._inputs.append(number)
        for addition in additions:
            self._follow(addition)

    def rewrite(self) -> tuple[LinearForm, list[Number]]:
        """Return the wanted form with its terms replaced by adders' outputs, and the outputs that it uses."""
        form = LinearForm(self._wanted.form)
        used = []
        for word in sorted(self._sums, key=lambda word: len(word.over_inputs.nodes))[::-1]:
            terms = self._over_input_bits(word.over_inputs)
            factor = _multiple(form, terms)
            if factor:
                form.add_form(terms, -factor).add_form(word.over_bits, factor)
                used.append(word.number)
        return form, used

    def _index(self, word: _KnownWord) -> None:
        for node in word.over_bits.nodes:
            self._words_by_node[node].append(word)

    def _over_input_bits(self, over_inputs: LinearForm) -> LinearForm:
        form = LinearForm()
        for index, weight in over_inputs.items():
            form.add_form(self._inputs[index].form, weight)
        return form

    def _follow(self, addition: Addition) -> None:
        """Record the output of `addition`, if its operands are known and it cannot overflow."""
        modulus = 1 << len(addition.bits)
        value = LinearForm()
        for operand in addition.operands:
            known = self._operand_value(operand, modulus)
            if known is None:
                return
            value.add_form(known)
        low, high = self._range(value)
        # The output may be read as signed or as unsigned, and may be out by any multiple of the modulus.
        for minimum in -modulus // 2, 0:
            offset = (low - minimum) // modulus * modulus
            if high - offset < minimum + modulus:
                value.add(CONSTANT, -offset)
                self._record(Number(addition.bits, low < offset, low - offset, high - offset), value)
                return

    def _operand_value(self, operand: LinearForm, modulus: int) -> LinearForm | None:
        """Return an operand as a form over the inputs, modulo `modulus`, if it is made of known words."""
        rest = self._canonical_form(operand)
        value = LinearForm()
        for node in sorted(rest.nodes, reverse=True):
            if not rest.get(node, 0) % modulus:
                continue
            for word in reversed(self._words_by_node[node]):
                factor = _multiple(rest, word.over_bits, modulus)
                if factor:
                    rest.add_form(word.over_bits, -factor)
                    value.add_form(word.over_inputs, factor)
                    break
        value.add(CONSTANT, rest.get(CONSTANT, 0))
        return None if any(rest[node] % modulus for node in rest.nodes) else value

    def _range(self, over_inputs: LinearForm) -> tuple[int, int]:
        low = 0
        high = 0
        for index, weight in over_inputs.items():
            ends = weight * self._inputs[index].low, weight * self._inputs[index].high
            low += min(ends)
            high += max(ends)
        # The wanted sum's range may be known better than its terms show, as that of a sum of squares is.
        wanted = self._wanted
        form = self._over_input_bits(over_inputs)
        factor = _multiple(form, wanted.form) if form.nodes == wanted.form.nodes else 0
        if not factor:
            return low, high
        offset = form.get(CONSTANT, 0) - factor * wanted.form.get(CONSTANT, 0)
        ends = factor * wanted.low + offset, factor * wanted.high + offset
        return max(low, min(ends)), min(high, max(ends))

    def _record(self, number: Number, over_inputs: LinearForm) -> None:
        bits = number.bits
        varying = bits[: varying_bits(number.low, number.high)]
        if number.low < 0 <= number.high:
            implied = varying[-1:] * len(bits)
        else:
            implied = constant(number.low, len(bits))
        simplified = (*varying, *implied[len(varying) :])
        for bit, same in zip(bits, simplified, strict=True):
            earlier, later = sorted((self._canonical(bit), self._canonical(same)))
            if later >> 1 > earlier >> 1:
                self._equal_literals[later >> 1] = earlier ^ (later & 1)
        word = _KnownWord(number, self._canonical_form(form_of(simplified, number.signed)), over_inputs)
        self._sums.append(word)
        self._index(word)

    def _canonical(self, literal: int) -> int:
        """Return the first literal that is known to equal this one."""
        while literal >> 1 in self._equal_literals:
            literal = self._equal_literals[literal >> 1] ^ (literal & 1)
        return literal

    def _canonical_form(self, form: LinearForm) -> LinearForm:
        return LinearForm.of(
            (1 if node == CONSTANT else self._canonical(node << 1), weight) for node, weight in form.items()
        )


def _multiple(whole: LinearForm, part: LinearForm, modulus: int = 0) -> int:
    """Return k if each node of `part` has k times that weight in `whole`, modulo any `modulus`, or else 0."""
    nodes = sorted(part.nodes, key=lambda node: abs(part[node]))
    if not nodes:
        return 0
    factor = nearest_zero(whole.get(nodes[0], 0), modulus) // part[nodes[0]]
    if any(nearest_zero(whole.get(node, 0) - factor * part[node], modulus) for node in nodes):
        return 0
    return factor
