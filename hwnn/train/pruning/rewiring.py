"""Rewiring: a greedy local search over a layer of gates, as hard thresholds pass no gradient.

Each gate in turn may change one of its four inputs, and take any threshold function of them.
"""

from functools import cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

from hwnn.train.arrays import Floats, Indices, Rows
from hwnn.train.mlp import softmax
from hwnn.train.pruning.allocation import GATE_INPUTS
from hwnn.train.pruning.student import MAX_DIGITS, ROUNDING_OFFSET, Student
from hwnn.train.pruning.teacher import TEMPERATURE, SoftTargets

Bytes = NDArray[np.uint8]

# Every pattern on a gate's inputs, and its bits, one row per input.
_PATTERNS = np.arange(2**GATE_INPUTS)
_BITS = _PATTERNS >> np.arange(GATE_INPUTS)[:, None] & 1
# The number of connections for which every threshold function is tried.
_SHORTLIST = 24
# Rows in which a gate matters less than this share of its mean do not help to choose its inputs.
_MIN_COST_SHARE = 0.5
_BLOCK_ROWS = 512


@cache
def threshold_functions() -> tuple[Floats, Floats]:
    """Return each threshold function of a gate's inputs: its smallest weights and bias, and truth table."""
    options = np.array(list(product(*[range(-3, 4)] * GATE_INPUTS, np.arange(-8, 8) + 0.5)), np.float32)
    neurons = options[np.argsort(np.abs(options[:, :-1]).sum(axis=1), kind="stable")]
    tables, first = np.unique(neurons[:, :-1] @ _BITS + neurons[:, -1:] > 0, axis=0, return_index=True)
    return neurons[first], tables.astype(np.float32)


def rewire(student: Student, data: SoftTargets, sample: Rows, rng: np.random.Generator) -> None:
    """Make one pass over the gates. Each change lowers the cross-entropy on the rows `sample` of `data`."""
    gates, last = student.layers
    lows, steps = student.input_grid(0)
    neurons, tables = threshold_functions()
    offsets = lows - gates.centre
    thresholds = lows + steps * (1 - ROUNDING_OFFSET)
    # Each gate starts as the threshold function that is nearest to its four largest weights.
    sources = np.argsort(-np.abs(gates.weights[:-1]), axis=0, kind="stable")[:GATE_INPUTS].T
    weights = np.take_along_axis(gates.weights.T, sources, axis=1) * steps[sources]
    biases = gates.weights[-1] + offsets @ gates.weights[:-1]
    fired = weights @ _BITS + biases[:, None] >= 0
    functions = ((2 * fired - 1) @ tables.T).argmax(axis=1)

    blocks = np.array_split(sample, len(sample) // _BLOCK_ROWS + 1)
    rows = np.concatenate([data.inputs[block] >= thresholds for block in blocks]).view(np.uint8)
    columns = np.ascontiguousarray(rows.T)
    # One row per class, so that a gate reads only the scores that depend on it.
    class_biases = (last.weights[-1] - last.centre @ last.weights[:-1]) / TEMPERATURE
    scores = np.tile(class_biases[:, None], len(rows))
    class_weights = last.weights[:-1] / TEMPERATURE
    targets = np.ascontiguousarray(data.targets[sample].T)
    for inputs, function, own in zip(sources, functions, class_weights, strict=True):
        scores[own != 0] += own[own != 0, None] * tables[function].take(_patterns(columns, inputs))
    probabilities = np.ascontiguousarray(softmax(scores.T).T)

    for gate in rng.permutation(len(sources)):
        classes = np.flatnonzero(class_weights[gate])
        patterns = _patterns(columns, sources[gate])
        own = class_weights[gate, classes]
        outputs = tables[functions[gate]].take(patterns)
        # Each row's cross-entropy with the gate on, minus that with it off.
        rise, fall = np.expm1([own, -own]) @ probabilities[classes]
        relative_change = rise + outputs * (fall - rise)
        costs = (1 - 2 * outputs) * np.log1p(relative_change.clip(min=1e-6 - 1))
        costs -= own @ targets[classes]
        function, pin, source = _best_swap(rows, patterns, costs)
        inputs = np.where(np.arange(GATE_INPUTS) == pin, source, sources[gate])
        change = tables[function].take(_patterns(columns, inputs)) - outputs
        if change @ costs < 0 and len(set(inputs)) == GATE_INPUTS:
            sources[gate] = inputs
            functions[gate] = function
            changed = np.flatnonzero(change != 0)
            scores[np.ix_(classes, changed)] += own[:, None] * change[changed]
            probabilities[:, changed] = softmax(scores.take(changed, axis=1).T).T

    gates.weights[:] = 0
    np.put_along_axis(gates.weights.T, sources, neurons[functions, :-1] / steps[sources], axis=1)
    gates.weights[-1] = neurons[functions, -1] - offsets @ gates.weights[:-1]
    gates.digits[:-1] = np.where(gates.weights[:-1] != 0, MAX_DIGITS, 0)


def _patterns(columns: Bytes, inputs: Indices) -> Bytes:
    """Return each row's index into the truth table of a gate with these `inputs`."""
    return np.asarray(sum(columns[source] * np.uint8(1 << pin) for pin, source in enumerate(inputs)))


def _best_swap(rows: Bytes, patterns: Bytes, costs: Floats) -> tuple[int, int, int]:
    """Return the function, and the pin and input to connect, that fire for the lowest sum of `costs`."""
    sizes = np.abs(costs)
    chosen = np.flatnonzero(sizes > _MIN_COST_SHARE * sizes.mean())
    chosen = chosen[np.argsort(patterns[chosen], kind="stable")]
    parts = np.split(chosen, np.searchsorted(patterns[chosen], _PATTERNS[1:]))
    # By the gate's present pattern and by input: the total cost of the rows where that input is 1, or 0.
    ones = np.array([costs[part] @ rows.take(part, axis=0).astype(np.float32) for part in parts])
    zeros = np.bincount(patterns[chosen], costs[chosen], len(parts))[:, None].astype(np.float32) - ones
    # The cost of firing on each pattern, with one column for each pin and each input that it could take.
    sums = np.hstack(
        [
            np.where(_PATTERNS[:, None] & bit, ones + ones[_PATTERNS ^ bit], zeros + zeros[_PATTERNS ^ bit])
            for bit in 1 << np.arange(GATE_INPUTS)
        ]
    )
    # No threshold function does better than the best table, so only the best tables' inputs are tried.
    shortlist = np.argpartition(np.minimum(sums, 0).sum(axis=0), _SHORTLIST)[:_SHORTLIST]
    function, best = divmod(int((threshold_functions()[1] @ sums[:, shortlist]).argmin()), _SHORTLIST)
    pin, source = divmod(int(shortlist[best]), rows.shape[1])
    return function, pin, source
