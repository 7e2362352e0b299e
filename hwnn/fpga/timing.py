"""Static timing: nextpnr's report, corrected with estimates for the paths that nextpnr 0.11 leaves out.

On iCE40 it takes every DSP block to have registers on both sides. On Gowin it has no timing for port B of a
dual-port block RAM, nor for the data input of a RAM made of LUTs.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from hwnn.fpga.netlist import MappedNetlist, pins
from hwnn.hdl.architecture import name_layers
from hwnn.hdl.families import GOWIN
from hwnn.verify.netlist.model import Instance

# The delay that an iCE40 DSP block without those registers adds to a path.
_ICE40_DSP_NS = 12
# Where Gowin's untimed paths start and end. Each is a pattern of cell types, and the name of a port.
_UNTIMED_STARTS = (("DP(X9)?B", "DOB"),)
_UNTIMED_ENDS = ("DP(X9)?B", "ADB"), ("RAM16SDP4", "DI")
_GOWIN_LOGIC = r"LUT\d|MUX2_LUT\d|ALU"
# What is allowed for a RAM's own delay, and for a multiplexer that joins two LUTs.
_RAM_NS = 2 * GOWIN.lut_delay
_MUX_NS = GOWIN.lut_delay / 4
_LAYERS = re.compile(r"(layers?|part)(?P<first>\d+)(to(?P<last>\d+))?")
_INNER_CORE = re.compile(r"part\d+|layer\d+_core")


class PathStep(NamedTuple):
    """One step of a timing path.

    Attributes
    ----------
    kind : str
        nextpnr's name for it: "clk-to-q", "logic", "routing", "setup" or one of a few more.
    delay_ns : float
    source, sink : str
        Its ends, each written "cell.port".
    net : str or None
        The net of a routing step.
    """

    kind: str
    delay_ns: float
    source: str
    sink: str
    net: str | None


class TimingReport(NamedTuple):
    """A routed design's timing. It has no `fmax_mhz` if no `router` finished, or no path is timed."""

    router: str | None = None
    fmax_mhz: float | None = None
    critical_path: tuple[PathStep, ...] = ()


def read_timing(report: Any, router: str) -> TimingReport:
    """Read the timing from nextpnr's decoded JSON `report`."""
    if not report["fmax"]:
        return TimingReport(router)
    paths = [
        tuple(map(_path_step, path["path"]))
        for path in report["critical_paths"]
        if "<async>" not in (path["from"], path["to"])
    ]
    fmax_mhz = min(clock["achieved"] for clock in report["fmax"].values())
    critical_path = max(paths, key=lambda path: sum(step.delay_ns for step in path))
    return TimingReport(router, round(fmax_mhz, 2), critical_path)


def _path_step(step: dict[str, Any]) -> PathStep:
    source, sink = (f"{step[end]['cell']}.{step[end]['port']}" for end in ("from", "to"))
    return PathStep(step["type"], round(step["delay"], 3), source, sink, step.get("net"))


def limiting_layers(path: Sequence[PathStep]) -> range:
    """Return the layers whose logic holds most of a path's delay, by its names. It is empty if none does."""
    delays: defaultdict[range, float] = defaultdict(float)
    for step in path:
        layers = _layers_named(step.net or "") or _layers_named(step.source)
        if layers:
            delays[layers] += step.delay_ns
    return max(delays, key=delays.__getitem__, default=range(0))


def _layers_named(name: str) -> range:
    """The core of some of a network's layers is named for the first, and numbers its own from 0."""
    start = 0
    layers = range(0)
    for part in name.split("."):
        found = _LAYERS.match(part)
        if found:
            first = start + int(found["first"])
            layers = range(first, start + int(found["last"] or found["first"]) + 1)
            if not _INNER_CORE.fullmatch(part):
                break
            start = first
    return layers


def describe_limit(path: Sequence[PathStep]) -> str:
    """Return a clause that says where a critical path is."""
    layers = limiting_layers(path)
    return f"the longest path is in {name_layers(layers) if layers else 'the control logic'}"


def with_untimed_paths(timing: TimingReport, netlist: MappedNetlist) -> TimingReport:
    """Return nextpnr's `timing` of `netlist`, with a clock that is slow enough for the untimed paths too."""
    if not timing.fmax_mhz:
        return timing
    period_ns = 1000 / timing.fmax_mhz
    if not all(map(_is_registered, netlist.cells("SB_MAC16"))):
        period_ns += _ICE40_DSP_NS
    return timing._replace(fmax_mhz=round(1000 / max(period_ns, _gowin_ram_ns(netlist)), 2))


def _is_registered(dsp: Instance) -> bool:
    setting = defaultdict(int, {name: int(value, 2) for name, value in dsp.parameters.items()})
    product_register = "BOT_8x8_MULT_REG" if setting["MODE_8x8"] else "PIPELINE_16x16_MULT_REG2"
    has_output_register = setting["BOTOUTPUT_SELECT"] == 1 or setting[product_register]
    return bool(setting["A_REG"] and setting["B_REG"] and has_output_register)


def _gowin_ram_ns(netlist: MappedNetlist) -> float:
    """Return the slowest path through an untimed port, by the compiler's delay model, or else 0."""
    fanin = defaultdict(list)
    fanout = defaultdict(list)
    for cell in netlist.cells(_GOWIN_LOGIC):
        for port, start in pins(cell, "input"):
            delay = _gowin_delay(cell.type, port)
            for _, end in pins(cell, "output"):
                fanout[start].append((end, delay))
                fanin[end].append((start, delay))

    @cache
    def longest_from(net: int) -> float:
        return max((delay + longest_from(end) for end, delay in fanout[net]), default=0.0)

    @cache
    def longest_to(net: int) -> float:
        return max((delay + longest_to(start) for start, delay in fanin[net]), default=0.0)

    delays = [longest_from(net) for net in _port_nets(netlist, _UNTIMED_STARTS)]
    delays += [longest_to(net) for net in _port_nets(netlist, _UNTIMED_ENDS)]
    return max(delays) + _RAM_NS + GOWIN.register_delay if delays else 0.0


def _gowin_delay(kind: str, port: str) -> float:
    if kind == "ALU":
        return GOWIN.carry_delay if port == "CIN" else GOWIN.chain_delay
    return _MUX_NS if kind.startswith("MUX2") else GOWIN.lut_delay


def _port_nets(netlist: MappedNetlist, ports: Sequence[tuple[str, str]]) -> set[int]:
    buses = [cell.connections.get(port, []) for pattern, port in ports for cell in netlist.cells(pattern)]
    return {net for bus in buses for net in bus if isinstance(net, int)}
