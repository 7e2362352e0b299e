"""A batch of designs in one build of Icarus or Verilator."""

import resource
import subprocess

import numpy as np

from hwnn.verify import bench
from tests.verify.native.designs import RESETS

CYCLES = 48
# For each process of a peer. One design has made Verilator take 16 GB.
_MEMORY_BYTES = 3 * 2**30
_BUILD_SECONDS = 600
_LINT_SECONDS = 5
_VERILATOR = "verilator --no-timing -Wno-fatal -Wno-lint -Wno-style"


class PeerError(Exception):
    pass


def write_bench(designs, verilog, stimuli, resets, folder):
    """In each cycle resets fall, inputs change, resets rise, outputs print, and the clock rises.

    So a reset has an edge in each cycle that it is active, which Verilog needs to act as the hardware would.
    """
    parts, loads, shows, rows = [], [], [], []
    for design, inputs in zip(designs, stimuli, strict=True):
        wires = {port: f"{design.name}_{port}" for port in design.inputs | design.outputs}
        parts += [f"reg [{width - 1}:0] {wires[port]};" for port, width in design.inputs.items()]
        parts += [f"wire [{width - 1}:0] {wires[port]};" for port, width in design.outputs.items()]
        parts.append(f"{design.name} {design.name}_instance (tick, rst, {', '.join(wires.values())});")
        loads.append(f"{{{', '.join(map(wires.get, design.inputs))}}} <= rows[{len(rows) + CYCLES} + cycle];")
        shows.append(
            f'$display("={"%b" * len(design.outputs)}", {", ".join(map(wires.get, design.outputs))});'
        )
        rows += [
            "".join(f"{inputs[port][cycle]:0{width}b}" for port, width in design.inputs.items())
            for cycle in range(CYCLES)
        ]
    (folder / "rows.txt").write_text("\n".join([*(f"{each:b}" for each in resets), *rows, ""]))
    newline = "\n"
    (folder / "bench.v").write_text(f"""{verilog}
        module player(input clk);
            reg [{max(map(len, rows)) - 1}:0] rows [0:{len(rows) + CYCLES - 1}];
            initial $readmemb("rows.txt", rows);
            integer cycle = 0; reg [1:0] phase = 0; reg tick; reg [{RESETS - 1}:0] rst;
            {newline.join(parts)}
            always @(posedge clk) begin
                phase <= phase + 1;
                case (phase)
                    0: begin tick <= 0; rst <= 0; if (cycle == {CYCLES}) $finish; end
                    1: begin {newline.join(loads)} end
                    2: rst <= rows[cycle];
                    3: begin {newline.join(shows)} tick <= 1; cycle <= cycle + 1; end
                endcase
            end
        endmodule
        `ifndef VERILATOR
        module driver; reg clk = 0; always #1 clk = !clk; player player(clk); endmodule
        `endif
    """)


def icarus(folder, generation="-g2005"):
    _run(["iverilog", generation, "-gstrict-expr-width", "-s", "driver", "bench.v"], folder)
    return _digits(_run(["vvp", "-n", "a.out"], folder))


def verilator(folder, settings="--default-language 1364-2005"):
    """Its run-time library is compiled once for each folder."""
    (folder / "main.cpp").write_text(bench.text("main.cpp"))
    command = (
        f"{_VERILATOR} --cc --exe --build {settings} "
        "--output-split 0 --converge-limit 1000 --top-module player --prefix Vplayer main.cpp bench.v"
    )
    # One C++ file compiles many times as quickly as the hundreds that a large bench is split into.
    make = "OPT_FAST=-O0 OPT_GLOBAL=-O0 VM_PARALLEL_BUILDS=0 --old-file=Vplayer.mk"
    _run([*command.split(), "-MAKEFLAGS", make], folder)
    return _digits(_run([folder / "obj_dir" / "Vplayer"], folder))


def lint(design, folder, settings):
    """Raise a `PeerError` if Verilator cannot elaborate the design. This is far quicker than a build."""
    (folder / "lint.sv").write_text(design.verilog)
    command = f"{_VERILATOR} --lint-only {settings} --top-module {design.name} lint.sv"
    _run(command.split(), folder, _LINT_SECONDS)


def _run(command, folder, cpu_seconds=_BUILD_SECONDS):
    def set_limits():
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    done = subprocess.run(command, cwd=folder, capture_output=True, preexec_fn=set_limits)
    if done.returncode:
        raise PeerError(f"{command[0]} failed:\n{done.stderr.decode()}")
    return done.stdout


def _digits(printed):
    """For each design, the characters 0, 1, x or z of all its outputs, by cycle."""
    lines = [line[1:] for line in printed.splitlines() if line.startswith(b"=")]
    count = len(lines) // CYCLES
    return [np.frombuffer(b"".join(lines[each::count]), "S1").reshape(CYCLES, -1) for each in range(count)]
