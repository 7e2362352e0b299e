"""Guessing which of a design's wires holds a word, from how they behave in trials."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from hwnn.proof.circuit import Circuit, Wire
from hwnn.proof.jobs import Job
from hwnn.proof.logic import Bits

_TRIALS_A_JOB = 128
_LEAST_TRIALS = 1024


class Matcher:
    """Each trial gives the jobs' inputs values in their ranges, such that every sum sweeps its own."""

    def __init__(self, circuit: Circuit, jobs: Sequence[Job], rng: np.random.Generator) -> None:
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


def _trials(jobs: Sequence[Job], count: int, rng: np.random.Generator) -> dict[int, int]:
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
