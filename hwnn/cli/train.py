"""Learn a fixed-point network from a table or an .npz file."""

import argparse
from dataclasses import asdict

import hwnn
from hwnn.cli.common import Outcome, add_hidden, add_saving, add_table, evaluation_facts, keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `hwnn train`."""
    add_table(parser)
    parser.add_argument(
        "--rule",
        metavar="R",
        default="backprop",
        help="backprop (the default), perceptron, delta, hebb, storkey, grossberg, competitive, fuzzy, rbf "
        "or reward",
    )
    add_hidden(parser)
    parser.add_argument(
        "--feedback", type=int, metavar="N", help="rows are a time series; use N past inputs and outputs"
    )
    parser.add_argument("--board", metavar="B", help="make it fit this board; `hwnn boards` lists them")
    parser.add_argument(
        "--max-cells", type=int, metavar="N", help="the best parallel network within N iCE40 logic cells"
    )
    parser.add_argument(
        "--sweep", action="store_true", help="also save smaller networks and a plot, in NET_frontier/"
    )
    add_saving(parser)


def run(arguments: argparse.Namespace) -> Outcome:
    """Call `hwnn.fit`."""
    result = hwnn.fit(arguments.data, **keywords(arguments, "data"))
    figures = (
        f"task {result.figure} float_{result.figure} stable baseline converged training_rows held_out_rows"
    )
    facts = {key: getattr(result, key, None) for key in figures.split()}
    facts = {key: value for key, value in facts.items() if value is not None}
    facts |= {"saturation": [layer._asdict() for layer in result.saturation], "network": arguments.output}
    facts |= evaluation_facts(result)
    if not result.passed:
        return Outcome(facts | {"network": None}, f"{result}\nNothing was saved.", failed=True)
    if result.board:
        facts |= asdict(result.board) | {"vectors_a_second": result.board.vectors_a_second}
        return Outcome(facts, f"{result}\nWrote {arguments.output}")
    if result.cells:
        facts["estimated_cells"] = result.cells
        size = f"With --stages 0 it takes about {result.cells:,} logic cells on ice40."
        wrote = f"Wrote {arguments.output}"
        if result.frontier:
            from hwnn.train.pruning.search import frontier_paths

            plot = str(frontier_paths(arguments.output)[0])
            facts["plot"] = plot
            facts["frontier"] = [
                {"cells": point.cells, result.figure: point.score} for point in result.frontier
            ]
            wrote += f", and {plot} with its {len(result.frontier)} network(s)"
        return Outcome(facts, f"{result}\n\n{size}\n{wrote}")
    cells = hwnn.quick_estimate(result.network)
    facts["estimated_cells"] = cells
    size = "It is too large for an instant estimate of its logic cells; `hwnn export` gives one."
    if cells is not None:
        size = f"It should take about {cells:,} logic cells on ice40; `hwnn synth` measures it."
    return Outcome(facts, f"{result}\n\n{size}\nWrote {arguments.output}")
