"""Which names a Verilog module can take."""

import re

from hwnn.errors import HwnnError

MAX_NAME_LENGTH = 64
DEFAULT_NAME = "net"

_KEYWORDS = """
    accept_on alias always always_comb always_ff always_latch and assert assign assume automatic before begin
    bind bins binsof bit break buf bufif0 bufif1 byte case casex casez cell chandle checker class clocking
    cmos config const constraint context continue cover covergroup coverpoint cross deassign default defparam
    design disable dist do edge else end endcase endchecker endclass endclocking endconfig endfunction
    endgenerate endgroup endinterface endmodule endpackage endprimitive endprogram endproperty endsequence
    endspecify endtable endtask enum event eventually expect export extends extern final first_match for
    force foreach forever fork forkjoin function generate genvar global highz0 highz1 if iff ifnone
    ignore_bins illegal_bins implements implies import incdir include initial inout input inside instance int
    integer interconnect interface intersect join join_any join_none large let liblist library local
    localparam logic longint macromodule matches medium modport module nand negedge nettype new nexttime nmos
    nor noshowcancelled not notif0 notif1 null or output package packed parameter pmos posedge primitive
    priority program property protected pull0 pull1 pulldown pullup pulsestyle_ondetect pulsestyle_onevent
    pure rand randc randcase randsequence rcmos real realtime ref reg reject_on release repeat restrict
    return rnmos rpmos rtran rtranif0 rtranif1 s_always s_eventually s_nexttime s_until s_until_with scalared
    sequence shortint shortreal showcancelled signed small soft solve specify specparam static string strong
    strong0 strong1 struct super supply0 supply1 sync_accept_on sync_reject_on table tagged task this
    throughout time timeprecision timeunit tran tranif0 tranif1 tri tri0 tri1 triand trior trireg type
    typedef union unique unique0 unsigned until until_with untyped use uwire var vectored virtual void wait
    wait_order wand weak weak0 weak1 while wildcard wire with within wor xnor xor
"""
_SIMULATOR_WORDS = "bool wone wreal mailbox process semaphore std"
_PORTS = "clk rst i_data i_valid i_ready o_data o_valid o_ready"
RESERVED = frozenset(f"{_KEYWORDS} {_SIMULATOR_WORDS} {_PORTS}".split())


def legal_name(text: str) -> str:
    """A module name that is as like `text` as Verilog allows."""
    name = "_".join(re.findall(r"[A-Za-z0-9]+", text))[: MAX_NAME_LENGTH - 4].rstrip("_") or DEFAULT_NAME
    if name[0].isdigit():
        return f"net_{name}"
    return f"{name}_net" if name in RESERVED else name


def check_name(name: object) -> None:
    """Raise unless Verilog and SystemVerilog tools take `name` for a top module."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        problem = "needs letters, digits and underscores, with no digit first"
    elif name in RESERVED:
        problem = "is a reserved word"
    elif len(name) > MAX_NAME_LENGTH:
        problem = f"is longer than {MAX_NAME_LENGTH} characters"
    else:
        return
    raise HwnnError(f"{name!r:.80} cannot name a Verilog module: it {problem}; try {legal_name(str(name))!r}")
