"""Each network against its `.vectors.csv`, in the model, the native simulator and Icarus.

The files hold answers worked out elsewhere in exact arithmetic, so here the model is on trial too.
"""

import argparse
from pathlib import Path

import numpy as np
from measuring import print_heading, print_row

import hwnn
from hwnn.model import Model, to_codes, to_values
from hwnn.verify.bench import Stimulus
from hwnn.verify.interface import CoreInterface
from hwnn.verify.packing import pack
from hwnn.verify.scoreboard import Comparison, TimingRules
from hwnn.verify.simulators import SIMULATORS
from hwnn.verify.stimulus.stall_patterns import smooth_script
from hwnn.verify.testbench import BenchSize, Testbench


def read_codes(values, formats):
    codes = to_codes(values, formats)
    if not np.array_equal(to_values(codes, formats), values):
        raise SystemExit("a value in the file does not fit its format")
    return codes


def right_in_hardware(name, core, inputs, outputs):
    """How many of the vectors get the file's answer in every lane, with no fault of any kind."""
    network, rows, lanes = core.network, len(inputs), SIMULATORS[name].lanes[0]
    with SIMULATORS[name](
        Testbench(network, CoreInterface.of_core(core), BenchSize(lanes, rows), core)
    ) as simulator:
        simulator.build()
        script = smooth_script(lanes, rows + core.latency + 8)
        vectors = np.tile(pack(inputs, network.input_formats), (lanes, 1, 1))
        trace = simulator.play(Stimulus(script, vectors), np.random.default_rng(0))
    expected = np.tile(pack(outputs, network.output_formats), (lanes, 1))
    judgement = Comparison(trace, expected, TimingRules(core.latency + 8, core.latency, pipelined=True))
    right = len(np.setdiff1d(judgement.compared % rows, judgement.wrong % rows))
    return 0 if judgement.fault and right == rows else right


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", type=Path, help="a folder of network files and their vectors")
    folder = parser.parse_args().networks
    print_heading(
        "Network", "Vectors", "Right in the model", "Right in the native simulator", "Right in Icarus"
    )
    all_right = []
    for path in sorted(folder.glob("*.json")):
        network = hwnn.load(path)
        table = np.loadtxt(path.with_suffix(".vectors.csv"), delimiter=",", skiprows=1, ndmin=2)
        inputs = read_codes(table[:, : network.inputs], network.input_formats)
        outputs = read_codes(table[:, network.inputs :], network.output_formats)
        core = hwnn.build_core(network)
        right = [int((Model(network)(inputs) == outputs).all(axis=1).sum())]
        right += [right_in_hardware(name, core, inputs, outputs) for name in ("native", "icarus")]
        print_row(network.name, len(table), *right)
        all_right.append(min(right) == len(table))
    if not all_right or not all(all_right):
        raise SystemExit("some vectors were wrong, or the folder has no networks")


if __name__ == "__main__":
    main()
