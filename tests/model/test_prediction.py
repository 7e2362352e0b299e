import csv
import logging

import numpy as np
import pytest
from msgspec.structs import replace

import hwnn
from hwnn import Column, Dense, HwnnError, Label, Network, Winner, predict
from hwnn.model import encode_data
from tests.networks import XOR

COLUMNS = [
    Column("id", ignore=True),
    Column("size cm", offset=10, scale=0.5, missing=14),
    Column("soil", categories=("clay", "sand")),
]
LAYERS = [Dense([[1, 0, 0], [0, 0, 4]], "linear", output_format="Q6.0"), Winner()]
TREES = Network(
    "trees", 3, ["UQ3.0", "UQ1.0", "UQ1.0"], LAYERS, ["oak", "elm"], COLUMNS, [Label("kind", position=2)]
)
CODES = [[3, 1, 0], [1, 0, 1]]


@pytest.fixture
def table(tmp_path):
    def table(text):
        (tmp_path / "new.csv").write_text(text)
        return tmp_path / "new.csv"

    return table


@pytest.mark.parametrize(
    ("text", "accuracy"),
    [
        ("id,kind,size cm,soil\n1,oak,16,clay\n2,oak,12,sand\n", 0.5),
        ("SOIL;note;Size_cm;Kind\n Clay;x;16;OAK\nsand;y;12;elm\n", 1),
        ("size cm,soil\n16,clay\n12,sand\n", None),
        ("size cm,soil,kind\n16,clay,\n12,sand,elm\n", 1),
        ("size cm,soil,kind\n16,clay,ash\n12,sand,elm\n", 0.5),
        ("1,oak,16,clay\n2,elm,12,sand\n", 1),
        ("1,16,clay\n2,12,sand\n", None),
        ("16,clay\n12,sand\n", None),
    ],
)
def test_columns_are_matched_by_name_or_else_by_position(table, text, accuracy):
    assert encode_data(TREES, table(text)).tolist() == CODES
    prediction = predict(TREES, table(text))
    assert (prediction.classes, prediction.accuracy) == (["oak", "elm"], accuracy)


def test_a_label_can_be_chosen_by_name_or_position(table):
    path = table("truth,size cm,soil\nelm,16,clay\nelm,12,sand\n")
    assert [predict(TREES, path, label=label).accuracy for label in (None, "Truth", 1, "1")] == [
        None,
        *[0.5] * 3,
    ]


def test_missing_values_keep_their_rows_and_are_reported(table, caplog):
    caplog.set_level(logging.INFO)
    assert encode_data(TREES, table("size cm,soil\nNA,NA\n16,clay\n,sand\n")).tolist() == [
        [2, 0, 0],
        [3, 1, 0],
        [2, 0, 1],
    ]
    assert "2 missing value(s), the first at line 2, column 'size cm': 14 stands in" in caplog.text


def test_inputs_out_of_range_are_clamped_and_counted():
    rows = [[1e30, "clay"], [0, "clay"], [24.9, "clay"]]
    assert encode_data(TREES, rows)[:, 0].tolist() == [7, 0, 7]
    assert predict(TREES, rows).clamped == 2


@pytest.mark.parametrize(
    ("network", "text", "label", "message"),
    [
        (TREES, "size cm,dirt\n16,clay\n", None, "no column 'soil'"),
        (TREES, "size cm,soil,soil\n16,clay,sand\n", None, "columns 2 and 3 are both named"),
        (TREES, "size cm,soil\n16,clay\n12,snad\n", None, "line 3, column 'soil': 'snad' is none of"),
        (TREES, "size cm,soil\n16,clay\n", "soil", "is an input"),
        (TREES, "size cm,soil\n16,clay\n", 3, "no column 3"),
        (TREES, "16\n12\n", None, "it has 1 column"),
        (TREES, "16.5,1,clay\n12.5,0,sand\n", None, "could be the inputs and the label"),
        (TREES, "1,16,\n2,12,\n", None, "may mark an empty last column"),
        (TREES, "1\toak\t16\t\n2\telm\t12\t\n", None, "may mark an empty last column"),
        (XOR, "0,1,1,1\n", None, "it has 4 column.*takes 2"),
        (XOR, "x0,x1,x2,y0\n0,1,1,1\n", None, "more x columns"),
        (XOR, "0,1\nnan,1\n", None, "line 2, column 1: 'nan' is not a number"),
    ],
)
def test_data_that_does_not_fit_is_refused(table, network, text, label, message):
    with pytest.raises(HwnnError, match=f"new.csv: .*{message}"):
        predict(network, table(text), label=label)


@pytest.mark.parametrize(
    ("text", "accuracy"),
    [
        ("x0,x1,y0\n0,1,1\n1,1,1\n", 0.5),
        ("y0,x1,x0\n1,1,0\n0,1,1\n", 1),
        ("a,b,out\n0,1,1\n1,1,0\n", 1),
        (",a,b\n0,0,1\n1,1,1\n", None),
        ("0 1 1\n1 1 0\n", 1),
        ("0,1\n1,1\n", None),
        ("0,1,\n1,1,\n", None),
        ("0,1,1,\n1,1,0,\n", 1),
    ],
)
def test_a_network_with_no_columns_takes_its_inputs_as_they_are(table, text, accuracy):
    assert encode_data(XOR, table(text)).tolist() == [[0, 1], [1, 1]]
    assert predict(XOR, table(text)).accuracy == accuracy


def test_arrays_one_sample_and_a_ready_split():
    assert predict(XOR, [0, 1]).values.tolist() == predict(XOR, (0, 1)).values.tolist() == [[1]]
    assert predict(XOR, np.array([[0, 1], [1, 1]])).values.tolist() == [[1], [0]]
    split = {"x_train": [[0, 0]] * 3, "y_train": [1] * 3, "x_test": [[0, 1]], "y_test": [1]}
    assert (len(predict(XOR, split)), predict(XOR, split).accuracy) == (1, 1)


def test_scores_with_no_winner_layer_are_judged_by_the_largest():
    scores = Network("scores", 2, "Q4.0", [Dense([[1, 0], [0, 1]], "linear", output_format="Q4.0")])
    assert predict(scores, [[3, 1, 0], [1, 3, 1], [1, 3, 0], [2, 2, 0]]).accuracy == 0.75


def test_values_come_back_in_the_labels_units():
    layers = [Dense([[1]], "linear", output_format="Q4.0")]
    network = Network("line", 1, "Q4.0", layers, labels=[Label("volts", offset=0.1, scale=10)])
    prediction = predict(network, ([2, -4], [0.3, 0.1]))
    assert prediction.to_csv() == "volts\n0.3\n-0.3\n"
    assert (prediction.rmse, prediction.accuracy) == (pytest.approx(0.08**0.5), None)


@pytest.mark.parametrize(
    ("name", "cell"), [("=1+1", "'=1+1"), ("@a", "'@a"), ("-2+3", "'-2+3"), ("-1", "-1"), ('a,"b', 'a,"b')]
)
def test_class_names_stay_text_in_a_spreadsheet(tmp_path, name, cell):
    network = replace(XOR, classes=["no", name], labels=[Label("=cmd")])
    predict(network, [[0, 1], [1, 1]], output=tmp_path / "out.csv")
    assert list(csv.reader((tmp_path / "out.csv").read_text().splitlines())) == [["'=cmd"], [cell], ["no"]]


def test_masked_values_are_missing():
    rows = np.ma.masked_equal([[0, 1], [-999, 1]], -999)
    assert encode_data(replace(XOR, columns=[Column(missing=1), Column()]), rows).tolist() == [[0, 1], [1, 1]]


@pytest.mark.parametrize("label", ["p,q", "1-2", "1,2", ["P", 2]])
def test_several_labels_are_named_as_in_training(tmp_path, label):
    (tmp_path / "t.csv").write_text("p,q,12\n1,-1,1\n2,-2,2\n")
    both = Network("both", 1, "Q4.0", [Dense([[1], [-1]], "linear", None, "Q4.0")])
    assert predict(both, tmp_path / "t.csv", label=label).rmse == 0


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u8"])
@pytest.mark.parametrize("column", [hwnn.Column(), hwnn.Column(offset=3, scale=0.5, ties="even")])
@pytest.mark.parametrize("input_format", ["Q5.0", "UQ6.0", "Q16.0", "Q4.1"])
def test_integers_are_encoded_as_their_floats_are(dtype, column, input_format):
    layer = hwnn.Dense([[1]], "linear", output_format=input_format)
    network = hwnn.Network("net", 1, input_format, [layer], columns=[column])
    integers = np.arange(256, dtype=np.uint8).view("i1" if dtype[0] == "i" else "u1").astype(dtype)[:, None]
    quick, plain = (hwnn.predict(network, data) for data in (integers, integers.astype(float)))
    assert (quick.codes.tolist(), quick.clamped) == (plain.codes.tolist(), plain.clamped)


def test_a_channel_needs_one_column():
    columns = (hwnn.Column(scale=2), hwnn.Column(offset=1))
    layer = hwnn.Dense([[1] * 6], "step")
    network = hwnn.Network("net", 6, "Q8.0", [layer], columns=columns * 3, input_shape=(3, 2))
    assert network.columns == columns
    assert hwnn.model.encode_data(network, np.full((1, 3, 2), 5)).tolist() == [[10, 4] * 3]
