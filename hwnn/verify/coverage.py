"""How much of a design toggled in a check."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from hwnn.verify.native import Toggles

_NAMED = 4
# Yosys numbers the wires that had no name.
_NUMBERED = re.compile(r"(^|\.)_\d+_$")


@dataclass(frozen=True)
class Coverage:
    """Of the design's named `bits` that are not constant, how many `toggled`: were seen both 0 and 1.

    `still` has the places of the others, by signal. `unobserved` counts further bits that the simulator
    never works out, as they are unused or lie inside a tree of adders.
    """

    bits: int
    toggled: int
    unobserved: int
    still: dict[str, list[int]]

    @classmethod
    def of(cls, toggles: Toggles) -> "Coverage":
        return cls(toggles.bits, toggles.toggled, toggles.unobserved, toggles.still())

    def __or__(self, other: "Coverage") -> "Coverage":
        """What toggled in either of two checks of one design."""
        both = {name: sorted({*places} & {*other.still.get(name, ())}) for name, places in self.still.items()}
        still = {name: places for name, places in both.items() if places}
        return Coverage(self.bits, self.bits - sum(map(len, still.values())), self.unobserved, still)

    def __str__(self) -> str:
        # Rounding up could claim that all had toggled.
        share = 1000 * self.toggled // self.bits / 10 if self.bits else 100
        text = f"{share:g}% of {self.bits:,} signal bits"
        text += f" ({self.unobserved:,} more are unused or inside sums)" * bool(self.unobserved)
        named = sorted(
            (name for name in self.still if not _NUMBERED.search(name)),
            key=lambda name: (-len(self.still[name]), name),
        )
        if not (shown := [f"{name}[{_ranges(self.still[name])}]" for name in named[:_NAMED]]):
            return text + "; the rest have no names" * bool(self.still)
        more = len(self.still) - len(shown)
        return f"{text}; never {', '.join(shown)}" + f" and {more:,} more, which --json lists" * bool(more)


def _ranges(places: Sequence[int]) -> str:
    """As in Verilog, the highest first."""
    falling = enumerate(sorted(places, reverse=True))
    runs = [[place for _, place in run] for _, run in groupby(falling, sum)]
    texts = [f"{run[0]}:{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ",".join(texts[:_NAMED]) + ",..." * (len(texts) > _NAMED)
