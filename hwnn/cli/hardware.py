"""The commands that make and check a core: export, verify, prove, synth and report."""

import argparse
import re
from dataclasses import asdict
from itertools import chain
from typing import Any

import hwnn
from hwnn.cli.common import (
    Outcome,
    add_architecture,
    add_design,
    add_hardware,
    add_network,
    add_output,
    add_samples,
    add_seed,
    add_vectors,
    attributes,
    keywords,
    load_network,
)
from hwnn.errors import HwnnError

_EXPORT_FACTS = (
    "latency interval family estimated_cells vectors multipliers busy input_beats output_beats exact_timing "
    "rams dsps size_warning"
)


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    add_network(parser)
    add_output(parser, "DIR")
    add_samples(parser, "some rows of which join the bench's vectors")
    graph = parser.add_argument_group("NIR", "With -o NAME.nir, a spiking network is written as a NIR graph.")
    graph.add_argument("--dt", type=float, metavar="S", help="seconds a step (default: as imported, or 1e-4)")
    graph.add_argument("--reset", metavar="subtract", help="write plain neurons, whose reader must subtract")
    add_hardware(parser)


def run_export(arguments: argparse.Namespace) -> Outcome:
    """Write a network as Verilog, with a self-checking bench and a README, or as a NIR graph."""
    options = keywords(arguments, "network", "output")
    if arguments.output.lower().endswith(".nir"):
        return _export_graph(arguments, options)
    for key in sorted(options.keys() & {"dt", "reset"}):
        raise HwnnError(f"--{key} is only for a NIR graph; leave it out, or give -o NAME.nir")
    result = hwnn.export(hwnn.load(arguments.network), arguments.output, source=arguments.network, **options)
    facts = attributes(result, _EXPORT_FACTS.split())
    return Outcome({**facts, "files": list(map(str, result.files))}, str(result))


def _export_graph(arguments: argparse.Namespace, options: dict[str, Any]) -> Outcome:
    for key in sorted(options.keys() - {"dt", "reset", "data", "label", "bin", "seed", "force"}):
        raise HwnnError(f"--{key} is for hardware, and a NIR graph has none; leave it out")
    result = hwnn.export_nir(load_network(arguments, arguments.output), arguments.output, **options)
    facts = attributes(result, ["dt", "before", "after", "max_error", "warnings"])
    facts |= {"spikes": result.spikes and result.spikes._asdict(), "files": [str(result.path)]}
    return Outcome(facts, str(result))


def values(text: str) -> list[float]:
    """Parse a vector. argparse quotes this function's name if it fails."""
    return [float(word) for word in text.replace(",", " ").split()]


def add_verify_arguments(parser: argparse.ArgumentParser) -> None:
    add_network(parser)
    add_samples(parser, "whose rows are sent first")
    parser.add_argument(
        "--inputs",
        action="append",
        nargs="+",  # A failure prints them with spaces, which the shell splits.
        type=values,
        metavar="V,V",
        help="a vector to send first, as a failure or a counterexample gives it; may be repeated",
    )
    parser._negative_number_matcher = re.compile(r"-\.?\d")  # Else "-1,2" reads as an option.
    add_vectors(parser)
    parser.add_argument(
        "--simulator",
        default="native",
        type=str.lower,
        metavar="S",
        help="native (default), amaranth, icarus or verilator",
    )
    add_design(parser, "check this Verilog, not hwnn's own")
    parser.add_argument(
        "--vcd", metavar="FILE", help="write the waveform of the first failure, or of the start"
    )
    add_hardware(parser)


def run_verify(arguments: argparse.Namespace) -> Outcome:
    """Simulate a network's hardware, or your own Verilog, and compare every bit with the model."""
    if arguments.inputs:
        arguments.inputs = [list(chain(*parts)) for parts in arguments.inputs]
    verdict = hwnn.check(load_network(arguments, arguments.vcd), **keywords(arguments, "network"))
    facts = {"passed": verdict.passed, "undecided": verdict.undecided, **asdict(verdict)}
    return Outcome(facts, str(verdict), failed=not verdict.passed, undecided=verdict.undecided)


def add_prove_arguments(parser: argparse.ArgumentParser) -> None:
    add_network(parser)
    add_design(parser, "prove this Verilog, not hwnn's own")
    parser.add_argument("--streams", action="store_true", help="prove only the stream rules, for any core")
    parser.add_argument("--timeout", type=float, metavar="S", help="seconds to allow (default: 300)")
    add_architecture(parser)
    add_seed(parser)


def run_prove(arguments: argparse.Namespace) -> Outcome:
    """Prove that a network's hardware, or your own Verilog, equals the model on every input."""
    proof = hwnn.prove(hwnn.load(arguments.network), **keywords(arguments, "network"))
    text = str(proof)
    if proof.counterexample:
        from hwnn.verify.verdict import number  # At the top, it would slow `hwnn --help`.

        listed = ",".join(map(number, proof.counterexample))
        text += f"\nTo replay it, run `hwnn verify` on the same design with: --inputs={listed}"
    facts = {"proved": proof.proved, "counterexample": proof.counterexample, **asdict(proof)}
    return Outcome(facts, text, failed=proof.status == "wrong", undecided=proof.status == "undecided")


def add_synth_arguments(parser: argparse.ArgumentParser) -> None:
    add_network(parser)
    parser.add_argument(
        "--device",
        metavar="D",
        help="such as hx1k, up5k or 45k (default: hx8k, up5k for DSPs, or the family's smallest that fits)",
    )
    parser.add_argument(
        "--no-route", dest="route", action="store_false", help="only count cells, which is quicker"
    )
    parser.add_argument(
        "--router",
        type=str.lower,
        metavar="R",
        help="nextpnr's router1 (the default) or router2",
    )
    parser.add_argument(
        "--blocks", action="store_true", help="let Yosys use block RAM and DSPs, as a folded core does"
    )
    parser.add_argument("--netlist", metavar="FILE", help="write the synthesised netlist as Verilog")
    add_hardware(parser)


def run_synth(arguments: argparse.Namespace) -> Outcome:
    """Measure a network's size and clock on an FPGA, with Yosys and nextpnr."""
    result = hwnn.synthesise(load_network(arguments, arguments.netlist), **keywords(arguments, "network"))
    facts = vars(result) | {
        "meets_target": result.meets_target,
        "limiting_layers": list(result.limiting_layers),
        "critical_path": [step._asdict() for step in result.critical_path],
        "netlist": arguments.netlist,
    }
    return Outcome(facts, str(result), failed=result.fits is False or result.meets_target is False)


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    add_network(parser)
    add_output(parser, "HTML")
    add_samples(parser, "to show how the network does on it")
    add_vectors(parser)
    add_hardware(parser)


def run_report(arguments: argparse.Namespace) -> Outcome:
    """Check a network's hardware, and draw both on one HTML page that works offline."""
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
