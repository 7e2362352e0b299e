"""Nets that a four-state simulator never sees as 0 or 1, whatever the inputs.

A random value in their place might give right answers. A counter with no reset is one example. Another
is every bit of a sum, if one bit of an operand is x.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import compress, repeat
from operator import and_, or_

from hwnn.verify.netlist.flatten import UNDEFINED, FlatCell, Netlist
from hwnn.verify.netlist.model import REFUSAL, Instance

_REGISTERS = "$dff", "$aldff"
# One unknown bit at any input makes every output bit unknown.
_STRICT = {"$add", "$sub", "$mul", "$div", "$mod", "$pow", "$lt", "$reduce_xor"}
_SHIFTS = {"$shl", "$shr", "$sshr", "$shift", "$shiftx"}


def mark_unknowns(netlist: Netlist) -> None:
    """Make such nets undefined, or a refusal if they come from a register that never gets a value.

    The netlist must be of the reader's cells. A net counts as known if any inputs could ever make it so.
    """
    readers: defaultdict[int, list[int]] = defaultdict(list)
    for index, cell in enumerate(netlist.cells):
        for net in {net for nets in cell.inputs.values() for net in nets}:
            readers[net].append(index)
    unmarked = netlist.drivers.keys() - _known_nets(netlist, readers)

    def fan_out(nets: Iterable[int]) -> list[int]:
        """The unmarked nets that these reach through unmarked nets. They are marked now."""
        waiting = list(nets)
        reached: list[int] = []
        while waiting:
            for index in readers[waiting.pop()]:
                fresh = unmarked.intersection(netlist.cells[index].output)
                unmarked.difference_update(fresh)
                waiting += fresh
                reached += fresh
        return reached

    if not unmarked:
        return
    _disconnect(netlist, fan_out([net for net in readers if net >= UNDEFINED and net not in netlist.drivers]))
    for register in [cell for cell in netlist.cells if cell.source.type in _REGISTERS]:
        nets = sorted(unmarked.intersection(register.output))
        held = fan_out(nets) if nets and _feeds_itself(netlist, readers, register, unmarked) else []
        if held:
            name = netlist.describe(register, nets).rpartition(": ")[2]
            message = (
                f"{name} is never reset, so a simulator keeps it at x; give it a reset or an initial value"
            )
            _disconnect(netlist, held)
            source = Instance(REFUSAL, {}, {"MESSAGE": message}, register.source.attributes)
            netlist.drivers.update(dict.fromkeys(held, len(netlist.cells)))
            netlist.cells.append(FlatCell(source, register.scope, {}, held))


def _feeds_itself(
    netlist: Netlist, readers: Mapping[int, list[int]], register: FlatCell, unknown: set[int]
) -> bool:
    """Whether a register lies on a loop of `unknown` nets, and does not merely follow one."""
    waiting = list(unknown.intersection(register.output))
    seen = set()
    while waiting:
        for index in readers[waiting.pop()]:
            if netlist.cells[index] is register:
                return True
            if index not in seen:
                seen.add(index)
                waiting += unknown.intersection(netlist.cells[index].output)
    return False


def _disconnect(netlist: Netlist, nets: list[int]) -> None:
    """Leave these nets with no driver."""
    for net in nets:
        output = netlist.cells[netlist.drivers.pop(net)].output
        output[output.index(net)] = netlist.new_net()


def _known_nets(netlist: Netlist, readers: Mapping[int, list[int]]) -> set[int]:
    known = {0, 1, *netlist.initial}
    unfinished = set(range(len(netlist.cells)))
    waiting = dict.fromkeys(reversed(range(len(netlist.cells))))
    while waiting:
        index, _ = waiting.popitem()
        cell = netlist.cells[index]
        fresh = set(compress(cell.output, _known_outputs(cell, known))) - known
        known |= fresh
        if known.issuperset(cell.output):
            unfinished.discard(index)
        waiting.update((reader, None) for net in fresh for reader in readers[net] if reader in unfinished)
    return known


def _known_outputs(cell: FlatCell, known: set[int]) -> Iterable[bool]:
    """For each output bit, whether it can be 0 or 1, given the nets that can."""
    kind = cell.source.type
    ports = {port: [net in known for net in nets] for port, nets in cell.inputs.items()}
    if kind in _STRICT or kind == "$memrd_v2":
        return repeat(all(map(all, ports.values())))
    if kind in _SHIFTS:
        return repeat(any(ports["A"]) and all(ports["B"]))
    match kind:
        case "$pos" | "$not":
            return ports["A"]
        case "$and" | "$or" | "$mux":
            return map(or_, ports["A"], ports["B"])
        case "$xor":
            return map(and_, ports["A"], ports["B"])
        case "$eq":
            return repeat(any(map(and_, ports["A"], ports["B"])))
        case "$reduce_and" | "$reduce_or":
            return repeat(any(ports["A"]))
        case "$dff":
            return ports["D"]
        case "$aldff":
            return map(or_, ports["D"], ports["AD"])
    return repeat(True)
