"""Data in, a fixed-point network out."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from hwnn._util.files import StrPath, check_replaceable
from hwnn._util.progress import step
from hwnn.data import Data, collect_notes, read
from hwnn.errors import HwnnError, at, check_seed
from hwnn.spec import save
from hwnn.train.board_search import BoardSearch
from hwnn.train.board_target import BoardTarget
from hwnn.train.class_weights import with_class_weights
from hwnn.train.columns import LabelChoice
from hwnn.train.dataset import Dataset, prepare
from hwnn.train.distillation import narrow
from hwnn.train.hopfield import fit_patterns, holds_patterns
from hwnn.train.mlp import ACTIVATIONS
from hwnn.train.model_selection import check_size, train_float
from hwnn.train.narx import check_feedback, fit_series
from hwnn.train.options import checked_cells, checked_output, checked_task, choice, hidden_sizes
from hwnn.train.pruning import train_for_size
from hwnn.train.pruning.search import frontier_paths, save_sweep
from hwnn.train.quantise import as_network
from hwnn.train.result import TrainingResult, measure
from hwnn.train.rules.catalogue import RULES, check_options, choose_label, fit_rule, with_reward

log = logging.getLogger(__name__)

SWEEP_CELLS = 5000
# These give each class its own centres, however few its rows, so they need no class weights.
_CLASS_MEAN_RULES = "hebb", "grossberg"


def fit(
    data: Data,
    *,
    hidden: int | Sequence[int] | None = None,
    label: LabelChoice = None,
    group: str | int | None = None,
    task: str | None = None,
    rule: str = "backprop",
    activation: str | None = None,
    reward: Callable[[Any, Any], float] | None = None,
    actions: int | Sequence[Any] = 2,
    feedback: int | None = None,
    board: Any = None,
    max_cells: int | None = None,
    sweep: bool = False,
    seed: int = 0,
    name: str | None = None,
    output: StrPath | None = None,
    force: bool = False,
) -> TrainingResult:
    """Learn a fixed-point network from `data`, and save it to `output` if that is given.

    A network that is no better than a constant is not saved, and its result has `passed` False.
    Rows with the same value in the column `group` stay on one side of the split, and that column is no input.

    `label` is a column's name or position from 1, a list of them, or False for none.
    `task` is "classes" or "values". `rule` is "backprop", "perceptron", "delta", "hebb", "storkey",
    "grossberg", "competitive", "fuzzy", "rbf" or "reward". `hidden` gives the hidden layers' sizes (0 for
    no such layer), and `activation` is "relu", "sigmoid" or "tanh". What is left out is chosen from the data.
    The "reward" rule can learn from `reward(row, action)` alone; `actions` is a list of them, or a number.
    With `feedback`, the rows are a time series, and the network takes so many past inputs and outputs.
    With a `board`, as `build` takes it, the network fits there with all its weights in the bitstream.
    With `max_cells`, it is the best found whose combinational iCE40 core fits in so many logic cells.
    `sweep` adds the `frontier` of smaller networks, which is saved in a folder beside `output`.
    """
    rule = choice("rule", rule, ("backprop", *RULES, "storkey"))
    task, sizes = checked_task(task), hidden_sizes(hidden)
    check_options(rule, sizes, activation, task, label, reward)
    past = None if feedback is None else check_feedback(feedback, rule, task, label)
    activation = choice("activation", activation or "relu", ACTIVATIONS)
    cells = checked_cells(max_cells) if max_cells is not None else SWEEP_CELLS if sweep else None
    unsuited = {
        "rule": rule != "backprop",
        "activation": activation != "relu",
        "feedback": past,
        "board": board,
    }
    if cells and (option := next(filter(unsuited.get, unsuited), None)):
        raise HwnnError(f"--max-cells and --sweep do not work with this --{option}; leave one out")
    target = None if board is None else BoardTarget(board)
    check_seed(seed)
    name = checked_output(data, name, output, force)
    if sweep and output is not None:
        check_replaceable(frontier_paths(output), "frontier", force=force)

    rng = np.random.default_rng(seed)
    with collect_notes() as reading_notes:
        table = read(data, keep_empty=bool(past))
    # Matrices this small gain nothing from threads, and one thread always adds in the same order.
    with collect_notes() as notes, step("Training"), at(table.source), threadpool_limits(1):
        table = table.grouped_by(group)
        if past:
            result = fit_series(table, label, past, sizes, activation, name, target, rng)
        elif rule == "storkey" or (rule == "hebb" and not task and holds_patterns(table, label)):
            result = fit_patterns(table, label, rule, sizes, name, target, rng)
        else:
            label = False if reward else choose_label(rule, table, label, task)
            dataset = prepare(table, label, task, rng, stores=rule == "hebb")
            counts = (f"{n:,}" for n in (len(dataset.training), dataset.inputs.shape[1]))
            log.info("Training on %s rows of %s input(s).", *counts)
            check_size(dataset.sizes(sizes or ()))
            if rule not in _CLASS_MEAN_RULES:
                dataset = with_class_weights(dataset, seed)
            if cells:
                result = train_for_size(dataset, name, cells, rng, hidden=sizes, sweep=sweep)
            elif rule == "backprop":
                result = _fit_backprop(dataset, name, sizes, activation, target, rng)
            else:
                dataset = with_reward(dataset, table, reward, actions) if reward else dataset
                result = fit_rule(rule, dataset, name, sizes[0] if sizes else None, target, rng)
    result = replace(result, notes=(*reading_notes, *notes))
    if output is None or not result.passed:
        return result
    if sweep:
        save_sweep(result, output, force=force)
    else:
        save(result.network, output, force=force)
    return result


def _fit_backprop(
    dataset: Dataset,
    name: str,
    hidden: tuple[int, ...] | None,
    activation: str,
    target: BoardTarget | None,
    rng: np.random.Generator,
) -> TrainingResult:
    # It gets a stream of its own, so that a board changes nothing in a network that fits.
    shrinker = target and BoardSearch(dataset, target, name, hidden, activation, rng.spawn(1)[0])
    if shrinker and hidden is not None:
        shrinker.check(hidden)
    reference = train_float(dataset, hidden, activation, rng)
    answers = dataset.answers(reference.net(dataset.inputs[dataset.scored]))
    net, widths = narrow(dataset, reference, rng)
    network = as_network(net, dataset, name, widths.inputs)
    on_board = target.fit(network) if target else None
    if shrinker and not on_board:
        network, on_board = shrinker.train(reference, widths)
    return replace(measure(network, dataset, answers), board=on_board)
