"""The check of the netlist in `hwnn build`, for each family and kind of core: its time, and what it catches.

Usage: python benchmarks/gates.py INPUTS [--faults N] [--seed N] [--only WORD]

A fault inverts one LUT, or one row of one block RAM's contents. Some change nothing that can be seen.
"""

import argparse
import copy
import random
import re
import tempfile
from dataclasses import replace
from pathlib import Path

import networks
import numpy as np
import psutil
from measuring import print_heading, print_row

import hwnn
from hwnn.fpga.boards.bitstream import ToolFlow
from hwnn.fpga.boards.timing_closure import TimingClosure

BOARDS = "icebreaker", "ulx3s-25f", "tang-nano-9k"
HEADINGS = (
    "Core",
    "Board",
    "Logic cells",
    "Blocks",
    "Vectors",
    "Link",
    "Yosys, s",
    "Check, s",
    "Faults caught",
)
BLOCKS = re.compile("SB_(RAM|SPRAM|MAC).*|DP16KD|MULT.*|S?D?P(X9)?B?|.*DPR16X4|RAM16.*")


def cores(inputs):
    wine, digits = networks.given(inputs, ("wine", "digits"))
    rng = np.random.default_rng(0)
    layers = [
        hwnn.Dense(rng.integers(-8, 8, (48, 784)) / 64, "relu", None, "UQ2.4"),
        hwnn.Dense(rng.integers(-8, 8, (10, 48)) / 8, "linear", None, "Q4.4"),
    ]
    large = hwnn.Network("wide", 784, "UQ0.4", [*layers, hwnn.Winner()])
    return {
        "wine": (wine, {}),
        "digits, folded": (digits, {"multipliers": 4}),
        "digits, loadable": (digits, {"multipliers": 8, "loadable": True}),
        "wine, learning": (hwnn.learnable(wine), {"multipliers": 2, "learn": True}),
        "784-48-10, folded": (large, {"multipliers": 8}),
    }


def cpu_seconds():
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (own, *own.children(recursive=True)))


def timed(function, *arguments):
    """Its result and its CPU seconds, with those of the tools."""
    start = cpu_seconds()
    return function(*arguments), cpu_seconds() - start


def with_fault(netlist, name, rng):
    part = copy.deepcopy(netlist.parts[name])
    settings = [
        (cell.parameters, key)
        for cell in part.module.cells.values()
        for key, value in cell.parameters.items()
        if "INIT" in key and len(value) > 1 and {"0", "1"} <= set(value)
    ]
    parameters, key = rng.choice(settings)
    parameters[key] = parameters[key].translate(str.maketrans("01", "10"))
    return replace(netlist, parts=netlist.parts | {name: part})


def measure(network, board, architecture, faults, seed):
    design = TimingClosure(network, hwnn.find_board(board), architecture, None, None, seed).first_design()
    with tempfile.TemporaryDirectory() as folder:
        flow = ToolFlow(design.board, design.project, Path(folder))
        used, mapping = timed(flow.synthesise, design.core.resources.dsps > 0, design.parts)
    checked, checking = timed(design.check_netlist, flow.netlist, None, seed)
    caught, rng = 0, random.Random(seed)
    for _ in range(faults):
        try:
            design.check_netlist(with_fault(flow.netlist, network.name, rng), None, seed)
        except hwnn.CheckFailed:
            caught += 1
    blocks = sorted({cell.type for cell in flow.netlist.cells(BLOCKS.pattern)})
    return (
        *(f"{used.cells:,}", ", ".join(blocks), f"{checked.vectors:,}", "yes" if checked.link else "no"),
        *(f"{mapping:.1f}", f"{checking:.1f}", f"{caught} of {faults}"),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", type=Path, help="a folder that holds networks/")
    parser.add_argument("--faults", type=int, default=10, help="for each row")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="a pattern for the core and the board")
    arguments = parser.parse_args()
    print_heading(*HEADINGS)
    for name, (network, architecture) in cores(arguments.inputs).items():
        for board in filter(lambda board: re.search(arguments.only, f"{name} {board}"), BOARDS):
            row = measure(network, board, architecture, arguments.faults, arguments.seed)
            print_row(name, board, *row)


if __name__ == "__main__":
    main()
