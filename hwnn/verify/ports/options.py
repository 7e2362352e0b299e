"""What a user says about a DUT's ports: `--map`, `--tie`, `--handshake`, `--beat` and the like."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from hwnn._util.text import shell_quote
from hwnn.errors import HwnnError, at
from hwnn.spec.base import flag, whole
from hwnn.verify.ports.protocols import HANDSHAKES

# As a mapping, or as the command line has them: "NAME=VALUE", once or in a list.
Pairs = Mapping[str, Any] | Iterable[str] | str | None

NONE = "none"
MAX_RESET_CYCLES = 1024

_VERILOG_NUMBER = re.compile(r"(-?)\d*'s?([bodh])([0-9a-f_]+)")
_BASES = {"b": 2, "o": 8, "d": 10, "h": 16}


@dataclass(frozen=True)
class PortOptions:
    """The options that connect a user's design. docs/ports.md describes each.

    Attributes
    ----------
    map : dict
        The selections of ports for each signal. There are none for a signal that the DUT lacks.
    tie : dict
        The constant for each selection of inputs, or a constant for each of its elements.
    handshake : str or None
        A key of `HANDSHAKES`.
    beat : int or None
        The elements in an input beat.
    reset_cycles, reset_wait, reset_quiet
        As in `Reset`.
    burst : bool
        Whether the beats of a vector must come in consecutive cycles.
    """

    map: dict[str, tuple[str, ...]] = field(default_factory=dict)
    tie: dict[str, tuple[int, ...]] = field(default_factory=dict)
    handshake: str | None = None
    beat: int | None = None
    reset_cycles: int = 1
    reset_wait: int = 0
    reset_quiet: bool = False
    burst: bool = False

    @classmethod
    def parse(
        cls,
        map: Pairs = None,
        tie: Pairs = None,
        handshake: str | None = None,
        reset_cycles: int = 1,
        reset_wait: int = 0,
        reset_quiet: bool = False,
        burst: bool = False,
    ) -> "PortOptions":
        """Read the keywords of `hwnn.check`. Raise `HwnnError` for any that is malformed."""
        if handshake is not None:
            handshake = str(handshake).lower().replace("_", "-")
            if handshake not in HANDSHAKES:
                raise HwnnError(f"handshake is {handshake!r:.40}; choose from {', '.join(HANDSHAKES)}")
        selections = {}
        for signal, value in pairs("map", map, "OURS=THEIRS, such as rst=~rst_n").items():
            items = tuple(str(item) for item in _items(NONE if value is None else value))
            selections[signal] = () if items in ((NONE,), ("",)) else items
        constants = {}
        for port, value in pairs("tie", tie, "PORT=VALUE, such as enable=1").items():
            with at(f"tie {port:.60}"):
                constants[port] = tuple(_integer(item) for item in _items(value))
        return cls(
            selections,
            constants,
            handshake,
            reset_cycles=whole("reset_cycles", reset_cycles, 1, MAX_RESET_CYCLES),
            reset_wait=whole("reset_wait", reset_wait, 0, MAX_RESET_CYCLES),
            reset_quiet=flag("reset_quiet", reset_quiet),
            burst=flag("burst", burst),
        )

    def __str__(self) -> str:
        """The options for a command line, without `--burst` and those of the reset."""
        words = ["--handshake", self.handshake] if self.handshake else []
        if self.beat:
            words += ["--beat", str(self.beat)]
        for option, values in ("--map", self.map), ("--tie", self.tie):
            if values:
                words.append(option)
            for name, items in values.items():
                words.append(shell_quote(f"{name}={','.join(str(item) for item in items) or NONE}"))
        return " ".join(words)


def pairs(key: str, given: Pairs, form: str, default: str | None = None) -> dict[str, Any]:
    """Return the option `key` as a dictionary. A name alone has the value `default`, if there is one.

    `form` shows the right syntax in an error.
    """
    if isinstance(given, Mapping):
        return {str(name): value for name, value in given.items()}
    found: dict[str, Any] = {}
    if given is None:
        return found
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for item in items:
        name, equals, value = (part.strip() for part in str(item).partition("="))
        if not name or (not equals and default is None):
            raise HwnnError(f"{key} is {item!r:.60}; write {form}")
        value = value if equals else str(default)
        if found.setdefault(name, value) != value:
            raise HwnnError(f"{key} gives {name:.60} twice; give it once")
    return found


def _items(value: Any) -> list[Any]:
    """The parts of text between commas, or the items of nested lists in order."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Iterable):
        return [item for part in value for item in _items(part)]
    return [value]


def _integer(value: Any) -> int:
    if isinstance(value, Integral):
        return int(value)
    text = str(value).lower()
    literal = _VERILOG_NUMBER.fullmatch(text)
    try:
        if literal:
            sign, base, digits = literal.groups()
            return int(sign + digits, _BASES[base])
        return int(text, 10 if text.lstrip("+-").isdigit() else 0)
    except ValueError:
        raise HwnnError(
            f"{value!r:.40} is not an integer; give the bits' own value, such as 1, -3, 0x1f or 8'h1f"
        ) from None
