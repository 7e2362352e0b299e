"""Accuracy against size, beside plain training and HGQ2."""

import argparse
import tempfile
import time
from pathlib import Path

from measuring import print_heading, print_row
from size import count

import hwnn

# Test accuracy and cells of HGQ2 with alkaid, without the winner, from one ten-minute run.
HGQ2 = (0.9374, 1882), (0.9533, 3054), (0.9624, 4950), (0.9671, 8200)
TABLES = {"digits": None, "red wine": "winequality-red.csv", "banknotes": "banknote_authentication.csv"}


def cells_of(network):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{network.name}.v")
        path.write_text(hwnn.build_core(network, stages=0, family="ice40").verilog())
        return count("ice40", network.name, path, flat=False, patience=0)


def timed_fit(data, **options):
    start = time.process_time()
    return hwnn.fit(data, **options), time.process_time() - start


def tables(inputs):
    print_heading("Data", "Plain", "Cells", "Smallest as accurate", "Cells", "Times fewer", "Sweep, CPU s")
    sweeps = {}
    for name, file in TABLES.items():
        data = inputs / "data" / file if file else hwnn.data.digits()
        plain = hwnn.fit(data)
        cells = cells_of(plain.network)
        sweeps[name], seconds = timed_fit(data, max_cells=cells // 2, sweep=True)
        equal = next((each for each in sweeps[name].frontier if each.score >= plain.accuracy), None)
        found = ["none", "", ""]
        if equal:
            fewer = cells_of(equal.network)
            found = [f"{equal.score:.2%}", f"{fewer:,}", f"{cells / fewer:.1f}"]
        print_row(name, f"{plain.accuracy:.2%}", f"{cells:,}", *found, f"{seconds:.0f}")
    print_heading("Data", "Frontier: hwnn's own count of cells, and held-out accuracy")
    for name, result in sweeps.items():
        print_row(name, "; ".join(f"{each.cells:,}: {each.score:.1%}" for each in result.frontier))


def mnist(inputs, budgets):
    print_heading("MNIST, `--max-cells`", "Test accuracy", "Cells", "hwnn's count", "CPU s", "HGQ2's nearest")
    for budget in budgets:
        result, seconds = timed_fit(inputs / "data" / "mnist.npz", max_cells=budget)
        cells = cells_of(result.network)
        peer = "{:.2%} in {:,}".format(*min(HGQ2, key=lambda each: abs(each[0] - result.accuracy)))
        print_row(
            f"{budget:,}", f"{result.accuracy:.2%}", f"{cells:,}", f"{result.cells:,}", f"{seconds:.0f}", peer
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", type=Path)
    parser.add_argument(
        "--mnist", type=int, nargs="+", metavar="CELLS", help="these budgets, minutes each, and no tables"
    )
    arguments = parser.parse_args()
    if arguments.mnist:
        mnist(arguments.inputs, arguments.mnist)
    else:
        tables(arguments.inputs)


if __name__ == "__main__":
    main()
