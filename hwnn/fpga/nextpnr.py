"""Paths that nextpnr 0.11 leaves out of its timing, and estimates of their delay.

On iCE40 it takes every DSP to have registers on both sides. On Gowin it has no timing for port B of a
dual-port block RAM, nor for the data input of a RAM made of LUTs.

Registers around a design, in place of its ports, so that only the clock needs a pin.

They are added to the finished netlist. nextpnr optimises no logic, so the cells that are routed are
the cells that were counted, although nothing feeds these registers and nothing reads them.

Stopping nextpnr when its router goes round in circles, as it otherwise would for ever.

The judgement counts the router's own iterations, not seconds, so it is the same on every machine.

Packing, placing and routing a netlist, and reading nextpnr's report.
"""

import json
import logging
import math
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from hwnn._util.tools import ToolError, run_yowasp
from hwnn.fpga.devices import Device, Nextpnr
from hwnn.fpga.netlist import MappedNetlist
from hwnn.hdl.families import GOWIN

CLOCK_PORT = "clock"


def in_harness(
    netlist: MappedNetlist, nextpnr: Nextpnr, flip_flops: str, clock_port: str, room: int
) -> MappedNetlist:
    """`netlist` with a register before each input bit that it reads, and after each that its logic drives.

    If those would be more than `room`, neighbouring bits of an input share a register.
    """
    module, register = netlist.module, nextpnr.register
    ports = dict(module["ports"])
    read, driven = netlist.nets("input"), netlist.nets("output")
    named = (net for wire in module["netnames"].values() for net in wire["bits"] if isinstance(net, int))
    new_nets = count(1 + max(named, default=1))
    clock = ports.pop(clock_port)["bits"][0] if clock_port in ports else next(new_nets)

    unregistered = driven - netlist.nets("output", flip_flops)
    outputs = sorted({net for nets in _port_nets(ports, "output", unregistered) for net in nets})
    inputs = _port_nets(ports, "input", read)
    sharing = -(-sum(map(len, inputs)) // max(1, room - len(outputs)))
    source = {net: nets[bit - bit % sharing] for nets in inputs for bit, net in enumerate(nets)}

    cells = {name: _rewired(cell, source) for name, cell in module["cells"].items()}
    # An input's register holds its own value, so no path of the harness can be the longest.
    registers = {f"harness_in{index}": (net, net) for index, net in enumerate(sorted(set(source.values())))}
    registers |= {f"harness_out{index}": (net, next(new_nets)) for index, net in enumerate(outputs)}
    for name, (data, held) in registers.items():
        cells[name] = _cell(
            register.kind, {register.clock: clock, register.data: data}, {"Q": held}, register.parameters
        )
    pin = clock
    if nextpnr.needs_pads:
        pin = next(new_nets)
        cells["harness_clock"] = _cell("IBUF", {"I": pin}, {"O": clock}, {})
    names = {name: wire for name, wire in module["netnames"].items() if name != CLOCK_PORT}
    ports = {CLOCK_PORT: {"direction": "input", "bits": [pin]}}
    return MappedNetlist({**module, "ports": ports, "cells": cells, "netnames": names})


def without_ports(netlist: MappedNetlist, nextpnr: Nextpnr) -> tuple[MappedNetlist, int]:
    """`netlist` with a register for each input bit and no ports, and how many registers that adds."""
    module, register = netlist.module, nextpnr.register
    inputs = [net for nets in _port_nets(module["ports"], "input", netlist.nets("input")) for net in nets]
    drivers = {
        f"harness_in{net}": _cell(register.kind, {register.data: net}, {"Q": net}, register.parameters)
        for net in inputs
    }
    return MappedNetlist({**module, "ports": {}, "cells": module["cells"] | drivers}), len(drivers)


def _port_nets(ports: Mapping[str, Any], direction: str, among: set[int]) -> list[list[int]]:
    return [
        [net for net in port["bits"] if net in among]
        for port in ports.values()
        if port["direction"] == direction
    ]


def _rewired(cell: dict[str, Any], source: Mapping[int, int]) -> dict[str, Any]:
    connections = {port: [source.get(net, net) for net in nets] for port, nets in cell["connections"].items()}
    return {**cell, "connections": connections}


def _cell(
    kind: str, inputs: Mapping[str, int], outputs: Mapping[str, int], parameters: Mapping[str, str]
) -> dict[str, Any]:
    return {
        "type": kind,
        "parameters": parameters,
        "port_directions": dict.fromkeys(inputs, "input") | dict.fromkeys(outputs, "output"),
        "connections": {port: [net] for port, net in {**inputs, **outputs}.items()},
    }


log = logging.getLogger(__name__)

# router1 prints the arcs left after each thousand that it routes, and router2 the wires still fought over.
_PROGRESS = re.compile(
    r"Info: +\d+ \|[ \d]+\|[ \d]+\| *(?P<router1>\d+)\||Info: +iter=\d+ wires=\d+ overused=(?P<router2>\d+)"
)
_MAX_REPEATS = {"router1": 15, "router2": 100}
_MAX_WITHOUT_GAIN = 300
_PROGRESS_SECONDS = 10


class RouterStalled(Exception):
    """The router makes no progress."""


def watch_router(lines: Iterable[str]) -> Iterator[str]:
    """nextpnr's log without its lines of progress. Raises Stuck once those show none."""
    router, fewest, last, repeats, without_gain, shown = "", math.inf, -1, 0, 0, time.monotonic()
    for line in lines:
        if not (progress := _PROGRESS.match(line)):
            yield line
            continue
        if progress.lastgroup != router:  # router2 hands what it leaves over to router1.
            router, fewest = str(progress.lastgroup), math.inf
        left = int(progress[router])
        repeats = repeats + 1 if left == last else 0
        without_gain = 0 if left < fewest else without_gain + 1
        fewest, last = min(fewest, left), left
        if repeats >= _MAX_REPEATS[router] or without_gain >= _MAX_WITHOUT_GAIN:
            raise RouterStalled
        if time.monotonic() - shown > _PROGRESS_SECONDS:
            shown = time.monotonic()
            log.info("Routing: %s wires are still to be settled.", f"{left:,}")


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


class TimingReport(NamedTuple):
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


def pack_alone(netlist: MappedNetlist, nextpnr: Nextpnr, device: Device, folder: Path) -> Packing:
    """A design's sites as part of a larger one."""
    netlist, added = without_ports(netlist, nextpnr) if nextpnr.needs_pads else (netlist, 0)
    packing = pack(netlist, nextpnr, [*device.options.split(), *nextpnr.packing_options], folder)
    packing.used[nextpnr.register_site] -= added
    return packing


def pack(netlist: MappedNetlist, nextpnr: Nextpnr, options: Sequence[str], folder: Path) -> Packing:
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
    netlist: MappedNetlist,
    nextpnr: Nextpnr,
    options: Sequence[str],
    router: str | None,
    seed: int,
    folder: Path,
) -> TimingReport:
    """Raises TooFull if the design cannot be placed. If a router sticks, the other is tried."""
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
            return _timing(_report(folder), attempt)
    return TimingReport()


def _report(folder: Path) -> Any:
    return json.loads((folder / "report.json").read_bytes())


def _timing(report: Any, router: str) -> TimingReport:
    if not report["fmax"]:
        return TimingReport(router)
    paths = [
        tuple(map(_step, path["path"]))
        for path in report["critical_paths"]
        if "<async>" not in (path["from"], path["to"])
    ]
    return TimingReport(
        router,
        round(min(clock["achieved"] for clock in report["fmax"].values()), 2),
        max(paths, key=lambda path: sum(step.delay_ns for step in path)),
    )


def _step(step: dict[str, Any]) -> PathStep:
    source, sink = (f"{step[end]['cell']}.{step[end]['port']}" for end in ("from", "to"))
    return PathStep(step["type"], round(step["delay"], 3), source, sink, step.get("net"))


# What a path gains from an iCE40 DSP that lacks those registers.
_ICE40_DSP_NS = 12
# Each is a pattern of cell types, and the name of a port.
_STARTS = (("DP(X9)?B", "DOB"),)
_ENDS = ("DP(X9)?B", "ADB"), ("RAM16SDP4", "DI")
_LOGIC = r"LUT\d|MUX2_LUT\d|ALU"
# What is allowed for a RAM's own delay, and for a multiplexer that joins two LUTs.
_RAM_NS = 2 * GOWIN.lut_delay
_MUX_NS = GOWIN.lut_delay / 4


def with_untimed_paths(timing: TimingReport, netlist: MappedNetlist) -> TimingReport:
    """nextpnr's `timing` of `netlist`, with a clock that is slow enough for those paths too."""
    if not timing.fmax_mhz:
        return timing
    period = 1000 / timing.fmax_mhz
    if not all(map(_is_registered, netlist.cells("SB_MAC16"))):
        period += _ICE40_DSP_NS
    return timing._replace(fmax_mhz=round(1000 / max(period, _gowin_ram_ns(netlist)), 2))


def _is_registered(dsp: dict[str, Any]) -> bool:
    setting = {name: int(value, 2) for name, value in dsp["parameters"].items()}
    output = setting["BOTOUTPUT_SELECT"] == 1 or setting["PIPELINE_16x16_MULT_REG2"]
    return bool(setting["A_REG"] and setting["B_REG"] and output)


def _gowin_ram_ns(netlist: MappedNetlist) -> float:
    """The slowest path through an untimed port, by the compiler's model of delays, or 0 if there is none."""
    sources, sinks = defaultdict(list), defaultdict(list)
    for cell in netlist.cells(_LOGIC):
        for start, end, delay in _arcs(cell):
            sinks[start].append((end, delay))
            sources[end].append((start, delay))

    @cache
    def after(net: int) -> float:
        return max((delay + after(end) for end, delay in sinks[net]), default=0.0)

    @cache
    def before(net: int) -> float:
        return max((delay + before(start) for start, delay in sources[net]), default=0.0)

    delays = [*map(after, _nets(netlist, _STARTS)), *map(before, _nets(netlist, _ENDS))]
    return max(delays) + _RAM_NS + GOWIN.register_delay if delays else 0.0


def _arcs(cell: dict[str, Any]) -> list[tuple[int, int, float]]:
    """Each input net with each output net, and the delay between them."""
    inputs, outputs = (
        [
            (port, net)
            for port, nets in cell["connections"].items()
            for net in nets
            if cell["port_directions"][port] == direction and isinstance(net, int)
        ]
        for direction in ("input", "output")
    )
    return [(start, end, _delay(cell["type"], port)) for port, start in inputs for _, end in outputs]


def _delay(kind: str, port: str) -> float:
    if kind == "ALU":
        return GOWIN.carry_delay if port == "CIN" else GOWIN.chain_delay
    return _MUX_NS if kind.startswith("MUX2") else GOWIN.lut_delay


def _nets(netlist: MappedNetlist, ports: tuple[tuple[str, str], ...]) -> set[int]:
    return {
        net
        for pattern, port in ports
        for cell in netlist.cells(pattern)
        for net in cell["connections"].get(port, ())
        if isinstance(net, int)
    }
