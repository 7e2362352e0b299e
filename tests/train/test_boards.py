import logging
import re
from bisect import bisect_left
from dataclasses import replace

import numpy as np
import pytest

from hwnn import HwnnError, fit, predict
from hwnn.data import digits
from hwnn.fpga.boards import core_for, find_board
from hwnn.fpga.link import shell_resources
from hwnn.hdl import Resources
from hwnn.train.boards import BoardTarget
from tests.networks import XOR

pytestmark = pytest.mark.usefixtures("brief_descent")


def small_board(cells, rams, big_rams=0):
    """An iCEstick with about this much room beside the host link."""
    link = shell_resources(XOR, "ice40")
    return replace(find_board("icestick"), size=link + Resources(cells, rams, big_rams=big_rams))


def board_too_small_for(network, rams, big_rams=0):
    sizes = range(700, 0, -25)
    cells = sizes[
        bisect_left(sizes, True, key=lambda n: not BoardTarget(small_board(n, rams)).holds(network))
    ]
    return small_board(cells, rams, big_rams)


def assert_fits(result, board):
    core = core_for(result.network, board)
    assert not core.resources.big_rams
    assert (result.board.resources, result.board.interval) == (core.resources, core.interval)
    assert result.board.vectors_a_second == round(board.mhz * 1e6 / core.interval)


def test_a_network_that_fits_is_kept():
    table = [[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]
    result = fit(table, board="iCEBreaker")
    assert result.network == fit(table).network
    assert (result.board.board, result.board.arch, result.board.interval) == ("icebreaker", "parallel", 1)
    assert f"{result.board.vectors_a_second:,} vectors a second" in str(result)


@pytest.mark.slow
def test_classes_shrink_to_fit_without_spram_and_test_rows_change_no_choice():
    x, y = digits()
    data = {"x_train": x[:1400], "y_train": y[:1400], "x_test": x[1400:], "y_test": y[1400:]}
    board = board_too_small_for(fit(data).network, 2, big_rams=4)
    result = fit(data, board=board)
    assert_fits(result, board)
    assert result.accuracy == predict(result.network, data).accuracy > 0.85
    assert fit(data | {"y_test": y[1400:][::-1]}, board=board).network == result.network


@pytest.mark.slow
def test_given_sizes_get_narrower_formats_and_a_table_one_input_format(tmp_path):
    rng = np.random.default_rng(0)
    angle, count, side = rng.uniform(0, 6, 600), rng.integers(5, size=600), rng.integers(2, size=600)
    height = 100 * np.sin(angle) + 20 * count * side
    rows = (
        f"{a:.3f},{c},{('left', 'right')[s]},{h:.2f}"
        for a, c, s, h in zip(angle, count, side, height, strict=True)
    )
    (data := tmp_path / "heights.csv").write_text("\n".join(["angle,count,side,height", *rows]))
    board = board_too_small_for(fit(data, hidden=16).network, 6)
    result = fit(data, board=board, hidden=16)
    assert_fits(result, board)
    assert len(set(result.network.input_formats)) == 1
    assert 8 < len(result.network.layers[0].weights) <= 16
    assert result.rmse < result.baseline / 4


def test_the_perceptron_is_rounded_more_coarsely():
    board = board_too_small_for(fit(digits(), rule="perceptron").network, 1)
    result = fit(digits(), rule="perceptron", board=board)
    assert_fits(result, board)
    assert result.accuracy > 0.85


@pytest.mark.slow
def test_sizes_that_cannot_fit_are_refused_before_training_with_some_that_do(caplog):
    board = small_board(500, 3)
    with caplog.at_level(logging.INFO), pytest.raises(HwnnError, match=r"64-500-10.*block RAMs") as refusal:
        fit(digits(), hidden=500, board=board)
    assert "loss" not in caplog.text
    offered = int(re.search(r"--hidden (\d+) would fit", str(refusal.value))[1])
    core_for(fit(digits(), hidden=offered, board=board).network, board)


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["backprop", "perceptron"])
def test_nothing_is_written_if_nothing_fits(rule, tmp_path):
    with pytest.raises(HwnnError, match=r"fewer inputs.* a larger board"):
        fit(digits(), rule=rule, board=small_board(100, 0), output=tmp_path / "net.json")
    assert not list(tmp_path.iterdir())
