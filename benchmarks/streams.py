"""How long it takes to prove the stream rules of each kind of core."""

import argparse
import time
from pathlib import Path

import networks
import numpy as np
from measuring import print_heading, print_row

import hwnn
from hwnn import Dense, Feedback, Learning, Network, Recurrent, Spiking, Step, Winner
from hwnn.proof.streams import prove_streams


def designs(inputs):
    rng = np.random.default_rng(0)
    wine, digits, jet = networks.given(inputs, ("wine", "digits", "jet"))

    def dense(inputs, neurons, activation):
        return Dense(rng.integers(-8, 8, (neurons, inputs)) / 8, activation, None, "Q2.4", "Q2.6", "Q2.6")

    links = np.triu(rng.choice([-1, 1], (64, 64)), 1)
    hopfield = Network("hopfield", 64, "Q2.0", [Recurrent(links + links.T, Step(False, 1, -1), steps=8)])
    spiking = Network("spiking", 64, "UQ0.4", [Spiking(rng.integers(-4, 8, (10, 64)) / 8, 2, 32), Winner()])
    plant = Network("plant", 2, "Q2.4", [Feedback(2, 2), dense(8, 8, "relu"), dense(8, 1, "linear")])
    layers = [dense(4, 8, "relu"), dense(8, 3, "linear"), Winner()]
    learner = Network("learner", 4, "Q2.4", layers, learning=Learning("backprop", 0.125))
    return [
        (digits, {"stages": 4}),
        (jet, {"stages": 8}),
        (jet, {"stages": 64}),
        (jet, {"stages": 8, "interface": "axis"}),
        (hopfield, {}),
        (spiking, {}),
        (plant, {}),
        (plant, {"multipliers": 4}),
        (learner, {"learn": True}),
        (wine, {"multipliers": 4, "loadable": True, "interface": "axis"}),
        (digits, {"arch": "folded"}),
        (jet, {"arch": "folded"}),
        (networks.wide(), {"arch": "folded"}),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", type=Path, help="a folder that holds networks/")
    parser.add_argument("--seconds", type=float, default=300, help="to allow each core")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the networks to prove")
    arguments = parser.parse_args()
    print_heading("Network", "Shape", "Architecture", "Core", "Latency", "Verdict", "Seconds", "CPU seconds")
    for network, architecture in designs(arguments.inputs):
        if arguments.only and network.name not in arguments.only:
            continue
        core = hwnn.build_core(network, **architecture)
        core.verilog()
        wall, cpu = time.perf_counter(), time.process_time()
        proof = prove_streams(core, seconds=arguments.seconds)
        times = f"{time.perf_counter() - wall:.1f}", f"{time.process_time() - cpu:.1f}"
        unproved = ", ".join(rule.name for rule in proof.rules if rule.status != "proved")
        options = ", ".join(f"{key}={value}" for key, value in architecture.items())
        verdict = proof.status + f" ({unproved})" * bool(unproved)
        size = networks.shape(network), options, type(core).__name__, f"{core.latency:,}"
        print_row(network.name, *size, verdict, *times)


if __name__ == "__main__":
    main()
