import json

import numpy as np
import pytest

import hwnn
from hwnn.cli import main


def classes_of_spikes(count=80):
    """Each class is a fixed pattern, with a fifth of its spikes missing."""
    rng = np.random.default_rng(0)
    patterns = rng.random((2, 12, 60)) < 0.06
    y = rng.integers(2, size=count)
    return patterns[y] & (rng.random((count, 12, 60)) < 0.8), y


@pytest.mark.slow
def test_events_with_labels_become_a_classifier(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    x, y = classes_of_spikes()
    rows = "".join(
        f"{sample},{10 * t + 3},{source},{'ab'[y[sample]]}\n" for sample, t, source in np.argwhere(x)
    )
    (tmp_path / "events.csv").write_text("sample,t,x,label\n" + rows)
    command = "learn events.csv --rule stdp --bin 10 --hidden 4 --epochs 1 -o net.json --json"
    assert main(command.split()) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["mismatches"] == 0 and facts["accuracy"] >= 0.9
    assert facts["updates"] == 12 * facts["training_rows"]
    network = hwnn.load("net.json")
    assert hwnn.predict(network, "events.csv").accuracy >= 0.9
    assert hwnn.learnable(network).learning.rule == "stdp"


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.3, 0])
def test_a_table_of_steps_passes_only_if_a_pattern_is_found(share):
    rng = np.random.default_rng(0)
    slots = rng.random((350, 15, 120)) < 0.05
    slots[rng.random(350) < share] = slots[0].copy()
    result = hwnn.learn(slots.reshape(-1, 120), "stdp", hidden=3, epochs=1)
    assert result.split == "time" and not result.mismatch
    assert result.passed == bool(share) and abs(result.curve[0].fixed - 0.5) < 0.1
    assert result.score > 0.7 or not share
    assert ("no pattern" in str(result)) != bool(share)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.full((9, 3), 2), {}, "is not a spike"),
        (np.full((9, 4, 3), 0.5), {}, "negative or fractional"),
        (np.zeros((9, 4, 3)), {}, "no spikes to learn from"),
        ((np.eye(4), [0, 1, 0, 1]), {}, "a table is one recording"),
        (np.eye(4), {"bin": 1}, "--bin is for events"),
        (np.eye(4), {"bin": 1, "rule": "hebb"}, "only the stdp rule"),
        (np.eye(4), {"hidden": (2, 2)}, "one layer of lif neurons"),
    ],
)
def test_what_is_not_spikes_is_one_clear_error(data, options, message):
    with pytest.raises(hwnn.HwnnError, match=message):
        hwnn.learn(data, **{"rule": "stdp"} | options)
