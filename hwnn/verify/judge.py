"""The one judge of every simulator's trace: the stream rules, the latency and each value."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from hwnn.verify.bench import I_READY, I_VALID, O_VALID, READY, RESET, UNKNOWN_DATA, UNKNOWN_HANDSHAKE, Trace
from hwnn.verify.native import Limbs

Kind = Literal[
    "unknown", "stale", "extra", "withdrawn", "changed", "dropped", "repeated", "value", "latency",
    "waits", "missing", "hang", "interval", "empty",
]  # fmt: skip
Flags = NDArray[np.bool_]

# How many beats in a row must be right but for their place, to say that one was dropped or repeated.
_SLIP_EVIDENCE = 12


@dataclass(frozen=True)
class Rules:
    """`patience` is how many cycles a design may keep an answer back, or refuse a beat.

    A beat that finds the design empty and meets no stall must take `latency` cycles, if that is
    given. In a `pipelined` design, so must those that follow it.
    """

    patience: int
    latency: int | None = None
    pipelined: bool = False


@dataclass(frozen=True)
class Fault:
    """`vector` counts through the lanes' vectors, lane after lane. `took` is a wrong latency."""

    kind: Kind
    lane: int
    cycle: int
    vector: int | None
    took: int | None = None


class Judgement:
    """What a trace shows. `expected` has a row for each vector, lane after lane.

    `compared` lists the vectors whose answers were taken, and `wrong` those that differed.
    `fault` is the earliest of all, and `latency` the longest of a beat that met no stall.
    """

    def __init__(self, trace: Trace, expected: Limbs, rules: Rules) -> None:
        self._lanes, self._cycles = trace.script.shape
        self._trace, self._expected = trace, expected
        # Every lane starts with a reset, so they can be read end to end as one run.
        script, flags = trace.script.ravel(), trace.flags.ravel()
        self._reset, self._ready = script & RESET != 0, script & READY != 0
        flags = flags * ~self._reset
        offered, self._valid = flags & I_VALID != 0, flags & O_VALID != 0
        entering, leaving = offered & (flags & I_READY != 0), self._valid & self._ready
        self._follow(entering, leaving)
        self.left = np.flatnonzero(leaving)
        self.compared = self._vector[self.left]

        differs = np.zeros_like(leaving)
        for limb in range(expected.shape[1]):
            wanted = expected[:, limb].take(self._vector, mode="clip").reshape(trace.script.shape)
            differs |= (trace.o_data[..., limb] != wanted).ravel()
        differs = (differs | (flags & UNKNOWN_DATA != 0)) & self._valid
        self.wrong = self._vector[differs & leaving]

        owed = self._inside > 0
        held = np.roll(self._valid & ~self._ready, 1) & ~self._reset
        silent = ~self._valid & ~self._reset
        breaches: dict[Kind, Flags] = {
            "unknown": (flags & UNKNOWN_HANDSHAKE != 0) | (self._valid & (flags & UNKNOWN_DATA != 0)),
            # With no latency, an answer may wait at the output while its beat waits at the input.
            "extra": self._valid & ~owed & (self._ready | ~offered),
            "withdrawn": held & ~self._valid,
            "changed": held & differs,
            "value": differs,
            "latency": self._time(entering, rules),
            "missing": _lasted(silent & owed, rules.patience),
            "hang": _lasted(silent & ~owed & offered & self._ready, rules.patience),
        }
        found = [self._first(kind, cycles, rules) for kind, cycles in breaches.items() if cycles.any()]
        self.fault = min(found, key=lambda fault: fault.cycle, default=None)

    def _follow(self, entering: Flags, leaving: Flags) -> None:
        """For each cycle: which beat is due out next, its vector, and how many beats are inside."""
        entered, left = np.cumsum(entering, dtype=np.int32), np.cumsum(leaving, dtype=np.int32)
        left -= leaving
        resets = np.flatnonzero(self._reset)
        self._beat = left + np.repeat(entered[resets] - left[resets], np.diff(resets, append=len(left)))
        self._inside = entered - self._beat
        first_vectors = np.arange(self._lanes) * (len(self._expected) // self._lanes)
        offsets = first_vectors - entered[:: self._cycles]
        self._vector = (self._beat.reshape(self._lanes, -1) + offsets[:, None]).ravel()

    def _time(self, entering: Flags, rules: Rules) -> Flags:
        """The cycles in which a beat leaves too early or too late."""
        breaches, entries = np.zeros_like(entering), np.flatnonzero(entering)
        self._entries, self.latency = entries, 0
        if not len(entries):
            return breaches
        # A spell lasts until the design is empty again, and is free until its first stall or reset.
        spells = entries[self._inside[entries] == 1]
        stops = np.append(np.flatnonzero(~self._ready | self._reset), len(entering))
        free_until = np.minimum(stops[np.searchsorted(stops, spells)], np.append(spells[1:], len(entering)))
        firsts, lasts = np.searchsorted(self.left, spells), np.searchsorted(self.left, free_until)
        counts = lasts - firsts if rules.pipelined else np.minimum(lasts - firsts, 1)
        exits = self.left[np.repeat(firsts - counts.cumsum() + counts, counts) + np.arange(counts.sum())]
        took = exits - entries.take(self._beat[exits], mode="clip")
        self.latency = int(took.max(initial=0))
        if rules.latency is not None:
            breaches[exits[took != rules.latency]] = True
        return breaches

    def _first(self, kind: Kind, breaches: Flags, rules: Rules) -> Fault:
        cycle, lane = divmod(int(breaches.reshape(self._lanes, -1).T.argmax()), self._lanes)
        now = lane * self._cycles + cycle
        vector, took = int(self._vector[now]), None
        if kind == "extra":
            reset = now - int(self._reset[now::-1].argmax())
            stale = self._inside[now] + self._beat[now] == self._beat[reset]
            return Fault("stale" if stale else kind, lane, cycle, None)
        if kind == "missing" and not self._ready[now + 1 - rules.patience // 2 : now + 1].any():
            kind = "waits"
        elif kind == "latency":
            took = now - int(self._entries[min(self._beat[now], len(self._entries) - 1)])
        elif kind == "value":
            kind = self._slip(lane, now)
        known = kind != "unknown" or self._inside[now] > 0
        return Fault(kind, lane, cycle, min(vector, len(self._expected) - 1) if known else None, took)

    def _slip(self, lane: int, now: int) -> Kind:
        """Whether the answers from `now` on are right, but one place out."""
        exits = self.left[np.searchsorted(self.left, now) :][:_SLIP_EVIDENCE]
        exits = exits[np.cumsum(self._reset[now:])[exits - now] == 0]
        seen = self._trace.o_data[lane, exits % self._cycles]
        slips: dict[Kind, int] = {"dropped": 1, "repeated": -1}
        for kind, slip in slips.items():
            rows = np.clip(self._vector[exits] + slip, 0, len(self._expected) - 1)
            # Narrow answers agree by chance, so it takes more of them.
            if np.array_equal(seen, self._expected[rows]) and (
                len(exits) == _SLIP_EVIDENCE or len(np.unique(seen, axis=0)) > 3
            ):
                return kind
        return "value"


def _lasted(flags: Flags, cycles: int) -> Flags:
    """Where `flags` has been true for `cycles` in a row."""
    span = 1
    while span < cycles and flags.any():
        step = min(span, cycles - span)
        flags, span = flags & np.roll(flags, step), span + step
    return flags
