"""The whole proof, from a network and its Verilog to one of three answers.

What a proof found.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Literal

from hwnn._util.files import StrPath
from hwnn._util.garbage_collection import collecting_seldom
from hwnn._util.notebook import Displayed
from hwnn._util.progress import step
from hwnn.errors import HwnnError, check_seed
from hwnn.proof.circuit import GateCircuit
from hwnn.proof.counterexamples import Counterexample, CounterexampleSearch
from hwnn.proof.design import WordLevelDesign
from hwnn.proof.equivalence import Equivalence
from hwnn.proof.gates import Bits, Deadline, OutOfTime, Unprovable
from hwnn.proof.handshakes import prove_handshake
from hwnn.proof.reference import wire_names
from hwnn.proof.sat import SatResult, search
from hwnn.spec import Network, check_network, port_width
from hwnn.spec.base import finite
from hwnn.verify import Verdict, check
from hwnn.verify.dut import read_dut, stated_latency, user_contract, user_sources
from hwnn.verify.interface import CoreInterface
from hwnn.verify.native import to_limbs
from hwnn.verify.packing import unpack
from hwnn.verify.ports.options import Pairs, PortOptions
from hwnn.verify.sources import Sources, listed
from hwnn.verify.testbench import BenchSize, Testbench
from hwnn.verify.verdict import Failure, counted

if TYPE_CHECKING:
    from hwnn.proof.streams import Rule

Status = Literal["proved", "wrong", "undecided"]
_HEADINGS = {"proved": "PROVED", "wrong": "FAIL", "undecided": "NOT DECIDED"}


@dataclass(frozen=True)
class Proof(Displayed):
    """It is true only if the design was proved. `message` says what was shown, or why nothing was.

    `failure` is what the simulator saw when it replayed a fault. A proof of the streams alone has `rules`.
    """

    name: str
    status: Status
    message: str
    failure: Failure | None = None
    rules: "tuple[Rule, ...]" = ()

    @property
    def proved(self) -> bool:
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


if TYPE_CHECKING:
    from hwnn.hdl import Architecture, Core

DEFAULT_TIMEOUT = 300
_FIRST_CONFLICTS = 2_000
_GROWTH = 8
_INSTEAD = "`hwnn verify` checks its answers, and `hwnn prove --streams` proves its stream rules"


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
    """Prove that a network's parallel hardware, or the Verilog files `hdl`, equals the model on all inputs.

    With `streams`, prove only the stream rules, which any core can have. `timeout` is the seconds allowed
    once the Verilog has been made and read. The other keywords are those of `hwnn.check`.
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
    if sources := user_sources(files, options, **reading):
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

    network = network_of(given, architecture)
    if not streams:
        _check_parallel(
            network, given.architecture if isinstance(given, Core) else Architecture(**architecture)
        )
    return given if isinstance(given, Core) else build_core(network, **architecture)


def _check_parallel(network: Network, chosen: "Architecture | None" = None) -> None:
    if network.has_state or network.has_loops:
        raise HwnnError(f"{network.name} has state, and answers are proved only without; {_INSTEAD}")
    if chosen and (chosen.has_multipliers or chosen.learn or chosen.interface != "stream"):
        raise HwnnError(
            f"answers are proved only for a parallel core with fixed weights and no AXI; {_INSTEAD}"
        )


def _testbench(
    network: Network, sources: Sources, options: PortOptions, architecture: dict[str, Any]
) -> Testbench:
    check_network(network)
    _check_parallel(network)
    if chosen := {key: value for key, value in architecture.items() if key not in ("beat", "interface")}:
        from hwnn.hdl import Architecture

        _check_parallel(network, Architecture(**chosen))
    refusal = HwnnError(f"{sources.labels[sources.roots[0]]}: this is not a plain parallel core; {_INSTEAD}")
    if CoreInterface.header_learns(sources) or CoreInterface.of_header(network, sources):
        raise refusal
    dut = read_dut(sources, network.name)
    interface = user_contract(network, dut, options, architecture)
    if interface.protocol.drops_bad_packets:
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


class _Wrong(Exception):
    """Holds a verdict of the simulator."""


def _prove_answers(
    testbench: Testbench, simulate: Callable[..., Verdict], timeout: float, seed: int
) -> Proof:
    """Only the simulator declares a design wrong, so every counterexample is one that it replays."""

    @cache
    def test(inputs: tuple[float, ...] | None = None) -> None:
        if not (verdict := simulate(inputs=inputs)):
            raise _Wrong(verdict)

    try:
        try:
            latency = _decide(testbench, test, timeout, seed)
            if testbench.needs_four_states:  # The proof is of the hardware, which has no x and no $finish.
                test()
            return Proof(testbench.top, "proved", _claim(testbench, latency))
        except Counterexample as found:
            test(tuple(found.inputs))
            reason = "its answer can depend on an undefined value, or on a state that it may never reach"
        except Unprovable as error:
            test()
            reason = f"it passes `hwnn verify`, but {error}"
        except OutOfTime as error:
            reason = f"{timeout:g} s was not enough{''.join(error.args)}; allow more with --timeout"
    except _Wrong as wrong:
        return Proof(testbench.top, "wrong", "does not equal the model", wrong.args[0].failure)
    return Proof(testbench.top, "undecided", f"may or may not equal the model: {reason}")


@step("Proving")
@collecting_seldom()
def _decide(testbench: Testbench, test: Callable[[], None], timeout: float, seed: int) -> int:
    """Return the design's latency once it is proved. Every other ending is an exception."""
    if not testbench.interface.is_plain:
        raise Unprovable("a proof takes only designs whose vectors and answers are one beat each")
    names = [name for layer in wire_names(testbench.network) for name in layer]
    hardware, deadline = WordLevelDesign(*testbench.stream_design(), names), Deadline(timeout)
    latency, starts = prove_handshake(hardware, testbench.wiring, deadline)
    if testbench.latency not in (None, latency):
        raise Unprovable(f"its latency is {latency}, not {testbench.latency}")
    for start in starts:
        circuit = GateCircuit(hardware, latency, names, deadline, start)
        width = testbench.interface.outputs.width
        marks = circuit.outputs[width:]
        circuit.outputs = circuit.outputs[:width]
        _prove_equal(circuit, testbench.network, test, deadline, seed)
        _prove_marks(circuit, marks, testbench, test)
    return latency


def _prove_equal(
    circuit: GateCircuit, network: Network, test: Callable[[], None], deadline: Deadline, seed: int
) -> None:
    suspects, conflicts = CounterexampleSearch(circuit, network, seed), _FIRST_CONFLICTS

    @cache
    def hunt(effort: int) -> None:
        suspects.provoke(effort)
        deadline.check()
        test()

    equivalence = Equivalence(circuit, network, suspects, lambda: hunt(conflicts), seed)
    try:
        while not equivalence.attempt(conflicts):
            hunt(conflicts)
            conflicts *= _GROWTH
    except OutOfTime:
        raise OutOfTime(*(f" for {name}" for name in equivalence.doubts[:1])) from None


def _prove_marks(circuit: GateCircuit, marks: Bits, testbench: Testbench, test: Callable[[], None]) -> None:
    """The bits above an answer must show no broken rule of the wiring, and then any TLAST high."""
    expected = [0] * len(testbench.wiring.rules) + [1] * testbench.interface.marks_last
    goal = circuit.logic.any(bit ^ level for bit, level in zip(marks, expected, strict=True))
    answer = search(circuit.logic, goal, (), _FIRST_CONFLICTS)
    if answer == SatResult():
        test()
        answer = search(circuit.logic, goal, (), float("inf"))
    if answer.witness is not None:
        bits = sum(answer.witness.get(bit >> 1, 0) << position for position, bit in enumerate(circuit.inputs))
        formats = testbench.network.input_formats
        codes = unpack(to_limbs(bits, len(circuit.inputs)), formats)
        raise Counterexample([code * each.step for code, each in zip(codes, formats, strict=True)])


def _claim(testbench: Testbench, latency: int) -> str:
    claim = f"equals the model on all 2^{port_width(testbench.network.input_formats):,} inputs"
    if not testbench.clocked:
        return claim
    return (
        f"{claim}, with a latency of {counted(latency, 'cycle')}, under any {testbench.wiring.disturbances}"
    )
