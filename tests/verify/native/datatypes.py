"""SystemVerilog's data types, as far as a generator of random designs must know them.

Each has a `name` to declare a variable with, and a `width` in bits. Only `packed` ones can be operands.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Range:
    left: int
    right: int

    def __str__(self):
        return f"[{self.left}:{self.right}]"

    def __len__(self):
        return abs(self.left - self.right) + 1

    @property
    def low(self):
        return min(self.left, self.right)

    @property
    def indices(self):
        return range(self.low, self.low + len(self))

    def part(self, low, size):
        """The range of `size` indices from `low`, in this one's direction."""
        high = low + size - 1
        return Range(high, low) if self.left >= self.right else Range(low, high)


@dataclass(frozen=True)
class Vector:
    name: str
    range: Range
    packed = True

    @property
    def width(self):
        return len(self.range)


@dataclass(frozen=True)
class Enum:
    name: str
    width: int
    members: tuple[str, ...]
    packed = True


@dataclass(frozen=True)
class Struct:
    """Or a union, whose `fields` are all of one width. Each field is a name and a type."""

    name: str
    fields: tuple
    packed: bool
    is_union: bool = False

    @property
    def width(self):
        widths = [kind.width for _, kind in self.fields]
        return widths[0] if self.is_union else sum(widths)


@dataclass(frozen=True)
class Array:
    name: str
    element: object
    range: Range
    packed: bool

    @property
    def width(self):
        return len(self.range) * self.element.width


def vector(name, width):
    return Vector(name, Range(width - 1, 0))


INTEGERS = [
    vector("byte", 8),
    vector("byte unsigned", 8),
    vector("shortint", 16),
    vector("int", 32),
    vector("int unsigned", 32),
    vector("integer", 32),
    vector("longint", 64),
]


def packed_parts(text, kind):
    """The expressions that together make up the variable `text`."""
    if kind.packed:
        return [text]
    if isinstance(kind, Array):
        return [
            part for index in kind.range.indices for part in packed_parts(f"{text}[{index}]", kind.element)
        ]
    return [part for name, field in kind.fields for part in packed_parts(f"{text}.{name}", field)]


def word_of(kind):
    """The element of an unpacked array of any dimensions, or else the type itself."""
    return word_of(kind.element) if isinstance(kind, Array) and not kind.packed else kind


def holds_enum(kind):
    if isinstance(kind, Array):
        return holds_enum(kind.element)
    if isinstance(kind, Struct):
        return any(holds_enum(field) for _, field in kind.fields)
    return isinstance(kind, Enum)
