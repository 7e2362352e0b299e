"""A core's Verilog as a graph of single bits, with the datapath told apart from the control."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from hwnn.verify.netlist.flatten import UNDEFINED, FlatCell, Netlist

_BITWISE = {"$and": "and", "$or": "and", "$not": "and", "$pos": "and", "$xor": "xor"}
_ALL = "$reduce_and", "$eq", "$ne", "$logic_not", "$reduce_or", "$reduce_bool"
_INVERTED = "$or", "$not", "$ne", "$reduce_or", "$reduce_bool"
# Datapath that no sample need reach. Calling a thing datapath can cost a proof, but cannot give a false one.
_LOOP_STATES = {"state", "ring", "noise_source"}
_WEIGHTS = re.compile(r"\b(rows|last_rows|weights)$")


class BitNode(NamedTuple):
    """What drives a net.

    An "and" is true when each operand has its `wanted` value, and is then `inverted` or not. A "mux" reads
    its choice, then the arms for 0 and 1. A "bit" is one `place` of a "word", which is a whole cell and has
    a negative number. The other kinds are "xor", "register", "input" and "memory", which is a word too.
    """

    kind: str
    operands: Sequence[int]
    cell: FlatCell
    place: int = 0
    wanted: Sequence[int] = ()
    inverted: bool = False


class BitGraph:
    """`sampled` nodes may carry a sample's data. `opaque` ones may carry that, or weights."""

    def __init__(self, netlist: Netlist, data_port: str, handshakes: Iterable[str]) -> None:
        self.netlist, self.nodes = netlist, dict[int, BitNode]()
        self._readers = defaultdict[int, list[int]](list)
        for index, cell in enumerate(netlist.cells):
            self.nodes.update(_nodes(cell, -1 - index))
        for number, node in self.nodes.items():
            written = [write.inputs["DATA"] for write in self.writes(node.cell)] * (node.kind == "memory")
            for operands in node.operands, *written:
                for operand in operands:
                    self._readers[operand].append(number)
        self.inputs = [name for name, port in netlist.top.module.ports.items() if port.direction == "input"]
        sources = [*self.port(data_port), *self._other_data()]
        flags = self._handshake_flags(map(self.port, handshakes), self._fanout(sources, ()))
        self.opaque, self.sampled = self._fanout(sources, flags), self._fanout(self.port(data_port), flags)
        self.name = cache(self._name)

    def port(self, name: str) -> list[int]:
        top = self.netlist.top
        return top.wire(top.module.ports[name].bits)

    def writes(self, read: FlatCell) -> list[FlatCell]:
        """The ports that write the memory which a cell reads, if it reads one."""
        cells = self.netlist.memory_writers[read.memory] if "MEMID" in read.source.parameters else []
        return [cell for cell in cells if cell.source.type.startswith("$memwr")]

    def cone(self, roots: Iterable[int], enters: Callable[[int], bool]) -> Iterator[int]:
        """The nodes behind `roots`, operands first. It looks only into those that it `enters`."""
        seen, stack = set[int](), [(root, False) for root in roots]
        while stack:
            number, finished = stack.pop()
            if finished:
                yield number
            elif number not in seen and number in self.nodes:
                seen.add(number)
                stack.append((number, True))
                if enters(number):
                    stack += [(each, False) for each in self.nodes[number].operands if each not in seen]

    def is_register(self, number: int) -> bool:
        return self.nodes[number].kind == "register"

    def _other_data(self) -> Iterator[int]:
        for nets in map(self.port, self.inputs):
            yield from nets if len(nets) > 1 else ()
        for number, node in self.nodes.items():
            if node.kind == "memory" and (self.writes(node.cell) or _WEIGHTS.search(node.cell.memory)):
                yield number
        for scope in self.netlist.scopes.values():
            for name in _LOOP_STATES & scope.module.ports.keys():
                yield from scope.wire(scope.module.ports[name].bits)

    def _fanout(self, sources: Iterable[int], stops: Container[int]) -> set[int]:
        reached = set(stack := [net for net in sources if net in self.nodes])
        while stack:
            for reader in self._readers[stack.pop()]:
                if reader not in reached and reader not in stops:
                    reached.add(reader)
                    stack.append(reader)
        return reached

    def _handshake_flags(self, ports: Iterable[list[int]], suspects: set[int]) -> set[int]:
        """The registers with a reset behind the handshakes. They are control, even if data steers them."""
        resets = self._fanout(self.port("rst"), {each for each in self.nodes if self.is_register(each)})

        def has_reset(register: int) -> bool:
            return self.nodes[register].operands[0] in resets

        def enters(number: int) -> bool:
            return not self.is_register(number) or number not in suspects or has_reset(number)

        behind = self.cone((net for port in ports for net in port), enters)
        return {number for number in behind if self.is_register(number) and has_reset(number)}

    def _name(self, net: int) -> str:
        cell = self.nodes[net].cell
        if self.nodes[net].kind == "input":
            return next(name for name in self.inputs if net in self.port(name))
        return cell.scope.path + self.netlist.describe(cell, [net]).rpartition(": ")[2]


def extended(cell: FlatCell, port: str, width: int) -> list[int]:
    """An operand, cut or extended as Yosys does."""
    nets = cell.inputs[port]
    return [*nets, *[nets[-1] if nets and cell.flag(f"{port}_SIGNED") else 0] * width][:width]


def _nodes(cell: FlatCell, word: int) -> Iterator[tuple[int, BitNode]]:
    kind, ports, width = cell.source.type, cell.inputs, len(cell.output)
    inverted, polarity = (
        kind in _INVERTED,
        int(kind not in ("$or", "$reduce_or", "$reduce_bool", "$logic_not")),
    )
    nodes: Iterable[BitNode]
    if kind == "input":
        nodes = (BitNode(kind, (), cell, place) for place in range(width))
    elif kind == "$dff":
        nodes = (BitNode("register", (net,), cell, place) for place, net in enumerate(ports["D"]))
    elif kind == "$mux":
        nodes = (
            BitNode("mux", (*ports["S"], *arms), cell) for arms in zip(ports["A"], ports["B"], strict=True)
        )
    elif kind in _BITWISE:
        columns = zip(*(extended(cell, port, width) for port in ports), strict=True)
        nodes = (BitNode(_BITWISE[kind], nets, cell, 0, [polarity] * len(nets), inverted) for nets in columns)
    elif kind in _ALL and width == 1 and all(net < UNDEFINED for net in ports.get("B", ())):
        size = max(map(len, ports.values()))
        wanted = extended(cell, "B", size) if "B" in ports else [polarity] * size
        nodes = [BitNode("and", extended(cell, "A", size), cell, 0, wanted, inverted)]
    else:
        operands = [net for nets in ports.values() for net in nets]
        yield word, BitNode("memory" if kind.startswith("$memrd") else "word", operands, cell)
        nodes = (BitNode("bit", (word,), cell, place) for place in range(width))
    yield from zip(cell.output, nodes, strict=True)
