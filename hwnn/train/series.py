"""Learning a dynamic system from a time series.

Training is on the true past outputs. Every choice and figure comes from running freely on the network's own.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from msgspec.structs import replace as changed
from numpy.typing import NDArray

from hwnn.data import Table
from hwnn.errors import HwnnError
from hwnn.model import Model, encode_fields, to_values
from hwnn.spec import Dense, Feedback, Format, Layer, Network, Relu
from hwnn.spec.base import whole
from hwnn.spec.feedback import MAX_PAST
from hwnn.spec.formats import name_formats
from hwnn.train.backprop import Perceptrons, rounded
from hwnn.train.delays import Series, prepare_series
from hwnn.train.descent import Schedule, descend
from hwnn.train.labels import LabelChoice
from hwnn.train.parts import BIT
from hwnn.train.problem import Problem
from hwnn.train.quantise import Widths, describe, quantised
from hwnn.train.result import TrainingResult, result_of
from hwnn.train.scaling import Floats, Scaling
from hwnn.train.sizing import check_size
from hwnn.train.target import Target

log = logging.getLogger(__name__)

_HIDDEN = (), (8,), (16,)
_WIDTHS = Widths(6, 5, 6), Widths(8, 6, 8), Widths(10, 8, 10), Widths(12, 10, 12), Widths(16, 14, 16)
_LEARNING, _TUNING = Schedule(5000, 128, 0.02, 0, 1e-6), Schedule(600, 256, 0.002, 0, 0)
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
    target: Target | None,
    rng: np.random.Generator,
) -> TrainingResult:
    """A network that takes its `past` inputs and outputs. The end of the table is held out."""
    series = prepare_series(table, label, past, rng)
    problem, (examples, targets) = series.problem, series.examples()
    check_size((examples.shape[1], *(hidden or ()), targets.shape[1]))
    log.info("Training on %s rows in order, with %d delay(s).", f"{len(problem.training):,}", past)
    stop = int(problem.training[-1]) + 1
    start = max(stop - _JUDGED_ROWS, 0)
    # The first rows show only how the state at reset is forgotten.
    judged = problem.training[problem.training >= start + (stop - start) // 10]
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
        outputs = to_values(_run(network, problem, start)[-1], network.output_formats)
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
) -> Perceptrons:
    """Delayed samples are much alike, which slows a descent. So it works on their principal components."""
    centre = examples.mean(axis=0)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(examples.T)))
    whitening = (axes / np.sqrt(variances.clip(0) + 1e-3 * variances.max()) @ axes.T).astype(np.float32)
    whitening[np.ptp(examples, axis=0) == 0] = 0
    net = Perceptrons((examples.shape[1], *hidden, targets.shape[1]), activation, 0 * centre)
    net.randomise(rng, 0.5)
    descend(net, (examples - centre) @ whitening, targets, _LEARNING, rng, classes=False)
    net.weights[0][:], net.centre = whitening @ net.weights[0], centre
    return net


def _roundings(
    series: Series,
    source: Perceptrons,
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
        yield Network(name, len(flags), inputs, tuple(stack), None, series.columns, series.problem.labels)


def _run(network: Network, problem: Problem, start: int) -> list[NDArray[np.int64]]:
    """Each layer's codes from reset at row `start`. Earlier rows get zeros."""
    codes = encode_fields(network, problem.fields)[0][start:]
    return [np.pad(each, ((start, 0), (0, 0))) for each in Model(network).trace(codes)]


def _measure(network: Network, net: Perceptrons, series: Series, start: int) -> TrainingResult:
    problem, rows = series.problem, series.problem.scored
    layers, clamped = _run(network, problem, start), encode_fields(network, problem.fields)[1][rows]
    counts = [clamped.sum()]
    for layer, codes in zip(network.layers, layers, strict=True):
        if isinstance(layer, Dense):
            stored, codes = layer.output_formats[0], codes[rows]
            at_end = (codes == stored.max_code) | (codes == stored.min_code) & stored.signed
            clamps = layer is network.layers[-1] or isinstance(layer.activation, Relu)
            counts.append(at_end.sum() * clamps)
    floating = series.run_freely(net, max(start, int(rows[0]) - _JUDGED_ROWS), len(series.inputs))
    return result_of(network, problem, layers[-1][rows], problem.answers(floating[rows]), counts)
