"""Checking cores with state, beside Verilator, and the speed of their model.

"Verilator check" is the same command with `--simulator verilator`. "Bare Verilator" is simulation.py's lean
driver for as many vectors, with no model, no stalls and no comparison. All times include the build.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import print_table, run_hwnn
from simulation import TABLE, verilator
from threadpoolctl import threadpool_limits

import hwnn
from hwnn import Dense, Feedback, Network
from hwnn.model import Model
from hwnn.verify.packing import pack
from hwnn.verify.stimulus.constrained_random import random_vectors

MODEL_VECTORS = 1_000_000
# It never forgets, so a sequence cannot be cut into pieces that run side by side.
COUNTER = Network(
    "counter", 1, "Q4.4", [Feedback(), Dense([[1, 1]], "linear", None, "Q8.4", overflow="wrap")]
)


def plant(name, signals, past, hidden):
    """A random, stable model of a system with so many inputs and outputs."""
    rng, taps = np.random.default_rng(0), signals * (2 * past + 1)
    first = Dense(
        rng.integers(-31, 32, (hidden, taps)) / 64, "relu", rng.integers(-8, 8, hidden) / 16, "UQ2.6"
    )
    last = Dense(rng.integers(-31, 32, (signals, hidden)) / 128, "linear", None, "Q2.8")
    return Network(name, signals, "Q2.8", [Feedback(past, past), first, last])


def check_seconds(vectors, simulator, folder):
    options = ["--hdl", "top.v", "--vectors", vectors, "--simulator", simulator]
    used, facts = run_hwnn("verify", "net.json", *options, folder=folder)
    if facts["vectors"] != vectors:
        raise SystemExit("the check did not compare every vector")
    return used.wall


def checks(network, vectors, folder, **architecture):
    core, formats = hwnn.build_core(network, **architecture), network.input_formats
    hwnn.save(network, folder / "net.json")
    (folder / "top.v").write_text(core.verilog())
    table = np.ascontiguousarray(pack(random_vectors(formats, TABLE, np.random.default_rng(0)), formats))
    bare = sum(verilator(network.name, table, vectors * core.interval, folder)[:2])
    native, peer = (check_seconds(vectors, each, folder) for each in ("native", "verilator"))
    figures = (f"{each:.1f}" for each in (native, peer, peer / native, bare, bare / native))
    return [network.name, str(core.interval), f"{vectors:,}", *figures]


def model_rates(network, vectors):
    """Million vectors a second, as one sequence and as sequences of a hundred."""
    codes, rates = random_vectors(network.input_formats, vectors, np.random.default_rng(0)), []
    for starts in [0], range(0, vectors, 100):
        with threadpool_limits(1):
            start = time.process_time()
            Model(network).sequences(codes, starts)
            rates.append(f"{vectors / (time.process_time() - start) / 1e6:.2f}")
    return [network.name, *rates]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vectors", type=int, default=1_000_000, help="a tenth of them for the folded core")
    vectors = parser.parse_args().vectors
    narrow, wide, folded = plant("narrow", 1, 2, 8), plant("wide", 3, 3, 32), plant("folded", 1, 2, 8)
    rows = []
    for network, count, options in (
        (narrow, vectors, {}),
        (wide, vectors, {}),
        (folded, vectors // 10, {"multipliers": 4}),
    ):
        with tempfile.TemporaryDirectory() as folder:
            rows.append(checks(network, count, Path(folder), **options))
    heading = "hwnn verify, s", "Verilator check, s", "Times as quick", "Bare Verilator, s", "Times as quick"
    print(
        "Narrow is 5-8-1 after its feedback layer, wide is 21-32-3, and folded is narrow on 4 multipliers.\n"
    )
    print_table(["Network", "Interval", "Vectors", *heading], rows)
    print("The model, in million vectors a second of processor time.\n")
    rows = [model_rates(each, MODEL_VECTORS) for each in (narrow, wide)]
    print_table(["Network", "One sequence", "Sequences of 100"], [*rows, model_rates(COUNTER, 100_000)])


if __name__ == "__main__":
    main()
