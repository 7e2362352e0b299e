"""Learning in simulated hardware with no options, beside the same training in float; and beside Verilator."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from measuring import print_table, run_hwnn
from simulation import TABLE, native, verilator

import hwnn

XOR = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
PARTS = "xor", "tables", "mnist", "verilator"
CYCLES = 10_000_000


def command(title, data, folder, *options):
    """A row for one whole `hwnn learn`, and the network that it saved."""
    used, facts = run_hwnn("learn", data, "-o", "net.json", "--force", *options, folder=folder)
    counts = (f"{facts[key]:,}" for key in ("interval", "epochs", "updates", "mismatches"))
    scores = (f"{facts[key]:.2%}" for key in ("accuracy", "float_accuracy"))
    return [title, facts["rule"], *counts, *scores, f"{used.wall:.1f}"], hwnn.load(folder / "net.json")


def tables(data, folder):
    x, y = hwnn.data.digits()
    np.savez(digits := folder / "digits.npz", x=x, y=y)
    rows = []
    for title, path in ("iris", data / "iris.data"), ("digits", digits):
        row, network = command(title, path, folder)
        fewer, same = command(f"{title}, 2 multipliers", path, folder, "--multipliers", "2")
        if same != network:
            raise SystemExit(f"{title}: the number of multipliers changed the weights")
        rows += [row, fewer]
        rows += [
            command(title, path, folder, "--rule", rule)[0] for rule in ("perceptron", "delta", "competitive")
        ]
    return rows


def beside_verilator(title, data, folder):
    """Every beat is odd, so each sample is flagged to be learned."""
    network = hwnn.learn(data, epochs=0).network
    core = hwnn.build_core(network, learn=True)
    (folder / "top.v").write_text(core.verilog())
    table = (
        np.random.default_rng(0).integers(1 << core.input_beats.width, size=(TABLE, 1), dtype=np.uint32) | 1
    )
    building, running, expected = verilator(network.name, table, CYCLES, folder)
    seconds, rate, total = native(network.name, table, 1, folder)
    if total != expected:
        raise SystemExit("Verilator and the native simulator disagree")
    peer = CYCLES / running
    return [
        [title, "Verilator", f"{building:.1f}", f"{peer / 1e6:.2f}", "1.0"],
        [title, "Native", f"{seconds:.1f}", f"{rate / 1e6:.2f}", f"{rate / peer:.1f}"],
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", type=Path, help="a folder with data/iris.data and data/mnist.npz")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seeds", type=int, default=20, help="for XOR")
    arguments = parser.parse_args()
    data = arguments.inputs.resolve() / "data"
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        rows = tables(data, folder) if "tables" in arguments.only else []
        for options in (["--epochs", "1"], []) if "mnist" in arguments.only else ():
            rows.append(command("MNIST", data / "mnist.npz", folder, *options)[0])
        if rows:
            heading = (
                "Data,Rule,Cycles an update,Epochs,Updates,Mismatches,Held out,In float,Whole command (s)"
            )
            print_table(heading.split(","), rows)
        if "verilator" in arguments.only:
            cores = {"digits": hwnn.data.digits(), "MNIST": data / "mnist.npz"}
            print_table(
                ["Learner", "Simulator", "Build, s", "Million cycles a second, one core", "Times Verilator"],
                [row for title, each in cores.items() for row in beside_verilator(title, each, folder)],
            )
    if "xor" in arguments.only:
        results = [hwnn.learn(XOR, seed=seed) for seed in range(arguments.seeds)]
        fixed, floating = (
            sum(getattr(each, key) == 1 for each in results) for key in ("accuracy", "float_score")
        )
        print(f"XOR is learned from {fixed} of {arguments.seeds} seeds in hardware, and {floating} in float.")


if __name__ == "__main__":
    main()
