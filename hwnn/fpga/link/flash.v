// The read side of a Winbond W25Q128JV, as an iCE40 leaves it after configuration: entering deep power-down.
// It samples its pins with the FPGA's clock, so it measures time in steps of CYCLE. All times are in ps.
// After any breach of its timing it answers no more, and the line's pull-up gives ones.
module hwnn_flash #(
  parameter CYCLE = 20000,
  parameter WORDS = 2  // The contents from address 0, four bytes to a word. The rest is erased.
) (
  input wire clk, cs_n, sck, copi,
  output wire cipo,
  output reg breached = 0
);
  localparam T_DP = 3000000;  // From the power-down command until any other.
  localparam T_RES1 = 3000000;  // From the release until any other command.
  localparam T_HALF = 9000;  // SCK high or low, which is 45% of a period at 03h's limit of 50 MHz.
  localparam T_PERIOD = 20000;
  localparam T_SHSL = 50000;  // Deselected, between commands.
  localparam T_VALID = 6000 + 25000;  // tCLQV, and an allowance for the FPGA's pads and routing both ways.
  localparam LONG = 4000000;

  reg [31:0] contents [0:WORDS-1];
  reg was_cs_n = 1, was_sck = 0, was_copi = 0, asleep = 1;
  reg [23:0] since_cs = 0, since_sck = LONG, since_rise = LONG, since_fall = LONG, pause = T_DP;
  reg [5:0] bits = 0;  // Taken since the chip was selected, up to 32.
  reg [7:0] command = 0;
  reg [26:0] address = 0;  // Of the next bit.
  reg driving = 0, level = 1;

  wire rises = !cs_n && sck && !was_sck;
  wire falls = !cs_n && !sck && was_sck;
  wire starts_bit = falls && bits == 32 && command == 8'h03 && !asleep;
  wire [31:0] word = address[26:5] < WORDS ? contents[address[26:5]] : ~32'b0;
  wire next_level = word[~address[4:0]];
  // What the FPGA's next clock edge finds. Until a bit is valid, it is the wrong one.
  wire is_valid = (falls ? 0 : since_fall) + CYCLE >= T_VALID;
  assign cipo = cs_n || breached || !(driving || starts_bit) || (starts_bit ? next_level : level) == is_valid;

  always @(posedge clk) begin
    {was_cs_n, was_sck, was_copi} <= {cs_n, sck, copi};
    since_cs <= cs_n != was_cs_n ? CYCLE : since_cs < LONG ? since_cs + CYCLE : since_cs;
    since_sck <= sck != was_sck ? CYCLE : since_sck < LONG ? since_sck + CYCLE : since_sck;
    since_rise <= rises ? CYCLE : since_rise < LONG ? since_rise + CYCLE : since_rise;
    since_fall <= falls ? CYCLE : since_fall < LONG ? since_fall + CYCLE : since_fall;

    if (!cs_n && was_cs_n && since_cs < pause) breached <= 1;
    if ((rises || falls) && since_sck < T_HALF) breached <= 1;
    if (rises && since_rise < T_PERIOD) breached <= 1;
    if (rises && (was_cs_n || bits < 32 && copi != was_copi)) breached <= 1;  // No setup time.

    if (rises && bits < 32) begin
      bits <= bits + 1;
      if (bits < 8) command <= {command[6:0], copi};
      else address <= {address[25:3], copi, 3'b0};
    end
    if (starts_bit) begin
      driving <= 1;
      level <= next_level;
      address <= address + 1;
    end
    if (cs_n && !was_cs_n) begin
      bits <= 0;
      driving <= 0;
      pause <= T_SHSL;
      if (bits == 8 && command == 8'hab && asleep) {asleep, pause} <= {1'b0, T_RES1[23:0]};
      if (bits == 8 && command == 8'hb9) {asleep, pause} <= {1'b1, T_DP[23:0]};
    end
  end
endmodule
