"""NIR graphs for tests: random ones of every primitive and topology, and helpers to build others."""

from itertools import pairwise

import nir
import numpy as np

from tests.networks import pick

DT = 1e-3


def graph(edges, **nodes):
    """A graph whose `edges` are text such as "input>a>b b>output"."""
    paths = [path.split(">") for path in edges.split()]
    pairs = [pair for path in paths for pair in pairwise(path)]
    return nir.NIRGraph(nodes, pairs, type_check=False)


def chain(shape, *nodes):
    named = {f"n{index}": node for index, node in enumerate(nodes)}
    return graph(">".join(["input", *named, "output"]), input=port(shape), **named, output=output())


def port(shape):
    return nir.Input(np.atleast_1d(shape))


def output():
    """Tools disagree on an output's shape, so the importer takes it from the edges."""
    return nir.Output(np.array([1]))


def lif(shape, steps=4, threshold=1, **others):
    """Neurons that gain just their input, and lose the share 1 / `steps`."""
    ones = np.ones(shape)
    return nir.LIF(steps * DT * ones, steps * ones, 0 * ones, threshold * ones, **others)


def random_population(rng, shape, fires=True):
    def some(low, high):
        return rng.uniform(low, high, pick(rng, [1, shape])) * np.ones(shape)

    tau = some(2, 9) * DT
    r = tau / DT * pick(rng, [1, 1, some(0.7, 1.3)])
    rest = some(-0.2, 0.4)
    firing = {"v_threshold": some(0.5, 1.5), "v_reset": some(-0.3, 0.2)} if fires else {}
    kind = pick(rng, ["integrator", "leaky", "current", "threshold"][: 3 + fires])
    if kind == "integrator":
        return (nir.IF if fires else nir.I)(np.full(shape, 0.7 / DT), **firing)
    if kind == "leaky":
        return (nir.LIF if fires else nir.LI)(tau, r, rest, **firing)
    if kind == "current":
        return (nir.CubaLIF if fires else nir.CubaLI)(
            np.full(shape, 2.5 * DT), tau, r, rest, w_in=1.5, **firing
        )
    return nir.Threshold(some(0, 0.5))


def random_dense(rng, outputs, inputs):
    weights = rng.normal(0.2, 1, (outputs, inputs)) / inputs**0.5
    return pick(rng, [nir.Linear(weights), nir.Affine(weights, rng.normal(0.05, 0.1, outputs))])


def random_topology(seed):
    """Populations joined by skips, cycles and delays, with several edges into a node."""
    rng = np.random.default_rng(seed)
    sizes = {"input": 4} | {f"p{index}": int(rng.integers(2, 5)) for index in range(rng.integers(1, 5))}
    names = list(sizes)
    nodes = {"input": port(4), "output": output()}
    for name in names[1:]:
        nodes[name] = random_population(rng, sizes[name], name != names[-1] or rng.random() < 0.6)
    links = [(pick(rng, names[:index]), name) for index, name in enumerate(names) if index]
    links += [(name, names[-1]) for name in names[1:-1] if all(name != source for source, _ in links)]
    links += [(pick(rng, names[:-1]), pick(rng, names[1:])) for _ in range(rng.integers(4))]
    sizes["output"] = sizes[names[-1]]
    edges = [f"{names[-1]}>output"] if rng.random() < 0.6 else []
    if not edges or rng.random() < 0.2:
        links += [(names[-1], "output"), (pick(rng, names), "output")]
    for index, (source, target) in enumerate(links):
        size = sizes[target]
        path = {f"w{index}": random_dense(rng, size, sizes[source])}
        if rng.random() < 0.3:
            path[f"d{index}"] = nir.Delay(rng.integers(0, 4, size) * DT)
        if rng.random() < 0.2:
            path[f"s{index}"] = nir.Scale(rng.uniform(0.5, 2, size))
        nodes |= path
        edges.append(">".join([source, *path, target]))
    return graph(" ".join(rng.permutation(edges)), **nodes)


def _random_sliding(rng, shape):
    """A convolution, a pool or a scale, and the shape that it gives."""
    channels, *extents = shape
    kind = pick(rng, ["conv", "conv", "pool", "pool", "scale"])
    if kind == "scale":
        return nir.Scale(rng.uniform(0.5, 2, pick(rng, [shape, (channels, *[1] * len(extents))]))), shape
    kernel = np.array([rng.integers(1, min(extent, 3) + 1) for extent in extents])
    padding = rng.integers(0, kernel) * pick(rng, [0, 1])
    if kind == "pool" and len(extents) == 2:
        stride = pick(rng, [kernel, kernel, np.array([1, 2])])
        node = pick(rng, [nir.SumPool2d, nir.AvgPool2d])(kernel, stride, padding)
        return node, (channels, *(extents + 2 * padding - kernel) // stride + 1)
    stride = rng.integers(1, 3, len(extents))
    dilation = np.where(2 * kernel <= extents, pick(rng, [1, 2]), 1)
    groups = pick(rng, [1, 1, channels])
    filters = groups * int(rng.integers(1, 3))
    weights = rng.normal(0.2, 0.6, (filters, channels // groups, *kernel))
    kind = nir.Conv2d if len(extents) == 2 else nir.Conv1d
    node = kind(None, weights, stride, padding, dilation, groups, rng.normal(0.1, 0.1, filters))
    return node, (filters, *(extents + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1)


def random_convolutional(seed):
    rng = np.random.default_rng(seed)
    first = shape = pick(rng, [(2, 8, 6), (1, 6, 7), (3, 9)])
    nodes = []
    for _ in range(rng.integers(1, 3)):
        for _ in range(rng.integers(1, 4)):
            node, shape = _random_sliding(rng, shape)
            nodes.append(node)
        nodes.append(random_population(rng, shape))
    if rng.random() < 0.5:
        node, shape = _random_sliding(rng, shape)
        nodes.append(node)
    if rng.random() < 0.7:
        nodes.append(nir.Flatten(None, 0))
        if rng.random() < 0.8:
            nodes += [
                random_dense(rng, 3, int(np.prod(shape))),
                random_population(rng, 3, rng.random() < 0.7),
            ]
    return chain(first, *nodes)
