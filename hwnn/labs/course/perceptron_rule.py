"""The lab in which a perceptron learns in hardware.

The perceptron rule is expressed as a network with feedback, whose state is the weights. The ordinary checker
can then mark it.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.labs.course.variants import BIT, network, pick, signed
from hwnn.labs.hints import listed
from hwnn.labs.mistakes import UNSIGNED_INPUTS
from hwnn.labs.task import Lab, Mistake, Rng, Task
from hwnn.model import evaluate
from hwnn.spec import Dense, Feedback, Format, Layer, Linear, Network, Products
from hwnn.verify.verdict import number


@dataclass(frozen=True)
class _LearningPerceptron:
    """A perceptron of `count` inputs, with a learning `rate`. If `strict`, a sum of 0 does not fire it.

    Its inputs have the format `input_q`, and its weights and bias `weight_q`. Only mistakes change the last
    three fields.
    """

    count: int
    input_q: Format
    weight_q: Format
    rate: float
    strict: bool
    overflow: Any = "clamp"
    learns_bias: bool = True
    subtracts_output: bool = True

    def _layers(self, skipped: int) -> list[Layer]:
        """Return the layers that map (x, d, `skipped` unused inputs, w, b) to (y, new w, new b)."""
        count = self.count
        weight_formats = [str(self.weight_q)] * (count + 1)
        inputs = range(count)
        weights = range(count + 1 + skipped, 2 * count + 2 + skipped)
        # (w * x, x, d, w, b)
        copies = [(index,) for index in (*inputs, count, *weights)]
        products = Products((*zip(inputs, weights, strict=False), *copies))

        # (y, x, d, w, b). A layer has one activation, so the step is rounding down and saturating to a bit.
        columns = count + len(copies)
        rows: Any = np.vstack([np.zeros(columns), np.eye(len(copies), columns, count)])
        rows[0, :count] = 1
        rows[0, -1] = 1
        bias: Any = np.zeros(len(rows))
        bias[0] = 1 - self.input_q.step * self.weight_q.step if self.strict else 1
        formats = (str(BIT), *[str(self.input_q)] * count, str(BIT), *weight_formats)
        comparator = Dense(rows, Linear(), bias, formats, rounding="down")

        # (y * x, y, d * x, d, w, b)
        y = 0
        d = count + 1
        terms: list[tuple[int, ...]] = []
        for gate in y, d:
            terms += [*((gate, 1 + index) for index in inputs), (gate,)]
        gated = Products((*terms, *((d + 1 + index,) for index in range(count + 1))))

        # (y, new w, new b)
        on_target = np.diag([self.rate] * count + [self.rate if self.learns_bias else 0])
        on_output = -on_target if self.subtracts_output else np.zeros_like(on_target)
        updates = np.hstack([on_output, on_target, np.eye(count + 1)])
        rows = np.vstack([np.eye(updates.shape[1])[count], updates])
        update = Dense(rows, Linear(), None, (str(BIT), *weight_formats), overflow=self.overflow)
        return [products, comparator, gated, update]

    def update(self) -> Network:
        """Return the combinational network of one update."""
        inputs = [*[self.input_q] * self.count, BIT, *[self.weight_q] * (self.count + 1)]
        return network("update", inputs, *self._layers(0))

    def learner(self) -> Network:
        """Return the network that feeds its own outputs back as the next weights."""
        return network("learner", [*[self.input_q] * self.count, BIT], Feedback(), *self._layers(1))

    def explain_update(self, sample: NDArray[np.float64]) -> str:
        """Work through one update, given the inputs of `update`."""
        x = sample[: self.count]
        d = sample[self.count]
        old = sample[self.count + 1 :]
        y, *new = evaluate(self.update(), sample)
        terms = " + ".join(f"{listed(w)} * {listed(value)}" for w, value in zip(old, x, strict=False))
        lines = [
            f"The weights and bias are {listed(old)}, and the target d is {listed(d)}.",
            f"s = {terms} + {listed(old[-1])} = {listed(old @ [*x, 1])}, so y = {listed(y)} (output 0)",
        ]
        for output, (name, w, value, kept) in enumerate(zip(self.names, old, [*x, 1], new, strict=True), 1):
            exact = w + self.rate * (d - y) * value
            change = (
                f"{listed(w)} + {number(self.rate)} * {listed(d - y)} * {listed(value)} = {listed(exact)}"
            )
            if kept != exact:
                change += f", which saturates to {listed(kept)}"
            lines.append(f"{name} becomes {change} (output {output})")
        return "\n".join(lines)

    def explain_last_update(self, samples: NDArray[np.float64]) -> str:
        """Work through the last update of a sequence of `learner`'s inputs from reset."""
        weights = np.zeros(self.count + 1)
        if len(samples) > 1:
            weights = evaluate(self.learner(), samples[:-1])[-1, 1:]
        return self.explain_update(np.append(samples[-1], weights))

    @property
    def names(self) -> tuple[str, ...]:
        return (*(f"w{index}" for index in range(self.count)), "b")

    def mistakes(self) -> tuple[Mistake, ...]:
        def mistake(kind: str, hint: str, *changes: dict[str, Any]) -> Mistake:
            mutants = [replace(self, **fields) for fields in changes]
            # A task's network has the name of the method that builds it.
            return Mistake(kind, hint, lambda right: [getattr(mutant, right.name)() for mutant in mutants])

        rates = [self.rate * 2.0**shift for shift in (-2, -1, 1, 2)]
        rates += [self.weight_q.step / self.input_q.step, 1]  # A rate of 1, in codes and in values.
        return (
            mistake(
                "tie",
                "A sum of exactly 0 gives the wrong answer. Check your > or >=.",
                {"strict": not self.strict},
            ),
            mistake(
                "overflow",
                "A weight wraps round. Add with a bit to spare, then saturate.",
                {"overflow": "wrap"},
            ),
            mistake("signedness", UNSIGNED_INPUTS, {"input_q": replace(self.input_q, signed=False)}),
            mistake("rule", "The weights move the wrong way. The error is d - y.", {"rate": -self.rate}),
            mistake(
                "rule", "The bias never learns. It is a weight whose input is 1.", {"learns_bias": False}
            ),
            mistake("rule", "The weights move by d, but must move by d - y.", {"subtracts_output": False}),
            mistake(
                "rate",
                "The steps are the wrong size. Work out the rate in codes.",
                *({"rate": rate} for rate in rates),
            ),
        )


def _learning(rng: Rng) -> tuple[Task, ...]:
    input_q = signed(2, pick(rng, 1, 2, 3))
    shift = pick(rng, 0, 1)
    steps = pick(rng, 3, 5, 7, 9, 11, 13)
    shift += steps.bit_length() + 1
    # Every update is exact, and a few in one direction reach the end of the range.
    weight_q = signed(1, input_q.fraction_bits + shift)
    unit = _LearningPerceptron(
        pick(rng, 2, 3, 4), input_q, weight_q, steps / 2**shift, pick(rng, False, True)
    )
    sample = (*(f"x{index}" for index in range(unit.count)), "d")
    rules = (
        f"s is b plus each weight times its input. y is 1 if s {'>' if unit.strict else '>='} 0, else 0.",
        f"With the rate a = {steps}/{2**shift}, each weight becomes w + a (d - y) x, and the bias "
        f"b + a (d - y). Those are exact, and then saturate into {weight_q}. In codes, a weight moves by "
        f"{steps} times its input's code, and the bias by {steps << input_q.fraction_bits}.",
        "The outputs are y, from before the update, and the weights and bias from after it.",
    )
    return (
        Task(
            unit.update(),
            "One step of the perceptron rule, from a sample x, its target d, and the old weights.",
            5,
            elements=((*sample, *unit.names), ("y", *unit.names)),
            rules=rules,
            work=lambda values: unit.explain_update(values[-1]),
            mistakes=unit.mistakes(),
        ),
        Task(
            unit.learner(),
            "A perceptron that keeps its weights, and learns from each sample. You may use update.",
            5,
            clocked=True,
            elements=(sample, ("y", *unit.names)),
            rules=(*rules, "A reset sets the weights and the bias to 0."),
            work=unit.explain_last_update,
            reference={},
            mistakes=unit.mistakes(),
        ),
    )


LEARNING = Lab("learning", "A perceptron that learns", _learning)
