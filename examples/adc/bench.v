// Plays the hexadecimal counts in samples.hex through a model of the ADC into `monitor`, at 50 MHz.
// It prints each answer on a line, and "overrun" when a sample is first lost.
`timescale 1ns / 1ps

// The serial interface in the AD7476A's data sheet (Rev. F), with its worst-case delays.
// It starts powered down, so its first conversion is unknown.
module ad7476a (
    input  wire        cs_n, sclk,
    input  wire [11:0] level,  // Stands for the analogue input.
    output reg         sdata = 1'bz
);
    reg [15:0] frame;
    reg powered = 0;
    integer falls = 16;
    realtime released = -50;

    always @(negedge cs_n) begin
        if ($realtime - released < 50) $display("the quiet time is under 50 ns");
        frame = powered ? {4'b0, level} : 16'bx;
        falls = 0;
        sdata <= #22 frame[15];
    end
    always @(negedge sclk) if (!cs_n && falls < 16) begin
        falls = falls + 1;
        sdata <= #10 1'bx;
        if (falls < 16) begin
            sdata <= #40 frame[15 - falls];
        end else begin
            sdata <= #36 1'bz;
            released = $realtime + 36;
        end
    end
    always @(posedge cs_n) if (falls < 16) begin
        if (falls >= 2 && falls < 10) powered = 0;
        falls = 16;
        sdata <= #41 1'bz;
        released = $realtime;
    end
    always @(falls) if (falls == 10) powered = 1;
endmodule

module bench;
    parameter PERIOD = 68;
    parameter SAMPLES = 512;
    parameter HOP = 32;

    reg clk = 0, rst = 1;
    reg [11:0] samples[0:SAMPLES-1];
    reg [11:0] level = 0;
    wire cs_n, sclk, sdata, answered, overrun;
    wire [1:0] condition;
    integer index, answers = 0;

    ad7476a adc (.cs_n(cs_n), .sclk(sclk), .level(level), .sdata(sdata));
    monitor #(.PERIOD(PERIOD)) dut (
        .clk(clk), .rst(rst), .adc_cs_n(cs_n), .adc_sclk(sclk), .adc_sdata(sdata),
        .condition(condition), .answered(answered), .overrun(overrun)
    );

    always #10 clk = !clk;
    always @(posedge clk) if (answered && !rst) begin
        $display("%0d", condition);
        answers = answers + 1;
        if (answers == SAMPLES / HOP) $finish(0);
    end
    always @(posedge overrun) $display("overrun");

    task reset;
        begin
            @(negedge clk) rst = 1;
            @(negedge clk) rst = 0;
        end
    endtask

    initial begin
        $readmemh("samples.hex", samples);
        reset;
        // A second reset interrupts the second conversion, and so powers the ADC down.
        repeat (16 + 5) @(negedge sclk);
        reset;
        @(negedge cs_n);
        for (index = 0; index < SAMPLES; index = index + 1) begin
            @(posedge cs_n) level = samples[index];
        end
        repeat (SAMPLES) @(posedge cs_n);
        $display("timeout");
        $finish(0);
    end
endmodule
