"""Toggle coverage: which bits of a design's named signals have been both 0 and 1 within one lane.

In an observed cycle, the generated code ORs its state into one buffer, and the complement into another.
`Probes` knows where each named bit lies in the state, and so reads the coverage from those two.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hwnn.verify.native.graph import NODE_SHIFT, position
from hwnn.verify.native.llvm import Slot

# Bits of the graph, by a signal's name and then by their position in the signal, of which the lowest is 0.
Signals = dict[str, dict[int, int]]


@dataclass(frozen=True, eq=False)
class Toggles:
    """The toggle coverage of some runs. `a | b` merges two that come from the same `Program`.

    Attributes
    ----------
    signals : dict
        The bits that were observed, by name and position.
    flags : ndarray of bool
        For each of those in turn, whether it toggled.
    unobserved : int
        The number of other named bits that are not constant. They are unused, or inside a tree of adders.
    """

    signals: Signals
    flags: NDArray[np.bool_]
    unobserved: int

    def __or__(self, other: "Toggles") -> "Toggles":
        return replace(self, flags=self.flags | other.flags)

    @property
    def bits(self) -> int:
        """The number of bits that were observed."""
        return len(self.flags)

    @property
    def toggled(self) -> int:
        """The number of bits that toggled."""
        return int(self.flags.sum())

    def still(self) -> dict[str, list[int]]:
        """Return the positions of the bits that never toggled, by signal."""
        found = defaultdict(list)
        flags = iter(self.flags.tolist())
        for name, bits in self.signals.items():
            for index in bits:
                if not next(flags):
                    found[name].append(index)
        return dict(found)


class Probes:
    """Where the bits of `signals` lie in the state, given the slot of each of their nodes by its number."""

    def __init__(self, signals: Signals, slots: dict[int, Slot], unobserved: int) -> None:
        self._signals = signals
        self._unobserved = unobserved
        self._offsets = np.array([slot.offset for slot in slots.values()], np.intp)
        self._sizes = np.array([slot.size for slot in slots.values()], np.intp)
        slot_indices = {number: index for index, number in enumerate(slots)}
        bits = [bit for signal in signals.values() for bit in signal.values()]
        self._slot_indices = np.array([slot_indices[bit >> NODE_SHIFT] for bit in bits], np.intp)
        self._positions = np.array([position(bit) for bit in bits], np.uint64)

    def read(self, ones: NDArray[np.uint8], zeros: NDArray[np.uint8], lanes: int) -> Toggles:
        """Return the coverage in the first `lanes`, given the bits of the state that have been 1 and 0."""
        toggled = np.zeros(len(self._sizes), np.uint64)  # A mask per slot.
        for size in set(self._sizes.tolist()):
            has_size = self._sizes == size
            byte_count = -(-size * lanes // 8)
            addresses = np.add.outer(self._offsets[has_size], np.arange(byte_count))
            both = ones[addresses] & zeros[addresses]
            by_lane = np.unpackbits(both, 1, lanes, "little") if size == 1 else both.view(f"u{size // 8}")
            toggled[has_size] = np.bitwise_or.reduce(by_lane, axis=1)
        flags = ((toggled[self._slot_indices] >> self._positions) & 1).astype(bool)
        return Toggles(self._signals, flags, self._unobserved)
