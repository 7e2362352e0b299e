"""The commands that make a network or run its model: demo, train, import, learn and predict."""

import argparse
import logging
from dataclasses import asdict
from typing import Any

import hwnn
from hwnn._util.text import shell_quote
from hwnn.cli.common import (
    Outcome,
    add_bin,
    add_data,
    add_force,
    add_hardware,
    add_hdl,
    add_hidden,
    add_label,
    add_labels,
    add_network,
    add_output,
    add_saving,
    add_table,
    add_vectors,
    attributes,
    evaluation_facts,
    keywords,
    load_network,
)
from hwnn.demo import LISTING

_IMPORT_FACTS = (
    "agreement max_error accuracy source_accuracy rmse source_rmse baseline rows loss max_loss passed "
    "class_limit kind_of_rows extra_rows tied_rows scored_rows clamped weights cells warnings notes"
)
_LEARN_FACTS = (
    "updates mismatches accuracy rule rate epochs errors training_rows held_out_rows multipliers interval"
)
log = logging.getLogger(__name__)


def add_demo_arguments(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument_group("demos", LISTING)
    parser.add_argument("name", metavar="NAME", nargs="?", default="digits", help="a demo (default: digits)")
    parser.add_argument("-o", "--output", metavar="DIR", help="the folder to write (default: build/NAME)")
    add_vectors(parser)
    add_hardware(parser)


def run_demo(arguments: argparse.Namespace) -> Outcome:
    """Run a built-in example, from data to checked Verilog."""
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
    return Outcome(facts, str(demo), failed=not demo.verdict.passed, undecided=demo.verdict.undecided)


def _add_wires(parser: argparse.ArgumentParser) -> None:
    wires = parser.add_argument_group("what the wires carry")
    wires.add_argument(
        "--input-format",
        metavar="F",
        help="the data's own numbers in this format, such as UQ12.0; one, one per column, auto or scaled",
    )
    wires.add_argument("--scores", action="store_true", help="each class's score, after the winner")
    wires.add_argument(
        "--like", metavar="NET", help="keep this deployed network's formats, so as to load into its core"
    )


def add_train_arguments(parser: argparse.ArgumentParser) -> None:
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
    parser.add_argument(
        "--input-kind", metavar="K", help="table, signal, audio, image, or with --neuron spikes"
    )
    parser.add_argument("--window", type=int, metavar="N", help="take a sample at a time; use the last N")
    parser.add_argument("--hop", type=int, metavar="H", help="answer every H samples (default: N / 2)")
    parser.add_argument("--board", metavar="B", help="make it fit this board; `hwnn boards` lists them")
    parser.add_argument(
        "--max-cells", type=int, metavar="N", help="the best network within N iCE40 logic cells"
    )
    parser.add_argument(
        "--sweep", action="store_true", help="also save smaller networks and a plot, in NET_frontier/"
    )
    spiking = parser.add_argument_group("spiking networks")
    spiking.add_argument("--neuron", metavar="lif|cuba|if", help="train a spiking network of these neurons")
    spiking.add_argument("--steps", type=int, metavar="T", help="time steps per answer (default: chosen)")
    add_bin(spiking)
    spiking.add_argument("--encoder", metavar="E", help="latency, rate, direct or delta (default: chosen)")
    spiking.add_argument("--recurrent", action="store_true", help="hidden layers take their own last spikes")
    spiking.add_argument(
        "--spike-penalty", type=float, metavar="P", help="more gives fewer spikes (default: 1)"
    )
    _add_wires(parser)
    add_saving(parser)


def run_train(arguments: argparse.Namespace) -> Outcome:
    """Learn a fixed-point network from a table, a log, arrays or WAV files."""
    result = hwnn.fit(arguments.data, **keywords(arguments, "data"))
    keys = f"task {result.figure} float_{result.figure} stable baseline converged training_rows held_out_rows"
    keys += " threshold alarm_rate multipliers spikes synaptic_operations"
    facts = {key: getattr(result, key, None) for key in keys.split()}
    facts = {key: value for key, value in facts.items() if value is not None}
    facts |= {"saturation": [layer._asdict() for layer in result.saturation], "network": arguments.output}
    facts |= evaluation_facts(result)
    if not result.passed:
        return Outcome(facts | {"network": None}, f"{result}\nNothing was saved.", failed=True)
    if arguments.like:
        return Outcome(facts, f"{result}\n\n{_loading_advice(arguments)}")
    if result.board:
        facts |= asdict(result.board) | {"vectors_a_second": result.board.vectors_a_second}
        return Outcome(facts, f"{result}\nWrote {arguments.output}")
    if result.cells:
        facts["estimated_cells"] = result.cells
        options = f"--multipliers {result.multipliers} --family ice40" if result.multipliers else "--stages 0"
        size = f"With {options} it takes about {result.cells:,} logic cells on ice40."
        wrote = f"Wrote {arguments.output}"
        if result.frontier:
            from hwnn.train.pruning.search import frontier_paths  # `hwnn --help` must not load this.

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
    warning = hwnn.size_warning(result.network, cells)
    if warning:
        facts["size_warning"] = warning
        size += f"\n{warning}"
    return Outcome(facts, f"{result}\n\n{size}\nWrote {arguments.output}")


def _loading_advice(arguments: argparse.Namespace) -> str:
    return (
        f"Wrote {arguments.output}, which loads into a loadable core of {arguments.like}.\n"
        f"To load it: hwnn run FOLDER DATA --port PORT --weights {shell_quote(arguments.output)}"
    )


def add_import_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        nargs="+",
        help="an .onnx, .tflite, .keras or .nir file, or CSV or NumPy files of weights and biases",
    )
    add_output(parser, "NET")
    data = parser.add_argument_group("data", "The model takes (value - offset) * scale. Lists have commas.")
    data.add_argument("--data", metavar="DATA", help="a table or an .npz file to calibrate and check on")
    data.add_argument("--input-scale", metavar="S", default=1, help="such as 1/255; one, or one per input")
    data.add_argument("--input-offset", metavar="O", default=0, help="in the data's units")
    data.add_argument(
        "--input-range",
        metavar="LOW:HIGH",
        help="in the data's units; needed without --data; --input-range=-1:1",
    )
    add_labels(parser)
    parser.add_argument("--classes", metavar="A,B", help="the classes, in the order of the model's outputs")
    parser.add_argument("--head", metavar="NAME", help="the model's output to keep (default: all)")
    parser.add_argument("--window", type=int, metavar="N", help="the model takes N consecutive rows")
    parser.add_argument("--hop", type=int, metavar="H", help="answer after every H rows (default: 1)")
    matrices = parser.add_argument_group("plain matrices")
    matrices.add_argument(
        "--activation",
        metavar="A",
        help="relu, sigmoid, tanh, step, linear or softmax; one, or one per layer",
    )
    matrices.add_argument("--rows", metavar="neurons|inputs", help="what a square matrix has a row for")
    spiking = parser.add_argument_group("NIR graphs")
    spiking.add_argument("--dt", type=float, metavar="S", help="the seconds in a time step; required")
    spiking.add_argument("--reset", metavar="zero|subtract", help="(default: to the file's v_reset)")
    spiking.add_argument(
        "--reset-delay", action="store_true", default=None, help="reset a step late, as snnTorch does"
    )
    add_bin(spiking)
    spiking.add_argument("--sensor-size", metavar="X,Y,P", help="for a flat input (default: the events')")
    spiking.add_argument(
        "--steps", type=int, metavar="T", help="per class, also of an RNN (default: the longest recording's)"
    )
    spiking.add_argument("--bits", type=int, metavar="N", help="of each weight (default: as few as will do)")
    size = parser.add_argument_group("size")
    size.add_argument(
        "--max-loss", metavar="P%", help="the disagreement allowed (default: 0.3%%; --like: 1%%)"
    )
    size.add_argument(
        "--fine-tune",
        action=argparse.BooleanOptionalAction,
        help="train for narrower formats, or do not retrain at all",
    )
    size.add_argument("--max-cells", type=int, metavar="N", help="distil the model into N logic cells")
    _add_wires(parser)
    add_saving(parser)


def run_import(arguments: argparse.Namespace) -> Outcome:
    """Turn an ONNX, TFLite or NIR model, or plain matrices, into a checked fixed-point network."""
    result = hwnn.import_model(arguments.model, arguments.data, **keywords(arguments, "model", "data"))
    facts = attributes(result, _IMPORT_FACTS.split(), skip_none=True)
    facts["formats"] = [dict(zip(("place", "weights", "values"), row, strict=True)) for row in result.formats]
    if result.spikes:
        facts["spikes"] = result.spikes._asdict()
    if not result.passed:
        return Outcome(facts, f"{result}\nNothing was written.", failed=True)
    if arguments.like:
        return Outcome(facts | {"network": arguments.output}, f"{result}\n\n{_loading_advice(arguments)}")
    folding = "".join(f" --{key} {value}" for key, value in result.architecture.items())
    command = f"hwnn verify {shell_quote(arguments.output)}{folding}"
    advice = "It is large for a parallel core, so check it folded" if folding else "Check its hardware"
    warning = hwnn.size_warning(result.network, result.cells)
    if warning:
        facts["size_warning"] = warning
    size = f"{warning}\n" if warning else ""
    text = f"{result}\n\n{size}Wrote {arguments.output}\n{advice}: {command}"
    return Outcome(facts | {"network": arguments.output, "verify": command}, text)


def add_learn_arguments(parser: argparse.ArgumentParser) -> None:
    add_table(parser)
    parser.add_argument(
        "--rule", metavar="R", help="backprop (the default), perceptron, delta, hebb, competitive or stdp"
    )
    add_bin(parser)
    parser.add_argument("--start", metavar="NET", help="go on from this network (default: random weights)")
    add_hidden(parser)
    parser.add_argument("--rate", type=float, help="the first learning rate, which falls (default: chosen)")
    parser.add_argument("--epochs", type=int, metavar="N", help="0 saves the untrained net (default: chosen)")
    parser.add_argument("--multipliers", type=int, metavar="N", help="at most this many (default: 8)")
    parser.add_argument("--family", metavar="F", help="ice40 (the default), ecp5, gowin or xilinx")
    add_hdl(parser, "simulate these in place of the core's Verilog")
    parser.add_argument("--plot", metavar="FILE", help="the learning curve (default: a .png beside NET)")
    add_saving(parser)


def run_learn(arguments: argparse.Namespace) -> Outcome:
    """Train in simulated hardware, and check every weight after every update."""
    start = None if arguments.start is None else hwnn.load(arguments.start)
    result = hwnn.learn(arguments.data, start=start, **keywords(arguments, "data", "start"))
    return learning_outcome(result, arguments.output)


def learning_outcome(result: "hwnn.LearningResult", output: str | None, *more: str) -> Outcome:
    """The outcome of on-chip learning. `more` names further attributes of `result` to give under --json."""
    facts = attributes(result, [*_LEARN_FACTS.split(), *more])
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


def add_predict_arguments(parser: argparse.ArgumentParser) -> None:
    add_network(parser)
    add_data(parser)
    parser.add_argument("-o", "--output", metavar="CSV", help="the file to write (default: standard output)")
    add_label(parser)
    add_bin(parser)
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="COLUMN",
        help="copy this column beside the answers, or `line` for each row's line in DATA; may be repeated",
    )
    add_force(parser)


def run_predict(arguments: argparse.Namespace) -> Outcome:
    """Run a network's exact model on raw data."""
    output = None if arguments.output == "-" else arguments.output
    network = load_network(arguments, output)
    prediction = hwnn.predict(
        network,
        arguments.data,
        label=arguments.label,
        bin=arguments.bin,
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
        if prediction.scores is not None:
            facts["scores"] = prediction.scores.tolist()
        return Outcome(facts | {"predictions": prediction.classes or prediction.values.tolist()}, "")
    return Outcome(facts, prediction.to_csv().removesuffix("\n"))
