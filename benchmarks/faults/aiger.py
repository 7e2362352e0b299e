"""And-inverter graphs in the binary AIGER format, and miters of one with a faulty copy of itself.

A literal is twice a variable, plus 1 if it is inverted. Inputs come first, then latches, then gates.
"""

from functools import cached_property, reduce

import numpy as np

FALSE = 0
TRUE = 1


class Graph:
    """The graph in the AIGER file `text`. Every latch starts at 0, and those at the indices `held` stay so.

    `outputs` are the literals that a miter compares. The file's outputs at the indices `handshakes` are left
    out of those, and kept under that name.
    """

    def __init__(self, text, held, handshakes=()):
        header, text = text.split(b"\n", 1)
        _, self.inputs, latches, outputs, gates = map(int, header.split()[1:6])
        *lines, text = text.split(b"\n", latches + outputs)
        literals = [int(line) for line in lines]
        self._next = literals[:latches]
        self.outputs = [each for at, each in enumerate(literals[latches:]) if at not in handshakes]
        self.handshakes = [literals[latches + at] for at in handshakes]
        for latch in held:
            self._next[latch] = 0
        self._first_gate = 1 + self.inputs + latches
        self.latches = range(1 + self.inputs, self._first_gate)
        self.variables = range(self._first_gate + gates)
        self.held = {self.latches[each] for each in held}
        gaps = _decode(text, 2 * gates).reshape(-1, 2).cumsum(axis=1)
        self.gates = 2 * (self._first_gate + np.arange(gates))[:, None] - gaps

    def next_of(self, latch):
        """The literal that this variable takes in the next cycle."""
        return self._next[latch - self.latches.start]

    @cached_property
    def sources(self):
        """By variable, those that it is made from."""
        return [()] * self.latches.start + [(each >> 1,) for each in self._next] + (self.gates >> 1).tolist()

    @cached_property
    def readers(self):
        """By variable, those that are made from it."""
        readers = [[] for _ in self.variables]
        for variable, sources in enumerate(self.sources):
            for source in sources:
                readers[source].append(variable)
        return readers

    def miters(self, latch, *, tainted=False):
        """Circuits whose one output is never high only if setting `latch` changes no output.

        The first has one copy of every latch, and is high if any would take another value. Each later one
        also has a faulty copy of the latches that the last compared. These are far easier to prove than
        the whole miter, but a high output may be a false alarm.
        They end when no more latches can be reached.
        With `tainted`, a copy holds only whether its latch may be wrong, so arithmetic need not be followed.
        """
        copied = []
        while True:
            text, compared = self._miter(latch, copied, tainted)
            yield text
            if not compared:
                return
            copied += compared

    def whole_miter(self, latch):
        """Its output is high just when the fault shows."""
        return self._miter(latch, [each for each in range(len(self._next)) if each != latch], False)[0]

    def _miter(self, latch, copied, tainted):
        """The copies are numbered after the other latches, which moves each gate up."""
        first_copy = self._first_gate
        first_gate = first_copy + len(copied)

        def moved(literals):
            literals = np.asarray(literals, np.int64)
            return np.where(literals >= 2 * first_copy, literals + 2 * len(copied), literals).tolist()

        gates, following, outputs = map(moved, (self.gates, self._next, self.outputs))
        copies = {1 + self.inputs + each: 2 * (first_copy + at) for at, each in enumerate(copied)}
        # By variable: its value with the fault, and whether a tainted latch may make even that untrue.
        faulty = {} if tainted else copies
        taints = copies if tainted else {}
        faulty[1 + self.inputs + latch] = TRUE

        def wrong(literal):
            return faulty.get(literal >> 1, literal & ~1) ^ (literal & 1)

        def taint(literal):
            return taints.get(literal >> 1, FALSE)

        def both(a, b):
            low, high = sorted((a, b))
            if low == FALSE:
                return FALSE
            if low == TRUE:
                return high
            gates.append([high, low])
            return 2 * (first_gate + len(gates) - 1)

        def either(a, b):
            return both(a ^ 1, b ^ 1) ^ 1

        def may_differ(literal):
            other = wrong(literal)
            if other == literal:
                return taint(literal)
            differs = either(both(literal, other ^ 1), both(literal ^ 1, other))
            return either(differs, taint(literal))

        for variable, (a, b) in enumerate(gates[:], first_gate):
            if a >> 1 in faulty or b >> 1 in faulty:
                faulty[variable] = both(wrong(a), wrong(b))
            if a >> 1 in taints or b >> 1 in taints:
                may_be_high = both(either(wrong(a), taint(a)), either(wrong(b), taint(b)))
                taints[variable] = both(may_be_high, either(taint(a), taint(b)))
        reached = {at for at, each in enumerate(following) if wrong(each) != each or taint(each)}
        compared = sorted(reached - {*copied})
        alarm = reduce(either, map(may_differ, [*outputs, *(following[at] for at in compared)]))
        following += [(may_differ if tainted else wrong)(following[at]) for at in copied]

        return write(self.inputs, following, [alarm], gates), compared


def closure(starts, neighbours, barred=()):
    """All that `starts` reach through `neighbours`, without entering any that is `barred`."""
    found = set(starts)
    waiting = list(starts)
    while waiting:
        for each in neighbours[waiting.pop()]:
            if each not in found and each not in barred:
                found.add(each)
                waiting.append(each)
    return found


def write(inputs, following, outputs, gates):
    """Return an AIGER file. `following` has each latch's next value. A gate's larger input is first."""
    first_gate = 1 + inputs + len(following)
    header = f"aig {first_gate - 1 + len(gates)} {inputs} {len(following)} {len(outputs)} {len(gates)}"
    rows = np.column_stack(
        [2 * (first_gate + np.arange(len(gates))), np.array(gates, np.int64).reshape(-1, 2)]
    )
    lines = "".join(f"{each}\n" for each in (header, *following, *outputs))
    return lines.encode() + _encode(-np.diff(rows).ravel())


def _decode(text, count):
    """Numbers have seven bits per byte, the lowest first. The eighth says that more follow."""
    if not count:
        return np.empty(0, np.int64)
    raw = np.frombuffer(text, np.uint8).astype(np.int64)
    ends = np.flatnonzero(raw < 128)[:count] + 1
    starts = np.append(0, ends[:-1])
    positions = np.arange(ends[-1]) - np.repeat(starts, ends - starts)
    return np.add.reduceat((raw[: ends[-1]] & 127) << 7 * positions, starts)


def _encode(numbers):
    rests = numbers[:, None] >> 7 * np.arange(5)
    needed = (rests > 0) | (np.arange(5) == 0)
    return (rests & 127 | (rests > 127) << 7)[needed].astype(np.uint8).tobytes()
