"""The answers that a run must give, where they depend on what came before.

The one judge of every simulator's trace: the stream rules, the latency and each value.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from hwnn.model import Model
from hwnn.verify import bench
from hwnn.verify.bench import I_READY, I_VALID, O_VALID, READY, RESET, UNKNOWN, VIOLATION, Trace
from hwnn.verify.interface import CoreInterface
from hwnn.verify.native import Limbs
from hwnn.verify.stimulus.vectors import output_rows

Kind = Literal[
    "unknown", "stale", "extra", "withdrawn", "changed", "dropped", "repeated", "value", "latency",
    "waits", "missing", "hang", "interval", "empty", "weight", "request", "update", "axi", "steps",
]  # fmt: skip
Flags = NDArray[np.bool_]

# How many beats in a row must be right but for their place, to say that one was dropped or repeated.
_SLIP_EVIDENCE = 12


@dataclass(frozen=True)
class TimingRules:
    """`patience` is how many cycles a design may keep an answer back, or refuse a beat.

    A vector that finds the design empty and meets no stall must take `latency` cycles, if that is
    given. In a `pipelined` design, so must those that follow it. Where that cannot be told, only a
    run's first vector is `timed`, or none. An answer has `beats` beats. A `bounded` design may be quicker.
    """

    patience: int
    latency: int | None = None
    pipelined: bool = False
    timed: Literal["all", "first", "none"] = "all"
    beats: int = 1
    bounded: bool = False


@dataclass(frozen=True)
class Fault:
    """`vector` counts through the lanes' vectors, lane after lane. `took` is a wrong latency or interval."""

    kind: Kind
    lane: int
    cycle: int
    vector: int | None
    took: int | None = None
    beat: int = 0
    detail: str = ""
    cause: str = ""


def entries(trace: Trace) -> Flags:
    """By lane and cycle, whether a vector's last beat entered."""
    return np.asarray(
        (trace.flags & (I_VALID | I_READY | bench.PARTIAL) == I_VALID | I_READY) & (trace.script & RESET == 0)
    )


class Comparison:
    """What a trace shows. `expected` has a row for each beat of each vector's answer, lane after lane.

    `compared` lists the vectors whose answers were taken, `left` the moments at which they began to be, and
    `wrong` those that differed. `fault` is the earliest of all, and `latency` the longest that was timed.

    With no latency, an answer may be on show before its vector enters. If a reset then comes first, that
    answer follows the state before the reset, and `before_resets` gives the rows to compare it with.

    Where the trace allows, only the moments at which something happens are steps of the arrays here.
    """

    def __init__(
        self,
        trace: Trace,
        expected: Limbs,
        rules: TimingRules,
        before_resets: Callable[[], Limbs] | None = None,
    ) -> None:
        self._lanes, self._cycles = trace.script.shape
        self._trace, self._expected, self._rules = trace, expected, rules
        # Every lane starts with a reset, so they can be read end to end as one run.
        every_script, entering = trace.script.ravel(), entries(trace).ravel()
        every_flag = trace.flags.ravel() * (every_script & RESET == 0)
        self._moments = _eventful(trace, every_script, every_flag, entering, rules)
        script, flags, entering = map(self._at_steps, (every_script, every_flag, entering))
        self._reset, self._ready = script & RESET != 0, script & READY != 0
        offered, self._valid = flags & I_VALID != 0, flags & O_VALID != 0
        leaving = self._valid & self._ready
        self._follow(entering, leaving)
        self._exits = firsts = lasts = np.flatnonzero(leaving)
        if rules.beats > 1:
            firsts, lasts = (lasts[self._row[lasts] % rules.beats == beat] for beat in (0, rules.beats - 1))
        self.left, self.compared = self._moment(firsts), self._row[lasts] // rules.beats

        differs = flags & UNKNOWN != 0
        seen = trace.o_data if self._moments is None else trace.data(self._moments)
        for limb in range(expected.shape[1]):
            differs |= seen[:, limb] != expected[:, limb].take(self._row, mode="clip")
        owed = self._inside > 0
        if before_resets and len(early := self._early(owed)):
            wanted = before_resets().take(self._row[early], axis=0, mode="clip")
            differs[early] = (flags[early] & UNKNOWN != 0) | (seen[early] != wanted).any(axis=1)
        differs &= self._valid
        self.wrong = self._row[differs & leaving] // rules.beats

        held = np.roll(self._valid & ~self._ready, 1) & ~self._reset
        breaches: dict[Kind, Flags] = {
            "unknown": flags & UNKNOWN != 0,
            # With no latency, an answer may wait at the output while its beat waits at the input.
            "extra": self._valid & ~owed & (self._ready | ~offered),
            "withdrawn": held & ~self._valid,
            "changed": held & differs,
            "value": differs,
            "latency": self._time(entering, firsts),
            "axi": flags & VIOLATION != 0,
        }
        moments = {
            kind: self._moment(np.flatnonzero(steps)) for kind, steps in breaches.items() if steps.any()
        }
        moments |= self._overdue(every_script, every_flag, owed)
        found = [self._first(kind, each) for kind, each in moments.items() if len(each)]
        self.fault = min(found, key=lambda fault: fault.cycle, default=None)

    def _at_steps(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self._moments is None else values[self._moments]

    def _moment(self, steps: NDArray[np.intp]) -> NDArray[np.intp]:
        return steps if self._moments is None else self._moments[steps]

    def _step(self, moments: Any) -> Any:
        """The last step at or before each moment."""
        return moments if self._moments is None else np.searchsorted(self._moments, moments, "right") - 1

    def _follow(self, entering: Flags, leaving: Flags) -> None:
        """For each step: which beat is due out next, its row of `expected`, and how many are owed."""
        entered, left = np.cumsum(entering, dtype=np.int32), np.cumsum(leaving, dtype=np.int32)
        entered *= self._rules.beats
        left -= leaving
        resets = np.flatnonzero(self._reset)
        self._beat = left + np.repeat(entered[resets] - left[resets], np.diff(resets, append=len(left)))
        self._inside = entered - self._beat
        starts = self._step(np.arange(self._lanes) * self._cycles)
        offsets = np.arange(self._lanes) * (len(self._expected) // self._lanes) - entered[starts]
        self._row = self._beat + np.repeat(offsets, np.diff(starts, append=len(left)))

    def _early(self, owed: Flags) -> NDArray[np.intp]:
        """The steps that show an answer before its vector enters, unless none has entered since a reset."""
        steps = np.flatnonzero(self._valid & ~owed)
        resets = np.flatnonzero(self._reset)
        latest = resets[np.searchsorted(resets, steps, "right") - 1]
        return steps[self._beat[steps] > self._beat[latest]]

    def _time(self, entering: Flags, exits: NDArray[np.intp]) -> Flags:
        """The steps at which an answer starts to leave too early or too late."""
        rules, breaches, self._entries = self._rules, np.zeros_like(entering), np.flatnonzero(entering)
        self.latency = 0
        if not len(self._entries) or rules.timed == "none":
            return breaches
        # A spell lasts until the design is empty again, and is free until its first stall or reset.
        spells = self._entries[self._inside[self._entries] == rules.beats]
        stops = np.append(np.flatnonzero(~self._ready | self._reset), len(entering))
        free_until = np.minimum(stops[np.searchsorted(stops, spells)], np.append(spells[1:], len(entering)))
        firsts, lasts = np.searchsorted(exits, spells), np.searchsorted(exits, free_until)
        counts = lasts - firsts if rules.pipelined else np.minimum(lasts - firsts, 1)
        if rules.timed == "first":
            counts *= np.diff(self._moment(spells) // self._cycles, prepend=-1) != 0
        exits = exits[np.repeat(firsts - counts.cumsum() + counts, counts) + np.arange(counts.sum())]
        took = self._took(exits)
        self.latency = int(took.max(initial=0))
        if rules.latency is not None:
            breaches[exits[took > rules.latency if rules.bounded else took != rules.latency]] = True
        return breaches

    def _took(self, exits: NDArray[np.intp]) -> NDArray[np.intp]:
        entered = self._entries.take(self._beat[exits] // self._rules.beats, mode="clip")
        return self._moment(exits) - self._moment(entered)

    def _overdue(
        self, script: bench.Cycles, flags: bench.Cycles, owed: Flags
    ) -> dict[Kind, NDArray[np.intp]]:
        """The moments at which patience runs out."""
        if self._moments is not None:
            owed = np.repeat(owed, np.diff(self._moments, append=len(flags)))
        silent, patience = (flags & O_VALID == 0) & (script & RESET == 0), self._rules.patience
        refused = flags & (I_VALID | I_READY | bench.REQUESTING) == I_VALID
        return {
            "missing": _lasted(silent & owed, patience),
            "hang": _lasted(silent & ~owed & refused & (script & READY != 0), patience),
        }

    def _first(self, kind: Kind, moments: NDArray[np.intp]) -> Fault:
        moment, patience = int(moments[np.argmin(moments % self._cycles)]), self._rules.patience
        (lane, cycle), now, took = divmod(moment, self._cycles), int(self._step(moment)), None
        if kind == "extra":
            reset = now - int(self._reset[now::-1].argmax())
            stale = self._inside[now] + self._beat[now] == self._beat[reset]
            return Fault("stale" if stale else kind, lane, cycle, None)
        if kind == "axi":
            return Fault(kind, lane, cycle, None)
        if kind == "missing":
            stalled = not (self._trace.script[lane, cycle + 1 - patience // 2 : cycle + 1] & READY).any()
            kind = "waits" if stalled else kind
        elif kind == "latency":
            took = int(self._took(np.array([now]))[0])
        elif kind == "value":
            kind = self._slip(now)
        vector, beat = divmod(min(int(self._row[now]), len(self._expected) - 1), self._rules.beats)
        known = kind != "unknown" or self._inside[now] > 0
        return Fault(kind, lane, cycle, vector if known else None, took, beat)

    def _slip(self, now: int) -> Kind:
        """Whether the beats from `now` on are right, but one place out."""
        exits = self._exits[np.searchsorted(self._exits, now) :][:_SLIP_EVIDENCE]
        exits = exits[np.cumsum(self._reset[now:])[exits - now] == 0]
        seen = self._trace.data(self._moment(exits))
        slips: dict[Kind, int] = {"dropped": 1, "repeated": -1}
        for kind, slip in slips.items():
            rows = np.clip(self._row[exits] + slip, 0, len(self._expected) - 1)
            # Narrow answers agree by chance, so it takes more of them.
            if np.array_equal(seen, self._expected[rows]) and (
                len(exits) == _SLIP_EVIDENCE or len(np.unique(seen, axis=0)) > 3
            ):
                return kind
        return "value"


def _eventful(
    trace: Trace, script: bench.Cycles, flags: bench.Cycles, entering: Flags, rules: TimingRules
) -> NDArray[np.intp] | None:
    """The moments that differ from the one before in a way that matters, or None for all."""
    if trace.data_times is None:
        return None
    valid = flags & O_VALID != 0
    leaving = valid & (script & READY != 0)
    events = entering | leaving | (script & RESET != 0) | (flags & (VIOLATION | UNKNOWN) != 0)
    events[1:] |= (valid[1:] != valid[:-1]) | leaving[:-1]
    events[trace.data_times] = True
    if rules.timed == "all":
        events |= script & READY == 0
    return np.flatnonzero(events)


def _lasted(flags: Flags, cycles: int) -> NDArray[np.intp]:
    """Where `flags`, which starts false, has just been true for `cycles` in a row."""
    span = 1
    while span < min(cycles, 16):  # A few quick passes leave few stretches to measure.
        step = min(span, cycles - span)
        flags, span = flags & np.roll(flags, step), span + step
    starts, stops = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).T
    return np.asarray(starts[stops - starts > cycles - span] + cycles - span)


class History:
    """The model's `answers` to `codes`, which have each lane's vectors in turn.

    The trace tells only which vectors entered between which resets. Each vector meets the model of its
    key, and within a lane keys never fall.
    """

    def __init__(
        self,
        trace: Trace,
        codes: NDArray[Any],
        model_of: Callable[[int], Model],
        keys: NDArray[np.intp] | None = None,
    ) -> None:
        self._trace = trace
        self._codes = codes
        self._model_of = model_of
        self._vector_keys = keys
        self._fresh = _first_after_resets(trace, len(codes))
        # A spell is the vectors between two resets that meet one model.
        if keys is None:
            self._starts, self._keys = self._fresh, np.zeros_like(self._fresh)
        else:
            self._starts = np.union1d(self._fresh, np.flatnonzero(np.diff(keys)) + 1)
            self._keys = keys[self._starts]
        lengths, continues = np.diff(self._starts, append=len(codes)), ~np.isin(self._starts, self._fresh)
        model = model_of(int(self._keys[0]))
        self._states = np.zeros((model.state_size, len(self._starts)), np.int64)
        self._ended = np.zeros_like(self._states)
        self.answers = np.empty((model.network.outputs, len(codes)), np.int64).T
        for key in np.unique(self._keys).tolist():
            spells = np.flatnonzero(self._keys == key)
            rows: Any = slice(None) if keys is None else keys == key
            starts = np.cumsum(lengths[spells]) - lengths[spells]
            self.answers[rows], ended = model_of(key).sequences(codes[rows], starts, self._states[:, spells])
            self._ended[:, spells] = ended
            followed = np.append(continues[1:], False)[spells]
            self._states[:, spells[followed] + 1] = ended[:, followed]

    def judge(self, interface: CoreInterface, rules: TimingRules) -> tuple["History", Limbs, Comparison]:
        """The history and the expected beats as they stood at any fault, and the judgement of the trace."""
        trace = self._trace
        expected = _beats(self.answers, interface)
        judgement = Comparison(trace, expected, rules, lambda: _beats(self._before_resets(), interface))
        fault = judgement.fault
        if not fault or fault.vector is None or fault.vector not in self._fresh:
            return self, expected, judgement
        # The wrong answer may have been on show before the reset that its vector came to follow.
        script = trace.script.copy()
        script[fault.lane, fault.cycle :] &= ~np.uint8(RESET)
        history = History(replace(trace, script=script), self._codes, self._model_of, self._vector_keys)
        return history, _beats(history.answers, interface), judgement

    def _before_resets(self) -> NDArray[np.int64]:
        """The answers, but with the first after each reset as it would have been without that reset."""
        answers = self.answers.copy()
        for key in np.unique(self._keys[1:]).tolist():
            spells = 1 + np.flatnonzero(self._keys[1:] == key)
            rows = self._starts[spells]
            states = self._ended[:, spells - 1]
            answers[rows] = (
                self._model_of(key).sequences(self._codes[rows], np.arange(len(rows)), states).outputs
            )
        return answers

    def longest(self, vectors: NDArray[np.intp]) -> int:
        """The length of the longest sequence from a reset that ends at one of `vectors`."""
        firsts = self._fresh[np.searchsorted(self._fresh, vectors, "right") - 1]
        return int((vectors - firsts + 1).max(initial=0))

    def since_reset(self, vector: int) -> int:
        """How many vectors entered between the last reset and this one."""
        return vector - int(self._fresh[np.searchsorted(self._fresh, vector, "right") - 1])

    def layers(self, vector: int) -> list[NDArray[np.int64]]:
        """Each layer's output codes for one vector, as one row."""
        spell = int(np.searchsorted(self._starts, vector, "right")) - 1
        model, codes = self._model_of(int(self._keys[spell])), self._codes[self._starts[spell] : vector + 1]
        return [each[-1:] for each in model.trace(codes, self._states[:, [spell]])]


def _beats(answers: NDArray[np.int64], interface: CoreInterface) -> Limbs:
    return output_rows(answers, interface).reshape(len(answers) * interface.outputs.count, -1)


def _first_after_resets(trace: Trace, vectors: int) -> NDArray[np.intp]:
    """Every lane starts with a reset."""
    lanes, cycles = trace.script.shape
    entered, resets = np.flatnonzero(entries(trace)), np.flatnonzero(trace.script & RESET)
    lane, each = resets // cycles, vectors // lanes
    before = np.searchsorted(entered, resets) - np.searchsorted(entered, lane * cycles)
    return np.unique((lane * each + before)[before < each])
