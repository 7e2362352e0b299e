"""How many faults that are planted in spiking cores the default check of their Verilog catches.

Each kind of fault in tests/verify/spiking_faults.py goes in every queue or layer in turn. The networks are
drawn here, or else are the files given. A fault that passes is printed. It may be one that no input can show,
such as an overflow of a queue that never fills.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from faults.cores import SPIKING_NETWORKS

import hwnn

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.verify.spiking_faults import FAULTS, verilog


def passes(network, text, folder, hide_monitors):
    path = Path(folder, f"{network.name}.v")
    path.write_text(text.replace("_monitor_", "_hidden_") if hide_monitors else text)
    return hwnn.check(network, hdl=path).failure is None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", type=Path)
    parser.add_argument("--arch", nargs="+", default=["event"], choices=["event", "parallel"])
    parser.add_argument(
        "--faults", nargs="+", default=[""], help="only the kinds whose names hold these words"
    )
    parser.add_argument(
        "--hide-monitors", action="store_true", help="see only the ports, as in another design"
    )
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    networks = {path.stem: hwnn.load(path) for path in arguments.networks}
    if not networks:
        networks = {
            name: make(np.random.default_rng(arguments.seed)) for name, make in SPIKING_NETWORKS.items()
        }
    kinds = [kind for kind in FAULTS if any(word in kind for word in arguments.faults)]
    print(f"| Core | {' | '.join(kinds)} |\n{'| --- ' * (len(kinds) + 1)}|")
    for name, network in networks.items():
        for arch in arguments.arch:
            planted = Counter()
            caught = Counter()
            with tempfile.TemporaryDirectory() as folder:
                assert passes(network, verilog(network, {"arch": arch}), folder, arguments.hide_monitors), (
                    name
                )
                for kind in kinds:
                    for place, write in FAULTS[kind](network, {"arch": arch}):
                        planted[kind] += 1
                        if passes(network, write(), folder, arguments.hide_monitors):
                            print(f"{name}, {arch}: {kind} in {place} passes", file=sys.stderr, flush=True)
                        else:
                            caught[kind] += 1
            cells = (f"{caught[kind]} of {planted[kind]}" if planted[kind] else "" for kind in kinds)
            print(f"| {name}, {arch} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
