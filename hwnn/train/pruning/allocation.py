"""Sharing out logic cells among weights, their digits and the widths of values.

Everything is bought at one price, in loss a cell. The loss that a rounding or a removal adds is its square
times the gradient's mean square, and the price is the lowest at which the network is within its budget.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.train.pruning.student import (
    CEILING,
    MAX_BITS,
    MAX_DIGITS,
    Integers,
    Student,
    StudentLayer,
    shortened,
)

GATE_INPUTS = 4
# The share of a weight's square that is lost with 0, 1, ... digits, once other weights have made up for it.
_LOST = np.array([1, 0.02, 1e-3, 5e-5, 2e-6])
_CELLS_A_NEURON, _CELLS_A_SCORE_BIT = 4, 2.3
_CHAIN_ENDS = 0.3  # Cells an operand, for the carries that leave chains.
_WIDTHS = np.arange(1, MAX_BITS + 1)[:, None]


class _Links(NamedTuple):
    """A layer's weights that are not pruned, and the loss in removing each."""

    inputs: Integers
    neurons: Integers
    worth: NDArray[np.float64]
    digits: NDArray[np.int8]
    fixed: NDArray[np.bool_]

    @classmethod
    def of(cls, layer: StudentLayer) -> "_Links":
        inputs, neurons = places = np.divmod(np.flatnonzero(layer.digits[:-1]), layer.digits.shape[1])
        worth = layer.weights[places].astype(float) ** 2 * layer.square[places]
        return cls(inputs, neurons, worth, layer.digits[places], layer.fixed[places])


class _Plan(NamedTuple):
    cells: float
    digits: list[NDArray[np.int8]]
    bits: list[Integers]
    output_step: float


class BitAllocator:
    """What a student would keep at each price. Widths move by at most a bit at a time, if they are `free`."""

    def __init__(self, student: Student, *, free: bool) -> None:
        self._student, self._links = student, [_Links.of(layer) for layer in student.layers]
        self._width_losses = [self._losses_by_width(index, free) for index in range(len(student.layers))]

    def _losses_by_width(self, index: int, free: bool) -> NDArray[np.float64]:
        layer, before = self._student.layers[index], self._student.layers[index - 1]
        losses: NDArray[Any]
        if index:
            losses = before.sensitivity * (CEILING / (2**_WIDTHS - 1)) ** 2 / 12
        else:
            losses = np.square(layer.weights[:-1]) @ layer.sensitivity * self._student.grids.errors[1:]
        reach = free and not layer.is_gates and not before.is_gates
        return np.where(np.abs(_WIDTHS - layer.bits) <= reach, losses, np.inf)

    def plan(self, price: float) -> _Plan:
        student, last = self._student, self._student.layers[-1]
        scores = np.count_nonzero(last.digits[-1])
        bit_cells = scores * (_CELLS_A_SCORE_BIT if student.classes and scores > 1 else 0.5)
        step = np.sqrt(8 * price * bit_cells / max(float(last.sensitivity.sum()), 1e-12))
        step = 2.0 ** np.clip(np.floor(np.log2(step)), -12, 1)
        cells = 0.0
        heard = np.ones(len(last.sensitivity), bool)
        all_digits: list[NDArray[np.int8]] = []
        all_bits: list[Integers] = []
        for index in reversed(range(len(student.layers))):
            layer, links = student.layers[index], self._links[index]
            if layer.is_gates:
                digits = heard[links.neurons] * np.int8(MAX_DIGITS)
                cells += np.count_nonzero(np.bincount(links.neurons[digits > 0]) > 1)
            else:
                digits = self._digits(index, price) * heard[links.neurons]
            uses = np.bincount(links.inputs, digits, len(layer.bits))
            bits = 1 + np.argmin(
                self._width_losses[index] + price * _WIDTHS * (uses + 2 * bool(index)), axis=0
            )
            if not layer.is_gates:
                cells += uses @ (bits + _CHAIN_ENDS) + _CELLS_A_NEURON * len(
                    np.unique(links.neurons[digits > 0])
                )
            if layer is last and student.classes and scores > 1:  # Scores of few bits make a small winner.
                cells += bit_cells * np.log2(min(32 / step, 1 + 2 * (uses @ bits) / scores))
            heard = uses > 0
            if index and not student.layers[index - 1].is_gates:
                cells += bits[heard].sum()
            all_digits.insert(0, digits)
            all_bits.insert(0, bits)
        return _Plan(cells * student.scale, all_digits, all_bits, float(step))

    def _digits(self, index: int, price: float) -> NDArray[np.int8]:
        """A weight pays for its input's bits, and for its share of the neuron that makes them."""
        layers, links = self._student.layers, self._links[index]
        bits = layers[index].bits[links.inputs]
        upkeep = 0 if not index else 1 if layers[index - 1].is_gates else _CELLS_A_NEURON + bits
        share = upkeep / np.bincount(links.inputs)[links.inputs]
        counts = np.arange(MAX_DIGITS + 1)[:, None]
        digits = np.argmin(
            _LOST[:, None] * links.worth + price * (counts * (bits + _CHAIN_ENDS) + (counts > 0) * share), 0
        )
        return np.where(links.fixed & (digits > 0), links.digits, digits).astype(np.int8)

    def settle(self, cells: float) -> None:
        """Prune, and choose digits and widths, for an estimate of at most `cells`.

        The price has a floor, so cells that would gain next to nothing are left unspent.
        """
        sensitivity = float(self._student.layers[-1].sensitivity.sum()) + 1e-20
        low, high = np.log2(sensitivity * (1e-5 if self._student.classes else 1e-8)), 20.0
        for _ in range(16):
            middle = (low + high) / 2
            low, high = (low, middle) if self.plan(2**middle).cells <= cells else (middle, high)
        student, plan = self._student, self.plan(2**high)
        student.output_step, student.estimate, student.price = plan.output_step, plan.cells, 2**high
        for layer, links, digits, bits in zip(
            student.layers, self._links, plan.digits, plan.bits, strict=True
        ):
            layer.digits[links.inputs, links.neurons], layer.bits = digits, bits
        drop_unused(student)


def drop_unused(student: Student) -> None:
    """Forget pruned weights, and neurons that nothing hears. Each layer keeps at least one."""
    heard = np.ones(len(student.layers[-1].sensitivity), bool)
    for index, layer in reversed(list(enumerate(student.layers))):
        layer.weights *= layer.digits > 0
        used = np.asarray(layer.digits[:-1, heard].any(axis=1) | (index == 0))
        used[0] |= not used.any()
        if not (used.all() and heard.all()):
            layer.keep(used, heard)
        heard = used


def narrow_gates(layer: StudentLayer, inputs: float, rng: np.random.Generator) -> None:
    """Leave each gate its most valuable `inputs`. A fraction is the chance of keeping one more."""
    links = _Links.of(layer)
    order = np.lexsort((-links.worth, links.neurons))
    neurons = links.neurons[order]
    ranks = np.arange(len(order)) - np.searchsorted(neurons, neurons)
    lost = order[ranks >= np.floor(inputs + rng.random(len(layer.sensitivity)))[neurons]]
    places = links.inputs[lost], links.neurons[lost]
    layer.digits[places] = layer.weights[places] = 0


def regrow(layer: StudentLayer, share: float, rng: np.random.Generator) -> None:
    """Try again the pruned weights that promise most: a `share` as many as there are, or gates' next best."""
    curvature = (layer.variance + 0.1 * layer.variance.mean() + 1e-9)[:, None] * layer.sensitivity + 1e-12
    promise = np.square(layer.pull[:-1]) / curvature * (layer.digits[:-1] == 0) * (layer.digits[-1] > 0)
    if layer.is_gates:
        neurons = np.flatnonzero(rng.random(promise.shape[1]) < share * GATE_INPUTS)
        places = promise[:, neurons].argmax(axis=0) * promise.shape[1] + neurons
    else:
        count = min(int(share * np.count_nonzero(layer.digits[:-1]) + rng.random()), promise.size - 1)
        places = np.argpartition(-promise.ravel(), count)[:count]
    places = places[promise.take(places) > 0]
    layer.digits.put(places, 1)
    layer.mean.put(places, 0)
    layer.square.put(places, curvature.take(places))


def fix_weights(student: Student, share: float) -> None:
    """Round the most valuable `share` of each layer's weights for good. The others go on learning."""
    for index, layer in enumerate(student.layers):
        links = _Links.of(layer)
        if layer.is_gates or not len(links.worth):
            continue
        chosen = links.worth >= np.quantile(links.worth, 1 - share)
        places = links.inputs[chosen], links.neurons[chosen]
        gains = student.gains(index)[places]
        exact, digits = layer.weights[places], layer.digits[places]
        rounded = shortened(exact * gains, digits) / gains
        # A weight may lie so near a shorter one that its last digit is not worth its cells.
        shorter = shortened(exact * gains, digits - 1) / gains
        loss = ((exact - shorter) ** 2 - (exact - rounded) ** 2) * layer.square[places]
        cut = (digits > 1) & ~layer.fixed[places] & (loss < 2 * student.price * layer.bits[places[0]])
        layer.weights[places], layer.digits[places] = np.where(cut, shorter, rounded), digits - cut
        layer.fixed[places] = True
