"""The networks that hwnn designs by formula, each at its job."""

import numpy as np
import pytest

import hwnn
from hwnn import Dense, HwnnError, Network, Spiking


@pytest.mark.slow
@pytest.mark.parametrize(("rule", "low"), [("storkey", -1), ("storkey", 0), ("hebb", -1)])
def test_256_neurons_recall_20_patterns(rule, low):
    rng = np.random.default_rng(1)
    patterns = rng.choice([low, 1], (20, 256))
    network, wanted = hwnn.store_patterns(patterns, rule), patterns.repeat(25, axis=0)
    probes = np.where(rng.random(wanted.shape).argsort(axis=1) < 26, low + 1 - wanted, wanted)
    assert (hwnn.evaluate(network, probes) == wanted).all(axis=1).mean() >= 0.95
    if rule == "storkey":
        core = hwnn.build_core(network, mhz=60)
        assert core.latency < 16 * 256 + 8
        assert not core.resources.beyond(hwnn.Resources(1500, 18))


def test_storkey_holds_more_than_hebb():
    patterns = np.random.default_rng(0).choice([-1, 1], (16, 64))
    hebb, storkey = (
        (hwnn.evaluate(hwnn.store_patterns(patterns, rule), patterns) == patterns).all(axis=1).sum()
        for rule in ("hebb", "storkey")
    )
    assert hebb < 10 and storkey >= 15
    assert len(np.unique(hwnn.store_patterns(patterns, bits=2).layers[0].weights)) <= 5


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "heaviest"), [(0, 1), (1, 1), (2, 4)])
def test_annealing_finds_the_best_cut(seed, heaviest):
    rng = np.random.default_rng(seed)
    links = np.triu(rng.integers(1, heaviest + 1, (20, 20)) * (rng.random((20, 20)) < 0.5), 1)
    links = (links + links.T).astype(np.float32)
    every = (np.arange(2**19)[:, None] >> np.arange(20) & 1).astype(np.float32)
    found = hwnn.evaluate(hwnn.max_cut(links, energy=True), rng.integers(2, size=(100, 20)))
    cuts, best = ((sides @ links * (1 - sides)).sum(axis=1) for sides in (found[:, :20], every))
    assert (cuts == best.max()).mean() >= 0.95
    assert (cuts == -2 * found[:, 20]).all()
    assert len(np.unique(found, axis=0)) > 1


@pytest.mark.parametrize("neurons", [2, 5, 16])
def test_inhibition_leaves_the_one_winner(neurons):
    layer = hwnn.lateral_inhibition(neurons, "UQ0.6", settled=True)
    starts = np.random.default_rng(0).integers(64, size=(2000, neurons)) / 64
    starts[0] = [63 / 64, *[62 / 64] * (neurons - 1)]
    starts = starts[(starts == starts.max(axis=1, keepdims=True)).sum(axis=1) == 1]
    ends = hwnn.evaluate(Network("net", neurons, "UQ0.6", [layer]), starts)
    assert ends[:, -1].all()
    assert ((ends[:, :-1] > 0) == (starts == starts.max(axis=1, keepdims=True))).all()


@pytest.mark.slow
def test_spiking_digits_are_within_two_points():
    x, y = hwnn.data.digits()
    seen, unseen = (x[1::2], y[1::2]), (x[::2], y[::2])
    source = hwnn.fit(seen, hidden=[24]).network
    spiking = hwnn.to_spiking(source, seen)
    assert [type(each) for each in spiking.layers] == [Spiking, Spiking, hwnn.Winner]
    assert hwnn.predict(spiking, unseen).accuracy >= hwnn.predict(source, unseen).accuracy - 0.02 > 0.9


def test_signed_inputs_and_values_convert():
    rng = np.random.default_rng(0)
    hidden = Dense(rng.integers(-8, 8, (6, 3)) / 4, "relu", rng.integers(-4, 4, 6) / 4, "UQ5.6")
    last = Dense(rng.integers(-8, 8, (2, 6)) / 8, "linear", [1, -2], "Q6.6")
    source, rows = Network("net", 3, ["Q2.4", "UQ1.4", "Q1.2"], [hidden, last]), rng.uniform(-2, 2, (200, 3))
    wanted = hwnn.evaluate(source, rows)
    errors = hwnn.evaluate(hwnn.to_spiking(source, rows, steps=1024), rows) - wanted
    assert np.abs(errors).mean() < 0.03 * wanted.std()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: hwnn.store_patterns([[0, 1, -1]]), "only -1 and 1"),
        (lambda: hwnn.store_patterns([[0, 1], [1]]), "one pattern per row"),
        (lambda: hwnn.store_patterns([[0, 1]], "oja"), "hebb, storkey"),
        (lambda: hwnn.max_cut([[0, 1], [0, 0]]), "symmetric"),
        (lambda: hwnn.max_cut([[0, 1]]), "symmetric"),
        (lambda: hwnn.to_spiking(hwnn.max_cut([[0, 1], [1, 0]]), [[0, 1]]), "only dense ReLU"),
        (lambda: hwnn.to_spiking(hwnn.max_cut([[0, 1], [1, 0]]), [[0, 1]], steps=48), "power of two"),
        (lambda: hwnn.energy(hwnn.max_cut([[0, 1], [1, 0]]), [1, 0, 1]), "2 a row"),
    ],
)
def test_mistakes(make, cause):
    with pytest.raises(HwnnError, match=cause):
        make()
