"""Common subexpression elimination for a constant matrix-vector product.

Each weight is a few signed digits, and each digit costs an addition. Where the same pair of digits,
``first + sign * (second << shift)``, occurs in several sums, one shared adder can replace them all.

A greedy pass takes the pairs that gain most. Simulated annealing follows: undo a part of the graph, redo it
with noise, and keep the result if it is not much worse. Work is counted in steps, never in seconds, so the
result is the same on every machine. Costs are in logic cells.
"""

import copy
import heapq
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from random import Random
from typing import NamedTuple

from hwnn.hdl.compiler.compressor_tree import Heights, plan_shared, stacked, term_cost

# A sum, as the integer coefficient of each node.
Row = dict[int, int]
# A node, a bit position, and +1 or -1.
Digit = tuple[int, int, int]
# The nodes `first` and `second`, `shift` and `sign`, which stand for first + sign * (second << shift).
Pair = tuple[int, int, int, int]

# The first temperature, and the greatest random bonus of an approximate match, in units of a term's cost.
_TEMPERATURE = 0.2
_MAX_BONUS = 3
# How far noise can raise a pair's gain, as a share of it.
_NOISE = 1
# The chance that a move undoes one more node, and how many nodes it then tries as approximate matches.
_UNDO_AGAIN = 0.7
_SAMPLED_NODES = 12
# Each round of the greedy pass accepts this share of the gain that the last one did.
_GAIN_DECAY = 0.7
# The (cost, saving) of sharing two single bits. They gain nothing yet, but a third makes a full adder.
_LONE_BITS = 0.9, 0.6


def digit_count(value: int) -> int:
    """How many non-zero digits the canonical signed digit form of `value` has."""
    return (abs(value) ^ 3 * abs(value)).bit_count()


@lru_cache(maxsize=2**16)
def digits_of(value: int) -> tuple[tuple[int, int], ...]:
    """Each (position, sign) that is in some minimal signed digit form of `value`: 3 is 2 + 1, and 4 - 1."""
    fewer = digit_count(value) - 1
    return tuple(
        (position, sign)
        for position in range(abs(value).bit_length() + 1)
        for sign in (1, -1)
        if digit_count(value - (sign << position)) == fewer
    )


def pair_of(one: Digit, other: Digit) -> Pair:
    """The subexpression that two digits form, whatever their order, common shift and common sign."""
    node, position, sign = one
    other_node, other_position, other_sign = other
    shift = other_position - position
    if shift < 0 or (shift == 0 and node > other_node):
        return other_node, node, -shift, sign * other_sign
    return node, other_node, shift, sign * other_sign


def has_digits(row: Row, one: Digit, other: Digit) -> bool:
    """Whether taking both digits out of the row leaves it two digits shorter."""
    node, position, sign = one
    other_node, other_position, other_sign = other
    value = row.get(node, 0)
    if (position, sign) not in digits_of(value):
        return False
    rest = value - (sign << position) if node == other_node else row.get(other_node, 0)
    return (other_position, other_sign) in digits_of(rest)


@lru_cache(maxsize=2**16)
def _digit_masks(value: int, reach: int) -> tuple[int, int, int]:
    """A coefficient's digit count, a mask with a bit per (position, sign), and that with signs swapped."""
    digits = [(min(position, reach), sign) for position, sign in digits_of(value)]
    same = sum({1 << (2 * position + (sign < 0)) for position, sign in digits})
    swapped = sum({1 << (2 * position + (sign > 0)) for position, sign in digits})
    return digit_count(value), same, swapped


def _set_bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


@lru_cache(maxsize=2**16)
def _shared_sum(first: Heights, second: Heights, shift: int, overhead: float) -> tuple[Heights, float, float]:
    """The heights of two heaps' shared sum, the cells that it takes, and those that it saves per use."""
    _, heights, cost = plan_shared(stacked(first, second, shift), 2, overhead)
    saving = term_cost(first, overhead) + term_cost(second, overhead) - term_cost(heights, overhead)
    return (heights, cost, saving) if cost else (heights, 0.01, 0.0)


@lru_cache(maxsize=2**16)
def _cost_and_saving(first: Heights, second: Heights, shift: int, overhead: float) -> tuple[float, float]:
    """The cells that sharing a pair should take in the end, and those that it should save per use."""
    heights, cost, saving = _shared_sum(first, second, shift, overhead)
    return _LONE_BITS if not saving and max(heights) > 1 else (cost, saving)


@lru_cache(maxsize=2**16)
def _max_saving(one: Heights, other: Heights, overhead: float) -> float:
    """A bound on that saving at any shift. Adding leaves a bit in each column that had one."""
    columns = max(len(heights) - heights.count(0) for heights in (one, other))
    saving = term_cost(one, overhead) + term_cost(other, overhead) - term_cost((columns,), overhead)
    return max(saving, _LONE_BITS[1])


class AdderNode(NamedTuple):
    """An input or a shared adder.

    Attributes
    ----------
    heights : Heights
        The shape of its bit heap.
    own_cost, use_cost : float
        The cells that it takes, and those that each use of it adds to a sum.
    inputs : Row
        Its value, as coefficients of the graph's inputs.
    """

    heights: Heights
    own_cost: float
    use_cost: float
    inputs: Row


class AdderGraph:
    """Sums over a graph of shared adders, whose cost is kept up to date as it is edited.

    Parameters
    ----------
    inputs : sequence of Heights
        The shape of each input. These are the first nodes.
    rows : sequence of Row
        The sums to compute.
    overhead : float
        The family's `chain_overhead`.

    Attributes
    ----------
    rows : list of Row
        The same sums, over any nodes. Each pays for every signed digit of its coefficients.
    nodes : list of AdderNode
        Every node ever made. Copies of the graph share this list, and only append to it.
    pairs, node_of : dict
        The definition of each adder that is in use, and the reverse.
    parents : dict
        The adders that read each node.
    changed : dict
        For each row, the nodes whose coefficients changed since the graph was made or copied.
    cost : float
        The cells of all adders and rows.
    reach : int
        One more than the highest position that a digit may have.
    """

    def __init__(self, inputs: Sequence[Heights], rows: Sequence[Row], overhead: float) -> None:
        self.overhead = overhead
        self.rows: list[Row] = [{} for _ in rows]
        self.nodes = [
            AdderNode(heights, 0, term_cost(heights, overhead), {node: 1})
            for node, heights in enumerate(inputs)
        ]
        self.pairs: dict[int, Pair] = {}
        self.node_of: dict[Pair, int] = {}
        self.parents: dict[int, tuple[int, ...]] = {}
        self.changed: dict[int, dict[int, None]] = {}
        self.cost = 0.0
        self.reach = 2 + max(abs(value).bit_length() for row in rows for value in row.values())
        # For each node, a bit for each (row, position, sign) of its digits; and the same with signs swapped.
        self._masks: dict[int, tuple[int, int]] = {}
        for index, row in enumerate(rows):
            for node, value in row.items():
                self.add(index, node, value)

    def copy(self) -> "AdderGraph":
        """A copy that shares each row with the original until it changes that row."""
        twin = copy.copy(self)
        twin.rows = self.rows.copy()
        twin.changed = {}
        twin.pairs = self.pairs.copy()
        twin.node_of = self.node_of.copy()
        twin.parents = self.parents.copy()
        twin._masks = self._masks.copy()
        return twin

    def add(self, index: int, node: int, change: int) -> None:
        """Add `change` to the coefficient of `node` in the row `index`."""
        if index not in self.changed:
            self.changed[index] = {}
            self.rows[index] = self.rows[index].copy()
        self.changed[index][node] = None
        row = self.rows[index]
        old = row.pop(node, 0)
        new = old + change
        if new:
            row[node] = new
        old_count, old_same, old_swapped = _digit_masks(old, self.reach)
        count, same, swapped = _digit_masks(new, self.reach)
        self.cost += (count - old_count) * self.nodes[node].use_cost
        masks = self._masks.get(node, (0, 0))
        offset = 4 * self.reach * index
        self._masks[node] = (
            masks[0] ^ (same ^ old_same) << offset,
            masks[1] ^ (swapped ^ old_swapped) << offset,
        )

    def mask(self, digit: Digit) -> int:
        """Where the digit's node occurs, aligned so that two digits' masks overlap where that pair does."""
        node, position, sign = digit
        return self._masks[node][sign < 0] << 2 * (self.reach - position)

    def substitute(self, one: Digit, other: Digit) -> int:
        """Replace a pair of digits by one node, wherever that pair occurs, and return the node."""
        one, other = sorted((one, other), key=lambda digit: (digit[1], digit[0]))
        pair = pair_of(one, other)
        first, second, shift, relative_sign = pair
        node = self.node_of[pair] if pair in self.node_of else self._new_node(pair)
        _, own_position, own_sign = one
        occurrences = (self.mask(one) & self.mask(other)) >> 2 * (self.reach - own_position)
        for occurrence in _set_bits(occurrences):
            index, position = divmod(occurrence >> 1, 2 * self.reach)
            sign = -own_sign if occurrence & 1 else own_sign
            second_sign = sign * relative_sign
            if has_digits(self.rows[index], (first, position, sign), (second, position + shift, second_sign)):
                self.add(index, first, -sign << position)
                self.add(index, second, -second_sign << (position + shift))
                self.add(index, node, sign << position)
        return node

    def _new_node(self, pair: Pair) -> int:
        first, second, shift, sign = pair
        node = len(self.nodes)
        lower = self.nodes[first]
        upper = self.nodes[second]
        inputs = dict(lower.inputs)
        for source, value in upper.inputs.items():
            inputs[source] = inputs.get(source, 0) + (sign * value << shift)
        heights, cost, saving = _shared_sum(lower.heights, upper.heights, shift, self.overhead)
        self.nodes.append(AdderNode(heights, cost, lower.use_cost + upper.use_cost - saving, inputs))
        self.pairs[node] = pair
        self.node_of[pair] = node
        self.cost += cost
        for child in {first, second}:
            self.parents[child] = (*self.parents.get(child, ()), node)
        return node

    def expand(self, index: int, node: int) -> None:
        """Replace a node in a row by its two operands. If that leaves it one use, replace it there too."""
        first, second, shift, sign = self.pairs[node]
        value = self.rows[index][node]
        self.add(index, node, -value)
        self.add(index, first, value)
        self.add(index, second, sign * value << shift)
        self._remove_if_unshared(node)

    def _remove_if_unshared(self, node: int) -> None:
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
                self._remove_if_unshared(child)


def share_sums(inputs: Sequence[Heights], rows: Sequence[Row], overhead: float, steps: int) -> AdderGraph:
    """A cheap graph for `rows` over `inputs`, after about so many `steps` of annealing."""
    graph = AdderGraph(inputs, rows, overhead)
    search = _AdderSearch()
    mean_term_cost = sum(graph.nodes[node].use_cost for node in rows[0]) / len(rows[0])
    min_gain = len(rows) * mean_term_cost / 3
    while min_gain:
        min_gain = min_gain * _GAIN_DECAY if min_gain > 1 else 0
        for index in range(len(rows)):
            search.extract_pairs(graph, index, graph.rows[index], min_gain, 0)
    best = graph
    search.steps = 0
    while search.steps < steps and best.pairs:
        trial = search.neighbour(graph)
        temperature = _TEMPERATURE * mean_term_cost * (1 - search.steps / steps)
        if trial.cost <= graph.cost + temperature * search.random.expovariate(1):
            graph = trial
            if graph.cost < best.cost:
                best = graph
    return best


class _AdderSearch:
    """The moves of the search. Each adds to `steps` in rough proportion to the time that it takes."""

    def __init__(self) -> None:
        self.random = Random(0)
        self.steps = 0

    def neighbour(self, graph: AdderGraph) -> AdderGraph:
        """A copy in which some of one row's nodes are undone, and the digits that this frees paired anew."""
        graph = graph.copy()
        random = self.random
        index = random.randrange(len(graph.rows))
        while nodes := [node for node in graph.rows[index] if node in graph.pairs]:
            graph.expand(index, random.choice(nodes))
            if random.random() > _UNDO_AGAIN:
                break
        self._use_approximate_match(graph, index)
        changed = [(row, set(nodes)) for row, nodes in graph.changed.items()]
        random.shuffle(changed)
        for row, fresh in changed:
            self.extract_pairs(graph, row, fresh, 0, _NOISE)
        self.steps += 30 + len(graph.pairs) // 4 + 4 * sum(map(len, graph.changed.values()))
        return graph

    def _use_approximate_match(self, graph: AdderGraph, index: int) -> None:
        """Use a node that matches the row only roughly, and let the row's inputs make up the difference."""
        row = graph.rows[index]
        random = self.random
        limit = 1 << (graph.reach - 2)
        options = []
        for node in random.sample(list(graph.pairs), min(len(graph.pairs), _SAMPLED_NODES)):
            inputs = graph.nodes[node].inputs
            common = [source for source, value in inputs.items() if value and source in row]
            self.steps += 4
            if 2 * len(common) <= len(inputs):
                continue
            # The node's lowest digit of one common input is aligned with each of the row's.
            anchor = random.choice(common)
            lowest, own_sign = digits_of(inputs[anchor])[0]
            for position, sign in digits_of(row[anchor]):
                if position < lowest:
                    continue
                factor = sign * own_sign << (position - lowest)
                after = {source: row.get(source, 0) - factor * value for source, value in inputs.items()}
                bonus = _MAX_BONUS * graph.nodes[anchor].use_cost * random.random()
                gain = bonus - graph.nodes[node].use_cost
                for source, value in after.items():
                    digits_saved = digit_count(row.get(source, 0)) - digit_count(value)
                    gain += graph.nodes[source].use_cost * digits_saved
                self.steps += 6 + 3 * len(inputs)
                if gain > 0 and max(map(abs, (row.get(node, 0) + factor, *after.values()))) < limit:
                    options.append((gain, node, factor))
        if options:
            _, node, factor = max(options)
            graph.add(index, node, factor)
            for source, value in graph.nodes[node].inputs.items():
                graph.add(index, source, -factor * value)

    def extract_pairs(
        self, graph: AdderGraph, index: int, fresh: Iterable[int], min_gain: float, noise: float
    ) -> None:
        """Greedily make or reuse nodes for those of a row's pairs of digits that have a `fresh` node.

        A pair must gain more than `min_gain`. `noise` perturbs the order in which pairs are taken.
        """
        row = graph.rows[index]
        fresh = set(fresh)
        nodes = graph.nodes
        shapes = {nodes[node].heights for node in row} if min_gain else set()
        # The digits that a new one can pair with.
        masks: dict[Digit, int] = {
            (node, position, sign): graph.mask((node, position, sign))
            for node, value in row.items()
            if node not in fresh
            for position, sign in digits_of(value)
            if position < graph.reach
        }
        queue: list[tuple[float, int, Digit, Digit]] = []
        self.steps += 6 + len(masks)

        def enqueue(one: Digit, other: Digit, uses: int) -> None:
            pair = pair_of(one, other)
            first, second, shift, _ = pair
            cost, saving = _cost_and_saving(
                nodes[first].heights, nodes[second].heights, shift, graph.overhead
            )
            gain = uses * saving - (0 if pair in graph.node_of else cost)
            self.steps += 4
            if gain > min_gain:
                heapq.heappush(queue, (-gain * (1 + noise * self.random.random()), uses, one, other))

        def enqueue_pairs_of(node: int) -> None:
            too_few = 1
            if min_gain:  # Most pairs occur too seldom to gain that much, and need not be priced.
                shape = nodes[node].heights
                shapes.add(shape)
                max_saving = max(_max_saving(shape, other, graph.overhead) for other in shapes)
                too_few = max(int(min_gain / max_saving), 1)
            for position, sign in digits_of(graph.rows[index].get(node, 0)):
                digit = node, position, sign
                if digit in masks or position >= graph.reach:
                    continue
                mask = graph.mask(digit)
                if mask.bit_count() > too_few:
                    for other, other_mask in masks.items():
                        uses = (mask & other_mask).bit_count()
                        if uses > too_few:
                            enqueue(digit, other, uses)
                # An adder that exists already is worth even one more use.
                for parent in graph.parents.get(node, ()):
                    first, second, shift, relative_sign = graph.pairs[parent]
                    if first == node:
                        other = second, position + shift, sign * relative_sign
                    else:
                        other = first, position - shift, sign * relative_sign
                    if other in masks:
                        enqueue(digit, other, 1)
                masks[digit] = mask
                self.steps += 5 + len(masks) // 4

        for node in [node for node in row if node in fresh]:
            enqueue_pairs_of(node)
        while queue:
            _, uses, one, other = heapq.heappop(queue)
            self.steps += 2
            if not has_digits(graph.rows[index], one, other):
                continue
            uses_left = (graph.mask(one) & graph.mask(other)).bit_count()
            if uses_left < uses:
                enqueue(one, other, uses_left)
                continue
            node = graph.substitute(one, other)
            self.steps += 25
            for digit in [digit for digit in masks if digit[0] in (node, one[0], other[0])]:
                if digit[1:] not in digits_of(graph.rows[index].get(digit[0], 0)):
                    del masks[digit]
            enqueue_pairs_of(node)
