from functools import cache

import numpy as np
import pytest

import hwnn
from hwnn.fpga.link import Shell
from hwnn.fpga.link.host import ReplayLog
from hwnn.fpga.link.protocol import VectorFrames
from hwnn.model import Model
from hwnn.spec import dumps, loads
from tests.fpga.link.designs import BAUD, Line, board_of, counter_shell, host_of, write_folder
from tests.machines import COUNTER, PLANT
from tests.networks import random_codes


@cache
def counter_board():
    board = board_of(counter_shell())
    host_of(counter_shell(), board).prepare()
    return board


def samples(count, network=COUNTER):
    return random_codes(np.random.default_rng(0), network.input_formats, count)


@pytest.mark.slow
@pytest.mark.parametrize("direction", ["out", "back"])
def test_damage_at_any_byte_leaves_the_right_state(direction):
    codes, rng = samples(6), np.random.default_rng(0)

    def converse(position):
        def damage(way, place, byte):
            other = byte ^ 1 << int(rng.integers(8))
            return (
                [[], [other], [other, byte]][place % 3] if (way, place) == (direction, position) else [byte]
            )

        host = host_of(counter_shell(), line := Line(counter_board(), damage))
        host.prepare()
        first = line.counts[direction]
        answers = [host.answers(part) for part in np.split(codes, 3)]
        assert np.array_equal(np.vstack(answers), Model(COUNTER)(codes)), position
        return host.retries, range(first, line.counts[direction])

    assert sum(converse(position)[0] for position in converse(-1)[1]) > 10


def test_damage_with_frames_in_flight_and_a_pressed_reset_button():
    codes = samples(1500)
    line = Line(counter_board(), lambda way, place, byte: [byte ^ (way == "out" and 1500 <= place < 1503)])
    host = host_of(counter_shell(), line)
    first = host.answers(codes[:1400])
    counter_board().reset()
    assert np.array_equal(np.vstack([first, host.answers(codes[1400:])]), Model(COUNTER)(codes))
    assert host.retries == 2


def test_a_reply_that_comes_twice_is_not_taken_for_the_next():
    host = host_of(counter_shell(), board := counter_board())
    host.prepare()
    read = board.read
    with pytest.MonkeyPatch.context() as patch:
        replies = []
        patch.setattr(board, "read", lambda *asked: replies.append(read(*asked)) or replies[-1])
        assert host.answers(np.ones((1, 1), int)) == 1 == host.answers(np.ones((1, 1), int)) - 1
    board._received += replies[-1]
    assert host.answers(np.ones((1, 1), int)) == 3 and host.retries == 1


def test_a_call_that_is_interrupted_counts_as_never_made():
    def interrupt(way, place, byte):
        if way == "back" and place == stop.get("at"):
            raise KeyboardInterrupt
        return [byte]

    codes, stop = samples(1200), {}
    host = host_of(counter_shell(), line := Line(counter_board(), interrupt))
    host.answers(codes[:5])
    stop["at"] = line.counts["back"] + 900
    with pytest.raises(KeyboardInterrupt):
        host.answers(codes)
    assert np.array_equal(host.answers(codes[5:9]), Model(COUNTER)(codes)[5:9])


def test_a_machine_that_forgets_is_restored_from_a_few_vectors():
    codes = samples(20_000, PLANT)
    recovery = ReplayLog(PLANT, VectorFrames(Shell(hwnn.build_core(PLANT), 4 * BAUD, BAUD).link, PLANT))
    for part in np.split(codes, 20):
        recovery.add(part)
    assert sum(len(frame.request) for frame in recovery.restoring_frames()) < 400


def test_a_connection_streams_resets_and_never_splits_a_sequence(tmp_path):
    codes = samples(3000)
    with hwnn.Connection(write_folder(counter_shell(), tmp_path), "sim") as board:
        assert [board.evaluate([value])[0] for value in (1, 2, 3)] == [1, 3, 6]
        board.reset()
        assert board.evaluate([2]) == [2]
        assert board.run(codes).mismatches == 0
        board.load(loads(dumps(COUNTER).replace("[1, 1]", "[1, 0]")))
        assert board.evaluate([[1], [2]]).tolist() == [[1], [2]]
