"""Which column is the label, and which make inputs."""

import numpy as np
import pytest

from hwnn import HwnnError
from hwnn.data import collect_notes, read
from hwnn.train.columns import choose_columns, find_labels, read_labels

ROWS = 40
SHUFFLED = np.random.default_rng(0).permutation(ROWS)
SIZES = (SHUFFLED % 9 + 0.5).tolist()


@pytest.fixture
def load(tmp_path):
    def load(columns):
        rows = [columns, *zip(*columns.values(), strict=True)]
        (tmp_path / "t.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
        return read(tmp_path / "t.csv")

    return load


@pytest.mark.parametrize(
    ("names", "label"),
    [
        ("label a b", "label"),
        ("a Target b", "Target"),
        ("class a b", "class"),
        ("y a b", "y"),
        ("a class b", "b"),
        ("y x b", "b"),
        ("target measured output", "output"),
        ("a b note", "note"),
    ],
)
def test_the_label_is_the_column_named_so_or_the_last(load, names, label):
    assert find_labels(load(dict.fromkeys(names.split(), SIZES)), None)[0].name == label


def test_remarks_groups_and_dates_are_no_label(load):
    columns = {"size": SIZES, "kind": ["oak", "elm"] * 20}
    assert find_labels(load(columns | {"notes": ["bent", "", "", ""] * 10}), None)[0].name == "kind"
    assert find_labels(load(columns | {"plot": SIZES}).grouped_by("plot"), None)[0].name == "kind"
    with pytest.raises(HwnnError, match="holds dates"):
        find_labels(load(columns | {"seen": ["2024-01-01", "2024-01-02"] * 20}), None)
    with pytest.raises(HwnnError, match="both column 'label' and column 'target'"):
        find_labels(load({"label": SIZES, "target": SIZES} | columns), None)


@pytest.mark.parametrize(
    ("name", "cells", "is_input"),
    [
        ("width", SHUFFLED, True),
        ("price_index", 100 + 3 * SHUFFLED, True),
        ("NO", 100 + 3 * SHUFFLED, True),
        ("NO", range(ROWS), False),
        ("id", SHUFFLED, False),
        ("day", ["2024-03-01", "2024-03-02"] * 20, False),
        ("shift", ["06:00", "14:00"] * 20, False),
        ("date", [20240301, 20240302] * 20, False),
    ],
)
def test_what_makes_an_input(load, name, cells, is_input):
    columns = choose_columns(load({name: cells, "size": SIZES}).fields, prepared=False, classes=True)
    assert [column.inputs for column in columns] == [int(is_input), 1]


def test_a_group_makes_no_input_and_a_lone_time_does(load):
    table = load({"timestamp": 1_700_000_000 + SHUFFLED, "plot": SIZES}).grouped_by("plot")
    columns = choose_columns(table.fields, prepared=False, classes=True, group=table.group)
    assert [column.inputs for column in columns] == [1, 0]


@pytest.mark.parametrize(
    "classes", [("1.1", "1.10", "1.2", "2"), ("AA", "Aa", "aa"), ("mW", "MW", "W"), ("A", "a")]
)
def test_different_names_stay_different_classes(load, classes):
    cells = (classes * ROWS)[:ROWS]
    found, truth = read_labels(load({"size": SIZES, "kind": cells}).fields[1:], "classes", "")
    assert tuple(found[int(index)] for index in truth[:, 0]) == cells


def test_merged_spellings_are_noted(load):
    with collect_notes() as notes:
        read_labels(load({"size": SIZES, "kind": ["oak", "oak", "Oak", "elm"] * 10}).fields[1:], None, "")
    assert "1 spelling(s) in column 'kind' count as another, such as 'Oak' as 'oak'." in notes
