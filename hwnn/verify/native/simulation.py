"""The simulator's public classes: `Program` compiles a design to machine code, and `Simulation` runs it."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn._util.garbage_collection import collecting_seldom
from hwnn._util.progress import step
from hwnn.errors import HwnnError
from hwnn.verify.native.codegen import CodeGenerator
from hwnn.verify.native.graph import Bits
from hwnn.verify.native.jit import ALIGNMENT, MachineCode
from hwnn.verify.native.lowering import Lowering
from hwnn.verify.native.schedule import live_nodes
from hwnn.verify.native.state import Memory
from hwnn.verify.native.toggles import Toggles
from hwnn.verify.netlist.design import Design
from hwnn.verify.netlist.flatten import FlatCell, Netlist
from hwnn.verify.packing import Limbs, to_limbs

LANE_COUNTS = 1, 8, 16, 32, 64, 128


class Program:
    """A design compiled to machine code. It holds no state, so simulations and threads can share one.

    Logic that no output and nothing in `watch` depends on is left out.

    Parameters
    ----------
    design : Design
        From `read_design` or `read_user_design`.
    top : str
        The module to simulate.
    lanes : int
        The number of independent copies that run together: 1, 8, 16, 32, 64 or 128.
    clock : str
        The input port on whose rising edge all registers and memories are clocked.
    watch : sequence of str
        The hierarchical names of further signals and memories to keep, such as `core.weights`.
    toggles : str, optional
        The path of an instance whose toggles can be counted, such as "core.", or "" for the top.
    optimise : bool
        Turn this off for a short run. Compiling then takes less time, and each cycle more.

    Attributes
    ----------
    layout : StateLayout
        Where the ports, registers and memories lie in a simulation's state.
    memories : dict of str to Memory
        The watched memories by name.

    Raises
    ------
    HwnnError
        If a name is not in the design, the design passes a limit, or an output depends on something that
        cannot be simulated, such as a latch, a combinational loop or another clock.
    """

    @step("Compiling the simulator")
    def __init__(
        self,
        design: Design,
        top: str,
        *,
        lanes: int = 1,
        clock: str = "clk",
        watch: Sequence[str] = (),
        toggles: str | None = None,
        optimise: bool = True,
    ) -> None:
        if top not in design.modules:
            raise HwnnError(f"the design has no module named {top}")
        if lanes not in LANE_COUNTS:
            raise HwnnError(f"lanes is {lanes}; choose from {', '.join(map(str, LANE_COUNTS))}")
        with collecting_seldom():
            lowering = Lowering(Netlist(design, top), clock, watch)
            generator = CodeGenerator(lowering, lanes, {} if toggles is None else lowering.signals(toggles))
            self.layout = generator.layout
            self.memories = {name: lowering.memories[name] for name in watch if name in lowering.memories}
            text = generator.text
            del lowering, generator  # LLVM can then reuse their memory.
        self.code = MachineCode(text, optimise)


class Simulation:
    """All the lanes of a program, from power-up.

    `simulation[name]` is a live view of a port or of something watched, as limbs shaped (lanes, limbs) for a
    signal and (lanes, words, limbs) for a memory. Inputs and memories can be written through it, and the
    outputs follow at the next `settle` or `run`.

    Parameters
    ----------
    program : Program
        The compiled design.
    seed : int or numpy.random.Generator
        For the bits that have no initial value, which start at random, and differently in each lane.
    zeroed : sequence of str
        Watched memories to start as zeros, which saves time if they are about to be filled.
    """

    def __init__(
        self, program: Program, seed: int | np.random.Generator = 0, zeroed: Sequence[str] = ()
    ) -> None:
        layout = program.layout
        self._code = program.code
        self._layout = layout
        self._state = _aligned_zeros(layout.bytes)
        self._inputs = self._limbs(layout.input_region).reshape(-1, layout.lanes)
        self._outputs = self._limbs(layout.output_region).reshape(-1, layout.lanes)
        self._views = {name: self._inputs[rows].T for name, rows in layout.inputs.items()}
        self._views |= {name: self._outputs[rows].T for name, rows in layout.outputs.items()}
        self._views |= {name: self._words(memory) for name, memory in program.memories.items()}
        rng = np.random.default_rng(seed)
        self._initialise_registers(rng)
        for memory in layout.memories:
            if not any(program.memories[name] is memory for name in zeroed):
                self._initialise_memory(memory, rng)
        self.settle()

    def _limbs(self, region: range) -> Limbs:
        return self._state[region.start : region.stop].view(np.uint32)

    def _words(self, memory: Memory) -> Limbs:
        return self._limbs(self._layout.memories[memory]).reshape(-1, *memory.initial.shape)

    def _initialise_registers(self, rng: np.random.Generator) -> None:
        registers = self._layout.registers
        initial = np.array([register.initial for register in registers], np.uint64)
        undefined = np.array(
            [~register.defined & ((1 << slot.width) - 1) for register, slot in registers.items()], np.uint64
        )
        noise = rng.integers(0, 2**64, (len(registers), self._layout.lanes), np.uint64)
        values = initial[:, None] | (undefined[:, None] & noise)
        slots = list(registers.values())
        for size in {slot.size for slot in slots}:
            indices = [index for index, slot in enumerate(slots) if slot.size == size]
            words = values[indices].astype(f"u{max(size // 8, 1)}")
            raw = np.packbits(words, axis=1, bitorder="little") if size == 1 else words.view(np.uint8)
            offsets = [slots[index].offset for index in indices]
            self._state[np.add.outer(offsets, np.arange(raw.shape[1]))] = raw

    def _initialise_memory(self, memory: Memory, rng: np.random.Generator) -> None:
        words = self._words(memory)
        words[:] = memory.initial
        undefined = ~memory.defined & to_limbs(-1, memory.width)
        if undefined.any():
            words |= undefined & rng.integers(0, 2**32, words.shape, np.uint32)

    def __getitem__(self, name: str) -> Limbs:
        if name not in self._views:
            raise HwnnError(f"{name} is not a port; name it in `watch` when making the Program")
        return self._views[name]

    def settle(self) -> None:
        """Bring the outputs up to date, with no clock edge."""
        self._code.settle(self._state.ctypes.data)

    def run(
        self, cycles: int, inputs: Mapping[str, ArrayLike] | None = None, observe: bool = False
    ) -> dict[str, Limbs]:
        """Run for some clock cycles.

        Parameters
        ----------
        cycles : int
            The number of rising edges.
        inputs : mapping of str to array_like, optional
            Limbs for some input ports, shaped (cycles, lanes, limbs) or so that they broadcast to that.
            Other inputs keep their values.
        observe : bool
            Whether the values just before each edge count towards `toggles`.

        Returns
        -------
        dict of str to ndarray
            Each output and watched signal just before each edge, as limbs shaped (cycles, lanes, limbs).
        """
        inputs = inputs or {}
        for name in inputs:
            if name not in self._layout.inputs:
                raise HwnnError(f"the design has no input named {name}")
        stimuli = np.empty((cycles, *self._inputs.shape), np.uint32)
        records = np.empty((cycles, *self._outputs.shape), np.uint32)
        for name, rows in self._layout.inputs.items():
            stimuli[:, rows].swapaxes(1, 2)[:] = inputs.get(name, self[name])
        seen = self._seen.ctypes.data if observe else None
        self._code.run(self._state.ctypes.data, stimuli.ctypes.data, records.ctypes.data, cycles, seen)
        self.settle()
        return {name: records[:, rows].swapaxes(1, 2) for name, rows in self._layout.outputs.items()}

    @cached_property
    def _seen(self) -> NDArray[np.uint8]:
        """The bits of the state that have been 1, and those that have been 0."""
        return _aligned_zeros(2 * self._layout.bytes).reshape(2, -1)

    def toggles(self, lanes: int | None = None) -> Toggles:
        """Return what has toggled in the observed runs, in any of the first `lanes`, or by default in any."""
        ones, zeros = self._seen
        return self._layout.probes.read(ones, zeros, lanes or self._layout.lanes)


def _aligned_zeros(size: int) -> NDArray[np.uint8]:
    padded = np.zeros(size + ALIGNMENT, np.uint8)
    start = -padded.ctypes.data % ALIGNMENT
    return padded[start : start + size]


def check_refusals(design: Design, top: str) -> None:
    """Raise `HwnnError` if an output depends on a latch, a loop, or source that tools read differently.

    Compiling a `Program` does this too. It is for a check that runs in another simulator.
    """
    lowering = _AnyClockLowering(Netlist(design, top), "", ())
    live_nodes(lowering.graph.nodes, lowering.outputs.values(), ())


class _AnyClockLowering(Lowering):
    """A lowering that takes registers on any clock, as another simulator can run them."""

    def _if_clocked(self, cell: FlatCell, bits: Bits, idle: Bits) -> Bits:
        return bits
