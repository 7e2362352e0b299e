"""Bitstreams for the digits demo on each open-tool board, for MNIST on the iCEBreaker, and for two learners.

Usage: python benchmarks/boards.py INPUTS [--mnist NET] [--boards B ...] [--only-learners]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import print_heading, print_row

import hwnn

HEADINGS = (
    "Network",
    "Board",
    "Core",
    "Logic cells",
    "RAMs",
    "Interval",
    "Clock, MHz",
    "Limit, MHz",
    "Vectors a second, core",
    "Through the UART",
    "Baud",
    "Tries",
    "Seconds",
)


def command(*words):
    """Its JSON, and the seconds that the whole command took."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "hwnn", *words, "--json"], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout), time.perf_counter() - start


def build(network, board, folder, *options):
    output = folder / f"{network.stem}-{board}"
    built, seconds = command("build", network, "--board", board, "-o", output, *options)
    shared = f", {built['multipliers']} multipliers, busy {built['busy']:.1%}" if built["busy"] else ""
    print_row(
        built["name"],
        board,
        ("learning" if built["learns"] else built["arch"]) + shared,
        f"{built['logic_cells']:,}",
        built["ram"],
        built["interval"],
        f"{built['clock_mhz']:.2f}",
        built["fmax_mhz"],
        *(f"{built[key]:,.0f}" for key in ("vectors_a_second", "uart_vectors_a_second", "baud")),
        built["tries"],
        f"{seconds:.0f}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", type=Path, help="a folder that holds data/mnist.npz")
    parser.add_argument("--mnist", type=Path, help="a network to build, in place of training one")
    parser.add_argument(
        "--boards", nargs="*", default=[board.name for board in hwnn.list_boards() if board.makes_bitstream]
    )
    parser.add_argument("--only-learners", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print_heading(*HEADINGS)
        data = arguments.inputs / "data" / "mnist.npz"
        mnist = folder / "mnist.json"
        for source, stem, board in (hwnn.data.digits(), "digits", "icebreaker"), (data, "mnist", "ulx3s"):
            learner = folder / f"learner_{stem}.json"
            hwnn.learn(source, epochs=0, output=learner)
            build(learner, board, folder, "--learn")
        if arguments.only_learners:
            return
        command("demo", "-o", folder / "demo")
        for board in arguments.boards:
            build(folder / "demo" / "digits.json", board, folder)
        if arguments.mnist:
            return build(arguments.mnist, "icebreaker", folder, "--mhz", "30")
        trained, seconds = command(
            "train", data, "--input-kind", "table", "--board", "icebreaker", "-o", mnist
        )
        build(mnist, "icebreaker", folder, "--mhz", "30")
        print(f"\nThe MNIST network gets {trained['accuracy']:.2%} right, and trained in {seconds:.0f} s.")


if __name__ == "__main__":
    main()
