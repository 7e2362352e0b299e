"""The STDP demo over many seeds: hits and false alarms on fresh noise, after learning in simulated Verilog.

python benchmarks/stdp.py [FIRST_SEED [COUNT]]
"""

import sys

from hwnn.demo.stdp import stdp


def main(first: int = 100, count: int = 20) -> None:
    for seed in range(first, first + count):
        lines = stdp(seed).report.splitlines()
        print(f"Seed {seed}: {lines[2]}", *lines[4:], sep="\n", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
