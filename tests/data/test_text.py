import numpy as np
import pytest

from hwnn import HwnnError
from hwnn.data import files, read, table

NAMES = ["size", "mass", "kind"]
ROWS = [["1.5", "20", "oak"], ["-2.25", "3", "elm"], ["0.5", "1400", "oak"], ["7", "12", "elm"]]
NUMBERS = [[1.5, -2.25, 0.5, 7], [20, 3, 1400, 12]]


def written(separator=",", rows=(NAMES, *ROWS), end="\n"):
    return "".join(separator.join(row) + end for row in rows)


@pytest.fixture
def load(tmp_path):
    def load(content, **hints):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(path, **hints)

    return load


def assert_clean(found):
    assert [field.numbers().tolist() for field in found.fields[-3:-1]] == NUMBERS
    words, rows = found.fields[-1].words()
    assert [words[row] for row in rows] == ["oak", "elm", "oak", "elm"]


LAYOUTS = {
    "commas": written,
    "semicolons": lambda rows: written(";", rows),
    "tabs": lambda rows: written("\t", rows),
    "bars": lambda rows: written(" | ", rows),
    "spaces": lambda rows: written(" ", rows),
    "comma and space": lambda rows: written(", ", rows),
    "aligned": lambda rows: written("", [[cell.rjust(8) for cell in row] for row in rows]),
    "one tab here and two there": lambda rows: "".join(
        f"{a}\t\t{b}\t{c}\n" if at % 2 else f"{a}\t{b}\t\t{c}\n" for at, (a, b, c) in enumerate(rows)
    ),
    "quotes": lambda rows: written(",", [[f'"{cell}"' for cell in row] for row in rows]),
    "windows": lambda rows: written(",", rows, "\r\n").encode("utf-8-sig"),
    "old mac": lambda rows: written(",", rows, "\r"),
    "utf-16": lambda rows: written("\t", rows).encode("utf-16"),
    "decimal commas": lambda rows: written(";", rows).replace(".", ","),
    "decimal commas and spaces": lambda rows: written(" ", rows).replace(".", ","),
    "grouped": lambda rows: written(";", rows).replace("1400", "1,400"),
    "grouped by points": lambda rows: written(";", rows).replace(".", ",").replace("1400", "1.400"),
    "true minus": lambda rows: written(",", rows).replace("-", "\N{MINUS SIGN}"),
    "blank rows": lambda rows: written(",", rows, "\n \n,,\n"),
    "last separator": lambda rows: written(",", rows, ",\n"),
    "title": lambda rows: "Trees of the park\n\n" + written(",", rows),
    "padded title": lambda rows: "Trees,,\n,,\n" + written(",", rows),
    "comments": lambda rows: "# trees, 2 kinds\n" + written(",", rows, "\n# next\n"),
    "markdown": lambda rows: "```\n" + "".join(f"| {' | '.join(row)} |\n|---|---|---|\n" for row in rows),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("header", [True, False])
def test_every_layout_gives_the_clean_table(load, layout, header):
    found = load(LAYOUTS[layout](rows=[NAMES, *ROWS] if header else ROWS))
    assert found.names == (NAMES if header else [None] * 3)
    assert_clean(found)


@pytest.mark.parametrize(
    "top",
    [
        "Exported,2024\nRows,4\nsize,mass,kind\n",
        "Exported,2024,\nRows,4,\nsize,mass,kind\n",
        "Trees, by size, and by mass\nsize,mass,kind\n",
        "sep=,\nsize,mass,kind\n",
        "measured,,class\nsize,mass,kind\n",
        "size,mass,kind\nm,kg,\n",
        "size,mass,kind\n-,-,-\n",
        "# size,mass,kind\n",
        " size , mass ,kind\n",
    ],
)
def test_the_header_is_found_among_titles_and_units(load, top):
    found = load(top + written(rows=ROWS))
    assert found.names == NAMES
    assert_clean(found)


def test_a_header_that_repeats_in_joined_files_is_dropped(load):
    assert_clean(load(written(rows=[NAMES, *ROWS[:2], NAMES, *ROWS[2:]])))


@pytest.mark.parametrize("header", [",size,mass,kind", "size,mass,kind"])
def test_row_numbers_from_pandas_and_r_have_an_empty_name(load, header):
    found = load(header + "\n" + written(rows=[[str(at), *row] for at, row in enumerate(ROWS)]))
    assert found.names == ["", *NAMES]
    assert_clean(found)


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("0,1,2\n0.5,1.5,0\n0.1,0.2,1\n", ["0", "1", "2"], 2),
        ("0,1,2\n1,1,3\n2,0,2\n", [None] * 3, 3),
        ("0,0,0\n0,1,1\n1,0,1\n1,1,0\n", [None] * 3, 4),
        ("400,410,420,label\n" + "0.5,0.2,0.1,a\n0.3,0.2,0.6,b\n" * 20, ["400", "410", "420", "label"], 40),
        ("sky,play\nsun,yes\nrain,no\nsun,no\n", ["sky", "play"], 3),
        ("sun,yes\nrain,no\nsun,no\nrain,yes\n", [None] * 2, 4),
        ("sun,yes\nrain,no\nsun,yes\nrain,no\n", [None] * 2, 4),
        ("NA,NA,oak\n1,2,oak\n3,4,elm\n", [None] * 3, 3),
        ("ash,,\nelm,1,2\noak,3,4\nash,5,6\n", [None] * 3, 4),
        ("1.5,2\n", [None] * 2, 1),
        ("a,b\n1.5,2\n", ["a", "b"], 1),
        ("x\n1.5\n2\n", ["x"], 2),
        ("a b  c d\n1    2\n3    4\n", ["a b", "c d"], 2),
        ('a,b\n"Smith, J",2\n"two\nlines",4\n', ["a", "b"], 2),
        ("a\tb\tc\n1\t\t3\n\t5\t6\n7\t8\t9\n", ["a", "b", "c"], 3),
        ("Trees, by size\n\n" + "1.5\t2.5\toak\n" * 4, [None] * 3, 4),
        ("Trees, by size\n\n" + "1.5\t2.5\tSmith, J\n" * 4, [None] * 3, 4),
        ("a   b   c\n" + "5,7   3,9   Smith, J\n" * 4, ["a", "b", "c"], 4),
        ("5.9   5.5   Smith, J\n" * 4, [None] * 3, 4),
        ("a;b\n\n" + "1,5;2,5\n" * 4, ["a", "b"], 4),
        # csv.Sniffer splits these two at their commas.
        ("1,5 2,5\n3,5 4,5\n5,5 6,5\n", [None] * 2, 3),
        ("a;b;c\n1;2;'x','y'\n3;4;'x','z'\n", ["a", "b", "c"], 2),
        ("name;x\nSmith, J;1\nJones, K;2\n", ["name", "x"], 2),
    ],
)
def test_header_or_data(load, text, names, rows):
    found = load(text)
    assert (found.names, len(found)) == (names, rows)


def test_a_network_settles_what_a_short_table_cannot(load):
    assert len(load("sun,calm\n", words=["sun", "calm"])) == 1
    assert len(load("a,kind\n1.5,a\n2.5,b\n", names=["a"])) == 2
    assert load("x\n1,5\n2,5\n", names=["x"]).fields[0].numbers().tolist() == [1.5, 2.5]


def test_missing_numbers_are_nan(load):
    found = load("a,b\n" + "".join(f"{cell},1\n" for cell in ["1", "", "NA", "nan", "?", "-", "None", "2"]))
    assert np.isnan(found.fields[0].numbers()).tolist() == [False, *[True] * 6, False]


@pytest.mark.parametrize(
    ("cells", "categories"),
    [
        (["Oak", "oak ", "oak", "OAK.", "elm", "NA"], ("elm", "oak")),
        (["10", "9", "9.0", "09"], ("9", "10")),
        (["e\N{COMBINING ACUTE ACCENT}", "\xe9", "none", "-"], ("-", "none", "\xe9")),
        (list("abcdABCD"), tuple("ABCDabcd")),
        (["9007199254740993", "9007199254740992"], ("9007199254740992", "9007199254740993")),
    ],
)
def test_spellings_of_one_category_are_merged(load, cells, categories):
    found = load("a,b\n" + "".join(f"1,{cell}\n" for cell in cells)).fields[1].categories()
    assert sorted(found) == sorted(categories)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows of data"),
        ("a,b\n", "no rows of data"),
        ("a,b\n1,2\n3\n4,5\n", "line 3 has 1 cell"),
        ("a,b\n1,2\n3,4,5\n4,5\n", "line 3 has 3 cell"),
        ("a,b,c\n1,2\n3,4,5\n4,5,6\n", "line 2 has 2 cell"),
        ("a,b\n1,2,7\n3,4,5\n4,5,6\n", "line 1 "),
        ("a,b,c,d\n1,2,7\n3,4,5\n4,5,6\n", "line 1 "),
        ("1,2\n3,4,5\n4,5,6\n", "line 1 has 2 cell"),
        ("1x,2,3\n3,4,5\n4,5,6\n", "line 1 could be a header or data"),
        ('a,b\n1,2\n3,4\n1,"2\n3,4\n5,6\n', "line 4: a cell runs on"),
        ("a;b\n1,250;1\n2,500;2\n", "line 2, column 'a': the comma in '1,250' could mark"),
        ("a;b\n1.5;1\n2,5;2\n", "line 3, column 'a': '2,5' is not a number"),
        ("a,b\n1,2\n1_0,3\n2,3\n", "line 3, column 'a': '1_0' is not a number"),
        ("a,b\n1,2\n\ninf,3\n", "line 4, column 'a': 'inf' is too large"),
        (bytes(range(256)), "binary data"),
        pytest.param("1," * 70_000 + "1\n", "columns are too many", id="wide"),
        pytest.param("1" * 2**22 + "\n", "at most 4 MiB", id="long"),
        pytest.param("1" * 2**18, "line 1: a cell runs on", id="long cell"),
    ],
)
def test_ambiguous_tables_are_refused_with_the_location(load, content, message):
    with pytest.raises(HwnnError, match=message):
        load(content).fields[0].numbers()


def test_sizes_past_the_limits_are_refused(load, monkeypatch):
    monkeypatch.setattr(table, "MAX_TABLE_CELLS", 11)
    with pytest.raises(HwnnError, match="at most 11 cells"):
        load(written())
    monkeypatch.setattr(files, "MAX_DATA_FILE_BYTES", 10)
    with pytest.raises(HwnnError, match="a data file can have at most"):
        load(written())


def test_rows_far_below_the_sample_keep_their_lines(load):
    found = load("a,b\n" + "1.5,2\n" * 50_000 + "\nx,2\n")
    with pytest.raises(HwnnError, match="line 50003, column 'a': 'x'"):
        found.fields[0].numbers()
