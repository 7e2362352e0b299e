"""Finding the sub-sums that a layer's neurons can share.

A greedy pass is followed by annealing: undo a part, redo it with noise, and keep the result if it is not
much worse. Work is counted in steps, never in seconds, so the result is the same on every machine.

A layer's sums as rows over a graph of shared adders, with its cost kept up to date.

A row gives each node a whole coefficient, and pays for each of its signed digits. The first nodes are the
inputs. Each further one is `first + sign * (second << shift)`, and stands in for that pair of digits.
"""

import copy
import heapq
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from random import Random
from typing import NamedTuple

from hwnn.hdl.compiler.compressor_tree import Heights, plan_shared, stacked, term_cost

Row = dict[int, int]
# A node, a place, and +1 or -1.
Digit = tuple[int, int, int]
# `first`, `second`, `shift` and `sign`.
Pair = tuple[int, int, int, int]


class AdderNode(NamedTuple):
    """The shape of its heap, the cells that it takes and that each use adds, and its value in inputs."""

    heights: Heights
    own_cost: float
    use_cost: float
    inputs: Row


class AdderGraph:
    """`changed` holds, by row, the nodes whose coefficients changed since the graph was made or copied."""

    def __init__(self, inputs: Sequence[Heights], rows: Sequence[Row], overhead: float) -> None:
        self.overhead = overhead
        self.rows: list[Row] = [{} for _ in rows]
        # Copies share this list, and only ever add to it. `pairs` has the nodes that are in use.
        self.nodes = [
            AdderNode(each, 0, term_cost(each, overhead), {node: 1}) for node, each in enumerate(inputs)
        ]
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

    def copy(self) -> "AdderGraph":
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
        self.nodes.append(AdderNode(heights, cost, lower.use_cost + upper.use_cost - saving, inputs))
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


# The first temperature, and the most luck that a rough fit may have, both in units of one term's cost.
_HEAT = 0.2
_LUCK = 3
# How far noise can lift a pair's gain, as a share of it.
_NOISE = 1
# The chance that a move undoes one more node, and how many nodes it then tries to fit.
_MORE = 0.7
_SAMPLE = 12
# A cost and a saving for two lone bits. They gain nothing yet, but a third makes a full adder.
_LONE_BITS = 0.9, 0.6


def share_sums(inputs: Sequence[Heights], rows: Sequence[Row], overhead: float, steps: int) -> AdderGraph:
    """A cheap graph for `rows` over inputs of these heights, after about so many `steps` of annealing."""
    graph, search = AdderGraph(inputs, rows, overhead), _Search()
    term = sum(graph.nodes[node].use_cost for node in rows[0]) / len(rows[0])
    least_gain = len(rows) * term / 3
    while least_gain:
        least_gain = least_gain * 0.7 if least_gain > 1 else 0
        for index in range(len(rows)):
            search.pair_up(graph, index, graph.rows[index], least_gain, 0)
    best, search.steps = graph, 0
    while search.steps < steps and best.pairs:
        trial = search.shaken(graph)
        temperature = _HEAT * term * (1 - search.steps / steps)
        if trial.cost <= graph.cost + temperature * search.random.expovariate(1):
            graph = trial
            if graph.cost < best.cost:
                best = graph
    return best


@lru_cache(maxsize=2**16)
def _promise(first: Heights, second: Heights, shift: int, overhead: float) -> tuple[float, float]:
    """The cells that sharing a pair should take, and those that it should save at each use."""
    heights, cost, saving = merger(first, second, shift, overhead)
    return _LONE_BITS if not saving and max(heights) > 1 else (cost, saving)


@lru_cache(maxsize=2**16)
def _most_saving(one: Heights, other: Heights, overhead: float) -> float:
    """At any shift. Adding leaves a bit in each column that had one."""
    columns = max(len(each) - each.count(0) for each in (one, other))
    saving = term_cost(one, overhead) + term_cost(other, overhead) - term_cost((columns,), overhead)
    return max(saving, _LONE_BITS[1])


class _Search:
    def __init__(self) -> None:
        self.random = Random(0)
        self.steps = 0

    def shaken(self, graph: AdderGraph) -> AdderGraph:
        """A copy in which some of one row's nodes are undone, and what that frees is paired anew."""
        graph, random = graph.copy(), self.random
        index = random.randrange(len(graph.rows))
        while nodes := [node for node in graph.rows[index] if node in graph.pairs]:
            graph.expand(index, random.choice(nodes))
            if random.random() > _MORE:
                break
        self._fit_node(graph, index)
        changed = [(row, set(nodes)) for row, nodes in graph.changed.items()]
        random.shuffle(changed)
        for row, fresh in changed:
            self.pair_up(graph, row, fresh, 0, _NOISE)
        self.steps += 30 + len(graph.pairs) // 4 + 4 * sum(map(len, graph.changed.values()))
        return graph

    def _fit_node(self, graph: AdderGraph, index: int) -> None:
        """Use a node that matches the row only roughly, and let the row's inputs make up the difference."""
        row, random, options = graph.rows[index], self.random, []
        for node in random.sample(list(graph.pairs), min(len(graph.pairs), _SAMPLE)):
            inputs = graph.nodes[node].inputs
            common = [each for each, value in inputs.items() if value and each in row]
            self.steps += 4
            if 2 * len(common) <= len(inputs):
                continue
            anchor = random.choice(common)
            lowest, own_sign = digits_of(inputs[anchor])[0]
            for factor in [
                sign * own_sign << place - lowest for place, sign in digits_of(row[anchor]) if place >= lowest
            ]:
                after = {each: row.get(each, 0) - factor * value for each, value in inputs.items()}
                gain = _LUCK * graph.nodes[anchor].use_cost * random.random() - graph.nodes[node].use_cost
                for each, value in after.items():
                    gain += graph.nodes[each].use_cost * (digit_count(row.get(each, 0)) - digit_count(value))
                self.steps += 6 + 3 * len(inputs)
                if (
                    gain > 0
                    and max(map(abs, (row.get(node, 0) + factor, *after.values()))) < 1 << graph.reach - 2
                ):
                    options.append((gain, node, factor))
        if options:
            _, node, factor = max(options)
            graph.add(index, node, factor)
            for each, value in graph.nodes[node].inputs.items():
                graph.add(index, each, -factor * value)

    def pair_up(
        self, graph: AdderGraph, index: int, fresh: Iterable[int], least_gain: float, noise: float
    ) -> None:
        """Make or reuse nodes for a row's pairs of digits that have a `fresh` node, best first."""
        row, fresh, nodes = graph.rows[index], set(fresh), graph.nodes
        shapes = {nodes[node].heights for node in row} if least_gain else set()
        masks: dict[Digit, int] = {
            (node, place, sign): graph.mask((node, place, sign))
            for node, value in row.items()
            if node not in fresh
            for place, sign in digits_of(value)
            if place < graph.reach
        }
        queue: list[tuple[float, int, Digit, Digit]] = []
        self.steps += 6 + len(masks)

        def offer(one: Digit, other: Digit, uses: int) -> None:
            pair = pair_of(one, other)
            cost, saving = _promise(nodes[pair[0]].heights, nodes[pair[1]].heights, pair[2], graph.overhead)
            gain = uses * saving - (0 if pair in graph.node_of else cost)
            self.steps += 4
            if gain > least_gain:
                heapq.heappush(queue, (-gain * (1 + noise * self.random.random()), uses, one, other))

        def meet(node: int) -> None:
            too_few = 1
            if least_gain:  # Most pairs occur too seldom to gain that much, and need not be priced.
                shapes.add(shape := nodes[node].heights)
                most = max(_most_saving(shape, each, graph.overhead) for each in shapes)
                too_few = max(int(least_gain / most), 1)
            for place, sign in digits_of(graph.rows[index].get(node, 0)):
                if (digit := (node, place, sign)) in masks or place >= graph.reach:
                    continue
                mask = graph.mask(digit)
                if mask.bit_count() > too_few:
                    for other, its in masks.items():
                        if (uses := (mask & its).bit_count()) > too_few:
                            offer(digit, other, uses)
                for parent in graph.parents.get(node, ()):
                    first, second, shift, relative = graph.pairs[parent]
                    other = (
                        (second, place + shift, sign * relative)
                        if first == node
                        else (first, place - shift, sign * relative)
                    )
                    if other in masks:
                        offer(digit, other, 1)
                masks[digit] = mask
                self.steps += 5 + len(masks) // 4

        for node in [node for node in row if node in fresh]:
            meet(node)
        while queue:
            _, uses, one, other = heapq.heappop(queue)
            self.steps += 2
            if not holds(graph.rows[index], one, other):
                continue
            if (left := (graph.mask(one) & graph.mask(other)).bit_count()) < uses:
                offer(one, other, left)
                continue
            node = graph.substitute(one, other)
            self.steps += 25
            for digit in [digit for digit in masks if digit[0] in (node, one[0], other[0])]:
                if digit[1:] not in digits_of(graph.rows[index].get(digit[0], 0)):
                    del masks[digit]
            meet(node)
