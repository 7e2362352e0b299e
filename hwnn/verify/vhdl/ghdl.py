"""Running GHDL on a user's files, and repairing the known faults in the Verilog that GHDL 2.0 writes.

The user's VHDL is never changed.
"""

import re
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from hwnn.errors import HwnnError

MAX_SECONDS = 60
# A simulation that takes longer gives the cycles that it has finished.
_SIMULATION_SECONDS = 10

_UNHANDLED = re.compile(r"unhandled (?:\w+ ?)+: IIR_PREDEFINED_(\w+)")
_COMMENT = re.compile(r"--[^\n]*|/\*.*?\*/", re.DOTALL)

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
# Patterns for the operators that GHDL writes wrongly, or as VHDL, with their repairs.
# None of them matches correct Verilog.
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
_BIT_STRING = r'"([01XZ]+)"'
_MAYBE_NEGATIVE = re.compile(r"\b(\d+)'b(0+)(1[01]{31})\b")
_WORD_CONSTANT = re.compile(r"\$const_([SU])B32\s+parameters \$val=(\d+)\s+outputs .*w(\d+)\}")
_TRUNCATION = re.compile(r"(/\* (.*?) +\*/\n +assign \w+ = )(\w+)\[(\d+)(?::0)?\]; +// trunc")
_SIGNAL = re.compile(r"always @\*\n +(\w+) = (.*); // \(isignal\)\n  initial\n.*")
_LOCATION = re.compile(r'^ */\* (?:.*[/\\])?([^/\\"\n]+):(\d+):\d+ +\*/$', re.MULTILINE)


def require_ghdl(source: Path) -> None:
    """Raise `HwnnError`, naming the file `source`, unless GHDL is installed."""
    if not shutil.which("ghdl"):
        raise HwnnError(f"{source}: VHDL needs GHDL, which is not on PATH; install it, or use Verilog")


def without_comments(text: str) -> str:
    """Return VHDL text with a space for each comment."""
    return _COMMENT.sub(" ", text)


class Ghdl:
    """Runs GHDL on some `files`, with this `top` entity and these `generics`. Errors raise `HwnnError`.

    The work library is in the folder `library`, but GHDL runs in the user's working folder, where
    `file_open` looks. The attribute `files` has the user's paths by the names that GHDL is given.
    """

    def __init__(self, library: Path, files: Sequence[Path], top: str, generics: Mapping[str, str]) -> None:
        if top.startswith("-"):
            raise HwnnError(f"{files[0]}: there is no entity {top!r:.60}; give --top the name of one")
        self.files = {str(path.absolute()): path for path in files}
        self.top = top
        self._first = files[0]
        self._library = library
        self._generics = [f"-g{name}={value}" for name, value in generics.items()]

    def netlist(self, form: str) -> str:
        """The synthesised design as `verilog`, `raw-vhdl` or a `dump`."""
        # Only with the files on its command line does GHDL bind components to their entities.
        options = f"--out={form}", "--no-formal", "-Werror=binding", *self._generics
        return self._run("--synth", *options, *self.files, "-e", self.top)

    def syntax_tree(self, names: Sequence[str]) -> str:
        """The XML of these files, and of all that they use."""
        self._run("-i", *self.files)
        return self._run("--file-to-xml", *names)

    def simulate(self, bench: str, name: str) -> str:
        """What the entity `name` in the text `bench` prints, up to any error at run time."""
        path = self._library / "bench.vhd"
        path.write_text(bench, "latin-1")
        self._run("-i", str(path))
        self._run("-m", name, folder=self._library)
        options = *self._generics, "--assert-level=none", "--ieee-asserts=disable"
        program = self._library / name  # GHDL's mcode back end makes none.
        line = [str(program)] if program.exists() else self._command("-r", name)
        try:
            printed = _execute([*line, *options], _SIMULATION_SECONDS).stdout
        except subprocess.TimeoutExpired as expired:
            printed = expired.stdout or b""
        return printed.decode("latin-1")

    def _command(self, command: str, *arguments: str) -> list[str]:
        options = "--std=08", "-fsynopsys", "-frelaxed", f"--workdir={self._library}"
        return ["ghdl", command, *options, *arguments]

    def _run(self, command: str, *arguments: str, folder: Path | None = None) -> str:
        try:
            done = _execute(self._command(command, *arguments), MAX_SECONDS, folder)
        except subprocess.TimeoutExpired:
            raise HwnnError(
                f"{self._first}: GHDL had not finished in {MAX_SECONDS} s; check the design in parts"
            ) from None
        if done.returncode:
            raise HwnnError(self._message(done.stderr.decode(errors="replace"), done.stdout))
        return done.stdout.decode(errors="replace").replace("\r\n", "\n")

    def _message(self, errors: str, output: bytes) -> str:
        lines = errors.splitlines()
        messages = [each for each in lines if re.match(r"\S.*?:\d+:\d+:(?!\s*(warning|note)\b)", each)]
        unhandled = re.search(r"cannot handle IIR_KIND_(\w+) \((.*)\)", errors)
        if messages:
            message = messages[0]
        elif unhandled:
            construct = unhandled[1].lower().replace("_", " ")
            message = f"{unhandled[2]}: this version of GHDL cannot synthesise this {construct}; rewrite it"
        elif b"GHDL Bug occurred" in output or "GHDL Bug occurred" in errors or not lines:
            message = f"{self._first}: GHDL crashed on this design; use a newer GHDL, or simplify its slices"
        else:
            message = f"{self._first}: {lines[-1]}"
        for name, path in self.files.items():
            message = message.replace(name, str(path))
        if "is not bound" in message:
            message += "; give the file that holds its entity too"
        return _UNHANDLED.sub(_in_words, message)


def _execute(
    line: list[str], seconds: float, folder: Path | None = None
) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(line, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds)


def _in_words(unhandled: re.Match[str]) -> str:
    name = unhandled[1].lower().replace("_", " ").replace("absolute", "abs")
    return f"this version of GHDL cannot synthesise the operation `{name}`; write it another way"


def repaired(verilog: str, netlist: Callable[[str], str], tree: Element) -> str:
    """Return GHDL's `verilog` with its faults repaired, and marked so that messages give the VHDL's lines.

    `netlist` returns the same design in another of GHDL's forms, such as `raw-vhdl`, and `tree` is its
    syntax tree. What the Verilog lacks is taken from those.
    """
    vhdl = netlist("raw-vhdl")
    verilog = with_defaults(verilog, vhdl)
    verilog = _with_initial_values(verilog, vhdl)
    verilog = re.sub(_BIT_STRING, lambda bits: f"{len(bits[1])}'b{bits[1]}", verilog)
    verilog = _with_sign_bits(verilog, tree)
    if _MAYBE_NEGATIVE.search(verilog):
        verilog = _with_negative_constants(verilog, netlist("dump"))
    for pattern, replacement in _REPAIRS:
        verilog = re.sub(pattern, replacement, verilog)
    verilog = "".join(map(_with_plain_signals, re.split(r"(?m)^(?=module )", verilog)))
    verilog = _KEYWORD.sub(lambda found: found[1] or f"\\{found[0]} ", verilog)
    return _LOCATION.sub(r'`line \2 "\1" 0', verilog)


def with_defaults(verilog: str, vhdl: str) -> str:
    """Restore each `when others`, which GHDL leaves out of its Verilog."""
    others = dict(re.findall(r"select (\w+) <=[^;]*?^ *([^\n;]+) when others;", vhdl, re.MULTILINE))

    def with_default(case: re.Match[str]) -> str:
        value = others.get(case[2])
        if value is None:
            return case[0]
        return f"{case[1]}      default: {case[2]} <= {_as_bits(value)};\n    endcase"

    return re.sub(r"( +\d+'b[01]+: (\w+) <= .*\n) +endcase", with_default, verilog)


def _with_initial_values(verilog: str, vhdl: str) -> str:
    """Restore the initial value of each register with an asynchronous reset, which GHDL leaves out."""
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
    """Sign-extend the negative integers that GHDL extends with zeros. Only its dump tells which they are."""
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
    """Restore the sign bit that numeric_std's `resize` keeps as it narrows, and GHDL's synthesis drops."""
    functions = {
        node.get("id")
        for node in tree.iter()
        if "NUMERIC_STD_RESIZE_SGN" in node.get("implicit_definition", "")
    }
    locations = {
        f"{node.get('file')}:{node.get('line')}:{node.get('col')}"
        for node in tree.iter()
        if any(each.get("ref") in functions for each in node.findall("implementation"))
    }

    def with_sign(truncation: re.Match[str]) -> str:
        start, location, source, top = truncation.groups()
        if location not in locations:
            return truncation[0]
        rest = f", {source}[{int(top) - 1}:0]" if int(top) else ""
        return f"{start}{{$signed({source}) < 0{rest}}};"

    return _TRUNCATION.sub(with_sign, verilog)


def _with_plain_signals(module: str) -> str:
    """Use `assign` for a signal with an initial value. GHDL's `always @*` never runs for a constant."""
    names = {found[1] for found in _SIGNAL.finditer(module)}

    def declaration(found: re.Match[str]) -> str:
        return f"  wire {found[1]}" if found[2] in names else found[0]

    module = _SIGNAL.sub(r"assign \1 = \2;", module)
    return re.sub(r"(?m)^  reg ((?:\[\S+\] )?(\w+);)", declaration, module)
