// Plays one script through the bench in Icarus or Verilator, by way of files in the working folder.
`ifdef VERILATOR
module hwnn_check_player (input wire clk);
`else
module hwnn_check_player;
    // Slow enough for any delays that the design has.
    reg clk = 0;
    always #100000 clk = ~clk;
`endif
    reg  [31:0] control = 1, upcoming = 0;
    wire [2:0]  flags;
    wire [`HWNN_OUT-1:0] o_data;
    // Unless it is public, Verilator 5.006 forgets a file that is only read.
    integer script /*verilator public*/;
    integer trace;
    reg started = 0;

    hwnn_check_bench bench (.clk(clk), .control(control), .flags(flags), .o_data(o_data));

    initial begin
        $readmemh("vectors.hex", bench.vectors);
        script = $fopen("script.hex", "r");
        trace = $fopen("trace.hex", "w");
        if ($fscanf(script, "%h", upcoming) == 1) control = upcoming;
        $fwrite(trace, "%h%h\n", flags, o_data);
    end

    always @(posedge clk) begin
        started <= 1;
        if ($fscanf(script, "%h", upcoming) == 1) control <= upcoming;
        else begin
            $fclose(trace);
            $finish;
        end
    end

    // Half a cycle from any change, so nothing can race.
    always @(negedge clk) if (started) $fwrite(trace, "%h%h\n", flags, o_data);
endmodule
