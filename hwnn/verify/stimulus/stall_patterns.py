"""Scripts of idle cycles, back-pressure and resets, both directed and constrained-random.

A script has a row per lane and a byte per cycle, whose bits `hwnn.verify.bench` defines.
"""

from dataclasses import dataclass

import numpy as np

from hwnn.verify.bench import FLIP_LAST, MORE, OFFER, READY, RESET, Cycles

# Random traffic comes in phases. Each has a chance in 256 of offering a beat, and another of taking one.
# The values are the weights with which these pairs are drawn.
_PHASE_WEIGHTS = {
    (256, 256): 32,
    (240, 240): 12,
    (128, 256): 4,
    (256, 128): 4,
    (128, 128): 4,
    (24, 200): 1,
    (200, 24): 1,
    (0, 256): 1,
    (0, 0): 1,
    (256, 0): 1,
}
_PHASES = np.repeat(list(_PHASE_WEIGHTS), list(_PHASE_WEIGHTS.values()), axis=0).astype(np.uint16)
# A little under the share of full throughput that this mix allows.
RANDOM_THROUGHPUT = 0.72
# A longer phase repeats after this many cycles. It is a prime, and so out of step with designs.
_PHASE_PERIOD = 251
# One lane in this many has a sink that takes only this share of what a slow design can give.
_SLOW_SINK_EVERY = 4
_SLOW_SINK_THROUGHPUT = 0.85
# A sequence has one cycle of random traffic per this many with no stall.
_SMOOTH_PER_RANDOM = 4


@dataclass(frozen=True)
class StreamTiming:
    """The measured timing of a DUT, by which scripts are sized.

    Attributes
    ----------
    timeout : int
        The cycles for which it may hold back an answer or refuse a beat.
    interval : int
        The cycles between answers when nothing stalls.
    fill_cycles : int
        Enough cycles of back-pressure to fill its buffers, or 0 for a pipeline that takes a vector a cycle.
    packets : bool
        Whether it must drop packets whose TLAST is misplaced.
    beats : int
        The beats in an answer.
    """

    timeout: int
    interval: int = 1
    fill_cycles: int = 0
    packets: bool = False
    beats: int = 1

    @property
    def phase_cycles(self) -> int:
        """A phase outlasts the timeout, so a DUT that waits for what it should not is seen to hang."""
        return self.timeout + 4


def directed_script(lanes: int, *parts: tuple[int, int]) -> Cycles:
    """Return a read-only directed script, the same in each lane. A part is a control byte and its cycles."""
    controls, cycles = zip(*parts, strict=True)
    return np.broadcast_to(np.repeat(np.array(controls, np.uint8), cycles), (lanes, sum(cycles)))


def smooth_script(lanes: int, cycles: int) -> Cycles:
    """Return a script with a reset, and then no stalls."""
    script = np.full((lanes, cycles), OFFER | READY, np.uint8)
    script[:, 0] = RESET
    return script


def traffic(lanes: int, phases: int, cycles: int, rng: np.random.Generator) -> Cycles:
    """Return random idle cycles and back-pressure, shaped (lanes, phases, cycles)."""
    chances = _PHASES[rng.integers(len(_PHASES), size=(lanes, phases))]
    # A short run, with few phases, must still meet stalls on both sides.
    chances[:, 0] = 128
    draws = rng.integers(0, 2**16, (lanes, phases, min(cycles, _PHASE_PERIOD)), np.uint16)
    offers = (draws & 255) < chances[..., :1]
    takes = (draws >> 8) < chances[..., 1:]
    # On large arrays, this is several times as fast as `np.where`.
    controls = offers * np.uint8(OFFER) | takes * np.uint8(READY)
    return np.ascontiguousarray(np.tile(controls, -(-cycles // _PHASE_PERIOD))[..., :cycles])


def random_script(lanes: int, cycles: int, timing: StreamTiming, rng: np.random.Generator) -> Cycles:
    """Return a reset, at least `cycles` of random traffic with more resets, and time to drain."""
    phases = -(-cycles // timing.phase_cycles)
    controls = traffic(lanes, phases, timing.phase_cycles, rng)
    if timing.fill_cycles:
        _keep_full(controls[_SLOW_SINK_EVERY - 1 :: _SLOW_SINK_EVERY, 1:], timing, rng)
    # Resets stop early and skip some lanes, to leave long runs in which a counter or a pointer can go wrong.
    early = phases // 4 + 2
    _set_at_random(controls[::2, 1:early], RESET, 0.4, 1, rng)
    if timing.packets:
        _set_at_random(controls[:, :early], FLIP_LAST, 0.7, min(timing.interval, 3), rng)
    drain = directed_script(lanes, (MORE | READY, timing.phase_cycles))
    return np.hstack([directed_script(lanes, (RESET, 1)), controls.reshape(lanes, -1), drain])


def stress_script(lanes: int, cycles: int, timing: StreamTiming, rng: np.random.Generator) -> Cycles:
    """Return the directed handshake scenarios, followed by a `random_script`."""
    long = timing.phase_cycles
    short = timing.timeout // 2
    parts = [(RESET, 1)]
    # A lone vector must come out with none to push it.
    parts += [(OFFER | READY, 1), (MORE | READY, long)]
    # Its answer must be offered although the sink is not ready.
    parts += [(OFFER | READY, 1), (MORE, long)]
    # Back-pressure fills every buffer, and what they hold must then come out in order.
    parts += [(OFFER, timing.fill_cycles), (OFFER | READY, timing.fill_cycles // 2)]
    # A reset empties a full, stalled DUT, and then one that is flowing.
    parts += [(OFFER, max(short, timing.fill_cycles // 2)), (RESET | OFFER, 1), (READY, short)]
    parts += [(OFFER | READY, short), (RESET | OFFER | READY, 1), (READY, short)]
    return np.hstack([directed_script(lanes, *parts), random_script(lanes, cycles, timing, rng)[:, 1:]])


def soak_script(cycles: int, timing: StreamTiming, rng: np.random.Generator) -> Cycles:
    """Return one lane of a `stress_script` that has no reset after the directed scenarios."""
    return stress_script(2, cycles, timing, rng)[1:]


def sequence_script(lanes: int, cycles: int, timing: StreamTiming, rng: np.random.Generator) -> Cycles:
    """Return one reset, `cycles` with no stall, and time to drain. Random traffic comes half way."""
    phases = -(-cycles // _SMOOTH_PER_RANDOM // timing.phase_cycles)
    stalls = traffic(lanes, phases, timing.phase_cycles, rng).reshape(lanes, -1)
    before = directed_script(lanes, (RESET, 1), (OFFER | READY, cycles // 2))
    after = directed_script(lanes, (OFFER | READY, cycles - cycles // 2 + timing.phase_cycles))
    return np.hstack([before, stalls, after])


def _keep_full(phases: Cycles, timing: StreamTiming, rng: np.random.Generator) -> None:
    """Keep every buffer full. Other traffic seldom stalls a slow DUT's inner stages while they work."""
    takes = rng.random(phases.shape, np.float32) < _SLOW_SINK_THROUGHPUT * timing.beats / timing.interval
    phases[...] = OFFER | takes * np.uint8(READY)


def _set_at_random(phases: Cycles, bit: int, chance: float, times: int, rng: np.random.Generator) -> None:
    """With this `chance` for each phase, set `bit` in so many random cycles of it."""
    lanes, chosen = np.nonzero(rng.random(phases.shape[:2]) < chance)
    phases[lanes, chosen, rng.integers(phases.shape[2], size=(times, len(lanes)))] |= bit
