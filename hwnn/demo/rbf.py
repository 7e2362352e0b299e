"""The hybrid rule: Gaussian units placed without the labels, and a read-out learned with them."""

import numpy as np

import hwnn
from hwnn import report
from hwnn.demo.example import Example, table

NAMES = ["x", "y", "spiral"]
UNITS = 24


def make(seed: int) -> Example:
    rng = np.random.default_rng(seed)
    spiral, radius = rng.integers(2, size=1500), np.sqrt(rng.uniform(0.02, 1, 1500))
    angle = 2.5 * np.pi * radius + np.pi * spiral
    xy = radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    xy = (xy + rng.normal(0, 0.05, xy.shape)).round(3)
    training, test = table(NAMES, xy[:1000], spiral[:1000]), table(NAMES, xy[1000:], spiral[1000:])

    network = hwnn.fit(training, rule="rbf", hidden=UNITS, name="rbf", seed=seed).network
    accuracy = hwnn.predict(network, test).accuracy or 0

    title = f"{UNITS} Gaussian units untangle two spirals: {accuracy:.1%} of new points right"
    figure, (axes,) = report.panels(title, size=(6.5, 6.8))
    report.regions(axes, network, (-1.15, 1.15), (-1.15, 1.15))
    report.points(axes, xy[1000:], spiral[1000:], ["spiral 0", "spiral 1"])
    report.centres(axes, network, "a unit's centre")
    axes.set_title("New points, on the network's answers")
    report.legend_below(figure)
    text = f"{UNITS} radial-basis units tell two spirals apart.\nHeld-out accuracy: {accuracy:.1%}."
    return Example(network, text, "accuracy", accuracy, figure, test)
