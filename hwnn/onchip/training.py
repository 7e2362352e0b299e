"""`learn` and `learn_on_board`, and the online training loop that they share.

Samples go to the core one at a time, in a new order in each epoch, while the learning rate decays linearly.
"""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np
from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from hwnn._util.files import StrPath, check_not_input, check_replaceable, write_files
from hwnn._util.progress import step
from hwnn.data import Data, collect_notes, read
from hwnn.errors import HwnnError, at, check_seed
from hwnn.hdl import Architecture, build_core
from hwnn.limits import MAX_LEARNING_SAMPLES
from hwnn.model.learnable import checked_rule, rule_for
from hwnn.model.onchip import Learner, LearningLayer
from hwnn.model.rounding import Array
from hwnn.model.stdp import StdpLearner
from hwnn.onchip.result import BoardResult, CurvePoint, LearningResult
from hwnn.onchip.spikes import spike_task
from hwnn.onchip.task import LearningTask, TrainingOptions, pattern_task, table_task
from hwnn.spec import Format, Network, check_network, save
from hwnn.spec.base import whole
from hwnn.spec.network import learning_of
from hwnn.train.arrays import Rows
from hwnn.train.columns import LabelChoice
from hwnn.train.evaluation import Evaluation
from hwnn.train.options import HIDDEN_ACTIVATIONS, checked_output, checked_task, choice, hidden_sizes
from hwnn.train.rules.catalogue import check_options
from hwnn.verify.onchip import LockStep, Mismatch
from hwnn.verify.onchip.lockstep import Hdl

if TYPE_CHECKING:
    from hwnn.fpga.link import Connection

log = logging.getLogger(__name__)

_PLOT = "learning curve"
# The rate falls in at least so many stages, and each is a point of the curve.
_STAGES = 40
# The default number of epochs, within these totals of updates.
_EPOCHS = 60
_MIN_UPDATES = 1000
_MAX_UPDATES = 25_000
# These rules need only a share of those updates. Hebb's takes a single epoch.
_UPDATE_SHARES = {"hebb": 0, "competitive": 0.2}

_Result = TypeVar("_Result", bound=LearningResult)

# A float run that diverges is clipped to this, so that it still has a score.
_HUGE = 1e12


class LearningDevice(Protocol):
    """A core that learns beside its `model`, in a simulator or on a board. A difference raises `Mismatch`."""

    model: Learner

    def set_rate(self, rate: float) -> None: ...

    def reset(self) -> None: ...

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
    bin: float | None = None,
    seed: int = 0,
    name: str | None = None,
    output: StrPath | None = None,
    plot: StrPath | None = None,
    force: bool = False,
    hdl: Hdl = None,
    **architecture: Any,
) -> LearningResult:
    """Train in the simulated Verilog of a learning core, and compare it with the model after every update.

    Parameters
    ----------
    data
        The table to learn, as for `fit`; or under "stdp", spikes.
    rule : {"backprop", "perceptron", "delta", "hebb", "competitive", "stdp"}
        The default is "backprop", or the rule that suits `start`.
    start : Network, optional
        The network to start from. Otherwise the weights are random.
    hidden, activation, label, group, task
        As in `fit`. What is left out is chosen from the data.
    bin : float, optional
        Under "stdp", the length of a time step for events, in their own unit.
    rate : float, optional
        The first learning rate, which falls linearly towards 0. Hebb's rule keeps it constant.
    epochs : int, optional
        The number of passes over the training rows.
    seed : int
        Seeds every random choice.
    name : str, optional
        The network's name.
    output, plot : path, optional
        Where to save the network, and its learning curve, which is by default beside it. Only a result that
        has `passed` is saved.
    force : bool
        Replace files even if they are not unedited ones from hwnn.
    hdl : path, or sequence of paths, optional
        Verilog files to simulate in place of the generated core.
    **architecture
        Options of `build_core`, such as `multipliers`.

    Returns
    -------
    LearningResult
        It has not `passed` if there was a mismatch, or the trained network is no better than a constant.

    Raises
    ------
    HwnnError
        If the data or an option cannot be used.
    """
    if start is not None:
        check_network(start)
        if hidden is not None or activation or task:
            raise HwnnError("the network to start from has its layers; leave out hidden, activation and task")
    if rule is None:
        rule = rule_for(start) if start else "backprop"
    chosen = checked_rule(rule)
    task = checked_task(task)
    sizes = hidden_sizes(hidden)
    if chosen != "stdp":
        check_options(chosen, sizes, activation, task, label, None)
    elif activation or task or (sizes is not None and len(sizes) != 1):
        raise HwnnError(
            "the stdp rule has one layer of lif neurons; give --hidden one number, and no activation or task"
        )
    if chosen == "backprop" and label is False:
        raise HwnnError("on the chip, backprop needs labels; without them, use --rule competitive or hebb")
    if chosen == "hebb" and (sizes or task):
        raise HwnnError(
            "stored patterns have one neuron per column, and no labels; leave out hidden and task"
        )
    if chosen == "competitive" and (sizes == (1,) or task == "values"):
        raise HwnnError(
            "the competitive rule needs two or more units, and learns no values; check the options"
        )
    activation = choice("activation", activation or "relu", HIDDEN_ACTIVATIONS)
    epochs = None if epochs is None else whole("epochs", epochs, 0)
    check_seed(seed)
    architecture["learn"] = True
    Architecture(**architecture)  # A bad choice is refused before the data is read.
    default_name = start.name if start and output is None else None
    name = checked_output(data, name or default_name, output, force)
    plot = _checked_plot(data, output, plot, force)

    rng = np.random.default_rng(seed)
    options = TrainingOptions(chosen, name, start, sizes, activation, rate, label, task, seed, group, bin)
    problem, epochs = _prepare(data, options, epochs, rng)
    core = build_core(problem.network, **architecture)
    work = f"{epochs:,} epoch(s) of {problem.updates:,} samples, up to {core.interval:,} cycles each"
    log.info("Training in simulated Verilog: %s.", work)
    with threadpool_limits(1):
        result = _train(problem, lambda: LockStep(core, hdl), epochs, rng, core.multipliers, core.interval)
    return _save(result, output, plot, force)


def learn_on_board(
    board: "Connection",
    data: Data,
    *,
    rate: float | None = None,
    epochs: int | None = None,
    label: LabelChoice = None,
    group: str | int | None = None,
    bin: float | None = None,
    seed: int = 0,
    output: StrPath | None = None,
    plot: StrPath | None = None,
    force: bool = False,
) -> BoardResult:
    """Train a `board` that was built with `learn`, as `learn` would from `start=board.network`.

    Each answer is compared with the model as it comes, and every weight at the end. The result's network,
    which is saved to `output`, has the weights that were read back. Only a result that `passed` is saved.

    Parameters
    ----------
    board : Connection
        An open connection to a real or virtual board.
    data, rate, epochs, label, group, bin, seed, output, plot, force
        As in `learn`.

    Returns
    -------
    LearningResult
        It also has `simulated`, and the number of `retries` of damaged frames.
    """
    from hwnn.fpga.link import Connection  # It is slow to import, and `learn` does not need it.

    if not isinstance(board, Connection):
        raise HwnnError(f"expected a Connection to a board, not this {type(board).__name__}")
    learning = board.learning if rate is None else replace(board.learning, rate=board.nearest_rate(rate))
    epochs = None if epochs is None else whole("epochs", epochs, 0)
    check_seed(seed)
    name = checked_output(data, board.network.name if output is None else None, output, force)
    plot = _checked_plot(data, output, plot, force)
    check_not_input(output, *board.files)
    start = replace(board.network, learning=learning)
    rng = np.random.default_rng(seed)
    options = TrainingOptions(learning.rule, name, start, None, "relu", None, label, None, seed, group, bin)
    problem, epochs = _prepare(data, options, epochs, rng)
    log.info("Training the board: %s epoch(s) of %s rows.", f"{epochs:,}", f"{len(problem.inputs):,}")
    try:
        with threadpool_limits(1), board.training(afresh=True) as host:
            retries = host.retries
            done = _train(problem, lambda: host, epochs, rng, board.multipliers, board.interval)
            if done.mismatch:  # Leaving the block by an exception keeps the board's network as it was.
                raise done.mismatch
    except Mismatch:
        pass  # The result reports it.
    result = BoardResult(**vars(done), simulated=board.simulated, retries=host.retries - retries)
    return _save(result, output, plot, force)


def _prepare(
    data: Data, options: TrainingOptions, epochs: int | None, rng: np.random.Generator
) -> tuple[LearningTask, int]:
    """Read the data, and return it with the number of epochs to train for."""
    is_stdp = options.rule == "stdp"
    if options.bin is not None and not is_stdp:
        raise HwnnError("--bin is for events, which only the stdp rule learns; leave it out")
    with collect_notes() as notes:
        table = read(data, spikes=is_stdp)
        with threadpool_limits(1), at(table.source):
            if is_stdp:
                problem = spike_task(table, options, rng)
            else:
                make_task = pattern_task if options.rule == "hebb" else table_task
                problem = make_task(table.grouped_by(options.group), options, rng)
    epochs = _default_epochs(options.rule, problem.updates) if epochs is None else epochs
    if epochs * problem.updates > MAX_LEARNING_SAMPLES:
        raise HwnnError(
            f"{epochs:,} epochs are past the limit of {MAX_LEARNING_SAMPLES:,} updates; give fewer"
        )
    network = replace(problem.network, name=options.name)
    return dataclasses.replace(problem, network=network, notes=tuple(notes)), epochs


def _save(result: _Result, output: StrPath | None, plot: Path | None, force: bool) -> _Result:
    if not result.passed:
        return result
    if result.network and output is not None:
        save(result.network, output, force=force)
    if result.network and plot:
        write_files({plot: result.picture(plot.suffix[1:].lower())}, _PLOT, force=force)
        return dataclasses.replace(result, plot=plot)
    return result


def _checked_plot(data: Data, output: StrPath | None, plot: StrPath | None, force: bool) -> Path | None:
    if plot is None and output is not None:
        plot = Path(output).with_suffix(".png")
    path = None if plot is None else Path(plot)
    if path:
        if path.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise HwnnError(f"{path}: give the curve a name that ends in .png, .svg or .pdf")
        if output is not None and path.resolve() == Path(output).resolve():
            raise HwnnError(f"{path}: the curve would replace the network; give each its own name")
        check_not_input(path, data)
        check_replaceable([path], _PLOT, force=force)
    return path


def _default_epochs(rule: str, rows: int) -> int:
    updates = min(max(_EPOCHS * rows, _MIN_UPDATES), _MAX_UPDATES) * _UPDATE_SHARES.get(rule, 1)
    return max(ceil(updates / rows), 2 if rule == "backprop" else 1)


def _schedule(
    problem: LearningTask, epochs: int, rng: np.random.Generator
) -> Iterator[tuple[int, float, Rows]]:
    """Yield each stage's epoch from 1, its learning rate, and its rows."""
    learning = learning_of(problem.network)
    rows = len(problem.inputs)
    stages_per_epoch = min(ceil(_STAGES / max(epochs, 1)), rows)
    rate_step = learning.rate_q.step
    for epoch in range(epochs):
        for stage, chosen in enumerate(np.array_split(rng.permutation(rows), stages_per_epoch)):
            # Patterns must all be stored at the same rate.
            decay = 0 if learning.rule == "hebb" else (epoch + stage / stages_per_epoch) / epochs
            yield epoch + 1, ceil(learning.rate * (1 - decay) / rate_step) * rate_step, chosen


@step("Learning")
def _train(
    problem: LearningTask,
    open_device: Callable[[], LearningDevice],
    epochs: int,
    rng: np.random.Generator,
    multipliers: int,
    interval: int,
) -> LearningResult:
    """Train a device and the floating-point baseline on the same samples. A mismatch ends the training."""
    rows = problem.updates
    baseline = (_FloatStdpLearner if problem.network.is_spiking else _FloatLearner)(problem.network)
    first_score = problem.score(Learner(problem.network))
    curve = [CurvePoint(0, first_score, first_score)]
    network = None
    mismatch = None
    epoch = 0
    updates = 0
    errors = 0
    errors_before_epoch = 0
    logged_tenths = 0
    try:
        device = open_device()
        for epoch, rate, chosen in _schedule(problem, epochs, rng):
            device.set_rate(rate)
            baseline.rate = rate
            for samples in problem.sequences(chosen):
                if problem.network.is_spiking:
                    device.reset()
                    baseline.reset()
                device.feed_each(samples)
                for sample in samples:
                    baseline.feed(sample)
            updates = device.model.updates
            errors = device.model.errors
            curve.append(CurvePoint(updates, problem.score(device.model), problem.score(baseline)))

            tenths = 10 * updates // (epochs * rows)
            if tenths > logged_tenths:
                logged_tenths = tenths
                scored = "held-out" if problem.held_out_rows else "training"
                score = f"{scored} {problem.metric} is {curve[-1].fixed:.4g}"
                log.info("%s updates match; the %s.", f"{updates:,}", score)
            if updates == epoch * rows:
                if baseline.learning.rule == "perceptron" and errors == errors_before_epoch:
                    log.info("Epoch %d had no error, so the perceptron has converged.", epoch)
                    break
                errors_before_epoch = errors
        network = problem.finish(replace(device.read_network(), name=problem.network.name))
        evaluation = problem.evaluate(device.model)
        if not epochs:  # An untrained network was asked for.
            evaluation = dataclasses.replace(evaluation, passed=True, unlearned=())
    except Mismatch as found:
        mismatch = found
        updates = found.update
        evaluation = Evaluation(passed=False)
    verdict: dict[str, Any] = vars(evaluation) | {"notes": problem.notes}
    return LearningResult(
        start=problem.network,
        network=network,
        mismatch=mismatch,
        figure=problem.metric,
        curve=tuple(curve),
        training_rows=problem.training_rows,
        held_out_rows=problem.held_out_rows,
        epochs=epoch,
        updates=updates,
        errors=errors,
        multipliers=multipliers,
        interval=interval,
        **verdict,
    )


class _FloatLayer(LearningLayer):
    def activate(self, sums: Array) -> Array:
        return self.layer.activation.value(sums)

    def round_slopes(self, slopes: Array) -> Array:
        return slopes


class _FloatLearner(Learner):
    """The floating-point baseline. It counts in the formats' steps, but never rounds or saturates."""

    layer_type = _FloatLayer

    def _number_type(self) -> Any:
        return float

    def _codes(self, steps: Array) -> Array:
        return steps

    def _dither(self, steps: Array, field: int) -> Array:
        return steps

    def _saturate(self, codes: Array, stored: Format) -> Array:
        return np.asarray(codes.clip(-_HUGE, _HUGE, out=codes))


class _FloatStdpLearner(_FloatLearner, StdpLearner):
    """The baseline of STDP. Its weights and traces are not rounded, but its neurons are the network's own."""

    def _round_down(self, steps: Array) -> Array:
        return steps
