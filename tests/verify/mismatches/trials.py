"""What hwnn says of a design, and what other tools make of it."""

import random
from types import SimpleNamespace

import hwnn
from hwnn._util.tools import ToolError, run_yosys
from tests.verify.mismatches.designs import NETWORK
from tests.verify.native.peers import CYCLES, PeerError, icarus, verilator, write_bench


def outcomes(files):
    """For `check` and for `prove`: "passed", "failed", "refused" or "undecided", and why."""
    try:
        verdict = hwnn.check(NETWORK, hdl=files, vectors=2000)
        checked = "passed" if verdict else "failed", str(verdict)
    except hwnn.HwnnError as error:
        checked = "refused", str(error)
    try:
        proof = hwnn.prove(NETWORK, hdl=files)
        proved = {"proved": "passed", "wrong": "failed", "undecided": "undecided"}[proof.status], str(proof)
    except hwnn.HwnnError as error:
        proved = "refused", str(error)
    return checked, proved


def simulates_wrongly(case, files, simulator):
    """Whether "icarus" or "verilator" refuses these files, or gives anything but the sums."""
    rng, folder = random.Random(0), files[0].parent
    operands = [[0, 0]]
    while len(operands) < CYCLES:  # One at a time, as a change in both would wake an incomplete list.
        operands.append(list(operands[-1]))
        operands[-1][rng.random() < 0.6] ^= rng.choice([1, 8, rng.randrange(1, 16)])
    streams = ".clk(clk), .rst(1'b0), .i_valid(1'b1), .o_ready(1'b1), " if case.has_clock else ""
    verilog = "".join(f'`include "{each.name}"\n' for each in files)
    verilog += (
        "module harness(input clk, input [2:0] rst, input [7:0] data, output [4:0] total);\n"
        f"adder adder({streams}.i_data(data), .o_data(total));\nendmodule\n"
    )
    harness = SimpleNamespace(name="harness", inputs={"data": 8}, outputs={"total": 5})
    write_bench([harness], verilog, [{"data": [a + 16 * b for a, b in operands]}], [0] * CYCLES, folder)
    is_system_verilog = files[0].suffix == ".sv"
    try:
        if simulator == "icarus":
            (digits,) = icarus(folder, "-g2012" if is_system_verilog else "-g2005")
        else:
            (digits,) = verilator(
                folder, f"--default-language {'1800-2017' if is_system_verilog else '1364-2005'}"
            )
    except PeerError:
        return True
    shown = [row.tobytes().decode() for row in digits[case.plant.latency :]]
    return shown != [f"{a + b:05b}" for a, b in operands[: len(shown)]]


def synthesises_rightly(case, files):
    """Whether Yosys's netlist gives the sums, by either of its readers."""
    names, folder = " ".join(each.name for each in files), files[0].parent
    native = f"read_verilog{' -sv' if case.suffix == '.sv' else ''}"
    slang = "read_slang -j 1 --ignore-assertions --ignore-timing -D YOSYS"
    # Vendors' tools tie a wire with no driver to zero.
    tied = "hierarchy -top adder; proc; flatten; setundef -zero -undriven;"
    finish = "synth -flatten -noabc -top adder; delete t:$print t:$check; setundef -zero -undriven"
    for reader, preparation in (native, ""), (slang, ""), (native, tied):
        try:
            run_yosys(f"{reader} {names}; {preparation} {finish}; write_verilog -noattr netlist.v", folder)
        except ToolError:
            continue
        if not simulates_wrongly(case, [folder / "netlist.v"], "icarus"):
            return True
    return False
