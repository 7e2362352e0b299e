"""The rules, each decided over all the states that can follow a reset.

A run of cycles as a short table.

The answer of a proof of the stream rules.
"""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

from hwnn.hdl import Core
from hwnn.proof.streams.bdd import Bit, ImageComputation, ReachableStates, SymbolicMachine, Word, require
from hwnn.proof.streams.control import Control
from hwnn.proof.streams.graph import BitGraph
from hwnn.proof.streams.monitor import Monitor, streams_of
from hwnn.proof.streams.taint import Tag, TaintAnalysis
from hwnn.verify.verdict import counted

_FIRST_ROWS, _LAST_ROWS = 8, 16


def number_in(cycle: Bit, word: Word) -> int:
    return sum((cycle & bit).satisfiable() << place for place, bit in enumerate(word))


def table(columns: Mapping[str, Sequence[object]]) -> tuple[str, ...]:
    """Cycle 1 follows the reset. Equal cycles share a row, and a long run shows only its ends."""
    rows, cycle = [], 1
    for values, alike in groupby(zip(*columns.values(), strict=True)):
        first, cycle = cycle, cycle + len(list(alike))
        rows.append([f"{first}-{cycle - 1}" if cycle > first + 1 else str(first), *map(str, values)])
    if len(rows) > _FIRST_ROWS + _LAST_ROWS:
        rows[_FIRST_ROWS:-_LAST_ROWS] = [["...", *[""] * len(columns)]]
    rows.insert(0, ["cycle", *columns])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return tuple("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


Status = Literal["proved", "broken", "undecided"]


@dataclass(frozen=True)
class Rule:
    """`detail` is what was proved, what went wrong, or why there is no answer.

    A broken rule has a `trace`: the lines of a table, from a reset to the fault. A proved rule of progress
    has the most `cycles` that anyone waits.
    """

    name: str
    status: Status
    detail: str
    trace: tuple[str, ...] = ()
    cycles: int | None = None

    def __str__(self) -> str:
        return "\n    ".join([f"{self.name}: {self.status}; {self.detail}", *self.trace])


@dataclass(frozen=True)
class StreamProof:
    """It is true only if every rule is proved."""

    rules: tuple[Rule, ...]

    @property
    def status(self) -> Status:
        found = {rule.status for rule in self.rules}
        return "broken" if "broken" in found else "proved" if found == {"proved"} else "undecided"

    def __bool__(self) -> bool:
        return self.status == "proved"

    def __getitem__(self, name: str) -> Rule:
        return {rule.name: rule for rule in self.rules}[name]

    def __str__(self) -> str:
        return "\n".join(map(str, self.rules))


LOST, REPEATED, REORDERED = "nothing lost", "nothing repeated", "nothing reordered"
HELD, STUCK, FRAMED = "held under a stall", "never stuck", "whole packets"
_PROVED = {
    LOST: "an answer that is owed is offered after a wait of at most {}",
    REPEATED: "no answer is offered unless a sample is owed one",
    REORDERED: "each answer holds no data but its own sample's",
    HELD: "an answer stays, unchanged, until it is taken",
    STUCK: "while answers are taken, a beat is accepted after a wait of at most {}",
    FRAMED: "TLAST marks each answer's final beat, and no other",
}
# It only holds samples back, so their order should not depend on when.
_WEIGHT_PORT = r"^lite_|^s_axil|^w_|weight_port\."


def rule_names(core: Core) -> list[str]:
    return [name for name in _PROVED if name != FRAMED or streams_of(core)[1].last]


class _Fault(NamedTuple):
    rule: str
    cycles: Bit
    detail: str


class Prover:
    """A reset at any later time leaves a state that one at power-up may, so only the first is explored."""

    def __init__(self, graph: BitGraph, core: Core, bits: int, machine: SymbolicMachine) -> None:
        self._core, self._machine = core, machine
        self._monitor = monitor = Monitor(Control(graph, self._machine), core, bits)
        self._running = ~monitor.reset & ~monitor.overflows
        self._is_complete = False

    def rules(self) -> Iterator[Rule]:
        """Each as it is decided. If the monitor's count overflows, only those that are broken."""
        monitor, running = self._monitor, self._running
        faults = [
            _Fault(REPEATED, monitor.answers & ~monitor.owes, "an answer is offered that no sample is owed"),
            _Fault(HELD, monitor.withdraws, "an answer is withdrawn before it is taken"),
            _Fault(HELD, monitor.alters, "a register behind the answer loads while the answer waits"),
        ]
        if monitor.outputs.last:
            faults.append(_Fault(FRAMED, monitor.misframes, "TLAST is not on the answer's final beat alone"))
        monitor.control.close()
        reach, unbroken = self._reach(fault.cycles for fault in faults), {fault.rule for fault in faults}
        search = reach.search
        for ring in reach.rings():
            for name, cycles, detail in faults:
                if name in unbroken and (found := ring & cycles & ~monitor.reset).satisfiable():
                    unbroken.remove(name)
                    yield self._broken(name, detail, reach.path(found))
        self._is_complete = not (reach.states & monitor.overflows).satisfiable()
        for name, cycles, _ in faults:
            if name in unbroken:
                require(cycles & ~monitor.reset, within=~reach.states)
        for name in unbroken:
            yield from self._proved(name)

        for name, waits, detail in (
            (LOST, monitor.owes & ~monitor.answers, "an answer that is owed may never come"),
            (STUCK, monitor.is_eager & ~monitor.takes, "the beat on offer may never be accepted"),
        ):
            longest, stuck = search.longest_stay(reach.states, running & waits)
            if stuck.satisfiable():
                path = reach.path(search.before(stuck, stuck & running & waits))
                yield self._broken(name, f"from the last cycle on, {detail}", path)
            else:
                yield from self._proved(name, longest)
        yield from self._order()

    def _order(self) -> Iterator[Rule]:
        """A rough search is quick, and most often enough. It allows more runs, so what it proves is true."""
        machine, tag = self._machine, Tag(self._monitor, learns=self._core.architecture.learn)
        roots = [*tag.strays.values(), *tag.flows.moves.values(), *tag.label]
        roots += [bit for row in tag.flows.rows.values() for bit in row]
        for roughly in True, False:
            reach = self._reach(roots, machine.named(_WEIGHT_PORT) if roughly else ())
            if not (straying := TaintAnalysis(machine, tag, reach, roughly=roughly)).is_possible():
                yield from self._proved(REORDERED)
                return
        places, path = zip(*straying.run(), strict=True)
        names = list(map(tag.flows.name, places))
        yield self._broken(REORDERED, "an answer holds data that is not its sample's", path, names)

    def _reach(self, roots: Iterable[Bit], cut: Container[int] = ()) -> ReachableStates:
        monitor = self._monitor
        watched = [*roots, self._running, monitor.is_eager, *monitor.signals.values()]
        return ReachableStates(ImageComputation(self._machine, watched, cut), monitor.reset, self._running)

    def _proved(self, name: str, cycles: int | None = None) -> Iterator[Rule]:
        if self._is_complete:
            yield Rule(name, "proved", _PROVED[name].format(counted(cycles or 0, "cycle")), cycles=cycles)

    def _broken(self, name: str, detail: str, path: Sequence[Bit], places: Sequence[str] = ()) -> Rule:
        words = {name: [bit] for name, bit in self._monitor.signals.items()} | {"owed": self._monitor.owed}
        columns = {name: [number_in(cycle, word) for cycle in path] for name, word in words.items()}
        return Rule(name, "broken", detail, table({**columns, "data in": places} if places else columns))
