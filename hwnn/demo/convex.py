"""A two-layer perceptron: fixed random half-planes, and one neuron that learns which of them to AND."""

import numpy as np

import hwnn
from hwnn import report
from hwnn.demo.example import Example, numbered
from hwnn.train import perceptron_epochs

EDGES = 20


def make(seed: int) -> Example:
    rng = np.random.default_rng(seed)
    # Each hidden neuron fires on the near side of a line, at a random angle and distance from the middle.
    angles = (np.arange(EDGES) + rng.random(EDGES)) * 2 * np.pi / EDGES
    normals = np.rint(-8 * np.column_stack([np.cos(angles), np.sin(angles)]))
    hidden = hwnn.threshold_layer(normals, -rng.integers(8, 14, EDGES) / 2)
    xy = rng.integers(-128, 128, (6000, 2)) / 128
    sides = hwnn.evaluate(hwnn.Network("hidden", 2, "Q1.7", (hidden,)), xy)

    # Every fourth line bounds the region. The rule is not told so, and sees only which points are inside.
    inside = sides[:, ::4].min(axis=1)
    epochs = list(perceptron_epochs(sides[:5000], inside[:5000], np.zeros(EDGES)))
    output = hwnn.threshold_layer(epochs[-1].weights, -epochs[-1].bias)
    network = hwnn.Network("convex", 2, "Q1.7", (hidden, output))
    test = numbered(xy[5000:], inside[5000:])
    accuracy = hwnn.predict(network, test).accuracy or 0

    title = f"One neuron learns which half-planes bound a convex region: {accuracy:.1%} of new points right"
    figure, (left, right) = report.panels(title, (1, 1), (10, 5.8))
    for axes in left, right:
        report.regions(axes, network, (-1, 1), (-1, 1))
    weights = np.abs(output.weights[0])
    report.boundaries(left, network, "a hidden neuron's edge", widths=0.3 + 3 * weights / weights.max())
    left.set_title("The thicker the edge, the larger its learned weight")
    report.points(right, xy[5000:], inside[5000:], ["outside", "inside"])
    right.set_title("New points, on the network's answers")
    report.legend_below(figure)
    text = (
        f"Behind {EDGES} fixed random half-planes, the perceptron rule converges in {len(epochs)} epochs.\n"
        f"Held-out accuracy: {accuracy:.1%}."
    )
    return Example(network, text, "accuracy", accuracy, figure, test)
