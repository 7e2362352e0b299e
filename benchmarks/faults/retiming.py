"""A pipeline's data path with wires for its registers, so that a fault in it is a combinational problem.

This is sound for a pipeline whose stages advance together, in which every path from the input to the output
crosses as many registers: each answer is then a function of its own input alone.
"""

import copy
from functools import cache

from .netlist import is_output

_INPUT = "i_data"
_OUTPUT = "o_data"


class DataPath:
    """`module` is that of a parallel core of so many `stages`, without its registers and its control.

    The core's signals in the flat `design` have the prefix `scope`.
    """

    def __init__(self, design, stages, scope):
        self.module = copy.deepcopy(design)
        wires = self.module["netnames"]
        self.module["ports"] = {}
        for name, direction in (_INPUT, "input"), (_OUTPUT, "output"):
            wires[name] = wires.pop(scope + name)
            self.module["ports"][name] = {"direction": direction, "bits": list(wires[name]["bits"])}
        self._cells = self.module["cells"]
        self._drivers = {
            bit: name
            for name, cell in self._cells.items()
            for port, bits in cell["connections"].items()
            if is_output(cell, port)
            for bit in bits
        }
        self._registers = set()
        self._logic = set()
        self._stages_before = cache(self._count_stages)
        for bit in self.module["ports"][_OUTPUT]["bits"]:
            assert self._stages_before(bit) <= {stages}, "the pipeline is not balanced"
        assert not self._leaks(), "logic around the core reads the data path before its output"
        for name in self._registers:
            self._bypass(name)
        for name, cell in list(self._cells.items()):
            if name not in self._logic | self._registers and not cell["type"].startswith("$meminit"):
                del self._cells[name]

    def holds(self, fault):
        """Whether the fault is in the logic between the registers. A memory may be the wrapper's."""
        return fault.cell in self._logic

    def _leaks(self):
        """Whether a cell outside the data path reads a signal of it that is not its output."""
        enables = {
            self._drivers[bit] for name in self._registers for bit in self._cells[name]["connections"]["D"]
        }
        inside = self._logic | self._registers | enables
        read = {
            bit
            for name, cell in self._cells.items()
            for bits in cell["connections"].values()
            for bit in bits
            if name not in inside
        }
        return any(
            self._drivers.get(bit) in inside for bit in read - set(self.module["ports"][_OUTPUT]["bits"])
        )

    def _count_stages(self, bit):
        """The numbers of registers on the paths from the input to this bit. A constant has no such path."""
        if bit in self.module["ports"][_INPUT]["bits"]:
            return {0}
        if isinstance(bit, str):
            return set()
        name = self._drivers[bit]
        cell = self._cells[name]
        if cell["type"] == "$dff":
            self._registers.add(name)
            loaded = self._loaded(cell)[cell["connections"]["Q"].index(bit)]
            return {stages + 1 for stages in self._stages_before(loaded)}
        self._logic.add(name)
        pins = [bits for port, bits in cell["connections"].items() if not is_output(cell, port)]
        return {stages for bits in pins for each in bits for stages in self._stages_before(each)}

    def _loaded(self, register):
        """What a register takes when the pipeline advances. Otherwise it keeps its value."""
        bits = []
        for kept, taken in zip(register["connections"]["Q"], register["connections"]["D"], strict=True):
            enable = self._cells[self._drivers[taken]]
            pins = enable["connections"]
            position = pins["Y"].index(taken)
            assert (enable["type"], pins["A"][position]) == ("$mux", kept), "a register has no enable"
            bits.append(pins["B"][position])
        return bits

    def _bypass(self, name):
        register = self._cells[name]
        width = register["parameters"]["WIDTH"]
        self._cells[name] = {
            "type": "$pos",
            "parameters": {"A_SIGNED": "0", "A_WIDTH": width, "Y_WIDTH": width},
            "connections": {"A": self._loaded(register), "Y": register["connections"]["Q"]},
        }
