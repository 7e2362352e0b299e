"""Import 30 random ReLU and tanh regressors, and find each one's worst error on 100,000 new rows.

    python benchmarks/import_regressors.py [--first-seed N] [--max-loss SHARE]

The models take turns at being given only a range, correlated rows, or both. The new rows are spread evenly
over the stated range, or else over that of the given rows. An error is a share of its output's range on the
new rows, by NumPy. Prints a Markdown table; the status is 1 if any fails, or errs by over twice the loss
allowed.
"""

import argparse
import time
from itertools import pairwise

import numpy as np
from measuring import print_heading, print_row

import hwnn

ACTIVATIONS = {"relu": lambda sums: np.maximum(sums, 0), "tanh": np.tanh}
GIVEN = "range", "rows", "both"


def random_model(rng):
    """Named matrices. Neurons differ in scale, as trained ones do, and outputs by up to 10,000 times."""
    sizes = [rng.integers(2, 25), *rng.integers(8, 49, rng.integers(1, 5)), rng.integers(1, 5)]
    arrays = {}
    for index, (inputs, neurons) in enumerate(pairwise(sizes)):
        is_last = index == len(sizes) - 2
        scales = 10 ** rng.uniform(-2, 2, neurons) if is_last else rng.lognormal(0, 0.5, neurons)
        arrays[f"w{index}"] = rng.normal(size=(inputs, neurons)) * scales * (2 / inputs) ** 0.5
        arrays[f"b{index}"] = rng.normal(size=neurons) * scales / 2
    return sizes, arrays


def forward(arrays, activation, rows):
    for index in range(len(arrays) // 2):
        rows = (ACTIVATIONS[activation](rows) if index else rows) @ arrays[f"w{index}"] + arrays[f"b{index}"]
    return rows


def trial(seed, max_loss):
    rng = np.random.default_rng(seed)
    activation = list(ACTIVATIONS)[seed % 2]
    given = GIVEN[seed % 3]
    sizes, arrays = random_model(rng)
    mixing = rng.normal(size=(sizes[0], sizes[0])) / sizes[0] ** 0.5
    rows = np.clip(rng.normal(size=(1000, sizes[0])) @ mixing / 4, -1, 1)
    start = time.process_time()
    result = hwnn.import_model(
        arrays,
        None if given == "range" else rows,
        input_range=None if given == "rows" else (-1, 1),
        activation=activation,
        rows="inputs",
        max_loss=max_loss,
    )
    seconds = time.process_time() - start
    low, high = (rows.min(axis=0), rows.max(axis=0)) if given == "rows" else (-1, 1)
    new = rng.uniform(low, high, (100_000, sizes[0]))
    expected = forward(arrays, activation, new)
    worst = (np.abs(hwnn.predict(result.network, new).values - expected) / np.ptp(expected, axis=0)).max()
    print_row(
        *(seed, "-".join(map(str, sizes)), activation, given, "yes" if result.passed else "no"),
        *(f"{1 - result.agreement:.3%}", f"{worst:.3%}", f"{seconds:.1f}"),
    )
    return result.passed, worst


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--max-loss", type=float, default=0.003)
    arguments = parser.parse_args()
    print_heading("Seed", "Shape", "Activation", "Given", "Imports", "Printed loss", "Worst error", "CPU s")
    seeds = range(arguments.first_seed, arguments.first_seed + 30)
    passed, worst = np.array([trial(seed, arguments.max_loss) for seed in seeds]).T
    good = (passed > 0) & (worst <= 2 * arguments.max_loss)
    print(f"\n{good.sum()} of {len(good)} import and stay within twice the loss allowed.")
    print(f"The worst error is {worst.max():.3%}, or {worst.max() / arguments.max_loss:.2f} times that loss.")
    return int(not good.all())


if __name__ == "__main__":
    raise SystemExit(main())
