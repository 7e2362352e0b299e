"""Training a NARX network (nonlinear autoregressive with exogenous inputs) on a time series.

The network's inputs include its own previous outputs. It is trained open-loop, on the true past outputs
(teacher forcing). Every choice and score comes from running it closed-loop, on its own past outputs.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import msgspec
import numpy as np
from numpy.typing import NDArray

from hwnn.data import DataTable, Field, find_times, note
from hwnn.errors import HwnnError
from hwnn.limits import MAX_PAST, MAX_TRAINING_VALUES
from hwnn.model import Model, encode_fields, to_values
from hwnn.model.metrics import column_rmse
from hwnn.spec import Column, Dense, Feedback, Format, Label, Layer, Network, Relu, Scale
from hwnn.spec.base import whole
from hwnn.spec.formats import name_formats
from hwnn.train.arrays import Array, Floats, Reals, Rows, one_hot
from hwnn.train.boards import BoardTarget
from hwnn.train.columns import LabelChoice, find_labels
from hwnn.train.dataset import Dataset, prepare
from hwnn.train.finishing import with_wires
from hwnn.train.mlp import Mlp, rounded
from hwnn.train.model_selection import check_weight_count
from hwnn.train.optimiser import TrainingSchedule, descend
from hwnn.train.quantise import BIT, Widths, as_layers, quantised
from hwnn.train.raw_numbers import Wires
from hwnn.train.result import TrainingResult, result_of
from hwnn.train.splitting import HELD_OUT_SHARE, MIN_ROWS_TO_SPLIT
from hwnn.train.width_search import widen

log = logging.getLogger(__name__)

_MAX_TAPS = 2048
# Signals are scaled to about this amplitude. Their format reaches a little further, to the limit.
_AMPLITUDE = 1.6
_SIGNAL_LIMIT = 2
_INTEGER_BITS = 2

_HIDDEN = ((), (8,), (16,))
_WIDTHS = (Widths(6, 5, 6), Widths(8, 6, 8), Widths(10, 8, 10), Widths(12, 10, 12), Widths(16, 14, 16))
_FLOAT_SCHEDULE = TrainingSchedule(steps=5000, batch=128, rate=0.02, l1=0, l2=1e-6)
_QUANTISED_SCHEDULE = TrainingSchedule(steps=600, batch=256, rate=0.002, l1=0, l2=0)
# A smaller network is preferred if its error is within this factor of the best, plus this share of the
# label's standard deviation.
_TOLERANCE = 1.15
_NEGLIGIBLE_SHARE = 0.005
# Choices are made on at most this many of the last training rows.
_SELECTION_ROWS = 4000


@dataclass(frozen=True, eq=False)
class TimeSeries:
    """A data set whose rows are consecutive samples.

    Attributes
    ----------
    dataset : Dataset
        The labels and the split. Its own scaled inputs are not used.
    columns : tuple of Column
        How raw columns become inputs.
    delays : int
        The number of past inputs and outputs that the network takes.
    inputs, targets : ndarray
        All rows, scaled. A missing target is NaN.
    starts : ndarray
        The first row of each recording.
    """

    dataset: Dataset
    columns: tuple[Column, ...]
    delays: int
    inputs: Floats
    targets: Floats
    starts: Rows

    def open_loop_examples(self) -> tuple[Floats, Floats]:
        """Return the delay line's taps and the targets, for each training row whose whole past is known."""
        rows = self.dataset.training
        rows = rows[~np.isin(rows, self.starts[:, None] + np.arange(self.delays))]
        past_inputs = [self.inputs[rows - delay] for delay in range(self.delays + 1)]
        past_targets = [self.targets[rows - delay] for delay in range(1, self.delays + 1)]
        taps = np.hstack(past_inputs + past_targets)
        known = ~np.isnan(taps).any(axis=1)
        if known.sum() < MIN_ROWS_TO_SPLIT // 2:
            raise HwnnError(
                f"only {known.sum()} training rows follow {self.delays} with labels; "
                "add rows, or give a smaller --feedback"
            )
        return taps[known], self.targets[rows[known]]

    def run_closed_loop(self, net: Mlp, start: int, stop: int) -> Floats:
        """Return a float network's outputs up to row `stop`, from reset at `start`. Earlier rows get 0."""
        delays = self.delays
        inputs = np.zeros((delays + stop, self.inputs.shape[1]), np.float32)
        outputs = np.zeros((delays + stop, self.targets.shape[1]), np.float32)
        inputs[delays + start :] = self.inputs[start:stop]
        for row in range(start, stop):
            past_inputs = inputs[row : row + delays + 1][::-1]
            past_outputs = outputs[row : row + delays][::-1]
            taps = np.concatenate((past_inputs, past_outputs), axis=None)
            outputs[row + delays] = net(taps).clip(-_SIGNAL_LIMIT, _SIGNAL_LIMIT)
        return outputs[delays:]

    def errors(self, outputs: Floats, rows: Rows) -> Floats:
        """Return each label's root-mean-square error on `rows`, in scaled units."""
        return column_rmse(outputs[rows], self.targets[rows])


def check_feedback(feedback: object, rule: str, task: str | None, label: LabelChoice) -> int:
    """Return the number of delays. Raises `HwnnError` if it is out of range, or another option conflicts."""
    if rule != "backprop" or task == "classes" or label is False:
        raise HwnnError(
            "--feedback learns labelled values by backprop; leave out --rule, --task classes and --no-label"
        )
    return whole("feedback", feedback, 1, MAX_PAST)


def fit_series(
    table: DataTable,
    label: LabelChoice,
    delays: int,
    hidden: tuple[int, ...] | None,
    activation: str,
    name: str,
    target: BoardTarget | None,
    rng: np.random.Generator,
    wires: Wires,
) -> TrainingResult:
    """Train a network on its last `delays` inputs and outputs. The end of the table is held out."""
    series = _prepare_series(table, label, delays, rng)
    dataset = series.dataset
    examples, targets = series.open_loop_examples()
    check_weight_count((examples.shape[1], *(hidden or ()), targets.shape[1]))
    log.info("Training on %s rows in order, with %d delay(s).", f"{len(dataset.training):,}", delays)
    stop = int(dataset.training[-1]) + 1
    start = max(stop - _SELECTION_ROWS, 0)
    # The first rows show only the transient after reset.
    rows = dataset.training[dataset.training >= start + (stop - start) // 10]
    negligible = _NEGLIGIBLE_SHARE * targets.std(axis=0) + 1e-9

    choices = _HIDDEN if hidden is None else [hidden]
    nets = [_train_float(examples, targets, sizes, activation, rng) for sizes in choices]
    errors = np.array([series.errors(series.run_closed_loop(net, start, stop), rows) for net in nets])
    # The smallest network is taken whose worst label is within tolerance, or else the best.
    excesses = (errors / (_TOLERANCE * errors.min(axis=0) + negligible)).max(axis=1)
    chosen = int(np.argmax(excesses <= max(excesses.min(), 1)))
    allowed = _TOLERANCE * errors[chosen] + negligible

    tried = []

    def accept(widths: Widths) -> bool:
        network = _train_quantised(series, nets[chosen], widths, examples, targets, name, rng)
        outputs = to_values(_trace(network, dataset, start)[-1], network.output_formats)
        excess = float((series.errors(outputs.astype(np.float32), rows) / allowed).max())
        tried.append((excess, network))
        return excess <= 1

    widen(_WIDTHS, accept)
    best_first = [network for _, network in sorted(tried, key=lambda pair: pair[0])]
    network, on_board = target.first_fit(best_first) if target else (best_first[0], None)
    # Test rows that were given apart are a sequence of their own, as they are for `predict`.
    remeasure = partial(_measure, net=nets[chosen], series=series, start=table.test_start or 0)
    return with_wires(replace(remeasure(network), board=on_board), dataset, wires, target, remeasure)


def _prepare_series(
    table: DataTable, label: LabelChoice, delays: int, rng: np.random.Generator
) -> TimeSeries:
    min_rows = MIN_ROWS_TO_SPLIT + delays
    if len(table) < min_rows:
        raise HwnnError(f"{len(table)} rows are too few for a time series; give {min_rows} or more")
    times = find_times(table, find_labels(table, label))
    if times:
        steps = np.diff(times.values)
        if np.mean(steps < 0) > np.mean(steps > 0) / 2:
            raise HwnnError(f"the times in {times.field} do not rise; sort the rows with the oldest first")
    starts = _recording_starts(table)
    end = table.test_start or round(len(table) * (1 - HELD_OUT_SHARE))
    if len(starts) > 1 and table.test_start is None:
        end = int(starts[1 + np.abs(starts[1:] - end).argmin()])
    dataset = prepare(table, label, "values", rng, sequence_end=end)
    taps = (delays + 1) * (dataset.inputs.shape[1] + len(dataset.labels))
    if taps > _MAX_TAPS or taps * len(table) > MAX_TRAINING_VALUES:
        raise HwnnError(
            f"{taps:,} delayed values per row are too many to train on; give a smaller --feedback"
        )

    columns, fields, inputs = _scale_signals(dataset, end)
    labels = tuple(
        Label(label.name, *_offset_and_scale(values), label.position)
        for label, values in zip(dataset.labels, dataset.truth[dataset.training].T, strict=True)
    )
    dataset = replace(dataset, fields=fields, labels=labels)
    return TimeSeries(dataset, columns, delays, inputs, dataset.targets(np.arange(len(table))), starts)


def _recording_starts(table: DataTable) -> Rows:
    groups = table.groups()
    if groups is None:
        return np.zeros(1, np.intp)
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    if table.test_start is None and not 1 < len(starts) == len(np.unique(groups)):
        raise HwnnError(
            f"{table.group} must name two or more recordings, each in rows that follow one another"
        )
    return starts


def _scale_signals(dataset: Dataset, end: int) -> tuple[tuple[Column, ...], list[Field], Floats]:
    """Return columns scaled to the rows before `end`, the fields that they use, and all rows' inputs."""
    columns = []
    used: list[Field] = []
    inputs: list[Array] = []
    fields = iter(dataset.fields)
    for column in dataset.scaling.columns(1):
        if not column.inputs:
            columns.append(column)
            continue
        field = next(fields)
        if column.categories:
            chosen, _ = field.indices_among(column.categories)
            inputs.append(one_hot(chosen, column.inputs))
        else:
            numbers = field.numbers()
            is_only_input = not used and field is dataset.fields[-1]
            if _only_rises(numbers) and not is_only_input:
                note(f"Left out {field}: it only rises, as a time does.")
                columns.append(Column(column.name, ignore=True))
                continue
            numbers[np.isnan(numbers)] = column.missing
            column = Column(column.name, *_offset_and_scale(numbers[:end]), column.missing)
            signal = (numbers[:, None] - column.offset) * column.scale
            # A network needs an input, so a lone time stays. Zeros give it weights of zero.
            inputs.append(np.zeros_like(signal) if _only_rises(numbers) else signal)
        used.append(field)
        columns.append(column)
    return tuple(columns), used, np.hstack(inputs).astype(np.float32).clip(-_SIGNAL_LIMIT, _SIGNAL_LIMIT)


def _only_rises(numbers: Reals) -> bool:
    return bool((np.diff(numbers) > 0).all())


def _offset_and_scale(values: Reals) -> tuple[float, float]:
    """Centre a signal. The state at reset is the offset, so that is 0 if the signal swings about 0."""
    low = float(values.min())
    high = float(values.max())
    if low == high:
        return low, 1
    digits = 2 - int(np.floor(np.log10(high - low)))
    offset = 0 if low <= 0 <= high else round((low + high) / 2, digits)
    return offset, float(f"{_AMPLITUDE / max(high - offset, offset - low):.2g}")


def _train_float(
    examples: Floats, targets: Floats, hidden: tuple[int, ...], activation: str, rng: np.random.Generator
) -> Mlp:
    """Train on whitened taps, as delayed samples are highly correlated, which slows gradient descent."""
    centre = examples.mean(axis=0)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(examples.T)))
    deviations = np.sqrt(variances.clip(0) + 1e-3 * variances.max())
    whitening = ((axes / deviations) @ axes.T).astype(np.float32)
    whitening[np.ptp(examples, axis=0) == 0] = 0
    net = Mlp((examples.shape[1], *hidden, targets.shape[1]), activation, np.zeros_like(centre))
    net.randomise(rng, 0.5)
    descend(net, (examples - centre) @ whitening, targets, _FLOAT_SCHEDULE, rng, classes=False)
    net.weights[0][:] = whitening @ net.weights[0]
    net.centre = centre
    return net


class _TapScaling:
    """The `InputScaling` of a delay line: a category's tap is one bit, and any other is a signed signal."""

    def __init__(self, is_category: Sequence[bool]) -> None:
        self._is_category = is_category

    def formats(self, bits: int) -> list[Format]:
        return [BIT if is_category else _signal_format(bits) for is_category in self._is_category]

    def gains(self, bits: int) -> Floats:
        return np.ones(len(self._is_category), np.float32)


def _signal_format(bits: int) -> Format:
    return Format(True, _INTEGER_BITS, bits - _INTEGER_BITS)


def _train_quantised(
    series: TimeSeries,
    source: Mlp,
    widths: Widths,
    examples: Floats,
    targets: Floats,
    name: str,
    rng: np.random.Generator,
) -> Network:
    """Quantise `source` to `widths`, fine-tune it open-loop, and put a feedback layer in front."""
    delays = series.delays
    is_category = [column.categories is not None for column in series.columns for _ in range(column.inputs)]
    input_taps = is_category * (delays + 1)
    output_taps = [False] * (delays * targets.shape[1])
    scaling = _TapScaling(input_taps + output_taps)
    signal = _signal_format(widths.inputs)
    net = quantised(source, scaling, widths, examples)
    descend(net, rounded(examples, signal), targets, _QUANTISED_SCHEDULE, rng, classes=False)

    formats = scaling.formats(widths.inputs)
    *hidden, last = as_layers(net, formats)
    last = msgspec.structs.replace(last, output_format=str(signal))
    layers: tuple[Layer, ...] = (Feedback(delays, delays), *hidden, last)
    inputs = len(is_category)
    return Network(
        name, inputs, name_formats(formats[:inputs]), layers, None, series.columns, series.dataset.labels
    )


def _trace(network: Network, dataset: Dataset, start: int) -> list[NDArray[np.int64]]:
    """Return each layer's codes from reset at row `start`. Earlier rows get zeros."""
    inputs, _ = encode_fields(network, dataset.fields)
    return [np.pad(codes, ((start, 0), (0, 0))) for codes in Model(network).trace(inputs[start:])]


def _measure(network: Network, net: Mlp, series: TimeSeries, start: int) -> TrainingResult:
    """Score `network` and the float `net` closed-loop. A code at the end of its range counts as clamped."""
    dataset = series.dataset
    rows = dataset.scored
    trace = _trace(network, dataset, start)
    _, clamped_inputs = encode_fields(network, dataset.fields)
    clamped = [clamped_inputs[rows].sum()]
    for layer, codes in zip(network.layers, trace, strict=True):
        if isinstance(layer, Dense | Scale):
            stored = layer.output_formats[0]
            at_end = codes[rows] == stored.max_code
            if stored.signed:
                at_end |= codes[rows] == stored.min_code
            can_clamp = layer is network.layers[-1] or isinstance(layer.activation, Relu)
            clamped.append(at_end.sum() if can_clamp else 0)
    outputs = series.run_closed_loop(net, max(start, int(rows[0]) - _SELECTION_ROWS), len(series.inputs))
    return result_of(network, dataset, trace[-1][rows], dataset.answers(outputs[rows]), clamped)
