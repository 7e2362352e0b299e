"""Static X-propagation: finding the nets that a four-state simulator keeps at x, whatever the inputs.

A two-state simulator gives such nets random values, with which a wrong design might still give right answers.
A counter with no reset is one example. Another is every bit of a sum, if one bit of an operand is x.

The analysis is optimistic: a net counts as known if any inputs could ever make it so. It starts from the
constants, the inputs and the initial values, and spreads forwards to a fixed point.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import compress, repeat
from operator import and_, or_

from hwnn.verify.netlist.flatten import UNDEFINED, FlatCell, Netlist
from hwnn.verify.netlist.model import REFUSAL, Instance

_REGISTERS = "$dff", "$aldff"
# One unknown bit at any input makes every output bit unknown.
_STRICT = {"$add", "$sub", "$mul", "$div", "$mod", "$pow", "$lt", "$reduce_xor", "$memrd_v2"}
_SHIFTS = {"$shl", "$shr", "$sshr", "$shift", "$shiftx"}

# The indices of the cells that read each net.
_Readers = Mapping[int, list[int]]


def mark_unknowns(netlist: Netlist) -> None:
    """Edit a netlist from the HDL reader so that the nets which are always x cannot pass for values.

    Those that follow from an x or a floating net lose their drivers, and so become noise. Those that follow
    from a register which never gets a value become a refusal that names the register.
    """
    readers: defaultdict[int, list[int]] = defaultdict(list)
    for index, cell in enumerate(netlist.cells):
        for net in set(cell.input_nets()):
            readers[net].append(index)
    unknown = netlist.drivers.keys() - _known_nets(netlist, readers)
    if not unknown:
        return
    floating = [net for net in readers if net >= UNDEFINED and net not in netlist.drivers]
    _disconnect(netlist, _take_fan_out(netlist, readers, floating, unknown))
    for register in [cell for cell in netlist.cells if cell.source.type in _REGISTERS]:
        nets = sorted(unknown.intersection(register.output))
        if not nets or not _feeds_itself(netlist, readers, register, unknown):
            continue
        stuck = _take_fan_out(netlist, readers, nets, unknown)
        name = netlist.wire_name(register, nets)
        message = f"{name} is never reset, so a simulator keeps it at x; give it a reset or an initial value"
        _disconnect(netlist, stuck)
        refusal = Instance(REFUSAL, {}, {"MESSAGE": message}, register.source.attributes)
        netlist.add_overriding(FlatCell(refusal, register.scope, {}, stuck))


def _take_fan_out(netlist: Netlist, readers: _Readers, nets: list[int], unknown: set[int]) -> list[int]:
    """Remove from `unknown`, and return, all of its nets that `nets` reach through its nets."""
    waiting = list(nets)
    reached: list[int] = []
    while waiting:
        for index in readers[waiting.pop()]:
            found = unknown.intersection(netlist.cells[index].output)
            unknown.difference_update(found)
            waiting += found
            reached += found
    return reached


def _feeds_itself(netlist: Netlist, readers: _Readers, register: FlatCell, unknown: set[int]) -> bool:
    """Return whether a register lies on a loop of `unknown` nets, and does not merely follow one."""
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


def _known_nets(netlist: Netlist, readers: _Readers) -> set[int]:
    """Return the nets that can be 0 or 1, using a worklist of the cells whose inputs have changed."""
    known = {0, 1, *netlist.initial}
    unfinished = set(range(len(netlist.cells)))
    waiting = dict.fromkeys(reversed(range(len(netlist.cells))))
    while waiting:
        index, _ = waiting.popitem()
        cell = netlist.cells[index]
        found = set(compress(cell.output, _known_outputs(cell, known))) - known
        known |= found
        if known.issuperset(cell.output):
            unfinished.discard(index)
        waiting.update((reader, None) for net in found for reader in readers[net] if reader in unfinished)
    return known


def _known_outputs(cell: FlatCell, known: set[int]) -> Iterable[bool]:
    """Return, for each output bit, whether it can be 0 or 1, given the nets that can."""
    kind = cell.source.type
    ports = {port: [net in known for net in nets] for port, nets in cell.inputs.items()}
    if kind in _STRICT:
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
