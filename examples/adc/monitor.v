// The core `vibration` behind an AD7476A, a 12-bit SPI ADC. See docs/signals.md.

// Takes a sample every PERIOD cycles, which must be at least 68. `clk` may be up to 50 MHz.
module ad7476a_reader #(parameter PERIOD = 12000) (
    input  wire        clk, rst,
    output reg         cs_n = 1,
    output reg         sclk = 1,  // A quarter of `clk`, and high when idle.
    input  wire        sdata,
    output reg  [11:0] sample,
    output reg         done = 0   // High for one cycle, in which `sample` is complete.
);
    reg [$clog2(PERIOD)-1:0] cycle = 0;
    // The ADC may be powered down at first, or by a reset during a conversion. One conversion wakes it.
    reg awake = 0;
    wire converting = cycle < 64;

    always @(posedge clk) begin
        cycle <= cycle == PERIOD - 1 ? 0 : cycle + 1;
        cs_n <= !converting;
        sclk <= !(converting && cycle[1]);
        // Each bit is valid until `sclk` falls. The four leading zeros are shifted out at the top.
        if (converting && cycle[1:0] == 2) sample <= {sample[10:0], sdata};
        done <= cycle == 64 && awake;
        if (cycle == 64) awake <= 1;
        if (rst) begin
            cycle <= 65;  // An interrupted conversion needs its quiet time too.
            cs_n <= 1;
            sclk <= 1;
            done <= 0;
            awake <= 0;
        end
    end
endmodule

module monitor #(parameter PERIOD = 12000) (  // 1,000 samples a second at 12 MHz.
    input  wire       clk, rst,
    output wire       adc_cs_n, adc_sclk,
    input  wire       adc_sdata,
    output wire [1:0] condition,    // The class, in a cycle in which `answered` is high.
    output wire       answered,
    output reg        overrun = 0   // A sample has been lost since the reset.
);
    wire [11:0] sample;
    wire done, ready;
    reg [11:0] held;
    reg valid = 0;

    ad7476a_reader #(.PERIOD(PERIOD)) reader (
        .clk(clk), .rst(rst), .cs_n(adc_cs_n), .sclk(adc_sclk), .sdata(adc_sdata), .sample(sample), .done(done)
    );
    vibration core (
        .clk(clk), .rst(rst),
        .i_data(held), .i_valid(valid), .i_ready(ready),
        .o_data(condition), .o_valid(answered), .o_ready(1'b1)
    );

    always @(posedge clk) begin
        if (ready) valid <= 0;
        if (done && valid && !ready) begin
            overrun <= 1;
        end else if (done) begin
            held <= sample;
            valid <= 1;
        end
        if (rst) begin
            valid <= 0;
            overrun <= 0;
        end
    end
endmodule
