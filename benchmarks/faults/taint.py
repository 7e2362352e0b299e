"""A miter with no data path: control is exact, and a bit of data is only known to be right or perhaps wrong.

This is ternary simulation with taint tracking, built as a circuit. It is small enough to list its states,
which finds the relations between counters that induction cannot. A high output may be a false alarm.
"""

from functools import reduce
from typing import NamedTuple

from .aiger import FALSE, TRUE, closure, write


class Bit(NamedTuple):
    """Literals for whether a signal may be low or high, without the fault and with it, and may differ."""

    low: int
    high: int
    faulty_low: int
    faulty_high: int
    differs: int

    def inverted(self):
        return Bit(self.high, self.low, self.faulty_high, self.faulty_low, self.differs)


_ANY = Bit(TRUE, TRUE, TRUE, TRUE, FALSE)
_HIGH = Bit(FALSE, TRUE, FALSE, TRUE, FALSE)


class _Builder:
    """Gates with structural hashing, numbered after so many inputs and latches."""

    def __init__(self, first_gate):
        self._first_gate = first_gate
        self.gates = {}

    def both(self, a, b):
        a, b = max(a, b), min(a, b)
        if b == FALSE or a == b ^ 1:
            return FALSE
        if b in (TRUE, a):
            return a
        return self.gates.setdefault((a, b), 2 * (self._first_gate + len(self.gates)))

    def either(self, a, b):
        return self.both(a ^ 1, b ^ 1) ^ 1

    def choose(self, select, a, b):
        return a if a == b else self.either(self.both(select, a), self.both(select ^ 1, b))

    def exact(self, right, faulty):
        return Bit(right ^ 1, right, faulty ^ 1, faulty, self.choose(right, faulty ^ 1, faulty))

    def conjunction(self, a, b):
        low = self.either(a.low, b.low)
        high = self.both(a.high, b.high)
        if a.differs == b.differs == FALSE:
            return Bit(low, high, low, high, FALSE)
        faulty_low = self.either(a.faulty_low, b.faulty_low)
        faulty_high = self.both(a.faulty_high, b.faulty_high)
        may_differ = self.either(self.both(low, faulty_high), self.both(high, faulty_low))
        return Bit(
            low, high, faulty_low, faulty_high, self.both(may_differ, self.either(a.differs, b.differs))
        )

    def resolved(self, low, high, free):
        """A value that may be `low` or `high`. The input `free` decides if it may be both."""
        return self.both(high, self.either(low ^ 1, free)) if low != high ^ 1 else high


class TaintModel:
    """The `data` and `unknown` inputs of `graph` may have any value, and the `high` ones are tied.

    Control is the latches that the graph's `handshakes` depend on, and all that no other data reaches.
    """

    def __init__(self, graph, data, unknown, high):
        flow = closure([each >> 1 for each in graph.handshakes], graph.sources).intersection(graph.latches)
        carrying = closure(data, graph.readers, flow)
        self._graph = graph
        self.control = [each for each in graph.latches if each not in carrying and each not in graph.held]
        self._inputs = dict.fromkeys([*data, *unknown], _ANY) | dict.fromkeys(high, _HIGH)

    def miter(self, index, untainted):
        """Its outputs are never high only if setting the held latch of this `index` changes no output.

        The first compares the graph's outputs. `untainted` are groups of latches that the miter assumes to be
        right, which makes it smaller. Each group has a further output, which is high if that stops being so.
        """
        graph = self._graph
        control = self.control
        selector = graph.latches[index]
        reached = closure([selector], graph.readers)
        copied = sorted(reached.intersection(graph.latches).difference([selector], *untainted))
        # After the graph's inputs come two for each control latch, which decide what data has made unknown.
        inputs = graph.inputs + 2 * len(control)
        rights = {latch: 2 * (1 + inputs + at) for at, latch in enumerate(control)}
        copies = {latch: 2 * (1 + inputs + len(control) + at) for at, latch in enumerate(copied)}
        frees = {latch: 2 * (1 + graph.inputs + 2 * at) for at, latch in enumerate(control)}
        build = _Builder(1 + inputs + len(control) + len(copied))

        bits = [self._inputs.get(each) or build.exact(2 * each, 2 * each) for each in range(1 + graph.inputs)]
        for latch in graph.latches:
            if latch in graph.held:
                bits.append(build.exact(FALSE, TRUE if latch == selector else FALSE))
            elif latch in rights:
                bits.append(build.exact(rights[latch], copies.get(latch, rights[latch])))
            else:
                bits.append(_ANY._replace(differs=copies.get(latch, FALSE)))

        def bit(literal):
            return bits[literal >> 1].inverted() if literal & 1 else bits[literal >> 1]

        for a, b in graph.gates.tolist():
            bits.append(build.conjunction(bit(a), bit(b)))

        following = {}
        for latch in control:
            value = bit(graph.next_of(latch))
            following[latch] = build.resolved(value.low, value.high, frees[latch])
        faulty_following = []
        for latch in copied:
            value = bit(graph.next_of(latch))
            if latch in rights:
                own = build.resolved(value.faulty_low, value.faulty_high, frees[latch] + 2)
                faulty_following.append(build.choose(value.differs, own, following[latch]))
            else:
                faulty_following.append(value.differs)
        compared = [graph.outputs, *(map(graph.next_of, group) for group in untainted)]
        alarms = [reduce(build.either, (bit(each).differs for each in group), FALSE) for group in compared]
        return write(inputs, [*following.values(), *faulty_following], alarms, list(build.gates))
