"""Comparing every answer, weight, bias and count of a learning core with the model's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn._util.files import StrPath
from hwnn.errors import HwnnError, check_seed
from hwnn.limits import MAX_LEARNING_SAMPLES
from hwnn.model.onchip import Learner, with_codes
from hwnn.spec import Network, code_limits
from hwnn.verify.onchip.testbench import MAX_BURST, LearnerTestbench, Mismatch, PortViolation
from hwnn.verify.packing import unpack
from hwnn.verify.sources import Sources, listed
from hwnn.verify.weight_words import Codes, WeightWords

if TYPE_CHECKING:
    from hwnn.hdl import Core

Hdl = str | Path | Sequence[StrPath] | None


class LockStep:
    """A learning `core`'s simulated Verilog and its `model`, which learn side by side.

    `hdl` stands in for the core's own Verilog: either text, or paths. Its ports and its two memories must
    be the core's. `stalls` is the share of cycles in which each side of the streams holds back.
    Without `memories`, as for a netlist, only answers and registers are compared.
    If it is `observed`, its `rig` counts toggles. Whatever finds a difference raises `Mismatch`.
    """

    def __init__(
        self,
        core: "Core",
        hdl: Hdl = None,
        *,
        stalls: float = 0,
        seed: int = 0,
        memories: bool = True,
        observed: bool = False,
    ) -> None:
        from hwnn.hdl.onchip import LearningCore  # Loading this package must not wait for Amaranth.

        if not isinstance(core, LearningCore):
            raise HwnnError(
                "expected a learning core with stream ports; make one with build_core(learn=True)"
            )
        if not 0 <= stalls <= 0.9:
            raise HwnnError(f"stalls is {stalls!r:.40}; give a share from 0 to 0.9")
        check_seed(seed)
        self.core, self.model, self.samples, self.updates = core, Learner(core.network), 0, 0
        self._lows, self._highs = code_limits(core.input_beats.formats)
        self.rig = LearnerTestbench(
            core, _sources(hdl), stalls, np.random.default_rng(seed), memories, observed
        )
        self._compare(" at power-up")

    @property
    def cycles(self) -> int:
        return self.rig.cycles

    @property
    def network(self) -> Network:
        """The network whose weights and biases are in the hardware's memories."""
        codes = [table.read() for table in self.rig.tables]
        return with_codes(self.core.network, list(zip(codes[::2], codes[1::2], strict=True)))

    def feed(self, samples: ArrayLike) -> NDArray[np.int64]:
        """Send one sample of codes, as `Learner.feed` takes it, and return its answer.

        Up to four rows of them go back to back, and then only the state after the last can be compared.
        """
        given = np.asarray(samples, np.int64)
        rows, count = np.atleast_2d(given), len(self._lows)
        if not 1 <= len(rows) <= MAX_BURST or rows.shape[1:] != (count,):
            raise HwnnError(f"give 1 to {MAX_BURST} samples of {count} codes: the flag, targets and inputs")
        if ((rows < self._lows) | (rows > self._highs)).any():
            raise HwnnError("a code is outside its format; give samples in Learning.sample_formats")
        if self.samples + len(rows) > MAX_LEARNING_SAMPLES:
            raise HwnnError(f"one simulation takes at most {MAX_LEARNING_SAMPLES:,} samples; start another")
        self.samples += len(rows)
        with _during(self.updates + 1):
            seen = self.rig.play(rows)
        answers, formats = [], self.core.network.output_formats
        when = f" (with {len(rows)} samples back to back)" * (len(rows) > 1)
        for row, limbs in zip(rows, seen, strict=True):
            answers.append(self.model.feed(row))
            self.updates += int(row[0])
            for place, (got, wanted) in enumerate(zip(unpack(limbs, formats), answers[-1], strict=True)):
                if got != wanted:
                    raise self._differs(f"output {place}", got, wanted, formats[place].step, when)
        self._compare(when)
        return np.array(answers) if given.ndim == 2 else answers[0]

    def feed_each(self, samples: NDArray[np.int64]) -> NDArray[np.int64]:
        """Send any number of samples, and compare everything after each."""
        return np.array([self.feed(sample) for sample in samples])

    def read_network(self) -> Network:
        return self.network

    def set_rate(self, rate: float) -> None:
        """Write the learning rate through the weight port."""
        self._compare_registers("", rate=int(self.model.learning.rate_q.codes(rate)))
        self.model.rate = rate
        self._compare(" after the rate was written")

    def set_registers(self, **words: int) -> None:
        """Write any of `noise`, `updates` and `errors` through the weight port."""
        self._compare_registers("", **words)
        vars(self.model).update(words)
        self._compare(" after the registers were written")

    def write_weights(self, words: WeightWords, places: NDArray[np.intp], codes: Codes) -> None:
        """Write those of `codes` that are at `places`, through the weight port."""
        assert self.core.weight_map
        with _during(self.updates):
            self.rig.write(words.addresses[places], codes[places])
        for table, own in zip(self.core.weight_map.tables, words.places, strict=True):
            held = getattr(self.model.layers[table.layer], table.kind)
            held[...] = np.where(
                np.isin(own, places).reshape(held.shape), codes[own].reshape(held.shape), held
            )
        self._compare(" after weights were written")

    def interrupt(self, sample: NDArray[np.int64]) -> None:
        """Reset the core while it works on `sample`, which does not count.

        An update may be left part done, so the model goes on from what the core then holds.
        Without `memories` that cannot be seen, and nothing is sent.
        """
        if not self.rig.tables:
            return
        with _during(self.updates):
            self.rig.interrupt(sample)
            registers = self.rig.registers()
        vars(self.model).update({name: word for name, word in registers.items() if name != "rate"})
        for table in self.rig.tables:
            getattr(self.model.layers[table.layer], table.kind)[...] = table.read()

    def reset(self) -> None:
        """Reset the idle core, which must keep all that it has learned."""
        self.rig.reset()
        self._compare(" after a reset")

    def _compare(self, when: str) -> None:
        for table in self.rig.tables:
            got, wanted = table.read(), getattr(self.model.layers[table.layer], table.kind)
            if (differ := got != wanted).any():
                first = tuple(np.argwhere(differ)[0])
                place = f"layers[{table.layer}].{table.kind}" + "".join(f"[{each}]" for each in first)
                raise self._differs(place, got[first], wanted[first], table.format.step, when)
        self._compare_registers(when)

    def _compare_registers(self, when: str, **written: int) -> None:
        with _during(self.updates):
            words = self.rig.registers(**written)
        for name, got in words.items():
            step = self.model.learning.rate_q.step if name == "rate" else 1
            if got != (wanted := getattr(self.model, name) / step):
                raise self._differs(f"the register {name}", got, wanted, step, when)

    def _differs(self, place: str, got: float, wanted: float, step: float, when: str) -> Mismatch:
        return Mismatch.of_codes(self.updates, place, got, wanted, step, when)


@contextmanager
def _during(update: int) -> Iterator[None]:
    try:
        yield
    except PortViolation as fault:
        raise Mismatch(update, *fault.args) from None


def _sources(hdl: Hdl) -> Sources | None:
    if hdl is None:
        return None
    if isinstance(hdl, str) and "\n" in hdl:
        return Sources(is_users=True).plus(hdl, "design.v")
    return Sources.of_files(listed(hdl))
