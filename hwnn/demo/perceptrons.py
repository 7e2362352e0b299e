"""Demos of threshold neurons and the perceptron rule."""

import numpy as np
from matplotlib.axes import Axes

import hwnn
from hwnn import report
from hwnn.demo.example import Example, numbered
from hwnn.train import perceptron_epochs

INPUTS = [[0, 0], [0, 1], [1, 0], [1, 1]]
GATES = {"AND": [0, 0, 0, 1], "OR": [0, 1, 1, 1], "NAND": [1, 1, 1, 0], "NOR": [1, 0, 0, 0]}
XOR = [0, 1, 1, 0]
# The number of half-planes.
EDGES = 20


def gates(seed: int) -> Example:
    """The perceptron rule learns logic gates, with one neuron for each."""
    rng = np.random.default_rng(seed)
    weights = []
    thresholds = []
    lines = ["One neuron a gate, by the perceptron rule:"]
    for gate, targets in GATES.items():
        epochs = list(perceptron_epochs(INPUTS, targets, rng.choice([-0.5, 0, 0.5], 2), rate=0.5))
        weights.append(epochs[-1].weights[0])
        # Sums are multiples of a half, so a quarter less changes no answer and keeps lines off the corners.
        thresholds.append(-epochs[-1].bias[0] - 0.25)
        rule = f"{weights[-1][0]:g} x0 {weights[-1][1]:+g} x1 >= {thresholds[-1]:g}"
        lines.append(f"  {gate:4} after {len(epochs)} epochs: {rule}")
    network = hwnn.Network("gates", 2, "UQ1.0", (hwnn.threshold_layer(weights, thresholds),))

    truth = np.transpose(list(GATES.values()))
    correct = float(np.mean(hwnn.evaluate(network, INPUTS) == truth))
    lines.append(f"Right: {correct:.0%} of the truth tables.")

    figure, panels = report.panels("One straight line is enough for each of these gates", (1,) * 4, (11, 3.8))
    for neuron, (axes, gate) in enumerate(zip(panels, GATES, strict=True)):
        _plot_output(axes, network, neuron, gate)
    report.legend_below(figure)
    return Example(network, "\n".join(lines), "correct", correct, figure, numbered(INPUTS, truth))


def _plot_output(axes: Axes, network: hwnn.Network, output: int, title: str) -> None:
    """Plot the four answers. With finer inputs, the same neurons also show what lies between them."""
    report.regions(axes, hwnn.Network("finer", 2, "Q2.10", network.layers), (-0.4, 1.4), (-0.4, 1.4), output)
    report.points(axes, INPUTS, hwnn.evaluate(network, INPUTS)[:, output], ["gives 0", "gives 1"], size=160)
    axes.set(title=title, xticks=[0, 1], yticks=[0, 1])


def xor(seed: int) -> Example:
    """XOR is not linearly separable, so it takes a hidden layer. Its weights are set by hand."""
    hidden = hwnn.threshold_layer([[1, -1], [-1, 1]], [0.5, 0.5])
    network = hwnn.Network("xor_net", 2, "UQ1.0", (hidden, hwnn.threshold_layer([[1, 1]], [0.5])))

    answers = hwnn.evaluate(network, INPUTS)[:, 0]
    correct = float(np.mean(answers == XOR))
    lines = ["Three McCulloch-Pitts neurons, with weights set by hand:"]
    lines += [f"  {a} xor {b} = {answer:g}" for (a, b), answer in zip(INPUTS, answers, strict=True)]
    lines.append(f"Right: {correct:.0%} of the truth table.")

    figure, panels = report.panels("XOR needs two lines, so it needs a hidden layer", (1, 1, 1), (9, 4))
    first_layer = hwnn.Network("hidden", 2, "UQ1.0", (hidden,))
    _plot_output(panels[0], first_layer, 0, "h0: x0 and not x1")
    _plot_output(panels[1], first_layer, 1, "h1: x1 and not x0")
    _plot_output(panels[2], network, 0, "Output: h0 or h1")
    report.legend_below(figure)
    return Example(network, "\n".join(lines), "correct", correct, figure, numbered(INPUTS, XOR))


def convex(seed: int) -> Example:
    """Rosenblatt's perceptron: fixed random half-planes, and one neuron that learns which to AND."""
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
