"""Tables as instruments, serial monitors, pandas and spreadsheets write them."""

import numpy as np
import pytest

from hwnn import HwnnError
from hwnn.data import read
from hwnn.train.columns import choose_columns, find_labels, read_labels

NAMES = ["temp", "load", "flow"]
VALUES = np.array([[n * n + 0.5, 7 * n % 12 + 20.25, 40.75 - 3 * n] for n in range(12)])
HEADER = "temp,load,flow\n"


def lines(rows=VALUES, prefix=""):
    return "".join(prefix.format(n) + ",".join(map(str, row)) + "\n" for n, row in enumerate(rows))


@pytest.fixture
def load(tmp_path):
    def load(text, **hints):
        (tmp_path / "t.csv").write_text(text, "utf-8")
        return read(tmp_path / "t.csv", **hints)

    return load


def values(fields):
    return np.column_stack([field.numbers() for field in fields]).tolist()


EXPORTS = {
    "distinct units": HEADER + "°C,kg,l/min\n" + lines(),
    "units of one letter": HEADER + "C,kg,l\n" + lines(),
    "units with digits": HEADER + "K,1,1/s\n" + lines(),
    "joined with units": "".join(HEADER + "K,kg,m/s\n" + lines(part) for part in np.split(VALUES, 2)),
    "settings": "Model,X1,v2\nUnits,V,V\nGain,10,2\n" + HEADER + lines(),
    "serial monitor": "10:00:00.125 -> " + HEADER + lines(prefix="10:01:{:02}.250 -> "),
    "database client": (HEADER + "-----+----+----\n" + lines()).replace(",", " | "),
    "mean": HEADER + lines() + lines([VALUES.mean(0).round(3)]),
    "mean and deviation": HEADER + lines() + ",,\n" + lines([VALUES.mean(0), VALUES.std(0, ddof=1)]),
    "end mark": HEADER + lines() + "END\n",
    "row count": HEADER + lines() + "(12 rows)\n",
    "colours": HEADER + lines(prefix="\x1b[0;32m").replace("\n", "\x1b[0m\n"),
    "pandas levels": ",in,in,out\n," + HEADER + "id,,,\n" + lines(prefix="{},"),
    "Orange": HEADER + "c,c,c\n,,class\n" + lines(),
    "Rigol": "X,temp,load,flow,Start,Increment,\nSequence,Volt,Volt,Volt,-1e-2,2e-5\n"
    + lines(prefix="{},").replace("\n", ",\n"),
    "one mean": HEADER + lines() + "42.667,,\n",
    "sum in any language": "site," + HEADER + lines(prefix="s{},") + lines([VALUES.sum(0)], "Итого,"),
    "describe": "," + HEADER + lines(prefix="{},") + "mean,1,2,3\nStandard deviation,1,1,1\n25%,1,1,1\n",
}


@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_gives_the_clean_table(load, export):
    found = load(EXPORTS[export])
    assert found.names[-3:] == NAMES
    assert values(found.fields[-3:]) == VALUES.tolist()


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("400,410,420\n" + lines(), ["400", "410", "420"]),
        ("0;1;2\n" + lines().replace(",", ";").replace(".", ","), ["0", "1", "2"]),
        (",0,1\n" + lines(VALUES[:, :2], "{},"), ["", "0", "1"]),
        ("kind,0,1\n" + lines(VALUES[:, :2], "oak,"), ["kind", "0", "1"]),
        ("x-axis,1,2\nsecond,Volt,Volt\n" + lines(), ["x-axis", "1", "2"]),
        ("12,2,oak,elm\n" + lines(), [None] * 3),
        ("Motor\nvolts\n" + lines(VALUES[:, :1]), ["volts"]),
        ("Motor,Hall B\n\nrpm,volts\n" + lines(VALUES[:, :2]), ["rpm", "volts"]),
        ("Inputs,,Output\nrpm,volts,amps\n" + lines(), ["rpm", "volts", "amps"]),
    ],
)
def test_names_may_look_like_numbers_or_units(load, text, names):
    found = load(text)
    assert (found.names, len(found)) == (names, 12)


@pytest.mark.parametrize("first", ["1,25,30", "1023,1023,1023", "300.5,410.25,999.5", "0,0,0"])
def test_an_unusual_first_row_is_data(load, first):
    assert len(load(first + "\n" + lines())) == 13


def test_a_network_s_numeric_names_head_a_short_table(load):
    assert values(load("400,410,420\n1,2,3\n", names=["400", "410"]).fields) == [[1, 2, 3]]
    assert values(load("0,1\n1,2\n", names=["0", "1"]).fields) == [[0, 1], [1, 2]]


def test_two_column_numbers_are_ambiguous(load):
    with pytest.raises(HwnnError, match="line 1 could be a header or data"):
        load("0,1\n" + lines(VALUES[:, :2]))


def test_a_table_on_its_side_is_refused(load):
    found = load("".join(lines([column], f"{name},") for name, column in zip(NAMES, VALUES.T, strict=True)))
    with pytest.raises(HwnnError, match="such as 'temp'; transpose"):
        find_labels(found, None)


def test_a_damaged_first_value_is_no_header(load):
    with pytest.raises(HwnnError, match="line 2, column 'volts'"):
        load("volts\nabout 1.5\n2.5\n3.5\n").fields[0].numbers()


def test_the_centre_point_of_an_experiment_is_a_sample(load):
    assert len(load("a,b\n" + "1,1\n1,3\n3,1\n3,3\n" * 3 + "2,2\n")) == 13


def test_typographic_characters_change_no_value(load):
    found = load("a,b\n1\N{RIGHT SINGLE QUOTATION MARK}200,oak\n5,oak\N{ZERO WIDTH SPACE}\n")
    assert found.fields[0].numbers().tolist() == [1200, 5]
    assert found.fields[1].categories() == ("oak",)


@pytest.mark.parametrize(
    "cell", ["{} m/s2", "{} ± 3", "temp:{}.5", "[10:30:00] {}", "tensor({}.)", "USD {}", "R$ {}", "1.{}D+03"]
)
def test_numbers_wrapped_in_text_are_neither_left_out_nor_classes(load, cell):
    fields = load("a,b\n" + "".join(f"{n % 3},{cell.format(n)}\n" for n in range(12))).fields
    with pytest.raises(HwnnError, match=r"line 2, column 'b'.* is not a plain number"):
        choose_columns(fields, prepared=False, classes=True)
    with pytest.raises(HwnnError, match="is not a plain number"):
        read_labels(fields[1:], None, "")


@pytest.mark.parametrize(
    "cell",
    ["P{}", "sample {}", "img_{}.png", "{} Mill Lane", "{} Broadway", "HGNC:{}", "scan({})", "Golf 1.{}"],
)
def test_text_with_a_serial_number_is_left_out(load, cell):
    fields = load("a,b\n" + "".join(f"{n % 3},{cell.format(n)}\n" for n in range(12))).fields
    assert [column.ignore for column in choose_columns(fields, prepared=False, classes=True)] == [False, True]


@pytest.mark.parametrize(
    "text",
    [
        "0,1\n" + lines([n + 0.5, 1.25 + n / 2] for n in range(12)),
        "p0,0,1\n" + lines(VALUES[:, :2], "q{},"),
        "12,2,1.5\n" + lines(),
        "a,b\n" + lines([n, 2 * n] for n in [*range(6), *range(7, 13), 6]),
        "a,b,c\nK,kg,m/s\n2024-03-01,,\n" + lines(VALUES[:, :2], "2024-04-1{},"),
        "a,b,c,d\n" + lines(prefix="s{},") + "STD,1,2,3\n",
    ],
)
def test_a_row_that_resembles_a_header_or_a_summary_is_kept(load, text):
    assert len(load(text)) == 13


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("12,2,1\n" + lines(), "count the 12 rows"),
        ("450,550,610\n" + lines(), "could be a header or data"),
        ("a,b\n(3.5),1\n" + lines(VALUES[:, :2]), "line 2, column 'a'"),
        ("a & b \\\\\n1 & 2 \\\\\n", "LaTeX"),
        ('"a,b,c"\n"1,2,3"\n"4,5,6"\n', "quotes around whole lines"),
        ("57,2, 55,6\n3,1, 4,25\n8,5, 1,5\n", "could mark decimals"),
        ("1,041,2.5\n12,500,3.5\n7,250,1.5\n", "could mark thousands"),
    ],
)
def test_a_table_that_would_be_misread_is_refused(load, text, message):
    with pytest.raises(HwnnError, match=message):
        found = load(text)
        find_labels(found, None)
        values(found.fields)


def test_a_dozen_sizes_are_classes(load):
    fields = load("a,b\n" + "".join(f"{n},{n % 12}mm\n" for n in range(36))).fields
    assert len(read_labels(fields[1:], None, "")[0]) == 12
