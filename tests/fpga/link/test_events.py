import random
from functools import cache

import numpy as np
import pytest

import hwnn
from hwnn import Dense, HwnnError, Network
from hwnn.fpga.link import Shell
from hwnn.fpga.link.events.protocol import EventLayout
from hwnn.fpga.link.events.selftest import _random_generator
from hwnn.fpga.link.links import host_for, uart_rate
from hwnn.fpga.link.protocol import BYTE_TIME, to_bits
from hwnn.fpga.link.transports import sources_of
from hwnn.model import Model
from hwnn.spec import Events, TensorType, code_limits
from tests.fpga.link.designs import BAUD, Line, board_of, broken, classifier, verilog_of, write_folder
from tests.fpga.link.event_core import StallingCore
from tests.fpga.link.fuzzing import BadLine
from tests.machines import COUNTER
from tests.spiking import sparse_frames

PAIR = Network("pair", 3, "Q2.0", [Dense([[1, 2, 0], [0, 1, -1], [1, 1, 1]], "linear", None, "Q5.0")])
NETWORKS = {"counter": COUNTER, "winner": classifier(0, 6, 4), "pair": PAIR}


@cache
def shell_of(name, stall_bits=10):
    return Shell(StallingCore(NETWORKS[name], stall_bits), 4 * BAUD, BAUD)


def host_of(shell, port=None):
    return host_for(port or board_of(shell), shell.manifest, shell.core.network)


def test_beats_are_those_of_the_layout():
    layout = EventLayout(Events(TensorType.of((2, 3), ("Q2.0", "Q1.1", "Q2.0"))))
    codes = np.array([[0, -1, 0, 0, 0, 1], [0, 0, 0, 0, 0, 0]])
    beats = [0b0_111_0_01, 0b0_010_1_10, 0b1_000_0_00, 0b1_000_0_00]
    assert layout.beats(codes).tolist() == beats
    assert np.array_equal(layout.codes(to_bits(beats, 7)), codes)
    with pytest.raises(HwnnError, match="twice"):
        layout.codes(to_bits([beats[0], *beats], 7))
    with pytest.raises(HwnnError, match="out of range"):
        layout.codes(to_bits([0b0_001_0_11, beats[-1]], 7))


@pytest.mark.parametrize("shape", [(1,), (12,), (5, 3, 2)])
@pytest.mark.parametrize("formats", [("UQ1.0",), ("Q2.0",), ("UQ3.1", "Q2.3"), ("UQ0.2", "UQ2.0")])
def test_the_pattern_generator_makes_only_legal_events(shape, formats):
    tensor = TensorType.of(shape, tuple(np.resize(formats, int(np.prod(shape))).tolist()))
    low, high = code_limits(tensor.formats)
    for seed in range(5):
        vectors = _random_generator(Events(tensor), 16, np.random.default_rng(seed)).vectors(16)
        assert vectors.shape == (16, tensor.size) and (low <= vectors).all() and (vectors <= high).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_a_burst_is_refused_and_no_event_is_lost_or_repeated(name):
    shell, network = shell_of(name), NETWORKS[name]
    codes = sparse_frames(network, 1200 // network.inputs)
    host = host_of(shell, Line(board_of(shell)))  # It keeps many frames in flight, as on a real port.
    answers = [host.answers(part) for part in np.split(codes, [1, -3])]
    assert np.array_equal(np.vstack(answers), Model(network)(codes))
    assert host.refusals and not host.retries


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_bad_line_gives_the_right_state_or_an_error(seed):
    shell, codes = shell_of("counter"), sparse_frames(COUNTER, 450, seed)
    line = BadLine(board_of(shell), random.Random(seed), 0)
    host = host_of(shell, line)
    host._nonces = random.Random(seed)
    host.prepare()
    line.share = 0.03
    answers = []
    for part in np.split(codes, [300, 301, 302, 400]):
        try:
            answers.append(host.answers(part))
        except HwnnError as error:
            assert "damaged" in str(error)
            line.share = 0
            answers.append(host.answers(part))
    assert np.array_equal(np.vstack(answers), Model(COUNTER)(codes))
    assert host.retries


@pytest.mark.slow
@pytest.mark.parametrize("direction", ["out", "back"])
def test_damage_at_any_byte_and_a_pressed_reset_button_lose_no_event(direction):
    shell, codes = shell_of("counter"), sparse_frames(COUNTER, 6)
    board = board_of(shell)

    def converse(position):
        def damage(way, place, byte):
            other = byte ^ 1 << place % 8
            return (
                [[], [other], [other, byte]][place % 3] if (way, place) == (direction, position) else [byte]
            )

        host = host_of(shell, line := Line(board, damage))
        host.prepare()
        first = line.counts[direction]
        answers = [host.answers(codes[:3])]
        if position is None:
            board.reset()
        answers.append(host.answers(codes[3:]))
        assert np.array_equal(np.vstack(answers), Model(COUNTER)(codes)), position
        return host.retries, range(first, line.counts[direction], 2)

    assert converse(None)[0] == 1
    assert sum(converse(position)[0] for position in converse(-1)[1]) > 10


@pytest.mark.slow
def test_the_time_on_the_line_follows_the_number_of_events():
    shell, network = shell_of("winner", 2), NETWORKS["winner"]
    host = host_of(shell, line := Line(board_of(shell)))
    host.prepare()
    sent = []
    for events in 0, 6:
        codes = np.tile(np.arange(6) < events, (300, 1)).astype(int)
        before = line.counts["out"]
        host.answers(codes)
        sent.append(line.counts["out"] - before)
    assert sent[-1] == pytest.approx(300 * BAUD / BYTE_TIME / uart_rate(shell.link, network, codes), rel=0.1)
    assert sent[0] < sent[-1] / 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "port", "value", "message"),
    [
        ("winner", "o_data", 0, "failed its self-test"),
        ("pair", "o_data", 2**7, "failed its self-test"),
        ("pair", "i_ready", 1, "self-test"),
        ("pair", "o_valid", 0, "self-test does not finish"),
    ],
)
def test_a_broken_core_fails_its_self_test(name, port, value, message):
    shell = shell_of(name)
    assert message in shell.fault(sources_of(broken(shell, port, value)))


@pytest.mark.slow
def test_a_core_that_stops_after_its_self_test_is_an_error():
    shell = shell_of("pair")
    stuck = verilog_of(shell).replace(".o_ready(", ".o_ready(~leds[0] & ", 1)
    assert "its core" in shell.fault(sources_of(stuck))
    stuck = verilog_of(shell).replace(".i_valid(", ".i_valid(~leds[0] & ", 1)
    assert "its core does not answer" in shell.fault(sources_of(stuck))


def test_a_connection_keeps_the_state_between_calls(tmp_path):
    with hwnn.Connection(write_folder(shell_of("counter"), tmp_path), "sim") as board:
        assert [board.evaluate([value])[0] for value in (1, 0, 3)] == [1, 1, 4]
        board.reset()
        assert board.evaluate([2]) == [2]
