"""A design from the reader as input for Yosys's `read_json`, to synthesise what was checked."""

from typing import Any

import msgspec

from hwnn.verify.netlist.design import GUARD, IS_UNKNOWN, REFUSAL, STOP, Design, Instance, LocalBits, Module

_TRIMMED = "$add", "$sub", "$mul", "$lt", "$div", "$mod"
_FIXED_PARAMETERS = {
    "$memrd_v2": {"CLK_ENABLE": 0, "CLK_POLARITY": 0, "CE_OVER_SRST": 0},
    "$memwr_v2": {"CLK_ENABLE": 1},
}


def yosys_json(design: Design) -> bytes:
    """The top module is named `top`. No refusal may reach an output, so simulate the design first."""
    modules = {
        "top" if name == design.top else _module_name(name): _module(module)
        for name, module in design.modules.items()
    }
    return msgspec.json.encode({"modules": modules})


def _module_name(name: str) -> str:
    return f"inner_{name}"


def _module(module: Module) -> dict[str, Any]:
    cells = {}
    ports_so_far: dict[str, int] = {}
    for name, cell in module.cells.items():
        if not cell.hide_name:
            cells[f"instance_{name}"] = {"type": _module_name(cell.type), "connections": cell.connections}
        elif cell.type == IS_UNKNOWN:
            cells[name] = _cell(module, Instance("$pos", cell.connections | {"A": ["0"]}), ports_so_far)
        elif cell.type not in (REFUSAL, STOP):
            cells[name] = _cell(module, cell, ports_so_far)
    wires = {
        name: {
            "bits": wire.bits,
            "attributes": {"init": wire.attributes.init} if wire.attributes.init else {},
        }
        for name, wire in module.netnames.items()
    }
    return {"ports": module.ports, "cells": cells, "netnames": wires, "memories": module.memories}


def _cell(module: Module, cell: Instance, ports_so_far: dict[str, int]) -> dict[str, Any]:
    """`ports_so_far` counts each memory's write ports."""
    kind = "$pos" if cell.type == GUARD else cell.type
    ports = {name: bits for name, bits in cell.connections.items() if cell.type != GUARD or name != "B"}
    flags = {name: int(cell.parameters.get(name, "0")) for name in ("A_SIGNED", "B_SIGNED")}
    parameters: dict[str, Any]
    if "MEMID" in cell.parameters:
        parameters = _memory_port(module, cell, ports, ports_so_far)
    elif kind == "$mux":
        parameters = {"WIDTH": len(ports["Y"])}
    elif "Q" in ports:
        parameters = {"WIDTH": len(ports["Q"]), "CLK_POLARITY": int(cell.parameters["CLK_POLARITY"])}
        if kind == "$aldff":
            parameters["ALOAD_POLARITY"] = 1
    else:
        if kind in _TRIMMED and (flags["A_SIGNED"] or kind in ("$add", "$sub", "$mul")):
            ports |= {name: _without_sign_extension(ports[name]) for name in "AB"}
            flags = dict.fromkeys(flags, 1)
        parameters = {f"{name}_WIDTH": len(bits) for name, bits in ports.items()}
        parameters |= {name: flag for name, flag in flags.items() if name[0] in ports}
    return {"type": kind, "parameters": parameters, "connections": ports}


def _memory_port(
    module: Module, cell: Instance, ports: dict[str, LocalBits], counts: dict[str, int]
) -> dict[str, Any]:
    """The parameters of a memory's cell. The ports that the reader leaves out are added to `ports`."""
    name = cell.parameters["MEMID"]
    memory = module.memories[name.removeprefix("\\")]
    parameters: dict[str, Any] = _FIXED_PARAMETERS.get(cell.type, {}) | {
        "MEMID": name.removeprefix("\\") if name.startswith("\\$") else name,
        "WIDTH": memory.width,
        "ABITS": len(ports["ADDR"]),
    }
    if cell.type == "$meminit_v2":
        ports |= {"DATA": list(cell.parameters["CONTENTS"].replace("z", "x")), "EN": ["1"] * memory.width}
        return parameters | {"WORDS": memory.size, "PRIORITY": 0}
    if cell.type == "$memrd_v2":
        ports |= {"CLK": ["x"], "EN": ["1"], "ARST": ["0"], "SRST": ["0"]}
        values = dict.fromkeys(["ARST_VALUE", "SRST_VALUE", "INIT_VALUE"], "x" * memory.width)
        return parameters | values | {"TRANSPARENCY_MASK": "0", "COLLISION_X_MASK": "0"}
    earlier = counts.get(name, 0)
    counts[name] = earlier + 1
    polarity = int(cell.parameters["CLK_POLARITY"])
    return parameters | {"PORTID": earlier, "PRIORITY_MASK": "1" * earlier or "0", "CLK_POLARITY": polarity}


def _without_sign_extension(bits: LocalBits) -> LocalBits:
    """The same signed number in the fewest bits, which Yosys needs to see to make a small multiplier."""
    width = len(bits)
    while width > 1 and bits[width - 1] == bits[width - 2]:
        width -= 1
    return bits[:width]
