// The stream source and sink that every Verilog simulator runs around a design. They only drive
// and record; hwnn judges the record afterwards.
module hwnn_check_bench (
    input  wire                  clk,
    input  wire [31:0]           control,
    output wire [2:0]            flags,
    output wire [`HWNN_OUT-1:0]  o_data
);
    wire        rst     = control[0];
    wire        offer   = control[1];
    wire        o_ready = control[2];
    wire [23:0] count   = control[31:8];

    reg [`HWNN_IN-1:0] vectors [0:`HWNN_ROWS-1];
    reg [23:0] sent = 0;
    reg [15:0] row = 0;
    reg        waiting = 0;

    wire i_ready, o_valid;
    wire i_valid = waiting | (offer & (sent < count));
    // Every bit is wrong while there is no beat, so a design that looks then cannot be right.
    wire [`HWNN_IN-1:0] i_data = vectors[row] ^ {`HWNN_IN{~i_valid}};

    always @(posedge clk) begin
        waiting <= i_valid & ~i_ready & ~rst;
        if (i_valid & i_ready & ~rst) begin
            sent <= sent + 1;
            row <= row == `HWNN_ROWS - 1 ? 0 : row + 1;
        end
    end

    assign flags = {o_valid, i_ready, i_valid};

    `HWNN_STREAM stream (
        .clk(clk), .rst(rst),
        .i_data(i_data), .i_valid(i_valid), .i_ready(i_ready),
        .o_data(o_data), .o_valid(o_valid), .o_ready(o_ready)
    );
endmodule

`ifdef HWNN_COMBINATIONAL
// A combinational design, as a stream of latency 0.
module hwnn_check_adapter (
    input  wire clk, rst, i_valid, o_ready,
    output wire i_ready, o_valid,
    input  wire [`HWNN_IN-1:0]  i_data,
    output wire [`HWNN_OUT-1:0] o_data
);
    assign i_ready = o_ready;
    assign o_valid = i_valid;
    `HWNN_COMBINATIONAL inner (.i_data(i_data), .o_data(o_data));
endmodule
`endif
