"""The size and clock of any Verilog design, from Yosys and nextpnr."""

import logging
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hwnn.errors import HwnnError, check_seed
from hwnn.fpga.devices import TOOLCHAINS, Device, Nextpnr, candidates
from hwnn.fpga.harness import in_harness
from hwnn.fpga.netlist import Netlist, map_design
from hwnn.fpga.nextpnr import (
    ROUTERS,
    Packing,
    PathStep,
    TooFull,
    harness_options,
    pack_alone,
    place_and_route,
)
from hwnn.fpga.untimed import with_untimed_paths
from hwnn.tools import check_installed

log = logging.getLogger(__name__)

MAX_SEED = 2**31 - 1
# Carry chains cannot be placed into every last gap, so the harness leaves some of the device free.
_HARNESS_FILL = 0.9


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """What a design takes on its own, and the clock that it reaches between registers.

    A logic cell is one LUT's site. `ram` and `dsp` count blocks. `device` has `device_cells`; these and
    `fits` are None for a family that has no nextpnr. `router` is the one that routed it, if any did, and
    `fmax_mhz` is None unless a path was routed. `netlist` is the mapped Verilog, if that was asked for.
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
    """The devices to try. Raises at once for a bad choice or a missing tool, so call it before long work."""
    devices = candidates(family, device)
    if router not in (None, *ROUTERS):
        raise HwnnError(f"there is no router {router!r:.40}; choose from {', '.join(ROUTERS)}")
    check_seed(seed, MAX_SEED)
    if nextpnr := TOOLCHAINS[family].nextpnr:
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
    """Synthesise the module `top` of `verilog`, count its cells, and `route` it if it fits.

    A design with registers needs the port `clock` to be routed. `blocks` allows block RAM, and DSPs
    unless `dsp` is false. Without `flatten`, each module is mapped on its own. Verilog that Yosys rejects
    raises a ToolError.
    """
    if not re.fullmatch(r"[A-Za-z_]\w*", top, re.ASCII):
        raise HwnnError(f"{top!r:.80} is not a plain module name; use letters, digits and underscores")
    devices, toolchain = check_request(family, device, router, seed), TOOLCHAINS[family]
    if not isinstance(verilog, str) or "endmodule" not in verilog:
        raise HwnnError(f"{verilog!r:.40} holds no module; give the Verilog's text, not its path")
    dsp = blocks and dsp and all(each.capacity.dsps for each in devices)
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
        if (nextpnr := toolchain.nextpnr) is None:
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
        if (packed.flip_flops or packed.ram) and clock not in netlist.module["ports"]:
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
    netlist: Netlist, nextpnr: Nextpnr, devices: Sequence[Device], folder: Path
) -> tuple[Device, Packing]:
    """The packing for the first device that it fits, or else for the last."""
    for device in devices:
        packing = pack_alone(netlist, nextpnr, device, folder)
        if packing.fits:
            break
    return device, packing
