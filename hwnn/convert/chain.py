"""Building stages from a model's steps, with all that is linear folded into the next weighted sum."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.convert.stages import RAMP, RELU, SIGMOID, TANH, Curve, Levels, Reals, Stage, check_weights, leaky
from hwnn.errors import HwnnError

MAX_STAGES = 100
# Exporters write the largest float for a bound that is absent.
_NO_BOUND = 1e30
_TINY = 1e-6


@dataclass(frozen=True, eq=False)
class Chain:
    """A vector: the `open` stage, which has no activation yet, applied to the outputs of those `done`."""

    done: tuple[Stage, ...]
    open: Stage

    @classmethod
    def start(cls, size: int, done: tuple[Stage, ...] = ()) -> "Chain":
        if len(done) > MAX_STAGES:
            raise HwnnError(f"the model is too deep; import one of at most {MAX_STAGES} layers")
        check_weights(sum(stage.weights.size for stage in done))
        return cls(done, Stage(np.ones(size), np.zeros(size)))

    @property
    def size(self) -> int:
        return len(self.open.bias)

    @property
    def stages(self) -> tuple[Stage, ...]:
        return *self.done, self.open

    def scaled(self, gain: Any = 1, shift: Any = 0) -> "Chain":
        return Chain(self.done, Stage(self.open.weights * gain, self.open.bias * gain + shift))

    def weighted(self, weights: Any, bias: Any = 0) -> "Chain":
        """`weights` has one column a neuron."""
        first, weights = self.open, np.asarray(weights, float)
        check_weights(len(first.weights) * weights.shape[1])
        product = first.weights[:, None] * weights if first.elementwise else first.weights @ weights
        return Chain(self.done, Stage(product, first.bias @ weights + bias))

    def picked(self, places: NDArray[Any]) -> "Chain":
        if np.array_equal(places, np.arange(self.size)):
            return self
        check_weights(len(self.open.weights) * len(places))
        return Chain(self.done, Stage(self.open.matrix[:, places], self.open.bias[places]))

    def through(self, activation: Curve | Levels) -> "Chain":
        last = self.done[-1].activation if self.done and self.open.uniform else None
        gain, shift = float(self.open.weights.flat[0]), float(self.open.bias[0])
        if isinstance(activation, Levels) and isinstance(last, Curve) and last.ends and gain > 0:
            # A clip before a quantiser only cuts off some of its levels.
            low, high = (int(activation(end * gain + shift)) for end in last.ends)
            return self._reopened().scaled(gain, shift).through(activation._replace(low=low, high=high))
        if isinstance(last, Levels) and gain > 0 and (kept := _kept_levels(last, gain, shift, activation)):
            fewer = self._reopened().through(last._replace(low=kept[0], high=kept[1]))
            return fewer.scaled(*((1, round(shift)) if isinstance(activation, Levels) else (gain, shift)))
        return Chain.start(self.size, (*self.done, Stage(self.open.weights, self.open.bias, activation)))

    def clipped(self, low: Any, high: Any) -> "Chain":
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

    def _above(self, low: Reals) -> "Chain":
        has_low = low > -_NO_BOUND
        low = np.where(has_low, low, 0)
        return self.scaled(1, -low).rectified(np.where(has_low, 0, 1)).scaled(1, low)

    def rectified(self, leaks: Any) -> "Chain":
        """A leaky ReLU, with one leak or one an element. Different leaks take two neurons an element."""
        leaks = np.broadcast_to(np.asarray(leaks, float), self.size)
        if not np.ptp(leaks):
            return self if leaks[0] == 1 else self.through(leaky(leaks[0]))
        check_weights(2 * self.size**2)
        identity = np.eye(self.size)
        halves = self.weighted(np.hstack([identity, -identity])).through(RELU)
        return halves.weighted(np.vstack([identity, -identity * leaks]))

    def signs(self) -> "Chain":
        """1 for a value of 0 or more, and else -1."""
        # Only the sign counts, and adding 1 would round a neuron of tiny weights to nothing.
        largest = np.abs(np.vstack([self.open.weights, self.open.bias])).max(axis=0)
        gain = np.where(largest < _TINY, 2.0 ** -np.frexp(largest)[1], 1)
        return self.scaled(gain, 1).through(Levels(0, 1, "down")).scaled(2, -1)

    def for_choosing(self) -> "Chain":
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

    def _reopened(self) -> "Chain":
        return Chain(self.done[:-1], self.done[-1].linear)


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
