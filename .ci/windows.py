"""What .ci/windows runs on the Windows Python, in a folder that holds a copy of examples/."""

import csv
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import hwnn
import hwnn._util.caches

README = Path(__file__).parents[1].joinpath("README.md").read_text("utf-8")
# SystemVerilog as it is saved on Windows: in a subfolder, with an include and a table beside it.
DESIGN = {
    "xor_net.sv": """\
`include "widths.svh"
module xor_net (input logic [`INPUTS-1:0] i_data, output logic o_data);
    logic truth[2**`INPUTS];
    initial $readmemh("truth.mem", truth);
    always_comb o_data = truth[i_data];
endmodule
""",
    "widths.svh": "`define INPUTS 2\n",
    "truth.mem": "0\n1\n1\n0\n",
}


def run(command, status=0):
    print(">", command, flush=True)
    arguments = [sys.executable, "-m", *shlex.split(command)]
    done = subprocess.run(arguments, stdout=subprocess.PIPE, text=True)
    print(done.stdout, flush=True)
    assert done.returncode == status, f"the exit status was {done.returncode}"
    return done.stdout


def readme():
    run("hwnn demo")
    for block in re.findall(r"^```sh\n(.*?)^```", README, re.MULTILINE | re.DOTALL):
        for command in block.splitlines():
            run(command)
    for block in re.findall(r"^```python\n(.*?)^```", README, re.MULTILINE | re.DOTALL):
        exec(block, {})
    assert Path("stick/motors.bin").stat().st_size > 30_000
    assert b"\r" not in Path("motors/motors.v").read_bytes()


def users_hdl():
    folder = Path("my rtl/core")
    folder.mkdir(parents=True)
    for name, text in DESIGN.items():
        (folder / name).write_text(text)
    command = r"hwnn verify examples/xor_net.json --hdl 'my rtl\core\*.sv'"
    run(command)
    (folder / "truth.mem").write_text("0\n1\n1\n1\n")
    run(command, status=1)


def lab():
    for folder, student in ("class", "ann"), ("late", "bob"):
        run(f"hwnn lab new gate --student {student} -o {folder}/{student}")
        for task in hwnn.find_lab("gate").variant(student).tasks:
            Path(folder, student, f"{task.name}.v").write_text(task.reference_verilog())
        run(f"hwnn lab check {folder}/{student}")
        run(f"hwnn lab grade gate {folder} -o results --seconds 60")
    with open("results/marks.csv", newline="", encoding="utf-8") as file:
        marks = {row["student"]: (row["marks"], row["notes"]) for row in csv.DictReader(file)}
    assert marks == {"ann": ("10", ""), "bob": ("10", "")}, marks

    # An answer in Amaranth goes through Yosys. This one is wrong, but must be judged on its values.
    run("hwnn lab new gate --student cy -o cy")
    with open("cy/vote.py", "a") as file:
        file.write("# Edited.\n")
    vote = json.loads(run("hwnn lab check cy --json", status=1))["tasks"][0]
    assert "expected" in vote["message"], vote["message"]


def second_machine():
    command = "hwnn report examples/xor_net.json -o report.html"
    run(command)
    shutil.rmtree(hwnn._util.caches.fingerprint_cache())
    run(command)


if __name__ == "__main__":
    assert sys.platform == "win32"
    for part in readme, users_hdl, lab, second_machine:
        part()
    print("All passed on Windows.")
