"""The drivers of spiking networks, and of designs whose time follows the number of events.

An event-driven design's worst case may be a thousand times its usual time. So its scripts are sized for the
usual time, and each run then drains. Only a design that hangs is waited for as long as the worst case.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hwnn.spec import Lif, Network
from hwnn.verify.bench import I_READY, I_VALID, MORE, O_VALID, OFFER, READY, RESET
from hwnn.verify.driver import BatchResult, Driver, Pace, Round, StatefulDriver, clearing_cycles
from hwnn.verify.interface import CoreInterface
from hwnn.verify.scoreboard import Comparison, Fault, TimingRules
from hwnn.verify.stimulus.stall_patterns import StreamTiming, directed_script, smooth_script
from hwnn.verify.stimulus.vectors import Batch, is_sequenced
from hwnn.verify.testbench import Testbench

# A design that states no timing may take this many cycles for each synapse and each neuron.
_CYCLES_PER_OPERATION = 16
# Whatever its worst case, a design hangs if it is silent for this long, in one lane or summed over all,
# and for so many usual intervals.
_MAX_SILENCE = 2**25
_MAX_SILENCE_IN_ALL = 2**27
_SILENT_INTERVALS = 8
# Each lane's timing is measured on about so many steps, in this many frames at the least and at the most.
_TIMED_STEPS = 64
_TIMED_FRAMES = 2, 16
# Charged neurons are reset so many times in each lane, and at least so many in all.
_RESETS = 4
_MIN_RESETS = 12
# They are charged for up to about so many steps, and then watched for so many more.
_CHARGING_STEPS = 24
_STEPS_AFTER_RESET = 16
# Each stall that fails to fill the queues is followed by one this many times as long.
_FILL_GROWTH = 3
# So many stalls in all, or one in each lane, begin in the middle of an answer. Each lane has so many frames.
_MID_ANSWER_STALLS = 4
_MID_ANSWER_FRAMES = 3
# The key of a random stream that no other driver has.
_TIMING_STREAM = 10


def driver_for(testbench: Testbench) -> type[Driver]:
    """Return the kind of driver that a DUT needs."""
    if testbench.interface.event_driven:
        return EventDriver
    if testbench.network.is_spiking:
        return SpikingDriver
    return StatefulDriver if is_sequenced(testbench.network, testbench.interface) else Driver


def serial_cycles(network: Network) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return, for each layer, the most synaptic operations per answer, and the outputs that it computes."""
    synapses = []
    outputs = []
    for index, layer in enumerate(network.layers):
        operands = network.operands(index)
        steps = max(network.vector_counts[index : index + 2])
        synapses.append(steps * max(layer.multiplications(*operands), layer.additions(*operands)))
        outputs.append(steps * network.tensors[index + 1].size)
    return np.array(synapses), np.array(outputs)


def worst_interval(network: Network, interface: CoreInterface) -> int:
    """Return the stated interval, or else the one that is allowed a design that does one thing at a time."""
    return interface.interval or _CYCLES_PER_OPERATION * int(np.sum(serial_cycles(network)))


def frames_held(network: Network) -> int:
    """Return about how many frames fill an event-driven design, which holds a step or two in each layer."""
    return -(-(2 * len(network.layers) + 2) // max(network.vector_counts)) + 2


def draining_rules(testbench: Testbench) -> TimingRules:
    """Return the rules of runs that drain, which need no measurement."""
    network = testbench.network
    interface = testbench.interface
    worst = (testbench.latency or 0) + worst_interval(network, interface) + clearing_cycles(network)
    silence = min(_MAX_SILENCE, _MAX_SILENCE_IN_ALL // testbench.size.lanes)
    timeout = min(worst, max(silence, _SILENT_INTERVALS * interface.pace))
    beats = interface.outputs.count
    return TimingRules(
        timeout, testbench.latency, False, "first", beats, interface.bounded, interface.marker, drains=True
    )


class SpikingDriver(StatefulDriver):
    """Sends vectors to a spiking network's DUT, whose neurons may be at rest between any two answers."""

    def _reset_when_full(
        self, batch: Batch, pace: Pace, rng: np.random.Generator
    ) -> tuple[Round, Comparison]:
        """Reset the DUT at random times, so that it is mostly in mid-step, with its neurons charged."""
        timing = pace.timing
        network = self._testbench.network
        steps = max(network.vector_counts)
        step_cycles = timing.interval / steps
        resets = max(_RESETS, _MIN_RESETS // self._lanes)
        # Without monitors, only an answer shows what a reset has left, so every second one waits for that.
        short = min(timing.timeout, clearing_cycles(network)) + _CHARGING_STEPS * step_cycles
        long = short + timing.interval + timing.timeout
        populations = sum(isinstance(layer, Lif) for layer in network.layers)
        sees_all = 0 < len(self._simulator.monitored) == populations
        spans = np.resize([short, short if sees_all else 2 * long], resets)
        gaps = 2 + (rng.random((self._lanes, resets)) * spans).astype(int)
        after = int(_STEPS_AFTER_RESET * step_cycles + short)
        script = np.full((self._lanes, int(gaps.sum(axis=1).max()) + after), OFFER | READY, np.uint8)
        script[np.arange(self._lanes)[:, None], gaps.cumsum(axis=1)] |= RESET
        script[:, 0] = RESET
        drain = directed_script(self._lanes, (MORE | READY, timing.timeout))
        count = min(script.shape[1] // timing.interval + 2, self._testbench.size.depth)
        return self._play(
            batch, self._busy_rows(batch, count, rng), np.hstack([script, drain]), pace.rules, rng
        )

    def _busy_rows(self, batch: Batch, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
        """So many rows for each lane, drawn in proportion to their events."""
        events = np.count_nonzero(batch.expected, axis=1) + 1
        return rng.choice(len(events), self._lanes * count, p=events / events.sum())


class EventDriver(SpikingDriver):
    """Sends vectors to a DUT whose time follows the number of events."""

    def measure(self, batch: Batch) -> tuple[Pace, BatchResult]:
        """Measure the usual timing, on a few vectors with no stall."""
        rng = np.random.default_rng([self._seed, 0, _TIMING_STREAM])
        network = self._testbench.network
        rules = draining_rules(self._testbench)
        wanted = int(np.clip(_TIMED_STEPS // max(network.vector_counts), *_TIMED_FRAMES))
        count = min(wanted, self._testbench.size.depth)
        rows = np.resize(rng.permutation(len(batch.inputs)), self._lanes * count)
        played, comparison = self._play(batch, rows, smooth_script(self._lanes, 2), rules, rng)
        if not played.fault and len(comparison.finished) < len(rows):
            played = played.hung()
        timing = StreamTiming(rules.timeout, self._interface.pace)
        if not played.fault:
            timing = self._usual_timing(played, comparison, count)
            played = replace(played, fault=self._late_answer(played, comparison, count))
        compared = len(np.unique(rows.take(comparison.compared, mode="clip")))
        wrong = len(np.unique(rows.take(comparison.wrong, mode="clip")))
        result = BatchResult(compared, wrong, played.trace.script.size, comparison.latency, played)
        return Pace(timing, rules), result

    def _usual_timing(self, played: Round, comparison: Comparison, count: int) -> StreamTiming:
        """The timing that sizes the scripts. Its timeout is only the usual wait for an answer."""
        trace = played.trace
        finished = comparison.finished.reshape(-1, count)
        began = trace.beginnings()[::count]
        interval = int(np.ceil((finished[:, -1] - began).mean() / count))
        entered = np.flatnonzero(trace.entries())[::count]
        wait = int((finished[:, 0] - entered).mean()) + 16
        # A queue of events may hold far more steps than the layers do.
        fill_cycles = wait + frames_held(self._testbench.network) * interval + self._simulator.min_beats
        beats = self._interface.outputs.count
        if self._interface.marker is not None:
            beats = int((comparison.finished - comparison.left).mean() + 1)
        return StreamTiming(
            wait, max(interval, 1), fill_cycles, self._interface.protocol.drops_bad_packets, beats
        )

    def _late_answer(self, played: Round, comparison: Comparison, count: int) -> Fault | None:
        """The first answer that breaks a stated interval."""
        interval = self._interface.interval
        gaps = np.diff(comparison.left.reshape(-1, count), axis=1)
        late = np.argwhere(gaps > (interval or np.inf))
        if not len(late):
            return None
        lane, answer = late[0].tolist()
        cycle = comparison.left[lane * count + answer + 1] % played.trace.script.shape[1]
        return Fault("interval", lane, int(cycle), None, int(gaps[lane, answer]))

    def _runs(
        self, batch: Batch, pace: Pace, rng: np.random.Generator
    ) -> Iterator[tuple[Round, Comparison, bool]]:
        """No scripted stall outlasts the timeout, so other runs show that valid does not wait for ready."""
        if batch.start == 0 and self._testbench.wiring.protocol.stalls:
            rows = rng.integers(len(batch.inputs), size=self._lanes)
            script = np.array(directed_script(self._lanes, (RESET, 1), (OFFER, 1)))
            yield *self._play(batch, rows, script, pace.rules, rng), False
            if not self._testbench.size.brief:
                yield from self._stall_in_mid_answer(batch, pace, rng)
                yield from self._fill_queues(batch, pace, rng)
        is_only_data = len(batch.data) == len(batch.inputs) and not self._testbench.network.memory_depth
        if batch.start == 0 or not (is_only_data and self._times_data(batch)):
            yield from super()._runs(batch, pace, rng)

    def _stall_in_mid_answer(
        self, batch: Batch, pace: Pace, rng: np.random.Generator
    ) -> Iterator[tuple[Round, Comparison, bool]]:
        """Run with no stall, and then again, but take nothing after some beat that another must follow."""
        if self._interface.outputs.count == 1:
            return
        lanes = self._lanes
        count = min(_MID_ANSWER_FRAMES, self._testbench.size.depth)
        for _ in range(-(-_MID_ANSWER_STALLS // lanes)):
            rows = self._busy_rows(batch, count, rng)
            played, comparison = self._play(batch, rows, smooth_script(lanes, 2), pace.rules, rng)
            yield played, comparison, False
            is_followed = played.trace.flags & O_VALID != 0
            is_followed.flat[comparison.finished] = False
            chosen = np.array([rng.choice(np.flatnonzero(lane)) if lane.any() else 0 for lane in is_followed])
            # Any load of weights, and any longer reset, comes before the script's first offer.
            first_offer = np.argmax(played.trace.script[0] & OFFER != 0)
            last_ready = np.maximum(chosen - first_offer + 1, 0)
            script = smooth_script(lanes, int(last_ready.max()) + 2)
            script[np.arange(script.shape[1]) > last_ready[:, None]] = OFFER
            yield *self._play(batch, rows, script, pace.rules, rng), False

    def _fill_queues(
        self, batch: Batch, pace: Pace, rng: np.random.Generator
    ) -> Iterator[tuple[Round, Comparison, bool]]:
        """Take no answer for longer and longer, until every queue is full and the DUT takes no more."""
        timing = pace.timing
        depth = self._testbench.size.depth
        cycles = timing.fill_cycles
        while True:
            count = min(2 * cycles // timing.interval, depth)
            script = np.array(directed_script(self._lanes, (RESET, 1), (OFFER, cycles), (MORE | READY, 1)))
            played, comparison = self._play(
                batch, self._busy_rows(batch, count, rng), script, pace.rules, rng
            )
            yield played, comparison, False
            stalled = played.trace.flags[:, played.trace.script[0] == OFFER]
            latest = stalled[:, -cycles // 4 :]
            if (latest & (I_VALID | I_READY) == I_VALID).all() or cycles > depth * timing.interval:
                return
            cycles *= _FILL_GROWTH
