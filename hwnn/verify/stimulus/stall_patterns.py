"""When to offer a beat, take one and reset. A script has one row of cycles for each lane."""

from dataclasses import dataclass

import numpy as np

from hwnn.verify.bench import MORE, OFFER, READY, RESET, SPOIL, Cycles

# The chances in 256 of offering and of taking a beat, and how many of the stretches have them.
_TRAFFIC = np.repeat(
    [
        (256, 256),
        (240, 240),
        (128, 256),
        (256, 128),
        (128, 128),
        (24, 200),
        (200, 24),
        (0, 256),
        (0, 0),
        (256, 0),
    ],
    [32, 12, 4, 4, 4, 1, 1, 1, 1, 1],
    axis=0,
).astype(np.uint16)
# A little under the share of full speed that this mix allows.
ROUGH_SPEED = 0.72
# Longer stretches repeat their dice after this many cycles. It is a prime, and so out of step with designs.
_DICE = 251
# One lane in so many has a sink that takes only this share of what a slow design can give.
_CROWDED_EVERY, _CROWDED_SPEED = 4, 0.85
# A sequence has one cycle of random traffic for so many without.
_STALLED_EVERY = 4


@dataclass(frozen=True)
class StreamTiming:
    """A design's times, in cycles. `filling` is enough to fill its buffers.

    With `packets`, it has TLAST. An answer has `beats` beats.
    """

    patience: int
    interval: int = 1
    filling: int = 0
    packets: bool = False
    beats: int = 1


def smooth_script(lanes: int, cycles: int) -> Cycles:
    """A reset, and then no stalls."""
    script = np.full((lanes, cycles), OFFER | READY, np.uint8)
    script[:, 0] = RESET
    return script


def scenes(lanes: int, *parts: tuple[int, int]) -> Cycles:
    """The same in each lane: each of these steps, for so many cycles."""
    steps, cycles = zip(*parts, strict=True)
    return np.broadcast_to(np.repeat(np.array(steps, np.uint8), cycles), (lanes, sum(cycles)))


def traffic(lanes: int, stretches: int, long: int, rng: np.random.Generator) -> Cycles:
    """Random gaps and stalls, by lane, stretch and cycle."""
    chances = _TRAFFIC[rng.integers(len(_TRAFFIC), size=(lanes, stretches))]
    # A short run, with few stretches, must still meet stalls on both sides.
    chances[:, 0] = 128
    dice = rng.integers(0, 2**16, (lanes, stretches, min(long, _DICE)), np.uint16)
    steps = ((dice & 255) < chances[..., :1]) * np.uint8(OFFER)
    steps |= ((dice >> 8) < chances[..., 1:]) * np.uint8(READY)
    return np.ascontiguousarray(np.tile(steps, -(-long // _DICE))[..., :long])


def rough_script(lanes: int, cycles: int, timing: StreamTiming, rng: np.random.Generator) -> Cycles:
    """Set scenes, then at least `cycles` of random traffic, then time to drain.

    Stretches outlast the patience, so a design that waits for what it should not is seen to hang.
    """
    long, short = timing.patience + 4, timing.patience // 2
    # A stall fills every buffer, and what they hold must then come out in order.
    flood = [(OFFER, timing.filling), (OFFER | READY, timing.filling // 2)] * bool(timing.filling)
    opening = scenes(
        lanes,
        (RESET, 1),
        (OFFER | READY, 1), (MORE | READY, long),  # A lone vector must come out with none to push it.
        (OFFER | READY, 1), (MORE, long),  # It must be offered although the sink is not ready.
        *flood,
        (OFFER, max(short, timing.filling // 2)),
        (RESET | OFFER, 1), (READY, short),  # A reset empties a full, stalled design,
        (OFFER | READY, short), (RESET | OFFER | READY, 1), (READY, short),  # and one that is flowing.
    )  # fmt: skip
    return np.hstack([opening, random_script(lanes, cycles, timing, rng)[:, 1:]])


def random_script(lanes: int, cycles: int, timing: StreamTiming, rng: np.random.Generator) -> Cycles:
    """The same with no scenes, but for the first reset."""
    long = timing.patience + 4
    stretches = -(-cycles // long)
    steps = traffic(lanes, stretches, long, rng)
    if timing.filling:
        _crowd(steps[_CROWDED_EVERY - 1 :: _CROWDED_EVERY, 1:], timing, rng)
    # Resets stop early and skip some lanes, to leave long runs in which a counter or a pointer can go wrong.
    _sprinkle(steps[::2, 1 : stretches // 4 + 2], RESET, 0.4, 1, rng)
    if timing.packets:
        _sprinkle(steps[:, : stretches // 4 + 2], SPOIL, 0.7, min(timing.interval, 3), rng)
    ending = scenes(lanes, (MORE | READY, long))
    return np.hstack([scenes(lanes, (RESET, 1)), steps.reshape(lanes, -1), ending])


def unbroken_script(cycles: int, timing: StreamTiming, rng: np.random.Generator) -> Cycles:
    """One lane of random traffic, with no reset after the set scenes."""
    return rough_script(2, cycles, timing, rng)[1:]


def sequence_script(lanes: int, cycles: int, timing: StreamTiming, rng: np.random.Generator) -> Cycles:
    """One reset, then `cycles` with no stall, and time to drain. Random traffic interrupts them half way."""
    long = timing.patience + 4
    stalls = traffic(lanes, -(-cycles // _STALLED_EVERY // long), long, rng).reshape(lanes, -1)
    before = scenes(lanes, (RESET, 1), (OFFER | READY, cycles // 2))
    after = scenes(lanes, (OFFER | READY, cycles - cycles // 2 + long))
    return np.hstack([before, stalls, after])


def _crowd(stretches: Cycles, timing: StreamTiming, rng: np.random.Generator) -> None:
    """Keep every buffer full. Other traffic seldom stalls a slow design's inner parts while they work."""
    takes = rng.random(stretches.shape, np.float32) < _CROWDED_SPEED * timing.beats / timing.interval
    stretches[...] = OFFER | takes * np.uint8(READY)


def _sprinkle(stretches: Cycles, bit: int, chance: float, times: int, rng: np.random.Generator) -> None:
    """Set `bit` at a few random cycles of some stretches."""
    lanes, chosen = np.nonzero(rng.random(stretches.shape[:2]) < chance)
    stretches[lanes, chosen, rng.integers(stretches.shape[2], size=(times, len(lanes)))] |= bit
