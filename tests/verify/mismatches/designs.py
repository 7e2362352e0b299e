"""Adders with a planted difference between simulation and synthesis, each with a harmless twin."""

import random
import re
from dataclasses import dataclass
from pathlib import Path

import hwnn

NETWORK = hwnn.Network("adder", 2, "UQ4.0", [hwnn.Dense([[1, 1]], "linear", None, "UQ5.0")])
PLACES = ("top", "submodule", "generate if", "generate for", "included file", "second file")
_PORTS = "input clk, input rst, input go, input [3:0] a, input [3:0] b, output [4:0] y"


@dataclass(frozen=True)
class Plant:
    kind: str
    name: str
    suffixes: tuple[str, ...]
    latency: int
    is_limit: bool
    text: str


def plants():
    entries = Path(__file__).with_name("plants.txt").read_text("utf-8").split("\n== ")[1:]
    found = []
    for entry in entries:
        heading, _, text = entry.partition("\n")
        kind, name, options = re.fullmatch(r"(.*?): ([^|]*?)(?: \| (.*))?", heading).groups("")
        suffixes = [f".{each}" for each in ("v", "sv") if each in options.split()] or [".v", ".sv"]
        latency = re.search(r"latency=(\d)", options)
        registers = int(latency[1]) if latency else 0
        found.append(Plant(kind, name, tuple(suffixes), registers, "limit" in options.split(), text))
    return found


@dataclass(frozen=True)
class Case:
    """A `plant` in one of `PLACES`, in a file with this `suffix` and these line endings."""

    plant: Plant
    place: str
    suffix: str
    newline: str

    def __str__(self):
        return f"{self.plant.kind}: {self.plant.name} ({self.place}, {self.suffix})"

    @property
    def is_clocked(self):
        return self.plant.latency > 0

    def write(self, folder, harmless):
        """Write the design or its twin, and return the files to give a tool."""
        text = re.sub("«(.*?)¦(.*?)»", r"\2" if harmless else r"\1", self.plant.text)
        body, _, modules = text.partition("\n--\n")
        unit = f"module unit_under_test({_PORTS});\n{body}\nendmodule\n"
        instance = "unit_under_test inner(.clk(clk), .rst(rst), .go(go), .a(a), .b(b), .y(y));"
        files = {}
        if self.place == "submodule":
            body, modules = instance, f"{modules}\n{unit}"
        elif self.place == "second file":
            files[f"unit{self.suffix}"] = f"{unit}\n{modules}"
            body, modules = instance, ""
        elif self.place == "included file":
            files["body.vh"] = body
            body = '`include "body.vh"'
        elif self.place == "generate if":
            body = f"generate if (2 > 1) begin : chosen\n{body}\nend else assign y = 0; endgenerate"
        elif self.place == "generate for":
            body = f"genvar once;\nfor (once = 0; once < 1; once = once + 1) begin : copies\n{body}\nend"
        files[f"adder{self.suffix}"] = f"{self._top(body)}\n{modules}\n"
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).write_text(content + "\n", newline=self.newline)
        return [folder / name for name in files if name.endswith(self.suffix)]

    @property
    def has_clock(self):
        return "clk)" in self.plant.text or self.is_clocked

    def _top(self, body):
        data = "input [7:0] i_data, output [4:0] o_data"
        operands = "wire [3:0] a = i_data[3:0], b = i_data[7:4];\nwire [4:0] y;\nassign o_data = y;"
        if not self.has_clock:
            return f"module adder({data});\nwire clk = 0, rst = 0, go = 1;\n{operands}\n{body}\nendmodule"
        control = "assign o_valid = i_valid;\nwire go = o_ready;"
        if self.is_clocked:
            last = self.plant.latency - 1
            control = (
                f"reg [{last}:0] valid;\nassign o_valid = valid[{last}];\n"
                "wire go = o_ready | ~o_valid;\n"
                "always @(posedge clk) if (rst) valid <= 0; else if (go) valid <= valid << 1 | i_valid;"
            )
        streams = "input clk, rst, i_valid, o_ready, output i_ready, o_valid"
        header = f"module adder({streams}, {data});"
        return "\n".join([header, control, "assign i_ready = go;", operands, body, "endmodule"])


def cases(seed, copies):
    """Each plant in so many different places."""
    rng = random.Random(seed)
    return [
        Case(plant, place, rng.choice(plant.suffixes), rng.choice(["\n", "\n", "\r\n"]))
        for plant in plants()
        for place in rng.sample(PLACES, copies)
    ]
