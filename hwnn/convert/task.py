"""What a model's outputs mean on the user's data: classes or values, and which."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.convert.simplification import StageChain
from hwnn.convert.source import SIGMOID, Reals, SourceLayer, SourceModel
from hwnn.data import Field
from hwnn.data.notes import note
from hwnn.errors import HwnnError
from hwnn.train.columns import choose_task


@dataclass(frozen=True, eq=False)
class OutputTask:
    """The `source`, on rows in the data's units. A lone score means the second class if it is above `cut`."""

    source: SourceModel
    offset: Reals
    scale: Reals
    classes: tuple[str, ...] | None
    cut: float = 0

    @property
    def stages(self) -> tuple[SourceLayer, ...]:
        """From the data's units to the values, or to one score a class."""
        chain = StageChain(self.source.stages[:-1], self.source.stages[-1])
        first, *rest = (chain.scaled(1, -self.cut).for_choosing() if self.classes else chain).stages
        return first.after(self.scale, -self.offset * self.scale), *rest

    def answers(self, rows: Reals) -> Reals:
        """The source's own: a column of class indices, or of each value."""
        outputs = self.source.run((rows - self.offset) * self.scale)
        if not np.isfinite(outputs).all() and (not self.classes or np.isnan(outputs).any()):
            raise HwnnError("the model overflows on this data; check --input-scale and --input-offset")
        if self.classes and outputs.ndim > 1:
            outputs = outputs[:, 0] > self.cut if outputs.shape[1] == 1 else outputs.argmax(axis=1)
        return outputs.astype(float).reshape(len(rows), -1)

    def truth(self, labels: Sequence[Field]) -> Reals:
        if not self.classes:
            if len(labels) != self.source.outputs:
                raise HwnnError(
                    f"the model has {self.source.outputs} outputs, but the data has {len(labels)} label "
                    "column(s); give one an output, --task classes, or --no-label"
                )
            return np.column_stack([each.numbers() for each in labels])
        if len(labels) > 1:
            return np.asarray(np.argmax([each.numbers() for each in labels], axis=0)[:, None], float)
        places, present = labels[0].places_among(self.classes)
        if (strange := present & (places < 0)).any():
            row = int(strange.argmax())
            raise HwnnError(
                f"{labels[0].place(row)}: {labels[0].cell(row)!r:.40} is none of the model's classes "
                f"({', '.join(self.classes):.100}); name them in order with --classes, or choose --label"
            )
        return places[:, None].astype(float)


def find_classes(
    source: SourceModel, labels: Sequence[Field], task: str | None, names: Sequence[str] | None
) -> tuple[str, ...] | None:
    count = max(source.outputs, 2)
    if task == "values" and (source.chooses or names):
        raise HwnnError("the model chooses a class, so it gives no values; leave out --task")
    if source.heads and (task == "classes" or names or (task is None and len(labels) == 1)):
        raise HwnnError(
            f"the model has several outputs ({', '.join(source.heads):.200}), so no one class wins; "
            "keep one with --head, or give a label for each value, or --no-label"
        )
    if task is None and not (source.chooses or names):
        chooses = len(labels) == 1 and (
            source.outputs > 1 or (len(labels[0].categories()) == 2 and choose_task(labels)[0] == "classes")
        )
        task = "classes" if chooses else "values"
        if not labels and source.outputs > 1 and not source.heads:
            note("The outputs are taken to be values; --task classes picks the largest instead.")
    if task == "values":
        return None
    # An array of booleans is read as 0 and 1.
    are_bits = source.classes == ("False", "True") and labels and set(labels[0].categories()) <= {"0", "1"}
    if named := names or (("0", "1") if are_bits else source.classes):
        if len(named) != count:
            raise HwnnError(f"{len(named)} classes are named, but the model has {count}; name each, in order")
        return tuple(named)
    numbered = tuple(map(str, range(count)))
    if len(labels) != 1 or len(found := labels[0].categories()) != count or set(found) == set(numbered):
        return numbered
    note(f"The model's outputs are taken to be {', '.join(found):.200}; --classes gives another order.")
    return found


def find_cut(source: SourceModel, classes: Sequence[str], scores: NDArray[Any], truth: Reals | None) -> float:
    """Where a lone score changes class: 0 for a logit, and half way if it imitates the labels."""
    if source.outputs > 1 or source.chooses:
        return 0
    *before, last = source.stages
    if before and before[-1].activation is SIGMOID and last.elementwise:
        return float(last.sums(0.5)[0])
    if truth is None:
        return 0
    middle = sum(map(int, classes)) / 2 if all(each.isdecimal() for each in classes) else 0.5
    cut = max((0, 0.5, middle), key=lambda each: ((scores > each) == truth).mean())
    note(f"A score above {cut:g} is taken to mean {classes[1]!r:.40}.")
    return cut
