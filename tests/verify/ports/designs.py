"""One small network, written with each handshake as other people write it, and the options for each."""

import shlex

import hwnn
from hwnn import Dense, Linear, Network
from hwnn.cli import main
from tests.verify.tiny import edited

PAIR = Network("pair", 2, "Q4.0", [Dense([[3, -2], [1, 1]], Linear(), [1, 0], "Q8.0")])

COMBINATIONAL = """module mlp (input signed [3:0] x0, x1, output signed [7:0] y0, y1);
    assign y0 = 3 * x0 - 2 * x1 + 1;
    assign y1 = x0 + x1;
endmodule"""

STREAM = """module mlp (
    input clock, input rst_n, input en,
    input signed [3:0] a, b, input in_valid, output in_ready,
    output reg signed [11:0] p, q, output reg out_valid, input out_ready
);
    assign in_ready = out_ready || !out_valid;
    always @(posedge clock or negedge rst_n)
        if (!rst_n) out_valid <= 0;
        else if (in_ready && en) out_valid <= in_valid;
    always @(posedge clock) if (in_ready) begin
        p <= 3 * a - 2 * b + 1;
        q <= a + b;
    end
endmodule"""

VALID = """module mlp (
    input clk, input reset, input valid_in, input [7:0] x, output valid_out, output reg [15:0] y
);
    reg signed [3:0] a, b;
    reg [1:0] full;
    assign valid_out = full[1];
    always @(posedge clk) begin
        {b, a} <= x;
        y[7:0] <= 3 * a - 2 * b + 1;
        y[15:8] <= a + b;
        full <= {full[0], valid_in};
        if (reset) full <= 0;
    end
endmodule"""

START_DONE = """module mlp (
    input clk, input rstn, input start, input signed [3:0] x0, x1,
    output reg done, output reg signed [7:0] y0, y1
);
    reg [1:0] step;
    always @(posedge clk) begin
        done <= 0;
        case (step)
            0: if (start) begin step <= 1; done <= 0; y0 <= 1; y1 <= 0; end
            1: begin step <= 2; y0 <= y0 + 3 * x0; y1 <= y1 + x0; end
            2: begin step <= 3; y0 <= y0 - 2 * x1; y1 <= y1 + x1; end
            3: begin step <= 0; done <= 1; end
        endcase
        if (!rstn) step <= 0;
        if (!rstn) done <= 0;
    end
endmodule"""
HELD_DONE = {"        done <= 0;\n        case": "        case"}
BUSY = {
    "output reg done,": "output busy,",
    "reg [1:0] step;": "reg [1:0] step; reg done; assign busy = step != 0;",
}

FIXED = """module mlp (input clk, input signed [3:0] x0, x1, output reg signed [7:0] y0, y1);
    reg signed [3:0] a, b;
    always @(posedge clk) begin
        a <= x0;
        b <= x1;
        y0 <= 3 * a - 2 * b + 1;
        y1 <= a + b;
    end
endmodule"""

# One element a beat, each in a byte.
AXI = """module mlp (
    input aclk, input aresetn,
    input [7:0] in0_TDATA, input in0_TVALID, output in0_TREADY, input in0_TLAST, input in0_TKEEP,
    output [7:0] res_TDATA, output res_TVALID, input res_TREADY, output res_TLAST, output res_TKEEP
);
    reg [1:0] step;
    reg signed [7:0] a, b;
    assign in0_TREADY = step < 2;
    assign res_TVALID = step >= 2;
    assign res_TLAST = step == 3;
    assign res_TKEEP = 1;
    assign res_TDATA = step == 2 ? 3 * a - 2 * b + 1 : a + b;
    always @(posedge aclk) begin
        if (in0_TVALID && in0_TREADY && in0_TKEEP) begin
            {a, b} <= {b, in0_TDATA};
            step <= in0_TLAST ? 2 : 1;
        end
        if (res_TVALID && res_TREADY) step <= step + 1;
        if (!aresetn) step <= 0;
    end
endmodule"""
NO_TLAST = {
    " input in0_TLAST,": "",
    " output res_TLAST,": "",
    "assign res_TLAST = step == 3;": "",
    "in0_TLAST ? 2 : 1": "step + 1",
}

_ELEMENTS = {"i_data": "x0,x1", "o_data": "y0,y1"}
DESIGNS = {
    "combinational": (COMBINATIONAL, {"map": _ELEMENTS}),
    "stream": (
        STREAM,
        {
            "map": {"clk": "clock", "rst": "~rst_n", "i_data": ["a", "b"], "o_data": "p,q"}
            | {"i_valid": "in_valid", "i_ready": "in_ready", "o_valid": "out_valid", "o_ready": "out_ready"},
            "tie": {"en": 1},
        },
    ),
    "valid": (
        VALID,
        {
            "handshake": "valid",
            "map": {
                "rst": "reset",
                "i_data": "x",
                "o_data": "y",
                "i_valid": "valid_in",
                "o_valid": "valid_out",
            },
        },
    ),
    "start-done": (
        START_DONE,
        {
            "handshake": "start-done",
            "map": _ELEMENTS | {"rst": "~rstn", "i_valid": "start", "o_valid": "done"},
        },
    ),
    "fixed": (FIXED, {"handshake": "fixed", "stages": 2, "map": _ELEMENTS | {"rst": None}}),
    "axi": (AXI, {"beat": 1}),
}


def write(folder, text, name="mlp.v"):
    (folder / name).write_text(text)
    return folder / name


def keywords(folder, name, changes=None, **options):
    """For `hwnn.check` or `hwnn.prove`, with the design edited, and `options` added to its own."""
    text, own = DESIGNS[name]
    merged = own | options | {"map": own.get("map", {}) | options.get("map", {})}
    return {"hdl": write(folder, edited(changes or {}, text)), **merged}


def check(folder, name, changes=None, network=PAIR, **options):
    return hwnn.check(network, **keywords(folder, name, changes, **options))


def command(folder, verb, text, options, network=PAIR):
    """The exit status of `hwnn VERB` with these options, as a shell would split them."""
    hwnn.save(network, folder / "net.json", force=True)
    return main([verb, str(folder / "net.json"), "--hdl", str(write(folder, text)), *shlex.split(options)])
