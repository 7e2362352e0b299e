"""A table with no targets, as patterns for a Hopfield network to store."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from hwnn.data import Field, Table, note
from hwnn.errors import HwnnError
from hwnn.model import evaluate
from hwnn.spec import Column, Label
from hwnn.train.columns import check_named
from hwnn.train.hopfield import store_patterns
from hwnn.train.labels import LabelChoice, find_labels
from hwnn.train.result import TrainingResult
from hwnn.train.target import Target

FLIPPED_SHARE = 0.1
_PROBES = 200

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
    target: Target | None,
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
    probes = np.tile(patterns, (-(-_PROBES // len(patterns)), 1))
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
