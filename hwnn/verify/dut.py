"""A user's design under test: reading its files, and working out from its ports how to drive it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from hwnn._util.files import StrPath
from hwnn.errors import HwnnError
from hwnn.spec import Network
from hwnn.spec.base import whole
from hwnn.verify.interface import CoreInterface
from hwnn.verify.native import Design
from hwnn.verify.netlist.model import Module
from hwnn.verify.ports.matching import PortMismatch
from hwnn.verify.ports.options import Pairs, PortOptions, pairs
from hwnn.verify.ports.proposal import connect
from hwnn.verify.ports.signals import DutPort
from hwnn.verify.reader import read_user_design
from hwnn.verify.sources import Sources, listed

if TYPE_CHECKING:
    from hwnn.hdl import Core

# With any of these options a core decides how vectors are sent, so it is built before they are made.
SHAPING = frozenset({"arch", "multipliers", "loadable", "interface"})

_LATENCY = re.compile(rb"^\s*// Latency: (?:at most )?(\d{1,9}) cycles?\b", re.MULTILINE)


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
    def latency(self) -> int | None:
        """As a comment in the top module's file states it."""
        file = self.module.attributes.src.partition(":")[0]
        stated = _LATENCY.search(self.sources.contents.get(file, b""))
        return int(stated[1]) if stated else None

    def error(self, mismatch: PortMismatch) -> HwnnError:
        return HwnnError(f"{self.design.place(self.module.attributes)}{self.top} {mismatch}")


def read_dut(sources: Sources, name: str) -> Dut:
    """The top module is that of the sources, or else `name`, or else the only one that no other uses."""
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
    """From the keywords of `hwnn.check`. With no files there are none, and the other keywords are errors."""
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


def user_contract(
    network: Network, dut: Dut, options: PortOptions, architecture: dict[str, Any], core: "Core | None" = None
) -> CoreInterface:
    """How to drive the design, with its wiring. A mismatch of ports is an error that proposes options.

    An export is known by its header, by the `architecture` that made it, or as the given `core`.
    """
    interface = CoreInterface.of_header(network, dut.sources, core.input_beats.formats if core else None)
    shaping = architecture.keys() & SHAPING
    if shaping == {"interface"} and not {"s_axis_tlast", "m_axis_tlast"} <= dut.ports.keys():
        shaping = set()
    is_export = bool(interface or core or shaping)
    if interface is None:
        if core is None and shaping:
            from hwnn.hdl import build_core  # Most checks of Verilog have no need to wait for Amaranth.

            core = build_core(network, **architecture)
        # The options give the ports of a file with no header. Its timing is its own.
        interface = replace(CoreInterface.of_core(core), interval=None) if core else _unstated(network)
    if not is_export and architecture.get("beat") is not None:
        options = replace(options, beat=whole("beat", architecture["beat"], 1))
    try:
        return connect(interface, dut.ports, options, network, is_export)
    except PortMismatch as mismatch:
        raise dut.error(mismatch) from None


def _unstated(network: Network) -> CoreInterface:
    """A loop's time may depend on its data, and is taken to be at most that of hwnn's own core."""
    if not network.has_loops:
        return CoreInterface.plain(network)
    from hwnn.hdl import build_core

    try:
        core = build_core(network)
    except HwnnError:  # A user's design may compute what hwnn's own cores do not.
        return CoreInterface.plain(network)
    return replace(CoreInterface.plain(network), pace=core.interval, bounded=not core.exact_timing)


def stated_latency(architecture: dict[str, Any], interface: CoreInterface) -> int | None:
    """The latency that the options ask of a user's design. An AXI export's stages are only its core's."""
    others = {key: value for key, value in architecture.items() if key != "beat"}
    if not others:
        return None
    from hwnn.hdl import Architecture

    chosen = Architecture(**others)
    return None if interface.protocol.drops_bad_packets else chosen.stages
