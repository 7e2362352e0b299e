"""Prove that a network's hardware, or your own Verilog, equals the model on every input."""

import argparse
from dataclasses import asdict

import hwnn
from hwnn.cli.common import Outcome, add_architecture, add_design, add_network, add_seed, keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `hwnn prove`."""
    add_network(parser)
    add_design(parser, "prove this Verilog, not hwnn's own")
    parser.add_argument("--streams", action="store_true", help="prove only the stream rules, for any core")
    parser.add_argument("--timeout", type=float, metavar="S", help="seconds to allow (default: 300)")
    add_architecture(parser)
    add_seed(parser)


def run(arguments: argparse.Namespace) -> Outcome:
    """Call `hwnn.prove`."""
    proof = hwnn.prove(hwnn.load(arguments.network), **keywords(arguments, "network"))
    text = str(proof)
    if proof.counterexample:
        from hwnn.verify.verdict import number  # At the top, it would slow `hwnn --help`.

        listed = ",".join(map(number, proof.counterexample))
        text += f"\nTo replay it, run `hwnn verify` on the same design with: --inputs={listed}"
    facts = {"proved": proof.proved, "counterexample": proof.counterexample, **asdict(proof)}
    return Outcome(facts, text, failed=proof.status == "wrong", undecided=proof.status == "undecided")
