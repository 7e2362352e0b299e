"""How many faults in an engine's padding, strides, line buffer and boundaries the default check catches.

Each fault is one edit of the exported Verilog: a constant that is out by one, or a wrong operator. It lies in
the logic that feeds a signal of its group. A fault that passes is *silent* if it changes no value of any
feature map for some random vectors, and otherwise it is *missed*, even if no layer reads those values.
As in a check of hwnn's own core, there is no second run in four states.
"""

import argparse
import re
import sys
import tempfile
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np

import hwnn
from hwnn.fpga.boards.fitting import core_for
from hwnn.verify import Failure, checker
from hwnn.verify.bench import Stimulus
from hwnn.verify.interface import CoreInterface
from hwnn.verify.simulators import Native
from hwnn.verify.stimulus.constrained_random import random_vectors
from hwnn.verify.stimulus.stall_patterns import smooth_script
from hwnn.verify.stimulus.vectors import Vectors, input_rows
from hwnn.verify.testbench import BenchSize, Testbench

# For each group, the ends of its modules' names, and its signals in those.
GROUPS = {
    "padding": (
        r"_sequencer|_layers?\d+(to\d+)?",
        r"padding|input_rows|input_columns|first_tap_\w+|is_outside\w*",
    ),
    "stride": (r"_sequencer", r"(element|tap_row|tap_column)_per_\w+|\w+_increment\d*|first_element"),
    "line buffer": (r"_line_buffer", r"\w+"),
    "boundaries": (r"_sequencer", r"last_\w+|has_one_\w+|is_last_\w+"),
    "window": (r"_taps\w*", r"\w+"),
}
_ASSIGNMENT = re.compile(r"(?:assign |^\s+(?:else )?(?:if \(.*\) )?)(\w+)(?:\[[\d:]+\])? <?= (.*);$")
_CONSTANT = re.compile(r"(\d+)'h([0-9a-f]+)")
_OPERATORS = {
    " + ": " - ",
    " - ": " + ",
    " >= ": " > ",
    " > ": " >= ",
    " < ": " <= ",
    " | ": " & ",
    " & ": " | ",
}


def sites(lines, group):
    """The numbers of the lines that compute a group's signals, through any unnamed wires."""
    modules, signals = GROUPS[group]
    drivers = defaultdict(list)
    module = ""
    for number, line in enumerate(lines):
        if line.startswith("module "):
            module = line.split()[1]
        found = _ASSIGNMENT.search(line)
        is_memory_image = re.match(r"\s+\w+\[\d+\] = ", line)
        if found and not is_memory_image and re.search(f"({modules})$", module):
            drivers[module, found[1]].append((number, found[2]))
    pending = [key for key in drivers if re.fullmatch(signals, key[1]) and not key[1].startswith("_")]
    numbers = set()
    while pending:
        module, name = pending.pop()
        for number, expression in drivers.pop((module, name), ()):
            numbers.add(number)
            pending += [(module, wire) for wire in re.findall(r"\b_\d+_\b", expression)]
    return sorted(numbers)


def edits(line):
    """The wrong versions of a line. Which operation a setting is for is left alone."""
    target, separator, expression = re.split(r"( <?= )", line, maxsplit=1)
    if "operation ==" in expression:
        return
    for found in _CONSTANT.finditer(expression):
        for change in 1, -1:
            value = (int(found[2], 16) + change) % (1 << int(found[1]))
            yield f"{target}{separator}{expression[: found.start(2)]}{value:x}{expression[found.end() :]}"
    for right, wrong in _OPERATORS.items():
        if right in expression:
            yield target + separator + expression.replace(right, wrong, 1)


def draw(verilog, group, count, rng):
    """Yield up to `count` faulty copies of `verilog`, each with a description."""
    lines = verilog.split("\n")
    choices = [
        (number, edit) for number in sites(lines, group) for edit in dict.fromkeys(edits(lines[number]))
    ]
    for index in rng.permutation(len(choices))[:count]:
        number, edit = choices[index]
        text = "\n".join([*lines[:number], edit, *lines[number + 1 :]])
        yield text, f"line {number + 1}: {lines[number].strip()} became {edit.strip()}"


def engine_paths(verilog, module, path):
    """Yield the path of each instance in `module` that has an activation unit."""
    body = re.search(rf"^module {module} \(.*?^endmodule", verilog, re.MULTILINE | re.DOTALL)
    if body and re.search(r"output .*\bresult_of\b", body[0]):
        yield path
    for child, name in re.findall(r"^  (\w+) (\w+) \($", body[0], re.MULTILINE) if body else ():
        yield from engine_paths(verilog, child, f"{path}{name}.")


def feature_maps(core, verilog):
    """Every value that each engine computes for some random vectors, if the core is built from `verilog`."""
    rng = np.random.default_rng(0)
    interface = CoreInterface.of_core(core)
    vectors = min(max(2**19 // core.interval, 5), 256)
    with patch.object(core, "verilog", lambda: verilog):
        bench = Testbench(core.network, interface, BenchSize(1, vectors), core)
        paths = list(engine_paths(verilog, core.network.name, bench.scope))
        simulator = Native(bench)
        simulator.build([path + name for path in paths for name in ("result", "result_of")])
    rows = input_rows(random_vectors(core.network.frame_formats, vectors, rng), interface, rng)
    script = smooth_script(1, (vectors + 2) * core.interval)
    seen = simulator.record(Stimulus(script, rows[None]), script.size, rng)
    maps = [seen[path + "result"][seen[path + "result_of"].any(axis=1)].tolist() for path in paths]
    assert maps
    return maps


def outcomes(core, count, seed, groups=GROUPS, vectors=None):
    """Yield each fault's group, its outcome and its description. The vectors are chosen once for all."""
    verilog = core.verilog()
    right = cache(lambda: feature_maps(core, verilog))
    chosen = []

    def choose_once(*arguments):
        if not chosen:
            chosen.append(Vectors(*arguments))
        return chosen[0]

    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(checker, "Vectors", choose_once),
        patch.object(Testbench, "needs_four_states", False),
        patch.object(checker, "diagnose", lambda _, __, ___, fault, ____: Failure(fault.kind, "")),
    ):
        path = Path(folder, f"{core.network.name}.v")
        for group in groups:
            number = list(GROUPS).index(group)
            for text, description in draw(verilog, group, count, np.random.default_rng([seed, number])):
                path.write_text(text)
                if hwnn.check(core.network, hdl=path, vectors=vectors).failure:
                    yield group, "caught", description
                else:
                    is_silent = feature_maps(core, text) == right()
                    yield group, "silent" if is_silent else "missed", description


def main():
    from faults.cores import CORES, build

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cores", nargs="+", help="network files, or the names of cores in faults/cores.py")
    parser.add_argument("--board", help="build a network's core for this board; it must need no SPRAM")
    parser.add_argument("--faults", type=int, default=10, help="for each group")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--vectors", type=int, help="a shorter check than the default, to save time")
    arguments = parser.parse_args()
    print("| Core | Faults in | Caught | Silent | Missed |\n| --- | --- | --- | --- | --- |")
    for name in arguments.cores:
        if name in CORES:
            core = build(name, arguments.seed)
        else:
            network = hwnn.load(name)
            core = core_for(network, arguments.board) if arguments.board else hwnn.build_core(network)
        counts = defaultdict(Counter)
        trials = outcomes(core, arguments.faults, arguments.seed, arguments.groups, arguments.vectors)
        for group, outcome, description in trials:
            counts[group][outcome] += 1
            print(f"{name}: {group}: {outcome}: {description}", file=sys.stderr, flush=True)
        for group, found in counts.items():
            cells = name, group, found["caught"], found["silent"], found["missed"]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
