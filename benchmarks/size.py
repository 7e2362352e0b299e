"""Logic cells of hwnn and of alkaid for the same function, as nextpnr packs them."""

import argparse
import re
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import networks
import peer_alkaid
from measuring import print_heading, print_row, timed
from peer_cache import add_cache_arguments, cached, tool_versions

import hwnn
from hwnn.fpga.devices import DEVICES, TOOLCHAINS
from hwnn.fpga.netlist import map_design
from hwnn.fpga.nextpnr import pack_alone

TARGETS = {"ice40": 2, "ecp5": 2}
# Yosys's plain command, with no DSP block or RAM, and the device to pack for.
FLOWS = {"ice40": ("synth_ice40 -nobram", "hx8k"), "ecp5": ("synth_ecp5 -nodsp -nobram", "85k")}


class Row(NamedTuple):
    """`flat`, `modular` and `recorded` are alkaid's counts, each None if there is none."""

    network: hwnn.Network
    flat: int | None
    modular: int
    recorded: int | None
    cells: int
    estimate: int
    export_seconds: float

    @property
    def ratio(self):
        return min(filter(None, (self.flat, self.modular, self.recorded))) / self.cells

    def shown(self):
        return [
            self.network.name,
            networks.shape(self.network),
            f"{self.flat:,}" if self.flat else "stopped",
            f"{self.modular:,}",
            f"{self.recorded:,}" if self.recorded else "",
            f"{self.cells:,}",
            f"{self.ratio:.2f}",
            f"{self.estimate:,} ({self.estimate / self.cells - 1:+.1%})",
            f"{self.export_seconds:.1f}",
        ]


def synthesise_and_pack(family, top, path, flat):
    synthesis, device = FLOWS[family]
    script = f"{synthesis} -top {top}" if flat else f"{synthesis} -top {top} -noflatten"
    nextpnr = TOOLCHAINS[family].nextpnr
    with tempfile.TemporaryDirectory() as folder:
        netlist = map_design(path.read_text(), top, script, Path(folder))
        return pack_alone(netlist, nextpnr, DEVICES[device], Path(folder)).logic_cells(nextpnr)


def count(family, top, path, flat, patience):
    """The packed LUT sites, or None if a flat synthesis takes over `patience` seconds of processor time."""
    if not flat:
        return synthesise_and_pack(family, top, path, flat)
    limit = resource.RLIMIT_CPU, (patience, patience)
    start = time.monotonic()
    with ProcessPoolExecutor(1, initializer=resource.setrlimit, initargs=limit) as pool:
        try:
            return pool.submit(synthesise_and_pack, family, top, path, flat).result()
        except hwnn.HwnnError:
            if time.monotonic() - start < patience:  # It was not the limit that ended it.
                raise
            return None


def recorded_counts(inputs):
    """alkaid's best counts in peers.md, if there is one, by network and family."""
    if not (inputs / "peers.md").exists():
        return {}
    row = r"^\| (\w+) \|[^|]+\| ([\d,]+) \|[^|]+\| ([\d,]+) \|[^|]+\|$"
    return {
        (name, family): int(cells.replace(",", ""))
        for name, *counts in re.findall(row, (inputs / "peers.md").read_text(), re.MULTILINE)
        for family, cells in zip(TARGETS, counts, strict=True)
    }


def count_peer(arguments, network, family, folder):
    """alkaid's cells in the flat flow and the modular one."""
    path = peer_alkaid.write_verilog(network, folder / "peer.v")

    def flow(flat):
        settings = family, network.name, path, flat, arguments.patience
        key = "size", path.read_text(), family, flat and arguments.patience
        return cached(arguments.cache, key, lambda: count(*settings))

    return flow(True), flow(False)


def count_ours(arguments, network, family, folder):
    """The cells in the better flow, the estimate, and the seconds that the export took."""
    seconds, done = timed(hwnn.export, network, folder, stages=0, family=family, force=True)
    counts = [count(family, network.name, done.verilog, flat, arguments.patience) for flat in (True, False)]
    return min(filter(None, counts)), done.estimated_cells, seconds


def print_table(arguments, family, groups, folder):
    recorded, ratios = recorded_counts(arguments.inputs), {}
    print(f"\n### {family}")
    peer = "alkaid, flat", "alkaid, `--noflatten`", "alkaid, recorded"
    print_heading("Network", "Shape", *peer, "hwnn", "Times fewer", "hwnn's estimate", "Export, s")
    for group, members in groups.items():
        for network in members:
            peer = *count_peer(arguments, network, family, folder), recorded.get((network.name, family))
            row = Row(network, *peer, *count_ours(arguments, network, family, folder))
            ratios.setdefault(group, []).append(row.ratio)
            print_row(*row.shown())
    everything = [ratio for group in ratios.values() for ratio in group]
    for group, values in {**ratios, "all": everything}.items():
        print_row(f"Geometric mean, {group}", *[""] * 5, f"{geometric_mean(values):.2f}", "", "")
    print(f"\nThe target is {TARGETS[family]}, with none below 1. The lowest is {min(everything):.2f}.")


def fill_cache(arguments, groups, folder):
    for members in reversed(groups.values()):
        for network in members:
            for family in arguments.families:
                print(network.name, family, *count_peer(arguments, network, family, folder), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "inputs", type=Path, help="a folder that holds data/, and perhaps networks/ and peers.md"
    )
    parser.add_argument("--families", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--networks", nargs="+", choices=networks.GIVEN, help="only these")
    parser.add_argument("--patience", type=int, default=180, help="processor seconds for a flat synthesis")
    add_cache_arguments(parser)
    arguments = parser.parse_args()
    groups = {"tuning": networks.given(arguments.inputs, arguments.networks)}
    if not arguments.networks:
        groups["untuned"] = networks.fresh(arguments.inputs)
    with tempfile.TemporaryDirectory() as folder:
        if arguments.peer_only:
            return fill_cache(arguments, groups, Path(folder))
        for family in arguments.families:
            print_table(arguments, family, groups, Path(folder))
    print(
        f"\nEach side is counted in its better flow, and alkaid at its recorded count where that is lower. "
        f"A flat synthesis was stopped after {arguments.patience} s of processor time. {tool_versions()}."
    )


if __name__ == "__main__":
    main()
