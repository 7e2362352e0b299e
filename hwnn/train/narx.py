"""Learning a dynamic system from a time series.

Training is on the true past outputs. Every choice and figure comes from running freely on the network's own.

A table in order of time, made ready for a network whose inputs include its past outputs.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from msgspec.structs import replace as changed
from numpy.typing import NDArray

from hwnn.data import Field, Table, find_times, note
from hwnn.errors import HwnnError
from hwnn.limits import MAX_PAST, MAX_TRAINING_VALUES
from hwnn.model import Model, encode_fields, to_values
from hwnn.spec import Column, Dense, Feedback, Format, Label, Layer, Network, Relu
from hwnn.spec.base import whole
from hwnn.spec.formats import name_formats
from hwnn.train.board_target import BoardTarget
from hwnn.train.columns import LabelChoice, find_labels
from hwnn.train.dataset import Dataset, prepare
from hwnn.train.mlp import Mlp, rounded
from hwnn.train.model_selection import check_size
from hwnn.train.optimiser import TrainingSchedule, descend
from hwnn.train.partial_networks import BIT
from hwnn.train.quantise import Widths, describe, quantised
from hwnn.train.result import TrainingResult, result_of
from hwnn.train.scaling import Floats, Rows, Scaling
from hwnn.train.splitting import HELD_OUT_SHARE, MIN_ROWS_TO_SPLIT

_MAX_TAPS = 2048
# Signals are scaled to lie within about this much of 0.
_REACH = 1.6


@dataclass(frozen=True, eq=False)
class Series:
    """A problem with `past` delays. `inputs` and `targets` are scaled, and a missing target is NaN.

    `starts` are the first rows of the recordings.
    """

    dataset: Dataset
    columns: tuple[Column, ...]
    past: int
    inputs: Floats
    targets: Floats
    starts: Rows

    @property
    def flags(self) -> list[bool]:
        return [column.categories is not None for column in self.columns for _ in range(column.inputs)]

    def examples(self) -> tuple[Floats, Floats]:
        """What the feedback layer should give in each training row that has a whole past, and the targets."""
        rows, delays = self.dataset.training, range(self.past + 1)
        rows = rows[~np.isin(rows, self.starts[:, None] + np.arange(self.past))]
        taps = [self.inputs[rows - each] for each in delays] + [
            self.targets[rows - each] for each in delays[1:]
        ]
        known = ~np.isnan(delayed := np.hstack(taps)).any(axis=1)
        if known.sum() < MIN_ROWS_TO_SPLIT // 2:
            raise HwnnError(
                f"only {known.sum()} training rows follow {self.past} with labels; "
                "add rows, or give a smaller --feedback"
            )
        return delayed[known], self.targets[rows[known]]

    def run_freely(self, net: Mlp, start: int, stop: int) -> Floats:
        """A float network's outputs from reset at row `start`. Earlier rows get zeros."""
        past = self.past
        inputs, outputs = (
            np.zeros((past + stop, each.shape[1]), np.float32) for each in (self.inputs, self.targets)
        )
        inputs[past + start :] = self.inputs[start:stop]
        for row in range(start, stop):
            taps = inputs[row : row + past + 1][::-1], outputs[row : row + past][::-1]
            outputs[row + past] = net(np.concatenate(taps, axis=None)).clip(-2, 2)
        return outputs[past:]

    def errors(self, outputs: Floats, rows: Rows) -> Floats:
        """Each label's root-mean-square error, in scaled units."""
        return np.asarray(np.sqrt(np.mean((outputs[rows] - self.targets[rows]) ** 2, axis=0)))


def prepare_series(table: Table, label: LabelChoice, past: int, rng: np.random.Generator) -> Series:
    if len(table) < MIN_ROWS_TO_SPLIT + past:
        raise HwnnError(
            f"{len(table)} rows are too few for a time series; give {MIN_ROWS_TO_SPLIT + past} or more"
        )
    times = find_times(table, find_labels(table, label))
    if times and np.mean(np.diff(times.values) < 0) > np.mean(np.diff(times.values) > 0) / 2:
        raise HwnnError(f"the times in {times.field} do not rise; sort the rows with the oldest first")
    starts = _recording_starts(table)
    end = table.test_start or round(len(table) * (1 - HELD_OUT_SHARE))
    if len(starts) > 1 and table.test_start is None:
        end = int(starts[1 + np.abs(starts[1:] - end).argmin()])
    dataset = prepare(table, label, "values", rng, sequence_end=end)
    taps = (past + 1) * (dataset.inputs.shape[1] + len(dataset.labels))
    if taps > _MAX_TAPS or taps * len(table) > MAX_TRAINING_VALUES:
        raise HwnnError(f"{taps:,} delayed values a row are too many to train on; give a smaller --feedback")
    used: list[Field] = []
    columns, fields, inputs = [], iter(dataset.fields), []
    for column in dataset.scaling.columns(1):
        if column.inputs:
            field = next(fields)
            if column.categories:
                inputs.append(field.places_among(column.categories)[0][:, None] == np.arange(column.inputs))
            elif _tells_time(numbers := field.numbers()) and (used or field is not dataset.fields[-1]):
                note(f"Left out {field}: it only rises, as a time does.")
                columns.append(Column(column.name, ignore=True))
                continue
            else:
                numbers[np.isnan(numbers)] = column.missing
                column = Column(column.name, *_centred(numbers[:end]), column.missing)
                inputs.append((numbers[:, None] - column.offset) * column.scale * (not _tells_time(numbers)))
            used.append(field)
        columns.append(column)
    labels = tuple(
        Label(each.name, *_centred(values), each.position)
        for each, values in zip(dataset.labels, dataset.truth[dataset.training].T, strict=True)
    )
    dataset = replace(dataset, fields=used, labels=labels)
    scaled = np.hstack(inputs).astype(np.float32).clip(-2, 2)
    return Series(dataset, tuple(columns), past, scaled, dataset.targets(np.arange(len(table))), starts)


def _recording_starts(table: Table) -> Rows:
    groups = table.groups()
    if groups is None:
        return np.zeros(1, np.intp)
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    if table.test_start is None and not 1 < len(starts) == len(np.unique(groups)):
        raise HwnnError(
            f"{table.group} must name two or more recordings, each in rows that follow one another"
        )
    return starts


def _tells_time(numbers: NDArray[np.float64]) -> bool:
    return bool((np.diff(numbers) > 0).all())


def _centred(values: NDArray[np.float64]) -> tuple[float, float]:
    """An offset and a scale. The state at reset is the offset, so that is 0 if the signal swings about 0."""
    low, high = float(values.min()), float(values.max())
    if low == high:
        return low, 1
    digits = 2 - int(np.floor(np.log10(high - low)))
    offset = 0 if low <= 0 <= high else round((low + high) / 2, digits)
    return offset, float(f"{_REACH / max(high - offset, offset - low):.2g}")


log = logging.getLogger(__name__)

_HIDDEN = (), (8,), (16,)
_WIDTHS = Widths(6, 5, 6), Widths(8, 6, 8), Widths(10, 8, 10), Widths(12, 10, 12), Widths(16, 14, 16)
_LEARNING, _TUNING = TrainingSchedule(5000, 128, 0.02, 0, 1e-6), TrainingSchedule(600, 256, 0.002, 0, 0)
# The smallest is taken whose error is within this factor of the best, plus this share of the spread.
_TOLERANCE, _NEGLIGIBLE = 1.15, 0.005
# Choices are judged on at most so many of the last training rows.
_JUDGED_ROWS = 4000
# Signals lie within about -1.6 to 1.6, and their format reaches from -2 to 2.
_INTEGER_BITS = 2


class _Delayed(Scaling):
    """The outputs of a feedback layer, in which each number that is not a `flag` has the same format."""

    def __init__(self, flags: Sequence[bool]) -> None:
        self._flags = flags

    def formats(self, bits: int) -> list[Format]:
        return [BIT if flag else _signal(bits) for flag in self._flags]

    def gains(self, bits: int) -> Floats:
        return np.ones(len(self._flags), np.float32)


def check_feedback(past: object, rule: str, task: str | None, label: LabelChoice) -> int:
    if rule != "backprop" or task == "classes" or label is False:
        raise HwnnError(
            "--feedback learns labelled values by backprop; leave out --rule, --task classes and --no-label"
        )
    return whole("feedback", past, 1, MAX_PAST)


def fit_series(
    table: Table,
    label: LabelChoice,
    past: int,
    hidden: tuple[int, ...] | None,
    activation: str,
    name: str,
    target: BoardTarget | None,
    rng: np.random.Generator,
) -> TrainingResult:
    """A network that takes its `past` inputs and outputs. The end of the table is held out."""
    series = prepare_series(table, label, past, rng)
    dataset, (examples, targets) = series.dataset, series.examples()
    check_size((examples.shape[1], *(hidden or ()), targets.shape[1]))
    log.info("Training on %s rows in order, with %d delay(s).", f"{len(dataset.training):,}", past)
    stop = int(dataset.training[-1]) + 1
    start = max(stop - _JUDGED_ROWS, 0)
    # The first rows show only how the state at reset is forgotten.
    judged = dataset.training[dataset.training >= start + (stop - start) // 10]
    negligible = _NEGLIGIBLE * targets.std(axis=0) + 1e-9

    nets = [
        _train(examples, targets, each, activation, rng) for each in (_HIDDEN if hidden is None else [hidden])
    ]
    errors = np.array([series.errors(series.run_freely(net, start, stop), judged) for net in nets])
    # Each is judged by its worst label.
    excesses = (errors / (_TOLERANCE * errors.min(axis=0) + negligible)).max(axis=1)
    chosen = int(np.argmax(excesses <= max(excesses.min(), 1)))
    allowed = _TOLERANCE * errors[chosen] + negligible
    tried = []
    for network in _roundings(series, nets[chosen], examples, targets, name, rng):
        outputs = to_values(_run(network, dataset, start)[-1], network.output_formats)
        tried.append((float((series.errors(outputs.astype(np.float32), judged) / allowed).max()), network))
        if tried[-1][0] <= 1:
            break
    best_first = [network for _, network in sorted(tried, key=lambda each: each[0])]
    network, on_board = target.first_fit(best_first) if target else (best_first[0], None)
    # Test rows that were kept apart are a sequence of their own, as they are for `predict`.
    return replace(_measure(network, nets[chosen], series, table.test_start or 0), board=on_board)


def _signal(bits: int) -> Format:
    return Format(True, _INTEGER_BITS, bits - _INTEGER_BITS)


def _train(
    examples: Floats, targets: Floats, hidden: tuple[int, ...], activation: str, rng: np.random.Generator
) -> Mlp:
    """Delayed samples are much alike, which slows a descent. So it works on their principal components."""
    centre = examples.mean(axis=0)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(examples.T)))
    whitening = (axes / np.sqrt(variances.clip(0) + 1e-3 * variances.max()) @ axes.T).astype(np.float32)
    whitening[np.ptp(examples, axis=0) == 0] = 0
    net = Mlp((examples.shape[1], *hidden, targets.shape[1]), activation, 0 * centre)
    net.randomise(rng, 0.5)
    descend(net, (examples - centre) @ whitening, targets, _LEARNING, rng, classes=False)
    net.weights[0][:], net.centre = whitening @ net.weights[0], centre
    return net


def _roundings(
    series: Series,
    source: Mlp,
    examples: Floats,
    targets: Floats,
    name: str,
    rng: np.random.Generator,
) -> Iterator[Network]:
    """Fixed-point networks like `source`, the narrowest first."""
    flags, past = series.flags, series.past
    delayed = _Delayed(flags * (past + 1) + [False] * past * targets.shape[1])
    for widths in _WIDTHS:
        net, signal = quantised(source, delayed, widths, examples), _signal(widths.inputs)
        descend(net, rounded(examples, signal), targets, _TUNING, rng, classes=False)
        formats = delayed.formats(widths.inputs)
        *layers, last = describe(net, formats)
        stack: list[Layer] = [Feedback(past, past), *layers, changed(last, output_format=str(signal))]
        inputs = name_formats(formats[: len(flags)])
        yield Network(name, len(flags), inputs, tuple(stack), None, series.columns, series.dataset.labels)


def _run(network: Network, dataset: Dataset, start: int) -> list[NDArray[np.int64]]:
    """Each layer's codes from reset at row `start`. Earlier rows get zeros."""
    codes = encode_fields(network, dataset.fields)[0][start:]
    return [np.pad(each, ((start, 0), (0, 0))) for each in Model(network).trace(codes)]


def _measure(network: Network, net: Mlp, series: Series, start: int) -> TrainingResult:
    dataset, rows = series.dataset, series.dataset.scored
    layers, clamped = _run(network, dataset, start), encode_fields(network, dataset.fields)[1][rows]
    counts = [clamped.sum()]
    for layer, codes in zip(network.layers, layers, strict=True):
        if isinstance(layer, Dense):
            stored, codes = layer.output_formats[0], codes[rows]
            at_end = (codes == stored.max_code) | (codes == stored.min_code) & stored.signed
            clamps = layer is network.layers[-1] or isinstance(layer.activation, Relu)
            counts.append(at_end.sum() * clamps)
    floating = series.run_freely(net, max(start, int(rows[0]) - _JUDGED_ROWS), len(series.inputs))
    return result_of(network, dataset, layers[-1][rows], dataset.answers(floating[rows]), counts)
