"""A table with no targets, as patterns for a Hopfield network to store.

Recurrent networks whose weights follow from a formula: memories, a max-cut, and lateral inhibition.
"""

from collections.abc import Iterator, Sequence
from math import floor
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from hwnn.data import Field, Table, note
from hwnn.errors import HwnnError, check_seed
from hwnn.limits import MAX_HOPFIELD_NEURONS, MAX_RECURRENT_STEPS
from hwnn.model import evaluate
from hwnn.spec import Column, Format, Label, Network, Recurrent, Relu, Step
from hwnn.spec.base import whole
from hwnn.train.board_target import BoardTarget
from hwnn.train.columns import LabelChoice, check_named, find_labels
from hwnn.train.options import choice
from hwnn.train.result import TrainingResult

RULES = ("hebb", "storkey")
_MAX_BITS = 8
# Narrow weights are tried on so many probes with this share of their bits flipped, and may recall this
# share fewer of them than the exact weights do.
_PROBES, _FLIPPED, _ALLOWED_LOSS = 500, 0.1, 0.01
# In steps of the spread, the spacing of evenly spaced levels that best fits a normal distribution, by bits.
_SPACINGS = 1.6, 1.0, 0.59, 0.34, 0.19, 0.1, 0.057, 0.031
# Temperatures, as shares of the spread of a neuron's sum. Most of the time goes where the state freezes.
_HOT, _COLD, _TEMPERATURE_BITS = 0.45, 0.15, 5

Matrix = NDArray[np.float64]


def store_patterns(
    patterns: ArrayLike,
    rule: str = "storkey",
    *,
    name: str = "hopfield",
    bits: int | None = None,
    seed: int = 0,
    **options: Any,
) -> Network:
    """A Hopfield net that recalls `patterns`: one a row, of -1 and 1 or else of 0 and 1, as its states are.

    The weights have at most `bits` bits, or else the fewest that recall noisy patterns as well as exact
    weights do. `options` are those of `Recurrent`; unless they say otherwise, updates are asynchronous and
    a zero sum holds the state.
    """
    check_seed(seed)
    rule = choice("rule for storing patterns", rule, RULES)
    values = _matrix(patterns, "patterns", "one pattern a row")
    low = -int((values < 0).any())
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
    wanted = values[np.arange(max(_PROBES, len(values))) % len(values)]
    flipped = rng.random(wanted.shape).argsort(axis=1) < round(_FLIPPED * len(exact))
    probes = np.where(flipped, low + 1 - wanted, wanted)

    def recall(weights: Matrix) -> float:
        answers = evaluate(network(weights), probes)[:, : len(exact)]
        return float((answers == wanted).all(axis=1).mean())

    if bits is not None:
        return network(max(_narrowed(exact, whole("bits", bits, 1, _MAX_BITS)), key=recall))
    best = next(_narrowed(exact, _MAX_BITS))
    least = recall(best) * (1 - _ALLOWED_LOSS)
    narrower = (each for width in range(1, _MAX_BITS) for each in _narrowed(exact, width))
    return network(next((each for each in narrower if least and recall(each) >= least), best))


def _storkey(signs: Matrix) -> Matrix:
    """Hebb's term, less what each of the two neurons already hears from all the others."""
    size = signs.shape[1]
    weights = np.zeros((size, size))
    for pattern in signs:
        heard = (weights @ pattern)[:, None] - weights * pattern
        weights += (np.outer(pattern, pattern) - (heard * pattern + (heard * pattern).T)) / size
        np.fill_diagonal(weights, 0)
    return weights


def _narrowed(exact: Matrix, bits: int) -> Iterator[Matrix]:
    """Symmetric whole weights with at most 2**`bits` levels: themselves, or odd ones and then any."""
    links = ~np.eye(len(exact), dtype=bool)
    if (exact % 1 == 0).all():
        spacing = np.gcd.reduce((exact[links] - exact[0, 1]).astype(int))
        if np.ptp(exact[links]) <= spacing * ((1 << bits) - 1):
            yield exact
            return
    steps = exact / (_SPACINGS[bits - 1] * np.sqrt(np.mean(exact[links] ** 2)))
    most = (1 << bits - 1) - 1
    # If zeros all went one way, their sum would favour one state.
    either = np.where(np.add(*np.indices(exact.shape)) % 2, 1, -1)
    odd = np.where(exact, np.sign(exact), either) * (2 * np.minimum(np.floor(np.abs(steps)), most) + 1)
    yield odd * links
    if most:
        yield np.rint(steps).clip(-most, most)


def max_cut(links: ArrayLike, *, name: str = "max_cut", sweeps: int = 500, **options: Any) -> Network:
    """A network that anneals a graph's nodes into sides 0 and 1, with the most weight of links between them.

    `links` is the symmetric matrix of their weights, and `sweeps` the number of noisy steps. Each input
    gives another run. `options` are those of `Recurrent`; its energy is minus half the weight that is cut.
    """
    matrix: Any = _matrix(links, "links", "a symmetric matrix with a row for each node")
    if not np.array_equal(matrix, matrix.T) or matrix.diagonal().any() or not matrix.any():
        raise HwnnError("links: expected a symmetric matrix with zeros on its diagonal, and some links")
    linked = matrix[matrix != 0]
    spread = np.sqrt((linked**2).sum() / len(matrix)) / 2
    schedule = spread * np.linspace(_HOT, _COLD, whole("sweeps", sweeps, 1, MAX_RECURRENT_STEPS))
    step = 2.0 ** (np.floor(np.log2(schedule[0])) + 1 - _TEMPERATURE_BITS)
    temperatures = np.floor(schedule / step) * step
    chosen = {
        "update": "asynchronous",
        "hold": True,
        "best": True,
        "temperatures": temperatures.tolist(),
    } | options
    layer = Recurrent(-matrix, Step(), matrix.sum(axis=1) / 2, **chosen)
    return Network(name, len(matrix), "UQ1.0", (layer,))


def lateral_inhibition(neurons: int, state_format: str, **options: Any) -> Recurrent:
    """ReLU neurons that each keep their own value, less a share of the others', until one is left.

    That is the one that started highest, unless several did. `options` are those of `Recurrent`.
    """
    neurons = whole("neurons", neurons, 2, MAX_HOPFIELD_NEURONS)
    share, stored = 2.0 ** -(neurons - 1).bit_length(), Format.parse(state_format)
    weights: Any = np.eye(neurons) * (1 + share) - share
    # Rounded down, a rival loses at least that share of the leader in each step. The leader never dies.
    rival, steps = stored.max_code, 1
    while rival > 0 and steps < MAX_RECURRENT_STEPS:
        rival, steps = floor(rival - share * (rival + 1)), steps + 1
    layer = Recurrent(weights, Relu(), None, str(stored), rounding="down", steps=steps)
    return replace(layer, **options)


def _matrix(given: ArrayLike, key: str, expected: str) -> Matrix:
    try:
        values = np.array(given, float, ndmin=2)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 2 or not len(values) or not np.isfinite(values).all():
        raise HwnnError(f"{key}: expected numbers, as {expected}")
    if not 2 <= values.shape[1] <= MAX_HOPFIELD_NEURONS:
        raise HwnnError(f"{key}: a row has {values.shape[1]:,} numbers; give 2 to {MAX_HOPFIELD_NEURONS:,}")
    return values


FLIPPED_SHARE = 0.1
_RECALL_PROBES = 200

Signs = NDArray[np.int64]


def holds_patterns(table: Table, label: LabelChoice) -> bool:
    """Whether there is no label: as asked, or because the table is wide and all of two numbers."""
    if label is not None or table.labels or len(table) >= len(table.fields):
        return label is False
    bits = [field for field in table.fields[:-1] if not _is_name(field)] + [table.fields[-1]]
    values = np.unique([field.parse()[0] for field in bits])
    found = len(values) == 2 and not np.isnan(values).any()
    if found:
        note("The rows look like patterns, so they are stored; --label makes a column a target.")
    return found


def fit_patterns(
    table: Table,
    label: LabelChoice,
    rule: str,
    hidden: Sequence[int] | None,
    name: str,
    target: BoardTarget | None,
    rng: np.random.Generator,
) -> TrainingResult:
    """Store each row. Columns of text, such as the patterns' names, and any `label` are left out."""
    if hidden:
        raise HwnnError("stored patterns have one neuron a column; leave out --hidden")
    fields = pattern_fields(table, label)
    values = np.column_stack([field.numbers()[: table.test_start] for field in fields])
    low, high = _levels(values, fields)
    patterns = np.unique(np.where(values == high, 1, -1), axis=0)
    if len(patterns) > 2 * len(fields):  # No weights at all can hold more, as a rule.
        raise HwnnError(
            f"{len(patterns):,} patterns are far too many for {len(fields):,} neurons to store; "
            "keep under one for each four columns, or find typical rows with --rule competitive"
        )

    memory = store_patterns(patterns, rule, name=name, seed=int(rng.integers(2**32)))
    probes, noisy = noisy_copies(patterns, rng)
    stable, recall = (
        float((evaluate(memory, given) == wanted).all(axis=1).mean())
        for given, wanted in ((patterns, patterns), (noisy, probes))
    )
    middle, scale = (low + high) / 2, 2 / (high - low)
    columns = (
        Column(field.name, middle, scale) if field in fields else Column(field.name or None, ignore=True)
        for field in table.fields
    )
    labels = (Label(None, middle, scale),) * len(fields)
    network = replace(memory, columns=tuple(columns), labels=labels)
    on_board = target.fit(network) if target else None
    if target and not on_board:
        raise HwnnError(f"{target.fault}; use smaller patterns, or a larger board")
    figures: dict[str, Any] = {"recall": recall, "stable": stable, "passed": recall > 0 or stable > 0}
    return TrainingResult(network, len(patterns), 0, 0, (), board=on_board, **figures)


def pattern_fields(table: Table, label: LabelChoice) -> list[Field]:
    unused = [field for field in table.fields if _is_name(field)]
    unused += [] if table.group is None or table.group not in table.fields else [table.group]
    unused += () if label is None else find_labels(table, label)
    for field in dict.fromkeys(unused):
        note(f"Left out {field}: it is no part of the patterns.")
    fields = [field for field in table.fields if field not in unused]
    if len(fields) < 2:
        raise HwnnError("a pattern needs two or more columns of numbers; check the separator, or add columns")
    for field in fields:
        check_named(field)
    return fields


def pattern_levels(values: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """The different numbers in the patterns, and how often each comes."""
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(levels) < 2:
        raise HwnnError("the patterns are all of one value; write them with two, such as 0 and 1")
    return levels, counts


def noisy_copies(patterns: Signs, rng: np.random.Generator) -> tuple[Signs, Signs]:
    """Copies of the `patterns`, and the same with some bits flipped."""
    probes = np.tile(patterns, (-(-_RECALL_PROBES // len(patterns)), 1))
    flips = np.arange(patterns.shape[1]) < max(round(FLIPPED_SHARE * patterns.shape[1]), 1)
    return probes, np.where(rng.permuted(np.broadcast_to(flips, probes.shape), axis=1), -probes, probes)


def _is_name(field: Field) -> bool:
    return field.is_named_id or bool(field.parse()[1].all())


def _levels(values: NDArray[np.float64], fields: Sequence[Field]) -> tuple[float, float]:
    levels, counts = pattern_levels(values)
    low, high = sorted(levels[np.argsort(-counts, kind="stable")[:2]].tolist())
    if len(strays := np.argwhere((values != low) & (values != high))):
        row, column = strays[0].tolist()
        raise HwnnError(
            f"{fields[column].place(row)}: {fields[column].cell(row)!r:.40} is neither {low:g} nor {high:g}; "
            "patterns to store have two values, and --rule competitive takes any numbers"
        )
    return low, high
