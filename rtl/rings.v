// Network rings, 2-6-3-1, written by hwnn.
//
// i_data[15:0]: elements 0 to 1, lowest first, in UQ2.6
// o_data[1:0]: element 0, in UQ2.0
// Qm.n is two's complement and UQm.n unsigned, with m + n bits in steps of 2^-n.
//
// Latency: 2 cycles
// Interval: 1 cycle
// A beat moves on a rising edge of clk with valid and ready both high.
// rst is synchronous and active high, and drops the vectors in flight.

// Yosys leaves operands to Verilog's own rules for extending and cutting them.
// verilator lint_off WIDTH

module rings (
  input wire clk,
  input wire rst,
  input wire [15:0] i_data,
  input wire i_valid,
  output wire i_ready,
  output reg [1:0] o_data = 2'h0,
  output wire o_valid,
  input wire o_ready
);
  wire _00_;
  wire advance;
  wire [7:0] layer0_neuron0;
  wire [7:0] layer0_neuron0_out;
  wire [7:0] layer0_neuron1;
  wire [7:0] layer0_neuron1_out;
  wire [7:0] layer0_neuron2;
  wire [7:0] layer0_neuron2_out;
  wire [7:0] layer0_neuron3;
  wire [7:0] layer0_neuron3_out;
  wire [7:0] layer0_neuron4;
  wire [7:0] layer0_neuron4_out;
  wire [7:0] layer0_neuron5;
  wire [7:0] layer0_neuron5_out;
  wire [17:0] layer1_neuron0;
  wire [17:0] layer1_neuron0_out;
  reg [16:0] layer1_neuron0_stage1 = 17'h00000;
  wire [17:0] layer1_neuron1;
  wire [17:0] layer1_neuron1_out;
  reg [11:0] layer1_neuron1_stage1 = 12'h000;
  wire [17:0] layer1_neuron2;
  wire [17:0] layer1_neuron2_out;
  reg [14:0] layer1_neuron2_stage1 = 15'h0000;
  wire [1:0] layer2_neuron0;
  wire [1:0] layer2_neuron0_out;
  wire [1:0] layer2_neuron0_stage2;
  reg [1:0] stage_valid = 2'h0;
  wire [7:0] x0;
  wire [7:0] x1;
  assign x0 = i_data[7:0];
  assign x1 = i_data[15:8];
  assign layer0_neuron0 = layer0_neuron0_out;
  assign layer0_neuron1 = layer0_neuron1_out;
  assign layer0_neuron2 = layer0_neuron2_out;
  assign layer0_neuron3 = layer0_neuron3_out;
  assign layer0_neuron4 = layer0_neuron4_out;
  assign layer0_neuron5 = layer0_neuron5_out;
  assign layer1_neuron0 = layer1_neuron0_out;
  assign layer1_neuron1 = layer1_neuron1_out;
  assign layer1_neuron2 = layer1_neuron2_out;
  assign layer2_neuron0 = layer2_neuron0_out;
  assign _00_ = ~ stage_valid[1];
  assign advance = o_ready | _00_;
  assign i_ready = advance;
  always @(posedge clk)
    if (rst) stage_valid <= 2'h0;
    else if (advance) stage_valid <= { stage_valid[0], i_valid };
  always @(posedge clk)
    if (advance) layer1_neuron0_stage1 <= layer1_neuron0[16:0];
  always @(posedge clk)
    if (advance) layer1_neuron1_stage1 <= layer1_neuron1[11:0];
  always @(posedge clk)
    if (advance) layer1_neuron2_stage1 <= layer1_neuron2[14:0];
  always @(posedge clk)
    if (advance) o_data <= layer2_neuron0;
  rings_layer0 layer0 (
    .layer0_neuron0_out(layer0_neuron0_out),
    .layer0_neuron1_out(layer0_neuron1_out),
    .layer0_neuron2_out(layer0_neuron2_out),
    .layer0_neuron3_out(layer0_neuron3_out),
    .layer0_neuron4_out(layer0_neuron4_out),
    .layer0_neuron5_out(layer0_neuron5_out),
    .x0(x0),
    .x1(x1)
  );
  rings_layer1 layer1 (
    .layer0_neuron0(layer0_neuron0),
    .layer0_neuron1(layer0_neuron1),
    .layer0_neuron2(layer0_neuron2),
    .layer0_neuron3(layer0_neuron3),
    .layer0_neuron4(layer0_neuron4),
    .layer0_neuron5(layer0_neuron5),
    .layer1_neuron0_out(layer1_neuron0_out),
    .layer1_neuron1_out(layer1_neuron1_out),
    .layer1_neuron2_out(layer1_neuron2_out)
  );
  rings_layer2 layer2 (
    .layer1_neuron0_stage1(layer1_neuron0_stage1),
    .layer1_neuron1_stage1(layer1_neuron1_stage1),
    .layer1_neuron2_stage1(layer1_neuron2_stage1),
    .layer2_neuron0_out(layer2_neuron0_out)
  );
  assign o_valid = stage_valid[1];
  assign layer2_neuron0_stage2 = o_data;
endmodule

module rings_layer0 (
  input wire [7:0] x0,
  input wire [7:0] x1,
  output wire [7:0] layer0_neuron0_out,
  output wire [7:0] layer0_neuron1_out,
  output wire [7:0] layer0_neuron2_out,
  output wire [7:0] layer0_neuron3_out,
  output wire [7:0] layer0_neuron4_out,
  output wire [7:0] layer0_neuron5_out
);
  rings_layer0_neuron0 neuron0 (
    .layer0_neuron0_out(layer0_neuron0_out),
    .x0(x0),
    .x1(x1)
  );
  rings_layer0_neuron1 neuron1 (
    .layer0_neuron1_out(layer0_neuron1_out),
    .x0(x0),
    .x1(x1)
  );
  rings_layer0_neuron2 neuron2 (
    .layer0_neuron2_out(layer0_neuron2_out),
    .x0(x0),
    .x1(x1)
  );
  rings_layer0_neuron3 neuron3 (
    .layer0_neuron3_out(layer0_neuron3_out),
    .x0(x0),
    .x1(x1)
  );
  rings_layer0_neuron4 neuron4 (
    .layer0_neuron4_out(layer0_neuron4_out),
    .x0(x0),
    .x1(x1)
  );
  rings_layer0_neuron5 neuron5 (
    .layer0_neuron5_out(layer0_neuron5_out),
    .x0(x0),
    .x1(x1)
  );
endmodule

module rings_layer0_neuron0 (
  input wire [7:0] x0,
  input wire [7:0] x1,
  output wire [7:0] layer0_neuron0_out
);
  wire [7:0] limited;
  wire [12:0] partial0;
  wire [14:0] partial1;
  wire [12:0] partial2;
  wire [15:0] partial3;
  wire [14:0] sum;
  assign partial0 = { x0, 4'h0 } - x0;
  assign partial1 = x1 - { x0, 6'h00 };
  assign partial2 = 13'h1078 - { x1, 2'h0 };
  assign partial3[14:0] = $signed(partial1) + $signed(partial0);
  assign sum = $signed(partial3[14:0]) + $signed({ 1'h0, partial2 });
  assign limited = sum[14] ? 8'h00 : sum[12:5];
  assign layer0_neuron0_out = limited;
endmodule

module rings_layer0_neuron1 (
  input wire [7:0] x0,
  input wire [7:0] x1,
  output wire [7:0] layer0_neuron1_out
);
  wire [7:0] limited;
  wire [10:0] partial0;
  wire [14:0] partial1;
  wire [10:0] partial2;
  wire [14:0] partial3;
  wire [14:0] partial4;
  wire [14:0] partial5;
  wire [14:0] sum;
  assign partial5[13:0] = $signed(partial3[13:0]) + $signed(partial2);
  assign sum = $signed({ 1'h1, partial5[13:0] }) + $signed(partial4);
  assign limited = sum[14] ? 8'h00 : sum[12:5];
  assign layer0_neuron1_out = limited;
  assign partial0 = { x0, 2'h0 } + x0;
  assign partial1 = { x0, 6'h00 } - { x0, 4'h0 };
  assign partial2 = x1 - { x1, 2'h0 };
  assign partial3[13:0] = 13'h1aa8 + { x1, 4'h0 };
  assign partial4 = $signed(partial1) - $signed({ 1'h0, partial0 });
endmodule

module rings_layer0_neuron2 (
  input wire [7:0] x0,
  input wire [7:0] x1,
  output wire [7:0] layer0_neuron2_out
);
  wire [7:0] limited;
  wire [11:0] partial0;
  wire [12:0] partial1;
  wire [14:0] partial2;
  wire [13:0] partial3;
  wire [14:0] sum;
  assign partial0 = { x0, 1'h0 } - { x0, 3'h0 };
  assign partial1 = { x1, 4'h0 } + { x1, 2'h0 };
  assign partial2 = 13'h1160 - { x1, 6'h00 };
  assign partial3 = $signed({ 1'h0, partial1 }) + $signed(partial0);
  assign sum = $signed(partial3) + $signed(partial2);
  assign limited = sum[14] ? 8'h00 : sum[12:5];
  assign layer0_neuron2_out = limited;
endmodule

module rings_layer0_neuron3 (
  input wire [7:0] x0,
  input wire [7:0] x1,
  output wire [7:0] layer0_neuron3_out
);
  wire [7:0] limited;
  wire [10:0] partial0;
  wire [10:0] partial1;
  wire [14:0] partial2;
  wire [14:0] partial3;
  wire [15:0] partial4;
  wire [14:0] sum;
  assign layer0_neuron3_out = limited;
  assign partial0 = { x0, 2'h0 } + x0;
  assign partial1 = { x1, 2'h0 } - x1;
  assign partial2 = { x1, 6'h00 } - { x1, 4'h0 };
  assign partial3[13:0] = partial0 + 13'h1ba8;
  assign partial4[14:0] = $signed(partial2) + $signed(partial1);
  assign sum = $signed(partial4[14:0]) + $signed({ 1'h1, partial3[13:0] });
  assign limited = sum[14] ? 8'h00 : sum[12:5];
endmodule

module rings_layer0_neuron4 (
  input wire [7:0] x0,
  input wire [7:0] x1,
  output wire [7:0] layer0_neuron4_out
);
  wire [6:0] limited;
  wire [10:0] partial0;
  wire [12:0] partial1;
  wire [12:0] partial2;
  wire [12:0] partial3;
  wire [13:0] partial4;
  wire [13:0] sum;
  assign partial0 = { x0, 2'h0 } + x0;
  assign partial1 = x1 + { x0, 4'h0 };
  assign partial2 = { x1, 4'h0 } + { x1, 2'h0 };
  assign partial3[11:0] = 12'hb18 - partial0;
  assign partial4 = partial2 - partial1;
  assign sum = $signed(partial4) + $signed({ 1'h1, partial3[11:0] });
  assign limited = sum[13] ? 7'h00 : sum[11:5];
  assign layer0_neuron4_out = { 1'h0, limited };
endmodule

module rings_layer0_neuron5 (
  input wire [7:0] x0,
  input wire [7:0] x1,
  output wire [7:0] layer0_neuron5_out
);
  wire [7:0] limited;
  wire [11:0] partial0;
  wire [13:0] partial1;
  wire [12:0] partial2;
  wire [13:0] partial3;
  wire [13:0] partial4;
  wire [14:0] sum;
  assign layer0_neuron5_out = limited;
  assign partial0 = { x0, 3'h0 } + { x0, 1'h0 };
  assign partial1 = { x0, 5'h00 } - x1;
  assign partial2 = { x1, 4'h0 } + { x1, 2'h0 };
  assign partial3[12:0] = partial0 + 12'hb80;
  assign partial4 = $signed(partial1) - $signed({ 1'h0, partial2 });
  assign sum = $signed(partial4) + $signed({ 1'h1, partial3[12:0] });
  assign limited = sum[14] ? 8'h00 : sum[12:5];
endmodule

module rings_layer1 (
  input wire [7:0] layer0_neuron0,
  input wire [7:0] layer0_neuron1,
  input wire [7:0] layer0_neuron2,
  input wire [7:0] layer0_neuron3,
  input wire [7:0] layer0_neuron4,
  input wire [7:0] layer0_neuron5,
  output wire [17:0] layer1_neuron0_out,
  output wire [17:0] layer1_neuron1_out,
  output wire [17:0] layer1_neuron2_out
);
  rings_layer1_neuron0 neuron0 (
    .layer0_neuron0(layer0_neuron0),
    .layer0_neuron1(layer0_neuron1),
    .layer0_neuron2(layer0_neuron2),
    .layer0_neuron3(layer0_neuron3),
    .layer0_neuron4(layer0_neuron4),
    .layer0_neuron5(layer0_neuron5),
    .layer1_neuron0_out(layer1_neuron0_out)
  );
  rings_layer1_neuron1 neuron1 (
    .layer0_neuron0(layer0_neuron0),
    .layer0_neuron1(layer0_neuron1),
    .layer0_neuron2(layer0_neuron2),
    .layer0_neuron3(layer0_neuron3),
    .layer0_neuron4(layer0_neuron4),
    .layer0_neuron5(layer0_neuron5),
    .layer1_neuron1_out(layer1_neuron1_out)
  );
  rings_layer1_neuron2 neuron2 (
    .layer0_neuron0(layer0_neuron0),
    .layer0_neuron1(layer0_neuron1),
    .layer0_neuron2(layer0_neuron2),
    .layer0_neuron3(layer0_neuron3),
    .layer0_neuron4(layer0_neuron4),
    .layer0_neuron5(layer0_neuron5),
    .layer1_neuron2_out(layer1_neuron2_out)
  );
endmodule

module rings_layer1_neuron0 (
  input wire [7:0] layer0_neuron0,
  input wire [7:0] layer0_neuron1,
  input wire [7:0] layer0_neuron2,
  input wire [7:0] layer0_neuron3,
  input wire [7:0] layer0_neuron4,
  input wire [7:0] layer0_neuron5,
  output wire [17:0] layer1_neuron0_out
);
  wire [14:0] partial0;
  wire [14:0] partial1;
  wire [13:0] partial10;
  wire [14:0] partial11;
  wire [15:0] partial12;
  wire [15:0] partial13;
  wire [12:0] partial2;
  wire [13:0] partial3;
  wire [13:0] partial4;
  wire [11:0] partial5;
  wire [13:0] partial6;
  wire [14:0] partial7;
  wire [15:0] partial8;
  wire [14:0] partial9;
  wire [16:0] sum;
  assign partial4 = layer0_neuron4[6:0] - { layer0_neuron3, 5'h00 };
  assign partial5 = { layer0_neuron4[6:0], 4'h0 } + { layer0_neuron4[6:0], 2'h0 };
  assign partial6 = { layer0_neuron5, 2'h0 } - { layer0_neuron4[6:0], 6'h00 };
  assign partial7 = 12'h892 - { layer0_neuron5, 6'h00 };
  assign partial8 = $signed(partial1) + $signed(partial0);
  assign partial9 = $signed(partial2) - $signed({ 1'h0, partial3 });
  assign partial10 = $signed({ 1'h0, partial5 }) + $signed(partial4);
  assign partial11 = $signed(partial7) + $signed(partial6);
  assign partial12 = $signed(partial9) + $signed(partial8);
  assign partial13 = $signed(partial11) + $signed(partial10);
  assign sum = $signed(partial13) + $signed(partial12);
  assign layer1_neuron0_out = { sum[16], sum };
  assign partial0 = { layer0_neuron0, 3'h0 } - { layer0_neuron0, 6'h00 };
  assign partial1 = { layer0_neuron1, 3'h0 } - { layer0_neuron1, 6'h00 };
  assign partial2 = { layer0_neuron2, 4'h0 } - { layer0_neuron2, 2'h0 };
  assign partial3 = { layer0_neuron3, 3'h0 } + { layer0_neuron2, 6'h00 };
endmodule

module rings_layer1_neuron1 (
  input wire [7:0] layer0_neuron0,
  input wire [7:0] layer0_neuron1,
  input wire [7:0] layer0_neuron2,
  input wire [7:0] layer0_neuron3,
  input wire [7:0] layer0_neuron4,
  input wire [7:0] layer0_neuron5,
  output wire [17:0] layer1_neuron1_out
);
  wire [10:0] partial0;
  wire [10:0] partial1;
  wire [11:0] partial2;
  wire [10:0] partial3;
  wire [10:0] partial4;
  wire [9:0] partial5;
  wire [11:0] partial6;
  wire [11:0] partial7;
  wire [11:0] partial8;
  wire [11:0] sum;
  assign partial5 = $signed(partial0[9:0]) + $signed(9'h150);
  assign partial6 = $signed(partial2) + $signed(partial1);
  assign partial7 = $signed(partial4) + $signed(partial3);
  assign partial8 = $signed(partial6) + $signed({ 1'h0, partial5 });
  assign sum = $signed(partial8) + $signed(partial7);
  assign layer1_neuron1_out = { sum[11], sum[11], sum[11], sum[11], sum[11], sum[11], sum };
  assign partial0[9:0] = layer0_neuron0 - { layer0_neuron0, 2'h0 };
  assign partial1 = { layer0_neuron2, 1'h0 } - { layer0_neuron1, 2'h0 };
  assign partial2 = layer0_neuron3 - { layer0_neuron2, 3'h0 };
  assign partial3 = layer0_neuron4[6:0] - { layer0_neuron3, 2'h0 };
  assign partial4 = layer0_neuron5 - { layer0_neuron5, 2'h0 };
endmodule

module rings_layer1_neuron2 (
  input wire [7:0] layer0_neuron0,
  input wire [7:0] layer0_neuron1,
  input wire [7:0] layer0_neuron2,
  input wire [7:0] layer0_neuron3,
  input wire [7:0] layer0_neuron4,
  input wire [7:0] layer0_neuron5,
  output wire [17:0] layer1_neuron2_out
);
  wire [11:0] partial0;
  wire [13:0] partial1;
  wire [13:0] partial10;
  wire [13:0] partial11;
  wire [12:0] partial12;
  wire [14:0] partial13;
  wire [14:0] partial14;
  wire [11:0] partial2;
  wire [11:0] partial3;
  wire [13:0] partial4;
  wire [13:0] partial5;
  wire [10:0] partial6;
  wire [11:0] partial7;
  wire [12:0] partial8;
  wire [13:0] partial9;
  wire [14:0] sum;
  assign partial0[10:0] = layer0_neuron0 - { layer0_neuron0, 3'h0 };
  assign partial1 = { layer0_neuron0, 5'h00 } - layer0_neuron1;
  assign partial2 = { layer0_neuron1, 4'h0 } + { layer0_neuron1, 2'h0 };
  assign partial3 = layer0_neuron2 - { layer0_neuron2, 3'h0 };
  assign partial4 = { layer0_neuron2, 5'h00 } - { layer0_neuron3, 1'h0 };
  assign partial5 = { layer0_neuron3, 5'h00 } - { layer0_neuron3, 3'h0 };
  assign partial6 = { layer0_neuron4[6:0], 4'h0 } + { layer0_neuron4[6:0], 1'h0 };
  assign partial7 = { layer0_neuron5, 4'h0 } + { layer0_neuron5, 2'h0 };
  assign partial8[10:0] = $signed(partial0[10:0]) + $signed(9'h107);
  assign partial9 = $signed({ 1'h0, partial2 }) + $signed(partial1);
  assign partial10 = $signed(partial4) + $signed(partial3);
  assign partial11 = $signed({ 1'h0, partial6 }) + $signed(partial5);
  assign partial12 = $signed({ 2'h2, partial8[10:0] }) + $signed({ 1'h0, partial7 });
  assign partial13 = $signed(partial10) + $signed(partial9);
  assign partial14 = $signed(partial12) + $signed(partial11);
  assign sum = $signed(partial14) + $signed(partial13);
  assign layer1_neuron2_out = { sum[14], sum[14], sum[14], sum };
endmodule

module rings_layer2 (
  input wire [16:0] layer1_neuron0_stage1,
  input wire [11:0] layer1_neuron1_stage1,
  input wire [14:0] layer1_neuron2_stage1,
  output wire [1:0] layer2_neuron0_out
);
  rings_layer2_neuron0 neuron0 (
    .layer1_neuron0_stage1(layer1_neuron0_stage1),
    .layer1_neuron1_stage1(layer1_neuron1_stage1),
    .layer1_neuron2_stage1(layer1_neuron2_stage1),
    .layer2_neuron0_out(layer2_neuron0_out)
  );
endmodule

module rings_layer2_neuron0 (
  input wire [16:0] layer1_neuron0_stage1,
  input wire [11:0] layer1_neuron1_stage1,
  input wire [14:0] layer1_neuron2_stage1,
  output wire [1:0] layer2_neuron0_out
);
  wire _0_;
  wire _1_;
  wire [12:0] best;
  wire comparator0_out;
  wire comparator1_out;
  wire index;
  wire [16:0] sum0;
  wire [15:0] sum1;
  assign layer2_neuron0_out = { _1_, index };
  assign sum0 = $signed(layer1_neuron0_stage1) - $signed(layer1_neuron1_stage1);
  assign best = comparator0_out ? layer1_neuron0_stage1[12:0] : { layer1_neuron1_stage1[11], layer1_neuron1_stage1 };
  assign sum1 = $signed(best) - $signed(layer1_neuron2_stage1);
  assign _0_ = ~ comparator0_out;
  assign index = comparator1_out ? _0_ : 1'h0;
  assign _1_ = ~ comparator1_out;
  rings_layer2_neuron0_comparator0 comparator0 (
    .reached(comparator0_out),
    .value(sum0)
  );
  rings_layer2_neuron0_comparator1 comparator1 (
    .reached(comparator1_out),
    .value(sum1)
  );
endmodule

module rings_layer2_neuron0_comparator0 (
  input wire signed [16:0] value,
  output wire reached
);
  assign reached = $signed(value) >= $signed(1'h0);
endmodule

module rings_layer2_neuron0_comparator1 (
  input wire signed [15:0] value,
  output wire reached
);
  assign reached = $signed(value) >= $signed(1'h0);
endmodule
// verilator lint_on WIDTH
