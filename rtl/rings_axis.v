// Network rings_axis, 2-6-3-1, written by hwnn.
//
// s_axis_tdata, low 8 bits of a slot: elements 0 to 1, lowest first, in UQ2.6
// m_axis_tdata, low 2 bits of a slot: element 0, in UQ2.0
// Qm.n is two's complement and UQm.n unsigned, with m + n bits in steps of 2^-n.
//
// Interface: axis
// Input: 2 x 1 (beats x elements), in slots of 8 bits
// Output: 1 x 1 (beats x elements), in slots of 8 bits
// Latency: 30 cycles
// Interval: 9 cycles
// A beat moves on a rising edge of clk with valid and ready both high.
// rst is synchronous and active high, and drops the vectors in flight.
// The latency counts from a vector's last beat.
//
// The export's README describes the port for the weights, which a reset leaves as they are.
//
// The wire layerL_neuronN is the output of that neuron, unless it cannot affect the answer.
// The logic is optimised for ice40, and is portable.
//
// hwnn-interface: {"version":1,"interface":"axis","parallel":false,"input":{"beats":2,"elements":1,"slot":8},"output":{"beats":1,"elements":1,"slot":8},"latency":30,"interval":9,"exact_timing":true,"learns":false,"weights":{"address_bits":6,"data_bits":18,"tables":[{"layer":0,"kind":"weights","format":"Q3.4","base":32,"stride":2,"neurons":1,"inputs":2,"across":1,"down":6},{"layer":0,"kind":"bias","format":"Q6.10","base":48,"stride":1,"neurons":1,"inputs":1,"across":1,"down":6},{"layer":1,"kind":"weights","format":"Q4.3","base":0,"stride":2,"neurons":1,"inputs":2,"across":3,"down":3},{"layer":1,"kind":"bias","format":"Q10.8","base":56,"stride":1,"neurons":1,"inputs":1,"across":1,"down":3}],"volatile":false,"registers":[]}}

// Yosys leaves it to Verilog's rules to extend and cut operands.
// verilator lint_off WIDTH
// Yosys writes a sign extension as some bits of a wire driving others.
// verilator lint_off UNOPTFLAT

module rings_axis (
  input wire clk,
  input wire rst,
  input wire [7:0] s_axis_tdata,
  input wire s_axis_tvalid,
  output wire s_axis_tready,
  input wire s_axis_tlast,
  output wire [7:0] m_axis_tdata,
  output wire m_axis_tvalid,
  input wire m_axis_tready,
  output wire m_axis_tlast,
  input wire [7:0] s_axil_awaddr,
  input wire s_axil_awvalid,
  output wire s_axil_awready,
  input wire [31:0] s_axil_wdata,
  input wire [3:0] s_axil_wstrb,
  input wire s_axil_wvalid,
  output wire s_axil_wready,
  output wire [1:0] s_axil_bresp,
  output reg s_axil_bvalid = 1'h0,
  input wire s_axil_bready,
  input wire [7:0] s_axil_araddr,
  input wire s_axil_arvalid,
  output wire s_axil_arready,
  output wire [31:0] s_axil_rdata,
  output wire [1:0] s_axil_rresp,
  output reg s_axil_rvalid = 1'h0,
  input wire s_axil_rready,
  output reg dropped = 1'h0
);
  wire _000_;
  wire _001_;
  wire [7:0] _002_;
  wire _003_;
  wire _004_;
  wire _005_;
  wire _006_;
  wire _007_;
  wire _008_;
  wire _009_;
  wire _010_;
  wire _011_;
  wire _012_;
  wire _013_;
  wire _014_;
  wire _015_;
  wire _016_;
  wire _017_;
  wire _018_;
  wire _019_;
  wire _020_;
  wire _021_;
  wire _022_;
  wire [1:0] _023_;
  wire _024_;
  wire _025_;
  wire [5:0] _026_;
  wire _027_;
  wire [6:0] _028_;
  wire _029_;
  wire _030_;
  wire _031_;
  wire _032_;
  wire _033_;
  wire _034_;
  wire _035_;
  wire _036_;
  wire _037_;
  wire _038_;
  wire _039_;
  wire _040_;
  wire _041_;
  wire _042_;
  wire _043_;
  wire _044_;
  wire _045_;
  wire _046_;
  wire _047_;
  wire _048_;
  wire _049_;
  wire _050_;
  wire _051_;
  wire _052_;
  wire _053_;
  wire _054_;
  wire _055_;
  wire _056_;
  wire _057_;
  wire _058_;
  wire _059_;
  wire _060_;
  wire _061_;
  wire _062_;
  wire _063_;
  wire _064_;
  wire _065_;
  wire _066_;
  wire _067_;
  wire _068_;
  wire accepting;
  wire bad_end;
  wire final_beat;
  wire i_ready;
  wire i_valid;
  reg [4:0] in_flight = 5'h00;
  wire lite_allowed;
  reg lite_checking = 1'h0;
  wire lite_done;
  reg lite_failed = 1'h0;
  reg lite_refusing = 1'h0;
  reg [17:0] lite_word = 18'h00000;
  reg lite_writing = 1'h0;
  reg must_restart = 1'h0;
  wire [1:0] o_data;
  wire o_ready;
  wire o_valid;
  reg position = 1'h0;
  reg restart = 1'h0;
  wire taken;
  reg too_long = 1'h0;
  wire [5:0] w_address;
  wire [17:0] w_read;
  wire w_ready;
  reg w_valid = 1'h0;
  assign _006_ = w_address >= 6'h30;
  assign _007_ = w_address < 6'h36;
  assign _008_ = _006_ & _007_;
  assign _009_ = w_address < 5'h12;
  assign _010_ = w_address >= 6'h38;
  assign _012_ = w_address < 6'h3b;
  assign _013_ = _010_ & _012_;
  assign _014_ = | { _013_, _009_, _008_, _005_ };
  assign _015_ = ~ lite_writing;
  assign _016_ = & s_axil_wstrb;
  assign _017_ = _015_ | _016_;
  assign lite_allowed = _014_ & _017_;
  assign _018_ = w_valid & w_ready;
  assign lite_done = _018_ | lite_refusing;
  assign s_axil_awready = lite_done & lite_writing;
  assign s_axil_wready = s_axil_awready;
  assign _019_ = ~ lite_writing;
  assign s_axil_arready = lite_done & _019_;
  assign s_axil_bresp = lite_failed ? 2'h2 : 2'h0;
  assign s_axil_rresp = s_axil_bresp;
  assign _020_ = taken & s_axis_tlast;
  assign _021_ = taken & final_beat;
  assign _023_[0] = position + 1'h1;
  assign _024_ = i_valid & i_ready;
  assign _025_ = _024_ & s_axis_tlast;
  assign _026_[4:0] = in_flight + _025_;
  assign _027_ = o_valid & o_ready;
  assign _028_[4:0] = _026_[4:0] - _027_;
  assign _029_ = in_flight == 1'h0;
  assign _030_ = must_restart & _029_;
  assign _031_ = ~ restart;
  assign _032_ = _030_ & _031_;
  assign _034_ = ~ restart;
  assign _035_ = must_restart & _034_;
  assign _036_ = position != 1'h0;
  assign _037_ = bad_end & _036_;
  assign _038_ = _035_ | _037_;
  assign _039_ = | { s_axil_rvalid, s_axil_bvalid, lite_refusing, w_valid, lite_checking };
  assign _040_ = ~ _039_;
  assign _041_ = s_axil_awvalid & s_axil_wvalid;
  assign _042_ = _041_ | s_axil_arvalid;
  assign _043_ = _040_ & _042_;
  assign _045_ = s_axil_awvalid & s_axil_wvalid;
  assign _046_ = lite_writing & s_axil_arvalid;
  assign _047_ = ~ _046_;
  assign _048_ = _045_ & _047_;
  assign _049_ = ~ lite_allowed;
  assign _050_ = ~ lite_allowed;
  assign _051_ = ~ s_axil_bready;
  assign _052_ = s_axil_bvalid & _051_;
  assign _053_ = ~ s_axil_rready;
  assign _054_ = s_axil_rvalid & _053_;
  assign _056_ = ~ lite_writing;
  assign _057_ = rst | restart;
  assign final_beat = position == 1'h1;
  assign taken = s_axis_tvalid & s_axis_tready;
  assign _000_ = taken & s_axis_tlast;
  assign _011_ = ~ final_beat;
  assign _022_ = too_long | _011_;
  assign bad_end = _000_ & _022_;
  assign _033_ = ~ must_restart;
  assign _044_ = & in_flight;
  assign _055_ = ~ _044_;
  assign accepting = _033_ & _055_;
  assign _058_ = s_axis_tvalid & accepting;
  assign _059_ = s_axis_tlast == final_beat;
  assign _060_ = _058_ & _059_;
  assign _001_ = ~ too_long;
  assign i_valid = _060_ & _001_;
  assign s_axis_tready = accepting & i_ready;
  assign m_axis_tvalid = o_valid;
  assign o_ready = m_axis_tready;
  assign m_axis_tdata = { 6'h00, o_data };
  assign { w_address, _002_[1:0] } = lite_writing ? s_axil_awaddr : s_axil_araddr;
  assign _003_ = w_address >= 6'h20;
  assign _004_ = w_address < 6'h2c;
  assign _005_ = _003_ & _004_;
  always @(posedge clk)
    if (rst) dropped <= 1'h0;
    else dropped <= bad_end;
  always @(posedge clk)
    if (_063_) position <= 1'h0;
    else if (_062_) position <= _023_[0];
  always @(posedge clk)
    if (_064_) too_long <= 1'h0;
    else if (_021_) too_long <= 1'h1;
  always @(posedge clk)
    if (rst) in_flight <= 5'h00;
    else in_flight <= _028_[4:0];
  always @(posedge clk)
    if (rst) restart <= 1'h0;
    else restart <= _032_;
  always @(posedge clk)
    if (rst) must_restart <= 1'h0;
    else must_restart <= _038_;
  always @(posedge clk)
    if (rst) lite_checking <= 1'h0;
    else lite_checking <= _043_;
  always @(posedge clk)
    if (rst) lite_writing <= 1'h0;
    else if (_043_) lite_writing <= _048_;
  always @(posedge clk)
    if (_065_) w_valid <= 1'h0;
    else if (lite_checking) w_valid <= lite_allowed;
  always @(posedge clk)
    if (_066_) lite_refusing <= 1'h0;
    else if (lite_checking) lite_refusing <= _049_;
  always @(posedge clk)
    if (rst) lite_failed <= 1'h0;
    else if (lite_checking) lite_failed <= _050_;
  always @(posedge clk)
    if (rst) s_axil_bvalid <= 1'h0;
    else s_axil_bvalid <= _068_;
  always @(posedge clk)
    if (rst) s_axil_rvalid <= 1'h0;
    else s_axil_rvalid <= _067_;
  always @(posedge clk)
    if (s_axil_arready)
      if (lite_failed) lite_word <= 18'h00000;
      else lite_word <= w_read;
  assign _062_ = & { _061_, taken };
  assign _063_ = | { _020_, rst };
  assign _064_ = | { _020_, rst };
  assign _065_ = | { rst, lite_done };
  assign _066_ = | { rst, lite_done };
  assign _061_ = ~ _021_;
  assign _067_ = lite_done ? _056_ : _054_;
  assign _068_ = lite_done ? lite_writing : _052_;
  rings_axis_core core (
    .clk(clk),
    .i_data(s_axis_tdata),
    .i_ready(i_ready),
    .i_valid(i_valid),
    .o_data(o_data),
    .o_ready(o_ready),
    .o_valid(o_valid),
    .rst(_057_),
    .w_address(w_address),
    .w_data(s_axil_wdata[17:0]),
    .w_read(w_read),
    .w_ready(w_ready),
    .w_valid(w_valid),
    .w_write(lite_writing)
  );
  assign _002_[7:2] = w_address;
  assign s_axil_rdata = { 14'h0000, lite_word };
  assign m_axis_tlast = 1'h1;
endmodule

// verilator lint_on WIDTH
// verilator lint_on UNOPTFLAT

// Yosys leaves it to Verilog's rules to extend and cut operands.
// verilator lint_off WIDTH
// Yosys writes a sign extension as some bits of a wire driving others.
// verilator lint_off UNOPTFLAT

module rings_axis_core (
  input wire clk,
  input wire rst,
  input wire [7:0] i_data,
  input wire i_valid,
  output wire i_ready,
  output wire [1:0] o_data,
  output wire o_valid,
  input wire o_ready,
  input wire [5:0] w_address,
  input wire [17:0] w_data,
  input wire w_write,
  input wire w_valid,
  output wire w_ready,
  output wire [17:0] w_read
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
  wire layer0_access_active;
  wire [5:0] layer0_access_address;
  wire [17:0] layer0_access_data;
  wire [17:0] layer0_access_read;
  wire layer0_access_write;
  reg [47:0] layer0_arriving;
  wire layer0_i_ready;
  wire layer0_i_valid;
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
  wire [17:0] layer1_access_read;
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
  wire [17:0] weight_port_access_read;
  wire weight_port_admits;
  wire weight_port_entering;
  wire weight_port_leaving;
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
  assign weight_port_access_read = layer0_access_read | layer1_access_read;
  assign weight_port_entering = i_valid & i_ready;
  assign weight_port_leaving = o_valid & o_ready;
  assign layer0_i_valid = i_valid & weight_port_admits;
  assign i_ready = layer0_i_ready & weight_port_admits;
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
  rings_axis_collector collector (
    .clk(clk),
    .i_data(collector_i_data),
    .i_ready(collector_i_ready),
    .i_valid(collector_i_valid),
    .o_data(o_data),
    .o_ready(o_ready),
    .o_valid(o_valid),
    .rst(rst)
  );
  rings_axis_layer0 layer0 (
    .access_active(layer0_access_active),
    .access_address(layer0_access_address),
    .access_data(layer0_access_data),
    .access_read(layer0_access_read),
    .access_write(layer0_access_write),
    .clk(clk),
    .i_data(i_data),
    .i_ready(layer0_i_ready),
    .i_valid(layer0_i_valid),
    .o_data(layer0_o_data),
    .o_ready(layer0_o_ready),
    .o_valid(layer0_o_valid),
    .result(layer0_result),
    .result_of(layer0_result_of),
    .rst(rst)
  );
  rings_axis_layer1 layer1 (
    .access_active(layer0_access_active),
    .access_address(layer0_access_address),
    .access_data(layer0_access_data),
    .access_read(layer1_access_read),
    .access_write(layer0_access_write),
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
  rings_axis_layer2 layer2 (
    .clk(clk),
    .i_data(layer1_o_data),
    .i_ready(layer1_o_ready),
    .i_valid(layer1_o_valid),
    .o_data(collector_i_data),
    .o_ready(collector_i_ready),
    .o_valid(collector_i_valid),
    .rst(rst)
  );
  rings_axis_weight_port weight_port (
    .access_active(layer0_access_active),
    .access_address(layer0_access_address),
    .access_data(layer0_access_data),
    .access_read(weight_port_access_read),
    .access_write(layer0_access_write),
    .admits(weight_port_admits),
    .clk(clk),
    .entering(weight_port_entering),
    .leaving(weight_port_leaving),
    .rst(rst),
    .w_address(w_address),
    .w_data(w_data),
    .w_read(w_read),
    .w_ready(w_ready),
    .w_valid(w_valid),
    .w_write(w_write)
  );
endmodule

(* keep_hierarchy *)
module rings_axis_add9_0 (
  input wire [8:0] a,
  input wire [8:0] b,
  output wire [9:0] y
);
  assign y = a + b;
endmodule

(* keep_hierarchy *)
module rings_axis_add15_0 (
  input wire [14:0] a,
  input wire [14:0] b,
  output wire [15:0] y
);
  wire [15:0] _0_;
  assign _0_ = a + b;
  assign y = _0_ ^ 16'h8000;
endmodule

(* keep_hierarchy *)
module rings_axis_add16_0 (
  input wire [15:0] a,
  input wire [15:0] b,
  output wire [12:0] y
);
  wire [16:0] _0_;
  assign { y, _0_[3:0] } = a + b;
  assign _0_[16:4] = y;
endmodule

(* keep_hierarchy *)
module rings_axis_add18_0 (
  input wire [17:0] a,
  input wire [17:0] b,
  output wire [18:0] y
);
  assign y = a + b;
endmodule

module rings_axis_collector (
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

module rings_axis_layer0 (
  input wire clk,
  input wire rst,
  input wire [7:0] i_data,
  input wire i_valid,
  output wire i_ready,
  output wire [7:0] o_data,
  output wire o_valid,
  input wire o_ready,
  input wire access_active,
  input wire [5:0] access_address,
  input wire [17:0] access_data,
  input wire access_write,
  output wire [17:0] access_read,
  output wire [7:0] result,
  output wire result_of
);
  wire _00_;
  wire _01_;
  wire [1:0] _02_;
  wire _03_;
  wire [3:0] _04_;
  wire [3:0] _05_;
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
  reg [4:0] first_delayed = 5'h00;
  reg in_layer = 1'h1;
  reg [15:0] inputs1;
  reg [4:0] issued_delayed = 5'h00;
  wire [17:0] layer0_biases_access_read;
  wire [15:0] layer0_biases_data;
  reg [2:0] layer0_biases_row = 3'h0;
  wire [15:0] layer0_inputs_elements;
  wire layer0_inputs_filled;
  wire layer0_inputs_move_on;
  wire layer0_inputs_read;
  wire layer0_inputs_rewind;
  wire layer0_inputs_write;
  wire layer0_sequencer_first;
  wire layer0_sequencer_issue;
  wire layer0_sequencer_layer;
  wire layer0_sequencer_live;
  wire [17:0] layer0_weights_access_read;
  wire [13:0] layer0_weights_data;
  reg [2:0] layer0_weights_row = 3'h0;
  reg made0_delayed = 1'h0;
  wire [15:0] neuron0_sum;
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
  assign add = issued_delayed[4] & advance;
  assign o_valid = made0_delayed & 1'h1;
  assign _24_ = 1'h1 & advance;
  assign result_of = _24_ ? made0_delayed : 1'h0;
  assign access_read = layer0_weights_access_read | layer0_biases_access_read;
  assign _25_ = layer0_sequencer_issue & layer0_inputs_rewind;
  assign _26_ = layer0_inputs_read & layer0_inputs_move_on;
  assign _27_ = layer0_inputs_filled != _26_;
  assign _01_ = layer0_inputs_read & layer0_inputs_move_on;
  assign _02_ = _01_ ? { 1'h0, vectors_held[1] } : { vectors_held[0], 1'h1 };
  assign _03_ = issued_delayed[0] & advance;
  assign _04_ = layer0_weights_row + 1'h1;
  assign _05_ = weights_row_is_last ? 4'h0 : _04_;
  assign _06_ = layer0_weights_row == 3'h4;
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
    if (rst) issued_delayed <= 5'h00;
    else if (advance) issued_delayed <= { issued_delayed[3:0], layer0_sequencer_issue };
  always @(posedge clk)
    if (rst) finished_delayed <= 5'h00;
    else if (advance) finished_delayed <= { finished_delayed[3:0], _25_ };
  always @(posedge clk)
    if (rst) vectors_held <= 2'h0;
    else if (_27_) vectors_held <= _02_;
  always @(posedge clk)
    if (advance) inputs1 <= layer0_inputs_elements;
  always @(posedge clk)
    if (rst) layer0_weights_row <= 3'h0;
    else if (_03_) layer0_weights_row <= _05_[2:0];
  always @(posedge clk)
    if (rst) weights_row_is_last <= 1'h0;
    else if (_03_) weights_row_is_last <= _06_;
  always @(posedge clk)
    if (rst) first_delayed <= 5'h00;
    else if (advance) first_delayed <= { first_delayed[3:0], layer0_sequencer_first };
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
  rings_axis_layer0_activation layer0_activation0 (
    .advance(advance),
    .bias(layer0_biases_data),
    .clk(clk),
    .result(o_data),
    .rst(rst),
    .sum(neuron0_sum),
    .variant(1'h0)
  );
  rings_axis_layer0_biases layer0_biases (
    .access_active(access_active),
    .access_address(access_address),
    .access_data(access_data),
    .access_read(layer0_biases_access_read),
    .access_write(access_write),
    .advance(advance),
    .clk(clk),
    .data(layer0_biases_data),
    .row(layer0_biases_row),
    .rst(rst)
  );
  rings_axis_layer0_inputs layer0_inputs (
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
  rings_axis_layer0_neuron layer0_neuron0 (
    .add(add),
    .advance(advance),
    .clk(clk),
    .first(first_delayed[4]),
    .inputs(inputs1),
    .last(finished_delayed[4]),
    .rst(rst),
    .sum(neuron0_sum),
    .weights(layer0_weights_data)
  );
  rings_axis_layer0_sequencer layer0_sequencer (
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
  rings_axis_layer0_weights layer0_weights (
    .access_active(access_active),
    .access_address(access_address),
    .access_data(access_data),
    .access_read(layer0_weights_access_read),
    .access_write(access_write),
    .advance(advance),
    .clk(clk),
    .data(layer0_weights_data),
    .row(layer0_weights_row),
    .rst(rst)
  );
  assign result = o_data;
endmodule

(* keep_hierarchy *)
module rings_axis_layer0_activation (
  input wire clk,
  input wire rst,
  input wire advance,
  input wire [15:0] bias,
  input wire [15:0] sum,
  input wire variant,
  output reg [7:0] result = 8'h00
);
  wire _00_;
  wire _01_;
  wire _02_;
  wire _03_;
  wire _04_;
  wire _05_;
  wire [7:0] _06_;
  wire _07_;
  wire _08_;
  wire _09_;
  wire _10_;
  wire _11_;
  wire _12_;
  wire _13_;
  wire _14_;
  wire _15_;
  wire _16_;
  wire above;
  wire [12:0] biased_adder_y;
  wire sum_10;
  wire [9:0] sum_adder_y;
  wire [15:0] x0;
  wire [15:0] x1;
  assign x0 = sum;
  assign x1 = bias;
  assign _00_ = ~ sum_adder_y[9];
  assign _09_ = biased_adder_y[12] & _00_;
  assign _10_ = biased_adder_y[10] & biased_adder_y[11];
  assign _11_ = _10_ ^ biased_adder_y[12];
  assign _12_ = _11_ & sum_adder_y[9];
  assign sum_10 = _09_ | _12_;
  assign _13_ = biased_adder_y[10] | biased_adder_y[11];
  assign _14_ = _13_ | sum_adder_y[8];
  assign _15_ = ~ sum_adder_y[9];
  assign _16_ = _14_ & _15_;
  assign _01_ = ~ biased_adder_y[10];
  assign _02_ = ~ biased_adder_y[11];
  assign _03_ = _01_ | _02_;
  assign _04_ = _03_ | sum_adder_y[8];
  assign _05_ = _04_ & sum_adder_y[9];
  assign above = _16_ | _05_;
  assign _06_ = above ? 8'hff : sum_adder_y[7:0];
  assign _07_ = ~ x0[15];
  assign _08_ = ~ x1[15];
  always @(posedge clk)
    if (advance)
      if (!sum_10) result <= 8'h00;
      else result <= _06_;
  rings_axis_add16_0 biased_adder (
    .a({ _07_, x1[14:0] }),
    .b({ _08_, x0[14:0] }),
    .y(biased_adder_y)
  );
  rings_axis_add9_0 sum_adder (
    .a({ 8'h00, biased_adder_y[0] }),
    .b(biased_adder_y[9:1]),
    .y(sum_adder_y)
  );
endmodule

module rings_axis_layer0_biases (
  input wire clk,
  input wire rst,
  input wire access_active,
  input wire [5:0] access_address,
  input wire [17:0] access_data,
  input wire access_write,
  input wire advance,
  input wire [2:0] row,
  output wire [17:0] access_read,
  output wire [15:0] data
);
  wire _00_;
  wire _01_;
  wire _02_;
  wire _03_;
  wire _04_;
  wire _05_;
  wire _06_;
  wire [15:0] _07_;
  wire [2:0] address;
  reg chosen = 1'h0;
  wire port_write;
  (* no_rw_check = 1 *)
  (* ram_style = "block" *)
  reg [15:0] rows [255:0];
  initial begin
    rows[0] = 16'h1068;
    rows[1] = 16'hda98;
    rows[2] = 16'h1150;
    rows[3] = 16'hdb98;
    rows[4] = 16'hfb08;
    rows[5] = 16'heb70;
    rows[6] = 16'h0000;
    rows[7] = 16'h0000;
    rows[8] = 16'h0000;
    rows[9] = 16'h0000;
    rows[10] = 16'h0000;
    rows[11] = 16'h0000;
    rows[12] = 16'h0000;
    rows[13] = 16'h0000;
    rows[14] = 16'h0000;
    rows[15] = 16'h0000;
    rows[16] = 16'h0000;
    rows[17] = 16'h0000;
    rows[18] = 16'h0000;
    rows[19] = 16'h0000;
    rows[20] = 16'h0000;
    rows[21] = 16'h0000;
    rows[22] = 16'h0000;
    rows[23] = 16'h0000;
    rows[24] = 16'h0000;
    rows[25] = 16'h0000;
    rows[26] = 16'h0000;
    rows[27] = 16'h0000;
    rows[28] = 16'h0000;
    rows[29] = 16'h0000;
    rows[30] = 16'h0000;
    rows[31] = 16'h0000;
    rows[32] = 16'h0000;
    rows[33] = 16'h0000;
    rows[34] = 16'h0000;
    rows[35] = 16'h0000;
    rows[36] = 16'h0000;
    rows[37] = 16'h0000;
    rows[38] = 16'h0000;
    rows[39] = 16'h0000;
    rows[40] = 16'h0000;
    rows[41] = 16'h0000;
    rows[42] = 16'h0000;
    rows[43] = 16'h0000;
    rows[44] = 16'h0000;
    rows[45] = 16'h0000;
    rows[46] = 16'h0000;
    rows[47] = 16'h0000;
    rows[48] = 16'h0000;
    rows[49] = 16'h0000;
    rows[50] = 16'h0000;
    rows[51] = 16'h0000;
    rows[52] = 16'h0000;
    rows[53] = 16'h0000;
    rows[54] = 16'h0000;
    rows[55] = 16'h0000;
    rows[56] = 16'h0000;
    rows[57] = 16'h0000;
    rows[58] = 16'h0000;
    rows[59] = 16'h0000;
    rows[60] = 16'h0000;
    rows[61] = 16'h0000;
    rows[62] = 16'h0000;
    rows[63] = 16'h0000;
    rows[64] = 16'h0000;
    rows[65] = 16'h0000;
    rows[66] = 16'h0000;
    rows[67] = 16'h0000;
    rows[68] = 16'h0000;
    rows[69] = 16'h0000;
    rows[70] = 16'h0000;
    rows[71] = 16'h0000;
    rows[72] = 16'h0000;
    rows[73] = 16'h0000;
    rows[74] = 16'h0000;
    rows[75] = 16'h0000;
    rows[76] = 16'h0000;
    rows[77] = 16'h0000;
    rows[78] = 16'h0000;
    rows[79] = 16'h0000;
    rows[80] = 16'h0000;
    rows[81] = 16'h0000;
    rows[82] = 16'h0000;
    rows[83] = 16'h0000;
    rows[84] = 16'h0000;
    rows[85] = 16'h0000;
    rows[86] = 16'h0000;
    rows[87] = 16'h0000;
    rows[88] = 16'h0000;
    rows[89] = 16'h0000;
    rows[90] = 16'h0000;
    rows[91] = 16'h0000;
    rows[92] = 16'h0000;
    rows[93] = 16'h0000;
    rows[94] = 16'h0000;
    rows[95] = 16'h0000;
    rows[96] = 16'h0000;
    rows[97] = 16'h0000;
    rows[98] = 16'h0000;
    rows[99] = 16'h0000;
    rows[100] = 16'h0000;
    rows[101] = 16'h0000;
    rows[102] = 16'h0000;
    rows[103] = 16'h0000;
    rows[104] = 16'h0000;
    rows[105] = 16'h0000;
    rows[106] = 16'h0000;
    rows[107] = 16'h0000;
    rows[108] = 16'h0000;
    rows[109] = 16'h0000;
    rows[110] = 16'h0000;
    rows[111] = 16'h0000;
    rows[112] = 16'h0000;
    rows[113] = 16'h0000;
    rows[114] = 16'h0000;
    rows[115] = 16'h0000;
    rows[116] = 16'h0000;
    rows[117] = 16'h0000;
    rows[118] = 16'h0000;
    rows[119] = 16'h0000;
    rows[120] = 16'h0000;
    rows[121] = 16'h0000;
    rows[122] = 16'h0000;
    rows[123] = 16'h0000;
    rows[124] = 16'h0000;
    rows[125] = 16'h0000;
    rows[126] = 16'h0000;
    rows[127] = 16'h0000;
    rows[128] = 16'h0000;
    rows[129] = 16'h0000;
    rows[130] = 16'h0000;
    rows[131] = 16'h0000;
    rows[132] = 16'h0000;
    rows[133] = 16'h0000;
    rows[134] = 16'h0000;
    rows[135] = 16'h0000;
    rows[136] = 16'h0000;
    rows[137] = 16'h0000;
    rows[138] = 16'h0000;
    rows[139] = 16'h0000;
    rows[140] = 16'h0000;
    rows[141] = 16'h0000;
    rows[142] = 16'h0000;
    rows[143] = 16'h0000;
    rows[144] = 16'h0000;
    rows[145] = 16'h0000;
    rows[146] = 16'h0000;
    rows[147] = 16'h0000;
    rows[148] = 16'h0000;
    rows[149] = 16'h0000;
    rows[150] = 16'h0000;
    rows[151] = 16'h0000;
    rows[152] = 16'h0000;
    rows[153] = 16'h0000;
    rows[154] = 16'h0000;
    rows[155] = 16'h0000;
    rows[156] = 16'h0000;
    rows[157] = 16'h0000;
    rows[158] = 16'h0000;
    rows[159] = 16'h0000;
    rows[160] = 16'h0000;
    rows[161] = 16'h0000;
    rows[162] = 16'h0000;
    rows[163] = 16'h0000;
    rows[164] = 16'h0000;
    rows[165] = 16'h0000;
    rows[166] = 16'h0000;
    rows[167] = 16'h0000;
    rows[168] = 16'h0000;
    rows[169] = 16'h0000;
    rows[170] = 16'h0000;
    rows[171] = 16'h0000;
    rows[172] = 16'h0000;
    rows[173] = 16'h0000;
    rows[174] = 16'h0000;
    rows[175] = 16'h0000;
    rows[176] = 16'h0000;
    rows[177] = 16'h0000;
    rows[178] = 16'h0000;
    rows[179] = 16'h0000;
    rows[180] = 16'h0000;
    rows[181] = 16'h0000;
    rows[182] = 16'h0000;
    rows[183] = 16'h0000;
    rows[184] = 16'h0000;
    rows[185] = 16'h0000;
    rows[186] = 16'h0000;
    rows[187] = 16'h0000;
    rows[188] = 16'h0000;
    rows[189] = 16'h0000;
    rows[190] = 16'h0000;
    rows[191] = 16'h0000;
    rows[192] = 16'h0000;
    rows[193] = 16'h0000;
    rows[194] = 16'h0000;
    rows[195] = 16'h0000;
    rows[196] = 16'h0000;
    rows[197] = 16'h0000;
    rows[198] = 16'h0000;
    rows[199] = 16'h0000;
    rows[200] = 16'h0000;
    rows[201] = 16'h0000;
    rows[202] = 16'h0000;
    rows[203] = 16'h0000;
    rows[204] = 16'h0000;
    rows[205] = 16'h0000;
    rows[206] = 16'h0000;
    rows[207] = 16'h0000;
    rows[208] = 16'h0000;
    rows[209] = 16'h0000;
    rows[210] = 16'h0000;
    rows[211] = 16'h0000;
    rows[212] = 16'h0000;
    rows[213] = 16'h0000;
    rows[214] = 16'h0000;
    rows[215] = 16'h0000;
    rows[216] = 16'h0000;
    rows[217] = 16'h0000;
    rows[218] = 16'h0000;
    rows[219] = 16'h0000;
    rows[220] = 16'h0000;
    rows[221] = 16'h0000;
    rows[222] = 16'h0000;
    rows[223] = 16'h0000;
    rows[224] = 16'h0000;
    rows[225] = 16'h0000;
    rows[226] = 16'h0000;
    rows[227] = 16'h0000;
    rows[228] = 16'h0000;
    rows[229] = 16'h0000;
    rows[230] = 16'h0000;
    rows[231] = 16'h0000;
    rows[232] = 16'h0000;
    rows[233] = 16'h0000;
    rows[234] = 16'h0000;
    rows[235] = 16'h0000;
    rows[236] = 16'h0000;
    rows[237] = 16'h0000;
    rows[238] = 16'h0000;
    rows[239] = 16'h0000;
    rows[240] = 16'h0000;
    rows[241] = 16'h0000;
    rows[242] = 16'h0000;
    rows[243] = 16'h0000;
    rows[244] = 16'h0000;
    rows[245] = 16'h0000;
    rows[246] = 16'h0000;
    rows[247] = 16'h0000;
    rows[248] = 16'h0000;
    rows[249] = 16'h0000;
    rows[250] = 16'h0000;
    rows[251] = 16'h0000;
    rows[252] = 16'h0000;
    rows[253] = 16'h0000;
    rows[254] = 16'h0000;
    rows[255] = 16'h0000;
  end
  always @(posedge clk) begin
    if (port_write)
      rows[{ 5'h00, address }] <= _07_;
  end
  reg [15:0] _20_;
  always @(posedge clk) begin
    if (_05_) begin
      _20_ <= rows[{ 5'h00, address }];
    end
  end
  assign data = _20_;
  assign _00_ = access_address[5:3] == 3'h6;
  assign _01_ = access_address[2:0] < 3'h6;
  assign _02_ = _00_ & _01_;
  assign port_write = access_write & chosen;
  assign address = access_active ? access_address[2:0] : row;
  assign _03_ = advance | access_active;
  assign _04_ = ~ port_write;
  assign _05_ = _03_ & _04_;
  assign _06_ = 1'h0 == 1'h0;
  assign _07_ = _06_ ? access_data[15:0] : data;
  always @(posedge clk)
    if (rst) chosen <= 1'h0;
    else chosen <= _02_;
  assign access_read = chosen ? { data[15], data[15], data } : 18'h00000;
endmodule

module rings_axis_layer0_inputs (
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
  wire [1:0] _11_;
  wire [1:0] _12_;
  wire _13_;
  wire _14_;
  wire _15_;
  wire _16_;
  wire _17_;
  reg reader__addr = 1'h0;
  wire [7:0] reader__data;
  wire [7:0] reader__data_29;
  reg write_part = 1'h0;
  reg writer__addr = 1'h0;
  wire writer__en;
  wire writer__en_22;
  (* no_rw_check = 1 *)
  (* ram_style = "registers" *)
  reg [7:0] rows0 [1:0];
  initial begin
    rows0[0] = 8'h00;
    rows0[1] = 8'h00;
  end
  always @(posedge clk) begin
    if (writer__en)
      rows0[writer__addr] <= data;
  end
  reg [7:0] _40_;
  always @(posedge clk) begin
    if (advance) begin
      _40_ <= rows0[reader__addr];
    end
  end
  assign reader__data = _40_;
  (* no_rw_check = 1 *)
  (* ram_style = "registers" *)
  reg [7:0] rows1 [1:0];
  initial begin
    rows1[0] = 8'h00;
    rows1[1] = 8'h00;
  end
  always @(posedge clk) begin
    if (writer__en_22)
      rows1[writer__addr] <= data;
  end
  reg [7:0] _41_;
  always @(posedge clk) begin
    if (advance) begin
      _41_ <= rows1[reader__addr];
    end
  end
  assign reader__data_29 = _41_;
  assign _00_ = 1'h0 == 1'h0;
  assign _09_ = write_part == 1'h1;
  assign _10_ = _00_ & _09_;
  assign filled = write & _10_;
  assign { _11_[1], writer__en } = write << write_part;
  assign { writer__en_22, _12_[0] } = write << write_part;
  assign _13_ = 1'h0 == 1'h0;
  assign _14_ = write_part == 1'h1;
  assign _15_ = _13_ & _14_;
  assign _16_ = write_part == 1'h1;
  assign _01_ = | { _16_, _15_ };
  assign _02_ = write_part + 1'h1;
  assign _03_ = _01_ ? 2'h0 : _02_;
  assign _04_ = 1'h0 == 1'h0;
  assign _05_ = write_part == 1'h1;
  assign _06_ = _04_ & _05_;
  assign _07_ = writer__addr ^ _06_;
  assign _08_ = reader__addr ^ 1'h1;
  always @(posedge clk)
    if (rst) write_part <= 1'h0;
    else if (write) write_part <= _03_[0];
  always @(posedge clk)
    if (rst) writer__addr <= 1'h0;
    else if (write) writer__addr <= _07_;
  always @(posedge clk)
    if (rst) reader__addr <= 1'h0;
    else if (_17_) reader__addr <= _08_;
  assign _17_ = & { move_on, read };
  assign elements = { reader__data_29, reader__data };
  assign _12_[1] = writer__en_22;
  assign _11_[0] = writer__en;
endmodule

(* keep_hierarchy *)
module rings_axis_layer0_neuron (
  input wire clk,
  input wire rst,
  input wire add,
  input wire advance,
  input wire first,
  input wire [15:0] inputs,
  input wire last,
  input wire [13:0] weights,
  output reg [15:0] sum = 16'h0000
);
  wire [14:0] _00_;
  wire [14:0] _01_;
  wire _02_;
  wire _03_;
  reg [7:0] input0_1;
  reg [7:0] input1_1;
  reg signed [14:0] product0_1;
  reg signed [14:0] product1_1;
  wire [15:0] sum_adder_y;
  reg signed [6:0] weight0_1;
  reg signed [6:0] weight1_1;
  wire [14:0] x0;
  wire [14:0] x1;
  assign _00_ = $signed({ 1'h0, input0_1 }) * $signed(weight0_1);
  assign _01_ = $signed({ 1'h0, input1_1 }) * $signed(weight1_1);
  assign x0 = product0_1;
  assign x1 = product1_1;
  assign _02_ = ~ x0[14];
  assign _03_ = ~ x1[14];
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
    if (advance) sum <= sum_adder_y;
  rings_axis_add15_0 sum_adder (
    .a({ _02_, x1[13:0] }),
    .b({ _03_, x0[13:0] }),
    .y(sum_adder_y)
  );
endmodule

module rings_axis_layer0_sequencer (
  input wire clk,
  input wire rst,
  input wire advance,
  input wire available,
  output wire ends_layer,
  output wire first,
  output wire issue,
  output wire last,
  output wire layer,
  output wire live
);
  wire _00_;
  wire _01_;
  wire _02_;
  wire [3:0] _03_;
  wire _04_;
  wire _05_;
  wire _06_;
  wire _07_;
  wire [2:0] _08_;
  wire moves;
  reg no_passes_left = 1'h0;
  reg [2:0] passes_left = 3'h5;
  assign moves = available & advance;
  assign ends_layer = 1'h1 & no_passes_left;
  assign _00_ = moves & 1'h1;
  assign _01_ = _00_ & no_passes_left;
  assign _02_ = moves & 1'h1;
  assign _03_[2:0] = passes_left - 1'h1;
  assign _04_ = passes_left == 1'h1;
  always @(posedge clk)
    if (rst) passes_left <= 3'h5;
    else if (_05_) passes_left <= _08_;
  always @(posedge clk)
    if (rst) no_passes_left <= 1'h0;
    else if (_06_) no_passes_left <= _07_;
  assign _05_ = { _02_, _01_ } != 2'h0;
  assign _06_ = { _02_, _01_ } != 2'h0;
  assign _07_ = _01_ ? 1'h0 : _04_;
  assign _08_ = _01_ ? 3'h5 : _03_[2:0];
  assign layer = 1'h0;
  assign live = 1'h1;
  assign last = 1'h1;
  assign first = 1'h1;
  assign issue = available;
endmodule

module rings_axis_layer0_weights (
  input wire clk,
  input wire rst,
  input wire access_active,
  input wire [5:0] access_address,
  input wire [17:0] access_data,
  input wire access_write,
  input wire advance,
  input wire [2:0] row,
  output wire [17:0] access_read,
  output wire [13:0] data
);
  wire _00_;
  wire _01_;
  wire [6:0] _02_;
  wire _03_;
  wire [6:0] _04_;
  wire _05_;
  wire _06_;
  wire [15:0] _07_;
  wire [15:0] _08_;
  wire [6:0] _09_;
  wire _10_;
  wire _11_;
  wire _12_;
  wire [2:0] address;
  reg chosen = 1'h0;
  wire [15:0] from_rows_padded;
  wire [6:0] half0;
  wire port_write;
  (* no_rw_check = 1 *)
  (* ram_style = "block" *)
  reg [15:0] rows [255:0];
  initial begin
    rows[0] = 16'h3ecf;
    rows[1] = 16'h06ab;
    rows[2] = 16'h2a7a;
    rows[3] = 16'h1985;
    rows[4] = 16'h09eb;
    rows[5] = 16'h35aa;
    rows[6] = 16'h0000;
    rows[7] = 16'h0000;
    rows[8] = 16'h0000;
    rows[9] = 16'h0000;
    rows[10] = 16'h0000;
    rows[11] = 16'h0000;
    rows[12] = 16'h0000;
    rows[13] = 16'h0000;
    rows[14] = 16'h0000;
    rows[15] = 16'h0000;
    rows[16] = 16'h0000;
    rows[17] = 16'h0000;
    rows[18] = 16'h0000;
    rows[19] = 16'h0000;
    rows[20] = 16'h0000;
    rows[21] = 16'h0000;
    rows[22] = 16'h0000;
    rows[23] = 16'h0000;
    rows[24] = 16'h0000;
    rows[25] = 16'h0000;
    rows[26] = 16'h0000;
    rows[27] = 16'h0000;
    rows[28] = 16'h0000;
    rows[29] = 16'h0000;
    rows[30] = 16'h0000;
    rows[31] = 16'h0000;
    rows[32] = 16'h0000;
    rows[33] = 16'h0000;
    rows[34] = 16'h0000;
    rows[35] = 16'h0000;
    rows[36] = 16'h0000;
    rows[37] = 16'h0000;
    rows[38] = 16'h0000;
    rows[39] = 16'h0000;
    rows[40] = 16'h0000;
    rows[41] = 16'h0000;
    rows[42] = 16'h0000;
    rows[43] = 16'h0000;
    rows[44] = 16'h0000;
    rows[45] = 16'h0000;
    rows[46] = 16'h0000;
    rows[47] = 16'h0000;
    rows[48] = 16'h0000;
    rows[49] = 16'h0000;
    rows[50] = 16'h0000;
    rows[51] = 16'h0000;
    rows[52] = 16'h0000;
    rows[53] = 16'h0000;
    rows[54] = 16'h0000;
    rows[55] = 16'h0000;
    rows[56] = 16'h0000;
    rows[57] = 16'h0000;
    rows[58] = 16'h0000;
    rows[59] = 16'h0000;
    rows[60] = 16'h0000;
    rows[61] = 16'h0000;
    rows[62] = 16'h0000;
    rows[63] = 16'h0000;
    rows[64] = 16'h0000;
    rows[65] = 16'h0000;
    rows[66] = 16'h0000;
    rows[67] = 16'h0000;
    rows[68] = 16'h0000;
    rows[69] = 16'h0000;
    rows[70] = 16'h0000;
    rows[71] = 16'h0000;
    rows[72] = 16'h0000;
    rows[73] = 16'h0000;
    rows[74] = 16'h0000;
    rows[75] = 16'h0000;
    rows[76] = 16'h0000;
    rows[77] = 16'h0000;
    rows[78] = 16'h0000;
    rows[79] = 16'h0000;
    rows[80] = 16'h0000;
    rows[81] = 16'h0000;
    rows[82] = 16'h0000;
    rows[83] = 16'h0000;
    rows[84] = 16'h0000;
    rows[85] = 16'h0000;
    rows[86] = 16'h0000;
    rows[87] = 16'h0000;
    rows[88] = 16'h0000;
    rows[89] = 16'h0000;
    rows[90] = 16'h0000;
    rows[91] = 16'h0000;
    rows[92] = 16'h0000;
    rows[93] = 16'h0000;
    rows[94] = 16'h0000;
    rows[95] = 16'h0000;
    rows[96] = 16'h0000;
    rows[97] = 16'h0000;
    rows[98] = 16'h0000;
    rows[99] = 16'h0000;
    rows[100] = 16'h0000;
    rows[101] = 16'h0000;
    rows[102] = 16'h0000;
    rows[103] = 16'h0000;
    rows[104] = 16'h0000;
    rows[105] = 16'h0000;
    rows[106] = 16'h0000;
    rows[107] = 16'h0000;
    rows[108] = 16'h0000;
    rows[109] = 16'h0000;
    rows[110] = 16'h0000;
    rows[111] = 16'h0000;
    rows[112] = 16'h0000;
    rows[113] = 16'h0000;
    rows[114] = 16'h0000;
    rows[115] = 16'h0000;
    rows[116] = 16'h0000;
    rows[117] = 16'h0000;
    rows[118] = 16'h0000;
    rows[119] = 16'h0000;
    rows[120] = 16'h0000;
    rows[121] = 16'h0000;
    rows[122] = 16'h0000;
    rows[123] = 16'h0000;
    rows[124] = 16'h0000;
    rows[125] = 16'h0000;
    rows[126] = 16'h0000;
    rows[127] = 16'h0000;
    rows[128] = 16'h0000;
    rows[129] = 16'h0000;
    rows[130] = 16'h0000;
    rows[131] = 16'h0000;
    rows[132] = 16'h0000;
    rows[133] = 16'h0000;
    rows[134] = 16'h0000;
    rows[135] = 16'h0000;
    rows[136] = 16'h0000;
    rows[137] = 16'h0000;
    rows[138] = 16'h0000;
    rows[139] = 16'h0000;
    rows[140] = 16'h0000;
    rows[141] = 16'h0000;
    rows[142] = 16'h0000;
    rows[143] = 16'h0000;
    rows[144] = 16'h0000;
    rows[145] = 16'h0000;
    rows[146] = 16'h0000;
    rows[147] = 16'h0000;
    rows[148] = 16'h0000;
    rows[149] = 16'h0000;
    rows[150] = 16'h0000;
    rows[151] = 16'h0000;
    rows[152] = 16'h0000;
    rows[153] = 16'h0000;
    rows[154] = 16'h0000;
    rows[155] = 16'h0000;
    rows[156] = 16'h0000;
    rows[157] = 16'h0000;
    rows[158] = 16'h0000;
    rows[159] = 16'h0000;
    rows[160] = 16'h0000;
    rows[161] = 16'h0000;
    rows[162] = 16'h0000;
    rows[163] = 16'h0000;
    rows[164] = 16'h0000;
    rows[165] = 16'h0000;
    rows[166] = 16'h0000;
    rows[167] = 16'h0000;
    rows[168] = 16'h0000;
    rows[169] = 16'h0000;
    rows[170] = 16'h0000;
    rows[171] = 16'h0000;
    rows[172] = 16'h0000;
    rows[173] = 16'h0000;
    rows[174] = 16'h0000;
    rows[175] = 16'h0000;
    rows[176] = 16'h0000;
    rows[177] = 16'h0000;
    rows[178] = 16'h0000;
    rows[179] = 16'h0000;
    rows[180] = 16'h0000;
    rows[181] = 16'h0000;
    rows[182] = 16'h0000;
    rows[183] = 16'h0000;
    rows[184] = 16'h0000;
    rows[185] = 16'h0000;
    rows[186] = 16'h0000;
    rows[187] = 16'h0000;
    rows[188] = 16'h0000;
    rows[189] = 16'h0000;
    rows[190] = 16'h0000;
    rows[191] = 16'h0000;
    rows[192] = 16'h0000;
    rows[193] = 16'h0000;
    rows[194] = 16'h0000;
    rows[195] = 16'h0000;
    rows[196] = 16'h0000;
    rows[197] = 16'h0000;
    rows[198] = 16'h0000;
    rows[199] = 16'h0000;
    rows[200] = 16'h0000;
    rows[201] = 16'h0000;
    rows[202] = 16'h0000;
    rows[203] = 16'h0000;
    rows[204] = 16'h0000;
    rows[205] = 16'h0000;
    rows[206] = 16'h0000;
    rows[207] = 16'h0000;
    rows[208] = 16'h0000;
    rows[209] = 16'h0000;
    rows[210] = 16'h0000;
    rows[211] = 16'h0000;
    rows[212] = 16'h0000;
    rows[213] = 16'h0000;
    rows[214] = 16'h0000;
    rows[215] = 16'h0000;
    rows[216] = 16'h0000;
    rows[217] = 16'h0000;
    rows[218] = 16'h0000;
    rows[219] = 16'h0000;
    rows[220] = 16'h0000;
    rows[221] = 16'h0000;
    rows[222] = 16'h0000;
    rows[223] = 16'h0000;
    rows[224] = 16'h0000;
    rows[225] = 16'h0000;
    rows[226] = 16'h0000;
    rows[227] = 16'h0000;
    rows[228] = 16'h0000;
    rows[229] = 16'h0000;
    rows[230] = 16'h0000;
    rows[231] = 16'h0000;
    rows[232] = 16'h0000;
    rows[233] = 16'h0000;
    rows[234] = 16'h0000;
    rows[235] = 16'h0000;
    rows[236] = 16'h0000;
    rows[237] = 16'h0000;
    rows[238] = 16'h0000;
    rows[239] = 16'h0000;
    rows[240] = 16'h0000;
    rows[241] = 16'h0000;
    rows[242] = 16'h0000;
    rows[243] = 16'h0000;
    rows[244] = 16'h0000;
    rows[245] = 16'h0000;
    rows[246] = 16'h0000;
    rows[247] = 16'h0000;
    rows[248] = 16'h0000;
    rows[249] = 16'h0000;
    rows[250] = 16'h0000;
    rows[251] = 16'h0000;
    rows[252] = 16'h0000;
    rows[253] = 16'h0000;
    rows[254] = 16'h0000;
    rows[255] = 16'hc000;
  end
  always @(posedge clk) begin
    if (port_write)
      rows[{ 5'h00, address }] <= { 2'h0, _04_, _02_ };
  end
  reg [15:0] _31_;
  always @(posedge clk) begin
    if (_12_) begin
      _31_ <= rows[{ 5'h00, address }];
    end
  end
  assign from_rows_padded = _31_;
  assign _00_ = access_address[5:4] == 2'h2;
  assign _05_ = access_address[3:1] < 3'h6;
  assign _06_ = _00_ & _05_;
  assign port_write = access_write & chosen;
  assign address = access_active ? access_address[3:1] : row;
  assign _07_ = from_rows_padded & 16'h3fff;
  assign { _08_[15:14], data } = _07_;
  assign _09_ = access_address[0] ? data[13:7] : data[6:0];
  assign _10_ = advance | access_active;
  assign _11_ = ~ port_write;
  assign _12_ = _10_ & _11_;
  assign _01_ = access_address[0] == 1'h0;
  assign _02_ = _01_ ? access_data[6:0] : data[6:0];
  assign _03_ = access_address[0] == 1'h1;
  assign _04_ = _03_ ? access_data[6:0] : data[13:7];
  always @(posedge clk)
    if (rst) chosen <= 1'h0;
    else chosen <= _06_;
  assign access_read = chosen ? { half0[6], half0[6], half0[6], half0[6], half0[6], half0[6], half0[6], half0[6], half0[6], half0[6], half0[6], half0 } : 18'h00000;
  assign half0 = chosen ? _09_ : 7'h00;
  assign _08_[13:0] = data;
endmodule

module rings_axis_layer1 (
  input wire clk,
  input wire rst,
  input wire [7:0] i_data,
  input wire i_valid,
  output wire i_ready,
  output wire [17:0] o_data,
  output wire o_valid,
  input wire o_ready,
  input wire access_active,
  input wire [5:0] access_address,
  input wire [17:0] access_data,
  input wire access_write,
  output wire [17:0] access_read,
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
  wire [17:0] layer1_biases_access_read;
  wire [17:0] layer1_biases_data;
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
  wire [17:0] layer1_weights_access_read;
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
  assign access_read = layer1_weights_access_read | layer1_biases_access_read;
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
  rings_axis_layer1_activation layer1_activation0 (
    .advance(advance),
    .bias(layer1_biases_data),
    .clk(clk),
    .result(o_data),
    .rst(rst),
    .sum(neuron0_sum),
    .variant(1'h0)
  );
  rings_axis_layer1_biases layer1_biases (
    .access_active(access_active),
    .access_address(access_address),
    .access_data(access_data),
    .access_read(layer1_biases_access_read),
    .access_write(access_write),
    .advance(advance),
    .clk(clk),
    .data(layer1_biases_data),
    .row(layer1_biases_row),
    .rst(rst)
  );
  rings_axis_layer1_inputs layer1_inputs (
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
  rings_axis_layer1_neuron layer1_neuron0 (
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
  rings_axis_layer1_sequencer layer1_sequencer (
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
  rings_axis_layer1_weights layer1_weights (
    .access_active(access_active),
    .access_address(access_address),
    .access_data(access_data),
    .access_read(layer1_weights_access_read),
    .access_write(access_write),
    .advance(advance),
    .clk(clk),
    .data(layer1_weights_data),
    .row(layer1_weights_row),
    .rst(rst)
  );
  assign result = o_data;
endmodule

(* keep_hierarchy *)
module rings_axis_layer1_activation (
  input wire clk,
  input wire rst,
  input wire advance,
  input wire [17:0] bias,
  input wire [17:0] sum,
  input wire variant,
  output reg [17:0] result = 18'h00000
);
  wire [17:0] _00_;
  wire _01_;
  wire _02_;
  wire above;
  wire [18:0] biased_adder_y;
  wire not_below;
  wire [17:0] x0;
  wire [17:0] x1;
  assign _00_ = above ? 18'h1ffff : biased_adder_y[17:0];
  assign _01_ = ~ x0[17];
  assign _02_ = ~ x1[17];
  assign x0 = sum;
  assign x1 = bias;
  assign not_below = biased_adder_y[17] | biased_adder_y[18];
  assign above = biased_adder_y[17] & biased_adder_y[18];
  always @(posedge clk)
    if (advance)
      if (!not_below) result <= 18'h20000;
      else result <= _00_;
  rings_axis_add18_0 biased_adder (
    .a({ _01_, x1[16:0] }),
    .b({ _02_, x0[16:0] }),
    .y(biased_adder_y)
  );
endmodule

module rings_axis_layer1_biases (
  input wire clk,
  input wire rst,
  input wire access_active,
  input wire [5:0] access_address,
  input wire [17:0] access_data,
  input wire access_write,
  input wire advance,
  input wire [1:0] row,
  output wire [17:0] access_read,
  output wire [17:0] data
);
  wire _00_;
  wire _01_;
  wire _02_;
  wire _03_;
  wire _04_;
  wire _05_;
  wire _06_;
  wire [17:0] _07_;
  wire [1:0] address;
  reg chosen = 1'h0;
  wire port_write;
  (* no_rw_check = 1 *)
  (* ram_style = "registers" *)
  reg [17:0] rows [2:0];
  initial begin
    rows[0] = 18'h00892;
    rows[1] = 18'h00350;
    rows[2] = 18'h3f707;
  end
  always @(posedge clk) begin
    if (port_write)
      rows[address] <= _07_;
  end
  reg [17:0] _20_;
  always @(posedge clk) begin
    if (_05_) begin
      _20_ <= rows[address];
    end
  end
  assign data = _20_;
  assign _00_ = access_address[5:2] == 4'he;
  assign _01_ = access_address[1:0] < 2'h3;
  assign _02_ = _00_ & _01_;
  assign port_write = access_write & chosen;
  assign address = access_active ? access_address[1:0] : row;
  assign _03_ = advance | access_active;
  assign _04_ = ~ port_write;
  assign _05_ = _03_ & _04_;
  assign _06_ = 1'h0 == 1'h0;
  assign _07_ = _06_ ? access_data : data;
  always @(posedge clk)
    if (rst) chosen <= 1'h0;
    else chosen <= _02_;
  assign access_read = chosen ? data : 18'h00000;
endmodule

module rings_axis_layer1_inputs (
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
module rings_axis_layer1_neuron (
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
  rings_axis_add15_0 sum_adder (
    .a({ _04_, x1[13:0] }),
    .b({ _05_, x0[13:0] }),
    .y(sum_adder_y)
  );
endmodule

module rings_axis_layer1_sequencer (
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

module rings_axis_layer1_weights (
  input wire clk,
  input wire rst,
  input wire access_active,
  input wire [5:0] access_address,
  input wire [17:0] access_data,
  input wire access_write,
  input wire advance,
  input wire [3:0] row,
  output wire [17:0] access_read,
  output wire [13:0] data
);
  wire _00_;
  wire _01_;
  wire [6:0] _02_;
  wire _03_;
  wire [6:0] _04_;
  wire _05_;
  wire _06_;
  wire [15:0] _07_;
  wire [15:0] _08_;
  wire [6:0] _09_;
  wire _10_;
  wire _11_;
  wire _12_;
  wire [3:0] address;
  reg chosen = 1'h0;
  wire [15:0] from_rows_padded;
  wire [6:0] half0;
  wire port_write;
  (* no_rw_check = 1 *)
  (* ram_style = "block" *)
  reg [15:0] rows [255:0];
  initial begin
    rows[0] = 16'h2448;
    rows[1] = 16'h2c4c;
    rows[2] = 16'h2255;
    rows[3] = 16'h3e7d;
    rows[4] = 16'h3efa;
    rows[5] = 16'h3e81;
    rows[6] = 16'h0999;
    rows[7] = 16'h0b19;
    rows[8] = 16'h0a12;
    rows[9] = 16'h0000;
    rows[10] = 16'h0000;
    rows[11] = 16'h0000;
    rows[12] = 16'h0000;
    rows[13] = 16'h0000;
    rows[14] = 16'h0000;
    rows[15] = 16'h0000;
    rows[16] = 16'h0000;
    rows[17] = 16'h0000;
    rows[18] = 16'h0000;
    rows[19] = 16'h0000;
    rows[20] = 16'h0000;
    rows[21] = 16'h0000;
    rows[22] = 16'h0000;
    rows[23] = 16'h0000;
    rows[24] = 16'h0000;
    rows[25] = 16'h0000;
    rows[26] = 16'h0000;
    rows[27] = 16'h0000;
    rows[28] = 16'h0000;
    rows[29] = 16'h0000;
    rows[30] = 16'h0000;
    rows[31] = 16'h0000;
    rows[32] = 16'h0000;
    rows[33] = 16'h0000;
    rows[34] = 16'h0000;
    rows[35] = 16'h0000;
    rows[36] = 16'h0000;
    rows[37] = 16'h0000;
    rows[38] = 16'h0000;
    rows[39] = 16'h0000;
    rows[40] = 16'h0000;
    rows[41] = 16'h0000;
    rows[42] = 16'h0000;
    rows[43] = 16'h0000;
    rows[44] = 16'h0000;
    rows[45] = 16'h0000;
    rows[46] = 16'h0000;
    rows[47] = 16'h0000;
    rows[48] = 16'h0000;
    rows[49] = 16'h0000;
    rows[50] = 16'h0000;
    rows[51] = 16'h0000;
    rows[52] = 16'h0000;
    rows[53] = 16'h0000;
    rows[54] = 16'h0000;
    rows[55] = 16'h0000;
    rows[56] = 16'h0000;
    rows[57] = 16'h0000;
    rows[58] = 16'h0000;
    rows[59] = 16'h0000;
    rows[60] = 16'h0000;
    rows[61] = 16'h0000;
    rows[62] = 16'h0000;
    rows[63] = 16'h0000;
    rows[64] = 16'h0000;
    rows[65] = 16'h0000;
    rows[66] = 16'h0000;
    rows[67] = 16'h0000;
    rows[68] = 16'h0000;
    rows[69] = 16'h0000;
    rows[70] = 16'h0000;
    rows[71] = 16'h0000;
    rows[72] = 16'h0000;
    rows[73] = 16'h0000;
    rows[74] = 16'h0000;
    rows[75] = 16'h0000;
    rows[76] = 16'h0000;
    rows[77] = 16'h0000;
    rows[78] = 16'h0000;
    rows[79] = 16'h0000;
    rows[80] = 16'h0000;
    rows[81] = 16'h0000;
    rows[82] = 16'h0000;
    rows[83] = 16'h0000;
    rows[84] = 16'h0000;
    rows[85] = 16'h0000;
    rows[86] = 16'h0000;
    rows[87] = 16'h0000;
    rows[88] = 16'h0000;
    rows[89] = 16'h0000;
    rows[90] = 16'h0000;
    rows[91] = 16'h0000;
    rows[92] = 16'h0000;
    rows[93] = 16'h0000;
    rows[94] = 16'h0000;
    rows[95] = 16'h0000;
    rows[96] = 16'h0000;
    rows[97] = 16'h0000;
    rows[98] = 16'h0000;
    rows[99] = 16'h0000;
    rows[100] = 16'h0000;
    rows[101] = 16'h0000;
    rows[102] = 16'h0000;
    rows[103] = 16'h0000;
    rows[104] = 16'h0000;
    rows[105] = 16'h0000;
    rows[106] = 16'h0000;
    rows[107] = 16'h0000;
    rows[108] = 16'h0000;
    rows[109] = 16'h0000;
    rows[110] = 16'h0000;
    rows[111] = 16'h0000;
    rows[112] = 16'h0000;
    rows[113] = 16'h0000;
    rows[114] = 16'h0000;
    rows[115] = 16'h0000;
    rows[116] = 16'h0000;
    rows[117] = 16'h0000;
    rows[118] = 16'h0000;
    rows[119] = 16'h0000;
    rows[120] = 16'h0000;
    rows[121] = 16'h0000;
    rows[122] = 16'h0000;
    rows[123] = 16'h0000;
    rows[124] = 16'h0000;
    rows[125] = 16'h0000;
    rows[126] = 16'h0000;
    rows[127] = 16'h0000;
    rows[128] = 16'h0000;
    rows[129] = 16'h0000;
    rows[130] = 16'h0000;
    rows[131] = 16'h0000;
    rows[132] = 16'h0000;
    rows[133] = 16'h0000;
    rows[134] = 16'h0000;
    rows[135] = 16'h0000;
    rows[136] = 16'h0000;
    rows[137] = 16'h0000;
    rows[138] = 16'h0000;
    rows[139] = 16'h0000;
    rows[140] = 16'h0000;
    rows[141] = 16'h0000;
    rows[142] = 16'h0000;
    rows[143] = 16'h0000;
    rows[144] = 16'h0000;
    rows[145] = 16'h0000;
    rows[146] = 16'h0000;
    rows[147] = 16'h0000;
    rows[148] = 16'h0000;
    rows[149] = 16'h0000;
    rows[150] = 16'h0000;
    rows[151] = 16'h0000;
    rows[152] = 16'h0000;
    rows[153] = 16'h0000;
    rows[154] = 16'h0000;
    rows[155] = 16'h0000;
    rows[156] = 16'h0000;
    rows[157] = 16'h0000;
    rows[158] = 16'h0000;
    rows[159] = 16'h0000;
    rows[160] = 16'h0000;
    rows[161] = 16'h0000;
    rows[162] = 16'h0000;
    rows[163] = 16'h0000;
    rows[164] = 16'h0000;
    rows[165] = 16'h0000;
    rows[166] = 16'h0000;
    rows[167] = 16'h0000;
    rows[168] = 16'h0000;
    rows[169] = 16'h0000;
    rows[170] = 16'h0000;
    rows[171] = 16'h0000;
    rows[172] = 16'h0000;
    rows[173] = 16'h0000;
    rows[174] = 16'h0000;
    rows[175] = 16'h0000;
    rows[176] = 16'h0000;
    rows[177] = 16'h0000;
    rows[178] = 16'h0000;
    rows[179] = 16'h0000;
    rows[180] = 16'h0000;
    rows[181] = 16'h0000;
    rows[182] = 16'h0000;
    rows[183] = 16'h0000;
    rows[184] = 16'h0000;
    rows[185] = 16'h0000;
    rows[186] = 16'h0000;
    rows[187] = 16'h0000;
    rows[188] = 16'h0000;
    rows[189] = 16'h0000;
    rows[190] = 16'h0000;
    rows[191] = 16'h0000;
    rows[192] = 16'h0000;
    rows[193] = 16'h0000;
    rows[194] = 16'h0000;
    rows[195] = 16'h0000;
    rows[196] = 16'h0000;
    rows[197] = 16'h0000;
    rows[198] = 16'h0000;
    rows[199] = 16'h0000;
    rows[200] = 16'h0000;
    rows[201] = 16'h0000;
    rows[202] = 16'h0000;
    rows[203] = 16'h0000;
    rows[204] = 16'h0000;
    rows[205] = 16'h0000;
    rows[206] = 16'h0000;
    rows[207] = 16'h0000;
    rows[208] = 16'h0000;
    rows[209] = 16'h0000;
    rows[210] = 16'h0000;
    rows[211] = 16'h0000;
    rows[212] = 16'h0000;
    rows[213] = 16'h0000;
    rows[214] = 16'h0000;
    rows[215] = 16'h0000;
    rows[216] = 16'h0000;
    rows[217] = 16'h0000;
    rows[218] = 16'h0000;
    rows[219] = 16'h0000;
    rows[220] = 16'h0000;
    rows[221] = 16'h0000;
    rows[222] = 16'h0000;
    rows[223] = 16'h0000;
    rows[224] = 16'h0000;
    rows[225] = 16'h0000;
    rows[226] = 16'h0000;
    rows[227] = 16'h0000;
    rows[228] = 16'h0000;
    rows[229] = 16'h0000;
    rows[230] = 16'h0000;
    rows[231] = 16'h0000;
    rows[232] = 16'h0000;
    rows[233] = 16'h0000;
    rows[234] = 16'h0000;
    rows[235] = 16'h0000;
    rows[236] = 16'h0000;
    rows[237] = 16'h0000;
    rows[238] = 16'h0000;
    rows[239] = 16'h0000;
    rows[240] = 16'h0000;
    rows[241] = 16'h0000;
    rows[242] = 16'h0000;
    rows[243] = 16'h0000;
    rows[244] = 16'h0000;
    rows[245] = 16'h0000;
    rows[246] = 16'h0000;
    rows[247] = 16'h0000;
    rows[248] = 16'h0000;
    rows[249] = 16'h0000;
    rows[250] = 16'h0000;
    rows[251] = 16'h0000;
    rows[252] = 16'h0000;
    rows[253] = 16'h0000;
    rows[254] = 16'h0000;
    rows[255] = 16'hc000;
  end
  always @(posedge clk) begin
    if (port_write)
      rows[{ 4'h0, address }] <= { 2'h0, _04_, _02_ };
  end
  reg [15:0] _31_;
  always @(posedge clk) begin
    if (_12_) begin
      _31_ <= rows[{ 4'h0, address }];
    end
  end
  assign from_rows_padded = _31_;
  assign _00_ = access_address[5] == 1'h0;
  assign _05_ = access_address[4:1] < 4'h9;
  assign _06_ = _00_ & _05_;
  assign port_write = access_write & chosen;
  assign address = access_active ? access_address[4:1] : row;
  assign _07_ = from_rows_padded & 16'h3fff;
  assign { _08_[15:14], data } = _07_;
  assign _09_ = access_address[0] ? data[13:7] : data[6:0];
  assign _10_ = advance | access_active;
  assign _11_ = ~ port_write;
  assign _12_ = _10_ & _11_;
  assign _01_ = access_address[0] == 1'h0;
  assign _02_ = _01_ ? access_data[6:0] : data[6:0];
  assign _03_ = access_address[0] == 1'h1;
  assign _04_ = _03_ ? access_data[6:0] : data[13:7];
  always @(posedge clk)
    if (rst) chosen <= 1'h0;
    else chosen <= _06_;
  assign access_read = chosen ? { half0[6], half0[6], half0[6], half0[6], half0[6], half0[6], half0[6], half0[6], half0[6], half0[6], half0[6], half0 } : 18'h00000;
  assign half0 = chosen ? _09_ : 7'h00;
  assign _08_[13:0] = data;
endmodule

module rings_axis_layer2 (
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

module rings_axis_weight_port (
  input wire clk,
  input wire rst,
  input wire [5:0] w_address,
  input wire [17:0] w_data,
  input wire w_write,
  input wire w_valid,
  output wire w_ready,
  output reg [17:0] w_read = 18'h00000,
  input wire [17:0] access_read,
  input wire entering,
  input wire leaving,
  output wire access_active,
  output wire [5:0] access_address,
  output wire [17:0] access_data,
  output wire access_write,
  output wire admits
);
  wire [1:0] _00_;
  wire _01_;
  wire _02_;
  wire [1:0] _03_;
  wire _04_;
  wire _05_;
  wire _06_;
  wire _07_;
  wire _08_;
  wire [6:0] _09_;
  wire _10_;
  wire _11_;
  reg beat = 1'h0;
  reg beat_is_last = 1'h0;
  reg begun = 1'h0;
  reg [4:0] in_flight = 5'h00;
  reg [3:0] progress = 4'h0;
  assign _00_ = beat + 1'h1;
  assign _03_ = beat_is_last ? 2'h0 : _00_;
  assign _04_ = beat == 1'h0;
  assign _05_ = ~ beat_is_last;
  assign _06_ = ~ begun;
  assign _07_ = entering & _06_;
  assign _08_ = _07_ != leaving;
  assign _09_[4:0] = in_flight + { leaving, leaving, leaving, leaving, 1'h1 };
  assign _10_ = in_flight == 1'h0;
  assign _01_ = w_valid & _10_;
  assign _02_ = ~ w_valid;
  assign admits = begun | _02_;
  assign access_write = progress[3] & w_write;
  always @(posedge clk)
    if (rst) beat <= 1'h0;
    else if (entering) beat <= _03_[0];
  always @(posedge clk)
    if (rst) beat_is_last <= 1'h0;
    else if (entering) beat_is_last <= _04_;
  always @(posedge clk)
    if (rst) begun <= 1'h0;
    else if (entering) begun <= _05_;
  always @(posedge clk)
    if (rst) in_flight <= 5'h00;
    else if (_08_) in_flight <= _09_[4:0];
  always @(posedge clk)
    if (_11_) progress <= 4'h0;
    else progress <= { progress[2:0], _01_ };
  always @(posedge clk)
    if (progress[2]) w_read <= access_read;
  assign _11_ = | { progress[3], rst };
  assign access_address = w_address;
  assign access_active = progress[0];
  assign w_ready = progress[3];
  assign access_data = w_data;
endmodule

// verilator lint_on WIDTH
// verilator lint_on UNOPTFLAT
