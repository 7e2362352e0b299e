"""Races at a clock edge, which a simulator may settle either way, and synthesis always settles one way."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from hwnn.errors import HwnnError
from hwnn.verify.native.design import Design
from hwnn.verify.native.netlist import Cell, Netlist

_CLOCKED = "$dff", "$aldff", "$memwr_v2"


def check_races(design: Design) -> None:
    """Raise if logic that an output depends on samples a value which changes in the same time step."""
    cells = (cell for module in design.modules.values() for cell in module.cells.values())
    if any("BLOCKING" in cell.parameters or "DELAYED" in cell.parameters for cell in cells):
        analysis = _Analysis(Netlist(design, design.top))
        analysis.check_clocks()
        analysis.check_blocking_assignments()


class _Analysis:
    def __init__(self, netlist: Netlist) -> None:
        self._netlist = netlist
        self._live = self._fan_in(
            net for port in netlist.top.module.ports.values() for net in netlist.top.wire(port.bits)
        )
        self._samplers = [cell for cell in self._live if cell.source.type in _CLOCKED]

    def _fan_in(self, nets: Iterable[int]) -> list[Cell]:
        """The cells on which `nets` depend, in any number of cycles."""
        found: dict[int, Cell] = {}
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
                    waiting += [net for bits in each.inputs.values() for net in bits]
        return list(found.values())

    def _place(self, cell: Cell) -> str:
        return self._netlist.design.place(cell.source.attributes)

    def check_clocks(self) -> None:
        """A register on a delayed copy of the clock sees what other registers take at the same edge."""
        for clock in dict.fromkeys(cell.inputs["CLK"][0] for cell in self._samplers):
            seen = set()
            while clock in self._netlist.drivers and clock not in seen:
                seen.add(clock)
                driver = self._netlist.cells[self._netlist.drivers[clock]]
                if "DELAYED" in driver.source.parameters:
                    raise HwnnError(
                        f"{self._place(driver)}a simulator delays this copy of the clock, "
                        "so its registers race with the others; copy it with a plain assign"
                    )
                if driver.source.type not in ("$pos", "$not"):
                    break
                clock = driver.inputs["A"][driver.output.index(clock)]

    @cached_property
    def _blocking(self) -> list[Cell]:
        return [cell for cell in self._samplers if "BLOCKING" in cell.source.parameters]

    @cached_property
    def _sources(self) -> dict[int, int]:
        """For each net, a mask of the `_blocking` registers that reach it through combinational logic."""
        readers = defaultdict(list)
        for cell in self._live:
            if cell.source.type not in _CLOCKED:
                for net in {net for bits in cell.inputs.values() for net in bits}:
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

    def _mask(self, nets: Iterable[int]) -> int:
        mask = 0
        for net in nets:
            mask |= self._sources.get(net, 0)
        return mask

    def check_blocking_assignments(self) -> None:
        if not self._blocking:
            return
        own: defaultdict[tuple[str, int], int] = defaultdict(int)
        for index, cell in enumerate(self._blocking):
            own[cell.scope.path, cell.source.attributes.process] |= 1 << index
        for cell in self._samplers:
            sampled = (
                net for port, bits in cell.inputs.items() if port not in ("CLK", "ALOAD") for net in bits
            )
            racing = self._mask(sampled) & ~own[cell.scope.path, cell.source.attributes.process]
            if racing:
                raise self._race(racing, f"the clocked block at {self._place(cell)[:-2]} reads it")
        for scope in self._netlist.scopes.values():
            for read in scope.module.late_reads:
                racing = self._mask(scope.wire(read.bits)) & self._mask(scope.wire(read.assigned))
                if racing:
                    place = self._netlist.design.place(read.attributes)[:-2]
                    raise self._race(racing, f"{place} then reads a signal that follows it")

    def _race(self, mask: int, reader: str) -> HwnnError:
        writer = self._blocking[mask.bit_length() - 1]
        return HwnnError(
            f"{self._place(writer)}this clocked block assigns {writer.source.parameters['BLOCKING']} with "
            f"=, and {reader}, which is a race in a simulator; assign it with <="
        )
