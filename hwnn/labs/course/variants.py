"""The building blocks from which the labs draw each student's variant.

Students' folders are checked against variants that are drawn anew each time. No change may therefore alter
the order or the number of a lab's random draws.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from hwnn.labs.task import Rng
from hwnn.spec import Dense, Format, Layer, Network

T = TypeVar("T")

BIT = Format(False, 1, 0)


def pick(rng: Rng, *choices: T) -> T:
    """Draw one of the `choices`."""
    return choices[rng.randint(len(choices))]


def signed(integer_bits: int, fraction_bits: int) -> Format:
    """Return a two's-complement format."""
    return Format(True, integer_bits, fraction_bits)


def random_values(rng: Rng, q: Format, *shape: int) -> Any:
    """Draw values of a signed format, none zero. Along a row they differ, and half are negative."""
    rows = []
    for _ in range(int(np.prod(shape[:-1]))):
        magnitudes = rng.choice(q.max_code, shape[-1], replace=False) + 1
        rows.append(magnitudes * rng.permutation(np.resize([-1, 1], shape[-1])) * q.step)
    return np.reshape(rows, shape)


def random_dense(rng: Rng, q: Format, neurons: int, inputs: int, activation: Any, **fields: Any) -> Dense:
    """Draw a layer whose weights and biases are in the format `q`."""
    weights = random_values(rng, q, neurons, inputs)
    bias = random_values(rng, q, neurons)
    return Dense(weights, activation, bias, weight_format=str(q), bias_format=str(q), **fields)


def network(name: str, inputs: Sequence[Format], *layers: Layer) -> Network:
    """Return a network with one input of each of the formats in `inputs`."""
    return Network(name, len(inputs), tuple(map(str, inputs)), layers)
