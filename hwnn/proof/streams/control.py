"""The control logic of a core as a machine. Whatever it reads from the datapath is a free choice."""

from collections.abc import Sequence
from functools import cache

from hwnn.proof.streams.bdd import Bit, SymbolicMachine, Word, add, choose, variable
from hwnn.proof.streams.graph import BitGraph, BitNode, extended
from hwnn.verify.netlist.flatten import UNDEFINED, FlatCell

# For each comparison: whether it swaps its operands, and whether it is the opposite of "at least".
_ORDERS = {"$ge": (False, False), "$lt": (False, True), "$le": (True, False), "$gt": (True, True)}


class Control:
    """Nets are translated as they are asked for, so the machine holds only what some rule needs."""

    def __init__(self, graph: BitGraph, machine: SymbolicMachine) -> None:
        self.graph, self.machine = graph, machine
        self._values = {0: machine.false, 1: machine.true}
        self._unloaded: list[int] = []
        self._unknowns: list[Bit] = []
        self._word, self._steered = cache(self._compute_word), cache(self._has_say)

    def port(self, name: str) -> Bit:
        return self.value(*self.graph.port(name))

    def word(self, nets: Sequence[int]) -> list[Bit]:
        return list(map(self.value, nets))

    def value(self, net: int) -> Bit:
        if net not in self.graph.nodes and net > 1:
            return self._unknown()
        if net not in self._values:
            self._values[net] = self._compute(net, self.graph.nodes[net])
        return self._values[net]

    def close(self) -> None:
        """Give each register that was met its next value, which may meet more, and put all in order."""
        while self._unloaded:
            net = self._unloaded.pop()
            register, machine = self.value(net), self.machine
            machine.load([register], self.word(self.graph.nodes[net].operands))
            machine.steps[variable(register)] = machine.steps[variable(register)].exists(
                machine.all(self._unknowns)
            )
        self.machine.arrange()

    def changes(self, nets: Sequence[int]) -> Bit:
        """Unless this holds, the nets are the same in the next cycle: no register behind them loads."""
        graph, machine = self.graph, self.machine

        def keeps(register: int, net: int) -> Bit:
            if (node := graph.nodes.get(net)) and node.kind == "mux":
                low, high = (keeps(register, arm) for arm in node.operands[1:])
                return low if low == high else self.value(node.operands[0]).ite(high, low)
            return machine.true if net == register else machine.false

        loads = machine.false
        for number in graph.cone(nets, lambda number: not graph.is_register(number)):
            if (node := graph.nodes[number]).kind == "register":
                loads |= ~keeps(number, *node.operands)
            elif node.kind == "input" or graph.writes(node.cell):
                return machine.true
        return loads

    def _compute(self, net: int, node: BitNode) -> Bit:
        machine = self.machine
        if node.kind == "input":
            return machine.choice(self.graph.name(net))
        if net in self.graph.opaque and not self._steered(net, 1):
            return machine.choice()
        if node.kind == "register":
            self._unloaded.append(net)
            return machine.register(self.graph.name(net), node.place)
        if node.kind == "bit":
            return self._word(*node.operands)[node.place]
        return self.gate(node, self.word(node.operands))

    def gate(self, node: BitNode, bits: Word) -> Bit:
        if node.kind == "mux":
            return bits[0].ite(bits[2], bits[1])
        if node.kind == "xor":
            return bits[0] ^ bits[1]
        met = self.machine.all(bit if wanted else ~bit for bit, wanted in zip(bits, node.wanted, strict=True))
        return ~met if node.inverted else met

    def _has_say(self, net: int, registers: int) -> bool:
        """Whether control can force the net, through gates and at most so many `registers`.

        Such logic is kept, as it holds the limit on the steps of a loop that data may stop early.
        """
        if net not in self.graph.opaque:
            return net > UNDEFINED
        node = self.graph.nodes[net]
        if node.kind == "register":
            return (
                registers > 0 and len(node.cell.output) == 1 and self._steered(*node.operands, registers - 1)
            )
        if node.kind == "xor" and min(node.operands) > 1:
            return False
        operands = node.operands[node.kind == "mux" :] if node.kind != "bit" else ()
        return any(self._steered(each, registers) for each in operands)

    def _unknown(self) -> Bit:
        """An x, which may be anything each time it is read."""
        self._unknowns.append(self.machine.choice())
        return self._unknowns[-1]

    def _compute_word(self, number: int) -> Word:
        machine, cell = self.machine, self.graph.nodes[number].cell
        kind, width = cell.source.type, len(cell.output)
        size = max([width, *map(len, cell.inputs.values())]) + 1  # So that signed numbers hold them all.

        def operand(port: str) -> list[Bit]:
            return self.word(extended(cell, port, size))

        def flag(bit: Bit, inverted: bool) -> Word:
            return [~bit if inverted else bit, *machine.constant(0, width)]

        def difference(one: Word, other: Word) -> Word:
            return add(one, [~bit for bit in other], machine.true)

        if kind == "$add":
            return add(operand("A"), operand("B"), machine.false)
        if kind == "$sub":
            return difference(operand("A"), operand("B"))
        if kind in ("$eq", "$ne"):
            return flag(machine.equal(operand("A"), operand("B")), kind == "$ne")
        if kind in _ORDERS:
            swaps, opposite = _ORDERS[kind]
            a, b = ([*word, word[-1]] for word in map(operand, "BA" if swaps else "AB"))
            return flag(~difference(a, b)[size], opposite)
        if kind in ("$shl", "$shr", "$shiftx") and not (cell.flag("A_SIGNED") and kind == "$shr"):
            return self._shifted(cell)
        if kind.startswith("$memrd"):
            return self._looked_up(cell)
        return [machine.choice() for _ in cell.output]

    def _shifted(self, cell: FlatCell) -> Word:
        kind, machine, amount = cell.source.type, self.machine, self.word(cell.inputs["B"])
        word = self.word(extended(cell, "A", max(len(cell.inputs["A"]), len(cell.output))))
        if kind == "$shiftx":  # It gives x past either end, and a negative amount is a large one here.
            inside = machine.any(machine.equals(amount, k) for k in range(len(word) - len(cell.output) + 1))
            inside &= ~amount[-1] if cell.flag("B_SIGNED") else machine.true
        for place, bit in enumerate(amount):
            zeros = [machine.false] * min(1 << place, len(word))
            moved = [*zeros, *word][: len(word)] if kind == "$shl" else [*word, *zeros][len(zeros) :]
            word = choose(bit, moved, word)
        if kind == "$shiftx" and not inside.valid():
            return [inside.ite(bit, self._unknown()) for bit in word[: len(cell.output)]]
        return word

    def _looked_up(self, cell: FlatCell) -> Word:
        """A read of a ROM. Rows that have no contents may hold anything."""
        machine, netlist, address = self.machine, self.graph.netlist, self.word(cell.inputs["ADDR"])
        word, width = [self._unknown() for _ in cell.output], len(cell.output)
        for fill in netlist.memory_writers[cell.memory]:
            start = sum(net << place for place, net in enumerate(fill.inputs["ADDR"]))
            nets = fill.inputs["DATA"]
            rows = [self.word(nets[at : at + width]) for at in range(0, len(nets), width)]
            if (listed := netlist.design.contents.get(fill.source.attributes.line)) is not None:
                rows = [machine.constant(int.from_bytes(row.tobytes(), "little"), width) for row in listed]
            for number, row in enumerate(rows, start):
                word = choose(machine.equals(address, number), row, word)
        return word
