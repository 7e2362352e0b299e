"""A small spiking network, and hand-written Verilog with address-event ports in which to plant faults."""

from hwnn import Dense, Lif, Network, Readout, Winner

WEIGHTS = [[3, -2, 1, 4, 0], [-1, 1, 2, 2, 5], [2, 3, -4, 1, 1]]
AER = Network(
    "aer", 5, "UQ1.0", [Dense(WEIGHTS, "linear", None, "Q6.0"), Lif(9, 0.25, potential_format="Q8.0")]
)

SCORES = Dense([[2, -1, 1], [-1, 2, 1]], "linear", None, "Q6.0"), Lif(2, 0.125, potential_format="Q6.3")
# A class after six steps, which hides what the neurons did.
AER_CLASS = Network("aer", 5, "UQ1.0", [*AER.layers, *SCORES, Readout(6), Winner()])

# It queues events, adds a column of weights for each, and at a marker updates one neuron per cycle.
VERILOG = """
module aer (
    input clk, input rst,
    input [3:0] i_data, input i_valid, output i_ready,
    output reg [2:0] o_data, output reg o_valid, input o_ready
);
    reg [3:0] queue [0:3];
    reg [2:0] head, tail;
    wire full = head == (tail ^ 3'd4);
    wire [3:0] next = queue[head[1:0]];
    assign i_ready = !full;

    function signed [7:0] weight(input [1:0] neuron, input [2:0] source);
        case ({neuron, source})
            5'o00: weight = 3;  5'o01: weight = -2; 5'o02: weight = 1;  5'o03: weight = 4;
            5'o10: weight = -1; 5'o11: weight = 1;  5'o12: weight = 2;  5'o13: weight = 2; 5'o14: weight = 5;
            5'o20: weight = 2;  5'o21: weight = 3;  5'o22: weight = -4; 5'o23: weight = 1; 5'o24: weight = 1;
            default: weight = 0;
        endcase
    endfunction

    reg signed [7:0] v0, v1, v2;
    reg [1:0] neuron;
    wire signed [7:0] potential = neuron == 0 ? v0 : neuron == 1 ? v1 : v2;
    wire fires = potential > 9;
    wire signed [9:0] tripled = 3 * potential;
    wire signed [7:0] kept = fires ? 8'sd0 : tripled[9:2];
    wire pending = head != tail;
    wire updating = pending && next[3] && (o_ready || !o_valid);

    always @(posedge clk) begin
        if (i_valid && !full) begin
            queue[tail[1:0]] <= i_data;
            tail <= tail + 1;
        end
        if (pending && !next[3]) begin
            v0 <= v0 + weight(0, next[2:0]);
            v1 <= v1 + weight(1, next[2:0]);
            v2 <= v2 + weight(2, next[2:0]);
            head <= head + 1;
        end
        if (o_ready) o_valid <= 0;
        if (updating) begin
            if (neuron == 0) v0 <= kept;
            if (neuron == 1) v1 <= kept;
            if (neuron == 2) v2 <= kept;
            if (neuron == 3) head <= head + 1;
            neuron <= neuron + 1;
            o_valid <= fires || neuron == 3;
            o_data <= neuron == 3 ? {1'b1, tail[1:0]} : {1'b0, neuron};
        end
        if (rst) {head, tail, neuron, o_valid} <= 0;
        if (rst) {v0, v1, v2} <= 0;
    end
endmodule
"""
