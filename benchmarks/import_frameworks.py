"""Imports small live models of each framework that is named, and compares on rows that the import never saw.

python benchmarks/import_frameworks.py torch keras
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import hwnn

ROWS = np.random.default_rng(0).uniform(-1, 1, (400, 6, 3)).astype(np.float32)
UNSEEN = 20


def torch_models(_):
    import torch
    from torch import nn

    class Last(nn.Module):
        def __init__(self, cell):
            super().__init__()
            self.cell = cell

        def forward(self, x):
            steps, _ = self.cell(x)
            return steps[:, -1] if self.cell.batch_first else steps[-1]

    torch.manual_seed(0)
    tensor = torch.tensor(ROWS[:UNSEEN])
    dense = nn.Sequential(nn.Flatten(), nn.Linear(18, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 2))
    dense[2].eval()
    models = {
        "dense": (dense, tensor),
        "conv": (nn.Sequential(nn.Conv1d(3, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8, 2)), tensor.mT),
        "RNN": (Last(nn.RNN(3, 3, batch_first=True)), tensor),
        "GRU, steps first": (Last(nn.GRU(3, 3)), tensor.transpose(0, 1)),
        "LSTM, float64": (Last(nn.LSTM(3, 3, batch_first=True)).double(), tensor.double()),
        "bidirectional": (Last(nn.GRU(3, 3, batch_first=True, bidirectional=True)), tensor),
    }
    for name, (model, inputs) in models.items():
        modes = [part.training for part in model.modules()]
        expected = model.eval()(inputs).detach().numpy()
        for part, mode in zip(model.modules(), modes, strict=True):
            part.training = mode
        yield name, model, expected
        assert modes == [part.training for part in model.modules()]


def keras_models(folder):
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    stacks = {
        "dense": [layers.Flatten(), layers.Dense(4, "relu"), layers.Dropout(0.5), layers.Dense(2)],
        "SimpleRNN": [layers.SimpleRNN(3)],
        "GRU": [layers.Dense(3, "relu"), layers.GRU(3, bias_initializer="normal"), layers.Dense(2)],
        "LSTM": [layers.LSTM(3, return_sequences=True), layers.GlobalAveragePooling1D(), layers.Dense(2)],
        "bidirectional": [layers.Bidirectional(layers.GRU(3))],
        "lambda": [layers.Flatten(), layers.Lambda(lambda x: 2 * x), layers.Dense(2)],
    }
    for name, stack in stacks.items():
        model = keras.Sequential([keras.Input(ROWS.shape[1:]), *stack])
        expected = np.array(model(ROWS[:UNSEEN]))
        if name in ("dense", "GRU", "lambda"):
            model.save(folder / f"{name}.keras")
            yield f"{name}.keras", folder / f"{name}.keras", expected
        else:
            yield name, model, expected


def main():
    with TemporaryDirectory() as folder:
        for framework in sys.argv[1:]:
            for name, model, expected in {"torch": torch_models, "keras": keras_models}[framework](
                Path(folder)
            ):
                try:
                    result = hwnn.import_model(model, ROWS[UNSEEN:], max_loss="2%")
                except hwnn.HwnnError as error:
                    print(f"{framework} {name}: {error}")
                    continue
                error = np.abs(hwnn.predict(result.network, ROWS[:UNSEEN]).values - expected).max()
                print(f"{framework} {name}: passed {result.passed}, error {error / np.ptp(expected):.2%}")


if __name__ == "__main__":
    main()
