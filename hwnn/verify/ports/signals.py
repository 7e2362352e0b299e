"""A DUT's ports, and the selections of their bits that options such as `--map` name."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

from hwnn.errors import HwnnError

DATA = ("i_data", "o_data")
REVERSED = "[::-1]"

_SELECTION = re.compile(r"([~!]?)\s*(.+?)((?:\[-?\d{1,9}\])*)(?:\[(\d{1,9}):(\d{1,9})\])?")


class Bit(NamedTuple):
    """One bit of a port. `position` counts from 0 at the least significant bit."""

    port: str
    position: int
    inverted: bool = False


Bits = tuple[Bit, ...]


@dataclass(frozen=True)
class DutPort:
    """A port of the top module.

    An unpacked array has the declared `(left, right)` of each dimension in `ranges`. It is flattened with its
    rightmost element least significant.
    """

    direction: str
    width: int
    ranges: tuple[tuple[int, int], ...] = ()

    @cached_property
    def elements(self) -> list[tuple[int, ...]]:
        """The indices of each element, the least significant first."""
        dimensions = [
            range(right, left + 1) if left >= right else range(right, left - 1, -1)
            for left, right in self.ranges
        ]
        return list(product(*dimensions))

    @property
    def element_width(self) -> int:
        return self.width // len(self.elements)

    @property
    def dimensions(self) -> str:
        """The unpacked dimensions, as Verilog declares them."""
        return "".join(f"[{left}:{right}]" for left, right in self.ranges)

    def __str__(self) -> str:
        if self.ranges:
            return f"an array of {len(self.elements):,} {self.element_width}-bit {self.direction}s"
        article = "an" if str(self.width).startswith("8") or self.width in (11, 18) else "a"
        return f"{article} {self.width}-bit {self.direction}"


Ports = Mapping[str, DutPort]


@dataclass(frozen=True)
class PortField:
    """Bits of the DUT's ports that carry `width` bits of a signal. Any above those extend the value."""

    bits: Bits
    width: int
    signed: bool = False


def select(text: str, ports: Ports) -> list[Bits]:
    """Return the bits of `port`, `~port`, `port[7:4]`, `port[0]` or `array[2]`, with an item per element.

    Array elements come in rising order of their indices. Raise `HwnnError` if the ports have no such bits.
    """
    parts = None if text in ports else _SELECTION.fullmatch(text)  # An escaped name may hold any character.
    inversion, name, subscripts, high, low = parts.groups() if parts else ("", text, "", "", "")
    if name not in ports:
        close = difflib.get_close_matches(name, ports, 1)
        remedy = f"did you mean {close[0]}?" if close else f"its ports are {listing(list(ports))}"
        raise HwnnError(f"the design has no port {name:.60}; {remedy}")
    port = ports[name]
    indices = tuple(int(index) for index in re.findall(r"-?\d+", subscripts))
    element = indices[: len(port.ranges)]
    bit = indices[len(port.ranges) :]
    positions = range(port.element_width)
    if bit:
        positions = range(bit[0], bit[0] + 1)
    elif high and low:
        positions = range(int(low), int(high) + 1)
    numbers = [number for number, full in enumerate(port.elements) if full[: len(element)] == element]
    numbers.sort(key=lambda number: port.elements[number])
    slices_an_array = len(element) < len(port.ranges) and bool(high)
    is_malformed = len(bit) > 1 or bool(bit and high) or slices_an_array
    if is_malformed or not numbers or not 0 <= positions.start < positions.stop <= port.element_width:
        raise HwnnError(
            f"{name} is {port}; select within {name}{port.dimensions}[{port.element_width - 1}:0]"
        )
    starts = [number * port.element_width for number in numbers]
    return [tuple(Bit(name, start + position, bool(inversion)) for position in positions) for start in starts]


def numbered_families(names: Iterable[str]) -> list[list[str]]:
    """Group the names that differ only in their numbers. Each group is in rising order."""
    families = defaultdict(list)
    for name in sorted(names, key=lambda name: [int(digits) for digits in re.findall(r"\d+", name)]):
        families[re.sub(r"\d+", "#", name)].append(name)
    return list(families.values())


def describe(bits: Sequence[Bit], ports: Ports) -> list[str]:
    """Return selections that give these bits, lowest first, in the form that `select` reads."""
    found = []
    for run in runs(bits):
        name, low, inverted = run[0]
        port = ports[name]
        prefix = f"~{name}" if inverted else name
        if len(run) == port.width:
            found.append(prefix)
            continue
        size = port.element_width
        stop = low + len(run)
        for number in range(low // size, (stop - 1) // size + 1):
            first = max(low - number * size, 0)
            last = min(stop - number * size, size) - 1
            subscripts = "".join(f"[{index}]" for index in port.elements[number])
            if last - first + 1 < size:
                subscripts += f"[{first}]" if first == last else f"[{last}:{first}]"
            found.append(prefix + subscripts)
    return found


def runs(bits: Sequence[Bit]) -> list[list[Bit]]:
    """Split the bits into runs of consecutive bits of one port."""
    groups: list[list[Bit]] = []
    for bit in bits:
        if groups and groups[-1][-1] == (bit.port, bit.position - 1, bit.inverted):
            groups[-1].append(bit)
        else:
            groups.append([bit])
    return groups


def listing(names: Sequence[str], most: int = 12) -> str:
    """Join the first `most` names with commas, and count the rest."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
