"""Exporting a design from the HDL reader to Yosys, so that what is synthesised is what was checked.

The reader leaves out the parameters and ports that follow from the rest of a cell, and has cell types of its
own. Yosys needs the former, and knows nothing of the latter.
"""

from collections import Counter

from hwnn.verify.netlist.design import Design
from hwnn.verify.netlist.model import (
    GUARD,
    IS_UNKNOWN,
    REFUSAL,
    STOP,
    Instance,
    LocalBits,
    Module,
    encode_modules,
)

# The operands of these are as wide as the result, which wraps, so they can always be taken as signed.
_MODULAR = "$add", "$sub", "$mul"
_SIGN_DEPENDENT = "$lt", "$div", "$mod"


def yosys_json(design: Design) -> bytes:
    """Return a design from the HDL reader as input for Yosys's `read_json`, with its top module named `top`.

    Refusals are dropped, so first simulate the design, to show that none reaches an output.
    """
    modules = {}
    for name, module in design.modules.items():
        modules["top" if name == design.top else f"inner_{name}"] = _export_module(module)
    return encode_modules(modules)


def _export_module(module: Module) -> Module:
    cells = {}
    write_ports = Counter[str]()
    for name, cell in module.cells.items():
        if not cell.hide_name:
            cells[f"instance_{name}"] = Instance(f"inner_{cell.type}", cell.connections)
        elif "MEMID" in cell.parameters:
            cells[name] = _export_memory_cell(module, cell, write_ports)
        elif cell.type not in (REFUSAL, STOP):
            cells[name] = _export_cell(cell)
    return Module(module.ports, cells, module.netnames, module.memories)


def _export_cell(cell: Instance) -> Instance:
    kind = cell.type
    ports = dict(cell.connections)
    if kind in (GUARD, IS_UNKNOWN):
        ports = {"A": ports["A"] if kind == GUARD else ["0"], "Y": ports["Y"]}
        kind = "$pos"
    if kind == "$mux":
        numbers = {"WIDTH": len(ports["Y"])}
    elif "Q" in ports:
        numbers = {"WIDTH": len(ports["Q"]), "CLK_POLARITY": int(cell.parameters["CLK_POLARITY"])}
        if kind == "$aldff":
            numbers["ALOAD_POLARITY"] = 1
    else:
        numbers = {
            f"{port}_SIGNED": int(f"{port}_SIGNED" in cell.parameters) for port in "AB" if port in ports
        }
        if kind in _MODULAR or (kind in _SIGN_DEPENDENT and numbers["A_SIGNED"]):
            ports |= {port: _without_sign_extension(ports[port]) for port in "AB"}
            numbers = dict.fromkeys(numbers, 1)
        numbers |= {f"{port}_WIDTH": len(bits) for port, bits in ports.items()}
    return Instance(kind, ports, _as_parameters(numbers))


def _export_memory_cell(module: Module, cell: Instance, write_ports: Counter[str]) -> Instance:
    """`write_ports` counts those of each memory so far, as each has priority over all the earlier ones."""
    name = cell.parameters["MEMID"]
    memory = module.memories[name.removeprefix("\\")]
    ports = dict(cell.connections)
    parameters = {"MEMID": name.removeprefix("\\") if name.startswith("\\$") else name}
    numbers = {"WIDTH": memory.width, "ABITS": len(ports["ADDR"])}
    if cell.type == "$meminit_v2":
        ports |= {"DATA": list(cell.parameters["CONTENTS"].replace("z", "x")), "EN": ["1"] * memory.width}
        numbers |= {"WORDS": memory.size, "PRIORITY": 0}
    elif cell.type == "$memrd_v2":
        ports |= {"CLK": ["x"], "EN": ["1"], "ARST": ["0"], "SRST": ["0"]}
        numbers |= {"CLK_ENABLE": 0, "CLK_POLARITY": 0, "CE_OVER_SRST": 0}
        parameters |= dict.fromkeys(["ARST_VALUE", "SRST_VALUE", "INIT_VALUE"], "x" * memory.width)
        parameters |= {"TRANSPARENCY_MASK": "0", "COLLISION_X_MASK": "0"}
    else:
        earlier = write_ports[name]
        write_ports[name] += 1
        numbers |= {"CLK_ENABLE": 1, "CLK_POLARITY": int(cell.parameters["CLK_POLARITY"]), "PORTID": earlier}
        parameters["PRIORITY_MASK"] = "1" * earlier or "0"
    return Instance(cell.type, ports, parameters | _as_parameters(numbers))


def _as_parameters(numbers: dict[str, int]) -> dict[str, str]:
    return {name: f"{value:032b}" for name, value in numbers.items()}


def _without_sign_extension(bits: LocalBits) -> LocalBits:
    """Return the same signed number in the fewest bits, which Yosys needs to make a small multiplier."""
    width = len(bits)
    while width > 1 and bits[width - 1] == bits[width - 2]:
        width -= 1
    return bits[:width]
