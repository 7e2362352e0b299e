// Plays one script through the testbench in Icarus or Verilator, by way of files in the working folder.
`ifdef VERILATOR
module hwnn_check_player (input wire clk);
`else
module hwnn_check_player;
    // Slow enough for any delays that the design has.
    reg clk = 0;
    always #100000 clk = ~clk;
`endif
    reg  [31:0] control = 1, upcoming = 0, patience = 0;
    wire        busy;
    wire [6:0]  flags;
    wire [32:0] reply;
    wire [`HWNN_SHOWN-1:0] o_data;
    reg  [`HWNN_SHOWN-1:0] before_stall = 0;
    // Unless it is public, Verilator 5.006 forgets a file that is only read.
    integer script /*verilator public*/;
    integer trace, answers, replies;
    reg started = 0, held = 0, fresh = 0;

    hwnn_check_bench bench (
`ifdef HWNN_REQUESTS
        .reply(reply),
`endif
`ifdef HWNN_DRAINS
        .patience(patience), .busy(busy),
`endif
        .clk(clk), .control(control), .flags(flags), .o_data(o_data)
    );

    initial begin
        $readmemh("hwnn_vectors.hex", bench.vectors);
`ifdef HWNN_REQUESTS
        $readmemh("hwnn_requests.hex", bench.requests);
`endif
        script = $fopen("hwnn_script.hex", "r");
        trace = $fopen("hwnn_trace.hex", "wb");
        answers = $fopen("hwnn_answers.hex", "wb");
        replies = $fopen("hwnn_replies.hex", "wb");
        if ($fscanf(script, "%h", upcoming) == 1) patience = upcoming;
        if ($fscanf(script, "%h", upcoming) == 1) control = upcoming;
        $fwrite(trace, "000\n");  // The first cycle is a reset, in which nothing counts.
    end

    always @(posedge clk) begin
        started <= 1;
        if ($fscanf(script, "%h", upcoming) == 1) control <= upcoming;
        else if (patience == 0 || busy !== 1'b1) begin
            $fclose(trace);
            $fclose(answers);
            $fclose(replies);
            $finish;
        end
    end

    // Half a cycle from any change, so nothing can race. An answer that waits is written once.
    always @(negedge clk) if (started) begin
        fresh = flags[2] === 1'b1 && !(held && o_data === before_stall);
        $fwrite(trace, "%h%h\n", fresh, flags);
        if (fresh) $fwrite(answers, "%h\n", o_data);
        if (flags[5] === 1'b1) $fwrite(replies, "%h\n", reply);
        held = flags[2] === 1'b1 && !control[2];
        before_stall = o_data;
    end
endmodule
