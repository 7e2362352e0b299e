"""How often a made-up log passes. Exits with 1 if over 5% of those with unrelated labels do."""

import argparse
import sys

import numpy as np
from measuring import print_heading, print_row

import hwnn

MOST_FALSE_PASSES = 0.05


def walks(rng, rows, columns):
    return rng.normal(size=(rows, columns)).cumsum(axis=0)


def slow(rng, rows, columns, memory):
    """Signals of unit variance that forget their past in about `memory` rows."""
    kept = 1 - 1 / memory
    x = rng.normal(size=(rows, columns))
    for row in range(1, rows):
        x[row] = kept * x[row - 1] + np.sqrt(1 - kept**2) * x[row]
    return x


def smooth(rng, rows, columns):
    return slow(rng, rows, columns, 20).cumsum(axis=0)


def noisy(rng, x, share):
    return x + share * x.std(axis=0) * rng.normal(size=x.shape)


def states(rng, rows, runs, classes):
    """Classes that change `runs` - 1 times, at random moments."""
    least = rows // (4 * runs)
    lengths = least + rng.multinomial(rows - least * runs, rng.dirichlet(np.full(runs, 3)))
    return np.repeat(rng.integers(1, classes, runs).cumsum() % classes, lengths)


def unrelated(rng, rows, columns):
    x = walks(rng, rows, columns)
    y = walks(rng, rows, 1)[:, 0]
    trend = np.arange(rows) / np.sqrt(rows)
    return {
        "walk from noise": (rng.normal(size=x.shape), y),
        "walk from walks": (x, y),
        "noisy walk from noisy walks": (noisy(rng, x, 0.3), noisy(rng, y, 0.3)),
        "smooth from smooth": (smooth(rng, rows, columns), smooth(rng, rows, 1)[:, 0]),
        "trend from trends": (x + 3 * trend[:, None], y + 3 * trend),
        "20 runs from walks": (x, states(rng, rows, 20, 2)),
        "8 runs from noisy walks": (noisy(rng, x, 0.3), states(rng, rows, 8, 3)),
        "4 runs from walks": (x, states(rng, rows, 4, 2)),
        "2 runs from walks": (x, states(rng, rows, 2, 2)),
        "3 runs from noisy walks": (noisy(rng, x, 0.5), states(rng, rows, 3, 3)),
        "20 runs from noisy walks": (noisy(rng, x, 1), states(rng, rows, 20, 2)),
        "level of a walk from walks": (x, y > np.median(y)),
    }


def related(rng, rows, columns):
    weights = rng.choice([-1, 1], columns) * rng.uniform(0.5, 1, columns)
    x = slow(rng, rows, columns, 20)
    y = x @ weights
    walk = walks(rng, rows, columns)
    white = rng.normal(size=x.shape)
    many = states(rng, rows, 20, 2)
    few = states(rng, rows, 3, 3)
    return {
        "values, independent rows": (white, noisy(rng, white @ weights, 1)),
        "values, slow inputs": (x, noisy(rng, y, 0.5)),
        "values, slow inputs and errors": (x, y + 0.3 * y.std() * slow(rng, rows, 1, 20)[:, 0]),
        "values, from walks": (walk, noisy(rng, walk @ weights, 0.1)),
        "classes, slow inputs": (x, noisy(rng, y, 0.2) > 0),
        "classes, 20 runs": (x + 3 * many[:, None] * weights, many),
        "classes, from walks": (walk, walk @ weights > np.median(walk @ weights)),
        "classes, 3 runs": (white + 2 * few[:, None] * weights, few),
        "classes, 3 runs, slow inputs": (x + 4 * few[:, None] * weights, few),
    }


def logs(make, seed):
    """Each kind's table, whose first column is the time and whose last is the label."""
    rng = np.random.default_rng(seed)
    rows = int(rng.choice([120, 300, 600, 1500]))
    for kind, (x, y) in make(rng, rows, int(rng.integers(2, 7))).items():
        columns = {"time_s": np.arange(rows), **{f"s{index}": each for index, each in enumerate(x.T)}}
        yield kind, np.rec.fromarrays([*columns.values(), y], names=[*columns, "label"])


def pass_rate(make, seeds, rule):
    passes = {}
    for seed in seeds:
        for kind, table in logs(make, seed):
            passes.setdefault(kind, []).append(hwnn.fit(table, seed=seed, rule=rule).passed)
    for kind, passed in passes.items():
        print_row(make.__name__, kind, f"{sum(passed)} of {len(passed)}")
    return np.mean(list(passes.values()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=12)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--rule", default="backprop")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    print_heading("Label", "Log", "Passed")
    false_passes = pass_rate(unrelated, seeds, arguments.rule)
    true_passes = pass_rate(related, seeds, arguments.rule)
    print(f"\n{false_passes:.1%} of unrelated labels pass, and {1 - true_passes:.1%} of related ones fail.")
    sys.exit(int(false_passes > MOST_FALSE_PASSES))


if __name__ == "__main__":
    main()
