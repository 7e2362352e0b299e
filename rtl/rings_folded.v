// Network rings_folded, 2-6-3-1, written by hwnn.
//
// i_data[15:0]: elements 0 to 1, lowest first, in UQ2.6
// o_data[1:0]: element 0, in UQ2.0
// Qm.n is two's complement and UQm.n unsigned, with m + n bits in steps of 2^-n.
//
// Interface: stream
// Input: 1 x 2 (beats x elements), packed tightly
// Output: 1 x 1 (beats x elements), packed tightly
// Latency: 36 cycles
// Interval: 12 cycles
// A beat moves on a rising edge of clk with valid and ready both high.
// rst is synchronous and active high, and drops the vectors in flight.
//
// The wire layerL_neuronN is the output of that neuron, unless it cannot affect the answer.
// The logic is optimised for ice40, and is portable.
//
// hwnn-interface: {"version":1,"interface":"stream","parallel":false,"input":{"beats":1,"elements":2,"slot":null},"output":{"beats":1,"elements":1,"slot":null},"latency":36,"interval":12,"exact_timing":true,"learns":false,"weights":null}

// Yosys leaves it to Verilog's rules to extend and cut operands.
// verilator lint_off WIDTH
// Yosys writes a sign extension as some bits of a wire driving others.
// verilator lint_off UNOPTFLAT

module rings_folded (
  input wire clk,
  input wire rst,
  input wire [15:0] i_data,
  input wire i_valid,
  output wire i_ready,
  output wire [1:0] o_data,
  output wire o_valid,
  input wire o_ready
);
  wire [3:0] _00_;
  wire [3:0] _01_;
  wire _02_;
  wire _03_;
  wire [2:0] _04_;
  wire [2:0] _05_;
  wire _06_;
  wire _07_;
  wire _08_;
  wire [1:0] collector_i_data;
  wire collector_i_ready;
  wire collector_i_valid;
  reg [47:0] layer0_arriving;
  wire [7:0] layer0_neuron0;
  wire [7:0] layer0_neuron1;
  wire [7:0] layer0_neuron2;
  wire [7:0] layer0_neuron3;
  wire [7:0] layer0_neuron4;
  wire [7:0] layer0_neuron5;
  wire [7:0] layer0_o_data;
  wire layer0_o_ready;
  wire layer0_o_valid;
  reg [2:0] layer0_output_beat = 3'h0;
  reg layer0_output_beat_is_last = 1'h0;
  reg [47:0] layer0_outputs;
  wire [7:0] layer0_result;
  wire layer0_result_of;
  reg [53:0] layer1_arriving;
  wire [17:0] layer1_neuron0;
  wire [17:0] layer1_neuron1;
  wire [17:0] layer1_neuron2;
  wire [17:0] layer1_o_data;
  wire layer1_o_ready;
  wire layer1_o_valid;
  reg [1:0] layer1_output_beat = 2'h0;
  reg layer1_output_beat_is_last = 1'h0;
  reg [53:0] layer1_outputs;
  wire [17:0] layer1_result;
  wire layer1_result_of;
  wire [1:0] layer2_neuron0;
  reg [1:0] layer2_outputs;
  assign _00_ = layer0_output_beat + 1'h1;
  assign _01_ = layer0_output_beat_is_last ? 4'h0 : _00_;
  assign _02_ = layer0_output_beat == 3'h4;
  assign _03_ = layer0_result_of & layer0_output_beat_is_last;
  assign _04_ = layer1_output_beat + 1'h1;
  assign _05_ = layer1_output_beat_is_last ? 3'h0 : _04_;
  assign _06_ = layer1_output_beat == 1'h1;
  assign _07_ = layer1_result_of & layer1_output_beat_is_last;
  assign _08_ = collector_i_valid & collector_i_ready;
  assign layer0_neuron0 = layer0_outputs[7:0];
  assign layer0_neuron1 = layer0_outputs[15:8];
  assign layer0_neuron2 = layer0_outputs[23:16];
  assign layer0_neuron3 = layer0_outputs[31:24];
  assign layer0_neuron4 = layer0_outputs[39:32];
  assign layer0_neuron5 = layer0_outputs[47:40];
  assign layer1_neuron0 = layer1_outputs[17:0];
  assign layer1_neuron1 = layer1_outputs[35:18];
  assign layer1_neuron2 = layer1_outputs[53:36];
  assign layer2_neuron0 = layer2_outputs;
  always @(posedge clk)
    if (layer0_result_of) layer0_arriving <= { layer0_result, layer0_arriving[47:8] };
  always @(posedge clk)
    if (rst) layer0_output_beat <= 3'h0;
    else if (layer0_result_of) layer0_output_beat <= _01_[2:0];
  always @(posedge clk)
    if (rst) layer0_output_beat_is_last <= 1'h0;
    else if (layer0_result_of) layer0_output_beat_is_last <= _02_;
  always @(posedge clk)
    if (_03_) layer0_outputs <= { layer0_result, layer0_arriving[47:8] };
  always @(posedge clk)
    if (layer1_result_of) layer1_arriving <= { layer1_result, layer1_arriving[53:18] };
  always @(posedge clk)
    if (rst) layer1_output_beat <= 2'h0;
    else if (layer1_result_of) layer1_output_beat <= _05_[1:0];
  always @(posedge clk)
    if (rst) layer1_output_beat_is_last <= 1'h0;
    else if (layer1_result_of) layer1_output_beat_is_last <= _06_;
  always @(posedge clk)
    if (_07_) layer1_outputs <= { layer1_result, layer1_arriving[53:18] };
  always @(posedge clk)
    if (_08_) layer2_outputs <= collector_i_data;
  rings_folded_collector collector (
    .clk(clk),
    .i_data(collector_i_data),
    .i_ready(collector_i_ready),
    .i_valid(collector_i_valid),
    .o_data(o_data),
    .o_ready(o_ready),
    .o_valid(o_valid),
    .rst(rst)
  );
  rings_folded_layer0 layer0 (
    .clk(clk),
    .i_data(i_data),
    .i_ready(i_ready),
    .i_valid(i_valid),
    .o_data(layer0_o_data),
    .o_ready(layer0_o_ready),
    .o_valid(layer0_o_valid),
    .result(layer0_result),
    .result_of(layer0_result_of),
    .rst(rst)
  );
  rings_folded_layer1 layer1 (
    .clk(clk),
    .i_data(layer0_o_data),
    .i_ready(layer0_o_ready),
    .i_valid(layer0_o_valid),
    .o_data(layer1_o_data),
    .o_ready(layer1_o_ready),
    .o_valid(layer1_o_valid),
    .result(layer1_result),
    .result_of(layer1_result_of),
    .rst(rst)
  );
  rings_folded_layer2 layer2 (
    .clk(clk),
    .i_data(layer1_o_data),
    .i_ready(layer1_o_ready),
    .i_valid(layer1_o_valid),
    .o_data(collector_i_data),
    .o_ready(collector_i_ready),
    .o_valid(collector_i_valid),
    .rst(rst)
  );
endmodule

(* keep_hierarchy *)
module rings_folded_add15_0 (
  input wire [14:0] a,
  input wire [14:0] b,
  output wire [15:0] y
);
  wire [15:0] _0_;
  assign _0_ = a + b;
  assign y = _0_ ^ 16'h8000;
endmodule

(* keep_hierarchy *)
module rings_folded_add18_0 (
  input wire [17:0] a,
  input wire [17:0] b,
  output wire [17:0] y
);
  assign y = a + b;
endmodule

module rings_folded_collector (
  input wire clk,
  input wire rst,
  input wire [1:0] i_data,
  input wire i_valid,
  output wire i_ready,
  output reg [1:0] o_data = 2'h0,
  output reg o_valid = 1'h0,
  input wire o_ready
);
  wire _0_;
  wire _1_;
  wire taken;
  assign _0_ = ~ o_valid;
  assign i_ready = o_ready | _0_;
  assign taken = i_valid & i_ready;
  assign _1_ = i_valid & 1'h1;
  always @(posedge clk)
    if (taken) o_data <= i_data;
  always @(posedge clk)
    if (rst) o_valid <= 1'h0;
    else if (i_ready) o_valid <= _1_;
endmodule

module rings_folded_layer0 (
  input wire clk,
  input wire rst,
  input wire [15:0] i_data,
  input wire i_valid,
  output wire i_ready,
  output wire [7:0] o_data,
  output wire o_valid,
  input wire o_ready,
  output wire [7:0] result,
  output wire result_of
);
  wire _00_;
  wire _01_;
  wire [1:0] _02_;
  wire _03_;
  wire [4:0] _04_;
  wire [4:0] _05_;
  wire _06_;
  wire _07_;
  wire [3:0] _08_;
  wire [3:0] _09_;
  wire _10_;
  wire _11_;
  wire _12_;
  wire [3:0] _13_;
  wire [3:0] _14_;
  wire _15_;
  wire _16_;
  wire _17_;
  wire _18_;
  wire _19_;
  wire _20_;
  wire _21_;
  wire _22_;
  wire _23_;
  wire _24_;
  wire _25_;
  wire _26_;
  wire _27_;
  wire add;
  wire advance;
  reg [2:0] beat = 3'h0;
  reg [1:0] beat_due_delayed = 2'h0;
  reg beat_is_last = 1'h0;
  reg biases_row_is_last = 1'h0;
  reg [4:0] finished_delayed = 5'h00;
  reg [3:0] first_delayed = 4'h0;
  reg in_layer = 1'h1;
  reg [7:0] inputs1;
  reg [3:0] issued_delayed = 4'h0;
  wire [14:0] layer0_biases_data;
  reg [2:0] layer0_biases_row = 3'h0;
  wire [7:0] layer0_inputs_elements;
  wire layer0_inputs_filled;
  wire layer0_inputs_move_on;
  wire layer0_inputs_read;
  wire layer0_inputs_rewind;
  wire layer0_inputs_write;
  wire layer0_sequencer_first;
  wire layer0_sequencer_issue;
  wire layer0_sequencer_layer;
  wire layer0_sequencer_live;
  wire [6:0] layer0_weights_data;
  reg [3:0] layer0_weights_row = 4'h0;
  reg made0_delayed = 1'h0;
  wire [14:0] neuron0_sum;
  reg [1:0] vectors_held = 2'h0;
  reg weights_row_is_last = 1'h0;
  assign _00_ = ~ o_valid;
  assign advance = o_ready | _00_;
  assign _11_ = layer0_sequencer_issue & advance;
  assign _21_ = layer0_sequencer_layer == 1'h0;
  assign _22_ = _21_ & layer0_sequencer_live;
  assign layer0_inputs_read = _11_ & _22_;
  assign i_ready = ~ vectors_held[1];
  assign _23_ = ~ vectors_held[1];
  assign layer0_inputs_write = i_valid & _23_;
  assign add = issued_delayed[3] & advance;
  assign o_valid = made0_delayed & 1'h1;
  assign _24_ = 1'h1 & advance;
  assign result_of = _24_ ? made0_delayed : 1'h0;
  assign _25_ = layer0_sequencer_issue & layer0_inputs_rewind;
  assign _26_ = layer0_inputs_read & layer0_inputs_move_on;
  assign _27_ = layer0_inputs_filled != _26_;
  assign _01_ = layer0_inputs_read & layer0_inputs_move_on;
  assign _02_ = _01_ ? { 1'h0, vectors_held[1] } : { vectors_held[0], 1'h1 };
  assign _03_ = issued_delayed[0] & advance;
  assign _04_ = layer0_weights_row + 1'h1;
  assign _05_ = weights_row_is_last ? 5'h00 : _04_;
  assign _06_ = layer0_weights_row == 4'ha;
  assign _07_ = beat_due_delayed[0] & advance;
  assign _08_ = layer0_biases_row + 1'h1;
  assign _09_ = biases_row_is_last ? 4'h0 : _08_;
  assign _10_ = layer0_biases_row == 3'h4;
  assign _12_ = beat_due_delayed[1] & advance;
  assign _13_ = beat + 1'h1;
  assign _14_ = beat_is_last ? 4'h0 : _13_;
  assign _15_ = beat == 3'h4;
  assign _16_ = beat_due_delayed[1] & advance;
  assign _17_ = beat != 3'h5;
  assign _18_ = in_layer & _17_;
  assign _19_ = beat_is_last | _18_;
  assign _20_ = beat_due_delayed[1] & in_layer;
  always @(posedge clk)
    if (rst) issued_delayed <= 4'h0;
    else if (advance) issued_delayed <= { issued_delayed[2:0], layer0_sequencer_issue };
  always @(posedge clk)
    if (rst) finished_delayed <= 5'h00;
    else if (advance) finished_delayed <= { finished_delayed[3:0], _25_ };
  always @(posedge clk)
    if (rst) vectors_held <= 2'h0;
    else if (_27_) vectors_held <= _02_;
  always @(posedge clk)
    if (advance) inputs1 <= layer0_inputs_elements;
  always @(posedge clk)
    if (rst) layer0_weights_row <= 4'h0;
    else if (_03_) layer0_weights_row <= _05_[3:0];
  always @(posedge clk)
    if (rst) weights_row_is_last <= 1'h0;
    else if (_03_) weights_row_is_last <= _06_;
  always @(posedge clk)
    if (rst) first_delayed <= 4'h0;
    else if (advance) first_delayed <= { first_delayed[2:0], layer0_sequencer_first };
  always @(posedge clk)
    if (rst) beat_due_delayed <= 2'h0;
    else if (advance) beat_due_delayed <= { beat_due_delayed[0], finished_delayed[2] };
  always @(posedge clk)
    if (rst) layer0_biases_row <= 3'h0;
    else if (_07_) layer0_biases_row <= _09_[2:0];
  always @(posedge clk)
    if (rst) biases_row_is_last <= 1'h0;
    else if (_07_) biases_row_is_last <= _10_;
  always @(posedge clk)
    if (rst) beat <= 3'h0;
    else if (_12_) beat <= _14_[2:0];
  always @(posedge clk)
    if (rst) beat_is_last <= 1'h0;
    else if (_12_) beat_is_last <= _15_;
  always @(posedge clk)
    if (rst) in_layer <= 1'h1;
    else if (_16_) in_layer <= _19_;
  always @(posedge clk)
    if (rst) made0_delayed <= 1'h0;
    else if (advance) made0_delayed <= _20_;
  rings_folded_layer0_activation layer0_activation0 (
    .advance(advance),
    .bias(layer0_biases_data),
    .clk(clk),
    .result(o_data),
    .rst(rst),
    .sum(neuron0_sum),
    .variant(1'h0)
  );
  rings_folded_layer0_biases layer0_biases (
    .advance(advance),
    .clk(clk),
    .data(layer0_biases_data),
    .row(layer0_biases_row),
    .rst(rst)
  );
  rings_folded_layer0_inputs layer0_inputs (
    .advance(advance),
    .clk(clk),
    .data(i_data),
    .elements(layer0_inputs_elements),
    .filled(layer0_inputs_filled),
    .move_on(layer0_inputs_move_on),
    .read(layer0_inputs_read),
    .rewind(layer0_inputs_rewind),
    .rst(rst),
    .write(layer0_inputs_write)
  );
  rings_folded_layer0_neuron layer0_neuron0 (
    .add(add),
    .advance(advance),
    .clk(clk),
    .first(first_delayed[3]),
    .inputs(inputs1),
    .last(finished_delayed[3]),
    .rst(rst),
    .sum(neuron0_sum),
    .weights(layer0_weights_data)
  );
  rings_folded_layer0_sequencer layer0_sequencer (
    .advance(advance),
    .available(vectors_held[0]),
    .clk(clk),
    .ends_layer(layer0_inputs_move_on),
    .first(layer0_sequencer_first),
    .issue(layer0_sequencer_issue),
    .last(layer0_inputs_rewind),
    .layer(layer0_sequencer_layer),
    .live(layer0_sequencer_live),
    .rst(rst)
  );
  rings_folded_layer0_weights layer0_weights (
    .advance(advance),
    .clk(clk),
    .data(layer0_weights_data),
    .row(layer0_weights_row),
    .rst(rst)
  );
  assign result = o_data;
endmodule

(* keep_hierarchy *)
module rings_folded_layer0_activation (
  input wire clk,
  input wire rst,
  input wire advance,
  input wire [14:0] bias,
  input wire [14:0] sum,
  input wire variant,
  output reg [7:0] result = 8'h00
);
  wire _0_;
  wire _1_;
  wire [15:0] _2_;
  wire [9:0] biased_adder_y;
  wire [14:0] x0;
  wire [14:0] x1;
  assign { biased_adder_y, _2_[4:0] } = { _0_, x1[13:0] } + { _1_, x0[13:0] };
  assign x0 = sum;
  assign x1 = bias;
  assign _0_ = ~ x0[14];
  assign _1_ = ~ x1[14];
  always @(posedge clk)
    if (advance)
      if (biased_adder_y[9]) result <= 8'h00;
      else result <= biased_adder_y[7:0];
  assign _2_[14:5] = biased_adder_y;
endmodule

module rings_folded_layer0_biases (
  input wire clk,
  input wire rst,
  input wire advance,
  input wire [2:0] row,
  output wire [14:0] data
);
  (* no_rw_check = 1 *)
  (* ram_style = "registers" *)
  reg [14:0] rows [5:0];
  initial begin
    rows[0] = 15'h1078;
    rows[1] = 15'h5aa8;
    rows[2] = 15'h1160;
    rows[3] = 15'h5ba8;
    rows[4] = 15'h7b18;
    rows[5] = 15'h6b80;
  end
  reg [14:0] _0_;
  always @(posedge clk) begin
    if (advance) begin
      _0_ <= rows[row];
    end
  end
  assign data = _0_;
endmodule

module rings_folded_layer0_inputs (
  input wire clk,
  input wire rst,
  input wire advance,
  input wire [15:0] data,
  input wire move_on,
  input wire read,
  input wire rewind,
  input wire write,
  output wire [7:0] elements,
  output wire filled
);
  wire _00_;
  wire [1:0] _01_;
  wire [1:0] _02_;
  wire _03_;
  wire _04_;
  wire _05_;
  wire _06_;
  wire _07_;
  wire _08_;
  wire _09_;
  wire _10_;
  wire _11_;
  wire _12_;
  reg read_part = 1'h0;
  reg reader__addr = 1'h0;
  wire [15:0] reader__data;
  reg shown_part1;
  reg writer__addr = 1'h0;
  wire writer__en;
  (* no_rw_check = 1 *)
  (* ram_style = "registers" *)
  reg [15:0] rows [1:0];
  initial begin
    rows[0] = 16'h0000;
    rows[1] = 16'h0000;
  end
  always @(posedge clk) begin
    if (writer__en)
      rows[writer__addr] <= data;
  end
  reg [15:0] _33_;
  always @(posedge clk) begin
    if (advance) begin
      _33_ <= rows[reader__addr];
    end
  end
  assign reader__data = _33_;
  assign _00_ = 1'h0 == 1'h0;
  assign _04_ = 1'h0 == 1'h0;
  assign _05_ = _00_ & _04_;
  assign filled = write & _05_;
  assign writer__en = write << 1'h0;
  assign elements = shown_part1 ? reader__data[15:8] : reader__data[7:0];
  assign _06_ = 1'h0 == 1'h0;
  assign _07_ = 1'h0 == 1'h0;
  assign _08_ = _06_ & _07_;
  assign _09_ = writer__addr ^ _08_;
  assign _10_ = read_part == 1'h1;
  assign _11_ = rewind | _10_;
  assign _01_ = read_part + 1'h1;
  assign _02_ = _11_ ? 2'h0 : _01_;
  assign _03_ = reader__addr ^ 1'h1;
  always @(posedge clk)
    if (rst) writer__addr <= 1'h0;
    else if (write) writer__addr <= _09_;
  always @(posedge clk)
    if (rst) read_part <= 1'h0;
    else if (read) read_part <= _02_[0];
  always @(posedge clk)
    if (rst) reader__addr <= 1'h0;
    else if (_12_) reader__addr <= _03_;
  always @(posedge clk)
    if (advance) shown_part1 <= read_part;
  assign _12_ = & { move_on, read };
endmodule

(* keep_hierarchy *)
module rings_folded_layer0_neuron (
  input wire clk,
  input wire rst,
  input wire add,
  input wire advance,
  input wire first,
  input wire [7:0] inputs,
  input wire last,
  input wire [6:0] weights,
  output reg [14:0] sum = 15'h0000
);
  wire [14:0] _0_;
  wire [16:0] _1_;
  wire [16:0] _2_;
  reg signed [14:0] added;
  reg [7:0] input0_1;
  reg signed [6:0] weight0_1;
  assign _2_ = first ? { added[14], added[14], added } : _1_;
  assign _0_ = $signed({ 1'h0, input0_1 }) * $signed(weight0_1);
  assign _1_ = $signed({ 1'h0, sum }) + $signed(added);
  always @(posedge clk)
    if (advance) input0_1 <= inputs;
  always @(posedge clk)
    if (advance) weight0_1 <= weights;
  always @(posedge clk)
    if (advance) added <= _0_;
  always @(posedge clk)
    if (add) sum <= _2_[14:0];
endmodule

module rings_folded_layer0_sequencer (
  input wire clk,
  input wire rst,
  input wire advance,
  input wire available,
  output wire ends_layer,
  output reg first = 1'h1,
  output wire issue,
  output reg last = 1'h0,
  output wire layer,
  output wire live
);
  wire _00_;
  wire [3:0] _01_;
  wire _02_;
  wire [1:0] _03_;
  wire _04_;
  wire _05_;
  wire _06_;
  wire _07_;
  wire _08_;
  wire _09_;
  wire _10_;
  wire _11_;
  wire _12_;
  wire [2:0] _13_;
  wire _14_;
  wire _15_;
  wire moves;
  reg no_passes_left = 1'h0;
  reg [2:0] passes_left = 3'h5;
  reg steps_left = 1'h1;
  assign moves = available & advance;
  assign ends_layer = last & no_passes_left;
  assign _00_ = moves & last;
  assign _03_[0] = steps_left - 1'h1;
  assign _04_ = steps_left == 1'h1;
  assign _05_ = moves & last;
  assign _06_ = _05_ & no_passes_left;
  assign _07_ = moves & last;
  assign _01_[2:0] = passes_left - 1'h1;
  assign _02_ = passes_left == 1'h1;
  always @(posedge clk)
    if (rst) steps_left <= 1'h1;
    else if (_08_) steps_left <= _15_;
  always @(posedge clk)
    if (rst) last <= 1'h0;
    else if (_09_) last <= _14_;
  always @(posedge clk)
    if (rst) passes_left <= 3'h5;
    else if (_10_) passes_left <= _13_;
  always @(posedge clk)
    if (rst) no_passes_left <= 1'h0;
    else if (_11_) no_passes_left <= _12_;
  always @(posedge clk)
    if (rst) first <= 1'h1;
    else if (moves) first <= last;
  assign _08_ = { moves, _00_ } != 2'h0;
  assign _09_ = { moves, _00_ } != 2'h0;
  assign _10_ = { _07_, _06_ } != 2'h0;
  assign _11_ = { _07_, _06_ } != 2'h0;
  assign _12_ = _06_ ? 1'h0 : _02_;
  assign _13_ = _06_ ? 3'h5 : _01_[2:0];
  assign _14_ = _00_ ? 1'h0 : _04_;
  assign _15_ = _00_ ? 1'h1 : _03_[0];
  assign layer = 1'h0;
  assign live = 1'h1;
  assign issue = available;
endmodule

module rings_folded_layer0_weights (
  input wire clk,
  input wire rst,
  input wire advance,
  input wire [3:0] row,
  output wire [6:0] data
);
  (* no_rw_check = 1 *)
  (* ram_style = "registers" *)
  reg [6:0] rows [11:0];
  initial begin
    rows[0] = 7'h4f;
    rows[1] = 7'h7d;
    rows[2] = 7'h2b;
    rows[3] = 7'h0d;
    rows[4] = 7'h7a;
    rows[5] = 7'h54;
    rows[6] = 7'h05;
    rows[7] = 7'h33;
    rows[8] = 7'h6b;
    rows[9] = 7'h13;
    rows[10] = 7'h2a;
    rows[11] = 7'h6b;
  end
  reg [6:0] _0_;
  always @(posedge clk) begin
    if (advance) begin
      _0_ <= rows[row];
    end
  end
  assign data = _0_;
endmodule

module rings_folded_layer1 (
  input wire clk,
  input wire rst,
  input wire [7:0] i_data,
  input wire i_valid,
  output wire i_ready,
  output wire [17:0] o_data,
  output wire o_valid,
  input wire o_ready,
  output wire [17:0] result,
  output wire result_of
);
  wire _00_;
  wire _01_;
  wire [1:0] _02_;
  wire _03_;
  wire [4:0] _04_;
  wire [4:0] _05_;
  wire _06_;
  wire _07_;
  wire [2:0] _08_;
  wire [2:0] _09_;
  wire _10_;
  wire _11_;
  wire _12_;
  wire [2:0] _13_;
  wire [2:0] _14_;
  wire _15_;
  wire _16_;
  wire _17_;
  wire _18_;
  wire _19_;
  wire _20_;
  wire _21_;
  wire _22_;
  wire _23_;
  wire _24_;
  wire _25_;
  wire _26_;
  wire _27_;
  wire add;
  wire advance;
  reg [1:0] beat = 2'h0;
  reg [1:0] beat_due_delayed = 2'h0;
  reg beat_is_last = 1'h0;
  reg biases_row_is_last = 1'h0;
  reg [5:0] finished_delayed = 6'h00;
  reg [4:0] first_delayed = 5'h00;
  reg in_layer = 1'h1;
  reg [15:0] inputs1;
  reg [4:0] issued_delayed = 5'h00;
  wire [12:0] layer1_biases_data;
  reg [1:0] layer1_biases_row = 2'h0;
  wire [15:0] layer1_inputs_elements;
  wire layer1_inputs_filled;
  wire layer1_inputs_move_on;
  wire layer1_inputs_read;
  wire layer1_inputs_rewind;
  wire layer1_inputs_write;
  wire layer1_sequencer_first;
  wire layer1_sequencer_issue;
  wire layer1_sequencer_layer;
  wire layer1_sequencer_live;
  wire [13:0] layer1_weights_data;
  reg [3:0] layer1_weights_row = 4'h0;
  reg made0_delayed = 1'h0;
  wire [17:0] neuron0_sum;
  reg [1:0] vectors_held = 2'h0;
  reg weights_row_is_last = 1'h0;
  assign _00_ = ~ o_valid;
  assign advance = o_ready | _00_;
  assign _11_ = layer1_sequencer_issue & advance;
  assign _21_ = layer1_sequencer_layer == 1'h0;
  assign _22_ = _21_ & layer1_sequencer_live;
  assign layer1_inputs_read = _11_ & _22_;
  assign i_ready = ~ vectors_held[1];
  assign _23_ = ~ vectors_held[1];
  assign layer1_inputs_write = i_valid & _23_;
  assign add = issued_delayed[4] & advance;
  assign o_valid = made0_delayed & 1'h1;
  assign _24_ = 1'h1 & advance;
  assign result_of = _24_ ? made0_delayed : 1'h0;
  assign _25_ = layer1_sequencer_issue & layer1_inputs_rewind;
  assign _26_ = layer1_inputs_read & layer1_inputs_move_on;
  assign _27_ = layer1_inputs_filled != _26_;
  assign _01_ = layer1_inputs_read & layer1_inputs_move_on;
  assign _02_ = _01_ ? { 1'h0, vectors_held[1] } : { vectors_held[0], 1'h1 };
  assign _03_ = issued_delayed[0] & advance;
  assign _04_ = layer1_weights_row + 1'h1;
  assign _05_ = weights_row_is_last ? 5'h00 : _04_;
  assign _06_ = layer1_weights_row == 3'h7;
  assign _07_ = beat_due_delayed[0] & advance;
  assign _08_ = layer1_biases_row + 1'h1;
  assign _09_ = biases_row_is_last ? 3'h0 : _08_;
  assign _10_ = layer1_biases_row == 1'h1;
  assign _12_ = beat_due_delayed[1] & advance;
  assign _13_ = beat + 1'h1;
  assign _14_ = beat_is_last ? 3'h0 : _13_;
  assign _15_ = beat == 1'h1;
  assign _16_ = beat_due_delayed[1] & advance;
  assign _17_ = beat != 2'h2;
  assign _18_ = in_layer & _17_;
  assign _19_ = beat_is_last | _18_;
  assign _20_ = beat_due_delayed[1] & in_layer;
  always @(posedge clk)
    if (rst) issued_delayed <= 5'h00;
    else if (advance) issued_delayed <= { issued_delayed[3:0], layer1_sequencer_issue };
  always @(posedge clk)
    if (rst) finished_delayed <= 6'h00;
    else if (advance) finished_delayed <= { finished_delayed[4:0], _25_ };
  always @(posedge clk)
    if (rst) vectors_held <= 2'h0;
    else if (_27_) vectors_held <= _02_;
  always @(posedge clk)
    if (advance) inputs1 <= layer1_inputs_elements;
  always @(posedge clk)
    if (rst) layer1_weights_row <= 4'h0;
    else if (_03_) layer1_weights_row <= _05_[3:0];
  always @(posedge clk)
    if (rst) weights_row_is_last <= 1'h0;
    else if (_03_) weights_row_is_last <= _06_;
  always @(posedge clk)
    if (rst) first_delayed <= 5'h00;
    else if (advance) first_delayed <= { first_delayed[3:0], layer1_sequencer_first };
  always @(posedge clk)
    if (rst) beat_due_delayed <= 2'h0;
    else if (advance) beat_due_delayed <= { beat_due_delayed[0], finished_delayed[3] };
  always @(posedge clk)
    if (rst) layer1_biases_row <= 2'h0;
    else if (_07_) layer1_biases_row <= _09_[1:0];
  always @(posedge clk)
    if (rst) biases_row_is_last <= 1'h0;
    else if (_07_) biases_row_is_last <= _10_;
  always @(posedge clk)
    if (rst) beat <= 2'h0;
    else if (_12_) beat <= _14_[1:0];
  always @(posedge clk)
    if (rst) beat_is_last <= 1'h0;
    else if (_12_) beat_is_last <= _15_;
  always @(posedge clk)
    if (rst) in_layer <= 1'h1;
    else if (_16_) in_layer <= _19_;
  always @(posedge clk)
    if (rst) made0_delayed <= 1'h0;
    else if (advance) made0_delayed <= _20_;
  rings_folded_layer1_activation layer1_activation0 (
    .advance(advance),
    .bias(layer1_biases_data),
    .clk(clk),
    .result(o_data),
    .rst(rst),
    .sum(neuron0_sum),
    .variant(1'h0)
  );
  rings_folded_layer1_biases layer1_biases (
    .advance(advance),
    .clk(clk),
    .data(layer1_biases_data),
    .row(layer1_biases_row),
    .rst(rst)
  );
  rings_folded_layer1_inputs layer1_inputs (
    .advance(advance),
    .clk(clk),
    .data(i_data),
    .elements(layer1_inputs_elements),
    .filled(layer1_inputs_filled),
    .move_on(layer1_inputs_move_on),
    .read(layer1_inputs_read),
    .rewind(layer1_inputs_rewind),
    .rst(rst),
    .write(layer1_inputs_write)
  );
  rings_folded_layer1_neuron layer1_neuron0 (
    .add(add),
    .advance(advance),
    .clk(clk),
    .first(first_delayed[4]),
    .inputs(inputs1),
    .last(finished_delayed[4]),
    .rst(rst),
    .sum(neuron0_sum),
    .weights(layer1_weights_data)
  );
  rings_folded_layer1_sequencer layer1_sequencer (
    .advance(advance),
    .available(vectors_held[0]),
    .clk(clk),
    .ends_layer(layer1_inputs_move_on),
    .first(layer1_sequencer_first),
    .issue(layer1_sequencer_issue),
    .last(layer1_inputs_rewind),
    .layer(layer1_sequencer_layer),
    .live(layer1_sequencer_live),
    .rst(rst)
  );
  rings_folded_layer1_weights layer1_weights (
    .advance(advance),
    .clk(clk),
    .data(layer1_weights_data),
    .row(layer1_weights_row),
    .rst(rst)
  );
  assign result = o_data;
endmodule

(* keep_hierarchy *)
module rings_folded_layer1_activation (
  input wire clk,
  input wire rst,
  input wire advance,
  input wire [12:0] bias,
  input wire [17:0] sum,
  input wire variant,
  output reg [17:0] result = 18'h00000
);
  wire [5:0] _0_;
  wire _1_;
  wire [17:0] biased_adder_y;
  wire [17:0] x0;
  wire [12:0] x1;
  assign x0 = sum;
  assign x1 = bias;
  assign _0_ = ~ x0[17:12];
  assign _1_ = ~ x1[12];
  always @(posedge clk)
    if (advance) result <= biased_adder_y;
  rings_folded_add18_0 biased_adder (
    .a({ _0_, x1[11:0] }),
    .b({ x0[16:12], _1_, x0[11:0] }),
    .y(biased_adder_y)
  );
endmodule

module rings_folded_layer1_biases (
  input wire clk,
  input wire rst,
  input wire advance,
  input wire [1:0] row,
  output wire [12:0] data
);
  (* no_rw_check = 1 *)
  (* ram_style = "registers" *)
  reg [12:0] rows [2:0];
  initial begin
    rows[0] = 13'h0892;
    rows[1] = 13'h0350;
    rows[2] = 13'h1707;
  end
  reg [12:0] _0_;
  always @(posedge clk) begin
    if (advance) begin
      _0_ <= rows[row];
    end
  end
  assign data = _0_;
endmodule

module rings_folded_layer1_inputs (
  input wire clk,
  input wire rst,
  input wire advance,
  input wire [7:0] data,
  input wire move_on,
  input wire read,
  input wire rewind,
  input wire write,
  output wire [15:0] elements,
  output wire filled
);
  wire _00_;
  wire _01_;
  wire [1:0] _02_;
  wire [1:0] _03_;
  wire _04_;
  wire _05_;
  wire _06_;
  wire _07_;
  wire _08_;
  wire _09_;
  wire _10_;
  wire _11_;
  wire _12_;
  wire [2:0] _13_;
  wire [2:0] _14_;
  wire _15_;
  wire _16_;
  wire _17_;
  wire _18_;
  wire _19_;
  wire _20_;
  wire _21_;
  wire [2:0] _22_;
  wire [1:0] _23_;
  wire [1:0] _24_;
  wire _25_;
  wire _26_;
  wire _27_;
  wire _28_;
  wire _29_;
  wire _30_;
  wire _31_;
  wire _32_;
  wire [1:0] _33_;
  wire [1:0] _34_;
  reg [1:0] read_row = 2'h0;
  reg read_set = 1'h0;
  wire [7:0] reader__data;
  wire [7:0] reader__data_31;
  reg write_part = 1'h0;
  reg [1:0] write_row = 2'h0;
  reg write_set = 1'h0;
  wire writer__en;
  wire writer__en_24;
  (* no_rw_check = 1 *)
  (* ram_style = "block" *)
  reg [7:0] rows0 [5:0];
  initial begin
    rows0[0] = 8'h00;
    rows0[1] = 8'h00;
    rows0[2] = 8'h00;
    rows0[3] = 8'h00;
    rows0[4] = 8'h00;
    rows0[5] = 8'h00;
  end
  always @(posedge clk) begin
    if (writer__en)
      rows0[{ write_row, write_set }] <= data;
  end
  reg [7:0] _76_;
  always @(posedge clk) begin
    if (advance) begin
      _76_ <= rows0[{ read_row, read_set }];
    end
  end
  assign reader__data = _76_;
  (* no_rw_check = 1 *)
  (* ram_style = "block" *)
  reg [7:0] rows1 [5:0];
  initial begin
    rows1[0] = 8'h00;
    rows1[1] = 8'h00;
    rows1[2] = 8'h00;
    rows1[3] = 8'h00;
    rows1[4] = 8'h00;
    rows1[5] = 8'h00;
  end
  always @(posedge clk) begin
    if (writer__en_24)
      rows1[{ write_row, write_set }] <= data;
  end
  reg [7:0] _77_;
  always @(posedge clk) begin
    if (advance) begin
      _77_ <= rows1[{ read_row, read_set }];
    end
  end
  assign reader__data_31 = _77_;
  assign _00_ = write_row == 2'h2;
  assign _11_ = write_part == 1'h1;
  assign _20_ = _00_ & _11_;
  assign filled = write & _20_;
  assign { _23_[1], writer__en } = write << write_part;
  assign { writer__en_24, _24_[0] } = write << write_part;
  assign _25_ = write_row == 2'h2;
  assign _26_ = write_part == 1'h1;
  assign _27_ = _25_ & _26_;
  assign _28_ = write_part == 1'h1;
  assign _01_ = | { _28_, _27_ };
  assign _02_ = write_part + 1'h1;
  assign _03_ = _01_ ? 2'h0 : _02_;
  assign _04_ = write_row == 2'h2;
  assign _05_ = write_part == 1'h1;
  assign _06_ = _04_ & _05_;
  assign _07_ = write_part == 1'h1;
  assign _08_ = | { _07_, _06_ };
  assign _09_ = write_row == 2'h2;
  assign _10_ = write_part == 1'h1;
  assign _12_ = _09_ & _10_;
  assign _13_ = write_row + 1'h1;
  assign _14_ = _12_ ? 3'h0 : _13_;
  assign _15_ = write_row == 2'h2;
  assign _16_ = write_part == 1'h1;
  assign _17_ = _15_ & _16_;
  assign _18_ = write_set ^ _17_;
  assign _19_ = 1'h0 == 1'h0;
  assign _21_ = read_set ^ 1'h1;
  assign _22_[1:0] = read_row + 1'h1;
  always @(posedge clk)
    if (rst) write_part <= 1'h0;
    else if (write) write_part <= _03_[0];
  always @(posedge clk)
    if (rst) write_row <= 2'h0;
    else if (_30_) write_row <= _14_[1:0];
  always @(posedge clk)
    if (rst) write_set <= 1'h0;
    else if (write) write_set <= _18_;
  always @(posedge clk)
    if (rst) read_row <= 2'h0;
    else if (_31_) read_row <= _34_;
  always @(posedge clk)
    if (rst) read_set <= 1'h0;
    else if (_32_) read_set <= _21_;
  assign _29_ = { move_on, rewind, _19_ } != 3'h0;
  assign _30_ = & { write, _08_ };
  assign _31_ = & { read, _29_ };
  assign _32_ = & { move_on, read };
  assign _33_ = rewind ? 2'h0 : _22_[1:0];
  assign _34_ = move_on ? 2'h0 : _33_;
  assign _24_[1] = writer__en_24;
  assign _23_[0] = writer__en;
  assign elements = { reader__data_31, reader__data };
endmodule

(* keep_hierarchy *)
module rings_folded_layer1_neuron (
  input wire clk,
  input wire rst,
  input wire add,
  input wire advance,
  input wire first,
  input wire [15:0] inputs,
  input wire last,
  input wire [13:0] weights,
  output reg [17:0] sum = 18'h00000
);
  wire [14:0] _00_;
  wire [14:0] _01_;
  wire [19:0] _02_;
  wire [19:0] _03_;
  wire _04_;
  wire _05_;
  reg [7:0] input0_1;
  reg [7:0] input1_1;
  reg signed [14:0] product0_1;
  reg signed [14:0] product1_1;
  wire [15:0] sum_adder_y;
  reg [15:0] sum_adder_y_stage1 = 16'h0000;
  reg signed [6:0] weight0_1;
  reg signed [6:0] weight1_1;
  wire [14:0] x0;
  wire [14:0] x1;
  assign _00_ = $signed({ 1'h0, input0_1 }) * $signed(weight0_1);
  assign _01_ = $signed({ 1'h0, input1_1 }) * $signed(weight1_1);
  assign _02_ = $signed({ 1'h0, sum }) + $signed(sum_adder_y_stage1);
  assign _03_ = first ? { sum_adder_y_stage1[15], sum_adder_y_stage1[15], sum_adder_y_stage1[15], sum_adder_y_stage1[15], sum_adder_y_stage1 } : _02_;
  assign x0 = product0_1;
  assign x1 = product1_1;
  assign _04_ = ~ x0[14];
  assign _05_ = ~ x1[14];
  always @(posedge clk)
    if (advance) input0_1 <= inputs[7:0];
  always @(posedge clk)
    if (advance) weight0_1 <= weights[6:0];
  always @(posedge clk)
    if (advance) product0_1 <= _00_;
  always @(posedge clk)
    if (advance) input1_1 <= inputs[15:8];
  always @(posedge clk)
    if (advance) weight1_1 <= weights[13:7];
  always @(posedge clk)
    if (advance) product1_1 <= _01_;
  always @(posedge clk)
    if (advance) sum_adder_y_stage1 <= sum_adder_y;
  always @(posedge clk)
    if (add) sum <= _03_[17:0];
  rings_folded_add15_0 sum_adder (
    .a({ _04_, x1[13:0] }),
    .b({ _05_, x0[13:0] }),
    .y(sum_adder_y)
  );
endmodule

module rings_folded_layer1_sequencer (
  input wire clk,
  input wire rst,
  input wire advance,
  input wire available,
  output wire ends_layer,
  output reg first = 1'h1,
  output wire issue,
  output reg last = 1'h0,
  output wire layer,
  output wire live
);
  wire _00_;
  wire [2:0] _01_;
  wire _02_;
  wire [2:0] _03_;
  wire _04_;
  wire _05_;
  wire _06_;
  wire _07_;
  wire _08_;
  wire _09_;
  wire _10_;
  wire _11_;
  wire _12_;
  wire [1:0] _13_;
  wire _14_;
  wire [1:0] _15_;
  wire moves;
  reg no_passes_left = 1'h0;
  reg [1:0] passes_left = 2'h2;
  reg [1:0] steps_left = 2'h2;
  assign moves = available & advance;
  assign ends_layer = last & no_passes_left;
  assign _00_ = moves & last;
  assign _03_[1:0] = steps_left - 1'h1;
  assign _04_ = steps_left == 1'h1;
  assign _05_ = moves & last;
  assign _06_ = _05_ & no_passes_left;
  assign _07_ = moves & last;
  assign _01_[1:0] = passes_left - 1'h1;
  assign _02_ = passes_left == 1'h1;
  always @(posedge clk)
    if (rst) steps_left <= 2'h2;
    else if (_08_) steps_left <= _15_;
  always @(posedge clk)
    if (rst) last <= 1'h0;
    else if (_09_) last <= _14_;
  always @(posedge clk)
    if (rst) passes_left <= 2'h2;
    else if (_10_) passes_left <= _13_;
  always @(posedge clk)
    if (rst) no_passes_left <= 1'h0;
    else if (_11_) no_passes_left <= _12_;
  always @(posedge clk)
    if (rst) first <= 1'h1;
    else if (moves) first <= last;
  assign _08_ = { moves, _00_ } != 2'h0;
  assign _09_ = { moves, _00_ } != 2'h0;
  assign _10_ = { _07_, _06_ } != 2'h0;
  assign _11_ = { _07_, _06_ } != 2'h0;
  assign _12_ = _06_ ? 1'h0 : _02_;
  assign _13_ = _06_ ? 2'h2 : _01_[1:0];
  assign _14_ = _00_ ? 1'h0 : _04_;
  assign _15_ = _00_ ? 2'h2 : _03_[1:0];
  assign layer = 1'h0;
  assign live = 1'h1;
  assign issue = available;
endmodule

module rings_folded_layer1_weights (
  input wire clk,
  input wire rst,
  input wire advance,
  input wire [3:0] row,
  output wire [13:0] data
);
  (* no_rw_check = 1 *)
  (* ram_style = "registers" *)
  reg [13:0] rows [8:0];
  initial begin
    rows[0] = 14'h2448;
    rows[1] = 14'h2c4c;
    rows[2] = 14'h2255;
    rows[3] = 14'h3e7d;
    rows[4] = 14'h3efa;
    rows[5] = 14'h3e81;
    rows[6] = 14'h0999;
    rows[7] = 14'h0b19;
    rows[8] = 14'h0a12;
  end
  reg [13:0] _0_;
  always @(posedge clk) begin
    if (advance) begin
      _0_ <= rows[row];
    end
  end
  assign data = _0_;
endmodule

module rings_folded_layer2 (
  input wire clk,
  input wire rst,
  input wire [17:0] i_data,
  input wire i_valid,
  output wire i_ready,
  output reg [1:0] o_data = 2'h0,
  output reg o_valid = 1'h0,
  input wire o_ready
);
  wire _00_;
  wire _01_;
  wire [2:0] _02_;
  wire _03_;
  wire [2:0] _04_;
  wire [2:0] _05_;
  wire _06_;
  wire _07_;
  wire [2:0] _08_;
  wire [2:0] _09_;
  wire _10_;
  wire _11_;
  wire _12_;
  wire _13_;
  wire _14_;
  reg [1:0] beat = 2'h0;
  reg beat_is_last = 1'h0;
  reg first = 1'h1;
  reg signed [17:0] leading = 18'h00000;
  reg [1:0] passed = 2'h0;
  assign _00_ = ~ o_valid;
  assign i_ready = o_ready | _00_;
  assign _03_ = i_valid & i_ready;
  assign _04_ = beat + 1'h1;
  assign _05_ = beat_is_last ? 3'h0 : _04_;
  assign _06_ = beat == 1'h1;
  assign _07_ = i_valid & beat_is_last;
  assign _08_ = passed + 1'h1;
  assign _09_ = beat_is_last ? 3'h0 : _08_;
  assign _10_ = $signed(i_data) > $signed(leading);
  assign _01_ = first | _10_;
  assign _02_[1:0] = passed + 1'h0;
  always @(posedge clk)
    if (rst) beat <= 2'h0;
    else if (_03_) beat <= _05_[1:0];
  always @(posedge clk)
    if (rst) beat_is_last <= 1'h0;
    else if (_03_) beat_is_last <= _06_;
  always @(posedge clk)
    if (rst) o_valid <= 1'h0;
    else if (i_ready) o_valid <= _07_;
  always @(posedge clk)
    if (rst) first <= 1'h1;
    else if (_11_) first <= beat_is_last;
  always @(posedge clk)
    if (rst) passed <= 2'h0;
    else if (_12_) passed <= _09_[1:0];
  always @(posedge clk)
    if (_13_) leading <= i_data;
  always @(posedge clk)
    if (_14_) o_data <= _02_[1:0];
  assign _11_ = & { i_valid, i_ready };
  assign _12_ = & { i_valid, i_ready };
  assign _13_ = & { _01_, i_valid, i_ready };
  assign _14_ = & { _01_, i_valid, i_ready };
endmodule

// verilator lint_on WIDTH
// verilator lint_on UNOPTFLAT
