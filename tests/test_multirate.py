"""Windows and repeats, from the file to the board."""

import re
import subprocess

import numpy as np
import pytest

import hwnn
from hwnn import Add, Dense, Feedback, HwnnError, Network, Repeat, Window
from hwnn.fpga.link.shell import Shell
from hwnn.model import Model, multirate
from hwnn.spec import dumps, loads
from tests.fpga.link.designs import write_folder
from tests.machines import dense
from tests.multirate import MULTIRATE, POOLED, SLIDING, STEPPED, TWO_RATES, answers, random_multirate
from tests.networks import random_codes

SUM = Network("sum", 1, "Q5.0", [Window(3, 2), Dense([[100, 10, 1]], "linear", None, "Q12.0")])


def test_a_window_is_oldest_first_and_starts_from_zeros():
    assert hwnn.evaluate(SUM, [1, 2, 3, 4, 5, 6, 7]).tolist() == [[12], [234], [456]]
    assert hwnn.evaluate(SUM, [1]).shape == (0, 1)


def test_an_answer_belongs_to_the_last_row_of_its_window(tmp_path):
    (tmp_path / "log.csv").write_text("x,y\n1,0\n2,12\n3,0\n4,230\n5,0\n")
    prediction = hwnn.predict(SUM, tmp_path / "log.csv", label="y", keep="line")
    assert prediction.to_csv().split() == ["line,y0", "3,12", "5,234"]
    assert prediction.rmse == pytest.approx(8**0.5)
    assert prediction.notes == ("The last 1 row(s) get no answer, as each takes 2.",)
    with pytest.raises(HwnnError, match="takes 2 per answer"):
        hwnn.predict(SUM, [[1]])


@pytest.mark.parametrize(
    "network", [*MULTIRATE, *map(random_multirate, range(8))], ids=lambda each: each.name
)
def test_the_model_runs_sequences_as_exact_fractions_do(network, monkeypatch):
    monkeypatch.setattr(multirate, "_BLOCK_VALUES", 40)
    assert loads(dumps(network)) == network
    frames = random_codes(np.random.default_rng(0), network.frame_formats, 8)
    model = Model(network)
    wanted = [answers(network, part.reshape(-1, network.inputs)) for part in (frames[:5], frames[5:])]
    assert model.sequences(frames, [0, 5]).outputs.tolist() == wanted[0] + wanted[1]
    resumed = model.sequences(frames[2:5], [0], model.sequences(frames[:2]).states)
    assert resumed.outputs.tolist() == wanted[0][2:]


def test_rates_give_the_vectors_per_answer():
    assert TWO_RATES.vector_counts == (4, 2, 2, 1, 1, 1)
    assert STEPPED.vector_counts == (1, 3, 3, 3, 1, 1)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([Repeat(2), dense(1, 1)], r"layers\[0\]: it gives 2 vectors for each one"),
        ([Repeat(2), Window(1, 3)], "whose hop is a multiple"),
        ([Window(1), Add(inputs=["input", 0])], r"layers\[1\]: an input skips layer 0"),
        ([Feedback(), Window(1, 2), dense(2, 1)], "its loop holds layer 1, a window"),
        ([Window(1, 300), Window(1, 300)], "lower a window's hop"),
    ],
)
def test_rates_that_do_not_fit_together_are_refused(layers, message):
    with pytest.raises(HwnnError, match=message):
        Network("n", 1, "Q2.2", layers)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("network", "options"),
    [
        *zip(
            MULTIRATE, [{"multipliers": 2}, {"multipliers": 1}, {}, {"multipliers": 3}, {}, {}], strict=True
        ),
        (SLIDING, {"multipliers": 4, "loadable": True}),
        (POOLED, {"interface": "axis"}),
        (POOLED, {"interface": "axis", "simulator": "amaranth"}),
    ],
    ids=lambda each: getattr(each, "name", None) or "-".join(each),
)
def test_cores_match_the_model_and_their_timing(network, options):
    verdict = hwnn.check(network, vectors=20 if "simulator" in options else 400, **options)
    assert verdict, verdict


@pytest.mark.slow
@pytest.mark.parametrize(
    ("right", "wrong"),
    [(r"(is_written1) <= is_written", r"\1 <= 1"), (r"pointer <= 5'h17", "pointer <= 5'h16")],
)
def test_a_fault_at_a_windows_boundary_is_caught(right, wrong, tmp_path):
    faulty, count = re.subn(right, wrong, hwnn.build_core(SLIDING, multipliers=2).verilog())
    assert count == 1
    (tmp_path / "sliding.v").write_text(faulty)
    assert hwnn.check(SLIDING, hdl=tmp_path / "sliding.v", vectors=400).failure.kind == "value"


@pytest.mark.slow
@pytest.mark.needs("iverilog")
@pytest.mark.parametrize(
    ("network", "options"), [(SLIDING, {"multipliers": 6}), (POOLED, {"interface": "axis"})]
)
def test_the_exported_bench_passes(network, options, tmp_path):
    command = hwnn.export(network, tmp_path, **options).bench_command
    assert "PASS" in subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True).stdout


@pytest.mark.slow
def test_the_stream_rules_count_a_hop_as_one_sample():
    proof = hwnn.prove(SLIDING, streams=True, multipliers=6)
    assert proof, proof


@pytest.mark.slow
def test_a_board_takes_samples_as_they_come_though_an_inner_layer_is_slow(tmp_path):
    shell = Shell(hwnn.build_core(TWO_RATES, multipliers=2), 1e6, 250_000)
    assert shell.link.beat_gap
    signal = np.random.default_rng(0).integers(-16, 16, (23, 1)) / 8
    with hwnn.Connection(write_folder(shell, tmp_path), "sim") as board:
        given = [board.evaluate(part) for part in np.split(signal, [1, 6, 7])]
        assert np.vstack(given).tolist() == hwnn.evaluate(TWO_RATES, signal).tolist()
        assert board.run(signal).mismatches == 0


@pytest.mark.slow
def test_the_report_scores_each_answer():
    rows = np.random.default_rng(0).integers(-9, 9, (41, 2))
    page = hwnn.make_report(SUM, data=(rows[:, :1], rows[:, 1]), vectors=100)
    assert page.verdict
    assert "on 20 labelled rows" in page.html
