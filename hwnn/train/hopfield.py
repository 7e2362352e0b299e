"""Hopfield networks, and other recurrent networks whose weights follow from a formula.

`store_patterns` makes an associative memory, `max_cut` an annealer, and `lateral_inhibition` a
winner-take-all layer (MAXNET). `fit_patterns` stores the rows of a table, for `fit`.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from hwnn.data import DataTable, Field, note
from hwnn.errors import HwnnError, check_seed
from hwnn.limits import MAX_HOPFIELD_NEURONS, MAX_RECURRENT_STEPS
from hwnn.model import evaluate
from hwnn.model.metrics import accuracy
from hwnn.spec import Column, Format, Label, Network, Recurrent, Relu, Step
from hwnn.spec.base import whole
from hwnn.train.arrays import Indices, Reals
from hwnn.train.boards import BoardTarget
from hwnn.train.columns import LabelChoice, check_named, find_labels
from hwnn.train.options import choice
from hwnn.train.result import TrainingResult
from hwnn.train.width_search import widen

Signs = NDArray[np.int64]

_RULES = ("hebb", "storkey")
# A probe is a stored pattern with this share of its bits flipped.
_FLIPPED_SHARE = 0.1
# The number of probes that choose the weights' width, and that score the result.
_SELECTION_PROBES = 500
_SCORING_PROBES = 200
# Narrow weights may recall this share fewer probes than the widest do.
_MAX_RECALL_LOSS = 0.01
_MAX_BITS = 8
# The step of the best uniform quantiser for a normal distribution, in standard deviations, from 1 bit up.
_QUANTISER_STEPS = (1.6, 1.0, 0.59, 0.34, 0.19, 0.1, 0.057, 0.031)
# The first and last temperature, in standard deviations of a neuron's sum. They are close together, so that
# most of the time is spent where the state freezes.
_HOT = 0.45
_COLD = 0.15
_TEMPERATURE_BITS = 5


def store_patterns(
    patterns: ArrayLike,
    rule: str = "storkey",
    *,
    name: str = "hopfield",
    bits: int | None = None,
    seed: int = 0,
    **options: Any,
) -> Network:
    """Make a Hopfield network that recalls `patterns` from noisy copies of them.

    Parameters
    ----------
    patterns : array_like
        One pattern per row, of -1 and 1 or else of 0 and 1. The network's states use the same two values.
    rule : {"storkey", "hebb"}, default "storkey"
        The learning rule. Storkey's holds more patterns.
    name : str, default "hopfield"
        The network's name.
    bits : int, optional
        The weights take at most 2**`bits` levels, for 1 to 8 bits. By default, they take the fewest that
        recall noisy patterns within 1% as often as 8 bits do.
    seed : int, default 0
        The seed of those noisy patterns.
    **options
        Options of `Recurrent`. By default, updates are asynchronous and a sum of zero holds the state.

    Returns
    -------
    Network
        One `Recurrent` layer, with a neuron per column.

    Raises
    ------
    HwnnError
        If the patterns have other values, or too few or too many columns.
    """
    check_seed(seed)
    rule = choice("rule for storing patterns", rule, _RULES)
    values = _checked_matrix(patterns, "patterns", "one pattern per row")
    low = -1 if (values < 0).any() else 0
    if not np.isin(values, (low, 1)).all():
        raise HwnnError("patterns: give only -1 and 1, or only 0 and 1")
    signs = np.where(values > 0, 1.0, -1.0)
    exact = signs.T @ signs if rule == "hebb" else _storkey(signs)
    np.fill_diagonal(exact, 0)

    options = {"update": "asynchronous", "hold": True, **options}

    def network(weights: Any) -> Network:
        # With states of 0 and 1, this bias gives each sum the sign that it has with -1 and 1.
        bias = None if low else -weights.sum(axis=1) / 2
        layer = Recurrent(weights, Step(low=low), bias, **options)
        return Network(name, len(weights), "Q2.0" if low else "UQ1.0", (layer,))

    rng = np.random.default_rng(seed)
    wanted = values[np.arange(max(_SELECTION_PROBES, len(values))) % len(values)]
    flipped = rng.random(wanted.shape).argsort(axis=1) < round(_FLIPPED_SHARE * len(exact))
    probes = np.where(flipped, low + 1 - wanted, wanted)

    def recall(weights: Reals) -> float:
        return _recall(network(weights), probes, wanted)

    if bits is not None:
        return network(max(_quantisations(exact, whole("bits", bits, 1, _MAX_BITS)), key=recall))
    widest = next(_quantisations(exact, _MAX_BITS))
    min_recall = recall(widest) * (1 - _MAX_RECALL_LOSS)
    if not min_recall:
        return network(widest)
    narrower = (weights for width in range(1, _MAX_BITS) for weights in _quantisations(exact, width))
    candidates = chain(narrower, [widest])
    return network(widen(candidates, lambda weights: weights is widest or recall(weights) >= min_recall))


def _recall(network: Network, probes: NDArray[Any], wanted: NDArray[Any]) -> float:
    """Return the share of `probes` from which `network` reaches exactly the `wanted` state."""
    states = evaluate(network, probes)[:, : wanted.shape[1]]
    return accuracy(states, wanted)


def _storkey(signs: Reals) -> Reals:
    """Apply Storkey's rule: Hebb's term, less each neuron's local field from all but the pair itself."""
    size = signs.shape[1]
    weights = np.zeros((size, size))
    for pattern in signs:
        local_fields = (weights @ pattern)[:, None] - weights * pattern
        crosstalk = local_fields * pattern
        weights += (np.outer(pattern, pattern) - (crosstalk + crosstalk.T)) / size
        np.fill_diagonal(weights, 0)
    return weights


def _quantisations(exact: Reals, bits: int) -> Iterator[Reals]:
    """Yield symmetric whole weights with at most 2**`bits` levels.

    That is `exact` itself if it qualifies. Otherwise it is odd levels (mid-rise), and then from 2 bits on
    levels that include zero (mid-tread).
    """
    off_diagonal = ~np.eye(len(exact), dtype=bool)
    links = exact[off_diagonal]
    if (exact % 1 == 0).all():
        spacing = np.gcd.reduce((links - exact[0, 1]).astype(int))
        if np.ptp(links) <= spacing * (2**bits - 1):
            yield exact
            return
    steps = exact / (_QUANTISER_STEPS[bits - 1] * np.sqrt(np.mean(links**2)))
    max_code = 2 ** (bits - 1) - 1
    # If all zeros were rounded the same way, their sum would favour one state.
    checkerboard = np.where(np.add(*np.indices(exact.shape)) % 2, 1, -1)
    signs = np.where(exact, np.sign(exact), checkerboard)
    odd = signs * (2 * np.minimum(np.floor(np.abs(steps)), max_code) + 1)
    yield np.where(off_diagonal, odd, 0)
    if max_code:
        yield np.rint(steps).clip(-max_code, max_code)


def max_cut(links: ArrayLike, *, name: str = "max_cut", sweeps: int = 500, **options: Any) -> Network:
    """Make a network that seeks the maximum cut of a graph, by simulated annealing.

    Parameters
    ----------
    links : array_like
        The symmetric matrix of the edges' weights, with zeros on its diagonal.
    name : str, default "max_cut"
        The network's name.
    sweeps : int, default 500
        The number of noisy steps.
    **options
        Options of `Recurrent`. The layer's energy is minus half the weight that is cut.

    Returns
    -------
    Network
        It answers with each node's side, 0 or 1. Each different input gives another run.

    Raises
    ------
    HwnnError
        If `links` is not such a matrix, or has no edges.
    """
    matrix: Any = _checked_matrix(links, "links", "a symmetric matrix with a row for each node")
    if not np.array_equal(matrix, matrix.T) or matrix.diagonal().any() or not matrix.any():
        raise HwnnError("links: expected a symmetric matrix with zeros on its diagonal, and some links")
    edges = matrix[matrix != 0]
    deviation = np.sqrt((edges**2).sum() / len(matrix)) / 2
    schedule = deviation * np.linspace(_HOT, _COLD, whole("sweeps", sweeps, 1, MAX_RECURRENT_STEPS))
    step = 2.0 ** (np.floor(np.log2(schedule[0])) + 1 - _TEMPERATURE_BITS)
    temperatures = (np.floor(schedule / step) * step).tolist()
    options = {"update": "asynchronous", "hold": True, "best": True, "temperatures": temperatures, **options}
    layer = Recurrent(-matrix, Step(), matrix.sum(axis=1) / 2, **options)
    return Network(name, len(matrix), "UQ1.0", (layer,))


def lateral_inhibition(neurons: int, state_format: str, **options: Any) -> Recurrent:
    """Make a winner-take-all layer of ReLU neurons, which each keep their value less a share of the others'.

    Parameters
    ----------
    neurons : int
        The number of neurons, at least 2.
    state_format : str
        The format of their states.
    **options
        Options of `Recurrent`.

    Returns
    -------
    Recurrent
        A layer in which only the neuron that started highest stays above zero, unless several did.
    """
    neurons = whole("neurons", neurons, 2, MAX_HOPFIELD_NEURONS)
    stored = Format.parse(state_format)
    share = 2.0 ** -(neurons - 1).bit_length()
    weights: Any = np.eye(neurons) * (1 + share) - share
    # Rounded down, a rival loses at least that share of the leader per step. The leader never reaches zero.
    rival = stored.max_code
    steps = 1
    while rival > 0 and steps < MAX_RECURRENT_STEPS:
        rival = math.floor(rival - share * (rival + 1))
        steps += 1
    layer = Recurrent(weights, Relu(), None, str(stored), rounding="down", steps=steps)
    return replace(layer, **options)


def _checked_matrix(given: ArrayLike, key: str, expected: str) -> Reals:
    try:
        values = np.array(given, float, ndmin=2)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 2 or not len(values) or not np.isfinite(values).all():
        raise HwnnError(f"{key}: expected numbers, as {expected}")
    if not 2 <= values.shape[1] <= MAX_HOPFIELD_NEURONS:
        raise HwnnError(f"{key}: a row has {values.shape[1]:,} numbers; give 2 to {MAX_HOPFIELD_NEURONS:,}")
    return values


def holds_patterns(table: DataTable, label: LabelChoice) -> bool:
    """Whether the rows are unlabelled patterns: as asked, or as the table is wide and has only two values."""
    if label is not None or table.labels or len(table) >= len(table.fields):
        return label is False
    fields = [field for field in table.fields[:-1] if not field.holds_row_names] + [table.fields[-1]]
    values = np.unique([field.parse().values for field in fields])
    is_binary = len(values) == 2 and not np.isnan(values).any()
    if is_binary:
        note("The rows look like patterns, so they are stored; --label makes a column a target.")
    return is_binary


def fit_patterns(
    table: DataTable,
    label: LabelChoice,
    rule: str,
    hidden: Sequence[int] | None,
    name: str,
    target: BoardTarget | None,
    rng: np.random.Generator,
) -> TrainingResult:
    """Store the `pattern_fields` of each training row in a Hopfield network, and measure its recall."""
    if hidden:
        raise HwnnError("stored patterns have one neuron per column; leave out --hidden")
    fields = pattern_fields(table, label)
    values = np.column_stack([field.numbers()[: table.test_start] for field in fields])
    low, high = _two_levels(values, fields)
    patterns = np.unique(np.where(values == high, 1, -1), axis=0)
    if len(patterns) > 2 * len(fields):  # In general, no choice of weights can hold more.
        raise HwnnError(
            f"{len(patterns):,} patterns are far too many for {len(fields):,} neurons to store; "
            "keep under one for each four columns, or find typical rows with --rule competitive"
        )

    memory = store_patterns(patterns, rule, name=name, seed=int(rng.integers(2**32)))
    copies, probes = noisy_copies(patterns, rng)
    stable = _recall(memory, patterns, patterns)
    recall = _recall(memory, probes, copies)
    offset = (low + high) / 2
    scale = 2 / (high - low)
    columns = tuple(
        Column(field.name, offset, scale) if field in fields else Column(field.name or None, ignore=True)
        for field in table.fields
    )
    network = replace(memory, columns=columns, labels=(Label(None, offset, scale),) * len(fields))
    on_board = target.fit(network) if target else None
    if target and not on_board:
        raise HwnnError(f"{target.reason}; use smaller patterns, or a larger board")
    return TrainingResult(
        network,
        training_rows=len(patterns),
        held_out_rows=0,
        baseline=0,
        saturation=(),
        board=on_board,
        recall=recall,
        stable=stable,
        passed=recall > 0 or stable > 0,
    )


def pattern_fields(table: DataTable, label: LabelChoice) -> list[Field]:
    """Return the columns that make up the patterns: all but text, ids, the group and any `label`."""
    unused = [field for field in table.fields if field.holds_row_names]
    if table.group is not None and table.group in table.fields:
        unused.append(table.group)
    if label is not None:
        unused += find_labels(table, label)
    for field in dict.fromkeys(unused):
        note(f"Left out {field}: it is no part of the patterns.")
    fields = [field for field in table.fields if field not in unused]
    if len(fields) < 2:
        raise HwnnError("a pattern needs two or more columns of numbers; check the separator, or add columns")
    for field in fields:
        check_named(field)
    return fields


def pattern_levels(values: Reals) -> tuple[Reals, Indices]:
    """Return the different numbers in the patterns, and their counts. Raises if there are fewer than two."""
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(levels) < 2:
        raise HwnnError("the patterns are all of one value; write them with two, such as 0 and 1")
    return levels, counts


def noisy_copies(patterns: Signs, rng: np.random.Generator) -> tuple[Signs, Signs]:
    """Return copies of `patterns` of -1 and 1, and the same with a tenth of each one's bits flipped."""
    copies = np.tile(patterns, (math.ceil(_SCORING_PROBES / len(patterns)), 1))
    flips = np.arange(patterns.shape[1]) < max(round(_FLIPPED_SHARE * patterns.shape[1]), 1)
    flipped = rng.permuted(np.broadcast_to(flips, copies.shape), axis=1)
    return copies, np.where(flipped, -copies, copies)


def _two_levels(values: Reals, fields: Sequence[Field]) -> tuple[float, float]:
    """Return the two values of the patterns, in rising order. Raises at the first cell that has a third."""
    levels, counts = pattern_levels(values)
    low, high = sorted(levels[np.argsort(-counts, kind="stable")[:2]].tolist())
    others = np.argwhere((values != low) & (values != high))
    if len(others):
        row, column = others[0].tolist()
        raise HwnnError(
            f"{fields[column].place(row)}: {fields[column].cell(row)!r:.40} is neither {low:g} nor {high:g}; "
            "patterns to store have two values, and --rule competitive takes any numbers"
        )
    return low, high
