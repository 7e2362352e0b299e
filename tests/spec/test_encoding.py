import json

import pytest

from hwnn import Column, HwnnError, Label
from hwnn.spec import dumps, loads
from tests.networks import XOR


def with_keys(**keys):
    return loads(json.dumps(json.loads(dumps(XOR)) | keys))


def test_the_encoding_survives_the_file_and_leaves_out_defaults():
    columns = [
        {"ignore": True},
        {"name": "a", "offset": 2.5, "missing": 0},
        {"name": "b", "categories": ["on"]},
    ]
    keys = {"classes": ["no", "yes"], "columns": columns, "labels": [{"name": "c", "position": 1}]}
    network = with_keys(**keys)
    assert network.columns[1] == Column("a", offset=2.5, missing=0)
    assert network.labels == (Label("c", position=1),)
    assert json.loads(dumps(network)).items() >= keys.items()
    assert loads(dumps(network)) == network


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"classes": ["a", "b", "c"]}, "classes: 3 are listed, but the output has 2"),
        ({"classes": ["a", "a"]}, "'a' is listed twice"),
        ({"classes": ["a", " "]}, "empty"),
        ({"columns": [{}]}, "they make 1 inputs, but the network has 2"),
        ({"columns": []}, "one or more"),
        ({"columns": [{"name": "a"}, {}]}, "name all, or none"),
        ({"columns": [{"name": "a"}, {"name": "a"}]}, "listed twice"),
        ({"columns": [{"scale": 0}, {}]}, r"columns\[0\].*scale is 0"),
        ({"columns": [{"offset": float("nan")}, {}]}, "finite"),
        ({"columns": [{"categories": ["a", "b"], "scale": 2}]}, "only one of"),
        ({"columns": [{"gain": 2}, {}]}, "the keys are name, offset, scale"),
        ({"labels": [{}, {}]}, "2 are listed for 1 outputs"),
        ({"labels": [{"position": 4}]}, "give 1 to 3"),
        ({"labels": [{"position": 0}]}, "from 1"),
        ({"labels": [{"scale": 2}], "classes": ["a", "b"]}, "no offset or scale"),
    ],
)
def test_a_wrong_encoding_is_refused(keys, message):
    with pytest.raises(HwnnError, match=message):
        with_keys(**keys)
