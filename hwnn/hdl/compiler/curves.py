"""Circuits for a staircase. All give the same bits, so the smallest is kept."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import pairwise
from operator import or_, xor

from hwnn.hdl.compiler.arithmetic import Arithmetic, Total
from hwnn.hdl.compiler.interpolation import fit_lines, interpolate
from hwnn.hdl.compiler.staircase import Staircase
from hwnn.hdl.compiler.words import Bits, Word, constant_bits, width_for

Method = Callable[[Arithmetic, Word], Word]

_MOST_COMPARATORS = 16
# Address bits up to which a table is tried that has an entry for every sum.
_MOST_DIRECT_BITS = 12


def climb(arithmetic: Arithmetic, total: Total, bias: int, staircase: Staircase) -> Word:
    """The staircase's code for `total` + `bias`."""
    low, high = total.low + bias, total.high + bias
    reachable = staircase.between(low, high)
    if not reachable.thresholds:
        return Word.constant(reachable.codes[0])
    if len(reachable.thresholds) == 1:
        fired = arithmetic.reaches(total, reachable.thresholds[0] - bias)
        below, above = (constant_bits(code, reachable.width) for code in reachable.codes)
        return reachable.word(arithmetic.circuit.select("level", [(fired, above)], below))
    any_bit = reduce(or_, staircase.thresholds)
    drop = (any_bit & -any_bit).bit_length() - 1
    position = arithmetic.value(total, bias, drop)
    coarse = Staircase(tuple(threshold >> drop for threshold in staircase.thresholds), staircase.codes)
    # A layer's neurons mostly have the same choice to make.
    reachable = coarse.between(position.low, position.high)
    key = coarse, reachable, position.low < 0 < position.high
    if key not in arithmetic.choices:
        methods = (
            [*_methods(reachable), *_mirrored_methods(coarse, position)]
            if arithmetic.optimises
            else [_table_methods(reachable)[0]]
        )
        arithmetic.choices[key] = min(
            methods, key=lambda each: arithmetic.circuit.cost_of(partial(each, arithmetic, position))
        )
    method: Method = arithmetic.choices[key]
    return method(arithmetic, position).within(min(reachable.codes), max(reachable.codes))


def _methods(staircase: Staircase) -> Iterator[Method]:
    if len(staircase.thresholds) <= _MOST_COMPARATORS:
        yield partial(_by_comparators, staircase)
    if len(staircase.thresholds) > 1:
        yield from _table_methods(staircase)


def _by_comparators(staircase: Staircase, arithmetic: Arithmetic, position: Word) -> Word:
    """Each output bit toggles at some of the thresholds."""
    passed = [arithmetic.at_least(position, threshold, "passed") for threshold in staircase.thresholds]
    toggles = [before ^ after for before, after in pairwise(staircase.codes)]
    return staircase.word(
        tuple(
            arithmetic.circuit.gate(
                "level",
                xor,
                [0, *(bit for bit, toggle in zip(passed, toggles, strict=True) if toggle >> place & 1)],
            )
            ^ first
            for place, first in enumerate(constant_bits(staircase.codes[0], staircase.width))
        )
    )


def _table_methods(staircase: Staircase) -> list[Method]:
    thresholds = staircase.thresholds
    # Segments so short that none has two thresholds inside it.
    fine = min(after - before for before, after in pairwise(thresholds)).bit_length() - 1
    direct = fine == 0 or (thresholds[-1] - thresholds[0]).bit_length() <= _MOST_DIRECT_BITS
    methods: list[Method] = []
    for split in sorted({fine, 0} if direct else {fine}):
        places = ((thresholds[-1] >> split) - (thresholds[0] >> split)).bit_length()
        runs = [0, *range(places // 2 - 1, places // 2 + 2)] if places >= 8 else [0]
        methods += [partial(_by_table, staircase, split, run) for run in runs]
    return methods


def _by_table(staircase: Staircase, fine: int, run: int, arithmetic: Arithmetic, position: Word) -> Word:
    """A table over the span of the thresholds, with the end codes outside it.

    With `fine`, an entry covers 2**fine positions, and a second table says where among them the code
    changes. With `run`, the first table is replaced by straight lines, each through 2**run entries.
    """
    first, last = (
        (staircase.thresholds[0] >> fine + run) << run,
        (staircase.thresholds[-1] - (not fine) >> fine + run) + 1 << run,
    )
    places = max((last - 1 - first).bit_length(), 1)
    address = position.shifted(-fine).resized(places)
    # The span wraps around the table, so that the position's own low bits address it.
    starts = [first + (index - first) % (1 << places) << fine for index in range(1 << places)]
    entries = [staircase(start) for start in starts]
    if not fine:
        codes = _look_up(arithmetic, staircase, address, entries, run)
    else:
        inside = {
            threshold >> fine << fine: threshold - 1 & (1 << fine) - 1
            for threshold in staircase.thresholds
            if threshold % (1 << fine)
        }
        # No offset lies above the last, which suits a segment where nothing changes.
        edge = arithmetic.look_up(address, [inside.get(start, -1) for start in starts], fine, "edge")
        offsets = [Word(bits, 0, (1 << fine) - 1) for bits in (position.resized(fine), edge)]
        risen = arithmetic.reaches(Total.of((1, -1), offsets), 1, name="risen")
        if all(after == before + 1 for before, after in pairwise(staircase.codes)):
            base = staircase.word(_look_up(arithmetic, staircase, address, entries, run))
            codes = arithmetic.value(Total.of((1, 1), (base, Word((risen,), 0, 1))), name="raised").resized(
                staircase.width
            )
        else:
            entries += [staircase(start + (1 << fine) - 1) for start in starts]
            codes = arithmetic.look_up((*address, risen), entries, staircase.width, "curve")
    bottom, top = (constant_bits(staircase.codes[end], staircase.width) for end in (0, -1))
    cases = [
        (arithmetic.at_least(position, first << fine, "not_below") ^ 1, bottom),
        (arithmetic.at_least(position, last << fine, "above"), top),
    ]
    return staircase.word(arithmetic.circuit.select("limited", cases, codes))


def _look_up(
    arithmetic: Arithmetic, staircase: Staircase, address: Bits, entries: Sequence[int], run: int
) -> Bits:
    if run and (lines := fit_lines(entries, run)):
        return interpolate(arithmetic, address, lines).resized(staircase.width)
    return arithmetic.look_up(address, entries, staircase.width, "curve")


def _mirrored_methods(staircase: Staircase, position: Word) -> Iterator[Method]:
    """Methods that hold only the curve's negative half, if the other is its mirror image but for a clamp."""
    if not position.low < 0 < position.high or staircase.codes[-1] < max(staircase.codes):
        return
    for centred in 0, 1:
        # On a grid, position p mirrors -1 - p. Without one, it mirrors -p.
        total, top = staircase(1) + staircase(centred - 2), staircase.codes[-1]
        edges = {
            edge + side
            for each in staircase.thresholds
            for edge in (each, centred - each)
            for side in (-1, 0)
        }
        if all(
            staircase(edge) == min(total - staircase(centred - 1 - edge), top)
            for edge in {0, *edges}
            if edge >= 0
        ):
            half = staircase.between(staircase.thresholds[0] - 1, centred - 1)
            yield from (partial(_by_mirror, method, centred, total, top) for method in _methods(half))


def _by_mirror(
    method: Method, centred: int, total: int, top: int, arithmetic: Arithmetic, position: Word
) -> Word:
    circuit, positive = arithmetic.circuit, Word((position.negative ^ 1,), 0, 1)

    def mirrored(word: Word, around: int, name: str, low: int, high: int) -> Word:
        """`around` - `word` if the position is positive, by ~x = -1 - x."""
        ends = min(word.low, ~word.high), max(word.high, ~word.low)
        bits = [circuit.logic(name, xor, bit, positive.bits[0]) for bit in word.resized(width_for(*ends))]
        flipped = Word.narrowed(bits, *ends)
        return (
            arithmetic.value(Total.of((1, around + 1), (flipped, positive)), name=name)
            if around + 1
            else flipped
        ).within(low, high)

    lower = method(
        arithmetic,
        mirrored(
            position, centred - 1, "folded", min(position.low, centred - 1 - position.high), centred - 1
        ),
    )
    whole = mirrored(
        lower, total, "unfolded", min(lower.low, total - lower.high), max(lower.high, total - lower.low)
    )
    high = min(whole.high, top)
    width = width_for(whole.low, high)
    clamp = [(arithmetic.at_least(whole, top + 1, "above"), constant_bits(top, width))]
    return Word.narrowed(circuit.select("clamped", clamp, whole.resized(width)), whole.low, high)
