"""A table's rows as patterns, for a Hopfield net to store by Hebb's rule."""

import numpy as np

from hwnn.data import Table, note
from hwnn.learning.lesson import Lesson, Wishes
from hwnn.model import Learner, encode_fields, to_codes, to_values
from hwnn.model.matching import match_fields
from hwnn.model.widening import learnable
from hwnn.spec import Column, Label, Network, Recurrent, Step
from hwnn.train.evaluation import Evaluation
from hwnn.train.labels import choose_task, find_labels
from hwnn.train.patterns import noisy_copies, pattern_fields, pattern_levels
from hwnn.train.sizing import check_size

_RECALL_STEPS = 4
_MOST_SCORED = 500


def pattern_lesson(table: Table, wishes: Wishes, rng: np.random.Generator) -> Lesson:
    """The figure is the share of patterns that are recalled exactly after a tenth of their bits flip."""
    network = learnable(
        wishes.start or _empty_memory(table, wishes), "hebb", rate=wishes.rate, seed=wishes.seed
    )
    label = wishes.label or None
    codes = encode_fields(network, match_fields(network, table, label)[0])[0][: table.test_start]
    step = network.layers[0].activation if isinstance(network.layers[0], Recurrent) else None
    assert isinstance(step, Step)
    is_high = 2 * to_values(codes, network.input_formats) > step.high + step.low
    patterns = np.unique(np.where(is_high, 1, -1), axis=0)
    if len(patterns) > network.inputs / 4:
        note(
            f"{len(patterns):,} patterns are more than {network.inputs:,} neurons can keep apart; "
            "--rule competitive may suit."
        )
    probes, noisy = noisy_copies(rng.permutation(patterns)[:_MOST_SCORED], rng)
    stored, given = (
        to_codes(np.where(each > 0, step.high, step.low), network.input_formats) for each in (patterns, noisy)
    )
    wanted = to_codes(np.where(probes > 0, step.high, step.low), network.output_formats)

    def recall(learner: Learner) -> float:
        return float((learner.answer(given) == wanted).all(axis=1).mean())

    def evaluate(learner: Learner) -> Evaluation:
        return Evaluation(passed=recall(learner) > 0)

    return Lesson(
        network, stored, np.empty((len(stored), 0), np.int64), len(stored), 0, "recall", recall, evaluate
    )


def _empty_memory(table: Table, wishes: Wishes) -> Network:
    """A table of two values has them as -1 and 1. In any other, each column is split at its mean."""
    label, numbers = wishes.label, np.concatenate([field.parse()[0] for field in table.fields])
    if label is None and not table.labels and len(np.unique(numbers[~np.isnan(numbers)])) > 2:
        usual = find_labels(table, None)
        label = usual[0].position if choose_task(usual)[0] == "classes" else None
    fields = pattern_fields(table, label)
    check_size((len(fields), len(fields)))
    values = np.ma.masked_invalid([field.numbers()[: table.test_start] for field in fields])
    levels = pattern_levels(values.compressed())[0]
    if len(levels) == 2:
        middles, spreads = np.full(len(fields), levels.mean()), np.full(len(fields), np.ptp(levels) / 2)
    else:
        note("There are more than two values, so each counts as above its column's mean or not.")
        middles, spreads = (each.filled(0) for each in (values.mean(axis=1), values.std(axis=1)))
    labels = {
        field: Label(None, float(middle), 1 / (float(spread) or 1))
        for field, middle, spread in zip(fields, middles, spreads, strict=True)
    }
    columns = tuple(
        Column(field.name or None, each.offset, each.scale, each.offset)
        if (each := labels.get(field))
        else Column(field.name or None, ignore=True)
        for field in table.fields
    )
    # No weight can saturate, even if all the rows agree on it.
    weight_format = f"Q{values.shape[1].bit_length() + 1}.0"
    zeros = ((0,) * len(fields),) * len(fields)
    layer = Recurrent(zeros, Step(low=-1), weight_format=weight_format, steps=_RECALL_STEPS)
    stored = "Q2.0" if len(levels) == 2 else "Q2.6"
    return Network(wishes.name, len(fields), stored, (layer,), None, columns, tuple(labels.values()))
