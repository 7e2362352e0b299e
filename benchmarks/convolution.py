"""The exact model of a convolutional network: its speed beside LiteRT's, and its answers beside PyTorch's.

`speed` needs ai-edge-litert, and takes a TFLite file and the network that `hwnn import` made of it. `torch`
needs PyTorch, and draws layers of every geometry.
"""

import argparse
import resource
import time

import numpy as np
from threadpoolctl import threadpool_limits

import hwnn
from hwnn.model import Model


def milliseconds_per_row(run, rows):
    times = []
    for _ in range(3):
        start = time.process_time()
        run(rows)
        times.append(time.process_time() - start)
    return 1000 * min(times) / len(rows)


def speed(arguments):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    network = hwnn.load(arguments.network)
    model = Model(network)
    rows = np.random.default_rng(0).integers(-128, 128, (arguments.rows, network.inputs), np.int8)
    interpreter = Interpreter(
        arguments.tflite, num_threads=1, experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )
    interpreter.allocate_tensors()
    (port,) = interpreter.get_input_details()

    def litert(rows):
        for row in rows:
            interpreter.set_tensor(port["index"], row.reshape(port["shape"]))
            interpreter.invoke()

    print("| Program | CPU ms per row |\n| --- | --- |")
    for name, run, used in [
        ("LiteRT, reference kernels", litert, rows[:20]),
        ("hwnn, a row at a time", lambda rows: [model(row[None]) for row in rows], rows[:20]),
        (f"hwnn, {len(rows):,} rows", model, rows),
    ]:
        print(f"| {name} | {milliseconds_per_row(run, used):.2f} |")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB")


def random_case(rng):
    """A layer, its input's shape, and the same function in PyTorch."""
    import torch
    from torch.nn import functional

    axes = int(rng.integers(1, 3))
    groups, per_group, filters = rng.integers(1, 4, 3).tolist()
    shape = (*rng.integers(8, 14, axes).tolist(), groups * per_group)
    kernel, stride, dilation = rng.integers(1, 4, (3, axes)).tolist()
    padding = [int(rng.integers(size // 2 + 1)) for size in kernel]
    kind = rng.integers(4)
    if kind == 0:
        pool = getattr(functional, f"max_pool{axes}d")
        return hwnn.MaxPool(kernel, stride, padding), shape, lambda x: pool(x, kernel, stride, padding)
    if kind == 1:
        pool = getattr(functional, f"avg_pool{axes}d")
        layer = hwnn.AveragePool(kernel, stride, padding)
        return layer, shape, lambda x: (pool(x, kernel, stride, padding) + 0.5).floor()
    weights = rng.integers(-128, 128, (groups * filters, *kernel, per_group)).astype(float)
    bias = rng.integers(-128, 128, len(weights)).astype(float)
    if kind == 2:
        padding, stride = "same", 1
    layer = hwnn.Conv(
        weights, "linear", bias, "Q32.0", stride=stride, dilation=dilation, padding=padding, groups=groups
    )
    convolve = getattr(functional, f"conv{axes}d")
    parameters = torch.tensor(weights).movedim(-1, 1), torch.tensor(bias)
    return layer, shape, lambda x: convolve(x, *parameters, stride, padding, dilation, groups)


def against_torch(arguments):
    import torch

    rng = np.random.default_rng(arguments.seed)
    equal = 0
    for _ in range(arguments.layers):
        layer, shape, function = random_case(rng)
        network = hwnn.Network("net", int(np.prod(shape)), "Q8.0", [layer], input_shape=shape)
        inputs = rng.integers(-128, 128, (4, *shape)).astype(float)
        theirs = function(torch.tensor(inputs).movedim(-1, 1)).movedim(1, -1).flatten(1).numpy()
        equal += np.array_equal(hwnn.evaluate(network, inputs), theirs)
    print(f"{equal:,} of {arguments.layers:,} layers equal PyTorch's in every output")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    timing = commands.add_parser("speed")
    timing.add_argument("tflite")
    timing.add_argument("network")
    timing.add_argument("--rows", type=int, default=1000)
    timing.set_defaults(run=speed)
    comparing = commands.add_parser("torch")
    comparing.add_argument("--layers", type=int, default=1000)
    comparing.add_argument("--seed", type=int, default=0)
    comparing.set_defaults(run=against_torch)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        arguments.run(arguments)


if __name__ == "__main__":
    main()
