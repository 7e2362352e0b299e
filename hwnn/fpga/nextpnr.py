"""Packing, placing and routing a mapped netlist with nextpnr."""

import json
import logging
import math
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hwnn._util.tools import ToolError, run_yowasp
from hwnn.fpga.devices import Device, Nextpnr
from hwnn.fpga.netlist import CLOCK_PORT, MappedNetlist, without_ports
from hwnn.fpga.timing import TimingReport, read_timing

log = logging.getLogger(__name__)

# The first is nextpnr's usual one, so users' own flows run it, and it tends to reach the higher clock.
ROUTERS = "router1", "router2"
_FILES = "--json", "top.json", "--top", "top", "--report", "report.json"
# A core is part of a larger design, so its ports take no pins.
_PIN_SITES = "SB_IO", "TRELLIS_IO", "IOB", "TBUF"
_TOO_FULL = re.compile("unable to (place|find)|failed to (place|route|expand|find)", re.IGNORECASE)

# router1 prints the arcs left after each thousand that it routes, and router2 the wires that are overused.
_PROGRESS = re.compile(
    r"Info: +\d+ \|[ \d]+\|[ \d]+\| *(?P<router1>\d+)\||Info: +iter=\d+ wires=\d+ overused=(?P<router2>\d+)"
)
# A router has stalled after so many equal counts in a row, or so many that are not its lowest yet.
_MAX_REPEATS = {"router1": 15, "router2": 100}
_MAX_WITHOUT_GAIN = 300
_PROGRESS_SECONDS = 10


class TooFull(Exception):
    """The device has enough sites, but nextpnr found no way to use them."""


class RouterStalled(Exception):
    """The router makes no progress, and would run for ever."""


@dataclass(frozen=True)
class Packing:
    """How many of each kind of site a design takes, and how many the device has."""

    used: dict[str, int]
    available: dict[str, int]

    @property
    def fits(self) -> bool:
        return all(used <= self.available[site] for site, used in self.used.items() if site not in _PIN_SITES)

    def logic_cells(self, nextpnr: Nextpnr) -> int:
        return sum(self.used[site] for site in nextpnr.logic_sites)


def pack(netlist: MappedNetlist, nextpnr: Nextpnr, options: Sequence[str], folder: Path) -> Packing:
    """Pack a design's cells into sites, without placing them."""
    netlist.write(folder / "top.json")
    run_yowasp(nextpnr.tool, ["-q", *options, *_FILES, "--pack-only"], folder)
    sites = _report(folder)["utilization"]
    used = {site: counts["used"] for site, counts in sites.items()}
    available = {site: counts["available"] for site, counts in sites.items()}
    return Packing(used, available)


def pack_alone(netlist: MappedNetlist, nextpnr: Nextpnr, device: Device, folder: Path) -> Packing:
    """Pack a design as part of a larger one, so that its ports take no sites."""
    added_registers = 0
    if nextpnr.needs_pads:
        netlist, added_registers = without_ports(netlist, nextpnr)
    packing = pack(netlist, nextpnr, [*device.options.split(), *nextpnr.packing_options], folder)
    packing.used[nextpnr.register_site] -= added_registers
    return packing


def harness_options(device: Device, folder: Path) -> list[str]:
    """Return the options that route a harness on `device`, and write any file that they name."""
    if device.clock_pin is None:
        return device.options.split()
    (folder / "pins.cst").write_text(f'IO_LOC "{CLOCK_PORT}" {device.clock_pin};\n', newline="\n")
    return [*device.options.split(), "--vopt", "cst=pins.cst"]


def place_and_route(
    netlist: MappedNetlist,
    nextpnr: Nextpnr,
    options: Sequence[str],
    router: str | None,
    seed: int,
    folder: Path,
) -> TimingReport:
    """Place and route a design, or raise `TooFull`. If a router stalls, the other is tried."""
    netlist.write(folder / "top.json")
    options = [*options, *_FILES, "--seed", str(seed), "--timing-allow-fail"]
    for attempt in dict.fromkeys([router or ROUTERS[0], *ROUTERS]):
        try:
            run_yowasp(nextpnr.tool, [*options, "--router", attempt], folder, watch=watch_router)
        except RouterStalled:
            log.info("nextpnr's %s is making no progress, so it was stopped.", attempt)
        except ToolError as error:
            if _TOO_FULL.search(error.first_error):
                raise TooFull from error
            raise
        else:
            return read_timing(_report(folder), attempt)
    return TimingReport()


def watch_router(lines: Iterable[str]) -> Iterator[str]:
    """Yield nextpnr's log without its progress lines, and raise `RouterStalled` once those show no progress.

    It counts the router's iterations, not seconds, so it decides alike on every machine.
    """
    router = ""
    fewest = math.inf
    previous = -1
    repeats = 0
    without_gain = 0
    logged_at = time.monotonic()
    for line in lines:
        progress = _PROGRESS.match(line)
        if not progress:
            yield line
            continue
        if progress.lastgroup != router:  # router2 hands what it leaves over to router1.
            router = str(progress.lastgroup)
            fewest = math.inf
        left = int(progress[router])
        repeats = repeats + 1 if left == previous else 0
        without_gain = 0 if left < fewest else without_gain + 1
        fewest = min(fewest, left)
        previous = left
        if repeats >= _MAX_REPEATS[router] or without_gain >= _MAX_WITHOUT_GAIN:
            raise RouterStalled
        if time.monotonic() - logged_at > _PROGRESS_SECONDS:
            logged_at = time.monotonic()
            log.info("Routing: %s wires are still to be settled.", f"{left:,}")


def _report(folder: Path) -> Any:
    return json.loads((folder / "report.json").read_bytes())
