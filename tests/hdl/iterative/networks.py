"""Seeded random networks with layers that loop."""

import numpy as np

from hwnn import Linear, Network, Recurrent, Relu, Spiking, Step, Tanh, Winner
from hwnn.spec import OVERFLOWS, ROUNDINGS, TensorType
from tests.networks import pick, random_dense, random_format, random_formats


def _some(rng, chance=0.5):
    return bool(rng.random() < chance)


def random_recurrent(rng, size):
    levels = pick(rng, [[-1, 1], [-3, -1, 1, 3], [-1, 0, 1], [-2, 0, 0, 0, 5], [0, 1], range(-8, 8)])
    weights = rng.choice(levels, (size, size)) * pick(rng, [1, 1, 0.25, 6])
    if symmetric := _some(rng):
        weights = np.triu(weights, 1) + np.triu(weights, 1).T
    bias = pick(rng, [None, rng.integers(-3, 4, size) * pick(rng, [1, 0.125, 4]), np.ones(size)])
    options = {"update": pick(rng, ["synchronous", "asynchronous"]), "steps": pick(rng, [1, 2, 3, 7])}
    options |= {"settled": _some(rng), "energy": _some(rng, 0.3)}
    if _some(rng, 0.3):
        options |= {"rounding": pick(rng, ROUNDINGS), "overflow": pick(rng, OVERFLOWS)}
        activation = pick(rng, [Relu(), Linear(), Tanh(), Relu(0.25)])
        return Recurrent(weights / 8, activation, bias, random_format(rng, 5, (0, 4)), **options)
    if options["update"] == "asynchronous" and _some(rng):
        temperatures = rng.integers(0, pick(rng, [2, 20]), rng.integers(1, 6)) * pick(rng, [1, 0.125])
        options |= {"temperatures": temperatures, "seed": int(rng.integers(1000))}
        options |= {"best": symmetric and not options["settled"]}
    step = Step(_some(rng), *pick(rng, [(1, 0), (1, -1), (1, -1), (0.75, -2.5), (3, 1)]))
    return Recurrent(weights, step, bias, pick(rng, [None, None, "Q4.3"]), hold=_some(rng), **options)


def random_spiking(rng, formats, size):
    shape = size, len(formats)
    weights = rng.integers(pick(rng, [-8, -3, 0]), 8, shape) * (rng.random(shape) < pick(rng, [1, 0.5])) / 4
    top = max(2.0**each.integer_bits for each in formats) * pick(rng, [1, 1, 0.5, 0.25, 2])
    return Spiking(
        weights,
        threshold=pick(rng, [1, 0.25, 2.75, 4]),
        steps=pick(rng, [1, 5, 16, 23]),
        bias=pick(rng, [None, rng.integers(-2, 5, size) / 8]),
        full_scale=max(top, *(each.step for each in formats)),
        leak=pick(rng, [0, 0, 0.125, 0.375, 1]),
        reset=pick(rng, ["subtract", "zero"]),
        delays=pick(rng, [None, rng.integers(0, 4, shape)]),
        refractory=pick(rng, [0, 0, 1, 2, 5]),
        adaptation=pick(rng, [0, 0, 0.5, 1.25]),
        recovery=pick(rng, [0, 0.25, 0.75, 1]),
    )


def random_loops(seed, max_neurons=7):
    """One to three layers, of which at least one loops."""
    rng = np.random.default_rng(seed)
    inputs = int(rng.integers(2, max_neurons + 1))
    input_formats = formats = random_formats(rng, inputs, pick(rng, [1, 2, 5]), integer_bits=(0, 3))
    count, layers = pick(rng, [1, 1, 2, 3]), []
    looping = rng.integers(count)
    for index in range(count):
        size = int(rng.integers(2, max_neurons + 1))
        if index != looping and _some(rng, 0.6):
            last = index == count - 1 and _some(rng, 0.3)
            layers.append(Winner() if last else random_dense(rng, formats, size, 4))
        elif _some(rng, 0.65):
            layers.append(random_recurrent(rng, len(formats)))
        else:
            layers.append(random_spiking(rng, formats, size))
        formats = layers[-1].output_type(TensorType.vector(formats)).formats
    return Network(f"loops{seed}", inputs, input_formats, layers)


def random_architecture(rng):
    options = {"family": pick(rng, [None, None, "ecp5", "gowin", "xilinx"]), "plain": _some(rng, 0.1)}
    options |= pick(rng, [{}, {}, {"mhz": 100}, {"mhz": 10}])
    options |= pick(rng, [{}, {}, {"multipliers": int(rng.integers(3, 8))}])
    return options | pick(rng, [{}, {}, {"interface": "axis"}])
