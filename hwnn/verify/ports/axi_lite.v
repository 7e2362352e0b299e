    // An AXI4-Lite master: statements for bench/source.v, which holds the request.
    // The master is ready for a response only after it has seen one, so that must be held.
    reg address_sent = 0, word_sent = 0, answered = 0;
    wire awready = s_axil_awready, wready = s_axil_wready, arready = s_axil_arready;
    wire bvalid = s_axil_bvalid, rvalid = s_axil_rvalid;
    wire [1:0]  bresp = s_axil_bresp, rresp = s_axil_rresp;
    wire [31:0] rdata = s_axil_rdata;
    wire [33:0] response = write ? {bresp, 32'b0} : {rresp, rdata};
    reg  [33:0] first_response = 0;
    wire awvalid = requesting & write & ~address_sent & (begun | ~late_address);
    wire wvalid = requesting & write & ~word_sent & (begun | ~late_word);

    // A write that follows a read of another word has an echo: that read again, at the same time.
    reg after_read = 0, echo_offered = 0, echo_sent = 0;
    reg [`HWNN_ADDRESS-1:0] echo_address = 0;
    reg [33:0]              echo_response = 0;
    wire echo_valid = echo_offered | requesting & write & ~begun & after_read & |((address ^ echo_address) >> 2);
    assign echoing = echo_offered | echo_sent;
    always @(posedge clk) begin
        echo_offered <= ~rst & echo_valid & ~arready;
        echo_sent <= ~rst & (echo_valid & arready | echo_sent & ~rvalid);
        if (replied) after_read <= ~write;
        if (replied & ~write) {echo_address, echo_response} <= {address, response};
    end

    wire arvalid = requesting & ~write & ~address_sent | echo_valid;
    wire responding = requesting & (write ? bvalid : rvalid);
    // After a reset, a request that has had no response is made again.
    assign done = answered & (responding | rst);
    assign replied = responding & ~answered & ~rst;
    assign reply = {response[33], response[31:0]};
    assign bus_violation = bvalid & ~(write & address_sent & word_sent)
        | rvalid & ~(~write & address_sent | echo_sent & {rresp, rdata} == echo_response)
        | responding & response[32] | answered & ~(responding & response == first_response);
    always @(posedge clk) begin
        address_sent <= ~done & ~rst & (address_sent | awvalid & awready | arvalid & arready & ~echo_valid);
        word_sent <= ~done & ~rst & (word_sent | wvalid & wready);
        answered <= ~done & ~rst & (answered | responding);
        first_response <= response;
    end

    // An address or a word is wrong in every bit while it is not valid.
    assign s_axil_awaddr = address ^ {`HWNN_ADDRESS{~awvalid}};
    assign s_axil_awvalid = awvalid;
    assign s_axil_wdata = word ^ {32{~wvalid}};
    assign s_axil_wstrb = partial ? ~(4'd1 << next[1:0]) : 4'hf;
    assign s_axil_wvalid = wvalid;
    assign s_axil_bready = answered;
    assign s_axil_araddr = echo_valid ? echo_address : address ^ {`HWNN_ADDRESS{~arvalid}};
    assign s_axil_arvalid = arvalid;
    assign s_axil_rready = answered | echo_sent;
