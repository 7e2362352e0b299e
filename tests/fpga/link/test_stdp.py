from functools import cache

import numpy as np
import pytest

import hwnn
from hwnn.fpga.link.onchip import LearningHost
from hwnn.onchip.spikes import stdp_network
from tests.fpga.link.designs import Line, board_of, learning_shell, write_folder
from tests.model.stdp_oracle import random_steps

NETWORK = hwnn.learnable(stdp_network("net", (9,), 3, 2, np.random.default_rng(0)))
STEPS = random_steps(NETWORK, 60, np.random.default_rng(0))


@cache
def shell():
    return learning_shell(NETWORK)


@pytest.mark.slow
def test_a_board_learns_as_the_simulator_does(tmp_path):
    shell().check()
    recordings = STEPS[:, 1:].reshape(6, 10, 9)
    with hwnn.Connection(write_folder(shell(), tmp_path), "sim") as board:
        trained = hwnn.learn_on_board(board, recordings, epochs=1).network
        assert trained == hwnn.learn(recordings, start=NETWORK, epochs=1).network != NETWORK
        assert board.multipliers == 2 and not board.run(recordings).mismatches


@pytest.mark.slow
def test_damage_loses_no_answer_and_no_update():
    lost = set()
    line = Line(board_of(shell()), lambda way, place, byte: [] if (way, place) in lost else [byte])
    host = LearningHost(line, shell().manifest, NETWORK)
    answers = []
    for part in np.split(STEPS[:, 1:], 6):
        answers += list(host.answers(part))
        lost.add(("out", line.counts["out"] + 20))
    assert np.array_equal(answers, hwnn.evaluate(NETWORK, STEPS[:, 1:]))
    for part in np.split(STEPS, 6):
        host.feed_each(part)
        lost.add(("out", line.counts["out"] + 20))
    assert host.retries >= 10 and host.model.updates == STEPS[:, 0].sum()
    assert host.read_network() == host.model.network != NETWORK
