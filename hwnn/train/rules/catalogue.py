"""The catalogue of learning rules: what each requires, and the one path from any of them to a network."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hwnn.data import DataTable, note
from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_CLASSES, MAX_TRAINING_VALUES
from hwnn.spec import Network
from hwnn.spec.base import whole
from hwnn.spec.encoding import distinct_names
from hwnn.train.arrays import Reals, Rows
from hwnn.train.boards import BoardTarget
from hwnn.train.columns import LabelChoice, choose_task, find_labels
from hwnn.train.dataset import Dataset, UnsupervisedMetric
from hwnn.train.finishing import with_wires
from hwnn.train.raw_numbers import Wires
from hwnn.train.result import TrainingResult, measure
from hwnn.train.rules.competitive import competitive_centres, fuzzy_centres, learn_grossberg, learn_prototypes
from hwnn.train.rules.linear import RandomSteps, TwoLayers, learn_delta, learn_hebb, learn_reward
from hwnn.train.rules.perceptron import learn_perceptron
from hwnn.train.rules.precision import LearnedModel, RuleQuantiser
from hwnn.train.rules.radial import learn_radial
from hwnn.train.rules.updates import checked_rewards

# Below this largest weight code, fewer units are a better way to fit a board than coarser weights.
_MIN_FAIR_WEIGHT = 7
_LABELLED = ("classes", "values")


def _one_layer(
    learn: Callable[[Dataset, np.random.Generator], LearnedModel],
    dataset: Dataset,
    units: int | None,
    rng: np.random.Generator,
) -> LearnedModel:
    """Apply a single-layer rule to the inputs, or to the outputs of `units` random threshold neurons."""
    if not units:
        return learn(dataset, rng)
    steps = RandomSteps(dataset, units, rng)
    return TwoLayers(steps, learn(steps.hidden, rng))


class LearningRule(NamedTuple):
    """One entry of `RULES`.

    Attributes
    ----------
    learn : callable
        `learn(dataset, units, rng)` returns the float model. `units` is None if the rule may choose.
    tasks : tuple
        What it can learn: "classes", "values", or None for data with no labels.
    has_centres : bool
        Whether its hidden units are centres, so that it needs some.
    """

    learn: Callable[[Dataset, int | None, np.random.Generator], LearnedModel]
    tasks: tuple[str | None, ...]
    has_centres: bool = False


RULES = {
    "perceptron": LearningRule(partial(_one_layer, learn_perceptron), ("classes",)),
    "delta": LearningRule(partial(_one_layer, learn_delta), _LABELLED),
    "hebb": LearningRule(partial(_one_layer, learn_hebb), _LABELLED),
    "grossberg": LearningRule(learn_grossberg, _LABELLED, has_centres=True),
    "competitive": LearningRule(
        partial(learn_prototypes, competitive_centres), (*_LABELLED, None), has_centres=True
    ),
    "fuzzy": LearningRule(partial(learn_prototypes, fuzzy_centres), (*_LABELLED, None), has_centres=True),
    "rbf": LearningRule(learn_radial, _LABELLED, has_centres=True),
    "reward": LearningRule(partial(_one_layer, learn_reward), ("classes",)),
}


def check_options(
    rule: str,
    hidden: Sequence[int] | None,
    activation: str | None,
    task: str | None,
    label: LabelChoice,
    reward: Any,
) -> None:
    """Raise `HwnnError`, before any data is read, for options of `fit` that do not suit the `rule`."""
    takes_reward = rule == "reward" and not label and not task
    if reward is not None and not (takes_reward and callable(reward)):
        raise HwnnError(
            'reward must be a function of a row and an action, with rule="reward" and no label or task'
        )
    if task and (label is False or rule == "storkey"):
        raise HwnnError("--task says what the labels are, but none are used; leave it out")
    if label is False and not reward and rule not in ("backprop", "competitive", "fuzzy", "hebb", "storkey"):
        raise HwnnError(
            f"the {rule} rule needs labels; without them, --rule competitive or fuzzy finds clusters, "
            "hebb or storkey stores patterns, and backprop trains an autoencoder"
        )
    if rule == "backprop":
        return
    if activation:
        raise HwnnError(
            f"the {rule} rule has its own activation; leave out --activation, or use --rule backprop"
        )
    if rule == "storkey":
        return
    if hidden and len(hidden) > 1:
        raise HwnnError(f"the {rule} rule has at most one layer of hidden units; give --hidden one number")
    if hidden == () and RULES[rule].has_centres:
        raise HwnnError(f"the {rule} rule needs units; give --hidden 2 or more, or leave it out")
    if task:
        _check_task(rule, task)


def _check_task(rule: str, task: str) -> None:
    if task not in RULES[rule].tasks:
        raise HwnnError(
            f"the {rule} rule learns classes; use --task classes, or --rule delta or backprop for values"
        )


def choose_label(rule: str, table: DataTable, label: LabelChoice, task: str | None) -> LabelChoice:
    """Return the label to use. A rule that needs none takes the default one only if it holds classes."""
    needs_label = rule not in RULES or None not in RULES[rule].tasks
    if label is not None or task or table.labels or needs_label:
        return label
    usual = find_labels(table, None)[0] if len(table.fields) > 1 else table.fields[0]
    if len(table.fields) > 1 and choose_task([usual])[0] == "classes":
        note(f"The {usual} only names the units; --no-label makes it an input.")
        return None
    note(f"The {usual} holds no classes, so it is an input too; --label makes it a value to predict.")
    return False


def with_reward(
    dataset: Dataset, table: DataTable, reward: Callable[[Any, Any], float], actions: int | Sequence[Any]
) -> Dataset:
    """Return `dataset` with `actions` for classes, scored by `reward`, which is given the raw rows."""
    given: Any = actions
    choices = list(given if np.ndim(given) else range(whole("actions", given, 2, MAX_CLASSES)))
    with at("actions"):
        whole("their number", len(choices), 2, MAX_CLASSES)
        names = distinct_names([str(action) for action in choices])
    columns = []
    for field in table.fields:
        numbers, is_text = field.parse()
        if is_text.any():
            words, indices = field.words()
            columns.append(np.array([*words, None], object)[indices])
        else:
            columns.append(numbers)
    raw = np.column_stack(columns)
    raw.flags.writeable = False

    def earned(row: int, action: int) -> float:
        return reward(raw[row], choices[action])

    def score(answers: Reals, rows: Rows) -> float:
        return float(checked_rewards(list(map(earned, rows, answers[:, 0].astype(int)))).mean())

    def baseline(rows: Rows) -> float:
        return max(score(np.full((len(rows), 1), action), rows) for action in range(len(choices)))

    return replace(dataset, classes=names, metric=UnsupervisedMetric("reward", score, baseline, earned))


def fit_rule(
    rule: str,
    dataset: Dataset,
    name: str,
    units: int | None,
    target: BoardTarget | None,
    rng: np.random.Generator,
    wires: Wires,
) -> TrainingResult:
    """Learn by one of `RULES`, and quantise the result, more coarsely if it must fit `target`."""
    if dataset.labels:
        _check_task(rule, "classes" if dataset.classes else "values")
    if units and len(dataset.inputs) * units > MAX_TRAINING_VALUES:
        raise HwnnError(
            f"{units:,} units are too many for {len(dataset.inputs):,} rows; "
            f"give --hidden {MAX_TRAINING_VALUES // len(dataset.inputs)} or fewer"
        )
    learned = RULES[rule].learn(dataset, units, rng)
    answers = learned(learned.dataset.inputs[dataset.scored])
    quantiser = RuleQuantiser(learned, name, rng)

    def smaller() -> Iterator[Network]:
        """Yield ever smaller networks. Without `units`, centres are halved before weights get coarse."""
        nonlocal learned, quantiser
        # Clusters keep their number, as it is part of the answer.
        while units is None and RULES[rule].has_centres and dataset.labels:
            count = 0
            for network in quantiser.networks(_MIN_FAIR_WEIGHT):
                count = len(network.formats[1])
                yield network
            if count // 2 < max(len(dataset.classes or ()), 2):
                break
            note(f"That does not fit, so {count // 2} units are tried.")
            learned = RULES[rule].learn(dataset, count // 2, rng)
            quantiser = RuleQuantiser(learned, name, rng)
        yield from quantiser.networks()

    if target:
        network, on_board = target.first_fit(smaller())
    else:
        network = next(quantiser.networks())
        on_board = None
    result = replace(measure(network, learned.dataset, answers), converged=learned.converged, board=on_board)
    return with_wires(result, learned.dataset, wires, target)
