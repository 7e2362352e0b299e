"""The options of the commands that make a network from data."""

import argparse
from typing import TYPE_CHECKING, Any

from hwnn.cli.common import add_data, add_force, add_output, add_seed

if TYPE_CHECKING:
    from hwnn.train.evaluation import Evaluation


def add_table(parser: argparse.ArgumentParser) -> None:
    """What to learn from, and where the network goes."""
    add_data(parser)
    add_output(parser, "NET")
    add_labels(parser)
    add_group(parser)


def add_group(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--group", metavar="COLUMN", help="rows of one subject or recording stay on one side of the split"
    )


def add_labels(parser: argparse.ArgumentParser) -> None:
    labels = parser.add_mutually_exclusive_group()
    labels.add_argument(
        "--label",
        metavar="COLUMN",
        help="a name or a position from 1, or several as a,b or 5-8 "
        "(default: the one named label or target, else the last)",
    )
    labels.add_argument(
        "--no-label", dest="label", action="store_const", const=False, help="every column is an input"
    )
    parser.add_argument("--task", metavar="classes|values", help="(default: judged from the labels)")


def add_hidden(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--hidden",
        type=_sizes,
        metavar="N,N",
        help="hidden layers' sizes, 0 for none, or a rule's units (default: chosen)",
    )
    parser.add_argument("--activation", metavar="relu|sigmoid|tanh", help="of hidden layers (default: relu)")


def add_saving(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--name", help="the Verilog module's name (default: from NET)")
    add_seed(parser)
    add_force(parser)


def evaluation_facts(result: "Evaluation") -> dict[str, Any]:
    """What --json says of any trained network."""
    from hwnn.model.metrics import score_facts  # It loads NumPy, which --help does not need.

    facts = {key: getattr(result, key) for key in ("passed", "split", "unlearned", "trials", "notes")}
    facts["scored_on"] = "held-out rows" if result.split else "training rows"
    return facts | score_facts(result.per_class, result.per_label)


def _sizes(text: str) -> list[int]:
    try:
        return [int(size) for size in text.replace(",", " ").split()]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r:.40} is not a list of sizes such as 32,16") from None
