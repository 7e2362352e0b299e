"""Competitive learning: only the nearest unit moves, and so each finds a cluster."""

import numpy as np

import hwnn
from hwnn import report
from hwnn.demo.example import Example, table

NAMES = ["x", "y"]
MIDDLES = np.array([[2, 2.5], [2.5, 7.5], [5, 4.8], [7.5, 8], [8, 2.2]])


def make(seed: int) -> Example:
    rng = np.random.default_rng(seed)
    cluster = rng.integers(len(MIDDLES), size=1500)
    xy = rng.normal(MIDDLES[cluster], 0.65).round(2)
    training, test = table(NAMES, xy[:1000]), table(NAMES, xy[1000:])

    trained = hwnn.fit(
        training, rule="competitive", label=False, hidden=len(MIDDLES), name="competitive", seed=seed
    )
    network = trained.network
    # The units do not know the clusters' numbers, so each stands for the one whose middle it wins.
    owners = hwnn.predict(network, MIDDLES).codes[:, 0]
    stands_for = np.full(len(MIDDLES), -1)
    stands_for[owners] = range(len(MIDDLES))
    winners = hwnn.predict(network, test).codes[:, 0]
    accuracy = float(np.mean(stands_for[winners] == cluster[1000:]))

    title = f"With no labels, each unit finds a cluster: {accuracy:.1%} of new points right"
    figure, (axes,) = report.panels(title, size=(6.5, 7))
    report.regions(axes, network, (0, 10), (0, 10))
    report.points(axes, xy[1000:], owners[cluster[1000:]], network.classes or ())
    report.centres(axes, network, "a unit's centre")
    axes.set_title("New points, on the area that each unit wins")
    report.legend_below(figure, 3)
    text = (
        f"{len(MIDDLES)} units compete for points that have no labels.\n"
        f"Held-out points won by their own cluster's unit: {accuracy:.1%}."
    )
    return Example(network, text, "accuracy", accuracy, figure, test)
