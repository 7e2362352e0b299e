"""What each combinational cell computes, as the Yosys manual's "Word-level cells" defines it.

Carry chains of single gates, as in vendors' cells, put together again as adders.

A place has `sum = p ^ carry` and `next carry = p ? carry : g`. For any `p` and `g`, that adds `g` to `g ^ p`.
"""

from collections.abc import Callable

from hwnn.verify.native.arithmetic import add, divide, less, multiply, negate_if, shift, trim
from hwnn.verify.native.graph import (
    MAX_WORD,
    PENDING,
    Bits,
    Graph,
    constant,
    invert,
    is_pending,
    resize,
    value_of,
)
from hwnn.verify.native.state import StateElements
from hwnn.verify.netlist.flatten import FlatCell, Netlist
from hwnn.verify.netlist.model import IS_UNKNOWN, Instance

RIPPLE = "ripple"


def join_ripples(netlist: Netlist) -> None:
    """Let one cell drive each chain's sums and last carry. The gates stay, for users of other carries."""
    gates = [cell for cell in netlist.cells if len(cell.output) == 1]
    sums = {
        frozenset(cell.inputs["A"] + cell.inputs["B"]): cell.output[0]
        for cell in gates
        if cell.source.type == "$xor" and len(cell.inputs["A"]) == len(cell.inputs["B"]) == 1
    }
    places: dict[int, tuple[FlatCell, int]] = {}  # The multiplexer and the sum, by the carry that they give.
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
            FlatCell(Instance(RIPPLE, {}, {}, first.source.attributes), first.scope, inputs, output)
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


_MAX_TABLE_BITS = 2**22

# Each of these takes operands as wide as its result.
_SAME_WIDTH: dict[str, Callable[[Graph, Bits, Bits], Bits]] = {
    "$pos": lambda graph, a, b: a,
    "$buf": lambda graph, a, b: a,
    "$not": lambda graph, a, b: invert(a),
    "$neg": lambda graph, a, b: negate_if(graph, 1, a),
    "$and": Graph.and_,
    "$or": Graph.or_,
    "$xor": Graph.xor,
    "$xnor": lambda graph, a, b: invert(graph.xor(a, b)),
    "$add": add,
    "$sub": lambda graph, a, b: add(graph, a, b, "sub"),
    "$mul": multiply,
}
# Each of these takes operands as wide as each other, and whether they are signed.
_TESTS: dict[str, Callable[[Graph, Bits, Bits, bool], int]] = {
    "$eq": lambda graph, a, b, signed: graph.equal(a, b),
    "$eqx": lambda graph, a, b, signed: graph.equal(a, b),
    "$ne": lambda graph, a, b, signed: graph.equal(a, b) ^ 1,
    "$nex": lambda graph, a, b, signed: graph.equal(a, b) ^ 1,
    "$lt": less,
    "$ge": lambda graph, a, b, signed: less(graph, a, b, signed) ^ 1,
    "$gt": lambda graph, a, b, signed: less(graph, b, a, signed),
    "$le": lambda graph, a, b, signed: less(graph, b, a, signed) ^ 1,
    "$logic_and": lambda graph, a, b, signed: graph.and_((graph.any(a),), (graph.any(b),))[0],
    "$logic_or": lambda graph, a, b, signed: graph.or_((graph.any(a),), (graph.any(b),))[0],
    "$logic_not": lambda graph, a, b, signed: graph.any(a) ^ 1,
    "$reduce_or": lambda graph, a, b, signed: graph.any(a),
    "$reduce_bool": lambda graph, a, b, signed: graph.any(a),
    "$reduce_and": lambda graph, a, b, signed: graph.any(invert(a)) ^ 1,
    "$reduce_xor": lambda graph, a, b, signed: graph.parity(a),
    "$reduce_xnor": lambda graph, a, b, signed: graph.parity(a) ^ 1,
    IS_UNKNOWN: lambda graph, a, b, signed: 0,
}


def compute(state: StateElements, cell: FlatCell, ports: dict[str, Bits]) -> Bits | None:
    """The cell's output, or None if it is of an unknown type."""
    graph, kind, width = state.graph, cell.source.type, len(cell.output)
    a, b, a_signed = ports.get("A", ()), ports.get("B", ()), cell.flag("A_SIGNED")
    signed = a_signed and (not b or cell.flag("B_SIGNED"))
    if kind in _SAME_WIDTH:
        return _SAME_WIDTH[kind](graph, resize(a, width, signed), resize(b, width, signed))
    if kind in _TESTS:
        common = max(len(a), len(b), 1)
        return resize(
            (_TESTS[kind](graph, resize(a, common, signed), resize(b, common, signed), signed),), width
        )
    if kind == RIPPLE:
        return ripple(graph, ports["S"], a, *b)
    match kind:
        case "$mux" | "$pmux":
            for index, condition in enumerate(ports["S"]):
                a = graph.select(condition, b[index * width : (index + 1) * width], a)
            if cell.source.attributes.get("parallel_case"):  # Synthesis mixes items that overlap.
                return graph.select(_several(graph, ports["S"]), state.noise(width), a)
            return a
        case "$shl" | "$sshl":
            return shift(graph, "shl", resize(a, width, a_signed), b, width)
        case "$sshr" if a_signed:
            flipped = graph.xor(a, a[-1:] * len(a))
            return graph.xor(shift(graph, "lshr", flipped, b, width), a[-1:] * width)
        case "$shr" | "$sshr":
            return _shift_right(state, resize(a, max(len(a), width), a_signed), b, width)
        case "$shift":
            return _shift_either_way(state, cell, resize(a, max(len(a), width), a_signed), b)
        case "$shiftx":
            return _part_select(state, cell, a, b)
        case "$div" | "$mod":
            common = max(len(a), len(b), width)
            a, b = resize(a, common, signed), resize(b, common, signed)
            a_sign, b_sign = (a[-1], b[-1]) if signed else (0, 0)
            quotient, remainder = divide(graph, negate_if(graph, a_sign, a), negate_if(graph, b_sign, b))
            sign, size = (
                (graph.xor((a_sign,), (b_sign,))[0], quotient) if kind == "$div" else (a_sign, remainder)
            )
            return graph.select(graph.any(b), negate_if(graph, sign, size[:width]), state.noise(width))
        case "$pow":
            return _power(state, cell, a, b)
    return None


def _several(graph: Graph, bits: Bits) -> int:
    """Whether more than one is set."""
    one: Bits = (0,)
    more: Bits = (0,)
    for bit in bits:
        one, more = graph.or_(one, (bit,)), graph.or_(more, graph.and_(one, (bit,)))
    return more[0]


def _shift_right(state: StateElements, a: Bits, amount: Bits, width: int) -> Bits:
    table, index = value_of(a), trim(amount)
    if not table or table.bit_length() <= MAX_WORD or width << len(index) > _MAX_TABLE_BITS:
        return shift(state.graph, "lshr", a, amount, width)
    stride = next((1 << power for power, bit in enumerate(index) if bit), 1)
    words = [table >> start for start in range(0, 1 << len(index), stride)]
    return state.look_up(words, width, index[stride.bit_length() - 1 :])


def _shift_either_way(state: StateElements, cell: FlatCell, a: Bits, amount: Bits) -> Bits:
    graph, width = state.graph, len(cell.output)
    right = _shift_right(state, a, amount, width)
    if not cell.flag("B_SIGNED") or not amount[-1]:
        return right
    return graph.select(amount[-1], shift(graph, "shl", a, negate_if(graph, 1, amount), width), right)


def _part_select(state: StateElements, cell: FlatCell, a: Bits, start: Bits) -> Bits:
    graph, width = state.graph, len(cell.output)
    part = _shift_either_way(state, cell, a, start)
    furthest = value_of(tuple(min(bit, 1) for bit in start)) or 0
    if furthest + width <= len(a) and not (cell.flag("B_SIGNED") and start[-1]):
        return part
    inside = _shift_either_way(state, cell, (1,) * len(a), start)
    return graph.or_(part, graph.and_(invert(inside), state.noise(width)))


def _power(state: StateElements, cell: FlatCell, a: Bits, exponent: Bits) -> Bits:
    graph, width, signed = state.graph, len(cell.output), cell.flag("A_SIGNED")
    result, square = constant(1, width), resize(a, width, signed)
    for bit in trim(exponent):
        result = graph.select(bit, multiply(graph, result, square), result)
        square = multiply(graph, square, square)
    if not cell.flag("B_SIGNED"):
        return result
    # A negative power leaves 1 and -1 as repeated squaring does, and makes other numbers 0.
    a = resize(a, len(a) + 1, signed)
    unit = graph.or_((graph.equal(a, constant(1, len(a))),), (graph.equal(a, constant(-1, len(a))),))
    reciprocal = graph.select(graph.any(a), graph.and_(result, unit * width), state.noise(width))
    return graph.select(exponent[-1], reciprocal, result)
