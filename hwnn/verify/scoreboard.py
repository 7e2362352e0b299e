"""The scoreboard, which checks every simulator's trace: the stream rules, the latency and each value.

`Comparison` checks a trace against expected beats. `History` predicts those beats where they depend on
state, or on weights that change during a run.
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
from hwnn.verify.packing import LIMB, Limbs
from hwnn.verify.stimulus.vectors import output_rows

Kind = Literal[
    "unknown", "stale", "extra", "withdrawn", "changed", "dropped", "repeated", "value", "latency",
    "waits", "missing", "hang", "interval", "empty", "weight", "request", "update", "axi", "steps",
    "neuron",
]  # fmt: skip
Flags = NDArray[np.bool_]

# How many beats in a row must be right but one position out, to say that one was dropped or repeated.
_MISALIGNED_BEATS = 12


@dataclass(frozen=True)
class TimingRules:
    """The timing that a trace must keep.

    Attributes
    ----------
    timeout : int
        How many cycles the DUT may hold back an answer, or refuse a beat.
    latency : int or None
        The cycles that a vector must take if it finds the DUT empty and meets no stall.
    pipelined : bool
        Whether the vectors that follow it must take as long.
    timed : {"all", "first", "none"}
        Where it cannot be told whether the DUT is empty, only a lane's first vector is timed, or none.
    beats : int
        The beats in an answer, or with a `marker` the most.
    bounded : bool
        Whether the DUT may be faster than `latency`.
    marker : int or None
        The bit that marks an answer's last beat, if their number varies.
    drains : bool
        Whether a run goes on after its script, until the DUT is done or has timed out.
    """

    timeout: int
    latency: int | None = None
    pipelined: bool = False
    timed: Literal["all", "first", "none"] = "all"
    beats: int = 1
    bounded: bool = False
    marker: int | None = None
    drains: bool = False

    @property
    def patience(self) -> int:
        """The `patience` of a stimulus that is scored by these rules."""
        return self.timeout + 1 if self.drains else 0


@dataclass(frozen=True)
class Fault:
    """Where and how a trace is wrong. `diagnose` turns it into a `Failure`.

    Attributes
    ----------
    vector : int or None
        The index of the vector concerned, counted through the lanes.
    took : int or None
        A wrong latency or interval.
    beat : int
        The beat of the answer concerned.
    detail, cause : str
        Text for the failure's message, and for its explanation.
    place : tuple of int, or None
        The layer, neuron and time step of a spiking neuron that is wrong.
    """

    kind: Kind
    lane: int
    cycle: int
    vector: int | None
    took: int | None = None
    beat: int = 0
    detail: str = ""
    cause: str = ""
    place: tuple[int, int, int] | None = None


class Comparison:
    """A trace, compared with the expected beats and the stream rules.

    For speed, its arrays have an entry per *event*. In a sparse trace those are only the times at which
    something happens, and otherwise every time is one.

    Parameters
    ----------
    expected : Limbs
        A row for each beat of each vector's answer, lane after lane.
    before_resets : callable, optional
        With no latency, an answer may be on offer before its vector enters. If a reset then comes first, that
        answer follows the state before the reset, and this gives the rows to compare it with.

    Attributes
    ----------
    compared, wrong : array
        The vectors whose answers were taken, and those that differed.
    left, finished : array
        The times at which each answer's first beat, and its last, were taken.
    latency : int
        The longest that was timed.
    fault : Fault or None
        The earliest in any lane.
    """

    def __init__(
        self,
        trace: Trace,
        expected: Limbs,
        rules: TimingRules,
        before_resets: Callable[[], Limbs] | None = None,
    ) -> None:
        self._lanes, self._cycles = trace.script.shape
        self._trace = trace
        self._expected = expected
        self._rules = rules
        # Every lane starts with a reset, so they can be read end to end as one run.
        all_controls = trace.script.ravel()
        entering = trace.entries().ravel()
        all_flags = trace.flags.flatten()
        all_flags[all_controls & RESET != 0] = 0
        self._event_times = _find_events(trace, all_controls, all_flags, entering, rules)
        script, flags, entering = map(self._at_events, (all_controls, all_flags, entering))
        self._reset = script & RESET != 0
        self._ready = script & READY != 0
        offered = flags & I_VALID != 0
        self._valid = flags & O_VALID != 0
        leaving = self._valid & self._ready
        actual = trace.o_data if self._event_times is None else trace.data(self._event_times)
        closing = None
        if rules.marker is not None:
            closing = leaving & (actual[:, rules.marker // LIMB] >> rules.marker % LIMB & 1 != 0)
        self._track_beats(entering, leaving, closing)
        self._exits = np.flatnonzero(leaving)
        firsts = self._exits
        lasts = self._exits
        if rules.beats > 1:
            beats = self._row[self._exits] % rules.beats
            firsts = self._exits[beats == 0]
            lasts = self._exits[beats == rules.beats - 1] if closing is None else np.flatnonzero(closing)
        self.left = self._time_of(firsts)
        self.finished = self._time_of(lasts)
        self.compared = self._row[lasts] // rules.beats

        differs = flags & UNKNOWN != 0
        for limb in range(expected.shape[1]):
            differs |= actual[:, limb] != expected[:, limb].take(self._row, mode="clip")
        outstanding = self._outstanding > 0
        if before_resets:
            early = self._early(outstanding)
            if len(early):
                wanted = before_resets().take(self._row[early], axis=0, mode="clip")
                differs[early] = (flags[early] & UNKNOWN != 0) | (actual[early] != wanted).any(axis=1)
        differs &= self._valid
        self.wrong = self._row[differs & leaving] // rules.beats

        held = np.roll(self._valid & ~self._ready, 1) & ~self._reset
        violations: dict[Kind, Flags] = {
            "unknown": flags & UNKNOWN != 0,
            # With no latency, an answer may wait at the output while its beat waits at the input.
            "extra": self._valid & ~outstanding & (self._ready | ~offered),
            "withdrawn": held & ~self._valid,
            "changed": held & differs,
            "value": differs,
            "latency": self._latency_violations(entering, firsts),
            "axi": flags & VIOLATION != 0,
        }
        times = {
            kind: self._time_of(np.flatnonzero(events)) for kind, events in violations.items() if events.any()
        }
        times |= self._timeouts(all_controls, all_flags, outstanding)
        found = [self._first_fault(kind, each) for kind, each in times.items() if len(each)]
        self.fault = min(found, key=lambda fault: fault.cycle, default=None)

    def _at_events(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self._event_times is None else values[self._event_times]

    def _time_of(self, events: NDArray[np.intp]) -> NDArray[np.intp]:
        return events if self._event_times is None else self._event_times[events]

    def _event_at(self, times: Any) -> Any:
        """The last event at or before each time."""
        return times if self._event_times is None else np.searchsorted(self._event_times, times, "right") - 1

    def _track_beats(self, entering: Flags, leaving: Flags, closing: Flags | None) -> None:
        """For each event: which beat is due out next, its row of `expected`, and how many are outstanding.

        A marker, which leaves at each `closing`, counts as all the beats that its answer could still have.
        """
        entered = np.cumsum(entering, dtype=np.int32)
        left = np.cumsum(leaving, dtype=np.int32)
        entered *= self._rules.beats
        left -= leaving
        if closing is not None:
            follows_marker = np.roll(closing, 1)
            beats = left - np.maximum.accumulate(np.where(follows_marker | self._reset, left, 0))
            answers = np.cumsum(closing, dtype=np.int32) - closing
            left = answers * self._rules.beats + np.minimum(beats, self._rules.beats - 1)
        resets = np.flatnonzero(self._reset)
        self._beat = left + np.repeat(entered[resets] - left[resets], np.diff(resets, append=len(left)))
        self._outstanding = entered - self._beat
        starts = self._event_at(np.arange(self._lanes) * self._cycles)
        offsets = np.arange(self._lanes) * (len(self._expected) // self._lanes) - entered[starts]
        self._row = self._beat + np.repeat(offsets, np.diff(starts, append=len(left)))

    def _early(self, outstanding: Flags) -> NDArray[np.intp]:
        """The events that show an answer before its vector enters, unless none has entered since a reset."""
        events = np.flatnonzero(self._valid & ~outstanding)
        resets = np.flatnonzero(self._reset)
        latest = resets[np.searchsorted(resets, events, "right") - 1]
        return events[self._beat[events] > self._beat[latest]]

    def _latency_violations(self, entering: Flags, exits: NDArray[np.intp]) -> Flags:
        """The events at which an answer starts to leave too early or too late."""
        rules = self._rules
        violations = np.zeros_like(entering)
        self._entries = np.flatnonzero(entering)
        self.latency = 0
        if not len(self._entries) or rules.timed == "none":
            return violations
        # A busy period starts when a vector enters the empty DUT. It is timed until its first stall or reset.
        period_starts = self._entries[self._outstanding[self._entries] == rules.beats]
        stops = np.append(np.flatnonzero(~self._ready | self._reset), len(entering))
        free_until = np.minimum(
            stops[np.searchsorted(stops, period_starts)], np.append(period_starts[1:], len(entering))
        )
        firsts = np.searchsorted(exits, period_starts)
        lasts = np.searchsorted(exits, free_until)
        counts = lasts - firsts if rules.pipelined else np.minimum(lasts - firsts, 1)
        if rules.timed == "first":
            is_first_in_lane = np.diff(self._time_of(period_starts) // self._cycles, prepend=-1) != 0
            counts[~is_first_in_lane] = 0
        exits = exits[np.repeat(firsts - counts.cumsum() + counts, counts) + np.arange(counts.sum())]
        took = self._latencies(exits)
        self.latency = int(took.max(initial=0))
        if rules.latency is not None:
            violations[exits[took > rules.latency if rules.bounded else took != rules.latency]] = True
        return violations

    def _latencies(self, exits: NDArray[np.intp]) -> NDArray[np.intp]:
        entered = self._entries.take(self._beat[exits] // self._rules.beats, mode="clip")
        return self._time_of(exits) - self._time_of(entered)

    def _timeouts(
        self, script: bench.Cycles, flags: bench.Cycles, outstanding: Flags
    ) -> dict[Kind, NDArray[np.intp]]:
        """The times at which a timeout expires."""
        if self._event_times is not None:
            outstanding = np.repeat(outstanding, np.diff(self._event_times, append=len(flags)))
        silent = (flags & O_VALID == 0) & (script & RESET == 0)
        timeout = self._rules.timeout
        refused = flags & (I_VALID | I_READY | bench.REQUESTING) == I_VALID
        return {
            "missing": _run_ends(silent & outstanding, timeout),
            "hang": _run_ends(silent & ~outstanding & refused & (script & READY != 0), timeout),
        }

    def _first_fault(self, kind: Kind, times: NDArray[np.intp]) -> Fault:
        time = int(times[np.argmin(times % self._cycles)])
        timeout = self._rules.timeout
        lane, cycle = divmod(time, self._cycles)
        now = int(self._event_at(time))
        took = None
        if kind == "extra":
            reset = now - int(self._reset[now::-1].argmax())
            stale = self._outstanding[now] + self._beat[now] == self._beat[reset]
            return Fault("stale" if stale else kind, lane, cycle, None)
        if kind == "axi":
            return Fault(kind, lane, cycle, None)
        if kind == "missing":
            stalled = not (self._trace.script[lane, cycle + 1 - timeout // 2 : cycle + 1] & READY).any()
            kind = "waits" if stalled else kind
        elif kind == "latency":
            took = int(self._latencies(np.array([now]))[0])
        elif kind == "value" and self._rules.marker is None:
            kind = self._misalignment(now)
        vector, beat = divmod(min(int(self._row[now]), len(self._expected) - 1), self._rules.beats)
        known = kind != "unknown" or self._outstanding[now] > 0
        return Fault(kind, lane, cycle, vector if known else None, took, beat)

    def _misalignment(self, now: int) -> Kind:
        """Whether the beats from `now` on are right, but one position out."""
        exits = self._exits[np.searchsorted(self._exits, now) :][:_MISALIGNED_BEATS]
        exits = exits[np.cumsum(self._reset[now:])[exits - now] == 0]
        actual = self._trace.data(self._time_of(exits))
        # Narrow answers agree by chance, so it takes more of them.
        is_enough = len(exits) == _MISALIGNED_BEATS or len(np.unique(actual, axis=0)) > 3
        offsets: dict[Kind, int] = {"dropped": 1, "repeated": -1}
        for kind, offset in offsets.items():
            rows = np.clip(self._row[exits] + offset, 0, len(self._expected) - 1)
            if is_enough and np.array_equal(actual, self._expected[rows]):
                return kind
        return "value"


def _find_events(
    trace: Trace, script: bench.Cycles, flags: bench.Cycles, entering: Flags, rules: TimingRules
) -> NDArray[np.intp] | None:
    """The times that differ from the one before in a way that matters, or None for all."""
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


def _run_ends(flags: Flags, cycles: int) -> NDArray[np.intp]:
    """Where `flags`, which starts false, has just been true for `cycles` in a row."""
    span = 1
    while span < min(cycles, 16):  # A few quick passes leave few stretches to measure.
        step = min(span, cycles - span)
        flags = flags & np.roll(flags, step)
        span = span + step
    starts, stops = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).T
    return np.asarray(starts[stops - starts > cycles - span] + cycles - span)


class History:
    """The model's `answers` in a run, where they depend on what came before.

    `codes` has each lane's vectors in turn, and the trace tells only which of them entered between which
    resets. Each vector meets the model that `model_of` gives for its key. Within a lane, `keys` never fall.
    """

    def __init__(
        self,
        trace: Trace,
        codes: NDArray[Any],
        model_of: Callable[[int], Model],
        keys: NDArray[np.intp] | None = None,
    ) -> None:
        self._trace = trace
        self.codes = codes
        self.model_of = model_of
        self.vector_keys = keys
        self._after_resets = _first_after_resets(trace, len(codes))
        # A segment is the vectors between two resets that meet one model.
        if keys is None:
            self._starts = self._after_resets
            self._keys = np.zeros_like(self._after_resets)
        else:
            self._starts = np.union1d(self._after_resets, np.flatnonzero(np.diff(keys)) + 1)
            self._keys = keys[self._starts]
        lengths = np.diff(self._starts, append=len(codes))
        continues = ~np.isin(self._starts, self._after_resets)
        model = model_of(int(self._keys[0]))
        self.network = model.network
        self._states = np.zeros((model.state_size, len(self._starts)), np.int64)
        self._ended = np.zeros_like(self._states)
        self.answers = np.empty((model.network.outputs, len(codes)), np.int64).T
        for key in np.unique(self._keys).tolist():
            segments = np.flatnonzero(self._keys == key)
            rows: Any = slice(None) if keys is None else keys == key
            starts = np.cumsum(lengths[segments]) - lengths[segments]
            self.answers[rows], ended = model_of(key).sequences(
                codes[rows], starts, self._states[:, segments]
            )
            self._ended[:, segments] = ended
            followed = np.append(continues[1:], False)[segments]
            self._states[:, segments[followed] + 1] = ended[:, followed]

    def compare(self, interface: CoreInterface, rules: TimingRules) -> tuple["History", Limbs, Comparison]:
        """Compare the trace. Also return the history and the expected beats as they stood at any fault."""
        trace = self._trace
        expected = _beats(self.answers, interface)
        comparison = Comparison(trace, expected, rules, lambda: _beats(self._before_resets(), interface))
        fault = comparison.fault
        if not fault or fault.vector is None or fault.vector not in self._after_resets:
            return self, expected, comparison
        # The wrong answer may have been on show before the reset that its vector came to follow.
        script = trace.script.copy()
        script[fault.lane, fault.cycle :] &= ~np.uint8(RESET)
        history = History(replace(trace, script=script), self.codes, self.model_of, self.vector_keys)
        return history, _beats(history.answers, interface), comparison

    def _before_resets(self) -> NDArray[np.int64]:
        """The answers, but with the first after each reset as it would have been without that reset."""
        answers = self.answers.copy()
        for key in np.unique(self._keys[1:]).tolist():
            segments = 1 + np.flatnonzero(self._keys[1:] == key)
            rows = self._starts[segments]
            states = self._ended[:, segments - 1]
            model = self.model_of(key)
            answers[rows] = model.sequences(self.codes[rows], np.arange(len(rows)), states).outputs
        return answers

    def longest(self, vectors: NDArray[np.intp]) -> int:
        """The length of the longest sequence from a reset that ends at one of `vectors`."""
        firsts = self._after_resets[np.searchsorted(self._after_resets, vectors, "right") - 1]
        return int((vectors - firsts + 1).max(initial=0))

    def since_reset(self, vector: int) -> int:
        """How many vectors entered between the last reset and this one."""
        return vector - int(self._after_resets[np.searchsorted(self._after_resets, vector, "right") - 1])

    def layers(self, vector: int) -> list[NDArray[np.int64]]:
        """Each layer's output codes for one vector, as one row."""
        segment = int(np.searchsorted(self._starts, vector, "right")) - 1
        model = self.model_of(int(self._keys[segment]))
        codes = self.codes[self._starts[segment] : vector + 1]
        return [each[-1:] for each in model.trace(codes, self._states[:, [segment]])]


def _beats(answers: NDArray[np.int64], interface: CoreInterface) -> Limbs:
    return output_rows(answers, interface).reshape(len(answers) * interface.outputs.count, -1)


def _first_after_resets(trace: Trace, vectors: int) -> NDArray[np.intp]:
    """The indices of the vectors that are the first to enter after a reset. Every lane starts with one."""
    lanes, cycles = trace.script.shape
    entered = np.flatnonzero(trace.entries())
    resets = np.flatnonzero(trace.script & RESET)
    lane = resets // cycles
    each = vectors // lanes
    before = np.searchsorted(entered, resets) - np.searchsorted(entered, lane * cycles)
    return np.unique((lane * each + before)[before < each])
