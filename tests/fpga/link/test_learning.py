import json
from functools import cache

import numpy as np
import pytest
from msgspec.structs import replace

import hwnn
from hwnn import Connection, HwnnError, Learner, Mismatch
from hwnn.cli import main
from hwnn.fpga.link.onchip import LearningHost
from tests.fpga.link.designs import (
    Line,
    board_of,
    gate_shell,
    learner_shell,
    learning_shell,
    rows_of_data,
    verilog_of,
    write_folder,
)
from tests.hdl.onchip.oracle import random_learner
from tests.networks import random_codes


@cache
def board():
    return board_of(learner_shell())


def host_on(port):
    return LearningHost(port, learner_shell().manifest, learner_shell().core.network)


def samples(count):
    rows = np.array(random_codes(np.random.default_rng(1), learner_shell().core.input_beats.formats, count))
    rows[:, 0] = np.arange(count) % 5 != 3
    return rows


def model_after(rows):
    model = Learner(learner_shell().core.network)
    for row in rows:
        model.feed(row)
    return model


@pytest.fixture
def folder(tmp_path):
    return write_folder(learner_shell(), tmp_path / "built")


@pytest.mark.slow
@pytest.mark.parametrize("seed", [15, 16, 17])
def test_other_rules_pass_a_self_test_that_learns_nothing_and_then_learn(seed):
    learning_shell(random_learner(seed)).check()


@pytest.mark.slow
@pytest.mark.parametrize("direction", ["out", "back"])
def test_damage_anywhere_leaves_each_sample_learned_once(direction):
    rows, rng = samples(12), np.random.default_rng(0)
    wanted = model_after(rows[:6])
    wanted.rate /= 2
    for row in rows[6:]:
        wanted.feed(row)

    def converse(positions):
        def damage(way, place, byte):
            hit = way == direction and place in positions
            return [[], [byte ^ 1 << int(rng.integers(8))], [0, 255, byte]][place % 3] if hit else [byte]

        host = host_on(line := Line(board(), damage))
        host.feed_each(rows[:6])
        host.set_rate(wanted.rate)
        host.feed_each(rows[6:])
        assert host.read_network() == wanted.network
        assert (host.model.updates, host.model.noise) == (wanted.updates, wanted.noise)
        return host.retries, line.counts[direction]

    converse(())
    length = converse(())[1]
    assert sum(converse(set(rng.integers(length, size=3).tolist()))[0] for _ in range(8)) > 8


@pytest.mark.slow
def test_damage_with_frames_on_their_way():
    rows, start = samples(400), [np.inf]
    line = Line(board(), lambda way, place, byte: [] if (way, place) == ("out", start[0] + 1500) else [byte])
    (host := host_on(line)).prepare()
    start[0] = line.counts["out"]
    host.feed_each(rows)
    assert host.retries == 1 and host.read_network() == model_after(rows).network


def test_a_board_that_has_learned_or_was_reset_or_programmed_is_no_mismatch():
    rows, line = samples(9), Line(board())
    host_on(line).feed_each(rows)
    (host := host_on(line)).feed_each(rows[:3])
    board().reset()
    host.feed_each(rows[3:6])
    line.board = board_of(learner_shell())
    host.feed_each(rows[6:])
    assert host.read_network() == model_after(rows).network


def test_a_wrong_weight_is_named_and_not_written_over():
    rows, (host, other) = samples(3), (host_on(board()) for _ in range(2))
    host.feed_each(rows)
    other.model = model_after(rows)
    other.model.layers[1].weights[1][4] += 1
    other.prepare()
    with pytest.raises(Mismatch, match=r"update 3: layers\[1\].weights\[1\]\[4\] is"):
        host.read_network()


@pytest.mark.slow
def test_run_learn_saves_what_learn_would(folder, tmp_path, capsys):
    np.savetxt(data := tmp_path / "rows.csv", np.column_stack(rows_of_data()), "%g", ",")
    words = ["run", str(folder), str(data), "--port", "sim", "--json"]
    assert not main([*words, "--learn", "--epochs", "2", "-o", str(net := tmp_path / "out.json")])
    facts, wanted = (
        json.loads(capsys.readouterr().out),
        hwnn.learn(data, start=learner_shell().core.network, epochs=2),
    )
    assert hwnn.load(net) == replace(wanted.network, name="out")
    assert (facts["updates"], facts["mismatches"], facts["accuracy"]) == (wanted.updates, 0, wanted.accuracy)
    assert not main([*words, "--weights", str(net)])
    assert (
        json.loads(capsys.readouterr().out)["accuracy"] == hwnn.predict(wanted.network, data).accuracy > 0.8
    )


@pytest.mark.slow
def test_a_connection_learns_and_infers_in_turn(folder):
    inputs, classes = rows_of_data()
    with Connection(folder, "sim") as connection:
        first = connection.network
        assert connection.learn(inputs[0], classes[0]) == hwnn.evaluate(first, inputs[0])
        connection.learn(inputs[1:], classes[1:], rate=first.learning.rate / 2)
        learned = connection.network
        assert np.array_equal(connection.evaluate(inputs), hwnn.evaluate(learned, inputs))
        assert connection.read_network() == learned != first
        for options, message in (
            ({"targets": 2}, "class"),
            ({}, "target"),
            ({"targets": 1, "rate": 99}, "takes"),
        ):
            with pytest.raises(HwnnError, match=message):
                connection.learn(inputs[0], **options)


@pytest.mark.slow
def test_a_faulty_learner_fails_and_nothing_is_saved(folder, tmp_path):
    verilog = verilog_of(learner_shell())
    assert verilog.count("updates_register + 1'h1") == 1
    faulty = board_of(learner_shell(), verilog.replace("updates_register + 1'h1", "updates_register + 2'h2"))
    with Connection(folder, "sim") as connection:
        connection._start(faulty)
        done = hwnn.learn_on_board(connection, rows_of_data(), epochs=1, output=tmp_path / "out.json")
        assert "the register updates" in str(done) and connection.network == learner_shell().core.network
    assert done.mismatches and not (tmp_path / "out.json").exists()


def test_an_ordinary_board_refuses_to_learn(tmp_path):
    with pytest.raises(HwnnError, match="build it with --learn"):
        Connection(write_folder(gate_shell(), tmp_path), "sim").learn([0, 1], 1)
