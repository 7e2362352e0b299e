"""Yosys's JSON netlist format as typed records, with its one decoder and encoder.

The fields are those of `yosys -h write_json`. Decoding and encoding keep everything in a module, so a
netlist can be edited here and passed on to Yosys or nextpnr. Fields that hold their defaults are not written.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

# The HDL reader adds four types of cell to Yosys's own.
# It is an error, with the parameter MESSAGE as its text, if an output of the design depends on this cell's Y.
REFUSAL = "$refusal"
# Passes A to Y if B is constant, and is otherwise a refusal.
GUARD = "$guard"
# Y tells whether A holds an x or, with the parameter SINCE_POWER_UP, has held only x. In hardware it is 0.
IS_UNKNOWN = "$isunknown"
# Ends a four-state simulation if A is set, at a rising edge of CLK if it has one. It has no output.
STOP = "$stop"

# A signal, least significant bit first. A bit is a net's number within its module, or "0", "1", "x" or "z".
LocalBits = list[int | str]


class Attributes(dict[str, Any]):
    """The attributes of a module, cell or wire by name, with properties for those that hwnn reads."""

    __slots__ = ()

    @property
    def src(self) -> str:
        """The source location, as `file:line`, to which Yosys adds a column and an end. It may be empty."""
        return str(self.get("src", ""))

    @property
    def line(self) -> str:
        """The source location as just `file:line`."""
        file, _, span = self.src.partition(":")
        return f"{file}:{span.partition('.')[0]}"

    @property
    def init(self) -> str:
        """A wire's value at power-up, as binary digits with the most significant first. It may be empty."""
        return str(self.get("init", ""))

    @property
    def process(self) -> int:
        """For a flip-flop or write port from the HDL reader, the number of its process within the module."""
        return int(self.get("process", 0))


class _JsonObject(msgspec.Struct, gc=False, omit_defaults=True):
    """These form no cycles, so the garbage collector need not scan them."""


class Port(_JsonObject):
    """A port of a module, whose `direction` is "input", "output" or "inout". The rest is as in `Wire`."""

    direction: str
    bits: LocalBits
    offset: int = 0
    upto: int = 0
    signed: int = 0


class Wire(_JsonObject):
    """A name for some nets. Several wires may name the same net.

    Attributes
    ----------
    bits : list of int or str
        The nets and constants, least significant first.
    hide_name : int
        1 if Yosys made the name up.
    offset, upto, signed : int
        The lowest declared index, 1 if the indices ascend, and 1 if the wire is declared signed.
    """

    bits: LocalBits
    attributes: Attributes = msgspec.field(default_factory=Attributes)
    hide_name: int = 0
    offset: int = 0
    upto: int = 0
    signed: int = 0


class Instance(_JsonObject):
    """A cell: an instance of a primitive, such as `$add` or `SB_LUT4`, or of another module.

    Attributes
    ----------
    type : str
        The name of the primitive or module.
    connections : dict of str to list
        The bits at each port.
    parameters : dict of str to str
        Each is text, or a number as binary digits with the most significant first.
    hide_name : int
        1 if a tool made the cell, and 0 if the source instantiates it by name.
    port_directions : dict of str to str
        The direction of each port, if Yosys knew the type. The HDL reader leaves this empty.
    """

    type: str
    connections: dict[str, LocalBits]
    parameters: dict[str, str] = {}
    attributes: Attributes = msgspec.field(default_factory=Attributes)
    hide_name: int = 1
    port_directions: dict[str, str] = {}


class MemoryDeclaration(_JsonObject):
    """A memory of `size` words of `width` bits, whose first address is `start_offset`.

    Its ports and initial contents are cells, which name it in their parameter MEMID.
    """

    width: int
    start_offset: int
    size: int
    attributes: Attributes = msgspec.field(default_factory=Attributes)
    hide_name: int = 0


class LateRead(_JsonObject):
    """A clocked process reads `bits` after it has made blocking assignments to the nets `assigned`.

    The HDL reader records these for its race check. They are not part of Yosys's format.
    """

    bits: LocalBits
    assigned: LocalBits
    attributes: Attributes


class Module(_JsonObject):
    """A module's ports, cells, wires (`netnames`) and memories, each by name."""

    ports: dict[str, Port] = {}
    cells: dict[str, Instance] = {}
    netnames: dict[str, Wire] = {}
    memories: dict[str, MemoryDeclaration] = {}
    late_reads: list[LateRead] = []
    attributes: Attributes = msgspec.field(default_factory=Attributes)
    parameter_default_values: dict[str, str] = {}
    settings: dict[str, str] = {}  # Only nextpnr writes these.


class _JsonFile(_JsonObject):
    modules: dict[str, Module]


def decode_modules(text: bytes) -> dict[str, Module]:
    """Decode the output of Yosys's `write_json` or `json`, and return the modules by name."""
    # Yosys copies file names and strings from the source, which need not be UTF-8.
    valid = text if text.isascii() else text.decode(errors="replace")
    return msgspec.json.decode(valid, type=_JsonFile, dec_hook=lambda _, items: Attributes(items)).modules


def encode_modules(modules: Mapping[str, Module]) -> bytes:
    """Encode modules, given by name, for Yosys's `read_json` or for nextpnr."""
    return msgspec.json.encode(_JsonFile(dict(modules)))
