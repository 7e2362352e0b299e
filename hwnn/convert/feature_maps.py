"""Building the graph of a model's feature maps, and sorting it into stages.

What follows a convolution, a pool or a residual sum at each position is a `StageChain`, so batch norms and
quantisers are folded just as they are after a dense layer.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, Literal

import numpy as np

from hwnn.convert.map_stages import Gathering, MapStage
from hwnn.convert.simplification import StageChain
from hwnn.convert.source import LINEAR, RELU, SourceQuantiser, SourceStage, check_weights
from hwnn.errors import HwnnError
from hwnn.limits import MAX_ELEMENTS
from hwnn.spec.sliding import Axis, Geometry
from hwnn.train.arrays import Reals


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """A feature map as a function of the model's inputs, while a reader builds it up.

    Attributes
    ----------
    gathering : Gathering
        What the chain takes from the `operands`.
    operands : tuple of FeatureMap
        Earlier feature maps, each up to the last closed stage of its chain. The model's input has none.
    chain : StageChain
        What follows at each position, with an element per channel.
    """

    gathering: Gathering
    operands: tuple["FeatureMap", ...]
    chain: StageChain

    def __post_init__(self) -> None:
        if prod(self.shape) > MAX_ELEMENTS:
            raise HwnnError(
                f"its feature map of {list(self.shape)} has over {MAX_ELEMENTS:,} values; "
                "import a model with smaller inputs or fewer channels"
            )

    @classmethod
    def input(cls, shape: Sequence[int]) -> "FeatureMap":
        """Return the model's input, whose `shape` has the channels last."""
        return cls(Gathering.pointwise(shape), (), StageChain.start(shape[-1]))

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.gathering.geometry.positions, self.chain.size

    def convolved(self, axes: tuple[Axis, ...], filters: Reals, groups: int, padding: Any) -> "FeatureMap":
        """Return a convolution by `filters` of (filters, *kernel, channels per group), on this `padding`."""
        channels = self.chain.size
        taps = prod(axis.kernel for axis in axes)
        if filters.shape[-1] * groups != channels or len(filters) % groups:
            raise HwnnError(
                f"its {len(filters):,} filters take {groups:,} group(s) of {filters.shape[-1]:,} channel(s), "
                f"but {channels:,} reach it; export the model again"
            )
        check_weights(taps * channels * len(filters))
        operand, gain, shift = self._as_operand(lambda gain: bool(gain.all()))
        gathering = Gathering("patch", Geometry(axes, channels), groups, (padding - shift) / gain)
        weights = np.zeros((len(filters), taps * channels))
        weights[gathering.connections(len(filters))] = filters.ravel()
        kernel = SourceStage(weights.T, np.zeros(len(filters))).after(
            np.tile(gain, taps), np.tile(shift, taps)
        )
        return FeatureMap(gathering, (operand,), StageChain((), kernel))

    def pooled(self, operation: Literal["max", "mean"], axes: tuple[Axis, ...]) -> "FeatureMap":
        """Return the largest or the mean of each window. Padding is never the largest; a mean has none."""
        operand, gain, shift = self._as_operand(lambda gain: operation == "mean" or bool((gain >= 0).all()))
        gathering = Gathering(operation, Geometry(axes, self.chain.size))
        return FeatureMap(gathering, (operand,), StageChain((), SourceStage(gain, shift)))

    def added(self, other: "FeatureMap", sign: float) -> "FeatureMap":
        """Return `self + sign * other`, of one shape."""
        first, first_gain, first_shift = self._as_operand(_is_one_gain)
        second, second_gain, second_shift = other._as_operand(_is_one_gain)
        gains = first_gain[0], sign * second_gain[0]
        gathering = replace(Gathering.pointwise(self.shape), operation="add", gains=gains)
        chain = StageChain.start(self.chain.size).scaled(1, first_shift + sign * second_shift)
        return FeatureMap(gathering, (first, second), chain)

    def shared(self) -> "FeatureMap":
        """Return the same values, such that several readers that go on differently compute them only once."""
        return self if self.chain.closed or not self.operands else self._closed()

    def is_at_least(self, value: float) -> bool:
        """Whether the last activation shows that no element is ever below `value`."""
        activation = self.chain.closed[-1].activation if self.chain.closed else None
        ends = activation[:2] if isinstance(activation, SourceQuantiser) else activation and activation.clip
        last = self.chain.open
        if not ends or not last.elementwise or (last.weights <= 0).any():
            return False
        return bool((last.sums(ends[0]) >= value - 1e-9).all())

    @cached_property
    def flattened(self) -> StageChain:
        """The feature map as a vector, for dense layers to follow."""
        operand, gain, shift = self._as_operand(lambda _: True)
        positions = self.gathering.positions
        outputs = StageChain.start(prod(self.shape), _sorted_stages(operand))
        return outputs.scaled(np.tile(gain, positions), np.tile(shift, positions))

    def _closed(self) -> "FeatureMap":
        return replace(self, chain=self.chain.through(LINEAR))

    def _as_operand(self, can_fold: Callable[[Reals], bool]) -> tuple["FeatureMap", Reals, Reals]:
        """Split off the last gain and shift of each channel, if the reader `can_fold` those gains."""
        last = self.chain.open
        has_stage = self.chain.closed or not self.operands
        if has_stage and last.elementwise and can_fold(last.weights):
            return self, last.weights, last.bias
        return self._closed(), np.ones(self.chain.size), np.zeros(self.chain.size)


def _is_one_gain(gains: Reals) -> bool:
    return bool(gains[0] and not np.ptp(gains))


def _sorted_stages(output: FeatureMap) -> tuple[SourceStage, ...]:
    """Return the stages of a feature map, each after those that it reads (a topological sort).

    The first is an elementwise stage on the model's inputs: its input quantiser, or else one that is linear.
    """
    stages: list[MapStage] = []
    # The number of each closed stage's output. The input is number 0, and is under the key None.
    numbers: dict[SourceStage | None, int] = {None: 0}

    def last_stage(feature_map: FeatureMap) -> SourceStage | None:
        return feature_map.chain.closed[-1] if feature_map.chain.closed else None

    pending = [output]
    while pending:
        missing = [operand for operand in pending[-1].operands if last_stage(operand) not in numbers]
        if missing:
            pending.append(missing[0])
            continue
        current = pending.pop()
        gathering = current.gathering
        sources = tuple(numbers[last_stage(operand)] for operand in current.operands) or (0,)
        for stage in current.chain.closed:
            if stage not in numbers:
                fields = stage.weights, stage.bias, stage.activation
                stages.append(MapStage(*fields, gathering=gathering, sources=sources))
                numbers[stage] = len(stages)
            gathering = Gathering.pointwise((*gathering.geometry.positions, len(stage.bias)))
            sources = (numbers[stage],)

    while output.operands:
        output = output.operands[0]
    size = prod(output.gathering.geometry.shape)
    readers = Counter(source for stage in stages for source in stage.sources)
    _rectify_before_pools(stages, readers)
    first = stages[0] if stages and readers[0] == 1 else None
    is_scaling = first and first.elementwise and first.gathering.is_pointwise
    if first and is_scaling and isinstance(first.activation, SourceQuantiser):
        quantiser = SourceStage(np.resize(first.weights, size), np.resize(first.bias, size), first.activation)
        return quantiser, *(replace(s, sources=tuple(n - 1 for n in s.sources)) for s in stages[1:])
    return SourceStage(np.ones(size), np.zeros(size)), *stages


def _rectify_before_pools(stages: list[MapStage], readers: Counter[int]) -> None:
    """Move a ReLU that follows a max pool into the linear stage before it, which saves a layer."""
    for index, pool in enumerate(stages):
        source = pool.sources[0]
        keeps_signs = pool.uniform and pool.weights[0] > 0 and pool.bias[0] == 0
        can_move = source and readers[source] == 1 and stages[source - 1].activation is LINEAR
        if pool.gathering.operation == "max" and pool.activation is RELU and keeps_signs and can_move:
            stages[source - 1] = replace(stages[source - 1], activation=RELU)
            stages[index] = replace(pool, activation=LINEAR)
