"""A network on a user's data: what its answers mean, and what they should have been."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hwnn.data import Table, number_name
from hwnn.errors import at
from hwnn.model import Model, Prediction, encode_fields
from hwnn.model.matching import match_fields
from hwnn.model.prediction import rows_in_words
from hwnn.model.scores import LabelError, Recall, class_scores, label_scores
from hwnn.spec import Network, Neurons, Step, Winner

Values = NDArray[np.float64]
Codes = NDArray[np.int64]

_MOST_ROWS, _MOST_STEPS, _MOST_VALUES = 5000, 1000, 2**22


@dataclass(frozen=True)
class Meaning:
    """Answers are places among `classes`, or else values. With no `levels`, the largest output chooses."""

    classes: tuple[str, ...] = ()
    levels: tuple[float, ...] = ()

    @classmethod
    def of(cls, network: Network) -> "Meaning":
        last, choices = network.layers[-1], range(len(network.formats[-2]))
        if network.classes:
            return cls(network.classes, tuple(range(len(network.classes))))
        if isinstance(last, Winner) and not any(label.is_scaled for label in network.data_labels):
            return cls(tuple(map(str, choices)), () if last.one_hot else tuple(choices))
        step = last.activation if isinstance(last, Neurons) else None
        if isinstance(step, Step) and network.outputs == 1 and not network.data_labels[0].is_scaled:
            levels = sorted({step.low, step.high})
            return cls(tuple(number_name(float(each)) for each in levels), tuple(levels))
        return cls()

    def answers(self, network: Network, inputs: Codes) -> Values:
        return self.read(Prediction(network, Model(network)(inputs)).values)

    def read(self, values: Values) -> Values:
        """A column of places among the classes, in which -1 is none of them; or the values as they are."""
        if not self.classes:
            return values
        if not self.levels:
            return np.asarray(values.argmax(axis=1, keepdims=True), float)
        return np.where(np.isin(values, self.levels), np.searchsorted(self.levels, values), -1.0)


@dataclass(frozen=True)
class Trial:
    """A row for each sample. `truth` is like `answers`, with NaN where a row has no label.

    `clamped` counts each row's inputs that were outside their formats. `scored_on` says which rows these are.
    """

    network: Network
    meaning: Meaning
    inputs: Codes
    clamped: Codes
    answers: Values
    truth: Values
    scored_on: str

    @classmethod
    def of(cls, network: Network, table: Table, label: str | int | None) -> "Trial":
        """Of a table that is split already, only the test rows are taken."""
        with at(table.source):
            fields, labels = match_fields(network, table.test_rows(), label)
            inputs, clamped = encode_fields(network, fields)
            prediction = Prediction(network, Model(network)(inputs)).scored(labels)
            meaning = Meaning.of(network)
            if prediction.labelled and len(labels) < network.outputs:  # One score a class.
                meaning = Meaning(tuple(map(str, range(network.outputs))))
            answers = meaning.read(prediction.values)
            if not prediction.labelled:
                truth = np.full_like(answers, np.nan)
            elif network.classes:
                places, known = labels[0].places_among(network.classes)
                truth = np.where(known, places, np.nan)[:, None]
            else:
                given = np.column_stack([field.numbers() for field in labels])
                truth = given if len(labels) < network.outputs else meaning.read(given)
                truth[np.isnan(given).any(axis=1)] = np.nan
        return cls(network, meaning, inputs, clamped, answers, truth, rows_in_words(table))

    @cached_property
    def labelled(self) -> NDArray[np.bool_]:
        return np.asarray(~np.isnan(self.truth[:, 0]))

    @cached_property
    def chooses(self) -> bool:
        """Whether an answer is simply right or wrong, as a class or a pattern of two levels is."""
        seen = self.truth[self.labelled] if self.labelled.any() else self.answers
        return bool(self.meaning.classes) or (seen.shape[1] > 1 and len(np.union1d(seen, self.answers)) <= 2)

    @property
    def measure(self) -> str:
        if self.labelled.any():
            return "Accuracy" if self.chooses else "RMSE"
        return "Answers unchanged" if self.chooses else "RMS change"

    def score(self, answers: Values) -> float:
        """Against the labels, or with none, against the network's own answers."""
        errors = (answers - self.truth)[self.labelled] if self.labelled.any() else answers - self.answers
        return float((errors == 0).all(axis=1).mean() if self.chooses else np.sqrt(np.mean(errors**2)))

    @property
    def headline(self) -> tuple[str, str, str]:
        """The score's name, its value, and the rows that it is on. Of several labels, it is the worst's."""
        rows = f"on {self.labelled.sum():,} {self.scored_on}"
        if len(errors := self.per_label) > 1:
            worst = max(errors, key=lambda name: errors[name].ratio)
            return "RMSE", self.written(errors[worst].rmse), f"{rows}, for the worst label, {worst:.40}"
        return self.measure, self.written(self.score(self.answers)), rows

    @property
    def per_class(self) -> dict[str, Recall]:
        if not self.meaning.classes:
            return {}
        return class_scores(self.answers[self.labelled], self.truth[self.labelled], self.meaning.classes)

    @property
    def per_label(self) -> dict[str, LabelError]:
        if self.chooses:
            return {}
        truth = self.truth[self.labelled]
        return label_scores(self.answers[self.labelled], truth, self.network.data_labels, truth.mean(axis=0))

    def written(self, score: float) -> str:
        return f"{score:.2%}" if self.chooses else f"{score:.4g}"

    def sample(self) -> "Trial":
        """Few enough rows to run many times: a seeded choice, or a sequence's start."""
        most = min(
            _MOST_STEPS if self.network.has_state else _MOST_ROWS,
            _MOST_VALUES // max(map(len, self.network.formats)),
        )
        rows = np.arange(len(self.inputs))
        if len(rows) > most and not self.network.has_state:
            rows = np.random.default_rng(0).permutation(rows)
        kept = {name: getattr(self, name)[rows[:most]] for name in ("inputs", "clamped", "answers", "truth")}
        return replace(self, **kept)
