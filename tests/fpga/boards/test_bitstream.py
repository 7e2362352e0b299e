import os
import sys

import pytest

import hwnn
from hwnn import HwnnError
from hwnn.fpga.boards.bitstream import load, loader_command, loading_notes
from tests.networks import XOR

posix = pytest.mark.skipif(os.name != "posix", reason="the stand-in for the loader is a shell script")


def loader(folder, script):
    path = folder / "openFPGALoader"
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return [str(path)]


@posix
def test_an_fpga_that_does_not_start_is_no_success(tmp_path):
    bitstream = tmp_path / "Fail.bin"
    load(loader(tmp_path, 'echo "Open $1"; echo "Wait for CDONE Done"'), bitstream)
    with pytest.raises(HwnnError, match="did not start"):
        load(loader(tmp_path, 'echo "Wait for CDONE"; echo Fail >&2'), bitstream)


@posix
@pytest.mark.parametrize(("system", "cause"), [("linux", "udev"), ("win32", "Zadig"), ("darwin", "cable")])
def test_a_board_that_cannot_be_opened_gets_the_systems_remedy(tmp_path, monkeypatch, system, cause):
    command = loader(tmp_path, "echo unable to open ftdi device; exit 1")
    monkeypatch.setattr(sys, "platform", system)
    with pytest.raises(HwnnError, match=cause):
        load(command, tmp_path / "net.bin")


def test_on_windows_a_ulx3s_keeps_its_com_port(monkeypatch):
    board = hwnn.find_board("ulx3s")
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr(sys, "platform", "win32")
    assert loader_command(board) == ["fujprog"]
    assert "`fujprog net.bit`" in loading_notes(board, "net.bit")[-1]


def test_the_readme_says_how_long_a_load_lasts_and_which_port_to_use(tmp_path):
    hwnn.build(XOR, "basys3", tmp_path)
    readme = (tmp_path / "README.md").read_text()
    for fact in "lost at power-off", "`-f`", "Hardware Manager", "udev", "second of the two serial ports":
        assert fact in readme
    assert "power-off" not in loading_notes(hwnn.find_board("icestick"), "net.bin")[0]
