import json

import numpy as np
import pytest

import hwnn
from hwnn import HwnnError
from hwnn.cli import main


def write_series(path, rows=500, late_gain=1):
    """Narendra and Parthasarathy's plant y(t) = y / (1 + y^2) + u^3, with a time column and a gap."""
    inputs, outputs = np.repeat(np.random.default_rng(0).uniform(-1, 1, rows // 5), 5), np.zeros(rows)
    for time in range(1, rows):
        outputs[time] = outputs[time - 1] / (1 + outputs[time - 1] ** 2) + inputs[time - 1] ** 3
    outputs[rows * 4 // 5 :] *= late_gain
    lines = [f"{time / 10},{inputs[time]:.4f},{outputs[time]:.4f}" for time in range(rows)]
    lines[50] = lines[50].rpartition(",")[0] + ","
    path.write_text("\n".join(["seconds,u,y", *lines]))
    return outputs


def test_the_figure_is_the_free_running_error_on_the_end(tmp_path, capsys):
    data, net = tmp_path / "plant.csv", tmp_path / "plant.json"
    truth = write_series(data)
    assert main(["train", str(data), "--feedback", "1", "--hidden", "8", "-o", str(net), "--json"]) == 0
    facts, network = json.loads(capsys.readouterr().out), hwnn.load(net)
    errors = (hwnn.predict(network, data).values[:, 0] - truth)[400:]
    assert facts["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=0.01)
    assert facts["rmse"] < facts["baseline"] / 5
    assert (facts["held_out_rows"], network.inputs) == (100, 1)


def test_the_end_is_never_learned_from(tmp_path):
    networks = []
    for gain in 1, 3:
        write_series(tmp_path / "plant.csv", 100, gain)
        networks.append(hwnn.fit(tmp_path / "plant.csv", feedback=2, hidden=0).network)
    assert networks[0] == networks[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feedback": 0}, "feedback is 0"),
        ({"feedback": 1, "task": "classes"}, "labelled values"),
        ({"feedback": 1, "rule": "delta"}, "by backprop"),
        ({"feedback": 90}, "too few for a time series"),
        ({"feedback": 75}, "smaller --feedback"),
    ],
)
def test_mistakes_are_named(tmp_path, options, message):
    write_series(tmp_path / "plant.csv", 100)
    with pytest.raises(HwnnError, match=message):
        hwnn.fit(tmp_path / "plant.csv", **options)
