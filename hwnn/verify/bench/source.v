// The testbench that every Verilog simulator runs around a DUT: a stream source, a sink, and the requests of
// a bus master. It drives and records, and the scoreboard reads the record afterwards. Only AXI's rules for
// ports that are not recorded are asserted here. simulators/amaranth.py does the same in Python.
module hwnn_check_bench (
    input  wire                     clk,
    input  wire [31:0]              control,
    output wire [6:0]               flags,
`ifdef HWNN_REQUESTS
    output wire [32:0]              reply,
`endif
`ifdef HWNN_DRAINS
    input  wire [31:0]              patience,
    output wire                     busy,
`endif
    output wire [`HWNN_SHOWN-1:0]   o_data
);
    wire        rst     = control[0];
    wire        held_back;
    wire        offer   = control[1] & ~held_back;
    wire        o_ready = control[2];
    wire        more    = control[3];
    wire        invert  = control[4];
    wire        issue   = control[5];
    wire [23:0] count   = control[31:8];

    // A row is one beat.
    reg [`HWNN_IN-1:0] vectors [0:`HWNN_ROWS-1];
    reg [23:0] sent = 0;
    reg        waiting = 0;
    wire i_ready, o_valid, i_valid, whole, requesting, echoing, replied;
    wire taken = i_valid & i_ready & ~rst;
    wire [`HWNN_IN-1:0] stored;

`ifdef HWNN_STEPS
    // Address-events. A frame has `FRAME` rows from `start`, and ends with the marker of its last step.
    reg [23:0] start = 0, beat = 0, step = 0;
    wire [23:0] row = start + beat;
    wire last = stored[`HWNN_IN-1];
    assign i_valid = waiting | (offer & (sent < count)) | (more & (beat != 0));
    assign whole = last & (step == `HWNN_STEPS - 1);
    always @(posedge clk) begin
        if (taken) beat <= whole ? 0 : beat + 1;
        if (taken & last) step <= whole ? 0 : step + 1;
        if (rst) {beat, step} <= 0;
        if (taken & whole) start <= start == `HWNN_ROWS - `HWNN_FRAME ? 0 : start + `HWNN_FRAME;
    end
`elsif HWNN_BEATS
    // `start` is the row of the frame's first beat, and `offset` leads to the vector's. A packet is a vector,
    // and a bad one has TLAST in the wrong place.
    reg [23:0] start = 0, offset = 0;
    reg [15:0] beat = 0;
    reg        flipped = 0, too_long = 0;
    wire [23:0] row = start + offset + beat;
    wire ending = beat == `HWNN_BEATS - 1;
    wire flip = waiting ? flipped : invert;
    wire last = ending ^ flip;
    assign i_valid = waiting | (offer & (sent < count)) | (more & (({offset, beat} != 0) | too_long));
    wire intact = ending & last & ~too_long;
    assign whole = intact & (offset == `HWNN_FRAME - `HWNN_BEATS);
    always @(posedge clk) begin
        flipped <= flip;
        if (taken) beat <= ending | last ? 0 : beat + 1;
        if (taken) too_long <= ~last & (too_long | ending);
        if (taken & intact & (`HWNN_FRAME > `HWNN_BEATS)) offset <= whole ? 0 : offset + `HWNN_BEATS;
        if (rst) {offset, beat, too_long} <= 0;
        if (taken & whole) start <= start == `HWNN_ROWS - `HWNN_FRAME ? 0 : start + `HWNN_FRAME;
    end
`else
    reg [15:0] row = 0;
    assign i_valid = waiting | (offer & (sent < count));
    wire last = 1;
    assign whole = 1;
    always @(posedge clk) if (taken) row <= row == `HWNN_ROWS - 1 ? 0 : row + 1;
`endif

    // Every bit is wrong while there is no beat, so a DUT that samples it then cannot be right.
    assign stored = vectors[row];
    wire [`HWNN_IN-1:0] i_data = stored ^ {`HWNN_IN{~i_valid}};

    always @(posedge clk) begin
        waiting <= i_valid & ~i_ready & ~rst;
        if (taken & whole) sent <= sent + 1;
    end

    wire miscounted, bus_violation;
`ifdef HWNN_DROPPED
    wire dropped;
    reg  bad_end = 0;
    always @(posedge clk) bad_end <= taken & last & ~intact;
    assign miscounted = dropped != bad_end;
`else
    assign miscounted = 0;
`endif

    assign flags = {miscounted | bus_violation, replied, requesting | echoing, i_valid & ~whole, o_valid, i_ready, i_valid};

`ifdef HWNN_REQUESTS
    // From the top: six options, which bench/__init__.py names, then the address and the word.
    reg [63:0] requests [0:`HWNN_REQUESTS-1];
    reg [23:0] next = 0;
    reg        begun = 0;
    wire done, present, chained, write, partial, late_address, late_word;
    wire [57:0] request;
    wire [`HWNN_ADDRESS-1:0]  address;
    wire [31:0]               word;
    assign {late_word, late_address, partial, write, chained, present, request} = requests[next];
    assign requesting = present & (begun | (chained | issue) & ~echoing);
    assign {address, word} = request ^ {58{~requesting}};
    always @(posedge clk) begin
        begun <= requesting & ~done;
        if (requesting & done) next <= next == `HWNN_REQUESTS - 1 ? 0 : next + 1;
    end
`else
    assign {requesting, echoing, replied, bus_violation} = 0;
`endif

    wire i_last = last ^ ~i_valid;
    wire [`HWNN_SHOWN-1:0] shown;
    assign o_data = shown;

`ifdef HWNN_DRAINS
    // A run may go on while it is `busy`: something is pending, and has made progress within `patience` cycles.
    // An answer has at most `DRAINS` beats, of which `given` have left.
    reg [23:0] owed = 0, given = 0;
    reg [31:0] quiet = 0;
    wire giving = o_valid & o_ready & ((owed != 0) | taken & whole) & (given < `HWNN_DRAINS);
`ifdef HWNN_MARKER
    wire closing = giving & shown[`HWNN_MARKER-1];
`else
    wire closing = giving & (given == `HWNN_DRAINS - 1);
`endif
    wire pending = (i_valid | (owed != 0) | requesting | echoing) & ~(o_valid & ~o_ready) & ~rst;
    assign busy = pending & (quiet <= patience);
    assign held_back = control[6] & (owed != 0);
    always @(posedge clk) begin
        owed <= rst ? 0 : owed + (taken & whole) - closing;
        given <= rst | closing ? 0 : given + giving;
        quiet <= ~pending | taken | giving | replied ? 0 : quiet + 1;
    end
`else
    assign held_back = 0;
`endif

    // The DUT follows, with what ports/adapter.py writes to join it and any bus to the signals above.
endmodule
