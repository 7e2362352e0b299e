"""Verilog-2005 from an Amaranth design, as people and linters expect to read it."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from amaranth import Elaboratable, Signal, Value
from amaranth.back import rtlil

from hwnn.tools import run_yosys

# Without -noparallelcase, Icarus under -g2012 never starts the `always @*` blocks and gives X.
_SCRIPT = (
    "read_rtlil design.il; setattr -set keep 1 w:layer*_neuron* w:*_neuron*_* %d; proc -norom -noopt; memory_collect; "
    "opt_clean; opt_dff; opt_expr -mux_undef t:$mux; wreduce t:$add t:$sub; opt_clean -purge; "
    "write_verilog -noattr -noparallelcase design.v"
)
_WAIVER = "// Yosys leaves operands to Verilog's own rules for extending and cutting them.\n// verilator lint_{} WIDTH\n"
_BUFFER = re.compile(r" \| \d+'h0+;$", re.MULTILINE)
_ADDER = re.compile(r"_adder\d*$")
_MODULE = re.compile(r"^module (\w+)\(.*?\);\n(.*?)^endmodule\n", re.MULTILINE | re.DOTALL)
_PORT = re.compile(
    r"^  (input|output) ((?:signed )?(?:\[\d+:\d+\] )?)(\S+ ?);\n(?:  (wire|reg) .*?\3( = .*)?;\n)?",
    re.MULTILINE,
)


def buffered(value: Value) -> Value:
    """`value`, on a wire of its own in the Verilog. Amaranth and Yosys would merge a mere alias, name and all."""
    return value | 0


def to_verilog(design: Elaboratable, name: str, ports: Sequence[Signal]) -> str:
    """The top module `name` with `clk`, `rst` and `ports` in that order, then its submodules."""
    netlist = rtlil.convert(design, name=name, ports=ports, emit_src=False)
    # Amaranth joins the names of modules with dots, and numbers repeated names after a dollar sign.
    netlist = re.sub(r"\\[\w.$]*[.$][\w.$]*", lambda name: re.sub("[.$]", "_", name[0]), netlist)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "design.il").write_text(netlist)
        run_yosys(_SCRIPT, Path(folder))
        written = _BUFFER.sub(";", Path(folder, "design.v").read_text())
    order = ["clk", "rst", *(port.name for port in ports)]
    modules = [_with_ansi_ports(module[1], module[2], order) for module in _MODULE.finditer(written)]
    return _WAIVER.format("off") + "\n" + "\n".join(modules) + "// verilator lint_on WIDTH\n"


def _with_ansi_ports(name: str, body: str, order: Sequence[str]) -> str:
    def place(port: re.Match[str]) -> tuple[object, ...]:
        numbered = [part.zfill(8) for part in re.split(r"(\d+)", port[3])]
        return order.index(port[3]) if port[3] in order else len(order), port[1], numbered

    ports = [
        f"  {port[1]} {port[4] or 'wire'} {port[2]}{port[3]}{port[5] or ''}"
        for port in sorted(_PORT.finditer(body), key=place)
    ]
    attribute = (
        "(* keep_hierarchy *)\n" if _ADDER.search(name) and len(ports) < 5 and "i_data" not in body else ""
    )
    return attribute + f"module {name} (\n" + ",\n".join(ports) + f"\n);\n{_PORT.sub('', body)}endmodule\n"
