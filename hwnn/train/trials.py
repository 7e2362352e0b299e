"""Comparing designs by short runs on validation rows, and training the chosen one for longer.

Convolutional and spiking networks are trained in this way. The final run ends with quantisation-aware
training.
"""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from functools import cache
from typing import Generic, TypeVar

import numpy as np

from hwnn.train.arrays import Floats, Rows
from hwnn.train.class_weights import Classifier
from hwnn.train.dataset import LabelledRows
from hwnn.train.margins import margin_biases, scarce_classes
from hwnn.train.mlp import Mlp
from hwnn.train.model_selection import Validation
from hwnn.train.optimiser import TrainingSchedule, descend_batches
from hwnn.train.quantise import Widths

log = logging.getLogger(__name__)

Design = TypeVar("Design", bound=Hashable)
Net = TypeVar("Net", bound=Mlp)

# A smaller design is taken if its loss is higher by at most this share.
_LOSS_TOLERANCE = 0.02
# Or by this much for an autoencoder, whose loss always falls if it passes more noise, and faults too.
_RECONSTRUCTION_TOLERANCE = 0.015

_RATE = 0.01
_PENALTY = 5e-5
# The least and the most steps of a trial, and of the final training, which otherwise take so many epochs.
_TRIAL_STEPS = 600, 2000
_FINAL_STEPS = 4000, 50_000
_TRIAL_EPOCHS = 3
_FINAL_EPOCHS = 60
# Long training can overfit the subjects or the period that it sees. A trial so many times longer tells.
_LONG_TRIAL = 3
# The multiplications in the forward passes of the final training. Trials get a twentieth.
_MAX_MULTIPLICATIONS = 10**12
# The share of steps that are quantisation-aware, and their share of the learning rate.
_QUANTISED_SHARE = 0.2
_QUANTISED_RATE = 1 / 6
# The share of batches that are distorted, before and during quantisation-aware training.
_DISTORTED_SHARES = 0.7, 0.3
# Windows that overlap more than this many deep add no steps.
_USEFUL_OVERLAP = 8


class DesignTrainer(Validation, ABC, Generic[Design, Net]):
    """Trains and compares the designs for a data set. A subclass says what network a design stands for.

    `loss(design, augments)` is the validation loss of a trial, which is run only once.
    """

    batch_rows = 64

    def __init__(self, dataset: LabelledRows, rng: np.random.Generator) -> None:
        super().__init__(dataset, rng)
        if dataset.splitter.kind != "group":
            self.splits = self.splits[:1]
        self.loss = cache(self._loss)

    @abstractmethod
    def untrained(self, design: Design, rng: np.random.Generator) -> Net:
        """Return a network with random weights."""

    @abstractmethod
    def quantise(self, net: Net, widths: Widths) -> None:
        """Make `net` round to `widths` from now on."""

    @abstractmethod
    def batch(self, design: Design, rows: Rows, distortion: np.random.Generator | None = None) -> Floats:
        """Return a network's inputs for `rows`. With a `distortion`, they are augmented at random."""

    @abstractmethod
    def step_count(self, net: Net, wanted: int, limits: tuple[int, int], products: int) -> int:
        """Return the `wanted` number of batches within `limits`, and within so many `products` in all."""

    def outputs(self, design: Design, net: Net, rows: Rows) -> Floats:
        """Return the outputs of `net` for `rows`."""
        blocks = np.array_split(rows, math.ceil(len(rows) / self.batch_rows))
        return np.concatenate([net(self.batch(design, block)) for block in blocks])

    def trial(self, design: Design, rows: Rows, restart: int, *, augments: bool, length: int = 1) -> Net:
        """Train a float network briefly. Each `restart` has its own random draws."""
        rng = np.random.default_rng([self._seed, restart])
        net = self.untrained(design, rng)
        steps = length * self._trial_steps(net, rows)
        self._descend(design, net, rows, steps, _RATE, _DISTORTED_SHARES[0] if augments else 0, rng)
        return net

    def augments(self, design: Design, *, is_safe: bool) -> bool:
        """Whether to augment classes. Unless distortion `is_safe` for them, it must lower the loss."""
        if not self._classes or is_safe:
            return self._classes
        return self.validates and self.loss(design, True) < self.loss(design, False)

    def classifier(self, design: Design, *, augments: bool) -> Classifier:
        """Return trials of `design`, as `with_class_weights` takes them."""
        return lambda training, rows, restart: self.outputs(
            design, self.trial(design, training, restart, augments=augments), rows
        )

    def final(self, design: Design, widths: Widths, rows: Rows, *, augments: bool) -> tuple[Net, Floats]:
        """Return a quantised network, and its outputs for the scored rows from before it was rounded."""
        dataset = self._labelled
        rng = np.random.default_rng(self._seed)
        net = self.untrained(design, rng)
        steps = self._steps(net, rows, _FINAL_EPOCHS, _FINAL_STEPS, _MAX_MULTIPLICATIONS)
        if self._overfits(design, augments):
            steps = round(self._trial_steps(net, rows) / (1 - _QUANTISED_SHARE))
        quantised_steps = round(steps * _QUANTISED_SHARE)
        early, late = _DISTORTED_SHARES if augments else (0, 0)
        self._descend(design, net, rows, steps - quantised_steps, _RATE, early, rng)
        float_outputs = self.outputs(design, net, dataset.scored)
        self.quantise(net, widths)
        self._descend(design, net, rows, quantised_steps, _RATE * _QUANTISED_RATE, late, rng)
        if len(scarce_classes(dataset)):
            scores = self.outputs(design, net, rows)
            net.shift_outputs(margin_biases(dataset, scores, dataset.class_numbers[rows]))
        return net, float_outputs

    def choose(self, ladders: Sequence[Sequence[Design]], *, augments: bool) -> tuple[int, int]:
        """Return the index of the ladder that starts best, and that of its smallest design that is no worse.

        Each of the `ladders` has the largest design first.
        """
        if not self.validates:
            return 0, 0
        number = 0
        if len(ladders) > 1:
            number = int(np.argmin([self.loss(ladder[0], augments) for ladder in ladders]))
        ladder = ladders[number]
        chosen = 0
        for index in range(1, len(ladder)):
            best = min(self.loss(design, augments) for design in ladder[:index])
            if not self._is_no_worse(self.loss(ladder[index], augments), best):
                break
            chosen = index
        return number, chosen

    def _is_no_worse(self, loss: float, best: float) -> bool:
        if not self._labelled.labels:
            return loss <= best + _RECONSTRUCTION_TOLERANCE
        return loss <= best * (1 + _LOSS_TOLERANCE) + self._negligible / 4

    def _overfits(self, design: Design, augments: bool) -> bool:
        if not self.validates or self._labelled.splitter.kind == "random":
            return False
        return not self._is_no_worse(self.loss(design, augments, _LONG_TRIAL), self.loss(design, augments))

    def _loss(self, design: Design, augments: bool, length: int = 1) -> float:
        losses = []
        for restart, (training, validation) in enumerate(self.splits):
            net = self.trial(design, training, restart, augments=augments, length=length)
            losses.append(self.weighted_losses(self.outputs(design, net, validation), validation))
        loss = float(np.concatenate(losses).mean())
        options = [", augmented"] if augments else []
        if length > 1:
            options.append(", for longer")
        log.info("  float %s%s: loss %.4g", design, "".join(options), loss)
        return loss

    def _trial_steps(self, net: Net, rows: Rows) -> int:
        return self._steps(net, rows, _TRIAL_EPOCHS, _TRIAL_STEPS, _MAX_MULTIPLICATIONS // 20)

    def _steps(self, net: Net, rows: Rows, epochs: int, limits: tuple[int, int], products: int) -> int:
        wanted = epochs * len(self._labelled.spaced(rows, _USEFUL_OVERLAP)) // self.batch_rows
        return self.step_count(net, wanted, limits, products)

    def _descend(
        self,
        design: Design,
        net: Net,
        rows: Rows,
        steps: int,
        rate: float,
        distorted: float,
        rng: np.random.Generator,
    ) -> None:
        dataset = self._labelled
        examples = dataset.oversampled(rows)

        def batch_of(chosen: Rows) -> tuple[Floats, Floats]:
            distortion = rng if rng.random() < distorted else None
            return self.batch(design, examples[chosen], distortion), dataset.targets(examples[chosen])

        penalty = _PENALTY if dataset.classes else _PENALTY / 50
        schedule = TrainingSchedule(steps, self.batch_rows, rate, l1=0, l2=penalty)
        descend_batches(net, batch_of, len(examples), schedule, rng, classes=self._classes)
