"""Turn an ONNX model or plain weight matrices into a fixed-point network, checked against the model."""

import argparse

import hwnn
from hwnn._util.text import shell_quote
from hwnn.cli.common import Outcome, add_labels, add_output, add_saving, attributes, keywords

_FACTS = (
    "agreement max_error accuracy source_accuracy rmse source_rmse baseline rows loss max_loss passed "
    "class_limit kind_of_rows extra_rows tied_rows scored_rows clamped weights cells warnings notes"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `hwnn import`."""
    parser.add_argument(
        "model", metavar="MODEL", nargs="+", help="an .onnx file, or CSV or NumPy files of weights and biases"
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
    parser.add_argument("--head", metavar="NAME", help="the ONNX output to keep (default: all)")
    matrices = parser.add_argument_group("plain matrices")
    matrices.add_argument(
        "--activation",
        metavar="A",
        help="relu, sigmoid, tanh, step, linear or softmax; one, or one per layer",
    )
    matrices.add_argument("--rows", metavar="neurons|inputs", help="what a square matrix has a row for")
    size = parser.add_argument_group("size")
    size.add_argument("--max-loss", metavar="P%", help="the disagreement allowed (default: 0.3%%)")
    size.add_argument("--fine-tune", action="store_true", help="train on the data, for narrower formats")
    size.add_argument("--max-cells", type=int, metavar="N", help="distil the model into N logic cells")
    add_saving(parser)


def run(arguments: argparse.Namespace) -> Outcome:
    """Call `hwnn.import_model`."""
    result = hwnn.import_model(arguments.model, arguments.data, **keywords(arguments, "model", "data"))
    facts = attributes(result, _FACTS.split(), skip_none=True)
    facts["formats"] = [dict(zip(("place", "weights", "values"), row, strict=True)) for row in result.formats]
    if not result.passed:
        return Outcome(facts, f"{result}\nNothing was written.", failed=True)
    folding = "".join(f" --{key} {value}" for key, value in result.architecture.items())
    command = f"hwnn verify {shell_quote(arguments.output)}{folding}"
    advice = "It is large for a parallel core, so check it folded" if folding else "Check its hardware"
    text = f"{result}\n\nWrote {arguments.output}\n{advice}: {command}"
    return Outcome(facts | {"network": arguments.output, "verify": command}, text)
