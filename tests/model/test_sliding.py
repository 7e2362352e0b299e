"""Convolutions, scales and pools: the model against exact fractions."""

import tracemalloc

import numpy as np
import pytest

from hwnn import AveragePool, Conv, HwnnError, MaxPool, Scale, evaluate, explain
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


def test_a_filter_is_explained_with_its_padding():
    layer = Conv([[[1], [10]], [[2], [3]]], "linear", [0, 1], "Q9.0", padding=[(1, 0)], pad_value=7)
    network = image_network("row", (3,), "Q4.0", layer)
    first, later = (explain(network, [-1, -2, 3], 0, output) for output in (1, 4))
    assert [(term.index, float(term.total)) for term in first.terms] == [(None, 15), (0, 12)]
    assert [term.index for term in later.terms] == [1, 2]
    assert (float(first.output), float(later.output), float(later.sum)) == (12, 28, 28)
    assert "pad" in str(first)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: conv(2, 3, 3, 2), r"layers.0.: its filters take the shape .any, any, 2., but .200, 200, 1."),
        (lambda: conv(2, 3, 3, 1), r"layers.0.: 2 filters at 39,204 positions .* use fewer filters"),
        (lambda: conv(1, 3, 3, 1, padding=3), r"layers.0.: its padding fills a whole window"),
        (lambda: conv(1, 3, 3, 1, pad_value=9), r"layers.0.: pad_value: "),
        (lambda: conv(1, 3, 3, 1, kernel=(9, 1)), r"kernel is .9, 1., but the weights' is .3, 3."),
        (lambda: conv(1, 3, 3, 3, 1), r"the kernel has 3 axes; give one or two"),
        (lambda: Scale([1, 2], "linear", None, "Q4.0"), r"layers.0.: it has 2 gains"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(HwnnError, match=message):
        image_network("net", (200, 200, 1), "Q4.0", make())
