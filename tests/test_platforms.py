"""Other systems, as far as this one can stand in for them. .ci/windows runs the real Windows Python."""

import builtins
import io
import re
import shutil
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import pytest

import hwnn
from hwnn._util import jit as machine
from hwnn._util.caches import fingerprint_cache
from hwnn.cli import _command_line, main
from hwnn.verify import bench
from tests.fpga.extras import needs_extra
from tests.networks import XOR

INPUTS = {
    "rows.csv": "größe,class\n"
    + "".join(f"{n * 7 % 60 / 10 - 1},süß\n{n * 7 % 60 / 10 + 9},酸\n" for n in range(30)),
    "bits.csv": "0,1\n1,1\n",
    "w.csv": "1,-1\n0.5,1\n",
    "xor.json": hwnn.spec.dumps(XOR),
}
COMMANDS = {
    "train rows.csv --hidden 2 -o net.json": 0,
    "predict net.json rows.csv -o answers.csv": 0,
    "import w.csv --rows neurons --input-range 0:1 -o imported.json": 0,
    "learn rows.csv --rule delta --epochs 1 -o learned.json --plot learned.svg": 0,
    "export net.json --multipliers 1 --loadable -o rtl": 0,
    "verify xor.json --vcd xor.vcd": 0,
    "report xor.json -o xor.html": 0,
    "synth xor.json --no-route --netlist gates.v": 0,
    "build xor.json --board basys3 -o vivado": 0,
    "build xor.json --board icebreaker --switches -o breaker": 0,
    "run vivado bits.csv --port sim -o board.csv": 0,
    "lab new gate --student zoë -o class/zoë": 0,
    "lab check class/zoë": 1,
    "lab grade gate class --no-cells -o results": 0,
}


def open_as_on_windows(plain_open):
    def windows_open(file, mode="r", buffering=-1, encoding=None, errors=None, newline=None, *more, **named):
        if "b" not in mode:
            if newline is None and set(mode) & set("wax"):
                newline = "\r\n"
            if encoding in (None, "locale"):
                encoding = "cp1252"
        return plain_open(file, mode, buffering, encoding, errors, newline, *more, **named)

    return windows_open


def run_commands():
    for command, status in COMMANDS.items():
        assert main(command.split()) == status, command
        if command.startswith("lab new"):
            answer = Path("class/zoë/vote.py")
            answer.write_bytes(answer.read_bytes().replace(b".eq(0)", b".eq(1)"))
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.slow
@needs_extra("ice40")
def test_every_output_is_the_same_on_windows_and_a_clone_needs_no_force(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name, text in INPUTS.items():
        Path(name).write_text(text, "utf-8")
    with monkeypatch.context() as windows:
        windows.setattr(io, "open", open_as_on_windows(io.open))
        windows.setattr(builtins, "open", io.open)
        written = run_commands()
    texts = {path: content for path, content in written.items() if path.suffix not in (".bin", ".pyc")}
    assert [path.name for path, content in texts.items() if b"\r" in content] == ["marks.csv"]
    assert b"Edit vote.py" in texts[Path("class/zoë/vote.v")]

    # Git gives a clone on Windows CR LF, and that machine has no fingerprints.
    for path, content in texts.items():
        path.write_bytes(content.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    cloned = {path: path.read_bytes() for path in written}
    shutil.rmtree(fingerprint_cache())
    again = run_commands()
    assert [path for path in cloned if again[path] != cloned[path]] == []


def test_on_windows_a_pattern_names_its_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "b.v", "a.v", "c.txt":
        Path(name).touch()
    monkeypatch.setattr(sys, "argv", ["hwnn", "--hdl", "*.v", "--id-pattern", "(.*)_"])
    monkeypatch.setattr(sys, "platform", "win32")
    assert _command_line() == ["--hdl", "a.v", "b.v", "--id-pattern", "(.*)_"]


def test_simulators_write_their_results_in_binary_mode():
    """In text mode on Windows a line would be a byte longer than its reader counts on."""
    modes = re.findall(r'\$fopen\(.*, "(w\w*)"\)', bench.text("player.v"))
    assert set(modes) == {"wb"}


def test_on_windows_the_jit_makes_elf_objects(monkeypatch):
    monkeypatch.setattr(llvm, "get_process_triple", lambda: "x86_64-pc-windows-msvc")
    assert llvm.get_object_format(machine._triple()) == "ELF"


def run_python(program, folder):
    hwnn.save(XOR, folder / "xor.json")
    command = [sys.executable, "-c", f"import sys\nfrom hwnn.cli import main\n{program}"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.slow
def test_the_main_job_needs_no_package_that_windows_on_arm_lacks(tmp_path):
    (tmp_path / "rows.csv").write_text(INPUTS["rows.csv"], "utf-8")
    (tmp_path / "bits.csv").write_text(INPUTS["bits.csv"])
    commands = [
        "train rows.csv --hidden 2 -o net.json",
        "verify xor.json",
        "export xor.json -o rtl",
        "build xor.json --board basys3 -o vivado",
        "run vivado bits.csv --port sim",
    ]
    program = f"""
class Absent:
    def find_spec(name, path, target=None):
        if name in ("pysat", "pyslang"):
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent)
for command in {commands}:
    assert main(command.split()) == 0, command
sys.exit(main(["prove", "xor.json"]))
"""
    done = run_python(program, tmp_path)
    assert done.returncode == 2 and "x86-64 Python" in done.stderr.splitlines()[-1], done.stderr


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_too_little_address_space_is_one_line(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))"
    done = run_python(f"{limit}; sys.exit(main(['verify', 'xor.json']))", tmp_path)
    assert done.returncode == 2 and "ulimit -v" in done.stderr and "Traceback" not in done.stderr
