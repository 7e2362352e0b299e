"""Tables of any size, from LUTs."""

from collections.abc import Sequence

from hwnn.hdl import truth
from hwnn.hdl.compiler.circuit import Circuit, choose
from hwnn.hdl.compiler.words import Bit, Bits


def tabulate(circuit: Circuit, name: str, address: Sequence[Bit], entries: Sequence[int], width: int) -> Bits:
    """The lowest `width` bits of `entries[address]`."""
    made: dict[tuple[int, int], Bit] = {}

    def build(table: int, inputs: int) -> Bit:
        if table & 1:
            return build(table ^ truth.all_rows(inputs), inputs) ^ 1
        if (table, inputs) not in made:
            if inputs <= circuit.family.lut_inputs:
                bit = circuit.logic(name, lambda *bits: truth.apply(table, bits), *address[:inputs])
            else:
                low, high = (build(half, inputs - 1) for half in divmod(table, 1 << (1 << inputs - 1))[::-1])
                bit = circuit.logic(name, choose, address[inputs - 1], high, low)
            made[table, inputs] = bit
        return made[table, inputs]

    columns = ("".join("01"[entry >> place & 1] for entry in reversed(entries)) for place in range(width))
    return tuple(build(int(column, 2), len(address)) for column in columns)
