import hashlib
import json
from functools import cache

import numpy as np
import pytest
from amaranth import Module
from amaranth.lib import wiring
from amaranth.sim import Simulator

import hwnn
from hwnn import FlashLoader, HwnnError, Resources
from hwnn.fpga.link import Shell
from hwnn.fpga.link.flash import flash_model
from hwnn.fpga.link.manifest import MANIFEST
from hwnn.fpga.link.selftest import self_test_cycles
from hwnn.fpga.link.transports import VirtualBoard, sources_of
from hwnn.model import Model
from hwnn.verify.native import Program, Simulation, read_design
from tests.convolutional import conv, image_network, scores
from tests.fpga.link.designs import (
    AND,
    OR,
    PAIRS,
    classifier,
    gate_shell,
    host_of,
    verilog_of,
    write_folder,
)
from tests.networks import random_codes

NETWORK, OTHER = (classifier(seed, 64, 32) for seed in (0, 1))
CODES = random_codes(np.random.default_rng(0), NETWORK.input_formats, 12)
PASSED, FAILED_AND_WAITING = 0b001, 0b110


@cache
def flash_program(cycle_ps):
    text = flash_model().replace("CYCLE = 20000", f"CYCLE = {cycle_ps}")
    return Program(read_design(sources_of(text)), "hwnn_flash", watch=["contents"], optimise=False)


def read_flash(*, wake=b"\xab", before_ns=3100, after_ns=3100, cycle_ps=20_000):
    """Read three bytes from address 2, as a controller that takes two cycles per bit."""
    flash = Simulation(flash_program(cycle_ps))
    flash["contents"][0, :, 0] = 0x00112233, 0x44556677

    def command(pause_ns, data):
        flash.run(pause_ns * 1000 // cycle_ps, {"cs_n": 1, "sck": 0})
        bits = np.unpackbits(np.frombuffer(data, np.uint8)).repeat(2)[:, None, None]
        pins = {"cs_n": 0, "copi": bits, "sck": np.arange(len(bits))[:, None, None] % 2}
        return np.packbits(flash.run(len(bits), pins)["cipo"][1::2, 0, 0]).tobytes()

    command(before_ns, wake)
    return command(after_ns, b"\x03\0\0\2\0\0\0")[4:]


@pytest.mark.slow
def test_the_flash_model_answers_only_once_woken_and_within_its_timing():
    assert read_flash() == b"\x22\x33\x44"
    for breach in {"wake": b"\x9f"}, {"before_ns": 2900}, {"after_ns": 2900}, {"cycle_ps": 9000}:
        assert read_flash(**breach) == b"\xff\xff\xff", breach
    assert read_flash(cycle_ps=12_000) == b"\xdd\xcc\xbb"  # Sampled before it is valid.


@cache
def shell_of(network):
    core = hwnn.build_core(network, multipliers=3, room=Resources(1500, 3, 0, 4), loadable=True)
    return Shell(core, 50e6, 12_500_000, flash=True)


@cache
def _board():
    shell = shell_of(NETWORK)
    return VirtualBoard(sources_of(verilog_of(shell)), shell.name, shell.link, flash=good_image())


def good_image():
    return shell_of(NETWORK).loader.after(b"")


def started(image):
    """The board with `image` in its flash, some time after power-up. No command has been sent."""
    board = _board()
    board._flash = image
    board._power_up()
    link = shell_of(NETWORK).link
    board.write(b"\xff" * (link.bits_lasting(self_test_cycles(link, NETWORK)) // 8))
    return board


@pytest.mark.slow
def test_a_board_loads_its_weights_and_tests_itself_with_no_host():
    board = started(good_image())
    assert board.leds == PASSED
    host = host_of(shell_of(NETWORK), board)
    host._load = None
    assert np.array_equal(host.answers(CODES), Model(NETWORK)(CODES))


@pytest.mark.slow
def test_a_host_can_load_other_weights_and_a_reset_restores_those_in_flash():
    board = started(good_image())
    host = host_of(shell_of(NETWORK), board)
    host.prepare(OTHER)
    assert np.array_equal(host.answers(CODES), Model(OTHER)(CODES))
    board.reset()
    with pytest.raises(HwnnError, match="reset or programmed meanwhile"):
        host.answers(CODES)
    assert board.leds == PASSED
    assert np.array_equal(host.answers(CODES), Model(OTHER)(CODES))


@pytest.mark.slow
def test_loading_an_engine_leaves_its_fixed_scales_and_biases_alone():
    def network(gains):
        layers = conv(2, 3, 2), hwnn.AveragePool(3), hwnn.Scale(gains, "linear", None, "Q3.4")
        return image_network("n", (6, 2), "Q2.3", *layers)

    shell = Shell(hwnn.build_core(network([0.75, 1.5]), multipliers=1, loadable=True), 50e6, 12_500_000)
    host = host_of(shell, shell.virtual_board(sources_of(verilog_of(shell))))
    other = network([1.5, 0.75])
    host.prepare(other)
    codes = random_codes(np.random.default_rng(0), other.input_formats, 4)
    assert np.array_equal(host.answers(codes), Model(other)(codes))


@pytest.mark.slow
def test_a_host_loads_parts_whose_address_spaces_differ_in_size():
    def network(weights):
        layers = (
            hwnn.Window(2, 2),
            hwnn.Dense(weights, "linear", None, "Q3.4"),
            hwnn.Window(8, 4),
            scores(6, 8),
        )
        return hwnn.Network("n", 1, "Q2.3", layers)

    shell = Shell(hwnn.build_core(network([[0.5, -1]]), multipliers=2, loadable=True), 50e6, 12_500_000)
    host = host_of(shell, shell.virtual_board(sources_of(verilog_of(shell))))
    other = network([[-1, 0.5]])
    host.prepare(other)
    codes = random_codes(np.random.default_rng(0), other.frame_formats, 4)
    assert np.array_equal(host.answers(codes), Model(other)(codes))


def flipped(position):
    image = bytearray(good_image())
    image[position] ^= 1
    return bytes(image)


@pytest.mark.slow
@pytest.mark.parametrize(
    "image",
    [
        pytest.param(lambda: b"", id="blank"),
        pytest.param(lambda: bytes(len(good_image())), id="zeros"),
        pytest.param(lambda: shell_of(OTHER).loader.after(b""), id="stale"),
        pytest.param(lambda: good_image()[:-300], id="cut short"),
        pytest.param(lambda: flipped(0x20000), id="first byte"),
        pytest.param(lambda: flipped(-4), id="start of the CRC"),
        pytest.param(lambda: flipped(-1), id="last bit"),
    ],
)
def test_a_bad_flash_shows_on_the_leds_and_the_host_says_so_and_loads_the_weights(image, caplog):
    board = started(image())
    assert board.leds == FAILED_AND_WAITING
    host = host_of(shell_of(NETWORK), board)
    assert np.array_equal(host.answers(CODES), Model(NETWORK)(CODES))
    assert "missing, damaged or another build's" in caplog.text


@pytest.mark.slow
def test_the_virtual_boards_flash_holds_the_folders_own_file(tmp_path):
    write_folder(shell_of(NETWORK), tmp_path)
    with pytest.raises(HwnnError, match=r"classifier\.bin: this file is missing"):
        hwnn.run(tmp_path, CODES / 4, "sim")
    (tmp_path / "classifier.bin").write_bytes(flipped(-9))
    done = hwnn.run(tmp_path, CODES / 4, "sim")
    assert done.bad_flash and not done.mismatches and "program it again" in str(done)


@pytest.mark.slow
def test_a_loader_gives_a_core_in_a_users_design_another_networks_weights():
    core = hwnn.build_core(AND, loadable=True)
    loader = FlashLoader(core, offset=0x123456)
    m = Module()
    m.submodules += [core, loader]
    wiring.connect(m, loader.w, core.w)
    replies = iter([1] * 40 + np.unpackbits(np.frombuffer(loader.image(OR), np.uint8)).tolist())
    sent = []

    async def bench(context):
        for _ in range(loader.cycles):
            if context.get(loader.flash.sck):
                sent.append(context.get(loader.flash.copi))
                context.set(loader.flash.cipo, next(replies))
            await context.tick()
        assert (context.get(loader.done), context.get(loader.flash.cs_n)) == (1, 1)
        context.set(core.i.payload, 0b01)
        context.set(core.i.valid, 1)
        await context.tick().until(core.o.valid)
        assert context.get(core.o.payload) == 1

    simulator = Simulator(m)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()
    assert np.packbits(sent[:40]).tobytes() == b"\xab\x03\x12\x34\x56" and next(replies, None) is None
    assert "output reg flash_cs_n" in loader.verilog()


def test_a_loader_refuses_what_it_cannot_load():
    with pytest.raises(HwnnError, match="loadable=True"):
        FlashLoader(hwnn.build_core(AND))
    with pytest.raises(HwnnError, match="offset"):
        FlashLoader(gate_shell().core, 2**24 - 4)
    with pytest.raises(HwnnError, match="higher offset"):
        FlashLoader(gate_shell().core, 8).after(bytes(9))


@pytest.mark.slow
def test_a_folder_from_before_the_flash_still_runs(tmp_path):
    path = write_folder(gate_shell(), tmp_path) / MANIFEST
    design = json.loads(path.read_text())["design"]
    del design["link"]["flash_cycles"], design["link"]["beat_gap"]
    digest = hashlib.sha256(json.dumps(design, separators=(",", ":")).encode()).hexdigest()
    path.write_text(json.dumps({"version": 1, "digest": digest, "design": design}))
    assert not hwnn.run(tmp_path, PAIRS, "sim").mismatches
