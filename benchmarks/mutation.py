"""How many single faults in a core's netlist the default check catches. It needs ABC (berkeley-abc).

The seed draws the networks and the faults. Each fault gets `hwnn.check` with no options. One that passes is
harmless only if ABC proves that no port can show it, and missed if ABC or a longer check with another seed
shows it. The rest are undecided. Each of those is printed with its number, which --cores and --only can try
again with more --seconds.
"""

import argparse
import sys
from collections import Counter

from faults.classification import CAUGHT, HARMLESS, MISSED, UNDECIDED, classify
from faults.cores import CORES, build

HEADING = "Core", "Faults", "Caught", "Proved harmless", "Missed", "Undecided", "Caught, %", "At worst, %"


def row(name, counts):
    caught, harmless, missed, undecided = (counts[each] for each in (CAUGHT, HARMLESS, MISSED, UNDECIDED))
    shares = (f"{100 * caught / max(caught + missed + more, 1):.1f}" for more in (0, undecided))
    cells = name, *(f"{each:,}" for each in (counts.total(), caught, harmless, missed, undecided)), *shares
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=75, help="for each core")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=int, default=5, help="for each attempt at a proof; 0 tries none")
    parser.add_argument("--longer", type=int, default=10, help="how many times as long the longer check is")
    parser.add_argument("--cores", nargs="+", default=[""], help="only those whose names start so")
    parser.add_argument("--only", nargs="+", type=int, help="only the faults of these numbers, as printed")
    arguments = parser.parse_args()
    total = Counter()
    print(f"| {' | '.join(HEADING)} |\n{'| --- ' * len(HEADING)}|")
    for index, name in enumerate(CORES):
        if not name.startswith(tuple(arguments.cores)):
            continue
        core = build(name, arguments.seed)
        seed = [arguments.seed, index]
        found = classify(core, arguments.faults, seed, arguments.seconds, arguments.longer, arguments.only)
        for number, (outcome, fault) in found.items():
            if outcome in (MISSED, UNDECIDED):
                print(f"{name}: fault {number} is {outcome}: {fault}", file=sys.stderr)
        counts = Counter(outcome for outcome, _ in found.values())
        total += counts
        print(row(name, counts), flush=True)
    print(row("All", total))


if __name__ == "__main__":
    main()
