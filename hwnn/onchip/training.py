"""Training a board, real or virtual, over its UART.

Data in; out comes a network that simulated hardware has learned.
"""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from hwnn._util.files import StrPath, check_not_input, check_replaceable, write_files
from hwnn._util.progress import step
from hwnn.data import Data, collect_notes, read
from hwnn.errors import HwnnError, at, check_seed
from hwnn.fpga.link import Connection
from hwnn.hdl import Architecture, build_core
from hwnn.limits import MAX_LEARNING_SAMPLES
from hwnn.model import Learner
from hwnn.model.learnable import checked_rule, rule_for
from hwnn.model.rounding import Array
from hwnn.onchip.dataset import OnchipDataset, TrainingOptions, pattern_lesson, table_lesson
from hwnn.onchip.float_reference import FloatLearner
from hwnn.onchip.initialisation import HIDDEN
from hwnn.onchip.result import CurvePoint, LearningResult
from hwnn.spec import Network, check_network, save
from hwnn.spec.base import whole
from hwnn.spec.network import learning_of
from hwnn.train.columns import LabelChoice
from hwnn.train.evaluation import Evaluation
from hwnn.train.options import checked_output, checked_task, choice, hidden_sizes
from hwnn.train.rules.catalogue import check_options
from hwnn.train.scaling import Rows
from hwnn.verify.onchip import LockStep, Mismatch
from hwnn.verify.onchip.lockstep import Hdl

log = logging.getLogger(__name__)

_PLOT = "learning curve"
# The rate falls in at least so many stages, and each is a point of the curve.
_STAGES = 40
# Unless epochs are given: so many for each row, within these totals of updates.
_EPOCHS, _LEAST_UPDATES, _MOST_UPDATES = 60, 1000, 25_000
_QUICK_RULES = {"hebb": 0, "competitive": 0.2}

_Result = TypeVar("_Result", bound=LearningResult)


class LearningDevice(Protocol):
    """A core that learns beside its `model`, in a simulator or on a board. A difference raises `Mismatch`."""

    model: Learner

    def set_rate(self, rate: float) -> None: ...

    def feed_each(self, samples: Array) -> Array: ...

    def read_network(self) -> Network: ...


def learn(
    data: Data,
    rule: str | None = None,
    *,
    start: Network | None = None,
    hidden: int | Sequence[int] | None = None,
    activation: str | None = None,
    rate: float | None = None,
    epochs: int | None = None,
    label: LabelChoice = None,
    group: str | int | None = None,
    task: str | None = None,
    seed: int = 0,
    name: str | None = None,
    output: StrPath | None = None,
    plot: StrPath | None = None,
    force: bool = False,
    hdl: Hdl = None,
    **architecture: Any,
) -> LearningResult:
    """Train in the simulated Verilog of a learning core, and compare it with the model after every update.

    `rule` is "backprop" (the default), "perceptron", "delta", "hebb" or "competitive". The weights are random
    unless there is a network to `start` from. `hidden`, `activation`, `label`, `group` and `task` are as for
    `fit`, and what is left out is chosen from the data. The rate falls evenly from `rate` towards 0.
    The network is saved to `output`, and the curve to `plot` or else beside it, unless the result has
    `passed` False: there was a mismatch, or the trained network is no better than a constant.
    `hdl` stands in for the core's Verilog, and other keywords, such as `multipliers`, go to `build_core`.
    """
    if start is not None:
        check_network(start)
        if hidden is not None or activation or task:
            raise HwnnError("the network to start from has its layers; leave out hidden, activation and task")
    chosen = checked_rule(rule) if rule is not None else rule_for(start) if start else "backprop"
    task, sizes = checked_task(task), hidden_sizes(hidden)
    check_options(chosen, sizes, activation, task, label, None)
    if chosen == "hebb" and (sizes or task):
        raise HwnnError("stored patterns have one neuron a column, and no labels; leave out hidden and task")
    if chosen == "competitive" and (sizes == (1,) or task == "values"):
        raise HwnnError(
            "the competitive rule needs two or more units, and learns no values; check the options"
        )
    activation = choice("activation", activation or "relu", HIDDEN)
    epochs = None if epochs is None else whole("epochs", epochs, 0)
    check_seed(seed)
    architecture["learn"] = True
    Architecture(**architecture)
    name = checked_output(data, name or (start.name if start and output is None else None), output, force)
    plot = checked_plot(data, output, plot, force)

    rng = np.random.default_rng(seed)
    wishes = TrainingOptions(chosen, name, start, sizes, activation, rate, label, task, seed, group)
    lesson, epochs = planned(data, wishes, epochs, rng)
    core = build_core(lesson.network, **architecture)
    counts = (f"{each:,}" for each in (epochs, len(lesson.inputs), core.interval))
    log.info("Training in simulated Verilog: %s epoch(s) of %s rows, %s cycles each.", *counts)
    with threadpool_limits(1):
        result = train(lesson, lambda: LockStep(core, hdl), epochs, rng, core.multipliers, core.interval)
    return saved(result, output, plot, force)


def planned(
    data: Data, wishes: TrainingOptions, epochs: int | None, rng: np.random.Generator
) -> tuple[OnchipDataset, int]:
    """The lesson, and its epochs."""
    with collect_notes() as notes:
        table = read(data)
        with threadpool_limits(1), at(table.source):
            table = table.grouped_by(wishes.group)
            lesson = (pattern_lesson if wishes.rule == "hebb" else table_lesson)(table, wishes, rng)
    epochs = _usual_epochs(wishes.rule, len(lesson.inputs)) if epochs is None else epochs
    if epochs * len(lesson.inputs) > MAX_LEARNING_SAMPLES:
        raise HwnnError(
            f"{epochs:,} epochs are past the limit of {MAX_LEARNING_SAMPLES:,} updates; give fewer"
        )
    network = replace(lesson.network, name=wishes.name)
    return dataclasses.replace(lesson, network=network, notes=tuple(notes)), epochs


def saved(result: _Result, output: StrPath | None, plot: Path | None, force: bool) -> _Result:
    if not result.passed:
        return result
    if result.network and output is not None:
        save(result.network, output, force=force)
    if result.network and plot:
        write_files({plot: result.picture(plot.suffix[1:].lower())}, _PLOT, force=force)
        return dataclasses.replace(result, plot=plot)
    return result


def checked_plot(data: Data, output: StrPath | None, plot: StrPath | None, force: bool) -> Path | None:
    path = Path(plot) if plot is not None else None if output is None else Path(output).with_suffix(".png")
    if path:
        if path.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise HwnnError(f"{path}: give the curve a name that ends in .png, .svg or .pdf")
        if output is not None and path.resolve() == Path(output).resolve():
            raise HwnnError(f"{path}: the curve would replace the network; give each its own name")
        check_not_input(path, data)
        check_replaceable([path], _PLOT, force=force)
    return path


def _usual_epochs(rule: str, rows: int) -> int:
    updates = min(max(_EPOCHS * rows, _LEAST_UPDATES), _MOST_UPDATES) * _QUICK_RULES.get(rule, 1)
    return max(ceil(updates / rows), 1 + (rule == "backprop"))


def _stages(
    lesson: OnchipDataset, epochs: int, rng: np.random.Generator
) -> Iterator[tuple[int, float, Rows]]:
    """Each stage's epoch from 1, its rate, and its rows. Patterns are all stored at the same rate."""
    learning, rows = learning_of(lesson.network), len(lesson.inputs)
    parts, unit = min(ceil(_STAGES / max(epochs, 1)), rows), learning.rate_q.step
    for epoch in range(epochs):
        for part, chosen in enumerate(np.array_split(rng.permutation(rows), parts)):
            done = (epoch + part / parts) / epochs * (learning.rule != "hebb")
            yield epoch + 1, ceil(learning.rate * (1 - done) / unit) * unit, chosen


@step("Learning")
def train(
    lesson: OnchipDataset,
    start: Callable[[], LearningDevice],
    epochs: int,
    rng: np.random.Generator,
    multipliers: int,
    interval: int,
) -> LearningResult:
    rows, twin = len(lesson.inputs), FloatLearner(lesson.network)
    curve, network, mismatch = [CurvePoint(0, *[lesson.score(Learner(lesson.network))] * 2)], None, None
    epoch = updates = errors = before = told = 0
    try:
        pair = start()
        for epoch, rate, chosen in _stages(lesson, epochs, rng):
            pair.set_rate(rate)
            twin.rate = rate
            samples = np.column_stack([np.ones_like(chosen), lesson.targets[chosen], lesson.inputs[chosen]])
            pair.feed_each(samples)
            for sample in samples:
                twin.feed(sample)
            updates, errors = pair.model.updates, pair.model.errors
            curve.append(CurvePoint(updates, lesson.score(pair.model), lesson.score(twin)))
            if (tenths := 10 * updates // (epochs * rows)) > told:
                told = tenths
                scored = "held-out" if lesson.held_out_rows else "training"
                score = f"{scored} {lesson.figure} is {curve[-1].fixed:.4g}"
                log.info("%s updates match; the %s.", f"{updates:,}", score)
            if updates == epoch * rows:
                if twin.learning.rule == "perceptron" and errors == before:
                    log.info("Epoch %d had no error, so the perceptron has converged.", epoch)
                    break
                before = errors
        network = lesson.finish(replace(pair.read_network(), name=lesson.network.name))
        evaluation = lesson.evaluate(pair.model)
        if not epochs:  # An untrained network was asked for.
            evaluation = dataclasses.replace(evaluation, passed=True, unlearned=())
    except Mismatch as found:
        mismatch, updates = found, found.update
        evaluation = Evaluation(passed=False)
    verdict: dict[str, Any] = vars(evaluation) | {"notes": lesson.notes}
    progress = lesson.training_rows, lesson.held_out_rows, epoch, updates, errors, multipliers, interval
    return LearningResult(
        lesson.network, network, mismatch, lesson.figure, tuple(curve), *progress, **verdict
    )


@dataclass(frozen=True)
class BoardResult(LearningResult):
    """`retries` counts the times that damaged frames were sent again."""

    simulated: bool = False
    retries: int = 0

    def _checked(self, codes: int) -> str:
        board = "virtual board" if self.simulated else "board"
        return (
            f"The {board} matched the model in all {self.updates:,} answers, "
            f"and then in all {codes:,} weights and biases."
        ) + f"\nDamaged frames were sent again {self.retries:,} time(s)." * bool(self.retries)


def learn_on_board(
    board: Connection,
    data: Data,
    *,
    rate: float | None = None,
    epochs: int | None = None,
    label: LabelChoice = None,
    group: str | int | None = None,
    seed: int = 0,
    output: StrPath | None = None,
    plot: StrPath | None = None,
    force: bool = False,
) -> BoardResult:
    """Train a `board` that was built with `learn`, as `learn` would from `start=board.network`.

    Each answer is compared with the model as it comes, and every weight at the end. The result's network,
    which is saved to `output`, has the weights that were read back. Only a result that `passed` is saved.
    """
    if not isinstance(board, Connection):
        raise HwnnError(f"expected a Connection to a board, not this {type(board).__name__}")
    learning = board.learning if rate is None else replace(board.learning, rate=board.nearest_rate(rate))
    epochs = None if epochs is None else whole("epochs", epochs, 0)
    check_seed(seed)
    name = checked_output(data, board.network.name if output is None else None, output, force)
    plot = checked_plot(data, output, plot, force)
    check_not_input(output, *board.files)
    start, rng = replace(board.network, learning=learning), np.random.default_rng(seed)
    wishes = TrainingOptions(learning.rule, name, start, None, "relu", None, label, None, seed, group)
    lesson, epochs = planned(data, wishes, epochs, rng)
    log.info("Training the board: %s epoch(s) of %s rows.", f"{epochs:,}", f"{len(lesson.inputs):,}")
    try:
        with threadpool_limits(1), board.training(afresh=True) as host:
            retries = host.retries
            done = train(lesson, lambda: host, epochs, rng, board.multipliers, board.interval)
            if done.mismatch:  # So the board's network stays as it was.
                raise done.mismatch
    except Mismatch:
        pass
    result = BoardResult(**vars(done), simulated=board.simulated, retries=host.retries - retries)
    return saved(result, output, plot, force)
