"""GHDL 2.0's Verilog, with its known slips put right. The user's VHDL is never changed."""

import re

# The keywords of Verilog-2005 that VHDL allows as names. GHDL writes such a name as it is.
_KEYWORDS = """
    always assign automatic buf bufif0 bufif1 casex casez cell cmos config deassign defparam design disable
    edge endcase endconfig endfunction endgenerate endmodule endprimitive endspecify endtable endtask event
    forever fork genvar highz0 highz1 ifnone incdir include initial input instance integer join large
    liblist localparam macromodule medium module nmos noshowcancelled notif0 notif1 output pmos primitive
    pull0 pull1 pulldown pullup rcmos real realtime reg repeat rnmos rpmos rtran rtranif0 rtranif1 scalared
    showcancelled signed small specify specparam strong0 strong1 supply0 supply1 table task time tran
    tranif0 tranif1 tri tri0 tri1 triand trior trireg unsigned uwire vectored wand weak0 weak1 wire wor
"""
# A word that starts a line, before a name, a range or `@`, really is the keyword.
_KEYWORD = re.compile(
    r"(^[ (]*(?:module|input|output|wire|reg|assign|always|localparam|initial|endcase|endmodule)"
    r"(?= +[\w[@]|$)|/\*.*?\*/|//.*|\".*?\")"
    rf"|(?<![\w$])(?:{'|'.join(_KEYWORDS.split())})\b",
    re.MULTILINE,
)
# These come out wrongly, or as VHDL. None matches right Verilog.
_REPAIRS = (
    (r"(\$signed\(\S+\)) >> ", r"\1 >>> "),
    (r"= (\S+) ([/%]) (\S+); // s(?:div|rem)", r"= $signed(\1) \2 $signed(\3);"),
    (
        r"= (\S+) % (\S+); // smod",
        r"= ($signed(\1) % $signed(\2) + $signed(\2) + 33'sd0) % $signed(\2);",
    ),
    (
        r"(\w+) <= std_logic_vector\(abs \$signed\((\S+)\)\);",
        r"assign \1 = $signed(\2) < 0 ? -\2 : \2;",
    ),
    (r"(\w+) <= (\S+) when (.*) else (\S+);", r"assign \1 = \3 ? \2 : \4;"),
)
_BITS = r'"([01XZ]+)"'
_SIGNAL = re.compile(r"always @\*\n +(\w+) = (.*); // \(isignal\)\n  initial\n.*")
_PLACE = re.compile(r'^ */\* (?:.*[/\\])?([^/\\"\n]+):(\d+):\d+ +\*/$', re.MULTILINE)


def repaired(verilog: str, vhdl: str) -> str:
    """`vhdl` is the same netlist in VHDL. Messages about the result give the lines of the user's VHDL."""
    verilog = _with_defaults(verilog, vhdl)
    verilog = re.sub(_BITS, lambda bits: f"{len(bits[1])}'b{bits[1]}", verilog)
    for pattern, replacement in _REPAIRS:
        verilog = re.sub(pattern, replacement, verilog)
    verilog = "".join(map(_with_plain_signals, re.split(r"(?m)^(?=module )", verilog)))
    verilog = _KEYWORD.sub(lambda found: found[1] or f"\\{found[0]} ", verilog)
    return _PLACE.sub(r'`line \2 "\1" 0', verilog)


def _with_defaults(verilog: str, vhdl: str) -> str:
    """GHDL leaves each `when others` out of its Verilog."""
    others = dict(re.findall(r"select (\w+) <=[^;]*?^ *([^\n;]+) when others;", vhdl, re.MULTILINE))

    def with_default(case: re.Match[str]) -> str:
        value = others.get(case[2])
        if value is None:
            return case[0]
        value = re.sub(r"^(?:'(\w)'|\(\d+ downto 0 => '(X)'\))$", r'"\1\2"', value)
        return f"{case[1]}      default: {case[2]} <= {value};\n    endcase"

    return re.sub(r"( +\d+'b[01]+: (\w+) <= .*\n) +endcase", with_default, verilog)


def _with_plain_signals(module: str) -> str:
    """A signal with an initial value is an `always @*` copy, which never runs if it copies a constant."""
    names = {found[1] for found in _SIGNAL.finditer(module)}

    def declaration(found: re.Match[str]) -> str:
        return f"  wire {found[1]}" if found[2] in names else found[0]

    module = _SIGNAL.sub(r"assign \1 = \2;", module)
    return re.sub(r"(?m)^  reg ((?:\[\S+\] )?(\w+);)", declaration, module)
