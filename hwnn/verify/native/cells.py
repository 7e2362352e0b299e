"""The function of each combinational cell, as "Word-level cells" in the Yosys manual defines it.

Vendors' carry cells are modelled as single gates, which would be slow to simulate. So chains of them are
first recognised, and each is replaced by one adder cell.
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
    mask_of,
    resize,
    value_of,
)
from hwnn.verify.native.state import StateElements
from hwnn.verify.netlist.flatten import FlatCell, Netlist
from hwnn.verify.netlist.model import IS_UNKNOWN, Instance

# The cell for a whole carry chain. S is each stage's propagate, A its generate, and B the carry in.
_CARRY_CHAIN = "ripple"
_MAX_TABLE_BITS = 2**22

# Each of these takes operands as wide as its result.
_WORD_OPERATORS: dict[str, Callable[[Graph, Bits, Bits], Bits]] = {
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
# Each of these takes operands as wide as each other, and whether they are signed, and gives one bit.
_PREDICATES: dict[str, Callable[[Graph, Bits, Bits, bool], int]] = {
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


def lower_combinational(state: StateElements, cell: FlatCell, ports: dict[str, Bits]) -> Bits | None:
    """Return a cell's output, given the bits at its input `ports`, or None if its type is not known here.

    Wherever Verilog would give x, the output is `state.noise`.
    """
    graph = state.graph
    kind = cell.source.type
    width = len(cell.output)
    a = ports.get("A", ())
    b = ports.get("B", ())
    a_signed = cell.flag("A_SIGNED")
    signed = a_signed and (not b or cell.flag("B_SIGNED"))
    if kind in _WORD_OPERATORS:
        return _WORD_OPERATORS[kind](graph, resize(a, width, signed), resize(b, width, signed))
    if kind in _PREDICATES:
        common = max(len(a), len(b), 1)
        result = _PREDICATES[kind](graph, resize(a, common, signed), resize(b, common, signed), signed)
        return resize((result,), width)
    if kind == _CARRY_CHAIN:
        return _carry_chain(graph, ports["S"], a, b[0])
    match kind:
        case "$mux" | "$pmux":
            for index, condition in enumerate(ports["S"]):
                a = graph.select(condition, b[index * width : (index + 1) * width], a)
            if cell.source.attributes.get("parallel_case"):  # Synthesis mixes items that overlap.
                return graph.select(_more_than_one(graph, ports["S"]), state.noise(width), a)
            return a
        case "$shl" | "$sshl":
            return shift(graph, "shl", resize(a, width, a_signed), b, width)
        case "$sshr" if a_signed:  # A negative number is inverted before and after a logical shift.
            non_negative = graph.xor(a, a[-1:] * len(a))
            return graph.xor(shift(graph, "lshr", non_negative, b, width), a[-1:] * width)
        case "$shr" | "$sshr":
            return _shift_right(state, resize(a, max(len(a), width), a_signed), b, width)
        case "$shift":
            return _shift_either_way(state, cell, resize(a, max(len(a), width), a_signed), b)
        case "$shiftx":
            return _part_select(state, cell, a, b)
        case "$div" | "$mod":
            return _divide(state, cell, a, b, signed)
        case "$pow":
            return _power(state, cell, a, b)
    return None


def _more_than_one(graph: Graph, bits: Bits) -> int:
    one: Bits = (0,)
    more: Bits = (0,)
    for bit in bits:
        earlier = one
        one = graph.or_(earlier, (bit,))
        more = graph.or_(more, graph.and_(earlier, (bit,)))
    return more[0]


def _shift_right(state: StateElements, a: Bits, amount: Bits, width: int) -> Bits:
    """A constant that is wider than a word is a table, and becomes a ROM of its shifted values."""
    table = value_of(a)
    index = trim(amount)
    if not table or table.bit_length() <= MAX_WORD or width << len(index) > _MAX_TABLE_BITS:
        return shift(state.graph, "lshr", a, amount, width)
    low_zeros = next((power for power, bit in enumerate(index) if bit), 0)
    words = [table >> start for start in range(0, 1 << len(index), 1 << low_zeros)]
    return state.look_up(words, width, index[low_zeros:])


def _shift_either_way(state: StateElements, cell: FlatCell, a: Bits, amount: Bits) -> Bits:
    """Shift right, or left if the amount is signed and negative."""
    graph = state.graph
    width = len(cell.output)
    right = _shift_right(state, a, amount, width)
    if not cell.flag("B_SIGNED") or not amount[-1]:
        return right
    left = shift(graph, "shl", a, negate_if(graph, 1, amount), width)
    return graph.select(amount[-1], left, right)


def _part_select(state: StateElements, cell: FlatCell, a: Bits, start: Bits) -> Bits:
    """Return `a[start +: width]`, which is x outside `a`."""
    graph = state.graph
    width = len(cell.output)
    part = _shift_either_way(state, cell, a, start)
    can_be_negative = cell.flag("B_SIGNED") and start[-1]
    if mask_of(start) + width <= len(a) and not can_be_negative:
        return part
    inside = _shift_either_way(state, cell, (1,) * len(a), start)
    return graph.or_(part, graph.and_(invert(inside), state.noise(width)))


def _divide(state: StateElements, cell: FlatCell, a: Bits, b: Bits, signed: bool) -> Bits:
    """A quotient is rounded towards zero, and a remainder has the sign of `a`. Division by zero gives x."""
    graph = state.graph
    width = len(cell.output)
    common = max(len(a), len(b), width)
    a = resize(a, common, signed)
    b = resize(b, common, signed)
    a_sign, b_sign = (a[-1], b[-1]) if signed else (0, 0)
    quotient, remainder = divide(graph, negate_if(graph, a_sign, a), negate_if(graph, b_sign, b))
    if cell.source.type == "$div":
        (sign,) = graph.xor((a_sign,), (b_sign,))
        magnitude = quotient
    else:
        sign = a_sign
        magnitude = remainder
    return graph.select(graph.any(b), negate_if(graph, sign, magnitude[:width]), state.noise(width))


def _power(state: StateElements, cell: FlatCell, a: Bits, exponent: Bits) -> Bits:
    """Exponentiation by squaring."""
    graph = state.graph
    width = len(cell.output)
    signed = cell.flag("A_SIGNED")
    result = constant(1, width)
    square = resize(a, width, signed)
    for bit in trim(exponent):
        result = graph.select(bit, multiply(graph, result, square), result)
        square = multiply(graph, square, square)
    if not cell.flag("B_SIGNED"):
        return result
    # For a negative exponent, the result so far is right for 1 and -1. Zero gives x, and all others give 0.
    a = resize(a, len(a) + 1, signed)
    is_unit = graph.or_((graph.equal(a, constant(1, len(a))),), (graph.equal(a, constant(-1, len(a))),))
    reciprocal = graph.select(graph.any(a), graph.and_(result, is_unit * width), state.noise(width))
    return graph.select(exponent[-1], reciprocal, result)


def join_carry_chains(netlist: Netlist) -> None:
    """Let one cell drive the sums and the carry out of each ripple-carry chain of single gates.

    A stage has `sum = p ^ carry` and `next carry = p ? carry : g`, which for any `p` and `g` adds `g` to
    `g ^ p`. The gates stay, for any other readers of the inner carries.
    """
    gates = [cell for cell in netlist.cells if len(cell.output) == 1]
    sums_by_inputs = {
        frozenset(cell.inputs["A"] + cell.inputs["B"]): cell.output[0]
        for cell in gates
        if cell.source.type == "$xor" and len(cell.inputs["A"]) == len(cell.inputs["B"]) == 1
    }
    stages: dict[int, tuple[FlatCell, int]] = {}  # Each stage's multiplexer and sum, by its carry out.
    for cell in gates:
        if cell.source.type == "$mux":
            sum_net = sums_by_inputs.pop(frozenset(cell.inputs["S"] + cell.inputs["B"]), None)
            if sum_net is not None:
                stages[cell.output[0]] = cell, sum_net
    carries_in = {mux.inputs["B"][0] for mux, _ in stages.values()}
    for carry_out in sorted(stages.keys() - carries_in):
        chain = []
        carry = carry_out
        while carry in stages:
            mux, sum_net = stages.pop(carry)
            chain.append((mux, sum_net))
            (carry,) = mux.inputs["B"]
        muxes, sum_nets = zip(*reversed(chain), strict=True)
        inputs = {port: [mux.inputs[port][0] for mux in muxes] for port in "SA"} | {"B": [carry]}
        source = Instance(_CARRY_CHAIN, {}, {}, muxes[0].source.attributes)
        netlist.add_overriding(FlatCell(source, muxes[0].scope, inputs, [*sum_nets, carry_out]))


def _carry_chain(graph: Graph, propagates: Bits, generates: Bits, carry: int) -> Bits:
    """Return the sums and then the carry out. A stage that never propagates splits the adder in two."""
    ends = [stage for stage, bit in enumerate(propagates) if bit == 0]
    bits: Bits = ()
    for end in [*ends, len(propagates)]:
        start = len(bits)
        bits += _adder(graph, propagates[start:end], generates[start:end], carry)
        carry = generates[end] if end < len(generates) else 0
    return bits


def _adder(graph: Graph, propagates: Bits, generates: Bits, carry: int) -> Bits:
    width = len(propagates) + 1
    a = [0 if p == 1 else g for p, g in zip(propagates, generates, strict=True)]
    # In a loop, a stage's `g` may be waiting for that stage's sum, which does not depend on it.
    known = next((stage + 1 for stage, bit in enumerate(a) if is_pending(bit)), width)
    a = [0 if is_pending(bit) else bit for bit in a]
    b = [graph.xor((g,), (p,))[0] for g, p in zip(a, propagates, strict=True)]
    total = add(graph, add(graph, (*a, 0), (*b, 0)), resize((carry,), width))
    return total[:known] + (PENDING,) * (width - known)
