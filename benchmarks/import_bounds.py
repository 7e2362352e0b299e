"""Measure what proven bounds on hidden values cost, in estimated logic cells and in time.

    python benchmarks/import_bounds.py FOLDER [--first-seed N] [--margins M ...]

FOLDER holds models/*.onnx and data/mnist.npz. Those models, and random ReLU regressors of 2 to 8 hidden
layers, are imported with each margin around the range that the search finds; inf always takes the proven
bound. Prints a Markdown table of cells and CPU seconds. A star marks a network with an unproven range.
"""

import argparse
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
from importing import RANGES
from measuring import print_heading, print_row

import hwnn
from hwnn.convert import bounds

IMAGE_MODELS = "torch_mnist2x10", "torch_mnist_logsoftmax"
DEPTHS = 2, 2, 2, 3, 3, 3, 4, 4, 4, 6, 6, 8


def real_models(folder):
    for name, limits in RANGES.items():
        yield name, folder / f"models/{name}.onnx", {"input_range": limits}
    for name in IMAGE_MODELS:
        yield (
            name,
            folder / f"models/{name}.onnx",
            {"data": folder / "data/mnist.npz", "input_scale": 1 / 255},
        )


def random_models(first_seed):
    for seed, depth in enumerate(DEPTHS, first_seed):
        rng = np.random.default_rng(seed)
        sizes = [rng.integers(2, 25), *rng.integers(8, 25, depth), 2]
        arrays = {}
        for index, (inputs, neurons) in enumerate(pairwise(sizes)):
            arrays[f"w{index}"] = rng.normal(size=(inputs, neurons)) * (2 / inputs) ** 0.5
            arrays[f"b{index}"] = rng.normal(size=neurons) / 2
        yield (
            "-".join(map(str, sizes)),
            arrays,
            {"input_range": "-1:1", "activation": "relu", "rows": "inputs"},
        )


def trial(model, options, margin):
    bounds.SEARCH_MARGIN = margin
    start = time.process_time()
    result = hwnn.import_model(model, **options)
    seconds = time.process_time() - start
    cells = hwnn.quick_estimate(result.network)
    size = "too large" if cells is None else f"{cells:,}"
    star = "*" if any("rests on a search" in each for each in result.notes) else ""
    return f"{size if result.passed else 'fails'}{star} ({seconds:.1f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--margins", type=float, nargs="+", default=[0.25, bounds.SEARCH_MARGIN, np.inf])
    arguments = parser.parse_args()
    print_heading("Model", *(f"Margin {each:g}" for each in arguments.margins))
    for name, model, options in *real_models(arguments.folder), *random_models(arguments.first_seed):
        print_row(name, *(trial(model, options, each) for each in arguments.margins))


if __name__ == "__main__":
    main()
