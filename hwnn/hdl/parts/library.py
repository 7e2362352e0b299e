"""Placing parts, so that the Verilog defines each one once and keeps it whole.

Flattened, Yosys would merge adders into trees of twice the size, and trade LUTs for speed.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping
from importlib import resources

from amaranth import Instance, Module, Signal, Value


class Part(ABC):
    """Combinational logic with one output, `y`. Equal parts are the same circuit."""

    @property
    @abstractmethod
    def label(self) -> str:
        """The start of its module's name."""

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def logic(self, m: Module, inputs: Mapping[str, Value], *, primitives: bool) -> Value:
        """Its output. Without `primitives`, in plain Amaranth that any simulator runs."""


class PartLibrary:
    """The platform for writing Verilog. It collects the parts that a design places."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._modules: dict[Part, tuple[str, dict[str, int]]] = {}
        self._numbers: Counter[str] = Counter()

    def module_name(self, part: Part, inputs: Mapping[str, Value]) -> str:
        if part not in self._modules:
            name = f"{self._prefix}_{part.label}_{self._numbers[part.label]}"
            self._numbers[part.label] += 1
            self._modules[part] = name, {port: len(value) for port, value in inputs.items()}
        return self._modules[part][0]

    def definitions(self) -> Iterator[tuple[str, Module, list[Signal]]]:
        """The name, logic and ports of each part placed so far."""
        for part, (name, widths) in self._modules.items():
            m, y = Module(), Signal(part.width, name="y")
            inputs = {port: Signal(width, name=port) for port, width in widths.items()}
            m.d.comb += y.eq(part.logic(m, inputs, primitives=True))
            yield name, m, [*inputs.values(), y]


def place_part(m: Module, platform: object, name: str, part: Part, y: Signal, **inputs: Value) -> None:
    """Drive `y` with `part`, in a submodule of `m`."""
    if isinstance(platform, PartLibrary):
        ports = {f"i_{port}": value for port, value in inputs.items()}
        m.submodules[name] = Instance(platform.module_name(part, inputs), **ports, o_y=y)
    else:
        m.d.comb += y.eq(part.logic(m, inputs, primitives=False))


def primitive_models(verilog: str) -> str:
    """Simulation models of the vendor primitives that `verilog` instantiates."""
    files = sorted(resources.files(__package__).iterdir(), key=lambda file: file.name)
    return "".join(
        file.read_text()
        for file in files
        if file.name.endswith(".v") and f"\n  {file.name[:-2]} #(" in verilog
    )
