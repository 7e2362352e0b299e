"""Demos of back-propagation: classification, function approximation, control, and what follows training."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hwnn
from hwnn import report
from hwnn.demo.example import Example, numbered, table

CREDIT = "Handwritten digits of 8 x 8 pixels (Alpaydin and Kaynak, UCI repository, CC BY 4.0)."
# The probabilities that a weight's bit flips, and the numbers of stuck neurons.
FLIP_RATES = [0, 0.001, 0.003, 0.005, 0.01, 0.02, 0.03, 0.05]
STUCK_COUNTS = [0, 1, 2, 4, 6, 8, 12]
TRIALS = 20
SPIKE_STEPS = [2, 4, 8, 16, 32]
SINE_NAMES = ["angle", "sine"]
SINE_NOISE = 0.05
ARM_NAMES = ["x", "y", "shoulder", "elbow"]
SYSTEM_NAMES = ["force", "position"]


def _train_digits(
    name: str, seed: int, hidden: int | None = None
) -> tuple[hwnn.TrainingResult, dict[str, Any]]:
    """Train on the digits. Also returns them, split into the training and the held-out rows."""
    x, y = hwnn.data.digits()
    trained = hwnn.fit((x, y), hidden=hidden, name=name, seed=seed)
    held_out = np.isin(range(len(x)), trained.held_out)
    data = {"x_train": x[~held_out], "y_train": y[~held_out], "x_test": x[held_out], "y_test": y[held_out]}
    return trained, data


def digits(seed: int) -> Example:
    """Pattern recognition: a multilayer perceptron reads handwritten digits."""
    trained, data = _train_digits("digits", seed)
    images = data["x_test"]
    truth = data["y_test"]
    answers = hwnn.predict(trained.network, images).codes[:, 0]
    accuracy = float(np.mean(answers == truth))

    title = f"The network reads {accuracy:.1%} of {len(truth)} digits that it has never seen"
    figure, (left, right) = report.panels(title, (1, 1), (10, 5))
    report.confusion(left, truth, answers, list("0123456789"))
    left.set_title("Right answers lie on the diagonal")
    wrong = np.argsort(answers == truth, kind="stable")[:5]
    usual = np.array([images[truth == digit].mean(axis=0) for digit in range(10)])
    rows = {"written": images[wrong], "meant": usual[truth[wrong]], "read as": usual[answers[wrong]]}
    report.tiles(right, rows, 8, [f"{truth[row]} as {answers[row]}" for row in wrong])
    right.set_title("Mistakes first, above the average digits")
    return Example(
        trained.network, f"{CREDIT}\n\n{trained}", "accuracy", accuracy, figure, numbered(images, truth)
    )


def faults(seed: int) -> Example:
    """Fault injection: knowledge is spread over many weights, so a few faults cost little accuracy."""
    trained, data = _train_digits("faults", seed, hidden=32)
    network = trained.network
    rng = np.random.default_rng(seed)
    neurons = len(network.formats[1])

    def mean_accuracy(damaged: Iterable[hwnn.Network]) -> float:
        return float(np.mean([hwnn.predict(faulty, data).accuracy or 0 for faulty in damaged]))

    def flipped(rate: float) -> float:
        return mean_accuracy(hwnn.flip_bits(network, rate, seed=seed + trial) for trial in range(TRIALS))

    def stuck(count: int, value: float) -> float:
        choices = (rng.permutation(neurons)[:count] for _ in range(TRIALS))
        return mean_accuracy(hwnn.stick_neurons(network, 0, chosen, value) for chosen in choices)

    flips = [flipped(rate) for rate in FLIP_RATES]
    stuck_low = [stuck(count, 0) for count in STUCK_COUNTS]
    stuck_high = [stuck(count, np.inf) for count in STUCK_COUNTS]

    title = "A few faults cost little accuracy, unless a neuron sticks high"
    figure, (left, right) = report.panels(title, (1, 1), (10, 4.6))
    report.curves(left, FLIP_RATES, {"flipped": flips})
    left.set(xlabel="Share of weight bits flipped", ylabel=f"Held-out accuracy, mean of {TRIALS} trials")
    report.curves(right, STUCK_COUNTS, {"stuck at 0": stuck_low, "stuck at the highest value": stuck_high})
    right.set(xlabel=f"Stuck hidden neurons, of {neurons}", ylim=(0, 1.02))
    right.legend(frameon=False, loc="lower left")
    left.sharey(right)
    report.percent(left.xaxis, right.yaxis)
    text = (
        f"{CREDIT}\nHeld-out accuracy: {flips[0]:.1%} with no fault, as the network is exported.\n"
        f"  {flips[1]:.1%} with {FLIP_RATES[1]:.1%} of weight bits flipped, "
        f"and {flips[4]:.1%} with {FLIP_RATES[4]:.0%}\n"
        f"  {stuck_low[1]:.1%} with one hidden neuron stuck at 0, and {stuck_high[1]:.1%} with one stuck high"
    )
    return Example(network, text, "accuracy", flips[0], figure, numbered(data["x_test"], data["y_test"]))


def spiking(seed: int) -> Example:
    """ANN-to-SNN conversion: the rates of integrate-and-fire neurons stand for a ReLU network's values."""
    source, data = _train_digits("spiking", seed, hidden=16)
    networks = [hwnn.to_spiking(source.network, data, steps=steps) for steps in SPIKE_STEPS]
    accuracies = [hwnn.predict(network, data).accuracy or 0 for network in networks]
    network = networks[-1]
    accuracy = accuracies[-1]

    title = f"Given time, spikes read digits as the ReLU network does: {accuracy:.1%} of new digits right"
    figure, (left, middle, right) = report.panels(title, (3, 1.3, 2.4), (11, 4.4))
    report.curves(left, SPIKE_STEPS, {"spiking network": accuracies})
    report.level(left, source.accuracy or 0, "its ReLU source")
    left.set(
        xscale="log",
        xlabel=f"Time steps a digit ({SPIKE_STEPS[-1]} are exported)",
        ylabel="Held-out accuracy",
    )
    left.set_xticks(SPIKE_STEPS, map(str, SPIKE_STEPS))
    left.minorticks_off()
    left.legend(frameon=False, loc="lower right")
    report.percent(left.yaxis)

    # Without its winner layer, the network gives each output neuron's count of spikes.
    counter = hwnn.Network("counts", 64, network.input_format, network.layers[:-1], columns=network.columns)
    row = (hwnn.predict(network, data).codes[:, 0] == data["y_test"]).argmax()
    image = data["x_test"][[row]]
    report.tiles(middle, {"": image}, 8)
    middle.set_title("A digit it gets right")
    report.bars(right, range(10), {"spikes": hwnn.predict(counter, image).values[0]})
    right.set(title="The busiest neuron wins", xlabel="Output neuron", ylabel="Spikes", xticks=range(10))
    text = (
        f"{CREDIT}\nHeld-out accuracy: {accuracy:.1%} from {SPIKE_STEPS[-1]} steps of spikes, "
        f"and {source.accuracy:.1%} from the ReLU network."
    )
    return Example(network, text, "accuracy", accuracy, figure, numbered(data["x_test"], data["y_test"]))


def sine(seed: int) -> Example:
    """Function approximation: tanh neurons learn a sine from noisy samples."""
    rng = np.random.default_rng(seed)
    angles = rng.uniform(-np.pi, np.pi, 1000)
    samples = np.sin(angles) + rng.normal(0, SINE_NOISE, len(angles))
    network = hwnn.fit(
        table(SINE_NAMES, angles, samples), hidden=6, activation="tanh", name="sine", seed=seed
    ).network

    x = np.linspace(-3.1, 3.1, 621).round(2)
    test = table(SINE_NAMES, x, np.sin(x).round(5))
    prediction = hwnn.predict(network, test)
    rmse = prediction.rmse or 0

    figure, (axes,) = report.panels(
        f"The network finds the sine behind the noise: RMSE {rmse:.3f} on new data"
    )
    axes.scatter(angles, samples, 6, report.GREY, alpha=0.6, linewidths=0, label="training samples")
    report.curves(axes, x, {"fixed-point network": prediction.values, "true sine": np.sin(x)})
    axes.set(xlabel="Angle, radians", ylabel="Value")
    report.legend_below(figure)
    text = (
        f"Tanh neurons learn a sine from samples with noise of {SINE_NOISE}.\n"
        f"RMSE against the true sine, at new angles: {rmse:.4f}."
    )
    return Example(network, text, "rmse", rmse, figure, test)


def _joints(angles: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the x and y of the shoulder, elbow and hand for each row of two angles. A link is 1 long."""
    headings = angles.cumsum(axis=1)
    links = np.stack([np.cos(headings), np.sin(headings)], axis=-1)
    return np.pad(links.cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))


def inverse(seed: int) -> Example:
    """Inverse kinematics: a network maps where an arm's hand should be to the angles that put it there."""
    # The arm moves at random, and the network learns to tell the angles from where the hand went.
    tried = np.random.default_rng(seed).uniform([-0.6, 0.7], [1.1, 2.3], (2000, 2))
    training = table(ARM_NAMES, _joints(tried)[:, -1], tried)
    network = hwnn.fit(
        training, label=ARM_NAMES[2:], hidden=8, activation="tanh", name="inverse", seed=seed
    ).network

    turn = np.linspace(0, 2 * np.pi, 200)
    wanted = np.column_stack([0.75 + 0.45 * np.sin(turn), 1.15 + 0.25 * np.sin(2 * turn)]).round(3)
    poses = _joints(hwnn.predict(network, wanted).values)
    rmse = float(np.sqrt(np.mean(np.sum((poses[:, -1] - wanted) ** 2, axis=1))))

    title = f"The network's angles trace a figure of eight: RMSE {rmse:.3f} on new data"
    figure, (axes,) = report.panels(title, size=(6.5, 7))
    for pose in poses[[60, 160]]:
        axes.plot(*pose.T, "o-", color=report.GREY, linewidth=3, label="the arm")
    axes.plot(*poses[:, -1].T, color=report.COLOURS[0], linewidth=2, label="the hand's path")
    axes.plot(*wanted.T, "--", color=report.COLOURS[1], linewidth=2, label="the path asked for")
    axes.set(xlabel="x, in links", ylabel="y, in links", aspect="equal")
    report.legend_below(figure)
    text = (
        "From random moves of a two-link arm, a network learns the angles that reach a point.\n"
        f"RMSE of the hand along a new path: {rmse:.4f} of a link's length."
    )
    return Example(network, text, "rmse", rmse, figure, table(ARM_NAMES[:2], wanted))


def _spring(forces: NDArray[np.float64]) -> NDArray[np.float64]:
    """Simulate the positions of a damped mass on a spring, whose drive saturates."""
    position = 0.0
    speed = 0.0
    positions = []
    for force in forces:
        speed += 0.3 * (np.tanh(2 * force) - position) - 0.3 * speed
        position += speed
        positions.append(position)
    return np.round(positions, 4)


def _random_forces(count: int, steps: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """Draw `count` forces, and hold each for up to so many `steps`."""
    return rng.uniform(-1, 1, count).round(2).repeat(rng.integers(1, steps + 1, count))


def identify(seed: int) -> Example:
    """System identification: a NARX network, whose inputs include its past outputs, imitates a spring."""
    rng = np.random.default_rng(seed)
    forces = _random_forces(600, 10, rng)
    training = table(SYSTEM_NAMES, forces, _spring(forces))
    network = hwnn.fit(training, feedback=2, hidden=8, activation="tanh", name="identify", seed=seed).network

    forces = _random_forces(50, 30, rng)
    positions = _spring(forces)
    test = table(SYSTEM_NAMES, forces, positions)
    prediction = hwnn.predict(network, test)
    rmse = prediction.rmse or 0

    title = f"Given only the force, the network swings as the spring does: RMSE {rmse:.3f} on new data"
    figure, (axes,) = report.panels(title, size=(10, 4.8))
    steps = np.arange(160)
    axes.step(steps, forces[steps], color=report.GREY, where="post", label="force, new to the network")
    report.curves(
        axes, steps, {"fixed-point network": prediction.values[steps], "true position": positions[steps]}
    )
    axes.set(xlabel="Time step", ylabel="Force, and position")
    report.legend_below(figure)
    text = (
        "A network with feedback learns a mass on a spring, then runs freely on its own past outputs.\n"
        f"RMSE over {len(forces)} new steps: {rmse:.4f}, beside a spread of {positions.std():.2f}."
    )
    return Example(network, text, "rmse", rmse, figure, test)
