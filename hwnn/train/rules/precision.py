"""Rounding what a rule has learned: the cheapest precision that answers as the floats do."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.model import Model, Prediction
from hwnn.spec import Layer, Network
from hwnn.train.dataset import Dataset, are_patterns
from hwnn.train.distillation import ERROR_FLOOR, ERROR_SHARE, worst_class_mean
from hwnn.train.scaling import Floats

Values = NDArray[np.float64]

CHANGED_SHARE = 0.005
_NO_CHANGE = 1e-12
# One class may have this many times the share of changed answers that all may have.
_CLASS_FACTOR = 10
LEAST_BITS = 4
SAMPLES = 5000
_STRETCHES = (1, 1.5, 2, 3, 4)


class Precision(NamedTuple):
    """The `bits` of each input, and the `top` weight, in steps. A `stretch` above 1 clamps the largest."""

    bits: int
    top: int
    stretch: float = 1

    @property
    def weight_bits(self) -> int:
        return self.top.bit_length() + 1


_LADDER = [
    *(Precision(*each) for each in [(4, 1), (4, 2), (4, 3), (4, 7), (5, 7)]),
    *(Precision(bits, 2 ** (bits - 1) - 1) for bits in range(5, 17)),
]


class Learned(ABC):
    """What a rule has learned of its `dataset`, in floats. Only the perceptron rule has `converged`."""

    dataset: Dataset
    converged: bool | None = None

    @abstractmethod
    def __call__(self, inputs: Floats) -> Values:
        """The answers, in the form of the problem's `truth`."""

    @abstractmethod
    def layers(self, precision: Precision) -> list[Layer]: ...

    def input_bits(self, precision: Precision) -> int:
        return precision.bits


class Rounder:
    """Tries precisions on training rows, with the exact model."""

    def __init__(self, learned: Learned, name: str, rng: np.random.Generator) -> None:
        self._learned, self._dataset, self._name = learned, learned.dataset, name
        rows = self._dataset.oversampled(self._dataset.training)
        self._rows = rows if learned.converged is not None else rng.permutation(rows)[:SAMPLES]
        self._inputs = self._dataset.inputs[self._rows]
        if learned.converged is None and len(rows) < SAMPLES:  # Few rows would miss most changes.
            made_up = self._dataset.scaling.blends(self._inputs, SAMPLES - len(rows), rng, dither=True)
            self._inputs = np.concatenate([self._inputs, made_up])
        self._expected = learned(self._inputs)
        self._chooses = bool(self._dataset.classes) or are_patterns(self._expected)
        self._allowed = self._allowed_change()

    def networks(self, least_top: int = 1) -> Iterator[Network]:
        """The cheapest network that keeps the float result, and then ever coarser ones."""
        too_coarse = []
        for best in _LADDER:
            network, answers = self._attempt(best)
            if self._excess(answers) <= 1:
                break
            too_coarse.append(best)
        for bits in reversed(range(LEAST_BITS, best.bits)):
            narrower, answers = self._attempt(best._replace(bits=bits))
            if self._excess(answers) > 1:
                break
            network = narrower
        yield network

        for precision in reversed([each for each in too_coarse if each.top >= least_top]):
            # With few codes, clamping the largest weights leaves finer steps for the rest.
            choices = (self._attempt(precision._replace(stretch=each)) for each in _STRETCHES)
            yield min(choices, key=lambda choice: self._excess(choice[1]))[0]

    def _attempt(self, precision: Precision) -> tuple[Network, Values]:
        bits, scaling = self._learned.input_bits(precision), self._dataset.scaling
        network = self._dataset.network(self._name, self._learned.layers(precision), bits)
        return network, Prediction(network, Model(network)(scaling.codes(self._inputs, bits))).values

    def _excess(self, answers: Values) -> float:
        """How far the worst class or label is from the float answers, as a multiple of what is allowed."""
        if not self._chooses:
            return float((self._squared(answers - self._expected) / self._allowed).max())
        changed = np.asarray(~np.isclose(answers, self._expected, rtol=1e-12, atol=0).all(axis=1))
        shares = [changed.mean(), changed[: len(self._rows)].mean()]
        if self._dataset.classes:
            shares.append(worst_class_mean(changed, self._expected[:, 0].astype(np.intp)) / _CLASS_FACTOR)
        return float(max(shares) / self._allowed)

    def _allowed_change(self) -> Values | float:
        truth, converged = self._dataset.truth[self._rows], self._learned.converged
        expected = self._expected[: len(truth)]
        if not self._chooses:
            return ERROR_SHARE * self._squared(truth - expected) + ERROR_FLOOR
        if converged is not None:
            return _NO_CHANGE if converged else CHANGED_SHARE
        # Where many answers are wrong, a changed one is nearly as often a gain as a loss.
        return CHANGED_SHARE + (float((truth != expected).mean()) / 25 if truth.size else 0)

    def _squared(self, errors: Values) -> Values:
        """Each label's mean squared error, in scaled units."""
        return np.asarray(np.square(errors * [label.scale for label in self._dataset.labels]).mean(axis=0))
