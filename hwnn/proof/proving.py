"""`prove`: from a network and its Verilog to one of three verdicts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Literal

from hwnn._util.files import StrPath
from hwnn._util.garbage_collection import collecting_seldom
from hwnn._util.notebook import Displayed
from hwnn._util.progress import step
from hwnn._util.text import counted
from hwnn.errors import HwnnError, check_seed
from hwnn.proof.circuit import GateCircuit
from hwnn.proof.design import WordLevelDesign
from hwnn.proof.equivalence import Counterexample, CounterexampleSearch, EquivalenceChecker
from hwnn.proof.gates import Bits, Deadline, OutOfTime, Unprovable
from hwnn.proof.handshakes import prove_handshake
from hwnn.proof.reference import wire_names
from hwnn.proof.sat import solve
from hwnn.spec import Network, check_network, port_width
from hwnn.spec.base import finite
from hwnn.verify import Verdict, check
from hwnn.verify.dut import dut_interface, read_dut, stated_latency, user_sources
from hwnn.verify.interface import CoreInterface, InterfaceRecord
from hwnn.verify.native import to_limbs
from hwnn.verify.packing import unpack
from hwnn.verify.ports.options import Pairs, PortOptions
from hwnn.verify.sources import Sources, listed
from hwnn.verify.testbench import BenchSize, Testbench
from hwnn.verify.verdict import Failure

if TYPE_CHECKING:
    from hwnn.hdl import Architecture, Core
    from hwnn.proof.streams import Rule

Status = Literal["proved", "wrong", "undecided"]

DEFAULT_TIMEOUT = 300
# The budget per SAT query in the first attempt at a proof, and its growth in each further attempt.
_FIRST_CONFLICTS = 2_000
_CONFLICT_GROWTH = 8
_HEADINGS = {"proved": "PROVED", "wrong": "FAIL", "undecided": "NOT DECIDED"}
_INSTEAD = "`hwnn verify` checks its answers, and `hwnn prove --streams` proves its stream rules"


@dataclass(frozen=True)
class Proof(Displayed):
    """The result of `prove`. It is true only if the design was proved, and `str()` gives a report.

    Attributes
    ----------
    name : str
        The design's top module.
    status : {"proved", "wrong", "undecided"}
    message : str
        What was shown, or why nothing was.
    failure : Failure or None
        What the simulator saw, if the design's answers are wrong.
    rules : tuple of Rule
        The outcome for each stream rule, in a proof of those.
    """

    name: str
    status: Status
    message: str
    failure: Failure | None = None
    rules: "tuple[Rule, ...]" = ()

    @property
    def proved(self) -> bool:
        """Whether `status` is "proved"."""
        return self.status == "proved"

    @property
    def counterexample(self) -> tuple[float, ...] | None:
        """The real values of inputs that give a wrong answer, as `check(inputs=...)` takes them."""
        return self.failure.inputs if self.failure else None

    def __bool__(self) -> bool:
        return self.proved

    def __str__(self) -> str:
        details = [self.failure] if self.failure else self.rules
        return "\n".join(map(str, [f"{_HEADINGS[self.status]}: {self.name} {self.message}", *details]))


def prove(
    network: "Network | Core",
    *,
    hdl: StrPath | Sequence[StrPath] = (),
    top: str | None = None,
    defines: Pairs = None,
    includes: StrPath | Sequence[StrPath] = (),
    parameters: Pairs = None,
    map: Pairs = None,
    tie: Pairs = None,
    handshake: str | None = None,
    reset_cycles: int = 1,
    reset_wait: int = 0,
    reset_quiet: bool = False,
    burst: bool = False,
    streams: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    seed: int = 0,
    **architecture: Any,
) -> Proof:
    """Prove that a parallel design equals the model on all inputs, or that a core keeps the stream rules.

    Parameters
    ----------
    network : Network or Core
        The network, or a core that is already built.
    hdl : path or sequence of paths
        Your own Verilog, to prove in place of hwnn's.
    top, defines, includes, parameters, map, tie, handshake, reset_cycles, reset_wait, reset_quiet, burst
        How to read and drive `hdl`, as in `check`.
    streams : bool
        Prove only the stream rules. Any of hwnn's clocked cores but an event-driven one can have this proof.
    timeout : float
        The seconds allowed, once the Verilog has been made and read.
    seed : int
        For the random simulation that guides the proof.
    **architecture
        The options of `Architecture`.

    Returns
    -------
    Proof

    Raises
    ------
    HwnnError
        If the Verilog cannot be read, or the design is of a kind that cannot have the proof asked for.
    """
    if finite("timeout", timeout) < 0:
        raise HwnnError(f"timeout is {timeout}; give the seconds that a proof may take")
    check_seed(seed)
    files = listed(hdl)
    if files and streams:
        raise HwnnError("the stream rules are proved for hwnn's own cores; leave out hdl or streams")
    reading: dict[str, Any] = {"top": top, "defines": defines, "includes": includes, "parameters": parameters}
    driving: dict[str, Any] = {"map": map, "tie": tie, "handshake": handshake, "burst": burst}
    driving |= {"reset_cycles": reset_cycles, "reset_wait": reset_wait, "reset_quiet": reset_quiet}
    options = PortOptions.parse(**driving)
    sources = user_sources(files, options, **reading)
    if sources:
        if not isinstance(network, Network):
            raise HwnnError("hdl is proved against a network; give one")
        simulate = partial(check, network, hdl=files, seed=seed, **reading, **driving, **architecture)
        return _prove_answers(_testbench(network, sources, options, architecture), simulate, timeout, seed)
    core = _core(network, architecture, streams)
    if streams:
        return _prove_streams(core, timeout)
    testbench = Testbench(core.network, CoreInterface.plain(core.network), BenchSize(1, 2), core)
    return _prove_answers(testbench, partial(check, core, seed=seed), timeout, seed)


def _core(given: "Network | Core", architecture: dict[str, Any], streams: bool) -> "Core":
    from hwnn.hdl import Architecture, Core, build_core, network_of
    from hwnn.hdl.selection import folds_by_default

    network = network_of(given, architecture)
    if not streams:
        chosen = given.architecture if isinstance(given, Core) else Architecture(**architecture)
        _check_parallel(network, chosen)
        if not isinstance(given, Core) and folds_by_default(network, chosen):
            raise HwnnError(
                f"{network.name}'s default core is folded, and answers are proved only for a parallel one; "
                "give --arch parallel here and to `hwnn export`, or use `hwnn verify`"
            )
    return given if isinstance(given, Core) else build_core(network, **architecture)


def _check_parallel(network: Network, chosen: "Architecture | None" = None) -> None:
    if network.is_spiking or (chosen and chosen.is_event_driven):
        raise HwnnError(
            "answers are not proved for a spiking network or an event-driven core; use `hwnn verify`"
        )
    if network.has_state or network.has_loops:
        raise HwnnError(f"{network.name} has state, and answers are proved only without; {_INSTEAD}")
    if chosen and (chosen.has_multipliers or chosen.learn or chosen.interface != "stream"):
        raise HwnnError(
            f"answers are proved only for a parallel core with fixed weights and no AXI; {_INSTEAD}"
        )


def _testbench(
    network: Network, sources: Sources, options: PortOptions, architecture: dict[str, Any]
) -> Testbench:
    """Read a user's design, and refuse it unless it is a plain parallel one."""
    check_network(network)
    _check_parallel(network)
    chosen = {key: value for key, value in architecture.items() if key not in ("beat", "interface")}
    if chosen:
        from hwnn.hdl import Architecture

        _check_parallel(network, Architecture(**chosen))
    refusal = HwnnError(f"{sources.labels[sources.roots[0]]}: this is not a plain parallel core; {_INSTEAD}")
    record = InterfaceRecord.find(sources)
    if record and not record.is_plain:
        raise refusal
    dut = read_dut(sources, network.name)
    interface = dut_interface(network, dut, options, architecture)
    if interface.protocol.drops_bad_packets:  # This proof assumes that every vector gets an answer.
        raise refusal
    return Testbench(
        network, interface, BenchSize(1, 2), files=dut, stages=stated_latency(architecture, interface)
    )


def _prove_streams(core: "Core", timeout: float) -> Proof:
    from hwnn.proof.streams import prove_streams

    found = prove_streams(core, seconds=timeout)
    outcomes: dict[str, tuple[Status, str]] = {
        "proved": ("proved", "keeps the stream rules in every run. This says nothing of its arithmetic"),
        "broken": ("wrong", "breaks a stream rule"),
        "undecided": ("undecided", "may or may not keep the stream rules"),
    }
    return Proof(core.network.name, *outcomes[found.status], rules=found.rules)


class _SimulationFailed(Exception):
    def __init__(self, failure: Failure | None) -> None:
        self.failure = failure


def _prove_answers(
    testbench: Testbench, simulate: Callable[..., Verdict], timeout: float, seed: int
) -> Proof:
    """Prove a design's answers. Only the simulator declares it wrong, so every counterexample is replayed."""

    @cache
    def run_check(inputs: tuple[float, ...] | None = None) -> None:
        """Simulate the design on these `inputs`, or else on the usual vectors, and raise if it fails."""
        verdict = simulate(inputs=inputs)
        if not verdict:
            raise _SimulationFailed(verdict.failure)

    try:
        try:
            latency = _prove_design(testbench, run_check, timeout, seed)
            if testbench.needs_four_states:  # The proof is of the hardware, which has no x and no $finish.
                run_check()
            return Proof(testbench.top, "proved", _claim(testbench, latency))
        except Counterexample as found:
            run_check(tuple(found.inputs))
            reason = "its answer can depend on an undefined value, or on a state that it may never reach"
        except Unprovable as error:
            run_check()
            reason = f"it passes `hwnn verify`, but {error}"
        except OutOfTime as error:
            reason = f"{timeout:g} s was not enough{error}; allow more with --timeout"
    except _SimulationFailed as failed:
        return Proof(testbench.top, "wrong", "does not equal the model", failed.failure)
    return Proof(testbench.top, "undecided", f"may or may not equal the model: {reason}")


@step("Proving")
@collecting_seldom()
def _prove_design(testbench: Testbench, run_check: Callable[[], None], timeout: float, seed: int) -> int:
    """Prove the design and return its latency. `run_check` simulates it, and raises if it is wrong.

    A proof that does not succeed raises `Counterexample`, `Unprovable` or `OutOfTime`.
    """
    if not testbench.interface.is_plain:
        raise Unprovable("a proof takes only designs whose vectors and answers are one beat each")
    names = [name for layer in wire_names(testbench.network) for name in layer]
    hardware = WordLevelDesign(*testbench.stream_design(), names)
    deadline = Deadline(timeout)
    latency, starts = prove_handshake(hardware, testbench.wiring, deadline)
    if testbench.latency not in (None, latency):
        raise Unprovable(f"its latency is {latency}, not {testbench.latency}")
    width = testbench.interface.outputs.width
    for start in starts:
        circuit = GateCircuit(hardware, latency, names, deadline, start)
        sideband = circuit.outputs[width:]
        circuit.outputs = circuit.outputs[:width]
        _prove_equivalent(circuit, testbench.network, run_check, deadline, seed)
        _prove_sideband(circuit, sideband, testbench, run_check)
    return latency


def _prove_equivalent(
    circuit: GateCircuit, network: Network, run_check: Callable[[], None], deadline: Deadline, seed: int
) -> None:
    """Alternate attempts at a proof with searches for a fault, with a growing budget for both."""
    search = CounterexampleSearch(circuit, network, seed)
    conflicts = _FIRST_CONFLICTS

    @cache
    def look_for_fault(budget: int) -> None:
        search.try_rare_conditions(budget)
        deadline.check()
        run_check()

    checker = EquivalenceChecker(circuit, network, search, lambda: look_for_fault(conflicts), seed)
    try:
        while not checker.attempt(conflicts):
            look_for_fault(conflicts)
            conflicts *= _CONFLICT_GROWTH
    except OutOfTime:
        raise OutOfTime(f" for {checker.unproved[0]}" if checker.unproved else "") from None


def _prove_sideband(
    circuit: GateCircuit, sideband: Bits, testbench: Testbench, run_check: Callable[[], None]
) -> None:
    """Prove the bits above an answer: a low one for each of the wiring's assertions, then any TLAST, high."""
    expected = [0] * len(testbench.wiring.assertions)
    if testbench.interface.marks_last:
        expected.append(1)
    miter = circuit.logic.miter(sideband, expected)
    result = solve(circuit.logic, miter, (), _FIRST_CONFLICTS)
    if result.is_unknown:
        run_check()
        result = solve(circuit.logic, miter, (), math.inf)
    if result.witness is not None:
        word = sum(result.witness.get(bit >> 1, 0) << position for position, bit in enumerate(circuit.inputs))
        formats = testbench.network.input_formats
        codes = unpack(to_limbs(word, len(circuit.inputs)), formats)
        raise Counterexample([code * fmt.step for code, fmt in zip(codes, formats, strict=True)])


def _claim(testbench: Testbench, latency: int) -> str:
    claim = f"equals the model on all 2^{port_width(testbench.network.input_formats):,} inputs"
    if not testbench.clocked:
        return claim
    return (
        f"{claim}, with a latency of {counted(latency, 'cycle')}, under any {testbench.wiring.disturbances}"
    )
