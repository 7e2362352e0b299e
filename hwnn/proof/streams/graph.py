"""A core's Verilog as a graph of single bits, divided into datapath and control."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from hwnn.hdl.marks import ATTRIBUTE, Role
from hwnn.proof.streams.bdd import STAGE_SECTIONS, VariableInfo
from hwnn.verify.netlist.flatten import UNDEFINED, FlatCell, Netlist
from hwnn.verify.netlist.model import Attributes

_BITWISE = {"$and": "and", "$or": "and", "$not": "and", "$pos": "and", "$xor": "xor"}
_REDUCTIONS = "$reduce_and", "$eq", "$ne", "$logic_not", "$reduce_or", "$reduce_bool"
_INVERTED = "$or", "$not", "$ne", "$reduce_or", "$reduce_bool"
# The cells that are an "and" of inverted operands.
_OF_ZEROS = "$or", "$reduce_or", "$reduce_bool", "$logic_not"


class StreamPorts(NamedTuple):
    """The names of one stream's ports. Only AXI has `last`."""

    data: str
    valid: str
    ready: str
    last: str = ""


class BitNode(NamedTuple):
    """The driver of a net.

    Attributes
    ----------
    kind : str
        "and", "xor", "mux", "register", "input", "bit", "word" or "memory". A "word" is a whole cell with no
        bit-level form, and a "memory" is a read port. These two have negative numbers, and a "bit" is one of
        their outputs.
    operands : sequence of int
        The nodes that it reads. A "mux" reads its condition, then the arms for 0 and for 1.
    cell : FlatCell
        The cell that it is part of.
    position : int
        Its bit position in the cell's output, for a "register", "input" or "bit".
    polarities : sequence of int
        An "and" is true when every operand has the level that is listed here for it.
    inverted : bool
        Whether an "and" is then inverted.
    """

    kind: str
    operands: Sequence[int]
    cell: FlatCell
    position: int = 0
    polarities: Sequence[int] = ()
    inverted: bool = False


class BitGraph:
    """The `netlist` of a core with the streams `inputs` and `outputs`, as single bits.

    The registers with a reset behind the handshakes are control, even if data steers them.

    Attributes
    ----------
    nodes : dict
        The `BitNode` that drives each net.
    inputs : list of str
        The input ports.
    tainted : set of int
        The nodes that may carry a sample's data.
    datapath : set of int
        The nodes that may carry that, or weights. Too large a set can lose a proof, but gives no false one.
    port, name : callable
        Return the nets of a top-level port, and the hierarchical name of a net.
    """

    def __init__(self, netlist: Netlist, inputs: StreamPorts, outputs: StreamPorts) -> None:
        self.netlist = netlist
        self.port = netlist.top.port
        self.nodes: dict[int, BitNode] = {}
        self._readers = defaultdict[int, list[int]](list)
        for index, cell in enumerate(netlist.cells):
            self.nodes.update(_nodes(cell, -1 - index))
        for number, node in self.nodes.items():
            operands = list(node.operands)
            if node.kind == "memory":
                operands += [net for write in self.writes(node.cell) for net in write.inputs["DATA"]]
            for operand in operands:
                self._readers[operand].append(number)
        self.inputs = [name for name, port in netlist.top.module.ports.items() if port.direction == "input"]
        self._roles = self._read_roles(inputs, outputs)
        sources = [*self.port(inputs.data), *self._other_data()]
        handshakes = [*self.port(inputs.ready), *self.port(outputs.valid)]
        flags = self._handshake_flags(handshakes, self._fanout(sources, ()))
        self.datapath = self._fanout(sources, flags)
        self.tainted = self._fanout(self.port(inputs.data), flags)
        self.name = cache(self._name)
        streaming = [scope for scope in netlist.scopes.values() if "o_valid" in scope.module.ports]
        self._output_valids = {net for scope in streaming for net in scope.port("o_valid")}
        self._stages = self._find_stages([scope.path for scope in streaming], self.port(inputs.data))

    def info(self, net: int) -> VariableInfo:
        """Describe a register or an input port, for the variable order."""
        stage = self._stage_of(self.nodes[net].cell)
        roles = self._roles.get(net, frozenset())
        if not roles and net in self._output_valids:
            roles = frozenset([Role.CONTENTS if stage is None else Role.PASS])
        return VariableInfo(self.name(net), roles, stage)

    def memory_info(self, read: FlatCell) -> VariableInfo:
        """Describe the rows of the memory that a cell reads, for the variable order."""
        return VariableInfo(f"{read.memory}.row", _memory_roles(read), self._stage_of(read))

    def writes(self, read: FlatCell) -> list[FlatCell]:
        """Return the ports that write the memory which a cell reads, if it reads one."""
        return self.netlist.write_ports(read.memory) if "MEMID" in read.source.parameters else []

    def cone(self, roots: Iterable[int], enters: Callable[[int], bool]) -> Iterator[int]:
        """Yield the fan-in cone of `roots`, operands first. It ends at each node where `enters` is false."""
        seen: set[int] = set()
        stack = [(root, False) for root in roots]
        while stack:
            number, finished = stack.pop()
            if finished:
                yield number
            elif number not in seen and number in self.nodes:
                seen.add(number)
                stack.append((number, True))
                if enters(number):
                    stack += [(net, False) for net in self.nodes[number].operands if net not in seen]

    def is_register(self, number: int) -> bool:
        return self.nodes[number].kind == "register"

    def _read_roles(self, inputs: StreamPorts, outputs: StreamPorts) -> dict[int, frozenset[Role]]:
        """Return the roles of the marked nets, and of the core's ports."""
        roles: dict[int, frozenset[Role]] = {}
        for scope in self.netlist.scopes.values():
            for wire in scope.module.netnames.values():
                if ATTRIBUTE in wire.attributes:
                    roles |= dict.fromkeys(scope.wire(wire.bits), _roles_in(wire.attributes))
        for name in self.netlist.top.module.ports:
            if name in ("rst", outputs.ready):
                port_roles = [Role.GLOBAL]
            elif name in (inputs.valid, inputs.last):
                port_roles = [Role.SOURCE]
            elif name not in (*inputs, *outputs):
                port_roles = [Role.WEIGHT_REQUEST, Role.WEIGHT_PORT]
            else:
                continue
            roles = dict.fromkeys(self.port(name), frozenset(port_roles)) | roles
        return roles

    def _find_stages(self, streaming: list[str], samples: list[int]) -> list[str]:
        """Return the paths of the core's stages, in the order in which data from `samples` reaches them.

        `streaming` has the path of each module with an output stream. A stage is an innermost one of those,
        other than the top, that holds a register with a role in `STAGE_SECTIONS`. A core that counts its
        steps outside all of those, as a learning core does, has none: its counters must come first.
        """
        marked = {
            self.nodes[net].cell.scope.path
            for net, roles in self._roles.items()
            if net in self.nodes and not roles.isdisjoint(STAGE_SECTIONS)
        }
        stages = []
        for path in streaming:
            is_innermost = not any(other != path and other.startswith(path) for other in streaming)
            if path and is_innermost and any(inner.startswith(path) for inner in marked):
                stages.append(path)
        for net, roles in self._roles.items():
            is_step_counter = Role.STEP in roles and net in self.nodes
            if is_step_counter and not self.nodes[net].cell.scope.path.startswith(tuple(stages)):
                return []
        if len(stages) < 2:
            return stages
        queue = list(samples)  # A breadth-first search, which leaves the nodes in order of distance.
        seen = set(queue)
        for number in queue:
            for reader in self._readers[number]:
                if reader in self.tainted and reader not in seen:
                    seen.add(reader)
                    queue.append(reader)
        paths = dict.fromkeys(self.nodes[number].cell.scope.path for number in queue)
        reached = [stage for path in paths for stage in stages if path.startswith(stage)]
        return list(dict.fromkeys(reached + stages))

    def _stage_of(self, cell: FlatCell) -> int | None:
        return next(
            (index for index, path in enumerate(self._stages) if cell.scope.path.startswith(path)), None
        )

    def _other_data(self) -> Iterator[int]:
        """Yield the sources of data other than samples: wide ports, RAMs, and what is marked as data."""
        for nets in map(self.port, self.inputs):
            if len(nets) > 1:
                yield from nets
        for number, node in self.nodes.items():
            cell = node.cell
            if node.kind == "memory" and (self.writes(cell) or Role.DATAPATH in _memory_roles(cell)):
                yield number
        yield from (net for net, roles in self._roles.items() if Role.DATAPATH in roles)

    def _fanout(self, sources: Iterable[int], stops: Container[int]) -> set[int]:
        stack = [net for net in sources if net in self.nodes]
        reached = set(stack)
        while stack:
            for reader in self._readers[stack.pop()]:
                if reader not in reached and reader not in stops:
                    reached.add(reader)
                    stack.append(reader)
        return reached

    def _handshake_flags(self, nets: list[int], data_nodes: set[int]) -> set[int]:
        """Return the registers with a reset behind `nets`, up to any data register that has none."""
        resets = self._fanout(self.port("rst"), set(filter(self.is_register, self.nodes)))

        def has_reset(register: int) -> bool:
            return self.nodes[register].operands[0] in resets

        def enters(number: int) -> bool:
            return not self.is_register(number) or number not in data_nodes or has_reset(number)

        behind = self.cone(nets, enters)
        return {number for number in behind if self.is_register(number) and has_reset(number)}

    def _name(self, net: int) -> str:
        cell = self.nodes[net].cell
        if self.nodes[net].kind == "input":
            return next(name for name in self.inputs if net in self.port(name))
        return cell.scope.path + self.netlist.wire_name(cell, [net])


def _roles_in(attributes: Attributes) -> frozenset[Role]:
    return frozenset(map(Role, attributes.get(ATTRIBUTE, "").split()))


def _memory_roles(read: FlatCell) -> frozenset[Role]:
    return _roles_in(read.memory_declaration.attributes)


def extended(cell: FlatCell, port: str, width: int) -> list[int]:
    """Return a cell's operand, truncated or extended to `width` as Yosys does."""
    nets = cell.inputs[port]
    extension = nets[-1] if nets and cell.flag(f"{port}_SIGNED") else 0
    return [*nets, *[extension] * width][:width]


def _nodes(cell: FlatCell, word: int) -> Iterator[tuple[int, BitNode]]:
    """Yield a cell's nodes with their numbers. `word` is the number for the cell as a whole."""
    kind = cell.source.type
    ports = cell.inputs
    width = len(cell.output)
    inverted = kind in _INVERTED
    polarity = 0 if kind in _OF_ZEROS else 1
    nodes: Iterable[BitNode]
    if kind == "input":
        nodes = (BitNode(kind, (), cell, position) for position in range(width))
    elif kind == "$dff":
        nodes = (BitNode("register", (net,), cell, position) for position, net in enumerate(ports["D"]))
    elif kind == "$mux":
        nodes = (
            BitNode("mux", (*ports["S"], *arms), cell) for arms in zip(ports["A"], ports["B"], strict=True)
        )
    elif kind in _BITWISE:
        columns = zip(*(extended(cell, port, width) for port in ports), strict=True)
        nodes = (BitNode(_BITWISE[kind], nets, cell, 0, [polarity] * len(nets), inverted) for nets in columns)
    elif kind in _REDUCTIONS and width == 1 and all(net < UNDEFINED for net in ports.get("B", ())):
        size = max(map(len, ports.values()))
        polarities = extended(cell, "B", size) if "B" in ports else [polarity] * size
        nodes = [BitNode("and", extended(cell, "A", size), cell, 0, polarities, inverted)]
    else:
        operands = [net for nets in ports.values() for net in nets]
        yield word, BitNode("memory" if kind.startswith("$memrd") else "word", operands, cell)
        nodes = (BitNode("bit", (word,), cell, position) for position in range(width))
    yield from zip(cell.output, nodes, strict=True)
