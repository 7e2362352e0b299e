"""The rules besides back-propagation: what each needs, and the one path from any of them to a network."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hwnn.data import Table, note
from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_CLASSES, MAX_TRAINING_VALUES
from hwnn.spec import Network
from hwnn.spec.base import whole
from hwnn.spec.encoding import distinct_names
from hwnn.train.board_target import BoardTarget
from hwnn.train.columns import LabelChoice, choose_task, find_labels
from hwnn.train.dataset import Dataset, UnsupervisedMetric
from hwnn.train.result import TrainingResult, measure
from hwnn.train.rules.competitive import competitive_centres, fuzzy_centres, learn_grossberg, learn_prototypes
from hwnn.train.rules.linear import RandomSteps, TwoLayers, learn_delta, learn_hebb, learn_reward
from hwnn.train.rules.perceptron import learn_perceptron
from hwnn.train.rules.precision import Learned, Rounder, Values
from hwnn.train.rules.radial import learn_radial
from hwnn.train.rules.reward import checked_rewards
from hwnn.train.scaling import Rows

# Below this top weight, fewer units are a better way to fit a board than coarser weights.
_FAIR_TOP = 7


def _one_layer(
    learn: Callable[[Dataset, np.random.Generator], Learned],
    dataset: Dataset,
    units: int | None,
    rng: np.random.Generator,
) -> Learned:
    if not units:
        return learn(dataset, rng)
    steps = RandomSteps(dataset, units, rng)
    return TwoLayers(steps, learn(steps.hidden, rng))


class LearningRule(NamedTuple):
    """`learn` takes a problem and its number of units. `tasks` are the labels that it can learn from."""

    learn: Callable[[Dataset, int | None, np.random.Generator], Learned]
    tasks: tuple[str | None, ...]
    has_centres: bool = False


_LABELLED = "classes", "values"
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
    """Refuse, before any data is read, what makes no sense for the `rule`."""
    if reward is not None and not (rule == "reward" and callable(reward) and not label and not task):
        raise HwnnError(
            'reward must be a function of a row and an action, with rule="reward" and no label or task'
        )
    if task and (label is False or rule == "storkey"):
        raise HwnnError("--task says what the labels are, but none are used; leave it out")
    if label is False and not reward and rule not in ("competitive", "fuzzy", "hebb", "storkey"):
        raise HwnnError(
            f"the {rule} rule needs labels; without them, --rule competitive or fuzzy finds clusters, "
            "and hebb or storkey stores patterns"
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


def choose_label(rule: str, table: Table, label: LabelChoice, task: str | None) -> LabelChoice:
    """For a rule that needs no label, the usual label is one only if it looks like classes."""
    if label is not None or task or table.labels or rule not in RULES or None not in RULES[rule].tasks:
        return label
    usual = find_labels(table, None)[0] if len(table.fields) > 1 else table.fields[0]
    if len(table.fields) > 1 and choose_task([usual])[0] == "classes":
        note(f"The {usual} only names the units; --no-label makes it an input.")
        return None
    note(f"The {usual} holds no classes, so it is an input too; --label makes it a value to predict.")
    return False


def with_reward(
    dataset: Dataset, table: Table, reward: Callable[[Any, Any], float], actions: int | Sequence[Any]
) -> Dataset:
    """The problem of choosing among `actions`. `reward` sees each row in the data's own terms."""
    choices = list(actions) if np.ndim(actions) else list(range(whole("actions", actions, 2, MAX_CLASSES)))  # type: ignore[arg-type]
    with at("actions"):
        whole("their number", len(choices), 2, MAX_CLASSES)
        names = distinct_names([str(each) for each in choices])
    columns = []
    for field in table.fields:
        numbers, is_text = field.parse()
        words, places = field.words() if is_text.any() else ([], None)
        columns.append(np.array([*words, None], object)[places] if words else numbers)
    raw = np.column_stack(columns)
    raw.flags.writeable = False

    def earned(row: int, action: int) -> float:
        return reward(raw[row], choices[action])

    def score(answers: Values, rows: Rows) -> float:
        return float(checked_rewards(list(map(earned, rows, answers[:, 0].astype(int)))).mean())

    def baseline(rows: Rows) -> float:
        return max(score(np.full((len(rows), 1), action), rows) for action in range(len(choices)))

    return replace(dataset, classes=names, judge=UnsupervisedMetric("reward", score, baseline, earned))


def fit_rule(
    rule: str,
    dataset: Dataset,
    name: str,
    units: int | None,
    target: BoardTarget | None,
    rng: np.random.Generator,
) -> TrainingResult:
    if dataset.labels:
        _check_task(rule, "classes" if dataset.classes else "values")
    if len(dataset.inputs) * (units or 0) > MAX_TRAINING_VALUES:
        raise HwnnError(
            f"{units:,} units are too many for {len(dataset.inputs):,} rows; "
            f"give --hidden {MAX_TRAINING_VALUES // len(dataset.inputs)} or fewer"
        )
    learned = RULES[rule].learn(dataset, units, rng)
    answers = learned(learned.dataset.inputs[dataset.scored])
    rounder = Rounder(learned, name, rng)

    def smaller() -> Iterator[Network]:
        """Where the number of centres was left open, it is halved before the weights get very coarse."""
        nonlocal learned, rounder
        # Clusters keep their number, as it is part of the answer.
        while units is None and RULES[rule].has_centres and dataset.labels:
            count = 0
            for network in rounder.networks(_FAIR_TOP):
                count = len(network.formats[1])
                yield network
            if count // 2 < max(len(dataset.classes or ()), 2):
                break
            note(f"That does not fit, so {count // 2} units are tried.")
            learned = RULES[rule].learn(dataset, count // 2, rng)
            rounder = Rounder(learned, name, rng)
        yield from rounder.networks()

    network, on_board = target.first_fit(smaller()) if target else (next(rounder.networks()), None)
    return replace(measure(network, learned.dataset, answers), converged=learned.converged, board=on_board)
