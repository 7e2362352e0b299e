"""No row vanishes from among the answers, no total is learned from, and no number is guessed."""

import numpy as np
import pytest

import hwnn
from hwnn import Column, Dense, HwnnError, Linear, Network
from hwnn.data import collect_notes, read


@pytest.fixture
def file(tmp_path):
    def file(text):
        (tmp_path / "t.csv").write_text(text, "utf-8")
        return tmp_path / "t.csv"

    return file


def first_of(*columns):
    """A network that answers with its first input."""
    weights = [[1] + [0] * (sum(column.inputs for column in columns) - 1)]
    layer = Dense(weights=weights, bias=[0], activation=Linear(), output_format="UQ13.3")
    return Network("first", len(weights[0]), "UQ13.3", [layer], columns=columns)


def answers(network, data):
    return (hwnn.predict(network, data).codes[:, 0] / 8).tolist()


ONE = first_of(Column("a", missing=9))
TWO = first_of(Column("a", missing=9), Column("b", missing=9))


@pytest.mark.parametrize(
    ("network", "text", "expected"),
    [
        (ONE, 'a\n1\n""\n3\n', [1, 9, 3]),
        (ONE, "a\n1\n\n3\n\n\n", [1, 9, 3]),
        (ONE, "a\n\n2\n3\n", [9, 2, 3]),
        (ONE, 'a\n1\n2\n""\n', [1, 2, 9]),
        (ONE, "a\n-\n2\n3\n", [9, 2, 3]),
        (ONE, "1\n\n3\n4\n", [1, 9, 3, 4]),
        (ONE, "a\n\n1\n\n2\n\n", [1, 2]),
        (TWO, "a,b\n1,1\n,\n3,3\n,\n,\n", [1, 9, 3]),
        (TWO, "a\tb\n\t\n2\t2\n", [9, 2]),
        (TWO, ",\n2,2\n3,3\n", [9, 2, 3]),
        (TWO, "a,b\n1,1\n\n# later\n3,3\n", [1, 3]),
        (TWO, "a,b\n1,1\n# so, later\n3,3\n", [1, 3]),
        (TWO, "id,a,b\nm1,NA,NA\n2,2,2\n3,3,3\n", [9, 2, 3]),
        (TWO, "id,a,b,kind\n1,1,1,oak\n#N/A,2,2\n3,3,3,elm\n4,4,4,elm\n", [1, 2, 3, 4]),
        (TWO, "id,a,b\n#1,1,1\n#2,2,2\n", [1, 2]),
        (TWO, "id,a,b\np,1,1\nq,2,2\nTotal,3,3\nr,4,4\ns,1,1\n,,\nSum,8,8\n", [1, 2, 3, 4, 1]),
        (TWO, "a,b\n1,1\n2,2\n\nMeasured by our lab\n", [1, 2]),
    ],
)
def test_each_row_gets_one_answer(file, network, text, expected):
    assert answers(network, file(text)) == expected
    assert len(hwnn.model.encode_data(network, file(text))) == len(expected)


def test_a_first_row_of_missing_values_is_no_title(file):
    assert read(file("m1,NA,NA\nm2,2,2\nm3,3,3\n")).lines.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,a,b\n1,1,1\n#N/A,2\n3,3,3\n", "line 3 has 2 cell"),
        ("a,b,kind\n1,1,oak\n2,elm\n3,3,elm\n", "line 3 has 2 cell"),
        ("a,b,kind\n1,1,oak\n2,2,elm\n3,3", "line 4 has 2 cell"),
        ("a,b,kind\n1,1,oak\nstopped for lunch\n3,3,elm\n", "line 3 has 1 cell"),
    ],
)
def test_a_row_whose_cells_cannot_be_placed_is_refused(file, text, message):
    with pytest.raises(HwnnError, match=message):
        answers(TWO, file(text))


def test_an_empty_row_is_refused_where_nothing_stands_in_for_it(file):
    network = first_of(Column("a"), Column("b"))
    path = file("a,b\n1,1\n,\n3,3\n")
    with pytest.raises(HwnnError, match="line 3, column 'a'"):
        answers(network, path)
    assert len(hwnn.model.encode_data(network, path)) == 2


def test_what_is_left_out_is_noted(file):
    with collect_notes() as outer, collect_notes() as inner:
        table = read(file("Trees\n\na,b\n1,1\n,\n2,2\na,b\n3,3\n"))
    assert table.lines.tolist() == [4, 6, 8]
    assert outer == inner
    assert sorted(inner) == [
        "Left out 1 empty row(s), from line 5.",
        "Skipped 1 line(s) of titles or units above the data, from line 1.",
        "Skipped 1 line(s) that repeat the header, from line 7.",
    ]


PARTS = "".join(f"p{n},{n},{2 * n}\n" for n in range(1, 11))


@pytest.mark.parametrize(
    ("rows", "count"),
    [
        (PARTS + "Total,55,110\n", 10),
        (PARTS + "GRAND TOTAL:,54,\n", 10),
        (PARTS + "Summe,55,110\nMittelwert,5.5,11\nMax,10,20\n", 10),
        (PARTS + ",55,110\n", 10),
        ("Total,55,110\n" + PARTS, 10),
        (PARTS + "North Total,55,110\n" + PARTS + "South Total,55,110\nGrand Total,110,220\n", 20),
        (PARTS + "Max,10,20\n", 11),
        (PARTS + "p11,55,110\n", 11),
        (PARTS + ",55,7\n", 11),
        ("average,1,2\n" + PARTS + "average,5,3\n", 12),
        ("partial,1,1\ntotal,1,1\npartial,0,1\ntotal,1,0\ntotal,1,1\n", 5),
    ],
)
def test_totals_are_left_out_and_samples_are_not(file, rows, count):
    table = read(file("part,a,b\n" + rows))
    assert len(table) == len(table.lines) == len(table.fields[2].numbers()) == count


SPEEDS = first_of(Column("a", offset=500, missing=2000), Column("b", missing=1))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a;b\n900;5\n1.200;5\n4.800;5\n", [900, 1200, 4800]),
        ("a\tb\n" + "1.201\t5\n" * 12, [1201] * 12),
        ('a,b\n"1,200",5\n', [1200]),
        ("a;b\n1.200;0,5\n", [1200]),
    ],
)
def test_the_network_s_range_shows_that_a_mark_groups_thousands(file, text, expected):
    assert [answer + 500 for answer in answers(SPEEDS, file(text))] == expected


def test_the_network_s_range_shows_that_a_mark_is_decimal(file):
    assert answers(TWO, file("a;b\n12.500;1\n")) == [12.5]
    assert answers(TWO, file("a;b\n12,500;1\n")) == [12.5]


def test_a_mark_that_nothing_explains_is_refused(file):
    with pytest.raises(HwnnError, match=r"line 2, column 'a': the point in '1\.250' could mark"):
        answers(TWO, file("a\tb\n1.250\t1\n"))
    for text in "a;b\n1.250;1\n2.125;2\n", "a\tb\n900\t1\n1.200\t2\n":
        with pytest.raises(HwnnError, match=r"the point in .* could mark"):
            read(file(text)).fields[0].numbers()


@pytest.mark.parametrize(
    "text", ["a,b\n1.250,1\n", "a\tb\n1.250\t1\n", "a;b\n1.250;0.5\n", "a;b\n1.250;1\n4000;1\n"]
)
def test_a_point_is_otherwise_decimal(file, text):
    assert read(file(text)).fields[0].numbers()[0] == 1.25


def test_names_that_differ_only_in_case_never_share_a_column(file):
    with pytest.raises(HwnnError, match="there is no column 'T'"):
        answers(first_of(Column("t"), Column("T")), file("t,u\n1,2\n"))


def test_an_array_of_numbers_gives_categories_by_index():
    network = first_of(Column(categories=["elm", "oak"]), Column())
    assert answers(network, np.array([[0, 5], [1, 5], [np.nan, 5]])) == [1, 0, 0]
    with pytest.raises(HwnnError, match="is none of 'elm', 'oak'"):
        answers(network, np.array([[1, 5], [2, 5]]))
