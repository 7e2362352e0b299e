    // The master of hwnn's own weight port: statements for bench/source.v, which holds the request.
    assign w_address = address;
    assign w_data = word[`HWNN_WORD-1:0];
    assign w_write = write ^ ~requesting;
    assign w_valid = requesting;
    assign done = w_ready;
    assign reply = w_read;
    assign replied = requesting & done;
    assign {echoing, bus_violation} = 0;
