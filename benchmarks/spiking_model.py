"""The exact model's speed on spiking networks, beside snnTorch's: the same weights and data, one thread each.

snnTorch runs in float32 under `no_grad`, at the best of several batch sizes. It is given its inputs as ready
tensors of floats, and is timed with its own rate encoder where the network has one.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import snntorch
import torch
from measuring import print_heading, print_row
from msgspec.structs import replace
from snntorch import spikegen
from threadpoolctl import threadpool_limits

from hwnn import AveragePool, Conv, Dense, Feedback, Lif, Network, RateEncoder, Readout, load
from hwnn.model import Model, encode_data

RNG = np.random.default_rng(0)


def weights(*shape, gain=1):
    """Random weights of 8 bits, with which some neurons of every layer fire."""
    deviation = gain / np.sqrt(np.prod(shape[1:]))
    return np.round(RNG.normal(0, deviation, shape).clip(-0.99, 0.99) * 128) / 128


def dense(matrix):
    return Dense(matrix, "linear", None, "Q10.9")


def rate_coded(steps=25):
    neurons = Lif(1, leak=0.125, reset="subtract", potential_format="Q7.9")
    layers = [dense(weights(128, 784)), neurons, dense(weights(10, 128)), neurons, Readout(steps)]
    return Network("mnist", 784, "UQ8.0", [RateEncoder(steps, 256), *layers])


def braille(steps=256):
    neurons = Lif(1, leak=0.125, current_leak=0.25, potential_format="Q7.9")
    hidden = [Feedback(1, 0, 2), dense(weights(38, 12 + 38)), neurons]
    return Network("braille", 12, "UQ1.0", [*hidden, dense(weights(7, 38)), neurons, Readout(steps)])


def convolutional(steps=300):
    neurons = Lif(1, potential_format="Q7.9")
    pool = AveragePool(2, output_format="UQ1.2")

    def conv(*shape, gain, stride=1):
        return Conv(weights(*shape, gain=gain), "linear", None, "Q10.9", stride=stride, padding=1)

    layers = [conv(16, 5, 5, 2, gain=2, stride=2), neurons, conv(16, 3, 3, 16, gain=2), neurons, pool]
    layers += [conv(8, 3, 3, 16, gain=4), neurons, pool, dense(weights(256, 128, gain=4)), neurons]
    layers += [dense(weights(10, 256, gain=2)), neurons, Readout(steps)]
    return Network("nmnist", 2312, "UQ2.0", layers, input_shape=(34, 34, 2), bin=1)


def counting(path, steps):
    """The network in a file, with the count of its last spikes as its answer."""
    network = load(path)
    layers = [layer for layer in network.layers if layer.kind not in ("readout", "winner")]
    return replace(network, layers=(*layers, Readout(steps)), classes=None, labels=None)


def torch_layer(layer, operand, is_recurrent):
    """The module that does what `layer` does, on tensors with channels first."""
    if isinstance(layer, AveragePool):
        return torch.nn.AvgPool2d(2)
    if isinstance(layer, Lif):
        options = {"beta": 1.0 - layer.leak, "reset_mechanism": layer.reset, "init_hidden": True}
        if layer.has_current:
            options["alpha"] = 1 - layer.current_leak
        if is_recurrent:
            return snntorch.RSynaptic(linear_features=operand.size, **options)
        return (snntorch.Synaptic if layer.has_current else snntorch.Leaky)(**options)
    matrix = torch.tensor(layer.weights, dtype=torch.float32)
    if isinstance(layer, Conv):
        kernel = [axis.kernel for axis in layer.geometry(operand.shape).axes]
        module = torch.nn.Conv2d(operand.shape[-1], len(matrix), kernel, layer.stride, 1, bias=False)
        module.weight.data = matrix.reshape(len(matrix), *kernel, -1).permute(0, 3, 1, 2).contiguous()
        return module
    inputs = operand.size - (len(matrix) if is_recurrent else 0)
    module = torch.nn.Linear(inputs, len(matrix), bias=False)
    module.weight.data = matrix[:, :inputs].contiguous()
    return torch.nn.Sequential(torch.nn.Flatten(), module) if len(operand.shape) > 1 else module


def peer_seconds(network, frames, batches):
    """snnTorch's least time over these batch sizes, and the best of them."""
    modules = []
    for index, layer in enumerate(network.layers):
        if not isinstance(layer, Feedback | RateEncoder | Readout):
            is_recurrent = isinstance(network.layers[0], Feedback) and index <= 2
            modules.append(torch_layer(layer, network.tensors[index], is_recurrent))
    model = torch.nn.Sequential(*modules)
    steps = network.layers[-1].steps
    inputs = torch.tensor(frames.reshape(len(frames), network.hop, *network.tensors[0].shape)).float()
    inputs = (inputs.permute(1, 0, 4, 2, 3) if network.input_shape else inputs.transpose(0, 1)).contiguous()
    if network.hop == 1:
        inputs /= 256

    def run(size):
        for batch in inputs.split(size, dim=1):
            for module in modules:
                if isinstance(module, snntorch.SpikingNeuron):
                    module.reset_mem()
            counts = 0
            for step in range(steps):
                counts = counts + model(spikegen.rate_conv(batch[0]) if network.hop == 1 else batch[step])

    with torch.no_grad():
        return min((least_seconds(run, size), size) for size in batches)


def least_seconds(function, *arguments):
    times = []
    for _ in range(3):
        start = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist", type=Path, help="mnist.npz")
    parser.add_argument("nmnist", type=Path, help="nmnist.npz")
    parser.add_argument("braille", type=Path, help="an .npz file with one Braille recording")
    parser.add_argument(
        "--recurrent", type=Path, help="an imported Braille network, in place of random weights"
    )
    parser.add_argument("--cnn", type=Path, help="the imported N-MNIST network, likewise")
    arguments = parser.parse_args()
    mlp = rate_coded()
    recurrent = counting(arguments.recurrent, 256) if arguments.recurrent else braille()
    cnn = counting(arguments.cnn, 300) if arguments.cnn else convolutional()
    recording = encode_data(recurrent, arguments.braille)
    cases = [
        ("784-128-10, 25 steps", mlp, encode_data(mlp, arguments.mnist)[:4096], [256, 1024, 4096]),
        ("Braille, 256 steps", recurrent, recording, [1]),
        ("Braille, 256 steps", recurrent, recording.repeat(4096, axis=0), [1024, 2048, 4096]),
        ("N-MNIST CNN, 300 steps", cnn, encode_data(cnn, arguments.nmnist)[:64], [8, 32, 64]),
    ]
    torch.set_num_threads(1)
    print(f"Processor time, with snnTorch {snntorch.__version__}.")
    print_heading("Network", "Samples", "snnTorch, ms", "Its best batch", "hwnn, ms", "Times as fast")
    with threadpool_limits(1):
        for name, network, frames, batches in cases:
            peer, batch = peer_seconds(network, frames, batches)
            own = least_seconds(Model(network), frames)
            print_row(
                name,
                f"{len(frames):,}",
                f"{peer * 1e3:,.1f}",
                batch,
                f"{own * 1e3:,.1f}",
                f"{peer / own:.1f}",
            )


if __name__ == "__main__":
    main()
