"""The compiler's back end: a pipelined circuit as Amaranth, with its registers."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from amaranth import Const, Module, Signal, Value

from hwnn.hdl.compiler.cells import Cell
from hwnn.hdl.compiler.circuit import Circuit, readers
from hwnn.hdl.compiler.words import ONE, Bit, Bits
from hwnn.hdl.primitives import Primitive, place_primitive
from hwnn.hdl.values import joined
from hwnn.hdl.verilog import UNINITIALISED, buffered


@dataclass(eq=False)
class _NetBundle:
    """A signal, and the bits that it carries. Its registers are named after `stem`."""

    signal: Signal
    bits: Bits
    stem: str


class _NetSource(NamedTuple):
    """Where a stage finds a net: at one bit of a bundle."""

    bundle: _NetBundle
    position: int


@dataclass
class _BitRun:
    """Consecutive bits of a bundle from `start`, each inverted or not. With no bundle, they are constants."""

    bundle: _NetBundle | None
    start: int
    inversions: list[int]

    def is_followed_by(self, bundle: _NetBundle | None, position: int) -> bool:
        return self.bundle is bundle and (bundle is None or position == self.start + len(self.inversions))

    def value(self) -> Value:
        width = len(self.inversions)
        mask = sum(invert << position for position, invert in enumerate(self.inversions))
        if self.bundle is None:
            return Const(mask, width)
        value = self.bundle.signal
        if width != len(self.bundle.bits):
            value = value[self.start : self.start + width]
        if all(self.inversions):
            return ~value
        return value ^ Const(mask, width) if mask else value


class Emitter:
    """Adds a circuit to an Amaranth module. A register is made when a later stage first reads a net.

    Parameters
    ----------
    m : Module
        The module to add to.
    platform : object
        The one that was passed to `elaborate`.
    circuit : Circuit
        From `finish_circuit`.
    advance : Signal
        The registers load when this is high. None of them has a reset.
    finish : Signal, optional
        If given, the last stage's registers load when this is high instead.
    probes : mapping, optional
        A signal to drive with each of the circuit's probes.
    """

    def __init__(
        self,
        m: Module,
        platform: object,
        circuit: Circuit,
        advance: Signal,
        finish: Signal | None = None,
        probes: Mapping[tuple[int, int], Signal] | None = None,
    ) -> None:
        self.m = m
        self.platform = platform
        self.circuit = circuit
        self._probes = probes or {}
        self._advance = advance
        self._finish = advance if finish is None else finish
        self._name_uses = Counter(map(_full_name, circuit.cells))
        self._name_counts: Counter[str] = Counter()
        # For each net: the stage that computes it, the last that reads it, and its source in each between.
        self._first_stage: dict[int, int] = {}
        self._last_stage = {net: max(stages) for net, stages in readers(circuit).items()}
        self._sources: dict[int, list[_NetSource]] = {}
        # The registers' assignments, by whether they are the last stage's. Each group takes one `If`.
        self._loads: defaultdict[bool, list[object]] = defaultdict(list)

    def emit(self, payload: Value) -> Value:
        """Build the circuit on `payload`, which holds its inputs, the first lowest. Return its outputs."""
        circuit = self.circuit
        order = {cell: index for index, cell in enumerate([None, *circuit.cells])}
        probes_after = defaultdict(list)
        for key, bits in circuit.probes.items():
            last = max((circuit.drivers[bit >> 1] for bit in bits), key=order.__getitem__)
            probes_after[last].append(key)
        start = 0
        for index, bits in enumerate(circuit.inputs):
            element = self.define(f"x{index}", bits, 0)
            self.m.d.comb += element.eq(buffered(payload[start : start + len(bits)]))
            start += len(bits)
        for cell in order:
            if cell is not None:
                cell.build(_EmitterCellBuilder(self, cell, self._unique_name(cell)))
            for key in probes_after[cell]:
                self._drive_probe(self._probes[key], circuit.probes[key])
        answer = self.read(circuit.stages, circuit.outputs)
        for is_last, loads in self._loads.items():
            with self.m.If(self._finish if is_last else self._advance):
                self.m.d.sync += loads
        return answer

    def read(self, stage: int | None, bits: Sequence[Bit]) -> Value:
        """`bits` as `stage` sees them, or with None as they are first computed, in the fewest slices."""
        runs: list[_BitRun] = []
        for bit in bits:
            bundle, position = self._source(bit >> 1, stage) if bit > ONE else (None, 0)
            invert = bit ^ bundle.bits[position] if bundle else bit
            if runs and runs[-1].is_followed_by(bundle, position):
                runs[-1].inversions.append(invert)
            else:
                runs.append(_BitRun(bundle, position, [invert]))
        return joined(run.value() for run in runs)

    def define(self, name: str, bits: Bits, stage: int) -> Signal:
        """A new signal that carries `bits` in `stage`, for the caller to drive."""
        signal = Signal(len(bits), name=name)
        self._first_stage.update((bit >> 1, stage) for bit in bits)
        self._publish(_NetBundle(signal, bits, name))
        return signal

    def _unique_name(self, cell: Cell) -> str:
        name = _full_name(cell)
        number = self._name_counts[name]
        self._name_counts[name] += 1
        return name if self._name_uses[name] == 1 else f"{name}{number}"

    def _publish(self, bundle: _NetBundle) -> None:
        """From now on, read the bundle's bits from it."""
        for position, bit in reversed(list(enumerate(bundle.bits))):
            if bit > ONE:
                self._sources.setdefault(bit >> 1, [])[:1] = [_NetSource(bundle, position)]

    def _drive_probe(self, signal: Signal, bits: Bits) -> None:
        self.m.d.comb += signal.eq(buffered(self.read(None, bits)))
        self._publish(_NetBundle(signal, bits, signal.name))

    def _source(self, net: int, stage: int | None) -> _NetSource:
        sources = self._sources[net]
        if stage is None:
            return sources[0]
        first = self._first_stage[net]
        if self.circuit.inputs_held:  # Then one register serves all later stages, and an input needs none.
            stage = min(stage, first + 1 if self.circuit.drivers[net] else first)
        while first + len(sources) <= stage:
            self._register(sources[-1].bundle, first + len(sources))
        return sources[stage - first]

    def _register(self, bundle: _NetBundle, stage: int) -> None:
        """Carry into `stage` those bits of `bundle` that it or a later one reads."""

        def needs_register(net: int) -> bool:
            next_stage = self._first_stage[net] + len(self._sources[net])
            return next_stage == stage <= self._last_stage.get(net, 0)

        waiting = {bit >> 1: bit for bit in reversed(bundle.bits) if bit > ONE and needs_register(bit >> 1)}
        bits = tuple(self.circuit.wire(bit) for bit in reversed(waiting.values()))
        is_last = stage == self.circuit.stages
        attributes = {} if is_last or self.circuit.initialised else UNINITIALISED
        register = Signal(len(bits), name=f"{bundle.stem}_stage{stage}", reset_less=True, attrs=attributes)
        self._loads[is_last].append(register.eq(self.read(stage - 1, bits)))
        delayed = _NetBundle(register, bits, bundle.stem)
        for position, bit in enumerate(bits):
            self._sources[bit >> 1].append(_NetSource(delayed, position))


def _full_name(cell: Cell) -> str:
    """A cell with no name stands for its whole scope."""
    return "_".join((*cell.scope, cell.name) if cell.name else cell.scope)


class _EmitterCellBuilder:
    """The `CellBuilder` for one cell."""

    def __init__(self, emitter: Emitter, cell: Cell, name: str) -> None:
        self._emitter = emitter
        self._cell = cell
        self.m = emitter.m
        self.name = name
        self.family = emitter.circuit.family

    def read(self, bits: Sequence[Bit]) -> Value:
        return self._emitter.read(self._cell.stage, bits)

    def wires(self, bits: Bits) -> Bits:
        return tuple(map(self._emitter.circuit.wire, bits))

    def drive(self, value: Value, suffix: str = "", bits: Bits | None = None) -> None:
        signal = self._emitter.define(self.name + suffix, bits or self._cell.outputs, self._cell.stage)
        self.m.d.comb += signal.eq(value)

    def instantiate(self, primitive: Primitive, y: Bits, *, kept: bool = True, **inputs: Bits) -> None:
        values = {port: self.read(bits) for port, bits in inputs.items()}
        signal = self._emitter.define(f"{self.name}_y", y, self._cell.stage)
        platform = self._emitter.platform if kept else None  # With no platform, the logic goes in line.
        place_primitive(self.m, platform, self.name, primitive, signal, **values)
