"""Symbolic model checking with binary decision diagrams (BDDs): image computation and reachability.

A BDD over the registers is a set of *states*. One that also constrains the free variables, such as the
inputs, is a set of *cycles*. A word is a sequence of BDDs, least significant first.

The variable order comes from the roles that cores mark their signals with (`hwnn.hdl.marks`). It decides how
large the diagrams grow, and never what they say.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import reduce
from operator import and_, or_
from typing import NamedTuple

from oxidd.bcdd import BCDDFunction, BCDDManager
from oxidd.util import BooleanOperator

from hwnn.hdl.marks import Role

Bdd = BCDDFunction
Word = Sequence[Bdd]

MAX_NODES = 1 << 24
_CACHE_ENTRIES = 1 << 18
# Garbage is collected when there are this many more nodes than twice those that were last alive.
_SPARE_NODES = 1 << 18
_MAX_CLUSTER_NODES = 10_000

# The conjunction of some registers' transition relations, and its support.
_Cluster = tuple[Bdd, set[int]]
# Relations to conjoin in turn, each with the cube of the variables to quantify away as it is applied.
_Schedule = list[tuple[Bdd, Bdd]]

# The sections of the variable order, from the top down.
_SECTIONS = list(Role)[: list(Role).index(Role.WEIGHT_REQUEST) + 1]
# Within these sections, each stage's variables stay together, from the last stage to the first.
STAGE_SECTIONS = _SECTIONS[_SECTIONS.index(Role.ROUND) : _SECTIONS.index(Role.CONTENTS)]


class VariableInfo(NamedTuple):
    """The register or port that a variable is a bit of. `stage` is the index of its stage, if it has one."""

    name: str
    roles: frozenset[Role]
    stage: int | None = None

    @classmethod
    def of(cls, name: str, *roles: Role) -> "VariableInfo":
        return cls(name, frozenset(roles))


_ANONYMOUS = VariableInfo.of("", Role.GLOBAL)


def _variable_order(variables: Sequence[tuple[VariableInfo, int]]) -> list[int]:
    """Return the indices of `variables`, each a word and a bit position, from the top of the order down."""
    top_bits = dict(sorted((word.name, bit) for word, bit in variables))
    keys = [_sort_key(word, bit, top_bits[word.name]) for word, bit in variables]
    return sorted(range(len(keys)), key=keys.__getitem__)


def _sort_key(word: VariableInfo, bit: int, top_bit: int) -> tuple[int, int, int, int, str, int]:
    """Order by section, then by stage and the section within it, then by word, and last by bit."""
    section = next((role for role in reversed(_SECTIONS) if role in word.roles), Role.CONTROL)
    index = _SECTIONS.index(section)
    # Related counters are interleaved bit by bit.
    interleaved = {Role.VECTOR_COUNT: (bit, ""), Role.BEAT: (top_bit - bit, word.name)}
    within = interleaved.get(section, (0, word.name))
    stages_start = _SECTIONS.index(STAGE_SECTIONS[0])
    stage_rank = 1 if word.stage is None else -word.stage
    if section in STAGE_SECTIONS:
        return stages_start, stage_rank, index, *within, -bit
    if word.stage and Role.INPUT_BUFFER in word.roles:  # The stage before fills it. The first has none.
        return stages_start, stage_rank, index - len(_SECTIONS), *within, -bit
    return index, 0, 0, *within, -bit


class SymbolicMachine:
    """A state machine in BDDs. Its variables are numbered, and any that is not a register's is free.

    Work on it raises `TimeoutError` once `should_stop` returns true.

    Attributes
    ----------
    next_variables : dict
        For each register's variable, the variable for its value in the next cycle.
    transitions : dict
        For each register's variable, the relation between this cycle and that next value.
    """

    def __init__(self, should_stop: Callable[[], bool]) -> None:
        self._should_stop = should_stop
        self.manager = BCDDManager(MAX_NODES, _CACHE_ENTRIES, 1)
        self.true = self.manager.true()
        self.false = self.manager.false()
        self.next_variables: dict[int, int] = {}
        self.transitions: dict[int, Bdd] = {}
        self._variables: list[tuple[VariableInfo, int]] = []
        self._gc_threshold = _SPARE_NODES

    def free_variable(self, info: VariableInfo = _ANONYMOUS) -> Bdd:
        """Make a variable that may take any value in any cycle."""
        return self._new_variable(info, 0)

    def register(self, info: VariableInfo, bit: int) -> Bdd:
        """Make one bit of a register, and return its present value."""
        now = self._new_variable(info, bit)
        following = self._new_variable(info, bit)
        self.next_variables[variable_of(now)] = variable_of(following)
        return now

    def word(self, info: VariableInfo, bits: int) -> list[Bdd]:
        """Make a register of so many `bits`."""
        return [self.register(info, bit) for bit in range(bits)]

    def _new_variable(self, info: VariableInfo, bit: int) -> Bdd:
        self._variables.append((info, bit))
        return self.manager.var(self.manager.add_vars(1)[0])

    def order_variables(self) -> None:
        """Set the variable order. Until then, only small diagrams can be built."""
        self.manager.set_var_order(_variable_order(self._variables))

    def with_role(self, role: Role) -> set[int]:
        """Return the variables that have a `role`."""
        return {number for number, (info, _) in enumerate(self._variables) if role in info.roles}

    def next(self, registers: Word) -> list[Bdd]:
        """Return the variables for the values of `registers` in the next cycle."""
        return [self.manager.var(self.next_variables[variable_of(register)]) for register in registers]

    def set_next(self, registers: Word, values: Word) -> None:
        """Make `registers` take `values` at each clock edge."""
        for register, following, value in zip(registers, self.next(registers), values, strict=True):
            self.transitions[variable_of(register)] = following.equiv(value)

    def checkpoint(self) -> None:
        """Raise `TimeoutError` if work should stop. Free dead nodes early, as small tables are quicker."""
        if self._should_stop():
            raise TimeoutError
        if self.manager.approx_num_inner_nodes() > self._gc_threshold:
            self.manager.gc()
            self._gc_threshold = 2 * self.manager.num_inner_nodes() + _SPARE_NODES

    def all(self, bits: Iterable[Bdd]) -> Bdd:
        return reduce(and_, bits, self.true)

    def any(self, bits: Iterable[Bdd]) -> Bdd:
        return reduce(or_, bits, self.false)

    def constant(self, number: int, width: int) -> list[Bdd]:
        return [self.true if number >> position & 1 else self.false for position in range(width)]

    def equal(self, one: Word, other: Word) -> Bdd:
        return self.all(a.equiv(b) for a, b in zip(one, other, strict=True))

    def equals(self, word: Word, number: int) -> Bdd:
        return self.false if number >> len(word) else self.equal(word, self.constant(number, len(word)))

    def up_down(self, word: Word, up: Bdd, down: Bdd) -> list[Bdd]:
        """Return the next value of an up/down counter, which wraps."""
        return add(word, [down] * len(word), up)[:-1]


def add(one: Word, other: Word, carry: Bdd) -> list[Bdd]:
    """Return the sum of two words and a carry, followed by the carry out."""
    total = []
    for a, b in zip(one, other, strict=True):
        total.append(a ^ b ^ carry)
        carry = (a ^ b).ite(carry, a)
    return [*total, carry]


def mux_word(condition: Bdd, if_true: Word, if_false: Word) -> list[Bdd]:
    """Return one of two words."""
    return [condition.ite(a, b) for a, b in zip(if_true, if_false, strict=True)]


def variable_of(bit: Bdd) -> int:
    """Return the number of the variable that `bit` is."""
    number = bit.node_var()
    assert number is not None
    return number


def support(bit: Bdd) -> set[int]:
    """Return the variables that `bit` depends on."""
    seen = {bit}
    stack = [bit]
    while stack:
        new = set(stack.pop().cofactors() or ()) - seen
        seen |= new
        stack += new
    return {number for number in map(Bdd.node_var, seen) if number is not None}


class ImageComputation:
    """Images and preimages of sets of states, over the cone of influence of `roots`.

    The transition relation is partitioned into clusters, with early quantification. The registers in `cut`
    are taken to be free. A register with no transition takes the next value that the cycles give it.
    """

    def __init__(self, machine: SymbolicMachine, roots: Iterable[Bdd], cut: Container[int] = ()) -> None:
        self._machine = machine
        cone = set[int]().union(*map(support, roots))
        supports: dict[Bdd, set[int]] = {}
        pending = list(cone)
        while pending:
            number = pending.pop()
            if number in machine.transitions and number not in cut:
                transition = machine.transitions[number]
                supports[transition] = support(transition)
                pending += supports[transition] - cone
                cone |= supports[transition]
        registers = cone & machine.next_variables.keys()
        following = {now: machine.next_variables[now] for now in registers if now not in cut}
        self._next_variables = following
        self._current = cone - set(following.values())

        self._free_cube = self._cube(self._current - following.keys())
        self._current_cube = self._cube(self._current)
        self._driven_cube = self._cube(
            following[now] for now in following.keys() & machine.transitions.keys()
        )
        self._undriven_cube = self._cube(
            following[now] for now in following.keys() - machine.transitions.keys()
        )
        var = machine.manager.var
        self._to_current = Bdd.make_substitution((then, var(now)) for now, then in following.items())
        self._to_next = Bdd.make_substitution((now, var(then)) for now, then in following.items())
        clusters = self._clusters(supports)
        self._forwards = self._schedule(clusters, self._current)
        self._backwards = self._schedule(clusters, set(following.values()))

    def states(self, cycles: Bdd) -> Bdd:
        """Return the states in which these `cycles` begin."""
        return cycles.exists(self._free_cube)

    def image(self, cycles: Bdd, relation: Bdd | None = None) -> Bdd:
        """Return the states that follow `cycles`, by any transition, or by one in `relation`."""
        schedule = self._forwards if relation is None else [(relation, self._current_cube)]
        return self._apply(cycles, schedule).substitute(self._to_current)

    def preimage(self, states: Bdd, among: Bdd) -> Bdd:
        """Return those of the cycles `among` that lead into `states`."""
        return self._apply(states.substitute(self._to_next) & among, self._backwards)

    def relation(self, cycles: Bdd) -> Bdd:
        """Return the transition relation for these `cycles` as one BDD. It is small if all are reachable."""
        return self._apply(cycles, [(cluster, self._machine.true) for cluster, _ in self._forwards])

    def preimages(self, states: Bdd, relation: Bdd, conditions: Iterable[Bdd]) -> list[Bdd]:
        """Return, for each condition, the cycles that meet it and lead into `states` by `relation`."""
        cycles = self._apply(states.substitute(self._to_next), [(relation, self._driven_cube)])
        return [self._apply(cycles, [(condition, self._undriven_cube)]) for condition in conditions]

    def cube_without(self, kept: set[int]) -> Bdd:
        """Return the cube of all variables but the `kept` ones, for this cycle and the next."""
        dropped = self._current - kept
        following = self._next_variables
        return self._cube(dropped | {following[now] for now in dropped & following.keys()})

    def longest_stay(self, states: Bdd, cycles: Bdd) -> tuple[int, Bdd]:
        """Return how many such `cycles` can follow each other, and the `states` that can loop forever."""
        count = 0
        while True:
            with_predecessor = states & self.image(states & cycles)
            if with_predecessor == states:
                break
            if with_predecessor.satisfiable():
                count += 1
            states = with_predecessor
        while True:
            with_successor = self.states(self.preimage(states, states & cycles))
            if with_successor == states:
                return count, states
            states = with_successor

    def pick(self, cycles: Bdd) -> Bdd:
        """Return one of the `cycles`, with every variable fixed."""
        manager = self._machine.manager
        values = cycles.pick_cube()
        assert values is not None
        upwards = sorted(self._current, key=manager.var_to_level, reverse=True)
        return self._machine.all(
            manager.var(number) if values[number] else manager.not_var(number) for number in upwards
        )

    def _cube(self, variables: Iterable[int]) -> Bdd:
        return self._machine.all(map(self._machine.manager.var, variables))

    def _clusters(self, supports: dict[Bdd, set[int]]) -> list[_Cluster]:
        """Conjoin transitions from the lowest register up. All of them in one BDD would be too large."""

        def level(transition: Bdd) -> int:
            levels = map(self._machine.manager.var_to_level, supports[transition] - self._current)
            return max(levels, default=0)

        clusters: list[_Cluster] = []
        for transition in sorted(supports, key=level, reverse=True):
            if clusters:
                last, last_support = clusters[-1]
                joined = last & transition
                if joined.node_count() < _MAX_CLUSTER_NODES:
                    clusters[-1] = joined, last_support | supports[transition]
                    continue
            clusters.append((transition, supports[transition]))
        return clusters

    def _schedule(self, clusters: list[_Cluster], quantified: set[int]) -> _Schedule:
        """Quantify each variable away with the last cluster that reads it."""
        last_use = dict.fromkeys(quantified, 0)
        for index, (_, reads) in enumerate(clusters):
            last_use |= dict.fromkeys(reads & quantified, index)
        return [
            (cluster, self._cube(number for number, last in last_use.items() if last == index))
            for index, (cluster, _) in enumerate(clusters)
        ]

    def _apply(self, states: Bdd, schedule: _Schedule) -> Bdd:
        for cluster, dropped in schedule:
            self._machine.checkpoint()
            states = states.apply_exists(BooleanOperator.AND, cluster, dropped)
        return states


class ReachableStates:
    """Breadth-first reachability from reset.

    One cycle with `reset` leads from any state to the set `start`. Only cycles that are `running` follow it.
    """

    def __init__(self, images: ImageComputation, reset: Bdd, running: Bdd) -> None:
        self.images = images
        self.reset = reset
        self.running = running
        self.start = images.image(reset)
        self.states = self.start

    def rings(self) -> Iterator[Bdd]:
        """Yield the onion rings: the states first reached after 0, 1, 2 and more cycles.

        Once the last is yielded, `states` has them all.
        """
        ring = self.start
        reached = self.start
        while ring.satisfiable():
            yield ring
            ring = reached.imp_strict(self.images.image(ring & self.running))
            reached |= ring
        require(self.start | self.images.image(reached & self.running), within=reached)
        self.states = reached

    def explore(self) -> Bdd:
        """Return all the reachable states."""
        for _ in self.rings():
            pass
        return self.states

    def path(self, last: Bdd) -> list[Bdd]:
        """Return a shortest run to one of the cycles `last`. Only this needs to keep the rings."""
        images = self.images
        rings = []
        for ring in self.rings():
            if (ring & last).satisfiable():
                break
            rings.append(ring)
        path = [images.pick(ring & last)]
        for ring in reversed(rings):
            path.append(images.pick(images.preimage(images.states(path[-1]), ring & self.running)))
        return path[::-1]


def require(states: Bdd, *, within: Bdd) -> None:
    """Check one inclusion of an inductive invariant. Only a fault in the prover can make this fail."""
    if not states.imp(within).valid():
        raise RuntimeError("the prover's invariant does not hold")
