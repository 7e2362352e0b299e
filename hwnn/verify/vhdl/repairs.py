"""GHDL 2.0's Verilog, with its known slips put right. The user's VHDL is never changed."""

import re
from collections.abc import Callable
from xml.etree.ElementTree import Element

from hwnn.errors import HwnnError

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
        r"= $signed(\1) % $signed(\2) + "
        r"($signed(\1 ^ \2) < 0 && $signed(\1) % $signed(\2) != 0 ? $signed(\2) : 1'sb0);",
    ),
    (r" -: (\d+\]; //\(dyn_extract\))", r" +: \1"),
    (r" -: (\d+)(\] <?= )", r" +: \1 + 1\2"),
    (
        r"(\w+) <= std_logic_vector \(.*?(\$unsigned\(\S+?\)).* \+ .*?(\$unsigned\(\S+?\)).*",
        r"assign \1 = \2 + \3;",
    ),
    (r"(\w+) <= (\S+); -- \((?:port|nop|enable)\)", r"assign \1 = \2;"),
    (
        r"(\w+) <= std_logic_vector\(abs \$signed\((\S+)\)\);",
        r"assign \1 = $signed(\2) < 0 ? -\2 : \2;",
    ),
    (r"(\w+) <= (\S+) when (.*) else (\S+);", r"assign \1 = \3 ? \2 : \4;"),
)
_BITS = r'"([01XZ]+)"'
_MAYBE_NEGATIVE = re.compile(r"\b(\d+)'b(0+)(1[01]{31})\b")
_WORD_CONSTANT = re.compile(r"\$const_([SU])B32\s+parameters \$val=(\d+)\s+outputs .*w(\d+)\}")
_TRUNCATION = re.compile(r"(/\* (.*?) +\*/\n +assign \w+ = )(\w+)\[(\d+)(?::0)?\]; +// trunc")
_SIGNAL = re.compile(r"always @\*\n +(\w+) = (.*); // \(isignal\)\n  initial\n.*")
_PLACE = re.compile(r'^ */\* (?:.*[/\\])?([^/\\"\n]+):(\d+):\d+ +\*/$', re.MULTILINE)


def repaired(verilog: str, netlist: Callable[[str], str], tree: Element) -> str:
    """`netlist` gives the same netlist in another of GHDL's forms, such as `raw-vhdl`. `tree` is its XML.

    Messages about the result give the lines of the user's VHDL.
    """
    vhdl = netlist("raw-vhdl")
    verilog = _with_defaults(verilog, vhdl)
    verilog = _with_initial_values(verilog, vhdl)
    verilog = re.sub(_BITS, lambda bits: f"{len(bits[1])}'b{bits[1]}", verilog)
    verilog = _with_sign_bits(verilog, tree)
    if _MAYBE_NEGATIVE.search(verilog):
        verilog = _with_negative_constants(verilog, netlist("dump"))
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
        return f"{case[1]}      default: {case[2]} <= {_as_bits(value)};\n    endcase"

    return re.sub(r"( +\d+'b[01]+: (\w+) <= .*\n) +endcase", with_default, verilog)


def _with_initial_values(verilog: str, vhdl: str) -> str:
    """GHDL leaves out the initial value of a register with an asynchronous reset."""
    values = dict(re.findall(r"signal (n\d+_q) : .* := (.*);", vhdl))

    def with_value(register: re.Match[str]) -> str:
        value = values.get(register[1])
        if value is None:
            return register[0]
        return f"{register[0]}\n  initial {register[1]} <= {_as_bits(value)};"

    return re.sub(r"(?m)^    else\n +(\w+) <= .*(?!\n  initial)$", with_value, verilog)


def _as_bits(value: str) -> str:
    """A VHDL value, with a character or a vector of X as a string of bits."""
    return re.sub(r"^(?:'(\w)'|\(\d+ downto 0 => '(X)'\))$", r'"\1\2"', value)


def _with_negative_constants(verilog: str, dump: str) -> str:
    """GHDL extends a negative integer past 32 bits with zeros. Only its dump tells which ones are signed."""
    constants = set(_WORD_CONSTANT.findall(dump))

    def extended(literal: re.Match[str]) -> str:
        width, zeros, digits = literal.groups()
        value = str(int(digits, 2))
        if ("S", value, width) not in constants:
            return literal[0]
        if ("U", value, width) in constants:
            raise HwnnError(
                f"this version of GHDL writes the {width}-bit constants {value} and {int(value) - 2**32} "
                "alike; give them different widths"
            )
        return f"{width}'b{'1' * len(zeros)}{digits}"

    return _MAYBE_NEGATIVE.sub(extended, verilog)


def _with_sign_bits(verilog: str, tree: Element) -> str:
    """numeric_std's `resize` keeps the sign bit of a value that it narrows, and GHDL's synthesis drops it."""
    functions = {
        node.get("id")
        for node in tree.iter()
        if "NUMERIC_STD_RESIZE_SGN" in node.get("implicit_definition", "")
    }
    places = {
        f"{node.get('file')}:{node.get('line')}:{node.get('col')}"
        for node in tree.iter()
        if any(each.get("ref") in functions for each in node.findall("implementation"))
    }

    def with_sign(truncation: re.Match[str]) -> str:
        start, place, source, top = truncation.groups()
        if place not in places:
            return truncation[0]
        rest = f", {source}[{int(top) - 1}:0]" if int(top) else ""
        return f"{start}{{$signed({source}) < 0{rest}}};"

    return _TRUNCATION.sub(with_sign, verilog)


def _with_plain_signals(module: str) -> str:
    """A signal with an initial value is an `always @*` copy, which never runs if it copies a constant."""
    names = {found[1] for found in _SIGNAL.finditer(module)}

    def declaration(found: re.Match[str]) -> str:
        return f"  wire {found[1]}" if found[2] in names else found[0]

    module = _SIGNAL.sub(r"assign \1 = \2;", module)
    return re.sub(r"(?m)^  reg ((?:\[\S+\] )?(\w+);)", declaration, module)
