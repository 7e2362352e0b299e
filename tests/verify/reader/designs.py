"""Small modules with the inputs `a` and `b` and the output `y`, and their answers for every input."""

from itertools import product
from pathlib import Path

from hwnn.verify.native import Program, Simulation, from_limbs, to_limbs
from hwnn.verify.reader import read_user_design
from hwnn.verify.sources import Sources

PAIRS = list(product(range(16), repeat=2))
HEADER = "module top (input clk, rst, input [3:0] a, b, output {kind} [7:0] y);\n"


def write(folder, body, name="top.sv", before=""):
    """The body starts on line 2 of the file. What comes `before` the module shares its first line."""
    kind = "logic" if name.endswith(".sv") else "wire" if "assign y" in body else "reg"
    path = Path(folder, name)
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"{before} {HEADER.format(kind=kind)}{body}\nendmodule\n")
    return path


def answers(*paths, **options):
    """`y` for each of the `PAIRS`, which is held for three cycles after one of reset."""
    design = read_user_design(Sources.of_files(paths, **options), "top")
    return answers_of(design, design.top)


def answers_of(design, top):
    cycles = [(a, b, int(cycle == 0)) for a, b in PAIRS for cycle in range(4)]
    columns = zip(("a", "b", "rst"), zip(*cycles, strict=True), strict=True)
    inputs = {name: to_limbs([[value] for value in column], 4) for name, column in columns}
    outputs = Simulation(Program(design, top), seed=0).run(len(cycles), inputs)
    return from_limbs(outputs["y"])[3::4, 0].tolist()


def expected(function):
    return [int(function(a, b)) % 256 for a, b in PAIRS]


def signed(nibble):
    return nibble - 16 * (nibble >= 8)
