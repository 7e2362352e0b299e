// Network xor_net, 2-2-1, written by hwnn.
//
// i_data[1:0]: elements 0 to 1, lowest first, in UQ1.0
// o_data[0:0]: element 0, in UQ1.0
// Qm.n is two's complement and UQm.n unsigned, with m + n bits in steps of 2^-n.
//
// Latency: 1 cycle
// Interval: 1 cycle
// A beat moves on a rising edge of clk with valid and ready both high.
// rst is synchronous and active high, and drops the vectors in flight.
//
// The wire layerL_neuronN is the output of that neuron, unless it cannot affect the answer.
// The logic is optimised for ice40, and is portable.
// Export with --plain for a module a neuron, which is larger and easier to read.
//
// hwnn-interface: {"version":1,"interface":"stream","parallel":true,"input":{"beats":1,"elements":2,"slot":null},"output":{"beats":1,"elements":1,"slot":null},"latency":1,"interval":1,"exact_timing":true,"learns":false,"weights":null}

// Yosys leaves it to Verilog's rules to extend and cut operands.
// verilator lint_off WIDTH
// Yosys writes a sign extension as some bits of a wire driving others.
// verilator lint_off UNOPTFLAT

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
  wire _01_;
  wire _02_;
  wire advance;
  wire finish;
  wire layer0_neuron0;
  wire layer0_neuron0_table;
  wire layer0_neuron1;
  wire layer0_neuron1_table;
  wire layer1_neuron0;
  wire layer1_neuron0_table;
  wire x0;
  wire x1;
  assign x0 = i_data[0];
  assign x1 = i_data[1];
  assign _01_ = ~ x1;
  assign layer0_neuron0_table = x0 & _01_;
  assign layer0_neuron0 = layer0_neuron0_table;
  assign _02_ = ~ x0;
  assign layer0_neuron1_table = _02_ & x1;
  assign layer0_neuron1 = layer0_neuron1_table;
  assign layer1_neuron0_table = x0 ^ x1;
  assign layer1_neuron0 = layer1_neuron0_table;
  assign _00_ = ~ o_valid;
  assign advance = o_ready | _00_;
  assign finish = advance & i_valid;
  assign i_ready = advance;
  always @(posedge clk)
    if (rst) o_valid <= 1'h0;
    else if (advance) o_valid <= i_valid;
  always @(posedge clk)
    if (finish) o_data <= layer1_neuron0;
endmodule

// verilator lint_on WIDTH
// verilator lint_on UNOPTFLAT
