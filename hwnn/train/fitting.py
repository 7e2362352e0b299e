"""`fit`, the entry point of training: it checks the options, reads the data and chooses a training method."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from hwnn._util.files import StrPath, check_not_input, check_replaceable
from hwnn._util.progress import step
from hwnn.data import Data, collect_notes, read
from hwnn.data.events import with_expected_events
from hwnn.errors import HwnnError, at, check_seed
from hwnn.model.encoding import read_all_for, with_audio_of
from hwnn.spec import Network, save
from hwnn.train.boards import BoardSearch, BoardTarget
from hwnn.train.class_weights import with_class_weights
from hwnn.train.columns import LabelChoice
from hwnn.train.convolutional import CellBudget, SampleOptions, choose_kind, fit_samples, prepare_samples
from hwnn.train.dataset import Dataset, prepare
from hwnn.train.deployed import Deployed
from hwnn.train.distillation import distil
from hwnn.train.finishing import with_wires, within_budget
from hwnn.train.hopfield import fit_patterns, holds_patterns
from hwnn.train.model_selection import check_weight_count, train_float
from hwnn.train.narx import check_feedback, fit_series
from hwnn.train.options import (
    HIDDEN_ACTIVATIONS,
    checked_cells,
    checked_output,
    checked_task,
    choice,
    hidden_sizes,
)
from hwnn.train.pruning import train_for_size
from hwnn.train.pruning.search import frontier_paths, save_sweep
from hwnn.train.quantise import as_network
from hwnn.train.raw_numbers import Wires, with_input_shape
from hwnn.train.result import TrainingResult, measure
from hwnn.train.retraining import fit_like
from hwnn.train.rules.catalogue import RULES, check_options, choose_label, fit_rule, with_reward
from hwnn.train.spiking import SpikingOptions, fit_spiking, prepare_source

log = logging.getLogger(__name__)

# A sweep starts from this budget unless it is given one.
SWEEP_CELLS = 5000
# These give each class its own centres, however few its rows, so they need no class weights.
_CLASS_MEAN_RULES = ("hebb", "grossberg")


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
    input_kind: str | None = None,
    window: int | None = None,
    hop: int | None = None,
    neuron: str | None = None,
    steps: int | None = None,
    bin: float | None = None,
    encoder: str | None = None,
    recurrent: bool = False,
    spike_penalty: float | None = None,
    board: Any = None,
    max_cells: int | None = None,
    sweep: bool = False,
    input_format: Any = None,
    scores: bool = False,
    like: Network | StrPath | None = None,
    seed: int = 0,
    name: str | None = None,
    output: StrPath | None = None,
    force: bool = False,
) -> TrainingResult:
    """Train a fixed-point network on `data`. Whatever is left out is chosen from the data.

    By default, model selection chooses a float network. Quantisation-aware training then distils it into the
    narrowest formats that keep its answers. About a fifth of the rows are held out to score the result.

    Parameters
    ----------
    data : path, array, pair of arrays, or mapping of arrays
        The samples, one per row, and their labels.
    hidden : int or sequence of int, optional
        The sizes of the hidden layers, or 0 for none. For signals, audio and images, they count filters.
    label : str, int, list of them, or False, optional
        The columns to predict, by name or by position from 1. False means that there is no label, and
        "backprop" then trains an autoencoder, which gives the reconstruction error and an alarm.
    group : str or int, optional
        Rows with the same value in this column stay on one side of every split. It is not an input.
    task : {"classes", "values"}, optional
        Classification or regression.
    rule : str, default "backprop"
        The learning rule: "backprop", "perceptron", "delta", "hebb", "storkey", "grossberg", "competitive",
        "fuzzy", "rbf" or "reward".
    activation : {"relu", "sigmoid", "tanh"}, optional
        The hidden layers' activation, for "backprop" only. The default is "relu".
    reward : callable, optional
        With the "reward" rule, `reward(row, action)` takes the place of labels. It returns 0 to 1.
    actions : int or sequence, default 2
        The actions that `reward` is asked about, or their number.
    feedback : int, optional
        The rows are a time series, and the network also takes this many past inputs and outputs (NARX).
    input_kind : {"table", "signal", "audio", "image"}, optional
        What a row is. Any but a table gets a convolutional network. Time or space comes first, channels last.
    window : int, optional
        The core takes one sample at a time, and answers from the last so many. Rows are a log, or clips.
    hop : int, optional
        The samples from one answer to the next. The default is half the window.
    neuron : {"lif", "cuba", "if"}, optional
        Train a spiking network by surrogate gradients. `input_kind` may then also be "spikes".
    steps : int, optional
        Its time steps per answer. A signal has one per sample.
    bin : float, optional
        For events, the length of a time step in their own unit.
    encoder : {"latency", "rate", "direct", "delta"}, optional
        How values become time steps. Signals take "delta" or "direct", and tables and images the first three.
    recurrent : bool, default False
        Each hidden layer of spiking neurons also takes its own last spikes.
    spike_penalty : float, default 1
        A factor on the penalty on those spikes. More gives fewer.
    board : str or Board, optional
        A board, as `build` takes it. The network fits there, and needs no host to load its weights.
    max_cells : int, optional
        Find the best network whose combinational iCE40 core fits in this many logic cells. For signals,
        audio, images and autoencoders, the core is folded.
    sweep : bool, default False
        Also find the `frontier` of smaller networks, which is saved in a folder beside `output`.
    input_format : str, Format, or a sequence of them, optional
        The core takes the data's own numbers in this format, and gives values in their labels' units. Give
        one, one per column or channel, or "auto". With "scaled", the sender scales the inputs.
    scores : bool, default False
        A classifier gives its scores after the winner.
    like : Network or path, optional
        A deployed network, or its file. The result keeps its shape, formats, input scaling, columns and class
        order, and so loads into its loadable core.
    seed : int, default 0
        The seed of all random choices.
    name : str, optional
        The network's name. By default it follows from `output`.
    output : path, optional
        Where to save the network.
    force : bool, default False
        Replace files even if they are not unedited ones from hwnn.

    Returns
    -------
    TrainingResult
        The network and its scores. If it is no better than a constant, `passed` is False and it is not saved.

    Raises
    ------
    HwnnError
        If the options or the data are unusable, or if no network fits `board` or `max_cells`.
    """
    rule = choice("rule", rule, ("backprop", *RULES, "storkey"))
    task = checked_task(task)
    sizes = hidden_sizes(hidden)
    check_options(rule, sizes, activation, task, label, reward)
    if like is not None:
        _check_conflicts(
            "updates with --like",
            rule=rule != "backprop",
            hidden=sizes is not None,
            task=task,
            activation=activation,
            feedback=feedback,
            window=window,
            neuron=neuron,
            board=board,
            sweep=sweep,
            scores=scores,
            **{"input-kind": input_kind, "max-cells": max_cells, "input-format": input_format},
            **{"no-label": label is False},
        )
    delays = None if feedback is None else check_feedback(feedback, rule, task, label)
    activation = choice("activation", activation or "relu", HIDDEN_ACTIVATIONS)
    spiking = SpikingOptions.checked(
        neuron, steps=steps, bin=bin, encoder=encoder, recurrent=recurrent, spike_penalty=spike_penalty
    )
    sampling = SampleOptions.checked(input_kind, window, window if spiking and hop is None else hop)
    may_be_spikes = bool(spiking) and sampling.kind in (None, "spikes") and window is None
    only_for_tables = {
        "rule": rule != "backprop",
        "activation": activation != "relu",
        "feedback": delays,
        "sweep": sweep,
    }
    is_autoencoder = label is False and rule == "backprop"
    if spiking:
        conflicts = {"max-cells": max_cells is not None, "no-label": label is False, "hidden": sizes == ()}
        _check_conflicts("spiking networks", **only_for_tables, **conflicts)
        if sampling.hop != sampling.window:
            raise HwnnError("a spiking network answers once per --window, from rest; leave out --hop")
        if bin is not None and not may_be_spikes:
            raise HwnnError("--bin is for events; leave it out, or leave out --input-kind and --window")
    elif sampling.kind == "spikes":
        raise HwnnError("--input-kind spikes is for spiking networks; give --neuron lif too")
    elif sampling.is_asked or is_autoencoder:
        _check_conflicts("signals, audio, images and autoencoders", **only_for_tables)
    if max_cells is None and sweep:
        max_cells = SWEEP_CELLS
    if max_cells is not None:
        max_cells = checked_cells(max_cells)
        _check_conflicts(
            "--max-cells and --sweep",
            rule=rule != "backprop",
            activation=activation != "relu",
            feedback=delays,
            board=board,
        )
    wires = Wires.of(input_format, scores)
    if sweep and wires.are_changed:
        raise HwnnError("--sweep does not work with --input-format or --scores; use --max-cells")
    target = None if board is None else BoardTarget(board)
    check_seed(seed)
    check_not_input(output, like)
    name = checked_output(data, name, output, force)
    deployed = None if like is None else Deployed(like)
    if sweep and output is not None:
        check_replaceable(frontier_paths(output), "frontier", force=force)

    rng = np.random.default_rng(seed)
    with collect_notes() as reading_notes:
        if deployed:
            table = read_all_for(deployed.network, data, keep_empty=False)
        else:
            table = read(data, keep_empty=bool(delays), spikes=may_be_spikes)
    # Matrices this small gain nothing from threads, and one thread always adds in the same order.
    with collect_notes() as notes, step("Training"), at(table.source), threadpool_limits(1):
        table = with_expected_events(table, bin).grouped_by(group)
        if not (deployed or spiking or sampling.kind or any(only_for_tables.values())):
            keeps_table = sizes is not None or max_cells is not None
            prefers_table = board is None and not is_autoencoder
            kind = choose_kind(table, window, keeps_table=keeps_table, prefers_table=prefers_table)
            sampling = replace(sampling, kind=kind)
        takes_samples = sampling.is_asked or is_autoencoder
        if deployed:
            result = fit_like(deployed, table, label, name, seed, rng)
        elif spiking:
            source = prepare_source(table, label, task, sampling, spiking, wires, rng)
            result = fit_spiking(source, spiking, name, sizes, target, seed, rng)
        elif takes_samples:
            samples = prepare_samples(table, label, task, sampling, wires, rng)
            if target:
                target.allow_spram()
            budget = CellBudget(max_cells) if max_cells else target
            result = fit_samples(samples, name, sizes, budget, seed, rng)
        elif delays:
            result = fit_series(table, label, delays, sizes, activation, name, target, rng, wires)
        elif rule == "storkey" or (rule == "hebb" and not task and holds_patterns(table, label)):
            if wires.are_changed:
                raise HwnnError(
                    "stored patterns are bits, and no classes; leave out --input-format and --scores"
                )
            result = fit_patterns(table, label, rule, sizes, name, target, rng)
        else:
            label = False if reward else choose_label(rule, table, label, task)
            dataset = prepare(table, label, task, rng, memorises=rule == "hebb")
            rows = len(dataset.training)
            log.info("Training on %s rows of %s input(s).", f"{rows:,}", f"{dataset.inputs.shape[1]:,}")
            check_weight_count(dataset.sizes(sizes or ()))
            if rule not in _CLASS_MEAN_RULES:
                dataset = with_class_weights(dataset, seed)
            if reward:
                dataset = with_reward(dataset, table, reward, actions)
            if max_cells:
                train = partial(train_for_size, dataset, name, rng=rng, hidden=sizes, sweep=sweep)
                result = within_budget(train, dataset, wires, max_cells)
            elif rule == "backprop":
                result = _fit_backprop(dataset, name, sizes, activation, target, rng)
                result = with_wires(result, dataset, wires, target)
            else:
                result = fit_rule(rule, dataset, name, sizes[0] if sizes else None, target, rng, wires)
    network = with_audio_of(result.network, table)
    if wires.is_raw and not takes_samples and not spiking:
        network = with_input_shape(network, table)
    result = replace(result, network=network, notes=(*reading_notes, *notes))
    if output is None or not result.passed:
        return result
    if sweep:
        save_sweep(result, output, force=force)
    else:
        save(result.network, output, force=force)
    return result


def _check_conflicts(subject: str, **conflicts: object) -> None:
    """Raise for the first option, named by its keyword, that conflicts with the plural `subject`."""
    for option, conflict in conflicts.items():
        if conflict:
            raise HwnnError(f"{subject} do not work with this --{option}; leave one out")


def _fit_backprop(
    dataset: Dataset,
    name: str,
    hidden: tuple[int, ...] | None,
    activation: str,
    target: BoardTarget | None,
    rng: np.random.Generator,
) -> TrainingResult:
    board_search = None
    if target:
        # It gets a random stream of its own, so that a board changes nothing in a network that fits.
        board_search = BoardSearch(dataset, target, name, hidden, activation, rng.spawn(1)[0])
        if hidden is not None:
            board_search.check(hidden)
    reference = train_float(dataset, hidden, activation, rng)
    float_answers = dataset.answers(reference.net(dataset.inputs[dataset.scored]))
    net, widths = distil(dataset, reference, rng)
    network = as_network(net, dataset, name, widths.inputs)
    on_board = target.fit(network) if target else None
    if board_search and not on_board:
        network, on_board = board_search.train(reference, widths)
    return replace(measure(network, dataset, float_answers), board=on_board)
