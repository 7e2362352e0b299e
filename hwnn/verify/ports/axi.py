"""Recognising AXI4-Stream ports under any prefix, in either letter case."""

import re
from dataclasses import replace

from hwnn.errors import HwnnError
from hwnn.verify.ports.options import PortOptions
from hwnn.verify.ports.signals import Ports

# The keys of `--map` that give a prefix, with the bench's prefix and the direction of the data.
SIDES = {"s_axis": ("i", "input"), "m_axis": ("o", "output")}

_CLOCKING = {"clk": (r"(.*_)?aclk", ""), "rst": (r"(.*_)?aresetn", "~")}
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
    """The maps and ties that follow from AXI's names. Each side needs one stream, or a prefix in `given`."""
    by_lower = {name.lower(): name for name in ports}
    found = PortOptions()
    for key, (side, direction) in SIDES.items():
        streams = prefixes(ports, direction)
        if key in given.map:
            wanted = [prefix.lower().rstrip("_") for prefix in given.map[key]]
            chosen = [prefix for prefix in streams if [prefix.lower().rstrip("_")] == wanted]
            if wanted and not chosen:
                known = f"choose from {', '.join(streams)}" if streams else "it has no such stream"
                raise HwnnError(f"map {key}: no {direction} TDATA and TVALID have that prefix; {known}")
            streams = chosen
        if len(streams) != 1 or f"{side}_data" in ports:
            continue
        stem = streams[0].lower() + "t"
        for suffix in "data", "valid", "ready", "last":
            if stem + suffix in by_lower:
                found.map[f"{side}_{suffix}"] = (by_lower[stem + suffix],)
        for suffix, level in _SIDEBAND.items():
            if stem + suffix in by_lower and direction == "input":
                found.tie[by_lower[stem + suffix]] = (level,)
        if stem + "keep" in by_lower and direction == "output":
            found.map["o_keep"] = (by_lower[stem + "keep"],)
    for signal, (pattern, inversion) in _CLOCKING.items():
        names = tuple(inversion + name for name in ports if re.fullmatch(pattern, name, re.IGNORECASE))
        if names and signal not in ports:
            found.map[signal] = names
    has_no_ready = "o_data" in found.map and "o_ready" not in found.map | given.map and "o_ready" not in ports
    return replace(found, handshake="valid") if has_no_ready else found
