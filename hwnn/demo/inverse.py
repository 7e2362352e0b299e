"""An inverse model: from where an arm's hand should be, to the angles that put it there."""

import numpy as np
from numpy.typing import NDArray

import hwnn
from hwnn import report
from hwnn.demo.example import Example, table

NAMES = ["x", "y", "shoulder", "elbow"]


def arm(angles: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each row of two angles, the x and y of the shoulder, elbow and hand. Each link is 1 long."""
    headings = angles.cumsum(axis=1)
    links = np.stack([np.cos(headings), np.sin(headings)], axis=-1)
    return np.pad(links.cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))


def make(seed: int) -> Example:
    # The arm moves at random, and the network learns to tell the angles from where the hand went.
    tried = np.random.default_rng(seed).uniform([-0.6, 0.7], [1.1, 2.3], (2000, 2))
    training = table(NAMES, arm(tried)[:, -1], tried)
    network = hwnn.fit(
        training, label=NAMES[2:], hidden=8, activation="tanh", name="inverse", seed=seed
    ).network

    turn = np.linspace(0, 2 * np.pi, 200)
    wanted = np.column_stack([0.75 + 0.45 * np.sin(turn), 1.15 + 0.25 * np.sin(2 * turn)]).round(3)
    poses = arm(hwnn.predict(network, wanted).values)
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
    return Example(network, text, "rmse", rmse, figure, table(NAMES[:2], wanted))
