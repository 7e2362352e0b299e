"""A layer's sums as rows over a graph of shared adders, with its cost kept up to date.

A row gives each node a whole coefficient, and pays for each of its signed digits. The first nodes are the
inputs. Each further one is `first + sign * (second << shift)`, and stands in for that pair of digits.
"""

import copy
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from hwnn.hdl.compiler.columns import Heights, plan_shared, stacked, term_cost

Row = dict[int, int]
# A node, a place, and +1 or -1.
Digit = tuple[int, int, int]
# `first`, `second`, `shift` and `sign`.
Pair = tuple[int, int, int, int]


class Node(NamedTuple):
    """The shape of its heap, the cells that it takes and that each use adds, and its value in inputs."""

    heights: Heights
    own_cost: float
    use_cost: float
    inputs: Row


class Graph:
    """`changed` holds, by row, the nodes whose coefficients changed since the graph was made or copied."""

    def __init__(self, inputs: Sequence[Heights], rows: Sequence[Row], overhead: float) -> None:
        self.overhead = overhead
        self.rows: list[Row] = [{} for _ in rows]
        # Copies share this list, and only ever add to it. `pairs` has the nodes that are in use.
        self.nodes = [Node(each, 0, term_cost(each, overhead), {node: 1}) for node, each in enumerate(inputs)]
        self.pairs: dict[int, Pair] = {}
        self.node_of: dict[Pair, int] = {}
        self.parents: dict[int, tuple[int, ...]] = {}
        self.changed: dict[int, dict[int, None]] = {}
        self.cost = 0.0
        # One more than the highest place that a digit may have.
        self.reach = 2 + max(abs(value).bit_length() for row in rows for value in row.values())
        # For each node and sign, a bit for each (row, place, sign) at which it has a digit.
        self._masks: dict[int, tuple[int, int]] = {}
        for index, row in enumerate(rows):
            for node, value in row.items():
                self.add(index, node, value)

    def copy(self) -> "Graph":
        twin = copy.copy(self)
        twin.rows, twin.changed = self.rows.copy(), {}
        twin.pairs, twin.node_of = self.pairs.copy(), self.node_of.copy()
        twin.parents, twin._masks = self.parents.copy(), self._masks.copy()
        return twin

    def add(self, index: int, node: int, change: int) -> None:
        if index not in self.changed:  # Copies share a row until one of them changes it.
            self.changed[index], self.rows[index] = {}, self.rows[index].copy()
        self.changed[index][node] = None
        row = self.rows[index]
        old = row.pop(node, 0)
        if new := old + change:
            row[node] = new
        (old_count, old_same, old_swapped), (count, same, swapped) = (
            _pattern(old, self.reach),
            _pattern(new, self.reach),
        )
        self.cost += (count - old_count) * self.nodes[node].use_cost
        masks, offset = self._masks.get(node, (0, 0)), 4 * self.reach * index
        self._masks[node] = (
            masks[0] ^ (same ^ old_same) << offset,
            masks[1] ^ (swapped ^ old_swapped) << offset,
        )

    def mask(self, digit: Digit) -> int:
        """Where the digit's node occurs, lined up so that two digits' masks meet wherever that pair does."""
        return self._masks[digit[0]][digit[2] < 0] << 2 * (self.reach - digit[1])

    def substitute(self, one: Digit, other: Digit) -> int:
        """Put one node in place of a pair of digits, wherever that pair occurs, and return it."""
        one, other = sorted((one, other), key=lambda digit: digit[1::-1])
        pair = first, second, shift, relative = pair_of(one, other)
        node = self.node_of[pair] if pair in self.node_of else self._new_node(pair)
        for position in _ones((self.mask(one) & self.mask(other)) >> 2 * (self.reach - one[1])):
            index, place = divmod(position >> 1, 2 * self.reach)
            sign = -one[2] if position & 1 else one[2]
            if holds(self.rows[index], (first, place, sign), (second, place + shift, sign * relative)):
                self.add(index, first, -sign << place)
                self.add(index, second, -sign * relative << place + shift)
                self.add(index, node, sign << place)
        return node

    def _new_node(self, pair: Pair) -> int:
        first, second, shift, sign = pair
        node, lower, upper = len(self.nodes), self.nodes[first], self.nodes[second]
        inputs = dict(lower.inputs)
        for each, value in upper.inputs.items():
            inputs[each] = inputs.get(each, 0) + (sign * value << shift)
        heights, cost, saving = merger(lower.heights, upper.heights, shift, self.overhead)
        self.nodes.append(Node(heights, cost, lower.use_cost + upper.use_cost - saving, inputs))
        self.pairs[node], self.node_of[pair] = pair, node
        self.cost += cost
        for child in {first, second}:
            self.parents[child] = (*self.parents.get(child, ()), node)
        return node

    def expand(self, index: int, node: int) -> None:
        """Replace a node in a row by its two halves. If that leaves it one use, replace it there too."""
        first, second, shift, sign = self.pairs[node]
        value = self.rows[index][node]
        self.add(index, node, -value)
        self.add(index, first, value)
        self.add(index, second, sign * value << shift)
        self._tidy(node)

    def _tidy(self, node: int) -> None:
        if node not in self.pairs or self.parents.get(node):
            return
        mask = self._masks.get(node, (0, 0))[0]
        if mask.bit_count() == 1:
            self.expand((mask.bit_length() - 1) // (4 * self.reach), node)
        elif not mask:
            pair = self.pairs.pop(node)
            del self.node_of[pair]
            self._masks.pop(node, None)
            self.parents.pop(node, None)
            self.cost -= self.nodes[node].own_cost
            for child in set(pair[:2]):
                self.parents[child] = tuple(parent for parent in self.parents[child] if parent != node)
                self._tidy(child)


@lru_cache(maxsize=2**16)
def merger(first: Heights, second: Heights, shift: int, overhead: float) -> tuple[Heights, float, float]:
    """The shape of two heaps' shared sum, the cells that it takes, and those that it saves at each use."""
    _, heights, cost = plan_shared(stacked(first, second, shift), 2, overhead)
    saving = term_cost(first, overhead) + term_cost(second, overhead) - term_cost(heights, overhead)
    return (heights, cost, saving) if cost else (heights, 0.01, 0.0)


def digit_count(value: int) -> int:
    return (abs(value) ^ 3 * abs(value)).bit_count()


@lru_cache(maxsize=2**16)
def digits_of(value: int) -> tuple[tuple[int, int], ...]:
    """Each (place, sign) that is in some shortest signed-digit form of `value`: 3 is 2 + 1, and 4 - 1."""
    fewer, places = digit_count(value) - 1, range(abs(value).bit_length() + 1)
    return tuple(
        (place, sign) for place in places for sign in (1, -1) if digit_count(value - (sign << place)) == fewer
    )


def pair_of(one: Digit, other: Digit) -> Pair:
    if one[1] > other[1] or (one[1] == other[1] and one[0] > other[0]):
        one, other = other, one
    return one[0], other[0], other[1] - one[1], one[2] * other[2]


def holds(row: Row, one: Digit, other: Digit) -> bool:
    """Whether taking both digits out of the row leaves it two digits shorter."""
    value = row.get(one[0], 0)
    if one[1:] not in digits_of(value):
        return False
    return other[1:] in digits_of(value - (one[2] << one[1]) if one[0] == other[0] else row.get(other[0], 0))


@lru_cache(maxsize=2**16)
def _pattern(value: int, reach: int) -> tuple[int, int, int]:
    """A coefficient's digit count, and its part of a node's mask for each sign."""
    digits = [(min(place, reach), sign) for place, sign in digits_of(value)]
    same, swapped = (sum({1 << 2 * place + (sign == which) for place, sign in digits}) for which in (-1, 1))
    return digit_count(value), same, swapped


def _ones(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
