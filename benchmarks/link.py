"""The host link's size and clock without a core, and how long the virtual board takes.

python benchmarks/link.py NET DATA [--board icebreaker] [--baud N] [--mhz M]
"""

import argparse
import tempfile
import time

import hwnn
from hwnn.fpga.boards import core_for
from hwnn.fpga.link import Shell
from hwnn.fpga.link.gateware import Gateware
from hwnn.hdl.verilog import to_verilog


def shell_alone(core):
    shell = Shell(core, 40e6, 3_000_000)
    logic = Gateware(shell.link, shell.self_test, clocked=True, volatile=False)
    ports = [*logic.pins, logic.core["rst"], *(logic.core[port.name] for port in core.ports)]
    return hwnn.measure(to_verilog(logic, "link", ports), "link", device="up5k")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network")
    parser.add_argument("data")
    parser.add_argument("--board", default="icebreaker")
    parser.add_argument("--baud", type=int)
    parser.add_argument("--mhz", type=float)
    arguments = parser.parse_args()
    network = hwnn.load(arguments.network)

    print("| Link for | Logic cells | Block RAMs | MHz on a UP5K |\n| --- | --- | --- | --- |")
    cores = {
        f"the core for {arguments.board}": core_for(network, arguments.board),
        "a loadable core": hwnn.build_core(network, multipliers=16, loadable=True),
    }
    for title, core in cores.items():
        found = shell_alone(core)
        print(f"| {title} | {found.logic_cells} | {found.ram} | {found.fmax_mhz:.0f} |")

    with tempfile.TemporaryDirectory() as folder:
        built = hwnn.build(network, arguments.board, folder, baud=arguments.baud, mhz=arguments.mhz)
        start = time.perf_counter()
        done = hwnn.run(folder, arguments.data, "sim")
        seconds = time.perf_counter() - start
    print("\n| Vectors | Mismatches | MHz | Baud | UART's vectors a second | Seconds on the virtual board |")
    print("| --- | --- | --- | --- | --- | --- |")
    row = (
        f"{done.vectors:,} | {done.mismatches} | {built.clock_mhz:g} | {built.baud:,} | {done.uart_rate:,.0f}"
    )
    print(f"| {row} | {seconds:.1f} |")


if __name__ == "__main__":
    main()
