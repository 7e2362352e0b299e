"""Carry chains of single gates, as in vendors' cells, put together again as adders.

A place has `sum = p ^ carry` and `next carry = p ? carry : g`. For any `p` and `g`, that adds `g` to `g ^ p`.
"""

from hwnn.verify.native.arithmetic import add
from hwnn.verify.native.design import Instance
from hwnn.verify.native.graph import PENDING, Bits, Graph, is_pending, resize
from hwnn.verify.native.netlist import Cell, Netlist

RIPPLE = "ripple"


def join_ripples(netlist: Netlist) -> None:
    """Let one cell drive each chain's sums and last carry. The gates stay, for users of other carries."""
    gates = [cell for cell in netlist.cells if len(cell.output) == 1]
    sums = {
        frozenset(cell.inputs["A"] + cell.inputs["B"]): cell.output[0]
        for cell in gates
        if cell.source.type == "$xor" and len(cell.inputs["A"]) == len(cell.inputs["B"]) == 1
    }
    places: dict[int, tuple[Cell, int]] = {}  # The multiplexer and the sum, by the carry that they give.
    for cell in gates:
        if cell.source.type == "$mux" and (
            net := sums.pop(frozenset(cell.inputs["S"] + cell.inputs["B"]), 0)
        ):
            places[cell.output[0]] = cell, net
    inner = {cell.inputs["B"][0] for cell, _ in places.values()}
    for last in sorted(places.keys() - inner):
        chain, carry = [], last
        while carry in places:
            chain.append(places.pop(carry))
            (carry,) = chain[-1][0].inputs["B"]
        chain.reverse()
        inputs = {port: [cell.inputs[port][0] for cell, _ in chain] for port in "SA"} | {"B": [carry]}
        output, (first, _) = [*(net for _, net in chain), last], chain[0]
        netlist.drivers.update(dict.fromkeys(output, len(netlist.cells)))
        netlist.cells.append(
            Cell(Instance(RIPPLE, {}, {}, first.source.attributes), first.scope, inputs, output)
        )


def ripple(graph: Graph, propagates: Bits, generates: Bits, carry: int) -> Bits:
    """The sums, and then the last carry. A place that never propagates ends one adder and starts another."""
    bits: Bits = ()
    for end in [*(place for place, bit in enumerate(propagates) if bit == 0), len(propagates)]:
        start = len(bits)
        bits += _adder(graph, propagates[start:end], generates[start:end], carry)
        carry = generates[end] if end < len(generates) else 0
    return bits


def _adder(graph: Graph, propagates: Bits, generates: Bits, carry: int) -> Bits:
    width = len(propagates) + 1
    a = [0 if p == 1 else g for p, g in zip(propagates, generates, strict=True)]
    # In a loop, a place's `g` may be waiting for its sum, which does not depend on it.
    known = next((place + 1 for place, bit in enumerate(a) if is_pending(bit)), width)
    a = [0 if is_pending(bit) else bit for bit in a]
    b = [graph.xor((x,), (p,))[0] for x, p in zip(a, propagates, strict=True)]
    total = add(graph, add(graph, (*a, 0), (*b, 0)), resize((carry,), width))
    return total[:known] + (PENDING,) * (width - known)
