from functools import cache

import numpy as np
import pytest
from msgspec.structs import replace

import hwnn
from hwnn import Audio, Column, HwnnError, Network, Resources, Window, Winner
from hwnn.fpga.link import Shell
from hwnn.fpga.link.transports import sources_of
from hwnn.model import Model
from hwnn.verify.native import Program, Simulation, read_design
from tests.convolutional import conv, image_network, scores
from tests.fpga.link.designs import BAUD, host_of, verilog_of
from tests.machines import dense
from tests.multirate import MULTIRATE
from tests.networks import XOR, random_codes

# A filter bank, and then a convolution over its frames.
WORDS = Network(
    "words",
    1,
    "Q1.15",
    [Window(16, 8), dense(16, 3, "relu", "UQ2.4"), Window(6, 4), conv(3, 3, 3), scores(6, 12), Winner()],
)
SLOW = Network("slow", 1, "Q1.7", [Window(64, 8), dense(64, 128, "relu", "UQ3.3"), scores(4, 128), Winner()])


def frames(network, count):
    return random_codes(np.random.default_rng(0), network.frame_formats, count)


@cache
def words_shell():
    return Shell(hwnn.build_core(WORDS, multipliers=2), 12.288e6, BAUD, microphone=8000)


@pytest.mark.slow
def test_a_board_answers_a_microphone_at_its_real_rate_and_then_a_host():
    shell = words_shell()
    assert shell.half_period == 12
    board = shell.virtual_board(sources_of(verilog_of(shell)))
    codes = frames(WORDS, 20)
    expected = Model(WORDS)(codes)
    assert len(np.unique(expected)) > 1
    assert np.array_equal(shell.listen(board, codes, shell.half_period), expected) and board.leds == 0b001
    assert np.array_equal(host_of(shell, board).answers(codes), expected)


@pytest.mark.slow
def test_weights_come_from_flash_and_a_lost_sample_shows_on_the_leds():
    core = hwnn.build_core(SLOW, multipliers=1, room=Resources(1500, 5, 0, 4), loadable=True)
    shell = Shell(core, 27e6, BAUD, flash=True, microphone=8000)
    assert shell.loader and core.sample_interval > 128 * 8
    board = shell.virtual_board(sources_of(verilog_of(shell)))
    codes = frames(SLOW, 20)
    assert np.array_equal(shell.listen(board, codes, 9), Model(SLOW)(codes)) and board.leds == 0b001
    board.reset()
    shell.listen(board, codes, 7)
    assert board.leds == 0b010

    board._flash = b""
    board._power_up()
    assert shell.listen(board, codes, 9) is None and board.leds == 0b110


@pytest.mark.slow
def test_clips_follow_each_other_with_no_sample_lost_while_the_core_is_busy():
    layers = conv(8, 8, 1, stride=4), conv(24, 5, 8), hwnn.MaxPool("global"), scores(3, 24)
    network = image_network("clips", (96, 1), "Q1.15", *layers, Winner())
    core = hwnn.build_core(network, multipliers=1, beat=1)
    shell = Shell(core, 12.288e6, BAUD, microphone=8000)
    assert core.latency > 50 * 256  # So many samples arrive meanwhile.
    assert shell.fault(sources_of(verilog_of(shell))) is None


@pytest.mark.slow
def test_the_builds_check_finds_a_wrong_sample():
    shell = words_shell()
    inverted = verilog_of(shell).replace(".sd(i2s_sd)", ".sd(~i2s_sd)", 1)
    assert "answer to the microphone" in shell.fault(sources_of(inverted))


def lost_samples(core, period):
    """Offer a vector every `period` cycles, each until it is taken or the next is due."""
    name = core.network.name
    source = f"""module source (input clk, output reg lost = 0);
        reg [31:0] timer = 0; reg valid = 0, rst = 1; reg [63:0] noise = 1; wire ready;
        {name} core (.clk(clk), .rst(rst), .i_valid(valid), .i_ready(ready), .i_data(noise), .o_ready(1'b1));
        always @(posedge clk) begin
            rst <= 0;
            timer <= timer == {period - 1} ? 0 : timer + 1;
            valid <= timer == 0 || valid && !ready;
            if (timer == 0) noise <= noise * 6364136223846793005 + 1;
            if (timer == 0 && valid && !ready) lost <= 1;
        end endmodule\n"""
    program = Program(read_design(sources_of(source, core.verilog()), ["source"]), "source", optimise=False)
    return bool(Simulation(program).run(60 * core.network.hop * period)["lost"].any())


@pytest.mark.slow
@pytest.mark.parametrize("network", [WORDS, *MULTIRATE[3:5]], ids=lambda net: net.name)
def test_a_core_keeps_up_with_its_sample_interval(network):
    core = hwnn.build_core(network, multipliers=4)
    assert not lost_samples(core, core.sample_interval)
    if network is WORDS:
        assert lost_samples(core, core.sample_interval // 2)


@pytest.mark.parametrize(
    ("network", "board", "options", "message"),
    [
        (XOR, "icebreaker", {}, "one channel of signed samples"),
        (WORDS, "basys3", {}, "no `microphone` resource"),
        (WORDS, "icebreaker", {"switches": True}, "cannot go with"),
        (WORDS, "icebreaker", {"microphone": 0}, "microphone"),
        (replace(WORDS, audio=Audio(16_000)), "icebreaker", {}, "give --microphone 16000"),
        (replace(WORDS, audio=Audio(8000)), "icebreaker", {}, "--input-format Q16.0"),
        (replace(WORDS, columns=[Column(offset=3, scale=0.002)]), "icebreaker", {}, "--input-format Q16.0"),
        (
            replace(WORDS.part(range(2)), audio=Audio(8000), columns=[Column(scale=2**-15)]),
            "icebreaker",
            {},
            "LEDs",
        ),
        (WORDS.part(range(2)), "icebreaker", {}, "18 bits, and the iCEBreaker has 5 LEDs"),
        (SLOW, "icebreaker", {"multipliers": 1, "microphone": 32_000}, r"keeps up with [\d,]+ samples"),
    ],
)
def test_what_cannot_listen_is_refused(network, board, options, message, tmp_path, monkeypatch):
    monkeypatch.setattr("hwnn.fpga.boards.bitstream.check_installed", lambda *tool: None)
    with pytest.raises(HwnnError, match=message):
        hwnn.build(network, board, tmp_path, **{"microphone": 8000, **options})
