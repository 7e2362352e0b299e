"""Proving that a clocked design is a pipeline whose stages all move together.

A stalled cycle changes nothing, and any other does what it would with `o_ready` high. So every run is a
run with no stalls, slowed down, and in such a run each answer leaves a fixed time after its vector entered.
Each step of this holds from any state at all, so it holds by induction in every cycle.
"""

from collections.abc import Callable, Hashable

from hwnn.proof.blasting import Blaster
from hwnn.proof.hardware import Hardware
from hwnn.proof.limits import Deadline, Unfit
from hwnn.proof.logic import Bits, Logic
from hwnn.proof.solver import search
from hwnn.proof.unrolling import Held, Unrolling, flowing
from hwnn.verify.ports.protocols import Reset

MAX_LATENCY = 1024
_ONE_CYCLE = Reset()


def _unfit(reason: str) -> Unfit:
    return Unfit(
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


class Pipeline:
    def __init__(self, hardware: Hardware, deadline: Deadline) -> None:
        self._hardware, self._logic = hardware, Logic(deadline)
        self._free: dict[Hashable, Bits] = {}

    def latency(self, reset: Reset = _ONE_CYCLE, stalls: bool = True) -> int:
        """Prove the handshake, and return the cycles that an answer takes. It may be one with no `stalls`."""
        sent = self._run(lambda cycle: flowing(cycle == 0 or None))
        arrivals = (cycle for cycle in range(MAX_LATENCY + 1) if sent.port("o_valid", cycle) == (1,))
        if not (latency := next(arrivals, 0)):
            raise _unfit("its answer does not come after a fixed latency of 1 cycle or more")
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
        other = Unrolling(hardware, Blaster(logic), lambda cycle: {"rst": 0}, shared)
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
        return Unrolling(self._hardware, Blaster(self._logic), held, self._free)

    def _never(self, faults: Bits | list[int], reason: str) -> None:
        if not search(self._logic, self._logic.any(faults), (), float("inf")).never:
            raise _unfit(reason)
