"""Our settings beside those of each family's own calculator."""

import re
import subprocess
import sys

import pytest

import hwnn
from hwnn._util.tools import run_yowasp
from hwnn.fpga.boards.plls import Ice40Pll
from tests.fpga.extras import needs_extra


def figures(text, *names):
    return [float(re.search(rf"{name}\W+([\d.]+)", text)[1]) for name in names]


@needs_extra("ice40")
@pytest.mark.parametrize(
    ("crystal", "mhz"), [(12, 17), (12, 27), (12, 50.25), (12, 119), (25, 40), (100, 60)]
)
def test_ice40_settings_are_iceplls(crystal, mhz, tmp_path):
    ours = min(Ice40Pll().clocks(crystal), key=lambda clock: round(abs(clock.mhz - mhz), 9))
    theirs = run_yowasp("icepll", ["-i", str(crystal), "-o", str(mhz)], tmp_path)
    assert figures(theirs, *ours.parameters) == list(ours.parameters.values())
    assert f"{ours.mhz:.3f} MHz (achieved)" in theirs


@needs_extra("gowin")
@pytest.mark.parametrize("mhz", [13.5, 38, 50, 99])
def test_gowin_settings_are_gowin_plls(mhz):
    ours = hwnn.find_board("tangnano9k").clock_for(mhz)
    command = [
        sys.executable,
        "-m",
        "apycula.gowin_pll",
        "-d",
        "GW1NR-9 C6/I5",
        "-i",
        "27",
        "-o",
        str(ours.mhz),
    ]
    theirs = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert figures(theirs, *ours.parameters) == list(ours.parameters.values())
    assert figures(theirs, "CLKOUT =") == [pytest.approx(ours.mhz)]


def test_every_ecp5_setting_is_within_the_data_sheet():
    clocks = hwnn.find_board("ulx3s").clocks
    assert len(clocks) > 100
    for mhz, setting in clocks:
        oscillator = 25 * setting["CLKOP_DIV"]
        assert 400 <= oscillator <= 800 and mhz == oscillator / setting["CLKOS_DIV"] >= 3.125


def test_a_clock_below_the_plls_range_is_the_crystal():
    board = hwnn.find_board("icestick")
    assert board.clock_for(15.9) == (12, {})
    assert board.clock_for(17).mhz == 16.875
