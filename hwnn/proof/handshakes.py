"""Proofs of a design's handshake, which reduce a clocked design to a combinational problem.

A *pipeline* is proved by induction. A stalled cycle changes nothing, and any other cycle does what it would
with `o_ready` high. So every run is a run with no stalls, slowed down, and in such a run each answer leaves a
fixed time after its vector entered. Each step of this holds from any state at all, so it holds in every
cycle.

A *start-done* design is right only from an idle state. Those are found by ternary simulation: each register
bit is 0, 1 or unknown, and the set of such states grows from the reset until neither an idle cycle nor a
whole transaction leads out of it.
"""

import math
from collections.abc import Callable, Hashable, Iterable

from hwnn.proof.bit_blasting import BitBlaster, PortLevels, TernaryState, Unrolling, unstalled
from hwnn.proof.design import WordLevelDesign
from hwnn.proof.gates import Bits, Deadline, GateGraph, Unprovable
from hwnn.proof.sat import solve
from hwnn.verify.ports.protocols import Reset, StartDone
from hwnn.verify.ports.wiring import Wiring

MAX_LATENCY = 1024
MAX_IDLE_STATES = 32


def prove_handshake(
    hardware: WordLevelDesign, wiring: Wiring, deadline: Deadline
) -> tuple[int, list[TernaryState | None]]:
    """Prove a design's handshake, or raise `Unprovable`.

    Return its latency in cycles, and the states in which a vector can enter. None stands for any state.
    """
    if not wiring.clocked:
        return 0, [None]
    if isinstance(wiring.protocol, StartDone):
        latency, states = _StartDoneProof(hardware, deadline).prove(wiring.reset)
        return latency, list(states)
    return _PipelineProof(hardware, deadline).prove(wiring.reset, wiring.protocol.stalls), [None]


def _through_reset(reset: Reset, valid: bool | None) -> Callable[[int], PortLevels]:
    """Return the ports' levels through a reset from cycle 0 and the wait after it, then with `valid`."""

    def levels(cycle: int) -> PortLevels:
        if cycle < reset.cycles:
            is_idle = not reset.present or (reset.quiet and cycle > 0)
            return {"rst": 1, "i_valid": 0} if is_idle else {"rst": 1}
        return unstalled(False if cycle < reset.cycles + reset.wait else valid)

    return levels


class _HandshakeProof:
    # The designs that this kind of proof takes, for messages.
    _SCOPE: str

    def __init__(self, hardware: WordLevelDesign, deadline: Deadline) -> None:
        self._hardware = hardware
        self._logic = GateGraph(deadline)

    def _registers(self) -> list[int]:
        return self._hardware.registers_behind("i_ready", "o_valid", "o_data")

    def _prove_never(self, faults: Iterable[int], reason: str) -> None:
        """Prove that none of the literals `faults` can be true, or else give up for this `reason`."""
        if not solve(self._logic, self._logic.any(faults), (), math.inf).unsatisfiable:
            raise self._unprovable(reason)

    def _unprovable(self, reason: str) -> Unprovable:
        return Unprovable(
            f"a proof takes only {self._SCOPE}. In some state, which may never be reached, {reason}"
        )


class _PipelineProof(_HandshakeProof):
    _SCOPE = "pipelines whose stages all stop together, with no skid buffer or FIFO"

    def __init__(self, hardware: WordLevelDesign, deadline: Deadline) -> None:
        super().__init__(hardware, deadline)
        self._free: dict[Hashable, Bits] = {}

    def prove(self, reset: Reset, stalls: bool) -> int:
        """Prove the handshake, and return the latency. `stalls` says whether the protocol has any."""
        sent = self._unroll(lambda cycle: unstalled(True if cycle == 0 else None))
        arrivals = (cycle for cycle in range(MAX_LATENCY + 1) if sent.port("o_valid", cycle) == (1,))
        latency = next(arrivals, 0)
        if not latency:
            raise self._unprovable("its answer does not come after a fixed latency of 1 cycle or more")

        gap = self._unroll(lambda cycle: unstalled(False if cycle == 0 else None))
        self._prove_never(gap.port("o_valid", latency), "it can answer when no vector was sent")

        cleared = self._unroll(_through_reset(reset, None))
        cycles = range(reset.cycles, reset.cycles + reset.wait + latency)
        stale = [bit for cycle in cycles for bit in cleared.port("o_valid", cycle)]
        self._prove_never(stale, "an answer can outlast a reset")

        if stalls:
            self._prove_stalls()
        else:
            (ready,) = self._unroll(lambda cycle: unstalled()).port("i_ready", 0)
            self._prove_never([ready ^ 1], "it can refuse a vector")
        return latency

    def _prove_stalls(self) -> None:
        """Compare one cycle with `o_ready` high and one with it low, from the same state and inputs."""
        logic = self._logic
        high = self._unroll(lambda cycle: unstalled())
        low = self._unroll(lambda cycle: {"rst": 0, "o_ready": 0})
        (stalled,) = low.port("o_valid", 0)
        state = {node: high.register(node, 0) for node in self._registers()}

        # This run has inputs of its own, so an output that is the same in it depends on the registers alone.
        shared: dict[Hashable, Bits] = {node: self._free[node] for node in state}
        other = Unrolling(self._hardware, BitBlaster(logic), lambda cycle: {"rst": 0}, shared)
        for port in "o_valid", "o_data":
            changes = [logic.miter(other.port(port, 0), run.port(port, 0)) for run in (high, low)]
            self._prove_never(changes, f"{port} does not come from registers alone")

        (ready_if_high,) = high.port("i_ready", 0)
        (ready_if_low,) = low.port("i_ready", 0)
        wrong_ready = [ready_if_high ^ 1, logic.xor(ready_if_low, stalled ^ 1)]
        self._prove_never(wrong_ready, "i_ready is not low just in a stall")

        wrong_next = [
            logic.miter(low.register(node, 1), logic.mux_word(stalled, held, high.register(node, 1)))
            for node, held in state.items()
        ]
        self._prove_never(wrong_next, "its registers do not all stop together in a stall")

    def _unroll(self, levels: Callable[[int], PortLevels]) -> Unrolling:
        return Unrolling(self._hardware, BitBlaster(self._logic), levels, self._free)


class _StartDoneProof(_HandshakeProof):
    _SCOPE = "start-done designs whose timing does not depend on data"

    def __init__(self, hardware: WordLevelDesign, deadline: Deadline) -> None:
        super().__init__(hardware, deadline)
        self._state_nodes = self._registers()

    def prove(self, reset: Reset) -> tuple[int, list[TernaryState]]:
        """Return the latency and the idle states.

        In each of those, no answer comes without a start, and a start is answered after that latency.
        """
        run = Unrolling(self._hardware, BitBlaster(self._logic), _through_reset(reset, False))
        ready = reset.cycles + reset.wait
        for cycle in range(reset.cycles, ready + 1):
            self._prove_never(run.port("o_valid", cycle), "done can outlast a reset")
        pending = [self._state(run, ready)]
        idle: list[TernaryState] = []
        latencies: set[int] = set()
        for _ in range(2 * MAX_IDLE_STATES):
            state = pending.pop()
            if not any(_covers(known, state) for known in idle):
                idle = [known for known in idle if not _covers(state, known)] + [state]
                latency, answered = self._after_transaction(state)
                latencies.add(latency)
                pending += [self._after_idle_cycle(state), answered]
            if len(latencies) > 1:
                raise self._unprovable("its latency varies")
            if not pending:
                return latencies.pop(), idle
        raise self._unprovable("its registers go on changing while it is idle")

    def _after_idle_cycle(self, state: TernaryState) -> TernaryState:
        run = Unrolling.from_state(self._hardware, BitBlaster(self._logic), state, sends=False)
        # By induction, a design that is quiet in one idle cycle is quiet in all that follow.
        (now,) = run.port("o_valid", 0)
        (later,) = run.port("o_valid", 1)
        self._prove_never([self._logic.mux(now, 0, later)], "it can answer with no start")
        return self._state(run, 1)

    def _after_transaction(self, state: TernaryState) -> tuple[int, TernaryState]:
        run = Unrolling.from_state(self._hardware, BitBlaster(self._logic), state, sends=True)
        (ready,) = run.port("i_ready", 0)
        self._prove_never([ready ^ 1], "it can keep a start waiting")
        answers = (cycle for cycle in range(MAX_LATENCY + 1) if run.port("o_valid", cycle) != (0,))
        latency = next(answers, MAX_LATENCY)
        (valid,) = run.port("o_valid", latency)
        self._prove_never([valid ^ 1], f"done does not come in a fixed {MAX_LATENCY:,} cycles or fewer")
        self._prove_never(run.port("o_valid", latency + 1), "its answer can change while done stays high")
        return latency, self._state(run, latency + 1)

    def _state(self, run: Unrolling, cycle: int) -> TernaryState:
        return {
            node: tuple(bit if bit in (0, 1) else None for bit in run.register(node, cycle))
            for node in self._state_nodes
        }


def _covers(general: TernaryState, special: TernaryState) -> bool:
    """Whether every binary state that `special` stands for is also one of `general`'s."""
    return all(
        bit in (None, other)
        for node, bits in general.items()
        for bit, other in zip(bits, special[node], strict=True)
    )
