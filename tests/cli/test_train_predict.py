import json
import shlex
from pathlib import Path

import pytest

import hwnn
from hwnn.cli import main

MOTORS = str(Path(__file__).parents[2] / "examples" / "motors.csv")
XOR_FILE = shlex.quote(str(Path(MOTORS).with_name("xor_net.json")))


@pytest.fixture(autouse=True)
def gate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("and.csv").write_text("a,b,out\n0,0,no\n0,1,no\n1,0,no\n1,1,yes\n")


@pytest.mark.slow
def test_train_then_predict(capsys):
    assert main(["train", MOTORS, "-o", "2 motors.json", "--json"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["accuracy"] > 0.9
    for progress in "Learning 3 classes", "Left out column 'id': it is a row id", "missing value":
        assert progress in printed.err
    assert hwnn.load("2 motors.json").name == "net_2_motors"

    assert main(["predict", "2 motors.json", MOTORS, "-o", "out.csv", "--json"]) == 0
    accuracy = json.loads(capsys.readouterr().out)["accuracy"]
    answers = Path("out.csv").read_text().splitlines()
    truth = [line.rpartition(",")[2] for line in Path(MOTORS).read_text().splitlines()]
    assert answers[0] == truth[0]
    assert sum(a == b for a, b in zip(answers[1:], truth[1:], strict=True)) / (len(truth) - 1) == accuracy


def test_the_report_and_predictions_on_standard_output(capsys):
    assert main(["train", "and.csv", "-o", "and.json", "--rule", "perceptron", "--name", "both"]) == 0
    report = capsys.readouterr().out
    assert all(part in report for part in ("both: 2-1", "2 classes", "float  fixed point", "saturated"))
    for output in [], ["-o", "-"]:
        assert main(["predict", "and.json", "and.csv", *output]) == 0
        assert capsys.readouterr().out == "out\nno\nno\nno\nyes\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train none.csv -o and.csv", "not an unedited network"),
        ("train and.csv -o ./and.csv --force", "also an input"),
        ("predict and.csv none.csv -o and.csv --force", "also an input"),
        (f"predict {XOR_FILE} and.csv -o and.csv --force", "also an input"),
        ("synth and.csv --netlist and.csv --force", "also an input"),
        ("train and.csv -o and.csv/net.json", "not a folder"),
        ("train none.csv -o net.json", "none.csv: No such file"),
        ("train and.csv -o net.json --hidden many", "such as 32,16"),
        ("train and.csv -o net.json --label 9", "no column '9'"),
        ("train and.csv -o net.json --name 2x", "cannot name a Verilog module"),
        ("predict and.csv and.csv -o out.csv", "not a network file"),
    ],
)
def test_bad_input_gets_one_line_before_any_training_and_writes_nothing(capsys, command, message):
    before = Path("and.csv").read_text()
    assert main(shlex.split(command)) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert [path.read_text() for path in Path().iterdir()] == [before]


@pytest.mark.parametrize("separator", [",", ";", "\t", "|", ", "])
def test_an_empty_last_column_with_no_header_is_not_taken_for_a_spare_separator(separator, capsys):
    Path("open.csv").write_text("".join(separator.join([*row, "\n"]) for row in ("000", "010", "100", "111")))
    command = ["train", "open.csv", "-o", "net.json", "--rule", "perceptron"]
    assert main(command) == 2
    assert "give --label 3, or fill them in" in capsys.readouterr().err
    assert main([*command, "--label", "3"]) == 0
    assert hwnn.predict(hwnn.load("net.json"), "open.csv").accuracy == 1


@pytest.mark.parametrize("form", ["0x{:02X}", "0b{:b}", "{}e-3 V"])
def test_numbers_in_another_form_are_not_taken_for_categories(form, capsys):
    Path("log.csv").write_text("adc,out\n" + "".join(f"{form.format(n % 40)},{n % 2}\n" for n in range(120)))
    assert main(["train", "log.csv", "-o", "net.json"]) == 2
    assert "line 2, column 'adc'" in capsys.readouterr().err


def test_training_for_a_board_reports_its_core(capsys):
    assert main(["train", "and.csv", "-o", "and.json", "--board", "icestick", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["board"], facts["arch"], facts["accuracy"]) == ("icestick", "parallel", 1)
    assert facts["vectors_a_second"] == facts["mhz"] * 1e6


def test_answers_can_carry_their_rows_lines_and_columns(tmp_path, capsys):
    hwnn.fit({"x": [[0], [1]], "y": ["low", "high"]}, rule="perceptron", output=tmp_path / "n.json")
    (tmp_path / "new.csv").write_text("id,level\n=A1,0\n# moved the probe\n-7,1\n")
    command = ["predict", str(tmp_path / "n.json"), str(tmp_path / "new.csv"), "--keep", "line"]
    assert main([*command, "--keep", "id"]) == 0
    assert capsys.readouterr().out == "line,id,class\n2,'=A1,low\n4,-7,high\n"
    assert main([*command, "--keep", "name"]) == 2
    assert "there is no column 'name'; for --keep" in capsys.readouterr().err
