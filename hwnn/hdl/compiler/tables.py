"""Lookup tables as trees of LUTs, between any two of which a pipeline register can go.

Each bit of a table is a binary decision diagram, found by Shannon expansion, and the bits share their nodes.
A node is a multiplexer, or at the lowest level one LUT on the lowest address bits.
"""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from hwnn.hdl import truth_tables as truth
from hwnn.hdl.compiler.circuit import Circuit, choose
from hwnn.hdl.compiler.words import Bit, Bits


class _Node(NamedTuple):
    """A truth `table` of the lowest `inputs` address bits. It depends on the highest, and starts with 0."""

    table: int
    inputs: int


class _Edge(NamedTuple):
    """A node's function, or if `inverted` is 1 its complement."""

    node: _Node
    inverted: int


def tabulate(circuit: Circuit, name: str, address: Bits, entries: Sequence[int], width: int) -> Bits:
    """The lowest `width` bits of `entries[address]`."""
    lut_inputs = circuit.family.lut_inputs
    roots, uses = _diagram(tuple(entries), len(address), width, lut_inputs)
    built: dict[_Node, Bit] = {}

    def build(edge: _Edge) -> Bit:
        if edge.node not in built:
            built[edge.node] = build_node(edge.node)
        return built[edge.node] ^ edge.inverted

    def build_node(node: _Node) -> Bit:
        if node.inputs <= lut_inputs:
            return circuit.logic(name, lambda *bits: truth.apply(node.table, bits), *address[: node.inputs])
        select = address[node.inputs - 1]
        low, high = _children(node)
        if lut_inputs == 4 and _is_four_way(node, uses):
            # Two LUTs in place of three: in the upper half, the first passes its select bit to the second.
            a, b = map(build, _children(low.node))
            c, d = map(build, _children(high.node))
            inner = address[node.inputs - 2]
            first = circuit.logic(name, _lower_pair, select, inner, a ^ low.inverted, b ^ low.inverted)
            return circuit.logic(name, _upper_pair, select, first, c ^ high.inverted, d ^ high.inverted)
        otherwise = build(low)
        return circuit.logic(name, choose, select, build(high), otherwise)

    return tuple(map(build, roots))


def _lower_pair(outer: int, inner: int, first: int, second: int) -> int:
    return choose(outer, inner, choose(inner, second, first))


def _upper_pair(outer: int, lower: int, third: int, fourth: int) -> int:
    return choose(outer, choose(lower, fourth, third), lower)


def _is_four_way(node: _Node, uses: Counter[_Node]) -> bool:
    """Whether a node and its children are a multiplexer of four signals, no part of which serves another."""
    children = [edge.node for edge in _children(node)]
    if any(uses[child] > 1 or child.inputs != node.inputs - 1 or child.inputs <= 4 for child in children):
        return False
    signals = [{edge.node for edge in _children(child) if edge.node.table} for child in children]
    return all(len(pair) == 2 for pair in signals) and signals[0] != signals[1]


def _edge(table: int, inputs: int) -> _Edge:
    inverted = table & 1
    if inverted:
        table ^= truth.all_rows(inputs)
    while inputs:
        low, high = truth.cofactors(table, inputs)
        if low != high:
            break
        table = low
        inputs -= 1
    return _Edge(_Node(table, inputs), inverted)


def _children(node: _Node) -> tuple[_Edge, _Edge]:
    low, high = truth.cofactors(node.table, node.inputs)
    return _edge(low, node.inputs - 1), _edge(high, node.inputs - 1)


@lru_cache(maxsize=256)
def _diagram(
    entries: tuple[int, ...], inputs: int, width: int, lut_inputs: int
) -> tuple[list[_Edge], Counter[_Node]]:
    """The root of each bit of a table, and how many edges lead to each node."""
    roots = []
    for position in range(width):
        table = int("".join("01"[entry >> position & 1] for entry in reversed(entries)), 2)
        roots.append(_edge(table, inputs))
    uses: Counter[_Node] = Counter()
    pending = list(roots)
    while pending:
        node, _ = pending.pop()
        uses[node] += 1
        if uses[node] == 1 and node.inputs > lut_inputs:
            pending += _children(node)
    return roots, uses
