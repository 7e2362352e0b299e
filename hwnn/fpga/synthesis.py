"""Measuring the size and clock of a core, or of any Verilog, with Yosys and nextpnr."""

import logging
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hwnn._util.files import StrPath, check_replaceable, write_files
from hwnn._util.notebook import Displayed
from hwnn._util.tools import check_installed
from hwnn.errors import HwnnError, check_seed
from hwnn.fpga.devices import DEVICES, TOOLCHAINS, Device, Nextpnr, candidates, find_device
from hwnn.fpga.netlist import MappedNetlist, in_harness, map_design
from hwnn.fpga.nextpnr import ROUTERS, Packing, TooFull, harness_options, pack_alone, place_and_route
from hwnn.fpga.timing import PathStep, describe_limit, limiting_layers, with_untimed_paths
from hwnn.hdl import Architecture, Core, build_core, network_of
from hwnn.hdl.capacity import core_size_warning
from hwnn.hdl.folded.planning import DEFAULT_MULTIPLIERS
from hwnn.hdl.selection import is_event_driven_by_default
from hwnn.model.learnable import widened_for
from hwnn.spec import Network

log = logging.getLogger(__name__)

MAX_SEED = 2**31 - 1
# Carry chains cannot be placed into every last gap, so the harness leaves some of the device free.
_HARNESS_FILL = 0.9


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """The resources that a design takes on its own, and the clock that it reaches between registers.

    Attributes
    ----------
    family : str
    logic_cells : int
        The LUT sites that it takes.
    flip_flops, ram, dsp : int
        Its flip-flops, block RAMs and DSP blocks.
    device : str or None
        The device that it was packed into. This and the next two are None for a family with no nextpnr.
    device_cells : int or None
        That device's logic cells.
    fits : bool or None
    router : str or None
        The router that routed it, if any did.
    fmax_mhz : float or None
        Its highest clock, if any path between registers was routed.
    critical_path : tuple of PathStep
        The slowest path that nextpnr timed.
    netlist : str or None
        The mapped design as Verilog, if that was asked for.
    """

    family: str
    logic_cells: int
    flip_flops: int
    ram: int
    dsp: int
    device: str | None = None
    device_cells: int | None = None
    fits: bool | None = None
    router: str | None = None
    fmax_mhz: float | None = None
    critical_path: tuple[PathStep, ...] = field(default=(), repr=False)
    netlist: str | None = field(default=None, repr=False)


def check_request(family: str, device: str | None, router: str | None, seed: int) -> list[Device]:
    """Return the devices to try. Call it before long work, as it raises for a bad choice or no tool."""
    devices = candidates(family, device)
    if router not in (None, *ROUTERS):
        raise HwnnError(f"there is no router {router!r:.40}; choose from {', '.join(ROUTERS)}")
    check_seed(seed, MAX_SEED)
    nextpnr = TOOLCHAINS[family].nextpnr
    if nextpnr:
        check_installed(nextpnr.tool, family)
    return devices


def measure(
    verilog: str,
    top: str,
    family: str = "ice40",
    *,
    device: str | None = None,
    clock: str = "clk",
    seed: int = 0,
    route: bool = True,
    router: str | None = None,
    blocks: bool = False,
    dsp: bool = True,
    flatten: bool = True,
    keep_netlist: bool = False,
) -> Measurement:
    """Synthesise any Verilog, count its cells, and place and route it if it fits.

    Parameters
    ----------
    verilog : str
        The design's text.
    top : str
        Its top module.
    family : {"ice40", "ecp5", "gowin", "xilinx"}
    device, seed, route, router
        As in `synthesise`.
    clock : str
        The clock port, which a design with registers needs in order to be routed.
    blocks : bool
        Allow block RAM, and DSP blocks too unless `dsp` is false.
    flatten : bool
        If false, each module is mapped on its own.
    keep_netlist : bool
        Keep the mapped design's Verilog in the result.

    Returns
    -------
    Measurement

    Raises
    ------
    HwnnError
        For a bad choice or a missing tool.
    ToolError
        If Yosys rejects the Verilog. It is not a `HwnnError`.
    """
    if not re.fullmatch(r"[A-Za-z_]\w*", top, re.ASCII):
        raise HwnnError(f"{top!r:.80} is not a plain module name; use letters, digits and underscores")
    devices = check_request(family, device, router, seed)
    toolchain = TOOLCHAINS[family]
    if not isinstance(verilog, str) or "endmodule" not in verilog:
        raise HwnnError(f"{verilog!r:.40} holds no module; give the Verilog's text, not its path")
    dsp = blocks and dsp and all(candidate.capacity.dsps for candidate in devices)
    script = toolchain.script(top, flatten=flatten, ram=blocks, dsp=dsp)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        log.info("Synthesising %s for %s with Yosys.", top, family)
        netlist = map_design(verilog, top, script, folder, keep_verilog=keep_netlist)
        mapped = Measurement(
            family=family,
            logic_cells=netlist.xilinx_cells(),
            flip_flops=len(netlist.cells(toolchain.flip_flops)),
            ram=len(netlist.cells(toolchain.rams)),
            dsp=len(netlist.cells(toolchain.dsps)),
            netlist=netlist.verilog,
        )
        nextpnr = toolchain.nextpnr
        if nextpnr is None:
            return mapped
        chosen, packing = _pack_into_smallest(netlist, nextpnr, devices, folder)
        packed = replace(
            mapped,
            logic_cells=packing.logic_cells(nextpnr),
            device=chosen.name,
            device_cells=chosen.cells,
            fits=packing.fits,
        )
        if not (route and packing.fits):
            return packed
        if (packed.flip_flops or packed.ram) and clock not in netlist.module.ports:
            raise HwnnError(
                f"{top} has registers but no port {clock!r:.40}; give its clock port's name as `clock`"
            )
        log.info("Placing and routing %s logic cells on the %s.", f"{packed.logic_cells:,}", chosen.part)
        site = nextpnr.register_site
        room = int(packing.available[site] * _HARNESS_FILL) - packing.used[site]
        harnessed = in_harness(netlist, nextpnr, toolchain.flip_flops, clock, room)
        options = harness_options(chosen, folder)
        try:
            timing = place_and_route(harnessed, nextpnr, options, router, int(seed), folder)
        except TooFull:
            return replace(packed, fits=False)
        return replace(packed, **with_untimed_paths(timing, netlist)._asdict())


def _pack_into_smallest(
    netlist: MappedNetlist, nextpnr: Nextpnr, devices: Sequence[Device], folder: Path
) -> tuple[Device, Packing]:
    """Return the first device that the netlist fits, or else the last, with its packing."""
    for device in devices:
        packing = pack_alone(netlist, nextpnr, device, folder)
        if packing.fits:
            break
    return device, packing


@dataclass(frozen=True, kw_only=True)
class Synthesis(Measurement, Displayed):
    """The result of `synthesise`: a core's `Measurement`, with its timing in cycles. `str()` gives a report.

    Attributes
    ----------
    name : str
        The network's name.
    latency, interval, exact_timing, multipliers, busy, estimated_cells
        As in `Export`.
    target_mhz : float or None
        The clock that was asked for.
    size_warning : str or None
        As in `Export`, if the core did not fit.
    """

    name: str
    latency: int
    interval: int
    exact_timing: bool
    multipliers: int
    busy: float | None
    estimated_cells: int
    target_mhz: float | None
    size_warning: str | None = None

    @property
    def limiting_layers(self) -> range:
        """The layer that holds most of the critical path, or those that share that logic; or none."""
        return limiting_layers(self.critical_path)

    @property
    def meets_target(self) -> bool | None:
        """Whether the routed core reaches `target_mhz`; None without a target, or if it was not routed."""
        if self.target_mhz is None or self.router is None:
            return None
        return self.fmax_mhz is None or self.fmax_mhz >= self.target_mhz

    def __str__(self) -> str:
        share = ""
        if self.device_cells:
            share = f" of {self.device_cells:,} ({self.logic_cells / self.device_cells:.0%})"
        rows = {
            "Logic cells": f"{self.logic_cells:,}{share}; the estimate was {self.estimated_cells:,}",
            "Flip-flops": f"{self.flip_flops:,}",
            "Block RAMs": f"{self.ram:,}",
            "DSP blocks": f"{self.dsp:,}",
            "Clock": self._clock(),
            "Latency": self._latency(),
        }
        if self.multipliers or self.interval > 1:
            rate = f", {self.fmax_mhz * 1e6 / self.interval:,.0f} answers a second" if self.fmax_mhz else ""
            rows["Interval"] = self._cycles(self.interval) + rate
        if self.multipliers and self.busy is not None:
            rows["Multipliers"] = f"{self.multipliers:,}, busy {self.busy:.0%} of cycles"
        lines = [f"{self.name} on {DEVICES[self.device].part if self.device else 'Xilinx 7-series'}"]
        lines += [f"  {heading:<13}{text}" for heading, text in rows.items()]
        return "\n".join(lines + self._verdict())

    def _clock(self) -> str:
        if self.device is None:
            return "not measured: there are only Yosys's figures for this family"
        if self.router is None:
            return "not measured"
        if self.fmax_mhz is None:
            return "no limit: no path runs through logic"
        routing = sum(step.delay_ns for step in self.critical_path if step.kind == "routing")
        return (
            f"{self.fmax_mhz:.1f} MHz by {self.router}; the longest path is {1000 / self.fmax_mhz:.1f} ns, "
            f"{routing:.1f} of them in routing"
        )

    def _cycles(self, count: int) -> str:
        cycles = f"{count:,} cycles" if count > 1 else f"{count} cycle"
        return cycles if self.exact_timing else f"at most {cycles}"

    def _latency(self) -> str:
        if not self.latency:
            return "combinational" + ("; the clock is for registers on both sides" if self.fmax_mhz else "")
        cycles = self._cycles(self.latency)
        return cycles + (f", {1000 * self.latency / self.fmax_mhz:.0f} ns" if self.fmax_mhz else "")

    def _verdict(self) -> list[str]:
        if self.size_warning:
            return [f"It does not fit. {self.size_warning}"]
        if self.fits is False:
            fewer = "multipliers" if self.multipliers else "stages"
            return [
                f"It does not fit. Choose a larger device or family, fewer {fewer}, or a smaller network."
            ]
        if self.meets_target is None:
            return []
        if self.meets_target:
            return [f"It meets {self.target_mhz:g} MHz."]
        other = "another seed" if self.router == "router1" else "--router router1"
        deeper = "a higher --mhz" if self.multipliers else "more stages"
        return [
            f"It misses {self.target_mhz:g} MHz, as {describe_limit(self.critical_path)}. "
            f"Try {deeper}, {other}, or a faster device."
        ]


def synthesise(
    network: Network | Core,
    *,
    device: str | None = None,
    seed: int = 0,
    route: bool = True,
    router: str | None = None,
    blocks: bool = False,
    netlist: StrPath | None = None,
    force: bool = False,
    **architecture: Any,
) -> Synthesis:
    """Measure a core's size and clock with Yosys and nextpnr.

    Parameters
    ----------
    network : Network or Core
        The network, or a core that is already built.
    device : str, optional
        By default the HX8K for iCE40, and otherwise the family's smallest that fits. For a core that needs
        DSP blocks or SPRAM, the default iCE40 is the UP5K.
    seed : int
        For the placer.
    route : bool
        If false, it is quicker and gives no clock.
    router : {"router1", "router2"}, optional
        The router to try first.
    blocks : bool
        Allow block RAM and DSP blocks. A folded or loadable core has those of its plan, within the device's.
    netlist : path, optional
        A file for the mapped design's Verilog.
    force : bool
        Replace that file even if hwnn did not write it.
    **architecture
        The options of `Architecture`.

    Returns
    -------
    Synthesis
    """
    name = network_of(network, architecture).name
    chosen = _for_device(architecture, device) if isinstance(network, Network) else network.architecture
    if isinstance(network, Network) and is_event_driven_by_default(network, chosen):
        chosen = _for_device(architecture | {"arch": "event"}, device)
    family = chosen.target.name
    if netlist is not None:
        check_replaceable([netlist], "netlist", force=force)
    devices = check_request(family, device, router, seed)
    core = network
    if isinstance(core, Network):
        core = build_core(widened_for(core, architecture), **vars(chosen))
    if chosen.has_multipliers and devices:
        if device is None and family == "ice40":
            devices.append(DEVICES["up5k"])
        core, fitted_device = _on_device(core, devices, may_plan=isinstance(network, Network))
        device = fitted_device.name
        devices = [fitted_device]
    log.info("%s should take about %s logic cells.", name, f"{core.estimated_cells:,}")
    if devices and core.estimated_cells > devices[-1].cells:
        warning = core_size_warning(core)
        if warning:
            log.info("%s", warning)
        log.info(
            "The %s has only %s, so it is unlikely to fit. Counting them may take minutes; Ctrl-C stops.",
            devices[-1].part,
            f"{devices[-1].cells:,}",
        )
    measured = measure(
        core.verilog(),
        name,
        family,
        device=device,
        seed=seed,
        route=route,
        router=router,
        blocks=blocks or chosen.has_multipliers,
        dsp=blocks or core.resources.dsps > 0,
        keep_netlist=netlist is not None,
    )
    if netlist is not None:
        write_files({Path(netlist): measured.netlist or ""}, "netlist", force=force)
    return Synthesis(
        **vars(measured),
        name=name,
        latency=core.latency,
        interval=core.interval,
        exact_timing=core.exact_timing,
        multipliers=core.multipliers,
        busy=core.busy,
        estimated_cells=core.estimated_cells,
        target_mhz=chosen.mhz,
        size_warning=core_size_warning(core, measured.logic_cells) if measured.fits is False else None,
    )


def _on_device(core: Core, devices: list[Device], *, may_plan: bool) -> tuple[Core, Device]:
    """Return the core with the first device that holds it, or else a core planned for one device's blocks."""
    for device in devices:
        if not core.resources.beyond(device.capacity):
            return core, device
    chosen = core.architecture
    largest = max(devices, key=lambda device: device.cells)
    if not may_plan or chosen.room:
        return core, largest
    multipliers = chosen.multipliers or (DEFAULT_MULTIPLIERS if chosen.folded else None)
    # A core that is too large with any blocks is still counted.
    too_large = core.estimated_cells > largest.cells
    for device in [largest] if too_large else devices:
        room = replace(device.capacity, cells=2 * core.estimated_cells) if too_large else device.capacity
        options = vars(replace(chosen, multipliers=multipliers, room=room))
        try:
            return build_core(core.network, **options), device
        except HwnnError as error:
            refusal = HwnnError(f"on the {device.part}, {error}")
    raise refusal


def _for_device(architecture: dict[str, Any], device: str | None) -> Architecture:
    """Return the architecture with the device's family. A parallel iCE40 core stays as `export` writes it."""
    chosen = Architecture(**architecture)
    if device is None or chosen.family is not None:
        return chosen
    if find_device(device).family == chosen.target.name and not chosen.has_multipliers:
        return chosen
    return replace(chosen, family=find_device(device).family)
