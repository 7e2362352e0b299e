"""Train in simulated hardware, and check every weight after every update."""

import argparse

import hwnn
from hwnn.cli.common import (
    Outcome,
    add_hdl,
    add_hidden,
    add_saving,
    add_table,
    attributes,
    evaluation_facts,
    keywords,
)

_FACTS = (
    "updates mismatches accuracy rule rate epochs errors training_rows held_out_rows multipliers interval"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `hwnn learn`."""
    add_table(parser)
    parser.add_argument(
        "--rule", metavar="R", help="backprop (the default), perceptron, delta, hebb or competitive"
    )
    parser.add_argument("--start", metavar="NET", help="go on from this network (default: random weights)")
    add_hidden(parser)
    parser.add_argument("--rate", type=float, help="the first learning rate, which falls (default: chosen)")
    parser.add_argument("--epochs", type=int, metavar="N", help="0 saves the untrained net (default: chosen)")
    parser.add_argument("--multipliers", type=int, metavar="N", help="at most this many (default: 8)")
    parser.add_argument("--family", metavar="F", help="ice40 (the default), ecp5, gowin or xilinx")
    add_hdl(parser, "simulate these in place of the core's Verilog")
    parser.add_argument("--plot", metavar="FILE", help="the learning curve (default: a .png beside NET)")
    add_saving(parser)


def run(arguments: argparse.Namespace) -> Outcome:
    """Call `hwnn.learn`."""
    start = None if arguments.start is None else hwnn.load(arguments.start)
    result = hwnn.learn(arguments.data, start=start, **keywords(arguments, "data", "start"))
    return outcome(result, arguments.output)


def outcome(result: "hwnn.LearningResult", output: str | None, *more: str) -> Outcome:
    """The outcome of on-chip learning. `more` names further attributes of `result` to give under --json."""
    facts = attributes(result, [*_FACTS.split(), *more])
    facts |= evaluation_facts(result)
    mismatch = result.mismatch
    if mismatch:
        facts["first_mismatch"] = {
            "update": mismatch.update,
            "place": mismatch.place,
            "message": str(mismatch),
        }
        return Outcome(facts, f"{result}\nNothing was saved.", failed=True)
    facts |= {"float_accuracy": None if result.accuracy is None else result.float_score}
    facts |= {result.figure: result.score, f"float_{result.figure}": result.float_score}
    if not result.passed:
        return Outcome(facts | {"network": None, "plot": None}, f"{result}\nNothing was saved.", failed=True)
    facts |= {"network": output, "plot": result.plot and str(result.plot)}
    wrote = f"Wrote {output} and {result.plot}" if output else "Nothing was saved, as there is no -o."
    return Outcome(facts, f"{result}\n{wrote}")
