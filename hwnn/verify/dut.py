"""A user's design under test (DUT): reading its files, and working out from its ports how to drive it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from hwnn._util.files import StrPath
from hwnn.errors import HwnnError
from hwnn.spec import Network
from hwnn.spec.base import whole
from hwnn.verify.interface import CoreInterface, InterfaceRecord
from hwnn.verify.native import Design
from hwnn.verify.netlist.model import Module
from hwnn.verify.ports.matching import PortMismatch
from hwnn.verify.ports.options import Pairs, PortOptions, pairs
from hwnn.verify.ports.proposal import connect
from hwnn.verify.ports.signals import DutPort
from hwnn.verify.reader import read_user_design
from hwnn.verify.sources import Sources, listed

_INTERFACE_OPTIONS = frozenset({"arch", "multipliers", "loadable", "interface"})
# The comment by which a user's design states its latency.
_LATENCY = re.compile(rb"^\s*// Latency: (?:at most )?(\d{1,15}) cycles?\b", re.MULTILINE)
# The comment of an export whose beats may not follow from the widths of its ports.
_BEATS = re.compile(rb"^// Input: \d+ x \d+ \(beats x elements\)", re.MULTILINE)


@dataclass(frozen=True)
class Dut:
    """The module `top` of a `design` that was read from `sources`."""

    sources: Sources
    design: Design
    top: str

    @property
    def module(self) -> Module:
        return self.design.modules[self.top]

    @cached_property
    def ports(self) -> dict[str, DutPort]:
        arrays = self.design.arrays if self.top == self.design.top else {}
        return {
            name: DutPort(port.direction, len(port.bits), tuple(arrays.get(name, ())))
            for name, port in self.module.ports.items()
        }

    @property
    def text(self) -> bytes:
        """The contents of the top module's file."""
        return self.sources.contents.get(self.module.attributes.src.partition(":")[0], b"")

    @property
    def latency(self) -> int | None:
        """The latency that the top module's file states, in a comment or else in a record."""
        # The comment comes first, as that is what a user changes on adding a stage to an export.
        comment = _LATENCY.search(self.text)
        if comment:
            return int(comment[1])
        record = InterfaceRecord.read(self.text)
        return record.latency if record else None

    def error(self, mismatch: PortMismatch) -> HwnnError:
        """Return the error for a `mismatch`, with the module's name and source location."""
        return HwnnError(f"{self.design.message_prefix(self.module.attributes)}{self.top} {mismatch}")


def read_dut(sources: Sources, name: str) -> Dut:
    """Read a DUT. Its top is that of the `sources`, or else `name`, or else the one unused module."""
    design = read_user_design(sources, name)
    return Dut(design.sources, design, design.top)


def user_sources(
    files: Sequence[StrPath],
    options: PortOptions,
    top: str | None,
    defines: Pairs,
    includes: StrPath | Sequence[StrPath],
    parameters: Pairs,
) -> Sources | None:
    """Gather the keywords of `hwnn.check`. With no files, return None, and refuse the other keywords."""
    macros = pairs("-D", defines, "NAME or NAME=TEXT", default="1")
    overrides = pairs("-G", parameters, "NAME=VALUE")
    if files:
        return Sources.of_files(files, top=top, defines=macros, includes=includes, parameters=overrides)
    if options != PortOptions() or top or macros or listed(includes) or overrides:
        raise HwnnError(
            "--top, -D, -I, -G, --map, --tie, --handshake, --burst and the reset's options are for a design "
            "of your own; give its files with --hdl"
        )
    return None


def interface_options(architecture: dict[str, Any]) -> set[str]:
    """Return those of the options that change a core's ports, which are then known only by building it."""
    names = architecture.keys() & _INTERFACE_OPTIONS
    return names | {"learn"} if architecture.get("learn") else names


def dut_interface(
    network: Network, dut: Dut, options: PortOptions, architecture: dict[str, Any]
) -> CoreInterface:
    """Return the DUT's interface, with its wiring. A mismatch of ports is an error that proposes options.

    An export is known by the record in its header, or else by the `architecture` that made it.
    """
    interface = CoreInterface.of_header(network, dut.sources)
    given = interface_options(architecture)
    if given == {"interface"} and not {"s_axis_tlast", "m_axis_tlast"} <= dut.ports.keys():
        given = set()
    is_export = bool(interface or given)
    is_event = architecture.get("arch") == "event" and architecture.get("beat") is None
    if interface is None and is_event and given == {"arch"} and "w_valid" not in dut.ports:
        interface = CoreInterface.of_events(network)
    is_from_options = interface is None and bool(given)
    if is_from_options:
        from hwnn.hdl import build_core  # Most checks of Verilog have no need to wait for Amaranth.

        # The options give the ports of a file with no record. Its timing is its own.
        interface = replace(CoreInterface.of_core(build_core(network, **architecture)), interval=None)
    if interface is None:
        interface = _default_interface(network)
        if architecture.get("beat") is not None:
            options = replace(options, beat=whole("beat", architecture["beat"], 1))
    try:
        return connect(interface, dut.ports, options, network, is_export)
    except PortMismatch as mismatch:
        advice = ". If it is an export, give all of its options, such as --multipliers and --beat"
        if not is_from_options:
            may_take_events = network.is_spiking and not is_export
            advice = ". If it takes address-events, give --arch event" if may_take_events else ""
        raise dut.error(PortMismatch(f"{mismatch}{advice}")) from None


def unstated_option(dut: Dut, interface: CoreInterface, architecture: dict[str, Any]) -> str | None:
    """For a DUT with no record, name an option that was left out, if its beats or addresses were guessed.

    A failed check may then be the fault of the guess, and not of the DUT.
    """
    if interface.weights and architecture.get("multipliers") is None:
        return "--multipliers N, which sets the addresses of its weights"
    has_export_ports = {"s_axis_tlast", "m_axis_tlast", "dropped"} <= dut.ports.keys()
    if has_export_ports and not architecture.keys() & {"interface", "beat"}:
        return "--interface axis or --beat N, which set its beats"
    if _BEATS.search(dut.text) and not interface_options(architecture) and "beat" not in architecture:
        return "--multipliers N and --beat N, which set its beats"
    return None


def _default_interface(network: Network) -> CoreInterface:
    """The interface of a DUT that states none. With a loop, it is sized for the time of hwnn's own core."""
    if not network.has_loops:
        return CoreInterface.plain(network)
    from hwnn.hdl import build_core

    try:
        core = build_core(network)
    except HwnnError:  # A user's design may compute what hwnn's own cores do not.
        return CoreInterface.plain(network)
    return replace(CoreInterface.plain(network), pace=core.interval, bounded=not core.exact_timing)


def stated_latency(architecture: dict[str, Any], interface: CoreInterface) -> int | None:
    """Return the latency that the options ask of a DUT. An AXI export's stages are only its inner core's."""
    others = {key: value for key, value in architecture.items() if key != "beat"}
    if not others or others == {"arch": "event"}:
        return None
    from hwnn.hdl import Architecture

    chosen = Architecture(**others)
    return None if interface.protocol.inner_instance else chosen.stages
