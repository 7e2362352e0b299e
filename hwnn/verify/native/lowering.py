"""From a netlist to a graph. Only cells that some wanted signal depends on are ever looked at."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError
from hwnn.limits import MAX_MEMORY_BITS
from hwnn.verify.limbs import LIMB, Limbs, to_limbs
from hwnn.verify.native.cells import compute, join_ripples
from hwnn.verify.native.graph import PENDING, Bits, invert, is_pending, pieces, resize, value_of
from hwnn.verify.native.state import Memory, Register, StateElements
from hwnn.verify.native.toggles import Signals
from hwnn.verify.native.unknowns import mark_unknowns
from hwnn.verify.netlist.flatten import FlatCell, Netlist, Scope
from hwnn.verify.netlist.model import GUARD, REFUSAL

_FLIP_FLOPS = ("$dff", "$adff", "$aldff", "$dffsr")
_LATCHES = ("$dlatch", "$adlatch", "$dlatchsr", "$sr")


class Lowering:
    """The graph behind the top module's `outputs` and the signals and `memories` named in `watch`."""

    def __init__(
        self, netlist: Netlist, clock: str, watch: Sequence[str], state: StateElements | None = None
    ) -> None:
        if netlist.design.sources.is_users:
            mark_unknowns(netlist)
        join_ripples(netlist)
        self.state = state or StateElements()
        self.graph = self.state.graph
        self.inputs: dict[str, int] = {}
        self.outputs: dict[str, Bits] = {}
        self.memories: dict[str, Memory] = {}
        self._netlist, self._clock_name, self._watch = netlist, clock, watch
        self._bits: dict[int, int] = {0: 0, 1: 1}
        self._lowered: set[int] = set()
        # What registers and memories take at the edge. It waits, as it may depend on their outputs.
        self._at_edge: deque[Callable[[], None]] = deque()
        (self._clock,) = self.graph.refuse(
            1, lambda: f"{clock} is used as data; use it only to clock registers"
        )

        ports = netlist.top.module.ports
        for name, port in ports.items():
            if port.direction == "input":
                self._bits.update(
                    zip(netlist.top.wire(port.bits), self._input(name, len(port.bits)), strict=True)
                )
        for name in [*(name for name, port in ports.items() if port.direction != "input"), *watch]:
            scope, local = netlist.locate(name)
            if local in scope.module.memories:
                self._memory(scope, name)
            elif local not in scope.module.netnames:
                raise HwnnError(f"the design has no signal or memory named {name}")
            elif name not in self.inputs:
                self.outputs[name] = self._resolve(scope.wire(scope.module.netnames[local].bits))
        while self._at_edge:
            self._at_edge.popleft()()
        self.state.share_enables()

    def watched_memories(self) -> list[Memory]:
        return [self.memories[name] for name in self._watch if name in self.memories]

    def lowered(self, nets: Iterable[int]) -> Bits:
        """The bits of `nets`. Those that nothing wanted depends on are PENDING."""
        return tuple(self._bits.get(net, PENDING) for net in nets)

    def signals(self, path: str) -> Signals:
        """The named bits within the instance `path` that are not constant. Unused ones are PENDING."""
        found: Signals = defaultdict(dict)
        for name, place, net in self._netlist.named_nets(path):
            if (bit := self._bits.get(net, PENDING)) > 1 and bit | 1 != self._clock | 1:
                found[name][place] = bit
        return found

    def _input(self, name: str, width: int) -> Bits:
        if name == self._clock_name:
            return resize((self._clock,), width)
        self.inputs[name] = width
        limbs = enumerate(pieces(width, LIMB))
        return sum(
            (self.graph.node("input", at.stop - at.start, detail=(name, limb)) for limb, at in limbs), ()
        )

    def _resolve(self, nets: Sequence[int]) -> Bits:
        for group in self._in_order(nets):
            cells = [self._netlist.cells[index] for index in group]
            if len(group) > 1 or group[0] in self._needs(group[0]):
                self._unravel(cells)
            elif cells[0].source.type != "input":
                self._bits.update(zip(cells[0].output, self._lower(cells[0]), strict=True))
        return self._read(nets)

    def _read(self, nets: Sequence[int]) -> Bits:
        try:
            return tuple(map(self._bits.__getitem__, nets))
        except KeyError:  # Some are x or z, or have no driver.
            return tuple(map(self._bits.get, nets, self.state.noise(len(nets))))

    def _needs(self, index: int) -> set[int | None]:
        """The cells whose outputs reach this one's within a cycle."""
        cell, driver = self._netlist.cells[index], self._netlist.drivers.get
        held = ("D", "CLK") if cell.source.type in _FLIP_FLOPS else ()
        return set().union(*[map(driver, nets) for port, nets in cell.inputs.items() if port not in held])

    def _in_order(self, nets: Iterable[int]) -> Iterator[list[int]]:
        """New cells behind `nets`, each after all it needs, with loops as groups (Gabow's algorithm)."""
        path: list[int] = []
        depth: dict[int, int] = {}
        group_starts: list[int] = []
        walk: list[tuple[int, Iterator[int | None]]] = [(-1, map(self._netlist.drivers.get, nets))]
        while walk:
            index, needs = walk[-1]
            for need in needs:
                if need is None or need in self._lowered:
                    continue
                if need not in depth:
                    depth[need] = len(path)
                    group_starts.append(len(path))
                    path.append(need)
                    walk.append((need, iter(sorted(each for each in self._needs(need) if each is not None))))
                    break
                while group_starts[-1] > depth[need]:
                    group_starts.pop()
            else:
                walk.pop()
                if walk and group_starts[-1] == depth[index]:
                    group = path[group_starts.pop() :]
                    del path[depth[index] :]
                    self._lowered.update(group)
                    yield group[::-1]

    def _unravel(self, cells: list[FlatCell]) -> None:
        """Lower cells that feed each other, a few bits each time round. Bits left over are a real loop."""
        self._bits.update((net, PENDING) for cell in cells for net in cell.output)
        self.graph.unravelling = progress = True
        while progress:
            progress = False
            for cell in cells:
                for net, bit in zip(cell.output, self._lower(cell), strict=True):
                    if self._bits[net] == PENDING and not is_pending(bit):
                        self._bits[net], progress = bit, True
            cells = [cell for cell in cells if PENDING in self._read(cell.output)]
        self.graph.unravelling = False
        looped = [net for cell in cells for net in cell.output if self._bits[net] == PENDING]
        refused = self.graph.refuse(len(looped), partial(self._describe_loop, cells))
        self._bits.update(zip(looped, refused, strict=True))

    def _describe_loop(self, cells: list[FlatCell]) -> str:
        named = min(map(self._netlist.describe, cells[:50]), key=lambda name: name.endswith("a signal"))
        return f"{named} is part of a combinational loop; break the loop with a register"

    def _lower(self, cell: FlatCell) -> Bits:
        kind, width = cell.source.type, len(cell.output)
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
            place = self._netlist.design.place(cell.source.attributes)
            return self.graph.refuse(width, lambda: place + cell.source.parameters["MESSAGE"])
        if kind in ("$eqx", "$nex"):  # `===` can see x and z, which are equal to nothing that is driven.
            for port, nets in cell.inputs.items():
                ports[port] = tuple(self._bits.get(net, 0) for net in nets)
            a, b = (
                [place for place, net in enumerate(cell.inputs[port]) if net not in self._bits]
                for port in "AB"
            )
            if a != b:
                return resize((int(kind == "$nex"),), width)
        if (bits := compute(self.state, cell, ports)) is not None:
            return bits
        if kind in _LATCHES:
            return self._refuse(cell, "is a latch; assign it on every path, or at a clock edge")
        return self._refuse(cell, f"comes from a {kind} cell, which the native simulator does not implement")

    def _refuse(self, cell: FlatCell, reason: str, width: int | None = None) -> Bits:
        return self.graph.refuse(
            width or len(cell.output), lambda: f"{self._netlist.describe(cell)} {reason}"
        )

    def _at_clock(self, cell: FlatCell, bits: Bits, idle: Bits) -> Bits:
        """`bits` if the cell has the clock, and `idle` if its clock is tied off, as a ROM's write port is."""
        (clock,) = self._resolve(cell.inputs["CLK"])
        if clock == self._clock ^ (not cell.flag("CLK_POLARITY")) or bits == idle:
            return bits
        if clock < 2:
            return idle
        reason = f"is not clocked by the rising edge of {self._clock_name}; use that clock with an enable"
        return self._refuse(cell, reason, len(bits))

    def _flip_flop(self, cell: FlatCell) -> Bits:
        initial, parts = self._netlist.initial, pieces(len(cell.output))
        registers = [
            Register(
                _number(initial.get(net, 0) for net in cell.output[part]),
                _number(net in initial for net in cell.output[part]),
            )
            for part in parts
        ]

        def connect() -> None:
            taken = self._overridden(cell, self._at_clock(cell, self._resolve(cell.inputs["D"]), held))
            for register, part in zip(registers, parts, strict=True):
                register.next = taken[part]

        self._at_edge.append(connect)
        widths = (part.stop - part.start for part in parts)
        held: Bits = sum(map(self.state.register, registers, widths), ())
        return self._overridden(cell, held)

    def _overridden(self, cell: FlatCell, bits: Bits) -> Bits:
        """`bits`, unless an asynchronous input is active. That acts at once, and across the edge."""

        def active(port: str) -> Bits:
            level = self._read(cell.inputs[port])
            return level if cell.flag(f"{port}_POLARITY") else invert(level)

        match cell.source.type:
            case "$adff":
                value = self._read(cell.scope.wire([*reversed(cell.source.parameters["ARST_VALUE"])]))
                return self.graph.select(active("ARST")[0], value, bits)
            case "$aldff":
                return self.graph.select(active("ALOAD")[0], self._read(cell.inputs["AD"]), bits)
            case "$dffsr":
                return self.graph.and_(self.graph.or_(bits, active("SET")), invert(active("CLR")))
        return bits

    def _memory(self, scope: Scope, name: str) -> Memory:
        if name not in self.memories:
            array, writers = (
                scope.module.memories[name[len(scope.path) :]],
                self._netlist.memory_writers[name],
            )
            if array.size * max(array.width, LIMB) > MAX_MEMORY_BITS:
                raise HwnnError(f"the memory {name} is larger than the limit of {MAX_MEMORY_BITS >> 23} MB")
            shared = name not in self._watch and all("CLK" not in cell.inputs for cell in writers)
            memory = self.memories[name] = Memory(array.width, array.size, array.start_offset, shared, name)
            for cell in sorted(writers, key=_precedence):
                self._at_edge.append(
                    partial(self._write if "CLK" in cell.inputs else self._fill, memory, cell)
                )
        return self.memories[name]

    def _write(self, memory: Memory, cell: FlatCell) -> None:
        address, data, enables = (self._resolve(cell.inputs[port]) for port in ("ADDR", "DATA", "EN"))
        self.state.write(memory, address, data, self._at_clock(cell, enables, (0,) * len(enables)))

    def _fill(self, memory: Memory, cell: FlatCell) -> None:
        address = self._resolve(cell.inputs["ADDR"])
        start, enabled = value_of(address), value_of(self._resolve(cell.inputs.get("EN", [1] * memory.width)))
        if start is None or enabled is None:
            raise HwnnError(f"the memory {cell.memory} has initial contents that are not constant")
        if memory.first < 0 and 1 << len(address) >= memory.depth:  # As in State.index.
            start = memory.first + (start - memory.first) % (1 << len(address))
        mask = to_limbs(enabled, memory.width)
        if (listed := self._netlist.design.contents.get(cell.source.attributes.line)) is not None:
            values = np.pad(listed, ((0, 0), (0, len(mask))))[:, : len(mask)]
            memory.fill(0, values, np.broadcast_to(mask, values.shape), mask)
            return
        if "CONTENTS" in cell.source.parameters:
            digits = np.frombuffer(cell.source.parameters["CONTENTS"].encode(), np.uint8).reshape(
                -1, memory.width
            )
            ones = digits == ord("1")
            memory.fill(0, _packed(ones), _packed(ones | (digits == ord("0"))), mask)
            return
        data = self._resolve(cell.inputs["DATA"])
        words = [data[part] for part in pieces(len(data), memory.width)]
        values, defined = (
            to_limbs([_number(bit in counted for bit in word) for word in words], memory.width)
            for counted in ((1,), (0, 1))
        )
        memory.fill(start, values, defined, mask)


def _packed(bits: NDArray[np.bool_]) -> Limbs:
    """Rows of bits, least significant first, as rows of limbs."""
    padded = np.pad(bits, ((0, 0), (0, -bits.shape[1] % LIMB)))
    return np.packbits(padded, axis=1, bitorder="little").view("<u4")


def _number(digits: Iterable[int]) -> int:
    return sum(digit << position for position, digit in enumerate(digits))


def _precedence(cell: FlatCell) -> int:
    return int(cell.source.parameters.get("PORTID") or cell.source.parameters["PRIORITY"], 2)
