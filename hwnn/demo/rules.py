"""Demos of threshold neurons, and of the perceptron, competitive, radial-basis and reinforcement rules."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from msgspec.structs import replace

import hwnn
from hwnn import report
from hwnn.demo.example import Example, numbered, table
from hwnn.train import perceptron_epochs

INPUTS = [[0, 0], [0, 1], [1, 0], [1, 1]]
GATES = {"AND": [0, 0, 0, 1], "OR": [0, 1, 1, 1], "NAND": [1, 1, 1, 0], "NOR": [1, 0, 0, 0]}
XOR = [0, 1, 1, 0]
# The number of half-planes.
EDGES = 20

CLUSTER_NAMES = ["x", "y"]
CLUSTER_MEANS = np.array([[2, 2.5], [2.5, 7.5], [5, 4.8], [7.5, 8], [8, 2.2]])
RBF_NAMES = ["x", "y", "spiral"]
UNITS = 24
THERMOSTAT_NAMES = ["temperature", "humidity"]
ACTIONS = ["heat", "rest", "cool"]
# The share of the rewards that are inverted.
MISLEADING = 0.2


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


def competitive(seed: int) -> Example:
    """Competitive learning: only the nearest unit moves, and so each finds a cluster."""
    rng = np.random.default_rng(seed)
    cluster = rng.integers(len(CLUSTER_MEANS), size=1500)
    xy = rng.normal(CLUSTER_MEANS[cluster], 0.65).round(2)
    training = table(CLUSTER_NAMES, xy[:1000])
    test = table(CLUSTER_NAMES, xy[1000:])

    trained = hwnn.fit(
        training, rule="competitive", label=False, hidden=len(CLUSTER_MEANS), name="competitive", seed=seed
    )
    network = trained.network
    # The units do not know the clusters' numbers, so each stands for the one whose mean it wins.
    owners = hwnn.predict(network, CLUSTER_MEANS).codes[:, 0]
    cluster_of_unit = np.full(len(CLUSTER_MEANS), -1)
    cluster_of_unit[owners] = range(len(CLUSTER_MEANS))
    winners = hwnn.predict(network, test).codes[:, 0]
    accuracy = float(np.mean(cluster_of_unit[winners] == cluster[1000:]))

    title = f"With no labels, each unit finds a cluster: {accuracy:.1%} of new points right"
    figure, (axes,) = report.panels(title, size=(6.5, 7))
    report.regions(axes, network, (0, 10), (0, 10))
    report.points(axes, xy[1000:], owners[cluster[1000:]], network.classes or ())
    report.centres(axes, network, "a unit's centre")
    axes.set_title("New points, on the area that each unit wins")
    report.legend_below(figure, 3)
    text = (
        f"{len(CLUSTER_MEANS)} units compete for points that have no labels.\n"
        f"Held-out points won by their own cluster's unit: {accuracy:.1%}."
    )
    return Example(network, text, "accuracy", accuracy, figure, test)


def rbf(seed: int) -> Example:
    """A radial-basis network: units placed without the labels, and a read-out learned with them."""
    rng = np.random.default_rng(seed)
    spiral = rng.integers(2, size=1500)
    radius = np.sqrt(rng.uniform(0.02, 1, 1500))
    angle = 2.5 * np.pi * radius + np.pi * spiral
    xy = radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    xy = (xy + rng.normal(0, 0.05, xy.shape)).round(3)
    training = table(RBF_NAMES, xy[:1000], spiral[:1000])
    test = table(RBF_NAMES, xy[1000:], spiral[1000:])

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


def _best_action(temperature: Any, humidity: Any) -> Any:
    """Return an index into `ACTIONS`. Damp air feels warmer."""
    felt = temperature + (humidity - 50) / 12
    return np.digitize(felt, [18, 25], right=True)


def reinforce(seed: int) -> Example:
    """Reinforcement learning: a thermostat tries actions, and gets only a noisy reward or penalty."""
    rng = np.random.default_rng(seed)
    rooms = rng.uniform([10, 20], [33, 90], (1500, 2)).round(1)

    def reward(room: Any, action: str) -> bool:
        is_best = ACTIONS.index(action) == int(_best_action(*room.tolist()))
        return is_best != (rng.random() < MISLEADING)

    training = table(THERMOSTAT_NAMES, rooms[:1000])
    network = hwnn.fit(
        training, rule="reward", reward=reward, actions=ACTIONS, name="reinforce", seed=seed
    ).network
    network = replace(network, labels=(hwnn.Label("action"),))  # So that `predict` finds that column.
    best = _best_action(*rooms[1000:].T)
    accuracy = float(np.mean(hwnn.predict(network, rooms[1000:]).codes[:, 0] == best))
    test = table([*THERMOSTAT_NAMES, "action"], rooms[1000:], np.take(ACTIONS, best))

    title = f"From rewards alone, the best action in {accuracy:.1%} of new rooms"
    figure, (axes,) = report.panels(title, size=(6.5, 6.8))
    report.regions(axes, network, (10, 33), (20, 90))
    report.points(axes, rooms[1000:], best, [f"best to {action}" for action in ACTIONS])
    axes.set(title="New rooms, on the network's choices", xlabel="Temperature, °C", ylabel="Humidity, %")
    report.legend_below(figure)
    text = (
        f"Three neurons learn to heat, rest or cool, though {MISLEADING:.0%} of their rewards mislead.\n"
        f"Held-out rooms that get the best action: {accuracy:.1%}."
    )
    return Example(network, text, "accuracy", accuracy, figure, test)
