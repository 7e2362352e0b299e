"""The labs of combinational logic: a threshold gate, rounding, a perceptron, XOR and a sigmoid table."""

from itertools import product
from typing import Any

import numpy as np
from msgspec.structs import replace

from hwnn.labs.course.variants import BIT, network, pick, random_dense, random_values, signed
from hwnn.labs.task import Lab, Rng, Task
from hwnn.spec import Dense, Format, Linear, Network, Sigmoid, Step


def _threshold_unit(rng: Rng, name: str, weights: Any) -> Network:
    """Draw a threshold that is a sum near the median, so that ties matter and both answers are common."""
    sums = np.sort(np.array(list(product((0, 1), repeat=len(weights)))) @ weights)
    middle = sums[len(sums) // 4 : -len(sums) // 4]
    threshold = rng.choice(middle[middle != 0])
    step = Step(strict=pick(rng, False, True))
    layer = Dense((weights,), step, (-threshold,), weight_format="Q5.0", bias_format="Q7.0")
    return network(name, [BIT] * len(weights), layer)


def _gate(rng: Rng) -> tuple[Task, ...]:
    votes = rng.choice(9, pick(rng, 5, 6), replace=False) + 1
    mixed = random_values(rng, signed(5, 0), pick(rng, 6, 7))
    return (
        Task(_threshold_unit(rng, "vote", votes), "A weighted vote: every input excites the neuron.", 4),
        Task(_threshold_unit(rng, "gate", mixed), "A gate in which some inputs inhibit the neuron.", 6),
    )


def _narrowing(name: str, wide: Format, narrow: Format, rounding: Any) -> Network:
    return network(name, [wide], Dense(((1,),), Linear(), output_format=str(narrow), rounding=rounding))


def _fixed(rng: Rng) -> tuple[Task, ...]:
    integer_bits = rng.randint(2, 6)
    fraction_bits = rng.randint(1, 5)
    rounding = pick(rng, "nearest", "convergent", "out")
    fine = signed(integer_bits, fraction_bits + rng.randint(2, 6))
    wide = signed(integer_bits + rng.randint(1, 5), fraction_bits + rng.randint(2, 6))
    rounder = _narrowing("rounder", fine, signed(integer_bits + 1, fraction_bits), rounding)
    narrower = _narrowing("narrower", wide, signed(integer_bits, fraction_bits), rounding)
    return (
        Task(rounder, "Round away some fraction bits. The output has room for every result.", 4),
        Task(narrower, "Round, and then saturate into fewer integer bits.", 6),
    )


def _perceptron(rng: Rng) -> tuple[Task, ...]:
    count = pick(rng, 3, 4)
    input_q = signed(pick(rng, 2, 3), pick(rng, 2, 3))
    weight_q = signed(2, pick(rng, 3, 4))
    comparing = random_dense(rng, weight_q, 1, count, Step(strict=pick(rng, False, True)))
    exact = signed(
        input_q.integer_bits + weight_q.integer_bits + 2, input_q.fraction_bits + weight_q.fraction_bits
    )
    summing = replace(comparing, activation=Linear(), output_format=str(exact))
    return (
        Task(
            network("weighted_sum", [input_q] * count, summing),
            "The exact sum. Nothing is ever rounded here.",
            6,
        ),
        Task(
            network("perceptron", [input_q] * count, comparing),
            "Add the comparator. You may use weighted_sum.",
            4,
        ),
    )


def _xor(rng: Rng) -> tuple[Task, ...]:
    input_q = Format(False, 1, pick(rng, 3, 4))
    weight_q = "Q3.3"
    # Each hidden neuron fires near one of the corners (1, 0) and (0, 1), and near no other.
    codes = np.arange(input_q.max_code + 1)
    while True:
        up = rng.randint(12, 25, 2)
        down = rng.randint(22, 32, 2)
        threshold = rng.randint(3, 9, 2)
        if np.isin(threshold[0] / input_q.step, up[0] * codes[:, None] - down[0] * codes):  # Ties matter.
            break
    rows: Any = np.array([[up[0], -down[0]], [-down[1], up[1]]]) / 8
    step = Step(strict=pick(rng, False, True))
    hidden = Dense(rows, step, tuple(-threshold / 8), weight_format=weight_q, bias_format=weight_q)
    either: Any = rng.randint(9, 17, (1, 2)) / 8
    output = Dense(either, step, (-rng.randint(2, 8) / 8,), weight_format=weight_q, bias_format=weight_q)
    return (
        Task(network("hidden", [input_q] * 2, hidden), "The hidden layer: two neurons, each one line.", 5),
        Task(network("xor_net", [input_q] * 2, hidden, output), "The whole network. You may use hidden.", 5),
    )


def _sigmoid(rng: Rng) -> tuple[Task, ...]:
    address = signed(4, pick(rng, 2, 3))
    curve = Sigmoid(slope=1 + rng.randint(2, 33) / 32)
    table = Dense(((1,),), curve, output_format=f"UQ0.{rng.randint(5, 9)}")
    summing = random_dense(rng, signed(3, 3), 1, 3, Linear(), output_format=str(address))
    neuron = network("sigmoid_neuron", [signed(3, pick(rng, 2, 3))] * 3, summing, table)
    return (
        Task(network("sigmoid_table", [address], table), "The sigmoid, as a table.", 5),
        Task(neuron, "A neuron whose rounded sum addresses that table. You may use sigmoid_table.", 5),
    )


GATE = Lab("gate", "A McCulloch-Pitts gate", _gate)
FIXED = Lab("fixed", "Fixed-point rounding and saturation", _fixed)
PERCEPTRON = Lab("perceptron", "A perceptron and its comparator", _perceptron)
XOR = Lab("xor", "The XOR network", _xor)
SIGMOID = Lab("sigmoid", "A sigmoid table", _sigmoid)
