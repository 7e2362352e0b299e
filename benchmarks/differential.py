"""The native simulator against Icarus and Verilator, on seeded random designs.

Each runs in one lane and in many, half of them without AVX-512. Bits that Icarus shows as x or z are masked.
The exit status is 1 if a bit differs from both peers, a planted fault is missed, or a refusal is not named.
The peers have faults too: Verilator 5 with a select that starts below bit 0, and Icarus 11 with some
divisions past 64 bits. Bits on which they disagree are counted, and their designs are listed.

Each of those designs that does not use Yosys's own cells is then read again, as users' files are, and is
also run in four states, where each x must be Icarus's. Random SystemVerilog designs are read so too, and
their every bit is compared with Verilator. They need a recent one, such as 5.052, first on the PATH. Designs
that it cannot build, within a limit of memory and time, and those that hwnn refuses, are listed and counted,
and others take their place. A false refusal or a difference makes the status 1. Verilator is wrong in about
one design of 100, so each difference must be traced by the standard;
tests/verify/native/test_disputed.py has the causes found so far.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from hwnn import HwnnError
from hwnn.verify.netlist.design import cell_models

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.verify.native.cells import Cells, yosys_cell_types
from tests.verify.native.differential import COMPARED, FAULTS, OUTCOMES, Batch, SystemVerilogBatch, refusals
from tests.verify.native.peers import CYCLES, PeerError, icarus, verilator

COLUMNS = ["Designs", "Bits compared", "Bits masked", "Bits that the peers dispute"]
COLUMNS += ["Designs unlike Icarus", "Unlike Verilator", "Unlike both"]
FOUR_STATES = ["Designs in four states", "Bits that are x or z", "Designs unlike Icarus"]


def compare(batch, totals, uses):
    for index, design in enumerate(batch.designs):
        known, differences = batch.known(index), batch.differences(index)
        for peer, place in differences.items():
            print(f"Differs from {peer}: {place}", file=sys.stderr)
        counts = [1, known.sum(), (~known).sum(), batch.disputed(index).sum()]
        counts += [each in differences for each in ("icarus", "verilator", "both")]
        for row in (type(design).__name__, "All"):
            totals.setdefault(row, Counter()).update(dict(zip(COLUMNS, map(int, counts), strict=True)))
        uses.update(design.features)


def print_table(heading, rows):
    for row in [heading, ["---"] * len(heading), *rows]:
        print(f"| {' | '.join(f'{each:,}' if isinstance(each, int) else each for each in row)} |")
    print()


def print_cell_types(types, uses, compiled):
    """Return the types that are refused without their name."""
    refused = refusals([kind for kind in types if kind not in cell_models()])
    named = {kind for kind, message in refused.items() if f" {kind} cell" in message}
    rows = []
    for level, gates in (("Word", False), ("Gate", True)):
        own = {kind for kind in types if kind.startswith("$_") == gates}
        parts = [own, own & uses.keys(), own & named, own - uses.keys() - named, own & compiled]
        rows.append([level, *map(len, parts)])
    print_table(
        ["Level", "Types in Yosys", "Instances compared", "Refused by name", "Neither", "Made from Verilog"],
        rows,
    )
    print(f"Each type compared was in at least {min(uses[kind] for kind in types if kind in uses)} designs.")
    print(f"Made from Verilog, and compiled directly: {' '.join(sorted(compiled & {*types}))}\n")
    return refused.keys() - named


def compare_as_users(batch, outcomes):
    for index, design in enumerate(batch.designs):
        if not isinstance(design, Cells):
            outcome, details = batch.outcome_as_users(index)
            outcomes[outcome] += 1
            if outcome != "Equal":
                print(f"{outcome}: {details}", file=sys.stderr)


def compare_four_states(batch, counts):
    """Where the peers agree, so that a fault of Icarus does not count."""
    for index, design in enumerate(batch.designs):
        if isinstance(design, Cells):
            continue
        try:
            differs = batch.four_state_differences(index) & ~batch.disputed(index)
        except HwnnError:  # `compare_as_users` counts the refusal.
            continue
        if differs.any():
            print(f"Differs from Icarus in four states: {design.name}", file=sys.stderr)
        counts.update(
            dict(zip(FOUR_STATES, [1, int((~batch.known(index)).sum()), int(differs.any())], strict=True))
        )


def try_verilog(seeds, batch_size, folder, outcomes):
    """Return whether all is well with the reader of hwnn's own cores."""
    totals, uses, compiled, missed = {}, Counter(), set(), list(FAULTS)
    four_states = Counter()
    types = yosys_cell_types(folder)
    for start in range(0, len(seeds), batch_size):
        batch = Batch(seeds[start : start + batch_size], [icarus, verilator], folder)
        compare(batch, totals, uses)
        compiled |= batch.compiled
        missed = [fault for fault in missed if not batch.catches(fault)]
        compare_as_users(batch, outcomes)
        compare_four_states(batch, four_states)
        print(f"{totals['All']['Designs']:,} of {len(seeds):,} designs", file=sys.stderr)
    total = totals["All"] = totals.pop("All")
    print_table(
        ["Kind", *COLUMNS], [[name, *(row[each] for each in COLUMNS)] for name, row in totals.items()]
    )
    print_table(FOUR_STATES, [[four_states[each] for each in FOUR_STATES]])
    print_table(["Feature", "Designs"], sorted(each for each in uses.items() if each[0] not in types))
    unnamed = print_cell_types(types, uses, compiled)
    print_table(
        ["Planted fault", "Caught"], [[fault, "no" if fault in missed else "yes"] for fault in FAULTS]
    )
    return not (missed or unnamed or total["Unlike both"] or four_states["Designs unlike Icarus"])


def try_systemverilog(seed, count, batch_size, folder, outcomes):
    """Whole batches, until at least `count` designs have been compared."""
    uses = Counter()
    compared = 0
    dropped = 0
    while compared < count:
        seeds = range(seed, seed + min(batch_size, count))
        seed = seeds.stop
        batch = SystemVerilogBatch(seeds, folder)
        if not batch.designs:
            raise SystemExit(f"Verilator built no design of a batch: {batch.dropped}")
        for name, message in batch.dropped.items():
            print(f"Verilator cannot build {name}: {message}", file=sys.stderr)
        compare_as_users(batch, outcomes)
        uses.update(feature for design in batch.designs for feature in design.features)
        compared = sum(outcomes[each] for each in COMPARED)
        dropped += len(batch.dropped)
        print(f"{compared:,} of {count:,} SystemVerilog designs", file=sys.stderr)
    print_table(["SystemVerilog feature", "Designs"], sorted(uses.items()))
    print(f"Verilator could not build {dropped} further designs.\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", type=int, default=2000, help="in Verilog")
    parser.add_argument("--systemverilog", type=int, default=1000, help="designs to compare in SystemVerilog")
    parser.add_argument("--seed", type=int, default=0, help="of the first design; the others count up")
    parser.add_argument("--batch", type=int, default=125, help="designs in one build")
    arguments = parser.parse_args()
    seeds = range(arguments.seed, arguments.seed + arguments.designs)
    outcomes = {"Verilog": Counter(), "SystemVerilog": Counter()}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        is_well = not seeds or try_verilog(seeds, arguments.batch, folder, outcomes["Verilog"])
        try_systemverilog(
            arguments.seed, arguments.systemverilog, arguments.batch, folder, outcomes["SystemVerilog"]
        )
    print_table(
        ["Read as users' files", *OUTCOMES],
        [[language, *(counts[each] for each in OUTCOMES)] for language, counts in outcomes.items()],
    )
    for command in (["iverilog", "-V"], ["verilator", "--version"]):
        print(subprocess.run(command, capture_output=True, text=True).stdout.splitlines()[0])
    print(f"{CYCLES} cycles a design, in {sum(os.times()[:4]) / 60:.1f} minutes of processor time.")
    is_wrong = any(counts["Unlike the peers"] or counts["Falsely refused"] for counts in outcomes.values())
    raise SystemExit(is_wrong or not is_well)


if __name__ == "__main__":
    try:
        main()
    except PeerError as error:
        raise SystemExit(f"{str(error)[:2000]}\nTry a recent Verilator, or a smaller --batch.") from None
