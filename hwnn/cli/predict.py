"""Run a network's exact model on raw data."""

import argparse
import logging
from typing import Any

import hwnn
from hwnn.cli.common import Outcome, add_data, add_force, add_label, add_network, attributes, load_network

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `hwnn predict`."""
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
    """Call `hwnn.predict`."""
    output = None if arguments.output == "-" else arguments.output
    network = load_network(arguments, output)
    prediction = hwnn.predict(
        network,
        arguments.data,
        label=arguments.label,
        keep=arguments.keep,
        output=output,
        force=arguments.force,
    )
    facts: dict[str, Any] = {"rows": len(prediction)}
    facts |= attributes(prediction, ["accuracy", "rmse", "labelled", "clamped"], skip_none=True)
    facts |= prediction.facts()
    if output is not None:
        return Outcome(facts, f"{prediction}\nWrote {output}")
    # Standard output is for the predictions, so the scores go to standard error.
    log.info("%s", Outcome(facts, str(prediction)).summary)
    if arguments.json:
        facts["lines"] = None if prediction.lines is None else prediction.lines.tolist()
        if prediction.kept:
            facts["kept"] = prediction.kept
        return Outcome(facts | {"predictions": prediction.classes or prediction.values.tolist()}, "")
    return Outcome(facts, prediction.to_csv().removesuffix("\n"))
