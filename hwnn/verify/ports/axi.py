"""Recognising AXI4-Stream ports under any prefix, in either letter case."""

import re
from dataclasses import replace

from hwnn.errors import HwnnError
from hwnn.verify.ports.options import PortOptions
from hwnn.verify.ports.protocols import DIRECTIONS
from hwnn.verify.ports.signals import Ports, numbered_families

# The keys of `--map` that give a prefix, with the bench's prefix and the direction of the data.
SIDES = {"s_axis": ("i", "input"), "m_axis": ("o", "output")}

_CLOCKING = {"clk": (r"(.*[_.])?aclk", ""), "rst": (r"(.*[_.])?aresetn", "~")}
# Every byte is a data byte, and there is one stream.
_SIDEBAND = {"keep": -1, "strb": -1, "user": 0, "id": 0, "dest": 0}


def prefixes(ports: Ports, direction: str) -> list[str]:
    """Of each stream whose data goes in this direction."""
    lowered = {name.lower() for name in ports}
    return [
        name[: -len("tdata")]
        for name, port in ports.items()
        if port.direction == direction
        and name.lower().endswith("tdata")
        and name.lower().removesuffix("data") + "valid" in lowered
    ]


def standard_names(ports: Ports, given: PortOptions) -> PortOptions:
    """The maps and ties that follow from AXI's names, on each side whose streams are not in doubt."""
    by_lower = {name.lower(): name for name in ports}
    found = PortOptions()
    for key, (side, direction) in SIDES.items():
        stems = [prefix.lower() + "t" for prefix in _streams(ports, given, key)]
        if f"{side}_data" in ports:
            continue
        for suffix in "data", "valid", "ready", "last", *_SIDEBAND:
            names = tuple(by_lower[stem + suffix] for stem in stems if stem + suffix in by_lower)
            if suffix in _SIDEBAND and direction == "input":
                found.tie.update(dict.fromkeys(names, (_SIDEBAND[suffix],)))
            elif names and f"{side}_{suffix}" in DIRECTIONS:
                found.map[f"{side}_{suffix}"] = names
    for signal, (pattern, inversion) in _CLOCKING.items():
        names = tuple(inversion + name for name in ports if re.fullmatch(pattern, name, re.IGNORECASE))
        if names and signal not in ports:
            found.map[signal] = names
    has_no_ready = "o_data" in found.map and "o_ready" not in found.map | given.map and "o_ready" not in ports
    return replace(found, handshake="valid") if has_no_ready else found


def _streams(ports: Ports, given: PortOptions, key: str) -> list[str]:
    """The prefixes that `given` has for one side, or else its only stream or series of numbered streams."""
    direction = SIDES[key][1]
    streams = prefixes(ports, direction)
    if key not in given.map:
        families = numbered_families(streams)
        return families[0] if len(families) == 1 else []
    by_stem = {prefix.lower().rstrip("_."): prefix for prefix in streams}
    try:
        return [by_stem[prefix.lower().rstrip("_.")] for prefix in given.map[key]]
    except KeyError:
        known = f"choose from {', '.join(streams)}" if streams else "it has no such stream"
        raise HwnnError(f"map {key}: no {direction} TDATA and TVALID have that prefix; {known}") from None
