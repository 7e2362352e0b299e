"""Finding races at a clock edge, which a simulator may settle either way, and synthesis settles one way.

A race can span modules, so this works on the flat netlist, in which the reader has marked the cells
concerned with the parameters BLOCKING and DELAYED.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from hwnn.errors import HwnnError
from hwnn.verify.netlist.design import Design
from hwnn.verify.netlist.flatten import FlatCell, Netlist
from hwnn.verify.netlist.model import GUARD

_CLOCKED = "$dff", "$aldff", "$memwr_v2"


def check_races(design: Design) -> None:
    """Raise `HwnnError` if logic behind an output samples a value that changes in the same time step."""
    cells = (cell for module in design.modules.values() for cell in module.cells.values())
    if any(cell.type == "$aldff" or cell.parameters.keys() & {"BLOCKING", "DELAYED"} for cell in cells):
        analysis = _RaceAnalysis(Netlist(design, design.top))
        analysis.check_clocks()
        analysis.check_resets()
        analysis.check_blocking_assignments()


class _RaceAnalysis:
    """The checks, on the registers and write ports in the cone of influence of the ports."""

    def __init__(self, netlist: Netlist) -> None:
        self._netlist = netlist
        self._live = self._fan_in(net for name in netlist.top.module.ports for net in netlist.top.port(name))
        self._samplers = [cell for cell in self._live if cell.source.type in _CLOCKED]

    def _fan_in(self, nets: Iterable[int]) -> list[FlatCell]:
        """The cells on which `nets` depend, in any number of cycles."""
        found: dict[int, FlatCell] = {}
        waiting = list(nets)
        while waiting:
            index = self._netlist.drivers.get(waiting.pop())
            if index is None or id(self._netlist.cells[index]) in found:
                continue
            cell = self._netlist.cells[index]
            writers = self._netlist.memory_writers[cell.memory] if cell.source.type == "$memrd_v2" else []
            for each in cell, *writers:
                if id(each) not in found:
                    found[id(each)] = each
                    waiting += each.input_nets()
        return list(found.values())

    def _prefix(self, cell: FlatCell) -> str:
        return self._netlist.design.message_prefix(cell.source.attributes)

    def check_clocks(self) -> None:
        """Refuse a delayed copy of the clock, whose registers see what others load at the same edge."""
        for clock in dict.fromkeys(cell.inputs["CLK"][0] for cell in self._samplers):
            seen = set()
            while clock in self._netlist.drivers and clock not in seen:
                seen.add(clock)
                driver = self._netlist.cells[self._netlist.drivers[clock]]
                if "DELAYED" in driver.source.parameters:
                    raise HwnnError(
                        f"{self._prefix(driver)}a simulator delays this copy of the clock, "
                        "so its registers race with the others; copy it with a plain assign"
                    )
                if driver.source.type not in ("$pos", "$not"):
                    break
                clock = driver.inputs["A"][driver.output.index(clock)]

    def check_resets(self) -> None:
        """Refuse an asynchronous reset that is decoded from signals that change together, as it can glitch.

        Any number of resets may be joined so that one alone is enough.
        """
        waiting = [(cell.inputs["ALOAD"][0], 1) for cell in self._samplers if cell.source.type == "$aldff"]
        seen = set()
        while waiting:
            net, active = waiting.pop()
            if (net, active) in seen or net not in self._netlist.drivers:
                continue
            seen.add((net, active))
            gate = self._netlist.cells[self._netlist.drivers[net]]
            if gate.source.type in (*_CLOCKED, "input"):
                continue
            inputs, is_or = _gate_inputs(gate, gate.output.index(net), active)
            origins = [self._origins(each) for each in {each for each, _ in inputs}]
            changing = [each for each in origins if each]
            if not is_or and len(changing) > 1 and any(each - {"input"} for each in changing):
                raise HwnnError(
                    f"{self._prefix(gate)}this logic drives an asynchronous reset, and can glitch as its "
                    "inputs change; give it a register of its own, or make that reset synchronous"
                )
            waiting += inputs

    def _origins(self, net: int) -> set[str]:
        """The kinds of register or input on which a net depends. A constant has none."""
        return {cell.source.type for cell in self._fan_in([net])} & {*_CLOCKED, "input"}

    @cached_property
    def _blocking(self) -> list[FlatCell]:
        return [cell for cell in self._samplers if "BLOCKING" in cell.source.parameters]

    @cached_property
    def _taints(self) -> dict[int, int]:
        """For each net, a mask of the `_blocking` registers that reach it through combinational logic."""
        readers = defaultdict(list)
        for cell in self._live:
            if cell.source.type not in _CLOCKED:
                for net in set(cell.input_nets()):
                    readers[net].append(cell)
        masks = {net: 1 << index for index, cell in enumerate(self._blocking) for net in cell.output}
        cell_masks: defaultdict[int, int] = defaultdict(int)
        waiting = list(masks)
        while waiting:
            net = waiting.pop()
            for cell in readers[net]:
                if masks[net] & ~cell_masks[id(cell)]:
                    cell_masks[id(cell)] |= masks[net]
                    masks.update(dict.fromkeys(cell.output, cell_masks[id(cell)]))
                    waiting += cell.output
        return masks

    def _taint_of(self, nets: Iterable[int]) -> int:
        mask = 0
        for net in nets:
            mask |= self._taints.get(net, 0)
        return mask

    def check_blocking_assignments(self) -> None:
        """Use taint analysis to follow each register that is assigned with `=`.

        No other process may sample it, and its own process may not go on to read logic that follows it.
        """
        if not self._blocking:
            return
        own: defaultdict[tuple[str, int], int] = defaultdict(int)
        for index, cell in enumerate(self._blocking):
            own[cell.scope.path, cell.source.attributes.process] |= 1 << index
        for cell in self._samplers:
            sampled = (
                net for port, bits in cell.inputs.items() if port not in ("CLK", "ALOAD") for net in bits
            )
            racing = self._taint_of(sampled) & ~own[cell.scope.path, cell.source.attributes.process]
            if racing:
                location = self._netlist.design.location(cell.source.attributes)
                raise self._race(racing, f"the clocked block at {location} reads it")
        for scope in self._netlist.scopes.values():
            for read in scope.module.late_reads:
                racing = self._taint_of(scope.wire(read.bits)) & self._taint_of(scope.wire(read.assigned))
                if racing:
                    location = self._netlist.design.location(read.attributes)
                    raise self._race(racing, f"{location} then reads a signal that follows it")

    def _race(self, mask: int, reader: str) -> HwnnError:
        writer = self._blocking[mask.bit_length() - 1]
        return HwnnError(
            f"{self._prefix(writer)}this clocked block assigns {writer.source.parameters['BLOCKING']} with "
            f"=, and {reader}, which is a race in a simulator; assign it with <="
        )


def _gate_inputs(gate: FlatCell, position: int, active: int) -> tuple[list[tuple[int, int]], bool]:
    """The inputs behind one bit, with the levels that make it `active`, and whether one is enough."""
    kind = gate.source.type
    ports = gate.inputs
    if kind in ("$pos", GUARD, "$not"):
        return [(ports["A"][position], active ^ 1 if kind == "$not" else active)], True
    if kind in ("$and", "$or"):
        return [(ports[port][position], active) for port in "AB"], kind == ("$or" if active else "$and")
    if kind == "$mux" and ports["S"][0] < 2:
        chosen = ports["B"] if ports["S"][0] else ports["A"]
        return [(chosen[position], active)], True
    if kind == "$eq" and max(ports["B"]) < 2:
        pairs = zip(ports["A"], ports["B"], strict=True)
        return [(net, int(level == active)) for net, level in pairs], not active
    is_or = kind == ("$reduce_or" if active else "$reduce_and")
    return [(net, active) for net in gate.input_nets()], is_or
