"""The fastest core that fits a board, found without running any tool."""

from typing import Any

import numpy as np

from hwnn._util.progress import step
from hwnn.errors import HwnnError
from hwnn.fpga.boards.board import Board
from hwnn.fpga.boards.catalogue import find_board
from hwnn.fpga.link import shell_resources
from hwnn.hdl import Architecture, Core, Resources, build_core, quick_estimate
from hwnn.hdl.architecture import MAX_MHZ
from hwnn.hdl.families import NAMES
from hwnn.spec import Dense, Distance, Network, check_network, port_width

_RESET_CELLS = 20
# However well its sums are shared, a parallel core takes this many cells for each input bit of a weight.
_LEAST_CELLS_A_BIT = 0.25
# The least that a family's core takes of the iCE40 estimate, with some room for that estimate's error.
_LEAST_OF_ESTIMATE = {"ice40": 0.85}
_LEAST_OF_ESTIMATE_ELSEWHERE = 0.6
# Half the clock saves registers, and so up to this share of a parallel core's cells.
_SAVED_BY_HALF_CLOCK = 0.15
# A learner's lanes lie far apart, around their RAMs and DSPs, and more stages add few cycles to an update.
_LEARNER_SLOWNESS = 1.5


class NoRoom(HwnnError):
    """The board is too small."""


def core_for(network: Network, board: Any, **architecture: Any) -> Core:
    """The core that `build` tries first: parallel if that fits, or else the quickest folded one that does.

    The `architecture` narrows the choice. Its `mhz` is the board's real clock.
    """
    board = find_board(board)
    return core_within(network, board, room_on(network, board, architecture), architecture)


def room_on(network: Network, board: Board, architecture: dict[str, Any]) -> Resources:
    """What the board leaves for a core beside the least host link, within any `room` that was asked for."""
    check_network(network)
    limit = Architecture(**architecture).room
    link = shell_resources(network, board.family, beat_bits=0) + Resources(_RESET_CELLS)
    if short := link.beyond(board.usable):
        raise NoRoom(_shortage("the host link alone", link, board.usable, short[0], board))
    room = board.usable - link
    return Resources(*(min(getattr(room, key), getattr(limit or room, key)) for key in NAMES))


def footprint(core: Core, board: Board) -> Resources:
    """The core, and what it adds to the least host link."""
    link = shell_resources(core.network, board.family, bool(core.weight_map), core.input_beats.width)
    return core.resources + link - shell_resources(core.network, board.family, beat_bits=0)


def core_options(board: Board, architecture: dict[str, Any]) -> dict[str, Any]:
    """The architecture for the board's family."""
    asked = Architecture(**architecture)
    if asked.interface != "stream":
        raise HwnnError("a board's core has no bus to join; leave out the interface")
    if asked.family not in (None, board.family):
        raise HwnnError(
            f"the {board.title} takes cores for {board.family}, not {asked.family}; leave out the family"
        )
    return {**architecture, "family": board.chip.kind.family, "room": None}


@step("Choosing a core")
def core_within(network: Network, board: Board, room: Resources, architecture: dict[str, Any]) -> Core:
    asked, options = Architecture(**architecture), core_options(board, architecture)
    if asked.mhz is not None and asked.mhz < (slowest := board.clocks[-1].mhz):
        raise HwnnError(f"the {board.title} has no clock below {slowest:g} MHz; ask for that or more")
    if asked.stages is None or asked.mhz is not None:
        options["mhz"] = min((asked.mhz or board.mhz) * slowness(board, asked), MAX_MHZ)
    if not asked.has_multipliers:
        try:
            return _parallel(network, board, room, options, may_slow=asked.mhz is None and "mhz" in options)
        except HwnnError:
            if is_only_parallel(asked):
                raise
    return _with_multipliers(network, board, room, {**options, "arch": asked.arch or "folded"})


def slowness(board: Board, asked: Architecture) -> float:
    """How many times its real clock a core is pipelined for."""
    return board.chip.kind.slowness * (_LEARNER_SLOWNESS if asked.learn else 1)


def is_only_parallel(asked: Architecture) -> bool:
    return asked.arch == "parallel" or (
        not asked.has_multipliers and (asked.plain or asked.stages is not None)
    )


def _parallel(
    network: Network, board: Board, room: Resources, options: dict[str, Any], may_slow: bool
) -> Core:
    bits = sum(
        int(np.count_nonzero(layer.weight_codes, axis=0) @ [each.width for each in formats])
        for layer, formats in zip(network.layers, network.formats, strict=False)
        if isinstance(layer, Dense | Distance)
    )
    least, beat = int(bits * _LEAST_CELLS_A_BIT), port_width(network.input_formats)
    if room.cells / 10 < least <= room.cells - beat:
        share = _LEAST_OF_ESTIMATE.get(board.family, _LEAST_OF_ESTIMATE_ELSEWHERE)
        least = int((quick_estimate(network) or least) * share)
    if least + beat > room.cells:
        raise NoRoom(
            _shortage(f"a parallel {network.name}", Resources(least + beat), room, "cells", board, "over ")
        )
    core = build_core(network, **options)
    # A vector a cycle at half the clock still beats a folded core.
    if (
        may_slow
        and 0 < footprint(core, board).cells - room.cells < core.estimated_cells * _SAVED_BY_HALF_CLOCK
    ):
        core = build_core(network, **{**options, "mhz": options["mhz"] / 2})
    if short := (needs := footprint(core, board)).beyond(room):
        raise NoRoom(_shortage(f"a parallel {network.name}", needs, room, short[0], board))
    return core


def _with_multipliers(network: Network, board: Board, room: Resources, options: dict[str, Any]) -> Core:
    """The link grows with the core's beat, so a plan may have to be made again with less room."""
    kept = Resources()
    while True:
        try:
            core = build_core(network, **{**options, "room": room - kept})
        except HwnnError as error:
            raise NoRoom(f"on the {board.title}, {error}") from None
        needs = footprint(core, board)
        if not (short := needs.beyond(room)):
            return core
        if not core.architecture.folded or core.resources.beyond(room - kept):
            raise NoRoom(_shortage(f"this core for {network.name}", needs, room, short[0], board))
        # A core with a narrower beat may fit with less kept back, so the room shrinks in steps.
        kept = Resources(room.cells - core.estimated_cells + -(-(needs.cells - room.cells) // 2) + 8)


def _shortage(what: str, needs: Resources, room: Resources, key: str, board: Board, about: str = "") -> str:
    return (
        f"{what} needs {about}{getattr(needs, key):,} {NAMES[key]}, "
        f"and the {board.title} has room for {getattr(room, key):,}"
    )
