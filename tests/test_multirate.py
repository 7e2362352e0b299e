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


DECIMATOR = """
module sum(input clk, rst, i_valid, input signed [4:0] i_data, output reg o_valid, output reg [11:0] o_data);
  reg signed [4:0] last, oldest;
  reg phase = 0;
  always @(posedge clk) begin
    o_valid <= i_valid & phase;
    o_data <= 100 * oldest + 10 * last + i_data;
    if (i_valid) {oldest, last, phase} <= {last, i_data, ~phase};
    if (rst) {oldest, last, phase, o_valid} <= 0;
  end
endmodule
"""


def check_decimator(folder, right="", wrong="", **options):
    (folder / "sum.v").write_text(DECIMATOR.replace(right, wrong))
    return hwnn.check(SUM, hdl=folder / "sum.v", handshake="valid", vectors=300, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("", "", "PASS"),
        ("i_valid & phase", "i_valid", "FAIL"),
        ("i_valid & phase", "i_valid & ~phase", "FAIL"),
        ("{oldest, last, phase, o_valid}", "{oldest, phase, o_valid}", "FAIL"),
        ("{oldest, last, phase, o_valid}", "{oldest, last, o_valid}", "have not all entered"),
        ("100 * oldest + ", "", "FAIL"),
    ],
    ids=["right", "every sample", "wrong phase", "stale tap", "stale phase", "missing tap"],
)
def test_a_hand_written_decimator_passes_only_if_it_is_right(right, wrong, words, tmp_path):
    assert words in str(check_decimator(tmp_path, right, wrong))


@pytest.mark.slow
def test_a_burst_is_a_whole_frame(tmp_path):
    needs_bursts = "~phase};", "~phase}; else phase <= 0;"
    assert "gaps within a frame" in str(check_decimator(tmp_path, *needs_bursts))
    assert check_decimator(tmp_path, *needs_bursts, burst=True)


def test_a_sample_with_no_answer_is_not_explained():
    assert "234" in str(hwnn.explain(SUM, [1, 2, 3, 4], layer=1))
    with pytest.raises(HwnnError, match="the last of 5 has no answer"):
        hwnn.explain(SUM, [1, 2, 3, 4, 5], layer=1)


def test_a_window_has_no_spiking_copy():
    with pytest.raises(HwnnError, match="sum has a window"):
        hwnn.to_spiking(SUM, [[1], [2], [3], [4]])


def test_a_lab_needs_an_answer_for_every_vector():
    with pytest.raises(HwnnError, match="once per 2 vectors, but a lab"):
        hwnn.find_lab(SUM)


def test_a_trace_of_vectors_has_each_layer_at_its_own_rate():
    layers = [Repeat(2), Dense([[2]], "linear", None, "Q6.0"), Window(3, 4)]
    traced = Model(Network("n", 1, "Q5.0", layers)).trace_vectors(np.array([[1, 2]]))
    assert [codes.tolist() for codes in traced] == [[[1], [1], [2], [2]], [[2], [2], [4], [4]], [[2, 4, 4]]]


@pytest.mark.slow
def test_the_report_counts_overflows_of_every_sample_before_a_window():
    network = Network("n", 1, "Q4.0", [Dense([[3]], "relu", None, "Q5.0"), *SUM.layers])
    assert "20 of 40" in hwnn.make_report(network, data=[[7], [1]] * 20, vectors=100).html


@pytest.mark.slow
def test_the_report_scores_each_answer():
    rows = np.random.default_rng(0).integers(-9, 9, (41, 2))
    page = hwnn.make_report(SUM, data=(rows[:, :1], rows[:, 1]), vectors=100)
    assert page.verdict
    assert "on 20 labelled rows" in page.html
