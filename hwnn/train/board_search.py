"""The best network that a board can hold, when the one that the data calls for is too large."""

import logging
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hwnn.data import note
from hwnn.errors import HwnnError
from hwnn.spec import Network
from hwnn.train.board_target import BoardFit, BoardTarget
from hwnn.train.dataset import Dataset
from hwnn.train.evaluation import shape
from hwnn.train.margins import margin_biases, scarce_classes
from hwnn.train.mlp import Mlp, losses
from hwnn.train.model_selection import FloatFit, ModelSelection, count_weights
from hwnn.train.optimiser import descend
from hwnn.train.quantise import Widths, as_network, quantised
from hwnn.train.scaling import Rows

log = logging.getLogger(__name__)

Hidden = tuple[int, ...]

_LEVELS = tuple(
    Widths(*bits) for bits in [(2, 2, 2), (4, 2, 4), (4, 3, 4), (4, 4, 5), (6, 6, 6), (8, 8, 8), (12, 12, 12)]
)
_SPARED_BITS = 4
# Round numbers, which share out evenly among multipliers.
_NEURONS = (2, 3, 4, 6, 8, 12, 16, 20, 24, 32, 40, 48, 56, 64, 96, 128, 192, 256)
_DROPOUT, _DROPOUT_INPUTS = 0.15, 32
_SAMPLES = 4000


class _Design(NamedTuple):
    hidden: Hidden
    widths: Widths
    dropout: float = 0


class BoardSearch:
    """Finds what fits `target`, and trains it. Only `hidden` sizes that are given are binding."""

    def __init__(
        self,
        dataset: Dataset,
        target: BoardTarget,
        name: str,
        hidden: Hidden | None,
        activation: str,
        rng: np.random.Generator,
    ) -> None:
        self._dataset = replace(dataset, scaling=dataset.scaling.in_one_format())
        self._target, self._name, self._hidden, self._activation = target, name, hidden, activation
        self._seed, self._classes = int(rng.integers(2**32)), bool(dataset.classes)
        self._search = ModelSelection(self._dataset, activation, rng)
        self._samples = rng.permutation(dataset.oversampled(dataset.training))[:_SAMPLES]

    def check(self, hidden: Hidden) -> None:
        """Refuse, before any training, sizes that cannot fit even in the narrowest formats."""
        if not self._fits(hidden, _LEVELS[0]):
            raise self._refusal(hidden)

    def _refusal(self, hidden: Hidden) -> HwnnError:
        fault, remedy = self._target.fault, "use fewer inputs or a larger board"
        if hidden and (fitting := self._largest(self._ladder(hidden), _LEVELS[0])) is not None:
            remedy = (
                f"--hidden {','.join(map(str, fitting)) or 0} would fit, or leave it out to have it chosen"
            )
        sizes = shape(self._dataset.sizes(hidden))
        return HwnnError(f"as {sizes}, even with 2-bit weights, {fault}; {remedy}")

    def train(self, reference: FloatFit, enough: Widths) -> tuple[Network, BoardFit]:
        """Compare designs on validation rows, then train the best for longer, on all the training rows.

        `reference` is the float network that the data calls for, and `enough` widths keep its result.
        """
        note(f"The usual network does not fit {self._target.name}, so it is made smaller.")
        designs = self._designs(reference.net.sizes[1:-1], enough)
        found: dict[_Design, float] = {}
        if self._search.validates and self._dataset.inputs.shape[1] >= _DROPOUT_INPUTS:
            for dropout in 0, _DROPOUT:
                design = designs[0]._replace(dropout=dropout)
                found[design] = self._loss(design, reference)
            designs = [each._replace(dropout=min(found, key=found.__getitem__).dropout) for each in designs]
        if len(designs) > 1:
            designs.sort(key=lambda design: found.get(design) or self._loss(design, reference))

        # Trained biases can need more room than a stand-in's, and then the next best is taken.
        designs += [designs[0]._replace(widths=each) for each in _LEVELS[::-1] if each < designs[0].widths]
        return self._target.first_fit(self._finished(design, reference) for design in designs)

    def _finished(self, design: _Design, reference: FloatFit) -> Network:
        log.info("  %s: training on all rows", self._described(design))
        net = self._train(design, reference, self._dataset.training, length=3)
        return as_network(net, self._dataset, self._name, design.widths.inputs)

    def _designs(self, called_for: Hidden, enough: Widths) -> list[_Design]:
        """For each level of precision, the largest size that fits, if no finer level fits it too."""
        # Narrow weights need more neurons to do the same.
        ladder = self._ladder([2 * size for size in called_for]) if self._hidden is None else [self._hidden]
        levels = _LEVELS[: 1 + sum(level.weights < max(enough) for level in _LEVELS)]
        designs = []
        for widths in reversed(levels):
            if (hidden := self._largest(ladder, widths)) is not None:
                designs.append(_Design(hidden, widths))
                ladder = ladder[ladder.index(hidden) + 1 :]
        if not designs:
            raise self._refusal(ladder[0])
        return designs

    def _ladder(self, top: Sequence[int]) -> list[Hidden]:
        """No hidden layer, and `top` scaled down, by their number of weights."""
        steps = [size for size in _NEURONS if size <= max(top)]
        scaled = [tuple(-(-each * size // max(top)) for each in top) for size in steps]
        return sorted([(), *scaled], key=self._weights)

    def _largest(self, ladder: Sequence[Hidden], widths: Widths) -> Hidden | None:
        fitting = bisect_left(ladder, True, key=lambda hidden: not self._fits(hidden, widths))
        return ladder[fitting - 1] if fitting else None

    def _fits(self, hidden: Hidden, widths: Widths) -> bool:
        """Whether a stand-in fits, in which every weight is in use."""
        rng, samples = np.random.default_rng(0), self._dataset.inputs[self._samples[:100]]
        net = Mlp(self._dataset.sizes(hidden), self._activation, samples.mean(axis=0))
        for weights, bias in zip(net.weights, net.biases, strict=True):
            sizes = rng.uniform(0.5, 1, weights.shape) / np.sqrt(len(weights))
            weights[:], bias[:] = sizes * rng.choice((-1, 1), weights.shape), rng.normal(size=len(bias))
        net = quantised(net, self._dataset.scaling, widths, samples, _SPARED_BITS)
        network = as_network(net, self._dataset, self._name, widths.inputs)
        return self._target.holds(network)

    def _loss(self, design: _Design, reference: FloatFit) -> float:
        found = []
        for learned, spared in self._search.splits:
            validation = self._dataset.oversampled(spared)
            net = self._train(design, reference, learned, length=1)
            inputs = self._dataset.scaling.rounded(self._dataset.inputs[validation], design.widths.inputs)
            found.append(losses(net(inputs), self._dataset.targets(validation), classes=self._classes).mean())
        log.info("  %s: loss %.4g", self._described(design), np.mean(found))
        return float(np.mean(found))

    def _train(self, design: _Design, reference: FloatFit, rows: Rows, length: int) -> Mlp:
        """A short start in floats shows what the formats must hold. The rest goes through their roundings."""
        dataset, schedule = self._dataset, self._search.schedule(reference.penalty, len(rows), length)
        schedule = replace(schedule, l1=0, dropout=design.dropout)
        start = self._search.train(design.hidden, replace(schedule, steps=schedule.steps // 3), rows)
        net = quantised(start, dataset.scaling, design.widths, dataset.inputs[self._samples], _SPARED_BITS)
        rows = dataset.oversampled(rows)
        inputs = dataset.scaling.rounded(dataset.inputs[rows], design.widths.inputs)
        schedule, rng = replace(schedule, rate=schedule.rate / 2), np.random.default_rng(self._seed)
        descend(net, inputs, dataset.targets(rows), schedule, rng, classes=self._classes)
        if len(scarce_classes(dataset)):
            net.biases[-1] += margin_biases(dataset, net(inputs), dataset.class_numbers[rows])
        return net

    def _weights(self, hidden: Hidden) -> int:
        return count_weights(self._dataset.sizes(hidden))

    def _described(self, design: _Design) -> str:
        bits = "bits: inputs {}, weights {}, hidden {}".format(*design.widths)
        return f"{shape(self._dataset.sizes(design.hidden))}, {bits}" + ", dropout" * bool(design.dropout)
