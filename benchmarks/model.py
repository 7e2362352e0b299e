"""The model's speed beside alkaid's interpreter: the same function and vectors, one thread each."""

import argparse
import time
from pathlib import Path

import numpy as np
import peer_alkaid
from measuring import print_heading, print_row
from threadpoolctl import threadpool_limits

import hwnn
from hwnn.model import Model, to_values
from hwnn.verify.stimulus.constrained_random import random_vectors


def timed(function, *arguments, **options):
    """The least processor time of three calls, and the answer."""
    times = []
    for _ in range(3):
        start = time.process_time()
        answer = function(*arguments, **options)
        times.append(time.process_time() - start)
    return min(times), answer


def measure(network, rows):
    codes = random_vectors(network.input_formats, rows, np.random.default_rng(0))
    values = np.ascontiguousarray(to_values(codes, network.input_formats))
    peer, expected = timed(peer_alkaid.convert(network).predict, values, n_threads=1)
    public, from_values = timed(hwnn.evaluate, network, values)
    inner, from_codes = timed(Model(network), codes)
    for outputs in from_values, to_values(from_codes, network.output_formats):
        if not np.array_equal(outputs, expected):
            raise SystemExit(f"{network.name}: alkaid and the model disagree")
    rates = [f"{rows / seconds / 1e6:.2f}" for seconds in (peer, public, inner)]
    return [network.name, rates[0], rates[1], f"{peer / public:.1f}", rates[2], f"{peer / inner:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", type=Path, help="a folder of network files")
    parser.add_argument("--vectors", type=int, default=500_000)
    arguments = parser.parse_args()
    print(f"Millions of vectors a second, over {arguments.vectors:,} vectors. All outputs are compared.")
    print_heading(
        "Network", "alkaid", "`hwnn.evaluate`, real values", "Times alkaid", "`Model`, codes", "Times alkaid"
    )
    with threadpool_limits(1):
        for path in sorted(arguments.networks.glob("*.json")):
            print_row(*measure(hwnn.load(path), arguments.vectors))


if __name__ == "__main__":
    main()
