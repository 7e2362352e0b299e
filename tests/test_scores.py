"""A winner that also gives its scores, in the model, the cores, the proof and the reports."""

import pytest
from msgspec.structs import replace

import hwnn
from hwnn import Dense, HwnnError, Label, Network, Winner
from hwnn.spec import dumps, loads
from hwnn.train.raw_numbers import with_scores
from tests.convolutional import conv, image_network, scores

SCORER = Dense([[1, 0], [0, 1], [-1, 0.5]], "linear", None, ("Q3.1", "UQ2.0", "Q3.2"))
NET = Network("net", 2, "Q3.1", [SCORER, Winner(scores=True)], ("a", "b", "c"), labels=[Label("kind")])
FILTERED = image_network("filtered", (6, 1), "Q2.2", conv(2, 3, 1), scores(3, 8), Winner(scores=True))
ONE_HOT = Network("one_hot", 5, "Q2.1", [Winner(lowest=True, one_hot=True, scores=True)])


def test_the_scores_follow_the_winner():
    assert loads(dumps(NET)) == NET
    assert hwnn.evaluate(NET, [[1.5, 1], [-2, 1], [1, 1]]).tolist() == [
        [0, 1.5, 1, -1], [2, -2, 1, 2.5], [0, 1, 1, -0.5],
    ]  # fmt: skip
    assert hwnn.evaluate(ONE_HOT, [1, -1, 0, -1, 1]).tolist() == [0, 1, 0, 0, 0, 1, -1, 0, -1, 1]


def test_predictions_name_them_and_need_one_label(tmp_path):
    (tmp_path / "rows.csv").write_text("1.5,1,a\n-2,1,b\n")
    prediction = hwnn.predict(NET, tmp_path / "rows.csv")
    assert (prediction.accuracy, prediction.values.tolist()) == (0.5, [[0], [2]])
    assert prediction.to_csv() == "kind,score a,score b,score c\na,1.5,1,-1\nc,-2,1,2.5\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("network", "options"),
    [
        (NET, {}),
        (NET, {"multipliers": 1}),
        (NET, {"multipliers": 6, "mhz": 100}),
        (NET, {"interface": "axis"}),
        (ONE_HOT, {"arch": "folded", "beat": 2, "mhz": 100}),
        (FILTERED, {"multipliers": 2}),
    ],
)
def test_every_core_gives_them(network, options):
    assert hwnn.check(network, vectors=100, **options).passed


@pytest.mark.slow
def test_a_wrong_score_is_caught_though_the_winner_is_right(tmp_path):
    shifted = replace(SCORER, bias=(0.5, 0.5, 0.5), bias_format=None, output_format="Q4.2")
    right = replace(NET, layers=(replace(SCORER, output_format="Q4.2"), NET.layers[1]))
    (tmp_path / "net.v").write_text(hwnn.build_core(replace(NET, layers=(shifted, NET.layers[1]))).verilog())
    assert hwnn.prove(right).proved
    assert not hwnn.prove(right, hdl=[tmp_path / "net.v"]).proved
    assert not hwnn.check(right, hdl=[tmp_path / "net.v"], vectors=50).passed


@pytest.mark.parametrize("strict", [False, True])
def test_a_step_neuron_keeps_its_class_at_a_tie(strict):
    network = Network("net", 2, "Q2.0", [Dense([[1, -1]], hwnn.Step(strict), [1])], ("no", "yes"))
    rows = [[a, b] for a in range(-2, 2) for b in range(-2, 2)]
    assert hwnn.predict(with_scores(network), rows).classes == hwnn.predict(network, rows).classes


def test_values_have_no_scores():
    with pytest.raises(HwnnError, match="--scores is for a classifier"):
        with_scores(Network("net", 2, "Q3.1", [SCORER]))
