"""Whether a tag can stray, searched backwards from the output, one place at a time.

Where data can go in one cycle: from which registers and memories to which, and when.

One piece of data on its way through a core, and what it means for it to stray.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from hwnn.proof.streams.bdd import Bit, ReachableStates, SymbolicMachine, Word, require, support, variable
from hwnn.proof.streams.control import Control
from hwnn.proof.streams.graph import BitNode
from hwnn.proof.streams.monitor import Monitor


class MemoryColumn(NamedTuple):
    """One bit of a memory's rows."""

    memory: str
    place: int


# The most bits of data in a group of gates: more than a LUT has.
_LEAVES = 8
INPUT = 0
# The input port, a register's net or a column.
Holder = int | MemoryColumn
# For each condition, the holders whose data arrives if it holds.
Flow = dict[Bit, frozenset[Holder]]


class Flows:
    """Only control stops data: a multiplexer that looks elsewhere, a gate that is forced, or another row.

    Holders that always hold the same data share a place. Place 0 is the input. `moves` has the condition
    for each pair of places, and `shown` for each place to reach the output. `rows` says where in a memory.
    It is not followed into the modules whose names end as in `kept`.
    """

    def __init__(self, control: Control, output: Sequence[int], kept: tuple[str, ...]) -> None:
        self._control, self._graph, self._machine = control, control.graph, control.machine
        self._kept = kept
        self.rows: dict[str, Word] = {}
        self._flows: dict[int, Flow] = {}
        # For the few opaque nets that control can force: when they may be 0, and when 1.
        self._forced: dict[int, tuple[Bit, Bit]] = {}
        self._scratch = [self._machine.choice() for _ in range(_LEAVES)]
        self._reads: dict[str, BitNode] = {}
        shown, feeds = self._joined(map(self._flow, output)), dict[Holder, Flow]()
        waiting = set(_holders(shown))
        while waiting := waiting - {INPUT}:
            feeds |= {holder: self._feed(holder) for holder in waiting}
            waiting = {each for holder in waiting for each in _holders(feeds[holder]) if each not in feeds}
        self._places = self._share(feeds)
        self.holders = {place: holder for holder, place in self._places.items()}
        self.shown = self._by_place(shown)
        self.moves = {
            (source, place): condition
            for place, holder in self.holders.items()
            for source, condition in self._by_place(feeds.get(holder, {})).items()
        }

    def name(self, place: int) -> str:
        holder = self.holders[place]
        return (
            holder.memory
            if isinstance(holder, MemoryColumn)
            else self._graph.name(holder)
            if place
            else "input"
        )

    def _feed(self, holder: Holder) -> Flow:
        self._machine.pause()
        if not isinstance(holder, MemoryColumn):
            return self._flow(*self._graph.nodes[holder].operands)
        machine, row = self._machine, self._machine.next(self.rows[holder.memory])
        stays, arrivals = machine.equal(self.rows[holder.memory], row), []
        for write in self._graph.writes(self._reads[holder.memory].cell):
            hit = self._control.value(write.inputs["EN"][holder.place])
            if hit.satisfiable():
                hit &= self._names(write.inputs["ADDR"], row)
                arrivals.append(_guarded(self._flow(write.inputs["DATA"][holder.place]), hit))
                stays &= ~hit
        return self._joined([*arrivals, {stays: frozenset([holder])}])

    def _names(self, address: Sequence[int], row: Word) -> Bit:
        return self._machine.equal(self._control.word([*address, *[0] * (len(row) - len(address))]), row)

    def _flow(self, net: int) -> Flow:
        graph, flows = self._graph, self._flows

        def enters(number: int) -> bool:
            return number in graph.sampled and number not in flows and not graph.is_register(number)

        for number in graph.cone([net], enters):
            if number in graph.sampled and number not in flows:
                flows[number] = self._through(number, graph.nodes[number])
        return flows.get(net, {})

    def _through(self, number: int, node: BitNode) -> Flow:
        machine, cell = self._machine, node.cell
        if node.kind == "input":
            return {machine.true: frozenset([INPUT])}
        if node.kind != "and" and cell.scope.path.endswith(self._kept):
            return {}
        if node.kind == "register":
            return {machine.true: frozenset([number])}
        flows = [self._flows[each] if each in self._graph.sampled else {} for each in node.operands]
        if node.kind == "mux":
            flows[1:] = map(_guarded, flows[1:], self._levels(node.operands[0]))
        elif node.kind in ("and", "xor") and self._is_steered(node):
            if (flow := self._through_gates(number)) is not None:
                return flow
        elif node.kind == "bit" and self._graph.writes(cell):
            if cell.memory not in self._reads:
                self._reads[cell.memory] = node
                self.rows[cell.memory] = machine.word(f"{cell.memory}.row", len(cell.inputs["ADDR"]))
            column = frozenset([MemoryColumn(cell.memory, node.place)])
            flows.append({self._names(cell.inputs["ADDR"], self.rows[cell.memory]): column})
        return self._joined(flows)

    def _levels(self, net: int) -> tuple[Bit, Bit]:
        """When it may be 0, and when 1."""
        if net in self._graph.opaque:
            return self._forced.get(net, (self._machine.true, self._machine.true))
        return ~(value := self._control.value(net)), value

    def _is_steered(self, gate: BitNode) -> bool:
        return any(
            net in self._forced or (net > 1 and net not in self._graph.opaque) for net in gate.operands
        )

    def _through_gates(self, number: int) -> Flow | None:
        """Gates that control has a say in are judged together: one by one, `a | a & b` would pass `b` on."""
        graph, machine = self._graph, self._machine
        leaves: dict[int, Bit] = {}

        def value(net: int) -> Bit:
            if net not in graph.opaque:
                return self._control.value(net)
            node = graph.nodes[net]
            if net == number or net in self._forced or (node.kind == "and" and len(node.operands) == 1):
                return self._control.gate(node, list(map(value, node.operands)))
            return leaves.setdefault(net, self._scratch[len(leaves) % _LEAVES])

        function, data = value(number), machine.all(self._scratch)
        if len(leaves) > _LEAVES:
            return None
        self._forced[number] = (~function).exists(data), function.exists(data)
        return self._joined(
            _guarded(self._flows.get(net, {}), function.unique(leaf).exists(data))
            for net, leaf in leaves.items()
        )

    def _joined(self, flows: Iterable[Flow]) -> Flow:
        distinct = list({id(flow): flow for flow in flows if flow}.values())
        if len(distinct) == 1:
            return distinct[0]
        groups = defaultdict(list)
        for flow in distinct:
            for condition, holders in flow.items():
                groups[condition].append(holders)
        return {condition: frozenset().union(*sets) for condition, sets in groups.items()}

    def _by_place(self, flow: Flow) -> dict[int, Bit]:
        conditions: dict[int, Bit] = {}
        for condition, holders in flow.items():
            for place in set(map(self._places.__getitem__, holders)):
                conditions[place] = conditions.get(place, self._machine.false) | condition
        return conditions

    def _share(self, feeds: dict[Holder, Flow]) -> dict[Holder, int]:
        """Split groups until each one's holders are fed alike. Distance from the input does most of it."""
        self._places = _numbered(
            (holder, (distance, isinstance(holder, MemoryColumn) and holder.memory))
            for holder, distance in _distances(feeds).items()
        )
        while True:
            finer = _numbered(
                (holder, (place, frozenset(self._by_place(feeds.get(holder, {})).items())))
                for holder, place in self._places.items()
            )
            if finer == self._places:
                return finer
            self._places = finer


def _guarded(flow: Flow, guard: Bit) -> Flow:
    if guard.valid():
        return flow
    narrowed: Flow = {}
    for condition, holders in flow.items():
        if (both := condition & guard).satisfiable():
            narrowed[both] = narrowed[both] | holders if both in narrowed else holders
    return narrowed


def _holders(flow: Flow) -> Iterator[Holder]:
    return (holder for holders in flow.values() for holder in holders)


def _distances(feeds: dict[Holder, Flow]) -> dict[Holder, int]:
    """In cycles from the input, or -1 for a holder that it cannot reach."""
    readers = defaultdict(list)
    for holder, flow in feeds.items():
        for source in _holders(flow):
            readers[source].append(holder)
    distances: dict[Holder, int] = {INPUT: 0}
    for source in (queue := list(distances)):
        for holder in readers[source]:
            if holder not in distances:
                distances[holder] = distances[source] + 1
                queue.append(holder)
    return distances | {holder: -1 for holder in feeds if holder not in distances}


def _numbered(keyed: Iterable[tuple[Holder, Hashable]]) -> dict[Holder, int]:
    numbers: dict[Hashable, int] = {}
    return {holder: numbers.setdefault(key, len(numbers)) for holder, key in keyed}


# The modules that carry data from one sample to the next by design.
_DELAY_LINES, _LEARNED = ("_taps.",), ("weights.", "biases.", "registers.")


class Tag:
    """It rides on any one piece of data, and at each fork takes any one way, so it tries every path.

    Its `label` says whose the data is. It is owned from when its beat is accepted until that sample's answer
    leaves, and meanwhile counts the answers ahead. It `enters` in any cycle, with the label for that cycle,
    or is `left_over` in some place at reset, and unowned. It `strays` from a place into any other answer.
    """

    def __init__(self, monitor: Monitor, *, learns: bool) -> None:
        control, machine = monitor.control, monitor.control.machine
        kept = _DELAY_LINES + _LEARNED * learns
        self.flows = flows = Flows(control, control.graph.port(monitor.outputs.data), kept)
        ahead, (owned, unfinished) = machine.word("ahead", len(monitor.owed)), machine.word("owned", 2)
        control.close()

        self.label, is_next = [owned, unfinished, *ahead], ~machine.any(ahead)
        stays = owned & ~(is_next & monitor.answered) & ~(unfinished & monitor.refused)
        fewer = machine.count(ahead, machine.false, monitor.answered)
        following = [machine.true, unfinished & ~monitor.accepted, *fewer]
        monitor.load(self.label, [stays & bit for bit in following])

        self.enters = machine.equal(self.label, [monitor.enters, machine.true, *monitor.owed])
        # A learning core counts on its memories' first contents: the lanes past a vector's end are zero.
        self.left_over = {
            place
            for place, holder in flows.holders.items()
            if place != INPUT and not (learns and isinstance(holder, MemoryColumn))
        }
        is_foreign = monitor.answers & ~monitor.reset & ~(owned & is_next)
        self.strays = {place: shown & is_foreign for place, shown in flows.shown.items()}


# The registers that say which samples a buffer holds. A poor choice costs time, and never a wrong proof.
_CONTENTS = r"held|_set$|__addr$|has_vector|\.due$|^owed|sequencer\.(layer|turn|working)"

# A place, and some states or cycles with the tag there.
Visit = tuple[int, Bit]


class TaintAnalysis:
    """Finds the states in which a tag in each place is doomed: from them, it can go on to stray.

    All that control can `reach` are tried at once, so a register takes a few steps however long a sample
    takes. A memory takes a step for each cycle that data waits in it, unless it is judged `roughly`. That
    may doom too much, so only an exact search can show a fault.
    """

    def __init__(self, machine: SymbolicMachine, tag: Tag, reach: ReachableStates, *, roughly: bool) -> None:
        self._machine, self._tag, self._reach, self._search = machine, tag, reach, reach.search
        self._label = machine.all(tag.label)
        self._states = reach.explore().exists(self._label)
        self._steps = self._search.steps(self._states & reach.running)
        self._sources = defaultdict[int, dict[int, Bit]](dict)
        for (source, place), when in tag.flows.moves.items():
            self._sources[place][source] = when
        places = tag.flows.holders
        self._doomed, self._found = dict.fromkeys(places, machine.false), list[Visit]()
        self._rough = {
            place for place, holder in places.items() if roughly and isinstance(holder, MemoryColumn)
        }
        self._beginnings, self._rough_steps = cache(self._compute_beginnings), cache(self._steps.exists)

    def is_possible(self) -> bool:
        """Whether a tag can begin where it is doomed."""
        for place, states in self._spread():
            self._found.append((place, states))
            if (states & self._beginnings(place)).satisfiable():
                return True
        self._check()
        return False

    def run(self) -> Iterator[Visit]:
        """The cycles from reset until it strays. Each set was found from earlier ones, and leads to them."""
        search, tag, false = self._search, self._tag, self._machine.false
        place, states = self._found.pop()
        now = states & self._beginnings(place)
        *waits, first = self._reach.path(now.exists(self._label))
        yield from ((INPUT, cycle) for cycle in waits)
        now &= search.states(first).exists(self._label)
        while not (last := now & tag.strays.get(place, false)).satisfiable():
            target, states = self._found.pop()
            cycles = now & self._sources[target].get(place, false) & self._reach.running
            if (following := search.after(cycles) & states).satisfiable():
                now = search.states(search.pick(following))
                yield place, search.pick(search.before(now, cycles))
                place = target
        yield place, search.pick(last)

    def _compute_beginnings(self, place: int) -> Bit:
        if place == INPUT:
            return self._states & self._tag.enters
        if place not in self._tag.left_over:
            return self._machine.false
        return self._search.after(self._reach.reset & self._machine.any(self._sources[place].values()))

    def _spread(self) -> Iterator[Visit]:
        """Doom states until none is new. At the input they are cycles, as the label depends on valid."""
        search, doomed, false = self._search, self._doomed, self._machine.false
        waiting = {place: cycles & self._states for place, cycles in self._tag.strays.items()}
        while waiting:
            for place in reversed(doomed):
                while place in waiting:
                    cycles = waiting.pop(place)
                    fresh = doomed[place].imp_strict(cycles if place == INPUT else search.states(cycles))
                    if not fresh.satisfiable():
                        continue
                    if place in self._rough:
                        fresh = doomed[place].imp_strict(self._rough_wait(place, fresh))
                    doomed[place] |= fresh
                    yield place, fresh
                    sources = self._sources[place]
                    earlier = search.before_each(fresh, self._steps, sources.values())
                    for source, cycles in zip(sources, earlier, strict=True):
                        waiting[source] = waiting.get(source, false) | cycles

    def _rough_wait(self, place: int, goals: Bit) -> Bit:
        """All states from which data can wait in a memory until one of the `goals`, and perhaps more.

        It sees only the label, the write port and the registers that say what the memory holds. If that
        leaves no label safe in some state, it has seen too little, and the memory is left to exact steps.
        """
        search, stays = self._search, self._sources[place][place]
        seen = support(stays) | {*map(variable, self._tag.label)} | self._machine.named(_CONTENTS)
        dropped = search.all_but(seen)
        fresh = states = goals.exists(dropped)
        while fresh.satisfiable():
            (cycles,) = search.before_each(fresh, self._rough_steps(dropped), [stays])
            fresh = states.imp_strict(search.states(cycles))
            states |= fresh
            if states.forall(self._label).satisfiable():
                self._rough.remove(place)
                return goals
        return states & self._states

    def _check(self) -> None:
        """That a tag is never doomed is an inductive invariant. This steps forwards, and never roughly."""
        machine = self._machine
        safe = {place: self._states & ~states for place, states in self._doomed.items()}
        for place, states in safe.items():
            moves = machine.any(safe[source] & when for source, when in self._sources[place].items())
            require(self._beginnings(place) | self._search.after(moves, self._steps), within=states)
            require(self._tag.strays.get(place, machine.false), within=~states)
