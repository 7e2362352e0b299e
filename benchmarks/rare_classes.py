"""Recall of a separable class of 0.1% on new rows, for ten seeds. Exits with 1 if any is under 90%."""

import argparse
import sys
import time

import numpy as np
from measuring import print_heading, print_row

import hwnn

RARE_SHARE = 0.001
LEAST_RECALL = 0.9


def cluster(rng, rows, rare):
    """The rare class is a tight cluster just beyond the tail of the other."""
    if rare:
        return rng.normal([2.7, 2.7, 0], 0.15, (rows, 3))
    return rng.normal(size=(rows, 3))


def threshold(rng, rows, rare):
    """The rare class begins where the other ends, in one of four columns."""
    x = rng.uniform(0, 1, (rows, 4))
    x[:, 0] = rng.uniform(1.02, 1.3, rows) if rare else x[:, 0]
    return x


def hole(rng, rows, rare):
    """The rare class lies in a hole within the other."""
    angles = rng.uniform(0, 2 * np.pi, rows)
    radii = np.sqrt(rng.uniform(0, 0.02, rows) if rare else rng.uniform(0.08, 1, rows))
    return np.c_[radii * np.cos(angles), radii * np.sin(angles), rng.normal(size=rows)]


def far(rng, rows, rare):
    """The rare class looks like outliers."""
    return rng.normal(size=(rows, 6)) + (np.eye(6)[2] * 60 if rare else 0)


SHAPES = {shape.__name__: shape for shape in (cluster, threshold, hole, far)}


def trial(shape, rows, seed, options):
    """The recall, the share of false alarms, the cells and the CPU seconds."""
    rng = np.random.default_rng([seed, rows])
    rare = round(rows * RARE_SHARE)
    x = np.concatenate([shape(rng, rare, True), shape(rng, rows - rare, False)])
    y = np.where(np.arange(rows) < rare, "fault", "ok")
    order = rng.permutation(rows)
    start = time.process_time()
    result = hwnn.fit((x[order], y[order]), seed=seed, **options)
    seconds = time.process_time() - start
    recall, false_alarms = (
        np.mean(np.array(hwnn.predict(result.network, shape(rng, 5000, is_rare)).classes) == "fault")
        for is_rare in (True, False)
    )
    return recall, false_alarms, result.cells or hwnn.quick_estimate(result.network) or np.nan, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--rule", default="backprop")
    parser.add_argument("--max-cells", type=int)
    arguments = parser.parse_args()
    options = {"rule": arguments.rule, "max_cells": arguments.max_cells}
    print_heading(
        "Rare class", "Worst recall", "Mean recall", "Worst false alarms", "Mean cells", "CPU seconds"
    )
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    worst = 1
    for name in arguments.shapes:
        trials = [trial(SHAPES[name], arguments.rows, seed, options) for seed in seeds]
        recall, false_alarms, cells, seconds = np.array(trials).T
        shares = (f"{each:.2%}" for each in (recall.min(), recall.mean(), false_alarms.max()))
        print_row(name, *shares, f"{cells.mean():,.0f}", f"{seconds.mean():.1f}")
        worst = min(worst, recall.min())
    sys.exit(int(worst < LEAST_RECALL))


if __name__ == "__main__":
    main()
