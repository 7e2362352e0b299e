import json
from pathlib import Path

import numpy as np
import pytest

import hwnn
from hwnn import HwnnError
from hwnn.model import Model
from hwnn.spec import dumps, file, loads
from tests.networks import XOR, random_network
from tests.spec.fuzzing import DAMAGE, TAGS, is_accepted, originals

# Users have files like this one. It is never edited.
VERSION_1 = Path(__file__).with_name("version1.json")


def changed(place, value):
    """The frozen file's text, with another value at a place such as ("layers", 0, "bias")."""
    parent = document = json.loads(VERSION_1.read_text())
    for key in place[:-1]:
        parent = parent[key]
    parent[place[-1]] = value
    return json.dumps(document)


def test_a_version_1_file_opens_and_means_what_it_did():
    trace = Model(hwnn.load(VERSION_1)).trace(np.array([[24, 1], [-8, 6]]))
    assert [layer[0].tolist() for layer in trace] == [[1, 3], [-6, 4], [3, 12], [-1, 1], [-1, 1, 0], [1]]
    assert [layer[1].tolist() for layer in trace] == [[0, 0], [1, 1], [9, 9], [1, 1], [1, 1, 0], [0]]


@pytest.mark.parametrize("max_width", [8, 32])
def test_networks_come_back_from_their_files_unchanged(max_width):
    for seed in range(60):
        network = random_network(seed, max_width)
        assert loads(dumps(network)) == network
        assert dumps(loads(dumps(network))) == dumps(network)


def test_save_and_load(tmp_path):
    hwnn.save(XOR, tmp_path / "new folder" / "xor.json")
    assert hwnn.load(tmp_path / "new folder" / "xor.json") == XOR


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_and_in_any_letter_case(encoding):
    text = dumps(XOR).upper().replace("XOR_NET", "xor_net").replace("\n", "\r\n")
    assert loads(text.encode(encoding)) == XOR


def test_an_activation_can_be_just_its_name():
    assert loads(changed(("layers", 0, "activation"), "ReLU")) == hwnn.load(VERSION_1)


BAD_FILES = {
    "line 1, column 1: not valid JSON": "",
    "not valid JSON": VERSION_1.read_text()[:300],
    "expected JSON text in UTF-8": b"\x89PNG\r\n\x1a\n\xff",
    "not a network file": "[" * 200_000,
    "expected a JSON object, as `hwnn train`": "module core;\nendmodule",
    "not a network file; expected a JSON object, as": '"x","y"\n1,2',
    'expected a JSON object with "version"': "[1, 2]",
    "given twice": '{"version": 1, "name": "a", "Name": "b"}',
    "missing required field `name`; add it": '{"version": 1}',
    "version 2, and this hwnn reads up to 1; upgrade": changed(["version"], 2),
    'write "version": 1': changed(["version"], "1"),
    "unknown field `nmae`; the keys are name, inputs": changed(["nmae"], 1),
    "layers[0]: Object contains unknown field `biases`; the keys are kind, weights": changed(
        ["layers", 0, "biases"], [0]
    ),
    "the keys are kind, grid": changed(["layers", 1, "activation", "strict"], True),
    "unknown field `a\\nb": changed(["a\nb" + "c" * 10_000], 1),
    "half of a Unicode character": changed(["layers", 0, "\ud800"], 1),
    "layers[0]: weights: nan at [1][0] must be a finite": changed(["layers", 0, "weights", 1, 0], np.nan),
    "layers[0]: bias: inf at [0]": changed(["layers", 0, "bias", 0], np.inf),
    "layers[0].weights[0][0]: Expected `float`, got `str`": changed(["layers", 0, "weights", 0, 0], "1"),
    "Q2.2 cannot hold 0.3 at [0][1]; the nearest value that it can is 0.25": changed(
        ["layers", 0, "weights", 0, 1], 0.3
    ),
    "cannot hold 0.2 at [0]": changed(["layers", 3, "bias", 0], 0.2),
    "all of one length": changed(["layers", 0, "weights", 0], [1]),
    "3 values are listed for 2 neurons": changed(["layers", 0, "bias"], [0, 0, 0]),
    "layers[1]: each row has 1 weights, but 2 values": changed(["layers", 1, "weights"], [[1], [1]]),
    "choose from dense, distance": changed(["layers", 0, "kind"], "lstm"),
    "choose from step, linear, relu": changed(["layers", 0, "activation"], "softmax"),
    "choose from nearest, convergent": changed(["layers", 0, "rounding"], "round"),
    "a relu layer needs one": changed(["layers", 0, "output_format"], None),
    "too fine for sigmoid": changed(["layers", 2, "output_format"], "UQ0.17"),
    "give a power of two": changed(["layers", 1, "activation", "grid"], 0.1),
    "UQ1.0 cannot hold -1.0": changed(["layers", 3, "output_format"], "UQ1.0"),
    "input_format: 'int8' is not a format": changed(["input_format"], "int8"),
    "Q20.20 has 40 bits": changed(["input_format"], "Q20.20"),
    "is a reserved word; try 'xor_net'": changed(["name"], "xor"),
    "try 'net_2_layers'": changed(["name"], "2 layers"),
    "longer than 64": changed(["name"], "n" * 65),
    "from 1 to 65,536": changed(["inputs"], 10**12),
    "67,174,400 outputs are too many": json.dumps(
        {"version": 1, "name": "n", "inputs": 65_536, "input_format": "Q1.0"}
        | {"layers": [{"kind": "feedback", "past_inputs": 1024}]}
    ),
    "threshold and adaptation: ": changed(
        ["layers", 0],
        {"kind": "spiking", "weights": [[1, 1]], "threshold": 1, "steps": 9, "adaptation": 1e308},
    ),
    "1 to 256 layers": changed(["layers"], [{"kind": "winner"}] * 257),
    "a winner needs two or more": changed(["layers"], [{"kind": "winner"}] * 2),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_gives_one_clear_line(message, tmp_path):
    path, text = tmp_path / "net.json", BAD_FILES[message]
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(HwnnError) as caught:
        hwnn.load(path)
    place, _, line = str(caught.value).partition(": ")
    assert place == str(path) and message in line and line.isprintable() and len(line) < 300


def test_a_missing_file_a_folder_and_a_file_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(file, "MAX_NETWORK_FILE_BYTES", 100)
    for path, message in (
        (tmp_path / "no.json", "check the path"),
        (tmp_path, "name a file, not a folder"),
        (VERSION_1, "at most"),
    ):
        with pytest.raises(HwnnError, match=message):
            hwnn.load(path)
    with pytest.raises(HwnnError, match="at most"):
        hwnn.save(XOR, tmp_path / "unreadable.json")


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_refused_or_gives_a_working_network(damage):
    assert 50 < sum(is_accepted(damage, seed) for seed in range(1500)) < 750


def test_the_files_to_damage_have_every_kind_of_layer_and_activation():
    assert all(f'"kind": "{tag}"' in "".join(originals()) for tag in TAGS)


def test_a_rule_can_be_in_any_letter_case():
    text = dumps(hwnn.learnable(XOR))
    assert loads(text.replace('"perceptron"', '"Perceptron"')) == loads(text)
