"""The testbench on Icarus Verilog and Verilator, which exchange hexadecimal files with bench/player.v."""

import logging
import os
import shutil
import subprocess
import tempfile
from abc import abstractmethod
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from hwnn._util.progress import step
from hwnn._util.tools import ToolError, check_ending
from hwnn.errors import HwnnError
from hwnn.verify import bench
from hwnn.verify.bench import UNKNOWN, UNKNOWN_REPLY, Stimulus, Trace
from hwnn.verify.native.simulation import check_refusals
from hwnn.verify.packing import LIMB, Limbs
from hwnn.verify.simulators.base import Simulator
from hwnn.verify.testbench import BENCH

log = logging.getLogger(__name__)

_PLAYER = "hwnn_check_player"
_HEX_CHARACTERS = np.frombuffer(b"0123456789abcdef", np.uint8)
# The value of each character as a digit. Any that is not hexadecimal stands for X or Z.
_UNKNOWN_DIGIT = 16
_DIGIT_VALUES = np.full(256, _UNKNOWN_DIGIT, np.uint8)
_DIGIT_VALUES[_HEX_CHARACTERS] = np.arange(16)
# A line of the trace has two digits of flags, and one that says whether a new beat was written.
_TRACE_BITS = 12
_CYCLES_PER_WRITE = 2**20
# A run that takes longer is in a zero-delay loop. The second time is per cycle and per byte of Verilog.
_BASE_TIMEOUT_SECONDS = 60
_SECONDS_PER_BYTE = 1e-6
_MAX_TIMEOUT_SECONDS = 10**6


class ExternalSimulator(Simulator):
    """A simulator that needs these `programs` on the PATH. Each run is a process with a folder of its own."""

    programs: ClassVar[tuple[str, ...]]

    @step("Compiling the simulator")
    def build(self) -> None:
        testbench = self.testbench
        for program in self.programs:
            if not shutil.which(program):
                raise HwnnError(f"{program} is not on PATH; install it, or use the native simulator")
        if testbench.sources.is_users:
            check_refusals(testbench.design(), BENCH)
        if any("." in name for name in testbench.wiring.ports):
            raise HwnnError(
                f"{testbench.top} has an interface port, which only the native simulator can drive"
            )
        self._sources = testbench.benched_sources().plus(bench.text("player.v"), "hwnn's player")
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="hwnn-")))
        self._build_folder = self._sources.write(self._folder)
        log.info("Compiling %s with %s", testbench.top, self.programs[0])
        self._run(self._compile_command(), self._build_folder)

    def play(self, stimulus: Stimulus, rng: np.random.Generator) -> Trace:
        sources = self._sources
        verilog_bytes = sum(map(len, sources.contents.values()))
        cycles = stimulus.script.shape[1] + stimulus.patience * (stimulus.vectors.shape[1] + 1)
        seconds = min(
            _BASE_TIMEOUT_SECONDS + _SECONDS_PER_BYTE * cycles * verilog_bytes, _MAX_TIMEOUT_SECONDS
        )
        with tempfile.TemporaryDirectory(dir=self._folder) as temporary:
            folder = sources.write(Path(temporary), sources.contents.keys() - sources.roots)
            self._write_stimulus(stimulus, folder)
            self._run(self._run_command(int(rng.integers(1, 2**31))), folder, seconds)
            return self._read_trace(stimulus, folder)

    @abstractmethod
    def _compile_command(self) -> list[str]: ...

    @abstractmethod
    def _run_command(self, seed: int) -> list[str]: ...

    def _source_arguments(self) -> list[str]:
        defines = [f"-D{name}={value}" for name, value in self._sources.defines.items()]
        return defines + self._sources.roots

    def _write_stimulus(self, stimulus: Stimulus, folder: Path) -> None:
        interface = self.testbench.interface
        size = self.testbench.size
        beats = self._beats(stimulus)[0]
        beats = np.pad(beats, ((0, size.depth * interface.frame_beats - len(beats)), (0, 0)))
        (folder / "hwnn_vectors.hex").write_bytes(_to_hex(beats, interface.inputs.width))
        if size.requests:
            requests = np.zeros(0, np.uint64) if stimulus.requests is None else stimulus.requests[0]
            requests = np.pad(requests, (0, size.requests - len(requests)))
            (folder / "hwnn_requests.hex").write_bytes(_to_hex(bench.request_limbs(requests), 2 * LIMB))
        with (folder / "hwnn_script.hex").open("wb") as file:
            file.write(b"%x\n" % stimulus.patience)
            for start in range(0, stimulus.script.shape[1], _CYCLES_PER_WRITE):
                script = stimulus.script[:, start : start + _CYCLES_PER_WRITE].T
                file.write(_to_hex(bench.controls(script, stimulus.vectors.shape[1]), LIMB))

    def _read_trace(self, stimulus: Stimulus, folder: Path) -> Trace:
        lines = _read_digits(folder / "hwnn_trace.hex", _TRACE_BITS)
        if len(lines) < stimulus.script.shape[1]:
            raise HwnnError(
                f"{self.testbench.top} ended the simulation in cycle {len(lines)}; remove its $finish"
            )
        low, high, is_new = lines.T
        flags = np.where((low | high) & _UNKNOWN_DIGIT, np.uint8(UNKNOWN), low | high << 4)
        data_times = np.flatnonzero(is_new)
        o_data, is_data_unknown = _read_hex(
            folder / "hwnn_answers.hex", self.testbench.interface.output_width
        )
        flags[data_times[is_data_unknown]] |= UNKNOWN
        reply_limbs, is_reply_unknown = _read_hex(folder / "hwnn_replies.hex", LIMB + 1)
        replies = reply_limbs.view("<u8")[:, 0].copy()
        replies[is_reply_unknown] |= np.uint64(UNKNOWN_REPLY)
        script = bench.extended(stimulus.script, slice(0, len(lines)))
        return Trace(script, flags[None], o_data, data_times, replies)

    def _run(self, command: list[str], folder: Path, seconds: float | None = None) -> None:
        tool = self.programs[0]
        try:
            process = subprocess.run(
                command, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT, text=True, errors="replace", timeout=seconds,
            )  # fmt: skip
        except subprocess.TimeoutExpired:
            raise HwnnError(
                f"{tool} did not finish in {seconds:.0f} s; look for a combinational loop"
            ) from None
        check_ending(tool, process.returncode, folder)
        if not process.returncode:
            return
        if self.testbench.core:  # hwnn's own Verilog is at fault, and not the user's.
            raise ToolError(command[0], process.stdout)
        lines = process.stdout.splitlines() or [f"exit status {process.returncode}"]
        first_error = next((line for line in lines if "error" in line.lower()), lines[0])
        raise HwnnError(f"{tool}: {self._sources.relabel(first_error)}")


class Icarus(ExternalSimulator):
    """Icarus Verilog, a four-state interpreter."""

    programs = ("iverilog", "vvp")
    default_vectors = 1000
    default_cycles = 10_000
    min_beats = 256

    def _compile_command(self) -> list[str]:
        has_sv_file = any(name.endswith(".sv") for name in self._sources.roots)
        language = "-g2012" if self._sources.is_systemverilog or has_sv_file else "-g2005"
        return ["iverilog", language, "-s", _PLAYER, "-o", "player.vvp", *self._source_arguments()]

    def _run_command(self, seed: int) -> list[str]:
        return ["vvp", "-n", str(self._build_folder / "player.vvp")]


class Verilator(ExternalSimulator):
    """Verilator, a two-state compiler, with random contents at power-up."""

    programs = ("verilator", "make")
    default_vectors = 100_000
    default_cycles = 2_000_000
    min_beats = 4096

    def _compile_command(self) -> list[str]:
        (self._build_folder / "main.cpp").write_text(bench.text("main.cpp"))
        language = [] if self._sources.is_systemverilog else ["+1364-2005ext+v"]
        return [
            "verilator", "--cc", "--exe", "--build", "-j", str(min(os.cpu_count() or 1, 8)), "--no-timing",
            "-Wno-fatal", "-Wno-lint", "-Wno-style", "--x-assign", "unique", "--x-initial", "unique",
            *language, "--top-module", _PLAYER, "--prefix", "Vplayer",
            # Its makefile refuses a folder with a space in its path, though all paths here are relative.
            "-MAKEFLAGS", "CURDIR=.", "main.cpp", *self._source_arguments(),
        ]  # fmt: skip

    def _run_command(self, seed: int) -> list[str]:
        program = self._build_folder / "obj_dir" / "Vplayer"
        return [str(program), "+verilator+rand+reset+2", f"+verilator+seed+{seed}"]


def _to_hex(rows: Limbs, width: int) -> bytes:
    """A line for each row, with enough digits for `width` bits."""
    octets = np.ascontiguousarray(rows, "<u4").view(np.uint8)[:, ::-1]
    digits = np.stack([octets >> 4, octets & 15], axis=-1).reshape(len(rows), -1)
    characters = _HEX_CHARACTERS[digits[:, -width // 4 :]]
    return np.pad(characters, ((0, 0), (0, 1)), constant_values=ord("\n")).tobytes()


def _read_digits(path: Path, width: int) -> NDArray[np.uint8]:
    """The digits of each whole line of a file of `width`-bit numbers, lowest first."""
    digits = _DIGIT_VALUES[np.fromfile(path, np.uint8)]
    line_length = -(-width // 4) + 1
    return digits[: len(digits) // line_length * line_length].reshape(-1, line_length)[:, -2::-1]


def _read_hex(path: Path, width: int) -> tuple[Limbs, NDArray[np.bool_]]:
    """A row of limbs for each line, and whether it holds an X or a Z."""
    digits = _read_digits(path, width)
    nibbles = np.pad(digits & 15, ((0, 0), (0, -digits.shape[1] % 8)))
    octets = nibbles[:, ::2] | nibbles[:, 1::2] << 4
    return octets.view("<u4"), np.asarray((digits == _UNKNOWN_DIGIT).any(axis=1))
