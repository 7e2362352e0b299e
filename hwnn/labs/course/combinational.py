"""The labs of combinational logic."""

from itertools import product
from typing import Any

import numpy as np
from msgspec.structs import replace

from hwnn.labs.course.variants import BIT, dense, figure, network, pick, signed, values
from hwnn.labs.task import Dice, Lab, Task
from hwnn.spec import Dense, Format, Linear, Sigmoid, Step


def _threshold_unit(dice: Dice, name: str, weights: Any) -> Any:
    """Its threshold is a sum that occurs, near the middle, so ties matter and both answers are common."""
    sums = np.sort(np.array(list(product((0, 1), repeat=len(weights)))) @ weights)
    middle = sums[len(sums) // 4 : -len(sums) // 4]
    threshold = dice.choice(middle[middle != 0])
    step = Step(strict=pick(dice, False, True))
    layer = Dense((weights,), step, (-threshold,), weight_format="Q5.0", bias_format="Q7.0")
    return network(name, [BIT] * len(weights), layer)


def _gate(dice: Dice) -> tuple[Task, ...]:
    votes = dice.choice(9, pick(dice, 5, 6), replace=False) + 1
    mixed = values(dice, signed(5, 0), pick(dice, 6, 7))
    return (
        Task(_threshold_unit(dice, "vote", votes), "A weighted vote: every input excites the neuron.", 4),
        Task(_threshold_unit(dice, "gate", mixed), "A gate in which some inputs inhibit the neuron.", 6),
    )


def _narrowing(name: str, wide: Format, narrow: Format, rounding: Any) -> Any:
    return network(name, [wide], Dense(((1,),), Linear(), output_format=str(narrow), rounding=rounding))


def _fixed(dice: Dice) -> tuple[Task, ...]:
    whole, fraction, rounding = (
        dice.randint(2, 6),
        dice.randint(1, 5),
        pick(dice, "nearest", "convergent", "out"),
    )
    fine = signed(whole, fraction + dice.randint(2, 6))
    wide = signed(whole + dice.randint(1, 5), fraction + dice.randint(2, 6))
    rounder = _narrowing("rounder", fine, signed(whole + 1, fraction), rounding)
    narrower = _narrowing("narrower", wide, signed(whole, fraction), rounding)
    return (
        Task(rounder, "Round away some fraction bits. The output has room for every result.", 4),
        Task(narrower, "Round, and then saturate into fewer integer bits.", 6),
    )


def _perceptron(dice: Dice) -> tuple[Task, ...]:
    count, given, stored = (
        pick(dice, 3, 4),
        signed(pick(dice, 2, 3), pick(dice, 2, 3)),
        signed(2, pick(dice, 3, 4)),
    )
    fires = dense(dice, stored, 1, count, Step(strict=pick(dice, False, True)))
    exact = signed(given.integer_bits + stored.integer_bits + 2, given.fraction_bits + stored.fraction_bits)
    adds = replace(fires, activation=Linear(), output_format=str(exact))
    return (
        Task(
            network("weighted_sum", [given] * count, adds), "The exact sum. Nothing is ever rounded here.", 6
        ),
        Task(
            network("perceptron", [given] * count, fires), "Add the comparator. You may use weighted_sum.", 4
        ),
    )


def _xor(dice: Dice) -> tuple[Task, ...]:
    given, stored = Format(False, 1, pick(dice, 3, 4)), "Q3.3"
    # Each hidden neuron fires near one of the corners (1, 0) and (0, 1), and near no other.
    codes = np.arange(given.max_code + 1)
    while True:
        up, down, threshold = dice.randint(12, 25, 2), dice.randint(22, 32, 2), dice.randint(3, 9, 2)
        if np.isin(threshold[0] / given.step, up[0] * codes[:, None] - down[0] * codes):  # Ties matter.
            break
    rows: Any = np.array([[up[0], -down[0]], [-down[1], up[1]]]) / 8
    step = Step(strict=pick(dice, False, True))
    hidden = Dense(rows, step, tuple(-threshold / 8), weight_format=stored, bias_format=stored)
    either: Any = dice.randint(9, 17, (1, 2)) / 8
    output = Dense(either, step, (-dice.randint(2, 8) / 8,), weight_format=stored, bias_format=stored)
    return (
        Task(network("hidden", [given] * 2, hidden), "The hidden layer: two neurons, each one line.", 5),
        Task(network("xor_net", [given] * 2, hidden, output), "The whole network. You may use hidden.", 5),
    )


def _sigmoid(dice: Dice) -> tuple[Task, ...]:
    address, curve = signed(4, pick(dice, 2, 3)), Sigmoid(slope=1 + dice.randint(2, 33) / 32)
    table = Dense(((1,),), curve, output_format=f"UQ0.{dice.randint(5, 9)}")
    adds = dense(dice, signed(3, 3), 1, 3, Linear(), output_format=str(address))
    neuron = network("sigmoid_neuron", [signed(3, pick(dice, 2, 3))] * 3, adds, table)
    return (
        Task(network("sigmoid_table", [address], table), "The sigmoid, as a table.", 5),
        Task(neuron, "A neuron whose rounded sum addresses that table. You may use sigmoid_table.", 5),
    )


GATE = Lab("gate", "A McCulloch-Pitts gate", _gate, figure("gate"))
FIXED = Lab("fixed", "Fixed-point rounding and saturation", _fixed, figure("fixed"))
PERCEPTRON = Lab("perceptron", "A perceptron and its comparator", _perceptron, figure("perceptron"))
XOR = Lab("xor", "The XOR network", _xor, figure("xor"))
SIGMOID = Lab("sigmoid", "A sigmoid table", _sigmoid, figure("sigmoid"))
