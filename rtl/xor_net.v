// Network xor_net, 2-2-1, written by hwnn.
//
// i_data[1:0]: elements 0 to 1, lowest first, in UQ1.0
// o_data[0:0]: element 0, in UQ1.0
// Qm.n is two's complement and UQm.n unsigned, with m + n bits in steps of 2^-n.
//
// Latency: 1 cycles
// Interval: 1 cycle
// A beat moves on a rising edge of clk with valid and ready both high.
// rst is synchronous and active high, and drops the vectors in flight.

// Yosys leaves operands to Verilog's own rules for extending and cutting them.
// verilator lint_off WIDTH

module xor_net (
  input wire clk,
  input wire rst,
  input wire [1:0] i_data,
  input wire i_valid,
  output wire i_ready,
  output reg o_data = 1'h0,
  output reg o_valid = 1'h0,
  input wire o_ready
);
  wire _00_;
  wire advance;
  wire layer0_neuron0;
  wire layer0_neuron0_out;
  wire layer0_neuron1;
  wire layer0_neuron1_out;
  wire layer1_neuron0;
  wire layer1_neuron0_out;
  wire layer1_neuron0_stage1;
  wire x0;
  wire x1;
  assign layer0_neuron1 = layer0_neuron1_out;
  assign layer1_neuron0 = layer1_neuron0_out;
  assign _00_ = ~ o_valid;
  assign advance = o_ready | _00_;
  assign i_ready = advance;
  assign x0 = i_data[0];
  assign x1 = i_data[1];
  assign layer0_neuron0 = layer0_neuron0_out;
  always @(posedge clk)
    if (rst) o_valid <= 1'h0;
    else if (advance) o_valid <= i_valid;
  always @(posedge clk)
    if (advance) o_data <= layer1_neuron0;
  xor_net_layer0 layer0 (
    .layer0_neuron0_out(layer0_neuron0_out),
    .layer0_neuron1_out(layer0_neuron1_out),
    .x0(x0),
    .x1(x1)
  );
  xor_net_layer1 layer1 (
    .layer0_neuron0(layer0_neuron0),
    .layer0_neuron1(layer0_neuron1),
    .layer1_neuron0_out(layer1_neuron0_out)
  );
  assign layer1_neuron0_stage1 = o_data;
endmodule

module xor_net_layer0 (
  input wire x0,
  input wire x1,
  output wire layer0_neuron0_out,
  output wire layer0_neuron1_out
);
  xor_net_layer0_neuron0 neuron0 (
    .layer0_neuron0_out(layer0_neuron0_out),
    .x0(x0),
    .x1(x1)
  );
  xor_net_layer0_neuron1 neuron1 (
    .layer0_neuron1_out(layer0_neuron1_out),
    .x0(x0),
    .x1(x1)
  );
endmodule

module xor_net_layer0_neuron0 (
  input wire x0,
  input wire x1,
  output wire layer0_neuron0_out
);
  wire comparator_out;
  wire [2:0] sum;
  assign sum = { x0, 1'h0 } - { x1, 1'h0 };
  assign layer0_neuron0_out = comparator_out;
  xor_net_layer0_neuron0_comparator comparator (
    .reached(comparator_out),
    .value(sum)
  );
endmodule

module xor_net_layer0_neuron0_comparator (
  input wire signed [2:0] value,
  output wire reached
);
  assign reached = $signed(value) >= $signed(2'h1);
endmodule

module xor_net_layer0_neuron1 (
  input wire x0,
  input wire x1,
  output wire layer0_neuron1_out
);
  wire comparator_out;
  wire [2:0] sum;
  assign sum = { x1, 1'h0 } - { x0, 1'h0 };
  assign layer0_neuron1_out = comparator_out;
  xor_net_layer0_neuron1_comparator comparator (
    .reached(comparator_out),
    .value(sum)
  );
endmodule

module xor_net_layer0_neuron1_comparator (
  input wire signed [2:0] value,
  output wire reached
);
  assign reached = $signed(value) >= $signed(2'h1);
endmodule

module xor_net_layer1 (
  input wire layer0_neuron0,
  input wire layer0_neuron1,
  output wire layer1_neuron0_out
);
  xor_net_layer1_neuron0 neuron0 (
    .layer0_neuron0(layer0_neuron0),
    .layer0_neuron1(layer0_neuron1),
    .layer1_neuron0_out(layer1_neuron0_out)
  );
endmodule

module xor_net_layer1_neuron0 (
  input wire layer0_neuron0,
  input wire layer0_neuron1,
  output wire layer1_neuron0_out
);
  wire comparator_out;
  wire [2:0] sum;
  assign sum = { layer0_neuron1, 1'h0 } + { layer0_neuron0, 1'h0 };
  assign layer1_neuron0_out = comparator_out;
  xor_net_layer1_neuron0_comparator comparator (
    .reached(comparator_out),
    .value(sum)
  );
endmodule

module xor_net_layer1_neuron0_comparator (
  input wire [2:0] value,
  output wire reached
);
  assign reached = value >= 1'h1;
endmodule
// verilator lint_on WIDTH
