// The network of xor_net.json, a layer a cycle, with start and done and an active-low reset.
module xor_steps (
    input  wire clock,
    input  wire reset_n,
    input  wire start,
    input  wire a,
    input  wire b,
    output reg  done,
    output reg  y
);
    reg       running;
    reg [1:0] hidden;

    always @(posedge clock or negedge reset_n)
        if (!reset_n) {running, done} <= 2'b00;
        else {running, done} <= {start & ~running, running};

    always @(posedge clock) begin
        if (start) hidden <= {b > a, a > b};
        if (running) y <= |hidden;
    end
endmodule
