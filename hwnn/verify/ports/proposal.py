"""Guessing from names and widths the options that would connect a DUT, for an error message."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from hwnn._util.text import name_words
from hwnn.errors import HwnnError
from hwnn.spec import Format, Network, port_width
from hwnn.verify.interface import CoreInterface
from hwnn.verify.ports.conventions import AXI_SIDES, arrange, axi_options, output_beat, whole_bytes
from hwnn.verify.ports.matching import PortMismatch, match
from hwnn.verify.ports.options import PortOptions
from hwnn.verify.ports.protocols import DIRECTIONS, HANDSHAKES
from hwnn.verify.ports.signals import (
    DATA,
    REVERSED,
    Bit,
    Bits,
    Ports,
    describe,
    listing,
    numbered_families,
    select,
)

# For each one-bit signal, the words that may name its port, the likeliest first. A `~` inverts the port.
_WORDS = {
    "clk": [r"\w*(clk|clock)\w*"],
    "rst": [r"[ahsn]?(rst|reset)[nb]?", r"clr|clear"],
    "i_last": [r"t?last"],
    "o_last": [r"t?last"],
    "o_valid": [r"done|finish(ed)?|completed?", r"t?valid|vld|dv"],
    "i_valid": [r"start|go|run|trigger|t?valid|vld|dv"],
    "o_ready": [r"t?ready|rdy", r"~stall"],
    "i_ready": [r"t?ready|rdy", r"~busy"],
}
_STARTS = r"start|go|run|trigger|done|finish(ed)?|completed?"
_ENABLES = r"en|ena|enable|ce"
_STROBES = rf"t?ready|rdy|new|load|{_ENABLES}"
_ACTIVE_LOW = r"n|ni|b|l|n(rst|reset)|\w*(rst|reset)[nb]"
_CONSTANTS = r"w|wt|weights?|bias(es)?|coeffs?|thresh(old)?|addr|cfg|config|uio"


def connect(
    interface: CoreInterface, ports: Ports, options: PortOptions, network: Network, is_export: bool
) -> CoreInterface:
    """Do as `match` does, but end a `PortMismatch` with options to paste, if any are found that fit.

    An export has the interface's beats, whatever its ports are called.
    """
    own = None if is_export else network
    try:
        return match(interface, ports, options, own)
    except PortMismatch as mismatch:
        fault, _, remedy = str(mismatch).partition("; ")
    if not interface.weights and {"w_valid", "s_axil_awvalid"} & ports.keys():
        further = "and --interface axis" if "s_axil_awvalid" in ports else "or --learn"
        raise PortMismatch(f"{fault}; give the options of its export, such as --loadable {further}")
    proposed = _Proposal(network, ports, options).options()
    try:
        match(interface, ports, proposed, own)
    except HwnnError:
        names = listing([f"{name} ({port.width})" for name, port in ports.items()], most=40)
        raise PortMismatch(f"{fault}; {remedy}, or connect its ports with --map and --tie: {names}") from None
    notes = []
    if proposed.handshake == "fixed" or (proposed.handshake and proposed.map.get("o_valid") == ()):
        notes.append("--stages N for its latency")
    guessed_ties = (proposed.tie.keys() - options.tie.keys()) & ports.keys()
    if any(ports[name].width > 1 for name in guessed_ties):
        notes.append("your own values for the ties")
    note = f", with {' and '.join(notes)}" if notes else ""
    alternative = "" if fault.startswith("has no port") else f"{remedy}, or "
    raise PortMismatch(f"{fault}; {alternative}try these options{note}: {proposed}")


class _DataFit(NamedTuple):
    """A way to map a data signal.

    The `rank` is lowest for one beat, then for several, and then for a guessed division of one port. Within
    each, it is lowest for the fewest spare bits.
    """

    rank: tuple[int, ...]
    selections: tuple[str, ...]
    beat: int | None


class _Proposal:
    """Port options that keep whatever the user's own say, and guess the rest."""

    def __init__(self, network: Network, ports: Ports, given: PortOptions) -> None:
        self._network = network
        self._ports = ports
        self._given = given
        self._beat = given.beat
        self._implied = axi_options(ports, given)
        self._implied.map.update({signal: (signal,) for signal in DIRECTIONS if signal in ports})
        self._map = {signal: names for signal, names in given.map.items() if signal not in AXI_SIDES}
        for signal, names in self._implied.map.items():
            if not self._bits(names) & self._used():
                self._map.setdefault(signal, names)

    def options(self) -> PortOptions:
        for signal, patterns in _WORDS.items():
            for pattern in patterns:
                self._find(signal, pattern)
        self._find_strobes()
        handshake = self._given.handshake or self._handshake()
        if "clk" in self._map:
            protocol = HANDSHAKES[handshake or "stream"]
            signals = (*protocol.required, *protocol.optional)
            self._map = {signal: names for signal, names in self._map.items() if signal in signals}
            self._map.setdefault("rst", ())
            if handshake == "start-done":
                self._map.setdefault("o_valid", ())
        self._find_data("i_data", self._network.input_formats)
        self._find_data("o_data", self._network.output_formats)
        chosen = {side: names for side, names in self._given.map.items() if side in AXI_SIDES}
        for signal in DIRECTIONS:
            is_wide = signal not in DATA and signal in self._ports and self._ports[signal].width > 1
            if signal in self._map and (is_wide or self._map[signal] != self._implied.map.get(signal)):
                chosen[signal] = self._map[signal]
        return replace(self._given, map=chosen, tie=self._ties(), handshake=handshake, beat=self._beat)

    def _pieces(self, selections: tuple[str, ...]) -> list[Bits]:
        return [bits for text in selections for bits in select(text.removesuffix(REVERSED), self._ports)]

    def _bits(self, selections: tuple[str, ...]) -> set[Bit]:
        return {Bit(bit.port, bit.position) for bits in self._pieces(selections) for bit in bits}

    def _used(self) -> set[Bit]:
        mapped = [selection for selections in self._map.values() for selection in selections]
        return self._bits((*mapped, *self._given.tie))

    def _free(self, direction: str) -> list[str]:
        used = {bit.port for bit in self._used()} | self._implied.tie.keys()
        return [
            name for name, port in self._ports.items() if port.direction == direction and name not in used
        ]

    def _find(self, signal: str, pattern: str) -> None:
        """Map a one-bit signal, if it is not mapped yet, to the free ports that have a word of `pattern`."""
        names = [
            name
            for name in self._free(DIRECTIONS[signal])
            if self._ports[name].width == 1
            and _has_word(name, pattern.removeprefix("~"))
            and not _has_word(name, f"full|empty|{_CONSTANTS}")
        ]
        if signal in self._map or not names:
            return
        is_valid_output = signal == "o_valid" and "done" not in pattern
        if signal not in ("clk", "rst", "i_valid") and not is_valid_output:  # Only those may be several.
            names = names[:1]
        self._map[signal] = tuple(
            f"~{name}" if pattern.startswith("~") or _is_active_low(signal, name) else name for name in names
        )

    def _find_strobes(self) -> None:
        """A design with no valid may call its input strobe, and its answer's, "ready" or "enable"."""
        if "clk" not in self._map:
            return
        if "o_valid" not in self._map and "i_ready" in self._map.keys() - self._given.map.keys():
            del self._map["i_ready"]
            self._find("o_valid", r"t?ready|rdy")
            if "o_valid" not in self._map:
                self._find("o_valid", "~busy")
                if "o_valid" in self._map:
                    self._map["i_ready"] = self._map["o_valid"]
        if "o_valid" in self._map and "i_valid" not in self._map:
            if "o_ready" not in self._given.map:
                self._map.pop("o_ready", None)
            self._find("i_valid", _STROBES)

    def _handshake(self) -> str | None:
        found = {signal for signal, names in self._map.items() if names}
        if "clk" not in found or {"i_valid", "i_ready", "o_valid", "o_ready"} <= found:
            return None
        names = [name for signal in ("i_valid", "o_valid") for name in self._map.get(signal, ())]
        if any(_has_word(name, _STARTS) for name in names):
            return "start-done"
        return "valid" if {"i_valid", "o_valid"} <= found else "fixed"

    def _find_data(self, signal: str, formats: tuple[Format, ...]) -> None:
        """Choose the ports that fit the vector best, and those not named as constants before all others."""
        if signal in self._given.map:
            candidates = [self._map[signal]]
        elif signal in self._map:
            candidates = [self._map.pop(signal)]
        else:
            candidates = list(self._candidates(DIRECTIONS[signal]))
        fits = list(filter(None, (self._fit(signal, names, formats) for names in candidates)))
        if fits:
            best = min(fits, key=lambda fit: (_names_a_constant(fit.selections), fit.rank))
            self._map[signal] = best.selections
            self._beat = best.beat

    def _fit(self, signal: str, names: tuple[str, ...], formats: tuple[Format, ...]) -> _DataFit | None:
        """How these ports could hold the vector, if they can."""
        pieces = self._pieces(names)
        width = sum(len(bits) for bits in pieces)
        total = port_width(formats)
        widest = max(each.width for each in formats)
        has_clock = "clk" in self._map
        beat = self._beat
        if signal == "o_data":
            beat = output_beat(width, formats, beat, len(self._bits(self._map.get("i_data", ()))))
        layout = arrange(pieces, formats, beat, reverse=False)
        if layout and (layout[0].count == 1 or has_clock):
            beats, fields = layout
            spare = width - sum(field.width for field in fields)
            return _DataFit((int(beats.count > 1), spare, beats.count), names, self._beat)
        if len(pieces) != 1 or "[" in names[0]:
            return None
        # The division of this one port is a guess.
        if width > total and not self._beat:
            if width % len(formats) or width == whole_bytes(total):
                return _DataFit((2, width), (f"{names[0]}[{total - 1}:0]",), None)
            return _DataFit((2, width), names, len(formats))
        if width >= widest and width % 8 == 0 and has_clock:
            per_beat = width // widest if width % widest == 0 else 1
            return _DataFit((3, width), names, self._beat or per_beat)
        return None

    def _candidates(self, direction: str) -> Iterator[tuple[str, ...]]:
        """Ports that differ only in a number, each port alone, those of one width, and all together."""
        free = [name for name in self._free(direction) if not _has_word(name, _ENABLES)]
        yield from (tuple(names) for names in numbered_families(free) if len(names) > 1)
        yield from ((name,) for name in free)
        variable = [name for name in free if not _has_word(name, _CONSTANTS)]
        by_width = defaultdict(list)
        for name in variable:
            by_width[self._ports[name].width].append(name)
        yield from (tuple(names) for names in (*by_width.values(), variable, free) if len(names) > 1)

    def _ties(self) -> dict[str, tuple[int, ...]]:
        """Tie each input that is left: an enable high, and any other low."""
        ties = dict(self._given.tie)
        used = self._used()
        for name, port in self._ports.items():
            if port.direction == "input" and name not in self._implied.tie:
                bits = (Bit(name, position) for position in range(port.width))
                is_enable = port.width == 1 and _has_word(name, rf"{_ENABLES}|t?ready|start|continue|full")
                for selection in describe([bit for bit in bits if bit not in used], self._ports):
                    ties[selection] = (int(is_enable),)
        return ties


def _has_word(name: str, pattern: str) -> bool:
    """A word is the text between underscores, or a part of it that ends at a digit or a change of case."""
    return any(re.fullmatch(pattern, word) for word in [*name_words(name), *name.lower().split("_")])


def _names_a_constant(selections: tuple[str, ...]) -> bool:
    return any(_has_word(name, _CONSTANTS) for name in selections)


def _is_active_low(signal: str, name: str) -> bool:
    if signal == "rst":
        return _has_word(name, _ACTIVE_LOW)
    return signal != "clk" and name.endswith("_n")
