import logging

import numpy as np
import pytest

from hwnn import HwnnError
from hwnn.data import read
from hwnn.train.dataset import prepare

ROWS = 60
SIZES = [f"{size:.2f}" for size in np.random.default_rng(0).normal(size=ROWS)]
KINDS = ["oak", "elm", "ash"] * 20


@pytest.fixture
def dataset(tmp_path):
    def dataset(columns, label=None, task=None, header=True):
        rows = [list(columns)] * header + list(zip(*columns.values(), strict=True))
        (tmp_path / "t.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
        return prepare(read(tmp_path / "t.csv"), label, task, np.random.default_rng(0))

    return dataset


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("id", range(500, 560), "row id"),
        ("", range(ROWS), "row id"),
        ("Unnamed: 0", range(0, 120, 2), "row id"),
        ("PassengerId", [7 * n % 61 for n in range(ROWS)], "row id"),
        ("tree", range(1, ROWS + 1), "row id"),
        ("sample_id", [f"S{n}" for n in range(ROWS)], "row id"),
        ("seen", [f"2024-01-01 10:{n:02}" for n in range(ROWS)], "dates or times"),
        ("note", [""] * ROWS, "no values"),
        ("park", ["north"] * ROWS, "never changes"),
        ("plot_id", [1, 2, 3] * 20, None),
        ("acid", [7 * n % 61 * 3 for n in range(ROWS)], None),
        ("t", range(ROWS), None),
        ("doors", [2, 3, 4, "5more"] * 15, None),
    ],
)
def test_useless_columns_are_left_out_and_reported(dataset, caplog, name, cells, reason):
    caplog.set_level(logging.INFO)
    columns = dataset({name: cells, "size": SIZES, "kind": KINDS}).scaling.columns(8)
    assert [column.ignore for column in columns] == [bool(reason), False]
    assert (reason or "Learning 3 classes") in caplog.text


def test_row_numbers_are_found_with_no_header(dataset):
    found = dataset({"n": range(1, ROWS + 1), "size": SIZES, "kind": KINDS}, header=False)
    assert found.scaling.columns(8)[0].ignore


def test_the_x_of_a_curve_is_not_a_row_id(dataset):
    assert dataset({"x": range(ROWS), "y": SIZES}, header=False).inputs.shape == (ROWS, 1)


@pytest.mark.parametrize(
    ("labels", "task", "classes"),
    [
        (KINDS, None, ("ash", "elm", "oak")),
        ([10, -1, 2] * 20, None, ("-1", "2", "10")),
        (["0.0", "1.0"] * 30, None, ("0", "1")),
        ([10, -1, 2] * 20, "values", None),
        (SIZES, None, None),
        ([n * n for n in range(ROWS)], None, None),
        ([0.5, 1.5] * 30, "classes", ("0.5", "1.5")),
    ],
)
def test_classes_or_values(dataset, labels, task, classes):
    assert dataset({"size": SIZES, "y": labels}, task=task).classes == classes


def test_a_fifth_of_each_class_is_held_out_and_unlabelled_rows_are_dropped(dataset):
    found = dataset({"size": SIZES, "kind": ["oak"] * 45 + ["elm"] * 10 + ["NA"] * 5})
    assert np.bincount(found.truth[found.held_out, 0].astype(int)).tolist() == [2, 9]
    assert sorted([*found.training, *found.held_out]) == list(range(55))


def test_an_outlier_does_not_squeeze_the_other_values():
    x = np.r_[1e9, np.linspace(0, 1, 99)]
    found = prepare(read({"x_train": x, "y_train": x > 0.5, "x_test": [0], "y_test": [0]}), None, None, None)
    assert len(np.unique(found.scaling.rounded(found.inputs, 5))) > 25


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"size": SIZES}, {}, "only one column"),
        ({"size": SIZES, "kind": ["oak"] * ROWS}, {}, "two different labels"),
        ({"size": SIZES, "kind": [""] * ROWS}, {}, "has no labels"),
        ({"size": [1] * ROWS, "kind": KINDS}, {}, "no column besides the label"),
        ({"date": [f"{1950 + row}-06-01" for row in range(ROWS)], "size": SIZES}, {}, "in the row before"),
        ({"size": SIZES, "kind": KINDS}, {"label": "sort"}, "one of 'size', 'kind'"),
        ({"size": SIZES, "kind": KINDS}, {"label": 0}, "position from 1 to 2"),
        ({"size": SIZES, "kind": KINDS}, {"task": "values"}, "line 2, column 'kind': 'oak' is not a number"),
        ({"size": SIZES, "y": range(ROWS)}, {"task": "classes"}, "too many to be classes"),
        ({"size": SIZES, "id": range(ROWS)}, {}, "is a row id, not a label"),
        ({"size": [*SIZES[1:], "1.2.3"], "kind": KINDS}, {}, "line 61, column 'size': '1.2.3'"),
        ({"kind": KINDS, "size": [*SIZES[1:], "tall"]}, {}, "line 61, column 'size': 'tall'"),
        ({"size": [f"{size} kg" for size in SIZES], "kind": KINDS}, {}, "remove any units"),
        ({"size": SIZES, "mass": SIZES, "": KINDS}, {}, "column 3 has values but no name"),
        ({"size": SIZES, "size ": SIZES, "kind": KINDS}, {}, "'size' is listed twice"),
    ],
)
def test_tables_that_cannot_be_learned_from_are_refused(dataset, columns, options, message):
    with pytest.raises(HwnnError, match=message):
        dataset(columns, **options)


@pytest.mark.parametrize(
    ("name", "label"), [("a,b", "a,b"), ("a,b", "A, B"), ("1-2", "1-2"), ("tree (kind)", "tree, kind")]
)
def test_a_label_whose_name_looks_like_a_list_is_one_column(dataset, name, label):
    found = dataset({"a": SIZES, "b": SIZES[::-1], f'"{name}"': KINDS}, label)
    assert [each.name for each in found.labels] == [name]
