"""`import_recurrent`: the steps from a recurrent model and the user's data to a checked network."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from hwnn.convert.agreement import CLASS_FACTOR, Agreement
from hwnn.convert.recurrent.quantisation import MAX_BITS, ChainQuantiser, RecurrentPrecision
from hwnn.convert.recurrent.sequences import (
    InputEncoding,
    InputSequences,
    read_sequences,
    synthetic_sequences,
)
from hwnn.convert.recurrent.steps import RecurrentSource, dense_block
from hwnn.convert.result import ImportResult
from hwnn.convert.source import Box, run
from hwnn.convert.task import OutputTask, find_classes, find_threshold
from hwnn.data import DataTable, note
from hwnn.errors import HwnnError, at
from hwnn.model import Model, Prediction
from hwnn.model.metrics import accuracy, rmse
from hwnn.model.rounding import to_codes
from hwnn.spec import Label, Network, Winner
from hwnn.spec.formats import name_formats
from hwnn.train.arrays import Reals
from hwnn.train.columns import LabelChoice
from hwnn.train.raw_numbers import Wires, with_scores
from hwnn.train.width_search import bisect_first, narrow

# The time steps in each set of sequences that calibrates the formats or guides their search.
SAMPLE_STEPS = 2**16
# The original model is run on this many time steps, and on at least one sequence.
ORIGINAL_STEPS = 2**12
# With fewer answers than this, a classifier is also checked on blends of its sequences.
_MANY_ANSWERS = 10_000
_BLEND_SHARE = 0.3
# A model that never restarts is also checked on sequences of at least this length.
STREAM_STEPS = 1024
_MIN_BITS = 2
_MAX_ROUNDS = 4
# The original and the float layers may differ by this share of an output's size, in a few answers by more.
_FLOAT_TOLERANCE = 1e-3
_MIN_SAME_SHARE = 0.95

Bits = dict[RecurrentPrecision, int]


@dataclass(frozen=True, eq=False, kw_only=True)
class RecurrentOptions:
    """The options of `import_model` that a recurrent model takes. `scale` and `offset` are per channel."""

    name: str
    scale: Reals
    offset: Reals
    input_range: Box | None
    label: LabelChoice
    task: str | None
    classes: Sequence[str] | None
    max_loss: float
    wires: Wires


class _Cases(NamedTuple):
    """Sequences of inputs, their `expected` answers, and the `population` of answers that they stand for."""

    inputs: Reals
    expected: Reals
    population: Reals

    def answers(self, network: Network) -> Reals:
        count, steps, channels = self.inputs.shape
        codes = to_codes(self.inputs.reshape(-1, channels), network.input_formats)
        frames = codes.reshape(-1, network.hop * channels)
        outputs = Model(network).sequences(frames, np.arange(count) * (steps // network.hop)).outputs
        return Prediction(network, outputs).values

    def agreement(self, network: Network, limit: float, kind: str = "") -> Agreement:
        """Compare as for a dense model: by the share of classes that change, or by the largest error."""
        differences = np.abs(self.answers(network) - self.expected)
        rows = len(self.population)
        if not network.classes:
            spread = np.ptp(self.population, axis=0)
            ranges = np.where(spread > 0, spread, np.abs(self.population).max(axis=0).clip(1))
            return Agreement(float((differences / ranges).max()), rows, kind, 0, float(differences.max()))
        changed = self.expected[differences > 0].astype(int)
        sizes = np.bincount(self.population[:, 0].astype(int))
        losses = np.bincount(changed, minlength=len(sizes)) / sizes.clip(1)
        worst = int(losses.argmax())
        if len(changed) <= limit * rows and losses[worst] > CLASS_FACTOR * limit:
            kind = f"{kind} of the class {network.classes[worst]!r:.40}"
            return Agreement(float(losses[worst]), int(sizes[worst]), kind, class_limit=CLASS_FACTOR * limit)
        return Agreement(len(changed) / rows, rows, kind)

    def passes(self, network: Network, limit: float) -> bool:
        return self.agreement(network, limit).loss <= limit


def import_recurrent(
    source: RecurrentSource, table: DataTable | None, options: RecurrentOptions, rng: np.random.Generator
) -> ImportResult:
    """Quantise `source` to the narrowest formats that keep its answers on whole sequences."""
    data = _sequences(source, table, options, rng)
    encoding = InputEncoding(data.values, options.input_range, options.wires.input_format)
    inputs = encoding.inputs(data.values)
    model = source.after(options.scale / encoding.scale, (encoding.offset - options.offset) * options.scale)
    _check_reading(model, _sample(_cut(inputs, model.steps), ORIGINAL_STEPS, rng))

    blocks = np.array_split(inputs, min(inputs[..., 0].size // SAMPLE_STEPS + 1, len(inputs)))
    features = np.vstack([model.features(block) for block in blocks])
    with at(table.source if table else "the model"):
        task, truth = _task(model, features, data, options)
    expected = task.answers(features)
    everything = _Cases(inputs, expected, expected)
    probes = _probes(everything, run(task.stages, features) if task.classes else None, rng)
    typical = _sample(inputs[: data.training], SAMPLE_STEPS, rng)
    further = [] if table is None else _further_cases(model, task, typical, everything, rng)

    # The states must also hold what any other signal within the data's range drives them to.
    length = model.steps if model.pooling else max(typical.shape[1], STREAM_STEPS)
    box = Box(*map(encoding.inputs, encoding.range))
    extreme = synthetic_sequences(box, max(SAMPLE_STEPS // length // 4, 2), length, rng)
    longest = further[-1].inputs if further else typical
    chain = *model.blocks, dense_block(task.stages)
    quantiser = ChainQuantiser(chain, model.pooling, model.steps, typical, [extreme, longest])
    build = partial(_network, quantiser, encoding, task, data, options.name)
    limit = options.max_loss
    network = _narrowest(build, [probes, *further], everything, limit)

    note(
        f"The network takes one step at a time, and answers after every {model.steps:,}."
        if model.pooling
        else "The network takes one step at a time and answers each; only a reset clears its state."
    )
    warnings = []
    if not np.ptp(expected, axis=0).any():
        advice = "check --input-scale and --input-offset" if table else "give real sequences with --data"
        warnings.append(f"The source model always gives the same answer; {advice}.")
    if not all(cases.passes(network, limit) for cases in further):
        warnings.append(
            "On blends or longer runs of these sequences, even the widest formats lose more than --max-loss. "
            "The model amplifies small errors, so new data may too."
        )
    kind = ("synthetic " if table is None else "") + ("sequences" if model.pooling else "steps")
    result = ImportResult(
        with_scores(network) if options.wires.scores else network,
        max_loss=limit,
        clamped=int(((data.values < encoding.range.low) | (data.values > encoding.range.high)).sum()),
        warnings=tuple(warnings),
        **everything.agreement(network, limit, kind)._asdict(),
    )
    if truth is None:
        return result
    return _scored(result, everything.answers(network), expected, truth, data, kind)


def _network(
    quantiser: ChainQuantiser,
    encoding: InputEncoding,
    task: OutputTask,
    data: InputSequences,
    name: str,
    bits: Mapping[RecurrentPrecision, int],
) -> Network:
    formats = encoding.formats(0 if encoding.is_raw else bits[RecurrentPrecision("inputs")])
    layers = quantiser.layers(formats, bits)
    if task.classes:
        layers.append(Winner())
    has_labels = len(data.labels) == (1 if task.classes else task.source.outputs)
    labels = tuple(Label(field.name) for field in data.labels) if has_labels else None
    columns = encoding.columns(data.names)
    return Network(name, len(formats), name_formats(formats), tuple(layers), task.classes, columns, labels)


def _further_cases(
    model: RecurrentSource, task: OutputTask, typical: Reals, everything: _Cases, rng: np.random.Generator
) -> list[_Cases]:
    """Return blends of the `typical` sequences, and for a model that streams, these end to end."""
    sets = []
    if not task.classes or len(everything.expected) < _MANY_ANSWERS:
        sets.append(_blends(typical, rng))
    if model.pooling is None and typical.shape[1] < STREAM_STEPS:
        sets.append(_cut(typical, STREAM_STEPS))
    cases = []
    for sequences in sets:
        expected = task.answers(model.features(sequences))
        population = expected if task.classes else np.vstack([everything.expected, expected])
        cases.append(_Cases(sequences, expected, population))
    return cases


def _sequences(
    model: RecurrentSource, table: DataTable | None, options: RecurrentOptions, rng: np.random.Generator
) -> InputSequences:
    if table is not None:
        with at(table.source):
            return read_sequences(table, model, options.label)
    if options.input_range is None:
        raise HwnnError("formats depend on the inputs; give --data, or else --input-range such as 0:255")
    steps = model.steps if model.pooling else max(model.steps, STREAM_STEPS)
    values = synthetic_sequences(options.input_range, max(SAMPLE_STEPS // steps, 1), steps, rng)
    return InputSequences(values, [None] * model.channels, [], len(values), 0)


def _cut(sequences: Reals, steps: int) -> Reals:
    """Cut `sequences` into ones of so many `steps`. Too few steps are repeated."""
    channels = sequences.shape[2]
    return np.resize(sequences, (max(sequences.size // (steps * channels), 1), steps, channels))


def _sample(sequences: Reals, steps: int, rng: np.random.Generator) -> Reals:
    """Draw sequences of about so many `steps` in all. A long recording is cut up first."""
    if sequences.shape[1] > 2 * STREAM_STEPS and len(sequences) == 1:
        sequences = _cut(sequences, STREAM_STEPS)
    return sequences[rng.permutation(len(sequences))[: max(steps // sequences.shape[1], 1)]]


def _blends(sequences: Reals, rng: np.random.Generator) -> Reals:
    """Draw sequences that lie a little way from one of `sequences` towards another, as mixup does."""
    count = min(max(SAMPLE_STEPS // sequences.shape[1], 1), 8 * len(sequences))
    near, far = sequences[rng.integers(len(sequences), size=(2, count))]
    return np.asarray(near + (far - near) * rng.uniform(0, _BLEND_SHARE, (count, 1, 1)))


def _check_reading(model: RecurrentSource, sequences: Reals) -> None:
    """Raise `HwnnError` unless the float layers give the original's answers to `sequences`."""
    expected = model.run(sequences)
    outputs = model.head.run(model.features(sequences))
    if not np.isfinite(outputs).all():
        raise HwnnError("the model overflows on this data; check --input-scale and --input-offset")
    if not model.head.is_classifier:
        tolerance = _FLOAT_TOLERANCE * np.abs(outputs).max(axis=0)
        is_same = (np.abs(outputs - expected) <= tolerance).all(axis=1)
    else:
        is_same = outputs.argmax(axis=1) == (
            expected.argmax(axis=1) if expected.shape[1] > 1 else expected[:, 0]
        )
    if is_same.mean() < _MIN_SAME_SHARE:
        raise HwnnError(
            "run one step at a time, the model gives other answers; between its recurrent layers, "
            "use only layers that do the same in every step"
        )


def _task(
    model: RecurrentSource, features: Reals, data: InputSequences, options: RecurrentOptions
) -> tuple[OutputTask, Reals | None]:
    """Return the head as a classifier or a regressor of `features`, and any labels as its answers."""
    head = model.head
    classes = find_classes(head, data.labels, options.task, options.classes)
    task = OutputTask(head, np.zeros(1), np.ones(1), classes)
    truth = task.truth(data.labels) if data.labels else None
    if classes:
        task = replace(task, threshold=find_threshold(head, classes, head.run(features), truth))
    return task, truth


def _probes(everything: _Cases, scores: Reals | None, rng: np.random.Generator) -> _Cases:
    """Return the sequences that guide the search. A classifier's are those with the closest `scores`."""
    count, steps, _ = everything.inputs.shape
    order = rng.permutation(count)
    if scores is not None:
        best = np.sort(scores, axis=1)
        order = np.argsort((best[:, -1] - best[:, -2]).reshape(count, -1).min(axis=1))
    chosen = order[: max(2 * SAMPLE_STEPS // steps, 1)]
    outputs = everything.expected.shape[1]
    expected = everything.expected.reshape(count, -1, outputs)[chosen].reshape(-1, outputs)
    return _Cases(everything.inputs[chosen], expected, everything.population)


def _narrowest(
    build: Callable[[Bits], Network], estimates: Sequence[_Cases], everything: _Cases, limit: float
) -> Network:
    """Return the narrowest network that passes on `everything`, or the widest if none does."""
    looked_up: Bits = defaultdict(lambda: MAX_BITS)
    widest = build(looked_up)
    kinds = "weights", "curves", "values", "inputs"
    parts = sorted(looked_up, key=lambda part: kinds.index(part.kind))

    @cache
    def accept_bits(bits: tuple[int, ...], aim: float) -> bool:
        network = build(dict(zip(parts, bits, strict=True)))
        return all(cases.passes(network, aim) for cases in estimates)

    def accept(aim: float, bits: Bits) -> bool:
        return accept_bits(tuple(bits.values()), aim)

    def lowered(part: RecurrentPrecision, bits: Bits) -> Iterator[Bits]:
        return (bits | {part: fewer} for fewer in reversed(range(_MIN_BITS, bits[part])))

    uniform = [dict.fromkeys(parts, bits) for bits in range(_MIN_BITS, MAX_BITS + 1)]
    for halvings in range(_MAX_ROUNDS):
        accepts = partial(accept, limit / 2**halvings)
        first = bisect_first(uniform, accepts)
        if first == len(uniform):
            break
        # A spare bit in the cheap parts lets the weights, which go first, be narrower.
        start = next(each for each in reversed(uniform[first : first + 2]) if accepts(each))
        network = build(narrow(start, accepts, [partial(lowered, part) for part in parts]))
        if everything.passes(network, limit):
            return network
    return widest


def _scored(
    result: ImportResult, actual: Reals, expected: Reals, truth: Reals, data: InputSequences, kind: str
) -> ImportResult:
    """Add both models' scores on the labels, from the test's answers if the data has any."""
    classes = result.network.classes
    is_known = truth[:, 0] >= 0 if classes else ~np.isnan(truth).any(axis=1)
    rows = np.flatnonzero(is_known & (np.arange(len(truth)) >= data.test_start))
    if not len(rows):
        return result
    truth = truth[rows]
    constant = np.bincount(truth[:, 0].astype(int)).argmax() if classes else truth.mean(axis=0)
    score = accuracy if classes else rmse
    source = score(expected[rows], truth)
    baseline = score(np.broadcast_to(constant, truth.shape), truth)
    warnings = result.warnings
    if source <= baseline if classes else source >= baseline:
        warnings += (
            "The source model does no better on these labels than a constant answer. "
            "Check --input-scale, --input-offset, and the order of the channels and classes.",
        )
    scores: dict[str, Any] = {score.__name__: score(actual[rows], truth), f"source_{score.__name__}": source}
    scored_rows = f"{len(rows):,} {'test' if data.test_start else 'labelled'} {kind}"
    return replace(result, baseline=baseline, scored_rows=scored_rows, warnings=warnings, **scores)
