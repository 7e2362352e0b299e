from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from hwnn import HwnnError
from hwnn.fpga.link import Shell
from hwnn.fpga.link import protocol as frames
from hwnn.fpga.link.host import Host
from hwnn.fpga.link.protocol import Command, Frame, FrameBuilder
from hwnn.model import Model
from tests.fpga.link.designs import (
    AND,
    BAUD,
    OR,
    PAIRS,
    Line,
    board_of,
    classifier,
    classifier_shell,
    gate_shell,
    host_of,
    verilog_of,
)
from tests.networks import random_codes

AND_TABLE, OR_TABLE = [0, 0, 0, 1], [0, 1, 1, 1]


@cache
def gate_board():
    """Shared, so each test finds it as another left it, which a host must cope with."""
    return board_of(gate_shell())


def table(host):
    return host.answers(PAIRS)[:, 0].tolist()


def test_and_becomes_or_with_no_new_bitstream():
    host = host_of(gate_shell())
    assert table(host) == AND_TABLE
    host.prepare(OR)
    assert (table(host), host.retries) == (OR_TABLE, 0)


@pytest.mark.parametrize("reset", [False, True])
def test_weights_that_an_earlier_host_left_are_replaced(reset):
    board = gate_board()
    host_of(gate_shell(), board).prepare(OR)
    if reset:
        board.reset()
        board.write(b"\xff" * 100)
        assert board.leds == 0b100  # Its test is for the built weights, so it waits and does not fail.
    assert table(host_of(gate_shell(), board)) == AND_TABLE
    assert board.leds == 0b001


@pytest.mark.slow
@pytest.mark.parametrize("direction", ["out", "back"])
@pytest.mark.parametrize("fault", ["lost", "added", "damaged"])
def test_a_fault_at_any_byte_is_recovered_from(direction, fault):
    board, rng, retries = gate_board(), np.random.default_rng(0), 0
    host_of(gate_shell(), board).prepare(OR)

    def converse(position):
        def damage(way, place, byte):
            if (way, place) != (direction, position):
                return [byte]
            other = int(rng.choice([1 << rng.integers(8), rng.integers(1, 256)]))
            return {"lost": [], "added": [other, byte], "damaged": [byte ^ other]}[fault]

        host = host_of(gate_shell(), line := Line(board, damage))
        # The weights change each time, so a load that did not land would show.
        host.prepare(AND if position % 2 else OR)
        assert table(host) == (AND_TABLE if position % 2 else OR_TABLE), position
        return host.retries, line.counts[direction]

    clean, length = converse(-1)
    for position in range(length):
        retries += converse(position)[0]
    assert clean == 0 and retries > 10


@pytest.mark.slow
def test_a_noisy_line_gives_right_answers_and_leaves_right_weights():
    shell, network, rng = classifier_shell(), classifier(1), np.random.default_rng(1)

    def damage(direction, position, byte):
        other = int(rng.integers(256))
        return [byte] if rng.random() > 0.0012 else [[], [other], [byte, other]][rng.integers(3)]

    board = board_of(shell)
    host = host_of(shell, Line(board, damage))
    codes = random_codes(rng, network.input_formats, 600) * (rng.random((600, 20)) < rng.random((600, 1)))
    host.prepare(network)
    assert np.array_equal(host.answers(codes), Model(network)(codes))
    assert not np.array_equal(Model(network)(codes), Model(shell.core.network)(codes))
    assert host.retries > 2


def test_nothing_is_written_without_the_right_checksum():
    shell, board = gate_shell(), gate_board()
    host = host_of(shell, board)
    host.prepare()
    opening, writing = frames.write_frames(
        shell.link, shell.manifest.identity, 0, np.zeros(2**shell.link.block_bits, int)
    )
    for place in range(len(opening.bits)):
        bits = opening.bits.copy()
        bits[place] ^= 1
        board.write(Frame(bits, opening.reserved).request + writing.request)
        assert table(host) == AND_TABLE
    board.write(opening.request + writing.request)
    assert table(host) == [1, 1, 1, 1]


def test_a_host_that_stopped_within_a_vector_does_no_harm():
    shell = classifier_shell()
    board, script = board_of(shell), FrameBuilder()
    host_of(shell, board).prepare()
    for _ in range(5):
        script.send(Command.SEND, np.ones(shell.link.vector_bits, np.uint8))
    board.write(script.frame().request[:-8])
    codes = random_codes(np.random.default_rng(0), shell.core.network.input_formats, 20)
    assert np.array_equal(host_of(shell, board).answers(codes), Model(shell.core.network)(codes))
    # An answer that is not there yet is never taken for one.
    hasty = replace(shell.manifest, link=replace(shell.link, latency=0))
    with pytest.raises(HwnnError, match="did not keep to its timing"):
        Host(board, hasty, shell.core.network).answers(codes)


def test_a_reset_during_a_run_is_an_error_and_the_next_run_works():
    host = host_of(gate_shell(), board := gate_board())
    host.prepare(OR)
    board.reset()
    with pytest.raises(HwnnError, match="reset or programmed meanwhile"):
        table(host)
    assert table(host) == OR_TABLE


def test_frames_are_sent_ahead_of_their_replies():
    line = Line(gate_board())
    host = host_of(gate_shell(), line)
    host.prepare()
    start, sent_at_reads, read = line.counts["out"], [], line.read
    line.read = lambda *arguments: (sent_at_reads.append(line.counts["out"]), read(*arguments))[1]
    host.answers(np.tile(PAIRS, (1000, 1)))
    assert (sent_at_reads[0] - start) * 10 / BAUD > 0.016


def test_another_design_is_named():
    other = Shell(gate_shell().core, 4 * BAUD, BAUD, seed=1)
    with pytest.raises(HwnnError, match="holds another design"):
        host_of(other, gate_board()).prepare()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda way, place, byte: [], "it is silent"),
        (
            lambda way, place, byte: [0] if way == "back" and place < 9 else [byte] * (way == "out"),
            "no sense",
        ),
        (lambda way, place, byte: [byte ^ 0x10 * (way == "back" and place % 3 == 0)], "make no sense"),
        (lambda way, place, byte: [byte ^ 255 * (way == "out" and place % 600 == 599)], "too many bytes"),
    ],
)
def test_a_hopeless_line_is_one_error(damage, message):
    with pytest.raises(HwnnError, match=message):
        host_of(gate_shell(), Line(gate_board(), damage)).answers(np.tile(PAIRS, (150, 1)))


def test_a_weight_that_does_not_stick_is_an_error():
    shell = gate_shell()
    stuck = verilog_of(shell).replace(".w_write(", ".w_write(1'b0 & ", 1)
    with pytest.raises(HwnnError, match=r"weight at address \d+ reads back as"):
        host_of(shell, board_of(shell, stuck)).prepare(OR)
