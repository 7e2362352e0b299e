"""A scheduled circuit as Amaranth."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from amaranth import Const, Module, Signal, Value

from hwnn.hdl.compiler.cells import Cell
from hwnn.hdl.compiler.circuit import Circuit
from hwnn.hdl.compiler.cost import readers
from hwnn.hdl.compiler.words import ONE, Bit, Bits
from hwnn.hdl.primitives import Primitive, place_part
from hwnn.hdl.values import joined
from hwnn.hdl.verilog import UNINITIALISED, buffered

Scope = tuple[str, ...]


@dataclass(eq=False)
class _Bus:
    """A signal, the module that drives it, and the bits that it carries. `stem` names its registers."""

    signal: Signal
    scope: Scope
    bits: Bits
    stem: str


class _Tap(NamedTuple):
    bus: _Bus
    place: int


class Emitter:
    """Puts a circuit into the module `top`, with a submodule for each scope if it is `nested`.

    Registers load when `advance` is high, and the last ones when `finish` is, if that is given. `probes` are
    driven with the neurons' outputs.
    """

    def __init__(
        self,
        top: Module,
        platform: object,
        circuit: Circuit,
        advance: Signal,
        finish: Signal | None = None,
        probes: Mapping[tuple[int, int], Signal] | None = None,
    ) -> None:
        self.platform, self.circuit, self._probes = platform, circuit, probes or {}
        self._advance, self._finish = advance, advance if finish is None else finish
        self._modules: dict[Scope, Module] = {(): top}
        self._name_uses = Counter(map(self._place, circuit.cells))
        self._numbers: Counter[tuple[Scope, str]] = Counter()
        # By net: the stage that computes it, the last that reads it, and where each stage finds it.
        self._born: dict[int, int] = {}
        self._last_read = {net: max(stages) for net, stages in readers(circuit).items()}
        self._taps: dict[int, list[_Tap]] = {}
        # The registers' assignments, by module and by whether they are the last. Each group takes one `If`.
        self._loads: defaultdict[tuple[Scope, bool], list[object]] = defaultdict(list)

    def emit(self, payload: Value) -> Value:
        """Build the circuit on the input `payload`, and return its answer."""
        circuit, start = self.circuit, 0
        position = {cell: index for index, cell in enumerate([None, *circuit.cells])}
        probes_after = defaultdict(list)
        for key, bits in circuit.probes.items():
            last = max((circuit.drivers[bit >> 1] for bit in bits), key=position.__getitem__)
            probes_after[last].append(key)
        for index, bits in enumerate(circuit.inputs):
            element = self.define((), f"x{index}", bits, 0)
            self.module(()).d.comb += element.eq(buffered(payload[start : start + len(bits)]))
            start += len(bits)
        for cell in position:
            scope: Scope = ()
            if cell is not None:
                scope, name = self._place(cell)
                cell.build(_Site(self, cell, scope, self._unique(scope, name)))
            for key in probes_after[cell]:
                self._probe(key, scope)
        answer = self.read(circuit.stages, circuit.outputs)
        for (scope, is_last), loads in self._loads.items():
            with (m := self.module(scope)).If(self._finish if is_last else self._advance):
                m.d.sync += loads
        return answer

    def _place(self, cell: Cell) -> tuple[Scope, str]:
        return (cell.scope, cell.name) if self.circuit.nested else ((), "_".join((*cell.scope, cell.name)))

    def module(self, scope: Scope) -> Module:
        if scope not in self._modules:
            self._modules[scope] = self.module(scope[:-1]).submodules[scope[-1]] = Module()
        return self._modules[scope]

    def _unique(self, scope: Scope, name: str) -> str:
        self._numbers[scope, name] += 1
        return name if self._name_uses[scope, name] == 1 else f"{name}{self._numbers[scope, name] - 1}"

    def define(self, scope: Scope, name: str, bits: Bits, stage: int) -> Signal:
        """A new signal that carries `bits`, for the caller to drive."""
        signal = Signal(len(bits), name=name)
        self._born.update((bit >> 1, stage) for bit in bits)
        self._publish(_Bus(signal, scope, bits, name))
        return signal

    def _publish(self, bus: _Bus) -> None:
        """From now on, read the bus's bits from it."""
        for place, bit in reversed(list(enumerate(bus.bits))):
            if bit > ONE:
                self._taps.setdefault(bit >> 1, [])[:1] = [_Tap(bus, place)]

    def _probe(self, key: tuple[int, int], scope: Scope) -> None:
        signal, bits = self._probes[key], self.circuit.probes[key]
        value = self.read(None, bits)
        if scope:
            port = Signal(len(bits), name=f"{signal.name}_out")
            self.module(scope).d.comb += port.eq(buffered(value))
            value = port
        self._modules[()].d.comb += signal.eq(buffered(value))
        self._publish(_Bus(signal, (), bits, signal.name))

    def _tap(self, net: int, stage: int | None) -> _Tap:
        taps, born = self._taps[net], self._born[net]
        if stage is not None and self.circuit.steady:  # Then one register serves all later stages.
            stage = min(stage, born + (self.circuit.drivers[net] is not None))
        while stage is not None and born + len(taps) <= stage:
            self._register(taps[-1].bus, born + len(taps))
        return taps[0 if stage is None else stage - born]

    def _register(self, bus: _Bus, stage: int) -> None:
        """Carry into `stage` those bits of `bus` that it or a later one reads."""
        waiting = {
            bit >> 1: bit
            for bit in reversed(bus.bits)
            if bit > ONE
            and self._born[bit >> 1] + len(self._taps[bit >> 1]) == stage <= self._last_read.get(bit >> 1, 0)
        }
        bits = tuple(self.circuit.wire(bit) for bit in reversed(waiting.values()))
        last = stage == self.circuit.stages
        attributes = {} if last or self.circuit.initialised else UNINITIALISED
        register = Signal(len(bits), name=f"{bus.stem}_stage{stage}", reset_less=True, attrs=attributes)
        self._loads[bus.scope, last].append(register.eq(self.read(stage - 1, bits)))
        delayed = _Bus(register, bus.scope, bits, bus.stem)
        for place, bit in enumerate(bits):
            self._taps[bit >> 1].append(_Tap(delayed, place))

    def read(self, stage: int | None, bits: Sequence[Bit]) -> Value:
        """`bits` as `stage` sees them, or else as they are first computed, in as few slices as possible."""
        runs: list[tuple[_Bus | None, int, list[int]]] = []
        for bit in bits:
            bus, place = self._tap(bit >> 1, stage) if bit > ONE else (None, 0)
            invert = bit ^ bus.bits[place] if bus else bit
            if runs and runs[-1][0] is bus and (bus is None or place == runs[-1][1] + len(runs[-1][2])):
                runs[-1][2].append(invert)
            else:
                runs.append((bus, place, [invert]))
        return joined(_run_value(*run) for run in runs)


class _Site:
    def __init__(self, emitter: Emitter, cell: Cell, scope: Scope, name: str) -> None:
        self._emitter, self._cell, self._scope = emitter, cell, scope
        self.m, self.name, self.family = emitter.module(scope), name, emitter.circuit.family

    def read(self, bits: Sequence[Bit]) -> Value:
        return self._emitter.read(self._cell.stage, bits)

    def wires(self, bits: Bits) -> Bits:
        return tuple(map(self._emitter.circuit.wire, bits))

    def drive(self, value: Value, suffix: str = "", bits: Bits | None = None) -> None:
        signal = self._emitter.define(self._scope, self.name + suffix, self._cell.outputs, self._cell.stage)
        self.m.d.comb += signal.eq(value)

    def instantiate(self, part: Primitive, y: Bits, *, kept: bool = True, **inputs: Bits) -> None:
        values = {port: self.read(bits) for port, bits in inputs.items()}
        signal = self._emitter.define(self._scope, f"{self.name}_y", y, self._cell.stage)
        place_part(self.m, self._emitter.platform if kept else None, self.name, part, signal, **values)


def _run_value(bus: _Bus | None, start: int, inverts: list[int]) -> Value:
    mask, width = sum(invert << place for place, invert in enumerate(inverts)), len(inverts)
    if bus is None:
        return Const(mask, width)
    value = bus.signal if width == len(bus.bits) else bus.signal[start : start + width]
    return ~value if all(inverts) else value ^ Const(mask, width) if mask else value
