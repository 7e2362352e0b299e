"""Proving a design's handshake, and finding the states from which its answers must then be proved.

A pipeline is right from any state. A start-done design is right only from an idle one, so those are found by
ternary simulation: each register bit is 0, 1 or unknown, and the set of such states grows from the reset
until neither an idle cycle nor a whole transaction leads out of it.
"""

from hwnn.proof.blasting import Blaster
from hwnn.proof.hardware import Hardware
from hwnn.proof.limits import Deadline, Unfit
from hwnn.proof.logic import Logic
from hwnn.proof.pipeline import MAX_LATENCY, Pipeline, resetting
from hwnn.proof.solver import search
from hwnn.proof.unrolling import State, Unrolling, from_state
from hwnn.verify.ports.protocols import StartDone
from hwnn.verify.ports.wiring import Wiring

MAX_IDLE_STATES = 32


def prove_handshake(hardware: Hardware, wiring: Wiring, deadline: Deadline) -> tuple[int, list[State | None]]:
    """The latency, and the states in which a vector can enter. None stands for any state."""
    if not wiring.clocked:
        return 0, [None]
    if isinstance(wiring.protocol, StartDone):
        latency, states = _IdleStates(hardware, deadline).explore(wiring)
        return latency, list(states)
    return Pipeline(hardware, deadline).latency(wiring.reset, wiring.protocol.stalls), [None]


class _IdleStates:
    """In each state found, done gives no answer unasked, and a start is answered after the one latency."""

    def __init__(self, hardware: Hardware, deadline: Deadline) -> None:
        self._hardware = hardware
        self._logic = Logic(deadline)
        self._registers = hardware.registers_behind("i_ready", "o_valid", "o_data")

    def explore(self, wiring: Wiring) -> tuple[int, list[State]]:
        reset = wiring.reset
        run = Unrolling(self._hardware, Blaster(self._logic), resetting(reset, False))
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
        run = from_state(self._hardware, Blaster(self._logic), state, sends=False)
        (now,), (later,) = (run.port("o_valid", cycle) for cycle in range(2))
        self._never(self._logic.choose(now, 0, later), "it can answer with no start")
        return self._state(run, 1)

    def _after_transaction(self, state: State) -> tuple[int, State]:
        run = from_state(self._hardware, Blaster(self._logic), state, sends=True)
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


def _unfit(reason: str) -> Unfit:
    return Unfit(
        "a proof takes only start-done designs whose timing does not depend on data. "
        f"In some state, which may never be reached, {reason}"
    )
