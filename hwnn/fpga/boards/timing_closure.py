"""Timing closure: trying designs until one fits the board and meets its clock."""

import logging
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from hwnn.data import Data
from hwnn.errors import HwnnError
from hwnn.fpga.boards.bitstream import ToolFlow, Unroutable
from hwnn.fpga.boards.board import Board, check_baud
from hwnn.fpga.boards.design import BoardDesign, LinkedDesign, NetlistCheck
from hwnn.fpga.boards.fitting import NoRoom, core_within, footprint, room_on, slowness
from hwnn.fpga.boards.plls import Clock
from hwnn.fpga.link.microphone import listener_resources, listening_interval, real_rate
from hwnn.fpga.nextpnr import TooFull
from hwnn.fpga.timing import TimingReport, describe_limit
from hwnn.hdl import Core, Resources
from hwnn.hdl.families import RESOURCE_NAMES
from hwnn.spec import Events, Network
from hwnn.verify import Verdict

log = logging.getLogger(__name__)

MAX_TRIES = 6
# nextpnr allows nothing for a PLL's jitter, so the clock stays this far below its figure.
MARGIN = 0.97
# A design that met its clock keeps it, and with it the usual baud rate, unless another is this much faster.
_WORTH_RETUNING = 1.1
# One that missed it is routed again, rather than be clocked at less than this share of its limit.
_WORTH_ROUTING_AGAIN = 0.8
# Routing again gives another figure, so the new clock leaves room for a worse one.
_AFTER_A_MISS = 0.9
# After a design that was too full, the next is planned with at most this share of its cells.
_AFTER_TOO_FULL = 0.92
_SLOW_ROUTING_CELLS = 10_000
# How far a microphone's sample rate may be from the one that was asked for.
_RATE_TOLERANCE = 0.01
# A microphone sets the pace, and its clock cannot be retuned, so that starts at this share of the usual one.
_MICROPHONE_CLOCK_SHARE = 0.75


class ClosedDesign(NamedTuple):
    """A design that passed its checks and met its timing. A vendor's project has only the first three.

    Attributes
    ----------
    design : BoardDesign
    verdict : Verdict
        The check of its Verilog.
    tries : int
        How many designs were tried.
    used : Resources or None
    timing : TimingReport
    bitstream : bytes or None
    netlist : NetlistCheck
    """

    design: BoardDesign
    verdict: Verdict
    tries: int = 1
    used: Resources | None = None
    timing: TimingReport = TimingReport()
    bitstream: bytes | None = None
    netlist: NetlistCheck = NetlistCheck()


class _Overfull(Exception):
    def __init__(self, used: Resources) -> None:
        self.used = used


class _TooSlow(Exception):
    def __init__(self, fmax_mhz: float, cause: str) -> None:
        self.fmax_mhz = fmax_mhz
        self.cause = cause


@dataclass
class TimingClosure:
    """One build's search for a design. A `baud` or a `microphone` keeps its clock from changing later."""

    network: Network
    board: Board
    architecture: dict[str, Any]
    baud: int | None
    data: Data | None
    seed: int
    microphone: float | None = None

    def first_design(self) -> LinkedDesign:
        """Return the fastest design with a host link that is estimated to fit."""
        self._room = room_on(self.network, self.board, self.architecture)
        if self.microphone:
            self._room -= listener_resources(self.network)
        return self._for_room()

    def _for_room(self) -> LinkedDesign:
        core = core_within(self.network, self.board, self._room, self.architecture)
        if self.microphone and isinstance(core.input_beats, Events):  # The listener gives plain samples.
            core = core_within(
                self.network, self.board, self._room, self.architecture | {"arch": "event", "beat": 1}
            )
        planned = core.architecture.mhz
        mhz = planned / slowness(self.board, core.architecture) if planned else self.board.mhz
        clock = self.board.clock_for(mhz)
        if self.microphone and not self.architecture.get("mhz"):
            with suppress(HwnnError):
                slower = self.board.clock_for(mhz * _MICROPHONE_CLOCK_SHARE)
                clock = self._sampling_clock(core, slower, self.microphone)
        return self._linked(core, clock)

    def _linked(self, core: Core, clock: Clock) -> LinkedDesign:
        baud = self.board.baud if self.baud is None else self.baud
        if self.microphone:
            clock = self._sampling_clock(core, clock, self.microphone)
        design = LinkedDesign.of(self.board, core, clock, baud, self.data, self.seed, self.microphone)
        check_baud(self.board, design.shell.link.baud)
        return design

    def _sampling_clock(self, core: Core, limit: Clock, rate: float) -> Clock:
        """Return the fastest clock up to `limit` that gives the sample `rate`, if the core keeps up."""
        for clock in self.board.clocks:
            made = real_rate(clock.mhz * 1e6, rate)
            if clock.mhz > limit.mhz or abs(made / rate - 1) > _RATE_TOLERANCE:
                continue
            highest = clock.mhz * 1e6 / listening_interval(core)
            if highest < made:
                raise HwnnError(
                    f"at {clock.mhz:g} MHz, {self.network.name} keeps up with {int(highest):,} samples "
                    f"a second, not {rate:,.0f}; use a smaller network or a longer hop"
                )
            return clock
        raise HwnnError(
            f"no clock up to {limit.mhz:g} MHz gives {rate:,.0f} samples a second, to {_RATE_TOLERANCE:.0%}; "
            "use a lower rate, or another --mhz"
        )

    def close(self, design: BoardDesign) -> ClosedDesign:
        """Check and implement `design`, or else the first smaller or slower one that succeeds."""
        for tries in range(1, MAX_TRIES + 1):
            _announce(design.core, self.board)
            verdict = design.check(self.data, self.seed)
            if not self.board.makes_bitstream:
                return ClosedDesign(design, verdict)
            try:
                with tempfile.TemporaryDirectory() as folder:
                    flow = ToolFlow(self.board, design.project, Path(folder))
                    used = self._synthesise(design, flow)
                    checked = design.check_netlist(flow.netlist, self.data, self.seed)
                    design, timing = self._implement(design, flow, used)
                    log.info("Packing the bitstream.")
                    return ClosedDesign(design, verdict, tries, used, timing, flow.bitstream(), checked)
            except _Overfull as overfull:
                design = self._smaller(design, overfull.used)
            except _TooSlow as slow:
                design = self._slower(design, slow.fmax_mhz, slow.cause)
        raise NoRoom(f"{MAX_TRIES} designs failed on the {self.board.title}; ask for fewer multipliers")

    def _synthesise(self, design: BoardDesign, flow: ToolFlow) -> Resources:
        log.info("Synthesising with Yosys.")
        used = flow.synthesise(design.core.resources.dsps > 0, design.parts)
        if used.beyond(self.board.capacity):
            raise _Overfull(used)
        return used

    def _implement(
        self, design: BoardDesign, flow: ToolFlow, used: Resources
    ) -> tuple[BoardDesign, TimingReport]:
        log.info("Placing and routing %s logic cells on the %s.", f"{used.cells:,}", self.board.chip.part)
        timing = self._route(flow, design.clock.mhz if isinstance(design, LinkedDesign) else None, used)
        if not isinstance(design, LinkedDesign):
            return design, timing
        assert timing.fmax_mhz is not None
        tuned = self._tuned(design, timing.fmax_mhz, describe_limit(timing.critical_path))
        if tuned is not design:
            log.info("It reaches %.1f MHz, so its PLL is set for %.2f.", timing.fmax_mhz, tuned.clock.mhz)
            flow.retune(tuned.clock)
        return tuned, timing

    def _route(self, flow: ToolFlow, mhz: float | None, used: Resources) -> TimingReport:
        for seed in self.seed, self.seed ^ 1:
            try:
                return flow.route(mhz, seed)
            except TooFull:
                break
            except Unroutable:
                log.info("Routing failed with seed %d.", seed)
        raise _Overfull(used)

    def _tuned(self, design: LinkedDesign, fmax_mhz: float, cause: str) -> LinkedDesign:
        """Return the routed design at the clock that it should have, or raise `_TooSlow`."""
        limit = min(fmax_mhz * MARGIN, design.clock.mhz if self.architecture.get("mhz") else fmax_mhz)
        others = design.retuned() if self.baud is None else ()
        best = next((candidate for candidate in others if candidate.clock.mhz <= limit), None)
        # A crystal has no jitter to speak of.
        if design.clock.mhz <= (limit if design.clock.parameters else fmax_mhz):
            return best if best and best.clock.mhz >= design.clock.mhz * _WORTH_RETUNING else design
        if best is None or best.clock.mhz < fmax_mhz * _WORTH_ROUTING_AGAIN:
            raise _TooSlow(fmax_mhz, cause)
        return best

    def _slower(self, design: BoardDesign, fmax_mhz: float, cause: str) -> LinkedDesign:
        clock = self.board.clock_for(fmax_mhz * _AFTER_A_MISS)
        if clock.mhz > fmax_mhz:
            raise HwnnError(
                f"{self.network.name} reaches {fmax_mhz:.1f} MHz, as {cause}, and the {self.board.title}'s "
                f"slowest clock is {clock.mhz:g}; ask for more stages, or give the platform a slower clock"
            )
        log.info("It reaches only %.1f MHz, as %s. Trying again at %.2f.", fmax_mhz, cause, clock.mhz)
        return self._linked(design.core, clock)

    def _smaller(self, design: BoardDesign, used: Resources) -> LinkedDesign:
        capacity = self.board.capacity
        key = next(iter(used.beyond(capacity)), "cells")
        found = f"it took {getattr(used, key):,} of the {getattr(capacity, key):,} {RESOURCE_NAMES[key]}"
        misfit = f"{self.network.name} could not be placed and routed on the {self.board.title}: {found}"
        if not isinstance(design, LinkedDesign):
            raise NoRoom(f"{misfit}; use a larger board")
        planned = getattr(footprint(design.core, self.board), key)
        if key == "cells":
            fewer = int(planned * min(_AFTER_TOO_FULL, self.board.usable.cells / used.cells))
        else:
            fewer = max(planned - getattr(used - capacity, key), 0)
        log.info("That is too full: %s. Trying a smaller core.", found)
        self._room = replace(self._room, **{key: fewer})
        try:
            return self._for_room()
        except NoRoom:
            raise NoRoom(f"{misfit}, and no smaller core is left; use a larger board") from None


def _announce(core: Core, board: Board) -> None:
    kind = f"A core of {core.multipliers:,} multipliers" if core.multipliers else "A parallel core"
    if core.architecture.is_event_driven:
        kind = "An event core"
    log.info("%s, about %s logic cells, for the %s.", kind, f"{core.estimated_cells:,}", board.title)
    if board.makes_bitstream and core.estimated_cells > _SLOW_ROUTING_CELLS:
        log.info("Routing that many can take a long time. With --multipliers, a smaller core builds sooner.")
