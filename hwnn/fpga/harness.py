"""Registers around a design, in place of its ports, so that only the clock needs a pin.

They are added to the finished netlist. nextpnr optimises no logic, so the cells that are routed are
the cells that were counted, although nothing feeds these registers and nothing reads them.
"""

from collections.abc import Mapping
from itertools import count
from typing import Any

from hwnn.fpga.devices import Nextpnr
from hwnn.fpga.netlist import Netlist

CLOCK_PORT = "clock"


def in_harness(netlist: Netlist, nextpnr: Nextpnr, flip_flops: str, clock_port: str, room: int) -> Netlist:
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
    return Netlist({**module, "ports": ports, "cells": cells, "netnames": names})


def without_ports(netlist: Netlist, nextpnr: Nextpnr) -> tuple[Netlist, int]:
    """`netlist` with a register for each input bit and no ports, and how many registers that adds."""
    module, register = netlist.module, nextpnr.register
    inputs = [net for nets in _port_nets(module["ports"], "input", netlist.nets("input")) for net in nets]
    drivers = {
        f"harness_in{net}": _cell(register.kind, {register.data: net}, {"Q": net}, register.parameters)
        for net in inputs
    }
    return Netlist({**module, "ports": {}, "cells": module["cells"] | drivers}), len(drivers)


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
