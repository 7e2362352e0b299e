"""Import every ONNX model in a folder, and compare each network with the model's own runtime on unseen rows.

    python benchmarks/import_models.py FOLDER [PATTERN ...]

NAME.npy beside NAME.onnx holds rows of its inputs; without one, rows are drawn from -1 to 1. Three quarters
go to the import, with default options, and the rest judge it. The runtime is onnxruntime, or for QONNX the
`qonnx` package. A model agrees if 99% of the unseen rows get its class, or values within 1% of each output's
range. Prints a Markdown table; the status is 1 if under 90% of the models agree.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from measuring import print_heading, print_row

import hwnn

DRAWN_ROWS = 1600
TOLERANCE = 0.01


def runtime(path):
    """A function from input tensors by name to a list of outputs, and the inputs' shapes by name."""
    model = onnx.load(path)
    weights = {tensor.name for tensor in model.graph.initializer}
    shapes = {
        tensor.name: [max(size.dim_value, 1) for size in tensor.type.tensor_type.shape.dim]
        for tensor in model.graph.input
        if tensor.name not in weights
    }
    if any(node.op_type in ("Quant", "IntQuant", "BipolarQuant") for node in model.graph.node):
        from qonnx.core.modelwrapper import ModelWrapper
        from qonnx.core.onnx_exec import execute_onnx
        from qonnx.transformation.infer_shapes import InferShapes

        for tensor in model.graph.input:
            if tensor.name in shapes:
                tensor.type.tensor_type.shape.dim[0].dim_value = shapes[tensor.name][0]
        wrapper = ModelWrapper(model).transform(InferShapes())
        return lambda feeds: list(execute_onnx(wrapper, feeds).values()), shapes
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    # Its fused 8-bit kernels saturate on some processors.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if any(opset.domain == "" and opset.version < 7 for opset in model.opset_import):  # Too old for it.
        model = onnx.version_converter.convert_version(model, 7)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda feeds: session.run(None, feeds), shapes


def sample(shape):
    """The shape without its batch axis, if it has one."""
    return shape[1:] or shape


def predicted(network, rows):
    """The network's answers. A row that it refuses, as for a fraction in a column of counts, gets NaN."""
    try:
        return hwnn.predict(network, rows).values
    except hwnn.HwnnError:
        if len(rows) == 1:
            return np.full((1, len(network.output_formats)), np.nan)
        return np.vstack([predicted(network, half) for half in np.array_split(rows, 2)])


def answers(run, shapes, rows):
    """The model's numeric outputs, each with a row for each of `rows`. Copies fill a fixed batch."""
    first, *_ = shapes.values()
    batch = first[0] if len(first) > 1 else 1
    ends = np.cumsum([np.prod(sample(shape)) for shape in shapes.values()])
    results = []
    for start in range(0, len(rows), batch):
        parts = zip(shapes.items(), np.hsplit(rows[start : start + batch], ends[:-1]), strict=True)
        outputs = run({name: np.resize(part, shape) for (name, shape), part in parts})
        results.append([output.reshape(batch, -1) for output in outputs if isinstance(output, np.ndarray)])
    return [np.vstack(blocks)[: len(rows)] for blocks in zip(*results, strict=True)]


def trial(path):
    """The share of unseen rows that agree, and why the import failed if it did."""
    run, shapes = runtime(path)
    size = sum(np.prod(sample(shape)) for shape in shapes.values())
    data = path.with_suffix(".npy")
    rows = np.load(data) if data.exists() else np.random.default_rng(0).uniform(-1, 1, (DRAWN_ROWS, size))
    known, unseen = np.split(rows.astype(np.float32), [3 * len(rows) // 4])
    first, *_ = shapes.values()
    try:
        result = hwnn.import_model(path, known.reshape(-1, *sample(first)) if len(shapes) == 1 else known)
    except hwnn.HwnnError as error:
        return 0, str(error).removeprefix(f"{path}: ")
    if not result.passed:
        return 0, f"its own check finds {result.agreement:.2%}"

    expected = answers(run, shapes, unseen)
    if any("transpose the data" in note for note in result.notes):
        unseen = np.moveaxis(unseen.reshape(-1, *first[1:]), 1, -1).reshape(len(unseen), -1)
    found = predicted(result.network, unseen)
    if result.network.classes:
        classes = expected[0][:, 0] if expected[0].dtype.kind == "i" else expected[0].argmax(axis=1)
        return (found[:, 0] == classes).mean(), ""
    values = np.hstack(expected)
    return (np.abs(found - values) <= TOLERANCE * np.ptp(values, axis=0) + 1e-6).all(axis=1).mean(), ""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"])
    arguments = parser.parse_args()
    paths = sorted({path for each in arguments.patterns for path in arguments.folder.glob(f"{each}.onnx")})
    print_heading("Model", "Unseen rows that agree", "CPU seconds", "Failure")
    agreeing = 0
    for path in paths:
        start = time.process_time()
        try:
            share, failure = trial(path)
        except Exception as error:  # The runtime's own refusal counts as a failure too.
            share, failure = 0, f"{type(error).__name__}: {error!s:.150}"
        agreeing += share >= 1 - TOLERANCE
        print_row(path.stem, f"{share:.1%}", f"{time.process_time() - start:.1f}", failure)
    print(f"\n{agreeing} of {len(paths)} import and agree.")
    return agreeing < 0.9 * len(paths)


if __name__ == "__main__":
    raise SystemExit(int(main()))
