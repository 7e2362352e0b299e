"""A perceptron that learns. To the checker, its weights are the state of a network with feedback."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.labs.course.variants import BIT, figure, network, pick, signed
from hwnn.labs.mistakes import UNSIGNED_INPUTS
from hwnn.labs.task import Dice, Lab, Mistake, Task
from hwnn.labs.worked_examples import listed
from hwnn.model import evaluate
from hwnn.spec import Dense, Feedback, Format, Layer, Linear, Network, Products
from hwnn.verify.verdict import number


@dataclass(frozen=True)
class Perceptron:
    """With `count` inputs in the format `given`, and its weights and bias in `stored`.

    Only mistakes change the last three fields.
    """

    count: int
    given: Format
    stored: Format
    rate: float
    strict: bool
    overflow: Any = "clamp"
    learns_bias: bool = True
    hears_answer: bool = True

    def _layers(self, skipped: int) -> list[Layer]:
        """From the inputs, the target, `skipped` others, the weights and the bias; to y and the new ones."""
        count, stored = self.count, [str(self.stored)] * (self.count + 1)
        inputs, weights = range(count), range(count + 1 + skipped, 2 * count + 2 + skipped)
        passed = [(each,) for each in (*inputs, count, *weights)]
        first = Products((*zip(inputs, weights, strict=False), *passed))

        # One layer has one activation, so the step is made by rounding down and saturating into one bit.
        rows = np.vstack([np.zeros(count + len(passed)), np.eye(len(passed), count + len(passed), count)])
        rows[0, :count] = rows[0, -1] = 1
        lift = np.eye(len(rows))[0] * (1 - self.strict * self.given.step * self.stored.step)
        formats = (str(BIT), *[str(self.given)] * count, str(BIT), *stored)
        fires = Dense(_any(rows), Linear(), _any(lift), formats, rounding="down")

        y, d = 0, count + 1
        gated = [term for by in (y, d) for term in (*((by, 1 + each) for each in inputs), (by,))]
        second = Products((*gated, *((d + 1 + each,) for each in range(count + 1))))
        moves = np.diag([self.rate] * count + [self.rate * self.learns_bias])
        updates = np.hstack([-moves * self.hears_answer, moves, np.eye(count + 1)])
        rows = np.vstack([np.eye(updates.shape[1])[count], updates])
        return [
            first,
            fires,
            second,
            Dense(_any(rows), Linear(), None, (str(BIT), *stored), overflow=self.overflow),
        ]

    def update(self) -> Network:
        inputs = [*[self.given] * self.count, BIT, *[self.stored] * (self.count + 1)]
        return network("update", inputs, *self._layers(0))

    def learner(self) -> Network:
        return network("learner", [*[self.given] * self.count, BIT], Feedback(), *self._layers(1))

    def steps(self, sample: NDArray[np.float64]) -> str:
        """One update, in words, from the inputs of `update`."""
        x, d, old = sample[: self.count], sample[self.count], sample[self.count + 1 :]
        y, *new = evaluate(self.update(), sample)
        terms = " + ".join(f"{listed(w)} * {listed(each)}" for w, each in zip(old, x, strict=False))
        lines = [
            f"The weights and bias are {listed(old)}, and the target d is {listed(d)}.",
            f"s = {terms} + {listed(old[-1])} = {listed(old @ [*x, 1])}, so y = {listed(y)} (output 0)",
        ]
        for place, (name, w, each, kept) in enumerate(zip(self.names, old, [*x, 1], new, strict=True), 1):
            exact = w + self.rate * (d - y) * each
            change = f"{listed(w)} + {number(self.rate)} * {listed(d - y)} * {listed(each)} = {listed(exact)}"
            saturated = f", which saturates to {listed(kept)}" * bool(kept != exact)
            lines.append(f"{name} becomes {change}{saturated} (output {place})")
        return "\n".join(lines)

    def last_steps(self, samples: NDArray[np.float64]) -> str:
        """The last update of a sequence from reset."""
        before = (
            evaluate(self.learner(), samples[:-1])[-1, 1:] if len(samples) > 1 else np.zeros(self.count + 1)
        )
        return self.steps(np.append(samples[-1], before))

    @property
    def names(self) -> tuple[str, ...]:
        return (*(f"w{each}" for each in range(self.count)), "b")

    def mistakes(self) -> tuple[Mistake, ...]:
        def slip(kind: str, hint: str, *changes: dict[str, Any]) -> Mistake:
            others = [replace(self, **each) for each in changes]
            return Mistake(kind, hint, lambda given: [getattr(each, given.name)() for each in others])

        rates = [self.rate * 2.0**shift for shift in (-2, -1, 1, 2)] + [self.stored.step / self.given.step, 1]
        return (
            slip(
                "tie",
                "A sum of exactly 0 gives the wrong answer. Check your > or >=.",
                {"strict": not self.strict},
            ),
            slip(
                "overflow",
                "A weight wraps round. Add with a bit to spare, then saturate.",
                {"overflow": "wrap"},
            ),
            slip("signedness", UNSIGNED_INPUTS, {"given": replace(self.given, signed=False)}),
            slip("rule", "The weights move the wrong way. The error is d - y.", {"rate": -self.rate}),
            slip("rule", "The bias never learns. It is a weight whose input is 1.", {"learns_bias": False}),
            slip("rule", "The weights move by d, but must move by d - y.", {"hears_answer": False}),
            slip(
                "rate",
                "The steps are the wrong size. Work out the rate in codes.",
                *({"rate": each} for each in rates),
            ),
        )


def _any(array: NDArray[np.float64]) -> Any:
    """Layers take arrays, though their fields are tuples."""
    return array


def _learning(dice: Dice) -> tuple[Task, ...]:
    given, shift, steps = signed(2, pick(dice, 1, 2, 3)), pick(dice, 0, 1), pick(dice, 3, 5, 7, 9, 11, 13)
    shift += steps.bit_length() + 1
    # Every update is exact, and a few in one direction reach the end of the range.
    stored = signed(1, given.fraction_bits + shift)
    unit = Perceptron(pick(dice, 2, 3, 4), given, stored, steps / 2**shift, pick(dice, False, True))
    sample = (*(f"x{each}" for each in range(unit.count)), "d")
    rules = (
        f"s is b plus each weight times its input. y is 1 if s {'>' if unit.strict else '>='} 0, else 0.",
        f"With the rate a = {steps}/{2**shift}, each weight becomes w + a (d - y) x, and the bias "
        f"b + a (d - y). Those are exact, and then saturate into {stored}. In codes, a weight moves by "
        f"{steps} times its input's code, and the bias by {steps << given.fraction_bits}.",
        "The outputs are y, from before the update, and the weights and bias from after it.",
    )
    return (
        Task(
            unit.update(),
            "One step of the perceptron rule, from a sample x, its target d, and the old weights.",
            5,
            elements=((*sample, *unit.names), ("y", *unit.names)),
            rules=rules,
            work=lambda values: unit.steps(values[-1]),
            mistakes=unit.mistakes(),
        ),
        Task(
            unit.learner(),
            "A perceptron that keeps its weights, and learns from each sample. You may use update.",
            5,
            clocked=True,
            elements=(sample, ("y", *unit.names)),
            rules=(*rules, "A reset sets the weights and the bias to 0."),
            work=unit.last_steps,
            reference={},
            mistakes=unit.mistakes(),
        ),
    )


LEARNING = Lab("learning", "A perceptron that learns", _learning, figure("learning"))
