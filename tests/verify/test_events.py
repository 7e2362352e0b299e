"""Checking address-event streams and spiking networks."""

import numpy as np
import pytest
from msgspec.structs import replace

import hwnn
from hwnn import Dense, HwnnError, Lif, Network, Readout
from hwnn.limits import MAX_INTERVAL
from hwnn.model import Model, encode_data
from hwnn.spec import Events, TensorType
from hwnn.verify import answer_cycles
from hwnn.verify.neuron_states import neuron_states
from hwnn.verify.packing import from_limbs, pack_events, unpack_beats
from hwnn.verify.stimulus.spike_trains import SpikeTrains
from tests.verify.aer import AER, AER_CLASS, VERILOG
from tests.verify.spiking_faults import FAULTS, verilog

# By the message that it must give: a fault's kind, and its edit of the hand-written design.
EDITS = {
    "is 1, expected 0": ("value", "potential > 9", "potential >= 9"),
    "did not come in its turn": ("value", "assign i_ready = !full;", "assign i_ready = !full || !i_data[3];"),
    "never came": ("missing", "pending && next[3] &&", "pending && next[3] && v1 != 14 &&"),
    "must not wait for ready": ("waits", "(o_ready || !o_valid)", "o_ready"),
    "an address that no output has": ("value", "{1'b0, neuron}", "{1'b0, neuron[1], |neuron}"),
    "after": ("value", "if (rst) {v0, v1, v2} <= 0;", "if (rst && !pending) {v0, v1, v2} <= 0;"),
}
POWER_UP = {"reg [2:0] head, tail;": "reg [2:0] head = 0, tail = 0;"}


def check_text(text, folder, network=AER, **options):
    (folder / "aer.v").write_text(text)
    return hwnn.check(network, hdl=folder / "aer.v", **options)


def edited(edits):
    text = VERILOG
    for old, new in edits.items():
        assert old in text
        text = text.replace(old, new)
    return text


def test_events_are_packed_as_their_layout_says():
    events = Events(TensorType((2, 3), tuple(map(hwnn.Format.parse, ["Q2.0", "UQ1.1", "Q2.0"] * 2))))
    codes = np.array([[0, 3, 0, -2, 0, 0, 0, 0, 0, 0, 0, 1]])
    # From the top: the end bit, a value in Q2.1, a row of one bit and a column of two.
    words = [0b0_011_0_01, 0b0_100_1_00, 0b1_000_0_00, 0b0_010_1_10, 0b1_000_0_00]
    assert from_limbs(pack_events(codes, events, 5))[0].tolist() == words
    shuffled = [pack_events(codes, events, 5, np.random.default_rng(seed))[0] for seed in range(8)]
    assert {from_limbs(beats)[0] for beats in shuffled} == set(words[:2])
    assert len({from_limbs(beats)[2] for beats in shuffled}) > 1
    assert all(unpack_beats(beats[:3], events) == codes[0, :6].tolist() for beats in shuffled)


@pytest.mark.parametrize(
    "simulator",
    [
        "native",
        pytest.param("icarus", marks=pytest.mark.needs("iverilog")),
        pytest.param("verilator", marks=[pytest.mark.slow, pytest.mark.needs("verilator")]),
    ],
)
def test_a_design_with_event_ports_passes_and_is_timed(simulator, tmp_path):
    rows = [[0, 0, 0, 0, 0], [1, 0, 1, 0, 0]]
    verdict = check_text(VERILOG, tmp_path, arch="event", data=rows, vectors=400, simulator=simulator)
    assert verdict.passed and verdict.vectors == 400 and not verdict.monitored
    # A cycle in the queue, one for each event, and four for the neurons and the marker.
    assert verdict.mean_cycles == (5 + 7) / 2


@pytest.mark.parametrize("message", EDITS)
def test_a_fault_in_a_design_with_event_ports_is_named(message, tmp_path):
    kind, old, new = EDITS[message]
    text = edited(POWER_UP | {old: new})
    failure = check_text(text, tmp_path, arch="event", vectors=4000, vcd=tmp_path / "aer.vcd").failure
    assert failure.kind == kind and message in str(failure)
    if failure.output is not None:
        assert (failure.layer, failure.neuron) == (
            1,
            failure.output,
        ) and f"in step {failure.step}" in failure.cause


def test_a_design_that_needs_sorted_events_or_a_clean_marker_fails(tmp_path):
    needs_order = {"if (pending && !next[3]) begin": "if (pending && !next[3]) begin latest <= next[2:0];"}
    needs_order["v0 <= v0 +"] = "if (next[2:0] >= latest) v0 <= v0 +"
    needs_order["neuron <= neuron + 1;"] = "neuron <= neuron + 1; latest <= 0;"
    needs_order["reg [1:0] neuron;"] = "reg [1:0] neuron; reg [2:0] latest = 0;"
    assert check_text(edited(needs_order), tmp_path, arch="event", vectors=400).failure
    needs_zeros = {"pending && next[3] &&": "pending && next == 8 &&"}
    assert check_text(edited(needs_zeros), tmp_path, arch="event", vectors=400).failure


def test_a_missing_marker_is_named(tmp_path):
    text = edited({"o_valid <= fires || neuron == 3": "o_valid <= fires && neuron != 3"})
    assert "came in the marker's turn" in check_text(text, tmp_path, arch="event", vectors=40).failure.message


def test_valid_may_not_wait_for_ready_in_mid_answer(tmp_path):
    waits = """reg offering = 0, begun = 0;
    assign o_valid = offering && (o_ready || !begun);
    always @(posedge clk) begun <= !rst && (o_valid && o_ready ? !o_data[2] : begun);"""
    edits = {
        "o_valid <= ": "offering <= ",
        "|| !o_valid)": "|| !offering)",
        "neuron, o_valid}": "neuron, offering}",
        "output reg o_valid": "output o_valid",
        "reg [1:0] neuron;": f"reg [1:0] neuron; {waits}",
    }
    failure = check_text(edited(edits), tmp_path, arch="event", vectors=40).failure
    assert failure.kind == "waits" and "four-state" not in str(failure)


@pytest.mark.slow
def test_a_monitor_counts_only_if_it_shows_neurons_and_ends_every_step(tmp_path):
    def verdict(valid, network=AER, edits=POWER_UP):
        monitor = f"""reg later = 0;
        always @(posedge clk) later <= !rst && (later || updating && neuron == 3);
        wire layer1_monitor_valid = updating && {valid}, layer1_monitor_end = neuron == 3;
        wire layer1_monitor_output = fires;
        wire [1:0] layer1_monitor_address = neuron;
        wire [7:0] layer1_monitor_potential = potential;
        endmodule"""
        return check_text(
            edited(edits | {"endmodule": monitor}), tmp_path, network, arch="event", vectors=200
        )

    assert verdict("1").monitored == (1,)
    assert "the monitor of layer 1 ended only 1 of" in verdict("!later").failure.message
    never_fires = replace(AER, layers=(AER.layers[0], replace(AER.layers[1], threshold=99)))
    only_ends = verdict("neuron == 3", never_fires, {"potential > 9": "potential > 99"})
    assert only_ends.passed and not only_ends.monitored


def test_event_ports_need_their_option(tmp_path):
    with pytest.raises(HwnnError, match="give --arch event"):
        check_text(VERILOG, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("kind", FAULTS)
def test_a_default_check_catches_a_planted_fault_behind_a_class(kind, tmp_path):
    _, write = next(FAULTS[kind](AER_CLASS, {"arch": "event"}))
    failure = check_text(write(), tmp_path, AER_CLASS).failure
    assert failure.kind == "neuron" and failure.layer == 1 and 0 <= failure.step < 6
    assert f"in step {failure.step}, layer 1, neuron {failure.neuron} " in failure.message


@pytest.mark.slow
@pytest.mark.needs("iverilog")
def test_a_wrong_class_in_another_simulator_is_traced_to_its_step_and_neuron(tmp_path):
    layers = list(AER_CLASS.layers)
    layers[1] = replace(layers[1], threshold=(9, 2, 9))
    text = verilog(replace(AER_CLASS, layers=tuple(layers)), {"arch": "parallel"})
    failure = check_text(text, tmp_path, AER_CLASS, simulator="icarus").failure
    assert (failure.kind, failure.layer, failure.neuron) == ("value", 1, 1)
    assert f"in step {failure.step}, layer 1, neuron 1 spikes, but should not" in failure.cause


@pytest.mark.slow
def test_a_loadable_core_passes_whatever_its_worst_case_and_is_timed():
    core = hwnn.build_core(AER_CLASS, arch="event", loadable=True)
    core.interval = core.latency = 4 * MAX_INTERVAL
    rows = np.zeros((2, 6, 5), int)
    rows[1] = 1
    verdict = hwnn.check(core, data=rows, vectors=8)
    assert verdict.passed and verdict.monitored == (1, 3) and verdict.cycles < 10**6
    assert "6 time steps, after which the neurons restart" in str(verdict)
    quiet, busy = answer_cycles(core, rows.reshape(2, -1))
    assert quiet < busy and verdict.mean_cycles == pytest.approx((quiet + busy) / 2, abs=8)


@pytest.mark.slow
def test_amaranths_simulator_drives_event_ports():
    verdict = hwnn.check(AER, arch="event", simulator="amaranth", data=np.eye(5), vectors=20)
    assert verdict.passed and verdict.mean_cycles


@pytest.mark.slow
@pytest.mark.parametrize("handshake", ["valid", "start-done"])
def test_a_recurrent_design_is_timed_whatever_its_handshake(handshake, tmp_path):
    network = hwnn.store_patterns([[1, 1, 1, 1, 0, 0, 0, 0], [1, 1, 0, 0, 1, 1, 0, 0]])
    core = hwnn.build_core(network)
    rows = np.random.default_rng(0).integers(2, size=(8, 8))
    lines = [line for line in core.verilog().splitlines() if "hwnn-interface" not in line]
    options = {"handshake": handshake, "tie": {"o_ready": 1}, "data": rows, "vectors": 40}
    verdict = check_text("\n".join(lines), tmp_path, network, **options)
    assert verdict.passed and verdict.mean_cycles == answer_cycles(core, encode_data(network, rows)).mean()


def test_a_wrong_core_is_not_timed():
    core = hwnn.build_core(AER, arch="parallel")
    assert answer_cycles(core, np.ones((3, 5), int)).tolist() == [core.latency] * 3
    assert core.modules
    core.network = replace(AER, layers=(AER.layers[0], replace(AER.layers[1], threshold=1)))
    with pytest.raises(RuntimeError, match="in step 0, layer 1, neuron 0 should spike"):
        answer_cycles(core, np.ones((3, 5), int))


@pytest.mark.parametrize("rows", [[[1, 0, 1]], [[2, 0, 0, 0, 0]], [[0.5] * 5], [[0] * 5, [0]], [0] * 5])
def test_only_frames_of_codes_are_timed(rows):
    with pytest.raises(HwnnError, match="5 integer codes a row"):
        answer_cycles(hwnn.build_core(AER, arch="parallel"), rows)


def test_directed_openings_reach_a_fine_threshold_and_both_ends():
    weights = np.random.default_rng(0).integers(-(2**21), 2**21, (4, 16)) / 2**21
    neurons = Lif(1, 1 / 16, potential_format="Q5.21")
    network = Network("fine", 16, "UQ1.0", [Dense(weights, "linear", None, "Q6.21"), neurons])
    openings, _ = SpikeTrains(network).directed(4000, np.random.default_rng(0))
    potentials = neuron_states(Model(network), openings)[1].potentials
    assert (potentials == 2**21).any() and (potentials == -(2**25)).any()


def test_frames_keep_to_a_limit_on_events_and_still_have_bursts():
    network = Network("long", 20, "UQ1.0", [Lif(1), Readout(50)])
    trains = SpikeTrains(network, max_events=160)
    rng = np.random.default_rng(0)
    for frames in trains.random(40, rng), trains.directed(8, rng)[1]:
        events = frames.reshape(len(frames), 50, 20).sum(axis=2)
        assert events.sum(axis=1).max() <= 160 and events.max() == 20 and events.min() == 0
