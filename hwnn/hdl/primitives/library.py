"""Instantiating submodules so that the Verilog defines each once, and synthesis keeps it whole.

Amaranth would write a module for each instance. Flattened, Yosys would merge adders into trees of twice
the size, and trade LUTs for speed. Each `place_` function uses the library if that is the platform, and
otherwise adds ordinary Amaranth, which any simulator runs.
"""

import copy
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from importlib import resources
from typing import NamedTuple, TypeVar

from amaranth import ClockDomain, ClockSignal, Instance, Module, ResetSignal, Signal, Value
from amaranth.lib.wiring import Component, In

ComponentT = TypeVar("ComponentT", bound=Component)


class Definition(NamedTuple):
    """A module of the Verilog. Synthesis maps it as it stands if it is `kept`."""

    name: str
    logic: Module
    ports: dict[str, Signal]
    kept: bool


class Primitive(ABC):
    """Combinational logic with one output, `y`. Equal primitives are the same circuit."""

    @property
    @abstractmethod
    def label(self) -> str:
        """The start of its module's name."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The bits of `y`."""

    @abstractmethod
    def logic(self, m: Module, inputs: Mapping[str, Value], *, primitives: bool) -> Value:
        """The value of `y`. It may use vendor cells only with `primitives`."""


class PrimitiveLibrary:
    """The Amaranth platform for writing Verilog.

    It collects the `definitions` of the modules that a design instantiates. Their names start with `prefix`.
    """

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._names: dict[Hashable, str] = {}
        self._numbers: Counter[str] = Counter()
        self.definitions: list[Definition] = []
        self._scope = ""

    def within(self, label: str) -> "PrimitiveLibrary":
        """The same library, for one of several cores that may use the same labels."""
        inner = copy.copy(self)
        inner._scope += f"{label}_"
        return inner

    def module_name(self, primitive: Primitive, inputs: Mapping[str, Value]) -> str:
        """The module that implements `primitive`, which is defined on its first use."""
        if primitive not in self._names:
            self._names[primitive] = f"{self._prefix}_{primitive.label}_{self._numbers[primitive.label]}"
            self._numbers[primitive.label] += 1
            m = Module()
            y = Signal(primitive.width, name="y")
            ports = {port: Signal(len(value), name=port) for port, value in inputs.items()}
            m.d.comb += y.eq(primitive.logic(m, ports, primitives=True))
            self.definitions.append(Definition(self._names[primitive], m, {**ports, "y": y}, kept=True))
        return self._names[primitive]

    def instance(self, label: str, component: Component, values: Mapping[str, Value], kept: bool) -> Instance:
        """An instance of the module `label`, which the first `component` of that label defines."""
        ports = ports_of(component)
        label = self._scope + label
        if label not in self._names:
            self._names[label] = f"{self._prefix}_{label}"
            m = component.elaborate(self)
            sync = ClockDomain()
            m.domains.sync = sync  # It has these ports even if it has no register.
            signals = {"clk": sync.clk, "rst": sync.rst}
            signals |= {name: signal for name, (_, signal) in ports.items()}
            self.definitions.append(Definition(self._names[label], m, signals, kept))
        connections = {f"{direction}_{name}": values[name] for name, (direction, _) in ports.items()}
        return Instance(self._names[label], i_clk=ClockSignal(), i_rst=ResetSignal(), **connections)


def ports_of(component: Component) -> dict[str, tuple[str, Signal]]:
    """The direction, "i" or "o", and the signal of each port, by its name in Verilog."""
    return {
        "_".join(path).replace("payload", "data"): ("i" if member.flow == In else "o", signal)
        for path, member, signal in component.signature.flatten(component)
    }


def place_component(m: Module, platform: object, label: str, component: ComponentT) -> ComponentT:
    """Add a clocked submodule, whose ports keep their names in Verilog. `label` is unique in the design."""
    signals = {name: signal for name, (_, signal) in ports_of(component).items()}
    for name, signal in signals.items():
        signal.name = f"{label}_{name}"
    if isinstance(platform, PrimitiveLibrary):
        m.submodules[label] = platform.instance(label, component, signals, kept=False)
    else:
        m.submodules[label] = component
    return component


def place_copy(
    m: Module, platform: object, label: str, number: int, make: Callable[[], Component], **values: Value
) -> None:
    """Add one of many equal clocked submodules, with `values` on its ports. Verilog defines them once."""
    name = f"{label}{number}"
    component = make()
    if isinstance(platform, PrimitiveLibrary):
        m.submodules[name] = platform.instance(label, component, values, kept=True)
        return
    m.submodules[name] = component
    for port, (direction, signal) in ports_of(component).items():
        m.d.comb += signal.eq(values[port]) if direction == "i" else values[port].eq(signal)


def place_primitive(
    m: Module, platform: object, name: str, primitive: Primitive, y: Signal, **inputs: Value
) -> None:
    """Drive `y` with `primitive`, whose instance in Verilog is called `name`."""
    if isinstance(platform, PrimitiveLibrary):
        ports = {f"i_{port}": value for port, value in inputs.items()}
        m.submodules[name] = Instance(platform.module_name(primitive, inputs), **ports, o_y=y)
    else:
        m.d.comb += y.eq(primitive.logic(m, inputs, primitives=False))


def primitive_models(verilog: str) -> str:
    """Simulation models of the vendor primitives that `verilog` instantiates."""
    files = sorted(resources.files(__package__).iterdir(), key=lambda file: file.name)
    return "".join(
        file.read_text()
        for file in files
        if file.name.endswith(".v") and f"\n  {file.name[:-2]} #(" in verilog
    )
