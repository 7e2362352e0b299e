"""Whether any chip of a family holds a core, and if none does, which folding would fit."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.core import Core
from hwnn.hdl.families import CHIPS, RESOURCE_NAMES, Resources
from hwnn.hdl.selection import build_core, folds_by_default, is_event_driven_by_default, quick_estimate
from hwnn.spec import Network, Spiking, check_network
from hwnn.spec.network import composed

# However well its sums are shared, a parallel core takes this many cells for each input bit of a weight.
_MIN_CELLS_PER_BIT = 0.25
_MULTIPLIERS = 1, 4, 16, 64
# A folding is advised only if it leaves room for the estimate's error, and for routing.
_FILL = 0.85


def min_parallel_cells(network: Network) -> int:
    """Return a lower bound on a parallel core's logic cells, without compiling it."""
    return int(_weighted_bits(network) * _MIN_CELLS_PER_BIT)


def _weighted_bits(network: Network) -> int:
    """The input bits of all the weights that are not zero."""
    weighted_bits = 0
    for index, layer in enumerate(network.layers):
        if isinstance(layer, Spiking):
            weighted_bits += _weighted_bits(composed(network, index))
        elif layer.has_weighted_sums:
            uses = np.count_nonzero(layer.parameters["weights"].codes, axis=0)
            weighted_bits += int(uses @ [stored.width for stored in network.operand_formats(index)])
        elif layer.shares_weights:
            narrowest = min(stored.width for stored in network.operand_formats(index))
            weighted_bits += narrowest * layer.additions(*network.operands(index))
    return weighted_bits


def size_warning(network: Network, cells: int | None = None) -> str | None:
    """Warn if no iCE40 holds a network's default core, when that is parallel, and say which folding fits.

    Parameters
    ----------
    network : Network
    cells : int, optional
        Its `quick_estimate`, if that is known already.

    Returns
    -------
    str or None
        None if the core should fit, or is not parallel. `export` and `synthesise` warn of any core.
    """
    check_network(network)
    default = Architecture()
    if is_event_driven_by_default(network, default) or folds_by_default(network, default):
        return None
    least = min_parallel_cells(network)
    if cells is None and least <= max(chip.cells for chip in CHIPS[default.target.name].values()):
        cells = quick_estimate(network)
    return _warning(network, default, Resources(cells or least), "about" if cells else "over")


def core_size_warning(core: Core, cells: int | None = None) -> str | None:
    """Return the same for any `core`, whose logic `cells` may have been measured."""
    needed = replace(core.resources, cells=cells or core.estimated_cells)
    return _warning(core.network, core.architecture, needed, "about")


def _warning(network: Network, architecture: Architecture, needed: Resources, about: str) -> str | None:
    family = architecture.target.name
    chips = CHIPS.get(family)
    # Synthesis makes products from logic where a chip has no DSP block.
    if not chips or any(not replace(needed, dsps=0).beyond(chip) for chip in chips.values()):
        return None
    name = max(chips, key=lambda name: chips[name].cells)
    key = replace(needed, dsps=0).beyond(chips[name])[0]
    return (
        f"No {family} chip that hwnn knows holds this core: it needs {about} {getattr(needed, key):,} "
        f"{RESOURCE_NAMES[key]}, and the {name} has {getattr(chips[name], key):,}.\n"
        f"{_folding(network, architecture, chips)}"
    )


def _folding(network: Network, architecture: Architecture, chips: dict[str, Resources]) -> str:
    """Say which number of multipliers fits one of `chips`."""
    rooms = {name: replace(chip, cells=int(chip.cells * _FILL)) for name, chip in chips.items()}
    options = vars(architecture) | {"stages": None, "plain": False, "room": None}
    if not architecture.has_multipliers or architecture.arch == "parallel":
        options["arch"] = None
    advice = None
    for multipliers in _MULTIPLIERS:
        try:
            core = build_core(network, **options | {"multipliers": multipliers})
        except HwnnError:
            continue  # Some networks need a multiplier for each of several parts.
        holders = [name for name, room in rooms.items() if not core.resources.beyond(room)]
        if not holders:
            break
        advice = f"With --multipliers {multipliers} it fits the {holders[0]}, {_size_and_rate(core)}"
    if advice:
        return advice
    # A core that is planned for one chip may do without DSP blocks, or keep its weights in SPRAM.
    for name in sorted(rooms, key=lambda name: -rooms[name].cells)[:3]:
        with suppress(HwnnError):
            core = build_core(network, **options | {"multipliers": _MULTIPLIERS[-1], "room": rooms[name]})
            if core.multipliers and not core.resources.beyond(rooms[name]):
                return (
                    f"With --multipliers {core.multipliers} it fits the {name}, if `hwnn build` or "
                    f"`hwnn synth --device {name}` plans it, {_size_and_rate(core)}"
                )
    return "No folding fits either; choose a larger --family, or make the network smaller."


def _size_and_rate(core: Core) -> str:
    return f"in about {core.estimated_cells:,} logic cells, with an answer every {core.interval:,} cycles."
