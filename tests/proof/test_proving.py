import json
import re
from functools import cache

import numpy as np
import pytest

import hwnn
from hwnn.cli import main
from hwnn.proof.reference import layer_reference
from hwnn.verify.packing import pack
from tests.networks import XOR, random_network, random_stack, with_random_activations
from tests.proof import by_hand, mutants

FAMILIES = ["ice40", "ecp5", "gowin", "xilinx"]
WIDE = by_hand.classifier(0, hidden=3, classes=3)
SMALL = by_hand.classifier(0, inputs=2, hidden=2, classes=1)


@cache
def exported(stages):
    return hwnn.build_core(SMALL if stages else WIDE, stages=stages).verilog()


def edited(text, old, new):
    assert len(re.findall(old, text)) >= 1
    return re.sub(old, new, text, count=1)


def one_input(seed):
    """A vector, and the Verilog that is true for it alone."""
    codes = np.random.default_rng(seed).integers(-20, 20, (1, WIDE.inputs))
    return tuple(
        codes[0].tolist()
    ), f"(i_data == 72'h{pack(codes, WIDE.input_formats).tobytes()[::-1].hex()})"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(14))
def test_random_networks_are_proved_in_every_style(seed):
    network = [random_network, random_stack][seed % 2](seed)
    if seed % 3 == 0:
        network = with_random_activations(network, np.random.default_rng(seed))
    proof = hwnn.prove(network, family=FAMILIES[seed // 2 % 4], stages=seed % 5, plain=seed % 7 == 0)
    assert (proof.status, proof.counterexample) == ("proved", None)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"stages": 0}, {"stages": 7, "family": "ecp5"}, {"plain": True}, {"family": "xilinx"}]
)
@pytest.mark.usefixtures("no_search")
def test_wide_sums_need_no_search(options):
    assert "all 2^72 inputs" in str(hwnn.prove(by_hand.classifier(1), **options))


@pytest.mark.parametrize("seed", [0, 1])
def test_verilog_written_by_hand_is_proved(seed, prove):
    network = by_hand.classifier(seed)
    assert prove(by_hand.verilog(network), network)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("design", "old", "new"),
    [
        ("hwnn", r"assign o_data = (.*);", r"assign o_data = \1 ^ {};"),
        ("hwnn", r"assign layer1_neuron2 = (.*);", r"assign layer1_neuron2 = \1 ^ {};"),
        ("hwnn", r"assign x3 = (.*);", r"assign x3 = \1 ^ {{{}, 7'h0}};"),
        ("hand", r"(wire signed \[14:0\] y1 = )", r"\1$signed({{1'b0, {}}}) + "),
        ("hand", r"(wire \[5:0\] h2 = )(.*);", r"\1(\2) ^ {};"),
    ],
)
def test_a_design_that_is_wrong_on_one_input_gives_that_input(design, old, new, prove):
    vector, trigger = one_input(len(old))
    text = exported(0) if design == "hwnn" else by_hand.verilog(WIDE)
    proof = prove(edited(text, old, new.format(trigger)), WIDE)
    assert (proof.status, proof.proved, proof.counterexample) == ("wrong", False, vector)


@pytest.mark.usefixtures("no_search")
def test_adders_made_of_gates_are_followed(prove):
    network = hwnn.Network("tree", 16, "UQ6.0", [hwnn.Dense([[1] * 16], "step", [-500])])
    leaves = "".join(f"assign s[{15 + k}] = i_data[{6 * k} +: 6];" for k in range(16))
    adders = "".join(f"ripple add{k} (s[{2 * k + 1}], s[{2 * k + 2}], s[{k}]);" for k in range(15))
    assert prove(
        f"""module ripple (input [9:0] a, b, output [9:0] y);
          wire [10:0] c = {{a & b | c[9:0] & (a ^ b), 1'b0}}; assign y = a ^ b ^ c[9:0]; endmodule
        module tree (input [95:0] i_data, output o_data);
          wire [9:0] s [0:30]; {leaves} {adders} assign o_data = s[0] >= 500; endmodule""",
        network,
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 2])
def test_a_mutant_is_proved_only_if_every_input_gives_the_right_answer(seed):
    outcomes = mutants.judge(seed, 5)
    assert set(outcomes) <= {("proved", True), ("wrong", False)}
    assert outcomes["wrong", False]


def test_a_false_premise_is_a_fault_and_not_a_proof(monkeypatch):
    monkeypatch.setattr("hwnn.proof.equivalence.in_range", lambda logic, number: number.bits[-1])
    with pytest.raises(AssertionError, match="premise"):
        hwnn.prove(XOR, stages=0)


@pytest.mark.slow
def test_a_fault_that_the_solver_cannot_reach_is_not_decided(prove):
    """It strikes only on the factors of a large number."""
    trigger = f"({{36'h0, i_data[71:36]}} * i_data[35:0] == 72'd{34_359_738_421 * 68_719_476_731})"
    proof = prove(
        edited(exported(0), r"assign o_data = (.*);", rf"assign o_data = \1 ^ {trigger};"), WIDE, timeout=0.3
    )
    assert (proof.status, bool(proof), proof.counterexample) == ("undecided", False, None)


def test_a_kind_of_layer_with_no_reference_is_not_decided(monkeypatch):
    monkeypatch.setattr("hwnn.proof.reference.layer_reference", layer_reference.dispatch(hwnn.Recurrent))
    assert "no reference for a Dense layer" in hwnn.prove(XOR, stages=0).message


def test_a_sum_that_is_one_bit_too_narrow_is_found(prove):
    network = hwnn.Network("narrow", 12, "UQ6.0", [hwnn.Dense([[1] * 11 + [-1]], "step", [-5])])
    total = " + ".join(f"i_data[{6 * k} +: 6]" for k in range(11))
    design = f"""module narrow (input [71:0] i_data, output o_data);
        wire [TOP:0] most = {total}; assign o_data = most >= i_data[71:66] + 5; endmodule"""
    assert prove(design.replace("TOP", "9"), network)
    assert sum(prove(design.replace("TOP", "8"), network).counterexample[:11]) >= 512


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (r"if \(advance\) (\w+_stage1 <=)", r"\1"),
        (r"if \(finish\) ", ""),
        (r"if \(rst\) stage_valid <= \S+\s+else ", ""),
        (r"assign i_ready = .*;", "assign i_ready = 1'b1;"),
        (r"assign o_valid = .*;", "assign o_valid = stage_valid[1];"),
        (r"assign o_valid = (.*);", r"assign o_valid = \1 & o_ready;"),
        (r"if \(advance\) (\w+_stage1) <=", r"always @* \1 ="),
    ],
)
def test_a_broken_pipeline_is_never_proved(old, new, prove):
    text = edited(exported(3), (r"always @\(posedge clk\)\s+" if "always" in new else "") + old, new)
    assert prove(text, SMALL).status == "wrong"


@pytest.mark.slow
def test_an_exported_pipeline_is_proved_with_its_stated_latency(prove):
    assert "latency of 3 cycles" in str(prove(exported(3), SMALL))
    assert prove(exported(3), SMALL, stages=2).status == "wrong"


@pytest.mark.parametrize("options", [{"arch": "folded"}, {"loadable": True}, {"interface": "axis"}])
def test_other_cores_have_only_their_stream_rules_proved(options):
    with pytest.raises(hwnn.HwnnError, match="--streams"):
        hwnn.prove(XOR, **options)
    proof = hwnn.prove(XOR, streams=True, **options)
    assert proof
    assert "nothing of its arithmetic" in str(proof)


def test_a_design_that_must_drop_bad_packets_is_refused_even_without_its_header(prove):
    options = {"interface": "axis", "beat": 2}
    text = re.sub(r"//.*", "", hwnn.build_core(SMALL, **options).verilog())
    with pytest.raises(hwnn.HwnnError, match="not a plain parallel core"):
        prove(text, SMALL, **options)


@pytest.mark.slow
def test_the_command_has_an_exit_status_for_each_answer(tmp_path, monkeypatch, capsys):
    def run(*words):
        return main([*words, "--json"]), json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    vector, trigger = one_input(5)
    hwnn.save(WIDE, "net.json")
    (tmp_path / "right.v").write_text(exported(0))
    (tmp_path / "wrong.v").write_text(
        edited(exported(0), r"assign o_data = ", f"assign o_data = {trigger} ^ ")
    )
    for words, status, counterexample in (
        (["right.v"], 0, None),
        (["right.v", "--timeout", "0"], 3, None),
        (["wrong.v"], 1, list(vector)),
    ):
        code, facts = run("prove", "net.json", "--hdl", *words)
        assert (code, facts["proved"], facts["counterexample"]) == (status, status == 0, counterexample)
    main(["prove", "net.json", "--hdl", "wrong.v"])
    replay = capsys.readouterr().out.split()[-1]
    assert run("verify", "net.json", "--hdl", "wrong.v", "--vectors", "100", replay)[0] == 1
    assert run("verify", "net.json", "--hdl", "wrong.v", "--vectors", "100")[0] == 0
