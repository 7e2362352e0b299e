"""Recurrent and spiking layers: how well they do their jobs, their size, and how quickly they are checked.

A check's time holds everything: making the core, the model's answers, and the simulator's build and run.
"""

import argparse
import shutil
import tempfile

import numpy as np
from measuring import print_heading, print_row, timed
from threadpoolctl import threadpool_limits

import hwnn
from hwnn.model import Model
from hwnn.verify.stimulus.constrained_random import random_vectors

GRAPHS, RUNS, PROBES = 10, 200, 2000


def recall(rule, seed):
    """Of 20 patterns in 256 neurons, from probes with 26 bits flipped."""
    rng = np.random.default_rng(seed)
    patterns = rng.choice([-1, 1], (20, 256))
    network, wanted = hwnn.store_patterns(patterns, rule), patterns[np.arange(PROBES) % 20]
    probes = np.where(rng.random(wanted.shape).argsort(axis=1) < 26, -wanted, wanted)
    return network, (hwnn.evaluate(network, probes) == wanted).all(axis=1).mean()


def optimal_cuts(seed, heaviest):
    """The share of runs that match brute force, on a graph with half of all links."""
    rng = np.random.default_rng(seed)
    links = np.triu(rng.integers(1, heaviest + 1, (20, 20)) * (rng.random((20, 20)) < 0.5), 1)
    links = (links + links.T).astype(np.float32)
    every = (np.arange(2**19)[:, None] >> np.arange(20) & 1).astype(np.float32)
    network = hwnn.max_cut(links, seed=seed)
    found = hwnn.evaluate(network, rng.integers(2, size=(RUNS, 20)))
    best, cuts = ((sides @ links * (1 - sides)).sum(axis=1) for sides in (every, found))
    return network, (cuts == best.max()).mean()


def digits():
    """The spiking net, and the accuracies of its source and of itself on rows that neither has seen."""
    x, y = hwnn.data.digits()
    unseen = np.random.default_rng(0).random(len(x)) < 0.25
    source = hwnn.fit((x[~unseen], y[~unseen]), hidden=[32]).network
    spiking = hwnn.to_spiking(source, (x[~unseen], y[~unseen]))
    return spiking, [hwnn.predict(each, (x[unseen], y[unseen])).accuracy for each in (source, spiking)]


def spread(results):
    shares = [share for _, share in results]
    return f"{np.mean(shares):.1%} on average, {min(shares):.1%} at worst"


def quality():
    """Print it, and return a network of each kind."""
    print_heading("Task", "Result")
    for rule in "hebb", "storkey":
        memories = [recall(rule, seed) for seed in range(GRAPHS)]
        print_row(f"Recall by {rule}'s rule, {GRAPHS} sets of 20 patterns in 256 neurons", spread(memories))
    for heaviest in 4, 1:
        cuts = [optimal_cuts(seed, heaviest) for seed in range(GRAPHS)]
        print_row(f"Optimal cuts, {GRAPHS} graphs of 20 nodes, weights up to {heaviest}", spread(cuts))
    spiking, (before, after) = digits()
    print_row("Unseen digits, 64 steps", f"{after:.1%} spiking, {before:.1%} for its source")
    small = np.random.default_rng(0).choice([-1, 1], (4, 64))
    return {
        "Hopfield, 256, asynchronous": memories[0][0],
        "Hopfield, 64, synchronous": hwnn.store_patterns(small, update="synchronous", settled=True),
        "Max-cut, 20": cuts[0][0],
        "Inhibition, 8": hwnn.Network("inhibition", 8, "UQ0.8", [hwnn.lateral_inhibition(8, "UQ0.8")]),
        "Spiking digits": spiking,
    }


def checking(networks):
    print_heading("Core", "Cells (estimate)", "Vectors", "Model, s", "Check, s", "With Verilator, s", "Ratio")
    for name, network in networks.items():
        native, verdict = timed(hwnn.check, network)
        codes = random_vectors(network.input_formats, verdict.vectors, np.random.default_rng(0))
        with threadpool_limits(1):
            model, _ = timed(Model(network), codes)
        peer, its_verdict = timed(hwnn.check, network, simulator="verilator", vectors=verdict.vectors)
        if not (verdict and its_verdict):
            raise SystemExit(f"{verdict}\n{its_verdict}")
        cells = hwnn.build_core(network).estimated_cells
        times = f"{model:.2f}", f"{native:.2f}", f"{peer:.1f}", f"{peer / native:.1f}"
        print_row(name, f"{cells:,}", f"{verdict.vectors:,}", *times)


def boards(network, names):
    print_heading("Board", "Logic cells", "Clock, MHz", "Reaches, MHz", "Cycles a neuron")
    layer = network.layers[0]
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            built = hwnn.build(network, name, f"{folder}/build")
        pace = built.latency / (layer.steps * network.inputs)
        print_row(
            name, f"{built.logic_cells:,}", f"{built.clock_mhz:g}", f"{built.fmax_mhz:.1f}", f"{pace:.2f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--boards", nargs="*", default=["icebreaker"], help="for the 256-neuron Hopfield net")
    names = parser.parse_args().boards
    if not shutil.which("verilator"):
        raise SystemExit("verilator is not on PATH")
    networks = quality()
    checking(networks)
    if names:
        boards(networks["Hopfield, 256, asynchronous"], names)


if __name__ == "__main__":
    main()
