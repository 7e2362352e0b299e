import json
from pathlib import Path

import pytest

import hwnn
from hwnn.cli import main

MOTORS = str(Path(__file__).parents[2] / "examples" / "motors.csv")


@pytest.fixture(autouse=True)
def gate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("and.csv").write_text("a,b,out\n0,0,no\n0,1,no\n1,0,no\n1,1,yes\n")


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
    assert main(["predict", "and.json", "and.csv"]) == 0
    assert capsys.readouterr().out == "out\nno\nno\nno\nyes\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train and.csv -o and.csv", "not an unedited network"),
        ("train and.csv -o and.csv/net.json", "not a folder"),
        ("train none.csv -o net.json", "none.csv: No such file"),
        ("train and.csv -o net.json --hidden many", "such as 32,16"),
        ("train and.csv -o net.json --label 9", "no column '9'"),
        ("train and.csv -o net.json --name 2x", "cannot name a Verilog module"),
        ("predict and.csv and.csv -o out.csv", "not valid JSON"),
    ],
)
def test_bad_input_gets_one_line_before_any_training_and_writes_nothing(capsys, command, message):
    before = Path("and.csv").read_text()
    assert main(command.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert [path.read_text() for path in Path().iterdir()] == [before]
