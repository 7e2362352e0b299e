"""Time each command and its Python call on a small input, a large one, and one ten times larger.

All inputs are made from the seed, so nothing is tuned to them. Each run is a new process, start-up included.
"""

import argparse
import compileall
import sys
import tempfile
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import networks
import numpy as np
from measuring import HWNN, measure, print_heading, print_row

import hwnn
from hwnn._util.tools import core_count
from hwnn.demo import DEMOS

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.labs.answers import write_answer

COLUMNS, CLASSES = 16, 4


def shape(weights):
    """Inputs, hidden neurons and classes."""
    inputs, classes = round((2 * weights) ** 0.5), min(max(round(weights**0.5 / 5), 2), 10)
    return inputs, round(weights / (inputs + classes)), classes


def write_table(folder, rng, rows, columns, classes):
    """Classes that overlap a little, each of which is two clusters."""
    labels, centres = rng.integers(classes, size=rows), rng.uniform(0.3, 0.6, (classes, 2, columns))
    values = rng.normal(centres[labels, rng.integers(2, size=rows)], 0.1).clip(0, 0.93)
    heading = ",".join([*(f"x{column}" for column in range(columns)), "label"])
    formats = ["%.3f"] * columns + ["%d"]
    np.savetxt(folder / "data.csv", np.c_[values, labels], formats, ",", header=heading, comments="")


def network(folder, rng, weights):
    made = networks.classifier("net", rng, *shape(weights))
    hwnn.save(made, folder / "net.json")
    return f"{networks.shape(made)}, {weights:,} weights"


def network_and_table(folder, rng, weights):
    write_table(folder, rng, 1000, *shape(weights)[::2])
    return network(folder, rng, weights)


def table(folder, rng, rows):
    write_table(folder, rng, rows, COLUMNS, CLASSES)
    hwnn.save(networks.classifier("net", rng, COLUMNS, 8, CLASSES), folder / "net.json")
    return f"{rows:,} rows"


def table_and_bitstream(folder, rng, rows):
    """One bitstream serves all sizes."""
    about = table(folder, rng, rows)
    board = folder.with_name("board")
    if not board.exists():
        hwnn.build(hwnn.load(folder / "net.json"), "icebreaker", board, multipliers=4)
    return about


def matrices(folder, rng, weights):
    sizes, arrays = shape(weights), {}
    for index, (inputs, neurons) in enumerate(pairwise(sizes)):
        drawn = rng.normal(0, inputs**-0.5, (neurons, inputs))
        arrays[f"w{index}"] = drawn - drawn.mean(axis=1, keepdims=True)  # Or one class would always win.
        arrays[f"b{index}"] = rng.normal(0, 0.01, neurons)
    np.savez(folder / "model.npz", **arrays)
    np.savez(folder / "data.npz", x=rng.random((2000, sizes[0])))
    return f"{'-'.join(map(str, sizes))}, {weights:,} weights"


def submissions(folder, rng, count):
    for student in (f"s{number}" for number in rng.choice(10**6, count, replace=False)):
        write_answer(hwnn.find_lab("perceptron").variant(student), folder / "class" / student)
    return f"{count:,} submission(s)"


def vectors(folder, rng, count):
    return f"{count:,} vectors"


def as_named(folder, rng, name):
    return name


class Job(NamedTuple):
    """`make` writes the inputs of one size, and describes them. `sizes` are a small one and a large one."""

    line: str
    call: str
    make: Callable[..., str]
    sizes: Sequence[int | str]


# In a call, `net` is the loaded network. OUT is a path that does not exist yet, and SIZE is the size.
JOBS = {
    "help": Job("--help", "Network", as_named, ["none"]),
    "demo": Job(
        "demo digits -o OUT --vectors SIZE", "run_demo('digits', 'OUT', vectors=SIZE)", vectors, (1000, 10**6)
    ),
    "train": Job("train data.csv -o OUT.json", "fit('data.csv', output='OUT.json')", table, (150, 5000)),
    "import": Job(
        "import model.npz --data data.npz --activation relu -o OUT.json",
        "import_model('model.npz', 'data.npz', activation='relu', output='OUT.json')",
        matrices,
        (50, 20_000),
    ),
    "predict": Job(
        "predict net.json data.csv -o OUT.csv",
        "predict(net, 'data.csv', output='OUT.csv')",
        table,
        (150, 100_000),
    ),
    "export": Job("export net.json -o OUT", "export(net, 'OUT')", network, (50, 1000)),
    "export-folded": Job(
        "export net.json -o OUT --arch folded", "export(net, 'OUT', arch='folded')", network, (50, 90_000)
    ),
    "verify": Job("verify net.json", "check(net)", network, (50, 1000)),
    "verify-folded": Job("verify net.json --arch folded", "check(net, arch='folded')", network, (50, 10_000)),
    "prove": Job("prove net.json", "prove(net)", network, (50, 300)),
    "synth": Job("synth net.json", "synthesise(net)", network, (10, 50)),
    "build": Job(
        "build net.json --board icebreaker -o OUT", "build(net, 'icebreaker', 'OUT')", network, (10, 100)
    ),
    "run": Job(
        "run ../board data.csv --port sim",
        "run('../board', 'data.csv', 'sim')",
        table_and_bitstream,
        (150, 3000),
    ),
    "learn": Job(
        "learn data.csv --epochs 10 -o OUT.json",
        "learn('data.csv', epochs=10, output='OUT.json')",
        table,
        (150, 1000),
    ),
    "report": Job(
        "report net.json --data data.csv --arch folded -o OUT.html",
        "make_report(net, 'OUT.html', data='data.csv', arch='folded')",
        network_and_table,
        (50, 3000),
    ),
    "lab": Job(
        "lab grade perceptron class -o OUT --no-cells",
        "grade_lab('perceptron', 'class', 'OUT', cells=False)",
        submissions,
        (1, 4),
    ),
    "demos": Job("demo SIZE -o OUT", "run_demo('SIZE', 'OUT')", as_named, list(DEMOS)),
}


def commands(job, size):
    line = job.line.replace("OUT", "by_command").replace("SIZE", str(size))
    call = job.call.replace("OUT", "by_call").replace("SIZE", str(size))
    call = call.replace("(net", "(hwnn.load('net.json')")
    return {"command": [HWNN, *line.split()], "call": [sys.executable, "-c", f"import hwnn; hwnn.{call}"]}


def time_job(name, ways, seed, scale):
    job, earlier = JOBS[name], {}
    sizes, grows = job.sizes, isinstance(job.sizes[0], int)
    if grows:
        large = max(round(sizes[1] * scale), 1)
        sizes = sizes[0], large, 10 * large
    with tempfile.TemporaryDirectory() as scratch:
        for index, size in enumerate(sizes):
            folder = Path(scratch, str(index))
            folder.mkdir()
            cells = ["" if index else name, job.make(folder, np.random.default_rng(seed), size)]
            for way in ways:
                used = measure(commands(job, size)[way], folder)
                growth = f"{used.cpu / earlier[way]:.1f}" if grows and index == 2 else ""
                cells += [f"{used.wall:.2f}", f"{used.cpu:.2f}", f"{used.megabytes:,.0f}", growth]
                if way == "command":
                    cells.append(f"{used.silence:.1f}")
                earlier[way] = used.cpu
            print_row(*cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [name for name in JOBS if name != "demos"]
    parser.add_argument("--only", nargs="+", choices=JOBS, default=usual, help="(default: all but demos)")
    parser.add_argument("--ways", nargs="+", choices=["command", "call"], default=["command", "call"])
    parser.add_argument("--scale", type=float, default=1, help="multiplies the large and larger sizes")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    compileall.compile_dir(Path(hwnn.__file__).parent, quiet=1)  # As pip does when it installs.
    xor = Path(__file__).parents[1] / "examples/xor_net.json"
    if {"synth", "build"} & set(arguments.only):  # Each tool compiles itself on its first run.
        hwnn.synthesise(hwnn.load(xor))
    hwnn.check(hwnn.load(xor))
    heading = ["Job", "Input"]
    for way in arguments.ways:
        heading += [f"{way.title()}, s", "CPU, s", "MB", "Growth"]
        if way == "command":
            heading.append("Silence, s")
    print_heading(*heading)
    for name in arguments.only:
        time_job(name, arguments.ways, arguments.seed, arguments.scale)
    print(
        f"\nSeed {arguments.seed}, on {core_count()} cores. Growth is CPU time over that of the row above, "
        "for ten times the input.\nMB is the peak of all the processes together. Silence is the longest wait "
        "for anything new on the terminal."
    )


if __name__ == "__main__":
    main()
