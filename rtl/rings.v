// Network rings, 2-6-3-1, written by hwnn.
//
// i_data[15:0]: elements 0 to 1, lowest first, in UQ2.6
// o_data[1:0]: element 0, in UQ2.0
// Qm.n is two's complement and UQm.n unsigned, with m + n bits in steps of 2^-n.
//
// Latency: 3 cycles
// Interval: 1 cycle
// A beat moves on a rising edge of clk with valid and ready both high.
// rst is synchronous and active high, and drops the vectors in flight.
//
// The wire layerL_neuronN is the output of that neuron, unless it cannot affect the answer.
// The logic is optimised for ice40, and is portable.
// Export with --plain for a module a neuron, which is larger and easier to read.
//
// hwnn-interface: {"version":1,"interface":"stream","parallel":true,"input":{"beats":1,"elements":2,"slot":null},"output":{"beats":1,"elements":1,"slot":null},"latency":3,"interval":1,"exact_timing":true,"learns":false,"weights":null}

// Yosys leaves it to Verilog's rules to extend and cut operands.
// verilator lint_off WIDTH
// Yosys writes a sign extension as some bits of a wire driving others.
// verilator lint_off UNOPTFLAT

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
  wire _000_;
  wire _001_;
  wire _002_;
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
  wire [14:0] _022_;
  wire _023_;
  wire [12:0] _024_;
  wire _025_;
  wire [4:0] _026_;
  wire _027_;
  wire _028_;
  wire _029_;
  wire [3:0] _030_;
  wire [3:0] _031_;
  wire _032_;
  wire _033_;
  wire _034_;
  wire _035_;
  wire _036_;
  wire [1:0] _037_;
  wire _038_;
  wire [1:0] _039_;
  wire [1:0] _040_;
  wire _041_;
  wire _042_;
  wire [1:0] _043_;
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
  wire [2:0] _057_;
  wire _058_;
  wire _059_;
  wire _060_;
  wire _061_;
  wire [11:0] _062_;
  wire [11:0] _063_;
  wire [2:0] _064_;
  wire _065_;
  wire _066_;
  wire _067_;
  wire _068_;
  wire [11:0] _069_;
  wire _070_;
  wire [6:0] _071_;
  wire _072_;
  wire _073_;
  wire _074_;
  wire _075_;
  wire [1:0] _076_;
  wire [11:0] _077_;
  wire [12:0] _078_;
  wire _079_;
  wire [12:0] _080_;
  wire _081_;
  wire _082_;
  wire _083_;
  wire _084_;
  wire _085_;
  wire _086_;
  wire _087_;
  wire _088_;
  wire _089_;
  wire _090_;
  wire _091_;
  wire _092_;
  wire _093_;
  wire _094_;
  wire _095_;
  wire [6:0] _096_;
  wire _097_;
  wire _098_;
  wire _099_;
  wire _100_;
  wire _101_;
  wire _102_;
  wire _103_;
  wire _104_;
  wire _105_;
  wire _106_;
  wire _107_;
  wire _108_;
  wire _109_;
  wire [1:0] _110_;
  wire [14:0] _111_;
  wire [11:0] _112_;
  wire _113_;
  wire _114_;
  wire _115_;
  wire _116_;
  wire _117_;
  wire _118_;
  wire _119_;
  wire _120_;
  wire _121_;
  wire _122_;
  wire _123_;
  wire [6:0] _124_;
  wire _125_;
  wire _126_;
  wire _127_;
  wire _128_;
  wire _129_;
  wire _130_;
  wire _131_;
  wire _132_;
  wire _133_;
  wire _134_;
  wire _135_;
  wire _136_;
  wire _137_;
  wire _138_;
  wire _139_;
  wire _140_;
  wire _141_;
  wire _142_;
  wire _143_;
  wire _144_;
  wire _145_;
  wire _146_;
  wire _147_;
  wire _148_;
  wire _149_;
  wire _150_;
  wire [12:0] _151_;
  wire _152_;
  wire _153_;
  wire _154_;
  wire _155_;
  wire _156_;
  wire advance;
  wire finish;
  wire [7:0] layer0_neuron0;
  wire [7:0] layer0_neuron0_limited;
  reg [7:0] layer0_neuron0_stage1;
  wire layer0_neuron0_sum0;
  wire layer0_neuron0_sum1_y;
  wire [7:0] layer0_neuron0_sum_adder_y;
  wire layer0_neuron0_sum_bit_y;
  wire layer0_neuron0_sum_carry_y;
  wire layer0_neuron0_sum_half_y;
  wire [7:0] layer0_neuron1;
  wire [7:0] layer0_neuron1_limited;
  wire layer0_neuron1_sum0;
  reg layer0_neuron1_sum0_stage1;
  wire layer0_neuron1_sum1;
  reg layer0_neuron1_sum1_stage1;
  wire [7:0] layer0_neuron1_sum_adder0_y;
  wire [7:0] layer0_neuron1_sum_adder1_y;
  reg [6:0] layer0_neuron1_sum_adder1_y_stage1;
  wire [7:0] layer0_neuron2;
  wire [7:0] layer0_neuron2_limited;
  reg [7:0] layer0_neuron2_stage1;
  wire layer0_neuron2_sum0;
  wire layer0_neuron2_sum1_y;
  wire [9:0] layer0_neuron2_sum_adder0_y;
  wire [7:0] layer0_neuron2_sum_adder1_y;
  wire layer0_neuron2_sum_carry_y;
  wire layer0_neuron2_sum_half_y;
  wire [7:0] layer0_neuron3;
  wire [7:0] layer0_neuron3_limited;
  wire layer0_neuron3_sum0;
  reg layer0_neuron3_sum0_stage1;
  wire layer0_neuron3_sum1;
  reg layer0_neuron3_sum1_stage1;
  wire [5:0] layer0_neuron3_sum_adder0_y;
  wire [7:0] layer0_neuron3_sum_adder1_y;
  reg [6:0] layer0_neuron3_sum_adder1_y_stage1;
  wire [7:0] layer0_neuron4;
  wire [6:0] layer0_neuron4_limited;
  wire [8:0] layer0_neuron4_sum_adder0_y;
  wire [8:0] layer0_neuron4_sum_adder1_y;
  reg [7:0] layer0_neuron4_sum_adder1_y_stage1;
  wire [7:0] layer0_neuron5;
  wire [7:0] layer0_neuron5_limited;
  wire layer0_neuron5_sum;
  wire [9:0] layer0_neuron5_sum_adder0_y;
  wire [8:0] layer0_neuron5_sum_adder1_y;
  reg [7:0] layer0_neuron5_sum_adder1_y_stage1;
  wire layer0_neuron5_sum_bit_y;
  wire layer0_neuron5_sum_carry_y;
  wire layer0_neuron5_sum_half0_y;
  wire layer0_neuron5_sum_half1_y;
  reg layer0_neuron5_sum_stage1;
  wire [7:0] layer0_shared_adder0_y;
  wire [9:0] layer0_shared_adder1_y;
  wire [8:0] layer0_shared_adder2_y;
  wire [7:0] layer0_shared_adder3_y;
  wire [8:0] layer0_shared_adder4_y;
  wire [7:0] layer0_shared_adder5_y;
  wire [17:0] layer1_neuron0;
  wire [5:0] layer1_neuron0_sum_adder0_y;
  wire [8:0] layer1_neuron0_sum_adder1_y;
  wire [9:0] layer1_neuron0_sum_adder2_y;
  wire [11:0] layer1_neuron0_sum_adder3_y;
  wire [13:0] layer1_neuron0_sum_adder4_y;
  wire [14:0] layer1_neuron0_sum_adder5_y;
  wire layer1_neuron0_sum_carry_y;
  wire layer1_neuron0_sum_half_y;
  wire [17:0] layer1_neuron1;
  wire [4:0] layer1_neuron1_sum_adder0_y;
  wire [8:0] layer1_neuron1_sum_adder1_y;
  wire [10:0] layer1_neuron1_sum_adder2_y;
  wire [11:0] layer1_neuron1_sum_adder3_y;
  wire [17:0] layer1_neuron2;
  reg [14:0] layer1_neuron2_stage2;
  wire layer1_neuron2_sum0;
  wire layer1_neuron2_sum1;
  wire [8:0] layer1_neuron2_sum_adder0_y;
  wire [9:0] layer1_neuron2_sum_adder1_y;
  wire [11:0] layer1_neuron2_sum_adder2_y;
  wire [13:0] layer1_neuron2_sum_adder3_y;
  wire [8:0] layer1_shared_adder0_y;
  wire [8:0] layer1_shared_adder1_y;
  wire [9:0] layer1_shared_adder2_y;
  wire [6:0] layer1_shared_adder3_y;
  wire [7:0] layer1_shared_adder4_y;
  wire [6:0] layer1_shared_adder5_y;
  wire [8:0] layer1_shared_adder6_y;
  wire [8:0] layer1_shared_adder7_y;
  wire [9:0] layer1_shared_adder8_y;
  wire [1:0] layer2_neuron0;
  wire [12:0] layer2_neuron0_best;
  reg [12:0] layer2_neuron0_best_stage2;
  wire layer2_neuron0_comparator0;
  reg layer2_neuron0_comparator0_stage2;
  wire layer2_neuron0_comparator1;
  wire layer2_neuron0_comparator_adder0_y;
  wire layer2_neuron0_comparator_adder1_y;
  wire layer2_neuron0_index;
  reg [2:0] stage_valid = 3'h0;
  wire [7:0] x0;
  wire [7:0] x1;
  assign _000_ = ~ stage_valid[2];
  assign advance = o_ready | _000_;
  assign finish = advance & stage_valid[1];
  assign i_ready = advance;
  assign x0 = i_data[7:0];
  assign x1 = i_data[15:8];
  assign _069_ = { layer0_shared_adder5_y[5], layer0_neuron0_sum_carry_y, layer0_neuron0_sum_bit_y, layer0_neuron0_sum_half_y, layer0_shared_adder5_y[2:0], x0[0], 2'h1, layer0_shared_adder1_y[0] } + { layer0_shared_adder5_y[6:5], 1'h1, layer0_shared_adder1_y[8:1] };
  assign { layer0_neuron0_sum_adder_y, _080_[3:0] } = _069_ + 1'h1;
  assign _091_ = ~ layer0_shared_adder5_y[5];
  assign _102_ = x0[7] ^ _091_;
  assign _113_ = _102_ ^ layer0_shared_adder5_y[7];
  assign layer0_neuron0_sum0 = _113_ ^ layer0_neuron0_sum_adder_y[7];
  assign _124_ = ~ layer0_neuron0_sum_adder_y[6:0];
  assign _135_ = ~ layer0_neuron0_sum0;
  assign layer0_neuron0_limited = layer0_neuron0_sum1_y ? { _135_, _124_ } : 8'h00;
  assign layer0_neuron0 = layer0_neuron0_limited;
  assign _146_ = x0[7] ^ layer0_shared_adder5_y[7];
  assign _001_ = _146_ ^ layer0_neuron1_sum_adder0_y[7];
  assign layer0_neuron1_sum0 = _001_ ^ layer0_neuron1_sum_adder1_y[7];
  assign _012_ = x0[7] & layer0_shared_adder5_y[7];
  assign _023_ = ~ layer0_neuron1_sum_adder0_y[7];
  assign _034_ = _012_ & _023_;
  assign _045_ = x0[7] & layer0_shared_adder5_y[7];
  assign _056_ = x0[7] | layer0_shared_adder5_y[7];
  assign _065_ = ~ layer0_neuron1_sum_adder0_y[7];
  assign _066_ = _056_ & _065_;
  assign _067_ = _045_ | _066_;
  assign _068_ = ~ layer0_neuron1_sum_adder1_y[7];
  assign _070_ = _067_ & _068_;
  assign layer0_neuron1_sum1 = _034_ | _070_;
  assign _071_ = ~ layer0_neuron1_sum_adder1_y_stage1;
  assign _072_ = ~ layer0_neuron1_sum0_stage1;
  assign layer0_neuron1_limited = layer0_neuron1_sum1_stage1 ? { _072_, _071_ } : 8'h00;
  assign layer0_neuron1 = layer0_neuron1_limited;
  assign _073_ = ~ x0[1];
  assign _074_ = ~ layer0_shared_adder1_y[0];
  assign _075_ = ~ x0[0];
  assign _076_ = ~ x1[1:0];
  assign _077_ = { x1[6:4], layer0_neuron2_sum_half_y, x0[6], _076_, 1'h0, _075_, _074_, _073_ } + { layer0_neuron2_sum_adder0_y[8:0], x0[0], 1'h0 };
  assign { layer0_neuron2_sum_adder1_y, _078_[3:0] } = _077_ + 1'h1;
  assign _079_ = ~ x1[6];
  assign _081_ = _079_ ^ x1[7];
  assign _082_ = _081_ ^ layer0_neuron2_sum_adder0_y[9];
  assign layer0_neuron2_sum0 = _082_ ^ layer0_neuron2_sum_adder1_y[7];
  assign _083_ = ~ layer0_neuron2_sum0;
  assign layer0_neuron2_limited = layer0_neuron2_sum1_y ? { _083_, layer0_neuron2_sum_adder1_y[6:0] } : 8'h00;
  assign layer0_neuron2 = layer0_neuron2_limited;
  assign _084_ = ~ x1[7];
  assign _085_ = _084_ ^ layer0_shared_adder0_y[6];
  assign _086_ = _085_ ^ layer0_shared_adder0_y[7];
  assign layer0_neuron3_sum0 = _086_ ^ layer0_neuron3_sum_adder1_y[7];
  assign _087_ = x1[7] & layer0_shared_adder0_y[6];
  assign _088_ = _087_ & layer0_shared_adder0_y[7];
  assign _089_ = x1[7] & layer0_shared_adder0_y[6];
  assign _090_ = x1[7] | layer0_shared_adder0_y[6];
  assign _092_ = _090_ & layer0_shared_adder0_y[7];
  assign _093_ = _089_ | _092_;
  assign _094_ = ~ layer0_neuron3_sum_adder1_y[7];
  assign _095_ = _093_ & _094_;
  assign layer0_neuron3_sum1 = _088_ | _095_;
  assign _096_ = ~ layer0_neuron3_sum_adder1_y_stage1;
  assign _097_ = ~ layer0_neuron3_sum0_stage1;
  assign layer0_neuron3_limited = layer0_neuron3_sum1_stage1 ? { _097_, _096_ } : 8'h00;
  assign layer0_neuron3 = layer0_neuron3_limited;
  assign layer0_neuron4_limited = layer0_neuron4_sum_adder1_y_stage1[7] ? layer0_neuron4_sum_adder1_y_stage1[6:0] : 7'h00;
  assign layer0_neuron4 = { 1'h0, layer0_neuron4_limited };
  assign _098_ = ~ x1[7];
  assign _099_ = ~ layer0_shared_adder4_y[6];
  assign _100_ = _098_ & _099_;
  assign _101_ = ~ layer0_shared_adder4_y[8];
  assign _103_ = _100_ & _101_;
  assign _104_ = ~ x1[7];
  assign _105_ = ~ layer0_shared_adder4_y[6];
  assign _106_ = _104_ & _105_;
  assign _107_ = ~ layer0_shared_adder4_y[8];
  assign _108_ = _106_ | _107_;
  assign _109_ = _108_ & layer0_neuron5_sum_adder1_y[8];
  assign layer0_neuron5_sum = _103_ | _109_;
  assign layer0_neuron5_limited = layer0_neuron5_sum_stage1 ? layer0_neuron5_sum_adder1_y_stage1 : 8'h00;
  assign layer0_neuron5 = layer0_neuron5_limited;
  assign _110_ = layer0_neuron4[1:0] ^ 2'h2;
  assign _111_ = layer1_neuron0_sum_adder5_y ^ 15'h1dff;
  assign layer1_neuron0 = { layer1_neuron0_sum_adder5_y[14], _111_, _110_ };
  assign _112_ = layer1_neuron1_sum_adder3_y ^ 12'h800;
  assign _114_ = ~ layer1_neuron1_sum_adder3_y[11];
  assign _115_ = ~ layer1_neuron1_sum_adder3_y[11];
  assign _116_ = ~ layer1_neuron1_sum_adder3_y[11];
  assign _117_ = ~ layer1_neuron1_sum_adder3_y[11];
  assign _118_ = ~ layer1_neuron1_sum_adder3_y[11];
  assign _119_ = ~ layer1_neuron1_sum_adder3_y[11];
  assign layer1_neuron1 = { _119_, _118_, _117_, _116_, _115_, _114_, _112_ };
  assign _120_ = ~ layer1_shared_adder2_y[9];
  assign _121_ = ~ layer1_shared_adder7_y[8];
  assign _122_ = _120_ ^ _121_;
  assign _123_ = _122_ ^ layer1_neuron2_sum_adder2_y[11];
  assign layer1_neuron2_sum0 = _123_ ^ layer1_neuron2_sum_adder3_y[13];
  assign _125_ = ~ layer1_shared_adder2_y[9];
  assign _126_ = ~ layer1_shared_adder7_y[8];
  assign _127_ = ~ _126_;
  assign _128_ = _125_ & _127_;
  assign _129_ = ~ layer1_shared_adder2_y[9];
  assign _130_ = ~ layer1_shared_adder7_y[8];
  assign _131_ = ~ _130_;
  assign _132_ = _129_ | _131_;
  assign _133_ = ~ layer1_neuron2_sum_adder2_y[11];
  assign _134_ = _132_ & _133_;
  assign _136_ = _128_ | _134_;
  assign _137_ = ~ layer1_neuron2_sum_adder3_y[13];
  assign _138_ = _136_ & _137_;
  assign _139_ = ~ layer1_shared_adder7_y[8];
  assign _140_ = layer1_shared_adder2_y[9] | _139_;
  assign _141_ = ~ layer1_neuron2_sum_adder2_y[11];
  assign _142_ = _140_ & _141_;
  assign _143_ = ~ layer1_shared_adder2_y[9];
  assign _144_ = ~ layer1_shared_adder7_y[8];
  assign _145_ = ~ _144_;
  assign _147_ = _143_ | _145_;
  assign _148_ = _147_ & layer1_neuron2_sum_adder2_y[11];
  assign _149_ = _142_ | _148_;
  assign _150_ = _149_ & layer1_neuron2_sum_adder3_y[13];
  assign layer1_neuron2_sum1 = _138_ | _150_;
  assign _151_ = layer1_neuron2_sum_adder3_y[12:0] ^ 13'h0fff;
  assign _152_ = ~ layer1_neuron2_sum0;
  assign _153_ = ~ layer1_neuron2_sum1;
  assign _154_ = ~ layer1_neuron2_sum1;
  assign _155_ = ~ layer1_neuron2_sum1;
  assign _156_ = ~ layer1_neuron2_sum1;
  assign layer1_neuron2 = { _156_, _155_, _154_, _153_, _152_, _151_ };
  assign _002_ = layer1_neuron0[11] | layer1_neuron0[15];
  assign _003_ = ~ layer1_neuron0[16];
  assign _004_ = _002_ & _003_;
  assign _005_ = layer1_neuron0[11] & layer1_neuron0[15];
  assign _006_ = ~ layer1_neuron0[16];
  assign _007_ = _005_ | _006_;
  assign _008_ = ~ layer2_neuron0_comparator_adder0_y;
  assign _009_ = _007_ & _008_;
  assign layer2_neuron0_comparator0 = _004_ | _009_;
  assign layer2_neuron0_best = layer2_neuron0_comparator0 ? layer1_neuron0[12:0] : { layer1_neuron1[11], layer1_neuron1[11:0] };
  assign _010_ = ~ layer1_neuron2_stage2[12];
  assign _011_ = _010_ | layer1_neuron2_stage2[13];
  assign _013_ = ~ layer1_neuron2_stage2[14];
  assign _014_ = _011_ & _013_;
  assign _015_ = ~ layer1_neuron2_stage2[12];
  assign _016_ = _015_ & layer1_neuron2_stage2[13];
  assign _017_ = ~ layer1_neuron2_stage2[14];
  assign _018_ = _016_ | _017_;
  assign _019_ = _018_ & layer2_neuron0_comparator_adder1_y;
  assign layer2_neuron0_comparator1 = _014_ | _019_;
  assign _020_ = ~ layer2_neuron0_comparator0_stage2;
  assign layer2_neuron0_index = layer2_neuron0_comparator1 ? _020_ : 1'h0;
  assign _021_ = ~ layer2_neuron0_comparator1;
  assign layer2_neuron0 = { _021_, layer2_neuron0_index };
  assign _022_ = layer1_neuron2[14:0] ^ 15'h6fff;
  assign _024_ = layer2_neuron0_best ^ 13'h1000;
  assign _025_ = ~ x0[0];
  assign _026_ = layer0_shared_adder5_y[5:1] ^ 5'h01;
  assign _027_ = ~ x1[7];
  assign _028_ = ~ layer0_shared_adder5_y[0];
  assign _029_ = ~ layer0_shared_adder5_y[6];
  assign _030_ = ~ layer0_shared_adder2_y[8:5];
  assign _031_ = layer0_shared_adder2_y[4:1] ^ 4'h1;
  assign _032_ = ~ x1[0];
  assign _033_ = ~ layer0_shared_adder2_y[1];
  assign _035_ = ~ layer0_shared_adder1_y[1];
  assign _036_ = ~ layer0_shared_adder1_y[0];
  assign _037_ = layer0_shared_adder2_y[1:0] ^ 2'h1;
  assign _038_ = ~ x1[7];
  assign _039_ = ~ x1[1:0];
  assign _040_ = x1[5:4] ^ 2'h1;
  assign _041_ = ~ x1[7];
  assign _042_ = ~ layer0_shared_adder1_y[1];
  assign _043_ = ~ layer0_shared_adder2_y[1:0];
  assign _044_ = ~ x1[6];
  assign _046_ = ~ layer0_shared_adder4_y[7];
  assign _047_ = ~ layer1_shared_adder2_y[8];
  assign _048_ = ~ layer0_neuron4[0];
  assign _049_ = ~ layer1_shared_adder2_y[9];
  assign _050_ = ~ layer1_shared_adder2_y[9];
  assign _051_ = ~ layer0_neuron0_stage1[7];
  assign _052_ = ~ layer0_neuron3[0];
  assign _053_ = ~ layer1_shared_adder4_y[5];
  assign _054_ = ~ layer0_neuron1[2];
  assign _055_ = ~ layer0_neuron1[1];
  assign _057_ = layer1_shared_adder7_y[2:0] ^ 3'h1;
  assign _058_ = ~ layer1_shared_adder0_y[8];
  assign _059_ = ~ layer1_shared_adder7_y[5];
  assign _060_ = ~ layer1_shared_adder0_y[0];
  assign _061_ = ~ layer0_neuron1[1];
  assign _062_ = layer1_neuron0[11:0] ^ 12'h7ff;
  assign _063_ = layer1_neuron1[11:0] ^ 12'h800;
  assign _064_ = ~ layer1_neuron0[14:12];
  always @(posedge clk)
    if (rst) stage_valid <= 3'h0;
    else if (advance) stage_valid <= { stage_valid[1:0], i_valid };
  always @(posedge clk)
    if (advance) layer0_neuron1_sum_adder1_y_stage1 <= layer0_neuron1_sum_adder1_y[6:0];
  always @(posedge clk)
    if (advance) layer0_neuron1_sum0_stage1 <= layer0_neuron1_sum0;
  always @(posedge clk)
    if (advance) layer0_neuron1_sum1_stage1 <= layer0_neuron1_sum1;
  always @(posedge clk)
    if (advance) layer0_neuron3_sum_adder1_y_stage1 <= layer0_neuron3_sum_adder1_y[6:0];
  always @(posedge clk)
    if (advance) layer0_neuron3_sum0_stage1 <= layer0_neuron3_sum0;
  always @(posedge clk)
    if (advance) layer0_neuron3_sum1_stage1 <= layer0_neuron3_sum1;
  always @(posedge clk)
    if (advance) layer0_neuron4_sum_adder1_y_stage1 <= { layer0_neuron4_sum_adder1_y[8], layer0_neuron4_sum_adder1_y[6:0] };
  always @(posedge clk)
    if (advance) layer0_neuron5_sum_adder1_y_stage1 <= layer0_neuron5_sum_adder1_y[7:0];
  always @(posedge clk)
    if (advance) layer0_neuron5_sum_stage1 <= layer0_neuron5_sum;
  always @(posedge clk)
    if (advance) layer0_neuron0_stage1 <= layer0_neuron0;
  always @(posedge clk)
    if (advance) layer0_neuron2_stage1 <= layer0_neuron2;
  always @(posedge clk)
    if (advance) layer1_neuron2_stage2 <= _022_;
  always @(posedge clk)
    if (advance) layer2_neuron0_best_stage2 <= _024_;
  always @(posedge clk)
    if (advance) layer2_neuron0_comparator0_stage2 <= layer2_neuron0_comparator0;
  always @(posedge clk)
    if (finish) o_data <= layer2_neuron0;
  rings_lut4_2 layer0_neuron0_sum1 (
    .a({ layer0_neuron0_sum_adder_y[7], layer0_shared_adder5_y[7], layer0_shared_adder5_y[5], x0[7] }),
    .y(layer0_neuron0_sum1_y)
  );
  rings_lut4_0 layer0_neuron0_sum_bit (
    .a({ layer0_shared_adder5_y[4:2], layer0_shared_adder1_y[9] }),
    .y(layer0_neuron0_sum_bit_y)
  );
  rings_lut4_1 layer0_neuron0_sum_carry (
    .a({ layer0_shared_adder5_y[4:2], layer0_shared_adder1_y[9] }),
    .y(layer0_neuron0_sum_carry_y)
  );
  rings_lut2_0 layer0_neuron0_sum_half (
    .a(layer0_shared_adder5_y[3:2]),
    .y(layer0_neuron0_sum_half_y)
  );
  rings_add7_3 layer0_neuron1_sum_adder0 (
    .a(layer0_shared_adder3_y[7:1]),
    .b({ _027_, _026_, _025_ }),
    .y(layer0_neuron1_sum_adder0_y)
  );
  rings_add11_0 layer0_neuron1_sum_adder1 (
    .a({ layer0_neuron1_sum_adder0_y[6:0], layer0_shared_adder3_y[0], layer0_shared_adder2_y[1:0], layer0_shared_adder1_y[0] }),
    .b({ _029_, 5'h15, _028_, x0[0], 2'h1, layer0_shared_adder1_y[1] }),
    .y(layer0_neuron1_sum_adder1_y)
  );
  rings_lut4_3 layer0_neuron2_sum1 (
    .a({ layer0_neuron2_sum_adder1_y[7], layer0_neuron2_sum_adder0_y[9], x1[7:6] }),
    .y(layer0_neuron2_sum1_y)
  );
  rings_add9_1 layer0_neuron2_sum_adder0 (
    .a({ x1[5:4], layer0_neuron2_sum_carry_y, x0[6], x1[2], x0[5:2] }),
    .b(layer0_shared_adder1_y[9:1]),
    .y(layer0_neuron2_sum_adder0_y)
  );
  rings_lut2_1 layer0_neuron2_sum_carry (
    .a({ x1[3], x0[7] }),
    .y(layer0_neuron2_sum_carry_y)
  );
  rings_lut2_0 layer0_neuron2_sum_half (
    .a({ x1[3], x0[7] }),
    .y(layer0_neuron2_sum_half_y)
  );
  rings_add5_0 layer0_neuron3_sum_adder0 (
    .a({ _030_, layer0_shared_adder0_y[0] }),
    .b(layer0_shared_adder0_y[5:1]),
    .y(layer0_neuron3_sum_adder0_y)
  );
  rings_add9_2 layer0_neuron3_sum_adder1 (
    .a({ layer0_shared_adder0_y[6], 4'h8, _031_ }),
    .b({ layer0_neuron3_sum_adder0_y, layer0_shared_adder0_y[0], _032_, 1'h0 }),
    .y(layer0_neuron3_sum_adder1_y)
  );
  rings_add8_2 layer0_neuron4_sum_adder0 (
    .a({ x1[7], x1[7], layer0_shared_adder0_y[7:2] }),
    .b({ layer0_shared_adder4_y[7:1], _033_ }),
    .y(layer0_neuron4_sum_adder0_y)
  );
  rings_add13_0 layer0_neuron4_sum_adder1 (
    .a({ layer0_neuron4_sum_adder0_y, layer0_shared_adder0_y[1:0], x1[0], _035_ }),
    .b({ layer0_shared_adder4_y[8], 2'h0, _038_, 4'h8, layer0_shared_adder4_y[0], _037_, _036_, 1'h0 }),
    .y(layer0_neuron4_sum_adder1_y)
  );
  rings_add9_3 layer0_neuron5_sum_adder0 (
    .a({ _041_, x1[7], layer0_neuron5_sum_carry_y, layer0_neuron5_sum_bit_y, layer0_neuron5_sum_half0_y, _040_, _039_ }),
    .b({ layer0_shared_adder4_y[5:0], _043_, _042_ }),
    .y(layer0_neuron5_sum_adder0_y)
  );
  rings_add12_0 layer0_neuron5_sum_adder1 (
    .a({ layer0_neuron5_sum_half1_y, layer0_shared_adder4_y[6], 1'h0, x1[6], _044_, 1'h1, x1[5], x1[3:2], x1[3:1] }),
    .b({ _046_, layer0_neuron5_sum_adder0_y, layer0_shared_adder1_y[0] }),
    .y(layer0_neuron5_sum_adder1_y)
  );
  rings_lut4_4 layer0_neuron5_sum_bit (
    .a(x1[7:4]),
    .y(layer0_neuron5_sum_bit_y)
  );
  rings_lut4_5 layer0_neuron5_sum_carry (
    .a(x1[7:4]),
    .y(layer0_neuron5_sum_carry_y)
  );
  rings_lut2_0 layer0_neuron5_sum_half0 (
    .a({ x1[6], x1[4] }),
    .y(layer0_neuron5_sum_half0_y)
  );
  rings_lut2_2 layer0_neuron5_sum_half1 (
    .a({ layer0_shared_adder4_y[6], x1[7] }),
    .y(layer0_neuron5_sum_half1_y)
  );
  rings_add7_0 layer0_shared_adder0 (
    .a(x1[7:1]),
    .b(x1[6:0]),
    .y(layer0_shared_adder0_y)
  );
  rings_add9_0 layer0_shared_adder1 (
    .a({ layer0_shared_adder0_y, x1[0] }),
    .b({ x1[7], x0 }),
    .y(layer0_shared_adder1_y)
  );
  rings_add8_0 layer0_shared_adder2 (
    .a(layer0_shared_adder1_y[9:2]),
    .b(x0),
    .y(layer0_shared_adder2_y)
  );
  rings_add7_1 layer0_shared_adder3 (
    .a(x1[6:0]),
    .b(layer0_shared_adder2_y[8:2]),
    .y(layer0_shared_adder3_y)
  );
  rings_add8_1 layer0_shared_adder4 (
    .a(layer0_shared_adder3_y),
    .b(x0),
    .y(layer0_shared_adder4_y)
  );
  rings_add7_2 layer0_shared_adder5 (
    .a(x0[6:0]),
    .b(x0[7:1]),
    .y(layer0_shared_adder5_y)
  );
  rings_add5_1 layer1_neuron0_sum_adder0 (
    .a({ layer1_neuron0_sum_half_y, layer0_neuron4[5:2] }),
    .b(layer0_neuron4[5:1]),
    .y(layer1_neuron0_sum_adder0_y)
  );
  rings_add8_4 layer1_neuron0_sum_adder1 (
    .a({ layer0_neuron3[7], layer1_neuron0_sum_adder0_y, layer0_neuron4[1] }),
    .b({ layer1_shared_adder8_y[8], layer0_neuron4[6], layer1_shared_adder6_y[7], layer0_neuron0_stage1[7], layer1_shared_adder6_y[6:4], layer0_neuron4[0] }),
    .y(layer1_neuron0_sum_adder1_y)
  );
  rings_add9_0 layer1_neuron0_sum_adder2 (
    .a({ layer1_shared_adder8_y[9:4], layer0_neuron4[6:4] }),
    .b(layer1_shared_adder2_y[9:1]),
    .y(layer1_neuron0_sum_adder2_y)
  );
  rings_add11_1 layer1_neuron0_sum_adder3 (
    .a({ layer1_shared_adder2_y[7:0], layer1_shared_adder6_y[3:1] }),
    .b({ layer1_neuron0_sum_adder1_y[8:2], layer1_shared_adder8_y[3:0] }),
    .y(layer1_neuron0_sum_adder3_y)
  );
  rings_add13_1 layer1_neuron0_sum_adder4 (
    .a({ layer1_neuron0_sum_adder3_y[11:1], layer1_shared_adder2_y[0], layer1_shared_adder0_y[0] }),
    .b({ _047_, layer1_neuron0_sum_adder2_y, layer0_neuron4[3:2] }),
    .y(layer1_neuron0_sum_adder4_y)
  );
  rings_add16_0 layer1_neuron0_sum_adder5 (
    .a({ _049_, layer1_shared_adder2_y[9], 3'h3, layer1_neuron0_sum_carry_y, layer1_shared_adder6_y[8:7], 2'h2, layer1_neuron0_sum_adder1_y[1:0], _048_, layer1_neuron0_sum_adder3_y[0], layer0_neuron4[1], layer1_shared_adder6_y[0] }),
    .b({ 1'h0, layer1_neuron0_sum_adder4_y, 1'h0 }),
    .y(layer1_neuron0_sum_adder5_y)
  );
  rings_lut2_3 layer1_neuron0_sum_carry (
    .a({ layer1_shared_adder0_y[8], layer0_neuron4[6] }),
    .y(layer1_neuron0_sum_carry_y)
  );
  rings_lut2_0 layer1_neuron0_sum_half (
    .a({ layer1_shared_adder0_y[8], layer0_neuron4[6] }),
    .y(layer1_neuron0_sum_half_y)
  );
  rings_add4_0 layer1_neuron1_sum_adder0 (
    .a(layer1_shared_adder3_y[6:3]),
    .b({ layer0_neuron3[6], layer1_shared_adder6_y[7:5] }),
    .y(layer1_neuron1_sum_adder0_y)
  );
  rings_add8_5 layer1_neuron1_sum_adder1 (
    .a({ layer1_shared_adder7_y[5], layer0_neuron2_stage1[7:1] }),
    .b({ layer1_neuron1_sum_adder0_y, layer1_shared_adder7_y[1:0], layer1_shared_adder2_y[0] }),
    .y(layer1_neuron1_sum_adder1_y)
  );
  rings_add11_2 layer1_neuron1_sum_adder2 (
    .a({ _050_, layer1_neuron1_sum_adder1_y[8:4], layer1_shared_adder7_y[1], layer1_shared_adder3_y[2:0], layer0_neuron3[1] }),
    .b({ layer1_shared_adder7_y[8:7], layer0_neuron3[7], layer1_shared_adder7_y[5:2], layer1_shared_adder6_y[4:1] }),
    .y(layer1_neuron1_sum_adder2_y)
  );
  rings_add12_1 layer1_neuron1_sum_adder3 (
    .a({ 2'h3, layer1_shared_adder7_y[6], layer1_shared_adder6_y[8], _051_, 1'h0, layer1_neuron1_sum_adder1_y[3:0], layer0_neuron2_stage1[0], layer1_shared_adder6_y[0] }),
    .b({ layer1_neuron1_sum_adder2_y, _052_ }),
    .y(layer1_neuron1_sum_adder3_y)
  );
  rings_add8_6 layer1_neuron2_sum_adder0 (
    .a({ layer1_shared_adder0_y[8], layer1_shared_adder1_y[8:2] }),
    .b({ layer1_shared_adder7_y[6], layer0_neuron3[7], _053_, layer1_shared_adder8_y[7:4], layer1_shared_adder2_y[0] }),
    .y(layer1_neuron2_sum_adder0_y)
  );
  rings_add9_6 layer1_neuron2_sum_adder1 (
    .a({ layer1_shared_adder4_y[7:6], layer1_shared_adder7_y[4:3], layer0_neuron1[7:3] }),
    .b({ layer0_neuron3[7], layer1_neuron2_sum_adder0_y[6], layer1_shared_adder8_y[8], layer1_shared_adder4_y[4:1], layer1_shared_adder8_y[3:2] }),
    .y(layer1_neuron2_sum_adder1_y)
  );
  rings_add12_2 layer1_neuron2_sum_adder2 (
    .a({ layer1_neuron2_sum_adder1_y[9:1], layer1_shared_adder1_y[1:0], _054_ }),
    .b({ layer1_neuron2_sum_adder0_y[8:7], layer1_shared_adder8_y[9], layer1_neuron2_sum_adder0_y[5:0], layer1_shared_adder0_y[0], _055_, 1'h0 }),
    .y(layer1_neuron2_sum_adder2_y)
  );
  rings_add13_2 layer1_neuron2_sum_adder3 (
    .a({ layer1_shared_adder7_y[7], 1'h0, _059_, 1'h1, _058_, _057_, layer1_shared_adder4_y[0], layer1_neuron2_sum_adder1_y[0], layer1_shared_adder8_y[1:0], layer0_neuron1[0] }),
    .b({ layer1_neuron2_sum_adder2_y[10:0], _061_, _060_ }),
    .y(layer1_neuron2_sum_adder3_y)
  );
  rings_add8_2 layer1_shared_adder0 (
    .a(layer0_neuron0_stage1),
    .b(layer0_neuron2_stage1),
    .y(layer1_shared_adder0_y)
  );
  rings_add8_2 layer1_shared_adder1 (
    .a(layer0_neuron1),
    .b(layer0_neuron5),
    .y(layer1_shared_adder1_y)
  );
  rings_add9_0 layer1_shared_adder2 (
    .a(layer1_shared_adder0_y),
    .b(layer1_shared_adder1_y),
    .y(layer1_shared_adder2_y)
  );
  rings_add6_0 layer1_shared_adder3 (
    .a(layer0_neuron3[7:2]),
    .b(layer0_neuron3[5:0]),
    .y(layer1_shared_adder3_y)
  );
  rings_add7_4 layer1_shared_adder4 (
    .a(layer1_shared_adder0_y[7:1]),
    .b(layer0_neuron4[6:0]),
    .y(layer1_shared_adder4_y)
  );
  rings_add6_0 layer1_shared_adder5 (
    .a(layer0_neuron0_stage1[6:1]),
    .b(layer0_neuron4[6:1]),
    .y(layer1_shared_adder5_y)
  );
  rings_add9_4 layer1_shared_adder6 (
    .a({ layer1_shared_adder5_y, layer0_neuron4[0], layer0_neuron0_stage1[0] }),
    .b({ layer0_neuron5, 1'h0 }),
    .y(layer1_shared_adder6_y)
  );
  rings_add8_3 layer1_shared_adder7 (
    .a(layer0_neuron3),
    .b(layer1_shared_adder2_y[8:1]),
    .y(layer1_shared_adder7_y)
  );
  rings_add9_5 layer1_shared_adder8 (
    .a({ layer1_shared_adder3_y, layer0_neuron3[1:0] }),
    .b({ layer0_neuron3[6], layer1_shared_adder4_y }),
    .y(layer1_shared_adder8_y)
  );
  rings_add15_0 layer2_neuron0_comparator_adder0 (
    .a({ layer1_neuron0[11], layer1_neuron0[11], layer1_neuron0[11], _062_ }),
    .b({ _064_, _063_ }),
    .y(layer2_neuron0_comparator_adder0_y)
  );
  rings_add13_3 layer2_neuron0_comparator_adder1 (
    .a(layer1_neuron2_stage2[12:0]),
    .b(layer2_neuron0_best_stage2),
    .y(layer2_neuron0_comparator_adder1_y)
  );
  assign _078_[11:4] = layer0_neuron2_sum_adder1_y;
  assign _080_[11:4] = layer0_neuron0_sum_adder_y;
  assign o_valid = stage_valid[2];
endmodule

(* keep_hierarchy *)
module rings_add4_0 (
  input wire [3:0] a,
  input wire [3:0] b,
  output wire [4:0] y
);
  wire [4:0] _0_;
  assign _0_ = a + b;
  assign y = _0_ ^ 5'h1f;
endmodule

(* keep_hierarchy *)
module rings_add5_0 (
  input wire [4:0] a,
  input wire [4:0] b,
  output wire [5:0] y
);
  wire [5:0] _0_;
  assign _0_ = a + b;
  assign y = _0_ ^ 6'h3f;
endmodule

(* keep_hierarchy *)
module rings_add5_1 (
  input wire [4:0] a,
  input wire [4:0] b,
  output wire [5:0] y
);
  wire [5:0] _0_;
  assign _0_ = a + b;
  assign y = _0_ + 1'h1;
endmodule

(* keep_hierarchy *)
module rings_add6_0 (
  input wire [5:0] a,
  input wire [5:0] b,
  output wire [6:0] y
);
  assign y = a + b;
endmodule

(* keep_hierarchy *)
module rings_add7_0 (
  input wire [6:0] a,
  input wire [6:0] b,
  output wire [7:0] y
);
  assign y = a + b;
endmodule

(* keep_hierarchy *)
module rings_add7_1 (
  input wire [6:0] a,
  input wire [6:0] b,
  output wire [7:0] y
);
  wire [7:0] _0_;
  wire [8:0] _1_;
  assign _0_ = a + b;
  assign _1_[7:0] = _0_ + 1'h1;
  assign y = _1_[7:0] ^ 8'hff;
endmodule

(* keep_hierarchy *)
module rings_add7_2 (
  input wire [6:0] a,
  input wire [6:0] b,
  output wire [7:0] y
);
  wire [7:0] _0_;
  assign _0_ = a + b;
  assign y = _0_ ^ 8'h3c;
endmodule

(* keep_hierarchy *)
module rings_add7_3 (
  input wire [6:0] a,
  input wire [6:0] b,
  output wire [7:0] y
);
  wire [7:0] _0_;
  assign _0_ = a + b;
  assign y = _0_ + 1'h1;
endmodule

(* keep_hierarchy *)
module rings_add7_4 (
  input wire [6:0] a,
  input wire [6:0] b,
  output wire [7:0] y
);
  wire [7:0] _0_;
  assign _0_ = a + b;
  assign y = _0_ ^ 8'hff;
endmodule

(* keep_hierarchy *)
module rings_add8_0 (
  input wire [7:0] a,
  input wire [7:0] b,
  output wire [8:0] y
);
  wire [8:0] _0_;
  assign _0_ = a + b;
  assign y = _0_ ^ 9'h1fc;
endmodule

(* keep_hierarchy *)
module rings_add8_1 (
  input wire [7:0] a,
  input wire [7:0] b,
  output wire [8:0] y
);
  wire [8:0] _0_;
  assign _0_ = a + b;
  assign y = _0_ ^ 9'h1ff;
endmodule

(* keep_hierarchy *)
module rings_add8_2 (
  input wire [7:0] a,
  input wire [7:0] b,
  output wire [8:0] y
);
  assign y = a + b;
endmodule

(* keep_hierarchy *)
module rings_add8_3 (
  input wire [7:0] a,
  input wire [7:0] b,
  output wire [8:0] y
);
  wire [8:0] _0_;
  assign _0_ = a + b;
  assign y = _0_ ^ 9'h19e;
endmodule

(* keep_hierarchy *)
module rings_add8_4 (
  input wire [7:0] a,
  input wire [7:0] b,
  output wire [8:0] y
);
  wire [8:0] _0_;
  wire [9:0] _1_;
  assign _0_ = a + b;
  assign _1_[8:0] = _0_ + 1'h1;
  assign y = _1_[8:0] ^ 9'h003;
endmodule

(* keep_hierarchy *)
module rings_add8_5 (
  input wire [7:0] a,
  input wire [7:0] b,
  output wire [8:0] y
);
  wire [8:0] _0_;
  assign _0_ = a + b;
  assign y = _0_ ^ 9'h1f0;
endmodule

(* keep_hierarchy *)
module rings_add8_6 (
  input wire [7:0] a,
  input wire [7:0] b,
  output wire [8:0] y
);
  wire [8:0] _0_;
  assign _0_ = a + b;
  assign y = _0_ ^ 9'h040;
endmodule

(* keep_hierarchy *)
module rings_add9_0 (
  input wire [8:0] a,
  input wire [8:0] b,
  output wire [9:0] y
);
  assign y = a + b;
endmodule

(* keep_hierarchy *)
module rings_add9_1 (
  input wire [8:0] a,
  input wire [8:0] b,
  output wire [9:0] y
);
  wire [9:0] _0_;
  wire [10:0] _1_;
  assign _0_ = a + b;
  assign _1_[9:0] = _0_ + 1'h1;
  assign y = _1_[9:0] ^ 10'h1ff;
endmodule

(* keep_hierarchy *)
module rings_add9_2 (
  input wire [8:0] a,
  input wire [8:0] b,
  output wire [7:0] y
);
  wire [9:0] _0_;
  wire [10:0] _1_;
  assign _0_ = a + b;
  assign { y, _1_[1:0] } = _0_ + 1'h1;
  assign _1_[9:2] = y;
endmodule

(* keep_hierarchy *)
module rings_add9_3 (
  input wire [8:0] a,
  input wire [8:0] b,
  output wire [9:0] y
);
  wire [9:0] _0_;
  wire [10:0] _1_;
  assign _0_ = a + b;
  assign _1_[9:0] = _0_ + 1'h1;
  assign y = _1_[9:0] ^ 10'h3ff;
endmodule

(* keep_hierarchy *)
module rings_add9_4 (
  input wire [8:0] a,
  input wire [8:0] b,
  output wire [8:0] y
);
  wire [9:0] _0_;
  wire [10:0] _1_;
  assign _0_ = a + b;
  assign _1_[9:0] = _0_ + 1'h1;
  assign y = _1_[9:1] ^ 9'h101;
endmodule

(* keep_hierarchy *)
module rings_add9_5 (
  input wire [8:0] a,
  input wire [8:0] b,
  output wire [9:0] y
);
  wire [9:0] _0_;
  wire [10:0] _1_;
  assign _0_ = a + b;
  assign _1_[9:0] = _0_ + 1'h1;
  assign y = _1_[9:0] ^ 10'h2f0;
endmodule

(* keep_hierarchy *)
module rings_add9_6 (
  input wire [8:0] a,
  input wire [8:0] b,
  output wire [9:0] y
);
  wire [9:0] _0_;
  assign _0_ = a + b;
  assign y = _0_ ^ 10'h3fe;
endmodule

(* keep_hierarchy *)
module rings_add11_0 (
  input wire [10:0] a,
  input wire [10:0] b,
  output wire [7:0] y
);
  wire [11:0] _0_;
  wire [12:0] _1_;
  assign _0_ = a + b;
  assign { y, _1_[3:0] } = _0_ + 1'h1;
  assign _1_[11:4] = y;
endmodule

(* keep_hierarchy *)
module rings_add11_1 (
  input wire [10:0] a,
  input wire [10:0] b,
  output wire [11:0] y
);
  wire [11:0] _0_;
  assign _0_ = a + b;
  assign y = _0_ ^ 12'hfff;
endmodule

(* keep_hierarchy *)
module rings_add11_2 (
  input wire [10:0] a,
  input wire [10:0] b,
  output wire [10:0] y
);
  wire [11:0] _0_;
  wire [12:0] _1_;
  assign _0_[10:0] = a + b;
  assign _1_[10:0] = _0_[10:0] + 1'h1;
  assign y = _1_[10:0] ^ 11'h7ff;
endmodule

(* keep_hierarchy *)
module rings_add12_0 (
  input wire [11:0] a,
  input wire [11:0] b,
  output wire [8:0] y
);
  wire [12:0] _0_;
  assign { y, _0_[3:0] } = a + b;
  assign _0_[12:4] = y;
endmodule

(* keep_hierarchy *)
module rings_add12_1 (
  input wire [11:0] a,
  input wire [11:0] b,
  output wire [11:0] y
);
  wire [12:0] _0_;
  wire [13:0] _1_;
  assign _0_[11:0] = a + b;
  assign _1_[11:0] = _0_[11:0] + 1'h1;
  assign y = _1_[11:0] ^ 12'hfff;
endmodule

(* keep_hierarchy *)
module rings_add12_2 (
  input wire [11:0] a,
  input wire [11:0] b,
  output wire [11:0] y
);
  wire [12:0] _0_;
  wire [13:0] _1_;
  assign _0_ = a + b;
  assign _1_[12:0] = _0_ + 1'h1;
  assign y = _1_[12:1] ^ 12'h7ff;
endmodule

(* keep_hierarchy *)
module rings_add13_0 (
  input wire [12:0] a,
  input wire [12:0] b,
  output wire [8:0] y
);
  wire [13:0] _0_;
  wire [14:0] _1_;
  assign _0_ = a + b;
  assign { y, _1_[4:0] } = _0_ + 1'h1;
  assign _1_[13:5] = y;
endmodule

(* keep_hierarchy *)
module rings_add13_1 (
  input wire [12:0] a,
  input wire [12:0] b,
  output wire [13:0] y
);
  wire [13:0] _0_;
  assign _0_ = a + b;
  assign y = _0_ + 1'h1;
endmodule

(* keep_hierarchy *)
module rings_add13_2 (
  input wire [12:0] a,
  input wire [12:0] b,
  output wire [13:0] y
);
  wire [13:0] _0_;
  wire [14:0] _1_;
  assign _0_ = a + b;
  assign _1_[13:0] = _0_ + 1'h1;
  assign y = _1_[13:0] ^ 14'h1000;
endmodule

(* keep_hierarchy *)
module rings_add13_3 (
  input wire [12:0] a,
  input wire [12:0] b,
  output wire y
);
  wire [13:0] _0_;
  wire [14:0] _1_;
  assign _0_ = a + b;
  assign { y, _1_[12:0] } = _0_ + 1'h1;
  assign _1_[13] = y;
endmodule

(* keep_hierarchy *)
module rings_add15_0 (
  input wire [14:0] a,
  input wire [14:0] b,
  output wire y
);
  wire [15:0] _0_;
  assign { y, _0_[14:0] } = a + b;
  assign _0_[15] = y;
endmodule

(* keep_hierarchy *)
module rings_add16_0 (
  input wire [15:0] a,
  input wire [15:0] b,
  output wire [14:0] y
);
  wire [16:0] _0_;
  wire [17:0] _1_;
  assign _0_[15:0] = a + b;
  assign _1_[15:0] = _0_[15:0] + 1'h1;
  assign y = _1_[15:1] ^ 15'h1dff;
endmodule

(* keep_hierarchy *)
module rings_lut2_0 (
  input wire [1:0] a,
  output wire y
);
  wire _0_;
  assign _0_ = ~ a[0];
  assign y = _0_ ^ a[1];
endmodule

(* keep_hierarchy *)
module rings_lut2_1 (
  input wire [1:0] a,
  output wire y
);
  assign y = a[0] & a[1];
endmodule

(* keep_hierarchy *)
module rings_lut2_2 (
  input wire [1:0] a,
  output wire y
);
  assign y = a[0] ^ a[1];
endmodule

(* keep_hierarchy *)
module rings_lut2_3 (
  input wire [1:0] a,
  output wire y
);
  wire _0_;
  assign _0_ = ~ a[0];
  assign y = _0_ | a[1];
endmodule

(* keep_hierarchy *)
module rings_lut4_0 (
  input wire [3:0] a,
  output wire y
);
  wire _00_;
  wire _01_;
  wire _02_;
  wire _03_;
  wire _04_;
  assign _04_ = _01_ | _03_;
  assign y = _04_ ^ a[3];
  assign _00_ = ~ a[2];
  assign _01_ = a[0] & _00_;
  assign _02_ = a[0] ^ a[1];
  assign _03_ = _02_ & a[2];
endmodule

(* keep_hierarchy *)
module rings_lut4_1 (
  input wire [3:0] a,
  output wire y
);
  wire _00_;
  wire _01_;
  wire _02_;
  wire _03_;
  wire _04_;
  wire _05_;
  wire _06_;
  wire _07_;
  wire _08_;
  wire _09_;
  wire _10_;
  assign _00_ = ~ a[1];
  assign _03_ = a[0] & _00_;
  assign _04_ = ~ a[2];
  assign _05_ = a[0] & _04_;
  assign _06_ = _03_ | _05_;
  assign _07_ = ~ a[1];
  assign _08_ = a[0] | _07_;
  assign _09_ = ~ a[2];
  assign _10_ = _08_ | _09_;
  assign _01_ = ~ a[3];
  assign _02_ = _10_ & _01_;
  assign y = _06_ | _02_;
endmodule

(* keep_hierarchy *)
module rings_lut4_2 (
  input wire [3:0] a,
  output wire y
);
  wire _00_;
  wire _01_;
  wire _02_;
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
  assign _00_ = ~ a[0];
  assign _05_ = _00_ & a[1];
  assign _06_ = ~ a[2];
  assign _07_ = _05_ & _06_;
  assign _08_ = ~ a[0];
  assign _09_ = _08_ & a[1];
  assign _10_ = ~ a[0];
  assign _11_ = _10_ | a[1];
  assign _12_ = ~ a[2];
  assign _01_ = _11_ & _12_;
  assign _02_ = _09_ | _01_;
  assign _03_ = ~ a[3];
  assign _04_ = _02_ & _03_;
  assign y = _07_ | _04_;
endmodule

(* keep_hierarchy *)
module rings_lut4_3 (
  input wire [3:0] a,
  output wire y
);
  wire _00_;
  wire _01_;
  wire _02_;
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
  wire _13_;
  wire _14_;
  assign _00_ = ~ a[0];
  assign _07_ = ~ a[1];
  assign _08_ = _00_ & _07_;
  assign _09_ = ~ a[2];
  assign _10_ = _08_ & _09_;
  assign _11_ = ~ a[0];
  assign _12_ = ~ a[1];
  assign _13_ = _11_ & _12_;
  assign _14_ = ~ a[0];
  assign _01_ = ~ a[1];
  assign _02_ = _14_ | _01_;
  assign _03_ = ~ a[2];
  assign _04_ = _02_ & _03_;
  assign _05_ = _13_ | _04_;
  assign _06_ = _05_ & a[3];
  assign y = _10_ | _06_;
endmodule

(* keep_hierarchy *)
module rings_lut4_4 (
  input wire [3:0] a,
  output wire y
);
  wire _00_;
  wire _01_;
  wire _02_;
  wire _03_;
  wire _04_;
  wire _05_;
  wire _06_;
  assign _02_ = _00_ & _01_;
  assign _03_ = ~ a[0];
  assign _04_ = _03_ ^ a[1];
  assign _05_ = _04_ & a[2];
  assign _06_ = _02_ | _05_;
  assign y = _06_ ^ a[3];
  assign _00_ = ~ a[1];
  assign _01_ = ~ a[2];
endmodule

(* keep_hierarchy *)
module rings_lut4_5 (
  input wire [3:0] a,
  output wire y
);
  wire _00_;
  wire _01_;
  wire _02_;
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
  wire _13_;
  assign _00_ = ~ a[0];
  assign _06_ = ~ a[1];
  assign _07_ = _00_ & _06_;
  assign _08_ = ~ a[1];
  assign _09_ = ~ a[2];
  assign _10_ = _08_ & _09_;
  assign _11_ = _07_ | _10_;
  assign _12_ = ~ a[0];
  assign _13_ = ~ a[1];
  assign _01_ = _12_ | _13_;
  assign _02_ = ~ a[2];
  assign _03_ = _01_ | _02_;
  assign _04_ = ~ a[3];
  assign _05_ = _03_ & _04_;
  assign y = _11_ | _05_;
endmodule

// verilator lint_on WIDTH
// verilator lint_on UNOPTFLAT
