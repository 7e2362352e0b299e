"""The states that can follow a reset.

The order of the variables. It decides how large the diagrams grow, and never what they say.

A state machine in binary decision diagrams, and arithmetic on words of them, lowest bit first.

Whole sets of a machine's states, stepped forwards and backwards.
"""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import reduce
from operator import and_, or_

from oxidd.bcdd import BCDDFunction, BCDDManager
from oxidd.util import BooleanOperator

# From the top down, with a name in the last section that it matches. First comes where the work has got to,
# slow counters first; then what the core holds; and last what the source and the weight port do meanwhile.
_SECTIONS = {
    "choices": r"^$|^rst$|^restart|^spoilt|^(o_|m_axis_t)ready",
    "rounds": r"sequencer\.(layer|turn|working|rest)",
    "passes": r"passes_left",
    "others": r"(?!)",
    "results": r"hidden\.write_(part|row)",
    "flags": r"_delayed|drain|first|(last|layer)\d$|\.last$|stage_valid",
    "steps": r"steps_left",
    "reading": r"read_(part|row|start)|shown_part",
    "hidden row": r"hidden\.rows\.row",
    "contents": r"held|_set|has_vector|\.due|live|o_valid|stalled|owned",
    "source": r"^(i_|s_axis_t)(valid|last)",
    "counts": r"owed|ahead$|in_flight",
    "beats": r"beats_in|too_long|^position|(^|weight_port\.|aligner\.)(beat|begun)"
    r"|inputs\.(write_|rows\.)row",
    "parts": r"inputs\.write_part",
    "weight port": r"^lite_|^s_axil|^w_|weight_port\.(access|progress|w_)",
}
_PLACES = list(_SECTIONS)
_STAGED = range(_PLACES.index("rounds"), _PLACES.index("contents"))
_STAGE = re.compile(r"(?:part|layers?)(\d+)\w*\.")

Rank = tuple[int, int, int, int, str, int]


def ordered(variables: Sequence[tuple[str, int]]) -> list[int]:
    """The numbers of variables, each of which is some bit of a named word."""
    tops = dict(sorted(variables))
    ranks = [_rank(name, bit, tops[name]) for name, bit in variables]
    return sorted(range(len(ranks)), key=ranks.__getitem__)


def _rank(name: str, bit: int, top: int) -> Rank:
    """Each stage's work stays together, from the last stage to the first. Related counts go bit by bit."""
    section = next((each for each in reversed(_PLACES) if re.search(_SECTIONS[each], name)), "others")
    if name.endswith("rows.row") and bit == 0:  # It chooses a buffer's set.
        section = "contents"
    place = _PLACES.index(section)
    within = {"counts": (bit, ""), "beats": (top - bit, name)}.get(section, (0, name))
    found = _STAGE.search(name)
    if found and name.endswith("o_valid"):
        place = _PLACES.index("passes")
    stage = -int(found[1]) if found else 1
    if place in _STAGED:
        return _STAGED.start, stage, place, *within, -bit
    if stage and re.search(r"_inputs\.|vectors_held", name):  # The stage before fills this buffer.
        return _STAGED.start, stage, place - len(_PLACES), *within, -bit
    return place, 0, 0, *within, -bit


MAX_NODES = 1 << 24
_CACHE_ENTRIES = _SPARE_NODES = 1 << 18

Bit = BCDDFunction
Word = Sequence[Bit]


class SymbolicMachine:
    """Variables are numbered. `later` has each register's variable for the next cycle.

    `steps` says, for each register, how that follows from this cycle. Any other variable is a free choice.
    """

    def __init__(self, is_late: Callable[[], bool]) -> None:
        self._is_late = is_late
        self.manager = BCDDManager(MAX_NODES, _CACHE_ENTRIES, 1)
        self.true, self.false = self.manager.true(), self.manager.false()
        self.later: dict[int, int] = {}
        self.steps: dict[int, Bit] = {}
        self._names: list[tuple[str, int]] = []
        self._crowded = _SPARE_NODES

    def choice(self, name: str = "") -> Bit:
        return self._variable(name, 0)

    def register(self, name: str, bit: int) -> Bit:
        now, later = self._variable(name, bit), self._variable(name, bit)
        self.later[variable(now)] = variable(later)
        return now

    def word(self, name: str, bits: int) -> list[Bit]:
        return [self.register(name, bit) for bit in range(bits)]

    def _variable(self, name: str, bit: int) -> Bit:
        self._names.append((name, bit))
        return self.manager.var(self.manager.add_vars(1)[0])

    def arrange(self) -> None:
        """Put the variables in order. Until then, only small diagrams can be built."""
        self.manager.set_var_order(ordered(self._names))

    def named(self, pattern: str) -> set[int]:
        return {number for number, (name, _) in enumerate(self._names) if re.search(pattern, name)}

    def next(self, registers: Word) -> list[Bit]:
        return [self.manager.var(self.later[variable(each)]) for each in registers]

    def load(self, registers: Word, values: Word) -> None:
        for register, later, value in zip(registers, self.next(registers), values, strict=True):
            self.steps[variable(register)] = later.equiv(value)

    def pause(self) -> None:
        """Give up if it is late. Free dead nodes long before room runs out, as small tables are quicker."""
        if self._is_late():
            raise TimeoutError
        if self.manager.approx_num_inner_nodes() > self._crowded:
            self.manager.gc()
            self._crowded = 2 * self.manager.num_inner_nodes() + _SPARE_NODES

    def all(self, bits: Iterable[Bit]) -> Bit:
        return reduce(and_, bits, self.true)

    def any(self, bits: Iterable[Bit]) -> Bit:
        return reduce(or_, bits, self.false)

    def constant(self, number: int, width: int) -> list[Bit]:
        return [self.true if number >> place & 1 else self.false for place in range(width)]

    def equal(self, one: Word, other: Word) -> Bit:
        return self.all(a.equiv(b) for a, b in zip(one, other, strict=True))

    def equals(self, word: Word, number: int) -> Bit:
        return self.false if number >> len(word) else self.equal(word, self.constant(number, len(word)))

    def count(self, word: Word, up: Bit, down: Bit) -> list[Bit]:
        return add(word, [down] * len(word), up)[:-1]


def add(one: Word, other: Word, carry: Bit) -> list[Bit]:
    """The sum, and the carry out above it."""
    total = []
    for a, b in zip(one, other, strict=True):
        total.append(a ^ b ^ carry)
        carry = (a ^ b).ite(carry, a)
    return [*total, carry]


def choose(condition: Bit, one: Word, otherwise: Word) -> list[Bit]:
    return [condition.ite(a, b) for a, b in zip(one, otherwise, strict=True)]


def variable(bit: Bit) -> int:
    number = bit.node_var()
    assert number is not None
    return number


def support(bit: Bit) -> set[int]:
    """The variables that it depends on."""
    seen, stack = {bit}, [bit]
    while stack:
        fresh = set(stack.pop().cofactors() or ()) - seen
        seen |= fresh
        stack += fresh
    return {number for each in seen if (number := each.node_var()) is not None}


_CLUSTER_NODES = 10_000

# Some steps joined, and the variables that they read.
_Cluster = tuple[Bit, set[int]]


class ImageComputation:
    """Over the registers that `roots` depend on, however remotely. Those that are `cut` are free choices.

    A set of states may fix some choices too, and is then a set of cycles. A register with no step takes
    the next value that the cycles give it.
    """

    def __init__(self, machine: SymbolicMachine, roots: Iterable[Bit], cut: Container[int] = ()) -> None:
        self._machine, manager = machine, machine.manager
        seen = set[int]().union(*map(support, roots))
        steps, waiting = dict[Bit, set[int]](), list(seen)
        while waiting:
            if (number := waiting.pop()) in machine.steps and number not in cut:
                step = machine.steps[number]
                steps[step] = support(step)
                waiting += steps[step] - seen
                seen |= steps[step]
        self._later = later = {
            now: machine.later[now] for now in seen & machine.later.keys() if now not in cut
        }
        self._current = seen - {*later.values()}
        self._choices, self._all_current = self._cube(self._current - later.keys()), self._cube(self._current)
        self._stepped = self._cube(later[now] for now in later.keys() & machine.steps.keys())
        self._unstepped = self._cube(later[now] for now in later.keys() - machine.steps.keys())
        self._to_now = Bit.make_substitution((then, manager.var(now)) for now, then in later.items())
        self._to_later = Bit.make_substitution((now, manager.var(then)) for now, then in later.items())
        clusters = self._clusters(steps)
        self._forwards = self._schedule(clusters, self._current)
        self._backwards = self._schedule(clusters, {*later.values()})

    def states(self, cycles: Bit) -> Bit:
        return cycles.exists(self._choices)

    def after(self, cycles: Bit, steps: Bit | None = None) -> Bit:
        """The states that follow, by any step, or by one of some `steps`."""
        schedule = self._forwards if steps is None else [(steps, self._all_current)]
        return self._apply(cycles, schedule).substitute(self._to_now)

    def before(self, states: Bit, among: Bit) -> Bit:
        """The cycles `among` some that lead into `states`."""
        return self._apply(states.substitute(self._to_later) & among, self._backwards)

    def steps(self, cycles: Bit) -> Bit:
        """These cycles and their next states, as one diagram. That is small if all can follow a reset."""
        return self._apply(cycles, [(cluster, self._machine.true) for cluster, _ in self._forwards])

    def before_each(self, states: Bit, steps: Bit, conditions: Iterable[Bit]) -> list[Bit]:
        """For each condition, the cycles that meet it and lead into `states` by one of some `steps`."""
        cycles = self._apply(states.substitute(self._to_later), [(steps, self._stepped)])
        return [self._apply(cycles, [(each, self._unstepped)]) for each in conditions]

    def all_but(self, kept: set[int]) -> Bit:
        """The other variables, for this cycle and the next."""
        dropped = self._current - kept
        return self._cube(dropped | {self._later[each] for each in dropped & self._later.keys()})

    def longest_stay(self, states: Bit, cycles: Bit) -> tuple[int, Bit]:
        """How many such `cycles` can follow each other, and the states from which they can go on for ever."""
        count = 0
        while states != (remaining := states & self.after(states & cycles)):
            count, states = count + remaining.satisfiable(), remaining
        while states != (remaining := self.states(self.before(states, states & cycles))):
            states = remaining
        return count, states

    def pick(self, cycles: Bit) -> Bit:
        """One of them, with every variable fixed."""
        values, manager = cycles.pick_cube(), self._machine.manager
        assert values is not None
        upwards = sorted(self._current, key=manager.var_to_level, reverse=True)
        return self._machine.all((manager.var if values[each] else manager.not_var)(each) for each in upwards)

    def _cube(self, variables: Iterable[int]) -> Bit:
        return self._machine.all(map(self._machine.manager.var, variables))

    def _clusters(self, steps: dict[Bit, set[int]]) -> list[_Cluster]:
        """From the lowest register up. All steps in one diagram would be too large."""
        level, clusters = self._machine.manager.var_to_level, list[_Cluster]()
        for step in sorted(steps, key=lambda step: -max(map(level, steps[step] - self._current), default=0)):
            if clusters and (joined := clusters[-1][0] & step).node_count() < _CLUSTER_NODES:
                clusters[-1] = joined, clusters[-1][1] | steps[step]
            else:
                clusters.append((step, steps[step]))
        return clusters

    def _schedule(self, clusters: list[_Cluster], dropped: set[int]) -> list[tuple[Bit, Bit]]:
        """Each cluster, with the variables to drop as no later one reads them."""
        last_use = dict.fromkeys(dropped, 0)
        last_use |= {each: index for index, (_, reads) in enumerate(clusters) for each in reads & dropped}
        return [
            (cluster, self._cube(each for each, last in last_use.items() if last == index))
            for index, (cluster, _) in enumerate(clusters)
        ]

    def _apply(self, states: Bit, schedule: list[tuple[Bit, Bit]]) -> Bit:
        for cluster, dropped in schedule:
            self._machine.pause()
            states = states.apply_exists(BooleanOperator.AND, cluster, dropped)
        return states


class ReachableStates:
    """One cycle with `reset` leads from any state to the `start`. Only cycles that are `running` follow."""

    def __init__(self, search: ImageComputation, reset: Bit, running: Bit) -> None:
        self.search, self.reset, self.running = search, reset, running
        self.start = self.states = search.after(reset)

    def rings(self) -> Iterator[Bit]:
        """The states first reached after 0, 1, 2 and more cycles. When they end, `states` has them all."""
        ring = reached = self.start
        while ring.satisfiable():
            yield ring
            ring = reached.imp_strict(self.search.after(ring & self.running))
            reached |= ring
        require(self.start | self.search.after(reached & self.running), within=reached)
        self.states = reached

    def explore(self) -> Bit:
        for _ in self.rings():
            pass
        return self.states

    def path(self, last: Bit) -> list[Bit]:
        """A shortest run to one of the cycles `last`. Only this needs to keep the rings."""
        search, rings = self.search, []
        for ring in self.rings():
            if (ring & last).satisfiable():
                break
            rings.append(ring)
        path = [search.pick(ring & last)]
        for ring in reversed(rings):
            path.append(search.pick(search.before(search.states(path[-1]), ring & self.running)))
        return path[::-1]


def require(states: Bit, *, within: Bit) -> None:
    """Part of the last check of an invariant. Only a fault in the prover can fail it."""
    if not states.imp(within).valid():
        raise RuntimeError("the prover's invariant does not hold")
