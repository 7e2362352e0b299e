// An iCE40 DSP block, for simulation only. Synthesis tools bring their own.
// It covers two registered 8 x 8 multipliers, which is the only mode that hwnn instantiates.
// verilator lint_off UNUSED
module SB_MAC16 #(
  parameter A_REG = 1, B_REG = 1, TOP_8x8_MULT_REG = 1, BOT_8x8_MULT_REG = 1, MODE_8x8 = 1,
  parameter TOPOUTPUT_SELECT = 2, BOTOUTPUT_SELECT = 2, A_SIGNED = 0, B_SIGNED = 0
) (
  input wire CLK, CE,
  input wire [15:0] A, B, C, D,
  input wire AHOLD, BHOLD, CHOLD, DHOLD, IRSTTOP, IRSTBOT, ORSTTOP, ORSTBOT,
  input wire OLOADTOP, OLOADBOT, ADDSUBTOP, ADDSUBBOT, OHOLDTOP, OHOLDBOT, CI,
  output reg [31:0] O
);
  reg [15:0] a, b;

  function [15:0] extended(input [7:0] half, input is_signed);
    extended = {{8{is_signed & half[7]}}, half};
  endfunction

  always @(posedge CLK)
    if (CE) begin
      a <= A;
      b <= B;
      O[15:0] <= extended(a[7:0], A_SIGNED != 0) * extended(b[7:0], B_SIGNED != 0);
      O[31:16] <= extended(a[15:8], A_SIGNED != 0) * extended(b[15:8], B_SIGNED != 0);
    end
endmodule
// verilator lint_on UNUSED
