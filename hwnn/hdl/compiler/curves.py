"""Circuits for a staircase."""

from functools import reduce
from itertools import pairwise
from operator import or_

from hwnn.hdl.compiler.arithmetic import Arithmetic, Total
from hwnn.hdl.compiler.staircase import Staircase
from hwnn.hdl.compiler.words import Bits, Word, constant_bits, width_for


def climb(arithmetic: Arithmetic, total: Total, bias: int, staircase: Staircase) -> Word:
    """The staircase's code for `total` + `bias`."""
    reachable = staircase.between(total.low + bias, total.high + bias)
    low, high = min(reachable.codes), max(reachable.codes)
    width = width_for(low, high)
    if low == high:
        return Word.constant(low)
    if len(reachable.thresholds) == 1:
        fired = arithmetic.reaches(total, reachable.thresholds[0] - bias)
        below, above = (constant_bits(code, width) for code in reachable.codes)
        return Word.narrowed(arithmetic.circuit.select("level", [(fired, above)], below), low, high)
    any_bit = reduce(or_, reachable.thresholds)
    drop = (any_bit & -any_bit).bit_length() - 1
    coarse = Staircase(tuple(threshold >> drop for threshold in reachable.thresholds), reachable.codes)
    return Word.narrowed(_by_table(arithmetic, arithmetic.value(total, bias, drop), coarse, width), low, high)


def _by_table(arithmetic: Arithmetic, position: Word, staircase: Staircase, width: int) -> Bits:
    """A table over the span of the thresholds, with the end codes outside it."""
    thresholds = staircase.thresholds
    # Segments so short that none has two thresholds inside it.
    fine = min(b - a for a, b in pairwise(thresholds)).bit_length() - 1
    if fine <= 2:
        fine = 0
    first, last = thresholds[0] >> fine, thresholds[-1] >> fine
    places = max((last - first).bit_length(), 1)
    offset, address = position.resized(fine), position.shifted(-fine).resized(places)
    starts = [first + (index - first) % (1 << places) << fine for index in range(1 << places)]
    entries = [staircase(start) for start in starts]
    if fine:
        inside = {threshold >> fine << fine: threshold % (1 << fine) for threshold in thresholds}
        rise = arithmetic.look_up(address, [inside.get(start, 0) for start in starts], fine, "rise")
        offsets = [Word(bits, 0, (1 << fine) - 1) for bits in (offset, rise)]
        address = (*address, arithmetic.reaches(Total.of((1, -1), offsets), 0, name="risen"))
        entries += [staircase(start + (1 << fine) - 1) for start in starts]
    cases = [
        (
            arithmetic.at_least(position, first << fine, "not_below") ^ 1,
            constant_bits(staircase.codes[0], width),
        ),
        (arithmetic.at_least(position, last + 1 << fine, "above"), constant_bits(staircase.codes[-1], width)),
    ]
    return arithmetic.circuit.select("limited", cases, arithmetic.look_up(address, entries, width, "curve"))
