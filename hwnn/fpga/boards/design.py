"""A whole design for a board, with its checks: a core behind the host link, or between switches and LEDs."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from hwnn.data import Data
from hwnn.errors import HwnnError
from hwnn.fpga.boards.board import Board, standard_baud
from hwnn.fpga.boards.fitting import NoRoom, core_options
from hwnn.fpga.boards.plls import Clock
from hwnn.fpga.boards.project import LinkedTop, Project, SwitchedTop, make_project
from hwnn.fpga.devices import TOOLCHAINS
from hwnn.fpga.gate_level import check_netlist, with_models
from hwnn.fpga.link import Shell
from hwnn.fpga.link.links import uart_rate
from hwnn.fpga.link.manifest import manifest_files
from hwnn.fpga.link.protocol import Link
from hwnn.fpga.link.transports import LANES
from hwnn.fpga.netlist import MappedNetlist
from hwnn.hdl import Architecture, Core, build_core
from hwnn.hdl.flash import FlashLoader
from hwnn.model import Model
from hwnn.spec import Network, check_network, port_width
from hwnn.verify import Failure, Verdict, answer_cycles, check
from hwnn.verify.stimulus.sequences import least_count

log = logging.getLogger(__name__)

# The check of the core takes about so many cycles, within these numbers of vectors.
_CHECK_CYCLES = 2_000_000
_CHECK_VECTORS = 256, 20_000
# For a core with a longer interval, even the fewest would take minutes, and in its netlist far longer.
_SLOW_INTERVAL = 2**16
# A faster clock may not take the baud rate further above the board's usual one.
_MAX_BAUD_GAIN = 1.5
# Cells times cycles that the link's netlist may take, which is a few seconds.
_LINK_WORK = 5 * 10**9
_WRONG_NETLIST = (
    "\nThe Verilog equals the model, but the netlist that Yosys made of it does not. "
    "Another core may come through: try other --multipliers or --mhz."
)


class CheckFailed(Exception):
    """Raised by `build` if the design does not equal the model. Nothing is written.

    Attributes
    ----------
    verdict : Verdict
        What went wrong.
    in_netlist : bool
        Whether the Verilog passed, and only the netlist that Yosys made of it failed.
    """

    def __init__(self, verdict: Verdict, *, in_netlist: bool = False) -> None:
        super().__init__(str(verdict) + (_WRONG_NETLIST if in_netlist else ""))
        self.verdict = verdict
        self.in_netlist = in_netlist


class NetlistCheck(NamedTuple):
    """On how many `vectors` the core's netlist equals the model, and whether the `link` was simulated too."""

    vectors: int = 0
    link: bool = False


@dataclass(frozen=True)
class BoardDesign:
    """A `core` between the board's switches and LEDs, and the base of `LinkedDesign`."""

    board: Board
    core: Core

    @property
    def top(self) -> str:
        return f"{self.core.network.name}_top"

    @cached_property
    def project(self) -> Project:
        name = self.core.network.name
        top = SwitchedTop(self.board, name, len(self.core.i.payload), len(self.core.o.payload))
        return make_project(self.board, top, self.top, {f"{name}.v": self.core.verilog()})

    def files(self) -> dict[str, str]:
        """Return the text of the design's files, by name."""
        return self.project.files

    @property
    def loader(self) -> FlashLoader | None:
        """What loads the core's weights from the board's flash, if anything does."""
        return None

    def check(self, data: Data | None, seed: int) -> Verdict:
        """Simulate the Verilog, and raise `CheckFailed` unless it equals the model."""
        log.info("Checking the Verilog against the model.")
        minimum, maximum = _CHECK_VECTORS
        vectors = min(max(_CHECK_CYCLES // self.core.interval, minimum), maximum)
        vectors = max(vectors, least_count(self.core.network))
        count = None if self.core.architecture.learn or self.core.interval > _SLOW_INTERVAL else vectors
        verdict = check(self.core, data=data, vectors=count, seed=seed)
        if not verdict:
            raise CheckFailed(verdict)
        return verdict

    @property
    def parts(self) -> list[str]:
        """The modules that `check_netlist` needs."""
        return [self.core.network.name]

    def check_netlist(self, netlist: MappedNetlist, data: Data | None, seed: int) -> NetlistCheck:
        """Simulate the design's `netlist`, and raise `CheckFailed` unless it equals the model."""
        log.info("Checking the netlist against the model.")
        verdict = check_netlist(self.core, netlist.parts[self.core.network.name], data, seed)
        if not verdict:
            raise CheckFailed(verdict, in_netlist=True)
        return NetlistCheck(verdict.vectors)


@dataclass(frozen=True)
class LinkedDesign(BoardDesign):
    """A `core` in its `shell`. Its UART counts cycles, so under another `clock` it has another `baud`."""

    shell: Shell
    clock: Clock
    baud: int

    @classmethod
    def of(
        cls,
        board: Board,
        core: Core,
        clock: Clock,
        baud: int,
        data: Data | None,
        seed: int,
        microphone: float | None = None,
    ) -> "LinkedDesign":
        shell = Shell(core, clock.mhz * 1e6, baud, data, seed, flash=board.has_flash, microphone=microphone)
        return cls(board, core, shell, clock, baud)

    @cached_property
    def project(self) -> Project:
        top = LinkedTop(self.board, self.shell, self.clock)
        return make_project(self.board, top, self.top, self.shell.verilog_files())

    @property
    def loader(self) -> FlashLoader | None:
        return self.shell.loader

    @property
    def _link(self) -> Link:
        return replace(self.shell.link, clock_hz=self.clock.mhz * 1e6, baud=self.baud)

    @property
    def uart_vectors_a_second(self) -> float:
        """The link's lowest throughput, or for events that on the data's rows if there are any."""
        network = self.core.network
        rows = self.shell.rows
        if rows is None or not self.shell.link.fifo_beats:
            return uart_rate(self._link, network)
        return uart_rate(
            self._link, network, rows, Model(network)(rows) if self._link.event_answers else None
        )

    def mean_cycles(self, verdict: Verdict) -> float | None:
        """The mean time of the data's rows, if it depends on them. The check may have timed them all."""
        rows = self.shell.rows
        if rows is None or not len(rows) or self.core.exact_timing or self.core.architecture.learn:
            return None
        # The check cuts a sequence into parts, each from rest, which changes its spikes.
        is_timed = verdict.origins.get("data") == len(rows) and not self.core.network.memory_depth
        if is_timed and verdict.mean_cycles:
            return verdict.mean_cycles
        return float(answer_cycles(self.core, rows).mean())

    def files(self) -> dict[str, str]:
        manifest = replace(self.shell.manifest, link=self._link)
        return self.project.files | manifest_files(manifest, self.core.network)

    def check(self, data: Data | None, seed: int) -> Verdict:
        verdict = super().check(data, seed)
        self.shell.check()
        return verdict

    @property
    def parts(self) -> list[str]:
        return [*super().parts, self.shell.name]

    def check_netlist(self, netlist: MappedNetlist, data: Data | None, seed: int) -> NetlistCheck:
        """A slow core is checked only through the link, in copies of the board that share out the vectors."""
        lanes = 1
        has_events = bool(self.shell.link.fifo_beats)
        # An event core's own check would spend most of its time on loading its weights.
        is_slow = self.core.interval > _SLOW_INTERVAL or (has_events and bool(self.core.weight_map))
        if is_slow and not self.core.architecture.learn:
            log.info("Checking the netlist against the model, through the link.")
            lanes = 1 if self.core.network.has_state or has_events else LANES
            checked = NetlistCheck(len(self.shell.self_test.vectors) + self.shell.check_vectors(lanes))
        else:
            checked = super().check_netlist(netlist, data, seed)
            if not has_events and self.shell.check_cycles * len(netlist.module.cells) > _LINK_WORK:
                return checked
        fault = self.shell.fault(with_models(netlist.parts, TOOLCHAINS[self.board.family]), lanes)
        if fault:
            failure = Failure("value", f"Through the UART, {fault}")
            raise CheckFailed(
                Verdict(self.shell.name, "native", seed, 0, 1, {}, failure=failure), in_netlist=True
            )
        return checked._replace(link=True)

    def retuned(self) -> Iterator["LinkedDesign"]:
        """Yield the same logic under each PLL setting that gives a standard baud rate, fastest first."""
        if self.shell.microphone or not (self.clock.parameters and self.board.ftdi_mhz):
            return
        for clock in self.board.clocks:
            baud = standard_baud(self.board, clock.mhz * 1e6, self.shell.link.bit_cycles)
            if clock.parameters and baud and baud <= self.baud * _MAX_BAUD_GAIN:
                yield replace(self, clock=clock, baud=baud)


def switched_design(network: Network, board: Board, architecture: dict[str, Any]) -> BoardDesign:
    """Return the design that puts `network` between the board's switches and LEDs, if it can."""
    check_network(network)
    asked = Architecture(**architecture)
    if asked.learn:
        raise HwnnError("a learning core needs the UART; leave out --switches")
    if network.has_state or network.has_loops:
        raise HwnnError(
            f"{network.name} has state, and a network on switches has no clock; leave out --switches"
        )
    if asked.has_multipliers or asked.stages or asked.mhz:
        raise HwnnError(
            "a network on switches has no clock; leave out the options for stages and multipliers"
        )
    for formats, side, resources, noun in (
        (network.input_formats, "input", board.switches, "switches and buttons"),
        (network.output_formats, "output", board.lamps, "LEDs"),
    ):
        bits = port_width(formats)
        if bits > len(resources):
            raise NoRoom(
                f"{network.name} has {bits:,} {side} bits, and the {board.title} has "
                f"{len(resources)} {noun}; leave out --switches to use its UART"
            )
    core = build_core(network, **core_options(board, architecture) | {"stages": 0})
    if core.resources.beyond(board.usable):
        raise NoRoom(
            f"{network.name} needs {core.estimated_cells:,} logic cells, and the {board.title} has room for "
            f"{board.usable.cells:,}; leave out --switches, so that it can be folded"
        )
    return BoardDesign(board, core)
