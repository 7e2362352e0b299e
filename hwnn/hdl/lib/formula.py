"""A compiled circuit as a module with named inputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from amaranth import Cat, Module
from amaranth.lib.wiring import In, Out

from hwnn.hdl.compiler import Emitter, logic_cells
from hwnn.hdl.compiler.circuit import Circuit
from hwnn.hdl.lib.control import Block
from hwnn.hdl.lib.ranges import ValueRange


@dataclass(frozen=True)
class Formula:
    """A finished `circuit`, and the names and spans of its inputs in order."""

    circuit: Circuit
    inputs: Mapping[str, ValueRange]

    @property
    def delay(self) -> int:
        return self.circuit.stages

    @cached_property
    def cells(self) -> int:
        return logic_cells(self.circuit)


class FormulaUnit(Block):
    """`result` is for the inputs of `delay` cycles ago, counting those with `advance`."""

    def __init__(self, formula: Formula) -> None:
        self._formula = formula
        members = {name: In(span.width) for name, span in formula.inputs.items()}
        super().__init__({**members, "advance": In(1), "result": Out(len(formula.circuit.outputs))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        emitter = Emitter(m, platform, self._formula.circuit, self.advance)
        m.d.comb += self.result.eq(emitter.emit(Cat(getattr(self, name) for name in self._formula.inputs)))
        return m
