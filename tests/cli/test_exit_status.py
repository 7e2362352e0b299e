import errno
import io
import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from unittest.mock import Mock

import pytest

import hwnn
from hwnn.cli import COMMANDS, main
from hwnn.spec import dumps
from tests.networks import XOR


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = dumps(XOR)
    given = {
        "xor.json": text,
        "damaged.json": text[:100],
        "newer.json": text.replace('"version": 1', '"version": 2'),
        "key.json": text.replace('"bias"', '"biases"'),
        "nan.json": text.replace("-0.5", "NaN"),
        "name.json": text.replace("xor_net", "xor"),
        "huge.json": text.replace('"inputs": 2', '"inputs": 1000000'),
        "bare.json": dumps(hwnn.Network("bare", 2, "Q2.2", [hwnn.Winner()])),
        "wide.csv": "0,1,0,1,0\n1,0,1,0,1\n",
        "or.v": "module xor_net(input [1:0] i_data, output o_data); assign o_data = |i_data; endmodule",
        "README.md": "My own notes.",
    }
    for name, content in given.items():
        Path(name).write_text(content)
    return given


BAD_NETWORKS = "missing", "damaged", "newer", "key", "nan", "name", "huge"
BAD_COMMANDS = [
    "",
    "frobnicate",
    "export xor.json",
    "export xor.json -o out --stages two",
    "export xor.json -o out --stages -1",
    "export xor.json -o out --stages 1000000",
    "export xor.json -o out --seed -1",
    "export xor.json -o out --data wide.csv",
    "export xor.json -o xor.json",
    "export xor.json -o .",
    "export bare.json -o out --loadable",
    "export bare.json -o out --learn",
    "verify xor.json --vectors -5",
    "verify xor.json --seed -1",
    "verify xor.json --hdl missing.v",
    "predict xor.json wide.csv -o out.csv",
    "train missing.csv -o out.json",
    "demo cats",
    "demo xor --seed -1",
    *(f"{command} {name}.json" for name in BAD_NETWORKS for command in ("export -o out", "verify --json")),
]


@pytest.mark.slow
@pytest.mark.parametrize("command", BAD_COMMANDS)
def test_bad_input_gives_2_and_one_line_and_writes_nothing(command, files, capsys):
    assert main(command.split()) == 2
    printed = capsys.readouterr()
    assert printed.out == "" and printed.err.count("hwnn: error: ") == 1
    assert printed.err.splitlines()[-1].startswith("hwnn: error: ")
    assert {path.name: path.read_text() for path in Path().iterdir()} == files


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("verify xor.json or.v", "arguments: or.v; see `hwnn verify --help`"),
        ("lab new gate --student a b -o out", "arguments: b; see `hwnn lab new --help`"),
        ("verify xor.json --hdl .", "name a file, not a folder"),
    ],
)
def test_a_slip_gets_its_own_remedy(command, words, capsys):
    assert main(command.split()) == 2
    assert words in capsys.readouterr().err


def test_a_failures_inputs_can_be_pasted_as_they_are_printed(capsys):
    command = "verify xor.json --hdl or.v --inputs 0, 1 --inputs 1, 1"
    assert main(command.split()) == 1
    printed = capsys.readouterr().out
    assert "At vector 1 (given)" in printed and "Its inputs: 1, 1" in printed


def test_a_suggested_command_can_be_pasted(capsys):
    assert main(["lab", "new", "gate", "--student", "Ann Lee", "-o", "Ann Lee"]) == 0
    assert capsys.readouterr().out.endswith("hwnn lab check 'Ann Lee'\n")


def test_the_version_is_shown(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"hwnn {version('hwnn')}\n"


def test_done_gives_0_and_json_is_all_that_is_printed(capsys):
    assert main(["export", "xor.json", "-o", "out", "--stages", "2", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["latency"], facts["interval"]) == (2, 1)


def test_a_failed_check_gives_1(capsys):
    assert main(["verify", "xor.json", "--stages", "0", "--hdl", "or.v", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["mismatches"] > 0


@pytest.mark.parametrize(("fault", "status"), [(KeyError("oops"), 70), (KeyboardInterrupt(), 130)])
def test_a_crash_or_an_interrupt_never_reads_as_a_verdict(fault, status, monkeypatch, capsys):
    monkeypatch.setattr(hwnn, "load", Mock(side_effect=fault))
    assert main(["verify", "xor.json"]) == status
    assert capsys.readouterr().out == ""


def wrapped(cause):
    error = OSError("Could not load a library")
    error.__context__ = cause
    return error


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (MemoryError(), "not enough memory"),
        (wrapped(OSError("lib.so: failed to map segment from shared object")), "not enough memory"),
        (RuntimeError("can't start new thread"), "not enough memory"),
        (OSError(errno.ENOSPC, "No space left"), "make room on that disk"),
    ],
)
def test_running_out_of_memory_or_disk_gives_one_line(fault, words, monkeypatch, capsys):
    monkeypatch.setattr(hwnn, "load", Mock(side_effect=fault))
    assert main(["verify", "xor.json"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line


def test_the_status_reaches_the_shell():
    assert subprocess.run([sys.executable, "-m", "hwnn", "frobnicate"], capture_output=True).returncode == 2


@pytest.mark.slow
def test_a_closed_pipe_leaves_the_verdict_as_it_is():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "hwnn", "verify", "xor.json", "--hdl", "or.v"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.returncode == 1 and b"rror" not in done.stderr


def test_text_that_the_terminal_cannot_show_is_escaped(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["export", "xor.json", "-o", "\N{SNOWMAN}"]) == 0
    assert rb"\u2603" in sys.stdout.buffer.getvalue()


def test_help_lists_each_command_and_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "hwnn", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in done.stdout for name in COMMANDS)
    assert "argparse" in done.stderr and "numpy" not in done.stderr and "amaranth" not in done.stderr
