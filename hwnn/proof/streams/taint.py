"""Taint analysis, which proves that no answer holds any data but its own sample's.

One piece of data is tainted, and the taint moves along every path that the control logic does not block. It
*leaks* if it reaches the output in another sample's answer. The search runs backwards from the output.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from hwnn.hdl.marks import Role
from hwnn.proof.streams.bdd import (
    Bdd,
    ReachableStates,
    SymbolicMachine,
    VariableInfo,
    Word,
    require,
    support,
    variable_of,
)
from hwnn.proof.streams.control import ControlLogic, StreamMonitor
from hwnn.proof.streams.graph import BitNode
from hwnn.verify.netlist.flatten import FlatCell

# The input port, as a storage element and as a location.
INPUT = 0
# The most data inputs of a group of gates that is analysed as a whole. It is more than a LUT has.
_MAX_LEAVES = 8
# The ends of the paths of instances that carry data from one sample to the next by design. They define what
# the rule leaves out, so they are not marks, which must not affect soundness. If one is renamed, the rule is
# reported as broken.
_DELAY_LINES = ("_taps.",)
_LEARNED_STATE = ("weights.", "biases.", "registers.")


class MemoryColumn(NamedTuple):
    """One bit position of all the rows of a memory."""

    memory: str
    position: int


# A storage element: the input port, a register's net, or a column.
Storage = int | MemoryColumn
# For each condition, the storage elements whose data reaches a net if it holds.
Flow = dict[Bdd, frozenset[Storage]]
# A location, and some states or cycles in which the taint is there.
_LocatedStates = tuple[int, Bdd]


class FlowGraph:
    """Where data can move in one cycle, on its way to the nets `output`, and under what conditions.

    Only control blocks data: a multiplexer that selects another input, a gate that is forced, or an address
    of another row. Data is not followed into modules whose paths end as in `exempt`. Storage elements that
    are always tainted together share a numbered *location*.

    Attributes
    ----------
    elements : dict
        One storage element of each location.
    moves : dict
        For a pair of locations, the condition under which data moves from the first to the second.
    to_output : dict
        For a location, the condition under which its data reaches the output.
    rows : dict
        For each memory, a register that says which of its rows holds the taint.
    """

    def __init__(self, control: ControlLogic, output: Sequence[int], exempt: tuple[str, ...]) -> None:
        self._control = control
        self._graph = control.graph
        self._machine = control.machine
        self._exempt = exempt
        self.rows: dict[str, Word] = {}
        self._flows: dict[int, Flow] = {}
        # For the few datapath nets that control can force: when they may be 0, and when 1.
        self._forced: dict[int, tuple[Bdd, Bdd]] = {}
        self._scratch = [self._machine.free_variable() for _ in range(_MAX_LEAVES)]
        self._reads: dict[str, BitNode] = {}
        to_output = self._union(map(self._flow, output))
        next_flows: dict[Storage, Flow] = {}
        pending = set(_elements(to_output)) - {INPUT}
        while pending:
            next_flows |= {element: self._next_flow(element) for element in pending}
            sources = {source for element in pending for source in _elements(next_flows[element])}
            pending = {source for source in sources if source not in next_flows} - {INPUT}
        self._locations = self._merge_equivalent(next_flows)
        self.elements = {location: element for element, location in self._locations.items()}
        self.to_output = self._by_location(to_output)
        self.moves = {
            (source, location): condition
            for location, element in self.elements.items()
            for source, condition in self._by_location(next_flows.get(element, {})).items()
        }

    def name(self, location: int) -> str:
        """Return a location's name, for a trace."""
        element = self.elements[location]
        if isinstance(element, MemoryColumn):
            return element.memory
        return "input" if location == INPUT else self._graph.name(element)

    def _next_flow(self, element: Storage) -> Flow:
        """Return the flow into a storage element at the next clock edge."""
        self._machine.checkpoint()
        if not isinstance(element, MemoryColumn):
            return self._flow(*self._graph.nodes[element].operands)
        row = self._machine.next(self.rows[element.memory])
        stays = self._machine.equal(self.rows[element.memory], row)
        arrivals = []
        for write in self._graph.writes(self._reads[element.memory].cell):
            hit = self._control.value(write.inputs["EN"][element.position])
            if hit.satisfiable():
                hit &= self._addresses(write.inputs["ADDR"], row)
                arrivals.append(_guarded(self._flow(write.inputs["DATA"][element.position]), hit))
                stays &= ~hit
        return self._union([*arrivals, {stays: frozenset([element])}])

    def _addresses(self, address: Sequence[int], row: Word) -> Bdd:
        return self._machine.equal(self._control.word([*address, *[0] * (len(row) - len(address))]), row)

    def _flow(self, net: int) -> Flow:
        graph = self._graph
        flows = self._flows

        def enters(number: int) -> bool:
            return number in graph.tainted and number not in flows and not graph.is_register(number)

        for number in graph.cone([net], enters):
            if number in graph.tainted and number not in flows:
                flows[number] = self._through(number, graph.nodes[number])
        return flows.get(net, {})

    def _through(self, number: int, node: BitNode) -> Flow:
        """Return the flow to a node's output, once those to its operands are known."""
        machine = self._machine
        cell = node.cell
        if node.kind == "input":
            return {machine.true: frozenset([INPUT])}
        if node.kind != "and" and cell.scope.path.endswith(self._exempt):
            return {}
        if node.kind == "register":
            return {machine.true: frozenset([number])}
        flows = [self._flows[other] if other in self._graph.tainted else {} for other in node.operands]
        if node.kind == "mux":
            flows[1:] = map(_guarded, flows[1:], self._levels(node.operands[0]))
        elif node.kind in ("and", "xor") and self._is_controlled(node):
            flow = self._through_gates(number)
            if flow is not None:
                return flow
        elif node.kind == "bit" and self._graph.writes(cell):
            if cell.memory not in self._reads:
                self._reads[cell.memory] = node
                self.rows[cell.memory] = self._row_register(cell)
            column = frozenset([MemoryColumn(cell.memory, node.position)])
            flows.append({self._addresses(cell.inputs["ADDR"], self.rows[cell.memory]): column})
        return self._union(flows)

    def _row_register(self, read: FlatCell) -> Word:
        """Make the register that says which row holds the taint, in the memory that a cell reads."""
        row = self._graph.memory_info(read)
        words = [row] * len(read.inputs["ADDR"])
        if words and row.roles:  # In a double buffer, the lowest bit chooses the half.
            words[0] = row._replace(roles=(row.roles & {Role.INPUT_BUFFER}) | {Role.CONTENTS})
        return [self._machine.register(word, bit) for bit, word in enumerate(words)]

    def _levels(self, net: int) -> tuple[Bdd, Bdd]:
        """Return the conditions under which a net may be 0, and may be 1."""
        if net in self._graph.datapath:
            return self._forced.get(net, (self._machine.true, self._machine.true))
        value = self._control.value(net)
        return ~value, value

    def _is_controlled(self, gate: BitNode) -> bool:
        return any(
            net in self._forced or (net > 1 and net not in self._graph.datapath) for net in gate.operands
        )

    def _through_gates(self, number: int) -> Flow | None:
        """Return the flow through a group of gates that control can force, or None if it is too large.

        Each input passes where the Boolean difference is true. Gate by gate, `a | a & b` would pass `b` on.
        """
        graph = self._graph
        machine = self._machine
        leaves: dict[int, Bdd] = {}

        def value(net: int) -> Bdd:
            if net not in graph.datapath:
                return self._control.value(net)
            node = graph.nodes[net]
            if net == number or net in self._forced or (node.kind == "and" and len(node.operands) == 1):
                return self._control.gate(node, list(map(value, node.operands)))
            return leaves.setdefault(net, self._scratch[len(leaves) % _MAX_LEAVES])

        function = value(number)
        data = machine.all(self._scratch)
        if len(leaves) > _MAX_LEAVES:
            return None
        self._forced[number] = (~function).exists(data), function.exists(data)
        return self._union(
            _guarded(self._flows.get(net, {}), function.unique(leaf).exists(data))
            for net, leaf in leaves.items()
        )

    def _union(self, flows: Iterable[Flow]) -> Flow:
        distinct = list({id(flow): flow for flow in flows if flow}.values())
        if len(distinct) == 1:
            return distinct[0]
        groups = defaultdict(list)
        for flow in distinct:
            for condition, elements in flow.items():
                groups[condition].append(elements)
        return {condition: frozenset().union(*sets) for condition, sets in groups.items()}

    def _by_location(self, flow: Flow) -> dict[int, Bdd]:
        conditions: dict[int, Bdd] = {}
        for condition, elements in flow.items():
            for location in set(map(self._locations.__getitem__, elements)):
                conditions[location] = conditions.get(location, self._machine.false) | condition
        return conditions

    def _merge_equivalent(self, next_flows: dict[Storage, Flow]) -> dict[Storage, int]:
        """Number the locations by partition refinement. Distance from the input does most of it."""
        self._locations = _numbered(
            (element, (distance, element.memory if isinstance(element, MemoryColumn) else None))
            for element, distance in _distances(next_flows).items()
        )
        while True:
            finer = _numbered(
                (element, (location, frozenset(self._by_location(next_flows.get(element, {})).items())))
                for element, location in self._locations.items()
            )
            if finer == self._locations:
                return finer
            self._locations = finer


def _guarded(flow: Flow, guard: Bdd) -> Flow:
    """Return the part of `flow` for which `guard` holds."""
    if guard.valid():
        return flow
    narrowed: Flow = {}
    for condition, elements in flow.items():
        both = condition & guard
        if both.satisfiable():
            narrowed[both] = narrowed[both] | elements if both in narrowed else elements
    return narrowed


def _elements(flow: Flow) -> Iterator[Storage]:
    return (element for elements in flow.values() for element in elements)


def _distances(next_flows: dict[Storage, Flow]) -> dict[Storage, int]:
    """Return each element's distance from the input in cycles, or -1 if the input cannot reach it."""
    readers = defaultdict(list)
    for element, flow in next_flows.items():
        for source in _elements(flow):
            readers[source].append(element)
    distances: dict[Storage, int] = {INPUT: 0}
    queue = list(distances)
    for source in queue:
        for element in readers[source]:
            if element not in distances:
                distances[element] = distances[source] + 1
                queue.append(element)
    return distances | {element: -1 for element in next_flows if element not in distances}


def _numbered(keyed: Iterable[tuple[Storage, Hashable]]) -> dict[Storage, int]:
    numbers: dict[Hashable, int] = {}
    return {element: numbers.setdefault(key, len(numbers)) for element, key in keyed}


class Taint:
    """The taint on any one piece of data. At each fork it takes any one way, so it tries every path.

    Attributes
    ----------
    flows : FlowGraph
    label : list of Bdd
        Registers that say whose the data is. It is *owned* from when its beat is accepted until that sample's
        answer leaves, and meanwhile the label counts the answers ahead of that one.
    enters : Bdd
        The label is that of the data at the input in this cycle.
    initial_locations : set of int
        Where the taint may be left over at reset, with no owner.
    leaks : dict
        For a location, the condition under which the taint there reaches another sample's answer.
    """

    def __init__(self, monitor: StreamMonitor, *, learns: bool) -> None:
        control = monitor.control
        machine = control.machine
        exempt = _DELAY_LINES + _LEARNED_STATE if learns else _DELAY_LINES
        flows = FlowGraph(control, control.graph.port(monitor.outputs.data), exempt)
        self.flows = flows
        ahead = machine.word(VariableInfo.of("ahead", Role.VECTOR_COUNT), len(monitor.owed))
        owned, unfinished = machine.word(VariableInfo.of("owned", Role.CONTENTS), 2)
        control.close()

        self.label = [owned, unfinished, *ahead]
        is_next = ~machine.any(ahead)
        stays = owned & ~(is_next & monitor.answer_taken) & ~(unfinished & monitor.packet_refused)
        fewer = machine.up_down(ahead, machine.false, monitor.answer_taken)
        following = [machine.true, unfinished & ~monitor.sample_accepted, *fewer]
        monitor.set_next(self.label, [stays & bit for bit in following])

        self.enters = machine.equal(self.label, [monitor.beat_accepted, machine.true, *monitor.owed])
        # A learning core counts on its memories' first contents: the lanes past a vector's end are zero.
        self.initial_locations = {
            location
            for location, element in flows.elements.items()
            if location != INPUT and not (learns and isinstance(element, MemoryColumn))
        }
        is_foreign = monitor.output_valid & ~monitor.reset & ~(owned & is_next)
        self.leaks = {location: to_output & is_foreign for location, to_output in flows.to_output.items()}


class TaintAnalysis:
    """Backward reachability of the *unsafe* states of each location, from which a taint there can leak.

    All reachable states of the control are tried at once, so a register takes a few steps however long a
    sample takes. A memory takes a step for each cycle that data waits in it, unless the analysis is
    `approximate`. That may find too many states unsafe, so only an exact analysis can show a fault.
    """

    def __init__(
        self, machine: SymbolicMachine, taint: Taint, reach: ReachableStates, *, approximate: bool
    ) -> None:
        self._machine = machine
        self._taint = taint
        self._reach = reach
        self._images = reach.images
        self._label = machine.all(taint.label)
        self._states = reach.explore().exists(self._label)
        self._relation = self._images.relation(self._states & reach.running)
        self._sources = defaultdict[int, dict[int, Bdd]](dict)
        for (source, location), when in taint.flows.moves.items():
            self._sources[location][source] = when
        locations = taint.flows.elements
        self._unsafe = dict.fromkeys(locations, machine.false)
        self._found: list[_LocatedStates] = []
        memories = {location for location, element in locations.items() if isinstance(element, MemoryColumn)}
        self._approximated = memories if approximate else set()
        self._origins = cache(self._compute_origins)
        self._projected_relation = cache(self._relation.exists)

    def can_leak(self) -> bool:
        """Return whether a taint can originate in an unsafe state."""
        for location, states in self._propagate():
            self._found.append((location, states))
            if (states & self._origins(location)).satisfiable():
                return True
        self._check_invariant()
        return False

    def trace(self) -> Iterator[_LocatedStates]:
        """Yield the cycles from reset to the leak that `can_leak` found, each after the taint's location.

        Each unsafe set was found from earlier ones, and leads to them.
        """
        images = self._images
        leaks = self._taint.leaks
        false = self._machine.false
        location, states = self._found.pop()
        now = states & self._origins(location)
        *waits, first = self._reach.path(now.exists(self._label))
        yield from ((INPUT, cycle) for cycle in waits)
        now &= images.states(first).exists(self._label)
        while not (now & leaks.get(location, false)).satisfiable():
            target, states = self._found.pop()
            cycles = now & self._sources[target].get(location, false) & self._reach.running
            following = images.image(cycles) & states
            if following.satisfiable():
                now = images.states(images.pick(following))
                yield location, images.pick(images.preimage(now, cycles))
                location = target
        yield location, images.pick(now & leaks[location])

    def _compute_origins(self, location: int) -> Bdd:
        if location == INPUT:
            return self._states & self._taint.enters
        if location not in self._taint.initial_locations:
            return self._machine.false
        return self._images.image(self._reach.reset & self._machine.any(self._sources[location].values()))

    def _propagate(self) -> Iterator[_LocatedStates]:
        """Yield new unsafe states, up to the fixed point. At the input they are cycles."""
        images = self._images
        unsafe = self._unsafe
        false = self._machine.false
        pending = {location: cycles & self._states for location, cycles in self._taint.leaks.items()}
        while pending:
            for location in reversed(unsafe):
                while location in pending:
                    cycles = pending.pop(location)
                    new = unsafe[location].imp_strict(cycles if location == INPUT else images.states(cycles))
                    if not new.satisfiable():
                        continue
                    if location in self._approximated:
                        new = unsafe[location].imp_strict(self._approximate_wait(location, new))
                    unsafe[location] |= new
                    yield location, new
                    sources = self._sources[location]
                    earlier = images.preimages(new, self._relation, sources.values())
                    for source, cycles in zip(sources, earlier, strict=True):
                        pending[source] = pending.get(source, false) | cycles

    def _approximate_wait(self, location: int, goals: Bdd) -> Bdd:
        """Over-approximate the states from which data can wait in a memory until one of the `goals`.

        It sees only the label, the write port and the registers that say what the memory holds. If that
        leaves no label safe in some state, it has seen too little, and the memory is left to exact steps.
        """
        images = self._images
        stays = self._sources[location][location]
        label = set(map(variable_of, self._taint.label))
        dropped = images.cube_without(support(stays) | label | self._machine.with_role(Role.OCCUPANCY))
        states = goals.exists(dropped)
        new = states
        while new.satisfiable():
            (cycles,) = images.preimages(new, self._projected_relation(dropped), [stays])
            new = states.imp_strict(images.states(cycles))
            states |= new
            if states.forall(self._label).satisfiable():
                self._approximated.remove(location)
                return goals
        return states & self._states

    def _check_invariant(self) -> None:
        """Check, by one exact step forwards, that staying in safe states is an inductive invariant."""
        machine = self._machine
        safe = {location: self._states & ~states for location, states in self._unsafe.items()}
        for location, states in safe.items():
            moves = machine.any(safe[source] & when for source, when in self._sources[location].items())
            require(self._origins(location) | self._images.image(moves, self._relation), within=states)
            require(self._taint.leaks.get(location, machine.false), within=~states)
