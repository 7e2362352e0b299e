"""The commands for boards: boards, build and run."""

import argparse
from dataclasses import asdict

import hwnn
from hwnn._util.files import check_not_input
from hwnn._util.text import aligned
from hwnn.cli.common import (
    Outcome,
    add_bin,
    add_data,
    add_force,
    add_group,
    add_hardware,
    add_label,
    add_network,
    add_output,
    attributes,
    keywords,
)
from hwnn.cli.networks import learning_outcome

_HEADINGS = {
    "name": "Board",
    "part": "FPGA",
    "logic_cells": "Cells",
    "ram": "RAMs",
    "dsp": "DSPs",
    "makes": "Makes",
    "tested": "Tested",
}
_RUN_FACTS = """
    vectors mismatches accuracy simulated seconds rate uart_rate core_rate mean_cycles mean_seconds
    retries bad_flash
"""


def add_boards_arguments(parser: argparse.ArgumentParser) -> None:
    """`hwnn boards` has no arguments of its own."""


def run_boards(arguments: argparse.Namespace) -> Outcome:
    """List the boards that `build` knows, and what was tested on each."""
    boards = [
        {
            "name": board.name,
            "title": board.title,
            "part": board.chip.part,
            "logic_cells": board.capacity.cells,
            "ram": board.capacity.rams,
            "dsp": board.capacity.dsps,
            "makes": "bitstream" if board.makes_bitstream else f"{board.platform.toolchain} project",
            "tested": board.tested,
        }
        for board in hwnn.list_boards()
    ]
    rows = [list(_HEADINGS.values()), *([str(board[key]) for key in _HEADINGS] for board in boards)]
    lines = aligned(rows, left=len(_HEADINGS))
    lines += [
        "",
        "`ulx3s` and `arty-a7` mean the smallest of each. Give a platform of your own as FILE.py:CLASS.",
    ]
    return Outcome({"boards": boards}, "\n".join(lines))


def add_build_arguments(parser: argparse.ArgumentParser) -> None:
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
        "--microphone", type=int, metavar="HZ", help="listen to an I2S microphone, and show answers on LEDs"
    )
    parser.add_argument(
        "--baud", type=int, metavar="N", help="the UART's rate (default: one that suits the board)"
    )
    parser.add_argument(
        "--data", metavar="DATA", help="raw data, for the check, the self-test and the mean time"
    )
    add_bin(parser)
    parser.add_argument("--program", action="store_true", help="load it into the board with openFPGALoader")
    add_hardware(parser)
    parser.epilog = (
        "Here the default architecture is the fastest that fits the board, the family is the board's, "
        "and --mhz is the highest clock to use."
    )


def run_build(arguments: argparse.Namespace) -> Outcome:
    """Make a bitstream for a board, or a project for its vendor's tool."""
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
        "mean_seconds": result.mean_seconds,
        "mismatches": 0,
        "critical_path": [step._asdict() for step in result.critical_path],
    }
    return Outcome(facts, str(result))


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="the folder that `hwnn build` made")
    add_data(parser)
    parser.add_argument(
        "--port", required=True, help="such as /dev/ttyUSB1 or COM4, or sim for a virtual board"
    )
    parser.add_argument("--weights", metavar="NET", help="load this network's weights and biases first")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="a CSV of the board's answers, or with --learn its network"
    )
    add_label(parser)
    add_bin(parser)
    group = parser.add_argument_group("learning")
    group.add_argument("--learn", action="store_true", help="train a board that was built with --learn")
    group.add_argument("--rate", type=float, help="the first learning rate, which falls (default: as built)")
    group.add_argument("--epochs", type=int, metavar="N", help="passes over the rows (default: chosen)")
    add_group(group)
    group.add_argument("--seed", type=int, help="for the held-out rows and the order (default: 0)")
    add_force(parser)


def run_on_board(arguments: argparse.Namespace) -> Outcome:
    """Send raw data through a board, and compare each answer with the model."""
    output = arguments.output
    if output == "-":
        raise hwnn.HwnnError("standard output is for the verdict; give -o the name of a file")
    check_not_input(output, arguments.weights)
    weights = None if arguments.weights is None else hwnn.load(arguments.weights)
    options = attributes(arguments, ["rate", "epochs", "group", "seed"], skip_none=True)
    if arguments.learn:
        options |= {
            "label": arguments.label,
            "bin": arguments.bin,
            "output": output,
            "force": arguments.force,
        }
        with hwnn.Connection(arguments.folder, arguments.port, weights) as board:
            learned = hwnn.learn_on_board(board, arguments.data, **options)
        return learning_outcome(learned, output, "simulated", "retries")
    if options:
        raise hwnn.HwnnError(f"--{next(iter(options))} is for training; add --learn, or leave it out")
    result = hwnn.run(
        arguments.folder,
        arguments.data,
        arguments.port,
        weights=weights,
        label=arguments.label,
        bin=arguments.bin,
        output=output,
        force=arguments.force,
    )
    facts = attributes(result, _RUN_FACTS.split()) | {"rmse": result.prediction.rmse}
    facts |= result.prediction.facts()
    text = str(result)
    if output is not None:
        text += f"\nDid not write {output}" if result.mismatches else f"\nWrote {output}"
    return Outcome(facts, text, failed=bool(result.mismatches))
