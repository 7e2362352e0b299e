"""Packing, placing and routing a netlist, and reading nextpnr's report."""

import json
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from hwnn.fpga.devices import Device, Nextpnr
from hwnn.fpga.harness import CLOCK_PORT, without_ports
from hwnn.fpga.netlist import Netlist
from hwnn.fpga.watchdog import Stuck, watch_router
from hwnn.tools import ToolError, run_yowasp

log = logging.getLogger(__name__)

# The first is nextpnr's usual one, so users' own flows run it, and it tends to reach the higher clock.
ROUTERS = "router1", "router2"
_FILES = "--json", "top.json", "--top", "top", "--report", "report.json"
# A core is part of a larger design, so its ports take no pins.
_PINS = "SB_IO", "TRELLIS_IO", "IOB", "TBUF"
_TOO_FULL = re.compile("unable to (place|find)|failed to (place|route|expand|find)", re.IGNORECASE)


class TooFull(Exception):
    """The device has enough sites, but nextpnr found no way to use them."""


class PathStep(NamedTuple):
    """Part of a timing path. `kind` is nextpnr's: "clk-to-q", "logic", "routing", "setup" and a few more.

    `source` and `sink` are written "cell.port". Only routing has a `net`.
    """

    kind: str
    delay_ns: float
    source: str
    sink: str
    net: str | None


class Timing(NamedTuple):
    """A design with no path between registers has no clock figure. Nor has one that no `router` finished."""

    router: str | None = None
    fmax_mhz: float | None = None
    critical_path: tuple[PathStep, ...] = ()


@dataclass(frozen=True)
class Packing:
    """How many of each kind of site a design takes, and how many the device has."""

    used: dict[str, int]
    available: dict[str, int]

    @property
    def fits(self) -> bool:
        return all(used <= self.available[site] for site, used in self.used.items() if site not in _PINS)

    def logic_cells(self, nextpnr: Nextpnr) -> int:
        return sum(self.used[site] for site in nextpnr.logic_sites)


def pack_alone(netlist: Netlist, nextpnr: Nextpnr, device: Device, folder: Path) -> Packing:
    """A design's sites as part of a larger one."""
    netlist, added = without_ports(netlist, nextpnr) if nextpnr.needs_pads else (netlist, 0)
    packing = pack(netlist, nextpnr, [*device.options.split(), *nextpnr.packing_options], folder)
    packing.used[nextpnr.register_site] -= added
    return packing


def pack(netlist: Netlist, nextpnr: Nextpnr, options: Sequence[str], folder: Path) -> Packing:
    netlist.write(folder / "top.json")
    run_yowasp(nextpnr.tool, ["-q", *options, *_FILES, "--pack-only"], folder)
    sites = _report(folder)["utilization"]
    return Packing(*({site: sites[site][key] for site in sites} for key in ("used", "available")))


def harness_options(device: Device, folder: Path) -> list[str]:
    """The options that route a design in its harness on `device`."""
    if device.clock_pin is None:
        return device.options.split()
    (folder / "pins.cst").write_text(f'IO_LOC "{CLOCK_PORT}" {device.clock_pin};\n', newline="\n")
    return [*device.options.split(), "--vopt", "cst=pins.cst"]


def place_and_route(
    netlist: Netlist, nextpnr: Nextpnr, options: Sequence[str], router: str | None, seed: int, folder: Path
) -> Timing:
    """Raises TooFull if the design cannot be placed. If a router sticks, the other is tried."""
    netlist.write(folder / "top.json")
    options = [*options, *_FILES, "--seed", str(seed), "--timing-allow-fail"]
    for attempt in dict.fromkeys([router or ROUTERS[0], *ROUTERS]):
        try:
            run_yowasp(nextpnr.tool, [*options, "--router", attempt], folder, watch=watch_router)
        except Stuck:
            log.info("nextpnr's %s is making no progress, so it was stopped.", attempt)
        except ToolError as error:
            if _TOO_FULL.search(error.first_error):
                raise TooFull from error
            raise
        else:
            return _timing(_report(folder), attempt)
    return Timing()


def _report(folder: Path) -> Any:
    return json.loads((folder / "report.json").read_bytes())


def _timing(report: Any, router: str) -> Timing:
    if not report["fmax"]:
        return Timing(router)
    paths = [
        tuple(map(_step, path["path"]))
        for path in report["critical_paths"]
        if "<async>" not in (path["from"], path["to"])
    ]
    return Timing(
        router,
        round(min(clock["achieved"] for clock in report["fmax"].values()), 2),
        max(paths, key=lambda path: sum(step.delay_ns for step in path)),
    )


def _step(step: dict[str, Any]) -> PathStep:
    source, sink = (f"{step[end]['cell']}.{step[end]['port']}" for end in ("from", "to"))
    return PathStep(step["type"], round(step["delay"], 3), source, sink, step.get("net"))
