"""Run a built-in example, from data to checked Verilog."""

import argparse

import hwnn
from hwnn.cli.common import Outcome, add_hardware, add_vectors, keywords
from hwnn.demo import LISTING


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `hwnn demo`."""
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument_group("demos", LISTING)
    parser.add_argument("name", metavar="NAME", nargs="?", default="digits", help="a demo (default: digits)")
    parser.add_argument("-o", "--output", metavar="DIR", help="the folder to write (default: build/NAME)")
    add_vectors(parser)
    add_hardware(parser)


def run(arguments: argparse.Namespace) -> Outcome:
    """Call `hwnn.run_demo`."""
    folder = arguments.output or f"build/{arguments.name.lower()}"
    demo = hwnn.run_demo(arguments.name, folder, **keywords(arguments, "name", "output"))
    facts = {
        "vectors": demo.verdict.vectors,
        "mismatches": demo.verdict.mismatches,
        "metric": demo.metric,
        "score": demo.score,
        "accuracy": demo.accuracy,
        "picture": demo.picture and str(demo.picture),
        "page": demo.page and str(demo.page),
        "files": list(map(str, demo.export.files if demo.export else ())),
    }
    return Outcome(facts, str(demo), failed=not demo.verdict.passed)
