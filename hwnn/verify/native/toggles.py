"""Which bits of a design's named signals have been both 0 and 1 within one lane."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hwnn.verify.native.graph import NODE_SHIFT, position
from hwnn.verify.native.llvm import ALIGNMENT, Slot

# Gathers the bits that have been 1, and at `%gap` bytes after them those that have been 0.
OBSERVER = f"""
define void @observe(ptr %values, ptr %seen, i64 %gap, i64 %bytes) #0 {{
start:
    br label %test
test:
    %offset = phi i64 [0, %start], [%next, %loop]
    %more = icmp ult i64 %offset, %bytes
    br i1 %more, label %loop, label %done
loop:
    %value.at = getelementptr i8, ptr %values, i64 %offset
    %ones.at = getelementptr i8, ptr %seen, i64 %offset
    %zeros.at = getelementptr i8, ptr %ones.at, i64 %gap
    %value = load <8 x i64>, ptr %value.at, align {ALIGNMENT}
    %ones = load <8 x i64>, ptr %ones.at, align {ALIGNMENT}
    %zeros = load <8 x i64>, ptr %zeros.at, align {ALIGNMENT}
    %inverse = xor <8 x i64> %value, splat (i64 -1)
    %more.ones = or <8 x i64> %ones, %value
    %more.zeros = or <8 x i64> %zeros, %inverse
    store <8 x i64> %more.ones, ptr %ones.at, align {ALIGNMENT}
    store <8 x i64> %more.zeros, ptr %zeros.at, align {ALIGNMENT}
    %next = add i64 %offset, {ALIGNMENT}
    br label %test
done:
    ret void
}}"""

# The bits of signals by name and then by place, the lowest being 0.
Signals = dict[str, dict[int, int]]


@dataclass(frozen=True, eq=False)
class Toggles:
    """`flags` has an entry for each bit of `signals`. `a | b` is what toggled in either.

    `unobserved` counts other named bits that are not constant: unused, or inside a tree of adders.
    """

    signals: Signals
    flags: NDArray[np.bool_]
    unobserved: int

    def __or__(self, other: "Toggles") -> "Toggles":
        return replace(self, flags=self.flags | other.flags)

    @property
    def bits(self) -> int:
        return len(self.flags)

    @property
    def toggled(self) -> int:
        return int(self.flags.sum())

    def still(self) -> dict[str, list[int]]:
        """The places of the bits that never toggled, by signal."""
        found, flags = defaultdict(list), iter(self.flags.tolist())
        for name, places in self.signals.items():
            for place in places:
                if not next(flags):
                    found[name].append(place)
        return dict(found)


class Probes:
    """Where to find the bits of `signals`, given the slot of each of their nodes."""

    def __init__(self, signals: Signals, slots: dict[int, Slot], unobserved: int) -> None:
        self._signals, self._unobserved = signals, unobserved
        self._offsets, self._sizes, _ = np.array([*slots.values()], np.intp).reshape(-1, 3).T
        rows = {number: row for row, number in enumerate(slots)}
        bits = [bit for places in signals.values() for bit in places.values()]
        self._rows = np.array([rows[bit >> NODE_SHIFT] for bit in bits], np.intp)
        self._positions = np.array([*map(position, bits)], np.uint64)

    def read(self, ones: NDArray[np.uint8], zeros: NDArray[np.uint8], lanes: int) -> Toggles:
        """The toggles in the first `lanes`, given the bits of the state that have been 1 and 0."""
        words = np.zeros(len(self._sizes), np.uint64)
        for size in set(self._sizes.tolist()):
            chosen = self._sizes == size
            places = np.add.outer(self._offsets[chosen], np.arange(-(-size * lanes // 8)))
            raw = ones[places] & zeros[places]
            values = np.unpackbits(raw, 1, lanes, "little") if size == 1 else raw.view(f"u{size // 8}")
            words[chosen] = np.bitwise_or.reduce(values, axis=1)
        return Toggles(self._signals, words[self._rows] >> self._positions & 1 == 1, self._unobserved)
