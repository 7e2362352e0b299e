"""The testbench on Amaranth's simulator, which runs a core's Python description and not its Verilog."""

from itertools import chain, repeat
from typing import Any

import numpy as np

from hwnn.errors import HwnnError
from hwnn.spec import Events
from hwnn.verify import bench
from hwnn.verify.bench import Stimulus, Trace
from hwnn.verify.interface import CoreInterface
from hwnn.verify.packing import from_limbs, to_limbs
from hwnn.verify.simulators.base import Simulator

# Amaranth's simulator fails on signals of 15,000 bits.
_MAX_PORT_BITS = 14_000


class Amaranth(Simulator):
    """Amaranth's simulator, with bench/source.v rewritten as a Python testbench."""

    threads = 1
    default_vectors = 100
    default_cycles = 2000
    min_beats = 64

    def build(self) -> None:
        from amaranth import hdl, sim  # Checking Verilog has no need to wait for this.

        core = self.testbench.core
        if core is None:
            raise HwnnError("Amaranth's simulator does not run Verilog; choose another simulator")
        if max(core.input_beats.width, core.output_beats.width) > _MAX_PORT_BITS:
            raise HwnnError(
                f"Amaranth's simulator takes ports of {_MAX_PORT_BITS:,} bits at most; choose another"
            )
        self._core = core
        self._domain = hdl.ClockDomain("sync")
        top = hdl.Module()
        top.domains.sync = self._domain
        top.submodules.core = core
        self._simulator = sim.Simulator(top)
        self._simulator.add_testbench(self._follow_script)
        self._has_run = False

    def play(self, stimulus: Stimulus, rng: np.random.Generator) -> Trace:
        interface = self.testbench.interface
        beats = from_limbs(stimulus.vectors[0].reshape(-1, interface.input_limbs))
        requests = [] if stimulus.requests is None else stimulus.requests[0].tolist()
        self._script = stimulus.script[0].tolist()
        kind = _EventSource if isinstance(interface.inputs, Events) else _StreamSource
        self._source = kind(interface, list(beats))
        self._progress = _Progress(interface, stimulus.patience)
        self._master = interface.protocol.bus.master(requests)
        self._flags: list[int] = []
        self._o_data: list[int] = []
        if self._has_run:
            self._simulator.reset()
        self._has_run = True
        self._simulator.run()
        return Trace(
            bench.extended(stimulus.script, slice(0, len(self._flags))),
            np.array([self._flags], np.uint8),
            to_limbs(self._o_data, interface.output_width),
            replies=np.array(self._master.replies, np.uint64),
        )

    async def _follow_script(self, context: Any) -> None:
        core = self._core
        interface = self.testbench.interface
        for cycle, control in enumerate(chain(self._script, repeat(self._script[-1]))):
            if cycle >= len(self._script) and not self._progress.busy:
                break
            if control & bench.LONE and self._progress.owed:
                control &= ~bench.OFFER
            reset = bool(control & bench.RESET)
            o_ready = bool(control & bench.READY)
            flags = self._source.drive(context, core, control)
            if core.clocked:
                context.set(self._domain.rst, reset)
                context.set(core.o.ready, o_ready)
                if interface.weights:
                    flags |= self._master.drive(context, core, control)
                i_ready = context.get(core.i.ready)
                o_valid = context.get(core.o.valid)
            else:
                i_ready = o_ready
                o_valid = self._source.valid
            if i_ready:
                flags |= bench.I_READY
            if o_valid:
                flags |= bench.O_VALID
            o_data = context.get(core.o.payload)
            if interface.marker is not None and o_data >> interface.marker:
                o_data = 1 << interface.marker
            if interface.marks_last:
                o_data |= context.get(core.o_last) << interface.outputs.width
            self._flags.append(flags)
            self._o_data.append(o_data)
            context.set(self._domain.clk, 1)
            context.set(self._domain.clk, 0)
            self._source.tick(i_ready, reset)
            self._progress.tick(control, flags, o_data)


class _Progress:
    """The logic of bench/source.v that counts the answers that are `owed`, and says if a run is `busy`."""

    def __init__(self, interface: CoreInterface, patience: int) -> None:
        self._interface = interface
        self._patience = patience
        self._given = 0
        self._quiet = 0
        self.owed = 0
        self.busy = False

    def tick(self, control: int, flags: int, o_data: int) -> None:
        """Follow the rising edge that ends a cycle."""
        beats = self._interface.outputs.count
        marker = self._interface.marker
        is_stalled = flags & bench.O_VALID and not control & bench.READY
        is_asked = flags & (bench.I_VALID | bench.REQUESTING) or self.owed
        pending = bool(is_asked and not is_stalled and not control & bench.RESET)
        self.busy = pending and self._patience > 0 and self._quiet <= self._patience
        taken = flags & bench.I_VALID and flags & bench.I_READY
        if taken and not flags & bench.PARTIAL:
            self.owed += 1
        giving = flags & bench.O_VALID and not is_stalled and self.owed and self._given < beats
        if giving:
            self._given += 1
            if self._given == beats if marker is None else o_data >> marker & 1:
                self.owed -= 1
                self._given = 0
        if control & bench.RESET:
            self.owed = 0
            self._given = 0
        is_moving = taken or giving or flags & bench.REPLIED
        self._quiet = self._quiet + 1 if pending and not is_moving else 0


class _StreamSource:
    """The stream source of bench/source.v. It sends `beats`, which are those of each vector in turn."""

    def __init__(self, interface: CoreInterface, beats: list[int]) -> None:
        self._beats = beats
        self._beats_per_vector = interface.inputs.count
        self._beats_per_frame = interface.frame_beats
        self._has_packets = interface.protocol.drops_bad_packets
        self._start = 0
        self._offset = 0
        self._beat = 0
        self._waiting = False
        self._too_long = False
        self._flip = False
        self._bad_end = False

    def drive(self, context: Any, core: Any, control: int) -> int:
        """Set the core's inputs for one cycle, and return the flags that they make."""
        offers = control & bench.OFFER and self._start < len(self._beats)
        continues = control & bench.MORE and (self._offset + self._beat > 0 or self._too_long)
        if not self._waiting:
            self._flip = bool(control & bench.FLIP_LAST)
        self.valid = bool(self._waiting or offers or continues)
        self._ending = self._beat == self._beats_per_vector - 1
        self._last = self._ending != self._flip
        self._intact = self._ending and self._last and not self._too_long
        self._whole = self._intact and self._offset + self._beats_per_vector == self._beats_per_frame

        data = self._beats[(self._start + self._offset + self._beat) % len(self._beats)]
        context.set(core.i.payload, data if self.valid else ~data)
        if core.clocked:
            context.set(core.i.valid, self.valid)
        flags = 0
        if self.valid:
            flags = bench.I_VALID if self._whole else bench.I_VALID | bench.PARTIAL
        if self._has_packets:
            context.set(core.i_last, self._last == self.valid)
            if context.get(core.dropped) != self._bad_end:
                flags |= bench.VIOLATION
        return flags

    def tick(self, ready: bool, reset: bool) -> None:
        """Follow a rising edge."""
        taken = bool(self.valid and ready and not reset)
        self._waiting = self.valid and not ready and not reset
        self._bad_end = taken and self._last and not self._intact
        if reset:
            self._offset = 0
            self._beat = 0
            self._too_long = False
        elif taken:
            self._beat = 0 if self._ending or self._last else self._beat + 1
            self._too_long = not self._last and (self._too_long or self._ending)
            if self._whole:
                self._start += self._beats_per_frame
                self._offset = 0
            elif self._intact:
                self._offset += self._beats_per_vector


class _EventSource(_StreamSource):
    """The source of address-events, whose frames each have the same room in `beats`."""

    def __init__(self, interface: CoreInterface, beats: list[int]) -> None:
        super().__init__(interface, beats)
        self._steps = interface.hop
        self._marker = interface.inputs.width - 1
        self._step = 0

    def drive(self, context: Any, core: Any, control: int) -> int:
        offers = control & bench.OFFER and self._start < len(self._beats)
        continues = control & bench.MORE and self._beat
        self.valid = bool(self._waiting or offers or continues)
        data = self._beats[(self._start + self._beat) % len(self._beats)]
        self._last = bool(data >> self._marker)
        self._whole = self._last and self._step == self._steps - 1
        context.set(core.i.payload, data if self.valid else ~data)
        context.set(core.i.valid, self.valid)
        if not self.valid:
            return 0
        return bench.I_VALID if self._whole else bench.I_VALID | bench.PARTIAL

    def tick(self, ready: bool, reset: bool) -> None:
        taken = self.valid and ready and not reset
        self._waiting = self.valid and not ready and not reset
        if taken and self._whole:
            self._start += self._beats_per_frame
        if reset or (taken and self._whole):
            self._beat = 0
            self._step = 0
        elif taken:
            self._beat += 1
            self._step += self._last
