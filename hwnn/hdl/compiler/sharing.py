"""Finding the sub-sums that a layer's neurons can share.

A row gives each node a whole coefficient, which costs a term for each of its signed digits. The first
nodes are the inputs; each further one is `first + sign * (second << shift)`, and replaces that pair of
digits wherever it occurs. A greedy pass is followed by annealing: undo a part, redo it with noise, and
keep the result if it is not much worse. The work is counted in steps, not seconds, so results repeat.
"""

import copy
import heapq
from collections.abc import Iterator, Sequence
from functools import lru_cache
from random import Random
from typing import NamedTuple

from hwnn.hdl.compiler.columns import Heights, plan_shared, stacked, term_cost

Row = dict[int, int]
# A node, a place, and +1 or -1.
Digit = tuple[int, int, int]
Pair = tuple[int, int, int, int]


def digit_count(value: int) -> int:
    return (value ^ 3 * value).bit_count() if value >= 0 else digit_count(-value)


@lru_cache(maxsize=2**16)
def _useful_digits(value: int) -> tuple[tuple[int, int], ...]:
    """Each (place, sign) that is in some shortest signed-digit form of `value`: 3 is 2 + 1, and 4 - 1."""
    fewer = digit_count(value) - 1
    return tuple(
        (place, sign)
        for place in range(abs(value).bit_length() + 1)
        for sign in (1, -1)
        if digit_count(value - (sign << place)) == fewer
    )


class _Merger(NamedTuple):
    heights: Heights
    cost: float
    saving: float


@lru_cache(maxsize=2**16)
def _merger(first: Heights, second: Heights, shift: int, overhead: float) -> _Merger:
    _, heights, cost = plan_shared(stacked(first, second, shift), 2, overhead)
    saving = term_cost(first, overhead) + term_cost(second, overhead) - term_cost(heights, overhead)
    if not cost:
        # Two lone bits gain nothing yet, but with a third they make a full adder.
        return _Merger(heights, 0.9, 0.6) if max(heights) > 1 else _Merger(heights, 1, 0)
    return _Merger(heights, cost, saving)


class Graph:
    """Rows over inputs and shared nodes. `pairs[node]` is (first, second, shift, sign)."""

    def __init__(self, inputs: Sequence[Heights], rows: Sequence[Row], overhead: float) -> None:
        self._overhead = overhead
        self.rows: list[Row] = [{} for _ in rows]
        self.pairs: dict[int, Pair] = {}
        self.cost = 0.0
        self.work = 0
        self._nodes: dict[Pair, int] = {}
        self._parents: dict[int, tuple[int, ...]] = {}
        self._heights = list(inputs)
        self._term_costs = [term_cost(heights, overhead) for heights in inputs]
        self._own_costs = [0.0] * len(inputs)
        # For each node and sign, a bit for each (row, place, sign) at which it could be used.
        self._masks: dict[int, tuple[int, int]] = {}
        self._reach = 2 + max(abs(value).bit_length() for row in rows for value in row.values())
        for index, row in enumerate(rows):
            for node, value in row.items():
                self._add(index, node, value)

    def copy(self) -> "Graph":
        twin = copy.copy(self)
        twin.rows = [row.copy() for row in self.rows]
        twin.pairs, twin._nodes = self.pairs.copy(), self._nodes.copy()
        twin._parents, twin._masks = self._parents.copy(), self._masks.copy()
        return twin

    def _add(self, index: int, node: int, change: int) -> None:
        row = self.rows[index]
        old = row.pop(node, 0)
        if new := old + change:
            row[node] = new
        (old_count, old_same, old_swapped), (count, same, swapped) = (
            _pattern(old, self._reach),
            _pattern(new, self._reach),
        )
        self.cost += (count - old_count) * self._term_costs[node]
        masks, offset = self._masks.get(node, (0, 0)), 4 * self._reach * index
        self._masks[node] = (
            masks[0] ^ (same ^ old_same) << offset,
            masks[1] ^ (swapped ^ old_swapped) << offset,
        )
        self.work += 4

    def _mask(self, digit: Digit) -> int:
        """Where the digit's node could stand in for it, lined up so that two digits' masks meet where both can."""
        return self._masks[digit[0]][digit[2] < 0] << 2 * (self._reach - digit[1])

    def share(self, index: int, least_gain: float, random: Random, noise: float) -> None:
        """Make or reuse nodes for pairs of a row's digits, best first, wherever the pair occurs."""
        row = self.rows[index]
        digits: dict[Digit, int] = {}
        queue: list[tuple[float, int, Digit, Digit]] = []

        def offer(one: Digit, other: Digit, uses: int) -> None:
            pair = _pair(one, other)
            merger = _merger(self._heights[pair[0]], self._heights[pair[1]], pair[2], self._overhead)
            gain = uses * merger.saving - (0 if pair in self._nodes else merger.cost)
            self.work += 6
            if gain > least_gain:
                heapq.heappush(queue, (-gain * (1 + noise * random.random()), uses, one, other))

        def meet(node: int) -> None:
            for place, sign in _useful_digits(row.get(node, 0)):
                if (digit := (node, place, sign)) in digits or place >= self._reach:
                    continue
                mask = self._mask(digit)
                for other, uses in [
                    (other, uses) for other, its in digits.items() if (uses := (mask & its).bit_count()) > 1
                ]:
                    offer(digit, other, uses)
                for parent in self._parents.get(node, ()):
                    first, second, shift, relative = self.pairs[parent]
                    if first == node and (other := (second, place + shift, sign * relative)) in digits:
                        offer(digit, other, 1)
                    if second == node and (other := (first, place - shift, sign * relative)) in digits:
                        offer(digit, other, 1)
                digits[digit] = mask
                self.work += 4 + len(digits) // 2

        for node in list(row):
            meet(node)
        while queue:
            _, uses, one, other = heapq.heappop(queue)
            self.work += 2
            if not _holds(row, one, other):
                continue
            if (one[1], one[0]) > (other[1], other[0]):
                one, other = other, one
            places = self._mask(one) & self._mask(other)
            if places.bit_count() < uses:
                offer(one, other, places.bit_count())
                continue
            node = self._substitute(one, other, places)
            for digit in [digit for digit in digits if digit[0] in (node, one[0], other[0])]:
                if digit[1:] not in _useful_digits(row.get(digit[0], 0)):
                    del digits[digit]
            meet(node)

    def _substitute(self, one: Digit, other: Digit, places: int) -> int:
        pair = first, second, shift, relative = _pair(one, other)
        node = self._nodes.get(pair)
        if node is None:
            node = self._nodes[pair] = len(self._heights)
            self.pairs[node] = pair
            merger = _merger(self._heights[first], self._heights[second], shift, self._overhead)
            self._heights.append(merger.heights)
            if sum(merger.heights) == sum(self._heights[first]) + sum(self._heights[second]):
                self._term_costs.append(self._term_costs[first] + self._term_costs[second])
                self._own_costs.append(0.01)
            else:
                self._term_costs.append(term_cost(merger.heights, self._overhead))
                self._own_costs.append(merger.cost)
            self.cost += self._own_costs[node]
            for child in {first, second}:
                self._parents[child] = (*self._parents.get(child, ()), node)
        for position in _ones(places >> 2 * (self._reach - one[1])):
            index, place = divmod(position >> 1, 2 * self._reach)
            sign = -one[2] if position & 1 else one[2]
            if _holds(self.rows[index], (first, place, sign), (second, place + shift, sign * relative)):
                self._add(index, first, -sign << place)
                self._add(index, second, -sign * relative << place + shift)
                self._add(index, node, sign << place)
        return node

    def expand(self, index: int, node: int, touched: dict[int, None]) -> None:
        """Replace a node in a row by its two halves. If that leaves it one use, replace it there too."""
        first, second, shift, relative = self.pairs[node]
        value = self.rows[index][node]
        self._add(index, node, -value)
        self._add(index, first, value)
        self._add(index, second, value * relative << shift)
        touched[index] = None
        self._tidy(node, touched)

    def _tidy(self, node: int, touched: dict[int, None]) -> None:
        if node not in self.pairs or self._parents.get(node):
            return
        mask = self._masks.get(node, (0, 0))[0]
        if mask.bit_count() == 1:
            self.expand((mask.bit_length() - 1) // (4 * self._reach), node, touched)
        elif not mask:
            pair = self.pairs.pop(node)
            del self._nodes[pair]
            self._masks.pop(node, None)
            self._parents.pop(node, None)
            self.cost -= self._own_costs[node]
            for child in set(pair[:2]):
                self._parents[child] = tuple(parent for parent in self._parents[child] if parent != node)
            for child in set(pair[:2]):
                self._tidy(child, touched)

    def users(self, node: int) -> list[int]:
        return list(dict.fromkeys(position // (4 * self._reach) for position in _ones(self._masks[node][0])))


def share_sums(
    inputs: Sequence[Heights], rows: Sequence[Row], overhead: float, work: int, seed: int = 0
) -> Graph:
    """A cheap graph for `rows` over inputs of these heights, after about `work` steps of annealing."""
    graph, random = Graph(inputs, rows, overhead), Random(seed)
    least_gain = len(rows) * max(map(sum, inputs)) / 3
    while least_gain > 0:
        least_gain = least_gain * 0.7 if least_gain > 1 else 0
        for index in range(len(rows)):
            graph.share(index, least_gain, random, 0)
    best, done = graph, 0
    while done < work and best.pairs:
        trial = graph.copy()
        trial.work = 20 + len(rows) // 2
        _shake(trial, random)
        done += trial.work
        if trial.cost <= graph.cost + HEAT * (1 - done / work) * random.expovariate(1) * sum(inputs[0]):
            graph = trial
            if graph.cost < best.cost:
                best = graph
    return best


HEAT = 0.1
NOISE = 2.0
KEEP = 0.3


def _shake(graph: Graph, random: Random) -> None:
    touched: dict[int, None] = {}
    index = random.randrange(len(graph.rows))
    row, spared = graph.rows[index], set()
    touched[index] = None
    while nodes := [node for node in row if node in graph.pairs and node not in spared]:
        node = random.choice(nodes)
        if random.random() < KEEP:
            spared.add(node)
        else:
            graph.expand(index, node, touched)
    order = list(touched)
    random.shuffle(order)
    for index in order:
        graph.share(index, 0, random, NOISE)


def _pair(one: Digit, other: Digit) -> Pair:
    if (one[1], one[0]) > (other[1], other[0]):
        one, other = other, one
    return one[0], other[0], other[1] - one[1], one[2] * other[2]


def _holds(row: Row, one: Digit, other: Digit) -> bool:
    """Whether taking both digits out of the row leaves it two digits shorter."""
    value = row.get(one[0], 0)
    if one[1:] not in _useful_digits(value):
        return False
    return other[1:] in _useful_digits(
        value - (one[2] << one[1]) if one[0] == other[0] else row.get(other[0], 0)
    )


@lru_cache(maxsize=2**16)
def _pattern(value: int, reach: int) -> tuple[int, int, int]:
    """A coefficient's digit count, and its part of a node's mask for each sign."""
    digits = [(min(place, reach), sign) for place, sign in _useful_digits(value)]
    same, swapped = (sum({1 << 2 * place + (sign == which) for place, sign in digits}) for which in (-1, 1))
    return digit_count(value), same, swapped


def _ones(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
