"""Networks with windows and repeats, and their answers in exact fractions."""

import numpy as np

from hwnn import Add, Feedback, MaxPool, Network, Repeat, Window, Winner
from tests import machines
from tests.machines import dense
from tests.model import oracle

SLIDING = Network("sliding", 1, "Q3.3", [Window(12, 3), dense(12, 3, "relu", "UQ2.3"), dense(3, 2)])
POOLED = Network("pooled", 2, ("Q2.2", "UQ1.2"), [Window(4, 4), MaxPool(4)])
SPARSE = Network("sparse", 2, "Q2.2", [dense(2, 1), Window(2, 5)])
TWO_RATES = Network("two_rates", 1, "Q2.3", [Window(3, 2), dense(3, 2), Window(5, 2), dense(10, 3), Winner()])
STEPPED = Network(
    "stepped", 2, "Q2.2", [Repeat(3), Feedback(source=2), dense(4, 2), Window(2, 3), dense(4, 1)]
)
RESIDUAL = Network("residual", 1, "Q2.2", [Window(4), dense(4, 4), Add(inputs=[0, 1]), dense(4, 1)])
MULTIRATE = SLIDING, POOLED, SPARSE, TWO_RATES, STEPPED, RESIDUAL


def answers(network, vectors):
    """The output codes of a sequence from reset, with each layer's vectors in a list."""
    vectors = [[int(code) for code in vector] for vector in vectors]
    segments = {run.start: network.part(run) for run in network.segments}
    for index, layer in enumerate(network.layers):
        if isinstance(layer, Window):
            padded = [[0] * len(network.formats[index])] * layer.size + vectors
            ends = range(layer.hop, len(vectors) + 1, layer.hop)
            vectors = [[code for vector in padded[end : end + layer.size] for code in vector] for end in ends]
        elif isinstance(layer, Repeat):
            vectors = [vector for vector in vectors for _ in range(layer.times)]
        elif index in segments and segments[index].has_state:
            vectors = machines.answers(segments[index], vectors)
        elif index in segments:
            vectors = [oracle.trace(segments[index], vector)[-1] for vector in vectors]
    return vectors


def random_multirate(seed):
    """One to three layers that resample, among dense and feedback layers."""
    rng = np.random.default_rng(seed)
    inputs = int(rng.integers(1, 4))
    size = inputs
    layers = []
    for _ in range(rng.choice([1, 1, 2, 3])):
        times = int(rng.choice([1, 1, 1, 2, 3]))
        if times > 1:
            layers.append(Repeat(times))
        if rng.random() < 0.2:
            layers += [Feedback(1, 0, len(layers) + 1), dense(size + 2, 2)]
            size = 2
        elif layers or rng.random() < 0.3:
            layers.append(dense(size, 2))
            size = 2
        layers.append(Window(int(rng.integers(1, 8)), times * int(rng.choice([1, 2, 3, 5, 16]))))
        size *= layers[-1].size
    for neurons in rng.integers(1, 5, rng.integers(3)).tolist():
        layers.append(dense(size, neurons))
        size = neurons
    return Network("multirate", inputs, ("Q2.2", "UQ1.2", "Q3.0")[:inputs], layers)
