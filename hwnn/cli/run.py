"""Send raw data through a board, and compare each answer with the model."""

import argparse

import hwnn
from hwnn._util.files import check_not_input
from hwnn.cli.common import Outcome, add_data, add_force, add_group, add_label, attributes
from hwnn.cli.learn import outcome

_FACTS = "vectors mismatches accuracy simulated seconds rate uart_rate core_rate retries"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `hwnn run`."""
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
    group = parser.add_argument_group("learning")
    group.add_argument("--learn", action="store_true", help="train a board that was built with --learn")
    group.add_argument("--rate", type=float, help="the first learning rate, which falls (default: as built)")
    group.add_argument("--epochs", type=int, metavar="N", help="passes over the rows (default: chosen)")
    add_group(group)
    group.add_argument("--seed", type=int, help="for the held-out rows and the order (default: 0)")
    add_force(parser)


def run(arguments: argparse.Namespace) -> Outcome:
    """Call `hwnn.run`, or with --learn, `hwnn.learn_on_board`."""
    output = arguments.output
    if output == "-":
        raise hwnn.HwnnError("standard output is for the verdict; give -o the name of a file")
    check_not_input(output, arguments.weights)
    weights = None if arguments.weights is None else hwnn.load(arguments.weights)
    options = attributes(arguments, ["rate", "epochs", "group", "seed"], skip_none=True)
    if arguments.learn:
        options |= {"label": arguments.label, "output": output, "force": arguments.force}
        with hwnn.Connection(arguments.folder, arguments.port, weights) as board:
            return outcome(
                hwnn.learn_on_board(board, arguments.data, **options), output, "simulated", "retries"
            )
    if options:
        raise hwnn.HwnnError(f"--{next(iter(options))} is for training; add --learn, or leave it out")
    result = hwnn.run(
        arguments.folder,
        arguments.data,
        arguments.port,
        weights=weights,
        label=arguments.label,
        output=output,
        force=arguments.force,
    )
    facts = attributes(result, _FACTS.split()) | {"rmse": result.prediction.rmse}
    facts |= result.prediction.facts()
    text = str(result)
    if output is not None:
        text += f"\nDid not write {output}" if result.mismatches else f"\nWrote {output}"
    return Outcome(facts, text, failed=bool(result.mismatches))
