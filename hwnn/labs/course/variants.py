"""Random choices that the labs share."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from hwnn.labs.task import Dice, Task
from hwnn.spec import Dense, Format, Layer, Network

if TYPE_CHECKING:
    from matplotlib.figure import Figure

T = TypeVar("T")

BIT = Format(False, 1, 0)


def pick(dice: Dice, *choices: T) -> T:
    return choices[dice.randint(len(choices))]


def signed(integer_bits: int, fraction_bits: int) -> Format:
    return Format(True, integer_bits, fraction_bits)


def values(dice: Dice, stored: Format, *shape: int) -> Any:
    """Values of a signed format, none zero. Along a row they differ, and half are negative."""
    rows = []
    for _ in range(int(np.prod(shape[:-1]))):
        sizes = dice.choice(stored.max_code, shape[-1], replace=False) + 1
        rows.append(sizes * dice.permutation(np.resize([-1, 1], shape[-1])) * stored.step)
    return np.reshape(rows, shape)


def dense(dice: Dice, stored: Format, neurons: int, inputs: int, activation: Any, **fields: Any) -> Dense:
    """A layer with random weights and biases in one format."""
    weights, bias = values(dice, stored, neurons, inputs), values(dice, stored, neurons)
    return Dense(weights, activation, bias, weight_format=str(stored), bias_format=str(stored), **fields)


def network(name: str, inputs: Sequence[Format], *layers: Layer) -> Network:
    return Network(name, len(inputs), tuple(map(str, inputs)), layers)


def figure(name: str) -> Callable[[tuple[Task, ...]], "Figure"]:
    """A function of hwnn.labs.figures, which a check has no need to load."""

    def draw(tasks: tuple[Task, ...]) -> "Figure":
        from hwnn.labs import figures

        drawn: Figure = getattr(figures, name)(tasks)
        return drawn

    return draw
