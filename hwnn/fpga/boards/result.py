"""The result of a build, as a report and as its folder's README."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from hwnn._util.notebook import Displayed
from hwnn.fpga.boards.bitstream import load_command, loading_notes
from hwnn.fpga.boards.board import ResourceKey
from hwnn.fpga.boards.design import BoardDesign
from hwnn.fpga.link.connection import describe_mean
from hwnn.fpga.timing import PathStep, describe_limit
from hwnn.hdl import Resources
from hwnn.hdl.core import describe_timing
from hwnn.hdl.families import RESOURCE_NAMES

# The first line of a README, which names the network.
TITLE = re.compile(r"# (\w+) on the .+")
_STATUS = "the self-test passed", "it failed", "traffic, or a wait for weights"


@dataclass(frozen=True, kw_only=True)
class Build(Displayed):
    """The result of `build`. `str()` gives a report.

    Attributes
    ----------
    name, board : str
        The network's name, and the board's.
    folder : Path
    bitstream : Path or None
        A project for a vendor's tool has none.
    files : tuple of Path
        Every file that was written.
    arch : {"parallel", "folded", "event"}
    multipliers, busy, latency, interval, exact_timing
        As in `Export`. If it `learns`, the timing and the rates are those of samples that are learned.
    mean_cycles : float or None
        If the time of an answer depends on the data: its mean over the rows of `data`, from the first beat in
        to the last beat out, in a simulation of the core alone.
    logic_cells, ram, dsp, spram : int
        The size of the whole design. For a vendor's project these are estimates.
    capacity : Resources
        The size of the FPGA.
    fmax_mhz : float or None
        nextpnr's limit on the clock. A vendor's project has none.
    clock_mhz : float or None
        The clock that the design really has. This and the next two are None for a design on switches.
    baud : int or None
    uart_vectors_a_second : float or None
        What the host link can carry: at worst, or for events on the rows of any `data`.
    samples_a_second : float or None
        For a network with a window, with state or with a signal as its input, the highest steady rate of
        samples that it keeps up with.
    microphone_hz : float or None
        The sample rate that a microphone really has.
    needs_weights : bool
        Whether `run` must load the weights after each power-up, as the board has no flash for them.
    flash_bytes : int
        The size of the weights that follow the bitstream in its file, which the board loads by itself.
    learns : bool
    vectors, netlist_vectors : int
        On how many vectors the core's Verilog, and its netlist, were checked.
    netlist_link : bool
        Whether the link's netlist was simulated around the core's too.
    tries : int
        How many designs were tried.
    critical_path : tuple of PathStep
    target_mhz : float or None
        The clock that was asked for.
    """

    name: str
    board: str
    folder: Path
    bitstream: Path | None
    files: tuple[Path, ...] = field(repr=False)
    arch: str
    multipliers: int
    busy: float | None
    latency: int
    interval: int
    exact_timing: bool
    mean_cycles: float | None
    logic_cells: int
    ram: int
    dsp: int
    spram: int
    capacity: Resources
    fmax_mhz: float | None
    clock_mhz: float | None
    baud: int | None
    uart_vectors_a_second: float | None
    samples_a_second: float | None
    microphone_hz: float | None
    needs_weights: bool
    flash_bytes: int
    learns: bool
    vectors: int
    netlist_vectors: int
    netlist_link: bool
    tries: int
    critical_path: tuple[PathStep, ...] = field(repr=False)
    target_mhz: float | None = None

    @property
    def vectors_a_second(self) -> float | None:
        """The core's throughput, by `mean_cycles` if there is one. A design on switches has none."""
        return None if self.clock_mhz is None else self.clock_mhz * 1e6 / (self.mean_cycles or self.interval)

    @property
    def mean_seconds(self) -> float | None:
        """`mean_cycles`, as a time at the design's clock."""
        return self.mean_cycles / self.clock_mhz / 1e6 if self.mean_cycles and self.clock_mhz else None

    def rows(self) -> dict[str, str]:
        """Return the report's lines, by heading."""
        used = Resources(self.logic_cells, self.ram, self.dsp, self.spram)
        size = ", ".join(
            f"{getattr(used, key):,} of {getattr(self.capacity, key):,} {noun}"
            for key, noun in RESOURCE_NAMES.items()
            if getattr(used, key) or key == "cells"
        )
        shared = f", {self.multipliers:,} multipliers, busy {self.busy:.0%} of cycles" if self.busy else ""
        timing = describe_timing(self.latency, self.interval, self.exact_timing)
        rows = {"Core": f"{self.arch}{shared}; {timing}", "Size": size if self.bitstream else f"about {size}"}
        if self.clock_mhz:
            met = f"timing met, up to {self.fmax_mhz:.1f}" if self.fmax_mhz else "timing is not yet checked"
            rows["Clock"] = f"{self.clock_mhz:g} MHz; {met}"
            if self.target_mhz and self.fmax_mhz and self.fmax_mhz < self.target_mhz:
                rows["Clock"] += f"; it misses {self.target_mhz:g}, as {describe_limit(self.critical_path)}"
            what = "updates" if self.learns else "answers"
            rows["Rate"] = (
                f"{self.vectors_a_second:,.0f} {what} a second in the core, "
                f"{self.uart_vectors_a_second:,.0f} through the UART at {self.baud:,} baud"
            )
        if self.mean_cycles and self.mean_seconds:
            rows["Answer"] = describe_mean(self.mean_cycles, self.mean_seconds)
        elif self.arch == "event":
            rows["Answer"] = "those rates are the worst case; give --data for the mean time"
        if self.samples_a_second:
            rows["Samples"] = f"the core keeps up with {int(self.samples_a_second):,} a second"
            if self.microphone_hz:
                rows["Samples"] += f", and the microphone gives {self.microphone_hz:,.0f}"
        if self.flash_bytes:
            rows["Flash"] = (
                f"{self.flash_bytes:,} bytes of weights follow the bitstream, and load at power-up"
            )
        uart = ", and through the UART"
        rows["Verilog"] = f"equals the model on {self.vectors:,} vectors" + (uart if self.baud else "")
        rows["Netlist"] = "not checked, as the vendor's tool makes it"
        if self.bitstream:
            rows["Netlist"] = f"equals the model on {self.netlist_vectors:,} vectors"
            if self.netlist_link:
                rows["Netlist"] += uart
            elif self.baud:
                rows["Netlist"] += "; the link's was left out, for time"
        return rows

    def __str__(self) -> str:
        lines = [
            f"{self.name} on {self.board}",
            *(f"  {name:<9}{text}" for name, text in self.rows().items()),
        ]
        made = self.bitstream or f"a project in {self.folder}"
        lines.append(f"Wrote {made}. {self.folder / 'README.md'} says how to use it.")
        if self.needs_weights:
            lines.append("Its weights are in SPRAM, which a bitstream cannot fill: `hwnn run` loads them.")
        return "\n".join(lines)


def readme(built: Build, design: BoardDesign) -> str:
    """Return the text of a build's README."""
    board = design.board
    core = design.core
    table = "\n".join(f"| {name} | {text} |" for name, text in built.rows().items())
    parts = [
        f"# {built.name} on the {board.title}",
        f"Made by `hwnn build` for the {board.chip.part}. The top module is `{design.top}`.",
        f"| | |\n| --- | --- |\n{table}",
        "## Loading it",
        *_loading(built, design),
        "## Using it",
    ]
    if built.baud is None:
        switches = board.switches[: len(core.i.payload)]
        lamps = board.lamps[: len(core.o.payload)]
        parts.append(
            f"The inputs are {_named(switches)}. The outputs are {_named(lamps)}. Each list starts with the "
            "lowest bit of element 0. A 1 is a switch that is on, a button that is pressed, "
            "or an LED that is lit."
        )
    else:
        leds = "; ".join(f"LED {n}: {text}" for n, text in zip(board.status_leds, _STATUS, strict=False))
        when = "once `hwnn run` has loaded its weights" if built.needs_weights else "as soon as it is loaded"
        parts += [
            f"It tests itself {when}. {leds}." if leds else f"It tests itself {when}.",
            "```sh\nhwnn run . DATA --port PORT   # or --port sim, with no board\n```",
        ]
        if built.flash_bytes:
            parts.append(
                "It first loads its weights from the flash, so write the whole file there, from address 0. "
                "If they are missing or damaged, the self-test fails."
            )
        if built.microphone_hz:
            lamps = board.answer_lamps[: len(core.o.payload)]
            parts.append(
                "Then it listens to an I2S microphone's left channel, until a host sends a byte. The pins "
                f"are in the constraints file. It shows each answer on {_named(lamps)}, lowest bit first. "
                "If it ever loses a sample, the LEDs show a failure."
            )
        if built.learns:
            parts.append("To train it, add `--learn -o NET`.")
    return "\n\n".join(filter(None, [*parts, board.note])) + "\n"


def _loading(built: Build, design: BoardDesign) -> list[str]:
    board = design.board
    file = built.bitstream.name if built.bitstream else f"{design.top}.bit"
    parts = []
    commands = []
    notes = []
    if not built.bitstream:
        parts.append(f"Build it with {board.platform.toolchain}, and see that it meets timing:")
        commands = [" ".join(command) for command in design.project.commands]
        commands = commands or [f"sh build_{design.top}.sh"]
    if board.loader:
        commands.append(load_command(board, file))
        notes = loading_notes(board, file)
    elif board.platform.toolchain == "Quartus":
        commands.append(f'quartus_pgm --mode JTAG --operation "P;{design.top}.sof"')
        notes = ["That load is lost at power-off."]
    if not commands:
        return [f"Load `{file}` with the board's programmer."]
    return [*parts, "\n".join(["```sh", *commands, "```"]), *notes]


def _named(resources: tuple[ResourceKey, ...]) -> str:
    return ", ".join(f"{'LED' if name == 'led' else name} {number}" for name, number in resources)
