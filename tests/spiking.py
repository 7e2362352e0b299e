"""Random spiking networks of every kind of part, and inputs that make them fire."""

import numpy as np

from hwnn import (
    AveragePool,
    Conv,
    DeltaEncoder,
    Dense,
    Feedback,
    LatencyEncoder,
    Lif,
    Network,
    RateEncoder,
    Readout,
    Repeat,
    Scale,
    Winner,
)
from hwnn.spec import code_limits
from tests.networks import pick

SMALL_SHAPES = [(1,), (3,), (6,), (9,), (7, 2), (5, 4, 1), (4, 6, 2)]
# With these, layers are large enough for an event-driven core to skip the neurons at rest.
LARGE_SHAPES = [(70,), (33, 3), (11, 9, 1), (8, 7, 3)]


def random_neurons(rng, shape, fires=True):
    """A `Lif` layer whose parameters are shared, per channel or per neuron. Some formats saturate often."""

    def some(choices, default):
        count = pick(rng, [0, 0, 1, 1, shape[-1], int(np.prod(shape))])
        return rng.choice(choices, count).tolist() if count else default

    options = {
        "leak": some([0.125, 0.375, 1 / 256, 1], 0),
        "current_leak": some([0.5, 0.25, 0], 1) if rng.random() < 0.5 else 1,
        "bias": some([0.25, -0.25, 0.5], 0) if rng.random() < 0.5 else 0,
        "potential_format": pick(rng, ["Q3.2", "Q4.4", "Q8.8", "UQ3.3", "Q3.12"]),
    }
    if options["potential_format"] == "UQ3.3":
        options["bias"] = np.abs(options["bias"]).tolist()
    if not fires:
        return Lif(None, **options)
    reset = rng.random()
    if reset < 0.5:
        options["reset"] = "subtract"
        options["reset_delay"] = reset < 0.2
    elif rng.random() < 0.4:
        options["reset_potential"] = some([0.25, 0.5, 3], 0)
    if rng.random() < 0.3:
        options["refractory"] = some([0, 1, 2, 5], 1)
    if rng.random() < 0.3:
        options["adaptation"] = some([0.5, 1.25], 0.25)
        options["recovery"] = some([0.25, 0.75, 1], 0)
    return Lif(some([0.25, 1, 2.75], 1), strict=bool(rng.random() < 0.7), **options)


def _synapses(rng, shape, max_neurons):
    """Synapses on a tensor of `shape`, and the shape that they give."""
    size = int(np.prod(shape))

    def weights(*extents):
        return rng.integers(-5, 8, extents) / 4

    def bias(count):
        return pick(rng, [None, None, rng.integers(-2, 3, count) / 8])

    output_format = pick(rng, ["Q12.8", "Q12.8", "Q12.8", "Q3.1"])
    if len(shape) == 1 or rng.random() < 0.3:
        if len(shape) == 1 and rng.random() < 0.1:
            return Scale(weights(size), "linear", bias(size), output_format)
        neurons = int(rng.integers(1, max_neurons + 1))
        return Dense(weights(neurons, size), "linear", bias(neurons), output_format)
    groups = pick(rng, [1, 1, shape[-1]])
    filters = groups * int(rng.integers(1, 4))
    kernel = [int(rng.integers(1, min(extent, 3) + 1)) for extent in shape[:-1]]
    dilation = [
        pick(rng, [1, 1, 2]) if 2 * taps - 1 <= extent else 1
        for taps, extent in zip(kernel, shape, strict=False)
    ]
    return Conv(
        weights(filters, *kernel, shape[-1] // groups),
        "linear",
        bias(filters),
        output_format,
        stride=[pick(rng, [1, 1, 2, 3]) for _ in kernel],
        dilation=dilation,
        padding=[[int(rng.integers(taps)) for _ in range(2)] for taps in kernel],
        groups=groups,
    )


def random_spiking_network(seed, max_neurons=7, shapes=SMALL_SHAPES):
    rng = np.random.default_rng(seed)
    shape = pick(rng, shapes)
    steps = pick(rng, [1, 3, 8, 13])
    start = pick(rng, ["spikes", "spikes", "values", "rate", "latency", "delta", "repeat"])
    input_format = "UQ1.0" if start == "spikes" else pick(rng, ["UQ2.0", "UQ0.4", "Q2.2", "UQ2.1"])
    layers = {
        "rate": [RateEncoder(steps, pick(rng, [1, 2]))],
        "latency": [LatencyEncoder(steps, pick(rng, [1, 4]))],
        "delta": [DeltaEncoder(1 if input_format != "UQ0.4" else 0.125)],
        "repeat": [Repeat(steps)],
    }.get(start, [])

    def output_shape():
        closed = [*layers, Readout(steps, "potential")]
        return Network("net", int(np.prod(shape)), input_format, closed, input_shape=shape).tensors[-1].shape

    count = pick(rng, [1, 2, 2, 3])
    for number in range(count):
        fires = number < count - 1 or rng.random() < 0.7
        before = output_shape()
        if len(before) > 1 and min(before[:-1]) >= 2 and rng.random() < 0.25:
            layers.append(AveragePool(2, output_format="Q4.6"))
            before = output_shape()
        if rng.random() < 0.3:
            neurons = int(rng.integers(1, max_neurons + 1))
            past_inputs, past_outputs = pick(rng, [(0, 1), (0, 1), (2, 0), (1, 2)]) if fires else (1, 0)
            size = int(np.prod(before)) * (1 + past_inputs) + neurons * past_outputs
            source = len(layers) + 2 if past_outputs else None
            weights = rng.integers(-5, 8, (neurons, size)) / 4
            layers += [Feedback(past_outputs, past_inputs, source), Dense(weights, "linear", None, "Q12.8")]
            layers.append(random_neurons(rng, (neurons,), fires))
            continue
        if number or rng.random() < 0.9:
            layers.append(_synapses(rng, before, max_neurons))
        if fires or rng.random() < 0.7 or not layers:
            layers.append(random_neurons(rng, output_shape(), fires))
    if start in ("rate", "latency", "repeat") or rng.random() < 0.5:
        mode = pick(rng, ["count", "count", "potential", "first_spike"])
        scores = np.prod(output_shape())
        layers.append(Readout(steps, mode, bool(rng.random() < 0.8), pick(rng, [None, None, "Q3.1"])))
        if scores > 1 and rng.random() < 0.4:
            layers.append(Winner(lowest=mode == "first_spike"))
    return Network("net", int(np.prod(shape)), input_format, layers, input_shape=shape)


def sparse_frames(network, count, seed=0):
    """Rows of input codes, each with its own share of zeros."""
    rng = np.random.default_rng(seed)
    low, high = code_limits(network.frame_formats)
    codes = rng.integers(low, high + 1, (count, len(low)))
    return np.where(rng.random(codes.shape) < rng.random((count, 1)) * 1.2, codes, 0)
