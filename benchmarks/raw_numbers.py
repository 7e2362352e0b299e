"""What raw numbers on the wires cost: each way of scaling in the core, beside scaling by the sender.

python benchmarks/raw_numbers.py FOLDER

The folder has iris.data, penguins.csv, banknote_authentication.csv and winequality-red.csv.
"""

import sys
from pathlib import Path
from unittest.mock import patch

import hwnn
from hwnn.train import raw_numbers

CASES = (
    ("iris.data", "UQ4.4", {}),
    ("penguins.csv", "auto", {"label": "species"}),
    ("banknote_authentication.csv", "Q6.6", {}),
    ("winequality-red.csv", "auto", {"task": "values"}),
)
# The settings that force each way.
WAYS = {
    "in the weights": {"_MIN_SAVING": 1},
    "diagonal dense": {"_MIN_SAVING": -1e9},
    "Scale": {"_MIN_SAVING": -1e9, "_MAX_DIAGONAL_INPUTS": 0},
    "as chosen": {"_MIN_SAVING": raw_numbers._MIN_SAVING},
}


def show(way, result):
    network = result.network
    folded = hwnn.build_core(network, multipliers=1)
    score = getattr(result, result.figure)
    cells = f"{hwnn.quick_estimate(network):6,} parallel{folded.estimated_cells:6,} folded"
    print(f"  {way:16}{result.figure} {score:.4f}{cells}, {len(network.layers)} layers")


if __name__ == "__main__":
    for name, input_format, options in CASES:
        path = Path(sys.argv[1], name)
        print(name, input_format)
        show("by the sender", hwnn.fit(path, **options))
        for way, settings in WAYS.items():
            with patch.multiple(raw_numbers, **settings):
                show(way, hwnn.fit(path, input_format=input_format, **options))
