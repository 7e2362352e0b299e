"""Graph simplification: reducing a model's operations to a plain chain of stages.

Readers build on `StageChain`, which folds every linear operation, such as a batch norm, into the adjacent
weighted sum. `joined` turns branches and skip connections into wider layers. Once the ranges are known, dead
neurons are eliminated, as their weights would otherwise set the scale of the formats around them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.convert.bounds import output_range
from hwnn.convert.source import (
    LINEAR,
    RAMP,
    RELU,
    SIGMOID,
    SQUARE,
    TANH,
    Box,
    Nonlinearity,
    SourceActivation,
    SourceQuantiser,
    SourceStage,
    check_weights,
    count_weights,
    is_convolutional,
    leaky_relu,
    mixed,
    unmixed,
)
from hwnn.data import note
from hwnn.errors import HwnnError
from hwnn.limits import MAX_IMPORTED_LAYERS
from hwnn.train.arrays import Reals

# Exporters write the largest float for a bound that is absent.
_NO_BOUND = 1e30
_TINY_WEIGHT = 1e-6
# Activations are compared by their values at these points, and at their negatives.
_TEST_POINTS = np.geomspace(0.01, 50, 200)
# A neuron that moves no later sum by more than this share of its range is lost in float32 rounding.
_NEGLIGIBLE = 1e-7


@dataclass(frozen=True, eq=False)
class StageChain:
    """A vector as a function of the model's inputs. Each method returns a new chain with one more operation.

    Attributes
    ----------
    closed : tuple of SourceStage
        The stages so far that end in an activation.
    open : SourceStage
        The linear stage that follows them. It absorbs linear operations until an activation closes it.
    """

    closed: tuple[SourceStage, ...]
    open: SourceStage

    @classmethod
    def start(cls, size: int, closed: tuple[SourceStage, ...] = ()) -> "StageChain":
        """Return the `size` outputs of the `closed` stages, or else the model's inputs."""
        if len(closed) > MAX_IMPORTED_LAYERS:
            raise HwnnError(f"the model is too deep; import one of at most {MAX_IMPORTED_LAYERS} layers")
        check_weights(count_weights(closed))
        return cls(closed, SourceStage(np.ones(size), np.zeros(size)))

    @property
    def size(self) -> int:
        return len(self.open.bias)

    @property
    def stages(self) -> tuple[SourceStage, ...]:
        return *self.closed, self.open

    @property
    def is_whole(self) -> bool:
        """Whether the elements are sure to be whole numbers."""
        has_levels = bool(self.closed) and isinstance(self.closed[-1].activation, SourceQuantiser)
        return has_levels and not (self.open.weights % 1).any() and not (self.open.bias % 1).any()

    def scaled(self, gain: Any = 1, shift: Any = 0) -> "StageChain":
        """Return `gain * x + shift`, element by element."""
        return StageChain(self.closed, SourceStage(self.open.weights * gain, self.open.bias * gain + shift))

    def weighted(self, weights: Any, bias: Any = 0) -> "StageChain":
        """Return `x @ weights + bias`."""
        first = self.open
        weights = np.asarray(weights, float)
        check_weights(len(first.weights) * weights.shape[1])
        product = first.weights[:, None] * weights if first.elementwise else first.weights @ weights
        return StageChain(self.closed, SourceStage(product, first.bias @ weights + bias))

    def gathered(self, indices: NDArray[Any]) -> "StageChain":
        """Return `x[indices]`."""
        if np.array_equal(indices, np.arange(self.size)):
            return self
        check_weights(len(self.open.weights) * len(indices))
        return StageChain(self.closed, SourceStage(self.open.matrix[:, indices], self.open.bias[indices]))

    def through(self, activation: Nonlinearity) -> "StageChain":
        """Return `activation(x)`. A clip next to a quantiser only removes levels, so the two are fused."""
        gain = float(self.open.weights.flat[0])
        shift = float(self.open.bias[0])
        last = self._last_activation if self.open.uniform and gain > 0 else None
        if isinstance(last, SourceActivation) and last.clip and isinstance(activation, SourceQuantiser):
            low, high = (int(activation(bound * gain + shift)) for bound in last.clip)
            return self._reopened().scaled(gain, shift).through(activation._replace(low=low, high=high))
        if isinstance(last, SourceQuantiser):
            clipped = _clipped_quantiser(last, gain, shift, activation)
            if clipped and isinstance(activation, SourceQuantiser):
                return self._reopened().through(clipped).scaled(1, round(shift))
            if clipped:
                return self._reopened().through(clipped).scaled(gain, shift)
        stage = SourceStage(self.open.weights, self.open.bias, activation)
        return StageChain.start(self.size, (*self.closed, stage))

    def clipped(self, low: Any, high: Any) -> "StageChain":
        """Return x clipped to bounds, each of which is one number or one per element."""
        low, high = np.broadcast_arrays(np.asarray(low, float), np.asarray(high, float))
        has_low = low > -_NO_BOUND
        has_high = high < _NO_BOUND
        if has_low.any() != has_low.all() or has_high.any() != has_high.all():
            return self._at_least(low)._at_most(high)
        if not has_high.any():
            return self._at_least(low)
        if not has_low.any():
            return self._at_most(high)
        if (low >= high).all():
            return self.scaled(0, high)
        radius = np.maximum(high - low, 0) / 2
        middle = high - radius
        gain = np.divide(1, radius, out=np.zeros_like(radius), where=radius > 0)
        return self.scaled(gain, -middle * gain).through(RAMP).scaled(radius, middle)

    def _at_least(self, low: Reals) -> "StageChain":
        has_low = low > -_NO_BOUND
        low = np.where(has_low, low, 0)
        return self.scaled(1, -low).rectified(np.where(has_low, 0, 1)).scaled(1, low)

    def _at_most(self, high: Reals) -> "StageChain":
        return self.scaled(-1)._at_least(-high).scaled(-1)

    def rectified(self, leaks: Any) -> "StageChain":
        """Return a leaky ReLU of x. If the elements have different `leaks`, each takes two neurons."""
        leaks = np.broadcast_to(np.asarray(leaks, float), self.size)
        if not np.ptp(leaks):
            return self if leaks[0] == 1 else self.through(leaky_relu(leaks[0]))
        halves = self.weighted(_two_identities(self.size, -1)).through(RELU)
        identity = np.eye(self.size)
        return halves.weighted(np.vstack([identity, -identity * leaks]))

    def signs(self) -> "StageChain":
        """Return 1 where x is 0 or more, and else -1."""
        # Only the sign counts, and adding 1 would round a neuron of tiny weights to nothing.
        largest = np.abs(np.vstack([self.open.weights, self.open.bias])).max(axis=0)
        gain = np.where(largest < _TINY_WEIGHT, 2.0 ** -np.frexp(largest)[1], 1)
        return self.scaled(gain, 1).through(SourceQuantiser(0, 1, "down")).scaled(2, -1)

    def class_scores(self) -> "StageChain":
        """Return one score per class with the same winner, and without a last sigmoid or tanh if possible.

        A single output stands for two classes, of which the second wins above 0.
        """
        last = self._last_activation
        is_squashed = last in (SIGMOID, TANH)
        if is_squashed and len(self.open.weights) == 1 and self.size <= 2:
            # One neuron decides between two classes, so find the sum at which they tie.
            margin = (self.weighted([[-1], [1]]) if self.size == 2 else self).open
            gain = margin.weights.item()
            shift = margin.bias.item()
            if gain:
                # sigmoid(s) = (1 + tanh(s / 2)) / 2
                tanh_at_tie = -2 * shift / gain - 1 if last is SIGMOID else -shift / gain
                if abs(tanh_at_tie) < 1:
                    threshold = np.arctanh(tanh_at_tie) * (2 if last is SIGMOID else 1)
                    return self._reopened().scaled(1, -threshold).scaled(np.sign(gain)).class_scores()
        if self.size == 1:
            return self.weighted([[0, 1]])
        if is_squashed and self.open.uniform and self.open.weights[0] > 0:
            return self._reopened()
        return self

    @property
    def _last_activation(self) -> Nonlinearity | None:
        """The activation that `_reopened` would take off, if there is one. A feature map keeps its own."""
        return self.closed[-1].activation if self.closed and not is_convolutional(self.closed[-1:]) else None

    def _reopened(self) -> "StageChain":
        """Return the sums that went into the last activation."""
        return StageChain(self.closed[:-1], self.closed[-1].linear)


def _clipped_quantiser(
    quantiser: SourceQuantiser, gain: float, shift: float, following: Nonlinearity
) -> SourceQuantiser | None:
    """Return the `quantiser` with fewer levels, if `following(gain * level + shift)` only clips them."""
    bounds: tuple[float, float] | None
    if isinstance(following, SourceQuantiser):
        keeps_grid = abs(gain - 1) < 1e-12 and abs(shift - round(shift)) < 1e-9
        only_clips = keeps_grid and following.rounding == "convergent"
        bounds = (following.low, following.high) if only_clips else None
    else:
        bounds = following.clip
    if bounds is None:
        return None
    kept: Reals = np.clip((np.array(bounds) - shift) / gain, quantiser.low, quantiser.high)
    if np.abs(kept - np.rint(kept)).max() > 1e-9 or kept[0] == kept[1]:
        return None
    return quantiser._replace(low=round(kept[0]), high=round(kept[1]))


def shared_stages(branches: Sequence[StageChain]) -> tuple[SourceStage, ...]:
    """Return the stages that all `branches` start with. Raises `HwnnError` if their feature maps differ."""
    shared: tuple[SourceStage, ...] = ()
    for at_depth in zip(*(branch.closed for branch in branches), strict=False):
        if len(set(at_depth)) > 1:
            break
        shared += (at_depth[0],)
    if any(is_convolutional(branch.closed[len(shared) :]) for branch in branches):
        raise HwnnError("it joins different feature maps, but a network can only add two of one shape")
    return shared


def joined(branches: Sequence[StageChain], *, through_tables: bool = True) -> StageChain:
    """Concatenate `branches` into one chain, whose layers hold their neurons side by side.

    A shorter branch is carried through the others' layers. If those have one activation that allows it, that
    takes two neurons, as x = relu(x) - relu(-x), and otherwise one that is linear. A table can carry a
    value only with `through_tables`: that keeps one layer at each depth, but costs more logic.
    """
    shared = shared_stages(branches)
    remaining = [list(branch.stages[len(shared) :]) for branch in branches]
    chains = [StageChain(shared, stages[0].linear) for stages in remaining]
    while any(len(stages) > 1 for stages in remaining):
        parts = [unmixed(stages[0].activation or LINEAR, len(stages[0].bias)) for stages in remaining]
        canonical = _canonical([part for branch in parts for part in branch])
        layers = compress(parts, [len(stages) > 1 for stages in remaining])
        first, *others = {canonical[part] for branch in layers for part in branch}
        can_carry = isinstance(first, SourceActivation) and (
            first.relu or (through_tables and first.kind == "table")
        )
        slope = _odd_slope(first) if can_carry and not others else None
        for index, stages in enumerate(remaining):
            size = chains[index].size
            if len(stages) > 1:
                del stages[0]
            elif slope:
                both_signs = _two_identities(size, -1)
                chains[index] = chains[index].weighted(both_signs)
                parts[index] = (first,) * (2 * size)
                stages[0] = SourceStage(both_signs.T / slope, np.zeros(size))
            else:
                stages[0] = SourceStage(np.ones(size), np.zeros(size))
        activations = [canonical[part] for branch in parts for part in branch]
        layer = _without_copies(_side_by_side(chains), activations)
        ends = np.cumsum([chain.size for chain in chains])
        chains = [
            layer.gathered(np.arange(end - chain.size, end)).weighted(stages[0].matrix, stages[0].bias)
            for chain, end, stages in zip(chains, ends, remaining, strict=True)
        ]
    return _side_by_side(chains)


def _without_copies(sums: StageChain, activations: Sequence[Nonlinearity]) -> StageChain:
    """Return the `activations` of `sums`, with one neuron for any that are equal."""
    numbers = {activation: number for number, activation in enumerate(dict.fromkeys(activations))}
    columns = np.vstack([sums.open.matrix, sums.open.bias, [numbers[each] for each in activations]])
    _, firsts, copies = np.unique(columns, axis=1, return_index=True, return_inverse=True)
    kept = np.sort(firsts)
    layer = sums.gathered(kept).through(mixed([activations[index] for index in kept]))
    return layer.gathered(np.searchsorted(kept, firsts[copies.ravel()]))


def added(first: StageChain, second: StageChain, sign: float = 1) -> StageChain:
    """Return `first + sign * second`, element by element."""
    return joined([first, second]).weighted(_two_identities(first.size, sign).T)


def maximum(first: StageChain, second: StageChain) -> StageChain:
    """Return the larger of each pair of elements, as `second + relu(first - second)`."""
    return added(second, added(first, second, -1).through(RELU))


def multiplied(first: StageChain, second: StageChain) -> StageChain:
    """Return the product of each pair of elements, as `((first + second)**2 - (first - second)**2) / 4`."""
    size = first.size
    sum_and_difference = np.vstack([_two_identities(size, 1), _two_identities(size, -1)]).T
    squares = joined([first, second], through_tables=False).weighted(sum_and_difference).through(SQUARE)
    return squares.weighted(_two_identities(size, -1).T / 4)


def summed(chain: StageChain, terms: NDArray[np.intp]) -> StageChain:
    """Return the sum of the elements that each column of `terms` lists."""
    check_weights(chain.size * terms.shape[1])
    weights = np.zeros((chain.size, terms.shape[1]))
    weights[terms, np.arange(terms.shape[1])] = 1
    return chain.weighted(weights)


def _two_identities(size: int, sign: float) -> Reals:
    """Return the matrix [I, sign * I]."""
    check_weights(2 * size**2)
    return np.hstack([np.eye(size), sign * np.eye(size)])


def _side_by_side(chains: Sequence[StageChain]) -> StageChain:
    """Concatenate chains that have the same closed stages."""
    if len(chains) == 1:
        return chains[0]
    check_weights(len(chains[0].open.weights) * sum(chain.size for chain in chains))
    weights = np.hstack([chain.open.matrix for chain in chains])
    bias = np.hstack([chain.open.bias for chain in chains])
    is_square = len(weights) == len(bias)
    is_diagonal = is_square and np.count_nonzero(weights) == np.count_nonzero(weights.diagonal())
    return StageChain(chains[0].closed, SourceStage(weights.diagonal() if is_diagonal else weights, bias))


def _canonical(activations: Sequence[Nonlinearity]) -> dict[Nonlinearity, Nonlinearity]:
    """Map each activation to the first that has the same values."""
    points = np.concatenate([-_TEST_POINTS, _TEST_POINTS, -(_TEST_POINTS**4), _TEST_POINTS**4])
    firsts: dict[Any, Nonlinearity] = {}
    canonical = {}
    for each in dict.fromkeys(activations):
        key = each(points).tobytes() if isinstance(each, SourceActivation) else each
        canonical[each] = firsts.setdefault(key, each)
    return canonical


def _odd_slope(activation: Nonlinearity) -> float | None:
    """Return any k for which f(x) - f(-x) = k * x. ReLU, leaky ReLU, softplus, SiLU and GELU have one."""
    points = np.append(_TEST_POINTS, 1e6)
    slopes = (activation(points) - activation(-points)) / points
    if not slopes[0] or not np.allclose(slopes, slopes[0], rtol=1e-4, atol=0):
        return None
    return float(f"{np.median(slopes):.6g}")


def without_dead_neurons(
    stages: Sequence[SourceStage], ranges: Sequence[Box]
) -> tuple[list[SourceStage], list[Box]]:
    """Return stages that compute the same over the input range, and the `ranges` of the sums that remain.

    A neuron is dead if its output is constant, or if no later neuron depends on it. Its constant joins the
    next layer's bias. A quantised layer and a feature map are left as they are.
    """
    stages = list(stages)
    ranges = list(ranges)
    removed = 0
    for index in reversed(range(len(stages) - 1)):
        stage, following = stages[index : index + 2]
        if (
            stage.elementwise
            or is_convolutional([stage])
            or not isinstance(stage.activation, SourceActivation)
        ):
            continue
        outputs = output_range(stage, ranges[index])
        if not following.elementwise:
            effects = np.abs(following.weights) * outputs.width[:, None]
            live = np.asarray((effects > _NEGLIGIBLE * ranges[index + 1].width).any(axis=1))
            constants = np.where(live, 0, (outputs.low + outputs.high) / 2)
            weights = np.where(live[:, None], following.weights, 0)
            if not live.any():
                live[0] = True  # A layer needs a neuron.
            stages[index + 1] = SourceStage(weights[live], following.sums(constants), following.activation)
            activation = mixed(list(compress(unmixed(stage.activation, len(live)), live)))
            stage = SourceStage(stage.weights[:, live], stage.bias[live], activation)
            ranges[index] = Box(ranges[index].low[live], ranges[index].high[live])
            removed += int((~live).sum())
        if stage.activation is RELU:
            # A ReLU that never fires but must stay, such as an output, needs no weights and no bias.
            fires = ranges[index].high > 0
            stage = SourceStage(np.where(fires, stage.weights, 0), np.where(fires, stage.bias, 0), RELU)
        stages[index] = stage
    if removed:
        note(f"Removed {removed:,} neuron(s) that change no output within the input range.")
    return stages, ranges


def without_dead_classes(scores: SourceStage, sums: Box) -> SourceStage:
    """Give each class that can never win, such as a masked one, a constant score just below the winner's."""
    floor = sums.low.max()
    can_win = sums.high >= floor
    if scores.elementwise or can_win.all():
        return scores
    if can_win.sum() == 1:
        return SourceStage(np.zeros_like(scores.weights), np.where(can_win, 0.0, -1.0))
    below = -(sums.width[can_win].max() or 1) / 4
    return SourceStage(np.where(can_win, scores.weights, 0), np.where(can_win, scores.bias - floor, below))
