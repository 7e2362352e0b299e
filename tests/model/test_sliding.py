"""Convolutions, scales and pools: the model against exact fractions."""

import tracemalloc

import numpy as np
import pytest

from hwnn import AveragePool, Conv, MaxPool, Scale, evaluate
from hwnn.model import Model, sliding
from tests.convolutional import IMAGE, SIGNAL, conv, image_network, random_convolutional
from tests.model import oracle
from tests.networks import random_codes


def assert_matches_oracle(network, rows=3):
    codes = random_codes(np.random.default_rng(0), network.input_formats, rows)
    model = Model(network)
    for row, answer, *layers in zip(codes, model(codes), *model.trace(codes), strict=True):
        assert [each.tolist() for each in layers] == oracle.trace(network, row)
        assert answer.tolist() == layers[-1].tolist()


@pytest.mark.parametrize("seed", range(40))
def test_random_networks(seed):
    assert_matches_oracle(random_convolutional(seed, [6, 6, 14, 28][seed % 4], max_extent=6))


@pytest.mark.parametrize("network", [SIGNAL, IMAGE], ids=["signal", "image"])
def test_a_position_at_a_time(network, monkeypatch):
    monkeypatch.setattr(sliding, "_GATHERED_VALUES", 1)
    assert_matches_oracle(network)


@pytest.mark.parametrize("groups", [1, 2, 4])
def test_sums_of_more_than_64_bits(groups):
    weights = np.random.default_rng(0).integers(-(2**31), 2**31, (4, 3, 4 // groups)) / 2**31
    layer = Conv(weights, "linear", None, "Q32.0", padding=1, groups=groups, pad_value=2**31 - 1)
    assert_matches_oracle(image_network("wide", (4, 4), "Q32.0", layer))


@pytest.mark.parametrize(
    ("layer", "outputs"),
    [
        (Conv([[[1], [10]]], "linear", None, "Q9.0", padding=[(1, 0)], pad_value=7), [-3, -21, 28, 43, -46]),
        (Conv([[[1], [10]]], "linear", None, "Q9.0", stride=2, dilation=2), [29, -47]),
        (MaxPool(2, 2, padding=1), [-1, 3, 4]),
        (AveragePool(2, 2, padding=1), [0, 1, 0]),
        (Scale([2, 1, 0, -1, 0.5], "relu", [3, 0, 1, 0, 4], "Q5.0"), [1, 0, 1, 0, 2]),
    ],
)
def test_sums_worked_by_hand(layer, outputs):
    assert evaluate(image_network("row", (5,), "Q4.0", layer), [-1, -2, 3, 4, -5]).tolist() == outputs


def test_no_rows():
    assert Model(IMAGE)(np.empty((0, IMAGE.inputs))).shape == (0, 1)
    assert Model(IMAGE).trace(np.empty((0, IMAGE.inputs)))[0].shape == (0, 168)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_rows_or_the_patches():
    network = image_network("long", (4000, 1), "Q1.3", conv(2, 500, 1), AveragePool("global"))
    codes = np.ones((300, 4000), np.int8)
    tracemalloc.start()
    Model(network)(codes)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**23
