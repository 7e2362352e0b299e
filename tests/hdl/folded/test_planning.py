from itertools import pairwise

import numpy as np
import pytest

from hwnn import Dense, HwnnError, Network, Winner, build_core
from hwnn.hdl import Resources
from hwnn.hdl.families import ICE40
from tests.hdl.folded.driver import check_core

UP5K = Resources(cells=4400, rams=30, dsps=8, big_rams=4)


def dense(sizes, weight_bits, input_format="UQ0.4"):
    rng = np.random.default_rng(0)
    layers = [
        Dense(rng.integers(-(1 << bits - 1), 1 << bits - 1, (after, before)) / 16, "relu", None, "UQ3.3")
        for (before, after), bits in zip(pairwise(sizes), weight_bits, strict=True)
    ]
    return Network("net", sizes[0], input_format, [*layers, Winner()])


DEEP = dense([16, 64, 32, 32, 5], [5] * 4, "Q4.4")
WIDE = dense([784, 64, 10], [2, 5])


@pytest.mark.slow
@pytest.mark.parametrize("multipliers", [1, 2, 4, 8, 16, 32, 64, 100, 256, 4256])
def test_multipliers_are_kept_busy(multipliers):
    core = build_core(DEEP, multipliers=multipliers)
    assert core.multipliers <= multipliers
    assert core.busy == pytest.approx(4256 / core.multipliers / core.interval)
    assert 4256 / multipliers / core.interval >= 0.9


@pytest.mark.slow
def test_fewer_multipliers_do_not_make_a_larger_circuit():
    for network in DEEP, WIDE:
        counts = 2, 8, 16, 64, 128, 512
        cells = [build_core(network, multipliers=count, family="ice40").estimated_cells for count in counts]
        assert cells == sorted(cells)
        # Portable buffers take more RAMs, which the planner trades against cells.
        portable = [build_core(network, multipliers=count).resources for count in counts]
        worth = [each.cells + ICE40.ram_worth * each.rams for each in portable]
        assert worth == sorted(worth)


def test_narrow_weights_take_luts_and_wide_ones_dsps():
    assert build_core(WIDE, multipliers=8).plan.arrays[0].resources.dsps == 0
    assert build_core(DEEP, multipliers=8).resources.dsps == 8
    assert build_core(DEEP, multipliers=8, family="gowin").resources.dsps == 0


@pytest.mark.slow
def test_a_plan_fills_the_room_and_no_more():
    core = build_core(WIDE, arch="folded", room=UP5K)
    assert not core.resources.beyond(UP5K) and core.weight_map is None
    assert core.interval < 400 and core.busy > 0.9


@pytest.mark.slow
def test_a_few_rows_too_many_for_a_ram_go_into_logic():
    network = dense([261, 16], [2])
    core = build_core(network, multipliers=16, beat=1, room=Resources(cells=2000, rams=2))
    assert core.plan.arrays[0].storage["weights"].rows == 256 < core.interval
    check_core(core, np.random.default_rng(0))


@pytest.mark.slow
def test_spram_is_the_last_resort_and_must_be_loaded():
    core = build_core(dense([784, 100, 10], [2, 5]), multipliers=16, room=UP5K)
    assert core.resources.big_rams and core.weight_map.volatile
    assert 'ram_style = "huge"' in core.verilog()


def test_what_cannot_fit_names_the_resource_and_what_would():
    with pytest.raises(HwnnError, match=r"block RAMs where there is room for 8; about [\d,]+ of its 50,816"):
        build_core(WIDE, arch="folded", room=Resources(cells=1000, rams=8))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"multipliers": 0}, "whole number from 1"),
        ({"arch": "serial"}, "choose from parallel, folded"),
        ({"arch": "parallel", "multipliers": 4}, "shares no multipliers"),
        ({"arch": "folded", "stages": 2}, "chooses its own stages"),
        ({"beat": 2}, "whole vector a beat"),
        ({"loadable": True}, "give a number of multipliers"),
    ],
)
def test_options_that_conflict(options, cause):
    with pytest.raises(HwnnError, match=cause):
        build_core(WIDE, **options)
