"""Demos of convolutional networks, whose cores take one sample or one pixel at a time."""

import numpy as np
from numpy.typing import NDArray

import hwnn
from hwnn import report
from hwnn.demo.example import Example, numbered, table

MULTIPLIERS = 4

VIBRATION_NAMES = ["counts", "condition"]
CONDITIONS = np.array(["bearing", "healthy", "imbalance"])
SAMPLE_RATE = 1000
WINDOW = 64
HOP = 32
# Each condition is recorded this many times, for this many samples.
RUNS = 5
RUN_SAMPLES = 1024
# The impacts of a damaged bearing per turn of the shaft, and the resonance in hertz that they excite.
IMPACTS_PER_TURN = 1.8
RESONANCE = 310

SHAPES = np.array(["cross", "disc", "ring", "triangle"])
SIDE = 16
IMAGES = 2000


def _motor_run(condition: str, rng: np.random.Generator) -> NDArray[np.int64]:
    """Simulate an accelerometer on a motor at a random speed, as read by a 12-bit ADC."""
    seconds = np.arange(RUN_SAMPLES) / SAMPLE_RATE
    turns = rng.uniform(24, 30) * seconds + rng.random()
    shaft = rng.uniform(380, 520) if condition == "imbalance" else rng.uniform(100, 200)
    counts = 2048 + shaft * np.sin(2 * np.pi * turns) + 60 * np.sin(4 * np.pi * turns)
    if condition == "bearing":
        impacts = np.diff(np.floor(IMPACTS_PER_TURN * turns), prepend=0) > 0
        ringing = np.exp(-250 * seconds) * np.sin(2 * np.pi * RESONANCE * seconds)
        counts += rng.uniform(350, 550) * np.convolve(impacts, ringing)[:RUN_SAMPLES]
    return np.asarray(np.rint(counts + rng.normal(0, 40, RUN_SAMPLES)), np.int64)


def motor_recording(seed: int, runs: int = RUNS) -> tuple[NDArray[np.int64], NDArray[np.str_]]:
    """Return a synthetic vibration log: the ADC's counts, and the motor's condition at each."""
    rng = np.random.default_rng(seed)
    conditions = np.concatenate([rng.permutation(CONDITIONS) for _ in range(runs)])
    counts = np.concatenate([_motor_run(condition, rng) for condition in conditions])
    return counts, np.repeat(conditions, RUN_SAMPLES)


def vibration(seed: int) -> Example:
    """Condition monitoring: a 1-D convolutional network classifies a sliding window of raw ADC counts."""
    counts, conditions = motor_recording(seed)
    recording = table(VIBRATION_NAMES, counts, conditions)
    trained = hwnn.fit(
        recording, window=WINDOW, hop=HOP, hidden=(4, 4), input_format="UQ12.0", name="vibration", seed=seed
    )
    counts, conditions = motor_recording(seed + 1, runs=1)
    unseen = table(VIBRATION_NAMES, counts, conditions)
    prediction = hwnn.predict(trained.network, unseen)
    accuracy = prediction.accuracy or 0

    title = f"The network names the motor's condition in {accuracy:.1%} of a new recording's windows"
    figure, (left, right) = report.panels(title, (2, 1), (11, 4.6))
    left.plot(np.arange(len(counts)) / SAMPLE_RATE, counts, color="grey", linewidth=0.4)
    ends = np.arange(HOP - 1, len(counts), HOP)
    for index, name in enumerate(CONDITIONS):
        answered = ends[np.asarray(prediction.classes) == name] / SAMPLE_RATE
        left.plot(answered, np.full(len(answered), 3000 + 70 * index), "s", markersize=3, label=name)
    left.set(xlabel="Seconds", ylabel="ADC counts", title=f"An answer after every {HOP} samples")
    report.legend_below(figure)
    truth = np.searchsorted(CONDITIONS, conditions[ends])
    report.confusion(right, truth, prediction.codes[:, 0], list(CONDITIONS))
    text = (
        f"A synthetic recording of a motor's vibration: 12-bit ADC counts, {SAMPLE_RATE:,} a second.\n\n"
        f"{trained}\n\nAccuracy on a new recording: {accuracy:.1%} of {len(ends)} answers."
    )
    return Example(trained.network, text, "accuracy", accuracy, figure, unseen, MULTIPLIERS)


def _shape_images(seed: int) -> tuple[NDArray[np.uint8], NDArray[np.str_]]:
    """Draw noisy shapes of random place, size, angle and contrast. Also returns their names."""
    rng = np.random.default_rng(seed)
    kinds = rng.integers(len(SHAPES), size=IMAGES)

    def uniform(low: float, high: float) -> NDArray[np.float64]:
        return rng.uniform(low, high, (IMAGES, 1, 1))

    rows, columns = np.mgrid[:SIDE, :SIDE]
    offsets = columns - uniform(6, 9) + 1j * (rows - uniform(6, 9))
    points = offsets * np.exp(1j * uniform(0, 2 * np.pi))
    radius = uniform(4, 6)
    across = np.minimum(abs(points.real), abs(points.imag))
    towards_sides = [(points * np.exp(2j * np.pi * side / 3)).real for side in range(3)]
    # How far each pixel lies inside each shape, in the order of SHAPES.
    depths = [
        np.minimum(radius - abs(points), 1 - across),
        radius - 1 - abs(points),
        1 - abs(radius - 1 - abs(points)),
        radius / 2 - np.max(towards_sides, axis=0),
    ]
    coverage = np.clip(np.choose(kinds[:, None, None], depths) + 0.5, 0, 1)
    pixels = uniform(20, 60) + uniform(120, 190) * coverage + rng.normal(0, 12, coverage.shape)
    return np.clip(np.rint(pixels), 0, 255).astype(np.uint8), SHAPES[kinds]


def shapes(seed: int) -> Example:
    """Image classification: a 2-D convolutional network names a shape, wherever and however it lies."""
    images, names = _shape_images(seed)
    trained = hwnn.fit((images, names), input_kind="image", hidden=(4, 8), name="shapes", seed=seed)
    held_out = list(trained.held_out)
    pixels = images[held_out].reshape(len(held_out), -1)
    truth = np.searchsorted(SHAPES, names[held_out])
    answers = hwnn.predict(trained.network, pixels).codes[:, 0]
    accuracy = float(np.mean(answers == truth))

    title = f"The network names {accuracy:.1%} of {len(truth)} shapes that it has never seen"
    figure, (left, right) = report.panels(title, (3, 2), (10, 4.6))
    report.tiles(left, {name: pixels[answers == index][:6] for index, name in enumerate(SHAPES)}, SIDE)
    left.set_title("The first images that got each answer")
    report.confusion(right, truth, answers, list(SHAPES))
    text = f"Synthetic shapes of {SIDE} x {SIDE} pixels, with 8 bits each.\n\n{trained}"
    data = numbered(pixels, names[held_out])
    return Example(trained.network, text, "accuracy", accuracy, figure, data, MULTIPLIERS)
