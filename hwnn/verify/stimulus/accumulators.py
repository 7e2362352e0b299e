"""The corners of a dense layer that quantises its products or its accumulator, as goals for a search."""

from collections.abc import Sequence

import numpy as np

from hwnn.model.layers import AccumulatingModel, DenseModel
from hwnn.model.rounding import Array
from hwnn.spec import Format, code_limits
from hwnn.verify.stimulus.corners import Aim, ExactSums, Goals

_TINY = 2.0**-200
# How far a goal lies beyond the end of a range: on it, one step past it, or some way past it.
_ON, _JUST_PAST, _WELL_PAST = range(3)


class AccumulatedSums(ExactSums):
    """The quantised sums. Their gradients are those of the exact ones."""

    model: AccumulatingModel

    def __init__(self, model: AccumulatingModel) -> None:
        super().__init__(model)
        self.bounds = np.maximum(self.bounds, model.accumulator.bound)
        self.dtype = float if self.bounds.max() < 2**50 else object

    def __call__(self, neurons: Array, codes: Array) -> Array:
        return np.asarray(self.model.accumulator.sums(codes, neurons)[0].astype(self.dtype))

    def of_neuron(self, neuron: int, codes: Array) -> Array:
        return self(np.full(codes.shape[1], neuron), codes)

    def values(self, codes: Array) -> Array:
        return np.asarray(self.model.accumulator.sums(codes).astype(float) * 2.0**-self.model.sum_bits)


def sums_of(model: DenseModel) -> ExactSums:
    return AccumulatedSums(model) if isinstance(model, AccumulatingModel) else ExactSums(model)


def overflow_goals(
    model: DenseModel, input_formats: Sequence[Format], limit: int, rng: np.random.Generator
) -> list[Goals]:
    """Up to `limit` goals for each of the layer's quantisers that can overflow."""
    goals: list[Goals] = []
    if isinstance(model, AccumulatingModel):
        if model.accumulator.products_overflow:
            goals.append(OverflowGoals(model, input_formats, limit, rng, of_products=True))
        if model.accumulator.register_overflows:
            goals.append(OverflowGoals(model, input_formats, limit, rng, of_products=False))
    return goals


class OverflowGoals:
    """A product, or the accumulator after an addition, is at an end of its range or past it.

    Meanwhile the other inputs, or the later ones, steer the sum towards zero. Otherwise an output that
    saturates would hide what the overflow did.
    """

    def __init__(
        self,
        model: AccumulatingModel,
        input_formats: Sequence[Format],
        limit: int,
        rng: np.random.Generator,
        *,
        of_products: bool,
    ) -> None:
        self._accumulator = model.accumulator
        self._of_products = of_products
        quantiser = model.accumulator.product if of_products else model.accumulator.register
        assert quantiser
        self._weights = model.weights.astype(float)
        self._low, self._high = code_limits(input_formats)[..., None]
        neurons, inputs = self._weights.shape
        steps = inputs + 1 if model.layer.bias_position == "last" and not of_products else inputs

        sizes = np.pad(abs(self._weights) * model.reach.astype(float), ((0, 0), (0, steps - inputs)))
        if not of_products:
            sizes = sizes.cumsum(axis=1) + abs(model.bias.astype(float))[:, None]
        # An unsigned range ends at zero, which any step can pass.
        nearest_end = min(-quantiser.low, quantiser.high)
        places = np.flatnonzero((sizes >= nearest_end) | (sizes == sizes.max()))
        chosen = rng.choice(6 * len(places), min(limit, 6 * len(places)), replace=False)
        place, side, distance = np.unravel_index(chosen, (len(places), 2, 3))
        self.neurons, self._steps = np.unravel_index(places[place], (neurons, steps))
        self._ways = 2 * side - 1
        self.slips = -self._ways
        self._exactly = distance == _ON
        well_past = (quantiser.high - quantiser.low) * 2 ** rng.uniform(-8, -2, len(chosen))
        beyond = np.choose(distance, [0, float(quantiser.unit), well_past])
        self._targets = np.where(side, float(quantiser.high), float(quantiser.low)) + self._ways * beyond
        self._is_loose = distance == _WELL_PAST

    def aim(self, goals: Array, codes: Array) -> Aim:
        """The shortest change of `codes` that would meet both halves of the goal."""
        neurons, steps, ways = self.neurons[goals], self._steps[goals], self._ways[goals]
        columns, inputs = np.arange(len(goals)), np.arange(len(codes))[:, None]
        if self._of_products:
            involved = inputs == steps
            reached = self._accumulator.rounded_products(codes, neurons, steps)
        else:
            involved = inputs <= steps
            reached = self._accumulator.additions(codes, neurons)[steps, columns]
        shortfall = self._targets[goals] - reached.astype(float)
        is_short = shortfall * ways > 0
        shortfall[self._is_loose[goals] & ~is_short] = 0

        weights = self._weights[neurons].T
        own, others = weights * involved, weights * ~involved
        excess = self._accumulator.sums(codes, neurons)[0].astype(float)
        remedy = (others * -excess / _squared_length(others)).clip(self._low - codes, self._high - codes)
        remedy[abs(remedy) < 1] = 0
        change = own * shortfall / _squared_length(own) + remedy
        return Aim((change * change).sum(axis=0), change, is_short & ~self._exactly[goals])


def _squared_length(columns: Array) -> Array:
    return np.asarray(np.maximum((columns * columns).sum(axis=0), _TINY))
