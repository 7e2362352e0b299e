"""From a network to a folder with a bitstream, or with a project for a vendor's tool."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from hwnn._util.files import StrPath, check_replaceable, first_line, write_files
from hwnn._util.tools import ToolError
from hwnn.data import Data
from hwnn.errors import HwnnError, check_seed
from hwnn.exporting.folder import Origin
from hwnn.fpga.boards.bitstream import SUFFIXES, load, loader_command, nextpnr_for
from hwnn.fpga.boards.board import MICROPHONE, Board, check_uart
from hwnn.fpga.boards.catalogue import find_board, list_boards
from hwnn.fpga.boards.design import BoardDesign, LinkedDesign, switched_design
from hwnn.fpga.boards.fitting import (
    NoRoom,
    arch_name,
    core_for,
    footprint,
    is_only_parallel,
    room_on,
    time_multiplexed,
)
from hwnn.fpga.boards.result import TITLE, Build, readme
from hwnn.fpga.boards.timing_closure import ClosedDesign, TimingClosure
from hwnn.fpga.link.microphone import check_listens, listening_interval, real_rate
from hwnn.fpga.synthesis import MAX_SEED
from hwnn.hdl import Architecture, Core
from hwnn.model.encoding import with_bin
from hwnn.model.learnable import widened_for
from hwnn.spec import Network, check_network, port_width
from hwnn.spec.base import flag, whole

log = logging.getLogger(__name__)

_SAMPLE_RATES = 1000, 96_000


def build(
    network: Network,
    board: Any,
    folder: StrPath,
    *,
    switches: bool = False,
    microphone: int | None = None,
    baud: int | None = None,
    data: Data | None = None,
    bin: float | None = None,
    program: bool = False,
    seed: int = 0,
    force: bool = False,
    source: StrPath | None = None,
    **architecture: Any,
) -> Build:
    """Make the fastest design that fits a board, check it against the model, and write its folder.

    Parameters
    ----------
    network : Network
    board : str, Board or platform
        As `find_board` takes it.
    folder : path
    switches : bool
        Take the inputs from switches and show the outputs on LEDs. Otherwise the design talks to `run`
        through the board's UART.
    microphone : int, optional
        A sample rate in Hz. Until a host speaks, the design listens to an I2S microphone, and shows each
        answer on LEDs.
    baud : int, optional
        The UART's exact rate.
    data : optional
        Raw data, whose rows join the check and the self-test, and give `mean_cycles`.
    bin : float, optional
        The length of a time step, if `data` is events. By default it is the network's.
    program : bool
        Load the bitstream into the board.
    seed : int
        For the check, the self-test and the placer.
    force, source
        As in `export`.
    **architecture
        The options of `Architecture`, which narrow the choice of core. `mhz` is the highest clock to use.

    Returns
    -------
    Build

    Raises
    ------
    CheckFailed
        If the Verilog, or the netlist that Yosys makes of it, does not equal the model.
    HwnnError
        If nothing fits, a tool is missing, or the folder may not be written.
    """
    board = find_board(board)
    folder = Path(folder)
    check_seed(seed, MAX_SEED)
    flag("switches", switches)
    flag("program", program)
    if switches and baud is not None:
        raise HwnnError("a network on switches has no UART; leave out the baud rate")
    loader = loader_command(board) if program else None
    if board.makes_bitstream:
        nextpnr_for(board)  # A missing tool is reported before any work.
    check_network(network)
    if microphone is not None:
        microphone = whole("microphone", microphone, *_SAMPLE_RATES)
        _check_microphone(network, board, microphone, switches or architecture.get("learn", False))
        if network.inputs > 1:
            arch = architecture.get("arch") or (time_multiplexed(network) if network.is_spiking else "folded")
            architecture = architecture | {"arch": arch, "beat": 1}
    _check_folder(folder, network.name, force)
    origin = Origin(network, folder, source, "build")
    if not force:
        origin.check()

    network = widened_for(network, architecture)
    data = with_bin(network, data, bin)
    closure = TimingClosure(network, board, architecture, baud, data, int(seed), microphone)
    design = switched_design(network, board, architecture) if switches else _first_design(closure)
    bitstream = folder / (network.name + SUFFIXES[board.family]) if board.makes_bitstream else None
    if board.size is None and board.chip.capacity is None:
        assumed = f"{board.capacity.cells:,}"
        log.info("The size of the %s is not known, so %s logic cells are assumed.", board.chip.part, assumed)
    try:
        closed = closure.close(design)
    except ToolError as error:
        if board in list_boards():
            raise
        raise HwnnError(f"{board.name}: {error.first_error}; check the platform's part and pins") from None

    files: dict[Path, str | bytes] = {folder / name: text for name, text in closed.design.files().items()}
    if bitstream and closed.bitstream:
        weights = closed.design.loader
        files[bitstream] = weights.after(closed.bitstream) if weights else closed.bitstream
    built = replace(_described(closed, folder, bitstream), target_mhz=architecture.get("mhz"))
    files[folder / "README.md"] = readme(built, closed.design)
    write_files(files, "build", force=force)
    origin.record()
    if loader and bitstream:
        load(loader, bitstream)
    return replace(built, files=tuple(files))


def _check_microphone(network: Network, board: Board, rate: int, has_other_inputs: bool) -> None:
    if has_other_inputs:
        raise HwnnError("a microphone cannot go with --switches or --learn; leave one of them out")
    if MICROPHONE not in board.platform.resources:
        raise HwnnError(f"{board.name} has no `microphone` resource; add one to it, or use the icebreaker")
    check_listens(network, rate)
    bits = port_width(network.output_formats)
    if bits > len(board.answer_lamps):
        raise HwnnError(
            f"{network.name}'s answer has {bits:,} bits, and the {board.title} has {len(board.answer_lamps)} "
            "LEDs to show it; end it with a winner, or leave out --microphone"
        )


def _check_folder(folder: Path, name: str, force: bool) -> None:
    """Refuse a folder that is not this network's build, as it can hold only one README and manifest."""
    page = folder / "README.md"
    check_replaceable([page], "build")
    if force or not page.exists():
        return
    title = TITLE.fullmatch(first_line(page))
    if title is None:
        raise HwnnError(f"{page} is not from `hwnn build`; choose another folder, or replace it with --force")
    if title[1] != name:
        raise HwnnError(
            f"{folder} holds a build of {title[1]}; choose another folder, or replace it with --force"
        )


def _first_design(closure: TimingClosure) -> BoardDesign:
    check_uart(closure.board)
    try:
        return closure.first_design()
    except NoRoom as error:
        raise NoRoom(f"{error}; {_remedy(closure.network, closure.board, closure.architecture)}") from None


def _remedy(network: Network, board: Board, architecture: dict[str, Any]) -> str:
    """Say what would fit. Cores that share multipliers are quick to plan, and the last to run out of room."""
    arch = "folded" if architecture.get("learn") else time_multiplexed(network)
    shared: dict[str, Any] = {"arch": arch, "multipliers": 16}
    shared |= {key: architecture.get(key, False) for key in ("loadable", "learn")}
    asked = Architecture(**architecture)
    if (is_only_parallel(asked) or asked.arch not in (None, arch)) and _fits(network, board, shared):
        return f"{'an' if arch == 'event' else 'a'} {arch} core would fit, so leave out the architecture"
    if architecture.get("room"):
        return "give it more room"
    others = [other for other in list_boards() if other.capacity.beyond(board.capacity)]
    by_size = sorted(others, key=lambda other: (not other.makes_bitstream, other.capacity.cells))
    larger = next((other for other in by_size if _fits(network, other, shared)), None)
    return f"the board {larger.name} would hold it" if larger else "no listed board would hold it"


def _fits(network: Network, board: Board, architecture: dict[str, Any]) -> bool:
    try:
        core_for(network, board, **architecture)
    except HwnnError:
        return False
    return True


def _cycles_per_sample(core: Core) -> float | None:
    """The pace of the samples that a core keeps up with, if its inputs are a signal."""
    network = core.network
    if core.architecture.is_event_driven:
        return None  # Its worst case says little.
    if network.has_state or network.is_multirate:
        return core.sample_interval
    length, *channels = network.tensors[0].shape
    return core.interval / length if len(channels) == 1 else None


def _described(closed: ClosedDesign, folder: Path, bitstream: Path | None) -> Build:
    design = closed.design
    core = design.core
    board = design.board
    linked = design if isinstance(design, LinkedDesign) else None
    used = closed.used or core.resources
    if linked and not closed.used:
        smallest_link = board.usable - room_on(core.network, board, {})
        used = footprint(core, board) + smallest_link
    clock_hz = linked.clock.mhz * 1e6 if linked else 0
    microphone = linked.shell.microphone if linked else None
    cycles_per_sample = listening_interval(core) if microphone else _cycles_per_sample(core)
    return Build(
        name=core.network.name,
        board=board.name,
        folder=folder,
        bitstream=bitstream,
        files=(),
        arch=arch_name(core),
        multipliers=core.multipliers,
        busy=core.busy,
        latency=core.latency,
        interval=core.interval,
        exact_timing=core.exact_timing,
        mean_cycles=linked.mean_cycles(closed.verdict) if linked else None,
        logic_cells=used.cells,
        ram=used.rams,
        dsp=used.dsps,
        spram=used.big_rams,
        capacity=board.capacity,
        fmax_mhz=closed.timing.fmax_mhz,
        clock_mhz=linked.clock.mhz if linked else None,
        baud=linked.baud if linked else None,
        uart_vectors_a_second=linked.uart_vectors_a_second if linked else None,
        samples_a_second=clock_hz / cycles_per_sample if linked and cycles_per_sample else None,
        microphone_hz=real_rate(clock_hz, microphone) if microphone else None,
        needs_weights=bool(core.weight_map and core.weight_map.volatile and not design.loader),
        flash_bytes=len(design.loader.image()) if design.loader else 0,
        learns=core.architecture.learn,
        vectors=closed.verdict.vectors,
        netlist_vectors=closed.netlist.vectors,
        netlist_link=closed.netlist.link,
        tries=closed.tries,
        critical_path=closed.timing.critical_path,
    )
