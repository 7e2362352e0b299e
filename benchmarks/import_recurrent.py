"""Trains a GRU and an LSTM in PyTorch on a signal, imports them, and checks and sizes their cores.

    python benchmarks/import_recurrent.py fsdd.npz --steps 25 --bands 8 --updates 800 --cells gru
    python benchmarks/import_recurrent.py fsdd.npz --steps 10 --bands 8 --updates 800 --cells lstm

The data has x_train, y_train, x_test and y_test, with a recording per row. Each is cut into so many steps.
A step holds its raw samples, or with --bands the logarithm of their energy in so many bands.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import hwnn

BATCH = 128


class Classifier(torch.nn.Module):
    def __init__(self, kind, channels, hidden, classes):
        super().__init__()
        self.cell = kind(channels, hidden, batch_first=True)
        self.scores = torch.nn.Linear(hidden, classes)

    def forward(self, x):
        return self.scores(self.cell(x)[0][:, -1])


def as_steps(recordings, steps, bands):
    frames = recordings[:, : recordings.shape[1] // steps * steps].reshape(len(recordings), steps, -1)
    if not bands:
        return frames
    power = np.abs(np.fft.rfft(frames * np.hanning(frames.shape[2]))) ** 2
    edges = np.geomspace(4, power.shape[2], bands + 1).astype(int)
    return np.log1p(np.add.reduceat(power, edges[:-1], axis=2) / 1e4)


def trained(kind, x, y, hidden, updates):
    torch.manual_seed(0)
    model = Classifier(kind, x.shape[2], hidden, int(y.max()) + 1)
    optimiser = torch.optim.AdamW(model.parameters(), 0.02, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, updates)
    for _ in range(updates):
        rows = torch.randint(len(x), (BATCH,))
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        schedule.step()
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--cells", nargs="+", choices=["gru", "lstm"], default=["gru", "lstm"])
    parser.add_argument("--bands", type=int)
    parser.add_argument("--hidden", type=int, default=8)
    parser.add_argument("--updates", type=int, default=1000)
    parser.add_argument("--multipliers", type=int, default=8)
    parser.add_argument("--keep", type=Path, help="a folder for the networks and the data")
    arguments = parser.parse_args()

    given = np.load(arguments.data)
    data = {f"y_{part}": given[f"y_{part}"] for part in ("train", "test")}
    for part in "train", "test":
        data[f"x_{part}"] = as_steps(given[f"x_{part}"], arguments.steps, arguments.bands)
    offset = data["x_train"].mean()
    scale = 1 / data["x_train"].std()
    x_train, x_test = (torch.tensor((data[key] - offset) * scale).float() for key in ("x_train", "x_test"))

    with TemporaryDirectory() as temporary:
        folder = arguments.keep or Path(temporary)
        path = folder / "sequences.npz"
        np.savez(path, **data)
        for name in arguments.cells:
            kind = getattr(torch.nn, name.upper())
            labels = torch.tensor(data["y_train"]).long()
            model = trained(kind, x_train, labels, arguments.hidden, arguments.updates)
            with torch.no_grad():
                expected = model(x_test).argmax(dim=1).numpy()
            start = time.process_time()
            result = hwnn.import_model(
                model, path, input_offset=offset, input_scale=scale, output=folder / f"{name}.json"
            )
            print(f"{result}\nThe import took {time.process_time() - start:.1f} CPU seconds.")
            if not result.passed:
                continue
            prediction = hwnn.predict(result.network, path)
            same = np.array(prediction.classes) == expected.astype(str)
            print(
                f"On the test rows: PyTorch {np.mean(expected == data['y_test']):.2%}, "
                f"hwnn {prediction.accuracy:.2%}, the same class {same.mean():.2%}",
                flush=True,
            )
            for options in ["--multipliers", str(arguments.multipliers)], ["--arch", "parallel"]:
                command = ["verify", folder / f"{name}.json", "--data", path, "--vectors", "20", *options]
                subprocess.run([sys.executable, "-m", "hwnn", *command], check=True)
            for options in {"multipliers": arguments.multipliers}, {"arch": "parallel"}:
                core = hwnn.build_core(result.network, **options)
                print(
                    f"{options}: about {core.estimated_cells:,} cells, interval {core.interval:,}", flush=True
                )


if __name__ == "__main__":
    main()
