"""Compiled circuits with named ports: how every core but the parallel one uses the arithmetic compiler."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from amaranth import Cat, Module, Signal, Value
from amaranth.lib.wiring import In, Out

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler import Emitter, finish_circuit, logic_cells, new_arithmetic
from hwnn.hdl.compiler.words import ONE, Bits, Word
from hwnn.hdl.lib.control import Block
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.values import joined
from hwnn.spec import Format


class Bus(NamedTuple):
    """A named signal that packs one number per range, the first lowest. Its bits may be stored `inverted`."""

    name: str
    ranges: tuple[ValueRange, ...]
    inverted: bool = False

    @classmethod
    def holding(cls, name: str, words: Iterable[Word]) -> "Bus":
        """Return a bus that is just wide enough for `words`."""
        return cls(name, tuple(ValueRange.holding((word.low, word.high)) for word in words))

    @classmethod
    def of_formats(cls, name: str, formats: Iterable[Format]) -> "Bus":
        """Return a bus of codes of `formats`."""
        return cls(name, tuple(ValueRange(fmt.min_code, fmt.max_code) for fmt in formats))

    @property
    def width(self) -> int:
        return sum(value_range.width for value_range in self.ranges)


class NamedCircuit:
    """A feed-forward circuit with named ports. Add inputs, build with `arithmetic`, add outputs and `finish`.

    Parameters
    ----------
    architecture : Architecture
        The FPGA family, clock and style to compile for.
    effort : float
        How hard common subexpression elimination searches, in annealing steps per weight.

    Attributes
    ----------
    arithmetic : Arithmetic
        Builds sums, comparisons and tables.
    circuit : Circuit
        The cells that have been built.
    inputs, outputs : dict of str to Bits
        The bits of each port, in the order in which the ports were added.
    """

    def __init__(self, architecture: Architecture, effort: float = 0) -> None:
        self._architecture = architecture
        self.arithmetic = new_arithmetic(architecture, effort)
        self.circuit = self.arithmetic.circuit
        self.inputs: dict[str, Bits] = {}
        self.outputs: dict[str, Bits] = {}

    def add_lanes(self, name: str, value_range: ValueRange, lanes: int) -> list[Word]:
        """Add `lanes` numbers to an input port, above any that it has, and return them, lowest first."""
        words = [Word(self.circuit.add_input(value_range.width), *value_range.bounds) for _ in range(lanes)]
        self.inputs[name] = (*self.inputs.get(name, ()), *(bit for word in words for bit in word.bits))
        return words

    def add_input(self, name: str, value_range: ValueRange) -> Word:
        """Add one number to an input port, and return it."""
        return self.add_lanes(name, value_range, 1)[0]

    def read(self, bus: Bus) -> list[Word]:
        """Return the numbers on `bus`, which becomes an input port when it is first read."""
        if bus.name not in self.inputs:
            self.inputs[bus.name] = self.circuit.add_input(bus.width)
        bits = (bit ^ bus.inverted for bit in self.inputs[bus.name])
        return [Word(tuple(islice(bits, number.width)), *number.bounds) for number in bus.ranges]

    def write(self, bus: Bus, words: Sequence[Word]) -> None:
        """Make `bus` an output port that carries `words`. A number that does not fit loses its upper bits."""
        bits: list[int] = []
        for word, value_range in zip(words, bus.ranges, strict=True):
            bits += word.resized(value_range.width)
        self.outputs[bus.name] = tuple(bit ^ bus.inverted for bit in bits)

    def finish(self, architecture: Architecture | None = None) -> "NamedCircuit":
        """Prune and pipeline the circuit, for another `architecture` if one is given, and return it."""
        self.circuit.outputs = tuple(bit for bits in self.outputs.values() for bit in bits)
        finish_circuit(self.circuit, architecture or self._architecture)
        return self

    @property
    def latency(self) -> int:
        """The number of register stages in the finished circuit."""
        return self.circuit.stages

    @cached_property
    def cells(self) -> int:
        """The estimated logic cells of the finished circuit."""
        return logic_cells(self.circuit)

    def unshared_registers(self) -> int:
        """Return the further cells that a register on each output takes, where it shares none with logic."""
        if not self.circuit.family.registers_take_cells:
            return 0
        bits = [bit for bit in self.circuit.outputs if bit > ONE]
        return len(bits) - len({bit for bit in bits if self.circuit.drivers[bit >> 1]})

    def emit(
        self,
        m: Module,
        platform: Any,
        advance: Value,
        inputs: Mapping[str, Value],
        probes: Mapping[tuple[int, int], Signal] | None = None,
    ) -> dict[str, Value]:
        """Build the finished circuit into `m`, with the clock enable `advance`, and return its outputs."""
        emitter = Emitter(m, platform, self.circuit, advance, probes=probes)
        # The circuit has its inputs in the order in which they were added, whatever their ports.
        places = {bit: (name, index) for name, bits in self.inputs.items() for index, bit in enumerate(bits)}
        starts = ((*places[bits[0]], len(bits)) for bits in self.circuit.inputs if bits)
        emitter.emit(joined([Cat(), *(inputs[name][start : start + width] for name, start, width in starts)]))
        return {name: emitter.read(self.latency, bits) for name, bits in self.outputs.items()}


class CircuitComponent(Block):
    """A finished `NamedCircuit` as a module of its own.

    The outputs follow the inputs by `circuit.latency` cycles in which `advance` is high.

    Members
    -------
    advance : In(1)
        The clock enable of all registers.
    <input> : In(width)
        One for each of the circuit's inputs, under its name.
    <output> : Out(width)
        One for each of the circuit's outputs, under its name with `output_prefix` in front.
    probed : Out(width)
        Any probes of the circuit, the first lowest. Each bit is as first computed, with no register.
    """

    def __init__(self, circuit: NamedCircuit, output_prefix: str = "") -> None:
        self._circuit = circuit
        self._output_prefix = output_prefix
        inputs = {name: In(len(bits)) for name, bits in circuit.inputs.items()}
        outputs = {output_prefix + name: Out(len(bits)) for name, bits in circuit.outputs.items()}
        probed = sum(map(len, circuit.circuit.probes.values()))
        if probed:
            outputs["probed"] = Out(probed)
        super().__init__({**inputs, "advance": In(1), **outputs})

    def output(self, name: str) -> Value:
        """Return the port of the circuit's output `name`."""
        return getattr(self, self._output_prefix + name)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        inputs = {name: getattr(self, name) for name in self._circuit.inputs}
        probes = {
            key: Signal(len(bits), name=f"probe{key[1]}")
            for key, bits in self._circuit.circuit.probes.items()
        }
        if probes:
            m.d.comb += self.probed.eq(joined(probes.values()))
        for name, value in self._circuit.emit(m, platform, self.advance, inputs, probes).items():
            m.d.comb += self.output(name).eq(value)
        return m
