"""Wall times of whole commands, with a warm tool cache."""

import argparse
import shutil
import statistics
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path

HWNN = Path(sysconfig.get_path("scripts"), "hwnn")
EXAMPLES = Path(__file__).parents[1] / "examples"
TARGET_SECONDS = {"demo": 15, "verify examples/xor_net.json": 2, "--help": 0.3}


def seconds(command):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(EXAMPLES, Path(folder, "examples"))
        start = time.perf_counter()
        subprocess.run([HWNN, *command.split()], cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    runs = parser.parse_args().runs
    seconds("demo xor")  # Fills the tool cache.
    print(f"| Command | Median of {runs}, s | Slowest, s | Target, s |\n| --- | --- | --- | --- |")
    for command, target in TARGET_SECONDS.items():
        times = [seconds(command) for _ in range(runs)]
        print(
            f"| `hwnn {command}` | {statistics.median(times):.2f} | {max(times):.2f} | {target} |", flush=True
        )


if __name__ == "__main__":
    main()
