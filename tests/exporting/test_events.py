"""Exports and proofs of spiking cores."""

from types import SimpleNamespace

import pytest

import hwnn
from hwnn import HwnnError
from hwnn.exporting.readme import readme
from tests.exporting.test_bench import assert_fails, assert_passes, run
from tests.verify.aer import AER, VERILOG


@pytest.fixture(scope="module")
def core():
    return hwnn.build_core(AER, arch="event")


def test_the_readme_gives_the_event_format_and_an_example(core, tmp_path):
    text = " ".join(hwnn.export(core, tmp_path).readme.read_text().split())
    assert "i_data[2:0] the element, from 0 to 4 i_data[3] 0 for an event" in text
    assert "i_data 0x1 element 1 is 1 i_data 0x4 element 4 is 1 i_data 0x8 the marker" in text
    assert "o_data 0x4 the marker" in text


@pytest.mark.slow
@pytest.mark.needs("iverilog")
def test_the_bench_passes_right_designs_and_fails_wrong_ones(core, tmp_path):
    done = hwnn.export(core, tmp_path)
    assert_passes(done.bench_command, tmp_path)
    # This one has junk in its markers.
    done.verilog.write_text(VERILOG)
    assert_passes(done.bench_command, tmp_path)
    for old, new, message in (
        ("potential > 9", "potential >= 9", "should give"),
        ("if (rst) {v0, v1, v2} <= 0;", "if (v0 === 8'bx) {v0, v1, v2} <= 0;", "should give"),
        ("pending && next[3] &&", "pending && next[3] && v1 != 14 &&", "timed out"),
    ):
        done.verilog.write_text(VERILOG.replace(old, new))
        assert_fails(done.bench_command, tmp_path, message)


@pytest.mark.slow
@pytest.mark.needs("verilator")
def test_verilator_lints_it_with_no_warning(core, tmp_path):
    hwnn.export(core, tmp_path)
    status, printed = run("verilator --lint-only aer.v", tmp_path)
    assert status == 0 and "%Warning" not in printed, printed


def test_proofs_decline_what_they_cannot_decide(core):
    with pytest.raises(HwnnError, match="not proved for a spiking network"):
        hwnn.prove(AER)
    with pytest.raises(HwnnError, match="event-driven"):
        hwnn.prove(core, streams=True)
    proof = hwnn.prove(AER, streams=True, arch="parallel")
    assert [rule.name for rule in proof.rules if rule.status != "proved"] == ["nothing reordered"]
    assert proof.status == "undecided"


@pytest.mark.parametrize("arch", ["event", "parallel"])
def test_the_readme_says_how_to_count_a_camera_s_events(arch):
    layers = [hwnn.Dense([[0.5] * 12], "linear", None, "Q8.1"), hwnn.Lif(1)]
    camera = hwnn.Network("camera", 12, "UQ2.0", layers, input_shape=(2, 3, 2), bin=2000)
    bench = SimpleNamespace(vectors=1, icarus_command="", verilator_command="")
    text = " ".join(readme(hwnn.build_core(camera, arch=arch), bench).split())
    assert "floor(t / 2000)" in text and "address (y, x, polarity)" in text
    assert "whatever is needed" not in text
    if arch == "event":
        assert "i_data[0:0] polarity, from 0 to 1 i_data[2:1] x, from 0 to 2 i_data[3:3] y, from 0" in text
        assert "i_data[5:4] the count of events" in text and "stops at 3" in text and "can wrap" in text
