import json
import os
import select
import sys
import threading
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

import hwnn
from hwnn import HwnnError
from hwnn.cli import main
from hwnn.fpga.link import transports as ports
from hwnn.fpga.link.manifest import MANIFEST, NETWORK, digests_of, manifest_files
from tests.fpga.link.designs import (
    AND,
    OR,
    PAIRS,
    board_of,
    classifier,
    classifier_shell,
    gate_shell,
    write_folder,
)
from tests.networks import XOR

needs_pty = pytest.mark.skipif(sys.platform != "linux", reason="only Linux's pseudo-terminals take any baud")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "or.csv").write_text("a,b,y\n0,0,0\n0,1,1\n1,0,1\n1,1,1\n")
    return write_folder(gate_shell(), tmp_path / "gate")


@contextmanager
def terminal(board=None):
    """The name of a pseudo-terminal with `board` at its far end."""
    near, far = os.openpty()
    stop = threading.Event()

    def carry():
        while not stop.is_set():
            if select.select([near], [], [], 0.01)[0] and (data := os.read(near, 4096)) and board:
                board.write(data)
                os.write(near, board.read(2**20, 0))

    (thread := threading.Thread(target=carry)).start()
    try:
        yield os.ttyname(far)
    finally:
        stop.set()
        thread.join()
        os.close(near)
        os.close(far)


def test_the_command_loads_weights_and_writes_what_predict_would(folder, capsys):
    hwnn.save(OR, "or.json")
    arguments = ["run", "gate", "or.csv", "--port", "sim", "--json"]
    assert main(arguments) == 0
    facts = json.loads(capsys.readouterr().out)
    assert [facts[key] for key in ("vectors", "mismatches", "accuracy", "rate")] == [4, 0, 0.5, None]
    assert facts["scored_on"].endswith("including any that it was trained on")
    assert main([*arguments, "--weights", "or.json", "-o", "answers.csv"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == 1
    assert (folder.parent / "answers.csv").read_text() == hwnn.predict(OR, "or.csv").to_csv()


@pytest.mark.slow
def test_many_copies_share_the_data(tmp_path):
    network, rng = classifier(1), np.random.default_rng(0)
    rows = rng.uniform(-1, 1, (3001, 20)) * (rng.random((3001, 20)) < rng.random((3001, 1)))
    with hwnn.Connection(write_folder(classifier_shell(), tmp_path), "SIM") as board:
        board.load(network)
        assert board.evaluate(rows[0]) == hwnn.evaluate(network, rows[0])
        done = board.run(rows)
        assert board._host.port.copies > 1
        assert np.array_equal(board.evaluate(rows[:3]), hwnn.evaluate(network, rows[:3]))
        assert board.evaluate(rows[:0]).shape == (0, 1)
    assert (done.mismatches, done.retries) == (0, 0)
    assert done.prediction.classes == hwnn.predict(network, rows).classes
    assert "On a real board" in str(done)
    with pytest.raises(HwnnError, match="closed"):
        board.evaluate(rows[0])


def test_wrong_answers_are_counted_scored_and_not_written(folder, capsys):
    shell = gate_shell()
    manifest = replace(shell.manifest, digests=digests_of(OR, shell.verilog_files()))
    for name, text in manifest_files(manifest, OR).items():
        (folder / name).write_text(text)
    assert main(["run", "gate", "or.csv", "--port", "sim", "-o", "answers.csv"]) == 1
    printed = capsys.readouterr().out
    assert "FAIL: 2 of the virtual board's 4" in printed and "sample 2." in printed and "50.00%" in printed
    assert not os.path.exists("answers.csv")


@needs_pty
def test_through_a_pseudo_terminal(folder):
    with terminal(board_of(gate_shell())) as port:
        done = hwnn.run(folder, np.tile(PAIRS, (1500, 1)), port, weights=OR)
        assert done.prediction.codes[:, 0].tolist() == [0, 1, 1, 1] * 1500
        assert not done.simulated and done.rate > 0
        with hwnn.Connection(folder, port) as board:
            assert board.evaluate(PAIRS)[:, 0].tolist() == [0, 0, 0, 1]
            with pytest.raises(HwnnError, match="this port is busy"):
                hwnn.Connection(folder, port)


@needs_pty
def test_a_silent_missing_or_false_port_is_one_error(folder, monkeypatch):
    monkeypatch.setattr(ports, "REPLY_TIMEOUT", 0.01)
    with terminal() as port, pytest.raises(HwnnError, match=f"{port}: it is silent"):
        hwnn.run(folder, PAIRS, port)
    for port, message in ("nowhere", "no such port"), ("or.csv", "no serial port"), (3, "the port is 3"):
        with pytest.raises(HwnnError, match=message):
            hwnn.run(folder, PAIRS, port)
    assert (folder.parent / "or.csv").read_text().startswith("a,b,y\n0,0,0")


@needs_pty
def test_a_port_that_is_unplugged_is_one_error(folder):
    with terminal() as port:
        board = hwnn.Connection(folder, port)
    with board, pytest.raises(HwnnError, match="stopped working"):
        board.evaluate([0, 0])


def test_a_folder_may_move_and_change_its_line_ends(folder):
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert hwnn.run(folder.rename("moved"), PAIRS, "sim").mismatches == 0


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        (MANIFEST, None, f"it has no {MANIFEST}"),
        (MANIFEST, lambda text: text[:99], "is damaged"),
        (MANIFEST, lambda text: "[" * 10**5, "is damaged"),
        (MANIFEST, lambda text: text.replace('"baud": 3', '"baud": 1'), "was changed"),
        (MANIFEST, lambda text: '{"version": 3}', "upgrade hwnn"),
        (NETWORK, None, "is missing"),
        (NETWORK, lambda text: text.replace("-1.5", "-0.5"), "was changed"),
        ("logic_gate.v", lambda text: text[:-20], "logic_gate.v: this file was changed"),
        ("logic_gate_shell.v", None, "logic_gate_shell.v: this file is missing"),
    ],
)
def test_a_damaged_folder_is_one_error(folder, name, edit, message):
    path = folder / name
    path.write_text(edit(path.read_text())) if edit else path.unlink()
    with pytest.raises(HwnnError, match=message):
        hwnn.run(folder, PAIRS, "sim")


def test_bad_requests_are_refused(folder):
    for arguments, options, message in [
        (("nowhere", PAIRS), {}, "no such folder"),
        ((folder / NETWORK, PAIRS), {}, "this is a file; give a folder"),
        ((AND, PAIRS), {}, "path of a built folder"),
        ((folder, PAIRS), {"weights": XOR}, "its shape is 2-2-1"),
        ((folder, PAIRS), {"weights": "or.json"}, "expected a Network"),
        ((folder, "or.csv"), {"output": "or.csv", "force": True}, "also an input"),
        ((folder, PAIRS), {"output": folder / NETWORK, "force": True}, "also an input"),
    ]:
        with pytest.raises(HwnnError, match=message):
            hwnn.run(*arguments, "sim", **options)
    shell = gate_shell()
    (folder / MANIFEST).write_text(manifest_files(replace(shell.manifest, weights=None), AND)[MANIFEST])
    with pytest.raises(HwnnError, match="build it with --loadable"):
        hwnn.run(folder, PAIRS, "sim", weights=OR)
