// Blocks for which Yosys has no model that can be simulated. gate_level.py turns the vendors' cells into these.

// One port of hwnn_ram. The low bits of its address choose a part of a row, and the others the row.
// A part of 1, 2 or 4 bits lies in the low eight of a byte. For 18 or 36, the lowest bits enable bytes.
module hwnn_ram_port #(
  parameter WIDTH = 36,
  parameter NINTH = 1,  // Whether `d` and `q` have each byte's ninth bit.
  parameter MODE = 0  // In a write, `q` holds (0), or takes the new word (1) or the old one (2).
) (
  input wire clk, enable, write, reset,
  input wire [13:0] address,
  input wire [35:0] d, row, undefined,
  output wire [35:0] mask, written,
  output reg [35:0] q = 0
);
  wire [1:0] first_byte = address[4:3] & (WIDTH == 36 ? 0 : WIDTH == 18 ? 2 : 3);
  wire [2:0] first_bit = WIDTH < 9 ? address[2:0] & -WIDTH : 0;
  wire [5:0] offset = {first_byte, first_bit} + first_byte;
  wire [35:0] part = ~(~36'b0 << WIDTH);
  wire [35:0] bytes = {{9{address[3]}}, {9{address[2]}}, {9{address[1]}}, {9{address[0]}}};
  assign mask = enable && write ? (WIDTH > 9 ? part & bytes : part) << offset : 0;
  wire [35:0] word = NINTH ? d : {d[31:24], 1'b0, d[23:16], 1'b0, d[15:8], 1'b0, d[7:0]};
  assign written = row & ~mask | word << offset & mask;
  wire [35:0] read = ((MODE == 1 ? written : row) ^ undefined & 36'bx) >> offset & part;
  always @(posedge clk)
    if (reset) q <= 0;
    else if (enable && (MODE || !write)) q <= NINTH ? read : {read[34:27], read[25:18], read[16:9], read[7:0]};
endmodule

// 512 rows of four bytes of nine bits. What one port reads while the other writes it is unknown.
module hwnn_ram #(
  parameter A_WIDTH = 36, B_WIDTH = 36, A_MODE = 0, B_MODE = 0, NINTH = 1,
  parameter CONTENTS = ""  // A file. Yosys takes ten times as long over a loop.
) (
  input wire a_clk, a_enable, a_write, a_reset, b_clk, b_enable, b_write, b_reset,
  input wire [13:0] a_address, b_address,
  input wire [35:0] a_d, b_d,
  output wire [35:0] a_q, b_q
);
  reg [35:0] rows [0:511];
  initial $readmemb(CONTENTS, rows);

  wire [35:0] a_mask, b_mask, a_written, b_written;
  wire [8:0] a_row = a_address[13:5], b_row = b_address[13:5];
  hwnn_ram_port #(A_WIDTH, NINTH, A_MODE) a (
    a_clk, a_enable, a_write, a_reset, a_address, a_d, rows[a_row], a_row == b_row ? b_mask : 36'b0,
    a_mask, a_written, a_q
  );
  hwnn_ram_port #(B_WIDTH, NINTH, B_MODE) b (
    b_clk, b_enable, b_write, b_reset, b_address, b_d, rows[b_row], a_row == b_row ? a_mask : 36'b0,
    b_mask, b_written, b_q
  );
  always @(posedge a_clk) if (a_enable && a_write) rows[a_row] <= a_written;
  always @(posedge b_clk) if (b_enable && b_write) rows[b_row] <= b_written;
endmodule

module hwnn_multiplier (input wire [17:0] a, b, input wire a_signed, b_signed, output wire [35:0] p);
  assign p = $signed({a_signed & a[17], a}) * $signed({b_signed & b[17], b});
endmodule

// An iCE40's SPRAM, powered and awake. It starts unknown, and so is its output after a write.
module hwnn_spram (
  input wire CLOCK, CHIPSELECT, WREN,
  input wire [13:0] ADDRESS,
  input wire [15:0] DATAIN,
  input wire [3:0] MASKWREN,
  output reg [15:0] DATAOUT
);
  reg [15:0] rows [0:16383];
  wire [15:0] mask = {{4{MASKWREN[3]}}, {4{MASKWREN[2]}}, {4{MASKWREN[1]}}, {4{MASKWREN[0]}}};
  wire [15:0] row = rows[ADDRESS];
  always @(posedge CLOCK)
    if (CHIPSELECT) begin
      if (WREN) rows[ADDRESS] <= row & ~mask | DATAIN & mask;
      DATAOUT <= WREN ? 16'bx : row;
    end
endmodule
