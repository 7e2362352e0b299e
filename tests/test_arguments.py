"""Slips in calls from Python."""

import numpy as np
import pytest

import hwnn
from hwnn import HwnnError
from hwnn.spec import loads
from tests.networks import XOR

CALLS = {
    "evaluate": lambda given: hwnn.evaluate(given, [0, 1]),
    "explain": lambda given: hwnn.explain(given, [0, 1]),
    "predict": lambda given: hwnn.predict(given, [0, 1]),
    "save": lambda given: hwnn.save(given, "net.json"),
    "export": lambda given: hwnn.export(given, "out"),
    "synthesise": lambda given: hwnn.synthesise(given),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_path_or_a_result_is_not_a_network(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(HwnnError, match=r"not this str; hwnn\.load"):
        CALLS[call]("xor.json")
    with pytest.raises(HwnnError, match=r"not this TrainingResult; use its \.network"):
        CALLS[call](hwnn.TrainingResult(XOR, 4, 0, 0.5, ()))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hwnn.threshold_layer([[1, 1]], [2], strict="no"), "strict is 'no'"),
        (lambda: hwnn.threshold_layer([[1, 1]], [0.2]), "thresholds, negated: .*such as 0.25"),
        (lambda: hwnn.Step(low="-1"), "low is '-1'"),
        (lambda: hwnn.Tanh(grid="1/16"), "grid is '1/16'"),
        (lambda: hwnn.Column(ignore="no"), "ignore is 'no'"),
        (lambda: hwnn.explain(XOR, [0, 1], layer="0"), "layer is '0'"),
        (lambda: loads('{"version": 1, "layers": [{"kind": "dense", "weights": [1]}]}'), r'"weights": \[\['),
    ],
)
def test_a_wrong_value_is_named(call, message):
    with pytest.raises(HwnnError, match=message):
        call()


def test_numpys_integers_serve():
    assert hwnn.Network(XOR.name, np.int64(2), XOR.input_format, XOR.layers) == XOR


def test_a_number_is_not_opened_as_a_file_descriptor(tmp_path):
    with (tmp_path / "mine").open("w+") as file, pytest.raises(TypeError):
        hwnn.load(file.fileno())
