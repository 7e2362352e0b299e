"""The register-transfer description of an iterative layer: its registers and their next-state logic."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler.arithmetic import add_terms
from hwnn.hdl.compiler.circuit import CONSTANT_CELLS
from hwnn.hdl.compiler.words import ONE, Bit, Word
from hwnn.hdl.families import Resources
from hwnn.hdl.lib.circuit import Bus, NamedCircuit
from hwnn.hdl.lib.memory import Storage
from hwnn.hdl.lib.ranges import BIT, ValueRange
from hwnn.spec import Format

STOP = Bus("stop", (BIT,))
_CONTROL_CELLS = 8


class LoopRom(NamedTuple):
    """A ROM. `bus` carries the row that the register `address` selected `storage.delay` steps ago."""

    bus: Bus
    address: Bus
    rows: list[int]
    storage: Storage


class Loop:
    """A set of registers and the four circuits around them. A layer builds into those, then calls `finish`.

    Parameters
    ----------
    formats : sequence of Format
        The formats of the layer's inputs.
    architecture : Architecture
    effort : float
        The effort of common subexpression elimination in `step` and `ahead`.

    Attributes
    ----------
    start : NamedCircuit
        Computes the registers' initial values from `inputs`, combinationally.
    step : NamedCircuit
        Computes the registers' next values, and `STOP`, which is high in the last step.
    ahead : NamedCircuit
        A look-ahead pipeline that advances once per step, for work that need not be on the loop's critical
        path. Its outputs reach `step` some steps later.
    answer : NamedCircuit
        Computes the layer's outputs from the registers, combinationally.
    inputs : list of Word
        The layer's inputs, as `start` reads them.
    waits : dict of str to int
        For each register, the number of steps for which it keeps its initial value.
    data_registers : set of str
        The registers that hold data even if no input reaches them. The stream prover abstracts them away.
    rom : LoopRom or None
        A ROM that the circuits read.
    max_steps : int
        The most steps per vector.
    stops_early : bool
        Whether a vector may take fewer.
    cycles_per_step : int
        The clock cycles that `step` needs, as a multicycle path.
    """

    def __init__(self, formats: Sequence[Format], architecture: Architecture, effort: float = 0) -> None:
        self.architecture = architecture
        self.start = self.new_circuit()
        self.step = self.new_circuit(effort)
        self.ahead = self.new_circuit(effort)
        self.answer = self.new_circuit()
        self.inputs = self.start.read(Bus.of_formats("inputs", formats))
        self.waits: dict[str, int] = {}
        self.data_registers: set[str] = set()
        self.rom: LoopRom | None = None
        self.max_steps = 0
        self.stops_early = False
        self.cycles_per_step = 0

    def new_circuit(self, effort: float = 0) -> NamedCircuit:
        """Return an empty circuit whose registers have initial values, as an X would circulate for ever."""
        logic = NamedCircuit(self.architecture, effort)
        logic.circuit.initialised = True
        return logic

    def load(self, bus: Bus, initial: Sequence[Word], wait: int = 0, *, is_data: bool = False) -> Bus:
        """Make `bus` a register, and with `is_data` one of the `data_registers`.

        It keeps its `initial` values for `wait` steps, and until it is written.
        """
        self.start.write(bus, initial)
        self.waits[bus.name] = wait
        if is_data:
            self.data_registers.add(bus.name)
        return bus

    def register(self, name: str, ranges: Sequence[ValueRange], initial: int = 0, wait: int = 0) -> Bus:
        """Add a register of one number per range, each of which starts at the constant `initial`."""
        return self.load(Bus(name, tuple(ranges)), [Word.constant(initial)] * len(ranges), wait)

    def flag(self, name: str, bit: Bit, initial: int = 0, wait: int = 0) -> Bit:
        """Return a `bit` of `step`, delayed by one step."""
        bus = self.register(name, [BIT], initial, wait)
        self.step.write(bus, [Word.of_bit(bit)])
        return self.step.read(bus)[0].bits[0]

    def counter(self, name: str, limit: int, initial: int = 0, wait: int = 0) -> Bus:
        """Add a register for `count`, which holds 0 to `limit` - 1."""
        return self.register(name, [ValueRange.holding([limit - 1])], initial, wait)

    def count(self, counter: Bus, enable: Bit = ONE, *, wraps: bool = False) -> Bit:
        """Add `enable` to a counter in each step, and return whether the counter is at its maximum.

        With `wraps`, 0 follows the maximum, and `enable` must be `ONE`.
        """
        step = self.step
        (value,) = step.read(counter)
        is_last = step.circuit.equals(f"{counter.name}_is_last", value.bits, value.high)
        following = add_terms(step.arithmetic, [(1, value), (1, Word.of_bit(enable))], counter.name)
        wraps_by_itself = (value.high + 1).bit_count() == 1
        if wraps and not wraps_by_itself:
            following = step.circuit.mux(counter.name, is_last, Word.constant(0), following)
        step.write(counter, [following])
        return is_last

    def finish(self, stop: Bit, outputs: Sequence[Word], formats: Sequence[Format]) -> "Loop":
        """Finish all circuits but `ahead`, which must be finished already, as its latency shapes the rest."""
        self.step.write(STOP, [Word.of_bit(stop)])
        self.answer.write(Bus.of_formats("outputs", formats), outputs)
        combinational = replace(self.architecture, stages=0, mhz=None)
        self.start.finish(combinational)
        self.answer.finish(combinational)
        # A step that is too long for one cycle takes several. Its last registers are the loop's own.
        self.step.circuit.inputs_held = True
        self.cycles_per_step = self.step.finish().latency
        self.step.circuit.stages -= 1
        return self

    @property
    def circuits(self) -> dict[str, NamedCircuit]:
        """The circuits that have outputs, by name."""
        circuits = {"start": self.start, "ahead": self.ahead, "step": self.step, "answer": self.answer}
        return {name: logic for name, logic in circuits.items() if logic.outputs}

    @property
    def resources(self) -> Resources:
        """The estimated size of the core that runs this loop."""
        cells = sum(logic.cells - CONSTANT_CELLS for logic in self.circuits.values())
        cells += sum(map(self._register_cells, self.waits))
        cells += _CONTROL_CELLS + 2 * max(self.waits.values()) + self.cycles_per_step
        if not self.rom:
            return Resources(cells)
        storage = self.rom.storage
        if self.architecture.target.registers_take_cells and not storage.cost.cells:
            cells += self.rom.bus.width * (storage.delay - 1)
        return Resources(cells) + storage.cost

    def _register_cells(self, name: str) -> int:
        """The logic cells that a register takes beyond those of the circuits around it."""
        initial_bits = self.start.outputs[name]
        next_bits = self.step.outputs.get(name)
        cells = 0
        for initial, bit in zip(initial_bits, next_bits or initial_bits, strict=True):
            shares_a_cell = next_bits and self.step.circuit.drivers[bit >> 1]
            needs_multiplexer = next_bits and initial > ONE
            needs_own_cell = bit > ONE and not shares_a_cell and self.architecture.target.registers_take_cells
            if needs_multiplexer or needs_own_cell:
                cells += 1
        return cells
