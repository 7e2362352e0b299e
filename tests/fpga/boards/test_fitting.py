import numpy as np
import pytest

import hwnn
from hwnn import Dense, HwnnError, Network, Winner
from hwnn.fpga.boards import core_for, fitting
from tests.networks import XOR


def classifier(inputs, hidden, input_format="UQ0.4"):
    rng = np.random.default_rng(0)
    first = Dense(rng.integers(-1, 2, (hidden, inputs)), "relu", None, "UQ4.0")
    return Network(
        "net",
        inputs,
        input_format,
        [first, Dense(rng.integers(-8, 8, (10, hidden)), "linear", None, "Q14.7"), Winner()],
    )


def test_a_small_network_is_parallel_unless_told_otherwise():
    assert core_for(XOR, "icestick").interval == 1
    assert core_for(XOR, "icestick", multipliers=1).multipliers == 1
    assert core_for(XOR, "icestick", loadable=True).weight_map


@pytest.mark.slow
def test_a_large_network_is_folded_with_no_try_at_a_parallel_core(monkeypatch):
    def only_folded(network, **options):
        assert options["arch"] == "folded"
        return hwnn.build_core(network, **options)

    monkeypatch.setattr(fitting, "build_core", only_folded)
    monkeypatch.delattr(fitting, "parallel_estimate")
    board = hwnn.find_board("icebreaker")
    core = core_for(classifier(784, 64), board)
    assert not core.resources.beyond(board.capacity) and not core.resources.big_rams
    assert board.mhz * 1e6 / core.interval > 25_000


def test_gowins_untimed_multipliers_are_never_planned():
    wide = Network(
        "wide", 8, "Q1.11", [Dense(np.arange(-32, 32).reshape(8, 8) * 61 / 2048, "linear", None, "Q14.7")]
    )
    assert core_for(wide, "ulx3s", multipliers=4).resources.dsps
    assert not core_for(wide, "tangnano9k", multipliers=4).resources.dsps


@pytest.mark.slow
@pytest.mark.parametrize(
    ("board", "options", "message"),
    [
        ("icestick", {}, r"block RAMs where there is room for 16.*the board icebreaker would hold it"),
        ("icebreaker", {"arch": "parallel"}, r"needs over [\d,]+ logic cells.*a folded core would fit"),
        ("icebreaker", {"family": "ecp5"}, "takes cores for ice40"),
        ("icebreaker", {"interface": "axis"}, "leave out the interface"),
        ("icebreaker", {"mhz": 5}, "no clock below 12 MHz"),
        ("icebreaker", {"baud": 10**8}, "baud needs a clock"),
        ("basys3", {"baud": 10_000_000}, "cannot make 10,000,000 baud; the nearest rate is (8|12),000,000"),
        ("ulx3s", {"baud": 2_400_000}, "the nearest rate is 2,000,000"),
        ("ulx3s", {"baud": 4_000_000}, "the nearest rate is 3,000,000"),
        ("basys3", {"program": True}, "a project for Vivado, not a bitstream"),
    ],
)
def test_what_cannot_be_built_is_refused_before_any_tool_runs(board, options, message, tmp_path, monkeypatch):
    monkeypatch.delattr("hwnn._util.tools._ToolHost")
    monkeypatch.setattr("hwnn.fpga.boards.bitstream.check_installed", lambda *tool: None)
    with pytest.raises(HwnnError, match=message):
        hwnn.build(
            classifier(*(4, 2) if "baud" in options else (784, 64)), board, tmp_path / "out", **options
        )
    assert not (tmp_path / "out").exists()
