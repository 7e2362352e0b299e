"""Measure a network's size and clock on an FPGA, with Yosys and nextpnr."""

import argparse

import hwnn
from hwnn.cli.common import Outcome, add_hardware, add_network, keywords, load_network


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `hwnn synth`."""
    add_network(parser)
    parser.add_argument(
        "--device",
        metavar="D",
        help="such as hx1k, up5k or 45k (default: hx8k, up5k for DSPs, or the family's smallest that fits)",
    )
    parser.add_argument(
        "--no-route", dest="route", action="store_false", help="only count cells, which is quicker"
    )
    parser.add_argument(
        "--router",
        type=str.lower,
        metavar="R",
        help="nextpnr's router1 (the default) or router2",
    )
    parser.add_argument(
        "--blocks", action="store_true", help="let Yosys use block RAM and DSPs, as a folded core does"
    )
    parser.add_argument("--netlist", metavar="FILE", help="write the synthesised netlist as Verilog")
    add_hardware(parser)


def run(arguments: argparse.Namespace) -> Outcome:
    """Call `hwnn.synthesise`."""
    result = hwnn.synthesise(load_network(arguments, arguments.netlist), **keywords(arguments, "network"))
    facts = vars(result) | {
        "meets_target": result.meets_target,
        "critical_path": [step._asdict() for step in result.critical_path],
        "netlist": arguments.netlist,
    }
    return Outcome(facts, str(result), failed=result.fits is False or result.meets_target is False)
