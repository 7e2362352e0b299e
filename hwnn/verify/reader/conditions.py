"""Truth tables of the conditions of a case statement or an if-else chain, where they have few inputs."""

from collections.abc import Sequence
from functools import reduce
from operator import and_, or_

from hwnn.verify.reader.cells import Bit, Bits, CellBuilder

_MAX_INPUTS = 16
_MAX_GATES = 2**18
_TABULATED = {"$eq", "$pos", "$not", "$and", "$or", "$reduce_and", "$reduce_or"}


class TruthTables:
    """Bit `k` of a condition's column is its value when the `inputs` hold the number `k`."""

    def __init__(self, inputs: Bits, columns: list[int]) -> None:
        self.inputs = inputs
        self.columns = columns
        self.size = 1 << len(inputs)

    @classmethod
    def of(cls, builder: CellBuilder, conditions: Sequence[Bit]) -> "TruthTables | None":
        """None if the conditions have too many inputs, or an undefined one."""
        inputs: list[int] = []
        gates: set[int] = set()
        waiting = list(conditions)
        while waiting:
            bit = waiting.pop()
            if isinstance(bit, str):
                if bit in "xz":
                    return None
            elif bit not in gates and bit not in inputs:
                cell = builder.drivers.get(bit)
                if cell and cell.type in _TABULATED and len(cell.connections["Y"]) == 1:
                    gates.add(bit)
                    waiting += [*cell.connections["A"], *cell.connections.get("B", ())]
                else:
                    inputs.append(bit)
            if len(inputs) > _MAX_INPUTS or len(gates) > _MAX_GATES:
                return None
        inputs.sort()
        ones = (1 << (1 << len(inputs))) - 1
        columns: dict[Bit, int] = {"0": 0, "1": ones}
        for position, net in enumerate(inputs):
            run = 1 << position
            columns[net] = ones // ((1 << run) + 1) << run
        for net in sorted(gates):  # A cell's output is numbered after its inputs.
            cell = builder.drivers[net]
            a = [columns[bit] for bit in cell.connections["A"]]
            b = [columns[bit] for bit in cell.connections.get("B", ())]
            if cell.type == "$eq":
                columns[net] = ones ^ reduce(or_, (x ^ y for x, y in zip(a, b, strict=True)))
            elif cell.type == "$not":
                columns[net] = ones ^ a[0]
            else:
                columns[net] = reduce(and_ if cell.type.endswith("and") else or_, a + b)
        return cls(tuple(inputs), [columns[bit] for bit in conditions])

    @property
    def exhaustive(self) -> bool:
        """Whether at least one condition always holds."""
        return reduce(or_, self.columns).bit_count() == self.size

    @property
    def exclusive(self) -> bool:
        """Whether no two conditions ever hold together."""
        return reduce(or_, self.columns).bit_count() == sum(each.bit_count() for each in self.columns)

    def first_true(self) -> list[int]:
        """For each value of the inputs, the index of the first condition that holds, or else their count."""
        choices = [len(self.columns)] * self.size
        taken = 0
        for index, column in enumerate(self.columns):
            fresh = column & ~taken
            taken |= column
            while fresh:
                value = fresh.bit_length() - 1
                choices[value] = index
                fresh ^= 1 << value
        return choices
