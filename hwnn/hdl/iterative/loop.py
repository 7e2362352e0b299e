"""What a looping core does, apart from its handshakes.

A compiled circuit between named signals.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from amaranth import Cat, Module
from amaranth.lib.wiring import In, Out
from numpy.typing import NDArray

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler import Emitter, finish_circuit, logic_cells, new_arithmetic
from hwnn.hdl.compiler.arithmetic import LinearCombination
from hwnn.hdl.compiler.cost import CONSTANT_CELLS
from hwnn.hdl.compiler.network import EFFORT, EFFORT_A_WEIGHT
from hwnn.hdl.compiler.words import ONE, Bit, Bits, Word
from hwnn.hdl.families import Resources
from hwnn.hdl.lib.control import Block
from hwnn.hdl.lib.memory import Storage
from hwnn.hdl.lib.ranges import BIT, ValueRange
from hwnn.limits import MAX_PARALLEL_WEIGHTS
from hwnn.spec import Format


class Bus(NamedTuple):
    """A signal that holds a number for each of `spans`, the first lowest. It may store them `inverted`."""

    name: str
    spans: tuple[ValueRange, ...]
    inverted: bool = False

    @classmethod
    def holding(cls, name: str, words: Iterable[Word]) -> "Bus":
        return cls(name, tuple(ValueRange.holding((word.low, word.high)) for word in words))

    @property
    def width(self) -> int:
        return sum(span.width for span in self.spans)


class CompiledLogic:
    """It `reads` and `writes` buses, by name. `effort` is that of the search for shared sums."""

    def __init__(self, architecture: Architecture, effort: float = 0) -> None:
        self.arithmetic = new_arithmetic(architecture, effort)
        self.circuit = self.arithmetic.circuit
        # In a loop, an unknown value in a simulator would never go away.
        self.circuit.initialised = True
        self.reads: dict[str, Bits] = {}
        self.writes: dict[str, Bits] = {}

    def read(self, bus: Bus) -> list[Word]:
        if bus.name not in self.reads:
            self.reads[bus.name] = self.circuit.add_input(bus.width)
        bits = (bit ^ bus.inverted for bit in self.reads[bus.name])
        return [Word(tuple(islice(bits, span.width)), span.low, span.high) for span in bus.spans]

    def write(self, bus: Bus, words: Sequence[Word]) -> None:
        """A number that the bus cannot hold loses its upper bits."""
        pairs = zip(words, bus.spans, strict=True)
        self.writes[bus.name] = tuple(
            bit ^ bus.inverted for word, span in pairs for bit in word.resized(span.width)
        )

    def finish(self, architecture: Architecture) -> int:
        """Cut it into stages, and return how many."""
        self.circuit.outputs = tuple(bit for bits in self.writes.values() for bit in bits)
        return finish_circuit(self.circuit, architecture).stages


class LogicBlock(Block):
    """It has a port for each bus that is read, and `new_` and its name for each that is written."""

    def __init__(self, logic: CompiledLogic) -> None:
        self._logic = logic
        inputs = {name: In(len(bits)) for name, bits in logic.reads.items()}
        outputs = {f"new_{name}": Out(len(bits)) for name, bits in logic.writes.items()}
        super().__init__({"advance": In(1), **inputs, **outputs})

    def elaborate(self, platform: Any) -> Module:
        m, logic = Module(), self._logic
        emitter = Emitter(m, platform, logic.circuit, self.advance)
        emitter.emit(Cat(getattr(self, name) for name in logic.reads))
        for name, bits in logic.writes.items():
            m.d.comb += getattr(self, f"new_{name}").eq(emitter.read(logic.circuit.stages, bits))
        return m


STOP = Bus("stop", (BIT,))
_CONTROL_CELLS = 8
# Sums of single bits gain less from a long search than a dense layer's do.
_SHARE_OF_EFFORT = 0.1


class LoopRom(NamedTuple):
    """`bus` shows the row that the register `address` named `storage.delay` steps ago."""

    bus: Bus
    address: Bus
    rows: list[int]
    storage: Storage


class Loop:
    """Registers, and four circuits about them.

    `start` reads the `inputs`, and writes the registers' first values. `step` writes their next ones, and
    `STOP` in the last step, of which there are `most_steps` or fewer. `ahead` is a pipeline that moves on
    once a step, for work that need not hold the loop up: what it writes reaches `step` some steps later.
    `answer` is the wiring from the registers to the outputs.
    """

    def __init__(self, formats: Sequence[Format], architecture: Architecture, effort: float = 0) -> None:
        self.architecture = architecture
        self.start, self.answer = CompiledLogic(architecture), CompiledLogic(architecture)
        self.step, self.ahead = CompiledLogic(architecture, effort), CompiledLogic(architecture, effort)
        self.inputs = self.start.read(_bus_of("inputs", formats))
        # By register: how many steps it keeps its first value.
        self.waits: dict[str, int] = {}
        self.rom: LoopRom | None = None
        self.most_steps, self.stops_early, self.cycles_a_step = 0, False, 0

    def register(self, name: str, spans: Sequence[ValueRange], first: int = 0, wait: int = 0) -> Bus:
        return self.load(Bus(name, tuple(spans)), [Word.constant(first)] * len(spans), wait)

    def load(self, bus: Bus, first: Sequence[Word], wait: int = 0) -> Bus:
        """Make `bus` a register. It keeps its `first` values for `wait` steps, and until it is written."""
        self.start.write(bus, first)
        self.waits[bus.name] = wait
        return bus

    def flag(self, name: str, following: Bit, first: int = 0, wait: int = 0) -> Bit:
        """A bit of `step`, a step later."""
        self.step.write(bus := self.register(name, [BIT], first, wait), [Word.of_bit(following)])
        return self.step.read(bus)[0].bits[0]

    def counter(self, name: str, limit: int, first: int = 0, wait: int = 0) -> Bus:
        """A register for `count`, from 0 to `limit` - 1."""
        return self.register(name, [ValueRange.holding([limit - 1])], first, wait)

    def count(self, counter: Bus, enable: Bit = ONE, *, wraps: bool = False) -> Bit:
        """Add `enable` to a counter in each step, and return whether it is at its highest."""
        step, (value,) = self.step, self.step.read(counter)
        last = step.circuit.equals(f"{counter.name}_is_last", value.bits, value.high)
        more = step.arithmetic.value(
            LinearCombination.of((1, 1), (value, Word.of_bit(enable))), name=counter.name
        )
        if wraps and value.high & value.high + 1:
            more = step.circuit.either(counter.name, last, Word.constant(0), more)
        step.write(counter, [more])
        return last

    def finish(self, stop: Bit, outputs: Sequence[Word], formats: Sequence[Format]) -> "Loop":
        """`ahead` must be finished already, as its delay shapes the rest."""
        self.step.write(STOP, [Word.of_bit(stop)])
        self.answer.write(_bus_of("outputs", formats), outputs)
        for logic in self.start, self.answer:
            logic.finish(replace(self.architecture, stages=0, mhz=None))
        # A step that is too long for a cycle takes several. Its last registers are the loop's own.
        self.step.circuit.steady = True
        self.cycles_a_step = self.step.finish(self.architecture)
        self.step.circuit.stages -= 1
        return self

    @property
    def circuits(self) -> dict[str, CompiledLogic]:
        named = {"start": self.start, "ahead": self.ahead, "step": self.step, "answer": self.answer}
        return {name: logic for name, logic in named.items() if logic.writes}

    @property
    def resources(self) -> Resources:
        family, drivers = self.architecture.target, self.step.circuit.drivers
        cells = sum(logic_cells(logic.circuit) - CONSTANT_CELLS for logic in self.circuits.values())
        for name, firsts in self.start.writes.items():
            following = self.step.writes.get(name)
            for first, bit in zip(firsts, following or firsts, strict=True):
                if following and first > ONE:  # A LUT chooses between them.
                    cells += 1
                elif bit > ONE and not (following and drivers[bit >> 1]):
                    cells += family.registers_take_cells
        total = Resources(cells + _CONTROL_CELLS + 2 * max(self.waits.values()) + self.cycles_a_step)
        if rom := self.rom:
            delaying = rom.bus.width * (rom.storage.delay - 1) * family.registers_take_cells
            total += rom.storage.cost + Resources(delaying * (not rom.storage.cost.cells))
        return total


def sharing_effort(weights: NDArray[np.int64], remedy: str) -> float:
    """For a layer whose weights are built into its logic."""
    if (count := np.count_nonzero(weights)) > MAX_PARALLEL_WEIGHTS:
        raise HwnnError(
            f"{count:,} non-zero weights are past the limit of {MAX_PARALLEL_WEIGHTS:,}; {remedy}"
        )
    return min(EFFORT_A_WEIGHT, EFFORT / max(int(count), 1)) * _SHARE_OF_EFFORT


def _bus_of(name: str, formats: Sequence[Format]) -> Bus:
    return Bus(name, tuple(ValueRange(each.min_code, each.max_code) for each in formats))
