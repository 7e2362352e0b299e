"""Compiling a design to machine code, and running it.

The reader's refusals, for a check in which the native simulator takes no part.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn._util.garbage_collection import collecting_seldom
from hwnn._util.progress import step
from hwnn.errors import HwnnError
from hwnn.verify.limbs import Limbs, to_limbs
from hwnn.verify.native.codegen import CodeGenerator
from hwnn.verify.native.graph import Bits
from hwnn.verify.native.jit import MachineCode
from hwnn.verify.native.llvm import ALIGNMENT
from hwnn.verify.native.lowering import Lowering
from hwnn.verify.native.schedule import needed
from hwnn.verify.native.toggles import Toggles
from hwnn.verify.netlist.design import Design
from hwnn.verify.netlist.flatten import FlatCell, Netlist


class _AnyClock(Lowering):
    """Another simulator can run registers on any clock, so what they take still matters."""

    def _at_clock(self, cell: FlatCell, bits: Bits, idle: Bits) -> Bits:
        return bits


def check_refusals(design: Design, top: str) -> None:
    """Raise if an output depends on a latch, a loop, or source that tools read differently."""
    lowering = _AnyClock(Netlist(design, top), "", ())
    plan, _ = needed(lowering.graph.nodes, lowering.outputs.values(), ())
    for node in plan.nodes.values():
        if node.operation == "refused":
            raise HwnnError(node.detail())


LANE_COUNTS = (1, 8, 16, 32, 64, 128)


class Program:
    """The module `top` as machine code for `lanes` independent copies. Threads can share one.

    Its outputs can always be read. `watch` names other signals and memories to keep, such as
    `core.weights`. Logic that none of these depend on is left out.
    `toggles` is the path of an instance whose toggles can be counted, such as "core.", or "" for the top.
    For a short run, turn `optimise` off: compiling then takes less time, and each cycle more.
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
            del lowering, generator
        self.code = MachineCode(text, optimise)


class Simulation:
    """A program's lanes from power-up. Whatever has no initial value starts at random, by `seed`.

    `simulation[name]` is a view of limbs: (lanes, limbs) for a signal, and (lanes, words, limbs)
    for a memory. Write to inputs and memories; outputs follow at the next `settle` or `run`.
    The watched memories named in `zeroed` start as zeros, which saves time if they are about to be filled.
    """

    def __init__(
        self, program: Program, seed: int | np.random.Generator = 0, zeroed: Sequence[str] = ()
    ) -> None:
        self._code, self._layout = program.code, program.layout
        layout, lanes, rng = program.layout, program.layout.lanes, np.random.default_rng(seed)
        self._state = _aligned_zeros(layout.bytes)
        self._inputs = self._limbs(layout.input_region).reshape(-1, lanes)
        self._outputs = self._limbs(layout.output_region).reshape(-1, lanes)
        self._views = {name: self._inputs[rows].T for name, rows in layout.inputs.items()}
        self._views |= {name: self._outputs[rows].T for name, rows in layout.outputs.items()}

        slots = list(layout.registers.values())
        bits = [
            (each.initial, ~each.defined & (1 << slot.width) - 1) for each, slot in layout.registers.items()
        ]
        initial, unknown = np.array(bits, np.uint64).reshape(-1, 2).T[..., None]
        values = initial | unknown & rng.integers(0, 2**64, (len(slots), lanes), np.uint64)
        for size in {slot.size for slot in slots}:
            chosen = [index for index, slot in enumerate(slots) if slot.size == size]
            words = values[chosen].astype(f"u{max(size // 8, 1)}")
            raw = np.packbits(words, axis=1, bitorder="little") if size == 1 else words.view(np.uint8)
            self._state[np.add.outer([slots[index].offset for index in chosen], np.arange(raw.shape[1]))] = (
                raw
            )

        views = {}
        for memory, region in layout.memories.items():
            view = views[memory] = self._limbs(region).reshape(-1, *memory.initial.shape)
            if any(program.memories[name] is memory for name in zeroed):
                continue
            view[:] = memory.initial
            if (unset := ~memory.defined & to_limbs(-1, memory.width)).any():
                view |= unset & rng.integers(0, 2**32, view.shape, np.uint32)
        self._views |= {name: views[memory] for name, memory in program.memories.items()}
        self.settle()

    def _limbs(self, region: range) -> Limbs:
        return self._state[region.start : region.stop].view(np.uint32)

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
        """Give `cycles` rising edges, and return each output as it was just before each edge.

        Inputs and outputs are limbs, shaped (cycles, lanes, limbs). Other inputs keep their values.
        With `observe`, the values just before each edge count towards `toggles`.
        """
        stimuli = np.empty((cycles, *self._inputs.shape), np.uint32)
        records = np.empty((cycles, *self._outputs.shape), np.uint32)
        inputs = inputs or {}
        for name in inputs.keys() - self._layout.inputs.keys():
            raise HwnnError(f"the design has no input named {name}")
        for name, rows in self._layout.inputs.items():
            stimuli[:, rows].swapaxes(1, 2)[:] = inputs.get(name, self[name])
        seen = self._seen.ctypes.data if observe else None
        self._code.run(self._state.ctypes.data, stimuli.ctypes.data, records.ctypes.data, cycles, seen)
        self.settle()
        return {name: records[:, rows].swapaxes(1, 2) for name, rows in self._layout.outputs.items()}

    @cached_property
    def _seen(self) -> NDArray[np.uint8]:
        return _aligned_zeros(2 * self._layout.bytes).reshape(2, -1)

    def toggles(self, lanes: int | None = None) -> Toggles:
        """What has toggled in the observed runs, in any of the first `lanes`."""
        return self._layout.probes.read(self._seen[0], self._seen[1], lanes or self._layout.lanes)


def _aligned_zeros(size: int) -> NDArray[np.uint8]:
    spare = np.zeros(size + ALIGNMENT, np.uint8)
    return spare[-spare.ctypes.data % ALIGNMENT :][:size]
