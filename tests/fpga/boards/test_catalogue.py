import json

import pytest
from amaranth_boards.tinyfpga_bx import TinyFPGABXPlatform

import hwnn
from hwnn import HwnnError
from hwnn.cli import main
from tests.networks import XOR


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("iCEBreaker", "icebreaker"),
        (" ICE-stick", "icestick"),
        ("Tang Nano 9K", "tang-nano-9k"),
        ("tang_nano_9k", "tang-nano-9k"),
        ("ULX3S", "ulx3s-12f"),
        ("ulx3s 85F", "ulx3s-85f"),
        ("Arty A7", "arty-a7-35t"),
        ("Nexys 4 DDR", "nexys4-ddr"),
        ("Nexys 4", "nexys4"),
        ("Basys 3", "basys3"),
    ],
)
def test_names_are_taken_as_people_type_them(typed, name):
    assert hwnn.find_board(typed).name == name


@pytest.mark.parametrize(
    "given", [TinyFPGABXPlatform, TinyFPGABXPlatform(), "amaranth_boards.tinyfpga_bx:TinyFPGABXPlatform"]
)
def test_a_platform_gives_its_own_size_and_clock(given):
    board = hwnn.find_board(given)
    assert (board.family, board.capacity.cells, board.crystal_mhz) == ("ice40", 7680, 16)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("icebraker", "choose from icebreaker, icestick"),
        ("missing.py:Mine", "missing.py:Mine: there is no such file"),
        ("broken.py:Mine", "ZeroDivisionError"),
        ("amaranth_boards.icestick:Mine", "has no attribute 'Mine'"),
        ("amaranth.vendor:XilinxPlatform", "give a finished platform"),
        ("fractions:Fraction", "Fraction is not a platform"),
        (7, "int is not a platform"),
        (TinyFPGABXPlatform, "no `uart` resource"),
    ],
)
def test_bad_boards_are_refused(given, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "broken.py").write_text("1 / 0")
    with pytest.raises(HwnnError, match=message):
        hwnn.build(XOR, given, "out", arch="parallel")
    assert not (tmp_path / "out").exists()


def test_a_platform_of_any_other_family_gets_a_project(tmp_path):
    done = hwnn.build(XOR, "amaranth_boards.atlys:AtlysPlatform", tmp_path)
    assert (done.bitstream, done.clock_mhz) == (None, 100)
    assert {".ucf", ".v", ".sh"} <= {path.suffix for path in done.files}


def test_a_platform_that_has_no_reset_and_no_pll_for_its_crystal_is_built(tmp_path):
    assert hwnn.build(XOR, "amaranth_boards.cmod_a7:CmodA7_35Platform", tmp_path).clock_mhz == 12


def test_the_list_claims_no_real_board(capsys):
    assert main(["boards", "--json"]) == 0
    boards = json.loads(capsys.readouterr().out)["boards"]
    assert [board["makes"] for board in boards].count("bitstream") == 7
    assert all("never" in board["tested"] for board in boards)
    assert main(["boards"]) == 0
    assert "de10-lite" in capsys.readouterr().out
