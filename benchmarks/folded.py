"""The folded core: how busy and how large it is on jet, and the export of a million weights."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from measuring import HWNN, measure, print_heading, print_row

import hwnn


def budgets(network):
    print_heading(
        "Asked",
        "Multipliers",
        "Busy",
        "Latency",
        "Interval",
        "As measured",
        "Cells",
        "Estimate",
        "RAMs",
        "DSPs",
    )
    for budget in 1, 2, 4, 8, 16, 32, 64:
        core = hwnn.build_core(network, multipliers=budget, family="ice40")
        verdict, size = hwnn.check(core, vectors=2000), hwnn.synthesise(core, route=False)
        agrees = verdict.passed and (verdict.latency, verdict.interval) == (core.latency, core.interval)
        cells = budget, core.multipliers, f"{core.busy:.1%}", f"{core.latency:,}", f"{core.interval:,}"
        cells += (
            "yes" if agrees else "no",
            f"{size.logic_cells:,}",
            f"{core.estimated_cells:,}",
            size.ram,
            size.dsp,
        )
        print_row(*cells)


def million():
    weights = np.random.default_rng(0).integers(-128, 128, (1000, 1000)) / 128
    network = hwnn.Network("million", 1000, "Q1.7", [hwnn.Dense(weights, "relu", None, "UQ4.4")])
    print_heading("A million 8-bit weights", "Seconds", "Peak memory, MB")
    with tempfile.TemporaryDirectory() as inputs:
        hwnn.save(network, Path(inputs, "million.json"))
        for options in "--arch folded", "--multipliers 1":
            used = measure([HWNN, "export", "million.json", "-o", "out", *options.split()], inputs)
            print_row(f"`hwnn export {options}`", f"{used.wall:.1f}", f"{used.megabytes:,.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", type=Path, help="a folder that holds jet.json")
    budgets(hwnn.load(parser.parse_args().networks / "jet.json"))
    million()
