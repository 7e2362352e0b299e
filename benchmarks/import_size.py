"""Compare the size and the error of imported float models with those from another checkout of hwnn.

    python benchmarks/import_size.py OTHER_CHECKOUT MODEL.onnx... [--keep DIR]

Beside each model lies `MODEL.npz`. The import sees only its `x_train`, and errors are measured on `x_test`
against onnxruntime. A model that ends in a softmax is a classifier, whose error is the share of rows that
change class. A small test set shows few changes, so 50,000 blends of its rows are compared too. For values,
the errors are the largest and the root mean square, as shares of the output's range, on the rows that lie
within the training rows' range. Cells are each checkout's own estimate for a combinational iCE40 core.
`--keep` saves the networks, and reuses the other checkout's. Prints a Markdown table.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from measuring import print_heading, print_row

import hwnn

IMPORT = """
import json, sys, time
import numpy as np
import hwnn, hwnn.convert.onnx, hwnn.convert.importing
model, data, output = sys.argv[1:]
start = time.process_time()
result = hwnn.import_model(model, np.load(data)["x_train"], output=output, force=True)
seconds = time.process_time() - start
print(json.dumps({"seconds": seconds, "cells": hwnn.build_core(result.network, stages=0).resources.cells}))
"""
BLENDS = 50_000


def imported(checkout, model, output):
    """Import in a process of its own. Returns the CPU seconds and the cells, also saved beside `output`."""
    command = [sys.executable, "-P", "-c", IMPORT, model, model.with_suffix(".npz"), output]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(checkout)})
    output.with_suffix(".facts").write_bytes(printed)
    return json.loads(printed)


def source_outputs(model, rows):
    session = onnxruntime.InferenceSession(model)
    (port,) = session.get_inputs()
    rows = rows.astype(np.float32).reshape(-1, *port.shape[1:])
    batches = rows[:, None] if port.shape[0] == 1 else [rows]
    outputs = [session.run(None, {port.name: batch})[0] for batch in batches]
    return np.concatenate(outputs).reshape(len(rows), -1)


def errors(model, saved):
    """Two errors on the unseen rows, in percent."""
    network = hwnn.load(saved)
    data = np.load(model.with_suffix(".npz"))
    rows = data["x_test"]
    if onnx.load(model).graph.node[-1].op_type not in ("Softmax", "LogSoftmax"):
        seen = data["x_train"]
        rows = rows[((rows >= seen.min(axis=0)) & (rows <= seen.max(axis=0))).all(axis=1)]
        expected = source_outputs(model, rows)
        shares = np.abs(hwnn.predict(network, rows).values - expected) / np.ptp(expected, axis=0)
        return 100 * shares.max(), 100 * np.sqrt(np.mean(shares**2))
    rng = np.random.default_rng(0)
    near, far = rows[rng.integers(len(rows), size=(2, BLENDS))]
    blends = near + (far - near) * rng.uniform(0, 0.3, (BLENDS, 1))
    blends = np.where((rows % 1 == 0).all(axis=0), np.rint(blends), blends)
    return [
        100 * np.mean(hwnn.predict(network, part).values[:, 0] != source_outputs(model, part).argmax(axis=1))
        for part in (rows, blends)
    ]


def compare(other, models, folder):
    print_heading(
        "Model", "Cells before", "Cells", "Ratio", "Errors before, %", "Errors, %", "CPU s before", "CPU s"
    )
    ratios = []
    for model in models:
        old = folder / f"{model.stem}_before.json"
        new = folder / f"{model.stem}.json"
        facts = old.with_suffix(".facts")
        before = json.loads(facts.read_text()) if facts.exists() else imported(other, model, old)
        after = imported(Path(__file__).parents[1], model, new)
        ratios.append(before["cells"] / after["cells"])
        print_row(
            model.stem,
            f"{before['cells']:,}",
            f"{after['cells']:,}",
            f"{ratios[-1]:.2f}",
            *("{:.3f}; {:.3f}".format(*errors(model, saved)) for saved in (old, new)),
            *(f"{each['seconds']:.1f}" for each in (before, after)),
        )
    print(f"\nThe geometric mean of the ratios is {np.exp(np.log(ratios).mean()):.2f}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("other", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        compare(arguments.other, arguments.models, arguments.keep or Path(temporary))
