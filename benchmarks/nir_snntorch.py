"""NIR in both directions against snnTorch itself. Needs torch, snntorch and nirtorch.

    python benchmarks/nir_snntorch.py

Networks are random and untuned. Each line gives the output spike bits that differ from snnTorch's.
"""

import contextlib
import io
import tempfile
from pathlib import Path

import nir
import numpy as np
import snntorch as snn
import torch
from snntorch.export_nir import export_to_nir
from snntorch.import_nir import import_from_nir
from torch import nn

import hwnn
from hwnn import AveragePool, Conv, Dense, Feedback, Lif, Network

STEPS = 200
RESET = {"reset_mechanism": "zero", "reset_delay": False}
AS_IN_NIR = {"init_hidden": True, **RESET}
rng = np.random.default_rng(0)


def dense(neurons, inputs):
    return Dense(
        rng.integers(-24, 32, (neurons, inputs)) / 64, "linear", rng.integers(-4, 5, neurons) / 64, "Q8.8"
    )


def conv(filters, channels, **options):
    return Conv(rng.integers(-24, 32, (filters, 3, 3, channels)) / 64, "linear", None, "Q8.8", **options)


def lif(threshold=1, leak=0.125, **options):
    return Lif(threshold, leak, potential_format="Q12.24", **options)


def exports():
    """Yield a title, an input shape and layers."""
    for reset in "zero", "subtract":
        yield (
            f"IF, {reset}",
            (20,),
            [dense(30, 20), lif(leak=0, reset=reset), dense(8, 30), lif(leak=0, reset=reset)],
        )
        thresholds = rng.integers(4, 12, 30) / 8
        yield (
            f"LIF, {reset}",
            (20,),
            [dense(30, 20), lif(thresholds, bias=0.0625, reset=reset), dense(8, 30), lif()],
        )
        yield (
            f"recurrent, {reset}",
            (20,),
            [Feedback(source=2), dense(30, 50), lif(reset=reset), dense(8, 30), lif()],
        )
        pool = AveragePool(2, output_format="UQ1.2")
        layers = [
            conv(4, 2, padding="same", stride=2),
            lif(reset=reset),
            pool,
            conv(4, 2, groups=2),
            lif(reset=reset),
        ]
        yield f"convolutional, {reset}", (16, 16, 2), [*layers, dense(8, 16), lif(0.5)]
    yield "CuBa", (20,), [dense(30, 20), lif(current_leak=0.5), dense(8, 30), lif(current_leak=0.25)]
    yield (
        "recurrent CuBa",
        (20,),
        [Feedback(source=2), dense(30, 50), lif(current_leak=0.5), dense(8, 30), lif()],
    )


class Recurrent(nn.Module):
    def __init__(self, cell, **options):
        super().__init__()
        self.first = nn.Linear(20, 30)
        self.cell = cell
        self.second = nn.Linear(30, 8)
        self.last = leaky(8, **options)

    def forward(self, inputs):
        spikes, *_ = self.cell(self.first(inputs))
        return self.last(self.second(spikes))


def leaky(shape, beta=0.9, **options):
    ones = torch.ones(shape)
    return snn.Leaky(beta * ones, 0.5 * ones, **{**AS_IN_NIR, **options})


def imports():
    """Yield a title, an input shape with channels first, a model and the options for its reset."""
    yield "Leaky", (20,), nn.Sequential(nn.Linear(20, 30), leaky(30), nn.Linear(30, 8), leaky(8, 0.95)), {}
    yield (
        "Leaky, no leak",
        (20,),
        nn.Sequential(nn.Linear(20, 30), leaky(30, 1), nn.Linear(30, 8), leaky(8)),
        {},
    )
    subtracting = leaky(8, reset_mechanism="subtract")
    yield "Leaky, subtract", (20,), nn.Sequential(nn.Linear(20, 8), subtracting), {"reset": "subtract"}
    synaptic = snn.Synaptic(torch.full([30], 0.7), torch.full([30], 0.8), torch.ones(30), **AS_IN_NIR)
    yield "Synaptic", (20,), nn.Sequential(nn.Linear(20, 30), synaptic, nn.Linear(30, 8), leaky(8)), {}
    yield "RLeaky", (20,), Recurrent(snn.RLeaky(0.9, linear_features=30, threshold=0.5, **RESET)), {}
    layers = nn.Conv2d(2, 4, 3), nn.AvgPool2d(2), leaky((4, 5, 5)), nn.Flatten(), nn.Linear(100, 8), leaky(8)
    yield "convolutional", (2, 12, 12), nn.Sequential(*layers), {}
    for reset in "subtract", "zero":
        # But for the reset to zero, these are snnTorch's defaults.
        own = {} if reset == "subtract" else {"reset_mechanism": reset}
        alpha, beta, threshold = (torch.full([30], value) for value in (0.6, 0.8, 1.0))
        cells = (
            snn.Leaky(beta, threshold, **own),
            snn.Synaptic(alpha, beta, threshold, **own),
            snn.RLeaky(0.8, linear_features=30, **own),
            snn.RSynaptic(0.6, 0.8, linear_features=30, **own),
        )
        for cell in cells:
            model = Recurrent(cell, reset_mechanism=reset, reset_delay=True)
            yield (
                f"{type(cell).__name__}, delayed {reset}",
                (20,),
                model,
                {"reset": reset, "reset_delay": True},
            )


def report(title, network, spikes, expected):
    """`spikes` has a row per step, with channels last."""
    actual = hwnn.evaluate(network, spikes.reshape(STEPS, -1))
    differ = int((actual != expected.reshape(STEPS, -1)).sum())
    print(f"{title:37} {differ} of {actual.size:,} differ; snnTorch gives {int(expected.sum())} spikes")


def channels_first(spikes):
    return torch.tensor(np.moveaxis(spikes, -1, 1), dtype=torch.float32)[:, None]


def main():
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    path = Path(tempfile.mkdtemp()) / "net.nir"
    for title, shape, layers in exports():
        network = Network("net", int(np.prod(shape)), "UQ1.0", layers, input_shape=shape)
        hwnn.export_nir(network, path)
        with contextlib.redirect_stdout(io.StringIO()):
            model = import_from_nir(nir.read(path))
        spikes = rng.random((STEPS, *shape)) < 0.2
        state = None
        outputs = []
        for vector in channels_first(spikes):
            output, state = model(vector, state)
            outputs.append(output.numpy())
        report(f"export: {title}", network, spikes, np.array(outputs))
    for title, shape, model, options in imports():
        spikes = rng.random((STEPS, *shape[1:], shape[0])) < 0.3
        expected = np.array([model(vector).numpy() for vector in channels_first(spikes)])
        with contextlib.redirect_stdout(io.StringIO()):
            nir.write(path, export_to_nir(model, torch.zeros(1, *shape), ignore_dims=[0]))
        result = hwnn.import_model(path, dt=1e-4, **options)
        report(f"import: {title}", result.network, spikes, expected)


if __name__ == "__main__":
    main()
