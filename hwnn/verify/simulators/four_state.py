"""The check's bench on hwnn's own simulator, with Verilog's rules for x and for ending the run."""

from collections.abc import Iterator, Sequence

import numpy as np

from hwnn.errors import HwnnError
from hwnn.verify.bench import O_VALID, UNKNOWN, UNKNOWN_REPLY, Stimulus
from hwnn.verify.native import Limbs, Program, from_limbs
from hwnn.verify.native.limbs import LIMB
from hwnn.verify.reader.four_states import STOPPED, shadow_name, with_four_states
from hwnn.verify.simulators.native import Native
from hwnn.verify.subject import BENCH

CAUSE = (
    "Only a four-state simulator, such as Icarus, shows this. There a register or memory word is x until it "
    "is loaded, and so is a read out of range; x * 0 and x - x stay x, and `if (x)` takes its else. "
    "Reset the register, or choose the value with ?: or if"
)


class FourState(Native):
    """It marks unknown outputs as Icarus does. A statement that ends the run is an `HwnnError`."""

    def build(self, watch: Sequence[str] = (), lanes: int | None = None) -> None:
        design, self.stops = with_four_states(self.subject.simulated_design(), BENCH)
        lanes = lanes or self.subject.plan.lanes
        # Only a design that can stop gets all the vectors again.
        is_long_run = bool(self.stops)
        watch = [*self._memories, *watch]
        self._program = Program(design, BENCH, lanes=lanes, watch=watch, optimise=is_long_run)

    def _run(
        self, stimulus: Stimulus, rng: np.random.Generator, observe: bool = False
    ) -> Iterator[tuple[slice, dict[str, Limbs]]]:
        for part, signals in super()._run(stimulus, rng):
            self._check_running(signals[STOPPED], part.start)
            flags = signals["flags"]
            is_data_unknown = signals[shadow_name("o_data")].any(axis=2, keepdims=True)
            flags[is_data_unknown & (flags & O_VALID != 0)] |= UNKNOWN
            flags[signals[shadow_name("flags")] != 0] = UNKNOWN
            if "reply" in signals:
                signals["reply"][signals[shadow_name("reply")].any(axis=2), 1] |= UNKNOWN_REPLY >> LIMB
            yield part, signals

    def _check_running(self, stopped: Limbs, start: int) -> None:
        if stopped.any():
            cycle, lane, _ = np.argwhere(stopped)[0]
            (fired,) = from_limbs(stopped[cycle, lane][None])
            raise HwnnError(
                f"{self.stops[int(fired).bit_length() - 1]} ends the simulation in cycle {start + cycle}; "
                "correct what it tests, or remove it"
            )
