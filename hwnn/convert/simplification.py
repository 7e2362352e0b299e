"""Removing dead neurons, whose weights would otherwise set the scale of the formats around them.

Building stages from a model's steps, with all that is linear folded into the next weighted sum.

Branches and skip connections as one chain, whose layers hold the branches' neurons side by side.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.convert.source import (
    RAMP,
    RELU,
    SIGMOID,
    TANH,
    Box,
    Curve,
    Levels,
    Reals,
    SourceLayer,
    check_weights,
    leaky,
    output_range,
)
from hwnn.data.notes import note
from hwnn.errors import HwnnError
from hwnn.limits import MAX_IMPORTED_LAYERS

# Exporters write the largest float for a bound that is absent.
_NO_BOUND = 1e30
_TINY = 1e-6


@dataclass(frozen=True, eq=False)
class StageChain:
    """A vector: the `open` stage, which has no activation yet, applied to the outputs of those `done`."""

    done: tuple[SourceLayer, ...]
    open: SourceLayer

    @classmethod
    def start(cls, size: int, done: tuple[SourceLayer, ...] = ()) -> "StageChain":
        if len(done) > MAX_IMPORTED_LAYERS:
            raise HwnnError(f"the model is too deep; import one of at most {MAX_IMPORTED_LAYERS} layers")
        check_weights(sum(stage.weights.size for stage in done))
        return cls(done, SourceLayer(np.ones(size), np.zeros(size)))

    @property
    def size(self) -> int:
        return len(self.open.bias)

    @property
    def stages(self) -> tuple[SourceLayer, ...]:
        return *self.done, self.open

    def scaled(self, gain: Any = 1, shift: Any = 0) -> "StageChain":
        return StageChain(self.done, SourceLayer(self.open.weights * gain, self.open.bias * gain + shift))

    def weighted(self, weights: Any, bias: Any = 0) -> "StageChain":
        """`weights` has one column a neuron."""
        first, weights = self.open, np.asarray(weights, float)
        check_weights(len(first.weights) * weights.shape[1])
        product = first.weights[:, None] * weights if first.elementwise else first.weights @ weights
        return StageChain(self.done, SourceLayer(product, first.bias @ weights + bias))

    def picked(self, places: NDArray[Any]) -> "StageChain":
        if np.array_equal(places, np.arange(self.size)):
            return self
        check_weights(len(self.open.weights) * len(places))
        return StageChain(self.done, SourceLayer(self.open.matrix[:, places], self.open.bias[places]))

    def through(self, activation: Curve | Levels) -> "StageChain":
        last = self.done[-1].activation if self.done and self.open.uniform else None
        gain, shift = float(self.open.weights.flat[0]), float(self.open.bias[0])
        if isinstance(activation, Levels) and isinstance(last, Curve) and last.ends and gain > 0:
            # A clip before a quantiser only cuts off some of its levels.
            low, high = (int(activation(end * gain + shift)) for end in last.ends)
            return self._reopened().scaled(gain, shift).through(activation._replace(low=low, high=high))
        if isinstance(last, Levels) and gain > 0 and (kept := _kept_levels(last, gain, shift, activation)):
            fewer = self._reopened().through(last._replace(low=kept[0], high=kept[1]))
            return fewer.scaled(*((1, round(shift)) if isinstance(activation, Levels) else (gain, shift)))
        return StageChain.start(
            self.size, (*self.done, SourceLayer(self.open.weights, self.open.bias, activation))
        )

    def clipped(self, low: Any, high: Any) -> "StageChain":
        """Each bound is one number, or one an element."""
        low, high = np.broadcast_arrays(np.asarray(low, float), np.asarray(high, float))
        has_low = low > -_NO_BOUND
        has_high = high < _NO_BOUND
        if np.ptp(has_low.astype(int)) or np.ptp(has_high.astype(int)):
            return self._above(low).scaled(-1)._above(-high).scaled(-1)
        if not has_high.any():
            return self._above(low)
        if not has_low.any():
            return self.scaled(-1)._above(-high).scaled(-1)
        if (low >= high).all():
            return self.scaled(0, high)
        half = np.maximum(high - low, 0) / 2
        middle = high - half
        gain = np.divide(1, half, out=np.zeros_like(half), where=half > 0)
        return self.scaled(gain, -middle * gain).through(RAMP).scaled(half, middle)

    def _above(self, low: Reals) -> "StageChain":
        has_low = low > -_NO_BOUND
        low = np.where(has_low, low, 0)
        return self.scaled(1, -low).rectified(np.where(has_low, 0, 1)).scaled(1, low)

    def rectified(self, leaks: Any) -> "StageChain":
        """A leaky ReLU, with one leak or one an element. Different leaks take two neurons an element."""
        leaks = np.broadcast_to(np.asarray(leaks, float), self.size)
        if not np.ptp(leaks):
            return self if leaks[0] == 1 else self.through(leaky(leaks[0]))
        check_weights(2 * self.size**2)
        identity = np.eye(self.size)
        halves = self.weighted(np.hstack([identity, -identity])).through(RELU)
        return halves.weighted(np.vstack([identity, -identity * leaks]))

    def signs(self) -> "StageChain":
        """1 for a value of 0 or more, and else -1."""
        # Only the sign counts, and adding 1 would round a neuron of tiny weights to nothing.
        largest = np.abs(np.vstack([self.open.weights, self.open.bias])).max(axis=0)
        gain = np.where(largest < _TINY, 2.0 ** -np.frexp(largest)[1], 1)
        return self.scaled(gain, 1).through(Levels(0, 1, "down")).scaled(2, -1)

    def for_choosing(self) -> "StageChain":
        """Scores that have the same winner, without a last rising curve. One score wins if it is above 0."""
        last = self.done[-1].activation if self.done else None
        if last in (SIGMOID, TANH) and len(self.open.weights) == 1 and self.size <= 2:
            margin = (self.weighted([[-1], [1]]) if self.size == 2 else self).open
            gain, shift = margin.weights.item(), margin.bias.item()
            even = (-2 * shift / gain - 1 if last is SIGMOID else -shift / gain) if gain else 1
            if abs(even) < 1:
                cut = np.arctanh(even) * (2 if last is SIGMOID else 1)
                return self._reopened().scaled(1, -cut).scaled(np.sign(gain)).for_choosing()
        if self.size == 1:
            return self.weighted([[0, 1]])
        if last in (SIGMOID, TANH) and self.open.uniform and self.open.weights[0] > 0:
            return self._reopened()
        return self

    def _reopened(self) -> "StageChain":
        return StageChain(self.done[:-1], self.done[-1].linear)


def _kept_levels(levels: Levels, gain: float, shift: float, then: Curve | Levels) -> tuple[int, int] | None:
    """The first and last of a quantiser's `levels` that are left, if all that follows does is clip them."""
    ends: tuple[float, float] | None
    if isinstance(then, Levels):
        unchanged = abs(gain - 1) < 1e-12 and abs(shift - round(shift)) < 1e-9
        ends = (then.low, then.high) if unchanged and then.rounding == "convergent" else None
    else:
        ends = then.ends
    if ends is None:
        return None
    kept: Reals = np.clip((np.array(ends) - shift) / gain, levels.low, levels.high)
    if np.abs(kept - np.rint(kept)).max() > 1e-9 or kept[0] == kept[1]:
        return None
    return round(kept[0]), round(kept[1])


# Activations are compared by their values here.
_POINTS = np.geomspace(0.01, 50, 200)


def joined(parts: Sequence[StageChain]) -> StageChain:
    """The elements of all the `parts`, in order.

    Where the parts have different layers, those at one depth must have the same activation. A part that is
    shorter is carried through the others' layers, as x = relu(x) - relu(-x).
    """
    depths = zip(*(part.done for part in parts), strict=False)
    shared = tuple(stages[0] for stages in takewhile(lambda stages: len(set(stages)) == 1, depths))
    remaining = [list(part.stages[len(shared) :]) for part in parts]
    chains = [StageChain(shared, stages[0].linear) for stages in remaining]
    while any(len(stages) > 1 for stages in remaining):
        activation = _common_activation([stages[0].activation for stages in remaining])
        for index, stages in enumerate(remaining):
            if len(stages) > 1:
                del stages[0]
            else:
                size = chains[index].size
                both_signs = _side_by_side_identity(size, -1)
                chains[index] = chains[index].weighted(both_signs)
                stages[0] = SourceLayer(both_signs.T / _odd_slope(activation), np.zeros(size))
        layer = _side_by_side(chains).through(activation)
        ends = np.cumsum([chain.size for chain in chains])
        chains = [
            layer.picked(np.arange(end - chain.size, end)).weighted(stages[0].matrix, stages[0].bias)
            for chain, end, stages in zip(chains, ends, remaining, strict=True)
        ]
    return _side_by_side(chains)


def added(first: StageChain, second: StageChain, sign: float = 1) -> StageChain:
    """`first` + `sign` * `second`, element by element."""
    return joined([first, second]).weighted(_side_by_side_identity(first.size, sign).T)


def larger(first: StageChain, second: StageChain) -> StageChain:
    """The larger of each pair of elements."""
    return added(second, added(first, second, -1).through(RELU))


def _side_by_side_identity(size: int, sign: float) -> Reals:
    check_weights(2 * size**2)
    return np.hstack([np.eye(size), sign * np.eye(size)])


def _side_by_side(parts: Sequence[StageChain]) -> StageChain:
    """The elements of `parts` that have the same layers."""
    if len(parts) == 1:
        return parts[0]
    check_weights(len(parts[0].open.weights) * sum(part.size for part in parts))
    weights = np.hstack([part.open.matrix for part in parts])
    bias = np.hstack([part.open.bias for part in parts])
    is_diagonal = len(weights) == len(bias) and np.count_nonzero(weights) == np.count_nonzero(
        weights.diagonal()
    )
    return StageChain(parts[0].done, SourceLayer(weights.diagonal() if is_diagonal else weights, bias))


def _common_activation(activations: Sequence[Curve | Levels | None]) -> Curve | Levels:
    first, *others = (each for each in activations if each is not None)
    points = np.concatenate([-_POINTS, _POINTS])
    for other in others:
        both_curves = isinstance(first, Curve) and isinstance(other, Curve)
        if other != first and not (both_curves and np.array_equal(first(points), other(points))):
            raise HwnnError("it joins branches with different activations; give them the same at each depth")
    return first


def _odd_slope(activation: Curve | Levels) -> float:
    """The k for which f(x) - f(-x) = k * x. ReLU, leaky ReLU, softplus, SiLU and GELU have one."""
    slopes = (activation(_POINTS) - activation(-_POINTS)) / _POINTS
    if not slopes[0] or not np.allclose(slopes, slopes[0], rtol=1e-4, atol=0):
        raise HwnnError(
            "it skips a layer whose activation cannot pass a value on unchanged; "
            "use ReLU, leaky ReLU, SiLU or GELU there"
        )
    return float(f"{np.median(slopes):.6g}")


# A neuron that moves no later sum by more than this share of its range is lost in float32 rounding.
_NEGLIGIBLE = 1e-7


def without_dead_neurons(
    stages: Sequence[SourceLayer], ranges: Sequence[Box]
) -> tuple[list[SourceLayer], list[Box]]:
    """The same function over the input range, and the `ranges` of the sums that remain.

    A neuron is dead if its output is constant, or if no later neuron depends on it. Its constant joins the
    next layer's bias. A quantised layer is left as it is.
    """
    stages = list(stages)
    ranges = list(ranges)
    removed = 0
    for index in reversed(range(len(stages) - 1)):
        stage, following = stages[index : index + 2]
        if stage.elementwise or not isinstance(stage.activation, Curve):
            continue
        outputs = output_range(stage, ranges[index])
        if not following.elementwise:
            effects = np.abs(following.weights) * outputs.width[:, None]
            live = np.asarray((effects > _NEGLIGIBLE * ranges[index + 1].width).any(axis=1))
            constants = np.where(live, 0, (outputs.low + outputs.high) / 2)
            weights = np.where(live[:, None], following.weights, 0)
            live[0] |= not live.any()  # A layer needs a neuron.
            stages[index + 1] = SourceLayer(weights[live], following.sums(constants), following.activation)
            stage = SourceLayer(stage.weights[:, live], stage.bias[live], stage.activation)
            ranges[index] = Box(ranges[index].low[live], ranges[index].high[live])
            removed += int((~live).sum())
        stages[index] = _zeroed(stage, ranges[index]) if stage.activation is RELU else stage
    if removed:
        note(f"Removed {removed:,} neuron(s) that change no output within the input range.")
    return stages, ranges


def without_dead_classes(scores: SourceLayer, sums: Box) -> SourceLayer:
    """The same winner. A class that never wins, such as a masked one, gets a constant just below the rest."""
    floor = sums.low.max()
    can_win = sums.high >= floor
    if scores.elementwise or can_win.all():
        return scores
    if can_win.sum() == 1:
        return SourceLayer(np.zeros_like(scores.weights), np.where(can_win, 0.0, -1.0))
    below = -(sums.width[can_win].max() or 1) / 4
    return SourceLayer(np.where(can_win, scores.weights, 0), np.where(can_win, scores.bias - floor, below))


def _zeroed(stage: SourceLayer, sums: Box) -> SourceLayer:
    """A ReLU that never fires but must stay, such as an output, gets no weights and no bias."""
    fires = sums.high > 0
    return SourceLayer(np.where(fires, stage.weights, 0), np.where(fires, stage.bias, 0), stage.activation)
