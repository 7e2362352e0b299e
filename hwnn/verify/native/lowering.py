"""Lowering a flat netlist to the word-level graph.

It works backwards from the outputs, so cells outside their cone of influence are never looked at. What cannot
be simulated, such as a latch, a second clock or a combinational loop, becomes `Graph.refuse`, and so is an
error only if an output still depends on it once constants have been folded.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError
from hwnn.limits import MAX_MEMORY_BITS
from hwnn.verify.native.cells import join_carry_chains, lower_combinational
from hwnn.verify.native.graph import PENDING, Bits, invert, is_pending, mask_of, pieces, resize, value_of
from hwnn.verify.native.state import Memory, Register, StateElements
from hwnn.verify.native.toggles import Signals
from hwnn.verify.native.unknowns import mark_unknowns
from hwnn.verify.netlist.flatten import FlatCell, Netlist, Scope
from hwnn.verify.netlist.model import GUARD, REFUSAL
from hwnn.verify.packing import LIMB, Limbs, to_limbs

_FLIP_FLOPS = "$dff", "$adff", "$aldff", "$dffsr"
_LATCHES = "$dlatch", "$adlatch", "$dlatchsr", "$sr"
# A message about a loop looks for a named signal among this many of its cells.
_MAX_CELLS_DESCRIBED = 50


class Lowering:
    """The graph that computes a netlist's outputs, and all the state that they depend on.

    Parameters
    ----------
    netlist : Netlist
        The design. It is edited, so it serves only one lowering.
    clock : str
        The input port on whose rising edge all registers and memories are clocked.
    watch : sequence of str
        The hierarchical names of further signals and memories to keep.
    state : StateElements, optional
        The builder to use. A prover passes one that models x in its own way.

    Attributes
    ----------
    graph : Graph
        The result.
    inputs : dict of str to int
        The width of each input port but the clock.
    outputs : dict of str to tuple of int
        The bits of each output port and watched signal.
    memories : dict of str to Memory
        The memories that are read or watched, by hierarchical name.
    """

    def __init__(
        self, netlist: Netlist, clock: str, watch: Sequence[str], state: StateElements | None = None
    ) -> None:
        if netlist.design.sources.is_users:
            mark_unknowns(netlist)
        join_carry_chains(netlist)
        self.state = state or StateElements()
        self.graph = self.state.graph
        self.inputs: dict[str, int] = {}
        self.outputs: dict[str, Bits] = {}
        self.memories: dict[str, Memory] = {}
        self._netlist = netlist
        self._watch = watch
        self._bits = {0: 0, 1: 1}  # The graph's bit for each net.
        self._lowered_cells: set[int] = set()
        # The inputs of registers and memories are lowered last, as they may depend on their own outputs.
        self._deferred: deque[Callable[[], None]] = deque()
        self._clock_name = clock
        (self._clock,) = self.graph.refuse(
            1, lambda: f"{clock} is used as data; use it only to clock registers"
        )

        outputs = []
        for name, port in netlist.top.module.ports.items():
            if port.direction == "input":
                bits = self._input(name, len(port.bits))
                self._bits.update(zip(netlist.top.wire(port.bits), bits, strict=True))
            else:
                outputs.append(name)
        for name in [*outputs, *watch]:
            self._keep(name)
        while self._deferred:
            self._deferred.popleft()()
        self.state.infer_enables()

    def watched_memories(self) -> list[Memory]:
        """Return the memories that `watch` names."""
        return [self.memories[name] for name in self._watch if name in self.memories]

    def lowered(self, nets: Iterable[int]) -> Bits:
        """Return the bits of `nets`. Those outside the cone of influence are `PENDING`."""
        return tuple(self._bits.get(net, PENDING) for net in nets)

    def signals(self, path: str) -> Signals:
        """Return the named bits within the instance `path`, leaving out constants and the clock."""
        found: Signals = defaultdict(dict)
        for name, position, net in self._netlist.named_nets(path):
            bit = self._bits.get(net, PENDING)
            if bit > 1 and bit | 1 != self._clock | 1:
                found[name][position] = bit
        return found

    def _input(self, name: str, width: int) -> Bits:
        if name == self._clock_name:
            return resize((self._clock,), width)
        self.inputs[name] = width
        bits: Bits = ()
        for limb, piece in enumerate(pieces(width, LIMB)):
            bits += self.graph.node("input", piece.stop - piece.start, detail=(name, limb))
        return bits

    def _keep(self, name: str) -> None:
        scope, local = self._netlist.locate(name)
        if local in scope.module.memories:
            self._memory(scope, name)
        elif local not in scope.module.netnames:
            raise HwnnError(f"the design has no signal or memory named {name}")
        elif name not in self.inputs:
            self.outputs[name] = self._resolve(scope.wire(scope.module.netnames[local].bits))

    def _resolve(self, nets: Sequence[int]) -> Bits:
        """Lower the combinational fan-in of `nets`, and return their bits."""
        for component in self._components(nets):
            cells = [self._netlist.cells[index] for index in component]
            if len(component) > 1 or component[0] in self._fan_in(component[0]):
                self._lower_loop(cells)
            elif cells[0].source.type != "input":
                self._bits.update(zip(cells[0].output, self._lower(cells[0]), strict=True))
        return self._read(nets)

    def _read(self, nets: Sequence[int]) -> Bits:
        """Return the bits of nets whose drivers have been lowered."""
        try:
            return tuple(map(self._bits.__getitem__, nets))
        except KeyError:  # Some are x or z, or have no driver.
            return tuple(map(self._bits.get, nets, self.state.noise(len(nets))))

    def _fan_in(self, index: int) -> set[int]:
        """Return the cells whose outputs reach this cell's output within a cycle."""
        cell = self._netlist.cells[index]
        sampled = ("D", "CLK") if cell.source.type in _FLIP_FLOPS else ()
        drivers: set[int | None] = set()
        for port, nets in cell.inputs.items():
            if port not in sampled:
                drivers.update(map(self._netlist.drivers.get, nets))
        return {driver for driver in drivers if driver is not None}

    def _components(self, nets: Iterable[int]) -> Iterator[list[int]]:
        """Yield the new cells behind `nets` as strongly connected components, each after all that it reads.

        This is Gabow's path-based algorithm, with a stack of its own in place of recursion.
        """
        path: list[int] = []
        depth: dict[int, int] = {}
        component_starts: list[int] = []
        stack: list[tuple[int, Iterator[int | None]]] = [(-1, map(self._netlist.drivers.get, nets))]
        while stack:
            index, drivers = stack[-1]
            for driver in drivers:
                if driver is None or driver in self._lowered_cells:
                    continue
                if driver not in depth:
                    depth[driver] = len(path)
                    component_starts.append(len(path))
                    path.append(driver)
                    stack.append((driver, iter(sorted(self._fan_in(driver)))))
                    break
                while component_starts[-1] > depth[driver]:
                    component_starts.pop()
            else:
                stack.pop()
                if stack and component_starts[-1] == depth[index]:
                    component = path[component_starts.pop() :]
                    del path[depth[index] :]
                    self._lowered_cells.update(component)
                    yield component[::-1]

    def _lower_loop(self, cells: list[FlatCell]) -> None:
        """Lower cells that feed each other, by iterating to a fixed point.

        A loop of words need not be a loop of bits, so each pass settles a few more bits.
        Those that are left over form a real loop.
        """
        self._bits.update((net, PENDING) for cell in cells for net in cell.output)
        self.graph.in_loop = True
        progress = True
        while progress:
            progress = False
            for cell in cells:
                for net, bit in zip(cell.output, self._lower(cell), strict=True):
                    if self._bits[net] == PENDING and not is_pending(bit):
                        self._bits[net] = bit
                        progress = True
            cells = [cell for cell in cells if PENDING in self._read(cell.output)]
        self.graph.in_loop = False
        looped = [net for cell in cells for net in cell.output if self._bits[net] == PENDING]
        refused = self.graph.refuse(len(looped), partial(self._describe_loop, cells))
        self._bits.update(zip(looped, refused, strict=True))

    def _describe_loop(self, cells: list[FlatCell]) -> str:
        names = map(self._netlist.describe, cells[:_MAX_CELLS_DESCRIBED])
        best = min(names, key=lambda name: name.endswith("a signal"))
        return f"{best} is part of a combinational loop; break the loop with a register"

    def _lower(self, cell: FlatCell) -> Bits:
        """Return the output of a cell whose combinational inputs have been lowered."""
        kind = cell.source.type
        width = len(cell.output)
        if kind in _FLIP_FLOPS:
            return self._flip_flop(cell)
        if kind in ("$memrd", "$memrd_v2") and not cell.flag("CLK_ENABLE"):
            return self.state.read(self._memory(cell.scope, cell.memory), self._read(cell.inputs["ADDR"]))
        ports = {port: self._read(nets) for port, nets in cell.inputs.items()}
        if kind == GUARD and max(ports["B"]) < 2:
            return ports["A"]
        if kind == GUARD and any(map(is_pending, ports["B"])):
            return (PENDING,) * width
        if kind in (GUARD, REFUSAL):
            prefix = self._netlist.design.message_prefix(cell.source.attributes)
            return self.graph.refuse(width, lambda: prefix + cell.source.parameters["MESSAGE"])
        if kind in ("$eqx", "$nex"):  # `===` can see x and z, which are equal to nothing that is driven.
            if self._undriven_positions(cell.inputs["A"]) != self._undriven_positions(cell.inputs["B"]):
                return resize((int(kind == "$nex"),), width)
            ports = {
                port: tuple(self._bits.get(net, 0) for net in nets) for port, nets in cell.inputs.items()
            }
        bits = lower_combinational(self.state, cell, ports)
        if bits is not None:
            return bits
        if kind in _LATCHES:
            return self._refuse(cell, "is a latch; assign it on every path, or at a clock edge")
        return self._refuse(cell, f"comes from a {kind} cell, which the native simulator does not implement")

    def _undriven_positions(self, nets: list[int]) -> list[int]:
        return [position for position, net in enumerate(nets) if net not in self._bits]

    def _refuse(self, cell: FlatCell, reason: str, width: int | None = None) -> Bits:
        return self.graph.refuse(
            width or len(cell.output), lambda: f"{self._netlist.describe(cell)} {reason}"
        )

    def _if_clocked(self, cell: FlatCell, bits: Bits, idle: Bits) -> Bits:
        """Return `bits` if the cell has the clock, and `idle` if its clock is tied off, as a ROM's may be."""
        (clock,) = self._resolve(cell.inputs["CLK"])
        expected = self._clock if cell.flag("CLK_POLARITY") else self._clock ^ 1
        if clock == expected or bits == idle:
            return bits
        if clock < 2:
            return idle
        reason = f"is not clocked by the rising edge of {self._clock_name}; use that clock with an enable"
        return self._refuse(cell, reason, len(bits))

    def _flip_flop(self, cell: FlatCell) -> Bits:
        initial = self._netlist.initial
        registers = []
        held: Bits = ()
        for piece in pieces(len(cell.output)):
            nets = cell.output[piece]
            register = Register(
                mask_of(initial.get(net, 0) for net in nets), mask_of(net in initial for net in nets)
            )
            registers.append((register, piece))
            held += self.state.register(register, len(nets))

        def connect() -> None:
            sampled = self._if_clocked(cell, self._resolve(cell.inputs["D"]), held)
            loaded = self._with_async_controls(cell, sampled)
            for register, piece in registers:
                register.next = loaded[piece]

        self._deferred.append(connect)
        return self._with_async_controls(cell, held)

    def _with_async_controls(self, cell: FlatCell, bits: Bits) -> Bits:
        """Return `bits`, unless an asynchronous input is active. That acts at once, and across the edge."""

        def is_active(port: str) -> Bits:
            level = self._read(cell.inputs[port])
            return level if cell.flag(f"{port}_POLARITY") else invert(level)

        match cell.source.type:
            case "$adff":
                value = self._read(cell.scope.wire([*reversed(cell.source.parameters["ARST_VALUE"])]))
                return self.graph.select(is_active("ARST")[0], value, bits)
            case "$aldff":
                return self.graph.select(is_active("ALOAD")[0], self._read(cell.inputs["AD"]), bits)
            case "$dffsr":
                return self.graph.and_(self.graph.or_(bits, is_active("SET")), invert(is_active("CLR")))
        return bits

    def _memory(self, scope: Scope, name: str) -> Memory:
        if name in self.memories:
            return self.memories[name]
        declared = scope.module.memories[name.removeprefix(scope.path)]
        if declared.size * max(declared.width, LIMB) > MAX_MEMORY_BITS:
            raise HwnnError(f"the memory {name} is larger than the limit of {MAX_MEMORY_BITS >> 23} MB")
        shared = name not in self._watch and not self._netlist.write_ports(name)
        memory = Memory(declared.width, declared.size, declared.start_offset, shared, name)
        self.memories[name] = memory
        for cell in sorted(self._netlist.memory_writers[name], key=_priority):
            add = self._add_write_port if "CLK" in cell.inputs else self._add_contents
            self._deferred.append(partial(add, memory, cell))
        return memory

    def _add_write_port(self, memory: Memory, cell: FlatCell) -> None:
        address, data, enables = (self._resolve(cell.inputs[port]) for port in ("ADDR", "DATA", "EN"))
        self.state.write(memory, address, data, self._if_clocked(cell, enables, (0,) * len(enables)))

    def _add_contents(self, memory: Memory, cell: FlatCell) -> None:
        address = self._resolve(cell.inputs["ADDR"])
        start = value_of(address)
        enabled = value_of(self._resolve(cell.inputs.get("EN", [1] * memory.width)))
        if start is None or enabled is None:
            raise HwnnError(f"the memory {cell.memory} has initial contents that are not constant")
        if memory.first < 0 and 1 << len(address) >= memory.depth:  # The address wraps, as a port's does.
            start = memory.first + (start - memory.first) % (1 << len(address))
        mask = to_limbs(enabled, memory.width)
        listed = self._netlist.design.contents.get(cell.source.attributes.line)
        if listed is not None:  # `read_design` parsed a long list itself.
            values = np.pad(listed, ((0, 0), (0, len(mask))))[:, : len(mask)]
            memory.fill(0, values, np.broadcast_to(mask, values.shape), mask)
        elif "CONTENTS" in cell.source.parameters:  # The HDL reader gives the whole memory as text.
            text = cell.source.parameters["CONTENTS"].encode()
            digits = np.frombuffer(text, np.uint8).reshape(-1, memory.width)
            ones = digits == ord("1")
            memory.fill(0, _packed(ones), _packed(ones | (digits == ord("0"))), mask)
        else:
            data = self._resolve(cell.inputs["DATA"])
            words = [data[piece] for piece in pieces(len(data), memory.width)]
            values = to_limbs([mask_of(bit == 1 for bit in word) for word in words], memory.width)
            defined = to_limbs([mask_of(bit < 2 for bit in word) for word in words], memory.width)
            memory.fill(start, values, defined, mask)


def _packed(bits: NDArray[np.bool_]) -> Limbs:
    """Pack rows of bits, least significant first, into rows of limbs."""
    padded = np.pad(bits, ((0, 0), (0, -bits.shape[1] % LIMB)))
    return np.packbits(padded, axis=1, bitorder="little").view("<u4")


def _priority(cell: FlatCell) -> int:
    """Of two write ports, or two lists of contents, the one with the higher number wins."""
    return int(cell.source.parameters.get("PORTID") or cell.source.parameters["PRIORITY"], 2)
