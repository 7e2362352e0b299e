"""X-propagation: a design as a four-state simulator runs it, built from two-state cells.

Each net gains a shadow, which is 1 while the net is x or z, and each cell gains Verilog's rule for its
output's shadow. While a shadow is 1, the net's own value is arbitrary. The reader's cells mark where
Verilog takes x for 0, as an `if` does, so this is as optimistic and as pessimistic as the language.

Taint analysis first finds the nets that an x can reach, and only those are given logic for a shadow.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from hwnn.verify.netlist.design import Design
from hwnn.verify.netlist.flatten import UNDEFINED, FlatCell, Netlist
from hwnn.verify.netlist.model import GUARD, IS_UNKNOWN, REFUSAL, STOP, Attributes, Port, Wire
from hwnn.verify.reader.cells import Bit, Bits, NetlistBuilder, constant, resize

# The output with a bit for each *stop*: a call of `$finish` or the like, which ends a simulation.
STOPPED = "$stopped"

_REGISTERS = "$dff", "$aldff"
# Only hwnn's testbench has this cell, and its memories are filled from outside.
_BENCH_READ = "$memrd"
_READS = _BENCH_READ, "$memrd_v2"
_SHIFTS = "$shl", "$shr", "$sshr", "$shift"
_ORS = "$reduce_or", "$reduce_bool", "$logic_not"
_CONSTANTS = {0: "0", 1: "1"}
_TO_SHADOW = str.maketrans("01xz", "0011")


class FourStates(NamedTuple):
    """A `design` with shadows, and the `file:line: name` of each of its `stops`, which can end the run."""

    design: Design
    stops: list[str]


def shadow_name(name: str) -> str:
    """Return the name of the shadow of a port or memory."""
    return f"{name}$unknown"


def needs_four_states(design: Design) -> bool:
    """Whether a simulator could run a user's design unlike the hardware, by an x or by ending the run."""
    cone = _ConeOfInfluence(Netlist(design, design.top))
    return bool(cone.stops) or not cone.tainted.isdisjoint(cone.outputs)


def with_four_states(design: Design, top: str) -> FourStates:
    """A flat module `top`, whose further outputs are `STOPPED` and the shadow of each output.

    Its inputs are always known, and its clock is `clk`.
    """
    netlist = Netlist(design, top)
    cone = _ConeOfInfluence(netlist)
    module = _ShadowBuilder(netlist, cone).module
    # The cells are no longer the reader's, and hold no x.
    flat = Design({top: module}, replace(design.sources, is_users=False), {}, top)
    stops = [
        design.message_prefix(each.source.attributes) + each.source.parameters["NAME"] for each in cone.stops
    ]
    return FourStates(flat, stops)


def _largest(nets: Sequence[int]) -> int:
    """Return the largest unsigned value that these nets could hold."""
    return sum(1 << position for position, net in enumerate(nets) if net)


class _ConeOfInfluence:
    """The `cells` on which the `outputs` and `stops` depend, and the nets that an x may have `tainted`.

    A cell comes after those that it reads within a cycle, except in a loop.
    """

    def __init__(self, netlist: Netlist) -> None:
        self._netlist = netlist
        ports = netlist.top.module.ports.values()
        self.outputs = [
            net for port in ports if port.direction != "input" for net in netlist.top.wire(port.bits)
        ]
        self.stops = [cell for cell in netlist.cells if cell.source.type == STOP]
        self.cells = list(self._in_order())
        self.tainted = self._taint()

    def _in_order(self) -> Iterator[FlatCell]:
        netlist = self._netlist
        roots = [*self.outputs, *(net for stop in self.stops for net in stop.input_nets())]
        seen: set[int | None] = {None}
        memories = set()
        stack: list[tuple[FlatCell | None, Iterator[int]]] = [(None, iter(roots))]
        while stack:
            cell, nets = stack[-1]
            index = next((each for each in map(netlist.drivers.get, nets) if each not in seen), None)
            if index is None:
                stack.pop()
                if cell:
                    yield cell
                continue
            seen.add(index)
            driver = netlist.cells[index]
            needed = driver.input_nets()
            if driver.source.type in _REGISTERS:
                roots += needed
                needed = []
            elif driver.source.type in _READS and driver.memory not in memories:
                memories.add(driver.memory)
                roots += [net for port in netlist.memory_writers[driver.memory] for net in port.input_nets()]
            stack.append((driver, iter(needed)))

    def _taint(self) -> set[int]:
        readers: defaultdict[int, list[FlatCell]] = defaultdict(list)
        waiting = [cell for cell in self.cells if self._makes_unknowns(cell)]
        for cell in self.cells:
            for net in set(self._influences(cell)):
                readers[net].append(cell)
        tainted = {net for net in (*readers, *self.outputs) if net > 1 and net not in self._netlist.drivers}
        waiting += [cell for net in tainted for cell in readers[net]]
        while waiting:
            fresh = set(waiting.pop().output) - tainted
            tainted |= fresh
            waiting += {id(cell): cell for net in fresh for cell in readers[net]}.values()
        return tainted

    def _influences(self, cell: FlatCell) -> list[int]:
        """The nets at which an x can change this cell's output."""
        netlist = self._netlist
        if cell.source.type in _READS:
            written = (net for port in netlist.memory_writers[cell.memory] for net in port.input_nets())
            return [*cell.inputs["ADDR"], *written]
        selector = netlist.drivers.get(cell.inputs["S"][0]) if cell.source.type == "$mux" else None
        if selector is not None and netlist.cells[selector].source.type == IS_UNKNOWN:
            return cell.inputs["A"] + cell.inputs["S"]  # B is chosen only once S is tainted.
        return cell.input_nets()

    def _makes_unknowns(self, cell: FlatCell) -> bool:
        """Whether its output can be x although its inputs are known."""
        match cell.source.type:
            case "$dff" | "$aldff":
                return any(net not in self._netlist.initial for net in cell.output)
            case "$div" | "$mod":
                return 1 not in cell.inputs["B"]
            case "$pow":
                return cell.flag("B_SIGNED")
            case "$shiftx":
                start = cell.inputs["B"]
                return start[-1] != 0 or _largest(start) + len(cell.output) > len(cell.inputs["A"])
            case "$memrd_v2":
                array = cell.memory_declaration
                contents = self._netlist.initial_digits(cell.memory) or "x"
                return "x" in contents or "z" in contents or _largest(cell.inputs["ADDR"]) >= array.size
        return False


class _ShadowBuilder:
    """Builds the flat `module` with values and shadows, in which the netlist's nets keep their numbers."""

    def __init__(self, netlist: Netlist, cone: _ConeOfInfluence) -> None:
        self._netlist = netlist
        self._tainted = cone.tainted
        self._clock = netlist.top.port("clk")
        self._builder = NetlistBuilder()
        self._builder.nets(netlist.new_net())
        self.module = self._builder.module
        self._shadows: dict[int, Bit] = {}
        self._initial: dict[Bit, int] = {}
        # By name, a read port of each memory, and whether the memory has a shadow.
        self._memories: dict[str, FlatCell] = {}
        self._shadowed: set[str] = set()
        registers = [cell for cell in cone.cells if cell.source.type in _REGISTERS]
        for cell in cone.cells:
            if cell.source.type not in (*_REGISTERS, "input"):
                self._add_logic(cell)
        for cell in registers:
            self._add_register(cell)
        for cell in self._memories.values():
            self._add_memory(cell)
        self._add_ports(cone.stops)
        digits = "".join(map(str, reversed(self._initial.values())))
        self.module.netnames["$initial"] = Wire(list(self._initial), Attributes(init=digits))

    def _values(self, nets: Iterable[int]) -> Bits:
        """Return the two-state value of each net. One that is x or floating reads as 0."""
        drivers = self._netlist.drivers
        return tuple(net if net in drivers else _CONSTANTS.get(net, "0") for net in nets)

    def _shadow(self, nets: Iterable[int]) -> Bits:
        return tuple(map(self._shadow_of, nets))

    def _shadow_of(self, net: int) -> Bit:
        if net not in self._netlist.drivers:
            return "1" if net >= UNDEFINED else "0"
        if net not in self._tainted:
            return "0"
        if net not in self._shadows:  # It is of a register or in a loop, and is driven later.
            (self._shadows[net],) = self._builder.nets(1)
        return self._shadows[net]

    def _copy(self, cell: FlatCell, **changed: Sequence[Bit]) -> None:
        """The same cell on the nets' values, but for the `changed` ports."""
        parameters = cell.source.parameters
        if "MEMID" in parameters:
            parameters = parameters | {"MEMID": f"\\{cell.memory}"}
        ports = {port: self._values(nets) for port, nets in cell.inputs.items()}
        self._builder.add(cell.source.type, parameters, **(ports | changed))

    def _add_logic(self, cell: FlatCell) -> None:
        builder = self._builder
        builder.attributes = cell.source.attributes
        kind = cell.source.type
        shadow: Bits = ("0",) * len(cell.output)
        if kind == IS_UNKNOWN:
            builder.add("$pos", {}, A=(self._is_unknown(cell),), Y=cell.output)
        elif cell.flag("TWO_STATE"):
            builder.add("$pos", {}, A=self._known_ones(*self._operand(cell, "A")), Y=cell.output)
        elif kind in _READS:
            self._memories.setdefault(cell.memory, cell)
            self._copy(cell, DATA=cell.output)
            if cell.output[0] in self._tainted:
                shadow = self._read(cell)
        else:
            self._copy(cell, Y=cell.output)
            if cell.output[0] in self._tainted:
                shadow = resize(self._shadow_rule(cell), len(cell.output))
        for net, bit in zip(cell.output, shadow, strict=True):
            if self._shadows.setdefault(net, bit) != bit:
                builder.add("$pos", {}, A=(bit,), Y=(self._shadows[net],))

    def _is_unknown(self, cell: FlatCell) -> Bit:
        builder = self._builder
        shadow = self._shadow(cell.inputs["A"])
        if not cell.flag("SINCE_POWER_UP"):
            return builder.any(shadow)
        if "0" in shadow:
            return "0"
        (until_now,) = builder.nets(1)
        never_known = builder.all((until_now, *shadow))
        self._initial[until_now] = 1
        builder.add("$dff", {"CLK_POLARITY": "1"}, CLK=self._clock, D=(never_known,), Q=(until_now,))
        return never_known

    def _operand(self, cell: FlatCell, port: str, width: int | None = None) -> tuple[Bits, Bits]:
        """Return the value and the shadow at a cell's input port, extended to `width`."""
        nets = cell.inputs.get(port, [])
        signed = cell.flag("A_SIGNED") and (cell.flag("B_SIGNED") or "B" not in cell.inputs)
        width = len(nets) if width is None else width
        return resize(self._values(nets), width, signed), resize(self._shadow(nets), width, signed)

    def _known_ones(self, value: Bits, shadow: Bits) -> Bits:
        """Which bits are known to be 1."""
        return self._builder.bitwise("$and", value, self._builder.invert(shadow))

    def _shadow_of_or(self, value: Bits, shadow: Bits) -> Bit:
        """The shadow of the OR of some bits, which a known 1 settles."""
        builder = self._builder
        is_unknown = builder.any(shadow)
        if is_unknown == "0":
            return "0"
        return builder.all((is_unknown, builder.not_(builder.any(self._known_ones(value, shadow)))))

    def _shadow_rule(self, cell: FlatCell) -> Bits:
        """The shadow of a combinational cell's output, by IEEE 1800's clause 11.4."""
        builder = self._builder
        kind = cell.source.type
        width = len(cell.output)
        if kind == REFUSAL:
            return ()
        if kind in ("$pos", "$not", GUARD):
            return self._operand(cell, "A", width)[1]
        if kind in ("$and", "$or", "$xor", "$mux"):
            return self._bitwise(cell)
        a, a_shadow = self._operand(cell, "A")
        b, b_shadow = self._operand(cell, "B")
        if kind in _ORS:
            return (self._shadow_of_or(a, a_shadow),)
        if kind == "$reduce_and":
            return (self._shadow_of_or(builder.invert(a), a_shadow),)
        if kind in ("$logic_and", "$logic_or"):
            truths = builder.any(a), builder.any(b)
            shadows = self._shadow_of_or(a, a_shadow), self._shadow_of_or(b, b_shadow)
            return (self._shadow_of_or(builder.invert(truths) if kind == "$logic_and" else truths, shadows),)
        if kind in ("$eq", "$ne"):
            a, a_shadow = self._operand(cell, "A", max(len(a), len(b)))
            b, b_shadow = self._operand(cell, "B", len(a))
            differences = builder.bitwise("$xor", a, b)
            return (self._shadow_of_or(differences, builder.bitwise("$or", a_shadow, b_shadow)),)
        parameters = cell.source.parameters
        if kind in _SHIFTS:
            shifted = builder.cell(kind, width, parameters, A=a_shadow, B=b)
            return builder.bitwise("$or", shifted, (builder.any(b_shadow),) * width)
        if kind == "$shiftx":
            known = builder.cell("$shift", width, parameters, A=builder.invert(a_shadow), B=b)
            return builder.bitwise("$or", builder.invert(known), (builder.any(b_shadow),) * width)
        is_unknown = builder.any((*self._shadow(cell.input_nets()), self._divides_by_zero(cell, a, b)))
        return (is_unknown,) * (1 if kind in ("$lt", "$reduce_xor") else width)

    def _divides_by_zero(self, cell: FlatCell, a: Bits, b: Bits) -> Bit:
        builder = self._builder
        if cell.source.type in ("$div", "$mod"):
            return builder.not_(builder.any(b))
        if cell.source.type == "$pow" and cell.flag("B_SIGNED"):
            return builder.all((b[-1], builder.not_(builder.any(a))))
        return "0"

    def _bitwise(self, cell: FlatCell) -> Bits:
        builder = self._builder
        kind = cell.source.type
        a, a_shadow = self._operand(cell, "A", len(cell.output))
        b, b_shadow = self._operand(cell, "B", len(cell.output))
        if kind == "$mux":
            (select,), (select_shadow,) = self._operand(cell, "S")
            chosen = builder.mux(select, b_shadow, a_shadow)
            if select_shadow == "0":
                return chosen
        either = builder.bitwise("$or", a_shadow, b_shadow)
        if kind == "$xor":
            return either
        if kind == "$mux":  # An unknown `?:` keeps the bits on which its two sides agree.
            merged = builder.bitwise("$or", either, builder.bitwise("$xor", a, b))
            return builder.mux(select_shadow, merged, chosen)
        if kind == "$and":
            a = builder.invert(a)
            b = builder.invert(b)
        settled = builder.bitwise("$or", self._known_ones(a, a_shadow), self._known_ones(b, b_shadow))
        return self._known_ones(either, settled)

    def _read(self, cell: FlatCell) -> Bits:
        builder = self._builder
        array = cell.memory_declaration
        address, address_shadow = self._operand(cell, "ADDR")
        is_unknown = builder.any(address_shadow)
        if cell.source.type == _BENCH_READ:
            return (is_unknown,) * array.width
        if _largest(cell.inputs["ADDR"]) >= array.size:
            is_inside = builder.less(address, constant(array.size, len(address)), signed=False)
            is_unknown = builder.any((is_unknown, builder.not_(is_inside)))
        name = shadow_name(cell.memory)
        if cell.memory not in self._shadowed:
            digits = self._netlist.initial_digits(cell.memory) or "x" * array.width * array.size
            contents = digits.translate(_TO_SHADOW)
            if "1" not in contents and not self._netlist.write_ports(cell.memory):
                return (is_unknown,) * array.width
            self._shadowed.add(cell.memory)
            builder.memory(name, array.width, array.size, contents)
        return builder.bitwise("$or", builder.read(name, address), (is_unknown,) * array.width)

    def _add_memory(self, read: FlatCell) -> None:
        """Add a memory's contents and write ports. A write to an unknown address does nothing."""
        builder = self._builder
        name = read.memory
        self.module.memories[name] = read.memory_declaration
        for port in self._netlist.memory_writers[name]:
            builder.attributes = port.source.attributes
            if "CLK" not in port.inputs:
                self._copy(port)
                continue
            enables = self._known_ones(*self._operand(port, "EN"))
            address, address_shadow = self._operand(port, "ADDR")
            enables = self._known_ones(enables, (builder.any(address_shadow),) * len(enables))
            self._copy(port, EN=enables)
            if name in self._shadowed:
                builder.add(
                    port.source.type,
                    port.source.parameters | {"MEMID": f"\\{shadow_name(name)}"},
                    CLK=self._values(port.inputs["CLK"]),
                    ADDR=address,
                    DATA=self._shadow(port.inputs["DATA"]),
                    EN=enables,
                )

    def _add_register(self, cell: FlatCell) -> None:
        """Add a register. With no initial value it starts as x, or as 0 if its type has two states."""
        self._builder.attributes = cell.source.attributes
        initial = self._netlist.initial
        self._initial.update((net, initial.get(net, 0)) for net in cell.output)
        self._copy(cell, Q=cell.output)
        if cell.output[0] not in self._tainted:
            return
        shadow = self._shadow(cell.output)
        starts_known = cell.flag("TWO_STATE")
        for net, bit in zip(cell.output, shadow, strict=True):
            self._initial[bit] = int(not starts_known and net not in initial)
        loaded = {port: self._shadow(cell.inputs[port]) for port in ("D", "AD") if port in cell.inputs}
        self._copy(cell, **loaded, Q=shadow)

    def _add_ports(self, stops: list[FlatCell]) -> None:
        top = self._netlist.top
        ports = {STOPPED: Port("output", [*map(self._fires, stops), "0"])}
        for name, port in top.module.ports.items():
            nets = top.wire(port.bits)
            ports[name] = Port(port.direction, list(self._values(nets)))
            if port.direction != "input":
                ports[shadow_name(name)] = Port("output", list(self._shadow(nets)))
        self.module.ports.update(ports)
        self.module.netnames.update((name, Wire(port.bits)) for name, port in ports.items())
        for name, array in top.module.memories.items():
            self.module.memories.setdefault(name, array)

    def _fires(self, stop: FlatCell) -> Bit:
        """Return the bit that tells whether a stop ends the simulation in this cycle.

        A block on either edge of the clock runs in each cycle, and one on another signal while that is set.
        """
        nets = stop.inputs["A"] + [net for net in stop.inputs.get("CLK", ()) if not self._is_clock(net)]
        return self._builder.all(self._known_ones(self._values(nets), self._shadow(nets)))

    def _is_clock(self, net: int) -> bool:
        netlist = self._netlist
        seen = set()
        while net in netlist.drivers and net not in seen:
            seen.add(net)
            driver = netlist.cells[netlist.drivers[net]]
            if driver.source.type in ("$pos", "$not"):
                net = driver.inputs["A"][driver.output.index(net)]
        return [net] == self._clock
