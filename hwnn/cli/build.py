"""Make a bitstream for a board, or a project for its vendor's tool."""

import argparse
from dataclasses import asdict

import hwnn
from hwnn.cli.common import Outcome, add_hardware, add_network, add_output, keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_network(parser)
    parser.add_argument(
        "--board",
        metavar="B",
        required=True,
        help="one of `hwnn boards`, or your own platform as FILE.py:CLASS",
    )
    add_output(parser, "DIR")
    parser.add_argument(
        "--switches", action="store_true", help="wire it to switches and LEDs, not to the UART"
    )
    parser.add_argument(
        "--baud", type=int, metavar="N", help="the UART's rate (default: one that suits the board)"
    )
    parser.add_argument(
        "--data", metavar="DATA", help="raw data, some rows of which join the check and self-test"
    )
    parser.add_argument("--program", action="store_true", help="load it into the board with openFPGALoader")
    add_hardware(parser)
    parser.epilog = (
        "Here the default architecture is the fastest that fits the board, the family is the board's, "
        "and --mhz is the highest clock to use."
    )


def run(arguments: argparse.Namespace) -> Outcome:
    options = keywords(arguments, "network", "board", "output") | {"source": arguments.network}
    try:
        done = hwnn.build(hwnn.load(arguments.network), arguments.board, arguments.output, **options)
    except hwnn.CheckFailed as error:
        facts = {"bitstream": None, "vectors": error.verdict.vectors, "mismatches": error.verdict.mismatches}
        return Outcome(
            facts | {"in_netlist": error.in_netlist},
            f"{error}\nNothing was built.",
            failed=True,
            undecided=error.verdict.undecided,
        )
    return Outcome(
        vars(done)
        | {
            "folder": str(done.folder),
            "bitstream": done.bitstream and str(done.bitstream),
            "files": list(map(str, done.files)),
            "capacity": asdict(done.capacity),
            "vectors_a_second": done.vectors_a_second,
            "mismatches": 0,
            "critical_path": [step._asdict() for step in done.critical_path],
        },
        str(done),
    )
