"""Check a network's hardware, and draw both on one HTML page that works offline."""

import argparse

import hwnn
from hwnn.cli.common import (
    Outcome,
    add_hardware,
    add_network,
    add_output,
    add_samples,
    add_vectors,
    keywords,
    load_network,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `hwnn report`."""
    add_network(parser)
    add_output(parser, "HTML")
    add_samples(parser, "to show how the network does on it")
    add_vectors(parser)
    add_hardware(parser)


def run(arguments: argparse.Namespace) -> Outcome:
    """Call `hwnn.make_report`."""
    report = hwnn.make_report(load_network(arguments, arguments.output), **keywords(arguments, "network"))
    verdict = report.verdict
    facts = {
        "page": str(report.path),
        "sections": report.sections,
        "passed": verdict.passed,
        "vectors": verdict.vectors,
        "mismatches": verdict.mismatches,
        "notes": report.notes,
    }
    return Outcome(facts, str(report), failed=not verdict.passed, undecided=verdict.undecided)
