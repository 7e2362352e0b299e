"""System identification: a network that hears its own past outputs imitates a dynamic system."""

import numpy as np
from numpy.typing import NDArray

import hwnn
from hwnn import report
from hwnn.demo.example import Example, table

NAMES = ["force", "position"]


def spring(forces: NDArray[np.float64]) -> NDArray[np.float64]:
    """The positions of a damped mass on a spring, whose drive saturates."""
    position, speed, positions = 0.0, 0.0, []
    for force in forces:
        speed += 0.3 * (np.tanh(2 * force) - position) - 0.3 * speed
        position += speed
        positions.append(position)
    return np.round(positions, 4)


def pushes(count: int, steps: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """So many random forces, each held for up to so many steps."""
    return rng.uniform(-1, 1, count).round(2).repeat(rng.integers(1, steps + 1, count))


def make(seed: int) -> Example:
    rng = np.random.default_rng(seed)
    forces = pushes(600, 10, rng)
    training = table(NAMES, forces, spring(forces))
    network = hwnn.fit(training, feedback=2, hidden=8, activation="tanh", name="identify", seed=seed).network

    forces = pushes(50, 30, rng)
    positions = spring(forces)
    test = table(NAMES, forces, positions)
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
