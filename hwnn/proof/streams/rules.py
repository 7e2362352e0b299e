"""The stream rules, each checked over all the states that can follow a reset."""

import threading
import time
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

from oxidd.util import DDMemoryError

from hwnn._util.progress import step
from hwnn._util.text import counted
from hwnn.errors import HwnnError
from hwnn.hdl import Core
from hwnn.hdl.marks import Role
from hwnn.proof.streams.bdd import Bdd, ImageComputation, ReachableStates, SymbolicMachine, Word, require
from hwnn.proof.streams.control import ControlLogic, StreamMonitor, streams_of
from hwnn.proof.streams.graph import BitGraph
from hwnn.proof.streams.taint import Taint, TaintAnalysis
from hwnn.verify.netlist.design import read_design
from hwnn.verify.netlist.flatten import Netlist
from hwnn.verify.sources import Sources

Status = Literal["proved", "broken", "undecided"]

LOST = "nothing lost"
REPEATED = "nothing repeated"
REORDERED = "nothing reordered"
HELD = "held under a stall"
STUCK = "never stuck"
FRAMED = "whole packets"
_PROVED = {
    LOST: "an answer that is owed is offered after a wait of at most {}",
    REPEATED: "no answer is offered unless a sample is owed one",
    REORDERED: "each answer holds no data but its own sample's",
    HELD: "an answer stays, unchanged, until it is taken",
    STUCK: "while answers are taken, a beat is accepted after a wait of at most {}",
    FRAMED: "TLAST marks each answer's final beat, and no other",
}
# A long trace shows only so many rows at each end.
_FIRST_ROWS = 8
_LAST_ROWS = 16


@dataclass(frozen=True)
class Rule:
    """The outcome for one stream rule.

    Attributes
    ----------
    name : str
    status : {"proved", "broken", "undecided"}
    detail : str
        What was proved, what went wrong, or why there is no answer.
    trace : tuple of str
        For a broken rule, the lines of a table of the cycles from a reset to the fault.
    cycles : int or None
        For a proved rule of progress, the longest wait.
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
    """The outcomes of all the `rules`, which can be indexed by name. It is true only if all are proved."""

    rules: tuple[Rule, ...]

    @property
    def status(self) -> Status:
        found = {rule.status for rule in self.rules}
        if "broken" in found:
            return "broken"
        return "proved" if found == {"proved"} else "undecided"

    def __bool__(self) -> bool:
        return self.status == "proved"

    def __getitem__(self, name: str) -> Rule:
        return {rule.name: rule for rule in self.rules}[name]

    def __str__(self) -> str:
        return "\n".join(map(str, self.rules))


@step("Proving the stream rules")
def prove_streams(core: Core, *, seconds: float) -> StreamProof:
    """Decide each rule for a clocked core. Once its Verilog is read, the proof may take `seconds`."""
    name = core.network.name
    if not core.clocked:
        raise HwnnError(f"{name} is combinational, so it has no streams; give it stages")
    if core.architecture.is_event_driven:  # The proof takes the control to be independent of the data.
        raise HwnnError(
            f"{name}'s core is event-driven, so its handshakes depend on the data and are not proved; "
            "`hwnn verify` checks them"
        )
    # These are the modules of the export, with the marks still in.
    netlist = Netlist(read_design(Sources.of_text(core.modules + core.simulation_models()), [name]), name)
    inputs, outputs = streams_of(core)
    graph = BitGraph(netlist, inputs, outputs)
    deadline = time.monotonic() + seconds
    abandoned = threading.Event()
    decided: dict[str, Rule] = {}

    def decide() -> None:
        max_owed = 2 * core.latency // core.interval + 6
        bits = max_owed.bit_length()
        # A core that holds more samples than the monitor can count is tried again, with more bits.
        while not decided:
            machine = SymbolicMachine(lambda: abandoned.is_set() or time.monotonic() >= deadline)
            for rule in _RuleChecker(graph, core, bits, machine).rules():
                decided[rule.name] = rule
            bits += 2

    # A BDD operation cannot be interrupted, so neither a timeout nor Ctrl-C may wait for one.
    background = ThreadPoolExecutor(1)
    reason = "it was left open once another rule broke"
    try:
        background.submit(decide).result(min(seconds, threading.TIMEOUT_MAX))
    except TimeoutError:
        reason = f"it takes more than {seconds:g} s"
    except DDMemoryError:
        reason = "its states take too much memory"
    finally:
        abandoned.set()
        background.shutdown(wait=False)
    return StreamProof(
        tuple(decided.get(rule) or Rule(rule, "undecided", reason) for rule in _rule_names(core))
    )


def _rule_names(core: Core) -> list[str]:
    return [name for name in _PROVED if name != FRAMED or streams_of(core)[1].last]


class _SafetyViolation(NamedTuple):
    rule: str
    cycles: Bdd
    detail: str


class _RuleChecker:
    """Checks the rules with a monitor that counts owed answers in so many `bits`.

    A later reset leaves a state that the one at power-up may leave too, so only the first is explored.
    """

    def __init__(self, graph: BitGraph, core: Core, bits: int, machine: SymbolicMachine) -> None:
        self._core = core
        self._machine = machine
        monitor = StreamMonitor(ControlLogic(graph, machine), core, bits)
        self._monitor = monitor
        self._running = ~monitor.reset & ~monitor.overflows
        self._counts_all_answers = False

    def rules(self) -> Iterator[Rule]:
        """Yield each rule as it is decided. If the monitor's count can overflow, yield only broken ones."""
        monitor = self._monitor
        running = self._running
        unowed = monitor.output_valid & ~monitor.owes
        faults = [
            _SafetyViolation(REPEATED, unowed, "an answer is offered that no sample is owed"),
            _SafetyViolation(HELD, monitor.withdraws, "an answer is withdrawn before it is taken"),
            _SafetyViolation(
                HELD, monitor.alters, "a register behind the answer loads while the answer waits"
            ),
        ]
        if monitor.outputs.last:
            detail = "TLAST is not on the answer's final beat alone"
            faults.append(_SafetyViolation(FRAMED, monitor.wrong_last, detail))
        monitor.control.close()
        reach = self._reach(fault.cycles for fault in faults)
        unbroken = {fault.rule for fault in faults}
        images = reach.images
        for ring in reach.rings():
            for name, cycles, detail in faults:
                if name not in unbroken:
                    continue
                found = ring & cycles & ~monitor.reset
                if found.satisfiable():
                    unbroken.remove(name)
                    yield self._broken(name, detail, reach.path(found))
        self._counts_all_answers = not (reach.states & monitor.overflows).satisfiable()
        for name, cycles, _ in faults:
            if name in unbroken:
                require(cycles & ~monitor.reset, within=~reach.states)
        for name in unbroken:
            yield from self._proved(name)

        # The liveness rules: no wait can last forever.
        for name, waits, detail in (
            (LOST, monitor.owes & ~monitor.output_valid, "an answer that is owed may never come"),
            (STUCK, monitor.is_eager & ~monitor.input_ready, "the beat on offer may never be accepted"),
        ):
            longest, stuck = images.longest_stay(reach.states, running & waits)
            if stuck.satisfiable():
                path = reach.path(images.preimage(stuck, stuck & running & waits))
                yield self._broken(name, f"from the last cycle on, {detail}", path)
            else:
                yield from self._proved(name, longest)
        yield from self._check_order()

    def _check_order(self) -> Iterator[Rule]:
        """Decide "nothing reordered": first by over-approximation, which is quick and usually enough."""
        network = self._core.network
        layers = zip(network.layers, network.periods, strict=True)
        if any(layer.is_recursive and not period for layer, period in layers):
            if self._counts_all_answers:
                yield Rule(REORDERED, "undecided", "its neurons keep data from earlier samples by design")
            return
        machine = self._machine
        taint = Taint(self._monitor, learns=self._core.architecture.learn)
        roots = [*taint.leaks.values(), *taint.flows.moves.values(), *taint.label]
        roots += [bit for row in taint.flows.rows.values() for bit in row]
        for approximate in True, False:
            reach = self._reach(roots, machine.with_role(Role.WEIGHT_PORT) if approximate else ())
            analysis = TaintAnalysis(machine, taint, reach, approximate=approximate)
            if not analysis.can_leak():
                yield from self._proved(REORDERED)
                return
        locations, path = zip(*analysis.trace(), strict=True)
        names = list(map(taint.flows.name, locations))
        yield self._broken(REORDERED, "an answer holds data that is not its sample's", path, names)

    def _reach(self, roots: Iterable[Bdd], cut: Container[int] = ()) -> ReachableStates:
        monitor = self._monitor
        watched = [*roots, self._running, monitor.is_eager, *monitor.signals.values()]
        return ReachableStates(ImageComputation(self._machine, watched, cut), monitor.reset, self._running)

    def _proved(self, name: str, cycles: int | None = None) -> Iterator[Rule]:
        if self._counts_all_answers:
            yield Rule(name, "proved", _PROVED[name].format(counted(cycles or 0, "cycle")), cycles=cycles)

    def _broken(self, name: str, detail: str, path: Sequence[Bdd], locations: Sequence[str] = ()) -> Rule:
        words = {name: [bit] for name, bit in self._monitor.signals.items()} | {"owed": self._monitor.owed}
        columns: dict[str, Sequence[object]] = {
            name: [_value_in(cycle, word) for cycle in path] for name, word in words.items()
        }
        if locations:
            columns["data in"] = locations
        return Rule(name, "broken", detail, _trace_table(columns))


def _value_in(cycle: Bdd, word: Word) -> int:
    return sum((cycle & bit).satisfiable() << position for position, bit in enumerate(word))


def _trace_table(columns: Mapping[str, Sequence[object]]) -> tuple[str, ...]:
    """Return the lines of a table of cycles. Cycle 1 follows the reset, and equal cycles share a row."""
    rows = []
    last = 0
    for values, repeats in groupby(zip(*columns.values(), strict=True)):
        first = last + 1
        last += len(list(repeats))
        rows.append([f"{first}-{last}" if last > first else str(first), *map(str, values)])
    if len(rows) > _FIRST_ROWS + _LAST_ROWS:
        rows[_FIRST_ROWS:-_LAST_ROWS] = [["...", *[""] * len(columns)]]
    rows.insert(0, ["cycle", *columns])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return tuple("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
