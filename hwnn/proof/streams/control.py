"""The state machine that is model-checked: a core's control logic, and a monitor at its ports.

The datapath is abstracted away, so whatever the control reads from it is a free variable. That can only add
behaviours, so what is proved of the abstraction holds for the circuit. The monitor counts samples and
answers, and says when a rule is broken.
"""

from collections.abc import Sequence
from functools import cache

from hwnn.hdl import Core
from hwnn.hdl.marks import Role
from hwnn.proof.streams.bdd import Bdd, SymbolicMachine, VariableInfo, Word, add, mux_word, variable_of
from hwnn.proof.streams.graph import BitGraph, BitNode, StreamPorts, extended
from hwnn.verify.netlist.flatten import UNDEFINED, FlatCell
from hwnn.verify.ports.protocols import INTERFACES

# For each comparison: whether it swaps its operands, and whether it is the opposite of "at least".
_COMPARISONS = {"$ge": (False, False), "$lt": (False, True), "$le": (True, False), "$gt": (True, True)}


class ControlLogic:
    """Translates the nets of `graph` into BDDs of `machine`, on demand.

    The machine therefore holds only the cone of influence of the rules.
    """

    def __init__(self, graph: BitGraph, machine: SymbolicMachine) -> None:
        self.graph = graph
        self.machine = machine
        self._values = {0: machine.false, 1: machine.true}
        self._pending_registers: list[int] = []
        self._undefined_bits: list[Bdd] = []
        self._word = cache(self._compute_word)
        self._is_controllable = cache(self._compute_is_controllable)

    def port(self, name: str) -> Bdd:
        return self.value(*self.graph.port(name))

    def word(self, nets: Sequence[int]) -> list[Bdd]:
        return list(map(self.value, nets))

    def value(self, net: int) -> Bdd:
        """Return a net as a function of the machine's variables."""
        if net not in self.graph.nodes and net > 1:
            return self._undefined_bit()
        if net not in self._values:
            self._values[net] = self._compute(net, self.graph.nodes[net])
        return self._values[net]

    def close(self) -> None:
        """Add the transitions of the registers so far and of their fan-in, then order the variables."""
        machine = self.machine
        while self._pending_registers:
            net = self._pending_registers.pop()
            register = self.value(net)
            machine.set_next([register], self.word(self.graph.nodes[net].operands))
            number = variable_of(register)
            machine.transitions[number] = machine.transitions[number].exists(
                machine.all(self._undefined_bits)
            )
        machine.order_variables()

    def changes(self, nets: Sequence[int]) -> Bdd:
        """Return a condition without which no register behind `nets` loads, so that they stay as they are."""
        graph = self.graph
        machine = self.machine

        def keeps(register: int, net: int) -> Bdd:
            """Return the condition under which multiplexers pass the register's own value to `net`."""
            node = graph.nodes.get(net)
            if node and node.kind == "mux":
                low, high = (keeps(register, arm) for arm in node.operands[1:])
                return low if low == high else self.value(node.operands[0]).ite(high, low)
            return machine.true if net == register else machine.false

        loads = machine.false
        for number in graph.cone(nets, lambda number: not graph.is_register(number)):
            node = graph.nodes[number]
            if node.kind == "register":
                loads |= ~keeps(number, *node.operands)
            elif node.kind == "input" or graph.writes(node.cell):
                return machine.true
        return loads

    def _compute(self, net: int, node: BitNode) -> Bdd:
        machine = self.machine
        if node.kind == "input":
            return machine.free_variable(self.graph.info(net))
        if net in self.graph.datapath and not self._is_controllable(net, 1):
            return machine.free_variable()
        if node.kind == "register":
            self._pending_registers.append(net)
            return machine.register(self.graph.info(net), node.position)
        if node.kind == "bit":
            return self._word(*node.operands)[node.position]
        return self.gate(node, self.word(node.operands))

    def gate(self, node: BitNode, bits: Word) -> Bdd:
        """Return the output of an "and", "xor" or "mux" whose operands are `bits`."""
        if node.kind == "mux":
            return bits[0].ite(bits[2], bits[1])
        if node.kind == "xor":
            return bits[0] ^ bits[1]
        pairs = zip(bits, node.polarities, strict=True)
        met = self.machine.all(bit if polarity else ~bit for bit, polarity in pairs)
        return ~met if node.inverted else met

    def _compute_is_controllable(self, net: int, registers: int) -> bool:
        """Whether control can force the net, through gates and at most so many `registers`.

        Such logic is kept, as it holds the limit on the steps of a loop that data may stop early.
        """
        if net not in self.graph.datapath:
            return net > UNDEFINED
        node = self.graph.nodes[net]
        if node.kind == "register":
            is_flag = len(node.cell.output) == 1
            return registers > 0 and is_flag and self._is_controllable(*node.operands, registers - 1)
        if node.kind == "bit" or (node.kind == "xor" and min(node.operands) > 1):
            return False
        operands = node.operands[1:] if node.kind == "mux" else node.operands
        return any(self._is_controllable(operand, registers) for operand in operands)

    def _undefined_bit(self) -> Bdd:
        """Make a variable for an x, which may be anything each time it is read."""
        self._undefined_bits.append(self.machine.free_variable())
        return self._undefined_bits[-1]

    def _compute_word(self, number: int) -> Word:
        """Translate a word-level cell. One of an unknown type gives free variables."""
        machine = self.machine
        cell = self.graph.nodes[number].cell
        kind = cell.source.type
        width = len(cell.output)
        size = max([width, *map(len, cell.inputs.values())]) + 1  # So that signed numbers hold them all.

        def operand(port: str) -> list[Bdd]:
            return self.word(extended(cell, port, size))

        def flag(bit: Bdd, inverted: bool) -> Word:
            return [~bit if inverted else bit, *machine.constant(0, width)]

        def difference(one: Word, other: Word) -> Word:
            return add(one, [~bit for bit in other], machine.true)

        if kind == "$add":
            return add(operand("A"), operand("B"), machine.false)
        if kind == "$sub":
            return difference(operand("A"), operand("B"))
        if kind in ("$eq", "$ne"):
            return flag(machine.equal(operand("A"), operand("B")), kind == "$ne")
        if kind in _COMPARISONS:
            swaps, opposite = _COMPARISONS[kind]
            a, b = ([*word, word[-1]] for word in map(operand, "BA" if swaps else "AB"))
            return flag(~difference(a, b)[size], opposite)
        if kind in ("$shl", "$shr", "$shiftx") and not (cell.flag("A_SIGNED") and kind == "$shr"):
            return self._shifted(cell)
        if kind.startswith("$memrd"):
            return self._rom_read(cell)
        return [machine.free_variable() for _ in cell.output]

    def _shifted(self, cell: FlatCell) -> Word:
        machine = self.machine
        kind = cell.source.type
        amount = self.word(cell.inputs["B"])
        word = self.word(extended(cell, "A", max(len(cell.inputs["A"]), len(cell.output))))
        if kind == "$shiftx":  # It gives x past either end, and a negative amount is a large one here.
            inside = machine.any(machine.equals(amount, k) for k in range(len(word) - len(cell.output) + 1))
            if cell.flag("B_SIGNED"):
                inside &= ~amount[-1]
        for position, bit in enumerate(amount):
            zeros = [machine.false] * min(1 << position, len(word))
            moved = [*zeros, *word][: len(word)] if kind == "$shl" else [*word, *zeros][len(zeros) :]
            word = mux_word(bit, moved, word)
        if kind == "$shiftx" and not inside.valid():
            return [inside.ite(bit, self._undefined_bit()) for bit in word[: len(cell.output)]]
        return word

    def _rom_read(self, cell: FlatCell) -> Word:
        """Translate a ROM's read port. Rows with no initial contents may hold anything."""
        machine = self.machine
        netlist = self.graph.netlist
        address = self.word(cell.inputs["ADDR"])
        width = len(cell.output)
        word = [self._undefined_bit() for _ in cell.output]
        for fill in netlist.memory_writers[cell.memory]:
            start = sum(net << position for position, net in enumerate(fill.inputs["ADDR"]))
            nets = fill.inputs["DATA"]
            rows = [self.word(nets[at : at + width]) for at in range(0, len(nets), width)]
            listed = netlist.design.contents.get(fill.source.attributes.line)
            if listed is not None:
                rows = [machine.constant(int.from_bytes(row.tobytes(), "little"), width) for row in listed]
            for number, row in enumerate(rows, start):
                word = mux_word(machine.equals(address, number), row, word)
        return word


def streams_of(core: Core) -> tuple[StreamPorts, StreamPorts]:
    """Return the ports of a core's input stream and of its output stream."""
    protocol = INTERFACES[core.architecture.interface]
    fields = [field for field in StreamPorts._fields if f"i_{field}" in protocol.required]
    inputs = StreamPorts(*(protocol.port_name(f"i_{field}") for field in fields))
    outputs = StreamPorts(*(protocol.port_name(f"o_{field}") for field in fields))
    return inputs, outputs


class StreamMonitor:
    """Adds the monitor's registers to the machine of `control`. Nothing is assumed of the source or the sink.

    A *sample* is all the vectors for one answer.

    Attributes
    ----------
    outputs : StreamPorts
    signals : dict
        The handshake ports of both streams, by name.
    owed : list of Bdd
        The whole samples that went in, less the whole answers that came out, in `bits` bits.
    owes, overflows : Bdd
        Whether that count is not zero, and whether it is about to overflow.
    reset, input_ready, output_valid : Bdd
        The core's ports.
    is_eager : Bdd
        The source offers a beat, the sink is ready, and the weight port is idle.
    beat_accepted, sample_accepted, answer_taken : Bdd
        A beat enters; a sample's last beat enters; an answer's last beat leaves.
    packet_refused : Bdd
        A packet of the wrong length ends. It is owed no answer.
    wrong_last, withdraws, alters : Bdd
        The faults: TLAST is on the wrong beat; valid has fallen in a stall; the answer may change in one.
    """

    def __init__(self, control: ControlLogic, core: Core, bits: int) -> None:
        self.control = control
        machine = control.machine
        inputs, outputs = streams_of(core)
        self.outputs = outputs
        self.reset = control.port("rst")
        self.signals = {name: control.port(name) for name in (*inputs[1:], *outputs[1:]) if name}
        input_valid = self.signals[inputs.valid]
        self.input_ready = self.signals[inputs.ready]
        self.output_valid = self.signals[outputs.valid]
        output_ready = self.signals[outputs.ready]
        weight_valids = {name for name in control.graph.inputs if name.endswith("valid")} - {inputs.valid}
        weight_request = machine.any(map(control.port, sorted(weight_valids)))
        self.is_eager = input_valid & output_ready & ~weight_request

        self.beat_accepted = input_valid & self.input_ready
        input_last = self.signals.get(inputs.last)
        completes = self._count_beats("beats_in", core.input_beats.count, self.beat_accepted, input_last)
        packet_ends = self.beat_accepted & (completes if input_last is None else input_last)
        self.sample_accepted = packet_ends & completes
        if core.network.hop > 1:
            self.sample_accepted &= self._count_beats(
                "vectors_in", core.network.hop, self.sample_accepted, None
            )
        self.packet_refused = packet_ends & ~completes

        beat_taken = self.output_valid & output_ready
        is_final = self._count_beats("beats_out", core.output_beats.count, beat_taken, None)
        self.answer_taken = beat_taken & is_final
        self.wrong_last = self.output_valid & (is_final ^ self.signals.get(outputs.last, is_final))

        self.owed = machine.word(VariableInfo.of("owed", Role.VECTOR_COUNT, Role.OCCUPANCY), bits)
        self.owes = machine.any(self.owed)
        self.overflows = machine.all(self.owed) & self.sample_accepted
        self.set_next(
            self.owed, machine.up_down(self.owed, self.sample_accepted, self.answer_taken & self.owes)
        )

        stalls = self.output_valid & ~output_ready
        stalled = machine.register(VariableInfo.of("stalled", Role.CONTENTS), 0)
        self.set_next([stalled], [stalls])
        payload = [net for name in (outputs.data, outputs.last) if name for net in control.graph.port(name)]
        self.withdraws = stalled & ~self.output_valid
        self.alters = stalls & control.changes(payload)

    def set_next(self, registers: Word, values: Word) -> None:
        """Give some of the monitor's `registers` their next `values`. A reset clears them."""
        self.control.machine.set_next(registers, [value & ~self.reset for value in values])

    def _count_beats(self, name: str, count: int, transfer: Bdd, last: Bdd | None) -> Bdd:
        """Add a beat counter, and return whether it is at a vector's final beat.

        In a packet that is too long, the counter stays one past that.
        """
        machine = self.control.machine
        highest = count - 1 if last is None else count
        beat = machine.word(VariableInfo.of(name, Role.BEAT), highest.bit_length())
        is_final = machine.equals(beat, count - 1)
        following = machine.up_down(beat, transfer & ~machine.equals(beat, count), machine.false)
        restarts = transfer & (is_final if last is None else last)
        self.set_next(beat, [bit & ~restarts for bit in following])
        return is_final
