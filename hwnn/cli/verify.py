"""Simulate a network's hardware, or your own Verilog, and compare every bit with the model."""

import argparse
import re
from dataclasses import asdict
from itertools import chain

import hwnn
from hwnn.cli.common import (
    Outcome,
    add_design,
    add_hardware,
    add_network,
    add_samples,
    add_vectors,
    keywords,
    load_network,
)


def values(text: str) -> list[float]:
    """Parse a vector. argparse quotes this function's name if it fails."""
    return [float(word) for word in text.replace(",", " ").split()]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `hwnn verify`."""
    add_network(parser)
    add_samples(parser, "whose rows are sent first")
    parser.add_argument(
        "--inputs",
        action="append",
        nargs="+",  # A failure prints them with spaces, which the shell splits.
        type=values,
        metavar="V,V",
        help="a vector to send first, as a failure or a counterexample gives it; may be repeated",
    )
    parser._negative_number_matcher = re.compile(r"-\.?\d")  # Else "-1,2" reads as an option.
    add_vectors(parser)
    parser.add_argument(
        "--simulator",
        default="native",
        type=str.lower,
        metavar="S",
        help="native (default), amaranth, icarus or verilator",
    )
    add_design(parser, "check this Verilog, not hwnn's own")
    parser.add_argument(
        "--vcd", metavar="FILE", help="write the waveform of the first failure, or of the start"
    )
    add_hardware(parser)


def run(arguments: argparse.Namespace) -> Outcome:
    """Call `hwnn.check`."""
    if arguments.inputs:
        arguments.inputs = [list(chain(*parts)) for parts in arguments.inputs]
    verdict = hwnn.check(load_network(arguments, arguments.vcd), **keywords(arguments, "network"))
    facts = {"passed": verdict.passed, "undecided": verdict.undecided, **asdict(verdict)}
    return Outcome(facts, str(verdict), failed=not verdict.passed, undecided=verdict.undecided)
