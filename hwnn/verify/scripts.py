"""When to offer a beat, take one and reset. A script has one row of cycles for each lane."""

import numpy as np

from hwnn.verify.bench import OFFER, READY, RESET, Cycles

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


def smooth_script(lanes: int, cycles: int) -> Cycles:
    """A reset, and then no stalls."""
    script = np.full((lanes, cycles), OFFER | READY, np.uint8)
    script[:, 0] = RESET
    return script


def rough_script(lanes: int, cycles: int, patience: int, rng: np.random.Generator) -> Cycles:
    """Set scenes, then at least `cycles` of random traffic, then time to drain.

    Stretches outlast `patience`, so a design that waits for what it should not is seen to hang.
    """
    long, short = patience + 4, patience // 2
    scenes = [
        (RESET, 1),
        (OFFER | READY, 1), (READY, long),  # A lone beat must come out with none to push it.
        (OFFER | READY, 1), (0, long),  # It must be offered although the sink is not ready.
        (OFFER, short), (RESET | OFFER, 1), (READY, short),  # A reset empties a full, stalled design,
        (OFFER | READY, short), (RESET | OFFER | READY, 1), (READY, short),  # and one that is flowing.
    ]  # fmt: skip
    opening = np.repeat(*np.array(scenes).T).astype(np.uint8)
    stretches = -(-cycles // long)
    chances = _TRAFFIC[rng.integers(len(_TRAFFIC), size=(lanes, stretches))]
    # A short run, with few stretches, must still meet stalls on both sides.
    chances[:, 0] = 128
    dice = rng.integers(0, 2**16, (lanes, stretches, long), np.uint16)
    traffic = ((dice & 255) < chances[..., :1]) * np.uint8(OFFER) | (
        (dice >> 8) < chances[..., 1:]
    ) * np.uint8(READY)
    # Resets stop early and skip some lanes, to leave long runs in which a counter or a pointer can go wrong.
    early = traffic[::2, 1 : stretches // 4 + 2, 0]
    early |= (rng.random(early.shape) < 0.4) * np.uint8(RESET)
    ending = np.full((lanes, long), READY, np.uint8)
    return np.hstack([np.tile(opening, (lanes, 1)), traffic.reshape(lanes, -1), ending])


def unbroken_script(cycles: int, patience: int, rng: np.random.Generator) -> Cycles:
    """One lane of random traffic, with no reset after the set scenes."""
    return rough_script(2, cycles, patience, rng)[1:]
