"""Make a bitstream for a board, or a project for its vendor's tool."""

import argparse
from dataclasses import asdict

import hwnn
from hwnn.cli.common import Outcome, add_hardware, add_network, add_output, keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `hwnn build`."""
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
    """Call `hwnn.build`."""
    options = keywords(arguments, "network", "board", "output") | {"source": arguments.network}
    try:
        result = hwnn.build(hwnn.load(arguments.network), arguments.board, arguments.output, **options)
    except hwnn.CheckFailed as error:
        counts = {"vectors": error.verdict.vectors, "mismatches": error.verdict.mismatches}
        return Outcome(
            {"bitstream": None, **counts, "in_netlist": error.in_netlist},
            f"{error}\nNothing was built.",
            failed=True,
            undecided=error.verdict.undecided,
        )
    facts = vars(result) | {
        "folder": str(result.folder),
        "bitstream": result.bitstream and str(result.bitstream),
        "files": list(map(str, result.files)),
        "capacity": asdict(result.capacity),
        "vectors_a_second": result.vectors_a_second,
        "mismatches": 0,
        "critical_path": [step._asdict() for step in result.critical_path],
    }
    return Outcome(facts, str(result))
