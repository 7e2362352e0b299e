"""Bit-parallel simulation of every input of a combinational miter, which settles sums that defeat SAT."""

import numpy as np

from .aiger import Graph, closure

# The first so many inputs vary within one block of patterns, which then fits the processor's cache.
_BLOCK_INPUTS = 17
_GATE_PATTERNS_PER_SECOND = 2**35


def is_always_low(miter, seconds):
    """Whether the output is low for every input, or None if there are too many for about that time."""
    graph = Graph(miter, held=())
    assert not graph.latches
    (output,) = graph.outputs
    cone = sorted(closure([output >> 1], graph.sources))
    inputs = [each for each in cone if 0 < each <= graph.inputs]
    gates = [(each, *graph.gates[each - 1 - graph.inputs].tolist()) for each in cone if each > graph.inputs]
    if len(gates) << len(inputs) > seconds * _GATE_PATTERNS_PER_SECOND:
        return None
    patterns = np.arange(1 << _BLOCK_INPUTS)
    low = np.zeros(len(patterns) // 64, np.uint64)
    values = {0: low}
    for bit, variable in enumerate(inputs[:_BLOCK_INPUTS]):
        values[variable] = np.packbits(patterns >> bit & 1).view(np.uint64)

    def value(literal):
        return ~values[literal >> 1] if literal & 1 else values[literal >> 1]

    others = inputs[_BLOCK_INPUTS:]
    for block in range(1 << len(others)):
        for bit, variable in enumerate(others):
            values[variable] = ~low if block >> bit & 1 else low
        for variable, a, b in gates:
            values[variable] = value(a) & value(b)
        if value(output).any():
            return False
    return True
