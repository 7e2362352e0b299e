"""AXI4-Stream as other people's tools write it: sidebands, a stream per element, and interface ports."""

import pytest

import hwnn
from hwnn import Dense, Linear, Network
from tests.verify.ports.designs import PAIR, check, write
from tests.verify.tiny import edited

INTERFACES = """interface axis (input logic aclk, aresetn);
    logic [15:0] tdata;
    logic tvalid, tready, tlast;
    modport sink (input aclk, aresetn, tdata, tvalid, tlast, output tready);
    modport source (output tdata, tvalid, tlast, input tready);
endinterface
module mlp (axis.sink s, axis.source m);
    wire signed [7:0] a = s.tdata[7:0], b = s.tdata[15:8];
    wire [7:0] p = 3 * a - 2 * b + 1, q = a + b;
    assign s.tready = m.tready || !m.tvalid;
    assign m.tlast = 1;
    always_ff @(posedge s.aclk) begin
        if (s.tready) {m.tvalid, m.tdata} <= {s.tvalid, q, p};
        if (!s.aresetn) m.tvalid <= 0;
    end
endmodule"""

CHANNELS = """module mlp (
    input aclk, aresetn,
    input signed [7:0] x_10_TDATA, x_9_TDATA, input x_10_TVALID, x_9_TVALID, output x_10_TREADY, x_9_TREADY,
    output reg [7:0] y0_TDATA, y1_TDATA, output y0_TVALID, y1_TVALID, input y0_TREADY, y1_TREADY
);
    reg full;
    wire moves = !full || y0_TREADY && y1_TREADY;
    assign {x_9_TREADY, x_10_TREADY} = {moves, moves};
    assign {y0_TVALID, y1_TVALID} = {full, full};
    always @(posedge aclk) begin
        if (moves) begin
            full <= x_9_TVALID && x_10_TVALID;
            y0_TDATA <= 3 * x_9_TDATA - 2 * x_10_TDATA + 1;
            y1_TDATA <= x_9_TDATA + x_10_TDATA;
        end
        if (!aresetn) full <= 0;
    end
endmodule"""

TRIPLE = Network("triple", 1, "UQ4.0", [Dense([[1], [2], [3]], Linear(), None, "UQ8.0")])
TWO_BEATS = """module mlp (
    input aclk, aresetn, input [3:0] s_tdata, input s_tvalid, output s_tready,
    output [15:0] m_tdata, output [1:0] m_tkeep, output m_tvalid, input m_tready
);
    reg [1:0] step;
    reg [7:0] x;
    wire [7:0] twice = 2 * x, thrice = 3 * x;
    assign s_tready = step == 0;
    assign m_tvalid = step != 0;
    assign m_tdata = step == 1 ? {twice, x} : thrice;
    assign m_tkeep = {step == 1, 1'b1};
    always @(posedge aclk) begin
        if (s_tready) {step, x} <= {1'b0, s_tvalid, 4'b0, s_tdata};
        else if (m_tready) step <= step == 1 ? 2 : 0;
        if (!aresetn) step <= 0;
    end
endmodule"""


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"map": "s_axis=s"}])
def test_interface_ports_need_no_options(options, tmp_path):
    path = write(tmp_path, INTERFACES, "mlp.sv")
    assert hwnn.check(PAIR, hdl=path, **options)
    assert hwnn.prove(PAIR, hdl=path, **options).proved


def test_a_design_that_heeds_tlast_with_no_beat_is_not_proved(tmp_path):
    changes = {
        "    assign m.tlast = 1;": "    logic ended;\n    assign m.tlast = 1;",
        "{m.tvalid, m.tdata} <= {s.tvalid, q, p};": "{m.tvalid, ended, m.tdata} <= "
        "{s.tvalid || !s.tlast, s.tlast, q, p};",
    }
    path = write(tmp_path, edited(changes, INTERFACES), "mlp.sv")
    assert hwnn.prove(PAIR, hdl=path).status == "wrong"


def test_a_tlast_with_the_benchs_own_name_is_proved(tmp_path):
    text = """module mlp (
        input clk, rst, i_valid, o_ready, input [7:0] i_data,
        output i_ready, o_last, output reg o_valid, output reg [15:0] o_data
    );
        wire signed [3:0] a = i_data[3:0], b = i_data[7:4];
        wire [7:0] p = 3 * a - 2 * b + 1, q = a + b;
        assign i_ready = o_ready || !o_valid;
        assign o_last = 1;
        always @(posedge clk) begin
            if (i_ready) {o_valid, o_data} <= {i_valid, q, p};
            if (rst) o_valid <= 0;
        end
    endmodule"""
    assert hwnn.prove(PAIR, hdl=write(tmp_path, text), map="o_last=o_last").proved
    wrong = write(tmp_path, text.replace("o_last = 1", "o_last = 0"))
    assert hwnn.prove(PAIR, hdl=wrong, map="o_last=o_last").status == "wrong"


@pytest.mark.parametrize("simulator", ["native", pytest.param("icarus", marks=pytest.mark.needs("iverilog"))])
def test_a_stream_per_element_needs_no_options(simulator, tmp_path):
    assert hwnn.check(PAIR, hdl=write(tmp_path, CHANNELS), simulator=simulator)


def test_a_stream_per_element_is_proved(tmp_path):
    assert hwnn.prove(PAIR, hdl=write(tmp_path, CHANNELS)).proved


@pytest.mark.parametrize(
    ("changes", "names"),
    [
        ({"{moves, moves}": "{moves, 1'b1}"}, "x_9_TREADY, x_10_TREADY"),
        ({"{moves, moves}": "{1'b0, moves}"}, "x_9_TREADY, x_10_TREADY"),
        ({"{full, full}": "{full, 1'b1}"}, "y0_TVALID, y1_TVALID"),
    ],
)
def test_streams_that_move_apart_fail(changes, names, tmp_path):
    path = write(tmp_path, edited(changes, CHANNELS))
    assert hwnn.check(PAIR, hdl=path).failure.message == f"{names} must be high together"
    assert hwnn.prove(PAIR, hdl=path).status == "wrong"


def test_tkeep_is_checked_in_each_beat(tmp_path):
    options = {"map": "o_data=m_tdata[7:0],m_tdata[15:8]"}
    assert hwnn.check(TRIPLE, hdl=write(tmp_path, TWO_BEATS), **options)
    wrong = write(tmp_path, edited({"{step == 1, 1'b1}": "1"}, TWO_BEATS))
    assert "m_tkeep[1] must be high" in hwnn.check(TRIPLE, hdl=wrong, **options).failure.message


@pytest.mark.parametrize("handshake", ["valid", "start-done"])
def test_tkeep_is_checked_under_any_handshake(handshake, tmp_path):
    changes = {" input res_TREADY,": "", " && res_TREADY": "", "res_TKEEP = 1": "res_TKEEP = 0"}
    assert "res_TKEEP must be high" in check(tmp_path, "axi", changes, handshake=handshake).failure.message
