"""Linked neurons that update one a step, in one neuron's logic.

The state goes round a ring, so the neuron that updated k steps ago is always at place k - 1, and a ROM's
column k holds each neuron's weight for it. A pipeline adds up the products of all but the last few to update.
Those join a short line of partial sums as they come, so the loop itself holds one product and a comparator.

Numbers that differ from neuron to neuron, side by side in a ROM that has a row for each neuron.

What annealing adds to a ring of step neurons: noise, and a copy of the best state so far.
"""

from collections.abc import Sequence
from math import gcd
from operator import and_, or_, xor
from typing import NamedTuple

import numpy as np

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler.arithmetic import Arithmetic, LinearCombination
from hwnn.hdl.compiler.products import multiply
from hwnn.hdl.compiler.words import ONE, ZERO, Bit, Word, constant_bits
from hwnn.hdl.families import Family
from hwnn.hdl.iterative.loop import Bus, CompiledLogic, Loop, LoopRom
from hwnn.hdl.iterative.recurrent import RecurrentNeurons, times
from hwnn.hdl.lib.memory import MemoryShape, Storage, storages
from hwnn.hdl.lib.ranges import BIT, ValueRange
from hwnn.spec import Format, Recurrent
from hwnn.spec.iterative import NOISE_BITS, NOISE_FRACTION_BITS, NOISE_LEVELS, NOISE_REGISTER, NOISE_TAP

Term = tuple[int, Word]


class RomField(NamedTuple):
    """The `stored` numbers count in steps of `scale`. If none are, every neuron's is 1.

    A `balanced` column holds odd weights as their ranks. A rank, inverted if a bit is 0, is the weight
    times that bit but for the `rest`. So weights of -1 and 1 take one bit each.
    """

    scale: int
    stored: tuple[int, ...] = ()
    span: ValueRange = BIT
    balanced: bool = False

    @classmethod
    def of_weights(cls, weights: Sequence[int], state: ValueRange) -> "RomField":
        if len(set(weights)) == 1:
            return cls(weights[0])
        scale = gcd(*weights)
        units = [each // scale for each in weights]
        plain, most = ValueRange.holding(units), (1 << max(map(abs, units)).bit_length()) - 1
        if state == BIT and all(each % 2 for each in units) and most.bit_length() < plain.width:
            return cls(scale, tuple((each + most) // 2 for each in units), ValueRange(0, most), balanced=True)
        return cls(scale, tuple(units), plain)

    @classmethod
    def above_least(cls, numbers: Sequence[int]) -> tuple["RomField", int]:
        least = min(numbers)
        scale = gcd(*(each - least for each in numbers))
        stored = tuple((each - least) // scale for each in numbers if scale)
        return cls(scale, stored, ValueRange.holding(stored)), least

    def rest(self, neuron: int) -> int:
        return self.scale * (self.stored[neuron] - self.span.high) if self.balanced else 0


class RomLayout:
    """Each of `columns` has a key. `bus` is a row of them."""

    def __init__(self, columns: dict[int | str, RomField], neurons: int, family: Family) -> None:
        self._columns, self._neurons = columns, neurons
        self._places = {key: place for place, key in enumerate(key for key in columns if columns[key].stored)}
        self.bus = Bus("row", tuple(columns[key].span for key in self._places))
        self._rows: dict[CompiledLogic, list[Word]] = {}
        whole = (
            each
            for each in storages(family, MemoryShape(neurons, self.bus.width or 1))
            if each.rows == neurons
        )
        self.storage: Storage = min(
            whole, key=lambda each: each.cost.cells + family.ram_worth * each.cost.rams
        )

    def term(self, logic: CompiledLogic, key: int | str, state: Word | None = None) -> Term:
        """A column's number, or its product with `state`."""
        column = self._columns[key]
        if not column.stored:
            return column.scale, state or Word.constant(1)
        if logic not in self._rows:
            self._rows[logic] = logic.read(self.bus)
        word = self._rows[logic][self._places[key]]
        if state and column.balanced:
            bits = (
                logic.circuit.logic("product", lambda a, b: ~(a ^ b), bit, *state.bits) for bit in word.bits
            )
            return column.scale, word._replace(bits=tuple(bits))
        return column.scale, times(logic.arithmetic, state, word) if state else word

    def rows(self, lags: dict[int | str, int]) -> list[int]:
        """The ROM's contents. A column that is used so many steps late lies so many rows further on."""
        rows = np.zeros(self._neurons, object)
        for key in reversed(self._places):
            stored, width = np.array(self._columns[key].stored, object), self._columns[key].span.width
            rows = rows << width | np.roll(stored, lags.get(key, 0)) % (1 << width)
        return list(rows)


_SOURCE = Bus("noise_source", (ValueRange(0, (1 << NOISE_REGISTER) - 1),))


def noise_source(loop: Loop, linked: RecurrentNeurons, first_state: Sequence[Word], wait: int) -> None:
    highs, folded = [word.resized(1)[0] for word in first_state], NOISE_REGISTER - 1
    flips = [loop.start.circuit.gate("seed", xor, [ZERO, *highs[place::folded]]) for place in range(folded)]
    seeded = map(xor, (*flips, ZERO), constant_bits(linked.layer.noise_start, NOISE_REGISTER))
    (old,) = loop.step.read(_SOURCE)
    loop.load(_SOURCE, [old._replace(bits=tuple(seeded))], wait)
    pairs = zip(old.bits[:NOISE_BITS], old.bits[NOISE_TAP:], strict=False)
    fresh = (loop.step.circuit.logic("fresh", xor, *pair) for pair in pairs)
    loop.step.write(_SOURCE, [old._replace(bits=(*old.bits[NOISE_BITS:], *fresh))])


def noise(logic: CompiledLogic, linked: RecurrentNeurons, sweep: Word) -> Word:
    """The sweep's temperature times the source's draw, in a sum's steps."""
    layer = linked.layer
    if not any(layer.temperatures):
        return Word.constant(0)
    codes = layer.temperature_q.codes(layer.temperatures).tolist()
    codes += [0] * ((1 << len(sweep.bits)) - len(codes))
    temperature = logic.arithmetic.table(sweep.bits, codes, "temperature")
    level = logic.arithmetic.table(logic.read(_SOURCE)[0].bits[:NOISE_BITS], NOISE_LEVELS, "level")
    shift = linked.sum_bits - layer.temperature_q.fraction_bits - NOISE_FRACTION_BITS
    return multiply(logic.arithmetic, temperature, level).shifted(shift)


def keep_best(
    loop: Loop,
    linked: RecurrentNeurons,
    first: Sequence[Word],
    ring: Sequence[Word],
    old: Word,
    total: Word,
    ends: Bit,
) -> tuple[Bus, Word]:
    """The best `ring` of any step that `ends` a sweep, and how far above it the energy is, over the gain.

    `old` has just become the ring's first neuron. Its sum without noise, `total`, is what a flip is worth.
    """
    step, arithmetic, circuit = loop.step, loop.step.arithmetic, loop.step.circuit
    reach = int(abs(linked.weights).sum() // 2 + abs(linked.bias).sum())
    excesses = loop.register("excess", [ValueRange.holding((-reach, reach))])
    best = loop.load(linked.states("best"), first)
    (excess,), was_low = step.read(excesses), old.bits[0] ^ 1
    worth = circuit.either("worth", was_low, total.complement(), total)
    flipped = arithmetic.value(
        LinearCombination.of((1, 1, 1), (excess, worth, Word.of_bit(was_low))), name="flipped"
    )
    flips = circuit.logic("flips", xor, *old.bits, *ring[0].resized(1))
    after = circuit.either("excess", flips, flipped.within(excess.low, excess.high), excess)
    better = circuit.logic("better", and_, ends, after.negative)
    step.write(excesses, [circuit.either("excess", better, Word.constant(0), after)])
    step.write(
        best, [circuit.either("best", better, *each) for each in zip(ring, step.read(best), strict=True)]
    )
    return best, excess


# Whether a neuron is the last, and whether its sweep is quiet and is the last.
_PHASE = Bus("phase", (BIT,) * 3)
# How many terms an adder tree's branches take: as a rule, and at its leaves if those have several bits.
_FAN_IN, _WIDE_FAN_IN = 3, 7


def asynchronous_loop(layer: Recurrent, formats: Sequence[Format], architecture: Architecture) -> Loop:
    return _Ring(RecurrentNeurons(layer, formats), Loop(formats, architecture)).finish()


class _Ring:
    """The pipeline starts on a neuron `near` steps before it updates, once the ROM has had time to answer."""

    def __init__(self, linked: RecurrentNeurons, loop: Loop) -> None:
        self.linked, self.loop, size = linked, loop, linked.size
        neurons = np.arange(size)
        columns: dict[int | str, RomField] = {
            lag: RomField.of_weights(linked.weights[neurons, neurons - lag].tolist(), linked.span)
            for lag in range(1, size + 1)
        }
        balanced = [column for column in columns.values() if column.balanced]
        biases = [
            bias + sum(each.rest(neuron) for each in balanced) for neuron, bias in enumerate(linked.bias)
        ]
        columns["bias"], self.least_bias = RomField.above_least(biases)
        if linked.layer.energy:
            columns["energy"], self.least_energy_weight = RomField.above_least(linked.energy_weights.tolist())
        self.columns = RomLayout(columns, size, loop.architecture.target)
        self.ring = linked.states("ring")
        self.lead = self.columns.storage.delay
        self.position = loop.counter("position", size, -self.lead % size)
        self.sweep = loop.counter("sweep", max(linked.sweeps, 2), wait=self.lead)
        # The pipeline's depth and the neurons that it must leave out depend on each other.
        self.near = 2
        while (stages := self._pipeline()) >= self.near:
            self.near = stages + 1
        loop.ahead.circuit.stages = self.near - 1
        self.warm_up = self.lead + self.near

    def _pipeline(self) -> int:
        linked, loop = self.linked, self.loop
        loop.ahead = ahead = CompiledLogic(loop.architecture)
        arithmetic, circuit = ahead.arithmetic, ahead.circuit
        ring, (position,), (sweep,) = map(ahead.read, (self.ring, self.position, self.sweep))
        far = range(self.near + 1, linked.size + 1)
        terms = [self.columns.term(ahead, lag, ring[lag - self.near - 1]) for lag in far]
        added_noise = noise(ahead, linked, sweep)
        terms = [(1, _tree(arithmetic, terms)), self.columns.term(ahead, "bias"), (1, added_noise)]
        total = _added(arithmetic, terms, "far_sum")
        self.noise = Bus.holding("noise", [added_noise])
        if linked.layer.best:
            ahead.write(self.noise, [added_noise])
        self.far = Bus.holding("far_sum", [total])
        ahead.write(self.far, [total])
        phase = (
            circuit.equals("last_neuron", position.bits, linked.size - 1),
            arithmetic.at_least(sweep, len(linked.layer.temperatures), "quiet"),
            circuit.equals("last_sweep", sweep.bits, linked.sweeps - 1),
        )
        ahead.write(_PHASE, list(map(Word.of_bit, phase)))
        return ahead.finish(loop.architecture)

    def _sum(self, newest: Word) -> LinearCombination:
        """Of the neuron that updates now, but for the least bias."""
        loop, step = self.loop, self.loop.step
        earlier: list[Term] = []
        for lag in range(min(self.near, self.linked.size), 1, -1):
            terms = [
                *earlier,
                self.columns.term(step, lag, newest),
                *[(1, step.read(self.far)[0])] * (lag == 2),
            ]
            partial = _added(step.arithmetic, terms, f"partial{lag}")
            register = loop.register(f"partial{lag}", Bus.holding("", [partial]).spans)
            step.write(register, [partial])
            earlier = [(1, step.read(register)[0])]
        return LinearCombination.of(*zip(*earlier, self.columns.term(step, 1, newest), strict=True))

    def _energy(self, total: Word, old: Word, excess: Word, restarts: Bit) -> Bus:
        """Each sweep adds it up afresh. In the last, nothing changes."""
        linked, loop, step = self.linked, self.loop, self.loop.step
        terms = [
            (linked.gain, total),
            self.columns.term(step, "energy"),
            (1, Word.constant(self.least_energy_weight)),
        ]
        share = times(step.arithmetic, old, _added(step.arithmetic, terms, "share"))
        energy, first = linked.energy_register(loop), loop.flag("first_neuron", restarts, 1)
        start = step.arithmetic.value(LinearCombination.of([-2 * linked.gain], [excess]), linked.energy_start)
        before = step.circuit.either("before", first, start, *step.read(energy))
        step.write(energy, [_added(step.arithmetic, [(1, before), (-1, share)], "energy")])
        return energy

    def finish(self) -> Loop:
        linked, loop, size = self.linked, self.loop, self.linked.size
        step, arithmetic, circuit = loop.step, loop.step.arithmetic, loop.step.circuit
        # While the pipeline fills, the ring turns unchanged, and so brings neuron 0 to its end.
        first = linked.first_state(loop)
        loop.load(self.ring, [first[(-self.warm_up - 1 - k) % size] for k in range(size)])
        if any(linked.layer.temperatures):
            noise_source(loop, linked, first, self.lead)
        loop.count(self.sweep, loop.count(self.position, wraps=True))
        last, quiet, final = (word.bits[0] for word in step.read(_PHASE))
        wait = self.warm_up - 1
        updates = loop.flag("updates", final ^ 1 if linked.measures else ONE, 0, wait)
        restarts = loop.flag("restarts", last, 1, wait)
        may_end = loop.flag("may_end", circuit.logic("may_end", and_, last, quiet), 0, wait)
        must_end = loop.flag("must_end", final, 0, wait)

        *others, old = step.read(self.ring)
        total, energy = self._sum(others[0]), None
        new = linked.updated(arithmetic, *linked.deciding(arithmetic, total, self.least_bias, old))
        ring = [circuit.either("next", updates, new, old), *others]
        step.write(self.ring, ring)
        answer, excess = self.ring, Word.constant(0)
        if linked.layer.best:
            step.write(added := loop.register("added_noise", self.noise.spans), step.read(self.noise))
            total = LinearCombination.of(*zip(*total.terms, (-1, *step.read(added)), strict=True))
        exact = arithmetic.value(total, self.least_bias, name="exact_sum")
        if linked.layer.best:
            answer, excess = keep_best(loop, linked, first[::-1], ring, old, exact, restarts)
        if linked.layer.energy:
            energy = self._energy(exact, old, excess, restarts)
        changed = loop.register("changed", [BIT])
        differs = circuit.logic(
            "changed", or_, *step.read(changed)[0].bits, linked.differences(circuit, [old], [new])
        )
        step.write(changed, [Word.of_bit(circuit.logic("changed", and_, differs, restarts ^ 1))])
        stop = circuit.logic(
            "stop", lambda may, must, moves: may & (must | ~moves), may_end, must_end, differs
        )

        if self.columns.bus.width:
            late: dict[int | str, int] = {lag: self.near + 1 - lag for lag in range(1, self.near + 1)}
            late["energy"] = self.near
            rows = self.columns.rows(late)
            loop.rom = LoopRom(
                self.columns.bus, self.position, rows[self.lead :] + rows[: self.lead], self.columns.storage
            )
        loop.most_steps = self.warm_up + size * linked.sweeps
        return linked.finish(loop, stop, differs, loop.answer.read(answer)[::-1], energy)


def _tree(arithmetic: Arithmetic, terms: Sequence[Term]) -> Word:
    """Their sum. As one heap, so many narrow terms would make a long line of adders, and a deep pipeline."""
    terms = sorted(
        (term for term in terms if term[0]), key=lambda term: abs(term[0]) * (term[1].high - term[1].low)
    )
    size = _FAN_IN if all(len(word.bits) == 1 for _, word in terms) else _WIDE_FAN_IN
    while len(terms) > size:
        groups = (terms[start : start + size] for start in range(0, len(terms), size))
        terms, size = [(1, _added(arithmetic, group, "branch")) for group in groups], _FAN_IN
    return _added(arithmetic, terms, "tree") if terms else Word.constant(0)


def _added(arithmetic: Arithmetic, terms: Sequence[Term], name: str) -> Word:
    return arithmetic.value(LinearCombination.of(*zip(*terms, strict=True)), name=name)
