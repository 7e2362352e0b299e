"""Import the NIR paper's graphs, and compare them with its recordings, in the model and in the Verilog.

    python benchmarks/nir_paper.py SHARED [--only lif braille cnn] [--arch parallel event] [--save DIR]

SHARED holds nir/ and data/nmnist.npz. A script named nir.py here would hide that package from the others.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import hwnn


def imported(arguments, name, file, data=None, **options):
    start = time.process_time()
    output = arguments.save and arguments.save / f"{name}.json"
    path = arguments.shared / "nir" / file
    result = hwnn.import_model(path, data, name=name, output=output, force=True, **options)
    bits = max(layer.weight_q.width for layer in result.network.layers if "weights" in layer.parameters)
    print(f"{name}: weights of {bits} bits, imported in {time.process_time() - start:.1f} CPU s")
    return result


def simulate(network, data, vectors, architectures):
    for arch in architectures:
        verdict = hwnn.check(network, data=data, vectors=vectors, arch=arch)
        outcome = "equals" if verdict.passed else "DIFFERS FROM"
        print(f"  The {arch} core {outcome} the model on {verdict.vectors:,} answers, the data's first.")


def lif(arguments):
    inputs, _, recorded = np.hsplit(np.loadtxt(arguments.shared / "nir/lif_norse.csv", delimiter=","), 3)
    print(f"Norse fires at {np.flatnonzero(recorded).tolist()}.")
    for name in "lif_norse", "lif_rockpool":
        network = imported(arguments, name, f"{name}.nir", dt=1e-4).network
        print(f"  It fires at {np.flatnonzero(hwnn.evaluate(network, inputs)).tolist()}.")
        simulate(network, inputs, 10_000, arguments.arch)


def braille(arguments):
    data = arguments.shared / "nir/braille_test0.npz"
    (inputs,) = np.load(data)["x_test"]
    for reset, graph in ("zero", "noDelay_bias_zero"), ("subtract", "noDelay_noBias_subtract"):
        recorded = np.load(arguments.shared / f"nir/snntorch_activity_{graph}.npy")
        options = {"dt": 1e-4, "reset": reset, "task": "values"}
        for suffix, given, bits in (
            ("", data, None),
            ("_no_data", None, None),
            ("_12", data, 12),
            ("_8", data, 8),
        ):
            name = f"braille_{reset}{suffix}"
            network = imported(arguments, name, f"braille_{graph}.nir", given, bits=bits, **options).network
            hidden = next(index for index, layer in enumerate(network.layers) if layer.kind == "lif")
            spikes = hwnn.record_spikes(network, data).outputs[hidden]
            counts = hwnn.evaluate(network, inputs).sum(axis=0)
            differ = int((spikes != recorded).sum())
            print(
                f"  {differ} of {recorded.size:,} hidden spike bits differ; the class is {counts.argmax()}."
            )
            if not suffix:
                simulate(network, data, 3000, arguments.arch)


def cnn(arguments):
    data = arguments.shared / "data/nmnist.npz"
    result = imported(arguments, "nmnist_cnn", "cnn_sinabs.nir", data, dt=1e-3, bin=1)
    print(
        f"  {result.accuracy:.0%} of the {result.scored_rows}; the graph gets {result.source_accuracy:.0%}."
    )
    simulate(result.network, data, arguments.recordings, set(arguments.arch) - {"parallel"})


def main():
    trials = {"lif": lif, "braille": braille, "cnn": cnn}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shared", type=Path)
    parser.add_argument("--only", nargs="+", choices=trials, default=trials)
    parser.add_argument("--arch", nargs="*", default=["parallel", "event"], help="the cores to simulate")
    parser.add_argument("--recordings", type=int, default=100, help="how many to send to the CNN's core")
    parser.add_argument("--save", type=Path, help="a folder for the networks")
    arguments = parser.parse_args()
    for name in arguments.only:
        trials[name](arguments)


if __name__ == "__main__":
    main()
