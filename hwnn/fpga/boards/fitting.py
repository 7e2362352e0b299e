"""The fastest core that fits a board, found without running any tool."""

from contextlib import suppress
from typing import Any

from hwnn._util.progress import step
from hwnn.errors import HwnnError
from hwnn.fpga.boards.board import Board
from hwnn.fpga.boards.catalogue import find_board
from hwnn.fpga.link import event_shell_resources, shell_resources
from hwnn.hdl import Architecture, Core, Resources, build_core
from hwnn.hdl.architecture import MAX_MHZ
from hwnn.hdl.capacity import min_parallel_cells
from hwnn.hdl.event import runs_on_events
from hwnn.hdl.families import RESOURCE_NAMES
from hwnn.hdl.flash import loader_resources
from hwnn.hdl.selection import parallel_estimate
from hwnn.spec import Events, Network, check_network, port_width

_RESET_CELLS = 20
# Each new plan for a folded core has at least this many fewer cells than the last.
_MIN_SHRINK_CELLS = 8
# The least that a family's core takes of the iCE40 estimate, with some room for that estimate's error.
_MIN_SHARE_OF_ESTIMATE = {"ice40": 0.85}
_MIN_SHARE_ELSEWHERE = 0.6
# Half the clock saves registers, and so up to this share of a parallel core's cells.
_SAVED_BY_HALF_CLOCK = 0.15
# A learner's lanes lie far apart, around their RAMs and DSPs, and more stages add few cycles to an update.
_LEARNER_SLOWNESS = 1.5


class NoRoom(HwnnError):
    """The board is too small."""


def core_for(network: Network, board: Any, **architecture: Any) -> Core:
    """Return the core that `build` tries first: parallel if that fits, or else the quickest one that does.

    That is folded, or for a spiking network event-driven. The `architecture` narrows the choice.
    Its `mhz` is the board's real clock.
    """
    board = find_board(board)
    return core_within(network, board, room_on(network, board, architecture), architecture)


def room_on(network: Network, board: Board, architecture: dict[str, Any]) -> Resources:
    """Return what the board leaves for a core beside the smallest host link, within any `room` option."""
    check_network(network)
    limit = Architecture(**architecture).room
    link = shell_resources(network, board.family, beat_bits=0) + Resources(_RESET_CELLS)
    short = link.beyond(board.usable)
    if short:
        raise NoRoom(_shortage("the host link alone", link, board.usable, short[0], board))
    room = board.usable - link
    return Resources(*(min(getattr(room, key), getattr(limit or room, key)) for key in RESOURCE_NAMES))


def footprint(core: Core, board: Board) -> Resources:
    """Return the resources of the core, and those that it adds to the smallest host link."""
    if isinstance(core.input_beats, Events):
        link = event_shell_resources(core, board.family)
    else:
        link = shell_resources(core.network, board.family, bool(core.weight_map), core.input_beats.width)
    weights = core.weight_map
    if weights and weights.volatile and board.has_flash:
        multiplexer = Resources(weights.address_bits + weights.data_bits)
        link += loader_resources(weights) + multiplexer
    return core.resources + link - shell_resources(core.network, board.family, beat_bits=0)


def core_options(board: Board, architecture: dict[str, Any]) -> dict[str, Any]:
    """Return the architecture's options with the board's family, or raise if they do not suit it."""
    asked = Architecture(**architecture)
    if asked.interface != "stream":
        raise HwnnError("a board's core has no bus to join; leave out the interface")
    if asked.family not in (None, board.family):
        raise HwnnError(
            f"the {board.title} takes cores for {board.family}, not {asked.family}; leave out the family"
        )
    return {**architecture, "family": board.chip.series.family, "room": None}


@step("Choosing a core")
def core_within(network: Network, board: Board, room: Resources, architecture: dict[str, Any]) -> Core:
    """As `core_for`, within `room`. Raises `NoRoom` if no core fits."""
    asked = Architecture(**architecture)
    options = core_options(board, architecture)
    if asked.mhz is not None and asked.mhz < board.clocks[-1].mhz:
        slowest = board.clocks[-1].mhz
        raise HwnnError(f"the {board.title} has no clock below {slowest:g} MHz; ask for that or more")
    if asked.stages is None or asked.mhz is not None:
        options["mhz"] = min((asked.mhz or board.mhz) * slowness(board, asked), MAX_MHZ)
    if not asked.has_multipliers:
        try:
            return _parallel(network, board, room, options, may_slow=asked.mhz is None and "mhz" in options)
        except HwnnError:
            if is_only_parallel(asked):
                raise
    arch = asked.arch or ("folded" if asked.learn else time_multiplexed(network))
    if not asked.arch and arch == "event" and not network.is_spiking:
        # A folded core can hold a `Spiking` layer too, and then needs no block RAM.
        with suppress(NoRoom):
            return _with_multipliers(network, board, room, {**options, "arch": arch})
        arch = "folded"
    return _with_multipliers(network, board, room, {**options, "arch": arch})


def time_multiplexed(network: Network) -> str:
    """Return the `arch` for a network that is too large to be parallel."""
    return "event" if runs_on_events(network) else "folded"


def arch_name(core: Core) -> str:
    """Return the `arch` that describes `core`."""
    architecture = core.architecture
    return "event" if architecture.is_event_driven else "folded" if architecture.folded else "parallel"


def slowness(board: Board, asked: Architecture) -> float:
    """Return the multiple of its real clock that a core is pipelined for."""
    return board.chip.series.slowness * (_LEARNER_SLOWNESS if asked.learn else 1)


def is_only_parallel(asked: Architecture) -> bool:
    """Whether the options rule out a folded core."""
    has_parallel_options = asked.plain or asked.stages is not None
    return asked.arch == "parallel" or (has_parallel_options and not asked.has_multipliers)


def _parallel(
    network: Network, board: Board, room: Resources, options: dict[str, Any], may_slow: bool
) -> Core:
    """Build a parallel core, unless a quick lower bound on its size already rules that out."""
    what = f"a parallel {network.name}"
    min_cells = min_parallel_cells(network)
    beat = port_width(network.input_formats)
    if room.cells / 10 < min_cells <= room.cells - beat:
        share = _MIN_SHARE_OF_ESTIMATE.get(board.family, _MIN_SHARE_ELSEWHERE)
        min_cells = int((parallel_estimate(network) or min_cells) * share)
    if min_cells + beat > room.cells:
        raise NoRoom(_shortage(what, Resources(min_cells + beat), room, "cells", board, "over "))

    options = {**options, "arch": "parallel"}
    core = build_core(network, **options)
    excess = footprint(core, board).cells - room.cells
    # A vector per cycle at half the clock still beats a folded core.
    if may_slow and 0 < excess < core.estimated_cells * _SAVED_BY_HALF_CLOCK:
        core = build_core(network, **{**options, "mhz": options["mhz"] / 2})
    needs = footprint(core, board)
    short = needs.beyond(room)
    if short:
        raise NoRoom(_shortage(what, needs, room, short[0], board))
    return core


def _with_multipliers(network: Network, board: Board, room: Resources, options: dict[str, Any]) -> Core:
    """Build a core with multipliers. The link grows with its beat, so it may be planned again, smaller."""
    reserved = Resources()
    while True:
        try:
            core = build_core(network, **{**options, "room": room - reserved})
        except HwnnError as error:
            raise NoRoom(f"on the {board.title}, {error}") from None
        needs = footprint(core, board)
        short = needs.beyond(room)
        if not short:
            return core
        is_planned = core.architecture.folded or core.architecture.is_event_driven
        if not is_planned or core.resources.beyond(room - reserved):
            raise NoRoom(_shortage(f"this core for {network.name}", needs, room, short[0], board))
        # A core with a narrower beat may fit with less reserved, so the room shrinks in steps.
        half_excess = (needs.cells - room.cells + 1) // 2
        cells = room.cells - core.estimated_cells + half_excess + _MIN_SHRINK_CELLS
        reserved = Resources(cells if "cells" in short else reserved.cells, (needs - core.resources).rams)


def _shortage(what: str, needs: Resources, room: Resources, key: str, board: Board, about: str = "") -> str:
    return (
        f"{what} needs {about}{getattr(needs, key):,} {RESOURCE_NAMES[key]}, "
        f"and the {board.title} has room for {getattr(room, key):,}"
    )
