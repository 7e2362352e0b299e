import copy
import json
import logging
import os
import re
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import hwnn
from hwnn import Dense, HwnnError, Network
from hwnn._util.tools import run_yowasp
from hwnn.cli import main
from hwnn.fpga.boards import core_for
from hwnn.fpga.boards.bitstream import ToolFlow
from hwnn.fpga.boards.design import LinkedDesign, NetlistCheck
from hwnn.fpga.nextpnr import TooFull
from hwnn.fpga.timing import TimingReport
from tests.fpga.extras import needs_extra
from tests.machines import dense
from tests.networks import XOR

ROWS = [[0, 0], [0, 1], [1, 0], [1, 1]]
MY_BOARD = """
from amaranth.build import Clock, Pins, Resource
from amaranth.vendor import LatticeICE40Platform
from amaranth_boards.resources import UARTResource

class Mine(LatticeICE40Platform):
    device, package, default_clk, connectors = "iCE40HX1K", "VQ100", "clk", []
    resources = [Resource("clk", 0, Pins("15", dir="i"), Clock(25e6)), UARTResource(0, rx="73", tx="{tx}")]
"""


@pytest.fixture(autouse=True)
def short_checks(monkeypatch):
    monkeypatch.setattr("hwnn.fpga.boards.design._CHECK_VECTORS", (256, 256))
    monkeypatch.setattr("hwnn.fpga.gate_level._VECTORS", (256, 256))


@pytest.fixture
def xor_file(tmp_path):
    hwnn.save(XOR, tmp_path / "xor.json")
    return str(tmp_path / "xor.json")


def setting(text, name):
    return int(re.search(rf"\.{name}\(32'd(\d+)", text)[1])


def pll_mhz(family, top):
    """By the formulas of the vendors' PLL guides."""
    if family == "ice40":
        return 12 * (setting(top, "DIVF") + 1) / (setting(top, "DIVR") + 1) / 2 ** setting(top, "DIVQ")
    if family == "gowin":
        return 27 * (setting(top, "FBDIV_SEL") + 1) / (setting(top, "IDIV_SEL") + 1)
    return 25 * setting(top, "CLKOP_DIV") / setting(top, "CLKOS_DIV")


def assert_ecp5_pll(bitstream, mhz):
    run_yowasp("ecpunpack", [bitstream.name, "unpacked"], bitstream.parent)
    text = bitstream.with_name("unpacked").read_text()
    words = {name: int(bits, 2) for name, bits in re.findall(r"word: (\w+) (\d+)", text)}
    assert (words["ICP_CURRENT"], words["LPF_RESISTOR"]) == (12, 8)
    assert 25 * (words["CLKOP_DIV"] + 1) / (words["CLKOS_DIV"] + 1) == mhz
    assert "PULLMODE UP" in text  # The ESP32's GPIO0, which nothing reads.


@pytest.fixture
def rerouted(monkeypatch):
    """For each retuning, the bitstream of a design that had the new PLL from the start."""
    bitstreams, retune = [], ToolFlow.retune

    def retune_and_reroute(flow, clock):
        with tempfile.TemporaryDirectory() as folder:
            other = ToolFlow(flow.board, flow.project, Path(folder))
            other.netlist, other.packing = copy.deepcopy(flow.netlist), flow.packing
            (pll,) = other.netlist.cells(".*PLL.*")
            dividers = {key: f"{value:032b}" for key, value in clock.parameters.items()}
            assert not dividers.items() <= pll.parameters.items()
            pll.parameters |= dividers
            other.route(flow.board.mhz, 0)
            bitstreams.append(other.bitstream())
        retune(flow, clock)

    monkeypatch.setattr(ToolFlow, "retune", retune_and_reroute)
    return bitstreams


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "family", "magic"),
    [
        pytest.param("icebreaker", "ice40", b"\x7e\xaa\x99\x7e", marks=needs_extra("ice40")),
        pytest.param("ulx3s", "ecp5", b"LFE5U-12F", marks=needs_extra("ecp5")),
        pytest.param("tangnano9k", "gowin", b"1010010111000011", marks=needs_extra("gowin")),
    ],
)
def test_each_family_gives_a_bitstream_with_the_clock_that_is_reported(
    name, family, magic, xor_file, rerouted, tmp_path, capsys
):
    out, board = tmp_path / "out", hwnn.find_board(name)
    assert main(["build", xor_file, "--board", name, "-o", str(out), "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    bitstream = Path(facts["bitstream"]).read_bytes()
    assert magic in bitstream[:400] and facts["interval"] == 1 and 50 < facts["logic_cells"] < 400
    # So small a design beats its plan, so its PLL was set again after routing.
    assert board.mhz < facts["clock_mhz"] < facts["fmax_mhz"] and rerouted == [bitstream]
    assert facts["netlist_vectors"] >= 256 and facts["netlist_link"]
    assert pll_mhz(family, (out / "xor_net_top.v").read_text()) == pytest.approx(facts["clock_mhz"])
    for path in out.iterdir():
        for place in tempfile.gettempdir(), Path(hwnn.__file__).parent, sys.prefix, "/workspace":
            assert os.fsencode(place) not in path.read_bytes()
    with hwnn.Connection(out, "sim") as connection:
        assert connection.evaluate(ROWS).ravel().tolist() == [0, 1, 1, 0]
    assert facts["baud"] in (1_500_000, 3_000_000)
    if family == "ecp5":
        assert_ecp5_pll(Path(facts["bitstream"]), facts["clock_mhz"])


@pytest.mark.slow
@needs_extra("ice40")
def test_64_inputs_of_8_bits_build_for_a_small_board_and_are_programmed(tmp_path, monkeypatch):
    loader = tmp_path / "openFPGALoader"
    loader.write_text(f'#!/bin/sh\necho "$@" > "{tmp_path}/called"\n')
    loader.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    layer = Dense(np.random.default_rng(0).integers(-8, 8, (4, 64)), "linear", None, "Q5.3")
    network = Network("wide", 64, "Q1.7", [layer])
    assert core_for(network, "icestick").architecture.folded
    done = hwnn.build(network, "icestick", tmp_path / "out", multipliers=1, program=True)
    assert done.arch == "folded" and done.logic_cells <= 1280 and done.ram > 1
    assert done.clock_mhz < done.fmax_mhz
    assert (tmp_path / "called").read_text() == f"-b ice40_generic {done.bitstream}\n"


@pytest.mark.slow
@needs_extra("ice40")
def test_a_platform_from_a_file_builds_without_a_pll_and_its_bad_pin_is_named(tmp_path):
    board = tmp_path / "mine.py"
    board.write_text(MY_BOARD.format(tx="74"))
    done = hwnn.build(XOR, f"{board}:Mine", tmp_path / "out")
    assert (done.clock_mhz, done.baud) == (25, 115_200) and done.bitstream.stat().st_size > 30_000
    board.write_text(MY_BOARD.format(tx="Z9"))
    with pytest.raises(HwnnError, match=r"Mine: .*Z9"):
        hwnn.build(XOR, f"{board}:Mine", tmp_path / "other")


@pytest.mark.slow
@needs_extra("ice40")
def test_switches_give_a_bitstream_with_no_clock(tmp_path):
    done = hwnn.build(XOR, "icebreaker", tmp_path, switches=True)
    assert done.bitstream.stat().st_size > 100_000 and (done.clock_mhz, done.latency) == (None, 0)
    assert done.netlist_vectors and not done.netlist_link
    assert "button 1, button 2" in (tmp_path / "README.md").read_text()


@pytest.fixture
def routes(monkeypatch):
    """In place of the tools: each routing takes the list's next outcome, a clock or an exception."""
    outcomes = []

    def route(self, mhz, seed):
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return TimingReport("router1", outcome)

    monkeypatch.setattr("hwnn.fpga.boards.bitstream.check_installed", lambda *tool: None)
    monkeypatch.setattr(ToolFlow, "synthesise", lambda self, dsp, parts: hwnn.Resources(1000))
    monkeypatch.setattr(ToolFlow, "netlist", None, raising=False)
    monkeypatch.setattr(LinkedDesign, "check_netlist", lambda *_: NetlistCheck())
    monkeypatch.setattr("hwnn.fpga.link.Shell.check", lambda self: None)
    monkeypatch.setattr(ToolFlow, "route", route)
    monkeypatch.setattr(ToolFlow, "retune", lambda self, clock: None)
    monkeypatch.setattr(ToolFlow, "bitstream", lambda self: b"bits")
    return outcomes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limits", "mhz", "baud"),
    [
        ([80], 60, 2_000_000),
        ([95], 91.5, 3_000_000),
        ([61.5], 59.25, 2_000_000),
        ([48], 45.75, 1_500_000),
        ([44, 42], 39, 2_000_000),
    ],
)
def test_the_clock_moves_only_to_a_standard_baud_rate_or_is_routed_again(routes, limits, mhz, baud, tmp_path):
    routes += limits
    done = hwnn.build(XOR, "icestick", tmp_path)
    assert (done.clock_mhz, done.baud, done.tries) == (mhz, baud, len(limits))
    assert f'"baud": {done.baud}' in (tmp_path / "hwnn-link.json").read_text()


@pytest.mark.slow
def test_a_standalone_build_has_its_weights_after_the_bitstream_and_the_boards_pins(
    routes, tmp_path, monkeypatch
):
    monkeypatch.setattr(LinkedDesign, "check", lambda *_: SimpleNamespace(vectors=0))
    routes.append(60)
    layers = [hwnn.Window(64, 8), dense(64, 128, "relu", "UQ3.3"), dense(128, 4), hwnn.Winner()]
    options = {"multipliers": 1, "loadable": True, "room": hwnn.Resources(1500, 8, 0, 4), "microphone": 8000}
    done = hwnn.build(Network("ear", 1, "Q1.7", layers), "icebreaker", tmp_path, **options)
    image = done.bitstream.read_bytes()
    assert image.startswith(b"bits\xff") and len(image) == 2**17 + done.flash_bytes and not done.needs_weights
    assert done.clock_mhz == 19.5 and done.samples_a_second > done.microphone_hz == 19.5e6 / 128 / 19
    pins = dict(re.findall(r"_0__(\w+)__io (\d+)", (tmp_path / "ear_top.pcf").read_text()))
    wanted = {"cs": "16", "clk": "15", "copi": "14", "cipo": "17", "sck": "4", "ws": "2", "sd": "47"}
    assert wanted.items() <= pins.items()
    assert not hwnn.run(tmp_path, np.zeros((16, 1)), "sim").bad_flash


def test_a_clock_that_was_asked_for_is_not_passed(routes, tmp_path):
    routes.append(200)
    assert 30.9 < hwnn.build(XOR, "ulx3s", tmp_path, mhz=31).clock_mhz <= 31


def test_the_report_says_when_the_links_netlist_was_left_out(routes, tmp_path):
    routes.append(70)
    assert "the link's was left out" in str(hwnn.build(XOR, "icestick", tmp_path / "stick"))
    assert "not checked, as the vendor's tool makes it" in str(hwnn.build(XOR, "basys3", tmp_path / "basys"))


def test_a_missed_clock_is_routed_again_to_keep_the_baud_rate_that_was_asked_for(routes, tmp_path):
    routes += [45, 44]
    done = hwnn.build(XOR, "icestick", tmp_path, baud=921_600)
    assert (done.clock_mhz, done.fmax_mhz, done.baud, done.tries) == (40.5, 44, 921_600, 2)


@pytest.mark.slow
def test_a_design_that_is_too_full_gives_way_to_a_smaller_one(routes, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    network = Network(
        "net", 8, "Q1.3", [Dense(np.random.default_rng(0).integers(-8, 8, (4, 8)), "linear", None, "Q14.7")]
    )
    routes += [TooFull(), 70]
    assert hwnn.build(network, "icestick", tmp_path, multipliers=8).tries == 2
    first, second = map(int, re.findall(r"about (\d+) logic cells", caplog.text))
    assert second < 0.93 * first


@pytest.mark.parametrize(("outcome", "message"), [(TooFull(), "no smaller core"), (9, "slowest clock is 12")])
def test_a_design_that_cannot_close_writes_nothing(routes, outcome, message, tmp_path):
    routes.append(outcome)
    with pytest.raises(HwnnError, match=message):
        hwnn.build(XOR, "icestick", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_wrong_core_is_never_built(routes, xor_file, tmp_path, monkeypatch, capsys):
    wrong = hwnn.build_core(Network("xor_net", 2, "UQ1.0", [hwnn.threshold_layer([[1, 1]], [0.5])]))
    text = wrong.verilog()
    monkeypatch.setattr(hwnn.Core, "verilog", lambda self: text)
    assert main(["build", xor_file, "--board", "icestick", "-o", str(tmp_path / "out")]) == 1
    assert "FAIL" in capsys.readouterr().out and not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["README.md", "xor_net.bin", "xor_net_top.pcf"])
def test_a_users_file_is_not_replaced(routes, name, tmp_path):
    (tmp_path / name).write_text("mine")
    if name != "README.md":  # That one is known for the user's before routing.
        routes.append(70)
    with pytest.raises(HwnnError, match="--force"):
        hwnn.build(XOR, "icestick", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_another_networks_build_is_not_replaced(tmp_path):
    before = {path: path.read_bytes() for path in hwnn.build(XOR, "basys3", tmp_path).files}
    other = Network("other", 2, "UQ1.0", XOR.layers)
    with pytest.raises(HwnnError, match=r"holds a build of xor_net.*--force"):
        hwnn.build(other, "basys3", tmp_path)
    namesake = Network("xor_net", 2, "UQ1.0", XOR.layers[:1])
    with pytest.raises(HwnnError, match=r"holds another network .*--force"):
        hwnn.build(namesake, "basys3", tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_missing_or_failing_loader_is_a_clear_error(routes, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(HwnnError, match="openFPGALoader is not on PATH"):
        hwnn.build(XOR, "icestick", tmp_path / "out", program=True)
    (tmp_path / "openFPGALoader").write_text("#!/bin/sh\necho no device found\nexit 1\n")
    (tmp_path / "openFPGALoader").chmod(0o755)
    routes.append(70)
    with pytest.raises(HwnnError, match=r"is built, but .*no device found"):
        hwnn.build(XOR, "icestick", tmp_path / "out", program=True)
    assert (tmp_path / "out" / "xor_net.bin").read_bytes() == b"bits"


def test_timing_that_depends_on_the_data_is_reported_as_a_bound(tmp_path):
    network = Network("contest", 2, "UQ0.2", [hwnn.lateral_inhibition(2, "UQ0.2")])
    for done in hwnn.build(network, "basys3", tmp_path / "board"), hwnn.export(network, tmp_path / "core"):
        assert f"latency at most {done.latency}, interval at most {done.interval}" in str(done)
