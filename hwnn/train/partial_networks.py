"""Helpers that build and run layers before there is a whole network, for training and importing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.data import Field
from hwnn.model import Model, encode_fields
from hwnn.spec import Activation, Column, Dense, Format, Layer, Linear, Network, Winner
from hwnn.spec.formats import name_formats

BIT = Format(False, 1, 0)


def dense(
    weights: NDArray[np.float64], bias: NDArray[np.float64], activation: Activation, output: Format
) -> Dense:
    """Return a `Dense` layer from `weights` with one column per neuron."""
    rows: Any = weights.T
    biases: Any = bias
    return Dense(rows, activation, biases, str(output))


def naming_layers(classes: NDArray[Any]) -> list[Layer]:
    """Return the layers from distances to the nearest unit's class. `classes` has a one-hot row per unit."""
    names = dense(classes.astype(float), np.zeros(classes.shape[1]), Linear(), BIT)
    return [Winner(lowest=True, one_hot=True), names, Winner()]


def model_of(layers: Sequence[Layer], formats: Sequence[Format]) -> Model:
    """Return the exact model of `layers` that take codes of `formats`."""
    return Model(Network("part", len(formats), name_formats(formats), tuple(layers)))


def stand_in(formats: Sequence[Format], columns: tuple[Column, ...] | None, outputs: int = 1) -> Network:
    """A network that serves only to match or encode columns."""
    layer = dense(np.zeros((len(formats), outputs)), np.zeros(outputs), Linear(), BIT)
    return Network("model", len(formats), name_formats(formats), (layer,), columns=columns)


def encoded(fields: Sequence[Field], columns: tuple[Column, ...], formats: Sequence[Format]) -> NDArray[Any]:
    """The input codes that a network with these `columns` and `formats` will make of `fields`."""
    return encode_fields(stand_in(formats, columns), fields)[0]
