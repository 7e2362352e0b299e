"""Reward and penalty: a thermostat tries actions, and hears only whether someone was pleased."""

from typing import Any

import numpy as np
from msgspec.structs import replace

import hwnn
from hwnn import report
from hwnn.demo.example import Example, table

NAMES = ["temperature", "humidity"]
ACTIONS = ["heat", "rest", "cool"]
MISLEADING = 0.2


def best_action(temperature: Any, humidity: Any) -> Any:
    """A place among the actions. Damp air feels warmer."""
    felt = temperature + (humidity - 50) / 12
    return 1 * (felt > 18) + (felt > 25)


def make(seed: int) -> Example:
    rng = np.random.default_rng(seed)
    rooms = rng.uniform([10, 20], [33, 90], (1500, 2)).round(1)

    def pleased(room: Any, action: str) -> bool:
        return (ACTIONS.index(action) == int(best_action(*room.tolist()))) != (rng.random() < MISLEADING)

    training = table(NAMES, rooms[:1000])
    network = hwnn.fit(
        training, rule="reward", reward=pleased, actions=ACTIONS, name="reinforce", seed=seed
    ).network
    network = replace(network, labels=(hwnn.Label("action"),))  # So that `predict` finds that column.
    best = best_action(*rooms[1000:].T)
    accuracy = float(np.mean(hwnn.predict(network, rooms[1000:]).codes[:, 0] == best))
    test = table([*NAMES, "action"], rooms[1000:], np.take(ACTIONS, best))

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
