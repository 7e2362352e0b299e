"""Options, layouts, and the errors that propose a mapping."""

import numpy as np
import pytest

import hwnn
from hwnn import Dense, HwnnError, Linear, Network
from tests.verify.ports.designs import AXI, BUSY, DESIGNS, PAIR, START_DONE, check, command, write
from tests.verify.tiny import edited

MIXED = Network("mixed", 2, ["Q3.0", "UQ4.0"], PAIR.layers)

SUMS = "3 * a - 2 * b + 1", "a + b"
# Ports, the statements that join them to a, b, p and q, and the options.
LAYOUTS = {
    "bytes for nibbles": (
        "input [15:0] x, output [31:0] y",
        "a = $signed(x[7:0]), b = $signed(x[15:8]), y = {q[15:0], p[15:0]}",
        "i_data=x o_data=y",
    ),
    "ports of 40 bits": (
        "input [39:0] u, v, output [39:0] y0, y1",
        "a = u, b = v, y0 = p, y1 = q",
        "i_data=u,v o_data=y0,y1",
    ),
    "element 0 highest": (
        "input [7:0] x, output [15:0] y",
        "a = $signed(x[7:4]), b = $signed(x[3:0]), y = {p[7:0], q[7:0]}",
        "'i_data=x[::-1]' 'o_data=y[::-1]'",
    ),
    "slices": (
        "input [9:0] x, output [19:0] y",
        "a = $signed(x[4:1]), b = $signed(x[9:6] ^ {x[0], ~x[5]}), y = {q[7:0], 4'd5, p[7:0]}",
        "'i_data=x[4:1],x[9:6]' 'o_data=y[7:0],y[19:12]' --tie 'x[0]=0' 'x[5]=1'",
    ),
    "an element across ports": (
        "input [5:0] u, input [1:0] v, output [15:0] y",
        "a = $signed(u[3:0]), b = $signed({v, u[5:4]}), y = {q[7:0], p[7:0]}",
        "i_data=u,v o_data=y",
    ),
    "active-low data": (
        "input [7:0] x, output [15:0] y",
        "a = $signed(~x[3:0]), b = $signed(~x[7:4]), y = ~{q[7:0], p[7:0]}",
        "i_data=~x o_data=~y",
    ),
    "odd slots": (
        "input [9:0] x, output [19:0] y",
        "a = $signed(x[4:0]), b = $signed(x[9:5]), y = {q[9:0], p[9:0]}",
        "i_data=x o_data=y --beat 2",
    ),
    "a spare slot": (
        "input [23:0] x, output [23:0] y",
        "a = $signed(x[7:0]), b = $signed(x[15:8]), y = {x[23:16], q[7:0], p[7:0]}",
        "i_data=x o_data=y --beat 3",
    ),
    "odd names": (
        r"input [3:0] \a[0] , \reg , output [15:0] \y{} ",
        r"a = $signed(\a[0] ), b = $signed(\reg ), \y{}  = {q[7:0], p[7:0]}",
        "'i_data=a[0],reg' 'o_data=y{}'",
    ),
    "weights on a port": (
        "input [7:0] x, w, output [15:0] y",
        "a = $signed(x[3:0]), b = $signed(x[7:4]), y = w == 8'he3 ? {q[7:0], p[7:0]} : 0",
        "i_data=x o_data=y --tie w=3,-2",
    ),
}


def laid_out(ports, statements):
    return (
        f"module mlp ({ports});\n    wire signed [39:0] a, b, p = {SUMS[0]}, q = {SUMS[1]};\n"
        f"    assign {statements};\nendmodule"
    )


@pytest.mark.slow
@pytest.mark.parametrize("case", LAYOUTS)
def test_a_layout_is_checked_and_proved(case, tmp_path):
    ports, statements, options = LAYOUTS[case]
    text = laid_out(ports, statements)
    assert command(tmp_path, "verify", text, f"--map {options}") == 0
    assert command(tmp_path, "prove", text, f"--map {options}") == 0


@pytest.mark.parametrize("verb", ["verify", "prove"])
def test_a_wrong_bit_above_an_element_fails(verb, tmp_path):
    ports, statements, options = LAYOUTS["ports of 40 bits"]
    text = laid_out(ports, statements.replace("y1 = q", "y1 = q ^ {a == 3 && b == -5, 39'b0}"))
    assert command(tmp_path, verb, text, f"--map {options}") == 1


def test_a_spare_slot_of_an_answer_must_be_zero(tmp_path):
    ports, statements, options = LAYOUTS["a spare slot"]
    text = laid_out(ports, statements.replace("x[23:16]", "8'd4"))
    assert command(tmp_path, "verify", text, f"--map {options}") == 1


def test_elements_of_several_formats_are_extended_in_one_slot(tmp_path):
    assert check(tmp_path, "axi", network=MIXED)


@pytest.mark.slow
def test_an_axi_design_needs_no_options_if_a_beat_is_a_vector(tmp_path):
    text = """module mlp (
        input S_ACLK, input S_ARESETN,
        input [7:0] s00_axis_tdata, input s00_axis_tvalid, output s00_axis_tready,
        output reg [15:0] m00_axis_tdata, output reg m00_axis_tvalid,
        input m00_axis_tready, output m00_axis_tlast
    );
        wire signed [3:0] a = s00_axis_tdata[3:0], b = s00_axis_tdata[7:4];
        wire [7:0] p = 3 * a - 2 * b + 1, q = a + b;
        assign s00_axis_tready = m00_axis_tready || !m00_axis_tvalid;
        assign m00_axis_tlast = 1;
        always @(posedge S_ACLK) begin
            if (s00_axis_tready) {m00_axis_tvalid, m00_axis_tdata} <= {s00_axis_tvalid, q, p};
            if (!S_ARESETN) m00_axis_tvalid <= 0;
        end
    endmodule"""
    assert hwnn.check(PAIR, hdl=write(tmp_path, text))
    assert hwnn.check(PAIR, hdl=write(tmp_path, text), interface="axis")
    assert hwnn.prove(PAIR, hdl=write(tmp_path, text)).proved
    wrong = write(tmp_path, text.replace("tlast = 1", "tlast = m00_axis_tdata != 1"))
    assert hwnn.prove(PAIR, hdl=wrong).status == "wrong"
    assert hwnn.prove(PAIR, hdl=wrong, map={"o_last": None}).proved


def test_a_prefix_chooses_among_axi_streams(tmp_path):
    second = {"input aclk,": "input aclk, input [7:0] cfg_tdata, input cfg_tvalid,"}
    ties = {"cfg_tdata": 0, "cfg_tvalid": 0}
    assert check(tmp_path, "axi", second, map={"s_axis": "in0"}, tie=ties)
    with pytest.raises(HwnnError, match="choose from cfg_, in0_"):
        check(tmp_path, "axi", second, map={"s_axis": "in1"}, tie=ties)


def test_a_wrong_guess_at_the_beats_is_pointed_out(tmp_path):
    failure = check(tmp_path, "axi", beat=None).failure
    assert "sent 2 elements a beat, the first in in0_TDATA[3:0]" in failure.cause


@pytest.mark.slow
def test_an_exports_ports_may_be_renamed(tmp_path):
    text = hwnn.build_core(PAIR, multipliers=1, loadable=True).verilog().replace("w_valid", "strobe")
    assert hwnn.check(PAIR, hdl=write(tmp_path, text), map="w_valid=strobe", vectors=200).weights_loaded


PROPOSED = {name: DESIGNS[name][0] for name in DESIGNS if name != "axi"} | {
    "axi with a start": edited(
        {"input aclk,": "input aclk, input ap_start,", "[7:0] in0": "[3:0] in0", "[7:0] a, b": "[3:0] a, b"},
        AXI,
    ),
    "other names": edited({"rstn": "RSTn", "x0": "A", "x1": "B", "start": "Go", "clk": "CLK"}, START_DONE),
    "only busy": edited(BUSY, START_DONE),
    "spare bits": laid_out("input [8:0] x, output [15:0] y", LAYOUTS["active-low data"][1].replace("~", "")),
    "odd slots": laid_out(*LAYOUTS["odd slots"][:2]),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", PROPOSED)
def test_the_proposed_options_can_be_pasted(case, tmp_path, capsys):
    assert command(tmp_path, "verify", PROPOSED[case], "") == 2
    message = capsys.readouterr().err.strip()
    options = message[message.index(": --") + 2 :]
    stages = " --stages 2" if "--stages N" in message else ""
    assert command(tmp_path, "verify", PROPOSED[case], options + stages) == 0, message


def test_a_proposal_keeps_the_options_that_were_given(tmp_path):
    with pytest.raises(HwnnError, match=r"--map i_data=x1,x0 o_data=y0,y1$"):
        hwnn.check(PAIR, hdl=write(tmp_path, DESIGNS["combinational"][0]), map="i_data=x1,x0")


def test_ports_that_suit_no_mapping_are_listed(tmp_path):
    with pytest.raises(
        HwnnError, match=r"mlp.v:1: mlp has no port i_data.*--map and --tie: a \(3\), y \(1\)"
    ):
        hwnn.check(PAIR, hdl=write(tmp_path, "module mlp (input [2:0] a, output y); assign y = a; endmodule"))


@pytest.mark.slow
@pytest.mark.parametrize("value", [1, True, np.int64(1), "1", "-1", "0x1", "0b1", "1'b1", "'h1", "01", [1]])
def test_a_tie_may_be_written_in_any_usual_way(value, tmp_path):
    assert check(tmp_path, "stream", tie={"en": value})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"map": {"clk": "clok"}}, "map clk: the design has no port clok; did you mean clock?"),
        ({"map": {"clock": "clk"}}, "write OURS=THEIRS"),
        ({"map": {"clk": "~clock"}}, "only rising edges"),
        ({"map": {"i_data": "p,q"}}, "p as a 12-bit output; i_data must be an input"),
        ({"map": {"i_data": "a,a"}}, r"a\[0\] is driven by both"),
        ({"map": {"i_data": "a[4:0],b"}}, r"select within a\[3:0\]"),
        ({"map": {"i_data": "a[0:3],b"}}, r"select within a\[3:0\]"),
        ({"map": {"i_data": "a[2:0],b"}}, "7-bit input; for this network's 2 x 4 bits"),
        ({"map": {"o_ready": None}}, "has no port o_ready"),
        ({"map": {"o_data": None}}, "has no port o_data"),
        ({"map": {"clk": "clock", "o_last": "p"}}, "make it a 1-bit output"),
        ({"handshake": "valid"}, "the handshake valid has no such signal"),
        ({"handshake": "wishbone"}, "choose from stream, valid, start-done, fixed"),
        ({"tie": {}}, "has the input en, which a check cannot drive.*--tie en=1$"),
        ({"tie": {"en": 2}}, "does not fit"),
        ({"tie": {"en": -2}}, "does not fit"),
        ({"tie": {"en": 0.5}}, "not an integer"),
        ({"tie": {"en": "1); $finish"}}, "not an integer"),
        ({"tie": {"en": [1, 1]}}, "2 values do not divide"),
        ({"tie": {"en": 1, "p": 0}}, "tie only inputs"),
        ({"tie": {"en": 1, "a": 0}}, "driven by both i_data and a tie"),
        ({"tie": "en"}, "write PORT=VALUE"),
        ({"tie": ["en=1", "en=0"]}, "twice"),
        ({"reset_cycles": 0}, "reset_cycles is 0"),
        ({"beat": 0}, "beat is 0"),
    ],
)
def test_a_bad_option_is_one_clear_error(options, message, tmp_path):
    with pytest.raises(HwnnError, match=message):
        check(tmp_path, "stream", **options)


@pytest.mark.parametrize("call", [hwnn.check, hwnn.prove])
@pytest.mark.parametrize("options", [{"top": "mlp"}, {"handshake": "valid"}, {"defines": ["A"]}])
def test_the_options_need_files(call, options):
    with pytest.raises(HwnnError, match="give its files with --hdl"):
        call(PAIR, **options)


def test_many_elements_take_a_port_each(tmp_path, capsys):
    network = Network("sum", 12, "UQ2.0", [Dense([list(range(12))], Linear(), None, "UQ8.0")])
    names = [f"in{index}" for index in range(12)]
    terms = " + ".join(f"{index} * {name}" for index, name in enumerate(names))
    text = (
        f"module mlp (input [1:0] {', '.join(sorted(names))}, output [7:0] y); assign y = {terms}; endmodule"
    )
    assert command(tmp_path, "verify", text, "", network) == 2
    assert f"i_data={','.join(names)} " in capsys.readouterr().err


def test_a_port_as_wide_as_an_element_is_proposed_before_wider_ones(tmp_path):
    network = Network("sum", 4, "UQ4.0", [Dense([[1, 1, 1, 1]], Linear(), None, "UQ6.0")])
    text = "module mlp (input clk, input [7:0] mode, input [3:0] x, output [5:0] y); assign y = x; endmodule"
    with pytest.raises(HwnnError, match="i_data=x o_data=y --tie mode=0"):
        hwnn.check(network, hdl=write(tmp_path, text))
