// A Yosys technology map: each pair of 8 x 8 multipliers of hwnn/hdl/lib/dsp.py becomes one iCE40 DSP block.
`define HWNN_PAIR(NAME, SIGNED_A, SIGNED_B) \
module NAME (input clk, rst, advance, input [15:0] a, b, output [31:0] y); \
  SB_MAC16 #( \
    .MODE_8x8(1'b1), .A_SIGNED(SIGNED_A), .B_SIGNED(SIGNED_B), .A_REG(1'b1), .B_REG(1'b1), \
    .TOP_8x8_MULT_REG(1'b1), .BOT_8x8_MULT_REG(1'b1), .TOPOUTPUT_SELECT(2'd2), .BOTOUTPUT_SELECT(2'd2) \
  ) _TECHMAP_REPLACE_ ( \
    .CLK(clk), .CE(advance), .A(a), .B(b), .O(y), .C(16'd0), .D(16'd0), .CI(1'b0), \
    .AHOLD(1'b0), .BHOLD(1'b0), .CHOLD(1'b0), .DHOLD(1'b0), .OHOLDTOP(1'b0), .OHOLDBOT(1'b0), \
    .IRSTTOP(1'b0), .IRSTBOT(1'b0), .ORSTTOP(1'b0), .ORSTBOT(1'b0), \
    .OLOADTOP(1'b0), .OLOADBOT(1'b0), .ADDSUBTOP(1'b0), .ADDSUBBOT(1'b0) \
  ); \
endmodule

`HWNN_PAIR(hwnn_dsp_pair_uu, 1'b0, 1'b0)
`HWNN_PAIR(hwnn_dsp_pair_us, 1'b0, 1'b1)
`HWNN_PAIR(hwnn_dsp_pair_su, 1'b1, 1'b0)
`HWNN_PAIR(hwnn_dsp_pair_ss, 1'b1, 1'b1)
