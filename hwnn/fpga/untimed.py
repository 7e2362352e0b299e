"""Paths that nextpnr 0.11 leaves out of its timing, and estimates of their delay.

On iCE40 it takes every DSP to have registers on both sides. On Gowin it has no timing for port B of a
dual-port block RAM, nor for the data input of a RAM made of LUTs.
"""

from collections import defaultdict
from functools import cache
from typing import Any

from hwnn.fpga.netlist import Netlist
from hwnn.fpga.nextpnr import Timing
from hwnn.hdl.families import GOWIN

# What a path gains from an iCE40 DSP that lacks those registers.
_ICE40_DSP_NS = 12
# Each is a pattern of cell types, and the name of a port.
_STARTS = (("DP(X9)?B", "DOB"),)
_ENDS = ("DP(X9)?B", "ADB"), ("RAM16SDP4", "DI")
_LOGIC = r"LUT\d|MUX2_LUT\d|ALU"
# What is allowed for a RAM's own delay, and for a multiplexer that joins two LUTs.
_RAM_NS = 2 * GOWIN.lut_delay
_MUX_NS = GOWIN.lut_delay / 4


def with_untimed_paths(timing: Timing, netlist: Netlist) -> Timing:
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


def _gowin_ram_ns(netlist: Netlist) -> float:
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


def _nets(netlist: Netlist, ports: tuple[tuple[str, str], ...]) -> set[int]:
    return {
        net
        for pattern, port in ports
        for cell in netlist.cells(pattern)
        for net in cell["connections"].get(port, ())
        if isinstance(net, int)
    }
