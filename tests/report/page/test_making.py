import json

import matplotlib
import numpy as np
import pytest
from msgspec.structs import replace

import hwnn
from hwnn.cli import main
from tests.hdl.iterative.networks import random_loops
from tests.machines import INNER
from tests.networks import XOR, random_codes
from tests.report.page.pages import CLASSES, QUADRANTS, pictures, quadrant_data

ALWAYS = {"Network", "Hardware", "Check"}


@pytest.fixture(scope="module")
def report():
    return hwnn.make_report(QUADRANTS, data=quadrant_data(), vectors=50)


def test_with_labels_there_is_every_section(report):
    assert report.sections == (
        *("Network", "Weights", "Activations", "Decision regions", "Answers", "Bit width", "Saturation"),
        *("Hardware", "Timing", "Check"),
    )
    assert report.verdict.vectors == 50 and "95.00%" in report.html and "1 of 6" in report.html


def test_names_stay_text_in_pictures(report):
    drawn, names = pictures(report.html), {*CLASSES[:3], "_$\\frac{"}
    assert names <= set(drawn["Confusion matrix"]) and "<b>" not in report.html
    assert names | {"$a_$"} <= set(drawn["The class at each point"])


@pytest.mark.slow
def test_the_users_plot_settings_change_nothing(report):
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        again = hwnn.make_report(QUADRANTS, data=quadrant_data(), vectors=50)
    # The timing diagram's ids count up within a process.
    assert again.html.partition('id="timing"')[0] == report.html.partition('id="timing"')[0]


def test_the_command_replaces_only_its_own_page(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    hwnn.save(XOR, "xor.json")
    command, page = ["report", "xor.json", "--json", "-o"], tmp_path / "xor.html"
    page.write_text("mine")
    assert main([*command, "xor.html"]) == main([*command, "xor.json", "--force"]) == 2
    assert page.read_text() == "mine" and hwnn.load("xor.json") == XOR
    assert main([*command, "xor.html", "--force", "--stages", "0"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["passed"] and "Decision regions" in facts["sections"] and "Answers" not in facts["sections"]
    assert "clk" not in pictures(page.read_text("utf-8"))["Timing diagram"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "stages, ports, logic, shown",
    [
        (0, "", "assign o_data = ~^i_data;", "differs"),
        (
            1,
            "input clk, rst, i_valid, o_ready, output i_ready, o_valid,",
            "assign {i_ready, o_valid, o_data} = 0;",
            "never",
        ),
    ],
)
def test_a_failed_check_is_on_the_page_and_exits_with_1(tmp_path, monkeypatch, stages, ports, logic, shown):
    wrong = f"module xor_net({ports} input [1:0] i_data, output o_data); {logic} endmodule"
    monkeypatch.setattr(hwnn.Core, "verilog", lambda _: wrong)
    monkeypatch.chdir(tmp_path)
    hwnn.save(XOR, "xor.json")
    assert main(["report", "xor.json", "--stages", str(stages), "-o", "xor.html"]) == 1
    page = (tmp_path / "xor.html").read_text("utf-8")
    assert "FAIL" in page and "PASS" not in page and shown in page


def _many_classes():
    weights = np.random.default_rng(0).integers(-3, 4, (200, 3))
    layers = hwnn.Dense(weights, "linear", output_format="Q8.0"), hwnn.Winner()
    return hwnn.Network("many", 3, "Q4.0", layers, classes=[f"class {each}" for each in range(200)])


def _spiking():
    spiking = hwnn.Spiking([[1, -0.5], [0.25, 0.75]], threshold=1, steps=40)
    return hwnn.Network("spikes", 2, "UQ0.3", [hwnn.Products([[0], [0, 1]]), spiking, hwnn.Winner()])


@pytest.mark.slow
@pytest.mark.parametrize(
    "network, architecture",
    [
        (_many_classes(), {"multipliers": 2}),
        (_spiking(), {}),
        (hwnn.store_patterns([[1, -1, 1, -1], [1, 1, -1, -1]]), {"interface": "axis"}),
        (random_loops(3), {"arch": "folded"}),
        (INNER, {}),
        (XOR, {"loadable": True}),
    ],
    ids=["folded", "spiking", "recurrent", "folded loops", "feedback", "loadable"],
)
def test_each_kind_of_core(network, architecture):
    codes = random_codes(np.random.default_rng(0), network.input_formats, 40)
    rows = hwnn.model.to_values(codes, network.input_formats)
    answers = hwnn.predict(network, rows)
    labels = np.array(answers.classes) if network.classes else answers.values
    report = hwnn.make_report(network, data=(rows, labels), vectors=20, **architecture)
    assert report.verdict.passed and ALWAYS | {"Weights", "Answers", "Saturation"} <= set(report.sections)
    assert report.html.count(">the same<") == 3 and len(report.html) < 1_000_000
    assert "Accuracy: 100.00% on 40" in report.html or "RMSE: 0 on 40" in report.html
    assert "cycle" in pictures(report.html)["Timing diagram"]


@pytest.mark.slow
def test_a_core_that_starts_with_no_weights_is_given_them():
    weights = np.random.default_rng(0).integers(-100, 100, (40, 200)) / 128
    layers = hwnn.Dense(weights, "linear", output_format="Q8.4"), hwnn.Winner()
    network = hwnn.Network("empty", 200, "UQ0.8", layers)
    core = hwnn.build_core(network, multipliers=2, room=hwnn.Resources(5000, 6, 8, 4))
    assert core.weight_map.volatile and hwnn.make_report(core, vectors=4).html.count(">the same<") == 3


@pytest.mark.slow
def test_a_learning_core_has_no_timing_diagram():
    network = hwnn.Network("line", 2, "Q2.2", [hwnn.Dense([[1, -1]], "linear", output_format="Q4.4")])
    report = hwnn.make_report(network, learn=True, vectors=20)
    assert report.verdict.passed and set(report.sections) >= ALWAYS and "Timing" not in report.sections


def test_the_command_prints_a_note_on_the_data_once(tmp_path, capsys):
    columns = [hwnn.Column("a", missing=0), hwnn.Column("b", missing=0)]
    network, table = tmp_path / "xor.json", tmp_path / "gaps.csv"
    hwnn.save(replace(XOR, columns=columns), network)
    table.write_text("a,b\n0,1\n,1\n1,1\n")
    assert main(["report", str(network), "--data", str(table), "-o", str(tmp_path / "page.html")]) == 0
    assert "".join(capsys.readouterr()).count("1 missing value(s)") == 1
