"""The native simulator beside Verilator, on the same exported Verilog and the same inputs.

Both get a new input every cycle with no stalls, and every output is read. Verilator has a lean C++
driver with no model in it, -O3, C++ at -O2 -march=native, and two build jobs.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import measuring
import numpy as np
from measuring import print_table, run_hwnn

import hwnn
from hwnn import Dense, Network, Winner
from hwnn.verify.native import Program, Simulation, read_design
from hwnn.verify.packing import pack
from hwnn.verify.sources import Sources
from hwnn.verify.stimulus.constrained_random import random_vectors

# Both simulators go round the same table of inputs.
TABLE = 4096
# Turns of the table over which their outputs are compared.
TURNS = 8
FOLDED = "folded"
NAMES = "wine", "jet", "regression", "pruned"
DRIVER = r"""
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include "Vtop.h"

static uint32_t table[TABLE][LIMBS];

int main(int, char** argv) {
    if (!fread(table, sizeof table, 1, fopen("inputs.bin", "rb"))) return 1;
    Vtop top;
    top.rst = top.i_valid = top.o_ready = 1;
    top.clk = 0; top.eval(); top.clk = 1; top.eval();
    top.rst = 0;
    uint32_t sum = 0;
    for (long cycle = 0, cycles = atol(argv[1]); cycle < cycles; cycle++) {
        memcpy(&top.i_data, table[cycle % TABLE], sizeof top.i_data);
        top.clk = 0; top.eval();
        uint32_t limbs[(sizeof top.o_data + 3) / 4] = {};
        memcpy(limbs, &top.o_data, sizeof top.o_data);
        if (top.o_valid) for (uint32_t limb : limbs) sum += limb;
        top.clk = 1; top.eval();
    }
    printf("%u\n", sum);
}
"""


def verilator(name, table, cycles, folder):
    """Seconds to build, seconds to run, and the sum of the outputs over some turns of the table."""
    (folder / "driver.cpp").write_text(DRIVER)
    table.tofile(folder / "inputs.bin")
    build = [
        "verilator", "--cc", "--exe", "--build", "-j", "2", "-O3", "--x-assign", "fast",
        "--x-initial", "fast", "-Wno-fatal", "top.v", "driver.cpp",
        "-CFLAGS", f"-march=native -DTABLE={TABLE} -DLIMBS={table.shape[1]}",
        "-MAKEFLAGS", "OPT_FAST=-O2 OPT_GLOBAL=-O2", "--top-module", name, "--prefix", "Vtop",
    ]  # fmt: skip
    commands = build, ["obj_dir/Vtop", cycles], ["obj_dir/Vtop", TURNS * TABLE]
    building, running, summing = (measuring.measure(command, folder) for command in commands)
    return building.wall, running.wall, int(summing.printed)


def native(name, table, lanes, folder, seconds=2):
    """Seconds to build, cycles a second on one thread, and the sum of the outputs of the first lane."""
    start = time.perf_counter()
    design = read_design(Sources.of_text((folder / "top.v").read_text()))
    simulation = Simulation(Program(design, name, lanes=lanes))
    building = time.perf_counter() - start
    simulation["i_valid"][:] = simulation["o_ready"][:] = 1
    simulation.run(1, {"rst": 1})
    # Each lane starts at its own place. The limbs are laid out as the simulator keeps them.
    inputs = np.stack([np.roll(table, 7 * lane, axis=0) for lane in range(lanes)], axis=2).swapaxes(1, 2)
    turns = [simulation.run(TABLE, {"rst": 0, "i_data": inputs}) for _ in range(TURNS)]
    shown = np.concatenate([(each["o_data"] * each["o_valid"])[:, 0] for each in turns])
    start, cycles = time.perf_counter(), 0
    while time.perf_counter() < start + seconds:
        simulation.run(TABLE, {"i_data": inputs})
        cycles += TABLE * lanes
    rate = cycles / (time.perf_counter() - start)
    return building, rate, int(shown.sum(dtype=np.uint32))


def whole_command(path, vectors, folder):
    used, facts = run_hwnn("verify", path, "--hdl", "top.v", "--vectors", vectors, folder=folder)
    if facts["vectors"] != vectors:
        raise SystemExit(f"{path}: the check did not compare every vector")
    return used.wall, used.megabytes


def folded_network():
    """784-64-10 with 4-bit inputs and ternary first weights, as suits MNIST on a small board."""
    rng = np.random.default_rng(0)
    hidden = Dense(rng.integers(-1, 2, (64, 784)) / 4, "relu", rng.integers(-8, 8, 64) / 4, "UQ3.2")
    scores = Dense(rng.integers(-8, 8, (10, 64)) / 8, "linear", None, "Q7.3")
    return Network(FOLDED, 784, "UQ0.4", [hidden, scores, Winner()])


def measure(path, vectors, folder, **architecture):
    core = hwnn.build_core(hwnn.load(path), **architecture)
    name, formats, cycles = (
        core.network.name,
        core.input_beats.formats[: core.input_beats.elements],
        vectors * core.interval,
    )
    (folder / "top.v").write_text(core.verilog())
    table = np.ascontiguousarray(pack(random_vectors(formats, TABLE, np.random.default_rng(0)), formats))
    building, running, expected = verilator(name, table, cycles, folder)
    peer = cycles / running
    speeds = [[name, "Verilator", f"{building:.1f}", f"{peer / 1e6:.2f}", "1.0"]]
    for lanes in (1, 64):
        seconds, rate, total = native(name, table, lanes, folder)
        if total != expected:
            raise SystemExit(f"{name}: Verilator and the native simulator disagree")
        speeds.append(
            [name, f"Native, lanes: {lanes}", f"{seconds:.1f}", f"{rate / 1e6:.2f}", f"{rate / peer:.1f}"]
        )
    seconds, megabytes = whole_command(path, vectors, folder)
    both = building + running
    return speeds, [name, f"{both:.1f}", f"{seconds:.1f}", f"{both / seconds:.1f}", f"{megabytes:.0f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", type=Path, help="a folder of network files")
    parser.add_argument("--names", nargs="*", help=f"which to run; by default any of {', '.join(NAMES)}")
    parser.add_argument("--vectors", type=int, default=10_000_000)
    parser.add_argument("--soak", type=int, default=100_000_000, help="vectors for the last network's memory")
    parser.add_argument("--folded-vectors", type=int, default=100_000, help="for the folded row; 0 omits it")
    arguments = parser.parse_args()
    if arguments.names is None:
        arguments.names = [name for name in NAMES if (arguments.networks / f"{name}.json").exists()]
    speeds, commands = [], []
    for name in arguments.names:
        path = (arguments.networks / f"{name}.json").resolve()
        with tempfile.TemporaryDirectory() as folder:
            rows, row = measure(path, arguments.vectors, Path(folder))
            if name == arguments.names[-1] and arguments.soak:
                soak = whole_command(path, arguments.soak, folder)
        speeds += rows
        commands.append(row)
    if arguments.folded_vectors:
        with tempfile.TemporaryDirectory() as folder:
            hwnn.save(folded_network(), file := Path(folder, "folded.json"))
            rows, row = measure(file, arguments.folded_vectors, Path(folder), multipliers=65)
        speeds += rows
        commands.append(row)
    print(subprocess.check_output(["verilator", "--version"], text=True))
    print_table(
        ["Network", "Simulator", "Build, s", "Million cycles a second, one core", "Times Verilator"], speeds
    )
    print(f"`hwnn verify --hdl` on {arguments.vectors:,} vectors, beside as many cycles of Verilator.")
    print(f"Folded is 784-64-10 on 65 multipliers: {arguments.folded_vectors:,} vectors of 784 cycles.\n")
    print_table(
        ["Network", "Verilator build and run, s", "hwnn verify, s", "Times as quick", "Peak MB"], commands
    )
    if arguments.soak and arguments.names:
        print(f"{name} on {arguments.soak:,} vectors: {soak[0]:.1f} s, {soak[1]:.0f} MB at the peak.")
    xor, _ = run_hwnn("verify", Path(__file__).parents[1] / "examples/xor_net.json")
    print(f"`hwnn verify` on XOR: {xor.wall:.2f} s.")


if __name__ == "__main__":
    main()
