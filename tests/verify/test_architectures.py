"""Checks of folded, loadable and AXI cores, right and with planted faults."""

import re
from functools import cache

import numpy as np
import pytest

import hwnn
from hwnn import Dense, HwnnError, Network, Winner
from hwnn.hdl import Resources
from hwnn.verify.simulators import SIMULATORS
from tests.verify.shim import shimmed
from tests.verify.tiny import TINY, edited

ARCHITECTURES = {
    "folded": {"multipliers": 2, "beat": 2},
    "loadable": {"multipliers": 2, "beat": 1, "loadable": True},
    "axis": {"interface": "axis", "stages": 2},
    "axis loadable": {"interface": "axis", "multipliers": 2, "beat": 2, "loadable": True},
}
ICARUS = pytest.param("icarus", marks=pytest.mark.needs("iverilog"))
COUNT = "reg [15:0] n; always @(posedge clk) n <= rst ? 0 : {};"
ODD_BEAT = COUNT.format("n + (i_valid && i_ready)")
# Each has its core, the kinds of failure that it may give, its logic, and its changes to the ports.
FAULTS = {
    "reads a spare slot": ("folded", "value", ODD_BEAT, {"i_data": "i_data ^ (n[0] & i_data[8])"}),
    "a reset within a vector is missed": (
        "folded",
        "value stale extra dropped repeated",
        "reg odd = 0; always @(posedge clk) odd <= !rst && (odd ^ (i_valid && i_ready));",
        {"rst": "rst && !odd"},
    ),
    "a gap is a beat": ("folded", "value extra stale", ODD_BEAT, {"i_valid": "i_valid || n[0]"}),
    "overflows only when every buffer is full": (
        "folded",
        "value dropped missing",
        COUNT.format("i_valid && !right_i_ready ? n + 1 : 0"),
        {"i_ready": "right_i_ready || n == 40"},
    ),
    "writes are lost": ("loadable", "weight value", "", {"w_write": "0"}),
    "one word cannot be written": ("loadable", "weight value", "", {"w_write": "w_write && w_address != 1"}),
    "reads write": ("loadable", "weight value", "", {"w_write": "1"}),
    "a bit reads back wrong": ("loadable", "weight", "", {"w_read": "right_w_read & ~2"}),
    "requests get no reply": ("loadable", "request", "", {"w_ready": "0"}),
    "a request is lost in a busy core": (
        "loadable",
        "request",
        "reg lost = 0; always @(posedge clk) if (w_valid && o_valid) lost <= 1;",
        {"w_valid": "w_valid && !lost"},
    ),
    "no TLAST": ("axis", "value", "", {"m_axis_tlast": "0"}),
    "no sign in the slot": ("axis", "value", "", {"m_axis_tdata": "right_m_axis_tdata & 127"}),
    "TLAST is ignored": (
        "axis",
        "axi",
        COUNT.format("s_axis_tvalid && s_axis_tready ? (n + 1) % 3 : n"),
        {"s_axis_tlast": "n == 2"},
    ),
    "strobes are ignored": ("axis loadable", "weight", "", {"s_axil_wstrb": "4'hf"}),
    "bad reads are OKAY": ("axis loadable", "weight", "", {"s_axil_rresp": "0"}),
    "a response is not held": ("axis loadable", "axi", "", {"s_axil_bready": "1"}),
    "data is taken before it is valid": (
        "axis loadable",
        "weight value",
        "reg [31:0] early; reg old = 0;"
        "always @(posedge clk) {old, early} <= {s_axil_awvalid, old ? early : s_axil_wdata};",
        {"s_axil_wdata": "early"},
    ),
    "a write takes the address of a read beside it": (
        "axis loadable", "weight value axi", "",
        {"s_axil_awaddr": "s_axil_arvalid ? s_axil_araddr : s_axil_awaddr"},
    ),
    "a read takes the address of a write beside it": (
        "axis loadable", "axi", "", {"s_axil_araddr": "s_axil_awvalid ? s_axil_awaddr : s_axil_araddr"}
    ),
    "no word of a dropped packet": ("axis loadable", "axi", "", {"dropped": "0"}),
    "DECERR": ("axis loadable", "axi", "", {"s_axil_bresp": "{2{right_s_axil_bresp[1]}}"}),
    "a refused read gives a word": (
        "axis loadable", "weight", "", {"s_axil_rdata": "right_s_axil_rdata | right_s_axil_rresp"}
    ),
    "a reset leaves a request half done": (
        "loadable",
        "request",
        "reg stuck = 0; always @(posedge clk) if (rst & w_valid) stuck <= 1;",
        {"w_valid": "w_valid & ~stuck"},
    ),
    "a reply outlives a reset": (
        "loadable",
        "weight",
        "reg again = 0; always @(posedge clk) again <= rst & right_w_ready;",
        {"w_ready": "right_w_ready | again", "w_valid": "w_valid & ~again"},
    ),
}  # fmt: skip


@cache
def core_of(name):
    return hwnn.build_core(TINY, **ARCHITECTURES[name])


def check_text(text, folder, network=TINY, **options):
    (folder / "design.v").write_text(text)
    return hwnn.check(network, hdl=folder / "design.v", **{"vectors": 300} | options)


def wide_network(inputs, neurons):
    rng = np.random.default_rng(0)
    hidden = Dense(rng.integers(-2, 2, (neurons, inputs)) / 8, "linear", rng.integers(-2, 2, neurons), "Q8.3")
    return Network("wide", inputs, "UQ2.2", [hidden, Winner()])


@pytest.mark.slow
@pytest.mark.parametrize("simulator", ["native", "amaranth", ICARUS])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_own_cores_pass_with_their_stated_timing(name, simulator):
    core = core_of(name)
    verdict = hwnn.check(core, simulator=simulator, vectors=40)
    assert verdict, verdict
    assert (verdict.vectors, verdict.latency, verdict.interval) == (40, core.latency, core.interval)
    assert bool(verdict.weights_loaded) == ("loadable" in name)


@pytest.mark.slow
@pytest.mark.needs("verilator")
def test_verilator_passes_an_axi_core_with_weights():
    assert hwnn.check(core_of("axis loadable"), simulator="verilator", vectors=2000).weights_loaded


@pytest.mark.slow
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_export_needs_no_options(name, tmp_path):
    verdict = check_text(shimmed(core_of(name)), tmp_path)
    assert (verdict.passed, verdict.interval) == (True, core_of(name).interval)


@pytest.mark.slow
def test_an_axi_design_need_not_have_the_port_dropped(tmp_path):
    text = shimmed(core_of("axis loadable"), dropped="0").replace(
        ", output [0:0] dropped);", "); wire dropped;"
    )
    assert check_text(text, tmp_path)


@pytest.mark.slow
def test_options_stand_in_for_a_missing_header(tmp_path):
    bare = core_of("axis loadable").modules
    assert check_text(bare, tmp_path, **ARCHITECTURES["axis loadable"]).weights_loaded
    with pytest.raises(HwnnError, match="--loadable and --interface axis"):
        check_text(bare, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({'"beats":3': '"beats":4'}, "does not suit this network's 3 inputs"),
        ({'"beats":3,"elements":1': '"beats":3,"elements":0'}, "does not suit"),
        ({'"tables"': '"tablets"'}, "weight map in its header is damaged"),
        ({'"layer":1': '"layer":7'}, "does not suit layer 7"),
        ({'"interval":': '"interval":99999999'}, "past the limit"),
        ({'"version":1': '"version":2'}, "interface record in its header is damaged"),
        ({'"registers":[]': '"registers":[["rate",0]]'}, "weight map in its header is damaged"),
    ],
)
def test_a_header_that_does_not_suit_is_an_error(changes, message, tmp_path):
    with pytest.raises(HwnnError, match=f"design.v: .*{message}"):
        check_text(edited(changes, core_of("loadable").verilog()), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["latency", "interval"])
def test_a_files_stated_timing_is_checked(kind, tmp_path):
    stated = getattr(core_of("folded"), kind)
    changes = {f"{key}{stated}": f"{key}{stated + 1}" for key in (f'"{kind}":', f"{kind.title()}: ")}
    text = edited(changes, core_of("folded").verilog())
    assert (
        check_text(text, tmp_path).failure.message
        == f"the {kind} is {stated} cycles, but should be {stated + 1}"
    )


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault, tmp_path):
    name, kinds, logic, changes = FAULTS[fault]
    verdict = check_text(shimmed(core_of(name), logic, **changes), tmp_path)
    assert not verdict and verdict.failure.kind in kinds.split(), verdict


@pytest.mark.slow
@pytest.mark.needs("iverilog")
@pytest.mark.parametrize("fault", ["reads a spare slot", "a bit reads back wrong", "no TLAST"])
def test_icarus_catches_them_too(fault, tmp_path):
    name, kinds, logic, changes = FAULTS[fault]
    verdict = check_text(shimmed(core_of(name), logic, **changes), tmp_path, simulator="icarus")
    assert verdict.failure.kind in kinds.split()


@pytest.mark.slow
def test_weights_that_change_under_a_vector_are_caught(tmp_path):
    text, count = re.subn(r"= in_flight == \d+'h0+;", "= 1;", core_of("loadable").verilog())
    failure = check_text(text, tmp_path).failure
    assert count == 1 and failure.origin == "a random vector under other weights"


def test_a_sum_that_is_wide_enough_only_for_the_built_weights_is_caught(tmp_path):
    network = Network("sum", 2, "UQ4.0", [Dense([[1, 1]], "linear", None, "Q9.0", "Q4.0")])
    core = hwnn.build_core(network, loadable=True)
    text = shimmed(core, o_data="{{3{right_o_data[5]}}, right_o_data[5:0]}")
    failure = check_text(text, tmp_path, network).failure
    assert (failure.kind, failure.vector) == ("value", None) and abs(failure.expected) > 31


@pytest.mark.slow
@pytest.mark.parametrize("name", ["folded", "axis", "axis loadable"])
def test_the_first_wrong_neuron_is_named_and_the_waveform_has_the_ports(name, tmp_path):
    weights = [TINY.layers[0].weights[0], [-1, 1, 3]]
    altered = Network(
        "tiny", 3, "Q5.3", [Dense(weights, "relu", [0.25, -1], "UQ4.1", "Q3.0"), TINY.layers[1]]
    )
    options = ARCHITECTURES[name] | {"loadable": False}
    core = hwnn.build_core(altered, **options)
    failure = check_text(core.verilog(), tmp_path, vcd=tmp_path / "wave.vcd").failure
    assert (failure.kind, failure.layer, failure.neuron) == ("value", 0, 1)
    assert failure.expected == hwnn.evaluate(TINY, failure.inputs)[failure.output]
    waveform = (tmp_path / "wave.vcd").read_text()
    assert all(f" {port.name} " in waveform for port in core.ports) and " layer0_neuron1 " in waveform
    assert f"#{10 * failure.cycle}\n" in waveform


@pytest.mark.slow
def test_a_slow_core_gets_few_vectors_and_one_wrong_weight_is_still_found(tmp_path):
    network = wide_network(200, 60)
    core = hwnn.build_core(Network("wide", 200, "UQ2.2", network.layers[:1]), multipliers=1)
    verdict = check_text(core.verilog(), tmp_path, core.network, vectors=None)
    assert (verdict.passed, verdict.interval) == (True, 12_000) and 100 < verdict.vectors < 2000
    text, count = re.subn(
        r"(rows\[777\] = \d+'h)(\w+)", lambda row: f"{row[1]}{int(row[2], 16) ^ 1:x}", core.verilog()
    )
    assert count == 1 and check_text(text, tmp_path, core.network).failure.kind == "value"


@pytest.mark.slow
def test_a_volatile_core_is_loaded_first():
    core = hwnn.build_core(wide_network(128, 64), multipliers=4, room=Resources(900, 2, 8, 4))
    assert core.weight_map.volatile
    verdict = hwnn.check(core, vectors=64)
    assert verdict.passed and verdict.weights_loaded, verdict


@pytest.mark.slow
def test_a_default_check_that_would_take_minutes_is_brief_and_says_so(monkeypatch):
    monkeypatch.setattr(SIMULATORS["amaranth"], "default_cycles", 20)
    brief, full = (hwnn.check(core_of("folded"), simulator="amaranth", vectors=count) for count in (None, 8))
    assert (brief.passed, brief.vectors, brief.brief, full.brief) == (True, 8, True, False)
    assert brief.latency == full.latency == core_of("folded").latency
    assert brief.cycles < full.cycles / 2 and "Left out" in str(brief)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_fault_that_needs_one_pattern_of_signs_among_loaded_weights_is_caught(seed, tmp_path):
    network = Network(
        "tiny", 4, "UQ2.0", [Dense([[1, 2, 3, 1]], "linear", None, "Q8.0", weight_format="Q3.0")]
    )
    core = hwnn.build_core(network, loadable=True)
    addresses = core.weight_map.tables[0].addresses()[0]
    logic = "reg [3:0] signs = 0;" + "".join(
        f"always @(posedge clk) if (w_ready && w_write && w_address == {at}) signs[{n}] <= w_data[2];"
        for n, at in enumerate(addresses)
    )
    right, wrong = (
        check_text(shimmed(core, logic, o_data=f"right_o_data ^ {flip}"), tmp_path, network, seed=seed)
        for flip in ("0", "(signs == 4'b0110)")
    )
    assert right.passed and not wrong.passed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "given", "message"),
    [
        ({"learn": True, "multipliers": 3}, {"learn": True}, "--multipliers N"),
        ({"interface": "axis", "beat": 2}, {}, "--beat N"),
    ],
)
def test_a_guess_at_an_export_with_no_record_never_fails_it(options, given, message, tmp_path):
    hidden = hwnn.Dense([[1, -1, 0.5, 0], [0, 1, 1, -0.5], [1, 0, -1, 1]], "relu", None, "UQ2.2", "Q2.4")
    scores = hwnn.Dense([[1, -1, 0.5], [0.5, 1, -1]], "linear", None, "Q2.2", "Q2.4")
    network = hwnn.learnable(hwnn.Network("net", 4, "Q2.2", [hidden, scores]))
    (tmp_path / "net.v").write_text(hwnn.build_core(network, **options).modules)
    with pytest.raises(HwnnError, match=f"no interface record.*{message}"):
        hwnn.check(network, hdl=tmp_path / "net.v", vectors=20, **given)


@pytest.mark.slow
def test_a_folded_export_with_no_record_asks_for_its_options(tmp_path):
    """Its 8-bit port could also hold one 4-bit element in a byte."""
    layer = hwnn.Dense([[1, -1, 0.5, 0], [0, 1, 1, -0.5]], "linear", None, "Q2.2", "Q2.4")
    network = hwnn.Network("net", 4, "Q2.2", [layer])
    text = hwnn.build_core(network, multipliers=2, beat=2).verilog()
    path = tmp_path / "net.v"
    path.write_text(text.replace("// hwnn-interface:", "//"))
    with pytest.raises(HwnnError, match=r"no interface record.*--beat N"):
        hwnn.check(network, hdl=path, vectors=20)
    with pytest.raises(HwnnError, match="give all of its options"):
        hwnn.check(network, hdl=path, vectors=20, multipliers=2, beat=4)
    assert hwnn.check(network, hdl=path, vectors=20, multipliers=2, beat=2)
