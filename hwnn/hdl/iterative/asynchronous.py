"""Recurrent layers that update asynchronously: one neuron per step, in a single neuron's logic.

The states rotate in a ring, so the neuron that updated k steps ago is always at index k - 1, and column k of
a ROM holds each neuron's weight for it. A look-ahead pipeline sums the products of all but the last few
neurons to update. Those few join a short chain of partial sums as they arrive, as in a transposed FIR
filter, so the critical loop holds only one product and a comparator.

Simulated annealing adds noise from a linear-feedback shift register (LFSR), and a copy of the best state.
"""

from collections.abc import Mapping, Sequence
from math import gcd
from operator import and_, or_, xor
from typing import NamedTuple

import numpy as np

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler.arithmetic import Arithmetic, LinearCombination, Term, add_terms, combination, multiply
from hwnn.hdl.compiler.words import ONE, ZERO, Bit, Word, constant_bits
from hwnn.hdl.families import Family
from hwnn.hdl.iterative.loop import Loop, LoopRom
from hwnn.hdl.iterative.recurrent import RecurrentNeurons, multiply_state
from hwnn.hdl.lib.circuit import Bus, NamedCircuit
from hwnn.hdl.lib.memory import MemoryShape, storage_options
from hwnn.hdl.lib.ranges import BIT, ValueRange
from hwnn.spec import Format, Recurrent
from hwnn.spec.iterative import NOISE_BITS, NOISE_FRACTION_BITS, NOISE_LEVELS, NOISE_REGISTER, NOISE_TAP

_LFSR = Bus("noise_source", (ValueRange(0, (1 << NOISE_REGISTER) - 1),))
# Whether the neuron is the last, whether its sweep is free of noise, and whether that sweep is the last.
_PHASE = Bus("phase", (BIT,) * 3)
# The terms per node of an adder tree: as a rule, and at the leaves if those have several bits.
_FAN_IN = 3
_WIDE_FAN_IN = 7

# A ROM column: "bias", "energy", or the lag k of the weights on the neuron that updated k steps before.
ColumnKey = int | str


def asynchronous_loop(layer: Recurrent, formats: Sequence[Format], architecture: Architecture) -> Loop:
    """Return a loop that updates one neuron per step, with the weights in a ROM."""
    return _RingBuilder(RecurrentNeurons(layer, formats), Loop(formats, architecture)).finish()


class RomColumn(NamedTuple):
    """One number per neuron, encoded in as few bits as possible.

    Attributes
    ----------
    scale : int
        The common factor of the numbers.
    stored : tuple of int
        Each neuron's number over `scale`. If empty, every neuron's number is `scale` and takes no bits.
    stored_range : ValueRange
        The range of the stored numbers.
    bipolar : bool
        Whether odd weights are stored with digits of -1 and 1, so that weights of -1 and 1 take one bit.
        The XNOR of the stored bits with a state is then the product, less the neuron's `correction`.
    """

    scale: int
    stored: tuple[int, ...] = ()
    stored_range: ValueRange = BIT
    bipolar: bool = False

    @classmethod
    def of_weights(cls, weights: Sequence[int], state_range: ValueRange) -> "RomColumn":
        """Encode weights that multiply states of `state_range`."""
        if len(set(weights)) == 1:
            return cls(weights[0])
        scale = gcd(*weights)
        units = [weight // scale for weight in weights]
        plain = ValueRange.holding(units)
        bipolar_bits = max(map(abs, units)).bit_length()
        if state_range == BIT and all(unit % 2 for unit in units) and bipolar_bits < plain.width:
            largest = (1 << bipolar_bits) - 1
            stored = tuple((unit + largest) // 2 for unit in units)
            return cls(scale, stored, ValueRange(0, largest), bipolar=True)
        return cls(scale, tuple(units), plain)

    @classmethod
    def above_minimum(cls, numbers: Sequence[int]) -> tuple["RomColumn", int]:
        """Encode how far each number is above the minimum. Return the column and that minimum."""
        minimum = min(numbers)
        scale = gcd(*(number - minimum for number in numbers))
        stored = tuple((number - minimum) // scale for number in numbers) if scale else ()
        return cls(scale, stored, ValueRange.holding(stored)), minimum

    def correction(self, neuron: int) -> int:
        """Return what the neuron's bias must add to make this column's product exact."""
        return self.scale * (self.stored[neuron] - self.stored_range.high) if self.bipolar else 0


class RomLayout:
    """Columns side by side in a ROM that has a row per neuron.

    Attributes
    ----------
    bus : Bus
        One row. It has no bits if no column stores anything.
    storage : Storage
        The cheapest implementation that keeps all rows in one memory.
    """

    def __init__(self, columns: Mapping[ColumnKey, RomColumn], neurons: int, family: Family) -> None:
        self._columns = columns
        self._neurons = neurons
        stored_keys = [key for key, column in columns.items() if column.stored]
        self._indices = {key: index for index, key in enumerate(stored_keys)}
        self._row_words: dict[NamedCircuit, list[Word]] = {}
        self.bus = Bus("row", tuple(columns[key].stored_range for key in stored_keys))
        options = storage_options(family, MemoryShape(neurons, self.bus.width or 1))
        self.storage = min(
            (option for option in options if option.rows == neurons),
            key=lambda option: option.cost.cells + family.ram_worth * option.cost.rams,
        )

    def term(self, logic: NamedCircuit, key: ColumnKey, state: Word | None = None) -> Term:
        """Build a column's number in `logic`, or its product with `state`."""
        column = self._columns[key]
        if not column.stored:
            return column.scale, state or Word.constant(1)
        if logic not in self._row_words:
            self._row_words[logic] = logic.read(self.bus)
        word = self._row_words[logic][self._indices[key]]
        if state is None:
            return column.scale, word
        if not column.bipolar:
            return column.scale, multiply_state(logic.arithmetic, state, word)
        bits = (logic.circuit.logic("product", lambda a, b: ~(a ^ b), bit, *state.bits) for bit in word.bits)
        return column.scale, word._replace(bits=tuple(bits))

    def rows(self, delays: Mapping[ColumnKey, int]) -> list[int]:
        """Return the contents. A column that is used `delays[key]` steps late is rotated as many rows."""
        rows = np.zeros(self._neurons, object)
        for key in reversed(self._indices):
            column = self._columns[key]
            width = column.stored_range.width
            rotated = np.roll(np.array(column.stored, object), delays.get(key, 0))
            rows = (rows << width) | (rotated % (1 << width))
        return list(rows)


class _RingBuilder:
    """Builds the loop.

    The ROM is addressed `rom_delay` steps before the pipeline starts on a neuron, which is `lookahead` steps
    before that neuron updates.
    """

    def __init__(self, neurons: RecurrentNeurons, loop: Loop) -> None:
        self.neurons = neurons
        self.loop = loop
        size = neurons.size
        indices = np.arange(size)
        columns: dict[ColumnKey, RomColumn] = {}
        for lag in range(1, size + 1):
            weights = neurons.weights[indices, indices - lag].tolist()
            columns[lag] = RomColumn.of_weights(weights, neurons.state_range)
        bipolar = [column for column in columns.values() if column.bipolar]
        biases = [
            bias + sum(column.correction(index) for column in bipolar)
            for index, bias in enumerate(neurons.bias)
        ]
        columns["bias"], self.min_bias = RomColumn.above_minimum(biases)
        if neurons.layer.energy:
            energy_weights = neurons.energy_weights.tolist()
            columns["energy"], self.min_energy_weight = RomColumn.above_minimum(energy_weights)
        self.rom = RomLayout(columns, size, loop.architecture.target)
        self.rom_delay = self.rom.storage.delay
        self.ring = neurons.state_bus("ring")
        self.position = loop.counter("position", size, -self.rom_delay % size)
        self.sweep = loop.counter("sweep", max(neurons.sweeps, 2), wait=self.rom_delay)
        # The pipeline's depth and the neurons that it must leave out depend on each other.
        self.lookahead = 2
        while (stages := self._build_pipeline()) >= self.lookahead:
            self.lookahead = stages + 1
        loop.ahead.circuit.stages = self.lookahead - 1
        self.warm_up = self.rom_delay + self.lookahead

    def _build_pipeline(self) -> int:
        """Build `loop.ahead` afresh, and return its latency."""
        neurons = self.neurons
        ahead = self.loop.new_circuit()
        self.loop.ahead = ahead
        arithmetic = ahead.arithmetic
        ring = ahead.read(self.ring)
        (position,) = ahead.read(self.position)
        (sweep,) = ahead.read(self.sweep)
        lags = range(self.lookahead + 1, neurons.size + 1)
        products = [self.rom.term(ahead, lag, state) for lag, state in zip(lags, ring, strict=False)]
        noise = self._noise(ahead, sweep)
        terms = [(1, _adder_tree(arithmetic, products)), self.rom.term(ahead, "bias"), (1, noise)]
        total = add_terms(arithmetic, terms, "far_sum")
        self.noise_bus = Bus.holding("noise", [noise])
        if neurons.layer.best:
            ahead.write(self.noise_bus, [noise])
        self.far_sum = Bus.holding("far_sum", [total])
        ahead.write(self.far_sum, [total])
        phase = (
            ahead.circuit.equals("last_neuron", position.bits, neurons.size - 1),
            arithmetic.at_least(sweep, len(neurons.layer.temperatures), "quiet"),
            ahead.circuit.equals("last_sweep", sweep.bits, neurons.sweeps - 1),
        )
        ahead.write(_PHASE, list(map(Word.of_bit, phase)))
        return ahead.finish().latency

    def _noise(self, logic: NamedCircuit, sweep: Word) -> Word:
        """The sweep's temperature times a draw from the LFSR, with the fraction bits of a sum."""
        layer = self.neurons.layer
        if not any(layer.temperatures):
            return Word.constant(0)
        codes = layer.temperature_q.codes(layer.temperatures).tolist()
        codes += [0] * ((1 << len(sweep.bits)) - len(codes))
        temperature = logic.arithmetic.table(sweep.bits, codes, "temperature")
        level = logic.arithmetic.table(logic.read(_LFSR)[0].bits[:NOISE_BITS], NOISE_LEVELS, "level")
        shift = self.neurons.sum_bits - layer.temperature_q.fraction_bits - NOISE_FRACTION_BITS
        return multiply(logic.arithmetic, temperature, level).shifted(shift)

    def _add_lfsr(self, initial_state: Sequence[Word]) -> None:
        """The seed is the layer's own, with the initial state folded into all but its top bit by XOR."""
        loop = self.loop
        states = [word.resized(1)[0] for word in initial_state]
        folded_bits = NOISE_REGISTER - 1
        flips = [
            loop.start.circuit.gate("seed", xor, [ZERO, *states[position::folded_bits]])
            for position in range(folded_bits)
        ]
        seed = map(xor, (*flips, ZERO), constant_bits(self.neurons.layer.noise_start, NOISE_REGISTER))
        (old,) = loop.step.read(_LFSR)
        loop.load(_LFSR, [old._replace(bits=tuple(seed))], self.rom_delay, is_data=True)
        taps = zip(old.bits[:NOISE_BITS], old.bits[NOISE_TAP:], strict=False)
        feedback = [loop.step.circuit.logic("fresh", xor, *pair) for pair in taps]
        loop.step.write(_LFSR, [old._replace(bits=(*old.bits[NOISE_BITS:], *feedback))])

    def _sum(self, newest: Word) -> LinearCombination:
        """The sum of the neuron that updates in this step, without `min_bias`."""
        step = self.loop.step
        earlier: list[Term] = []
        for lag in range(min(self.lookahead, self.neurons.size), 1, -1):
            terms = [*earlier, self.rom.term(step, lag, newest)]
            # It is read at every lag, which fixes the order of the step's input ports.
            (far_sum,) = step.read(self.far_sum)
            if lag == 2:
                terms.append((1, far_sum))
            partial = add_terms(step.arithmetic, terms, f"partial{lag}")
            register = self.loop.register(f"partial{lag}", [ValueRange.holding((partial.low, partial.high))])
            step.write(register, [partial])
            earlier = [(1, step.read(register)[0])]
        return combination([*earlier, self.rom.term(step, 1, newest)])

    def _keep_best(
        self, initial: Sequence[Word], ring: Sequence[Word], old: Word, total: Word, ends_sweep: Bit
    ) -> tuple[Bus, Word]:
        """Keep the `ring` of lowest energy at the end of any sweep.

        `old` has just become the ring's first neuron. Its sum without noise, `total`, is the change of energy
        if it flips. Returns the best state's register, and (present energy - best energy) / gain.
        """
        loop = self.loop
        step = loop.step
        circuit = step.circuit
        bound = int(abs(self.neurons.weights).sum() // 2 + abs(self.neurons.bias).sum())
        excess_bus = loop.register("excess", [ValueRange.holding((-bound, bound))])
        best = loop.load(self.neurons.state_bus("best"), initial)
        (excess,) = step.read(excess_bus)
        was_low = old.bits[0] ^ 1
        # With the carry `was_low`, this is `total` or its negation.
        change = circuit.mux("change", was_low, total.complement(), total)
        flipped = add_terms(step.arithmetic, [(1, excess), (1, change), (1, Word.of_bit(was_low))], "flipped")
        flips = circuit.logic("flips", xor, *old.bits, *ring[0].resized(1))
        after = circuit.mux("excess", flips, flipped.within(excess.low, excess.high), excess)
        better = circuit.logic("better", and_, ends_sweep, after.negative)
        step.write(excess_bus, [circuit.mux("excess", better, Word.constant(0), after)])
        candidates = zip(ring, step.read(best), strict=True)
        step.write(best, [circuit.mux("best", better, new, kept) for new, kept in candidates])
        return best, excess

    def _accumulate_energy(self, total: Word, old: Word, excess: Word, ends_sweep: Bit) -> Bus:
        """Each sweep sums the energy afresh. The last changes no state, so its sum is right."""
        neurons = self.neurons
        step = self.loop.step
        arithmetic = step.arithmetic
        terms = [
            (neurons.gain, total),
            self.rom.term(step, "energy"),
            (1, Word.constant(self.min_energy_weight)),
        ]
        contribution = multiply_state(arithmetic, old, add_terms(arithmetic, terms, "share"))
        energy = neurons.energy_register(self.loop)
        is_first = self.loop.flag("first_neuron", ends_sweep, 1)
        start = arithmetic.value(combination([(-2 * neurons.gain, excess)]), neurons.energy_start)
        before = step.circuit.mux("before", is_first, start, *step.read(energy))
        step.write(energy, [add_terms(arithmetic, [(1, before), (-1, contribution)], "energy")])
        return energy

    def _sweep_changed(self, old: Word, new: Word, ends_sweep: Bit) -> Bit:
        """Whether any neuron has changed in this sweep, including this one."""
        step = self.loop.step
        register = self.loop.register("changed", [BIT])
        (earlier,) = step.read(register)
        now = self.neurons.differences(step.circuit, [old], [new])
        changed = step.circuit.logic("changed", or_, *earlier.bits, now)
        step.write(register, [Word.of_bit(step.circuit.logic("changed", and_, changed, ends_sweep ^ 1))])
        return changed

    def _add_rom(self) -> None:
        delays: dict[ColumnKey, int] = {"energy": self.lookahead}
        for lag in range(1, self.lookahead + 1):
            delays[lag] = self.lookahead + 1 - lag
        rows = self.rom.rows(delays)
        rows = rows[self.rom_delay :] + rows[: self.rom_delay]
        self.loop.rom = LoopRom(self.rom.bus, self.position, rows, self.rom.storage)

    def finish(self) -> Loop:
        """Build the step, and return the finished loop."""
        neurons = self.neurons
        layer = neurons.layer
        loop = self.loop
        step = loop.step
        arithmetic = step.arithmetic
        circuit = step.circuit

        # While the pipeline fills, the ring rotates unchanged, and so brings neuron 0 to its end.
        initial = neurons.initial_state(loop)
        rotated = [initial[(-self.warm_up - 1 - index) % neurons.size] for index in range(neurons.size)]
        loop.load(self.ring, rotated, is_data=True)
        if any(layer.temperatures):
            self._add_lfsr(initial)
        loop.count(self.sweep, loop.count(self.position, wraps=True))
        last_neuron, noiseless, last_sweep = (word.bits[0] for word in step.read(_PHASE))
        wait = self.warm_up - 1
        updates = loop.flag("updates", last_sweep ^ 1 if neurons.has_final_sweep else ONE, 0, wait)
        ends_sweep = loop.flag("restarts", last_neuron, 1, wait)
        may_end = loop.flag("may_end", circuit.logic("may_end", and_, last_neuron, noiseless), 0, wait)
        must_end = loop.flag("must_end", last_sweep, 0, wait)

        *others, old = step.read(self.ring)
        total = self._sum(others[0])
        new = neurons.next_state(arithmetic, *neurons.decision_sum(arithmetic, total, self.min_bias, old))
        ring = [circuit.mux("next", updates, new, old), *others]
        step.write(self.ring, ring)

        if layer.best:
            noise = loop.register("added_noise", self.noise_bus.ranges)
            step.write(noise, step.read(self.noise_bus))
            total = combination([*total.terms, (-1, step.read(noise)[0])])
        exact = arithmetic.value(total, self.min_bias, name="exact_sum")
        answer = self.ring
        excess = Word.constant(0)
        if layer.best:
            answer, excess = self._keep_best(initial[::-1], ring, old, exact, ends_sweep)
        energy = self._accumulate_energy(exact, old, excess, ends_sweep) if layer.energy else None

        changed = self._sweep_changed(old, new, ends_sweep)
        stop = circuit.logic("stop", lambda may, must, busy: may & (must | ~busy), may_end, must_end, changed)
        if self.rom.bus.width:
            self._add_rom()
        loop.max_steps = self.warm_up + neurons.size * neurons.sweeps
        return neurons.finish(loop, stop, changed, loop.answer.read(answer)[::-1], energy)


def _adder_tree(arithmetic: Arithmetic, terms: Sequence[Term]) -> Word:
    """Sum `terms` in a balanced tree. In one bit heap, so many narrow terms would make a deep pipeline."""

    def spread(term: Term) -> int:
        coefficient, word = term
        return abs(coefficient) * (word.high - word.low)

    terms = sorted((term for term in terms if term[0]), key=spread)
    fan_in = _FAN_IN if all(len(word.bits) == 1 for _, word in terms) else _WIDE_FAN_IN
    while len(terms) > fan_in:
        groups = [terms[start : start + fan_in] for start in range(0, len(terms), fan_in)]
        terms = [(1, add_terms(arithmetic, group, "branch")) for group in groups]
        fan_in = _FAN_IN
    return add_terms(arithmetic, terms, "tree") if terms else Word.constant(0)
