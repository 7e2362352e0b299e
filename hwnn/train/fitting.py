"""Data in, a fixed-point network out."""

import logging
from collections.abc import Iterable, Sequence
from itertools import pairwise
from numbers import Integral
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from hwnn.data import Data, read
from hwnn.errors import HwnnError, at, check_seed
from hwnn.outputs import StrPath, check_not_input, check_replaceable
from hwnn.spec import Layer, Network, Winner, save
from hwnn.spec.formats import name_formats
from hwnn.spec.names import check_name, legal_name
from hwnn.train.backprop import ACTIVATIONS
from hwnn.train.narrowing import narrow
from hwnn.train.perceptron import narrow_perceptron, train_perceptron
from hwnn.train.problem import Problem, prepare
from hwnn.train.quantise import describe
from hwnn.train.result import TrainingResult, measure
from hwnn.train.sizing import train_float

log = logging.getLogger(__name__)

MAX_HIDDEN_LAYERS = 8
MAX_NEURONS = 4096
MAX_WEIGHTS = 2_000_000


def fit(
    data: Data,
    *,
    hidden: int | Sequence[int] | None = None,
    label: str | int | None = None,
    task: str | None = None,
    rule: str = "backprop",
    activation: str | None = None,
    seed: int = 0,
    name: str | None = None,
    output: StrPath | None = None,
    force: bool = False,
) -> TrainingResult:
    """Learn a fixed-point network from `data`, and save it to `output` if that is given.

    `label` is a column's name or position from 1, by default the last. `task` is "classes" or "values",
    and `rule` is "backprop" or "perceptron". `hidden` gives the hidden layers' sizes (0 for no such layer),
    and `activation` is "relu", "sigmoid" or "tanh". What is left out is chosen from the training rows.
    """
    rule = _choice("rule", rule, ("backprop", "perceptron"))
    task = None if task is None else _choice("task", task, ("classes", "values"))
    sizes = _hidden_sizes(hidden)
    if rule == "perceptron" and (sizes or activation or task == "values"):
        raise HwnnError(
            "the perceptron rule learns classes in one layer of steps; "
            "leave out --hidden, --activation and --task values, or use --rule backprop"
        )
    activation = _choice("activation", activation or "relu", ACTIVATIONS)
    check_seed(seed)
    if name is None:
        name = "net" if output is None else legal_name(Path(output).stem)
    check_name(name)
    if output is not None:
        check_not_input(output, data)
        check_replaceable([output], "network", force=force)

    table, rng = read(data), np.random.default_rng(seed)
    # Matrices this small gain nothing from threads, and one thread always adds in the same order.
    with at(table.source), threadpool_limits(1):
        problem = prepare(table, label, task, rng)
        log.info(
            "Training on %s rows of %s input(s).",
            *(f"{n:,}" for n in (len(problem.training), problem.inputs.shape[1])),
        )
        if rule == "perceptron":
            result = _fit_perceptron(problem, name, rng)
        else:
            result = _fit_backprop(problem, name, sizes, activation, rng)
    if output is not None:
        save(result.network, output, force=force)
    return result


def _fit_backprop(
    problem: Problem, name: str, hidden: Sequence[int] | None, activation: str, rng: np.random.Generator
) -> TrainingResult:
    sizes = problem.inputs.shape[1], *(hidden or ()), len(problem.classes or problem.labels)
    if (weights := sum(a * b for a, b in pairwise(sizes))) > MAX_WEIGHTS:
        raise HwnnError(
            f"{weights:,} weights are too many to train; choose --hidden for at most {MAX_WEIGHTS:,}"
        )
    reference = train_float(problem, hidden, activation, rng)
    net, widths = narrow(problem, reference, rng)
    layers: list[Layer] = [*describe(net, problem.scaling.formats(widths.inputs))]
    if problem.classes:
        layers.append(Winner())
    answers = problem.answers(reference.net(problem.inputs[problem.scored]))
    return measure(_network(problem, name, layers, widths.inputs), problem, answers, None)


def _fit_perceptron(problem: Problem, name: str, rng: np.random.Generator) -> TrainingResult:
    if not problem.classes:
        raise HwnnError(
            "the perceptron rule learns classes; use --task classes, or --rule backprop for values"
        )
    reference = train_perceptron(problem, rng)
    layers, bits = narrow_perceptron(problem, reference)
    answers = reference(problem.inputs[problem.scored])[:, None]
    return measure(_network(problem, name, layers, bits), problem, answers, reference.converged)


def _network(problem: Problem, name: str, layers: Sequence[Layer], input_bits: int) -> Network:
    formats, columns = problem.scaling.formats(input_bits), problem.scaling.columns(input_bits)
    return Network(
        name, len(formats), name_formats(formats), tuple(layers), problem.classes, columns, problem.labels
    )


def _choice(option: str, given: object, choices: Iterable[str]) -> str:
    if (word := str(given).strip().lower()) not in choices:
        raise HwnnError(f"the {option} is {given!r:.40}; choose from {', '.join(choices)}")
    return word


def _hidden_sizes(hidden: int | Sequence[int] | None) -> tuple[int, ...] | None:
    if hidden is None:
        return None
    sizes = tuple(hidden) if isinstance(hidden, Iterable) else (hidden,)
    if sizes == (0,):
        return ()
    if len(sizes) > MAX_HIDDEN_LAYERS or not all(
        isinstance(n, Integral) and 1 <= n <= MAX_NEURONS for n in sizes
    ):
        raise HwnnError(
            f"hidden is {hidden!r:.40}; give up to {MAX_HIDDEN_LAYERS} sizes from 1 to {MAX_NEURONS:,}, "
            "or 0 for no hidden layer"
        )
    return tuple(map(int, sizes))
