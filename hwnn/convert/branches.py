"""Splitting each stage whose neurons have different activations, as a layer has only one.

Up to here such a stage is one link of a chain, which is what the bounds need. It now becomes a branch for
each activation, and a stage that concatenates them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hwnn.convert.bounds import output_range
from hwnn.convert.source import LINEAR, Box, SourceActivation, SourceStage, neurons_by_activation
from hwnn.train.arrays import Indices, Reals


@dataclass(frozen=True, eq=False, kw_only=True)
class BranchStage(SourceStage):
    """A dense stage that reads the stage with the index `source`."""

    source: int

    def reads(self, index: int) -> tuple[int, ...]:
        return (self.source,)


@dataclass(frozen=True, eq=False, kw_only=True)
class ConcatStage(SourceStage):
    """The outputs of the stages just before it, in one vector. `places` has the indices that each fills."""

    places: tuple[Indices, ...]

    def reads(self, index: int) -> tuple[int, ...]:
        return tuple(range(index - len(self.places), index))

    def sums(self, inputs: Any, *others: Any) -> Reals:
        return np.hstack([inputs, *others])[:, np.argsort(np.concatenate(self.places))]

    def backward(self, gradient: Reals, *operands: Reals) -> list[Reals]:
        return [gradient[:, indices] for indices in self.places]


def with_branches(
    stages: Sequence[SourceStage], ranges: Sequence[Box], inputs: Box
) -> tuple[list[SourceStage], list[Box]]:
    """Return stages with one activation each, and the `ranges` of their sums over these `inputs`."""
    split: list[tuple[SourceStage, Box]] = []
    for stage, sums in zip(stages, ranges, strict=True):
        if not (isinstance(stage.activation, SourceActivation) and stage.activation.parts):
            split.append((stage, sums))
            continue
        if not split:  # The inputs' encoding is folded into one stage.
            split.append((SourceStage(np.ones(len(inputs.low)), np.zeros(len(inputs.low))), inputs))
        source = len(split) - 1
        groups = neurons_by_activation(stage.activation.parts)
        for activation, neurons in groups.items():
            branch = BranchStage(stage.matrix[:, neurons], stage.bias[neurons], activation, source=source)
            split.append((branch, Box(sums.low[neurons], sums.high[neurons])))
        size = len(stage.bias)
        concat = ConcatStage(np.ones(size), np.zeros(size), LINEAR, places=tuple(groups.values()))
        split.append((concat, output_range(stage, sums)))
    return [stage for stage, _ in split], [sums for _, sums in split]
