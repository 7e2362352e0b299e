"""The measured size and clock of a core, beside what was estimated and asked for."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hwnn.errors import HwnnError
from hwnn.fpga.devices import DEVICES, Device, find_device
from hwnn.fpga.measurement import Measurement, check_request, measure
from hwnn.hdl import Architecture, Core, build_core, network_of
from hwnn.hdl.folded.planning import DEFAULT_MULTIPLIERS
from hwnn.notebook import Displayed
from hwnn.outputs import StrPath, check_replaceable, write_files
from hwnn.spec import Network
from hwnn.verify.learning.checking import widened_for

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Synthesis(Measurement, Displayed):
    """A core's `Measurement`, with its timing in cycles. `str()` gives a report."""

    name: str
    latency: int
    interval: int
    exact_timing: bool
    multipliers: int
    busy: float | None
    estimated_cells: int
    target_mhz: float | None

    @property
    def meets_target(self) -> bool | None:
        """Whether the routed core reaches `target_mhz`; None without a target, or if it was not routed."""
        if self.target_mhz is None or self.router is None:
            return None
        return self.fmax_mhz is None or self.fmax_mhz >= self.target_mhz

    def __str__(self) -> str:
        share = (
            f" of {self.device_cells:,} ({self.logic_cells / self.device_cells:.0%})"
            if self.device_cells
            else ""
        )
        rows = {
            "Logic cells": f"{self.logic_cells:,}{share}; the estimate was {self.estimated_cells:,}",
            "Flip-flops": f"{self.flip_flops:,}",
            "Block RAMs": f"{self.ram:,}",
            "DSP blocks": f"{self.dsp:,}",
            "Clock": self._clock(),
            "Latency": self._latency(),
        }
        if self.multipliers or self.interval > 1:
            rate = f", {self.fmax_mhz * 1e6 / self.interval:,.0f} vectors a second" if self.fmax_mhz else ""
            rows["Interval"] = self._cycles(self.interval) + rate
        if self.multipliers:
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
        return f"{'at most ' * (not self.exact_timing)}{count:,} cycle{'s' * (count > 1)}"

    def _latency(self) -> str:
        if not self.latency:
            return "combinational" + "; the clock is for registers on both sides" * bool(self.fmax_mhz)
        cycles = self._cycles(self.latency)
        return cycles + (f", {1000 * self.latency / self.fmax_mhz:.0f} ns" if self.fmax_mhz else "")

    def _verdict(self) -> list[str]:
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
        return [f"It misses {self.target_mhz:g} MHz. Try {deeper}, {other}, or a faster device."]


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
    """Measure a core with Yosys and nextpnr. Without `route`, this is quicker and gives no clock.

    `device` is by default the HX8K for iCE40, and otherwise the family's smallest that fits. `seed` is
    the placer's. `blocks` allows block RAM and DSPs. `netlist` is a file for the mapped design's Verilog.
    A folded or loadable core has the blocks that its plan says, within the device's; for DSPs or SPRAM,
    the default iCE40 is the UP5K.
    """
    name = network_of(network, architecture).name
    chosen = _for_device(architecture, device) if isinstance(network, Network) else network.architecture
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
        core, holder = _on_device(core, devices, may_plan=isinstance(network, Network))
        device, devices = holder.name, [holder]
    log.info("%s should take about %s logic cells.", name, f"{core.estimated_cells:,}")
    if devices and core.estimated_cells > devices[-1].cells:
        log.info(
            "The %s has only %s, so it is unlikely to fit. Counting them may take minutes; Ctrl-C stops.",
            *(devices[-1].part, f"{devices[-1].cells:,}"),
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
    )


def _on_device(core: Core, devices: list[Device], *, may_plan: bool) -> tuple[Core, Device]:
    """The first device that holds the core as it is, or else a core planned for one device's blocks."""
    for device in devices:
        if not core.resources.beyond(device.capacity):
            return core, device
    chosen, largest = core.architecture, max(devices, key=lambda device: device.cells)
    if not may_plan or chosen.room:
        return core, largest
    most = chosen.multipliers or (DEFAULT_MULTIPLIERS if chosen.folded else None)
    # A core that is too large with any blocks is still counted.
    too_large = core.estimated_cells > largest.cells
    for device in [largest] if too_large else devices:
        room = replace(device.capacity, cells=2 * core.estimated_cells) if too_large else device.capacity
        try:
            return build_core(core.network, **vars(replace(chosen, multipliers=most, room=room))), device
        except HwnnError as error:
            refusal = HwnnError(f"on the {device.part}, {error}")
    raise refusal


def _for_device(architecture: dict[str, Any], device: str | None) -> Architecture:
    """A device implies its family. A parallel core for iCE40 stays as `export` writes it by default."""
    chosen = Architecture(**architecture)
    if device is None or chosen.family is not None:
        return chosen
    if find_device(device).family == chosen.target.name and not chosen.has_multipliers:
        return chosen
    return replace(chosen, family=find_device(device).family)
