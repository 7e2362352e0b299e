"""A small network, and hand-written Verilog for it in which faults can be planted by editing the text."""

from hwnn import Dense, Linear, Network, Relu, Winner

HIDDEN = Dense([[3, -2, 1], [-1, 1, 2]], Relu(), [0.25, -1], "UQ4.1", "Q3.0")
TINY = Network("tiny", 3, "Q5.3", [HIDDEN, Dense([[1, -1], [-1, 2]], Linear(), [0, 0], "Q7.1", "Q3.0")])
TINY_WINNER = Network("tiny", 3, "Q5.3", [*TINY.layers, Winner()])

VERILOG = """// Latency: 2 cycles
module tiny (
    input clk, input rst,
    input [23:0] i_data, input i_valid, output i_ready,
    output [15:0] o_data, output o_valid, input o_ready
);
    function [4:0] activate(input signed [11:0] sum);
        reg signed [11:0] halves;
        begin
            halves = (sum + 12'sd2) >>> 2;
            activate = halves < 0 ? 5'd0 : halves > 31 ? 5'd31 : halves[4:0];
        end
    endfunction

    wire signed [7:0] a = i_data[7:0], b = i_data[15:8], c = i_data[23:16];
    wire signed [11:0] sum0 = 3 * a - 2 * b + c + 2;
    wire signed [11:0] sum1 = b - a + 2 * c - 8;
    wire [4:0] layer0_neuron0 = activate(sum0), layer0_neuron1 = activate(sum1);
    reg  [4:0] first, second;
    wire signed [7:0] layer1_neuron0 = first - second, layer1_neuron1 = 2 * second - first;

    reg [15:0] result;
    reg [1:0] full;
    reg [15:0] beats;
    wire advance = o_ready || !full[1];
    assign i_ready = advance;
    assign o_valid = full[1];
    assign o_data = result;

    always @(posedge clk) begin
        if (advance) begin
            first <= layer0_neuron0;
            second <= layer0_neuron1;
            full <= {full[0], i_valid};
        end
        if (advance) result <= {layer1_neuron1, layer1_neuron0};
        if (i_valid && i_ready) beats <= beats + 1;
        if (rst) full <= 0;
        if (rst) beats <= 0;
    end
endmodule
"""

AS_WINNER = {
    "output [15:0] o_data": "output o_data",
    "{layer1_neuron1, layer1_neuron0}": "layer1_neuron1 > layer1_neuron0",
}
EXTRA_CYCLE = {
    "reg [1:0] full;": "reg [2:0] full; reg [15:0] early;",
    "{full[0], i_valid}": "{full[1:0], i_valid}",
    "full[1]": "full[2]",
    "if (advance) result <= {": "if (advance) {result, early} <= {early, ",
}


def edited(changes, text=VERILOG):
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    return text


def write(folder, changes=None, name="tiny.v"):
    (folder / name).write_text(edited(changes or {}))
    return folder / name
