"""The check on Icarus and Verilator, which exchange hexadecimal files with bench/player.v."""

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
from hwnn.verify.limbs import LIMB
from hwnn.verify.native import Limbs
from hwnn.verify.native.simulation import check_refusals
from hwnn.verify.simulators.base import Simulator
from hwnn.verify.testbench import BENCH

log = logging.getLogger(__name__)

_PLAYER = "hwnn_check_player"
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_UNKNOWN = 16
_DIGITS = np.full(256, _UNKNOWN, np.uint8)
_DIGITS[_HEX] = np.arange(16)
# Cycles of a script to write at a time.
_STRETCH = 2**20
# A run that takes longer is in a loop with no delay. The time is for each cycle and byte of Verilog.
_LEAST_SECONDS, _SECONDS_A_BYTE = 60, 1e-6


class External(Simulator):
    programs: ClassVar[tuple[str, ...]]

    @step("Compiling the simulator")
    def build(self) -> None:
        for program in self.programs:
            if not shutil.which(program):
                raise HwnnError(f"{program} is not on PATH; install it, or use the native simulator")
        if self.testbench.sources.is_users:
            check_refusals(self.testbench.design(), BENCH)
        if any("." in name for name in self.testbench.wiring.ports):
            raise HwnnError(
                f"{self.testbench.top} has an interface port, which only the native simulator can drive"
            )
        self._sources = self.testbench.benched_sources().plus(bench.text("player.v"), "hwnn's player")
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="hwnn-")))
        self._build_folder = self._sources.write(self._folder)
        log.info("Compiling %s with %s", self.testbench.top, self.programs[0])
        self._run(self._compile_command(), self._build_folder)

    def _source_arguments(self) -> list[str]:
        return [*(f"-D{name}={value}" for name, value in self._sources.defines.items()), *self._sources.roots]

    @abstractmethod
    def _compile_command(self) -> list[str]: ...

    @abstractmethod
    def _run_command(self, seed: int) -> list[str]: ...

    def play(self, stimulus: Stimulus, rng: np.random.Generator) -> Trace:
        script, interface, plan = stimulus.script, self.testbench.interface, self.testbench.plan
        cycles, beats = script.shape[1], self._beats(stimulus)[0]
        beats = np.pad(beats, ((0, plan.depth * interface.inputs.count - len(beats)), (0, 0)))
        seconds = _LEAST_SECONDS + _SECONDS_A_BYTE * cycles * sum(map(len, self._sources.contents.values()))
        with tempfile.TemporaryDirectory(dir=self._folder) as temporary:
            folder = self._sources.write(Path(temporary), self._sources.contents.keys() - self._sources.roots)
            (folder / "hwnn_vectors.hex").write_bytes(_to_hex(beats, interface.inputs.width))
            if plan.requests:
                given = np.zeros(0, np.uint64) if stimulus.requests is None else stimulus.requests[0]
                requests = bench.as_limbs(np.pad(given, (0, plan.requests - len(given))))
                (folder / "hwnn_requests.hex").write_bytes(_to_hex(requests, 2 * LIMB))
            with (folder / "hwnn_script.hex").open("wb") as file:
                for start in range(0, cycles, _STRETCH):
                    control = bench.controls(script[:, start : start + _STRETCH].T, stimulus.vectors.shape[1])
                    file.write(_to_hex(control, LIMB))
            self._run(self._run_command(int(rng.integers(1, 2**31))), folder, seconds)
            steps = _digits(folder / "hwnn_trace.hex", 12)
            o_data, unknown_data = _from_hex(_digits(folder / "hwnn_answers.hex", interface.output_width))
            replies, unknown_replies = _from_hex(_digits(folder / "hwnn_replies.hex", LIMB + 1))
        if len(steps) != cycles:
            raise HwnnError(
                f"{self.testbench.top} ended the simulation in cycle {len(steps)}; remove its $finish"
            )
        low, high, fresh = steps.T
        flags = np.where((low | high) & _UNKNOWN, np.uint8(UNKNOWN), low | high << 4)
        shown = np.flatnonzero(fresh)
        flags[shown[unknown_data]] |= UNKNOWN
        words = replies.view("<u8")[:, 0] | unknown_replies * np.uint64(UNKNOWN_REPLY)
        return Trace(script, flags[None], o_data, shown, words)

    def _run(self, command: list[str], folder: Path, seconds: float | None = None) -> None:
        try:
            done = subprocess.run(
                command, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT, text=True, errors="replace", timeout=seconds,
            )  # fmt: skip
        except subprocess.TimeoutExpired:
            raise HwnnError(
                f"{self.programs[0]} did not finish in {seconds:.0f} s; look for a combinational loop"
            ) from None
        check_ending(self.programs[0], done.returncode, folder)
        if done.returncode and self.testbench.core:
            raise ToolError(command[0], done.stdout)
        if done.returncode:
            lines = done.stdout.splitlines() or [f"exit status {done.returncode}"]
            first = next((line for line in lines if "error" in line.lower()), lines[0])
            raise HwnnError(f"{self.programs[0]}: {self._sources.relabel(first)}")


class Icarus(External):
    programs = ("iverilog", "vvp")
    default_vectors = 1000
    default_cycles = 10_000
    least_beats = 256

    def _compile_command(self) -> list[str]:
        is_systemverilog = self._sources.is_systemverilog or any(
            name.endswith(".sv") for name in self._sources.roots
        )
        language = "-g2012" if is_systemverilog else "-g2005"
        return ["iverilog", language, "-s", _PLAYER, "-o", "player.vvp", *self._source_arguments()]

    def _run_command(self, seed: int) -> list[str]:
        return ["vvp", "-n", str(self._build_folder / "player.vvp")]


class Verilator(External):
    programs = ("verilator", "make")
    default_vectors = 100_000
    default_cycles = 2_000_000
    least_beats = 4096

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
        return [
            str(self._build_folder / "obj_dir" / "Vplayer"),
            "+verilator+rand+reset+2",
            f"+verilator+seed+{seed}",
        ]


def _to_hex(rows: Limbs, width: int) -> bytes:
    octets = np.ascontiguousarray(rows, "<u4").view(np.uint8)[:, ::-1]
    digits = _HEX[np.stack([octets >> 4, octets & 15], axis=-1).reshape(len(rows), -1)[:, -width // 4 :]]
    return np.pad(digits, ((0, 0), (0, 1)), constant_values=ord("\n")).tobytes()


def _digits(path: Path, width: int) -> NDArray[np.uint8]:
    """The digits of each line of a file, lowest first."""
    digits, line = _DIGITS[np.fromfile(path, np.uint8)], -(-width // 4) + 1
    return digits[: len(digits) // line * line].reshape(-1, line)[:, -2::-1]


def _from_hex(digits: NDArray[np.uint8]) -> tuple[Limbs, NDArray[np.bool_]]:
    """Rows of limbs, and which of them hold X or Z."""
    nibbles = np.pad(digits & 15, ((0, 0), (0, -digits.shape[1] % 8)))
    return (nibbles[:, ::2] | nibbles[:, 1::2] << 4).view("<u4"), np.asarray((digits == _UNKNOWN).any(1))
