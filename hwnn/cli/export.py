"""Write a network as Verilog, with a self-checking bench and a README."""

import argparse

import hwnn
from hwnn.cli.common import Outcome, add_hardware, add_network, add_output, add_samples, attributes, keywords

_FACTS = (
    "latency", "interval", "family", "estimated_cells", "vectors", "multipliers", "busy", "input_beats",
    "output_beats", "exact_timing", "rams", "dsps",
)  # fmt: skip


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `hwnn export`."""
    add_network(parser)
    add_output(parser, "DIR")
    add_samples(parser, "some rows of which join the bench's vectors")
    add_hardware(parser)


def run(arguments: argparse.Namespace) -> Outcome:
    """Call `hwnn.export`."""
    options = keywords(arguments, "network", "output")
    result = hwnn.export(hwnn.load(arguments.network), arguments.output, source=arguments.network, **options)
    facts = attributes(result, _FACTS)
    return Outcome({**facts, "files": list(map(str, result.files))}, str(result))
