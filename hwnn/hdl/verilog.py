"""Verilog-2005 from an Amaranth design, as people and linters expect to read it.

Amaranth writes RTLIL, Yosys turns that into Verilog, and the text is then tidied: ports become ANSI style,
modules go in order, and attributes that no later tool needs are removed.
"""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from amaranth import Const, Elaboratable, Module, Signal, Value
from amaranth.back import rtlil

from hwnn._util.garbage_collection import collecting_seldom
from hwnn._util.progress import step
from hwnn._util.tools import run_yosys
from hwnn.hdl.primitives import PrimitiveLibrary, with_rams

# The attributes of a register that needs no initial value. The time that Yosys takes to read initial values
# grows with the square of their number.
UNINITIALISED = {"uninitialised": 1}
# Amaranth's own script leaves `always @*` blocks, which Icarus under -g2012 never starts: that gives X.
# Its processes have no clocks, latches or initial values, so most of `proc` would only take time.
# The wires that it makes for a layout's elements, such as `y[0]`, would need escaped names.
_SCRIPT = """
    read_rtlil design.il
    setattr -set keep 1 w:layer*_neuron* w:*_neuron*_* %d w:layer*_monitor_*
    rename -hide w:*]
    setattr -unset init a:uninitialised
    proc_clean; proc_rmdead; proc_prune; proc_mux; proc_clean; memory_collect; opt_clean
    opt_dff; opt_expr -mux_undef t:$mux; wreduce t:$add t:$sub; opt_clean -purge
    write_verilog -noparallelcase design.v
"""
_WAIVERS = {
    "WIDTH": "Yosys leaves it to Verilog's rules to extend and cut operands.",
    "UNOPTFLAT": "Yosys writes a sign extension as some bits of a wire driving others.",
}
# Amaranth joins the names of modules with dots, and numbers repeated names after a dollar sign.
_JOINED_NAME = re.compile(r"\\\w++[.$][\w.$]*")
# What `buffered` leaves in the text.
_BUFFER = re.compile(r" \| \d+'h0+;$", re.MULTILINE)
_ATTRIBUTE = re.compile(r"^ *\(\* (?!ram_style|no_rw_check|hwnn_role).*\*\)\n", re.MULTILINE)
# What `named_constant` leaves: the attribute, and the wire's bits and name.
_CONSTANT = re.compile(
    r'^  \(\* named_constant = "(.+?)" \*\)\n  wire (?:signed )?(?:\[(\d+):0\] )?(\w+);\n', re.MULTILINE
)
_ASSIGNMENT = re.compile(r"^  assign (\w+) = .*;\n", re.MULTILINE)
_MODULE = re.compile(r"^module (\w+)\(.*?\);\n(.*?)^endmodule\n", re.MULTILINE | re.DOTALL)
# A port's mark, direction, type and name, then the kind and initial value from any second declaration.
_PORT = re.compile(
    r"^(  \(\* hwnn_role .*\n)?"
    r"  (input|output) ((?:signed )?(?:\[\d+:\d+\] )?)(\S+);\n(?:  (wire|reg) \3\4( = .*)?;\n)?",
    re.MULTILINE,
)


def buffered(value: Value) -> Value:
    """`value` on a wire of its own. Amaranth and Yosys would merge a mere alias, name and all."""
    return value | 0


def named_constant(m: Module, name: str, value: int) -> Signal:
    """`value` on a signal of its own in `m`, which `to_verilog` writes as the `localparam` `name`."""
    constant = Const(value)
    signal = Signal(constant.shape(), name=name, attrs={"named_constant": f"{value:+}"})
    m.d.comb += signal.eq(buffered(constant.as_unsigned()))
    return signal


@step("Writing Verilog")
def to_verilog(design: Elaboratable, name: str, ports: Sequence[Signal]) -> str:
    """The top module `name`, and then its submodules. Its ports are any `clk` and `rst`, then `ports`."""
    with tempfile.TemporaryDirectory() as folder:
        kept = _write_rtlil(design, name, ports, Path(folder, "design.il"))
        run_yosys(_SCRIPT, Path(folder))
        written = _BUFFER.sub(";", Path(folder, "design.v").read_text("utf-8"))
    order = ["clk", "rst", *(port.name for port in ports)]
    modules = []
    for module, body in sorted(_MODULE.findall(written), key=lambda found: _natural_order(found[0])):
        attribute = "(* keep_hierarchy *)\n" if module in kept else ""
        tidied = _ATTRIBUTE.sub("", _with_localparams(body))
        modules.append(attribute + _with_ansi_ports(module, tidied, order))
    lint_off = "".join(f"// {reason}\n// verilator lint_off {rule}\n" for rule, reason in _WAIVERS.items())
    lint_on = "".join(f"// verilator lint_on {rule}\n" for rule in _WAIVERS)
    return "\n".join([lint_off, *modules, lint_on])


@collecting_seldom()
def _write_rtlil(design: Elaboratable, name: str, ports: Sequence[Signal], path: Path) -> set[str]:
    """Write the design and its primitives for Yosys. Return the modules that synthesis must keep whole."""
    library = PrimitiveLibrary(name)
    netlists = [rtlil.convert(design, name=name, platform=library, ports=ports, emit_src=False)]
    for definition in library.definitions:
        named = {port: (signal, None) for port, signal in definition.ports.items()}
        netlists.append(rtlil.convert(definition.logic, name=definition.name, ports=named, emit_src=False))
    with path.open("w", encoding="utf-8", newline="\n") as file:  # Yosys refuses a CR in RTLIL.
        for netlist in netlists:
            renamed = _JOINED_NAME.sub(lambda joined: re.sub("[.$]", "_", joined[0]), netlist)
            file.write(with_rams(renamed))
    return {definition.name for definition in library.definitions if definition.kept}


def _with_localparams(body: str) -> str:
    """A module's body, with the wires of `named_constant` as parameters at its top, unless they are ports."""
    declarations = {}
    for value, top_bit, name in _CONSTANT.findall(body):
        sign = "signed " if int(value) < 0 else ""
        declarations[name] = f"  localparam {sign}[{top_bit or 0}:0] {name} = {_decimal(int(value))};\n"
    if not declarations:
        return body
    rest = _ASSIGNMENT.sub(
        lambda found: "" if found[1] in declarations else found[0], _CONSTANT.sub("", body)
    )
    return "".join(declarations[name] for name in sorted(declarations, key=_natural_order)) + rest


def _decimal(value: int) -> str:
    """Verilog promises only 32 bits for a number that has no size."""
    if abs(value) < 2**31:
        return str(value)
    return f"{'-' if value < 0 else ''}{value.bit_length() + 1}'sd{abs(value)}"


def _with_ansi_ports(name: str, body: str, order: Sequence[str]) -> str:
    """The module, with the ports of `order` first, then any other inputs, then any other outputs."""

    def rank(port: re.Match[str]) -> tuple[object, ...]:
        _, direction, _, signal, *_ = port.groups()
        return order.index(signal) if signal in order else len(order), direction, _natural_order(signal)

    ports = []
    for port in sorted(_PORT.finditer(body), key=rank):
        mark, direction, bits, signal, kind, initial = port.groups("")
        ports.append(f"{mark}  {direction} {kind or 'wire'} {bits}{signal}{initial}")
    return f"module {name} (\n" + ",\n".join(ports) + f"\n);\n{_PORT.sub('', body)}endmodule\n"


def _natural_order(name: str) -> list[str]:
    """A key that sorts `x2` before `x10`."""
    return [part.zfill(8) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
