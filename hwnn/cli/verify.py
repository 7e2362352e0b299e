"""Simulate a network's hardware, or your own Verilog, and compare every bit with the model."""

import argparse
from dataclasses import asdict

import hwnn
from hwnn.cli.common import (
    Outcome,
    add_architecture,
    add_force,
    add_network,
    add_seed,
    architecture_options,
    load_network,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_network(parser)
    parser.add_argument("--data", metavar="DATA", help="raw data, whose rows are sent first")
    parser.add_argument("--label", metavar="COLUMN", help="a column of DATA that is not an input")
    parser.add_argument(
        "--vectors",
        type=int,
        metavar="N",
        help="how many to compare (default: a million; fewer on slow simulators)",
    )
    parser.add_argument(
        "--simulator",
        default="native",
        type=str.lower,
        metavar="S",
        help="native (default), amaranth, icarus or verilator",
    )
    parser.add_argument(
        "--hdl",
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="check this Verilog, not hwnn's own",
    )
    parser.add_argument(
        "--vcd", metavar="FILE", help="write the waveform of the first failure, or of the start"
    )
    add_architecture(parser)
    add_seed(parser)
    add_force(parser)


def run(arguments: argparse.Namespace) -> Outcome:
    names = ("data", "label", "vectors", "simulator", "hdl", "vcd", "seed", "force")
    options = {name: getattr(arguments, name) for name in names} | architecture_options(arguments)
    verdict = hwnn.check(load_network(arguments, arguments.vcd), **options)
    return Outcome({"passed": verdict.passed, **asdict(verdict)}, str(verdict), failed=not verdict.passed)
