"""Proving a design's handshake, and finding the states from which its answers must then be proved.

A pipeline is right from any state. A start-done design is right only from an idle one, so those are found by
ternary simulation: each register bit is 0, 1 or unknown, and the set of such states grows from the reset
until neither an idle cycle nor a whole transaction leads out of it.

Proving that a clocked design is a pipeline whose stages all move together.

A stalled cycle changes nothing, and any other does what it would with `o_ready` high. So every run is a
run with no stalls, slowed down, and in such a run each answer leaves a fixed time after its vector entered.
Each step of this holds from any state at all, so it holds by induction in every cycle.
"""

from collections.abc import Callable, Hashable

from hwnn.proof.bit_blasting import BitBlaster, Held, State, Unrolling, flowing, from_state
from hwnn.proof.design import WordLevelDesign
from hwnn.proof.gates import Bits, Deadline, GateGraph, Unprovable
from hwnn.proof.sat import search
from hwnn.verify.ports.protocols import Reset, StartDone
from hwnn.verify.ports.wiring import Wiring

MAX_LATENCY = 1024
_ONE_CYCLE = Reset()


def _not_a_pipeline(reason: str) -> Unprovable:
    return Unprovable(
        "a proof takes only pipelines whose stages all stop together, with no skid buffer or FIFO. "
        f"In some state, which may never be reached, {reason}"
    )


def resetting(reset: Reset, valid: bool | None) -> Callable[[int], Held]:
    """The ports through a reset from cycle 0 and the wait after it. Then they are `flowing(valid)`."""

    def held(cycle: int) -> Held:
        if cycle < reset.cycles:
            is_idle = not reset.present or (reset.quiet and cycle > 0)
            return {"rst": 1, "i_valid": 0} if is_idle else {"rst": 1}
        return flowing(False if cycle < reset.cycles + reset.wait else valid)

    return held


class PipelineProof:
    def __init__(self, hardware: WordLevelDesign, deadline: Deadline) -> None:
        self._hardware, self._logic = hardware, GateGraph(deadline)
        self._free: dict[Hashable, Bits] = {}

    def latency(self, reset: Reset = _ONE_CYCLE, stalls: bool = True) -> int:
        """Prove the handshake, and return the cycles that an answer takes. It may be one with no `stalls`."""
        sent = self._run(lambda cycle: flowing(cycle == 0 or None))
        arrivals = (cycle for cycle in range(MAX_LATENCY + 1) if sent.port("o_valid", cycle) == (1,))
        if not (latency := next(arrivals, 0)):
            raise _not_a_pipeline("its answer does not come after a fixed latency of 1 cycle or more")
        gap = self._run(lambda cycle: flowing(False if cycle == 0 else None))
        self._never(gap.port("o_valid", latency), "it can answer when no vector was sent")
        cleared = self._run(resetting(reset, None))
        cycles = range(reset.cycles, reset.cycles + reset.wait + latency)
        left_over = [bit for cycle in cycles for bit in cleared.port("o_valid", cycle)]
        self._never(left_over, "an answer can outlast a reset")
        if stalls:
            self._stalls()
        else:
            (ready,) = self._run(lambda cycle: flowing()).port("i_ready", 0)
            self._never([ready ^ 1], "it can refuse a vector")
        return latency

    def _stalls(self) -> None:
        logic, hardware = self._logic, self._hardware
        taken, refused = self._run(lambda cycle: flowing()), self._run(lambda cycle: {"rst": 0, "o_ready": 0})
        (waiting,) = refused.port("o_valid", 0)
        state = {
            key: taken.register(key, 0) for key in hardware.registers_behind("i_ready", "o_valid", "o_data")
        }
        # This run has inputs of its own, so an output that is the same in it depends on the registers alone.
        shared: dict[Hashable, Bits] = {key: self._free[key] for key in state}
        other = Unrolling(hardware, BitBlaster(logic), lambda cycle: {"rst": 0}, shared)
        for port in "o_valid", "o_data":
            changes = [logic.differ(other.port(port, 0), run.port(port, 0)) for run in (taken, refused)]
            self._never(changes, f"{port} does not come from registers alone")
        (ready,), (still_ready,) = (run.port("i_ready", 0) for run in (taken, refused))
        self._never([ready ^ 1, logic.xor(still_ready, waiting ^ 1)], "i_ready is not low just in a stall")
        moves = [
            logic.differ(refused.register(key, 1), logic.select(waiting, held, taken.register(key, 1)))
            for key, held in state.items()
        ]
        self._never(moves, "its registers do not all stop together in a stall")

    def _run(self, held: Callable[[int], Held]) -> Unrolling:
        return Unrolling(self._hardware, BitBlaster(self._logic), held, self._free)

    def _never(self, faults: Bits | list[int], reason: str) -> None:
        if not search(self._logic, self._logic.any(faults), (), float("inf")).never:
            raise _not_a_pipeline(reason)


MAX_IDLE_STATES = 32


def prove_handshake(
    hardware: WordLevelDesign, wiring: Wiring, deadline: Deadline
) -> tuple[int, list[State | None]]:
    """The latency, and the states in which a vector can enter. None stands for any state."""
    if not wiring.clocked:
        return 0, [None]
    if isinstance(wiring.protocol, StartDone):
        latency, states = _IdleStates(hardware, deadline).explore(wiring)
        return latency, list(states)
    return PipelineProof(hardware, deadline).latency(wiring.reset, wiring.protocol.stalls), [None]


class _IdleStates:
    """In each state found, done gives no answer unasked, and a start is answered after the one latency."""

    def __init__(self, hardware: WordLevelDesign, deadline: Deadline) -> None:
        self._hardware = hardware
        self._logic = GateGraph(deadline)
        self._registers = hardware.registers_behind("i_ready", "o_valid", "o_data")

    def explore(self, wiring: Wiring) -> tuple[int, list[State]]:
        reset = wiring.reset
        run = Unrolling(self._hardware, BitBlaster(self._logic), resetting(reset, False))
        ready = reset.cycles + reset.wait
        for cycle in range(reset.cycles, ready + 1):
            self._never(run.port("o_valid", cycle)[0], "done can outlast a reset")
        waiting, found, latencies = [self._state(run, ready)], list[State](), set[int]()
        for _ in range(2 * MAX_IDLE_STATES):
            state = waiting.pop()
            if not any(_covers(each, state) for each in found):
                found = [*(each for each in found if not _covers(state, each)), state]
                latency, answered = self._after_transaction(state)
                latencies.add(latency)
                waiting += [self._after_idle_cycle(state), answered]
            if len(latencies) > 1:
                raise _unfit("its latency varies")
            if not waiting:
                return latencies.pop(), found
        raise _unfit("its registers go on changing while it is idle")

    def _after_idle_cycle(self, state: State) -> State:
        """By induction, a design that is quiet in one idle cycle is quiet in all that follow."""
        run = from_state(self._hardware, BitBlaster(self._logic), state, sends=False)
        (now,), (later,) = (run.port("o_valid", cycle) for cycle in range(2))
        self._never(self._logic.choose(now, 0, later), "it can answer with no start")
        return self._state(run, 1)

    def _after_transaction(self, state: State) -> tuple[int, State]:
        run = from_state(self._hardware, BitBlaster(self._logic), state, sends=True)
        self._never(run.port("i_ready", 0)[0] ^ 1, "it can keep a start waiting")
        answers = (cycle for cycle in range(MAX_LATENCY + 1) if run.port("o_valid", cycle) != (0,))
        latency = next(answers, MAX_LATENCY)
        self._never(
            run.port("o_valid", latency)[0] ^ 1,
            f"done does not come in a fixed {MAX_LATENCY:,} cycles or fewer",
        )
        self._never(run.port("o_valid", latency + 1)[0], "its answer can change while done stays high")
        return latency, self._state(run, latency + 1)

    def _state(self, run: Unrolling, cycle: int) -> State:
        return {
            node: tuple(bit if bit in (0, 1) else None for bit in run.register(node, cycle))
            for node in self._registers
        }

    def _never(self, fault: int, reason: str) -> None:
        if not search(self._logic, fault, (), float("inf")).never:
            raise _unfit(reason)


def _covers(general: State, special: State) -> bool:
    return all(
        bit in (None, other)
        for node, bits in general.items()
        for bit, other in zip(bits, special[node], strict=True)
    )


def _unfit(reason: str) -> Unprovable:
    return Unprovable(
        "a proof takes only start-done designs whose timing does not depend on data. "
        f"In some state, which may never be reached, {reason}"
    )
