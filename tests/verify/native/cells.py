"""Seeded random netlists of Yosys's own cells, with random parameters."""

import re

from hwnn._util.tools import run_yowasp
from hwnn.verify.netlist.design import cell_models
from tests.verify.native.designs import RESETS, WIDTHS, RandomDesign

CELLS_A_DESIGN = 12

_PORTS = re.compile(r"^(input|output)(?: reg)? (?:\[(.*)-1:0\] )?([\w, ]+);", re.MULTILINE)
_MAY_BE_X = re.compile(r"div|mod|pow|shiftx|pmux|tribuf|TBUF|dff|DFF")
_ASYNCHRONOUS = ("ARST", "ALOAD", "SET", "CLR")


def yosys_cell_types(folder):
    return re.findall(r"^ +(\$\w+) +\(", run_yowasp("yosys", ["-p", "help -cells"], folder), re.MULTILINE)


class Cells(RandomDesign):
    """The designs of `turn` 0, 1, 2 and so on go round all the gates, and three times as often the others."""

    def __init__(self, seed, turn):
        types = sorted(cell_models())
        types += 2 * [kind for kind in types if kind.islower()]
        self.types = [
            types[(turn * CELLS_A_DESIGN + index) * 37 % len(types)] for index in range(CELLS_A_DESIGN)
        ]
        super().__init__(seed)

    def build(self):
        self.features.update(self.types)
        for index, kind in enumerate(self.types):
            model, values = cell_models()[kind], {}
            for name in re.findall(r"^parameter (\w+)", model, re.MULTILINE):
                values[name] = self.parameter(kind, name, values)
            connections, outputs = [], {}
            for direction, size, ports in _PORTS.findall(model):
                width = eval(size or "1", {}, values)
                for port in ports.split(", "):
                    wire = f"c{index}_{port}"
                    driver = f" = {self.driver(kind, port, width, values)}" if direction == "input" else ""
                    self.body.append(f"wire [{width - 1}:0] {wire}{driver};")
                    connections.append(f".{port}({wire})")
                    outputs |= {} if driver else {wire: width}
            settings = f"#({', '.join(f'.{name}({value})' for name, value in values.items())})" * bool(values)
            self.body.append(f"\\{kind} {settings} c{index} ({', '.join(connections)});")
            for wire, width in outputs.items():
                (self.show if _MAY_BE_X.search(kind) else self.keep)(wire, width)

    def parameter(self, kind, name, values):
        rng = self.rng
        # Icarus 11 gets negative powers wrong past 64 bits, or if the base is unsigned.
        if kind == "$pow" and name == "B_SIGNED":
            return values["A_SIGNED"] & rng.getrandbits(1)
        if kind == "$pow" and name in ("A_WIDTH", "Y_WIDTH") and values["B_SIGNED"]:
            return rng.randrange(1, 33)
        if name.endswith(("SIGNED", "POLARITY")):
            return int(rng.random() < 0.6)
        if name.endswith("VALUE"):
            return self.constant(values["WIDTH"])
        if name in ("LUT", "TABLE"):
            width = 1 << values["WIDTH"] if name == "LUT" else 2 * values["WIDTH"] * values["DEPTH"]
            return f"{width}'d{rng.getrandbits(width) & rng.getrandbits(width)}"
        if name in ("S_WIDTH", "DEPTH", "OFFSET"):
            return rng.randrange(1, 4)
        if kind in ("$lut", "$sop") or (name == "B_WIDTH" and re.search("sh|pow", kind)):
            return rng.randrange(1, 7)
        return rng.choice(WIDTHS)

    def driver(self, kind, port, width, values):
        """Clocks, and asynchronous controls with their data, come straight from inputs, so nothing races."""
        if "DFF" in kind:
            family, letters = kind.strip("$_").split("_")
            controls = {"ALDFF": "CL", "DFFSR": "CSR", "SDFF": "C", "DFF": "CR"}
            ports = next(ports for start, ports in controls.items() if family.startswith(start))
            high = {each: letter == "P" for each, letter in zip(ports, letters, strict=False)}
        else:
            high = {each: values.get(f"{each}_POLARITY") for each in ("CLK", *_ASYNCHRONOUS)}
        if port in high:
            level = "clk" if port[0] == "C" and port != "CLR" else f"rst[{self.rng.randrange(RESETS)}]"
            return f"{'~' * (not high[port])}({{{width}{{{level}}}}}{' & in0' * (width > 1)})"
        if port == "AD":
            return self.rng.choice(list(self.inputs))
        if (kind, port) == ("$pmux", "S"):
            return f"1 << {self.part(2)}"
        return self.expression(self.rng.choice([0, 0, 0, 1]))
