// One place of a Gowin carry chain, for simulation only. Synthesis tools bring their own.
// It covers modes 0 (add) and 1 (subtract), which are all that hwnn uses.
module ALU #(
  parameter ALU_MODE = 0
) (
  input wire I0, I1, I3, CIN,
  output wire SUM, COUT
);
  wire propagate = ALU_MODE == 1 ? I0 == I1 : I0 != I1;
  assign SUM = propagate ^ CIN;
  assign COUT = propagate ? CIN : I0;
endmodule
