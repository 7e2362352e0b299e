"""Demos of competitive learning, radial-basis networks and reinforcement learning."""

from typing import Any

import numpy as np
from msgspec.structs import replace

import hwnn
from hwnn import report
from hwnn.demo.example import Example, table

CLUSTER_NAMES = ["x", "y"]
CLUSTER_MEANS = np.array([[2, 2.5], [2.5, 7.5], [5, 4.8], [7.5, 8], [8, 2.2]])
RBF_NAMES = ["x", "y", "spiral"]
UNITS = 24
THERMOSTAT_NAMES = ["temperature", "humidity"]
ACTIONS = ["heat", "rest", "cool"]
# The share of the rewards that are inverted.
MISLEADING = 0.2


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
