"""Time `hwnn prove` on hwnn's Verilog, on alkaid's, and on designs that are wrong for one input.

python benchmarks/proofs.py INPUTS [--random N] [--mutants N]
"""

import argparse
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import networks
import numpy as np
import peer_alkaid
from measuring import print_heading, print_row, run_hwnn, timed

import hwnn
from hwnn.verify.native import from_limbs
from hwnn.verify.packing import pack

sys.path.append(str(Path(__file__).parents[1]))
from tests.networks import random_codes, random_network, random_stack, with_random_activations
from tests.proof import mutants

STYLES = {
    "Default": [],
    "`--stages 0`": ["--stages", 0],
    "ECP5, 8 stages": ["--family", "ecp5", "--stages", 8],
    "`--plain`": ["--plain"],
}
FAMILIES = "ice40", "ecp5", "gowin", "xilinx"


def cell(*words, expected="proved"):
    usage, facts = run_hwnn("prove", *words, "--timeout", 120, statuses=(0, 1, 3))
    return f"{usage.wall:.1f} s" + f" ({facts['status']})" * (facts["status"] != expected)


def wrong_once(network, rng):
    """Verilog whose lowest output bit is wrong for one random input."""
    codes = random_codes(rng, network.input_formats, 1)
    width = sum(each.width for each in network.input_formats)
    trigger = f"(i_data == {width}'h{from_limbs(pack(codes, network.input_formats))[0]:x})"
    return re.sub(
        "assign o_data = ", f"assign o_data = {trigger} ^ ", hwnn.build_core(network, stages=0).verilog()
    )


def commands(chosen, rng):
    print_heading("Network", "Shape", *STYLES, "alkaid's Verilog", "Wrong on one input")
    with tempfile.TemporaryDirectory() as folder:
        for network in chosen:
            file, peer, wrong = (Path(folder, f"{network.name}{end}") for end in (".json", ".sv", ".v"))
            hwnn.save(network, file)
            wrong.write_text(wrong_once(network, rng))
            print_row(
                network.name,
                network.shape,
                *(cell(file, *words) for words in STYLES.values()),
                cell(file, "--hdl", peer_alkaid.write_with_hwnn_ports(network, peer)),
                cell(file, "--hdl", wrong, expected="wrong"),
            )


def at_random(count, first, timeout):
    """Any layers, activations, formats, family and depth. All are right, so none may be found wrong."""
    answers, times = Counter(), []
    for seed in range(first, first + count):
        network = random_stack(seed) if seed % 2 else random_network(seed, max_neurons=12)
        if seed % 3 == 0:
            network = with_random_activations(network, np.random.default_rng(seed))
        options = {"family": FAMILIES[seed // 2 % 4], "stages": seed % 5, "plain": seed % 7 == 0}
        seconds, proof = timed(hwnn.prove, network, timeout=timeout, **options)
        answers[proof.status] += 1
        times.append(seconds)
        if not proof:
            print(f"Seed {seed}: {proof}", file=sys.stderr)
    print_heading("Random networks", "Proved", f"Not decided in {timeout:g} s", "Wrong", "Median time")
    print_row(
        count, *(answers[each] for each in ("proved", "undecided", "wrong")), f"{np.median(times):.2f} s"
    )


def mutated(count, first):
    """Networks with 12 input bits, so that simulation shows which mutants are right."""
    outcomes = sum((mutants.judge(seed, 10) for seed in range(first, first + count // 10)), Counter())
    print_heading("Mutants", "Proved", "Counterexample", "Not decided")
    for right in True, False:
        counts = (outcomes[each, right] for each in ("proved", "wrong", "undecided"))
        print_row("Right on every input" if right else "Wrong on some", *counts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", type=Path, nargs="?", help="the folder that holds networks/ and data/")
    parser.add_argument("--random", type=int, default=200, metavar="N", help="how many random networks")
    parser.add_argument("--mutants", type=int, default=200, metavar="N")
    parser.add_argument("--seed", type=int, default=10_000)
    parser.add_argument("--timeout", type=float, default=10, help="for each random network")
    arguments = parser.parse_args()
    if arguments.inputs:
        chosen = [*networks.given(arguments.inputs), *networks.fresh(arguments.inputs), networks.pruned()]
        commands(chosen, np.random.default_rng(arguments.seed))
    if arguments.random:
        at_random(arguments.random, arguments.seed, arguments.timeout)
    if arguments.mutants:
        mutated(arguments.mutants, arguments.seed)


if __name__ == "__main__":
    main()
