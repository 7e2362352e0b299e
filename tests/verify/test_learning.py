import logging
import re

import numpy as np
import pytest

from hwnn import Dense, HwnnError, Learning, LockStep, Mismatch, Network, build_core, check, check_learning
from hwnn.hdl.onchip import arithmetic as circuits
from hwnn.hdl.onchip import core as learning_core
from hwnn.hdl.onchip.controller import Opcode
from hwnn.verify import batches, sizing
from hwnn.verify.onchip.lockstep import send_at_random
from hwnn.verify.simulators import Native
from tests.hdl.onchip.oracle import random_learner
from tests.networks import XOR, random_codes

SIMULATORS = [
    "native",
    "amaranth",
    pytest.param("icarus", marks=pytest.mark.needs("iverilog")),
    pytest.param("verilator", marks=pytest.mark.needs("verilator")),
]


def small_network():
    rng = np.random.default_rng(0)
    layers = [
        Dense(rng.integers(-200, 200, shape) / 256, kind, None, "Q3.5", "Q1.8", "Q3.8")
        for kind, shape in (("relu", (3, 2)), ("linear", (2, 3)))
    ]
    return Network("net", 2, "Q2.4", layers, learning=Learning("backprop", 1 / 16, "UQ0.6", "Q2.8"))


def small_core():
    return build_core(small_network(), learn=True, multipliers=3)


@pytest.fixture(scope="module")
def core():
    return small_core()


def changed(text, old, new):
    assert text.count(old) == 1
    return text.replace(old, new)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12, 18))
def test_every_rule_with_stalls_bursts_rates_and_resets(seed):
    pair = check_learning(
        build_core(random_learner(seed), learn=True), samples=60, stalls=0.4 * (seed % 3 > 0)
    )
    assert 30 < pair.updates < pair.samples == 60
    assert pair.network == pair.model.network != pair.core.network


@pytest.mark.slow
def test_multipliers_change_no_bit(core, tmp_path):
    (tmp_path / "net.v").write_text(core.verilog())
    three, one = (
        LockStep(core, tmp_path / "net.v"),
        LockStep(build_core(core.network, learn=True, multipliers=1)),
    )
    for pair in three, one:
        pair.feed_each(random_codes(np.random.default_rng(0), core.input_beats.formats, 100))
    assert one.network == three.network != core.network
    assert one.cycles > three.cycles


def updating_first(design, right=learning_core.write_program):
    program = right(design)
    deltas, back, hidden, update, last = program.learning
    assert (back.opcode, update.opcode) == (Opcode.BACK, Opcode.UPDATE)
    return program._replace(learning=[deltas, update, back, hidden, last])


@pytest.mark.slow
def test_deltas_from_updated_weights_are_caught(core, monkeypatch):
    monkeypatch.setattr(learning_core, "write_program", updating_first)
    with pytest.raises(Mismatch, match=r"update [1-5]: layers\[0\]\.(weights|bias)\["):
        check_learning(core, small_core().verilog(), samples=100)


@pytest.mark.slow
def test_a_wrapping_weight_is_caught(core, monkeypatch):
    def wrapping(arithmetic, total, stored, overflow, right=circuits.fit_format, **options):
        return right(arithmetic, total, stored, "wrap" if str(stored) == "Q1.8" else overflow, **options)

    monkeypatch.setattr(circuits, "fit_format", wrapping)
    with pytest.raises(Mismatch, match=r"\.weights\[\d\]\[\d\] is .* and (0\.99609375|-1) in the model"):
        check_learning(core, small_core().verilog(), samples=100)


@pytest.mark.slow
def test_both_clamps_of_weights_and_biases_are_reached(core):
    pair, seen = LockStep(core), set()

    def watched(codes, into, saturate=pair.model._saturate):
        seen.update((str(into), "low") for _ in codes[codes < into.min_code])
        seen.update((str(into), "high") for _ in codes[codes > into.max_code])
        return saturate(codes, into)

    pair.model._saturate = watched
    send_at_random(pair, 1000, np.random.default_rng(0))
    assert seen >= {(stored, end) for stored in ("Q1.8", "Q3.8") for end in ("low", "high")}


def test_a_count_that_never_carries_far_is_caught(core):
    faulty = changed(
        core.verilog(), "updates_register + 1'h1", "{updates_register[31:16], updates_register[15:0] + 1'h1}"
    )
    with pytest.raises(Mismatch, match="the register updates"):
        check_learning(core, faulty, samples=200)


def test_an_update_lost_under_a_stall_is_caught(core):
    faulty = changed(core.verilog(), ".write(weights_write)", ".write(weights_write & o_ready)")
    check_learning(core, faulty, samples=20, stalls=0)
    with pytest.raises(Mismatch, match=r"update [1-5]: layers\[\d\]\.weights\["):
        check_learning(core, faulty, samples=20)


def test_a_read_of_a_weight_still_being_written_is_caught(core):
    """Rows reach the memory so late that the next sample, if it follows at once, reads the old ones."""
    ports = re.search(
        r"    \.write\(weights_write\),\n    \.write_data\((.*)\),\n    \.write_row\((.*)\)", core.verilog()
    )
    delay = f"""
  reg [16 * 31 - 1:0] line = 0;
  wire [26:0] row_data = {ports[1]};
  wire [2:0] row = {ports[2]};
  always @(posedge clk) line <= {{line, weights_write, row, row_data}};
  wire [30:0] late = line >> 15 * 31;
  net_weights weights ("""
    faulty = changed(
        core.verilog(), ports[0], ".write(late[30]), .write_row(late[29:27]), .write_data(late[26:0])"
    )
    with pytest.raises(Mismatch, match=r"update [1-5]: "):
        check_learning(core, changed(faulty, "\n  net_weights weights (", delay), samples=100, stalls=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            r"\.was_wrong\(\w+\)",
            ".was_wrong(1'b0)",
            "update 1: the register errors is 0 in the hardware and 1",
        ),
        (r"\.taken\(o_ready\)", ".taken(1'b1)", "the answer is not held"),
        (r"\.offered\(\w+\)", ".offered(1'b0)", "update 1: the answer has not come"),
    ],
)
def test_faults_at_the_ports_are_caught(core, old, new, message):
    faulty, count = re.subn(old, new, core.verilog())
    assert count == 1
    with pytest.raises(Mismatch, match=message):
        check_learning(core, faulty, samples=30)


@pytest.mark.slow
def test_a_check_also_tries_a_learner_as_a_loadable_core():
    verdict = check(build_core(random_learner(12), learn=True), vectors=30)
    assert verdict and verdict.answered == 30 and verdict.weights_loaded


@pytest.mark.slow
def test_a_weight_that_reads_back_wrong_is_caught(core, tmp_path):
    faulty = changed(core.verilog(), ".access_read(weights_access_read)", ".access_read()")
    faulty = changed(
        faulty, "\n  net_weights weights (", "assign weights_access_read = 0; net_weights weights ("
    )
    (tmp_path / "net.v").write_text(faulty)
    assert check(core.network, hdl=tmp_path / "net.v", vectors=30).failure.kind == "weight"


def test_mistakes_are_named(core):
    with pytest.raises(HwnnError, match="learn=True"):
        LockStep(build_core(XOR))
    with pytest.raises(HwnnError, match=r"i_data|w_address|laid out"):
        LockStep(core, build_core(XOR).verilog())
    pair = LockStep(core)
    with pytest.raises(HwnnError, match="samples of 5 codes"):
        pair.feed([1, 0, 0])
    with pytest.raises(HwnnError, match="outside its format"):
        pair.feed([1, 0, 0, 0, 99])


@pytest.mark.slow
def test_a_default_check_times_an_update():
    core = small_core()
    core.saved_by_inferring += 1
    core.latency += 1
    assert "the latency is" in check(core, vectors=20).failure.message


@pytest.mark.slow
@pytest.mark.parametrize("simulator", SIMULATORS)
def test_every_simulator_checks_a_learner_and_writes_its_waveform(simulator, tmp_path):
    verdict = check(XOR, learn=True, multipliers=1, simulator=simulator, vectors=8, vcd=tmp_path / "a.vcd")
    assert verdict and verdict.vectors == 8 and verdict.updates > 4, verdict
    assert "w_read" in (tmp_path / "a.vcd").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12, 18))
def test_every_rule_passes_the_check(seed):
    verdict = check(build_core(random_learner(seed), learn=True), vectors=200)
    assert verdict and verdict.vectors == 200 and verdict.state.longest == 25, verdict


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (".write(weights_write)", ".write(weights_write & o_ready)", r"update \d+: layers\[\d\]\.weights\["),
        (
            "updates_register + 1'h1",
            "{updates_register[31:16], updates_register[15:0] + 1'h1}",
            "register updates",
        ),
        (".taken(o_ready)", ".taken(1'b1)", "o_valid fell"),
    ],
)
def test_the_check_names_a_learners_fault_and_shows_it(core, old, new, message, tmp_path):
    (tmp_path / "net.v").write_text(changed(core.verilog(), old, new))
    failure = check(core.network, hdl=tmp_path / "net.v", vectors=300, vcd=tmp_path / "a.vcd").failure
    assert re.search(message, failure.message), failure
    assert f"#{10 * failure.cycle}\n" in (tmp_path / "a.vcd").read_text()


@pytest.mark.slow
def test_a_learner_with_no_record_is_checked_by_its_options(core, tmp_path):
    (tmp_path / "net.v").write_text(core.modules)
    assert check(core.network, hdl=tmp_path / "net.v", learn=True, multipliers=3, vectors=30).updates


@pytest.mark.slow
@pytest.mark.parametrize("simulator", SIMULATORS)
def test_every_simulator_fails_a_wrong_update(simulator, monkeypatch):
    monkeypatch.setattr(learning_core, "write_program", updating_first)
    failure = check(small_core(), simulator=simulator, vectors=8).failure
    assert failure.kind == "update" and "layers[0]" in failure.message, failure


def test_progress_counts_only_the_vectors_that_are_answered(core, monkeypatch, caplog):
    monkeypatch.setattr(batches, "_PROGRESS_SECONDS", -1)
    monkeypatch.setattr(sizing, "_BATCH_CYCLES", 1)
    monkeypatch.setattr(sizing, "_MAX_SAMPLES", 100)
    monkeypatch.setattr(Native, "lanes", (1,))
    caplog.set_level(logging.INFO)
    assert check(core, vectors=120)
    assert re.findall(r"Compared (\d+) of 120", caplog.text) == ["40", "80"]
