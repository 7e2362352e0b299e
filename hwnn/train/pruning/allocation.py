"""Bit allocation by Lagrangian relaxation: sharing logic cells among weights, digits and widths.

A weight, a signed digit or a bit is kept only if it lowers the loss by more than `price` per logic cell, and
bisection finds the lowest price that meets the budget. As in Optimal Brain Damage, the loss that a removal or
a rounding adds (its saliency) is its square times the curvature, here the gradient's mean square.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.train.arrays import Indices, Mask, Reals
from hwnn.train.pruning.student import (
    MAX_BITS,
    MAX_DIGITS,
    RELU_LIMIT,
    Student,
    StudentLayer,
    round_to_digits,
)

GATE_INPUTS = 4
# The share of a weight's square that is lost with 0, 1, ... digits, once other weights have made up for it.
_RESIDUAL_SHARES = np.array([1, 0.02, 1e-3, 5e-5, 2e-6])
_CELLS_PER_NEURON = 4
_CELLS_PER_SCORE_BIT = 2.3
# Cells per operand, for the carries that leave carry chains.
_CARRY_OUT_CELLS = 0.3
_BISECTION_STEPS = 16
_WIDTHS = np.arange(1, MAX_BITS + 1)[:, None]


class _ActiveWeights(NamedTuple):
    """A layer's weights that are not pruned, as parallel arrays. `saliency` is the loss in removing each."""

    inputs: Indices
    neurons: Indices
    saliency: Reals
    digits: NDArray[np.int8]
    fixed: Mask

    @classmethod
    def of(cls, layer: StudentLayer) -> "_ActiveWeights":
        indices = np.divmod(np.flatnonzero(layer.digits[:-1]), layer.digits.shape[1])
        saliency = layer.weights[indices].astype(float) ** 2 * layer.square[indices]
        return cls(*indices, saliency, layer.digits[indices], layer.fixed[indices])


class _BitAllocation(NamedTuple):
    """The estimated `cells`; by layer, the `digits` of active weights and the `bits` of inputs."""

    cells: float
    digits: list[NDArray[np.int8]]
    bits: list[Indices]
    output_step: float


class BitAllocator:
    """Finds what a student would keep at each price. With `adjust_widths`, a width may change by one bit."""

    def __init__(self, student: Student, *, adjust_widths: bool) -> None:
        self._student = student
        self._active = [_ActiveWeights.of(layer) for layer in student.layers]
        self._width_losses = [
            self._losses_by_width(index, adjust_widths) for index in range(len(student.layers))
        ]

    def _losses_by_width(self, index: int, adjust_widths: bool) -> Reals:
        """Return the loss from rounding each input (column) to each width (row), or infinity if barred."""
        layer = self._student.layers[index]
        before = self._student.layers[index - 1]
        losses: NDArray[Any]
        if index:
            losses = before.sensitivity * (RELU_LIMIT / (2**_WIDTHS - 1)) ** 2 / 12
        else:
            losses = np.square(layer.weights[:-1]) @ layer.sensitivity * self._student.quantisers.errors[1:]
        max_change = 1 if adjust_widths and not layer.is_gates and not before.is_gates else 0
        return np.where(np.abs(_WIDTHS - layer.bits) <= max_change, losses, np.inf)

    def plan(self, price: float) -> _BitAllocation:
        """Return the digits and widths that minimise loss + `price` * cells, from the last layer back."""
        student = self._student
        last = student.layers[-1]
        scores = np.count_nonzero(last.digits[-1])
        has_winner = student.classes and scores > 1
        bit_cells = scores * (_CELLS_PER_SCORE_BIT if has_winner else 0.5)
        # The outputs' step balances the loss from rounding them against the cells of one more bit.
        sensitivity = max(float(last.sensitivity.sum()), 1e-12)
        step = np.sqrt(8 * price * bit_cells / sensitivity)
        step = 2.0 ** np.clip(np.floor(np.log2(step)), -12, 1)
        cells = 0.0
        used = np.ones(len(last.sensitivity), bool)
        all_digits: list[NDArray[np.int8]] = []
        all_bits: list[Indices] = []
        for index in reversed(range(len(student.layers))):
            layer = student.layers[index]
            active = self._active[index]
            if layer.is_gates:
                digits = np.where(used[active.neurons], MAX_DIGITS, 0).astype(np.int8)
                cells += np.count_nonzero(np.bincount(active.neurons[digits > 0]) > 1)
            else:
                digits = np.where(used[active.neurons], self._digits(index, price), 0)
            uses = np.bincount(active.inputs, digits, len(layer.bits))
            cells_per_bit = uses + 2 if index else uses  # A hidden neuron must also produce each bit.
            bits = 1 + np.argmin(self._width_losses[index] + price * _WIDTHS * cells_per_bit, axis=0)
            if not layer.is_gates:
                neurons = len(np.unique(active.neurons[digits > 0]))
                cells += uses @ (bits + _CARRY_OUT_CELLS) + _CELLS_PER_NEURON * neurons
            if layer is last and has_winner:  # Scores of few bits make a small winner.
                cells += bit_cells * np.log2(min(32 / step, 1 + 2 * (uses @ bits) / scores))
            used = uses > 0
            if index and not student.layers[index - 1].is_gates:
                cells += bits[used].sum()
            all_digits.insert(0, digits)
            all_bits.insert(0, bits)
        return _BitAllocation(cells * student.correction, all_digits, all_bits, float(step))

    def _digits(self, index: int, price: float) -> NDArray[np.int8]:
        """Choose each weight's digits. Its cost is an adder per digit, and a share of its input's neuron."""
        layers = self._student.layers
        active = self._active[index]
        bits = layers[index].bits[active.inputs]
        source_cells: Any = 0
        if index:
            source_cells = 1 if layers[index - 1].is_gates else _CELLS_PER_NEURON + bits
        share = source_cells / np.bincount(active.inputs)[active.inputs]
        counts = np.arange(MAX_DIGITS + 1)[:, None]
        cells = counts * (bits + _CARRY_OUT_CELLS) + np.where(counts > 0, share, 0)
        digits = np.argmin(_RESIDUAL_SHARES[:, None] * active.saliency + price * cells, axis=0)
        return np.where(active.fixed & (digits > 0), active.digits, digits).astype(np.int8)

    def prune_to(self, cells: float) -> None:
        """Prune, and choose digits and widths, for an estimate of at most `cells`.

        The price has a floor, so cells that would gain next to nothing are left unspent.
        """
        sensitivity = float(self._student.layers[-1].sensitivity.sum()) + 1e-20
        low = np.log2(sensitivity * (1e-5 if self._student.classes else 1e-8))
        high = 20.0
        for _ in range(_BISECTION_STEPS):
            middle = (low + high) / 2
            if self.plan(2**middle).cells <= cells:
                high = middle
            else:
                low = middle
        student = self._student
        plan = self.plan(2**high)
        student.output_step = plan.output_step
        student.estimate = plan.cells
        student.price = 2**high
        for layer, active, digits, bits in zip(
            student.layers, self._active, plan.digits, plan.bits, strict=True
        ):
            layer.digits[active.inputs, active.neurons] = digits
            layer.bits = bits
        drop_unused(student)


def drop_unused(student: Student) -> None:
    """Zero the pruned weights, and remove neurons that nothing depends on. Each layer keeps one."""
    neurons = np.ones(len(student.layers[-1].sensitivity), bool)
    for index, layer in reversed(list(enumerate(student.layers))):
        layer.weights[layer.digits == 0] = 0
        inputs = np.asarray(layer.digits[:-1, neurons].any(axis=1))
        if index == 0:
            inputs[:] = True
        elif not inputs.any():
            inputs[0] = True
        if not (inputs.all() and neurons.all()):
            layer.keep(inputs, neurons)
        neurons = inputs


def narrow_gates(layer: StudentLayer, inputs: float, rng: np.random.Generator) -> None:
    """Prune each gate to its most salient `inputs`. A fraction is the chance of keeping one more."""
    active = _ActiveWeights.of(layer)
    order = np.lexsort((-active.saliency, active.neurons))
    neurons = active.neurons[order]
    ranks = np.arange(len(order)) - np.searchsorted(neurons, neurons)
    fan_ins = np.floor(inputs + rng.random(len(layer.sensitivity)))
    lost = order[ranks >= fan_ins[neurons]]
    indices = active.inputs[lost], active.neurons[lost]
    layer.digits[indices] = 0
    layer.weights[indices] = 0


def regrow(layer: StudentLayer, share: float, rng: np.random.Generator) -> None:
    """Restore the pruned weights with the largest gradients, as in dynamic sparse training (RigL).

    The layer gains about `share` times as many weights as it has. A gate gains at most one.
    """
    curvature = (layer.variance + 0.1 * layer.variance.mean() + 1e-9)[:, None] * layer.sensitivity + 1e-12
    may_grow = (layer.digits[:-1] == 0) & (layer.digits[-1] > 0)
    benefit = np.where(may_grow, np.square(layer.gradient_sum[:-1]) / curvature, 0)
    if layer.is_gates:
        neurons = np.flatnonzero(rng.random(benefit.shape[1]) < share * GATE_INPUTS)
        indices = benefit[:, neurons].argmax(axis=0) * benefit.shape[1] + neurons
    else:
        count = min(int(share * np.count_nonzero(layer.digits[:-1]) + rng.random()), benefit.size - 1)
        indices = np.argpartition(-benefit.ravel(), count)[:count]
    indices = indices[benefit.take(indices) > 0]
    layer.digits.put(indices, 1)
    layer.mean.put(indices, 0)
    layer.square.put(indices, curvature.take(indices))


def fix_weights(student: Student, share: float) -> None:
    """Round and freeze the most salient `share` of each layer's weights (incremental quantisation)."""
    for index, layer in enumerate(student.layers):
        active = _ActiveWeights.of(layer)
        if layer.is_gates or not len(active.saliency):
            continue
        chosen = active.saliency >= np.quantile(active.saliency, 1 - share)
        indices = active.inputs[chosen], active.neurons[chosen]
        gains = student.gains(index)[indices]
        exact = layer.weights[indices]
        digits = layer.digits[indices]
        rounded = round_to_digits(exact * gains, digits) / gains
        # A weight may lie so near a shorter one that its last digit is not worth its cells.
        shorter = round_to_digits(exact * gains, digits - 1) / gains
        loss = ((exact - shorter) ** 2 - (exact - rounded) ** 2) * layer.square[indices]
        is_cheap_to_drop = loss < 2 * student.price * layer.bits[indices[0]]
        cut = (digits > 1) & ~layer.fixed[indices] & is_cheap_to_drop
        layer.weights[indices] = np.where(cut, shorter, rounded)
        layer.digits[indices] = np.where(cut, digits - 1, digits)
        layer.fixed[indices] = True
