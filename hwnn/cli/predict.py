"""Run a network's exact model on raw data."""

import argparse
import logging

import hwnn
from hwnn.cli.common import Outcome, add_data, add_force, add_label, add_network, load_network

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_network(parser)
    add_data(parser)
    parser.add_argument("-o", "--output", metavar="CSV", help="the file to write (default: standard output)")
    add_label(parser)
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="COLUMN",
        help="copy this column beside the answers, or `line` for each row's line in DATA; may be repeated",
    )
    add_force(parser)


def run(arguments: argparse.Namespace) -> Outcome:
    output = None if arguments.output == "-" else arguments.output
    network = load_network(arguments, output)
    found = hwnn.predict(
        network,
        arguments.data,
        label=arguments.label,
        keep=arguments.keep,
        output=output,
        force=arguments.force,
    )
    figures = "accuracy", "rmse", "labelled", "clamped"
    facts = {"rows": len(found)} | {
        key: value for key in figures if (value := getattr(found, key)) is not None
    }
    facts |= found.facts()
    if output is not None:
        return Outcome(facts, f"{found}\nWrote {output}")
    log.info("%s", Outcome(facts, str(found)).summary)
    if arguments.json:
        facts["lines"] = None if found.lines is None else found.lines.tolist()
        if found.kept:
            facts["kept"] = found.kept
        return Outcome(facts | {"predictions": found.classes or found.values.tolist()}, "")
    return Outcome(facts, found.to_csv().removesuffix("\n"))
