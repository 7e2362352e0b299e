"""Post-training quantisation of what a rule has learned, to the lowest precision that keeps its answers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from hwnn.model import Model, Prediction
from hwnn.spec import Layer, Network
from hwnn.train.arrays import Floats, Reals
from hwnn.train.dataset import Dataset, are_patterns
from hwnn.train.distillation import ERROR_FLOOR, ERROR_SHARE, worst_class_mean
from hwnn.train.width_search import lower_field, narrow, widen

MIN_BITS = 4
SAMPLES = 5000
# The share of the answers that may change, and the share if a perceptron has converged.
_MAX_CHANGED_SHARE = 0.005
_NO_CHANGE = 1e-12
# One class may have this many times the share of changed answers that all may have.
_CLASS_FACTOR = 10
_STRETCHES = (1, 1.5, 2, 3, 4)


class Precision(NamedTuple):
    """The `bits` per input, and the largest weight code. A `stretch` above 1 clamps the largest weights."""

    bits: int
    max_weight: int
    stretch: float = 1

    @property
    def weight_bits(self) -> int:
        """The width of a signed weight."""
        return self.max_weight.bit_length() + 1


_PRECISIONS = [
    *(Precision(bits, max_weight) for bits, max_weight in [(4, 1), (4, 2), (4, 3), (4, 7), (5, 7)]),
    *(Precision(bits, 2 ** (bits - 1) - 1) for bits in range(5, 17)),
]


class LearnedModel(ABC):
    """A float model that a rule has learned from `dataset`. Only the perceptron rule sets `converged`."""

    dataset: Dataset
    converged: bool | None = None

    @abstractmethod
    def __call__(self, inputs: Floats) -> Reals:
        """Return the answers to scaled `inputs`, in the form of the data set's `truth`."""

    @abstractmethod
    def layers(self, precision: Precision) -> list[Layer]:
        """Return the model as fixed-point layers."""

    def input_bits(self, precision: Precision) -> int:
        """Return the width of the inputs that `layers` take."""
        return precision.bits


class RuleQuantiser:
    """Quantises a learned model, and checks each precision on training rows with the exact model."""

    def __init__(self, learned: LearnedModel, name: str, rng: np.random.Generator) -> None:
        self._learned = learned
        self._dataset = learned.dataset
        self._name = name
        rows = self._dataset.oversampled(self._dataset.training)
        self._rows = rows if learned.converged is not None else rng.permutation(rows)[:SAMPLES]
        self._inputs = self._dataset.inputs[self._rows]
        if learned.converged is None and len(rows) < SAMPLES:  # Few rows would miss most changes.
            synthetic = self._dataset.scaling.blends(self._inputs, SAMPLES - len(rows), rng, dither=True)
            self._inputs = np.concatenate([self._inputs, synthetic])
        self._expected = learned(self._inputs)
        self._is_discrete = bool(self._dataset.classes) or are_patterns(self._expected)
        self._allowed = self._allowed_change()

    def networks(self, coarsest: int = 1) -> Iterator[Network]:
        """Yield the cheapest network that keeps the float answers, then ever coarser ones.

        None of the latter has a `max_weight` below `coarsest`.
        """
        attempt = cache(self._attempt)

        def excess(precision: Precision) -> float:
            return attempt(precision)[1]

        def accept(precision: Precision) -> bool:
            return excess(precision) <= 1

        sufficient = widen(_PRECISIONS, accept)
        fewer_input_bits = lower_field("bits", range(MIN_BITS, sufficient.bits))
        narrowest = narrow(sufficient, accept, [fewer_input_bits])
        yield attempt(narrowest)[0]

        for precision in reversed(_PRECISIONS[: _PRECISIONS.index(sufficient) + 1]):
            if precision.max_weight >= coarsest and not accept(precision):
                # With few codes, clamping the largest weights leaves finer steps for the rest.
                choices = (precision._replace(stretch=stretch) for stretch in _STRETCHES)
                yield attempt(min(choices, key=excess))[0]

    def _attempt(self, precision: Precision) -> tuple[Network, float]:
        bits = self._learned.input_bits(precision)
        scaling = self._dataset.scaling
        network = self._dataset.network(self._name, self._learned.layers(precision), bits)
        codes = Model(network)(scaling.codes(self._inputs, bits))
        return network, self._excess(Prediction(network, codes).values)

    def _excess(self, answers: Reals) -> float:
        """Return how far the worst class or label is from the float answers, as a multiple of tolerance."""
        if not self._is_discrete:
            return float((self._mean_squared(answers - self._expected) / self._allowed).max())
        changed = np.asarray(~np.isclose(answers, self._expected, rtol=1e-12, atol=0).all(axis=1))
        shares = [changed.mean(), changed[: len(self._rows)].mean()]
        if self._dataset.classes:
            shares.append(worst_class_mean(changed, self._expected[:, 0].astype(np.intp)) / _CLASS_FACTOR)
        return float(max(shares) / self._allowed)

    def _allowed_change(self) -> Reals | float:
        truth = self._dataset.truth[self._rows]
        converged = self._learned.converged
        expected = self._expected[: len(truth)]
        if not self._is_discrete:
            return ERROR_SHARE * self._mean_squared(truth - expected) + ERROR_FLOOR
        if converged is not None:
            return _NO_CHANGE if converged else _MAX_CHANGED_SHARE
        # Where many answers are wrong, a changed one is nearly as often a gain as a loss.
        return _MAX_CHANGED_SHARE + (float((truth != expected).mean()) / 25 if truth.size else 0)

    def _mean_squared(self, errors: Reals) -> Reals:
        """Return each label's mean squared error, in scaled units."""
        return np.asarray(np.square(errors * [label.scale for label in self._dataset.labels]).mean(axis=0))
