"""The demo of STDP, after Masquelier, Guyonneau and Thorpe (2008, 2009): neurons find patterns in noise."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

import hwnn
from hwnn import report
from hwnn.demo.example import Example, numbered
from hwnn.onchip.spikes import stdp_network
from hwnn.report.plots import COLOURS

INPUTS = 256
# The inputs that take part in the patterns. The others are always noise.
PATTERN_INPUTS = 128
NEURONS = 8
PATTERNS = "A", "B"
# The chance of a spike per input and step, which is 40 Hz in steps of 1 ms.
SPIKE_CHANCE = 0.04
# Time is cut into slots of a pattern's length, and each pattern fills this share of them.
SLOT_STEPS = 25
PATTERN_SHARE = 0.2
NOISE = -1
LEARNED_SLOTS = 400
TESTED_SLOTS = 400
_SHOWN_SLOTS = 12


class PatternStream(NamedTuple):
    """`spikes` with a row per step, and the `contents` of each slot: a pattern's index, or `NOISE`."""

    spikes: NDArray[np.int64]
    contents: NDArray[np.int64]


class Detection(NamedTuple):
    """The `neuron` for a pattern, its share of `hits`, and the share of other slots with `false_alarms`."""

    neuron: int
    hits: float
    false_alarms: float


def random_patterns(rng: np.random.Generator) -> NDArray[np.bool_]:
    """Return frozen noise, so that nothing but its repetition sets a pattern apart."""
    return rng.random((len(PATTERNS), SLOT_STEPS, PATTERN_INPUTS)) < SPIKE_CHANCE


def random_stream(patterns: NDArray[np.bool_], slots: int, rng: np.random.Generator) -> PatternStream:
    spikes = rng.random((slots, SLOT_STEPS, INPUTS)) < SPIKE_CHANCE
    shares = [1 - PATTERN_SHARE * len(patterns)] + [PATTERN_SHARE] * len(patterns)
    contents = rng.choice(np.arange(NOISE, len(patterns)), slots, p=shares)
    spikes[contents != NOISE, :, :PATTERN_INPUTS] = patterns[contents[contents != NOISE]]
    return PatternStream(spikes.reshape(-1, INPUTS).astype(np.int64), contents)


def detections(
    fired: NDArray[np.generic], contents: NDArray[np.int64], neurons: list[int] | None = None
) -> list[Detection]:
    """Score a neuron for each pattern, by the slots in which it `fired`. By default it is the best one."""
    responds = np.count_nonzero(fired.reshape(len(contents), SLOT_STEPS, -1), axis=1) > 0
    found = []
    for pattern in range(len(PATTERNS)):
        hits = responds[contents == pattern].mean(axis=0)
        false_alarms = responds[contents != pattern].mean(axis=0)
        neuron = neurons[pattern] if neurons else int((hits - false_alarms).argmax())
        found.append(Detection(neuron, float(hits[neuron]), float(false_alarms[neuron])))
    return found


def stdp(seed: int) -> Example:
    """Neurons that inhibit each other learn, with no teacher, to fire on patterns that repeat in noise."""
    rng = np.random.default_rng(seed)
    patterns = random_patterns(rng)
    untrained = stdp_network("stdp", (INPUTS,), NEURONS, SPIKE_CHANCE * INPUTS, rng)
    start = hwnn.learnable(untrained, seed=seed)
    core = hwnn.build_core(start, learn=True)
    pair = hwnn.LockStep(core)
    learned = random_stream(patterns, LEARNED_SLOTS, rng)
    fired = pair.feed_each(np.insert(learned.spikes, 0, 1, axis=1))
    network = pair.network

    # The neurons are chosen on the last third of the training, so the test is of fresh noise alone.
    late = LEARNED_SLOTS // 3
    neurons = [each.neuron for each in detections(fired[-late * SLOT_STEPS :], learned.contents[-late:])]
    test = random_stream(patterns, TESTED_SLOTS, rng)
    fired_before, fired_after = (hwnn.evaluate(each, test.spikes) for each in (start, network))
    before, after = (detections(each, test.contents, neurons) for each in (fired_before, fired_after))
    lines = [
        f"{NEURONS} neurons learned by STDP in the simulated Verilog, from {INPUTS} inputs of one mean rate.",
        f"Half of the inputs repeat {len(PATTERNS)} patterns of {SLOT_STEPS} steps, at random times.",
        f"Every spike and weight matched the model after each of {pair.updates:,} steps, "
        f"which took {pair.sample_cycles / pair.updates:.0f} cycles on average.",
        f"On {TESTED_SLOTS} fresh stretches of {SLOT_STEPS} steps, before and after learning:",
    ]
    for name, old, new in zip(PATTERNS, before, after, strict=True):
        lines.append(
            f"  pattern {name}, neuron {new.neuron}: hits {old.hits:.1%} -> {new.hits:.1%}, "
            f"false alarms {old.false_alarms:.1%} -> {new.false_alarms:.1%}"
        )
    score = float(np.mean([(each.hits + 1 - each.false_alarms) / 2 for each in after]))

    figure, panels = report.panels("STDP finds patterns that repeat in noise", (1, 1, 1), (12, 4.4))
    shown = slice(_SHOWN_SLOTS * SLOT_STEPS)
    _raster(panels[0], test.spikes[shown], test.contents, ".", 1, title="The inputs", ylabel="Input")
    _raster(panels[1], fired_before[shown], test.contents, "|", 12, title="Before learning", ylabel="Neuron")
    _raster(panels[2], fired_after[shown], test.contents, "|", 12, title="After learning", ylabel="Neuron")
    report.legend_below(figure)
    return Example(
        network, "\n".join(lines), "balanced_accuracy", score, figure, numbered(test.spikes[:1000])
    )


def _raster(
    axes: Axes,
    spikes: NDArray[np.generic],
    contents: NDArray[np.int64],
    marker: str,
    size: float,
    **text: str,
) -> None:
    for slot, pattern in enumerate(contents[:_SHOWN_SLOTS]):
        if pattern != NOISE:
            span = slot * SLOT_STEPS - 0.5, (slot + 1) * SLOT_STEPS - 0.5
            label = f"pattern {PATTERNS[pattern]}"
            axes.axvspan(*span, color=COLOURS[pattern], alpha=0.25, linewidth=0, label=label)
    axes.plot(*np.nonzero(spikes), marker, color="black", markersize=size)
    axes.set(xlabel="Time step", xlim=(0, len(spikes)), ylim=(-0.5, spikes.shape[1] - 0.5), **text)
    axes.grid(False)
