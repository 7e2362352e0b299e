"""The lab that goes onto a board: a debouncing neuron for each button, and a classifier that lights LEDs."""

from itertools import product
from typing import Any

import numpy as np

from hwnn.labs.course.variants import BIT, lazy_figure, network, pick, random_dense, signed
from hwnn.labs.task import Lab, Rng, Task
from hwnn.spec import Dense, Feedback, Linear, Step, Winner

# The iCEBreaker's, with its break-off section.
_BUTTONS = 4
_LEDS = 5


def _scores(rng: Rng) -> Dense:
    """Draw scores with which most LEDs can light, and some buttons make a tie for the highest."""
    presses = np.array(list(product((0, 1), repeat=_BUTTONS)))
    while True:
        layer = random_dense(rng, signed(4, 0), _LEDS, _BUTTONS, Linear(), output_format="Q7.0")
        scores = presses @ np.array(layer.weights).T + layer.bias
        ranked = np.sort(scores)
        if len(set(scores.argmax(axis=1))) >= _LEDS - 1 and (ranked[:, -1] == ranked[:, -2]).any():
            return layer


def _board(rng: Rng) -> tuple[Task, ...]:
    votes = np.sort(rng.randint(3, 12, pick(rng, 6, 7)))[::-1]
    # It turns on once all but two samples agree, and off once about as many disagree.
    threshold = votes.sum() - rng.choice(votes[1:], 2, replace=False).sum()
    weights: Any = [np.append(votes, 2 * threshold - votes.sum())]
    vote = Dense(
        weights, Step(pick(rng, False, True)), (-threshold,), weight_format="Q7.0", bias_format="Q8.0"
    )
    return (
        Task(
            network("debounce", [BIT], Feedback(1, len(votes) - 1), vote),
            "A neuron that steadies a button: each beat is a sample, and the latest few vote with its own "
            "last answer.",
            5,
            clocked=True,
            reference={},
        ),
        Task(
            network("panel", [BIT] * _BUTTONS, _scores(rng), Winner(one_hot=True)),
            "A classifier from four buttons to five LEDs, which lights the LED of the highest score.",
            5,
        ),
    )


def _files(_: tuple[Task, ...]) -> dict[str, str]:
    from hwnn.labs.course.board_top import board_files

    return board_files(_BUTTONS, _LEDS)


BOARD = Lab("board", "Onto a board", _board, lazy_figure("board"), _files)
