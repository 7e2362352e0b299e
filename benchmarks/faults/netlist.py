"""A flat netlist, in Yosys's JSON, that holds many faults. A mask chooses which are present."""

import copy
import json
import tempfile
from itertools import count
from pathlib import Path
from typing import NamedTuple

from hwnn._util.tools import run_yosys

# The name of the memory, or of the input, that holds that mask.
SELECTOR = "fault"
KINDS = "stuck at 0", "stuck at 1", "inverted", "wrong cell", "constant", "memory bit", "swapped wires"

_FLATTEN = (
    "read_verilog design.v; hierarchy -top {top}; setattr -mod -unset keep_hierarchy; proc -noopt; "
    "setattr -set keep 1 {top}/w:layer*_monitor_*; "
    "flatten -noscopeinfo; opt -noff -mux_undef; memory_share -nosat -nowiden; wreduce; opt_clean; "
    "write_json design.json"
)
_INTERCHANGEABLE = (
    ("$add", "$sub", "$mul"),
    ("$and", "$or", "$xor"),
    ("$logic_and", "$logic_or"),
    ("$eq", "$ne"),
    ("$lt", "$le", "$gt", "$ge"),
    ("$not", "$pos", "$neg"),
    ("$reduce_and", "$reduce_or", "$reduce_xor", "$logic_not", "$reduce_bool"),
    ("$shl", "$shr"),
)
_COMMUTATIVE = "$add", "$and", "$or", "$xor", "$eq", "$ne", "$logic_and", "$logic_or"
_OUTPUTS = "Y", "Q"


class Fault(NamedTuple):
    """`other` is the wrong cell's type, the memory's address, or the port and bit that is swapped."""

    kind: str
    cell: str
    port: str = ""
    bit: int = 0
    other: object = None


def flatten(verilog, top):
    """Word-level cells, without the constant and repeated logic that parsing leaves."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "design.v").write_text(verilog)
        run_yosys(_FLATTEN.format(top=top), Path(folder))
        module = json.loads(Path(folder, "design.json").read_text())["modules"][top]
    for name in module.get("memories", ()):
        _drop_spare_rows(module, name)
    return module


def _drop_spare_rows(module, name):
    """Small memories are padded to the depth of a block RAM, with rows that no address can name."""
    memory = module["memories"][name]
    cells = module["cells"]
    own = {key: each for key, each in cells.items() if each["parameters"].get("MEMID") == f"\\{name}"}
    ports = [each for each in own.values() if not each["type"].startswith("$meminit")]
    bits = 1 + max(at for each in ports for at, bit in enumerate(each["connections"]["ADDR"]) if bit != "0")
    memory["size"] = min(memory["size"], 1 << bits)
    for key, cell in own.items():
        pins = cell["connections"]
        parameters = cell["parameters"]
        if cell in ports:
            pins["ADDR"] = pins["ADDR"][:bits]
            parameters["ABITS"] = f"{len(pins['ADDR']):032b}"
            continue
        rows = memory["size"] - int("".join(reversed(pins["ADDR"])), 2)
        if rows > 0:
            pins["DATA"] = pins["DATA"][: rows * memory["width"]]
            parameters["WORDS"] = f"{len(pins['DATA']) // memory['width']:032b}"
        else:
            del cells[key]


def is_output(cell, port):
    return port in _OUTPUTS or (port == "DATA" and cell["type"].startswith("$memrd"))


def _is_pin(cell, port):
    """Whether a port can have a fault. Clocks, initial contents and a read port's controls cannot."""
    if cell["type"].startswith("$memrd"):
        return port in ("ADDR", "DATA")
    return port != "CLK" and not cell["type"].startswith("$meminit")


def draw(module, total, rng):
    """Distinct faults. Each kind that the netlist has room for is as likely, and so is each of its sites."""
    pins = []
    constants = []
    cells = []
    for name, cell in module["cells"].items():
        if any(cell["type"] in group for group in _INTERCHANGEABLE):
            cells.append(name)
        for port, bits in cell["connections"].items():
            for position, bit in enumerate(bits if _is_pin(cell, port) else ()):
                if bit != "x":
                    (constants if isinstance(bit, str) else pins).append((name, port, position))
    memories = list(module.get("memories", {}).items())
    sizes = [each["width"] * each["size"] for _, each in memories]

    def pick(choices):
        return choices[rng.integers(len(choices))] if choices else None

    def one(kind):
        if kind == "memory bit":
            if not memories:
                return None
            name, memory = memories[rng.choice(len(sizes), p=[each / sum(sizes) for each in sizes])]
            address = memory["start_offset"] + int(rng.integers(memory["size"]))
            return Fault(kind, name, "", int(rng.integers(memory["width"])), address)
        if kind == "wrong cell":
            name = pick(cells)
            right = module["cells"][name]["type"]
            group = next(each for each in _INTERCHANGEABLE if right in each)
            return Fault(kind, name, other=pick([each for each in group if each != right]))
        if kind == "constant":
            return Fault(kind, *pick(constants)) if constants else None
        name, port, position = pick(pins)
        if kind != "swapped wires":
            return Fault(kind, name, port, position)
        cell = module["cells"][name]
        others = [
            (each, at)
            for each, bits in cell["connections"].items()
            for at, bit in enumerate(bits)
            if _is_pin(cell, each)
            and not is_output(cell, each)
            and bit not in ("x", cell["connections"][port][position])
            and not (at == position and cell["type"] in _COMMUTATIVE)
        ]
        if not others or is_output(cell, port):
            return None
        return Fault(kind, name, port, position, pick(others))

    faults = {}
    while len(faults) < total:
        fault = one(pick(KINDS))
        if fault:
            faults[fault] = None
    return list(faults)


def describe(module, fault):
    if fault.kind == "memory bit":
        return f"bit {fault.bit} of {fault.cell}[{fault.other}] reads inverted"
    cell = module["cells"][fault.cell]
    result = next((bits for port, bits in cell["connections"].items() if is_output(cell, port)), [])
    names = [
        name
        for name, wire in module["netnames"].items()
        if not wire["hide_name"] and set(wire["bits"]) & set(result)
    ]
    pin = f" {fault.port}[{fault.bit}]" if fault.port else ""
    if fault.other:
        pin += f" {fault.other}"
    return f"{fault.kind}:{pin} of the {cell['type']} at {cell['attributes'].get('src')} {names[-2:]}"


class Mutants:
    """A copy of `module` in which bit n of the mask brings in `faults[n]`.

    The mask is an input if `as_input`, and otherwise the one word of a memory.
    """

    def __init__(self, module, faults, *, as_input=False):
        module = copy.deepcopy(module)
        self.module = module
        self._cells = module["cells"]
        wires = [*module["netnames"].values(), *module["ports"].values()]
        self._nets = count(1 + max(bit for each in wires for bit in each["bits"] if isinstance(bit, int)))
        # A fault may separate an output from the wire of the same name.
        for name, port in module["ports"].items():
            if port["direction"] == "output":
                module["netnames"][f"right_{name}"] = module["netnames"].pop(name)
        selector = self._wire(len(faults))
        if as_input:
            module["ports"][SELECTOR] = {"direction": "input", "bits": selector}
        else:
            module.setdefault("memories", {})[SELECTOR] = {
                "width": len(faults),
                "start_offset": 0,
                "size": 1,
            }
            ports = {"ADDR": ["0"], "DATA": selector}
            self._add({"type": "$memrd", "parameters": {"MEMID": f"\\{SELECTOR}"}, "connections": ports})
        # A wrong cell is a copy, which is made once the pins have their faults.
        for chosen, fault in sorted(
            zip(selector, faults, strict=True), key=lambda each: each[1].kind == "wrong cell"
        ):
            self._insert(fault, chosen)

    def _insert(self, fault, chosen):
        if fault.kind == "memory bit":
            for cell in list(self._cells.values()):
                if cell["type"].startswith("$memrd") and cell["parameters"]["MEMID"] == f"\\{fault.cell}":
                    hit = self._choose(chosen, self._equal(cell["connections"]["ADDR"], fault.other), "0")
                    self._corrupt(cell, "DATA", fault.bit, lambda bit, hit=hit: self._flip(hit, bit))
            return
        cell = self._cells[fault.cell]
        ports = cell["connections"]
        if fault.kind == "wrong cell":
            wrong = self._wire(len(ports["Y"]))
            self._add(copy.deepcopy(cell) | {"type": fault.other, "connections": ports | {"Y": wrong}})
            right = self._wire(len(wrong))
            self._mux(chosen, wrong, right, ports["Y"])
            ports["Y"] = right
        elif fault.kind == "swapped wires":
            port, position = fault.other
            first = ports[fault.port][fault.bit]
            second = ports[port][position]
            ports[fault.port][fault.bit] = self._choose(chosen, second, first)
            ports[port][position] = self._choose(chosen, first, second)
        elif fault.kind.startswith("stuck"):
            self._corrupt(cell, fault.port, fault.bit, lambda bit: self._choose(chosen, fault.kind[-1], bit))
        else:
            self._corrupt(cell, fault.port, fault.bit, lambda bit: self._flip(chosen, bit))

    def _corrupt(self, cell, port, position, change):
        """A faulty input is that pin's alone. A faulty output reaches all that it drives."""
        bits = cell["connections"][port]
        if not is_output(cell, port):
            bits[position] = change(bits[position])
            return
        readers = [each["bits"] for each in self.module["ports"].values()]
        for each in self._cells.values():
            readers += [pins for name, pins in each["connections"].items() if not is_output(each, name)]
        right = bits[position]
        wrong = change(right)
        for pins in readers:
            if right in pins:
                pins[:] = [wrong if bit == right else bit for bit in pins]

    def _wire(self, width):
        return [next(self._nets) for _ in range(width)]

    def _add(self, cell):
        self._cells[f"$fault{len(self._cells)}"] = cell

    def _gate(self, kind, a, b):
        result = self._wire(1)
        widths = {"A_WIDTH": len(a), "B_WIDTH": len(b), "Y_WIDTH": 1}
        parameters = {
            name: f"{value:032b}" for name, value in (widths | {"A_SIGNED": 0, "B_SIGNED": 0}).items()
        }
        self._add({"type": kind, "parameters": parameters, "connections": {"A": [*a], "B": b, "Y": result}})
        return result[0]

    def _equal(self, bits, value):
        return self._gate("$eq", bits, list(f"{value:0{len(bits)}b}")[::-1])

    def _flip(self, chosen, bit):
        return self._gate("$xor", [chosen], [bit])

    def _mux(self, chosen, wrong, right, result):
        ports = {"S": [chosen], "B": [*wrong], "A": [*right], "Y": result}
        self._add({"type": "$mux", "parameters": {"WIDTH": f"{len(result):032b}"}, "connections": ports})

    def _choose(self, chosen, wrong, right):
        result = self._wire(1)
        self._mux(chosen, [wrong], [right], result)
        return result[0]
